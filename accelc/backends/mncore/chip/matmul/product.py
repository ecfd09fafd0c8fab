"""What the methods of multiplying share: summing across PEs, and storing the result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from accelc.backends.mncore.chip.choice import Candidates, Operand
from accelc.backends.mncore.chip.layout import L2BS, Layout, Unit, ceil_div, parts_of, ways
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array, Block, Stored
from accelc.backends.mncore.chip.reductions import exchange, narrow
from accelc.backends.mncore.chip.storage import Box, Tiling, box_shape, within
from accelc.backends.mncore.chip.sweep import copied
from accelc.backends.mncore.chip.views import View
from accelc.ir.types import Shape

FINISHED_LONGS = 96  # of sums at a time
FEW_SLOTS = 16


class Product:
    def __init__(self, chip: Chip, layout: Layout, left: View, right: View, mixed: Shape) -> None:
        self.chip, self.layout, self.left, self.right, self.mixed = chip, layout, left, right, mixed
        self.dtype, self.parts, self.rank = left.dtype, parts_of(left.dtype), len(layout.shape)
        self.axes = tuple(range(self.rank))

    @staticmethod
    def steps(candidates: Candidates, left: Operand, right: Operand) -> np.ndarray:
        """An estimate for each layout."""
        raise NotImplementedError

    def run(self, in_dram: bool) -> View:
        """The product, which may have more rows and columns than were asked for."""
        raise NotImplementedError

    def in_stream_order(self, view: View, tiling: Tiling) -> Stored:
        """A factor in DRAM, with its slots numbered by this tiling."""
        array, tiling = view.provide(self.chip, replace(tiling, is_direct=True)), tiling.restricted(view.thin)
        if array.stored and not array.stored.packing:
            wanted = tiling.numbered(self.parts, array.stored.form.grain)[0]
            first = int(array.stored.slots.flat[0])
            if first % array.stored.form.grain == 0 and np.array_equal(array.stored.slots - first, wanted):
                return array.stored
        stored = copied(self.chip, array, True, tiling).stored
        assert stored
        return stored


class Sums:
    """Takes each PE's partial sums a tile at a time, adds them up across `units`, and keeps the result.

    That leaves it repeated along those units, which are then given to its own axes where these are long enough.
    """

    def __init__(self, product: Product, tiling: Tiling, units: frozenset[Unit], in_dram: bool) -> None:
        chip, dtype = self.chip, self.dtype = product.chip, product.dtype
        self.units, self.repeated = units, tiling.layout.repeated - units
        # A few slots more cost less than a trip to another L2B.
        self.avoided = product.mixed if tiling.layout.slots <= FEW_SLOTS else ()
        *batch, height, width, _ = tiling.tile
        most = max(1, FINISHED_LONGS // (parts_of(dtype) * width * int(np.prod(batch))))
        self.height = max(rows for rows in range(1, height + 1) if rows <= most and height % rows == 0)
        self.narrowed = list(self._narrowings([*batch, self.height, width], list(tiling.layout.local)))
        owned, tile = list(tiling.layout.units), [*batch, self.height, width, 1]
        for axis, unit in self.narrowed:
            owned[axis] += (unit,)
            tile[axis] = ceil_div(tile[axis], ways([unit]))
        layout = Layout(tiling.layout.shape, tuple(owned))
        self.result: Array = chip.allocate(Tiling(layout, tuple(tile), tuple(range(len(tile)))), dtype, in_dram)

    def _narrowings(self, tile: list[int], local: list[int]) -> Iterator[tuple[int, Unit]]:
        for unit in sorted(self.units):
            count = ways([unit])
            for axis in (len(tile) - 1, len(tile) - 2):
                is_long = local[axis] >= 2 * count or local[axis] == count
                if unit in L2BS and axis in self.avoided:
                    continue
                if is_long and (tile[axis] % count == 0 or tile[axis] == local[axis]):
                    tile[axis], local[axis] = ceil_div(tile[axis], count), ceil_div(local[axis], count)
                    yield axis, unit
                    break

    def add(self, box: Box, sums: Block) -> None:
        rows = box[-3]
        for first in range(rows.start, rows.stop, self.height):
            cuts = [*box[:-3], slice(first, min(first + self.height, rows.stop)), box[-2], slice(0, 1)]
            block = sums[within(tuple(cuts[:-1]), box[:-1])]
            block = exchange(self.chip, block, "add", self.dtype, self.units, self.repeated)
            for axis, unit in self.narrowed:
                block = narrow(self.chip, block, axis, unit, self.dtype)
                cuts[axis] = slice(cuts[axis].start // ways([unit]), ceil_div(cuts[axis].stop, ways([unit])))
            self.chip.write(self.result, tuple(cuts), block)


def summed(tiling: Tiling) -> Tiling:
    return tiling.restricted((*tiling.layout.shape[:-1], 1))


def sums_shape(box: Box) -> tuple[int, ...]:
    return (*box_shape(box[:-1]), 1)


def overlapped(*tracks: np.ndarray) -> np.ndarray:
    """The time of work on tracks that run side by side, but never perfectly so."""
    return reduce(np.maximum, tracks) + reduce(np.add, tracks) / 16


def evenly(extent: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest and most equal tiles."""
    most = max(multiple, most - most % multiple)
    return ceil_div(ceil_div(extent, ceil_div(extent, most)), multiple) * multiple
