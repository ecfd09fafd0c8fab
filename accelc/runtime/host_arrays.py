"""Arrays as callers give them, and the promises that they must keep."""

from functools import cached_property
from typing import Any

import numpy as np

from accelc.backends.interface import ArrayInfo
from accelc.errors import InputError
from accelc.ir.types import FLOAT32, FLOATS, as_dtype, bfloat16


def is_host_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) or hasattr(x, "__dlpack__")


def as_host_array(x: Any) -> np.ndarray:
    """A NumPy array, on the same memory where that is possible."""
    if isinstance(x, np.ma.MaskedArray):
        raise InputError("a masked array's mask would be lost", hint="Pass `x.filled(value)`, or the mask as an array.")
    if not isinstance(x, np.ndarray | np.generic) and hasattr(x, "__dlpack__"):
        x = _from_dlpack(x)
    array = np.asarray(x)
    return array.astype(as_dtype(array.dtype), copy=False)


def _from_dlpack(x: Any) -> np.ndarray:
    if type(x).__module__.startswith("torch"):
        import torch

        x = x.detach()
        if x.dtype == torch.bfloat16:  # NumPy's DLPack has no such type
            return np.from_dlpack(x.view(torch.int16)).view(bfloat16())
    try:
        return np.from_dlpack(x)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"cannot read this {type(x).__name__}: {error}", hint="Move it to host memory.") from None


class Facts:
    """What is true of an array's values. Each fact is found when first asked for."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array.astype(FLOAT32) if array.dtype in FLOATS and array.itemsize < 4 else array

    @cached_property
    def low(self) -> Any:
        return self.array.min().item()

    @cached_property
    def high(self) -> Any:
        return self.array.max().item()

    @cached_property
    def is_integral(self) -> bool:
        return self.array.dtype not in FLOATS or bool((self.array == np.trunc(self.array)).all())


class BrokenPromise(InputError):
    """An array holds a value that the program was compiled not to expect."""

    name = ""


def promises(info: ArrayInfo) -> tuple[Any, ...] | None:
    found = (info.range, info.integral, info.refuses_nan)
    return found if any(found) and 0 not in info.shape else None


def enforce(name: str, array: np.ndarray, info: ArrayInfo) -> None:
    if not promises(info):
        return
    facts = Facts(array)
    if (info.refuses_nan or info.range) and facts.low != facts.low:
        problem = "NaN, which this program cannot compute on"
        hint = "Replace it first (`np.nan_to_num`), or declare no range and use a Tensix target, which has NaN."
    elif info.range and not _within(facts, *info.range, array.dtype):
        problem = f"values from {facts.low} to {facts.high}, outside its range {tuple(info.range)}"
        hint = "Compile with a wider `Spec(range=...)`; (-np.inf, np.inf) allows infinities."
    elif info.integral and not facts.is_integral:
        problem, hint = "a value that is not a whole number", "Compile without `integral=True`."
    else:
        return
    error = BrokenPromise(f"{name} holds {problem}", hint=hint)
    error.name = name
    raise error


def _within(facts: Facts, low: float, high: float, dtype: np.dtype) -> bool:
    if dtype in FLOATS:  # a bound of 0.1 admits the float32 nearest to 0.1
        with np.errstate(over="ignore"):
            rounded_low, rounded_high = (float(np.array(bound).astype(dtype)) for bound in (low, high))
        low = min(low, rounded_low) if np.isfinite(rounded_low) else low
        high = max(high, rounded_high) if np.isfinite(rounded_high) else high
    return low <= facts.low and facts.high <= high
