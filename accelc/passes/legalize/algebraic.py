"""Division and roots by Newton's iteration, rounding, remainders and the other simple ops on floats."""

import math

from accelc.ir.types import FLOAT32, FLOAT64
from accelc.passes.legalize import polynomials
from accelc.passes.legalize.expander import expands
from accelc.passes.legalize.terms import Term, bits_of, fma, horner, rounding_shift, times_sign, where

WIDE = frozenset({FLOAT32, FLOAT64})

# A float's bits are roughly its logarithm, so subtracting them from a constant gives a first guess at a negative
# power. Each pair is the offset of that constant, in units of the exponent field, and the error that it leaves.
RECIPROCAL_OFFSET, RECIPROCAL_ERROR = 5 - 2 * math.sqrt(6), 0.0506
ROOT_OFFSET, ROOT_ERROR = 0.06755, 0.0345


@expands("neg", WIDE)
def negate(x: Term) -> Term:
    return (x.signed ^ (1 << (x.width - 1))).floating


@expands("abs", WIDE)
def absolute(x: Term) -> Term:
    return (x.signed & ((1 << (x.width - 1)) - 1)).floating


@expands("fma", WIDE)
def multiply_then_add(x: Term, y: Term, z: Term) -> Term:
    return x * y + z


@expands("le", WIDE)
def less_or_equal(x: Term, y: Term) -> Term:
    return (x < y) | x.equals(y) if x.range.nan or y.range.nan else ~(y < x)


@expands("min", WIDE)
def minimum(x: Term, y: Term) -> Term:
    return where((x < y) | x.differs(x), x, y)


@expands("max", WIDE)
def maximum(x: Term, y: Term) -> Term:
    return where((x > y) | x.differs(x), x, y)


@expands("rint", WIDE)
def round_to_even(x: Term) -> Term:
    whole = 2.0**x.format.fraction_bits
    if x.range.magnitude <= whole / 2:
        return (x + rounding_shift(x.format)) - rounding_shift(x.format)
    return where(abs(x) < whole, times_sign((abs(x) + whole) - whole, x), x)


@expands("floor", WIDE)
def round_down(x: Term) -> Term:
    nearest = x.apply("rint")
    return where(nearest > x, nearest - 1, nearest)


@expands("ceil", WIDE)
def round_up(x: Term) -> Term:
    return -(-x).apply("floor")


@expands("trunc", WIDE)
def round_towards_zero(x: Term) -> Term:
    return times_sign(abs(x).apply("floor"), x)


def _orders(error: float, tolerance: float) -> list[int]:
    """Newton steps, of order two or three, that bring an error down to the tolerance in the fewest ops."""
    needed = math.log(tolerance) / math.log(error)
    plans = [[3] * cubic + [2] * square for cubic in range(4) for square in range(3)]
    return min((plan for plan in plans if math.prod(plan) >= needed), key=sum)


def reciprocal(y: Term, tolerance: float) -> Term:
    """1 / y, for a normal y whose reciprocal is normal too."""
    form = y.format
    estimate = (round((2 * form.bias - RECIPROCAL_OFFSET) * 2**form.fraction_bits) - y.signed).floating
    for order in _orders(RECIPROCAL_ERROR, tolerance):
        error = fma(-y, estimate, 1)
        estimate = fma(estimate, error if order == 2 else fma(error, error, error), estimate)
    return estimate


@expands("div", WIDE)
def divide(x: Term, y: Term) -> Term:
    b, form = x.b, x.format
    # The reciprocal of a huge divisor would underflow, so the divisor and the quotient are both scaled down.
    scale = where(abs(y) > form.largest * form.roundoff**2, form.roundoff**2, 1, like=y)
    divisor = y * scale
    if (known := divisor.range.constant) is not None:
        inverse = y.like(1 / known if known else math.inf)
    else:
        inverse = reciprocal(divisor, b.tolerance(x))
        special = y.equals(0) | y.is_infinite
        inverse = where(special, times_sign(where(y.equals(0), math.inf, 0, like=y), y), inverse)
    quotient = inverse * x
    if b.is_strict(x) and x.range.constant != 1:
        # One step on the quotient itself makes it exact whenever it can be, as in 49 / 49.
        remainder = fma(-divisor, quotient, x)
        corrected = fma(remainder, inverse, quotient)
        is_finite = y.range.finite and x.range.magnitude < y.range.least_magnitude * form.largest / 2
        is_safe = is_finite and b.fused_bits(x.dtype)
        quotient = corrected if is_safe else where(abs(remainder) < abs(x), corrected, quotient)
    return quotient * scale


def _root(x: Term, inverse: bool) -> Term:
    """sqrt(x), or its reciprocal, for a finite x. The square root of zero is right too."""
    b, form = x.b, x.format
    if (error := b.chip.rsqrt_seed_error) is not None:
        estimate = x.apply("rsqrt_seed")
    else:
        start = round((1.5 * form.bias - ROOT_OFFSET) * 2**form.fraction_bits)
        estimate, error = (start - (abs(x).signed >> 1)).floating, ROOT_ERROR
    tolerance = b.tolerance(x) / 2
    # With e = 1 - x y^2, the answer is y / sqrt(1 - e). The last step is a plain one, so that squares have exact roots.
    last_error = math.sqrt(tolerance) / 2
    while error > last_error:
        reach = error * (2 + error)
        goal = max(last_error, error**3 / 2)
        series = polynomials.scaled(polynomials.inverse_root, 1, skip=1)
        residual = fma(-(x * estimate), estimate, 1)
        correction = horner(residual, polynomials.fit(series, -reach, reach, goal / reach))
        estimate, error = fma(estimate * residual, correction, estimate), goal
    root = x * estimate
    result = estimate if inverse else root
    return fma(result * 0.5, fma(-root, estimate, 1), result) if error > tolerance else result


