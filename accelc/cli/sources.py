"""Finding the kernel that a command names, and the options that describe its arguments and target."""

import ast
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from accelc import settings
from accelc.arguments import Arguments
from accelc.cli.array_files import read_inputs
from accelc.errors import AccelcError, CompileError, InputError, Location
from accelc.ir import Spec
from accelc.ir.parser import parse_type
from accelc.kernels import Kernel
from accelc.runtime.mesh import PRESETS, TOPOLOGIES, Mesh, Target, as_target

TARGETS = ("mncore", "tensix", "wormhole", "blackhole", *PRESETS)


def kernel_options(*more_targets: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The argument SOURCE, and the options `target`, `mesh`, `topology`, `args` and `inputs`."""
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
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def chosen_target(
    target: str | None, mesh: str | None, topology: str | None, kernel: Kernel | None = None
) -> Target | None:
    """The target that the options name, else the kernel's own, else $ACCELC_TARGET; None if there is none."""
    if mesh and mesh.lower() in PRESETS:
        return as_target(Mesh(mesh, topology=topology))
    found = target or (kernel and kernel.settings.target) or settings.default_target()
    if mesh or topology:
        if found == "numpy":
            raise click.UsageError("--mesh needs a chip as --target.")
        return as_target(Mesh(found.target if isinstance(found, Mesh) else found, mesh, topology))
    return None if found == "numpy" and not target else as_target(found)


def required_target(target: str | None, mesh: str | None, topology: str | None, kernel: Kernel) -> Target:
    if (found := chosen_target(target, mesh, topology, kernel)) is None:
        raise click.UsageError("Name a chip with --target: mncore, tensix or blackhole.")
    return found


def find_kernel(source: str | None) -> Kernel:
    kernels = find_kernels(source)
    if len(kernels) > 1:
        raise click.UsageError(f"Name one of these kernels: {', '.join(kernels)}")
    return next(iter(kernels.values()))


def find_kernels(source: str | None) -> dict[str, Kernel]:
    """The kernels of FILE.py[:KERNEL] by that spelling. With no file, the current folder's only kernel."""
    if source is None:
        candidates = [f"{path}:{name}" for path in sorted(Path().glob("*.py")) for name in _decorated(path)]
        if len(candidates) != 1:
            listed = f"Name one of these kernels: {', '.join(candidates)}"
            raise click.UsageError(listed if candidates else "Name a file: this folder has no @accelc.kernel.")
        (source,) = candidates
    file, _, name = (
        source.rpartition(":") if source.rpartition(":")[2].isidentifier() and ":" in source else (source, "", "")
    )
    module = _run_file(Path(file))
    kernels = {key: value for key, value in vars(module).items() if isinstance(value, Kernel)}
    own = {key: kernel for key, kernel in kernels.items() if kernel.function.__module__ == module.__name__}
    if name and name not in kernels:
        raise InputError(f"{file} has no kernel {name!r}", hint=f"Its kernels: {', '.join(kernels) or 'none'}.")
    if not kernels:
        raise InputError(f"{file} has no kernel", hint="Decorate a function with `@accelc.kernel`.")
    return {f"{file}:{key}": kernel for key, kernel in ({name: kernels[name]} if name else own or kernels).items()}


def _decorated(path: Path) -> list[str]:
    """A file's kernels, found without running it."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, OSError):
        return []
    return [
        node.name
        for node in tree.body
        if isinstance(node, ast.FunctionDef)
        and any(ast.unparse(getattr(mark, "func", mark)).rpartition(".")[2] == "kernel" for mark in node.decorator_list)
    ]


def _run_file(path: Path) -> types.ModuleType:
    file = str(path.absolute())
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    module = sys.modules["_accelc_kernels"] = types.ModuleType("_accelc_kernels")
    module.__file__ = file
    sys.path.insert(0, str(path.absolute().parent))
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        raise CompileError(f"{error.msg}", Location(error.filename or file, error.lineno or 1)) from None
    except Exception as error:
        if isinstance(error, AccelcError) and error.location:
            raise
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
        message = str(error) if isinstance(error, AccelcError) else f"{type(error).__name__}: {error}"
        raise CompileError(message, Location(file, lines[-1] if lines else 1)) from None
    return module


def given_arguments(kernel: Kernel, args: Sequence[str], inputs: Sequence[str]) -> Arguments:
    """The arguments that `--arg`, `--input` and the annotations give."""
    parameters = kernel.signature.python.parameters
    given = {name: _value(text) for name, text in map(_assignment, args)}
    given |= read_inputs(inputs, list(parameters))
    for name, parameter in parameters.items():
        is_optional = parameter.default is not parameter.empty or parameter.kind in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        )
        if name not in given and name not in kernel.signature.specs and not is_optional:
            raise InputError(
                f"{kernel.signature.name} needs its argument {name}",
                kernel.signature.location,
                f"Pass --input {name}=FILE.npy or --arg '{name}=float32[1024,1024]', or annotate it with a Spec.",
            )
    return Arguments(kernel.signature, (), given, from_annotations=True)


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
