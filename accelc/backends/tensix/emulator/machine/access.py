"""A kernel's own loads and stores. The watcher checks one in full, and then opens a window for those like it."""

from accelc.backends.tensix.emulator.isa import L1_LATENCY, PRIVATE_BASE, PRIVATE_LATENCY, STACK_POINTER, Op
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

POISON_AHEAD = 4096
ALL_KNOWN = 0x01010101


def refuse_unknown(thread: Thread, what: str) -> None:
    raise Fault(
        thread,
        f"{what:s} depends on data, so the program cannot be timed without arrays",
        "Pass the arrays to profile().",
    )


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
        window.shift, window.sooner = private_shift(thread), L1_LATENCY - PRIVATE_LATENCY
        return
    region = check_read(thread, core, address, size, verb)
    if writing:
        check_write(thread, core, address, size, verb)
        thread.stored = True
    elif region.buffer < 0:
        thread.chip.unawaited = 0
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
    window.sooner = 0


@inline
def size_for(op: int) -> int:
    return 4 if op == Op.LW or op == Op.SW else 2 if op == Op.LH or op == Op.LHU or op == Op.SH else 1


@inline
def offset_by(base: int, offset: int) -> int:
    return base + offset & WORD_MASK | base & UNKNOWN


@inline
def admits(window: Window, epoch: int, op: int, address: int) -> bool:
    inside = unsigned_below(address - window.start, window.size)
    return window.until >= epoch and inside and not address & size_for(op) - 1


@inline
def load(window: Window, op: int, address: int, blind: bool) -> int:
    host, size = address + window.shift, size_for(op)
    if blind and read_bytes(host + KNOWN_OFFSET, size) != ALL_KNOWN >> 32 - 8 * size:
        return UNKNOWN
    value, unused = read_bytes(host, size), 64 - 8 * size
    return value << unused >> unused & WORD_MASK if op == Op.LB or op == Op.LH else value


@inline
def store(window: Window, op: int, address: int, value: int, blind: bool) -> None:
    host, size = address + window.shift, size_for(op)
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
