"""What is known of a value's elements, and how each arithmetic op changes it.

Float bounds hold whether an intermediate is rounded to its dtype, kept wider or flushed to zero, and leave room for
the error that the elementary functions are allowed.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from accelc.ir.types import BOOL, FLOATS, INTEGERS, float_info

T = TypeVar("T")
INF = math.inf


class Range(NamedTuple):
    """Inclusive bounds on the elements that are not NaN. Those of integers and booleans are Python ints."""

    lo: Any
    hi: Any
    integral: bool = False
    nan: bool = False  # whether an element may be NaN
    zeros: int = 0  # of an integer: the bits that are 0 in every element
    ones: int = 0  # and those that are 1

    @property
    def magnitude(self) -> Any:
        return max(-self.lo, self.hi)

    @property
    def least_magnitude(self) -> Any:
        return max(self.lo, -self.hi, 0)

    @property
    def finite(self) -> bool:
        """Whether no element is infinite."""
        return self.magnitude < INF

    @property
    def constant(self) -> Any:
        """The value of every element, or None."""
        return self.lo if self.lo == self.hi and not self.nan else None

    def holds(self, number: float) -> bool:
        return self.lo <= number <= self.hi

    def within(self, lo: float, hi: float) -> bool:
        return lo <= self.lo and self.hi <= hi

    def fits(self, dtype: np.dtype) -> bool:
        return self.within(*FULL[dtype][:2])

    def join(self, other: "Range") -> "Range":
        return Range(
            min(self.lo, other.lo),
            max(self.hi, other.hi),
            self.integral and other.integral,
            self.nan or other.nan,
            self.zeros & other.zeros,
            self.ones & other.ones,
        )

    def meet(self, other: "Range") -> "Range":
        lo, hi = max(self.lo, other.lo), min(self.hi, other.hi)
        if lo > hi:  # no element is a number, so any bounds will do
            return self
        integral, nan = self.integral or other.integral, self.nan and other.nan
        return Range(lo, hi, integral, nan, self.zeros | other.zeros, self.ones | other.ones)


class FloatFormat(NamedTuple):
    fraction_bits: int
    bias: int
    tiny: float  # the smallest normal number
    largest: float

    @property
    def roundoff(self) -> float:
        return 2.0 ** -(self.fraction_bits + 1)


def _format(dtype: np.dtype) -> FloatFormat:
    info = float_info(dtype)
    return FloatFormat(int(info.nmant), int(info.maxexp) - 1, float(info.tiny), float(info.max))


def _full(dtype: np.dtype) -> Range:
    if dtype in INTEGERS:
        return Range(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), True)
    return Range(0, 1, True) if dtype == BOOL else Range(-INF, INF, nan=True)


class _ByDtype(dict[np.dtype, T]):
    """Filled on demand, since listing the dtypes would import bfloat16."""

    def __init__(self, make: Callable[[np.dtype], T]) -> None:
        self._make = make

    def __missing__(self, dtype: np.dtype) -> T:
        return self.setdefault(dtype, self._make(dtype))


FORMATS, FULL = _ByDtype(_format), _ByDtype(_full)


def in_dtype(found: Range, dtype: np.dtype) -> Range:
    """The range of exact results once they are rounded, or wrapped, to `dtype`."""
    if dtype in FLOATS:
        form = FORMATS[dtype]
        return Range(-_round_up(-found.lo, form), _round_up(found.hi, form), found.integral, found.nan)
    lo, hi = found[:2] if found.fits(dtype) else FULL[dtype][:2]
    all_bits = FULL[dtype].hi - FULL[dtype].lo
    shared = all_bits & -(1 << ((lo ^ hi) & all_bits).bit_length())
    zeros, ones = (found.zeros | ~lo & shared) & all_bits, (found.ones | lo & shared) & all_bits
    if lo >= 0 or zeros > all_bits >> 1:
        lo, hi = max(lo, ones), min(hi, all_bits & ~zeros)
    return Range(lo, hi, True, False, zeros, ones)


def _round_up(x: float, form: FloatFormat) -> float:
    if abs(x) > form.largest:
        return INF if x > 0 else -INF if x == -INF else -form.largest
    if abs(x) < form.tiny:
        return form.tiny if x > 0 else 0.0
    if isinstance(x, int) and float(x) < x:
        x = math.nextafter(x, INF)
    fraction, exponent = math.frexp(x)
    return math.ldexp(math.ceil(fraction * (2 << form.fraction_bits)), exponent - form.fraction_bits - 1)


def padded(found: Range, slack: float) -> Range:
    """Widened by a relative error."""
    lo, hi = found.lo * (1 - math.copysign(slack, found.lo)), found.hi * (1 + math.copysign(slack, found.hi))
    return Range(lo, hi, False, found.nan)


# Exact results, of integers and of floats


def _low_zeros(x: Range) -> int:
    """The unbroken run of known zeros at the low end, as a mask."""
    return x.zeros & ~(x.zeros + 1)


def negate(x: Range) -> Range:
    return Range(-x.hi, -x.lo, x.integral, x.nan, _low_zeros(x))


def absolute(x: Range) -> Range:
    return Range(x.least_magnitude, x.magnitude, x.integral, x.nan, _low_zeros(x))


def add(x: Range, y: Range) -> Range:
    lo = -INF if -INF in (x.lo, y.lo) else x.lo + y.lo
    hi = INF if INF in (x.hi, y.hi) else x.hi + y.hi
    opposed = (x.hi == INF and y.lo == -INF) or (x.lo == -INF and y.hi == INF)
    return Range(lo, hi, x.integral and y.integral, x.nan or y.nan or opposed, _low_zeros(x) & _low_zeros(y))


def _times(a: Any, b: Any) -> Any:
    if a == 0 or b == 0:
        return 0
    return a * b or math.copysign(math.ulp(0), a * b)


def multiply(x: Range, y: Range) -> Range:
    corners = [_times(a, b) for a in x[:2] for b in y[:2]]
    nan = x.nan or y.nan or (x.holds(0) and not y.finite) or (y.holds(0) and not x.finite)
    zeros = (_low_zeros(x) + 1) * (_low_zeros(y) + 1) - 1
    return Range(min(corners), max(corners), x.integral and y.integral, nan, zeros)


def square(x: Range) -> Range:
    return multiply(absolute(x), absolute(x))._replace(nan=x.nan)


def _extreme(choose: Callable[[Any, Any], Any]) -> Callable[[Range, Range], Range]:
    return lambda x, y: x.join(y)._replace(lo=choose(x.lo, y.lo), hi=choose(x.hi, y.hi))


def _decided(always: bool, never: bool, x: Range, y: Range) -> Range:
    return Range(int(always and not (x.nan or y.nan)), int(not never), True)


def _equal(x: Range, y: Range) -> Range:
    apart = x.hi < y.lo or y.hi < x.lo or bool(x.zeros & y.ones or x.ones & y.zeros)
    return _decided(x.lo == x.hi == y.lo == y.hi, apart, x, y)


def _unequal(x: Range, y: Range) -> Range:
    equal = _equal(x, y)
    return Range(1 - equal.hi, 1 - equal.lo, True)


def _rounding(to_integer: Callable[[float], int]) -> Callable[[Range], Range]:
    def bound(x: float) -> float:
        return float(to_integer(x)) if math.isfinite(x) else x

    return lambda x: Range(bound(x.lo), bound(x.hi), True, x.nan)


def _modulo(x: Range, y: Range) -> Range:
    integral = x.integral and y.integral
    gap = int(isinstance(y.hi, int))
    lo, hi = min(y.lo + gap, 0), max(y.hi - gap, 0)
    nan = x.nan or y.nan or not x.finite or y.holds(0)
    return Range(lo, min(hi, x.hi) if x.lo >= 0 else hi, integral, nan)


def _truncated_modulo(x: Range, y: Range) -> Range:
    size = _modulo(absolute(x), absolute(y))
    return size._replace(lo=max(-size.hi, min(x.lo, 0)), hi=min(size.hi, max(x.hi, 0)))


EXACT: dict[str, Callable[..., Range]] = {
    "add": add,
    "sub": lambda x, y: add(x, negate(y)),
    "mul": multiply,
    "fma": lambda x, y, z: add(multiply(x, y), z),
    "neg": negate,
    "abs": absolute,
    "min": _extreme(min),
    "max": _extreme(max),
    "mod": _modulo,
    "fmod": _truncated_modulo,
    "eq": _equal,
    "ne": _unequal,
    "lt": lambda x, y: _decided(x.hi < y.lo, x.lo >= y.hi, x, y),
    "le": lambda x, y: _decided(x.hi <= y.lo, x.lo > y.hi, x, y),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
    "rint": _rounding(round),
}

# Integers alone. Each takes the width in bits as well.


def _corners(combine: Callable[[int, int], int], x: Range, ys: list[int]) -> Range:
    corners = [combine(a, b) for a in x[:2] for b in ys]
    return Range(min(corners), max(corners), True)


def _signed_span(x: Range, y: Range) -> tuple[int, int]:
    """The bounds of all integers that need no more bits than these."""
    size = 1 << max(~x.lo, ~y.lo, x.hi, y.hi, 0).bit_length()
    return -size if min(x.lo, y.lo) < 0 else 0, size - 1


def _and(x: Range, y: Range, bits: int) -> Range:
    limits = [side.hi for side in (x, y) if side.lo >= 0]
    lo, hi = (0, min(limits)) if limits else _signed_span(x, y)
    return Range(lo, hi, True, False, x.zeros | y.zeros, x.ones & y.ones)


def _or(x: Range, y: Range, bits: int) -> Range:
    if x.lo >= 0 and y.lo >= 0:
        lo, hi = max(x.lo, y.lo), min(x.hi + y.hi, _signed_span(x, y)[1])
    else:
        lo, hi = _signed_span(x, y)
    return Range(lo, hi, True, False, x.zeros & y.zeros, x.ones | y.ones)


def _xor(x: Range, y: Range, bits: int) -> Range:
    zeros, ones = x.zeros & y.zeros | x.ones & y.ones, x.zeros & y.ones | x.ones & y.zeros
    return Range(*_signed_span(x, y), True, False, zeros, ones)


def _shift_counts(count: Range, bits: int) -> list[int]:
    return [min(max(count.lo, 0), bits), bits if count.lo < 0 else min(count.hi, bits)]


def _shift_left(x: Range, count: Range, bits: int) -> Range:
    least, most = _shift_counts(count, bits)
    zeros, ones = (x.zeros, x.ones) if least == most else (_low_zeros(x), 0)
    return _corners(operator.lshift, x, [least, most])._replace(zeros=(zeros + 1 << least) - 1, ones=ones << least)


def _shift_right(x: Range, count: Range, bits: int) -> Range:
    least, most = _shift_counts(count, bits)
    found = _corners(operator.rshift, x, [least, most])
    return found._replace(zeros=x.zeros >> least, ones=x.ones >> least) if least == most else found


def _floor_quotient(x: Range, y: Range, bits: int) -> Range:
    divisors = [divisor for divisor in (y.lo, -1, 0, 1, y.hi) if y.holds(divisor)]
    return _corners(lambda a, b: a // b if b else 0, x, divisors)


def _integer_power(x: Range, y: Range, bits: int) -> Range:
    size = max(x.magnitude, 1) ** min(max(y.hi, 0), bits + 1)
    return Range(0 if x.lo >= 0 else -size, size, True)


INTEGER: dict[str, Callable[..., Range]] = {
    "and": _and,
    "or": _or,
    "xor": _xor,
    "shl": _shift_left,
    "shr": _shift_right,
    "floordiv": _floor_quotient,
    "pow": _integer_power,
}

# Floats alone: results that are approximated, and so need padding


def _saturating(function: Callable[[float], float], x: float, pole: float) -> float:
    try:
        return function(x)
    except OverflowError:
        return math.copysign(INF, x)
    except ValueError:
        return pole


def _increasing(function: Callable[[float], float], lo: float = -INF, hi: float = INF) -> Callable[[Range], Range]:
    def apply(x: Range) -> Range:
        first, last = (min(max(bound, lo), hi) for bound in x[:2])
        bounds = [_saturating(function, bound, -INF if bound == lo else INF) for bound in (first, last)]
        return Range(bounds[0], bounds[1], nan=x.nan or not x.within(lo, hi))

    return apply


def reciprocal(x: Range) -> Range:
    # A zero may have either sign, whichever side the other elements are on.
    return Range(-INF, INF, nan=x.nan) if x.holds(0) else Range(1 / x.hi, 1 / x.lo, nan=x.nan)


def _quotient(x: Range, y: Range) -> Range:
    nan = x.nan or y.nan or (x.holds(0) and y.holds(0)) or not (x.finite or y.finite)
    return multiply(x, reciprocal(y))._replace(nan=nan)


def _float_floor_quotient(x: Range, y: Range) -> Range:
    quotient = _quotient(x, y)
    return Range(quotient.lo - 1, quotient.hi, nan=quotient.nan or not x.finite)


def _wave(x: Range) -> Range:
    return Range(-1.0, 1.0, nan=x.nan or not x.finite)


def _tangent(x: Range) -> Range:
    # No float is near enough to a pole to overflow float32, but float16 is narrower, and rounding will say so.
    return _increasing(math.tan)(x) if x.within(-1.5, 1.5) else Range(-1e30, 1e30, nan=x.nan or not x.finite)


def _power(x: Range, y: Range) -> Range:
    size = _exp(multiply(_log(absolute(x)), y))
    even = y.lo == y.hi and y.finite and y.lo % 2 == 0
    nan = x.nan or y.nan or (x.lo < 0 and not y.integral)
    lo = size.lo if x.lo > 0 or even else 0.0 if x.lo == 0 and y.lo >= 0 else -size.hi
    return padded(Range(lo, size.hi, nan=nan), 1e-12)


_exp, _log, _sqrt = _increasing(math.exp), _increasing(math.log, 0.0), _increasing(math.sqrt, 0.0)

APPROXIMATE: dict[str, Callable[..., Range]] = {
    "div": _quotient,
    "floordiv": _float_floor_quotient,
    "pow": _power,
    "sqrt": _sqrt,
    "rsqrt": lambda x: reciprocal(_sqrt(x)),
    "rsqrt_seed": lambda x: padded(reciprocal(_sqrt(absolute(x))), 2.0**-3),
    "cbrt": _increasing(math.cbrt),
    "hypot": lambda x, y: Range(
        math.hypot(x.least_magnitude, y.least_magnitude), math.hypot(x.magnitude, y.magnitude), nan=x.nan or y.nan
    ),
    "exp": _exp,
    "exp2": _increasing(math.exp2),
    "expm1": _increasing(math.expm1),
    "log": _log,
    "log2": _increasing(math.log2, 0.0),
    "log10": _increasing(math.log10, 0.0),
    "log1p": _increasing(math.log1p, -1.0),
    "erf": _increasing(math.erf),
    "sin": _wave,
    "cos": _wave,
    "tan": _tangent,
    "asin": _increasing(math.asin, -1.0, 1.0),
    "acos": lambda x: Range(0.0, math.pi, nan=x.nan or not x.within(-1, 1)),
    "atan": _increasing(math.atan),
    "atan2": lambda y, x: Range(-math.pi, math.pi, nan=x.nan or y.nan),
    "sinh": _increasing(math.sinh),
    "cosh": lambda x: _increasing(math.cosh)(absolute(x)),
    "tanh": _increasing(math.tanh),
    "asinh": _increasing(math.asinh),
    "acosh": _increasing(math.acosh, 1.0),
    "atanh": _increasing(math.atanh, -1.0, 1.0),
}
