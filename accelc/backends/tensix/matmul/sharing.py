"""Choosing how the SFPU kernel shares a product among cores, by a model of its cycles.

One operand is a set of *vectors* and the other a *matrix*, both with K along their rows. Vectors go in *bands*, and
the matrix's rows of tiles in *strips*. Each core takes every `row_lanes`-th band, every `lanes`-th strip, and one
of the `splits` parts of K.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product as combinations

from accelc.backends.tensix.chips import FORMATS, Chip
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.rates import RATES
from accelc.backends.tensix.plan.layout import TILE, ceil_div

BLOCK = 6  # tiles that are handed over together; a multiple of every strip's width
FEW_BLOCK = 4  # the same for few vectors, which meet two tiles of K at a time
CHUNK = 45  # tiles that are summed before the sum starts afresh
UNCHUNKED = 90  # up to this depth one sum is short enough
FEW_ROUNDINGS = 3  # more: four terms are added before each joins its sum, and the tree has only three levels
BAND_ROWS = (1, 2, 4, 8, 16)
INTEGER_BAND_ROWS = (1, 2, 4, 6)  # their sums stay in DST, beside a tile of each operand
FEW_BAND_ROWS = (1, 2, 3, 4)  # their sums share one tile, and so do the totals of two if K is long
STRIP_WIDTHS = (1, 2, 3)  # tiles that share half of DST with a vector
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
MAX_PARTS = 8  # of K, whose results the next phase can add as it reads them
STREAMED_TILES = 96  # from here on a matrix is worth fetching ahead
STREAMING_SHARE = 0.75  # of the cores; the rest are left to the small phases between products

MULTIPLY_CYCLES, LOAD_CYCLES, FINISH_CYCLES = 240, 100, 400  # a tile of the matrix; a vector; 32 sums
FEW_MULTIPLY_CYCLES, FEW_FINISH_CYCLES = 110, 500  # a tile with one vector; a band's sums
PART_CYCLES = 200  # for the phase that adds the parts of K, each
FIRST_READ_CYCLES = 350  # for each tile that must arrive before work starts
SWITCH_CYCLES = 100  # to a narrower matrix's format and back
WIDE_BYTES = FORMATS["float32"].tile_bytes


@dataclass(frozen=True)
class Job:
    slabs: int
    rows: int  # vectors in a slab
    k: int  # tiles
    n: int
    matrix_bytes: int  # of a tile
    integer: bool
    few: bool  # whether the vectors are floats in linear pages, whose sums can then stay in DST
    may_bank: bool  # whether the host lays the matrix out, and each of its tiles is read once
    parts: int = 1  # above 1, K comes in so many parts, whose results are not added up
    is_sum_free: bool = False  # whether the phase that reads the result could add the parts of K as it goes
    paired: bool = False  # each strip has a tile of each of two matrices, which `n` counts together


@dataclass(frozen=True)
class Sharing:
    rows: int  # vectors in a band
    width: int  # tiles in a strip
    row_lanes: int
    lanes: int
    splits: int
    banked: bool = False  # whether each core's tiles lie in the bank beside it

    @property
    def cores(self) -> int:
        return self.row_lanes * self.lanes * self.splits

    def bands(self, job: Job) -> int:
        return job.slabs * ceil_div(job.rows, self.rows)

    def strips(self, job: Job) -> int:
        return ceil_div(job.n, self.width)

    def turns(self, job: Job) -> int:
        """The most strips that one core takes."""
        return ceil_div(self.strips(job), self.lanes)

    def depth(self, job: Job) -> int:
        return ceil_div(job.k, self.splits)

    @property
    def span(self) -> int:
        """The tiles of K for which one page holds a band of few vectors."""
        return TILE // self.rows // 2 * 2

    def chunk(self, job: Job) -> int:
        """The tiles of K that one sum takes."""
        depth = self.depth(job)
        return depth if job.integer or depth <= UNCHUNKED else self.span if job.few else CHUNK

    def streams(self, job: Job) -> bool:
        """Whether the matrix only passes through, on cores that should be left to fetch it ahead of time."""
        return self.banked and job.rows == 1

    def places(self, job: Job) -> dict[int, tuple[int, int, int]]:
        """Each busy core's row lane, lane and split, by a number that is its bank's modulo the banks."""
        counts = self.row_lanes, min(self.lanes, self.strips(job)), self.splits
        return {
            (row_lane * self.lanes + lane) * self.splits + split: (row_lane, lane, split)
            for row_lane, lane, split in combinations(*map(range, counts))
        }


@lru_cache(maxsize=256)
def best_sharing(job: Job, chip: Chip, cores: int) -> Sharing:
    candidates = list(_sharings(job, chip, cores))
    candidates = [plan for plan in candidates if _is_accurate(job, plan)] or candidates
    if job.slabs * job.n * job.k >= STREAMED_TILES:
        streaming = [plan for plan in candidates if plan.streams(job) and plan.cores <= STREAMING_SHARE * cores]
        candidates = streaming or candidates
    return min(candidates, key=lambda plan: estimated_cycles(job, plan, chip))


def is_summed_by_reader(job: Job, plan: Sharing) -> bool:
    fits = plan.streams(job) and job.slabs == 1 and plan.splits <= MAX_PARTS and job.k % plan.splits == 0
    return fits and (job.is_sum_free or job.parts > 1)


def _sharings(job: Job, chip: Chip, cores: int) -> Iterator[Sharing]:
    split_counts = sorted({ceil_div(job.k, ceil_div(job.k, most)) for most in SPLITS if most <= cores})
    if job.parts > 1 or job.paired:
        split_counts = [job.parts]
    widths = (2,) if job.paired else STRIP_WIDTHS[: 1 if job.integer or job.few else job.n]
    band_rows = INTEGER_BAND_ROWS if job.integer else FEW_BAND_ROWS if job.few else BAND_ROWS
    heights = sorted({min(job.rows, most) for most in band_rows})
    for splits, rows, width in combinations(split_counts, heights, widths):
        if job.few and rows > 2 and ceil_div(job.k, splits) > UNCHUNKED:
            continue
        bands, strips = job.slabs * ceil_div(job.rows, rows), ceil_div(job.n, width)
        sharers = max(cores // splits, 1)
        for lanes in sorted({ceil_div(strips, ceil_div(strips, sharers // ways)) for ways in range(1, sharers + 1)}):
            yield Sharing(rows, width, min(bands, sharers // lanes), lanes, splits)
        for lanes in range(1, sharers // bands + 1) if job.may_bank and rows == job.rows else ():
            if bands * lanes * splits % chip.dram_banks == 0:
                yield Sharing(rows, width, bands, lanes, splits, banked=True)


def _is_accurate(job: Job, plan: Sharing) -> bool:
    depth = ceil_div(min(job.k, accuracy.PROMISED_TERMS // TILE), plan.splits)
    chunk = min(plan.chunk(job), depth)
    error = accuracy.sfpu_error(chunk + FEW_ROUNDINGS * job.few, ceil_div(depth, chunk), plan.splits)
    return job.integer or error <= accuracy.FLOAT32_BOUND


def estimated_cycles(job: Job, plan: Sharing, chip: Chip) -> float:
    rates, depth = RATES[chip.name], plan.depth(job)
    visits = ceil_div(plan.bands(job), plan.row_lanes) * plan.turns(job)
    loading = LOAD_CYCLES + SWITCH_CYCLES * (job.matrix_bytes != WIDE_BYTES)
    if job.few:
        tile = LOAD_CYCLES * job.matrix_bytes / WIDE_BYTES + plan.rows * FEW_MULTIPLY_CYCLES
        arithmetic = visits * (depth * plan.width * tile + ceil_div(depth, plan.span) * loading + FEW_FINISH_CYCLES)
    else:
        steps = depth * (loading + plan.width * MULTIPLY_CYCLES)
        arithmetic = visits * plan.rows * (steps + plan.width * FINISH_CYCLES)
    if plan.banked:
        tiles: Counter[int] = Counter()
        for number, (_, lane, split) in plan.places(job).items():
            strips = ceil_div(plan.strips(job) - lane, plan.lanes)
            tiles[number % chip.dram_banks] += strips * plan.width * min(depth, job.k - split * depth)
        reading = max(tiles.values()) * job.matrix_bytes / rates.bank_read
    else:
        reading = plan.bands(job) * job.n * job.k * job.matrix_bytes / rates.dram_read
        arithmetic += min(depth * plan.width, BLOCK) * FIRST_READ_CYCLES
    summing = 0.0
    if plan.splits > 1:
        pages = job.slabs * ceil_div(job.rows, TILE) * ceil_div(job.n, TILE if job.rows == 1 else 1)
        summing = ceil_div(pages, len(chip.cores)) * plan.splits * PART_CYCLES
        summing = summing / 2 if is_summed_by_reader(job, plan) else summing + rates.phase
    # Streamed weights may have arrived during earlier phases, and then only the arithmetic is waited for.
    exposed = 0.5 if plan.streams(job) else 0.1
    return max(arithmetic, reading) + exposed * min(arithmetic, reading) + summing
