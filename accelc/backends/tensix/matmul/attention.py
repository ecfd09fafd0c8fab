"""Attention as one phase, with an online softmax: no more than a tile row of one block's scores ever exists.

A group of cores takes one *item* at a time: a slab, and a few tile rows of queries for each core. Blocks of keys and
values are multicast to the group. Each tile row keeps its running maximum and its weighted sums in L1, and skips
the keys that a causal or banded mask hides from it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from accelc.backends.tensix.chips import FORMATS, rectangle
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.code import code, compute_headers, float_bits
from accelc.backends.tensix.matmul.multicast import STAGES, add_feeds, add_relay, group_origins, largest_grid
from accelc.backends.tensix.matmul.product import slab_in
from accelc.backends.tensix.matmul.rates import RATES, overlapped
from accelc.backends.tensix.matmul.softmax_pattern import MASKING, Attention, Bias, by_diagonal
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.expression import Node, apply, constant, tile
from accelc.backends.tensix.plan.layout import TILE, Layout, ceil_div, default_format
from accelc.backends.tensix.plan.phase import Phase, source_comment
from accelc.ir import Builder
from accelc.ir.types import FLOAT32

DEPTH = 3  # blocks of keys that a core can hold, which evens out the rows' unequal shares of each
MAX_BIASES = 4
BIAS_PAGES = 8
MAX_ROWS = 16  # of one item, on one core
BLOCK_WIDTHS = (4, 8, 16)  # tiles of keys; multiples of the DST slots
LOWEST = 0xFF7F0000  # the least finite bfloat16

# Cycles, for the planner: a tile of scores beside its products, and a tile row's visit to a block.
SCORE_CYCLES, VISIT_CYCLES, PRODUCT_CYCLES = 200, 3200, 36


@dataclass(frozen=True)
class Band:
    """Tiles are told apart by their column less their row. Only `first` to `last` hold a score that counts."""

    first: int
    last: int
    plain: range  # these need no bias
    table: np.ndarray  # the bias tiles, from `first` on, with those of `plain` left out


@dataclass(frozen=True)
class Sizes:
    """In tiles."""

    slabs: int
    queries: int
    keys: int
    depth: int  # of a query
    width: int  # of a value, and one more for the sum of the weights
    tile_bytes: int


@dataclass(frozen=True)
class Tiling:
    group: tuple[int, int]
    rows: int  # of one item, on one core
    block: int

    @property
    def cores(self) -> int:
        return self.group[0] * self.group[1]

    def rounds(self, sizes: Sizes) -> int:
        return ceil_div(sizes.queries, self.rows * self.cores)

    def groups(self, sizes: Sizes, grid: tuple[int, int]) -> int:
        return min(sizes.slabs * self.rounds(sizes), (grid[0] // self.group[0]) * (grid[1] // self.group[1]))


@dataclass(frozen=True)
class Addend:
    """Tiles that are added to those scores for which the C++ `condition` holds."""

    name: str
    operand: Operand
    page: str
    condition: str
    section: dst.Section


def claim_attention(found: Attention, context: Context) -> Claim | None:
    """None if a row's state cannot fit in L1."""
    (*batch, m, width), (depth, n) = found.result.shape, found.keys.shape[-2:]
    operands = found.queries, found.keys, found.values
    format = "float32" if any(operand.dtype == FLOAT32 for operand in operands) else "bfloat16"
    diagonals = {bias: by_diagonal(bias.value, m, n) for bias in found.biases}
    arrays = [bias for bias, values in diagonals.items() if values is None]
    known = [bias.of(diagonals[bias]) for bias in found.biases if diagonals[bias] is not None]  # type: ignore[arg-type]
    band = _band(sum(known, np.zeros(m + n - 1, np.float32)), m, n)
    tiles = (ceil_div(size, TILE) for size in (m, n, depth, width + TILE))
    sizes = Sizes(prod(batch), *tiles, FORMATS[format].tile_bytes)  # type: ignore[call-arg]
    tilings = sorted(_tilings(sizes, context, len(arrays) + 2), key=lambda plan: _cycles(plan, sizes, band, context))
    if not tilings or len(arrays) > MAX_BIASES or len(diagonals) < len(found.biases):
        return None

    beyond = np.where(np.arange(TILE) < n % TILE, 0, -np.inf) * np.ones((TILE, 1))
    constants = Builder().constant(np.concatenate([np.ones((TILE, TILE)), beyond, band.table]), FLOAT32)
    scores = (*batch, m, n)
    needs = [
        Need(found.queries, Layout.tiled(found.queries.shape)),
        Need(found.keys, Layout.tiled(found.keys.shape), format, bool(n % TILE or depth % TILE), transposed_ok=True),
        Need(found.values, Layout.tiled(found.values.shape), format, bool(n % TILE)),
        Need(constants, Layout.tiled(constants.shape), format),
        *(_bias_need(bias, scores) for bias in arrays),
    ]

    def build(context: Context, operands: list[Operand]) -> None:
        addends = list(_addends(operands[3], band, n, arrays, operands[4:]))
        context.add(_phase(found, context, sizes, tilings[0], band, operands, addends))

    return Claim([found.result], needs, build, "attention")


