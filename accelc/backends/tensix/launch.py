"""The `stages` of a Tensix program.json: what the host tells the chip for each launch.

`stages_to_json` and `stages_from_json` convert. The JSON has the dataclasses' field names and leaves out
defaults. Whether a stage fits a chip is checked when the program is loaded.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from accelc.backends.tensix.chips import FORMATS, Core, rectangle
from accelc.backends.tensix.schema import Field

FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")
MAX_NESTING = 8
MAX_REPEATS = 1 << 24


@dataclass(frozen=True)
class Address:
    """An array's base address."""

    key: ClassVar = "address"
    array: str


@dataclass(frozen=True)
class Accessor:
    """The words that `TensorAccessorArgs<N>` reads: two for an interleaved array, more for a sharded one."""

    key: ClassVar = "accessor"
    array: str


@dataclass(frozen=True)
class Index:
    """The pass, from 0, of the enclosing `Repeat` of this name. A runtime argument only."""

    key: ClassVar = "index"
    repeat: str


@dataclass(frozen=True)
class NocXY:
    """Two words: the translated x and y of a logical core."""

    key: ClassVar = "noc_xy"
    core: Core


@dataclass(frozen=True)
class MeshCoordinate:
    """The chip's position along mesh axis 0 or 1. A runtime argument only."""

    key: ClassVar = "mesh_coordinate"
    axis: int


@dataclass(frozen=True)
class PerChip:
    """One value for each chip, in row-major mesh order. A runtime argument only."""

    key: ClassVar = "per_chip"
    values: tuple[int, ...]


@dataclass(frozen=True)
class GlobalSemaphore:
    """The L1 address of a word that is 0 on every core and chip before the program starts, and outlives stages."""

    key: ClassVar = "global_semaphore"
    name: str


@dataclass(frozen=True)
class Fabric:
    """The words that a fabric sender's `build_from_args` reads. A runtime argument only.

    It leads to the neighbour one `step` (1 or -1) along a mesh axis, on routing plane `link`. A chip that has no
    such neighbour gets a connection that it must not open.
    """

    key: ClassVar = "fabric"
    axis: int
    step: int
    link: int = 0


Argument = int | Address | Accessor | Index | NocXY | MeshCoordinate | PerChip | GlobalSemaphore | Fabric


@dataclass(frozen=True)
class ComputeConfig:
    math_fidelity: Literal["LoFi", "HiFi2", "HiFi3", "HiFi4"] = "HiFi4"
    fp32_dest_acc_en: bool = False
    dst_full_sync_en: bool = False
    math_approx_mode: bool = False
    bfp8_pack_precise: bool = False
    unpack_to_dest: Sequence[int] = ()  # the circular buffers whose mode is UnpackToDestFp32

    @property
    def phases(self) -> int:
        return FIDELITIES.index(self.math_fidelity) + 1


@dataclass(frozen=True)
class Bindings:
    """The names that a kernel gets through `experimental/kernel_args.h`, by their C++ namespace."""

    runtime: Sequence[str] = ()  # args::, of its first runtime arguments
    common: Sequence[str] = ()  # and of its first common ones. `named_args` are there too
    dfb: Mapping[str, int] = field(default_factory=dict)  # circular buffers
    scratch: Mapping[str, int] = field(default_factory=dict)  # those that serve as scratchpads
    sem: Mapping[str, int] = field(default_factory=dict)
    tensor: Mapping[str, str] = field(default_factory=dict)  # arrays


@dataclass(frozen=True)
class Kernel:
    """A "reader" runs on NCRISC and NoC0, a "writer" on BRISC and NoC1, "compute" on the three TRISCs."""

    file: str
    kind: Literal["reader", "writer", "compute"]
    cores: Sequence[Core]
    compile_args: Sequence[Argument] = ()
    named_args: Mapping[str, int] = field(default_factory=dict)
    defines: Mapping[str, str] = field(default_factory=dict)
    common_args: Sequence[Argument] = ()
    runtime_args: Sequence[Sequence[Argument]] = ()  # one list for each of `cores`, or none at all
    config: ComputeConfig = ComputeConfig()
    noc: int | None = None  # overrides the kind's NoC
    bindings: Bindings | None = None

    @property
    def noc_index(self) -> int:
        return int(self.kind == "writer") if self.noc is None else self.noc


@dataclass(frozen=True)
class CircularBuffer:
    """A stage's buffers are placed upwards in order, each at one address on all its cores."""

    index: int
    format: str  # a key of chips.FORMATS
    pages: int
    cores: Sequence[Core] | None = None  # by default, every core that has a kernel
    page_bytes: int | None = None  # by default, one tile
    array: str | None = None  # lay it over this sharded L1 array's local shard
    shares: int | None = None  # lay it over the earlier buffer with this index, which has the same size

    @property
    def page_size(self) -> int:
        return self.page_bytes or FORMATS[self.format].tile_bytes

    @property
    def size(self) -> int:
        return self.pages * self.page_size


