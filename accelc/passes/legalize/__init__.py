"""Legalisation: rewrites a function into the ops and types that a `Chip` has. Needs simplified, if-converted IR.

In order: `invalid` gives NaN its meaning on a chip without it, `retype` moves values into the chip's types, the
`expander` builds each missing op from native ones, and `words` splits what 64-bit integers are left.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from accelc.ir import Function, Op, Value
from accelc.ir.builder import Rewriter
from accelc.passes.intervals import INF, Range
from accelc.passes.legalize import algebraic, casts, exponential, integers, reductions, trigonometric
from accelc.passes.legalize.chip import Chip, pairs
from accelc.passes.legalize.expander import Expander
from accelc.passes.legalize.invalid import track_invalid
from accelc.passes.legalize.retype import LONGS, retype
from accelc.passes.legalize.shortcuts import take_shortcuts
from accelc.passes.legalize.tolerances import share_tolerance
from accelc.passes.legalize.words import split_longs, with_longs
from accelc.passes.ranges import Ranges, analyze

__all__ = ["Chip", "Legalized", "legalize", "pairs"]

EXPANSION_MODULES = (algebraic, casts, exponential, integers, reductions, trigonometric)  # register on import
FAST_SLACK = 2.0**-4  # the relative error of the roughest approximation that a chip may offer


@dataclass(frozen=True)
class Legalized:
    function: Function  # its parameters and results may have other types than the original's, or narrower ranges
    refuses_nan: frozenset[str] = frozenset()  # parameters that must hold no NaN


def legalize(function: Function, chip: Chip, precision: str = "strict", atol: float | None = None) -> Legalized:
    fast, refuses_nan = precision == "fast", frozenset[str]()
    slack = FAST_SLACK if fast else 0.0
    function = take_shortcuts(function)
    if not chip.has_nan:
        function, refuses_nan = track_invalid(function, chip.name, slack)
    function = retype(function, chip, slack)

    def ranges_of(function: Function) -> Ranges:
        parameters = zip(function.parameters, function.body.parameters, strict=True)
        limits = {value: Range(-INF, INF) for parameter, value in parameters if parameter.name in refuses_nan}
        return analyze(function, slack, chip.has_nan, limits)

    splits = "int64" not in chip.types and any(value.dtype in LONGS for value in _values(function))
    function = _expand(function, Expander(ranges_of(function), with_longs(chip) if splits else chip, fast), atol)
    if splits:
        function = split_longs(function, Expander(ranges_of(function), chip, fast))
    return Legalized(function, refuses_nan)


def _values(function: Function) -> list[Value]:
    return [*function.body.parameters, *(value for op in function.body.walk() for value in op.results)]


def _expand(function: Function, b: Expander, atol: float | None) -> Function:
    tolerances = share_tolerance(function, b.known, atol) if atol else {}

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | None:
        if op not in tolerances:
            return None
        with b.tolerating(*tolerances[op]):
            return rewriter.copy(op, operands)

    return b.rebuild(function, rule)
