"""Decides whether an access to L1 is safe, however late transfers complete and whichever core is ahead."""

from accelc.backends.tensix.emulator.machine.counts import rely
from accelc.backends.tensix.emulator.machine.events import allocate
from accelc.backends.tensix.emulator.machine.history import (
    ORDERING,
    begin,
    checksum,
    current,
    head,
    is_settled,
    overwrite,
    remember,
    unfinished,
)
from accelc.backends.tensix.emulator.machine.ledger import CELL_SHIFT, LANES, PACK_LANE, Access, Batch, Cell, Use
from accelc.backends.tensix.emulator.machine.memory import poison_until, region_of
from accelc.backends.tensix.emulator.machine.order import actor_count, knows, learn, new_batch, tick_of
from accelc.backends.tensix.emulator.machine.plan import Kind, Region
from accelc.backends.tensix.emulator.machine.state import Buffer, Core, Thread
from accelc.backends.tensix.emulator.subset.language import (
    Fault,
    address_of,
    array,
    at,
    inline,
    memmove,
    memset,
    size_of,
)

CELL_BYTES = 1 << CELL_SHIFT
TRANSFER = Use.FILL | Use.LAND


@inline
def cell_at(core: Core, base: int, address: int) -> Cell:
    """Cells count from `base`, the start of a buffer or an array, so that most tiles fill whole ones."""
    return current(core.chip, core.cells[address - base % CELL_BYTES >> CELL_SHIFT])


@inline
def cell_end(base: int, address: int) -> int:
    return address + CELL_BYTES - (address - base) % CELL_BYTES


def races(use: Access, core: Core, start: int, item: Access, verb: str) -> None:
    raise Fault(use.actor.thread, f"{verb:s} the bytes at {max(start, item.start):#x} on {core:core} {item:race}")


def watch_read(use: Access, core: Core, base: int, start: int, end: int, verb: str) -> None:
    """A kernel's own load is only checked here. It is remembered when its window closes."""
    while start < end:
        cell, stop = cell_at(core, base, start), min(end, cell_end(base, start))
        while not is_settled(cell, use.actor, False):
            item = unfinished(cell, True, use.actor, start, stop)
            if not item:
                break
            if not (use.flags & Use.LOAD and item.flags & Use.STORE):
                races(use, core, start, item, verb)
            learn(core.chip, use.actor, item.actor.at_store[0])  # it is a flag, which another thread has raised
        if not use.flags & Use.LOAD:
            remember(core.chip, cell, False, use, start, stop)
        start = stop


def watch_write(use: Access, core: Core, base: int, start: int, end: int, verb: str) -> None:
    """Likewise for a store. After a transfer has moved its bytes, `check_clash` must follow."""
    chip = core.chip
    while start < end:
        cell, stop = cell_at(core, base, start), min(end, cell_end(base, start))
        if use.flags & Use.STORE:
            if is_settled(cell, use.actor, True):
                start = stop
                continue
            use.flags |= Use.KEEP
        item = overwrite(chip, cell, use, start, stop)
        if item and not (use.flags & TRANSFER and item.flags & (TRANSFER | Use.STORE | Use.PACK)):
            races(use, core, start, item, verb)
        if item and not chip.clash[0].end and not chip.machine.blind:
            clash = chip.clash[0]
            memmove(address_of(clash), address_of(item), size_of(Access))
            clash.start, clash.end = max(start, item.start), min(stop, item.end)
            chip.clash_sum = checksum(core.memory + clash.start, clash.end - clash.start)
        if not use.flags & Use.STORE:
            remember(chip, cell, True, use, start, stop)
        start = stop


@inline
def check_clash(use: Access, core: Core, verb: str) -> None:
    clash = core.chip.clash[0]
    if clash.end:
        if checksum(core.memory + clash.start, clash.end - clash.start) != core.chip.clash_sum:
            races(use, core, 0, clash, verb)
        clash.end = 0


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
    thread.actor.used = tick_of(thread.actor)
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


