"""From source text to a checked program."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from accelc import native
from accelc.backends.mncore.asm import records
from accelc.backends.mncore.asm.debug import parse_debug_statement
from accelc.backends.mncore.asm.faults import explain
from accelc.backends.mncore.asm.operands import parse_literal
from accelc.backends.mncore.asm.parser import parse_shape
from accelc.backends.mncore.asm.program import Program, Source
from accelc.backends.mncore.asm.requirements import CHANNELS, requirements
from accelc.backends.mncore.asm.syntax import EVERY_CYCLE, AssemblyError, Expression, Malformed
from accelc.backends.mncore.isa.chip import STEPS_PER_MOVE
from accelc.backends.mncore.isa.hazards import HAZARDS
from accelc.errors import InputError, Location

MAX_SOURCE_BYTES = 1 << 31
MAX_NAMES = 1 << 21  # distinct shapes and literals
RULES = ("hardware", "contest")

_FOLDER = Path(__file__).parent
_PADDING = b"\n" * 8  # lets the scanner look ahead without bounds checks


@cache
def _routine(name: str) -> Callable[..., int]:
    return _library().function(name, "i64(void*)")


@cache
def _library() -> native.Library:
    sources = [_FOLDER / name for name in ("scanner.py", "addresses.py", "records.py", "../isa")]
    with native.building("the MN-Core 2 assembler"):
        return native.from_python("accelc.backends.mncore.asm.checker", sources)


def _point_at(state: Any, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        state[name] = array.ctypes.data


def _scan(source: Source) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The uses, their numbers, and the names: shapes and literals."""
    size = len(source.text)
    slot_count = 2 * min(size + 16, MAX_NAMES)
    arrays = {
        "text": np.frombuffer(source.text, np.uint8),
        "uses": native.lazy_zeros(size // 2 + 1, records.USE),
        "numbers": native.lazy_zeros(size, np.int64),
        "names": native.lazy_zeros(3 * size + 4 * records.MAX_EXPRESSION_BYTES),
        "starts": native.lazy_zeros(slot_count, np.int64),
        "slots": native.lazy_zeros(slot_count, np.int32),
    }
    state = np.zeros((), records.SCAN)
    _point_at(state, arrays)
    state["size"], state["slot_count"], state["line"] = size - len(_PADDING), slot_count, 1
    if fault := _routine("scan_text")(state):
        line = int(state["line"])
        message = {
            records.TOO_LONG: f"an expression may have at most {records.MAX_EXPRESSION_BYTES} characters",
            records.TOO_MANY_SHAPES: f"a program may have at most {MAX_NAMES} distinct literals and expressions",
        }[fault]
        raise AssemblyError(message, source.location(line), excerpt=source.excerpt(line))
    names = arrays["names"][: state["names_size"]].tobytes().decode("ascii", "replace").split("\n")[:-1]
    return arrays["uses"][: state["use_count"]], arrays["numbers"][: state["number_count"]], names


def _located(program: Program, use: int, fault: Malformed) -> AssemblyError:
    return AssemblyError(fault.message, program.location(use, fault.word), fault.hint, program.excerpt(use, fault.word))


def _parse_shapes(program: Program, names: list[str]) -> None:
    """Fills in the shapes, numbering them apart from the literals, and gives the literals their values."""
    named = program.uses["shape"]
    is_shape = np.zeros(len(names) + 1, bool)
    is_shape[named] = True
    is_shape[records.DEBUG_STATEMENT] = False
    for name in np.flatnonzero(is_shape).tolist():
        try:
            program.shapes.append(parse_shape(names[name]))
        except Malformed as fault:
            raise _located(program, int(np.argmax(named == name)), fault) from None
    named[:] = np.where(is_shape, np.cumsum(is_shape) - 1, records.DEBUG_STATEMENT)[named]

    immediates = np.flatnonzero(program.for_each_use([shape.name in ("imm", "immu") for shape in program.shapes]))
    positions = program.uses["numbers"][immediates]
    literals, values = program.numbers[positions], np.zeros(len(names), np.int64)
    for name in np.flatnonzero(np.bincount(literals)).tolist():
        try:
            values[name] = parse_literal(names[name])
        except Malformed as fault:
            raise _located(program, int(immediates[np.argmax(literals == name)]), fault) from None
    program.numbers[positions] = values[literals]


def _parse_debug_statements(program: Program) -> None:
    uses = np.flatnonzero(program.uses["shape"] == records.DEBUG_STATEMENT)
    positions = program.uses["numbers"][uses]
    starts, ends = program.numbers[positions].tolist(), program.numbers[positions + 1].tolist()
    for use, start, end in zip(uses.tolist(), starts, ends, strict=True):
        try:
            program.debug[use] = parse_debug_statement(program.source.text[start:end].decode("ascii", "replace"))
        except Malformed as fault:
            raise _located(program, use, fault) from None


def _apply_mask_statements(program: Program) -> None:
    """Gives each expression that a `mask` statement governs a shape with those masks written out."""
    if not any(shape.masked for shape in program.shapes):
        return
    shapes, used = program.shapes, program.uses["shape"]
    is_statement = program.for_each_use([shape.slot == "mask" for shape in shapes])
    latest = np.maximum.accumulate(np.where(is_statement, np.arange(len(used)), -1))
    has_own = program.for_each_use([any(operand.mask for operand in shape.destinations) for shape in shapes])
    suspended = np.isin(program.uses["line"], program.uses["line"][has_own > 0])
    writes = program.for_each_use([bool(shape.destinations) for shape in shapes]) > 0
    governed = np.flatnonzero((latest >= 0) & ~suspended & writes)
    count = len(shapes)
    pairs, which = np.unique(used[governed].astype(np.int64) * count + used[latest[governed]], return_inverse=True)
    shapes += [shapes[pair // count].under(shapes[pair % count]) for pair in pairs.tolist()]
    used[governed] = count + which


def _chain_address_loads(program: Program) -> None:
    """An `l2bmdars` in the step after another keeps that one's L2B and pointers, whatever it states."""
    stages = [shape.name == "l2bmdars" for shape in program.shapes]
    if not any(stages):
        return
    uses, used = np.flatnonzero(program.for_each_use(stages)), program.uses["shape"]
    steps = np.cumsum(program.steps_by_line)[np.searchsorted(program.line_starts, uses, side="right") - 1]
    continuations = {}
    for number in np.flatnonzero(stages).tolist():
        continuations[number] = continuations[len(program.shapes)] = len(program.shapes)
        program.shapes.append(program.shapes[number]._replace(continues=True))
    for index in np.flatnonzero(np.diff(steps) == 1).tolist():
        used[uses[index + 1]] = continuations[used[uses[index]]]


def _flat_operand(shape: Expression) -> int | None:
    return next((each.word for each in shape.sources + shape.destinations if each.addressing == "flat"), None)


def _choose_mode(program: Program, mode: str | None, rules: str) -> str:
    flat_words = [_flat_operand(shape) or 0 for shape in program.shapes]
    if mode == "auto_stride" and any(flat_words):
        words = program.for_each_use(flat_words)
        use = int(np.argmax(words > 0))
        hint = "Write the address with `v`, or assemble in flat mode."
        raise _located(program, use, Malformed("auto-stride mode has no lists of addresses", int(words[use]), hint))
    return mode or ("flat" if rules == "contest" or any(flat_words) else "auto_stride")


def _check(program: Program, is_cautious: bool) -> None:
    needs = [requirements(shape, program.mode, is_cautious) for shape in program.shapes]
    tables, bounds = {}, []
    for name, dtype in ("limits", records.LIMIT), ("claims", records.CLAIM), ("accesses", records.ACCESS):
        packed = [getattr(need, name) for need in needs]
        tables[name] = np.frombuffer(b"".join(packed), dtype)
        ends = np.cumsum([0, *map(len, packed)]) // dtype.itemsize
        bounds += [ends[:-1], ends[1:]]
    arrays = {
        **tables,
        "uses": program.uses,
        "numbers": program.numbers,
        "shapes": np.column_stack([*bounds, np.array([need.effects for need in needs], np.int64)]),
        "recent": np.zeros(records.RECENT_WRITES, records.RECENT_WRITE),
    }
    state = np.zeros((), records.CHECK)
    _point_at(state, arrays)
    state["use_count"], state["is_cautious"], state["mask_cycles"] = len(program.uses), is_cautious, EVERY_CYCLE
    state["field_use"] = state["other_use"] = state["forwards_use"] = state["turnaround_use"] = -1
    for hazard in HAZARDS:
        for reader in hazard.readers:
            pair = CHANNELS.index((hazard.memory, hazard.writer)), CHANNELS.index((hazard.memory, reader))
            state["hazard_steps"][pair], state["hazard_cycles"][pair] = hazard.steps, hazard.cycles
    if fault := _routine("check_program")(state):
        raise explain(
            program, fault, state, np.frombuffer(needs[program.uses["shape"][state["use"]]].limits, records.LIMIT)
        )


def check_rules(rules: str) -> None:
    if rules not in RULES:
        raise InputError(f"unknown rules {rules!r}", hint="Choose hardware or contest.")


def assemble(text: str, name: str = "kernel.vsm", mode: str | None = None, rules: str = "hardware") -> Program:
    """Parses a program, and checks every co-issue rule and hazard distance.

    Without a `mode` it is auto-stride, unless the rules are the contest's or the text has a flat list of addresses.
    The contest's rules also let pass a few things that the vendor's assembler accepts but a board may not honour.
    """
    check_rules(rules)
    if mode not in (None, *STEPS_PER_MOVE):
        raise InputError(f"unknown instruction mode {mode!r}", hint="Choose auto_stride or flat.")
    if (
        len(text) >= MAX_SOURCE_BYTES
        or len(data := text.removeprefix("\ufeff").encode(errors="replace")) >= MAX_SOURCE_BYTES
    ):
        raise AssemblyError("a program may have at most 2 GiB of text", Location(name, 1, 1), "Split it into stages.")
    source = Source(name, data + _PADDING)
    uses, numbers, names = _scan(source)
    program = Program(source, "", [], uses, numbers, {})
    _parse_shapes(program, names)
    _parse_debug_statements(program)
    _apply_mask_statements(program)
    _chain_address_loads(program)
    program.mode = _choose_mode(program, mode, rules)
    _check(program, is_cautious=rules == "hardware")
    return program
