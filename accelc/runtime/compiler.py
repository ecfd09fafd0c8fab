"""From traced IR to a program: the passes that every target shares, then the target's backend."""

import linecache
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from accelc import backends
from accelc.backends.interface import Options
from accelc.errors import Location
from accelc.ir import Function, Spec
from accelc.ir.printer import digest
from accelc.ir.types import Shard
from accelc.native.cache import fingerprint
from accelc.progress import showing
from accelc.runtime.manifest import Build
from accelc.runtime.splits import Split

_PACKAGE = Path(__file__).parent.parent


def program_key(function: Function, options: Options, *more: Any) -> str:
    """Covers all that a program is made from, the source lines that its comments quote included."""
    return fingerprint([_PACKAGE], digest(function), repr((options, _source_lines(function), more, np.__version__)))


def _source_lines(function: Function) -> dict[Location, str]:
    places = dict.fromkeys(op.location for op in function.body.walk())
    return {place: linecache.getline(place.file, place.line).rstrip() for place in places if place}


def build(function: Function, returns: Any, options: Options, shards: list[Shard | None]) -> Build:
    from accelc.passes.if_convert import if_convert
    from accelc.passes.partition import without_reshards
    from accelc.passes.pipeline import run_passes
    from accelc.passes.simplify import simplify
    from accelc.passes.work import count_work

    with showing(f"Compiling {function.name} for {options.target}"):
        if options.observe:
            options.observe("trace", function)
        sources = {
            f"{os.path.basename(place.file)}:{place.line}": text for place, text in _source_lines(function).items()
        }
        function = function if options.mesh else without_reshards(function)
        function = run_passes(function, {"if_convert": if_convert, "simplify": simplify}, options.observe)
        work = count_work(function.body, options.precision == "fast")
        if options.mesh is None:
            made = Build(backends.compile(function, options), returns)
        else:
            made = _build_for_mesh(function, returns, options, shards)
    emitted = made.emitted
    specs = [*zip(emitted.parameters, (parameter.spec for parameter in function.parameters), strict=True)]
    for name, spec in specs:
        _promise(made, name, spec)
    specs += [(emitted.results[index], spec) for index, spec in function.result_specs.items()]
    storage = {name: spec.storage for name, spec in specs if spec.storage}
    resident = {name for name, p in zip(emitted.parameters, function.parameters, strict=True) if p.resident}
    return replace(made, storage=storage, resident=resident, work=work, sources=sources)


def _promise(made: Build, name: str, spec: Spec) -> None:
    """Adds the user's promises to those that the backend relies on."""
    info = made.emitted.arrays[name]
    info.integral |= spec.integral
    if spec.range:
        low, high = info.range or spec.range
        info.range = max(low, spec.range[0]), min(high, spec.range[1])


def _build_for_mesh(function: Function, returns: Any, options: Options, shards: list[Shard | None]) -> Build:
    from accelc.passes.partition import partition

    assert options.mesh
    share = partition(function, options.mesh.shape, shards)
    if options.observe:
        options.observe("partition", share.function)
    emitted = backends.compile(share.function, options)
    emitted.mesh = options.mesh
    splits = {name: Split(info.shape, (None, None)) for name, info in emitted.arrays.items() if info.role != "scratch"}
    splits |= {name: Split(*whole) for name, whole in zip(emitted.parameters, share.parameters, strict=True)}
    splits |= {name: Split(*whole) for name, whole in zip(emitted.results, share.results, strict=True)}
    # Constants that differ between chips come as the last parameters.
    for name, value in zip(emitted.parameters[len(function.parameters) :], share.constants, strict=True):
        emitted.arrays[name].role, emitted.constants[name] = "constant", value
    del emitted.parameters[len(function.parameters) :]
    return Build(emitted, returns, splits)
