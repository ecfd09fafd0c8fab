"""Compiles and checks the problems, and prints each one's lines beside mncompile's and the human record."""

import os
import statistics
import sys
import time
from pathlib import Path

import click

from accelc.backends.mncore.asm import assemble
from accelc.files import write_atomically
from benchmarks.challenge.catalogue import PROBLEMS, VARIANTS


@click.command()
@click.argument("patterns", nargs=-1)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Write each answer to DIR/<id>.vsm.")
@click.option("--effort", default=0, type=click.IntRange(0), help="Search longer.")
@click.option("--trials", default=20, type=click.IntRange(0), help="Random inputs for each answer.")
def main(patterns: tuple[str, ...], out: Path | None, effort: int, trials: int) -> None:
    """PATTERNS keep the problems whose id contains one of them."""
    os.environ["ACCELC_NO_CACHE"] = "1"  # so that the times are those of compiling
    chosen = [each for each in (*PROBLEMS, *VARIANTS) if not patterns or any(part in each.id for part in patterns)]
    lines, failures, slowest = {}, 0, 0.0
    print(f"{'problem':52} {'ours':>5} {'mncompile':>9} {'record':>6} {'CPU s':>6}")
    for problem in chosen:
        start = time.process_time()
        program = problem.compile(effort)
        seconds = time.process_time() - start
        text = program.files["kernel.vsm"]
        lines[problem.id] = assemble(text, rules="contest").lines
        failure = problem.failure(program, trials)
        failures, slowest = failures + bool(failure), max(slowest, seconds)
        rivals = f"{problem.peer or '':>9} {problem.record or '':>6}"
        print(
            f"{problem.id:52} {lines[problem.id]:5} {rivals} {seconds:6.1f}{f'  WRONG: {failure}' if failure else ''}"
        )
        if out is not None:
            path = out / f"{problem.id}.vsm"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, text.encode())
    if scored := [(lines[each.id], each.peer, each.record) for each in chosen if each.record]:
        ours, peer, record = map(sum, zip(*scored, strict=True))
        ratio = statistics.geometric_mean(mine / best for mine, _, best in scored)
        print(f"\ntotal lines                   {ours} (target 1250; mncompile {peer}, records {record})")
        print(f"geometric mean to the records {ratio:.3f} (target 1.15)")
        print(f"at or below the record        {sum(mine <= best for mine, _, best in scored)} (target 36)")
        print(f"longer than mncompile's       {sum(mine > other for mine, other, _ in scored)} (target 0)")
        print(f"slowest compilation           {slowest:.1f} s (target {30 if effort else 2})")
    print(f"wrong                         {failures}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
