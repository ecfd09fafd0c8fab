"""Runs emitted Tensix programs on the emulator."""

from dataclasses import replace

import numpy as np

from accelc.backends import carriers
from accelc.backends.interface import ArrayInfo, Emitted, Image, Timing
from accelc.backends.tensix import images as pages
from accelc.backends.tensix.emulator.loader import LoadedProgram
from accelc.backends.tensix.emulator.mesh import run_mesh
from accelc.backends.tensix.emulator.simulation import Images
from accelc.backends.tensix.emulator.timing import combine, distinct_chips, time_each_chip
from accelc.errors import InputError


def to_image(array: np.ndarray, info: ArrayInfo, target: str = "") -> Image:
    return pages.to_image(carriers.encode(array, info), carriers.carried(info))


def from_image(image: Image, info: ArrayInfo, target: str = "") -> np.ndarray:
    return carriers.decode(pages.from_image(image, carriers.carried(info)), info)


def blank_image(info: ArrayInfo, target: str = "") -> Image:
    return pages.blank_image(carriers.carried(info))


class Executable:
    def __init__(self, program: Emitted) -> None:
        arrays = {name: carriers.carried(info) for name, info in program.arrays.items()}
        constants = {name: carriers.encode(value, program.arrays[name]) for name, value in program.constants.items()}
        self.program = LoadedProgram(replace(program, arrays=arrays, constants=constants))

    def run(self, images: list[dict[str, Image]]) -> None:
        """Chips that talk to each other start at unrelated times, as they would in a machine."""
        run_mesh(self.program, self._numbered(images), lambda _: {}, skewed=True)

    def time(self, images: list[dict[str, Image]] | None, detail: bool = False) -> Timing:
        """All chips start together."""
        weights = dict.fromkeys(range(self.program.chip_count), 1) if images else distinct_chips(self.program)
        chips = self._numbered(images) if images else dict.fromkeys(weights)
        return combine(run_mesh(self.program, chips, time_each_chip, detail=detail), weights)

    def _numbered(self, images: list[dict[str, Image]]) -> dict[int, Images | None]:
        if len(images) != self.program.chip_count:
            raise InputError(f"the program is for {self.program.chip_count} chips, not {len(images)}")
        return dict(enumerate(images))


def load(program: Emitted) -> Executable:
    return Executable(program)
