"""`accelc run`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from accelc.cli.array_files import write_arrays
from accelc.cli.request import Request, kernel_options
from accelc.errors import InputError
from accelc.frontend import trees

SUFFIXES = (".npy", ".npz", ".safetensors")


@click.command("run")
@kernel_options("numpy")
@click.option(
    "--output",
    "-o",
    "outputs",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A .npy file for each result, or one .npz or .safetensors file for all. Without it they are printed.",
)
def command(request: Request, outputs: tuple[Path, ...]) -> None:
    """Run a kernel, or the program saved in a folder, on an emulator."""
    for path in outputs:
        if path.suffix not in SUFFIXES:
            raise click.BadParameter(f"{path} does not end in {', '.join(SUFFIXES)}", param_hint="--output")
        if path.exists() and any(
            Path(text.partition("=")[2] or text).resolve() == path.resolve() for text in request.inputs
        ):
            raise InputError(f"{path} is an input, and would be overwritten", hint="Name another file for the result.")
    if program := request.saved_program():
        arrays = request.arrays_for(program)
        returned = program(**arrays)
    else:
        kernel = request.kernel(needs_chip=False)
        arguments = request.arguments(kernel)
        if missing := [argument.name for argument in arguments.arrays if argument.array is None]:
            raise InputError(f"there is no data for {missing[0]}", hint=f"Pass --input {missing[0]}=FILE.npy.")
        returned = kernel.run(arguments)
    _write(_named(returned), outputs)


def _named(returned: Any) -> dict[str, np.ndarray]:
    if isinstance(returned, dict) and not any(map(trees.is_branch, returned.values())):
        return {str(name): np.asarray(array) for name, array in returned.items()}
    arrays = [np.asarray(leaf) for leaf in trees.leaves(returned) if leaf is not None]
    return {f"out{number}": array for number, array in enumerate(arrays)}


def _write(results: dict[str, np.ndarray], outputs: tuple[Path, ...]) -> None:
    if not outputs:
        for array in results.values():
            click.echo(repr(array))
    elif len(outputs) == len(results):
        for path, (name, array) in zip(outputs, results.items(), strict=True):
            write_arrays(path, {name: array})
    elif len(outputs) == 1 and outputs[0].suffix != ".npy":
        write_arrays(outputs[0], results)
    else:
        raise InputError(f"there are {len(results)} results", hint="Give -o once for each, or name one .npz file.")
