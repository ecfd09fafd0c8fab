"""Interprets a kernel's RV32IM instructions, and counts their cycles."""

from enum import IntEnum

from accelc.backends.tensix.emulator.isa import CODE_BASE, PRIVATE_BASE, Branch, Instruction, Op
from accelc.backends.tensix.emulator.machine.events import NEVER
from accelc.backends.tensix.emulator.machine.memory import may_know, poison_until
from accelc.backends.tensix.emulator.machine.state import (
    KNOWN_OFFSET,
    POISON,
    PRIVATE_OFFSET,
    PRIVATE_STRIDE,
    UNKNOWN,
    WORD_MASK,
    Ranges,
    Thread,
    Window,
)
from accelc.backends.tensix.emulator.machine.watcher import check_read, check_write, owned_until
from accelc.backends.tensix.emulator.subset.language import (
    U8,
    U16,
    U32,
    Fault,
    array,
    inline,
    memset,
    outlined,
    unsigned_below,
)

QUANTUM = 8192  # cycles that a thread may run without letting the others catch up
POISON_AHEAD = 4096
STACK_POINTER = 2
TAKEN_BRANCH = 1  # cycles beyond the instruction's own; most loop branches are predicted
ALL_KNOWN = 0x01010101


class Stop(IntEnum):
    CALL = 0
    QUANTUM = 1
    POLL = 2


def refuse_unknown(thread: Thread, what: str) -> None:
    raise Fault(
        thread,
        f"{what:s} depends on data, so the program cannot be timed without arrays",
        "Pass the arrays to profile().",
    )


@inline
def signed(word: int) -> int:
    return word << 32 >> 32


@inline
def private_shift(thread: Thread) -> int:
    return thread.core.memory + PRIVATE_OFFSET + thread.kind * PRIVATE_STRIDE - PRIVATE_BASE


@inline
def is_private(thread: Thread, address: int, size: int) -> bool:
    return address >= PRIVATE_BASE and address + size <= PRIVATE_BASE + thread.kernel.private_bytes


def exclude(window: Window, ranges: Ranges, address: int) -> None:
    """Narrows a window, whose `size` is for now its end, so that it holds no part of a transfer."""
    item = ranges.first
    if item and (address >= ranges.end or address < ranges.start):
        item = None
        cut(window, ranges.start, ranges.end, address)
    while item:
        cut(window, item.start, item.end, address)
        item = item.next


@inline
def cut(window: Window, start: int, end: int, address: int) -> None:
    if end <= address:
        window.start = max(window.start, end)
    elif start > address:
        window.size = min(window.size, start)


@outlined
def open_window(thread: Thread, window: Window, pc: int, address: int, size: int, writing: bool) -> None:
    """Checks an access in full, and finds the addresses around it that would pass as well."""
    core, verb = thread.core, "stores to" if writing else "loads"
    thread.pc = pc
    if address & UNKNOWN:
        refuse_unknown(thread, "has an address that")
    if address & size - 1:
        raise Fault(thread, f"{verb:s} {size} bytes at {address:#x}, which is not a multiple of {size}")
    if is_private(thread, address, size):
        window.start, window.size, window.until = PRIVATE_BASE, thread.kernel.private_bytes, NEVER
        window.shift, window.cycles = private_shift(thread), 0 if writing else 1
        return
    region = check_read(thread, core, address, size, verb)
    if writing:
        check_write(thread, core, address, size, verb)
        thread.stored = True
    window.start, window.size = region.start, region.end
    if region.buffer >= 0:
        buffer = core.buffers[region.buffer]
        page_start = address - (address - buffer.start) % buffer.page_bytes
        first = buffer.start + (buffer.write_page if writing else buffer.read_page) * buffer.page_bytes
        end = owned_until(thread, buffer, address, writing)
        window.start = first if first <= address and owned_until(thread, buffer, first, writing) == end else page_start
        window.size = min(end, max(buffer.fresh, address + POISON_AHEAD))
        poison_until(core, buffer, window.size)
        buffer.filled = buffer.filled or writing
    exclude(window, core.incoming[0], address)
    for noc in range(2):
        exclude(window, core.interfaces[noc].reads[0], address)
        if writing:
            exclude(window, core.interfaces[noc].sources[0], address)
    if writing and thread.chip.machine.blind:
        may_know(core, window.start, window.size)
    window.size -= window.start + size - 1
    window.until, window.shift = thread.epoch, core.memory
    window.cycles = int(thread.chip.costs.l1_store if writing else thread.chip.costs.l1_load)


@inline
def checked(thread: Thread, window: Window, pc: int, address: int, size: int, writing: bool) -> int:
    """The host address."""
    if window.until < thread.epoch or not unsigned_below(address - window.start, window.size) or address & size - 1:
        open_window(thread, window, pc, address, size, writing)
    return address + window.shift


