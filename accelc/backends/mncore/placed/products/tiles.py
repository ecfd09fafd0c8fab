"""Cuts a MAB's share of a product into the matrix unit's tiles, and says what each PE must supply for them.

One operand is the matrix: each of its *lines* (its terms for one index of its other axis) is a row of a matrix
register, and gives one lane of one PE of the result. The other operand's lines are the vectors, one a cycle.
Axes are counted here in positions within a MAB's share.
"""

import math
from dataclasses import dataclass

import numpy as np

from accelc.backends.mncore.placed import views
from accelc.backends.mncore.placed.products.precision import Format
from accelc.backends.mncore.placed.products.sites import BATCH, COLUMNS, ROWS, TERMS, Lie, Sites
from accelc.backends.mncore.placed.routes import stacked
from accelc.backends.mncore.placed.tables import MAB, NOTHING, Table, columns_of, compact, padded
from accelc.ir import Value


@dataclass(eq=False)
class Supply:
    """An operand, in panels of lines. Its table's columns run [batch, tile of terms, panel, cycle, lane].

    Where terms lie across the PEs, a cycle brings a line. In a transposed supply a cycle brings one term of all the
    panel's lines, and a matrix register turns them round.
    """

    value: Value
    is_transposed: bool
    panels: np.ndarray  # [panel, line]
    table: Table
    is_padding: np.ndarray  # like the table: terms past the end, which would disturb a block unless they are zeros


@dataclass(eq=False)
class Tiling:
    format: Format
    is_compact: bool
    batches: int
    depth: int  # tiles of terms
    matrix: Supply
    vectors: Supply
    matrix_tiles: np.ndarray  # [tile, row]
    cycles: np.ndarray  # [step, cycle]: the lines of the vectors
    outputs: Table  # columns run [batch, matrix tile, step, cycle, lane]

    @property
    def drains_slowly(self) -> bool:
        """Whether most MABs have sums of their own that must all pass through L2BM, at a fraction of their rate."""
        distinct = compact(self.outputs).shape
        return distinct[MAB] > 4 and distinct[:MAB] != self.outputs.shape[:MAB]


def _across_pes(share: np.ndarray, lanes: int, lie: Lie | None, axis: int) -> np.ndarray:
    """[tile, PE * lane]: as the axis lies, or else a long to each PE in turn."""
    pes = lie.pes(axis) if lie else None
    if lie is None or pes is None:
        order, pes = np.arange(len(share)), np.arange(len(share)) // 2 % 4
    else:
        order, pes = _by_address(share, lie, axis), pes[share]
    dealt = padded(stacked([order[pes[order] == pe] for pe in range(4)]), lanes)
    return dealt.reshape(4, -1, lanes).transpose(1, 0, 2).reshape(-1, 4 * lanes)


def _by_address(share: np.ndarray, lie: Lie, axis: int) -> np.ndarray:
    return np.argsort(lie.orders[axis][share], kind="stable")


def _without_idle_pairs(tiles: np.ndarray) -> np.ndarray:
    pairs = [tile[(tile >= 0).any(1)].ravel() for tile in tiles.reshape(len(tiles), -1, 2)]
    return padded(stacked(pairs), 4)


