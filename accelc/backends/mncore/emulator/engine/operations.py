"""Running the operations that a PE expression decodes to."""

from typing import Any

import numpy as np

from accelc.backends.mncore.asm.addresses import address_in_cycle
from accelc.backends.mncore.emulator.engine.planes import (
    add_twin,
    allocate,
    assign,
    fetch,
    make_private,
    origin_of,
    release,
    settle,
    start_of,
)
from accelc.backends.mncore.emulator.state import (
    COPY,
    FLAGS_ALL_SET,
    FROM_INVALID_BLOCK,
    GATHER,
    HAS_INVALID_BLOCK,
    INVALID_BLOCK,
    OFFSETS,
    ONES,
    ORIGIN_SCALE,
    PLACE,
    SELECT,
    UPDATE,
    WORLD,
    ZERO,
)
from accelc.backends.mncore.isa.chip import CYCLES, PES
from accelc.native.python import call, pointer, routine


@routine
def call_kernel(machine: Any, operation: Any, world: int) -> int:
    arguments, operands = machine.arguments, machine.operands
    for index in range(operation.operand_count):
        arguments[index] = start_of(machine, machine.twins[operands[index]] if world else operands[index])
    arguments[WORLD] = world
    return call(operation.kernel, (arguments.ctypes.data,))


@routine
def compute(machine: Any, operation: Any) -> int:
    """Fills the outputs among the operands, in each world that needs it."""
    operands, origin = machine.operands, 0
    for index in range(operation.output_count, operation.operand_count):
        origin = origin or origin_of(machine, operands[index])
    is_new, last = operation.kind != UPDATE, operation.output_count - 1
    for index in range(operation.output_count):
        operands[index] = allocate(machine) if is_new else make_private(machine, machine.targets[0], origin)
    findings = call_kernel(machine, operation, np.int64(0))
    if findings & HAS_INVALID_BLOCK:
        if operation.is_strict:
            return INVALID_BLOCK
        origin = origin or machine.statement * ORIGIN_SCALE + FROM_INVALID_BLOCK
    elif findings and not origin:
        release(machine, operands[last])
        operands[last] = ONES if findings & FLAGS_ALL_SET else ZERO
    for index in range(operation.output_count if origin and is_new else 0):
        add_twin(machine, operands[index], origin, np.int64(0))
    if origin_of(machine, operands[0]):
        call_kernel(machine, operation, np.int64(1))
        for index in range(operation.output_count):
            settle(machine, operands[index])
    return 0


@routine
def longs_of(machine: Any, plane: int, world: int) -> Any:
    return pointer(start_of(machine, machine.twins[plane] if world else plane), np.int64)


@routine
def is_uniform(machine: Any, addresses: int) -> bool:
    """Whether all PEs name the same long word, in both worlds."""
    words, differences = longs_of(machine, addresses, np.int64(0)), origin_of(machine, addresses)
    for pe in range(PES):
        differences |= (words[pe] ^ words[0]) >> 1
    return differences == 0


@routine
def gather(machine: Any, first_cell: int, addresses: int) -> int:
    """Each PE's own long word of an LM."""
    if is_uniform(machine, addresses):
        return fetch(machine, first_cell + (longs_of(machine, addresses, np.int64(0))[0] >> 1))
    plane, origin, cells = allocate(machine), origin_of(machine, addresses), machine.cells
    for world in range(2):
        words, output = longs_of(machine, addresses, world), longs_of(machine, plane, world)
        for pe in range(PES):
            cell = first_cell + (words[pe] >> 1)
            output[pe] = longs_of(machine, cells[cell], world)[pe]
            if not origin and origin_of(machine, cells[cell]):
                origin = origin_of(machine, fetch(machine, cell))
        if world or not origin:
            break
        add_twin(machine, plane, origin, np.int64(0))
    settle(machine, plane)
    return plane


@routine
def scatter(machine: Any, first_cell: int, addresses: int, values: int) -> None:
    if is_uniform(machine, addresses):
        assign(machine, first_cell + (longs_of(machine, addresses, np.int64(0))[0] >> 1), values)
        return
    origin = origin_of(machine, addresses) or origin_of(machine, values)
    for pe in range(PES):
        for world in range(2):
            plane = make_private(machine, first_cell + (longs_of(machine, addresses, world)[pe] >> 1), origin)
            longs_of(machine, plane, world)[pe] = longs_of(machine, values, world)[pe]


@routine
def run_operation(machine: Any, operation: Any, numbers: Any, cycles: int) -> int:
    operands, targets, arguments = machine.operands, machine.targets, machine.arguments
    has_result = False
    for cycle in range(CYCLES):
        if not cycles >> cycle & 1:
            continue
        for index in range(operation.operand_count):
            place = pointer(machine.places, PLACE)[operation.places + index]
            address = address_in_cycle(place.address, numbers, cycle)
            targets[index] = place.cell + (address >> place.shift)
            offset = address & (1 << place.shift) - 1
            if index >= operation.output_count:
                plane = fetch(machine, targets[index])
                has_result &= plane == operands[index] and offset == arguments[OFFSETS + index]
                operands[index] = plane
            arguments[OFFSETS + index] = offset
        if operation.kind == COPY:
            operands[0] = operands[1]
        elif operation.kind == SELECT and (operands[1] == ZERO or operands[1] == ONES or operands[2] == operands[3]):
            operands[0] = operands[2] if operands[1] == ONES else operands[3]
        elif operation.kind <= UPDATE:
            if not has_result and compute(machine, operation):
                return INVALID_BLOCK
            has_result = operation.kind != UPDATE  # a cycle with the same inputs as the last shares its result
        elif operation.kind == GATHER:
            operands[0] = gather(machine, operation.kernel, operands[1])
        else:
            scatter(machine, operation.kernel, operands[0], operands[1])
        for index in range(operation.output_count):
            assign(machine, targets[index], operands[index])
    return 0
