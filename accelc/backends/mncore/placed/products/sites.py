"""Shares a product's four axes among the MABs, so that its operands stay where they lie."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from accelc.backends.mncore.layout import UNIT_COUNTS
from accelc.backends.mncore.placed.homes import Homes
from accelc.backends.mncore.placed.tables import L1B, L2B, LEVELS, MAB, NOTHING, PE, Table

BATCH, ROWS, COLUMNS, TERMS = AXES = range(4)

_ABOVE_PE = (L2B, L1B, MAB)
_TILE = {BATCH: 1, ROWS: 8, COLUMNS: 8, TERMS: 8}  # the least that is worth a MAB of its own


class Lie(NamedTuple):
    """How a stack of matrices lies along each of the product's axes that it has. None means everywhere."""

    levels: tuple[dict[int, np.ndarray] | None, ...]
    orders: dict[int, np.ndarray]  # by address and lane
    weight: int

    @classmethod
    def of(cls, homes: Homes, shape: tuple[int, ...], axes: tuple[int, int]) -> "Lie":
        def edges(array: np.ndarray) -> dict[int, np.ndarray]:
            whole = np.broadcast_to(array, shape)
            first = whole[(0,) * (len(shape) - 2)]
            lines = {BATCH: whole[..., 0, 0].ravel(), axes[0]: first[:, 0], axes[1]: first[0]}
            return {axis: line - line.min() for axis, line in lines.items()}

        address, lane = (edges(np.asarray(0 if each is None else each)) for each in (homes.address, homes.lane))
        orders = {axis: 4 * address[axis] + lane[axis] for axis in address}
        levels = [None if each is None else edges(each) for each in homes.levels]
        if homes.weight == 0 and homes.levels[PE] is None and homes.address is not None:
            levels[PE] = {axis: line % 4 for axis, line in address.items()}  # as longs come down from DRAM
        return cls(tuple(levels), orders, homes.weight)

    def pes(self, axis: int) -> np.ndarray | None:
        """Each index's PE, if the axis runs across the PEs."""
        along = self.levels[PE]
        return along[axis] if along is not None and along[axis].any() else None

    def is_transposed(self, axis: int) -> bool:
        """Whether an operand has its own axis across the PEs, where the matrix unit needs the terms."""
        return self.pes(TERMS) is None and self.pes(axis) is not None


def wanted_homes(table: Table | None, shape: tuple[int, ...]) -> Homes:
    """Where a table first wants each element, if it wants them all."""
    size = math.prod(shape)
    if table is not None and table.size >= size:
        places = np.full(size + 1, NOTHING)
        places[table.ravel()[::-1]] = np.arange(table.size)[::-1]
        if (places[:size] >= 0).all():
            *levels, column = (each.reshape(shape) for each in np.unravel_index(places[:size], table.shape))
            return Homes(tuple(levels), column, None, 0)
    return Homes((None,) * len(LEVELS), None, None, 0)


class Spread(NamedTuple):
    """Deals runs of an axis to the first `ways` units of a level."""

    level: int
    axis: int
    run: int
    ways: int


