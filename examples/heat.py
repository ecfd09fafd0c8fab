"""Heat flow on a plate whose edges keep their temperature. On a mesh, neighbours exchange one-row halos."""

from typing import Annotated

import numpy as np

import accelc


@accelc.kernel
def heat(plate: Annotated[np.ndarray, accelc.Spec((256, 256), "float32")], steps=20, rate=0.2):
    u = plate.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] = (1 - 4 * rate) * u[1:-1, 1:-1] + rate * around
    return u
