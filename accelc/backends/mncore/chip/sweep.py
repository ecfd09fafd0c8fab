"""A sweep: elementwise ops and reductions over one iteration space, run a tile at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import groupby
from types import MappingProxyType

import numpy as np

from accelc.backends.mncore.chip.bodies import folding
from accelc.backends.mncore.chip.choice import FORBIDDEN, LEAVING_L1B, LEAVING_L2B, Candidates, Operand
from accelc.backends.mncore.chip.layout import ABOVE_MABS, L2BS, Layout, Unit, parts_of, round_up
from accelc.backends.mncore.chip.machine import TILE_BUDGET, Chip
from accelc.backends.mncore.chip.memory import Array, Block, other_bank
from accelc.backends.mncore.chip.operands import CYCLES
from accelc.backends.mncore.chip.phases import Phase, Program, phases_of, split_at_reductions
from accelc.backends.mncore.chip.reductions import Accumulator, exchange, fold, network_op
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.storage import Box, Form, Tiling, box_shape, part_of
from accelc.backends.mncore.chip.views import View
from accelc.errors import CompileError
from accelc.ir import Op, Value, ops
from accelc.ir.types import Shape
from accelc.passes.fuse import Group

TILE_LONGS = 8192  # of L2BM, for one array's tile: small enough that the rings run several tiles ahead
NOTHING: Mapping[Value, str] = MappingProxyType({})
FOLDED, MOST_FOLDED_NODES = 4, 120
LARGEST_TILE = 256  # slots


class Sweep:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.phases = phases_of(group)
        self.inputs = [value for value in group.inputs if value.splat is None]
        self.reductions = [op for phase in self.phases for op in phase.reductions]
        # Phases after the last that sweeps whole rows run once a row, when its reductions are complete.
        last = max((index for index, phase in enumerate(self.phases) if not phase.is_per_row), default=0)
        self.sweeping, self.rereads = self.phases[: last + 1], any(phase.reductions for phase in self.phases[:last])

    @cached_property
    def parts(self) -> list["Sweep"]:
        return [Sweep(group) for group in split_at_reductions(self.group)]

    @cached_property
    def unchecked(self) -> "Sweep":
        kept = [op for op in self.group.ops if op.kind != "check"]
        return self if len(kept) == len(self.group.ops) else Sweep(replace(self.group, ops=kept))

    @cached_property
    def checks_alone(self) -> "Sweep":
        return Sweep(replace(self.group, outputs=[]))

    @cached_property
    def made_longs(self) -> int:
        """The longs of local memory that the phases fill, for one slot of a tile."""
        kept = {result for phase in self.phases for op in phase.ops for result in op.results if result in phase.needed}
        return sum(parts_of(value.dtype) for value in kept) + 2 * sum(
            parts_of(op.result.dtype) for op in self.reductions
        )

    def run(
        self,
        chip: Chip,
        views: Mapping[Value, View],
        in_dram: Mapping[Value, str] = NOTHING,
        layout: Layout | None = None,
        keep_local: Shape = (),
    ) -> list[View]:
        """Gives the group's outputs; `in_dram` has those that must go there, with their packings.

        A `layout` that is given may have another shape, if nothing is reduced.
        """
        space = self.group.space if layout is None else layout.shape
        assert space is not None
        operands = [views[value].with_rank(len(space)) for value in self.inputs]
        layout = layout or self._choose(chip, space, operands, in_dram, keep_local)
        row_slots = math.prod(layout.local[axis] for axis in self.group.reduced)
        if self.rereads and row_slots * self.tile_longs(operands) > TILE_BUDGET:
            return self._run_in_parts(chip, views, in_dram, layout)
        chip.timeline.note(op.location for op in self.group.ops[:1])
        return [view_of(array) for array in _Run(self, chip, layout, operands, in_dram).results()]

    def tile_longs(self, operands: Sequence[View]) -> int:
        return self.made_longs + sum(parts_of(view.dtype) for view in operands if math.prod(view.thin) > 1) + 1

    def _choose(
        self, chip: Chip, space: Shape, operands: Sequence[View], in_dram: Mapping[Value, str], keep_local: Shape
    ) -> Layout:
        outputs = tuple(Operand(v.shape, parts_of(v.dtype), is_local=v not in in_dram) for v in self.group.outputs)
        by_network = all(network_op(_kind(op), op.result.dtype) for op in self.reductions)
        return choose_layout(
            chip.schedule.units,
            space,
            tuple(map(Operand.of, operands)),
            outputs,
            work=len(self.group.ops) + 2,
            reduced=self.group.reduced,
            exchanges=len(self.reductions),
            row_longs=self.tile_longs(operands) if self.rereads else 0,
            within_l1b=not by_network,
            keep_local=keep_local,
        )

    def _run_in_parts(
        self, chip: Chip, views: Mapping[Value, View], in_dram: Mapping[Value, str], layout: Layout
    ) -> list[View]:
        made = dict(views)
        for part in self.parts:
            assert part.group.space is not None
            results = part.run(chip, made, in_dram, layout.restricted(part.group.space))
            made.update(zip(part.group.outputs, results, strict=True))
        return [made[value] for value in self.group.outputs]


@lru_cache(maxsize=1024)
def choose_layout(
    units: int,
    space: Shape,
    operands: tuple[Operand, ...],
    outputs: tuple[Operand, ...] = (),
    work: int = 1,
    reduced: Shape = (),
    exchanges: int = 0,
    row_longs: int = 0,
    within_l1b: bool = False,
    keep_local: Shape = (),
    must_be_local: Shape = (),
    indexed: Shape = (),
) -> Layout:
    """The best layout for `work` steps on each vector. Rows are read twice unless `row_longs` a slot fit in a PE."""
    candidates = Candidates(units, space, operands)
    slots = candidates.slots(space)
    steps = np.ceil(slots / 4) * work / 2
    for operand in dict.fromkeys((*operands, *outputs)):
        uses = (operands.count(operand) + outputs.count(operand)) * operand.share
        streaming = candidates.streaming(operand.shape, operand.parts)
        if operand in operands:  # one too large to stay in local memory is read again for each tile
            own = candidates.slots(operand.shape)
            streaming = streaming * np.where(own * operand.parts > LARGEST_TILE, np.sqrt(slots / own), 1)
        steps += uses * (candidates.rearranging(operand) + streaming * (0.25 if operand.is_local else 1))
    if any(output.is_local for output in outputs):
        # A result that every L2B has whole can later be rearranged, and reduced, with no trip to DRAM.
        steps += 2 * LEAVING_L2B * candidates.owned_by(range(len(space)))[:, list(L2BS)].any(axis=1)
        steps += LEAVING_L1B * candidates.owned_by(range(len(space)))[:, Unit.L1B]
    if reduced:
        rows = candidates.slots(tuple(1 if axis in reduced else size for axis, size in enumerate(space)))
        steps += exchanges * candidates.exchanging(reduced, rows, np.minimum(rows, np.ceil(slots / 16)))
        steps *= np.where(slots / rows * row_longs > TILE_BUDGET, 2, 1)
        if row_longs:  # a tile is at least a row, and long ones leave the rings no room to run ahead
            steps *= 1 + 0.1 * np.log2(
                np.maximum(1, slots / rows * max(o.parts for o in operands or outputs) / 16)
            ).clip(0, 3)
        if within_l1b:
            steps += FORBIDDEN * candidates.owned_by(reduced)[:, list(ABOVE_MABS)].any(axis=1)
    for axis in indexed:  # a row at a run-time position is read and written with all that shares its slots
        steps += 2 * candidates.streaming(space, 1) / candidates.local[axis]
    for axis in keep_local:
        steps += candidates.shifting(axis)
    return candidates.best(steps + FORBIDDEN * candidates.owned_by(must_be_local).any(axis=1))


def plain_tiling(chip: Chip, view: View, keep_local: Shape = (), updated_along: Shape | None = None) -> Tiling:
    """A good way to stream an array on its own. One that is updated in place has its run-time axes given."""
    output, indexed = Operand(view.shape, parts_of(view.dtype)), updated_along or ()
    layout = choose_layout(
        chip.schedule.units, view.shape, (Operand.of(view),), (output,), keep_local=keep_local, indexed=indexed
    )
    if updated_along is not None and keep_local and not any(layout.units[axis] for axis in keep_local):
        # It is used one index at a time along those axes, so the layout is the one that suits such a slice.
        part = Operand(tuple(1 if axis in keep_local else size for axis, size in enumerate(view.shape)), output.parts)
        own = tuple(axis for axis in indexed if axis not in keep_local)
        units = choose_layout(
            chip.schedule.units, part.shape, (part,), (part._replace(is_local=True),), work=4, indexed=own
        ).units
        layout = Layout(view.shape, units)
    return Tiling.of_size(layout, streaming_slots(layout, output.parts))


def streaming_slots(layout: Layout, parts: int) -> int:
    return min(LARGEST_TILE // parts, TILE_LONGS // (Form.sharing(layout.repeated).l2_longs * parts))


def copied(chip: Chip, source: Array, in_dram: bool, tiling: Tiling | None = None, narrow: str = "") -> Array:
    """A copy in the same layout, or in a tiling that it broadcasts to."""
    layout = tiling.layout if tiling else source.layout
    most = streaming_slots(layout, parts_of(source.dtype))
    tiling = tiling or Tiling.of_size(layout, most)
    target = chip.allocate(tiling, source.dtype, in_dram, narrow=narrow)
    if math.prod(tiling.tile) <= most or target.stored is None:
        for box in (tiling if target.stored else Tiling.of_size(layout, most)).boxes():
            chip.write(target, box, chip.read(source, box))
        return target
    # A tile this large goes in the order of its slots, which fills each grain at once.
    shape, parts = target.stored.slots.shape[:-1], parts_of(source.dtype)
    numbers = target.stored.slots[..., 0].ravel()
    order = np.argsort(numbers)
    for indices in np.split(
        order, np.flatnonzero(np.diff(numbers[order] // round_up(most * parts, target.stored.grain))) + 1
    ):
        index = np.unravel_index(indices, shape)
        chip.store(chip.pick(source, index), target.stored[index])
    return target


def _kind(reduction: Op) -> str:
    return ops.REDUCTIONS[reduction.attrs["op"]]


class _Run:
    def __init__(
        self, sweep: Sweep, chip: Chip, layout: Layout, operands: Sequence[View], in_dram: Mapping[Value, str]
    ) -> None:
        self.sweep, self.chip, self.layout = sweep, chip, layout
        group = sweep.group
        self.padded = tuple(axis for axis in range(len(layout.shape)) if layout.is_padded(axis))
        self.row = tuple(1 if axis in group.reduced else size for axis, size in enumerate(layout.shape))
        self.order = tuple(sorted(range(len(layout.shape)), key=lambda axis: axis in group.reduced))
        shapes = {value: layout.shape if value.shape == group.space else self.row for value in group.outputs}
        streamed = [(view.thin, view.dtype) for view in operands if not Operand.of(view).is_local]
        self.tiling = self._tiling([*streamed, *((shapes[v], v.dtype) for v in shapes if v in in_dram)], operands)
        self.inputs = {value: self._provided(view) for value, view in zip(sweep.inputs, operands, strict=True)}
        held = [array.block for array in self.inputs.values() if array.block and array.block.addresses.size > 4]
        bank = other_bank(held[0].bank) if held else None
        self.outputs = {
            value: chip.allocate(
                self.tiling.restricted(shape), value.dtype, value in in_dram, bank, in_dram.get(value, "")
            )
            for value, shape in shapes.items()
        }
        self.totals = {op: Accumulator(chip, _kind(op), op.result.dtype) for op in sweep.reductions}

    def _tiling(self, streamed: list[tuple[Shape, np.dtype]], operands: Sequence[View]) -> Tiling:
        chip, layout = self.chip, self.layout
        longs = self.sweep.tile_longs(operands)
        fitting = max(1, TILE_BUDGET // longs)
        slots = min(LARGEST_TILE, fitting)
        for shape, dtype in streamed:
            thin = layout.restricted(shape)
            if (limit := streaming_slots(thin, parts_of(dtype))) < thin.slots:
                slots = min(slots, limit * (layout.slots // thin.slots))
        if self.sweep.reductions and slots > 4 * FOLDED:
            slots = 1 << slots.bit_length() - 1
        if pinned := chip.schedule.tile:
            if (slots := min(pinned, layout.slots)) > fitting:
                raise CompileError(
                    f"tiles of {slots} slots need {slots * longs * 8:,} bytes in each PE ({longs} arrays of "
                    f"{slots * 8:,} bytes), and {fitting * longs * 8:,} bytes of local memory are free for them",
                    self.sweep.group.ops[0].location,
                    f"Give the schedule a 'tile' of at most {fitting}, or leave it out.",
                )
        rows = layout.restricted(self.row)
        row_slots = layout.slots // rows.slots
        if self.sweep.rereads:
            slots = max(slots, row_slots)
        elif rows.slots >= CYCLES and 4 * CYCLES <= slots < CYCLES * row_slots:
            # With several rows in a tile, every cycle of a step has one to reduce.
            along = tuple(size if axis in self.sweep.group.reduced else 1 for axis, size in enumerate(layout.shape))
            tiles = Tiling.of_size(rows, CYCLES).tile, Tiling.of_size(layout.restricted(along), slots // CYCLES).tile
            return Tiling(layout, tuple(map(max, *tiles)), self.order)
        return Tiling.of_size(layout, slots, self.order)

    def _provided(self, view: View) -> Array:
        array = view.provide(self.chip, self.tiling)
        return self.chip.hold(array) if self.tiling.repeats(array.layout) else array

    def results(self) -> list[Array]:
        row_local = self.layout.restricted(self.row).local
        for _, tiles in groupby(self.tiling.boxes(), lambda box: part_of(box, row_local)):
            boxes = list(tiles)
            for box in boxes:
                blocks: dict[Value | Op, Block] = {}
                for index, (value, array) in enumerate(self.inputs.items()):
                    blocks[value] = self.chip.read(array, box, "mn"[index % 2])
                for phase in self.sweep.phases if box is boxes[-1] else self.sweep.sweeping:
                    self._phase(phase, part_of(box, row_local) if phase.is_per_row else box, blocks)
                    for op in phase.reductions:
                        self._reduce(op, box, blocks, box is boxes[-1])
        return list(self.outputs.values())

    def _phase(self, phase: Phase, box: Box, blocks: dict[Value | Op, Block]) -> None:
        chip = self.chip
        program = phase.program(self.padded, self.sweep.group.reduced, chip.check_code)
        chip.timeline.note(op.location for op in phase.ops)
        if program.body is None:
            return
        inputs = [
            chip.valid(self.layout, key, box[key]) if isinstance(key, int) else blocks[key] for key in program.inputs
        ]
        if self._fold(phase, program, inputs, box, blocks):
            return
        arrays = [self.outputs.get(key) if isinstance(key, Value) else None for key in program.outputs]
        bank = other_bank(max(inputs, key=lambda block: block.addresses.size).bank) if inputs else None
        targets = [
            array.block[box] if array and array.block else chip.local.take(box_shape(box), parts_of(dtype), bank)
            for array, dtype in zip(arrays, program.body.results, strict=True)
        ]
        chip.compute(program.body, inputs, targets)
        blocks.update(zip(program.outputs, targets, strict=True))
        for array, block in zip(arrays, targets, strict=True):
            if array and not array.block:
                chip.write(array, box, block)

    def _fold(
        self, phase: Phase, program: Program, inputs: list[Block], box: Box, blocks: dict[Value | Op, Block]
    ) -> bool:
        """Where a phase only makes the terms of reductions, its body combines several of them at once."""
        readers = {op if op in program.outputs else op.operands[0]: op for op in phase.reductions}
        if len(readers) < len(phase.reductions) or set(readers) != set(program.outputs) or phase.needed & set(readers):
            return False
        shape = box_shape(box)
        if not readers or not inputs or math.prod(shape) % (FOLDED * 4):
            return False
        axis = max(self.sweep.group.reduced, key=shape.__getitem__)
        if program.body is None or shape[axis] % FOLDED or len(program.body.nodes) > MOST_FOLDED_NODES:
            return False
        ordered, share = [readers[key] for key in program.outputs], shape[axis] // FOLDED
        cuts = [(*(slice(None),) * axis, slice(at, at + share)) for at in range(0, shape[axis], share)]
        terms = [block.broadcast(shape)[cut] for cut in cuts for block in inputs]
        totals = self.chip.compute(folding(program.body, FOLDED, tuple(map(_kind, ordered))), terms)
        blocks.update(zip(ordered, totals, strict=True))
        return True

    def _reduce(self, op: Op, box: Box, blocks: dict[Value | Op, Block], is_last: bool) -> None:
        chip, kind, dtype, axes = self.chip, _kind(op), op.result.dtype, self.sweep.group.reduced
        chip.timeline.note([op.location])
        terms = blocks.pop(op, None) or blocks[op.operands[0]].broadcast(box_shape(box))
        self.totals[op].add(fold(chip, terms, axes, kind, dtype))
        if is_last:
            units = frozenset(unit for axis in axes for unit in self.layout.units[axis])
            total = blocks[op.result] = exchange(
                chip, self.totals[op].total(), kind, dtype, units, self.layout.repeated
            )
            if op.result in self.outputs:
                chip.write(self.outputs[op.result], box, total)
