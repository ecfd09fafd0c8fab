"""Modelled times of matrix products and attention on Tensix, beside the vendor's.

"silicon" is the vendor's published measurement. "vendor-style" is a kernel after the vendor's own design, timed by the
same model as ours, so the gap between those two columns is the model's optimism.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import accelc
from accelc.backends.tensix.chips import CHIPS
from accelc.backends.tensix.emulator.costs import COSTS
from benchmarks.silicon.matmul import wall_time
from benchmarks.tensix_model import MEASUREMENTS

AUTOMATIC = {"wormhole": "gemm_wh_8x8_auto", "blackhole": "gemm_bh_11x10_auto"}
SPEEDUP_TARGETS = {"wormhole": 1.6, "blackhole": 1.18}
STREAMING_TARGETS = {"wormhole": 0.92, "blackhole": 0.90}
ATTENTION_TARGETS = {"wormhole": 350, "blackhole": 135}
PEAK_TARGET = 0.84
HIFI4_CYCLES = 64  # for a product of two tiles

planning: list[float] = []


def product(a: Any, b: Any) -> Any:
    return (a @ b).astype(a.dtype)


def attention(q: Any, k: Any, v: Any) -> Any:
    scores = np.where(np.tri(q.shape[-2], dtype=bool), q @ k.mT / q.shape[-1] ** 0.5, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return ((weights / weights.sum(axis=-1, keepdims=True)).astype(v.dtype) @ v).astype(v.dtype)


def microseconds(
    function: Callable[..., Any], chip: str, *shapes: tuple[int, ...], dtype: str = "bfloat16", **options: Any
) -> float:
    start = time.process_time()
    program = accelc.kernel(function, **options).compile(*(accelc.Spec(shape, dtype) for shape in shapes), target=chip)
    planning.append(time.process_time() - start)
    return program.profile().seconds * 1e6


def at_fidelity(chip: str, m: int, k: int, n: int, fidelity: str) -> float:
    return microseconds(product, chip, (m, k), (k, n), precision="fast", schedule={"fidelity": fidelity})


def vendor_style(row: dict[str, Any]) -> float:
    """With the first blocking of the vendor's hand-tuned tables whose double buffers and result fit L1."""
    chip = CHIPS[row["arch"]]
    (columns, rows), (m, k, n) = chip.grid, (row[size] // 32 for size in "mkn")
    for divisor, down, across in ((1, 1, 1), (2, 1, 1), (1, 2, 2)):
        inner, height, width = k // columns // divisor, m // rows // down, n // columns // across
        if (2 * inner * (height + width) + height * width) * 2048 <= chip.l1_free_bytes:
            break
    return wall_time({**row, "blocking_inferred": (divisor, down, across)})(COSTS[chip.name]) / 1e3


def published(name: str) -> list[dict[str, Any]]:
    (table,) = (table for table in json.loads(MEASUREMENTS.read_text())["tables"] if table["id"] == name)
    return [{"arch": table["arch"], **dict(zip(table["columns"], row, strict=True))} for row in table["rows"]]


def against_automatic(chip: str) -> None:
    print(f"{'bfloat16 at HiFi2, us':24} {'ours':>8} {'silicon':>8} {'vendor-style':>13} {'speed-up':>9}")
    times = []
    for row in published(AUTOMATIC[chip]):
        sizes = row["m"], row["k"], row["n"]
        ours, silicon, styled = at_fidelity(chip, *sizes, row["fidelity"]), row["time"] / 1e3, vendor_style(row)
        times.append((silicon / ours, styled / ours))
        print(f"{' x '.join(map(str, sizes)):24} {ours:8.1f} {silicon:8.1f} {styled:13.1f} {silicon / ours:9.2f}")
    over_silicon, over_styled = zip(*times, strict=True)
    mean, target = statistics.geometric_mean(over_silicon), SPEEDUP_TARGETS[chip]
    print(f"geometric mean {mean:.2f} (target {target}), least {min(over_silicon):.2f} (target 1)", end="; ")
    print(f"over the vendor-style kernel in the same model {statistics.geometric_mean(over_styled):.2f}")


def single_cases(name: str) -> None:
    chip, size = CHIPS[name], 4096
    square = (size, size)
    peak = (size // 32) ** 3 * HIFI4_CYCLES / len(chip.cores) / chip.clock_hz * 1e6
    ours = at_fidelity(name, size, size, size, "HiFi4")
    print(f"4096^3 bfloat16 at HiFi4: {ours:.0f} us, {peak / ours:.1%} of peak (target {PEAK_TARGET:.0%})")
    print(f"4096^3 bfloat16, strict: {microseconds(product, name, square, square):.0f} us")
    ours = microseconds(product, name, (1024, 1024), (1024, 1024), dtype="float32")
    print(f"1024^3 float32, strict: {ours:.0f} us, {2 * 1024**3 / ours / 1e3:.0f} GFLOP/s")
    for dtype, width, target in (("bfloat16", 2, f" (target {STREAMING_TARGETS[name]:.0%})"), ("float32", 4, "")):
        ours = microseconds(product, name, (1, size), square, dtype=dtype)
        rate = size * size * width / ours * 1e6
        share = rate / chip.dram_measured_bytes_per_second
        print(
            f"1 x 4096 x 4096 {dtype}, strict: {ours:.1f} us, {rate / 1e9:.0f} GB/s, {share:.1%} of DRAM's best{target}"
        )
    ours = microseconds(attention, name, *[(8, 2048, 64)] * 3, precision="fast")
    print(f"causal attention, 8 x 2048 x 64 bfloat16, fast: {ours:.0f} us (target {ATTENTION_TARGETS[name]})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=list(AUTOMATIC))
    chosen = parser.parse_args().target
    for chip in [chosen] if chosen else AUTOMATIC:
        print(f"\n{chip}, modelled, with operands and results in DRAM and launches included")
        if MEASUREMENTS.exists():
            against_automatic(chip)
        else:
            print(f"The comparison with the vendor needs {MEASUREMENTS.name}.")
        single_cases(chip)
    print(f"\nslowest compilation: {max(planning):.2f} s of CPU (target 1; set ACCELC_NO_CACHE=1 to measure it)")


if __name__ == "__main__":
    main()
