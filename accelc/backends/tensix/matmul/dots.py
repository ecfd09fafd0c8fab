"""Products on the SFPU, which keeps all 32 bits: float32, integers, and anything with too few rows for the FPU.

`sharing` says who does what. A matrix that only one band meets is read once, so the time is DRAM's: the host then
lays it out with each core's tiles in the bank beside that core. Two products of one vector whose results are only
combined element by element, as in a gated unit, are a *pair*: one phase does both, and the combining too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import starmap
from math import prod
from typing import NamedTuple

from accelc.backends.tensix.chips import Core
from accelc.backends.tensix.matmul.code import TEMPLATES, code, compute_headers
from accelc.backends.tensix.matmul.epilogue import Side
from accelc.backends.tensix.matmul.pagewise import SUM_FORMATS, add_copy, add_pagewise, parts_tensor, whole
from accelc.backends.tensix.matmul.product import slab_in
from accelc.backends.tensix.matmul.rates import RATES
from accelc.backends.tensix.matmul.sharing import BLOCK, FEW_BLOCK, Job, Sharing, best_sharing, estimated_cycles
from accelc.backends.tensix.matmul.vectors import Dots, twin_of
from accelc.backends.tensix.plan import dst, expression
from accelc.backends.tensix.plan.barriers import Broadcast, Listener
from accelc.backends.tensix.plan.claims import TILE_COORDINATES, Claim, Context, Need, Operand
from accelc.backends.tensix.plan.index import Index, flatten, unflatten, variable
from accelc.backends.tensix.plan.launches import AHEAD
from accelc.backends.tensix.plan.layout import FACE, TILE, Layout, Tensor, ceil_div, default_format
from accelc.backends.tensix.plan.phase import Phase, source_comment
from accelc.backends.tensix.plan.placement import cores_by_bank
from accelc.backends.tensix.plan.render import render
from accelc.errors import Location
from accelc.ir import Op, Value
from accelc.ir.types import FLOAT32, is_bfloat16

FIRST_BLOCK = 2  # tiles' worth of a lone vector, which every core awaits at once
SHARED_PAGES = 32  # of vectors, that are worth a copy in L1
PREFETCH_BYTES = 256 * 1024  # of the matrix, that a core holds at the least before the vectors are ready
PREFETCH_CYCLES = 20_000  # about what that saves between two products
QUEUED_LATENCIES = 1.5  # of reads that keep a bank busy; any more would only delay other phases' reads

BROADCAST_PAGES = 8  # of a lone vector, up to which every core can have a copy
BROADCAST_CYCLES = 500  # that its reads must otherwise take at the one core that holds a page

INTEGER_HEADERS = ("add_int_sfpu", "bcast", "eltwise_unary/fill", "mul_int_sfpu", "transpose_dest")
FLOAT_HEADERS = ("eltwise_unary/typecast", "sfpu_binary_bcast")
FEW_HEADERS = ("eltwise_unary/typecast", "transpose_dest")


class RowPlace(NamedTuple):
    """C++ for where 32 elements of a row lie: the first 16 at `offset` bytes, the others `gap` bytes further."""

    page: str
    offset: str
    gap: int


def claim_dots(op: Op, left: Value, right: Value, context: Context) -> Claim:
    dots = Dots.of(left, right, len(context.cores))
    result, twin, finish = _pair(op.result, context) or (_widened(op.result, context), None, dst.Section())
    job = dots.job(context.peek(dots.matrix)[1])
    job = replace(job, n=2 * job.n, paired=True) if twin else job
    plan = best_sharing(job, context.chip, len(context.cores))
    by_bank = cores_by_bank(context.chip, tuple(context.cores))
    if plan.streams(job):
        context.reserve(by_bank[number] for number in plan.places(job))

    # The vectors are fetched 16 elements at a time, which is too little for a DRAM read of bfloat16.
    wide_format = default_format(left.dtype) if job.integer else "float32"
    ragged = dots.product.k % TILE != 0
    needs = [Need(dots.vectors, dots.vector_layout, wide_format, ragged)]
    for each in filter(None, (dots, twin)):
        is_free = plan.banked and context.peek(each.matrix)[0] is None
        layout = each.banked_layout(job, plan) if is_free else each.matrix_layout
        layout = Layout((layout.fold[0], layout.fold[2], layout.fold[1])) if each.keeps_columns else layout
        format = context.peek(dots.matrix)[1] if twin else None
        needs.append(Need(each.matrix, layout, format, ragged, transposed_ok=not twin))

    def build(context: Context, operands: list[Operand]) -> None:
        (vectors, *matrices), work = operands, _Work(op.location, dots, job, plan, by_bank, finish)
        matrices = [_turned(matrix) for matrix in matrices] if dots.keeps_columns else matrices
        if not plan.banked:
            work = work.on_spare_cores(context)
        elif not job.few and vectors.tensor.role != "scratch" and vectors.layout.page_count <= SHARED_PAGES:
            # In DRAM, each small read of them would wait behind the matrix's large ones.
            vectors = add_copy(context, "vectors", op.location, vectors, wide_format, dst.Section())
        layout, flat = dots.rows_layout(dots.result_fold), Layout.flat(result.shape)
        if dots.parts == 1 and context.wish(result) == flat and not dots.swapped and dots.product.n % TILE == 0:
            layout = flat
        out = context.output(result, layout, default_format(result.dtype))
        splits = work.plan.splits
        if splits == dots.parts:
            context.add(work.phase(context, vectors, matrices, out))
            return
        parts = parts_tensor(context, "parts", layout, splits, out, wide_format)
        context.add(work.phase(context, vectors, matrices, parts))
        source = Side("parts", parts, parts.page(f"part * {layout.fold[0]} + slab", "row", "column"))
        add_pagewise(context, "dots_sum", op.location, source, splits, out, dst.Section())

    return Claim([result], needs, build, "dots")


def _pair(product: Value, context: Context) -> tuple[Value, Dots, dst.Section] | None:
    """The combined result, the other product, and the code that combines DST's slots 0 and 1 into slot 0."""
    cores = len(context.cores)

    def finish(result: Value, other: Value) -> dst.Section:
        slots = {value: expression.in_slot(slot, value.dtype) for slot, value in enumerate((product, other))}
        return dst.evaluate(expression.from_values(result, slots), range(2, dst.HALF_SLOTS), into=0, vectors=2)

    def fits(result: Value, others: list[Value]) -> bool:
        if not twin_of(product, others, cores) or len(context.users(others[0])) > 1 or result.dtype != FLOAT32:
            return False
        try:
            return bool(finish(result, others[0]))
        except dst.OutOfSlots:
            return False

    result, others = expression.elementwise_tail(product, context, fits)
    twin = twin_of(product, others, cores)
    alike = twin and len({context.peek(x)[1] for value in (product, *others) for x in value.operands}) == 1
    return (result, twin, finish(result, others[0])) if twin and alike else None


