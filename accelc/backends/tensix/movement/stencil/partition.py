"""Dealing a stencil's grid out to lanes, cores and tiles, so that no neighbour is ever in another lane.

One axis is cut into 64 runs, one for each *lane*. A *point* is one cell of every run: 64 words, which the SFPU takes as
two vectors. A tile is 16 points in a row along the last axis, the outer ones being copies of the neighbouring tiles'
points. A core has a box of tiles, and around it copies of the tiles that its box reads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from accelc.backends.tensix.movement.stages import Unsuitable
from accelc.backends.tensix.plan.layout import PAGE, Layout, ceil_div
from accelc.ir import ops
from accelc.ir.types import Shape

LANES = 64
POINTS = PAGE // LANES
QUAD = 4  # words: the least that the NoC moves
COPIED_TILE_CYCLES, LANE_SHIFT_CYCLES = 80, 45  # the second for each point


def lane_of(run: np.ndarray) -> np.ndarray:
    """Neighbouring runs are a quad apart, so the NoC can shift all but three of a point's lanes."""
    return run % (LANES // QUAD) * QUAD + run // (LANES // QUAD)


@dataclass(frozen=True)
class Partition:
    grid: Shape
    below: Shape
    above: Shape
    axis: int  # that the lanes share out
    box: Shape = ()  # in tiles, without the copies

    @property
    def width(self) -> int:
        """The points that a tile computes."""
        return POINTS - self.below[-1] - self.above[-1]

    @cached_property
    def points(self) -> Shape:
        return ops.with_size(self.grid, self.axis, ceil_div(self.grid[self.axis], LANES))

    @property
    def padded(self) -> Shape:
        return ops.with_size(self.points, self.axis, LANES * self.points[self.axis])

    @property
    def layout(self) -> Layout:
        """Of a padded array that lies in points."""
        split = (*self.points[: self.axis], QUAD, LANES // QUAD, *self.points[self.axis :])
        order = (*range(self.axis), *range(self.axis + 2, len(split)), self.axis + 1, self.axis)
        return Layout((1, 1, prod(split)), order, linear=True, split=split).over(())

    @property
    def tiles(self) -> Shape:
        return (*self.points[:-1], ceil_div(self.points[-1], self.width))

    @property
    def cores(self) -> Shape:
        return tuple(map(ceil_div, self.tiles, self.box))

    @cached_property
    def held(self) -> Shape:
        """The box with the copies around it."""
        return (*map(sum, zip(self.below[:-1], self.box[:-1], self.above[:-1], strict=True)), self.box[-1])

    @cached_property
    def strides(self) -> Shape:
        """In a core's buffer, in tiles. One visit to DST takes neighbours along the last axis but one."""
        outer = [prod(self.held[axis + 1 :]) for axis in range(len(self.held) - 2)]
        return (*outer, 1, self.held[-2]) if len(self.held) > 1 else (1,)

    @property
    def outermost(self) -> int:
        """The axis along which a core works through its box."""
        return int(len(self.grid) == 2)

    def turn_ends(self, turns: int) -> list[int]:
        """Cuts the box into at most so many slices, and gives the tile of the buffer at which each ends."""
        size, margin = self.box[self.outermost], self.below[0] * (len(self.grid) > 2)
        ends = range(step := ceil_div(size, turns), size, step)
        return [*((margin + end) * self.strides[self.outermost] for end in ends), prod(self.held)]

    @property
    def exchange_cycles(self) -> int:
        shifted = (self.below[self.axis] + self.above[self.axis]) * prod(self.box) // self.box[self.axis]
        shifted *= 1 if self.axis == len(self.grid) - 1 else POINTS
        return (prod(self.held) - prod(self.box)) * COPIED_TILE_CYCLES + shifted * LANE_SHIFT_CYCLES

    def owners(self, cells: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The core that computes each cell, and the word of its buffer."""
        cores, words = np.zeros(len(cells[0]), np.int32), np.zeros(len(cells[0]), np.int32)
        for axis, coordinates in enumerate(cells):
            run, point = np.divmod(np.arange(self.padded[axis], dtype=np.int32), self.points[axis])
            is_last = axis == len(cells) - 1
            tile, within = np.divmod(point, self.width if is_last else 1)
            core, tile = np.divmod(tile, self.box[axis])
            margin = self.below[axis] * (LANES if is_last else self.strides[axis] * PAGE)
            cores += (core * prod(self.cores[:axis]))[coordinates]
            words += (tile * self.strides[axis] * PAGE + within * LANES + margin + lane_of(run))[coordinates]
        return cores, words

    @cached_property
    def own_points(self) -> tuple[np.ndarray, ...]:
        return self.places(np.zeros((1, len(self.grid)), int))[:3]

    def places(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The places read at these offsets, the first being zero: core, word, point, and if it is the owner."""
        rank = len(self.grid)
        *indices, within = np.indices((*self.cores, *self.held, POINTS), np.int32).reshape(2 * rank + 1, -1)
        cores, tiles = np.array(indices[:rank]), np.array(indices[rank:])
        steps = np.array([*tiles[:-1], within]) - np.array(self.below)[:, None]
        sizes = np.array([*self.box[:-1], self.width])[:, None]
        starts = cores * np.array(self.box)[:, None]
        starts[-1] = (starts[-1] + tiles[-1]) * self.width
        sizes = np.minimum(sizes, np.array(self.points)[:, None] - starts)
        owns, *others = (((steps >= at) & (steps < sizes + at)).all(0) for at in offsets[..., None])
        is_read = np.any([owns, *others], 0)
        words = np.dot(self.strides, tiles) * PAGE + within * LANES
        numbers = np.ravel_multi_index(tuple(cores), self.cores, order="F")
        return numbers[is_read], words[is_read], (starts + steps)[:, is_read], owns[is_read]


def best_partition(whole: Partition, cores: int, most_tiles: int, cycles: Callable[[Partition], float]) -> Partition:
    """`cycles` is the time of a pass. Raises Unsuitable if no core's share fits `most_tiles`."""
    if 2 * whole.width < POINTS:
        raise Unsuitable
    options = [
        Partition(whole.grid, whole.below, whole.above, axis, box)
        for axis in range(len(whole.grid))
        for box in _boxes(Partition(whole.grid, whole.below, whole.above, axis).tiles, cores)
    ]
    if fitting := [option for option in options if prod(option.held) <= most_tiles]:
        return min(fitting, key=cycles)
    raise Unsuitable


def _boxes(tiles: Shape, cores: int) -> Iterator[Shape]:
    if len(tiles) == 1:
        yield (ceil_div(tiles[0], cores),)
        return
    for size in dict.fromkeys(ceil_div(tiles[0], parts) for parts in range(1, cores + 1)):
        yield from ((size, *rest) for rest in _boxes(tiles[1:], cores // ceil_div(tiles[0], size)))
