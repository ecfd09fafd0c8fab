"""Functions that write into an array at places which other arrays give."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from accelc.frontend import indexing
from accelc.frontend.array import Traced, lift, value_as, wrap
from accelc.frontend.numpy.table import implements
from accelc.frontend.run import current
from accelc.ir import Value, ops
from accelc.ir.types import INT32

# A pass of a loop costs about as much as sweeping this many elements. A smaller array is swept once for each index.
_LARGEST_SWEPT = 2**16
_REDUCED = (np.add, np.multiply, np.maximum, np.minimum)


def _store(array: Any, key: Any, value: Any) -> None:
    from accelc.frontend.python.stores import store

    store(array, key, value)


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    """`ufunc.at`, which applies a repeated index once for each time that it occurs."""
    result = lift(a).copy()
    found = indexing.resolve(result, indices)
    if isinstance(found, Traced):
        found[...] = ufunc(found, b)
    else:
        whole, axis, positions = found.flat(), found.axis, wrap(value_as(found.indices, INT32))
        before, after = whole.shape[:axis], whole.shape[axis + 1 :]
        rows: Any = np.broadcast_to(lift(b), (*before, *positions.shape, *after))
        rows = rows.reshape(math.prod(before), positions.size, math.prod(after))
        table = wrap(whole).reshape(rows.shape[0], whole.shape[axis], rows.shape[2])
        combine = _swept if ufunc in _REDUCED and table.size <= _LARGEST_SWEPT else _looped
        found.source[...] = combine(ufunc, table, positions.ravel(), rows).reshape(found.source.shape)
    _store(a, ..., result)


def _swept(ufunc: np.ufunc, table: Any, positions: Any, rows: Any) -> Any:
    if not len(positions):
        return table
    hits = positions == np.arange(table.shape[1], dtype=INT32)[:, None, None]
    neutral = table[..., None] if ufunc.identity is None else rows.dtype.type(ufunc.identity)
    return ufunc(table, ufunc.reduce(np.where(hits, rows.mT[:, None], neutral), -1))


def _looped(ufunc: np.ufunc, table: Any, positions: Any, rows: Any) -> Any:
    def apply(index: Value, whole: Value) -> list[Value]:
        updated, position = wrap(whole), positions[wrap(index)]
        updated[:, position] = ufunc(updated[:, position], rows[:, wrap(index)])
        return [updated.value]

    return wrap(current().b.loop(len(positions), [table.value], apply)[0]) if len(positions) else table


@implements("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    """Each element looks for the last index that names it."""
    if np.ndim(indices) != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of axes")
    axis, indices = normalize_axis_index(axis, arr.ndim), lift(indexing.checked(indices, arr.shape[axis]))
    shape, values = ops.with_size(arr.shape, axis, indices.shape[axis]), wrap(value_as(values, arr.dtype))
    arrays: list[Any] = [lift(arr), np.broadcast_to(indices, shape), np.broadcast_to(values, shape)]
    old, places, new = (np.moveaxis(x, axis, -1) for x in arrays)
    hits = places[..., None, :] == np.arange(old.shape[-1], dtype=INT32)[:, None]
    last = np.where(hits, np.arange(places.shape[-1], dtype=INT32), -1).max(-1, initial=-1)
    if places.shape[-1] > 1:
        new = np.take_along_axis(new, np.maximum(last, 0), -1)
    if places.size:
        _store(arr, ..., np.moveaxis(np.where(last < 0, old, new), -1, axis))


@implements("putmask")
def putmask(a: Any, mask: Any, values: Any) -> None:
    repeated = np.resize(wrap(value_as(values, a.dtype)), a.shape)
    _store(a, ..., np.where(np.reshape(mask, a.shape), repeated, a))


@implements("fill_diagonal")
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2:
        raise ValueError("only a matrix's diagonal can be filled in a kernel")
    line = np.pad(np.resize(wrap(value_as(val, a.dtype)), min(a.shape)), (0, max(a.shape[1] - a.shape[0], 0)))
    _store(a, ..., np.where(np.arange(a.shape[0])[:, None] == np.arange(a.shape[1]), line, a))
