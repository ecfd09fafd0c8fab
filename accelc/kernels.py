"""`@kernel`: trace a function, compile it, cache the program, and run it."""

from __future__ import annotations

import copy
import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from accelc import settings
from accelc.arguments import Argument, Arguments, Signature
from accelc.backends.interface import ArrayInfo, Options
from accelc.errors import AccelcError, CompileError, InputError
from accelc.frontend import trees
from accelc.frontend.python.calls import callee
from accelc.frontend.python.source import remember_source
from accelc.frontend.run import active_run
from accelc.frontend.trace import run_eagerly, trace
from accelc.ir import Function, Parameter, Spec
from accelc.ir.types import FLOATS
from accelc.passes.pipeline import Observer
from accelc.runtime import compiler, storage
from accelc.runtime.device_array import DeviceArray, to_device
from accelc.runtime.host_arrays import BrokenPromise, enforce
from accelc.runtime.mesh import Mesh, Target, as_target, chip_of
from accelc.runtime.program import FailedCheck, Program, require_target

if TYPE_CHECKING:
    from accelc.profiling.profile import Profile

PROGRAMS_KEPT = 64  # in memory, for each kernel


@dataclass(frozen=True)
class Settings:
    """The options of `@kernel`."""

    target: Target | None = None
    precision: str = "strict"
    atol: float | None = None
    schedule: Mapping[str, Any] | None = None
    effort: int = 0

    def changed(self, **options: Any) -> Settings:
        if unknown := options.keys() - self.__dict__.keys():
            raise CompileError(f"unknown option {min(unknown)!r}", hint=f"The options are {', '.join(self.__dict__)}.")
        if options.get("target") is not None:
            options["target"] = as_target(options["target"])
        new = replace(self, **options)
        if new.precision not in ("strict", "fast"):
            raise CompileError(f'precision is "strict" or "fast", not {new.precision!r}')
        if new.atol is not None and not (isinstance(new.atol, int | float | np.number) and 0 <= new.atol < math.inf):
            raise CompileError(f"atol is a number that is 0 or more, not {new.atol!r}")
        if not isinstance(new.schedule, Mapping | None):
            raise CompileError(f"schedule is a dict, not {new.schedule!r}", hint="`accelc tune` prints one.")
        if not (isinstance(new.effort, int) and new.effort >= 0):
            raise CompileError(f"effort is a whole number that is 0 or more, not {new.effort!r}")
        return new


