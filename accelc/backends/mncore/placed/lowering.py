"""The passes that bring a function down to what the evaluator takes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from accelc.backends.mncore.compiler import ARITHMETIC
from accelc.ir import Builder, Function, Op, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import INT32
from accelc.passes.legalize import pairs

CHIP = replace(
    ARITHMETIC,
    native=ARITHMETIC.native - pairs("cumsum matmul", "int32 uint32 int64 uint64 float32 float64")
    | pairs("reduce_max reduce_min", "bool uint32 uint64"),
)


def fold_known_parameters(function: Function) -> Function:
    """An integer parameter whose range is a single number is a constant."""
    b = Builder()
    b.block.parameters = list(function.body.parameters)
    arguments = []
    for parameter, value in zip(function.parameters, function.body.parameters, strict=True):
        low, high = parameter.spec.range or (0, 1)
        arguments.append(b.full(value.shape, low, value.dtype) if low == high and value.dtype.kind in "iu" else value)
    b.block.results = Rewriter(b).inline(function.body, arguments)
    return replace(function, body=b.block)


def expand_offsets(function: Function) -> Function:
    """Slices and updates at run-time offsets become takes and selects."""

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | Value | None:
        if op.kind not in ("slice", "update") or not op.attrs["axes"]:
            return None
        b, starts, steps = rewriter.b, op.attrs["starts"], op.attrs["steps"]
        offsets = dict(zip(op.attrs["axes"], operands[-len(op.attrs["axes"]) :], strict=True))
        if op.kind == "slice":
            value = operands[0]
            for axis, size in enumerate(op.result.shape):
                indices = b.constant(starts[axis] + steps[axis] * np.arange(size), INT32)
                value = b.op("take", value, b.add(indices, offsets[axis]) if axis in offsets else indices, axis=axis)
            return value
        whole, part = operands[:2]
        is_inside = b.constant(True)
        for axis, (extent, size) in enumerate(zip(whole.shape, part.shape, strict=True)):
            distance = b.constant(np.arange(extent) - starts[axis], INT32)
            distance = b.sub(distance, offsets[axis]) if axis in offsets else distance
            index = b.min(b.max(b.floordiv(distance, steps[axis]), 0), size - 1)
            is_hit = b.eq(b.mul(index, steps[axis]), distance)
            is_inside = b.and_(is_inside, b.reshape(is_hit, ops.with_size((1,) * len(whole.shape), axis, extent)))
            part = b.op("take", part, index, axis=axis)
        return b.select(is_inside, part, whole)

    return rewrite(function, rule)
