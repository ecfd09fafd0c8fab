"""Words of L1 that threads wait on. A wait learns only from the signals that it needs to reach its value."""

from accelc.backends.tensix.chips import L1_ALIGNMENT, MAX_SEMAPHORES
from accelc.backends.tensix.emulator.isa import SEMAPHORE_BASE, Flag
from accelc.backends.tensix.emulator.machine.counts import check_rival, count_in, start_count
from accelc.backends.tensix.emulator.machine.events import allocate, block, has_turn, wake_pollers
from accelc.backends.tensix.emulator.machine.history import begin
from accelc.backends.tensix.emulator.machine.ledger import LANES, Access, Actor, Pool, Signal, Stamp, Use, Word
from accelc.backends.tensix.emulator.machine.memory import load_word, poison_until, prepared, region_of, store_word
from accelc.backends.tensix.emulator.machine.network import recycle
from accelc.backends.tensix.emulator.machine.order import (
    absorb,
    copy_stamp,
    give_back,
    has_heard,
    learn,
    merge,
    release,
    share,
    spread,
    take,
    tick,
    tick_of,
)
from accelc.backends.tensix.emulator.machine.state import KNOWN_OFFSET, WORD_BUCKETS, Chip, Core, Packet, Thread, Wait
from accelc.backends.tensix.emulator.machine.watcher import check_read, check_write, vouch
from accelc.backends.tensix.emulator.subset.language import (
    U8,
    Fault,
    address_of,
    array,
    at,
    memmove,
    memset,
    size_of,
    unsigned_below,
)

MAX_PENDING = 256  # signals on one word; older ones count as seen
EVERYTHING = 1 << 40  # more than a word can reach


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


