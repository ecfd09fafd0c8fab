"""Claims a stencil loop, with the copies that put its arrays into points of 64 lanes and take them out again."""

from collections.abc import Callable, Sequence
from math import prod

from accelc.backends.tensix.movement.stages import Unsuitable, emit_claim, word_format
from accelc.backends.tensix.movement.stencil.fields import Field
from accelc.backends.tensix.movement.stencil.partition import LANES, QUAD, Partition
from accelc.backends.tensix.movement.stencil.resident import Resident
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.layout import PAGE, Layout
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.stencils import in_tiles
from accelc.ir import Builder, Op, Value, ops
from accelc.ir.builder import Rewriter
from accelc.ir.types import Shape

MIN_PASSES = 4
MIN_REORDERED_PASSES = 10  # that repay reordering an array on the chip


def may_stay_in_l1(op: Op, program: Program) -> bool:
    if op.kind != "loop" or op.attrs["count"] < MIN_PASSES:
        return False
    cells = sum(result.size for result in op.results)
    return PAGE <= cells <= len(program.cores) * program.l1_bytes // 8


def claim_stencil(loop: Op, rewriter: Rewriter, program: Program, hosts: Callable[[Value], bool]) -> Sequence[Value]:
    """The loop's results. `hosts` tells whether only the loop and the host touch a value. Raises Unsuitable."""
    is_short = loop.attrs["count"] < MIN_REORDERED_PASSES
    if is_short and not all(map(hosts, loop.results)):
        raise Unsuitable
    resident, b = Resident(loop, program), rewriter.b
    stencil, lanes = resident.stencil, _Lanes(resident.partition, b)
    if is_short and any(result.shape != lanes.padded for result in loop.results):
        raise Unsuitable
    for op in (op for op in loop.regions[0].ops if stencil.varying.isdisjoint(op.results)):
        operands = [rewriter.new.get(value, value) for value in op.operands]
        rewriter.new.update(zip(op.results, rewriter.copy(op, operands), strict=True))

    def need(x: Field) -> Need:
        assert x.value
        value = rewriter.new.get(x.value, x.value)
        if hosts(x.value) and value.shape == lanes.padded:
            return Need(value, lanes.layout, word_format(x.dtype))
        value = lanes.into(b.broadcast(value, x.shape), x.origin)
        return Need(value, Layout.flat(value.shape), word_format(x.dtype))

    needs = [*map(need, resident.loaded)]
    needs += [Need(value, Layout.flat(value.shape), word_format(value.dtype)) for value in resident.scalars]
    needs.append(Need(table := b.constant(resident.table), Layout.flat(table.shape)))
    as_they_lie = [hosts(result) and result.shape == lanes.padded for result in loop.results]
    outputs = [
        Value(x.shape if lies else lanes.shape, x.dtype) for x, lies in zip(loop.results, as_they_lie, strict=True)
    ]

    def build(context: Context, operands: list[Operand]) -> None:
        layouts = [lanes.layout if lies else Layout.flat(lanes.shape) for lies in as_they_lie]
        pairs = zip(outputs, layouts, strict=True)
        resident.build(operands, [context.output(x, layout, word_format(x.dtype)) for x, layout in pairs])

    results = emit_claim(rewriter, Claim(outputs, needs, build, "stencil"))
    return [
        x if lies else lanes.out_of(x, old.shape)
        for x, old, lies in zip(results, loop.results, as_they_lie, strict=True)
    ]


class _Lanes:
    """On the chip, the reordering takes two copies. Each moves whole rows of faces, and one of them transposes."""

    def __init__(self, partition: Partition, b: Builder) -> None:
        self.b, self.padded, self.shape = b, partition.padded, (*partition.points, LANES)
        axis, points = partition.axis, partition.points
        self.split = (*points[:axis], QUAD, LANES // QUAD, *points[axis:])
        self.order = (*range(axis), *range(axis + 2, len(self.split)), axis + 1, axis)
        self.layout = Layout((1, 1, prod(self.shape)), self.order, True, split=self.split).over(())

    def into(self, value: Value, origin: Shape) -> Value:
        b = self.b
        for axis, (before, size) in enumerate(zip(origin, self.padded, strict=True)):
            gaps = before, size - before - value.shape[axis]
            first, last = (b.full(ops.with_size(value.shape, axis, gap), 0, value.dtype) for gap in gaps)
            value = b.concat([part for part in (first, value, last) if part.size], axis)
        return in_tiles(b, b.reshape(b.transpose(b.reshape(value, self.split), self.order), self.shape))

    def out_of(self, value: Value, shape: Shape) -> Value:
        b, rank = self.b, len(shape)
        turned = in_tiles(b, b.transpose(value, (*range(rank - 1), rank, rank - 1)))
        order = (*self.order[: rank - 1], *self.order[rank:], self.order[rank - 1])
        split = b.reshape(turned, [self.split[axis] for axis in order])
        whole = b.reshape(b.transpose(split, [order.index(axis) for axis in range(len(order))]), self.padded)
        return whole if shape == self.padded else b.slice(whole, shape, (0,) * rank)
