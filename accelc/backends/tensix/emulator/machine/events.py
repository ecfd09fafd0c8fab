"""Each chip's queue of events.

An event's key is its time and then an order that belongs to its subject, never to the moment at which it was queued.
A chip therefore does the same however its run is cut into windows.
"""

from accelc.backends.tensix.emulator.machine.state import MAX_EVENTS, POOL_BYTES, Chip, Core, Thread, Wait
from accelc.backends.tensix.emulator.subset.language import Fault, address_of, inline

ORDER_BITS = 20
TICKS = 4  # in a cycle
NEVER = (1 << 63) - 1

LAUNCH_ORDER = 0
ARRIVAL_ORDER = 1
SIGNAL_ORDER = 1 << 17
PORT_ORDER = 1 << 18
THREAD_ORDER = 1 << 19


@inline
def key_of(time: float, order: int) -> int:
    return int(time * TICKS) << ORDER_BITS | order


@inline
def time_of(key: int) -> float:
    return (key >> ORDER_BITS) * (1 / TICKS)


def schedule(chip: Chip, time: float, order: int, item: int) -> None:
    key, keys, items = key_of(max(time, chip.now), order), chip.keys, chip.items
    index = chip.events
    if index >= MAX_EVENTS - 2:
        raise Fault(None, f"has more than {MAX_EVENTS} packets in flight")
    chip.events = index + 1
    while index and keys[(index - 1) >> 1] > key:
        parent = (index - 1) >> 1
        keys[index], items[index] = keys[parent], items[parent]
        index = parent
    keys[index], items[index] = key, item


def drop_first(chip: Chip) -> None:
    count, keys, items = chip.events - 1, chip.keys, chip.items
    chip.events = count
    key, item = keys[count], items[count]
    keys[count] = NEVER
    index, child = 0, 1
    while child < count:
        child += keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[index], items[index] = keys[child], items[child]
        index, child = child, 2 * child + 1
    if count:
        keys[index], items[index] = key, item


def resume(thread: Thread, time: float) -> None:
    thread.waiting = Wait.NOTHING
    schedule(thread.chip, time, thread.order, address_of(thread))


def has_turn(thread: Thread) -> bool:
    """Whether everything before the thread's clock has happened. If not, the thread is queued to try again."""
    chip = thread.chip
    key = key_of(thread.clock, thread.order)
    if key < chip.keys[0] and key < chip.horizon and chip.machine.work > 0:
        chip.now = max(chip.now, time_of(key))
        return True
    resume(thread, thread.clock)
    return False


def block(thread: Thread, reason: int, subject: int, amount: int) -> bool:
    """Gives False, which is what a call returns to be made again when the thread resumes."""
    thread.waiting, thread.subject, thread.amount = reason, subject, amount
    return False


def wake_pollers(core: Core, time: float) -> None:
    """Lets the threads that watch this core's memory look again."""
    for kind in range(3):
        thread = core.threads[kind]
        if Wait.EQUAL <= thread.waiting <= Wait.CHANGE:
            resume(thread, max(time, thread.clock))


def allocate(chip: Chip, size: int, for_launch: bool) -> int:
    if chip.pool_low + chip.pool_high + size > POOL_BYTES:
        raise Fault(None, "has more transfers and signals under way than the watcher can follow")
    if for_launch:
        chip.pool_high += size
        return chip.pool + POOL_BYTES - chip.pool_high
    chip.pool_low += size
    return chip.pool + chip.pool_low - size
