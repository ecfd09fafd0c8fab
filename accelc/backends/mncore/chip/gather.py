"""The general way to move elements: any element of an array to any position.

No PE can address DRAM, but each can address its own LM0 through the T register. So the source is broadcast to the PEs
a window at a time, and each PE picks out of the window the elements that its table of addresses names. Where no
element leaves its L1B, or its L2B, each of those broadcasts only its own share.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.choice import LEAVING_L1B, LEAVING_L2B
from accelc.backends.mncore.chip.layout import ABOVE_MABS, L2BS, Layout, Unit, parts_of, round_up, ways
from accelc.backends.mncore.chip.machine import SMALL_TABLE, Chip
from accelc.backends.mncore.chip.memory import LM_LONGS, Array, Block, Stored
from accelc.backends.mncore.chip.operands import CYCLES, vectors
from accelc.backends.mncore.chip.steps import Steps, apply_steps
from accelc.backends.mncore.chip.storage import DRAM_CHUNK, MV_LONGS, Box, Form, Tiling, box_shape
from accelc.backends.mncore.chip.transfers import L1_CHUNK, L2_TURN, Arrival, Chunk
from accelc.ir.types import INT32

ROW_WORDS = 2 * MV_LONGS  # a row is what one broadcasting MV moves at least: a chunk from each group's DRAM
ROWS = Form(ABOVE_MABS)  # the form whose slots are rows
TILE_SLOTS, MOST_SLOTS = 128, 252  # the most whose addresses the GRFs hold

# A wide broadcast takes longs 0 to 7 of L1BM in the order 0, 4, 1, 5, 2, 6, 3, 7.
_AS_RECEIVED = np.array([word & ~14 | (word & 6) << 1 | (word & 8) >> 2 for word in range(ROW_WORDS)], INT32)
_SHARING = {Unit.L1B: ABOVE_MABS, Unit.L2B: L2BS, Unit.GROUP: frozenset[Unit]()}  # the work, within each scope

Rows = Callable[[list[int]], Iterator[Arrival]]
"""Brings ascending rows of a source to L1BM."""


def in_order(size: int, dtype: np.dtype) -> tuple[Unit, ...]:
    """The units that leave the elements of an axis in order in its rows."""
    units = (Unit.PE, Unit.MAB_LOW, Unit.MAB_HIGH)
    return () if size == 1 else (Unit.LANE, *units) if parts_of(dtype) == 1 else (*units, Unit.LANE)


@lru_cache(maxsize=256)
def scope_of(source: Layout, steps: Steps, target: Layout) -> Unit:
    """The smallest part of the chip that no element leaves: an L1B, an L2B, or with GROUP the whole of it."""
    theirs, ours = source.coordinates(), target.coordinates()
    for unit in sorted(ABOVE_MABS - source.repeated, reverse=True):
        if unit in ours:
            origins = apply_steps(steps, np.broadcast_to(theirs[unit].astype(np.int8), source.shape), blank=-1)
            if ((origins == ours[unit]) | (origins < 0)).all():
                continue
        return Unit.L2B if unit is Unit.L1B else Unit.GROUP
    return Unit.L1B


def gathering_steps(source: Layout, scope: Unit, target: Layout) -> float:
    """An estimate for `gather_view`."""
    seen = math.prod(source.shape) / ways(_SHARING[scope] - source.repeated)
    latency = {Unit.L1B: 0, Unit.L2B: LEAVING_L1B, Unit.GROUP: 40 + LEAVING_L2B}[scope]
    table = Form.sharing(target.repeated).mv_steps(target.slots) / 2
    return 20 + latency + seen / 16 + target.slots * 2 * min(1 + seen / 2048, 8) + table


def gather_view(chip: Chip, array: Array, steps: Steps, tiling: Tiling) -> Array:
    """A view of an array, in any layout."""
    layout, parts, scope = array.layout, parts_of(array.dtype), scope_of(array.layout, steps, tiling.layout)
    if scope is Unit.GROUP:
        stored = chip.spill(array)
        slots, form, plane_longs, rows = stored.slots, stored.form, stored.plane_longs, _from_dram(chip, stored)
    else:
        slots, plane_longs = np.arange(layout.slots * parts).reshape(*layout.local, parts), 0
        form = Form.sharing(layout.repeated | _SHARING[scope])
        rows = rows_from_pes(chip, array, form)
    tiling = Tiling.of_size(tiling.layout, TILE_SLOTS, tiling.order)
    # Rows are counted from the first one, so that each layer of a stack has the same plan.
    lowest = int(slots.min()) // 16 * 16 if scope is Unit.GROUP else 0
    skipped = lowest * form.l2_longs // form.shrink // DRAM_CHUNK
    tables = _plan(layout, (slots - lowest).tobytes(), parts, form, plane_longs, steps, tiling)
    addresses = tables.on(chip)
    result = chip.allocate(tiling, array.dtype, bank="n")
    for box, plan in zip(tiling.boxes(), tables.plans, strict=True):
        moved = Plan([row + skipped for row in plan.rows], plan.spans)
        _gather_into(chip, rows, moved, chip.read(addresses, box, "n"), result, box)
    return result


def gather_indexed(chip: Chip, source: Array, indices: Array) -> Array:
    """The elements of a 1-d array that lies `in_order`, at indices that are known only at run time."""
    stored = chip.spill(source)
    plan = Plan(np.sort(stored.slots, axis=None).tolist())
    tiling = Tiling.of_size(indices.layout, TILE_SLOTS)
    result = chip.allocate(tiling, source.dtype, bank="n")
    for box in tiling.boxes():
        (addresses,) = chip.compute(_address_of_index(parts_of(source.dtype)), [chip.read(indices, box)])
        _gather_into(chip, _from_dram(chip, stored), plan, addresses, result, box)
    return result


def gather_along(chip: Chip, source: Array, indices: Array, tiling: Tiling, axis: int, in_dram: bool) -> Array:
    """`take_along`, where the axis lies `in_order` and comes last in the tiling, whose tiles have one row each."""
    result, parts = chip.allocate(tiling, source.dtype, in_dram, "n"), parts_of(source.dtype)
    plan = Plan(list(range(source.layout.local[axis] * parts)))
    for box in tiling.boxes():
        whole = (*box[:axis], slice(None), *box[axis + 1 :])
        row = Array(Layout((source.layout.local[axis],), ((),)), source.dtype, chip.read(source, whole).reshaped(-1))
        (addresses,) = chip.compute(_address_of_index(parts), [chip.read(indices, box)])
        addresses = addresses.broadcast(box_shape(box))
        _gather_into(chip, rows_from_pes(chip, row, ROWS), plan, addresses, result, box)
    return result


def _from_dram(chip: Chip, stored: Stored) -> Rows:
    assert stored.displacements is None
    return partial(chip.transfers.fetch, Stored(stored.buffer, ROWS, 0, stored.slots, is_raw=True))


def rows_from_pes(chip: Chip, array: Array, form: Form) -> Rows:
    if not array.block:  # unpacking it during a gather would overwrite the registers that hold the addresses
        array = Array(array.layout, array.dtype, stored=chip.spill(array))
    return partial(_from_pes, chip, array, form)


def _from_pes(chip: Chip, array: Array, form: Form, rows: list[int]) -> Iterator[Arrival]:
    """The rows that an array's slots would fill in L1BM, or in L2BM if the form does not share the L1Bs."""
    transfers, parts, per_chunk = chip.transfers, parts_of(array.dtype), L1_CHUNK // MV_LONGS
    for number, members in groupby(rows, lambda row: row // per_chunk):
        wanted = [row % per_chunk for row in members]
        first = number * L1_CHUNK // form.l2_longs
        spanned = np.array(wanted)[:, None] * MV_LONGS + np.arange(0, MV_LONGS, 4)
        longs = first + np.unique(spanned // form.l2_longs)
        longs = longs[longs < array.layout.slots * parts]
        index = np.unravel_index(longs // parts, array.layout.local or (1,))[: len(array.layout.local)]
        block = chip.pick(array, index)
        addresses = np.broadcast_to(block.addresses, (len(longs), parts))[np.arange(len(longs)), longs % parts].tolist()
        chunk = Chunk([(0, round_up(int(longs[-1]) - first + 1, form.grain))], (longs - first).tolist())
        if Unit.L1B in form.shared:
            yield Arrival(transfers.to_l1bm(block.bank, addresses, chunk, form, transfers.l1_in), wanted, 0)
        else:
            span, last = transfers.to_l2bm(block.bank, addresses, chunk, form, "")
            target, free = transfers.take(transfers.l1_in, (wanted[-1] + 1) * MV_LONGS)
            yield transfers.from_l2bm(span, target, wanted, ROWS, max(free, last + L2_TURN))


@dataclass
class Plan:
    rows: list[int]  # those that a tile needs; its addresses count the words of these alone
    spans: np.ndarray | None = None  # the least and greatest address in each slot


@dataclass
class Tables:
    addresses: np.ndarray
    tiling: Tiling
    plans: list[Plan]  # one for each tile

    def on(self, chip: Chip) -> Array:
        """Large tables take half a word for each address, if that is enough."""
        is_short = max(len(plan.rows) for plan in self.plans) * ROW_WORDS <= 1 << 16
        return chip.constant(
            self.addresses, self.tiling, "uint16" * (is_short and self.tiling.layout.slots > SMALL_TABLE)
        )


@lru_cache(maxsize=64)
def _plan(
    source: Layout, slots: bytes, parts: int, form: Form, plane_longs: int, steps: Steps, tiling: Tiling
) -> Tables:
    numbers = np.frombuffer(slots, np.int64).reshape(*source.local, parts)
    return tables_for(apply_steps(steps, word_positions(source, numbers, form, plane_longs), blank=-1), tiling)


def tables_for(positions: np.ndarray, tiling: Tiling) -> Tables:
    """From the word of the rows that each element comes from, or -1 where any will do."""
    layout = tiling.layout
    table = np.zeros(layout.shape, INT32)
    plans = []
    for box in tiling.boxes():
        cuts: Any = (*(slice(cut.start * n, cut.stop * n) for cut, n in zip(box, layout.ways, strict=True)), ...)
        wanted = positions[cuts]
        is_wanted = wanted >= 0
        if not (is_dense := is_wanted.all()):
            wanted = np.where(is_wanted, wanted, max(0, wanted.min(where=is_wanted, initial=wanted.max())))
        row = wanted >> ROW_WORDS.bit_length() - 1
        is_needed = np.bincount(row.ravel()) > 0
        firsts = (np.cumsum(is_needed, dtype=INT32) - 1) * ROW_WORDS
        addresses = table[cuts] = firsts[row] + _AS_RECEIVED[wanted & ROW_WORDS - 1]
        low, high = addresses if is_dense else np.where(is_wanted, addresses, addresses.max()), addresses
        for axis, n in enumerate(layout.ways):
            starts = np.arange(0, low.shape[axis], n)
            low, high = np.minimum.reduceat(low, starts, axis), np.maximum.reduceat(high, starts, axis)
        plans.append(Plan(np.flatnonzero(is_needed).tolist(), np.stack([np.ravel(low), np.ravel(high)])))
    return Tables(table, tiling, plans)


def word_positions(layout: Layout, slots: np.ndarray, form: Form, plane_longs: int) -> np.ndarray:
    """Where each element lies among the words of the rows."""
    at, is_wide = layout.coordinates(), slots.shape[-1] == 2
    local = np.ix_(*(np.arange(size) // n for size, n in zip(layout.shape, layout.ways, strict=True)))
    high_word = 1 - at.get(Unit.LANE, 1)
    group, offset = form.locate(slots[(*local, high_word if is_wide else 0)], at, plane_longs)
    long = offset // DRAM_CHUNK * MV_LONGS + group * DRAM_CHUNK + offset % DRAM_CHUNK
    return np.broadcast_to(2 * long + (0 if is_wide else high_word), layout.shape)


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


def _gather_into(chip: Chip, rows: Rows, plan: Plan, addresses: Block, result: Array, box: Box) -> None:
    if result.block and result.block.bank == "n":
        gather_tile(chip, rows, plan, addresses, result.block[box])
    else:
        target = chip.local.take(addresses.shape, parts_of(result.dtype), "n", insist=True)
        gather_tile(chip, rows, plan, addresses, target)
        chip.write(result, box, target)


def gather_tile(chip: Chip, rows: Rows, plan: Plan, addresses: Block, target: Block) -> None:
    """Fills a block of LM1."""
    timeline, parts = chip.timeline, target.parts

    # The GRFs get a long for each word of addresses, since T takes its address from the low word. Each is read beside
    # the other's first long, which holds where the window starts.
    words = vectors((addresses.addresses + np.arange(2)).ravel().tolist(), 1)
    held = [f"$l{'rs'[index % 2]}{8 + index // 2 * 8}v" for index in range(len(words))]
    lines = [f"ullsr ${addresses.bank}{operand} $lt {register}" for operand, register in zip(words, held, strict=True)]
    timeline.append(
        ['imm i"32" $lt', "zero $lr0 $ls0", *lines], {addresses.bank: 2}, dict.fromkeys("rs", len(lines) + 1)
    )
    if parts == 1:
        read, width, targets = "ipassa $mt", "", vectors((target.addresses + np.arange(2)).ravel().tolist(), 1)
    else:
        read, width, targets = "lpassa $lmt", "l", vectors(target.addresses.ravel().tolist())
    low, high = np.zeros(len(words)), np.full(len(words), np.inf)
    if plan.spans is not None:
        pairs = np.arange(0, plan.spans.shape[1], CYCLES // 2)
        low, high = np.minimum.reduceat(plan.spans[0], pairs), np.maximum.reduceat(plan.spans[1], pairs)

    with chip.local.window() as window:
        capacity = (LM_LONGS - window) // MV_LONGS
        for first in range(0, len(plan.rows), capacity):
            start, stop = first * ROW_WORDS, (first + capacity) * ROW_WORDS
            if first:
                timeline.append([f'imm i"{start}" $r1 $s1'], {}, {"r": 0, "s": 0})
            _broadcast(chip, rows(plan.rows[first : first + capacity]), window)
            # An address above this window reads some other word, which a later window replaces.
            lines = []
            for index in np.flatnonzero((low < stop) & (high >= start)).tolist():
                lines += [f"lsub {held[index]} $l{'sr'[index % 2]}0 $lt $omr1", ""]
                lines.append(f"{read}{2 * window} ${width}n{targets[index]}/$imr1")
            timeline.append(lines, {"r": 0, "s": 0, "m": 2}, {"n": len(lines) - 1} if lines else {})


def _broadcast(chip: Chip, arrivals: Iterator[Arrival], window: int) -> None:
    for arrival in arrivals:
        longs = [arrival.span.start + row * MV_LONGS + long for row in arrival.slots for long in range(0, MV_LONGS, 8)]
        lines = [f"l1bmp $llb{long} $llm{2 * window + 16 * index}v" for index, long in enumerate(longs)]
        chip.timeline.append(lines, {"down": 0}, {"m": len(lines) - 1}, arrival.ready)
        arrival.span.free = chip.timeline.now
        window += 8 * len(longs)
