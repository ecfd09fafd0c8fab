"""Compiles kernels for RV32IM with the clang inside the ziglang wheel, once for each distinct source and options."""

import importlib.util
import json
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from accelc.backends.tensix.chips import FORMATS, Chip
from accelc.backends.tensix.emulator import compute, isa
from accelc.backends.tensix.emulator.kernels.assembler import Binary, Line, Refusal, assemble
from accelc.backends.tensix.launch import Kernel
from accelc.native.cache import cached_bytes, fingerprint

FOLDER = Path(__file__).parent
INCLUDE_FOLDERS = [FOLDER / "include", FOLDER.parent / "compute" / "include"]
MAX_SECONDS = 120
MAX_SOURCE_BYTES = 1 << 22
LEAST_STACK = 256

# Calls are neither merged nor turned into jumps, so that each keeps its own line.
OPTIONS = """
    --target=riscv32-unknown-elf -march=rv32im_zicond -std=c++20 -O2 -S -w -nostdinc -gline-tables-only
    -fno-pic -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-c++-static-destructors -fno-unroll-loops
    -ffp-contract=off -fno-strict-aliasing -fno-finite-loops -fno-delete-null-pointer-checks -fno-optimize-sibling-calls
    -fno-color-diagnostics -ferror-limit=1 -Wno-c++11-narrowing -Wno-invalid-constexpr
    -mllvm -riscv-no-aliases -mllvm -enable-tail-merge=false -mllvm -trap-unreachable
""".split()
# Nothing is unrolled unasked, but the IR then shows which loops a pragma keeps rolled.
SFPI_OPTIONS = "-funroll-loops -mllvm -unroll-threshold=1 -mllvm -unroll-allow-peeling=false".split()
# The vendor's compiler inlines and unrolls more, which may be what keeps a kernel's SFPI vectors out of memory.
INLINING = ["-mllvm", "-inline-threshold=1000000"]
LIBRARY_FOLDERS = ["libcxx/include", "include", "libc/include/riscv32-linux-musl", "libc/include/generic-musl"]
LIBRARY_SETTINGS = {
    "ABI_VERSION": 1,
    "ABI_NAMESPACE": "__1",
    "HAS_MUSL_LIBC": 1,
    "HARDENING_MODE": "_LIBCPP_HARDENING_MODE_NONE",
    "ASSERTION_SEMANTIC_DEFAULT": "_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
    "PSTL_BACKEND_SERIAL": 1,
    "REMOVE_TRANSITIVE_INCLUDES": 1,
}

SFPI_HEADER = "llk_math_eltwise_unary_sfpu_macros.h"

# The vendor's headers whose contents ours keep elsewhere.
FORWARDED = {
    "accelc/common.h": """api/alignment.h api/compile_time_args.h api/debug/assert.h api/debug/waypoint.h
        api/debug/kernel_profiler.hpp hostdevcommon/kernel_structs.h tt-metalium/constants.hpp
        internal/risc_attribs.h tensix_types.h api/debug/ring_buffer.h""",
    "accelc/addresses.h": "noc/noc_parameters.h noc_parameters.h internal/dataflow/dataflow_api_addrgen.h",
    SFPI_HEADER: """llk_math_eltwise_unary_sfpu_params.h llk_math_eltwise_unary_sfpu_init.h
        llk_math_eltwise_binary_sfpu_params.h""",
    "ckernel.h": "ckernel_defs.h llk_defs.h",
    "api/dataflow/noc.h": "api/dataflow/endpoints.h api/tensor/noc_traits.h",
    "api/semaphore.h": "api/dataflow/noc_semaphore.h",
    "api/tensor/tensor_accessor.h": "api/tensor/tensor_accessor_args.h api/tensor/page.h",
    "api/debug/dprint.h": "api/debug/device_print.h",
    "accelc/fabric.h": """tt_metal/fabric/hw/inc/packet_header_pool.h tt_metal/fabric/hw/inc/tt_fabric_api.h
        tt_metal/fabric/hw/inc/edm_fabric/edm_fabric_worker_adapters.hpp hostdev/fabric_edm_packet_header.hpp""",
}

IMPLIED_HEADERS = ("algorithm", "array", "tuple", "type_traits", "utility")  # the vendor's include them; they are slow
_USES_STD = re.compile(r"^(?:(?!//).)*(?:std::(?!u?int\w+_t|size_t)|_tuple[<(])", re.MULTILINE)
_USES_SFPI = re.compile(r"^(?:(?!//).)*(?:\bsfpi\b|SFPU_UNARY_|_sfpu_params_)", re.MULTILINE)
_INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">\n]+)[">]', re.MULTILINE)


class Unit(NamedTuple):
    """All that decides a kernel's code."""

    sources: tuple[tuple[str, str], ...]  # names and texts, the kernel first
    prelude: str
    private_bytes: int


