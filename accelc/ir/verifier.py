"""Checks that a function is well formed. A failure is a fault of the pass that made it."""

from collections.abc import Container

from accelc.errors import InternalError
from accelc.ir import ops
from accelc.ir.core import Block, Function, Op, Value


def verify(function: Function, allowed: Container[str] = ops.KINDS, after: str = "") -> None:
    """Raises unless every value is defined once and before use, every op is well typed and its kind is `allowed`."""
    defined: set[Value] = set()

    def fail(reason: str, op: Op | None = None) -> InternalError:
        from accelc.ir.printer import to_text

        return InternalError(f"invalid IR{after and ' after '}{after}: {reason}\n{to_text(function, marked=op)}")

    def visit(block: Block) -> None:
        local = list(block.parameters)
        defined.update(local)
        for op in block.ops:
            if op.kind not in allowed:
                raise fail(f"{op.kind} is not allowed here", op)
            if not defined.issuperset(op.operands):
                raise fail("an operand is not defined", op)
            if not defined.isdisjoint(op.results):
                raise fail("a value is defined twice", op)
            for region in op.regions:
                visit(region)
            try:
                types = ops.result_types(op.kind, op.operands, op.attrs, op.regions)
            except ops.InvalidOp as error:
                raise fail(str(error), op) from None
            if types != [result.type for result in op.results]:
                raise fail("the result has the wrong type", op)
            local += op.results
            defined.update(op.results)
        if not defined.issuperset(block.results):
            raise fail("a block's result is not defined")
        defined.difference_update(local)

    body = function.body
    visit(body)
    if [parameter.spec.type for parameter in function.parameters] != [value.type for value in body.parameters]:
        raise fail("the parameters differ from their specs")
    if any(body.results[result].type != body.parameters[target].type for result, target in function.updates.items()):
        raise fail("an update changes its parameter's type")
