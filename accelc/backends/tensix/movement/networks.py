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
    graph_of,
    is_static_movement,
    moved,
    read_outside,
    split_into_stages,
    unbroadcast,
    word_format,
)
from accelc.backends.tensix.plan.expression import Node
from accelc.ir import Block, Op, Value, ops
from accelc.ir.types import Shape

MIN_BATCH = 512
MIN_STAGES = 3
MAX_ROUNDS = 24  # of spreading labels; a group that needs more is too large anyway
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
    operands: dict[Node, np.ndarray]  # for each node, the number of the row that it reads
    scalars: dict[Node, tuple[Value, np.ndarray]]  # and the element that it takes of a value without the batch
    parts: list[list[Node]]  # computed one after another
    outputs: list[Node]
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
    wanted = read_outside(block, inside)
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
        leaves = {value: Node("load", value.dtype) for value in group.inputs if value.splat is None}
        for value, leaf in leaves.items():
            source = unbroadcast(value)
            if batch.varies(source, op):
                operands[leaf] = np.broadcast_to(numbers(value), shape).ravel()
            else:
                scalars[leaf] = source, np.broadcast_to(np.arange(source.size).reshape(source.shape), shape).ravel()
        results = network.new_rows(len(group.outputs) * prod(shape)).reshape(-1, prod(shape))
        known.update(zip(group.outputs, results.reshape(-1, *shape), strict=True))
        outputs = graph_of(group, leaves)
        network.stages.append(Stage(operands, scalars, [outputs], outputs, results))

    computed = np.zeros(MAX_ROWS, bool)
    for stage in network.stages:
        computed[stage.results] = True
    network.outputs = {value: numbers(value).ravel() for value in wanted if computed[numbers(value)].any()}
    leaving = np.concatenate([np.zeros(0, int), *network.outputs.values()])
    formats = {word_format(value.dtype) for value in known}
    if len(formats) > 1 or not leaving.size or not computed[leaving].all() or np.bincount(leaving).max() > 1:
        raise Unsuitable
    return network


def marked(network: Network, rows: Sequence[np.ndarray]) -> np.ndarray:
    marks = np.zeros(network.rows, bool)
    for numbers in rows:
        marks[numbers] = True
    return marks


def grouped(network: Network, stages: Sequence[Stage]) -> list[np.ndarray] | None:
    """The nodes of each stage by group, where groups exchange no rows; if all are alike in size."""
    made, joined = marked(network, [stage.results for stage in stages]), []
    for stage in stages:
        local = [rows for rows in stage.operands.values() if made[rows].any()]
        if not all(made[rows].all() for rows in local):
            return None
        joined.append(np.stack([*stage.results, *local]))
    labels = np.arange(network.rows)
    for _ in range(MAX_ROUNDS):
        before = labels.copy()
        for rows in [*joined, *joined[::-1]]:
            np.minimum.at(labels, rows.ravel(), np.tile(labels[rows].min(0), len(rows)))
        labels = labels[labels]
        if (labels == before).all():
            break
    else:
        return None
    groups, members = np.unique(labels[stages[0].results[0]]), []
    for stage in stages:
        own = labels[stage.results[0]]
        if stage.nodes % len(groups) or (np.sort(own) != groups.repeat(stage.nodes // len(groups))).any():
            return None
        members.append(np.argsort(own, kind="stable").reshape(len(groups), -1))
    return members
