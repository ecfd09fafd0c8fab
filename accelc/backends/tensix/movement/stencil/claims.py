"""Claims a stencil, and says how its arrays are to lie."""

from collections.abc import Callable
from math import prod

import numpy as np

from accelc.backends.tensix.movement.stages import moved, word_format
from accelc.backends.tensix.movement.stencil.fields import Field
from accelc.backends.tensix.movement.stencil.regions import Region
from accelc.backends.tensix.movement.stencil.resident import Resident
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.layout import Layout
from accelc.backends.tensix.plan.program import Program
from accelc.ir import Value, ops
from accelc.ir.builder import Rewriter


def claim_stencil(region: Region, rewriter: Rewriter, program: Program, hosts: Callable[[Value], bool]) -> Claim:
    """`hosts` tells whether only the stencil and the host touch a value, which may then lie in points."""
    resident = Resident(region, program)
    stencil, partition = resident.stencil, resident.partition
    for op in (op for op in region.ops if stencil.varying.isdisjoint(op.results)):
        operands = [rewriter.new.get(value, value) for value in op.operands]
        rewriter.new.update(zip(op.results, rewriter.copy(op, operands), strict=True))

    def layout(value: Value, x: Field) -> Layout:
        lies_in_points = hosts(value) and value.shape == partition.padded and not any(x.origin)
        return partition.layout if lies_in_points else Layout.flat(x.shape)

    def need(x: Field) -> Need:
        assert x.value
        whole = rewriter.b.broadcast(rewriter.new.get(x.value, x.value), x.shape)
        return Need(whole, layout(x.value, x), word_format(x.dtype))

    scalars = list(map(_behind_views, resident.scalars))
    arrays = list(dict.fromkeys(array for array, _ in scalars))
    needs = [*map(need, resident.loaded), *(Need(x, Layout.flat(x.shape), word_format(x.dtype)) for x in arrays)]
    outputs = list(region.loop.results if region.loop else region.results)
    layouts = list(map(layout, outputs, stencil.stored))

    def build(context: Context, operands: list[Operand]) -> None:
        results = [context.output(x, lies, word_format(x.dtype)) for x, lies in zip(outputs, layouts, strict=True)]
        count = len(resident.loaded)
        resident.build(operands[:count], [(operands[count + arrays.index(x)], n) for x, n in scalars], results)

    return Claim(outputs, needs, build, "stencil")


def _behind_views(scalar: Value) -> tuple[Value, int]:
    """The array that a scalar is an element of, and its number there."""
    views, array = [], scalar
    while array.op and array.kind in ops.VIEWS and len(array.operands) == 1:
        views.append(array.op)
        array = array.operands[0]
    numbers = {array: np.arange(prod(array.shape)).reshape(array.shape)}
    for op in reversed(views):
        numbers[op.result] = moved(op, numbers.__getitem__, op.result.shape)
    return array, int(numbers[scalar].item())
