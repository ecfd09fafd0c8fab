"""The hand-tuned matmul tables."""

from accelc.backends.tensix.chips import CHIPS, rectangle
from accelc.backends.tensix.emulator.costs import Costs
from accelc.backends.tensix.emulator.loader import LoadedProgram
from accelc.backends.tensix.emulator.machine.plan import Kind
from accelc.backends.tensix.emulator.simulation import Simulation
from accelc.backends.tensix.emulator.timing import sustained_clock_hz
from accelc.backends.tensix.formats import FORMATS
from accelc.backends.tensix.launch import Address, CircularBuffer, ComputeConfig, Kernel, Semaphore, Stage
from benchmarks.silicon.harness import Model, Row, Skip, load, pages

SUB_BLOCKS = [(4, 2), (2, 4), (8, 1), (1, 8), (7, 1), (1, 7), (3, 2), (2, 3), (6, 1), (1, 6), (5, 1), (1, 5), (2, 2)]
SUB_BLOCKS += [(4, 1), (1, 4), (3, 1), (1, 3), (2, 1), (1, 2), (1, 1)]
PHASE_CYCLES = 16


def vendor_style(row: Row) -> LoadedProgram:
    """The left operand moves on NoC1 and the right one on NoC0; with both in DRAM, the right half's receivers swap."""
    if not row["blocking_inferred"]:
        raise Skip("its blocking is not published")
    chip, format = CHIPS[row["arch"]], "bfloat16" if row["dtype"] == "bf16" else row["dtype"]
    (columns, rows), (m, k, n) = chip.grid, (row[size] // 32 for size in "mkn")
    divisor, down, across = row["blocking_inferred"]
    inner, height, width = k // columns // divisor, m // rows // down, n // columns // across
    sharded, tile_bytes = row["in0_and_out"] == "L1", FORMATS[format].tile_bytes
    sub = next((h, w) for h, w in SUB_BLOCKS if not (height % h or width % w or (sharded and h > 1)))
    common = [k, n, inner, height, width, down, across, *sub, int(sharded), *map(Address, ("left", "right", "out"))]
    defines = {"COLUMNS": str(chip.translated_columns)[1:-1], "ROWS": str(chip.translated_rows)[1:-1]}
    swapped = () if sharded else rectangle(columns // 2 + 1, 1, columns - 1, rows - 1)
    config = ComputeConfig(row["fidelity"])
    kernels = [Kernel("matmul_compute.cpp", "compute", chip.cores, common_args=common, config=config)]
    for cores, swap in (([core for core in chip.cores if core not in swapped], 0), (swapped, 1)):
        for cb, kind in enumerate(("reader", "writer") if cores else ()):
            options = {"defines": defines, "common_args": common, "noc": 1 - cb ^ swap}
            kernels.append(Kernel("matmul_mover.cpp", kind, cores, [cb, tile_bytes], **options))  # type: ignore[arg-type]
    buffers = [
        CircularBuffer(0, format, 2 * height * inner),
        CircularBuffer(1, format, 2 * inner * width),
        CircularBuffer(2, "bfloat16", height * width),
        CircularBuffer(16, format, height * width, shares=2),
        CircularBuffer(3, format, height * inner),
    ]
    semaphores = [Semaphore(index, initial=int(index == 4)) for index in range(5)]
    arrays = {"left": pages(m * k, tile_bytes), "right": pages(k * n, tile_bytes), "out": pages(m * n, tile_bytes)}
    return load(chip.name, [Stage("matmul", kernels, buffers[: 4 + sharded], semaphores)], arrays)


def wall_time(row: Row) -> Model:
    program = vendor_style(row)

    def model(costs: Costs) -> float:
        with Simulation(program, {0: None}, costs=costs) as simulation:
            simulation.run()
            return simulation.cycles / sustained_clock_hz(simulation) * 1e9

    return model


def math_utilisation(row: Row) -> Model:
    program = vendor_style(row)
    products = row["m"] * row["k"] * row["n"] / 32**3 / len(program.chip.cores)

    def model(costs: Costs) -> float:
        with Simulation(program, {0: None}, costs=costs) as simulation:
            simulation.run()
            threads = simulation.chips[0].cores["threads"][:, Kind.COMPUTE]
            duration = (threads["clock"] - threads["started"]).mean()
        return 100 * products * PHASE_CYCLES * ComputeConfig(row["fidelity"]).phases / duration

    return model
