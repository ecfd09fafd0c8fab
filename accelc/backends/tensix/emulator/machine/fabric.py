"""TT-Fabric: a router on each Ethernet link takes packets from one worker, and delivers or forwards what arrives.

A direction is twice the mesh axis, plus 1 if it leads to lower coordinates. Parallel links are separate routing
planes: a packet stays on the link number that it started on.
"""

from accelc.backends.tensix.chips import L1_ALIGNMENT
from accelc.backends.tensix.emulator.isa import HEADER_BYTES, Command, Flag
from accelc.backends.tensix.emulator.machine.dram import write_dram
from accelc.backends.tensix.emulator.machine.events import ARRIVAL_ORDER, has_turn, schedule
from accelc.backends.tensix.emulator.machine.history import begin
from accelc.backends.tensix.emulator.machine.ledger import LANES, Until, Use
from accelc.backends.tensix.emulator.machine.memory import poison
from accelc.backends.tensix.emulator.machine.network import (
    claim,
    flits,
    latency,
    new_packet,
    schedule_signal,
    travel,
    write_to_bank,
    write_to_core,
)
from accelc.backends.tensix.emulator.machine.order import (
    absorb,
    announce,
    learn,
    new_batch,
    release,
    release_batch,
    reset_actor,
    tick_of,
)
from accelc.backends.tensix.emulator.machine.plan import Program
from accelc.backends.tensix.emulator.machine.semaphores import check_aligned, check_signal_target
from accelc.backends.tensix.emulator.machine.state import (
    ROUTER_SLOTS,
    Chip,
    Frame,
    Header,
    Machine,
    Piece,
    Router,
    Thread,
)
from accelc.backends.tensix.emulator.machine.transfers import (
    bank_of,
    batch_for,
    check_congruent,
    core_number,
    core_of,
    interface_of,
    land,
    stamp_signal,
)
from accelc.backends.tensix.emulator.machine.watcher import check_clash, check_read
from accelc.backends.tensix.emulator.subset.language import (
    U32,
    Array,
    Fault,
    address_of,
    array,
    at,
    free,
    malloc,
    memmove,
    size_of,
)

LINE_HEADER_BYTES, MESH_HEADER_BYTES = 48, 96  # on the wire


def coordinate(program: Program, chip: int, axis: int) -> int:
    return chip % program.mesh[1] if axis else chip // program.mesh[1]


def neighbour(program: Program, chip: int, direction: int) -> int:
    """Or -1 at the mesh's edge."""
    axis = direction >> 1
    size, here = program.mesh[axis], coordinate(program, chip, axis)
    there = here - 1 if direction & 1 else here + 1
    if size == 1 or (not 0 <= there < size and not program.wraps[axis]):
        return -1
    return chip + ((there + size) % size - here) * (1 if axis else program.mesh[1])


def direction_to(program: Program, chip: int, target: int) -> int:
    """Dimension-ordered, and the shorter way round a ring."""
    axis = int(coordinate(program, chip, 0) == coordinate(program, target, 0))
    size, ahead = program.mesh[axis], coordinate(program, target, axis) - coordinate(program, chip, axis)
    backwards = 2 * ((ahead + size) % size) > size if program.wraps[axis] else ahead < 0
    return 2 * axis + backwards


def reset_routers(chip: Chip) -> None:
    """For a launch. A packet is taken to know all that any kernel here knew when it sent one."""
    chip.exported[0].heard = None
    for number in range(4 * chip.machine.program.links):
        reset_actor(chip.routers[number].actor[0], LANES * chip.geometry.cores + number)
        chip.routers[number].writes = None


def router_for(thread: Thread, number: int) -> Router:
    chip, program = thread.chip, thread.chip.machine.program
    if not program.uses_fabric or number >= 4 * program.links:
        raise Fault(thread, 'builds a fabric connection from runtime arguments that are not a {"fabric": ...}')
    if neighbour(program, chip.number, number & 3) < 0:
        raise Fault(thread, f"uses a fabric connection that leads off the mesh along axis {number >> 1 & 1}")
    return chip.routers[number]


