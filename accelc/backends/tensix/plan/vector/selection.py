"""Prepares a graph for the SFPU: bounds each value, forms multiply-adds, and picks the vendor's calls."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from accelc.backends.tensix.plan import calls
from accelc.backends.tensix.plan.algebra import is_below_peak, is_softmax_sum, per_item_nodes
from accelc.backends.tensix.plan.expression import Node, constant, transform, walk
from accelc.backends.tensix.plan.layout import PAGE
from accelc.backends.tensix.plan.vector.elementary import WHOLE
from accelc.backends.tensix.plan.vector.instructions import VECTORS
from accelc.backends.tensix.plan.vector.lowering import fuses, span
from accelc.ir import ops
from accelc.ir.types import BOOL, FLOAT32, FLOATS, INT32, is_bfloat16
from accelc.passes import intervals
from accelc.passes.intervals import FORMATS, FULL, Range, in_dtype, padded

SLACK = 2.0**-6  # relative; beyond the error of any approximation or sum
MOST_TERMS = 2**30  # of a reduction
LARGEST = FORMATS[FLOAT32].largest
SHIFTED_BITS = 4  # set in a constant factor, up to which shifts and sums beat the vendor's integer product

_COARSE = {"exp": 16, "log": 28, "tanh": 26, "sqrt": 18, "rsqrt": 16, "div": 18}
_INSTRUCTIONS = {
    **{
        "exp": 24,
        "log": 38,
        "sqrt": 26,
        "rsqrt": 20,
        "div": 28,
        "select": 3,
        "min": 4,
        "max": 4,
        "cast": 4,
        "narrow": 12,
    },
    **dict.fromkeys(ops.COMPARISONS, 4),
    **dict.fromkeys(ops.ROUNDING, 12),
}


def prepare(roots: Iterable[Node], known: Mapping[Node, Range] | None = None, fast: bool = False) -> dict[Node, Node]:
    """For each node, its equivalent for `dst` and `routine`. `known` bounds leaves; `fast` allows coarse functions.

    A product is fused only into its single reader, so that it has one value wherever it is worked out.
    """
    roots = list(roots)
    nodes = walk(roots)
    uses = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
    per_item, products = per_item_nodes(nodes), set[Node]()

    def rule(old: Node, node: Node) -> Node | None:
        if not node.operands:
            found = Range(0, PAGE - 1, True) if node.kind == "lanes" else (known or {}).get(old)
            node.range = found or node.range
            return None
        bounds = _bounds(old, node)
        if node.kind in ops.ELEMENTWISE:
            # A mean is rounded before it is subtracted, so that a row of equal numbers is centred exactly.
            pairs = zip(node.operands, old.operands, strict=True)
            alike = [x for x, was in pairs if old in per_item or was not in per_item]
            node = _fused(node, products.intersection(alike)) or _selected(node, fast)
        node = replace(node, range=bounds)
        if node.kind == "mul" and node.dtype in FLOATS and uses[old] == 1:
            products.add(node)
        return node

    return transform(roots, rule)


def cycles(node: Node) -> int:
    """Roughly what a node adds to the time of a tile, whether or not its graph is prepared."""
    if node.kind == "call":
        return node.detail.cycles
    if node.kind in _COARSE and is_bfloat16(node.dtype):
        return VECTORS * _COARSE[node.kind]
    if node.kind in calls.FUNCTIONS:
        return calls.FUNCTIONS[node.kind].cycles
    return VECTORS * _INSTRUCTIONS.get(node.kind, 1) if fuses(node) else 0


def _fused(node: Node, products: set[Node]) -> Node | None:
    if node.kind not in ("add", "sub") or node.dtype not in FLOATS:
        return None
    first, second = node.operands
    if first in products and (node.kind == "add" or second not in products):
        operands = (*first.operands, second if node.kind == "add" else _negated(second))
    elif second in products:
        factor, other = sorted(second.operands, key=lambda x: x.kind != "constant")
        operands = (factor if node.kind == "add" else _negated(factor), other, first)
    else:
        return None
    return replace(node, kind="fma", operands=operands)


def _negated(node: Node) -> Node:
    if node.kind == "constant":
        return constant(-float(node.detail), FLOAT32)
    return node.operands[0] if node.kind == "neg" else Node("neg", node.dtype, (node,), location=node.location)


def _selected(node: Node, fast: bool) -> Node:
    kind, dtype, first = node.kind, node.dtype, node.operands[0]
    if kind == "bitcast" or (kind == "cast" and _keeps_bits(first, node)):
        return replace(node, kind="same")
    coarse = fast or is_bfloat16(dtype)
    if not fuses(node) or _suits_vendor(node) or (kind == "tanh" and not coarse):
        call = replace(node, kind="call", detail=calls.call_for(kind, first.dtype, dtype))
        rounds = kind == "cast" and is_bfloat16(dtype)
        return replace(node, operands=(replace(call, dtype=FLOAT32),)) if rounds else call
    return replace(node, detail={"coarse": coarse}) if kind in _COARSE else node


def _keeps_bits(source: Node, cast: Node) -> bool:
    if source.dtype in FLOATS:
        return cast.dtype == FLOAT32
    return cast.dtype not in FLOATS and cast.dtype != BOOL


def _suits_vendor(node: Node) -> bool:
    source = node.operands[0]
    if node.kind == "mul" and node.dtype not in FLOATS:
        factors = [int(x.detail) & 0xFFFFFFFF for x in node.operands if x.kind == "constant"]
        return not factors or not 0 < factors[0].bit_count() <= SHIFTED_BITS
    if node.kind != "cast" or BOOL in (node.dtype, source.dtype):
        return False
    if source.dtype in FLOATS:
        return node.dtype not in FLOATS and (span(source).nan or span(source).magnitude > WHOLE / 2)
    return not span(source).fits(INT32)


def _bounds(old: Node, node: Node) -> Range | None:
    kind, dtype, spans = node.kind, node.dtype, list(map(span, node.operands))
    source, x = node.operands[0].dtype, spans[0]
    if kind == "pair":
        return in_dtype(padded(node.detail.range, SLACK), dtype)
    if kind == "select":
        return spans[1].join(spans[2])
    if kind == "widen" or (kind == "reduce" and node.detail[0] != "sum"):
        return x
    if kind == "reduce" and dtype in FLOATS:
        found = padded(intervals.multiply(x, Range(1, MOST_TERMS)), SLACK)
        found = found._replace(nan=found.nan or (found.lo < -LARGEST and found.hi > LARGEST))
        found = Range(0.5, MOST_TERMS, nan=x.nan) if is_softmax_sum(old) else found
    elif kind in ("cast", "bitcast") and source not in FLOATS and (kind == "cast" or dtype not in FLOATS):
        found = Range(x.lo, x.hi, True) if dtype != BOOL else FULL[BOOL]
    elif kind == "cast" and dtype in FLOATS:
        found = x
    elif kind in ops.COMPARISONS:
        return None
    elif kind in intervals.INTEGER and source not in FLOATS:
        found = intervals.INTEGER[kind](*(in_dtype(each, source) for each in spans), 8 * source.itemsize)
    elif kind in intervals.APPROXIMATE and source in FLOATS:
        found = padded(intervals.APPROXIMATE[kind](*spans), SLACK)
    elif kind == "mul" and node.operands[0] is node.operands[1]:
        found = intervals.square(x)
    elif kind in intervals.EXACT:
        found = intervals.EXACT[kind](*spans)
        found = found._replace(lo=min(found.lo, 0), hi=0) if dtype in FLOATS and is_below_peak(old) else found
    else:
        return None
    return in_dtype(found, dtype)
