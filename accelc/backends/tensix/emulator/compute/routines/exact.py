"""The meaning of the SFPU calls that are emulated bit for bit.

Each takes the unit and then the call's inputs and scalars: floats in the first table, and integers in the second.
"""

import operator
from collections.abc import Callable

from accelc.backends.tensix.emulator.compute.routines.floats import (
    INFINITY,
    MAGNITUDE,
    SIGN,
    is_nan,
    larger,
    rounded_away,
    rounded_to_even,
    smaller,
)
from accelc.backends.tensix.emulator.compute.routines.lanes import (
    F32,
    F64,
    I32,
    I64,
    Lanes,
    intrinsic,
    maximum,
    minimum,
    where,
)
from accelc.backends.tensix.emulator.compute.routines.movement import from_dst_order
from accelc.backends.tensix.emulator.compute.routines.sfpu import Sfpu

Meaning = Callable[..., Lanes]
TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "gt", "le", "ge")}


def _truth(condition: Lanes) -> Lanes:
    return where(condition, 1.0, 0.0)


def _multiply(unit: Sfpu, a: Lanes, b: Lanes) -> Lanes:
    product = unit.multiply(a, b)
    return product if unit.wide else where((a.bits == 0) | (b.bits == 0), 0.0, unit.rounded_to_even(product))


def _compare(test: Callable[[Lanes, Lanes], Lanes]) -> Meaning:
    """As IEEE 754 compares, but two subnormals are equal."""

    def compare(unit: Sfpu, a: Lanes, b: Lanes) -> Lanes:
        both_tiny = ((a.bits | b.bits) & INFINITY) == 0
        return _truth(test(where(both_tiny, 0.0, a), where(both_tiny, 0.0, b)))

    return compare


def _compare_with_scalar(name: str) -> Meaning:
    """By the sign of the difference, which says nothing useful when that is NaN."""

    def compare(unit: Sfpu, x: Lanes, scalar: Lanes) -> Lanes:
        return _truth(TESTS[name](unit.subtract(x, scalar).bits, 0))

    return compare


def _rounded_with(name: str) -> Meaning:
    def round_(unit: Sfpu, x: Lanes) -> Lanes:
        return where(is_nan(x.bits), x, intrinsic(name, x))

    return round_


def _round_to_decimals(unit: Sfpu, x: Lanes, scale: Lanes, inverse: Lanes) -> Lanes:
    return unit.multiply(inverse, _rounded_with("roundeven")(unit, unit.multiply(x, scale)))


def _to_integer(x: Lanes, lowest: int, highest: int) -> Lanes:
    """Truncates and saturates; a NaN goes by its sign."""
    value = where(is_nan(x.bits), (x.bits & (SIGN | INFINITY)).floats, x).to(F64)
    return minimum(maximum(value, lowest), highest).to(I64).to(I32)


def _relu(unit: Sfpu, x: Lanes) -> Lanes:
    """Blackhole stores only the lanes that change, so it leaves subnormals as they are."""
    bits = maximum(x.bits, 0)
    return bits if unit.blackhole else bits.floats


def _relu_max(unit: Sfpu, x: Lanes, limit: Lanes) -> Lanes:
    limited = where(unit.subtract(x, limit).bits > 0, limit, x)
    return where(limited.bits < 0, 0.0, limited)


