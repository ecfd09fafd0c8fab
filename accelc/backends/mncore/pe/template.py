"""Packed code as text, with holes for the addresses of regions."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from accelc.backends.mncore.pe.claims import FORWARDS, RESOURCES
from accelc.backends.mncore.pe.dependences import Access, Task
from accelc.backends.mncore.pe.packing import Packer
from accelc.backends.mncore.pe.values import Buffer, Mask, Ref, Region, Source, Span, WriteMask, stride_of
from accelc.errors import Location

MV_TAG = "i30"

_WIDTH = {1: "", 2: "l", 4: "ll"}


class Field(NamedTuple):
    """An operand in a region. Outside the PEs it has one offset and no width."""

    region: Region
    width: int
    offsets: tuple[int, ...]


@dataclass
class Template:
    steps: int
    pattern: list[str]  # the lines, with {i} for the address text of `fields[i]`
    comments: list[str]
    fields: list[Field]
    first_reads: dict[str, int]  # the step, by bank or by the unit that transfers
    last_writes: dict[str, int]

    def render(self) -> list[str]:
        """The lines, with each region at its own base."""
        texts = [address_text(offsets, width, region.base) for region, width, offsets in self.fields]
        lines = "\n".join(self.pattern).format(*texts).splitlines()
        return [line + comment for line, comment in zip(lines, self.comments, strict=True)]


def _comment(location: Location) -> str:
    name = re.sub(r"[^\w.<>-]", "_", PurePath(location.file).name, flags=re.ASCII)
    return f"  # {name}:{location.line}"


class Printer:
    """Spells a packer's result."""

    def __init__(self, packer: Packer, rules: str) -> None:
        self._packer, self._awaits_moves = packer, rules == "hardware"
        self._fields: dict[Field, int] = {}
        self._comments: dict[int, str] = {}
        self._first_reads: dict[str, int] = {}
        self._last_writes: dict[str, int] = {}
        self._lines: list[str] = []
        self._steps = 0
        self._flying: Task | None = None
        self._location: Location | None = None

    def template(self) -> Template:
        moves: dict[int, list[Task]] = defaultdict(list)
        issued: dict[int, list[Task]] = defaultdict(list)
        landing: dict[int, Task] = {}
        for task in self._packer.tasks:
            (moves if task.expression.unit == "mv" else issued)[task.time].append(task)
            if task.delay:
                landing[task.time + task.delay] = task
        for step in range(self._packer.steps + 1):
            for move in moves.get(step, ()):
                self._move(move)
            if step < self._packer.steps:
                self._step(step, issued.get(step, []), landing.get(step))
        self._await_move()
        comments = [self._comments.get(index, "") for index in range(len(self._lines))]
        return Template(self._steps, self._lines, comments, list(self._fields), self._first_reads, self._last_writes)

    def _await_move(self) -> None:
        if self._flying is not None:
            self._lines.append(f"nop; wait {MV_TAG}")
            self._steps += 1
            self._flying = None

    def _move(self, task: Task) -> None:
        # The manual does not say which MVs may fly together, so they go one at a time.
        self._await_move()
        expression = task.expression
        assert expression.target is not None
        tag = MV_TAG if self._awaits_moves else ""
        source, target = self._source(task, expression.sources[0]), self._span(expression.target)
        self._lines.append(f"{expression.opcode}{tag} {source} {target}")
        self._first_reads.setdefault("mv", self._steps)
        self._flying = task if self._awaits_moves else None

    def _step(self, step: int, tasks: list[Task], landing: Task | None) -> None:
        parts = [self._issue(task) for task in tasks]
        if landing is not None:
            register = landing.expression.sources[-1]
            parts.append(f"{landing.expression.returning}{self._flush(landing)} {register} {self._results(landing)}")
        if parts and self._packer.taken.get(step * RESOURCES + FORWARDS) == "kept":
            parts.append("noforward")
        if self._flying is not None and any(_follows(task, self._flying.transfers) for task in tasks):
            parts.append(f"wait {MV_TAG}")
            self._flying = None
        line = "; ".join(parts) or "nop"
        location = next((task.expression.location for task in tasks if task.expression.location), None)
        if location is not None and location[:2] != (self._location or ())[:2]:
            self._comments[len(self._lines)] = _comment(location)
            self._location = location
        self._lines.append(line)
        self._steps += 1

    def _issue(self, task: Task) -> str:
        expression = task.expression
        sources = "".join(" " + self._source(task, source) for source in expression.sources)
        if task.delay:
            return expression.opcode + sources
        if task.transfers:
            self._first_reads.setdefault(expression.unit, self._steps)
            self._last_writes[expression.unit] = self._steps
        if expression.target is not None:
            return f"{expression.opcode}{sources} {self._span(expression.target)}"
        return f"{expression.opcode}{self._flush(task)}{sources} {self._results(task)}"

    def _source(self, task: Task, source: Source) -> str:
        if isinstance(source, str):
            return source
        if isinstance(source, Span):
            return self._span(source)
        plain = source.plain
        bank = next(read.bank for read in task.reads if read.ref == plain)
        self._first_reads.setdefault(bank, self._steps)
        operand = bank if bank[0] == "$" else self._memory(source, bank)
        return ("-" if source.negated else "") + operand + source.conversion

    def _results(self, task: Task) -> str:
        results = []
        for write in task.writes:
            for bank in write.banks:
                results.append(self._memory(write.ref, bank) + self._mask(write.mask, task))
                if write.ref.buffer.base is not None or bank in "mn":
                    self._last_writes[bank] = self._steps
        return " ".join(results) or "$nowrite"

    def _flush(self, task: Task) -> str:
        return self._mask(task.expression.flush, task)

    def _mask(self, mask: WriteMask, task: Task) -> str:
        if mask is None:
            return ""
        width = "ll" if task.expression.has_wide_mask else ""
        return f"/${width}imr{self._entry(mask)}" if isinstance(mask, Mask) else f"/{width}{mask}"

    def _memory(self, ref: Ref, bank: str) -> str:
        if bank == "k":
            return f"$omr{self._entry(ref.buffer)}"
        prefix = f"${_WIDTH[ref.width]}{bank}" + ("t" if ref.via else "")
        if bank == "t":
            return prefix
        if isinstance(ref.buffer, Region):
            return prefix + self._field(Field(ref.buffer, ref.width, ref.offsets))
        base = self._packer.homes[ref.buffer][bank].address
        return prefix + address_text(ref.offsets, ref.width, base)

    def _entry(self, mask: Buffer) -> int:
        return self._packer.homes[mask]["k"].address

    def _field(self, field: Field) -> str:
        return f"{{{self._fields.setdefault(field, len(self._fields))}}}"

    def _span(self, span: Span) -> str:
        if "{}" not in span.spelling:
            return span.spelling
        return span.spelling.format(self._field(Field(span.place.region, 0, (span.place.offset,))))


def address_text(offsets: tuple[int, ...], width: int, base: int = 0) -> str:
    stride = stride_of(offsets) if width else 0
    if stride is None:
        return f"[{','.join(str(base + offset) for offset in offsets)}]"
    return str(base + offsets[0]) + ("" if stride == 0 else "v" if stride == width else f"v{stride}")


def _follows(task: Task, accesses: list[Access]) -> bool:
    return any(earlier in accesses for transfer in task.transfers for earlier, _ in transfer.after)