def _widened(value: Value, context: Context) -> Value:
    """A bfloat16 result that is only widened again need not be rounded."""
    user, *others = context.users(value) or [None]
    if user and not others and user.kind == "cast" and is_bfloat16(value.dtype) and user.result.dtype == FLOAT32:
        return user.result
    return value


@dataclass(frozen=True)
class _Work:
    location: Location | None
    dots: Dots
    job: Job
    plan: Sharing
    cores: Sequence[Core]  # by the numbers of the plan's places
    finish: dst.Section

    def on_spare_cores(self, context: Context) -> "_Work":
        """A small product keeps off the cores that are fetching other products' weights."""
        spare = context.pick_cores(self.plan.cores, banked=False)
        if len(spare) >= self.plan.cores:
            return replace(self, cores=spare)
        plan = best_sharing(replace(self.job, may_bank=False), context.chip, len(spare))
        delay = estimated_cycles(self.job, plan, context.chip) - estimated_cycles(self.job, self.plan, context.chip)
        return replace(self, plan=plan, cores=spare) if plan.cores <= len(spare) and delay < PREFETCH_CYCLES else self

    def phase(self, context: Context, vectors: Operand, matrices: Sequence[Operand], out: Tensor) -> Phase:
        job, plan, matrix = self.job, self.plan, matrices[0]
        places = {self.cores[number]: place for number, place in plan.places(job).items()}
        phase = Listener("dots", list(places), [self.location], broadcast=self.broadcast(context, vectors))
        phase.fetched = [operand.tensor for operand in matrices]
        phase.full_sync = job.integer and plan.rows + 2 > dst.HALF_SLOTS
        for number, argument in enumerate(("row_lane", "lane", "split")):
            phase.argument(argument, {core: place[number] for core, place in places.items()})
        phase.reads("vectors", vectors.tensor)
        for name, operand in zip(("matrix", "twin"), matrices, strict=False):
            phase.reads(name, operand.tensor)
        phase.writes("out", out)

        tile_bytes, block = matrix.tensor.tile_bytes, FEW_BLOCK if job.few else BLOCK
        is_constant = all(operand.tensor.read_only for operand in matrices)
        blocks, pool = (PREFETCH_BYTES // (block * tile_bytes), AHEAD) if is_constant and plan.streams(job) else (4, "")
        phase.buffer("cb_matrix", matrix.tensor.format, blocks * block, block, to_dest=True, pool=pool)

        # The cores that are left in the last turn must still keep their banks busy.
        last_lanes = plan.strips(job) - (plan.turns(job) - 1) * plan.lanes
        rates, readers = (
            RATES[context.chip.name],
            max(plan.cores // plan.lanes * last_lanes // context.chip.dram_banks, 1),
        )
        queued = ceil_div(int(QUEUED_LATENCIES * rates.read_latency * rates.bank_read), readers * tile_bytes)
        values = self.addresses(vectors, matrices, out) | {
            "job": replace(job, matrix_bytes=tile_bytes),
            "plan": plan,
            "block": block,
            "steps_in_flight": ceil_div(queued if plan.streams(job) else block, plan.width),
            "load": "transpose" if matrix.transposed else "copy",
            "mixed": matrix.tensor.format != vectors.tensor.format,
            "rounds_to_bfloat16": is_bfloat16(out.dtype) and out.format == "bfloat16",
            "listens": phase.broadcast is not None,
            "has_odd_depth": bool(plan.depth(job) % 2 or job.k % 2),
            "out": out,
            "comment": source_comment(self.location),
        }
        phase.reader = code("dots_reader", values, waits=not is_constant)
        (self.sum_in_dst if job.few else self.sum_in_tiles)(phase, values, vectors, out)
        phase.notes |= {"band": plan.rows, "strip": plan.width, "split_k": plan.splits, "banked": plan.banked}
        return phase

    def broadcast(self, context: Context, vectors: Operand) -> Broadcast | None:
        """A lone vector comes by one multicast, if the cores' reads of it would queue up."""
        pages, size = vectors.layout.page_count, self.job.k * TILE * vectors.tensor.element_bytes
        if not self.job.few or self.dots.vector_fold[:2] != (1, 1) or pages > BROADCAST_PAGES:
            return None
        served = size / pages * self.plan.row_lanes * self.plan.lanes / RATES[context.chip.name].link_bytes
        numbers = tuple(vectors.page(0, 0, page) for page in range(pages))
        return Broadcast(vectors.tensor, numbers, size) if served > BROADCAST_CYCLES else None

    def sum_in_dst(self, phase: Phase, values: dict[str, object], vectors: Operand, out: Tensor) -> None:
        """For few vectors. A page holds a run of each, and the SFPU spreads those over the matrix's rows itself."""
        job, plan = self.job, self.plan
        phase.buffer("cb_rows", vectors.tensor.format, 3, 1, "writer", to_dest=True)
        phase.buffer("cb_dots", out.format, 2, 1, "compute", "writer")
        depth, sets = plan.depth(job), (0, 2) if job.paired else range(plan.rows)
        carries, tile_counts = depth > plan.chunk(job), (2, 1) if values["has_odd_depth"] else (2,)
        values |= {"span": plan.span, "sets": sets, "carries": carries, "tile_counts": tile_counts}
        routines: list[tuple[object, ...]] = [("clear_sums",), ("add_up", job.paired)]
        routines += [("multiply_add", 3 - set if carries else set, count) for set in sets for count in tile_counts]
        routines += [("carry", set) for set in sets if carries]
        headers = [*compute_headers("compute_kernel_api", "transpose", *FEW_HEADERS), *self.finish.includes]
        phase.compute = code("dots_few_compute", values | {"finish": self.finish.lines}, headers)
        phase.compute.helpers = [*phase.compute.helpers, *starmap(_routine, routines), *self.finish.helpers]
        phase.writer = code("dots_writer", values)

    def sum_in_tiles(self, phase: Phase, values: dict[str, object], vectors: Operand, out: Tensor) -> None:
        """For many vectors, and for integers. A tile holds 32 elements of one vector, in its first row."""
        job, plan, format = self.job, self.plan, vectors.tensor.format
        sums, row_block = plan.rows * plan.width, BLOCK if plan.rows > 1 else FIRST_BLOCK
        stages_rows = plan.rows > 2 and FACE % plan.rows == 0 and not vectors.layout.linear
        if stages_rows:
            row_block = plan.rows
            phase.buffer("cb_near", format, 1, 0, "writer", None)
        phase.buffer("cb_rows", format, max(3 * BLOCK // row_block, 2) * row_block, row_block, "writer", to_dest=True)
        phase.buffer("cb_dots", out.format, max(sums, BLOCK), 1, "compute", "writer")
        if not job.integer:
            phase.buffer("cb_sums", format, sums, sums, "compute", "compute", to_dest=True, pool="sums")
        if plan.depth(job) > plan.chunk(job):
            phase.buffer("cb_totals", format, sums, sums, "compute", "compute", to_dest=True, pool="totals")
        values |= {"chunk": plan.chunk(job), "row_block": row_block, "stages_rows": stages_rows}
        values["sum_format"] = SUM_FORMATS.get(format, "Float32")
        names = INTEGER_HEADERS if job.integer else FLOAT_HEADERS
        headers = compute_headers("compute_kernel_api", "transpose", *names)
        phase.compute = code(f"{'integer_' * job.integer}dots_compute", values, headers)
        phase.writer = code("dots_writer", values)

    def addresses(self, vectors: Operand, matrices: Sequence[Operand], out: Tensor) -> dict[str, object]:
        """C++ for pages and places, in terms of the templates' loop variables."""
        job, plan, product = self.job, self.plan, self.dots.product
        split, slab = variable("split", plan.splits), variable("slab", job.slabs)
        k = split * plan.depth(job) + variable("k", plan.depth(job))
        column = variable("turn", plan.turns(job)) * plan.lanes + variable("lane", plan.lanes)
        if not job.paired:
            column = column * plan.width + variable("j", plan.width)
        vector_slab, matrix_slab = (
            variable(slab_in(own, product.batch), prod(own)) for own in (product.left_batch, product.right_batch)
        )
        out_fold = plan.splits * job.slabs, product.m, product.n
        return {
            "matrix_pages": [_page(matrix, matrix_slab, column, k) for matrix in matrices],
            "vector_row": _row_place(vectors, self.dots.vector_fold, vector_slab, k),
            "out_row": _row_place(whole(out), out_fold, split * job.slabs + slab, column),
        }


@cache
def _routine(name: str, *arguments: object) -> str:
    return render("dots_lanes.h.j2", TEMPLATES, routine=name, arguments=arguments).strip()


def _page(operand: Operand, *position: Index) -> Index:
    return operand.page_index.substitute(dict(zip(TILE_COORDINATES, position, strict=True)))


def _turned(operand: Operand) -> Operand:
    """The same tiles, as those of the transposed matrix."""
    slabs, rows, columns = operand.layout.fold
    layout = Layout((slabs, columns, rows))
    slab, row, column = map(variable, TILE_COORDINATES, layout.grid)
    return Operand(operand.tensor, layout, _page(operand, slab, column, row), transposed=not operand.transposed)


def _row_place(operand: Operand, fold: tuple[int, int, int], slab: Index, tile_column: Index) -> RowPlace:
    """For the row `row` of an array of `fold`, whose rows lie in tiles, in linear pages of their own, or end to end."""
    layout, size = operand.layout, operand.tensor.element_bytes
    row, column = variable("row", fold[1]), tile_column * TILE
    if layout.fold[2] == fold[2]:
        slab, row = unflatten(flatten((slab, row), fold[:2]), layout.fold[:2])
    else:
        slab, row, column = unflatten(flatten((slab, row, column), fold), layout.fold)
    page = _page(operand, slab, row // layout.tile[0], column // layout.tile[1])
    gap = layout.offset(Index(), Index.of(FACE)).constant
    return RowPlace(str(page), str(layout.offset(row, column) * size), gap * size)
