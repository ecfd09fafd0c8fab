"""Integer and boolean ops, from shifts, adds and the float unit."""

import math

from accelc.ir import Value, ops
from accelc.ir.types import BOOL, DTYPES, FLOAT32, INT32, INT64, UINT32, UINT64
from accelc.passes.intervals import FULL
from accelc.passes.legalize.expander import expands
from accelc.passes.legalize.terms import FLOAT, Term, bits_of, fma, leading_bits, rounding_shift, where

WORDS = frozenset({INT32, UINT32, INT64, UINT64})
UNSIGNED_WORDS = frozenset({UINT32, UINT64})
BOOLEANS = frozenset({BOOL})

UNROLLED_SQUARINGS = 6  # in two words, more of them would take a loop to fit a chip's code space
SHIFTED_TERMS = 8  # a constant with more signed binary digits is cheaper to multiply by as any other number


def _through_signed(kind: str) -> None:
    """Wrapping arithmetic and logic are the same on signed integers."""

    @expands(kind, UNSIGNED_WORDS)
    def expansion(x: Term, *others: Term, **attrs: object) -> Term | None:
        if not x.b.chip.has(kind, x.signed.dtype):
            return None
        result = x.signed.apply(kind.split("_")[0], *(other.signed for other in others), **attrs)
        return result if result.dtype == BOOL else result.unsigned


for _kind in "add sub mul neg and or xor not eq ne reduce_sum reduce_prod cumsum matmul".split():
    _through_signed(_kind)


def in_signed_order(x: Term) -> Term:
    """An unsigned integer, as a signed one that compares the same way; and back."""
    flipped = x.signed ^ (1 << (x.width - 1))
    return flipped.unsigned if x.dtype.kind == "i" else flipped


@expands("lt", UNSIGNED_WORDS)
def unsigned_less(x: Term, y: Term) -> Term:
    if x.range.fits(x.signed.dtype) and y.range.fits(y.signed.dtype):
        return x.signed < y.signed
    return in_signed_order(x) < in_signed_order(y)


@expands("eq", BOOLEANS)
def same_truth(x: Term, y: Term) -> Term:
    return ~(x ^ y)


@expands("lt", BOOLEANS)
def false_then_true(x: Term, y: Term) -> Term:
    return ~x & y


@expands("ne", DTYPES)
def not_equal(x: Term, y: Term) -> Term:
    return x ^ y if x.dtype == BOOL else ~x.equals(y)


@expands("le", WORDS | BOOLEANS)
def not_greater(x: Term, y: Term) -> Term:
    return ~(y < x)


@expands("min", WORDS | BOOLEANS)
def minimum(x: Term, y: Term) -> Term:
    return x & y if x.dtype == BOOL else where(x < y, x, y)


@expands("max", WORDS | BOOLEANS)
def maximum(x: Term, y: Term) -> Term:
    return x | y if x.dtype == BOOL else where(x < y, y, x)


@expands("neg", WORDS)
def negate(x: Term) -> Term:
    return 0 - x


@expands("not", WORDS)
def invert(x: Term) -> Term:
    return x ^ -1


@expands("abs", WORDS)
def absolute(x: Term) -> Term:
    return where(x < 0, -x, x)


@expands("shl", WORDS)
def shift_left(x: Term, count: Term) -> Term:
    if count.range.within(0, x.width - 1):
        return (x.signed << count.signed).unsigned
    return where(count.unsigned < x.width, x << (count & (x.width - 1)), 0)


@expands("shr", WORDS)
def shift_right(x: Term, count: Term) -> Term:
    last = x.width - 1
    if x.dtype.kind == "i":
        return x >> count.unsigned.at_most(last).assuming(0, last).signed
    if not count.range.within(0, last):
        return where(count < x.width, x >> (count & last), 0)
    copied_signs = (x.signed & (1 << last)) >> count.signed << 1
    return ((x.signed >> count.signed) ^ copied_signs).unsigned


def _signed_digits(number: int, width: int) -> list[tuple[int, int]]:
    """(position, +1 or -1) of the fewest signed binary digits that make the number, modulo 2 ** width."""
    digits = []
    for position in range(width):
        if number & 1:
            digits.append((position, digit := 2 - number % 4))
            number -= digit
        number >>= 1
    return sorted(digits, key=lambda each: -each[1])


