"""The steps from a buffer to a view of it, which can be followed to read and retraced to write."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from accelc.frontend.run import refuse
from accelc.ir import Builder, Value
from accelc.ir.interpreter import window
from accelc.ir.types import Shape


class Window(NamedTuple):
    shape: Shape
    starts: Shape
    steps: Shape
    offsets: dict[int, Value]


class Reshape(NamedTuple):
    shape: Shape


class Transpose(NamedTuple):
    shape: Shape
    axes: Shape


class Broadcast(NamedTuple):
    shape: Shape


Step = Window | Reshape | Transpose | Broadcast


def read(b: Builder, value: Value, steps: Sequence[Step]) -> Value:
    for step in steps:
        if isinstance(step, Window):
            value = b.slice(value, *step)
        elif isinstance(step, Transpose):
            value = b.transpose(value, step.axes)
        else:
            value = (b.reshape if isinstance(step, Reshape) else b.broadcast)(value, step.shape)
    return value


def write(b: Builder, whole: Value, steps: Sequence[Step], part: Value) -> Value:
    """`whole`, with the view replaced by `part`."""
    if not steps:
        return part
    step = steps[0]
    if isinstance(step, Broadcast):
        raise refuse("a broadcast view is read-only", "Write to a `.copy()` of it.")
    part = write(b, read(b, whole, [step]), steps[1:], part)
    if isinstance(step, Window):
        return b.update(whole, part, step.starts, step.steps, step.offsets)
    if isinstance(step, Transpose):
        return b.transpose(part, np.argsort(step.axes).tolist())
    return b.reshape(part, whole.shape)


def reshapes_in_place(shape: Shape, steps: Sequence[Step], new_shape: Shape) -> bool:
    """Whether NumPy would give a view and not a copy. It decides on an array whose memory is never touched."""
    strides = np.cumprod([1, *shape[:0:-1]])[::-1] if shape else ()
    ghost: Any = np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), shape, tuple(strides))
    for step in steps:
        if isinstance(step, Window):
            ghost = ghost[(*window(step.shape, [], {"starts": step.starts, "steps": step.steps, "axes": ()}), ...)]
        elif isinstance(step, Transpose):
            ghost = ghost.transpose(step.axes)
        else:
            ghost = ghost.reshape(step.shape) if isinstance(step, Reshape) else np.broadcast_to(ghost, step.shape)
    try:
        ghost.reshape(new_shape, copy=False)
    except ValueError:
        return False
    return True


def steps_between(root: np.ndarray, view: np.ndarray) -> list[Step]:
    """How NumPy got from a dense array to a view of it."""
    if view is root:
        return []
    order = sorted(range(root.ndim), key=lambda axis: -root.strides[axis])
    steps: list[Step] = [Transpose(tuple(root.shape[axis] for axis in order), tuple(order))]
    offset = (view.__array_interface__["data"][0] - root.__array_interface__["data"][0]) // root.itemsize
    strides = [stride // root.itemsize for stride in view.strides]
    moving = sorted((axis for axis in range(view.ndim) if view.shape[axis] > 1), key=lambda axis: -abs(strides[axis]))
    # The view is a window of the root as it is, or of the root cut at the view's own strides.
    cuts = [root.size, *(abs(strides[axis]) for axis in moving[:-1]), 1]
    regrouped = tuple(outer // max(inner, 1) for outer, inner in zip(cuts, cuts[1:], strict=False))
    for shape in (steps[0].shape, regrouped):
        found = _window_of(shape, offset, [(view.shape[axis], strides[axis]) for axis in moving])
        if found and view.dtype == root.dtype and np.prod(shape) == root.size:
            back = Transpose(tuple(view.shape[axis] for axis in sorted(moving)), tuple(np.argsort(moving).tolist()))
            squeezed = Reshape(tuple(view.shape[axis] for axis in moving))
            return [*steps, Reshape(shape), found, squeezed, back, Reshape(view.shape)]
    raise refuse("this view of a local array is too irregular to follow", "Take the view after the array is filled.")


def _window_of(shape: Shape, offset: int, walks: list[tuple[int, int]]) -> Window | None:
    """The window that starts at `offset` and takes each (size, stride) along an axis of its own, in order."""
    sizes, starts, steps = [], [], []
    for axis, extent in enumerate(shape):
        unit = int(np.prod(shape[axis + 1 :]))
        if unit == 0:
            return None
        start, offset = divmod(offset, unit)
        size, stride = walks.pop(0) if walks and extent > 1 and abs(walks[0][1]) >= unit else (1, unit)
        if stride % unit or not 0 <= start + (size - 1) * (stride // unit) < extent:
            return None
        sizes.append(size)
        starts.append(start)
        steps.append(stride // unit)
    return None if walks else Window(tuple(sizes), tuple(starts), tuple(steps), {})
