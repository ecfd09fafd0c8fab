"""What has happened to the bytes of one cell, and whether a new access races with it.

Data is copied when a transfer is issued. That cannot be told from the chip's behaviour, because every use of the
bytes that the program has not ordered after the transfer's end is a fault.
"""

from accelc.backends.tensix.emulator.isa import CHANNEL_SHIFT, Flag
from accelc.backends.tensix.emulator.machine.counts import rely
from accelc.backends.tensix.emulator.machine.ledger import Access, Actor, Batch, Cell, Pool, Use
from accelc.backends.tensix.emulator.machine.order import give_back, is_over, release_batch, take, tick_of
from accelc.backends.tensix.emulator.machine.state import Chip, Thread
from accelc.backends.tensix.emulator.subset.language import U8, address_of, array, at, inline, memmove, memset, size_of

ORDERING = Flag.NOC1 | Flag.MULTICAST | 7 << CHANNEL_SHIFT  # packets keep their order only if these agree
MAX_READS = 512  # of a cell; then the older half is forgotten
MAX_SAMPLES = 8  # scattered loads and stores that a cell remembers of one tick
RECENT_READS = 4  # those that a new read may replace
RECENT_SENDS = 24  # more for a write's source, since all of a core's packet headers take turns in one cell


@inline
def no_access() -> Access | None:
    """None, with the type that a variable is to have."""
    return None


@inline
def begin(chip: Chip, actor: Actor, batch: Batch | None, flags: int) -> Access:
    """Describes the access that the actor is about to make, until the next is begun."""
    use = chip.use[0]
    use.actor, use.batch, use.flags, use.tick = actor, batch, flags, tick_of(actor)
    use.pc = at(Thread, actor.thread).pc if actor.thread else 0
    return use


@inline
def current(chip: Chip, cell: Cell) -> Cell:
    if cell.era != chip.era:
        memset(address_of(cell), 0, size_of(Cell))
        cell.era = chip.era
    return cell


@inline
def head(cell: Cell, writes: bool) -> Access:
    """A stand-in whose `next` is the first of the cell's reads or writes."""
    return at(Access, address_of(cell.lists) + 8 * writes)


@inline
def units(start: int, end: int) -> int:
    count, first = (end - 1 >> 5) - (start >> 5) + 1, start >> 5 & 63
    bits = (1 << min(count, 63)) - 1
    return -1 if count > 63 else bits << first | bits >> 1 >> 63 - first


@inline
def is_settled(cell: Cell, actor: Actor, writing: bool) -> bool:
    return cell.settled[writing] == actor.slot + 1


@inline
def unfinished(cell: Cell, writes: bool, actor: Actor, start: int, end: int) -> Access | None:
    """One of the reads or writes of these bytes that may still be under way, for all that the actor knows."""
    item = head(cell, writes).next
    while item:
        if item.start < end and item.end > start:
            if not is_over(actor, item):
                return item
            rely(actor, item.actor.slot, item.tick)
        item = item.next
    return None


def drop(chip: Chip, previous: Access, item: Access) -> None:
    previous.next = item.next
    release_batch(chip, item.batch)
    give_back(chip, Pool.ACCESS, address_of(item))


@inline
def is_harmless(use: Access, item: Access) -> bool:
    """Of two accesses that nothing orders."""
    if use.flags & Use.POP:
        return item.actor is not use.actor or not item.flags & Use.SEND
    return use.flags & Use.STORE != 0 and item.flags & Use.LOAD != 0  # a flag, which that load polls


@inline
def follows(use: Access, item: Access) -> bool:
    if item.actor is use.actor and item.flags & use.flags & Use.LAND and not (item.flags ^ use.flags) & ORDERING:
        return True  # two writes in one queue
    if not is_over(use.actor, item):
        return False
    if not use.flags & Use.POP:
        rely(use.actor, item.actor.slot, item.tick)
    return True


def supersede(chip: Chip, cell: Cell, writes: bool, use: Access, start: int, end: int) -> Access | None:
    """Forgets the reads or writes of these bytes that are ordered before `use`, and gives one that races with it."""
    previous, racing = head(cell, writes), no_access()
    item = previous.next
    while item:
        if item.start < end and item.end > start:
            if not follows(use, item):
                racing = racing if is_harmless(use, item) else item
            elif use.flags & Use.KEEP:
                pass
            elif item.start >= start and item.end <= end:
                cell.reads -= not writes
                drop(chip, previous, item)
                item = previous
            elif item.start >= start:
                item.start = end
            elif item.end <= end:
                item.end = start
        previous, item = item, item.next
    if not cell.lists[1]:
        cell.written = 0
    return racing


@inline
def overwrite(chip: Chip, cell: Cell, use: Access, start: int, end: int) -> Access | None:
    """Gives a read that the write may overtake, or else a write that it races with."""
    read = supersede(chip, cell, False, use, start, end) if cell.lists[0] else no_access()
    if read or not cell.written & units(start, end):
        return read
    return supersede(chip, cell, True, use, start, end)


@inline
def extends(item: Access | None, use: Access, start: int, end: int) -> bool:
    """Makes `item` stand for `use` too, if they differ only in their bytes, and those touch."""
    if not item or item.batch is not use.batch or item.actor is not use.actor or item.flags != use.flags:
        return False
    if item.tick != use.tick or start > item.end or end < item.start:
        return False
    item.start, item.end = min(item.start, start), max(item.end, end)
    return True


def remember(chip: Chip, cell: Cell, writing: bool, use: Access, start: int, end: int) -> None:
    for level in range(not writing, 2):
        if use.batch or not is_settled(cell, use.actor, level > 0):
            cell.settled[level] = 0
    if use.flags & Use.STORE:  # the check of its window left the cell as it was
        overwrite(chip, cell, use, start, end)
    first = head(cell, writing)
    if not extends(first.next, use, start, end):
        if use.flags & (Use.LOAD | Use.STORE):
            cell.samples, cell.sampled = cell.samples if cell.sampled == use.tick else 0, use.tick
            if cell.samples == MAX_SAMPLES:
                return
            cell.samples += 1
        if not writing:
            make_room(chip, cell, use, start, end)
        added = at(Access, take(chip, Pool.ACCESS, size_of(Access)))
        memmove(address_of(added), address_of(use), size_of(Access))
        added.next, added.start, added.end = first.next, start, end
        first.next = added
        if use.batch:
            use.batch.references += 1
    if writing:
        cell.written |= units(start, end)


@inline
def make_room(chip: Chip, cell: Cell, use: Access, start: int, end: int) -> None:
    """For a read, which stands for the actor's own earlier ones of the same bytes."""
    previous, full = head(cell, False), cell.reads >= MAX_READS
    for index in range(MAX_READS if full else RECENT_SENDS if use.flags & Use.SEND else RECENT_READS):
        item = previous.next
        if not item:
            break
        inside = item.actor is use.actor and item.start >= start and item.end <= end
        if index >= MAX_READS // 2 or (inside and (item.batch is use.batch or is_over(use.actor, item))):
            drop(chip, previous, item)
            cell.reads -= 1
        else:
            previous = item
    cell.reads += 1


def checksum(address: int, size: int) -> int:
    """Two writes that nothing orders do no harm if they bring the same bytes."""
    total = 0
    for index in range(size):
        total = (total ^ array(U8, address)[index]) * 0x100000001B3
    return total
