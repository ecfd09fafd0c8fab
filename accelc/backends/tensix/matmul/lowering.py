"""Rewrites of products in the IR, before it is legalised."""

from collections.abc import Mapping
from math import inf

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.matmul.product import uses_fpu
from accelc.ir import Builder, Op, Value
from accelc.ir.types import FLOAT32, FLOATS
from accelc.passes.ranges import Range

FEW = 4  # rows, columns or terms that would leave most of a tile's work wasted


def lower_product(
    b: Builder, op: Op, left: Value, right: Value, ranges: Mapping[Value, Range], chip: Chip, options: Options
) -> Value | None:
    (*_, m, k), n = left.shape, right.shape[-1]
    if uses_fpu(left, right, chip, options):
        unbounded = [not ranges[operand].finite or ranges[operand].nan for operand in op.operands]
        return _with_infinities(b, left, right, *unbounded) if options.precision == "strict" else None
    if max(m, n) == 1 or k <= FEW:
        return _as_elementwise(b, left, right)
    return None


def _as_elementwise(b: Builder, left: Value, right: Value) -> Value:
    """A dot product is a sum, and a few terms are a few multiplications of a column by a row."""
    dtype, rank, k = left.dtype, len(left.shape), left.shape[-1]
    if dtype in FLOATS and dtype.itemsize < FLOAT32.itemsize:
        return b.cast(_as_elementwise(b, b.cast(left, FLOAT32), b.cast(right, FLOAT32)), dtype)
    if k > FEW:
        return b.reduce("sum", b.mul(left, b.reshape(right, (*right.shape[:-2], 1, k))), [rank - 1])
    total, *terms = (b.mul(b.narrow(left, rank - 1, term, 1), b.narrow(right, rank - 2, term, 1)) for term in range(k))
    for term in terms:
        total = b.add(total, term)
    return total


def _with_infinities(b: Builder, left: Value, right: Value, guard_left: bool, guard_right: bool) -> Value:
    """The FPU reads an infinity as 2**128, so a small factor makes it finite, and zero makes it vanish.

    In NumPy a term that is not finite leaves its whole row or column so. Multiplying those by infinity keeps the
    sign that the FPU found, and makes NaN of its zeros.
    """
    result, rank = b.op("matmul", left, right), len(left.shape)
    for operand, axis, guarded in ((left, rank - 1, guard_left), (right, rank - 2, guard_right)):
        if guarded:
            is_finite = b.lt(b.reduce("max", b.abs(operand), [axis]), inf)
            result = b.mul(result, b.select(is_finite, b.constant(1, result.dtype), inf))
    return result
