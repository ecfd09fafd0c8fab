"""Streaming and fused row reductions on Tensix: modelled time against each target.

    python -m benchmarks.tensix_streaming

Inputs and results are in DRAM, and the launch is counted. The DRAM bound is the needed traffic at the best measured
rate. The compute bound is the SFPU's issue slots for the arithmetic alone, with a row's division as a multiplication.
"""

import os

import numpy as np

import accelc
from accelc import Spec
from accelc.backends.tensix.chips import CHIPS
from accelc.backends.tensix.emulator.costs import COSTS
from accelc.profiling.units import table
from benchmarks.silicon.elementwise import whole_tensor
from benchmarks.vendor_style import rows as vendor_rows

TARGETS = ("wormhole", "blackhole")
SIDE = 4096
VENDOR_US = {"wormhole": 537 + 544, "blackhole": 248 + 253}  # ttnn 0.79.0's multiply and add, on silicon
# For each of a tile's 32 vectors. Softmax: max (2), subtract, exp, add, multiply. Layer norm: add, subtract, a
# multiply-add for the variance, and a product and a multiply-add for the result.
SLOTS = {
    "softmax": {"float32": 5 + 17, "bfloat16": 5 + 13},
    "layer_norm": dict.fromkeys(("float32", "bfloat16"), 5),
    "rms_norm": dict.fromkeys(("float32", "bfloat16"), 3),
}


def multiply_add(a, b, c):
    return a * b + c


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias


def rms_norm(x, gain):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain


def microseconds(function, target, *specs):
    return accelc.kernel(function).compile(*specs, target=target).profile().seconds * 1e6


def streaming(target):
    chip, traffic = CHIPS[target], 4 * SIDE * SIDE * 2
    ours = microseconds(multiply_add, target, *[Spec((SIDE, SIDE), "bfloat16")] * 3)
    styled = sum(whole_tensor({"arch": target, "op": op, "dtype": "bf16"})(COSTS[target]) for op in ("multiply", "add"))
    goal = 580 if target == "wormhole" else traffic / (0.85 * chip.dram_measured_bytes_per_second) * 1e6
    return [target, *(f"{us:.0f} us" for us in (ours, VENDOR_US[target], styled, goal)), f"{traffic / ours / 1e3:.0f}"]


def rows(target, function, dtype):
    chip, matrix = CHIPS[target], Spec((SIDE, SIDE), dtype)
    ours = microseconds(function, target, matrix, *[Spec(SIDE, dtype)] * (function.__code__.co_argcount - 1))
    memory = 2 * SIDE * SIDE * matrix.dtype.itemsize / chip.dram_measured_bytes_per_second * 1e6
    compute = SIDE * SIDE / 32 * SLOTS[function.__name__][dtype] / len(chip.cores) / chip.clock_hz * 1e6
    styled = (
        "-"
        if function is rms_norm
        else f"{vendor_rows.microseconds(target, dtype, SIDE, function is layer_norm):.0f} us"
    )
    times = f"{ours:.0f} us", "none published", styled, f"{memory:.0f} us", f"{compute:.0f} us"
    return [f"{function.__name__}, {dtype}", target, *times, f"{ours / max(memory, compute):.2f}"]


if __name__ == "__main__":
    os.environ["ACCELC_NO_CACHE"] = "1"
    head = ["a * b + c, 16M bfloat16", "ours", "vendor, on silicon", "vendor-style, modelled", "target", "our GB/s"]
    print(table([head, *map(streaming, TARGETS)]))
    print("  No published Wormhole figure for mixed reads and writes exceeds about 206 GB/s.\n")
    head = [f"{SIDE} x {SIDE}", "chip", "ours", "vendor, on silicon", "vendor-style, modelled"]
    head += ["DRAM bound", "compute bound", "ratio (target 1.25)"]
    functions, dtypes = (softmax, layer_norm, rms_norm), ("float32", "bfloat16")
    print(table([head, *(rows(target, f, dtype) for dtype in dtypes for f in functions for target in TARGETS)]))
