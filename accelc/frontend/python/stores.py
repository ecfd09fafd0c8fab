"""Subscripts and changes in place. Under a condition on data, a write reaches only the elements that are running."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from accelc.frontend import indexing, trees
from accelc.frontend.array import (
    HOST_ARRAY,
    Buffer,
    Traced,
    holds_symbolic,
    is_array,
    is_weak,
    lift,
    root_of,
    up_to_date,
    value_as,
    wrap,
)
from accelc.frontend.constants import constant
from accelc.frontend.run import current, refuse
from accelc.ir.types import BOOL, INTEGERS


def changing(thing: Any = None) -> Any:
    """Notes that a Python object is about to change, which can neither be masked nor stay in a rolled loop."""
    run = current()
    if isinstance(thing, Traced):
        raise refuse("an array's attributes cannot be set in a kernel", "Use `x = x.reshape(...)` or `x.astype(...)`.")
    run.unroll_loops(run.birth(thing))
    if run.predicate(run.birth(thing)) is not None:
        raise refuse(
            "a Python object cannot be changed under a condition on data, since both sides of the condition run",
            "Assign a local variable or an array here, and move the change out of the condition.",
        )
    return thing


def changing_array(array: Any) -> None:
    """Notes that NumPy is about to change a constant array in a way that we do not follow."""
    if isinstance(array, np.ndarray):
        if id(root_of(array)) in current().foreign:
            raise refuse(*HOST_ARRAY)
        changing(root_of(array))


def subscript(container: Any, key: Any) -> Any:
    if not is_array(container):
        return up_to_date(container[key])
    if any(isinstance(entry, slice) and _parts(entry) for entry in trees.leaves(key)):
        current().refuse_per_element("a slice")
    return _read(container, key)


def assign(container: Any, key: Any, value: Any) -> None:
    if is_array(container):
        store(container, key, value)
    else:
        changing(container)[key] = value


class Target:
    """Stands for `container` in `container[key] = value`, wherever Python allows such a target."""

    def __init__(self, container: Any) -> None:
        self.container = container

    def __setitem__(self, key: Any, value: Any) -> None:
        assign(self.container, key, value)


def augment(name: str, target: Any, value: Any) -> Any:
    """`target += value` and its kin, by the operator's name. Gives what the variable holds afterwards."""
    combine: Callable[[Any, Any], Any] = getattr(operator, f"__{name}__")
    if isinstance(target, np.ndarray) or (isinstance(target, Traced) and not target.is_scalar):
        result = combine(target, value)
        running = current().predicate(_birth(target))
        if running is not None and not _broadcasts(running.shape, target.shape):
            return result.astype(target.dtype)  # it grows to the condition's shape when the variable is merged
        return store_result(target, result, True, "same_kind")
    if is_array(target) or is_weak(target) or not hasattr(target, f"__i{name}__"):
        return combine(target, value)
    return getattr(operator, f"__i{name}__")(changing(target), value)


def augment_item(name: str, container: Any, key: Any, value: Any) -> None:
    """`container[key] += value` and its kin."""
    if not is_array(container):
        item = up_to_date(container[key])
        if (result := augment(name, item, value)) is not item:
            assign(container, key, result)
        return
    combine = getattr(operator, f"__{name}__")
    if _is_mask(key) and not getattr(value, "shape", ()):
        store_result(container, combine(container, value), _aligned(key, container), "same_kind")
        return
    result = combine(_read(container, key), value)
    _require_castable(result, container, "same_kind" if result.shape else "unsafe")
    store(container, key, result)


def store_result(out: Any, result: Any, where: Any, casting: Any) -> Any:
    """What a ufunc does with `out=` and `where=`."""
    out = up_to_date(out)
    _require_castable(result, out, casting)
    if not _broadcasts(np.shape(result), out.shape):
        raise ValueError(f"a result of shape {result.shape} does not fit in place in an array of shape {out.shape}")
    store(out, ..., result if where is True else np.where(where, _as(result, out.dtype), out))
    return out


def store(array: Any, key: Any, value: Any) -> None:
    """`array[key] = value`."""
    run, array = current(), up_to_date(array)
    running = run.predicate(_birth(array))
    if _is_mask(key) and not getattr(value, "shape", ()) and (run.tracing or running is not None):
        key, value = ..., np.where(_aligned(key, array), _as(value, array.dtype), array)
    if running is not None:
        old = _read(array, key)
        if not _broadcasts(running.shape, old.shape):
            raise refuse(
                f"this writes to shape {old.shape} under a condition of shape {running.shape}, which is ambiguous",
                "Write to an array that the condition broadcasts to, or move the write out of the condition.",
            )
        value = np.where(running, _as(value, array.dtype), old)
    if isinstance(array, np.ndarray):
        if not array.flags.writeable or id(root_of(array)) in run.foreign:
            raise refuse(*HOST_ARRAY)
        if not any(isinstance(up_to_date(x), Traced) for x in trees.leaves([value, _bounds(key)])):
            run.unroll_loops(_birth(array))
            array[key] = value
            return
        array = _promote(array)
    indexing.write(array, key, value)


def _promote(array: np.ndarray) -> Traced:
    """From now on the array's values live in a buffer, and every name for it reads that."""
    run, root = current(), root_of(array)
    with run.b.inside(run.b.top):
        buffer = Buffer(constant(run, root))
    buffer.birth = run.birth(root)
    run.promoted[id(root)] = root, buffer
    return lift(array)


def _read(array: Any, key: Any) -> Any:
    run = current()
    if run.tracing:
        return (lift(array) if holds_symbolic(_bounds(key)) else array)[key]
    try:
        return array[key]
    except IndexError:
        if (running := run.predicate()) is None:
            raise

    # Only the elements that are running need their indices in range.
    def masked(index: Any) -> Any:
        if getattr(index, "dtype", None) not in INTEGERS:
            return index
        is_used = running.any(tuple(range(index.ndim, running.ndim))) if running.ndim > index.ndim else running
        return np.where(is_used, index, 0)

    return array[trees.map_leaves(masked, key)]


def _birth(array: Any) -> int:
    return array.buffer.birth if isinstance(array, Traced) else current().birth(root_of(array))


def _parts(cut: slice) -> list[Any]:
    return [part for part in (cut.start, cut.stop, cut.step) if part is not None]


def _bounds(key: Any) -> list[Any]:
    return [_parts(entry) if isinstance(entry, slice) else entry for entry in trees.leaves(key)]


def _is_mask(key: Any) -> bool:
    return getattr(key, "dtype", None) == BOOL


def _aligned(mask: Any, array: Any) -> Any:
    if mask.shape != array.shape[: mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit an array of shape {array.shape}")
    return mask.reshape(mask.shape + (1,) * (array.ndim - mask.ndim))


def _as(value: Any, dtype: np.dtype) -> Any:
    return wrap(value_as(value, dtype)) if holds_symbolic(value) else np.asarray(value).astype(dtype)


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(size in (1, other) for size, other in zip(shape[::-1], to[::-1], strict=False))


def _require_castable(result: Any, out: Any, casting: Any) -> None:
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"a {result.dtype} result cannot be written in place to {out.dtype}; use `.astype`")
