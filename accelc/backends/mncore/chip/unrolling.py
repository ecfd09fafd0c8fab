"""Puts several iterations of an elementwise loop in one, so that they fuse and their values stay in registers."""

from collections.abc import Sequence

from accelc.ir import Function, Op, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import INT32

UNROLLED_OPS = 64


def unroll_elementwise_loops(function: Function, pinned: int | None) -> Function:
    def factor_of(op: Op) -> int:
        if op.kind != "loop" or not all(inner.kind in ops.ELEMENTWISE | {"check"} for inner in op.regions[0].ops):
            return 1
        return min(op.attrs["count"], pinned or UNROLLED_OPS // max(1, len(op.regions[0].ops))) or 1

    def rule(rewriter: Rewriter, op: Op, initial: list[Value]) -> Sequence[Value] | None:
        if (factor := factor_of(op)) == 1:
            return None
        b, (count, rest) = rewriter.b, divmod(op.attrs["count"], factor)

        def iterations(number: int, index: Value, carried: Sequence[Value]) -> list[Value]:
            for _ in range(number):
                carried, index = rewriter.inline(op.regions[0], [index, *carried]), b.add(index, 1)
            return [index, *carried]

        # The old index is carried, since the chip cannot multiply integers.
        _, *carried = b.loop(count, [b.constant(0, INT32), *initial], lambda _, i, *xs: iterations(factor, i, xs))
        return iterations(rest, b.constant(count * factor, INT32), carried)[1:]

    return rewrite(function, rule) if any(factor_of(op) > 1 for op in function.body.walk()) else function
