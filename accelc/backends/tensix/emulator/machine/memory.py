"""L1: what lies where, and moving bytes. A run without data moves only what is known."""

from accelc.backends.tensix.chips import L1_ALIGNMENT, MAX_SEMAPHORES
from accelc.backends.tensix.emulator.isa import SEMAPHORE_BASE, ZEROS_BASE, ZEROS_BYTES
from accelc.backends.tensix.emulator.machine.events import allocate
from accelc.backends.tensix.emulator.machine.ledger import LANES
from accelc.backends.tensix.emulator.machine.order import reset_actor
from accelc.backends.tensix.emulator.machine.plan import BufferPlan, CorePlan, Region
from accelc.backends.tensix.emulator.machine.state import (
    KNOWN_OFFSET,
    POISON,
    WORD_BUCKETS,
    Buffer,
    Chip,
    Core,
    Page,
    Thread,
)
from accelc.backends.tensix.emulator.subset.language import (
    U32,
    Fault,
    address_of,
    array,
    at,
    memmove,
    memset,
    size_of,
)


def prepared(chip: Chip, number: int) -> Core:
    """A core, set up for this launch when it is first used, so that idle ones cost nothing."""
    core = chip.cores[number]
    if core.launch != chip.launch:
        prepare(core)
    return core


def prepare(core: Core) -> None:
    chip = core.chip
    assert chip.stage
    if core.plan:
        for index in range(core.plan.buffer_count):
            core.buffers[core.plan.buffers[index].index].pages = 0
    plan = at(CorePlan, chip.stage.cores[core.number])
    core.launch, core.plan = chip.launch, plan
    core.exposed, core.inbox, core.flags_end = 0, array(int, 0), 0
    memset(address_of(core.words), 0, 8 * WORD_BUCKETS)
    for lane in range(LANES):
        reset_actor(core.actors[lane], LANES * core.number + lane)
    for noc in range(2):
        core.interfaces[noc].user = None
        memset(address_of(core.interfaces[noc].unfinished), 0, 3 * 8)
    for index in range(plan.buffer_count):
        reset_buffer(core, plan.buffers[index])
    for index in range(MAX_SEMAPHORES):
        if plan.semaphores[index] >= 0:
            store_word(core, SEMAPHORE_BASE + index * L1_ALIGNMENT, plan.semaphores[index])
    mark_known(core, ZEROS_BASE, ZEROS_BYTES)


def reset_buffer(core: Core, plan: BufferPlan) -> None:
    buffer = core.buffers[plan.index]
    memset(address_of(buffer), 0, size_of(Buffer))
    buffer.index, buffer.pages, buffer.page_bytes = plan.index, plan.pages, plan.page_bytes
    buffer.format, buffer.unpack_to_dest, buffer.backed = plan.format, plan.unpack_to_dest, plan.backed
    buffer.start = buffer.fresh = plan.start
    buffer.front = buffer.back = core.memory + plan.start
    buffer.ring = array(Page, allocate(core.chip, size_of(Page) * plan.pages, True))
    memset(address_of(buffer.ring), 0, size_of(Page) * plan.pages)
    buffer.watched = buffer.exposed = plan.backed or plan.shared
    core.exposed |= buffer.exposed << plan.index
    end = plan.start + plan.pages * plan.page_bytes
    if plan.backed:
        buffer.fresh = end
        buffer.readable = buffer.writable = plan.pages
    elif plan.shared:
        poison_until(core, buffer, end)


def region_of(core: Core, start: int, size: int, thread: Thread | None, verb: str) -> Region:
    assert core.plan
    regions = core.plan.regions
    for index in range(core.plan.region_count):
        region = regions[index]
        if region.start <= start < region.end:
            if start + size > region.end:
                raise Fault(
                    thread,
                    f"{verb:s} {size} bytes at {start:#x} on {core:core}, which run {start + size - region.end} "
                    f"bytes past the end of {region.name:s}",
                )
            return region
    raise Fault(
        thread,
        f"{verb:s} {size} bytes at {start:#x} on {core:core}, outside every buffer, semaphore and L1 array",
        "Check the pointer, and that program.json gives this core the buffer or the semaphore.",
    )


def buffer_at(core: Core, address: int) -> int:
    """The circular buffer whose rules hold there, or -1."""
    assert core.plan
    for index in range(core.plan.region_count):
        if core.plan.regions[index].start <= address < core.plan.regions[index].end:
            return core.plan.regions[index].buffer
    return -1


def mark_known(core: Core, start: int, size: int) -> None:
    if core.chip.machine.blind:
        memset(core.memory + KNOWN_OFFSET + start, 1, size)
        may_know(core, start, start + size)


def may_know(core: Core, start: int, end: int) -> None:
    if start >= core.chip.geometry.first_free:
        core.known_start = min(core.known_start, start) if core.known_end else start
        core.known_end = max(core.known_end, end)


def knows_any(core: Core, start: int, size: int) -> bool:
    return start < core.chip.geometry.first_free or (start < core.known_end and start + size > core.known_start)


def poison(core: Core, start: int, size: int) -> None:
    if not core.chip.machine.blind:
        memset(core.memory + start, POISON, size)
    elif knows_any(core, start, size):
        memset(core.memory + KNOWN_OFFSET + start, 0, size)


def poison_until(core: Core, buffer: Buffer, end: int) -> None:
    """Buffers are poisoned only as they come into use."""
    if end > buffer.fresh:
        poison(core, buffer.fresh, end - buffer.fresh)
        buffer.fresh = end


def store_word(core: Core, address: int, value: int) -> None:
    array(U32, core.memory + address)[0] = value
    mark_known(core, address, 4)


def load_word(core: Core, address: int) -> int:
    return array(U32, core.memory + address)[0]


def copy_l1(target: Core, to: int, source: Core, start: int, size: int) -> None:
    if not target.chip.machine.blind:
        memmove(target.memory + to, source.memory + start, size)
    elif knows_any(source, start, size):
        memmove(target.memory + to, source.memory + start, size)
        memmove(target.memory + KNOWN_OFFSET + to, source.memory + KNOWN_OFFSET + start, size)
        may_know(target, to, to + size)
    else:
        poison(target, to, size)
