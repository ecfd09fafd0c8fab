"""How the slots of an array lie in DRAM.

They lie in the order that the transfer instructions consume, so that a run of slots travels to the PEs with no
rearrangement. Where an array is repeated along units that the network can broadcast to, one copy is stored.
"""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np

from accelc.backends.mncore.chip.layout import L2BS, MABS, Layout, Unit, ceil_div, round_up
from accelc.ir.types import Shape

GROUPS = 4
DRAM_LONGS = 2**29
MV_LONGS = 64  # an MV moves a multiple of this to or from each L2BM
DRAM_CHUNK = 16  # DRAM is addressed, and groups are interleaved, in this many longs

Box = tuple[slice, ...]


@dataclass(frozen=True)
class Form:
    """A family of transfers at each level of the hierarchy. `shared` are the units that it broadcasts to."""

    shared: frozenset[Unit]

    @staticmethod
    @cache
    def sharing(repeated: frozenset[Unit]) -> "Form":
        """The most compact form for an array that is repeated along these units."""
        unshareable = {Unit.LANE, Unit.PE} | (set() if Unit.MAB_LOW in repeated else MABS)
        return Form(repeated - unshareable)

    @cached_property
    def l1_longs(self) -> int:
        """The size of a slot in each L1BM."""
        return 64 >> 2 * len(self.shared & MABS)

    @cached_property
    def l2_longs(self) -> int:
        return self.l1_longs * (1 if Unit.L1B in self.shared else 8)

    @cached_property
    def grain(self) -> int:
        """The fewest slots that one MV can move."""
        return ceil_div(MV_LONGS, self.l2_longs)

    @cached_property
    def planes(self) -> int:
        """With nothing shared above the L1Bs, each L2B of a group has a run of DRAM, and an MV, of its own."""
        return 1 if self.shared & L2BS else 2

    @cached_property
    def shrink(self) -> int:
        """The longs that an MV moves in each L2BM for one long in each DRAM."""
        return 1 if Unit.GROUP not in self.shared else 4 if Unit.L2B in self.shared else 2

    def plane_longs(self, slots: int) -> int:
        return round_up(slots, self.grain) * self.l2_longs // self.shrink

    def mv_steps(self, slots: float) -> float:
        """The time that DRAM needs for these slots."""
        return slots * self.l2_longs / 64 * (2, 1, 0.5)[len(self.shared & L2BS)]

    def locate(self, slot: Any, at: Mapping[Unit, Any], plane_longs: int) -> tuple[Any, Any]:
        """The group and the offset in its DRAM of a slot's long at some position. Works on arrays."""
        pe, low, high, l1b, l2b, group = (0 if unit in self.shared else at.get(unit, 0) for unit in list(Unit)[1:])
        offset = slot * self.l1_longs + pe + 4 * low + (4 if Unit.MAB_LOW in self.shared else 16) * high
        if Unit.L1B not in self.shared:
            offset = offset // 8 * 64 + l1b * 8 + offset % 8
        if Unit.GROUP not in self.shared:
            return group, offset + l2b * plane_longs
        row = offset // MV_LONGS * (MV_LONGS // self.shrink)
        return offset // DRAM_CHUNK % GROUPS, row + l2b * DRAM_CHUNK + offset % DRAM_CHUNK


LINES = Form(frozenset({Unit.L1B}))  # whose slots are what one L1B holds of any slot


@dataclass(frozen=True)
class Tiling:
    """A layout whose slots are cut into boxes. `order` lists the axes from the slowest, among tiles and within one."""

    layout: Layout
    tile: Shape
    order: Shape
    is_direct: bool = field(default=False, compare=False)  # its reader addresses DRAM itself, and so cannot unpack

    @staticmethod
    def whole(layout: Layout) -> "Tiling":
        return Tiling(layout, layout.local, tuple(range(len(layout.shape))))

    @staticmethod
    def of_size(layout: Layout, slots: int, order: Shape | None = None) -> "Tiling":
        """Tiles of at most so many slots, which are contiguous in `order`, and about equal."""
        order = tuple(range(len(layout.shape))) if order is None else order
        tile = [1] * len(order)
        for axis in reversed(order):
            extent = layout.local[axis]
            even = ceil_div(extent, ceil_div(extent, slots))
            tile[axis] = min(extent, slots, round_up(even, 4))
            slots = slots // extent if tile[axis] == extent else 1
        return Tiling(layout, tuple(tile), order)

    def restricted(self, shape: Shape) -> "Tiling":
        layout = self.layout.restricted(shape)
        return Tiling(layout, tuple(map(min, self.tile, layout.local)), self.order, self.is_direct)

    @cached_property
    def counts(self) -> Shape:
        return tuple(map(ceil_div, self.layout.local, self.tile))

    def repeats(self, operand: Layout) -> bool:
        """Whether several tiles read the same slots of an operand."""
        return any(count > 1 and extent == 1 for count, extent in zip(self.counts, operand.local, strict=True))

    def boxes(self) -> Iterator[Box]:
        cuts = [
            [slice(start, min(start + size, extent)) for start in range(0, extent, size)]
            for size, extent in zip(self.tile, self.layout.local, strict=True)
        ]
        places = [self.order.index(axis) for axis in range(len(cuts))]
        for box in product(*(cuts[axis] for axis in self.order)):
            yield tuple(box[place] for place in places)

    def numbered(self, parts: int, grain: int) -> tuple[np.ndarray, int]:
        """Each slot's number in DRAM, and how many numbers there are. No two tiles share a grain."""
        tile_size = round_up(math.prod(self.tile) * parts, grain)
        rank = len(self.order)
        numbers = np.arange(parts).reshape((1,) * rank + (parts,))
        within, among = parts, tile_size
        for axis in reversed(self.order):
            tiles, offsets = np.divmod(np.arange(self.layout.local[axis]), self.tile[axis])
            numbers = numbers + (tiles * among + offsets * within).reshape(-1, *(1,) * (rank - axis))
            within, among = within * self.tile[axis], among * self.counts[axis]
        return numbers, among

    def to_json(self) -> dict[str, Any]:
        units = [[unit.name.lower() for unit in units] for units in self.layout.units]
        return {"shape": list(self.layout.shape), "units": units, "tile": list(self.tile), "order": list(self.order)}

    @staticmethod
    def from_json(fields: Mapping[str, Any]) -> "Tiling":
        units = tuple(tuple(Unit[name.upper()] for name in names) for names in fields["units"])
        shape, tile, order = (tuple(map(operator.index, fields[name])) for name in ("shape", "tile", "order"))
        layout, used = Layout(shape, units), sum(units, ())
        fits = all(0 < size <= extent for size, extent in zip(tile, layout.local, strict=True))
        if not fits or len(set(used)) < len(used) or len(units) != len(shape) or sorted(order) != [*range(len(shape))]:
            raise ValueError("a tiling's units, tile or order do not suit its shape")
        return Tiling(layout, tile, order)


def part_of(box: Box, local: Shape) -> Box:
    """The box of an operand that broadcasts against the array which `box` cuts."""
    return tuple(cut if extent > 1 else slice(0, 1) for cut, extent in zip(box, local, strict=False))


def within(box: Box, outer: Sequence[slice]) -> Box:
    return tuple(slice(cut.start - whole.start, cut.stop - whole.start) for cut, whole in zip(box, outer, strict=True))


def box_shape(box: Box) -> Shape:
    return tuple(cut.stop - cut.start for cut in box)
