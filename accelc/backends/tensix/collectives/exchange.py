"""A small all-gather, whose time is all latency: each chip multicasts its pages straight to every other.

No chip waits to hear that the others are ready, since they said so as soon as they had no use for the old pages.
On a ring, one core sends each way, half of the way round. On a line, one core sends both ways.
"""

from accelc.backends.tensix.collectives.ring import FABRIC_HEADERS, TEMPLATES, workers_along
from accelc.backends.tensix.launch import Fabric, GlobalSemaphore, MeshCoordinate
from accelc.backends.tensix.plan.barriers import Exchange
from accelc.backends.tensix.plan.claims import Context, Operand
from accelc.backends.tensix.plan.index import Index, unflatten
from accelc.backends.tensix.plan.layout import Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Code
from accelc.backends.tensix.plan.render import render
from accelc.ir import Op

MAX_PAGES = 8  # of each chip
MAX_CHIPS = 16  # a packet's header holds a route past 15 others


def is_exchange(op: Op, source: Layout) -> bool:
    return op.kind == "all_gather" and source.page_count <= MAX_PAGES and op.attrs["parts"] <= MAX_CHIPS


def exchange_phase(context: Context, op: Op, source: Operand, out: Tensor) -> Exchange:
    mesh, axis, chips = context.options.mesh, op.attrs["mesh_axis"], op.attrs["parts"]
    assert mesh
    cores = [core for core, (_, link) in workers_along(context.chip, mesh, axis).items() if link == 0]
    places = [x | y << 8 for x, y in map(context.chip.translated, cores)]

    phase = Exchange(op.kind, cores, [op.location], notes={"chips": chips, "pages": source.layout.page_count})
    phase.connections = {core: [Fabric(axis, step) for step in (1, -1)] for core in cores}
    phase.argument("position", MeshCoordinate(axis))
    phase.argument("backwards", dict(zip(cores, (0, 1), strict=False)))
    phase.argument("own_place", dict(zip(cores, places, strict=True)))
    phase.argument("other_place", dict(zip(cores, places[::-1], strict=True)))
    for name in ("invited", "delivered"):
        phase.argument(name, GlobalSemaphore(name))
    phase.reads("own", source.tensor)
    phase.writes("out", out)
    phase.buffer("cb_pages", out.format, source.layout.page_count, 0, "writer", None)

    positions = (unflatten(Index.of(page), source.layout.grid) for page in range(source.layout.page_count))
    values = {
        "chips": chips,
        "wraps": mesh.wraps[axis],
        "own_pages": [source.page(*(index.constant for index in position)) for position in positions],
        "page_bytes": out.tile_bytes,
        "used_bytes": ceil_div(source.layout.used_elements * out.element_bytes, 64) * 64,
    }
    helpers = [render(name, TEMPLATES) for name in ("links.h.j2", "exchange.h.j2")]
    phase.invitation = Code(render("invitation.cpp.j2", TEMPLATES, **values))
    phase.writer = Code(render("exchange.cpp.j2", TEMPLATES, **values), FABRIC_HEADERS, helpers)
    return phase
