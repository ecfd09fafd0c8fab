"""One package for each family of chips; `interface` says what a package provides."""

import importlib
from types import ModuleType

from accelc.errors import InputError

FAMILIES = {"mncore": "mncore", "wormhole": "tensix", "blackhole": "tensix"}
ALIASES = {"tensix": "wormhole"}


def chip_name(target: str) -> str:
    name = ALIASES.get(target, target) if isinstance(target, str) else None
    if name not in FAMILIES:
        raise InputError(f"unknown target {target!r}", hint=f"The chips are {', '.join([*FAMILIES, *ALIASES])}.")
    return name


def compiler(target: str) -> ModuleType:
    return importlib.import_module(f"accelc.backends.{FAMILIES[chip_name(target)]}.compiler")


def device(target: str) -> ModuleType:
    return importlib.import_module(f"accelc.backends.{FAMILIES[chip_name(target)]}.device")
