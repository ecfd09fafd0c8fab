"""Words of L1 that threads wait on."""

from accelc.backends.tensix.chips import L1_ALIGNMENT, MAX_SEMAPHORES
from accelc.backends.tensix.emulator.isa import SEMAPHORE_BASE, Flag
from accelc.backends.tensix.emulator.machine.events import block, has_turn, wake_pollers
from accelc.backends.tensix.emulator.machine.memory import load_word, poison_until, region_of, store_word
from accelc.backends.tensix.emulator.machine.network import recycle
from accelc.backends.tensix.emulator.machine.state import KNOWN_OFFSET, Chip, Core, Packet, Thread, Wait
from accelc.backends.tensix.emulator.machine.watcher import TO_L1, check_read, check_write, confirm, forget, release
from accelc.backends.tensix.emulator.subset.language import U8, Fault, array, unsigned_below


def semaphore_id(address: int) -> int:
    """Of one that program.json declares, or -1."""
    declared = unsigned_below(address - SEMAPHORE_BASE, MAX_SEMAPHORES * L1_ALIGNMENT)
    return (address - SEMAPHORE_BASE) // L1_ALIGNMENT if declared else -1


def is_semaphore(chip: Chip, address: int) -> bool:
    return semaphore_id(address) >= 0 or address >= chip.machine.program.global_start


def check_aligned(thread: Thread | None, address: int) -> None:
    if address & 3:
        raise Fault(thread, f"uses {address:#x} as a semaphore, but it is not a multiple of 4")


def check_signal_target(thread: Thread | None, core: Core, address: int) -> None:
    check_aligned(thread, address)
    region = region_of(core, address, 4, thread, "signals")
    if region.read_only:
        raise Fault(thread, f"signals {region.name:s}, which must not change")
    if region.buffer >= 0:
        poison_until(core, core.buffers[region.buffer], address + 4)
        core.buffers[region.buffer].filled = True


def take_signal(chip: Chip, packet: Packet) -> None:
    core, address, value = packet.core, packet.address, packet.value
    assert core
    if packet.flags & Flag.INCREMENT:
        for kind in range(2):
            if core.threads[kind].matched == address and core.launch == chip.launch:
                if packet.origin.thread:
                    packet.origin.thread.pc = packet.pc
                raise Fault(
                    packet.origin.thread,
                    f"increments the semaphore at {address:#x} on {core:core} past the value that "
                    f"{core.threads[kind]:thread} waits to see, with nothing to order the two",
                    "noc_semaphore_wait tests equality, and would hang if it looked later. Use noc_semaphore_wait_min.",
                )
        value += load_word(core, address)
        if semaphore_id(address) >= 0:
            core.unseen[semaphore_id(address)] += 1
    store_word(core, address, value)
    if core.launch == chip.launch:
        confirm(core, packet.origin, packet.number, packet.flags)
    if packet.flushes:
        packet.origin.released = max(packet.origin.released, packet.number)
    wake_pollers(core, packet.ready)
    recycle(chip, packet)


def wait(thread: Thread, address: int, value: int, at_least: int) -> bool:
    core, chip = thread.core, thread.chip
    if not has_turn(thread):
        return False
    check_aligned(thread, address)
    check_read(thread, core, address, 4, "waits on")
    if chip.machine.blind and not array(U8, core.memory + KNOWN_OFFSET + address)[0]:
        return block(thread, Wait.AT_LEAST if at_least else Wait.EQUAL, address, value)
    current = load_word(core, address)
    if current < value or (current > value and not at_least):
        return block(thread, Wait.AT_LEAST if at_least else Wait.EQUAL, address, value)
    thread.matched, chip.unawaited = 0 if at_least else address, 0
    if semaphore_id(address) >= 0:
        core.unseen[semaphore_id(address)] = 0
    for noc in range(2):
        # A core that answers has the data, so kernels reuse what they multicast without a flush of their own.
        interface = core.interfaces[noc]
        if interface.user is thread and not interface.queued_writes[0] and interface.acknowledged_at <= thread.clock:
            forget(chip, interface.sources[0], TO_L1, TO_L1)
    thread.clock += chip.costs.barrier + chip.costs.l1_load
    return True


def set_word(thread: Thread, address: int, value: int, add: int) -> bool:
    core = thread.core
    if not has_turn(thread):
        return False
    check_aligned(thread, address)
    check_read(thread, core, address, 4, "sets")
    if add:
        value += load_word(core, address)
    if value != load_word(core, address):
        check_write(thread, core, address, 4, "sets")
    if semaphore_id(address) >= 0 and not add:
        core.lost[semaphore_id(address)] += core.unseen[semaphore_id(address)]
        core.unseen[semaphore_id(address)] = 0
    store_word(core, address, value)
    release(thread)
    thread.clock += thread.chip.costs.l1_store
    wake_pollers(core, thread.clock)
    return True
