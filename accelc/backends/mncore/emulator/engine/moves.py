"""Running an MV instruction, a piece at a time. A piece lies within one row of L2BM and one mapped array."""

from typing import Any

import numpy as np

from accelc.backends.mncore.emulator.engine.flights import claim
from accelc.backends.mncore.emulator.engine.planes import (
    compare_bytes,
    copy_bytes,
    fetch,
    fill_bytes,
    make_private,
    origin_of,
    poison_for,
    settle,
    start_of,
)
from accelc.backends.mncore.emulator.state import (
    CELLS,
    DIFFERENT,
    FLAT_STARTS,
    FROM_DRAM,
    L2_ROW,
    L2BM,
    MAX_SOURCES,
    OFFSETS,
    ORIGIN_SCALE,
    READ_ONLY,
    ROUTE,
    SAME,
    SEGMENT,
    SPAN,
    UNSET_ADDRESS,
    UNWRITTEN,
)
from accelc.backends.mncore.isa.chip import DAR_ENTRIES
from accelc.backends.mncore.isa.moves import CHUNK
from accelc.native.python import call, pointer, routine

DAR_CELL, FIRST_L2BM_CELL, PDM_START = CELLS["dar"], CELLS["l2bm"], FLAT_STARTS["pdm"]
CHUNK_BYTES = 8 * CHUNK


@routine
def map_span(machine: Any, span: Any) -> None:
    """Finds where a span of PDM or DRAM lies on the host, and ends it where a mapped array starts or ends."""
    segments, low, high = pointer(machine.segments, SEGMENT), 0, machine.segment_count
    while low < high:  # the last segment is a sentinel past the end of memory
        middle = (low + high) // 2
        low, high = (middle + 1, high) if segments[middle].end <= span.index else (low, middle)
    segment = segments[low]
    is_mapped = segment.start <= span.index
    span.data = segment.data + 8 * (span.index - segment.start) if is_mapped else machine.flat + 8 * span.index
    span.is_writable = segment.is_writable if is_mapped else 1
    room = (segment.end if is_mapped else segment.start) - span.index
    span.length = room if room < span.length else span.length


