"""Merging phases into launches.

A launch costs microseconds, so neighbouring phases, and loops over them, share one for as long as their buffers,
arguments and code fit a core. Phases whose readers run ahead of the barriers form a team with kernels of its own,
if no other phase uses their cores.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from accelc.backends.tensix.chips import KERNEL_CONFIG_BYTES, MAX_RUNTIME_ARGS, MAX_SEMAPHORES, Chip, Core
from accelc.backends.tensix.plan.codesize import code_bytes
from accelc.backends.tensix.plan.layout import Tensor, ceil_div
from accelc.backends.tensix.plan.phase import THREADS, Buffer, Loop, Phase, Thread, each_phase
from accelc.errors import CompileError, Location

BARRIER_SEMAPHORES = 2
TABLE_BYTES = 2 * 1024  # of arguments and buffers
READER_SHARE = 0.8  # of NCRISC's code space: the vendor's compiler has made readers a fifth larger than estimated

Step = Phase | Loop


@dataclass(eq=False)
class Team:
    """Phases that have cores in common."""

    phases: list[Phase]

    @cached_property
    def cores(self) -> list[Core]:
        return sorted({core for phase in self.phases for core in phase.cores}, key=lambda core: core[::-1])

    @cached_property
    def numbered(self) -> tuple[list[Buffer], dict[tuple[Phase, str], int]]:
        """The real circular buffers, and which of them each phase's names mean."""
        buffers: list[Buffer] = []
        found: dict[tuple[object, int], int] = {}
        numbers = {}
        for phase in self.phases:
            seen: Counter[object] = Counter()
            for name, buffer in phase.buffers.items():
                number = numbers[phase, name] = found.setdefault((buffer.kind, seen[buffer.kind]), len(buffers))
                seen[buffer.kind] += 1
                if number == len(buffers):
                    buffers.append(buffer)
                buffers[number] = replace(buffer, pages=max(buffer.pages, buffers[number].pages))
        return buffers, numbers

    @property
    def l1_bytes(self) -> int:
        return sum(ceil_div(buffer.size, 64) * 64 for buffer in self.numbered[0])

    def code_bytes(self, thread: Thread, sharing: bool = True) -> int:
        codes = [code for phase in self.phases if (code := phase.code(thread))]
        helpers = {helper for code in codes for helper in code.helpers}
        return code_bytes([code.body for code in codes], helpers, sharing, thread == "compute")

    def code_fits(self, chip: Chip, sharing: bool) -> bool:
        sizes = {thread: self.code_bytes(thread, sharing) for thread in THREADS}
        return (
            sum(sizes.values()) + TABLE_BYTES <= KERNEL_CONFIG_BYTES
            and sizes["reader"] <= READER_SHARE * chip.ncrisc_code_bytes
        )

    def problem(self, chip: Chip) -> str:
        """Why one core cannot hold all of these phases, or nothing if it can."""
        if self.l1_bytes > chip.l1_free_bytes:
            return f"{self.l1_bytes:,} bytes of L1, where a core has {chip.l1_free_bytes:,} free"
        if len(self.numbered[0]) > chip.max_buffers:
            return f"{len(self.numbered[0])} circular buffers, where a core has {chip.max_buffers}"
        if not self.code_fits(chip, sharing=False) and not self.code_fits(chip, sharing=True):
            reader, total = self.code_bytes("reader"), sum(map(self.code_bytes, THREADS))
            return f"about {total:,} bytes of code, {reader:,} of them in the reader"
        arrays = {real for phase in self.phases for tensor in tensors(phase) for real in tensor.storage}
        words = sum(len(phase.arguments) for phase in self.phases) + len(arrays) + 16
        return f"{words} runtime arguments" if words > MAX_RUNTIME_ARGS else ""


def tensors(phase: Phase) -> list[Tensor]:
    return [*phase.inputs.values(), *phase.outputs.values()]


def overflow(phase: Phase, chip: Chip) -> str:
    """What a phase needs too much of, with a breakdown, or nothing if it fits a core."""
    problem = Team([phase]).problem(chip)
    sizes = (f"  {name}: {x.pages} tiles of {x.format}, {x.size:,} bytes" for name, x in phase.buffers.items())
    return problem and "\n".join([f"{problem}:", *sizes])


def does_not_fit(phase_name: str, problem: str, location: Location | None) -> CompileError:
    return CompileError(
        f"the {phase_name} phase needs {problem}",
        location,
        "Lower the schedule's block or depth, or leave them to the planner.",
    )


@dataclass(eq=False)
class Launch:
    steps: list[Step]

    @cached_property
    def phases(self) -> list[Phase]:
        return each_phase(self.steps)

    @cached_property
    def teams(self) -> list[Team]:
        groups: list[tuple[set[Core], list[Phase]]] = []
        for phase in self.phases:
            met = [group for group in groups if not group[0].isdisjoint(phase.cores)]
            joined = set(phase.cores).union(*(cores for cores, _ in met)), [*(p for _, ps in met for p in ps), phase]
            groups = [group for group in groups if group not in met] + [joined]
        apart = [phases for _, phases in groups if any(phase.reader and not phase.reader.waits for phase in phases)]
        ahead = {phase for phases in apart for phase in phases}
        sides = ([phase for phase in self.phases if (phase in ahead) == side] for side in (False, True))
        return [Team(phases) for phases in sides if phases]

    @property
    def semaphores(self) -> list[str]:
        return list(dict.fromkeys(name for phase in self.phases for name in phase.semaphores))

    def fits(self, chip: Chip) -> bool:
        if len(self.phases) > 1 and any(phase.alone for phase in self.phases):
            return False
        for team in self.teams:
            computing = [phase for phase in team.phases if phase.compute]
            fidelities, widths = {phase.fidelity for phase in computing} - {None}, {p.wide_dst for p in computing}
            if len(fidelities) > 1 or len(widths) > 1 or team.problem(chip):
                return False
        return len(self.semaphores) + BARRIER_SEMAPHORES <= MAX_SEMAPHORES


@dataclass(eq=False)
class HostLoop:
    """A loop too large for one launch: the host launches its parts over and over."""

    loop: Loop
    launches: "list[Launch | HostLoop]"


def merge(steps: Sequence[Step], chip: Chip) -> list[Launch | HostLoop]:
    merged: list[Launch | HostLoop] = []
    for step in steps:
        last = merged[-1] if merged else None
        if isinstance(last, Launch) and (longer := Launch([*last.steps, step])).fits(chip):
            merged[-1] = longer
        elif isinstance(step, Loop) and not Launch([step]).fits(chip):
            merged.append(HostLoop(step, merge(step.steps, chip)))
        else:
            merged.append(Launch([step]))
    return merged


def each_launch(launches: Sequence[Launch | HostLoop]) -> list[Launch]:
    return [x for item in launches for x in (each_launch(item.launches) if isinstance(item, HostLoop) else [item])]
