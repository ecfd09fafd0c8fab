"""Cuts a fused group into phases: runs of elementwise ops that no reduction interrupts, each of which is one body."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from accelc.backends.interface import Check
from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.reductions import identity
from accelc.ir import Block, Op, Value, ops
from accelc.ir.types import BOOL, Shape
from accelc.passes.fuse import Group


@dataclass(eq=False)
class Phase:
    ops: list[Op]  # elementwise ops and checks
    reductions: list[Op]  # done after them
    is_per_row: bool  # the reduced axes have size 1 here
    needed: set[Value] = field(default_factory=set)  # by later phases, or outside the group
    _programs: dict[tuple[Shape, Shape], "Program"] = field(default_factory=dict)

    @property
    def has_checks(self) -> bool:
        return any(op.kind == "check" for op in self.ops)

    def program(self, padded: Shape, reduced: Shape, code_of: Callable[[Check], int]) -> "Program":
        """The body for a layout that pads these axes."""
        masked = tuple(axis for axis in padded if axis in reduced) if self.reductions else ()
        checked = tuple(axis for axis in padded if not (self.is_per_row and axis in reduced)) if self.has_checks else ()
        if (masked, checked) not in self._programs:
            self._programs[masked, checked] = _program(self, masked, checked, code_of)
        return self._programs[masked, checked]


@dataclass
class Program:
    body: Body | None
    inputs: list[Value | int]  # an integer stands for the mask of real elements along that axis
    outputs: list[Value | Op]  # a reduction stands for its operand, with the identity in place of padding


def levels_of(group: Group) -> list[list[Op]]:
    """The group's ops, by how many of its reductions they wait for in turn."""
    ready: dict[Value, int] = {}
    levels: dict[int, list[Op]] = defaultdict(list)
    for op in group.ops:
        level = max((ready.get(operand, 0) for operand in op.operands), default=0)
        levels[level].append(op)
        ready.update(dict.fromkeys(op.results, level + (op.kind == "reduce")))
    return [levels[level] for level in sorted(levels)]


def phases_of(group: Group) -> list[Phase]:
    phases = []
    for level in levels_of(group):
        others = [op for op in level if op.kind != "reduce"]
        per_row = [op for op in others if (op.results or op.operands)[0].shape != group.space]
        if per_row:
            phases.append(Phase(per_row, [], True))
        if len(per_row) < len(level):
            narrow = set(per_row)
            reductions = [op for op in level if op.kind == "reduce"]
            phases.append(Phase([op for op in others if op not in narrow], reductions, False))
    needed = set(group.outputs)
    for phase in reversed(phases):
        phase.needed = set(needed)
        needed.update(operand for op in (*phase.ops, *phase.reductions) for operand in op.operands)
    return phases


def split_at_reductions(group: Group) -> list[Group]:
    """Groups that each need one sweep, for rows too long to stay in local memory."""
    assert group.space is not None
    row = tuple(1 if axis in group.reduced else size for axis, size in enumerate(group.space))
    groups = []
    for phase in phases_of(group):
        members = [*phase.ops, *phase.reductions]
        outputs = [result for op in members for result in op.results if result in phase.needed]
        space, reduced = (row if phase.is_per_row else group.space), (group.reduced if phase.reductions else ())
        groups.append(Group(members, space, reduced, Block(ops=members).captures(), outputs))
    return groups


def _program(phase: Phase, masked: Shape, checked: Shape, code_of: Callable[[Check], int]) -> Program:
    b = BodyBuilder()
    nodes: dict[Value | int, int] = {}
    inputs: list[Value | int] = []

    def node(value: Value | int) -> int:
        if value not in nodes:
            if isinstance(value, Value) and value.splat is not None:
                nodes[value] = b.constant(value.splat, value.dtype)
            else:
                nodes[value] = b.input(value.dtype if isinstance(value, Value) else BOOL)
                inputs.append(value)
        return nodes[value]

    def where_real(axes: Shape, value: int, otherwise: float) -> int:
        for axis in axes:
            value = b.add("select", node(axis), value, b.constant(otherwise, b.nodes[value].dtype))
        return value

    failures = []
    for op in phase.ops:
        b.location = op.location
        operands = [node(operand) for operand in op.operands]
        if op.kind != "check":
            nodes[op.result] = b.add(op.kind, *operands, dtype=op.result.dtype)
        else:
            failures.append((operands[0], code_of(Check(op.attrs["message"], op.location))))
    status = b.worst(failures)
    outputs: dict[Value | Op, int] = {
        result: nodes[result] for op in phase.ops for result in op.results if result in phase.needed
    }
    for op in phase.reductions:
        (operand,) = op.operands
        if masked or operand.splat is not None:
            outputs[op] = where_real(masked, node(operand), identity(ops.REDUCTIONS[op.attrs["op"]], operand.dtype))
        elif operand.op in phase.ops:
            outputs[operand] = nodes[operand]
    checking = where_real(checked, status, 0) if failures else None
    body = b.body(*outputs.values(), status=checking) if outputs or failures else None
    return Program(body, inputs, list(outputs))
