"""Avoids reshapes that would move elements on the chip, as they may wherever an inner axis is no power of two."""

import math
from collections.abc import Iterable
from functools import reduce

from accelc.backends.mncore.chip.planner import root_of
from accelc.backends.mncore.chip.routing import SMALLEST_ROUTED
from accelc.backends.mncore.chip.steps import reshape_segments
from accelc.ir import Builder, Function, Op, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import INT32, Shape
from accelc.passes import legalize
from accelc.passes.simplify import simplify

MOST_RECOMPUTED, MOST_REREAD = 100, 4  # ops, and arrays
LARGEST_TABLE = 8192


def may_move(reshape: Value) -> bool:
    old, new = reshape.operands[0].shape, reshape.shape
    inner = (
        shape[axis]
        for segment in (reshape_segments(old, new) if reshape.size else ())
        for shape, axes in zip((old, new), segment, strict=True)
        for axis in axes[1:]
    )
    return any(size.bit_count() > 1 for size in inner)


def recompute_reshaped(function: Function, arithmetic: legalize.Chip) -> Function:
    """Where an array follows from arguments and far smaller arrays, it is cheaper to make again in the new shape."""
    body = function.body
    from_host = {
        value for value, parameter in zip(body.parameters, function.parameters, strict=True) if not parameter.resident
    }
    read = {operand for op in body.walk() for operand in op.operands}

    def recipe(value: Value) -> list[Op] | None:
        needed, found = {value}, []
        for op in reversed(body.ops):
            if op.kind in ops.ELEMENTWISE and op.result in needed and op.result.shape == value.shape:
                needed = needed - {op.result} | {operand for operand in op.operands if operand.size > 1}
                found.append(op)
        is_cheap = all(
            leaf.size <= LARGEST_TABLE or (leaf.shape == value.shape and root_of(leaf) in from_host) for leaf in needed
        )
        return found[::-1] if is_cheap and len(found) <= MOST_RECOMPUTED and len(needed) <= MOST_REREAD else None

    moving = (
        op
        for op in body.ops
        if op.kind == "reshape" and SMALLEST_ROUTED <= op.result.size < 2**31 and op.result in read
    )
    recipes = {op: found for op in moving if may_move(op.result) and (found := recipe(op.operands[0]))}

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op not in recipes:
            return None
        b, (source,), made = rewriter.b, op.operands, dict[Value, Value]()
        for step in recipes[op]:
            b.location = step.location
            for leaf in step.operands:
                if leaf not in made:
                    made[leaf] = _reshaped(b, rewriter.new[leaf], source.shape, op.result.shape, arithmetic)
            (made[step.result],) = b.emit(step.kind, [made[leaf] for leaf in step.operands], step.attrs)
        return made[source]

    return simplify(rewrite(function, rule)) if recipes else function


def _reshaped(b: Builder, value: Value, old: Shape, new: Shape, arithmetic: legalize.Chip) -> Value:
    """An array broadcast to one shape and reshaped to another. A small one is looked up by computed indices."""
    if value.size == 1:
        return b.reshape(value, ())
    thin = (1,) * (len(old) - len(value.shape)) + value.shape
    if all(len({thin[axis] > 1 for axis in axes}) == 1 for axes, _ in reshape_segments(old, new)):
        return b.reshape(b.broadcast(value, old), new)
    (indices,) = Rewriter(b).inline(legalize.legalize(_indices(thin, old, new), arithmetic).function.body)
    return b.op("take", b.reshape(value, (value.size,)), indices, axis=0)


def _indices(thin: Shape, old: Shape, new: Shape) -> Function:
    b = Builder()

    def weighted(digits: Iterable[tuple[int, Value]], shape: Shape) -> Value:
        return reduce(b.add, (b.mul(digit, math.prod(shape[axis + 1 :])) for axis, digit in digits))

    counts = (
        b.reshape(b.iota((size,), 0), ops.with_size((1,) * len(new), axis, size)) for axis, size in enumerate(new)
    )
    flat = weighted(enumerate(counts), new)
    quotients = {
        axis: b.op("floordiv", flat, b.constant(math.prod(old[axis + 1 :]), INT32)) for axis in range(len(old))
    }
    digits = (
        (axis, b.op("mod", quotients[axis], b.constant(size, INT32))) for axis, size in enumerate(thin) if size > 1
    )
    b.block.results = [weighted(digits, thin)]
    return simplify(Function("indices", [], b.block))


def unflatten_products(function: Function) -> Function:
    """Gives back their leading axes to products that were flattened to matrices, as a layer on images is."""
    body = function.body
    if not any(op.kind == "matmul" and _merged(op) for op in body.walk()):
        return function
    # A lone product of arguments loses nothing, since the host lays out both sides.
    read = {operand for op in body.walk() for operand in op.operands}
    used = {op.operands[0] for op in body.walk() if op.kind == "reshape" and op.result in read}

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        source = _merged(op) if op.kind == "matmul" else None
        if source is None or (op.result not in used and source in body.parameters):
            return None
        b, (left, right) = rewriter.b, operands
        factors = b.reshape(left, source.shape), b.reshape(right, (1,) * (len(source.shape) - 2) + right.shape)
        return b.reshape(b.op("matmul", *factors), op.result.shape)

    return rewrite(function, rule)


def _merged(product: Op) -> Value | None:
    """The array whose leading axes were merged into the left factor's rows, if that may move its elements."""
    left = product.operands[0]
    if left.kind != "reshape" or len(left.shape) != 2:
        return None
    (source,) = left.operands
    return source if source.shape[-1:] == left.shape[1:] and may_move(left) else None
