"""The ops that move elements by more than a view can say: joins, updates, gathers and run-time slices.

A run-time index reaches its elements in one of four ways, of which the cheapest is taken:

    slabs    DRAM is addressed through the DAR, for the slots that have the index's local part;
    picking  every other element of an axis is masked off, and what is left is summed across the axis;
    rows     each L1B broadcasts its own rows, for indices along them;
    windows  the whole source passes every PE (see `gather`), which always works.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from accelc.backends.mncore.chip import indexing
from accelc.backends.mncore.chip.choice import Operand
from accelc.backends.mncore.chip.deferred import Layered, can_wait, flattened
from accelc.backends.mncore.chip.gather import TILE_SLOTS, gather_along, gather_indexed, in_order
from accelc.backends.mncore.chip.layout import Layout, Unit, ceil_div, parts_of
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array, Block
from accelc.backends.mncore.chip.overlay import Layer, overlay, overlay_in_place
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.steps import Step
from accelc.backends.mncore.chip.storage import DRAM_CHUNK, Tiling
from accelc.backends.mncore.chip.sweep import choose_layout, copied
from accelc.backends.mncore.chip.views import Constant, View
from accelc.ir import Block as Code
from accelc.ir import Type
from accelc.ir.ops import with_size
from accelc.ir.types import Shape

Call = Callable[[Code, Sequence[View]], list[View]]

SLAB_STEPS = 8  # the least that a slab costs, in MVs and their addresses
SLAB_LATENCY = 120
LONGEST_ROW = 128  # slots, for an L1B to gather from by itself
MOST_DEFERRED = 32  # layers
MOST_SLABS = 128  # whose displacements are in local memory together


@dataclass(frozen=True)
class Window:
    """The elements that a slice or an update names."""

    shape: Shape
    starts: Shape
    strides: Shape
    offsets: Mapping[int, View]  # by axis, known only at run time

    @staticmethod
    def of(shape: Shape, attrs: Mapping[str, Any], offsets: Sequence[View]) -> "Window":
        """An offset that follows from a loop's index is known, since loops are unrolled."""
        starts, unknown = list(attrs["starts"]), {}
        for axis, offset in zip(attrs["axes"], offsets, strict=True):
            if offset.known is None:
                unknown[axis] = offset
            else:
                starts[axis] += int(offset.known)
        return Window(shape, tuple(starts), attrs["steps"], unknown)

    def bounds(self, extents: Shape) -> tuple[Shape, ...]:
        """The shape, starts and strides of all that it may name."""
        rows = enumerate(zip(self.shape, self.starts, self.strides, strict=True))
        return tuple(zip(*((extents[axis], 0, 1) if axis in self.offsets else row for axis, row in rows), strict=True))


