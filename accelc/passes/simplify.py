"""Simplification: folds constants, applies `identities`, shares equal ops, hoists what a loop does not change, and
drops dead code.

No value changes by a bit, NaN and the sign of zero included. Afterwards:

- an empty array is only ever a `broadcast` of a constant, and no other op reads one;
- a constant with one element is 0-d, and is an elementwise op's last operand where the order is free;
- no elementwise op reads a `broadcast`: it works on the smaller array, and its result is broadcast instead.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from accelc.ir import Block, Builder, Function, Op, Type, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.interpreter import evaluate
from accelc.passes.dead_code import remove_dead_code
from accelc.passes.identities import RULES

FOLDED_ELEMENTS = 4096  # folding may grow a constant up to this size


def simplify(function: Function) -> Function:
    return remove_dead_code(rewrite(function, _simplify_loop, Simplifier()))


class Simplifier(Builder):
    """A builder that simplifies each op as it is made."""

    def __init__(self) -> None:
        super().__init__()
        self._scopes: list[tuple[Block, dict[Hashable, Sequence[Value]]]] = [(self.block, {})]
        self._depth: dict[Value, int] = {}

    @contextmanager
    def region(self, *parameters: Type) -> Iterator[Block]:
        with super().region(*parameters) as block:
            self._depth.update(dict.fromkeys(block.parameters, len(self._scopes)))
            self._scopes.append((block, {}))
            yield block
            self._scopes.pop()

    def emit(
        self, kind: str, operands: Sequence[Value], attrs: dict[str, Any], regions: Sequence[Block] = ()
    ) -> Sequence[Value]:
        if kind in ops.COMMUTATIVE and operands[0].splat is not None and operands[1].splat is None:
            operands = operands[::-1]
        op = Op(kind, tuple(operands), attrs, ops.result_types(kind, operands, attrs, regions), tuple(regions))
        op.location = self.location
        if kind == "check":
            if operands[0].size == 0 or (operands[0].splat is not None and not operands[0].splat):
                return ()
        elif not regions and (simpler := self._simpler(op)) is not None:
            return (self.broadcast(simpler, op.result.shape),)
        return self._place(op)

    def _simpler(self, op: Op) -> Value | None:
        """A value that broadcasts to the op's result."""
        result = op.result
        if result.size == 0:
            is_canonical = op.kind == "broadcast" and op.operands[0].kind == "constant"
            return None if is_canonical else self.constant(0, result.dtype)
        if op.kind == "constant":
            return self.constant(op.attrs["value"].reshape(())) if result.size == 1 and result.shape else None
        if _is_foldable(op):
            values = [operand.attrs["value"] for operand in op.operands]
            return self.constant(evaluate(op.kind, values, op.attrs, result.dtype))
        return next((found for rule in RULES[op.kind] if (found := rule(self, op)) is not None), None)

    def _place(self, op: Op) -> Sequence[Value]:
        """Puts the op in the outermost block that has its operands, unless an equal one is there."""
        depth = len(self._scopes) - 1
        if not op.regions:
            depth = max((self._depth.get(operand, 0) for operand in op.operands), default=0)
        if op.kind == "check":  # it may leave a loop, which always runs, but not a side of an `if`
            depth = max(
                depth, *(level for level, (block, _) in enumerate(self._scopes) if not (level and block.parameters))
            )
        block, seen = self._scopes[depth]
        key = _identity(op)
        if key not in seen:
            seen[key] = op.results
            block.ops.append(op)
            if depth:
                self._depth.update(dict.fromkeys(op.results, depth))
        return seen[key]


def _identity(op: Op) -> Hashable:
    if op.kind == "constant":
        value: np.ndarray = op.attrs["value"]
        return value.dtype, value.shape, value.tobytes() if value.size <= FOLDED_ELEMENTS else id(value)
    operands = frozenset(op.operands) if op.kind in ops.COMMUTATIVE else op.operands
    return op.kind, operands, op.regions, *sorted(op.attrs.items())


def _is_foldable(op: Op) -> bool:
    if not op.operands or any(operand.kind != "constant" for operand in op.operands):
        return False
    if op.kind in ops.COLLECTIVES or op.kind in ("broadcast", "rsqrt_seed"):
        return False
    return math.prod(op.result.shape) <= max(FOLDED_ELEMENTS, *(operand.size for operand in op.operands))


def _simplify_loop(rewriter: Rewriter, op: Op, initial: list[Value]) -> Sequence[Value] | None:
    """Drops a loop of no iterations, inlines a loop of one, and stops carrying what never changes."""
    if op.kind != "loop":
        return None
    (body,), b = op.regions, rewriter.b
    if op.attrs["count"] < 2:
        first = b.constant(0, body.parameters[0].dtype)
        return rewriter.inline(body, [first, *initial]) if op.attrs["count"] else initial
    changing = [i for i, value in enumerate(body.results) if value is not body.parameters[i + 1] and value.size]

    def merged(values: Sequence[Value]) -> list[Value]:
        changed = dict(zip(changing, values, strict=True))
        return [changed.get(i, value) for i, value in enumerate(initial)]

    def step(index: Value, *carried: Value) -> list[Value]:
        results = rewriter.inline(body, [index, *merged(carried)])
        return [results[i] for i in changing]

    return merged(b.loop(op.attrs["count"], [initial[i] for i in changing], step))
