"""The chip's float formats, and its adder. Its floats are integer lanes here; *reals* are the host's IEEE values."""

from accelc.backends.mncore.emulator.kernels.vector import MAB, Vector, where
from accelc.backends.mncore.isa.chip import DOUBLE, HALF, SINGLE, FloatFormat
from accelc.backends.mncore.isa.opcodes import Adder

FORMAT_OF_BITS = {16: HALF, 32: SINGLE, 64: DOUBLE}
EXACT_BITS = 192  # holds a double product beside any addend that the adder's window keeps


def format_of(x: Vector) -> FloatFormat:
    return FORMAT_OF_BITS[x.bits]


def exponent(x: Vector) -> Vector:
    return (x & format_of(x).infinity) >> format_of(x).fraction_bits


def significand(x: Vector) -> Vector:
    return x & format_of(x).fraction_mask | 1 << format_of(x).fraction_bits


def is_zero(x: Vector) -> Vector:
    return (x & format_of(x).infinity) == 0


def is_infinite(x: Vector) -> Vector:
    return (x & format_of(x).infinity) == format_of(x).infinity


def flush(x: Vector) -> Vector:
    return where(is_zero(x), 0, x)


def signed(magnitude: Vector, is_negative: Vector) -> Vector:
    return where(is_negative, -magnitude, magnitude)


def infinity(is_negative: Vector, format: FloatFormat) -> Vector:
    return is_negative.resize(format.bits, signed=True) & format.sign | format.infinity


def power_of_two(power: Vector, bits: int) -> Vector:
    format = FORMAT_OF_BITS[bits]
    return ((power + format.bias).resize(bits) << format.fraction_bits).as_real()


def round_shift(x: Vector, count: Vector | int) -> Vector:
    """x / 2^count to the nearest integer, ties to even. The count is at least 1 and below the lane's width."""
    return (x + ((x.like(1) << count - 1) - 1) + (x >> count & 1)) >> count


def widen(x: Vector, keeps_fraction: bool = False) -> Vector:
    """To the next wider format, exactly. Zeros and infinities keep their sign."""
    narrow, wide = format_of(x), FORMAT_OF_BITS[2 * x.bits]
    extended = x.resize(wide.bits, signed=True)
    moved = (extended & narrow.sign - 1) << wide.fraction_bits - narrow.fraction_bits
    stray = moved & wide.fraction_mask if keeps_fraction else moved.like(0)
    finite = moved + (wide.bias - narrow.bias << wide.fraction_bits)
    field = extended & narrow.infinity
    return (
        where(field == 0, stray, where(field == narrow.infinity, stray | wide.infinity, finite)) | extended & wide.sign
    )


def narrow_loosely(x: Vector) -> Vector:
    """Singles to halves as the ALU does it: -0 survives, and zeros and infinities keep stray fraction bits."""
    rounded = round_shift(x & ~SINGLE.sign, SINGLE.fraction_bits - HALF.fraction_bits)
    field = ((rounded >> HALF.fraction_bits) - (SINGLE.bias - HALF.bias)).max(0).min(HALF.max_exponent)
    return (x >> 16 & HALF.sign | field << HALF.fraction_bits | rounded & HALF.fraction_mask).resize(16)


def pack(real: Vector, format: FloatFormat, scale: Vector | None = None) -> Vector:
    """Rounds real * 2^scale to a format: too small gives +0, and too large an infinity."""
    bits, carrier = real.view(real.bits), FORMAT_OF_BITS[real.bits]
    magnitude, sign = bits & ~carrier.sign, bits >> carrier.bits - format.bits & format.sign
    if carrier != format:
        magnitude = round_shift(magnitude, carrier.fraction_bits - format.fraction_bits)
    if scale is None:
        magnitude -= carrier.bias - format.bias << format.fraction_bits
        return where(magnitude > format.fraction_mask, magnitude.min(format.infinity) | sign, 0).resize(format.bits)
    field = (magnitude >> format.fraction_bits) + scale.resize(real.bits, signed=True) - (carrier.bias - format.bias)
    finite = field << format.fraction_bits | magnitude & format.fraction_mask
    packed = where(field >= format.max_exponent, format.infinity, finite) | sign
    return where((field > 0) & (magnitude != 0), packed, 0).resize(format.bits)


def pack_integer(integer: Vector, scale: Vector, format: FloatFormat) -> Vector:
    """Rounds integer * 2^scale, once. For a half the integer has at most 53 bits."""
    return pack(integer.to_real(64 if format == HALF else format.bits), format, scale)


