"""What a condition says about the values that it was computed from, in the elements where it holds."""

import math
from collections.abc import Mapping

from accelc.ir import Value
from accelc.ir.types import FLOATS
from accelc.passes import intervals
from accelc.passes.intervals import INF, Range, in_dtype, padded

DEPTH = 6
ROUNDING_ROOM = 2.0**-6  # covers one op's rounding in any float type


def implied(condition: Value, holds: bool, ranges: Mapping[Value, Range]) -> dict[Value, Range]:
    """Narrower ranges, for some of the values behind the condition."""
    facts: dict[Value, Range] = {}

    def decide(condition: Value, holds: bool, depth: int) -> None:
        kind, operands = condition.kind, condition.operands
        if kind == "not" and depth:
            decide(operands[0], not holds, depth - 1)
        elif kind == ("and" if holds else "or") and depth:
            for operand in operands:
                decide(operand, holds, depth - 1)
        elif kind == "ne" and not holds:
            for operand in operands:
                bound(operand, -INF, INF, 0)
        elif kind in ("lt", "le") and (holds or not any(ranges[operand].nan for operand in operands)):
            smaller, larger = operands if holds else operands[::-1]
            bound(smaller, -INF, ranges[larger].hi, depth)
            bound(larger, ranges[smaller].lo, INF, depth)

    def bound(value: Value, lo: float, hi: float, depth: int) -> None:
        found = facts[value] = facts.get(value, ranges[value]).meet(Range(lo, hi))
        if depth and value.dtype in FLOATS:  # integers may have wrapped
            exact = in_dtype(padded(found, ROUNDING_ROOM), value.dtype)
            for operand, allowed in _causes(value, exact, ranges):
                bound(operand, *in_dtype(allowed, value.dtype)[:2], depth - 1)

    decide(condition, holds, DEPTH)
    return facts


def _causes(value: Value, result: Range, ranges: Mapping[Value, Range]) -> list[tuple[Value, Range]]:
    """The operands that can give such a result."""
    kind, operands = value.kind, value.operands
    if kind == "add":
        return [(x, intervals.add(result, intervals.negate(ranges[y]))) for x, y in (operands, operands[::-1])]
    if kind in ("abs", "hypot"):
        return [(x, Range(-result.hi, result.hi)) for x in operands]
    if kind == "sqrt":
        return [(operands[0], Range(0.0, result.hi * result.hi))]
    if kind == "mul" and operands[0] is operands[1]:
        # A square below the smallest normal number may have been flushed to zero.
        size = math.sqrt(max(result.hi, intervals.FORMATS[value.dtype].tiny))
        return [(operands[0], Range(-size, size))]
    return []
