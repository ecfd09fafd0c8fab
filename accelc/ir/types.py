"""Element types, array types, and the `Spec` by which users describe an array."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from accelc.errors import InputError

Shape = tuple[int, ...]
Shard = tuple[int | None, int | None]
"""For each mesh axis, the array axis that it splits; None where every chip along it holds the same."""


BOOL = np.dtype(bool)
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))


@functools.cache
def bfloat16() -> np.dtype:
    """Importing ml_dtypes 0.7 takes longer than all the rest of a first result, so only programs that need it pay."""
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.type.__name__ == "bfloat16"


class _WithBfloat16(Set[np.dtype]):
    """Some of NumPy's dtypes, and bfloat16. Asking whether a dtype is a member imports nothing."""

    _from_iterable = frozenset

    def __init__(self, *builtin: np.dtype) -> None:
        self._builtin = frozenset(builtin)

    def __contains__(self, dtype: object) -> bool:
        return dtype in self._builtin or is_bfloat16(dtype)

    def __iter__(self) -> Iterator[np.dtype]:
        return iter((*self._builtin, bfloat16()))

    def __len__(self) -> int:
        return len(self._builtin) + 1


INTEGERS = frozenset({INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64})
FLOATS = _WithBfloat16(FLOAT16, FLOAT32, FLOAT64)
NUMBERS = _WithBfloat16(FLOAT16, FLOAT32, FLOAT64, *INTEGERS)
DTYPES = _WithBfloat16(FLOAT16, FLOAT32, FLOAT64, *INTEGERS, BOOL)

# Formats that only a chip's memory has, and the dtype that holds each one's values on the host.
STORAGE_TYPES = {"mnhalf": "float32", "bfp8_b": "bfloat16", "bfp4_b": "bfloat16"}

MAX_ELEMENTS = 2**40


class Type(NamedTuple):
    shape: Shape
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True, init=False)
class Spec:
    """An array's type, what the caller promises about its values, and where it lies.

    `range` is inclusive. `memory` and `layout` place an MN-Core array, in PFN's notation. `storage` names a format
    of the chip's own ("mnhalf", "bfp8_b", "bfp4_b"), and may be given as the dtype.
    """

    shape: Shape
    dtype: np.dtype
    range: tuple[float, float] | None
    integral: bool
    memory: str | None
    layout: str | None
    storage: str | None

    def __init__(
        self,
        shape: int | Iterable[int],
        dtype: Any,
        range: Iterable[float] | None = None,
        integral: bool = False,
        memory: str | None = None,
        layout: str | None = None,
        storage: str | None = None,
    ) -> None:
        if isinstance(dtype, str) and dtype in STORAGE_TYPES:
            dtype, storage = STORAGE_TYPES[dtype], dtype
        dtype = as_dtype(dtype)
        if storage is not None and (storage not in STORAGE_TYPES or dtype not in FLOATS):
            raise InputError(
                f"cannot store {dtype} as {storage!r}", hint=f"Floats can be stored as {', '.join(STORAGE_TYPES)}."
            )
        self.__dict__.update(
            shape=_as_shape(shape),
            dtype=dtype,
            range=None if range is None else _as_range(range),
            integral=bool(integral),
            memory=memory,
            layout=layout,
            storage=storage,
        )

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @property
    def extras(self) -> dict[str, Any]:
        """The fields beyond shape and dtype that are set."""
        return {name: value for name, value in self.__dict__.items() if value and name not in ("shape", "dtype")}

    def __repr__(self) -> str:
        extras = "".join(f", {name}={value!r}" for name, value in self.extras.items())
        return f"Spec({self.shape}, {self.dtype.name!r}{extras})"


def float_info(dtype: np.dtype) -> np.finfo:
    if is_bfloat16(dtype):
        import ml_dtypes

        return ml_dtypes.finfo(dtype)
    return np.finfo(dtype)


def as_dtype(dtype: Any) -> np.dtype:
    if isinstance(dtype, str) and dtype == "bfloat16":
        return bfloat16()
    try:
        found = np.dtype(dtype).newbyteorder("=")
    except (TypeError, ValueError):
        found = None
    if dtype is None or found is None or found not in DTYPES:
        raise InputError(
            f"the dtype {dtype if found is None or dtype is None else found} is not supported",
            hint="Use bool, an integer of 8 to 64 bits, float16, bfloat16, float32 or float64.",
        )
    return found


def as_shard(shard: Any, rank: int) -> Shard:
    """`shard=` as a user gives it."""
    axes = [*shard] if isinstance(shard, tuple | list) else [shard]
    while len(axes) > 2 and axes[-1] is None:
        axes.pop()
    if len(axes) > 2 or not all(axis is None or (type(axis) is int and -rank <= axis < rank) for axis in axes):
        raise InputError(
            f"shard={shard!r} does not fit an array with {rank} axes",
            hint="Give, for each of the two mesh axes, the array axis that it splits, or None to repeat the array.",
        )
    first, second = (None if axis is None else axis % rank for axis in [*axes, None, None][:2])
    return first, second


def _as_shape(shape: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise InputError(f"a shape is a tuple of integers, not {shape!r}") from None
    if min(sizes, default=0) < 0 or math.prod(sizes) > MAX_ELEMENTS:
        raise InputError(f"the shape {sizes} is out of range", hint="An array holds 0 to 2**40 elements.")
    return sizes


def _as_range(bounds: Any) -> tuple[float, float]:
    try:
        low, high = (int(bound) if isinstance(bound, int | np.integer) else float(bound) for bound in bounds)
    except (TypeError, ValueError):
        raise InputError(f"a range is a pair of numbers (low, high), not {bounds!r}") from None
    if not low <= high:
        raise InputError(f"the range ({low}, {high}) is empty")
    return low, high
