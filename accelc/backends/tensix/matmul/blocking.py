"""Choosing how the FPU kernel cuts a product into blocks, by a model of its cycles.

The cores form equal rectangular groups. A group takes one *item* at a time: a slab, a part of K and one block of
the result for each of its cores. In each *step* along K, one core of every row multicasts a block of the left
operand, and one core of every column a block of the right.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product as combinations
from typing import Any

from accelc.backends.tensix.chips import FORMATS, Chip
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.rates import RATES, Rates
from accelc.backends.tensix.plan.layout import TILE, ceil_div
from accelc.errors import CompileError

MAX_BLOCK = 24  # tiles along a side of a core's block, unless a schedule asks for more
BLOCK_DEPTHS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 32)
DEPTH = 2  # blocks in an operand's buffer
PARTIAL_BYTES = FORMATS["float32"].tile_bytes


@dataclass(frozen=True)
class Job:
    """What the choice depends on. Sizes are in tiles."""

    chip: Chip
    grid: tuple[int, int]
    l1_bytes: int
    slabs: int
    m: int
    k: int
    n: int
    left_bytes: int  # of a tile
    right_bytes: int
    out_bytes: int
    fidelity: str
    strict: bool = False
    offset: bool = False  # sums start from an offset, which keeps them positive
    splits: int | None = None  # where another phase has fixed them
    side_bytes: tuple[tuple[int, bool, bool], ...] = ()  # the epilogue's inputs: a tile, varies by row, by column
    finish_slots: int = 0  # that the epilogue needs beside the results
    finish_cycles: int = 0  # a tile


@dataclass(frozen=True)
class Blocking:
    group: tuple[int, int]  # columns and rows of cores
    block_m: int
    block_n: int
    block_k: int
    splits: int
    sub_block: tuple[int, int] = (1, 1)  # rows and columns of tiles in DST
    last_sub_block: tuple[int, int] = (1, 1)  # in the last step, which leaves room for the epilogue
    full_sync: bool = False
    out_pages: int = 0
    cycles: float = 0

    def steps(self, job: Job) -> int:
        return ceil_div(ceil_div(job.k, self.splits), self.block_k)

    def panels(self, job: Job) -> tuple[int, int]:
        """How many times a group's blocks fit down and across a slab."""
        return ceil_div(job.m, self.block_m * self.group[1]), ceil_div(job.n, self.block_n * self.group[0])

    def items(self, job: Job) -> int:
        down, across = self.panels(job)
        return self.splits * job.slabs * down * across

    def groups(self, job: Job) -> int:
        return min(self.items(job), (job.grid[0] // self.group[0]) * (job.grid[1] // self.group[1]))

    def out_bytes(self, job: Job) -> int:
        return PARTIAL_BYTES if self.splits > 1 and job.splits is None else job.out_bytes

    def staging_bytes(self, job: Job) -> int:
        """Of the largest block that a core multicasts."""
        left = self.block_m * job.left_bytes * (self.group[0] > 1)
        right = self.block_n * job.right_bytes * (self.group[1] > 1)
        return self.block_k * max(left, right)

    def memory(self, job: Job) -> dict[str, int]:
        """Bytes of L1, but for the result's buffer, which takes what is left."""
        m, n, k = self.block_m, self.block_n, self.block_k
        sides = sum(size * (m if by_row else 1) * (n if by_column else 1) for size, by_row, by_column in job.side_bytes)
        return {
            "left operand": DEPTH * m * k * job.left_bytes,
            "right operand": DEPTH * n * k * job.right_bytes,
            "multicast staging": 2 * self.staging_bytes(job) + 2 * PARTIAL_BYTES,
            "partial sums": m * n * PARTIAL_BYTES * (self.steps(job) > 1 or job.offset),
            "epilogue inputs": sides + m * n * FORMATS["bfloat16"].tile_bytes * job.offset,
        }

    def schedule(self) -> dict[str, Any]:
        sizes = {"block_m": self.block_m, "block_n": self.block_n, "block_k": self.block_k}
        return {**{key: tiles * TILE for key, tiles in sizes.items()}, "grid": self.group, "split_k": self.splits}


def ranked_blockings(job: Job, schedule: Mapping[str, Any]) -> list[Blocking]:
    """The blockings that fit and keep the contract, fastest first."""
    candidates = list(dict.fromkeys(_candidates(job, schedule)))
    accurate = [candidate for candidate in candidates if _is_accurate(job, candidate)]
    fitting = [priced for candidate in accurate if (priced := _priced(job, candidate))]
    if fitting:
        return sorted(fitting, key=lambda blocking: blocking.cycles)
    if not accurate:
        raise CompileError(
            f"no blocking with the schedule {dict(schedule)} keeps a sum of {job.k * TILE} terms within its bound",
            hint='Leave out block_k and split_k, or use precision="fast".',
        )
    memory = min((candidate.memory(job) for candidate in accurate), key=lambda parts: sum(parts.values()))
    breakdown = ", ".join(f"{name} {size:,}" for name, size in memory.items() if size)
    raise CompileError(
        f"the product's blocks need {sum(memory.values()):,} bytes of L1 and room for results, "
        f"but a core has {job.l1_bytes:,}: {breakdown}",
        hint="Choose a smaller block_m, block_n or block_k, or leave them out.",
    )


def _candidates(job: Job, schedule: Mapping[str, Any]) -> Iterator[Blocking]:
    pinned = {key: schedule[key] // TILE for key in ("block_m", "block_n", "block_k") if key in schedule}
    groups = (
        [tuple(schedule["grid"])] if "grid" in schedule else combinations(*map(_group_sides, job.grid, (job.n, job.m)))
    )
    cores = job.grid[0] * job.grid[1]
    for columns, rows in groups:
        heights = [min(pinned["block_m"], job.m)] if "block_m" in pinned else _block_sides(job.m, rows)
        widths = [min(pinned["block_n"], job.n)] if "block_n" in pinned else _block_sides(job.n, columns)
        for height, width in combinations(heights, widths):
            busy = job.slabs * ceil_div(job.m, height) * ceil_div(job.n, width)
            for splits in _split_counts(job, schedule, cores // busy):
                depth = ceil_div(job.k, splits)
                for block_k in [pinned["block_k"]] if "block_k" in pinned else BLOCK_DEPTHS:
                    steps = min(ceil_div(depth, block_k), job.k // splits)  # no step may be empty
                    yield Blocking((columns, rows), height, width, ceil_div(depth, steps), splits)


def _group_sides(cores: int, tiles: int) -> list[int]:
    return sorted({min(cores // groups, tiles) for groups in (1, 2, 3, 4, cores) if groups <= cores})


def _block_sides(tiles: int, cores: int) -> list[int]:
    """Sides that share `tiles` out evenly, in a few rounds or in many; odd ones grow to suit a sub-block."""
    share = ceil_div(tiles, cores)
    sides = {ceil_div(share, ceil_div(share, most)) for most in (1, 2, 4, 6, 8, 12, 16, MAX_BLOCK)}
    return sorted(sides | {side + 1 for side in sides if side % 2 and side > 1})


def _split_counts(job: Job, schedule: Mapping[str, Any], spare: int) -> Sequence[int]:
    if job.splits is not None or "split_k" in schedule:
        return [job.splits or min(schedule["split_k"], job.k)]
    least = 1
    while least * 2 <= job.k and not _is_accurate(job, Blocking((1, 1), 1, 1, min(8, job.k // least), least)):
        least += ceil_div(least, 4)
    return sorted({least, *(count for count in (2, 4, 8, 16, 32, spare) if least < count <= min(spare, job.k // 2))})


def _is_accurate(job: Job, blocking: Blocking) -> bool:
    if not job.strict or job.k * TILE > accuracy.PROMISED_TERMS:
        return True
    error = accuracy.fpu_error(job.fidelity, blocking.block_k, blocking.steps(job), blocking.splits, job.offset)
    return error <= accuracy.BFLOAT16_BOUND


def _priced(job: Job, blocking: Blocking) -> Blocking | None:
    """The blocking with its sub-blocks and cycles filled in, or None if it does not fit."""
    free = job.l1_bytes - sum(blocking.memory(job).values())
    out_bytes = blocking.out_bytes(job)
    if free < 8 * out_bytes:
        return None
    rates, m, n, steps = RATES[job.chip.name], blocking.block_m, blocking.block_n, blocking.steps(job)
    depth = job.k / (blocking.splits * steps)
    finish_slots = max(job.finish_slots if blocking.splits == 1 or job.splits else 0, int(job.offset))
    options = []
    for full_sync in (False, True):
        slots = 8 if full_sync else 4
        if slots > finish_slots:
            sizes = (rates, job.fidelity, job.left_bytes, job.right_bytes, m, n)
            sub_block, cycles = _best_sub_block(*sizes, slots)
            last_sub_block, last_cycles = _best_sub_block(*sizes, slots - finish_slots)
            overlap = sum if full_sync else max
            step = overlap((depth * cycles + rates.copy * job.offset, rates.pack_adding))
            finish = rates.copy * (steps > 1) + job.finish_cycles
            last = overlap((depth * last_cycles + finish, out_bytes / rates.pack_bytes))
            options.append(((steps - 1) * step + last, step, last, sub_block, last_sub_block, full_sync))
    _, step, last, sub_block, last_sub_block, full_sync = min(options)
    group_pages = last_sub_block[0] * last_sub_block[1]
    out_pages = min(m * n, free // out_bytes // group_pages * group_pages)
    blocking = replace(
        blocking, sub_block=sub_block, last_sub_block=last_sub_block, full_sync=full_sync, out_pages=out_pages
    )
    return replace(blocking, cycles=_total_cycles(job, blocking, m * n * step, m * n * last, depth))


@lru_cache(maxsize=4096)
def _best_sub_block(
    rates: Rates, fidelity: str, left_bytes: int, right_bytes: int, m: int, n: int, slots: int
) -> tuple[tuple[int, int], float]:
    """The shape in DST that divides a block, and its cycles for a product of two tiles."""
    shapes = [(r, c) for r in range(1, slots + 1) for c in range(1, slots // r + 1) if m % r == 0 and n % c == 0]
    cycles = {shape: rates.product(fidelity, *shape, left_bytes, right_bytes) for shape in shapes}
    best = min(shapes, key=lambda shape: (cycles[shape], -shape[0] * shape[1]))
    return best, cycles[best]


def _total_cycles(job: Job, blocking: Blocking, step: float, last_step: float, depth: float) -> float:
    """The first blocks arrive; arithmetic, multicasts and DRAM then overlap; the last results leave."""
    rates, (columns, rows) = RATES[job.chip.name], blocking.group
    steps, groups, items = blocking.steps(job), blocking.groups(job), blocking.items(job)
    down, across = blocking.panels(job)
    rounds = ceil_div(items, groups)

    left = rates.feed(blocking.block_m * depth, job.left_bytes, shared=columns > 1)
    right = rates.feed(blocking.block_n * depth, job.right_bytes, shared=rows > 1)
    feed = max(left, right) if columns > 1 and rows > 1 else left + right
    read_bytes = job.slabs * job.k * (job.m * job.left_bytes * across + job.n * job.right_bytes * down)
    reading = max(read_bytes / rates.dram_read, rounds * steps * feed)
    written_bytes = blocking.splits * job.slabs * job.m * job.n * blocking.out_bytes(job)
    one_core = rounds * blocking.block_m * blocking.block_n * blocking.out_bytes(job) / rates.link_bytes
    writing = max(written_bytes / rates.dram_write, one_core)

    first_read, last_write = reading / (rounds * steps), writing / rounds
    unbuffered = 1 - blocking.out_pages / (blocking.block_m * blocking.block_n)
    item = (steps - 1) * step + max(last_step, unbuffered * last_write)
    arithmetic = rounds * item - max(last_step, unbuffered * last_write)
    traffic = max(reading, (read_bytes + written_bytes * (1 - 1 / rounds)) / rates.dram_read) - first_read
    # Two resources that are nearly as busy as each other get in each other's way.
    middle = (arithmetic**6 + traffic**6) ** (1 / 6)
    cycles = first_read + feed + middle + max(last_step, last_write)
    if blocking.splits > 1 and job.splits is None:
        cycles += rates.phase + 2 * written_bytes / rates.dram_read
    return cycles
