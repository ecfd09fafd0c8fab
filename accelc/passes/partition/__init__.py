"""Partitioning: from a function on whole arrays to the share of it that each chip of a mesh runs.

The mesh axes are dealt with one after the other. For each, `propagation` decides how every value is cut, and
`localise` rewrites the ops for those cuts, with collectives wherever a user needs another cut than its operand has.
Needs if-converted, simplified IR.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accelc.ir import Block, Function, ops, rewrite, verify
from accelc.ir.types import Shape, Shard
from accelc.passes.partition.cuts import Cut, even_cut
from accelc.passes.partition.localise import Local, localise
from accelc.passes.partition.propagation import propagate
from accelc.passes.simplify import simplify

SEEDS_TRIED = 4  # the largest free parameters are tried as the start of a split
# Rough costs in units of one byte of memory traffic; they only have to rank the candidates.
LINK_BYTE, PRODUCT_TERM = 16.0, 0.01


@dataclass
class Share:
    function: Function  # its last parameters are `constants`
    parameters: list[tuple[Shape, Shard]]  # each one's whole shape, and how it is split
    results: list[tuple[Shape, Shard]]
    constants: list[np.ndarray]  # whole arrays, of which each chip gets a part


def partition(function: Function, mesh: tuple[int, int], shards: Sequence[Shard | None]) -> Share:
    """`shards` has an entry for each parameter; None lets the compiler choose."""
    shapes = [value.shape for value in function.body.parameters], [value.shape for value in function.body.results]
    constants: list[np.ndarray] = []
    steps = []
    for mesh_axis, parts in enumerate(mesh):
        given = {index: shard[mesh_axis] for index, shard in enumerate(shards) if shard is not None}
        steps.append(local := _best_split(function, mesh_axis, parts, given))
        function = local.function
        constants += local.constants
    function = simplify(without_reshards(function))
    verify(function, after="partition")
    rows, columns = steps
    by_rows = rows.parameters + [None] * len(columns.constants)
    wholes = shapes[0] + [constant.shape for constant in constants]
    return Share(
        function,
        list(zip(wholes, zip(by_rows, columns.parameters, strict=True), strict=True)),
        list(zip(shapes[1], zip(rows.results, columns.results, strict=True), strict=True)),
        constants,
    )


def without_reshards(function: Function) -> Function:
    if not any(op.kind == "reshard" for op in function.body.walk()):
        return function
    return rewrite(function, lambda rewriter, op, operands: operands[0] if op.kind == "reshard" else None)


def _best_split(function: Function, mesh_axis: int, parts: int, given: dict[int, int | None]) -> Local:
    values = function.body.parameters
    if parts == 1:
        return Local(
            function, [given.get(index) for index in range(len(values))], [None] * len(function.body.results), []
        )

    def attempt(axes: dict[int, int | None]) -> tuple[float, dict[int, int | None], Local]:
        fixed: dict[int, Cut | None] = {
            i: None if axis is None else even_cut(values[i].shape, axis, parts) for i, axis in axes.items()
        }
        local = localise(function, propagate(function, mesh_axis, parts, fixed), mesh_axis, parts)
        local.function = simplify(local.function)
        return _cost(local.function.body), axes, local

    best = attempt(given)
    free = sorted((index for index in range(len(values)) if index not in given), key=lambda i: -values[i].size)
    for index in free[:SEEDS_TRIED]:
        axes = [axis for axis, size in enumerate(values[index].shape) if size > 1]
        # The seed may replace the earlier ones, or join them.
        starts = [best[1], given] if best[1] != given else [given]
        best = min([best, *(attempt({**start, index: axis}) for start in starts for axis in axes)], key=lambda a: a[0])
    return best[2]


def _cost(block: Block) -> float:
    total = 0.0
    for op in block.ops:
        moved = sum(value.size * value.dtype.itemsize for value in (*op.operands, *op.results))
        if op.regions:
            total += op.attrs["count"] * _cost(op.regions[0])
        elif op.kind in ops.COLLECTIVES:
            total += LINK_BYTE * moved
        elif op.kind == "matmul":
            total += moved + PRODUCT_TERM * op.result.size * op.operands[0].shape[-1]
        elif op.kind not in ops.VIEWS:
            total += moved
    return total
