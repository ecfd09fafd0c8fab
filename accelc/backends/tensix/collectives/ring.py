"""The kernels of a collective: blocks of pages pass from chip to chip round a ring, and sums grow on the way.

Over N chips, in step t the chip at position p sends block p - (t + 1) to its successor:

    t = 0              its own term
    0 < t < N - 1      its own term plus the partial sum that it received
    t = N - 1          the same, which completes block p; it also keeps this one
    t > N - 1          the complete block that it received

A reduce-scatter stops at N - 1 without sending, an all-gather starts there, and an all-reduce does it all. A ring of
chips runs one such pass each way, on half of the pages. A line runs one, whose last chip sends back along the links
that are otherwise idle. Each pass has a core of its own for each link.
"""

from pathlib import Path

from accelc.backends.interface import MeshShape
from accelc.backends.tensix.chips import Chip, Core
from accelc.backends.tensix.launch import Fabric, GlobalSemaphore, MeshCoordinate
from accelc.backends.tensix.plan.claims import Context, Operand
from accelc.backends.tensix.plan.layout import Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Code, Phase
from accelc.backends.tensix.plan.render import render
from accelc.ir import Op

TEMPLATES = Path(__file__).parent / "templates"
SMALL_BATCH, BATCH_BYTES = 2, 32 << 10  # pages that are read, sent and signalled together
DEPTH = 3  # batches in each buffer

FABRIC_HEADERS = ["tt_metal/fabric/hw/inc/linear/api.h", "tt_metal/fabric/hw/inc/packet_header_pool.h"]
_ADDING = ("all_reduce", "reduce_scatter")
_INTEGER_FORMATS = {"int32": "Int32", "uint32": "UInt32"}


def _workers(chip: Chip, mesh: MeshShape) -> dict[tuple[int, int, int], Core]:
    """A core for each (axis, direction, link), from the end of the grid. A router serves only one at a time."""
    passes = [(axis, way) for axis in (0, 1) if mesh.shape[axis] > 1 for way in (1, -1)[: 1 + mesh.wraps[axis]]]
    return dict(zip([(*each, link) for each in passes for link in range(mesh.links)], chip.cores[::-1], strict=False))


def workers_along(chip: Chip, mesh: MeshShape, axis: int) -> dict[Core, tuple[int, int]]:
    """Each one's direction and link."""
    return {core: (way, link) for (along, way, link), core in _workers(chip, mesh).items() if along == axis}


def cores_left_over(chip: Chip, mesh: MeshShape) -> int:
    """The number of cores in the rows that hold no worker."""
    return min(y for _, y in _workers(chip, mesh).values()) * chip.grid[0]


def buffer_bytes(op: Op) -> int:
    """The most L1 that a collective takes: one buffer, and three more if it adds."""
    return DEPTH * BATCH_BYTES * (4 if op.kind in _ADDING else 1)


def ring_phase(
    context: Context, op: Op, source: Operand, out: Tensor, out_pages: int, out_start: int = 0, out_stride: int = 0
) -> Phase:
    """A band of a larger result starts at page `out_start`. If it is gathered, chips' blocks lie `out_stride` apart."""
    mesh, kind = context.options.mesh, op.kind
    assert mesh
    axis, chips, pages = op.attrs["mesh_axis"], op.attrs["parts"], max(out_pages, source.layout.page_count)
    block = pages if kind == "shift" else ceil_div(pages, chips)
    workers = workers_along(context.chip, mesh, axis)
    # On a ring each worker keeps to one router, so a shift takes those that lead the shorter way round.
    shorter = -1 if mesh.wraps[axis] and op.attrs.get("by", 0) % chips > chips // 2 else 1
    used = [core for core, (way, _) in workers.items() if kind != "shift" or way == shorter]
    share = ceil_div(block, len(used))
    used = used[: ceil_div(block, share)]
    batch = SMALL_BATCH if share <= 4 * SMALL_BATCH else BATCH_BYTES // out.tile_bytes

    phase = Phase(kind, used, [op.location], notes={"chips": chips, "pages a step": share})
    phase.connections = {core: [Fabric(axis, step, workers[core][1]) for step in (1, -1)] for core in used}
    phase.argument("position", MeshCoordinate(axis))
    phase.argument("stride", {core: op.attrs.get("by", workers[core][0]) % chips for core in used})
    phase.argument("first", {core: number * share for number, core in enumerate(used)})
    for name, coordinate in (("own_x", 0), ("own_y", 1)):
        phase.argument(name, {core: context.chip.translated(core)[coordinate] for core in used})
    phase.argument("ready", GlobalSemaphore(f"ready{axis}_{op.attrs.get('by', 1) % chips}"))  # one sender each
    phase.semaphore("arrived")
    phase.reads("own", source.tensor)
    phase.writes("out", out)
    phase.buffer("cb_pass", out.format, DEPTH * batch, batch, "reader", "writer")
    adds = kind in _ADDING
    if adds:
        shape = (chips - 1, 1, block * 1024)
        phase.writes("partial", context.scratch("partial", shape, out.dtype, Layout(shape, linear=True), out.format))
        for name in ("cb_own", "cb_partial"):
            phase.buffer(name, out.format, DEPTH * batch, batch, to_dest=True)
        phase.buffer("cb_sum", out.format, DEPTH * batch, batch, "compute", "writer")

    _, rows, columns = source.layout.grid
    values = {
        "kind": kind,
        "chips": chips,
        "wraps": mesh.wraps[axis],
        "adds": adds,
        "first_step": 0 if adds else chips - 1,
        "last_step": chips - 1 if kind in ("reduce_scatter", "shift") else 2 * chips - 3,
        "pages": pages,
        "block": block,
        "share": share,
        "batch": batch,
        "page_bytes": out.tile_bytes,
        "packet_bytes": context.chip.fabric_payload_bytes // 64 * 64,
        "grid": (rows, columns),
        "own_page": source.page("slab", "row", "column"),
        "out_start": out_start,
        "out_gap": out_stride - block if out_stride and kind == "all_gather" else 0,
        "integer_format": _INTEGER_FORMATS.get(out.format),
    }
    phase.reader = Code(render("reader.cpp.j2", TEMPLATES, **values))
    helpers = [render(name, TEMPLATES) for name in ("links.h.j2", "pages.h.j2")]
    phase.writer = Code(render("writer.cpp.j2", TEMPLATES, **values), FABRIC_HEADERS, helpers)
    if adds:
        adding = "add_int_sfpu" if out.format in _INTEGER_FORMATS else "eltwise_binary_sfpu"
        headers = [f"api/compute/{name}.h" for name in ("pack", "reconfig_data_format", "tile_move_copy", adding)]
        phase.compute = Code(render("compute.cpp.j2", TEMPLATES, **values), headers)
    return phase
