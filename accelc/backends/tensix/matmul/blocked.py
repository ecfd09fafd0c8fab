"""The blocked kernel: blocks of both operands are multicast over groups of cores, as `blocking` describes.

The FPU or the SFPU multiplies them, as the `Job` says.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from accelc.backends.tensix.chips import FORMATS, rectangle
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.blocking import Blocking, Job
from accelc.backends.tensix.matmul.code import code, compute_headers, factors
from accelc.backends.tensix.matmul.epilogue import Epilogue, Side, must_keep_nan
from accelc.backends.tensix.matmul.multicast import (
    add_feeds,
    add_relay,
    group_origins,
    largest_grid,
    row_and_column_senders,
)
from accelc.backends.tensix.matmul.pagewise import add_pagewise, parts_tensor
from accelc.backends.tensix.matmul.product import Product, slab_in
from accelc.backends.tensix.matmul.rates import SFPU_WIDTH
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.expression import apply, in_slot, tile
from accelc.backends.tensix.plan.layout import TILE, Tensor, default_format
from accelc.backends.tensix.plan.phase import Phase, source_comment
from accelc.errors import Location
from accelc.ir import Op
from accelc.ir.types import FLOAT32


@dataclass(frozen=True)
class Ending:
    """Where a product's tiles go, and what is done to each while it is in the DST slot `slot`."""

    out: Tensor
    sides: Sequence[Side] = ()
    section: Callable[[Callable[[Side], str], int], dst.Section] = lambda place, first_free: dst.Section()
    """Gives the code, from where in its buffer a side's tile lies, and from the first free slot."""
    narrows: bool = False  # whether that code leaves the bits of a bfloat16

    @property
    def packed(self) -> str:
        return "uint16" if self.narrows else self.out.format

    @property
    def alone(self) -> dst.Section:
        return self.section(lambda side: "0", 1)


def job_for(context: Context, product: Product, formats: Sequence[str], fidelity: str | None) -> Job:
    """`formats` are those of the operands and the result."""
    left, right, out = (FORMATS[format].tile_bytes for format in formats)
    return Job(context.chip, largest_grid(context.cores), context.l1_bytes, product, left, right, out, fidelity)


def claim_with_epilogue(
    op: Op, operands: Sequence[Need], context: Context, add_phases: Callable[["Multiplication", Ending], None]
) -> Claim:
    product = Product.of(*(operand.shape for operand in op.operands))
    epilogue, layout = Epilogue.after(op.result, context), product.layouts[2]

    def build(context: Context, operands: list[Operand]) -> None:
        # A block float would share its exponents with whatever the padding holds.
        format = default_format(epilogue.result.dtype) if product.n % TILE else None
        out, sides = context.output(epilogue.result, layout, format), epilogue.sides(operands[2:])
        narrows = must_keep_nan(epilogue.result, out, context)
        ending = Ending(out, sides, partial(epilogue.section, sides, narrows), narrows)
        add_phases(Multiplication(context, op.location, product, operands[0], operands[1]), ending)

    return Claim([epilogue.result], [*operands, *epilogue.needs(layout)], build, "matmul")