@routine
def locate(machine: Any, action: Any, numbers: Any, writes: int, unit: int, offset: int, span: Any) -> int:
    """Sets a span to the start of what is left of an operand, and cuts its length to one piece."""
    side = action.destination if writes else action.source
    address, room = numbers[side.number] + offset, L2_ROW
    if side.is_indirect:
        chunk, share = offset // CHUNK, action.chunks_per_entry or side.size
        entry, plane = (
            unit * DAR_ENTRIES + (numbers[side.number] + chunk // share) % DAR_ENTRIES,
            fetch(machine, np.int64(DAR_CELL)),
        )
        first = pointer(start_of(machine, plane), np.uint32)[entry]
        if first != pointer(start_of(machine, machine.twins[plane]), np.uint32)[entry]:
            machine.detail = entry
            return UNSET_ADDRESS
        address, room = CHUNK * (np.int64(first) + chunk % share), CHUNK * (share - chunk % share)
    address &= side.size - 1
    room = room if room < L2_ROW - address % L2_ROW else L2_ROW - address % L2_ROW
    span.length = room if room < span.length else span.length
    if side.memory == L2BM:
        span.cell, span.index = FIRST_L2BM_CELL + address // L2_ROW, unit * L2_ROW + address % L2_ROW
        return 0
    span.cell, span.index = 0, side.memory * PDM_START + unit * side.size + address
    map_span(machine, span)
    if writes and not span.is_writable:
        machine.detail = span.index
        return READ_ONLY
    return claim(machine, action, side, 1 << unit, address, span.length, writes) if side.is_indirect else 0


@routine
def point_at_plane(machine: Any, span: Any, plane: int) -> int:
    span.data = start_of(machine, plane) + 8 * span.index
    span.twin = start_of(machine, machine.twins[plane]) + 8 * span.index
    return origin_of(machine, plane)


@routine
def open_source(machine: Any, span: Any, length: int) -> int:
    """Makes both worlds of a span readable, and gives its origin."""
    if span.cell:
        return point_at_plane(machine, span, fetch(machine, span.cell))
    states = pointer(machine.chunk_states + span.index // CHUNK, np.uint8)
    origins = pointer(machine.chunk_origins + 8 * (span.index // CHUNK), np.int64)
    origin, twin = 0, machine.flat_twin + 8 * span.index
    for chunk in range(length // CHUNK):
        if states[chunk] == UNWRITTEN:
            fill_bytes(span.data + chunk * CHUNK_BYTES, 0, CHUNK_BYTES)
            states[chunk] = DIFFERENT if machine.is_tracking else SAME
            if machine.is_tracking:
                copy_bytes(twin + chunk * CHUNK_BYTES, poison_for(machine, span.index // CHUNK + chunk), CHUNK_BYTES)
                origins[chunk] = machine.statement * ORIGIN_SCALE + FROM_DRAM + (span.index >= PDM_START)
        if states[chunk] == DIFFERENT:
            origin = origins[chunk]
    span.twin = twin if origin else span.data
    for chunk in range(length // CHUNK if origin else 0):
        if states[chunk] == SAME:
            copy_bytes(twin + chunk * CHUNK_BYTES, span.data + chunk * CHUNK_BYTES, CHUNK_BYTES)
    return origin


@routine
def close_destination(machine: Any, span: Any, length: int, origin: int) -> None:
    if span.cell:
        settle(machine, machine.cells[span.cell])
        return
    first = span.index // CHUNK
    fill_bytes(machine.chunk_states + first, SAME, length // CHUNK)
    for chunk in range(length // CHUNK if origin else 0):
        if compare_bytes(span.data + chunk * CHUNK_BYTES, span.twin + chunk * CHUNK_BYTES, CHUNK_BYTES):
            pointer(machine.chunk_states, np.uint8)[first + chunk] = DIFFERENT
            pointer(machine.chunk_origins, np.int64)[first + chunk] = origin


@routine
def move_piece(machine: Any, action: Any, count: int, length: int) -> None:
    """From spans 1 to `count`, to span 0."""
    spans, arguments, origin = pointer(machine.spans, SPAN), machine.arguments, 0
    for index in range(1, count + 1):
        origin = open_source(machine, spans[index], length) or origin
    target = spans[0]
    target.twin = machine.flat_twin + 8 * target.index
    if target.cell:
        origin = point_at_plane(machine, target, make_private(machine, target.cell, origin))
    for world in range(2 if origin else 1):
        for index in range(count + 1):
            arguments[index] = spans[index].twin if world else spans[index].data
        if action.reducer:
            arguments[OFFSETS] = length
            call(action.reducer, (arguments.ctypes.data,))
        else:
            copy_bytes(arguments[0], arguments[1], 8 * length)
    close_destination(machine, target, length, origin)


@routine
def run_move(machine: Any, action: Any, numbers: Any) -> int:
    spans = pointer(machine.spans, SPAN)
    for index in range(action.routes, action.routes_end):
        route, done = pointer(machine.routes, ROUTE)[index], 0
        while done < action.size:
            turn = done // route.period if route.period else 0
            within, length, count = 0 if route.period else done, CHUNK if route.period else action.size - done, 0
            for side in range(MAX_SOURCES + 1):  # each source that takes part, then the destination
                writes = side // MAX_SOURCES
                if writes or route.sources >> side & 1:
                    count += 1 - writes
                    span = spans[0 if writes else count]
                    span.length = length
                    if writes:
                        unit, offset = route.destination, route.destination_offset + turn * route.destination_stride
                    else:
                        unit, offset = side, route.source_offset + turn * route.source_stride
                    fault = locate(machine, action, numbers, writes, unit, offset + within, span)
                    if fault:
                        return fault
                    length = span.length
            move_piece(machine, action, np.int64(count), length)
            done += route.period or length
    return 0
