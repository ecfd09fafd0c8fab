"""Regroups a trace so that the host computes many rows at once.

A launch's results depend only on what DST and the registers held before it. So values that come from the same
expression over the same slots form a batch, whatever loops the source had, and all stores come last.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelc.backends.tensix.emulator.compute.sfpi.instructions import FLOAT_ARITHMETIC, REGISTERS, ROWS, SIGN
from accelc.backends.tensix.emulator.compute.sfpi.tracing import Node, Trace
from accelc.backends.tensix.emulator.compute.state import RECORD_OFFSET, REGISTER_OFFSET, ROW_BYTES, Space

CONVERSIONS = ("stored_float32", "stored_bfloat16")  # what a scatter can do on the way, numbered from 1


@dataclass(eq=False, slots=True)
class Buffer:
    space: Space
    offset: int = 0
    rows: int = 0


class Place(NamedTuple):
    buffer: Buffer
    row: int = 0
    repeats: bool = False  # one row serves the whole batch


class Step(NamedTuple):
    routine: str
    inputs: Sequence[Place]
    out: Place
    rows: int
    conversion: int = 0


@dataclass(eq=False, slots=True)
class _Batch:
    op: str
    detail: int
    is_uniform: bool  # one value, the same in every lane
    members: list["_Value"] = field(default_factory=list)
    buffer: Buffer = field(default_factory=lambda: Buffer(Space.SCRATCH))


@dataclass(eq=False, slots=True)
class _Value:
    batch: _Batch
    arguments: list["_Value"]
    anchor: int  # the DST row that it first comes from
    position: int  # in its batch's buffer


class Batching:
    """`steps` do what the trace does, given `tables` and `scratch_bytes` of room."""

    def __init__(self, trace: Trace) -> None:
        self.steps: list[Step] = []
        self.tables: list[int] = []
        self._dst = Buffer(Space.DST)
        self._batches: dict[tuple[object, ...], _Batch] = {}
        self._known: dict[tuple[object, ...], _Value] = {}
        self._gathered: dict[tuple[object, ...], Place] = {}

        stores = {row: _without_conversion(node) for row, node in sorted(trace.stored.items())}
        values = self._group(trace, [node for node, _ in stores.values()] + list(trace.written.values()))
        scatters: dict[tuple[_Batch, int], dict[int, _Value]] = {}
        for row, (node, conversion) in stores.items():
            scatters.setdefault((values[node].batch, conversion), {})[row] = values[node]
        columns = {
            batch: list(zip(*(each.arguments for each in batch.members), strict=True))
            for batch in self._batches.values()
        }
        written = {register: values[node] for register, node in trace.written.items()}

        # Rows 2k and 2k + 1 share 64 words of DST. While they stay together, no lane needs to be put in its place.
        operands = [column for each in columns.values() for column in each]
        operands += [tuple(rows.values()) for rows in scatters.values()] + [(value,) for value in written.values()]
        self._in_pairs = (
            not any(node.form.mixes_lanes for node in values)
            and all(_are_pairs(list(rows)) for rows in scatters.values())
            and all(_are_pairs([each.position for each in some]) for some in operands if not some[0].batch.is_uniform)
        )
        for batch, arguments in columns.items():
            self._compute(batch, arguments)
        self._finish(scatters, written)
        self.scratch_bytes = _allocate(self.steps)

    def _group(self, trace: Trace, results: list[Node]) -> dict[Node, _Value]:
        needed = set(results)
        for node in reversed(trace.nodes):
            if node in needed:
                needed.update(node.arguments)
        values: dict[Node, _Value] = {}
        for node in trace.nodes:
            if node not in needed:
                continue
            op, detail, arguments = node.op, node.detail, [values[argument] for argument in node.arguments]
            if op == "copy":
                values[node] = arguments[0]
                continue
            if op in ("word", "field"):
                op, detail = trace.scalars[node] if detail < 0 else ("word", detail)
            elif op in FLOAT_ARITHMETIC:
                if detail:
                    arguments = [self._negated(each) if detail >> i & 1 else each for i, each in enumerate(arguments)]
                if op == "multiply_add" and arguments[2].batch.op == "word" and not arguments[2].batch.detail:
                    op, arguments = "multiply", arguments[:2]
                detail = 0
            values[node] = self._value(op, detail, arguments)
        for batch in self._batches.values():
            if batch.op != "load":
                batch.members.sort(key=lambda value: value.anchor)
                for position, value in enumerate(batch.members):
                    value.position = position
        return values

    def _negated(self, value: _Value) -> _Value:
        if value.batch.op == "word":
            return self._value("word", value.batch.detail ^ SIGN, [])
        return self._value("negate", 0, [value])

    def _value(self, op: str, detail: int, arguments: list[_Value]) -> _Value:
        key = (op, detail, *arguments)
        if key in self._known:
            return self._known[key]
        shape = (op, detail // ROWS if op == "load" else detail, *[argument.batch for argument in arguments])
        batch = self._batches.get(shape)
        if batch is None:
            varies = op in ("load", "lane_numbers") or (op == "read" and detail < REGISTERS)
            is_uniform = not varies and all(argument.batch.is_uniform for argument in arguments)
            batch = self._batches[shape] = _Batch(op, detail, is_uniform)
        anchor = detail if op == "load" else -1
        for argument in arguments:
            if anchor < 0:
                anchor = argument.anchor
        value = self._known[key] = _Value(batch, arguments, anchor, anchor)
        batch.members.append(value)
        return value

    def _table(self, words: Sequence[int]) -> Buffer:
        buffer = Buffer(Space.TABLES, 4 * len(self.tables))
        self.tables += [*words, *[0] * (-len(words) % 8)]
        return buffer

    def _compute(self, batch: _Batch, arguments: list[tuple[_Value, ...]]) -> None:
        if batch.op == "load":
            batch.buffer = self._dst
        elif batch.op == "word":
            batch.buffer = self._table([batch.detail] * ROWS)
        elif batch.op == "read":
            batch.buffer = Buffer(Space.CORE, REGISTER_OFFSET + batch.detail * ROW_BYTES)
        else:
            inputs = [self._place(column) for column in arguments]
            if batch.op == "repeat":
                inputs = [Place(Buffer(Space.CORE, RECORD_OFFSET + 4 * batch.detail))]
            batch.buffer.rows = len(batch.members)
            self.steps.append(Step(batch.op, inputs, Place(batch.buffer), len(batch.members)))

    def _place(self, values: Sequence[_Value], copied: bool = False) -> Place:
        """Where some values of one batch stand in order. If `copied`, no store can change them."""
        buffer, positions = values[0].batch.buffer, [value.position for value in values]
        is_interleaved = buffer is self._dst and not self._in_pairs
        repeats = positions.count(positions[0]) == len(positions)
        if repeats:
            del positions[1:]
        is_safe = not copied or buffer.space in (Space.SCRATCH, Space.TABLES)
        if is_safe and not is_interleaved and positions == list(range(positions[0], positions[0] + len(positions))):
            return Place(buffer, positions[0], repeats)
        key = (buffer, *positions)
        if key not in self._gathered:
            self._gathered[key] = out = Place(Buffer(Space.SCRATCH, rows=len(positions)), 0, repeats)
            inputs = [Place(buffer), Place(self._table(positions))]
            self.steps.append(Step("gather_interleaved" if is_interleaved else "gather", inputs, out, len(positions)))
        return self._gathered[key]

    def _stores_directly(self, kind: tuple[_Batch, int], rows: dict[int, _Value]) -> bool:
        """Makes the last step write DST itself, if it yields the rows as they are to be and reads none of them."""
        (batch, conversion), first = kind, min(rows)
        if not (self._in_pairs and self.steps and self.steps[-1].out.buffer is batch.buffer):
            return False
        step = self.steps[-1]
        is_final = conversion == 0 or (conversion == 1 and batch.op in FLOAT_ARITHMETIC)
        overlaps = any(place.buffer is self._dst and abs(place.row - first) < step.rows for place in step.inputs)
        if overlaps or not is_final or list(rows.items()) != list(enumerate(batch.members, first)):
            return False
        self.steps[-1] = step._replace(out=Place(self._dst, first))
        return True

    def _finish(self, scatters: dict[tuple[_Batch, int], dict[int, _Value]], written: dict[int, _Value]) -> None:
        if len(scatters) == 1 and not written and self._stores_directly(*next(iter(scatters.items()))):
            return
        last = []
        for (_, conversion), rows in scatters.items():
            inputs = [self._place(list(rows.values()), copied=True), Place(self._table(list(rows)))]
            routine = "scatter" if self._in_pairs else "scatter_interleaved"
            last.append(Step(routine, inputs, Place(self._dst), len(rows), conversion))
        for register, value in written.items():
            inputs = [self._place([value], copied=True), Place(self._table([register]))]
            last.append(Step("scatter", inputs, Place(Buffer(Space.CORE, REGISTER_OFFSET)), 1))
        self.steps += last


def _without_conversion(node: Node) -> tuple[Node, int]:
    return (node.arguments[0], 1 + CONVERSIONS.index(node.op)) if node.op in CONVERSIONS else (node, 0)


def _are_pairs(rows: list[int]) -> bool:
    return not any(row & 1 for row in rows[::2]) and [row + 1 for row in rows[::2]] == rows[1::2]


def _allocate(steps: list[Step]) -> int:
    """Gives scratch buffers their offsets. The room that was freed last is taken first, since it is in the cache."""
    last_use = {place.buffer: step for step in steps for place in step.inputs}
    free: dict[int, list[int]] = {}  # by size
    end = 0
    for step in steps:
        out = step.out.buffer
        if out.space == Space.SCRATCH and free.get(out.rows):
            out.offset = free[out.rows].pop()
        elif out.space == Space.SCRATCH:
            out.offset, end = end, end + out.rows * ROW_BYTES
        for buffer in dict.fromkeys(place.buffer for place in step.inputs):
            if buffer.space == Space.SCRATCH and last_use[buffer] is step:
                free.setdefault(buffer.rows, []).append(buffer.offset)
    return end
