"""Elementary functions, quotients and rounding in SFPU instructions. Ranges decide which special cases need code.

Strict results are within 3 ulp of float32. `coarse` ones, for bfloat16 and for precision="fast", are within 2^-11.
"""

import math
from collections.abc import Sequence
from functools import reduce
from math import frexp, inf, nan

from accelc.backends.tensix.plan.vector.instructions import (
    AND,
    COPY_SIGN,
    EXPONENT,
    INFINITY,
    SMALLER,
    TO_FLOAT,
    TO_SHORT,
    Builder,
    Test,
    Vector,
    float_of,
    word_of,
)
from accelc.passes.intervals import Range
from accelc.passes.legalize import polynomials
from accelc.passes.legalize.algebraic import RECIPROCAL_OFFSET, ROOT_OFFSET
from accelc.passes.legalize.exponential import anchored

BIAS, TINY, WHOLE = 127, 2.0**-126, 2.0**23
ROUNDING_SHIFT = 1.5 * WHOLE  # a sum with it has the nearest integer in its low bits
LN2, ROOT_HALF = math.log(2), math.sqrt(0.5)
LN2_HEAD = 0.693359375  # short enough for its product with any exponent to be exact
UNDERFLOWS, OVERFLOWS = 88.0, 90.0  # magnitudes of an argument at which exp is 0, and infinite as well
LAMBERT, SATURATES = ((135135, 17325, 378, 1), (135135, 62370, 3150, 28)), 4.5
COARSE_ERROR, STRICT_ERROR = 2.0**-12, 2.0**-24
HUGE, SHRINK = 2.0**100, 2.0**-64  # a divisor whose reciprocal might underflow, and what both operands are scaled by


def _polynomial(b: Builder, x: Vector, coefficients: Sequence[float]) -> Vector:
    """The constant comes first."""
    return reduce(lambda total, each: b.multiply_add(total, x, each), coefficients[-2::-1], b.vector(coefficients[-1]))


def exp(b: Builder, x: Vector, span: Range, coarse: bool) -> Vector:
    halves = span.hi > UNDERFLOWS  # the power of two may be beyond float32's, so it is made as two factors
    sign, bias = 1.0, BIAS * (1 + halves)
    if span.magnitude > UNDERFLOWS:
        # Only a NaN comes out negative, and so wins the minimum.
        size = b.is_nan(x).vector if span.nan else b.absolute(x)
        size = b(SMALLER, size, OVERFLOWS if halves else UNDERFLOWS)
        x, sign = (size, -1.0) if span.hi <= 0 else (b(COPY_SIGN, size, x), 1.0)
    if coarse:
        doublings = b.multiply_add(x, sign / LN2, float(bias))
        count = b(TO_SHORT, doublings)
        rest, rate = b.subtract(doublings, b(TO_FLOAT, count)), LN2
    else:
        count = b.multiply_add(x, sign / LN2, ROUNDING_SHIFT + bias)
        whole = b.subtract(count, ROUNDING_SHIFT + bias)
        rest = b.multiply_add(whole, -sign * LN2_HEAD, x)
        rest, rate = b.multiply_add(whole, sign * (LN2_HEAD - LN2), rest), sign
    reach = 0.501 * LN2 / abs(rate)
    result = _polynomial(b, rest, anchored(rate, -reach, reach, COARSE_ERROR * 2 if coarse else STRICT_ERROR))
    if halves:
        half = b.shift(count, -1)
        count = b.minus(count, half)
        result = b.multiply(result, b.shift(half, 23))
    return b.multiply(result, b.shift(count, 23))


def log(b: Builder, x: Vector, span: Range, coarse: bool) -> Vector:
    # x is 2^whole * (1 + rest), with the second factor between the roots of 1/2 and of 2.
    moved = b.plus(x, word_of(1.0) - word_of(ROOT_HALF))
    whole = b.subtract(b(TO_FLOAT, b(EXPONENT, moved)), float(BIAS))
    rest = b.subtract(b.plus(b(AND, moved, int(WHOLE) - 1), word_of(ROOT_HALF)), 1.0)
    series = polynomials.scaled(polynomials.logarithm, 1, skip=1)
    fitted = polynomials.fit(series, ROOT_HALF - 1, 2 * ROOT_HALF - 1, 2 * (COARSE_ERROR if coarse else STRICT_ERROR))
    result = b.multiply_add(b.multiply(_polynomial(b, rest, fitted), rest), rest, rest)
    result = b.multiply_add(whole, LN2, result)
    if span.hi == inf or span.nan:
        result = b.select(Test(b.minus(b(EXPONENT, x), 255), "<"), result, x)
    if span.lo < 0:
        result = b.select(Test(x, "<"), nan, result)
    return b.select(b.is_zero(x), -inf, result) if span.lo < TINY else result


def coarse_tanh(b: Builder, x: Vector, span: Range, coarse: bool) -> Vector:
    """Lambert's continued fraction, cut after seven terms. Beyond SATURATES, tanh is within 2^-12 of 1."""
    size = b.is_nan(x).vector
    square = b.multiply(size, size)
    above, below = (_polynomial(b, square, [each / side[0] for each in side]) for side in LAMBERT)
    result = b.multiply(b.multiply(above, size), _reciprocal(b, below, Range(1, HUGE), coarse))
    return b(COPY_SIGN, b.select(Test(b.minus(size, SATURATES), "<"), result, 1.0), x)