class Mover:
    def __init__(self, chip: Chip, call: Call) -> None:
        self.chip, self.call = chip, call
        self.is_looping = False  # then an array is made at once, so that the next update can be in place

    def apply(self, kind: str, left: View, right: View) -> View:
        code = indexing.elementwise(kind, Type(left.shape, left.dtype), Type(right.shape, right.dtype))
        return self.call(code, [left, right])[0]

    def concat(self, parts: Sequence[View], axis: int, in_dram: bool = False, keep_local: Shape = ()) -> View:
        if len(parts) == 1:
            return parts[0]
        *starts, total = accumulate((part.shape[axis] for part in parts), initial=0)
        layers = [Layer.at(part, axis, start) for part, start in zip(parts, starts, strict=True)]
        return self._overlay(with_size(parts[0].shape, axis, total), layers, in_dram, keep_local)

    def slice(self, source: View, window: Window) -> View:
        view = source.slice(*window.bounds(source.shape))
        for axis, offset in window.offsets.items():
            code = indexing.window_indices(window.shape[axis], window.starts[axis], window.strides[axis])
            view = self.take(view, self.call(code, [offset])[0], axis)
        return view

    def take(self, source: View, indices: View, axis: int) -> View:
        before, after = source.shape[:axis], source.shape[axis + 1 :]
        if source.thin[axis] == 1:
            taken = narrowed(source, axis, 0, 1).reshape((*before, *(1,) * len(indices.shape), *after))
        else:
            rows = self._take_rows(source.thinned(), indices.thinned(), axis)
            taken = rows.reshape((*source.thin[:axis], *indices.thin, *source.thin[axis + 1 :]))
        return taken.broadcast((*before, *indices.shape, *after))

    def take_along(self, source: View, indices: View, axis: int, in_dram: bool) -> View:
        if source.thin[axis] == 1:
            return narrowed(source, axis, 0, 1).broadcast(indices.shape)
        count = indices.thin[axis]
        by_windows, by_picking = _window_steps(source.size, indices.size), count * _picking_steps(source)
        layout = _by_rows(indices.shape, axis, source.dtype)
        rows, length = layout.slots // layout.local[axis], ceil_div(source.shape[axis], 128)
        by_rows = rows * (
            20 + 8 * length * ceil_div(layout.local[axis], TILE_SLOTS) + layout.local[axis] * (2 + length / 8)
        )
        by_rows += sum(view.size / 16 for view in (source, indices) if not view.source.is_free())
        if by_rows < min(by_windows, by_picking) and length <= LONGEST_ROW and count > 1:
            order = (*(other for other in range(len(layout.shape)) if other != axis), axis)
            tiling = Tiling.of_size(layout, min(TILE_SLOTS, layout.local[axis]), order)
            whole = Layout(source.shape, layout.units)
            array = source.provide(self.chip, Tiling(whole, with_size(tiling.tile, axis, length), order))
            return view_of(gather_along(self.chip, array, indices.provide(self.chip, tiling), tiling, axis, in_dram))
        if by_picking < by_windows:
            columns = [self._pick(source, narrowed(indices, axis, column, 1), axis) for column in range(count)]
            return self.concat(columns, axis).broadcast(indices.shape)
        return self._by_windows(source, indices, axis, is_along=True)

    def update(self, old: View, part: View, window: Window, in_dram: bool, keep_local: Shape) -> View:
        layers = [Layer.at(old), self._layer(old.shape, part, window)]
        return self._overlay(old.shape, layers, in_dram, keep_local)

    def update_in_place(self, array: Array, part: View, window: Window) -> None:
        outer = array.layout.enclosing(*window.bounds(array.layout.shape))
        array = array.furthest((outer,))[0]
        window = replace(window, starts=tuple(a - b for a, b in zip(window.starts, outer.starts, strict=True)))
        for axis, offset in window.offsets.items():
            if part.shape[axis] == 1 and (stride := _slab_stride(array, axis)) and array.stored:
                code = indexing.slab_of((), window.starts[axis], array.layout.ways[axis], stride)
                displacement, within = self.call(code, [offset])
                slabs = _slabs(array, axis, self._locally(displacement.reshape((1,))))
                array = _dropping(slabs, axis)
                offsets = {other: view for other, view in window.offsets.items() if other != axis}
                offsets |= {axis: within} if array.layout.ways[axis] > 1 else {}
                window = replace(window, starts=with_size(window.starts, axis, 0), offsets=offsets)
                break
        overlay_in_place(self.chip, array, self._layer(array.layout.shape, part, window))

    def _overlay(self, shape: Shape, layers: list[Layer], in_dram: bool, keep_local: Shape) -> View:
        flat = flattened(layers)
        if not (in_dram or self.is_looping) and len(flat) <= MOST_DEFERRED and can_wait(layer.view for layer in flat):
            return View.of(Layered(shape, flat, keep_local))
        return view_of(overlay(self.chip, shape, flat, in_dram, keep_local))

    def _layer(self, shape: Shape, part: View, window: Window) -> Layer:
        """Along an axis with a run-time offset, the part is spread over the whole axis, and masked."""
        where = {}
        for axis, offset in window.offsets.items():
            size, stride = part.shape[axis], window.strides[axis]
            span = (size - 1) * abs(stride) + 1
            first = span - 1 if stride < 0 else 0
            where[axis], *nearest = self.call(
                indexing.window_cover(shape[axis], window.starts[axis] - first, span), [offset]
            )
            if not nearest:
                part = part.broadcast(with_size(part.shape, axis, shape[axis]))
                continue
            starts, strides = with_size((0,) * len(shape), axis, first), with_size((1,) * len(shape), axis, stride)
            part = self.take(part.place(with_size(part.shape, axis, span), starts, strides), nearest[0], axis)
            if span > size:
                is_element = View.of(Constant(np.arange(span) % stride == 0))
                where[axis] = self.apply("and", where[axis], self.take(is_element, nearest[0], 0))
        _, starts, strides = window.bounds(shape)
        return Layer(part, starts, strides, where)

    def _take_rows(self, source: View, shaped: View, axis: int) -> View:
        count, row = shaped.size, source.size // source.shape[axis]
        indices = shaped.reshape((count,))
        by_windows, by_picking = _window_steps(source.size, count * row), count * _picking_steps(source)
        array = source.settled()
        spread = array.layout.ways[axis] if array else 1
        by_slabs = SLAB_LATENCY + count * (SLAB_STEPS + spread * row / 64)
        if by_slabs < min(by_windows, by_picking) and (array or source.source.is_free()):
            array = array or source.provide(self.chip, _in_slabs(self.chip, source, axis, count))
            if (array.block and array.layout.slots > 64) or (array.stored and array.stored.packing):
                array = Array(array.layout, array.dtype, stored=self.chip.spill(array))
            if stride := _slab_stride(array, axis):
                batches = (narrowed(indices, 0, at, min(MOST_SLABS, count - at)) for at in range(0, count, MOST_SLABS))
                return self.concat([self._by_slabs(array, batch, axis, stride) for batch in batches], axis)
        if by_picking < by_windows:
            rows = [self._pick(source, narrowed(indices, 0, index, 1), axis) for index in range(count)]
            return self.concat(rows, axis)
        return self._by_windows(source, shaped if shaped.shape else indices, axis, is_along=False)

    def _by_slabs(self, array: Array, indices: View, axis: int, stride: int) -> View:
        spread, shape = array.layout.ways[axis], array.layout.shape
        displacements, within = self.call(indexing.slab_of(indices.shape, 0, spread, stride), [indices])
        slabs = _slabs(array, axis, self._locally(displacements))
        rows = view_of(copied(self.chip, slabs, in_dram=False))
        if spread > 1:
            rows = self._pick(rows, within.reshape(indices.shape + (1,) * (len(shape) - axis)), axis + 1)
        return rows.reshape(with_size(shape, axis, indices.size))

    def _pick(self, source: View, index: View, axis: int) -> View:
        index = index.thinned().with_rank(len(source.shape))
        return self.call(indexing.pick(Type(source.shape, source.dtype), index.shape, axis), [source, index])[0]

    def _by_windows(self, source: View, indices: View, axis: int, is_along: bool) -> View:
        (flat,) = self.call(indexing.flat_indices(source.shape, indices.shape, axis, is_along), [indices])
        ordered = source.filled().reshape((source.size,))
        in_rows = Tiling.whole(Layout(ordered.shape, (in_order(source.size, source.dtype),)))
        array = ordered.provide(self.chip, replace(in_rows, is_direct=True))
        # Every window of the source costs each slot of indices a few steps.
        layout = choose_layout(
            self.chip.schedule.units, flat.thin, (Operand.of(flat),), work=12 * math.ceil(source.size / 2048)
        )
        gathered = gather_indexed(self.chip, array, flat.provide(self.chip, Tiling.whole(layout)))
        return view_of(gathered).broadcast(flat.shape)

    def _locally(self, values: View) -> Block:
        """A short 1-d array, with each element in a slot of its own."""
        tiling = Tiling.whole(Layout(values.shape, ((),)))
        return self.chip.read(values.provide(self.chip, tiling), next(tiling.boxes())).broadcast(values.shape)


