"""The circular functions and their inverses."""

import math
from fractions import Fraction
from functools import cache

from accelc.passes.legalize import polynomials
from accelc.passes.legalize.algebraic import WIDE
from accelc.passes.legalize.expander import expands
from accelc.passes.legalize.polynomials import Series, fit, scaled
from accelc.passes.legalize.terms import Term, fma, horner, leading_bits, rounding_shift, times_sign, where

PI_BITS = 1400  # enough to reduce the largest float64
EIGHTH_TURN = 0.79  # pi / 4, and room for a quadrant that rounded the other way


@cache
def _pi() -> Fraction:
    """By Machin's formula."""

    def arccotangent(n: int) -> int:
        total, power, index = 0, (1 << PI_BITS) // n, 1
        while power:
            total += power // index if index % 4 == 1 else -(power // index)
            power, index = power // (n * n), index + 2
        return total

    return Fraction(16 * arccotangent(5) - 4 * arccotangent(239), 1 << PI_BITS)


def _odd_polynomial(x: Term, series: Series, reach: float) -> Term:
    """An odd function that starts as x does, for |x| up to `reach`."""
    square = min(reach, max(x.range.magnitude, 2.0**-10)) ** 2
    coefficients = fit(scaled(series, 1, skip=1), 0.0, square, x.b.tolerance(x) / 2 / square)
    return fma(x * x * horner(x * x, coefficients), x, x)


def _reduce_moderate(x: Term, limit: float, depth: int) -> tuple[Term, Term]:
    """Subtracts quarter turns in pieces whose products are exact, until the error is below 2 ** -depth."""
    form = x.format
    biased = fma(x, 2 / math.pi, rounding_shift(form))
    count = biased - rounding_shift(form)
    count_bits = math.ceil(min(x.range.magnitude, limit) * 2 / math.pi).bit_length()
    piece_bits = max(x.b.fused_bits(x.dtype), form.fraction_bits + 1 - count_bits)
    rest, left = x, _pi() / 2
    while left * 2 ** (count_bits + depth - form.fraction_bits - 1) > 1:
        piece = leading_bits(left, piece_bits)
        rest, left = fma(count, -piece, rest), left - Fraction(piece)
    return biased.signed, fma(count, -float(left), rest)


def _reduce_huge(x: Term, limit: float) -> tuple[Term, Term]:
    """Finds x's share of a turn in fixed point, from just those bits of 1 / (2 pi) that its exponent leaves in play."""
    form, width = x.format, x.width
    bits = x.unsigned
    significand = (bits & ((1 << form.fraction_bits) - 1)) | (1 << form.fraction_bits)
    # The table starts one word before the binary point.
    field = (bits >> form.fraction_bits) & (2 * form.bias + 1)
    position = field - (form.bias + form.fraction_bits - width)
    last_word = (math.frexp(min(x.range.magnitude, form.largest))[1] - form.fraction_bits + width) // width
    words = [bits.like(int(2 ** (width * index) / (2 * _pi()))) for index in range(last_word + 3)]
    for bit in reversed(range(last_word.bit_length())):
        is_set, skip = (position & (width << bit)).differs(0), 1 << bit
        words = [
            where(is_set, words[index + skip], word) if index + skip < len(words) else word
            for index, word in enumerate(words[: skip + 2])
        ]
    offset = position & (width - 1)
    high, low = ((words[i] << offset) | (words[i + 1] >> 1 >> (offset ^ (width - 1))) for i in (0, 1))
    kept = form.fraction_bits - 1
    carried = significand.signed.cast(x.dtype) * (low >> (width - kept)).signed.cast(x.dtype) * 2.0**-kept
    turn = (significand * high).signed + carried.cast(position.signed.dtype)
    turn = where(x < 0, -turn, turn)
    quadrant = (turn + (1 << (width - 3))) >> (width - 2)
    return quadrant, (turn << 2).cast(x.dtype) * (math.pi / 2 ** (width + 1))


