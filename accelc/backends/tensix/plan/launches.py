"""Merging phases into launches.

A launch costs microseconds, so neighbouring phases, and loops over them, share one for as long as their buffers,
arguments and code fit. Its cores form *teams*, each with kernels that hold only the phases of its own cores.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from accelc.backends.tensix.chips import KERNEL_CONFIG_BYTES, MAX_RUNTIME_ARGS, MAX_SEMAPHORES, Chip, Core
from accelc.backends.tensix.plan.barriers import Broadcast, broadcasts, cores_of
from accelc.backends.tensix.plan.codesize import code_bytes
from accelc.backends.tensix.plan.layout import Tensor, ceil_div
from accelc.backends.tensix.plan.phase import THREADS, Buffer, Loop, Phase, Thread, each_phase
from accelc.errors import CompileError, Location

BARRIER_SEMAPHORES = 2
TABLE_BYTES = 2 * 1024  # of arguments and buffers
MAX_TEAMS = 6  # each is three more kernels to build
AHEAD = "ahead"  # the pool of buffers that are the better the larger they are

Step = Phase | Loop


@dataclass(eq=False)
class Team:
    """Cores that have the same kernels, and the phases that any of them runs."""

    members: frozenset[Core]
    phases: list[Phase]
    broadcasts: list[Broadcast]  # of the whole launch, since they reach every core

    @cached_property
    def cores(self) -> list[Core]:
        return sorted(self.members, key=lambda core: core[::-1])

    @cached_property
    def numbered(self) -> tuple[list[Buffer], dict[tuple[Phase, str], int]]:
        """The real circular buffers, and which of them each phase's names mean. That of broadcasts is the first."""
        pages = max((len(broadcast.pages) for broadcast in self.broadcasts), default=0)
        buffers = [Buffer("float32", pages, 0, "writer", None)] if pages else []
        found: dict[tuple[object, int], int] = {}
        numbers = {}
        for phase in self.phases:
            seen: Counter[object] = Counter()
            for name, buffer in phase.buffers.items():
                kind = buffer.kind
                number = numbers[phase, name] = found.setdefault((kind, seen[kind]), len(buffers))
                seen[kind] += 1
                if number == len(buffers):
                    buffers.append(buffer)
                elif buffer.pages > buffers[number].pages:
                    buffers[number] = buffer
        return buffers, numbers

    @property
    def l1_bytes(self) -> int:
        return sum(ceil_div(buffer.size, 64) * 64 for buffer in self.numbered[0])

    def grown(self, limit: int) -> list[Buffer]:
        """The buffers, after those that are filled ahead of the barriers have taken what L1 has to spare."""
        buffers = self.numbered[0]
        spare = max(limit - self.l1_bytes, 0) // max(sum(buffer.pool == AHEAD for buffer in buffers), 1)
        return [
            replace(x, pages=x.pages + spare * x.pages // x.size // x.block * x.block) if x.pool == AHEAD else x
            for x in buffers
        ]

    def code_bytes(self, thread: Thread, sharing: bool = True) -> int:
        codes = {phase: code for phase in self.phases if (code := phase.code(thread))}
        bodies = [(code.body, _has_wide_tiles(phase)) for phase, code in codes.items()]
        helpers = [helper for code in codes.values() for helper in code.helpers]
        return code_bytes(bodies, helpers, sharing, thread == "compute") if codes else 0

    def code_fits(self, chip: Chip, sharing: bool) -> bool:
        sizes = {thread: self.code_bytes(thread, sharing) for thread in THREADS}
        return sum(sizes.values()) + TABLE_BYTES <= KERNEL_CONFIG_BYTES and sizes["reader"] <= chip.ncrisc_code_bytes

    def problem(self, chip: Chip) -> str:
        """Why one core cannot hold all of these phases, or nothing if it can."""
        computing = [phase for phase in self.phases if phase.compute]
        if len({phase.fidelity for phase in computing} - {None}) > 1 or len({x.wide_dst for x in computing}) > 1:
            return "two settings of the compute engine"
        if self.l1_bytes > chip.l1_free_bytes:
            return f"{self.l1_bytes:,} bytes of L1, where a core has {chip.l1_free_bytes:,} free"
        if len(self.numbered[0]) > chip.max_buffers:
            return f"{len(self.numbered[0])} circular buffers, where a core has {chip.max_buffers}"
        if not self.code_fits(chip, sharing=True) and not self.code_fits(chip, sharing=False):
            reader, total = self.code_bytes("reader"), sum(map(self.code_bytes, THREADS))
            return f"about {total:,} bytes of code, {reader:,} of them in the reader"
        arrays = {real for phase in self.phases for tensor in tensors(phase) for real in tensor.storage}
        arrays.update(real for broadcast in self.broadcasts for real in broadcast.tensor.storage)
        words = sum(len(phase.arguments) for phase in self.phases) + len(arrays) + 16
        return f"{words} runtime arguments" if words > MAX_RUNTIME_ARGS else ""


def _has_wide_tiles(phase: Phase) -> bool:
    return any(buffer.to_dest or buffer.format in ("int32", "uint32") for buffer in phase.buffers.values())


def tensors(phase: Phase) -> list[Tensor]:
    return [*phase.inputs.values(), *phase.outputs.values()]


def overflow(phase: Phase, chip: Chip) -> str:
    """What a phase needs too much of, with a breakdown, or nothing if it fits a core."""
    problem = Team(frozenset(), [phase], broadcasts([phase])).problem(chip)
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
    steps: Sequence[Step]
    chip: Chip
    l1_limit: int = 0  # up to which a core's buffers may grow

    @cached_property
    def phases(self) -> list[Phase]:
        return each_phase(self.steps)

    @cached_property
    def _cores(self) -> dict[Phase, frozenset[Core]]:
        return {phase: frozenset(phase.cores) for phase in self.phases}

    @cached_property
    def teams(self) -> list[Team]:
        """Empty if the phases do not fit. Cores whose readers run ahead of the barriers keep apart, if they can."""
        running_ahead = cores_of([phase for phase in self.phases if phase.reader and not phase.reader.waits])
        groups = _joined(self._cores.values())
        ahead = frozenset().union(*(cores for cores in groups if cores & running_ahead))
        sides = [self._divided(cores) for cores in (cores_of(self.phases) - ahead, ahead) if cores]
        teams = [team for side in sides for team in side]
        return teams if all(sides) and len(teams) <= MAX_TEAMS else []

    def _team(self, cores: frozenset[Core]) -> Team:
        phases = [phase for phase, own in self._cores.items() if not own.isdisjoint(cores)]
        return Team(cores, phases, broadcasts(self.phases))

    def _divided(self, cores: frozenset[Core]) -> list[Team]:
        """The cores in as few teams as fit, or in none."""
        if not (whole := self._team(cores)).problem(self.chip):
            return [whole]
        alike: dict[tuple[bool, ...], set[Core]] = defaultdict(set)
        for core in whole.cores:
            alike[tuple(core in self._cores[phase] for phase in whole.phases)].add(core)
        # The cores of a phase with semaphores write to each other's buffers, which must then lie alike.
        coupled = [self._cores[phase] for phase in whole.phases if phase.semaphores]
        parts = [self._team(group) for group in _joined([*map(frozenset, alike.values()), *coupled])]
        teams: list[Team] = []
        for part in sorted(parts, key=lambda part: -len(part.phases)):
            # The team that has most of its phases already, or else the newest.
            new = [len(set(part.phases).difference(team.phases)) for team in teams]
            numbers = dict.fromkeys([new.index(min(new)), len(teams) - 1] if teams else [])
            options = ((number, self._team(teams[number].members | part.members)) for number in numbers)
            if found := next((option for option in options if not option[1].problem(self.chip)), None):
                teams[found[0]] = found[1]
            elif len(teams) == MAX_TEAMS or part.problem(self.chip):
                return []
            else:
                teams.append(part)
        return teams

    @property
    def semaphores(self) -> list[str]:
        return list(dict.fromkeys(name for phase in self.phases for name in phase.semaphores))

    @property
    def fits(self) -> bool:
        if len(self.phases) > 1 and any(phase.alone for phase in self.phases):
            return False
        return len(self.semaphores) + BARRIER_SEMAPHORES <= MAX_SEMAPHORES and bool(self.teams)


def _joined(sets: Iterable[frozenset[Core]]) -> list[frozenset[Core]]:
    """The unions of those that overlap."""
    groups: list[frozenset[Core]] = []
    for cores in sets:
        met = [group for group in groups if not group.isdisjoint(cores)]
        groups = [*(group for group in groups if group.isdisjoint(cores)), cores.union(*met)]
    return groups


@dataclass(eq=False)
class HostLoop:
    """A loop too large for one launch: the host launches its parts over and over."""

    loop: Loop
    launches: "list[Launch | HostLoop]"


def merge(steps: Sequence[Step], chip: Chip) -> list[Launch | HostLoop]:
    merged: list[Launch | HostLoop] = []
    start = 0
    while start < len(steps):
        first, launch = steps[start], _longest(steps, start, chip)
        merged.append(
            HostLoop(first, merge(first.steps, chip)) if isinstance(first, Loop) and not launch.fits else launch
        )
        start += len(launch.steps)
    return merged


def _longest(steps: Sequence[Step], start: int, chip: Chip) -> Launch:
    """As many steps from `start` on as fit, and at least one. The search takes no longer for the steps beyond."""
    best = Launch(steps[start : start + 1], chip)

    def is_too_many(count: int) -> bool:
        nonlocal best
        launch = Launch(steps[start : start + count], chip)
        best = launch if launch.fits else best
        return not launch.fits

    rest = len(steps) - start
    while len(best.steps) < rest:
        count = min(4 * len(best.steps), rest)
        if is_too_many(count):
            bisect_left(range(len(best.steps) + 1, count), True, key=is_too_many)
            break
    return best


def each_launch(launches: Sequence[Launch | HostLoop]) -> list[Launch]:
    return [x for item in launches for x in (each_launch(item.launches) if isinstance(item, HostLoop) else [item])]
