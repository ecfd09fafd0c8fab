"""How attention is shared among cores, and the reader and writer that feed it.

A group of cores takes one *item* at a time: a slab, and a few tile rows of queries for each core. Blocks of keys and
values are multicast to the group. Each tile row keeps its running maximum and its weighted sums in L1, and skips
the keys that a causal or banded mask hides from it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from accelc.backends.tensix.chips import FORMATS, rectangle
from accelc.backends.tensix.matmul.attention.pattern import MASKING, Attention, Bias
from accelc.backends.tensix.matmul.code import code
from accelc.backends.tensix.matmul.multicast import STAGES, add_feeds, add_relay, group_origins, largest_grid
from accelc.backends.tensix.matmul.product import slab_in
from accelc.backends.tensix.matmul.rates import RATES, overlapped
from accelc.backends.tensix.plan.claims import Context, Need, Operand
from accelc.backends.tensix.plan.layout import TILE, Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Phase, source_comment

DEPTH = 3  # blocks of keys that a core can hold, which evens out the rows' unequal shares of each
MAX_BIASES = 4  # that are read as arrays
BIAS_PAGES = 8
MAX_ROWS = 16  # of one item, on one core
WIDE_BYTES = FORMATS["float32"].tile_bytes


@dataclass(frozen=True)
class Sizes:
    """In tiles."""

    slabs: int
    queries: int
    keys: int
    depth: int  # of a query
    width: int  # of a value
    first: int  # Tiles are told apart by their column less their row. Only `first` to `last` hold a score that counts
    last: int

    @staticmethod
    def of(found: Attention, bias: np.ndarray | None) -> "Sizes":
        """`bias` has an element for each diagonal. Tiles are skipped only if that leaves every query a key."""
        (*batch, m, width), (depth, n) = found.result.shape, found.keys.shape[-2:]
        first, last = 1 - ceil_div(m, TILE), ceil_div(n, TILE) - 1
        if bias is not None:
            counts, strong = np.flatnonzero(~(bias <= MASKING)), np.flatnonzero(bias >= MASKING / 4)
            starts = m - 1 - np.arange(m)  # of each row's diagonals
            if np.all(np.searchsorted(strong, starts) < np.searchsorted(strong, starts + n)):
                lowest, highest = int(counts[0]) - (m - 1), int(counts[-1]) - (m - 1)
                first, last = max(first, lowest // TILE), min(last, ceil_div(highest, TILE))
        queries, keys, depth, width = (ceil_div(size, TILE) for size in (m, n, depth, width))
        return Sizes(prod(batch), queries, keys, depth, width, first, last)

    @property
    def skips(self) -> bool:
        return self.first > 1 - self.queries or self.last < self.keys - 1


@dataclass(frozen=True)
class Demands:
    """What a compute kernel takes."""

    blocks: Sequence[int]  # the tiles of keys that a block may have
    tile_bytes: int  # of keys and values, at most
    score_cycles: float  # for a tile of scores, with both its products
    visit_cycles: float  # for a tile row to visit a block
    own_pages: int  # of float32, beside those that follow from the tiling
    sums_weights: bool = False  # by a tile of ones after each row of values
    key_cycles: float = 0  # if set, every tile of keys passes every core, and takes so long there
    copies: int = 0  # that it makes of a block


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
    """An array of which the reader fetches a page for each tile of scores that meets the C++ `condition`."""

    name: str
    operand: Operand
    page: str
    condition: str = "true"


def diagonal_tiles(values: np.ndarray, rows: int, distances: range) -> np.ndarray:
    """The tiles at these distances, of a matrix that has `values` on its diagonals."""
    inside = np.arange(TILE) - np.arange(TILE)[:, None] + (rows - 1)
    return values[np.clip(np.array(distances)[:, None, None] * TILE + inside, 0, len(values) - 1)]


def bias_need(bias: Bias, found: Attention, zero_padding: bool = False) -> Need:
    scores = (*found.result.shape[:-1], found.keys.shape[-1])
    return Need(bias.value, Layout.tiled(scores), zero_padding=zero_padding, shape=scores)


def best_tiling(sizes: Sizes, demands: Demands, context: Context) -> Tiling | None:
    """None if a row's state cannot fit in L1."""
    return min(_tilings(sizes, demands, context), key=lambda plan: _cycles(plan, sizes, demands, context), default=None)


