"""The options that name a kernel, its target and its arguments, which most commands share."""

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from accelc import settings
from accelc.arguments import Arguments
from accelc.cli.array_files import read_inputs
from accelc.cli.sources import find_kernels
from accelc.errors import InputError
from accelc.ir import Spec
from accelc.ir.parser import parse_type
from accelc.kernels import Kernel
from accelc.runtime.device_array import to_device
from accelc.runtime.mesh import PRESETS, TOPOLOGIES, Mesh, Target, as_target, chip_of
from accelc.runtime.program import Program, load

TARGETS = ("mncore", "tensix", "wormhole", "blackhole", *PRESETS)


@dataclass(frozen=True)
class Request:
    source: str | None
    target: str | None
    mesh: str | None
    topology: str | None
    args: tuple[str, ...]
    inputs: tuple[str, ...]

    def kernel(self, needs_chip: bool = True) -> Kernel:
        """The one kernel that SOURCE names, on its target."""
        kernels = find_kernels(self.source)
        if len(kernels) > 1:
            raise click.UsageError(f"Name one of these kernels: {', '.join(kernels)}")
        (kernel,) = kernels.values()
        if (target := self.target_for(kernel)) == "numpy" and needs_chip:
            raise click.UsageError("Name a chip with --target: mncore, tensix or blackhole.")
        return kernel.on(target)

    def target_for(self, kernel: Kernel) -> Target:
        """The target that the options name, else the kernel's own, else $ACCELC_TARGET."""
        if self.mesh and self.mesh.lower() in PRESETS:
            return as_target(Mesh(self.mesh, topology=self.topology))
        found = self.target or kernel.settings.target or settings.default_target()
        if not (self.mesh or self.topology):
            return as_target(found)
        if found == "numpy":
            raise click.UsageError("--mesh needs a chip as --target.")
        return as_target(Mesh(chip_of(found), self.mesh, self.topology))

    def arguments(self, kernel: Kernel) -> Arguments:
        """The arguments that `--arg`, `--input` and the annotations give."""
        parameters = kernel.signature.python.parameters
        given = {name: _value(text) for name, text in map(_assignment, self.args)}
        given |= read_inputs(self.inputs, list(parameters))
        for name, parameter in parameters.items():
            is_optional = parameter.default is not parameter.empty or parameter.kind in (
                parameter.VAR_POSITIONAL,
                parameter.VAR_KEYWORD,
            )
            if name not in given and name not in kernel.signature.specs and not is_optional:
                raise InputError(
                    f"{kernel.signature.name} needs its argument {name}",
                    kernel.signature.location,
                    f"Pass --input {name}=FILE.npy or --arg '{name}=float32[64,64]', or annotate it with a Spec.",
                )
        return Arguments(kernel.signature, (), given, from_annotations=True)

    def saved_program(self) -> Program | None:
        """The program in the folder that SOURCE names, if it names one."""
        if not (self.source and (Path(self.source).is_dir() or self.source.endswith("program.json"))):
            return None
        program = load(self.source)
        if self.args or self.mesh or (self.target and chip_of(as_target(self.target)) != chip_of(program.target)):
            raise InputError(
                f"{self.source} is compiled already, for {program.target}", hint="Compile the kernel again."
            )
        return program

    def arrays_for(self, program: Program) -> dict[str, Any]:
        arrays: dict[str, Any] = read_inputs(self.inputs, list(program.parameters))
        for name, spec in program.parameters.items():
            if name not in arrays:
                raise InputError(f"there is no data for {name}, a {spec.type}", hint=f"Pass --input {name}=FILE.npy.")
            if program.placements[name].info.role == "inout":
                arrays[name] = to_device(arrays[name], program.target)
        return arrays


def kernel_options(*more_targets: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Adds the options to a command, which gets them as its first argument, a `Request`."""
    options = [
        click.argument("source", required=False, metavar="[FILE.py[:KERNEL]]"),
        click.option(
            "--target",
            "-t",
            type=click.Choice([*TARGETS, *more_targets], case_sensitive=False),
            help="The chip, or a system of several.",
        ),
        click.option("--mesh", metavar="ROWSxCOLUMNS", help="Use a mesh of the target's chips, such as 8x4."),
        click.option("--topology", type=click.Choice(list(TOPOLOGIES)), help="How the mesh is wired."),
        click.option(
            "--arg",
            "args",
            multiple=True,
            metavar="NAME=TYPE|VALUE",
            help="An array's type, as x=float32[64,64], or a constant, as n=3.",
        ),
        click.option(
            "--input",
            "-i",
            "inputs",
            multiple=True,
            metavar="[NAME=]FILE",
            help="A .npy, .npz or .safetensors file; NAME=FILE:KEY picks one array.",
        ),
    ]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_request(**values: Any) -> Any:
            return command(Request(*(values.pop(field.name) for field in fields(Request))), **values)

        return functools.reduce(lambda decorated, option: option(decorated), reversed(options), with_request)

    return decorate


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip().isidentifier():
        raise click.BadParameter(f"{text!r} is not NAME=TYPE or NAME=VALUE", param_hint="--arg")
    return name.strip(), value.strip()


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        if "[" not in text:
            return float(text) if text.lstrip("+-") in ("inf", "nan") else text
    try:
        dtype, _, shape = text.partition("[")
        return Spec(parse_type(f"bool[{shape}").shape, dtype.strip())
    except InputError as error:
        raise click.BadParameter(
            f"{text!r} is no array type such as float32[64,64]. {error.hint}", param_hint="--arg"
        ) from None
