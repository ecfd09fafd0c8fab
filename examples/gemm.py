"""BLAS's GEMM and GEMV. Pass float64 arrays on MN-Core, which has the type; Tensix does not."""

from typing import Annotated

import numpy as np

import accelc

Matrix = Annotated[np.ndarray, accelc.Spec((512, 512), "float32")]
Vector = Annotated[np.ndarray, accelc.Spec((512,), "float32")]


@accelc.kernel
def gemm(a: Matrix, b: Matrix, c: Matrix, alpha=1.5, beta=0.5):
    return alpha * (a @ b) + beta * c


@accelc.kernel
def gemv(a: Matrix, x: Vector, y: Vector, alpha=1.5, beta=0.5):
    return alpha * (a @ x) + beta * y