def _tilings(sizes: Sizes, demands: Demands, context: Context) -> Iterator[Tiling]:
    (columns, rows), width = largest_grid(context.cores), sizes.width + demands.sums_weights
    for group in {(max(columns // x, 1), max(rows // y, 1)) for x in (1, 2, 4, columns) for y in (1, 2, 4, rows)}:
        share = ceil_div(sizes.queries, group[0] * group[1])
        for held in {ceil_div(share, ceil_div(share, most)) for most in (1, 2, 4, 8, MAX_ROWS)}:
            for block in demands.blocks:
                streamed = (DEPTH + demands.copies) * (sizes.depth + width) + STAGES * max(sizes.depth, width)
                state = (2 * held + 4) * (sizes.width + 2) + 2 * held * sizes.depth + 2 * block + demands.own_pages
                if block * streamed * demands.tile_bytes + state * WIDE_BYTES <= context.l1_bytes:
                    yield Tiling(group, held, block)


def _cycles(plan: Tiling, sizes: Sizes, demands: Demands, context: Context) -> tuple[float, tuple[int, ...]]:
    """The busiest core's arithmetic or the feeding of keys, after the first block has arrived."""
    rates, rounds, width = RATES[context.chip.name], plan.rounds(sizes), sizes.width + demands.sums_weights
    groups, tile_bytes = plan.groups(sizes, largest_grid(context.cores)), demands.tile_bytes
    turn, member = np.arange(rounds * plan.rows)[:, None], np.arange(plan.cores)
    row = turn * plan.cores + np.where(turn % 2, plan.cores - 1 - member, member)
    start, end = np.maximum(row + sizes.first, 0), np.minimum(row + sizes.last + 1, sizes.keys)
    visits = (end - 1) // plan.block - start // plan.block + 1
    work = (end - start) * demands.score_cycles + visits * demands.visit_cycles
    by_round = np.where(row < sizes.queries, work, 0).reshape(rounds, plan.rows, -1).sum(axis=1).max(axis=1)
    keys = end.reshape(rounds, -1).max(axis=1) - start.reshape(rounds, -1).min(axis=1)
    if demands.key_cycles:
        keys = np.full(rounds, sizes.keys)
        by_round = by_round + keys * demands.key_cycles
    block_feed = rates.feed(plan.block * width, tile_bytes, plan.cores > 1) * (1 if plan.cores > 1 else 2)
    item = np.arange(rounds * sizes.slabs)
    spans = np.maximum(by_round, keys / plan.block * block_feed)[item // sizes.slabs]
    reading = sizes.slabs * keys.sum() * (sizes.depth + width) * tile_bytes / rates.dram_read
    first = 2 * block_feed + groups * plan.cores * plan.rows * sizes.depth * tile_bytes / rates.dram_read
    cycles = first + overlapped(float(np.bincount(item % groups, spans).max()), float(reading), 2)
    # Multicasts along rows of cores get least in each other's way.
    return cycles * (1 + plan.group[1] / 200), (*plan.group, plan.rows, plan.block)


def fed_phase(
    found: Attention,
    context: Context,
    sizes: Sizes,
    demands: Demands,
    plan: Tiling,
    operands: Sequence[Operand],
    out: Tensor,
    addends: Sequence[Addend],
    resident: int,
    packed: str | None = None,
) -> tuple[Phase, dict[str, object]]:
    """A phase that lacks only its compute kernel, and the names that its templates share.

    The operands are the queries, keys, values and constants. The first `resident` pages of the constants are fetched
    once, into `cb_constants`.
    """
    queries, keys, values, constants = operands[:4]
    location, grid, width = found.weighting.location, largest_grid(context.cores), sizes.width + demands.sums_weights
    groups = [
        rectangle(x, y, x + plan.group[0] - 1, y + plan.group[1] - 1)
        for x, y in group_origins(grid, plan.group, plan.groups(sizes, grid))
    ]
    phase = Phase("attention", [core for group in groups for core in group], [location])
    phase.argument("group", {core: number for number, group in enumerate(groups) for core in group})
    phase.argument("member", {core: number for group in groups for number, core in enumerate(group)})
    for name, operand in zip(("queries", "keys", "values", "constants"), operands, strict=False):
        phase.reads(name, operand.tensor)
    phase.writes("out", out)
    for half, name in enumerate(("keys", "values") if plan.cores > 1 else ()):
        places = [(number + half * plan.cores // 2) % plan.cores for number in range(len(groups))]
        add_relay(phase, context.chip, name, {group[place]: group for place, group in zip(places, groups, strict=True)})
    blocks = {"keys": (plan.block * sizes.depth, plan.cores), "values": (plan.block * width, plan.cores)}
    feeds = add_feeds(phase, blocks, DEPTH, out.name, to_dest=() if demands.sums_weights else blocks)
    held = plan.rows * sizes.depth
    phase.buffer("cb_queries", queries.tensor.format, held, held, to_dest=True)
    phase.buffer("cb_out", packed or out.format, plan.rows * sizes.width, sizes.width, "compute", "writer")
    for addend in addends:
        phase.reads(addend.name, addend.operand.tensor)
        phase.buffer(f"cb_{addend.name}", addend.operand.tensor.format, BIAS_PAGES, 1, to_dest=True)

    batch = found.result.shape[:-2]
    query_slab, key_slab, value_slab = (slab_in(x.shape[:-2], batch) for x in (found.queries, found.keys, found.values))
    names: dict[str, object] = {
        "addends": addends,
        "resident": resident,
        "sizes": sizes,
        "demands": demands,
        "plan": plan,
        "items": sizes.slabs * plan.rounds(sizes),
        "groups": len(groups),
        "feeds": feeds,
        "inputs": phase.inputs,
        "query_page": queries.page(query_slab, "row", "k"),
        "key_page": keys.page(key_slab, "k", "column"),
        "value_page": values.page(value_slab, "column", "k"),
        "constant_page": constants.page(0, "page", 0),
        "out_page": out.page("slab", "row", "k"),
        "out_bytes": out.tile_bytes,
        "transpose": int(keys.transposed),
        "comment": source_comment(location),
    }
    phase.reader = code("attention_reader", names)
    phase.writer = code("attention_writer", names)
    phase.notes |= {"grid": plan.group, "query_tiles": plan.rows, "key_tiles": plan.block}
    return phase, names
