"""Meshes: modelled times of collectives and a tensor-parallel product.

python -m benchmarks.mesh
"""

import ml_dtypes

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


if __name__ == "__main__":
    print(table([["", "measured", "target"], *modelled()]))
