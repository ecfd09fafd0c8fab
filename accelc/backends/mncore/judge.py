"""The MN-Core Challenge's judge: runs an answer inside a test case, and compares the results as numbers."""

import ast
import lzma
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from accelc.backends.mncore.asm import Program, assemble
from accelc.backends.mncore.asm.assembler import MAX_SOURCE_BYTES
from accelc.backends.mncore.asm.debug import Get
from accelc.backends.mncore.emulator import Machine, preparing_engine
from accelc.backends.mncore.emulator.dump import float_value, lanes
from accelc.backends.mncore.isa.chip import FORMATS
from accelc.errors import InputError, Location

MARKER = "# ======= YOUR VSM WILL BE INSERTED HERE ======="
MAX_SUBMISSION_BYTES = 50_000

_FLOATS = {"Double": FORMATS["d"], "Float": FORMATS["f"], "Half": FORMATS["h"]}
_INTEGER_BITS = {"Long": 64, "ULong": 64, "Int": 32, "UInt": 32, "Short": 16, "UShort": 16, "String": 8}
_EXPECTATION = re.compile(r"# *expect=(.*) / (\w+) @(\S+)(?: atol=(\S+))?(?: rtol=(\S+))?\s*$")
_MARKER_LINE = re.compile(r"^[ \t]*#.*YOUR +VSM +WILL +BE +INSERTED +HERE.*", re.MULTILINE)
_COMMENT = re.compile(r"[#!].*")
_DEBUG_STATEMENT = re.compile(r"^[ \t]*[drc][ \t].*", re.MULTILINE)


class Mismatch(NamedTuple):
    element: str  # its index, as the test case gives it
    actual: float | str
    expected: float | str
    tolerance: float


@dataclass
class Verdict:
    steps: int
    moves: int
    size: int  # in bytes, without comments and blank lines
    checked: int
    mismatches: list[Mismatch]
    is_finished: bool = True  # false if the answer waited for a tag that nothing raised

    @property
    def lines(self) -> int:
        return self.steps + self.moves

    @property
    def is_accepted(self) -> bool:
        return self.is_finished and not self.mismatches


def read_source(path: str | Path) -> str:
    """An assembly file's text, unpacked if its name ends in .xz, with plain blanks. Comments may be in any encoding."""
    try:
        with (lzma.open if str(path).endswith(".xz") else open)(path, "rb") as file:
            blocks, size = [], 0
            while size < MAX_SOURCE_BYTES and (block := file.read(1 << 24)):
                blocks.append(block)
                size += len(block)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (lzma.LZMAError, EOFError):
        raise InputError(f"{path} is damaged or is not an xz file") from None
    if size >= MAX_SOURCE_BYTES:
        raise InputError(f"{path} is too large: a program may have at most 2 GiB of text")
    data = b"".join(blocks)
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ").replace("\u3000", " ")


def _decode(long: int, dtype: str) -> list[float | str]:
    if format := _FLOATS.get(dtype):
        return [float_value(bits, format) for bits in lanes(long, format.bits)]
    bits = _INTEGER_BITS[dtype]
    if dtype == "String":
        return list(map(chr, lanes(long, bits)))
    return [lane - (lane >> bits - 1 << bits) * (dtype[0] != "U") for lane in lanes(long, bits)]


def _expected_values(text: str, dtype: str) -> list[float | str]:
    if dtype == "String":
        return list(ast.literal_eval(text))
    return [float(value) if dtype in _FLOATS else int(value, 0) for value in text.strip("[]").split(",")]


def _compare(long: int, statement: str, location: Location) -> tuple[int, list[Mismatch]]:
    """How many elements one `d get` checks, and those that are wrong."""
    match = _EXPECTATION.search(statement)
    try:
        if not match:
            raise ValueError
        values, dtype, indices, atol, rtol = match.groups()
        actual, expected = _decode(long, dtype), _expected_values(values, dtype)
        absolute, relative = float(atol or 0), float(rtol or 0)
    except (ValueError, SyntaxError, KeyError, TypeError):
        hint = "It should end like `# expect=[1.5, 2.0] / Float @[0],[1] atol=0.001`."
        raise InputError("cannot read what this line of the test case expects", location, hint) from None
    elements, mismatches = list(zip(re.findall(r"\[[^\]]*\]", indices), actual, expected, strict=False)), []
    for index, found, wanted in elements:
        if isinstance(found, str) or isinstance(wanted, str):
            tolerance, is_close = 0.0, False
        else:
            tolerance = max(absolute, relative and relative * abs(wanted))
            is_close = abs(found - wanted) <= tolerance
        if found != wanted and not is_close:
            mismatches.append(Mismatch(index, found, wanted, tolerance))
    return len(elements), mismatches


def _around_marker(testcase: str, name: str) -> tuple[Program, Program]:
    if not (marker := _MARKER_LINE.search(testcase)):
        hint = "Name the test case first and the answer second."
        raise InputError(f"{name} is not a test case: it lacks the line `{MARKER}`", hint=hint)
    before, after = testcase[: marker.start()], testcase[marker.end() :]
    return assemble(before, name, rules="contest"), assemble("\n" * before.count("\n") + after, name, rules="contest")


def judge(testcase: str, answer: str, testcase_name: str = "testcase.vsm", answer_name: str = "answer.vsm") -> Verdict:
    """Raises an AccelcError if the answer does not assemble, or stops the emulator."""
    with preparing_engine():
        inputs, outputs = _around_marker(testcase, testcase_name)
    code = _COMMENT.sub("", answer)
    program = assemble(_DEBUG_STATEMENT.sub("", code), answer_name, rules="contest")
    size = len("\n".join(line.strip() for line in code.splitlines() if line.strip()))
    verdict, machine = Verdict(program.steps, program.moves, size, 0, []), Machine("contest")
    machine.run(inputs)
    machine.run(program)
    lines = [int(outputs.uses["line"][use]) for use, statement in outputs.debug.items() if isinstance(statement, Get)]
    if not lines:
        raise InputError(f"{testcase_name} checks nothing: it has no `d get` after the marker")
    for line, (_, values) in zip(lines, machine.dumps(outputs), strict=False):
        checked, mismatches = _compare(int(values[0, 0]), outputs.source.line(line), Location(testcase_name, line))
        verdict.checked += checked
        verdict.mismatches += mismatches
    verdict.is_finished = not machine.is_stopped
    return verdict
