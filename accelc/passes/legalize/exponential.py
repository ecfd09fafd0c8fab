"""Exponentials, logarithms, powers, the hyperbolic functions and erf."""

import math
from decimal import Context
from fractions import Fraction

from accelc.passes.legalize import polynomials
from accelc.passes.legalize.algebraic import WIDE, high_half
from accelc.passes.legalize.expander import expands
from accelc.passes.legalize.polynomials import fit, scaled
from accelc.passes.legalize.terms import Term, bits_of, fma, horner, leading_bits, rounding_shift, times_sign, where

LN2, LN10 = (Fraction(Context(prec=60).ln(number)) for number in (2, 10))
LOG2_E = float(1 / LN2)
REDUCTION_OPS = 6  # what reducing the argument of exp and scaling its result cost
MULTIPLIED_POWERS = 4  # the largest exponent that repeated multiplication keeps within 4 ulp


def _split(number: Fraction, bits: int) -> tuple[float, float]:
    """A head of so many bits, and the rest."""
    head = leading_bits(number, bits)
    return head, float(number - Fraction(head))


def _ln2_parts(x: Term) -> tuple[float, float]:
    """The head's product with any exponent is exact."""
    return _split(LN2, x.format.fraction_bits - x.format.bias.bit_length() - 1)


def _minus_doublings(x: Term, count: Term) -> Term:
    """x - count * ln 2."""
    b = x.b
    error = abs(Fraction(float(x.dtype.type(LN2))) - LN2) if b.fused_bits(x.dtype) else 2 * x.format.roundoff
    # The error is relative to a result near 2 ** count, so an absolute tolerance may cover every negative count.
    reach = count.range.hi if b.absolute_tolerance > error else count.range.magnitude
    if reach * error < b.tolerance(x) / 3:
        return fma(count, -float(LN2), x)
    head, tail = _ln2_parts(x)
    return fma(count, -tail, fma(count, -head, x))


def _power_of_two(biased: Term) -> Term:
    """2 ** n, from the float n + bias + rounding_shift. An exponent field of 0 or all ones gives 0 or infinity."""
    return (biased.signed << biased.format.fraction_bits).floating


def _biasing_shift(x: Term) -> float:
    return rounding_shift(x.format) + x.format.bias


def anchored(rate: float, low: float, high: float, tolerance: float) -> tuple[float, ...]:
    """exp(rate * r), exactly 1 at zero."""
    series = scaled(polynomials.exponential(rate), 1, skip=1)
    return (1.0, *fit(series, low, high, tolerance / max(-low, high)))


def _whole_polynomial(x: Term, rate: float) -> Term | None:
    """exp(rate * x) without reducing x, where a narrow range and a loose tolerance make that shorter."""
    b, (low, high) = x.b, x.range[:2]
    if not x.range.within(-4, 4):
        return None
    least, most = math.exp(rate * low), math.exp(rate * x.range.magnitude)
    tolerance = max(b.absolute_tolerance, b.tolerance(x) * least)
    if tolerance < x.format.roundoff * most * 4:
        return None
    whole = fit(polynomials.exponential(rate), low, high, tolerance * 0.9)
    reduced = fit(polynomials.exponential(1.0), -0.35, 0.35, b.tolerance(x))
    return horner(x, whole) if len(whole) <= len(reduced) + REDUCTION_OPS // 2 else None


