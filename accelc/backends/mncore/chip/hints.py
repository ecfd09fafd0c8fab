"""Looks ahead for the axes along which each value's elements will later move. That is free on a local axis."""

from collections import defaultdict
from collections.abc import Mapping

from accelc.backends.mncore.chip.steps import reshape_segments
from accelc.ir import Block, Op, Value, ops
from accelc.ir.types import Shape

Axes = dict[Value, set[int]]


def moved_axes(body: Block) -> dict[Value, Shape]:
    moved: Axes = defaultdict(set)
    _visit(body, moved, _known_scalars(body))
    found = {value: tuple(axis for axis in sorted(axes) if value.shape[axis] > 1) for value, axes in moved.items()}
    return {value: axes for value, axes in found.items() if axes}


def mixed_axes(body: Block, moved: Mapping[Value, Shape]) -> dict[Value, Shape]:
    """Those that are moved, or that a product sums over, before the next product."""
    mixed: Axes = defaultdict(set, {value: set(axes) for value, axes in moved.items()})
    for op in reversed(list(body.walk())):
        if op.kind == "matmul":
            for side, operand in enumerate(op.operands):
                mixed[operand].add(len(operand.shape) - 1 - side)
        elif op.kind in ops.ELEMENTWISE or op.kind in ("transpose", "reshape", "slice"):
            for operand in op.operands:
                mixed[operand] |= _inherited(op, operand, mixed[op.result])
    return {value: tuple(sorted(axes)) for value, axes in mixed.items()}


def _known_scalars(body: Block) -> set[Value]:
    """Those that are constants once loops are unrolled."""
    known = set()
    for op in body.walk():
        if op.kind == "loop":
            known.add(op.regions[0].parameters[0])
        elif op.kind == "constant" or (op.kind in ops.ELEMENTWISE and known.issuperset(op.operands)):
            known.add(op.result)
    return known


def _visit(block: Block, moved: Axes, known: set[Value]) -> None:
    for op in reversed(block.ops):
        if op.kind == "loop":
            _visit_loop(op, moved, known)
        elif op.operands and op.results:
            if op.kind in ("concat", "update"):
                moved[op.result] |= _own(op, known)
            for operand in op.operands[: None if op.kind in ops.ELEMENTWISE or op.kind == "concat" else 1]:
                if axes := _own(op, known) | _inherited(op, operand, moved.get(op.result, set())):
                    moved[operand] |= axes


def _visit_loop(op: Op, moved: Axes, known: set[Value]) -> None:
    (body,) = op.regions
    carried = list(zip(op.operands, body.parameters[1:], body.results, op.results, strict=True))
    for _ in range(2):  # what one iteration does to its input matters to the output of the one before
        for _, parameter, made, result in carried:
            moved[made] |= moved[parameter] | moved[result]
        _visit(body, moved, known)
    for initial, parameter, _, _ in carried:
        moved[initial] |= moved[parameter]


def _own(op: Op, known: set[Value]) -> set[int]:
    if op.kind in ("concat", "take", "cumsum"):
        return {op.attrs["axis"]}
    if op.kind not in ("slice", "update"):
        return set()
    sizes = (op.result if op.kind == "slice" else op.operands[1]).shape
    rows = enumerate(zip(sizes, op.attrs["starts"], op.attrs["steps"], strict=True))
    axes = {axis for axis, (size, start, stride) in rows if size == 1 or start or stride != 1} | set(op.attrs["axes"])
    # One row at a run-time position is found by a mask, wherever it lies.
    offsets = zip(op.attrs["axes"], op.operands[::-1][: len(op.attrs["axes"])][::-1], strict=True)
    return axes - {axis for axis, offset in offsets if offset not in known and sizes[axis] == 1}


def _inherited(op: Op, operand: Value, axes: set[int]) -> set[int]:
    if not axes:
        return axes
    if op.kind == "transpose":
        return {op.attrs["axes"][axis] for axis in axes}
    if op.kind == "reshape":
        segments = reshape_segments(operand.shape, op.result.shape) if operand.size else ()
        return {axis for sources, targets in segments if axes.intersection(targets) for axis in sources}
    if op.kind in ("matmul", "take", "take_along"):
        return set()
    missing = len(op.result.shape) - len(operand.shape)
    return {axis - missing for axis in axes if axis >= missing}
