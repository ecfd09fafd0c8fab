"""The bytes of machine code that the vendor's headers make of each API call.

They were measured on ttnn 0.81.1 with the vendor's compiler and options, and are the larger of the two chips' and of
the two DST widths'. Those of a compute call are summed over its three threads.
"""

import re
from functools import cache
from typing import NamedTuple


class Size(NamedTuple):
    """At each call site, unless it says otherwise."""

    plain: int  # when its circular buffers are constants
    direct: int  # and the first holds 32-bit tiles that go straight to DST
    variable: int  # when they are known only at run time, as in a copy that many callers share
    once: int = 0  # routines that stay out of line


def _alike(each: int, once: int = 0) -> Size:
    return Size(each, each, each + 16, once)


# The first pattern that matches the whole name counts. It may be the API's name, or that of the emulator's call.
_COMPUTE = {
    "cb_wait_front|cb_reserve_back": Size(36, 36, 76),
    "cb_pop_front|cb_push_back": Size(104, 104, 168),
    "tile_regs_(acquire|wait)": Size(4, 4, 4),
    "tile_regs_(commit|release)": Size(64, 64, 76),
    "compute_kernel_hw_startup": Size(1256, 1256, 2208, 1100),
    "pack_reconfig_data_format|reconfigure_packer": Size(56, 56, 108, 1132),
    "reconfig_data_format_src[ab]": Size(160, 160, 540),
    r"reconfig\w+": Size(240, 240, 636),
    "copy_init": Size(216, 216, 420, 872),
    "copy_tile": Size(180, 610, 984),
    "copy_block": Size(292, 988, 1352),
    "transpose_init": Size(220, 340, 1400, 820),
    "transpose_tile": Size(180, 780, 1368),
    "transpose_dest(_init)?": Size(260, 260, 324),
    "unary_bcast_uninit": Size(0, 0, 0),
    "unary_bcast_init": Size(216, 140, 1016),
    "unary_bcast": Size(190, 1140, 1964),
    r"(add|sub|mul)(_bcast_\w+|_reuse_dest)?_init|bcast_init|binary_tiles_init": Size(300, 300, 528),
    r"(add|sub|mul)(_reuse_dest)?_tiles\w*|binary_tiles": Size(220, 220, 384),
    "matmul(_block)?_init": Size(532, 532, 640, 464),
    "matmul_tiles": Size(240, 240, 312),
    "matmul_block": Size(560, 560, 804, 1680),
    "reduce_init": Size(420, 420, 756),
    "reduce_tile": Size(450, 450, 636),
    "reduce_uninit|pack_relu_config|pack_reconfig_l1_acc": Size(52, 52, 80),
    "pack_tile": Size(170, 170, 252, 120),
    "pack_block": Size(250, 250, 340, 120),
    "tilize_init": Size(550, 550, 1328),
    "tilize_(block|tile)": Size(544, 1032, 2136, 172),
    "tilize_uninit": Size(220, 220, 712),
    "pack_untilize_(init|uninit)": Size(560, 560, 1200, 1952),
    "pack_untilize_(block|tile)": Size(652, 1140, 1600),
    "(recip|rsqrt|exp|gelu|sigmoid|silu|tanh|a...h|cumsum|typecast|sfpu)_.*init": _alike(80),
    "(sqrt|cbrt|log|exp|div|power|a?(sin|cos|tan)|erf|relu|leaky|square|mac|mul_int|unary_m|rem|fmod).*_init": _alike(
        56
    ),
    r"\w+_init|SFPU_UNARY_INIT": _alike(24),
    "sfpi_start": _alike(64),
    "sfpi_(record|done)": Size(0, 0, 0),
    "sfpu_reduce": _alike(1500),
    r"div_int32_\w+|(remainder|fmod)_u?int32_tile": _alike(3428),
    "gelu_tile": _alike(2560),
    "sigmoid_tile|silu_tile|gelu_tanh_tile": _alike(1600, 1600),
    r"sfpu_\w+_bcast_col|mul_int_tile": _alike(1200),
    r"sfpu_\w+_bcast_row": _alike(922),
    "log_with_base_tile": _alike(800),
    "power_binary_tile|a(sin|cos|tan)h_tile": _alike(640, 1024),
    "(eq|ne|lt|gt|le|ge)_binary_tile|typecast_(tile|float_to_int32)|log(1p)?_tile": _alike(600),
    "(floor|ceil|trunc|frac|cumsum|cbrt|cos)_tile|typecast_float_to_uint32": _alike(512),
    "[lg][te](z_tile|_int_tile|_uint)|(r?sqrt|a?(sin|cos|tan)h?|atan2_binary|erf)_tile": _alike(400),
    "((eq|ne)(z|_int)|div_binary|recip|expm1)_tile|exp_(approximate|unclamped)|typecast_uint32_to_uint16": _alike(320),
    r"unary_(\w+_tile_int32|m\w+)|(relu|relu_min|exp2|binary_right_shift)_tile|abs_tile_int32": _alike(280),
    "exp_(tile|scaled)": _alike(220, 228),
    "addcmul_tile|round_tile": _alike(160, 512),
    r"\w+_unary_\w+|bitwise_(and|or|xor)\w+": _alike(120, 160),
    r"(r?sub|add)_(binary|int)_tile|(mac|abs|sign|negative|identity|bitwise_not|left_shift)_tile|fill_\w+": _alike(128),
    r"\w+": _alike(176),
}

COLUMN_REDUCTION = 634
INTEGER_ROW_REDUCTION = {"int32": 2580, "uint32": 6404}
"""In place of the size above: an `sfpu_reduce` along columns, and along rows to the extremes of integers."""

MOVEMENT_CALLS = {
    **dict.fromkeys(("reserve", "push", "wait", "pop", "buffer_has"), _alike(80)),
    **dict.fromkeys(("read", "write"), _alike(160)),
    **dict.fromkeys(("memmove", "memset"), _alike(0, 300)),
    "argument": _alike(18),
    "barrier": _alike(24),
    "signal": _alike(60),
    "fabric_connect": _alike(600),
    "fabric_send": _alike(400),
    "divide": _alike(0, 2400),
    "float": _alike(0, 4000),
}
"""By the emulator's call: what it takes beyond the instructions around it. Fitted to whole kernels."""

# For a data-movement kernel, and for a compute kernel
START_BYTES = 560, 2500
INSTRUCTION_BYTES = 3, 4  # for each instruction of the emulator's build, which sets up every call's arguments

NEIGHBOURS_SHARE = 0.95
"""Of a compute kernel's summed sizes, what is left since neighbouring calls share their constants."""


@cache
def compute_call(name: str) -> Size:
    return next(size for pattern, size in _COMPUTE.items() if re.fullmatch(pattern, name))
