"""Instruction selection: elementwise nodes become calls of the SFPU, on a 32-bit DST.

In DST a bfloat16 is a float32 and a bool is the integer 0 or 1.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from accelc.backends.tensix.plan.expression import Node, constant, transform, walk
from accelc.ir.ops import COMMUTATIVE, ELEMENTWISE
from accelc.ir.types import BFLOAT16, BOOL, FLOAT32, FLOATS, INT32, UINT32
from accelc.passes.legalize import Chip, pairs

API, BINARY, SCALAR = "compute_kernel_api.h", "eltwise_binary_sfpu.h", "eltwise_unary/binop_with_scalar.h"
ONE = 0x3F800000


@dataclass(frozen=True)
class Call:
    """`name(operand slots[, result slot][, scalars])`. With one operand, the result replaces it."""

    name: str
    header: str
    instructions: int  # for each of a tile's 32 vectors, on Wormhole
    init: str = ""  # by default, the name with `_init`
    scalars: str = ""

    @property
    def init_call(self) -> str:
        return f"{self.init or self.name.partition('<')[0] + '_init'}();"

    @property
    def cycles(self) -> int:
        return 38 + 32 * self.instructions

    def on(self, dtype: np.dtype, *operands: Node, scalar: str = "") -> Node:
        return Node("call", dtype, operands, replace(self, scalars=scalar) if scalar else self)


def _unary(header: str, init: str = "", **instructions: int) -> dict[str, Call]:
    return {kind: Call(f"{kind}_tile", header, count, init) for kind, count in instructions.items()}


FLOAT_CALLS = {
    **_unary(API, abs=4, exp2=40, expm1=62, log=48, tanh=62),
    **_unary("eltwise_unary/exp.h", exp=50),
    **_unary("eltwise_unary/log1p.h", log1p=54),
    **_unary("eltwise_unary/sqrt.h", sqrt=27),
    **_unary("eltwise_unary/rsqrt.h", rsqrt=31),
    **_unary("eltwise_unary/rounding.h", "rounding_op_tile_init", floor=15, ceil=15, trunc=12),
    **_unary("eltwise_unary/trigonometry.h", sin=28, cos=32, tan=66, asin=62, acos=66, atan=52),
    **_unary("eltwise_unary/trigonometry.h", sinh=70, cosh=54, asinh=150, acosh=120, atanh=100),
    "rint": Call("round_tile", "eltwise_unary/rounding.h", 16, "rounding_op_tile_init", "0"),
    "log2": Call("log_with_base_tile<false, true>", API, 52, scalars="0x3fb8aa3b"),
    "log10": Call("log_with_base_tile", API, 52, scalars="0x3ede5bd9"),
    "neg": Call("negative_tile", "eltwise_unary/negative.h", 4),
    **{kind: Call(f"{kind}_binary_tile", BINARY, 6) for kind in ("add", "sub", "mul")},
    "div": Call("div_binary_tile", BINARY, 42),
    **{kind: Call(f"binary_{kind}_tile", "binary_max_min.h", 3) for kind in ("max", "min")},
}
MULTIPLY_ADD = Call("addcmul_tile<DataFormat::Float32>", "eltwise_unary/addcmul.h", 7, scalars=f"{ONE:#x}")
SQUARE = Call("square_tile", API, 4)
WHERE = Call("where_tile<DataFormat::Int32>", "eltwise_unary/where.h", 4)
COPY = Call("copy_dest_values<DataFormat::Int32>", "copy_dest_values.h", 3)
FILL = Call("fill_tile_int<DataFormat::Int32>", "eltwise_unary/fill.h", 2, "fill_tile_init")
# The bits of 1.0 or 0.0, which is what a float comparison gives, shifted down to 1 or 0.
TO_BOOL = Call("right_shift_tile<DataFormat::UInt32>", "eltwise_unary/shift.h", 4, scalars="29")
# A bfloat16 that came through a uint16 buffer, with its NaNs and its -0, moved to the top of the word.
WIDEN = Call("left_shift_tile<DataFormat::UInt32>", "eltwise_unary/shift.h", 4, scalars="16")
NARROW = Call("right_shift_tile<DataFormat::UInt32>", "eltwise_unary/shift.h", 4, scalars="16")
TO_UINT16 = Call("typecast_tile<24, 9>", "eltwise_unary/typecast.h", 8, "typecast_tile_init<24, 9>")

_FLOAT_TYPES, _TYPES = "float32 bfloat16", "bool int32 uint32 float32 bfloat16"
ARITHMETIC = Chip(
    name="Tensix",
    types=frozenset(_TYPES.split()),
    native=pairs(" ".join([*FLOAT_CALLS, "fma"]), _FLOAT_TYPES)
    | pairs("add sub mul neg min max and or xor not shl shr", "int32 uint32")
    | pairs("abs", "int32")
    | pairs("eq ne lt le reduce_max reduce_min", _TYPES)
    | pairs("reduce_sum cumsum matmul", f"int32 uint32 {_FLOAT_TYPES}"),
    casts=pairs(_TYPES, _TYPES),
    reach=dict.fromkeys(("sin", "cos", "tan"), 2.0**22),
)
"""What `select` has calls for. Legalisation builds everything else out of it."""


def data_format(dtype: np.dtype) -> str:
    return "DataFormat::" + ("Float32" if dtype in FLOATS else "UInt32" if dtype == UINT32 else "Int32")


def bits(value: object, dtype: np.dtype) -> str:
    """A constant as the word that DST holds."""
    if dtype in FLOATS:
        number = np.array(value).astype(np.float32)
        return f"0x{int(number.view(np.uint32)):08x} /* {number[()]} */"
    word = int(np.array(value).astype(np.int64)) & 0xFFFFFFFF
    return str(word) if word < 1 << 16 else f"0x{word:08x}"


def select(roots: Iterable[Node], shared: Iterable[Node] = ()) -> dict[Node, Node]:
    """For each node, its equivalent in calls. A product is fused into a sum unless it is a root or in `shared`."""
    roots = list(roots)
    uses = Counter([*roots, *shared, *(operand for node in walk(roots) for operand in node.operands)])
    factors: dict[Node, tuple[Node, ...]] = {}

    def rule(old: Node, node: Node) -> Node | None:
        if node.kind not in ELEMENTWISE:
            return None
        chosen = _fused(node, factors) or _select(node)
        if node.kind == "mul" and node.dtype in FLOATS and uses[old] == 1:
            factors[chosen] = node.operands
        for made in walk([chosen], stop=node.operands):
            if made not in node.operands:
                made.location = made.location or node.location
        return chosen

    return transform(roots, rule)


def _fused(node: Node, factors: dict[Node, tuple[Node, ...]]) -> Node | None:
    if node.kind not in ("add", "sub"):
        return None
    first, second = node.operands
    for product, other in [(second, first), (first, second)][: 2 if node.kind == "add" else 1]:
        if product in factors and all(x.kind != "constant" for x in factors[product]):
            sign = bits(-1, FLOAT32) if node.kind == "sub" else ""
            return MULTIPLY_ADD.on(node.dtype, other, *factors[product], scalar=sign)
    return None


def _select(node: Node) -> Node:
    kind, operands = node.kind, node.operands
    if kind in COMMUTATIVE and operands[0].kind == "constant":
        operands = operands[::-1]
    if kind == "select":
        return WHERE.on(node.dtype, _float_mask(operands[0]) or operands[0], *operands[1:])
    if kind == "bitcast":
        return _retyped(operands[0], node.dtype)
    if kind == "cast":
        return _cast(operands[0], node.dtype)
    if operands[0].dtype in FLOATS:
        return _float(kind, node.dtype, operands, (node.detail or {}).get("ordered", False))
    if operands[0].dtype == BOOL and (logic := _on_float_masks(kind, operands)):
        return logic
    return _integer(kind, node.dtype, operands)


def _retyped(node: Node, dtype: np.dtype) -> Node:
    """The same bits. A node of this kind takes no call: it shares its operand's slot."""
    return Node("same", dtype, (node,))


