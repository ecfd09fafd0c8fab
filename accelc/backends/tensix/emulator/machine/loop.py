"""The event loop: launches stages, runs threads, and says why a program that has stopped did not finish."""

from accelc.backends.tensix.emulator.isa import PRIVATE_BASE, STACK_POINTER, Call, Op
from accelc.backends.tensix.emulator.machine import fabric
from accelc.backends.tensix.emulator.machine.access import close_windows, note_store, private_shift
from accelc.backends.tensix.emulator.machine.calls import call_compute, perform
from accelc.backends.tensix.emulator.machine.cpu import QUANTUM, Stop, interpret
from accelc.backends.tensix.emulator.machine.events import (
    ARRIVAL_ORDER,
    LAUNCH_ORDER,
    NEVER,
    ORDER_BITS,
    PORT_ORDER,
    SIGNAL_ORDER,
    THREAD_ORDER,
    block,
    drop_first,
    key_of,
    resume,
    schedule,
    time_of,
    wake_pollers,
)
from accelc.backends.tensix.emulator.machine.ledger import PACK_LANE
from accelc.backends.tensix.emulator.machine.memory import load_word, mark_known, poison, prepared
from accelc.backends.tensix.emulator.machine.network import serve
from accelc.backends.tensix.emulator.machine.overtaking import (
    catch_up,
    first_held,
    goes_on_without,
    hold,
    joins,
    must_wait,
)
from accelc.backends.tensix.emulator.machine.pipeline import finish_compute, latest, start_compute
from accelc.backends.tensix.emulator.machine.plan import Kind, ThreadPlan
from accelc.backends.tensix.emulator.machine.semaphores import known_word, semaphore_id, take_signal
from accelc.backends.tensix.emulator.machine.state import (
    CORE_MEMORY,
    KNOWN_OFFSET,
    Buffer,
    Chip,
    Frame,
    Machine,
    Packet,
    Port,
    Thread,
    Wait,
)
from accelc.backends.tensix.emulator.machine.timeline import account, record
from accelc.backends.tensix.emulator.machine.transfers import check_nothing_in_flight
from accelc.backends.tensix.emulator.subset.language import (
    Fault,
    address_of,
    at,
    free,
    malloc,
    memmove,
    memset,
    note,
    size_of,
)
from accelc.backends.tensix.launch import MAX_NESTING

MAX_IDLE_CYCLES = 1 << 31  # summed over a chip's threads
MAX_LAUNCH_CYCLES = 1 << 32
MAX_REPORTED = 2048  # blocked threads
CALLS_PER_TURN = 1024


def set_up(chip: Chip) -> None:
    """The host has reset the chip's own record. Its cores may be as an earlier run left them."""
    geometry, program = chip.geometry, chip.machine.program
    for number in range(geometry.cores):
        core = chip.cores[number]
        if core.plan:
            for index in range(64):
                core.buffers[index].pages = 0
        if core.known_end:
            memset(core.memory + KNOWN_OFFSET + core.known_start, 0, core.known_end - core.known_start)
        if core.chip:
            memset(address_of(core), 0, address_of(core.buffers) - address_of(core))
        core.number, core.chip, core.position = number, chip, geometry.positions[number]
        core.memory, core.engine = chip.memory + number * CORE_MEMORY, chip.engines + number * geometry.engine_bytes
        if program.global_start < program.global_end:
            memset(core.memory + program.global_start, 0, program.global_end - program.global_start)
            mark_known(core, program.global_start, program.global_end - program.global_start)
        for noc in range(2):
            core.interfaces[noc].core = core
            place_port(core.interfaces[noc].port[0], 2 * number + noc, noc, core.position, -1)
    for bank in range(geometry.banks):
        for noc in range(2):
            index = geometry.cores + noc * geometry.banks + bank
            place_port(chip.banks[bank].ports[noc], 2 * index, noc, geometry.positions[index], bank)
    for link in range(4 * program.links):
        position = geometry.positions[geometry.cores + 2 * geometry.banks + link]
        for use in range(2):
            place_port(chip.routers[link].port[use], 0, 1 - use, position, -1)
    chip.keys[0], chip.ended = NEVER, chip.started
    schedule(chip, chip.started, LAUNCH_ORDER, 0)


def place_port(port: Port, order: int, noc: int, position: int, bank: int) -> None:
    port.order, port.noc, port.position, port.bank = order, noc, position, bank


def launch(chip: Chip) -> None:
    program = chip.machine.program
    while chip.step < program.step_count and not program.steps[chip.step].stage:
        step = program.steps[chip.step]
        chip.passes[step.depth] += 1
        if chip.passes[step.depth] < step.passes:
            chip.step = step.first
        else:
            chip.passes[step.depth] = 0
            chip.step += 1
    if chip.step == program.step_count:
        return
    stage = program.steps[chip.step].stage
    assert stage
    if stage.talks != chip.machine.talking:
        chip.paused = True
        return
    chip.stage, chip.step, chip.launch, chip.launched_at = stage, chip.step + 1, chip.launch + 1, chip.ended
    chip.running, chip.pool_high, chip.idle_cycles, chip.era = stage.thread_count, 0, 0, chip.era + 1
    memset(address_of(chip.spare), 0, 4 * 8)
    fabric.reset_routers(chip)
    passes = 0
    for depth in range(MAX_NESTING):
        passes += chip.passes[depth]
    for index in range(0 if passes else stage.poisoned_count):
        poison(chip.cores[stage.poisoned[index].core], stage.poisoned[index].start, stage.poisoned[index].size)
    for index in range(stage.thread_count):
        start_thread(chip, stage.threads[index])