class Kernel:
    """A NumPy function that runs on a chip's emulator. `@accelc.kernel` makes one."""

    function: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        function = function.function if isinstance(function, Kernel) else function
        if not callable(function):
            raise CompileError(f"`kernel` takes a function, not {function!r}", hint='Write `kernel(target="...")`.')
        functools.update_wrapper(self, function, updated=())
        remember_source(function)
        self.function, self.signature, self.settings = function, Signature(function), Settings().changed(**options)
        self._programs: dict[str, list[Program]] = {}

    def on(self, target: str | Mesh) -> Kernel:
        """The same kernel, bound to a target."""
        return self.with_options(target=target)

    def with_options(self, **options: Any) -> Kernel:
        """The same kernel, with some of the decorator's options changed."""
        other = copy.copy(self)
        other.settings = self.settings.changed(**options)
        return other

    @property
    def target(self) -> Target:
        return self.settings.target or as_target(settings.default_target())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_run():  # called from another kernel, of which it becomes a part
            return callee(self.function)(*args, **kwargs)
        return self.run(Arguments(self.signature, args, kwargs))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __repr__(self) -> str:
        return f"<Kernel {self.signature.name} on {self.settings.target or 'the default target'}>"

    def compile(
        self,
        *args: Any,
        target: str | Mesh | None = None,
        out: Spec | tuple[Spec | None, ...] | None = None,
        rules: str = "hardware",
        **kwargs: Any,
    ) -> Program:
        """A program for these arrays or Specs. An annotated parameter may be left out."""
        # The kernel's own parameters may have these names, as in `loss(prediction, target)`.
        unfilled = list(self.signature.python.parameters)[len(args) :]
        if "target" in unfilled and not isinstance(target, str | Mesh | None):
            kwargs["target"], target = target, None
        if "out" in unfilled and out is not None and "out" not in self.signature.specs:
            kwargs["out"], out = out, None
        arguments = Arguments(self.signature, args, kwargs, from_annotations=True)
        return (self if target is None else self.on(target)).build(arguments, out, rules)

    def build(
        self, arguments: Arguments, out: Any = None, rules: str = "hardware", observe: Observer | None = None
    ) -> Program:
        """`compile`, for arguments that are already bound. `observe` is shown the result of each pass."""
        function, returns = self.trace(arguments, out)
        made = self._build(function, returns, arguments, replace(self._options(rules), observe=observe))
        return Program(replace(made, returns=returns), self.target)

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """The profile of a call with these arguments. Device arrays are left as they are."""
        arguments = Arguments(self.signature, args, kwargs, from_annotations=True)
        program = self._program(*self.trace(arguments), arguments)
        arrays = [argument.array for argument in arguments.arrays]
        return program.profile(*([] if any(array is None for array in arrays) else arrays))

    def trace(self, arguments: Arguments, out: Any = None) -> tuple[Function, Any]:
        """The IR, and what a call returns with each array replaced by its number among the IR's results."""
        parameters = [Parameter(a.name, a.spec, resident=isinstance(a.array, DeviceArray)) for a in arguments.arrays]
        scalars = [isinstance(argument.array, np.generic) for argument in arguments.arrays]
        name = re.sub(r"\W", "", self.signature.name) or "kernel"
        function, returns = trace(self.function, name, arguments.call, parameters, scalars)
        numbers = [number for number in trees.leaves(returns) if number is not None]
        specs = self.signature.results if out is None else list(out) if isinstance(out, tuple | list) else [out]
        if specs and (len(specs) != len(numbers) or not all(isinstance(spec, Spec | None) for spec in specs)):
            raise CompileError(f"the kernel has {len(numbers)} results; give a Spec for each", self.signature.location)
        # An annotation describes the result for the annotated arguments.
        declared = self.signature.specs
        is_binding = out is not None or all(a.spec.type == declared.get(a.name, a.spec).type for a in arguments.arrays)
        for number, spec in zip(numbers, specs, strict=False):
            found = function.body.results[number].type
            if spec and spec.type == found:
                function.result_specs[number] = spec
            elif spec and is_binding:
                hint = "Change the Spec, or reshape or cast the result."
                raise CompileError(f"a result is {found}, and its Spec says {spec.type}", self.signature.location, hint)
        return function, returns

    def run(self, arguments: Arguments) -> Any:
        target = self.target
        for argument in arguments.arrays:
            if argument.array is None:
                raise InputError(f"{argument.name} is a Spec, which holds no data", hint="Pass Specs to `compile`.")
            if isinstance(argument.array, DeviceArray):
                require_target(argument.name, argument.array, target)
        if target == "numpy":
            return self._run_eagerly(arguments)
        while True:
            # Tracing on every call is what keeps a changed global, helper or array from ever going unseen.
            function, returns = self.trace(arguments)
            program = self._program(function, returns, arguments)
            try:
                return program.run([argument.array for argument in arguments.arrays], returns)
            except (BrokenPromise, FailedCheck) as error:
                # A backend may assume that no infinity enters a product. One does, so it takes the slower code.
                if (suspect := _assumed_finite(error, function, program, arguments)) is None:
                    raise
                suspect.spec = Spec(*suspect.spec.type, **{**suspect.spec.extras, "range": (-math.inf, math.inf)})

    def _run_eagerly(self, arguments: Arguments) -> Any:
        on_device = [isinstance(argument.array, DeviceArray) for argument in arguments.arrays]
        arrays = [getattr(argument.array, "waiting", argument.array) for argument in arguments.arrays]
        for argument, array in zip(arguments.arrays, arrays, strict=True):
            spec = argument.spec
            enforce(
                argument.name,
                np.asarray(array),
                ArrayInfo("input", *spec.type, range=spec.range, integral=spec.integral),
            )

        def result(leaf: Any) -> Any:
            if leaf is None:
                return None
            for argument, array, stays in zip(arguments.arrays, arrays, on_device, strict=True):
                if stays and leaf is array:
                    return argument.array
            return to_device(leaf, "numpy") if any(on_device) else np.require(np.asarray(leaf), requirements=["O", "W"])

        return trees.map_leaves(result, run_eagerly(self.function, arguments.call, arrays, on_device))

    def _options(self, rules: Any = "hardware") -> Options:
        target, chosen = self.target, self.settings
        if target == "numpy":
            raise CompileError(
                "there is nothing to compile for the target 'numpy'", hint='Pass target="mncore" or "tensix".'
            )
        if rules != "hardware" and (rules, target) != ("contest", "mncore"):
            raise CompileError(f'rules is "hardware", or "contest" on one MN-Core; not {rules!r} on {target}')
        precision: Any = chosen.precision
        mesh = target.wiring if isinstance(target, Mesh) else None
        atol = None if chosen.atol is None else float(chosen.atol)
        return Options(chip_of(target), precision, atol, rules, dict(chosen.schedule or {}), chosen.effort, mesh)

    def _program(self, function: Function, returns: Any, arguments: Arguments) -> Program:
        """One that is at hand and takes each device array as it lies, or else a new one."""
        options = self._options()
        key = compiler.program_key(function, options, self.target)
        programs = self._programs[key] = self._programs.pop(key, [])
        if len(self._programs) > PROGRAMS_KEPT:
            del self._programs[next(iter(self._programs))]
        for program in programs:
            if all(map(functools.partial(_fits, program), program.build.emitted.parameters, arguments.arrays)):
                return program
        programs.append(Program(self._build(function, returns, arguments, options), self.target))
        return programs[-1]

    def _build(self, function: Function, returns: Any, arguments: Arguments, options: Options) -> Any:
        for argument in arguments.arrays:
            if isinstance(argument.array, DeviceArray):
                require_target(argument.name, argument.array, self.target)
        placements = [getattr(argument.array, "placement", None) for argument in arguments.arrays]
        parameters = [
            replace(p, layout=placed and placed.info.layout)
            for p, placed in zip(function.parameters, placements, strict=True)
        ]
        function = replace(function, parameters=parameters)
        shards = [getattr(argument.array, "shard", None) for argument in arguments.arrays]
        make = functools.partial(compiler.build, function, returns, options, shards)
        return make() if options.observe else storage.cached(compiler.program_key(function, options, shards), make)


