"""Times the unpack, math and pack threads.

A compute kernel runs once, in program order, and each call moves the clocks of only those threads that it is for.
They run ahead of one another and meet at circular buffers, at the Src banks and at DST.
"""

from accelc.backends.tensix.emulator.abi import FINISH, MAX_ARGUMENTS, START, Out, Setting
from accelc.backends.tensix.emulator.machine.ledger import PACK_LANE
from accelc.backends.tensix.emulator.machine.order import copy_stamp, learn
from accelc.backends.tensix.emulator.machine.plan import Kind, Side
from accelc.backends.tensix.emulator.machine.state import MAX_HELD, Pipeline, Thread, Unit
from accelc.backends.tensix.emulator.machine.watcher import check_engine
from accelc.backends.tensix.emulator.subset.language import Fault, address_of, call_address, inline, memset

ACQUIRE, COMMIT, WAIT, RELEASE = range(4)


@inline
def caught_up(thread: Thread) -> Pipeline:
    """Charges the three threads for the kernel's own instructions since the last call."""
    pipeline = thread.core.pipeline[0]
    cycles = (thread.clock - pipeline.charged) * thread.chip.costs.scalar_share
    for unit in range(3):
        if thread.held and unit == pipeline.held_unit:
            pipeline.calls[(pipeline.made + thread.held - 1) % MAX_HELD].after += cycles
        else:
            pipeline.issue[unit] += cycles
    thread.clock = pipeline.charged = pipeline.issue[Unit.UNPACK]
    return pipeline


def stall(thread: Thread, unit: int, until: float) -> None:
    """A call on a circular buffer that returns no sooner than `until`. Only a compute kernel has units."""
    cost = thread.chip.costs.buffer_call
    if thread.kind == Kind.COMPUTE:
        pipeline = caught_up(thread)
        pipeline.issue[unit] = max(pipeline.issue[unit], until) + cost
    else:
        thread.clock = max(thread.clock, until) + cost


def finish_time(thread: Thread, unit: int) -> float:
    """When a push or a pop takes effect."""
    stall(thread, unit, 0.0)
    if thread.kind != Kind.COMPUTE:
        return thread.clock
    pipeline = thread.core.pipeline[0]
    return max(pipeline.issue[unit], pipeline.free[unit]) + thread.chip.costs.handoff


def latest(thread: Thread) -> float:
    if thread.kind != Kind.COMPUTE:
        return thread.clock
    pipeline = thread.core.pipeline[0]
    time = thread.clock
    for unit in range(3):
        time = max(time, pipeline.issue[unit], pipeline.free[unit])
    return time


def call_engine(thread: Thread, op: int) -> None:
    """Its arguments are in the machine's `arguments`."""
    core, machine = thread.core, thread.chip.machine
    out = machine.out
    for unit in range(4):
        out[unit] = 0
    out[Out.USED_BUFFERS] = 0
    arguments, buffers = address_of(machine.arguments), address_of(core.buffers)
    code = call_address(machine.program.engine, op, arguments, core.engine, buffers, address_of(out))
    if code:
        out[0] = code
        raise Fault(thread, f"{out:engine}")


@inline
def watch_pages(thread: Thread, pipeline: Pipeline, op: int, buffers: int) -> None:
    """The pack thread makes none of the kernel's waits. It learns of them only from data that comes through DST."""
    chip, core = thread.chip, thread.core
    if chip.machine.program.sides[op] != Side.PACK:
        copy_stamp(chip, pipeline.math[0], thread.actor.known[0])
    elif pipeline.counts[WAIT] > pipeline.counts[COMMIT]:
        learn(chip, core.actors[PACK_LANE], pipeline.math[0])
    if buffers & core.exposed:
        check_engine(thread, buffers & core.exposed)


def start_compute(thread: Thread) -> None:
    machine, pipeline = thread.chip.machine, thread.core.pipeline[0]
    memset(address_of(pipeline), 0, address_of(pipeline.calls) - address_of(pipeline))
    thread.clock += thread.chip.costs.compute_start
    pipeline.charged = thread.clock
    for unit in range(3):
        pipeline.issue[unit] = thread.clock
    for index in range(MAX_ARGUMENTS):
        machine.arguments[index] = thread.kernel.settings[index]
    machine.arguments[Setting.TIMING_ONLY] = machine.blind
    call_engine(thread, START)


def finish_compute(thread: Thread) -> None:
    caught_up(thread)
    call_engine(thread, FINISH)
    thread.clock = latest(thread)


def compute(thread: Thread, op: int) -> None:
    machine, costs = thread.chip.machine, thread.chip.costs
    call_engine(thread, op)
    pipeline, out = caught_up(thread), machine.out
    if out[Out.USED_BUFFERS]:
        watch_pages(thread, pipeline, op, out[Out.USED_BUFFERS])
    issue, free = pipeline.issue, pipeline.free
    unpack, math, pack = float(out[Out.UNPACK]), float(out[Out.MATH]), float(out[Out.PACK])
    operands_at = operands_end = 0.0
    if unpack:
        # With two Src banks, unpack can be one operation ahead of math.
        issue[Unit.UNPACK] = max(issue[Unit.UNPACK], free[Unit.UNPACK], pipeline.math_start if math else 0.0)
        operands_at = issue[Unit.UNPACK] + min(unpack, costs.first_operand)
        free[Unit.UNPACK] = operands_end = issue[Unit.UNPACK] + unpack
    if math:
        issue[Unit.MATH] = max(issue[Unit.MATH], free[Unit.MATH], operands_at)
        free[Unit.MATH] = max(issue[Unit.MATH] + math, operands_end)
        if unpack:
            pipeline.math_start = issue[Unit.MATH]
            free[Unit.UNPACK] = max(operands_end, issue[Unit.MATH])
    if pack:
        results_at = results_end = 0.0
        if math:
            results_at, results_end = issue[Unit.MATH] + min(math, costs.first_operand), free[Unit.MATH]
        elif pipeline.counts[WAIT] > pipeline.counts[COMMIT]:
            results_at = free[Unit.MATH]
        issue[Unit.PACK] = max(issue[Unit.PACK], free[Unit.PACK], results_at)
        free[Unit.PACK] = max(issue[Unit.PACK] + pack, results_end)
    for unit in range(4):
        thread.core.busy[unit] += out[unit]
    for step in range(4):
        if op == machine.program.dst_calls[step]:
            hand_over(thread, pipeline, step)


def hand_over(thread: Thread, pipeline: Pipeline, step: int) -> None:
    """DST passes between math and pack, whole or a half at a time."""
    issue, free, handoff = pipeline.issue, pipeline.free, thread.chip.costs.handoff
    section = 0 if thread.kernel.settings[Setting.DST_FULL_SYNC_EN] else pipeline.counts[step] & 1
    pipeline.counts[step] += 1
    if step == ACQUIRE:
        issue[Unit.MATH] = max(issue[Unit.MATH], pipeline.released_at[section])
    elif step == COMMIT:
        pipeline.committed_at[section] = max(issue[Unit.MATH], free[Unit.MATH]) + handoff
        copy_stamp(thread.chip, pipeline.committed[section], pipeline.math[0])
    elif step == WAIT:
        issue[Unit.PACK] = max(issue[Unit.PACK], pipeline.committed_at[section])
    else:
        pipeline.released_at[section] = max(issue[Unit.PACK], free[Unit.PACK]) + handoff
    if (step == COMMIT or step == WAIT) and pipeline.counts[COMMIT + WAIT - step] >= pipeline.counts[step]:
        learn(thread.chip, thread.core.actors[PACK_LANE], pipeline.committed[section])
