"""Functions that rearrange elements and compute nothing."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from accelc.frontend import trees, views
from accelc.frontend.array import Traced, holds_symbolic, lift, sample, value_as, wrap
from accelc.frontend.indexing import checked
from accelc.frontend.numpy.table import implements
from accelc.frontend.run import current, refuse
from accelc.ir import ops
from accelc.ir.types import INT32, Shape, as_dtype

_MOST_RUNS = 8


def _shape_after(function: Callable[..., np.ndarray], a: Traced, *args: Any, **kwargs: Any) -> Shape:
    """Lets NumPy check the arguments and work out the shape, on an array that takes no memory."""
    return function(np.broadcast_to(False, a.shape), *args, **kwargs).shape


def _along(a: Any, axis: int, key: Any) -> Any:
    return a[(slice(None),) * normalize_axis_index(axis, a.ndim) + (key, ...)]


@implements("reshape")
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    a = lift(a)
    shape = _shape_after(np.reshape, a, shape)
    if order == "F":
        return reshape(a.T, shape[::-1]).T
    if order != "C":
        raise refuse(f"order={order!r} depends on how an array lies in memory", "Use 'C' or 'F'.")
    is_view = not a.steps or type(a) is not Traced or views.reshapes_in_place(a.buffer.value.shape, a.steps, shape)
    return (a if is_view else wrap(a.value)).viewed(views.Reshape(shape))


def _reshaping(function: Callable[..., np.ndarray]) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: lift(a).viewed(views.Reshape(_shape_after(function, lift(a), *args, **kwargs)))


for _name in ("squeeze", "expand_dims", "atleast_1d", "atleast_2d", "atleast_3d"):
    implements(_name)(_reshaping(getattr(np, _name)))


@implements("transpose")
def transpose(a: Any, axes: Any = None) -> Traced:
    shape = _shape_after(np.transpose, a, axes)
    order = tuple(reversed(range(a.ndim))) if axes is None else normalize_axis_tuple(axes, a.ndim)
    return a.viewed(views.Transpose(shape, order))


def _transposing(function: Callable[..., np.ndarray]) -> Callable[..., Any]:
    """NumPy permutes the axes of an empty array whose sizes are their own numbers."""
    return lambda a, *args, **kwargs: transpose(a, function(np.empty(range(a.ndim)), *args, **kwargs).shape)


for _name in ("swapaxes", "moveaxis", "rollaxis", "matrix_transpose"):
    implements(_name)(_transposing(getattr(np, _name)))


@implements("broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Traced:
    return array.viewed(views.Broadcast(_shape_after(np.broadcast_to, array, shape)))


@implements("broadcast_arrays")
def broadcast_arrays(*args: Any) -> tuple[Traced, ...]:
    arrays = [lift(array) for array in args]
    return tuple(broadcast_to(array, np.broadcast_shapes(*(other.shape for other in arrays))) for array in arrays)


@implements("meshgrid")
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    shapes = np.meshgrid(*(np.empty(np.size(x)) for x in xi), sparse=True, indexing=indexing)  # type: ignore
    lines = [reshape(x, line.shape) for x, line in zip(xi, shapes, strict=True)]
    return tuple(grid.copy() for grid in (lines if sparse else broadcast_arrays(*lines)))


@implements("concatenate")
def concatenate(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Any:
    parts = [lift(array) if axis is not None else reshape(array, -1) for array in arrays]
    common = as_dtype(np.concatenate([sample(part) for part in parts]).dtype if dtype is None else dtype)
    values = [value_as(part, common, explicit=dtype is not None) for part in parts]
    return wrap(current().b.concat(values, normalize_axis_index(axis or 0, parts[0].ndim)))


@implements("stack")
def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    parts: list[Any] = [lift(array) for array in arrays]
    if len({part.shape for part in parts}) > 1:
        raise ValueError(f"cannot stack shapes {', '.join(str(part.shape) for part in parts)}")
    return concatenate([np.expand_dims(part, axis) for part in parts], axis, dtype=dtype)


def _stacking(widen: Callable[[Any], Any], axis: int) -> Callable[..., Any]:
    def join(tup: Sequence[Any], *, dtype: Any = None) -> Any:
        parts = [widen(lift(part)) for part in tup]
        return concatenate(parts, min(axis, parts[0].ndim - 1), dtype=dtype)

    return join


implements("hstack")(_stacking(np.atleast_1d, 1))
implements("vstack")(_stacking(np.atleast_2d, 0))
implements("dstack")(_stacking(np.atleast_3d, 2))
implements("column_stack")(_stacking(lambda part: part if part.ndim > 1 else part.reshape(-1, 1), 1))
implements("append")(lambda arr, values, axis=None: concatenate([arr, values], axis))


@implements("block")
def block(arrays: Any) -> Any:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    rank = max(depth(arrays), *map(np.ndim, trees.leaves(arrays)))

    def joined(part: Any) -> Any:
        if not isinstance(part, list):
            return reshape(part, (1,) * (rank - np.ndim(part)) + np.shape(part))
        return concatenate([joined(inner) for inner in part], -depth(part))

    return joined(arrays).copy()


@implements("delete")
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, axis = (reshape(arr, -1), 0) if axis is None else (lift(arr), axis)
    return _picked(arr, np.delete(np.arange(arr.shape[axis]), obj), axis)


def _picked(a: Any, places: np.ndarray, axis: int) -> Any:
    """`take`, by slices if the places form a few runs."""
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    if not len(places) or len(runs) > _MOST_RUNS:
        return take(a, places, axis)
    return concatenate([_along(a, axis, slice(run[0], run[-1] + 1)) for run in runs], axis)


@implements("resize")
def resize(a: Any, new_shape: Any) -> Any:
    size = math.prod(np.ravel(new_shape).tolist())
    return tile(a.ravel(), -(-size // a.size))[:size].reshape(new_shape)


@implements("array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if np.ndim(indices_or_sections):
        bounds = [0, *indices_or_sections, None]
    else:
        sizes = map(len, np.array_split(np.empty((ary.shape[axis], 0)), indices_or_sections))
        bounds = np.cumsum([0, *sizes]).tolist()
    return [_along(ary, axis, slice(start, stop)) for start, stop in pairwise(bounds)]


@implements("split")
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError(f"an axis of size {ary.shape[axis]} does not split into {indices_or_sections} equal parts")
    return array_split(ary, indices_or_sections, axis)


implements("hsplit")(lambda ary, sections: split(ary, sections, min(1, ary.ndim - 1)))
implements("vsplit")(lambda ary, sections: split(ary, sections, 0))
implements("unstack")(lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)))
implements("ravel")(lambda a, order="C": reshape(a, -1, order))


@implements("flip")
def flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if other in axes else 1) for other in range(m.ndim))]


@implements("rot90")
def rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    for _ in range(k % 4):
        m = np.swapaxes(flip(m, axes[1]), *axes)
    return m


implements("flipud")(lambda m: flip(m, 0))
implements("fliplr")(lambda m: flip(m, 1))


@implements("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = lift(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    if isinstance(shift, Traced) and not shift.shape:
        return take(a, (np.arange(a.shape[axis], dtype=INT32) - shift % a.shape[axis]).astype(INT32), axis)
    for places, along in np.broadcast(shift, axis):
        cut = -int(places) % max(a.shape[along], 1)
        a = concatenate([_along(a, along, slice(cut, None)), _along(a, along, slice(cut))], int(along))
    return a


def _centring(sign: int) -> Callable[..., Any]:
    def shift(x: Any, axes: Any = None) -> Any:
        axes = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)
        return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], list(axes))

    return shift


implements("fft.fftshift")(_centring(1))
implements("fft.ifftshift")(_centring(-1))


@implements("repeat")
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    if holds_symbolic(repeats) and not np.isscalar(sample(repeats)):
        raise refuse("the shape of `np.repeat`'s result depends on data", "Give the repeats as Python numbers.")
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, normalize_axis_index(axis, a.ndim))
    if np.size(repeats) != 1:
        return take(a, np.repeat(np.arange(a.shape[axis]), repeats), axis)
    count, spread = int(np.ravel(repeats)[0]), np.expand_dims(a, axis + 1)
    copies = np.broadcast_to(spread, ops.with_size(spread.shape, axis + 1, count)).copy()
    return copies.reshape(ops.with_size(a.shape, axis, a.shape[axis] * count))


@implements("tile")
def tile(A: Any, reps: Any) -> Any:
    counts = np.ravel(reps).tolist()
    rank = max(len(counts), A.ndim)
    pairs = list(zip([1] * (rank - len(counts)) + counts, (1,) * (rank - A.ndim) + A.shape, strict=True))
    spread = A.reshape([size for _, extent in pairs for size in (1, extent)])
    copies = np.broadcast_to(spread, [size for pair in pairs for size in pair]).copy()
    return copies.reshape([count * extent for count, extent in pairs])


@implements("pad")
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise refuse(f"`np.pad` has no mode {mode!r} here", "Use constant, edge, wrap, reflect or symmetric.")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    fills = np.broadcast_to(constant_values, (array.ndim, 2))
    for axis, (before, after) in enumerate(widths):
        extent = array.shape[axis]
        if mode == "constant":
            sides = [
                wrap(current().b.broadcast(value_as(fill, array.dtype), ops.with_size(array.shape, axis, width)))
                for fill, width in zip(fills[axis], (before, after), strict=True)
            ]
        else:
            sources = np.pad(np.arange(extent), (before, after), mode)  # type: ignore[call-overload]
            sides = [take(array, part, axis) for part in (sources[:before], sources[before + extent :])]
        array = concatenate([sides[0], array, sides[1]], axis)
    return array


@implements("take")
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = (reshape(a, -1), 0) if axis is None else (lift(a), axis)
    indices = lift(indices) if holds_symbolic(indices) else np.asarray(indices)
    if mode != "raise":
        indices = {"clip": np.clip(indices, 0, a.shape[axis] - 1), "wrap": indices % a.shape[axis]}[mode]
    return _along(a, axis, indices).copy()


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Traced:
    arr, axis = (reshape(arr, -1), 0) if axis is None else (lift(arr), normalize_axis_index(axis, np.ndim(arr)))
    if np.ndim(indices) != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of axes")
    b, positions = current().b, value_as(checked(indices, arr.shape[axis]), INT32)
    others = np.broadcast_shapes(ops.with_size(arr.shape, axis, 1), ops.with_size(positions.shape, axis, 1))
    operands = [b.broadcast(x, ops.with_size(others, axis, x.shape[axis])) for x in (arr.value, positions)]
    return wrap(b.op("take_along", *operands, axis=axis))


def _coordinates(shape: Shape) -> Any:
    """The row and the column of each element of the last two axes."""
    b, plane = current().b, (shape[-2:] if len(shape) > 1 else shape * 2)
    return wrap(b.iota(plane, 0)), wrap(b.iota(plane, 1))


@implements("tril")
def tril(m: Any, k: int = 0) -> Any:
    rows, columns = _coordinates(m.shape)
    return np.where(columns <= rows + k, m, np.zeros((), m.dtype))


@implements("triu")
def triu(m: Any, k: int = 0) -> Any:
    rows, columns = _coordinates(m.shape)
    return np.where(columns <= rows + (k - 1), np.zeros((), m.dtype), m)


@implements("diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = np.moveaxis(a, (axis1, axis2), (-2, -1))
    *batch, rows, columns = a.shape
    length = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset if offset >= 0 else -offset * columns
    return a.reshape(*batch, rows * columns)[..., start :: columns + 1][..., :length]


@implements("diag")
def diag(v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return diagonal(v, k)
    line = pad(v, (max(k, 0), max(-k, 0)))
    rows, columns = _coordinates(line.shape)
    return np.where(columns == rows + k, line, np.zeros((), v.dtype))


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    shape = _shape_after(np.lib.stride_tricks.sliding_window_view, x, window_shape, axis)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for along, width in zip(axes, shape[x.ndim :], strict=True):
        count = x.shape[along] - width + 1
        x = stack([_along(x, along, slice(start, start + count)) for start in range(width)], -1)
    return x


implements("trace")(lambda a, offset=0, axis1=0, axis2=1: diagonal(a, offset, axis1, axis2).sum(-1))
implements("diagflat")(lambda v, k=0: diag(v.ravel(), k))
implements("linalg.matrix_transpose")(lambda x: x.mT)
implements("shape")(lambda a: a.shape)
implements("ndim")(lambda a: a.ndim)
implements("size")(lambda a, axis=None: math.prod(a.shape) if axis is None else a.shape[axis])
