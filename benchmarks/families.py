"""Every family of operations, small and large: compile time, emulation time, and modelled time over its bound.

    python -m benchmarks.families [TARGET...] [FAMILY...]

The bound is the larger of the needed DRAM traffic and the arithmetic on the unit that the contract permits. On Tensix
an elementary function counts as the vendor's measured cycles for it, and scattered reads go at the best rate measured
for the smallest DRAM transfers. "x10" is the emulation time of the large input over that of a tenth of it.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

import accelc
from accelc.profiling.units import duration, table

CHIPS = ("mncore", "wormhole", "blackhole")
SMALL, LARGE, WIDTH = (37, 50), (4000, 2048), 2048
TILES_A_SECOND = {"wormhole": 64 * 1e9, "blackhole": 110 * 1.35e9}  # at one cycle a tile
EXP, DIVIDE = {"wormhole": 731, "blackhole": 578}, {"wormhole": 1347, "blackhole": 1347}  # published cycles a tile
SMALLEST_READS_A_SECOND = {"wormhole": 64 * 256 / 14003 * 1e9, "blackhole": 110 * 256 / 63873 * 1.35e9}  # published
RNG = np.random.default_rng(0)


class Family(NamedTuple):
    function: Callable
    arrays: Callable = lambda shape: [floats(shape)]
    streams: bool = False  # then the target is 1.3 times the bound, else 4
    routines: tuple = ()
    is_scattered: bool = False  # each element of the last array names one element to read from DRAM


def floats(shape, dtype=np.float32):
    return RNG.standard_normal(shape, np.float32).astype(dtype)


def integers(shape, dtype=np.int32, high=100):
    return RNG.integers(1, high, shape).astype(dtype)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def recurrence(x):
    for _ in range(1000):
        x = x * 0.999 + 0.001
    return x


def branches(x):
    if x > 1:
        return x - 1
    return x * x if x > 0 else -x


def assigned(x):
    y = x.copy()
    y[1:-1, ::2] = 0
    return y


def fifty_ops(x):
    for step in (1, 2, 3):
        for scale in (0.5, 0.25, 0.125):
            x = np.where(x > scale, x * scale + step, np.maximum(x, -step))
    return softmax(x)


FAMILIES = {
    "arithmetic": Family(lambda a, b: a * b + a, lambda s: [floats(s), floats(s)], True),
    "bfloat16": Family(lambda a, b: a * b + a, lambda s: [floats(s, ml_dtypes.bfloat16) for _ in "ab"], True),
    "float16": Family(lambda a, b: a * b + a, lambda s: [floats(s, np.float16) for _ in "ab"]),
    "integers": Family(lambda a, b: (a + b) ^ (a >> 2), lambda s: [integers(s), integers(s)], True),
    "int8": Family(lambda a, b: a + b, lambda s: [integers(s, np.int8) for _ in "ab"]),
    "int64": Family(lambda a, b: a + b, lambda s: [integers(s, np.int64) for _ in "ab"], True),
    "divide integers": Family(lambda a, b: a // b, lambda s: [integers(s), integers(s)], routines=(DIVIDE,)),
    "exp": Family(np.exp, streams=True, routines=(EXP,)),
    "branches": Family(branches, streams=True),
    "broadcast": Family(lambda x, r, c: x * r + c, lambda s: [floats(s), floats(s[1]), floats((s[0], 1))], True),
    "sum rows": Family(lambda x: x.sum(1), streams=True),
    "sum columns": Family(lambda x: x.sum(0), streams=True),
    "max": Family(lambda x: x.max(), streams=True),
    "var": Family(lambda x: x.var(1)),
    "argmax": Family(lambda x: x.argmax(1)),
    "softmax": Family(softmax, routines=(EXP,)),
    "cumsum rows": Family(lambda x: x.cumsum(1)),
    "cumsum columns": Family(lambda x: x.cumsum(0)),
    "matvec": Family(lambda a, x: a @ x, lambda s: [floats(s), floats(s[1])], True),
    "matmul": Family(lambda a, b: a @ b, lambda s: [floats((s[0], s[1] // 8)), floats((s[1] // 8,) * 2)]),
    "batched": Family(lambda a: a @ a.mT, lambda s: [floats((s[0] // 20, 48, 40))]),
    "transpose": Family(lambda x: (x + 1).T + x.T),
    "square + T": Family(lambda x: x + x.T, lambda s: [floats((int((s[0] * s[1]) ** 0.5),) * 2)]),
    "reshape": Family(lambda x: (x - x.sum(1, keepdims=True)).reshape(x.shape[::-1]).sum(1)),
    "shifted": Family(lambda x: x[1:, 1:] - x[:-1, :-1]),
    "concatenate": Family(lambda x: np.concatenate([x * 2, np.roll(x, 3, 1)], 1)),
    "pad": Family(lambda x: np.pad(x * 2, 3)),
    "assign": Family(assigned),
    "gather rows": Family(lambda t, i: t[i], lambda s: [floats(s), integers(s[0], high=s[0])]),
    "take_along": Family(
        lambda x, i: np.take_along_axis(x, i, 1),
        lambda s: [floats(s), integers((s[0], 4), high=s[1])],
        is_scattered=True,
    ),
    "lookup": Family(lambda t, i: t[i], lambda s: [floats(100), integers((s[0], s[1] // 8))]),
    "loop": Family(recurrence, lambda s: [floats((s[0], s[1] // 32))]),
    "fifty ops": Family(fifty_ops, routines=(EXP,)),
}


def measure(family, target, shape):
    """Seconds to compile and to emulate, and the modelled seconds with their bound."""
    kernel, arrays = (
        accelc.kernel(family.function if hasattr(family.function, "__code__") else lambda x: family.function(x)),
        family.arrays(shape),
    )
    start = time.process_time()
    program = kernel.compile(*arrays, target=target)
    compiled = time.process_time()
    program(*arrays)
    loaded = time.process_time()
    program(*arrays)
    emulated = time.process_time()
    profile = program.profile(*arrays)
    cycles = sum(routine.get(target, 0) for routine in family.routines)
    routines = arrays[0].size / 1024 * cycles / TILES_A_SECOND.get(target, 1)
    reads = family.is_scattered * arrays[-1].size / SMALLEST_READS_A_SECOND.get(target, np.inf)
    return compiled - start, emulated - loaded, profile.seconds, max(profile.bound_seconds, routines, reads)


def row(name, family, target):
    small, tenth, large = (measure(family, target, shape) for shape in (SMALL, (LARGE[0] // 10, WIDTH), LARGE))
    ratio, limit = large[2] / large[3], 1.3 if family.streams else 4
    times = [duration(seconds) for seconds in (*small[:3], *large[:3])]
    return [name, *times, f"{ratio:.2f}", f"{limit}" + " !" * (ratio > limit), f"{large[1] / tenth[1]:.1f}"]


if __name__ == "__main__":
    os.environ["ACCELC_NO_CACHE"] = "1"
    names = [name for name in sys.argv[1:] if name in FAMILIES] or FAMILIES
    for chip in [chip for chip in sys.argv[1:] if chip in CHIPS] or CHIPS:
        measure(FAMILIES["arithmetic"], chip, SMALL)  # imports the compiler
        head = [
            chip,
            "small: compile",
            "emulate",
            "modelled",
            "large: compile",
            "emulate",
            "modelled",
            "/ bound",
            "target",
            "x10",
        ]
        print(table([head, *(row(name, FAMILIES[name], chip) for name in names)]), end="\n\n", flush=True)