def known_word(core: Core, address: int) -> Word:
    """Or a null one."""
    word = at(Word, core.words[address // L1_ALIGNMENT % WORD_BUCKETS])
    while word and word.address != address:
        word = at(Word, address_of(word.next))
    return word


def word_at(core: Core, address: int) -> Word:
    word, value = known_word(core, address), load_word(core, address)
    if not word:
        bucket = address // L1_ALIGNMENT % WORD_BUCKETS
        word = at(Word, allocate(core.chip, size_of(Word), True))
        memset(address_of(word), 0, size_of(Word))
        word.next, word.address = at(Word, core.words[bucket]), address
        core.words[bucket] = address_of(word)
        if not is_semaphore(core.chip, address):
            core.flags_start = min(core.flags_start, address) if core.flags_end else address
            core.flags_end = max(core.flags_end, address + 4)
    word.reached, word.value = word.reached + value - word.value, value  # a plain store may have changed it
    return word


def drop_signal(chip: Chip, word: Word, signal: Signal) -> None:
    word.first, word.pending, word.reached = signal.next, word.pending - 1, word.reached + signal.change
    release(chip, signal.stamp[0].heard)
    give_back(chip, Pool.SIGNAL, address_of(signal))


def accept_signal(core: Core, word: Word, signal: Signal, actor: Actor | None) -> None:
    """Without an actor of this core to see it, all of them are taken to have."""
    merge(core.chip, word.seen[0], signal.stamp[0])
    for lane in range(LANES if signal.remote else 0):
        if not actor:
            vouch(core, signal.sent[0], lane, 1)
        elif lane == actor.slot % LANES and vouch(core, signal.sent[0], lane, tick_of(actor)):
            word.seen[0].ticks[lane] = tick_of(actor)  # for the next to look
            tick(actor)
    drop_signal(core.chip, word, signal)


def observe(thread: Thread, word: Word, wanted: int) -> None:
    """The thread has seen the word at `wanted` or above."""
    chip, actor = thread.chip, thread.actor
    counts = wanted < EVERYTHING and word.reached < wanted
    if counts:
        start_count(chip, actor, word)
    while word.first and word.reached < wanted:
        if word.first.contested:
            raise Fault(
                thread,
                f"relies on a signal ({word.first.sent:access}) that is lost if it arrives before the set "
                f"({word.set:access})",
                "Nothing orders the two, so this wait can hang. Set a semaphore before telling others to signal it.",
            )
        if counts:
            count_in(chip, actor, word, word.first)
        accept_signal(thread.core, word, word.first, actor)
    learn(chip, actor, word.seen[0])
    if counts:
        actor.counted = address_of(word)


def observe_from_afar(thread: Thread, core: Core, address: int) -> None:
    """A read of another core's semaphore polls it."""
    word = word_at(core, address)
    while word.first:
        accept_signal(core, word, word.first, None)
    clock = spread(core.chip, word.seen[0], LANES * core.number)
    absorb(core.chip, thread.actor.known[0], clock)
    thread.actor.counted = 0
    release(core.chip, clock)


def follows(core: Core, stamp: Stamp, lane: int, time: int) -> bool:
    return stamp.ticks[lane] >= time or has_heard(stamp.heard, LANES * core.number + lane, time)


def check_unmatched(core: Core, word: Word, stamp: Stamp, sent: Access) -> None:
    for lane in range(LANES):
        if word.matched[lane] and not follows(core, stamp, lane, word.matched[lane]):
            if sent.actor.thread:
                at(Thread, sent.actor.thread).pc = sent.pc
            raise Fault(
                sent.actor.thread,
                f"moves the semaphore at {word.address:#x} on {core:core} past the value that "
                f"{core.actors[lane].thread:thread} waits to see, with nothing to order the two",
                "noc_semaphore_wait tests equality, and would hang if it looked later. Use noc_semaphore_wait_min.",
            )


def clear(chip: Chip, word: Word) -> None:
    """A later wait owes nothing to what the word has been."""
    while word.first:
        word.lost += word.first.remote
        drop_signal(chip, word, word.first)
    share(chip, word.seen[0], None)
    memset(address_of(word.seen), 0, size_of(Stamp))


def change(core: Core, word: Word, value: int, stamp: Stamp, sent: Access, remote: bool) -> None:
    chip, setter = core.chip, word.set[0]
    if value == word.value:
        return
    check_unmatched(core, word, stamp, sent)
    signal = at(Signal, take(chip, Pool.SIGNAL, size_of(Signal)))
    memset(address_of(signal), 0, size_of(Signal))
    memmove(address_of(signal.sent), address_of(sent), size_of(Access))
    copy_stamp(chip, signal.stamp[0], stamp)
    signal.change, signal.remote = value - word.value, remote
    signal.contested = remote and setter.tick > 0 and not follows(core, stamp, setter.actor.slot % LANES, setter.tick)
    for each in range(2):
        check_rival(word.relied[each], signal)
    if value < word.value and not sent.flags & Flag.INCREMENT:
        clear(chip, word)
        word.reached, signal.change = -1, value + 1
    if word.first:
        word.last.next = signal
    else:
        word.first = signal
    word.last, word.pending, word.value = signal, word.pending + 1, value
    if word.pending > MAX_PENDING:
        accept_signal(core, word, word.first, None)


def take_signal(chip: Chip, packet: Packet) -> None:
    core, address, value = packet.core, packet.address, packet.value
    assert core
    if packet.era == chip.era:
        prepared(chip, core.number)
    if packet.flags & Flag.INCREMENT:
        value = value + load_word(core, address) & 0xFFFFFFFF
    if packet.era == chip.era:
        change(core, word_at(core, address), value, packet.stamp[0], packet.sent[0], True)
    store_word(core, address, value)
    wake_pollers(core, packet.ready)
    recycle(chip, packet)


def wait(thread: Thread, address: int, value: int, at_least: int) -> bool:
    core, chip, actor = thread.core, thread.chip, thread.actor
    if not has_turn(thread):
        return False
    check_aligned(thread, address)
    check_read(begin(chip, actor, None, Use.LOAD), core, address, 4, "waits on")
    word = word_at(core, address)
    unknown = chip.machine.blind and not array(U8, core.memory + KNOWN_OFFSET + address)[0]
    if unknown or word.value < value or (word.value > value and not at_least):
        return block(thread, Wait.AT_LEAST if at_least else Wait.EQUAL, address, value)
    observe(thread, word, value if at_least else EVERYTHING)
    if not at_least:
        word.matched[actor.slot % LANES] = tick_of(actor)
    chip.unawaited = 0
    thread.clock += chip.costs.barrier + chip.costs.l1_load
    return True


def note_set(word: Word, use: Access) -> None:
    memmove(address_of(word.set), address_of(use), size_of(Access))


def store_plainly(thread: Thread, word: Word) -> None:
    """The kernel is about to store to the word without a call, so its new value is not known."""
    chip = thread.chip
    note_set(word, begin(chip, thread.actor, None, Use.STORE))
    clear(chip, word)
    copy_stamp(chip, word.seen[0], thread.actor.known[0])
    tick(thread.actor)


def set_word(thread: Thread, address: int, value: int, add: int) -> bool:
    chip, core, actor = thread.chip, thread.core, thread.actor
    if not has_turn(thread):
        return False
    check_aligned(thread, address)
    check_read(begin(chip, actor, None, Use.LOAD), core, address, 4, "sets")
    word, use = word_at(core, address), begin(chip, actor, None, Use.STORE | (Flag.INCREMENT if add else 0))
    value = value + (word.value if add else 0) & 0xFFFFFFFF
    if value != word.value:
        check_write(use, core, address, 4, "sets")
    if add and value < word.value:  # it takes from a count, and the next wait needs further signals
        merge(chip, word.seen[0], actor.known[0])
    else:
        change(core, word, value, actor.known[0], use, False)
    if not add:
        note_set(word, use)
    tick(actor)
    store_word(core, address, value)
    thread.clock += chip.costs.l1_store
    wake_pollers(core, thread.clock)
    return True