def _assumed_finite(error: AccelcError, function: Function, program: Program, arguments: Arguments) -> Argument | None:
    """The argument that should be declared as possibly infinite, if that would avoid the error."""
    from accelc.passes.legalize.invalid import INFINITE_FACTOR

    for name, argument in zip(program.build.emitted.parameters, arguments.arrays, strict=True):
        if argument.spec.range is None and argument.spec.dtype in FLOATS:
            was_assumed = (
                isinstance(error, BrokenPromise) and error.name == name and program.placements[name].info.range
            )
            if was_assumed or (error.message == INFINITE_FACTOR and not function.updates):
                return argument
    return None


def _fits(program: Program, name: str, argument: Argument) -> bool:
    array, wanted = argument.array, program.placements[name]
    if not isinstance(array, DeviceArray):
        return True
    if array.placement:
        return array.placement.is_like(wanted)
    return array.shard is None or (wanted.split is not None and array.shard == wanted.split.shard)


@overload
def kernel(function: Callable[..., Any], /, **options: Any) -> Kernel: ...
@overload
def kernel(**options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes a NumPy function a `Kernel`. Use it bare, or with options.

    target: where a call runs; by default $ACCELC_TARGET, else "numpy".
    precision: "strict", or "fast" to allow the matrix units and approximations at their native accuracy.
    atol: allows whatever stays within this absolute error over the declared ranges.
    schedule: pins choices of the planner. It changes speed only.
    effort: above 0, the compiler searches longer for shorter code.
    """
    if function is None:
        Settings().changed(**options)
        return functools.partial(Kernel, **options)
    return Kernel(function, **options)
