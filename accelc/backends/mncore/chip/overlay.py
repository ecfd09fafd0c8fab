"""Concatenation and assignment to a slice: arrays laid over one another, each on its own region of the result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.choice import Operand
from accelc.backends.mncore.chip.layout import Layout, ceil_div, parts_of
from accelc.backends.mncore.chip.machine import TILE_BUDGET, Chip, along
from accelc.backends.mncore.chip.memory import Array, Block, Stored
from accelc.backends.mncore.chip.storage import Box, Tiling, box_shape, within
from accelc.backends.mncore.chip.sweep import choose_layout, streaming_slots
from accelc.backends.mncore.chip.views import View
from accelc.ir.types import BOOL, Shape

MOST_BORROWED = 4

Provided = tuple[Array, list[Array], dict[int, tuple[Array, np.ndarray]]]
"""A layer's elements, its run-time masks, and by axis a table of fixed masks with the row of it for each slot."""


@dataclass
class Layer:
    view: View
    starts: Shape
    strides: Shape
    where: Mapping[int, View] = field(default_factory=dict)  # by axis: the indices of the result that it may cover

    @staticmethod
    def at(view: View, axis: int = 0, start: int = 0) -> "Layer":
        rank = len(view.shape)
        return Layer(view, tuple(start if index == axis else 0 for index in range(rank)), (1,) * rank)


def overlay(
    chip: Chip,
    shape: Shape,
    layers: Sequence[Layer],
    in_dram: bool = False,
    keep_local: Shape = (),
    layout: Layout | None = None,
) -> Array:
    """A new array, of which the layers cover every element. Later ones lie on top."""
    dtype = layers[0].view.dtype
    largest = sorted(layers, key=lambda layer: -math.prod(layer.view.thin))[:4]
    operands = [
        Operand.of(layer.view.place(shape, layer.starts, layer.strides))._replace(
            share=layer.view.size / math.prod(shape)
        )
        for layer in largest
    ]
    output = Operand(shape, parts_of(dtype), is_local=not in_dram)
    tiling = _tiled(
        layout or choose_layout(chip.schedule.units, shape, tuple(operands), (output,), keep_local=keep_local), dtype
    )
    regions = [Region(chip, layer, tiling) for layer in layers]
    if not in_dram and (borrowed := _borrowed(chip, tiling.layout, regions)):
        return borrowed
    result = chip.allocate(tiling, dtype, in_dram)
    for box in tiling.boxes():
        target = result.block[box] if result.block else chip.local.take(box_shape(box), parts_of(dtype))
        touching = [region for region in regions if region.overlap(box)]
        hidden = max((index for index, region in enumerate(touching) if region.covers(box)), default=0)
        for region in touching[hidden:]:
            region.paint(box, target)
        if not result.block:
            chip.write(result, box, target)
    return result


def _borrowed(chip: Chip, layout: Layout, regions: Sequence["Region"]) -> Array | None:
    """Where layers cover whole slots and are in local memory, the result is just their addresses."""
    if len(regions) > MOST_BORROWED or any(region.patterns or region.layer.where for region in regions):
        return None
    # What a layer hides would stay allocated, more of it with each update.
    if sum(region.layer.view.size for region in regions) > math.prod(layout.shape):
        return None
    if not all(Operand.of(region.view).is_local for region in regions):
        return None
    blocks = [block for region in regions if (block := region.provided()[0].block)]
    if len(blocks) < len(regions):
        return None
    bank, parts = max(blocks, key=lambda block: block.addresses.size).bank, blocks[0].parts
    if chip.local.bank_to_keep(sum(block.addresses.size for block in blocks if block.bank != bank), bank) != bank:
        return None
    blocks = [b if b.bank == bank else chip.copy(b, chip.local.take(b.shape, parts, bank)) for b in blocks]
    leases = tuple(dict.fromkeys(lease for block in blocks for lease in block.leases))
    if len(leases) > MOST_BORROWED:
        return None
    addresses = np.empty((*layout.local, parts), int)
    for region, block in zip(regions, blocks, strict=True):
        addresses[tuple(region.box)] = block.addresses
    return Array(layout, regions[0].view.dtype, Block(bank, addresses, leases), is_borrowed=True)


def overlay_in_place(chip: Chip, array: Array, layer: Layer) -> None:
    """Changes only the slots that the layer touches: in local memory if the array is there, and else in DRAM."""
    tiling = _tiled(array.layout, array.dtype)
    region = Region(chip, layer, tiling)
    for tile in tiling.boxes():
        if (box := region.overlap(tile)) is None:
            continue
        if array.block:
            region.paint(box, array.block[box])
        elif array.stored:
            for part in _few_grains(array.stored, box):
                with chip.patching(array.stored[part], array.dtype, is_read=not region.covers(part)) as block:
                    region.paint(part, block)


