"""float32 products on the FPU, exactly, from short digits. docs/tensix-performance.md has the proof.

Each row of the left operand and each column of the right is scaled to below 1 and cut into fixed-point digits, whose
products the FPU sums without loss. What is left out has a bound, and a result is kept only if its own sum of
magnitudes is large enough for that bound to lie within the contract. The others become NaN, and the SFPU mends them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf, nan
from typing import NamedTuple

import numpy as np

from accelc.backends.tensix.chips import FORMATS
from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.accuracy import DIGIT_BITS, DIGITS
from accelc.backends.tensix.matmul.blocked import Ending, Multiplication
from accelc.backends.tensix.matmul.blocking import Blocking, Job, least_cycles, quick_blocking
from accelc.backends.tensix.matmul.code import code, compute_headers
from accelc.backends.tensix.matmul.epilogue import Side
from accelc.backends.tensix.matmul.pagewise import parts_tensor, whole
from accelc.backends.tensix.matmul.product import slab_in
from accelc.backends.tensix.matmul.rates import RATES
from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.claims import TILE_COORDINATES, Operand
from accelc.backends.tensix.plan.expression import Node, Source, apply, constant, in_slot, tile
from accelc.backends.tensix.plan.index import variable
from accelc.backends.tensix.plan.layout import TILE, Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Phase, source_comment
from accelc.ir.types import FLOAT32, UINT32

PLANE_FORMAT = "bfp8_b"  # which holds digits of one place exactly
# The least significant pairs come first, so that their sum is rounded only as it grows.
PAIRS = [(left, depth - left) for depth in reversed(range(DIGITS)) for left in range(depth + 1)]
MOST_TERMS = 8192  # beyond so many, the sums of the leading digits are not exact
SCALE_LIMIT = 2.0**60  # so that the product of two scales is a normal number
EXPONENT_BITS, ONE_BITS = 0x7F800000, 0x3F800000
BATCH = 4  # tiles that are read together
CUT_CYCLES, SCAN_CYCLES = 2200, 300  # for a tile


class Cut(NamedTuple):
    """An operand, scaled. A *line* is a row of the left one's tiles, or a column of the right one's."""

    planes: Tensor  # a slab for each digit
    magnitudes: Tensor
    scales: Tensor  # a tile for each line

    def plane(self, digit: str) -> Operand:
        layout = self.magnitudes.layout
        slab, row, column = map(variable, TILE_COORDINATES, layout.grid)
        return Operand(
            self.planes, layout, self.planes.layout.page(slab * DIGITS + variable(digit, DIGITS), row, column)
        )


def estimated_cycles(job: Job) -> float:
    """For the whole product that `job` gives to the SFPU."""
    if job.product.k > MOST_TERMS:
        return inf
    rates, plane = RATES[job.chip.name], FORMATS[PLANE_FORMAT].tile_bytes
    digits = replace(job, left_bytes=plane, right_bytes=plane, fidelity="LoFi", passes=len(PAIRS), splits=1)
    products = least_cycles(digits) * (1 + 1 / len(PAIRS)) + least_cycles(replace(job, mends=True, splits=1))
    pages = sum(layout.page_count for layout in job.product.layouts[:2])
    cutting = pages * max(
        CUT_CYCLES / (job.grid[0] * job.grid[1]), (2.5 * job.left_bytes + DIGITS * plane) / rates.dram_read
    )
    checking = job.product.layouts[2].page_count * job.out_bytes / rates.dram_read
    waiting = 5 * rates.phase + 2 * job.k * SCAN_CYCLES
    return cutting + products + checking + waiting


def add_estimate(work: Multiplication, like: Tensor) -> Tensor:
    """The product, with NaN wherever it cannot be shown to keep the contract."""
    context, product = work.context, work.product
    left, right = (_add_cutting(work, is_left) for is_left in (True, False))

    def planned(work: Multiplication, ending: Ending) -> tuple[Job, Blocking]:
        job = replace(work.job("LoFi", ending), splits=1)
        return job, quick_blocking(job)

    def result(name: str, format: str) -> Tensor:
        return parts_tensor(context, name, like.layout, 1, like, format)

    magnitudes = replace(work, left=whole(left.magnitudes), right=whole(right.magnitudes))
    ending = Ending(sizes := result("sizes", "bfloat16"))
    magnitudes.add("matmul_magnitudes", *planned(magnitudes, ending), ending)
    left_slab, right_slab = (slab_in(own, product.batch) for own in (product.left_batch, product.right_batch))
    sides = [
        Side("sizes", sizes, sizes.page("slab", "row", "column")),
        Side("row_scales", left.scales, left.scales.page(left_slab, "row", 0), by_column=False),
        Side("column_scales", right.scales, right.scales.page(right_slab, "column", 0), by_row=False),
    ]

    def section(steps: int, place: Callable[[Side], str], first_free: int) -> dst.Section:
        size, *scales = (tile(f"cb_{side.name}", place(side), side.tensor.format, FLOAT32) for side in sides)
        scale = apply("mul", *scales)  # zero for a row of zeros, which needs no bound
        is_unsure = apply("lt", apply("mul", apply("sub", size, accuracy.least_magnitudes(product.k, steps)), scale), 0)
        node = apply("select", is_unsure, constant(nan, FLOAT32), apply("mul", in_slot("slot", FLOAT32), scale))
        return dst.evaluate(node, range(first_free, first_free + dst.HALF_SLOTS - 1), into="slot")

    digits = replace(work, left=left.plane("left_digit"), right=right.plane("right_digit"), pairs=PAIRS)
    ending = Ending(result("estimate", "float32"), sides, partial(section, 1))
    job, plan = planned(digits, ending)
    phase = digits.add("matmul_digits", job, plan, replace(ending, section=partial(section, plan.steps)))
    phase.alone = not phase.full_sync  # its neighbours would stop its packing from overlapping
    return ending.out


def _add_cutting(work: Multiplication, is_left: bool) -> Cut:
    context, operand = work.context, work.left if is_left else work.right
    (slabs, *tiles), (_, rows, columns) = operand.layout.grid, operand.layout.fold
    lines, length = tiles if is_left else tiles[::-1]
    kinds = (
        ("digits", (slabs * DIGITS, rows, columns), PLANE_FORMAT),
        ("magnitudes", (slabs, rows, columns), "bfloat16"),
        ("scales", (slabs, lines * TILE, TILE), "float32"),
    )
    made = Cut(*(context.scratch(name, fold, FLOAT32, Layout(fold), format) for name, fold, format in kinds))
    # Where lines are few, several cores each find a line's scale, and cut a piece of it.
    pieces = ceil_div(length, ceil_div(length, max(len(context.cores) // (slabs * lines), 1)))
    cores = context.pick_cores(slabs * lines * pieces)
    phase = Phase("digits", cores, [work.location], full_sync=True)
    phase.argument("first_job", {core: number for number, core in enumerate(cores)})
    phase.reads("source", operand.tensor)
    phase.outputs |= made._asdict()
    phase.buffer("cb_source", operand.tensor.format, 3 * BATCH, BATCH, to_dest=True)
    phase.buffer("cb_planes", PLANE_FORMAT, 4 * DIGITS, DIGITS, "compute", "writer")
    phase.buffer("cb_magnitudes", "bfloat16", 4, 1, "compute", "writer")
    phase.buffer("cb_scales", "float32", 1, 1, "compute", "writer")
    for name in ("cb_top", "cb_shrink"):
        phase.buffer(name, "float32", 1, 1, "compute", "compute", to_dest=True)

    source = Node("tile", FLOAT32, detail=Source("cb_source", "used", operand.tensor.format, None, operand.transposed))
    top = tile("cb_top", 0, "float32", FLOAT32, "column" if is_left else "row")
    slots = range(dst.FULL_SLOTS)
    scanning = dst.evaluate(apply("max", in_slot(0, UINT32), _exponent(source)), slots[1:], into=0)
    scaling, scaled = _in_any_slots(_scales(top))
    cutting, cut = _in_any_slots(_planes(apply("mul", source, tile("cb_shrink", 0, "float32", FLOAT32))))
    place = ("line", "k") if is_left else ("k", "line")
    values: dict[str, object] = {
        "jobs": slabs * lines * pieces,
        "cores": len(cores),
        "lines": lines,
        "length": length,
        "pieces": pieces,
        "batch": BATCH,
        "source": operand.tensor,
        "source_page": operand.page("slab", *place),
        "plane_page": made.plane("plane").page("slab", *place),
        "plane_bytes": made.planes.tile_bytes,
        "digits": DIGITS,
        "magnitude_page": made.magnitudes.page("slab", *place),
        "scale_page": made.scales.page("slab", "line", 0),
        "dimension": "ROW" if is_left else "COL",
        "scanning": scanning,
        "scaling": scaling,
        "scaled": scaled,
        "cutting": cutting,
        "cut": cut,
        "comment": source_comment(work.location),
    }
    headers = compute_headers("compute_kernel_api", "eltwise_unary/fill")
    phase.reader = code("digits_reader", values)
    phase.compute = code("digits_compute", values, headers, sections=[scanning, scaling, cutting], rolled=True)
    phase.writer = code("digits_writer", values)
    context.add(phase)
    return made


def _in_any_slots(nodes: list[Node]) -> tuple[dst.Section, list[dst.Slot]]:
    ready = vector.prepare(nodes)
    (section,) = dst.sections([ready[x] for x in nodes], range(dst.FULL_SLOTS), {}, style=vector.Style(is_hot=True))
    return section, [section.results[dst.origin(ready[node])] for node in nodes]


def _bits(node: Node, dtype: np.dtype = UINT32) -> Node:
    return Node("bitcast", dtype, (node,), {"dtype": dtype})


def _exponent(value: Node) -> Node:
    """The bits of the power of two at or below a magnitude; those of infinity for a NaN too."""
    return apply("and", _bits(value), EXPONENT_BITS)


def _scales(top: Node) -> list[Node]:
    """From the largest power of two in a line: the factor that restores its values, and the one that shrinks them."""
    scale = apply("mul", apply("max", top, 1 / SCALE_LIMIT), 2)
    shrink = _bits(apply("sub", constant(2 * ONE_BITS, UINT32), _bits(scale)), FLOAT32)
    scale = apply("select", apply("lt", top, SCALE_LIMIT), scale, nan)
    return [apply("select", apply("eq", top, 0), top, scale), shrink]


def _planes(value: Node) -> list[Node]:
    """Adding a large constant rounds a value to that constant's last place."""
    planes, rest = [], value
    for digit in range(DIGITS):
        large = 1.5 * 2.0 ** (24 - DIGIT_BITS * (digit + 1))
        planes.append(apply("add", apply("add", rest, large), -large))
        rest = apply("sub", rest, planes[-1])
    return [*planes, apply("abs", value)]