ON_FLOATS: dict[str, Meaning] = {
    "add_binary_tile": Sfpu.add,
    "sub_binary_tile": Sfpu.subtract,
    "rsub_binary_tile": lambda unit, a, b: unit.subtract(b, a),
    "add_binary_to_even": lambda unit, a, b: unit.rounded_to_even(unit.add(a, b)),
    "sub_binary_to_even": lambda unit, a, b: unit.rounded_to_even(unit.subtract(a, b)),
    "rsub_binary_to_even": lambda unit, a, b: unit.rounded_to_even(unit.subtract(b, a)),
    "mul_binary_tile": _multiply,
    "add_unary_tile": Sfpu.add,
    "sub_unary_tile": Sfpu.subtract,
    "mul_unary_tile": Sfpu.multiply,
    "div_unary_tile": Sfpu.multiply,  # its callers pass the reciprocal
    "rsub_unary_tile": lambda unit, x, scalar: unit.rounded_to_even(unit.subtract(scalar, x)),
    "addcmul_tile": lambda unit, c, a, b, scale: unit.rounded(unit.scaled_multiply_add(scale, a, b, c)),
    "mac_tile": lambda unit, a, b, c: unit.rounded(unit.multiply_add(a, b, c)),
    "square_tile": lambda unit, x: unit.rounded_to_even(unit.multiply(x, x)),
    "abs_tile": lambda unit, x: where(is_nan(x.bits), x, abs(x)),
    "negative_tile": lambda unit, x: (x.bits ^ SIGN).floats,
    "identity_tile": lambda unit, x: x,
    "copy_dest_values": lambda unit, x: x,
    "fill_tile_bitcast": lambda unit, value: value,
    "sign_tile": lambda unit, x: where(x == 0, 0.0, where(x.bits < 0, -1.0, 1.0)),
    **{f"{name}_binary_tile": _compare(test) for name, test in TESTS.items()},
    **{f"{name}z_tile": lambda unit, x, test=test: _truth(test(x, 0)) for name, test in TESTS.items()},
    **{f"unary_{name}_tile": _compare_with_scalar(name) for name in TESTS},
    "isnan_tile": lambda unit, x: _truth(is_nan(x.bits)),
    "isinf_tile": lambda unit, x: _truth((x.bits & MAGNITUDE) == INFINITY),
    "isposinf_tile": lambda unit, x: _truth(x.bits == INFINITY),
    "isneginf_tile": lambda unit, x: _truth(x.bits == SIGN | INFINITY),
    "isfinite_tile": lambda unit, x: _truth((x.bits & INFINITY) != INFINITY),
    **dict.fromkeys(
        ("binary_max_tile", "unary_max_tile", "relu_min_tile"), lambda unit, a, b: larger(a.bits, b.bits).floats
    ),
    **dict.fromkeys(("binary_min_tile", "unary_min_tile"), lambda unit, a, b: smaller(a.bits, b.bits).floats),
    "relu_tile": _relu,
    "relu_max_tile": _relu_max,
    "leaky_relu_tile": lambda unit, x, slope: where(x.bits < 0, unit.multiply(x, slope), x),
    "floor_tile": _rounded_with("floor"),
    "ceil_tile": _rounded_with("ceil"),
    "trunc_tile": _rounded_with("trunc"),
    "frac_tile": lambda unit, x: unit.subtract(x, _rounded_with("trunc")(unit, x)),
    "round_tile": _round_to_decimals,
    "typecast_float_to_int32": lambda unit, x: _to_integer(x, -(2**31), 2**31 - 1),
    "typecast_float_to_uint32": lambda unit, x: _to_integer(x, 0, 2**32 - 1),
    "typecast_float32_to_bfloat16": lambda unit, x: rounded_to_even(x.bits).floats,
}


def _unsigned(x: Lanes) -> Lanes:
    """Orders as signed the way that `x` orders as unsigned."""
    return x ^ SIGN


def _as_loaded(unit: Sfpu, x: Lanes) -> Lanes:
    """Some of Wormhole's routines load an integer as sign and magnitude, in which the lowest is a zero."""
    return x if unit.blackhole else where(x == SIGN, 0, x)


def _divide(a: Lanes, b: Lanes, rounding: str, signed: bool = True, remainder: bool = False) -> Lanes:
    """In float64, which is exact here. The chip's result for a zero divisor is undefined; this one is arbitrary too."""
    divisor = where(b == 0, 1, b).to(F64, signed)
    quotient = intrinsic(rounding, a.to(F64, signed) / divisor).to(I64).to(I32)
    return where(b == 0, a ^ 0x5A5A5A5A, a - quotient * b if remainder else quotient)


def _uint32_to_bfloat16(unit: Sfpu, x: Lanes) -> Lanes:
    return rounded_away(((x & MAGNITUDE).to(F32) + where(x < 0, 2.0**31, 0.0)).bits).floats


def _uint32_to_uint16(unit: Sfpu, x: Lanes) -> Lanes:
    """Saturates, and leaves the result in the high half, where the packer looks for it."""
    return from_dst_order(where(x.below(0x10000), x, 0xFFFF)) << 16


