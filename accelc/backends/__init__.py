"""One package for each family of chips; `interface` says what a package provides."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from accelc.errors import InputError

if TYPE_CHECKING:
    from accelc.backends.interface import Emitted, Executable, Options
    from accelc.ir import Function

FAMILIES = {"mncore": "mncore", "wormhole": "tensix", "blackhole": "tensix"}
JOINED_BY_HOST = ("mncore",)  # chips with no links between them
ALIASES = {"tensix": "wormhole"}


def chip_name(target: str) -> str:
    name = ALIASES.get(target, target) if isinstance(target, str) else None
    if name not in FAMILIES:
        raise InputError(f"unknown target {target!r}", hint=f"The chips are {', '.join([*FAMILIES, *ALIASES])}.")
    return name


def compile(function: Function, options: Options) -> Emitted:
    compile_chip = importlib.import_module(f"accelc.backends.{FAMILIES[options.target]}.compiler").compile
    if options.mesh and options.target in JOINED_BY_HOST:
        return importlib.import_module("accelc.backends.boards.compiler").compile(function, options, compile_chip)
    return compile_chip(function, options)


def load(program: Emitted) -> Executable:
    if program.mesh and program.target in JOINED_BY_HOST:
        return importlib.import_module("accelc.backends.boards.device").Boards(program, device(program.target))
    return device(program.target).load(program)


def device(target: str) -> ModuleType:
    return importlib.import_module(f"accelc.backends.{FAMILIES[chip_name(target)]}.device")
