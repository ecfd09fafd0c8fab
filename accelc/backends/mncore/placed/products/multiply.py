"""Emits a product: each tile of the matrix goes into a register, and the vectors stream past it."""

import math
from dataclasses import dataclass, replace
from itertools import product as combinations
from typing import TYPE_CHECKING

import numpy as np

from accelc.backends.mncore.layout import UNIT_LEVELS
from accelc.backends.mncore.pe import Ref
from accelc.backends.mncore.placed.choices import Infeasible
from accelc.backends.mncore.placed.local import joined
from accelc.backends.mncore.placed.moves import Found, bring
from accelc.backends.mncore.placed.planner import Planner, Tensor
from accelc.backends.mncore.placed.products.factors import Factor, Registers
from accelc.backends.mncore.placed.products.precision import HALF, LONGEST_CHAIN, Format
from accelc.backends.mncore.placed.products.sites import BATCH, COLUMNS, ROWS, TERMS, Lie, Sites, wanted_homes
from accelc.backends.mncore.placed.products.tiles import Supply, Tiler, Tiling
from accelc.backends.mncore.placed.reductions import reduce
from accelc.backends.mncore.placed.tables import L1B, L2B, MAB, Table, compact, fingerprint, is_repeated
from accelc.ir import Value
from accelc.ir.types import FLOAT32

if TYPE_CHECKING:
    from accelc.backends.mncore.placed.evaluation import Evaluator

_MOST_TILES = 4096  # in a MAB
_MOST_WORDS = 4096  # of both operands and the result, in a PE
_SPREADING_STEPS = {MAB: 2, L1B: 16, L2B: 24}  # to tell a level's units apart, and to hear back from them
_WORTH_TRYING = 4  # steps by which an estimate may exceed the best
_MOST_STEPS = 16  # of vectors in a pass, which bounds the partial sums that are live
_SUM = "ffadd"


@dataclass(eq=False)
class _Survey:
    operands: dict[int, Lie]  # under their own axes
    result: Lie
    sites: Sites


def product(evaluator: "Evaluator", value: Value, wanted: Table | None) -> Tensor:
    """`wanted` is where the result was first asked for. The tensor may have pending levels."""
    planner = evaluator.planner
    key = ("survey", value, None if wanted is None else fingerprint(wanted))
    tiling = _tiling(evaluator, value, planner.plan(key, lambda: _survey(evaluator, value, wanted)))
    if "matrix registers" not in planner.shared:
        planner.shared["matrix registers"] = Registers(planner)
    registers = planner.shared["matrix registers"]
    matrix, vectors = (
        Factor(planner, registers, tiling.format, supply, _fetched(evaluator, supply))
        for supply in (tiling.matrix, tiling.vectors)
    )
    assert value.op is not None
    planner.block.location = value.op.location
    multiplier = _Multiplier(planner, registers, tiling, matrix, vectors)
    chains = [range(at, min(at + LONGEST_CHAIN, tiling.depth)) for at in range(0, tiling.depth, LONGEST_CHAIN)]
    return _summed(planner, value, joined(planner, [multiplier.partial_sums(chain) for chain in chains]))


def _survey(evaluator: "Evaluator", value: Value, wanted: Table | None) -> _Survey:
    (a, b), homes = value.operands, evaluator.program.homes
    batch = value.shape[:-2]
    operands = {
        ROWS: Lie.of(homes.of(a), (*batch, *a.shape[-2:]), (ROWS, TERMS)),
        COLUMNS: Lie.of(homes.of(b), (*batch, *b.shape[-2:]), (TERMS, COLUMNS)),
    }
    result = Lie.of(wanted_homes(wanted, value.shape), value.shape, (ROWS, COLUMNS))
    sizes = (math.prod(batch), *value.shape[-2:], a.shape[-1])
    return _Survey(operands, result, Sites.following(sizes, list(operands.values()), result))


