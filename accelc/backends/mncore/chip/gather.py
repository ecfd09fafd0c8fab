"""The general way to move elements: any element of an array to any position.

No PE can address DRAM, but each can address its own LM0 through the T register. So the source is broadcast to every
PE a window at a time, and each PE picks out of the window the elements that its table of addresses names.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.layout import L2BS, Layout, Unit, parts_of, round_up, ways
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import LM_LONGS, Array, Block, Stored
from accelc.backends.mncore.chip.operands import CYCLES, vectors
from accelc.backends.mncore.chip.steps import Steps, apply_steps
from accelc.backends.mncore.chip.storage import DRAM_CHUNK, MV_LONGS, Box, Form, Tiling
from accelc.ir.types import INT32

ROW_WORDS = 2 * MV_LONGS  # a row is what one broadcasting MV moves at least: a chunk from each group's DRAM
ROWS = Form(L2BS | {Unit.L1B})  # the form whose slots are rows
TILE_SLOTS = 120  # a tile's addresses, one long each, fill a GRF


def in_order(size: int, dtype: np.dtype) -> Layout:
    """The layout of a 1-d array whose rows hold its elements in order."""
    units = (Unit.PE, Unit.MAB_LOW, Unit.MAB_HIGH)
    return Layout((size,), (() if size == 1 else (Unit.LANE, *units) if parts_of(dtype) == 1 else (*units, Unit.LANE),))


def word_positions(array: Array, stored: Stored) -> np.ndarray:
    """Where each element lies among the words of its buffer's rows."""
    layout, rank = array.layout, len(array.layout.shape)
    at: dict[Unit, np.ndarray] = {}
    local = []
    for axis, units in enumerate(layout.units):
        index = np.arange(layout.shape[axis]).reshape(-1, *(1,) * (rank - axis - 1))
        for unit in units:
            index, at[unit] = np.divmod(index, ways([unit]))
        local.append(index)
    high_word = 1 - at.get(Unit.LANE, 1)
    is_wide = parts_of(array.dtype) == 2
    group, offset = stored.form.locate(stored.slots[(*local, high_word if is_wide else 0)], at, stored.plane_longs)
    long = offset // DRAM_CHUNK * MV_LONGS + group * DRAM_CHUNK + offset % DRAM_CHUNK
    return np.broadcast_to(2 * long + (0 if is_wide else high_word), layout.shape)


def gather_view(chip: Chip, array: Array, steps: Steps, tiling: Tiling) -> Array:
    """A view of an array, in any layout."""
    stored = chip.spill(array)
    assert stored.displacements is None
    tiling = _in_tiles(tiling)
    table, plans = _plan(apply_steps(steps, word_positions(array, stored), blank=-1), tiling)
    addresses = chip.constant(table, tiling)
    result = chip.allocate(tiling, array.dtype, bank="n")
    for box, plan in zip(tiling.boxes(), plans, strict=True):
        _gather_tile(chip, stored, plan, chip.read(addresses, box, "n"), result, box)
    return result


def gather_indexed(chip: Chip, source: Array, indices: Array) -> Array:
    """The elements of an array that lies `in_order`, at indices that are known only at run time."""
    stored = chip.spill(source)
    rows = np.sort(stored.slots, axis=None)
    tiling = _in_tiles(Tiling.whole(indices.layout))
    result = chip.allocate(tiling, source.dtype, bank="n")
    for box in tiling.boxes():
        (addresses,) = chip.compute(_address_of_index(parts_of(source.dtype)), [chip.read(indices, box)])
        _gather_tile(chip, stored, _Plan(rows.tolist()), addresses, result, box)
    return result


@dataclass
class _Plan:
    rows: list[int]  # those that a tile needs; its addresses count the words of these alone
    spans: np.ndarray | None = None  # the least and greatest address in each slot


def _in_tiles(tiling: Tiling) -> Tiling:
    return Tiling.of_size(tiling.layout, TILE_SLOTS, tiling.order)