@inline
def is_local(use: Access, core: Core) -> bool:
    return use.actor.slot // LANES == core.number


def check_read(use: Access, core: Core, start: int, size: int, verb: str) -> Region:
    thread = at(Thread, use.actor.thread)
    region = region_of(core, start, size, thread, verb)
    if region.buffer >= 0:
        buffer = core.buffers[region.buffer]
        if is_local(use, core):
            check_owned(thread, buffer, start, start + size, False, verb)
        else:
            check_packed(use, core, buffer, start, size)
        poison_until(core, buffer, start + size)
        buffer.watched = True
    if not region.read_only:
        watch_read(use, core, region.start, start, start + size, verb)
    return region


def check_write(use: Access, core: Core, start: int, size: int, verb: str) -> Region:
    """The caller goes on to write every one of these bytes."""
    thread = at(Thread, use.actor.thread)
    region = region_of(core, start, size, thread, verb)
    if region.read_only:
        raise Fault(thread, f"{verb:s} {region.name:s}, which must not change")
    if region.buffer >= 0:
        buffer = core.buffers[region.buffer]
        if is_local(use, core):
            check_owned(thread, buffer, start, start + size, True, verb)
        else:
            check_free(use, core, buffer, start, size)
        poison_until(core, buffer, start)
        buffer.fresh, buffer.watched = max(buffer.fresh, start + size), True
        back = buffer.back - core.memory
        if start < back + buffer.page_bytes and start + size > back:
            buffer.filled = True
    watch_write(use, core, region.start, start, start + size, verb)
    return region


