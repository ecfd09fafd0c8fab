"""GELU in its tanh form, with a helper function."""

import math
from typing import Annotated

import numpy as np

import accelc


def normal_cdf(x):
    return 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@accelc.kernel
def gelu(x: Annotated[np.ndarray, accelc.Spec((1024, 1024), "float32")]):
    return x * normal_cdf(x)
