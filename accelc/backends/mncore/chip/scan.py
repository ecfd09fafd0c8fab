"""Running sums: within a PE over runs of the axis, and then recursively over the runs' totals."""

import numpy as np

from accelc.backends.mncore.chip.bodies import combining
from accelc.backends.mncore.chip.choice import Operand
from accelc.backends.mncore.chip.layout import ceil_div, parts_of
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.movement import Mover, narrowed
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.storage import Tiling, box_shape
from accelc.backends.mncore.chip.sweep import choose_layout, streaming_slots
from accelc.backends.mncore.chip.views import Constant, View
from accelc.ir.ops import with_size

LONGEST_RUN = 64


def cumsum(mover: Mover, view: View, axis: int, in_dram: bool = False) -> View:
    length, rank = view.shape[axis], len(view.shape)
    if length <= LONGEST_RUN:
        return _scan_locally(mover.chip, view, axis, in_dram)
    # Short runs where they leave enough rows to fill the chip.
    runs = ceil_div(length, min(LONGEST_RUN, max(16, view.size // 8192)))
    run = ceil_div(length, runs)
    padded_shape = with_size(view.shape, axis, runs * run)
    split = (
        view.filled().place(padded_shape, (0,) * rank).reshape((*view.shape[:axis], runs, run, *view.shape[axis + 1 :]))
    )
    within = _scan_locally(mover.chip, split, axis + 1, False)
    totals = narrowed(narrowed(within, axis + 1, run - 1, 1), axis, 0, runs - 1)
    zero = View.of(Constant(np.zeros((), view.dtype))).broadcast(with_size(totals.shape, axis, 1))
    before = mover.concat([zero, cumsum(mover, totals, axis)], axis)
    return narrowed(mover.apply("add", within, before).reshape(padded_shape), axis, 0, length)


def _scan_locally(chip: Chip, view: View, axis: int, in_dram: bool) -> View:
    """Sklansky's network, whose depth, and so whose rounding error, is logarithmic."""
    length, parts = view.shape[axis], parts_of(view.dtype)
    output = Operand(view.shape, parts, is_local=not in_dram)
    layout = choose_layout(
        chip.schedule.units, view.shape, (Operand.of(view),), (output,), work=length.bit_length(), must_be_local=(axis,)
    )
    order = (*(other for other in range(len(view.shape)) if other != axis), axis)
    tiling = Tiling.of_size(layout, max(length, min(streaming_slots(layout, parts), 128 // parts)), order)
    source, result = view.provide(chip, tiling), chip.allocate(tiling, view.dtype, in_dram)
    for box in tiling.boxes():
        block = result.block[box] if result.block else chip.local.take(box_shape(box), parts)
        chip.copy(chip.read(source, box), block)
        rows, index = block.transposed(*order).reshaped(-1, length), np.arange(length)
        for level in range((length - 1).bit_length()):
            later = index[index >> level & 1 == 1]
            sums = rows[:, later]
            chip.compute(combining("add", view.dtype), [sums, rows[:, (later >> level << level) - 1]], [sums])
        if not result.block:
            chip.write(result, box, block)
    return view_of(result)
