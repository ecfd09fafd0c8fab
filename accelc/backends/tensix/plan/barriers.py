"""Where the phases of one launch must wait for each other."""

from collections.abc import Sequence
from dataclasses import dataclass

from accelc.backends.tensix.chips import Core
from accelc.backends.tensix.plan.layout import Tensor
from accelc.backends.tensix.plan.phase import Loop, Phase, each_phase

MAX_ANNOUNCERS = 3  # so few cores each tell the whole grid themselves, which saves a hop through the coordinator


@dataclass(eq=False)
class Barrier:
    """No later phase starts before these have ended on all their cores."""

    phases: list[Phase]
    following: Phase

    @property
    def cores(self) -> set[Core]:
        return {core for phase in self.phases for core in phase.cores}

    @property
    def coordinator(self) -> Core:
        """It hears first that all have arrived, so it had best be one that is waiting to go on."""
        x, y = self.following.cores[0]
        return int(x), int(y)

    @property
    def direct(self) -> bool:
        return len(self.cores) <= MAX_ANNOUNCERS

    @property
    def signals(self) -> int:
        """How many increments every core's semaphore gets."""
        return len(self.cores) if self.direct else 1


@dataclass(eq=False)
class Repeated:
    loop: Loop
    steps: "list[Phase | Barrier | Repeated]"


def with_barriers(steps: Sequence[Phase | Loop], repeats: bool = False) -> list[Phase | Barrier | Repeated]:
    """The steps, with a barrier ahead of each phase that must not overlap one since the last barrier."""
    placed: list[Phase | Barrier | Repeated] = []
    running: list[Phase] = []
    for step in steps:
        if running and (isinstance(step, Loop) or any(_conflict(earlier, step) for earlier in running)):
            placed.append(Barrier(running, each_phase([step])[0]))
            running = []
        if isinstance(step, Loop):
            placed.append(Repeated(step, with_barriers(step.steps, repeats=True)))
        else:
            placed.append(step)
            running.append(step)
    return [*placed, Barrier(running, each_phase(steps)[0])] if repeats and running else placed


def _conflict(earlier: Phase, later: Phase) -> bool:
    if later.semaphores and not set(earlier.cores).isdisjoint(later.cores):
        return True  # its cores write to each other's buffers
    return bool(
        _storage(earlier.outputs) & (_storage(later.inputs) | _storage(later.outputs))
        or _storage(earlier.inputs) & _storage(later.outputs)
    )


def _storage(tensors: dict[str, Tensor]) -> set[Tensor]:
    return {real for tensor in tensors.values() for real in tensor.storage}
