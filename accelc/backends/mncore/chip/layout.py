"""How an array is spread over the chip.

The chip is a grid of 8192 positions, with one coordinate for each `Unit`. A layout gives each axis of an array some
of the units: they take the low digits of the index along that axis, and the rest of the index is *local*. One value
of the local indices is a *slot*, which has an element at every position. Along a unit that no axis takes, the array
is repeated.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from accelc.backends.mncore.chip.steps import Step, Steps, reshape_segments, undo_steps
from accelc.ir.types import Shape


class Unit(IntEnum):
    LANE = 0  # 0 is the low word of a long, so that neighbours in the host's memory stay neighbours
    PE = 1
    MAB_LOW = 2  # the MAB's number modulo 4
    MAB_HIGH = 3
    L1B = 4
    L2B = 5
    GROUP = 6

    @property
    def bits(self) -> int:
        return (1, 2, 2, 2, 3, 1, 2)[self]


Units = tuple[Unit, ...]
MABS = frozenset({Unit.MAB_LOW, Unit.MAB_HIGH})
L2BS = frozenset({Unit.L2B, Unit.GROUP})
ABOVE_MABS = L2BS | {Unit.L1B}

Relabel = Callable[[np.ndarray], np.ndarray]
"""Turns an array of addresses, with one axis for each local index and a last one for parts, into a view's."""


def ways(units: Iterable[Unit]) -> int:
    return 1 << sum(unit.bits for unit in units)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def parts_of(dtype: np.dtype) -> int:
    """The longs that one PE needs for a slot: both lanes of a 32-bit type share one."""
    return 2 if dtype.itemsize == 8 else 1


@dataclass(frozen=True)
class Layout:
    shape: Shape
    units: tuple[Units, ...]  # for each axis, least significant first; none on an axis of size 1

    @cached_property
    def ways(self) -> Shape:
        return tuple(map(ways, self.units))

    @cached_property
    def local(self) -> Shape:
        return tuple(map(ceil_div, self.shape, self.ways))

    @cached_property
    def repeated(self) -> frozenset[Unit]:
        return frozenset(Unit).difference(*self.units)

    @property
    def slots(self) -> int:
        return math.prod(self.local)

    def is_padded(self, axis: int) -> bool:
        return self.shape[axis] % self.ways[axis] != 0

    def coordinates(self) -> dict[Unit, np.ndarray]:
        """Each element's coordinate along each unit that an axis has, as arrays that broadcast to the shape."""
        found = {}
        for units, index in zip(self.units, np.ix_(*map(np.arange, self.shape)), strict=True):
            for unit in units:
                index, found[unit] = np.divmod(index, ways([unit]))
        return found

    def restricted(self, shape: Shape) -> "Layout":
        """The layout of an array of the same rank that broadcasts against this one."""
        return Layout(shape, tuple(units if size > 1 else () for units, size in zip(self.units, shape, strict=True)))

    def after(self, step: Step) -> tuple["Layout", Relabel] | None:
        """The layout of a view, if that leaves every element where it is."""
        match step.kind:
            case "transpose":
                units = tuple(self.units[axis] for axis in step.starts)
                return Layout(step.shape, units), lambda slots: slots.transpose(*step.starts, -1)
            case "broadcast":
                wider = Layout(step.shape, self.units)
                return wider, lambda slots: np.broadcast_to(slots, (*wider.local, slots.shape[-1]))
            case "reshape":
                if (reshaped := self._reshaped(step.shape)) is None:
                    return None
                return reshaped, lambda slots: slots.reshape(*reshaped.local, -1)
        return self._windowed(step)

    def before(self, steps: Steps, shape: Shape) -> "Layout | None":
        """The layout of an array of this shape that has this one after some reshapes and transposes, if any has."""
        layout = self
        if any(step.kind not in ("reshape", "transpose") for step in steps):
            return None
        for step in undo_steps(steps, shape):
            if (moved := layout.after(step)) is None:
                return None
            layout = moved[0]
        return layout

    def enclosing(self, sizes: Shape, starts: Shape, strides: Shape) -> Step:
        """The least slice that moves nothing and holds this window."""
        cuts = []
        for extent, spread, size, start, stride in zip(self.shape, self.ways, sizes, starts, strides, strict=True):
            low, high = sorted((start, start + (size - 1) * stride))
            low, stop = low - low % spread, min(extent, round_up(high + 1, spread))
            if spread > 1 and stop - low == 1:  # an axis of size 1 has no units
                low -= spread
            cuts.append((stop - low, low, 1))
        return Step("slice", *zip(*cuts, strict=True))

    def split_slice(self, step: Step) -> tuple[Step, Step]:
        """A slice, as one that only drops whole slots and then the rest of it."""
        outer = self.enclosing(step.shape, step.starts, step.strides)
        return outer, step._replace(starts=tuple(a - b for a, b in zip(step.starts, outer.starts, strict=True)))

    def _windowed(self, step: Step) -> tuple["Layout", Relabel] | None:
        result = Layout(step.shape, self.units)
        picks = []
        for axis, (start, stride, spread) in enumerate(zip(step.starts, step.strides, self.ways, strict=True)):
            if spread > 1 and (stride != 1 or start % spread or step.shape[axis] == 1):
                return None
            index = np.arange(result.local[axis])
            if step.kind == "slice":
                picks.append(start // spread + index * stride)
            else:
                picks.append(np.clip((index - start // spread) // stride, 0, self.local[axis] - 1))
        return result, lambda slots: slots[np.ix_(*picks)]

    def _reshaped(self, shape: Shape) -> "Layout | None":
        result: list[Units] = [()] * len(shape)
        for sources, targets in reshape_segments(self.shape, shape):
            units, size = self.units[sources[-1]], self.shape[sources[-1]]
            for axis in sources[-2::-1]:
                if size % ways(units) or (self.units[axis] and size != ways(units)):
                    return None
                units, size = units + self.units[axis], size * self.shape[axis]
            for axis in targets[:0:-1]:
                taken = next((n for n in range(len(units)) if ways(units[:n]) == shape[axis]), len(units))
                if shape[axis] % ways(units[:taken]):
                    return None
                result[axis], units = units[:taken], units[taken:]
            result[targets[0]] = units
        return Layout(shape, tuple(result))
