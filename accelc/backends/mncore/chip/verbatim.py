"""Spares the host all rearranging where a program treats every element alike.

If all arrays of one shape lie in the same way, with no padding, then it does not matter to an elementwise program
which element is where. So each image may simply be the host's own bytes.
"""

import math
from dataclasses import replace

from accelc.backends.interface import ArrayInfo
from accelc.backends.mncore.chip.pieces import per_word, pieces_of
from accelc.backends.mncore.chip.storage import GROUPS
from accelc.ir import Function, ops

_BLIND_TO_POSITION = ops.ELEMENTWISE | {"check", "loop", "broadcast"}


def with_verbatim_images(function: Function, arrays: dict[str, ArrayInfo]) -> dict[str, ArrayInfo]:
    code = list(function.body.walk())
    values = [*function.body.parameters, *(result for op in code for result in op.results)]
    if (
        any(parameter.resident for parameter in function.parameters)
        or len({value.shape for value in values if value.size != 1}) != 1
        or not all(op.kind in _BLIND_TO_POSITION or op.kind == "constant" and op.result.size == 1 for op in code)
    ):
        return arrays
    large = {name: info for name, info in arrays.items() if math.prod(info.shape) != 1}
    layouts = {pieces_of(info) for info in large.values()}
    if len(layouts) != 1 or len(pieces := layouts.pop()) != 1 or pieces[0].steps:
        return arrays
    (piece,) = pieces
    if 2 * GROUPS * piece.longs * per_word(piece.packing) != math.prod(piece.tiling.layout.shape) * piece.parts:
        return arrays
    layout = {"kind": "verbatim", "packing": piece.packing}
    return arrays | {name: replace(info, layout=layout) for name, info in large.items()}
