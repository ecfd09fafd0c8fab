"""The vector unit's multiply-add, bit for bit, and the ways in which its results reach DST."""

from collections.abc import Callable
from dataclasses import dataclass

from accelc.backends.tensix.emulator.compute.routines.floats import (
    BFLOAT16,
    FRACTION,
    INFINITY,
    MAGNITUDE,
    NAN,
    SIGN,
    exponent,
    flushed,
    flushed_to_plus_zero,
    is_nan,
    nan_to_infinity,
    rounded_away,
    rounded_to_even,
    significand,
    with_sign_of,
)
from accelc.backends.tensix.emulator.compute.routines.lanes import (
    F32,
    I32,
    I64,
    Lanes,
    Routine,
    fma,
    intrinsic,
    maximum,
    minimum,
    where,
)


def _is_zero_or_above(threshold_exponent: int, *values: Lanes) -> Lanes:
    """Whether each of the floats is zero or has at least this exponent."""
    lowest = (values[0].bits & MAGNITUDE) - 1
    for value in values[1:]:
        lowest = intrinsic("umin", lowest, (value.bits & MAGNITUDE) - 1)
    return ~lowest.below((threshold_exponent << 23) - 1)


def _are_small(*values: Lanes) -> Lanes:
    """Whether all are below 2^40, and so not NaN."""
    squares = values[0].like(1)
    for value in values:
        squares = fma(value, value, squares)
    return squares < 2.0**80


def _are_moderate(*values: Lanes) -> Lanes:
    return _is_zero_or_above(127 - 40, *values) & _are_small(*values)


