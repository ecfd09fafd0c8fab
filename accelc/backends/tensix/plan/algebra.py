"""Cheaper forms of a sweep's graph that the accuracy contract allows. The SFPU divides seven times slower than it
multiplies, and needs extra calls to pass NaN through a maximum."""

from collections.abc import Sequence
from dataclasses import replace

from accelc.backends.tensix.plan.expression import Node, constant, transform, walk
from accelc.ir.types import FLOAT32, FLOATS

# Kinds that give NaN wherever any operand is NaN.
_PASS_NAN = ("add", "sub", "mul", "div", "fma", "neg", "abs", "exp", "log", "sqrt", "rsqrt", "tanh")


def per_item_nodes(nodes: Sequence[Node]) -> set[Node]:
    """The reductions, and what follows from their results alone."""
    found = {node for node in nodes if node.kind == "reduce"}
    for node in nodes:
        if found.intersection(node.operands) and all(x in found or x.kind == "constant" for x in node.operands):
            found.add(node)
    return found


def cheapen(roots: Sequence[Node]) -> list[Node]:
    nodes = walk(roots)
    per_item = per_item_nodes(nodes)

    def rule(old: Node, node: Node) -> Node | None:
        if node.kind == "reduce" and node.dtype in FLOATS and _nan_shows_anyway(old, nodes, roots):
            return replace(node, detail=(node.detail[0], True))
        if node.kind != "div":
            return None
        numerator, divisor = node.operands
        if divisor.kind == "constant" and old in per_item and 2.0**-100 < abs(float(divisor.detail)) < 2.0**100:
            factor = constant(1 / float(divisor.detail), FLOAT32)
        elif old.operands[1] not in per_item or old in per_item:
            return None
        elif divisor.kind == "sqrt":
            factor = replace(divisor, kind="rsqrt")
        elif is_softmax_sum(divisor):  # so its reciprocal cannot underflow
            factor = replace(node, operands=(constant(1, FLOAT32), divisor))
        else:
            return None
        return replace(node, kind="mul", operands=(numerator, factor))

    new = transform(roots, rule)
    return [new[root] for root in roots]


def is_softmax_sum(node: Node) -> bool:
    """Whether it is sum(exp(x - max(x)))."""
    if node.kind != "reduce" or node.detail[0] != "sum" or node.operands[0].kind != "exp":
        return False
    return is_below_peak(node.operands[0].operands[0])


def is_below_peak(node: Node) -> bool:
    """Whether it is x - max(x)."""
    if node.kind != "sub":
        return False
    x, largest = node.operands
    return largest.kind == "reduce" and largest.detail[0] == "max" and largest.operands == (x,)


def _nan_shows_anyway(extreme: Node, nodes: Sequence[Node], roots: Sequence[Node]) -> bool:
    """Whether one NaN among a reduction's terms makes every result that depends on it NaN, by way of some sum."""
    depends, somewhere, everywhere = {extreme}, set(extreme.operands), set[Node]()
    for node in nodes:
        if depends.intersection(node.operands):
            depends.add(node)
        if node.kind in _PASS_NAN or (node.kind == "cast" and node.dtype in FLOATS):
            for tainted in (somewhere, everywhere):
                if tainted.intersection(node.operands):
                    tainted.add(node)
        elif node.kind == "reduce" and node.detail[0] == "sum" and node.operands[0] in somewhere | everywhere:
            everywhere.add(node)
    return all(root in everywhere for root in roots if root in depends)
