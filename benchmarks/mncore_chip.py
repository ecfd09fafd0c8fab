"""Modelled time of whole-chip MN-Core 2 kernels beside their bounds: python -m benchmarks.mncore_chip [--run] [NAME...]

A bound is the greater of two times: every argument and result crossing DRAM once at 384 GB/s, and the stated number
of operations on the unit that the accuracy contract permits. `--run` also emulates each kernel and times that.
"""

import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import accelc
from examples import fft, gemm, heat, llm, nbody, softmax

DRAM_BYTES_PER_SECOND = 384e9
VECTOR_OPS_PER_SECOND = 4096 * 2 * 750e6  # float32 multiply-adds, or ALU operations
N = 2048


class Case(NamedTuple):
    kernel: Callable[..., Any]
    arguments: Callable[[], list[Any]]
    target: float  # times the bound
    operations: float = 0  # in units of a float32 vector operation
    moved: int | None = None  # bytes, where that is not all of every argument and result
    precision: str = "strict"


def floats(*shapes: tuple[int, ...], dtype: str = "float32") -> Callable[[], list[Any]]:
    return lambda: [np.random.default_rng(0).random(shape, dtype) for shape in shapes]


def resident(*shapes: tuple[int, ...]) -> Callable[[], list[Any]]:
    """Device arrays whose layout an earlier kernel has fixed, so that the host can no longer rearrange them."""
    double = accelc.kernel(lambda x: x + x).on("mncore")
    return lambda: [double(accelc.to_device(array, "mncore")) for array in floats(*shapes)()]


def indexed(shape: tuple[int, ...], indices: tuple[int, ...], limit: int) -> Callable[[], list[Any]]:
    return lambda: [*floats(shape)(), np.random.default_rng(0).integers(limit, size=indices, dtype=np.int32)]


