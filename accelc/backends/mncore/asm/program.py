"""A checked program, and how to point at its text."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from accelc.backends.mncore.asm.debug import Get, Set
from accelc.backends.mncore.asm.syntax import Expression
from accelc.errors import Location

_EXPRESSION = re.compile(r"[^;\s][^;]*")
_WORD = re.compile(r'(?:"[^"]*"|\[[^\]]*\]|\S)+')
_SHOWN_COLUMNS = 160


@dataclass
class Source:
    name: str
    text: bytes = field(repr=False)

    @cached_property
    def _line_ends(self) -> np.ndarray:
        return np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n"))

    def line(self, number: int) -> str:
        start = self._line_ends[number - 2] + 1 if number > 1 else 0
        return self.text[start : self._line_ends[number - 1]].decode(errors="replace").rstrip()

    def span(self, line: int, expression: int = 0, word: int | None = None) -> tuple[int, int]:
        """The columns, from 0, of an expression on a line or of one of its words."""
        code = self.line(line).partition("#")[0]
        parts = list(_EXPRESSION.finditer(code))
        if not parts:
            return 0, 1
        part = parts[min(expression, len(parts) - 1)]
        words = list(_WORD.finditer(code, *part.span()))
        return (part.start(), words[-1].end()) if word is None else words[min(word, len(words) - 1)].span()

    def location(self, line: int, expression: int = 0, word: int | None = None) -> Location:
        return Location(self.name, line, self.span(line, expression, word)[0] + 1)

    def excerpt(self, line: int, expression: int = 0, word: int | None = None) -> str:
        """The line, with the expression or word underlined."""
        start, end = self.span(line, expression, word)
        skipped = max(start - _SHOWN_COLUMNS // 2, 0) if end > _SHOWN_COLUMNS else 0
        shown = self.line(line)[skipped : skipped + _SHOWN_COLUMNS]
        shown = "".join(character if character.isprintable() else " " for character in shown)
        marks = (" " * (start - skipped) + "^" * (end - start))[:_SHOWN_COLUMNS]
        return f"{line:>6} | {shown}\n{'':>6} | {marks}"


@dataclass(eq=False)
class Program:
    source: Source
    mode: str  # "auto_stride" or "flat"
    shapes: list[Expression] = field(repr=False)
    uses: np.ndarray = field(repr=False)  # a USE record for each expression or statement, in order
    numbers: np.ndarray = field(repr=False)
    debug: dict[int, Get | Set] = field(repr=False)  # by position in `uses`

    def position_in_line(self, use: int) -> int:
        return use - int(np.searchsorted(self.uses["line"], self.uses["line"][use]))

    def location(self, use: int, word: int | None = None) -> Location:
        return self.source.location(int(self.uses["line"][use]), self.position_in_line(use), word)

    def excerpt(self, use: int, word: int | None = None) -> str:
        return self.source.excerpt(int(self.uses["line"][use]), self.position_in_line(use), word)

    def for_each_use(self, values: list[int] | list[bool]) -> np.ndarray:
        """Spreads one value for each shape over the uses. Debug statements get 0."""
        return np.array([*values, 0], np.int64)[self.uses["shape"]]

    @cached_property
    def line_starts(self) -> np.ndarray:
        """The position in `uses` of each line's first expression."""
        return np.flatnonzero(np.diff(self.uses["line"], prepend=0))

    @cached_property
    def steps_by_line(self) -> np.ndarray:
        return np.maximum.reduceat(self.for_each_use([shape.steps for shape in self.shapes]), self.line_starts)

    @property
    def steps(self) -> int:
        return int(self.steps_by_line.sum())

    @property
    def moves(self) -> int:
        return int(self.for_each_use([shape.slot == "mv" for shape in self.shapes]).sum())

    @property
    def lines(self) -> int:
        """The contest's score: instruction words of both kinds."""
        return self.steps + self.moves