def _seed(exponent: float) -> int:
    """The word to subtract a float's bits from for a first guess, cut to the half that one instruction loads."""
    return round(exponent * 2**7) << 16


def _inverse_root(b: Builder, x: Vector, coarse: bool) -> Vector:
    """For a positive, finite x."""
    negated = b.negate(x)
    y = b.minus(_seed(1.5 * BIAS - ROOT_OFFSET), b.shift(x, -1))
    # With r = 1 - x y^2, the answer is y (1 + r / 2 + 3 r^2 / 8 + ...).
    residual = b.multiply_add(b.multiply(negated, y), y, 1.0)
    y = b.multiply_add(b.multiply(y, residual), b.multiply_add(residual, 0.375, 0.5), y)
    if coarse:
        return y
    residual = b.multiply_add(b.multiply(negated, y), y, 1.0)
    return b.multiply_add(b.multiply(y, residual), 0.5, y)


def _at_the_ends(b: Builder, x: Vector, span: Range, root: Vector, inverse: bool) -> Vector:
    if span.hi == inf:
        root = b.select(Test(b.xor(x, INFINITY), "=="), 0.0 if inverse else x, root)
    if span.lo < 0:
        root = b.select(Test(x, "<"), nan, root)
    if span.lo < TINY:
        root = b.select(b.is_zero(x), b(COPY_SIGN, inf if inverse else 0.0, x), root)
    return root


def rsqrt(b: Builder, x: Vector, span: Range, coarse: bool) -> Vector:
    return _at_the_ends(b, x, span, _inverse_root(b, x, coarse), inverse=True)


def sqrt(b: Builder, x: Vector, span: Range, coarse: bool) -> Vector:
    inverse = _inverse_root(b, x, coarse)
    root = b.multiply(x, inverse)
    if not coarse:  # a step on the root itself makes that of a square exact; halving first keeps it finite
        shortfall = b.multiply_add(b.multiply(root, -0.5), root, b.multiply(x, 0.5))
        corrected = b.multiply_add(shortfall, inverse, root)
        root = b.select(Test(b.minus(b(EXPONENT, x), 8), "<"), root, corrected) if span.lo < 1 / HUGE else corrected
    return _at_the_ends(b, x, span, root, inverse=False)


def divide(b: Builder, x: Vector, y: Vector, above: Range, below: Range, coarse: bool) -> Vector:
    divisor, numerator = y, None if above.constant == 1 else x
    if below.magnitude > HUGE:
        scale = b.select(Test(b.minus(b(EXPONENT, y), BIAS + 100), "<"), 1.0, SHRINK)
        numerator, y = b.multiply(x, scale) if numerator else scale, b.multiply(y, scale)
    inverse = _reciprocal(b, y, below, coarse)
    if below.least_magnitude < TINY:  # scaling lost the sign of a zero
        inverse = b.select(b.is_zero(divisor), b(COPY_SIGN, inf, divisor), inverse)
    if numerator is None:
        return inverse
    x, quotient = numerator, b.multiply(numerator, inverse)
    is_power_of_two = below.constant is not None and abs(frexp(below.constant)[0]) == 0.5
    if coarse or above.constant == 1 or is_power_of_two:
        return quotient
    # One step on the quotient itself makes it exact whenever it can be, as in 49 / 49.
    remainder = b.multiply_add(b.negate(y), quotient, x)
    corrected = b.multiply_add(remainder, inverse, quotient)
    if below.finite and above.integral and above.magnitude < min(below.least_magnitude, 1) * HUGE:
        return corrected
    return b.select(Test(b.minus(b(EXPONENT, remainder), b(EXPONENT, x)), "<"), corrected, quotient)


def _reciprocal(b: Builder, y: Vector, span: Range, coarse: bool) -> Vector:
    word = b.word(y)
    if word is not None and span.least_magnitude >= TINY:
        return b.vector(1 / float_of(word))
    inverse, negated = b.minus(_seed(2 * BIAS - RECIPROCAL_OFFSET), y), b.negate(y)
    error = b.multiply_add(negated, inverse, 1.0)
    inverse = b.multiply_add(inverse, b.multiply_add(error, error, error), inverse)
    if not coarse:
        inverse = b.multiply_add(inverse, b.multiply_add(negated, inverse, 1.0), inverse)
    if not span.finite:
        inverse = b.select(Test(b.xor(b.absolute(y), INFINITY), "=="), b(COPY_SIGN, 0.0, y), inverse)
    return inverse


def rounded(b: Builder, kind: str, x: Vector, span: Range) -> Vector:
    """`kind` is rint, floor, ceil or trunc."""
    if kind == "ceil":
        return b.negate(rounded(b, "floor", b.negate(x), span))
    if kind == "trunc":
        return b(COPY_SIGN, rounded(b, "floor", b.absolute(x), span), x)
    size = b.absolute(x)
    nearest = b(COPY_SIGN, b.add(b.add(size, WHOLE), -WHOLE), x)
    if span.magnitude >= WHOLE:
        nearest = b.select(Test(b.minus(size, WHOLE), "<"), nearest, x)
    return nearest if kind == "rint" else b.select(Test(b.subtract(x, nearest), "<"), b.add(nearest, -1.0), nearest)