def _tiling(evaluator: "Evaluator", value: Value, survey: _Survey) -> Tiling:
    planner, program, choices = evaluator.planner, evaluator.program, evaluator.planner.choices
    assert value.op is not None
    formats = program.accuracy.formats(value.op, [program.ranges[operand] for operand in value.operands])
    format, axis = choices.pick("block floats", formats), _matrix_axis(planner, value, survey)
    sites = survey.sites
    for level in (MAB, L1B, L2B):
        options = planner.derive(_spreads, survey, sites, level, format, axis)
        sites = choices.pick(f"spread a product over {UNIT_LEVELS[level]}", options, weighty=True)
    if sites.work > _MOST_TILES or sites.words > _MOST_WORDS:
        raise Infeasible
    # Wide writes cost a step of latency. They pay when writes are what is scarce, or when half the rows are idle.
    pays = survey.operands[ROWS + COLUMNS - axis].is_transposed(ROWS + COLUMNS - axis) or len(sites.share(axis)) <= 8
    is_compact = format is HALF and choices.pick("two rows of halves a cycle", (pays, not pays))

    def plan() -> Tiling:
        tiling = Tiler(value, sites, survey.operands, survey.result, format).tiling(axis, is_compact)
        planner.charge(4 * sum(compact(supply.table).size for supply in (tiling.matrix, tiling.vectors)))
        return tiling

    return planner.plan(("tiling", sites, format, axis, is_compact), plan)


def _matrix_axis(planner: Planner, value: Value, survey: _Survey) -> int:
    """It ends up across the PEs. If the result is wanted otherwise, all of that must move."""
    pes, share = survey.result.pes, survey.sites.share
    axes = sorted((COLUMNS, ROWS), key=lambda axis: (pes(axis) is None, len(share(axis)) == 1))
    if pes(axes[0]) is not None and pes(axes[1]) is None and min(value.shape[-2:]) > 1:
        return axes[0]
    return planner.choices.pick("the matrix's axis", axes)


def _spreads(survey: _Survey, sites: Sites, level: int, format: Format, axis: int) -> list[Sites]:
    """The ways to use a level that are worth trying, the likeliest first."""
    is_everywhere = all(lie.levels[level] is None for lie in survey.operands.values())
    if not sites.is_idle(level) or not (is_everywhere or sites.work > _MOST_TILES or sites.words > _MOST_WORDS):
        return [sites]
    outputs = math.prod(len(survey.sites.share(each)) for each in (BATCH, ROWS, COLUMNS))
    gathering = outputs / 16 if sites is survey.sites else 0
    costs = {sites: float(_steps(survey, sites, format, axis))}
    is_across = any(lie.pes(TERMS) is not None for lie in survey.operands.values())
    for spread in sites.spreads(level, splits_tiles=not is_across):
        option = sites.spread(spread)
        costs[option] = _steps(survey, option, format, axis) + _SPREADING_STEPS[level] + gathering
    ranked = sorted(costs, key=costs.__getitem__)
    return [option for option in ranked[:4] if costs[option] <= costs[ranked[0]] + _WORTH_TRYING]


