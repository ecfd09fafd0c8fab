"""Attention within the accuracy contract. Each of its products uses the FPU only if it is one of bfloat16.

A weight of zero times an infinite value is NaN, and a huge score can outweigh a mask. So every block of keys and
values passes every core, which skips hidden tiles, and uses the FPU, only while all that it has seen is ordinary.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import floor, inf, log2
from typing import NamedTuple

import numpy as np

from accelc.backends.tensix.chips import FORMATS
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.attention.pattern import MASKING, Attention, Bias, by_diagonal
from accelc.backends.tensix.matmul.attention.tiling import (
    BIAS_PAGES,
    MAX_BIASES,
    Addend,
    Demands,
    Sizes,
    Tiling,
    best_tiling,
    bias_need,
    diagonal_tiles,
    fed_phase,
)
from accelc.backends.tensix.matmul.code import Results, code, compute_headers, factors, float_bits, in_any_slots
from accelc.backends.tensix.matmul.product import is_ragged, needs_offsets, unwidened
from accelc.backends.tensix.matmul.rates import SFPU_WIDTH, sfpu_cycles
from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.expression import Node, apply, in_slot, tile
from accelc.backends.tensix.plan.layout import TILE, Layout, ceil_div
from accelc.backends.tensix.plan.phase import Phase
from accelc.ir import Builder
from accelc.ir.types import BOOL, FLOAT32, is_bfloat16

BLOCK_WIDTHS = (3, 6, 9, 12)  # tiles of keys; multiples of SFPU_WIDTH
LEAST_QUERIES = 16  # the scores of fewer are small beside the keys, and would leave most of each tile empty
MAX_RUNS = 8  # of equal tiles along the diagonals of a bias that is kept in L1
# The shift follows a row's maximum only in steps of this size. Each step costs the older weights a few ulp, but
# widens by as much the error that the contract allows them, through the subtraction of the maximum.
LEEWAY = 4.0

# Cycles, for the planner: a tile of scores beside its products, a tile row's visit to a block, and a tile's test.
SCORE_CYCLES, VISIT_CYCLES, FPU_CYCLES, TEST_CYCLES = 1800, 3500, 100, 250


class Table(NamedTuple):
    """A bias that is known while compiling."""

    tiles: list[np.ndarray]
    runs: list[tuple[int, int | None]]  # the last distance of each, and its tile, or None if it changes no score


@dataclass(frozen=True)
class Adjustment:
    """A bias's code for the score in `slot`. A known one reads the `page` of the constants, unless that is negative."""

    name: str
    section: dst.Section
    page: str
    operand: Operand | None = None


