"""Times packets on the two NoCs and in the DRAM banks.

A packet waits in its source's port. When its turn comes it claims each link of its route for as long as it takes to
pass. If its head must wait, its tail holds the links behind, as in any wormhole-routed network.
"""

from accelc.backends.tensix.emulator.isa import TAG_SHIFT, Flag
from accelc.backends.tensix.emulator.machine.events import PORT_ORDER, SIGNAL_ORDER, allocate, resume, schedule
from accelc.backends.tensix.emulator.machine.order import release
from accelc.backends.tensix.emulator.machine.state import TAGS, Bank, Chip, Core, Interface, Link, Packet, Port, Wait
from accelc.backends.tensix.emulator.subset.language import address_of, array, at, inline, memmove, memset, size_of


def new_packet(chip: Chip) -> Packet:
    packet = chip.free_packets
    if packet:
        chip.free_packets = packet.next
    else:
        packet = at(Packet, allocate(chip, size_of(Packet), False))
    memset(address_of(packet), 0, size_of(Packet))
    return packet


def recycle(chip: Chip, packet: Packet) -> None:
    if packet.era == chip.era:
        release(chip, packet.stamp[0].heard)
    packet.next, chip.free_packets = chip.free_packets, packet


def enqueue(chip: Chip, port: Port, packet: Packet) -> None:
    if port.first:
        port.last.next = packet
    else:
        port.first = packet
        schedule(chip, max(packet.ready, port.free), PORT_ORDER + port.order, address_of(port))
    port.last, port.count = packet, port.count + 1


@inline
def steps(start: int, end: int, size: int, noc: int) -> int:
    """Round one ring. NoC1 runs backwards."""
    count = start - end if noc else end - start
    return count + size if count < 0 else count


def hops(chip: Chip, noc: int, source: int, target: int) -> int:
    across = steps(source & 63, target & 63, chip.geometry.width, noc)
    return across + steps(source >> 6, target >> 6, chip.geometry.height, noc)


def latency(chip: Chip, noc: int, source: int, target: int) -> float:
    """Of a single flit, such as a request or an acknowledgement, which has a virtual channel of its own."""
    return hops(chip, noc, source, target) * chip.costs.hop + chip.costs.interface


def flits(chip: Chip, size: int) -> int:
    return (size + chip.geometry.flit_bytes - 1) // chip.geometry.flit_bytes


@inline
def link_at(chip: Chip, noc: int, axis: int, position: int) -> Link:
    geometry = chip.geometry
    return chip.links[((noc * 2 + axis) * geometry.height + (position >> 6)) * geometry.width + (position & 63)]


@inline
def neighbour(chip: Chip, noc: int, axis: int, position: int) -> int:
    size, unit = chip.geometry.height if axis else chip.geometry.width, 64 if axis else 1
    coordinate = position >> 6 if axis else position & 63
    if noc:
        return position - unit if coordinate else position + (size - 1) * unit
    return position + unit if coordinate < size - 1 else position - coordinate * unit


@inline
def claim(link: Link, head: float, duration: float, now: float) -> float:
    """When a packet that reaches the link at `head` enters it."""
    link.busy += duration
    if head >= link.free:
        if head - link.free > link.gap_end - max(link.gap_start, now):
            link.gap_start, link.gap_end = link.free, head
        link.free = head + duration
        return head
    early = max(head, link.gap_start)
    if early + duration <= link.gap_end:
        link.gap_start = early + duration
        return early
    head = link.free
    link.free = head + duration
    return head


def advance_head(
    chip: Chip, port: Port, target: int, sink: Link, start: float, duration: float, in_line: bool
) -> float:
    """Claims a packet's route, and gives the time at which its head would arrive if hops took no time.

    Packets are timed in the order in which they set out. With hops, one from afar would shut out a nearer one that
    really gets there first. Writes share one virtual channel, so they are `in_line`: each leaves a router only after
    the one ahead of it, wherever that is bound.
    """
    machine, noc = chip.machine, port.noc
    position, head, count = port.position, start, 0
    for turn in range(2):
        axis = turn ^ noc
        mask = 63 << 6 if axis else 63
        while (position ^ target) & mask:
            link = link_at(chip, noc, axis, position)
            head = claim(link, head, duration, start)
            machine.path[count], machine.heads[count] = address_of(link), head
            if in_line and link.free == head + duration:
                head = max(head, link.drained)
            position, count = neighbour(chip, noc, axis, position), count + 1
    machine.hops = count
    return claim(sink, head, duration, start)


