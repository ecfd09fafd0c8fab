"""Rewrites a function as one chip's share along one mesh axis, with the collectives that its cuts call for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from accelc.ir import Block, Builder, Function, Op, Parameter, Spec, Value, ops
from accelc.ir.types import BOOL, FLOATS, INT32
from accelc.passes.partition.cuts import Cut, Plan, even_cut
from accelc.passes.partition.propagation import Decisions


@dataclass
class Local:
    function: Function
    parameters: list[int | None]  # the axis on which each is cut evenly
    results: list[int | None]
    constants: list[np.ndarray]  # the whole values of the last parameters


def localise(function: Function, decided: Decisions, mesh_axis: int, parts: int) -> Local:
    chip, old = _Chip(decided, mesh_axis, parts), function.body
    cuts = [decided.cuts[value] for value in old.parameters]
    body = chip.b.block
    body.parameters = [
        Value(_local_shape(value.shape, cut), value.dtype) for value, cut in zip(old.parameters, cuts, strict=True)
    ]
    chip.run(old, body.parameters)
    body.results = [
        chip.need(value, cut) if number in function.updates else chip.clean(value, cut)
        for number, (value, cut) in enumerate(zip(old.results, decided.results, strict=True))
    ]
    parameters = [
        replace(p, spec=_local_spec(p.spec, value))
        for p, value in zip(function.parameters, body.parameters, strict=True)
    ]
    for number, (constant, _, value) in enumerate(chip.constants.values()):
        bounds = (constant.min(), constant.max()) if constant.dtype == INT32 else None
        parameters.append(Parameter(f"mesh{mesh_axis}_constant{number}", Spec(*value.type, range=bounds)))
        body.parameters.append(value)
    specs = {number: _local_spec(spec, body.results[number]) for number, spec in function.result_specs.items()}
    return Local(
        replace(function, parameters=parameters, body=body, result_specs=specs),
        [cut and cut.axis for cut in cuts] + [axis for _, axis, _ in chip.constants.values()],
        [cut and cut.axis for cut in decided.results],
        [constant for constant, _, _ in chip.constants.values()],
    )


def _local_shape(shape: tuple[int, ...], cut: Cut | None) -> tuple[int, ...]:
    return ops.with_size(shape, cut.axis, cut.chunk) if cut else shape


def _local_spec(spec: Spec, value: Value) -> Spec:
    return Spec(*value.type, **spec.extras)


class _Chip:
    def __init__(self, decided: Decisions, mesh_axis: int, parts: int) -> None:
        self.decided, self.parts, self.along = decided, parts, {"mesh_axis": mesh_axis, "parts": parts}
        self.b = Builder()
        self.local: dict[Value, Value] = {}
        self.constants: dict[Any, tuple[np.ndarray, int, Value]] = {}

    def run(self, block: Block, arguments: Sequence[Value]) -> None:
        self.local.update(zip(block.parameters, arguments, strict=True))
        for op in block.ops:
            self.b.location = op.location
            results = self.loop(op) if op.kind == "loop" else self.compute(op, self.decided.plans[op])
            self.local.update(zip(op.results, results, strict=True))

    def loop(self, op: Op) -> Sequence[Value]:
        (body,) = op.regions
        cuts = [self.decided.cuts[value] for value in body.parameters[1:]]

        def step(*parameters: Value) -> list[Value]:
            self.run(body, parameters)
            return list(map(self.need, body.results, cuts))

        return self.b.loop(op.attrs["count"], list(map(self.need, op.operands, cuts)), step)

    def compute(self, op: Op, plan: Plan) -> Sequence[Value]:
        if plan.is_partial:
            return [self.combine(op, plan)]
        if op.kind == "check":
            return self.b.emit("check", [self.masked(op.operands[0], plan.operands[0], False)], op.attrs)
        operands, cut = list(map(self.need, op.operands, plan.operands)), plan.result
        return [self.compute_part(op, operands, plan, cut)] if cut else self.b.emit(op.kind, operands, op.attrs)

    def compute_part(self, op: Op, operands: list[Value], plan: Plan, cut: Cut) -> Value:
        b, attrs, shape = self.b, dict(op.attrs), op.result.shape
        if op.kind == "iota":
            return b.cast(self.indices(shape[0], cut, limit=True), op.result.dtype)
        if op.kind == "constant":
            if cut == even_cut(shape, cut.axis, self.parts):
                return self.per_chip(op, attrs["value"], cut.axis)
            return self.own_part(b.op("constant", **attrs), cut)
        if op.kind == "concat" and attrs["axis"] == cut.axis:
            joined = operands[0]
            for old, part, its_cut in list(zip(op.operands, operands, plan.operands, strict=True))[1:]:
                joined = b.select(self.is_real(old.shape, its_cut), part, joined)
            return joined
        if "shape" in attrs:
            attrs["shape"] = _local_shape(shape, cut)
        if "starts" in attrs:
            attrs["starts"] = ops.with_size(attrs["starts"], cut.axis, 0)
        if op.kind == "update" and op.operands[1].shape[cut.axis] != shape[cut.axis]:
            x, part, *offsets = operands
            kept = b.op("slice", x, *offsets, shape=part.shape, **attrs)
            operands[1] = b.select(self.is_real(op.operands[1].shape, plan.operands[1]), part, kept)
        return b.op(op.kind, *operands, **attrs)

    def combine(self, op: Op, plan: Plan) -> Value:
        """A reduction or product over the cut axis: each chip's own terms first, and then the chips' results."""
        b, how, dtype = self.b, op.attrs.get("op", "sum"), op.result.dtype
        own = b.op(
            op.kind,
            *(self.masked(x, cut, _identity(how, dtype)) for x, cut in zip(op.operands, plan.operands, strict=True)),
            **op.attrs,
        )
        cut = self.decided.cuts[op.result]
        if cut and how == "sum":
            return b.op("reduce_scatter", self.in_slots(own, cut), axis=cut.axis, **self.along)
        total = b.op("all_reduce", own, op=how, **self.along)
        return self.own_part(total, cut) if cut else total

    def need(self, value: Value, cut: Cut | None) -> Value:
        """This chip's part of an old value, in the given cut."""
        b, have = self.b, self.decided.cuts[value]
        if have == cut:
            return self.local[value]
        if have and cut and have[:2] == cut[:2]:
            return self.rotated(self.local[value], have, cut.shift - have.shift)
        whole = self.local[value]
        if have:
            slots = b.op("all_gather", self.clean(value, have), axis=have.axis, **self.along)
            whole = b.narrow(self.rolled(slots, have.axis, -have.shift), have.axis, 0, value.shape[have.axis])
        return self.own_part(whole, cut) if cut else whole

    def clean(self, value: Value, cut: Cut | None) -> Value:
        """A part that leaves the chip. Whatever was computed in its padding must not count as an invalid result."""
        return self.masked(value, cut, 0) if value.dtype in FLOATS else self.need(value, cut)

    def masked(self, value: Value, cut: Cut | None, padding: Any) -> Value:
        part = self.need(value, cut)
        if cut is None or value.shape[cut.axis] == cut.chunk * self.parts:
            return part
        return self.b.select(self.is_real(value.shape, cut), part, padding)

    def rotated(self, part: Value, cut: Cut, slots: int) -> Value:
        """The part after every element has moved up by some slots; only those that cross to another chip are sent."""
        b, (chips, rest) = self.b, divmod(slots, cut.chunk)
        pieces = []
        for start, size, by in ((cut.chunk - rest, rest, chips + 1), (0, cut.chunk - rest, chips)):
            piece, by = (
                b.narrow(part, cut.axis, start if size else 0, size),
                (by + self.parts // 2) % self.parts - self.parts // 2,
            )
            pieces.append(b.op("shift", piece, by=by, **self.along) if by and size else piece)
        return b.concat(pieces, cut.axis)

    def rolled(self, x: Value, axis: int, by: int) -> Value:
        size = x.shape[axis]
        if not (by := by % size):
            return x
        return self.b.concat([self.b.narrow(x, axis, size - by, by), self.b.narrow(x, axis, 0, size - by)], axis)

    def in_slots(self, whole: Value, cut: Cut) -> Value:
        """A whole value laid out as all chips' slots, end to end."""
        b, size = self.b, whole.shape[cut.axis]
        if missing := cut.chunk * self.parts - size:
            last = b.narrow(whole, cut.axis, size - 1, 1)
            whole = b.concat([whole, b.broadcast(last, ops.with_size(whole.shape, cut.axis, missing))], cut.axis)
        return self.rolled(whole, cut.axis, cut.shift)

    def own_part(self, whole: Value, cut: Cut) -> Value:
        offsets = {cut.axis: self.first_slot(cut.chunk)}
        return self.b.slice(
            self.in_slots(whole, cut), _local_shape(whole.shape, cut), (0,) * len(whole.shape), offsets=offsets
        )

    def first_slot(self, chunk: int) -> Value:
        return self.b.reshape(self.per_chip(chunk, np.arange(self.parts, dtype=INT32) * chunk, 0), ())

    def indices(self, size: int, cut: Cut, limit: bool = False) -> Value:
        """The index in each of this chip's slots. Padding has `size` or more, or with `limit` the last index."""
        b = self.b
        index = b.add(b.op("iota", size=cut.chunk, dtype=INT32), b.sub(self.first_slot(cut.chunk), cut.shift))
        if cut.shift:
            index = b.select(b.lt(index, 0), b.add(index, cut.chunk * self.parts), index)
        return b.min(index, size - 1) if limit and size < cut.chunk * self.parts else index

    def is_real(self, shape: tuple[int, ...], cut: Cut | None) -> Value:
        """Which slots are not padding, ready to broadcast against a part."""
        assert cut
        is_real = self.b.lt(self.indices(shape[cut.axis], cut), shape[cut.axis])
        return self.b.reshape(is_real, ops.with_size((1,) * len(shape), cut.axis, cut.chunk))

    def per_chip(self, key: Any, whole: np.ndarray, axis: int) -> Value:
        """This chip's part of a constant. All chips run one program, so it comes as a parameter."""
        if key not in self.constants:
            part = Value(_local_shape(whole.shape, even_cut(whole.shape, axis, self.parts)), whole.dtype)
            self.constants[key] = whole, axis, part
        return self.constants[key][2]


def _identity(how: str, dtype: np.dtype) -> Any:
    if how in ("sum", "prod"):
        return int(how == "prod")
    limits = (
        (False, True)
        if dtype == BOOL
        else (-np.inf, np.inf)
        if dtype in FLOATS
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return limits[how == "min"]