def claim_strict(found: Attention, context: Context) -> Claim | None:
    """None where the usual phases keep the contract and this one would not, or are faster."""
    m, (depth, n) = found.result.shape[-2], found.keys.shape[-2:]
    diagonals = [by_diagonal(bias.value, m, n) for bias in found.biases]
    tables = [_table(bias, values, m, n) for bias, values in zip(found.biases, diagonals, strict=True)]
    arrays = [bias for bias, table in zip(found.biases, tables, strict=True) if table is None]
    if m < LEAST_QUERIES or not found.is_shifted or len(arrays) > MAX_BIASES:
        return None
    scores_on_fpu, sums_on_fpu = (is_bfloat16(op.result.dtype) for op in (found.scoring, found.weighting))
    if not scores_on_fpu and accuracy.chain_error(depth, True, 2) > accuracy.FLOAT32_BOUND:
        return None
    sizes, exponent = _sizes_and_limit(found, diagonals, tables)
    beyond = [np.arange(TILE) * np.ones((TILE, 1)) >= n % TILE]
    known = [*beyond, *(each for table in tables if table for each in table.tiles)]

    def cycles(on_fpu: bool) -> float:
        return FPU_CYCLES if on_fpu else sfpu_cycles(TILE, TILE, TILE * SFPU_WIDTH, False) / SFPU_WIDTH

    formats = ["bfloat16" if on_fpu else "float32" for on_fpu in (scores_on_fpu, scores_on_fpu, sums_on_fpu)]
    demands = Demands(
        [block for block in BLOCK_WIDTHS if accuracy.attention_holds(block * TILE, n, sums_on_fpu)],
        max(FORMATS[format].tile_bytes for format in formats),
        SCORE_CYCLES + sizes.depth * cycles(scores_on_fpu) + sizes.width * cycles(sums_on_fpu),
        VISIT_CYCLES,
        len(known) + len(arrays) * BIAS_PAGES + 8,
        key_cycles=TEST_CYCLES * (sizes.depth + sizes.width),
        copies=needs_offsets(context.chip) and "bfloat16" in formats,
    )
    if (plan := best_tiling(sizes, demands, context)) is None:
        return None

    constants = Builder().constant(np.concatenate(known), FLOAT32)
    needs: list[Need] = []
    for value, format in zip((*found.scoring.operands, found.weighting.operands[1]), formats, strict=True):
        layout = Layout.tiled(value.shape)
        needs.append(Need(unwidened(value), layout, format, is_ragged(layout), transposed_ok=len(needs) == 1))
    needs += [Need(constants, Layout.tiled(constants.shape), "float32"), *(bias_need(bias, found) for bias in arrays)]

    def build(context: Context, operands: list[Operand]) -> None:
        adjustments = list(_adjustments(found, tables, operands[4:]))
        streamed = [Addend(each.name, each.operand, each.page) for each in adjustments if each.operand]
        phase, names = fed_phase(found, context, sizes, demands, plan, operands, streamed, len(known))
        offsets = needs_offsets(context.chip)
        phase.buffer("cb_constants", "float32", len(known), len(known), to_dest=True)
        _add_buffers(phase, sizes, plan, scores_on_fpu and offsets, sums_on_fpu and offsets, formats[2])
        phase.fidelity, phase.full_sync = "HiFi3" if "bfloat16" in formats else None, True

        steps = _steps(found.scale)
        names |= steps._asdict() | {
            "adjustments": adjustments,
            "scores_on_fpu": scores_on_fpu,
            "sums_on_fpu": sums_on_fpu,
            "offsets": offsets,
            "exponent": exponent,
            "lowest": float_bits(float(np.finfo(np.float32).min)),
            "elements": {"queries": m, "keys": n, "depth": depth, "width": found.result.shape[-1]},
            "long_depth": accuracy.chain_error(depth, False, 2) > accuracy.FLOAT32_BOUND,
            "long_block": not sums_on_fpu and min(n, plan.block * TILE) > accuracy.LONGEST_CHAIN,
            "factors": {
                name: factors(f"cb_{name}", x) for name, x in zip(("queries", "keys", "values"), operands, strict=False)
            },
        }
        sections = [each.section if isinstance(each, Results) else each for each in steps]
        sections += [each.section for each in adjustments]
        headers = compute_headers("binary_max_min", "compute_kernel_api", "matmul")
        phase.compute = code("strict_attention_compute", names, headers, sections=sections)
        context.add(phase)

    return Claim([found.result], needs, build, "attention")


def _table(bias: Bias, values: np.ndarray | None, m: int, n: int) -> Table | None:
    if values is None:
        return None
    distances, table = range(1 - ceil_div(m, TILE), ceil_div(n, TILE)), Table([], [])
    values = bias.of(values) if bias.masks is None else values == bias.masks
    pairs = zip(distances, diagonal_tiles(values, m, distances), strict=True)
    for _, run in groupby(pairs, key=lambda pair: pair[1].tobytes()):
        *_, (distance, elements) = run
        table.runs.append((distance, len(table.tiles) if elements.any() else None))
        table.tiles.extend([elements] if elements.any() else [])
    return table if len(table.runs) <= MAX_RUNS else None


def _sizes_and_limit(
    found: Attention, diagonals: Sequence[np.ndarray | None], tables: Sequence[Table | None]
) -> tuple[Sizes, int]:
    """The tiles that ordinary operands let it skip, and the power of two below which operands are ordinary."""
    biases = list(zip(found.biases, diagonals, tables, strict=True))
    known = [bias.of(values) for bias, values, table in biases if table and values is not None]
    arrays = [bias for bias, _, table in biases if table is None]
    is_finite = any(((values <= MASKING) & (values > -inf)).any() for values in known)
    # Another bias might be NaN where the known ones hide a score, or hide the scores that they leave.
    may_skip = known and not (arrays and is_finite) and all(x.masks is not None and x.factor == -inf for x in arrays)
    with np.errstate(invalid="ignore", over="ignore"):
        sizes = Sizes.of(found, np.sum(known, axis=0) if may_skip else None)
    largest_score = -MASKING / 4 if is_finite and sizes.skips else 2.0**100
    exponent = floor(log2(largest_score / (found.scale * found.keys.shape[-2])) / 2)
    if is_finite:  # what such a mask hides counts again if the scores that it leaves, which come later, are huge
        sizes = replace(sizes, first=1 - sizes.queries)
    return (sizes, min(exponent, accuracy.ORDINARY_EXPONENT)) if exponent > 0 else (Sizes.of(found, None), 1)