ON_INTEGERS: dict[str, Meaning] = {
    **dict.fromkeys(("add_int_tile", "add_unary_tile_int32"), lambda unit, a, b: a + b),
    **dict.fromkeys(("sub_int_tile", "sub_unary_tile_int32"), lambda unit, a, b: a - b),
    **dict.fromkeys(("rsub_int_tile", "rsub_unary_int32_tile"), lambda unit, a, b: b - a),
    "mul_int_tile": lambda unit, a, b: a * b,
    "abs_tile_int32": lambda unit, x: abs(x),
    "negative_tile_int32": lambda unit, x: -x,
    **{f"{name}_int_tile": lambda unit, a, b, test=test: test(a, b).to(I32) for name, test in TESTS.items()},
    **{
        f"{name}z_tile_int32": lambda unit, x, test=test: test(_as_loaded(unit, x), 0).to(I32)
        for name, test in TESTS.items()
    },
    **{
        f"{name}_uint": lambda unit, a, b, test=TESTS[name]: test(_unsigned(a), _unsigned(b)).to(I32)
        for name in ("lt", "gt", "le", "ge")
    },
    "unary_eq_tile_int32": lambda unit, a, b: (a == b).to(I32),
    "unary_ne_tile_int32": lambda unit, a, b: (a != b).to(I32),
    **{
        f"{arity}_{extreme}_{type_}_tile": lambda unit, a, b, name=prefix + extreme: intrinsic(name, a, b)
        for arity in ("binary", "unary")
        for extreme in ("max", "min")
        for type_, prefix in (("int32", "s"), ("uint32", "u"))
    },
    **dict.fromkeys(("bitwise_and_binary_tile", "bitwise_and_tile"), lambda unit, a, b: a & b),
    **dict.fromkeys(("bitwise_or_binary_tile", "bitwise_or_tile"), lambda unit, a, b: a | b),
    **dict.fromkeys(("bitwise_xor_binary_tile", "bitwise_xor_tile"), lambda unit, a, b: a ^ b),
    "bitwise_not_tile": lambda unit, x: ~x,
    **dict.fromkeys(("binary_left_shift_tile", "left_shift_tile"), lambda unit, a, count: a << count),
    "binary_logical_right_shift_tile": lambda unit, a, count: a >> count,
    **dict.fromkeys(
        ("binary_clamped_right_shift", "logical_right_shift"), lambda unit, a, count: a >> intrinsic("umin", count, 31)
    ),
    "binary_right_shift_tile": lambda unit, a, count: where(count.below(32), a.shifted_arithmetically(count), 0),
    "right_shift_tile": lambda unit, a, count: a.shifted_arithmetically(count),
    "div_int32_floor_tile": lambda unit, a, b: _divide(a, b, "floor"),
    "div_int32_trunc_tile": lambda unit, a, b: _divide(a, b, "trunc"),
    "remainder_int32_tile": lambda unit, a, b: _divide(a, b, "floor", remainder=True),
    "remainder_uint32_tile": lambda unit, a, b: _divide(a, b, "floor", signed=False, remainder=True),
    "fmod_int32_tile": lambda unit, a, b: _divide(a, b, "trunc", remainder=True),
    **dict.fromkeys(("where_tile", "where_in_place", "where_bfloat16"), lambda unit, c, a, b: where(c != 0, a, b)),
    **dict.fromkeys(("fill_tile_int", "copy_dest_integers"), lambda unit, x: x),
    "typecast_int32_to_float32": lambda unit, x: x.to(F32),
    "typecast_int32_to_bfloat16": lambda unit, x: rounded_away(x.to(F32).bits).floats,
    "typecast_uint32_to_float32": lambda unit, x: x.to(F32, signed=False),
    "typecast_uint32_to_bfloat16": _uint32_to_bfloat16,
    "typecast_uint32_to_uint16": _uint32_to_uint16,
    "typecast_uint16_to_uint32": lambda unit, x: x & 0xFFFF,
    "typecast_uint16_to_float32": lambda unit, x: (x & 0xFFFF).to(F32),
}
