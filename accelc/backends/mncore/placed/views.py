"""Ops that only rename elements. They cost nothing: they change what is asked of their operand."""

import numpy as np

from accelc.backends.mncore.placed.tables import mapped
from accelc.ir import Value, ops


def is_view(value: Value) -> bool:
    if value.kind in ("take", "take_along"):
        return value.operands[1].kind == "constant"
    return value.kind in ops.VIEWS and len(value.operands) == 1


def indices_of(elements: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    return list(np.unravel_index(np.maximum(elements, 0), shape)) if shape else []


def numbered(elements: np.ndarray, indices: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Row-major numbers of these indices, wherever `elements` has one."""
    return mapped(elements, np.ravel_multi_index(indices, shape, mode="clip") if shape else np.zeros_like(elements))


def broadcast_elements(elements: np.ndarray, shape: tuple[int, ...], source: tuple[int, ...]) -> np.ndarray:
    """The element of an operand that broadcasting puts at each element of the result."""
    if shape == source:
        return elements
    return numbered(elements, indices_of(elements, shape)[len(shape) - len(source) :], source)


def source_elements(value: Value, elements: np.ndarray) -> np.ndarray:
    """The element of a view's operand behind each element of the view."""
    kind, attrs, source = value.kind, value.attrs, value.operands[0].shape
    if kind == "reshape":
        return elements
    if kind == "broadcast":
        return broadcast_elements(elements, value.shape, source)
    indices = indices_of(elements, value.shape)
    if kind == "transpose":
        indices = [indices[attrs["axes"].index(axis)] for axis in range(len(source))]
    elif kind == "slice":
        indices = [start + step * at for at, start, step in zip(indices, attrs["starts"], attrs["steps"], strict=True)]
    else:
        chosen = value.operands[1].attrs["value"].ravel()[np.maximum(index_elements(value, elements), 0)]
        return numbered(elements, _with_index(value, indices, chosen), source)
    return numbered(elements, indices, source)


def index_elements(take: Value, elements: np.ndarray) -> np.ndarray:
    """The element of a take's indices that each element of its result uses."""
    if take.kind == "take_along":
        return elements
    axis, shape = take.attrs["axis"], take.operands[1].shape
    return numbered(elements, indices_of(elements, take.shape)[axis : axis + len(shape)], shape)


def row_starts(take: Value, elements: np.ndarray) -> np.ndarray:
    """The element that each element of a take would be if its index were 0."""
    indices = _with_index(take, indices_of(elements, take.shape), np.zeros_like(elements))
    return numbered(elements, indices, take.operands[0].shape)


def _with_index(take: Value, indices: list[np.ndarray], chosen: np.ndarray) -> list[np.ndarray]:
    axis = take.attrs["axis"]
    taken = len(take.operands[1].shape) if take.kind == "take" else 1
    return [*indices[:axis], chosen, *indices[axis + taken :]]