def _by_shifts(x: Term, digits: list[tuple[int, int]]) -> Term:
    total = x.like(0)
    for position, digit in digits:
        total = total + (x << position) if digit > 0 else total - (x << position)
    return total


def _float_of(x: Term) -> Term:
    """x as the float of its width. Where the chip has none, an unsigned x comes as a float32 that may be an ulp off."""
    dtype = FLOAT[x.dtype.itemsize]
    if x.b.chip.has("add", dtype):
        return x.cast(dtype)
    high, low = (x.b.convert(word.cast(UINT32), FLOAT32) for word in (x >> 32, x))
    return fma(high, 2.0**32, low).assuming(x.range.lo * (1 - 2.0**-20), x.range.hi * (1 + 2.0**-20))


def _to_integer(biased: Term, shift: float, like: Term) -> Term:
    """The integer n, from the float n + shift."""
    return (biased.signed - bits_of(shift, biased.dtype)).view(like.dtype)


@expands("mul", WORDS)
def multiply(x: Term, y: Term) -> Term:
    digits = None if y.range.constant is None else _signed_digits(y.range.constant, x.width)
    if digits is not None and len(digits) <= 2:
        return _by_shifts(x, digits)
    for flag, other in ((x, y), (y, x)):
        if flag.range.within(0, 1):
            return -flag & other
    form = x.floating.format
    if x.range.magnitude * y.range.magnitude < 2 ** (form.fraction_bits - 1):
        shift = rounding_shift(form)
        if digits is not None and y.range.magnitude.bit_length() <= x.b.fused_bits(x.floating.dtype):
            # The shift that makes x a float is taken out again by the product's own addend.
            biased = (x.signed + bits_of(shift, x.floating.dtype)).floating
            return _to_integer(fma(biased, y.range.lo, shift * (1 - y.range.lo)), shift, x)
        return _to_integer(fma(_float_of(x), _float_of(y), shift), shift, x)
    if digits is not None and len(digits) <= SHIFTED_TERMS:
        return _by_shifts(x, digits)
    return _by_limbs(x.unsigned, y.unsigned).view(x.dtype)


