"""accelc emulate"""

import sys

import click

from accelc.backends.mncore.asm import assemble
from accelc.backends.mncore.asm.assembler import RULES
from accelc.backends.mncore.emulator import MV_LATENCY, Machine, dump, preparing_engine, time_program
from accelc.backends.mncore.isa.chip import STEPS_PER_MOVE
from accelc.backends.mncore.judge import read_source


@click.command()
@click.argument("file", metavar="PROGRAM.vsm")
@click.option(
    "--rules",
    type=click.Choice(RULES),
    default="hardware",
    show_default=True,
    help="hardware reports missing waits and memory never written; contest behaves as the vendor's emulator.",
)
@click.option(
    "--mode",
    type=click.Choice(list(STEPS_PER_MOVE)),
    help="The instruction mode; by default, whichever the text needs.",
)
@click.option("--check-only", is_flag=True, help="Check the program without running it.")
@click.option("--time", "shows_time", is_flag=True, help="Print the modelled time on stderr.")
@click.option(
    "--mv-latency",
    type=click.IntRange(0, 1 << 30),
    default=MV_LATENCY,
    show_default=True,
    help="Cycles from an MV's last transfer to its tag, in the model.",
)
def command(file: str, rules: str, mode: str | None, check_only: bool, shows_time: bool, mv_latency: int) -> None:
    """Check and run MN-Core 2 assembly, and print what its `d get` statements find."""
    with preparing_engine():
        program = assemble(read_source(file), file, mode, rules)
    if not check_only:
        machine = Machine(rules)
        for statement, values in machine.dumps(program):
            sys.stdout.writelines(dump.lines(statement, values))
        if machine.is_stopped:
            click.echo("note: the run ended at a `wait` for a tag that nothing raised, as the vendor's does", err=True)
    if shows_time:
        timing = time_program(program, mv_latency=mv_latency)
        click.echo(
            f"{program.steps} steps and {program.moves} MVs in {program.mode} mode: {timing.cycles} cycles, "
            f"{timing.cycles / timing.clock_hz * 1e6:.3f} us (modelled, with an MV latency of {mv_latency} cycles)",
            err=True,
        )