def _float_mask(condition: Node) -> Node | None:
    return condition.operands[0] if condition.detail is TO_BOOL else None


def _on_float_masks(kind: str, operands: tuple[Node, ...]) -> Node | None:
    masks = [mask for mask in map(_float_mask, operands) if mask]
    if len(masks) < len(operands) or kind not in ("and", "or", "xor", "not"):
        return None
    if kind == "not":
        kind, masks = "xor", [*masks, constant(ONE, INT32)]
    return TO_BOOL.on(BOOL, _integer(kind, INT32, (_retyped(masks[0], INT32), masks[1])))


def _cast(x: Node, dtype: np.dtype) -> Node:
    def typecast(x: Node, source: int, target: int, instructions: int) -> Node:
        codes = f"<{source}, {target}>"
        return Call(f"typecast_tile{codes}", "eltwise_unary/typecast.h", instructions, f"typecast_tile_init{codes}").on(
            dtype, x
        )

    if dtype == BOOL:
        return _select(Node("ne", BOOL, (x, constant(0, x.dtype))))
    if dtype not in FLOATS:
        return typecast(x, 0, 24 if dtype == UINT32 else 8, 16) if x.dtype in FLOATS else _retyped(x, dtype)
    wide = x if x.dtype in FLOATS else _float_mask(x) or typecast(x, 24 if x.dtype == UINT32 else 8, 0, 4)
    rounds = dtype == BFLOAT16 and x.dtype != BOOL
    return typecast(wide, 0, 5, 8) if rounds else _retyped(wide, dtype)


