"""Bounds the code that the vendor's toolchain makes of a kernel, from the emulator's own build of it.

There each API call is inlined, short counted loops are unrolled, and a function is cloned for constant arguments.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from accelc.backends.tensix import code_sizes
from accelc.backends.tensix.chips import FORMATS
from accelc.backends.tensix.code_sizes import Size
from accelc.backends.tensix.emulator import compute
from accelc.backends.tensix.emulator.compute.state import Pool
from accelc.backends.tensix.emulator.isa import A0, Call, Op
from accelc.backends.tensix.emulator.kernels.assembler import Binary
from accelc.backends.tensix.emulator.kernels.toolchain import Unit
from accelc.backends.tensix.launch import Kernel, Stage

# What -O3, which only compute kernels get, does to a kernel
MAX_PEELED_PASSES, MAX_PEELED_BYTES = 16, 1500
MAX_CLONES, CLONE_SHARE = 2, 0.5  # a clone loses what its constants decide

SAVED_REGISTERS = {0, 8, 9, *range(18, 28)}
_NAMES = {op: name for name, op in compute.CALLS.items()}
_BUFFER_CALLS = {
    Call.RESERVE: "cb_reserve_back",
    Call.PUSH: "cb_push_back",
    Call.WAIT: "cb_wait_front",
    Call.POP: "cb_pop_front",
}
_LIBRARY_CALLS = (Call.MEMMOVE, Call.MEMSET, Call.DIVIDE, Call.FLOAT)
_BUFFER_IS_SECOND = "pack_tile unary_bcast unary_bcast_init binary_tiles reconfigure_sources reconfigure_packer".split()
_INTEGER_REDUCTIONS = {FORMATS[name].code: size for name, size in code_sizes.INTEGER_ROW_REDUCTION.items()}

Code = Sequence[Sequence[int]]


class Step(NamedTuple):
    pc: int
    op: int
    immediate: int
    arguments: list[int | None]  # of a call, where they are constants
    passes: int  # of the loop that a branch closes, if that is a constant


def _steps(code: Code) -> Iterator[Step]:
    """Follows constants through the code in one pass."""
    loop_ends = {each[4]: pc for pc, each in enumerate(code) if Op.BEQ <= each[0] <= Op.BGEU and each[4] <= pc}
    known = {0: 0}
    on_entry: dict[int, dict[int, int]] = {}
    for pc, (op, rd, rs1, rs2, immediate, *_) in enumerate(code):
        if pc in loop_ends:
            on_entry[pc] = dict(known)
            for changed in {each[1] for each in code[pc : loop_ends[pc]] if each[0] <= Op.LW}:
                known.pop(changed, None)
        passes = 0
        if Op.BNE <= op <= Op.BGEU and immediate <= pc:
            start, body = on_entry[immediate] | known, code[immediate:pc]
            strides = [each[4] for each in body if each[0] == Op.ADD and each[1] == each[2] in (rs1, rs2) and each[4]]
            passes = abs((start[rs1] - start[rs2]) // strides[0]) if strides and start.keys() >= {rs1, rs2} else 0
            if not rs2 and any(
                (each[0], each[1], each[4]) == (Op.AND, rs1, 1) and each[2] in start for each in body[-4:]
            ):
                passes = 2  # clang counts such a loop with a flag
        yield Step(pc, op, immediate, [known.get(A0 + index) for index in range(8)], passes)
        if op == Op.ADD and rs1 in known and rs2 in known:
            known[rd] = known[rs1] + known[rs2] + immediate
        elif op <= Op.LW:
            known.pop(rd, None)
        elif op in (Op.JAL, Op.JALR, Op.CALL, Op.COMPUTE):
            known = {register: value for register, value in known.items() if register in SAVED_REGISTERS}


def _compute_call(step: Step, direct: Collection[int]) -> tuple[int, Size | None]:
    """Its bytes in place, and the routine that it is."""
    name = _NAMES.get(step.immediate) if step.op == Op.COMPUTE else _BUFFER_CALLS.get(Call(step.immediate))
    if not name:
        return 0, None
    size, buffer = code_sizes.compute_call(name), step.arguments[name in _BUFFER_IS_SECOND]
    if name == "sfpu_reduce":
        pool, format, along_columns = step.arguments[:3]
        extreme = _INTEGER_REDUCTIONS.get(format or 0) if (pool or 0) >= Pool.MAX else None
        return code_sizes.COLUMN_REDUCTION if along_columns else extreme or size.plain, size
    return size.variable if buffer is None else size.direct if buffer in direct else size.plain, size


def code_bytes(binary: Binary, unit: Unit, kernel: Kernel, stage: Stage) -> int:
    """Of all the kernel's binaries, with their data."""
    computes, sources = kernel.kind == "compute", dict(unit.sources)
    direct = {each.index for each in stage.buffers if each.format in ("int32", "uint32")}
    direct.update(kernel.config.unpack_to_dest)
    sizes = [float(code_sizes.INSTRUCTION_BYTES[computes])] * len(binary.code)
    savings = [0] * len(sizes)  # if peeling makes a call's buffer a constant
    routines: set[Size | None] = set()
    callers: dict[int, set[tuple[int | None, ...]]] = defaultdict(set)
    for step in _steps(binary.code):
        if step.op == Op.JAL:
            callers[step.immediate].add(tuple(step.arguments))
        elif step.op == Op.CALL and (not computes or Call(step.immediate) in _LIBRARY_CALLS):
            routine = code_sizes.MOVEMENT_CALLS.get(Call(step.immediate).name.lower())
            sizes[step.pc] += routine.plain if routine else 0
            routines.add(routine)
        elif step.op in (Op.CALL, Op.COMPUTE):
            sizes[step.pc], routine = _compute_call(step, direct)
            if routine and sizes[step.pc] == routine.variable:
                savings[step.pc] = routine.variable - max(routine.plain, routine.direct)
            routines.add(routine)
        elif computes and step.passes == 2:  # threading jumps copies these, whatever a pragma says
            sizes[step.pc] += sum(sizes[step.immediate : step.pc])
        elif computes and 2 < step.passes <= MAX_PEELED_PASSES:
            name, line = binary.lines[step.pc]
            if not any("unroll" in text for text in sources[name].split("\n")[max(line - 2, 0) : line]):
                body = sum(sizes[step.immediate : step.pc])
                peeled = step.passes * (body - sum(savings[step.immediate : step.pc]))
                sizes[step.pc] += min(max(peeled - body, 0), MAX_PEELED_BYTES)
    total = sum(sizes) + sum(routine.once for routine in routines if routine)
    if computes and not any("noclone" in text or "noipa" in text for text in sources.values()):
        for start, end in pairwise([*sorted(callers), len(sizes)]):
            if any(value is not None for arguments in callers[start] for value in arguments):
                total += CLONE_SHARE * min(len(callers[start]) - 1, MAX_CLONES) * sum(sizes[start:end])
    total *= code_sizes.NEIGHBOURS_SHARE if computes else 1
    return code_sizes.START_BYTES[computes] + round(total) + binary.segment_bytes + len(binary.data) // 2
