"""Type-checks Tensix kernels against the untouched headers of the ttnn 0.81.1 wheel.

    python .ci/check_metalium.py [FILE.py | PROGRAM_FOLDER]...

With no arguments it takes every example that needs no PyTorch, for both chips, and one kernel that makes every
emulated compute call. Readers and writers are checked in full. A compute kernel is checked as the unpack thread, which
covers every call's name, arguments and static assertions. One with SFPI code is also checked as the math thread, for
errors in its own lines: its launches meet the vendor's headers, and its vector code the emulator's sfpi.h, since the
vendor's comes only with its compiler.
"""

import dataclasses
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import accelc
from accelc import settings
from accelc.backends import carriers
from accelc.backends.tensix import launch
from accelc.backends.tensix.allocation import Allocation
from accelc.backends.tensix.chips import Chip, chip_named
from accelc.backends.tensix.emulator.kernels.toolchain import INCLUDE_FOLDERS, LIBRARY_FOLDERS, LIBRARY_SETTINGS
from accelc.backends.tensix.formats import FORMATS
from accelc.cli.sources import find_kernels

REPOSITORY = Path(__file__).resolve().parents[1]
TARGETS = ("wormhole", "blackhole")
WHEEL = "ttnn==0.81.1 --no-deps --only-binary=:all: --python-version 3.12 --platform manylinux_2_34_x86_64"
ZIG = Path(importlib.util.find_spec("ziglang").origin).with_name("zig")
CLANG = [
    ZIG,
    *"clang --target=riscv32-unknown-elf -march=rv32im -std=c++20 -w -nostdinc -fno-exceptions".split(),
    "-Wno-missing-template-arg-list-after-template-kw",
    *(f"-isystem{ZIG.parent / 'lib' / folder}" for folder in LIBRARY_FOLDERS),
    *(f"-D_LIBCPP_{name}={value}" for name, value in LIBRARY_SETTINGS.items()),
]

# In the vendor's C library, the 32-bit integer types are long.
LIBRARY = """
#define __DEFINED_int32_t
#define __DEFINED_uint32_t
typedef long int32_t;
typedef unsigned long uint32_t;
""" + "".join(
    f"#include <{name}>\n" for name in "algorithm array cstring limits optional tuple utility variant".split()
)

# The unpack thread sees the vendor compiler's two headers, but needs only these declarations from them.
REPLAY_DECLARATIONS = """
#pragma once
extern volatile unsigned long __instrn_buffer[];
namespace sfpi {}
namespace lltt {
enum ExecBool : bool { NoExec, Exec };
template <ExecBool executes = NoExec> void record(unsigned start, unsigned length);
void replay(unsigned start, unsigned length);
constexpr unsigned long replay_insn(unsigned start, unsigned length) { return start + length; }
}
"""
TILE_SHAPE_TABLES = {
    "tile_num_faces": 4,
    "partial_face": 0,
    "tile_face_r_dim": 16,
    "narrow_tile": 0,
    "tile_r_dim": 32,
    "tile_c_dim": 32,
    "num_faces_r_dim": 2,
    "num_faces_c_dim": 2,
}


@dataclasses.dataclass(frozen=True)
class Job:
    label: str = dataclasses.field(compare=False)
    chip: str
    kind: str
    files: tuple[tuple[str, str], ...]  # the kernel first
    macros: tuple[str, ...]
    descriptors: str = dataclasses.field(compare=False)

    @property
    def uses_fabric(self) -> bool:
        return any("fabric/" in text for _, text in self.files)


