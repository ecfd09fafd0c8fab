"""What passes between a backend and the runtime.

A backend is a package under `accelc.backends` with two modules, so that running never imports a compiler:

    compiler.py   compile(function, options) -> Emitted
    device.py     load(program) -> Executable
                  to_image(array, info, target) -> Image
                  from_image(image, info, target) -> np.ndarray
                  blank_image(info, target) -> Image
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from accelc.errors import Location

Image = Any
"""An array's bytes as they lie in one chip's memory. Only its backend looks inside."""

Role = Literal["input", "output", "inout", "constant", "scratch", "status"]


@dataclass(frozen=True)
class MeshShape:
    shape: tuple[int, int]
    wraps: tuple[bool, bool] = (False, False)  # whether each axis closes into a ring
    links: int = 1  # between neighbours


@dataclass(frozen=True)
class Options:
    target: str  # "mncore", "wormhole" or "blackhole"
    precision: Literal["strict", "fast"] = "strict"
    atol: float | None = None
    rules: Literal["hardware", "contest"] = "hardware"
    schedule: Mapping[str, Any] = field(default_factory=dict)  # a backend refuses keys that it does not know
    effort: int = 0  # above 0, searches do more work
    mesh: MeshShape | None = None  # the function is then one chip's share, with its collectives
    observe: Callable[[str, object], None] | None = field(default=None, compare=False)  # gets each pass's result


@dataclass
class ArrayInfo:
    """An entry of `arrays` in program.json. On a mesh, `shape` is one chip's share."""

    role: Role
    shape: tuple[int, ...]
    dtype: np.dtype  # as the host sees it
    layout: dict[str, Any] = field(default_factory=dict)  # how it lies in memory; a device array keeps this
    place: dict[str, Any] = field(default_factory=dict)  # where this program expects it, if the text fixes that
    range: tuple[float, float] | None = None  # promises that the runtime enforces on the way in
    integral: bool = False
    refuses_nan: bool = False


@dataclass(frozen=True)
class Check:
    """The meaning of one value of the status word: value k > 0 in a "status" array raises `checks[k - 1]`."""

    message: str
    location: Location | None = None


@dataclass
class Emitted:
    """A whole program. The runtime writes everything but `files` and `constants` as program.json."""

    name: str
    target: str
    files: dict[str, str]  # by relative path
    arrays: dict[str, ArrayInfo]
    parameters: list[str]  # names in `arrays`, in call order
    results: list[str]  # one for each of the function's results; an updated parameter gives its own name
    stages: list[dict[str, Any]]  # plain JSON, in the backend's documented format
    constants: dict[str, np.ndarray] = field(default_factory=dict)  # the value of each "constant" array
    checks: list[Check] = field(default_factory=list)
    rules: str = "hardware"
    mesh: MeshShape | None = None
    flops: int = 0  # useful arithmetic, counted on the traced function


@dataclass(frozen=True)
class Span:
    """A stretch of a timeline, in cycles."""

    track: str
    name: str
    start: float
    end: float


@dataclass
class Timing:
    """What a cycle model saw. The fields from `cycles_by_line` on are filled only when detail is asked for."""

    cycles: int
    clock_hz: float
    dram_bytes: int
    instruction_bytes: int = 0  # sent over the host link on every run
    busy: dict[str, float] = field(default_factory=dict)  # unit or link class -> share of the time in use
    traffic: dict[str, int] = field(default_factory=dict)  # memory level -> bytes moved
    buffers: dict[str, int] = field(default_factory=dict)  # on-chip buffer -> bytes
    cycles_by_line: dict[tuple[str, int], float] = field(default_factory=dict)  # (emitted file, line) -> cycles
    timeline: list[Span] = field(default_factory=list)
    detail: dict[str, Any] = field(default_factory=dict)  # JSON for the chip's own views: slots, heat maps


class Executable(Protocol):
    """A program parsed, checked and ready for its emulator.

    `images` has one mapping for each chip, in row-major mesh order, with an image for every array that is not
    "scratch". Outputs and "inout" arrays are written in place. "status" arrays arrive zeroed.
    """

    def run(self, images: list[dict[str, Image]]) -> None: ...

    def time(self, images: list[dict[str, Image]] | None, detail: bool = False) -> Timing:
        """Models the run. Without images it computes nothing, and raises if the time depends on data."""
        ...
