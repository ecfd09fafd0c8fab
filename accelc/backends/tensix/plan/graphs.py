"""From IR to a sweep's graph: which ops are repeated wherever they are read, and the nodes for a fused group."""

from collections.abc import Callable, Container

from accelc.backends.tensix.plan.access import Position, Resolver, behind_view, broadcast_position, every_position
from accelc.backends.tensix.plan.expression import Node
from accelc.backends.tensix.plan.layout import FACE, Shape
from accelc.backends.tensix.plan.prepare import MAX_PIECES
from accelc.backends.tensix.plan.sweeping import load
from accelc.ir import Block, Op, Value, ops
from accelc.ir.types import FLOATS

MAX_DEPTH = 12  # of movement ops read through one another
MIN_PICKS = 256  # fewer gathered elements are left to whoever reads them, which saves a phase
MAX_FORMULA = 12  # ops in a value made of indices and constants alone, that each reader computes for itself


def repeatable_ops(block: Block) -> set[Op]:
    """The ops that get no phase: movement, within limits on the reader's code, and formulas such as a causal mask."""
    found: set[Op] = set()
    pieces: dict[Value, int] = {}
    depth: dict[Value, int] = {}
    formula = {op.regions[0].parameters[0]: 0 for op in block.walk() if op.kind == "loop"}
    for op in block.walk():
        if op.kind == "constant" or op.kind == "iota":
            found.add(op)
            if op.kind == "iota" or op.result.size == 1:
                formula[op.result] = 0
        elif op.kind in ops.MOVEMENT and op.kind != "update" and not picks_elements(op):
            read = op.operands[:1] if op.kind in ops.VIEWS else op.operands
            count, level = sum(pieces.get(x, 1) for x in read), _depth(op) + max(depth.get(x, 0) for x in read)
            if count <= MAX_PIECES and level <= MAX_DEPTH:
                found.add(op)
                pieces[op.result], depth[op.result] = count, level
                if op.kind in ops.VIEWS and op.operands[0] in formula:
                    formula[op.result] = formula[op.operands[0]]
        elif (
            op.kind == "cast"
            and op.result.size == 1
            and op.result.dtype in FLOATS
            and op.operands[0] in block.parameters
        ):
            found.add(op)
        elif op.kind in ops.ELEMENTWISE and op.kind not in ops.ELEMENTARY and all(x in formula for x in op.operands):
            if (size := 1 + sum(formula[x] for x in op.operands)) <= MAX_FORMULA:
                found.add(op)
                formula[op.result] = size
    return found


def picks_elements(op: Op) -> bool:
    """Whether the op gathers many elements, no two of which are known to be neighbours."""
    if op.kind not in ("take", "take_along") or op.result.size < MIN_PICKS:
        return False
    (table, indices), axis = op.operands, op.attrs["axis"]
    if indices.kind == "broadcast" and indices.operands[0].size * FACE <= indices.size:
        return False
    return op.kind == "take_along" or table.size == table.shape[axis]


def _depth(op: Op) -> int:
    """A reshape that regroups axes multiplies the length of an index expression."""
    before, after = ([size for size in value.shape if size > 1] for value in (op.operands[0], op.result))
    return 4 if op.kind == "reshape" and before != after else 1


class Graph:
    """Builds the nodes of one sweep. `inlined` are the ops that it computes; all else is loaded."""

    def __init__(
        self, resolver: Resolver, inlined: Callable[[Op], bool], space: Shape, may_be_nan: Container[Value]
    ) -> None:
        self.resolver, self.inlined, self.may_be_nan = resolver, inlined, may_be_nan
        self.position = every_position(space)
        self.nodes: dict[tuple[Value, Position], Node] = {}

    def define(self, value: Value, node: Node) -> None:
        self.nodes[value, broadcast_position(self.position, value.shape)] = node

    def of(self, value: Value, user: Op | None = None) -> Node:
        return self.at(value, self.position, user)

    def at(self, value: Value, position: Position, user: Op | None) -> Node:
        key = value, broadcast_position(position, value.shape)
        if key not in self.nodes:
            self.nodes[key] = self._make(*key, user)
        return self.nodes[key]

    def _make(self, value: Value, position: Position, user: Op | None) -> Node:
        op = value.op
        if op and self.inlined(op) and self.resolver.affine(value) is None:
            ordered = op.kind in ("min", "max", "reduce") and not any(x in self.may_be_nan for x in op.operands)
            if op.kind in ops.ELEMENTWISE:
                operands = tuple(self.at(operand, position, op) for operand in op.operands)
                return Node(op.kind, value.dtype, operands, {"ordered": ordered}, op.location)
            if op.kind in ops.VIEWS:
                return self.at(op.operands[0], behind_view(op, position, self.resolver.offset), user or op)
            if op.kind == "reduce":
                operand = self.of(op.operands[0], op)
                if value.size == op.operands[0].size:
                    return operand
                # The SFPU loses only a negative NaN in a max, and an absolute value has none.
                ordered |= op.attrs["op"] == "max" and operand.kind == "abs"
                return Node("reduce", value.dtype, (operand,), (op.attrs["op"], ordered), op.location)
        located = user or op
        return load(self.resolver.access(value, position), value.dtype, located.location if located else None)
