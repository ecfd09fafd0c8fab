"""Changes of layout in which each bit of a position is a bit of the index, before and after. They need no tables.

Within an L1B, a bit of the position trades places with a bit of the slot's number by one butterfly step. Above it,
any permutation of bits only moves whole lines. So the bits that must leave the L1B are first traded into the slot's
number, the lines are routed, and the bits that have arrived are traded into their places.

An element is named by the bits of its indices, side by side, and a slot by its element at position 0.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache, partial
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.choice import MOST_TILE_BITS, TRADE_LATENCY, TRADE_STEPS, crossing_steps
from accelc.backends.mncore.chip.digits import Digits, Wire, digits_of
from accelc.backends.mncore.chip.layout import L2BS, Layout, Unit, parts_of
from accelc.backends.mncore.chip.lines import (
    FROM_L2B,
    L1BS,
    L2B_COUNT,
    load_lines,
    lower_lines,
    raise_lines,
    store_lines,
)
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array, Block, Stored, other_bank
from accelc.backends.mncore.chip.steps import Steps
from accelc.backends.mncore.chip.storage import LINES, Tiling
from accelc.backends.mncore.chip.transfers import L2_TURN, Arrival
from accelc.ir.types import BOOL, INT32

TILE_BITS = 7  # a tile has two to this many slots, where it may choose
BATCH_BITS = 3  # and so many pass through L2BM together
WRITTEN_TOGETHER = 16

WIRES: list[Wire] = [(unit, bit) for unit in Unit for bit in range(unit.bits)]
NEAR = [wire for wire in WIRES if wire[0] < Unit.L1B]
IN_L2B = [wire for wire in WIRES if wire[0] is Unit.L1B]
OF_L2B = [wire for wire in WIRES if wire[0] in L2BS]

Held = dict[Wire, int]  # the bit of the name on each wire, as a mask; 0 where the array is repeated


class Trade(NamedTuple):
    wire: Wire
    arriving: int
    leaving: int


class Slots(NamedTuple):
    names: np.ndarray  # ascending
    block: Block

    def at(self, names: np.ndarray) -> Block:
        return self.block[_find(self.names, names)]


class Transposition:
    """A plan, which `is_possible` if its tiles fit in local memory."""

    def __init__(self, source: Layout, steps: Steps, digits: Digits, target: Layout, parts: int) -> None:
        goal = digits_of(target)
        assert goal is not None
        widths = [(size - 1).bit_length() for size in target.shape]
        for _, (axis, place) in (*digits, *goal):
            widths[axis] = max(widths[axis], place + 1)
        self.shape, self.shifts = target.shape, list(accumulate(widths[::-1], initial=0))[::-1]
        held, self.wanted = (
            dict.fromkeys(WIRES, 0) | {wire: 1 << self.shifts[axis + 1] + place for wire, (axis, place) in each}
            for each in (digits, goal)
        )
        self.sources, self.targets = (
            self._names(source, steps, held, parts),
            self._names(target, (), self.wanted, parts),
        )
        # The bits that are on no wire, before or after. A tile has a few of them.
        moving = sum({*held.values(), *self.wanted.values()})
        self._real_bits = sum(
            (1 << (size - 1).bit_length()) - 1 << low for size, low in zip(self.shape, self.shifts[1:], strict=True)
        )
        self._passive = _bits(self._real_bits & ~moving)
        self.tile = moving
        self.before = self._trades(held, is_last=False)
        self.sent = dict(held)
        held.update({wire: self.wanted[wire] for wire in (*IN_L2B, *OF_L2B)})
        self.received = dict(held)
        self.after = self._trades(held, is_last=True)
        # The smallest part of the chip that no element leaves.
        crosses_l2bs = any(self.sent[wire] != self.wanted[wire] for wire in OF_L2B)
        self.scope = Unit.GROUP if crosses_l2bs else Unit.L1B if self.sent == self.received else Unit.L2B
        # A tile that grows too large on its way is received in pieces, each with one value of these bits.
        self.split, sending = 0, max(map(self._count, self._local_bits(self.before, self.sent)))
        receiving = self._local_bits(self.after, self.wanted)
        arriving = sum({trade.arriving for trade in self.after})
        for bit in _bits(receiving[0] & self._real_bits & ~arriving)[::-1]:
            if max(self._count(local & ~self.split) for local in receiving) > MOST_TILE_BITS:
                self.split |= bit
        bits = max(sending, *(self._count(local & ~self.split) for local in receiving))
        self.is_possible = bits <= MOST_TILE_BITS
        self.tile |= sum(self._passive[: max(0, TILE_BITS - bits)])

    def _names(self, layout: Layout, steps: Steps, held: Held, parts: int) -> np.ndarray:
        """For each long of an array. The lanes of a 64-bit type are longs of their own, with lane 0 second."""
        index = np.indices(layout.local).reshape(len(layout.shape), -1) * np.array(layout.ways, int)[:, None]
        shape = layout.shape
        for step in steps:
            if step.kind == "transpose":
                index = index[list(step.starts)]
            else:
                index = np.array(np.unravel_index(np.ravel_multi_index(tuple(index), shape), step.shape))
            shape = step.shape
        names = (index << np.array(self.shifts[1:], int)[:, None]).sum(axis=0)
        if parts == 1:
            return names
        lane, held[Unit.LANE, 0] = held[Unit.LANE, 0], 0
        return (names[:, None] | [lane, 0]).ravel()

    def is_real(self, names: np.ndarray | int) -> np.ndarray:
        fields = zip(self.shifts, self.shifts[1:], self.shape, strict=False)
        return np.all([(names & (1 << high) - 1) >> low < size for high, low, size in fields], axis=0)

    def _trades(self, held: Held, is_last: bool) -> list[Trade]:
        """Puts each bit that is within the L1B where it belongs, or in the slot's number if it belongs elsewhere."""
        trades, wanted = list[Trade](), self.wanted
        while True:
            wrong = [wire for wire in WIRES if held[wire] != wanted[wire] and (wire in NEAR or not held[wire])]
            ready = [wire for wire in wrong if wanted[wire] and wanted[wire] not in held.values()]
            needed = [wire for wire in wrong if held[wire] and held[wire] in wanted.values()]
            if ready:
                wire = min(ready, key=held.__getitem__)  # those that shrink the tile go first
                arriving = wanted[wire]
            elif needed:
                wire, arriving = needed[0], self._filler(held)
            elif is_last and wrong:
                wire, arriving = wrong[0], 0
            else:
                return trades
            trades.append(Trade(wire, arriving, held[wire]))
            held[wire] = arriving

    def _filler(self, held: Held) -> int:
        """A bit that may sit on a wire for a while, so that the lines stay full."""
        if spare := _bits(self.tile & self._real_bits & ~sum({*held.values(), *self.wanted.values()})):
            return spare[0]
        bit = self._passive.pop(0) if self._passive else 0
        self.tile |= bit
        return bit

    def _local_bits(self, trades: list[Trade], held: Held) -> list[int]:
        """Those of a tile after each of some trades, from the last, and then those before them all."""
        found = [self.tile & ~sum(held.values())]
        for trade in reversed(trades):
            found.append(found[-1] & ~trade.leaving | trade.arriving)
        return found

    def _count(self, bits: int) -> int:
        return (bits & self._real_bits).bit_count()

    @cached_property
    def steps(self) -> float:
        """An estimate."""
        tiles = len(np.unique(self.sources & ~self.tile))
        traded = [*self._local_bits(self.before, self.sent)[:-1], *self._local_bits(self.after, self.wanted)[:-1]]
        steps = tiles * sum(TRADE_LATENCY + TRADE_STEPS * 2 ** self._count(local) for local in traded)
        if self.scope is Unit.L1B:
            return steps
        up, down = (
            tiles << self._count(self.tile & ~sum(held.values())) + sum(held[wire] > 0 for wire in IN_L2B)
            for held in (self.sent, self.received)
        )
        return steps + crossing_steps(up, down, self.scope is Unit.GROUP)

    def pieces(self) -> list[int]:
        """The values of the bits that split a tile."""
        return [sum(bits) for bits in product(*((0, bit) for bit in _bits(self.split)))]

    def arriving(self, names: np.ndarray) -> np.ndarray:
        """The slots that an L1B has after the crossing, from those that it has before."""
        ours, theirs = sum(self.sent.values()), sum(self.received.values())
        names = np.unique(names & ~theirs)
        for bit in _bits(ours & ~theirs):
            names = np.union1d(names, names | bit)
        return names[self.is_real(names)]