def hold_route(chip: Chip, port: Port, start: float, duration: float, head: float, in_line: bool) -> None:
    """The packet that was just routed keeps its links until its tail has passed them."""
    machine, tail = chip.machine, head + duration
    buffer = chip.costs.router_buffer if in_line else chip.costs.reply_buffer
    for behind in range(machine.hops if head > start + (0.0 if in_line else buffer) else 0):
        index = machine.hops - 1 - behind
        link, passed, left = at(Link, machine.path[index]), machine.heads[index] + duration, tail
        tail = max(passed, tail - buffer)
        if link.free == passed:
            link.free = tail + (chip.costs.restart * duration if in_line and tail > passed else 0.0)
            if in_line:
                link.drained = left
    port.free = max(start + duration, tail - buffer)


def travel(chip: Chip, port: Port, target: int, sink: Link, start: float, duration: float, in_line: bool) -> float:
    """Sends a packet from a port, and gives the time at which its head arrives."""
    head = advance_head(chip, port, target, sink, start, duration, in_line)
    hold_route(chip, port, start, duration, head, in_line)
    return head + chip.machine.hops * chip.costs.hop


def use_bank(chip: Chip, bank: Bank, time: float, service: float, size: int, writing: bool) -> float:
    """When the bank starts to move data."""
    turning = chip.costs.dram_turnaround if bank.writing != writing else 0.0
    bank.writing = writing
    bank.busy += service
    chip.dram_bytes += size
    return claim(bank.channel[0], time, turning + service, chip.now) + turning


def write_to_bank(chip: Chip, port: Port, number: int, size: int, start: float) -> float:
    """Gives the time at which the bank has taken the data."""
    bank, costs = chip.banks[number], chip.costs
    duration = flits(chip, size) * costs.dram_write_flit + costs.packet_gap
    least = costs.dram_short_write if size < costs.dram_burst else costs.dram_write_request
    service = max(size / costs.dram_write_rate, least)
    head = advance_head(chip, port, bank.ports[port.noc].position, bank.inbound[port.noc], start, duration, True)
    written = use_bank(chip, bank, head, service, size, True) + service
    hold_route(chip, port, start, duration, max(head, written - costs.dram_buffer - duration), True)
    taken = max(head + duration, written - costs.dram_early_acknowledge)
    return taken + chip.machine.hops * costs.hop + costs.dram_write_latency


def write_to_core(chip: Chip, port: Port, core: Core, size: int, start: float) -> float:
    duration = flits(chip, size) * chip.costs.flit + chip.costs.packet_gap
    sink = core.interfaces[port.noc].inbound[0]
    return travel(chip, port, core.position, sink, start, duration, True) + duration + chip.costs.interface


def serve(chip: Chip, port: Port) -> None:
    """Sends the port's first packet. That settles all of its times."""
    packet = port.first
    assert packet
    issuer, start = packet.issuer, max(packet.ready, port.free)
    chip.noc_bytes += packet.size
    if packet.reading:
        answer(chip, port, packet, start)
    else:
        if packet.flags & Flag.MULTICAST:
            acknowledged = broadcast(chip, port, packet, start)
        else:
            acknowledged = unicast(chip, port, packet, start)
        issuer.sent_at = port.free
        if not packet.flags & Flag.POSTED:
            issuer.acknowledged_at = max(issuer.acknowledged_at, acknowledged)
        issuer.queued_writes[0] -= 1
    issuer.queued -= 1
    wake_issuer(issuer)
    port.first, port.count = packet.next, port.count - 1
    if packet.next:
        schedule(chip, max(packet.next.ready, port.free), PORT_ORDER + port.order, address_of(port))
    recycle(chip, packet)


def wake_issuer(interface: Interface) -> None:
    """A thread that waits for transfers watches one of the interface's counts."""
    thread = interface.user
    if thread and thread.waiting == Wait.TRANSFERS and array(int, thread.subject)[0] <= thread.amount:
        resume(thread, thread.clock)


def answer(chip: Chip, port: Port, packet: Packet, start: float) -> None:
    issuer, costs, count = packet.issuer, chip.costs, flits(chip, packet.size)
    if port.bank >= 0:
        service = max(packet.size / costs.dram_read_rate, costs.dram_read_request)
        duration = count * (costs.crowded_flit if port.count > costs.request_room else costs.flit) + costs.packet_gap
        slower = max(0.0, service - duration)
        start = use_bank(chip, chip.banks[port.bank], start, service, packet.size, False)
        duration += slower * costs.dram_streaming
        late = slower * (1 - costs.dram_streaming)
    else:
        duration, late = count * costs.served_flit + costs.packet_gap, 0.0
    head = travel(chip, port, issuer.core.position, issuer.inbound[0], start, duration, False)
    port.free = max(port.free, start + duration + late)
    tag = packet.flags >> TAG_SHIFT & TAGS - 1
    issuer.read_at[tag] = max(issuer.read_at[tag], head + duration + late + costs.interface)
    issuer.queued_reads[tag] -= 1
    issuer.read_at[TAGS] = max(issuer.read_at[TAGS], issuer.read_at[tag])
    issuer.queued_reads[TAGS] -= 1