def two_sum(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """The rounded sum of two reals, and its exact error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def add_single(product: Vector, c: Vector, power: Vector, adder: Adder, skips: Vector, format: FloatFormat) -> Vector:
    """The adder, for an exact real product and finite singles c. `power` is the sum of the factors' exponents."""
    addend = flush(c).as_real().to_real(product.bits)
    halved = addend * power_of_two(adder.below - 1 - power, product.bits)
    # Floor plus ceiling of half the addend is the addend cut to an integer, with what was cut jammed into bit 0.
    cut = where(abs(halved) < 0.25, 0, halved.intrinsic("floor") + halved.intrinsic("ceil"))
    total, error = two_sum(product, cut * power_of_two(power - adder.below, product.bits))
    if total.bits != format.bits:  # round to odd, so that packing is the only rounding that counts
        bits, is_inexact = total.view(total.bits), error != 0
        is_too_far = is_inexact & ((bits ^ error.view(total.bits)) < 0)
        total = (bits + is_too_far.resize(total.bits, signed=True) | is_inexact.resize(total.bits)).as_real()
    if adder.above is not None:
        skips |= exponent(c) - SINGLE.bias - power >= adder.above
    result = where(skips, addend, total)
    return result.view(32) if total.bits == format.bits else pack(result, format)  # a product of halves stays in range


def multiply_exactly(a: Vector, b: Vector, cut: int, is_negative: Vector) -> Vector:
    """The chip's product of two significands of up to 53 bits, as a signed integer of `EXACT_BITS`."""
    dropped = (a & (1 << cut) - 1) * (b & (1 << cut) - 1)
    correction = (dropped - where(dropped == 0, dropped, 1 << 2 * cut - 2)).resize(128, signed=True)
    return signed(a.resize(128) * b.resize(128) - correction, is_negative).resize(EXACT_BITS, signed=True)


def add_double(
    product: Vector, point: int, c: Vector, power: Vector, adder: Adder, skips: Vector, format: FloatFormat
) -> Vector:
    """The adder, for finite doubles c and an exact integer product in units of 2^(power - point)."""
    assert adder.above is not None
    lead, digits = exponent(c) - DOUBLE.bias, where(is_zero(c), 0, significand(c))
    shift = lead - DOUBLE.fraction_bits - power + adder.below
    right = (-shift).max(0).min(63)
    cut = where(right > 53, 0, digits >> right | ((digits & (1 << right) - 1) != 0).resize(64))
    left = (shift.max(0).min(127 - point + adder.below) + point - adder.below).resize(EXACT_BITS)
    total = product + signed(cut.resize(EXACT_BITS) << left, c < 0)

    magnitude = abs(total)
    excess = (EXACT_BITS - 62 - magnitude.leading_zeros().resize(64)).max(0)
    leading = magnitude >> excess.resize(EXACT_BITS)
    leading = leading.resize(64) | ((leading << excess.resize(EXACT_BITS)) != magnitude).resize(64)
    skips |= ~is_zero(c) & (lead - power >= adder.above)
    integer = where(skips, signed(digits, c < 0), signed(leading, total < 0))
    return pack_integer(integer, where(skips, lead - DOUBLE.fraction_bits, power - point + excess), format)


def settle(total: Vector, rest: Vector, *errors: tuple[Vector, float]) -> tuple[Vector, Vector]:
    """Rounds the reals total + rest, and gives *doubts*: lanes that are not zero wherever the chip may disagree.

    The chip's sum is off by at most the sum of |real| * factor over `errors`. Results that are tiny or not finite are
    always in doubt. So are those just below a power of two, where the adder may have dropped the product.
    """
    format = format_of(total)
    margin = total.like(2.0 ** (3 - format.bias))
    for real, factor in *errors, (rest, 2.0 ** (1 - format.fraction_bits)):
        margin = abs(real).intrinsic("fmuladd", factor, margin)
    high, low = total + (rest + margin), total + (rest - margin)
    bits = high.view(format.bits)
    is_below_power = (bits & format.fraction_mask) == format.fraction_mask
    return bits, (high - low).view(format.bits) | is_below_power.resize(format.bits, signed=True)


def join(high: Vector, low: Vector) -> Vector:
    """The singles of each PE's 128 bits, in the order in which a long word lists four halves."""
    return low.shuffle([lane for pe in range(MAB) for lane in (pe, MAB + pe)], high).view(32)


def split(singles: Vector) -> tuple[Vector, Vector]:
    longs = singles.view(64)
    return longs.shuffle(range(1, 2 * MAB, 2)), longs.shuffle(range(0, 2 * MAB, 2))


def to_bus(results: Vector) -> list[Vector]:
    """A MAB's results as one or two long words of each PE's bus, filled from the front."""
    bits = results.lanes * results.bits // MAB
    return list(split(results)) if bits == 128 else [results.view(bits).resize(64) << 64 - bits]
