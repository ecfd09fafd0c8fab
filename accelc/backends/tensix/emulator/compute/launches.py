"""SFPI launches: recording their paths, and following their plans. Compiled by numba."""

from typing import Any

import numba
import numpy as np

from accelc.backends.tensix.emulator.compute.calls import CALLS, SFPI_INIT
from accelc.backends.tensix.emulator.compute.core import (
    COST_TABLE,
    fail,
    is_written,
    on_core,
    read_slot,
    require,
    run,
    slot_address,
    spend_in_sfpu,
    write_slot,
)
from accelc.backends.tensix.emulator.compute.faults import Fault
from accelc.backends.tensix.emulator.compute.state import (
    CONSTANT_REGISTERS,
    MAX_RECORD_WORDS,
    PLAN,
    RECORD_OFFSET,
    STEP,
    Number,
    Space,
)
from accelc.native.python import address_of, extern, intrinsic, pointer

INIT = CALLS[SFPI_INIT]
PLAN_BYTES, STEP_BYTES = PLAN.itemsize, STEP.itemsize
POISON = 0xFFFFFFFF

plan_address = extern("tensix_plan", "i64(i64, i64)")


@intrinsic
def scratch_bytes(typing: Any, count: Any) -> Any:
    """The address of room on the stack."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        space = builder.alloca(context.get_value_type(numba.int8), size=arguments[0])
        space.align = 64
        return builder.ptrtoint(space, context.get_value_type(numba.int64))

    return numba.int64(numba.int64), generate


@on_core
def start_launch(core: Any, slot: int) -> None:
    require(core, core.sfpu_init, Fault.NO_SFPU_INIT, 0)
    require(core, core.acquired, Fault.NOT_ACQUIRED, 0)
    slot_address(core, 0, slot)
    core.launched, core.launch_slot = 1, slot
    spend_in_sfpu(core, COST_TABLE[core.blackhole].sfpi_launch)


@on_core
def record(core: Any, arguments: int) -> None:
    """The first argument counts the words that follow, and from bit 4 those of them that decide the plan."""
    args, words = pointer(arguments, np.int64), pointer(address_of(core) + RECORD_OFFSET, np.uint32)
    count = args[0] & 15
    if core.recorded + count > MAX_RECORD_WORDS:
        fail(core, Fault.LONG_LAUNCH, MAX_RECORD_WORDS, 0, 0, 0)
        return
    for index in range(count):
        words[core.recorded + index] = args[1 + index]
    core.recorded += count
    for index in range(args[0] >> 4):
        mixed = (core.path ^ args[1 + index]) * 0x1E3779B97F4A7C15 + 1
        core.path = mixed ^ (mixed >> 32 & 0xFFFFFFFF)


@on_core
def claim_slots(core: Any, address: int) -> None:
    plan = pointer(address, PLAN)[0]
    remaining, index = plan.slots_read | plan.slots_written, 0
    require(core, core.launched or not remaining, Fault.OUTSIDE_LAUNCH, 0)
    if plan.slots_written:
        core.spent |= plan.slots_read << core.launch_slot
    while remaining >> index:
        slot = core.launch_slot + index
        if plan.slots_read >> index & 1:
            read_slot(core, slot)
        if plan.slots_written >> index & 1:
            has_gaps = plan.slots_merged >> index & 1 and not is_written(core, slot)
            target = write_slot(core, slot)
            if has_gaps:
                run(core, Number.FILL, 0, 0, 0, 0, target, POISON, 0)
        index += 1


@on_core
def follow(core: Any, address: int) -> None:
    plan = pointer(address, PLAN)[0]
    steps, bases = pointer(address + PLAN_BYTES, STEP), pointer(scratch_bytes(8 * 4), np.int64)
    bases[Space.SCRATCH + 0] = scratch_bytes(plan.scratch_bytes)
    bases[Space.DST + 0] = slot_address(core, core.commits % core.sections, core.launch_slot)
    bases[Space.CORE + 0] = address_of(core)
    bases[Space.TABLES + 0] = address + PLAN_BYTES + plan.steps * STEP_BYTES
    for index in range(plan.steps):
        step = steps[index]
        a, b = bases[step.spaces[0]] + step.offsets[0], bases[step.spaces[1]] + step.offsets[1]
        c, out = bases[step.spaces[2]] + step.offsets[2], bases[step.spaces[3]] + step.offsets[3]
        run(core, Number.VECTOR, step.variant, a, b, c, out, step.rows, step.flags)


@on_core
def run_recorded(core: Any) -> None:
    """Does what has been recorded: a whole launch, or instructions outside one that set constants."""
    settings = core.wide | core.blackhole << 1 | core.timing_only << 2
    address = plan_address(core.path ^ settings, address_of(core))
    core.recorded = core.path = 0
    if not address:
        fail(core, Fault.UNBUILT, 0, 0, 0, 0)
        return
    plan = pointer(address, PLAN)[0]
    require(core, plan.registers_read & ~core.registers == 0, Fault.REGISTER_EMPTY, 0)
    core.registers = core.registers & CONSTANT_REGISTERS | plan.registers_written
    if core.sfpu_init:
        core.sfpu_init = INIT  # the vendor's inits leave values in registers
    claim_slots(core, address)
    if plan.steps:
        follow(core, address)
    spend_in_sfpu(core, plan.cycles)
