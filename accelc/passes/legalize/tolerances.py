"""Shares `atol` among the ops that are approximated, by how much an error in each can move a result."""

import math
from collections import defaultdict
from collections.abc import Callable

from accelc.ir import Function, Op, Value, ops
from accelc.ir.types import FLOATS
from accelc.passes.intervals import FORMATS, Range
from accelc.passes.legalize.flow import moved_operands
from accelc.passes.ranges import Ranges

SLIVER = 2.0**-8
LOOSEST = 2.0**-5  # the largest relative error that an expansion is asked for
NEARBY = 1 / 12  # how far, relatively, an operand may stray before a slope taken over its exact range stops holding
CURVATURE = 1.25  # room for the change of a slope within that distance

# How much of its tolerance an expansion may pass on: those made of several approximations share it among them.
_SHARES = {
    **dict.fromkeys((*ops.ELEMENTARY, "pow", "hypot", "atan2"), 0.2),
    **dict.fromkeys(("div", "sqrt", "rsqrt", "exp", "exp2", "log", "log2", "log10", "erf"), 1.0),
}


def _over(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.inf


_GROWING = ("exp", "exp2", "expm1", "sinh", "cosh")

# The largest slope in each operand, from the ranges of the result and of the operands
_SLOPES: dict[str, Callable[..., tuple[float, ...]]] = {
    "div": lambda r, x, y: (_over(1, y.least_magnitude), _over(r.magnitude, y.least_magnitude)),
    "sqrt": lambda r, x: (_over(0.5, r.least_magnitude),),
    "rsqrt": lambda r, x: (_over(0.5 * r.magnitude, x.least_magnitude),),
    "log1p": lambda r, x: (_over(1, max(x.lo + 1, 0)),),
    **dict.fromkeys(_GROWING, lambda r, x: (r.magnitude + 1,)),
    **dict.fromkeys(("log", "log2", "log10"), lambda r, x: (_over(1.5, x.least_magnitude),)),
    **dict.fromkeys(("sin", "cos", "tanh", "atan", "asinh", "erf"), lambda r, x: (1.13,)),
}


def _slopes(op: Op, ranges: Ranges) -> list[float]:
    """An op that can turn a small error into a jump has infinite slopes."""
    kind, operands = op.kind, [ranges[value] for value in op.operands]
    if op.regions or not op.results or op.result.dtype not in FLOATS:
        return [math.inf] * len(operands)
    if kind in _SLOPES:
        return [slope * CURVATURE for slope in _SLOPES[kind](ranges[op.result], *operands)]
    if kind in ("mul", "fma", "matmul"):
        terms = op.operands[0].shape[-1] if kind == "matmul" else 1
        return [operands[1].magnitude * terms * CURVATURE, operands[0].magnitude * terms * CURVATURE, 1][
            : len(operands)
        ]
    if kind == "reduce" and op.attrs["op"] != "prod":
        return [op.operands[0].size / op.result.size if op.attrs["op"] == "sum" else 1]
    is_gentle = kind in ("add", "sub", "neg", "abs", "min", "max", "select", "cast") or moved_operands(op)
    return [1 if is_gentle else math.inf] * len(operands)


def _leeway(op: Op, operand: Value, found: Range) -> float:
    """The largest error in an operand for which the op's slope holds."""
    if op.kind in ("mul", "fma", "matmul"):
        return found.magnitude * NEARBY
    if op.kind in ("sqrt", "rsqrt", "log", "log2", "log10") or (op.kind == "div" and operand is op.operands[1]):
        return found.least_magnitude * NEARBY
    return NEARBY * min(found.lo + 1, 1) if op.kind == "log1p" else NEARBY if op.kind in _GROWING else math.inf


def _rounding(op: Op, found: Range) -> float:
    if not op.operands or moved_operands(op) or op.kind in ("neg", "abs", "min", "max", "select"):
        return 0.0
    return found.magnitude * FORMATS[op.result.dtype].roundoff * (3 if op.kind in _SHARES else 1)


def share_tolerance(function: Function, ranges: Ranges, atol: float) -> dict[Op, tuple[float, float]]:
    """The relative and the absolute error that each approximation may have. Those left out stay strict."""
    gains: dict[Value, float] = defaultdict(float, dict.fromkeys(function.body.results, 1.0))
    approximated, budget = [], atol
    for op in reversed(function.body.ops):
        if op.regions or not op.results:
            gains.update(dict.fromkeys(op.inputs, math.inf))
            continue
        gain = gains[op.result]
        for operand, slope in zip(op.operands, _slopes(op, ranges), strict=True):
            is_bounded = 0 < gain < math.inf and slope < math.inf
            steepest = _over(atol, max(_leeway(op, operand, ranges[operand]), 0))
            gains[operand] += max(gain * slope, steepest) if is_bounded else math.inf
        if op.result.dtype in FLOATS and gain < math.inf:
            budget -= gain * _rounding(op, ranges[op.result])
            if op.kind in _SHARES and gain > 0 and ranges[op.result].magnitude > 0:
                approximated.append(op)
    # When rounding alone may use it all up, a sliver still lets tiny results be rough.
    budget = budget if budget > atol * SLIVER else atol * SLIVER
    shares = {op: budget / len(approximated) / gains[op.result] * _SHARES[op.kind] for op in approximated}
    return {op: (min(share / ranges[op.result].magnitude, LOOSEST), share) for op, share in shares.items()}
