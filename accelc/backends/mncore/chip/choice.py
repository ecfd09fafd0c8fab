"""Chooses a stage's layout, by estimating the steps that each way of dealing the units to its axes would take."""

import math
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from accelc.backends.mncore.chip.digits import Digits, digits_of
from accelc.backends.mncore.chip.layout import ABOVE_MABS, L2BS, Layout, Unit, parts_of, ways
from accelc.backends.mncore.chip.views import View
from accelc.ir.types import Shape

FORBIDDEN = 1e18
ROUTING_LATENCY, ROUTING_STEPS = 6000, 170  # for an array, and for each slot of it
LEAVING_L1B, LEAVING_L2B = 15, 130  # the latency of a trip to L2BM and back, and of one to DRAM
TRADE_LATENCY, TRADE_STEPS = 8, 0.6  # for a butterfly step, and for each slot of it
MOST_TILE_BITS = 8  # a transposition's tile has at most two to this many slots
SMALLEST_TRANSPOSED = 2048  # elements; fewer are as quick to broadcast
_BITS = np.array([unit.bits for unit in Unit])
_EXCHANGE_STEPS = np.array([1.5, 4, 1.5, 2, 4, 8, 8])  # to reduce along each unit, for four slots
_EXCHANGE_LATENCY = np.array([2, 4, 2, 4, 20, 100, 100])


class Operand(NamedTuple):
    shape: Shape
    parts: int
    layout: Layout | None = None  # where it lies already
    is_free: bool = True
    is_local: bool = False
    share: float = 1  # of the iteration space, if it has elements in only a part
    spread: frozenset[Unit] = frozenset()  # the units that its source is spread over
    digits: Digits | None = None  # where it lies bit by bit, if it can be transposed

    @staticmethod
    def of(view: View) -> "Operand":
        parts = parts_of(view.dtype)
        if (nearest := view.source.nearest(view.steps)) is None:
            return Operand(view.thin, parts)
        (layout, rest), array = nearest, view.settled()
        is_local, spread = array is None or array.block is not None, frozenset(Unit) - layout.repeated
        return Operand(view.thin, parts, None if rest else layout, False, is_local, 1, spread, digits_of(layout, rest))


def crossing_steps(sent: Any, received: Any, crosses_l2bs: Any) -> Any:
    """For so many lines to leave and reach the L1Bs of each L2B. Works on arrays."""
    return np.where(crosses_l2bs, 200 + 2 * sent + 3.5 * received, 20 + sent + received)


@cache
def _dealings(axes: int) -> np.ndarray:
    """Each way to give every unit to one of so many axes, or to none, which is -1. A unit's column lies together."""
    return (axes - 1 - np.indices((axes + 1,) * len(Unit), np.int8)).reshape(len(Unit), -1).T


