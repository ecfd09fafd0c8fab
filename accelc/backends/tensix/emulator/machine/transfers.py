"""A kernel's reads, writes, atomics and barriers: their checks, their data, and the packets that time them."""

from accelc.backends.tensix.chips import L1_ALIGNMENT
from accelc.backends.tensix.emulator.isa import DRAM_ROW, TAG_SHIFT, Barrier, Flag
from accelc.backends.tensix.emulator.machine.access import refuse_unknown
from accelc.backends.tensix.emulator.machine.dram import read_dram, write_dram
from accelc.backends.tensix.emulator.machine.events import block, has_turn
from accelc.backends.tensix.emulator.machine.history import begin
from accelc.backends.tensix.emulator.machine.ledger import Access, Batch, Until, Use
from accelc.backends.tensix.emulator.machine.memory import buffer_at, copy_l1, load_word, prepared, region_of
from accelc.backends.tensix.emulator.machine.network import enqueue, latency, new_packet
from accelc.backends.tensix.emulator.machine.order import announce, new_batch, release_batch, tick_of
from accelc.backends.tensix.emulator.machine.plan import Kind, Region
from accelc.backends.tensix.emulator.machine.semaphores import (
    check_aligned,
    check_signal_target,
    is_semaphore,
    observe_from_afar,
)
from accelc.backends.tensix.emulator.machine.state import (
    KNOWN_OFFSET,
    TAGS,
    Buffer,
    Chip,
    Core,
    Interface,
    Packet,
    Thread,
    Wait,
)
from accelc.backends.tensix.emulator.machine.watcher import check_clash, check_read, check_write, delivery
from accelc.backends.tensix.emulator.subset.language import U8, Fault, address_of, array, at, inline, memmove, size_of

MAX_QUEUED = 256  # packets of one interface; the kernel stalls beyond that
MAX_TRANSFER = 1 << 21
POSTED = 1 << TAGS  # such writes get no acknowledgement, so no barrier covers them
ALL_TAGS = POSTED - 1


def interface_of(thread: Thread, noc: int) -> Interface:
    interface = thread.core.interfaces[noc]
    if interface.user is not thread:
        if thread.kind == Kind.COMPUTE:
            raise Fault(thread, "uses the NoC, which only data-movement kernels can")
        if interface.user:
            raise Fault(
                thread,
                f"uses NoC{noc}, as {interface.user:thread} does too",
                "They would share its command slots and counters. Keep each data-movement kernel on its own NoC.",
            )
        interface.user = thread
    return interface


@inline
def batch_for(thread: Thread, interface: Interface, until: int, flags: int) -> Batch:
    tag = TAGS if flags & Flag.POSTED else flags >> TAG_SHIFT & TAGS - 1
    index = until * (TAGS + 1) + tag
    if not interface.unfinished[until] >> tag & 1:
        interface.unfinished[until] |= 1 << tag
        interface.batches[index] = address_of(new_batch(thread.chip))
        at(Batch, interface.batches[index]).references = 1
    batch = at(Batch, interface.batches[index])
    batch.pc = thread.pc
    return batch


def finish_batches(thread: Thread, interface: Interface, until: int, tags: int) -> None:
    tags &= interface.unfinished[until]
    interface.unfinished[until] ^= tags
    index = until * (TAGS + 1)
    while tags:
        if tags & 1:
            batch = at(Batch, interface.batches[index])
            batch.done = tick_of(thread.actor)
            if until == Until.SENT and batch.references > 1:
                thread.actor.used = batch.done
            release_batch(thread.chip, batch)
        tags, index = tags >> 1, index + 1


@inline
def count_is_zero(thread: Thread, count: int) -> bool:
    """Blocks the thread until the count at this address is."""
    return not array(int, count)[0] or block(thread, Wait.TRANSFERS, count, 0)


