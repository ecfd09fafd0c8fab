"""What a phase computes for each tile, as a graph.

Besides the IR's elementwise kinds, a node is one of:

    constant   every element is `detail`
    index      each element's value is the `Index` in `detail`
    load       elements in memory, as the `Access` in `detail` says
    lanes      each element's share of its position in the tile, from its "row" or its "column"
    reduce     the operand combined over the phase's reduced axes; `detail` is the op, and whether it meets no NaN
    carried    its operand at first, and then what store number `detail` gave in the pass before
    tile       a `Source`: a tile that is waiting in a circular buffer
    slot       a tile that is already in this DST slot, or at this `Place`
    same       its operand's bits
    call       a `Call` of the vendor's compute API
    widen      a bfloat16 that came through a uint16 buffer, with its NaNs and its -0, moved to the top of the word
    narrow     the top half of each word, rounded if `detail`, and ready for a uint16 buffer
    halve      its operand, rounded for a 16-bit DST
    pair       two loads that the FPU combines, as the `Pair` in `detail` says
    fold       its operand's vectors, combined as the `Fold` in `detail` says
    rotate     its operand, moved `detail` places round each row of eight lanes
"""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from accelc.backends.tensix.plan.claims import Context, Spread
from accelc.errors import Location
from accelc.ir import Value, ops
from accelc.ir.types import BOOL
from accelc.passes.intervals import Range

MAX_TAIL = 24  # ops fused onto the end of another planner's phase


@dataclass(eq=False)
class Node:
    kind: str
    dtype: np.dtype
    operands: tuple["Node", ...] = ()
    detail: Any = None
    location: Location | None = None
    range: Range | None = None  # of the elements that are not padding


@dataclass(frozen=True)
class Source:
    buffer: str
    index: str  # C++, counted from the buffer's front
    format: str
    spread: Spread | None = None
    transposed: bool = False
    value: str = ""  # a C++ variable with the bits of its elements, if they are all alike
    partner: "tuple[str, Source] | None" = None  # an operation, and a tile that the FPU combines this one with


def constant(value: Any, dtype: np.dtype) -> Node:
    return Node("constant", dtype, detail=np.array(value).astype(dtype)[()])


def apply(kind: str, *operands: Node | int | float) -> Node:
    """An elementwise op; a number takes the dtype of the node before it."""
    nodes: list[Node] = []
    for operand in operands:
        nodes.append(operand if isinstance(operand, Node) else constant(operand, nodes[-1].dtype))
    return Node(kind, BOOL if kind in ops.COMPARISONS else nodes[-1].dtype, tuple(nodes))


def tile(buffer: str, index: str | int, format: str, dtype: np.dtype, spread: Spread | None = None) -> Node:
    return Node("tile", dtype, detail=Source(buffer, str(index), format, spread))


def in_slot(slot: object, dtype: np.dtype) -> Node:
    return Node("slot", dtype, detail=slot)


def walk(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """Every node once, operands first. Those in `stop` are listed without their operands."""
    order: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if expanded or node in stop:
            order.setdefault(node)
        elif node not in order:
            pending += [(node, True), *((operand, False) for operand in reversed(node.operands))]
    return list(order)


def transform(roots: Iterable[Node], rule: Callable[[Node, Node], Node | None]) -> dict[Node, Node]:
    """Rebuilds a graph. `rule` gets each old node and its copy on new operands, and may give a replacement."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        operands = tuple(new[operand] for operand in node.operands)
        copy = node if operands == node.operands else replace(node, operands=operands)
        new[node] = rule(node, copy) or copy
    return new


def from_values(value: Value, leaves: Mapping[Value, Node]) -> Node:
    """The graph of the elementwise ops that lead from `leaves` and scalar constants to `value`."""
    nodes = dict(leaves)

    def visit(value: Value) -> Node:
        if value not in nodes:
            if value.splat is not None:
                nodes[value] = constant(value.splat, value.dtype)
            else:
                assert value.op and value.kind in ops.ELEMENTWISE, f"{value} is neither elementwise nor a leaf"
                operands = tuple(map(visit, value.operands))
                nodes[value] = Node(value.kind, value.dtype, operands, value.attrs, value.op.location)
        return nodes[value]

    return visit(value)


def elementwise_tail(
    value: Value, context: Context, fits: Callable[[Value, list[Value]], bool] = lambda last, others: True
) -> tuple[Value, list[Value]]:
    """The longest run of same-shape elementwise ops after `value` of which only the last is read elsewhere.

    Gives that last value and the run's other operands, scalar constants aside.
    """
    inside, best = [value], (value, list[Value]())
    while len(inside) <= MAX_TAIL:
        taken = {member.op for member in inside}
        waiting = [user for member in inside for user in context.users(member) if user not in taken]
        fusible = [op for op in waiting if op and op.kind in ops.ELEMENTWISE and op.result.shape == value.shape]
        ready = [op for op in fusible if not _reads_any([x for x in op.operands if x not in inside], set(inside))]
        if not ready:
            break
        inside.append(ready[0].result)
        taken.add(ready[0])
        if all(user in taken for member in inside[:-1] for user in context.users(member)):
            operands = (x for member in inside[1:] for x in member.operands)
            others = list(dict.fromkeys(x for x in operands if x not in inside and x.splat is None))
            if fits(inside[-1], others):
                best = inside[-1], others
    return best


def _reads_any(values: list[Value], sources: set[Value]) -> bool:
    seen, pending = set(values), list(values)
    while pending:
        value = pending.pop()
        if value in sources:
            return True
        fresh = [operand for operand in (value.op.inputs if value.op else ()) if operand not in seen]
        seen.update(fresh)
        pending += fresh
    return False