@lru_cache(maxsize=256)
def plan_transposition(source: Layout, steps: Steps, target: Layout, parts: int) -> Transposition | None:
    digits = digits_of(source, steps) if math.prod(target.shape) > 1 else None
    plan = None if digits is None else Transposition(source, steps, digits, target, parts)
    return plan if plan and plan.is_possible else None


def transpose(chip: Chip, array: Array, plan: Transposition, tiling: Tiling) -> Array:
    result = chip.allocate(tiling, array.dtype)
    source, target = _by_longs(array), _by_longs(result)
    names, firsts = np.unique(plan.sources, return_index=True)
    names, firsts = names[plan.is_real(names)], firsts[plan.is_real(names)]
    tiles = names & ~plan.tile

    def finish(tile: int, names: np.ndarray, receive: Callable[[np.ndarray], Block]) -> None:
        arriving, on_wires = plan.arriving(names), sum(plan.received.values())
        for piece in plan.pieces():
            longs = np.flatnonzero(plan.targets & (plan.split | ~plan.tile) == tile | piece)
            if longs.size:
                names = arriving[(arriving ^ piece) & plan.split & ~on_wires == 0]
                slots = _trade(chip, plan, Slots(names, receive(names)), plan.after, piece)
                _write(chip, target, longs, slots.at(plan.targets[longs]))
                del slots

    # All lines go to DRAM before any comes back, which keeps it busy.
    waiting = {}
    for tile in np.unique(tiles).tolist():
        slots = _trade(
            chip, plan, Slots(names[tiles == tile], chip.pick(source, (firsts[tiles == tile],))), plan.before
        )
        if plan.scope is Unit.L1B:
            finish(tile, slots.names, slots.at)
        elif plan.scope is Unit.L2B:
            finish(tile, slots.names, partial(_Crossing(chip, plan, slots.names).within_l2b, slots.block))
        else:
            waiting[tile] = _Crossing(chip, plan, slots.names)
            waiting[tile].store(slots.block)
        del slots
    for tile, crossing in waiting.items():
        finish(tile, crossing.names, crossing.load)
    return result


