"""Moves slots between DRAM and the PEs, in chunks that pass through rings in L2BM and L1BM."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from accelc.backends.mncore.chip.layout import L2BS, Unit, round_up
from accelc.backends.mncore.chip.memory import Block, Buffer, LocalMemory, Ring, Span, Stored, other_bank
from accelc.backends.mncore.chip.operands import CYCLE_MASKS, CYCLES, spelled, vectors
from accelc.backends.mncore.chip.storage import DRAM_CHUNK, DRAM_LONGS, Form
from accelc.backends.mncore.chip.timeline import Flight, Timeline
from accelc.errors import InternalError

L2_CHUNK, L1_CHUNK = 4096, 1024  # the most longs that a chunk takes in each
L2_LOADS, L2_STORES = 24576, 8192  # the longs of L2BM for each
LOOKAHEAD = 128  # steps of PE work that the L2BM transfers for later work may overlap
MV_LATENCY = 64  # steps, as the cycle model assumes; a wait that comes sooner would hold up other work
PACE = 0.5  # steps between loads that run ahead, for each step that one takes; waits make up the rest
IN_USE = 1 << 62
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


@dataclass
class Route:
    """The DRAM operands of a chunk's MVs. Indirect ones are valid from step `ready`, and use the DAR's `entries`."""

    operands: list[str]
    ready: int = 0
    entries: Span = field(default_factory=lambda: Span(0, 0))


def chunk_slots(form: Form) -> int:
    return min(L2_CHUNK // form.l2_longs, L1_CHUNK // form.l1_longs)


def _chunks(slots: Sequence[int], form: Form, most_runs: int = 64) -> Iterator[Chunk]:
    """Cuts ascending slots into chunks of whole grains."""
    grain, limit = form.grain, chunk_slots(form)
    chunk, size = Chunk([], []), 0
    for number, members in groupby(slots, lambda slot: slot // grain):
        if size == limit or (len(chunk.runs) == most_runs and sum(chunk.runs[-1]) != number * grain):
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
    def __init__(self, timeline: Timeline, local: LocalMemory, depth: int | None) -> None:
        self.timeline, self.local = timeline, local
        self.l2_in, self.l2_out = Ring(0, L2_LOADS), Ring(L2_LOADS, L2_LOADS + L2_STORES)
        self.l1_in, self.l1_out = Ring(0, 6144), Ring(6144, 8192)
        self._dar, self._dar_loaded = Ring(0, 1024), 0
        self._last_store = self._paced = 0
        self._loaded = deque([Span(0, 0)] * (depth or 0), depth or 0)  # the chunks that a pinned depth allows

    def load(self, stored: Stored, bank: str | None = None) -> Block:
        slots, inverse = np.unique(stored.slots, return_inverse=True)
        block = self.local.take(slots.shape, 1, bank)
        addresses = block.addresses.ravel()
        pending = addresses.tolist()
        for arrival in self.fetch(stored, slots.tolist()):
            self.to_pes(arrival, stored.form, block.bank, pending[: len(arrival.slots)])
            del pending[: len(arrival.slots)]
        return Block(block.bank, addresses[inverse].reshape(stored.slots.shape), block.leases)

    def fetch(self, stored: Stored, slots: Sequence[int]) -> Iterator[Arrival]:
        """Brings ascending slots as far as L1BM."""
        timeline, form, buffer = self.timeline, stored.form, stored.buffer
        for chunk, route in self._routed(stored, slots):
            span, earliest = self.take(self.l2_in, round_up(chunk.size * form.l2_longs, 256))
            # Loads that run ahead are issued no faster than DRAM serves them, so that urgent ones find no queue.
            horizon, duration = timeline.now - LOOKAHEAD, int(form.mv_steps(chunk.size))
            earliest = max(earliest, min(self._paced, horizon))
            if self._loaded:
                earliest = max(earliest, self._loaded[0].free)
                self._loaded.append(span)
            self._paced = earliest + int(PACE * duration)
            earliest = max(earliest, route.ready, self.after_writers(buffer, *_extent(stored, chunk)))
            flight = timeline.move(_moves(form, chunk, route, span.start, None), earliest, upward=False)
            target, free = self.take(self.l1_in, _l1_longs(chunk, form))
            # The wait holds up everything behind it, so it goes no earlier than the transfer that needs it.
            arrived = min(flight.issued + 2 * duration + MV_LATENCY, horizon)
            needed = timeline.first_free(max(free, flight.issued + MV_LATENCY, arrived), upward=False)
            landed = timeline.land(flight, needed)
            buffer.read = max(buffer.read, landed + 1)
            route.entries.free = landed + 1
            yield self.from_l2bm(span, target, chunk.slots, form, landed)

    def store(self, block: Block, stored: Stored, op: str = "", reduced: frozenset[Unit] = frozenset()) -> None:
        """Writes whole grains. `op` combines the values along `reduced`, which are shared units above the MABs."""
        form, buffer = stored.form, stored.buffer
        slots, first = np.unique(stored.slots, return_index=True)
        pending = np.broadcast_to(block.addresses, stored.slots.shape).ravel()[first].tolist()
        for chunk, route in self._routed(stored, slots.tolist()):
            addresses, pending = pending[: len(chunk.slots)], pending[len(chunk.slots) :]
            span, last = self.to_l2bm(block.bank, addresses, chunk, form, op if Unit.L1B in reduced else "")

            moves = _moves(form, chunk, route, span.start, op if reduced & L2BS else "")
            earliest = max(last + L2_TO_MV, route.ready)
            route.entries.reader = self.issue_store(moves, span, earliest, buffer, _extent(stored, chunk))

    def take_for_store(self, size: int, step: int) -> tuple[Span, int]:
        # Waiting for space before the last store has been issued would leave DRAM idle.
        return self.take(self.l2_out, size, self.timeline.first_free(max(step, self._last_store), upward=True))

    def issue_store(
        self, moves: Sequence[tuple[str, str]], span: Span, earliest: int, buffer: Buffer, extent: tuple[int, int]
    ) -> Flight:
        earliest = max(earliest, buffer.read, self.after_writers(buffer, *extent))
        flight = span.reader = self.timeline.move(moves, earliest, upward=True)
        self._last_store = flight.issued + 2
        buffer.writers.append((flight, *extent))
        return flight

    def _routed(self, stored: Stored, slots: Sequence[int]) -> Iterator[tuple[Chunk, Route]]:
        """Chunks, with their DRAM operands. Run-time addresses are sent for several chunks at once."""
        if stored.displacements is None:
            for chunk in _chunks(slots, stored.form):
                yield chunk, Route([f"$d{address}" for _, address in _addresses(stored, chunk)])
            return
        batch: list[tuple[Chunk, Route]] = []
        for chunk in _chunks(slots, stored.form, most_runs=8):
            batch.append((chunk, self._send_addresses(stored.displacements, _addresses(stored, chunk))))
            if sum(len(route.operands) for _, route in batch) >= 32:
                yield from batch
                batch = []
        yield from batch

    def _send_addresses(self, displacements: Block, addresses: list[tuple[int, int]]) -> Route:
        """Computes DRAM addresses on the PEs and loads them into the DAR, where each fills eight entries."""
        timeline, bank = self.timeline, displacements.bank
        bases = list(dict.fromkeys(address for _, address in addresses))
        lines = [f'imm i"{base // DRAM_CHUNK}" $lr{2 * index}' for index, base in enumerate(bases)]
        timeline.append(lines, {}, {"r": len(lines) - 1})
        sums = self.local.take((len(addresses),), 1, other_bank(bank), insist=True)
        targets = sums.addresses.ravel().tolist()
        columns = (
            vectors([int(displacements.addresses[slab, 0]) for slab, _ in addresses]),
            vectors([2 * bases.index(address) for _, address in addresses]),
            vectors(targets),
        )
        lines = [f"iadd $l{bank}{moved} $lr{base} $l{sums.bank}{to}" for moved, base, to in zip(*columns, strict=True)]
        timeline.append(lines, {"r": 0, bank: 0}, {sums.bank: len(lines) - 1})
        chunk = Chunk([(0, len(addresses))], list(range(len(addresses))))
        span, last = self.to_l2bm(sums.bank, targets, chunk, Form.sharing(frozenset(Unit)), "")
        entries, free = self.take(self._dar, 8 * len(addresses), last + L2_TURN)
        expressions = [f"l2bmdars $lc{span.start}@.0 $dar{entries.start}; l2bmdarw"]
        expressions += ["l2bmdarw"] * (2 * len(addresses) - 1)
        span.free = self._dar_loaded = timeline.transfer(expressions, max(free + 1, self._dar_loaded), upward=False) + 1
        operands = [f"$di{entry}" for entry in range(entries.start, entries.stop, 8)]
        return Route(operands, span.free + L2_TO_MV, entries)

    def reduce_l1bs(self, block: Block, form: Form, op: str) -> Block:
        """Combines the values of each L2B's L1Bs, and gives them all the result."""
        result = self.local.take(block.shape, block.parts)
        sources, targets = block.addresses.ravel().tolist(), result.addresses.ravel().tolist()
        for chunk in _chunks(range(len(sources)), form):
            count = len(chunk.slots)
            span, last = self.to_l2bm(block.bank, sources[:count], chunk, form, op)
            target, free = self.take(self.l1_in, _l1_longs(chunk, form))
            arrival = self.from_l2bm(span, target, chunk.slots, form, max(free, last + L2_TURN))
            self.to_pes(arrival, form, result.bank, targets[:count])
            del sources[:count], targets[:count]
        return result

    def take(self, ring: Ring, size: int, needed: int = 0) -> tuple[Span, int]:
        """Space in a ring, and the step from which it may be written."""
        span, overwritten = ring.take(size)
        free = needed
        for old in overwritten:
            if old.free == IN_USE:
                raise InternalError("a ring has come round to a chunk that is still being read")
            free = max(free, old.free, self.timeline.land(old.reader, needed) if old.reader else 0)
        return span, free

    def after_writers(self, buffer: Buffer, low: int, high: int) -> int:
        """The step from which an MV may touch a range of a buffer's slots."""
        timeline = self.timeline
        for flight, start, stop in buffer.writers:
            if start < high and low < stop:
                timeline.land(flight, min(flight.issued + LOOKAHEAD, timeline.now))
            if flight.landed is not None:
                buffer.written = max(buffer.written, flight.landed + 1)
        buffer.writers = [writer for writer in buffer.writers if writer[0].landed is None]
        return buffer.written

    def from_l2bm(self, source: Span, target: Span, slots: list[int], form: Form, earliest: int) -> Arrival:
        opcode, l1_rate, l2_rate = ("l2bmb", 64, 64) if Unit.L1B in form.shared else ("l2bmd", 32, 256)
        expressions = [
            f"{opcode} $lc{source.start + step * l2_rate} $lb{target.start + step * l1_rate}"
            for step in _l2_steps(slots, form, l1_rate)
        ]
        last = self.timeline.transfer(expressions, earliest, upward=False)
        source.free = last + 1
        return Arrival(target, slots, last + L2_TO_PE)

    def to_pes(self, arrival: Arrival, form: Form, bank: str, addresses: list[int]) -> None:
        opcode, start = L1_DOWN[form.l1_longs], arrival.span.start
        lines = [
            f"{opcode} $lb{start + first * form.l1_longs} $l{bank}{operand}{CYCLE_MASKS[used]}"
            for first, operand, used in _steps(arrival.slots, addresses)
        ]
        self.timeline.append(lines, {"down": 0}, {bank: len(lines) - 1}, arrival.ready)
        arrival.span.free = self.timeline.now

    def to_l1bm(self, bank: str, addresses: list[int], chunk: Chunk, form: Form, ring: Ring) -> Span:
        staged, free = self.take(ring, _l1_longs(chunk, form))
        lines = [
            f"{_L1_UP[form.l1_longs]} $l{bank}{operand} $lb{staged.start + first * form.l1_longs}"
            for first, operand, _ in _steps(chunk.slots, addresses)
        ]
        self.timeline.append(lines, {bank: 0}, {"up": len(lines) - 1}, free)
        return staged

    def to_l2bm(self, bank: str, addresses: list[int], chunk: Chunk, form: Form, op: str) -> tuple[Span, int]:
        """Sends a chunk up from the PEs. Returns where it lies in L2BM, and the last step that writes it."""
        timeline, staged = self.timeline, self.to_l1bm(bank, addresses, chunk, form, self.l1_out)
        size = round_up(chunk.size * form.l2_longs, 256)
        span, earliest = self.take_for_store(size, timeline.now - 1 + PE_TO_L2)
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