def unit_for(
    kernel: Kernel, files: Mapping[str, str], chip: Chip, arguments: Sequence[int], formats: Mapping[int, str]
) -> Unit:
    sources = {kernel.file: files[kernel.file]}
    names = list(sources)
    for name in names:
        for included in _INCLUDE.findall(sources[name]):
            for path in (posixpath.normpath(posixpath.join(posixpath.dirname(name), included)), included):
                if path in files and path not in sources:
                    sources[path] = files[path]
                    names.append(path)
    if len(sources) == 1:  # its name then makes no difference, so stages can share the build
        sources = {"kernel.cpp": files[kernel.file]}

    # Formats are compile-time constants, but few kernels ask for them.
    asks = any(re.search("get_tile_size|get_dataformat", text) for text in sources.values())
    known = [FORMATS[formats.get(index, "bfloat16")] for index in range(max(formats, default=-1) + 1 if asks else 0)]
    macros = _constants() | _chip_macros(chip) | _kernel_macros(kernel)
    macros["ACCELC_COMPILE_ARGUMENTS"] = "".join(f"{word}u," for word in arguments)
    macros["ACCELC_BUFFER_FORMATS"] = ",".join(f"DataFormat({each.code})" for each in known)
    macros["ACCELC_TILE_SIZES"] = ",".join(str(each.tile_bytes) for each in known)
    prelude = "".join(f"#define {name} {value}\n" for name, value in (macros | dict(kernel.defines)).items())
    prelude += (
        '#include "accelc/common.h"\n' if kernel.kind == "compute" else '#include "api/dataflow/dataflow_api.h"\n'
    )
    if any(_USES_STD.search(text) for text in sources.values()):
        prelude += "".join(f"#include <{name}>\n" for name in IMPLIED_HEADERS)
    if kernel.kind == "compute" and any(_USES_SFPI.search(text) for text in sources.values()):
        prelude += f'#include "{SFPI_HEADER}"\n'
    return Unit(tuple(sources.items()), prelude, chip.private_bytes[kernel.kind == "compute"])


@cache
def _constants() -> dict[str, object]:
    values = {
        member.name: member.value for kind in (isa.Property, isa.Flag, isa.Barrier, isa.Command) for member in kind
    }
    for name in ("TAG_SHIFT", "CHANNEL_SHIFT", "DRAM_ROW", "SEMAPHORE_BASE", "HEADERS", "CONNECTION_WORDS"):
        values[name] = getattr(isa, name)
    zeros = {"MEM_ZEROS_BASE": isa.ZEROS_BASE, "MEM_ZEROS_SIZE": isa.ZEROS_BYTES}
    return {**{f"ACCELC_{name}": value for name, value in values.items()}, **zeros}


def _chip_macros(chip: Chip) -> dict[str, object]:
    return {
        f"ARCH_{chip.name.upper()}": 1,
        "KERNEL_BUILD": 1,
        "NUM_DRAM_BANKS": chip.dram_banks,
        "NUM_L1_BANKS": chip.grid[0] * chip.grid[1],
        "DRAM_ALIGNMENT": chip.dram_alignment,
        "NOC_MAX_BURST_SIZE": chip.packet_bytes,
        "ACCELC_TRANSLATED_COLUMNS": ",".join(map(str, chip.translated_columns)),
        "ACCELC_FIRST_ROW": chip.translated_rows[0],
    }


def _kernel_macros(kernel: Kernel) -> dict[str, object]:
    named = "".join(f'{{"{name}",{value % 2**32}u}},' for name, value in kernel.named_args.items())
    macros: dict[str, object] = {"ACCELC_NAMED_ARGUMENTS": named, "NOC_INDEX": kernel.noc_index}
    if kernel.kind != "compute":
        is_writer = kernel.kind == "writer"
        macros["ACCELC_OWN_HEADERS"] = isa.HEADER_BASE + is_writer * isa.HEADERS * isa.HEADER_BYTES
        return macros | {"COMPILE_FOR_BRISC" if is_writer else "COMPILE_FOR_NCRISC": 1}
    config = kernel.config
    return macros | {
        "COMPILE_FOR_TRISC": 0,
        "TRISC_MATH": 1,
        "ACCELC_FP32_DEST_ACC_EN": int(config.fp32_dest_acc_en),
        "ACCELC_DST_FULL_SYNC_EN": int(config.dst_full_sync_en),
        "ACCELC_MATH_APPROX_MODE": int(config.math_approx_mode),
        "ACCELC_MATH_FIDELITY": config.phases if config.phases > 1 else 0,
    }


@cache
def _zig() -> Path:
    spec = importlib.util.find_spec("ziglang")
    assert spec and spec.origin
    return Path(spec.origin).with_name("zig")


@cache
def _toolchain_key() -> str:
    sources = [FOLDER, INCLUDE_FOLDERS[1], FOLDER.parent / "isa.py", FOLDER.parent / "compute" / "sfpi"]
    return fingerprint(sources, repr(compute.CALLS), str(_zig().stat().st_size))


