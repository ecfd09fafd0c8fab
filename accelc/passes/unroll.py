"""Loop unrolling: a chosen loop becomes one copy of its body for each index. Simplify afterwards."""

from collections.abc import Callable, Sequence

from accelc.errors import CompileError
from accelc.ir import Block, Function, Op, Value, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import INT32

MAX_OPS = 500_000


def unroll(function: Function, chosen: Callable[[Op], bool] = lambda loop: True) -> Function:
    def rule(rewriter: Rewriter, op: Op, carried: list[Value]) -> Sequence[Value] | None:
        if op.kind != "loop" or not chosen(op):
            return None
        if (size := unrolled_size(Block(ops=[op]), chosen)) > MAX_OPS:
            raise CompileError(
                f"this loop unrolls to {size:,} operations, and the limit is {MAX_OPS:,}",
                op.location,
                "Run fewer iterations a call, and call the kernel again on its results.",
            )
        for index in range(op.attrs["count"]):
            rewriter.b.location = op.location
            carried = rewriter.inline(op.regions[0], [rewriter.b.constant(index, INT32), *carried])
        return carried

    return rewrite(function, rule) if any(op.kind == "loop" and chosen(op) for op in function.body.walk()) else function


def unrolled_size(block: Block, chosen: Callable[[Op], bool] = lambda loop: True) -> int:
    """The number of ops in a block once the chosen loops are unrolled."""
    return sum(
        (op.attrs["count"] if op.kind == "loop" and chosen(op) else 1)
        * max(1, sum(unrolled_size(region, chosen) for region in op.regions))
        for op in block.ops
    )
