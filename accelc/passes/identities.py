"""The rules that `simplify` tries on each op, in order. Each holds bit for bit.

A rule gives a value that broadcasts to the op's result, or None if it does not apply.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from accelc.ir import Builder, Op, Value, ops
from accelc.ir.types import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INTEGERS

Identity = Callable[[Builder, Op], Value | None]
RULES: dict[str, list[Identity]] = defaultdict(list)


def rule(*kinds: str) -> Callable[[Identity], Identity]:
    def register(identity: Identity) -> Identity:
        for kind in kinds:
            RULES[kind].append(identity)
        return identity

    return register


@rule(*ops.ELEMENTWISE)
def compute_before_broadcasting(b: Builder, op: Op) -> Value | None:
    if not any(x.kind == "broadcast" for x in op.operands):
        return None
    return b.op(op.kind, *(x.operands[0] if x.kind == "broadcast" else x for x in op.operands), **op.attrs)


@rule("add", "sub", "mul", "div", "floordiv", "pow", "and", "or", "xor", "shl", "shr")
def neutral_operand(b: Builder, op: Op) -> Value | None:
    x, y = op.operands
    if y.splat is None:
        return None
    if op.kind == "and":
        neutral = ~np.zeros((), x.dtype)
    elif op.kind in ("mul", "div", "floordiv", "pow"):
        neutral = np.ones((), x.dtype)
    else:
        neutral = np.array(-0.0 if op.kind == "add" else 0.0).astype(x.dtype)
    applies = y.splat.tobytes() == neutral.tobytes() and not (op.kind == "floordiv" and x.dtype in FLOATS)
    return x if applies else None


@rule("mul", "and", "or")
def absorbing_operand(b: Builder, op: Op) -> Value | None:
    y = op.operands[1]
    if y.splat is None or y.dtype in FLOATS:
        return None
    return y if (~y.splat if op.kind == "or" else y.splat) == 0 else None


@rule("and", "or", "min", "max")
def same_operands(b: Builder, op: Op) -> Value | None:
    return op.operands[0] if op.operands[0] is op.operands[1] else None


@rule("div")
def divide_by_power_of_two(b: Builder, op: Op) -> Value | None:
    x, y = op.operands
    if y.splat is None:
        return None
    fraction, exponent = math.frexp(float(y.splat))
    is_exact = abs(fraction) == 0.5 and abs(exponent) < (126 if x.dtype in (FLOAT32, FLOAT64) else 14)
    return b.mul(x, 1 / float(y.splat)) if is_exact else None


@rule("not", "neg")
def double_negation(b: Builder, op: Op) -> Value | None:
    (x,) = op.operands
    return x.operands[0] if x.kind == op.kind else None


@rule("select")
def decided_select(b: Builder, op: Op) -> Value | None:
    condition, x, y = op.operands
    if condition.splat is not None:
        return x if condition.splat else y
    if condition.kind == "not":
        return b.select(condition.operands[0], y, x)
    if x.kind == "select" and x.operands[0] is condition:
        return b.select(condition, x.operands[1], y)
    if y.kind == "select" and y.operands[0] is condition:
        return b.select(condition, x, y.operands[2])
    if y.kind == "select" and y.operands[1] is x and y.operands[0].shape == condition.shape:
        return b.select(b.or_(condition, y.operands[0]), x, y.operands[2])
    return x if x is y else None


@rule("select")
def select_of_booleans(b: Builder, op: Op) -> Value | None:
    condition, x, y = op.operands
    if x.dtype != BOOL:
        return None
    if x is condition or x.splat is not None:
        return b.or_(condition, y) if x is condition or x.splat else b.and_(b.not_(condition), y)
    if y is condition or y.splat is not None:
        return b.and_(condition, x) if y is condition or not y.splat else b.or_(b.not_(condition), x)
    return None


@rule("select")
def select_only_the_updated_part(b: Builder, op: Op) -> Value | None:
    condition, x, y = op.operands
    if condition.shape or x.kind != "update" or x.operands[0] is not y:
        return None
    _, part, *offsets = x.operands
    old = b.op("slice", y, *offsets, shape=part.shape, **x.attrs)
    return b.op("update", y, b.select(condition, part, old), *offsets, **x.attrs)


@rule("cast", "bitcast")
def cast_of_cast(b: Builder, op: Op) -> Value | None:
    (x,), dtype = op.operands, op.result.dtype
    if x.dtype == dtype:
        return x
    if x.kind != op.kind:
        return None
    (source,) = x.operands
    if op.kind == "bitcast":
        return b.bitcast(source, dtype)
    widened = source.dtype.itemsize < x.dtype.itemsize and (source.dtype in FLOATS) == (x.dtype in FLOATS)
    if source.dtype == BOOL or (widened and (source.dtype in FLOATS or np.can_cast(source.dtype, x.dtype))):
        # An explicit float64 stays visible, for the chips that must refuse one.
        return b.op("cast", source, **op.attrs) if x.dtype != FLOAT64 or "promoted" in x.attrs else None
    return None


@rule("cast")
def cast_of_iota(b: Builder, op: Op) -> Value | None:
    (x,) = op.operands
    fits = x.kind == "iota" and x.dtype in INTEGERS and x.size <= min(np.iinfo(x.dtype).max, 2**31)
    return b.op("iota", size=x.size, dtype=INT32) if fits and op.result.dtype == INT32 else None


@rule("iota")
def iota_of_one(b: Builder, op: Op) -> Value | None:
    return b.constant(0, op.result.dtype) if op.result.size == 1 else None


@rule("reshape", "transpose", "slice", "take", "take_along", "concat", "update")
def move_equal_elements(b: Builder, op: Op) -> Value | None:
    moved = op.operands[: {"concat": None, "update": 2}.get(op.kind, 1)]
    sources = {x.operands[0] if x.kind == "broadcast" else x for x in moved}
    return source if len(sources) == 1 and not (source := sources.pop()).shape and moved[0].shape else None


@rule("broadcast", "reshape")
def chained_shapes(b: Builder, op: Op) -> Value | None:
    (x,) = op.operands
    if x.shape == op.result.shape:
        return x
    return b.op(op.kind, *x.operands, **op.attrs) if x.kind == op.kind else None


@rule("broadcast")
def broadcast_of_no_axis(b: Builder, op: Op) -> Value | None:
    (x,) = op.operands
    return b.reshape(x, op.result.shape) if x.size == op.result.size and x.kind != "constant" else None


@rule("transpose")
def chained_transposes(b: Builder, op: Op) -> Value | None:
    (x,), axes = op.operands, op.attrs["axes"]
    if x.kind == "transpose":
        return b.transpose(x.operands[0], [x.attrs["axes"][axis] for axis in axes])
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return b.reshape(x, op.result.shape) if moved == sorted(moved) else None


@rule("slice", "update")
def known_offsets(b: Builder, op: Op) -> Value | None:
    arrays = op.operands[: len(op.operands) - len(op.attrs["axes"])]
    offsets = dict(zip(op.attrs["axes"], op.operands[len(arrays) :], strict=True))
    known = {axis: int(offset.splat) for axis, offset in offsets.items() if offset.splat is not None}
    if not known:
        return None
    starts = tuple(start + known.get(axis, 0) for axis, start in enumerate(op.attrs["starts"]))
    rest = {axis: offset for axis, offset in offsets.items() if axis not in known}
    return b.op(op.kind, *arrays, *rest.values(), **{**op.attrs, "starts": starts, "axes": tuple(rest)})


@rule("slice", "update")
def whole_window(b: Builder, op: Op) -> Value | None:
    x = op.operands[0]
    part = op.result if op.kind == "slice" else op.operands[1]
    if part.size == 0:
        return x
    if part.shape != x.shape or any(size > 1 > step for size, step in zip(x.shape, op.attrs["steps"], strict=True)):
        return None
    return x if op.kind == "slice" else part


@rule("slice")
def chained_slices(b: Builder, op: Op) -> Value | None:
    x, *offsets = op.operands
    if x.kind != "slice":
        return None
    inner_starts, inner_steps = x.attrs["starts"], x.attrs["steps"]
    combined = dict(zip(x.attrs["axes"], x.operands[1:], strict=True))
    for axis, offset in zip(op.attrs["axes"], offsets, strict=True):
        scaled = b.mul(offset, inner_steps[axis])
        combined[axis] = b.add(combined[axis], scaled) if axis in combined else scaled
    starts = [
        first + start * step for first, start, step in zip(inner_starts, op.attrs["starts"], inner_steps, strict=True)
    ]
    steps = [inner * outer for inner, outer in zip(inner_steps, op.attrs["steps"], strict=True)]
    return b.slice(x.operands[0], op.result.shape, starts, steps, dict(sorted(combined.items())))


@rule("slice")
def slice_of_update(b: Builder, op: Op) -> Value | None:
    x, *offsets = op.operands
    if x.kind != "update" or x.operands[1].shape != op.result.shape or list(x.operands[2:]) != offsets:
        return None
    return x.operands[1] if all(op.attrs[name] == value for name, value in x.attrs.items()) else None


@rule("update")
def update_with_itself(b: Builder, op: Op) -> Value | None:
    x, part, *offsets = op.operands
    if part.kind != "slice" or list(part.operands) != [x, *offsets]:
        return None
    return x if all(part.attrs[name] == value for name, value in op.attrs.items()) else None


@rule("slice")
def slice_of_concat(b: Builder, op: Op) -> Value | None:
    x, *offsets = op.operands
    if x.kind != "concat" or (axis := x.attrs["axis"]) in op.attrs["axes"]:
        return None
    first = op.attrs["starts"][axis]
    last = first + (op.result.shape[axis] - 1) * op.attrs["steps"][axis]
    for part in x.operands:
        if 0 <= first < part.shape[axis] and 0 <= last < part.shape[axis]:
            starts = ops.with_size(op.attrs["starts"], axis, first)
            return b.op("slice", part, *offsets, **{**op.attrs, "starts": starts})
        first, last = first - part.shape[axis], last - part.shape[axis]
    return None


@rule("concat")
def concat_of_empty_parts(b: Builder, op: Op) -> Value | None:
    parts = [part for part in op.operands if part.size]
    return b.concat(parts, op.attrs["axis"]) if len(parts) < max(2, len(op.operands)) else None


@rule("take", "take_along")
def take_from_nothing(b: Builder, op: Op) -> Value | None:
    """Every index is out of range, so a check has refused the run or the elements are not used."""
    return b.constant(0, op.result.dtype) if op.operands[0].size == 0 else None


@rule("reduce")
def reduce_of_nothing(b: Builder, op: Op) -> Value | None:
    (x,) = op.operands
    if x.size == 0:
        return b.constant(op.attrs["op"] == "prod", x.dtype)
    axes = [axis for axis in op.attrs["axes"] if x.shape[axis] != 1]
    return b.reduce(op.attrs["op"], x, axes) if len(axes) < max(1, len(op.attrs["axes"])) else None


@rule("cumsum")
def cumsum_of_one(b: Builder, op: Op) -> Value | None:
    return op.operands[0] if op.result.shape[op.attrs["axis"]] == 1 else None


@rule("matmul")
def product_of_few_terms(b: Builder, op: Op) -> Value | None:
    terms = op.operands[0].shape[-1]
    return b.constant(0, op.result.dtype) if terms == 0 else b.mul(*op.operands) if terms == 1 else None


@rule(*ops.COLLECTIVES)
def collective_of_one_chip(b: Builder, op: Op) -> Value | None:
    return op.operands[0] if op.attrs["parts"] == 1 else None
