"""Compares the Tensix cycle model with published silicon measurements.

Each table's rows are split in two by a fixed shuffle. `--fit` tunes parameters on one half, and the errors that are
printed are those of the other.
"""

import argparse
import json
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accelc.backends.tensix.emulator.costs import COSTS, Costs
from benchmarks.silicon import elementwise, fabric, matmul, noc
from benchmarks.silicon.harness import Model, Row, Skip

MEASUREMENTS = Path(__file__).parents[2] / "shared" / "hardware" / "tensix-measurements.json"
CHIP_TARGETS, FABRIC_TARGETS = (10, 25), (15, math.inf)  # percent: the median and the 90th percentile

# A pattern for tables, the column that was measured, and the experiment.
EXPERIMENTS: list[tuple[str, str, Callable[[Row], Model]]] = [
    ("noc_(read|write)_.*", "duration", noc.core_to_core),
    ("multicast_.*", "duration", noc.multicast),
    ("dram_one_core_one_bank_.*", "duration", noc.one_bank),
    ("dram_.*_interleaved_.*", "duration", noc.interleaved),
    ("dram_wh_.*_channels?", "bandwidth", noc.channels),
    ("dram_wh_saturation", "high", noc.saturation),
    ("dram_bh_saturation", "bandwidth", noc.saturation),
    ("sfpu_wh_loop_totals", "total", elementwise.sfpu),
    ("sfpu_.h_(exp|misc|gelu|cheap).*", "cost", elementwise.sfpu),
    ("eltwise_.h", "time", elementwise.whole_tensor),
    ("eltwise_wh_by_size", "time", elementwise.by_size),
    ("gemm_(wh_8x8|bh_11x10)", "util_math_thread", matmul.math_utilisation),
    ("gemm_(wh_8x8|bh_11x10)", "time", matmul.wall_time),
    ("fabric_hop_slope", "per_hop", fabric.hop_slope),
    ("fabric_latency_.*", "round_trip", fabric.round_trip),
    ("fabric_bandwidth_.*", "bandwidth", fabric.bandwidth),
    ("collectives_.*", "time", fabric.collective),
]


class Case(NamedTuple):
    table: str
    row: Row
    measured: float
    model: Model

    def ratio(self, costs: Costs | None = None) -> float:
        return self.model(costs or COSTS[self.row["arch"]]) / self.measured


def is_slow(row: Row) -> bool:
    return row.get("m", 0) > 8192 or (row.get("size", 0) > 2**26 and "chips" in row)


def gather(pattern: str, held_out: bool, everything: bool, skipped: Counter[str]) -> list[Case]:
    cases = []
    tables = json.loads(MEASUREMENTS.read_text())["tables"]
    for wanted, column, experiment in EXPERIMENTS:
        for table in tables:
            name = table["id"] + (f" {column}" if "gemm" in wanted else "")
            if not re.fullmatch(wanted, table["id"]) or not re.search(pattern, name):
                continue
            order = random.Random(table["id"]).sample(range(len(table["rows"])), len(table["rows"]))
            for index in sorted(order[not held_out :: 2]):
                row = {"id": table["id"], "arch": table["arch"]}
                row |= zip(table["columns"], table["rows"][index], strict=True)
                try:
                    if is_slow(row) and not everything:
                        raise Skip("slow to model; --all includes them")
                    cases.append(Case(name, row, row[column], experiment(row)))
                except Skip as reason:
                    skipped[str(reason)] += 1
    return cases


def report(cases: list[Case], verbose: bool) -> None:
    errors: dict[str, list[float]] = defaultdict(list)
    for case in cases:
        ratio = case.ratio()
        errors[case.table].append(100 * (ratio - 1))
        if verbose:
            print(f"{100 * (ratio - 1):+7.1f}%", *case.row.values())
    is_fabric = re.compile("fabric|collectives").match
    tables = list(errors)
    errors["all of one chip"] = [error for name in tables if not is_fabric(name) for error in errors[name]]
    errors["fabric and collectives"] = [error for name in tables if is_fabric(name) for error in errors[name]]
    print(f"{'table':40} {'rows':>4} {'median':>7} {'90th':>7} {'bias':>7}")
    for name, values in errors.items():
        if values:
            median, high = np.percentile(np.abs(values), [50, 90])
            targets = FABRIC_TARGETS if is_fabric(name) else CHIP_TARGETS
            verdict = "" if median <= targets[0] and high <= targets[1] else "  misses its target"
            print(f"{name:40} {len(values):4} {median:6.1f}% {high:6.1f}% {np.median(values):+6.1f}%{verdict}")
    print("Targets: median {}% and 90th percentile {}%; fabric median {}%.".format(*CHIP_TARGETS, FABRIC_TARGETS[0]))


def fit(cases: list[Case], costs: Costs, names: list[str]) -> Costs:
    """Coordinate descent on the relative error, with every table counting alike."""
    sizes = Counter(case.table for case in cases)

    def loss(costs: Costs) -> float:
        return sum(abs(math.log(case.ratio(costs))) ** 1.5 / sizes[case.table] ** 0.5 for case in cases)

    best = loss(costs)
    for step in (1.5, 1.15, 1.04):
        for name in names:
            for factor in (step, 1 / step):
                while (tried := loss(trial := replace(costs, **{name: getattr(costs, name) * factor}))) < 0.999 * best:
                    best, costs = tried, trial
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="?", default="", help="a pattern for the tables' names")
    parser.add_argument("--all", action="store_true", help="include the largest products and collectives")
    parser.add_argument("--rows", action="store_true", help="print each row's error")
    parser.add_argument("--calibration", action="store_true", help="report on the calibration half")
    parser.add_argument("--fit", nargs="+", metavar="PARAMETER", help="fields of emulator/costs.py to search")
    options = parser.parse_args()
    if not MEASUREMENTS.exists():
        raise SystemExit(f"The published measurements are not at {MEASUREMENTS}.")
    skipped: Counter[str] = Counter()
    cases = gather(options.tables, not (options.fit or options.calibration), options.all, skipped)
    for arch in COSTS if options.fit else ():
        if own := [case for case in cases if case.row["arch"] == arch]:
            COSTS[arch] = fit(own, COSTS[arch], options.fit)
            print(arch, ", ".join(f"{name}={getattr(COSTS[arch], name):.4g}" for name in options.fit))
    report(cases, options.rows)
    for reason, count in skipped.items():
        print(f"Left out {count} rows: {reason}.")


if __name__ == "__main__":
    main()
