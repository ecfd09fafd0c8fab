"""Rearranges a large array in time proportional to its size, with all 64 L1Bs at work.

Every L1B first gathers what it holds into *lines* of 128 elements, sorted by the L1B and the tile of the result that
they are for. The lines go to DRAM, MVs take each run of them to its L1B, and a second gather there puts the elements
in their places.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product

import numpy as np

from accelc.backends.mncore.chip.gather import (
    MOST_SLOTS,
    ROW_WORDS,
    TILE_SLOTS,
    Tables,
    gather_tile,
    rows_from_pes,
    tables_for,
    word_positions,
)
from accelc.backends.mncore.chip.layout import ABOVE_MABS, Layout, Unit, parts_of, round_up
from accelc.backends.mncore.chip.lines import FROM_L2B, L2B_COUNT, load_lines, store_lines
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array, Stored
from accelc.backends.mncore.chip.steps import Steps, apply_steps
from accelc.backends.mncore.chip.storage import LINES, Form, Tiling, box_shape
from accelc.backends.mncore.chip.transfers import Arrival

SMALLEST_ROUTED = 2**17  # elements; below that, broadcasting them all is as quick
L1BS, PER_L2B = 64, 8
BATCH, RECEIVED_TOGETHER = 8, 16  # lines of each L1B that pass through L2BM together

_UNITS = ((Unit.L1B, Unit.L2B, Unit.GROUP), (Unit.LANE, Unit.PE, Unit.MAB_LOW, Unit.MAB_HIGH))


@dataclass
class _Tile:
    senders: np.ndarray  # by L1B and line that it receives; -1 where it gets none
    lines: np.ndarray  # the senders' own numbers for them
    placing: Tables


@dataclass
class _Plan:
    sorting: Tables
    tiles: list[_Tile]
    is_even: bool  # all pairs of L1Bs have about as many lines, so those for one L2B alternate and share an MV


def can_route(array: Array, target: Layout) -> bool:
    is_everywhere = ABOVE_MABS.isdisjoint(array.layout.repeated | target.repeated)
    return (
        is_everywhere
        and parts_of(array.dtype) == 1
        and min(math.prod(target.shape), math.prod(array.layout.shape)) >= SMALLEST_ROUTED
    )


def route_view(chip: Chip, array: Array, steps: Steps, tiling: Tiling) -> Array:
    tiling = Tiling.of_size(tiling.layout, MOST_SLOTS, tiling.order)
    form = Form.sharing(array.layout.repeated | ABOVE_MABS)
    plan = _plan(array.layout, form, steps, tiling)
    count = round_up(plan.sorting.tiling.layout.slots, BATCH)
    lines = chip.dram.scratch(count * PER_L2B, LINES)
    _send(chip, array, form, plan.sorting, lines, count)
    result = chip.allocate(tiling, array.dtype, bank="n")
    for box, tile in zip(tiling.boxes(), plan.tiles, strict=True):
        placing, receive = tile.placing, partial(_receive, chip, lines, count, tile, plan.is_even)
        block = chip.local.take(box_shape(box), 1, "n", insist=True)
        addresses = chip.read(placing.on(chip), next(placing.tiling.boxes()), "n")
        gather_tile(chip, receive, placing.plans[0], addresses, block)
        chip.write(result, box, block)
    return result


def _l1b_numbers(layout: Layout) -> np.ndarray:
    at = layout.coordinates()
    return np.broadcast_to((at[Unit.L1B] + 8 * at[Unit.L2B] + 16 * at[Unit.GROUP]).astype(np.int16), layout.shape)


@lru_cache(maxsize=4)
def _plan(source: Layout, form: Form, steps: Steps, tiling: Tiling) -> _Plan:
    slots, layout = np.arange(source.slots).reshape(*source.local, 1), tiling.layout
    positions = apply_steps(steps, word_positions(source, slots, form, 0).astype(np.int32), blank=-1)
    pairs = apply_steps(steps, _l1b_numbers(source)) * L1BS + _l1b_numbers(layout)
    cuts = [
        tuple(slice(cut.start * n, cut.stop * n) for cut, n in zip(box, layout.ways, strict=True))
        for box in tiling.boxes()
    ]
    buckets = [_Buckets(positions[cut], pairs[cut]) for cut in cuts]
    lines = np.stack([-(-each.counts // ROW_WORDS) for each in buckets], axis=1)  # by sender, tile and receiver
    most = lines.max(axis=(0, 2), keepdims=True)
    if is_even := bool(16 * L1BS * most.sum() <= 17 * lines.sum(axis=(1, 2)).max()):
        lines[:] = most
    # A sender's lines follow the order of its own slots, so that it reads each of those about once.
    keys = np.zeros(lines.shape) if is_even else np.stack([each.firsts for each in buckets], axis=1)
    order = np.argsort(keys.reshape(L1BS, -1), axis=1, kind="stable")
    ordered, first_sent = np.take_along_axis(lines.reshape(L1BS, -1), order, 1), np.empty_like(order)
    np.put_along_axis(first_sent, order, ordered.cumsum(1) - ordered, 1)
    first_sent, stride = first_sent.reshape(lines.shape), PER_L2B if is_even else 1
    if is_even:
        first_sent = first_sent[..., ::PER_L2B].repeat(PER_L2B, -1) + np.arange(L1BS) % PER_L2B
    outgoing = np.full((L1BS, max(1, ordered.sum(1).max()) * ROW_WORDS), -1, np.int32)
    tiles = [
        each.dealt(outgoing, lines[:, tile], first_sent[:, tile], stride, layout) for tile, each in enumerate(buckets)
    ]
    in_lines = Tiling.of_size(Layout(outgoing.shape, _UNITS), TILE_SLOTS)
    return _Plan(tables_for(outgoing, in_lines), tiles, is_even)


class _Buckets:
    """The elements of a tile of the result, sorted by their sender and their receiver."""

    def __init__(self, positions: np.ndarray, pairs: np.ndarray) -> None:
        self.shape, wanted, pair = positions.shape, positions.ravel(), pairs.ravel()
        order = np.flatnonzero(wanted >= 0)
        self.order = order[np.argsort(pair[order], kind="stable")]
        self.wanted, self.pair = wanted[self.order], pair[self.order]
        counts = np.bincount(self.pair, minlength=L1BS * L1BS)
        self.starts, self.counts = np.cumsum(counts) - counts, counts.reshape(L1BS, L1BS)
        self.firsts = np.append(self.wanted, 0)[self.starts].reshape(L1BS, L1BS)

    def dealt(
        self, outgoing: np.ndarray, lines: np.ndarray, first_sent: np.ndarray, stride: int, layout: Layout
    ) -> _Tile:
        """Fills in where the senders find their lines' elements. The arrays are by sender and receiver."""
        # Each L2B starts with its own senders, so that all four DRAMs are read at once.
        first_received = lines.cumsum(0) - lines
        starts = first_received[np.arange(L1BS) // PER_L2B * PER_L2B, np.arange(L1BS)]
        first_received = (first_received - starts) % np.maximum(1, lines.sum(0))

        def each(by_pair: np.ndarray) -> np.ndarray:
            return by_pair.astype(np.int32).repeat(self.counts.ravel())

        rank = np.arange(len(self.order), dtype=np.int32) - each(self.starts)
        words = each(np.arange(L1BS)[:, None] * outgoing.shape[1] + first_sent * ROW_WORDS) + rank
        outgoing.ravel()[words + (stride - 1) * (rank & -ROW_WORDS)] = self.wanted
        arriving = np.full(math.prod(self.shape), -1, np.int32)
        arriving[self.order] = (each(first_received * ROW_WORDS) + rank) ^ 1  # lane 0 is the second word
        sent = np.full((2, L1BS, max(1, lines.sum(0).max())), -1)
        senders, receivers, counted = np.nonzero(np.arange(lines.max()) < lines[..., None])
        own_lines = first_sent[senders, receivers] + counted * stride
        sent[:, receivers, first_received[senders, receivers] + counted] = senders, own_lines
        whole = Tiling.whole(Layout(self.shape, layout.units))
        return _Tile(sent[0], sent[1], tables_for(arriving.reshape(self.shape), whole))


def _send(chip: Chip, array: Array, form: Form, sorting: Tables, lines: Stored, count: int) -> None:
    """Each L1B has a run of `count` lines in DRAM."""
    is_reread = sum(len(plan.rows) for plan in sorting.plans) > 1.25 * array.layout.slots
    rows, table = rows_from_pes(chip, chip.hold(array, "n") if is_reread else array, form), sorting.on(chip)
    for cut, plan in zip(sorting.tiling.boxes(), sorting.plans, strict=True):
        block = chip.local.take(box_shape(cut), 1, "n", insist=True)
        gather_tile(chip, rows, plan, chip.read(table, cut, "n"), block)
        for start in range(0, block.shape[1], BATCH):
            batch = block[0, start : start + BATCH]
            places = list(product(range(PER_L2B), range(batch.shape[0])))
            store_lines(chip, batch, places, lines, range(cut[1].start + start, PER_L2B * count, count))


def _receive(chip: Chip, lines: Stored, count: int, tile: _Tile, is_even: bool, rows: list[int]) -> Iterator[Arrival]:
    for start in range(0, len(rows), RECEIVED_TOGETHER):
        chosen = rows[start : start + RECEIVED_TOGETHER]
        (l2b, l1b), numbers = np.divmod(tile.senders[:, chosen], PER_L2B), tile.lines[:, chosen]
        origins = np.where(l2b < 0, -1, l2b * FROM_L2B + l1b * count + numbers).reshape(L2B_COUNT, PER_L2B, -1)
        places = list(product(range(PER_L2B), range(len(chosen))))
        if is_even:
            origins, places = origins.swapaxes(1, 2), sorted(places, key=lambda place: place[1])
        yield load_lines(chip, lines, origins.reshape(L2B_COUNT, -1), places)