def _by_longs(array: Array) -> Array:
    """The same memory as a row of slots of one long."""
    block, stored = array.block, array.stored
    layout = Layout((array.layout.slots * parts_of(array.dtype),), ((),))
    block = block and block.relabelled(lambda addresses: addresses.reshape(-1, 1))
    return Array(layout, array.dtype, block, stored and stored.renumbered(stored.slots.reshape(-1, 1)))


def _write(chip: Chip, target: Array, longs: np.ndarray, block: Block) -> None:
    if target.block:
        chip.copy(block, target.block[longs])
    elif target.stored and target.stored.grain == 1:
        chip.store(block, target.stored[longs])
    elif target.stored:
        order = np.argsort(target.stored.slots[longs, 0])
        for chosen in np.split(order, range(WRITTEN_TOGETHER, len(order), WRITTEN_TOGETHER)):
            with chip.patching(target.stored[longs[chosen]], INT32, is_read=False) as patch:
                chip.copy(block[chosen], patch)


def _find(names: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Any slot will do for one that is all padding."""
    return np.searchsorted(names, wanted).clip(max=len(names) - 1)


def _trade(chip: Chip, plan: Transposition, slots: Slots, trades: Iterable[Trade], piece: int | None = None) -> Slots:
    for trade in trades:
        pairs, (unit, bit) = np.unique(slots.names & ~trade.arriving), trade.wire
        inputs = [chip.position((unit,)), slots.at(pairs), slots.at(pairs | trade.arriving)]
        halves = [0, trade.leaving] if trade.leaving and plan.is_real(trade.leaving) else [0]
        if piece is not None and trade.leaving & plan.split:
            halves = [trade.leaving & piece]
        block = chip.local.take((len(halves), len(pairs)), 1, other_bank(slots.block.bank))
        body = _butterfly(unit, bit, bool(trade.leaving), tuple(map(bool, halves)))
        chip.compute(body, inputs, [block[half] for half in range(len(halves))])
        del inputs
        names = np.concatenate([pairs | half for half in halves])
        order = np.argsort(names)
        order = order[plan.is_real(names[order])]
        slots = Slots(names[order], block.reshaped(-1)[order])
    return slots


@cache
def _butterfly(unit: Unit, bit: int, moves: bool, halves: tuple[bool, ...]) -> Body:
    """From the slots in which the arriving bit is 0 and 1, to those in which the leaving bit is."""
    b = BodyBuilder()
    position, low, high = b.input(INT32), b.input(INT32), b.input(INT32)
    is_clear = b.add("eq", b.add("and", position, b.constant(1 << bit)), b.constant(0), dtype=BOOL)

    def partner(value: int, sign: int) -> int:
        if not moves:
            return value
        if unit is Unit.LANE:
            return b.add("swap", value)
        if unit is not Unit.PE:
            distance = (1 if unit is Unit.MAB_LOW else 4) << bit
            return b.add("turnaround", value, detail=f"l1bmd+{-sign * distance % 16}")
        for _ in range(1 << bit):
            value = b.add("alu", value, detail="msr" if sign > 0 else "msl")
        return value

    ends = [b.add("select", is_clear, low, partner(high, -1)), b.add("select", is_clear, partner(low, 1), high)]
    return b.body(*(ends[half] for half in halves))


class _Crossing:
    """A tile's lines, on their way from the L1Bs that have them to those that want them."""

    def __init__(self, chip: Chip, plan: Transposition, names: np.ndarray) -> None:
        self.chip, self.sent, self.received, self.names = chip, plan.sent, plan.received, names
        ours, theirs = (sum(held[wire] for wire in (*IN_L2B, *OF_L2B)) for held in (plan.sent, plan.received))
        # Lines that differ only in the first bits of this order lie together at both ends, and so share an MV.
        last = sum({held[wire] for held in (plan.sent, plan.received) for wire in OF_L2B})
        bits = _bits(plan.tile & ~sum(plan.sent[wire] for wire in NEAR))
        self.order = sorted(bits, key=lambda bit: (bool(bit & last), not bit & theirs, not bit & ours))
        self._together = min(self._batch_bits(theirs), self._batch_bits(ours))

    def _batch_bits(self, on_wires: int) -> int:
        """How many of the first bits make a batch."""
        local = [index for index, bit in enumerate(self.order) if not bit & on_wires]
        return local[BATCH_BITS] if len(local) > BATCH_BITS else len(self.order)

    def _ranks(self, names: np.ndarray) -> np.ndarray:
        return (names[..., None] & np.array(self.order, int) > 0) @ (1 << np.arange(len(self.order)))

    def _batches(self, names: np.ndarray, together: int = 0) -> list[np.ndarray]:
        """Slots that differ only in the bits `together` share a batch."""
        order = np.argsort(self._ranks(names & ~together), kind="stable")
        return np.split(order, range(1 << BATCH_BITS, len(order), 1 << BATCH_BITS))

    def _lines(self, names: np.ndarray, held: Held) -> tuple[np.ndarray, list[int], list[int]]:
        """The names of a batch's distinct lines in order, and the first L1B and the slot of each."""
        l1bs = np.flatnonzero(np.arange(L1BS) & _repeats(held, IN_L2B) == 0)
        lines = (names[:, None] | _spelled(held, IN_L2B)[l1bs]).ravel()
        order = np.argsort(self._ranks(lines))
        return lines[order], l1bs[order % len(l1bs)].tolist(), (order // len(l1bs)).tolist()

    def _places(self, l1bs: list[int], slots: list[int]) -> list[tuple[str, int]]:
        ignored = _repeats(self.received, IN_L2B)
        return [(f"{l1b}/{ignored}" if ignored else f"{l1b}", slot) for l1b, slot in zip(l1bs, slots, strict=True)]

    def _deliver(self, arrival: Arrival, block: Block) -> None:
        self.chip.transfers.to_pes(arrival, LINES, block.bank, block.addresses.ravel().tolist())

    def within_l2b(self, block: Block, names: np.ndarray) -> Block:
        result = self.chip.local.take(names.shape, 1)
        leaving, arriving = (self._ranks(each) >> self._together for each in (self.names, names))
        for batch in np.unique(arriving).tolist():
            sent, l1bs, slots = self._lines(self.names[leaving == batch], self.sent)
            span, last = raise_lines(self.chip, block[leaving == batch], list(zip(l1bs, slots, strict=True)))
            wanted, l1bs, slots = self._lines(names[arriving == batch], self.received)
            places = dict(zip(wanted.tolist(), self._places(l1bs, slots), strict=True))
            arrival = lower_lines(self.chip, span, [places.get(line) for line in sent.tolist()], last + L2_TURN)
            self._deliver(arrival, result[arriving == batch])
        return result

    def store(self, block: Block) -> None:
        batches = [(batch, *self._lines(self.names[batch], self.sent)) for batch in self._batches(self.names)]
        self._stored = np.concatenate([lines for _, lines, _, _ in batches])
        self._scratch: Stored = self.chip.dram.scratch(len(self._stored), LINES)
        first = 0
        for batch, lines, l1bs, slots in batches:
            store_lines(self.chip, block[batch], list(zip(l1bs, slots, strict=True)), self._scratch, [first])
            first += len(lines)

    def load(self, names: np.ndarray) -> Block:
        result, numbers = self.chip.local.take(names.shape, 1), np.argsort(self._stored)
        stored, wires = self._stored[numbers], np.array([self.sent[wire] for wire in OF_L2B])
        # Where the source is repeated, an L2B takes from its own.
        own = np.arange(L2B_COUNT)[:, None] & _repeats(self.sent, OF_L2B)
        # Each batch comes from all four groups, so that their DRAMs work side by side.
        for batch in self._batches(names, sum(self.sent[wire] for wire in OF_L2B if wire[0] is Unit.GROUP)):
            lines, l1bs, slots = self._lines(names[batch], self.received)
            wanted = _spelled(self.received, OF_L2B)[:, None] | lines
            senders = own | (wanted[..., None] & wires > 0) @ (1 << np.arange(len(wires)))
            found = _find(stored, wanted & ~wires.sum())
            origins = np.where(stored[found] == wanted & ~wires.sum(), senders * FROM_L2B + numbers[found], -1)
            self._deliver(load_lines(self.chip, self._scratch, origins, self._places(l1bs, slots)), result[batch])
        return result


def _bits(mask: int) -> list[int]:
    return [1 << place for place in range(mask.bit_length()) if mask >> place & 1]


def _repeats(held: Held, wires: list[Wire]) -> int:
    return sum(1 << index for index, wire in enumerate(wires) if not held[wire])


def _spelled(held: Held, wires: list[Wire]) -> np.ndarray:
    """The bits of the name at each position along the wires."""
    return (np.arange(1 << len(wires))[:, None] >> np.arange(len(wires)) & 1) @ [held[wire] for wire in wires]