class Feed:
    """Ascending slots that the PEs read from L1BM as they compute, four a step. `together` of them arrive at a time."""

    def __init__(self, transfers: Transfers, stored: Stored, slots: Sequence[int], together: int | None = None) -> None:
        self.form, self.timeline, self.ready = stored.form, transfers.timeline, 0
        together = together or len(slots)
        self._arrivals = (
            arrival
            for first in range(0, len(slots), together)
            for arrival in transfers.fetch(stored, slots[first : first + together])
        )
        self._spans: list[Span] = []
        self._addresses: deque[int] = deque()

    @property
    def is_drained(self) -> bool:
        return not self._addresses

    def refill(self) -> int:
        """Fetches a chunk, and gives the step from which it can be read."""
        self._add(next(self._arrivals))
        return self.ready

    def step(self, by: int) -> int:
        """The next address, which will have been read by this step."""
        self._spans[-1].free = by + 1 if len(self._addresses) == 1 else IN_USE
        return self._addresses.popleft()

    def all_steps(self) -> list[int]:
        """Every address. They stay valid until `release`."""
        for arrival in self._arrivals:
            self._add(arrival)
        return list(self._addresses)

    def release(self) -> None:
        for span in self._spans:
            span.free = self.timeline.now

    def _add(self, arrival: Arrival) -> None:
        arrival.span.free, self.ready = IN_USE, max(self.ready, arrival.ready)
        self._spans.append(arrival.span)
        self._addresses += (arrival.span.start + slot * self.form.l1_longs for slot in arrival.slots[::CYCLES])


