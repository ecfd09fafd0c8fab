"""Small multiples of an integer, as the low half of a float32 FMA's result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from accelc.ir import Op
from accelc.passes.ranges import Range

PRODUCT_LIMIT = 1 << 16  # a mask keeps or drops 16 bits at a time

_HIGH_FRACTION_BITS = 7  # of a float32, above its low half


class Recipe(NamedTuple):
    """x counts units in the last place from `start`, and that float is multiplied by `scale` and added to `addend`.

    The addend cancels just so many leading bits that a unit of x becomes `factor` units of the result, whose low
    half is 0 for x = 0. Nothing is rounded.
    """

    opcode: str  # which way x counts
    start: float
    scale: float
    addend: float


def recipe_for(factor: int) -> Recipe:
    """The fewest distinct constants: one for 2^n - 1 and 2^n + 1, two for other factors below 256, else three."""
    power = factor.bit_length() - 1
    if power > _HIGH_FRACTION_BITS:
        return Recipe("iadd", 1.0, factor, 1.0 - factor)
    if factor & (factor + 1) == 0:
        scale = factor / (factor + 1)
        return Recipe("isub", scale, scale, -scale)
    scale = factor / 2**power
    return Recipe("iadd", 1 + 2.0**-power, scale, -scale)


def float_bits(number: float) -> int:
    return int(np.float32(number).view(np.uint32))


def is_small_multiple(factor: int, low: float, high: float) -> bool:
    return factor > 2 and low >= 0 and high > 1 and factor * high < PRODUCT_LIMIT


def is_left_to_selection(op: Op, ranges: Sequence[Range]) -> bool:
    """Whether it is a small multiple that takes more than two shifted terms. The selector finds the others itself."""
    if op.kind != "mul" or op.result.dtype.kind not in "iu" or op.result.dtype.itemsize < 4:
        return False
    if (splat := op.operands[1].splat) is None:
        return False
    factor = int(splat)
    signed_digits = (3 * factor ^ factor).bit_count()
    return signed_digits > 2 and is_small_multiple(factor, ranges[0].lo, ranges[0].hi)
