"""Brings elements from wherever they lie to the PEs that want them, through the lowest level that connects the two."""

from dataclasses import dataclass, replace

import numpy as np

from accelc.backends.mncore.layout import MAX_ELEMENTS
from accelc.backends.mncore.pe import Place, Ref, Region
from accelc.backends.mncore.placed import local
from accelc.backends.mncore.placed.ascent import WIDE_REDUCTIONS, Ascent, plan_lifts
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
    columns_of,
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
    split_by_unit,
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


@dataclass(eq=False)
class Found:
    """The elements of `table`, each in its own PE: in these columns of a tensor, which may differ between PEs."""

    tensor: Tensor
    columns: np.ndarray
    table: Table

    @classmethod
    def whole(cls, tensor: Tensor, table: Table) -> "Found":
        columns = np.arange(table.shape[-1])
        return cls(tensor, np.where((compact(table) >= 0).any((0, 1, 2, 3)), columns, NOTHING), table)

    @property
    def is_pinned(self) -> bool:
        """Whether they are read straight from a parameter."""
        return isinstance(self.tensor.buffer, Region) and self.columns.ndim == 1

    def gathered(self, planner: Planner) -> Tensor:
        return gather(planner, self.tensor, self.columns, self.table)

    def operands(self, planner: Planner, part: slice, width: int) -> list[Ref]:
        """Some of the table's columns, `width` words a cycle."""
        columns, tensor = self.columns[..., part], self.tensor
        words = words_of(columns, tensor.lanes)
        if columns.ndim == 1:
            return gather_words(planner, tensor, words, width)
        by_unit = words.reshape(-1, words.shape[-1])
        classes = split_by_unit(by_unit, by_unit >= 0, merge=False)
        if len(classes) == 1:
            terms, used, members = classes[0]
            least, units = terms[used].min(), words.shape[:-1]
            chosen = np.full(words.shape[-1], NOTHING)
            chosen[list(members)] = np.array(list(members.values())) + least
            return local.gather_shifted(
                planner, tensor, chosen, (terms - least).reshape(units), used.reshape(units), width
            )
        table = self.table[..., part]
        gathered = gather(planner, tensor, columns, table) if classes else tensor
        return Found.whole(gathered, table).operands(planner, slice(None), width)


def move(planner: Planner, source: Tensor | InDram, wanted: Table) -> Tensor:
    """The result has `wanted` as its table."""
    if not (wanted >= 0).any():
        return Tensor(source.dtype, wanted, [planner.selector.constant(0, source.dtype)] * -(-wanted.shape[-1] // 8))
    return bring(planner, source, wanted).gathered(planner)


def bring(planner: Planner, source: Tensor | InDram, wanted: Table) -> Found:
    arrived = None
    if isinstance(source, Tensor):
        if source.pending == (MAB,):
            source = _reduced_over_mabs(planner, source)
        if not source.pending:
            if (columns := located(planner, source.table, wanted)) is not None:
                return Found(source, columns, wanted)
            arrived = _by_rotation(planner, source, wanted) or _around_own(planner, source, wanted)
    arrived = arrived or _through_memories(planner, source, wanted)
    if arrived is None:
        return Found.whole(_in_halves(planner, source, wanted), wanted)
    columns = located(planner, arrived.table, wanted)
    assert columns is not None
    return Found(arrived, columns, wanted)


def _around_own(planner: Planner, source: Tensor, wanted: Table) -> Tensor | None:
    """Leaves out of the journey the columns that every PE has already."""

    def plan() -> np.ndarray:
        held = resized(source.table, wanted.shape[:-1])
        columns = find(held[0, 0, 0, 0], wanted[0, 0, 0, 0])
        return np.where(((columns_of(held, columns) == wanted) | (wanted < 0)).all((0, 1, 2, 3)), columns, NOTHING)

    own = planner.plan(("own columns", fingerprint(source.table), fingerprint(wanted)), plan)
    if np.count_nonzero(own >= 0) < 4 * source.lanes or not planner.choices.policy(
        "leave what is in place", (False, True)
    ):
        return None
    return joined(
        planner, [pick(planner, source, own[own >= 0]), move(planner, source, padded(wanted[..., own < 0], 8))]
    )


def _in_halves(planner: Planner, source: Tensor | InDram, wanted: Table) -> Tensor:
    count = wanted.shape[-1]
    if count == 1:
        raise Infeasible
    middle = 1 << (count - 1).bit_length() - 1
    whole = joined(planner, [move(planner, source, part) for part in (wanted[..., :middle], wanted[..., middle:])])
    columns = np.arange(count)
    return pick(planner, whole, np.where(columns < middle, columns, columns + -middle % 8), wanted)


def _all_refs(planner: Planner, tensor: Tensor) -> list[Ref]:
    if tensor.vectors is not None:
        return planner.refs(tensor)
    columns = np.arange(padded(tensor.table, 8).shape[-1]).clip(max=tensor.table.shape[-1] - 1)
    return gather_words(planner, tensor, words_of(columns, tensor.lanes))


def _reduced_over_mabs(planner: Planner, tensor: Tensor) -> Tensor:
    if ("reduced", tensor) not in planner.shared:
        block, opcode, table = planner.block, f"l1bmr{tensor.op}", repeated(tensor.table, [MAB])
        is_wide = tensor.vectors is None
        if tensor.op in WIDE_REDUCTIONS and planner.choices.policy("reduce two longs a cycle", (is_wide, not is_wide)):
            refs = gather_words(planner, tensor, words_of(np.arange(table.shape[-1]), tensor.lanes), 4)
            buffer = block.buffer(16 * len(refs))
            for index, ref in enumerate(refs):
                block.turnaround(opcode, ref, True, buffer.vector(16 * index, width=4))
            reduced = Tensor(tensor.dtype, table, buffer=buffer)
        else:
            reduced = planner.wrap(
                tensor.dtype, table, [block.turnaround(opcode, x) for x in _all_refs(planner, tensor)]
            )
        planner.shared["reduced", tensor] = reduced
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
    return joined(planner, [planner.wrap(source.dtype, np.roll(table, by, PE), refs) for by, refs in turns])


@dataclass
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
        if not any(ascent.cost > route.cost + 2 for route in routes):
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
        refs = sent_refs(planner, source, route.ascent.longs, route.ascent.family.wide)
        if not route.turns_around:
            route.ascent.emit(planner, refs, areas)
    if route.turns_around:
        assert route.ascent is not None
        buffer = route.ascent.turn_around(planner, refs, route.descent.windows)
    else:
        buffer = route.descent.emit(planner, areas)
    table = elements_of(route.descent.delivered(route.l1bm, wanted.shape[:-1]), lanes_in(source.dtype))
    return Tensor(source.dtype, table, buffer=buffer)
