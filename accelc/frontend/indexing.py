"""Subscripts of traced arrays: slices, run-time positions and index arrays."""

import math
import operator
from collections import Counter as Terms
from typing import Any, NamedTuple

import numpy as np

from accelc.frontend import views
from accelc.frontend.array import Traced, computed, holds_symbolic, is_symbolic, lift, up_to_date, value_as
from accelc.frontend.counter import Counter
from accelc.frontend.run import current, refuse
from accelc.ir import Value, ops
from accelc.ir.types import BOOL, INT32, INTEGERS, Shape

MASK_HINT = "Keep the shape, and mask with `np.where(mask, x, 0)` or `np.arange(len(x)) < n`."


class Gather(NamedTuple):
    """Index arrays, reduced to one that indexes `axis` of `source` once the `merged` axes from there on are one."""

    source: Traced
    axis: int
    merged: int
    indices: Any  # int32 and in range; a NumPy array if it is known

    def flat(self) -> Value:
        shape, end = self.source.shape, self.axis + self.merged
        flat_shape = (*shape[: self.axis], math.prod(shape[self.axis : end]), *shape[end:])
        return current().b.reshape(self.source.value, flat_shape)


def read(x: Traced, key: Any) -> Traced:
    found = resolve(x, key)
    if isinstance(found, Gather):
        return computed(current().b.op("take", found.flat(), value_as(found.indices, INT32), axis=found.axis))
    keeps_a_view = found.shape or key is ... or (isinstance(key, tuple) and any(entry is ... for entry in key))
    return found if keeps_a_view else computed(found.value)


def write(x: Traced, key: Any, value: Any) -> None:
    found = resolve(x, key)
    if isinstance(found, Traced):
        found.write(_fitted(value, found.shape, x.dtype))
        return
    b, axis, flat, indices = current().b, found.axis, found.flat(), found.indices
    rows = _fitted(value, (*flat.shape[:axis], *indices.shape, *flat.shape[axis + 1 :]), x.dtype)
    rows = b.reshape(rows, ops.with_size(flat.shape, axis, indices.size))
    if indices.size == 0:
        return
    if isinstance(indices, np.ndarray):
        origin = np.full(flat.shape[axis], -1)
        origin[indices.ravel()] = np.arange(indices.size)
        is_written = (origin >= 0).reshape(-1, *(1,) * (len(flat.shape) - axis - 1))
        moved = b.op("take", rows, value_as(np.maximum(origin, 0), INT32), axis=axis)
        flat = b.select(value_as(is_written, BOOL), moved, flat)
    else:
        positions, corner = b.reshape(indices.value, (indices.size,)), (0,) * len(flat.shape)

        def write_row(index: Value, whole: Value) -> list[Value]:
            row = b.slice(rows, ops.with_size(rows.shape, axis, 1), corner, offsets={axis: index})
            position = b.reshape(b.slice(positions, (1,), (0,), offsets={0: index}), ())
            return [b.update(whole, row, corner, offsets={axis: position})]

        (flat,) = b.loop(indices.size, [flat], write_row)
    found.source.write(b.reshape(flat, found.source.shape))


def checked(index: Any, extent: int, trailing: int = 0) -> Any:
    """An index array as int32 from 0 to `extent - 1`. The result that it selects has `trailing` more axes."""
    if not holds_symbolic(index):
        index = np.asarray(index)
        if index.size and index.dtype not in INTEGERS:
            raise IndexError(f"indices must be integers, not {index.dtype}")
        if (outside := index[(index < -extent) | (index >= extent)]).size:
            raise IndexError(f"index {outside[0]} is out of range for an axis of size {extent}")
        return np.asarray(index.astype(INT32) % max(extent, 1))
    position = _within(lift(index), -extent, extent - 1, trailing)
    return np.where(position < 0, position + extent, position)


def check(failed: Any, message: str) -> None:
    """Has the run refused if `failed` is true for an element that is running."""
    run = current()
    if (running := run.predicate()) is not None:
        failed = failed & running
    run.b.check(value_as(failed, BOOL), message)


def _within(index: Any, low: int, high: int, trailing: int = 0) -> Any:
    if index.dtype not in INTEGERS:
        raise IndexError(f"indices must be integers, not {index.dtype}")
    if index.itemsize < 4:
        index = index.astype(INT32)
    failed = (index < low) | (index > high)
    check(
        failed.reshape(index.shape + (1,) * trailing) if index.shape else failed, f"an index is outside {low}..{high}"
    )
    low = max(low, np.iinfo(index.dtype).min)
    return np.minimum(np.maximum(index, low), max(high, low)).astype(INT32)


def _fitted(value: Any, shape: Shape, dtype: np.dtype) -> Value:
    b, new = current().b, value_as(value, dtype)
    while len(new.shape) > len(shape) and new.shape[0] == 1:
        new = b.reshape(new, new.shape[1:])
    return b.broadcast(new, shape)


