"""The fabric and collective tables. The sources name their tests without describing them: see each function."""

from collections.abc import Sequence
from dataclasses import replace

from accelc.backends.interface import MeshShape
from accelc.backends.tensix.chips import CHIPS, Chip, Core
from accelc.backends.tensix.emulator.costs import Costs
from accelc.backends.tensix.launch import (
    Address,
    Argument,
    CircularBuffer,
    Fabric,
    GlobalSemaphore,
    Kernel,
    MeshCoordinate,
    NocXY,
    Stage,
)
from benchmarks.silicon.harness import Model, Row, Skip, cycles, kernel_cycles, load, pages

PAGE = 2048


def _line(chips: int, ring: bool, links: int = 1) -> MeshShape:
    return MeshShape((1, chips), (False, ring), links)


def _beside_router(chip: Chip, link: int, backwards: int) -> Core:
    """The core with the shortest way, on the writer's NoC, to a router of mesh axis 1."""
    router = chip.ethernet_ports[4 * link + 2 + backwards]
    candidates = [core for core in chip.cores if core[1] == 2 * link + backwards]
    return min(candidates, key=lambda core: len(chip.route(chip.physical(core), router, 1)))


def _stage(
    arch: str, file: str, mesh: MeshShape, arguments: Sequence[Argument], name: str = "", per_packet: int = 1
) -> Stage:
    """A worker for each link and direction."""
    places = {(link, way): _beside_router(CHIPS[arch], link, way) for link in range(mesh.links) for way in (0, 1)}
    cores = list(places.values())
    semaphores = [GlobalSemaphore(f"{name} started"), GlobalSemaphore(f"{name} arrived")]
    common = [mesh.shape[1], int(mesh.wraps[1]), MeshCoordinate(1), *semaphores, *arguments]
    own = [[way, link, NocXY(places[link, 1 - way]), Fabric(1, 1 - 2 * way, link)] for link, way in places]
    others = {"all_gather": ["reader"], "reduce_scatter": ["reader", "compute"]}.get(name, [])
    files = {"writer": file} | {kind: f"relay_{kind}.cpp" for kind in others}
    kernels = [Kernel(files[kind], kind, cores, [per_packet], common_args=common, runtime_args=own) for kind in files]  # type: ignore[arg-type]
    return Stage(name or file, kernels, [CircularBuffer(index, "bfloat16", 12 * per_packet) for index in (0, 1, 16)])


def round_trip(row: Row) -> Model:
    mesh, trips = _line(2 + 2 * (row["topology"] == "ring"), row["topology"] == "ring"), 16
    long, short = (
        load(
            row["arch"],
            [_stage(row["arch"], "ping.cpp", mesh, [row["payload"], count, int(row["topology"] == "mesh")])],
            {},
            mesh,
        )
        for count in (1 + trips, 1)
    )
    return lambda costs: (cycles(long, costs) - cycles(short, costs)) / trips / long.chip.clock_hz * 1e9


def hop_slope(row: Row) -> Model:
    """What one more hop adds to a short packet's journey."""
    mesh = _line(4, False)
    near, far = (
        load(row["arch"], [_stage(row["arch"], "hop.cpp", mesh, [hops, int(row["routing"] == "2D")])], {}, mesh)
        for hops in (1, 3)
    )
    return lambda costs: (cycles(far, costs) - cycles(near, costs)) / 2 / near.chip.clock_hz * 1e9


def bandwidth(row: Row) -> Model:
    """Read as: every chip of a line of 4, or of a ring, sends to all the others, and the busiest link is reported."""
    test, size, count = row["test"], row["payload"], 256
    if "Mesh" in test:
        raise Skip("the emulator has no 2D multicast")
    ring, multicast = "Ring" in test, "Multicast" in test
    chips = 8 if ring and row["arch"] == "wormhole" else 4
    distance = 1 if "Neighbor" in test else chips - 1
    mesh = _line(chips, ring)
    program = load(
        row["arch"],
        [_stage(row["arch"], "flood.cpp", mesh, [size, count, distance, int(multicast), int("Unidir" in test)])],
        {},
        mesh,
    )
    if multicast or distance == 1:
        crossings = distance
    else:
        crossings = chips * (chips - 1) // 2 if ring else chips * chips // 4
    return lambda costs: crossings * count * size * program.chip.clock_hz / 1e9 / kernel_cycles(program, costs)


def collective(row: Row) -> Model:
    """On a ring, half of each slice goes each way. An all-reduce is a reduce-scatter and then an all-gather."""
    chip, chips, ring = CHIPS[row["arch"]], row["chips"], row["topology"] == "ring"
    links, per_packet, slowed = (1, 3, 1) if chip.name == "wormhole" else (2, 4, 0.5)  # from the tables' set-ups
    mesh, share = _line(chips, ring, links), max(1, row["size"] // PAGE // chips // links // (1 + ring))
    names = ("reduce_scatter", "all_gather") if row["op"] == "all_reduce" else (row["op"],)
    stages = [
        _stage(
            row["arch"],
            "relay_writer.cpp",
            mesh,
            [share, int(name == "reduce_scatter"), Address("own"), Address("passed")],
            name,
            per_packet,
        )
        for name in names
    ]
    program = load(chip.name, stages, dict.fromkeys(("own", "passed"), pages(2 * links * chips * share, PAGE)), mesh)

    def model(costs: Costs) -> float:
        costs = replace(costs, ethernet_efficiency=costs.ethernet_efficiency * slowed)
        return kernel_cycles(program, costs) / chip.clock_hz * 1e6

    return model
