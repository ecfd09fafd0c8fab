"""The small phases around a product that work a page at a time: adding up the parts of a split K, and magnitudes."""

from collections.abc import Sequence
from dataclasses import replace

from accelc.backends.tensix.matmul.code import code, compute_headers
from accelc.backends.tensix.matmul.epilogue import Side
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import TILE_COORDINATES, Context, Operand
from accelc.backends.tensix.plan.index import variable
from accelc.backends.tensix.plan.layout import Layout, Tensor
from accelc.backends.tensix.plan.phase import Phase
from accelc.errors import Location

BATCH = 4  # pages that are read together

SUM_FORMATS = {"int32": "Int32", "uint32": "UInt32"}


def parts_tensor(context: Context, name: str, layout: Layout, splits: int, like: Tensor, format: str) -> Tensor:
    """An array with the slabs of `layout` once for each part of K."""
    slabs, rows, columns = layout.fold
    fold = (splits * slabs, rows, columns)
    return context.scratch(name, fold, like.dtype, Layout(fold, linear=layout.linear), format)


def whole(tensor: Tensor) -> Operand:
    layout = tensor.layout
    return Operand(tensor, layout, layout.page(*map(variable, TILE_COORDINATES, layout.grid)))


def add_copy(
    context: Context, name: str, location: Location | None, operand: Operand, format: str, finish: dst.Section
) -> Operand:
    """The operand's pages in a new array, after `finish` has worked on each."""
    layout = Layout(operand.layout.fold, linear=operand.layout.linear)
    out = context.scratch(name, layout.fold, operand.tensor.dtype, layout, format)
    source = Side("source", operand.tensor, operand.page("slab", "row", "column"))
    add_pagewise(context, name, location, source, 1, out, finish)
    return replace(whole(out), transposed=operand.transposed)


def add_pagewise(
    context: Context,
    name: str,
    location: Location | None,
    source: Side,
    parts: int,
    out: Tensor,
    finish: dst.Section,
    sides: Sequence[Side] = (),
    packed: str | None = None,
) -> None:
    """Each page of `out` is the sum over `part` of the source's pages, after `finish` has worked on it in `slot`.

    It is `packed` in that format, by default its own.
    """
    cores = context.pick_cores(out.layout.page_count, banked=False)
    phase = Phase(name, cores, [location])
    phase.argument("first_page", {core: number for number, core in enumerate(cores)})
    phase.reads(source.name, source.tensor)
    phase.buffer(f"cb_{source.name}", source.tensor.format, 2 * BATCH, BATCH, to_dest=True)
    for side in sides:
        phase.reads(side.name, side.tensor)
        phase.buffer(f"cb_{side.name}", side.tensor.format, 2, 1, to_dest=True)
    phase.writes("out", out)
    phase.buffer("cb_out", packed or out.format, BATCH, 1, "compute", "writer")
    is_copy = parts == 1 and not sides
    values: dict[str, object] = {
        "grid": out.layout.grid,
        "pages": out.layout.page_count,
        "cores": len(cores),
        "source": source,
        "parts": parts,
        "batch": BATCH,
        # A batch of a plain copy runs on over several pages.
        "ends_batch": f"page + {len(cores)} >= {out.layout.page_count}" if is_copy else f"part == {parts - 1}",
        "sides": sides,
        "finish": finish.lines,
        "integer_format": SUM_FORMATS.get(source.tensor.format),
        "out_page": out.page("slab", "row", "column"),
    }
    adding = "add_int_sfpu" if source.tensor.format in SUM_FORMATS else "eltwise_binary_sfpu"
    phase.reader = code("pagewise_reader", values)
    phase.compute = code("pagewise_compute", values, compute_headers(adding), sections=[finish])
    phase.writer = code("pagewise_writer", values)
    context.add(phase)
