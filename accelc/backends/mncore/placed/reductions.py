"""Reductions: first within each PE, then around the MAB, and then in the transfer network."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from accelc.backends.mncore.placed.local import joined, pick
from accelc.backends.mncore.placed.moves import move
from accelc.backends.mncore.placed.planner import Planner, Tensor
from accelc.backends.mncore.placed.tables import (
    L1B,
    L2B,
    MAB,
    NOTHING,
    PE,
    Table,
    columns_of,
    distinct_columns,
    is_repeated,
    mapped,
    padded,
)
from accelc.ir.ops import REDUCTIONS

_BLOCK_FLOAT_ONE = 0x3FC00000


def network_op(op: str, dtype: np.dtype, is_natural: bool) -> str:
    """The transfer network's name for a reduction, if it has one. `is_natural` says that no value is negative."""
    letters = "dl" if dtype.itemsize == 8 else "fi"
    if dtype == np.bool_:
        return {"max": "ibor", "min": "iband"}[op]
    if op == "sum":
        return letters[0] + "fadd" if dtype.kind == "f" else letters[1] + "iadd"
    # The float comparisons order raw bits by sign and magnitude, which suits integers below the sign bit too.
    return letters[0] + op if op != "prod" and (dtype.kind == "f" or is_natural) else ""


def _combine(planner: Planner, op: str, first: Tensor, second: Tensor) -> Tensor:
    assert first.vectors is not None and second.vectors is not None
    pairs = zip(first.vectors, second.vectors, strict=True)
    return Tensor(
        first.dtype, first.table, [planner.selector.apply(REDUCTIONS[op], pair, first.dtype) for pair in pairs]
    )


def _fold(planner: Planner, op: str, parts: list[Tensor]) -> Tensor:
    """A chain takes each partial result from a forward; a tree of short chains keeps long sums accurate."""
    length = planner.choices.policy("chain length", (64, 2))
    while len(parts) > 1:
        chains = [parts[at : at + length] for at in range(0, len(parts), length)]
        parts = [chain[0] for chain in chains]
        for index, chain in enumerate(chains):
            for part in chain[1:]:
                parts[index] = _combine(planner, op, parts[index], part)
    return parts[0]


def _merge_runs(planner: Planner, op: str, tensor: Tensor, run: int) -> Tensor:
    """Combines the runs of `run` columns that hold the same outputs, until each kind is left once."""
    while True:
        table = padded(tensor.table, run)
        members = defaultdict(list)
        for index, kind in enumerate(planner.derive(distinct_columns, table, run)[1].tolist()):
            if kind >= 0:
                members[kind].append(index)
        by_count = defaultdict(list)
        for runs in members.values():
            by_count[len(runs)].append(runs)
        if set(by_count) <= {1}:
            return tensor
        results = [_merge_equally(planner, op, tensor, np.array(rows), run) for rows in by_count.values()]
        tensor = joined(planner, results)


def _merge_equally(planner: Planner, op: str, tensor: Tensor, rows: np.ndarray, run: int) -> Tensor:
    """Combines the runs in each row. With few rows, each is split so that all four cycles have work."""
    if rows.shape == (1, 4) and run == tensor.lanes and planner.choices.policy("fold four cycles late", (True, False)):
        return _fold_cycles(planner, op, tensor, rows[0])
    while len(rows) * run * 2 <= 4 * tensor.lanes and rows.shape[1] % 2 == 0 and rows.shape[1] > 2:
        if rows.shape[1] <= 8 and planner.choices.policy("leave cycles idle", (False, True)):
            break
        rows = rows.reshape(len(rows), -1, 2).transpose(2, 0, 1).reshape(2 * len(rows), -1)
    parts = []
    for runs in rows.T:
        columns = (run * runs[:, None] + np.arange(run)).ravel()
        if run < tensor.lanes and planner.choices.policy("lanes merge in lane 0", (True, False)):
            columns = np.stack([columns, np.full_like(columns, NOTHING)], -1).ravel()
        parts.append(pick(planner, tensor, np.where(columns < tensor.table.shape[-1], columns, NOTHING)))
    return _fold(planner, op, parts)


def _fold_cycles(planner: Planner, op: str, tensor: Tensor, longs: np.ndarray) -> Tensor:
    """Combines four longs into one. No cycle reads a long from more than one cycle after it, which saves a wait."""

    def cycles(source: Tensor, chosen: np.ndarray) -> Tensor:
        return pick(planner, source, (source.lanes * chosen[:, None] + np.arange(source.lanes)).ravel())

    pairs = _combine(planner, op, cycles(tensor, longs[[0, 0, 2, 2]]), cycles(tensor, longs[[1, 1, 3, 3]]))
    total = _combine(planner, op, cycles(pairs, np.arange(4) * 0), cycles(pairs, np.array([1, 2, 2, 2])))
    is_total = np.arange(total.table.shape[-1]) // total.lanes == 1
    return replace(total, table=np.where(is_total, total.table, NOTHING))


