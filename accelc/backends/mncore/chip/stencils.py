"""Rewrites loops whose arrays are only shifted against each other, so that each PE holds a block of neighbours.

An axis of n elements becomes two, (positions, run). A shift then moves only the edge of each run between PEs, by the
op `slide`, which exists only here: it moves an array along an axis, and what comes in at the end has no value.

Every array of the loop is held in a frame of one common shape, at some origin. Slices only change the origin, and
values are computed at the origin where they will be wanted, so the only shifts are those that the stencil needs.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, combinations_with_replacement

import numpy as np

from accelc.backends.mncore.chip.layout import ABOVE_MABS, L2BS, Unit, ceil_div, ways
from accelc.ir import Builder, Function, Op, Type, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import Shape

Origin = tuple[int, ...]

_SHIFTING = frozenset({"slice", "update", "concat"})
SMALLEST_GRID = 1024


def block_stencils(function: Function) -> Function:
    def rule(rewriter: Rewriter, op: Op, initial: list[Value]) -> Sequence[Value] | None:
        grid = _grid_of(op) if op.kind == "loop" else None
        return _Blocked(rewriter, op, grid).loop(initial) if grid else None

    has_stencil = any(op.kind == "loop" and _grid_of(op) for op in function.body.walk())
    return rewrite(function, rule) if has_stencil else function


def _grid_of(loop: Op) -> Shape | None:
    """The shape that holds each array of a loop, if all it does is compute on shifted copies."""
    (body,) = loop.regions
    inner = {*body.parameters, *(result for op in body.ops for result in op.results)}
    arrays = [value for value in (*inner, *body.results) if value.shape]
    if len({len(value.shape) for value in arrays}) != 1:
        return None
    for op in body.ops:
        if op.kind in ops.ELEMENTWISE or op.kind == "broadcast":
            if any(value in inner and value.shape not in ((), op.result.shape) for value in op.operands):
                return None
        elif op.kind in ("slice", "update"):
            if op.attrs["axes"] or set(op.attrs["steps"]) != {1}:
                return None
        elif op.kind not in ("concat", "check"):
            return None
    grid = tuple(map(max, zip(*(value.shape for value in arrays), strict=True)))
    # Work on a thin strip would be done over the whole frame.
    computed = [op.result.size for op in body.ops if op.kind in ops.ELEMENTWISE and op.result.shape]
    is_full = 2 * sum(computed) > len(computed) * math.prod(grid)
    is_shifted = any(op.kind in _SHIFTING for op in body.ops)
    return grid if is_full and is_shifted and math.prod(grid) >= SMALLEST_GRID else None


def _positions(grid: Shape) -> Shape:
    """How many ways to split each axis. The last axis gets the lowest units."""

    def steps(split: list[tuple[Unit, ...]]) -> float:
        runs = [ceil_div(extent, ways(units)) for extent, units in zip(grid, split, strict=True)]
        total = 3.0 * math.prod(runs)
        for run, units in zip(runs, split, strict=True):
            per_slot = 16 * bool(ABOVE_MABS.intersection(units)) + len(units)
            total += 2 * (math.prod(runs) / run * per_slot + 150 * bool(L2BS.intersection(units)))
        return total

    splits = (
        [tuple(Unit)[low:high] for low, high in zip((0, *cuts), cuts, strict=False)][::-1]
        for cuts in combinations_with_replacement(range(len(Unit) + 1), len(grid))
    )
    fitting = (split for split in splits if all(ways(units) <= size for units, size in zip(split, grid, strict=True)))
    return tuple(map(ways, min(fitting, key=steps)))


class _Blocked:
    def __init__(self, rewriter: Rewriter, loop: Op, grid: Shape) -> None:
        self.b, self.outer, self.op, self.body = rewriter.b, rewriter.new, loop, loop.regions[0]
        self.positions = _positions(grid)
        self.runs = tuple(map(ceil_div, grid, self.positions))
        self.frame = tuple(map(math.prod, zip(self.positions, self.runs, strict=True)))
        self.zero: Origin = (0,) * len(grid)
        self.inner = {*self.body.parameters, *(result for op in self.body.ops for result in op.results)}
        self.homes = self._homes()
        self.made: dict[Value, Value] = {}
        self.shifted: dict[tuple[Value, Origin], Value] = {}
        self.masks: dict[tuple[Origin, Shape], Value] = {}
        self.preamble = Builder(self.b.block)
        self.preamble.location = loop.location

    def loop(self, initial: list[Value]) -> list[Value]:
        def step(*parameters: Value) -> list[Value]:
            self.made.update(zip(self.body.parameters, parameters, strict=True))
            for op in self.body.ops:
                self.b.location = op.location
                self._copy(op)
            carried = zip(self.body.results, parameters[1:], strict=True)
            return [self.b.broadcast(self._at(value, self.zero, value.shape), old.shape) for value, old in carried]

        results = self.b.loop(
            self.op.attrs["count"], [self._framed(x, self.zero) if x.shape else x for x in initial], step
        )
        return [
            self.b.slice(self.b.reshape(blocked, self.frame), old.shape, self.zero) if old.shape else blocked
            for blocked, old in zip(results, self.op.results, strict=True)
        ]

    def _operand_origins(self, op: Op, origin: Origin) -> list[Origin]:
        if op.kind == "slice":
            return [_sum(origin, [-start for start in op.attrs["starts"]])]
        if op.kind == "update":
            return [origin, _sum(origin, op.attrs["starts"])]
        if op.kind != "concat":
            return [origin] * len(op.operands)
        axis = op.attrs["axis"]
        starts = accumulate((part.shape[axis] for part in op.operands[:-1]), initial=0)
        return [_sum(origin, ops.with_size(self.zero, axis, start)) for start in starts]

    def _homes(self) -> dict[Value, Origin]:
        """The origin at which each value is made: where its last reader wants it, as far as the frame allows."""
        homes = dict.fromkeys((*self.body.parameters, *self.body.results), self.zero)
        for op in reversed([op for op in self.body.ops if op.results]):
            if op.result in homes and op.result.shape:
                if op.kind != "slice":
                    rows = zip(homes[op.result], self.frame, op.result.shape, strict=True)
                    homes[op.result] = tuple(min(max(at, 0), extent - size) for at, extent, size in rows)
                for operand, origin in zip(op.operands, self._operand_origins(op, homes[op.result]), strict=True):
                    homes.setdefault(operand, origin)
        # What only checks need is made where its operands are.
        for op in self.body.ops:
            if op.results and op.result not in homes:
                known = (homes[value] for value in op.operands if value in homes and value.shape == op.result.shape)
                rows = zip(next(known, self.zero), self.frame, op.result.shape, strict=False)
                homes[op.result] = tuple(min(max(at, 0), extent - size) for at, extent, size in rows) or self.zero
        return homes

    def _copy(self, op: Op) -> None:
        b = self.b
        if op.kind == "check":
            (failed,) = op.operands
            origin = self.homes.get(failed, self.zero) if failed in self.inner and failed.kind != "slice" else self.zero
            value = self._at(failed, origin, failed.shape)
            b.check(b.and_(value, self._mask(origin, failed.shape)) if failed.shape else value, op.attrs["message"])
        elif op.kind in ("update", "concat"):
            origins = self._operand_origins(op, self.homes[op.result])
            value = self._at(op.operands[0], origins[0], op.operands[0].shape)
            for part, origin in zip(op.operands[1:], origins[1:], strict=True):
                value = b.select(self._mask(origin, part.shape), self._at(part, origin, part.shape), value)
            self.made[op.result] = value
        elif op.kind != "slice":
            operands = [self._at(value, self.homes[op.result], op.result.shape) for value in op.operands]
            self.made[op.result] = operands[0] if op.kind == "broadcast" else b.emit(op.kind, operands, op.attrs)[0]

    def _at(self, value: Value, origin: Origin, shape: Shape) -> Value:
        """A frame that holds the value, broadcast to `shape`, from this origin."""
        if value not in self.inner:
            value = self.outer.get(value, value)
            if value.size == 1 or value.splat is not None:
                return self.preamble.reshape(value.operands[0] if value.size > 1 else value, ())
            if (value, origin + shape) not in self.shifted:
                self.shifted[value, origin + shape] = self._framed(self.preamble.broadcast(value, shape), origin)
            return self.shifted[value, origin + shape]
        if value.kind == "slice":
            assert value.op
            (source,) = value.operands
            return self._at(source, self._operand_origins(value.op, origin)[0], source.shape)
        frame = self.made[value]
        for axis, (home, wanted) in enumerate(zip(self.homes[value], origin, strict=True)):
            if frame.shape and home != wanted:
                key = (frame, ops.with_size(self.zero, axis, home - wanted))
                if key not in self.shifted:
                    self.shifted[key] = self._shift(frame, axis, home - wanted)
                frame = self.shifted[key]
        return frame

    def _shift(self, frame: Value, axis: int, distance: int) -> Value:
        """Index i gets the element at i + distance."""
        b, run = self.b, self.runs[axis]
        frame, (above, within) = b.broadcast(frame, self._shape), divmod(distance, run)
        parts = [(b.narrow(frame, 2 * axis + 1, within, run - within), above)]
        parts += [(b.narrow(frame, 2 * axis + 1, 0, within), above + 1)] if within else []
        return b.concat([self._slide(part, 2 * axis, by) for part, by in parts], 2 * axis + 1)

    def _slide(self, value: Value, axis: int, by: int) -> Value:
        if not 0 < abs(by) < value.shape[axis]:
            return value
        op = Op("slide", (value,), {"axis": axis, "by": by}, [Type(value.shape, value.dtype)], location=self.b.location)
        self.b.block.ops.append(op)
        return op.result

    @property
    def _shape(self) -> Shape:
        return tuple(size for pair in zip(self.positions, self.runs, strict=True) for size in pair)

    def _framed(self, value: Value, origin: Origin) -> Value:
        """An array from outside the loop. What would lie outside the frame is never wanted."""
        b = self.preamble
        starts = [max(0, -at) for at in origin]
        sizes = [
            min(size, extent - at) - start
            for size, extent, at, start in zip(value.shape, self.frame, origin, starts, strict=True)
        ]
        attrs = {"starts": _sum(origin, starts)}
        op = Op("place", (b.slice(value, sizes, starts),), attrs, [Type(self.frame, value.dtype)], location=b.location)
        b.block.ops.append(op)
        return b.reshape(op.result, self._shape)

    def _mask(self, origin: Origin, shape: Shape) -> Value:
        """True where an array of this shape lies from this origin."""
        if (origin, shape) not in self.masks:
            self.masks[origin, shape] = self._new_mask(origin, shape)
        return self.masks[origin, shape]

    def _new_mask(self, origin: Origin, shape: Shape) -> Value:
        mask = self.preamble.constant(True)
        for axis, (at, size) in enumerate(zip(origin, shape, strict=True)):
            index = np.arange(self.frame[axis]) - at
            if not (inside := (0 <= index) & (index < size)).all():
                sizes = (1,) * 2 * axis + self._shape[2 * axis : 2 * axis + 2] + (1,) * 2 * (len(shape) - axis - 1)
                along = self.preamble.constant(inside.reshape(sizes))
                mask = self.b.and_(mask, along) if mask.shape else along
        return mask


def _sum(a: Sequence[int], b: Sequence[int]) -> Origin:
    return tuple(x + y for x, y in zip(a, b, strict=True))