def connect(thread: Thread, number: int, opening: int) -> bool:
    router = router_for(thread, number)
    if not has_turn(thread):
        return False
    if opening and router.user:
        raise Fault(
            thread,
            f"opens a fabric connection to a router that {router.user:thread} is connected to",
            "A router serves one worker at a time. Use another link, or wait until that one has closed.",
        )
    if not opening and router.user is not thread:
        raise Fault(thread, "closes a fabric connection that it has not opened")
    router.user = thread if opening else None
    thread.connections += 1 if opening else -1
    thread.clock += thread.chip.costs.connection
    return True


def decode(header: Header, words: Array[U32]) -> None:
    header.distance, header.range, header.device = words[0] & 0xFF, words[0] >> 8 & 0xFF, (words[0] >> 16) - 1
    header.by_device = header.device >= 0
    header.payload_bytes, header.piece_count = words[13] & 0xFFFFFF, words[13] >> 24
    for index in range(4):
        piece, target = header.pieces[index], words[3 * index + 2]
        piece.address, piece.amount = words[3 * index + 1], words[3 * index + 3]
        piece.high, piece.command = target & (1 << 30) - 1, target >> 30


def check_header(thread: Thread, header: Header, direction: int, source: int, size: int) -> None:
    chip, program = thread.chip, thread.chip.machine.program
    if not 1 <= header.piece_count <= 4 or header.payload_bytes != size:
        raise Fault(thread, f"sends {size} bytes under a packet header that is not set up for them")
    if size > chip.geometry.fabric_payload_bytes:
        raise Fault(thread, f"sends {size} bytes in a packet, which holds {chip.geometry.fabric_payload_bytes}")
    if header.by_device:
        if header.device >= program.mesh[0] * program.mesh[1] or header.device == chip.number:
            raise Fault(thread, f"sends a packet to chip {header.device}, which is not another chip of the mesh")
        if direction != direction_to(program, chip.number, header.device):
            raise Fault(
                thread,
                f"sends a packet for chip {header.device} through a router that does not lie on the way there",
                "Routes run along mesh axis 0 first, and take the shorter way round a ring.",
            )
    else:
        axis, hops = direction >> 1, header.distance + header.range - 1
        here = coordinate(program, chip.number, axis)
        room = (
            program.mesh[axis] - 1 if program.wraps[axis] else here if direction & 1 else program.mesh[axis] - 1 - here
        )
        if not header.distance or not header.range or hops > room:
            raise Fault(thread, f"sends a packet {header.distance} to {hops} hops away, where 1 to {room} are possible")
    check_congruent(thread, source if size else 0, 0, L1_ALIGNMENT)
    offset = 0
    for index in range(header.piece_count):
        offset += check_piece(thread, header.pieces[index], offset, size)


def check_piece(thread: Thread, piece: Piece, offset: int, size: int) -> int:
    """Gives the bytes of the payload that it takes."""
    chip = thread.chip
    if bank_of(chip, piece.high) < 0 or piece.command != Command.WRITE:
        core_number(chip, thread, piece.high >> 4 & 0xFFF)
    if piece.command != Command.WRITE:
        check_aligned(thread, piece.address)
        return 0
    if not piece.amount or offset + piece.amount > size:
        raise Fault(thread, f"sends a chunk of {piece.amount} bytes at offset {offset} of a payload of {size}")
    check_congruent(thread, offset, piece.address, L1_ALIGNMENT)
    if chip.heard < chip.launch:
        raise Fault(
            thread,
            "writes to another chip without knowing that it has started this stage",
            "Chips start at unrelated times. Begin with a barrier of increments on a global semaphore.",
        )
    return piece.amount


