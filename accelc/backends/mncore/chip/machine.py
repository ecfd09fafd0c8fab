"""The state of the chip as the program is planned, and the small operations that every kind of stage uses."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import numpy as np

from accelc.backends.interface import ArrayInfo, Check
from accelc.backends.mncore.chip.bodies import Body, BodyBuilder, Job, combining, stamped
from accelc.backends.mncore.chip.layout import Layout, Unit, Units, parts_of, ways
from accelc.backends.mncore.chip.memory import Array, Block, Dram, LocalMemory, Stored, at_host, other_bank
from accelc.backends.mncore.chip.operands import CYCLES, vectors
from accelc.backends.mncore.chip.packing import packing, unpacking
from accelc.backends.mncore.chip.pieces import Piece, as_unsigned, describe, per_word
from accelc.backends.mncore.chip.schedule import Schedule
from accelc.backends.mncore.chip.storage import Box, Tiling, part_of
from accelc.backends.mncore.chip.timeline import Timeline
from accelc.backends.mncore.chip.transfers import Transfers
from accelc.ir.types import BOOL, INT32, INT64, UINT32

CACHED_LONGS = 128  # of local memory, for small tables that stage after stage needs
SMALL_TABLE = 16
UNPACKED_TOGETHER = 128  # slots
TILE_BUDGET = 768  # longs of local memory, in both banks together, that a stage can count on for its tiles
FIRST_CHECK = 1 << 30  # the status block counts down from here, so that the earliest failure is the greatest

# Each unit's coordinate: a fixed value, how far to shift it right, and whether higher bits must be dropped.
_COORDINATES = {
    Unit.LANE: ("lane", 0, False),
    Unit.PE: ("$subpeid", 0, False),
    Unit.MAB_LOW: ("$mabid", 0, True),
    Unit.MAB_HIGH: ("$mabid", 2, False),
    Unit.L1B: ("$l1bid", 0, False),
    Unit.L2B: ("$l2bid", 0, True),
    Unit.GROUP: ("$l2bid", 1, False),
}


class Chip:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.timeline, self.local, self.dram = Timeline(), LocalMemory(), Dram()
        self.transfers = Transfers(self.timeline, self.local, schedule.depth)
        self.constants: dict[str, tuple[ArrayInfo, np.ndarray]] = {}
        self.checks: dict[Check, int] = {}
        self.status: Block | None = None
        self._tables: dict[Hashable, Stored] = {}
        self._cache: OrderedDict[Hashable, Block] = OrderedDict()

    def compute(self, body: Body, inputs: Sequence[Block], outputs: Sequence[Block | None] = ()) -> list[Block]:
        """Runs a body on blocks that broadcast together. Outputs that are not given are new blocks."""
        shape = np.broadcast_shapes(*(block.shape for block in (*inputs, *outputs) if block))
        bank = other_bank(max(inputs, key=lambda block: block.addresses.size).bank) if inputs else None
        given = outputs or [None] * len(body.results)
        results = [
            block or self.local.take(shape, parts_of(dtype), bank)
            for block, dtype in zip(given, body.results, strict=True)
        ]
        if body.status is not None:
            self.start_status()
        for run in stamped([Job(body, [*inputs, *results])], None if body.status is None else self.status):
            run.append_to(self.timeline)
        return results

    def copy(self, block: Block, to: Block | None = None) -> Block:
        return self.compute(combining("add", INT32 if block.parts == 1 else INT64, 1), [block], [to])[0]

    def start_status(self) -> None:
        if self.status is None:
            status = self.status = self.local.take((CYCLES,), 1)
            (operand,) = vectors(status.addresses.ravel().tolist())
            self.timeline.append([f"zero $l{status.bank}{operand}"], {}, {status.bank: 0})

    def check_code(self, check: Check) -> int:
        return FIRST_CHECK - self.checks.setdefault(check, len(self.checks) + 1)

    def fill(self, values: np.ndarray) -> Block:
        """A slot for each value, which has it at every position."""
        distinct, inverse = np.unique(as_unsigned(values), return_inverse=True)
        # A literal takes the place of LM0's operand.
        block = self.local.take(distinct.shape, parts_of(values.dtype), "n", insist=True)
        lines = []
        for bits, longs in zip(distinct.tolist(), block.addresses.tolist(), strict=True):
            if len(longs) == 1:
                lines.append(f'imm ui"{bits:#x}" $ln{longs[0]}')
                continue
            for word, half in enumerate(divmod(bits, 1 << 32)):
                lines.append(f'imm ui"{half:#x}" $n{vectors([long + word for long in longs], 1)[0]}')
        self.timeline.append(lines, {}, {"n": len(lines) - 1})
        return block[inverse.reshape(values.shape)]

    def cached(self, key: Hashable, make: Callable[[], Block]) -> Block:
        if key not in self._cache:
            self._cache[key] = make()
            while sum(block.addresses.size for block in self._cache.values()) > CACHED_LONGS:
                self._cache.popitem(last=False)
        self._cache.move_to_end(key)
        return self._cache[key]

    def position(self, units: Units) -> Block:
        """A 0-d block with the low digits of an index that is spread over these units."""
        return self.cached(units, lambda: self.compute(_position(units), [], [self.local.take((), 1)])[0])

    def index(self, layout: Layout, axis: int, cut: slice, start: int = 0) -> Block:
        """Each element's index along an axis, plus `start`."""
        offsets = start + np.arange(cut.start, cut.stop) * layout.ways[axis]
        block = self.fill(offsets.astype(INT32))
        if layout.units[axis]:
            (block,) = self.compute(combining("add", INT32), [self.position(layout.units[axis]), block])
        return along(block, axis, len(layout.shape))

    def valid(self, layout: Layout, axis: int, cut: slice) -> Block:
        """True at the elements that are not padding along an axis."""
        units, spread = layout.units[axis], layout.ways[axis]
        limits = (spread, layout.shape[axis] % spread)
        less = combining("lt", INT32, 2, BOOL)
        masks = self.cached(
            (units, limits), lambda: self.compute(less, [self.position(units), self.fill(np.array(limits, INT32))])[0]
        )
        is_last = np.arange(cut.start, cut.stop) == layout.local[axis] - 1
        return along(masks[is_last.astype(int)], axis, len(layout.shape))

    def constant(self, array: np.ndarray, tiling: Tiling, narrow: str = "") -> Array:
        layout = tiling.layout
        if array.size == 1:
            return Array(layout, array.dtype, self.fill(array))
        array = np.ascontiguousarray(array)
        key = (hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest(), array.dtype, layout, narrow)
        if key not in self._tables:
            piece = Piece((), tiling, parts_of(array.dtype), narrow)
            place = {"address": self.dram.reserve(piece.longs)}
            info = ArrayInfo("constant", array.shape, array.dtype, describe([piece]), place)
            self.constants[f"constant.{len(self.constants)}"] = (info, array)
            self._tables[key] = at_host(piece, place["address"])
        stored = self._tables[key]
        block = self.cached(key, lambda: self.transfers.load(stored)) if stored.slots.size <= SMALL_TABLE else None
        return Array(layout, array.dtype, block, stored)

    def allocate(
        self, tiling: Tiling, dtype: np.dtype, in_dram: bool = False, bank: str | None = None, narrow: str = ""
    ) -> Array:
        """A new array, which stays in local memory if there is room and `in_dram` is false."""
        layout, parts = tiling.layout, parts_of(dtype)
        if not in_dram and (bank := self.local.bank_to_keep(layout.slots * parts, bank)):
            return Array(layout, dtype, self.local.take(layout.local, parts, bank))
        return Array(layout, dtype, stored=self.dram.take(Piece((), tiling, parts, narrow)))

    def read(self, array: Array, box: Box, bank: str | None = None) -> Block:
        """What a tile needs of an array that broadcasts against it."""
        box = part_of(box, array.layout.local)
        if array.block:
            return array.block[box]
        assert array.stored
        return self.load(array.stored[box], array.dtype, bank)

    def pick(self, array: Array, index: tuple[np.ndarray, ...]) -> Block:
        """The slots at these local indices, of an array that broadcasts."""
        index = tuple(at * (extent > 1) for at, extent in zip(index, array.layout.local, strict=True))
        if array.block:
            return array.block[index]
        assert array.stored
        return self.load(array.stored[index], array.dtype)

    def write(self, array: Array, box: Box, block: Block) -> None:
        """Fills one of the tiles that the array was allocated with."""
        box = part_of(box, array.layout.local)
        if array.block:
            self.copy(block, array.block[box])
        if array.stored:
            self.store(block, array.stored[box])

    def load(self, stored: Stored, dtype: np.dtype, bank: str | None = None) -> Block:
        if not stored.packing:
            return self.transfers.load(stored, bank)
        count = per_word(stored.packing)
        result = self.local.take(stored.slots.shape[:-1], 1, bank)
        shifts = self.cached(count, lambda: self.fill(np.arange(count, dtype=UINT32)[::-1] * (32 // count)))
        slots, targets = stored.slots.reshape(-1, 1), result.reshaped(-1)
        for first in range(0, len(slots), UNPACKED_TOGETHER):
            words, fields = np.divmod(slots[first : first + UNPACKED_TOGETHER], count)
            packed = self.transfers.load(stored.renumbered(words), other_bank(result.bank))
            body = unpacking(stored.packing, dtype)
            self.compute(body, [packed, shifts[fields[:, 0]]], [targets[first : first + UNPACKED_TOGETHER]])
        return result

    def store(self, block: Block, stored: Stored) -> None:
        if stored.packing:
            count, sources = per_word(stored.packing), block.broadcast(stored.slots.shape[:-1]).reshaped(-1)
            words, word_of = np.unique(stored.slots // count, return_inverse=True)
            holders = np.zeros((count, len(words)), int)
            holders[stored.slots.ravel() % count, word_of.ravel()] = np.arange(stored.slots.size)
            (block,) = self.compute(packing(stored.packing), [sources[field] for field in holders])
            stored = stored.renumbered(words[:, None])
        self.transfers.store(block, stored)

    @contextmanager
    def patching(self, stored: Stored, dtype: np.dtype, is_read: bool) -> Iterator[Block]:
        """A block for the slots, which holds their values if `is_read`, and is then stored. Neighbours stay intact."""
        slots = (np.unique(stored.slots // stored.grain)[:, None] * stored.grain + np.arange(stored.grain)).ravel()
        whole = stored.renumbered(slots[:, None])
        is_read = is_read or len(slots) > stored.slots.size
        block = self.load(whole, dtype) if is_read else self.local.take(slots.shape, 1)
        yield block.relabelled(lambda addresses: addresses[np.searchsorted(slots, stored.slots), 0])
        self.store(block, whole)

    def spill(self, array: Array) -> Stored:
        """The array's copy in DRAM, which is made if there is none. Its elements have a word or more each."""
        if array.stored and not array.stored.packing:
            return array.stored
        tiling = Tiling.of_size(array.layout, UNPACKED_TOGETHER) if array.stored else Tiling.whole(array.layout)
        stored = self.dram.take(Piece((), tiling, parts_of(array.dtype)))
        for box in tiling.boxes():
            self.store(self.read(array, box), stored[box])
        array.stored = array.stored or stored
        return stored

    def hold(self, array: Array, bank: str | None = None) -> Array:
        """The array with a copy in local memory, if there is room."""
        if array.block or not (bank := self.local.bank_to_keep(array.layout.slots * parts_of(array.dtype), bank)):
            return array
        assert array.stored
        return Array(array.layout, array.dtype, self.load(array.stored, array.dtype, bank), array.stored)

    @contextmanager
    def repeating(self, count: int) -> Iterator[None]:
        """What is planned meanwhile is a stream of its own. All that it finds in memory stays for its next run."""
        pinned = [*self.local.leases, *self.dram.leases]
        self.timeline.cut()
        yield
        self.timeline.cut(count)
        pinned.clear()


def along(block: Block, axis: int, rank: int) -> Block:
    """A 1-d block as one axis of several."""
    return block.reshaped(*(1,) * axis, -1, *(1,) * (rank - axis - 1))


@lru_cache(maxsize=256)
def _position(units: Units) -> Body:
    b = BodyBuilder()
    total = b.constant(0)
    for done, unit in enumerate(units):
        name, shift, is_masked = _COORDINATES[unit]
        digit = b.add("position", dtype=INT32, detail=name)
        if shift:
            digit = b.add("shr", digit, b.constant(shift))
        if is_masked:
            digit = b.add("and", digit, b.constant(ways([unit]) - 1))
        below = sum(lower.bits for lower in units[:done])
        total = b.add("or", total, b.add("shl", digit, b.constant(below))) if done else digit
    return b.body(total)
