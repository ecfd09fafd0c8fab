"""Finding networks: stages of arithmetic with movement between them that leaves one long axis, the batch, alone.

An FFT, a Hadamard or wavelet transform and a sorting network are of this kind. All that moves in one is whole *rows*,
which run along the batch. A stage is so many *nodes*, each of which takes some rows and gives some.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from accelc.backends.tensix.movement.stages import (
    Unsuitable,
    is_static_movement,
    moved,
    split_into_stages,
    unbroadcast,
    word_format,
)
from accelc.ir import Block, Op, Value, ops
from accelc.ir.types import Shape
from accelc.passes.fuse import Group

MIN_BATCH = 512
MIN_STAGES = 3
MAX_ROWS = 1 << 18  # in all the stages together


@dataclass(frozen=True)
class Batch:
    axis: int  # 0 or -1
    size: int

    def spans(self, value: Value) -> bool:
        return bool(value.shape) and value.shape[self.axis] == self.size

    def rows(self, value: Value) -> Shape:
        return ops.with_size(value.shape, self.axis % len(value.shape), 1)

    def varies(self, operand: Value, op: Op) -> bool:
        """Whether an operand that broadcasts to the op's result changes along the batch."""
        return self.spans(operand) and (self.axis == -1 or len(operand.shape) == len(op.result.shape))

    def is_kept_by(self, op: Op) -> bool:
        if not (op.kind in ops.ELEMENTWISE or is_static_movement(op)) or not self.spans(op.result):
            return False
        if op.kind in ops.ELEMENTWISE or op.kind == "broadcast":
            return any(self.varies(unbroadcast(operand), op) for operand in op.operands)
        axis = self.axis % len(op.operands[0].shape or (1,))
        if not all(map(self.spans, op.operands[:1] if op.kind == "take" else op.operands)):
            return False
        if op.kind == "transpose":
            return bool(op.attrs["axes"][axis] == axis)
        return op.attrs["steps"][axis] == 1 if "steps" in op.attrs else op.attrs.get("axis") != axis


@dataclass
class Stage:
    group: Group
    operands: dict[Value, np.ndarray]  # for each node, the number of the row that it reads
    scalars: dict[Value, np.ndarray]  # and the element that it takes of a value without the batch
    results: np.ndarray  # by output and node

    @property
    def nodes(self) -> int:
        return self.results.shape[1]


@dataclass
class Network:
    batch: Batch
    members: Sequence[Op]
    inputs: dict[Value, np.ndarray] = field(default_factory=dict)  # the numbers of their rows
    outputs: dict[Value, np.ndarray] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    rows: int = 0

    @property
    def format(self) -> str:
        return word_format(next(iter(self.inputs)).dtype)

    def new_rows(self, count: int) -> np.ndarray:
        self.rows += count
        if self.rows > MAX_ROWS:
            raise Unsuitable
        return np.arange(self.rows - count, self.rows)


def find_networks(block: Block) -> Iterator[Network]:
    """They may overlap. No op outside one reads it before its last op."""
    shapes = [op.result.shape for op in block.ops if op.kind in ("slice", "take") and op.result.shape]
    sizes = [(axis, shape[axis]) for axis in (-1, 0) for shape in shapes if shape[axis] >= MIN_BATCH]
    for batch in (Batch(*pair) for pair in dict.fromkeys(sizes) if sizes.count(pair) >= MIN_STAGES):
        for members in _stretches(block, batch):
            try:
                yield _trace(Network(batch, members), block)
            except Unsuitable:
                continue


def _stretches(block: Block, batch: Batch) -> Iterator[list[Op]]:
    members: dict[Op, None] = {}
    for op in block.ops:
        if batch.is_kept_by(op):
            members[op] = None
        elif any(value.op in members for value in op.inputs):
            yield list(members)
            members = {}
    yield list(members)


def _trace(network: Network, block: Block) -> Network:
    batch, inside = network.batch, set(network.members)
    if sum(op.kind in ops.ELEMENTWISE for op in inside) < MIN_STAGES:
        raise Unsuitable
    read = [*(value for op in block.ops if op not in inside for value in op.inputs), *block.results]
    wanted = [value for value in dict.fromkeys(read) if value.op in inside]
    groups = split_into_stages(network.members, wanted, is_static_movement)
    if len(groups) < MIN_STAGES:
        raise Unsuitable
    known: dict[Value, np.ndarray] = {}

    def numbers(value: Value) -> np.ndarray:
        if value not in known:
            shape = batch.rows(value)
            if value.op and value.op in inside:
                known[value] = moved(value.op, numbers, shape)
            else:
                network.inputs[value] = network.new_rows(prod(shape))
                known[value] = network.inputs[value].reshape(shape)
        return known[value]

    for group in groups:
        op = group.ops[0]
        shape, operands, scalars = batch.rows(op.result), {}, {}
        for value in (value for value in group.inputs if value.splat is None):
            source = unbroadcast(value)
            if batch.varies(source, op):
                operands[value] = np.broadcast_to(numbers(value), shape).ravel()
            else:
                scalars[value] = np.broadcast_to(np.arange(source.size).reshape(source.shape), shape).ravel()
        results = network.new_rows(len(group.outputs) * prod(shape)).reshape(-1, prod(shape))
        known.update(zip(group.outputs, results.reshape(-1, *shape), strict=True))
        network.stages.append(Stage(group, operands, scalars, results))

    computed = np.zeros(MAX_ROWS, bool)
    for stage in network.stages:
        computed[stage.results] = True
    network.outputs = {value: numbers(value).ravel() for value in wanted if computed[numbers(value)].any()}
    leaving = np.concatenate([np.zeros(0, int), *network.outputs.values()])
    formats = {word_format(value.dtype) for value in known}
    if len(formats) > 1 or not leaving.size or not computed[leaving].all() or np.bincount(leaving).max() > 1:
        raise Unsuitable
    return network
