"""Modelled time of whole-chip MN-Core 2 kernels beside their bounds: python -m benchmarks.mncore_chip

A bound is the greater of two times: every argument and result crossing DRAM once at 384 GB/s, and the multiply-adds on
the unit that the accuracy contract permits. "Fixed" arrays were left on the device by an earlier kernel, so the host
cannot lay them out to suit.
"""

import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import accelc
from accelc.profiling.units import duration, table
from examples.softmax import softmax

DRAM_BYTES_PER_SECOND = 384e9
MULTIPLY_ADDS_PER_SECOND = {"strict": 4096 * 2 * 750e6, "fast": 1024 * 64 * 750e6}
SQUARE = (2048, 2048)


class Case(NamedTuple):
    function: Callable
    shapes: list[tuple[int, ...]]
    target: float  # times the bound
    multiply_adds: int = 0
    precision: str = "strict"
    is_fixed: bool = False


CASES = {
    "a * b + c": Case(lambda a, b, c: a * b + c, [SQUARE] * 3, 1 / 0.9),
    "softmax": Case(softmax.function, [SQUARE], 1 / 0.9),
    "matrix @ vector": Case(lambda a, x: a @ x, [SQUARE, SQUARE[:1]], 1 / 0.9),
    "a @ b": Case(lambda a, b: a @ b, [SQUARE] * 2, 1550 / 1398, 2048**3),
    "a @ b, fast": Case(lambda a, b: a @ b, [SQUARE] * 2, 235 / 174.8, 2048**3, "fast"),
    "fixed: x + x.T": Case(lambda x: x + x.T, [SQUARE], 4, is_fixed=True),
    "fixed: reshape": Case(lambda x, y: x.reshape(y.shape) + y, [(2000, 777), (777, 2000)], 4, is_fixed=True),
    "fixed: shift": Case(lambda x: x[1:, 1:] - x[:-1, :-1], [SQUARE], 4, is_fixed=True),
}


def row(name: str, case: Case) -> list[str]:
    arguments = [accelc.Spec(shape, "float32") for shape in case.shapes]
    if case.is_fixed:
        double = accelc.kernel(lambda x: x + x, target="mncore")
        arguments = [double(accelc.to_device(np.ones(shape, np.float32), "mncore")) for shape in case.shapes]
    start = time.process_time()
    program = accelc.kernel(case.function, target="mncore", precision=case.precision).compile(*arguments)
    compiling, seconds = time.process_time() - start, program.profile().seconds
    ends = [info for info in program.build.emitted.arrays.values() if info.role in ("input", "output")]
    moved = sum(math.prod(info.shape) * info.dtype.itemsize for info in ends)
    bound = max(moved / DRAM_BYTES_PER_SECOND, case.multiply_adds / MULTIPLY_ADDS_PER_SECOND[case.precision])
    lines = sum(text.count("\n") for text in program.files.values())
    ratios = (f"{seconds / bound:.2f}", f"{case.target:.2f}")
    return [name, f"{seconds * 1e6:.1f} us", f"{bound * 1e6:.1f} us", *ratios, f"{lines:,}", duration(compiling)]


if __name__ == "__main__":
    os.environ["ACCELC_NO_CACHE"] = "1"
    head = ["mncore", "modelled", "bound", "ratio", "target", "lines", "compile"]
    print(table([head, *(row(name, case) for name, case in CASES.items())]))
