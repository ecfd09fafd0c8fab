"""The fields of float32 bit patterns, and positions in a tile."""

from accelc.backends.tensix.emulator.compute.routines.lanes import Lanes, where

SIGN = 0x80000000
MAGNITUDE = 0x7FFFFFFF
INFINITY = 0x7F800000  # also the mask of the exponent
FRACTION = 0x007FFFFF
HIDDEN_BIT = 0x00800000
NAN = 0x7FC00000
ONE = 0x3F800000
BFLOAT16 = 0xFFFF0000
TF32 = 0xFFFFE000
POISON = 0xFFFFFFFF

TILE = 1024
FACE = 256


def exponent(bits: Lanes) -> Lanes:
    return (bits >> 23) & 0xFF


def significand(bits: Lanes) -> Lanes:
    """24 bits, or 0 for a subnormal."""
    return where((bits & INFINITY) == 0, 0, (bits & FRACTION) | HIDDEN_BIT)


def is_nan(bits: Lanes) -> Lanes:
    return (bits & MAGNITUDE) > INFINITY


def is_poison(bits: Lanes) -> Lanes:
    """Whether a value that went through the unpacker came from bytes that nothing wrote."""
    return (bits >> 17) == POISON >> 17


def flushed(bits: Lanes) -> Lanes:
    """Subnormals become zeros of the same sign."""
    return where((bits & INFINITY) == 0, bits & SIGN, bits)


def flushed_to_plus_zero(bits: Lanes) -> Lanes:
    return where((bits & INFINITY) == 0, 0, bits)


def nan_to_infinity(bits: Lanes) -> Lanes:
    return where(is_nan(bits), bits & (SIGN | INFINITY), bits)


def rounded_away(bits: Lanes) -> Lanes:
    """To the nearest bfloat16, with ties away from zero."""
    return (bits + 0x8000) & BFLOAT16


def rounded_to_even(bits: Lanes) -> Lanes:
    return (bits + 0x7FFF + ((bits >> 16) & 1)) & BFLOAT16


def with_sign_of(model: Lanes, magnitude: Lanes) -> Lanes:
    """`magnitude` as a two's-complement integer, negated where `model` has its top bit set."""
    mask = model.shifted_arithmetically(31)
    return (magnitude ^ mask) - mask


def order_key(bits: Lanes) -> Lanes:
    """An integer that sorts as the chip's comparators do: by sign and magnitude, NaNs at the two ends."""
    return bits ^ (bits.shifted_arithmetically(31) & MAGNITUDE)


def larger(left: Lanes, right: Lanes) -> Lanes:
    return where(order_key(left) > order_key(right), left, right)


def smaller(left: Lanes, right: Lanes) -> Lanes:
    return where(order_key(left) < order_key(right), left, right)


def row_start(row: Lanes) -> Lanes:
    """Where a tile's row starts. Its second half is one FACE further."""
    return ((row & 16) << 5) + ((row & 15) << 4)
