"""Decides whether an access to L1 is safe however late the chip completes its transfers.

Data is copied when a transfer is issued. That cannot be told from the chip's behaviour, because every use of the
bytes before the program has made sure of them is a fault.
"""

from accelc.backends.tensix.emulator.isa import CHANNEL_SHIFT, TAG_SHIFT, Flag
from accelc.backends.tensix.emulator.machine.events import allocate
from accelc.backends.tensix.emulator.machine.memory import poison_until, region_of
from accelc.backends.tensix.emulator.machine.plan import Region
from accelc.backends.tensix.emulator.machine.state import TAGS, Buffer, Chip, Core, Origin, Range, Ranges, Thread
from accelc.backends.tensix.emulator.subset.language import Fault, at, inline, size_of

TO_L1 = 1 << 16  # a flag of a write's source
WRITE = 1 << 17  # of a write's target
ORDERING = Flag.NOC1 | Flag.MULTICAST | 7 << CHANNEL_SHIFT  # packets keep their order only if these agree


def track(chip: Chip, ranges: Ranges, start: int, size: int, flags: int, origin: Origin) -> None:
    first, thread = ranges.first, origin.thread
    pc = thread.pc if thread else 0
    if not first:
        ranges.start, ranges.end = start, start + size
    else:
        ranges.start, ranges.end = min(ranges.start, start), max(ranges.end, start + size)
        continues = first.origin is origin and first.flags == flags and first.pc == pc
        if continues and (first.number > origin.fence or not flags & WRITE) and first.start <= start <= first.end:
            first.end, first.number = max(first.end, start + size), origin.issued
            return
    added = chip.free_ranges
    if added:
        chip.free_ranges = added.next
    else:
        added = at(Range, allocate(chip, size_of(Range), True))
    added.next, added.start, added.end, added.flags = first, start, start + size, flags
    added.thread, added.pc, added.origin, added.number = thread, pc, origin, origin.issued
    ranges.first = added


@inline
def no_range() -> Range | None:
    """None, with the type that a variable is to have."""
    return None


def unlink(chip: Chip, ranges: Ranges, previous: Range | None, item: Range) -> Range | None:
    """Gives the next one."""
    following = item.next
    if previous:
        previous.next = following
    else:
        ranges.first = following
    item.next, chip.free_ranges = chip.free_ranges, item
    return following


def forget(chip: Chip, ranges: Ranges, mask: int, flags: int) -> None:
    """Drops the ranges whose flags, under a mask, are these."""
    item, previous = ranges.first, no_range()
    while item:
        if item.flags & mask == flags:
            item = unlink(chip, ranges, previous, item)
        else:
            item, previous = item.next, item


def forget_tagged(chip: Chip, ranges: Ranges, tag: int) -> None:
    if tag < TAGS:
        forget(chip, ranges, TAGS - 1 << TAG_SHIFT, tag << TAG_SHIFT)
    else:
        forget(chip, ranges, 0, 0)


def confirm(core: Core, origin: Origin, number: int, flags: int) -> None:
    """A signal has arrived, and with it the writes that went the same way before it."""
    incoming = core.incoming[0]
    item, previous = incoming.first, no_range()
    while item:
        ahead = item.origin is origin and item.number <= number and not (item.flags ^ flags) & ORDERING
        if ahead or item.number <= item.origin.released:
            item = unlink(core.chip, incoming, previous, item)
        else:
            item, previous = item.next, item


def release(thread: Thread) -> None:
    """The thread does something that others can see, so they may now rely on its finished writes."""
    thread.matched = 0
    for noc in range(2):
        origin = thread.core.interfaces[noc].origin[0]
        if origin.thread is thread:
            origin.released = origin.landed


@inline
def may_overlap(ranges: Ranges, start: int, end: int) -> bool:
    return ranges.first is not None and start < ranges.end and end > ranges.start


def overlap(ranges: Ranges, start: int, end: int) -> Range | None:
    item = ranges.first
    while item and (item.end <= start or item.start >= end):
        item = item.next
    return item


def unconfirmed(core: Core, thread: Thread, start: int, end: int) -> Range | None:
    incoming = core.incoming[0]
    item, previous = incoming.first, no_range()
    while item:
        origin = item.origin
        if item.number <= origin.released:
            item = unlink(core.chip, incoming, previous, item)
        elif item.start < end and item.end > start and (origin.thread is not thread or item.number > origin.landed):
            return item
        else:
            item, previous = item.next, item
    return None


def check_arrived(core: Core, thread: Thread, start: int, end: int, verb: str) -> None:
    for noc in range(2):
        reads = core.interfaces[noc].reads[0]
        if may_overlap(reads, start, end):
            item = overlap(reads, start, end)
            if item:
                raise Fault(
                    thread,
                    f"{verb:s} the bytes at {max(start, item.start):#x} on {core:core} before the read that fills "
                    f"them ({item:transfer}) is known to have arrived",
                    "Call noc_async_read_barrier() first.",
                )
    if may_overlap(core.incoming[0], start, end):
        item = unconfirmed(core, thread, start, end)
        if item:
            raise Fault(
                thread,
                f"{verb:s} the bytes at {max(start, item.start):#x} on {core:core} before the write that fills them "
                f"({item:transfer}) is known to have landed",
                "Wait for a signal from the writer. It needs noc_async_write_barrier() before that signal, unless "
                "both take the same NoC, route and virtual channel.",
            )


