"""A field's halo: copies of the slots that its readers need from other positions, kept after its own slots."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from accelc.backends.mncore.chip.bodies import Job
from accelc.backends.mncore.chip.crossings import BATCH, Crossing, receive, send
from accelc.backends.mncore.chip.layout import ABOVE_MABS, Units, ways
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Block
from accelc.backends.mncore.chip.rotations import rotation
from accelc.backends.mncore.chip.stencils.analysis import Origin
from accelc.backends.mncore.chip.stencils.grid import Grid
from accelc.ir.ops import with_size

MOST_IN_FLIGHT = 2 * BATCH  # slots, which is what L1BM has room to send


class Move(NamedTuple):
    """A rotation along units that are all within an L1B or all above. It needs only the moves of earlier waves."""

    wave: int
    units: Units
    distance: int
    carries: bool  # what comes round the end is from a second source


class Halo:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.own = grid, math.prod(grid.runs)
        self._near = [tuple(unit for unit in units if unit not in ABOVE_MABS) for units in grid.units]
        # The axes that leave the L1B come last, and so are moved along first.
        self._axes = sorted(range(len(grid.units)), key=lambda axis: self._near[axis] != grid.units[axis])
        self._copies: dict[tuple[int, Origin], tuple[int, int]] = {}  # each one's slot, and the wave that can read it
        self._rows: dict[Move, list[tuple[int, ...]]] = defaultdict(list)  # the target, and the sources

    @property
    def size(self) -> int:
        return self.own + len(self._copies)

    def neighbours(self, slots: np.ndarray, offset: Origin) -> np.ndarray:
        """The slots that hold the elements at an offset from those of the given slots."""
        runs = self.grid.runs
        above, within = np.divmod(np.transpose(np.unravel_index(slots, runs)) + offset, runs)
        shifts, found = above % self.grid.positions, np.ravel_multi_index(tuple(within.T), runs)
        for row in np.flatnonzero(shifts.any(axis=1)):
            found[row] = self._copy(int(found[row]), tuple(shifts[row].tolist()))[0]
        return found

    def _copy(self, slot: int, shifts: Origin) -> tuple[int, int]:
        if not any(shifts):
            return slot, 0
        if (slot, shifts) not in self._copies:
            axis = next(axis for axis in self._axes if shifts[axis])
            near, positions = self._near[axis], self.grid.positions[axis]
            above, distance = divmod(shifts[axis], ways(near))
            if distance:
                units, starts = near, dict.fromkeys(each * ways(near) % positions for each in (above, above + 1))
            else:
                units, distance, starts = self.grid.units[axis][len(near) :], above, {0: None}
            sources, waves = zip(*(self._copy(slot, with_size(shifts, axis, start)) for start in starts), strict=True)
            self._rows[Move(max(waves), units, distance, len(sources) > 1)].append((self.size, *sources))
            self._copies[slot, shifts] = (self.size, max(waves) + 1)
        return self._copies[slot, shifts]

    @cached_property
    def moves(self) -> dict[Move, np.ndarray]:
        """Once all readers are known: each move's target slots, and then its sources."""
        return {move: np.transpose(rows) for move, rows in self._rows.items()}

    @property
    def edges(self) -> set[int]:
        """The slots that the first wave reads."""
        return {slot for move, rows in self.moves.items() if move.wave == 0 for slot in rows[1:].flat}


def exchange(
    chip: Chip, fields: Sequence[tuple[Halo, Block, np.dtype]], meanwhile: Callable[[list[Job]], None] | None = None
) -> None:
    """Fills halos from their fields' edges. `meanwhile` makes the rest of the fields, with some jobs beside that."""
    for wave in range(1 + max((move.wave for halo, _, _ in fields for move in halo.moves), default=0)):
        jobs: list[Job] = []
        waiting: deque[tuple[Move, Block, Block]] = deque()
        for halo, block, dtype in fields:
            for move, rows in halo.moves.items():
                if move.wave != wave:
                    continue
                target, *sources = (block[slots] for slots in rows)
                if move.units[0] in ABOVE_MABS:
                    count = BATCH // block.parts
                    cuts = (slice(first, first + count) for first in range(0, rows.shape[1], count))
                    waiting += ((move, sources[0][cut], target[cut]) for cut in cuts)
                else:
                    body, inputs = rotation(chip, sources, move.units, move.distance, dtype)
                    jobs.append(Job(body, [*inputs, target]))
        flying: deque[Crossing] = deque()
        _send_more(chip, waiting, flying)
        if meanwhile and wave == 0:
            meanwhile(jobs)
        else:
            for body, (*inputs, target) in jobs:
                chip.compute(body, inputs, [target])
        while flying:
            receive(chip, flying.popleft())
            _send_more(chip, waiting, flying)


def _send_more(chip: Chip, waiting: deque[tuple[Move, Block, Block]], flying: deque[Crossing]) -> None:
    while waiting and waiting[0][1].addresses.size + sum(each.slots for each in flying) <= MOST_IN_FLIGHT:
        move, source, target = waiting.popleft()
        flying.append(send(chip, source, target, move.units, move.distance))