def _steps(survey: _Survey, sites: Sites, format: Format, axis: int) -> int:
    """The load on the busiest unit."""
    other, quarters = ROWS + COLUMNS - axis, format.order // 4
    tiles = {each: -(-len(sites.share(each)) // format.order) for each in (axis, other, TERMS)}
    steps = -(-len(sites.share(other)) // 4)
    writes = tiles[axis] + sum(tiles[each] for each in (axis, other) if survey.operands[each].is_transposed(each))
    busiest = max(quarters * writes, quarters * tiles[axis] + steps, tiles[axis] * steps)
    return len(sites.share(BATCH)) * tiles[TERMS] * busiest


def _fetched(evaluator: "Evaluator", supply: Supply) -> Found:
    if supply.value.kind in ("parameter", "matmul"):
        return bring(evaluator.planner, evaluator.source(supply.value, supply.table), supply.table)
    return Found.whole(evaluator.in_slices(supply.value, supply.table), supply.table)


class _Multiplier:
    def __init__(self, planner: Planner, registers: Registers, tiling: Tiling, matrix: Factor, vectors: Factor) -> None:
        self._planner, self._registers, self._tiling = planner, registers, tiling
        self._matrix, self._vectors = matrix, vectors
        tiles, steps = len(tiling.matrix_tiles), len(tiling.cycles)
        pick = planner.choices.pick
        # Fewer steps in a pass load the matrices more often, but let the first results leave sooner.
        lengths = [min(steps, _MOST_STEPS), *(each for each in (2, 1) if each < steps and tiling.depth > 1)]
        if len(lengths) > 1 and tiling.drains_slowly:
            lengths[:2] = lengths[1::-1]
        length, together = pick("steps in a pass", lengths), pick("matrices at a time", (2, 1)[tiles < 2 :])
        self._passes = [range(at, min(at + length, steps)) for at in range(0, steps, length)]
        self._groups = [range(at, min(at + together, tiles)) for at in range(0, tiles, together)]

    def partial_sums(self, terms: range) -> Tensor:
        """The sums over these tiles of terms."""
        planner, tiling = self._planner, self._tiling
        counts = (tiling.batches, len(tiling.matrix_tiles), len(tiling.cycles))
        keys = list(combinations(*map(range, counts)))
        buffer = planner.block.buffer(16 * len(keys)) if tiling.format is HALF else None
        targets = {key: buffer.vector(16 * at, width=4) if buffer else None for at, key in enumerate(keys)}
        sums: dict[tuple[int, ...], Ref] = {}
        for batch, steps, tiles in combinations(range(tiling.batches), self._passes, self._groups):
            for term in terms:
                slab = batch * tiling.depth + term
                names = self._loaded(slab, tiles, steps)
                for step in steps:
                    vector = self._vectors.blocks(slab, tiling.cycles[step])
                    for tile, name in zip(tiles, names, strict=True):
                        key = (batch, tile, step)
                        sums[key] = self._add(name, vector, sums.get(key), targets[key] if term == terms[-1] else None)
        if buffer is not None:
            return Tensor(FLOAT32, tiling.outputs, buffer=buffer)
        return planner.wrap(FLOAT32, tiling.outputs, [sums[key] for key in keys])

    def _add(self, name: str, vector: Ref, total: Ref | None, to: Ref | None) -> Ref:
        format, block = self._tiling.format, self._planner.block
        if total is None:
            return block.mau(f"{format.letter}mmul", name, vector, to=to, width=format.lanes)
        return block.mau(f"{format.letter}mfma", name, vector, total, to=to, width=format.lanes)

    def _loaded(self, slab: int, tiles: range, steps: range) -> list[str]:
        """The registers that now hold these tiles. Transposing needs registers too, so that comes first."""
        tiling, registers, format = self._tiling, self._registers, self._tiling.format
        ready = [self._matrix.prepare(slab, tiling.matrix_tiles[tile]) for tile in tiles]
        if tiling.vectors.is_transposed:
            self._vectors.prepare(slab, tiling.cycles[steps])
        rows = 8 if format is HALF and (tiling.matrix.is_transposed or tiling.is_compact) else 4
        names: list[str] = []
        for tile, step in zip(tiles, ready, strict=True):
            names.append(name := registers.take(format.order // rows + len(steps), step, names))
            for row in range(0, format.order, rows):
                lines = tiling.matrix_tiles[tile, row : row + rows]
                if (lines >= 0).any():
                    registers.write(format, self._matrix.blocks(slab, lines), name, row, rows)
                else:
                    registers.clear(format, name, row, rows, or_blocks=True)
        return names


def _summed(planner: Planner, value: Value, tensor: Tensor) -> Tensor:
    """Adds up what different MABs have for one output. Whole levels are left to the network, on the way out."""
    table = tensor.table
    if table.shape[MAB] == 4 and (table == table[:, :, :1]).all():
        refs = Found.whole(tensor, table).operands(planner, slice(None), 2)
        refs = [planner.block.turnaround(f"l1bmr4{_SUM}", ref) for ref in refs]
        tensor = planner.wrap(FLOAT32, table := table[:, :, :1], refs)

    def plan() -> tuple[tuple[int, ...], Table]:
        pending = tuple(level for level in (L2B, L1B, MAB) if is_repeated(table, level))
        return pending, table[tuple(slice(0, 1) if level in pending else slice(None) for level in (L2B, L1B, MAB))]

    pending, once = planner.plan(("pending", fingerprint(table)), plan)
    if np.count_nonzero(once >= 0) == value.size:
        return replace(tensor, table=once, pending=pending, op=_SUM)
    return reduce(planner, "sum", tensor, _SUM)
