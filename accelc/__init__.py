"""Compile NumPy functions for MN-Core 2 and Tensix, and run them on bundled emulators."""

import importlib
from typing import TYPE_CHECKING, Any

from accelc.errors import AccelcError, CheckError, CompileError, EmulationError, InputError

if TYPE_CHECKING:
    from accelc.checking import check
    from accelc.frontend.functions import erf, reshard
    from accelc.ir.types import Spec
    from accelc.kernels import Kernel, kernel
    from accelc.profiling.profile import Profile
    from accelc.runtime.device_array import DeviceArray, to_device
    from accelc.runtime.mesh import Mesh
    from accelc.runtime.program import Program, load

__all__ = [
    "AccelcError",
    "CheckError",
    "CompileError",
    "DeviceArray",
    "EmulationError",
    "InputError",
    "Kernel",
    "Mesh",
    "Profile",
    "Program",
    "Spec",
    "check",
    "erf",
    "kernel",
    "load",
    "reshard",
    "to_device",
]

# Loaded on first use, so that a command starts without the parts that it does not need.
_HOMES = {
    "checking": ("check",),
    "frontend.functions": ("erf", "reshard"),
    "ir.types": ("Spec",),
    "kernels": ("Kernel", "kernel"),
    "profiling.profile": ("Profile",),
    "runtime.device_array": ("DeviceArray", "to_device"),
    "runtime.mesh": ("Mesh",),
    "runtime.program": ("Program", "load"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"accelc.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'accelc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