@dataclass(eq=False)
class Sites:
    """A term is computed in the MAB whose [L2B, L1B, MAB] is the sum of its four indices' offsets."""

    offsets: tuple[np.ndarray, ...]  # for each axis: [index, level]

    @classmethod
    def following(cls, sizes: Sequence[int], operands: Sequence[Lie], result: Lie) -> "Sites":
        """The larger operand decides. What both leave open follows the result."""
        sites = cls(tuple(np.zeros((size, len(_ABOVE_PE)), np.int64) for size in sizes))
        for level in _ABOVE_PE:
            ranked = [lie.levels[level] for lie in sorted(operands, key=lambda lie: -lie.weight)]
            decided: set[int] = set()
            for along in [each for each in ranked if each is not None] or [result.levels[level] or {}]:
                for axis in sorted(along.keys() - decided):
                    if along[axis].any() and (placed := sites._with(axis, level, along[axis])).is_valid:
                        sites = placed
                decided |= along.keys()
        return sites

    def _with(self, axis: int, level: int, units: np.ndarray) -> "Sites":
        offsets = list(self.offsets)
        offsets[axis] = offsets[axis].copy()
        offsets[axis][:, level] = units
        return replace(self, offsets=tuple(offsets))

    @cached_property
    def _groups(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis: the distinct offsets, and each one's indices, padded with nothing."""
        groups = []
        for offsets in self.offsets:
            numbers = np.ravel_multi_index(tuple(offsets.T), UNIT_COUNTS[:PE])
            _, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
            members = np.full((len(counts), counts.max()), NOTHING)
            members[np.arange(counts.max()) < counts[:, None]] = np.argsort(numbers, kind="stable")
            groups.append((offsets[firsts], members))
        return groups

    @cached_property
    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        """Every combination of groups [axis, combination], and its MAB [combination, level]."""
        chosen = np.indices([len(offsets) for offsets, _ in self._groups]).reshape(len(AXES), -1)
        return chosen, np.sum([offsets[at] for (offsets, _), at in zip(self._groups, chosen, strict=True)], 0)

    @property
    def is_valid(self) -> bool:
        if (np.sum([offsets.max(0) for offsets in self.offsets], 0) >= UNIT_COUNTS[:PE]).any():
            return False
        if math.prod(len(offsets) for offsets, _ in self._groups) > math.prod(UNIT_COUNTS[:PE]):
            return False
        units = np.ravel_multi_index(tuple(self._units[1].T), UNIT_COUNTS[:PE])
        return len(np.unique(units)) == len(units)

    def share(self, axis: int) -> np.ndarray:
        """The indices of a MAB that has the most."""
        members = self._groups[axis][1]
        return members[members[:, -1].argmax()]

    def indices(self, axis: int) -> np.ndarray:
        """[L2B, L1B, MAB, position], repeated over the levels along which nothing changes."""
        (chosen, units), members = self._units, self._groups[axis][1]
        table = np.full((*(units.max(0) + 1), members.shape[1]), NOTHING)
        table[tuple(units.T)] = members[chosen[axis]]
        first = tuple(slice(0, 1) if (table == table.take([0], level)).all() else slice(None) for level in _ABOVE_PE)
        return np.broadcast_to(table[first], table.shape)

    @property
    def work(self) -> int:
        """Tiles in each MAB."""
        return math.prod(self._tiles(axis) for axis in AXES)

    @property
    def words(self) -> int:
        """Of the operands and the result, in each PE."""
        batches, rows, columns, terms = (len(self.share(axis)) for axis in AXES)
        return batches * (rows * terms + terms * columns + rows * columns) // UNIT_COUNTS[PE]

    def _tiles(self, axis: int) -> int:
        return -(-len(self.share(axis)) // _TILE[axis])

    def is_idle(self, level: int) -> bool:
        return not any(offsets[:, level].any() for offsets in self.offsets)

    def spreads(self, level: int, splits_tiles: bool) -> Iterator[Spread]:
        """Ways to use an idle level, from the longest axis on. Terms go only where the network can add them up."""
        count = UNIT_COUNTS[level]
        for axis in sorted(AXES, key=lambda axis: (axis == TERMS, -self._tiles(axis))):
            tiles = self._tiles(axis)
            if axis != TERMS and tiles > 1:
                yield Spread(level, axis, _TILE[axis], min(count, tiles))
            elif axis == TERMS:
                for ways in (count, 4) if level == MAB else (count,):
                    if tiles >= ways:
                        yield from (Spread(level, axis, run, ways) for run in (1, _TILE[axis])[not splits_tiles :])

    def spread(self, spread: Spread) -> "Sites":
        members = self._groups[spread.axis][1]
        positions = np.zeros(len(self.offsets[spread.axis]), np.int64)
        positions[members[members >= 0]] = np.nonzero(members >= 0)[1]
        return self._with(spread.axis, spread.level, positions // spread.run % spread.ways)