def narrowed(view: View, axis: int, start: int, size: int) -> View:
    return view.slice(with_size(view.shape, axis, size), with_size((0,) * len(view.shape), axis, start))


def _window_steps(source: int, result: int) -> float:
    return 200 + source / 16 * math.ceil(result / 2**20) + math.ceil(source / 2048) * 1.5 * math.ceil(result / 8192)


def _picking_steps(source: View) -> float:
    array = source.settled()
    return 40 + (array.layout.slots * 2 if array and array.block else source.size / 256)


def _by_rows(shape: Shape, axis: int, dtype: np.dtype) -> Layout:
    """Each L1B has whole rows along the axis."""
    units: list[tuple[Unit, ...]] = [()] * len(shape)
    units[axis] = in_order(2, dtype)
    for unit in (Unit.L1B, Unit.GROUP, Unit.L2B):
        local = with_size(Layout(shape, tuple(units)).local, axis, 1)
        if max(local) > 1:
            units[local.index(max(local))] += (unit,)
    return Layout(shape, tuple(map(tuple, units)))


def _in_slabs(chip: Chip, source: View, axis: int, count: int) -> Tiling:
    """A tiling in which each index along the axis has a run of DRAM to itself."""
    row = with_size(source.shape, axis, 1)
    taken = Operand(with_size(source.shape, axis, count), parts_of(source.dtype))
    units = choose_layout(
        chip.schedule.units, taken.shape, (taken,), (taken._replace(is_local=True),), must_be_local=(axis,)
    ).units
    layout = Layout(source.shape, units)
    return Tiling(
        layout,
        layout.restricted(row).local,
        (axis, *(other for other in range(len(row)) if other != axis)),
        is_direct=True,
    )


def _slab_stride(array: Array, axis: int) -> int:
    """The chunks of DRAM from one local index of an axis to the next, or 0 if the DAR cannot step along it."""
    if (
        array.block
        or array.stored is None
        or array.stored.displacements
        or array.stored.packing
        or array.layout.local[axis] == 1
    ):
        return 0
    form, distances = array.stored.form, np.diff(array.stored.slots, axis=axis)
    distance = int(distances.flat[0])
    is_regular = distance > 0 and distance % form.grain == 0 and (distances == distance).all()
    return distance * form.l2_longs // form.shrink // DRAM_CHUNK if is_regular else 0


def _slabs(array: Array, axis: int, displacements: Block) -> Array:
    """In place of the axis, one for the displacements and one for a slab's indices."""
    layout, stored, (count,) = array.layout, array.stored, displacements.shape
    assert stored
    first = np.expand_dims(stored.slots.take([0], axis), axis)
    period = (int(first.max()) // stored.form.grain + 2) * stored.form.grain
    slots = first + period * np.arange(count).reshape(-1, *(1,) * (first.ndim - axis - 1))
    shape = (*layout.shape[:axis], count, layout.ways[axis], *layout.shape[axis + 1 :])
    units = (*layout.units[:axis], (), *layout.units[axis:])
    moved = replace(stored, slots=slots, piece=None, displacements=displacements, period=period)
    return Array(Layout(shape, units), array.dtype, stored=moved)


def _dropping(array: Array, axis: int) -> Array:
    shape = array.layout.shape
    return array.furthest((Step("reshape", shape[:axis] + shape[axis + 1 :]),))[0]