def _entries(key: Any, shape: Shape) -> tuple[list[Any], list[int]]:
    """One entry for each axis and each new axis; and where in the key the integers and index arrays stood."""
    entries: list[Any] = []
    for entry in key if isinstance(key, tuple) else (key,):
        entry = up_to_date(entry)
        if isinstance(entry, list | tuple | range | bool):
            entry = lift(entry) if holds_symbolic(entry) else np.asarray(entry)
        if getattr(entry, "dtype", None) != BOOL:
            entries.append(entry)
        elif isinstance(entry, Traced) or not entry.shape:
            raise refuse("the shape of `x[mask]` depends on data", MASK_HINT)
        else:
            entries += np.nonzero(entry)
    places = [
        place for place, entry in enumerate(entries) if not (entry is None or entry is ... or type(entry) is slice)
    ]
    dots = [place for place, entry in enumerate(entries) if entry is ...]
    missing = len(shape) - sum(entry is not None and entry is not ... for entry in entries)
    if missing < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array of shape {shape}")
    gap = dots[0] if dots else len(entries)
    return [*entries[:gap], *[slice(None)] * missing, *entries[gap + 1 :]], places


def resolve(x: Traced, key: Any) -> Traced | Gather:
    entries, places = _entries(key, x.shape)
    cuts: list[tuple[int, int, int]] = []
    offsets: dict[int, Value] = {}
    shape: list[int] = []
    arrays: dict[int, Any] = {}  # by axis of the result so far
    first = None
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        extent, offset = x.shape[len(cuts)], None
        if isinstance(entry, slice):
            cut, offset = _slice(entry, extent)
            shape.append(cut[0])
        else:
            first = len(shape) if first is None else first
            if getattr(entry, "shape", ()):
                arrays[len(shape)], cut = entry, (extent, 0, 1)
                shape.append(extent)
            else:
                cut, offset = _position(entry, extent)
        if offset is not None:
            offsets[len(cuts)] = offset
        cuts.append(cut)
    sizes, starts, steps = (tuple(cut[part] for cut in cuts) for part in range(3))
    view = x.viewed(views.Window(sizes, starts, steps, offsets), views.Reshape(tuple(shape)))
    if not arrays:
        return view
    # As in NumPy, the indexed axes go first unless they stand side by side.
    axis = first or 0 if places[-1] - places[0] < len(places) else 0
    others = [other for other in range(view.ndim) if other not in arrays]
    linear = None
    for indexed, index in arrays.items():
        index = checked(index, view.shape[indexed], len(others) - axis)
        linear = index if linear is None else linear * view.shape[indexed] + index
    return Gather(view.transpose([*others[:axis], *arrays, *others[axis:]]), axis, len(arrays), linear)


def _position(index: Any, extent: int) -> tuple[tuple[int, int, int], Value | None]:
    """One index as (size, start, step), and what is added to the start at run time."""
    if isinstance(index, Counter) and index.type is int and -extent <= index.low <= index.high < extent:
        return (1, 0, 1), (index if index.low >= 0 else index + extent if index.high < 0 else index % extent).value
    if isinstance(index, Traced) and extent:
        return (1, 0, 1), checked(index, extent).value
    return (1, int(checked(operator.index(index), extent)), 1), None


def _slice(cut: slice, extent: int) -> tuple[tuple[int, int, int], Value | None]:
    start, stop = cut.start, cut.stop
    if is_symbolic(start) and is_symbolic(stop) and cut.step in (None, 1):
        terms = _linear(stop.value)
        terms.subtract(_linear(start.value))
        size = terms.pop(1, 0)
        if not any(terms.values()) and 0 <= size <= extent:
            if isinstance(start, Traced):
                return (size, 0, 1), _within(start, 0, extent - size).value
            if start.type is int and 0 <= start.low and start.high + size <= extent:
                return (size, 0, 1), start.value
    if any(isinstance(bound, Traced) for bound in (start, stop, cut.step)):
        raise refuse(
            "the length of this slice depends on data", f"Write `x[i : i + 4]` for a fixed length. {MASK_HINT}"
        )
    walk = range(*cut.indices(extent))
    return ((len(walk), walk.start, walk.step) if len(walk) > 1 else (len(walk), walk.start if walk else 0, 1)), None


def _linear(value: Value) -> Terms[Any]:
    """An integer as a sum of multiples of unknowns; the key 1 holds the constant."""
    if value.splat is not None:
        return Terms({1: int(value.splat)})
    if value.kind == "cast" and value.operands[0].dtype in INTEGERS:
        return _linear(value.operands[0])
    if value.kind in ("add", "sub", "mul"):
        a, b = map(_linear, value.operands)
        if value.kind != "mul":
            (a.update if value.kind == "add" else a.subtract)(b)
            return a
        for factor, terms in ((a, b), (b, a)):
            if set(factor) == {1}:
                return Terms({unknown: count * factor[1] for unknown, count in terms.items()})
    return Terms({_structure(value): 1})


def _structure(value: Value, depth: int = 4) -> Any:
    """Equal for two reads of the same element."""
    if value.splat is not None:
        return int(value.splat), value.dtype
    if depth == 0 or value.kind not in ops.VIEWS | ops.ELEMENTWISE:
        return value
    return value.kind, *sorted(value.attrs.items()), *(_structure(operand, depth - 1) for operand in value.operands)
