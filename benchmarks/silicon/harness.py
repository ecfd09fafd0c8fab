"""What the experiments share."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from accelc.backends.interface import ArrayInfo, Emitted, MeshShape
from accelc.backends.tensix.emulator.costs import Costs
from accelc.backends.tensix.emulator.loader import LoadedProgram
from accelc.backends.tensix.emulator.simulation import Simulation
from accelc.backends.tensix.launch import Stage, stages_to_json

Row = Mapping[str, Any]
"""A table's columns by name, with its `id` and its `arch`."""

Model = Callable[[Costs], float]
"""Gives the quantity that a row measured."""


class Skip(Exception):
    """A row that no kernel here can reproduce, and why."""


@cache
def kernel_files() -> dict[str, str]:
    return {path.name: path.read_text() for path in Path(__file__).with_name("kernels").iterdir()}


def pages(count: int, size: int, **layout: Any) -> ArrayInfo:
    return ArrayInfo("inout", (count, size // 4), np.dtype(np.uint32), {"order": "row_major", **layout})


def load(
    arch: str, stages: Sequence[Stage], arrays: dict[str, ArrayInfo], mesh: MeshShape | None = None
) -> LoadedProgram:
    return LoadedProgram(Emitted("experiment", arch, kernel_files(), arrays, [], [], stages_to_json(stages), mesh=mesh))


def cycles(program: LoadedProgram, costs: Costs) -> float:
    with Simulation(program, dict.fromkeys(range(program.chip_count)), costs=costs) as simulation:
        simulation.run()
        return simulation.cycles


def kernel_cycles(program: LoadedProgram, costs: Costs) -> float:
    """From the first core's start to the last one's end, as the vendor's profiler counts."""
    return cycles(program, costs) - costs.launch * len(program.stages)
