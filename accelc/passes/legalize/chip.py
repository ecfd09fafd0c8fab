"""A chip's arithmetic, described as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

import numpy as np


def pairs(kinds: str, dtypes: str) -> frozenset[tuple[str, str]]:
    """Every combination of two space-separated lists of names."""
    return frozenset(product(kinds.split(), dtypes.split()))


@dataclass(frozen=True)
class Chip:
    """What a backend can select directly. Dtypes are given by name.

    Every chip has constants, int32 iota, bitcasts, selects, logic on bool, movement, checks and loops. `native` must
    hold add, sub, mul, eq and lt on floats, and add, sub, and, or, xor, shl, shr, eq and lt on signed integers;
    `casts` must take each float to the integer of its width, and each width of a kind to the other.
    """

    name: str
    types: frozenset[str]  # computed on: bool, int32, uint32 and float32 at least
    native: frozenset[tuple[str, str]]  # (kind, dtype of the operands); a reduction's kind is like "reduce_sum"
    casts: frozenset[tuple[str, str]]  # (from, to)
    has_nan: bool = True  # without it, inf - inf is some infinity, 0 * inf is 0, and only movement keeps NaN's bits
    drops_nan: frozenset[str] = frozenset()  # native kinds that mishandle a NaN operand
    reach: Mapping[str, float] = field(default_factory=dict)  # native kinds that give nonsense past this magnitude
    fused_bits: Mapping[str, int] = field(default_factory=dict)  # fma rounds once if a factor has at most these bits
    rsqrt_seed_error: float | None = None  # relative error of the op rsqrt_seed, if there is one
    narrows_bytes: bool = False  # large arrays of bytes are better streamed as bfloat16 than as int32
    keeps: Callable[[Any, Sequence[Any]], bool] | None = None  # claims an op as native, given its operands' ranges

    def holds(self, dtype: np.dtype) -> bool:
        return _name(dtype) in self.types

    def has(self, kind: str, dtype: np.dtype) -> bool:
        return (kind, _name(dtype)) in self.native

    def converts(self, source: np.dtype, target: np.dtype) -> bool:
        return (_name(source), _name(target)) in self.casts


@cache
def _name(dtype: np.dtype) -> str:
    """NumPy works it out afresh each time."""
    return dtype.name
