"""The cycle model. It is a lower bound: the vendor publishes no latency, queue depth or cost of contention.

PE instructions take a step each. An MV takes the next free MV slot of the packed stream, starts when its memories are
free, holds them for size / rate cycles, and raises its tag `mv_latency` cycles after that.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from accelc.backends.interface import Span, Timing
from accelc.backends.mncore.asm.program import Program
from accelc.backends.mncore.asm.requirements import address_of, advance
from accelc.backends.mncore.asm.syntax import Expression, Operand
from accelc.backends.mncore.isa.chip import BUNDLE_BYTES, CLOCK_HZ, CYCLES, GROUPS, MEMORIES, PES, STEPS_PER_MOVE
from accelc.backends.mncore.isa.hazards import SLOTS

MV_LATENCY = 256  # cycles; an assumption, of the order of one DRAM access

_UNITS = {
    "alu": ("alu",),
    "mau": ("mau",),
    "matrix registers": ("mwrite", "mread"),
    "l1bm": ("l1bm", "turnaround"),
    "l2bm": ("l2bm",),
}
_BUFFERS = ("grf0", "grf1", "lm0", "lm1", "l1bm", "l2bm")


class _Transfer(NamedTuple):
    cycles: int
    memories: tuple[tuple[str, int], ...]


def _transfer(shape: Expression) -> _Transfer:
    if not (move := shape.move):
        return _Transfer(0, ())
    (source,), (destination,) = shape.sources, shape.destinations
    rate = source.group != destination.group and move.form.crossing_rate or move.form.rate
    held = [(source.memory, unit) for unit in move.source_units] + [
        (destination.memory, unit) for unit in move.destination_units
    ]
    return _Transfer(move.size // rate, tuple(held))


def _longs(shape: Expression, operand: Operand, writes: bool) -> tuple[int, int]:
    """How many longs an operand above the PEs covers, and in how many of that memory."""
    if move := shape.move:
        share = move.form.destination_share if writes else move.form.source_share
        return int(move.size * share), len(move.destination_units if writes else move.source_units)
    copies = MEMORIES[operand.memory].copies
    if operand.memory == "l1bm":
        copies = copies // 8 * (8 - len(shape.l1bs) if shape.name == "l2bmi" and writes else len(shape.l1bs))
    return CYCLES * advance(shape, operand), copies


def _traffic(program: Program, counts: list[int]) -> dict[str, int]:
    """Bytes read from and written to each level."""
    traffic: Counter[str] = Counter()
    for shape, count in zip(program.shapes, counts, strict=True):
        for writes, operands in (False, shape.sources), (True, shape.destinations):
            for operand in {each.memory: each for each in operands if each.memory in MEMORIES}.values():
                if MEMORIES[operand.memory].copies == PES:
                    traffic["pe"] += count * PES * CYCLES * 4 * (4 if operand.memory == "t" else operand.width)
                else:
                    longs, copies = _longs(shape, operand, writes)
                    traffic[operand.memory] += count * 8 * longs * copies
    return dict(traffic)


def _buffers(program: Program, counts: list[int]) -> dict[str, int]:
    """Bytes that the program writes of one copy of each on-chip memory, going by the addresses in its text."""
    edges = {memory: np.zeros(2 * MEMORIES[memory].size + 1, np.int64) for memory in _BUFFERS}
    by_shape = program.uses["numbers"][np.argsort(program.uses["shape"], kind="stable")][len(program.debug) :]
    for shape, firsts in zip(program.shapes, np.split(by_shape, np.cumsum(counts)), strict=False):
        for operand in (each for each in shape.destinations if each.memory in edges and each.number >= 0):
            address, is_pe = address_of(shape, operand), MEMORIES[operand.memory].copies == PES
            cycles = np.arange(CYCLES if is_pe else 1)[:, None]
            strides = program.numbers[firsts + address.stride_number] if address.stride_number >= 0 else address.stride
            starts = (
                program.numbers[firsts + address.number + cycles * address.is_flat] + strides * cycles & address.wrap
            )
            length = operand.width if is_pe else _longs(shape, operand, True)[0]
            np.add.at(edges[operand.memory], starts, 1)
            np.add.at(edges[operand.memory], starts + length, -1)
    used = {memory: (np.cumsum(edges[memory][:-1]) > 0).reshape(2, -1).any(axis=0).sum() for memory in edges}
    return {memory: int(count) * MEMORIES[memory].unit_bits // 8 for memory, count in used.items() if count}


class _Clock:
    """Walks over the MVs and waits. Between those, time follows from the count of steps."""

    def __init__(self, program: Program, mv_latency: int) -> None:
        self.program, self.bundle = program, STEPS_PER_MOVE[program.mode]
        self.spans: list[tuple[int, int, int]] = []  # each MV's use, start and end
        events = np.flatnonzero(program.for_each_use([shape.slot in ("mv", "wait") for shape in program.shapes]))
        lines = np.searchsorted(program.line_starts, events, side="right") - 1
        steps_before = (np.cumsum(program.steps_by_line) - program.steps_by_line)[lines]
        transfers = [_transfer(shape) for shape in program.shapes]
        free: dict[tuple[str, int], int] = {}
        signals: dict[int, int] = {}
        padding = stalls = next_slot = end = 0  # the packer's nops, and the issue unit's, in steps
        delays = []
        for use, number, steps in zip(
            events.tolist(), program.uses["shape"][events].tolist(), steps_before.tolist(), strict=True
        ):
            shape, position = program.shapes[number], steps + padding
            if shape.slot == "wait":
                delay = max(-(-signals.pop(shape.tag, 0) // CYCLES) - position - stalls, 0)
                stalls += delay
            else:
                delay = max(-(-position // self.bundle) * self.bundle, next_slot) - position
                padding, next_slot = padding + delay, position + delay + self.bundle
                cycles, memories = transfers[number]
                if cycles:
                    start = max(CYCLES * (position + delay + stalls), *(free.get(memory, 0) for memory in memories))
                    free.update(dict.fromkeys(memories, start + cycles))
                    signals[shape.tag] = start + cycles + mv_latency
                    end = max(end, signals[shape.tag])
                    self.spans.append((use, start, start + cycles))
            delays.append(delay)
        self.steps_by_line = program.steps_by_line.copy()
        np.add.at(self.steps_by_line, lines, np.array(delays, np.int64))
        self.bundles = -(-max(program.steps + padding, next_slot) // self.bundle)
        self.cycles = max(CYCLES * (program.steps + padding + stalls), end)
        self.dram_cycles = sum(
            (stop - start) * sum(memory == "dram" for memory, _ in transfers[program.uses["shape"][use]].memories)
            for use, start, stop in self.spans
        )

    def add_detail(self, timing: Timing, repeat: int) -> None:
        program, name, origin = self.program, self.program.source.name, timing.cycles
        lines, cycles = program.uses["line"][program.line_starts], CYCLES * self.steps_by_line
        starts = np.cumsum(cycles) - CYCLES * program.steps_by_line
        if self.spans:  # the time after the last instruction belongs to the MV that ends last
            last = max(self.spans, key=lambda span: span[2])[0]
            cycles[np.searchsorted(program.line_starts, last)] += self.cycles - cycles.sum()
        for line, count in zip(lines[cycles > 0].tolist(), cycles[cycles > 0].tolist(), strict=True):
            timing.cycles_by_line[name, line] = timing.cycles_by_line.get((name, line), 0) + count * repeat
        for use, start, end in self.spans:
            shape = program.shapes[program.uses["shape"][use]]
            track = " to ".join(MEMORIES[each.memory].label for each in shape.sources + shape.destinations)
            timing.timeline.append(
                Span(track, f"{shape.name} at line {program.uses['line'][use]}", origin + start, origin + end)
            )
        slots = [1 << SLOTS.index(shape.slot) if shape.slot in SLOTS else 0 for shape in program.shapes]
        used, is_step = np.add.reduceat(program.for_each_use(slots), program.line_starts), program.steps_by_line > 0
        columns = {"line": lines, "cycle": origin + starts, "steps": program.steps_by_line, "used": used}
        stream = {"file": name, "start": origin, "cycles": self.cycles, "repeat": repeat}
        timing.detail["streams"].append(stream | {key: column[is_step].tolist() for key, column in columns.items()})


def time_programs(stages: list[tuple[Program, int]], detail: bool = False, mv_latency: int = MV_LATENCY) -> Timing:
    """Models programs that the host queues in turn, each a number of times. A stream starts when the last has ended.

    With `detail`, the timeline has each stream's MVs and `Timing.detail["streams"]` each of its steps, for the first
    repeat: its line, its first cycle, its length in steps, and a bit for each of `detail["slots"]` that it uses.
    """
    timing = Timing(
        0, CLOCK_HZ, 0, detail={"mv_latency": mv_latency, "slots": list(SLOTS), "streams": []} if detail else {}
    )
    busy: Counter[str] = Counter()
    traffic: Counter[str] = Counter()
    for program, repeat in stages:
        clock = _Clock(program, mv_latency)
        counts = np.bincount(program.uses["shape"] + 1, minlength=len(program.shapes) + 1)[1:].tolist()
        if detail:
            clock.add_detail(timing, repeat)
        timing.cycles += clock.cycles * repeat
        timing.instruction_bytes += clock.bundles * BUNDLE_BYTES * repeat
        traffic.update({level: count * repeat for level, count in _traffic(program, counts).items()})
        for unit, slots in _UNITS.items():
            steps = np.maximum.reduceat(
                program.for_each_use([shape.slot in slots for shape in program.shapes]), program.line_starts
            )
            busy[unit] += CYCLES * int(steps.sum()) * repeat
        busy["dram"] += clock.dram_cycles * repeat // GROUPS
        for memory, size in _buffers(program, counts).items():
            timing.buffers[memory] = max(size, timing.buffers.get(memory, 0))
    timing.busy = {unit: cycles / max(timing.cycles, 1) for unit, cycles in busy.items()}
    timing.traffic, timing.dram_bytes = dict(traffic), traffic["dram"]
    return timing


def time_program(program: Program, detail: bool = False, mv_latency: int = MV_LATENCY) -> Timing:
    return time_programs([(program, 1)], detail, mv_latency)
