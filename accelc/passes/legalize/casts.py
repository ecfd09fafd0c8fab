"""Conversions between the types that a chip computes on."""

import numpy as np

from accelc.ir.types import BOOL, DTYPES, FLOAT32, FLOAT64, FLOATS, INT32, UINT32
from accelc.passes.intervals import FORMATS
from accelc.passes.legalize.algebraic import WIDE
from accelc.passes.legalize.expander import expands
from accelc.passes.legalize.integers import WORDS
from accelc.passes.legalize.terms import SIGNED, Term, bits_of, fma, rounding_shift, where


@expands("cast", DTYPES)
def truth(x: Term, dtype: np.dtype, promoted: bool = False) -> Term | None:
    if x.dtype == BOOL:
        return where(x, 1, 0, like=Term(x.b, x.b.constant(0, dtype)))
    return x.differs(0) if dtype == BOOL else None


@expands("cast", WORDS | {FLOAT64})
def to_narrow_float(x: Term, dtype: np.dtype, promoted: bool = False) -> Term | None:
    return x.b.convert(x.cast(FLOAT32), dtype) if dtype in FLOATS and dtype.itemsize < 4 else None


@expands("cast", WORDS)
def between_integers(x: Term, dtype: np.dtype, promoted: bool = False) -> Term | None:
    if dtype not in WORDS:
        return None
    if dtype.itemsize == x.dtype.itemsize:
        return x.view(dtype)
    resized = x.signed.cast(SIGNED[dtype.itemsize])
    return (resized & 0xFFFFFFFF if x.dtype == UINT32 else resized).view(dtype)


@expands("cast", WORDS)
def integer_to_float(x: Term, dtype: np.dtype, promoted: bool = False) -> Term:
    b, form = x.b, FORMATS[dtype]
    if x.dtype.itemsize < dtype.itemsize:
        return b.convert(x.cast(SIGNED[dtype.itemsize]), dtype)
    if x.dtype.itemsize > dtype.itemsize:
        return b.convert(x.cast(INT32), dtype) if x.range.fits(INT32) else _long_to_single(x)
    if x.dtype.kind == "u" and x.range.fits(x.signed.dtype) and b.chip.converts(x.signed.dtype, dtype):
        return x.signed.cast(dtype)
    whole = 2**form.fraction_bits
    for shift in (rounding_shift(form), float(whole)):
        if x.range.within(whole - shift, 2 * whole - shift):
            return (x.signed + bits_of(shift, dtype)).floating - shift
    half = x.width // 2
    return fma((x >> half).cast(dtype), 2.0**half, (x & ((1 << half) - 1)).cast(dtype))


def _long_to_single(x: Term) -> Term:
    """Two exact floats, so that their sum is the only rounding. Bits below both count only as being there."""
    part = FORMATS[FLOAT32].fraction_bits + 1
    spare = x.width - 2 * part
    is_large = (x >= 1 << 2 * part) | (x < -(1 << 2 * part) if x.dtype.kind == "i" else x < 0)
    sticky = (x & ((1 << spare) - 1)).differs(0).cast(x.dtype)
    kept = where(is_large, (x >> spare) | sticky, x)
    high, low = (piece.cast(INT32).cast(FLOAT32) for piece in (kept >> part, kept & ((1 << part) - 1)))
    return fma(high, 2.0**part, low) * where(is_large, 2.0**spare, 1, like=low)


@expands("cast", WIDE)
def float_to_integer(x: Term, dtype: np.dtype, promoted: bool = False) -> Term | None:
    b, signed = x.b, SIGNED[dtype.itemsize]
    if dtype not in WORDS:
        return None
    if x.dtype.itemsize > dtype.itemsize:
        return b.convert(x.cast(SIGNED[x.dtype.itemsize]), dtype)
    if x.dtype.itemsize < dtype.itemsize:
        if x.range.within(-(2.0**31), 2.0**31 - 1):
            return b.convert(x.cast(INT32), dtype)
        return b.convert(x.cast(FLOAT64), dtype) if b.chip.converts(FLOAT32, FLOAT64) else _single_to_long(x, dtype)
    if dtype == signed:
        return None
    is_high = x >= 2.0 ** (x.width - 1)
    return where(is_high, x - 2.0**x.width, x).cast(signed).unsigned


def _single_to_long(x: Term, dtype: np.dtype) -> Term:
    size = abs(x)
    high = (size * 2.0**-32).apply("floor")
    high_word, low_word = (x.b.convert(word.cast(UINT32), dtype) for word in (high, fma(high, -(2.0**32), size)))
    magnitude = (high_word << 32) | low_word
    return where(size < 2.0**64, where(x < 0, -magnitude, magnitude), 1 << 63)
