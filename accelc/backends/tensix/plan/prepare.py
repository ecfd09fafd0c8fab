"""Rewrites of legalised IR that leave only forms which the planner has phases for."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from accelc.backends.tensix.plan.claims import Claim
from accelc.backends.tensix.plan.layout import PAGE, ceil_div
from accelc.ir import Block, Builder, Function, Op, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import FLOAT32, FLOATS, is_bfloat16
from accelc.passes.dead_code import remove_dead_code
from accelc.passes.simplify import Simplifier

MAX_PIECES = 6  # of one concatenation; each is a branch in the reader
MAX_STENCIL = 40  # ops
MAX_MASK = 1 << 16  # elements of a constant that says where, along one axis, a stencil applies
MAX_RECOMPUTED = 16  # values behind a gather
SPARSE = 32  # elements of a table for each that a gather takes
MAX_SCAN = 64  # tiles that are summed one after another


def shorten(function: Function) -> Function:
    """Makes long concatenations and running sums out of short ones."""

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op.kind == "concat":
            return _concat(rewriter.b, operands, op.attrs["axis"])
        return _cumsum(rewriter.b, operands[0], op.attrs["axis"]) if op.kind == "cumsum" else None

    wanted = any(op.kind == "cumsum" or len(op.operands) > MAX_PIECES for op in function.body.walk())
    return rewrite(function, rule) if wanted else function


def _concat(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    while len(parts) > MAX_PIECES:
        parts = [b.concat(parts[start : start + MAX_PIECES], axis) for start in range(0, len(parts), MAX_PIECES)]
    return b.concat(parts, axis)


def _cumsum(b: Builder, x: Value, axis: int) -> Value:
    """Sums within short runs, all at once, and then adds to each run the total of those before it."""
    length = x.shape[axis]
    if length <= MAX_SCAN:
        return b.op("cumsum", x, axis=axis)
    if is_bfloat16(x.dtype):
        return b.cast(_cumsum(b, b.cast(x, FLOAT32), axis), x.dtype)
    target = min(32, round(length**0.5))
    divisors = [size for size in range(max(4, target // 2), MAX_SCAN + 1) if length % size == 0]
    run = min(divisors, key=lambda size: abs(size - target), default=target)
    runs = ceil_div(length, run)
    if runs * run > length:
        x = b.concat([x, b.full(ops.with_size(x.shape, axis, runs * run - length), 0, x.dtype)], axis)
    within = b.op("cumsum", b.reshape(x, (*x.shape[:axis], runs, run, *x.shape[axis + 1 :])), axis=axis + 1)
    totals = _cumsum(b, b.narrow(b.narrow(within, axis + 1, run - 1, 1), axis, 0, runs - 1), axis)
    before = b.concat([b.full(ops.with_size(totals.shape, axis, 1), 0, x.dtype), totals], axis)
    whole = b.reshape(b.add(within, before), x.shape)
    return whole if runs * run == length else b.narrow(whole, axis, 0, length)


def gather_fusible(function: Function) -> Function:
    """Moves reshapes and negations out from between ops that could then share a phase."""
    users = Counter([*function.body.results, *(value for op in function.body.walk() for value in op.operands)])

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op.kind == "concat":
            return _concat_then_negate(rewriter.b, operands, op.attrs["axis"])
        if op.kind == "update":
            whole, part = _update_by_selecting(rewriter.b, op, *operands[:2]), op.operands[1]
            is_shared = users[part] > 1 and part.kind in ops.ELEMENTWISE
            if whole is not None and is_shared and operands[1].op in rewriter.b.block.ops:
                # Later readers take the part from the whole, so that it is not computed a second time.
                rewriter.new[part] = rewriter.b.slice(whole, part.shape, op.attrs["starts"], op.attrs["steps"])
            return whole
        if op.kind == "take_along" and users[op.operands[0]] == 1:
            return _take_before_computing(rewriter.b, operands[0], operands[1], op.attrs["axis"])
        if op.kind == "reduce":
            return _reduce_before_reshaping(rewriter.b, op, operands[0])
        return _before_reshaping(rewriter.b, op, operands) if op.kind in ops.ELEMENTWISE else None

    return rewrite(function, rule, Simplifier())


def _is_computed(value: Value) -> bool:
    return value.kind in ops.ELEMENTWISE or value.kind in ("reduce", "matmul")


def _is_reshaped(value: Value) -> bool:
    return value.kind == "reshape" and _is_computed(value.operands[0])


def _before_reshaping(b: Builder, op: Op, operands: list[Value]) -> Value | None:
    shape = op.result.shape
    if not any(map(_is_reshaped, operands)):
        return None
    wide = [x for x in operands if x.splat is None and (x.size > 1 or op.result.size == 1)]
    inner = next((x.operands[0].shape for x in wide if _is_reshaped(x)), None)
    if inner is not None and all(x.size == op.result.size and not _is_computed(x) for x in wide):
        operands = [b.reshape(x, inner if x in wide else ()) for x in operands]
        shape = inner
    # Broadcasting puts back leading axes of size 1 by itself.
    parts = [x.operands[0] if _is_reshaped(x) and _broadcasts_alike(x, len(shape)) else x for x in operands]
    return b.reshape(b.op(op.kind, *parts, **op.attrs), op.result.shape)


def _reduce_before_reshaping(b: Builder, op: Op, x: Value) -> Value | None:
    """Where the reshape only adds or drops axes of size 1, or every axis is reduced."""
    if not _is_reshaped(x) or x.operands[0].kind == "matmul":
        return None
    inner = x.operands[0]
    old, new = ([axis for axis, size in enumerate(value.shape) if size > 1] for value in (x, inner))
    if op.result.size == 1:
        axes = list(range(len(inner.shape)))
    elif [x.shape[axis] for axis in old] == [inner.shape[axis] for axis in new]:
        axes = [theirs for axis, theirs in zip(old, new, strict=True) if axis in op.attrs["axes"]]
    else:
        return None
    return b.reshape(b.reduce(op.attrs["op"], inner, axes), op.result.shape)


def _broadcasts_alike(reshape: Value, rank: int) -> bool:
    before, after = reshape.operands[0].shape, reshape.shape
    return len(before) <= rank and (1,) * (rank - len(before)) + before == (1,) * (rank - len(after)) + after


def _take_before_computing(b: Builder, table: Value, indices: Value, axis: int) -> Value | None:
    """A few elements of each row are computed again, so that the whole table need not be stored."""
    sources = [table]
    for value in sources:
        if _is_recomputed(value, table):
            sources += [x for x in dict.fromkeys(value.operands) if x not in sources]
    if not 1 < len(sources) <= MAX_RECOMPUTED or SPARSE * indices.size > table.size:
        return None

    @cache
    def taken(value: Value) -> Value:
        if _is_recomputed(value, table):
            return b.op(value.kind, *map(taken, value.operands), **value.attrs)
        if ((1,) * len(table.shape) + value.shape)[axis - len(table.shape)] == 1:
            return value
        return b.op("take_along", b.broadcast(value, table.shape), indices, axis=axis)

    return taken(table)


def _is_recomputed(value: Value, table: Value) -> bool:
    return value.kind in ops.ELEMENTWISE and value.shape == table.shape


def _concat_then_negate(b: Builder, parts: list[Value], axis: int) -> Value | None:
    negated = [part.kind == "neg" and part.dtype in FLOATS and not _is_computed(part.operands[0]) for part in parts]
    sizes = [part.shape[axis] for part in parts]
    if not any(negated) or sum(sizes) > PAGE:
        return None
    joined = b.concat([part.operands[0] if flip else part for part, flip in zip(parts, negated, strict=True)], axis)
    signs = np.repeat(np.where(negated, -1, 1), sizes).reshape(-1, *(1,) * (len(joined.shape) - axis - 1))
    return b.mul(joined, b.constant(signs, joined.dtype))


def _update_by_selecting(b: Builder, op: Op, base: Value, part: Value) -> Value | None:
    """A stencil, or a constant, over most of an array: computed everywhere, its tiles line up with the array's."""
    starts, steps, shape = op.attrs["starts"], op.attrs["steps"], base.shape
    if op.attrs["axes"] or 3 * part.size < base.size or max(shape) > MAX_MASK or base.size < PAGE:
        return None
    graph = {part: None}
    for value in (order := list(graph)):
        if value.kind in ops.ELEMENTWISE and len(order) < MAX_STENCIL:
            order += [x for x in value.operands if x not in graph]
            graph |= dict.fromkeys(value.operands)
        elif value.splat is None and not _is_shift(value, part, base, steps):
            return None

    @cache
    def everywhere(value: Value) -> Value:
        if value.splat is not None:
            return b.constant(value.splat)
        if value.kind in ops.ELEMENTWISE:
            return b.op(value.kind, *map(everywhere, value.operands), **value.attrs)
        moved = value.operands[0]
        for axis, shift in enumerate(np.subtract(value.attrs["starts"], starts).tolist()):
            if shift:
                kept = b.narrow(moved, axis, max(shift, 0), shape[axis] - abs(shift))
                gap = b.full(ops.with_size(shape, axis, abs(shift)), 0, value.dtype)
                moved = b.concat([kept, gap] if shift > 0 else [gap, kept], axis)
        return moved

    result = everywhere(part)
    for axis in (axis for axis, size in enumerate(shape) if part.shape[axis] < size):
        inside = np.zeros(shape[axis], bool)
        inside[starts[axis] + steps[axis] * np.arange(part.shape[axis])] = True
        result = b.select(b.constant(inside.reshape(-1, *(1,) * (len(shape) - axis - 1))), result, base)
    return b.broadcast(result, shape)


