"""Rearranges a large array in time proportional to its size, with all 64 L1Bs at work.

For each tile of the result, every L1B first gathers what it holds of that tile into *lines* of 128 elements, sorted by
the L1B that they are for. The lines go to DRAM, MVs take each run of them to its L1B, and a second gather there puts
the elements in their places.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from accelc.backends.mncore.chip.gather import ROW_WORDS, Tables, gather_tile, rows_from_pes, tables_for, word_positions
from accelc.backends.mncore.chip.layout import ABOVE_MABS, Layout, Unit, parts_of, round_up
from accelc.backends.mncore.chip.lines import FROM_L2B, L2B_COUNT, load_lines, store_lines
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array, Block, Stored
from accelc.backends.mncore.chip.steps import Steps, apply_steps
from accelc.backends.mncore.chip.storage import LINES, Form, Tiling, box_shape
from accelc.backends.mncore.chip.transfers import Arrival

SMALLEST_ROUTED = 2**17  # elements; below that, broadcasting them all is as quick
TILE_SLOTS = 128
L1BS, PER_L2B = 64, 8
BATCH = 8  # lines of each L1B that pass through L2BM together

_UNITS = ((Unit.L1B, Unit.L2B, Unit.GROUP), (Unit.LANE, Unit.PE, Unit.MAB_LOW, Unit.MAB_HIGH))


@dataclass
class _Tile:
    sorting: Tables
    sent: np.ndarray  # by L1B and line that it receives: the sender's number times 2**32 plus its own line, or -1
    is_even: bool
    placing: Tables


def can_route(array: Array, target: Layout) -> bool:
    is_everywhere = ABOVE_MABS.isdisjoint(array.layout.repeated | target.repeated)
    return is_everywhere and parts_of(array.dtype) == 1 and min(math.prod(target.shape), math.prod(array.layout.shape)) >= SMALLEST_ROUTED


def route_view(chip: Chip, array: Array, steps: Steps, tiling: Tiling) -> Array:
    tiling = Tiling.of_size(tiling.layout, TILE_SLOTS, tiling.order)
    form = Form.sharing(array.layout.repeated | ABOVE_MABS)
    rows = rows_from_pes(chip, array, form)
    result = chip.allocate(tiling, array.dtype, bank="n")
    for box, tile in zip(tiling.boxes(), _plan(array.layout, form, steps, tiling), strict=True):
        sorting = tile.sorting
        lines = chip.dram.scratch(round_up(sorting.tiling.layout.slots, BATCH) * PER_L2B, LINES)
        table = chip.constant(sorting.addresses, sorting.tiling)
        for cut, plan in zip(sorting.tiling.boxes(), sorting.plans, strict=True):
            block = chip.local.take(box_shape(cut), 1, "n", insist=True)
            gather_tile(chip, rows, plan, chip.read(table, cut, "n"), block)
            _send(chip, block, lines, cut[1].start)
        placing = tile.placing
        block = chip.local.take(box_shape(box), 1, "n", insist=True)
        addresses = chip.read(chip.constant(placing.addresses, placing.tiling), next(placing.tiling.boxes()), "n")
        gather_tile(chip, partial(_receive, chip, lines, tile), placing.plans[0], addresses, block)
        chip.write(result, box, block)
    return result


def _l1b_numbers(layout: Layout) -> np.ndarray:
    at = layout.coordinates()
    return np.broadcast_to((at[Unit.L1B] + 8 * at[Unit.L2B] + 16 * at[Unit.GROUP]).astype(np.int16), layout.shape)


@lru_cache(maxsize=4)
def _plan(source: Layout, form: Form, steps: Steps, tiling: Tiling) -> list[_Tile]:
    slots, layout = np.arange(source.slots).reshape(*source.local, 1), tiling.layout
    positions = apply_steps(steps, word_positions(source, slots, form, 0), blank=-1)
    pairs = apply_steps(steps, _l1b_numbers(source)) * L1BS + _l1b_numbers(layout)
    tiles = []
    for box in tiling.boxes():
        cuts = tuple(slice(cut.start * n, cut.stop * n) for cut, n in zip(box, layout.ways, strict=True))
        shape, wanted, pair = positions[cuts].shape, positions[cuts].ravel(), pairs[cuts].ravel()
        order = np.flatnonzero(wanted >= 0)
        order = order[np.argsort(pair[order], kind="stable")]
        pair = pair[order]
        counts = np.bincount(pair, minlength=L1BS * L1BS)
        rank = np.arange(len(order)) - (np.cumsum(counts) - counts)[pair]
        lines = -(-counts.reshape(L1BS, L1BS) // ROW_WORDS)  # by sender and receiver
        # Where all pairs have about as many lines, those for the L1Bs of one L2B alternate, and so share an MV.
        if is_even := bool(16 * L1BS * lines.max() <= 17 * lines.sum(1).max()):
            lines[:] = lines.max()
        first_sent, first_received, stride = lines.cumsum(1) - lines, lines.cumsum(0) - lines, 1
        # Each L2B starts with its own senders, so that all four DRAMs are read at once.
        starts = first_received[np.arange(L1BS) // PER_L2B * PER_L2B, np.arange(L1BS)]
        first_received = (first_received - starts) % np.maximum(1, lines.sum(0))
        if is_even:
            first_sent, stride = first_sent[:, ::PER_L2B].repeat(PER_L2B, 1) + np.arange(L1BS) % PER_L2B, PER_L2B

        outgoing = np.full((L1BS, max(1, lines.sum(1).max()) * ROW_WORDS), -1, np.int32)
        line = first_sent.ravel()[pair] + rank // ROW_WORDS * stride
        outgoing[pair // L1BS, line * ROW_WORDS + rank % ROW_WORDS] = wanted[order]
        arriving = np.full(len(wanted), -1, np.int32)
        arriving[order] = (first_received.ravel()[pair] * ROW_WORDS + rank) ^ 1  # lane 0 is the second word
        sent = np.full((L1BS, max(1, lines.sum(0).max())), -1)
        senders, receivers, counted = np.nonzero(np.arange(lines.max()) < lines[..., None])
        own_lines = first_sent[senders, receivers] + counted * stride
        sent[receivers, first_received[senders, receivers] + counted] = (senders << 32) + own_lines
        in_lines = Tiling(Layout(outgoing.shape, _UNITS), (1, min(TILE_SLOTS, outgoing.shape[1] // ROW_WORDS)), (0, 1))
        placing = tables_for(arriving.reshape(shape), Tiling.whole(Layout(shape, layout.units)))
        tiles.append(_Tile(tables_for(outgoing, in_lines), sent, is_even, placing))
    return tiles


def _send(chip: Chip, block: Block, lines: Stored, first: int) -> None:
    slots = block.reshaped(-1)
    for start in range(0, slots.shape[0], BATCH):
        batch = slots[start : start + BATCH]
        places = [(l1b, min(slot, batch.shape[0] - 1)) for l1b in range(PER_L2B) for slot in range(BATCH)]
        store_lines(chip, batch, places, lines, (first + start) * PER_L2B)


def _receive(chip: Chip, lines: Stored, tile: _Tile, rows: list[int]) -> Iterator[Arrival]:
    for start in range(0, len(rows), BATCH):
        sent = tile.sent[:, rows[start : start + BATCH]].reshape(L2B_COUNT, PER_L2B, -1)
        (l2b, l1b), (batch, within) = np.divmod(sent >> 32, PER_L2B), np.divmod(sent & 0xFFFFFFFF, BATCH)
        origins = np.where(sent < 0, -1, l2b * FROM_L2B + (batch * PER_L2B + l1b) * BATCH + within)
        places = np.moveaxis(np.indices(sent.shape[1:]), 0, -1)
        if tile.is_even:
            origins, places = origins.swapaxes(1, 2), places.swapaxes(0, 1)
        yield load_lines(
            chip, lines, origins.reshape(L2B_COUNT, -1), [(l1b, slot) for l1b, slot in places.reshape(-1, 2).tolist()]
        )
