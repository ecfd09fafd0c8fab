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
from accelc.backends.tensix.matmul.code import code, compute_headers, factors, in_place
from accelc.backends.tensix.matmul.epilogue import must_keep_nan, narrowed
from accelc.backends.tensix.matmul.pagewise import whole
from accelc.backends.tensix.matmul.product import is_ragged, needs_offsets, unwidened
from accelc.backends.tensix.matmul.rates import SFPU_WIDTH, sfpu_cycles
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.expression import Node, apply, in_slot, tile
from accelc.backends.tensix.plan.launches import overflow
from accelc.backends.tensix.plan.layout import TILE, Layout, Tensor, ceil_div, default_format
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
    beyond, lowest = np.tile(np.arange(TILE) >= n % TILE, (TILE, 1)), np.full((TILE, TILE), np.finfo(np.float32).min)
    known = [beyond, lowest, *(each for table in tables if table for each in table.tiles)]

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

    def phase_for(operands: Sequence[Operand], out: Tensor, narrows: bool) -> Phase:
        adjustments = list(_adjustments(found, tables, operands[4:]))
        streamed = [Addend(each.name, each.operand, each.page) for each in adjustments if each.operand]
        phase, names = fed_phase(
            found, context, sizes, demands, plan, operands, out, streamed, len(known), "uint16" * narrows
        )
        offsets = needs_offsets(context.chip)
        phase.buffer("cb_constants", "float32", len(known), len(known), to_dest=True)
        _add_buffers(phase, sizes, plan, scores_on_fpu and offsets, sums_on_fpu and offsets, formats[2])
        phase.fidelity, phase.full_sync = "HiFi3" if "bfloat16" in formats else None, True

        steps, is_deep = _steps(found.scale, narrows), accuracy.chain_error(depth, False, 2) > accuracy.FLOAT32_BOUND
        names |= steps | {
            "adjustments": adjustments,
            "scores_on_fpu": scores_on_fpu,
            "sums_on_fpu": sums_on_fpu,
            "offsets": offsets,
            "exponent": exponent,
            "elements": {"queries": m, "keys": n, "depth": depth, "width": found.result.shape[-1]},
            "grouped": is_deep or (not sums_on_fpu and min(n, plan.block * TILE) > accuracy.LONGEST_CHAIN),
            "factors": {
                name: factors(f"cb_{name}", x) for name, x in zip(("queries", "keys", "values"), operands, strict=False)
            },
        }
        sections = [*steps.values(), *(each.section for each in adjustments)]
        headers = compute_headers("binary_max_min", "compute_kernel_api")
        phase.compute = code("strict_attention_compute", names, headers, sections=sections, rolled=True)
        return phase

    def build(context: Context, operands: list[Operand]) -> None:
        out = context.output(found.result, result.layout)
        context.add(phase_for(operands, out, must_keep_nan(found.result, out, context)))

    # Many biases make more code than a core holds.
    result = _stand_in(Need(found.result, Layout.tiled(found.result.shape)))
    fits = not arrays or not overflow(phase_for(list(map(_stand_in, needs)), result.tensor, True), context.chip)
    return Claim([found.result], needs, build, "attention") if fits else None


def _stand_in(need: Need) -> Operand:
    """An operand that makes as much code as the one that will meet this need."""
    value, spreads = need.value, need.shape is not None and need.value.shape[-2:] != need.shape[-2:]
    format = need.format or default_format(value.dtype)
    operand = whole(Tensor("operand", "scratch", need.shape or value.shape, value.dtype, format, need.layout))
    return replace(operand, spread="column" if spreads else None)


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
        return dst.evaluate(
            bias.applied(in_slot("slot", FLOAT32), values), range(SFPU_WIDTH + 1, dst.FULL_SLOTS), "slot"
        )

    def known(bias: Bias) -> dst.Section:
        values = in_slot(SFPU_WIDTH, FLOAT32)
        if bias.masks is None:
            return section(replace(bias, factor=1.0), values)
        return section(replace(bias, masks=True), Node("cast", BOOL, (values,), {"dtype": BOOL}))

    arrays, first_page = iter(operands), 2
    for number, (bias, table) in enumerate(zip(found.biases, tables, strict=True)):
        name = f"bias{number}"
        if table is None:
            operand = next(arrays)
            values = tile(f"cb_{name}", 0, operand.tensor.format, bias.value.dtype, operand.spread)
            values = values if operand.spread else in_slot(SFPU_WIDTH, bias.value.dtype)
            yield Adjustment(name, section(bias, values), operand.page("slab", "row", "column"), operand)
        elif table.tiles:
            *runs, (_, last) = [(end, -1 if page is None else first_page + page) for end, page in table.runs]
            choices = "".join(f"int32_t(column - row) <= {end} ? {page} : " for end, page in runs)
            yield Adjustment(name, known(bias), f"{choices}{last}")
            first_page += len(table.tiles)
    if (keys := found.keys.shape[-1]) % TILE:
        yield Adjustment("beyond", known(Bias(found.keys, -inf, masks=True)), f"column == {keys // TILE} ? 0 : -1")


def _steps(scale: float, narrows: bool) -> dict[str, dst.Section]:
    """The kernel's elementwise work, on the slots that its template fills."""
    first, second, last, own, old = (
        in_slot(slot, FLOAT32) for slot in (0, 1, dst.FULL_SLOTS - 1, "slot", "(slot + 3)")
    )
    raised = apply("select", apply("lt", apply("add", first, LEEWAY), second), second, first)
    weight = apply("exp", apply("sub", own, last))
    quotient = apply("div", first, second)
    return {
        "scaling": in_place({own: apply("mul", own, scale)}) if scale != 1 else dst.Section(),
        "shifting": in_place({first: raised, second: apply("exp", apply("sub", first, raised))}),
        "weighing": in_place({own: weight, first: apply("add", first, weight)}),
        "decaying": in_place({own: apply("add", apply("mul", old, last), own)}),
        "dividing": in_place({first: narrowed(quotient) if narrows else quotient}),
    }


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
