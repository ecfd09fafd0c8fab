"""Reductions, running sums and matrix products that a chip lacks, from those that it has and from slices."""

from accelc.ir import ops
from accelc.ir.types import DTYPES, FLOAT32, INT32
from accelc.passes.legalize.expander import expands
from accelc.passes.legalize.integers import BOOLEANS, UNSIGNED_WORDS, WORDS, in_signed_order
from accelc.passes.legalize.terms import Term


@expands("reduce_max reduce_min", BOOLEANS)
def any_or_all(x: Term, op: str, axes: tuple[int, ...]) -> Term:
    carrier = INT32 if x.b.chip.has(f"reduce_{op}", INT32) else FLOAT32
    return x.cast(carrier).reduce(op, axes).differs(0)


@expands("reduce_max reduce_min", UNSIGNED_WORDS)
def unsigned_extreme(x: Term, op: str, axes: tuple[int, ...]) -> Term:
    return in_signed_order(in_signed_order(x).reduce(op, axes))


@expands("reduce_min", DTYPES)
def least_by_greatest(x: Term, op: str, axes: tuple[int, ...]) -> Term | None:
    if not x.b.chip.has("reduce_max", x.dtype):
        return None
    return ~(~x).reduce("max", axes) if x.dtype in WORDS else -(-x).reduce("max", axes)


@expands("reduce_sum reduce_prod reduce_max reduce_min", DTYPES)
def by_halving(x: Term, op: str, axes: tuple[int, ...]) -> Term:
    def part(whole: Term, axis: int, start: int, size: int) -> Term:
        return Term(x.b, x.b.narrow(whole.value, axis, start, size))

    combine = ops.REDUCTIONS[op]
    for axis in axes:
        leftovers = []
        while (size := x.value.shape[axis]) > 1:
            if size % 2:
                leftovers.append(part(x, axis, size - 1, 1))
            x = part(x, axis, 0, size // 2).apply(combine, part(x, axis, size // 2, size // 2))
        for leftover in leftovers:
            x = x.apply(combine, leftover)
    return x


@expands("cumsum", DTYPES)
def by_doubling(x: Term, axis: int) -> Term:
    b, shape = x.b, x.value.shape
    for distance in (1 << step for step in range((shape[axis] - 1).bit_length())):
        zeros = b.full(ops.with_size(shape, axis, distance), 0, x.dtype)
        x += Term(b, b.concat([zeros, b.narrow(x.value, axis, 0, shape[axis] - distance)], axis))
    return x


@expands("matmul", DTYPES)
def sum_of_products(x: Term, y: Term) -> Term:
    b, (*x_batch, rows, terms), (*y_batch, _, columns) = x.b, x.value.shape, y.value.shape
    left = Term(b, b.reshape(x.value, (*x_batch, rows, terms, 1)))
    right = Term(b, b.reshape(y.value, (*y_batch, 1, terms, columns)))
    total = (left * right).reduce("sum", [len(x_batch) + 1]).value
    return Term(b, b.reshape(total, (*total.shape[:-2], columns)))
