"""Values with operators, so that an expansion reads as the formula that it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from accelc.ir import Value
from accelc.ir.types import FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64
from accelc.passes.intervals import FORMATS, FloatFormat, Range, in_dtype

if TYPE_CHECKING:
    from accelc.passes.ranges import Narrower

SIGNED = {4: INT32, 8: INT64}  # by size in bytes
UNSIGNED = {4: UINT32, 8: UINT64}
FLOAT = {4: FLOAT32, 8: FLOAT64}


def _operator(kind: str, swapped: bool = False) -> Callable[[Term, Any], Term]:
    if swapped:
        return lambda self, other: self.like(other).apply(kind, self)
    return lambda self, other: self.apply(kind, other)


class Term:
    """A value and the builder that made it. A plain number beside one becomes a constant of its dtype."""

    __slots__ = ("b", "value")

    def __init__(self, builder: Narrower, value: Value) -> None:
        self.b: Any = builder
        self.value = value

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    @property
    def width(self) -> int:
        return 8 * self.value.dtype.itemsize

    @property
    def range(self) -> Range:
        return self.b.ranges[self.value]

    @property
    def format(self) -> FloatFormat:
        return FORMATS[self.value.dtype]

    def like(self, other: Term | float) -> Term:
        if isinstance(other, Term):
            return other
        if self.dtype.kind in "iu":
            other = int(other) % (1 << self.width)
            other -= (other >> (self.width - 1) << self.width) if self.dtype.kind == "i" else 0
        return Term(self.b, self.b.constant(other, self.dtype))

    def apply(self, kind: str, *others: Term | float, **attrs: Any) -> Term:
        return Term(self.b, self.b.op(kind, self.value, *(self.like(other).value for other in others), **attrs))

    def assuming(self, lo: float, hi: float, integral: bool = False) -> Term:
        """Records bounds that interval arithmetic cannot see. They must hold wherever the inputs are valid."""
        self.b.assume(self.value, in_dtype(Range(lo, hi, integral, nan=True), self.dtype))
        return self

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    equals, differs = _operator("eq"), _operator("ne")
    at_most, at_least = _operator("min"), _operator("max")

    def __neg__(self) -> Term:
        return self.apply("neg")

    def __invert__(self) -> Term:
        return self.apply("not")

    def __abs__(self) -> Term:
        """Unlike the op, this may leave a negative zero as it is."""
        return self if self.range.lo >= 0 else self.apply("abs")

    def __bool__(self) -> bool:
        raise TypeError("a term is known only at run time")

    def cast(self, dtype: np.dtype) -> Term:
        return Term(self.b, self.b.cast(self.value, dtype))

    def view(self, dtype: np.dtype) -> Term:
        return Term(self.b, self.b.bitcast(self.value, dtype))

    def reduce(self, op: str, axes: Sequence[int]) -> Term:
        return Term(self.b, self.b.reduce(op, self.value, axes))

    def broadcast(self, shape: Sequence[int]) -> Term:
        return Term(self.b, self.b.broadcast(self.value, shape))

    @property
    def signed(self) -> Term:
        return self.view(SIGNED[self.dtype.itemsize])

    @property
    def unsigned(self) -> Term:
        return self.view(UNSIGNED[self.dtype.itemsize])

    @property
    def floating(self) -> Term:
        return self.view(FLOAT[self.dtype.itemsize])

    @property
    def is_zero(self) -> Term:
        """Subnormals too, which a chip's comparisons may tell from zero although its arithmetic does not."""
        return abs(self) < self.format.tiny

    @property
    def is_infinite(self) -> Term:
        if self.range.lo > -math.inf:
            return self >= math.inf
        return self <= -math.inf if self.range.hi < math.inf else abs(self) >= math.inf

    @property
    def has_sign(self) -> Term:
        """Whether a float's sign bit is set, which tells the two zeros apart."""
        return self.signed < 0 if self.range.holds(0) else self < 0


def where(condition: Term, then: Term | float, otherwise: Term | float, like: Term | None = None) -> Term:
    """`like` gives the dtype when both sides are plain numbers."""
    model = next(side for side in (then, otherwise, like) if isinstance(side, Term))
    return condition.apply("select", model.like(then), model.like(otherwise))


def fma(x: Term, y: Term | float, z: Term | float) -> Term:
    if not isinstance(z, Term) and z == 0:
        return x * y
    return x.apply("fma", y, z)


def horner(x: Term, coefficients: Sequence[float]) -> Term:
    """The polynomial with these coefficients, constant first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(x, total, coefficient)
    return total


def times_sign(size: Term, source: Term) -> Term:
    """`size`, negated where `source` is negative."""
    if source.range.lo >= 0:
        return size
    if source.range.hi < 0:
        return -size
    return (size.signed ^ (source.signed & (1 << (source.width - 1)))).floating


def bits_of(number: float, dtype: np.dtype) -> int:
    return int(np.array(number, dtype).view(SIGNED[dtype.itemsize]))


def rounding_shift(form: FloatFormat) -> float:
    """Added to a small number, this rounds it to an integer and leaves that integer in the low bits of the sum."""
    return 1.5 * 2.0**form.fraction_bits


def leading_bits(number: Any, bits: int) -> float:
    """`number`, cut to so many significant bits."""
    fraction, exponent = math.frexp(number)
    return math.ldexp(math.trunc(fraction * 2**bits), exponent - bits)
