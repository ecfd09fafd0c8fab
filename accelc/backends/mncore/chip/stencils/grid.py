"""Spreads a stencil's frame over the chip. Along each axis a position holds a *run* of neighbouring elements.

A frame too large for local memory is cut into tiles that overlap by a margin. Each tile then runs a round of
iterations by itself, as many as it takes for the wrong values at its rim to cross the margin.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from accelc.backends.mncore.chip.choice import FORBIDDEN, ROUTING_STEPS, Candidates
from accelc.backends.mncore.chip.layout import ABOVE_MABS, L2BS, Layout, Unit, Units, ceil_div, ways
from accelc.backends.mncore.chip.stencils.analysis import Origin, Stencil, Window
from accelc.ir.types import Shape

STREAMING_STEPS = 32  # for a slot to come from DRAM and go back
TILE_STEPS = 500
# For a slot of an edge that leaves its L1B, and for the first one's trip within an L2B and through DRAM.
FAR_STEPS, L2B_LATENCY, DRAM_LATENCY = 7, 25, 190


@dataclass(frozen=True)
class Grid:
    units: tuple[Units, ...]
    runs: Shape
    tiles: Shape
    margins: Shape
    round: int  # iterations

    @cached_property
    def positions(self) -> Shape:
        return tuple(map(ways, self.units))

    @cached_property
    def frame(self) -> Shape:
        return tuple(map(math.prod, zip(self.positions, self.runs, strict=True)))

    @cached_property
    def kept(self) -> Shape:
        return tuple(extent - 2 * margin for extent, margin in zip(self.frame, self.margins, strict=True))

    @cached_property
    def blocked(self) -> Layout:
        """A tile, with each axis split into positions and a run."""
        shape = tuple(size for pair in zip(self.positions, self.runs, strict=True) for size in pair)
        return Layout(shape, tuple(each for units in self.units for each in (units, ())))

    def flat(self, slots: int) -> Layout:
        """An axis for the positions along each axis, and one for the slots."""
        return Layout((*self.positions, slots), (*self.units, ()))

    def tile_indices(self) -> list[Origin]:
        return list(product(*map(range, self.tiles)))

    def window(self, tile: Origin) -> Window:
        """The part of the whole frame that a tile holds."""
        rows = zip(tile, self.kept, self.margins, strict=True)
        return Window(tuple(index * kept - margin for index, kept, margin in rows), self.frame)


def choose_grid(units: int, stencil: Stencil, most_slots: int) -> Grid | None:
    """The fastest grid in which a field has at most so many slots, with its halo."""
    costs, found, length = _Costs(units, stencil, most_slots), [], stencil.count
    while length:
        if fit := costs.tiled(length):
            found.append(fit)
            if max(fit[1].tiles) == 1 or (len(found) > 1 and fit[0] > found[-2][0]):
                break
        length = ceil_div(length, 2) if length > 1 else 0
    return min(found, key=lambda fit: fit[0])[1] if found else None


class _Costs:
    def __init__(self, units: int, stencil: Stencil, most_slots: int) -> None:
        self.units = units
        self.stencil, self.extents, self.most_slots = stencil, np.array(stencil.grid), most_slots
        self.fields = len(stencil.carried) + len(stencil.fixed)
        # By axis: how far an iteration reaches, and the rows of halo of the widest field and of all fields.
        self.reach, self.widest, self.rows = np.zeros((3, len(self.extents)), int)
        self.work = 0
        for stage in stencil.stages:
            self.work += sum(node.kind not in ("leaf", "constant", "select") for node in stage.nodes) + 1
            self.reach += np.abs([stencil.zero, *(tap.offset for tap in stage.taps)]).max(axis=0)
            for field in {tap.field for tap in stage.taps}:
                offsets = np.array([stencil.zero, *(tap.offset for tap in stage.taps if tap.field == field)])
                nearest = (offsets + self.extents // 2) % self.extents - self.extents // 2
                self.widest = np.maximum(self.widest, np.ptp(nearest, axis=0))
                self.rows += np.ptp(nearest, axis=0)

    def tiled(self, length: int) -> tuple[float, Grid] | None:
        """The steps and the grid, for rounds of this length and the fewest tiles."""
        tiles, count = np.ones(len(self.extents), int), self.stencil.count
        while True:
            margins, kept = np.where(tiles > 1, length * self.reach, 0), -(-self.extents // tiles)
            frame = tuple((kept + 2 * margins).tolist())
            if math.prod(frame) <= ways(list(Unit)[: self.units]) * self.most_slots and (spread := self._spread(frame)):
                break
            can_halve = (kept > 1) & (kept > 2 * length * self.reach)
            if not can_halve.any():
                return None
            axis = np.argmax(kept * can_halve / (self.reach + 0.01))
            tiles[axis] += 1 + tiles[axis] // 8
        steps, layout = spread
        tiles = -(-self.extents // (np.multiply(layout.ways, layout.local) - 2 * margins))
        rounds, slots = ceil_div(count, length), layout.slots * self.fields
        between = rounds * (TILE_STEPS + slots * STREAMING_STEPS) + (rounds - 1) * slots * ROUTING_STEPS
        grid = Grid(layout.units, layout.local, tuple(tiles.tolist()), tuple(margins.tolist()), length)
        return tiles.prod() * (steps * count + between), grid

    def _spread(self, frame: Shape) -> tuple[float, Layout] | None:
        """The steps of an iteration, and the units of each axis."""
        candidates = Candidates(self.units, frame, ())
        slots = candidates.slots(frame)
        held, near, far, latency = slots.copy(), *np.zeros((3, len(slots)))
        for axis in np.flatnonzero(self.rows).tolist():
            owned, run = candidates.owned_by([axis]), candidates.local[axis]
            is_far, edge = owned[:, list(ABOVE_MABS)].any(axis=1), slots / run * self.rows[axis]
            held += held / run * self.widest[axis] * owned.any(axis=1) * (1 + is_far * owned[:, : Unit.L1B].any(axis=1))
            near += (edge / 4 + 2) * (owned[:, : Unit.L1B].sum(axis=1) / 2 + 2 * is_far)
            far += edge * is_far * np.where(owned[:, Unit.L1B], FAR_STEPS, 3 * FAR_STEPS)
            latency += is_far * np.where(owned[:, list(L2BS)].any(axis=1), DRAM_LATENCY, L2B_LATENCY)
        compute = np.ceil(slots / 4) * self.work
        steps = np.maximum(compute, far + latency * len(self.stencil.stages) + compute / 4) + near + far / 8
        steps += FORBIDDEN * (held > self.most_slots)
        loading = self.fields * candidates.streaming(frame, 1) / self.stencil.count
        return (steps.min(), candidates.best(steps + loading)) if steps.min() < FORBIDDEN else None
