"""MVs that no `wait` has yet shown to be over. Their data moves at once; this finds whoever came too soon."""

from typing import Any

from accelc.backends.mncore.emulator.engine.planes import copy_bytes
from accelc.backends.mncore.emulator.state import FLIGHT, MAX_FLIGHTS, NO_SIGNAL, RACE, TWO_SIGNALS
from accelc.native.python import address_of, pointer, routine

FLIGHT_BYTES = FLIGHT.itemsize


@routine
def claim(machine: Any, action: Any, side: Any, units: int, start: int, length: int, writes: int) -> int:
    """Checks an access against the MVs in flight, and notes it if it is an MV's own."""
    flights, wrap = pointer(machine.flights, FLIGHT), side.size - 1
    for index in range(machine.flight_count):
        flight = flights[index]
        if flight.memory == side.memory and flight.queue != action.queue and flight.units & units:
            overlaps = start - flight.start & wrap < flight.length or flight.start - start & wrap < length
            if overlaps and writes | flight.writes:
                machine.other_statement, machine.detail = flight.statement, 4 * side.memory + 2 * flight.writes + writes
                return RACE
    if action.queue and machine.is_tracking and machine.flight_count < MAX_FLIGHTS:
        flight = flights[machine.flight_count]
        machine.flight_count += 1
        flight.memory, flight.units, flight.start, flight.length = side.memory, units, start, length
        flight.writes, flight.queue, flight.kind = writes, action.queue, action.kind
        flight.serial, flight.statement = machine.serial, machine.statement
    return 0


@routine
def signal(machine: Any, action: Any) -> None:
    tag = action.signals
    machine.tag_counts[tag] += 1
    machine.tag_queues[tag], machine.tag_kinds[tag] = action.queue, action.kind
    machine.tag_serials[tag], machine.tag_statements[tag] = machine.serial, machine.statement


@routine
def wait(machine: Any, tag: int) -> int:
    """Ends the tagged MV's flight, and those of the earlier MVs that cannot outlast it.

    These are of its form, and either come from the same group (its *queue*) or are just as large (its *kind*).
    """
    if machine.tag_counts[tag] != 1:
        machine.other_statement, machine.detail = machine.tag_statements[tag], tag
        return TWO_SIGNALS if machine.tag_counts[tag] else NO_SIGNAL
    machine.tag_counts[tag] = 0
    flights, kept = pointer(machine.flights, FLIGHT), 0
    for index in range(machine.flight_count):
        flight = flights[index]
        is_ordered = flight.queue == machine.tag_queues[tag] or flight.kind == machine.tag_kinds[tag]
        if not is_ordered or flight.serial > machine.tag_serials[tag]:
            copy_bytes(address_of(flights[kept]), address_of(flight), FLIGHT_BYTES * (kept < index))
            kept += 1
    machine.flight_count = kept
    return 0
