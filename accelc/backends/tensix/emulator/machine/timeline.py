"""Where the time goes, on a chip that is profiled."""

from accelc.backends.tensix.emulator.machine.pipeline import latest
from accelc.backends.tensix.emulator.machine.state import Chip, Thread

LONG_WAIT = 64  # cycles; shorter calls are left out of the timeline


def record(chip: Chip, start: float, end: float, kernel: int, core: int, pc: int) -> None:
    machine = chip.machine
    # Waits leave room for the kernels that are still to come, and those for the launches.
    room = machine.span_limit * (1 + (pc < 0) + (kernel < 0)) // 3
    if machine.span_count < room:
        span = machine.spans[machine.span_count]
        span.start, span.end, span.kernel, span.core, span.pc = start, end, kernel, core, pc
        machine.span_count += 1


def account(thread: Thread) -> None:
    """Charges the time since the last call to the instruction at `pc`."""
    time = latest(thread)
    thread.chip.machine.profile[thread.kernel.first_instruction + thread.pc] += time - thread.accounted
    if time - thread.accounted > LONG_WAIT and not thread.plan.order:
        record(thread.chip, thread.accounted, time, thread.kernel.number, thread.core.number, thread.pc)
    thread.accounted = time
