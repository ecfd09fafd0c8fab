"""Speed and memory of the Tensix emulator: python -m benchmarks.tensix_emulator [--peer PYTHON]

Times are CPU seconds from host arrays in to host arrays out, with the watcher on. `--peer` names the Python of an
environment that has tt-lang-sim 1.1.6, which then runs ../shared/peers.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np

import accelc
from accelc.backends.tensix.emulator.costs import COSTS
from accelc.backends.tensix.emulator.kernels import toolchain
from accelc.backends.tensix.launch import CircularBuffer, Kernel, Stage
from benchmarks.clock import best_seconds
from benchmarks.silicon.harness import cycles, load
from examples.fma import fma
from examples.softmax import softmax

ROOT = Path(__file__).parents[1]
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
RANDOM = np.random.default_rng(0)

PEAK = "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)"
SETUP = "import time, accelc, numpy as np; from benchmarks.tensix_emulator import *"
SMALL = f"{SETUP}; softmax.on('wormhole')(np.ones((64, 64), np.float32)); {PEAK}"
GALAXY = f"{SETUP}; mesh_job((8, 4), 2048)(); {PEAK}"
RANKS = f"""{SETUP}
job = mesh_job((1, 8), 2048)
job()
start = time.time()
job()
os.write(1, b"%f " % (time.time() - start))"""


@accelc.kernel
def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32).astype(BFLOAT16)


def mesh_job(shape: tuple[int, int], side: int) -> Callable[[], object]:
    """A product whose rows are split along mesh axis 0, and whose inner dimension is split along axis 1."""
    mesh = accelc.Mesh("wormhole", shape)
    a = accelc.to_device(normal(side, side), mesh, shard=(0, 1))
    b = accelc.to_device(normal(side, side), mesh, shard=(None, 0))
    return lambda: product.on(mesh)(a, b)


def output_of(*command: str | Path) -> str:
    environment = os.environ | {"FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm", "OMP_NUM_THREADS": "1"}
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)


def show(name: str, figure: str, target: str = "") -> None:
    print(f"{name:58} {figure:>12}   {target}", flush=True)


def beside_peer(name: str, seconds: float, python: str | None, script: str) -> None:
    if not python:
        return show(name, f"{seconds * 1e3:.1f} ms", "at most half of tt-lang-sim's: see --peer")
    peer = float(output_of(python, ROOT.parent / "shared" / "peers" / script).split(" cpu=")[1].split()[0])
    show(name, f"{seconds * 1e3:.1f} ms", f"{seconds / peer:.2f} of tt-lang-sim's {peer * 1e3:.1f} ms; at most 0.5")


def one_chip(peer: str | None) -> None:
    a, b, c = (normal(2048, 2048) for _ in range(3))
    run = fma.compile(a, b, c, target="wormhole")
    beside_peer("a * b + c, 2048x2048 bfloat16", best_seconds(lambda: run(a, b, c)), peer, "peer_fma.py")
    x = normal(1024, 1024)
    run = softmax.compile(x, target="wormhole")
    beside_peer("softmax, 1024x1024 bfloat16", best_seconds(lambda: run(x)), peer, "peer_softmax.py")

    x = normal(512, 512)
    run = product.compile(x, x, target="wormhole")
    seconds = best_seconds(lambda: run(x, x))
    show("512^3 product, HiFi4, bit-exact", f"{seconds * 1e3:.1f} ms", "at most 70 ms (ttsim is reported at 1.4 s)")
    spec = accelc.Spec((4096, 4096), BFLOAT16)
    executable = product.compile(spec, spec, target="wormhole")._executable()
    plain, detailed = (best_seconds(lambda detail=detail: executable.time(None, detail), 3) for detail in (False, True))
    show("4096^3 product, timing alone", f"{plain:.3f} s", "at most 2 s")
    show("  with detail for a profile", f"{100 * (detailed / plain - 1):+.0f}%", "at most +20%")
    show("peak memory of a small program", f"{float(output_of(sys.executable, '-c', SMALL)):.0f} MB", "under 400 MB")


def scalar_code() -> None:
    words, passes = 4096, 256
    kernel = Kernel("gather.cpp", "reader", [(0, 0)], common_args=[words, passes])
    program = load(
        "wormhole", [Stage("gather", [kernel], [CircularBuffer(index, "uint32", 4) for index in range(3)])], {}
    )
    seconds = best_seconds(lambda: cycles(program, COSTS["wormhole"]))
    table, indices = np.zeros(words, np.uint32), np.arange(words) * 33 % words
    native = best_seconds(lambda: [table.take(indices) for _ in range(passes)])
    show(
        "scalar gather in L1, an element",
        f"{seconds / words / passes * 1e9:.1f} ns",
        f"{seconds / native:.0f}x np.take",
    )

    start = sum(os.times()[:4])
    for _ in range(20):
        toolchain._compile(program.kernels[0].unit)
    show("compiling one kernel's C++", f"{(sum(os.times()[:4]) - start) * 50:.0f} ms")


def meshes() -> None:
    peak = float(output_of(sys.executable, "-c", GALAXY))
    show("peak memory, 2048^3 product on a Galaxy", f"{peak:.0f} MB", "at most 1 GB and 1.25 times the data")
    mesh = accelc.Mesh("blackhole", (36, 32))
    x, w = (
        accelc.to_device(each, mesh, shard=shard)
        for each, shard in ((normal(1152 * 32, 512), (0, 0)), (normal(512, 512), (None, None)))
    )
    start = time.process_time()
    product.compile(x, w, target=mesh).profile()
    show("data-parallel layer on 1,152 chips, compiled and timed", f"{time.process_time() - start:.2f} s", "under 60 s")
    if launcher := shutil.which("mpiexec.gforker", path=Path(sys.executable).parent):  # it opens no socket
        alone = float(output_of(sys.executable, "-c", RANKS))
        both = max(map(float, output_of(launcher, "-n", "2", sys.executable, "-c", RANKS).split()))
        show("two ranks against one, 2048^3 product on 8 chips (wall)", f"{alone / both:.2f}x", "at least 1.6x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PYTHON")
    one_chip(parser.parse_args().peer)
    scalar_code()
    meshes()


if __name__ == "__main__":
    main()
