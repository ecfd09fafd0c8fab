"""Where the phases of one launch must wait for each other.

Phases that may overlap form an *epoch*. At a barrier, each core of the epoch before it tells the cores of the epoch
after it that it is done. If those are many, it tells only the launch's *herald*, which releases the whole grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from accelc.backends.tensix.chips import Core
from accelc.backends.tensix.plan.layout import Tensor
from accelc.backends.tensix.plan.phase import Code, Loop, Phase, each_phase

MAX_TOLD = 18  # cores; telling more takes longer than the herald's multicast


@dataclass(frozen=True)
class Broadcast:
    """The first `size` bytes of some pages of an array. `pages` is C++."""

    tensor: Tensor
    pages: tuple[str, ...]
    size: int


@dataclass(eq=False)
class Listener(Phase):
    """A phase that takes its inputs early.

    The herald's release brings the `broadcast` into `cb_broadcast`. If its reader reads just the `fetched` arrays,
    that waits only for the barrier after their last change.
    """

    broadcast: Broadcast | None = None
    fetched: Sequence[Tensor] = ()


@dataclass(eq=False)
class Exchange(Phase):
    """A phase whose outputs other chips write.

    Its writers run `invitation` once nothing needs the old outputs: as the launch or their loop's pass begins. Its
    global semaphores are numbered by its place in the launch.
    """

    invitation: Code | None = None


@dataclass(eq=False)
class Barrier:
    """No core of `waiting` goes on before every core of `working` has got here."""

    working: frozenset[Core]
    waiting: frozenset[Core]
    broadcast: Broadcast | None = None
    early: Sequence[Phase] = ()  # of later epochs, whose readers wait here instead

    @property
    def relayed(self) -> bool:
        return self.broadcast is not None or len(self.waiting) > MAX_TOLD


@dataclass(eq=False)
class Repeated:
    """Its first step is the barrier between passes."""

    loop: Loop
    steps: "list[Placed]"


Placed = Phase | Barrier | Repeated
Epoch = list[Phase] | Loop


def with_barriers(steps: Sequence[Phase | Loop], repeats: bool = False) -> list[Placed]:
    placed: list[Placed] = []
    epochs = _epochs(steps)
    early = _early_readers(epochs)
    for number, epoch in enumerate(epochs):
        working = _last_phases(epochs[number - 1]) if number or repeats else []
        waiting = each_phase(epoch.steps) if isinstance(epoch, Loop) else epoch
        inviting = [step for step in steps if isinstance(step, Exchange)] if number == 0 else []
        broadcast = None if isinstance(epoch, Loop) else next(iter(broadcasts(epoch)), None)
        if working or broadcast:
            placed.append(
                Barrier(cores_of(working), cores_of([*waiting, *inviting, *early[number]]), broadcast, early[number])
            )
        placed += [Repeated(epoch, with_barriers(epoch.steps, repeats=True))] if isinstance(epoch, Loop) else epoch
    return placed


def each_barrier(steps: Sequence[Placed]) -> list[Barrier]:
    inner = [barrier for step in steps if isinstance(step, Repeated) for barrier in each_barrier(step.steps)]
    return inner + [step for step in steps if isinstance(step, Barrier)]


def cores_of(phases: Sequence[Phase]) -> frozenset[Core]:
    return frozenset(core for phase in phases for core in phase.cores)


def broadcasts(phases: Sequence[Phase]) -> list[Broadcast]:
    return [phase.broadcast for phase in phases if isinstance(phase, Listener) and phase.broadcast]


def _epochs(steps: Sequence[Phase | Loop]) -> list[Epoch]:
    epochs: list[Epoch] = []
    for step in steps:
        running = epochs[-1] if epochs else None
        if isinstance(step, Loop):
            epochs.append(step)
        elif isinstance(running, list) and not any(_conflict(earlier, step) for earlier in running):
            running.append(step)
        else:
            epochs.append([step])
    return epochs


def _early_readers(epochs: Sequence[Epoch]) -> list[list[Phase]]:
    """For each epoch, the later phases whose readers may start with it."""
    early: list[list[Phase]] = [[] for _ in epochs]
    settled: dict[Tensor, int] = {}  # the epoch that follows an array's last change
    for number, epoch in enumerate(epochs):
        for phase in () if isinstance(epoch, Loop) else epoch:
            if isinstance(phase, Listener) and phase.fetched and phase.reader and phase.reader.waits:
                start = max(settled.get(real, 0) for tensor in phase.fetched for real in tensor.storage)
                early[start] += [phase] * (start < number)
        for phase in each_phase(epoch.steps) if isinstance(epoch, Loop) else epoch:
            settled |= dict.fromkeys(_storage(phase.outputs), number + 1)
    return early


def _last_phases(epoch: Epoch) -> list[Phase]:
    return _last_phases(_epochs(epoch.steps)[-1]) if isinstance(epoch, Loop) else epoch


def _conflict(earlier: Phase, later: Phase) -> bool:
    if later.semaphores and not set(earlier.cores).isdisjoint(later.cores):
        return True  # its cores write to each other's buffers
    return bool(
        len(set(broadcasts([earlier, later]))) > 1
        or _storage(earlier.outputs) & (_storage(later.inputs) | _storage(later.outputs))
        or _storage(earlier.inputs) & _storage(later.outputs)
    )


def _storage(tensors: dict[str, Tensor]) -> set[Tensor]:
    return {real for tensor in tensors.values() for real in tensor.storage}
