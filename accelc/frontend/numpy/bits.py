"""The ufuncs that work on the bits of integers, and on the exponents of floats."""

from typing import Any

import numpy as np

from accelc.frontend.array import computed, sample, value_as, wrap
from accelc.frontend.numpy.table import implements
from accelc.frontend.run import current
from accelc.ir import Value
from accelc.ir.types import FLOAT32, FLOAT64, INT32, UINT8, as_dtype


def _magnitudes(ufunc: np.ufunc, *operands: Any) -> tuple[np.dtype, Any]:
    """The dtype that NumPy computes in, and the operands' absolute values as unsigned integers of one shape."""
    ufunc(*map(sample, operands))  # refuses floats
    dtype = np.result_type(*map(sample, operands))
    sizes = (np.abs(wrap(value_as(x, dtype))).astype(f"u{dtype.itemsize}") for x in operands)
    return dtype, np.broadcast_arrays(*sizes)


@implements("bitwise_count")
def bitwise_count(x: Any) -> Any:
    _, (bits,) = _magnitudes(np.bitwise_count, x)
    width, ones = 1, np.iinfo(bits.dtype).max
    while width < 8 * bits.itemsize:
        mask = ones // (2**width + 1)  # every other field of this width
        bits, width = (bits & mask) + (bits >> width & mask), 2 * width
    return bits.astype(UINT8)


def _common_divisor(x: Any, y: Any) -> Any:
    """Stein's algorithm, in units of the lowest bit that either has. Each step at least halves the product."""
    unit = (x | y) & -(x | y)

    def step(index: Value, *values: Value) -> list[Value]:
        odd, other = np.broadcast_arrays(*map(wrap, values))
        is_odd, low = other & unit != 0, np.minimum(odd, other)
        odd, other = np.where(is_odd, low, odd), np.where(is_odd, np.maximum(odd, other) - low, other) >> 1
        return [value_as(odd, x.dtype), value_as(other, x.dtype)]

    start = [value_as(np.where(x & unit != 0, *pair), x.dtype) for pair in ((x, y), (y, x))]
    return computed(current().b.loop(16 * x.itemsize, start, step)[0])


@implements("gcd")
def gcd(x1: Any, x2: Any) -> Any:
    dtype, sizes = _magnitudes(np.gcd, x1, x2)
    return _common_divisor(*sizes).astype(dtype)


@implements("lcm")
def lcm(x1: Any, x2: Any) -> Any:
    dtype, (x, y) = _magnitudes(np.lcm, x1, x2)
    return (x // _common_divisor(x, y) * y).astype(dtype)


def _at_least_float32(x: Any, dtype: np.dtype) -> tuple[Any, int, int]:
    """The array, its count of fraction bits, and its exponent's bias."""
    wide = wrap(value_as(wrap(value_as(x, dtype)), FLOAT64 if dtype == FLOAT64 else FLOAT32))
    return wide, np.finfo(wide.dtype).nmant, np.finfo(wide.dtype).maxexp - 1


@implements("ldexp")
def ldexp(x1: Any, x2: Any) -> Any:
    dtype = as_dtype(np.ldexp(sample(x1), sample(x2)).dtype)
    x, fraction_bits, bias = _at_least_float32(x1, dtype)
    # Three normal powers of two reach from any float to any other.
    left = np.clip(x2, -3 * (bias - 1), 3 * (bias - 1)).astype(INT32)
    for _ in range(3):
        part = np.clip(left, 1 - bias, bias - 1)
        x, left = x * ((part + bias).astype(f"i{x.itemsize}") << fraction_bits).view(x.dtype), left - part
    return x.astype(dtype)


@implements("frexp")
def frexp(x: Any) -> Any:
    dtype = as_dtype(np.frexp(sample(x))[0].dtype)
    x, fraction_bits, bias = _at_least_float32(x, dtype)
    bits = x.view(f"i{x.itemsize}")
    field = bits >> fraction_bits & 2 * bias + 1
    exponent = np.where((0 < field) & (field <= 2 * bias), field - (bias - 1), 0)
    return (bits - (exponent << fraction_bits)).view(x.dtype).astype(dtype), exponent.astype(INT32)
