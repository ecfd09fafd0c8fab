"""`accelc tune`.

A backend offers schedules by showing `Options.observe` a plan with an attribute `alternatives`: a list of dicts,
each with a few keys to change. The search tries them on top of the fastest schedule so far, until none is faster.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import click
import numpy as np

from accelc.arguments import Arguments
from accelc.checking import Checker
from accelc.cli.check import seeded_arrays
from accelc.cli.request import Request, kernel_options
from accelc.errors import AccelcError, CompileError
from accelc.kernels import Kernel

Schedule = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    schedule: Schedule
    cycles: int
    alternatives: list[Schedule]


@click.command("tune")
@kernel_options()
@click.option(
    "--try",
    "choices",
    multiple=True,
    metavar="KEY=VALUE,...",
    help="Also try these values of a schedule key, as block_k=64,128 or 'grid=(8,4),(4,8)'.",
)
@click.option("--trials", type=click.IntRange(1), default=24, show_default=True, help="The most schedules to time.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For the arrays that --input does not give.")
def command(request: Request, choices: tuple[str, ...], trials: int, seed: int) -> None:
    """Time other schedules on the cycle model, and print the fastest as a schedule= to paste.

    A schedule counts only once its output has passed the same test as in `accelc check`.
    """
    asked = [change for choice in choices for change in _changes(choice)]
    kernel = request.kernel()
    arguments = request.arguments(kernel)
    search = _Search(kernel, arguments, seeded_arrays(arguments, seed))
    start = search.timed(dict(kernel.settings.schedule or {}))
    search.verify(start.schedule)
    _report(start.schedule, f"{start.cycles:,}", "as it stands")
    best = search.improved(start, asked, trials)
    if best is start:
        click.echo("No schedule that was tried is faster than the kernel as it stands.")
    else:
        click.echo(f"{start.cycles / best.cycles:.3f} times as fast (modelled). Add this to the decorator:", err=True)
        click.echo(f"schedule={best.schedule!r}")


class _Search:
    def __init__(self, kernel: Kernel, arguments: Arguments, arrays: list[np.ndarray]) -> None:
        self.kernel, self.arguments, self.arrays = kernel, arguments, arrays
        self.checker = arguments.call(Checker, arrays)

    def improved(self, best: Trial, asked: Sequence[Schedule], trials: int) -> Trial:
        tried = [best.schedule]
        while len(tried) <= trials:
            schedules = (best.schedule | change for change in (*asked, *best.alternatives))
            if (schedule := next((schedule for schedule in schedules if schedule not in tried), None)) is None:
                break
            tried.append(schedule)
            best = self.better(schedule, best) or best
        return best

    def better(self, schedule: Schedule, best: Trial) -> Trial | None:
        """The schedule's trial, if it is faster than `best` and its output is right."""
        try:
            trial = self.timed(schedule)
        except CompileError as refusal:
            _report(schedule, "refused", refusal.message)
            return None
        if trial.cycles >= best.cycles:
            _report(schedule, f"{trial.cycles:,}")
            return None
        try:
            self.verify(schedule)
        except AccelcError as failure:
            _report(schedule, "wrong", failure.message)
            return None
        _report(schedule, f"{trial.cycles:,}", "fastest so far; output checked")
        return trial

    def timed(self, schedule: Schedule) -> Trial:
        alternatives: list[Schedule] = []

        def observe(name: str, result: object) -> None:
            alternatives.extend(getattr(result, "alternatives", ()))

        program = self.kernel.with_options(schedule=schedule).build(self.arguments, observe=observe)
        try:
            profile = program.profile()
        except AccelcError:  # the time depends on the data
            profile = program.profile(*self.arrays)
        return Trial(schedule, profile.cycles, alternatives)

    def verify(self, schedule: Schedule) -> None:
        self.checker.check(self.kernel.with_options(schedule=schedule))


def _report(schedule: Schedule, outcome: str, remark: str = "") -> None:
    unit = "cycles" if outcome[0].isdigit() else ""
    click.echo(f"{outcome:>14} {unit:6}  {schedule!r}{f'  ({remark})' if remark else ''}", err=True)


def _changes(choice: str) -> Iterator[Schedule]:
    key, _, values = choice.partition("=")
    try:
        parsed = ast.literal_eval(f"[{values}]")
    except (SyntaxError, ValueError):
        parsed = [word.strip() for word in values.split(",")]
    if not key.strip().isidentifier() or not parsed:
        raise click.BadParameter(f"{choice!r} is not KEY=VALUE,...", param_hint="--try")
    return ({key.strip(): value} for value in parsed)
