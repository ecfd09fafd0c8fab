"""`accelc.check`: does a kernel's result on a chip keep the accuracy contract?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from accelc.arguments import Arguments
from accelc.checking.bounds import Bound, Bounds
from accelc.errors import CheckError
from accelc.frontend import trees
from accelc.ir import Function, Spec
from accelc.ir.interpreter import in_chunks
from accelc.ir.types import BOOL, FLOAT32, FLOAT64, FLOATS
from accelc.kernels import Kernel
from accelc.passes.if_convert import if_convert
from accelc.passes.simplify import simplify
from accelc.runtime.device_array import DeviceArray, to_device
from accelc.runtime.mesh import Mesh, Target, as_target, chip_of
from accelc.runtime.program import FailedCheck

CHIPS = ("mncore", "wormhole", "blackhole")

# What a storage format may lose: a share of the value, and a share of the largest value near it.
_STORAGE_ERRORS = {"mnhalf": (2.0**-9, 0.0), "bfp8_b": (0.0, 2.0**-6), "bfp4_b": (0.0, 2.0**-2)}


@dataclass(frozen=True)
class Report:
    """A check that passed."""

    kernel: str
    target: Target
    elements: int
    worst_error: float  # the largest absolute difference from NumPy's result
    undecided: int  # comparisons and casts that lay within their bounds, and so could go either way
    refusal: str = ""  # what the program reported in place of a result, where NumPy meets an invalid operation

    def __str__(self) -> str:
        if self.refusal:
            return f"{self.kernel} on {self.target}: ok, refused as it should be ({self.refusal})"
        undecided = f", {self.undecided:,} close comparisons could go either way" if self.undecided else ""
        summary = f"{self.elements:,} elements, worst error {self.worst_error:.3g}"
        return f"{self.kernel} on {self.target}: ok, {summary}{undecided}"


def check(kernel: Kernel | Callable[..., Any], *args: Any, target: str | Mesh | None = None, **kwargs: Any) -> Any:
    """Runs the kernel on `target`, and raises `CheckError` unless every element lies within its bound of NumPy's.

    Gives a `Report`. With no target, here or on the kernel, it checks every chip and gives a list of them.
    """
    kernel = kernel if isinstance(kernel, Kernel) else Kernel(kernel)
    checker = Checker(*args, **kwargs)
    if target is None and kernel.settings.target is None:
        return [checker.check(kernel.on(chip)) for chip in CHIPS]
    return checker.check(kernel if target is None else kernel.on(as_target(target)))


class Checker:
    """Checks one kernel on these arguments, under any targets and schedules. What NumPy gives is worked out once."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs
        self._allowed: dict[tuple[bool, bool], tuple[Bounds, list[Bound]]] = {}
        self._references: list[np.ndarray] | None = None

    @np.errstate(all="ignore")
    def check(self, kernel: Kernel) -> Report:
        name, target = kernel.signature.name, kernel.target
        arguments, run = _run(kernel, self.args, self.kwargs)
        bounds, allowed = self._bounds(kernel, arguments)
        try:
            results = run()
        except FailedCheck as refusal:
            if bounds.may_fail or bounds.meets_nan:
                return Report(name, target, 0, 0.0, bounds.undecided, refusal.message)
            raise CheckError(f"{name} on {target} was refused, and NumPy meets nothing invalid: {refusal}") from None
        if bounds.must_fail:
            raise CheckError(f"{name} on {target} gave a result, although an index is out of range or an assert fails")
        if self._references is None:
            self._references = _run(kernel.on("numpy"), self.args, self.kwargs)[1]()
        errors = [
            _compare(f"{name} on {target}, result {number}", found, reference, bound, kernel, bounds.narrow)
            for number, (found, reference, bound) in enumerate(zip(results, self._references, allowed, strict=True))
        ]
        return Report(name, target, sum(found.size for found in results), max(errors, default=0.0), bounds.undecided)

    def _bounds(self, kernel: Kernel, arguments: Arguments) -> tuple[Bounds, list[Bound]]:
        function, returns = kernel.trace(arguments)
        values = [*function.body.parameters, *(value for op in function.body.walk() for value in op.results)]
        is_narrowed = chip_of(kernel.target) in ("wormhole", "blackhole") and any(x.dtype == FLOAT64 for x in values)
        if (key := (is_narrowed, kernel.settings.precision == "fast")) not in self._allowed:
            bounds = Bounds(*key)
            self._allowed[key] = bounds, _allowed(function, returns, arguments, bounds)
        return self._allowed[key]


