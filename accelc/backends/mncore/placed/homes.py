"""Where each element of a value would be computed if no parameter had to move."""

from typing import NamedTuple

import numpy as np

from accelc.backends.mncore.layout import UNIT_LEVELS, Placement
from accelc.backends.mncore.placed.tables import LEVELS, NOTHING, Table
from accelc.backends.mncore.placed.views import is_view, source_elements
from accelc.ir import Value, ops

_MOST_ADDRESSES = 1 << 40


class Homes(NamedTuple):
    """Arrays that broadcast to the value's shape, or None where any place will do."""

    levels: tuple[np.ndarray | None, ...]
    address: np.ndarray | None
    lane: np.ndarray | None
    weight: int  # elements in the largest parameter behind it

    def transformed(self, shape: tuple[int, ...], elements: np.ndarray) -> "Homes":
        parts = (*self.levels, self.address, self.lane)
        *levels, address, lane = (None if x is None else np.broadcast_to(x, shape).ravel()[elements] for x in parts)
        return Homes(tuple(levels), address, lane, self.weight)


_ANYWHERE = Homes((None,) * len(LEVELS), None, None, 0)


class HomeFinder:
    def __init__(self, placements: dict[Value, Placement]) -> None:
        self._known: dict[Value, Homes] = {}
        for value, placement in placements.items():
            at = {level: array.reshape(value.shape) for level, array in placement.coordinates.items()}
            if placement.memory == "dram":
                self._known[value] = Homes((None,) * len(LEVELS), at[""], at["W"], 0)
            else:
                levels = tuple(None if level in placement.repeated else at[level] for level in UNIT_LEVELS)
                self._known[value] = Homes(levels, at[""], at["W"], value.size)

    def of(self, value: Value) -> Homes:
        if value not in self._known:
            self._known[value] = self._find(value)
        return self._known[value]

    def _find(self, value: Value) -> Homes:
        if value.kind in ops.ELEMENTWISE or value.kind == "broadcast":
            return _combined([self.of(operand) for operand in value.operands])
        if is_view(value):
            elements = source_elements(value, np.arange(value.size)).reshape(value.shape)
            return self.of(value.operands[0]).transformed(value.operands[0].shape, elements)
        if value.kind == "reduce":
            homes, axes = self.of(value.operands[0]), value.attrs["axes"]
            first = tuple(slice(0, 1) if axis in axes else slice(None) for axis in range(len(value.shape)))
            wholes = [x if x is None else np.broadcast_to(x, value.operands[0].shape) for x in homes.levels]
            levels = tuple(x[first] if x is not None and (x == x[first]).all() else None for x in wholes)
            return Homes(levels, None, None, value.size)
        if value.kind == "concat":
            return self._joined(value)
        if value.kind == "take_along":
            return self.of(value.operands[1])
        return _ANYWHERE

    def _joined(self, value: Value) -> Homes:
        parts = [self.of(part) for part in value.operands]

        def joined(arrays: tuple[np.ndarray | None, ...]) -> np.ndarray | None:
            pairs = zip(arrays, value.operands, strict=True)
            wholes = [np.broadcast_to(array, part.shape) for array, part in pairs if array is not None]
            return np.concatenate(wholes, value.attrs["axis"]) if len(wholes) == len(arrays) else None

        *levels, lane = map(joined, zip(*((*homes.levels, homes.lane) for homes in parts), strict=True))
        return Homes(tuple(levels), None, lane, max(homes.weight for homes in parts))

    def table(self, value: Value, by_address: bool = True) -> Table:
        """Every element once, at its home, in the order of the parameters' addresses or else in its own."""
        homes = self.of(value)
        parts = (*homes.levels, homes.address, homes.lane)
        *levels, address, lane = (np.broadcast_to(0 if x is None else x, value.shape).ravel() for x in parts)
        extents = [int(level.max(initial=0)) + 1 for level in levels]
        unit = np.ravel_multi_index(levels, extents)
        if not by_address:  # the nth element of each lane share a long
            by_lane = np.lexsort((lane, unit))
            group = (unit * 8 + lane)[by_lane]
            address = np.empty_like(by_lane)
            address[by_lane] = np.arange(len(group)) - np.searchsorted(group, group)
        order = np.lexsort((lane, address, unit))
        counts = np.bincount(unit, minlength=int(np.prod(extents)))
        table = np.full((len(counts), int(counts.max())), NOTHING)
        table[np.arange(table.shape[1]) < counts[:, None]] = order
        return table.reshape(*extents, -1)

    def is_at_home(self, value: Value, table: Table) -> bool:
        is_used = table >= 0
        index = np.unravel_index(table[is_used], value.shape or (1,))
        return all(
            homes is None or (np.broadcast_to(homes, value.shape or (1,))[index] == units).all()
            for homes, units in zip(self.of(value).levels, np.nonzero(is_used), strict=False)
        )


def _combined(operands: list[Homes]) -> Homes:
    """The largest operand decides, and the others fill in what it leaves open."""
    operands = sorted(operands, key=lambda homes: -homes.weight)
    columns = zip(*((*homes.levels, homes.lane) for homes in operands), strict=True)
    *levels, lane = (next((x for x in column if x is not None), None) for column in columns)
    address = None
    for other in (homes.address for homes in operands if homes.address is not None):
        if address is None:
            address = other
        elif np.broadcast_shapes(address.shape, other.shape) != address.shape and address.max() < _MOST_ADDRESSES:
            address = address * (int(other.max()) + 1) + other
    return Homes(tuple(levels), address, lane, operands[0].weight)
