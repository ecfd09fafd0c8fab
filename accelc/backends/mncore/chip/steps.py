"""The rearrangements that make one array a view of another, as plain values that NumPy and JSON both understand."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from accelc.ir.types import Shape


class Step(NamedTuple):
    """`kind` is "reshape", "broadcast", "transpose", "slice", or "place", which is the reverse of a slice.

    What a "place" leaves unfilled has no value, and must never reach a result.
    """

    kind: str
    shape: Shape  # of the result
    starts: Shape = ()  # for "transpose", the axes
    strides: Shape = ()

    def window(self, sizes: Shape) -> tuple[slice, ...]:
        return tuple(
            slice(start, None if start + size * stride < 0 else start + size * stride, stride)
            for start, size, stride in zip(self.starts, sizes, self.strides, strict=True)
        )

    def apply(self, array: np.ndarray, blank: int = 0) -> np.ndarray:
        match self.kind:
            case "reshape":
                return array.reshape(self.shape)
            case "broadcast":
                return np.broadcast_to(array, self.shape)
            case "transpose":
                return array.transpose(self.starts)
            case "slice":
                return np.asarray(array[self.window(self.shape)])
        placed = np.full(self.shape, blank, array.dtype)
        placed[self.window(array.shape)] = array
        return placed

    def undone(self, before: Shape) -> "Step":
        if self.kind == "transpose":
            return Step("transpose", before, tuple(map(self.starts.index, range(len(before)))))
        return self._replace(kind={"reshape": "reshape", "slice": "place", "place": "slice"}[self.kind], shape=before)

    def stacked(self, count: int) -> "Step":
        """The same step on each of `count` arrays along a new first axis."""
        shape = (count, *self.shape)
        if self.kind == "transpose":
            return Step("transpose", shape, (0, *(axis + 1 for axis in self.starts)))
        return Step(self.kind, shape, (0, *self.starts), (1, *self.strides)) if self.strides else Step(self.kind, shape)


Steps = tuple[Step, ...]


def apply_steps(steps: Steps, array: np.ndarray, blank: int = 0) -> np.ndarray:
    for step in steps:
        array = step.apply(array, blank)
    return array


def shape_after(steps: Steps, shape: Shape) -> Shape:
    """Raises ValueError for a step that cannot apply."""
    for step in steps:
        if step.kind in ("slice", "place"):
            part, whole = (step.shape, shape) if step.kind == "slice" else (shape, step.shape)
            rows = zip(part, whole, step.starts, step.strides, strict=True)
            is_valid = all(
                by and 0 <= at < extent and 0 <= at + (size - 1) * by < extent for size, extent, at, by in rows
            )
        elif step.kind == "reshape":
            is_valid = math.prod(step.shape) == math.prod(shape)
        else:
            is_valid = (
                step.kind in ("broadcast", "transpose") and step.apply(np.broadcast_to(0, shape)).shape == step.shape
            )
        if not is_valid or min(step.shape, default=1) < 1:
            raise ValueError(f"cannot {step.kind} shape {shape} to {step.shape}")
        shape = step.shape
    return shape


def joined(first: Steps, second: Steps) -> Steps:
    is_merged = first and second and first[-1].kind == second[0].kind == "reshape"
    return first[:-1] + second if is_merged else first + second


def keeps_everything(steps: Steps) -> bool:
    """Whether the view has each element of its source exactly once."""
    return all(step.kind in ("reshape", "transpose", "place") for step in steps)


def undo_steps(steps: Steps, source: Shape) -> Steps:
    shapes = [source, *(step.shape for step in steps)]
    return tuple(step.undone(before) for step, before in zip(steps, shapes, strict=False))[::-1]


def steps_to_json(steps: Steps) -> list[list[Any]]:
    return [[step.kind, *map(list, step[1:])] for step in steps]


def steps_from_json(rows: Sequence[Sequence[Any]]) -> Steps:
    return tuple(Step(kind, *(tuple(map(operator.index, row)) for row in numbers)) for kind, *numbers in rows)


def reshape_segments(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """Pairs the shortest runs of old and new axes that hold the same elements. Axes of size 1 are left out."""
    old_axes, new_axes = (iter([axis for axis, size in enumerate(shape) if size != 1]) for shape in (old, new))
    for first in old_axes:
        sources, targets = [first], [next(new_axes)]
        have, want = old[first], new[targets[0]]
        while have != want:
            if have < want:
                sources.append(next(old_axes))
                have *= old[sources[-1]]
            else:
                targets.append(next(new_axes))
                want *= new[targets[-1]]
        yield sources, targets