def send(thread: Thread, number: int, header_address: int, source: int, size: int) -> bool:
    chip, core, costs, router = thread.chip, thread.core, thread.chip.costs, router_for(thread, number)
    if router.user is not thread:
        raise Fault(thread, "sends through a fabric connection that it has not opened")
    slot = router.sent % ROUTER_SLOTS
    thread.clock = max(thread.clock, router.slot_free[slot])
    if not has_turn(thread):
        return False
    interface = interface_of(thread, thread.kernel.noc)
    batch_for(thread, interface, Until.LANDED, 0)
    use = begin(chip, thread.actor, batch_for(thread, interface, Until.SENT, 0), Use.SEND)
    check_read(use, core, header_address, HEADER_BYTES, "sends")
    header = chip.machine.header[0]
    decode(header, array(U32, core.memory + header_address))
    check_header(thread, header, number & 3, source, size)
    if size:
        check_read(use, core, source, size, "sends")
    told = announce(chip, thread.actor)
    absorb(chip, chip.exported[0], told)
    release(chip, told)

    carried = 0 if chip.machine.blind else size
    frame = at(Frame, malloc(size_of(Frame) + carried))
    frame.size, frame.direction, frame.link = size_of(Frame) + carried, number & 3, number >> 2
    frame.sender, frame.launch = chip.number, chip.launch
    memmove(address_of(frame.header), address_of(header), size_of(Header))
    memmove(address_of(frame) + size_of(Frame), core.memory + source, carried)

    thread.clock += costs.fabric_issue
    port, duration = interface.port[0], crossing_time(chip, frame)
    start = max(thread.clock, port.free)
    arrival = travel(chip, port, router.port[0].position, router.inbound[0], start, duration, True) + duration
    interface.sent_at = port.free
    back = latency(chip, port.noc, router.port[0].position, port.position)
    interface.acknowledged_at = max(interface.acknowledged_at, arrival + back)
    transmit(chip, router, frame, arrival + costs.interface)
    router.slot_free[slot] = router.wire_free + back
    router.sent += 1
    return True


def wire_bytes(frame: Frame) -> int:
    header = frame.header[0]
    return header.payload_bytes + (MESH_HEADER_BYTES if header.by_device else LINE_HEADER_BYTES)


def crossing_time(chip: Chip, frame: Frame) -> float:
    return flits(chip, wire_bytes(frame)) * chip.costs.flit + chip.costs.packet_gap


def handle(chip: Chip, router: Router, frame: Frame, time: float, cycles: float) -> float:
    """The router's one RISC-V both sends and receives."""
    if frame.header[0].by_device:
        cycles += chip.costs.router_mesh
    elif chip.machine.program.wraps[frame.direction >> 1]:
        cycles += chip.costs.router_ring
    return claim(router.processor[0], time, cycles, chip.now) + cycles * chip.costs.router_delay


def transmit(chip: Chip, router: Router, frame: Frame, time: float) -> None:
    duration = wire_bytes(frame) / (chip.geometry.ethernet_rate * chip.costs.ethernet_efficiency)
    router.wire_free = max(router.wire_free, handle(chip, router, frame, time, chip.costs.router_send)) + duration
    router.wire_busy += duration
    chip.ethernet_bytes += frame.header[0].payload_bytes
    frame.chip = neighbour(chip.machine.program, chip.number, frame.direction)
    frame.time = router.wire_free + chip.costs.ethernet_latency
    accept(chip.machine, frame)


def accept(machine: Machine, frame: Frame) -> None:
    """Takes over a frame from `malloc`."""
    if machine.chips[frame.chip]:
        order = ARRIVAL_ORDER + 4 * frame.link + frame.direction
        schedule(at(Chip, machine.chips[frame.chip]), frame.time, order, address_of(frame))
    else:
        frame.next, machine.outbox = machine.outbox, address_of(frame)


