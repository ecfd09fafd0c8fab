"""A kernel's own loads and stores. The watcher checks one in full, and then opens a window for those like it."""

from accelc.backends.tensix.emulator.isa import (
    ARGUMENT_BASE,
    ARGUMENT_BYTES,
    L1_LATENCY,
    PRIVATE_BASE,
    PRIVATE_LATENCY,
    STACK_POINTER,
    WINDOWS,
    Op,
)
from accelc.backends.tensix.emulator.machine.events import NEVER
from accelc.backends.tensix.emulator.machine.history import begin, head, is_settled, remember
from accelc.backends.tensix.emulator.machine.ledger import Access, Cell, Use
from accelc.backends.tensix.emulator.machine.memory import may_know, poison_until
from accelc.backends.tensix.emulator.machine.order import copy_stamp, is_over, tick_of
from accelc.backends.tensix.emulator.machine.semaphores import (
    EVERYTHING,
    is_semaphore,
    known_word,
    observe,
    store_plainly,
    word_at,
)
from accelc.backends.tensix.emulator.machine.state import (
    KNOWN_OFFSET,
    POISON,
    PRIVATE_OFFSET,
    PRIVATE_STRIDE,
    UNKNOWN,
    WORD_MASK,
    Core,
    Thread,
    Window,
)
from accelc.backends.tensix.emulator.machine.watcher import (
    CELL_BYTES,
    cell_at,
    cell_end,
    check_read,
    check_write,
    owned_until,
)
from accelc.backends.tensix.emulator.subset.language import (
    U8,
    U16,
    U32,
    Fault,
    address_of,
    array,
    inline,
    memset,
    outlined,
    size_of,
    unsigned_below,
)

POISON_AHEAD = 4096
WINDOW_GROWTH = 8
ARGUMENT_GAP = 128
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


def exclude(thread: Thread, window: Window, cell: Cell, address: int, writing: bool) -> None:
    """Narrows a window, whose `size` is for now its end, so that it holds nothing that an access would race with."""
    clear = True
    for writes in range(not writing, 2):
        item = head(cell, writes > 0).next
        while item:
            if not item.flags & Use.LOAD and not is_over(thread.actor, item):
                clear = False
                cut(window, item.start, item.end, address)
            item = item.next
    if clear:
        cell.settled[writing] = thread.actor.slot + 1


def remember_own(core: Core, use: Access, base: int, start: int, end: int) -> None:
    """Of loads or stores that have been checked."""
    while start < end:
        stop = min(end, cell_end(base, start))
        remember(core.chip, cell_at(core, base, start), use.flags == Use.STORE, use, start, stop)
        start = stop


def close_window(thread: Thread, number: int) -> None:
    """Remembers all that went through it if that was one run of bytes, or else its first and last access."""
    window, use = thread.windows[number], begin(thread.chip, thread.actor, None, Use.LOAD)
    use.pc, use.tick, use.flags = window.pc, window.tick, Use.STORE if number >= WINDOWS else Use.LOAD
    low, high = min(window.first, window.last), max(window.first, window.last)
    thread.opened &= ~(1 << number)
    if high - low != (window.count - 1) * window.width:
        remember_own(thread.core, use, window.base, low, low + window.width)
        low = high
    remember_own(thread.core, use, window.base, low, high + window.width)


def close_windows(thread: Thread) -> None:
    number = 0
    while thread.opened:
        if thread.opened >> number & 1:
            close_window(thread, number)
        number += 1 if thread.opened >> number & 0xFF else 8


def note_store(thread: Thread) -> None:
    """Another thread of the core may take what is stored for a flag."""
    thread.stored = True
    copy_stamp(thread.chip, thread.actor.at_store[0], thread.actor.known[0])


@inline
def cut(window: Window, start: int, end: int, address: int) -> None:
    if end <= address:
        window.start = max(window.start, end)
    elif start > address:
        window.size = min(window.size, start)


def arguments_at(thread: Thread, common: bool) -> int:
    """The common ones follow the kernel's own in L1, after a gap that shows up a read past those."""
    return ARGUMENT_BASE + thread.kind * ARGUMENT_BYTES + (4 * thread.plan.argument_count + ARGUMENT_GAP) * common


