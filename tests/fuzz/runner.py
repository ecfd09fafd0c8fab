"""Runs a random kernel on a target, and judges what comes back."""

import linecache
import re
import traceback
from typing import NamedTuple

import numpy as np

from accelc.errors import AccelcError, CompileError
from accelc.frontend.trace import trace
from accelc.ir import Parameter
from accelc.passes.if_convert import if_convert
from accelc.passes.simplify import simplify
from tests.fuzz.reference import Reference, disagreement, is_float
from tests.fuzz.targets import MODELS, has_float64, script, specs
from tests.legalize import models

THOROUGH_PAIRS = 16


class Outcome(NamedTuple):
    verdict: str  # "agrees", "refused" (as the contract allows), "wrong", or the place where an exception was raised
    detail: str = ""

    @property
    def is_failure(self):
        return self.verdict not in ("agrees", "refused")


def _loaded(source, **names):
    """The globals that running the source leaves. The frontend finds its text through `linecache`."""
    file = f"<fuzz {hash(source):x}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    return names


def _execute(kernel, target):
    if target not in MODELS:
        return _loaded(script(kernel, target), inputs=kernel.inputs)["results"]
    function, arrays = _loaded(kernel.source)["kernel"], list(kernel.inputs.values())
    named = zip(kernel.inputs, specs(kernel, target), strict=True)
    parameters = [
        Parameter(f"x{index}", spec, resident=name in kernel.resident) for index, (name, spec) in enumerate(named)
    ]
    traced, outputs = trace(function, "kernel", lambda f, values: f(*values), parameters, [False] * len(arrays))
    results = models.run_function(models.CHIPS[target], simplify(if_convert(traced)), arrays)
    return [results[index] for index in outputs]


def _holds(test, arrays):
    return any(is_float(x) and test(x).any() for x in arrays)


def _may_refuse(error, kernel, reference, expected, target):
    if not has_float64(target):
        return isinstance(error, CompileError) and re.search("NumPy turns this|bits of a float64", error.message)
    if "invalid operation" in error.message:
        return reference.searches_nan or _holds(np.isnan, [members[0] for members in expected])
    if "NaN" in error.message or "nan" in error.message:
        return _holds(np.isnan, kernel.inputs.values())
    return reference.multiplies_infinity or ("range" in error.message and _holds(np.isinf, kernel.inputs.values()))


def judge(kernel, target):
    """Raises `Unsuitable` if the kernel has no one right answer."""
    reference = Reference(kernel.inputs, has_float64(target))
    expected = reference.results(kernel)
    try:
        results = _execute(kernel, target)
    except Exception as error:
        if isinstance(error, AccelcError) and _may_refuse(error, kernel, reference, expected, target):
            return Outcome("refused", error.message)
        frame = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
        place = f"{type(error).__name__} in {frame.filename.rpartition('accelc/')[2]}:{frame.name}"
        return Outcome(place, str(error)[:1500])
    if _difference(kernel, results, expected, target):
        # A few pushes may have cancelled by chance.
        expected = Reference(kernel.inputs, has_float64(target), THOROUGH_PAIRS).results(kernel)
        if difference := _difference(kernel, results, expected, target):
            return Outcome("wrong", difference)
    return Outcome("agrees")


def _difference(kernel, results, expected, target):
    for name, got, members in zip(kernel.outputs, results, expected, strict=True):
        if difference := disagreement(got, members, has_float64(target)):
            return f"{name}: {difference}"
    return None


def reproducer(kernel, target, outcome):
    """A script that runs the kernel alone. It loads its inputs from the .npz file of the same name."""
    comments = "".join(f"# {line}\n" for line in [f"{target}: {outcome.verdict}", *outcome.detail.splitlines()[:8]])
    loads = ", ".join(f"{name!r}: saved[{name!r}].view({x.dtype.name!r})" for name, x in kernel.inputs.items())
    loading = f'saved = np.load(__file__.removesuffix(".py") + ".npz")\ninputs = {{{loads}}}\n'
    return comments + script(kernel, target).replace("arrays = []", loading + "arrays = []") + "print(results)\n"
