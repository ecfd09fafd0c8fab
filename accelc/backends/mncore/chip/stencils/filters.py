"""Makes a loop of one iteration of a kernel that only combines shifted slices of its arguments, as a blur does.

The host would else lay out each slice, and the chip would read the argument once for each.
"""

from collections import Counter
from dataclasses import replace

from accelc.backends.mncore.chip.stencils.analysis import stencil_of
from accelc.ir import Block, Builder, Function, Value
from accelc.ir.builder import Rewriter

FEWEST_REREADS = 2
SMALLEST_FILTERED = 2**17  # elements; the slices of fewer take less time than an exchange of edges


def filter_as_stencil(function: Function) -> Function:
    body = function.body
    slices = (op for op in body.ops if op.kind == "slice" and 2 * op.result.size > op.operands[0].size)
    counts = Counter(_unpadded(op.operands[0]) for op in slices)
    sliced = [value for value in body.parameters if counts[value] and value.size >= SMALLEST_FILTERED]
    if not sliced or counts.total() < len(sliced) + FEWEST_REREADS:
        return function
    if function.updates or any(parameter.resident for parameter in function.parameters):
        return function
    reached, inner, outer = set(sliced), [], []
    for op in body.ops:
        if reached.isdisjoint(op.inputs):
            outer.append(op)
        else:
            inner.append(op)
            reached.update(op.results)
    made = [value for value in dict.fromkeys(body.results) if value in reached and value not in sliced]
    b = Builder(Block(list(body.parameters), outer))
    b.location = inner[0].location

    def step(_: Value, *carried: Value) -> list[Value]:
        arguments = carried[: len(sliced)]
        return [*arguments, *Rewriter(b).inline(Block(sliced, inner, made), arguments)]

    results = b.loop(1, [*sliced, *(b.full(value.shape, 0, value.dtype) for value in made)], step)
    finals = dict(zip(made, results[len(sliced) :], strict=True))
    b.block.results = [finals.get(value, value) for value in body.results]
    return replace(function, body=b.block) if stencil_of(b.block.ops[-1]) else function


def _unpadded(value: Value) -> Value:
    while value.kind == "concat":
        value = max(value.operands, key=lambda part: part.size)
    return value
