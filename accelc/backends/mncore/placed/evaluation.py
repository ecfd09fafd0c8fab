"""Computes the elements of a value that a table asks for, in the PEs and columns where it asks for them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from accelc.backends.mncore.layout import UNIT_COUNTS, UNIT_LEVELS, Placement
from accelc.backends.mncore.placed import halves, views
from accelc.backends.mncore.placed.choices import Infeasible
from accelc.backends.mncore.placed.homes import HomeFinder
from accelc.backends.mncore.placed.local import in_lm0, joined, pick, stored
from accelc.backends.mncore.placed.moves import InDram, located, move
from accelc.backends.mncore.placed.planner import BANK_OF, Planner, Tensor, lanes_in
from accelc.backends.mncore.placed.products import Accuracy, product
from accelc.backends.mncore.placed.reductions import network_op, reduce, reduce_locally
from accelc.backends.mncore.placed.synthesis import constant_tensor, signed_digits
from accelc.backends.mncore.placed.tables import (
    L1B,
    L2B,
    MAB,
    NOTHING,
    PE,
    Table,
    columns_of,
    distinct_columns,
    find,
    fingerprint,
    is_repeated,
    mapped,
    padded,
    spread,
)
from accelc.errors import CompileError, InternalError
from accelc.ir import Value, ops
from accelc.ir.types import FLOAT32, INT64
from accelc.passes.ranges import Ranges

MAX_TERMS = 1 << 24  # elements in the operand of a reduction
_CROWDED = 256  # longs in a PE, above which work is spread unasked
_NARROW_SLICE, _WIDE_SLICE, _MUCH_WORK = 32, 256, 24  # columns, columns and operations
_JOURNEY = {PE: 4, MAB: 6, L1B: 16, L2B: 20}  # the fewest lines that spreading over a level costs
_LM_LONGS = 2048
_LINEAR: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "neg": np.negative}
_MOST_PULLED_TERMS = 1024


@dataclass
class Program:
    """What every attempt at a function shares."""

    placements: dict[Value, Placement]
    ranges: Ranges
    homes: HomeFinder
    accuracy: Accuracy
    has_products: bool


def work_in(value: Value) -> int:
    """Roughly the operations that each element takes."""
    seen, pending = {value}, [value]
    while pending:
        fresh = set(pending.pop().operands) - seen
        seen |= fresh
        pending += fresh
    return sum(max(1, each.size // value.size) for each in seen if each.kind in ops.ELEMENTWISE)


def _runs(numbers: np.ndarray, run: int) -> np.ndarray:
    """The columns in these runs."""
    return mapped(numbers[:, None], run * numbers[:, None] + np.arange(run)).ravel()


def _is_counted(value: Value) -> bool:
    if value.dtype.kind not in "iu":
        return False
    if value.kind in ("cast", "bitcast") or views.is_view(value):
        return _is_counted(value.operands[0])
    if value.kind in _LINEAR:
        varying = [operand for operand in value.operands if operand.splat is None]
        return len(varying) == 1 and varying[0].shape == value.shape and _is_counted(varying[0])
    return value.kind == "iota"


def _counted(value: Value, table: Table) -> np.ndarray:
    """The elements of an integer iota, through views, casts and constant offsets. They are built in one go."""
    if value.kind == "iota":
        return table.astype(value.dtype)
    if value.kind in _LINEAR:
        return _LINEAR[value.kind](*(_counted(x, table) if x.splat is None else x.splat for x in value.operands))
    elements = views.source_elements(value, table) if views.is_view(value) else table
    return _counted(value.operands[0], elements).astype(value.dtype)


def _terms_and_outputs(reduction: Value, terms: Table, lanes: int, is_ranked: bool) -> tuple[Table, Table]:
    """If ranked, the first terms of all outputs come first, so that vectors combine just as they are computed."""
    outputs = views.broadcast_elements(terms, reduction.operands[0].shape, reduction.shape)
    kinds = distinct_columns(outputs, lanes)[1]
    if not is_ranked:
        return terms, outputs
    by_kind = np.argsort(kinds, kind="stable")
    ranks = np.arange(len(kinds)) - np.searchsorted(kinds[by_kind], kinds[by_kind])
    longs = by_kind[np.lexsort((ranks, kinds[by_kind] < 0))]
    columns = _runs(longs, lanes)
    return terms[..., columns], outputs[..., columns]


class Evaluator:
    def __init__(self, planner: Planner, program: Program) -> None:
        self.planner, self.program = planner, program
        self._computed: dict[tuple[Value, Hashable], Tensor] = {}
        self._sources: dict[Value, Tensor | InDram] = {}

    def evaluate(self, value: Value, table: Table) -> Tensor:
        """The result has vectors, and `table` padded to whole vectors."""
        table = padded(table, 8)
        key = (value, fingerprint(table))
        if key not in self._computed:
            result = self._compute(value, table)
            if value.kind in ("parameter", "reduce") and result.vectors:
                result.vectors = [replace(each, bounds=self.program.ranges[value][:2]) for each in result.vectors]
            self._computed[key] = result if result.table is table else replace(result, table=table)
        return self._computed[key]

    def in_slices(self, value: Value, table: Table) -> Tensor:
        """Each operation is done on all of a slice before the next, so the size of a slice bounds the live values."""
        width = _NARROW_SLICE if self.planner.derive(work_in, value) > _MUCH_WORK else _WIDE_SLICE
        if value.kind not in ops.ELEMENTWISE or table.shape[-1] <= 2 * width:
            return self.evaluate(value, table)
        starts = range(0, table.shape[-1], width)
        return joined(self.planner, [self.evaluate(value, table[..., start : start + width]) for start in starts])

    def _compute(self, value: Value, table: Table) -> Tensor:
        planner, kind = self.planner, value.kind
        if (splat := value.splat) is not None or planner.derive(np.max, table) < 0:
            vector = planner.selector.constant(0 if splat is None else splat, value.dtype)
            return Tensor(value.dtype, table, [vector] * (table.shape[-1] // 8))
        if kind == "constant":
            return constant_tensor(planner, value.attrs["value"].ravel()[table], table)
        if _is_counted(value):
            return constant_tensor(planner, _counted(value, table), table)
        if kind == "reduce" and self._reduces_where_wanted(value, table):
            return self._reduced_in_place(value, table)
        if views.is_view(value):
            return self.evaluate(value.operands[0], planner.derive(views.source_elements, value, table))
        if kind in ops.ELEMENTWISE:
            return self._elementwise(value, table)
        if kind in ("concat", "update"):
            return self._assembled(value, table)
        if kind in ("take", "take_along"):
            return self._taken(value, table)
        shared = self._without_repeats(value, table, "fetch", (0, lanes_in(value.dtype)))
        return shared or move(planner, self.source(value, table), table)

    def _without_repeats(self, value: Value, table: Table, verb: str, runs: tuple[int, ...]) -> Tensor | None:
        """Evaluates each distinct column, or run of columns, only once, if that takes fewer vectors."""
        planner = self.planner
        if table.shape[-1] == 8 or -(-len(planner.derive(distinct_columns, table, 1)[0]) // 8) == table.shape[-1] // 8:
            return None
        if not (run := planner.choices.policy(f"{verb} repeats once, in runs of", runs)):
            return None
        firsts, kinds = planner.derive(distinct_columns, table, run)
        if -(-len(firsts) * run // 8) == table.shape[-1] // 8:
            return None
        distinct = planner.derive(columns_of, table, padded(_runs(firsts, run), 8))
        return pick(planner, self.evaluate(value, distinct), _runs(kinds, run), table)

    def source(self, value: Value, wanted: Table | None = None) -> Tensor | InDram:
        """A value that is computed once, where it is cheapest, and then moved to whoever asks."""
        if value not in self._sources:
            if value.kind == "parameter":
                self._sources[value] = self._parameter(value)
            elif value.kind == "matmul":
                self._sources[value] = product(self, value, wanted)
            elif value.kind == "reduce":
                self._sources[value] = self._reduction(value)
            else:
                assert value.op is not None
                raise CompileError(f"{value.kind} is not supported on placed arrays", value.op.location)
        return self._sources[value]

    def _parameter(self, value: Value) -> Tensor | InDram:
        placement, planner = self.program.placements[value], self.planner
        if placement.memory == "dram":
            return InDram(value.dtype, placement.table, placement.start)
        if placement.lanes == halves.LANES:
            return halves.widened(planner, placement)
        region = planner.regions[BANK_OF[placement.memory]]
        tensor = Tensor(value.dtype, placement.table, buffer=region, base=placement.start)
        ways = ["where it lies"]
        if placement.used_longs <= 128 and placement.start + 2 * placement.used_longs + 16 <= region.size:
            is_wide = placement.start % 4 == 0 and placement.used_longs > 4
            ways += (
                ["ALU"] * is_wide + ["turnaround"] + ["wide turnaround"] * (is_wide and is_repeated(tensor.table, MAB))
            )
        way = planner.choices.pick("stage a parameter by", ways)
        if way == ways[0]:
            return tensor
        # A copy in a GRF frees the local memory's one port for another operand, or for the results.
        block, width = planner.block, 2 if way == "turnaround" else 4
        offsets = range(0, 2 * placement.used_longs, 4 * width)
        buffer = block.buffer(len(offsets) * 4 * width)
        for offset in offsets:
            source, target = region.vector(placement.start + offset, width=width), buffer.vector(offset, width=width)
            if way == "ALU":
                block.copy(source, target)
            else:
                block.turnaround("l1bmm@0" if width == 4 else "l1bmd", source, width == 4, target)
        return Tensor(value.dtype, placement.table, buffer=buffer)

    def _elementwise(self, value: Value, table: Table) -> Tensor:
        planner = self.planner
        if (shared := self._without_repeats(value, table, "compute", (1, lanes_in(value.dtype), 0))) is not None:
            return shared
        operands = [
            self.evaluate(operand, planner.derive(views.broadcast_elements, table, value.shape, operand.shape)).vectors
            or []
            for operand in value.operands
        ]
        assert value.op is not None
        planner.block.location = value.op.location
        bounds = self.program.ranges[value][:2]
        vectors = [
            planner.selector.apply(value.kind, each, value.dtype, bounds) for each in zip(*operands, strict=True)
        ]
        return Tensor(value.dtype, table, vectors)

    def _assembled(self, value: Value, table: Table) -> Tensor:
        """Each part computes the columns in which some PE wants it."""
        indices = views.indices_of(table, value.shape)
        pieces = []
        if value.kind == "concat":
            axis, start = value.attrs["axis"], 0
            for part in value.operands:
                own = [index - start if at == axis else index for at, index in enumerate(indices)]
                pieces.append((part, own, (own[axis] >= 0) & (own[axis] < part.shape[axis])))
                start += part.shape[axis]
        else:
            whole, part = value.operands
            own, is_inside = [], np.ones(table.shape, bool)
            for index, start, step, size in zip(
                indices, value.attrs["starts"], value.attrs["steps"], part.shape, strict=True
            ):
                position, remainder = np.divmod(index - start, step)
                is_inside &= (remainder == 0) & (position >= 0) & (position < size)
                own.append(position)
            pieces = [(whole, indices, ~is_inside), (part, own, is_inside)]
        parts = []
        for part, own, is_own in pieces:
            wanted = np.where(is_own, table, NOTHING)
            if len(columns := np.flatnonzero((wanted >= 0).any((0, 1, 2, 3)))):
                computed = self.evaluate(part, views.numbered(wanted, own, part.shape)[..., columns])
                parts.append(replace(computed, table=padded(wanted[..., columns], 8)))
        return move(self.planner, joined(self.planner, parts), table)

    def _rows(self, value: Value, table: Table) -> tuple[Tensor, np.ndarray, int]:
        """The rows that a take chooses from, in LM0: the first column of each element's row, and the step in it."""
        planner, source, axis = self.planner, value.operands[0], value.attrs["axis"]
        length, step = source.shape[axis], math.prod(source.shape[axis + 1 :])
        starts = views.row_starts(value, table)
        firsts, kinds = distinct_columns(starts)
        if len(firsts) * length > _LM_LONGS * lanes_in(source.dtype):
            raise Infeasible
        rows = starts[..., firsts, None]
        wanted = mapped(rows, rows + step * np.arange(length)).reshape(*table.shape[:-1], -1)
        if source.kind == "parameter" and isinstance(tensor := self.source(source), Tensor) and length > 1:
            columns = located(planner, tensor.table, wanted)
            if columns is not None and columns.ndim == 1:
                steps = np.unique(np.diff(columns.reshape(-1, length)))
                if len(steps) == 1:
                    return in_lm0(planner, tensor), columns[::length][kinds], int(steps[0])
        return in_lm0(planner, self.evaluate(source, wanted)), length * np.maximum(kinds, 0), 1

    def _taken(self, value: Value, table: Table) -> Tensor:
        planner, selector, indices = self.planner, self.planner.selector, value.operands[1]
        while indices.kind == "cast" and indices.operands[0].dtype.kind in "iu" and indices.dtype.itemsize == 4:
            if not self.program.ranges[indices.operands[0]].within(0, 2**31 - 1):
                break
            indices = indices.operands[0]
        rows, firsts, step = self._rows(value, table)
        width = 2 // rows.lanes
        buffer, base = stored(planner, rows)
        result = planner.block.buffer(table.shape[-1] * width)
        chosen = self.evaluate(indices, views.index_elements(value, table)).vectors or []
        for number, vector in enumerate(chosen):
            index = selector.apply("cast", [vector], INT64)
            address = selector.constant(0, INT64)
            for shift, is_negative in reversed(signed_digits(step * width)):
                term = index
                for _ in range(shift):
                    term = selector.apply("add", [term, term], INT64)
                is_first = address.value is not None and not is_negative
                address = term if is_first else selector.apply("sub" if is_negative else "add", [address, term], INT64)
            for half, ref in enumerate(selector.refs(address)):
                column = 8 * number + 4 * half
                if (table[..., column : column + 4] >= 0).any():
                    read = buffer.gather(base + width * firsts[column : column + 4], width)
                    planner.shared.pop("address", None)
                    via = planner.block.address(ref)
                    planner.block.copy(read._replace(via=via), result.vector(column * width, width=width), fold=False)
        return pick(planner, Tensor(value.dtype, table, buffer=result), np.arange(table.shape[-1]), table)

    def spread_out(self, table: Table, lanes: int, question: str, lines: int = 0) -> Table:
        """Shares a table's columns among units that would be idle, and that have every parameter anyway.

        `lines` are needed in any case to bring the results back.
        """
        local = [each for each in self.program.placements.values() if each.memory != "dram"]
        for level in (MAB, L1B, PE, L2B):
            longs, count = table.shape[-1] // lanes, UNIT_COUNTS[level]
            if (
                table.shape[level] > 1
                or longs < max(count, 8)
                or self.planner.choices.to_beat <= _JOURNEY[level] + lines
            ):
                continue
            if all(UNIT_LEVELS[level] in each.repeated for each in local):
                share = -(-longs // count)
                runs = [*(1 << power for power in range(4) if 1 << power < share), share]
                options = [*runs, 0] if longs > _CROWDED else [0, *reversed(runs)]
                run = self.planner.choices.pick(f"{question} over {UNIT_LEVELS[level]}", options, weighty=True)
                table = self.planner.derive(spread, table, level, run * lanes) if run else table
        return table

    def is_short_reduction(self, value: Value) -> bool:
        """Whether it has a few terms for each output, which may be computed anywhere."""
        (operand,) = value.operands
        return operand.size <= 8 * value.size and all(level is None for level in self.program.homes.of(operand).levels)

    def _reduces_where_wanted(self, value: Value, table: Table) -> bool:
        (operand,) = value.operands
        if table.shape[-1] * (operand.size // value.size) > _MOST_PULLED_TERMS:
            return False
        is_default = self.is_short_reduction(value)
        return self.planner.choices.policy("reduce where the result is wanted", (is_default, not is_default))

    def _reduced_in_place(self, value: Value, table: Table) -> Tensor:
        """Each PE fetches or computes all the terms of its own outputs."""
        (operand,), axes = value.operands, value.attrs["axes"]
        run = lanes_in(value.dtype)
        firsts, kinds = distinct_columns(table, run)
        outputs = table[..., _runs(firsts, run)]
        starts = views.numbered(outputs, views.indices_of(outputs, value.shape), operand.shape)[..., None, :]
        reduced = [np.arange(size if axis in axes else 1) for axis, size in enumerate(operand.shape)]
        steps = np.ravel_multi_index(np.ix_(*reduced), operand.shape).reshape(-1, 1)
        terms = self.in_slices(operand, mapped(starts, starts + steps).reshape(*table.shape[:-1], -1))
        numbers = padded(np.tile(np.arange(outputs.shape[-1]), len(steps)), 8).reshape(1, 1, 1, 1, -1)
        sums = reduce_locally(self.planner, value.attrs["op"], replace(terms, table=numbers))
        return pick(self.planner, sums, find(sums.table.ravel(), _runs(kinds, run)), table)

    def _reduction(self, value: Value) -> Tensor:
        planner, (operand,) = self.planner, value.operands
        assert value.op is not None
        if operand.size > MAX_TERMS:
            raise CompileError(
                f"a reduction of placed arrays takes at most {MAX_TERMS:,} terms, not {operand.size:,}",
                value.op.location,
                "Leave the arrays unplaced, and the compiler streams them from DRAM.",
            )
        if operand.size == 0:
            raise InternalError("a reduction of nothing was not folded")
        lanes, homes = lanes_in(operand.dtype), self.program.homes
        by_address = homes.of(operand).weight >= operand.size
        table = planner.derive(homes.table, operand, by_address)
        table = self.spread_out(table, lanes, "spread a reduction")
        is_ranked = planner.choices.policy("terms of one rank in a vector", (not by_address, by_address))
        table, outputs = planner.derive(_terms_and_outputs, value, padded(table, 8), lanes, is_ranked)
        terms = self.in_slices(operand, table)
        planner.block.location = value.op.location
        op, is_natural = (
            value.attrs["op"],
            self.program.ranges[operand].within(0, 2 ** (8 * value.dtype.itemsize - 1) - 1),
        )
        # The matrix unit turns a block with one infinite element infinite, and products keep their own matrices there.
        is_moderate = self.program.ranges[value].magnitude < 2.0**120 and value.dtype == FLOAT32
        may_use_matrix = op == "sum" and is_moderate and not self.program.has_products
        in_network = network_op(op, value.dtype, is_natural)
        return reduce(planner, op, replace(terms, table=outputs), in_network, may_use_matrix)
