"""The main loop."""

from typing import Any

import numpy as np

from accelc.backends.mncore.asm.records import USE
from accelc.backends.mncore.emulator.engine.flights import claim, signal, wait
from accelc.backends.mncore.emulator.engine.moves import run_move
from accelc.backends.mncore.emulator.engine.operations import run_operation
from accelc.backends.mncore.emulator.engine.planes import assign, close_plane, open_cell  # noqa: F401  (exported)
from accelc.backends.mncore.emulator.state import ACTION, BUS, CELLS, LATE, MACHINE, OPERATION, READ, WRITE, ZERO
from accelc.backends.mncore.isa.chip import CYCLES, FORWARDS
from accelc.native.python import export, pointer, routine

FIRST_FORWARD, FORWARD_CELLS = CELLS[FORWARDS[0]], len(FORWARDS) * BUS
EVERY_CYCLE = (1 << CYCLES) - 1


@routine
def run_phase(machine: Any, first: int, end: int, phase: int, cycles: int, keeps_forwards: int) -> int:
    for index in range(first, end):
        use = pointer(machine.uses, USE)[index]
        action, numbers = (
            pointer(machine.actions, ACTION)[use.shape],
            pointer(machine.numbers + 8 * use.numbers, np.int64),
        )
        machine.statement = machine.first_statement + index
        for position in range(action.operations, action.operations_end):
            operation = pointer(machine.operations, OPERATION)[position]
            if operation.phase == phase and not operation.is_forwarding & keeps_forwards:
                fault = run_operation(machine, operation, numbers, operation.cycles & cycles)
                if fault:
                    return fault
    return 0


@routine
def run_transfer(machine: Any, action: Any, numbers: Any) -> int:
    """Checks an MV or an L2BM transfer against the MVs in flight, and runs it if it is an MV."""
    machine.serial += 1
    for writes in range(2):
        side = action.destination if writes else action.source
        if side.length and not side.is_indirect:
            fault = claim(machine, action, side, side.units, numbers[side.number], side.length, writes)
            if fault:
                return fault
    if action.signals:
        signal(machine, action)
    return run_move(machine, action, numbers)


@routine
def run_line(machine: Any, first: int, end: int) -> int:
    feeds = keeps_forwards = l1bm_writers = 0
    for turn in range(2):  # a wait comes before all else in its step
        for index in range(first, end):
            use = pointer(machine.uses, USE)[index]
            action, fault = pointer(machine.actions, ACTION)[use.shape], 0
            machine.statement = machine.first_statement + index
            if turn == 0 and action.waits_for:
                fault = wait(machine, action.waits_for)
            elif turn == 1 and action.source.length | action.destination.length:
                fault = run_transfer(machine, action, pointer(machine.numbers + 8 * use.numbers, np.int64))
            if fault:
                return fault
            feeds |= action.feeds
            keeps_forwards |= action.keeps_forwards
            l1bm_writers += turn * action.l1bm_writers

    # When both sides write L1BM the later cycle wins, so the writes then go a cycle at a time.
    for turn in range(-1, CYCLES if l1bm_writers > 1 else 1):
        cycles = 1 << turn if turn >= 0 and l1bm_writers > 1 else EVERY_CYCLE
        for phase in range(READ if turn < 0 else WRITE, WRITE if turn < 0 else LATE + 1):
            fault = run_phase(machine, first, end, phase, cycles, np.int64(keeps_forwards))
            if fault:
                return fault

    if not keeps_forwards:
        for cell in range(FORWARD_CELLS if machine.forwards & ~feeds else 0):
            if (machine.forwards & ~feeds) >> cell // BUS & 1:
                assign(machine, FIRST_FORWARD + cell, np.int64(ZERO))
        machine.forwards = feeds
    return 0


@export("i64(void*, i64, i64)")
def run(state: Any, first: int, last: int) -> int:
    """Runs whole lines from one use up to another, and gives 0 or a fault."""
    machine = pointer(state, MACHINE)[0]
    uses = pointer(machine.uses, USE)
    while first < last:
        end = first + 1
        while end < last and uses[end].line == uses[first].line:
            end += 1
        fault = run_line(machine, first, end)
        if fault:
            return fault
        first = end
    return 0
