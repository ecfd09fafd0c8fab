"""Worst-case errors of products, as shares of the sum of their terms' magnitudes.

docs/tensix-performance.md derives them.
"""

from math import ceil

from accelc.backends.tensix.plan.layout import TILE

PHASES = {"LoFi": 1, "HiFi2": 2, "HiFi3": 3, "HiFi4": 4}

ROUNDING = 2.0**-24  # of one float32 addition
PROMISED_TERMS = 1 << 20  # the contract ends here
FLOAT32_BOUND = 2.0**-17
BFLOAT16_BOUND = 2.0**-7
LONGEST_CHAIN = 96  # of weights, that attention sums one by one

# An offset is this many times the LoFi product of the magnitudes, which is at most 8% too small.
OFFSET_SCALE = 1.125
OFFSET_LIMIT = 2.0**110  # so that a sum of offsets is finite
ORDINARY_EXPONENT = 40  # the FPU takes only operands below this power of two, whose sums are far from overflowing
INFINITE_EXPONENT = 128

DIGITS, DIGIT_BITS = 6, 6  # of a float32 in fixed point. A digit lies between -32 and 32

# The FPU aligns a group of eight products to the largest, and seven of them lose up to half of its tenth bit.
# The later phases do the same 5, 7 and 12 bits further down.
_GROUP_ERROR = 7 * 2.0**-11 * (1 + 2.0**-5 + 2.0**-7 + 2.0**-12)
# HiFi3 leaves out the product of the low parts, which is largest for these two bfloat16 significands.
_LOW_RIGHT, _LOW_LEFT = 7 * 2.0**-7, 2.0**-7
_HIFI3_ERROR = (_GROUP_ERROR + _LOW_RIGHT * _LOW_LEFT) / ((1 + _LOW_RIGHT) * (1 + _LOW_LEFT))
_BFLOAT16_ROUNDING = 2.0**-8
_DEEPER = 1.04  # what all deeper pairs of digits add to those of one depth
_TRUNCATED_PRODUCTS = 2  # roundings' worth: the SFPU's multiply-add keeps four bits of a product beyond float32


def strict_fidelity(left_format: str, right_format: str) -> str:
    """The fewest phases that leave out nothing but, for two bfloat16 operands, the product of the low parts."""
    if left_format == "bfloat16":
        return "HiFi3"
    return "LoFi" if right_format == "bfp4_b" else "HiFi2"


def fast_fidelity(left_format: str, right_format: str) -> str:
    if "float32" in (left_format, right_format):
        return "HiFi3"
    return "LoFi" if right_format == "bfp4_b" else "HiFi2"


def fpu_error(fidelity: str, block_k: int, steps: int, closing_steps: int, splits: int, offset: bool) -> float:
    """For a bfloat16 result. DST sums `block_k` tiles, the packer `steps` such blocks, and the SFPU the `splits`."""
    dst_roundings = 4 * block_k * PHASES[fidelity]  # two groups in each half of a tile, in each phase
    if offset:
        raised = 1.01 * OFFSET_SCALE
        roundings = dst_roundings * (raised * steps + 1) + (steps + 2) * (raised * (steps + 1) / 2 + 1)
    else:
        roundings = (1 + closing_steps) * dst_roundings + steps  # the last blocks are summed on top of all the others
    wide = (_HIFI3_ERROR if fidelity == "HiFi3" else _GROUP_ERROR) + (roundings + splits) * ROUNDING
    return wide + _BFLOAT16_ROUNDING * (1 + wide)


def chain_error(terms: int, grouped: bool, sums: int) -> float:
    """The SFPU adds up `terms` products, one by one or in groups of four, and then `sums` such sums are added."""
    return (_TRUNCATED_PRODUCTS + (4 + terms // 4 if grouped else terms) + sums) * ROUNDING


def sfpu_error(chunk: int, chunks: int, splits: int) -> float:
    """An element of DST sums `chunk` products, then `chunks` such sums; a tree of five levels and the splits follow."""
    return chain_error(chunk, False, (chunks - 1) + 5 + (splits - 1))


def least_magnitudes(terms: int, steps: int) -> float:
    """The sum of scaled magnitudes, as the FPU finds it, from which on a product of digits keeps float32's bound.

    Each pair of digits takes `steps` additions in L1. A pair's *depth* is the sum of its digits' places.
    """
    left_out = _DEEPER * (DIGITS + 1) * 2.0 ** (-DIGITS * DIGIT_BITS) * terms
    # A value's digits have at most three times its magnitude, and each depth's sum rounds twice in all as it grows.
    # That is counted as a share of S for the three leading depths, and as a size for the others.
    relative, exact_products = (3 * 2 * 9 + 1) * ROUNDING, 2**24 / 32**2 / _DEEPER
    inexact = 0.0
    for depth in range(2, DIGITS):
        products = (depth + 1) * terms
        roundings = (
            2 * (depth > 2) + ceil(max(products - exact_products, 0) / terms * steps) + (products > exact_products)
        )
        inexact += roundings * ROUNDING * _DEEPER * products * 2.0 ** (-depth * DIGIT_BITS)
    return 1.03 * (left_out + inexact) / (FLOAT32_BOUND - relative)


def attention_holds(block: int, keys: int, on_fpu: bool) -> bool:
    """Whether online sums over blocks of keys keep the bounds of the weights' sum and of their product together."""
    steps = -(-keys // block)
    weights = (8 + steps + 5 + 16) * ROUNDING  # within a block, between blocks, along a row; the shift and the division
    if on_fpu:
        return fpu_error("HiFi3", block // TILE, 1, 0, steps, offset=True) + weights <= BFLOAT16_BOUND
    terms = min(block, keys)
    return chain_error(terms, terms > LONGEST_CHAIN, steps) + weights <= 2 * FLOAT32_BOUND
