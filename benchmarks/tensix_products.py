"""Modelled times of matrix products and attention on Tensix, beside the vendor's.

"silicon" is the vendor's published measurement. "vendor-style" is a kernel after the vendor's own design, timed by the
same model as ours, so the gap between those two columns is the model's optimism.
"""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import numpy as np

import accelc
from accelc.backends.tensix.chips import CHIPS
from accelc.backends.tensix.emulator.costs import COSTS
from accelc.backends.tensix.plan.layout import ceil_div
from benchmarks.silicon.matmul import wall_time
from benchmarks.tensix_model import MEASUREMENTS
from benchmarks.vendor_style import flash_attention, sharded_product

AUTOMATIC = {"wormhole": "gemm_wh_8x8_auto", "blackhole": "gemm_bh_11x10_auto"}
HAND_TUNED = {"wormhole": "gemm_wh_8x8", "blackhole": "gemm_bh_11x10"}
SPEEDUP_TARGETS = {"wormhole": 1.6, "blackhole": 1.18}
STREAMING_TARGETS = {"wormhole": 0.92, "blackhole": 0.90}
ATTENTION_TARGETS = {"wormhole": 350, "blackhole": 135}
PEAK_TARGET = 0.84
HIFI4_CYCLES = 64  # for a product of two tiles
SIZE, HEADS = 4096, (8, 2048, 64)
NONE = "none published"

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


def large_product(name: str) -> tuple[float, str, float]:
    """Our time, the published one and the vendor-style kernel's, for the largest product at HiFi4."""
    chip, tiles = CHIPS[name], SIZE // 32
    ours, (columns, rows) = at_fidelity(name, SIZE, SIZE, SIZE, "HiFi4"), chip.grid
    case = {"m": SIZE, "k": SIZE, "n": SIZE, "dtype": "bf16", "fidelity": "HiFi4", "in0_and_out": "DRAM"}
    for row in published(HAND_TUNED[name]):
        if case.items() <= row.items():
            return ours, f"{row['time'] / 1e3:.1f}", wall_time(row)(COSTS[name]) / 1e3
    # Like the vendor's, this kernel gives every core the same block, so the product is padded to fit the grid.
    padded = {"m": ceil_div(tiles, rows) * rows * 32, "n": ceil_div(tiles, columns) * columns * 32}
    blockings = ((Fraction(tiles // columns, inner), 1, 1) for inner in (2, 4, 8))
    times = [wall_time({**case, **padded, "arch": name, "blocking_inferred": each})(COSTS[name]) for each in blockings]
    return ours, NONE, min(times) / 1e3


def fastest(programs: Iterable[accelc.Program]) -> float:
    return min(program.profile().seconds for program in programs) * 1e6


def single_cases(name: str) -> None:
    chip, square = CHIPS[name], (SIZE, SIZE)

    def show(case: str, ours: float, silicon: str, styled: float, remark: str) -> None:
        print(f"{case:44} {ours:8.1f} {silicon:>15} {styled:13.1f}  {remark}")

    print(f"\n{'bfloat16, us':44} {'ours':>8} {'silicon':>15} {'vendor-style':>13}")
    peak = (SIZE // 32) ** 3 * HIFI4_CYCLES / len(chip.cores) / chip.clock_hz * 1e6
    ours, silicon, styled = large_product(name)
    show("4096^3 at HiFi4", ours, silicon, styled, f"{peak / ours:.1%} of peak (target {PEAK_TARGET:.0%})")

    ours, weights = microseconds(product, name, (1, SIZE), square), SIZE * SIZE * 2
    styled = fastest(sharded_product(name, SIZE, SIZE, inner) for inner in (1, 2, 4, 8))
    share, target = weights / ours * 1e6 / chip.dram_measured_bytes_per_second, STREAMING_TARGETS[name]
    show("1 x 4096 x 4096, strict", ours, NONE, styled, f"{share:.1%} of DRAM's best (target {target:.0%})")

    ours = microseconds(attention, name, *[HEADS] * 3, precision="fast")
    styled = fastest(flash_attention(name, *HEADS, *chunks) for chunks in itertools.product((2, 4, 8), (4, 8, 16)))
    show("causal attention, 8 x 2048 x 64, fast", ours, NONE, styled, f"(target {ATTENTION_TARGETS[name]})")


def strict_cases(name: str) -> None:
    print("\nstrict, us")
    for dtype, function, case, *shapes in (
        ("bfloat16", product, "4096^3", (SIZE, SIZE), (SIZE, SIZE)),
        ("bfloat16", product, "32 x 4096 x 4096", (32, SIZE), (SIZE, SIZE)),
        ("float32", product, "2048^3", (2048, 2048), (2048, 2048)),
        ("float32", product, "2048 x 64 x 2048", (2048, 64), (64, 2048)),
        ("float32", product, "1 x 4096 x 4096", (1, SIZE), (SIZE, SIZE)),
        ("bfloat16", attention, "causal attention, 8 x 2048 x 64", HEADS, HEADS, HEADS),
        ("float32", attention, "causal attention, 8 x 2048 x 64", HEADS, HEADS, HEADS),
    ):
        print(f"{f'{case}, {dtype}':44} {microseconds(function, name, *shapes, dtype=dtype):8.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=list(AUTOMATIC))
    chosen = parser.parse_args().target
    accelc.kernel(product).compile(*[accelc.Spec((64, 64), "bfloat16")] * 2, target="wormhole")  # imports the compiler
    for chip in [chosen] if chosen else AUTOMATIC:
        print(f"\n{chip}, modelled, with operands and results in DRAM and launches included")
        if MEASUREMENTS.exists():
            against_automatic(chip)
            single_cases(chip)
        else:
            print(f"The comparison with the vendor needs {MEASUREMENTS.name}.")
        strict_cases(chip)
    print(f"\nslowest compilation: {max(planning):.2f} s of CPU (target 1; set ACCELC_NO_CACHE=1 to measure it)")


if __name__ == "__main__":
    main()
