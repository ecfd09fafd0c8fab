"""Movement ops as ways of reading: for any position in a value, where its element comes from.

No view, concatenation or gather is ever a step of its own. Each becomes part of an `Access`, which the reader of
the consuming phase carries out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

from accelc.backends.tensix.plan.index import Index, Lookup, flatten, guarded, unflatten, variable
from accelc.backends.tensix.plan.layout import Shape, Tensor
from accelc.ir import Op, Value, ops

Position = tuple[Index, ...]

_LABELS = count()  # atoms are compared by their text and outlive a compilation in caches, so no label is used twice


@dataclass(frozen=True)
class Read:
    tensor: Tensor
    element: Index  # its row-major number


@dataclass(frozen=True)
class Fill:
    value: Any


@dataclass(frozen=True)
class Count:
    """The index itself, as an int32."""

    index: Index


@dataclass(frozen=True)
class Within:
    """low <= index < high."""

    index: Index
    low: int
    high: int


@dataclass(frozen=True)
class Choice:
    """The first piece whose conditions all hold. The last has none."""

    pieces: tuple[tuple[tuple[Within, ...], "Access"], ...]


Access = Read | Fill | Count | Choice


def choice(pieces: Sequence[tuple[Sequence[Within], Access]]) -> Access:
    """A `Choice`, less the conditions that bounds decide."""
    kept = []
    for conditions, access in pieces:
        if any(test.index.high < test.low or test.index.low >= test.high for test in conditions):
            continue
        open_ = tuple(test for test in conditions if test.index.low < test.low or test.index.high >= test.high)
        kept.append((open_, access))
        if not open_:
            break
    return kept[0][1] if len(kept) == 1 else Choice(tuple(kept))


def rebuild(access: Access, index: Callable[[Index], Index]) -> Access:
    """The access with each index replaced."""
    match access:
        case Read(tensor, element):
            return Read(tensor, index(element))
        case Count(value):
            return Count(index(value).unguarded)
        case Choice(pieces):
            tests = [
                [Within(index(test.index).unguarded, test.low, test.high) for test in tests] for tests, _ in pieces
            ]
            return choice([(new, rebuild(piece, index)) for new, (_, piece) in zip(tests, pieces, strict=True)])
    return access


def with_reads(access: Access, rule: Callable[[Read], Read]) -> Access:
    if isinstance(access, Choice):
        return Choice(tuple((tests, with_reads(piece, rule)) for tests, piece in access.pieces))
    return rule(access) if isinstance(access, Read) else access


def leaves(access: Access) -> Iterator[Read | Fill | Count]:
    if isinstance(access, Choice):
        for _, piece in access.pieces:
            yield from leaves(piece)
    else:
        yield access


def reads(access: Access) -> list[Read]:
    return [leaf for leaf in leaves(access) if isinstance(leaf, Read)]


def indices(access: Access) -> Iterator[Index]:
    match access:
        case Read(_, index) | Count(index):
            yield index
        case Choice(pieces):
            for tests, piece in pieces:
                yield from (test.index for test in tests)
                yield from indices(piece)


def variables(access: Access) -> frozenset[str]:
    return frozenset().union(*(index.variables for index in indices(access)))


def lookups(access: Access) -> list[Lookup]:
    """The run-time indices that the access reads from memory, inner ones first."""
    return list(dict.fromkeys(atom for index in indices(access) for atom in index.atoms() if isinstance(atom, Lookup)))


def axis_name(axis: int) -> str:
    return f"axis{axis}"


def every_position(shape: Shape) -> Position:
    return tuple(variable(axis_name(axis), size) for axis, size in enumerate(shape))


def broadcast_position(position: Position, shape: Shape) -> Position:
    """The position in an array of `shape` that NumPy's broadcasting reads."""
    padded = (Index(),) * len(shape) + position
    trailing = padded[len(padded) - len(shape) :]
    return tuple(Index() if size == 1 else index for index, size in zip(trailing, shape, strict=True))


Offset = Callable[[Value, int], Index]
"""The index that a 0-d int32 holds, given the most that it can be."""


def window_starts(op: Op, part: Shape, offset: Offset) -> list[Index]:
    """Where a slice or an update begins."""
    starts = [Index.of(start) for start in op.attrs["starts"]]
    for axis, value in zip(op.attrs["axes"], op.operands[len(op.operands) - len(op.attrs["axes"]) :], strict=True):
        furthest = op.attrs["starts"][axis] + max(0, (part[axis] - 1) * op.attrs["steps"][axis])
        starts[axis] += offset(value, op.operands[0].shape[axis] - 1 - furthest)
    return starts


