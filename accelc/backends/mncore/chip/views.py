"""Arrays as the planner sees them: a source, and rearrangements of it that have not been carried out."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from accelc.backends.mncore.chip.layout import Layout
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array
from accelc.backends.mncore.chip.steps import Step, Steps, apply_steps, reshape_segments
from accelc.backends.mncore.chip.storage import Tiling
from accelc.ir.types import Shape


class Source:
    """Something that can provide an array's elements."""

    shape: Shape
    dtype: np.dtype

    def settled(self, steps: Steps) -> Array | None:
        """This view where it already lies, if it lies anywhere."""
        return None

    def nearest(self, steps: Steps) -> tuple[Layout, Steps] | None:
        """If it lies anywhere: the layout after the steps that at most shift it, and the other steps."""
        return None

    def is_free(self) -> bool:
        """Whether every layout of every view costs about the same."""
        return True

    def reads(self, source: Source) -> bool:
        return self is source

    def overwritable(self, indexed: Shape = ()) -> Array | None:
        """The whole array, if whoever holds the last view of it may change it, along these axes at run time."""
        return None

    def provide(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        """This view in the tiling's layout."""
        raise NotImplementedError


class Constant(Source):
    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def provide(self, chip: Chip, steps: Steps, tiling: Tiling) -> Array:
        return chip.constant(apply_steps(steps, self.array), tiling)


@dataclass(frozen=True, eq=False)
class View:
    """The steps give an array of shape `thin`, which is then broadcast to `shape`, of the same rank."""

    source: Source
    steps: Steps
    shape: Shape

    @staticmethod
    def of(source: Source) -> View:
        return View(source, (), source.shape)

    @property
    def thin(self) -> Shape:
        return self.steps[-1].shape if self.steps else self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def known(self) -> np.ndarray | None:
        """The thin array, if it is a constant."""
        return apply_steps(self.steps, self.source.array) if isinstance(self.source, Constant) else None

    def settled(self) -> Array | None:
        return self.source.settled(self.steps)

    def provide(self, chip: Chip, tiling: Tiling) -> Array:
        """The thin array, laid out to broadcast against the tiling's."""
        return self.source.provide(chip, self.steps, tiling.restricted(self.thin))

    def thinned(self) -> View:
        return replace(self, shape=self.thin)

    def filled(self) -> View:
        """The same array, with its broadcast as a step."""
        return self._then(Step("broadcast", self.shape), self.shape)

    def then(self, step: Step) -> View:
        """A step on the thin array."""
        return self._then(step, step.shape)

    def apply(self, step: Step) -> View:
        match step.kind:
            case "reshape":
                return self.reshape(step.shape)
            case "broadcast":
                return self.broadcast(step.shape)
            case "transpose":
                return self.transpose(step.starts)
        return self._window(step)

    def broadcast(self, shape: Shape) -> View:
        return self._then(Step("reshape", (1,) * (len(shape) - len(self.shape)) + self.thin), shape)

    def with_rank(self, rank: int) -> View:
        return self.broadcast((1,) * (rank - len(self.shape)) + self.shape)

    def transpose(self, axes: Shape) -> View:
        shape, thin = (tuple(sizes[axis] for axis in axes) for sizes in (self.shape, self.thin))
        moved = [axis for axis in axes if self.thin[axis] > 1]
        return self._then(Step("reshape", thin) if moved == sorted(moved) else Step("transpose", thin, axes), shape)

    def reshape(self, shape: Shape) -> View:
        if self.thin == self.shape:
            return self._then(Step("reshape", shape), shape)
        thin = list(shape)
        for sources, targets in reshape_segments(self.shape, shape):
            repeated = {self.thin[axis] == 1 for axis in sources}
            if len(repeated) > 1:
                return self.filled().reshape(shape)
            if True in repeated:
                for axis in targets:
                    thin[axis] = 1
        return self._then(Step("reshape", tuple(thin)), shape)

    def slice(self, shape: Shape, starts: Shape, strides: Shape | None = None) -> View:
        return self._window(Step("slice", shape, starts, strides or (1,) * len(shape)))

    def place(self, shape: Shape, starts: Shape, strides: Shape | None = None) -> View:
        """This array as a part of a greater one, whose other elements have no value."""
        return self._window(Step("place", shape, starts, strides or (1,) * len(shape)))

    def _window(self, step: Step) -> View:
        if not self.shape:
            return self
        axes = zip(self.thin, step.shape, step.starts, step.strides, strict=True)
        rows = [
            (1, 0, 1) if thin == 1 else (size, start, stride if size > 1 else 1) for thin, size, start, stride in axes
        ]
        return self._then(Step(step.kind, *zip(*rows, strict=True)), step.shape)

    def _then(self, step: Step, shape: Shape) -> View:
        view = self
        if step.kind == "reshape" and self.steps and self.steps[-1].kind == "reshape":
            view = replace(self, steps=self.steps[:-1])
        is_idle = step.shape == view.thin and step.kind != "transpose" and all(stride == 1 for stride in step.strides)
        return View(self.source, view.steps if is_idle else (*view.steps, step), shape)
