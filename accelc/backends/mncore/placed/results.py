"""Computes each result and puts it in its place."""

from collections.abc import Callable
from functools import partial

import numpy as np

from accelc.backends.mncore.layout import Placement
from accelc.backends.mncore.placed import halves, views
from accelc.backends.mncore.placed.deliveries import deliver
from accelc.backends.mncore.placed.evaluation import Evaluator
from accelc.backends.mncore.placed.local import copy_words
from accelc.backends.mncore.placed.moves import move
from accelc.backends.mncore.placed.planner import BANK_OF, Planner, Tensor, lanes_in
from accelc.backends.mncore.placed.tables import Table, columns_of, padded
from accelc.ir import Value

Store = Callable[[], None]
"""A result may overwrite a parameter, so stores wait until all results are computed."""

_LARGEST_DELIVERY = 8192  # longs of each group


def compute_result(evaluator: Evaluator, value: Value, placement: Placement) -> list[Store]:
    if value.size == 0:
        return []
    if placement.memory != "dram":
        return [_local_result(evaluator, value, placement)]
    table, lanes = placement.table, placement.lanes
    step = _LARGEST_DELIVERY * lanes * (2 if len(table) == 1 else 1)
    pieces = [(start, table[:, start : start + step]) for start in range(0, table.shape[1], step)]
    compute = partial(_computed, evaluator, value)
    return [
        deliver(evaluator, value, piece, placement.start + at // lanes, compute)
        for at, piece in pieces
        if piece.max() >= 0
    ]


def _is_computed(value: Value) -> bool:
    while views.is_view(value):
        value = value.operands[0]
    return value.kind not in ("parameter", "reduce", "matmul")


def _computed(evaluator: Evaluator, value: Value, table: Table) -> Tensor:
    """Work is done where its result is wanted, or where its operands lie, or on idle units."""
    planner, homes = evaluator.planner, evaluator.program.homes
    where = table
    if _is_computed(value):
        if not planner.derive(homes.is_at_home, value, table):
            if planner.choices.pick("compute by the operands", (False, True)):
                where = planner.derive(homes.table, value)
        lanes = lanes_in(value.dtype)
        where = evaluator.spread_out(where, lanes, "spread a result", table.shape[-1] // (8 * lanes))
    tensor = evaluator.in_slices(value, where)
    return tensor if where is table else move(planner, tensor, padded(table, 8))


def _long_order(planner: Planner, table: Table, lanes: int) -> np.ndarray:
    """The longs to compute. Taking every other one lets a vector come from the front of a two-long access."""
    is_used = (table >= 0).any((0, 1, 2, 3)).reshape(-1, lanes).any(1)
    longs = np.flatnonzero(is_used)
    if len(longs) < 8:
        return longs
    # An array of short records is best computed field by field.
    strides = [stride for stride in (1, 2, 3, 4) if len(longs) % (4 * stride) == 0 or stride == 1]
    stride = planner.choices.pick("stride of a vector", strides)
    return longs.reshape(-1, 4, stride).transpose(0, 2, 1).ravel() if stride > 1 else longs


def _local_result(evaluator: Evaluator, value: Value, placement: Placement) -> Store:
    planner, lanes = evaluator.planner, placement.lanes
    longs = _long_order(planner, placement.table, lanes)
    columns = (lanes * longs[:, None] + np.arange(lanes)).ravel()
    table = planner.derive(columns_of, placement.table, padded(columns, 8))
    if lanes == halves.LANES:
        found = halves.computed_directly(planner, value, table, evaluator.program.placements)
        refs = found or halves.narrowed(planner, _computed(evaluator, value, padded(table, 16)))
    else:
        refs = planner.refs(_computed(evaluator, value, table))
    region = planner.regions[BANK_OF[placement.memory]]
    assert region.sink is not None
    addresses = padded(placement.start + 2 * longs, 4).reshape(-1, 4)
    refs = refs[: len(addresses)]
    # Results may wait in a GRF and go two longs a cycle, which leaves the local memory's port to the operands.
    waiting = planner.choices.pick("vectors stored late", (0, len(refs), len(refs) - 2)) if len(refs) > 1 else 0

    def store() -> None:
        if waiting:
            count = min(4 * waiting, len(longs))
            order = np.argsort(longs[:count])
            buffer, places = planner.block.buffer(8 * waiting), padded(2 * np.argsort(order), 4)
            places[count:] = 2 * np.arange(count, len(places))
            for ref, offsets in zip(refs[:waiting], places.reshape(-1, 4), strict=True):
                planner.block.copy(ref, buffer.gather(offsets))
            ends = addresses.ravel()[order].tolist()
            moves = [(2 * at + word, end + word) for at, end in enumerate(ends) for word in range(2)]
            copy_words(planner, buffer, region, moves, fold=False)
        for ref, row in zip(refs[waiting:], addresses[waiting:], strict=True):
            planner.block.copy(ref, region.gather(np.where(row >= 0, row, region.sink)))

    return store
