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


def matmul(chip: Chip, left: View, right: View, in_dram: bool, is_fast: bool) -> View:
    *batch, rows, columns = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    terms, rank = left.shape[-1], len(left.shape)
    left = left.reshape((*left.shape[:-1], 1, terms))
    right = right.transpose((*range(rank - 2), rank - 1, rank - 2)).reshape((*right.shape[:-2], 1, columns, terms))
    space = (*batch, rows, columns, terms)
    method, layout = _choose(space, Operand.of(left), Operand.of(right), is_fast and left.dtype == FLOAT32)
    result = method(chip, layout, left, right).run(in_dram)
    return result.slice((*space[:-1], 1), (0,) * len(space)).reshape(space[:-1])


@lru_cache(maxsize=256)
def _choose(space: Shape, left: Operand, right: Operand, is_fast: bool) -> tuple[type[Product], Layout]:
    candidates = Candidates(space, (left, right), most_axes=4)
    methods: list[type[Product]] = [TiledProduct]
    if right.shape[-2:] == space[-2:]:
        methods.append(StreamedProduct)
        if is_fast and min(left.shape[-3], left.shape[-1], right.shape[-2]) > 1:
            methods.append(MatrixUnitProduct)
    shared = candidates.rearranging(left) + candidates.rearranging(right)
    estimates = {method: shared + method.steps(candidates, left, right) for method in methods}
    method = min(methods, key=lambda method: estimates[method].min())
    return method, candidates.best(estimates[method])
