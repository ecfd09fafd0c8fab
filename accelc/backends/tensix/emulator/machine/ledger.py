"""The watcher's records of who knows what, and of who has used which bytes. They last for one launch."""

from __future__ import annotations

from enum import IntEnum, IntFlag
from typing import Annotated

from accelc.backends.tensix.emulator.subset.language import U16, U32, Array, Struct

LANES = 4  # actors on a core: the reader, the writer, unpack with math, and pack
PACK_LANE = 3
CELL_SHIFT = 11


class Pool(IntEnum):
    CLOCK = 0
    BATCH = 1
    ACCESS = 2
    SIGNAL = 3


class Clock(Struct):
    """A vector clock: for each actor of the chip, its last tick that is known. Holders share one until it changes."""

    references: int
    serial: int  # of its present contents
    ticks: Annotated[Array[U32], 1]  # and on, for each actor


class Stamp(Struct):
    """What is known at one point on a core."""

    heard: Clock | None  # all that came over the NoC
    ticks: Annotated[Array[U32], LANES]  # of the core's own actors


class Actor(Struct):
    """Whatever does one thing after another: a RISC-V, or a fabric router. It ticks each time that it tells others."""

    known: Annotated[Array[Stamp], 1]
    at_store: Annotated[Array[Stamp], 1]  # what it knew when it last stored to L1
    slot: int  # in a clock
    thread: int  # the address of its Thread, or 0
    used: int  # its tick when it last made use of a circular buffer's pages
    counted: int  # the address of the Word that it last waited for a count on, or 0
    counted_at: int
    sure: Annotated[Array[Stamp], 1]  # what it would know had any one increment of that count been missing
    absorbed: Annotated[Array[int], 4]  # the serials of clocks that hold nothing new


class Until(IntEnum):
    """What a batch of transfers waits for."""

    READ = 0
    SENT = 1
    LANDED = 2


class Batch(Struct):
    """Transfers that one barrier completes.

    With a `parent`, it is those of the parent's writes that go to one core, where a signal can vouch for them too.
    """

    references: int
    done: U32  # the issuer's tick at that barrier, or 0
    pc: U32
    parent: Batch | None
    after: Annotated[Array[int], 1]  # the address of an older one from the same actor to the same core
    link: int  # the address of the pointer to this one
    issued: U32
    flags: U32
    home: int  # the first slot of that core
    seen: Annotated[Array[U32], LANES]  # the tick at which each actor there saw such a signal, or 0


class Use(IntFlag):
    """The kind of an access. These lie above a transfer's flags."""

    FILL = 1 << 16  # the target of a read
    FETCH = 1 << 17  # its source
    SEND = 1 << 18  # the source of a write
    LAND = 1 << 19  # its target
    LOAD = 1 << 20
    STORE = 1 << 21
    UNPACK = 1 << 22
    PACK = 1 << 23
    POP = 1 << 24
    TO_L1 = 1 << 25  # with SEND
    KEEP = 1 << 26  # with POP: the pages have other users


class Access(Struct):
    next: Access | None
    actor: Actor
    batch: Batch | None  # without one, it was over at once
    start: U32
    end: U32
    tick: U32
    pc: U32
    flags: U32


class Cell(Struct):
    """The accesses to a page of DRAM, or to 2 KiB of L1, that a later one could still race with."""

    lists: Annotated[Array[int], 2]  # of reads and of writes, newest first
    written: int  # a bit for each 32 bytes that the writes may touch, modulo 64
    era: U32
    sampled: U32  # the tick of its last `samples`
    reads: U16
    samples: U16
    settled: Annotated[Array[U16], 2]  # 1 more than the slot of an actor that may read, and write, all of it


class Signal(Struct):
    """A change to a word that no wait has needed yet."""

    next: Signal | None
    stamp: Annotated[Array[Stamp], 1]
    change: int
    sent: Annotated[Array[Access], 1]  # its actor, tick, line and flags
    remote: bool
    contested: bool  # a set might have come after it instead


class Reliance(Struct):
    """An access that is safe only by what one increment brought."""

    waiter: Actor
    waited: U32  # its tick at the wait, or 0
    pc: U32
    slot: U32  # with `tick`, what it had to know
    tick: U32


class Word(Struct):
    """A word of L1 that is signalled or waited for."""

    next: Word | None
    address: int
    value: int  # when the watcher last looked
    reached: int  # its value without the pending signals
    seen: Annotated[Array[Stamp], 1]  # what a wait for that value learns
    first: Signal | None
    last: Signal
    pending: int
    lost: int  # signals that a set overwrote
    set: Annotated[Array[Access], 1]  # by a kernel on its core, if `actor` says so
    relied: Annotated[Array[Reliance], 2]
    matched: Annotated[Array[U32], LANES]  # the tick at which each actor last saw it equal a value
