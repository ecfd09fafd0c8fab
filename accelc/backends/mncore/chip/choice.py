"""Chooses a stage's layout, by estimating the steps that each way of dealing the units to its axes would take."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from accelc.backends.mncore.chip.layout import ABOVE_MABS, L2BS, Layout, Unit, parts_of, ways
from accelc.backends.mncore.chip.views import View
from accelc.ir.types import Shape

FORBIDDEN = 1e18
ROUTING_LATENCY, ROUTING_STEPS = 6000, 170  # for an array, and for each slot of it
LEAVING_L1B, LEAVING_L2B = 15, 130  # the latency of a trip to L2BM and back, and of one to DRAM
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

    @staticmethod
    def of(view: View) -> "Operand":
        parts = parts_of(view.dtype)
        if (nearest := view.source.nearest(view.steps)) is None:
            return Operand(view.thin, parts)
        (layout, is_all), array = nearest, view.settled()
        is_local = array is None or array.block is not None
        return Operand(
            view.thin, parts, layout if is_all else None, False, is_local, 1, frozenset(Unit) - layout.repeated
        )


@cache
def _dealings(axes: int) -> np.ndarray:
    """Each way to give every unit to one of so many axes, or to none, which is -1."""
    return np.array(list(product(range(axes - 1, -2, -1), repeat=len(Unit))), np.int8)


class Candidates:
    """The layouts of an iteration space. Every method gives an array with an entry for each."""

    def __init__(self, space: Shape, operands: Iterable[Operand], most_axes: int = 3) -> None:
        self.space = space
        self._settled = sorted((o.layout for o in operands if o.layout), key=lambda layout: -math.prod(layout.shape))
        in_use = self._settled[0].units if self._settled else [()] * len(space)
        ranked = sorted((a for a in range(len(space)) if space[a] > 1), key=lambda a: (not in_use[a], -space[a]))
        axes = sorted(ranked[: max(most_axes, min(4, sum(map(bool, in_use))))])
        owners = np.array([*axes, -1], np.int8)[_dealings(len(axes))]
        bits = {axis: (owners == axis) @ _BITS for axis in axes}
        useful = np.ones(len(owners), bool)
        for axis in axes:
            useful &= 1 << bits[axis] <= max(8 * space[axis], *(layout.ways[axis] for layout in self._settled), 0)
        self.owners = owners[useful]
        self.local = [np.full(len(self.owners), float(size)) for size in space]
        for axis in axes:
            self.local[axis] = np.ceil(space[axis] / (1 << bits[axis][useful]))

    def owned_by(self, axes: Iterable[int]) -> np.ndarray:
        """For each unit, whether one of these axes has it."""
        chosen = np.zeros(len(self.space) + 1, bool)
        chosen[list(axes)] = True
        return chosen[self.owners]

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
        return steps if operand.layout is None else np.where(self.matches(operand.layout), 0, steps)

    def exchanging(self, axes: Sequence[int], longs: np.ndarray, tiles: np.ndarray) -> np.ndarray:
        reduced = self.owned_by(axes)
        return np.ceil(longs / 4) * (reduced @ _EXCHANGE_STEPS) + tiles * (reduced @ _EXCHANGE_LATENCY)

    def best(self, steps: np.ndarray) -> Layout:
        """Among equals, the first gives the low units to the last axes, which suits the host.

        An axis with units both within and above an L1B is the costliest to shift or transpose later.
        """
        inner, outer = self.owners[:, : Unit.L1B, None], self.owners[:, None, Unit.L1B :]
        is_mixed = ((inner == outer) & (outer >= 0)).any(axis=(1, 2))
        owners = self.owners[np.argmin(steps * (1 + is_mixed / 1000))]
        units = [tuple(unit for unit in Unit if owners[unit] == axis) for axis in range(len(self.space))]
        for layout in reversed(self._settled):
            units = [
                theirs if set(theirs) == set(own) else own for own, theirs in zip(units, layout.units, strict=True)
            ]
        return Layout(self.space, tuple(units))


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1]
