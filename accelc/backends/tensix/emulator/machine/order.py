"""The happens-before relation.

Knowledge travels only with pushes, pops and signals. Between the actors of one core it is four numbers. Whole vector
clocks are joined only when a signal has brought something new.
"""

from accelc.backends.tensix.emulator.machine.events import allocate
from accelc.backends.tensix.emulator.machine.ledger import LANES, Access, Actor, Batch, Clock, Pool, Stamp, Use
from accelc.backends.tensix.emulator.machine.state import MAX_LINKS, Chip
from accelc.backends.tensix.emulator.subset.language import address_of, array, at, inline, memmove, memset, size_of


@inline
def take(chip: Chip, pool: int, size: int) -> int:
    address = chip.spare[pool]
    if not address:
        return allocate(chip, size, True)
    chip.spare[pool] = array(int, address)[0]
    return address


@inline
def give_back(chip: Chip, pool: int, address: int) -> None:
    array(int, address)[0] = chip.spare[pool]
    chip.spare[pool] = address


@inline
def actor_count(chip: Chip) -> int:
    return LANES * chip.geometry.cores + 4 * MAX_LINKS


def reset_actor(actor: Actor, slot: int) -> None:
    memset(address_of(actor), 0, size_of(Actor))
    actor.slot = slot
    actor.known[0].ticks[slot % LANES] = 1


@inline
def tick_of(actor: Actor) -> int:
    return actor.known[0].ticks[actor.slot % LANES]


@inline
def tick(actor: Actor) -> None:
    actor.known[0].ticks[actor.slot % LANES] += 1


@inline
def has_heard(clock: Clock | None, slot: int, time: int) -> bool:
    return clock is not None and clock.ticks[slot] >= time


@inline
def knows(actor: Actor, slot: int, time: int) -> bool:
    known = actor.known[0]
    return (slot ^ actor.slot < LANES and known.ticks[slot % LANES] >= time) or has_heard(known.heard, slot, time)


@inline
def release(chip: Chip, clock: Clock | None) -> None:
    if clock:
        clock.references -= 1
        if not clock.references:
            give_back(chip, Pool.CLOCK, address_of(clock))


@inline
def share(chip: Chip, stamp: Stamp, clock: Clock | None) -> None:
    if stamp.heard is not clock:
        if clock:
            clock.references += 1
        release(chip, stamp.heard)
        stamp.heard = clock


@inline
def copy_stamp(chip: Chip, target: Stamp, source: Stamp) -> None:
    share(chip, target, source.heard)
    for lane in range(LANES):
        target.ticks[lane] = source.ticks[lane]


def new_clock(chip: Chip, like: Clock | None) -> Clock:
    size = 4 * actor_count(chip)
    clock = at(Clock, take(chip, Pool.CLOCK, size_of(Clock) + size))
    if like:
        memmove(address_of(clock.ticks), address_of(like.ticks), size)
    else:
        memset(address_of(clock.ticks), 0, size)
    chip.serials += 1
    clock.references, clock.serial = 1, chip.serials
    return clock


def absorb(chip: Chip, stamp: Stamp, clock: Clock | None) -> None:
    own = stamp.heard
    if not clock or own is clock:
        return
    if not own:
        share(chip, stamp, clock)
        return
    count, ours, theirs = actor_count(chip), own.ticks, clock.ticks
    ahead = behind = False
    for slot in range(count):
        ahead |= ours[slot] > theirs[slot]
        behind |= ours[slot] < theirs[slot]
    if not ahead:
        share(chip, stamp, clock)
    elif behind:
        joined = new_clock(chip, own)
        for slot in range(count):
            joined.ticks[slot] = max(joined.ticks[slot], theirs[slot])
        release(chip, own)
        stamp.heard = joined


@inline
def merge_ticks(target: Stamp, source: Stamp) -> None:
    for lane in range(LANES):
        target.ticks[lane] = max(target.ticks[lane], source.ticks[lane])


def merge(chip: Chip, target: Stamp, source: Stamp) -> None:
    merge_ticks(target, source)
    absorb(chip, target, source.heard)


@inline
def learn(chip: Chip, actor: Actor, stamp: Stamp) -> None:
    """From a stamp of its own core."""
    merge_ticks(actor.known[0], stamp)
    clock = stamp.heard
    if clock and actor.absorbed[clock.serial & 3] != clock.serial:
        actor.absorbed[clock.serial & 3] = clock.serial
        absorb(chip, actor.known[0], clock)
        if actor.counted:
            absorb(chip, actor.sure[0], clock)


def spread(chip: Chip, stamp: Stamp, home: int) -> Clock:
    """A stamp as other cores can use it. `home` is any slot of its own core. The caller releases the result."""
    clock, first = new_clock(chip, stamp.heard), home - home % LANES
    for lane in range(LANES):
        clock.ticks[first + lane] = max(clock.ticks[first + lane], stamp.ticks[lane])
    return clock


def announce(chip: Chip, actor: Actor) -> Clock:
    """What a signal carries."""
    clock = spread(chip, actor.known[0], actor.slot)
    tick(actor)
    return clock


def new_batch(chip: Chip) -> Batch:
    batch = at(Batch, take(chip, Pool.BATCH, size_of(Batch)))
    memset(address_of(batch), 0, size_of(Batch))
    return batch


def release_batch(chip: Chip, batch: Batch | None) -> None:
    while batch:
        batch.references -= 1
        if batch.references:
            return
        parent = batch.parent
        if batch.link:
            array(int, batch.link)[0] = batch.after[0]
            if batch.after[0]:
                at(Batch, batch.after[0]).link = batch.link
        give_back(chip, Pool.BATCH, address_of(batch))
        batch = parent


def is_over(actor: Actor, access: Access) -> bool:
    """Whether the actor can be sure that an access has ended."""
    batch, slot = access.batch, access.actor.slot
    if not batch:
        return knows(actor, slot, access.tick)
    if batch.parent:
        for lane in range(LANES):
            if batch.seen[lane] and knows(actor, batch.home + lane, batch.seen[lane]):
                return True
        batch = batch.parent
    if batch.done and knows(actor, slot, batch.done):
        return True
    # A write has left once a later signal has got anywhere, so kernels reuse what they multicast without a flush.
    return access.flags & Use.TO_L1 != 0 and has_heard(actor.known[0].heard, slot, access.tick)
