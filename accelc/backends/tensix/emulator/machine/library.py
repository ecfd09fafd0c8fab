"""What a kernel takes from the C library and the compiler's runtime. Costs are rough counts of their instructions."""

from accelc.backends.tensix.emulator.isa import A0, DIVIDE_REMAINDER, DIVIDE_SIGNED, Float
from accelc.backends.tensix.emulator.machine.access import (
    is_private,
    note_store,
    private_shift,
    refuse_unknown,
    remember_own,
)
from accelc.backends.tensix.emulator.machine.arithmetic import signed, signed_divide
from accelc.backends.tensix.emulator.machine.history import begin
from accelc.backends.tensix.emulator.machine.ledger import Use
from accelc.backends.tensix.emulator.machine.memory import may_know
from accelc.backends.tensix.emulator.machine.state import KNOWN_OFFSET, UNKNOWN, WORD_MASK, Thread
from accelc.backends.tensix.emulator.machine.watcher import check_read, check_write
from accelc.backends.tensix.emulator.subset.language import F32, U32, Fault, address_of, array, memmove, memset

CALL_CYCLES = 12
LONG_DIVIDE_CYCLES = 120
FLOAT_CYCLES = 50
FLOAT_MULTIPLY_CYCLES = 80
FLOAT_DIVIDE_CYCLES = 160


def host_address(thread: Thread, address: int, size: int, writing: bool) -> int:
    core = thread.core
    if is_private(thread, address, size):
        return address + private_shift(thread)
    kind = Use.STORE if writing else Use.LOAD
    use = begin(thread.chip, thread.actor, None, kind)
    if writing:
        region = check_write(use, core, address, size, "stores to")
        may_know(core, address, address + size)
        note_store(thread)
    else:
        region = check_read(use, core, address, size, "loads")
    remember_own(core, begin(thread.chip, thread.actor, None, kind), region.start, address, address + size)
    return core.memory + address


def move(thread: Thread, to: int, start: int, size: int) -> None:
    if size:
        source, target = host_address(thread, start, size, False), host_address(thread, to, size, True)
        memmove(target, source, size)
        if thread.chip.machine.blind:
            memmove(target + KNOWN_OFFSET, source + KNOWN_OFFSET, size)
    costs = thread.chip.costs
    accesses = size if (to | start) & 3 else size // 4 + size % 4
    thread.clock += CALL_CYCLES + accesses * (3 + costs.l1_load + costs.l1_store)


def fill(thread: Thread, to: int, byte: int, size: int) -> None:
    if size & UNKNOWN:
        refuse_unknown(thread, "has a size that")
    if size:
        target = host_address(thread, to, size, True)
        memset(target, byte & 0xFF, size)
        if thread.chip.machine.blind:
            memset(target + KNOWN_OFFSET, not byte & UNKNOWN, size)
    thread.clock += CALL_CYCLES + (size // 4 + size % 4) * (1 + thread.chip.costs.l1_store)


def pair(thread: Thread, register: int) -> int:
    return thread.registers[register] & WORD_MASK | thread.registers[register + 1] << 32


def give(thread: Thread, result: int, operands: int) -> None:
    """Returns 64 bits, which are unknown if one of the first argument registers is."""
    unknown = 0
    for register in range(A0, A0 + operands):
        unknown |= thread.registers[register] & UNKNOWN
    thread.registers[A0], thread.registers[A0 + 1] = result & WORD_MASK | unknown, result >> 32 & WORD_MASK | unknown


def divide_long(thread: Thread, form: int) -> None:
    left, right, remainder = pair(thread, A0), pair(thread, A0 + 2), form & DIVIDE_REMAINDER != 0
    if not right:
        if not (thread.registers[A0 + 2] | thread.registers[A0 + 3]) & UNKNOWN:
            raise Fault(thread, "divides by zero")
        right = 1
    if form & DIVIDE_SIGNED:
        give(thread, signed_divide(left, right, remainder), 4)
    else:
        give(thread, left % right if remainder else left // right, 4)
    thread.clock += LONG_DIVIDE_CYCLES


def float_operand(thread: Thread, index: int, double: bool) -> float:
    scratch = address_of(thread.chip.machine.out)
    array(int, scratch)[0] = pair(thread, A0 + 2 * index if double else A0 + index)
    return array(float, scratch)[0] if double else array(F32, scratch)[0]


def float_bits(thread: Thread, value: float, double: bool) -> int:
    """A float32 operation that is done in float64 and rounded again is still correctly rounded."""
    scratch = address_of(thread.chip.machine.out)
    if double:
        array(float, scratch)[0] = value
        return array(int, scratch)[0]
    array(F32, scratch)[0] = value
    return array(U32, scratch)[0]


def saturate(value: float, low: float, high: float) -> int:
    return int(min(max(value, low), high)) if value == value else int(high)


def soft_float(thread: Thread, routine: int) -> None:
    double, word = routine >= Float.DOUBLE, thread.registers[A0] & WORD_MASK
    left, right = float_operand(thread, 0, double), float_operand(thread, 1, double)
    width, cycles = 2 if double else 1, FLOAT_CYCLES
    unordered = left != left or right != right
    match routine % Float.DOUBLE:
        case Float.ADD:
            give(thread, float_bits(thread, left + right, double), 2 * width)
        case Float.SUBTRACT:
            give(thread, float_bits(thread, left - right, double), 2 * width)
        case Float.MULTIPLY:
            give(thread, float_bits(thread, left * right, double), 2 * width)
            cycles = FLOAT_MULTIPLY_CYCLES
        case Float.DIVIDE:
            give(thread, float_bits(thread, left / right, double), 2 * width)
            cycles = FLOAT_DIVIDE_CYCLES
        case Float.COMPARE_NAN_HIGH:
            give(thread, 1 if unordered else (left > right) - (left < right), 2 * width)
        case Float.COMPARE_NAN_LOW:
            give(thread, -1 if unordered else (left > right) - (left < right), 2 * width)
        case Float.UNORDERED:
            give(thread, unordered, 2 * width)
        case Float.FROM_SIGNED:
            give(thread, float_bits(thread, float(signed(word)), double), 1)
        case Float.FROM_UNSIGNED:
            give(thread, float_bits(thread, float(word), double), 1)
        case Float.FROM_LONG:
            whole = pair(thread, A0)
            if not double and max(whole, -whole) >> 53 and whole & 0x7FF:
                whole = whole & ~0x7FF | 0x800  # a sticky bit, so that the first rounding is exact
            give(thread, float_bits(thread, float(whole), double), 2)
        case Float.TO_SIGNED:
            give(thread, saturate(left, -2147483648.0, 2147483647.0), width)
        case Float.TO_UNSIGNED:
            give(thread, saturate(left, 0.0, 4294967295.0), width)
        case Float.TO_LONG:
            give(thread, saturate(left, -9223372036854775808.0, 9223372036854774784.0), width)
        case Float.FROM_OTHER_WIDTH:
            give(thread, float_bits(thread, float_operand(thread, 0, not double), double), 3 - width)
    thread.clock += cycles * width
