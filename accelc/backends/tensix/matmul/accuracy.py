"""Worst-case errors of products, as shares of the sum of their terms' magnitudes.

docs/tensix-performance.md derives them.
"""

PHASES = {"LoFi": 1, "HiFi2": 2, "HiFi3": 3, "HiFi4": 4}

ROUNDING = 2.0**-24  # of one float32 addition
PROMISED_TERMS = 1 << 20  # the contract ends here
FLOAT32_BOUND = 2.0**-17
BFLOAT16_BOUND = 2.0**-7

# An offset is this many times the LoFi product of the magnitudes, which is at most 8% too small.
OFFSET_SCALE = 1.125
OFFSET_LIMIT = 2.0**110  # so that a sum of offsets is finite

# The FPU aligns a group of eight products to the largest, and seven of them lose up to half of its tenth bit.
# The later phases do the same 5, 7 and 12 bits further down.
_GROUP_ERROR = 7 * 2.0**-11 * (1 + 2.0**-5 + 2.0**-7 + 2.0**-12)
# HiFi3 leaves out the product of the low parts, which is largest for these two bfloat16 significands.
_LOW_RIGHT, _LOW_LEFT = 7 * 2.0**-7, 2.0**-7
_HIFI3_ERROR = (_GROUP_ERROR + _LOW_RIGHT * _LOW_LEFT) / ((1 + _LOW_RIGHT) * (1 + _LOW_LEFT))
_BFLOAT16_ROUNDING = 2.0**-8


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


def sfpu_error(chunk: int, chunks: int, splits: int) -> float:
    """An element of DST sums `chunk` products, then `chunks` such sums; a tree of five levels and the splits follow."""
    truncated_products = 2  # the multiply-add keeps four bits of a product beyond float32
    return (truncated_products + chunk + (chunks - 1) + 5 + (splits - 1)) * ROUNDING
