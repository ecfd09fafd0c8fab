"""New arrays. NumPy does not dispatch most of these, so the hook for calls sends them here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from accelc.frontend.array import Traced, is_symbolic, lift, sample, value_as, wrap
from accelc.frontend.numpy.table import implements
from accelc.frontend.run import current
from accelc.ir.types import as_dtype


@implements("asarray", "asanyarray", "ascontiguousarray")
def asarray(a: Any, dtype: Any = None) -> Traced:
    array = lift(a)
    return array.viewed() if dtype is None or array.dtype == dtype else array.astype(dtype).viewed()


@implements("array")
def array(object: Any, dtype: Any = None, *, copy: bool | None = True) -> Traced:
    return wrap(asarray(object, dtype).value) if copy else asarray(object, dtype)


@implements("full")
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Traced:
    value = lift(fill_value).value if dtype is None else value_as(fill_value, as_dtype(dtype), explicit=True)
    return wrap(current().b.broadcast(value, np.broadcast_to(False, shape).shape))


@implements("full_like")
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    fill_value = fill_value if is_symbolic(fill_value) else np.asarray(fill_value)
    return full(np.shape(a) if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


@implements("linspace")
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    exact = as_dtype(np.linspace(sample(start), sample(stop), 1).dtype)
    start, stop = np.broadcast_arrays(*(wrap(value_as(end, exact)) for end in (start, stop)))
    numbers = np.arange(num).reshape(-1, *(1,) * start.ndim)
    points = numbers.astype(exact) * ((stop - start) / max(num - endpoint, 1)) + start
    points = np.where(numbers == num - 1, stop, points) if endpoint and num > 1 else points
    return points if dtype is None else (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)


def _filled_like(value: int) -> Callable[..., Traced]:
    return lambda a, dtype=None, *, shape=None: full_like(a, value, dtype, shape=shape)


implements("zeros_like", "empty_like")(_filled_like(0))
implements("ones_like")(_filled_like(1))
implements("copy")(lambda a, order="C": wrap(a.value))
implements("result_type")(lambda *xs: np.result_type(*(sample(x) if is_symbolic(x) else x for x in xs)))
implements("iscomplexobj")(lambda x: False)
implements("isrealobj")(lambda x: True)
