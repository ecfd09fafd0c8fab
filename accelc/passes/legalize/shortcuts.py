"""Pairs of ops that one cheaper op replaces, within the error that the two were allowed together."""

from accelc.ir import Function, Op, Value, rewrite
from accelc.ir.builder import Rewriter
from accelc.passes.dead_code import remove_dead_code
from accelc.passes.simplify import Simplifier


def _divides_by_root(op: Op) -> bool:
    return op.kind == "div" and op.operands[1].kind == "sqrt" and op.result.dtype.itemsize >= 4


def take_shortcuts(function: Function) -> Function:
    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if not _divides_by_root(op) or operands[1].kind != "sqrt":
            return None
        return rewriter.b.mul(operands[0], rewriter.b.rsqrt(operands[1].operands[0]))

    if not any(map(_divides_by_root, function.body.walk())):
        return function
    return remove_dead_code(rewrite(function, rule, Simplifier()))