@dataclass(frozen=True)
class Semaphore:
    id: int
    initial: int = 0
    cores: Sequence[Core] | None = None  # by default, every core that has a kernel


@dataclass(frozen=True)
class Stage:
    """One launch. The next starts when all of this one's kernels have returned."""

    name: str
    kernels: Sequence[Kernel]
    buffers: Sequence[CircularBuffer] = ()
    semaphores: Sequence[Semaphore] = ()

    @property
    def cores(self) -> tuple[Core, ...]:
        return tuple(dict.fromkeys(core for kernel in self.kernels for core in kernel.cores))


@dataclass(frozen=True)
class Repeat:
    """Launches `stages` in order, `repeat` times over."""

    name: str
    repeat: int
    stages: Sequence["Stage | Repeat"]


@dataclass(frozen=True)
class Sharding:
    """Cuts an array's pages, seen as an array of `shape`, into blocks of `shard_shape`.

    Shard i, in row-major order, goes to `banks[i % len(banks)]`. A bank is a logical core in L1, and (bank, 0)
    in DRAM.
    """

    shape: Sequence[int]
    shard_shape: Sequence[int]
    banks: Sequence[Core]


@dataclass(frozen=True)
class Placement:
    """The "memory" and "sharding" keys of an array's layout. Without a sharding, pages are interleaved."""

    memory: Literal["dram", "l1"] = "dram"
    sharding: Sharding | None = None


def each_stage(stages: Sequence[Stage | Repeat]) -> Iterator[Stage]:
    """Every stage once, however often it is repeated."""
    for stage in stages:
        if isinstance(stage, Repeat):
            yield from each_stage(stage.stages)
        else:
            yield stage


def stages_to_json(stages: Sequence[Stage | Repeat]) -> list[dict[str, Any]]:
    return [to_json(stage) for stage in stages]


def to_json(value: Any) -> Any:
    """Any value of this module as plain JSON."""
    if type(value) in (int, str, bool):
        return value
    if dataclasses.is_dataclass(value):
        names = [item.name for item in dataclasses.fields(value)]
        if key := getattr(value, "key", None):
            parts = [to_json(getattr(value, name)) for name in names]
            return {key: parts[0] if len(parts) == 1 else dict(zip(names, parts, strict=True))}
        result = {}
        for item in dataclasses.fields(value):
            part = getattr(value, item.name)
            if item.default is dataclasses.MISSING and item.default_factory is dataclasses.MISSING:
                omit = False
            else:
                omit = part == item.default or (item.name != "cores" and part in ([], {}))
            if not omit:
                result[item.name] = _cores_to_json(part) if item.name in ("cores", "banks") else to_json(part)
        return result
    if isinstance(value, Mapping):
        return {key: to_json(part) for key, part in value.items()}
    if isinstance(value, Sequence):
        return [to_json(part) for part in value]
    return value.__index__()


def _cores_to_json(cores: Sequence[Core]) -> list[list[int]]:
    """Merges cores into rows, and rows into rectangles [x0, y0, x1, y1], keeping their order."""
    rows: list[list[int]] = []
    for x, y in cores:
        if rows and rows[-1][2:] == [x - 1, y]:
            rows[-1][2] = int(x)
        else:
            rows.append([int(x), int(y)] * 2)
    boxes: list[list[int]] = []
    for row in rows:
        if boxes and boxes[-1][0] == row[0] and boxes[-1][2:] == [row[2], row[1] - 1]:
            boxes[-1][3] = row[1]
        else:
            boxes.append(row)
    return [box[:2] if box[:2] == box[2:] else box for box in boxes]


def stages_from_json(stages: Any) -> list[Stage | Repeat]:
    return [_stage(item, 0) for item in Field(stages, "stages").items()]


def placement_from_json(layout: Mapping[str, Any], array: str) -> Placement:
    node = Field({key: layout[key] for key in ("memory", "sharding") if key in layout}, f"arrays.{array}.layout")
    return node.build(Placement, memory=lambda memory: memory.choice("dram", "l1"), sharding=_sharding)


def _sharding(node: Field) -> Sharding:
    def shape(node: Field) -> tuple[int, ...]:
        return tuple(item.integer(1) for item in node.items())

    sharding = node.build(Sharding, shape=shape, shard_shape=shape, banks=_cores)
    if not 1 <= len(sharding.shape) == len(sharding.shard_shape) <= 8:
        raise node.error("needs a shape and a shard_shape of the same rank, from 1 to 8")
    return sharding


def _stage(node: Field, depth: int) -> Stage | Repeat:
    if "repeat" not in node.entries():
        return node.build(
            Stage,
            name=Field.text,
            kernels=Field.each(_kernel),
            buffers=Field.each(_buffer),
            semaphores=Field.each(_semaphore),
        )
    if depth == MAX_NESTING:
        raise node.error(f"nests repeats more than {MAX_NESTING} deep")
    return node.build(
        Repeat,
        name=Field.text,
        repeat=lambda count: count.integer(0, MAX_REPEATS),
        stages=Field.each(lambda item: _stage(item, depth + 1)),
    )


