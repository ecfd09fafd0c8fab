"""The errors that users see. Each says what happened, where, and what to do."""

import linecache
from typing import NamedTuple


class Location(NamedTuple):
    """A line of a user's file; `column` counts from 1, and is 0 when unknown."""

    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()


class AccelcError(Exception):
    """Base of every error that a user's kernel, data or program can cause."""

    def __init__(self, message: str, location: Location | None = None, hint: str = "") -> None:
        super().__init__(message, location, hint)
        self.message, self.location, self.hint = message, location, hint

    def __str__(self) -> str:
        lines = [f"{self.location}: {self.message}" if self.location else self.message]
        if self.location and (text := self.location.text):
            lines.append(f"    {text[:200]}")
        if self.hint:
            lines.append(self.hint)
        return "\n".join(lines)


class CompileError(AccelcError):
    """The kernel, as written, cannot be compiled for this target."""


class InputError(AccelcError):
    """An array, option or file is not what the program needs."""


class EmulationError(AccelcError):
    """The program would hang, corrupt memory or give an invalid result on the chip."""


class CheckError(AccelcError):
    """A kernel's result disagrees with NumPy, or the comparison could prove nothing."""


class InternalError(Exception):
    """A fault in accelc itself."""
