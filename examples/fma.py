"""A multiply and an add, fused into one pass over memory."""

from typing import Annotated

import numpy as np

import accelc

Matrix = Annotated[np.ndarray, accelc.Spec((1024, 1024), "float32")]


@accelc.kernel
def fma(a: Matrix, b: Matrix, c: Matrix):
    return a * b + c
