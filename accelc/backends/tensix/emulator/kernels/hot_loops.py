"""Turns a kernel's hot scalar loops into machine code.

A loop is written out in the subset as calls to the interpreter's own helpers, which LLVM then folds. It hands back to
the interpreter before anything unusual: an access outside its window, an unknown branch, the end of a quantum. So it
changes no result, no check and no cycle count.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from accelc import native
from accelc.backends.tensix.emulator.isa import Branch, Op
from accelc.backends.tensix.emulator.machine import SOURCES

HOT = 1 << 24  # instructions, which take about as long to interpret as a loop takes to build
Code = list[list[int]]


class HotLoops:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.entries = np.full((2, len(code)), -HOT, np.int64)  # with data, and without
        self._libraries: list[native.Library] = []

    def build(self, head: int, blind: bool) -> None:
        """Builds the whole nest of loops around an instruction."""
        if self.entries[int(blind), head] > 0:
            return
        loops = [(each[4], pc) for pc, each in enumerate(self.code) if _is_branch(each) and each[1] == Branch.LOOP]
        first = last = head
        for _ in range(2):
            for start, end in loops:
                if start <= last and end >= first:
                    first, last = min(first, start), max(last, end)
        source = "\n".join(_function(self.code, first, last, blind))
        library = native.from_ir("tensix.loop", lambda: _lower(source), SOURCES, source)
        self._libraries.append(library)
        self.entries[int(blind), [start for start, _ in loops if first <= start <= last]] = library.symbols["loop"]


def _lower(source: str) -> object:
    from accelc.backends.tensix.emulator.machine import cpu
    from accelc.backends.tensix.emulator.subset.lowering import lower

    names: dict[str, Any] = dict(vars(cpu))
    exec(source, names)  # its text is numbers and this module's own words
    names["loop"].source = source
    return lower(names["loop"])


def _is_branch(instruction: list[int]) -> bool:
    return Op.BEQ <= instruction[0] <= Op.BGEU


def _function(code: Code, first: int, last: int, blind: bool) -> Iterator[str]:
    body = code[first : last + 1]
    written = sorted({each[1] for each in body if each[0] <= Op.LW})
    used = sorted({*written, *(each[2] for each in body), *(each[3] for each in body if not Op.LB <= each[0] <= Op.LW)})
    starts = {first} | {each[4] for each in body if _is_branch(each)}
    yield "def loop(thread: Thread, cycles: int) -> int:"
    yield f"    pc, epoch, blind, address = thread.pc, thread.epoch, {blind}, 0"
    for register in used:  # the mask lets LLVM drop the tracking of unknown values
        mask = 0 if register == 0 else -1 if blind else "WORD_MASK"
        yield f"    x{register} = thread.registers[{register}] & {mask}"
    yield "    while True:"
    yield "        match pc:"
    for pc in range(first, last + 1):
        if pc in starts:
            yield f"            case {pc}:"
        yield from (f"                {line}" for line in _instruction(pc, *code[pc]))
        if pc + 1 in starts or pc == last:
            yield f"                pc = {pc + 1}"
    yield "            case _:"
    yield "                break"
    yield from (f"    thread.registers[{register}] = x{register}" for register in written)
    yield "    thread.pc = pc"
    yield "    return cycles"


def _instruction(pc: int, op: int, rd: int, rs1: int, rs2: int, immediate: int, stall: int) -> list[str]:
    def leave_if(condition: str) -> list[str]:
        return [f"if {condition}:", f"    pc = {pc}", "    break"]

    op = int(op)
    if op <= Op.REMU:
        right = f"x{rs2} | {immediate % 2**32}"
        return [f"cycles += 1 + extra_cycles({op}, x{rs1})", f"x{rd} = operate({op}, x{rs1}, {right})"]
    if op <= Op.SW:
        window = f"thread.windows[{rs2 if op <= Op.LW else rd}]"
        move = f"x{rd} = load({window}, {op}, address, blind)"
        return [
            f"address = offset_by(x{rs1}, {immediate})",
            *leave_if(f"not admits({window}, epoch, {op}, address)"),
            f"cycles += 1 + max(0, {stall} - {window}.sooner)" if stall else "cycles += 1",
            move if op <= Op.LW else f"store({window}, {op}, address, x{rs2}, blind)",
        ]
    out_of_time = "True" if rd == Branch.POLL else "cycles + 1 + TAKEN_BRANCH > QUANTUM" if immediate <= pc else "False"
    return [
        *leave_if(f"(x{rs1} | x{rs2}) & UNKNOWN or {out_of_time}"),
        f"if holds({op}, x{rs1}, x{rs2}):",
        f"    pc, cycles = {immediate}, cycles + 1 + TAKEN_BRANCH",
        "    continue",
        "cycles += 1",
    ]
