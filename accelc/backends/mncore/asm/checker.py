"""Native code that checks a scanned program against what `requirements` says of each shape."""

from typing import Any

import numpy as np

from accelc.backends.mncore.asm import records
from accelc.backends.mncore.asm.addresses import address_in_cycle
from accelc.backends.mncore.asm.records import (
    ACCESS,
    CHECK,
    CLAIM,
    DEBUG_STATEMENT,
    EXCLUSIVE,
    LIMIT,
    RECENT_WRITE,
    RECENT_WRITES,
    SHAPE,
    USE,
)
from accelc.backends.mncore.asm.scanner import scan_text  # noqa: F401  (exported from the same library)
from accelc.backends.mncore.isa.chip import CYCLES
from accelc.backends.mncore.isa.hazards import LONGEST_HAZARD, MAX_MAU_SLOTS
from accelc.native.python import export, pointer, routine


@routine
def check_fields(check: Any, shape: Any, numbers: Any, first_use: int) -> int:
    """Checks an expression's numbers, and enters it into the instruction word that `first_use` began."""
    for position in range(shape.limits_end - shape.limits):
        limit, number = pointer(check.limits, LIMIT)[shape.limits + position], numbers[position]
        if number % limit.multiple or number >= limit.below or number % 64 > limit.within_row:
            check.detail = position
            return records.BAD_NUMBER
    for index in range(shape.claims, shape.claims_end):
        claim = pointer(check.claims, CLAIM)[index]
        value = claim.value
        for cycle in range(CYCLES * claim.has_address):
            value = value << 12 | address_in_cycle(claim.address, numbers, cycle)
        owner = check.field_use[claim.field]
        if owner >= first_use and (value == EXCLUSIVE or value != check.field_value[claim.field]):
            check.other_use, check.detail = owner, claim.field
            return records.CONFLICT
        check.field_use[claim.field], check.field_value[claim.field] = check.use, value
    return 0


@routine
def cycles_too_early(check: Any, write: Any, read: Any, numbers: Any) -> int:
    distance = CYCLES * (check.step - write.step)
    shortfall = CYCLES * check.hazard_steps[write.channel, read.channel] - distance
    needed = check.hazard_cycles[write.channel, read.channel]
    for cycle in range(CYCLES if distance < needed + CYCLES else 0):
        address, wrap = address_in_cycle(read.address, numbers, cycle), read.address.wrap
        for earlier in range(CYCLES):
            gap = address - write.addresses[earlier]
            overlaps = gap & wrap < write.length or -gap & wrap < read.length
            missing = needed - (distance + cycle - earlier)
            if overlaps and write.cycles >> earlier & 1 and missing > shortfall:
                shortfall = missing
    return shortfall


@routine
def is_clear_of_move(check: Any, write: Any, address: int) -> bool:
    """An MV after another is at least a bundle later, which is far enough.

    Published contest answers show that the vendor's assembler also overlooks a write that starts where the MV does.
    """
    return write.use < check.move_use or (not check.is_cautious and write.addresses[0] == address)


@routine
def check_distances(check: Any, shape: Any, numbers: Any) -> int:
    """Checks an expression's reads against the writes of earlier steps, and notes its own writes."""
    recent = pointer(check.recent, RECENT_WRITE)
    for index in range(shape.accesses, shape.accesses_end):
        access = pointer(check.accesses, ACCESS)[index]
        if access.writes:
            write = recent[check.written % RECENT_WRITES]
            check.written += 1
            write.use, write.step, write.channel = check.use, check.step, access.channel
            write.units, write.length = access.units, access.length
            write.cycles = access.cycles & check.mask_cycles[access.mask_entry]
            for cycle in range(CYCLES):
                write.addresses[cycle] = address_in_cycle(access.address, numbers, cycle)
            continue
        for age in range(1, RECENT_WRITES):
            write = recent[(check.written - age) % RECENT_WRITES]
            if age > check.written or check.step - write.step >= LONGEST_HAZARD:
                break
            if shape.is_move and is_clear_of_move(check, write, numbers[access.address.number]):
                continue
            if write.step < check.step and write.units & access.units:
                check.shortfall = cycles_too_early(check, write, access, numbers)
                if check.shortfall > 0:
                    check.other_use, check.detail = write.use, write.channel * records.CHANNEL_COUNT + access.channel
                    return records.HAZARD
    if shape.is_move:
        check.move_use = check.use
    return 0


@routine
def check_inputs(check: Any, shape: Any) -> int:
    """Checks that the forwards and the turnaround register hold what an expression reads."""
    if shape.needs & ~check.forwards:
        check.other_use, check.detail = check.forwards_use, shape.needs & ~check.forwards
        return records.NO_FORWARD
    if shape.takes and (not check.turnaround or check.is_cautious and shape.takes != check.turnaround):
        check.other_use = check.turnaround_use
        return records.OTHER_TURNAROUND if check.turnaround else records.NO_TURNAROUND
    return 0


@routine
def check_step(check: Any, first: int, end: int) -> int:
    uses, shapes = pointer(check.uses, USE), pointer(check.shapes, SHAPE)
    steps = mau_slots = keeps_forwards = feeds = loads = takes = 0
    flags_entry, flags_cycles = 0, 15
    for index in range(first, end):
        check.use = index
        shape, numbers = shapes[uses[index].shape], pointer(check.numbers + 8 * uses[index].numbers, np.int64)
        fault = check_fields(check, shape, numbers, first) or check_inputs(check, shape)
        fault = fault or check_distances(check, shape, numbers)
        mau_slots += shape.mau_slots
        if fault or mau_slots > MAX_MAU_SLOTS:
            return fault or records.TOO_MANY_MAU
        if shape.is_wait and end - first == 1:
            return records.LONE_WAIT
        steps = shape.steps if shape.steps > steps else steps
        keeps_forwards |= shape.keeps_forwards
        feeds |= shape.feeds
        loads |= shape.loads
        takes |= shape.takes
        if shape.flags_entry:  # masked-off flags are stored as 0, so the entry lets no other cycle through
            flags_entry, flags_cycles = (
                shape.flags_entry,
                shape.flags_cycles & check.mask_cycles[shape.flags_mask_entry],
            )
    check.step += steps
    check.mask_cycles[flags_entry] = flags_cycles
    if not keeps_forwards:
        check.forwards, check.forwards_use = feeds, first
        if loads or takes:
            check.turnaround, check.turnaround_use = loads, first
    return 0


@export("i64(void*)")
def check_program(state: Any) -> int:
    """Gives 0 or the first fault, whose particulars are then in the state."""
    check = pointer(state, CHECK)[0]
    uses, first = pointer(check.uses, USE), 0
    while first < check.use_count:
        end = first + 1
        while end < check.use_count and uses[end].line == uses[first].line:
            end += 1
        if uses[first].shape != DEBUG_STATEMENT:
            fault = check_step(check, np.int64(first), end)
            if fault:
                return fault
        first = end
    return 0