def _l1_longs(chunk: Chunk, form: Form) -> int:
    """A step moves four slots, whether or not all are wanted."""
    is_dense = chunk.slots[-1] == len(chunk.slots) - 1
    return round_up((round_up(chunk.size, CYCLES) if is_dense else chunk.size + CYCLES - 1) * form.l1_longs, 64)


def _l2_steps(slots: list[int], form: Form, rate: int) -> Sequence[int]:
    """Which of a chunk's stretches of `rate` longs in L1BM hold these slots."""
    longs = form.l1_longs
    if slots[-1] == len(slots) - 1 or longs > rate:
        return range(slots[0] * longs // rate, -(-(slots[-1] + 1) * longs // rate))
    return list(dict.fromkeys(slot * longs // rate for slot in slots))


def _moves(form: Form, chunk: Chunk, route: Route, address: int, op: str | None) -> list[tuple[str, str]]:
    """The MVs of a chunk: down if `op` is None, else up, combining by `op` if there is one."""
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
    moves, operands = [], iter(route.operands)
    for _, count in chunk.runs:
        size = count * form.l2_longs
        for side in sides:
            dram, l2bm = next(operands), f"$lc{address}{side}"
            moves.append((f"{opcode}/n{size}", f"{dram} {l2bm}" if op is None else f"{l2bm} {dram}"))
        address += size
    return moves


def _addresses(stored: Stored, chunk: Chunk) -> list[tuple[int, int]]:
    """The slab and the DRAM address of each of a chunk's MVs."""
    form, start = stored.form, stored.buffer.address
    return [
        (slab, start + plane * stored.plane_longs + slot * form.l2_longs // form.shrink)
        for slab, slot in (divmod(first, stored.period) for first, _ in chunk.runs)
        for plane in range(form.planes)
    ]


def _extent(stored: Stored, chunk: Chunk) -> tuple[int, int]:
    """The range of its buffer's slots that a chunk may touch."""
    return (0, DRAM_LONGS) if stored.displacements or stored.is_raw else (chunk.runs[0][0], sum(chunk.runs[-1]))
