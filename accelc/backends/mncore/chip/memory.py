"""Allocation in the PEs' local memories, in the staging rings of L1BM and L2BM, and in DRAM.

Local memory and DRAM are leased: the space is free again when the last array that uses it is dropped.
"""

import bisect
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from accelc.backends.mncore.chip.layout import Layout, Relabel, round_up
from accelc.backends.mncore.chip.pieces import Piece, per_word
from accelc.backends.mncore.chip.steps import Steps
from accelc.backends.mncore.chip.storage import DRAM_CHUNK, DRAM_LONGS, Form
from accelc.backends.mncore.chip.timeline import Flight
from accelc.errors import CompileError, InternalError
from accelc.ir.types import Shape

LM_LONGS = 2048
BANK_LONGS = 1792  # the rest of each LM belongs to the scheduler of arithmetic
WORKING_LONGS = 640  # of each bank, kept free of arrays that outlive a stage
SPARE_LONGS = 160  # of each bank, left to blocks that must be in it


class Lease:
    """Holds memory for as long as something refers to it."""

    def __init__(self, outstanding: "weakref.WeakSet[Lease]", release: Callable[..., None], *arguments: Any) -> None:
        outstanding.add(self)
        weakref.finalize(self, release, *arguments).atexit = False


@dataclass(frozen=True, eq=False)
class Block:
    """Slots in one LM. `addresses` counts words, and has an axis for each local index and a last one for parts."""

    bank: str  # "m" or "n"
    addresses: np.ndarray
    leases: tuple[Lease, ...]

    @property
    def shape(self) -> Shape:
        return self.addresses.shape[:-1]

    @property
    def parts(self) -> int:
        return self.addresses.shape[-1]

    def __getitem__(self, index: Any) -> "Block":
        return Block(self.bank, self.addresses[index], self.leases)

    def relabelled(self, relabel: Relabel) -> "Block":
        return Block(self.bank, relabel(self.addresses), self.leases)

    def reshaped(self, *shape: int) -> "Block":
        return Block(self.bank, self.addresses.reshape(*shape, self.parts), self.leases)

    @staticmethod
    def joined(blocks: Sequence["Block"], axis: int) -> "Block":
        """Blocks of one bank as one, with nothing copied."""
        leases = tuple({id(lease): lease for block in blocks for lease in block.leases}.values())
        return Block(blocks[0].bank, np.concatenate([block.addresses for block in blocks], axis), leases)

    def broadcast(self, shape: Shape) -> "Block":
        return Block(self.bank, np.broadcast_to(self.addresses, (*shape, self.parts)), self.leases)

    def transposed(self, *axes: int) -> "Block":
        return Block(self.bank, self.addresses.transpose(*axes, -1), self.leases)


def at_host(piece: Piece, address: int) -> "Stored":
    buffer = Buffer(address, piece.longs, host=True)
    return Stored(buffer, piece.form, piece.plane_longs, piece.numbering[0], piece, packing=piece.packing)


def other_bank(bank: str) -> str:
    return "n" if bank == "m" else "m"


class LocalMemory:
    def __init__(self) -> None:
        self._free = {bank: np.ones(BANK_LONGS, bool) for bank in "mn"}
        self.room = dict.fromkeys("mn", BANK_LONGS)
        self.leases: weakref.WeakSet[Lease] = weakref.WeakSet()
        self._working = WORKING_LONGS

    @contextmanager
    def working_in(self, longs: int) -> Iterator[int]:
        """Meanwhile arrays that stay leave up to so much of each bank free. Gives how much that is."""
        before = self._working
        self._working = min(longs, *self.room.values())
        yield self._working
        self._working = before

    @contextmanager
    def keeping_nothing(self) -> Iterator[None]:
        """Meanwhile arrays that stay go to DRAM."""
        before, self._working = self._working, BANK_LONGS
        yield
        self._working = before

    def take(self, shape: Shape, parts: int, bank: str | None = None, insist: bool = False) -> Block:
        """The lowest free longs of `bank`, or of the other one if they do not fit and the caller does not insist."""
        count = math.prod(shape) * parts
        if bank is None or (self.room[bank] < count + SPARE_LONGS and not insist):
            bank = max("mn", key=self.room.__getitem__)
        if self.room[bank] < count:
            raise InternalError(f"a plan needs {count} longs of local memory, and {self.room} are free")
        longs = np.flatnonzero(self._free[bank])[:count]
        self._mark(bank, longs, False)
        lease = Lease(self.leases, self._mark, bank, longs, True)
        return Block(bank, (2 * longs).reshape(*shape, parts), (lease,))

    @property
    def has_room_to_work(self) -> bool:
        return min(self.room.values()) >= self._working

    def bank_to_keep(self, longs: int, bank: str | None = None) -> str | None:
        """A bank with room for an array that outlives its stage, and enough left to work in."""
        banks = [bank, other_bank(bank)] if bank else sorted("mn", key=lambda name: -self.room[name])
        return next((name for name in banks if self.room[name] - longs >= self._working), None)

    @contextmanager
    def window(self) -> Iterator[int]:
        """Claims LM0 from the long that it gives to the end, the scheduler's part included."""
        used = np.flatnonzero(~self._free["m"])
        start = round_up(int(used[-1]) + 1 if used.size else 0, 64)
        longs = np.arange(start, BANK_LONGS)
        self._mark("m", longs, False)
        yield start
        self._mark("m", longs, True)

    def _mark(self, bank: str, longs: np.ndarray, free: bool) -> None:
        self._free[bank][longs] = free
        self.room[bank] += len(longs) if free else -len(longs)


