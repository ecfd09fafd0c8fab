"""Lets one thread of a compute kernel go on while another waits at a circular buffer.

The kernel is interpreted once. When the pack thread must wait, its calls are held back, and made in order as soon as
they can be. The same goes for the unpack thread's waits.
"""

from accelc.backends.tensix.emulator.abi import Setting
from accelc.backends.tensix.emulator.isa import A0, Call, Instruction, Op
from accelc.backends.tensix.emulator.machine import buffers
from accelc.backends.tensix.emulator.machine.pipeline import ACQUIRE, COMMIT, RELEASE, caught_up, compute
from accelc.backends.tensix.emulator.machine.plan import Side
from accelc.backends.tensix.emulator.machine.state import HELD_ARGUMENTS, MAX_HELD, WORD_MASK, Held, Thread, Unit, Wait
from accelc.backends.tensix.emulator.machine.timeline import account
from accelc.backends.tensix.emulator.subset.language import inline

LOOKAHEAD = 48  # instructions


@inline
def is_call(instruction: Instruction, call: int) -> bool:
    return instruction.op == Op.CALL and instruction.immediate == call


@inline
def side_of(thread: Thread, instruction: Instruction) -> int:
    if instruction.op == Op.COMPUTE:
        return thread.chip.machine.program.sides[instruction.immediate]
    if is_call(instruction, Call.RESERVE) or is_call(instruction, Call.PUSH):
        return Side.PACK
    return Side.UNPACK if instruction.op == Op.CALL and not is_call(instruction, Call.BUFFER_HAS) else Side.END


@inline
def first_held(thread: Thread) -> Held:
    pipeline = thread.core.pipeline[0]
    return pipeline.calls[pipeline.made % MAX_HELD]


def hold(thread: Thread, unit: int) -> None:
    """Puts off the call at `pc`."""
    pipeline = caught_up(thread)
    held = pipeline.calls[(pipeline.made + thread.held) % MAX_HELD]
    held.pc, held.after = thread.pc, 0.0
    for index in range(HELD_ARGUMENTS):
        held.arguments[index] = thread.registers[A0 + index] & WORD_MASK
    pipeline.held_unit, thread.held, thread.waiting = unit, thread.held + 1, Wait.NOTHING


def pack_is_next(thread: Thread) -> bool:
    """Whether the pack thread has something to do before the kernel uses what it is waiting for."""
    for pc in range(thread.pc + 1, min(thread.pc + LOOKAHEAD, thread.kernel.code_count)):
        instruction = thread.kernel.code[pc]
        passes = instruction.op <= Op.REMU or Op.BNE <= instruction.op <= Op.BGEU
        if not passes and not is_call(instruction, Call.WAIT) and not is_call(instruction, Call.RESERVE):
            return side_of(thread, instruction) == Side.PACK
    return False


def goes_on_without(thread: Thread) -> bool:
    """The call at `pc` has blocked. True if it is held, and the kernel's other threads carry on."""
    if thread.held or not (thread.waiting == Wait.SPACE or (thread.waiting == Wait.PAGES and pack_is_next(thread))):
        return False
    hold(thread, Unit.PACK if thread.waiting == Wait.SPACE else Unit.UNPACK)
    return True


def catch_up(thread: Thread) -> None:
    """Makes the held calls that can now be made. If one is left, the thread is blocked on it."""
    pipeline, machine, pc = caught_up(thread), thread.chip.machine, thread.pc
    thread.waiting = Wait.NOTHING
    while thread.held:
        held = first_held(thread)
        instruction, index, pages = thread.kernel.code[held.pc], held.arguments[0], held.arguments[1]
        thread.pc = held.pc
        if instruction.op == Op.COMPUTE:
            for each in range(HELD_ARGUMENTS):
                machine.arguments[each] = held.arguments[each]
            compute(thread, instruction.immediate)
        elif instruction.immediate == Call.PUSH:
            buffers.push(thread, index, pages)
        elif instruction.immediate == Call.WAIT:
            if not buffers.wait(thread, index, pages):
                break
        elif not buffers.reserve(thread, index, pages):
            break
        pipeline.issue[pipeline.held_unit] += held.after
        pipeline.made, thread.held = pipeline.made + 1, thread.held - 1
        if thread.chip.profiled:
            account(thread)
    thread.pc = pc


def must_wait(thread: Thread, instruction: Instruction) -> bool:
    """Whether a call can neither join the held ones nor pass them."""
    pipeline, side = thread.core.pipeline[0], side_of(thread, instruction)
    if joins(thread, instruction):
        return thread.held == MAX_HELD
    if pipeline.held_unit == Unit.UNPACK:
        return side != Side.PACK
    if side == Side.BOTH:  # it sets the packer up, which no held call of the engine must see
        for each in range(pipeline.made, pipeline.made + thread.held):
            if thread.kernel.code[pipeline.calls[each % MAX_HELD].pc].op == Op.COMPUTE:
                return True
    sections = 1 if thread.kernel.settings[Setting.DST_FULL_SYNC_EN] else 2
    acquires = instruction.op == Op.COMPUTE and instruction.immediate == thread.chip.machine.program.dst_calls[ACQUIRE]
    return side == Side.END or (acquires and pipeline.counts[COMMIT] - pipeline.counts[RELEASE] >= sections)


@inline
def joins(thread: Thread, instruction: Instruction) -> bool:
    if thread.core.pipeline[0].held_unit == Unit.UNPACK:
        return is_call(instruction, Call.WAIT)
    return side_of(thread, instruction) == Side.PACK