def can_issue(thread: Thread, interface: Interface) -> bool:
    if interface.queued >= MAX_QUEUED:
        return block(thread, Wait.TRANSFERS, address_of(interface), MAX_QUEUED // 2)
    return has_turn(thread)


def check_command(thread: Thread, interface: Interface, size: int, flags: int, rectangle: int) -> None:
    if not size or size > MAX_TRANSFER:
        raise Fault(thread, f"issues a transfer of {size} bytes", "One of no bytes hangs the NoC; none can exceed L1.")
    if flags & Flag.ONE_PACKET and size > thread.chip.geometry.packet_bytes:
        raise Fault(thread, f"sends {size} bytes as one packet, which holds {thread.chip.geometry.packet_bytes}")
    if interface.chain and interface.chain != rectangle:
        raise Fault(
            thread,
            "issues a transfer elsewhere while its chain of linked multicasts is open",
            "End the chain with an unlinked multicast to the same rectangle first.",
        )


def check_congruent(thread: Thread | None, source: int, target: int, alignment: int) -> None:
    if (source ^ target) & alignment - 1:
        raise Fault(
            thread,
            f"transfers from {source:#x} to {target:#x}, which are not equal modulo {alignment}",
            "The NoC cannot shift data within a flit, and would move the wrong bytes.",
        )


@inline
def bank_of(chip: Chip, high: int) -> int:
    """The DRAM bank that the upper word of a NoC address names, or -1."""
    bank = high >> 4 & 63
    return bank if high >> 10 == DRAM_ROW and bank < chip.geometry.banks and not high & 15 else -1


def core_number(chip: Chip, thread: Thread | None, coordinates: int) -> int:
    number = chip.geometry.core_at[coordinates]
    if number < 0:
        raise Fault(
            thread,
            f"addresses ({coordinates & 63}, {coordinates >> 6}) on the NoC, where there is no worker core",
            f"The NoC takes translated coordinates, not logical ones: core (0, 0) is at "
            f"({chip.geometry.translated[0] & 63}, {chip.geometry.translated[0] >> 6}).",
        )
    return number


def core_of(chip: Chip, thread: Thread | None, high: int) -> Core:
    if high >> 16 or high & 15:
        raise Fault(thread, f"uses a NoC address whose upper word is {high:#x}, which names no single core or bank")
    return prepared(chip, core_number(chip, thread, high >> 4))


def read(thread: Thread, address: int, high: int, to: int, size: int, flags: int) -> bool:
    chip, core, noc = thread.chip, thread.core, flags & Flag.NOC1
    interface = interface_of(thread, noc)
    if not can_issue(thread, interface):
        return False
    check_command(thread, interface, size, flags, 0)
    use = begin(chip, thread.actor, batch_for(thread, interface, Until.READ, flags), Use.FILL)
    check_write(use, core, to, size, "reads into")
    use.flags = Use.FETCH
    bank = bank_of(chip, high)
    if bank >= 0:
        check_congruent(thread, address, to, chip.geometry.dram_alignment)
        read_dram(use, core, bank, address, to, size)
        port, delay = chip.banks[bank].ports[noc], chip.costs.dram_read_latency
    else:
        source = core_of(chip, thread, high)
        check_congruent(thread, address, to, L1_ALIGNMENT)
        if is_semaphore(chip, address):
            region_of(source, address, size, thread, "reads")
            observe_from_afar(thread, source, address - address % 4)
        else:
            check_read(use, source, address, size, "reads")
        copy_l1(core, to, source, address, size)
        port, delay = source.interfaces[noc].port[0], 0.0
    check_clash(use, core, "reads into")
    tag = flags >> TAG_SHIFT & TAGS - 1
    delay += latency(chip, noc, core.position, port.position)
    while size:
        packet = issue(thread, interface, size, flags, chip.costs.read_issue)
        packet.reading, packet.ready = True, thread.clock + delay
        interface.queued_reads[tag] += 1
        interface.queued_reads[TAGS] += 1
        size -= packet.size
        enqueue(chip, port, packet)
    return True


def issue(thread: Thread, interface: Interface, size: int, flags: int, cycles: float) -> Packet:
    """The next packet of a transfer that has `size` bytes to go."""
    chip = thread.chip
    thread.clock += cycles * chip.costs.stateful_share if flags & Flag.STATEFUL else cycles
    packet = new_packet(chip)
    packet.issuer, packet.flags, packet.ready = interface, flags, thread.clock
    packet.size = min(size, chip.geometry.packet_bytes)
    interface.queued += 1
    return packet


def write(thread: Thread, source: int, address: int, high: int, size: int, flags: int, receivers: int) -> bool:
    """A write to a semaphore is a signal: it takes effect when it arrives."""
    chip, core = thread.chip, thread.core
    interface = interface_of(thread, flags & Flag.NOC1)
    if not can_issue(thread, interface):
        return False
    check_command(thread, interface, size, flags, high if flags & Flag.MULTICAST else 0)
    to_l1 = flags & Flag.MULTICAST or bank_of(chip, high) < 0
    batch = batch_for(thread, interface, Until.SENT, flags)
    check_read(begin(chip, thread.actor, batch, Use.SEND | (Use.TO_L1 if to_l1 else 0)), core, source, size, "sends")
    check_congruent(thread, source, address, L1_ALIGNMENT)
    if to_l1 and size == 4 and (flags & Flag.SEMAPHORE or is_semaphore(chip, address)):
        check_aligned(thread, source)
        if chip.machine.blind and not array(U8, core.memory + KNOWN_OFFSET + source)[0]:
            refuse_unknown(thread, "sends a semaphore value that")
        send(thread, interface, -1, address, high, load_word(core, source), flags, receivers)
    else:
        send(thread, interface, source, address, high, size, flags, receivers)
    return True


def signal(thread: Thread, address: int, high: int, value: int, flags: int, receivers: int) -> bool:
    """An atomic increment, or a write of an immediate word."""
    chip = thread.chip
    interface = interface_of(thread, flags & Flag.NOC1)
    if not can_issue(thread, interface):
        return False
    check_command(thread, interface, 4, flags, high if flags & Flag.MULTICAST else 0)
    if not flags & Flag.MULTICAST and bank_of(chip, high) >= 0:
        raise Fault(thread, "sends an atomic or an inline write to DRAM, but only L1 takes those")
    send(thread, interface, -1, address, high, value, flags, receivers)
    return True


def send(
    thread: Thread, interface: Interface, source: int, address: int, high: int, amount: int, flags: int, receivers: int
) -> None:
    """Sends `amount` bytes from `source` or, if that is -1, the word `amount`."""
    chip, target, bank, corners = thread.chip, thread.core, -1, 0
    use = begin(chip, thread.actor, None, flags | Use.LAND)
    if not flags & Flag.INCREMENT:
        use.batch = batch_for(thread, interface, Until.LANDED, flags)
    elif not flags & Flag.POSTED:
        interface.atomic_pc = thread.pc
    if flags & Flag.MULTICAST:
        corners = multicast(thread, interface, source, address, high, amount, flags, receivers)
    else:
        bank = bank_of(chip, high)
        if bank >= 0:
            write_dram(chip, use, bank, address, thread.core.memory + source, amount)
        else:
            target = core_of(chip, thread, high)
            deposit(thread, target, source, address, amount)
    size = amount if source >= 0 else 4
    while size:
        packet = issue(
            thread, interface, size, flags, chip.costs.write_issue if bank < 0 else chip.costs.dram_write_issue
        )
        packet.core = target if bank < 0 else None
        packet.bank, packet.corners, packet.receivers = bank, corners, receivers
        packet.signal, packet.address, packet.value = source < 0, address, amount
        if packet.signal:
            stamp_signal(chip, packet, use)
        interface.queued_writes[0] += 1
        size -= packet.size
        enqueue(chip, interface.port[0], packet)


def stamp_signal(chip: Chip, packet: Packet, use: Access) -> None:
    memmove(address_of(packet.sent), address_of(use), size_of(Access))
    packet.era, packet.stamp[0].heard = chip.era, announce(chip, use.actor)


def land(use: Access, core: Core, address: int, size: int) -> Region:
    """Checks a write to a core, which `check_clash` must follow."""
    parent = use.batch
    assert parent
    use.batch = delivery(use, core, parent)
    use.batch.references += 1
    region = check_write(use, core, address, size, "writes")
    release_batch(core.chip, use.batch)
    use.batch = parent
    return region


def deposit(thread: Thread, target: Core, source: int, address: int, size: int) -> None:
    """Does at one core what `send` has begun."""
    if source < 0:
        check_signal_target(thread, target, address)
        return
    use = thread.chip.use[0]
    region = land(use, target, address, size)
    copy_l1(target, address, thread.core, source, size)
    check_clash(use, target, "writes")
    if region.buffer >= 0:
        expect_push(target.buffers[region.buffer], address)
    if use.flags & Flag.MULTICAST:  # the sender most likely means the buffer that it has at this address itself
        meant = buffer_at(thread.core, address)
        if meant >= 0 and meant != region.buffer and target.buffers[meant].pages:
            expect_push(target.buffers[meant], address)


@inline
def expect_push(buffer: Buffer, address: int) -> None:
    buffer.received = buffer.received if buffer.received else address


def multicast(
    thread: Thread, interface: Interface, source: int, address: int, high: int, size: int, flags: int, receivers: int
) -> int:
    """Gives the rectangle's physical corners."""
    chip, columns, noc = thread.chip, thread.chip.geometry.columns, flags & Flag.NOC1
    start, end = core_number(chip, thread, high >> 16 & 0xFFF), core_number(chip, thread, high >> 4 & 0xFFF)
    first, last = end if noc else start, start if noc else end
    if first % columns > last % columns or first // columns > last // columns:
        raise Fault(
            thread,
            f"multicasts on NoC{noc} from {chip.cores[start]:core} to {chip.cores[end]:core}, against its direction",
            "The start corner is the top left on NoC0, and the bottom right on NoC1.",
        )
    count, inside = 0, False
    for y in range(first // columns, last // columns + 1):
        for number in range(y * columns + first % columns, y * columns + last % columns + 1):
            inside = inside or number == thread.core.number
            count += number != thread.core.number or flags & Flag.LOOPBACK != 0
    if flags & Flag.LOOPBACK and not inside:
        raise Fault(thread, "sends a loopback multicast to a rectangle that it is not in")
    if inside and first == last:
        raise Fault(thread, "multicasts to itself alone, which can hang the NoC", "Use a plain write.")
    if receivers != count:
        raise Fault(
            thread,
            f"gives num_dests = {receivers} to a multicast that {count} cores receive, so its barrier would hang",
            "The sender counts only in the loopback form.",
        )
    for y in range(first // columns, last // columns + 1):
        for number in range(y * columns + first % columns, y * columns + last % columns + 1):
            if number != thread.core.number or (flags & Flag.LOOPBACK and source != address):
                deposit(thread, prepared(chip, number), source, address, size)
    interface.chain, interface.chain_pc = high if flags & Flag.LINKED else 0, thread.pc
    return chip.cores[first].position << 12 | chip.cores[last].position


def barrier(thread: Thread, kind: int, noc: int, tag: int) -> bool:
    """A tag of TAGS stands for all of them, and one above that for the posted writes."""
    chip, interface = thread.chip, thread.core.interfaces[noc & 1]
    tags = 1 << tag if tag < TAGS else ALL_TAGS if tag == TAGS else POSTED
    if interface.user is not thread:
        thread.clock += chip.costs.barrier
        return True
    if kind == Barrier.READS:
        if not count_is_zero(thread, address_of(interface.queued_reads) + 8 * min(tag, TAGS)):
            return False
        thread.clock = max(thread.clock, interface.read_at[min(tag, TAGS)]) + chip.costs.barrier
        finish_batches(thread, interface, Until.READ, tags)
        return True
    if not count_is_zero(thread, address_of(interface.queued_writes)):
        return False
    thread.clock = max(thread.clock, interface.sent_at if kind == Barrier.FLUSH else interface.acknowledged_at)
    if kind != Barrier.FLUSH and not has_turn(thread):  # its own signals must have taken effect
        return False
    thread.clock += chip.costs.barrier
    if kind == Barrier.ATOMICS:
        interface.atomic_pc = 0
        return True
    finish_batches(thread, interface, Until.SENT, tags)
    if kind == Barrier.WRITES:
        finish_batches(thread, interface, Until.LANDED, tags & ALL_TAGS)
    return True


def check_nothing_in_flight(thread: Thread) -> None:
    for noc in range(2):
        interface = thread.core.interfaces[noc]
        if interface.user is not thread:
            continue
        check_finished(thread, interface, Until.READ, ALL_TAGS, "read", "noc_async_read_barrier")
        if interface.chain:
            thread.pc = interface.chain_pc
            raise Fault(thread, "returns with this chain open", "End it with an unlinked multicast.")
        check_finished(thread, interface, Until.LANDED, ALL_TAGS, "write", "noc_async_write_barrier")
        check_finished(thread, interface, Until.SENT, POSTED, "posted write", "noc_async_posted_writes_flushed")
        if interface.atomic_pc:
            returns_early(thread, interface.atomic_pc, "atomic", "noc_async_atomic_barrier")


def check_finished(thread: Thread, interface: Interface, until: int, tags: int, what: str, remedy: str) -> None:
    for tag in range(TAGS + 1 if interface.unfinished[until] & tags else 0):
        if interface.unfinished[until] & tags & 1 << tag:
            returns_early(thread, at(Batch, interface.batches[until * (TAGS + 1) + tag]).pc, what, remedy)


def returns_early(thread: Thread, pc: int, what: str, remedy: str) -> None:
    thread.pc = pc
    raise Fault(thread, f"returns with this {what:s} in flight", f"Call {remedy:s}() before returning.")
