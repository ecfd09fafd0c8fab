"""The calls that the compute headers leave to the engine."""

from enum import IntEnum
from typing import NamedTuple

from accelc.backends.tensix.emulator import abi

Op = IntEnum(
    "Op",
    """
    tile_regs_acquire tile_regs_commit tile_regs_wait tile_regs_release
    compute_kernel_hw_startup reconfigure_sources reconfigure_packer
    copy_init copy_tile transpose_init transpose_tile transpose_dest_init transpose_dest unary_bcast_init unary_bcast
    tilize_init tilize_tile tilize_uninit binary_tiles_init binary_tiles matmul_init matmul_block
    reduce_init reduce_tile reduce_uninit pack_tile pack_reconfig_l1_acc pack_relu_config
    pack_untilize_init pack_untilize_tile pack_untilize_uninit sfpu_reduce_init sfpu_reduce
    sfpi_start sfpi_record sfpi_done
    """,
    start=abi.FINISH + 1,
)


class SfpuCall(NamedTuple):
    """A call on DST tiles.

    `operands` has a letter for each argument: `a` a slot that is read, `o` one that is written, `x` both, `s` a
    scalar, `v` a VectorMode. The instructions for each 32 values are counted from the vendor's source.
    """

    name: str
    init: str
    operands: str
    wide: tuple[int, int] | None  # instructions on Wormhole and Blackhole with a 32-bit DST; None if it cannot run so
    narrow: tuple[int, int] | None  # the same, with a 16-bit DST


Count = int | tuple[int, int] | None


def _calls(names: str, operands: str, wide: Count, narrow: Count = 0, init: str = "") -> list[SfpuCall]:
    """Calls that differ only in name. By default each has an init named after it, and one count for both widths."""
    counts = [(count, count) if isinstance(count, int) else count for count in (wide, wide if narrow == 0 else narrow)]
    return [SfpuCall(name, init or f"{name}_init", operands, *counts) for name in names.split()]


def _integer(names: str, operands: str, count: Count, init: str = "") -> list[SfpuCall]:
    return _calls(names, operands, count, None, init)