def _few_grains(stored: Stored, box: Box) -> list[Box]:
    """Halves a box until the grains that it touches fit in local memory."""
    grain = stored.grain
    if len(np.unique(stored.slots[box] // grain)) * grain <= TILE_BUDGET // 3:
        return [box]
    axis = next(axis for axis, size in enumerate(box_shape(box)) if size > 1)
    middle = (box[axis].start + box[axis].stop) // 2
    halves = (slice(box[axis].start, middle), slice(middle, box[axis].stop))
    return [part for half in halves for part in _few_grains(stored, (*box[:axis], half, *box[axis + 1 :]))]


def _tiled(layout: Layout, dtype: np.dtype) -> Tiling:
    parts = parts_of(dtype)
    return Tiling.of_size(layout, min(streaming_slots(layout, parts), TILE_BUDGET // (4 * parts)))


class Region:
    """A layer on the slots of a layout."""

    def __init__(self, chip: Chip, layer: Layer, tiling: Tiling) -> None:
        self.chip, self.layer, self.layout = chip, layer, tiling.layout
        self.box: list[slice] = []
        self.patterns: dict[int, np.ndarray] = {}  # by axis, where it leaves gaps: [slot, position]
        sizes, starts = [], []
        for axis, (size, start, stride) in enumerate(zip(layer.view.shape, layer.starts, layer.strides, strict=True)):
            ways = self.layout.ways[axis]
            low, high = sorted((start, start + (size - 1) * stride))
            cut = slice(low // ways, ceil_div(high + 1, ways))
            self.box.append(cut)
            sizes.append(high + 1 - cut.start * ways)
            starts.append(start - cut.start * ways)
            if sizes[-1] != size or ((high + 1) % ways and high + 1 < self.layout.shape[axis]):
                covered = np.zeros((cut.stop - cut.start) * ways, bool)
                covered[low - cut.start * ways : sizes[-1] : abs(stride)] = True
                self.patterns[axis] = covered.reshape(-1, ways)
        self.view = layer.view.place(tuple(sizes), tuple(starts), layer.strides)
        self.tiling = Tiling(Layout(tuple(sizes), self.layout.units), tiling.tile, tiling.order)
        self._whole = tiling
        self._provided: Provided | None = None

    def overlap(self, box: Box) -> Box | None:
        cuts = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, self.box, strict=True))
        return cuts if all(cut.start < cut.stop for cut in cuts) else None

    def covers(self, box: Box) -> bool:
        return self.overlap(box) == box and not self.layer.where and not self._gaps(within(box, self.box))

    def paint(self, box: Box, target: Block) -> None:
        """Writes the layer's elements into the block of a tile."""
        chip, shared = self.chip, self.overlap(box)
        assert shared is not None
        own, target = within(shared, self.box), target[within(shared, box)]
        array, conditions, patterns = self.provided()
        masks = [chip.read(condition, shared) for condition in conditions]
        for axis in self._gaps(own):
            table, rows = patterns[axis]
            masks.append(along(chip.read(table, (slice(None),))[rows[own[axis]]], axis, len(box)))
        if masks:
            chip.compute(_covering(array.dtype, len(masks)), [*masks, chip.read(array, own), target], [target])
        else:
            chip.copy(chip.read(array, own), target)
        if all(cut.stop == whole.stop for cut, whole in zip(shared, self.box, strict=True)):
            self._provided = None

    def _gaps(self, own: Box) -> list[int]:
        return [axis for axis, pattern in self.patterns.items() if not pattern[own[axis]].all()]

    def provided(self) -> Provided:
        self._provided = self._provided or self._provide()
        return self._provided

    def _provide(self) -> Provided:
        chip, rank = self.chip, len(self.box)
        conditions = [
            view.reshape((1,) * axis + view.shape + (1,) * (rank - axis - 1)).provide(chip, self._whole)
            for axis, view in self.layer.where.items()
        ]
        patterns = {}
        for axis, pattern in self.patterns.items():
            distinct, rows = np.unique(pattern, axis=0, return_inverse=True)
            layout = Layout((distinct.size,), (self.layout.units[axis],))
            patterns[axis] = (chip.constant(distinct.ravel(), Tiling.whole(layout)), rows.ravel())
        return self.view.provide(chip, self.tiling), conditions, patterns


@lru_cache(maxsize=64)
def _covering(dtype: np.dtype, masks: int) -> Body:
    b = BodyBuilder()
    covered = b.input(BOOL)
    for _ in range(masks - 1):
        covered = b.add("and", covered, b.input(BOOL))
    return b.body(b.add("select", covered, b.input(dtype), b.input(dtype)))
