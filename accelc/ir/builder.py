"""Making IR: a `Builder` appends typed ops to a block, and `rewrite` rebuilds a function through a rule."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from accelc.errors import Location
from accelc.ir import ops
from accelc.ir.core import Block, Function, Op, Value
from accelc.ir.types import INT32, Shape, Type


class Builder:
    """`b.add(x, 1)`, `b.exp(x)`, `b.and_(x, y)`: every elementwise kind is a method, and takes plain numbers too."""

    def __init__(self, block: Block | None = None) -> None:
        self.block = block or Block()
        self.location: Location | None = None

    def emit(
        self, kind: str, operands: Sequence[Value], attrs: dict[str, Any], regions: Sequence[Block] = ()
    ) -> Sequence[Value]:
        """Every op comes through here, so a subclass can simplify or expand ops as they are made."""
        types = ops.result_types(kind, operands, attrs, regions)
        op = Op(kind, tuple(operands), attrs, types, tuple(regions), self.location)
        self.block.ops.append(op)
        return op.results

    def op(self, kind: str, *operands: Value, **attrs: Any) -> Value:
        return self.emit(kind, operands, attrs)[0]

    @contextmanager
    def region(self, *parameters: Type) -> Iterator[Block]:
        """Builds into a new block, whose `results` the caller sets."""
        outer, location = self.block, self.location
        self.block = Block([Value(*type) for type in parameters])
        try:
            yield self.block
        finally:
            self.block, self.location = outer, location

    def constant(self, value: Any, dtype: np.dtype | None = None) -> Value:
        with np.errstate(over="ignore"):
            array = np.array(value, dtype, order="C")
        array.flags.writeable = False
        return self.op("constant", value=array)

    def full(self, shape: Shape, value: Any, dtype: np.dtype) -> Value:
        return self.broadcast(self.constant(value, dtype), shape)

    def elementwise(self, kind: str, *operands: Any) -> Value:
        dtype = next(x.dtype for x in operands if isinstance(x, Value | np.generic))
        return self.op(kind, *(x if isinstance(x, Value) else self.constant(x, dtype) for x in operands))

    def __getattr__(self, name: str) -> Callable[..., Value]:
        if (kind := name.removesuffix("_")) not in ops.SIGNATURES:
            raise AttributeError(name)
        return partial(self.elementwise, kind)

    def select(self, condition: Value, a: Any, b: Any) -> Value:
        dtype = next(x.dtype for x in (a, b) if isinstance(x, Value | np.generic))
        return self.op("select", condition, *(x if isinstance(x, Value) else self.constant(x, dtype) for x in (a, b)))

    def cast(self, x: Value, dtype: np.dtype, **attrs: Any) -> Value:
        return x if x.dtype == dtype else self.op("cast", x, dtype=dtype, **attrs)

    def bitcast(self, x: Value, dtype: np.dtype) -> Value:
        return x if x.dtype == dtype else self.op("bitcast", x, dtype=dtype)

    def iota(self, shape: Shape, axis: int, dtype: np.dtype = INT32) -> Value:
        """Each element's index along `axis`; the other axes have size 1, ready to broadcast against `shape`."""
        line = self.op("iota", size=shape[axis], dtype=dtype)
        return self.reshape(line, ops.with_size((1,) * len(shape), axis, shape[axis]))

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else self.op("broadcast", x, shape=tuple(shape))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else self.op("reshape", x, shape=tuple(shape))

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return x if list(axes) == sorted(axes) else self.op("transpose", x, axes=tuple(axes))

    def slice(
        self,
        x: Value,
        shape: Sequence[int],
        starts: Sequence[int],
        steps: Sequence[int] | None = None,
        offsets: Mapping[int, Value] | None = None,
    ) -> Value:
        offsets = offsets or {}
        return self.op("slice", x, *offsets.values(), shape=tuple(shape), **_window(starts, steps, offsets))

    def narrow(self, x: Value, axis: int, start: int, size: int, step: int = 1) -> Value:
        """A slice along one axis."""
        rank = len(x.shape)
        starts, steps = ops.with_size((0,) * rank, axis, start), ops.with_size((1,) * rank, axis, step)
        return self.slice(x, ops.with_size(x.shape, axis, size), starts, steps)

    def update(
        self,
        x: Value,
        part: Value,
        starts: Sequence[int],
        steps: Sequence[int] | None = None,
        offsets: Mapping[int, Value] | None = None,
    ) -> Value:
        offsets = offsets or {}
        return self.op("update", x, part, *offsets.values(), **_window(starts, steps, offsets))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("concat", *parts, axis=axis)

    def reduce(self, op: str, x: Value, axes: Sequence[int]) -> Value:
        return self.op("reduce", x, op=op, axes=tuple(sorted(axes))) if axes else x

    def check(self, failed: Value, message: str) -> None:
        self.emit("check", [failed], {"message": message})

    def loop(self, count: int, initial: Sequence[Value], step: Callable[..., Sequence[Value]]) -> Sequence[Value]:
        """`step(index, *carried)` builds the body and gives the next carried values."""
        with self.region(Type((), INT32), *(value.type for value in initial)) as body:
            body.results = list(step(*body.parameters))
        return self.emit("loop", initial, {"count": count}, [body])


def _window(starts: Sequence[int], steps: Sequence[int] | None, offsets: Mapping[int, Value]) -> dict[str, Shape]:
    return {"starts": tuple(starts), "steps": tuple(steps or (1,) * len(starts)), "axes": tuple(offsets)}


Rule = Callable[["Rewriter", Op, list[Value]], Value | Sequence[Value] | None]
"""Gets an old op and its new operands. Gives what replaces the op's results, or None to keep the op."""


class Rewriter:
    """Copies blocks op by op into the builder `b`, through a rule. `new` maps old values to their copies."""

    def __init__(self, builder: Builder, rule: Rule | None = None) -> None:
        self.b, self.rule = builder, rule
        self.new: dict[Value, Value] = {}

    def inline(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        """Copies a block's ops to where the builder stands, and gives the block's results."""
        new = self.new
        new.update(zip(block.parameters, arguments, strict=True))
        for op in block.ops:
            operands = [new.get(value, value) for value in op.operands]
            self.b.location = op.location
            results = self.rule(self, op, operands) if self.rule else None
            if results is None:
                results = self.copy(op, operands)
            new.update(zip(op.results, [results] if isinstance(results, Value) else results, strict=True))
        return [new.get(value, value) for value in block.results]

    def copy(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        """The op itself on new operands, with its regions rewritten."""
        regions = []
        carried = [Type((), INT32), *(value.type for value in operands)] if op.kind == "loop" else []
        for old in op.regions:
            with self.b.region(*carried) as region:
                region.results = self.inline(old, region.parameters)
            regions.append(region)
        return self.b.emit(op.kind, operands, op.attrs, regions)


def rewrite(function: Function, rule: Rule | None = None, builder: Builder | None = None) -> Function:
    """A copy of `function`, made through `rule` and `builder`. The parameters stay the same values."""
    builder = builder or Builder()
    body = builder.block
    body.parameters = list(function.body.parameters)
    body.results = Rewriter(builder, rule).inline(function.body, body.parameters)
    return replace(function, body=body)
