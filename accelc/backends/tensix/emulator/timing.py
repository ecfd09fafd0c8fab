"""Sums up what the cycle model saw."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from accelc.backends.interface import Span, Timing
from accelc.backends.tensix.emulator.loader import LoadedProgram
from accelc.backends.tensix.emulator.machine.state import Unit
from accelc.backends.tensix.emulator.simulation import Simulation


def distinct_chips(program: LoadedProgram) -> dict[int, int]:
    """The chips that must be timed in a run without data, each with the number of chips that it stands for.

    The fabric joins chips into groups. Groups whose members get the same arguments do the same thing.
    """
    tables = [
        *program.per_chip,
        *(np.indices(program.mesh.shape)[axis].reshape(-1) for axis in program.coordinate_axes),
    ]
    arguments = np.array(tables, np.int64).reshape(-1, program.chip_count)
    alike: dict[bytes, list[np.ndarray]] = defaultdict(list)
    for group in program.groups:
        alike[arguments[:, group].tobytes()].append(group)
    return {int(chip): len(same) for same in alike.values() for chip in same[0]}


def time_each_chip(simulation: Simulation) -> dict[int, Timing]:
    """`busy` is in cycles until the chips are combined. Only chip 0 has buffers and detail."""
    program, chip, timings = simulation.program, simulation.program.chip, {}
    for number, hardware in simulation.chips.items():
        record = hardware.record[0]
        busy = {unit.name.lower(): float(hardware.cores["busy"][:, unit].mean()) for unit in Unit}
        busy["dram"] = float(record["banks"]["busy"][: chip.dram_banks].mean())
        busy |= {f"noc{noc}": float(hardware.links["busy"][noc].max()) for noc in (0, 1)}
        traffic = {"dram": int(record["dram_bytes"]), "noc": int(record["noc_bytes"])}
        if program.fabric_axes:
            busy["ethernet"] = float(record["routers"]["wire_busy"].max())
            traffic["ethernet"] = int(record["ethernet_bytes"])
        timings[number] = Timing(math.ceil(record["ended"]), chip.clock_hz, traffic["dram"], busy=busy, traffic=traffic)
    if first := timings.get(0):
        first.buffers = _buffers(program)
        if simulation.detail:
            first.cycles_by_line, first.timeline = _cycles_by_line(simulation), _timeline(simulation)
            first.detail = _heat_maps(simulation, max(first.cycles, 1)) | {"stages": _stages(simulation)}
            first.detail["sustained_clock_hz"] = sustained_clock_hz(simulation)
    return timings


def sustained_clock_hz(simulation: Simulation) -> float:
    """The clock that chip 0 settles at if the program runs over and over, since the FPUs' power slows it."""
    busy = simulation.chips[0].cores["busy"].mean(axis=0)
    activity = float(busy[Unit.MATH] - busy[Unit.SFPU]) / max(simulation.cycles, 1)
    return simulation.program.chip.clock_hz / (1 + simulation.costs.throttle * activity)


def combine(timings: dict[int, Timing], weights: dict[int, int]) -> Timing:
    """Bytes are totals over the mesh, and shares of time are means over its chips."""
    first, cycles = timings[0], max(timing.cycles for timing in timings.values())
    chip_cycles = sum(weights.values()) * max(cycles, 1)
    weighted = [(timings[chip], weights[chip]) for chip in sorted(weights)]
    traffic = {level: sum(each.traffic[level] * count for each, count in weighted) for level in first.traffic}
    busy = {unit: sum(each.busy[unit] * count for each, count in weighted) / chip_cycles for unit in first.busy}
    return replace(first, cycles=cycles, dram_bytes=traffic["dram"], traffic=traffic, busy=busy)


def _buffers(program: LoadedProgram) -> dict[str, int]:
    """Bytes on one core, in the stage that needs the most."""
    stages = []
    for loaded in program.stages:
        own = [buffer for buffer in loaded.stage.buffers if buffer.array is None and buffer.shares is None]
        live = [array for array in program.allocation.in_l1 if loaded.position in array.lifetime]
        stages.append({f"cb{each.index}": each.size for each in own} | {each.name: each.size for each in live})
    return max(stages, key=lambda sizes: sum(sizes.values()), default={})


def _cycles_by_line(simulation: Simulation) -> dict[tuple[str, int], float]:
    """Waits included, as a mean over the kernel's cores."""
    lines: dict[tuple[str, int], float] = defaultdict(float)
    for kernel in simulation.program.kernels:
        own = simulation.profile[kernel.first_instruction :][: len(kernel.binary.code)]
        for pc in np.flatnonzero(own).tolist():
            name, line = kernel.binary.lines[pc]
            lines[kernel.file_of(name), line] += float(own[pc]) / len(kernel.kernel.cores)
    return dict(lines)


def _timeline(simulation: Simulation) -> list[Span]:
    """Launches, each core's kernels, and on a stage's first core its slow calls."""
    program = simulation.program
    tracks = [[f"core ({x}, {y}) {kind}" for x, y in program.chip.cores] for kind in ("reader", "writer", "compute")]
    by_kernel = [tracks[("reader", "writer", "compute").index(each.kernel.kind)] for each in program.kernels]
    spans = []
    for start, end, number, core, pc in simulation.spans[: simulation.machine["span_count"]].tolist():
        if number < 0:
            spans.append(Span("stages", program.stages[core].stage.name, start, end))
        elif pc < 0:
            spans.append(Span(by_kernel[number][core], program.kernels[number].kernel.file, start, end))
        else:
            name, line = program.kernels[number].binary.lines[pc]
            spans.append(Span(by_kernel[number][core], f"{program.kernels[number].file_of(name)}:{line}", start, end))
    return spans


def _heat_maps(simulation: Simulation, cycles: int) -> dict[str, Any]:
    chip, hardware = simulation.program.chip, simulation.chips[0]

    def shares(times: np.ndarray) -> list[Any]:
        return np.round(times / cycles, 4).tolist()

    by_core = hardware.cores["busy"].reshape(*chip.grid[::-1], len(Unit))
    links = hardware.links["busy"]
    return {
        "cores": {unit.name.lower(): shares(by_core[..., unit]) for unit in Unit},  # by logical y and x
        "links": {f"noc{noc}": {"x": shares(links[noc, 0]), "y": shares(links[noc, 1])} for noc in (0, 1)},
        "banks": shares(hardware.record[0]["banks"]["busy"][: chip.dram_banks]),
        "worker_columns": list(chip.worker_columns),
        "worker_rows": list(chip.worker_rows),
        "bank_positions": [list(position) for position in chip.dram_ports[0]],
    }


def _stages(simulation: Simulation) -> list[dict[str, Any]]:
    return [
        {
            "name": loaded.stage.name,
            "launches": int(simulation.stage_cycles[number, 0]),
            "cycles": round(simulation.stage_cycles[number, 1]),
            "cores": len(loaded.stage.cores),
            "code_bytes": {kernel.kernel.file: kernel.code_bytes for kernel in loaded.kernels},
            "buffers": [
                {
                    "index": buffer.index,
                    "bytes": buffer.size,
                    "pages": buffer.pages,
                    "peak_pages": int(simulation.occupancy[number, buffer.index]),
                }
                for buffer in loaded.stage.buffers
            ],
        }
        for number, loaded in enumerate(simulation.program.stages)
    ]