@dataclass(frozen=True)
class Multiplication:
    context: Context
    location: Location | None
    product: Product
    left: Operand
    right: Operand
    pairs: Sequence[tuple[int, int]] = ()  # for each pass along K, the `left_digit` and `right_digit` of its pages

    def job(self, fidelity: str | None, ending: Ending) -> Job:
        formats = [tensor.format for tensor in (self.left.tensor, self.right.tensor, ending.out)]
        finish = ending.alone
        return replace(
            job_for(self.context, self.product, formats, fidelity),
            passes=len(self.pairs) or 1,
            side_bytes=tuple((side.tensor.tile_bytes, side.by_row, side.by_column) for side in ending.sides),
            finish_slots=finish.slots_used,
            finish_cycles=finish.cycles,
        )

    def add(self, name: str, job: Job, plan: Blocking, ending: Ending, start: Tensor | None = None) -> Phase:
        """The phase, and one that adds its parts of K. `start` has the job's offsets, or the result that it mends."""
        context, out = self.context, ending.out
        if plan.finishes(job):
            context.add(phase := self.phase(name, job, plan, ending, start))
            return phase
        parts = parts_tensor(context, "parts", out.layout, plan.splits, out, "float32")
        context.add(phase := self.phase(name, job, plan, Ending(parts), start))
        source = Side("parts", parts, parts.page(f"part * {job.slabs} + slab", "row", "column"))
        add_pagewise(
            context, f"{name}_sum", self.location, source, plan.splits, out, ending.alone, ending.sides, ending.packed
        )
        return phase

    def phase(self, name: str, job: Job, plan: Blocking, ending: Ending, start: Tensor | None) -> Phase:
        phase, out = self.placed(name, job, plan), ending.out
        phase.reads("left", self.left.tensor)
        phase.reads("right", self.right.tensor)
        phase.writes("out", out)
        sides_of = {"left": (plan.block_m, plan.group[0]), "right": (plan.block_n, plan.group[1])}
        blocks = {name: (side * plan.block_k, cores) for name, (side, cores) in sides_of.items()}
        feeds = add_feeds(phase, blocks, plan.ring, out.name, to_dest=() if job.on_fpu else blocks)
        block, last_pages = plan.block_m * plan.block_n, prod(plan.last_sub_block)
        if plan.has_partial_sums(job):
            phase.buffer("cb_partial", "float32", block, block, "compute", "compute", to_dest=True)
        if job.guarded or job.mends:
            phase.buffer("cb_verdict", "float32", 1, 1, "compute", "compute", to_dest=True)
        for feed in feeds if job.measures else ():
            phase.buffer(f"cb_{feed.name}_sizes", "bfloat16", feed.pages, feed.pages, "compute", "compute")
        phase.buffer("cb_out", ending.packed, plan.out_pages, last_pages, "compute", "writer")
        if plan.shares_writes:
            phase.buffer("cb_last", ending.packed, 2 * last_pages, last_pages, "compute", "reader")
            phase.buffer("cb_written", "bfp4_b", 1, 1, "reader", "writer")

        out_slab = f"split * {job.slabs} + slab" if plan.splits > 1 else "slab"
        first = Side("start", start, start.page(out_slab, "row", "column")) if start else None
        for side in [*ending.sides, *filter(None, [first])]:
            # What the next item starts from must be able to arrive before this one has finished.
            pages = side.pages(plan)
            phase.reads(side.name, side.tensor)
            phase.buffer(f"cb_{side.name}", side.tensor.format, (1 + (side is first)) * pages, pages, to_dest=True)
        sections = [_without_offsets(first, plan)] if first and job.offset else []
        sections.append(ending.section(lambda side: side.place(plan, "block_row", "block_column"), last_pages))

        product, (down, across) = self.product, plan.panels(job)
        values: dict[str, object] = {
            "job": job,
            "plan": plan,
            "steps": job.passes * plan.steps,
            "pairs": self.pairs,
            "items": plan.items(job),
            "groups": plan.groups(job),
            "down": down,
            "across": across,
            "feeds": feeds,
            "sides": ending.sides,
            "start": first,
            "finish": [line for section in sections for line in section.lines],
            "transpose": int(self.right.transposed),
            "left_factors": factors("cb_left", self.left),
            "right_factors": factors("cb_right", self.right),
            "sfpu_width": SFPU_WIDTH,
            "exponent": accuracy.INFINITE_EXPONENT if job.mends else accuracy.ORDINARY_EXPONENT,
            "left_page": self.left.page(slab_in(product.left_batch, product.batch), "row", "k"),
            "right_page": self.right.page(slab_in(product.right_batch, product.batch), "k", "column"),
            "out_page": out.page(out_slab, "row", "column"),
            "out_bytes": out.tile_bytes,
            "comment": source_comment(self.location),
        }
        phase.reader = code("blocked_reader", values)
        rolled = job.guarded or not job.on_fpu
        phase.compute = code("blocked_compute", values, compute_headers("matmul"), sections=sections, rolled=rolled)
        phase.writer = code("blocked_writer", values)
        phase.notes |= {**plan.schedule(), "sub_block": plan.sub_block, "estimated_cycles": round(plan.cycles)}
        return phase

    def placed(self, name: str, job: Job, plan: Blocking) -> Phase:
        """A phase with its groups of cores."""
        columns, rows = plan.group
        origins = group_origins(job.grid, plan.group, plan.groups(job))
        places = {
            (x0 + x, y0 + y): (group, x, y)
            for group, (x0, y0) in enumerate(origins)
            for x, y in rectangle(0, 0, columns - 1, rows - 1)
        }
        phase = Phase(name, list(places), [self.location], job.fidelity, full_sync=plan.full_sync)
        for number, argument in enumerate(("group", "group_column", "group_row")):
            phase.argument(argument, {core: place[number] for core, place in places.items()})
        row_weight = plan.block_m * job.left_bytes / (plan.block_n * job.right_bytes)
        by_column, by_row = row_and_column_senders(job.chip, origins, plan.group, row_weight)
        for operand, audiences in (("left", by_row), ("right", by_column)):
            if audiences:
                add_relay(phase, job.chip, operand, audiences)
        return phase


def _without_offsets(offset: Side, plan: Blocking) -> dst.Section:
    added = tile("cb_start", offset.place(plan, "block_row", "block_column"), "bfloat16", FLOAT32)
    node = apply("sub", in_slot("slot", FLOAT32), apply("mul", added, float(plan.steps)))
    return dst.evaluate(node, [prod(plan.last_sub_block)], into="slot")