def _plan(positions: np.ndarray, tiling: Tiling) -> tuple[np.ndarray, list[_Plan]]:
    layout = tiling.layout
    table = np.zeros(layout.shape, INT32)
    plans = []
    for box in tiling.boxes():
        cuts = (*(slice(cut.start * n, cut.stop * n) for cut, n in zip(box, layout.ways, strict=True)), ...)
        wanted = positions[cuts]
        row, word = np.divmod(
            np.maximum(wanted, max(0, wanted.min(where=wanted >= 0, initial=wanted.max()))), ROW_WORDS
        )
        is_needed = np.bincount(row.ravel()) > 0
        addresses = table[cuts] = (np.cumsum(is_needed) - 1)[row] * ROW_WORDS + _as_received(word)
        low, high = np.where(wanted >= 0, addresses, addresses.max()), addresses
        for axis, n in enumerate(layout.ways):
            starts = np.arange(0, low.shape[axis], n)
            low, high = np.minimum.reduceat(low, starts, axis), np.maximum.reduceat(high, starts, axis)
        plans.append(_Plan(np.flatnonzero(is_needed).tolist(), np.stack([np.ravel(low), np.ravel(high)])))
    return table, plans


def _as_received(word: np.ndarray) -> np.ndarray:
    """A wide broadcast takes longs 0 to 7 of L1BM in the order 0, 4, 1, 5, 2, 6, 3, 7."""
    return word & ~14 | (word & 6) << 1 | (word & 8) >> 2


@lru_cache(maxsize=2)
def _address_of_index(parts: int) -> Body:
    b = BodyBuilder()
    word = b.input(INT32)
    if parts == 1:
        word = b.add("xor", word, b.constant(1))
    else:
        word = b.add("shl", b.add("xor", word, b.constant(MV_LONGS)), b.constant(1))
    raised = b.add("shl", b.add("and", word, b.constant(6)), b.constant(1))
    lowered = b.add("shr", b.add("and", word, b.constant(8)), b.constant(2))
    return b.body(b.add("or", b.add("and", word, b.constant(~14)), b.add("or", raised, lowered)))


def _gather_tile(chip: Chip, source: Stored, plan: _Plan, addresses: Block, result: Array, box: Box) -> None:
    timeline, parts = chip.timeline, parts_of(result.dtype)
    is_direct = result.block is not None and result.block.bank == "n"
    target = result.block[box] if result.block and is_direct else chip.local.take(addresses.shape, parts, "n", True)

    # GRF0 gets a long for each word of addresses, since T takes its address from the low word.
    words = vectors((addresses.addresses + np.arange(2)).ravel().tolist(), 1)
    lines = [f"ullsr ${addresses.bank}{operand} $ls2 $lr{8 * index}v" for index, operand in enumerate(words)]
    timeline.append(['imm i"32" $ls2', "zero $ls0"], {}, {"s": 1})
    timeline.append(lines, {"s": 0, addresses.bank: 0}, {"r": len(lines) - 1})
    if parts == 1:
        read, width, targets = "ipassa $mt", "", vectors((target.addresses + np.arange(2)).ravel().tolist(), 1)
    else:
        read, width, targets = "lpassa $lmt", "l", vectors(target.addresses.ravel().tolist())
    low, high = np.zeros(len(words)), np.full(len(words), np.inf)
    if plan.spans is not None:
        pairs = np.arange(0, plan.spans.shape[1], CYCLES // 2)
        low, high = np.minimum.reduceat(plan.spans[0], pairs), np.maximum.reduceat(plan.spans[1], pairs)

    window = round_up(chip.local.free_top("m"), MV_LONGS)
    capacity = (LM_LONGS - window) // MV_LONGS
    rows = Stored(source.buffer, ROWS, 0, source.slots, is_raw=True)
    for first in range(0, len(plan.rows), capacity):
        start, stop = first * ROW_WORDS, (first + capacity) * ROW_WORDS
        timeline.append([f'imm i"{start}" $s1'], {}, {"s": 0})
        _broadcast(chip, rows, plan.rows[first : first + capacity], window)
        # An address above this window reads some other word, which a later window replaces.
        lines = []
        for index in np.flatnonzero((low < stop) & (high >= start)).tolist():
            lines += [f"lsub $lr{8 * index}v $ls0 $lt $omr1", "", f"{read}{2 * window} ${width}n{targets[index]}/$imr1"]
        timeline.append(lines, {"r": 0, "s": 0, "m": 2}, {"n": len(lines) - 1} if lines else {})
    if not is_direct:
        chip.write(result, box, target)


def _broadcast(chip: Chip, source: Stored, rows: list[int], window: int) -> None:
    for arrival in chip.transfers.fetch(source, rows):
        longs = range(0, len(arrival.slots) * MV_LONGS, 8)
        lines = [f"l1bmp $llb{arrival.span.start + long} $llm{2 * (window + long)}v" for long in longs]
        chip.timeline.append(lines, {"down": 0}, {"m": len(lines) - 1}, arrival.ready)
        arrival.span.free = chip.timeline.now
        window += longs.stop
