"""Loops too long to unroll. The chip has no jumps, so the host queues one iteration's stream again and again."""

from collections.abc import Callable, Sequence

from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.overlay import Layer, overlay_in_place
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.storage import Tiling
from accelc.backends.mncore.chip.sweep import copied, plain_tiling
from accelc.backends.mncore.chip.views import View

LONGEST_UNROLLED = 1_000_000  # steps
LONGEST_STREAM = 50_000  # steps, unless one iteration takes more
MOST_UNROLLED = 2048  # iterations
WARM_UP = 3  # iterations, by which the carried arrays have found their layouts


def is_worth_repeating(steps: int, iterations: int) -> bool:
    return iterations > MOST_UNROLLED or (iterations > 1 and steps * iterations > LONGEST_UNROLLED)


def iterations_per_stream(steps: int, iterations: int) -> int:
    """A stream ends by copying the carried arrays back, which several iterations on large arrays can share."""
    return max(1, min(steps // 48, LONGEST_STREAM // max(1, steps), iterations // 4, 32))


def repeat(chip: Chip, count: int, homes: Sequence[View], step: Callable[[list[View]], list[View]]) -> None:
    """Runs `step` so many times. It ends each time with its results where it found its arguments."""
    with chip.repeating(count):
        finals = []
        for home, result in zip(homes, step(list(homes)), strict=True):
            if result.source is not home.source or result.steps:
                array = home.source.overwritable()
                assert array
                value = result.provide(chip, Tiling.whole(array.layout))
                is_aliased = any(result.source.reads(other.source) for other in homes)
                finals.append((home, view_of(copied(chip, value, in_dram=False) if is_aliased else value)))
        for home, final in finals:
            array = home.source.overwritable()
            assert array
            overlay_in_place(chip, array, Layer.at(final.broadcast(home.shape)))


def home_for(chip: Chip, view: View, is_last_use: bool) -> View:
    """The same array, in memory that a loop may overwrite."""
    if is_last_use and view.source.overwritable():
        return view
    settled = view.settled()
    tiling = Tiling.whole(settled.layout) if settled and view.thin == view.shape else plain_tiling(chip, view)
    return view_of(copied(chip, view.provide(chip, tiling), False, tiling))
