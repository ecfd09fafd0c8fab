"""Long runs of the differential fuzzer: python -m tests.fuzz --target mncore --kernels 5000"""

import collections
import os
import sys
from pathlib import Path

import click
import numpy as np

from tests.fuzz.generator import generate
from tests.fuzz.reference import Unsuitable
from tests.fuzz.runner import judge, reproducer
from tests.fuzz.shrinker import shrink
from tests.fuzz.targets import TARGETS

SHRUNK_OF_A_KIND = 2  # exceptions from one place; every wrong result is shrunk
REPORTED_EVERY = 100


def report(target, counts):
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    click.echo(f"{target}, {counts.total()} kernels: {verdicts}")


@click.command()
@click.option("--target", type=click.Choice(TARGETS), required=True)
@click.option("--kernels", default=1000, show_default=True)
@click.option("--first", default=0, show_default=True, help="The first seed.")
@click.option("--seed", "seeds", type=int, multiple=True, help="Run these seeds only.")
@click.option(
    "--statements", type=int, help="In each kernel; by default 1 to 12. Many fill a launch's code and memory."
)
@click.option("--out", type=click.Path(path_type=Path), default="fuzz-failures", show_default=True)
def main(target, kernels, first, seeds, statements, out):
    """Compares random kernels with NumPy, and writes a shrunk script for each failure."""
    counts = collections.Counter()
    os.environ["ACCELC_NO_CACHE"] = "1"
    for seed in seeds or range(first, first + kernels):
        if counts and counts.total() % REPORTED_EVERY == 0:
            report(target, counts)
        kernel = generate(seed, target, statements)
        try:
            outcome = judge(kernel, target)
        except Unsuitable:
            counts["without one right answer"] += 1
            continue
        counts[outcome.verdict] += 1
        if not outcome.is_failure:
            continue
        if outcome.verdict == "wrong" or counts[outcome.verdict] <= SHRUNK_OF_A_KIND:
            kernel, outcome = shrink(kernel, target, outcome)
            out.mkdir(parents=True, exist_ok=True)
            (out / f"{target}-{seed}.py").write_text(reproducer(kernel, target, outcome))
            np.savez(out / f"{target}-{seed}.npz", **kernel.inputs)
        click.echo(f"seed {seed}: {outcome.verdict}: {outcome.detail.partition(chr(10))[0][:160]}")
    report(target, counts)
    sys.exit(not set(counts) <= {"agrees", "refused", "without one right answer"})


main()