def start_thread(chip: Chip, plan: ThreadPlan) -> None:
    kernel, core = plan.kernel, prepared(chip, plan.core)
    thread = core.threads[kernel.kind]
    memset(address_of(thread), 0, size_of(Thread))
    thread.core, thread.chip, thread.kernel, thread.plan, thread.kind = core, chip, kernel, plan, kernel.kind
    thread.actor = core.actors[kernel.kind]
    thread.actor.thread = address_of(thread)
    thread.order = THREAD_ORDER + 3 * core.number + kernel.kind
    thread.clock = chip.launched_at + chip.costs.launch + plan.order * chip.costs.launch_per_core
    thread.started = thread.accounted = thread.clock
    thread.registers[STACK_POINTER] = thread.stack_low = PRIVATE_BASE + kernel.private_bytes
    memmove(PRIVATE_BASE + private_shift(thread), kernel.data, kernel.data_bytes)
    if chip.machine.blind:
        memset(PRIVATE_BASE + private_shift(thread) + KNOWN_OFFSET, 1, kernel.data_bytes)
    if kernel.kind == Kind.COMPUTE:
        core.actors[PACK_LANE].thread = address_of(thread)
        start_compute(thread)
    resume(thread, thread.clock)


def finish_thread(thread: Thread) -> None:
    chip, core = thread.chip, thread.core
    assert chip.stage and core.plan
    if thread.kind == Kind.COMPUTE:
        finish_compute(thread)
    check_nothing_in_flight(thread)
    if thread.connections:
        raise Fault(thread, "returns with a fabric connection open", "Call close() on it.")
    thread.waiting = Wait.FINISHED
    chip.ended = max(chip.ended, thread.clock, chip.now)
    chip.running -= 1
    if chip.profiled:
        record(chip, thread.started, thread.clock, thread.kernel.number, core.number, -1)
        for index in range(core.plan.buffer_count):
            buffer = core.buffers[core.plan.buffers[index].index]
            slot = chip.stage.number * 64 + buffer.index
            chip.machine.occupancy[slot] = max(chip.machine.occupancy[slot], buffer.peak)
    if not chip.running:
        if chip.unawaited:
            fabric.ends_early(chip.unawaited - 1)
        if chip.profiled:
            record(chip, chip.launched_at, chip.ended, -1, chip.stage.number, -1)
            chip.machine.stage_cycles[2 * chip.stage.number] += 1
            chip.machine.stage_cycles[2 * chip.stage.number + 1] += chip.ended - chip.launched_at
        schedule(chip, chip.ended, LAUNCH_ORDER, 0)


def run_thread(thread: Thread) -> None:
    chip, machine = thread.chip, thread.chip.machine
    if thread.kind != Kind.COMPUTE:
        thread.clock = max(thread.clock, chip.now)
    while True:
        reason = interpret(thread)
        if thread.opened:
            close_windows(thread)
        if thread.stored:
            note_store(thread)
            thread.stored = False
            wake_pollers(thread.core, thread.clock)
        if thread.held:
            catch_up(thread)
        if reason == Stop.POLL:
            block(thread, Wait.CHANGE, 0, 0)
            return
        if reason == Stop.QUANTUM:
            give_way(thread)
            return
        instruction = thread.kernel.code[thread.pc]
        if thread.held and must_wait(thread, instruction):
            return
        thread.waiting = Wait.NOTHING
        if thread.held and joins(thread, instruction):
            hold(thread, thread.core.pipeline[0].held_unit)
        elif instruction.op == Op.COMPUTE:
            call_compute(thread, instruction)
            machine.work -= 16
            chip.idle_cycles = 0
        elif instruction.op == Op.CALL:
            if not perform(thread, instruction) and not (thread.kind == Kind.COMPUTE and goes_on_without(thread)):
                return
            if Call.RESERVE <= instruction.immediate <= Call.SIGNAL or instruction.immediate == Call.FABRIC_SEND:
                chip.idle_cycles = 0
        elif instruction.op == Op.EXIT:
            finish_thread(thread)
            return
        else:
            raise Fault(thread, "traps, or runs into code whose behaviour is undefined")
        if chip.profiled:
            account(thread)
        thread.pc += 1
        thread.calls += 1
        machine.work -= 1
        if thread.calls % CALLS_PER_TURN == 0:
            give_way(thread)
            return