def _exponential(x: Term, rate: float, doublings: int = 0, tail: Term | None = None) -> Term:
    """exp(rate * x + tail) * 2 ** doublings, for a rate of 1 or ln 2."""
    b, form = x.b, x.format
    per_doubling = float(LN2) / rate
    safe = (form.bias - 4) * per_doubling
    is_normal = x.range.hi < safe and (x.range.lo > -safe or b.absolute_tolerance > form.tiny * 64)
    if is_normal:
        x, shift = x.at_least(-safe), rounding_shift(form) + doublings
        biased = fma(x, 1 / per_doubling, shift) if rate == 1 else x + shift
        count, reach = biased - shift, (-0.501 * per_doubling, 0.501 * per_doubling)
    else:
        # Just past these ends the exponent field is 0 or all ones.
        x = x.at_least((-form.bias - doublings + 0.25) * per_doubling)
        x = x.at_most((form.bias - doublings + 1.25) * per_doubling)
        # Rounding down keeps the polynomial in [1, 2), so the power of two overflows just when the result does.
        count = (x * (LOG2_E * (1 - 2 * form.roundoff)) if rate == 1 else x).apply("floor")
        biased, reach = count + (_biasing_shift(x) + doublings), (-0.001, 1.001 * per_doubling)
    rest = _minus_doublings(x, count) if rate == 1 else x - count
    if tail is not None:
        rest += tail
    if b.is_strict(x):
        polynomial = horner(rest, anchored(rate, *reach, b.tolerance(x) * 1.5))
    else:
        polynomial = horner(rest, fit(polynomials.exponential(rate), *reach, b.tolerance(x) * 0.5))
    scale = _power_of_two(biased)
    return (polynomial.signed + scale.signed).floating if is_normal else polynomial * scale


@expands("exp", WIDE)
def exp(x: Term) -> Term:
    whole = _whole_polynomial(x, 1.0)
    return _exponential(x, 1.0) if whole is None else whole


@expands("exp2", WIDE)
def exp2(x: Term) -> Term:
    whole = _whole_polynomial(x, float(LN2))
    return _exponential(x, float(LN2)) if whole is None else whole


@expands("expm1", WIDE)
def expm1(x: Term) -> Term:
    form = x.format
    x = x.at_least(-form.fraction_bits - 1).at_most((form.bias + 1.25) * float(LN2))
    biased = fma(x, LOG2_E, _biasing_shift(x))
    rest = _minus_doublings(x, biased - _biasing_shift(x))
    series = scaled(polynomials.exponential(1.0), 1, skip=2)
    small = fma(rest * rest, horner(rest, fit(series, -0.348, 0.348, x.b.tolerance(x) * 2)), rest)
    # The largest power of two is made in two steps.
    is_large = x > form.bias * 0.6
    scale = _power_of_two(where(is_large, biased - 1, biased))
    result = fma(scale, small, scale - 1)
    return where(is_large, result + result, result)


def _exponent_and_significand(x: Term) -> tuple[Term, Term]:
    """The integer k, and m between sqrt(1/2) and sqrt(2), such that x = m * 2 ** k."""
    form = x.format
    exponent = (x.signed - bits_of(math.sqrt(0.5), x.dtype)) >> form.fraction_bits
    significand = (x.signed - (exponent << form.fraction_bits)).floating
    return exponent, significand


def _log_of_parts(exponent: Term, fraction: Term, ln_base: Fraction = Fraction(1)) -> Term:
    """The logarithm of (1 + fraction) * 2 ** exponent."""
    b, form = fraction.b, fraction.format
    count, per_unit = exponent.cast(fraction.dtype), 1 / ln_base
    low, high = max(fraction.range.lo, -0.293), min(fraction.range.hi, 0.4143)
    low, high = (low, high) if low < high else (-0.293, 0.4143)
    if not b.is_strict(fraction):
        # A tolerance that comes from an absolute one is relative to the largest result.
        tolerance = max(b.tolerance(fraction) * 0.8 * float(per_unit), b.absolute_tolerance * 2)
        series = fit(scaled(polynomials.logarithm, float(per_unit)), low, high, tolerance)
        return fma(count, float(LN2 * per_unit), fraction * horner(fraction, series))
    series = fit(
        scaled(polynomials.logarithm, float(per_unit), skip=1), low, high, b.tolerance(fraction) * per_unit * 2
    )
    head, tail = _split(per_unit, form.fraction_bits - 4)
    if tail:
        total = fma(fraction, head, fraction * horner(fraction, (tail, *series)))
    else:
        total = fma(fraction * fraction, horner(fraction, series), fraction)
    head, tail = _split(LN2 * per_unit, form.fraction_bits - form.bias.bit_length() - 1)
    return fma(count, head, fma(count, tail, total)) if tail else count + total


def _logarithm(x: Term, ln_base: Fraction) -> Term:
    exponent, significand = _exponent_and_significand(x)
    result = _log_of_parts(exponent, significand - 1, ln_base)
    return where(x.equals(0), -math.inf, where(x.equals(math.inf), x, result))


