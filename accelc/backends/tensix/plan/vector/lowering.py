"""From the nodes of a graph to SFPU instructions.

In a register a bfloat16 is a float32. A bool is 0 or 1 in DST, and a `Test` in between. The SFPU can only test a word
against 0, so comparisons are built from differences and bits, to be exact for NaN, infinities and -0.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from accelc.backends.tensix.plan.expression import Node, walk
from accelc.backends.tensix.plan.vector import elementary
from accelc.backends.tensix.plan.vector.instructions import (
    ABSOLUTE,
    AND,
    CONSTANT,
    COPY_SIGN,
    LARGER,
    LOAD,
    MAGNITUDE,
    MOVE,
    NOT,
    OR,
    QUIET_NAN,
    ROTATE,
    SCALAR,
    SHIFT,
    SIGN,
    SMALLER,
    STATE,
    STORE,
    TO_BFLOAT16,
    TO_FLOAT,
    WITH_EXPONENT,
    WITH_FRACTION,
    XOR,
    Builder,
    Place,
    Test,
    Vector,
    word_of,
)
from accelc.ir import ops
from accelc.ir.types import BOOL, FLOAT32, FLOATS, INT32, UINT32, is_bfloat16
from accelc.passes.intervals import FULL, Range

_LOGIC = {"and": AND, "or": OR, "xor": XOR}
_FUNCTIONS = {
    "exp": elementary.exp,
    "log": elementary.log,
    "tanh": elementary.coarse_tanh,
    "sqrt": elementary.sqrt,
    "rsqrt": elementary.rsqrt,
}
_FUSED = frozenset(
    {
        *"add sub mul fma div neg abs min max not shl shr select cast widen narrow halve rotate fold".split(),
        *_LOGIC,
        *_FUNCTIONS,
    }
).union(ops.COMPARISONS, ops.ROUNDING)
NEVER_UNDERFLOWS = 2.0**-100  # a difference from a number of this size is zero only if they are equal


def fuses(node: Node) -> bool:
    """Whether a routine can compute this node of a prepared graph."""
    return node.kind in _FUSED


@dataclass(frozen=True)
class Fold:
    """The detail of a "fold" node, which combines all of its operand's vectors, lane by lane, into one at `place`."""

    kind: str
    identity: float | int
    place: Place
    ordered: bool = True  # whether a minimum or maximum may ignore NaN
    continues: bool = False  # from what `place` holds


@dataclass(frozen=True)
class State:
    """A register that lives from one pass of a routine's loop to the next."""

    start: Vector
    next: Vector
    place: Place
    fold: Node | None = None  # None for a value that the user's loop carries


@dataclass
class Body:
    """Instructions in order. Those without operands are not listed: they are placed where they are needed."""

    vectors: list[Vector] = field(default_factory=list)
    states: list[State] = field(default_factory=list)


def span(node: Node) -> Range:
    if node.kind == "constant":
        value = float(node.detail) if node.dtype in FLOATS else int(node.detail)
        return FULL[FLOAT32] if value != value else Range(value, value, value % 1 == 0)
    return node.range or FULL[FLOAT32 if node.dtype in FLOATS else node.dtype]


def lower(
    inputs: Mapping[Node, Place | str], outputs: Mapping[Place, Node], names: Mapping[Node, str], carried: bool = False
) -> Body:
    """With `carried`, each output is read again as the input that has its place."""
    lowering, body = _Lowering(), Body()
    b = lowering.b
    for node, where in inputs.items():
        b.label = names.get(node, "x")
        form = SCALAR if isinstance(where, str) else STATE if carried and where in outputs else LOAD
        lowering.define(node, b(form, detail=where, type=_type(node)))
    stores: dict[Place, Vector] = {}
    for place, root in outputs.items():
        if root.kind == "fold":
            body.states.append(lowering.fold(root))
            continue
        lowering.run(root)
        value = lowering.vector(root)
        if not value.operands and not value.is_invariant or any(value is state.next for state in body.states):
            value = b(MOVE, value, detail=place, type=value.type)  # its place may be overwritten before it is stored
        if carried:
            b.label = "x"
            start = next((x for x in b.made.values() if x.form is STATE and x.detail == place), None)
            following = value if value.operands else b(MOVE, value, detail=place, type=value.type)
            body.states.append(State(start or b(STATE, detail=place, type=value.type), following, place))
        else:
            stores[place] = value
    needed = {*stores.values(), *(state.next for state in body.states)}
    for vector in reversed(b.made.values()):
        if vector in needed:
            needed.update(vector.operands)
    body.vectors = _with_stores([x for x in b.made.values() if x in needed and x.operands], stores)
    return body


