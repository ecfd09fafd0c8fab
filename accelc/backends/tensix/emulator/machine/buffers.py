"""Circular buffers. Each page carries the times of its push and its pop, so threads need not meet to use one."""

from accelc.backends.tensix.emulator.isa import Property
from accelc.backends.tensix.emulator.machine.events import block, resume
from accelc.backends.tensix.emulator.machine.history import begin
from accelc.backends.tensix.emulator.machine.ledger import PACK_LANE, Actor
from accelc.backends.tensix.emulator.machine.memory import poison, poison_until
from accelc.backends.tensix.emulator.machine.order import copy_stamp, learn, tick, tick_of
from accelc.backends.tensix.emulator.machine.pipeline import finish_time, stall
from accelc.backends.tensix.emulator.machine.plan import Kind
from accelc.backends.tensix.emulator.machine.state import Buffer, Thread, Unit, Wait
from accelc.backends.tensix.emulator.machine.watcher import check_pop, check_push, is_written
from accelc.backends.tensix.emulator.subset.language import Fault, address_of, inline


@inline
def buffer_for(thread: Thread, index: int, pages: int, verb: str) -> Buffer:
    if index >= 64 or not thread.core.buffers[index].pages:
        raise Fault(thread, f"uses circular buffer {index}, which program.json does not give this core")
    buffer = thread.core.buffers[index]
    if pages > buffer.pages:
        raise Fault(thread, f"{verb:s} {pages} pages of circular buffer {index}, which holds only {buffer.pages}")
    return buffer


def property_of(thread: Thread, index: int, which: int) -> int:
    """Each RISC-V has its own pointers, which move only when it pushes or pops."""
    buffer = buffer_for(thread, index, 0, "")
    match which:
        case Property.WRITE_POINTER:
            return buffer.start + (buffer.write_page * buffer.page_bytes if buffer.producer is thread else 0)
        case Property.READ_POINTER:
            if thread.kind == Kind.COMPUTE:  # unpack sends it to the other two threads, which wait for it
                learn(thread.chip, producer_of(thread), thread.actor.known[0])
            return buffer.start + (buffer.read_page * buffer.page_bytes if buffer.consumer is thread else 0)
        case Property.PAGE_BYTES:
            return buffer.page_bytes
    return buffer.pages


def has(thread: Thread, index: int, pages: int, space: int) -> bool:
    """Whether a reserve or a wait would return at once. If so, it counts as made."""
    buffer = buffer_for(thread, index, pages, "asks about")
    if space:
        return buffer.pushed - buffer.popped + pages <= buffer.pages and reserve(thread, index, pages)
    return buffer.pushed - buffer.popped >= pages and wait(thread, index, pages)


@inline
def ring(buffer: Buffer, page: int) -> int:
    return page - buffer.pages if page >= buffer.pages else page


@inline
def producer_of(thread: Thread) -> Actor:
    return thread.core.actors[PACK_LANE] if thread.kind == Kind.COMPUTE else thread.actor


def show_engine(thread: Thread, buffer: Buffer) -> None:
    """Updates the columns that the compute engine reads."""
    memory = thread.core.memory + buffer.start
    buffer.front = memory + (buffer.read_page * buffer.page_bytes if buffer.consumer is thread else 0)
    buffer.back = memory + buffer.write_page * buffer.page_bytes
    if buffer.backed:
        buffer.readable, buffer.writable = buffer.pages - buffer.read_page, buffer.pages - buffer.write_page
        return
    buffer.readable = min(buffer.waited[Kind.COMPUTE] - buffer.popped, buffer.pages - buffer.read_page)
    if buffer.producer is thread:
        buffer.writable = min(buffer.reserved - buffer.pushed, buffer.pages - buffer.write_page)


def reserve(thread: Thread, index: int, pages: int) -> bool:
    buffer = buffer_for(thread, index, pages, "reserves")
    if buffer.pushed - buffer.popped + pages > buffer.pages:
        return block(thread, Wait.SPACE, address_of(buffer), pages)
    reused = pages and buffer.pushed + pages > buffer.pages
    last = buffer.ring[ring(buffer, buffer.write_page + pages - 1) if reused else 0]
    stall(thread, Unit.PACK, last.time if reused else 0.0)
    if reused:
        learn(thread.chip, producer_of(thread), last.stamp[0])
    buffer.reserved = max(buffer.reserved, buffer.pushed + pages)
    if not buffer.pushed:
        buffer.producer = thread
    if thread.kind == Kind.COMPUTE:
        end = min(buffer.write_page + pages, buffer.pages)
        poison_until(thread.core, buffer, buffer.start + end * buffer.page_bytes)
        show_engine(thread, buffer)
    return True


def wait(thread: Thread, index: int, pages: int) -> bool:
    buffer = buffer_for(thread, index, pages, "waits for")
    if buffer.pushed - buffer.popped < pages:
        return block(thread, Wait.PAGES, address_of(buffer), pages)
    last = buffer.ring[ring(buffer, buffer.read_page + pages - 1) if pages else 0]
    stall(thread, Unit.UNPACK, last.time if pages else 0.0)
    if pages:
        learn(thread.chip, thread.actor, last.stamp[0])
    thread.actor.used = tick_of(thread.actor)
    buffer.waited[thread.kind] = max(buffer.waited[thread.kind], buffer.popped + pages)
    if thread.kind == Kind.COMPUTE:
        show_engine(thread, buffer)
    return True