@expands("log", WIDE)
def log(x: Term) -> Term:
    return _logarithm(x, Fraction(1))


@expands("log2", WIDE)
def log2(x: Term) -> Term:
    return _logarithm(x, LN2)


@expands("log10", WIDE)
def log10(x: Term) -> Term:
    return _logarithm(x, LN10)


@expands("log1p", WIDE)
def log1p(x: Term) -> Term:
    form = x.format
    exponent, significand = _exponent_and_significand(x + 1)
    # Taken from x itself, the fraction keeps the bits that the sum lost.
    scale = (bits_of(1, x.dtype) - (exponent << form.fraction_bits)).floating
    fraction = where(x > 1 / form.roundoff, significand - 1, fma(x, scale, scale - 1))
    fraction = where(x < -0.5, significand - 1, fraction)
    return where(x.equals(-1), -math.inf, where(x.equals(math.inf), x, _log_of_parts(exponent, fraction)))


@expands("tanh", WIDE)
def tanh(x: Term) -> Term:
    saturated = x.format.fraction_bits / 2
    grown = (x.at_least(-saturated).at_most(saturated) * 2).apply("expm1")
    return grown / (grown + 2)


def _half_exponential(size: Term, sign: int) -> Term:
    """(exp(size) + sign * exp(-size)) / 2."""
    half = _exponential(size, 1.0, doublings=-1).assuming(0.25, math.inf)
    return fma(1 / half.at_most(1 / size.format.roundoff), sign / 4, half)


@expands("cosh", WIDE)
def cosh(x: Term) -> Term:
    return _half_exponential(abs(x), 1)


@expands("sinh", WIDE)
def sinh(x: Term) -> Term:
    series = fit(scaled(polynomials.hyperbolic_sine, 1, skip=1), 0.0, 4.0, x.b.tolerance(x) / 4)
    near = x * fma(x * x, horner(x * x, series), 1)
    return where(abs(x) < 2, near, times_sign(_half_exponential(abs(x), -1), x))


def _log_of_twice_or(size: Term, usual: Term) -> Term:
    """log(2 * size) where size is so large that squaring it could overflow, else log1p(usual)."""
    is_large = size > 4 / size.format.roundoff
    logarithm = where(is_large, size, usual).apply("log1p")
    return where(is_large, logarithm + float(LN2), logarithm)


@expands("asinh", WIDE)
def asinh(x: Term) -> Term:
    size = abs(x).at_most(8 / x.format.roundoff)
    usual = size + size * size / (1 + fma(size, size, 1).apply("sqrt"))
    return times_sign(_log_of_twice_or(abs(x), usual), x)


@expands("acosh", WIDE)
def acosh(x: Term) -> Term:
    excess = x.at_most(8 / x.format.roundoff) - 1
    return _log_of_twice_or(x, excess + fma(excess, excess, excess * 2).apply("sqrt"))


@expands("atanh", WIDE)
def atanh(x: Term) -> Term:
    size = abs(x)
    return times_sign((size * 2 / (1 - size)).apply("log1p") * 0.5, x)


@expands("erf", WIDE)
def erf(x: Term) -> Term:
    tolerance = x.b.tolerance(x)
    near = x * horner(x * x, fit(polynomials.error_function, 0.0, 1.0, tolerance / 2))
    # From here on the result rounds to 1.
    end = min(max(math.sqrt(-math.log(tolerance * 2)), 1.5), max(x.range.magnitude, 1.5))
    edges = (1.0, 2.0, 3.5, end) if end > 4.5 else (1.0, end)
    size, rest = abs(x), x.like(0)
    for low, high in reversed(list(zip(edges, edges[1:], strict=False))):
        centre = round((low + high) * 4) / 8
        series = fit(polynomials.complementary_error_function(centre), low - centre, high - centre, tolerance / 2)
        rest = where(size <= high, horner(size - centre, series), rest)
    return where(size < 1, near, times_sign(1 - rest, x))


