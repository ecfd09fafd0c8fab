"""Brings elements from wherever they lie to the PEs that want them, through the lowest level that connects the two."""

from dataclasses import dataclass, replace

import numpy as np

from accelc.backends.mncore.layout import MAX_ELEMENTS
from accelc.backends.mncore.pe import Place, Ref
from accelc.backends.mncore.placed.ascent import Ascent, plan_lifts
from accelc.backends.mncore.placed.choices import Infeasible
from accelc.backends.mncore.placed.descent import Descent, plan_descents
from accelc.backends.mncore.placed.local import gather, gather_words, joined, pick, words_of
from accelc.backends.mncore.placed.planner import Planner, Tensor, lanes_in
from accelc.backends.mncore.placed.tables import (
    L1B,
    L2B,
    MAB,
    NOTHING,
    PE,
    Table,
    compact,
    distinct_columns,
    find,
    find_in_rows,
    fingerprint,
    locate,
    mapped,
    padded,
    repeated,
    resized,
)

_RADIX = MAX_ELEMENTS + 1
_ROUTES_TRIED = 4


@dataclass(eq=False)
class InDram:
    dtype: np.dtype
    table: np.ndarray  # [group, column]
    start: int


def longs_of(table: np.ndarray, lanes: int) -> np.ndarray:
    """Numbers each long by the elements in its lanes."""
    if lanes == 1:
        return table
    if table.max(initial=0) >= MAX_ELEMENTS:
        raise Infeasible
    pairs = padded(compact(table), 2)
    return np.broadcast_to((pairs[..., ::2] + 1) * _RADIX + pairs[..., 1::2], (*table.shape[:-1], pairs.shape[-1] // 2))


def elements_of(longs: np.ndarray, lanes: int) -> np.ndarray:
    if lanes == 1:
        return longs
    high, low = np.divmod(longs + 1, _RADIX)
    return np.stack([high - 1, low - 1], -1).reshape(*longs.shape[:-1], -1)


def _needed_longs(held: np.ndarray, wanted: Table, lanes: int) -> Table:
    """The longs of `held` that each PE must get, each once."""
    held = compact(held)
    at = find(padded(held, lanes).ravel(), wanted)
    needs = mapped(at, longs_of(held, lanes).ravel()[at // lanes])
    return needs[..., distinct_columns(needs)[0]]


def located(planner: Planner, source: Table, wanted: Table) -> np.ndarray | None:
    planner.charge(wanted.size)
    return planner.plan(("locate", fingerprint(source), fingerprint(wanted)), lambda: locate(source, wanted))


def move(planner: Planner, source: Tensor | InDram, wanted: Table) -> Tensor:
    """The result has `wanted` as its table."""
    if not (wanted >= 0).any():
        return Tensor(source.dtype, wanted, [planner.selector.constant(0, source.dtype)] * -(-wanted.shape[-1] // 8))
    if isinstance(source, Tensor):
        if source.pending == (MAB,):
            source = _reduced_over_mabs(planner, source)
        if not source.pending:
            if (columns := located(planner, source.table, wanted)) is not None:
                return gather(planner, source, columns, wanted)
            if (found := _by_rotation(planner, source, wanted)) is not None:
                return found
    arrived = _through_memories(planner, source, wanted)
    if arrived is None:
        return _in_halves(planner, source, wanted)
    columns = located(planner, arrived.table, wanted)
    assert columns is not None
    return gather(planner, arrived, columns, wanted)


def _in_halves(planner: Planner, source: Tensor | InDram, wanted: Table) -> Tensor:
    count = wanted.shape[-1]
    if count == 1:
        raise Infeasible
    middle = 1 << (count - 1).bit_length() - 1
    whole = joined(planner, [move(planner, source, part) for part in (wanted[..., :middle], wanted[..., middle:])])
    columns = np.arange(count)
    return pick(planner, whole, np.where(columns < middle, columns, columns + -middle % 8), wanted)


def _all_refs(planner: Planner, tensor: Tensor) -> list[Ref]:
    return gather_words(
        planner,
        tensor,
        words_of(np.arange(padded(tensor.table, 8).shape[-1]).clip(max=tensor.table.shape[-1] - 1), tensor.lanes),
    )


def _reduced_over_mabs(planner: Planner, tensor: Tensor) -> Tensor:
    if ("reduced", tensor) not in planner.shared:
        refs = [planner.block.turnaround(f"l1bmr{tensor.op}", ref) for ref in planner.refs(tensor)]
        planner.shared["reduced", tensor] = planner.wrap(tensor.dtype, repeated(tensor.table, [MAB]), refs)
    return planner.shared["reduced", tensor]


def _by_rotation(planner: Planner, source: Tensor, wanted: Table) -> Tensor | None:
    """Within a MAB, the ALU passes longs from PE to PE. Rotations that nothing picks from are dead code."""
    table = padded(resized(source.table, (*wanted.shape[:PE], 4)), 8)
    by_mab = [each.reshape(-1, each.shape[PE] * each.shape[-1]) for each in (table, wanted)]
    if find_in_rows(*by_mab) is None or not planner.choices.policy("move within a MAB by the ALU", (True, False)):
        return None
    own = _all_refs(planner, source)
    left = [planner.block.alu("msl", ref) for ref in own]
    right = [planner.block.alu("msr", ref) for ref in own]
    opposite = [planner.block.alu("msl", ref) for ref in left]
    turns = zip((0, 1, -1, 2), (own, left, right, opposite), strict=True)
    rotated = joined(planner, [planner.wrap(source.dtype, np.roll(table, by, PE), refs) for by, refs in turns])
    columns = located(planner, rotated.table, wanted)
    assert columns is not None
    return gather(planner, rotated, columns, wanted)


@dataclass
class _Route:
    ascent: Ascent | None
    descent: Descent
    l1bm: np.ndarray

    @property
    def cost(self) -> float:
        return self.descent.cost + (self.ascent.cost if self.ascent else 0)


def _plan_routes(source: Tensor | InDram, wanted: Table) -> list[_Route]:
    lanes = lanes_in(source.dtype)
    needs = _needed_longs(source.table, wanted, lanes)
    longs = longs_of(source.table, lanes)
    if isinstance(source, InDram):
        return [_Route(None, descent, longs) for descent in plan_descents("d", longs, needs)]
    memory, shared = "d", 0  # the lowest memory that connects each PE with its needs, and the levels that stay apart
    for name, levels in (("lb", 2), ("lc", 1)):
        if not set(source.pending) & set((L2B, L1B)[:levels]):
            rows = int(np.prod(needs.shape[:levels]))
            held = compact(resized(longs, needs.shape[:levels]))
            held = np.broadcast_to(held, (*needs.shape[:levels], *held.shape[levels:]))
            if find_in_rows(held.reshape(rows, -1), needs.reshape(rows, -1)) is not None:
                memory, shared = name, levels
                break
    longs = resized(longs, needs.shape[:shared])
    longs = np.broadcast_to(np.where(np.isin(compact(longs), needs), compact(longs), NOTHING), longs.shape)
    routes: list[_Route] = []
    for ascent in sorted(plan_lifts(longs, memory, source.pending, source.op), key=lambda each: each.cost):
        if not any(ascent.cost > route.cost for route in routes):
            routes += [_Route(ascent, each, ascent.contents) for each in plan_descents(memory, ascent.contents, needs)]
    return sorted(routes, key=lambda route: route.cost)[:_ROUTES_TRIED]


def sent_refs(planner: Planner, tensor: Tensor, slots: np.ndarray, wide: bool) -> list[Ref]:
    """Operands that send these longs of a tensor, in order."""
    return gather_words(planner, replace(tensor, pending=()), words_of(slots, 1), 4 if wide else 2)


def _through_memories(planner: Planner, source: Tensor | InDram, wanted: Table) -> Tensor | None:
    reduction = (source.pending, source.op) if isinstance(source, Tensor) else None
    key = ("routes", fingerprint(source.table), fingerprint(wanted), source.dtype.itemsize, reduction)

    def plan() -> list[_Route]:
        planner.charge(40_000 + 30 * wanted.size + 4 * compact(source.table).size)
        return _plan_routes(source, wanted)

    if not (routes := planner.plan(key, plan)):
        return None
    route = planner.choices.pick("route", routes)
    areas: dict[str, Place] = {}
    if isinstance(source, InDram):
        areas["d"] = planner.regions["d"].at(source.start)
    elif route.ascent is not None:
        route.ascent.emit(planner, sent_refs(planner, source, route.ascent.longs, route.ascent.family.wide), areas)
    buffer = route.descent.emit(planner, areas)
    table = elements_of(route.descent.delivered(route.l1bm, wanted.shape[:-1]), lanes_in(source.dtype))
    return Tensor(source.dtype, table, buffer=buffer)
