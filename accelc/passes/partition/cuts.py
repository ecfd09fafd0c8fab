"""How a value is cut over one mesh axis, and the ways in which each op can work on cut values."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from accelc.ir import Op, ops
from accelc.ir.types import Shape


class Cut(NamedTuple):
    """Each chip holds `chunk` slots of `axis`, and index i lies in slot (i + shift) mod (chunk * chips).

    A slot with no index is padding. The shift lets a slice stay where its elements already are.
    """

    axis: int
    chunk: int
    shift: int = 0


def even_cut(shape: Shape, axis: int, parts: int) -> Cut:
    """The cut that arrays have on their way in and out."""
    return Cut(axis, -(-shape[axis] // parts))


class Side(NamedTuple):
    """Where a factor appears in one operand or result: a step along `axis` is `unit` steps of the factor."""

    axis: int
    unit: int = 1
    offset: int = 0


Factor = tuple[Side | None, ...]
"""A direction in which an op's work can be divided: its place in each operand, and last in the result.

An operand without a side is needed whole. A result without one is the sum (or max...) of the chips' results.
"""


class Plan(NamedTuple):
    operands: tuple[Cut | None, ...]
    result: Cut | None
    is_partial: bool = False


def whole_plan(op: Op) -> Plan:
    return Plan((None,) * len(op.operands), None)


def plan_from(op: Op, place: int, cut: Cut, parts: int) -> Plan | None:
    """The plan in which the operand at `place` (-1 for the result) has this cut, if the op has one."""
    shapes = [value.shape for value in (*op.operands, *op.results)]
    for factor in _factors(op):
        if (known := factor[place]) is None or known.axis != cut.axis:
            continue
        chunk, shift = cut.chunk * known.unit, (cut.shift - known.offset) * known.unit
        if any(side and (chunk % side.unit or shift % side.unit) for side in factor):
            continue
        cuts = [
            side
            and Cut(side.axis, chunk // side.unit, (shift // side.unit + side.offset) % (chunk // side.unit * parts))
            for side in factor
        ]
        if all(
            not found or shape[found.axis] <= found.chunk * parts for found, shape in zip(cuts, shapes, strict=False)
        ):
            return Plan(tuple(cuts[:-1]), cuts[-1], cuts[-1] is None and op.kind != "check")
    return None


def _aligned(shape: Shape, result: Shape, axis: int) -> Side | None:
    """The side of an operand that broadcasts to the result."""
    own = axis - len(result) + len(shape)
    return Side(own) if own >= 0 and shape[own] == result[axis] else None


def _factors(op: Op) -> Iterator[Factor]:
    kind, attrs, shapes = op.kind, op.attrs, [operand.shape for operand in op.operands]
    if any(0 in value.shape for value in (*op.operands, *op.results)):
        return
    if kind == "check":
        yield from ((Side(axis), None) for axis in range(len(shapes[0])))
        return
    result = op.result.shape
    if kind == "reshape":
        for before in range(len(shapes[0])):
            for after in range(len(result)):
                if math.prod(shapes[0][:before]) == math.prod(result[:after]) and 1 not in (
                    shapes[0][before],
                    result[after],
                ):
                    yield Side(before, math.prod(shapes[0][before + 1 :])), Side(after, math.prod(result[after + 1 :]))
        return
    if kind == "matmul":
        yield Side(len(result) - 1), Side(len(result) - 2), None
    for axis in range(len(result)):
        if kind == "reduce" and axis in attrs["axes"]:
            yield Side(axis), None
        elif (sides := _operand_sides(op, axis)) is not None:
            yield *sides, Side(axis)


def _operand_sides(op: Op, axis: int) -> list[Side | None] | None:
    """Where an axis of the result comes from; None if its elements depend on one another's places."""
    kind, attrs, result, shapes = op.kind, op.attrs, op.result.shape, [operand.shape for operand in op.operands]
    same = Side(axis)
    if kind == "matmul" and axis >= len(result) - 2:
        return [same, None] if axis == len(result) - 2 else [None, same]
    if kind in ops.ELEMENTWISE or kind in ("broadcast", "matmul", "iota", "constant"):
        return [_aligned(shape, result, axis) for shape in shapes]
    if kind == "transpose":
        return [Side(attrs["axes"][axis])]
    if kind in ("slice", "update"):
        if axis in attrs["axes"] or attrs["steps"][axis] != 1:
            return None
        start, offsets = attrs["starts"][axis], [None] * len(attrs["axes"])
        return [Side(axis, offset=-start), *offsets] if kind == "slice" else [same, Side(axis, offset=start), *offsets]
    if kind == "concat" and axis == attrs["axis"]:
        return [Side(axis, offset=sum(shape[axis] for shape in shapes[:place])) for place in range(len(shapes))]
    if kind == "take":
        among_indices, rank = axis - attrs["axis"], len(shapes[1])
        if 0 <= among_indices < rank:
            return [None, Side(among_indices)]
        return [same if among_indices < 0 else Side(axis - rank + 1), None]
    if kind == "take_along" and axis == attrs["axis"]:
        return [None, same]
    return None if axis == attrs.get("axis") else [same] * len(shapes)
