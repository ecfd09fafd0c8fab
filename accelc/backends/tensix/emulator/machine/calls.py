"""Carries out a kernel's calls into the emulator."""

from accelc.backends.tensix.emulator.abi import MAX_ARGUMENTS
from accelc.backends.tensix.emulator.isa import A0, STACK_POINTER, Call, Instruction
from accelc.backends.tensix.emulator.machine import buffers, fabric, library, semaphores, transfers
from accelc.backends.tensix.emulator.machine.access import arguments_at, is_private, private_shift, refuse_unknown
from accelc.backends.tensix.emulator.machine.memory import store_word
from accelc.backends.tensix.emulator.machine.pipeline import compute
from accelc.backends.tensix.emulator.machine.plan import Source
from accelc.backends.tensix.emulator.machine.state import UNKNOWN, WORD_MASK, Thread
from accelc.backends.tensix.emulator.subset.language import U32, Fault, array, note

REGISTER_ARGUMENTS = 8
PRINT_WORK = 1 << 12  # so that the host empties the log long before it is full


def runtime_argument(thread: Thread, index: int, common: int) -> int:
    chip = thread.chip
    count = thread.kernel.common_count if common else thread.plan.argument_count
    if index >= count:
        kind = "common runtime" if common else "runtime"
        raise Fault(thread, f"reads {kind:s} argument {index}, but program.json gives it {count}")
    word = thread.kernel.common[index] if common else thread.plan.arguments[index]
    program, value = chip.machine.program, word & WORD_MASK
    match word >> 32:
        case Source.REPEAT:
            return chip.passes[value]
        case Source.MESH_COORDINATE:
            return fabric.coordinate(program, chip.number, value)
        case Source.PER_CHIP:
            return program.per_chip[value * program.mesh[0] * program.mesh[1] + chip.number]
    return value


def argument_address(thread: Thread, index: int, common: int) -> int:
    """Arguments are put in L1 only for a kernel that asks where they are."""
    start = arguments_at(thread, common != 0)
    runtime_argument(thread, index, common)
    for each in range(thread.kernel.common_count if common else thread.plan.argument_count):
        store_word(thread.core, start + 4 * each, runtime_argument(thread, each, common))
    return start + 4 * index


def position(thread: Thread) -> int:
    """Logical x and y, then translated x and y, a byte each."""
    geometry, number = thread.chip.geometry, thread.core.number
    translated = geometry.translated[number]
    return number % geometry.columns | number // geometry.columns << 8 | (translated & 63) << 16 | translated >> 6 << 24


def call_compute(thread: Thread, instruction: Instruction) -> None:
    arguments, stack = thread.chip.machine.arguments, thread.registers[STACK_POINTER]
    for index in range(REGISTER_ARGUMENTS):
        arguments[index] = thread.registers[A0 + index] & WORD_MASK
    for index in range(MAX_ARGUMENTS - REGISTER_ARGUMENTS):
        if is_private(thread, stack + 4 * index, 4):
            arguments[REGISTER_ARGUMENTS + index] = array(U32, stack + private_shift(thread))[index]
    compute(thread, instruction.immediate)


def perform(thread: Thread, instruction: Instruction) -> bool:
    """False if the thread must wait, and then make the call again."""
    call, machine, registers = instruction.immediate, thread.chip.machine, thread.registers
    if machine.blind:
        for index in range(machine.program.control_arguments[call]):
            if registers[A0 + index] & UNKNOWN:
                refuse_unknown(thread, "makes a call that")
    a, b, c, d, e = registers[A0], registers[A0 + 1], registers[A0 + 2], registers[A0 + 3], registers[A0 + 4]
    match call:
        case Call.ARGUMENT:
            registers[A0] = runtime_argument(thread, a, b)
            thread.clock += thread.chip.costs.l1_load
        case Call.ARGUMENT_ADDRESS:
            registers[A0] = argument_address(thread, a, b)
        case Call.POSITION:
            registers[A0] = position(thread)
        case Call.BUFFER_PROPERTY:
            registers[A0] = buffers.property_of(thread, a, b)
        case Call.BUFFER_HAS:
            registers[A0] = buffers.has(thread, a, b, c)
        case Call.RESERVE:
            return buffers.reserve(thread, a, b)
        case Call.PUSH:
            buffers.push(thread, a, b)
        case Call.WAIT:
            return buffers.wait(thread, a, b)
        case Call.POP:
            buffers.pop(thread, a, b)
        case Call.READ:
            return transfers.read(thread, a, b, c, d, e)
        case Call.WRITE:
            return transfers.write(thread, a, b, c, d, e, registers[A0 + 5])
        case Call.SIGNAL:
            return transfers.signal(thread, a, b, c, d, e)
        case Call.BARRIER:
            return transfers.barrier(thread, a, b, c)
        case Call.SEMAPHORE_WAIT:
            return semaphores.wait(thread, a, b, c)
        case Call.SEMAPHORE_SET:
            return semaphores.set_word(thread, a, b, c)
        case Call.PRINT:
            if not machine.blind:
                note(f">{thread}{thread.kernel.number}{a}{b | c << 32}")
                machine.work -= PRINT_WORK
        case Call.FAIL:
            if not b & UNKNOWN and not b:
                raise Fault(thread, f"{thread.kernel.number << 32 | a:text}")
        case Call.DELAY:
            thread.clock += a
        case Call.EXPECT:
            registers[A0] = b if a & UNKNOWN else a
        case Call.FABRIC_CONNECT:
            return fabric.connect(thread, a, b)
        case Call.FABRIC_SEND:
            return fabric.send(thread, a, b, c, d)
        case Call.MEMMOVE:
            library.move(thread, a, b, c)
        case Call.MEMSET:
            library.fill(thread, a, b, c)
        case Call.DIVIDE:
            library.divide_long(thread, instruction.rd)
        case Call.FLOAT:
            library.soft_float(thread, instruction.rd)
    return True