@inline
def load(host: int, size: int, blind: bool) -> int:
    if blind and read_bytes(host + KNOWN_OFFSET, size) != ALL_KNOWN >> 32 - 8 * size:
        return UNKNOWN
    return read_bytes(host, size)


@inline
def store(host: int, size: int, value: int, blind: bool) -> None:
    write_bytes(host, size, value)
    if blind:
        write_bytes(host + KNOWN_OFFSET, size, 0 if value & UNKNOWN else ALL_KNOWN)


@inline
def read_bytes(host: int, size: int) -> int:
    return array(U32, host)[0] if size == 4 else array(U16, host)[0] if size == 2 else array(U8, host)[0]


@inline
def write_bytes(host: int, size: int, value: int) -> None:
    if size == 4:
        array(U32, host)[0] = value
    elif size == 2:
        array(U16, host)[0] = value
    else:
        array(U8, host)[0] = value


@inline
def target_of(base: int, instruction: Instruction) -> int:
    return base + instruction.immediate & WORD_MASK | base & UNKNOWN


def divide(op: int, left: int, right: int) -> int:
    remainder = op == Op.REM or op == Op.REMU
    left, right = left & WORD_MASK, right & WORD_MASK
    if not right:
        return left if remainder else -1
    if op == Op.DIVU or op == Op.REMU:
        return left % right if remainder else left // right
    return signed_divide(signed(left), signed(right), remainder)


def signed_divide(left: int, right: int, remainder: bool) -> int:
    quotient = max(left, -left) // max(right, -right)
    quotient = -quotient if left ^ right < 0 else quotient
    return left - quotient * right if remainder else quotient


def divide_cycles(dividend: int) -> int:
    """The divider takes a cycle for each bit of the dividend: 6 to 33 in all."""
    cycles = 5
    while dividend & WORD_MASK >> cycles - 1 << cycles - 1 and cycles < 32:
        cycles += 1
    return cycles


@outlined
def grow_stack(thread: Thread, pc: int) -> None:
    pointer, kernel = thread.registers[STACK_POINTER], thread.kernel
    thread.pc = pc
    if pointer < PRIVATE_BASE + kernel.data_bytes:
        raise Fault(
            thread,
            f"overflows its stack: with {kernel.data_bytes} bytes of globals it needs "
            f"{PRIVATE_BASE + kernel.private_bytes - pointer + kernel.data_bytes} of {kernel.private_bytes} bytes",
            "Keep large arrays in a circular buffer.",
        )
    memset(pointer + private_shift(thread), POISON, thread.stack_low - pointer)
    if thread.chip.machine.blind:
        memset(pointer + private_shift(thread) + KNOWN_OFFSET, 1, thread.stack_low - pointer)
    thread.stack_low = pointer


