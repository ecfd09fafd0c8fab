"""Turns `check` ops into the status word: one more result, a 0-d int32.

It is 0 if no check failed, else the number of one that did, counting from 1. Needs if-converted IR.
"""

from collections.abc import Sequence
from dataclasses import replace

from accelc.errors import Location
from accelc.ir import Builder, Function, Op, Value
from accelc.ir.builder import Rewriter
from accelc.ir.types import INT32


def checks_to_status(function: Function) -> tuple[Function, list[tuple[str, Location | None]]]:
    """The new function, and each number's message and place. With no checks the function stays as it is."""
    places = ((op.attrs["message"], op.location) for op in function.body.walk() if op.kind == "check")
    numbers = {place: number for number, place in enumerate(dict.fromkeys(places), 1)}
    if not numbers:
        return function, []
    b = Builder()
    status: Value | None = None
    pending: dict[tuple[int, ...], Value] = {}  # by shape, so that many checks share one reduction

    def settle() -> Value:
        nonlocal status
        for shape, codes in pending.items():
            worst = b.reshape(b.reduce("max", codes, range(len(shape))), ())
            status = worst if status is None else b.max(status, worst)
        pending.clear()
        return b.constant(0, INT32) if status is None else status

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | None:
        nonlocal status
        if op.kind == "check":
            (failed,) = operands
            # Only neighbours share: codes that waited for a later check would have to be stored.
            if failed.shape not in pending:
                settle()
            number = b.constant(numbers[op.attrs["message"], op.location], INT32)
            pending[failed.shape] = b.select(failed, number, pending.get(failed.shape, 0))
            return ()
        if op.kind != "loop" or not any(inner.kind == "check" for inner in op.regions[0].walk()):
            if op.kind in ("loop", "matmul"):
                settle()
            return None

        def step(index: Value, *carried: Value) -> list[Value]:
            nonlocal status
            status = carried[-1]
            return [*rewriter.inline(op.regions[0], [index, *carried[:-1]]), settle()]

        *results, status = b.loop(op.attrs["count"], [*operands, settle()], step)
        return results

    body = b.block
    body.parameters = list(function.body.parameters)
    body.results = [*Rewriter(b, rule).inline(function.body, body.parameters), settle()]
    return replace(function, body=body), list(numbers)