def check_block(thread: Thread, buffer: Buffer, page: int, pages: int, other: Thread | None, verb: str) -> None:
    if other and other is not thread:
        raise Fault(
            thread,
            f"{verb:s} circular buffer {buffer.index}, as {other:thread} does too",
            "A circular buffer has one producer and one consumer, since each thread has its own pointers.",
        )
    if page + pages > buffer.pages:
        raise Fault(
            thread,
            f"{verb:s} {pages} pages from page {page} of circular buffer {buffer.index}, across its end at "
            f"{buffer.pages}",
            "A pointer wraps only when it lands exactly on the end. Make the capacity a multiple of the block size.",
        )


def check_filled(thread: Thread, buffer: Buffer, start: int, end: int) -> None:
    """Another core has written, but not to the pages that are pushed."""
    if buffer.filled or is_written(thread.core, buffer.start, start, end):
        return
    page = (buffer.received - buffer.start) // buffer.page_bytes
    if not 0 <= page < buffer.pages:
        raise Fault(
            thread,
            f"pushes circular buffer {buffer.index}, which lies at {buffer.start:#x} on this core, but the multicast "
            f"went to {buffer.received:#x}",
            "A multicast writes one address on every core. Declare the buffer once, for all of them.",
        )
    raise Fault(
        thread,
        f"pushes page {buffer.write_page} of circular buffer {buffer.index}, but the data went to page {page}",
        "A core that sends to its own write pointer needs the receivers' pointers to move together with it.",
    )


def push(thread: Thread, index: int, pages: int) -> None:
    buffer, core = buffer_for(thread, index, pages, "pushes"), thread.core
    check_block(thread, buffer, buffer.write_page, pages, buffer.producer if buffer.pushed else None, "pushes")
    known_free = buffer.popped if buffer.consumer is thread and thread.kind != Kind.COMPUTE else 0
    if buffer.pushed + pages > max(buffer.reserved, known_free + buffer.pages):
        raise Fault(
            thread,
            f"pushes {pages} pages of circular buffer {index} that it has not reserved ({buffer:buffer})",
            "Call cb_reserve_back first.",
        )
    start = buffer.start + buffer.write_page * buffer.page_bytes
    end = start + pages * buffer.page_bytes
    actor = producer_of(thread)
    if buffer.watched:
        check_push(thread, begin(core.chip, actor, None, 0), buffer, start, end)
    if start <= buffer.received < end:
        buffer.received = 0
    elif buffer.received and pages and thread.kind != Kind.COMPUTE:
        check_filled(thread, buffer, start, end)
    poison_until(core, buffer, end)
    time = finish_time(thread, Unit.PACK)
    for number in range(buffer.write_page, buffer.write_page + pages):
        page = buffer.ring[number]
        page.time, page.pushed = time, tick_of(actor)
        copy_stamp(core.chip, page.stamp[0], actor.known[0])
    tick(actor)
    buffer.producer, buffer.packed, buffer.filled = thread, 0, False
    buffer.pushed += pages
    buffer.write_page = ring(buffer, buffer.write_page + pages)
    buffer.back = core.memory + buffer.start + buffer.write_page * buffer.page_bytes
    buffer.peak = max(buffer.peak, buffer.pushed - buffer.popped)
    if thread.kind == Kind.COMPUTE:
        show_engine(thread, buffer)
        if thread.chip.machine.blind:
            poison(core, start, end - start)
    notify(thread, buffer, time)


def pop(thread: Thread, index: int, pages: int) -> None:
    buffer = buffer_for(thread, index, pages, "pops")
    check_block(thread, buffer, buffer.read_page, pages, buffer.consumer, "pops")
    known_full = buffer.pushed if buffer.producer is thread and thread.kind != Kind.COMPUTE else 0
    if buffer.popped + pages > max(buffer.waited[thread.kind], known_full, buffer.pages if buffer.backed else 0):
        raise Fault(
            thread,
            f"pops {pages} pages of circular buffer {index} that it has not waited for ({buffer:buffer})",
            "Call cb_wait_front first. Waits do not add up: to see a second block before popping, wait for both.",
        )
    start = buffer.start + buffer.read_page * buffer.page_bytes
    if buffer.watched:
        check_pop(thread, buffer, start, start + pages * buffer.page_bytes)
    time, actor = finish_time(thread, Unit.UNPACK), thread.actor
    for number in range(buffer.read_page, buffer.read_page + pages):
        page = buffer.ring[number]
        page.time, page.used = time, tick_of(actor) if thread.kind == Kind.COMPUTE else actor.used
        copy_stamp(thread.chip, page.stamp[0], actor.known[0])
    tick(actor)
    buffer.consumer = thread
    buffer.popped += pages
    buffer.read_page = ring(buffer, buffer.read_page + pages)
    if thread.kind == Kind.COMPUTE:
        show_engine(thread, buffer)
    notify(thread, buffer, time)


def notify(thread: Thread, buffer: Buffer, time: float) -> None:
    used = buffer.pushed - buffer.popped
    for kind in range(3):
        other = thread.core.threads[kind]
        if other.held and Wait.SPACE <= other.waiting <= Wait.PAGES:
            resume(other, 0.0)
        elif other.subject == address_of(buffer):
            if (other.waiting == Wait.PAGES and used >= other.amount) or (
                other.waiting == Wait.SPACE and used + other.amount <= buffer.pages
            ):
                # The wait itself brings the clock up to date. Running at once keeps the pages in the host's cache.
                resume(other, 0.0)
        elif other.waiting == Wait.CHANGE:
            resume(other, max(time, other.clock))
