"""Journeys through the shared memories: up to the lowest one that connects source and target, and down again."""

import math
from dataclasses import dataclass, replace

import numpy as np

from accelc.backends.mncore.layout import MAX_ELEMENTS
from accelc.backends.mncore.pe import Buffer, Place
from accelc.backends.mncore.placed.ascent import Ascent, plan_lifts
from accelc.backends.mncore.placed.choices import Infeasible
from accelc.backends.mncore.placed.descent import Descent, plan_descents
from accelc.backends.mncore.placed.local import gather_words, words_of
from accelc.backends.mncore.placed.planner import Planner, Tensor, lanes_in
from accelc.backends.mncore.placed.tables import (
    L1B,
    L2B,
    NOTHING,
    Table,
    columns_of,
    compact,
    distinct_columns,
    find,
    find_in_rows,
    fingerprint,
    mapped,
    padded,
    resized,
)

_RADIX = MAX_ELEMENTS + 1
_ROUTES_TRIED = 4
_SHARED = (("lb", (L2B, L1B)), ("lc", (L2B,)))  # each memory, and the levels that stay apart in it


@dataclass(eq=False)
class InDram:
    dtype: np.dtype
    table: np.ndarray  # [group, column]
    start: int


def _longs_of(table: np.ndarray, lanes: int) -> np.ndarray:
    """Numbers each long by the elements in its lanes."""
    if lanes == 1:
        return table
    if table.max(initial=0) >= MAX_ELEMENTS:
        raise Infeasible
    pairs = padded(compact(table), 2)
    return np.broadcast_to((pairs[..., ::2] + 1) * _RADIX + pairs[..., 1::2], (*table.shape[:-1], pairs.shape[-1] // 2))


def _elements_of(longs: np.ndarray, lanes: int) -> np.ndarray:
    if lanes == 1:
        return longs
    high, low = np.divmod(longs + 1, _RADIX)
    return np.stack([high - 1, low - 1], -1).reshape(*longs.shape[:-1], -1)


def _needed_longs(held: np.ndarray, wanted: Table, lanes: int) -> Table:
    """The longs of `held` that each PE must get, each once."""
    held = compact(held)
    at = find(padded(held, lanes).ravel(), wanted)
    needs = mapped(at, _longs_of(held, lanes).ravel()[at // lanes])
    return needs[..., distinct_columns(needs)[0]]


def _by_unit(table: Table, units: tuple[int, ...]) -> np.ndarray:
    """A row for each of these units."""
    table = compact(resized(table, units))
    return np.broadcast_to(table, (*units, *table.shape[len(units) :])).reshape(math.prod(units), -1)


def _levels_alike(source: Tensor, wanted: Table) -> int:
    """How many of the top levels have units that all make the same journey within themselves."""
    for _, levels in _SHARED:
        if not set(source.pending) & set(levels):
            held, sought = (_by_unit(table, wanted.shape[: len(levels)]) for table in (source.table, wanted))
            if all(((columns_of(held, find(held[0], rows[0])) == rows) | (rows < 0)).all() for rows in (sought, held)):
                return len(levels)
    return 0


@dataclass(eq=False)
class _Route:
    ascent: Ascent | None
    descent: Descent
    l1bm: np.ndarray

    @property
    def turns_around(self) -> bool:
        """Whether each vector comes down as it went up, and so needs no more than the turnaround register."""
        family = self.descent.family
        if self.ascent is None or self.ascent.hops or self.ascent.family is not family:
            return False
        return all(window % family.span == 0 for window in self.descent.windows)

    @property
    def cost(self) -> float:
        if self.turns_around:
            return self.descent.cost
        return self.descent.cost + (self.ascent.cost + 1 if self.ascent else 0)


def _plan_routes(source: Tensor | InDram, wanted: Table) -> list[_Route]:
    lanes = lanes_in(source.dtype)
    needs = _needed_longs(source.table, wanted, lanes)
    longs = _longs_of(source.table, lanes)
    if isinstance(source, InDram):
        return [_Route(None, descent, longs) for descent in plan_descents("d", longs, needs)]
    memory, units = "d", needs.shape[:0]
    for name, levels in _SHARED:
        if not set(source.pending) & set(levels):
            apart = needs.shape[: len(levels)]
            if find_in_rows(_by_unit(longs, apart), _by_unit(needs, apart)) is not None:
                memory, units = name, apart
                break
    longs = resized(longs, units)
    longs = np.broadcast_to(np.where(np.isin(compact(longs), needs), compact(longs), NOTHING), longs.shape)
    routes: list[_Route] = []
    for ascent in sorted(plan_lifts(longs, memory, source.pending, source.op), key=lambda each: each.cost):
        if not any(ascent.cost > route.cost + 2 for route in routes):
            routes += [_Route(ascent, each, ascent.contents) for each in plan_descents(memory, ascent.contents, needs)]
    return sorted(routes, key=lambda route: route.cost)[:_ROUTES_TRIED]


class _Journey:
    """Where units are alike, the first is planned for and the others do as it does."""

    def __init__(self, planner: Planner, source: Tensor | InDram, wanted: Table) -> None:
        self._held, self._lanes = source.table, lanes_in(source.dtype)
        self._units = wanted.shape[: _levels_alike(source, wanted) if isinstance(source, Tensor) else 0]
        first = (slice(0, 1),) * len(self._units)
        self._shape = wanted[first].shape[:-1]
        planner.charge(40_000 + 30 * wanted[first].size + 4 * compact(source.table).size + wanted.size)
        self.routes = _plan_routes(replace(source, table=source.table[first]), wanted[first])

    def delivered(self, route: _Route) -> Table:
        table = _elements_of(route.descent.delivered(route.l1bm, self._shape), self._lanes)
        if not self._units:
            return table
        held = _by_unit(self._held, self._units)
        return columns_of(held, find(held[0], table.ravel())).reshape(*self._units, *table.shape[len(self._units) :])


def travel(planner: Planner, source: Tensor | InDram, wanted: Table) -> Tensor | None:
    """What arrives includes all that each PE wants. None if the memories are too small."""
    reduction = (source.pending, source.op) if isinstance(source, Tensor) else None
    key = ("journey", fingerprint(source.table), fingerprint(wanted), source.dtype.itemsize, reduction)
    journey = planner.plan(key, lambda: _Journey(planner, source, wanted))
    if not journey.routes:
        return None
    route = planner.choices.pick("route", journey.routes, weighty=isinstance(source, InDram))
    table = planner.plan(("delivered", route), lambda: journey.delivered(route))
    return Tensor(source.dtype, table, buffer=_emit(planner, source, route))


def _emit(planner: Planner, source: Tensor | InDram, route: _Route) -> Buffer:
    if isinstance(source, InDram):
        return route.descent.emit(planner, {"d": planner.regions["d"].at(source.start)})
    assert route.ascent is not None
    refs = gather_words(planner, source, words_of(route.ascent.longs, 1), 4 if route.ascent.family.wide else 2)
    if route.turns_around:
        return route.ascent.turn_around(planner, refs, route.descent.windows)
    areas: dict[str, Place] = {}
    route.ascent.emit(planner, refs, areas)
    return route.descent.emit(planner, areas)
