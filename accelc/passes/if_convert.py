"""Mask-based if-conversion: both sides of every `if` run on all elements, and a `select` merges them.

Afterwards no `if` is left. A `check` inside one fails only for the elements that took its side.
"""

from collections.abc import Sequence

from accelc.ir import Function, Op, Value, rewrite
from accelc.ir.builder import Rewriter


def if_convert(function: Function) -> Function:
    masks: list[Value] = []

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | None:
        b = rewriter.b
        if op.kind == "check" and masks:
            return rewriter.copy(op, [b.and_(masks[-1], operands[0])])
        if op.kind != "if":
            return None
        (condition,) = operands
        sides = []
        for region, taken in zip(op.regions, (condition, b.not_(condition)), strict=True):
            masks.append(b.and_(masks[-1], taken) if masks else taken)
            sides.append(rewriter.inline(region))
            masks.pop()
        b.location = op.location
        return [b.select(condition, then, otherwise) for then, otherwise in zip(*sides, strict=True)]

    return rewrite(function, rule) if any(op.kind == "if" for op in function.body.walk()) else function
