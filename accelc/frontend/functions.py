"""What kernels need and NumPy lacks."""

from typing import Any

import numpy as np

from accelc.frontend.array import Traced
from accelc.frontend.numpy import elementwise
from accelc.ir import interpreter


def erf(x: Any) -> Any:
    """The error function, in a kernel or on NumPy arrays. The result's dtype is that of `np.tanh(x)`."""
    if isinstance(x, Traced):
        return elementwise.erf(x)
    x = np.asarray(x)
    return interpreter.erf(x).astype(np.tanh(np.zeros((), x.dtype)).dtype)[()]
