"""`accelc profile`."""

import json
from pathlib import Path

import click

from accelc.cli.request import Request, kernel_options
from accelc.profiling import units
from accelc.profiling.machine import load_machine


@click.command("profile")
@kernel_options()
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--html", type=click.Path(path_type=Path), help="Write a self-contained page.")
@click.option("--trace", type=click.Path(path_type=Path), help="Write a timeline that Perfetto opens.")
@click.option("--machine", metavar="NAME|FILE.toml", help="Also give the roofline on this machine, such as l1000.")
def command(request: Request, as_json: bool, html: Path | None, trace: Path | None, machine: str | None) -> None:
    """Show the modelled cycles of a kernel or a saved program, and what limits them.

    Without --input it times without computing. A kernel whose addresses depend on its data needs --input.
    """
    other = load_machine(machine) if machine else None
    if program := request.saved_program():
        profile = program.profile(**(request.arrays_for(program) if request.inputs else {}))
    else:
        kernel = request.kernel()
        arguments = request.arguments(kernel)
        profile = arguments.call(kernel.profile, [a.spec if a.array is None else a.array for a in arguments.arrays])
    if html:
        profile.save_html(html, other)
    if trace:
        profile.save_trace(trace)
    if as_json:
        roofline = other and {"name": other.name, "projection": other.projection, **profile.roofline(other)._asdict()}
        click.echo(json.dumps(profile.to_dict() | ({"other_machine": roofline} if other else {}), indent=2))
        return
    click.echo(profile)
    if other:
        bound = profile.roofline(other)
        click.echo(f"\nThe roofline on {other.name} is {units.duration(max(bound))}, {bound.bound}-bound.")
        click.echo(f"A projection: {other.projection}\n" if other.projection else "", nl=False)
