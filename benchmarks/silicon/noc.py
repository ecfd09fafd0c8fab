"""The NoC, multicast and DRAM tables."""

import random
from collections import Counter
from collections.abc import Sequence
from functools import cache

from accelc.backends.tensix.chips import CHIPS, Chip, Core, rectangle
from accelc.backends.tensix.emulator.loader import LoadedProgram
from accelc.backends.tensix.launch import Address, CircularBuffer, Kernel, Stage
from benchmarks.silicon.harness import Model, Row, Skip, cycles, kernel_cycles, load, pages

MODES = ("read", "write", "read pages", "write pages", "multicast", "loopback multicast")
RANDOM_PLACEMENTS = 16


def _sweep(
    arch: str,
    mode: str,
    targets: dict[Core, Sequence[int]],
    size: int,
    count: int,
    noc: int,
    receivers: int = 0,
    linked: bool = False,
    in_dram: bool = False,
) -> LoadedProgram:
    chip = CHIPS[arch]
    kernel = Kernel(
        "sweep.cpp",
        "reader",
        list(targets),
        [MODES.index(mode)],
        common_args=[size, count, Address("array"), receivers, int(linked), int(in_dram)],
        runtime_args=[[*target, 0, 0, 0][:4] for target in targets.values()],
        noc=noc,
    )
    buffers = [CircularBuffer(index, "uint32", 1, chip.cores, 32768) for index in (0, 1)]
    return load(
        arch, [Stage("sweep", [kernel], buffers)], {"array": pages(count + len(targets) + chip.dram_banks, size)}
    )


@cache
def _prologue(arch: str, mode: str) -> LoadedProgram:
    return _sweep(arch, mode, {(0, 0): [0]}, 64, 0, 0)


def _duration(row: Row, mode: str, targets: dict[Core, Sequence[int]], noc: int, **options: int) -> Model:
    """The sweeps time the transfers alone, without the launch and the reading of arguments."""
    program = _sweep(row["arch"], mode, targets, row["size"], row["count"], noc, **options)  # type: ignore[arg-type]
    return lambda costs: cycles(program, costs) - cycles(_prologue(row["arch"], mode), costs)


def core_to_core(row: Row) -> Model:
    """The latencies show that "same axis" is the same column."""
    reading = "read" in row["id"]
    target = CHIPS[row["arch"]].translated((0 if row["same_axis"] else 1, 1))
    return _duration(row, "read" if reading else "write", {(0, 0): target}, noc=int(reading))


def one_bank(row: Row) -> Model:
    return _duration(row, row["direction"], {(0, 0): [0]}, noc=int(row["direction"] == "read"), in_dram=True)


def interleaved(row: Row) -> Model:
    """As in the vendor's tests, each core starts a bank further on, and a lone one writes on NoC0 and reads on NoC1."""
    writing = "write" in row["id"]
    cores = CHIPS[row["arch"]].cores if "all_cores" in row["id"] else [(0, 0)]
    mode = "write pages" if writing else "read pages"
    return _duration(row, mode, {core: [index] for index, core in enumerate(cores)}, row.get("noc", int(not writing)))


def multicast(row: Row) -> Model:
    """A sender outside the rectangle is taken to be beside its first core."""
    chip = CHIPS[row["arch"]]
    (columns, rows), count = chip.grid, row["receivers"]
    if "rectangle" in row["id"]:
        side = round(count**0.5)
        last = (side - 1, side - 1) if side * side == count else (columns - 1, rows - 1)
    else:
        last = (count - 1, 0) if "_row_" in row["id"] else (0, count - 1)
    sender = (0, 0) if row["loopback"] else (0, 1) if last[0] else (1, 0)
    corners = [*chip.translated((0, 0)), *chip.translated(last)]
    mode = "loopback multicast" if row["loopback"] else "multicast"
    return _duration(row, mode, {sender: corners}, noc=0, receivers=count, linked=row["linked"])


def _beside_banks(chip: Chip, each: int, noc: int, reading: bool) -> dict[Core, Sequence[int]]:
    """Gives each bank the cores whose data shares the fewest links with that of other banks."""
    placed: dict[Core, Sequence[int]] = {}
    users: dict[tuple[Core, int], set[int]] = {}
    for bank in list(range(chip.dram_banks)) * each:
        port, routes = chip.dram_ports[noc][bank], {}
        for core in chip.cores:
            ends = (port, chip.physical(core)) if reading else (chip.physical(core), port)
            if core not in placed:
                routes[core] = chip.route(*ends, noc)
        shared = Counter({core: sum(len(users.get(link, set()) - {bank}) for link in routes[core]) for core in routes})
        best = min(routes, key=lambda core: (shared[core], len(routes[core])))
        placed[best] = [bank]
        for link in routes[best]:
            users.setdefault(link, set()).add(bank)
    return placed


def channels(row: Row) -> Model:
    if row["virtual_channel"] == "dynamic":
        raise Skip("the kernel API assigns virtual channels statically")
    chip, count, noc = CHIPS[row["arch"]], row["cores"], row["noc"]
    banks = 1 if "one_channel" in row["id"] else chip.dram_banks
    if row["core_placement"] == "chosen":
        placements = [_beside_banks(chip, count // banks, noc, row["direction"] == "read")]
    else:
        draws = [random.Random(seed).sample(chip.cores, count) for seed in range(RANDOM_PLACEMENTS)]
        placements = [{core: [index % banks] for index, core in enumerate(cores)} for cores in draws]
    size = chip.packet_bytes
    programs = [
        _sweep(chip.name, row["direction"], each, size, 2**20 // size, noc, in_dram=True) for each in placements
    ]
    gigabytes_cycles = count * 2**20 * chip.clock_hz / 1e9
    return lambda costs: sum(gigabytes_cycles / kernel_cycles(each, costs) for each in programs) / len(programs)


def saturation(row: Row) -> Model:
    chip, method = CHIPS[row["arch"]], row.get("method", "beside")
    if row.get("gddr_rate", 12) != 12 or "decode" in row.get("workload", ""):
        raise Skip("another memory clock, or a whole model")
    size, per_block = (2048, 8) if method.startswith("2 KiB") else (chip.packet_bytes, 16384 // chip.packet_bytes)
    depth = 1 if "barrier" in method or "one in flight" in method else 2
    cores = list(_beside_banks(chip, 1, 0, True)) if "beside" in method else rectangle(0, 0, chip.dram_banks - 1, 0)
    blocks = 256
    kernel = Kernel(
        "stream.cpp",
        "reader",
        cores,
        common_args=[size, per_block, blocks, depth, Address("array")],
        runtime_args=[[bank] for bank in range(chip.dram_banks)],
    )
    stage = Stage("stream", [kernel], [CircularBuffer(0, "uint32", 1, page_bytes=size)])
    program = load(chip.name, [stage], {"array": pages(chip.dram_banks, size)})
    return lambda costs: len(cores) * blocks * per_block * size * chip.clock_hz / 1e9 / kernel_cycles(program, costs)