def admit_arguments(thread: Thread, window: Window, address: int) -> None:
    common = address >= arguments_at(thread, True)
    first, count = arguments_at(thread, common), thread.kernel.common_count if common else thread.plan.argument_count
    if not first <= address < first + 4 * count:
        raise Fault(thread, f"reads runtime argument {address - first >> 2}, but program.json gives it {count}")
    window.start, window.size = first, first + 4 * count


@outlined
def open_window(thread: Thread, window: Window, pc: int, address: int, size: int, writing: bool) -> None:
    """Checks an access in full, and finds the addresses around it that would pass as well."""
    core, verb = thread.core, "stores to" if writing else "loads"
    thread.pc = pc
    if address & UNKNOWN:
        refuse_unknown(thread, "has an address that")
    if address & size - 1:
        raise Fault(thread, f"{verb:s} {size} bytes at {address:#x}, which is not a multiple of {size}")
    number = (address_of(window) - address_of(thread.windows)) // size_of(Window)
    # A window starts as one cell. One that proves too small for scattered accesses grows.
    scattered = window.until == thread.epoch and address != window.start + window.size + size - 1
    reach = WINDOW_GROWTH * max(window.size, CELL_BYTES) if scattered else 0
    if thread.opened >> number & 1:
        close_window(thread, number)
    if is_private(thread, address, size):
        window.start, window.size, window.until = PRIVATE_BASE, thread.kernel.private_bytes, NEVER
        window.shift, window.sooner = private_shift(thread), L1_LATENCY - PRIVATE_LATENCY
        return
    use = begin(thread.chip, thread.actor, None, Use.STORE if writing else Use.LOAD)
    region = check_write(use, core, address, size, verb) if writing else check_read(use, core, address, size, verb)
    if writing:
        note_store(thread)
    elif region.buffer < 0:
        thread.chip.unawaited = 0
    end = cell_end(region.start, address)
    window.start, window.size = max(region.start, end - CELL_BYTES - reach), min(region.end, end + reach)
    guarded = region.read_only
    if region.start == ARGUMENT_BASE:
        admit_arguments(thread, window, address)
    if region.buffer >= 0:
        buffer = core.buffers[region.buffer]
        page_start = address - (address - buffer.start) % buffer.page_bytes
        first = buffer.start + (buffer.write_page if writing else buffer.read_page) * buffer.page_bytes
        end = owned_until(thread, buffer, address, writing)
        whole = first <= address and owned_until(thread, buffer, first, writing) == end
        window.start = max(window.start, first if whole else page_start)
        window.size = min(window.size, end, max(buffer.fresh, address + POISON_AHEAD))
        poison_until(core, buffer, window.size)
        buffer.filled = buffer.filled or writing
        guarded = not writing and buffer.consumer is thread  # its pop stands for these loads
    aligned, semaphore = address - address % 4, is_semaphore(thread.chip, address)
    if semaphore or core.flags_start <= address < core.flags_end:
        window.start, window.size = aligned, aligned + 4
        if semaphore or known_word(core, aligned):
            guarded = True
            if writing:
                store_plainly(thread, word_at(core, aligned))
            else:
                observe(thread, word_at(core, aligned), EVERYTHING)
    elif core.flags_end:
        cut(window, core.flags_start, core.flags_end, address)
    position = window.start
    while position < window.size:
        cell = cell_at(core, region.start, position)
        if not is_settled(cell, thread.actor, writing):
            exclude(thread, window, cell, address, writing)
        position = cell_end(region.start, position)
    if not guarded:
        thread.opened |= 1 << number
        window.count, window.first, window.width, window.base = 0, address, size, region.start
        window.pc, window.tick = pc, tick_of(thread.actor)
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
    window.count, window.last = window.count + 1, address
    if blind and read_bytes(host + KNOWN_OFFSET, size) != ALL_KNOWN >> 32 - 8 * size:
        return UNKNOWN
    value, unused = read_bytes(host, size), 64 - 8 * size
    return value << unused >> unused & WORD_MASK if op == Op.LB or op == Op.LH else value


@inline
def store(window: Window, op: int, address: int, value: int, blind: bool) -> None:
    host, size = address + window.shift, size_for(op)
    window.count, window.last = window.count + 1, address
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
