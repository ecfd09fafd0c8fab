"""Rewrites of products in the IR, before it is legalised."""

from dataclasses import replace
from functools import reduce
from math import prod

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.matmul.product import uses_fpu
from accelc.backends.tensix.matmul.sharing import best_sharing, is_summed_by_reader
from accelc.backends.tensix.matmul.vectors import MAX_PART_TERMS, Dots, twin_of
from accelc.backends.tensix.plan.layout import TILE, default_format
from accelc.backends.tensix.plan.uses import as_read, users_in
from accelc.ir import Builder, Function, Op, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import FLOAT16, FLOAT32, Shape, is_bfloat16

FEW = 4  # rows, columns or terms that would leave most of a tile's work wasted


def lower_products(function: Function, chip: Chip, options: Options) -> Function:
    cores = options.schedule.get("cores", len(chip.cores))
    users = users_in(function)

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op.kind != "matmul":
            return None
        b, (left, right) = rewriter.b, operands
        (*_, m, k), n = left.shape, right.shape[-1]
        if uses_fpu(left, right, chip, options):
            return None
        if max(m, n) == 1 or k <= FEW:
            return _as_elementwise(b, left, right)
        read = as_read(op.result, users)
        siblings = [user.result for operand in op.operands for user in users[operand] if user and user.kind == "matmul"]
        is_paired = any(twin_of(op.result, [sibling], cores) for sibling in siblings if sibling.op is not op)
        if not is_paired and all(user.kind in ops.ELEMENTWISE for user in users[read] if user):
            total = _in_parts(b, read.shape, left, right, chip, cores)
            return total and b.reshape(total, op.result.shape)
        return None

    return rewrite(function, rule)


def _in_parts(b: Builder, shape: Shape, left: Value, right: Value, chip: Chip, cores: int) -> Value | None:
    """A vector's product as a sum over parts of K, if cores share K anyway. The sum then needs no phase of its own."""
    dots = Dots.of(left, right, cores)
    job = replace(dots.job(default_format(left.dtype)), is_sum_free=True)
    plan = best_sharing(job, chip, cores)
    count, n = plan.splits, dots.product.n
    terms, rest = divmod(dots.product.k, count * TILE)
    if count == dots.parts or not is_summed_by_reader(job, plan) or rest or terms * TILE > MAX_PART_TERMS:
        return None
    if not (left.dtype == FLOAT32 or is_bfloat16(left.dtype)) or not (dots.swapped or prod(right.shape[:-2]) == 1):
        return None
    terms *= TILE
    if dots.swapped:
        left, right = b.transpose(b.reshape(left, (n, count, terms)), (1, 0, 2)), b.reshape(right, (count, terms, 1))
    else:
        left, right = b.reshape(left, (count, 1, terms)), b.reshape(right, (count, terms, n))
    parts = b.cast(b.op("matmul", left, right), FLOAT32)
    return b.cast(reduce(b.add, (b.reshape(b.narrow(parts, 0, part, 1), shape) for part in range(count))), left.dtype)


def _as_elementwise(b: Builder, left: Value, right: Value) -> Value:
    """A dot product is a sum, and a few terms are a few multiplications of a column by a row."""
    dtype, rank, k = left.dtype, len(left.shape), left.shape[-1]
    if dtype == FLOAT16 or is_bfloat16(dtype):
        return b.cast(_as_elementwise(b, b.cast(left, FLOAT32), b.cast(right, FLOAT32)), dtype)
    if k > FEW:
        return b.reduce("sum", b.mul(left, b.reshape(right, (*right.shape[:-2], 1, k))), [rank - 1])
    terms = (b.mul(b.narrow(left, rank - 1, term, 1), b.narrow(right, rank - 2, term, 1)) for term in range(k))
    return reduce(b.add, terms)
