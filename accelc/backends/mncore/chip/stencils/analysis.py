"""Reads a loop as a stencil: stages in which each element is a function of its neighbours in a few *fields*.

Every array of the loop lies in one common frame, at some origin. Slices only change the origin, and values are
computed at the origin where they will be wanted, so the only shifts are those that the stencil needs. A field is an
array that is kept in memory: one that is carried, comes from outside the loop, or is read away from its origin.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from accelc.backends.interface import Check
from accelc.backends.mncore.chip.bodies import BodyBuilder, Node
from accelc.ir import Block, Op, Value, ops
from accelc.ir.types import BOOL, Shape

Origin = tuple[int, ...]

SMALLEST_GRID = 1024
MOST_OPS = 600


class Window(NamedTuple):
    """Where an array lies in the frame."""

    origin: Origin
    shape: Shape


class Fixed(NamedTuple):
    """An array from outside the loop, broadcast to `shape` and laid in a window."""

    value: Value
    shape: Shape
    window: Window


Field = Value | Fixed


class Tap(NamedTuple):
    field: Field
    offset: Origin


class Cover(NamedTuple):
    """False in `window`, which lets a result be written under its mask. It matters only `within` another, if given."""

    window: Window
    within: Window | None


@dataclass
class Stage:
    """Its "leaf" nodes hold a Tap, a Cover or a scalar Value."""

    nodes: list[Node]
    outputs: dict[Value, tuple[int, Window]] = field(default_factory=dict)
    failures: list[tuple[int, Check]] = field(default_factory=list)

    @property
    def taps(self) -> list[Tap]:
        return [node.detail for node in self.nodes if isinstance(node.detail, Tap)]


def stencil_of(loop: Op) -> "Stencil | None":
    (body,) = loop.regions
    if len(body.ops) > MOST_OPS or not (shapes := _lifted_shapes(body)):
        return None
    grid = tuple(map(max, zip(*shapes.values(), strict=True)))
    # Each iteration rewrites whole arrays, which does not pay where only a part changes.
    computed = [op.result.size for op in body.ops if op.kind in ops.ELEMENTWISE and op.result in shapes]
    is_shifted = any(op.kind in ("slice", "update", "concat") and op.result in shapes for op in body.ops)
    is_worthwhile = is_shifted and 2 * max(computed, default=0) > math.prod(grid) >= SMALLEST_GRID
    return Stencil(loop, shapes, grid) if is_worthwhile else None


def _lifted_shapes(body: Block) -> dict[Value, Shape] | None:
    """The arrays of a loop that is a stencil, each with the axes of size 1 that indexing took from it."""
    shapes = {value: value.shape for value in body.parameters if value.shape}
    if len(ranks := {len(shape) for shape in shapes.values()}) != 1:
        return None
    (rank,) = ranks
    for op in body.ops:
        known = [value for value in op.inputs if value in shapes]
        if op.kind == "check" or not (known or any(value.size > 1 for value in op.results)):
            continue
        if op.regions:
            return None
        lifted = shapes[known[0]] if known else op.result.shape
        if op.kind in ops.ELEMENTWISE or op.kind == "broadcast":
            is_fit = all(value.shape == op.result.shape and shapes[value] == lifted for value in known)
        elif op.kind == "reshape":
            is_fit = bool(known) and _long_sizes(lifted) == _long_sizes(op.result.shape)
        else:
            is_plain = op.kind in ("slice", "update") and not op.attrs["axes"] and set(op.attrs["steps"]) == {1}
            is_fit = (is_plain or op.kind == "concat") and all(shapes[value] == value.shape for value in known)
            lifted = op.result.shape
        if not is_fit or len(lifted) != rank:
            return None
        shapes[op.result] = lifted
    carried = zip(body.parameters[1:], body.results, strict=True)
    return shapes if all(shapes.get(new, new.shape) == old.shape for old, new in carried) else None


def _long_sizes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


class Stencil:
    def __init__(self, loop: Op, shapes: dict[Value, Shape], grid: Shape) -> None:
        (body,) = loop.regions
        self.grid, self.count, self.location, self.shapes = grid, loop.attrs["count"], loop.location, shapes
        self.zero: Origin = (0,) * len(grid)
        self.carried = {old: new for old, new in zip(body.parameters[1:], body.results, strict=True) if old.shape}
        self.ops = [op for op in body.ops if any(value in shapes for value in (*op.operands, *op.results))]
        self.homes = self._find_homes()
        self.stages = self._stages()
        leaves = (node.detail for stage in self.stages for node in stage.nodes)
        self.scalars = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Value)))
        taps = (tap.field for stage in self.stages for tap in stage.taps)
        self.fixed = list(dict.fromkeys(each for each in taps if isinstance(each, Fixed)))
        # The rest of the loop: from the index and the carried scalars, to their next values and the stages' scalars.
        own = set(self.ops)
        self.prelude = Block(
            [value for value in body.parameters if not value.shape],
            [op for op in body.ops if op not in own],
            [*(value for value in body.results if not value.shape), *self.scalars],
        )

    def reads(self, op: Op, origin: Origin) -> list[tuple[Value, Origin]]:
        """The operands of an op at some origin, each with its own."""
        if op.kind == "slice":
            origins = [_sum(origin, [-start for start in op.attrs["starts"]])]
        elif op.kind == "update":
            origins = [origin, _sum(origin, op.attrs["starts"])]
        elif op.kind == "concat":
            axis = op.attrs["axis"]
            starts = accumulate((part.shape[axis] for part in op.operands[:-1]), initial=0)
            origins = [_sum(origin, ops.with_size(self.zero, axis, start)) for start in starts]
        else:
            origins = [origin] * len(op.operands)
        return list(zip(op.operands, origins, strict=True))

    def through_views(self, value: Value, origin: Origin) -> tuple[Value, Origin]:
        while value in self.shapes and value.op and value.kind in ("slice", "reshape"):
            ((value, origin),) = self.reads(value.op, origin)
        return value, origin

    def _find_homes(self) -> dict[Value | Op, Origin]:
        """The origin at which each value is made: where its last reader wants it, as far as the frame allows."""
        homes: dict[Value | Op, Origin] = dict.fromkeys((*self.carried, *self.carried.values()), self.zero)
        for op in reversed(self.ops):
            if op.results and op.result in homes:
                if op.kind not in ("slice", "reshape"):
                    homes[op.result] = self._clamped(homes[op.result], op.result)
                for operand, origin in self.reads(op, homes[op.result]):
                    homes.setdefault(operand, origin)
        # What only checks need is made where its operands are.
        for op in self.ops:
            value = op.result if op.results else op.operands[0]
            if not op.results or value not in homes:
                known = (homes[each] for each in op.operands if self.shapes.get(each) == self.shapes[value])
                homes[value if op.results else op] = self._clamped(next(known, self.zero), value)
        return homes

    def _clamped(self, origin: Origin, value: Value) -> Origin:
        rows = zip(origin, self.grid, self.shapes[value], strict=True)
        return tuple(min(max(at, 0), extent - size) for at, extent, size in rows)

    def _stages(self) -> list[Stage]:
        """A field's stage follows those of the fields that it reads shifted."""
        made = dict.fromkeys(new for new in self.carried.values() if new not in self.carried)
        levels: dict[Value | Op, int] = {}
        for key in [*(op.result if op.results else op for op in self.ops), *made]:
            levels[key] = 0
            for value, origin in self.operands(key):
                if value in levels:
                    is_shifted = origin != self.homes[value]
                    levels[key] = max(levels[key], levels[value] + is_shifted)
                    if is_shifted and not self.is_view(key):
                        made[value] = None
        for new in self.carried.values():
            value, origin = self.through_views(new, self.zero)
            if value in levels and origin != self.homes[value]:
                made[value] = None
        wanted: list[Value | Op] = [*made, *(op for op in self.ops if not op.results)]
        return [
            _StageBuilder(self, {value for value in made if levels[value] < level}).stage(
                [key for key in wanted if levels[key] == level]
            )
            for level in sorted({levels[key] for key in wanted})
        ]

    def is_view(self, key: Value | Op) -> bool:
        return key.kind in ("slice", "reshape") or (isinstance(key, Value) and key not in self.shapes)

    def operands(self, key: Value | Op) -> list[tuple[Value, Origin]]:
        """What a value or a check reads, past any views."""
        op = key.op if isinstance(key, Value) else key
        if op is None or self.is_view(key):
            return [self.through_views(key, self.homes[key])] if isinstance(key, Value) else []
        return [self.through_views(*read) for read in self.reads(op, self.homes[key])]


