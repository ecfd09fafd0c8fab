"""Moves slots between DRAM and the PEs, in chunks that pass through rings in L2BM and L1BM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from accelc.backends.mncore.chip.layout import L2BS, Unit, round_up
from accelc.backends.mncore.chip.memory import Block, LocalMemory, Ring, Span, Stored
from accelc.backends.mncore.chip.operands import CYCLE_MASKS, CYCLES, spelled
from accelc.backends.mncore.chip.storage import MV_LONGS, Form
from accelc.backends.mncore.chip.timeline import Timeline

L2_CHUNK, L1_CHUNK = 4096, 1024  # the most longs that a chunk takes in each
LOOKAHEAD = 128  # steps of PE work that the L2BM transfers for later work may overlap
L2_TO_PE, PE_TO_L2, L2_TO_MV, L2_TURN = 3, 4, 3, 4  # steps from a write to a safe read

L1_DOWN = {64: "l1bmd", 16: "l1bmm4", 4: "l1bmm"}  # by the size of a slot
_L1_UP = {64: "l1bmd", 16: "l1bmm4@0", 4: "l1bmm@0"}

Run = tuple[int, int]  # the first slot and the number of slots, both multiples of the grain


@dataclass
class Chunk:
    runs: list[Run]
    slots: list[int]  # the places, among the slots of the runs, of those that are wanted

    @property
    def size(self) -> int:
        return sum(count for _, count in self.runs)


@dataclass
class Arrival:
    """A chunk in L1BM. Its reader sets `span.free`."""

    span: Span
    slots: list[int]
    ready: int


def chunk_slots(form: Form) -> int:
    return min(L2_CHUNK // form.l2_longs, L1_CHUNK // form.l1_longs)


def _chunks(slots: Sequence[int], form: Form) -> Iterator[Chunk]:
    """Cuts ascending slots into chunks of whole grains."""
    grain, limit = form.grain, chunk_slots(form)
    chunk, size = Chunk([], []), 0
    for number, members in groupby(slots, lambda slot: slot // grain):
        if size == limit:
            yield chunk
            chunk, size = Chunk([], []), 0
        first = number * grain
        if chunk.runs and sum(chunk.runs[-1]) == first:
            chunk.runs[-1] = (chunk.runs[-1][0], chunk.runs[-1][1] + grain)
        else:
            chunk.runs.append((first, grain))
        chunk.slots += [slot - first + size for slot in members]
        size += grain
    yield chunk


def _steps(slots: Sequence[int], addresses: Sequence[int]) -> Iterator[tuple[int, str, int]]:
    """Steps that cover ascending slots, four neighbours at a time: the first slot, the addresses, the cycles used."""
    index = 0
    while index < len(slots):
        first = slots[index]
        if index + 3 < len(slots) and slots[index + 3] == first + 3:
            yield first, spelled(*addresses[index : index + 4]), 0b1111
            index += 4
            continue
        cycles, used = [addresses[index] + 2 * cycle for cycle in range(CYCLES)], 0
        while index < len(slots) and (cycle := slots[index] - first) < CYCLES:
            cycles[cycle:] = [addresses[index]] * (CYCLES - cycle)
            used |= 8 >> cycle
            index += 1
        yield first, spelled(*cycles), used


class Transfers:
    def __init__(self, timeline: Timeline, local: LocalMemory) -> None:
        self.timeline, self.local = timeline, local
        self._l2_in, self._l2_out = Ring(0, 24576), Ring(24576, 32768)
        self._l1_in, self._l1_out = Ring(0, 5120), Ring(5120, 8192)

    def load(self, stored: Stored, bank: str | None = None) -> Block:
        slots, inverse = np.unique(stored.slots, return_inverse=True)
        block = self.local.take(slots.shape, 1, bank)
        addresses = block.addresses.ravel()
        pending = addresses.tolist()
        for arrival in self.fetch(stored, slots.tolist()):
            self._to_pes(arrival, stored.form, block.bank, pending[: len(arrival.slots)])
            del pending[: len(arrival.slots)]
        return Block(block.bank, addresses[inverse].reshape(stored.slots.shape), block.leases)

    def fetch(self, stored: Stored, slots: Sequence[int]) -> Iterator[Arrival]:
        """Brings ascending slots as far as L1BM."""
        timeline, form, buffer = self.timeline, stored.form, stored.buffer
        for chunk in _chunks(slots, form):
            span, earliest = self._take(self._l2_in, round_up(chunk.size * form.l2_longs, 256))
            earliest = max(earliest, self._after_writers(stored, chunk))
            flight = timeline.move(_moves(stored, chunk, span.start, None), earliest, upward=False)
            target, free = self._l1_space(chunk.size, form)
            landed = timeline.land(flight, max(free, timeline.now - LOOKAHEAD))
            buffer.read = max(buffer.read, landed + 1)
            yield self._to_l1bm(span, target, chunk.slots, form, landed)

    def store(self, block: Block, stored: Stored, op: str = "", reduced: frozenset[Unit] = frozenset()) -> None:
        """Writes whole grains. `op` combines the values along `reduced`, which are shared units above the MABs."""
        form, buffer = stored.form, stored.buffer
        slots, first = np.unique(stored.slots, return_index=True)
        pending = np.broadcast_to(block.addresses, stored.slots.shape).ravel()[first].tolist()
        for chunk in _chunks(slots.tolist(), form):
            addresses, pending = pending[: len(chunk.slots)], pending[len(chunk.slots) :]
            span, last = self._to_l2bm(block.bank, addresses, chunk, form, op if Unit.L1B in reduced else "")
            earliest = max(last + L2_TO_MV, buffer.read, self._after_writers(stored, chunk))
            moves = _moves(stored, chunk, span.start, op if reduced & L2BS else "")
            span.reader = self.timeline.move(moves, earliest, upward=True)
            buffer.writers.append((span.reader, chunk.runs[0][0], sum(chunk.runs[-1])))

    def reduce_l1bs(self, block: Block, form: Form, op: str) -> Block:
        """Combines the values of each L2B's L1Bs, and gives them all the result."""
        result = self.local.take(block.shape, block.parts)
        sources, targets = block.addresses.ravel().tolist(), result.addresses.ravel().tolist()
        for chunk in _chunks(range(len(sources)), form):
            count = len(chunk.slots)
            span, last = self._to_l2bm(block.bank, sources[:count], chunk, form, op)
            target, free = self._l1_space(chunk.size, form)
            arrival = self._to_l1bm(span, target, chunk.slots, form, max(free, last + L2_TURN))
            self._to_pes(arrival, form, result.bank, targets[:count])
            del sources[:count], targets[:count]
        return result

    def _take(self, ring: Ring, size: int, needed: int = 0) -> tuple[Span, int]:
        """Space in a ring, and the step from which it may be written."""
        span, overwritten = ring.take(size)
        free = needed
        for old in overwritten:
            free = max(free, old.free, self.timeline.land(old.reader, needed) if old.reader else 0)
        return span, free

    def _l1_space(self, slots: int, form: Form) -> tuple[Span, int]:
        # A step reads four slots, whether or not all are wanted.
        return self._take(self._l1_in, round_up((slots + CYCLES - 1) * form.l1_longs, 64))

    def _after_writers(self, stored: Stored, chunk: Chunk) -> int:
        buffer, timeline = stored.buffer, self.timeline
        low, high = chunk.runs[0][0], sum(chunk.runs[-1])
        for flight, start, stop in buffer.writers:
            if start < high and low < stop:
                timeline.land(flight, min(flight.issued + LOOKAHEAD, timeline.now))
            if flight.landed is not None:
                buffer.written = max(buffer.written, flight.landed + 1)
        buffer.writers = [writer for writer in buffer.writers if writer[0].landed is None]
        return buffer.written

    def _to_l1bm(self, source: Span, target: Span, slots: list[int], form: Form, earliest: int) -> Arrival:
        opcode, l1_rate, l2_rate = ("l2bmb", 64, 64) if Unit.L1B in form.shared else ("l2bmd", 32, 256)
        expressions = [
            f"{opcode} $lc{source.start + step * l2_rate} $lb{target.start + step * l1_rate}"
            for step in _l2_steps(slots, form, l1_rate)
        ]
        last = self.timeline.transfer(expressions, earliest, upward=False)
        source.free = last + 1
        return Arrival(target, slots, last + L2_TO_PE)

    def _to_pes(self, arrival: Arrival, form: Form, bank: str, addresses: list[int]) -> None:
        opcode, start = L1_DOWN[form.l1_longs], arrival.span.start
        lines = [
            f"{opcode} $lb{start + first * form.l1_longs} $l{bank}{operand}{CYCLE_MASKS[used]}"
            for first, operand, used in _steps(arrival.slots, addresses)
        ]
        self.timeline.append(lines, {"down": 0}, {bank: len(lines) - 1}, arrival.ready)
        arrival.span.free = self.timeline.now

    def _to_l2bm(self, bank: str, addresses: list[int], chunk: Chunk, form: Form, op: str) -> tuple[Span, int]:
        """Sends a chunk up from the PEs. Returns where it lies in L2BM, and the last step that writes it."""
        timeline = self.timeline
        staged, free = self._take(self._l1_out, round_up((chunk.size + CYCLES - 1) * form.l1_longs, 64))
        lines = [
            f"{_L1_UP[form.l1_longs]} $l{bank}{operand} $lb{staged.start + first * form.l1_longs}"
            for first, operand, _ in _steps(chunk.slots, addresses)
        ]
        timeline.append(lines, {bank: 0}, {"up": len(lines) - 1}, free)
        size = round_up(chunk.size * form.l2_longs, 256)
        span, earliest = self._take(self._l2_out, size, timeline.now - 1 + PE_TO_L2)
        opcode, l1_rate, l2_rate = ("l2bmd", 32, 256)
        if Unit.L1B in form.shared:
            opcode, l1_rate, l2_rate = (f"l2bmr{op}" if op else "l2bm@0", 64, 64)
        expressions = [
            f"{opcode} $lb{staged.start + step * l1_rate} $lc{span.start + step * l2_rate}"
            for step in _l2_steps(chunk.slots, form, l1_rate)
        ]
        last = timeline.transfer(expressions, earliest, upward=True)
        staged.free = last + 1
        return span, last


