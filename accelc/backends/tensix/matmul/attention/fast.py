"""Attention under precision="fast": both products on the FPU, and the approximate exponential."""

from collections.abc import Iterator

import numpy as np

from accelc.backends.tensix.chips import FORMATS
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.attention.pattern import Attention, Bias, by_diagonal
from accelc.backends.tensix.matmul.attention.tiling import (
    BIAS_PAGES,
    MAX_BIASES,
    Addend,
    Demands,
    Sizes,
    best_tiling,
    bias_need,
    diagonal_tiles,
    fed_phase,
)
from accelc.backends.tensix.matmul.code import code, compute_headers, float_bits
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.expression import constant, tile
from accelc.backends.tensix.plan.layout import TILE, Layout
from accelc.ir import Builder
from accelc.ir.types import FLOAT32, as_dtype

BLOCK_WIDTHS = (4, 8, 16)  # tiles of keys; multiples of the DST slots
LOWEST = 0xFF7F0000  # the least finite bfloat16

# Cycles, for the planner: a tile of scores beside its products, and a tile row's visit to a block.
SCORE_CYCLES, VISIT_CYCLES, PRODUCT_CYCLES = 200, 3200, 36


def claim_fast(found: Attention, context: Context) -> Claim | None:
    m, (depth, n) = found.result.shape[-2], found.keys.shape[-2:]
    format = "float32" if FLOAT32 in (x.dtype for x in (found.queries, found.keys, found.values)) else "bfloat16"
    diagonals = {bias: by_diagonal(bias.value, m, n) for bias in found.biases}
    arrays = [bias for bias, values in diagonals.items() if values is None]
    known = [bias.of(values) for bias, values in diagonals.items() if values is not None]
    total = sum(known, np.zeros(m + n - 1, np.float32))
    sizes = Sizes.of(found, total)
    score_cycles = SCORE_CYCLES + PRODUCT_CYCLES * (sizes.depth + sizes.width + 1)
    own_pages = (len(arrays) + 2) * BIAS_PAGES + 4
    demands = Demands(BLOCK_WIDTHS, FORMATS[format].tile_bytes, score_cycles, VISIT_CYCLES, own_pages, True)
    plan = best_tiling(sizes, demands, context)
    if plan is None or len(arrays) > MAX_BIASES or len(diagonals) < len(found.biases):
        return None

    table, plain = _table(total, m, sizes)
    beyond = np.where(np.arange(TILE) < n % TILE, 0, -np.inf) * np.ones((TILE, 1))
    constants = Builder().constant(np.concatenate([np.ones((TILE, TILE)), beyond, table]), as_dtype(format))
    needs = [
        Need(found.queries, Layout.tiled(found.queries.shape)),
        Need(found.keys, Layout.tiled(found.keys.shape), format, bool(n % TILE or depth % TILE), transposed_ok=True),
        Need(found.values, Layout.tiled(found.values.shape), format, bool(n % TILE)),
        Need(constants, Layout.tiled(constants.shape), format),
        # Whatever a mask's padding holds, it adds zero or hides a key; a bias's padding might be NaN.
        *(bias_need(bias, found, bias.masks is None and n % TILE != 0) for bias in arrays),
    ]

    def build(context: Context, operands: list[Operand]) -> None:
        addends = {addend: _loading(addend) for addend in _known_addends(operands[3], sizes, plain, n)}
        for number, (bias, operand) in enumerate(zip(arrays, operands[4:], strict=True)):
            addend = Addend(f"bias{number}", operand, operand.page("slab", "row", "column"))
            addends[addend] = _loading(addend, bias)
        out = context.output(found.result, Layout.tiled(found.result.shape))
        phase, names = fed_phase(found, context, sizes, demands, plan, operands, out, list(addends), resident=1)
        names |= {"loadings": addends, "scale": float_bits(found.scale), "lowest": f"{LOWEST:#x}"}
        phase.fidelity = context.options.schedule.get("fidelity", accuracy.fast_fidelity(format, format))
        for name, kind, count, block, to_dest in (
            ("scaled", format, 1, plan.rows * sizes.depth, False),
            ("scores", format, 1, plan.block, False),
            ("weights", format, 1, plan.block, False),
            ("block_max", format, 1, 1, False),
            ("shift", format, 1, 1, False),
            ("maxima", format, plan.rows + 1, 1, False),
            ("decay", "float32", 1, 1, True),
            ("sums", "float32", plan.rows + 1, sizes.width + 1, True),
            ("totals", "float32", 1, sizes.width + 1, True),
        ):
            phase.buffer(f"cb_{name}", kind, count * block, block, "compute", "compute", to_dest)
        phase.buffer("cb_constants", format, 1, 1)
        unary = (f"eltwise_unary/{name}" for name in ("binop_with_scalar", "exp", "recip"))
        headers = ("bcast", "binary_max_min", "compute_kernel_api", "eltwise_binary_sfpu", "matmul", "reduce", *unary)
        phase.compute = code("fast_attention_compute", names, compute_headers(*headers), sections=addends.values())
        context.add(phase)

    return Claim([found.result], needs, build, "attention")


def _table(bias: np.ndarray, m: int, sizes: Sizes) -> tuple[np.ndarray, range]:
    """The bias tiles from `sizes.first` on, and the distances that are left out because they need no bias."""
    tiles = diagonal_tiles(bias, m, range(sizes.first, sizes.last + 1))
    biased = [-1, *np.flatnonzero(tiles.any(axis=(1, 2))).tolist(), len(tiles)]
    plain = max((range(a + 1, b) for a, b in zip(biased, biased[1:], strict=False)), key=len)
    return np.delete(tiles, plain, axis=0).reshape(-1, TILE), range(sizes.first + plain.start, sizes.first + plain.stop)


def _loading(addend: Addend, bias: Bias | None = None) -> dst.Section:
    """Leaves what is to be added in DST's first slot."""
    operand = addend.operand
    node = tile(f"cb_{addend.name}", 0, operand.tensor.format, bias.value.dtype if bias else FLOAT32, operand.spread)
    if bias:
        node = bias.applied(constant(0, FLOAT32), node) if bias.masks is not None else bias.term(node)
    return dst.evaluate(node, range(dst.HALF_SLOTS), into=0)


def _known_addends(constants: Operand, sizes: Sizes, plain: range, keys: int) -> Iterator[Addend]:
    if len(plain) <= sizes.last - sizes.first:
        offset = f"int32_t(column - row) < {plain.start}"
        page = f"column - row + {2 - sizes.first} - ({offset} ? 0 : {len(plain)})"
        condition = f"{offset} || int32_t(column - row) >= {plain.stop}"
        yield Addend("diagonal", constants, constants.page(0, page, 0), condition)
    if keys % TILE:
        yield Addend("beyond", constants, constants.page(0, 1, 0), f"column == {keys // TILE}")
