"""Checks that a program fits its chip, builds its kernels, and writes the records that the machine reads."""

import linecache
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from accelc.backends.interface import Emitted, MeshShape
from accelc.backends.tensix import chips, launch
from accelc.backends.tensix.allocation import Allocation, arguments_of
from accelc.backends.tensix.chips import FORMATS, L1_ALIGNMENT, MAX_SEMAPHORES, Core
from accelc.backends.tensix.emulator import compute, isa
from accelc.backends.tensix.emulator.abi import MAX_ARGUMENTS, Setting
from accelc.backends.tensix.emulator.kernels import sizes
from accelc.backends.tensix.emulator.kernels.assembler import Binary, Refusal
from accelc.backends.tensix.emulator.kernels.bindings import bound
from accelc.backends.tensix.emulator.kernels.hot_loops import HotLoops
from accelc.backends.tensix.emulator.kernels.toolchain import Unit, build_all, unit_for
from accelc.backends.tensix.emulator.machine import plan
from accelc.backends.tensix.emulator.machine.state import MAX_LINKS, WORD_MASK
from accelc.backends.tensix.emulator.records import Records
from accelc.backends.tensix.launch import Argument, Kernel, Repeat, Stage
from accelc.errors import EmulationError, InputError, Location

MAX_CHIPS = 4096
MAX_LAUNCHES = 1 << 26
DST_CALLS = ("tile_regs_acquire", "tile_regs_commit", "tile_regs_wait", "tile_regs_release")


@cache
def _sides() -> list[int]:
    sides = [plan.Side.UNPACK.value] * (max(compute.CALLS.values()) + 1)
    for name, op in compute.CALLS.items():
        if name in compute.PACK_CALLS:
            sides[op] = plan.Side.PACK
        elif name in ("reduce_init", "compute_kernel_hw_startup"):
            sides[op] = plan.Side.BOTH
    return sides


@dataclass
class LoadedKernel:
    kernel: Kernel
    stage: Stage
    unit: Unit
    binary: Binary = field(init=False)
    first_instruction: int = 0

    @cached_property
    def code_bytes(self) -> int:
        return sizes.code_bytes(self.binary, self.unit, self.kernel, self.stage)

    def file_of(self, name: str) -> str:
        """The program's name for a file of the build."""
        return self.kernel.file if name == self.unit.sources[0][0] else name

    def location(self, line: Sequence[Any]) -> Location:
        name, number = line
        file, text = self.file_of(name), dict(self.unit.sources)[name]
        linecache.cache[file] = len(text), None, text.split("\n"), file  # errors quote the line, and it is on no disk
        return Location(file, number)


@dataclass
class LoadedStage:
    stage: Stage
    position: int  # of the top-level stage that holds it
    repeats: tuple[str, ...]  # those around it, from the outside in
    kernels: list[LoadedKernel]

    def error(self, problem: str, hint: str = "") -> InputError:
        return InputError(f"program.json: stage {self.stage.name!r} {problem}", hint=hint)


