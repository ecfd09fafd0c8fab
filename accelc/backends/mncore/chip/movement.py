"""The ops that move elements by more than a view can say: joins, updates, gathers and run-time slices."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

import numpy as np

from accelc.backends.mncore.chip import indexing
from accelc.backends.mncore.chip.choice import Operand
from accelc.backends.mncore.chip.gather import gather_indexed, in_order
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.overlay import Layer, overlay
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.storage import Tiling
from accelc.backends.mncore.chip.sweep import choose_layout
from accelc.backends.mncore.chip.views import Constant, View
from accelc.ir import Block, Type
from accelc.ir.ops import with_size
from accelc.ir.types import Shape

Call = Callable[[Block, Sequence[View]], list[View]]


class Mover:
    def __init__(self, chip: Chip, call: Call) -> None:
        self.chip, self.call = chip, call

    def apply(self, kind: str, left: View, right: View) -> View:
        block = indexing.elementwise(kind, Type(left.shape, left.dtype), Type(right.shape, right.dtype))
        return self.call(block, [left, right])[0]

    def concat(self, parts: Sequence[View], axis: int, in_dram: bool = False, keep_local: Shape = ()) -> View:
        *starts, total = accumulate((part.shape[axis] for part in parts), initial=0)
        layers = [Layer.at(part, axis, start) for part, start in zip(parts, starts, strict=True)]
        return view_of(overlay(self.chip, with_size(parts[0].shape, axis, total), layers, in_dram, keep_local))

    def take(self, source: View, indices: View, axis: int, is_along: bool = False) -> View:
        shape = indices.shape if is_along else (*source.shape[:axis], *indices.shape, *source.shape[axis + 1 :])
        if source.thin[axis] == 1:
            first = narrowed(source, axis, 0, 1)
            kept = first.shape if is_along else (*shape[:axis], *(1,) * len(indices.shape), *source.shape[axis + 1 :])
            return first.reshape(kept).broadcast(shape)
        (flat,) = self.call(indexing.flat_indices(source.shape, indices.shape, axis, is_along), [indices])
        ordered = source.filled().reshape((source.size,))
        array = ordered.provide(self.chip, Tiling.whole(in_order(source.size, source.dtype)))
        # Every window of the source costs each slot of indices a few steps.
        layout = choose_layout(flat.thin, (Operand.of(flat),), work=12 * math.ceil(source.size / 2048))
        gathered = gather_indexed(self.chip, array, flat.provide(self.chip, Tiling.whole(layout)))
        return view_of(gathered).broadcast(shape)

    def slice(self, source: View, shape: Shape, starts: Shape, strides: Shape, offsets: Mapping[int, View]) -> View:
        starts, offsets = _with_known_offsets(starts, offsets)
        axes = range(len(shape))
        view = source.slice(
            tuple(source.shape[axis] if axis in offsets else shape[axis] for axis in axes),
            tuple(0 if axis in offsets else starts[axis] for axis in axes),
            tuple(1 if axis in offsets else strides[axis] for axis in axes),
        )
        for axis, offset in offsets.items():
            (indices,) = self.call(indexing.window_indices(shape[axis], starts[axis], strides[axis]), [offset])
            view = self.take(view, indices, axis)
        return view

    def layer(self, shape: Shape, part: View, starts: Shape, strides: Shape, offsets: Mapping[int, View]) -> Layer:
        """What an update lays over an array. Along an axis with a run-time offset, the part spans the whole axis."""
        starts, offsets = _with_known_offsets(starts, offsets)
        where = {}
        for axis, offset in offsets.items():
            size, stride = part.shape[axis], strides[axis]
            span = (size - 1) * abs(stride) + 1
            first = span - 1 if stride < 0 else 0
            where[axis], *nearest = self.call(indexing.window_cover(shape[axis], starts[axis] - first, span), [offset])
            if nearest:
                origin, ones = (0,) * len(shape), (1,) * len(shape)
                spread = part.place(
                    with_size(part.shape, axis, span), with_size(origin, axis, first), with_size(ones, axis, stride)
                )
                part = self.take(spread, nearest[0], axis)
                if span > size:
                    is_element = View.of(Constant(np.arange(span) % stride == 0))
                    where[axis] = self.apply("and", where[axis], self.take(is_element, nearest[0], 0))
            else:
                part = part.broadcast(with_size(part.shape, axis, shape[axis]))
            starts, strides = with_size(starts, axis, 0), with_size(strides, axis, 1)
        return Layer(part, starts, strides, where)


def narrowed(view: View, axis: int, start: int, size: int) -> View:
    return view.slice(with_size(view.shape, axis, size), with_size((0,) * len(view.shape), axis, start))


def _with_known_offsets(starts: Shape, offsets: Mapping[int, View]) -> tuple[Shape, dict[int, View]]:
    """An offset that follows from a loop's index is known, since loops are unrolled."""
    for axis, offset in offsets.items():
        if offset.known is not None:
            starts = with_size(starts, axis, starts[axis] + int(offset.known))
    return starts, {axis: offset for axis, offset in offsets.items() if offset.known is None}
