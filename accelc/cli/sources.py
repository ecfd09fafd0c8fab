"""Finding the kernels in a user's files."""

import ast
import sys
import traceback
import types
from pathlib import Path

import click

from accelc.errors import AccelcError, CompileError, InputError, Location
from accelc.kernels import Kernel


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
