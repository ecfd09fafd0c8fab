"""Reads the machine's log. A message's first character says what it is: a fault (!), a thread that waits for ever
(?), part of a DPRINT (>), or a loop that has become hot (*).
"""

import ctypes
import re
import struct
import sys
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from accelc.backends.tensix.emulator import compute, isa
from accelc.backends.tensix.emulator.abi import Out
from accelc.backends.tensix.emulator.loader import LoadedKernel, LoadedProgram
from accelc.backends.tensix.emulator.machine import ledger, plan, state
from accelc.backends.tensix.emulator.records import record_at, view
from accelc.errors import EmulationError, Location

MAX_LISTED = 12  # kinds of wait in a deadlock report
_FIELD = re.compile(r"\{:([^}]*)\}")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\d*)(?::([^{}]*))?\}")

_TELL = "Another thread learns of that only by a push or a pop, or by waiting for a signal that is sent afterwards."
_RACES = {
    ledger.Use.FILL: f"before the read that fills them ({{}}) is known to have arrived\n"
    f"Call noc_async_read_barrier() first. {_TELL}",
    ledger.Use.FETCH: f"while a read ({{}}) may still be fetching them\nIt ends at noc_async_read_barrier(). {_TELL}",
    ledger.Use.SEND: f"while a write ({{}}) may still be sending them\nCall noc_async_writes_flushed() first. {_TELL}",
    ledger.Use.LAND: "before the write that fills them ({}) is known to have landed\n"
    "Wait for a signal from the writer. It needs noc_async_write_barrier() before that signal, unless both go to this "
    "core by the same NoC and virtual channel.",
    ledger.Use.LOAD | ledger.Use.UNPACK: f"before another use of them ({{}}) is known to have ended\n{_TELL}",
    ledger.Use.STORE | ledger.Use.PACK: f"before a write to them ({{}}) is known to have ended\n{_TELL}",
}


class Wait(NamedTuple):
    """A thread that cannot go on."""

    kernel: str
    location: Location
    reason: str
    core: str


def deadlock(waits: list[Wait]) -> EmulationError:
    groups: dict[tuple[str, Location, str], list[str]] = defaultdict(list)
    for wait in waits:
        groups[wait[:3]].append(wait.core)
    lines = ["deadlock: every kernel that has not returned is waiting"]
    for (kernel, location, reason), cores in list(groups.items())[:MAX_LISTED]:
        others = f" and {len(cores) - 4} more" if len(cores) > 4 else ""
        lines.append(f"  {location}: {kernel} on {', '.join(cores[:4])}{others} {reason}")
        lines.append(f"      {location.text[:200]}")
    if len(groups) > MAX_LISTED:
        lines.append(f"  and {sum(map(len, list(groups.values())[MAX_LISTED:]))} more threads")
    return EmulationError(
        "\n".join(lines), hint="Check that pushes match waits, pops reserves, and signals their waits."
    )