def receive(chip: Chip, frame: Frame) -> None:
    header, router = frame.header[0], chip.routers[4 * frame.link + (frame.direction ^ 1)]
    if header.by_device:
        is_for_here = last = header.device == chip.number
    else:
        is_for_here, last = header.distance == 1, header.distance == 1 and header.range == 1
        header.distance, header.range = max(1, header.distance - 1), header.range - is_for_here
    cycles = chip.costs.router_receive + (0.0 if last else chip.costs.router_forward)
    time = handle(chip, router, frame, frame.time, cycles)
    if is_for_here:
        deliver(chip, router, frame, time)
    if last:
        free(address_of(frame))
        return
    if header.by_device:
        frame.direction = direction_to(chip.machine.program, chip.number, header.device)
    onward, duration = chip.routers[4 * frame.link + frame.direction], crossing_time(chip, frame)
    port = router.port[1]
    time += chip.costs.router_transit + (chip.costs.router_lookup if header.by_device else 0.0)
    head = travel(chip, port, onward.port[0].position, onward.inbound[0], max(time, port.free), duration, True)
    transmit(chip, onward, frame, head + duration + chip.costs.interface)


def deliver(chip: Chip, router: Router, frame: Frame, time: float) -> None:
    header, actor, port = frame.header[0], router.actor[0], router.port[0]
    payload = address_of(frame) + size_of(Frame)
    chip.heard = max(chip.heard, frame.launch)
    if chip.running:
        learn(chip, actor, chip.exported[0])
    for index in range(header.piece_count):
        piece = header.pieces[index]
        if piece.command != Command.WRITE:
            deliver_signal(chip, router, frame, piece, time)
            continue
        check_same_launch(chip, frame)
        chip.unawaited = frame.sender + 1
        bank, start = bank_of(chip, piece.high), max(time, port.free)
        if not router.writes:
            router.writes = new_batch(chip)
            router.writes.references = 1
        use = begin(chip, actor, router.writes, Use.LAND)
        if bank >= 0:
            write_dram(chip, use, bank, piece.address, payload, piece.amount)
            landed = write_to_bank(chip, port, bank, piece.amount, start)
        else:
            core = core_of(chip, None, piece.high)
            land(use, core, piece.address, piece.amount)
            if chip.machine.blind:
                poison(core, piece.address, piece.amount)
            else:
                memmove(core.memory + piece.address, payload, piece.amount)
            check_clash(use, core, "writes")
            landed = write_to_core(chip, port, core, piece.amount, start)
        router.delivered_at = max(router.delivered_at, landed)
        payload += piece.amount


def deliver_signal(chip: Chip, router: Router, frame: Frame, piece: Piece, time: float) -> None:
    core, port = chip.cores[core_number(chip, None, piece.high >> 4 & 0xFFF)], router.port[0]
    program = chip.machine.program
    if not program.global_start <= piece.address < program.global_end:
        check_same_launch(chip, frame)
        check_signal_target(None, core_of(chip, None, piece.high), piece.address)
    packet = new_packet(chip)
    packet.address, packet.value, packet.era = piece.address, piece.amount, -1
    packet.flags = 0 if piece.command == Command.INLINE_WRITE else Flag.INCREMENT
    if chip.running:
        if router.writes and piece.command == Command.FLUSH_AND_ADD:
            router.writes.done = tick_of(router.actor[0])
            release_batch(chip, router.writes)
            router.writes = None
        stamp_signal(chip, packet, begin(chip, router.actor[0], None, packet.flags))
    arrival = max(time, port.free) + latency(chip, port.noc, port.position, core.position)
    router.delivered_at = max(router.delivered_at + 1, arrival)
    schedule_signal(chip, packet, core, router.delivered_at)


def check_same_launch(chip: Chip, frame: Frame) -> None:
    if frame.launch > chip.launch:
        raise Fault(
            None,
            f"is written to by chip {frame.sender} before it has started the same stage",
            "Chips start at unrelated times. Begin with a barrier of increments on a global semaphore.",
        )
    if frame.launch < chip.launch or not chip.running:
        ends_early(frame.sender)


def ends_early(sender: int) -> None:
    raise Fault(
        None,
        f"has ended a stage while data from chip {sender} may still be on its way",
        "A stage must end by waiting for a signal that follows its incoming data.",
    )