def _kernel(node: Field) -> Kernel:
    arguments = Field.each(_argument)
    kernel = node.build(
        Kernel,
        file=Field.text,
        kind=lambda kind: kind.choice("reader", "writer", "compute"),
        cores=_cores,
        compile_args=arguments,
        named_args=lambda named: {name: _word(value) for name, value in named.identifiers().items()},
        defines=lambda defines: {name: _define(value) for name, value in defines.identifiers().items()},
        common_args=arguments,
        runtime_args=Field.each(arguments),
        config=_config,
        noc=lambda noc: noc.integer(0, 1),
        bindings=_bindings,
    )
    if kernel.runtime_args and len(kernel.runtime_args) != len(kernel.cores):
        raise node.error(f"has {len(kernel.cores)} cores but {len(kernel.runtime_args)} lists of runtime_args")
    for argument in kernel.compile_args:
        if isinstance(argument, Index | MeshCoordinate | PerChip | Fabric):
            raise node.error(f"has {argument.key!r} among its compile_args, but that is a runtime argument")
    return kernel


def _bindings(node: Field) -> Bindings:
    def names(node: Field) -> tuple[str, ...]:
        listed = Field.each(Field.text)(node)
        if len(Field(dict.fromkeys(listed), node.path).identifiers()) < len(listed):
            raise node.error("has a name twice")
        return listed

    def numbers(node: Field) -> dict[str, int]:
        return {name: value.integer(0, 63) for name, value in node.identifiers().items()}

    def arrays(node: Field) -> dict[str, str]:
        return {name: value.text() for name, value in node.identifiers().items()}

    return node.build(Bindings, runtime=names, common=names, dfb=numbers, scratch=numbers, sem=numbers, tensor=arrays)


def _define(node: Field) -> str:
    text = str(node.value) if type(node.value) is int else node.text()
    if any(character in text for character in "\n\r\0") or text.rstrip().endswith("\\"):
        raise node.error("must be one line")
    return text


def _config(node: Field) -> ComputeConfig:
    return node.build(
        ComputeConfig,
        math_fidelity=lambda fidelity: fidelity.choice(*FIDELITIES),
        fp32_dest_acc_en=Field.flag,
        dst_full_sync_en=Field.flag,
        math_approx_mode=Field.flag,
        bfp8_pack_precise=Field.flag,
        unpack_to_dest=Field.each(Field.integer),
    )


def _buffer(node: Field) -> CircularBuffer:
    return node.build(
        CircularBuffer,
        index=Field.integer,
        format=lambda name: name.choice(*FORMATS),
        pages=lambda pages: pages.integer(1, 65535),  # its counters are 16 bits wide
        cores=_cores,
        page_bytes=lambda size: size.integer(1),
        array=Field.text,
        shares=Field.integer,
    )


def _semaphore(node: Field) -> Semaphore:
    return node.build(Semaphore, id=Field.integer, initial=_word, cores=_cores)


def _cores(node: Field) -> tuple[Core, ...]:
    cores: list[Core] = []
    for item in node.items():
        corners = [part.integer(0, 63) for part in item.items()]
        if len(corners) == 2:
            corners *= 2
        if len(corners) != 4 or corners[0] > corners[2] or corners[1] > corners[3]:
            raise item.error("must be a core [x, y] or an inclusive rectangle [x0, y0, x1, y1]")
        cores += rectangle(*corners)
        if len(set(cores)) != len(cores):
            raise item.error("names a core for the second time")
    if not cores:
        raise node.error("names no core")
    return tuple(cores)


def _word(node: Field) -> int:
    return node.integer(-(1 << 31), (1 << 32) - 1)


def _argument(node: Field) -> Argument:
    if not isinstance(node.value, dict):
        return _word(node)
    if len(node.value) != 1:
        raise node.error('must be an integer, or an object with one key such as {"address": "x"}')
    ((key, value),) = node.entries().items()
    match key:
        case "address":
            return Address(value.text())
        case "accessor":
            return Accessor(value.text())
        case "index":
            return Index(value.text())
        case "global_semaphore":
            return GlobalSemaphore(value.text())
        case "mesh_coordinate":
            return MeshCoordinate(value.integer(0, 1))
        case "per_chip":
            return PerChip(tuple(_word(item) for item in value.items()))
        case "noc_xy":
            if len(pair := [item.integer() for item in value.items()]) != 2:
                raise value.error("must be a core [x, y]")
            return NocXY((pair[0], pair[1]))
        case "fabric":
            return value.build(
                Fabric, axis=lambda axis: axis.integer(0, 1), step=lambda step: step.choice(1, -1), link=Field.integer
            )
    known = "address, accessor, index, noc_xy, mesh_coordinate, per_chip, global_semaphore and fabric"
    raise node.error(f"has the unknown key {key!r}; the kinds of argument are {known}")
