"""Interprets a kernel's RV32IM instructions, and counts their cycles."""

from enum import IntEnum

from accelc.backends.tensix.emulator.isa import CODE_BASE, Branch, Instruction, Op
from accelc.backends.tensix.emulator.machine.access import (
    admits,
    grow_stack,
    load,
    offset_by,
    open_window,
    refuse_unknown,
    size_for,
    store,
)
from accelc.backends.tensix.emulator.machine.arithmetic import extra_cycles, holds, operate
from accelc.backends.tensix.emulator.machine.state import UNKNOWN, WORD_MASK, Thread
from accelc.backends.tensix.emulator.subset.language import (
    Fault,
    address_of,
    array,
    call_address,
    inline,
    note,
    outlined,
    unsigned_below,
)

QUANTUM = 8192  # cycles that a thread may run without letting the others catch up
TAKEN_BRANCH = 1  # cycles beyond the instruction's own; most loop branches are predicted


class Stop(IntEnum):
    CALL = 0
    QUANTUM = 1
    POLL = 2


@inline
def access(thread: Thread, instruction: Instruction, op: int, pc: int, blind: bool) -> int:
    """Gives the cycles that a load or a store waits."""
    registers, writing = thread.registers, op >= Op.SB
    window = thread.windows[instruction.rd if writing else instruction.rs2]
    address = offset_by(registers[instruction.rs1], instruction.immediate)
    if not admits(window, thread.epoch, op, address):
        open_window(thread, window, pc, address, size_for(op), writing)
    if writing:
        store(window, op, address, registers[instruction.rs2], blind)
    else:
        registers[instruction.rd] = load(window, op, address, blind)
    return max(0, instruction.stall - window.sooner)


@outlined
def interpret(thread: Thread) -> int:
    """Runs until a call, leaving `pc` on it, or until the thread should give way."""
    code, registers = thread.kernel.code, thread.registers
    blind, pc, cycles = thread.chip.machine.blind, thread.pc, 0
    thread.epoch += 1
    while True:
        instruction = code[pc]
        op, left, immediate = instruction.op, registers[instruction.rs1], instruction.immediate
        match op:
            case Op.ADD:  # half of all instructions
                registers[instruction.rd] = operate(Op.ADD, left, registers[instruction.rs2] | immediate & WORD_MASK)
            case Op.LW:
                cycles += access(thread, instruction, Op.LW, pc, blind)
            case Op.SW:
                cycles += access(thread, instruction, Op.SW, pc, blind)
            case Op.LB | Op.LBU | Op.LH | Op.LHU | Op.SB | Op.SH:
                cycles += access(thread, instruction, op, pc, blind)
            case Op.BEQ | Op.BNE | Op.BLT | Op.BGE | Op.BLTU | Op.BGEU:
                right = registers[instruction.rs2]
                if (left | right) & UNKNOWN:
                    thread.pc = pc
                    refuse_unknown(thread, "has a branch that")
                if holds(op, left, right):
                    cycles += 1 + TAKEN_BRANCH
                    if immediate <= pc and (cycles > QUANTUM or instruction.rd == Branch.POLL):
                        thread.pc, thread.clock = immediate, thread.clock + cycles
                        return Stop.POLL if instruction.rd == Branch.POLL else Stop.QUANTUM
                    if instruction.rd == Branch.LOOP:
                        cycles = go_round(thread, pc, immediate, cycles, blind)
                        immediate = thread.pc
                    pc = immediate
                    continue
            case Op.JAL | Op.JALR:
                target = immediate if op == Op.JAL else jump_target(thread, pc, offset_by(left, immediate))
                registers[instruction.rd] = CODE_BASE + 4 * (pc + 1)
                pc, cycles = target, cycles + 1 + TAKEN_BRANCH
                if cycles > QUANTUM:
                    thread.pc, thread.clock = pc, thread.clock + cycles
                    return Stop.QUANTUM
                continue
            case Op.FENCE:
                pass
            case Op.CHECK_STACK:
                cycles -= 1
                if left < thread.stack_low:
                    grow_stack(thread, pc)
            case Op.CALL | Op.COMPUTE | Op.TRAP | Op.EXIT:
                thread.pc, thread.clock = pc, thread.clock + cycles
                return Stop.CALL
            case _:
                registers[instruction.rd] = operate(op, left, registers[instruction.rs2] | immediate & WORD_MASK)
                cycles += extra_cycles(op, left)
        pc, cycles = pc + 1, cycles + 1


@inline
def go_round(thread: Thread, branch: int, head: int, cycles: int, blind: bool) -> int:
    """Runs a loop as machine code if the host has built that, and asks it to once the loop is hot."""
    loops = array(int, address_of(thread.kernel.loops) + 8 * blind * thread.kernel.code_count)
    thread.pc = head
    if loops[head] > 0:
        return call_address(loops[head], address_of(thread), cycles)
    if loops[head]:
        loops[head] = min(0, loops[head] + branch + 1 - head)
        if not loops[head]:
            note(f"*{thread}{thread.kernel.number}{head}{blind}")
            thread.chip.machine.work = 0
    return cycles


@outlined
def jump_target(thread: Thread, pc: int, address: int) -> int:
    thread.pc = pc
    if address & UNKNOWN:
        refuse_unknown(thread, "has a jump that")
    if address & 3 or not unsigned_below(address - CODE_BASE, 4 * thread.kernel.code_count):
        raise Fault(thread, f"jumps to {address:#x}, which is not in its code", "A stray store may have hit its stack.")
    return address - CODE_BASE >> 2
