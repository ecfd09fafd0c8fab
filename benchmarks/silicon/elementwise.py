"""The SFPU and elementwise tables."""

from accelc.backends.tensix.chips import CHIPS
from accelc.backends.tensix.emulator.loader import LoadedProgram
from accelc.backends.tensix.formats import FORMATS
from accelc.backends.tensix.launch import Accessor, Address, CircularBuffer, ComputeConfig, Kernel, Stage
from benchmarks.silicon.harness import Model, Row, Skip, cycles, kernel_cycles, load, pages

REPEATS = 128


def _unary(name: str, header: str = "", template: str = "", arguments: str = "") -> tuple[int, str, str, str]:
    header = f"eltwise_unary/{header}" if header else "compute_kernel_api"
    return 1, header, f"{name}_tile_init{template}()", f"{name}_tile{template}(0{arguments})"


def _binary(name: str) -> tuple[int, str, str, str]:
    return 2, "eltwise_binary_sfpu", f"{name}_binary_tile_init()", f"{name}_binary_tile(0, 1, 0)"


# By the tables' names: the inputs, the header, the init and the call.
OPERATIONS = {
    **{name: _unary(name) for name in ("abs", "log", "tanh", "sigmoid", "silu", "exp2")},
    **{name: _unary(name, name) for name in ("identity", "relu", "exp", "sqrt", "rsqrt")},
    **{name: _unary(name, "trigonometry") for name in ("sin", "cos", "atan")},
    **{
        name: _unary("rounding_op", "rounding")[:3] + (f"{name}_tile(0)",)
        for name in ("floor", "ceil", "trunc", "frac")
    },
    "add": _binary("add"),
    "multiply": _binary("mul"),
    "div": _binary("div"),
    "where": (3, "eltwise_unary/where", "where_tile_init()", "where_tile<DataFormat::Float16_b>(0, 1, 2, 0)"),
    "reciprocal": _unary("recip", "recip"),
    "erf": _unary("erf", "erf_erfc", "<false>"),
    "relu_max": _unary("relu_max", "relu", arguments=", 0x40c00000"),
    "identity (load and store only)": _unary("identity", "identity"),
    "exp accurate, after this merged change": _unary("exp", "exp"),
    "exp accurate, main branch of August 2026": _unary("exp", "exp"),
    **dict.fromkeys(("exp_approx", "exp approximate"), _unary("exp", "exp", "<true>")),
    **dict.fromkeys(("gelu", "gelu accurate"), _unary("gelu", "gelu", "<false>")),
    **dict.fromkeys(("gelu_approx", "gelu approximate (table)"), _unary("gelu", "gelu", "<true>")),
    "gelu tanh form": _unary("gelu_tanh", "gelu"),
    "tanh approximate, before the proposed change": _unary("tanh", template="<true>"),
}


def _program(arch: str, operation: str, format: str, tiles: int, repeats: int = 1) -> LoadedProgram:
    if operation not in OPERATIONS:
        raise Skip("a routine that ttnn 0.81.1 has replaced, or that the emulator lacks")
    inputs, header, init, call = OPERATIONS[operation]
    cores, names = CHIPS[arch].cores[:tiles], [f"in{index}" for index in range(inputs)]
    starts = [tiles * index // len(cores) for index in range(len(cores) + 1)]
    shares = [[start, end - start] for start, end in zip(starts, starts[1:], strict=False)]
    wide = format == "float32"
    kernels = [
        Kernel(
            "tile_reader.cpp",
            "reader",
            cores,
            [inputs, Accessor("out")],
            common_args=[*map(Address, names)],
            runtime_args=shares,
        ),
        Kernel(
            "tile_compute.cpp",
            "compute",
            cores,
            [inputs],
            defines={"HEADER": f'"api/compute/{header}.h"', "INIT": init, "OPERATION": call},
            common_args=[repeats],
            runtime_args=shares,
            config=ComputeConfig(fp32_dest_acc_en=wide, unpack_to_dest=range(inputs * wide)),
        ),
        Kernel(
            "tile_writer.cpp", "writer", cores, [Accessor("out")], common_args=[Address("out")], runtime_args=shares
        ),
    ]
    stage = Stage(operation, kernels, [CircularBuffer(index, format, 2) for index in (*range(inputs), 16)])
    return load(arch, [stage], {name: pages(tiles, FORMATS[format].tile_bytes) for name in (*names, "out")})


def sfpu(row: Row) -> Model:
    if "sqrt_recip" in row["id"]:
        raise Skip("a routine that ttnn 0.81.1 has replaced, or that the emulator lacks")
    busy, idle = (_program(row["arch"], row["op"], "bfloat16", 1, repeats) for repeats in (1 + REPEATS, 1))
    return lambda costs: (cycles(busy, costs) - cycles(idle, costs)) / (1 if "total" in row else REPEATS)


def whole_tensor(row: Row) -> Model:
    program = _program(row["arch"], row["op"], "float32" if row["dtype"] == "fp32" else "bfloat16", 2**24 // 1024)
    return lambda costs: cycles(program, costs) / program.chip.clock_hz * 1e6


def by_size(row: Row) -> Model:
    program = _program(row["arch"], "silu", "bfloat16", row["rows"] * row["cols"] // 1024)
    return lambda costs: kernel_cycles(program, costs) / program.chip.clock_hz * 1e9