def vendor_headers() -> Path:
    folder = settings.cache_folder() / "ttnn-0.81.1"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            subprocess.run([sys.executable, "-m", "pip", "download", "-q", *WHEEL.split(), "-d", scratch], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wanted = (".h", ".hpp", ".cc", ".inl", ".tpp")
                wheel.extractall(scratch, [name for name in wheel.namelist() if name.endswith(wanted)])
            Path(scratch, "ttnn").rename(folder)
    return folder


def programs_at(path: Path) -> Iterator[tuple[str, accelc.Program]]:
    if path.is_dir():
        yield str(path), accelc.load(path)
        return
    for name, kernel in find_kernels(str(path)).items():
        for target in TARGETS:
            yield name, kernel.compile(target=target)


def example_programs() -> Iterator[tuple[str, accelc.Program]]:
    sys.path.insert(0, str(REPOSITORY))
    from examples import llm, mesh_mlp, mesh_transformer
    from tests.references import tiny_llama
    from tests.tensix.compute.probes import PROBES

    for path in sorted(REPOSITORY.glob("examples/*.py")):
        if "accelc.Spec" in path.read_text(encoding="utf-8"):  # the others take their shapes from arrays
            yield from programs_at(path)
    for path in sorted(REPOSITORY.glob("examples/metalium/*/")):
        yield from programs_at(path)

    for target in TARGETS:
        every_call = {step.code: step for probe in PROBES if probe.chip == target for step in probe.steps}.values()
        model = llm.Model(*llm.arrange(*tiny_llama()), target, length=16)
        yield "llm.py", llm.decode.compile(np.int32(0), np.int32(0), *model.state, target=target)
        mesh, shapes = accelc.Mesh(target, (2, 4)), ((64, 96), (96, 256), (256, 96))
        weights = mesh_mlp.on_mesh(mesh, *(np.zeros(shape, np.float32) for shape in shapes))
        yield "mesh_mlp.py on a mesh", mesh_mlp.mlp.compile(*weights, target=mesh)
        with tempfile.TemporaryDirectory() as folder:
            dataclasses.replace(PROBES[0], chip=target, steps=tuple(every_call)).write(Path(folder))
            yield "every compute call", accelc.load(folder)
    galaxy = accelc.Mesh("galaxy")
    arrays = mesh_transformer.on_mesh(galaxy, mesh_transformer.random_arrays())
    yield "mesh_transformer.py", mesh_transformer.block.compile(*arrays.values(), target=galaxy)


def jobs(label: str, program: accelc.Program) -> Iterator[Job]:
    emitted = program.build.emitted
    chip, stages = chip_named(emitted.target), launch.stages_from_json(emitted.stages)
    allocation = Allocation(chip, {name: carriers.carried(info) for name, info in emitted.arrays.items()}, stages)
    headers = [(name, text) for name, text in emitted.files.items() if name.endswith((".h", ".hpp"))]

    def words(argument: launch.Argument) -> list[int]:
        if isinstance(argument, launch.Accessor):
            return allocation.arrays[argument.array].accessor_words(chip)
        return [argument % 2**32] if isinstance(argument, int) else [0] * (1 + isinstance(argument, launch.NocXY))

    for stage in launch.each_stage(stages):
        for kernel in stage.kernels:
            arguments = ",".join(str(word) for argument in kernel.compile_args for word in words(argument))
            named = ",".join(f'{{"{name}",{value % 2**32}u}}' for name, value in kernel.named_args.items())
            macros = [f"NOC_INDEX={kernel.noc_index}", *(f"{name}={text}" for name, text in kernel.defines.items())]
            macros += [f"KERNEL_COMPILE_TIME_ARGS={arguments}"] * bool(arguments)
            macros += [f"KERNEL_COMPILE_TIME_ARG_MAP={named}"] * bool(named)
            files = ((kernel.file, emitted.files[kernel.file]), *headers)
            where = f"{label}, {kernel.file} on {chip.name}"
            job = Job(where, chip.name, kernel.kind, files, tuple(macros), descriptors(chip, stage, kernel))
            yield job
            if kernel.kind == "compute" and any("TRISC_MATH" in text for _, text in files):
                yield dataclasses.replace(job, kind="math")


def descriptors(chip: Chip, stage: launch.Stage, kernel: launch.Kernel) -> str:
    """The header in which the vendor's host code describes the buffers and the compute configuration."""
    formats = {buffer.index: FORMATS[buffer.format] for buffer in stage.buffers}
    each = [formats.get(index, FORMATS["bfloat16"]) for index in range(chip.max_buffers)]
    tables = {name: [value] * len(each) for name, value in TILE_SHAPE_TABLES.items()}
    tables["src_format"] = tables["dst_format"] = [format.code for format in each]
    tables["tile_size"] = [format.tile_bytes for format in each]
    lines = ["#pragma once", "#include <cstdint>"]
    for unit in ("unpack", "pack"):
        for name, values in tables.items():
            element = "uint16_t" if name == "tile_size" else "uint8_t"
            lines.append(f"constexpr {element} {unit}_{name}[] = {{{', '.join(map(str, values))}}};")
    if kernel.kind == "compute":
        lines.append(f"constexpr bool DST_ACCUM_MODE = {kernel.config.fp32_dest_acc_en:d};")
        lines.append(f"#define DST_SYNC_MODE DstSync::{'SyncFull' if kernel.config.dst_full_sync_en else 'SyncHalf'}")
    return "\n".join(lines)


def options(job: Job, ttnn: Path) -> list[str]:
    chip = chip_named(job.chip)
    revision = "wormhole_b0" if job.chip == "wormhole" else job.chip
    metal, family = f"hw/ckernels/{revision}/metal", "hw/inc/internal/tt-1xx"
    folders = f"""
        .. ../ttnn ../ttnn/cpp . api hostdevcommon/api hw/inc hw/firmware/src/tt-1xx {metal}/common {metal}/llk_io
        {metal}/llk_api {metal}/llk_api/llk_sfpu
        {family} {family}/{job.chip} {family}/{job.chip}/noc {family}/{job.chip}/wormhole_b0_defines
        tt-llk/common tt-llk/tools/include tt-llk/tt_llk_{revision}/common/inc tt-llk/tt_llk_{revision}/llk_lib
    """
    processor = {
        "writer": "PROCESSOR_INDEX=0 COMPILE_FOR_BRISC",
        "reader": "PROCESSOR_INDEX=1 COMPILE_FOR_NCRISC",
        "compute": "PROCESSOR_INDEX=2 COMPILE_FOR_TRISC=0 UCK_CHLKC_UNPACK",
        "math": "PROCESSOR_INDEX=3 COMPILE_FOR_TRISC=1 UCK_CHLKC_MATH",
    }[job.kind]
    macros = f"""
        {processor} ARCH_{job.chip.upper()} TENSIX_FIRMWARE KERNEL_BUILD PROGRAMMABLE_CORE_TYPE=0 NOC_MODE=0
        NUM_DRAM_BANKS={chip.dram_banks} IS_NOT_POW2_NUM_DRAM_BANKS=1 NUM_L1_BANKS={len(chip.cores)}
        IS_NOT_POW2_NUM_L1_BANKS=1 PCIE_NOC_X=0 PCIE_NOC_Y=3 DISPATCH_MESSAGE_ADDR=0 FULL_KERNEL_NAME="kernel"
    """
    return [
        *(f"-I{ttnn / 'tt_metal' / folder}" for folder in folders.split()),
        *(f"-D{macro}" for macro in (*macros.split(), *job.macros)),
        *(["-Wno-c++11-narrowing"] if job.uses_fabric else []),  # the fabric's headers narrow where only GCC allows it
        *(["-ferror-limit=0", "-fdelayed-template-parsing"] if job.kind == "math" else []),
    ]


def precompiled_library(folder: Path) -> Path:
    """Parsing the C++ library once saves most of the time."""
    (folder / "library.h").write_text(LIBRARY)
    subprocess.run([*CLANG, "-x", "c++-header", folder / "library.h", "-o", folder / "library.pch"], check=True)
    return folder / "library.pch"


def errors(job: Job, ttnn: Path, library: Path) -> str:
    kernel = f'void kernel_main();\n#include "program/{job.files[0][0]}"\n'
    files = {f"program/{name}": text for name, text in job.files} | {
        "sfpi.h": '#include "lltt.h"\n' + f'#include "{INCLUDE_FOLDERS[1] / "sfpi.h"}"\n' * (job.kind == "math"),
        "sys/_stdint.h": "",
        "lltt.h": REPLAY_DECLARATIONS,
        "chlkc_descriptors.h": job.descriptors,
        "defines_generated.h": "",
        "kernel_includes.hpp": kernel,
        "chlkc_unpack.cpp": "#define TRISC_UNPACK\n" + kernel,
        "chlkc_math.cpp": "#define TRISC_MATH\n" + kernel,
    }
    entry = {"writer": "brisck.cc", "reader": "ncrisck.cc"}.get(job.kind, "trisck.cc")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text, encoding="utf-8")
        command = [*CLANG, "-fsyntax-only", "-I.", "-include-pch", library, *options(job, ttnn)]
        source = ttnn / "tt_metal/hw/firmware/src/tt-1xx" / entry
        result = subprocess.run([*command, source], cwd=folder, capture_output=True, text=True)
    if job.kind == "math":  # the vendor's own routines need more of SFPI than the emulator has
        own = re.findall(r"^(?:\./program/.*: error|.*fatal error): .*", result.stderr, re.MULTILINE)
        return "\n".join([f"{job.label}, as the math thread:", *own]) if own else ""
    return f"{job.label}:\n{result.stderr}" if result.returncode else ""


def main() -> None:
    ttnn, paths = vendor_headers(), [Path(argument) for argument in sys.argv[1:]]
    found = (program for path in paths for program in programs_at(path)) if paths else example_programs()
    distinct = list(dict.fromkeys(job for label, program in found for job in jobs(label, program)))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        library = precompiled_library(Path(folder))
        failures = [text for text in pool.map(lambda job: errors(job, ttnn, library), distinct) if text]
    print(*failures, f"{len(distinct) - len(failures)} of {len(distinct)} kernels type-check", sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
