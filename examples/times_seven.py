"""An integer product, although MN-Core has no integer multiplier. It wraps as NumPy's does."""

from typing import Annotated

import numpy as np

import accelc


@accelc.kernel
def times_seven(x: Annotated[np.ndarray, accelc.Spec((1024, 1024), "int32")]):
    return x * 7
