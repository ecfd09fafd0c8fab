"""Choosing how the blocked kernel cuts a product into blocks, by a model of its cycles.

The cores form equal rectangular groups. A group takes one *item* at a time: a slab, a part of K and one block of
the result for each of its cores. In each *step* along K, one core of every row multicasts a block of the left
operand, and one core of every column a block of the right. A core holds a *ring* of several steps' blocks. Its very
last steps, one ring's worth, are done together, so that results leave while there is still arithmetic to hide them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product as combinations
from math import inf, prod
from typing import Any

from accelc.backends.tensix.chips import FORMATS, Chip
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.multicast import STAGES
from accelc.backends.tensix.matmul.product import Product
from accelc.backends.tensix.matmul.rates import RATES, SFPU_WIDTH, Rates, overlapped, sfpu_cycles
from accelc.backends.tensix.plan.layout import TILE, ceil_div
from accelc.errors import CompileError

BLOCK_SIDES = (1, 2, 4, 6, 8, 12, 16, 24)  # the most tiles along a side of a core's block
BLOCK_DEPTHS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 32)
RINGS = (2, 3, 4, 5, 6)
SFPU_DEPTHS, SFPU_RINGS = (1, 2, 3, 4, 8), (2, 3)
SFPU_SPLITS = 32  # beyond so many parts of K, their own sum is too long
MENDED_SHARE = 0.02
QUICK_OUTLINES = 12  # that a search tries when it is only one of several for a product
SHARED_WRITE_BYTES = 1 << 18  # of results, from which on both NoCs write them
KEPT = 16  # blockings that a search returns
WIDE_BYTES, NARROW_BYTES = FORMATS["float32"].tile_bytes, FORMATS["bfloat16"].tile_bytes


@dataclass(frozen=True)
class Job:
    """What the choice depends on."""

    chip: Chip
    grid: tuple[int, int]
    l1_bytes: int
    product: Product
    left_bytes: int  # of a tile
    right_bytes: int
    out_bytes: int
    fidelity: str | None  # None for the SFPU
    guarded: bool = False  # strict bfloat16: a step whose operands are not ordinary goes to the SFPU
    offset: bool = False  # sums start from an offset, which keeps them positive; an earlier phase has found it
    measures: bool = False  # the same, but each step finds its own offsets first
    passes: int = 1  # along K, each with another pair of the operands' digits
    mends: bool = False  # the SFPU computes only those tiles of a given result that have a NaN
    splits: int | None = None  # where another phase has fixed them
    side_bytes: tuple[tuple[int, bool, bool], ...] = ()  # the epilogue's inputs: a tile, varies by row, by column
    finish_slots: int = 0  # that the epilogue needs beside the results
    finish_cycles: int = 0  # a tile

    @cached_property
    def slabs(self) -> int:
        return self.product.slabs

    @cached_property
    def m(self) -> int:
        """In tiles, as are `k` and `n`."""
        return self.product.tiles[0]

    @cached_property
    def k(self) -> int:
        return self.product.tiles[1]

    @cached_property
    def n(self) -> int:
        return self.product.tiles[2]

    @property
    def on_fpu(self) -> bool:
        return self.fidelity is not None

    @cached_property
    def closes(self) -> bool:
        """Whether the last steps may be summed in DST on top of all the others."""
        return self.on_fpu and not (self.offset or self.measures) and self.passes == 1


@dataclass(frozen=True)
class Blocking:
    group: tuple[int, int]  # columns and rows of cores
    block_m: int
    block_n: int
    splits: int
    block_k: int = 1
    steps: int = 1  # of an item's pass; if there are closing steps, a multiple of the ring, or 1
    ring: int = 2
    sub_block: tuple[int, int] = (1, 1)  # rows and columns of tiles in DST
    last_sub_block: tuple[int, int] = (1, 1)  # in the last step, which leaves room for the epilogue
    full_sync: bool = False
    grouped: bool = False  # the SFPU first sums terms in fours
    out_pages: int = 0
    shares_writes: int = 0  # if set, the reader writes one in so many pieces of a core's last results
    cycles: float = 0

    def panels(self, job: Job) -> tuple[int, int]:
        """How many times a group's blocks fit down and across a slab."""
        return ceil_div(job.m, self.block_m * self.group[1]), ceil_div(job.n, self.block_n * self.group[0])

    def items(self, job: Job) -> int:
        return self.splits * job.slabs * prod(self.panels(job))

    def groups(self, job: Job) -> int:
        return min(self.items(job), (job.grid[0] // self.group[0]) * (job.grid[1] // self.group[1]))

    def rounds(self, job: Job) -> int:
        return ceil_div(self.items(job), self.groups(job))

    def closing_steps(self, job: Job) -> int:
        """Those that a core's last item does together."""
        return min(self.ring, self.steps) if job.closes else 0

    def has_partial_sums(self, job: Job) -> bool:
        return job.guarded or self.steps > (self.closing_steps(job) if self.rounds(job) == 1 else job.closes)

    def finishes(self, job: Job) -> bool:
        """Whether the epilogue follows at once, or only after the parts of K have been added."""
        return self.splits == 1 or job.splits is not None

    def out_bytes(self, job: Job) -> int:
        return job.out_bytes if self.finishes(job) else WIDE_BYTES

    def read_bytes(self, job: Job) -> int:
        down, across = self.panels(job)
        return job.passes * job.slabs * job.k * (job.m * job.left_bytes * across + job.n * job.right_bytes * down)

    def written_bytes(self, job: Job) -> int:
        return self.splits * job.slabs * job.m * job.n * self.out_bytes(job)

    def memory(self, job: Job) -> dict[str, int]:
        """Bytes of L1, but for the result's buffer, which takes what is left."""
        m, n, k = self.block_m, self.block_n, self.block_k
        left, right = m * k * job.left_bytes, n * k * job.right_bytes
        sides = sum(size * (m if by_row else 1) * (n if by_column else 1) for size, by_row, by_column in job.side_bytes)
        return {
            "left operand": self.ring * left,
            "right operand": self.ring * right,
            "operands' sizes": (m + n) * k * NARROW_BYTES * job.measures,
            "multicast staging": STAGES * (max(left * (self.group[0] > 1), right * (self.group[1] > 1)) + WIDE_BYTES),
            "partial sums": (m * n * self.has_partial_sums(job) + (job.guarded or job.mends)) * WIDE_BYTES,
            "epilogue inputs": sides + 2 * m * n * (NARROW_BYTES * job.offset + WIDE_BYTES * job.mends),
        }

    def schedule(self) -> dict[str, Any]:
        sizes = {"block_m": self.block_m, "block_n": self.block_n, "block_k": self.block_k}
        pinned = {"grid": self.group, "split_k": self.splits, "depth": self.ring}
        return {key: tiles * TILE for key, tiles in sizes.items()} | pinned


@lru_cache(maxsize=256)
def best_blocking(job: Job) -> Blocking | None:
    """None if none fits and keeps the contract."""
    best, _ = _search(job, {}, 1)
    return best[0] if best else None


def least_cycles(job: Job) -> float:
    plan = best_blocking(job)
    return plan.cycles if plan else inf


def quick_blocking(job: Job) -> Blocking:
    return best_blocking(job) or ranked_blockings(job, {})[0]  # which says why there is none


def ranked_blockings(job: Job, schedule: Mapping[str, Any]) -> list[Blocking]:
    """The fastest few blockings that fit and keep the contract."""
    best, too_large = _search(job, schedule, KEPT)
    if best:
        return best
    if not too_large:
        raise CompileError(
            f"no blocking with the schedule {dict(schedule)} keeps a sum of {job.k * TILE} terms within its bound",
            hint='Leave out block_k and split_k, or use precision="fast".',
        )
    memory = min((candidate.memory(job) for candidate in too_large), key=lambda parts: sum(parts.values()))
    breakdown = ", ".join(f"{name} {size:,}" for name, size in memory.items() if size)
    raise CompileError(
        f"the product's blocks need {sum(memory.values()):,} bytes of L1 and room for results, "
        f"but a core has {job.l1_bytes:,}: {breakdown}",
        hint="Choose a smaller block_m, block_n, block_k or depth, or leave them out.",
    )


def _search(job: Job, schedule: Mapping[str, Any], kept: int) -> tuple[list[Blocking], list[Blocking]]:
    """The fastest blockings, and those that were too large."""
    best: list[Blocking] = []
    too_large: list[Blocking] = []
    floors = {outline: _floor(job, outline) for outline in _outlines(job, schedule)}
    for tried, outline in enumerate(sorted(floors, key=floors.__getitem__)):
        if len(best) == kept and (floors[outline] > best[0].cycles or (kept == 1 and tried > QUICK_OUTLINES)):
            break
        for candidate in dict.fromkeys(_steppings(job, outline, schedule)):
            if _is_accurate(job, candidate):
                priced = _priced(job, candidate)
                (best if priced else too_large).append(priced or candidate)
        best = sorted(best, key=lambda blocking: blocking.cycles)[:kept]
    return best, too_large


def _outlines(job: Job, schedule: Mapping[str, Any]) -> Iterator[Blocking]:
    """Ways to share the result and K among cores."""

    def sides(key: str, tiles: int, cores: int) -> list[int]:
        return [min(schedule[key] // TILE, tiles)] if key in schedule else _block_sides(tiles, cores)

    groups = combinations(*map(_group_sides, job.grid, (job.n, job.m)))
    least_splits = _least_splits(job)
    for columns, rows in [tuple(map(min, schedule["grid"], job.grid))] if "grid" in schedule else groups:
        for height, width in combinations(sides("block_m", job.m, rows), sides("block_n", job.n, columns)):
            spare = prod(job.grid) // (job.slabs * ceil_div(job.m, height) * ceil_div(job.n, width))
            counts: Sequence[int] = [job.splits or min(schedule.get("split_k", least_splits), job.k)]
            if job.splits is None and "split_k" not in schedule:
                most = min(spare, job.k // 2 if job.on_fpu else job.k)
                more = {count for count in (2, 4, 8, 16, 32, spare, most) if least_splits < count <= most}
                counts = [least_splits, *sorted(more)]
            yield from (Blocking((columns, rows), height, width, splits) for splits in counts)


def _group_sides(cores: int, tiles: int) -> list[int]:
    return sorted({min(cores // groups, tiles) for groups in (1, 2, 3, 4, cores) if groups <= cores})


def _block_sides(tiles: int, cores: int) -> list[int]:
    """Sides that share `tiles` out evenly, in a few rounds or in many; odd ones grow to suit a sub-block."""
    share = ceil_div(tiles, cores)
    sides = {ceil_div(share, ceil_div(share, most)) for most in BLOCK_SIDES}
    return sorted(sides | {side + 1 for side in sides if side % 2 and side > 1})


def _least_splits(job: Job) -> int:
    """That keep the contract with blocks of a depth that always fits."""
    splits, depth = 1, 8 if job.on_fpu else 4
    while job.on_fpu or splits < SFPU_SPLITS:
        if _is_accurate(job, Blocking((1, 1), 1, 1, splits, depth, ceil_div(job.k, depth * splits) + 1, grouped=True)):
            break
        splits += ceil_div(splits, 4)
    return splits


def _steppings(job: Job, outline: Blocking, schedule: Mapping[str, Any]) -> Iterator[Blocking]:
    """Ways to go along K. No step may be empty."""
    depth, least_depth = ceil_div(job.k, outline.splits), job.k // outline.splits
    usual, rings = (BLOCK_DEPTHS, RINGS) if job.on_fpu else (SFPU_DEPTHS, SFPU_RINGS)
    depths = [schedule["block_k"] // TILE] if "block_k" in schedule else usual
    for most, ring in combinations(depths, [max(schedule["depth"], 2)] if "depth" in schedule else rings):
        unit = ring if job.closes else 1
        steps = min(ceil_div(depth, most * unit), least_depth // unit) * unit if most < depth else 0
        steps = steps or 1
        stepping = replace(outline, block_k=ceil_div(depth, steps), steps=steps, ring=ring)
        yield stepping if job.on_fpu or _is_accurate(job, stepping) else replace(stepping, grouped=True)


def _is_accurate(job: Job, blocking: Blocking) -> bool:
    if job.fidelity is None:
        terms = min(blocking.block_k * TILE, job.product.k)
        return accuracy.chain_error(terms, blocking.grouped, blocking.steps + blocking.splits) <= accuracy.FLOAT32_BOUND
    if not job.guarded or job.k * TILE > accuracy.PROMISED_TERMS:
        return True
    sizes = blocking.block_k, blocking.steps, blocking.closing_steps(job), blocking.splits
    if job.measures:
        sizes = blocking.block_k, 1, 0, blocking.steps + blocking.splits
    return accuracy.fpu_error(job.fidelity, *sizes, job.offset or job.measures) <= accuracy.BFLOAT16_BOUND


def _floor(job: Job, outline: Blocking) -> float:
    """Cycles that no blocking with this outline can beat."""
    rates = RATES[job.chip.name]
    products = outline.rounds(job) * outline.block_m * outline.block_n * job.k / outline.splits
    traffic = outline.read_bytes(job) / rates.dram_read + outline.written_bytes(job) / rates.dram_write
    if job.fidelity is None:
        screening = outline.rounds(job) * outline.block_m * outline.block_n * rates.wide_screen * job.mends
        return max(products * _sfpu_product(job, outline.block_n, grouped=False), traffic) + screening
    m, n = outline.block_m, outline.block_n
    _, cycles = _best_sub_block(rates, job.fidelity, job.left_bytes, job.right_bytes, m, n, 8)
    guard = (rates.square * job.guarded + rates.measure * job.measures) * (m + n) / (m * n)
    return max(products * ((job.passes + job.measures) * cycles + guard), traffic)


def _sfpu_product(job: Job, block_n: int, grouped: bool) -> float:
    """Cycles for two tiles, on average. Few of the tiles that might need mending do."""
    product, width = job.product, block_n / ceil_div(block_n, SFPU_WIDTH)
    rows, terms, columns = (
        ceil_div(size, unit) * unit / tiles
        for size, unit, tiles in ((product.m, 8, job.m), (product.k, 4, job.k), (product.n, 16, job.n))
    )
    return sfpu_cycles(rows, terms, columns * width, grouped) / width * (MENDED_SHARE if job.mends else 1)


def _priced(job: Job, blocking: Blocking) -> Blocking | None:
    """The blocking with its sub-blocks and cycles filled in, or None if it does not fit."""
    free, out_bytes = job.l1_bytes - sum(blocking.memory(job).values()), blocking.out_bytes(job)
    if free < 16 * out_bytes:
        return None
    rates, m, n, steps = RATES[job.chip.name], blocking.block_m, blocking.block_n, blocking.steps
    depth, closing = job.k / (blocking.splits * steps), blocking.closing_steps(job)
    finish_slots = max(job.finish_slots * blocking.finishes(job), job.offset)
    finish = job.finish_cycles * blocking.finishes(job) + rates.copy * blocking.has_partial_sums(job)
    if job.fidelity is None:
        step = depth * _sfpu_product(job, n, blocking.grouped) + (rates.pack_adding + rates.copy) * (not job.mends)
        last = finish + out_bytes / rates.pack_bytes + rates.wide_screen * job.mends
        blocking = _with_out_buffers(job, replace(blocking, full_sync=True), free)
        return replace(blocking, cycles=_total_cycles(job, blocking, m * n * step + rates.step, *[m * n * last] * 2))
    guard = ((m + n) * depth * (rates.square + rates.measure * job.measures) + rates.verdict) * job.guarded
    options = []
    for full_sync in (False, True):
        slots, overlap = 8 if full_sync else 4, sum if full_sync else max
        sizes = (rates, job.fidelity, job.left_bytes, job.right_bytes, m, n)
        sub_block, cycles = _best_sub_block(*sizes, slots // 2 if job.measures else slots)
        cycles, extra = (2 * cycles, rates.own_offset) if job.measures else (cycles, rates.restart * job.offset)
        last_sub_block, last_cycles = _best_sub_block(*sizes, slots - finish_slots)
        shallow, share = divmod(depth, 1)  # steps differ in depth by one
        step = sum(
            weight * overlap((tiles * cycles + extra, rates.pack_adding))
            for tiles, weight in ((shallow, 1 - share), (shallow + 1, share))
        )
        last, final = (
            overlap((count * depth * last_cycles + finish, out_bytes / rates.pack_bytes))
            for count in (job.closes, closing)
        )
        options.append(
            ((job.passes * steps - closing) * step + final, (step, last, final), sub_block, last_sub_block, full_sync)
        )
    _, times, sub_block, last_sub_block, full_sync = min(options)
    blocking = replace(blocking, sub_block=sub_block, last_sub_block=last_sub_block, full_sync=full_sync)
    blocking = _with_out_buffers(job, blocking, free)
    spans = (
        m * n * time + rates.step + guard * count for time, count in zip(times, (1, job.closes, closing), strict=True)
    )
    return replace(blocking, cycles=_total_cycles(job, blocking, *spans))


def _with_out_buffers(job: Job, blocking: Blocking, free: int) -> Blocking:
    """Results take the L1 that is left. If the reader helps to write them, it has two pieces and a token of that."""
    pages = prod(blocking.last_sub_block)
    pieces = free // (pages * blocking.out_bytes(job))
    shares = pieces > 3 and blocking.written_bytes(job) >= SHARED_WRITE_BYTES
    out_pages = min(blocking.block_m * blocking.block_n, (pieces - 3 * shares) * pages)
    return replace(blocking, out_pages=out_pages, shares_writes=RATES[job.chip.name].reader_writes * shares)


@lru_cache(maxsize=4096)
def _best_sub_block(
    rates: Rates, fidelity: str, left_bytes: int, right_bytes: int, m: int, n: int, slots: int
) -> tuple[tuple[int, int], float]:
    """The shape in DST that divides a block, and its cycles for a product of two tiles."""
    shapes = [(r, c) for r in range(1, slots + 1) for c in range(1, slots // r + 1) if m % r == 0 and n % c == 0]
    cycles = {shape: rates.product(fidelity, *shape, left_bytes, right_bytes) for shape in shapes}
    best = min(shapes, key=lambda shape: (cycles[shape], shape[0] + shape[1]))
    return best, cycles[best]


def _total_cycles(job: Job, blocking: Blocking, step: float, last_step: float, closing: float) -> float:
    """The first blocks arrive; arithmetic and traffic then overlap; the last results leave during the closing steps."""
    rates, (columns, rows), steps = RATES[job.chip.name], blocking.group, job.passes * blocking.steps
    rounds, tiles = blocking.rounds(job), blocking.block_m * blocking.block_n

    left = rates.feed(blocking.block_m * blocking.block_k, job.left_bytes, shared=columns > 1)
    right = rates.feed(blocking.block_n * blocking.block_k, job.right_bytes, shared=rows > 1)
    feed = max(left, right) if columns > 1 and rows > 1 else left + right
    reading = max(blocking.read_bytes(job) / rates.dram_read, rounds * steps * feed)
    one_core = tiles * blocking.out_bytes(job) / rates.link_bytes
    write = max(blocking.written_bytes(job) / rates.dram_write / rounds, one_core)  # of one round

    item = (steps - job.closes) * step + max(last_step, (1 - blocking.out_pages / tiles) * write)
    arithmetic = reading / (rounds * steps) + (rounds - 1) * item + (steps - blocking.closing_steps(job)) * step
    traffic = reading + (rounds - 1) * write * rates.interleaving
    # Two resources that are nearly as busy as each other get in each other's way, the more so with a short ring.
    cycles = feed + overlapped(arithmetic, traffic, 4 * blocking.ring) + overlapped(closing, write, 3)
    if not blocking.finishes(job):
        cycles += rates.phase + 2 * blocking.written_bytes(job) / rates.dram_read
    return cycles
