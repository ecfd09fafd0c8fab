"""Brings elements from wherever they lie to the PEs that want them, through the lowest level that connects the two."""

from dataclasses import dataclass

import numpy as np

from accelc.backends.mncore.pe import Ref, Region
from accelc.backends.mncore.placed.ascent import WIDE_REDUCTIONS
from accelc.backends.mncore.placed.choices import Infeasible
from accelc.backends.mncore.placed.journeys import InDram, travel
from accelc.backends.mncore.placed.local import gather, gather_shifted, gather_words, joined, pick, words_of
from accelc.backends.mncore.placed.planner import Planner, Tensor
from accelc.backends.mncore.placed.tables import (
    MAB,
    NOTHING,
    PE,
    Table,
    columns_of,
    compact,
    find,
    find_in_rows,
    fingerprint,
    is_repeated,
    locate,
    padded,
    repeated,
    resized,
    split_by_unit,
    spread,
)

__all__ = ["Found", "InDram", "bring", "located", "move"]


def located(planner: Planner, source: Table, wanted: Table) -> np.ndarray | None:
    return planner.derive(locate, source, wanted)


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
            return gather_shifted(planner, tensor, chosen, (terms - least).reshape(units), used.reshape(units), width)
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
            shortcuts = (way(planner, source, wanted) for way in (_by_rotation, _around_own, _packed))
            arrived = next(filter(None, shortcuts), None)
    arrived = arrived or travel(planner, source, wanted)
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
        "leave what is in place", (True, False)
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


def _stays_in_mabs(held: Table, wanted: Table) -> bool:
    held = resized(held, wanted.shape[:PE])
    # The first and last MABs rule most moves out cheaply.
    if not all(np.isin(wanted[at][wanted[at] >= 0], held[at]).all() for at in ((0, 0, 0), (-1, -1, -1))):
        return False
    return find_in_rows(*(each.reshape(-1, each.shape[PE] * each.shape[-1]) for each in (held, wanted))) is not None


def _by_rotation(planner: Planner, source: Tensor, wanted: Table) -> Tensor | None:
    """Within a MAB, the ALU passes longs from PE to PE. Rotations that nothing picks from are dead code."""
    if not planner.derive(_stays_in_mabs, source.table, wanted):
        return None
    if not planner.choices.policy("move within a MAB by the ALU", (True, False)):
        return None
    table = padded(resized(source.table, (*wanted.shape[:PE], 4)), 8)
    own = _all_refs(planner, source)
    left = [planner.block.alu("msl", ref) for ref in own]
    right = [planner.block.alu("msr", ref) for ref in own]
    opposite = [planner.block.alu("msl", ref) for ref in left]
    turns = zip((0, 1, -1, 2), (own, left, right, opposite), strict=True)
    return joined(planner, [planner.wrap(source.dtype, np.roll(table, by, PE), refs) for by, refs in turns])


def _packed(planner: Planner, source: Tensor, wanted: Table) -> Tensor | None:
    """Data that uses one PE a MAB fills a quarter of each transfer, so four MABs' travels side by side instead."""
    if wanted.shape[PE] > 1 or min(wanted.shape[MAB], source.table.shape[MAB]) <= 4:
        return None
    if not is_repeated(source.table, PE) or not planner.choices.pick("four MABs side by side", (False, True)):
        return None
    block, table = planner.block, resized(source.table, (*source.table.shape[:MAB], 16))
    is_own = block.flags("iand", block.alu("ixor", "$mabid", block.alu("ipassa", "$subpeid")), block.constant(3))
    refs = gather_words(planner, source, words_of(np.arange(table.shape[-1]), source.lanes), 4)
    buffer = block.buffer(16 * len(refs))
    for index, ref in enumerate(refs):
        own = block.alu("lpassa", ref, flush=is_own, width=4)
        block.turnaround("l1bmr4lbor", own, True, buffer.vector(16 * index, width=4))
    side_by_side = np.full(table.shape, NOTHING)
    side_by_side[:, :, ::4] = table[:, :, :, 0].reshape(*table.shape[:MAB], 4, 4, -1)
    dealt = padded(spread(wanted, PE, source.lanes), 8)
    return move(planner, move(planner, Tensor(source.dtype, side_by_side, buffer=buffer), dealt), wanted)