def _by_limbs(x: Term, y: Term) -> Term:
    """Long multiplication in three limbs, each column summed exactly in a float's significand."""
    size = -(-x.width // 3)
    shift = 2.0**x.floating.format.fraction_bits
    x_limbs, y_limbs = ([_float_of((side >> size * i) & ((1 << size) - 1)) for i in range(3)] for side in (x, y))
    total = x.like(-bits_of(shift, x.floating.dtype) * sum(1 << size * column for column in range(3)))
    for column in range(3):
        biased = x.floating.like(shift)
        for x_limb, y_limb in zip(x_limbs, y_limbs[column::-1], strict=False):
            if x_limb.range.hi and y_limb.range.hi:
                biased = fma(x_limb, y_limb, biased)
        total += biased.unsigned << size * column
    return total


@expands("pow", WORDS)
def power(x: Term, y: Term) -> Term:
    """By squaring. After as many squarings as x has bits, an even x has become 0 and an odd one 1."""
    b, count = x.b, min(max(y.range.hi, 0).bit_length(), x.width)

    def step(result: Term, square: Term, exponent: Term) -> list[Term]:
        return [result * where((exponent & 1).differs(0), square, 1), square * square, exponent >> 1]

    def rolled(index: Value, *carried: Value) -> list[Value]:
        b.ranges.update((value, FULL[value.dtype]) for value in (index, *carried))
        return [term.value for term in step(*(Term(b, value) for value in carried))]

    state = [x.like(1), x, y]
    if count > UNROLLED_SQUARINGS and x.dtype.name not in b.chip.types:
        shape = ops.broadcast_shapes(x.value.shape, y.value.shape)
        result = b.loop(count, [term.broadcast(shape).value for term in state], rolled)[0]
        return Term(b, result).assuming(*FULL[x.dtype][:2])
    for _ in range(count):
        state = step(*state)
    return state[0]


def _small_division(x: Term, y: Term) -> tuple[Term, Term] | None:
    """The floored quotient and remainder, where floats hold everything with bits to spare."""
    dtype = FLOAT[x.dtype.itemsize]
    if not x.b.chip.has("add", dtype) or y.range.holds(0):
        return None
    form = x.floating.format
    if max(x.range.magnitude, y.range.magnitude) > 2 ** (form.fraction_bits - 4):
        return None
    shift = rounding_shift(form) if min(x.range.lo, y.range.lo) < 0 else 2.0**form.fraction_bits
    biased, divisor = (x.signed + bits_of(shift, dtype)).floating, y.cast(dtype)
    bits = x.b.fused_bits(dtype)
    if y.range.constant is not None and y.range.lo > 0 and x.range.within(0, 2.0 ** (bits - 3)):
        # A reciprocal that is rounded up errs towards the next integer, and never gets there.
        factor = leading_bits((1 + 2.0 ** (1 - bits)) / y.range.lo, bits)
        estimate = fma(biased, factor, -shift * factor).assuming(0, x.range.hi)
    else:
        with x.b.strictly():
            inverse = 1 / divisor
        # Half a step up, the quotient is too far from every integer for its error to cross one.
        estimate = fma(biased - shift, inverse, abs(inverse) * 0.5)
    quotient = estimate.apply("floor")
    rest = _to_integer(fma(quotient, -divisor, biased), shift, x)
    return (estimate if estimate.range.lo >= 0 else quotient).cast(x.signed.dtype).view(x.dtype), rest


def _divide_magnitudes(x: Term, y: Term) -> tuple[Term, Term]:
    """The quotient and remainder of unsigned integers, y above 0. Each float estimate falls a little short."""
    if (small := _small_division(x, y)) is not None:
        return small
    divisor = _float_of(y)
    gained = divisor.format.fraction_bits - 5
    with x.b.strictly():
        inverse = (1 / divisor) * (1 - 2.0 ** -(gained + 2))
    quotient, rest, bound = x.like(0), x, x.range.hi // y.range.lo
    for _ in range(-(-bound.bit_length() // gained)):
        step = (_float_of(rest) * inverse).assuming(0, bound).cast(x.dtype)
        quotient, rest, bound = quotient + step, rest - step * y, (bound >> gained) + 1
        rest.assuming(0, min(x.range.hi, (bound + 1) * y.range.hi))
    is_short = rest >= y
    return where(is_short, quotient + 1, quotient), where(is_short, rest - y, rest)


def _truncated_division(x: Term, y: Term) -> tuple[Term, Term]:
    """The magnitudes of the quotient and the remainder, in x's dtype."""
    sizes = (abs(side).unsigned.assuming(side.range.least_magnitude, side.range.magnitude) for side in (x, y))
    quotient, rest = _divide_magnitudes(next(sizes), next(sizes).at_least(1))
    return quotient.view(x.dtype), rest.view(x.dtype)


def _floored_division(x: Term, y: Term) -> tuple[Term, Term]:
    divisor = y.range.constant
    if divisor is not None and divisor > 0 and divisor & (divisor - 1) == 0:
        return x >> int(math.log2(divisor)), x & (divisor - 1)
    if (small := _small_division(x, y)) is not None:
        return small
    quotient, rest = _truncated_division(x, y)
    is_negative = (x < 0) ^ (y < 0)
    rounds_away = is_negative & rest.differs(0)
    quotient = where(rounds_away, ~quotient, where(is_negative, -quotient, quotient))
    rest = where(x < 0, -rest, rest)
    return where(y.equals(0), 0, quotient), where(rounds_away, rest + y, rest)


@expands("floordiv", WORDS)
def floored_quotient(x: Term, y: Term) -> Term:
    return _floored_division(x, y)[0]


@expands("mod", WORDS)
def floored_remainder(x: Term, y: Term) -> Term:
    return _floored_division(x, y)[1]


@expands("fmod", WORDS)
def truncated_remainder(x: Term, y: Term) -> Term:
    if x.range.lo >= 0 and y.range.lo >= 0:
        return x.apply("mod", y)
    rest = _truncated_division(x, y)[1]
    return where(x < 0, -rest, rest)
