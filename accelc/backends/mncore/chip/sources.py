"""The sources that are neither arguments nor constants: arrays already on the chip, and counting."""

from accelc.backends.mncore.chip.gather import gather_view
from accelc.backends.mncore.chip.layout import Layout, Unit
from accelc.backends.mncore.chip.machine import SMALL_TABLE, Chip
from accelc.backends.mncore.chip.memory import Array
from accelc.backends.mncore.chip.steps import Steps
from accelc.backends.mncore.chip.storage import Tiling
from accelc.backends.mncore.chip.views import Source, View
from accelc.ir.types import INT32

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

    def overwritable(self) -> Array | None:
        self._last = None
        if self.array.block:
            self.array.stored = None
        return self.array

    def provide(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        array, remaining = self.array.furthest(steps)
        if not remaining and array.layout == tiling.layout:
            return array
        if remaining and remaining[0].kind == "slice":
            steps = (*steps[: -len(remaining)], *array.layout.split_slice(remaining[0]), *remaining[1:])
            array, remaining = self.array.furthest(steps)
        key = (steps, tiling.layout)
        if self._last is None or self._last[0] != key:
            self._last = None
            if array.stored is None and array.layout.slots >= self.array.layout.slots:
                chip.spill(self.array)
                array, remaining = self.array.furthest(steps)
            self._last = (key, gather_view(chip, array, remaining, tiling))
        return self._last[1]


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
        layout, shapes = tiling.layout, [self.shape, *(step.shape for step in steps)]
        for step, before in zip(steps[::-1], shapes[-2::-1], strict=True):
            if step.kind != "reshape" or (moved := layout.after(step.undone(before))) is None:
                layout = Layout(self.shape, (tuple(Unit)[: 4 if self.shape[0] <= 1024 else None],))
                break
            layout = moved[0]
        return OnChip(self.provide(chip, (), Tiling.whole(layout))).provide(chip, steps, tiling)
