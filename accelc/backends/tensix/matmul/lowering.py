"""Rewrites of products in the IR, before it is legalised."""

from collections.abc import Mapping
from functools import reduce
from math import inf, prod

import numpy as np

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import FORMATS, Chip
from accelc.backends.tensix.matmul.dots import MAX_PART_TERMS, Dots
from accelc.backends.tensix.matmul.product import uses_fpu
from accelc.backends.tensix.matmul.sharing import best_sharing, is_summed_by_reader
from accelc.backends.tensix.plan.layout import TILE, default_format
from accelc.ir import Builder, Op, Value
from accelc.ir.types import FLOAT16, FLOAT32, FLOATS, Shape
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
    return _in_parts(b, op.result.shape, left, right, chip, options.schedule.get("cores", len(chip.cores)))


def _in_parts(b: Builder, shape: Shape, left: Value, right: Value, chip: Chip, cores: int) -> Value | None:
    """A vector's product as a sum over parts of K, if cores share K anyway. The sum then needs no phase of its own."""
    dots = Dots.of(left, right, cores)
    job, k, n = dots.job(FORMATS[default_format(left.dtype)].tile_bytes), dots.product.k, dots.product.n
    plan = best_sharing(job, chip, cores)
    count = plan.splits
    if count == dots.parts or left.dtype == FLOAT16 or not is_summed_by_reader(job, plan) or k % TILE or k > count * MAX_PART_TERMS:
        return None
    if dots.swapped:
        left, right = b.transpose(b.reshape(left, (n, count, k // count)), (1, 0, 2)), b.reshape(right, (count, k // count, 1))
    elif prod(right.shape[:-2]) == 1:
        left, right = b.reshape(left, (count, 1, k // count)), b.reshape(right, (count, k // count, n))
    else:
        return None
    parts = b.cast(b.op("matmul", left, right), _summing_dtype(left.dtype))
    return b.cast(reduce(b.add, (b.reshape(b.narrow(parts, 0, part, 1), shape) for part in range(count))), left.dtype)


def _summing_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if dtype in FLOATS and dtype.itemsize < FLOAT32.itemsize else dtype


def _as_elementwise(b: Builder, left: Value, right: Value) -> Value:
    """A dot product is a sum, and a few terms are a few multiplications of a column by a row."""
    dtype, rank, k = left.dtype, len(left.shape), left.shape[-1]
    if dtype != _summing_dtype(dtype):
        return b.cast(_as_elementwise(b, b.cast(left, FLOAT32), b.cast(right, FLOAT32)), dtype)
    if k > FEW:
        return b.reduce("sum", b.mul(left, b.reshape(right, (*right.shape[:-2], 1, k))), [rank - 1])
    terms = (b.mul(b.narrow(left, rank - 1, term, 1), b.narrow(right, rank - 2, term, 1)) for term in range(k))
    return reduce(b.add, terms)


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
