"""`accelc compile`."""

from pathlib import Path

import click

from accelc.cli.request import Request, kernel_options
from accelc.runtime.mesh import chip_of


@click.command("compile")
@kernel_options()
@click.option("--output", "-o", type=click.Path(path_type=Path), help="The folder; build/KERNEL-TARGET by default.")
@click.option(
    "--emit", type=click.Choice(["program", "ir"]), default="program", help="ir prints the IR after each pass."
)
@click.option("--rules", type=click.Choice(["hardware", "contest"]), default="hardware", help="For MN-Core.")
@click.option("--effort", type=click.IntRange(0), help="Above 0, search longer for shorter code.")
def command(request: Request, output: Path | None, emit: str, rules: str, effort: int | None) -> None:
    """Compile a kernel, and write its program to a folder.

    Shapes come from --arg, --input or the kernel's annotations. With no file, it takes this folder's only kernel.
    """
    kernel = request.kernel()
    kernel = kernel if effort is None else kernel.with_options(effort=effort)
    observe = (lambda name, result: click.echo(f"// after {name}\n{result}")) if emit == "ir" else None
    program = kernel.build(request.arguments(kernel), rules=rules, observe=observe)
    if emit == "ir" and output is None:
        return
    folder = output or Path("build", f"{program.name}-{chip_of(program.target)}")
    program.save(folder)
    for name in program.files:
        click.echo(folder / name, err=emit == "ir")