class LoadedProgram:
    def __init__(self, program: Emitted) -> None:
        self.name, self.chip = program.name, chips.chip_named(program.target)
        self.mesh = program.mesh or MeshShape((1, 1))
        self.chip_count = math.prod(self.mesh.shape)
        self.files, self.constants, self.infos = program.files, program.constants, program.arrays
        self._check_mesh_and_files()
        stages = launch.stages_from_json(program.stages)
        self.allocation = Allocation(self.chip, program.arrays, stages)
        self.dram_arrays = [array for array in self.allocation.arrays.values() if array.in_dram]
        self.records = Records()
        self.stages: list[LoadedStage] = []
        self.per_chip: dict[tuple[int, ...], int] = {}  # tables of arguments, and their numbers
        self.fabric_axes: set[int] = set()
        self.coordinate_axes: set[int] = set()

        self._steps: list[dict[str, Any]] = []
        if sum(self._flatten(stage, position, ()) for position, stage in enumerate(stages)) > MAX_LAUNCHES:
            raise InputError(f"program.json: the program makes more than {MAX_LAUNCHES} launches")
        self.kernels = [kernel for stage in self.stages for kernel in stage.kernels]
        self._build_kernels()
        self._kernel_count = 0
        plans = [self._stage_plan(number, stage) for number, stage in enumerate(self.stages)]
        self.address = self._program_record(plans)

    @cached_property
    def _routes_in_two_dimensions(self) -> bool:
        """Such packets can turn onto an axis that no connection names."""
        return any("mesh/api.h" in text or "fabric_set_unicast_route" in text for text in self.files.values())

    @property
    def groups(self) -> np.ndarray:
        """A row of chip numbers for each part of the mesh that the program's fabric connections join."""
        numbers, joined = np.arange(self.chip_count).reshape(self.mesh.shape), sorted(self.fabric_axes)
        size = math.prod(numbers.shape[axis] for axis in joined)
        return numbers.transpose(*({0, 1} - set(joined)), *joined).reshape(-1, size)

    def _check_mesh_and_files(self) -> None:
        if not 1 <= self.chip_count <= MAX_CHIPS or min(self.mesh.shape) < 1 or not 1 <= self.mesh.links <= MAX_LINKS:
            raise InputError(f"program.json: a mesh has 1 to {MAX_CHIPS} chips, and 1 to {MAX_LINKS} links between two")
        for name in self.files:
            if PurePosixPath(name).is_absolute() or ".." in name.split("/") or "\0" in name:
                raise InputError(f"the program's file {name!r} lies outside its folder")

    def _flatten(self, item: Stage | Repeat, position: int, repeats: tuple[str, ...]) -> int:
        """Adds an item's steps, and gives the launches that it makes."""
        if isinstance(item, Stage):
            if item.kernels:
                self._steps.append({"stage": len(self.stages)})
                self.stages.append(loaded := LoadedStage(item, position, repeats, []))
                self._check_stage(loaded)
                loaded.kernels = [self._load_kernel(loaded, kernel) for kernel in item.kernels]
            return len(item.kernels) > 0
        if not item.repeat:
            return 0
        first = len(self._steps)
        launches = sum(self._flatten(inner, position, (*repeats, item.name)) for inner in item.stages)
        if launches:
            self._steps.append({"depth": len(repeats), "passes": item.repeat, "first": first})
        return launches * item.repeat

    def _check_stage(self, loaded: LoadedStage) -> None:
        stage, chip, cores = loaded.stage, self.chip, loaded.stage.cores
        claims = [(kernel.cores, f"a {kernel.kind} kernel") for kernel in stage.kernels]
        claims += [(each.cores, f"a kernel on NoC{each.noc_index}") for each in stage.kernels if each.kind != "compute"]
        claims += [(buffer.cores or cores, f"buffer {buffer.index}") for buffer in stage.buffers]
        claims += [(semaphore.cores or cores, f"semaphore {semaphore.id}") for semaphore in stage.semaphores]
        taken: dict[str, set[Core]] = {}
        for group, what in claims:
            if outside := set(group).difference(chip.cores):
                size = "x".join(map(str, chip.grid))
                raise loaded.error(f"puts {what} on core {list(min(outside))}, outside {chip.name}'s {size} grid")
            if twice := taken.setdefault(what, set()).intersection(group):
                raise loaded.error(f"gives core {list(min(twice))} {what} twice")
            taken[what].update(group)
        for buffer in stage.buffers:
            if buffer.index >= chip.max_buffers:
                raise loaded.error(f"has buffer {buffer.index}, but {chip.name}'s run from 0 to {chip.max_buffers - 1}")
        for semaphore in stage.semaphores:
            if semaphore.id >= MAX_SEMAPHORES:
                raise loaded.error(f"has semaphore {semaphore.id}, but they run from 0 to {MAX_SEMAPHORES - 1}")

    def _load_kernel(self, loaded: LoadedStage, kernel: Kernel) -> LoadedKernel:
        if kernel.file not in self.files:
            raise loaded.error(f"names the file {kernel.file!r}, which the program lacks")
        kernel = bound(kernel, lambda arguments: len(self._words(loaded, arguments)))
        own = set(kernel.cores)
        formats = {each.index: each.format for each in loaded.stage.buffers if own.intersection(each.cores or own)}
        unit = unit_for(kernel, self.files, self.chip, self._words(loaded, kernel.compile_args), formats)
        return LoadedKernel(kernel, loaded.stage, unit)

    def _words(self, loaded: LoadedStage, arguments: Iterable[Argument]) -> list[int]:
        words: list[int] = []
        for argument in arguments:
            words += [argument & WORD_MASK] if isinstance(argument, int) else self._expand(loaded, argument)
        return words

    def _expand(self, loaded: LoadedStage, argument: Argument) -> list[int]:
        match argument:
            case launch.Address(name):
                return [self.allocation.arrays[name].start]
            case launch.Accessor(name):
                return self.allocation.arrays[name].accessor_words(self.chip)
            case launch.GlobalSemaphore(name):
                return [self.allocation.global_semaphores[name]]
            case launch.NocXY(core) if core in self.chip.cores:
                return list(self.chip.translated(core))
            case launch.Index(name) if name in loaded.repeats:
                return [plan.Source.REPEAT << 32 | len(loaded.repeats) - 1 - loaded.repeats[::-1].index(name)]
            case launch.MeshCoordinate(axis):
                self.coordinate_axes.add(axis)
                return [plan.Source.MESH_COORDINATE << 32 | axis]
            case launch.PerChip(values) if len(values) == self.chip_count:
                return [plan.Source.PER_CHIP << 32 | self.per_chip.setdefault(values, len(self.per_chip))]
            case launch.Fabric(axis, step, link) if link < self.mesh.links:
                self.fabric_axes.update((0, 1) if self._routes_in_two_dimensions else (axis,))
                return [4 * link + 2 * axis + (step < 0)] + [0] * (isa.CONNECTION_WORDS - 1)
        problems = {
            launch.NocXY: "a core outside the grid",
            launch.Index: "a repeat that the stage is not in",
            launch.PerChip: f"other than {self.chip_count} values",
            launch.Fabric: f"a link beyond the mesh's {self.mesh.links}",
        }
        raise loaded.error(f"has the argument {launch.to_json(argument)!s:.80}, with {problems[type(argument)]}")

    def _build_kernels(self) -> None:
        built = build_all([kernel.unit for kernel in self.kernels])
        self.instruction_count = 0
        for loaded in self.kernels:
            result = built[loaded.unit]
            if isinstance(result, Refusal):
                raise EmulationError(
                    f"the {loaded.kernel.kind} kernel {result.args[0]}", loaded.location(result.args[1])
                )
            loaded.binary, loaded.first_instruction = result, self.instruction_count
            self.instruction_count += len(result.code)
        self.hot_loops = {loaded.unit: HotLoops(loaded.binary.code) for loaded in self.kernels}

    def _kernel_plan(self, stage: LoadedStage, loaded: LoadedKernel, common: list[int]) -> int:
        kernel, binary, config = loaded.kernel, loaded.binary, loaded.kernel.config
        settings = [0] * MAX_ARGUMENTS
        settings[Setting.BLACKHOLE], settings[Setting.FIDELITY_PHASES] = self.chip is chips.BLACKHOLE, config.phases
        for name in ("fp32_dest_acc_en", "dst_full_sync_en", "math_approx_mode", "bfp8_pack_precise"):
            settings[Setting[name.upper()]] = getattr(config, name)
        self._kernel_count += 1
        return self.records.one(
            plan.KernelPlan,
            number=self._kernel_count - 1,
            kind=plan.Kind[kernel.kind.upper()],
            noc=kernel.noc_index,
            code=self.records.rows(isa.Instruction, map(tuple, binary.code)),
            loops=self.hot_loops[loaded.unit].entries.ctypes.data,
            code_count=len(binary.code),
            data=self.records.keep(np.frombuffer(bytes.fromhex(binary.data), np.uint8)),
            data_bytes=len(binary.data) // 2,
            private_bytes=loaded.unit.private_bytes,
            common=self.records.words(common),
            common_count=len(common),
            settings=settings,
            first_instruction=loaded.first_instruction,
        )

    def _stage_plan(self, number: int, stage: LoadedStage) -> int:
        used = dict.fromkeys(sorted(stage.stage.cores, key=lambda core: core[::-1]), 0)  # of the kernel-config area
        order = {core: position for position, core in enumerate(used)}
        threads = []
        for loaded in stage.kernels:
            kernel, size = loaded.kernel, loaded.code_bytes
            if kernel.kind == "reader" and size > self.chip.ncrisc_code_bytes:
                limit = self.chip.ncrisc_code_bytes
                raise stage.error(f"has up to {size} bytes of code in {kernel.file}, and NCRISC can hold {limit}")
            common = self._words(stage, kernel.common_args)
            kernel_plan = self._kernel_plan(stage, loaded, common)
            lists = [self._words(stage, own) for own in kernel.runtime_args] or [[]] * len(kernel.cores)
            address = self.records.words([word for own in lists for word in own])
            for core, own in zip(kernel.cores, lists, strict=True):
                if len(own) + len(common) > chips.MAX_RUNTIME_ARGS:
                    count = f"{len(own) + len(common)} runtime arguments, and {chips.MAX_RUNTIME_ARGS} are allowed"
                    raise stage.error(f"gives {kernel.file} on core {list(core)} {count}")
                used[core] += size + 4 * (len(own) + len(common))
                threads.append((kernel_plan, self._core_number(core), order[core], address, len(own)))
                address += 8 * len(own)
        if (largest := max(used.values())) > chips.KERNEL_CONFIG_BYTES:
            problem = (
                f"has up to {largest} bytes of code and arguments on a core, which holds {chips.KERNEL_CONFIG_BYTES}"
            )
            raise stage.error(problem, "Keep loops rolled, or split the stage.")

        first = next(other for other in self.stages if other.position == stage.position) is stage
        born = [each for each in self.allocation.in_l1 if each.role == "scratch" and first]
        poisoned = [
            (core, array.start, size)
            for array in born
            if array.lifetime and array.lifetime[0] == stage.position
            for core, size in enumerate(array.bytes_by_bank())
            if size
        ]
        return self.records.one(
            plan.StagePlan,
            number=number,
            talks=any(isinstance(each, launch.Fabric | launch.GlobalSemaphore) for each in arguments_of(stage.stage)),
            threads=self.records.rows(plan.ThreadPlan, threads),
            thread_count=len(threads),
            cores=self.records.words(self._core_plans(stage)),
            poisoned=self.records.rows(plan.Fill, poisoned),
            poisoned_count=len(poisoned),
        )

    def _core_number(self, core: Core) -> int:
        return core[1] * self.chip.grid[0] + core[0]

    def _core_plans(self, loaded: LoadedStage) -> list[int]:
        """One for each core of the chip. Cores that have the same things share a record."""
        stage, cores, text = loaded.stage, loaded.stage.cores, self.records.text
        buffers: dict[Core, list[tuple]] = {core: [] for core in self.chip.cores}
        regions: dict[Core, list[tuple]] = {core: [] for core in self.chip.cores}
        semaphores = {core: [-1] * MAX_SEMAPHORES for core in self.chip.cores}
        configs = {core: each.config for each in stage.kernels if each.kind == "compute" for core in each.cores}
        live = [array for array in self.allocation.in_l1 if loaded.position in array.lifetime]
        shared = {buffer.shares for buffer in stage.buffers}
        for buffer, start in zip(stage.buffers, self.allocation.place_buffers(stage, loaded.position), strict=True):
            backed = any(start == array.start for array in live)
            is_shared = buffer.index in shared or buffer.shares is not None
            name = text(f"circular buffer {buffer.index}")
            region = start, start + buffer.size, -1 if is_shared else buffer.index, False, name
            described = buffer.index, buffer.pages, FORMATS[buffer.format].code, buffer.page_size
            for core in buffer.cores or cores:
                to_dest = core in configs and buffer.index in configs[core].unpack_to_dest
                buffers[core].append((*described, to_dest, start, backed, is_shared))
                if buffer.array is None and buffer.shares is None:
                    regions[core].append(region)
        for semaphore in stage.semaphores:
            start = isa.SEMAPHORE_BASE + semaphore.id * L1_ALIGNMENT
            region = start, start + L1_ALIGNMENT, -1, False, text(f"semaphore {semaphore.id}")
            for core in semaphore.cores or cores:
                semaphores[core][semaphore.id] = semaphore.initial & WORD_MASK
                regions[core].append(region)
        for array in live:
            name = text(f"the array {array.name!r}")
            for core, size in zip(self.chip.cores, array.bytes_by_bank(), strict=True):
                regions[core] += [(array.start, array.start + size, -1, False, name)] * (size > 0)

        headers_end = isa.HEADER_BASE + 2 * isa.HEADERS * isa.HEADER_BYTES
        everywhere = [
            (isa.ZEROS_BASE, isa.ZEROS_BASE + isa.ZEROS_BYTES, -1, True, text("the firmware's zeros")),
            (isa.ARGUMENT_BASE, isa.HEADER_BASE, -1, True, text("the runtime arguments")),
            (isa.HEADER_BASE, headers_end, -1, False, text("the packet header pool")),
            (self.allocation.l1_top, self.chip.l1_bytes, -1, False, text("the global semaphores")),
        ]

        @cache
        def core_plan(buffers: tuple, regions: tuple, semaphores: tuple) -> int:
            return self.records.one(
                plan.CorePlan,
                buffers=self.records.rows(plan.BufferPlan, buffers),
                buffer_count=len(buffers),
                regions=self.records.rows(plan.Region, [*regions, *everywhere]),
                region_count=len(regions) + len(everywhere),
                semaphores=semaphores,
            )

        return [
            core_plan(*(tuple(table[core]) for table in (buffers, regions, semaphores))) for core in self.chip.cores
        ]

    def _program_record(self, stage_plans: list[int]) -> int:
        records = self.records
        steps = [
            (stage_plans[step["stage"]], 0, 0, 0)
            if "stage" in step
            else (0, step["depth"], step["passes"], step["first"])
            for step in self._steps
        ]
        arrays = [
            (
                *(array.start, array.pages, array.page_bytes, array.stride, array.slots),
                0 if array.page_in_slot is None else records.keep(array.page_in_slot),
                array.role not in ("input", "constant"),
                array.role == "scratch",
                records.text(f"the array {array.name!r}"),
            )
            for array in self.dram_arrays
        ]
        computes = any(loaded.kernel.kind == "compute" for loaded in self.kernels)
        return records.one(
            plan.Program,
            steps=records.rows(plan.Step, steps),
            step_count=len(steps),
            arrays=records.rows(plan.DramArray, arrays),
            array_count=len(arrays),
            per_chip=records.words([value & WORD_MASK for table in self.per_chip for value in table]),
            global_start=self.allocation.l1_top,
            global_end=self.chip.l1_bytes,
            control_arguments=records.words([isa.CONTROL_ARGUMENTS.get(call, 0) for call in isa.Call]),
            engine=compute.entry() if computes else 0,
            dst_calls=[compute.CALLS[name] for name in DST_CALLS],
            sides=records.words(_sides()),
            mesh=self.mesh.shape,
            wraps=self.mesh.wraps,
            links=self.mesh.links,
            uses_fabric=bool(self.fabric_axes),
        )