SFPU_CALLS = (
    *_calls("add_binary_tile sub_binary_tile rsub_binary_tile", "aao", 6),
    *_calls("add_binary_to_even", "aao", 6, 12, init="add_binary_tile_init"),
    *_calls("sub_binary_to_even", "aao", 6, 12, init="sub_binary_tile_init"),
    *_calls("rsub_binary_to_even", "aao", 6, 12, init="rsub_binary_tile_init"),
    *_calls("mul_binary_tile", "aao", 6, 18),
    *_calls("div_binary_tile", "aao", (42, 34), (41, 30)),
    *_calls("power_binary_tile", "aao", (190, 160), (80, 66)),
    *_calls("add_unary_tile sub_unary_tile mul_unary_tile div_unary_tile", "xs", 5, init="binop_with_scalar_tile_init"),
    *_calls("rsub_unary_tile", "xs", 5, 11, init="binop_with_scalar_tile_init"),
    *_calls("addcmul_tile", "aaaos", 7, 8),
    *_calls("mac_tile", "aaao", 6, 7),
    *_calls("square_tile", "x", 4, 9),
    *_calls("abs_tile negative_tile", "x", 4),
    *_calls("identity_tile", "x", 3),
    *_calls("sign_tile", "x", 8),
    *_calls("eq_binary_tile ne_binary_tile", "aao", 14),
    *_calls("lt_binary_tile gt_binary_tile", "aao", 15),
    *_calls("le_binary_tile ge_binary_tile", "aao", 17),
    *_calls("eqz_tile nez_tile", "x", 6),
    *_calls("ltz_tile gtz_tile", "x", 8),
    *_calls("lez_tile gez_tile isnan_tile isinf_tile isposinf_tile isneginf_tile isfinite_tile", "x", 10),
    *_calls("unary_eq_tile unary_ne_tile unary_lt_tile unary_gt_tile unary_le_tile unary_ge_tile", "xs", 10),
    *_calls("binary_max_tile binary_min_tile", "aaov", 3),
    *_calls("unary_max_tile unary_min_tile", "xs", 2),
    *_calls("relu_tile", "x", 6),
    *_calls("relu_min_tile", "xs", 6),
    *_calls("relu_max_tile", "xs", 14),
    *_calls("leaky_relu_tile", "xs", 7),
    *_calls("where_tile", "aaao", 4, None),
    *_calls("where_in_place", "aaao", 3, None, init="where_tile_init"),
    *_calls("where_bfloat16", "aaao", None, 4, init="where_tile_init"),
    *_calls("fill_tile_bitcast", "os", 2, init="fill_tile_init"),
    *_calls("copy_dest_values", "ao", 3),
    *_calls("floor_tile ceil_tile", "x", 15, init="rounding_op_tile_init"),
    *_calls("trunc_tile", "x", 12, init="rounding_op_tile_init"),
    *_calls("frac_tile", "x", 14, init="rounding_op_tile_init"),
    *_calls("round_tile", "xss", 16, init="rounding_op_tile_init"),
    *_calls("cumsum_tile", "xs", 5),
    *_calls("sfpu_add_bcast_col sfpu_sub_bcast_col sfpu_mul_bcast_col", "xa", 8, None, init="sfpu_bcast_col_init"),
    *_calls("sfpu_add_bcast_row sfpu_sub_bcast_row sfpu_mul_bcast_row", "xa", 4, None, init="sfpu_bcast_row_init"),
    # Elementary functions
    *_calls("recip_tile", "xv", (22, 6), (16, 7)),
    *_calls("sqrt_tile", "x", 27, 28),
    *_calls("rsqrt_tile", "x", 31, 32),
    *_calls("cbrt_tile", "x", 34, 24),
    *_calls("exp_tile", "xv", (50, 42), (22, 17)),
    *_calls("exp_scaled", "xsv", (52, 44), (24, 19), init="exp_tile_init"),
    *_calls("exp_approximate exp_unclamped", "xv", 2),
    *_calls("exp2_tile", "x", (40, 34), (26, 22)),
    *_calls("expm1_tile", "x", (62, 52), (46, 40)),
    *_calls("log_tile", "x", (48, 40), (28, 24)),
    *_calls("log_with_base_tile", "xs", (52, 44), (32, 28)),
    *_calls("log1p_tile", "x", (54, 46), (36, 30)),
    *_calls("tanh_tile", "x", (62, 52), (23, 20)),
    *_calls("tanh_approximate", "x", 4),
    *_calls("sigmoid_tile", "xv", (74, 56), (40, 30)),
    *_calls("sigmoid_approximate", "xv", 6),
    *_calls("silu_tile", "x", (76, 58), (42, 32)),
    *_calls("gelu_tile", "x", (120, 100), (100, 88)),
    *_calls("gelu_approximate", "x", 6),
    *_calls("gelu_tanh_tile", "x", (72, 62)),
    *_calls("erf_tile", "x", (58, 46)),
    *_calls("sin_tile", "x", 28, 25),
    *_calls("cos_tile", "x", 32, 29),
    *_calls("tan_tile cosh_tile", "x", (60, 52), (44, 38)),
    *_calls("asin_tile acos_tile sinh_tile", "x", (66, 56), (56, 48)),
    *_calls("atan_tile", "x", 52, (58, 51)),
    *_calls("asinh_tile acosh_tile atanh_tile", "x", (124, 106), (104, 90)),
    *_calls("atan2_binary_tile", "aao", (80, 62), (64, 48)),
    # Integers
    *_integer("add_int_tile sub_int_tile rsub_int_tile", "aao", 5),
    *_integer("mul_int_tile", "aao", (30, 8)),
    *_integer("add_unary_tile_int32 sub_unary_tile_int32", "xs", 4, init="binop_with_scalar_tile_init"),
    *_integer("rsub_unary_int32_tile", "xs", 4),
    *_integer("abs_tile_int32", "x", 4, init="abs_tile_init"),
    *_integer("negative_tile_int32", "x", 6, init="negative_tile_init"),
    *_integer("eq_int_tile ne_int_tile", "aao", 7),
    *_integer("lt_int_tile gt_int_tile le_int_tile ge_int_tile lt_uint gt_uint le_uint ge_uint", "aao", 9),
    *(_integer(f"{test}_tile_int32", "x", 7, f"{test}_tile_init")[0] for test in "eqz nez ltz gtz lez gez".split()),
    *_integer("unary_eq_tile_int32", "xs", 7, init="unary_eq_tile_init"),
    *_integer("unary_ne_tile_int32", "xs", 7, init="unary_ne_tile_init"),
    *_integer("binary_max_int32_tile binary_min_int32_tile binary_max_uint32_tile binary_min_uint32_tile", "aao", 5),
    *_integer("unary_max_int32_tile unary_min_int32_tile unary_max_uint32_tile unary_min_uint32_tile", "xs", 4),
    *_integer("bitwise_and_binary_tile bitwise_or_binary_tile", "aao", 5, init="binary_bitwise_tile_init"),
    *_integer("bitwise_xor_binary_tile", "aao", 5, init="binary_bitwise_tile_init"),
    *_integer("bitwise_and_tile bitwise_or_tile bitwise_xor_tile left_shift_tile", "xs", 4),
    *_integer("bitwise_not_tile", "x", 4),
    *_integer("binary_left_shift_tile binary_logical_right_shift_tile", "aao", 12, init="binary_shift_tile_init"),
    *_integer("binary_clamped_right_shift", "aao", 12, init="binary_shift_tile_init"),
    *_integer("binary_right_shift_tile", "aao", 20, init="binary_shift_tile_init"),
    *_integer("right_shift_tile", "xs", 7),
    *_integer("logical_right_shift", "xs", 4, init="right_shift_tile_init"),
    *_integer("div_int32_floor_tile div_int32_trunc_tile fmod_int32_tile", "aao", (110, 70)),
    *_integer("remainder_int32_tile remainder_uint32_tile", "aao", (110, 70)),
    *_integer("fill_tile_int", "os", 2, init="fill_tile_init"),
    *_integer("copy_dest_integers", "ao", 3, init="copy_dest_values_init"),
    *_integer("typecast_float_to_int32", "x", 16),
    *_integer("typecast_float_to_uint32", "x", 11),
    *_integer("typecast_int32_to_float32 typecast_int32_to_bfloat16 typecast_uint32_to_bfloat16", "x", 4),
    *_integer("typecast_uint32_to_float32 typecast_uint16_to_uint32 typecast_uint16_to_float32", "x", 3),
    *_integer("typecast_float32_to_bfloat16 typecast_uint32_to_uint16", "x", 8),
)

SFPI_INIT = "SFPU_UNARY_INIT"
SFPU_INITS = (SFPI_INIT, *dict.fromkeys(call.init for call in SFPU_CALLS))
FIRST_SFPU_INIT = max(Op) + 1
FIRST_SFPU_CALL = FIRST_SFPU_INIT + len(SFPU_INITS)

CALLS: dict[str, int] = {
    **{op.name: int(op) for op in Op},
    **{name: FIRST_SFPU_INIT + index for index, name in enumerate(SFPU_INITS)},
    **{call.name: FIRST_SFPU_CALL + index for index, call in enumerate(SFPU_CALLS)},
}
"""The op of each symbol that a compute kernel may leave undefined."""

PACK_CALLS = (
    *(name for name in CALLS if name.startswith("pack_")),
    *"tile_regs_wait tile_regs_release reconfigure_packer reduce_uninit".split(),
)
"""Those that only the pack thread makes."""