class _StageBuilder:
    def __init__(self, stencil: Stencil, earlier: set[Value]) -> None:
        self.stencil, self.b = stencil, BodyBuilder()
        self.kept = earlier | set(stencil.carried)
        self.nodes: dict[Value | Tap | Cover, int] = {}

    def stage(self, wanted: Sequence[Value | Op]) -> Stage:
        stencil, b = self.stencil, self.b
        for op in self._needed(wanted):
            b.location = op.location
            self.nodes[op.result] = self._node(op)
        stage = Stage(b.nodes)
        for key in wanted:
            value = key if isinstance(key, Value) else key.operands[0]
            window = Window(stencil.homes[key], stencil.shapes.get(value, value.shape))
            node = self._at(value, value.shape, window)
            if isinstance(key, Value):
                stage.outputs[key] = (node, window)
            else:
                failed = b.add("select", self._leaf(Cover(window, None)), b.constant(False, BOOL), node)
                stage.failures.append((failed, Check(key.attrs["message"], key.location)))
        return stage

    def _needed(self, wanted: Iterable[Value | Op]) -> list[Op]:
        stencil, needed, found = self.stencil, set(wanted), []
        for op in reversed(stencil.ops):
            key = op.result if op.results else op
            if key in needed and key not in self.kept:
                needed.update(value for value, _ in stencil.operands(key))
                found += [op] if op.results and not stencil.is_view(key) else []
        return found[::-1]

    def _node(self, op: Op) -> int:
        shapes, b = self.stencil.shapes, self.b
        whole = Window(self.stencil.homes[op.result], shapes[op.result])
        if op.kind not in ("update", "concat"):
            operands = [self._at(value, op.result.shape, whole) for value in op.operands]
            return operands[0] if op.kind == "broadcast" else b.add(op.kind, *operands, dtype=op.result.dtype)
        layers = [(value, Window(origin, value.shape)) for value, origin in self.stencil.reads(op, whole.origin)]
        node, *others = (self._at(value, value.shape, window) for value, window in layers)
        for other, (_, window) in zip(others, layers[1:], strict=True):
            node = b.add("select", self._leaf(Cover(window, whole)), node, other)
        return node

    def _at(self, value: Value, shape: Shape, window: Window) -> int:
        """The node of a value that is broadcast to `shape` and lies in a window."""
        stencil = self.stencil
        source, origin = stencil.through_views(value, window.origin)
        if source in stencil.shapes:
            offset = _sum(stencil.homes[source], [-at for at in origin])
            return self._leaf(Tap(source, offset)) if source in self.kept else self.nodes[source]
        if source.splat is not None:
            return self.b.constant(source.splat, source.dtype)
        if source.size == 1:
            return self._leaf(source)
        return self._leaf(Tap(Fixed(value, shape, window), stencil.zero))

    def _leaf(self, leaf: Value | Tap | Cover) -> int:
        if leaf not in self.nodes:
            dtype = BOOL if isinstance(leaf, Cover) else value_of(leaf.field if isinstance(leaf, Tap) else leaf).dtype
            self.nodes[leaf] = self.b.add("leaf", dtype=dtype, detail=leaf)
        return self.nodes[leaf]


def value_of(field: Field) -> Value:
    return field.value if isinstance(field, Fixed) else field


def _sum(a: Sequence[int], b: Sequence[int]) -> Origin:
    return tuple(x + y for x, y in zip(a, b, strict=True))
