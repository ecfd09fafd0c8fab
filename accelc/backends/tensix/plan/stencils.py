"""Rewrites loops of shifted arrays so that neighbours lie in different tiles, at the same place in each.

Each of the last two axes is cut into 32 runs. Element (p * run + i, q * run + j) goes to row q and column p of tile
(i, j). A short shift then reads other whole tiles, and data moves within a tile only at the ends of the runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from accelc.backends.tensix.plan.layout import PAGE, TILE, Shape, ceil_div
from accelc.ir import Builder, Function, Op, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.passes.dead_code import remove_dead_code

IN_TILES = "in tiles"  # the meaning of a custom op that copies its operand into plain tiles

MIN_PASSES = 32  # that repay reordering the arrays before and after the loop
MIN_TILES = 8  # for each core; with fewer, the phases at the ends of the runs cost more than they save
MIN_RUN = 16  # times the distance of a shift


@dataclass(frozen=True)
class Shift:
    """Index i gets the element at i + distance. `fill` comes in at the end, or with None what left the other."""

    source: Value
    axis: int  # counted from the last, which is -1
    distance: int
    fill: Value | None


def block_stencils(function: Function, cores: int) -> Function:
    def suits(op: Op) -> bool:
        return op.kind == "loop" and _is_stencil(op, cores)

    def rule(rewriter: Rewriter, op: Op, initial: list[Value]) -> Sequence[Value] | None:
        return _Blocked(rewriter, op).loop(initial) if suits(op) else None

    return remove_dead_code(rewrite(function, rule)) if any(map(suits, function.body.walk())) else function


def _grid(loop: Op) -> Shape:
    return max((result.shape for result in loop.results), key=len, default=())


def _varying(loop: Op) -> set[Value]:
    (body,) = loop.regions
    found = set(body.parameters)
    for op in body.ops:
        if not found.isdisjoint(op.operands):
            found.update(op.results)
    return found


def _is_stencil(loop: Op, cores: int) -> bool:
    """Whether the loop only computes on shifted copies of arrays of one shape, and enough for blocking to pay."""
    (body,), grid, varying = loop.regions, _grid(loop), _varying(loop)
    if len(grid) < 2 or loop.attrs["count"] < MIN_PASSES or prod(grid) < MIN_TILES * cores * PAGE:
        return False
    if min(grid[-2:]) <= TILE or any(op.regions or op.kind == "custom" for op in body.ops):
        return False
    used, shifts = [*body.parameters, *body.results], []
    for op in (op for op in body.ops if not varying.isdisjoint(op.results) and op.kind != "slice"):
        if op.kind in ops.ELEMENTWISE:
            used += [op.result, *(value for value in op.operands if value in varying)]
        elif op.kind == "concat" and op.result.shape == grid and (shift := _as_shift(op)):
            used.append(shift.source)
            shifts.append(shift)
        else:
            return False
    if any(value.shape not in ((), grid) or (value in varying and value.kind == "slice") for value in used):
        return False
    in_tiles = [shift for shift in shifts if shift.axis >= -2]
    sideways = any(shift.axis == -1 for shift in shifts)  # rows alone move quickly enough as they lie
    return sideways and all(
        MIN_RUN * abs(shift.distance) <= ceil_div(grid[shift.axis], TILE)
        and (shift.fill is not None or grid[shift.axis] % TILE == 0)
        for shift in in_tiles
    )


def _as_shift(concat: Op) -> Shift | None:
    if len(concat.operands) != 2:
        return None
    (first, second), shape = concat.operands, concat.result.shape
    axis = concat.attrs["axis"] - len(shape)

    def source(part: Value, start: int) -> Value | None:
        if not part.op or part.kind != "slice" or part.attrs["axes"] or set(part.attrs["steps"]) != {1}:
            return None
        whole = part.operands[0]
        return whole if whole.shape == shape and part.attrs["starts"][axis] == start else None

    forward, backward = second.shape[axis], -first.shape[axis]
    tail, head = source(first, forward), source(second, 0)
    if tail is not None and tail is head:
        return Shift(tail, axis, min(forward, backward, key=abs), None)
    if tail is not None and second.splat is not None:
        return Shift(tail, axis, forward, second)
    return Shift(head, axis, backward, first) if head is not None and first.splat is not None else None


class _Blocked:
    """The last four axes of a blocked array are i, j, q and p."""

    def __init__(self, rewriter: Rewriter, loop: Op) -> None:
        self.rewriter, self.b, self.op, self.body = rewriter, rewriter.b, loop, loop.regions[0]
        self.grid, self.varying = _grid(loop), _varying(loop)
        self.before = Builder(self.b.block)
        self.before.location = loop.location
        self.made: dict[Value, Value] = {}
        self.masks: dict[tuple[int, int], Value] = {}

    def loop(self, initial: list[Value]) -> list[Value]:
        b, new = self.b, self.rewriter.new
        for op in (op for op in self.body.ops if self.varying.isdisjoint(op.results)):
            b.location = op.location
            new.update(zip(op.results, self.rewriter.copy(op, [new.get(x, x) for x in op.operands]), strict=True))
        b.location = self.op.location
        firsts = [self._blocked(value) if value.shape else value for value in initial]

        def step(*parameters: Value) -> list[Value]:
            self.made.update(zip(self.body.parameters, parameters, strict=True))
            for op in (op for op in self.body.ops if op.kind != "slice" and op.result in self.varying):
                b.location = op.location
                if op.kind == "concat" and (shift := _as_shift(op)):
                    self.made[op.result] = self._shifted(shift)
                else:
                    self.made[op.result] = self._computed(op)
            return [b.broadcast(self._value(x), old.shape) for x, old in zip(self.body.results, firsts, strict=True)]

        return [self._plain(x) if x.shape else x for x in b.loop(self.op.attrs["count"], firsts, step)]

    def _computed(self, op: Op) -> Value:
        operands = [self._value(value) for value in op.operands]
        if op.kind == "select" and op.operands[1].kind == "select" and op.operands[1] in self.varying:
            (outer, _, other), (inner, chosen, same) = op.operands, op.operands[1].operands
            if other is same and self.varying.isdisjoint((outer, inner)):  # two fixed masks become one
                both = self.before.and_(self._value(outer), self._value(inner))
                operands[:2] = both, self._value(chosen)
        return self.b.op(op.kind, *map(self._unshared, operands), **op.attrs)

    def _unshared(self, value: Value) -> Value:
        """All cores work on one row of tiles at a time, and would queue for a tile that the row shares."""
        if prod(value.shape[:-3]) == 1 or value.shape[-3] > 1:
            return value
        if value not in self.made:
            shape = (*value.shape[:-3], ceil_div(self.grid[-1], TILE), TILE, TILE)
            self.made[value] = _in_tiles(self.before, self.before.broadcast(value, shape))
        return self.made[value]

    def _value(self, value: Value) -> Value:
        if value not in self.made:
            outer = self.rewriter.new.get(value, value)
            while outer.kind == "broadcast":
                outer = outer.operands[0]
            if outer.splat is not None:
                self.made[value] = self.before.constant(outer.splat, outer.dtype)
            else:
                self.made[value] = self.before.reshape(outer, ()) if outer.size == 1 else self._blocked(outer)
        return self.made[value]

    def _blocked(self, value: Value) -> Value:
        """In two copies before the loop, each of which moves whole rows. An axis of size 1 gets runs of 1."""
        b = self.before
        value = b.reshape(value, (1,) * (len(self.grid) - len(value.shape)) + value.shape)
        value = b.broadcast(value, (*value.shape[:-2], *(TILE if size == 1 else size for size in value.shape[-2:])))
        for axis in range(len(self.grid))[-2:]:
            if gap := -value.shape[axis] % TILE:
                value = b.concat([value, b.full(ops.with_size(value.shape, axis, gap), 0, value.dtype)], axis)
        *slabs, rows, columns = value.shape
        by_rows = _in_tiles(b, _permuted(b, b.reshape(value, (*slabs, TILE, rows // TILE, columns)), 1, 2, 0))
        split = b.reshape(by_rows, (*slabs, rows // TILE, TILE, columns // TILE, TILE))
        return _in_tiles(b, _permuted(b, split, 1, 0, 2))

    def _plain(self, value: Value) -> Value:
        b, (*slabs, down, across, _, _) = self.b, value.shape
        by_rows = _in_tiles(b, b.reshape(_permuted(b, value, 1, 0, 2), (*slabs, down, across * TILE, TILE)))
        padded = b.reshape(_permuted(b, by_rows, 2, 0, 1), (*slabs, down * TILE, across * TILE))
        return _in_tiles(b, b.slice(padded, self.grid, (0,) * len(self.grid)))

    def _shifted(self, shift: Shift) -> Value:
        b, distance, size = self.b, shift.distance, self.grid[shift.axis]
        source, axis = self._value(shift.source), len(self.grid) + shift.axis
        fill = None if shift.fill is None else self._value(shift.fill)
        source = b.broadcast(source, (*self.grid[:-2], *(ceil_div(n, TILE) for n in self.grid[-2:]), TILE, TILE))
        edge = _leaving(b, source, axis, distance)
        if shift.axis < -2:
            entering = edge if fill is None else _in_tiles(self.before, self.before.broadcast(fill, edge.shape))
            return _joined(b, source, entering, axis, distance)

        # The edge passes to the next run. Only rows move quickly, so p takes the place of q meanwhile.
        turns, rows, step = shift.axis == -2, len(source.shape) - 2, 1 if distance > 0 else -1
        edge = _in_tiles(b, _permuted(b, edge, 1, 0)) if turns else edge
        last = _leaving(b, edge, rows, step)
        edge = _joined(b, edge, last if fill is None else b.broadcast(fill, last.shape), rows, step)
        moved = _joined(b, source, _in_tiles(b, _permuted(b, edge, 1, 0) if turns else edge), axis, distance)
        # Padding comes in where the fill should, if the last run is not full.
        if fill is None or distance < 0 or size % TILE == 0:
            return moved
        return b.select(self._unshared(self._below(shift.axis, size - distance)), moved, fill)

    def _below(self, axis: int, limit: int) -> Value:
        if (axis, limit) not in self.masks:
            inside = (np.arange(self.grid[axis]) < limit).reshape(-1, *(1,) * (-1 - axis))
            self.masks[axis, limit] = self._blocked(self.before.constant(inside))
        return self.masks[axis, limit]


def _in_tiles(b: Builder, value: Value) -> Value:
    return b.op("custom", value, types=(value.type,), meaning=IN_TILES)


def _permuted(b: Builder, value: Value, *order: int) -> Value:
    """Transposes just the last few axes."""
    kept = len(value.shape) - len(order)
    return b.transpose(value, (*range(kept), *(kept + axis for axis in order)))


def _leaving(b: Builder, value: Value, axis: int, distance: int) -> Value:
    return b.narrow(value, axis, 0 if distance > 0 else value.shape[axis] + distance, abs(distance))


def _joined(b: Builder, value: Value, entering: Value, axis: int, distance: int) -> Value:
    kept = b.narrow(value, axis, max(distance, 0), value.shape[axis] - abs(distance))
    return b.concat([kept, entering] if distance > 0 else [entering, kept], axis)