class Tiler:
    """`lies` has the operands under their own axes, ROWS and COLUMNS."""

    def __init__(self, value: Value, sites: Sites, lies: dict[int, Lie], result: Lie, format: Format) -> None:
        self._value, self._sites, self._lies, self._result, self._format = value, sites, lies, result, format
        terms = sites.share(TERMS)
        across = sorted((lie for lie in lies.values() if lie.pes(TERMS) is not None), key=lambda lie: -lie.weight)
        if not across and all(lie.is_transposed(axis) for axis, lie in lies.items()):
            self._terms = padded(np.arange(len(terms)), format.order).reshape(-1, format.order)
        else:
            self._terms = _across_pes(terms, format.lanes, across[0] if across else None, TERMS)

    def tiling(self, matrix_axis: int, is_compact: bool) -> Tiling:
        """With `is_compact`, only the matrix's rows that give a result are converted."""
        vector_axis, lanes, sites = ROWS + COLUMNS - matrix_axis, self._format.lanes, self._sites
        decider = self._result if self._result.pes(matrix_axis) is not None else self._lies[matrix_axis]
        tiles = _across_pes(sites.share(matrix_axis), lanes, decider, matrix_axis)
        matrix = self._supply(matrix_axis, _without_idle_pairs(tiles) if is_compact else tiles)
        lines = _by_address(sites.share(vector_axis), self._lies[vector_axis], vector_axis)
        vectors = self._supply(vector_axis, padded(lines, 4).reshape(-1, 4))
        # A read of halves brings two lines a cycle, and a forward gives the first.
        together = lanes // 2 if vectors.is_transposed else 1
        cycles = vectors.panels.reshape(-1, 4, together).transpose(0, 2, 1).reshape(-1, 4)
        cycles = cycles[(cycles >= 0).any(1)]
        indices = {
            BATCH: self._indices(BATCH, np.arange(len(sites.share(BATCH))).reshape(1, -1, 1, 1, 1, 1)),
            matrix_axis: self._indices(matrix_axis, self._by_pe(tiles)[:, None, :, None, None]),
            vector_axis: self._indices(vector_axis, cycles[None, None, None, :, :, None]),
        }
        outputs = _numbered([indices[axis] for axis in (BATCH, ROWS, COLUMNS)], self._value.shape)
        outputs = self._in_all_units(outputs.reshape(*outputs.shape[:4], -1))
        counts = len(sites.share(BATCH)), len(self._terms)
        return Tiling(self._format, is_compact, *counts, matrix, vectors, tiles, cycles, outputs)

    def _in_all_units(self, table: np.ndarray) -> np.ndarray:
        return np.broadcast_to(table, (*self._sites.indices(BATCH).shape[:-1], *table.shape[-2:]))

    def _by_pe(self, tiles: np.ndarray) -> np.ndarray:
        """[PE, tile, lane]"""
        return tiles.reshape(len(tiles), 4, -1).transpose(1, 0, 2)

    def _indices(self, axis: int, positions: np.ndarray) -> np.ndarray:
        table = columns_of(compact(self._sites.indices(axis)), positions.ravel())
        return table.reshape(*table.shape[:-1], *positions.shape)

    def _supply(self, axis: int, panels: np.ndarray) -> Supply:
        lie, operand = self._lies[axis], self._value.operands[axis == COLUMNS]
        is_transposed = lie.is_transposed(axis)
        if is_transposed:
            panels = _across_pes(self._sites.share(axis), self._format.lanes, lie, axis)
            lines = self._indices(axis, self._by_pe(panels)[:, None, None, :, None])
            terms = self._indices(TERMS, self._terms[None, None, :, None, :, None])
        else:
            lines = self._indices(axis, panels[None, None, None, :, :, None])
            terms = self._indices(TERMS, self._by_pe(self._terms)[:, None, :, None, None])
        batches = self._indices(BATCH, np.arange(len(self._sites.share(BATCH))).reshape(1, -1, 1, 1, 1, 1))
        batches = views.broadcast_elements(batches, self._value.shape[:-2], operand.shape[:-2])
        table = _numbered([batches, lines, terms] if axis == ROWS else [batches, terms, lines], operand.shape)
        is_padding = (terms < 0) & (lines >= 0) & (batches >= 0)
        table, is_padding = (each.reshape(*each.shape[:4], -1) for each in np.broadcast_arrays(table, is_padding))
        while views.is_view(operand):
            operand, table = operand.operands[0], views.source_elements(operand, table)
        return Supply(operand, is_transposed, panels, self._in_all_units(table), self._in_all_units(is_padding))


def _numbered(indices: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    batch, row, column = indices
    numbers = batch * math.prod(shape[-2:]) + row * shape[-1] + column
    return np.where((batch >= 0) & (row >= 0) & (column >= 0), numbers, NOTHING)
