"""Vector routines that work on all 4096 PEs at once: one for each form of instruction, built when first needed."""

import importlib
from functools import cache
from pathlib import Path

from accelc import native

_FOLDER = Path(__file__).parent
_SOURCES = [_FOLDER, _FOLDER.parent / "state.py", _FOLDER.parent.parent / "isa"]


@cache
def _library(name: str, form: tuple[object, ...]) -> native.Library:
    def build() -> object:
        from accelc.backends.mncore.emulator.kernels.vector import Kernel

        module, function = name.split(".")
        kernel = Kernel()
        getattr(importlib.import_module(f"{__name__}.{module}"), function)(kernel, *form)
        return kernel.finish()

    return native.from_ir(f"mncore.{name}", build, _SOURCES, repr(form))


def kernel(name: str, *form: object) -> int:
    """The address of the routine that the function `name` ("module.function") describes, given `form`."""
    return _library(name, form).symbols["kernel"]
