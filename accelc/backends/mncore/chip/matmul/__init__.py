"""Matrix products. Each is a space (batch..., m, n, k) laid over the chip, run by the method that should be fastest."""

from functools import lru_cache

import numpy as np

from accelc.backends.mncore.chip.choice import Candidates, Operand
from accelc.backends.mncore.chip.layout import Layout
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.matmul.matrix_unit import MatrixUnitProduct
from accelc.backends.mncore.chip.matmul.product import Product
from accelc.backends.mncore.chip.matmul.vector_unit import StreamedProduct, TiledProduct
from accelc.backends.mncore.chip.views import View
from accelc.ir.types import FLOAT32, Shape


def matmul(chip: Chip, left: View, right: View, in_dram: bool, is_fast: bool, mixed: Shape = ()) -> View:
    """`mixed` are the axes of the result whose elements will later meet each other."""
    rank, is_fast = len(left.shape), is_fast and left.dtype == FLOAT32
    swap = (*range(rank - 2), rank - 1, rank - 2)
    options = [(_Factors(left, right.transpose(swap), mixed, is_fast), tuple(range(rank)))]
    if left.source.is_free() and not right.source.is_free():  # the right factor is the one that streams best
        options.append((_Factors(right.transpose(swap), left, tuple(swap[axis] for axis in mixed), is_fast), swap))
    factors, axes = min(options, key=lambda option: option[0].steps)
    result, space = (
        factors.method(chip, factors.layout, factors.left, factors.right, factors.mixed).run(in_dram),
        factors.layout.shape,
    )
    return result.slice((*space[:-1], 1), (0,) * len(space)).reshape(space[:-1]).transpose(axes)


class _Factors:
    """Two arrays whose last axis is k, in the space of their product."""

    def __init__(self, left: View, right: View, mixed: Shape, is_fast: bool) -> None:
        (*_, rows, terms), columns = left.shape, right.shape[-2]
        self.mixed = mixed
        self.left = left.reshape((*left.shape[:-1], 1, terms))
        self.right = right.reshape((*right.shape[:-2], 1, columns, terms))
        space = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), rows, columns, terms)
        self.steps, self.method, self.layout = _choose(
            space, Operand.of(self.left), Operand.of(self.right), mixed, is_fast
        )


@lru_cache(maxsize=256)
def _choose(
    space: Shape, left: Operand, right: Operand, mixed: Shape, is_fast: bool
) -> tuple[float, type[Product], Layout]:
    candidates = Candidates(space, (left, right), most_axes=4)
    methods: list[type[Product]] = [TiledProduct]
    if right.shape[-2:] == space[-2:]:
        methods.append(StreamedProduct)
        if is_fast and min(left.shape[-3], left.shape[-1], right.shape[-2]) > 1:
            methods.append(MatrixUnitProduct)
    shared = candidates.rearranging(left) + candidates.rearranging(right) + candidates.mixing(mixed)
    estimates = {method: shared + method.steps(candidates, left, right) for method in methods}
    method = min(methods, key=lambda method: estimates[method].min())
    return estimates[method].min(), method, candidates.best(estimates[method])