def build_all(units: Sequence[Unit]) -> dict[Unit, Binary | Refusal]:
    distinct = list(dict.fromkeys(units))
    if len(distinct) < 2:
        return {unit: _build(unit) for unit in distinct}
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return dict(zip(distinct, pool.map(_build, distinct), strict=True))


@lru_cache(256)
def _build(unit: Unit) -> Binary | Refusal:
    def make() -> bytes:
        names = [name for name, _ in unit.sources]
        assembly, segments, size = _compile_with_sfpi(unit) if SFPI_HEADER in unit.prelude else (_compile(unit), {}, 0)
        binary = assemble(assembly, names, compute.CALLS, unit.private_bytes - LEAST_STACK)
        return json.dumps(binary._replace(segments=segments, segment_bytes=size)).encode()

    try:
        binary = Binary(*json.loads(cached_bytes("tensix-kernel", fingerprint([], _toolchain_key(), repr(unit)), make)))
    except Refusal as refusal:
        return refusal
    compute.add_segments(binary.segments)
    return binary


def _compile_with_sfpi(unit: Unit) -> tuple[str, dict[str, str], int]:
    """The assembly of the scalar code, the segments of vector code, and their size."""
    from accelc.backends.tensix.emulator.compute.sfpi.lifting import Unsupported, lift

    names = [name for name, _ in unit.sources]
    for options in (SFPI_OPTIONS, SFPI_OPTIONS + INLINING, ["-funroll-loops", *INLINING]):
        try:
            ir, segments, size, has_helpers = lift(_compile(unit, "-emit-llvm", *options))
        except Unsupported as error:
            message, line, hint = error.args
            continue
        if options is not SFPI_OPTIONS or not has_helpers:
            return _clang(["-x", "ir", "-"], names, FOLDER, ir), segments, size
    raise Refusal(f"{message}. {hint.rstrip('.')}", (names[0], line or 1))


def _compile(unit: Unit, *options: str) -> str:
    import tempfile

    kernel = unit.sources[0][0]
    if sum(len(text) for _, text in unit.sources) > MAX_SOURCE_BYTES:
        raise Refusal(f"is longer than {MAX_SOURCE_BYTES} bytes", (kernel, 1))
    wanted = {included for _, text in unit.sources for included in _INCLUDE.findall(text)}
    files = {f"source/{name}": text for name, text in unit.sources} | {"prelude.h": unit.prelude}
    for header, names in FORWARDED.items():
        files |= {f"forwarded/{name}": f'#include "{header}"\n' for name in wanted.intersection(names.split())}

    command = [*options, "-include", "../prelude.h", "-I", ".", "-I", "../forwarded"]
    command += [f"-I{folder}" for folder in INCLUDE_FOLDERS]
    command += [f"-isystem{_zig().parent / 'lib' / folder}" for folder in LIBRARY_FOLDERS]
    command += [f"-D_LIBCPP_{name}={value}" for name, value in LIBRARY_SETTINGS.items()]
    with tempfile.TemporaryDirectory(prefix="accelc-") as folder:
        for name, text in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode(errors="replace"))
        return _clang([*command, "-x", "c++", f"./{kernel}"], list(dict(unit.sources)), Path(folder, "source"))


def _clang(arguments: list[str], names: list[str], folder: Path, text: str = "") -> str:
    import subprocess

    command = [str(_zig()), "clang", *OPTIONS, *arguments, "-o", "-"]
    try:
        result = subprocess.run(
            command, cwd=folder, env={}, input=text.encode(), capture_output=True, timeout=MAX_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Refusal(f"takes more than {MAX_SECONDS} s to compile", (names[0], 1)) from None
    if result.returncode < 0 and not result.stderr:
        raise KeyboardInterrupt if result.returncode == -2 else OSError(f"clang ended on signal {-result.returncode}")
    if result.returncode:
        raise _first_error(result.stderr.decode(errors="replace"), names)
    return result.stdout.decode(errors="replace")


def _first_error(diagnostics: str, names: list[str]) -> Refusal:
    error = re.search(r"error: (.*)", diagnostics)
    message = error[1] if error else diagnostics.strip()[:500]
    # The error's own line if that is the user's, or else the first of the user's lines that led to it.
    after = diagnostics[diagnostics.rfind("\n", 0, error.start()) + 1 :] if error else ""
    places = re.findall(r"^(?:In file included from )?(?:\./)*([^:\n]+):(\d+):", after + diagnostics, re.MULTILINE)
    line: Line = next(((file, int(number)) for file, number in places if file in names), (names[0], 1))
    if missing := re.search(r"undeclared identifier '(\w+)'|no (?:member|template) named '(\w+)'", message):
        name = missing[1] or missing[2]
        return Refusal(f"uses `{name}`, which is not in the headers that it includes, as the emulator has them", line)
    if missing := re.search(r"'(.+)' file not found", message):
        return Refusal(f"includes {missing[1]}, which neither the program nor the emulator has", line)
    return Refusal(f"does not compile: {message}", line)
