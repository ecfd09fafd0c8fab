"""Arithmetic in stages, with the movement between them worked out ahead on arrays of numbers.

Every element that is given or computed has a number. Running the movement ops on those numbers tells where each
operand of a stage comes from, however the source spells it.
"""

from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from accelc.backends.tensix.plan.expression import Node, constant
from accelc.ir import Block, Op, Value, ops
from accelc.ir.interpreter import evaluate
from accelc.ir.types import FLOATS, INT32, Shape
from accelc.passes.fuse import Group, fuse

MAX_STAGE = 64  # ops


class Unsuitable(Exception):
    """The ops are better left to sweeps."""


def is_static_movement(op: Op) -> bool:
    if op.kind in ("slice", "update"):
        return not op.attrs["axes"]
    return op.kind in ops.VIEWS or op.kind == "concat" or (op.kind == "take" and is_constant(op.operands[1]))


def moved(op: Op, numbers: Callable[[Value], np.ndarray], shape: Shape) -> np.ndarray:
    """The numbers of a movement op's result, which has this shape."""
    if op.kind == "take":
        operands = [numbers(op.operands[0]), contents(op.operands[1])]
    else:
        operands = list(map(numbers, op.operands))
    return evaluate(op.kind, operands, op.attrs | {"shape": shape} if "shape" in op.attrs else op.attrs, INT32)


def split_into_stages(members: Sequence[Op], results: Sequence[Value], moves: Callable[[Op], bool]) -> list[Group]:
    block = Block(ops=list(members), results=list(results))
    return fuse(block, lambda op: True, lambda group, op: len(group.ops) < MAX_STAGE, moves)


def graph_of(stage: Group, leaves: Mapping[Value, Node]) -> list[Node]:
    """A node for each of the stage's outputs. Any input without a leaf is one constant throughout."""
    nodes = {value: leaves.get(value) or constant(value.splat, value.dtype) for value in stage.inputs}
    for op in stage.ops:
        nodes[op.result] = Node(op.kind, op.result.dtype, tuple(nodes[x] for x in op.operands), {}, op.location)
    return [nodes[value] for value in stage.outputs]


def word_format(dtype: np.dtype) -> str:
    """The format that holds a value as DST does."""
    return "float32" if dtype in FLOATS else "uint32" if dtype.kind == "u" else "int32"


def words(array: np.ndarray) -> np.ndarray:
    """The bits that DST holds for each element."""
    return np.asarray(array).astype(np.float32 if array.dtype in FLOATS else np.int32).view(np.int32)


def unbroadcast(value: Value) -> Value:
    return unbroadcast(value.operands[0]) if value.kind == "broadcast" else value


def is_constant(value: Value) -> bool:
    return unbroadcast(value).kind == "constant"


def contents(constant: Value) -> np.ndarray:
    return np.broadcast_to(unbroadcast(constant).attrs["value"], constant.shape)


def read_outside(block: Block, inside: Container[Op | None]) -> list[Value]:
    read = [*(value for op in block.ops if op not in inside for value in op.inputs), *block.results]
    return [value for value in dict.fromkeys(read) if value.op in inside]
