"""Gathers in which every element has an index of its own. Both data-movement cores pick, each its own jobs.

A job is a run of the result, which lies flat like the indices. Its elements come from a copy of the whole table in
L1, from a copy of just the rows that the job covers, or each by a transfer of its own.
"""

from dataclasses import dataclass
from math import prod

from accelc.backends.tensix.movement.code import text
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan import sweeping
from accelc.backends.tensix.plan.access import Read
from accelc.backends.tensix.plan.index import unflatten, variable
from accelc.backends.tensix.plan.layout import PAGE, Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Code, Phase, Thread
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.reader import used_bytes
from accelc.backends.tensix.plan.render import render
from accelc.ir import Op, Value, ops
from accelc.ir.types import is_bfloat16

MAX_TABLE_PAGES, MAX_WINDOW_PAGES = 128, 32
LEAST_JOB = 32  # elements: the least that DRAM reads, in the narrowest format
MOST_IN_FLIGHT = 128  # reads of single elements
PICKS_A_PAGE = 16  # that take DRAM as long as one whole page does
THREADS: tuple[Thread, ...] = ("reader", "writer")


@dataclass(frozen=True)
class _Gather:
    """Element (slab, i, j) of the result is element (slab, index, j) of the table."""

    slabs: int
    choices: int
    picks: int
    width: int

    @staticmethod
    def of(op: Op) -> "_Gather":
        shape, axis = op.operands[0].shape, op.attrs["axis"]
        slabs, width = prod(shape[:axis]), prod(shape[axis + 1 :])
        return _Gather(slabs, shape[axis], op.result.size // (slabs * width), width)

    @property
    def size(self) -> int:
        return self.slabs * self.picks * self.width

    def window_pages(self, job: int) -> int:
        """The most pages of the table that hold the slabs of one job."""
        slabs = min(self.slabs, ceil_div(job - 1, self.picks * self.width) + 1)
        return ceil_div(slabs * self.choices * self.width - 1, PAGE) + 1


def pick(program: Program, op: Op) -> None:
    (table, indices), gather = op.operands, _Gather.of(op)
    share = ceil_div(gather.size, len(THREADS) * len(program.cores))
    job = min(PAGE, max(LEAST_JOB, 1 << (share - 1).bit_length()))
    pages = ceil_div(table.size, PAGE)
    if pages <= MAX_TABLE_PAGES and pages * PICKS_A_PAGE <= len(THREADS) * max(share, LEAST_JOB):
        way = "table"
    elif (pages := gather.window_pages(job)) <= MAX_WINDOW_PAGES and pages * PICKS_A_PAGE <= job:
        way = "rows"
    else:
        way, job = "elements", min(job, MOST_IN_FLIGHT)
        pages = ceil_div(job * program.chip.dram_alignment, 4 * PAGE)
    element = variable("element", table.size)
    source = _anywhere(program, table, op) if way == "elements" else Read(_flat(program, table, op), element)
    tensor, chosen = source.tensor, _flat(program, indices, op)
    result = program.scratch("picked", op.result.shape, op.result.dtype, Layout.flat(op.result.shape), tensor.format)

    jobs = ceil_div(gather.size, job)
    phase = Phase("pick", program.pick_cores(ceil_div(jobs, len(THREADS))), [op.location])
    phase.reads("source", tensor)
    phase.reads("chosen", chosen)
    phase.writes("result", result)
    phase.argument("first", {core: rank for rank, core in enumerate(phase.cores)})
    phase.argument("stride", len(phase.cores))
    phase.argument("size", gather.size)
    phase.buffer("cb_done", "uint32", 1, 1, "reader", "writer")
    if way == "table":
        phase.buffer("cb_table", tensor.format, pages, pages, "reader", "writer")
    values = {
        "way": way,
        "job": job,
        "pages": pages,
        "gather": gather,
        "bytes": tensor.element_bytes,
        "page_bytes": used_bytes(tensor, tensor.layout),
        "place": tensor.layout.locate(source.element),
        "alignment": program.chip.dram_alignment,
    }
    for thread in THREADS:
        # Two pages of indices, one of results, and whatever the job picks from.
        phase.buffer(f"cb_{thread}_scratch", "uint32", 3 + pages * (way != "table"), 0, thread, None)
        helpers = [render("runs.h.j2"), text("pick.h")]
        setattr(phase, thread, Code(text("pick.cpp", thread=thread, **values), helpers=helpers))
    phase.notes |= {"reads": way, "jobs": jobs, "elements a job": job}
    program.add(phase)
    program.stored[op.result] = result


def _flat(program: Program, value: Value, op: Op) -> Tensor:
    """An array with just the value's elements, in row-major order."""
    layout, whole = Layout.flat(value.shape), value
    while whole.kind == "reshape" and whole not in program.stored:
        whole = whole.operands[0]
    if whole.kind not in ops.VIEWS and whole.splat is None:
        tensor = program.tensor(whole)
        if (tensor.chosen or layout) == layout and not tensor.block_float:
            tensor.chosen = layout
            return tensor
    narrow = program.peek(value)[1] not in ("float32", "int32", "uint32") and is_bfloat16(value.dtype)
    copy = program.temporary("flat", value.shape, value.dtype, "bfloat16" if narrow else None)
    copy.chosen = layout
    sweeping.fill(program, program.node(value), copy, value.shape, op.location)
    return copy


def _anywhere(program: Program, table: Value, op: Op) -> Read:
    """Where the table's element number `element` lies, in whatever layout it has."""
    element = variable("element", table.size)
    access = program.resolver.access(table, unflatten(element, table.shape))
    if not isinstance(access, Read) or accesses.lookups(access) or access.tensor.block_float:
        return Read(_flat(program, table, op), element)
    access.tensor.chosen = access.tensor.chosen or Layout.plain(access.tensor.shape)
    return access
