"""L1 and DRAM: what lies where, and moving bytes. A run without data moves only what is known."""

from accelc.backends.tensix.allocation import ABSENT
from accelc.backends.tensix.chips import L1_ALIGNMENT, MAX_SEMAPHORES
from accelc.backends.tensix.emulator.isa import SEMAPHORE_BASE, ZEROS_BASE, ZEROS_BYTES
from accelc.backends.tensix.emulator.machine.events import allocate
from accelc.backends.tensix.emulator.machine.plan import BufferPlan, CorePlan, DramArray, Region
from accelc.backends.tensix.emulator.machine.state import (
    KNOWN_OFFSET,
    POISON,
    Buffer,
    Chip,
    Core,
    Origin,
    PageStamp,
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
    core.incoming[0].first = None
    for each in range(2):
        core.interfaces[each].user, core.threads[each].matched = None, 0
    for index in range(plan.buffer_count):
        reset_buffer(core, plan.buffers[index])
    for index in range(MAX_SEMAPHORES):
        if plan.semaphores[index] >= 0:
            store_word(core, SEMAPHORE_BASE + index * L1_ALIGNMENT, plan.semaphores[index])
            core.unseen[index] = core.lost[index] = 0
    mark_known(core, ZEROS_BASE, ZEROS_BYTES)


def reset_buffer(core: Core, plan: BufferPlan) -> None:
    buffer = core.buffers[plan.index]
    memset(address_of(buffer), 0, size_of(Buffer))
    buffer.index, buffer.pages, buffer.page_bytes = plan.index, plan.pages, plan.page_bytes
    buffer.format, buffer.unpack_to_dest, buffer.backed = plan.format, plan.unpack_to_dest, plan.backed
    buffer.start = buffer.fresh = plan.start
    buffer.front = buffer.back = core.memory + plan.start
    buffer.pushed_at = array(float, allocate(core.chip, 8 * plan.pages, True))
    buffer.popped_at = array(float, allocate(core.chip, 8 * plan.pages, True))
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


def array_number(chip: Chip, bank: int, address: int, thread: Thread | None) -> int:
    program = chip.machine.program
    low, high = 0, program.array_count
    while low < high:
        middle = (low + high) >> 1
        if program.arrays[middle].start <= address:
            low = middle + 1
        else:
            high = middle
    if not low:
        raise Fault(thread, f"uses address {address:#x} of DRAM bank {bank}, which is below every array")
    return low - 1


def page_at(chip: Chip, stored: DramArray, bank: int, slot: int, thread: Thread | None) -> int:
    if address_of(stored.page_in_slot):
        page = stored.page_in_slot[bank * stored.slots + slot] if slot < stored.slots else ABSENT
        if page == ABSENT:
            raise Fault(thread, f"uses page {slot} of DRAM bank {bank}, beyond the shards of {stored.name:s}")
        return page
    page = slot * chip.geometry.banks + bank
    if page >= stored.pages:
        raise Fault(thread, f"uses page {page} of {stored.name:s}, which has {stored.pages} pages")
    return page


def read_dram(thread: Thread, bank: int, address: int, to: int, size: int) -> None:
    """Copies to the thread's L1. Consecutive pages of a bank are not consecutive in an image."""
    chip, core = thread.chip, thread.core
    number = array_number(chip, bank, address, thread)
    stored, image = chip.machine.program.arrays[number], chip.images[number]
    slot, offset = (address - stored.start) // stored.stride, (address - stored.start) % stored.stride
    while size:
        page = page_at(chip, stored, bank, slot, thread)
        taken = min(size, stored.stride - offset)
        valid = max(0, min(taken, stored.page_bytes - offset)) if page >= 0 else 0
        if valid and stored.writable:
            stamp = array(PageStamp, chip.stamps[number])[page]
            if stamp.launch == chip.launch and offset < stamp.end and offset + valid > stamp.start:
                check_write_is_visible(thread, stamp, stored, page)
            if stored.scratch and not stamp.launch:
                valid = 0
        if valid and image:
            memmove(core.memory + to, image + page * stored.page_bytes + offset, valid)
            mark_known(core, to, valid)
        else:
            valid = 0
        if valid < taken:
            poison(core, to + valid, taken - valid)
        to, size, slot, offset = to + taken, size - taken, slot + 1, 0


def check_write_is_visible(thread: Thread, stamp: PageStamp, stored: DramArray, page: int) -> None:
    origin = stamp.origin
    assert origin
    if stamp.number > (origin.landed if origin.thread is thread else origin.released):
        raise Fault(
            thread,
            f"reads page {page} of {stored.name:s} while a write to it by {origin.thread:thread} may not have landed",
            "The writer must call noc_async_write_barrier(), and then signal the reader or end the stage.",
        )


def write_dram(chip: Chip, origin: Origin, bank: int, address: int, source: int, size: int) -> None:
    """Copies from a host address."""
    number = array_number(chip, bank, address, origin.thread)
    stored, image = chip.machine.program.arrays[number], chip.images[number]
    if not stored.writable:
        raise Fault(origin.thread, f"writes to {stored.name:s}, which is an input or a constant")
    slot, offset = (address - stored.start) // stored.stride, (address - stored.start) % stored.stride
    while size:
        page = page_at(chip, stored, bank, slot, origin.thread)
        taken = min(size, stored.stride - offset)
        valid = min(taken, stored.page_bytes - offset)
        if page >= 0 and valid > 0:
            stamp = array(PageStamp, chip.stamps[number])[page]
            if image:
                if stored.scratch and not stamp.launch and valid < stored.page_bytes:
                    memset(image + page * stored.page_bytes, POISON, stored.page_bytes)
                memmove(image + page * stored.page_bytes + offset, source, valid)
            extends = stamp.origin is origin and stamp.number > origin.fence and stamp.end == offset
            stamp.start = stamp.start if extends else offset
            stamp.origin, stamp.number, stamp.launch, stamp.end = origin, origin.issued, chip.launch, offset + valid
        source, size, slot, offset = source + taken, size - taken, slot + 1, 0
