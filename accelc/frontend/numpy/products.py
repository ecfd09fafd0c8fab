"""Matrix products and contractions, all as the one batched `matmul`."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from accelc.frontend.array import computed, lift, sample, value_as
from accelc.frontend.numpy.table import implements
from accelc.frontend.run import current, refuse
from accelc.ir.types import BOOL, FLOAT32, as_dtype, is_bfloat16


def _product(x: Any, y: Any, dtype: np.dtype) -> Any:
    """`np.matmul`, in the given dtype."""
    if not x.ndim or not y.ndim:
        raise ValueError("`@` needs arrays with at least one axis; use `*` for a scalar")
    if x.shape[-1] != y.shape[-min(2, y.ndim)]:
        raise ValueError(f"cannot multiply shapes {x.shape} and {y.shape}: the inner sizes differ")
    if dtype == BOOL:
        return _product(x, y, FLOAT32) > 0
    b = current().b
    left, right = value_as(x, dtype), value_as(y, dtype)
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    shape = (*batch, *x.shape[-2:-1], *(y.shape[-1:] if y.ndim > 1 else ()))
    if y.ndim == 1:
        right = b.reshape(right, (*y.shape, 1))
    if y.ndim <= 2:  # one product with more rows beats a batch
        left = b.reshape(left, (math.prod(x.shape[:-1]), x.shape[-1]))
    rank = max(len(left.shape), len(right.shape))
    left, right = (b.reshape(side, (1,) * (rank - len(side.shape)) + side.shape) for side in (left, right))
    return computed(b.reshape(b.op("matmul", left, right), shape))


def _common_dtype(*operands: Any) -> np.dtype:
    return as_dtype(np.result_type(*(operand.dtype for operand in operands)))


@implements("matmul", "linalg.matmul")
def matmul(x: Any, y: Any, *, dtype: Any = None) -> Any:
    x, y = lift(x), lift(y)
    result = as_dtype(np.matmul(sample(x), sample(y), dtype=dtype).dtype)
    # NumPy gives float32 for two bfloat16 arrays. The product is still one of bfloat16, with that type's bound.
    is_narrow = dtype is None and is_bfloat16(x.dtype) and is_bfloat16(y.dtype)
    return _product(x, y, x.dtype if is_narrow else result).astype(result)


@implements("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = lift(a), lift(b)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    inner_a, inner_b = (normalize_axis_tuple(side, x.ndim) for side, x in zip(pairs, (a, b), strict=True))
    labels = dict(zip(inner_b, inner_a, strict=True))
    names_b = [labels.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    if any(b.shape[j] != a.shape[i] for j, i in labels.items()):
        raise ValueError(f"cannot contract shapes {a.shape} and {b.shape}: the inner sizes differ")
    kept = [name for name in [*range(a.ndim), *names_b] if name not in inner_a]
    return _contract([(a, list(range(a.ndim))), (b, names_b)], kept, _common_dtype(a, b))


@implements("dot")
def dot(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    return tensordot(a, b, (-1, -min(2, b.ndim))) if a.ndim and b.ndim else a * b


@implements("inner")
def inner(a: Any, b: Any) -> Any:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else a * b


@implements("kron")
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    left, right = ((1,) * (rank - np.ndim(x)) + np.shape(x) for x in (a, b))
    a = np.reshape(a, [size for extent in left for size in (extent, 1)])
    b = np.reshape(b, [size for extent in right for size in (1, extent)])
    return (a * b).reshape([m * n for m, n in zip(left, right, strict=True)])


@implements("cross", "linalg.cross")
def cross(a: Any, b: Any) -> Any:
    (a0, a1, a2), (b0, b1, b2) = (np.moveaxis(x, -1, 0) for x in (a, b))
    return np.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], -1)


@implements("correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    return convolve(a, np.flip(lift(v)), mode) if len(a) >= len(v) else np.flip(correlate(v, a, mode))


@implements("convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    signal, taps = sorted((lift(a), lift(v)), key=len, reverse=True)
    reach = len(taps) - 1
    margins = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}[mode]
    return dot(np.lib.stride_tricks.sliding_window_view(np.pad(signal, margins), len(taps)), np.flip(taps))  # type: ignore


implements("outer", "linalg.outer")(lambda a, b: lift(a).reshape(-1, 1) * lift(b).reshape(1, -1))
implements("vdot")(lambda a, b: dot(np.ravel(a), np.ravel(b)))
implements("vecdot", "linalg.vecdot")(lambda x1, x2, axis=-1: np.sum(x1 * x2, axis, _common_dtype(x1, x2)))
implements("matvec")(lambda x1, x2: matmul(x1, x2[..., None])[..., 0])
implements("vecmat")(lambda x1, x2: matmul(x1[..., None, :], x2)[..., 0, :])


@implements("einsum")
def einsum(subscripts: str, *operands: Any, dtype: Any = None) -> Any:
    if not isinstance(subscripts, str):
        raise TypeError("give `np.einsum` its subscripts as a string")
    arrays = [lift(operand) for operand in operands]
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if len(terms := inputs.split(",")) != len(arrays):
        raise ValueError(f"{subscripts!r} names {len(terms)} operands, and {len(arrays)} are given")
    labelled = [(array, _labels(term, array.ndim)) for term, array in zip(terms, arrays, strict=True)]
    every = [label for _, labels in labelled for label in labels]
    dots = len({label for label in every if isinstance(label, int)})
    if not arrow:
        output = "..." + "".join(sorted(label for label in every if isinstance(label, str) and every.count(label) == 1))
    kept = _labels(output, len(output.replace("...", "")) + dots)
    if len(set(kept)) < len(kept) or not set(kept) <= set(every):
        raise ValueError(f"the output of {subscripts!r} repeats a subscript, or has one that no operand has")
    return _contract(labelled, kept, _common_dtype(*arrays) if dtype is None else as_dtype(dtype))


@implements("linalg.multi_dot")
def multi_dot(arrays: Sequence[Any]) -> Any:
    matrices = [lift(array) for array in arrays]
    labelled = [(matrix, [place, place + 1]) for place, matrix in enumerate(matrices)]
    for end, inner in ((0, 1), (-1, len(matrices) - 1)):
        labelled[end] = (matrices[end], [inner]) if matrices[end].ndim == 1 else labelled[end]
    kept = [label for end, label in ((0, 0), (-1, len(matrices))) if matrices[end].ndim == 2]
    return _contract(labelled, kept, _common_dtype(*matrices))


@implements("linalg.matrix_power")
def matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"the shape {a.shape} is not that of square matrices")
    if n < 0:
        raise refuse("a negative power of a matrix needs its inverse, which is not supported", "Invert it outside.")
    result = a if n else np.broadcast_to(lift(np.eye(a.shape[-1], dtype=a.dtype)), a.shape)
    for bit in f"{n:b}"[1:]:
        result = result @ result
        result = result @ a if bit == "1" else result
    return result.copy()


def _labels(term: str, rank: int) -> list[Any]:
    """A label for each axis: its letter, or for the axes of `...` a number that counts from the right."""
    before, dots, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not dots) or not set(before + after) <= set(string.ascii_letters):
        raise ValueError(f"the subscripts {term!r} do not fit {rank} axes")
    return [*before, *range(-hidden, 0), *after]


def _contract(operands: Sequence[tuple[Any, list[Any]]], kept: list[Any], dtype: np.dtype) -> Any:
    """Multiplies labelled arrays, the pair with the smallest result first, and sums over the labels not kept."""
    sizes: dict[Any, int] = {}
    for array, labels in operands:
        for label, size in zip(labels, array.shape, strict=True):
            (sizes[label],) = np.broadcast_shapes((sizes.get(label, 1),), (size,))
    pending = [_without_repeats(computed(value_as(array, dtype)), labels, sizes) for array, labels in operands]

    def needed(*taken: int) -> set[Any]:
        return {*kept, *(label for i, (_, labels) in enumerate(pending) if i not in taken for label in labels)}

    def result_size(pair: tuple[int, int]) -> int:
        return math.prod(sizes[label] for label in needed(*pair) & {*pending[pair[0]][1], *pending[pair[1]][1]})

    while len(pending) > 1:
        i, j = min(((i, j) for j in range(len(pending)) for i in range(j)), key=result_size)
        pending[i] = _multiply(_summed(*pending[i], needed(i)), _summed(*pending[j], needed(j)), needed(i, j), sizes)
        del pending[j]
    result, labels = _summed(*pending[0], set(kept))
    return computed(_arranged(result, labels, [[label] for label in kept], sizes).value)


def _without_repeats(array: Any, labels: list[Any], sizes: dict[Any, int]) -> tuple[Any, list[Any]]:
    """Takes the diagonal of a repeated label, and drops the axes that only broadcast."""
    present = [label for label, size in zip(labels, array.shape, strict=True) if size == sizes[label]]
    array, labels = array.reshape([sizes[label] for label in present]), present
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        second = labels.index(repeated[0], first + 1)
        array = array.diagonal(0, first, second)
        labels = [label for axis, label in enumerate(labels) if axis not in (first, second)] + repeated[:1]
    return array, labels


def _summed(array: Any, labels: list[Any], needed: set[Any]) -> tuple[Any, list[Any]]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return array.sum(axes, array.dtype), [label for label in labels if label in needed]


def _arranged(array: Any, labels: list[Any], groups: list[list[Any]], sizes: dict[Any, int]) -> Any:
    """The array with one axis for each group of labels."""
    order = [labels.index(label) for group in groups for label in group]
    return array.transpose(order).reshape([math.prod(sizes[label] for label in group) for group in groups])


def _multiply(a: tuple[Any, list[Any]], b: tuple[Any, list[Any]], needed: set[Any], sizes: dict[Any, int]) -> Any:
    batch = [label for label in a[1] if label in b[1] and label in needed]
    inner = [label for label in a[1] if label in b[1] and label not in needed]
    rows, columns = ([label for label in x[1] if label not in y[1]] for x, y in ((a, b), (b, a)))
    apart = [[label] for label in batch]
    left, right = _arranged(*a, [*apart, rows, inner], sizes), _arranged(*b, [*apart, inner, columns], sizes)
    labels = [*batch, *rows, *columns]
    return _product(left, right, left.dtype).reshape([sizes[label] for label in labels]), labels
