"""Results of arrays that lie nowhere yet. Each is made when it is read, in the layout that its reader wants."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from accelc.backends.mncore.chip.layout import Layout
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array
from accelc.backends.mncore.chip.overlay import Layer, overlay
from accelc.backends.mncore.chip.sources import OnChip
from accelc.backends.mncore.chip.steps import Step, Steps
from accelc.backends.mncore.chip.storage import Tiling
from accelc.backends.mncore.chip.sweep import Sweep
from accelc.backends.mncore.chip.views import Source, View
from accelc.ir import Value
from accelc.ir.types import Shape

DEEPEST = 3  # bounds how often one value can be made again


class Deferred(Source):
    def __init__(self, shape: Shape, views: Sequence[View]) -> None:
        self.shape, self._views = shape, views
        self.depth: int = 1 + max((view.source.depth for view in views if isinstance(view.source, Deferred)), default=0)
        self._last: tuple[tuple[Steps, Layout], Array] | None = None

    def reads(self, source: Source) -> bool:
        return any(view.source.reads(source) for view in self._views)

    def provide(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        key = (steps, tiling.layout)
        if self._last is None or self._last[0] != key:
            self._last = (key, self._make(chip, steps, tiling))
        return self._last[1]

    def _make(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        raise NotImplementedError


def can_wait(views: Iterable[View]) -> bool:
    """Whether these lie nowhere yet, or are single elements."""
    return all(
        getattr(view.source, "depth", 0) < DEEPEST and (view.source.is_free() or set(view.thin) <= {1})
        for view in views
    )


class Computed(Deferred):
    """The one output of an elementwise sweep. A view of it is the sweep of that view of each input."""

    def __init__(self, sweep: Sweep, views: Mapping[Value, View]) -> None:
        (output,) = sweep.group.outputs
        self.sweep, self.dtype = sweep, output.dtype
        self.inputs = {value: views[value].broadcast(output.shape) for value in sweep.inputs}
        self.owes_checks = sweep.unchecked is not sweep
        super().__init__(output.shape, list(self.inputs.values()))

    def check(self, chip: Chip) -> None:
        """Runs the sweep's checks, unless a reader has caused that."""
        if self.owes_checks:
            self.owes_checks = False
            self.sweep.checks_alone.run(chip, self.inputs)

    def _make(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        views = self.inputs
        for step in steps:
            views = {value: view.apply(step) for value, view in views.items()}
        sweep = self.sweep.unchecked
        if self.owes_checks and all(step.kind in ("reshape", "transpose", "broadcast") for step in steps):
            sweep, self.owes_checks = self.sweep, False
        source = sweep.run(chip, views, layout=tiling.layout)[0].source
        assert isinstance(source, OnChip)
        return source.array


class Layered(Deferred):
    """A concatenation, or an array with a slice replaced."""

    def __init__(self, shape: Shape, layers: Sequence[Layer], keep_local: Shape) -> None:
        super().__init__(shape, [view for layer in layers for view in (layer.view, *layer.where.values())])
        self.layers, self.keep_local, self.dtype = layers, keep_local, layers[0].view.dtype
        self._whole: OnChip | None = None

    def _make(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        shape, layers, rest = self.shape, self.layers, steps
        while rest and (cut := _windowed(layers, rest[0])):
            shape, layers, rest = rest[0].shape, cut, rest[1:]
        if not (steps and self._whole) and (layout := tiling.layout.before(rest, shape)):
            return overlay(chip, shape, layers, layout=layout).furthest(rest)[0]
        self._whole = self._whole or OnChip(overlay(chip, self.shape, self.layers, keep_local=self.keep_local))
        return self._whole.provide(chip, steps, tiling)

    def is_free(self) -> bool:
        return self._whole is None

    def settled(self, steps: Steps) -> Array | None:
        return self._whole.settled(steps) if self._whole else None

    def nearest(self, steps: Steps) -> tuple[Layout, Steps] | None:
        return self._whole.nearest(steps) if self._whole else None


def _windowed(layers: Sequence[Layer], step: Step) -> list[Layer] | None:
    """The layers of a slice, if it and they are contiguous."""
    if step.kind != "slice" or any(layer.where or {*layer.strides, *step.strides} != {1} for layer in layers):
        return None
    cut = []
    for layer in layers:
        low = np.maximum(layer.starts, step.starts)
        sizes = np.minimum(np.add(layer.starts, layer.view.shape), np.add(step.starts, step.shape)) - low
        if sizes.min() > 0:
            view = layer.view.slice(tuple(sizes.tolist()), tuple((low - layer.starts).tolist()))
            cut.append(Layer(view, tuple((low - step.starts).tolist()), layer.strides))
    return cut


def flattened(layers: Sequence[Layer]) -> list[Layer]:
    """The layers, with those that are themselves layered taken apart."""
    flat = []
    for layer in layers:
        source, view = layer.view.source, layer.view
        is_whole = not (view.steps or layer.where) and view.thin == view.shape and set(layer.strides) == {1}
        if is_whole and isinstance(source, Layered) and source.is_free() and not any(i.where for i in source.layers):
            for inner in source.layers:
                flat.append(replace(inner, starts=tuple(map(sum, zip(inner.starts, layer.starts, strict=True)))))
        else:
            flat.append(layer)
    return flat