def layer_norm(x: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def language_model() -> list[Any]:
    """The shapes of SmolLM2-135M, with a cache of 64 positions."""
    shapes = {
        **dict.fromkeys(("embedding", "head"), (49152, 576)),
        **dict.fromkeys(("attention_norm", "mlp_norm"), (30, 576)),
        **dict.fromkeys(("gate", "up"), (30, 1536, 576)),
        **{"qkv": (30, 3, 5, 64, 576), "out": (30, 3, 3, 64, 576), "down": (30, 576, 1536), "final_norm": (576,)},
    }
    weights = {name: np.broadcast_to(np.float32(0.01), shape) for name, shape in shapes.items()}
    model = llm.Model(llm.Config(30, 3, 64, 1e-5, 1e5), weights, "mncore", 64)
    return [np.int32(0), np.int32(0), *model.state]


SQUARE, WIDE = (N, N), (2 * N, 2 * N)
CASES = {
    "a * b + c": Case(lambda a, b, c: a * b + c, floats(SQUARE, SQUARE, SQUARE), 1 / 0.9),
    "softmax": Case(softmax.softmax.function, floats(SQUARE), 1 / 0.9),
    "matrix @ vector": Case(lambda a, x: a @ x, floats(WIDE, WIDE[:1]), 1 / 0.9),
    "matmul": Case(lambda a, b: a @ b, floats(SQUARE, SQUARE), 1550 / 1398, N**3),
    "matmul, fast": Case(lambda a, b: a @ b, floats(SQUARE, SQUARE), 235 / 174.8, N**3 / 8, precision="fast"),
    "matmul, float64": Case(gemm.gemm.function, floats(*[(1024, 1024)] * 3, dtype="float64"), 1 / 0.7, 4 * 1024**3),
    "gemv, float64": Case(gemm.gemv.function, floats(SQUARE, (N,), (N,), dtype="float64"), 1 / 0.7),
    "batched matmul": Case(lambda a, b: a @ b, floats((64, 128, 64), (64, 64, 128)), 4, 64**2 * 128**2),
    "matmul chain": Case(lambda a, b, c: np.maximum(a @ b, 0) @ c, floats(*[(1024, 1024)] * 3), 4, 2 * 1024**3),
    "tanh": Case(lambda x: np.tanh(x), floats(SQUARE), 1.3),
    "layer norm": Case(layer_norm, floats(SQUARE), 1.3),
    "sum of rows": Case(lambda x: x.sum(1), floats(SQUARE), 1.3),
    "max of columns": Case(lambda x: x.max(0), floats(SQUARE), 1.3),
    "sum of all": Case(lambda x: x.sum(), floats(SQUARE), 1.3),
    "argmax": Case(lambda x: x.argmax(1), floats(SQUARE), 1.3),
    "cumsum of rows": Case(lambda x: x.cumsum(1), floats(SQUARE), 4),
    "cumsum of all": Case(lambda x: x.cumsum(), floats(SQUARE), 4),
    "x + x.T": Case(lambda x: x + x.T, floats(SQUARE), 4),
    "concatenate": Case(lambda a, b: np.concatenate([a, b], 1), floats(SQUARE, (N, 777)), 1.3),
    "pad": Case(lambda x: np.pad(x, 1), floats(SQUARE), 1.3),
    "roll": Case(lambda x: np.roll(x, 3, 1), floats(SQUARE), 1.3),
    "x + x.T, resident": Case(lambda x: x + x.T, resident(SQUARE), 4),
    "reshape, resident": Case(lambda x, y: x.reshape(y.shape) + y, resident((2000, 777), (777, 2000)), 4),
    "shift, resident": Case(lambda x: x[1:, 1:] - x[:-1, :-1], resident(SQUARE), 4),
    "table[ids]": Case(lambda x, i: x[i], indexed((16384, 1024), (N,), 16384), 4, moved=2 * 4 * N * 1024),
    "lookup": Case(lambda x, i: x[i], indexed((1024,), SQUARE, 1024), 4),
    "take_along_axis": Case(lambda x, i: np.take_along_axis(x, i, 1), indexed(SQUARE, SQUARE, N), 4),
    "fft": Case(fft.fft.function, floats((64, 65536), (64, 65536)), 1 / 0.7, 3 * 6 * 64 * 65536),
    "heat": Case(lambda u: heat.heat.function(u, 100), floats(SQUARE), 1 / 0.7, 5 * 100 * N * N),
    "n-body": Case(nbody.nbody.function, floats((3, 8192), (3, 8192), (8192,)), 1 / 0.7, 20 * 8192**2),
    "language model": Case(llm.decode.function, language_model, 1 / 0.7, moved=4 * 134_515_008),
}


def measure(case: Case, runs: bool) -> str:
    arguments = case.arguments()
    kernel = accelc.kernel(case.kernel, target="mncore", precision=case.precision)
    start = time.process_time()
    program = kernel.compile(*arguments)
    compiling = time.process_time() - start
    seconds, lines = program.profile().seconds, program.files["kernel.vsm"].count("\n")
    ends = [info for info in program.build.emitted.arrays.values() if info.role in ("input", "output")]
    moved = case.moved or sum(math.prod(info.shape) * info.dtype.itemsize for info in ends)
    bound = max(moved / DRAM_BYTES_PER_SECOND, case.operations / VECTOR_OPS_PER_SECOND)
    row = f"{seconds * 1e6:10.1f} {bound * 1e6:9.1f} {seconds / bound:7.2f} {case.target:7.2f}"
    row += f" {lines:9,} {compiling:9.2f}"
    if runs:
        kernel(*arguments)
        start = time.process_time()
        kernel(*arguments)
        row += f" {time.process_time() - start:9.2f}"
    return row


def main() -> None:
    os.environ["ACCELC_NO_CACHE"] = "1"
    runs, names = "--run" in sys.argv, [word for word in sys.argv[1:] if word != "--run"]
    print(f"{'':20} {'time, us':>10} {'bound':>9} {'ratio':>7} {'target':>7} {'lines':>9} {'compile s':>9}", end="")
    print(f" {'emulate s':>9}" * runs)
    for name, case in CASES.items():
        if not names or any(word in name for word in names):
            print(f"{name:20} {measure(case, runs)}", flush=True)


if __name__ == "__main__":
    main()