def _l2_steps(slots: list[int], form: Form, rate: int) -> Sequence[int]:
    """Which of a chunk's stretches of `rate` longs in L1BM hold these slots."""
    longs = form.l1_longs
    if slots[-1] == len(slots) - 1 or longs > rate:
        return range(slots[0] * longs // rate, -(-(slots[-1] + 1) * longs // rate))
    return list(dict.fromkeys(slot * longs // rate for slot in slots))


def _moves(stored: Stored, chunk: Chunk, address: int, op: str | None) -> list[tuple[str, str]]:
    """The MVs of a chunk: down if `op` is None, else up, combining by `op` if there is one."""
    form = stored.form
    shared = form.shared & L2BS
    fan = "" if len(shared) == 2 else "2" if Unit.L2B in shared else "4"
    if not shared:
        opcode, sides = "mvp", ["@.0", "@.1"]
    elif op is None:
        opcode, sides = f"mvb{fan}", [""]
    elif fan == "2" and not op:
        opcode, sides = "mvp", ["@.0"]
    else:  # where the copies are equal, ORing them picks one
        opcode, sides = f"mvr{fan}{op or 'lbor'}", [""]
    moves = []
    for first, count in chunk.runs:
        size = count * form.l2_longs
        assert size % MV_LONGS == 0
        for plane, side in enumerate(sides):
            dram = stored.buffer.address + plane * stored.plane_longs + first * form.l2_longs // form.shrink
            operands = f"$d{dram} $lc{address}{side}" if op is None else f"$lc{address}{side} $d{dram}"
            moves.append((f"{opcode}/n{size}", operands))
        address += size
    return moves