def _quadrant_sine_cosine(x: Term, extra_depth: int = 0) -> tuple[Term, Term, Term]:
    """The nearest count of quarter turns, in an integer's low bits, and the sine and cosine of what is left."""
    b, form = x.b, x.format
    limit = 2.0 ** (form.fraction_bits // 2 + 3)
    if x.range.magnitude <= EIGHTH_TURN:
        quadrant, rest = x.signed.like(0), x
    else:
        depth = 2 * form.fraction_bits + extra_depth if b.is_strict(x) or extra_depth else form.fraction_bits
        quadrant, rest = _reduce_moderate(x, limit, depth)
    if x.range.magnitude > limit:
        is_huge, (huge_quadrant, huge_rest) = abs(x) > limit, _reduce_huge(x, limit)
        quadrant, rest = where(is_huge, huge_quadrant, quadrant), where(is_huge, huge_rest, rest)
    square = EIGHTH_TURN**2
    coefficients = fit(scaled(polynomials.cosine, 1, skip=1), 0.0, square, b.tolerance(x) / 4 / square)
    return quadrant, _odd_polynomial(rest, polynomials.sine, EIGHTH_TURN), horner(rest * rest, (1.0, *coefficients))


def _sine(x: Term, quarter_turns: int) -> Term:
    quadrant, sine, cosine = _quadrant_sine_cosine(x)
    quadrant += quarter_turns
    size = where((quadrant & 1).equals(0), sine, cosine)
    return (size.signed ^ ((quadrant & 2) << (x.width - 2))).floating


@expands("sin", WIDE)
def sin(x: Term) -> Term:
    return _sine(x, 0)


@expands("cos", WIDE)
def cos(x: Term) -> Term:
    return _sine(x, 1)


@expands("tan", WIDE)
def tan(x: Term) -> Term:
    quadrant, sine, cosine = _quadrant_sine_cosine(x, extra_depth=10)
    is_even = (quadrant & 1).equals(0)
    # An exact pole can come only from the fixed-point reduction running out of bits.
    divisor = where(is_even, cosine, times_sign(abs(sine).at_least(x.format.roundoff**2), sine))
    return where(is_even, sine, -cosine) / divisor


def _plus_pi(x: Term, share: float) -> Term:
    """x + share * pi, without the error of rounding pi."""
    head = leading_bits(math.pi * share, x.format.fraction_bits + 1)
    return (x + float(_pi() * Fraction(share) - Fraction(head))) + head


def _halved_arcsine(x: Term) -> tuple[Term, Term]:
    """Where |x| is above a half, and asin(sqrt((1 - |x|) / 2)) there or asin(x) elsewhere."""
    is_outer = abs(x) > 0.5
    argument = where(is_outer, fma(abs(x), -0.5, 0.5).apply("sqrt"), x)
    return is_outer, _odd_polynomial(argument, polynomials.arcsine, 0.5)


@expands("asin", WIDE)
def asin(x: Term) -> Term:
    is_outer, angle = _halved_arcsine(x)
    return where(is_outer, times_sign(_plus_pi(angle * -2, 0.5), x), angle)


@expands("acos", WIDE)
def acos(x: Term) -> Term:
    is_outer, angle = _halved_arcsine(x)
    return where(is_outer, where(x < 0, _plus_pi(angle * -2, 1), angle * 2), _plus_pi(-angle, 0.5))


@expands("atan", WIDE)
def atan(x: Term) -> Term:
    size = abs(x).at_most(4 / x.format.roundoff)
    is_low, is_high = size < 0.5, size > 2
    above = where(is_low, size, where(is_high, -1, size - 1))
    below = where(is_low, 1, where(is_high, size, size + 1)).assuming(1, math.inf)
    angle = _odd_polynomial(size if size.range.hi < 0.5 else above / below, polynomials.arctangent, 0.5)
    return times_sign(where(is_low, angle, where(is_high, _plus_pi(angle, 0.5), _plus_pi(angle, 0.25))), x)


@expands("atan2", WIDE)
def atan2(y: Term, x: Term) -> Term:
    rise, run = y.apply("abs"), x.apply("abs")
    slope = where(y.is_zero, 0, where(rise.equals(run), 1, rise / run))
    angle = slope.apply("atan")
    angle = where(x.has_sign, _plus_pi(-angle, 1), angle)
    return where(y.has_sign, -angle, angle)
