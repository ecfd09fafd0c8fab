"""A region as a stencil: fields on one grid, and stages that compute each cell from the cells around it.

An operand is mostly one field at one offset. Where it is not (beyond an edge, under a mask, in an assigned row), the
field's cell is *patched* with the element that the operand has there. So borders of any kind cost no arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from accelc.backends.tensix.movement.stages import (
    Unsuitable,
    graph_of,
    is_static_movement,
    moved,
    split_into_stages,
    unbroadcast,
    words,
)
from accelc.backends.tensix.movement.stencil.regions import Region
from accelc.backends.tensix.plan.expression import Node
from accelc.ir import Op, Value, ops
from accelc.ir.types import Shape

ANYTHING = -1  # in place of an element's number; those below it stand for the constants
MAX_FIELDS = 12
MAX_REACH = 8
MOST_MASKED = (0.25, 0.02)  # of the cells, by a mask along one axis and by any other, for it to count as movement


@dataclass(eq=False)
class Field:
    shape: Shape
    dtype: np.dtype
    first: int  # the number of its first element
    value: Value | None = None  # what it holds at the start, if anything
    origin: Shape = ()  # the cell of its first element
    stage: int = -1  # that computes it
    successor: "Field | None" = None  # takes its place in the next pass
    patched: np.ndarray | None = None  # for each cell of the grid and its margin, the element that belongs there

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.arange(self.first, self.first + prod(self.shape), dtype=np.int32).reshape(self.shape)

    def holds(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers >= self.first) & (numbers < self.first + prod(self.shape))


Wish = tuple[Field, tuple[Any, ...], Any]  # cells of its `patched`, and the numbers that belong there


@dataclass(eq=False)
class Tap:
    field: Field
    offset: Shape
    numbers: np.ndarray | None  # None for a field that was made to measure


@dataclass(eq=False)
class Stage:
    shape: Shape
    taps: dict[Node, Tap] = field(default_factory=dict)
    scalars: dict[Node, Value] = field(default_factory=dict)
    results: dict[Field, Node] = field(default_factory=dict)
    origin: Shape = ()


class Stencil:
    """Raises Unsuitable for a region that is none."""

    def __init__(self, region: Region) -> None:
        self.fields: list[Field] = []
        self.stages: list[Stage] = []
        self.constants: list[int] = []
        self._patches: dict[Field, tuple[np.ndarray, ...]] = {}
        self.varying, self.rank, members = set(region.inputs), len(region.results[0].shape), []
        for op in (op for op in region.ops if not self.varying.isdisjoint(op.inputs)):
            self.varying.update(op.results)
            members.append(op)
        if not all(op.kind in ops.ELEMENTWISE or self._moves(op) for op in members):
            raise Unsuitable
        if not self.rank or not any(map(self._moves, members)):
            raise Unsuitable

        self.inputs = [self._field(value.shape, value.dtype, value) for value in region.initial]
        self.carried = self.inputs if region.loop else []
        self._known = {value: x.numbers for value, x in zip(region.inputs, self.inputs, strict=True)}
        for group in split_into_stages(members, region.results, self._moves):
            stage, leaves = Stage(group.ops[0].result.shape), {}
            for value in (value for value in group.inputs if value.splat is None):
                leaves[value] = self._leaf(stage, value)
            for value, node in zip(group.outputs, graph_of(group, leaves), strict=True):
                self._known[value] = self._result(stage, node).numbers
            self.stages.append(stage)
        nexts = [self._succeed(*pair) for pair in zip(self.carried, region.results, strict=False)]
        finals = [] if region.loop else list(map(self._final, region.results))
        self.stored = self.carried or [tap.field for tap in finals]
        self._line_up()
        self._patch(nexts, finals)
        del self._known

    def offsets(self, of: Field | None = None) -> np.ndarray:
        """At which the stages read a field, or any. The first is zero."""
        taps = [tap for stage in self.stages for tap in stage.taps.values()]
        read = [tap.offset for tap in taps if of is None or of in (tap.field, tap.field.successor)]
        return np.array(list(dict.fromkeys([(0,) * self.rank, *read])))

    def window(self, origin: Sequence[int], shape: Shape) -> tuple[slice, ...]:
        """The part of a `patched` that these cells take."""
        return tuple(slice(low + at, low + at + n) for low, at, n in zip(self.below, origin, shape, strict=True))

    def patches(self, x: Field) -> tuple[np.ndarray, ...]:
        """The coordinates in `patched` of the cells that want other than what the field has there."""
        assert x.patched is not None
        if x not in self._patches:
            differs, own = x.patched != ANYTHING, self.window(x.origin, x.shape)
            differs[own] &= x.patched[own] != x.numbers
            self._patches[x] = np.unravel_index(np.flatnonzero(differs), differs.shape)
        return self._patches[x]

    # Tracing

    def _moves(self, op: Op) -> bool:
        if op.kind != "select" or (mask := unbroadcast(op.operands[0])).kind != "constant":
            return is_static_movement(op)
        share = mask.attrs["value"].mean()
        return bool(min(share, 1 - share) <= MOST_MASKED[mask.size > max(mask.shape, default=1)])

    def _field(self, shape: Shape, dtype: np.dtype, value: Value | None = None) -> Field:
        if len(shape) != self.rank or len(self.fields) == MAX_FIELDS or not prod(shape):
            raise Unsuitable
        first = sum(prod(x.shape) for x in self.fields)
        self.fields.append(Field(shape, dtype, first, value, (0,) * self.rank))
        return self.fields[-1]

    def _numbers(self, value: Value) -> np.ndarray:
        if value in self._known:
            return self._known[value]
        if value.splat is not None:
            if (word := int(words(np.array(value.splat)))) not in self.constants:
                self.constants.append(word)
            numbers = np.broadcast_to(np.int32(ANYTHING - 1 - self.constants.index(word)), value.shape)
        elif value.op is None or value not in self.varying:
            numbers = self._field((1,) * (self.rank - len(value.shape)) + value.shape, value.dtype, value).numbers
            numbers = numbers.reshape(value.shape)
        elif value.kind == "select":
            mask = np.broadcast_to(unbroadcast(value.operands[0]).attrs["value"], value.shape)
            numbers = np.where(mask, *map(self._numbers, value.operands[1:]))
        else:
            numbers = moved(value.op, self._numbers, value.shape)
        return self._known.setdefault(value, numbers)

    def _mostly(self, numbers: np.ndarray) -> Tap | None:
        """The field that most of some samples come from, and its index less theirs."""
        found = []
        for share in (0.5, 0.37, 0.61):
            at = tuple(int(size * share) for size in numbers.shape)
            for x in (x for x in self.fields if x.holds(numbers[at])):
                index = np.unravel_index(numbers[at] - x.first, x.shape)
                found.append((x, tuple(np.subtract(index, at).tolist())))
        return Tap(*max(found, key=found.count), numbers) if found else None

    def _leaf(self, stage: Stage, value: Value) -> Node:
        leaf = Node("slot", value.dtype)
        if len(stage.shape) != self.rank:
            raise Unsuitable
        if value in self.varying:
            tap = self._mostly(np.broadcast_to(self._numbers(value), stage.shape))
            if tap is None or (tap.field.stage < 0 and tap.field not in self.inputs):
                raise Unsuitable
            stage.taps[leaf] = tap
        elif unbroadcast(value).size == 1:
            stage.scalars[leaf] = unbroadcast(value)
        else:
            stage.taps[leaf] = Tap(self._field(stage.shape, value.dtype, value), (0,) * self.rank, None)
        return leaf

    def _result(self, stage: Stage, node: Node) -> Field:
        made = self._field(stage.shape, node.dtype)
        made.stage, stage.results[made] = [*self.stages, stage].index(stage), node
        return made

    def _succeed(self, carried: Field, value: Value) -> np.ndarray:
        """Finds the carried field's successor, which is a copy if no stage computes one in the right cells."""
        numbers = self._numbers(value)
        tap = self._mostly(numbers)
        if tap and tap.field.stage >= 0 and all(x.successor is not tap.field for x in self.carried):
            stage, origin = self.stages[tap.field.stage], tuple(-distance for distance in tap.offset)
            if stage.origin in ((), origin) and min(origin) >= 0:
                stage.origin, carried.successor = origin, tap.field
                return numbers
        joins = self.stages and (self.stages[-1].shape, self.stages[-1].origin) == (carried.shape, carried.origin)
        if not joins or self.stages[-1].results.keys() & {x for x in self.fields if x.holds(numbers).any()}:
            self.stages.append(Stage(carried.shape, origin=carried.origin))
        if value not in self.varying:
            raise Unsuitable
        carried.successor = self._result(self.stages[-1], self._leaf(self.stages[-1], value))
        return carried.successor.numbers

    def _final(self, value: Value) -> Tap:
        tap = self._mostly(self._numbers(value))
        if tap is None or tap.field.stage < 0 or any(tap.offset) or tap.field.shape != value.shape:
            raise Unsuitable
        return tap

    def _line_up(self) -> None:
        """Gives each stage its place on the grid, and turns offsets between indices into offsets between cells."""
        for stage in self.stages:
            taps = [tap for tap in stage.taps.values() if tap.numbers is not None]
            cells = np.array([np.add(tap.offset, tap.field.origin) for tap in taps])
            stage.origin = stage.origin or tuple(np.maximum(0, (cells.min(0) + cells.max(0)) // 2).tolist())
            for tap, cell in zip(taps, cells, strict=True):
                tap.offset = tuple((cell - stage.origin).tolist())
            for x in (*stage.results, *(tap.field for tap in stage.taps.values() if tap not in taps)):
                x.origin = stage.origin
        self.grid: Shape = tuple(np.max([np.add(x.origin, x.shape) for x in self.fields], 0).tolist())
        self.below: Shape = tuple((-self.offsets().min(0)).tolist())
        self.above: Shape = tuple(self.offsets().max(0).tolist())
        if not 0 < max(*self.below, *self.above) <= MAX_REACH:
            raise Unsuitable

    # Patches

    def _patch(self, nexts: Sequence[np.ndarray], finals: Sequence[Tap]) -> None:
        """A carried field's patches are those before the first pass. Later ones are its successor's."""
        extent = tuple(map(sum, zip(self.below, self.grid, self.above, strict=True)))
        for x in self.fields:
            x.patched = np.full(extent, ANYTHING, np.int32)
        wishes: list[Wish] = [
            (tap.field, self.window(np.add(stage.origin, tap.offset).tolist(), stage.shape), tap.numbers)
            for stage in self.stages
            for tap in stage.taps.values()
            if tap.numbers is not None
        ]
        wishes += [(tap.field, self.window(tap.field.origin, tap.field.shape), tap.numbers) for tap in finals]
        self._grant(wishes)
        for x, numbers in zip(self.carried, nexts, strict=True):
            assert x.successor and x.patched is not None
            cells = self.patches(x)
            sources = x.patched[cells]
            for old, new, held in [(*pair, pair[0].holds(sources)) for pair in zip(self.carried, nexts, strict=True)]:
                sources[held] = new[np.unravel_index(sources[held] - old.first, old.shape)]
            wishes += [(x.successor, self.window(x.origin, x.shape), numbers), (x.successor, cells, sources)]
        self._grant([wish for wish in wishes if any(wish[0] is x.successor for x in self.carried)])
        for x in self.fields:
            self._check_sources(x)

    def _grant(self, wishes: Sequence[Wish]) -> None:
        for x, cells, numbers in wishes:
            assert x.patched is not None
            x.patched[cells] = numbers
        if not all(x.patched is not None and np.array_equal(x.patched[cells], numbers) for x, cells, numbers in wishes):
            raise Unsuitable

    def _check_sources(self, x: Field) -> None:
        """An element that a patch copies must have been computed by then, and must not have been patched over."""
        assert x.patched is not None
        sources = x.patched[self.patches(x)]
        for source in self.fields:
            assert source.patched is not None
            numbers = sources[source.holds(sources)]
            there = source.patched[self.window(source.origin, source.shape)]
            found = there[np.unravel_index(numbers - source.first, source.shape)]
            if (numbers.size and source.stage > x.stage) or ((found != numbers) & (found != ANYTHING)).any():
                raise Unsuitable
