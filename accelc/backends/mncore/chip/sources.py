"""The sources that are neither arguments nor constants: arrays already on the chip, and counting."""

import math

from accelc.backends.mncore.chip.choice import LEAVING_L2B
from accelc.backends.mncore.chip.gather import gather_view, gathering_steps, scope_of
from accelc.backends.mncore.chip.layout import L2BS, Layout, Unit, parts_of
from accelc.backends.mncore.chip.machine import SMALL_TABLE, Chip
from accelc.backends.mncore.chip.memory import Array
from accelc.backends.mncore.chip.rotations import shift, shifted_layout
from accelc.backends.mncore.chip.routing import SMALLEST_ROUTED, can_route, route_view
from accelc.backends.mncore.chip.steps import Steps
from accelc.backends.mncore.chip.storage import Tiling
from accelc.backends.mncore.chip.transposing import plan_transposition, transpose
from accelc.backends.mncore.chip.views import Source, View
from accelc.ir.types import INT32, Shape

SHIFTING_STEPS = 20  # for a slot
INDEX_TILE = 128


class OnChip(Source):
    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.dtype = array, array.layout.shape, array.dtype
        self._last: tuple[tuple[Steps, Layout], Array] | None = None

    def is_free(self) -> bool:
        return False

    def settled(self, steps: Steps) -> Array | None:
        array, remaining = self.array.furthest(steps)
        return None if remaining else array

    def nearest(self, steps: Steps) -> tuple[Layout, Steps] | None:
        if self._last and self._last[0][0] == steps and self._last[0][1].repeated >= L2BS:
            return self._last[0][1], ()  # a copy that every L2B has whole is the better start
        return _nearest(self.array.layout, steps)

    def reads(self, source: Source) -> bool:
        if self.array.is_borrowed and self.array.block and isinstance(source, OnChip) and source.array.block:
            return not set(self.array.block.leases).isdisjoint(source.array.block.leases)
        return self is source

    def overwritable(self, indexed: Shape = ()) -> Array | None:
        if self.array.is_borrowed:
            return None
        self._last = None
        if self.array.block:
            self.array.stored = None
        return self.array

    def provide(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        array, remaining = self.array.furthest(steps)
        if not remaining and array.layout == tiling.layout:
            return array
        key = (steps, tiling.layout)
        if self._last and self._last[0] != key and self._last[0][0] == steps and self._last[0][1].repeated >= L2BS:
            return OnChip(self._last[1]).provide(chip, (), tiling)
        if self._last is None or self._last[0] != key:
            self._last = None
            is_shift = self.nearest(steps) == (tiling.layout, ())
            self._last = (key, _shifted(chip, array, remaining) if is_shift else self._gathered(chip, steps, tiling))
        return self._last[1]

    def _gathered(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        array, remaining = self.array.furthest(steps)
        shifted, rest = _nearest(array.layout, remaining)
        shifts = remaining[: len(remaining) - len(rest)]
        if plan := plan_transposition(shifted, rest, tiling.layout, parts_of(array.dtype)):
            shifting = len(shifts) * (LEAVING_L2B + SHIFTING_STEPS * shifted.slots)
            is_large = math.prod(shifted.shape) >= SMALLEST_ROUTED
            if is_large or plan.steps + shifting < gathering_steps(array.layout, plan.scope, tiling.layout):
                return transpose(chip, _shifted(chip, array, shifts), plan, tiling)
        if spread := [index for index, step in enumerate(steps) if step.kind == "broadcast"]:
            array, remaining = self.array.furthest(steps[: spread[0]])  # its copies need not travel
            return _picked(chip, array, (*remaining, *steps[spread[0] :]), tiling)
        if remaining and remaining[0].kind == "slice":
            steps = (*steps[: -len(remaining)], *array.layout.split_slice(remaining[0]), *remaining[1:])
            array, remaining = self.array.furthest(steps)
        is_most = 4 * array.layout.slots >= self.array.layout.slots
        is_far = scope_of(array.layout, remaining, tiling.layout) is Unit.GROUP
        if array.stored is None and is_most and is_far and not can_route(array, tiling.layout):
            chip.spill(self.array)  # where other views will find it too
            array, remaining = self.array.furthest(steps)
        return _picked(chip, array, remaining, tiling)


def _picked(chip: Chip, array: Array, steps: Steps, tiling: Tiling) -> Array:
    is_routed = can_route(array, tiling.layout) and scope_of(array.layout, steps, tiling.layout) is Unit.GROUP
    return route_view(chip, array, steps, tiling) if is_routed else gather_view(chip, array, steps, tiling)


def _nearest(layout: Layout, steps: Steps) -> tuple[Layout, Steps]:
    for done, step in enumerate(steps):
        if (further := moved[0] if (moved := layout.after(step)) else shifted_layout(layout, step)) is None:
            return layout, steps[done:]
        layout = further
    return layout, ()


def _shifted(chip: Chip, array: Array, steps: Steps) -> Array:
    while steps:
        # A slice that is put straight back into an array of the same kind is one move.
        if (
            len(steps) > 1
            and (steps[0].kind, steps[1].kind) == ("slice", "place")
            and set(steps[0].strides + steps[1].strides) == {1}
        ):
            starts = tuple(a - b for a, b in zip(steps[0].starts, steps[1].starts, strict=True))
            steps = (steps[1]._replace(kind="slice", starts=starts), *steps[2:])
        array, steps = shift(chip, array, steps[0]).furthest(steps[1:])
    return array


def view_of(array: Array) -> View:
    return View.of(OnChip(array))


class Iota(Source):
    def __init__(self, size: int) -> None:
        self.shape, self.dtype = (size,), INT32

    def provide(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        start = 0
        for step in steps:
            long_axes = [axis for axis, extent in enumerate(step.shape) if extent > 1]
            if len(long_axes) > 1 or step.kind == "broadcast" or any(stride != 1 for stride in step.strides):
                return self._rearranged(chip, steps, tiling)
            if step.strides:
                start += sum(step.starts) if step.kind == "slice" else -sum(step.starts)
        layout = tiling.layout if tiling.layout.shape else Layout((1,), ((),))
        axis = max(range(len(layout.shape)), key=layout.shape.__getitem__)
        tiles = Tiling.of_size(layout, INDEX_TILE)
        if layout.slots <= SMALL_TABLE:
            block = chip.index(layout, axis, slice(0, layout.slots), start)
            return Array(tiling.layout, INT32, block.reshaped(*tiling.layout.local))
        result = chip.allocate(tiles, INT32)
        for box in tiles.boxes():
            chip.write(result, box, chip.index(layout, axis, box[axis], start))
        return result

    def _rearranged(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        """Counts in the view's own order if that moves nothing, and else along one axis."""
        in_order = Layout(self.shape, (tuple(Unit)[: 4 if self.shape[0] <= 1024 else None],))
        layout = tiling.layout.before(steps, self.shape) or in_order
        return OnChip(self.provide(chip, (), Tiling.whole(layout))).provide(chip, steps, tiling)