def _host_product(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    return x * y, _are_small(x, y) & (abs(x * y) >= 2.0**-80)


def _small_product(x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, Lanes]:
    """A product that is smaller than both the addend and the sum, as in a polynomial, keeps enough bits to be fused."""
    product, total = x * y, fma(x, y, z)
    return total, _are_small(x, y) & ((total + product) * (z - product) > 2.0**-100)


def _sticky_units(pairs: Lanes) -> Lanes:
    """Twice the value as an integer, whose lowest bit is set unless the value is whole."""
    return (intrinsic("floor", pairs) + intrinsic("ceil", pairs)).to(I32)


class _Flushed(Lanes):
    """Floats of which none is subnormal."""


@dataclass(frozen=True)
class Sfpu:
    """Its arithmetic takes and gives float lanes.

    A sum or a product alone is rounded as IEEE 754 rounds it, so the host's serves unless a NaN or a subnormal is near.
    """

    routine: Routine
    wide: bool
    blackhole: bool
    approximate: bool = False

    def add(self, x: Lanes, y: Lanes) -> Lanes:
        return self._either(*self._host_sum(x, y), lambda: self._in_integers(x.like(1), x, y))

    def subtract(self, x: Lanes, y: Lanes) -> Lanes:
        return self.add(-y, x)

    def multiply(self, x: Lanes, y: Lanes) -> Lanes:
        product = x * y
        is_right = (
            _is_zero_or_above(1, x, y) & ((abs(product) >= 2.0**-120) | (x == 0) | (y == 0)) & (product == product)
        )
        return self._either(product + 0.0, is_right, lambda: self._in_integers(x, y, x.like(0)))

    def multiply_add(self, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
        return self._multiply_add(x, y, z, True, lambda: self._in_integers(x, y, z))

    def scaled_multiply_add(self, scale: Lanes, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
        """(scale * x) * y + z. With a moderate scale, the tests on the first product also cover `x`."""
        is_moderate = exponent(scale.bits).between(127 - 60, 127 + 60)
        return self._multiply_add(
            scale * x + 0.0, y, z, is_moderate, lambda: self._in_integers(self.multiply(scale, x), y, z)
        )

    def _multiply_add(self, x: Lanes, y: Lanes, z: Lanes, allowed: Lanes | bool, general: Callable[[], Lanes]) -> Lanes:
        total = x * y + z
        allowed = _is_zero_or_above(127 - 40, x, y, z) & allowed & (abs(x * y) + abs(z) < 2.0**126)
        # A product of two bfloat16 values is exact, which leaves one rounding, as in a sum.
        is_narrow = ((x.bits | y.bits | z.bits) & ~BFLOAT16) == 0
        return self._either(
            self._zero_signed(total),
            allowed & is_narrow,
            lambda: self._either(self._moderate(x, y, z), allowed, general),
        )

    def _either(self, quick: Lanes, is_right: Lanes, general: Callable[[], Lanes]) -> Lanes:
        return _Flushed(quick.builder, self.routine.shortcut(quick, is_right, general).value)

    def _moderate(self, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
        """What `_in_integers` gives away from the ends of the range: both terms counted in units, and rounded once."""
        x_power, y_power, z_power = ((value.bits & INFINITY).floats for value in (x, y, z))
        power = maximum((x_power * y_power).bits, z_power.bits, (127 - 80) << 23)
        per_pair = (((254 + 25) << 23) - power).floats  # of units, of which the larger term's power has 2^26
        near = intrinsic("rint", x * per_pair * y)
        total = (near + near).to(I32) + _sticky_units(fma(x * per_pair, y, -near))
        total += where(abs(z * per_pair) >= 0.5, _sticky_units(z * per_pair), 0)
        unit = (power - (26 << 23)).floats
        if self.blackhole:
            return ((total.to(F32) * unit).bits | (x.bits ^ y.bits) & z.bits & SIGN).floats
        magnitude = abs(total)
        magnitude &= ~(magnitude >> 27 & 2)  # of the two bits that a double carry shifts out, only the lower is noticed
        return ((magnitude.to(F32) * unit).bits | total & SIGN).floats

    def shortcuts(self, name: str) -> list[Callable[..., tuple[Lanes, Lanes]]]:
        """Ways to do a whole row, cheapest first. Each gives a result, and where that is right."""
        if name == "multiply_add":
            return [_small_product, self._exact_product, self._any_product]
        return [self._host_sum if name == "add" else _host_product]

    def _host_sum(self, x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
        total = x + y
        return self._zero_signed(total), (abs(total) >= 2.0**-100) | (total == 0)

    def _exact_product(self, x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, Lanes]:
        """With a product that is a float32, only a sum is left."""
        product, total = x * y, fma(x, y, z)
        is_right = (fma(x, y, -product) == 0) & _are_moderate(x, y, z)
        if not self.blackhole:  # an inexact sum must not be a double carry
            stays = abs(total).bits <= (abs(product).bits | FRACTION)
            is_right &= stays | (abs(product) < abs(z)) | (total - product == z)
        return self._zero_signed(total), is_right

    def _any_product(self, x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, Lanes]:
        return self._moderate(x, y, z), _are_moderate(x, y, z)

    def _zero_signed(self, value: Lanes) -> Lanes:
        return value if self.blackhole else value + 0.0

    def _in_integers(self, x_value: Lanes, y_value: Lanes, z_value: Lanes) -> Lanes:
        """x * y + z. The product keeps only three bits more than a float32, the lowest of them sticky."""
        x, y, z = x_value.bits, y_value.bits, z_value.bits
        full = significand(x).to(I64, signed=False) * significand(y).to(I64, signed=False)
        product = (full >> 20).to(I32) | ((full.to(I32) & 0xFFFFF) != 0).to(I32)
        product_sign, product_exponent = (x ^ y) & SIGN, exponent(x) + exponent(y) - 127
        vanishes = (product == 0) | (product_exponent < 0)
        product, kept_exponent = where(vanishes, 0, product), where(vanishes, 0, minimum(product_exponent, 255))

        top = maximum(kept_exponent, exponent(z))
        total = with_sign_of(product_sign, _shifted_stickily(product, top - kept_exponent))
        total += with_sign_of(z, _shifted_stickily(significand(z) << 3, top - exponent(z)))
        magnitude = abs(total)
        excess = ((magnitude & ~(magnitude >> 1)).to(F32).bits >> 23) - (127 + 26)  # places above the usual leading bit
        result_exponent = top + excess
        if self.blackhole:
            excess = where(result_exponent <= 0, excess + 1, excess)
        lost = (magnitude & ((excess | 1) if self.blackhole else 1)) != 0
        normalised = where(excess <= 0, magnitude << -excess, (magnitude >> excess) | lost.to(I32))
        result = (maximum(result_exponent, 0) << 23) + ((normalised >> 3) & FRACTION)
        result += ((normalised & 7) + (result & 1) > 4).to(I32)
        is_zero = (total == 0) | ((result >> 23) == 0)
        if self.blackhole:
            sign = where(total == 0, product_sign & z, total) & SIGN
        else:
            is_zero |= result_exponent < 0
            sign = where(is_zero, 0, total & SIGN)
        result = where(is_zero, 0, where(result_exponent >= 255, INFINITY, result))

        is_finite = maximum(exponent(x), exponent(y), exponent(z), product_exponent) < 255
        finite = result | sign
        return self.routine.shortcut(
            finite, is_finite, lambda: where(is_finite, finite, self._not_finite(x, y, z, product_exponent, result))
        ).floats

    def _not_finite(self, x: Lanes, y: Lanes, z: Lanes, product_exponent: Lanes, magnitude: Lanes) -> Lanes:
        product_sign, z_is_infinite = (x ^ y) & SIGN, (z & MAGNITUDE) == INFINITY
        lowest, highest = minimum(exponent(x), exponent(y)), maximum(exponent(x), exponent(y))
        is_infinite = (highest == 255) if self.blackhole else (highest == 255) | (product_exponent >= 255)
        cancels = is_infinite & z_is_infinite & ((product_sign ^ z) < 0)
        product_is_nan = is_nan(x) | is_nan(y) | ((highest == 255) & (lowest == 0)) | cancels
        if self.blackhole:
            nan = x.like(NAN)
        else:  # Wormhole lets the sign and the fraction of the meaningless sum through
            nan = where(product_is_nan, product_sign, z & SIGN) | (INFINITY | 1) | magnitude
        return where(product_is_nan | is_nan(z), nan, where(z_is_infinite, z, product_sign | INFINITY))

    def rounded(self, value: Lanes) -> Lanes:
        """What most routines do before they store to a 16-bit DST."""
        return value if self.wide else rounded_away(flushed_to_plus_zero(nan_to_infinity(value.bits))).floats

    def rounded_to_even(self, value: Lanes) -> Lanes:
        return value if self.wide else rounded_to_even(value.bits).floats

    def stored(self, value: Lanes) -> Lanes:
        """The bits in DST. Integers are stored as they are; floats are flushed, and truncated to its width."""
        if not value.is_float:
            return value
        bits = value.bits if isinstance(value, _Flushed) else flushed(value.bits)
        return bits if self.wide else bits & BFLOAT16


def _shifted_stickily(value: Lanes, count: Lanes) -> Lanes:
    """Shifts right, and sets the lowest bit if any was lost, unless all were."""
    shifted = value >> count
    return shifted | (((shifted << count) != value) & (shifted != 0)).to(I32)
