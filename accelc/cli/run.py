"""`accelc run`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from accelc.cli.array_files import read_inputs, write_arrays
from accelc.cli.sources import chosen_target, find_kernel, given_arguments, kernel_options
from accelc.errors import InputError
from accelc.frontend import trees
from accelc.runtime.device_array import to_device
from accelc.runtime.mesh import as_target, chip_of
from accelc.runtime.program import Program, load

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
def command(
    source: str | None,
    target: str | None,
    mesh: str | None,
    topology: str | None,
    args: tuple[str, ...],
    inputs: tuple[str, ...],
    outputs: tuple[Path, ...],
) -> None:
    """Run a kernel, or the program saved in a folder, on an emulator."""
    for path in outputs:
        if path.suffix not in SUFFIXES:
            raise click.BadParameter(f"{path} does not end in {', '.join(SUFFIXES)}", param_hint="--output")
        if path.exists() and any(Path(text.partition("=")[2] or text).resolve() == path.resolve() for text in inputs):
            raise InputError(f"{path} is an input, and would be overwritten", hint="Name another file for the result.")
    if program := saved_program(source, target, mesh, args):
        arrays = program_inputs(program, inputs)
        returned = program(**arrays)
    else:
        kernel = find_kernel(source)
        arguments = given_arguments(kernel, args, inputs)
        if missing := [argument.name for argument in arguments.arrays if argument.array is None]:
            raise InputError(f"there is no data for {missing[0]}", hint=f"Pass --input {missing[0]}=FILE.npy.")
        returned = kernel.on(chosen_target(target, mesh, topology, kernel) or "numpy").run(arguments)
    _write(_named(returned), outputs)


def saved_program(source: str | None, target: str | None, mesh: str | None, args: tuple[str, ...]) -> Program | None:
    """The program in the folder that SOURCE names, if it names one."""
    if not (source and (Path(source).is_dir() or source.endswith("program.json"))):
        return None
    program = load(source)
    if args or mesh or (target and chip_of(as_target(target)) != chip_of(program.target)):
        raise InputError(f"{source} is compiled already, for {program.target}", hint="Compile the kernel again.")
    return program


def program_inputs(program: Program, inputs: tuple[str, ...]) -> dict[str, Any]:
    arrays: dict[str, Any] = read_inputs(inputs, list(program.parameters))
    for name, spec in program.parameters.items():
        if name not in arrays:
            raise InputError(f"there is no data for {name}, a {spec.type}", hint=f"Pass --input {name}=FILE.npy.")
        if program.placements[name].info.role == "inout":
            arrays[name] = to_device(arrays[name], program.target)
    return arrays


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
