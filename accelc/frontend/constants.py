"""NumPy arrays that a kernel reads become IR. Regular ones (zeros, ranges, triangles) become ops, not data."""

import numpy as np

from accelc.frontend.run import Run, refuse
from accelc.ir import Builder, Value
from accelc.ir.types import BOOL, DTYPES, FLOAT64, INT32


def constant(run: Run, array: np.ndarray) -> Value:
    b = run.b
    if array.dtype.newbyteorder("=") not in DTYPES:
        raise refuse(f"the dtype {array.dtype} is not supported", "Use real numbers; keep complex parts in two arrays.")
    core = _without_repeats(array.astype(array.dtype.newbyteorder("="), copy=False))
    if core.size == 1:
        return b.full(array.shape, core.reshape(()), core.dtype)
    value = _progression(b, core) or _triangle(b, core) or b.op("constant", value=_snapshot(run, array, core))
    return b.broadcast(value, array.shape)


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"u{array.itemsize}")


def _without_repeats(array: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        if array.shape[axis] > 1:
            rows = _bits(array).swapaxes(0, axis)
            if array.strides[axis] == 0 or ((rows[0] == rows[-1]).all() and (rows == rows[0]).all()):
                array = array[(slice(None),) * axis + (slice(1),)]
    return array


def _snapshot(run: Run, array: np.ndarray, core: np.ndarray) -> np.ndarray:
    """A private copy. An array that is read again unchanged gives the same one, so that it is stored once."""
    _, copy = run.snapshots.get(id(array), (None, None))
    if copy is None or copy.dtype != core.dtype or not np.array_equal(_bits(copy), _bits(core)):
        copy = core.copy()
        copy.flags.writeable = False
        run.snapshots[id(array)] = array, copy
    return copy


def _progression(b: Builder, core: np.ndarray) -> Value | None:
    """Whole numbers at equal distances along one axis."""
    if core.size < 3 or core.size != max(core.shape) or core.dtype == BOOL:
        return None
    line = core.reshape(-1)
    first, step = float(line[0]), float(line[1]) - float(line[0])
    if not (first.is_integer() and step.is_integer() and abs(first) + abs(step) * core.size < 2**31):
        return None
    with np.errstate(over="ignore"):
        expected = (np.arange(core.size) * int(step) + int(first)).astype(core.dtype)
    if not np.array_equal(_bits(line), _bits(expected)):
        return None
    numbers = b.add(b.mul(b.iota(core.shape, core.shape.index(core.size)), int(step)), int(first))
    return b.cast(numbers, core.dtype, **({"promoted": True} if core.dtype == FLOAT64 else {}))


def _triangle(b: Builder, core: np.ndarray) -> Value | None:
    """One value up to a diagonal, and another above it."""
    axes = [axis for axis, size in enumerate(core.shape) if size > 1]
    if len(axes) != 2:
        return None
    matrix = core.squeeze()
    bits = _bits(matrix)
    rim = np.concatenate([bits[::-1, 0], bits[0, 1:]])  # one element of each diagonal, lowest first
    changes = np.flatnonzero(rim[1:] != rim[:-1])
    if len(changes) != 1 or not np.array_equal(bits[1:, 1:], bits[:-1, :-1]):
        return None
    rows, columns = (b.iota(core.shape, axis, INT32) for axis in axes)
    below = b.le(columns, b.add(rows, int(changes[0]) - (len(matrix) - 1)))
    return b.select(below, matrix[-1, 0], matrix[0, -1])
