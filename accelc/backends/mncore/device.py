"""Running a saved MN-Core 2 program on the emulator.

A stage is {"file": name, "repeat": count, "mode": "auto_stride" or "flat"}, of which only the file is required. An
image is an array of long words: [group, n] at {"address": A} in DRAM, or [n, PE] at {"memory": "lm0", "address": A}.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from accelc.backends.interface import ArrayInfo, Emitted, Image, Timing
from accelc.backends.mncore.asm import Program, assemble
from accelc.backends.mncore.emulator import Machine, preparing_engine, time_programs
from accelc.backends.mncore.images import blank_image, from_image, to_image
from accelc.backends.mncore.isa.chip import GROUPS, MEMORIES
from accelc.backends.mncore.isa.moves import CHUNK
from accelc.errors import EmulationError, InputError

__all__ = ["blank_image", "from_image", "load", "to_image"]

MAX_REPEAT = 1 << 30

_HOMES = ("dram", "lm0", "lm1", "grf0", "grf1")
_idle_machines: dict[str, list[Machine]] = {}


@contextmanager
def _borrow_machine(rules: str) -> Iterator[Machine]:
    """Machines are reused, since the pages that one has touched are then already mapped."""
    idle = _idle_machines.setdefault(rules, [])
    try:
        machine = idle.pop()
    except IndexError:
        machine = Machine(rules)
    try:
        yield machine
    finally:
        machine.reset()
        idle.append(machine)


class _Placed(NamedTuple):
    name: str
    info: ArrayInfo
    memory: str
    address: int
    image: np.ndarray

    @property
    def longs(self) -> int:
        return self.image.shape[self.memory == "dram"]

    @property
    def is_mapped(self) -> bool:
        """Whether the emulator can use the image where it lies."""
        is_dense = self.image.strides[1] == 8 and self.image.flags.aligned
        return self.memory == "dram" and is_dense and self.longs % CHUNK == self.address % CHUNK == 0

    @property
    def is_written(self) -> bool:
        return self.info.role not in ("input", "constant")


def _place(name: str, info: ArrayInfo, image: Any) -> _Placed:
    memory, address = info.place.get("memory", "dram"), info.place.get("address")
    if memory not in _HOMES or type(address) is not int:
        raise InputError(
            f"array {name} has no valid place", hint=f"It needs an address, in one of {', '.join(_HOMES)}."
        )
    if not isinstance(image, np.ndarray) or image.dtype != np.uint64 or image.ndim != 2:
        raise InputError(f"the image of array {name} is not a two-dimensional array of long words")
    placed = _Placed(name, info, memory, address, image)
    if memory == "dram" and not (len(image) <= GROUPS and 0 <= address <= MEMORIES["dram"].size - placed.longs):
        raise InputError(f"array {name} does not fit in DRAM at address {address}")
    return placed


def _stage(program: Emitted, stage: Any, assembled: dict[tuple[str, Any], Program]) -> tuple[Program, int]:
    hint = 'A stage looks like {"file": "kernel.vsm", "repeat": 1, "mode": "auto_stride"}.'
    if not isinstance(stage, dict) or not isinstance(name := stage.get("file"), str) or name not in program.files:
        raise InputError(f"stage {stage} names none of the program's files", hint=hint)
    repeat, mode = stage.get("repeat", 1), stage.get("mode")
    if type(repeat) is not int or not 0 <= repeat <= MAX_REPEAT or not isinstance(mode, str | None):
        raise InputError(f"stage {stage} needs a repeat count from 0 to {MAX_REPEAT}, and a mode's name", hint=hint)
    if (name, mode) not in assembled:
        assembled[name, mode] = assemble(program.files[name], name, mode, program.rules)
    return assembled[name, mode], repeat


class Executable:
    def __init__(self, program: Emitted) -> None:
        assembled: dict[tuple[str, Any], Program] = {}
        self.program, self.stages = program, [_stage(program, stage, assembled) for stage in program.stages]

    def run(self, images: list[dict[str, Image]]) -> None:
        for board in images:
            infos = self.program.arrays.items()
            arrays = [_place(name, info, board[name]) for name, info in infos if info.role != "scratch"]
            with _borrow_machine(self.program.rules) as machine:
                self._run_board(machine, [array for array in arrays if array.image.size])

    def _run_board(self, machine: Machine, arrays: list[_Placed]) -> None:
        in_dram = sorted((array for array in arrays if array.memory == "dram"), key=lambda array: array.address)
        overlapping = any(first.address + first.longs > second.address for first, second in pairwise(in_dram))
        mapped = {} if overlapping else {array.name: array for array in in_dram if array.is_mapped}
        machine.memories.map_dram(
            [(array.address, array.image, array.is_written, array.info.role != "output") for array in mapped.values()]
        )
        for array in arrays:
            if array.name not in mapped and array.info.role != "output":
                machine.write(array.memory, array.address, array.image)
        for program, repeat in self.stages:
            for _ in range(repeat):
                machine.run(program)
        machine.check_finished()
        if machine.is_stopped:
            raise EmulationError("the program waits for a tag that nothing raises, so it never ends")
        for array in (array for array in arrays if array.is_written):
            if array.name in mapped:
                twin = machine.memories.second_world(array.address, array.image)
            else:
                first, twin = (machine.read(array.memory, array.address, array.longs, world) for world in range(2))
                array.image[:], twin = first[: len(array.image)], twin[: len(array.image)]
            if twin is not array.image and not np.array_equal(twin, array.image):
                self._check_defined(machine, array, twin)

    def _check_defined(self, machine: Machine, array: _Placed, twin: np.ndarray) -> None:
        """Padding may differ between the worlds, but no element may."""

        def elements(image: np.ndarray) -> np.ndarray:
            values = np.ascontiguousarray(from_image(image, array.info, self.program.target))
            return values.reshape(-1).view(f"u{values.itemsize}")

        defined = elements(array.image)
        wrong = np.flatnonzero(defined != elements(twin))
        if not len(wrong):
            return
        suspects = np.flatnonzero(twin != array.image)
        while len(suspects) > 1:  # the layout is opaque here, so bisect for the long word that holds the element
            trial, (first, second) = array.image.copy(), np.array_split(suspects, 2)
            trial.flat[first] = twin.flat[first]
            suspects = first if elements(trial)[wrong[0]] != defined[wrong[0]] else second
        row, column = divmod(int(suspects[0]), array.image.shape[1])
        unit, long = (row, array.address + column) if array.memory == "dram" else (column, array.address // 2 + row)
        index = ", ".join(map(str, np.unravel_index(wrong[0], array.info.shape or (len(defined),))))
        raise machine.undefined(f"{array.name}[{index}]", machine.memories.origin(array.memory, unit, long))

    def time(self, images: list[dict[str, Image]] | None, detail: bool = False) -> Timing:
        """The chip has no branches, so its time never depends on data."""
        return time_programs(self.stages, detail)


def load(program: Emitted) -> Executable:
    with preparing_engine():
        return Executable(program)
