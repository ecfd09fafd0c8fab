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


def matmul(chip: Chip, left: View, right: View, in_dram: bool, is_fast: bool, mixed: Shape) -> View:
    """`mixed` are the axes of the result whose elements will later meet each other."""
    rank, is_fast = len(left.shape), is_fast and left.dtype == FLOAT32
    swap = (*range(rank - 2), rank - 1, rank - 2)

    def planned(rows: View, columns: View, axes: Shape) -> tuple[float, Product, Shape]:
        """For two factors whose last axis is k. Their product, transposed to `axes`, is the result."""
        (height, terms), width = rows.shape[-2:], columns.shape[-2]
        space = (*np.broadcast_shapes(rows.shape[:-2], columns.shape[:-2]), height, width, terms)
        rows, columns = (
            rows.reshape((*rows.shape[:-1], 1, terms)),
            columns.reshape((*columns.shape[:-2], 1, width, terms)),
        )
        own = tuple(axes[axis] for axis in mixed)
        steps, method, layout = _choose(chip.schedule.units, space, Operand.of(rows), Operand.of(columns), own, is_fast)
        return steps, method(chip, layout, rows, columns, own), axes

    options = [planned(left, right.transpose(swap), tuple(range(rank)))]
    if left.source.is_free() and not right.source.is_free():  # the right factor is the one that streams best
        options.append(planned(right.transpose(swap), left, swap))
    _, product, axes = min(options, key=lambda option: option[0])
    shape = product.layout.shape[:-1]
    return product.run(in_dram).slice((*shape, 1), (0,) * (rank + 1)).reshape(shape).transpose(axes)


@lru_cache(maxsize=256)
def _choose(
    units: int, space: Shape, left: Operand, right: Operand, mixed: Shape, is_fast: bool
) -> tuple[float, type[Product], Layout]:
    candidates = Candidates(units, space, (left, right), most_axes=4)
    methods: list[type[Product]] = [TiledProduct]
    if right.shape[-2:] == space[-2:]:
        methods.append(StreamedProduct)
        if is_fast and min(left.shape[-3], left.shape[-1], right.shape[-2]) > 1:
            methods.append(MatrixUnitProduct)
    shared = candidates.rearranging(left) + candidates.rearranging(right) + candidates.mixing(mixed)
    estimates = {method: shared + method.steps(candidates, left, right) for method in methods}
    method = min(methods, key=lambda method: estimates[method].min())
    return estimates[method].min(), method, candidates.best(estimates[method])
