"""Emits a stencil loop. Each stage makes the edges of its fields first, and the rest while those travel."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from accelc.backends.mncore.chip.bodies import Job, Run, stamped
from accelc.backends.mncore.chip.layout import Layout, Unit, ceil_div, parts_of, ways
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import SPARE_LONGS, Array, Block, other_bank
from accelc.backends.mncore.chip.operands import CYCLES
from accelc.backends.mncore.chip.repetition import is_worth_repeating
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.stencils.analysis import Field, Origin, Stage, Stencil, Window, value_of
from accelc.backends.mncore.chip.stencils.grid import Grid, choose_grid
from accelc.backends.mncore.chip.stencils.halos import exchange
from accelc.backends.mncore.chip.stencils.plan import MASKS, Part, Plan
from accelc.backends.mncore.chip.storage import Tiling
from accelc.backends.mncore.chip.views import View
from accelc.ir import Value

UNROLLED_NODES = 1400
ENTERING_SLOTS = 32

Step = Callable[[list[View]], list[View]]
"""From the index and the carried values, to their next ones. It may empty the list."""
Iterate = Callable[[range, list[View], Step, int, bool], list[View]]
Blocks = dict[Field | None, Block]


def planned(chip: Chip, stencil: Stencil) -> "StencilLoop | None":
    """None if its fields cannot fit in local memory."""
    room = min(chip.local.room.values()) - SPARE_LONGS
    made = (value for stage in stencil.stages for value in stage.outputs)
    fields = [*stencil.carried, *map(value_of, stencil.fixed), *made]
    fields += stencil.carried if _is_long(stencil) else ()  # where a repeated stream finds and leaves them
    per_bank = ceil_div(len(fields), 2)
    parts = max(parts_of(field.dtype) for field in fields)
    for share in (1, 0.7, 0.4):  # the grid's halos are an estimate
        if (grid := choose_grid(chip.schedule.units, stencil, int(share * room) // per_bank // parts)) is None:
            break
        plans = {tile: Plan(stencil, grid, tile, chip.check_code) for tile in grid.tile_indices()}
        if all(
            per_bank * parts * max(halo.size for halo in plan.halos.values()) + plan.mask_slots <= room
            for plan in plans.values()
        ):
            return StencilLoop(chip, stencil, grid, plans)
    return None


def _is_long(stencil: Stencil) -> bool:
    nodes = sum(len(stage.nodes) for stage in stencil.stages)
    return is_worth_repeating(nodes * ceil_div(math.prod(stencil.grid), CYCLES * ways(Unit)), stencil.count)


class StencilLoop:
    def __init__(self, chip: Chip, stencil: Stencil, grid: Grid, plans: Mapping[Origin, Plan]) -> None:
        self.chip, self.stencil, self.grid, self.plans = chip, stencil, grid, plans

    def run(
        self, arrays: list[View], scalars: list[View], captured: Mapping[Value, View], prelude: Step, iterate: Iterate
    ) -> tuple[list[View], list[View]]:
        """The carried arrays and scalars after the loop. It empties `arrays` once it has read them."""
        chip, stencil, grid = self.chip, self.stencil, self.grid
        if any(stage.failures for stage in stencil.stages):
            chip.start_status()
        firsts = range(0, stencil.count, grid.round)
        for first in firsts:
            indices = range(first, min(first + grid.round, stencil.count))
            wholes = [_Whole(chip, grid, value) for value in stencil.carried]
            for left, (index, plan) in enumerate(self.plans.items(), 1 - len(self.plans)):
                tile = _Tile(chip, stencil, plan, grid.window(index), prelude)
                carried = [*tile.enter(arrays, captured), *scalars]
                if not left:
                    arrays.clear()
                carried = iterate(indices, carried, tile.step, len(self.plans) * len(firsts), _is_long(stencil))
                for whole in wholes:
                    whole.put(index, _block_of(chip, carried.pop(0)))
                del tile
            arrays, scalars = [whole.view() for whole in wholes], carried
        return arrays, scalars


class _Tile:
    def __init__(self, chip: Chip, stencil: Stencil, plan: Plan, window: Window, prelude: Step) -> None:
        self.chip, self.stencil, self.plan, self.window, self.prelude = chip, stencil, plan, window, prelude
        self.fixed: Blocks = {}
        self._masks: dict[str, Block] = {}  # by bank
        self._texts: dict[object, list[Run]] = {}

    def enter(self, arrays: Sequence[View], captured: Mapping[Value, View]) -> list[View]:
        """Loads the fields, and gives the carried ones."""
        chip, stencil, plan = self.chip, self.stencil, self.plan
        # Whatever must be computed or rearranged is so first, while there is room to work.
        with chip.local.keeping_nothing():
            olds = [self._framed(view, stencil.zero) for view in arrays]
            views = (
                captured[field.value].broadcast(field.shape).reshape(field.window.shape) for field in stencil.fixed
            )
            fixed = [self._framed(view, field.window.origin) for field, view in zip(stencil.fixed, views, strict=True)]
        for field, array in zip(stencil.fixed, fixed, strict=True):
            self.fixed[field] = self._loaded(array, plan.grid.blocked.slots, field.value.dtype)
        if (masks := plan.masks()) is not None:
            block = _block_of(chip, view_of(chip.constant(masks, Tiling.whole(plan.grid.flat(masks.shape[-1])))))
            other = chip.copy(block, chip.local.take(block.shape, 1, other_bank(block.bank)))
            self._masks = {other_bank(block.bank): other, block.bank: block}
        fields = [
            (plan.halos[value], self._loaded(array, plan.halos[value].size, value.dtype), value.dtype)
            for value, array in zip(stencil.carried, olds, strict=True)
        ]
        exchange(chip, fields)
        return [self._view(block, dtype) for _, block, dtype in fields]

    def _framed(self, view: View, origin: Origin) -> Array | None:
        """What this tile has of an array that lies at an origin, if anything."""
        layout, at = self.plan.grid.blocked, np.subtract(origin, self.window.origin)
        starts = np.maximum(0, -at)
        sizes = np.minimum(view.shape, self.window.shape - at) - starts
        if sizes.min() <= 0:
            return None
        view = view.slice(tuple(sizes.tolist()), tuple(starts.tolist()))
        view = view.place(self.window.shape, tuple((at + starts).tolist())).reshape(layout.shape)
        return view.provide(self.chip, Tiling.whole(layout))

    def _loaded(self, array: Array | None, slots: int, dtype: np.dtype) -> Block:
        """A block of so many slots, of which the first hold the array."""
        chip, layout = self.chip, self.plan.grid.blocked
        block = chip.local.take((slots,), parts_of(dtype))
        if array:
            own = block[: layout.slots].reshaped(*layout.local)
            for box in Tiling.of_size(layout, ENTERING_SLOTS).boxes():
                chip.copy(chip.read(array, box, other_bank(block.bank)), own[box])
        return block

    def _view(self, block: Block, dtype: np.dtype) -> View:
        layout = self.plan.grid.flat(block.shape[0])
        return view_of(Array(layout, dtype, block.reshaped(*layout.local)))

    def step(self, views: list[View]) -> list[View]:
        chip, stencil, count = self.chip, self.stencil, len(self.stencil.carried)
        olds = dict(zip(stencil.carried, views[1:], strict=False))
        scalars = self.prelude([views[0], *views[1 + count :]])
        views.clear()
        carried, read = scalars[: len(scalars) - len(stencil.scalars)], scalars[len(scalars) - len(stencil.scalars) :]
        blocks: Blocks = self.fixed | {field: _block_of(chip, view) for field, view in olds.items()}
        for value, view in zip(stencil.scalars, read, strict=True):
            blocks[value] = chip.read(view.reshape(()).provide(chip, Tiling.whole(Layout((), ()))), ())
        for stage, (early, late) in zip(stencil.stages, self.plan.stages, strict=True):
            self._stage(stage, early, late, blocks)
        return [*(olds.get(new) or self._view(blocks[new], new.dtype) for new in stencil.carried.values()), *carried]

    def _stage(self, stage: Stage, early: list[Part], late: list[Part], blocks: Blocks) -> None:
        chip, halos = self.chip, self.plan.halos
        chip.timeline.note(node.location for node in stage.nodes)
        banks = [blocks[tap.field].bank for tap in stage.taps]
        bank = min("nm", key=banks.count)
        if self._masks:
            blocks[MASKS] = self._masks[bank]
        for value in stage.outputs:
            blocks[value] = chip.local.take((halos[value].size,), parts_of(value.dtype), bank)
        self._run(early, blocks, [])
        fields = [(halos[value], blocks[value], value.dtype) for value in stage.outputs]
        exchange(chip, fields, partial(self._run, late, blocks))

    def _run(self, parts: Sequence[Part], blocks: Blocks, beside: list[Job]) -> None:
        """The other jobs share the words of the last part, which is the largest."""
        jobs = [
            Job(part.body, [blocks[key] if slots is None else blocks[key][slots] for key, slots in part.operands])
            for part in parts
        ]
        for together in [*([job] for job in jobs[:-1]), jobs[-1:] + beside]:
            key = tuple(job.key for job in together)
            if key not in self._texts:
                self._texts[key] = list(stamped(together, self.chip.status, UNROLLED_NODES)) if together else []
            for run in self._texts[key]:
                run.append_to(self.chip.timeline)


def _block_of(chip: Chip, view: View) -> Block:
    array = view.settled()
    assert array
    return chip.read(array, tuple(slice(0, extent) for extent in array.layout.local)).reshaped(-1)


class _Whole:
    """A carried array, put together from its tiles."""

    def __init__(self, chip: Chip, grid: Grid, value: Value) -> None:
        self.chip, self.grid, self.value = chip, grid, value
        shape = tuple(size for row in zip(grid.tiles, grid.positions, grid.runs, strict=True) for size in row)
        layout = Layout(shape, tuple(each for units in grid.units for each in ((), units, ())))
        tile = tuple(size for run in grid.runs for size in (1, 1, run))
        self.tiling, self.is_tiled = Tiling(layout, tile, tuple(range(len(shape)))), max(grid.tiles) > 1
        self.array = chip.allocate(self.tiling, value.dtype, True) if self.is_tiled else Array(layout, value.dtype)

    def put(self, index: Origin, block: Block) -> None:
        runs = self.grid.runs
        own = block[: math.prod(runs)].reshaped(*self.tiling.tile)
        if self.is_tiled:
            cuts = ((slice(at, at + 1), slice(0, 1), slice(0, run)) for at, run in zip(index, runs, strict=True))
            self.chip.write(self.array, sum(cuts, ()), own)
        elif self.chip.local.has_room_to_work:
            self.array.block = own
        else:
            self.array.stored = self.chip.spill(Array(self.array.layout, self.array.dtype, own))

    def view(self) -> View:
        grid, zero = self.grid, (0,) * len(self.grid.tiles)

        def paired(*columns: Sequence[int]) -> tuple[int, ...]:
            return tuple(size for row in zip(*columns, strict=True) for size in row)

        view = view_of(self.array).reshape(paired(grid.tiles, grid.frame))
        view = view.slice(paired(grid.tiles, grid.kept), paired(zero, grid.margins))
        return view.reshape(tuple(np.multiply(grid.tiles, grid.kept).tolist())).slice(self.value.shape, zero)
