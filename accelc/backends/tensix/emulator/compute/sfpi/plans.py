"""Turns the record of a launch into the plan that the engine follows."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from accelc.backends.tensix.emulator.compute.sfpi import issue
from accelc.backends.tensix.emulator.compute.sfpi.batching import Batching, Place, Step
from accelc.backends.tensix.emulator.compute.sfpi.instructions import FLOAT_ARITHMETIC, ROUTINES, ROWS, Unsupported
from accelc.backends.tensix.emulator.compute.sfpi.tracing import Trace
from accelc.backends.tensix.emulator.compute.state import PLAN, ROW_BYTES, STEP

MAX_SCRATCH_BYTES = 1 << 21  # on the host's stack


def plan(segments: Mapping[str, str], record: Sequence[int], wide: bool, blackhole: bool, computes: bool) -> bytes:
    """A PLAN, its STEPs and their tables. Its key is left to the caller."""
    trace, parsed, place = Trace(wide, blackhole), {}, 0
    while place < len(record):
        key = f"{record[place]:08x}{record[place + 1]:08x}"
        if key not in parsed:
            parsed[key] = json.loads(segments[key])
        count, own, items = parsed[key]
        trace.follow(items, record[place + 2 : place + 2 + count], own, place + 2)
        place += 2 + count
    issue.fuse(trace)

    header = np.zeros((), PLAN)
    rows = Counter(row // ROWS for row in trace.stored)
    header["cycles"] = issue.cycles(trace)
    header["slots_read"], header["slots_written"] = trace.slots_read, sum(1 << slot for slot in rows)
    header["slots_merged"] = trace.slots_merged | sum(1 << slot for slot, count in rows.items() if count < ROWS)
    header["registers_read"] = trace.registers_read
    header["registers_written"] = sum(1 << register for register in trace.written)
    if not computes:
        return header.tobytes()
    batching = Batching(trace)
    if batching.scratch_bytes > MAX_SCRATCH_BYTES:
        raise Unsupported(f"needs more than {MAX_SCRATCH_BYTES} bytes to emulate", trace.line, "Split the launch.")
    header["steps"], header["scratch_bytes"] = len(batching.steps), batching.scratch_bytes
    steps = np.array([_encoded(step, blackhole) for step in batching.steps], STEP)
    return header.tobytes() + steps.tobytes() + np.array(batching.tables, np.uint32).tobytes()


def _encoded(step: Step, blackhole: bool) -> tuple[object, ...]:
    places: list[Place] = [*step.inputs, *[step.out] * (4 - len(step.inputs))]
    spaces = [place.buffer.space for place in places]
    offsets = [place.buffer.offset + place.row * ROW_BYTES for place in places]
    repeats = sum(place.repeats << index for index, place in enumerate(step.inputs))
    variant = ROUTINES.index(step.routine) << 1 | (blackhole and step.routine in FLOAT_ARITHMETIC)
    return variant, step.rows, repeats | step.conversion << 3, spaces, offsets
