"""Fusion: splits a block into groups of ops that can run in one sweep over memory.

A fused group has one iteration space. Every value in it broadcasts to that space, and all its reductions run over
the same axes of it, so a result of one may feed later ops of the group (softmax is one group). Any other op is a
group by itself. The groups come in an order in which they can run.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from accelc.ir import Block, Op, Value, ops
from accelc.ir.types import Shape

FUSIBLE = ops.ELEMENTWISE | {"broadcast", "reduce", "check"}


@dataclass(eq=False)
class Group:
    ops: list[Op]
    space: Shape | None = None  # None for an op that stands alone
    reduced: tuple[int, ...] = ()  # axes of `space`
    inputs: list[Value] = field(default_factory=list)  # read here and made elsewhere
    outputs: list[Value] = field(default_factory=list)  # made here and needed elsewhere


def is_repeatable(op: Op) -> bool:
    """Whether the op costs so little that each group which needs it should have its own copy."""
    return op.kind == "constant" and op.result.size == 1


def fuse(
    block: Block,
    fusible: Callable[[Op], bool] = lambda op: op.kind in FUSIBLE,
    fits: Callable[[Group, Op], bool] = lambda group, op: True,
    repeatable: Callable[[Op], bool] = is_repeatable,
) -> list[Group]:
    """Groups a block's ops. `fits` may keep an op out of a group, which has by then the space and axes it would get.

    A repeatable op belongs to no group: its result appears among the inputs of each group that reads it, and the
    backend makes it there (a scalar as an immediate, say, or a view as a way of reading its source).
    """
    fusion = _Fusion(fits)
    for op in block.ops:
        if repeatable(op):
            fusion.pass_through(op)
        else:
            fusion.add(op, fusible(op))
    groups = fusion.ordered({op: position for position, op in enumerate(block.ops)})
    needed = {*block.results, *(value for op in block.ops if repeatable(op) for value in op.inputs)}
    for group in groups:
        group.inputs = Block(ops=group.ops).captures()
        needed.update(group.inputs)
    for group in groups:
        group.outputs = [result for op in group.ops for result in op.results if result in needed]
    return groups


def _needs(op: Op) -> tuple[Shape, tuple[int, ...]]:
    """The space that an op sweeps, and the axes that it reduces."""
    shape = op.operands[0].shape if op.kind in ("reduce", "check") else op.result.shape
    return shape, op.attrs["axes"] if op.kind == "reduce" else ()


def _joined(a: Group, b: Group) -> tuple[Shape, tuple[int, ...]] | None:
    """The space and reduced axes of two groups as one, if neither then repeats its work."""
    if a.space is None or b.space is None or (a.reduced and b.reduced and a.reduced != b.reduced):
        return None
    wide, other = (b, a) if b.reduced else (a, b)
    assert wide.space is not None
    per_row = tuple(1 if axis in wide.reduced else size for axis, size in enumerate(wide.space))
    if other.space == wide.space or (other.space == per_row and not other.reduced):
        return wide.space, wide.reduced
    return None


class _Fusion:
    """Adds ops one at a time, and merges each with its producers and siblings wherever that makes no cycle."""

    def __init__(self, fits: Callable[[Group, Op], bool]) -> None:
        self.fits = fits
        self.owner: dict[Op, Group] = {}
        self.through: dict[Op, list[Op]] = {}  # repeatable op -> the grouped ops behind it
        self.before: dict[Group, dict[Op, bool]] = {}  # the outside ops that a group reads; True if through a copy
        self.last_reader: dict[Value, Op] = {}

    def sources(self, op: Op) -> dict[Op, bool]:
        found: dict[Op, bool] = {}
        for value in op.inputs:
            if value.op in self.through:
                found.update(dict.fromkeys(self.through[value.op], True))
            elif value.op in self.owner:
                found.setdefault(value.op, False)
        return found

    def pass_through(self, op: Op) -> None:
        self.through[op] = list(self.sources(op))

    def add(self, op: Op, fusible: bool) -> None:
        group = self.owner[op] = Group([op], *_needs(op)) if fusible else Group([op])
        self.before[group] = self.sources(op)
        if not fusible:
            return
        siblings = [self.last_reader[value] for value in op.operands if value in self.last_reader]
        for neighbour in [*self.before[group], *siblings]:
            self.try_merge(self.owner[neighbour], self.owner[op], op)
        self.last_reader.update({value: op for value in op.operands if value.size > 1})

    def try_merge(self, a: Group, b: Group, op: Op) -> None:
        if a is b or not (joined := _joined(a, b)) or self.waits_for(b, a) or self.waits_for(a, b):
            return
        if not self.fits(Group([other for other in a.ops + b.ops if other is not op], *joined), op):
            return
        kept, gone = (a, b) if len(a.ops) >= len(b.ops) else (b, a)
        kept.space, kept.reduced = joined
        kept.ops += gone.ops
        self.owner.update(dict.fromkeys(gone.ops, kept))
        reads = self.before[kept]
        for source, copied in self.before.pop(gone).items():
            reads[source] = copied or reads.get(source, False)
        self.before[kept] = {source: copied for source, copied in reads.items() if self.owner[source] is not kept}

    def waits_for(self, later: Group, earlier: Group) -> bool:
        """Whether `later` needs something that can be made only after `earlier` has ended."""
        pending = []
        for source, copied in self.before[later].items():
            if self.owner[source] is not earlier:
                pending.append(self.owner[source])
            elif copied:
                return True
        seen = set(pending)
        while pending:
            for source in self.before[pending.pop()]:
                if (group := self.owner[source]) is earlier:
                    return True
                if group not in seen:
                    seen.add(group)
                    pending.append(group)
        return False

    def ordered(self, position: dict[Op, int]) -> list[Group]:
        """Each group after those that it reads, and otherwise in the order of their last ops."""
        for group in self.before:
            group.ops.sort(key=position.__getitem__)
        done: dict[Group, None] = {}
        pending = sorted(self.before, key=lambda group: -position[group.ops[-1]])
        while pending:
            if waiting := [self.owner[op] for op in self.before[pending[-1]] if self.owner[op] not in done]:
                pending += waiting
            else:
                done[pending.pop()] = None
        return list(done)