def _float(kind: str, dtype: np.dtype, operands: tuple[Node, ...], ordered: bool) -> Node:
    if kind == "fma":
        return MULTIPLY_ADD.on(dtype, operands[2], *operands[:2])
    if len(operands) == 1:
        return FLOAT_CALLS[kind].on(dtype, *operands)
    a, b = operands
    if kind in ("eq", "ne", "lt", "le"):
        return TO_BOOL.on(BOOL, _compare_floats(kind, a, b))
    if kind in ("min", "max") and not ordered:
        return _extreme(kind, dtype, a, b)
    if kind == "mul" and a is b:
        return SQUARE.on(dtype, a)
    if kind == "sub" and a.kind == "constant":
        kind, a, b = "rsub", b, a
    if b.kind == "constant" and kind in ("add", "sub", "rsub", "mul"):
        return with_value(kind, bits(b.detail, b.dtype)).on(dtype, a)
    return FLOAT_CALLS[kind].on(dtype, a, b)


def with_value(kind: str, word: str) -> Call:
    """Float arithmetic between a tile and the scalar with these bits."""
    return Call(f"{kind}_unary_tile", SCALAR, 5, "binop_with_scalar_tile_init", word)


def _compare_floats(kind: str, a: Node, b: Node) -> Node:
    if a.kind == "constant" and a.detail == 0:
        return Call(f"{kind.replace('l', 'g')}z_tile", "eltwise_unary/comp.h", 8).on(FLOAT32, b)
    if b.kind == "constant" and b.detail == 0:
        return Call(f"{kind}z_tile", "eltwise_unary/comp.h", 8).on(FLOAT32, a)
    if a is b and kind == "ne":
        return Call("isnan_tile", "eltwise_unary/isinf_isnan.h", 10).on(FLOAT32, a)
    return Call(f"{kind}_binary_tile", BINARY, 15).on(FLOAT32, a, b)


def _extreme(kind: str, dtype: np.dtype, a: Node, b: Node) -> Node:
    """The SFPU puts a NaN beyond the infinity of its sign. One that lost is therefore the opposite extreme."""
    if b.kind == "constant" and not np.isnan(b.detail):
        found, suspect = Call(f"unary_{kind}_tile", API, 2).on(dtype, a, scalar=bits(b.detail, b.dtype)), a
    else:
        found, suspect = (
            FLOAT_CALLS[kind].on(dtype, a, b),
            FLOAT_CALLS["min" if kind == "max" else "max"].on(dtype, a, b),
        )
    return WHERE.on(dtype, _compare_floats("ne", suspect, suspect), suspect, found)


def _integer(kind: str, dtype: np.dtype, operands: tuple[Node, ...]) -> Node:
    a, b = operands[0], operands[-1]
    form = f"<{data_format(a.dtype)}>"
    if kind == "not":
        return _integer("xor", dtype, (a, constant(1 if dtype == BOOL else -1, INT32)))
    if kind == "neg":
        return _integer("sub", dtype, (constant(0, dtype), a))
    if kind == "abs":
        return Call("abs_tile_int32", API, 4, "abs_tile_init").on(dtype, a)
    if kind == "sub" and a.kind == "constant":
        return Call("rsub_unary_int32_tile", "eltwise_unary/rsub.h", 4).on(dtype, b, scalar=bits(a.detail, dtype))
    if b.kind == "constant" and (call := _with_scalar(kind, form, int(b.detail), b.dtype)):
        return call.on(dtype, a)
    if kind in ("add", "sub"):
        call = Call(f"{kind}_int_tile{form}", f"{kind}_int_sfpu.h", 5)
    elif kind == "mul":
        call = Call(f"mul_int_tile{form}", "mul_int_sfpu.h", 30, f"mul_int_tile_init{form}")
    elif kind in ("eq", "ne", "lt", "le"):
        call = Call(f"{kind}_int_tile{form}", "binary_comp.h", 9, f"{kind}_int_tile_init{form}")
    elif kind in ("min", "max"):
        call = Call(f"binary_{kind}_{'uint32' if a.dtype == UINT32 else 'int32'}_tile", "binary_max_min.h", 5)
    elif kind in ("and", "or", "xor"):
        call = Call(f"bitwise_{kind}_binary_tile{form}", "binary_bitwise_sfpu.h", 5, "binary_bitwise_tile_init")
    else:
        direction = "left" if kind == "shl" else "logical_right" if a.dtype == UINT32 else "right"
        call = Call(f"binary_{direction}_shift_tile{form}", "binary_shift.h", 14, "binary_shift_tile_init")
    return call.on(dtype, a, b)


def _with_scalar(kind: str, form: str, value: int, dtype: np.dtype) -> Call | None:
    if kind == "mul" and value > 0 and value.bit_count() == 1:
        kind, value = "shl", value.bit_length() - 1
    word = bits(value, dtype if dtype != BOOL else INT32)
    if kind in ("add", "sub"):
        return Call(f"{kind}_unary_tile_int32", SCALAR, 4, "binop_with_scalar_tile_init", word)
    if kind in ("and", "or", "xor"):
        return Call(f"bitwise_{kind}_tile{form}", "eltwise_unary/bitwise.h", 4, scalars=word)
    if kind in ("shl", "shr"):
        return Call(
            f"{'left' if kind == 'shl' else 'right'}_shift_tile{form}", "eltwise_unary/shift.h", 5, scalars=word
        )
    return None
