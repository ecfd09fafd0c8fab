"""Products on the FPU: blocks of both operands are multicast over groups of cores, as `blocking` describes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

from accelc.backends.tensix.chips import rectangle
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.blocking import Blocking, Job, ranked_blockings
from accelc.backends.tensix.matmul.code import code, compute_headers
from accelc.backends.tensix.matmul.epilogue import Epilogue, Side
from accelc.backends.tensix.matmul.multicast import (
    add_feeds,
    add_relay,
    group_origins,
    largest_grid,
    row_and_column_senders,
)
from accelc.backends.tensix.matmul.pagewise import add_copy, add_pagewise, parts_tensor
from accelc.backends.tensix.matmul.product import Product, slab_in
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.expression import apply, in_slot, tile
from accelc.backends.tensix.plan.layout import TILE, Layout, Tensor, default_format
from accelc.backends.tensix.plan.phase import Phase, source_comment
from accelc.errors import Location
from accelc.ir import Op, Value
from accelc.ir.types import FLOAT32

Finish = Callable[[Blocking, int], dst.Section]
"""Gives the code that finishes the tile in `slot`, from a plan and the first free slot."""


def claim_blocked(op: Op, left: Value, right: Value, context: Context) -> Claim:
    product = Product.of(left.shape, right.shape)
    layout = Layout((product.slabs, product.m, product.n))
    epilogue = Epilogue.after(op.result, context)
    # To the FPU zero times anything is zero, so one operand's padding silences the other's.
    ragged = product.k % TILE != 0
    right_layout = Layout((prod(product.right_batch), product.k, product.n))
    needs = [
        Need(left, Layout((prod(product.left_batch), product.m, product.k)), _format(left, context)),
        Need(right, right_layout, _format(right, context), ragged, transposed_ok=True),
        *epilogue.needs(layout),
    ]

    def build(context: Context, operands: list[Operand]) -> None:
        # A block float would share its exponents with whatever the padding holds.
        format = default_format(epilogue.result.dtype) if product.n % TILE else None
        out = context.output(epilogue.result, layout, format)
        _Multiplication(context, op.location, product, operands[0], operands[1]).add_phases(out, epilogue, operands[2:])

    return Claim([epilogue.result], needs, build, "matmul")


def _format(operand: Value, context: Context) -> str:
    """A block float stays one. A bfloat16 that is held wider is rounded, or the FPU would truncate it."""
    stored = context.peek(operand)[1]
    return stored if stored.startswith("bfp") else default_format(operand.dtype)


@dataclass(frozen=True)
class _Multiplication:
    context: Context
    location: Location | None
    product: Product
    left: Operand
    right: Operand

    def add_phases(self, out: Tensor, epilogue: Epilogue, inputs: Sequence[Operand]) -> None:
        context, sides = self.context, epilogue.sides(inputs)
        formats = self.left.tensor.format, self.right.tensor.format
        strict = context.options.precision == "strict"
        schedule = context.options.schedule
        fidelity = accuracy.strict_fidelity(*formats) if strict else accuracy.fast_fidelity(*formats)
        alone = epilogue.section(sides, lambda side: "0", 1)
        job = replace(
            self.job(out, schedule.get("fidelity", fidelity), alone),
            strict=strict,
            offset=strict and context.chip.name == "wormhole",
            side_bytes=tuple((side.tensor.tile_bytes, side.by_row, side.by_column) for side in sides),
        )
        plans = ranked_blockings(job, schedule)
        plan = plans[0]
        offset = self.add_offsets(out, plan.splits) if job.offset else None
        if plan.splits == 1:

            def finish(plan: Blocking, first_free: int) -> dst.Section:
                return epilogue.section(sides, lambda side: side.place(plan, "block_row", "block_column"), first_free)

            phase = self.phase("matmul", job, plan, out, finish, sides, offset)
        else:
            parts = parts_tensor(context, "parts", out.layout, plan.splits, out, "float32")
            phase = self.phase("matmul", job, plan, parts, lambda plan, first_free: dst.Section(), (), offset)
        phase.tunable = {"": [other.schedule() for other in plans]}
        context.add(phase)
        if plan.splits > 1:
            source = Side("parts", parts, parts.page(f"part * {job.slabs} + slab", "row", "column"))
            add_pagewise(context, "matmul_sum", self.location, source, plan.splits, out, alone, sides)

    def job(self, out: Tensor, fidelity: str, finish: dst.Section) -> Job:
        context = self.context
        machine = context.chip, largest_grid(context.cores), context.l1_bytes
        sizes = self.left.tensor.tile_bytes, self.right.tensor.tile_bytes, out.tile_bytes
        job = Job(*machine, self.product.slabs, *self.product.tiles, *sizes, fidelity)
        return replace(job, finish_slots=finish.slots_used, finish_cycles=finish.cycles)

    def add_offsets(self, out: Tensor, splits: int) -> Tensor:
        """Slightly more than each sum of magnitudes. No term of this product is negative, so it needs no offset."""
        offsets = parts_tensor(self.context, "offsets", out.layout, splits, out, "bfloat16")
        absolute = dst.evaluate(apply("abs", in_slot("slot", FLOAT32)), [1], into="slot")
        left, right = (
            add_copy(self.context, "magnitudes", self.location, operand, "bfloat16", absolute)
            for operand in (self.left, self.right)
        )
        magnitudes = replace(self, left=left, right=right)
        node = apply("min", apply("mul", in_slot("slot", FLOAT32), accuracy.OFFSET_SCALE), accuracy.OFFSET_LIMIT)

        def finish(plan: Blocking | None, first_free: int) -> dst.Section:
            return dst.evaluate(node, range(first_free, first_free + dst.HALF_SLOTS - 1), into="slot")

        job = replace(magnitudes.job(offsets, "LoFi", finish(None, 1)), splits=splits)
        self.context.add(magnitudes.phase("matmul_offsets", job, ranked_blockings(job, {})[0], offsets, finish))
        return offsets

    def phase(
        self,
        name: str,
        job: Job,
        plan: Blocking,
        out: Tensor,
        finish: Finish,
        sides: Sequence[Side] = (),
        offsets: Tensor | None = None,
    ) -> Phase:
        phase = self.placed(name, job, plan)
        phase.reads("left", self.left.tensor)
        phase.reads("right", self.right.tensor)
        phase.writes("out", out)
        sides_of = {"left": (plan.block_m, plan.group[0]), "right": (plan.block_n, plan.group[1])}
        blocks = {name: (side * plan.block_k, cores) for name, (side, cores) in sides_of.items()}
        feeds = add_feeds(phase, blocks, plan.ring, out.name)
        block, steps, last_pages = plan.block_m * plan.block_n, plan.steps, prod(plan.last_sub_block)
        if plan.has_partial_sums(job):
            phase.buffer("cb_partial", "float32", block, block, "compute", "compute", to_dest=True)
        phase.buffer("cb_out", out.format, plan.out_pages, last_pages, "compute", "writer")

        out_slab = f"split * {job.slabs} + slab" if plan.splits > 1 else "slab"
        offset = Side("offset", offsets, offsets.page(out_slab, "row", "column")) if offsets else None
        for read in [*sides, *filter(None, [offset])]:
            # The next item's offsets must be able to arrive before this one has finished.
            phase.reads(read.name, read.tensor)
            phase.buffer(
                f"cb_{read.name}",
                read.tensor.format,
                (2 if read is offset else 1) * read.pages(plan),
                read.pages(plan),
                to_dest=True,
            )
        sections = [_without_offsets(offset, plan, steps)] if offset else []
        sections.append(finish(plan, last_pages))

        product, (down, across) = self.product, plan.panels(job)
        values: dict[str, object] = {
            "job": job,
            "plan": plan,
            "steps": steps,
            "items": plan.items(job),
            "groups": plan.groups(job),
            "down": down,
            "across": across,
            "feeds": feeds,
            "sides": sides,
            "offset": offset,
            "finish": [line for section in sections for line in section.lines],
            "transpose": int(self.right.transposed),
            "left_page": self.left.page(slab_in(product.left_batch, product.batch), "row", "k"),
            "right_page": self.right.page(slab_in(product.right_batch, product.batch), "k", "column"),
            "out_page": out.page(out_slab, "row", "column"),
            "out_bytes": out.tile_bytes,
            "comment": source_comment(self.location),
        }
        includes = [*compute_headers("matmul"), *(header for section in sections for header in section.includes)]
        phase.reader = code("blocked_reader", values)
        phase.compute = code("blocked_compute", values, includes, sections=sections)
        phase.writer = code("blocked_writer", values)
        phase.notes |= {
            **plan.schedule(),
            "sub_block": plan.sub_block,
            "estimated_cycles": round(plan.cycles),
        }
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


def _without_offsets(offset: Side, plan: Blocking, steps: int) -> dst.Section:
    added = tile("cb_offset", offset.place(plan, "block_row", "block_column"), "bfloat16", FLOAT32)
    node = apply("sub", in_slot("slot", FLOAT32), apply("mul", added, float(steps)))
    first_free = prod(plan.last_sub_block)
    return dst.evaluate(node, [first_free], into="slot")
