"""The parts of a function that may be stencils: loops, and stretches that read an array at many small offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from accelc.backends.tensix.movement.stages import is_static_movement, read_outside
from accelc.backends.tensix.plan.layout import FACE, PAGE
from accelc.ir import Block, Op, Value, ops

MIN_PASSES = 3
MIN_CELLS = 64 * PAGE  # without a loop
MIN_SLICES = (3, 5)  # of an array with one axis, and with more, for a single pass to repay loading and storing


@dataclass
class Region:
    ops: Sequence[Op]
    inputs: Sequence[Value]  # as the ops know them
    initial: Sequence[Value]
    results: Sequence[Value]
    loop: Op | None = None  # with one, each result is an input of the next pass

    @property
    def passes(self) -> int:
        return self.loop.attrs["count"] if self.loop else 1

    @property
    def replaced(self) -> Sequence[Op]:
        return [self.loop] if self.loop else self.ops


def find_regions(block: Block, most_cells: int) -> Iterator[Region]:
    for op in block.ops:
        if op.kind == "loop" and op.attrs["count"] >= MIN_PASSES:
            (body,) = op.regions
            (index, *carried), cells = body.parameters, sum(result.size for result in op.results)
            if PAGE <= cells <= most_cells and index not in body.users() and index not in body.results:
                yield Region(body.ops, carried, op.operands, body.results, op)
    users = block.users()
    shifted = [x for x, readers in users.items() if MIN_CELLS <= x.size <= most_cells and _is_shifted(x, readers)]
    while shifted and (region := _stretch(block, shifted)):
        shifted = [x for x in shifted[1:] if x not in region.inputs and x.op not in region.ops]
        yield region


def _is_shifted(value: Value, readers: Sequence[Op]) -> bool:
    near = [op for op in readers if op.kind == "slice" and _keeps_grid(op) and 2 * op.result.size > value.size]
    return len(near) >= MIN_SLICES[len(value.shape) > 1] and any(op.attrs["starts"][-1] % FACE for op in near)


def _keeps_grid(op: Op) -> bool:
    if op.kind in ("slice", "update"):
        return is_static_movement(op) and set(op.attrs["steps"]) == {1}
    return op.kind in ops.ELEMENTWISE or op.kind == "concat"


def _stretch(block: Block, shifted: Sequence[Value]) -> Region | None:
    """All that follows from the first array, and from others of its rank, until some other op wants a result."""
    inputs = [x for x in shifted if len(x.shape) == len(shifted[0].shape)]
    reached, members = dict.fromkeys(inputs, False), []  # and whether arithmetic led there
    for op in (op for op in block.ops if not reached.keys().isdisjoint(op.inputs)):
        is_computed = any(reached.get(value) for value in op.inputs)
        if _keeps_grid(op) and op.result.size <= 2 * shifted[0].size and len(op.result.shape) == len(shifted[0].shape):
            reached[op.result] = is_computed or op.kind in ops.ELEMENTWISE
            members.append(op)
        elif is_computed:
            break
    needed = {op for op in members if op.kind in ops.ELEMENTWISE}
    for op in reversed(members):
        needed.update(value.op for value in op.operands if value.op and op in needed)
    members = [op for op in members if op in needed]
    results = [value for value in read_outside(block, set(members)) if reached[value]]
    inputs = [value for value in Block(ops=members).captures() if value in inputs]
    return Region(members, inputs, inputs, results) if results else None
