"""Waits for a count that several cores add to.

Such a wait ends with whichever increments come first. If one more was already under way, it could have taken the place
of any other, so the waiter may rely only on what that one brings too, or what two of the others do.
"""

from accelc.backends.tensix.emulator.isa import Flag
from accelc.backends.tensix.emulator.machine.ledger import LANES, Actor, Clock, Reliance, Signal, Word
from accelc.backends.tensix.emulator.machine.order import (
    absorb,
    actor_count,
    has_heard,
    new_clock,
    release,
    share,
    tick_of,
)
from accelc.backends.tensix.emulator.machine.state import Chip, Thread
from accelc.backends.tensix.emulator.subset.language import Fault, address_of, at, inline

NEAREST_RIVALS = 4  # of the signals that have already arrived


def start_count(chip: Chip, actor: Actor, word: Word) -> None:
    actor.counted, actor.counted_at = 0, tick_of(actor)
    share(chip, actor.sure[0], actor.known[0].heard)
    absorb(chip, actor.sure[0], word.seen[0].heard)


def count_in(chip: Chip, actor: Actor, word: Word, signal: Signal) -> None:
    """Before the word's `seen` takes the signal in."""
    earlier, brought = word.seen[0].heard, signal.stamp[0].heard
    if not signal.remote or not signal.sent[0].flags & Flag.INCREMENT:
        absorb(chip, actor.sure[0], brought)
    elif earlier and brought:
        both = common_part(chip, earlier, brought)
        absorb(chip, actor.sure[0], both)
        release(chip, both)


def common_part(chip: Chip, first: Clock, second: Clock) -> Clock:
    both = new_clock(chip, first)
    for slot in range(actor_count(chip)):
        both.ticks[slot] = min(both.ticks[slot], second.ticks[slot])
    return both


@inline
def rely(actor: Actor, slot: int, time: int) -> None:
    """The actor makes an access that is safe because it knows of that tick."""
    if actor.counted and slot ^ actor.slot >= LANES and not has_heard(actor.sure[0].heard, slot, time):
        note_reliance(actor, at(Word, actor.counted), slot, time)


def note_reliance(actor: Actor, word: Word, slot: int, time: int) -> None:
    """A word keeps two, on different cores, since a rival comes from one core."""
    first = word.relied[0]
    reliance = word.relied[first.waited == actor.counted_at and first.slot ^ slot >= LANES]
    reliance.waiter, reliance.waited, reliance.slot, reliance.tick = actor, actor.counted_at, slot, time
    reliance.pc = at(Thread, actor.thread).pc
    signal = word.first
    for _ in range(NEAREST_RIVALS):
        if signal:
            check_rival(reliance, signal)
            signal = signal.next


def check_rival(reliance: Reliance, signal: Signal) -> None:
    sent, brought = signal.sent[0], signal.stamp[0].heard
    if not reliance.waited or not signal.remote or not sent.flags & Flag.INCREMENT or not sent.actor.thread:
        return
    if sent.actor.slot ^ reliance.slot < LANES or has_heard(brought, reliance.slot, reliance.tick):
        return
    if not has_heard(brought, reliance.waiter.slot, reliance.waited):
        at(Thread, reliance.waiter.thread).pc = reliance.pc
        raise Fault(
            reliance.waiter.thread,
            f"relies on another core's part in a count, which an increment ({address_of(sent):access}) could have "
            "completed instead",
            "A count does not say who has added to it. Give each sender its own semaphore, or keep them in step.",
        )