@expands("sqrt", WIDE)
def square_root(x: Term) -> Term:
    return where(x.equals(math.inf), x, _root(x, inverse=False))


@expands("rsqrt", WIDE)
def inverse_square_root(x: Term) -> Term:
    at_zero = (x.signed & (1 << (x.width - 1)) | bits_of(math.inf, x.dtype)).floating if x.range.lo < 0 else math.inf
    return where(x.equals(0), at_zero, where(x.equals(math.inf), 0, _root(x, inverse=True)))


@expands("cbrt", WIDE)
def cube_root(x: Term) -> Term:
    size = abs(x)
    rough = math.sqrt(x.b.tolerance(x)) / 8
    with x.b.tolerating(rough):
        guess = (size.apply("log2") * (1 / 3)).apply("exp2")
    root = fma(size / (guess * guess) - guess, 1 / 3, guess)
    return where(x.is_zero | x.is_infinite | x.differs(x), x, times_sign(root, x))


@expands("hypot", WIDE)
def hypotenuse(x: Term, y: Term) -> Term:
    safe, factor = 2.0 ** (x.format.bias * 3 // 8), 2.0 ** (x.format.bias * 5 // 8)
    larger = abs(x).at_least(abs(y))
    is_large, is_small = larger > safe, larger < 1 / safe
    scale = where(is_large, 1 / factor, where(is_small, factor, 1, like=x))
    x_scaled, y_scaled = x * scale, y * scale
    length = fma(x_scaled, x_scaled, y_scaled * y_scaled).apply("sqrt")
    length *= where(is_large, factor, where(is_small, 1 / factor, 1, like=x))
    return where(x.is_infinite | y.is_infinite, math.inf, length) if x.range.nan or y.range.nan else length


def high_half(x: Term) -> Term:
    """x, cut to few enough bits that the product of two such is exact. What is left of x is exact too."""
    return (x.signed & -(1 << (x.format.fraction_bits // 2 + 1))).floating


def _long_division(x: Term, y: Term) -> tuple[Term, Term, Term]:
    """For |x| >= |y|, exactly: the remainder and |y| in units of y's binade, and that unit.

    It divides the significands, as many bits at a time as a product can hold.
    """
    form = x.format
    fraction_mask, one, exponent_mask = (1 << form.fraction_bits) - 1, bits_of(1, x.dtype), bits_of(math.inf, x.dtype)
    rest, divisor = (((side.signed & fraction_mask) | one).floating for side in (x, y))
    unit = y.signed & exponent_mask
    pending = ((x.signed & exponent_mask) - unit).at_least(0)
    fused_bits = x.b.fused_bits(x.dtype)
    step = (fused_bits or form.fraction_bits // 2 + 1) - 2
    with x.b.strictly():
        inverse = 1 / divisor
    binades = math.frexp(min(x.range.magnitude, form.largest))[1] - math.frexp(max(abs(y).range.lo, form.tiny))[1]
    for _ in range(max(binades - 1, 0) // step + 1):
        now = pending.at_most(step << form.fraction_bits)
        pending -= now
        rest *= (now + one).floating
        digit = rounding_shift(form) - fma(rest, inverse, rounding_shift(form))
        if fused_bits:
            rest = fma(digit, divisor, rest)
        else:
            rest = fma(digit, divisor - high_half(divisor), fma(digit, high_half(divisor), rest))
    return where(rest < 0, rest + divisor, rest), divisor, unit.floating


def _is_power_of_two(y: Term) -> bool:
    size = abs(y).range.constant
    return bool(size) and math.frexp(size)[0] == 0.5 and size < y.format.largest / 4


@expands("fmod", WIDE)
def truncated_remainder(x: Term, y: Term) -> Term:
    if _is_power_of_two(y):
        quotient = abs(x) * (1 / y.range.magnitude)
        return times_sign(where(quotient < math.inf, fma(quotient.apply("floor"), -y.range.magnitude, abs(x)), 0), x)
    rest, _, unit = _long_division(x, y)
    return where(abs(x) < abs(y), x, times_sign(rest * unit, x))


def _have_opposite_signs(x: Term, y: Term) -> Term:
    return ((x < 0) & (y > 0)) | ((x > 0) & (y < 0))


@expands("mod", WIDE)
def floored_remainder(x: Term, y: Term) -> Term:
    if y.range.constant == 1:
        return x - x.apply("floor")
    if _is_power_of_two(y):
        rest = x.apply("fmod", y)
        return where(_have_opposite_signs(rest, y), rest + y, rest)
    (rest, divisor, unit), crosses = _long_division(x, y), _have_opposite_signs(x, y)
    rest = where(crosses & (rest > 0), divisor - rest, rest)
    return where(abs(x) < abs(y), where(crosses, x + y, x), times_sign(rest * unit, y))


@expands("floordiv", WIDE)
def floored_quotient(x: Term, y: Term) -> Term:
    rest = where(y.is_zero, 0, x.apply("fmod", y))
    with x.b.strictly():
        quotient = ((x - rest) / y).apply("rint")
    return where(_have_opposite_signs(rest, y), quotient - 1, quotient)