@expands("pow", WIDE)
def small_power(x: Term, y: Term) -> Term | None:
    """Constant powers that a few products and a root reach."""
    power = y.range.constant
    if power is None or abs(power) > MULTIPLIED_POWERS or power * 2 % 1:
        return None
    if power == 0:
        return x.like(1)
    if power % 1:
        if abs(power) > 1.5:
            return None
        root = x.apply("abs").apply("sqrt" if power > 0 else "rsqrt")
        root = root if abs(power) < 1 else root * x.apply("abs") if power > 0 else root / x.apply("abs")
        return where((x < 0) & ~x.is_infinite, math.nan, root) if x.b.chip.has_nan else root
    if power < -2:
        return None
    squared = x * x
    if power < 0:
        return 1 / x if power == -1 else 1 / x / x
    return x if power == 1 else squared if power == 2 else squared * (x if power == 3 else squared)


def _two_sum(larger: Term, smaller: Term) -> tuple[Term, Term]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _short_product(x: Term, x_tail: Term, y: Term, y_tail: Term) -> tuple[Term, Term]:
    """(x + x_tail) * (y + y_tail), for x and y of half a significand: a head as short, and the rest."""
    product = x * y
    head = high_half(product)
    return head, fma(x, y_tail, fma(x_tail, y + y_tail, product - head))


def _wide_logarithm(x: Term) -> tuple[Term, Term]:
    """log(x) to about ten bits more than a float holds: a head of half a significand, and the rest."""
    form = x.format
    exponent, significand = _exponent_and_significand(x)
    # log(m) = 2 atanh(s), with s = (m - 1) / (m + 1)
    significand = significand.at_least(0.5).at_most(2)
    above, below = significand - 1, high_half(significand + 1)
    inverse = 1 / (significand + 1)
    s = high_half(above * inverse)
    s_tail = fma(-s, significand - (below - 1), fma(-s, below, above)) * inverse
    square, square_tail = _short_product(s, s_tail, s, s_tail)
    whole_square = square + square_tail
    series = fit(scaled(polynomials.hyperbolic_arctangent, 2, skip=2), 0.0, 0.0295, form.roundoff * 32 / form.bias)
    head, tail = _split(Fraction(2, 3), form.fraction_bits // 2)
    factor_tail = fma(whole_square, horner(whole_square, series), tail)
    factor = high_half(factor_tail + head)
    cube = _short_product(square, square_tail, s, s_tail)
    cubic, cubic_tail = _short_product(*cube, factor, (head - factor) + factor_tail)
    count, (ln2, ln2_tail) = exponent.cast(x.dtype), _ln2_parts(x)
    total, first_tail = _two_sum(count * ln2, s * 2)
    total, second_tail = _two_sum(total, cubic)
    rest = fma(s_tail, 2, fma(count, ln2_tail, cubic_tail + (first_tail + second_tail)))
    leading = high_half(total + rest)
    return leading, (total - leading) + rest


@expands("pow", WIDE)
def power(x: Term, y: Term) -> Term:
    b, size = x.b, abs(x)
    # Beyond this every base but 1 overflows or underflows.
    reach = 4 * x.format.bias / x.format.roundoff
    exponent = y.at_least(-reach).at_most(reach)
    if b.fast:
        with b.strictly():
            logarithm = size.apply("log2")
        result = (logarithm * exponent).apply("exp2")
    else:
        with b.strictly():
            head, tail = _wide_logarithm(size)
        short = high_half(exponent)
        product, product_tail = _two_sum(head * short, fma(exponent - short, head, exponent * tail))
        result = _exponential(product, 1.0, tail=product_tail.at_least(-0.001).at_most(0.001))
    extreme = where(x.is_zero ^ (y < 0), 0, math.inf, like=x)
    result = where(x.is_zero | x.is_infinite, extreme, result)
    is_odd = y.equals(y.apply("floor")) & (y * 0.5).differs((y * 0.5).apply("floor"))
    result = where(is_odd, times_sign(result, x), result)
    if b.chip.has_nan:
        is_invalid = (x < 0) & ~x.is_infinite & y.differs(y.apply("floor"))
        result = where(is_invalid | x.differs(x) | y.differs(y), math.nan, result)
    return where(y.equals(0) | x.equals(1), 1, result)
