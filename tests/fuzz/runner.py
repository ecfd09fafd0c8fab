"""Runs a random kernel on a target, and judges what comes back."""

import linecache
import re
import traceback
from typing import NamedTuple

import numpy as np

import accelc
from accelc.errors import AccelcError, CompileError
from accelc.frontend.trace import trace
from accelc.ir import Parameter, Spec
from accelc.passes.if_convert import if_convert
from accelc.passes.simplify import simplify
from tests.fuzz.reference import Reference, disagreement, is_float
from tests.legalize import models

CHIPS = ("mncore", "wormhole", "blackhole")
TARGETS = (*CHIPS, *models.CHIPS)  # the last ones interpret legalised IR, and so test all but the backends
THOROUGH_PAIRS = 16


class Outcome(NamedTuple):
    verdict: str  # "agrees", "refused" (as the contract allows), "wrong", or the place where an exception was raised
    detail: str = ""

    @property
    def is_failure(self):
        return self.verdict not in ("agrees", "refused")


def has_float64(target):
    return target in ("mncore", "no-nan")


def specs(kernel):
    return [Spec(x.shape, x.dtype, kernel.ranges.get(name)) for name, x in kernel.inputs.items()]


def _function(kernel):
    source, names = kernel.source, {}
    file = f"<fuzz {hash(source):x}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    return names["kernel"]


def _execute(kernel, target):
    function, arrays = _function(kernel), list(kernel.inputs.values())
    if target in CHIPS:
        bound = accelc.kernel(function, target=target)
        return (bound.compile(*specs(kernel)) if kernel.ranges else bound)(*arrays)
    parameters = [Parameter(f"x{index}", spec) for index, spec in enumerate(specs(kernel))]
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
    comments = [f"{target}: {outcome.verdict}", *outcome.detail.splitlines()[:8]]
    lines = ['saved = np.load(__file__.removesuffix(".py") + ".npz")', "arrays, specs = [], []"]
    for (name, array), spec in zip(kernel.inputs.items(), specs(kernel), strict=True):
        dtype = "bfloat16" if array.dtype.name == "bfloat16" else f"np.{array.dtype}"
        lines.append(f'arrays.append(saved["{name}"].view({dtype}))  # {array.ravel()[:6].tolist()}')
        lines.append(f"specs.append(accelc.{spec!r})")
    lines.append(f'print(accelc.kernel(kernel).compile(*specs, target="{target}")(*arrays))')
    return "".join(f"# {line}\n" for line in comments) + kernel.source + "\n\n" + "\n".join(lines) + "\n"