def _with_stores(vectors: list[Vector], stores: Mapping[Place, Vector]) -> list[Vector]:
    """Each store comes as soon as its value is there and nothing will read its slot again."""
    position = {vector: number for number, vector in enumerate(vectors)}
    last_read = {_region(x.detail): position[vector] for vector in vectors for x in vector.operands if x.form is LOAD}
    for place, value in stores.items():
        store = Vector(STORE, (value,), place, "", location=value.location)
        position[store] = max(position.get(value, 0), last_read.get(_region(place), 0))
    return sorted(position, key=position.__getitem__)


def _region(place: Place) -> object:
    return place if place.fixed else place.slot


def _type(node: Node) -> str:
    return "f" if node.dtype in FLOATS else "u"


class _Lowering:
    def __init__(self) -> None:
        self.b = Builder()
        self.values: dict[Node, Vector | Test] = {}

    def define(self, node: Node, value: Vector | Test) -> None:
        self.values[node] = Test(value, "!=", True) if node.dtype == BOOL and isinstance(value, Vector) else value

    def vector(self, node: Node) -> Vector:
        value = self.values[node]
        return self.b.bit(value) if isinstance(value, Test) else value

    def test(self, node: Node) -> Test:
        value = self.values[node]
        assert isinstance(value, Test)
        return value

    def run(self, root: Node) -> None:
        for node in walk([root], self.values):
            if node not in self.values:
                self.b.label, self.b.location = node.kind, node.location or self.b.location
                self.define(node, self.value(node))

    def fold(self, node: Node) -> State:
        (term,), fold, b = node.operands, node.detail, self.b
        is_product = fold.kind == "add" and term.kind == "mul" and term.dtype in FLOATS and term not in self.values
        for part in term.operands if is_product else [term]:
            self.run(part)
        b.label, b.location = "total", node.location
        start = b(STATE, detail=fold.place, type=_type(node))
        so_far = Node("slot", node.dtype)
        self.define(so_far, start)
        if is_product:
            step = Node("fma", node.dtype, (*term.operands, so_far))
        elif fold.kind != "add" and node.dtype in FLOATS:
            value = self.vector(term)
            value = value if fold.ordered or not span(term).nan else self.nan_wins(fold.kind, value)
            return State(start, b(LARGER if fold.kind == "max" else SMALLER, start, value), fold.place, node)
        else:
            step = Node(fold.kind, node.dtype, (so_far, term))
        self.define(step, self.value(step))
        value = self.vector(step)
        return State(start, value if value.operands else b(MOVE, value, type=value.type), fold.place, node)

    def value(self, node: Node) -> Vector | Test:
        b, kind, operands = self.b, node.kind, node.operands
        if kind == "constant":
            word = word_of(float(node.detail) if node.dtype in FLOATS else int(node.detail))
            return b(CONSTANT, detail=word, type=_type(node))
        if kind in ("same", "bitcast"):
            return self.vector(operands[0])
        if kind == "widen":
            return b.shift(self.vector(operands[0]), 16)
        if kind == "halve":
            return b(TO_BFLOAT16, self.vector(operands[0]))
        if kind == "narrow":
            return self.narrowed(operands[0], rounds=node.detail)
        if kind == "rotate":
            return reduce(lambda x, _: b(ROTATE, x), range(node.detail), self.vector(operands[0]))
        if kind == "select":
            return b.select(self.test(operands[0]), self.vector(operands[1]), self.vector(operands[2]))
        if kind == "cast":
            return self.cast(operands[0], node.dtype)
        if kind in ("shl", "shr"):
            return self.shifted(kind, *operands)
        if operands[0].dtype == BOOL and kind in ("not", "min", "max", *_LOGIC):
            if kind == "not":
                return ~self.test(operands[0])
            return b.logic({"min": AND, "max": OR, **_LOGIC}[kind], *map(self.test, operands))
        return self.on_floats(node) if operands[0].dtype in FLOATS else self.on_integers(node)

    # Floats

    def on_floats(self, node: Node) -> Vector | Test:
        b, kind, operands, facts = self.b, node.kind, node.operands, node.detail or {}
        vectors, spans = list(map(self.vector, operands)), list(map(span, operands))
        if kind in ops.COMPARISONS:
            return self.compare_floats(kind, *operands)
        if kind in _FUNCTIONS:
            return _FUNCTIONS[kind](b, vectors[0], spans[0], facts.get("coarse", False))
        if kind == "div":
            return elementary.divide(b, vectors[0], vectors[1], spans[0], spans[1], facts.get("coarse", False))
        if kind in ops.ROUNDING:
            return elementary.rounded(b, kind, vectors[0], spans[0])
        if kind in ("min", "max"):
            if not facts.get("ordered"):
                vectors = [self.nan_wins(kind, x) if s.nan else x for x, s in zip(vectors, spans, strict=True)]
            return b(LARGER if kind == "max" else SMALLER, *vectors)
        if kind == "fma":
            return b.multiply_add(*vectors)
        if kind in ("neg", "abs"):
            return (b.negate if kind == "neg" else b.absolute)(*vectors)
        return {"add": b.add, "sub": b.subtract, "mul": b.multiply}[kind](*vectors)

    def nan_wins(self, kind: str, x: Vector) -> Vector:
        """The SFPU puts a NaN beyond the infinity of its sign, so one of the losing sign is turned round."""
        b = self.b
        return b(COPY_SIGN, x, b(XOR, b(MAGNITUDE, x), x) if kind == "max" else b(OR, b.is_nan(x).vector, x))

    def compare_floats(self, kind: str, left: Node, right: Node) -> Test:
        b, x, y, spans = self.b, self.vector(left), self.vector(right), (span(left), span(right))
        if kind in ("eq", "ne"):
            equal = ~b.is_nan(x) if x is y else self.equal_floats(x, y, *spans)
            return equal if kind == "eq" else ~equal
        meets_nan = spans[0].nan or spans[1].nan
        if any(s.constant == 0 or (s.least_magnitude >= NEVER_UNDERFLOWS and s.finite) for s in spans):
            x, y = (b.vector(0.0) if s.constant == 0 else side for side, s in zip((x, y), spans, strict=True))
            gap = b.subtract(x, y) if kind == "lt" else b.subtract(y, x)
            if kind == "le":
                return Test(b(OR, b.is_nan(gap).vector, gap) if meets_nan else gap, ">=")
            return Test(b(XOR, b(MAGNITUDE, gap), gap) if meets_nan else gap, "<")
        x, y = b.add(x, 0.0), b.add(y, 0.0)  # every zero becomes +0
        numbers = ~b.is_nan(b.add(b.absolute(x), b.absolute(y))) if meets_nan else None
        ordered = Test(b.xor(b(LARGER, x, y), x if kind == "lt" else y), "!=" if kind == "lt" else "==")
        return b.logic(AND, ordered, numbers) if numbers else ordered

    def equal_floats(self, x: Vector, y: Vector, first: Range, second: Range) -> Test:
        b = self.b
        if 0 in (first.constant, second.constant):
            return b.is_zero(y if first.constant == 0 else x)
        if max(first.least_magnitude, second.least_magnitude) < elementary.TINY:
            x, y = b.add(x, 0.0), b.add(y, 0.0)
        differs = b.xor(x, y)
        return Test(b(OR, differs, b.bit(b.is_nan(x))) if first.nan and second.nan else differs, "==")

    # Integers

    def on_integers(self, node: Node) -> Vector | Test:
        b, kind, (left, right) = self.b, node.kind, (node.operands[0], node.operands[-1])
        x, y = self.vector(left), self.vector(right)
        if kind in ("eq", "ne"):
            return Test(b.xor(x, y), "==" if kind == "eq" else "!=")
        if kind in ("lt", "le"):
            return self.less(left, right) if kind == "lt" else ~self.less(right, left)
        if kind in ("min", "max"):
            if all(span(side).within(0, SIGN - 1) for side in (left, right)):
                return b(LARGER if kind == "max" else SMALLER, x, y)
            return b.select(self.less(left, right), *((x, y) if kind == "min" else (y, x)))
        if kind == "mul":
            x, factor = (y, x.detail) if x.form is CONSTANT else (x, y.detail)
            return reduce(b.plus, [b.shift(x, bit) for bit in range(32) if factor >> bit & 1])
        if kind in _LOGIC:
            return b(_LOGIC[kind], x, y)
        if kind in ("add", "sub"):
            return (b.plus if kind == "add" else b.minus)(x, y)
        return b.minus(0, x) if kind == "neg" else b(NOT if kind == "not" else ABSOLUTE, x)

    def less(self, left: Node, right: Node) -> Test:
        """The sign of the difference, unless that overflows; then the operands' own signs decide."""
        b, x, y, first, second = self.b, self.vector(left), self.vector(right), span(left), span(right)
        difference, is_signed = b.minus(x, y), left.dtype != UINT32
        if first.lo - second.hi >= -SIGN and first.hi - second.lo < SIGN:
            return Test(difference, "<")
        if is_signed and second.lo >= 0:
            return Test(b(OR, difference, x), "<")
        if is_signed and first.lo >= 0:
            return Test(b(OR, b(NOT, difference), y), ">=")
        wrong = b(AND, b(XOR, difference, x if is_signed else y), b(XOR, x, y))
        return Test(b(XOR, wrong, difference), "<")

    def shifted(self, kind: str, value: Node, count: Node) -> Vector:
        """Wormhole has no arithmetic shift, so a signed word is biased before a logical one."""
        b, x = self.b, self.vector(value)
        is_signed = kind == "shr" and value.dtype == INT32 and span(value).lo < 0
        if count.kind == "constant":
            places = int(count.detail)
            if is_signed and places == 31:
                return b.minus(0, b.shift(x, -31))
            if is_signed:
                return b.minus(b.shift(b(XOR, x, SIGN), -places), SIGN >> places)
            return b.shift(x, places if kind == "shl" else -places)
        left = self.vector(count) if kind == "shl" else b.minus(0, self.vector(count))
        return b.minus(b(SHIFT, b(XOR, x, SIGN), left), b(SHIFT, SIGN, left)) if is_signed else b(SHIFT, x, left)

    # Conversions

    def narrowed(self, source: Node, rounds: bool) -> Vector:
        """DST keeps a float's exponent below its fraction, and the packer takes an integer's bits as they lie."""
        b, x = self.b, self.vector(source)
        if rounds:
            x = b.select(b.is_nan(x), QUIET_NAN, b.plus(x, 0x8000))
        return b(WITH_FRACTION, b(WITH_EXPONENT, x, b.shift(x, -16)), b.shift(x, -8))

    def cast(self, source: Node, dtype: np.dtype) -> Vector | Test:
        b, found = self.b, span(source)
        if source.dtype == BOOL and dtype in FLOATS:
            return b.select(self.test(source), 1.0, 0.0)
        x = self.vector(source)
        if dtype == BOOL:
            return ~b.is_zero(x) if source.dtype in FLOATS else Test(x, "!=")
        if dtype not in FLOATS:  # from a small float
            whole = x if found.integral else elementary.rounded(b, "trunc", x, found)
            return b.minus(b.add(whole, elementary.ROUNDING_SHIFT), elementary.ROUNDING_SHIFT)
        if source.dtype not in FLOATS:
            size = x if found.lo >= 0 else b(ABSOLUTE, x)
            x = b(TO_FLOAT, size) if size is x else b(COPY_SIGN, b(TO_FLOAT, size), x)
            x = b.select(Test(size, "<"), -(2.0**31), x) if found.lo == -SIGN else x
        if not is_bfloat16(dtype) or (found.integral and found.magnitude <= 256):
            return x
        nearest = b(AND, b.plus(b.plus(b(AND, b.shift(x, -16), 1), 0x7FFF), x), -0x10000)
        return b.select(b.is_nan(x), QUIET_NAN, nearest) if found.nan else nearest


def combination(fold: Node, first: Node, second: Node) -> Node:
    """Two partial results of a fold as one. Any NaN among them already has the winning sign."""
    return Node(fold.detail.kind, fold.dtype, (first, second), {"ordered": True}, fold.location)