def unicast(chip: Chip, port: Port, packet: Packet, start: float) -> float:
    core = packet.core
    if not core:
        landed = write_to_bank(chip, port, packet.bank, packet.size, start) + chip.costs.interface
        return landed + latency(chip, port.noc, chip.banks[packet.bank].ports[port.noc].position, port.position)
    if packet.signal:
        port.free = start + 1 + chip.costs.packet_gap
        landed = port.free + latency(chip, port.noc, port.position, core.position)
    else:
        landed = write_to_core(chip, port, core, packet.size, start)
    return arrive(chip, packet, core, landed) + latency(chip, port.noc, core.position, port.position)


def arrive(chip: Chip, packet: Packet, core: Core, time: float) -> float:
    """Packets from one interface reach a core in order."""
    time = max(time, packet.issuer.arrival[core.number] + 1)
    packet.issuer.arrival[core.number] = time
    if packet.signal:
        copy = new_packet(chip)
        memmove(address_of(copy), address_of(packet), size_of(Packet))
        clock = copy.stamp[0].heard
        if copy.era == chip.era and clock:
            clock.references += 1
        schedule_signal(chip, copy, core, time)
    return time


def schedule_signal(chip: Chip, packet: Packet, core: Core, time: float) -> None:
    packet.core, packet.ready = core, time
    chip.signals += 1
    schedule(chip, time, SIGNAL_ORDER + chip.signals % SIGNAL_ORDER, address_of(packet))


def broadcast(chip: Chip, port: Port, packet: Packet, start: float) -> float:
    """A multicast runs along its first axis and branches along the other. It has its own virtual channel."""
    costs, geometry, noc, issuer = chip.costs, chip.geometry, port.noc, packet.issuer
    low, high = packet.corners >> 12, packet.corners & 0xFFF
    across = reach(port.position & 63, low & 63, high & 63, geometry.width, noc)
    down = reach(port.position >> 6, low >> 6, high >> 6, geometry.height, noc)
    if not issuer.path_held:
        start += (across + down) * costs.multicast_reserve_hop
    issuer.path_held = packet.flags & Flag.LINKED != 0
    duration = flits(chip, packet.size) * costs.flit + costs.packet_gap
    spine, spine_head, acknowledged, delay = port.position, start, 0.0, 0.0
    for along in range((down if noc else across) + 1):
        position, head = spine, spine_head
        on_spine = low >> 6 <= spine >> 6 <= high >> 6 if noc else low & 63 <= spine & 63 <= high & 63
        for out in range((across if noc else down) + 1 if on_spine else 0):
            if out:
                head = cross(chip, link_at(chip, noc, 1 - noc, position), packet, head, duration)
                position = neighbour(chip, noc, 1 - noc, position)
            number = geometry.core_on[position]
            inside = low & 63 <= position & 63 <= high & 63 and low >> 6 <= position >> 6 <= high >> 6
            if number >= 0 and inside and (position != port.position or packet.flags & Flag.LOOPBACK):
                landed = arrive(
                    chip, packet, chip.cores[number], head + (along + out) * costs.hop + duration + costs.interface
                )
                acknowledged = max(acknowledged, landed + latency(chip, noc, position, port.position))
                delay = max(delay, head - start)
        if along < (down if noc else across):
            spine_head = cross(chip, link_at(chip, noc, noc, spine), packet, spine_head, duration)
            spine = neighbour(chip, noc, noc, spine)
    acknowledging = packet.receivers * costs.multicast_acknowledge if issuer.path_held else 0.0
    port.free = start + duration + max(acknowledging, delay - costs.router_buffer * (across + down))
    return acknowledged


def cross(chip: Chip, link: Link, packet: Packet, head: float, duration: float) -> float:
    return head if packet.signal else claim(link, head, duration, chip.now)


def reach(start: int, low: int, high: int, size: int, noc: int) -> int:
    """The hops round one ring that pass every coordinate from low to high."""
    entry, last = high if noc else low, low if noc else high
    return size - 1 if low <= start <= high and start != entry else steps(start, last, size, noc)