def check_free(use: Access, core: Core, buffer: Buffer, start: int, size: int) -> None:
    """A write from afar must know that the pages' last consumer has finished with them."""
    first, consumer = (start - buffer.start) // buffer.page_bytes, buffer.consumer
    for number in range(first, (start + size - 1 - buffer.start) // buffer.page_bytes + 1):
        page = buffer.ring[number]
        ahead = number - buffer.read_page + (buffer.pages if number < buffer.read_page else 0)
        held = ahead < buffer.pushed - buffer.popped
        if consumer and page.used and not held:
            # What another chip knows is only bounded, so the modelled time counts against it too.
            unreserved = buffer.popped + ahead >= max(buffer.pages, buffer.reserved)
            early = not use.actor.thread and unreserved and page.time > core.chip.now + 1
            held = early or not knows(use.actor, consumer.actor.slot, page.used)
            if not held:
                rely(use.actor, consumer.actor.slot, page.used)
        if held:
            raise Fault(
                use.actor.thread,
                f"writes over page {number} of circular buffer {buffer.index} on {core:core} before it is popped, "
                f"for all that it knows ({buffer:buffer})",
                "Send only after every receiver has reserved the space and said so.",
            )


def check_packed(use: Access, core: Core, buffer: Buffer, start: int, size: int) -> None:
    """A read from afar must know of the push, if that is all that tells of the pages' writing."""
    if buffer.producer and buffer.producer.kind == Kind.COMPUTE:
        first = (start - buffer.start) // buffer.page_bytes
        for number in range(first, (start + size - 1 - buffer.start) // buffer.page_bytes + 1):
            if not knows(use.actor, LANES * core.number + PACK_LANE, buffer.ring[number].pushed):
                if buffer.ring[number].pushed:
                    raise Fault(
                        use.actor.thread,
                        f"reads page {number} of circular buffer {buffer.index} on {core:core} before it is pushed, "
                        f"for all that it knows ({buffer:buffer})",
                        "A kernel on that core must wait for the page, and then signal the reader.",
                    )


def is_written(core: Core, base: int, start: int, end: int) -> bool:
    """Of a buffer's pages: since they were last popped."""
    while start < end:
        item = head(cell_at(core, base, start), True).next
        while item:
            if item.start < end and item.end > start:
                return True
            item = item.next
        start = cell_end(base, start)
    return False


def check_push(thread: Thread, use: Access, buffer: Buffer, start: int, end: int) -> None:
    """Where every use of the pages is watched anyway, only the pusher's own reads count."""
    core, packs = thread.core, thread.kind == Kind.COMPUTE and not buffer.exposed
    while start < end:
        cell, stop = cell_at(core, buffer.start, start), min(end, cell_end(buffer.start, start))
        item = unfinished(cell, True, use.actor, start, stop)
        if item and (not buffer.exposed or (item.actor is use.actor and item.flags & Use.FILL)):
            races(use, core, start, item, "pushes")
        item = unfinished(cell, False, use.actor, start, stop) if packs else item
        if item and packs:
            races(use, core, start, item, "packs into")
        start = stop


def check_pop(thread: Thread, buffer: Buffer, start: int, end: int) -> None:
    """From here on the buffer's own rules guard the pages, unless something else lies over them."""
    chip, core = thread.chip, thread.core
    use = begin(chip, thread.actor, None, Use.POP | (Use.KEEP if buffer.exposed else 0))
    while start < end:
        cell, stop = cell_at(core, buffer.start, start), min(end, cell_end(buffer.start, start))
        item = overwrite(chip, cell, use, start, stop)
        if item:
            races(use, core, start, item, "pops")
        start = stop


def check_engine(thread: Thread, buffers: int) -> None:
    """A compute call has used these buffers, which lie over arrays or over each other."""
    chip, core, index = thread.chip, thread.core, 0
    while buffers:
        buffer = core.buffers[index]
        for writing in range(2 if buffers & 1 else 0):
            start, end = buffer.used[2 * writing] - core.memory, buffer.used[2 * writing + 1] - core.memory
            actor, noted = core.actors[PACK_LANE] if writing else thread.actor, buffer.noted[writing]
            if not buffer.used[2 * writing + 1]:
                continue
            buffer.used[2 * writing + 1] = 0
            if noted.tick != tick_of(actor) or start > noted.end or start < noted.start:
                noted.tick, noted.start, noted.end = tick_of(actor), start, start
            if end <= noted.end:
                continue
            if writing:
                watch_write(begin(chip, actor, None, Use.PACK), core, buffer.start, noted.end, end, "packs into")
                buffer.noted[0].tick = 0
            else:
                watch_read(begin(chip, actor, None, Use.UNPACK), core, buffer.start, noted.end, end, "unpacks")
            noted.end = end
        buffers, index = buffers >> 1 & (1 << 63) - 1, index + 1


def delivery(use: Access, core: Core, parent: Batch) -> Batch:
    """The batch of a write to this core, which `vouch` can find again."""
    chip = core.chip
    if not address_of(core.inbox):
        core.inbox = array(int, allocate(chip, 8 * actor_count(chip), True))
        memset(address_of(core.inbox), 0, 8 * actor_count(chip))
    newest, flags = at(Batch, core.inbox[use.actor.slot]), use.flags & ORDERING
    if newest and newest.parent is parent and newest.issued == use.tick and newest.flags == flags:
        return newest
    batch = new_batch(chip)
    batch.parent, batch.issued, batch.flags, batch.home = parent, use.tick, flags, LANES * core.number
    parent.references += 1
    batch.after[0], batch.link = address_of(newest), address_of(core.inbox) + 8 * use.actor.slot
    if newest:
        newest.link = address_of(batch.after)
    core.inbox[use.actor.slot] = address_of(batch)
    return batch


def vouch(core: Core, signal: Access, lane: int, time: int) -> bool:
    """An actor has seen a signal, and so the writes that went the same way before it. False if there were none."""
    found = False
    batch = at(Batch, core.inbox[signal.actor.slot] if address_of(core.inbox) else 0)
    while batch:
        if batch.issued <= signal.tick and batch.flags == signal.flags & ORDERING:
            if batch.seen[lane]:
                break
            batch.seen[lane], found = time, True
        batch = at(Batch, batch.after[0])
    return found