@outlined
def interpret(thread: Thread) -> int:
    """Runs until a call, leaving `pc` on it, or until the thread should give way."""
    code, registers, windows = thread.kernel.code, thread.registers, thread.windows
    blind, pc, cycles = thread.chip.machine.blind, thread.pc, 0
    thread.epoch += 1
    while True:
        instruction = code[pc]
        left, right, immediate = registers[instruction.rs1], registers[instruction.rs2 & 31], instruction.immediate
        unknown = left
        pc, cycles = pc + 1, cycles + 1
        match instruction.op:
            case Op.ADDI:
                result = left + immediate
            case Op.LUI:
                result = immediate
            case Op.ANDI:
                result = left & immediate
            case Op.ORI:
                result = left | immediate
            case Op.XORI:
                result = left ^ immediate
            case Op.SLLI:
                result = left << immediate
            case Op.SRLI:
                result = (left & WORD_MASK) >> immediate
            case Op.SRAI:
                result = signed(left) >> immediate
            case Op.SLTI:
                result = signed(left) < immediate
            case Op.SLTIU:
                result = left < immediate & WORD_MASK
            case Op.ADD:
                result, unknown = left + right, unknown | right
            case Op.SUB:
                result, unknown = left - right, unknown | right
            case Op.AND:
                result, unknown = left & right, unknown | right
            case Op.OR:
                result, unknown = left | right, unknown | right
            case Op.XOR:
                result, unknown = left ^ right, unknown | right
            case Op.SLL:
                result, unknown = left << (right & 31), unknown | right
            case Op.SRL:
                result, unknown = (left & WORD_MASK) >> (right & 31), unknown | right
            case Op.SRA:
                result, unknown = signed(left) >> (right & 31), unknown | right
            case Op.SLT:
                result, unknown = signed(left) < signed(right), unknown | right
            case Op.SLTU:
                result, unknown = left < right, unknown | right
            case Op.CZERO_EQZ:
                result, unknown = left if right else 0, unknown | right
            case Op.CZERO_NEZ:
                result, unknown = 0 if right else left, unknown | right
            case Op.MUL:
                result, unknown, cycles = left * right, unknown | right, cycles + 1
            case Op.MULH:
                result, unknown, cycles = signed(left) * signed(right) >> 32, unknown | right, cycles + 1
            case Op.MULHSU:
                result, unknown, cycles = signed(left) * right >> 32, unknown | right, cycles + 1
            case Op.MULHU:
                result, unknown, cycles = left * right >> 32, unknown | right, cycles + 1
            case Op.DIV | Op.DIVU | Op.REM | Op.REMU:
                result, unknown = divide(instruction.op, left, right), unknown | right
                cycles += divide_cycles(left)
            case Op.LW:
                window = windows[instruction.rs2]
                result = load(checked(thread, window, pc - 1, target_of(left, instruction), 4, False), 4, blind)
                unknown, cycles = result, cycles + window.cycles
            case Op.LH | Op.LHU:
                window = windows[instruction.rs2]
                unknown = load(checked(thread, window, pc - 1, target_of(left, instruction), 2, False), 2, blind)
                result, cycles = unknown << 48 >> 48 if instruction.op == Op.LH else unknown, cycles + window.cycles
            case Op.LB | Op.LBU:
                window = windows[instruction.rs2]
                unknown = load(checked(thread, window, pc - 1, target_of(left, instruction), 1, False), 1, blind)
                result, cycles = unknown << 56 >> 56 if instruction.op == Op.LB else unknown, cycles + window.cycles
            case Op.SW:
                window = windows[instruction.rd]
                store(checked(thread, window, pc - 1, target_of(left, instruction), 4, True), 4, right, blind)
                cycles += window.cycles
                continue
            case Op.SH:
                window = windows[instruction.rd]
                store(checked(thread, window, pc - 1, target_of(left, instruction), 2, True), 2, right, blind)
                cycles += window.cycles
                continue
            case Op.SB:
                window = windows[instruction.rd]
                store(checked(thread, window, pc - 1, target_of(left, instruction), 1, True), 1, right, blind)
                cycles += window.cycles
                continue
            case Op.BEQ | Op.BNE | Op.BLT | Op.BGE | Op.BLTU | Op.BGEU:
                if (left | right) & UNKNOWN:
                    thread.pc = pc - 1
                    refuse_unknown(thread, "has a branch that")
                if not holds(instruction.op, left, right):
                    continue
                if immediate < pc and (cycles > QUANTUM or instruction.rd == Branch.POLL):
                    thread.pc, thread.clock = immediate, thread.clock + cycles
                    return Stop.POLL if instruction.rd == Branch.POLL else Stop.QUANTUM
                pc, cycles = immediate, cycles + TAKEN_BRANCH
                continue
            case Op.JAL:
                result, pc, cycles = CODE_BASE + 4 * pc, immediate, cycles + TAKEN_BRANCH
            case Op.JALR:
                registers[instruction.rd] = CODE_BASE + 4 * pc
                pc, cycles = jump_target(thread, pc - 1, target_of(left, instruction)), cycles + TAKEN_BRANCH
                if cycles > QUANTUM:
                    thread.pc, thread.clock = pc, thread.clock + cycles
                    return Stop.QUANTUM
                continue
            case Op.FENCE:
                continue
            case Op.CHECK_STACK:
                cycles -= 1
                if left < thread.stack_low:
                    grow_stack(thread, pc - 1)
                continue
            case _:
                thread.pc, thread.clock = pc - 1, thread.clock + (cycles - 1)
                return Stop.CALL
        registers[instruction.rd] = result & WORD_MASK | unknown & UNKNOWN


@inline
def holds(op: int, left: int, right: int) -> bool:
    """Branches come in pairs, of which the second is the opposite of the first."""
    if op <= Op.BNE:
        return (left == right) == (op == Op.BEQ)
    if op <= Op.BGE:
        return (signed(left) < signed(right)) == (op == Op.BLT)
    return (left < right) == (op == Op.BLTU)


@outlined
def jump_target(thread: Thread, pc: int, address: int) -> int:
    thread.pc = pc
    if address & UNKNOWN:
        refuse_unknown(thread, "has a jump that")
    if address & 3 or not unsigned_below(address - CODE_BASE, 4 * thread.kernel.code_count):
        raise Fault(thread, f"jumps to {address:#x}, which is not in its code", "A stray store may have hit its stack.")
    return address - CODE_BASE >> 2