def behind_view(op: Op, position: Position, offset: Offset) -> Position:
    """The position in a view's operand of one in its result."""
    shape = op.operands[0].shape
    if op.kind == "broadcast":
        return broadcast_position(position, shape)
    if op.kind == "reshape":
        return unflatten(flatten(position, op.result.shape), shape)
    if op.kind == "transpose":
        return tuple(position[op.attrs["axes"].index(axis)] for axis in range(len(shape)))
    starts = window_starts(op, op.result.shape, offset)
    return tuple(start + index * step for start, index, step in zip(starts, position, op.attrs["steps"], strict=True))


class Memory(Protocol):
    stored: dict[Value, Tensor]
    loop_indices: dict[Value, Index]

    def tensor(self, value: Value) -> Tensor:
        """The value in memory, put there now if need be."""
        ...


class Resolver:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.labels: dict[Tensor, str] = {}

    def access(self, value: Value, position: Position) -> Access:
        op = value.op
        if value.splat is not None:
            return Fill(value.splat)
        if (index := self.affine(value)) is not None:
            return Count(index)
        if op and value not in self.memory.stored:
            if op.kind in ops.VIEWS:
                return self.access(op.operands[0], behind_view(op, position, self.offset))
            if op.kind == "iota":
                return Count(position[0])
            if op.kind in ("take", "take_along"):
                return self._take(op, position)
            if op.kind == "concat":
                return self._concat(op, position)
            if op.kind == "update":
                return self.updated(op, self.access(op.operands[0], position), position)
        return Read(self.memory.tensor(value), flatten(position, value.shape))

    def updated(self, op: Op, base: Access, position: Position) -> Access:
        part = op.operands[1]
        starts, conditions, inside = window_starts(op, part.shape, self.offset), [], []
        for index, start, step, size in zip(position, starts, op.attrs["steps"], part.shape, strict=True):
            stride = abs(step) if size > 1 else 1
            distance = index - start if step > 0 else start - index
            conditions += [Within(distance, 0, (size - 1) * stride + 1), Within(distance % stride, 0, 1)]
            inside.append(guarded(distance // stride, size) if size > 1 else Index())
        return choice([(conditions, self.access(part, tuple(inside))), ((), base)])

    def _concat(self, op: Op, position: Position) -> Access:
        axis, start, pieces = op.attrs["axis"], 0, []
        for part in op.operands:
            index, size = position[axis], part.shape[axis]
            inside = (*position[:axis], guarded(index - start, size) if size > 1 else Index(), *position[axis + 1 :])
            start += size
            last = start == op.result.shape[axis]
            if index.high >= start - size and index.low < start:
                pieces.append(([] if last else [Within(index, min(index.low, 0), start)], self.access(part, inside)))
        # No piece is left only where an enclosing choice has ruled this position out.
        return choice([*pieces[:-1], ((), pieces[-1][1])]) if pieces else Fill(0)

    def _take(self, op: Op, position: Position) -> Access:
        (table, chosen), axis = op.operands, op.attrs["axis"]
        end = axis + (len(chosen.shape) if op.kind == "take" else 1)
        index = self.index(chosen, position[axis:end] if op.kind == "take" else position, table.shape[axis] - 1)
        return self.access(table, (*position[:axis], index, *position[end:]))

    def offset(self, value: Value, high: int) -> Index:
        return self.index(value, (), high)

    def index(self, value: Value, position: Position, high: int) -> Index:
        """An element of an int32 value, which lies in 0..high, as an index."""
        access = self.access(value, position)
        if isinstance(access, Fill):
            return Index.of(int(access.value))
        if isinstance(access, Count):
            return access.index
        if isinstance(access, Choice):
            access = Read(self.memory.tensor(value), flatten(position, value.shape))
        label = self.labels.setdefault(access.tensor, f"array{next(_LABELS):012}")
        return Index.of(Lookup(access.tensor, f"{label}_{high}", access.element, high))

    def affine(self, value: Value, depth: int = 8) -> Index | None:
        """A 0-d int32 that the reader can work out from loop indices alone."""
        if value in self.memory.loop_indices:
            return self.memory.loop_indices[value]
        if value.shape or value.dtype.name != "int32" or not depth:
            return None
        if value.splat is not None:
            return Index.of(int(value.splat))
        if value.kind not in ("add", "sub", "mul", "shl", "shr", "and"):
            return None
        a, b = (self.affine(operand, depth - 1) for operand in value.operands)
        result = None if a is None or b is None else _combine(value.kind, a, b)
        return result if result is not None and -(1 << 30) < result.low and result.high < 1 << 30 else None


def _combine(kind: str, a: Index, b: Index) -> Index | None:
    if kind in ("add", "sub"):
        return a + b if kind == "add" else a - b
    if b.terms:
        return None
    if kind == "mul":
        return a * b.constant
    if kind == "and":
        return a % (b.constant + 1) if b.constant > 0 and (b.constant + 1).bit_count() == 1 else None
    if not 0 <= b.constant < 31:
        return None
    return a * (1 << b.constant) if kind == "shl" else a // (1 << b.constant)