def _around_mab(planner: Planner, op: str, tensor: Tensor) -> Tensor:
    """Leaves the result in all four PEs."""

    def turned(source: Tensor, opcode: str) -> Tensor:
        return planner.wrap(
            source.dtype, source.table, [planner.block.alu(opcode, ref) for ref in planner.refs(source)]
        )

    tensor = pick(planner, tensor, np.arange(tensor.table.shape[-1]))
    neighbour = turned(tensor, "msl")
    pairs = _combine(planner, op, tensor, neighbour)
    if planner.choices.policy("pass each PE's part all round the MAB", (False, True)):
        opposite = turned(neighbour, "msl")
        return _combine(planner, op, _combine(planner, op, pairs, opposite), turned(opposite, "msl"))
    return _combine(planner, op, pairs, turned(turned(pairs, "msl"), "msl"))


def reduce_locally(planner: Planner, op: str, tensor: Tensor) -> Tensor:
    return _merge_runs(planner, op, _merge_runs(planner, op, tensor, tensor.lanes), 1)


def _summed_by_matrix(planner: Planner, tensor: Tensor) -> Tensor:
    """A matrix of ones adds up one lane of the four PEs, and an FMA chains the other lane if it has the same output.

    A block float keeps 22 bits below its largest element, well within what a sum is allowed to lose.
    """
    block = planner.block
    for row in (0, 4):
        block.mwrite("f", block.constant(_BLOCK_FLOAT_ONE), "y", row)
    tensor = pick(planner, tensor, np.arange(tensor.table.shape[-1]))
    sums = []
    for ref in planner.refs(tensor):
        blocks = block.alu("fbfn", ref)
        sums.append(block.mau("fmfma", "y", blocks.part(1, 1), block.mau("fmmul", "y", blocks)))
    table = np.where(np.arange(tensor.table.shape[-1]) % 2, NOTHING, tensor.table)
    return planner.wrap(tensor.dtype, table, sums)


def reduce(planner: Planner, op: str, tensor: Tensor, in_network: str, may_use_matrix: bool = False) -> Tensor:
    """The tensor's table gives the output that each element belongs to. The result may have pending levels."""
    tensor = _merge_runs(planner, op, tensor, tensor.lanes)
    is_around = is_repeated(tensor.table, PE)
    has_equal_lanes = tensor.lanes == 2 and np.array_equal(tensor.table[..., ::2], tensor.table[..., 1::2])
    if is_around and may_use_matrix and has_equal_lanes and planner.choices.policy("sum by matrix", (True, False)):
        tensor = _summed_by_matrix(planner, tensor)
    elif is_around and planner.choices.policy("PEs before lanes", (False, True)):
        tensor = _merge_runs(planner, op, _around_mab(planner, op, tensor), 1)
    else:
        tensor = _merge_runs(planner, op, tensor, 1)
        tensor = _around_mab(planner, op, tensor) if is_around else tensor
    pending = tuple(level for level in (L2B, L1B, MAB) if in_network and is_repeated(tensor.table, level))
    columns = np.flatnonzero((tensor.table >= 0).any((0, 1, 2, 3)))
    is_scattered = any(tensor.table.shape[level] > 1 for level in {L1B, MAB} - set(pending))
    has_gaps = len(columns) <= columns.max(initial=0) and len(np.unique(columns // tensor.lanes)) > 1
    if has_gaps and planner.choices.policy("pack sums", (is_scattered, not is_scattered)):
        tensor = pick(planner, tensor, columns)
    table = tensor.table[tuple(slice(0, 1) if level in pending else slice(None) for level in range(PE))]
    if tensor.vectors is None:
        tensor = pick(planner, tensor, np.arange(tensor.table.shape[-1]))
        table = padded(table, 8)
    result = replace(tensor, table=table, pending=pending, op=in_network)
    once = table[:, :, :, :1] if is_around else table
    outputs, counts = np.unique(once[once >= 0], return_counts=True)
    return result if counts.max(initial=1) == 1 else _collect(planner, op, replace(result, table=once), outputs, counts)


def _collect(planner: Planner, op: str, tensor: Tensor, outputs: np.ndarray, counts: np.ndarray) -> Tensor:
    """Whatever the network could not combine goes to the PE that has the first part of its output."""
    table = tensor.table
    flat = table.ravel()
    order = np.argsort(flat, kind="stable")[np.count_nonzero(flat < 0) :]
    numbers = np.full(flat.shape, NOTHING)
    numbers[order] = np.arange(len(order))
    parts = replace(tensor, table=numbers.reshape(table.shape))
    firsts = np.cumsum(counts) - counts
    is_first = np.isin(parts.table, firsts)
    results = []
    for count in np.unique(counts).tolist():
        starts = np.where(is_first & np.isin(table, outputs[counts == count]), parts.table, NOTHING)
        columns = np.flatnonzero((starts >= 0).any((0, 1, 2, 3)))
        starts = padded(starts[..., columns], 8)
        wanted: Table = np.concatenate([mapped(starts, starts + part) for part in range(count)], -1)
        arrived = move(planner, parts, wanted)
        width = starts.shape[-1]
        pieces = [pick(planner, arrived, np.arange(width * part, width * part + width)) for part in range(count)]
        owners = mapped(starts, padded(columns_of(table, columns), 8))
        results.append(replace(_fold(planner, op, pieces), table=owners))
    return joined(planner, results)
