"""Runs a function symbolically, group by group, and so emits its program. Loops are stamped once for each index."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from accelc.backends.mncore.chip.deferred import Computed, can_wait
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.matmul import matmul
from accelc.backends.mncore.chip.memory import Array
from accelc.backends.mncore.chip.movement import Mover, Window
from accelc.backends.mncore.chip.repetition import WARM_UP, home_for, is_worth_repeating, iterations_per_stream, repeat
from accelc.backends.mncore.chip.scan import cumsum
from accelc.backends.mncore.chip.sources import Iota, view_of
from accelc.backends.mncore.chip.stencils.analysis import Stencil, stencil_of
from accelc.backends.mncore.chip.stencils.run import Iterate, StencilLoop, Step, planned
from accelc.backends.mncore.chip.sweep import Sweep, plain_tiling
from accelc.backends.mncore.chip.views import Constant, View
from accelc.ir import Block, Op, Value, ops
from accelc.ir.interpreter import evaluate
from accelc.ir.types import INT32, Shape
from accelc.passes.fuse import Group, fuse

MOST_FUSED = 320  # ops in a group, so that a slot of each value fits in local memory
MOST_UNCHECKED = 16


def is_view(op: Op) -> bool:
    """Whether the op only names elements, and so emits nothing by itself."""
    return op.kind in ("constant", "iota") or (op.kind in ops.VIEWS and len(op.operands) == 1)


def root_of(value: Value) -> Value:
    while value.op and is_view(value.op) and value.operands:
        value = value.operands[0]
    return value


def _fits(group: Group, op: Op) -> bool:
    return len(group.ops) < MOST_FUSED


@dataclass
class Stage:
    group: Group
    sweep: Sweep | None
    last_reads: list[Value] = field(default_factory=list)
    is_deferrable: bool = False


def stages_of(block: Block) -> list[Stage]:
    groups = fuse(block, lambda op: op.kind in ops.ELEMENTWISE or op.kind in ("reduce", "check"), _fits, is_view)
    stages = [Stage(group, None if group.space is None else Sweep(group)) for group in groups]
    results = set(map(root_of, block.results))
    readers: dict[Value, list[Stage]] = {}
    for stage in stages:
        for value in stage.group.inputs:
            readers.setdefault(root_of(value), []).append(stage)
    for value, reading in readers.items():
        if value not in results:
            reading[-1].last_reads.append(value)
    for stage in stages:
        group = stage.group
        if len(group.outputs) == 1 and all(op.kind in ops.ELEMENTWISE or op.kind == "check" for op in group.ops):
            (output,) = group.outputs
            stage.is_deferrable = output.size > 1 and (len(readers.get(output, ())) <= 1 or len(group.ops) <= 4)
    return stages


def packings(block: Block, returned: Mapping[int, str]) -> dict[Value, str]:
    """The values that results are views of, with the packing that each may get as soon as it is made."""
    readers = Counter(map(root_of, block.results))
    readers.update(root_of(value) for op in block.ops if not is_view(op) for value in op.inputs)
    roots = {index: root_of(block.results[index]) for index in returned}
    # Packing may round, and another reader may take the value for the wide type that carries it.
    return {root: returned[index] if readers[root] == 1 else "" for index, root in roots.items()}


class Planner:
    def __init__(
        self,
        chip: Chip,
        results: Mapping[Value, str],
        keep_local: dict[Value, Shape],
        mixed: dict[Value, Shape],
        is_fast: bool,
    ) -> None:
        self.chip, self.mover = chip, Mover(chip, self.run)
        self.for_host = results
        self.keep_local, self.mixed, self.is_fast = keep_local, mixed, is_fast
        self._stages: dict[Block, list[Stage]] = {}
        self._stencils: dict[Op, Stencil | None] = {}
        self._scopes: list[dict[Value, View]] = []
        self._unchecked: list[Computed] = []
        self._is_repeating = False

    def run(self, block: Block, arguments: Sequence[View]) -> list[View]:
        return self._run(block, dict(zip(block.parameters, arguments, strict=True)))

    def finish_checks(self) -> None:
        """Runs those of deferred sweeps that nothing has read in full."""
        while self._unchecked:
            self._unchecked.pop(0).check(self.chip)

    def _run(self, block: Block, views: dict[Value, View], may_defer_results: bool = True) -> list[View]:
        if block not in self._stages:
            self._stages[block] = stages_of(block)
        forced = set(self.for_host) if may_defer_results else set(map(root_of, block.results))
        self._scopes.append(views)
        for stage in self._stages[block]:
            inputs = {value: _view(value, views) for value in stage.group.inputs}
            for value in stage.last_reads:
                views.pop(value, None)
            if stage.sweep:
                views.update(zip(stage.group.outputs, self._sweep(stage, stage.sweep, inputs, forced), strict=True))
            else:
                (op,) = stage.group.ops
                self.chip.timeline.note([op.location])
                made = zip(
                    op.results, self._loop(op, inputs) if op.kind == "loop" else [self._op(op, inputs)], strict=True
                )
                views.update((value, view) for value, view in made if value in stage.group.outputs)
        self._scopes.pop()
        return [_view(value, views) for value in block.results]

    def _sweep(self, stage: Stage, sweep: Sweep, inputs: dict[Value, View], forced: set[Value]) -> list[View]:
        group = stage.group
        if group.space is not None and math.prod(group.space) == 1 and (folded := _folded(group, inputs)) is not None:
            return folded
        if stage.is_deferrable and group.outputs[0] not in forced and can_wait(inputs.values()):
            computed = Computed(sweep, inputs)
            self._unchecked = [earlier for earlier in (*self._unchecked, computed) if earlier.owes_checks]
            if len(self._unchecked) > MOST_UNCHECKED:
                self._unchecked.pop(0).check(self.chip)
            return [View.of(computed)]
        keep_local = tuple(sorted({axis for value in group.outputs for axis in self.keep_local.get(value, ())}))
        return sweep.run(self.chip, inputs, self.for_host, keep_local=keep_local)

    def _loop(self, op: Op, inputs: dict[Value, View]) -> list[View]:
        (body,) = op.regions
        captured = {value: inputs[value] for value in body.captures()}
        carried = [inputs[value] for value in op.operands]
        inputs.clear()
        if op not in self._stencils:
            self._stencils[op] = stencil_of(op)
        stencil = self._stencils[op]
        loop = planned(self.chip, stencil) if stencil else None
        if not loop:
            carried = list(map(self._entering, carried, body.parameters[1:]))
        was_looping, self.mover.is_looping = self.mover.is_looping, True
        self._scopes.append(captured)
        iterate = partial(self._iterate, any(inner.kind == "check" for inner in body.walk()))
        if loop:
            carried = self._stencil(loop, captured, carried, iterate)
        else:
            carried = iterate(range(op.attrs["count"]), carried, partial(self._iteration, body, captured))
        self._scopes.pop()
        self.mover.is_looping = was_looping
        return carried

    def _stencil(
        self, loop: StencilLoop, captured: dict[Value, View], carried: list[View], iterate: Iterate
    ) -> list[View]:
        is_array = [bool(view.shape) for view in carried]
        arrays, scalars = ([view for view in carried if bool(view.shape) == wanted] for wanted in (True, False))
        carried.clear()
        arrays, scalars = loop.run(
            arrays, scalars, captured, partial(self._iteration, loop.stencil.prelude, captured), iterate
        )
        return [(arrays if each else scalars).pop(0) for each in is_array]

    def _iterate(
        self, has_checks: bool, indices: range, carried: list[View], step: Step, times: int = 1, has_room: bool = False
    ) -> list[View]:
        """The program has `times` such loops. `has_room` is for one more copy of the carried arrays."""
        timeline, together = self.chip.timeline, 0
        for done, index in enumerate(indices, 1):
            began = timeline.now
            carried.insert(0, _known(np.array(index, INT32)))
            carried = step(carried)
            left, steps = len(indices) - done, timeline.now - began
            if done == WARM_UP and self._is_repeating:
                timeline.require_room(max(1, steps) * left)
            elif done == WARM_UP and is_worth_repeating(steps * times, left):
                together = iterations_per_stream(steps, left) if has_room else 1
            if together and left % together == 0:
                if has_checks:
                    self.chip.start_status()
                carried.insert(0, _known(np.array(index + 1, INT32)))
                return self._repeated(step, carried, left // together, together)
        return carried

    def _iteration(self, body: Block, captured: dict[Value, View], arguments: list[View]) -> list[View]:
        """Takes the arguments out of their list, so that their memory is free after their last use."""
        views = captured | dict(zip(body.parameters, arguments, strict=True))
        arguments.clear()
        return self._run(body, views, may_defer_results=False)

    def _repeated(self, step: Step, arguments: list[View], count: int, together: int) -> list[View]:
        """The rest of a loop as one stream, in which the index is a number on the chip."""
        self.finish_checks()
        homes = []
        for position, view in enumerate(arguments):
            others = arguments[:position] + arguments[position + 1 :]
            homes.append(home_for(self.chip, view, self._is_last_use(view, others)))
        arguments.clear()

        def counting(views: list[View]) -> list[View]:
            for _ in range(together):
                following = self.mover.apply("add", views[0], _known(np.array(1, INT32)))
                views = [following, *step(views)]
                self.finish_checks()
            return views

        self._is_repeating = True
        repeat(self.chip, count, homes, counting)
        self._is_repeating = False
        return homes[1:]

    def _is_last_use(self, view: View, others: Sequence[View]) -> bool:
        alive = [*others, *(view for scope in self._scopes for view in scope.values())]
        is_whole = not view.steps and view.thin == view.shape
        return is_whole and not any(other.source.reads(view.source) for other in alive)

    def _entering(self, view: View, parameter: Value) -> View:
        """An array that a loop will move about is brought into local memory first, rather than once for each move."""
        keep_local = self.keep_local.get(parameter)
        if keep_local and view.source.is_free() and view.steps and view.known is None and view.thin == view.shape:
            array = self.chip.hold(view.provide(self.chip, plain_tiling(self.chip, view, keep_local)))
            if array.block:
                return view_of(Array(array.layout, array.dtype, array.block, is_borrowed=True))
        return view

    def _op(self, op: Op, inputs: dict[Value, View]) -> View:
        chip, mover, attrs = self.chip, self.mover, op.attrs
        operands = [inputs[value] for value in op.operands]
        in_dram, keep_local = op.result in self.for_host, self.keep_local.get(op.result, ())
        match op.kind:
            case "matmul":
                return matmul(chip, operands[0], operands[1], in_dram, self.is_fast, self.mixed.get(op.result, ()))
            case "cumsum":
                return cumsum(mover, operands[0], attrs["axis"], in_dram)
            case "concat":
                return mover.concat(operands, attrs["axis"], in_dram, keep_local)
            case "take":
                return mover.take(operands[0], operands[1], attrs["axis"])
            case "take_along":
                return mover.take_along(operands[0], operands[1], attrs["axis"], in_dram)
            case "slice":
                return mover.slice(operands[0], Window.of(attrs["shape"], attrs, operands[1:]))
        old, part, *rest = operands
        if not old.shape:
            return part
        window = Window.of(part.shape, attrs, rest)
        if self._is_last_use(old, [part, *rest]) and (array := old.source.overwritable(tuple(window.offsets))):
            self.finish_checks()
            mover.update_in_place(array, part, window)
            return old
        return mover.update(old, part, window, in_dram, keep_local)


def _known(array: np.ndarray) -> View:
    return View.of(Constant(array))


def _view(value: Value, views: dict[Value, View]) -> View:
    if value in views:
        return views[value]
    attrs = value.attrs
    if value.kind == "constant":
        return _known(attrs["value"])
    if value.kind == "iota":
        return View.of(Iota(attrs["size"]))
    source = _view(value.operands[0], views)
    if value.kind == "slice":
        return source.slice(value.shape, attrs["starts"], attrs["steps"])
    if value.kind == "transpose":
        return source.transpose(attrs["axes"])
    return source.reshape(value.shape) if value.kind == "reshape" else source.broadcast(value.shape)


def _folded(group: Group, inputs: dict[Value, View]) -> list[View] | None:
    """Scalars that depend on nothing but constants and loop indices are constants of the unrolled program."""
    known = {}
    for value, view in inputs.items():
        if view.known is None:
            return None
        known[value] = view.known
    for op in group.ops:
        operands = [known[value] for value in op.operands]
        if op.kind == "check":
            if operands[0].any():
                return None
            continue
        known[op.result] = result = evaluate(op.kind, operands, op.attrs, op.result.dtype)
        if op.kind == "rsqrt_seed" or (result.dtype.kind == "f" and not np.isfinite(result).all()):
            return None
    return [_known(known[value]) for value in group.outputs]