def _bias_need(bias: Bias, scores: tuple[int, ...]) -> Need:
    """Whatever a mask's padding holds, it adds zero or hides a key; a bias's padding might be NaN."""
    zero_padding = bias.masks is None and scores[-1] % TILE != 0
    return Need(bias.value, Layout.tiled(scores), zero_padding=zero_padding, shape=scores)


def _band(bias: np.ndarray, m: int, n: int) -> Band:
    """`bias` has an element for each diagonal. Tiles are skipped only if that leaves every query a key."""
    first, last = 1 - ceil_div(m, TILE), ceil_div(n, TILE) - 1
    counts = np.flatnonzero(~(bias <= MASKING))
    starts = m - 1 - np.arange(m)  # of each row's diagonals
    if np.all(np.searchsorted(counts, starts) < np.searchsorted(counts, starts + n)):
        lowest, highest = int(counts[0]) - (m - 1), int(counts[-1]) - (m - 1)
        first, last = max(first, lowest // TILE), min(last, ceil_div(highest, TILE))
    inside = np.arange(TILE) - np.arange(TILE)[:, None] + (m - 1)
    tiles = bias[np.clip(np.arange(first, last + 1)[:, None, None] * TILE + inside, 0, len(bias) - 1)]
    biased = [-1, *np.flatnonzero(tiles.any(axis=(1, 2))).tolist(), len(tiles)]
    plain = max((range(a + 1, b) for a, b in zip(biased, biased[1:], strict=False)), key=len)
    table = np.delete(tiles, plain, axis=0).reshape(-1, TILE)
    return Band(first, last, range(first + plain.start, first + plain.stop), table)


def _tilings(sizes: Sizes, context: Context, biases: int) -> Iterator[Tiling]:
    columns, rows = largest_grid(context.cores)
    wide = FORMATS["float32"].tile_bytes
    for group in {(max(columns // x, 1), max(rows // y, 1)) for x in (1, 2, 4, columns) for y in (1, 2, 4, rows)}:
        share = ceil_div(sizes.queries, group[0] * group[1])
        for held in {ceil_div(share, ceil_div(share, most)) for most in (1, 2, 4, 8, MAX_ROWS)}:
            for block in BLOCK_WIDTHS:
                streamed = block * (DEPTH * (sizes.depth + sizes.width) + STAGES * max(sizes.depth, sizes.width) + 2)
                state = (2 * held + 4) * (sizes.width + 1) + 2 * held * sizes.depth + biases * BIAS_PAGES + 4
                if streamed * sizes.tile_bytes + state * wide <= context.l1_bytes:
                    yield Tiling(group, held, block)


def _cycles(plan: Tiling, sizes: Sizes, band: Band, context: Context) -> tuple[float, tuple[int, ...]]:
    """The busiest core's arithmetic or the feeding of keys, after the first block has arrived."""
    rates, rounds, groups = (
        RATES[context.chip.name],
        plan.rounds(sizes),
        plan.groups(sizes, largest_grid(context.cores)),
    )
    turn, member = np.arange(rounds * plan.rows)[:, None], np.arange(plan.cores)
    row = turn * plan.cores + np.where(turn % 2, plan.cores - 1 - member, member)
    start, end = np.maximum(row + band.first, 0), np.minimum(row + band.last + 1, sizes.keys)
    visits = (end - 1) // plan.block - start // plan.block + 1
    work = (end - start) * (SCORE_CYCLES + PRODUCT_CYCLES * (sizes.depth + sizes.width)) + visits * VISIT_CYCLES
    by_round = np.where(row < sizes.queries, work, 0).reshape(rounds, plan.rows, -1).sum(axis=1).max(axis=1)
    keys = end.reshape(rounds, -1).max(axis=1) - start.reshape(rounds, -1).min(axis=1)
    block_feed = rates.feed(plan.block * sizes.width, sizes.tile_bytes, plan.cores > 1) * (1 if plan.cores > 1 else 2)
    item = np.arange(rounds * sizes.slabs)
    busiest = np.bincount(
        item % groups, np.maximum(by_round, keys / plan.block * block_feed)[item // sizes.slabs]
    ).max()
    reading = sizes.slabs * keys.sum() * (sizes.depth + sizes.width) * sizes.tile_bytes / rates.dram_read
    first = 2 * block_feed + groups * plan.cores * plan.rows * sizes.depth * sizes.tile_bytes / rates.dram_read
    return first + overlapped(float(busiest), float(reading), 4), (*plan.group, plan.rows, plan.block)


def _addends(
    constants: Operand, band: Band, keys: int, biases: Sequence[Bias], operands: Sequence[Operand]
) -> Iterator[Addend]:
    def addend(name: str, operand: Operand, page: str, condition: str, bias: Bias | None = None) -> Addend:
        node = tile(f"cb_{name}", 0, operand.tensor.format, bias.value.dtype if bias else FLOAT32, operand.spread)
        if bias and bias.masks is not None:
            sides = constant(bias.factor, FLOAT32), constant(0, FLOAT32)
            node = Node("select", FLOAT32, (node, *(sides if bias.masks else sides[::-1])))
        elif bias and bias.factor != 1:
            node = apply("mul", Node("cast", FLOAT32, (node,), {"dtype": FLOAT32}), bias.factor)
        return Addend(name, operand, page, condition, dst.evaluate(node, range(dst.HALF_SLOTS), into=0))

    if len(band.table):
        offset = f"int32_t(column - row) < {band.plain.start}"
        page = f"column - row + {2 - band.first} - ({offset} ? 0 : {len(band.plain)})"
        condition = f"{offset} || int32_t(column - row) >= {band.plain.stop}"
        yield addend("diagonal", constants, constants.page(0, page, 0), condition)
    if keys % TILE:
        yield addend("beyond", constants, constants.page(0, 1, 0), f"column == {keys // TILE}")
    for number, (bias, operand) in enumerate(zip(biases, operands, strict=True)):
        yield addend(f"bias{number}", operand, operand.page("slab", "row", "column"), "true", bias)


def _phase(
    found: Attention,
    context: Context,
    sizes: Sizes,
    plan: Tiling,
    band: Band,
    operands: Sequence[Operand],
    addends: Sequence[Addend],
) -> Phase:
    queries, keys, values, constants = operands[:4]
    format, location, grid = keys.tensor.format, found.weighting.location, largest_grid(context.cores)
    out = context.output(found.result, Layout.tiled(found.result.shape), default_format(found.result.dtype))
    groups = [
        rectangle(x, y, x + plan.group[0] - 1, y + plan.group[1] - 1)
        for x, y in group_origins(grid, plan.group, plan.groups(sizes, grid))
    ]
    fidelity = context.options.schedule.get("fidelity", accuracy.fast_fidelity(format, format))
    phase = Phase("attention", [core for group in groups for core in group], [location], fidelity)
    phase.argument("group", {core: number for number, group in enumerate(groups) for core in group})
    phase.argument("member", {core: number for group in groups for number, core in enumerate(group)})
    for name, operand in zip(("queries", "keys", "values", "constants"), operands, strict=False):
        phase.reads(name, operand.tensor)
    phase.writes("out", out)
    for half, name in enumerate(("keys", "values") if plan.cores > 1 else ()):
        places = [(number + half * plan.cores // 2) % plan.cores for number in range(len(groups))]
        add_relay(phase, context.chip, name, {group[place]: group for place, group in zip(places, groups, strict=True)})
    blocks = {"keys": (plan.block * sizes.depth, plan.cores), "values": (plan.block * sizes.width, plan.cores)}
    feeds = add_feeds(phase, blocks, DEPTH, out.name)

    held = plan.rows * sizes.depth
    phase.buffer("cb_queries", queries.tensor.format, held, held, to_dest=True)
    phase.buffer("cb_out", out.format, plan.rows * (sizes.width - 1), sizes.width - 1, "compute", "writer")
    for addend in addends:
        phase.reads(addend.name, addend.operand.tensor)
        phase.buffer(f"cb_{addend.name}", addend.operand.tensor.format, BIAS_PAGES, 1, to_dest=True)
    for name, kind, count, block, to_dest in (
        ("scaled", format, 1, held, False),
        ("scores", format, 1, plan.block, False),
        ("weights", format, 1, plan.block, False),
        ("block_max", format, 1, 1, False),
        ("shift", format, 1, 1, False),
        ("maxima", format, plan.rows + 1, 1, False),
        ("decay", "float32", 1, 1, True),
        ("sums", "float32", plan.rows + 1, sizes.width, True),
        ("totals", "float32", 1, sizes.width, True),
    ):
        phase.buffer(f"cb_{name}", kind, count * block, block, "compute", "compute", to_dest)
    phase.buffer("cb_ones", format, 1, 1)

    batch = found.result.shape[:-2]
    query_slab, key_slab, value_slab = (slab_in(x.shape[:-2], batch) for x in (found.queries, found.keys, found.values))
    names: dict[str, object] = {
        "sizes": sizes,
        "plan": plan,
        "band": band,
        "items": sizes.slabs * plan.rounds(sizes),
        "groups": len(groups),
        "feeds": feeds,
        "addends": addends,
        "query_page": queries.page(query_slab, "row", "k"),
        "query_bytes": queries.tensor.tile_bytes,
        "key_page": keys.page(key_slab, "k", "column"),
        "value_page": values.page(value_slab, "column", "k"),
        "ones_page": constants.page(0, 0, 0),
        "out_page": out.page("slab", "row", "k"),
        "out_bytes": out.tile_bytes,
        "transpose": int(keys.transposed),
        "scale": float_bits(found.scale),
        "lowest": f"{LOWEST:#x}",
        "comment": source_comment(location),
    }
    unary = (f"eltwise_unary/{name}" for name in ("binop_with_scalar", "exp", "recip"))
    headers = ("bcast", "binary_max_min", "compute_kernel_api", "eltwise_binary_sfpu", "matmul", "reduce", *unary)
    sections = [addend.section for addend in addends]
    phase.reader = code("attention_reader", names)
    phase.compute = code("attention_compute", names, compute_headers(*headers), sections=sections)
    phase.writer = code("attention_writer", names)
    phase.notes |= {"grid": plan.group, "query_tiles": plan.rows, "key_tiles": plan.block}
    return phase