def _is_shift(value: Value, part: Value, base: Value, steps: tuple[int, ...]) -> bool:
    if value.kind != "slice" or value.attrs["axes"] or {*value.attrs["steps"], *steps} != {1}:
        return False
    return value.shape == part.shape and value.operands[0].shape == base.shape


def with_claims(function: Function, kinds: frozenset[str], offers: Callable[[Block], Sequence[Claim]]) -> Function:
    """Replaces every op of these kinds, and whatever is fused with it, by an op of kind "custom".

    Its operands are the claim's needs and its results the claim's outputs. Where two claims offer one value the later
    wins, and the loser's planner is asked again.
    """
    while unclaimed := sum(op.kind in kinds for op in function.body.walk()):
        blocks = [function.body, *(region for op in function.body.walk() for region in op.regions)]
        function = _claim(function, [claim for block in blocks for claim in offers(block)])
        assert sum(op.kind in kinds for op in function.body.walk()) < unclaimed, "no planner takes these ops"
    return function


def _claim(function: Function, claims: Sequence[Claim]) -> Function:
    by_op = {value.op: claim for claim in claims for value in claim.outputs}
    made: dict[Claim, Sequence[Value]] = {}

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | None:
        if (claim := by_op.get(op)) is None:
            return None
        if claim not in made:
            needs = [rewriter.new.get(need.value, need.value) for need in claim.needs]
            types = tuple(value.type for value in claim.outputs)
            made[claim] = rewriter.b.emit("custom", needs, {"types": types, "meaning": claim})
        return [made[claim][list(claim.outputs).index(op.result)]]

    return remove_dead_code(rewrite(function, rule))
