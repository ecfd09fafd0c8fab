"""DRAM: finding an array's pages, moving their bytes, and checking that their reads and writes are in order."""

from accelc.backends.tensix.allocation import ABSENT
from accelc.backends.tensix.emulator.machine.history import checksum, current, overwrite, remember, unfinished
from accelc.backends.tensix.emulator.machine.ledger import Access, Cell, Use
from accelc.backends.tensix.emulator.machine.memory import mark_known, poison
from accelc.backends.tensix.emulator.machine.plan import DramArray
from accelc.backends.tensix.emulator.machine.state import POISON, POOL_BYTES, Chip, Core
from accelc.backends.tensix.emulator.subset.language import Fault, address_of, array, inline, memmove, memset

ROOM_FOR_READS, ROOM_FOR_WRITES = POOL_BYTES // 2, POOL_BYTES * 3 // 4  # later ones are checked, but not remembered


def array_number(chip: Chip, bank: int, address: int, thread: int) -> int:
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


def page_at(chip: Chip, stored: DramArray, bank: int, slot: int, thread: int) -> int:
    if address_of(stored.page_in_slot):
        page = stored.page_in_slot[bank * stored.slots + slot] if slot < stored.slots else ABSENT
        if page == ABSENT:
            raise Fault(thread, f"uses page {slot} of DRAM bank {bank}, beyond the shards of {stored.name:s}")
        return page
    page = slot * chip.geometry.banks + bank
    if page >= stored.pages:
        raise Fault(thread, f"uses page {page} of {stored.name:s}, which has {stored.pages} pages")
    return page


@inline
def cell_of(chip: Chip, number: int, page: int) -> Cell:
    """Its era is 0 until the page is first used."""
    return array(Cell, chip.cells[number])[page]


def read_dram(use: Access, core: Core, bank: int, address: int, to: int, size: int) -> None:
    """Copies to L1. Consecutive pages of a bank are not consecutive in an image."""
    chip, thread = core.chip, use.actor.thread
    number = array_number(chip, bank, address, thread)
    stored, image = chip.machine.program.arrays[number], chip.images[number]
    slot, offset = (address - stored.start) // stored.stride, (address - stored.start) % stored.stride
    while size:
        page = page_at(chip, stored, bank, slot, thread)
        taken = min(size, stored.stride - offset)
        valid = max(0, min(taken, stored.page_bytes - offset)) if page >= 0 else 0
        if valid and stored.writable:
            cell = cell_of(chip, number, page)
            if stored.scratch and image and not cell.era:
                memset(image + page * stored.page_bytes, POISON, stored.page_bytes)
            item = unfinished(current(chip, cell), True, use.actor, offset, offset + valid)
            if item:
                raise Fault(thread, f"reads bytes of page {page} of {stored.name:s} {item:race}")
            if chip.pool_high < ROOM_FOR_READS:
                remember(chip, cell, False, use, offset, offset + valid)
        if valid and image:
            memmove(core.memory + to, image + page * stored.page_bytes + offset, valid)
            mark_known(core, to, valid)
        else:
            valid = 0
        if valid < taken:
            poison(core, to + valid, taken - valid)
        to, size, slot, offset = to + taken, size - taken, slot + 1, 0


def write_dram(chip: Chip, use: Access, bank: int, address: int, source: int, size: int) -> None:
    """Copies from a host address."""
    thread = use.actor.thread
    number = array_number(chip, bank, address, thread)
    stored, image = chip.machine.program.arrays[number], chip.images[number]
    if not stored.writable:
        raise Fault(thread, f"writes to {stored.name:s}, which is an input or a constant")
    slot, offset = (address - stored.start) // stored.stride, (address - stored.start) % stored.stride
    while size:
        page = page_at(chip, stored, bank, slot, thread)
        taken = min(size, stored.stride - offset)
        valid = min(taken, stored.page_bytes - offset)
        if page >= 0 and valid > 0:
            cell, target = cell_of(chip, number, page), image + page * stored.page_bytes
            if image and stored.scratch and not cell.era and valid < stored.page_bytes:
                memset(target, POISON, stored.page_bytes)
            item = overwrite(chip, current(chip, cell), use, offset, offset + valid)
            if item:
                start, end = max(offset, item.start), min(offset + valid, item.end)
                if item.flags & Use.FETCH or (
                    image and checksum(target + start, end - start) != checksum(source + start - offset, end - start)
                ):
                    raise Fault(thread, f"writes bytes of page {page} of {stored.name:s} {item:race}")
            if chip.pool_high < ROOM_FOR_WRITES:
                remember(chip, cell, True, use, offset, offset + valid)
            if image:
                memmove(target + offset, source, valid)
        source, size, slot, offset = source + taken, size - taken, slot + 1, 0
