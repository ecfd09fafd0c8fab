"""Meshes: modelled times of collectives and a tensor-parallel product, and what emulating them costs on this host.

python -m benchmarks.mesh
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np

import accelc
from accelc import Mesh, Spec, reshard
from accelc.profiling.units import table

RING = Mesh("wormhole", 8, "ring")
SQUARE = Spec((8192, 8192), "bfloat16")


@accelc.kernel
def all_reduce(terms):
    return reshard(reshard(terms, 0).sum(0))


@accelc.kernel
def product(a, b, gathered=False):
    result = (reshard(a) @ reshard(b, 1)).astype(ml_dtypes.bfloat16)
    return reshard(result) if gathered else result


@accelc.kernel
def layer(x, weights):
    return np.tanh(reshard(x, (0, 0)) @ reshard(weights))


@accelc.kernel
def busy(x):
    x = reshard(x, (0, 0))
    for _ in range(40):
        x = np.tanh(x) + 0.5
    return x.sum(0)


def modelled() -> list[list[str]]:
    seconds = all_reduce.on(RING).profile(Spec((8, 4096, 4096), "float32")).seconds
    rows = [["64 MiB all-reduce, ring of 8 Wormholes, one link (modelled)", f"{seconds * 1e3:.2f} ms", "6.05 ms"]]
    for name, options in (("fast, HiFi4", {"precision": "fast", "schedule": {"fidelity": "HiFi4"}}), ("strict", {})):
        kernel = product.with_options(**options)
        alone = kernel.on("wormhole").profile(SQUARE, SQUARE).seconds
        for result, target in (("sharded", "92%"), ("gathered", "38%")):
            seconds = kernel.on(RING).profile(SQUARE, SQUARE, result == "gathered").seconds
            measured = f"{alone / seconds / RING.size:.0%} ({seconds * 1e3:.2f} ms)"
            rows.append([f"8192^3 bfloat16 on 8 chips, {name}, {result} (modelled)", measured, target])
    return rows


def child(job: str, ranks: int = 1) -> list[float]:
    """gforker opens no socket, where the default launcher listens on every interface."""
    launcher = [str(Path(sys.executable).with_name("mpiexec.gforker")), "-n", str(ranks)] if ranks > 1 else []
    output = subprocess.check_output([*launcher, sys.executable, "-m", "benchmarks.mesh", job], text=True)
    return [float(word) for word in output.split()]


def galaxy_job() -> None:
    x, weights = np.ones((32 * 1024, 1024), np.float32), np.ones((1024, 64), np.float32)
    y = layer.on(Mesh("galaxy"))(x, weights)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, x.nbytes + 32 * weights.nbytes + y.nbytes)


def ranks_job() -> None:
    kernel, x = busy.on(Mesh("wormhole", (2, 4))), np.ones((8192, 1024), np.float32)
    kernel(x)
    start = time.perf_counter()
    kernel(x)
    sys.stdout.write(f"{time.perf_counter() - start} ")


def on_this_host() -> list[list[str]]:
    child("galaxy")  # fills the caches
    used, touched = child("galaxy")
    start = time.perf_counter()
    layer.on(Mesh("supercluster", (36, 32))).profile(
        Spec((1152 * 256, 1024), "bfloat16"), Spec((1024, 1024), "bfloat16")
    )
    timing = time.perf_counter() - start
    one, two = (max(child("ranks", ranks)) for ranks in (1, 2))
    return [
        [
            f"memory of a Galaxy run on {touched / 1e6:.0f} MB",
            f"{used / 1e6:.0f} MB",
            f"{1000 + 1.25 * touched / 1e6:.0f} MB",
        ],
        ["compiling and timing a layer on 1,152 chips", f"{timing:.1f} s", "60 s"],
        [f"two ranks against one ({one:.1f} s)", f"{one / two:.2f}x", "1.6x"],
    ]


if __name__ == "__main__":
    if sys.argv[1:]:
        {"galaxy": galaxy_job, "ranks": ranks_job}[sys.argv[1]]()
    else:
        print(table([["", "measured", "target"], *modelled(), *on_this_host()]))
