"""Gives back their leading axes to products that were flattened to matrices, such as a layer on a batch of images.

Merging axes moves no element only if the inner ones are powers of two. Otherwise the arrays before and after such a
product would each be rearranged.
"""

from accelc.ir import Function, Op, Value, rewrite
from accelc.ir.builder import Rewriter


def unflatten_products(function: Function) -> Function:
    body = function.body
    computed = {op.result for op in body.walk() if op.kind == "matmul" and _merged(op) is not None}
    if not computed:
        return function
    # A lone product of arguments loses nothing, since the host lays out both sides.
    read = {operand for op in body.walk() for operand in op.operands}
    used = {op.operands[0] for op in body.walk() if op.kind == "reshape" and op.result in read}

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        source = _merged(op) if op.kind == "matmul" else None
        if source is None or (op.result not in used and source in body.parameters):
            return None
        b, (left, right) = rewriter.b, operands
        factors = b.reshape(left, source.shape), b.reshape(right, (1,) * (len(source.shape) - 2) + right.shape)
        return b.reshape(b.op("matmul", *factors), op.result.shape)

    return rewrite(function, rule)


def _merged(product: Op) -> Value | None:
    """The array whose leading axes were merged into the left factor's rows, if that may move its elements."""
    left = product.operands[0]
    if left.kind != "reshape" or len(left.shape) != 2:
        return None
    (source,) = left.operands
    leading = [size for size in source.shape[:-1] if size > 1]
    return source if source.shape[-1:] == left.shape[1:] and any(size.bit_count() > 1 for size in leading[1:]) else None