class Candidates:
    """The layouts of an iteration space. Every method gives an array with an entry for each."""

    def __init__(self, units: int, space: Shape, operands: Iterable[Operand], most_axes: int = 3) -> None:
        """Only so many of the units, from the lowest, are dealt out."""
        self.space = space
        self._settled = sorted((o.layout for o in operands if o.layout), key=lambda layout: -math.prod(layout.shape))
        in_use = self._settled[0].units if self._settled else [()] * len(space)
        ranked = sorted((a for a in range(len(space)) if space[a] > 1), key=lambda a: (not in_use[a], -space[a]))
        axes = sorted(ranked[: max(most_axes, min(4, sum(map(bool, in_use))))])
        owners = np.array([*axes, -1], np.int8).take(_dealings(len(axes)).T).T
        bits = {axis: _weighted(owners == axis, _BITS) for axis in axes}
        useful = (owners[:, units:] < 0).all(axis=1)
        for axis in axes:
            useful &= 1 << bits[axis] <= max(8 * space[axis], *(layout.ways[axis] for layout in self._settled), 0)
        self.owners = owners.T.compress(useful, axis=1).T
        self.local = [np.full(len(self.owners), float(size)) for size in space]
        for axis in axes:
            self.local[axis] = np.ceil(space[axis] / (1 << bits[axis][useful]))

    def owned_by(self, axes: Iterable[int]) -> np.ndarray:
        """For each unit, whether one of these axes has it."""
        return reduce(np.logical_or, (self.owners == axis for axis in axes), np.zeros_like(self.owners, bool))

    def slots(self, shape: Shape) -> np.ndarray:
        count = np.ones(len(self.owners))
        for axis in _long_axes(shape):
            count = count * self.local[axis]
        return count

    def transfers(self, shape: Shape, parts: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The steps that an array takes between DRAM and L2BM, between that and L1BM, and between that and the PEs."""
        held = self.owned_by(_long_axes(shape))
        longs = self.slots(shape) * parts
        in_l1bm = longs * np.where(held[:, Unit.MAB_LOW], 64, np.where(held[:, Unit.MAB_HIGH], 16, 4))
        in_l2bm = in_l1bm * np.where(held[:, Unit.L1B], 8, 1)
        moves = in_l2bm / 128 * (1 + held[:, Unit.L2B]) * (1 + held[:, Unit.GROUP])
        return moves, in_l1bm / np.where(held[:, Unit.L1B], 32, 64), longs / 4

    def streaming(self, shape: Shape, parts: int) -> np.ndarray:
        moves, l2, l1 = self.transfers(shape, parts)
        return np.maximum(moves, l2) + l1

    def matches(self, layout: Layout) -> np.ndarray:
        wanted = np.full(len(Unit), -1)
        for axis, units in enumerate(layout.units):
            wanted[list(units)] = axis
        return (np.where(self.owned_by(_long_axes(layout.shape)), self.owners, -1) == wanted).all(axis=1)

    def rearranging(self, operand: Operand) -> np.ndarray:
        """The steps to bring an operand into each layout."""
        size = math.prod(operand.shape) * operand.parts
        if operand.is_free or size == 1:
            return np.zeros(len(self.owners))
        slots = self.slots(operand.shape)
        # Units that stay with the same axis divide the work among them.
        kept = {unit: np.zeros(len(slots), bool) for unit in ABOVE_MABS & operand.spread}
        for axis, units in enumerate(operand.layout.units if operand.layout else ()):
            if ABOVE_MABS.intersection(units):
                is_same = (self.owned_by([axis]) == [unit in units for unit in Unit]).all(axis=1)
                kept.update(dict.fromkeys(ABOVE_MABS.intersection(units), is_same))
        in_l2b = np.ones(len(slots), bool)
        for unit in L2BS & operand.spread:
            in_l2b &= kept[unit]
        in_l1b = in_l2b & kept.get(Unit.L1B, True)
        seen = size / np.where(
            in_l1b, ways(ABOVE_MABS & operand.spread), np.where(in_l2b, ways(L2BS & operand.spread), 1)
        )
        steps = np.where(in_l1b, 20, np.where(in_l2b, 20 + LEAVING_L1B, 60 + LEAVING_L2B)) + seen / 16
        steps += slots * 2 * np.minimum(1 + seen / 2048, 8) + self.streaming(operand.shape, 1) / 2
        if ABOVE_MABS <= operand.spread and operand.parts == 1:
            is_routed = self.owned_by(_long_axes(operand.shape))[:, list(ABOVE_MABS)].all(axis=1)
            steps = np.where(is_routed, np.minimum(steps, ROUTING_LATENCY + ROUTING_STEPS * slots), steps)
        if operand.digits is not None and size > SMALLEST_TRANSPOSED:
            steps = np.minimum(steps, self._transposing(operand, operand.digits))
        return steps if operand.layout is None else np.where(self.matches(operand.layout), 0, steps)

    @cached_property
    def _places(self) -> np.ndarray:
        return self._places_of(self.owners)

    def _places_of(self, owners: np.ndarray) -> np.ndarray:
        """The lowest bit of its axis's index that each unit takes.

        Units keep the places that they have in the largest operand, as far as they can. The others follow in order.
        """
        places, taken = np.zeros_like(owners, np.int64), np.zeros((len(self.space) + 1, len(owners)), np.int8)
        is_placed = np.zeros_like(owners, bool)
        for axis in range(len(self.space)):
            is_kept = np.ones(len(owners), bool)
            for unit in next((layout.units[axis] for layout in self._settled if layout.units[axis]), ()):
                is_kept = is_kept & (owners[:, unit] == axis)
                places[:, unit] += is_kept * taken[axis]
                is_placed[:, unit] |= is_kept
                taken[axis] += is_kept * np.int8(unit.bits)
        rows = np.arange(len(owners))
        for unit in Unit:
            is_new, at = ~is_placed[:, unit], (owners[:, unit], rows)
            places[:, unit] += is_new * taken[at]
            taken[at] += is_new * np.int8(unit.bits)
        return places

    def _transposing(self, operand: Operand, digits: Digits) -> np.ndarray:
        """Follows `Transposition.steps`, with each bit of the operand's index as a bit of one number."""
        widths = [(size - 1).bit_length() for size in operand.shape]
        shifts, sources = np.cumsum([0, *widths]), np.zeros(len(Unit), np.int64)
        for (unit, _), (axis, place) in digits:
            sources[unit] |= (place < widths[axis]) << int(shifts[axis]) + place
        real = np.array([*((1 << width) - 1 for width in widths), 0])
        targets = ((1 << _BITS) - 1 << self._places & real[self.owners]) << shifts[self.owners]

        def gained(first: int) -> list[np.ndarray]:
            """How many bits come onto the units from `first` on, and how many leave them."""
            old, new = sources[first:].sum(), targets[:, first:].sum(axis=1)
            return [np.bitwise_count(new & ~old).astype(int), np.bitwise_count(old & ~new).astype(int)]

        (rising, falling), is_changed = gained(Unit.L1B), targets != sources
        sent = np.maximum(math.prod(operand.shape) / 2 ** len(digits), 2.0**rising) * operand.parts
        received, slots = sent * 2.0 ** (falling - rising), self.slots(operand.shape) * operand.parts
        trades = _weighted(is_changed, _BITS[: Unit.L1B])
        steps = trades * (TRADE_LATENCY + TRADE_STEPS * np.maximum(sent, received)) * 1.5 + 2 * TRADE_STEPS * slots
        leaves = is_changed & (sources > 0)
        lines = sent * (8 if sources[Unit.L1B] else 1), received * np.where(targets[:, Unit.L1B] > 0, 8, 1)
        steps += leaves[:, Unit.L1B :].any(axis=1) * crossing_steps(*lines, leaves[:, Unit.L2B :].any(axis=1))
        return steps + FORBIDDEN * (np.maximum(gained(0)[0], rising) > MOST_TILE_BITS)

    def mixing(self, axes: Shape) -> np.ndarray:
        """The latency of later bringing together a result's elements along some axes."""
        owned = self.owned_by(axes)
        return owned[:, Unit.L1B :].any(axis=1) * crossing_steps(8, 8, owned[:, Unit.L2B :].any(axis=1))

    def shifting(self, axis: int) -> np.ndarray:
        """The steps to move every element along an axis, by a broadcast or by rotations."""
        owned = self.owned_by([axis])
        in_l1b, leaves_l2b = owned[:, : Unit.L1B].sum(axis=1), owned[:, Unit.L2B :].any(axis=1)
        per_slot = in_l1b + np.where(owned[:, Unit.L1B], 8 + 12 * leaves_l2b, 80 * leaves_l2b)
        moving = np.minimum(math.prod(self.space) / 16, 1000 + 2 * self.slots(self.space) * per_slot)
        return owned.any(axis=1) * (100 + moving + 2 * LEAVING_L2B * leaves_l2b)

    def exchanging(self, axes: Sequence[int], longs: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        reduced = self.owned_by(axes)
        return np.ceil(longs / 4) * _weighted(reduced, _EXCHANGE_STEPS) + tiles * _weighted(reduced, _EXCHANGE_LATENCY)

    def best(self, steps: np.ndarray) -> Layout:
        """Among equals, the first gives the low units to the last axes, which suits the host.

        An axis with units both within and above an L1B is the costliest to shift or transpose later.
        """
        close = np.flatnonzero(steps <= steps.min() * 1.001)
        inner, outer = self.owners[close, : Unit.L1B, None], self.owners[close, None, Unit.L1B :]
        is_mixed = ((inner == outer) & (outer >= 0)).any(axis=(1, 2))
        owners = self.owners[close[np.argmin(steps[close] * (1 + is_mixed / 1000))]]
        ordered = [Unit(unit) for unit in np.argsort(self._places_of(owners[None])[0]).tolist()]
        units = [tuple(unit for unit in ordered if owners[unit] == axis) for axis in range(len(self.space))]
        return Layout(self.space, tuple(units))


def _weighted(flags: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return reduce(np.add, (flags[:, column] * weight for column, weight in enumerate(weights)))


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1]
