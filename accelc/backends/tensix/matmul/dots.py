"""Products on the SFPU, which keeps all 32 bits: float32, integers, and anything with too few rows for the FPU.

`sharing` says who does what. A matrix that only one band meets is read once, so the time is DRAM's: the host then
lays it out with each core's tiles in the bank beside that core.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from accelc.backends.tensix.chips import FORMATS, Core
from accelc.backends.tensix.matmul.code import code, compute_headers
from accelc.backends.tensix.matmul.epilogue import Side
from accelc.backends.tensix.matmul.pagewise import SUM_FORMATS, add_copy, add_pagewise, parts_tensor, whole
from accelc.backends.tensix.matmul.product import Product, slab_in, swap_last
from accelc.backends.tensix.matmul.sharing import MAX_PARTS, Job, Sharing, best_sharing, chunk_of
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import TILE_COORDINATES, Claim, Context, Need, Operand
from accelc.backends.tensix.plan.index import Index, flatten, variable
from accelc.backends.tensix.plan.layout import FACE, TILE, Layout, Shape, Tensor, default_format
from accelc.backends.tensix.plan.phase import Phase, source_comment
from accelc.backends.tensix.plan.placement import cores_by_bank
from accelc.errors import Location
from accelc.ir import Op, Value, ops
from accelc.ir.types import BFLOAT16, FLOAT32, FLOATS

BLOCK = 6  # tiles that are read together; a multiple of every strip's width
FIRST_BLOCK = 2  # tiles' worth of a lone vector, which is awaited by every core at once
SHARED_PAGES = 32  # of vectors, that are worth a copy in L1
PREFETCH_BYTES = 768 * 1024  # of the matrix, that a core can hold before the vectors are ready
MAX_PART_TERMS = 1 << 15  # that one core may sum
SWAP_GAIN = 1.25  # what exchanging the operands must save, to pay for transposing the result


@dataclass(frozen=True)
class Dots:
    """A product as vectors against a matrix. If `swapped`, the left operand is the matrix."""

    product: Product
    vectors: Value
    matrix: Value
    swapped: bool
    parts: int = 1  # above 1, so many slabs lie side by side along K, and each keeps its own result

    @staticmethod
    def of(left: Value, right: Value, cores: int) -> "Dots":
        product = Product.of(left.shape, right.shape)
        other = Product.of(swap_last(right.shape), swap_last(left.shape))
        swapped = other.dots * SWAP_GAIN < product.dots
        product, vectors, matrix = (other, right, left) if swapped else (product, left, right)
        dots = Dots(product, vectors, matrix, swapped)
        if product.m == prod(product.left_batch) == 1:  # one vector meets every slab, as if they were one matrix
            return replace(dots, product=Product(1, product.k, product.slabs * product.n))
        is_plain = product.m == 1 and product.k % TILE == 0 and product.left_batch == product.right_batch
        if is_plain and product.slabs <= min(MAX_PARTS, cores) and product.k <= MAX_PART_TERMS and dots.is_stored:
            return replace(dots, product=Product(1, product.slabs * product.k, product.n), parts=product.slabs)
        return dots

    @property
    def is_stored(self) -> bool:
        """Whether the matrix is a view of an array that the host lays out."""
        source = self.matrix
        while source.kind in ops.VIEWS:
            source = source.operands[0]
        return source.kind in ("parameter", "constant")

    @property
    def axes(self) -> Shape | None:
        """Those that make rows of the vectors, and of their results."""
        return swap_last(tuple(range(len(self.matrix.shape)))) if self.swapped else None

    @property
    def matrix_layout(self) -> Layout:
        *batch, rows, terms = range(len(self.matrix.shape))
        rows, terms = (rows, terms) if self.swapped else (terms, rows)
        axes = (rows, *batch, terms) if self.parts > 1 else (*batch, rows, terms)
        return Layout((prod(self.product.right_batch), self.product.n, self.product.k), axes)

    def job(self, matrix_bytes: int) -> Job:
        product, (_, k, n) = self.product, self.product.tiles
        may_bank = self.is_stored and prod(product.right_batch) == product.slabs
        integer = self.matrix.dtype not in FLOATS
        return Job(product.slabs, product.m, k, n, matrix_bytes, integer, may_bank, self.parts)


class RowPlace(NamedTuple):
    """C++ for where 32 elements of a row lie: the first 16 at `offset` bytes, the others `gap` bytes further."""

    page: str
    offset: str
    gap: int


def claim_dots(op: Op, left: Value, right: Value, context: Context) -> Claim:
    dots = Dots.of(left, right, len(context.cores))
    product, (fixed, matrix_format) = dots.product, context.peek(dots.matrix)
    job = dots.job(FORMATS[matrix_format].tile_bytes)
    first_plan = best_sharing(job, context.chip, len(context.cores))
    by_bank = cores_by_bank(context.chip, tuple(context.cores))
    if first_plan.streams(job):
        context.reserve(by_bank[number] for number in first_plan.places(job))

    matrix_layout = (
        _banked(dots.matrix_layout, job, first_plan) if first_plan.banked and not fixed else dots.matrix_layout
    )
    vector_layout = _rows_layout((prod(product.left_batch), product.m, product.k), dots.axes)
    # The vectors are fetched 16 elements at a time, which is too little for a DRAM read of bfloat16.
    wide_format = default_format(left.dtype) if job.integer else "float32"
    ragged = product.k % TILE != 0
    needs = [
        Need(dots.vectors, vector_layout, wide_format, ragged),
        Need(dots.matrix, matrix_layout, zero_padding=ragged, transposed_ok=True),
    ]
    result = _widened(op.result, context)

    def build(context: Context, operands: list[Operand]) -> None:
        (vectors, matrix), plan, cores = operands, first_plan, list(by_bank)
        if not plan.banked:
            picked = context.pick_cores(plan.cores, banked=False)
            fewer = (
                plan
                if len(picked) == plan.cores
                else best_sharing(replace(job, may_bank=False), context.chip, len(picked))
            )
            if fewer.splits == plan.splits and fewer.cores <= len(picked):
                plan, cores = fewer, picked
        elif vectors.tensor.role != "scratch" and vectors.layout.page_count <= SHARED_PAGES:
            # In DRAM, each small read of them would wait behind the matrix's large ones.
            vectors = add_copy(context, "vectors", op.location, vectors, wide_format, dst.Section())
        places = {cores[number]: place for number, place in plan.places(job).items()}

        fold = dots.parts * product.slabs, product.m, product.n
        layout, wish = Layout(fold, dots.axes, linear=product.m == 1), context.wish(result)
        if plan.splits == 1 and wish == Layout.flat(fold) and not dots.swapped and product.n % TILE == 0:
            layout = wish
        out = context.output(result, layout, default_format(result.dtype))
        if plan.splits == dots.parts:
            context.add(_phase(op.location, product, job, plan, places, vectors, matrix, out))
            return
        parts = parts_tensor(context, "parts", layout, plan.splits, out, wide_format)
        context.add(_phase(op.location, product, job, plan, places, vectors, matrix, parts))
        source = Side("parts", parts, parts.page(f"part * {job.slabs} + slab", "row", "column"))
        add_pagewise(context, "dots_sum", op.location, source, plan.splits, out, dst.Section())

    return Claim([result], needs, build, "dots")


def _widened(value: Value, context: Context) -> Value:
    """A bfloat16 result that is only widened again need not be rounded."""
    user, *others = context.users(value) or [None]
    is_widened = user and not others and user.kind == "cast" and (value.dtype, user.result.dtype) == (BFLOAT16, FLOAT32)
    return user.result if user and is_widened else value


def _rows_layout(fold: tuple[int, int, int], axes: Shape | None) -> Layout:
    """A few rows lie end to end, which spares whatever makes or reads them the work on nearly empty tiles."""
    slabs, rows, columns = fold
    if slabs * rows == 1 or (rows == 1 and columns % TILE == 0):
        return Layout((1, 1, prod(fold)), axes, linear=True)
    return Layout(fold, axes)


def _banked(layout: Layout, job: Job, plan: Sharing) -> Layout:
    """Interleaved pages take the banks in turn, so a core's number goes last in each of its pages' numbers."""
    turns, depth = plan.turns(job), plan.depth(job)
    padded = job.slabs, turns * plan.lanes * plan.width * TILE, plan.splits * depth * TILE
    pages = (job.slabs, turns, plan.lanes, plan.width, plan.splits, depth), (1, 5, 3, 0, 2, 4)
    return replace(layout, padded=padded, pages=pages)


def _page(operand: Operand, *position: Index) -> Index:
    return operand.page_index.substitute(dict(zip(TILE_COORDINATES, position, strict=True)))


def _row_place(operand: Operand, fold: tuple[int, int, int], slab: Index, tile_column: Index) -> RowPlace:
    """For the row `row` of an array of `fold`, in tiles or in linear pages."""
    layout, size = operand.layout, operand.tensor.element_bytes
    row, column = variable("row", fold[1]), tile_column * TILE
    if layout.fold[1:] != fold[1:]:
        slab, row, column = Index(), Index(), flatten((slab, row, column), fold)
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
    phase = Phase("dots", list(cores), [location], full_sync=job.integer and plan.rows + 2 > dst.HALF_SLOTS)
    for number, argument in enumerate(("row_lane", "lane", "split")):
        phase.argument(argument, {core: place[number] for core, place in cores.items()})
    phase.reads("vectors", vectors.tensor)
    phase.reads("matrix", matrix.tensor)
    phase.writes("out", out)
    depth, wide_format, sums = plan.depth(job), vectors.tensor.format, plan.rows * plan.width
    chunk = chunk_of(depth, job.integer)
    prefetches = plan.streams(job) and matrix.tensor.read_only
    blocks = PREFETCH_BYTES // (BLOCK * matrix.tensor.tile_bytes) if prefetches else 3
    pool = "prefetched" if prefetches else ""
    phase.buffer("cb_matrix", matrix.tensor.format, blocks * BLOCK, BLOCK, to_dest=True, pool=pool)
    row_block = BLOCK if plan.rows > 1 else FIRST_BLOCK
    phase.buffer("cb_rows", wide_format, 3 * BLOCK, row_block, "writer", to_dest=True)
    phase.buffer("cb_dots", out.format, max(sums, BLOCK), 1, "compute", "writer")
    if not job.integer:
        phase.buffer("cb_sums", wide_format, sums, sums, "compute", "compute", to_dest=True, pool="sums")
    if depth > chunk:
        phase.buffer("cb_totals", wide_format, sums, sums, "compute", "compute", to_dest=True, pool="totals")

    split, slab = variable("split", plan.splits), variable("slab", job.slabs)
    k = split * depth + variable("k", depth)
    strip = variable("turn", plan.turns(job)) * plan.lanes + variable("lane", plan.lanes)
    column = strip * plan.width + variable("j", plan.width)
    vector_slab, matrix_slab = (
        variable(slab_in(own, product.batch), prod(own)) for own in (product.left_batch, product.right_batch)
    )
    out_fold = plan.splits * job.slabs, product.m, product.n
    values: dict[str, object] = {
        "job": replace(job, matrix_bytes=matrix.tensor.tile_bytes),
        "plan": plan,
        "chunk": chunk,
        "block": BLOCK,
        "row_block": row_block,
        "load": "transpose" if matrix.transposed else "copy",
        "mixed": matrix.transposed or matrix.tensor.format != wide_format,
        "sum_format": SUM_FORMATS.get(wide_format, "Float32"),
        "rounds_to_bfloat16": out.dtype == BFLOAT16 and out.format == "bfloat16",
        "matrix_page": _page(matrix, matrix_slab, column, k),
        "vector_row": _row_place(vectors, (prod(product.left_batch), product.m, product.k), vector_slab, k),
        "out_row": _row_place(whole(out), out_fold, split * job.slabs + slab, column),
        "out": out,
        "comment": source_comment(location),
    }
    if job.integer:
        kernel, headers = (
            "integer_dots",
            ["add_int_sfpu", "bcast", "eltwise_unary/fill", "mul_int_sfpu", "transpose_dest"],
        )
    else:
        kernel, headers = "dots", ["eltwise_unary/typecast", "sfpu_binary_bcast"]
    phase.reader = code("dots_reader", values, waits=not matrix.tensor.read_only)
    phase.compute = code(f"{kernel}_compute", values, compute_headers("compute_kernel_api", "transpose", *headers))
    phase.writer = code("dots_writer", values)
    phase.notes |= {"band": plan.rows, "strip": plan.width, "split_k": plan.splits, "banked": plan.banked}
    return phase
