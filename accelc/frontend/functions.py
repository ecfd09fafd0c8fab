"""What kernels need and NumPy lacks."""

from typing import Any

import numpy as np

from accelc.frontend.array import Traced, wrap
from accelc.frontend.numpy import elementwise
from accelc.frontend.run import current
from accelc.ir import interpreter
from accelc.ir.types import as_shard


def erf(x: Any) -> Any:
    """The error function, in a kernel or on NumPy arrays. The result's dtype is that of `np.tanh(x)`."""
    if isinstance(x, Traced):
        return elementwise.erf(x)
    x = np.asarray(x)
    return interpreter.erf(x).astype(np.tanh(np.zeros((), x.dtype)).dtype)[()]


def reshard(x: Any, shard: Any = None) -> Any:
    """A copy of `x`. On a mesh it is split as `to_device` would split it; by default every chip gets all of it."""
    shard = as_shard(shard, np.ndim(x))
    return wrap(current().b.op("reshard", x.value, shard=shard)) if isinstance(x, Traced) else np.array(x)