def give_way(thread: Thread) -> None:
    chip = thread.chip
    chip.machine.work -= QUANTUM // 32
    chip.idle_cycles += QUANTUM
    if chip.idle_cycles > MAX_IDLE_CYCLES or latest(thread) - chip.launched_at > MAX_LAUNCH_CYCLES:
        raise Fault(
            thread,
            f"seems to be in an endless loop, {int(latest(thread) - thread.started)} cycles after it started",
            f"A launch may last {MAX_LAUNCH_CYCLES} cycles, and its kernels may spend {MAX_IDLE_CYCLES} between them "
            "without moving or computing a page.",
        )
    if chip.profiled:
        account(thread)
    resume(thread, thread.clock)


def run_chip(chip: Chip) -> None:
    machine = chip.machine
    machine.current = chip
    while chip.keys[0] < chip.horizon and machine.work > 0:
        key, item = chip.keys[0], chip.items[0]
        order = key & (1 << ORDER_BITS) - 1
        drop_first(chip)
        chip.now = time_of(key)
        machine.work -= 1
        if order >= THREAD_ORDER:
            run_thread(at(Thread, item))
        elif order >= PORT_ORDER:
            serve(chip, at(Port, item))
        elif order >= SIGNAL_ORDER:
            take_signal(chip, at(Packet, item))
        elif order >= ARRIVAL_ORDER:
            fabric.receive(chip, at(Frame, item))
        else:
            launch(chip)


def start(machine: Machine) -> None:
    for index in range(machine.local_count):
        set_up(at(Chip, machine.local[index]))


def resume_chips(machine: Machine) -> None:
    machine.talking = not machine.talking
    for index in range(machine.local_count):
        chip = at(Chip, machine.local[index])
        chip.paused, chip.now = False, 0.0  # a packet from a chip that is ahead may arrive before the launch
        schedule(chip, chip.ended, LAUNCH_ORDER, 0)


def run(machine: Machine, until: float) -> float:
    """Runs the events before `until`, or as many as `machine.work` allows. Gives the next one's time, or -1.

    Nothing that a chip does can reach another within an Ethernet link's latency, so each runs that far on its own.
    """
    limit = key_of(until, 0) if until >= 0 else NEVER
    while True:
        earliest = NEVER
        for index in range(machine.local_count):
            earliest = min(earliest, at(Chip, machine.local[index]).keys[0])
        if earliest >= limit or machine.work <= 0:
            return time_of(earliest) if earliest < NEVER else -1.0
        for index in range(machine.local_count):
            chip = at(Chip, machine.local[index])
            chip.horizon = limit
            if machine.talking:
                chip.horizon = min(limit, key_of(time_of(earliest) + chip.costs.ethernet_latency, 0))
            run_chip(chip)


def send_in(machine: Machine, frame: Frame) -> None:
    """Takes a copy of a packet from a chip in another process."""
    copy = malloc(frame.size)
    memmove(copy, address_of(frame), frame.size)
    fabric.accept(machine, at(Frame, copy))


def drop_outbox(machine: Machine) -> None:
    while machine.outbox:
        frame, machine.outbox = machine.outbox, at(Frame, machine.outbox).next
        free(frame)


def stop(machine: Machine) -> None:
    """Frees the fabric packets of a run that did not end."""
    drop_outbox(machine)
    for index in range(machine.local_count):
        chip = at(Chip, machine.local[index])
        for event in range(chip.events):
            if ARRIVAL_ORDER <= chip.keys[event] & (1 << ORDER_BITS) - 1 < SIGNAL_ORDER:
                free(chip.items[event])
        chip.events = 0


def describe_waits(machine: Machine) -> None:
    """Logs each thread that has not returned."""
    reported = 0
    for index in range(machine.local_count):
        chip = at(Chip, machine.local[index])
        if chip.stage and chip.running:
            for each in range(chip.stage.thread_count):
                plan = chip.stage.threads[each]
                thread = chip.cores[plan.core].threads[plan.kernel.kind]
                if thread.waiting != Wait.FINISHED and reported < MAX_REPORTED:
                    reported += 1
                    describe_wait(thread)


def describe_wait(thread: Thread) -> None:
    if thread.held:  # the oldest call that is stuck
        catch_up(thread)
        thread.pc = first_held(thread).pc
    buffer, address, amount = at(Buffer, thread.subject), thread.subject, thread.amount
    if thread.waiting == Wait.SPACE:
        note(f"?{thread}waits for space for {amount} pages in circular buffer {buffer.index} ({buffer:buffer})")
    elif thread.waiting == Wait.PAGES:
        note(f"?{thread}waits for {amount} pages of circular buffer {buffer.index} ({buffer:buffer})")
    elif thread.waiting == Wait.CHANGE:
        note(f"?{thread}spins in a loop that nothing will end")
    else:
        relation = "be" if thread.waiting == Wait.EQUAL else "reach"
        value, number = load_word(thread.core, address), semaphore_id(address)
        lost = known_word(thread.core, address).lost
        if number < 0:
            note(f"?{thread}waits for the semaphore at {address:#x} to {relation:s} {amount}, but it is {value}")
        elif lost:
            note(
                f"?{thread}waits for semaphore {number} to {relation:s} {amount}, but it is {value}: it was set "
                f"after {lost} increments had arrived unseen"
            )
        else:
            note(f"?{thread}waits for semaphore {number} to {relation:s} {amount}, but it is {value}")