def _adjustments(found: Attention, tables: Sequence[Table | None], operands: Sequence[Operand]) -> Iterator[Adjustment]:
    def section(bias: Bias, values: Node) -> dst.Section:
        return dst.evaluate(bias.applied(in_slot("slot", FLOAT32), values), range(SFPU_WIDTH, dst.FULL_SLOTS), "slot")

    def known(bias: Bias) -> dst.Section:
        values = tile("cb_constants", "page", "float32", FLOAT32)
        if bias.masks is None:
            return section(replace(bias, factor=1.0), values)
        return section(replace(bias, masks=True), Node("cast", BOOL, (values,), {"dtype": BOOL}))

    arrays, first_page = iter(operands), 1
    for number, (bias, table) in enumerate(zip(found.biases, tables, strict=True)):
        name = f"bias{number}"
        if table is None:
            operand = next(arrays)
            values = tile(f"cb_{name}", 0, operand.tensor.format, bias.value.dtype, operand.spread)
            yield Adjustment(name, section(bias, values), operand.page("slab", "row", "column"), operand)
        elif table.tiles:
            *runs, (_, last) = [(end, -1 if page is None else first_page + page) for end, page in table.runs]
            choices = "".join(f"int32_t(column - row) <= {end} ? {page} : " for end, page in runs)
            yield Adjustment(name, known(bias), f"{choices}{last}")
            first_page += len(table.tiles)
    if (keys := found.keys.shape[-1]) % TILE:
        yield Adjustment("beyond", known(Bias(found.keys, -inf, masks=True)), f"column == {keys // TILE} ? 0 : -1")


class _Steps(NamedTuple):
    """The kernel's elementwise work. A row's state is its shift, its sums of weights, and its weighted sums."""

    scaling: dst.Section
    shifting: Results
    weighing: dst.Section
    decaying: dst.Section
    dividing: dst.Section


def _steps(scale: float) -> _Steps:
    def wide(name: str, index: str | int = 0, is_column: bool = False) -> Node:
        return tile(f"cb_{name}", index, "float32", FLOAT32, "column" if is_column else None)

    def into_slot(node: Node) -> dst.Section:
        return dst.evaluate(node, range(SFPU_WIDTH, dst.FULL_SLOTS), into="slot")

    own, shift, top = in_slot("slot", FLOAT32), wide("state"), wide("line", is_column=True)
    raised = apply("select", apply("lt", apply("add", shift, LEEWAY), top), top, shift)
    return _Steps(
        into_slot(apply("mul", own, scale)) if scale != 1 else dst.Section(),
        in_any_slots([raised, apply("exp", apply("sub", shift, raised))]),
        _weighing(),
        into_slot(apply("add", apply("mul", wide("state", "place + slot"), wide("shift", 1)), own)),
        dst.evaluate(apply("div", wide("state", "2 + k"), wide("line", is_column=True)), range(dst.FULL_SLOTS), 0),
    )


def _weighing() -> dst.Section:
    """Turns the score in `slot` into its weight, and adds that to DST's first tile. Its last has the shift."""
    score, total, shift = (in_slot(slot, FLOAT32) for slot in ("slot", 0, dst.FULL_SLOTS - 1))
    weight = apply("exp", apply("sub", score, shift))
    results = {score: weight, total: apply("add", total, weight)}
    ready, section = vector.prepare(results.values()), dst.Section()
    places = {node: vector.Place(node.detail) for node in (score, total, shift)}
    outputs = {places[node]: ready[result] for node, result in results.items()}
    section.run(vector.routine(places, outputs, vector.Style(is_hot=True)))
    return section


def _add_buffers(phase: Phase, sizes: Sizes, plan: Tiling, score_offsets: bool, sum_offsets: bool, format: str) -> None:
    for name, kind, count, block in (
        ("verdict", "float32", 1, 1),
        ("scores", "float32", 1, plan.block),
        ("weights", format, 1, plan.block),
        ("line", "float32", 1, 1),
        ("shift", "float32", 1, 2),
        ("state", "float32", plan.rows + 1, sizes.width + 2),
        ("queries_sizes", "bfloat16", score_offsets, plan.rows * sizes.depth),
        ("keys_sizes", "bfloat16", score_offsets, plan.block * sizes.depth),
        ("values_sizes", "bfloat16", sum_offsets, plan.block * sizes.width),
    ):
        if count:
            phase.buffer(f"cb_{name}", kind, count * block, block, "compute", "compute", to_dest=True)
