"""Python's `if` on data is decided for each element."""

from typing import Annotated

import numpy as np

import accelc


@accelc.kernel
def leaky_relu(x: Annotated[np.ndarray, accelc.Spec((1024, 1024), "float32")], slope=0.01):
    if x > 0:
        return x
    return slope * x