def _run(kernel: Kernel, args: Any, kwargs: Any) -> tuple[Arguments, Callable[[], list[np.ndarray]]]:
    """The arguments, with device arrays copied, and a call that gives the results and then those arrays."""

    def copied(x: Any) -> Any:
        if not isinstance(x, DeviceArray):
            return x
        return to_device(x, kernel.target, x.shard if x.target == kernel.target else None, x.spec.storage)

    arguments = Arguments(kernel.signature, *trees.map_leaves(copied, (args, kwargs)))

    def call() -> list[np.ndarray]:
        results = [leaf for leaf in trees.leaves(kernel.run(arguments)) if leaf is not None]
        resident = [argument.array for argument in arguments.arrays if isinstance(argument.array, DeviceArray)]
        return [np.asarray(array) for array in [*results, *resident]]

    return arguments, call


def _allowed(function: Function, returns: Any, arguments: Arguments, bounds: Bounds) -> list[Bound]:
    """The bounds of the results, and then of the device arrays."""
    function = simplify(if_convert(function))
    inputs = [_stored(bounds.lift(np.asarray(argument.array)), argument.spec) for argument in arguments.arrays]
    outputs = bounds.run(function.body, inputs)
    bounds.values.clear()
    outputs = [_stored(bound, function.result_specs.get(number)) for number, bound in enumerate(outputs)]
    for result, parameter in function.updates.items():
        inputs[parameter] = outputs[result] = _stored(outputs[result], function.parameters[parameter].spec)
    returned = [outputs[number] for number in trees.leaves(returns) if number is not None]
    return returned + [
        bound for bound, parameter in zip(inputs, function.parameters, strict=True) if parameter.resident
    ]


def _stored(bound: Bound, spec: Spec | None) -> Bound:
    if spec is None or spec.storage is None:
        return bound
    own, shared = _STORAGE_ERRORS[spec.storage]
    size = np.nan_to_num(np.maximum(abs(bound.low), abs(bound.high)), posinf=0)
    error = own * size + shared * size.max(initial=0) + 2.0**-30
    return Bound(bound.low - error, bound.high + error, bound.nan)


def _compare(what: str, found: np.ndarray, reference: np.ndarray, bound: Bound, kernel: Kernel, narrow: bool) -> float:
    """The worst difference from NumPy's result, if every element is within its bound."""
    is_float, place = found.dtype in FLOATS, kernel.signature.location
    dtypes = (reference.dtype, FLOAT32 if narrow and reference.dtype == FLOAT64 else reference.dtype)
    # On a 0-d condition NumPy takes one side only, so its result can be smaller and narrower than the merge of both.
    if found.shape != bound.low.shape or (reference.shape == found.shape != () and found.dtype not in dtypes):
        raise CheckError(
            f"{what} is {found.dtype}{list(found.shape)}; NumPy's is {reference.dtype}{list(reference.shape)}", place
        )
    reference, atol = np.broadcast_to(reference, found.shape), kernel.settings.atol or 0
    ends = [extreme(reference, where=np.isfinite(reference), initial=0) for extreme in (np.min, np.max)]
    scale = max(abs(float(end)) for end in ends)

    def judge(*chunks: np.ndarray) -> Sequence[np.ndarray]:
        found, _, least, most, nan = chunks
        value, expected, low, high = (np.asarray(chunk, FLOAT64) for chunk in chunks[:4])
        if is_float:
            is_right = ((low - atol <= value) & (value <= high + atol)) | (nan & ~np.isfinite(value))
        else:
            is_right = (least <= found) & (found <= most)
        error, width, is_finite = abs(value - expected), high - low, np.isfinite(expected)
        # NumPy's own sums may be far less exact than the contract, so its result only guards against gross faults.
        if reference.dtype.itemsize >= 4 or not is_float:
            is_right &= ~(is_finite & (error > 64 * width + (atol + (scale / 4 if is_float else 0)))) | nan
        is_vacuous = is_finite & (width > (max(scale, 1e-30) if is_float else scale / 2))
        return is_right, is_vacuous, np.where(np.isfinite(error), error, 0)

    is_right, is_vacuous, error = in_chunks(judge, [found, reference, *bound], [BOOL, BOOL, FLOAT64])
    if not is_right.all():
        value, low, high = (array.astype(FLOAT64) for array in (found, bound.low, bound.high))
        excess = np.where(is_right, -1, np.nan_to_num(np.maximum(np.maximum(low - value, value - high), 0), nan=np.inf))
        worst = np.unravel_index(np.argmax(excess), found.shape)
        raise CheckError(
            f"{what}: {(~is_right).sum():,} of {found.size:,} elements are wrong. "
            f"The worst is at {list(map(int, worst))}: {found[worst]}, "
            f"where NumPy has {reference[worst]} and the contract allows {low[worst]} to {high[worst]}",
            place,
        )
    if 2 * is_vacuous.sum() > found.size:
        raise CheckError(
            f"{what} is inconclusive: rounding errors could grow as large as the result itself in "
            f"{is_vacuous.sum():,} of {found.size:,} elements, so the bounds are vacuous",
            place,
            "Check fewer steps at a time, or use inputs on which the kernel is better conditioned.",
        )
    return float(error.max(initial=0))