class Log:
    def __init__(self, program: LoadedProgram, words: np.ndarray, machine: Any) -> None:
        self.program, self.words, self.machine = program, words, machine
        self.waits: list[Wait] = []
        self._values: dict[int, list[Any]] = defaultdict(list)  # by thread: those of an unfinished DPRINT
        self._printed: dict[int, str] = defaultdict(str)  # and its unfinished line

    def drain(self) -> None:
        """Raises if the machine has."""
        words = self.words[2 : 2 + self.words[1]].tolist()
        self.words[:2] = 0
        position = 0
        while position < len(words):
            template, count = ctypes.string_at(words[position]).decode(), words[position + 1]
            thread, *values = words[position + 2 : position + 2 + count]
            position += 2 + count
            if template[0] == ">":
                self._print(thread, *values)
                continue
            if template[0] == "*":
                self.program.hot_loops[self.program.kernels[values[0]].unit].build(values[1], bool(values[2]))
                continue
            text = self._format(template[template.index("}") + 1 :].lstrip("\n"), values)
            if template[0] == "!":
                raise self._fault(thread, *text.partition("\n")[::2])
            core = self._core(record_at(state.Thread, thread)["core"])
            self.waits.append(Wait(f"the {self._kernel(thread).kernel.kind}", self._location(thread), text, core))

    def flush(self) -> None:
        for thread, line in list(self._printed.items()):
            if line:
                self._write(thread, "\n")

    def _fault(self, thread: int, message: str, hint: str) -> EmulationError:
        if not thread:
            chip = f"chip {record_at(state.Chip, self.machine['current'])['number']}"
            by_fabric = not message.startswith(("is ", "has "))
            return EmulationError(
                f"a fabric packet on {chip} {message}" if by_fabric else f"{chip} {message}", hint=hint
            )
        stage = f", in stage {self._kernel(thread).stage.name!r}," if len(self.program.stages) > 1 else ""
        return EmulationError(f"{self._thread(thread)}{stage} {message}", self._location(thread), hint)

    def _format(self, template: str, values: list[int]) -> str:
        remaining = iter(values)

        def field(match: re.Match[str]) -> str:
            value, kind = next(remaining), match[1]
            return getattr(self, f"_{kind}")(value) if kind.isalpha() else format(value, kind)

        return _FIELD.sub(field, template)

    def _kernel(self, thread: int) -> LoadedKernel:
        return self.program.kernels[record_at(plan.KernelPlan, record_at(state.Thread, thread)["kernel"])["number"]]

    def _location(self, thread: int, pc: int | None = None) -> Location:
        kernel = self._kernel(thread)
        return kernel.location(kernel.binary.lines[record_at(state.Thread, thread)["pc"] if pc is None else pc])

    # The formats that the machine's messages use

    def _s(self, address: int) -> str:
        return ctypes.string_at(address).decode()

    def _core(self, address: int) -> str:
        core = record_at(state.Core, address)
        y, x = divmod(int(core["number"]), self.program.chip.grid[0])
        chip = f" of chip {record_at(state.Chip, core['chip'])['number']}" if self.program.chip_count > 1 else ""
        return f"core ({x}, {y}){chip}"

    def _thread(self, address: int) -> str:
        if not address:
            return "another chip"
        kind = self._kernel(address).kernel.kind
        name = "compute kernel" if kind == "compute" else kind
        return f"the {name} on {self._core(record_at(state.Thread, address)['core'])}"

    def _buffer(self, address: int) -> str:
        buffer = record_at(state.Buffer, address)
        return f"{buffer['pages']} pages; {buffer['pushed']} pushed and {buffer['popped']} popped so far"

    def _access(self, address: int) -> str:
        item = record_at(ledger.Access, address)
        if not (thread := record_at(ledger.Actor, item["actor"])["thread"]):
            return "from another chip"
        return f"{self._location(thread, item['pc'])}, {self._thread(thread)}"

    def _race(self, address: int) -> str:
        flags = record_at(ledger.Access, address)["flags"]
        return next(text for use, text in _RACES.items() if flags & use).format(self._access(address))

    def _engine(self, address: int) -> str:
        words = view(np.dtype("i8"), address, Out.VALUES + 8).tolist()
        message, hint = compute.describe(words[0], words[Out.VALUES :])
        return f"fails: {message}\n{hint}"

    def _text(self, word: int) -> str:
        """A string of the kernel whose number is the word's upper half."""
        binary, address = self.program.kernels[word >> 32].binary, word & state.WORD_MASK
        digits, base = (binary.data, isa.PRIVATE_BASE) if address >= isa.PRIVATE_BASE else (binary.text, isa.TEXT_BASE)
        return bytes.fromhex(digits)[address - base :].partition(b"\0")[0].decode(errors="replace")

    # DPRINT

    def _print(self, thread: int, kernel: int, kind: int, bits: int) -> None:
        data = struct.pack("<q", bits)
        match letter := chr(kind & 0x7F):
            case "F":
                self._write(thread, _fill(self._text(kernel << 32 | bits), self._values.pop(thread, [])))
            case "s":
                self._values[thread].append(self._text(kernel << 32 | bits))
            case "b" | "c":
                self._values[thread].append(chr(data[0]) if letter == "c" else "true" if bits else "false")
            case "f":
                self._values[thread].append(float(str(np.frombuffer(data, np.float32)[0])))
            case _:
                self._values[thread] += struct.unpack({"d": "<d", "i": "<q"}.get(letter, "<Q"), data)

    def _write(self, thread: int, text: str) -> None:
        *lines, self._printed[thread] = (self._printed[thread] + text).split("\n")
        record = record_at(state.Thread, thread)
        for line in lines:
            sys.stdout.write(f"{self._core(record['core'])} {plan.Kind(record['kind']).name.lower()}: {line}\n")


def _fill(template: str, values: list[Any]) -> str:
    """Fills in a DPRINT's placeholders. One that does not suit its value is left as it is."""
    automatic = iter(range(len(values)))

    def placeholder(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0]
        try:
            specification = re.sub(r"\d{4,}", "999", match[2] or "")
            return format(values[int(match[1]) if match[1] else next(automatic)], specification)
        except (IndexError, StopIteration, ValueError, OverflowError):
            return match[0]

    return _PLACEHOLDER.sub(placeholder, template)
