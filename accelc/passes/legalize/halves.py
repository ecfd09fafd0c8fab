"""float16 and bfloat16 values that are carried as float32: rounding to them, and their bits."""

import math

import numpy as np

from accelc.ir.types import FLOAT16, FLOAT32, is_bfloat16
from accelc.passes.intervals import FORMATS
from accelc.passes.legalize.terms import Term, bits_of, where

HALF, SINGLE = FORMATS[FLOAT16], FORMATS[FLOAT32]
DROPPED_BITS = SINGLE.fraction_bits - HALF.fraction_bits
REBIAS = (SINGLE.bias - HALF.bias) << HALF.fraction_bits
HALF_INFINITY, HALF_QUIET_NAN, HALF_SIGN = 0x7C00, 0x7E00, 0x8000
SUBNORMAL_SHIFT = HALF.tiny * 2.0**DROPPED_BITS  # its last bit is worth as much as a subnormal float16's


def rounded(x: Term, dtype: np.dtype) -> Term:
    """The nearest value of `dtype`, ties to even."""
    if is_bfloat16(dtype):
        bits = x.signed
        return where(x.differs(x), x, ((bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000).floating)
    # Adding a number whose last bit is worth the float16's last bit does the rounding, subnormals included.
    binade = (x.signed & bits_of(math.inf, FLOAT32)).at_least(bits_of(HALF.tiny, FLOAT32))
    binade = binade.at_most(bits_of(2.0 ** (HALF.bias + 1), FLOAT32))
    shift = (binade + (bits_of(1.5 * 2**DROPPED_BITS, FLOAT32) - bits_of(1, FLOAT32))).floating
    nearest = (x + shift) - shift
    return where(nearest > HALF.largest, math.inf, where(nearest < -HALF.largest, -math.inf, nearest))


def to_bits(x: Term, dtype: np.dtype) -> Term:
    """The 16 bits of a value of `dtype`, at the low end of an int32."""
    if is_bfloat16(dtype):
        return x.signed >> 16
    size = x.signed & 0x7FFFFFFF
    normal = ((size >> DROPPED_BITS) - REBIAS).at_most(HALF_INFINITY)
    subnormal = (size.floating + SUBNORMAL_SHIFT).signed - bits_of(SUBNORMAL_SHIFT, FLOAT32)
    bits = where(size < bits_of(HALF.tiny, FLOAT32), subnormal, normal)
    return where(size > bits_of(math.inf, FLOAT32), HALF_QUIET_NAN, bits) | ((x.signed >> 16) & HALF_SIGN)


def from_bits(bits: Term, dtype: np.dtype) -> Term:
    if is_bfloat16(dtype):
        return (bits << 16).floating
    size = bits & (HALF_SIGN - 1)
    normal = (size + where(size >= HALF_INFINITY, 2 * REBIAS, REBIAS, like=size)) << DROPPED_BITS
    subnormal = ((size + bits_of(SUBNORMAL_SHIFT, FLOAT32)).floating - SUBNORMAL_SHIFT).signed
    return (where(size < 1 << HALF.fraction_bits, subnormal, normal) | ((bits & HALF_SIGN) << 16)).floating
