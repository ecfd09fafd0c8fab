"""Products on the SFPU, which keeps all 32 bits: float32, integers, and anything with too few rows for the FPU.

One operand is a set of *vectors* and the other a *matrix*, both with K along their rows. Each core takes some
bands of vectors, every `lanes`-th row of the matrix's tiles, and one part of K. A matrix that only one band meets is
read once, so the time is DRAM's: the host then lays it out with each core's tiles in the bank beside that core.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from accelc.backends.tensix.chips import FORMATS, Chip, Core
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.code import code, compute_headers
from accelc.backends.tensix.matmul.epilogue import Side
from accelc.backends.tensix.matmul.pagewise import SUM_FORMATS, add_pagewise, parts_tensor
from accelc.backends.tensix.matmul.placement import cores_by_bank
from accelc.backends.tensix.matmul.product import DOT_CYCLES, Product, slab_in, swap_last
from accelc.backends.tensix.matmul.rates import RATES
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import TILE_COORDINATES, Claim, Context, Need, Operand
from accelc.backends.tensix.plan.index import Index, variable
from accelc.backends.tensix.plan.layout import FACE, TILE, Layout, Tensor, ceil_div, default_format
from accelc.backends.tensix.plan.phase import Phase, source_comment
from accelc.errors import Location
from accelc.ir import Op, Value, ops
from accelc.ir.types import BFLOAT16, FLOATS

BLOCK = 3  # tiles of the matrix that are read together
CHUNK = 45  # tiles that DST sums before it starts afresh; a multiple of BLOCK
UNCHUNKED = 90  # up to this depth one sum is short enough
MAX_ROWS = dst.FULL_SLOTS - 2  # a band's sums share DST with a tile of each operand
PREFETCH_BYTES = 512 * 1024  # of the matrix, that a core can hold before the vectors are ready
SWAP_GAIN = 1.25  # what exchanging the operands must save, to pay for transposing the result


@dataclass(frozen=True)
class Job:
    slabs: int
    rows: int  # vectors in a slab
    k: int  # tiles
    n: int
    matrix_bytes: int  # of a tile
    exact: bool  # integers, whose sums may be of any length


@dataclass(frozen=True)
class Sharing:
    rows: int  # vectors in a band
    row_lanes: int
    lanes: int
    splits: int
    banked: bool = False  # whether each core's tiles lie in one bank

    def bands(self, job: Job) -> int:
        return job.slabs * ceil_div(job.rows, self.rows)

    def places(self, job: Job) -> dict[int, tuple[int, int, int]]:
        """Each busy core's row lane, lane and split, by a number that is its bank's modulo the banks."""
        return {
            (row_lane * self.lanes + lane) * self.splits + split: (row_lane, lane, split)
            for row_lane in range(self.row_lanes)
            for lane in range(min(self.lanes, job.n))
            for split in range(self.splits)
        }


class RowPlace(NamedTuple):
    """C++ for where 32 elements of a row lie: the first 16 at `offset` bytes, the others `gap` bytes further."""

    page: str
    offset: str
    gap: int


def claim_dots(op: Op, left: Value, right: Value, context: Context) -> Claim:
    product = Product.of(left.shape, right.shape)
    swapped = Product.of(swap_last(right.shape), swap_last(left.shape))
    rank = len(left.shape)
    transposing = (*range(rank - 2), rank - 1, rank - 2)
    if swapped.dots * SWAP_GAIN < product.dots:
        product, vectors, matrix, axes, matrix_axes = swapped, right, left, transposing, None
    else:
        vectors, matrix, axes, matrix_axes = left, right, None, transposing
    if product.m == prod(product.left_batch) == 1:  # one vector meets every slab, as if they were one matrix
        product = Product(1, product.k, product.slabs * product.n)

    fixed, matrix_format = context.peek(matrix)
    _, k, n = product.tiles
    job = Job(product.slabs, product.m, k, n, FORMATS[matrix_format].tile_bytes, left.dtype not in FLOATS)
    single = product.slabs == product.m == 1
    plan = best_sharing(job, context.chip, len(context.cores), may_bank=single and _is_stored(matrix))
    places = plan.places(job)
    by_bank = cores_by_bank(context.chip, tuple(context.cores))
    cores = {by_bank[number]: place for number, place in places.items()}
    if plan.banked:
        context.reserve(cores)

    matrix_layout = Layout((prod(product.right_batch), product.n, product.k), matrix_axes)
    if plan.banked and fixed is None:
        turns, depth = ceil_div(n, plan.lanes), ceil_div(k, plan.splits)
        padded = (1, turns * plan.lanes * TILE, plan.splits * depth * TILE)
        pages = (turns, plan.lanes * plan.splits, depth), (0, 2, 1)
        matrix_layout = replace(matrix_layout, padded=padded, pages=pages)
    # The vectors are fetched 16 elements at a time, which is too little for a DRAM read of bfloat16.
    wide_format = default_format(left.dtype) if job.exact else "float32"
    ragged = product.k % TILE != 0
    needs = [
        Need(vectors, Layout((prod(product.left_batch), product.m, product.k), axes, single), wide_format, ragged),
        Need(matrix, matrix_layout, zero_padding=ragged, transposed_ok=True),
    ]

    def build(context: Context, operands: list[Operand]) -> None:
        layout = Layout((product.slabs, product.m, product.n), axes, single)
        out = context.output(op.result, layout, default_format(op.result.dtype))
        parts = out if plan.splits == 1 else parts_tensor(context, "parts", layout, plan.splits, out, wide_format)
        context.add(_phase(op.location, product, job, plan, cores, operands[0], operands[1], parts))
        if plan.splits > 1:
            source = Side("parts", parts, parts.page(f"part * {job.slabs} + slab", "row", "column"))
            add_pagewise(context, "dots_sum", op.location, source, plan.splits, out, dst.Section())

    return Claim([op.result], needs, build, "dots")


def _is_stored(value: Value) -> bool:
    """Whether the value is a view of an array that the host lays out."""
    while value.kind in ops.VIEWS:
        value = value.operands[0]
    return value.kind in ("parameter", "constant")


def best_sharing(job: Job, chip: Chip, cores: int, may_bank: bool) -> Sharing:
    candidates = list(_sharings(job, chip, cores, may_bank))
    accurate = [plan for plan in candidates if _is_accurate(job, plan)]
    return min(accurate or candidates, key=lambda plan: _cycles(job, plan, chip))


def _sharings(job: Job, chip: Chip, cores: int, may_bank: bool) -> Iterator[Sharing]:
    """Splits come first, so that one too few cores for the contract's longest sums never goes unnoticed."""
    counts = {ceil_div(job.k, ceil_div(job.k, most)) for most in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32) if most <= cores}
    for splits in sorted(counts):
        for rows in sorted({min(job.rows, most) for most in (1, 2, 3, 4, MAX_ROWS)}):
            bands = job.slabs * ceil_div(job.rows, rows)
            for lanes in range(1, cores // splits + 1):
                if lanes <= job.n:
                    yield Sharing(rows, min(bands, cores // (lanes * splits)), lanes, splits)
                if may_bank and lanes * splits % chip.dram_banks == 0:
                    yield Sharing(rows, 1, lanes, splits, banked=True)


def _chunk(depth: int, exact: bool) -> int:
    return depth if exact or depth <= UNCHUNKED else CHUNK


def _is_accurate(job: Job, plan: Sharing) -> bool:
    depth = ceil_div(min(job.k, accuracy.PROMISED_TERMS // TILE), plan.splits)
    chunk = _chunk(depth, job.exact)
    return job.exact or accuracy.sfpu_error(chunk, ceil_div(depth, chunk), plan.splits) <= accuracy.FLOAT32_BOUND


def _cycles(job: Job, plan: Sharing, chip: Chip) -> float:
    rates, depth = RATES[chip.name], ceil_div(job.k, plan.splits)
    jobs = ceil_div(plan.bands(job), plan.row_lanes) * ceil_div(job.n, plan.lanes)
    arithmetic = jobs * (plan.rows * (depth + 1) * DOT_CYCLES + depth * rates.copy)
    if plan.banked:
        tiles: Counter[int] = Counter()
        for number, (_, lane, split) in plan.places(job).items():
            tiles[number % chip.dram_banks] += ceil_div(job.n - lane, plan.lanes) * min(depth, job.k - split * depth)
        reading = max(tiles.values()) * job.matrix_bytes / rates.bank_read
    else:
        reading = plan.bands(job) * job.n * job.k * job.matrix_bytes / rates.dram_read
    summing = 0.0
    if plan.splits > 1:
        pages = job.slabs * ceil_div(job.rows, TILE) * ceil_div(job.n, TILE if job.rows == 1 else 1)
        summing = rates.phase + ceil_div(pages, len(chip.cores)) * plan.splits * DOT_CYCLES
    return max(arithmetic, reading) + 0.1 * min(arithmetic, reading) + summing


def _page(operand: Operand, *position: Index) -> Index:
    return operand.page_index.substitute(dict(zip(TILE_COORDINATES, position, strict=True)))


def _row_place(operand: Operand, slab: Index, tile_column: Index) -> RowPlace:
    layout, size = operand.layout, operand.tensor.element_bytes
    row, column = variable("row", layout.fold[1]), tile_column * TILE
    page = _page(operand, slab, row // layout.tile[0], column // layout.tile[1])
    gap = layout.offset(Index(), Index.of(FACE)).constant
    return RowPlace(str(page), str(layout.offset(row, column) * size), gap * size)


def _phase(
    location: Location | None,
    product: Product,
    job: Job,
    plan: Sharing,
    cores: dict[Core, tuple[int, int, int]],
    vectors: Operand,
    matrix: Operand,
    out: Tensor,
) -> Phase:
    phase = Phase("dots", list(cores), [location], full_sync=plan.rows + 2 > dst.HALF_SLOTS)
    for number, argument in enumerate(("row_lane", "lane", "split")):
        phase.argument(argument, {core: place[number] for core, place in cores.items()})
    phase.reads("vectors", vectors.tensor)
    phase.reads("matrix", matrix.tensor)
    phase.writes("out", out)
    depth, wide_format = ceil_div(job.k, plan.splits), vectors.tensor.format
    chunk, row_block = _chunk(depth, job.exact), BLOCK if plan.rows <= 2 else 1
    blocks = PREFETCH_BYTES // (BLOCK * matrix.tensor.tile_bytes) if plan.banked else 3
    pool = "prefetched" if plan.banked else ""
    phase.buffer("cb_matrix", matrix.tensor.format, blocks * BLOCK, BLOCK, to_dest=True, pool=pool)
    phase.buffer("cb_rows", wide_format, 3 * plan.rows * row_block, plan.rows * row_block, "writer", to_dest=True)
    phase.buffer("cb_dots", out.format, 2 * plan.rows, plan.rows, "compute", "writer")
    if depth > chunk:
        phase.buffer("cb_sums", wide_format, plan.rows, plan.rows, "compute", "compute", to_dest=True)

    split, slab = variable("split", plan.splits), variable("slab", job.slabs)
    k = split * depth + variable("k", depth)
    column = variable("turn", ceil_div(job.n, plan.lanes)) * plan.lanes + variable("lane", plan.lanes)
    vector_slab, matrix_slab = (
        variable(slab_in(own, product.batch), prod(own)) for own in (product.left_batch, product.right_batch)
    )
    written = Operand(out, out.layout, out.layout.page(*map(variable, TILE_COORDINATES, out.layout.grid)))
    values: dict[str, object] = {
        "job": replace(job, matrix_bytes=matrix.tensor.tile_bytes),
        "plan": plan,
        "bands": plan.bands(job),
        "split_depth": depth,
        "chunk": chunk,
        "block": BLOCK,
        "row_block": row_block,
        "load": "transpose" if matrix.transposed else "copy",
        "mixed": matrix.tensor.format != wide_format,
        "sum_format": SUM_FORMATS.get(wide_format, "Float32"),
        "rounds_to_bfloat16": out.dtype == BFLOAT16 and out.format == "bfloat16",
        "matrix_page": _page(matrix, matrix_slab, column, k),
        "vector_row": _row_place(vectors, vector_slab, k),
        "out_row": _row_place(written, split * job.slabs + slab, column),
        "out": out,
        "comment": source_comment(location),
    }
    headers = ["bcast", "compute_kernel_api", "transpose", "transpose_dest", "eltwise_unary/fill"]
    floats = ["eltwise_binary_sfpu", "eltwise_unary/addcmul", "eltwise_unary/typecast"]
    headers += ["add_int_sfpu", "mul_int_sfpu"] if job.exact else floats
    phase.reader = code("dots_reader", values, waits=not matrix.tensor.read_only)
    phase.compute = code("dots_compute", values, compute_headers(*headers))
    phase.writer = code("dots_writer", values)
    phase.notes |= {"rows": plan.rows, "lanes": plan.lanes, "split_k": plan.splits, "banked": plan.banked}
    return phase