@dataclass(eq=False)
class Span:
    """A stretch of a ring. It may be written again from step `free` on, once the MV `reader` has landed."""

    start: int
    stop: int
    free: int = 0
    reader: Flight | None = None


class Ring:
    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop = start, stop
        self._next = start
        self._spans: deque[Span] = deque()

    def take(self, size: int) -> tuple[Span, list[Span]]:
        """A new span, and the earlier ones that it overwrites."""
        if self._next + size > self.stop:
            self._spans.rotate(-sum(span.start >= self._next for span in self._spans))
            self._next = self.start
        new = Span(self._next, self._next + size)
        self._next = new.stop
        old = []
        while self._spans and new.start <= self._spans[0].start < new.stop:
            old.append(self._spans.popleft())
        if old and (last := old[-1]).stop > new.stop:
            self._spans.appendleft(Span(new.stop, last.stop, last.free, last.reader))
        self._spans.append(new)
        return new, old


@dataclass(eq=False)
class Buffer:
    """A run of each group's DRAM, and the MVs that the next access must follow."""

    address: int
    longs: int
    host: bool = False  # part of the image of an input, a constant or a result
    writers: list[tuple[Flight, int, int]] = field(default_factory=list)  # in flight, with their range of slots
    written: int = 0  # the first step after the other writers
    read: int = 0


@dataclass(frozen=True, eq=False)
class Stored:
    """Slots in DRAM. `slots` numbers them, and is shaped like a block's addresses."""

    buffer: Buffer
    form: Form
    plane_longs: int
    slots: np.ndarray
    piece: Piece | None = None  # how the host would find them, unless this is a view
    lease: Lease | None = None
    # For slabs chosen at run time: slot s is slot s % period, moved by displacements[s // period] chunks of DRAM.
    displacements: Block | None = None
    period: int = 1 << 62
    packing: str = ""  # the narrow type, if neighbouring slots share a word
    is_raw: bool = False  # its slots are not those that the buffer was written by

    def __getitem__(self, index: Any) -> "Stored":
        return self.renumbered(self.slots[index])

    @property
    def grain(self) -> int:
        return self.form.grain * per_word(self.packing)

    def renumbered(self, slots: np.ndarray) -> "Stored":
        return replace(self, slots=slots, piece=None)


@dataclass(eq=False)
class Array:
    """An array on the chip: in local memory, in DRAM, or in both."""

    layout: Layout
    dtype: np.dtype
    block: Block | None = None
    stored: Stored | None = None
    is_borrowed: bool = False  # its slots are other arrays' too

    def furthest(self, steps: Steps) -> tuple["Array", Steps]:
        """Takes the steps that move nothing, and returns the others."""
        array = self
        for done, step in enumerate(steps):
            if (moved := array.layout.after(step)) is None:
                return array, steps[done:]
            layout, relabel = moved
            block, stored = array.block, array.stored
            stored = stored and stored.renumbered(relabel(stored.slots))
            array = Array(layout, self.dtype, block and block.relabelled(relabel), stored)
        return array, ()


class Dram:
    """Scratch grows from address 0. Each host array gets a region of its own, from the top down."""

    def __init__(self) -> None:
        self._low, self._high = 0, DRAM_LONGS
        self._spare = DRAM_LONGS // 4
        self.leases: weakref.WeakSet[Lease] = weakref.WeakSet()
        self._free: dict[int, list[Buffer]] = defaultdict(list)

    def reserve(self, longs: int) -> int:
        self._high -= round_up(longs, DRAM_CHUNK)
        self._require_room()
        return self._high

    def spare(self, longs: int) -> int:
        """Up to so many longs, of the quarter of DRAM that may go to extra copies of host arrays."""
        granted = min(longs, self._spare // 4)
        self._spare -= granted
        return granted

    def take(self, piece: Piece) -> Stored:
        slots, count = piece.numbering
        return replace(
            self.scratch(count // per_word(piece.packing), piece.form), slots=slots, piece=piece, packing=piece.packing
        )

    def scratch(self, count: int, form: Form) -> Stored:
        plane_longs = form.plane_longs(count)
        longs = plane_longs * form.planes
        if free := self._free[longs]:
            buffer = free.pop(0)
            # Its slots may have had another size, so every earlier write counts as overlapping.
            buffer.writers = [(flight, 0, count) for flight, _, _ in buffer.writers]
        else:
            buffer = Buffer(self._low, longs)
            self._low += longs
            self._require_room()
        lease = Lease(self.leases, self._release, buffer)
        return Stored(buffer, form, plane_longs, np.arange(count), None, lease)

    def _release(self, buffer: Buffer) -> None:
        if not buffer.host:
            bisect.insort(self._free[buffer.longs], buffer, key=lambda free: free.address)

    def _require_room(self) -> None:
        if self._low > self._high:
            raise CompileError(
                "this kernel's arrays need more than the 16 GiB of DRAM that MN-Core 2 has",
                hint="Work on a part of the data in each call.",
            )