def check_sent(core: Core, thread: Thread | None, start: int, end: int, verb: str, only_own: bool) -> None:
    for noc in range(2):
        sources = core.interfaces[noc].sources[0]
        if may_overlap(sources, start, end) and (core.interfaces[noc].user is thread or not only_own):
            item = overlap(sources, start, end)
            if item:
                raise Fault(
                    thread,
                    f"{verb:s} the bytes at {max(start, item.start):#x} on {core:core} while a write "
                    f"({item:transfer}) may still be sending them",
                    "Call noc_async_writes_flushed() first.",
                )


def pages_from(buffer: Buffer, page: int, address: int) -> int:
    """How many pages round the ring an address lies from `page`."""
    distance = (address - buffer.start) // buffer.page_bytes - page
    return distance + buffer.pages if distance < 0 else distance


def owned_until(thread: Thread, buffer: Buffer, address: int, writing: bool) -> int:
    """The end of the thread's own pages from an address on, or 0 if that page is not its own."""
    end = buffer.start + buffer.pages * buffer.page_bytes
    if not buffer.pushed and not buffer.waited[thread.kind]:
        return end
    page_start = address - (address - buffer.start) % buffer.page_bytes
    if buffer.producer is thread:
        # Only the producer overwrites pages, so it may read them all.
        if not writing or buffer.consumer is thread:
            return end
        spare = max(buffer.reserved, buffer.pages) - buffer.pushed - pages_from(buffer, buffer.write_page, address)
        if spare > 0:
            return min(end, page_start + spare * buffer.page_bytes)
    spare = buffer.waited[thread.kind] - buffer.popped - pages_from(buffer, buffer.read_page, address)
    if spare > 0:
        return min(end, page_start + spare * buffer.page_bytes)
    return 0


def check_owned(thread: Thread, buffer: Buffer, start: int, end: int, writing: bool, verb: str) -> None:
    while start < end:
        until = owned_until(thread, buffer, start, writing)
        if not until:
            raise Fault(
                thread,
                f"{verb:s} page {(start - buffer.start) // buffer.page_bytes} of circular buffer {buffer.index}, "
                f"which it has neither reserved nor waited for ({buffer:buffer})",
                "Use only the pages between cb_reserve_back and cb_push_back, or cb_wait_front and cb_pop_front.",
            )
        start = until


def check_read(thread: Thread, core: Core, start: int, size: int, verb: str) -> Region:
    region = region_of(core, start, size, thread, verb)
    if region.buffer >= 0:
        buffer = core.buffers[region.buffer]
        if core is thread.core:
            check_owned(thread, buffer, start, start + size, False, verb)
        poison_until(core, buffer, start + size)
    check_arrived(core, thread, start, start + size, verb)
    return region


def check_write(thread: Thread | None, core: Core, start: int, size: int, verb: str) -> Region:
    """The caller goes on to write every one of these bytes. Without a thread, they come from another chip."""
    region = region_of(core, start, size, thread, verb)
    if region.read_only:
        raise Fault(thread, f"{verb:s} {region.name:s}, which must not change")
    if region.buffer >= 0:
        buffer = core.buffers[region.buffer]
        if thread and core is thread.core:
            check_owned(thread, buffer, start, start + size, True, verb)
        else:
            check_free(thread, core, buffer, start, size)
        poison_until(core, buffer, start)
        buffer.fresh = max(buffer.fresh, start + size)
        back = buffer.back - core.memory
        if start < back + buffer.page_bytes and start + size > back:
            buffer.filled = True
    check_sent(core, thread, start, start + size, verb, False)
    return region


def check_free(thread: Thread | None, core: Core, buffer: Buffer, start: int, size: int) -> None:
    """A write from afar must find the pages popped."""
    first = (start - buffer.start) // buffer.page_bytes
    for page in range(first, (start + size - 1 - buffer.start) // buffer.page_bytes + 1):
        ahead = page - buffer.read_page + (buffer.pages if page < buffer.read_page else 0)
        held = ahead < buffer.pushed - buffer.popped
        count = buffer.popped + ahead
        # Kernels run ahead of the chip's clock, so a pop that has been made may not be due yet.
        if held or (count >= max(buffer.pages, buffer.reserved) and buffer.popped_at[page] > core.chip.now + 1):
            raise Fault(
                thread,
                f"writes over page {page} of circular buffer {buffer.index} on {core:core} before it is popped "
                f"({buffer:buffer})",
                "Send only after every receiver has reserved the space and said so.",
            )
