"""How long a user waits: compiling the examples, a new process's first result, a large call, and the commands.

python -m benchmarks.startup
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from accelc.profiling.units import duration, table
from benchmarks.clock import best_seconds
from examples.fma import fma
from examples.softmax import softmax

CHIPS = ("mncore", "wormhole", "blackhole")
EXAMPLES = ("fma", "leaky_relu", "gelu", "times_seven", "mandelbrot", "softmax", "heat", "nbody", "fft", "attention")

COMPILE = """
import time, examples.{0} as example
start = time.perf_counter()
example.{0}.compile(target={1!r})
print(time.perf_counter() - start)
"""
FIRST_RESULT = """
import numpy as np
from examples.fma import fma
x = np.ones((32, 32), np.float32)
assert fma.on({!r})(x, x, x)[0, 0] == 2
"""


def wall(*words, **environment):
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, *words], env=os.environ | environment, text=True)
    return time.perf_counter() - start, output


def best(work, repeats=5):
    return best_seconds(work, repeats, time.perf_counter)


def slowest_compile(chip):
    """In a new process, so the compiler's imports count."""
    runs = {name: [wall("-c", COMPILE.format(name, chip), ACCELC_NO_CACHE="1") for _ in range(2)] for name in EXAMPLES}
    seconds, name = max((min(float(output) for _, output in each), name) for name, each in runs.items())
    return f"{duration(seconds)} ({name})"


def first_ever(chip):
    with tempfile.TemporaryDirectory() as folder:
        return duration(wall("-c", FIRST_RESULT.format(chip), ACCELC_CACHE_DIR=folder, XDG_CACHE_HOME=folder)[0])


def command(*words):
    return duration(best(lambda: wall("-m", "accelc", *words), 3))


def profiling_cost(chip):
    x = np.ones((2048, 2048), np.float32)
    program = softmax.compile(x, target=chip)
    running = best(lambda: program(x))
    return f"{best(lambda: program.profile(x)) / running:.2f}"


if __name__ == "__main__":
    a, b, c = np.random.default_rng(0).standard_normal((3, 2048, 2048), np.float32)
    rows = {
        ("slowest example to compile, uncached", "0.5 s"): slowest_compile,
        ("a new process's first result", "0.65 s"): lambda chip: duration(
            best(lambda: wall("-c", FIRST_RESULT.format(chip)))
        ),
        ("the first run ever", "30 s"): first_ever,
        ("a * b + c on 2048x2048 float32", "100 ms"): lambda chip: duration(best(lambda: fma.on(chip)(a, b, c))),
        ("profiling with data, over running", "1.2"): profiling_cost,
        ("accelc compile examples/softmax.py", ""): lambda chip: command(
            "compile", "examples/softmax.py", "-t", chip, "--emit", "ir"
        ),
        ("accelc check examples/softmax.py", ""): lambda chip: command("check", "examples/softmax.py", "-t", chip),
        ("accelc profile examples/softmax.py", ""): lambda chip: command("profile", "examples/softmax.py", "-t", chip),
        ("accelc plan --params 8B", "0.3 s"): lambda chip: command("plan", "--params", "8B", "-t", chip),
    }
    measured = [[name, *map(measure, CHIPS), target] for (name, target), measure in rows.items()]
    print(table([["", *CHIPS, "target"], *measured]))
