"""Sums, extremes, statistics and running sums."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from accelc.frontend.array import Traced, computed, lift, sample, value_as, wrap
from accelc.frontend.indexing import check
from accelc.frontend.numpy.table import implements
from accelc.frontend.run import current, refuse
from accelc.ir import Value
from accelc.ir.types import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, as_dtype

UFUNC_METHODS: dict[tuple[np.ufunc, str], Callable[..., Any]] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.logical_or, "reduce"): np.any,
    (np.logical_and, "reduce"): np.all,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}
ASSOCIATIVE = frozenset(
    {np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.gcd, np.lcm}
    | {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_and, np.logical_or, np.logical_xor}
)


def _axes(a: Traced, axis: Any) -> tuple[int, ...]:
    is_all = axis is None or (a.ndim == 0 and axis in (0, -1))
    return tuple(range(a.ndim)) if is_all else normalize_axis_tuple(axis, a.ndim)


def _reduce(op: str, value: Value, axes: tuple[int, ...], keepdims: bool) -> Any:
    b = current().b
    reduced = b.reduce(op, value, axes)
    kept = [size for axis, size in enumerate(reduced.shape) if keepdims or axis not in axes]
    return computed(b.reshape(reduced, kept))


def _accumulated(a: Any, dtype: Any) -> Value:
    """The array in the dtype that NumPy sums it in."""
    return value_as(a, as_dtype(np.sum(sample(a), dtype=dtype).dtype), explicit=dtype is not None)


def _total(op: str, identity: int, combine: np.ufunc) -> Callable[..., Any]:
    def total(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        b, value = current().b, _accumulated(a, dtype)
        if where is not True:
            value = b.select(value_as(where, BOOL), value, identity)
        if value.dtype == BOOL:
            return (np.any if op == "sum" else np.all)(wrap(value), axis, keepdims=keepdims)
        result = _reduce(op, value, _axes(lift(a), axis), keepdims)
        return result if initial is None else combine(result, wrap(value_as(initial, value.dtype)))

    return total


def _extreme(op: str, combine: np.ufunc) -> Callable[..., Any]:
    def extreme(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Any:
        a = lift(a)
        axes = _axes(a, axis)
        is_empty = any(a.shape[axis] == 0 for axis in axes)
        if initial is None:
            if is_empty or where is not True:
                raise ValueError(f"the {op} of no elements is undefined: give `initial=`")
            return _reduce(op, a.value, axes, keepdims)
        start = wrap(value_as(initial, a.dtype))
        result = _reduce(op, lift(np.where(where, a, start)).value, axes, keepdims)
        return np.full_like(result, start) if is_empty else combine(result, start)

    return extreme


implements("sum")(_total("sum", 0, np.add))
implements("prod")(_total("prod", 1, np.multiply))
implements("max", "amax")(_extreme("max", np.maximum))
implements("min", "amin")(_extreme("min", np.minimum))


@implements("any")
def any_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    return np.max(a.astype(BOOL), axis, keepdims=keepdims, initial=False, where=where)


@implements("all")
def all_(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    return np.min(a.astype(BOOL), axis, keepdims=keepdims, initial=True, where=where)


def _statistic(a: Any, dtype: Any) -> tuple[Any, np.dtype]:
    """The array as a float wide enough to work in, and the dtype of the result."""
    result = as_dtype(dtype) if dtype is not None else a.dtype if a.dtype in FLOATS else FLOAT64
    if result not in FLOATS:
        raise refuse(f"a mean in {result} is not supported", "Cast the result instead.")
    return wrap(value_as(a, FLOAT32 if result.itemsize < 4 else result, explicit=dtype is not None)), result


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(a.shape[axis] for axis in _axes(a, axis))
    return np.sum(np.broadcast_to(lift(where), a.shape), axis, keepdims=keepdims).astype(a.dtype)


@implements("mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    a, result = _statistic(a, dtype)
    return (np.sum(a, axis, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where)).astype(result)


def _spread(finish: Callable[[Any], Any]) -> Callable[..., Any]:
    def spread(
        a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False, where: Any = True
    ) -> Any:
        a, result = _statistic(a, dtype)
        centred = a - mean(a, axis, keepdims=True, where=where)
        freedom = _count(a, axis, keepdims, where) - ddof
        squares = np.sum(centred * centred, axis, keepdims=keepdims, where=where)
        return finish(squares / (max(freedom, 0) if where is True else np.maximum(freedom, 0))).astype(result)

    return spread


implements("var")(_spread(lambda variance: variance))
implements("std")(_spread(np.sqrt))


def _position(extreme: Callable[..., Any]) -> Callable[..., Any]:
    def position(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        a = lift(a)
        b, axes = current().b, _axes(a, axis)
        wins = (a == extreme(a, axis, keepdims=True)) | np.isnan(a)
        sizes = [size if other in axes else 1 for other, size in enumerate(a.shape)]
        numbers = b.reshape(b.op("iota", size=math.prod(sizes), dtype=INT32), sizes)
        return _reduce("min", b.select(wins.value, numbers, math.prod(sizes) - 1), axes, keepdims).astype(INT64)

    return position


implements("argmax")(_position(np.max))
implements("argmin")(_position(np.min))


@implements("cumsum")
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Traced:
    value = _accumulated(np.ravel(a) if axis is None else a, dtype)
    return wrap(current().b.op("cumsum", value, axis=normalize_axis_index(axis or 0, len(value.shape))))


@implements("cumprod")
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    return accumulate(np.multiply, wrap(_accumulated(np.ravel(a) if axis is None else a, dtype)), axis or 0)


def _cumulative(running: Callable[..., Any], identity: int) -> Callable[..., Any]:
    def cumulative(x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Any:
        if axis is None and x.ndim > 1:
            raise ValueError("an array of several axes needs `axis=`")
        result = running(x, axis, dtype)
        widths = [(0, 0)] * result.ndim
        widths[axis or 0] = (int(include_initial), 0)
        return np.pad(result, widths, constant_values=identity)

    return cumulative


implements("cumulative_sum")(_cumulative(cumsum, 0))
implements("cumulative_prod")(_cumulative(cumprod, 1))


def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0) -> Any:
    """`ufunc.accumulate` for an associative ufunc, in steps of doubling reach."""
    running = array.astype(ufunc(sample(array), sample(array)).dtype)
    view = np.moveaxis(running, axis, 0)
    for doubling in range((len(view) - 1).bit_length() if len(view) else 0):
        view[1 << doubling :] = ufunc(view[: -(1 << doubling)], view[1 << doubling :])
    return running


def reduce(ufunc: np.ufunc, array: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    """`ufunc.reduce` for an associative and commutative ufunc, by folding each axis in half."""
    array, axes = array.astype(ufunc.reduce(sample(array)).dtype), _axes(array, axis)
    for along in axes:
        rest = np.moveaxis(array, along, 0)
        if not len(rest):
            rest = lift(np.full((1, *rest.shape[1:]), ufunc.reduce(np.empty(0, array.dtype))))
        while half := len(rest) // 2:
            rest = np.concatenate([ufunc(rest[:half], rest[half : 2 * half]), rest[2 * half :]])
        array = np.moveaxis(rest, 0, along)
    return computed(lift(array if keepdims else np.squeeze(array, axes)).value)


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, result = _statistic(x, None)
    axes = _axes(x, axis)
    if ord in (None, "fro") or len(axes) == 1:
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord).astype(result)
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        raise refuse(f"the matrix norm of order {ord!r} is not supported", "Give one `axis`, or leave `ord` out.")
    sums = np.sum(abs(x), axes[abs(ord) != 1], keepdims=True)
    return (np.max if ord > 0 else np.min)(sums, axes, keepdims=keepdims).astype(result)


@implements("linalg.vector_norm")
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, result = _statistic(x, None)
    if ord == 2:
        length = np.sqrt(np.sum(x * x, axis, keepdims=keepdims))
    elif ord in (np.inf, -np.inf):
        length = (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    elif ord == 0:
        length = np.count_nonzero(x, axis, keepdims=keepdims)
    else:
        length = np.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)
    return length.astype(result)


@implements("average")
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = lift(a), lift(weights)
    if weights.shape != a.shape:
        weights = np.broadcast_to(
            np.expand_dims(weights, [i for i in range(a.ndim) if i not in _axes(a, axis)]), a.shape
        )
    return np.sum(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


implements("ptp")(lambda a, axis=None, **options: np.max(a, axis, **options) - np.min(a, axis, **options))
implements("count_nonzero")(lambda a, axis=None, **options: np.sum(a.astype(BOOL), axis, **options))
implements("array_equal")(lambda a1, a2: np.shape(a1) == np.shape(a2) and np.all(a1 == a2))


def _skipping_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, axis=None, *args, where=True, **options: function(
        a, axis, *args, where=~np.isnan(a) & where, **options
    )


def _extreme_of_numbers(extreme: Callable[..., Any], worst: float) -> Callable[..., Any]:
    def of_numbers(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        if a.dtype not in FLOATS:
            return extreme(a, axis, keepdims=keepdims)
        found = extreme(np.where(np.isnan(a), worst, a), axis, keepdims=keepdims)
        is_empty = np.isnan(a).all(axis, keepdims=keepdims)
        if found.dtype in FLOATS:
            return computed(lift(np.where(is_empty, np.nan, found)).value)
        check(is_empty, "a slice is all NaN")
        return found

    return of_numbers


for _name in ("sum", "prod", "mean", "var", "std"):
    implements(f"nan{_name}")(_skipping_nan(getattr(np, _name)))
for _name in ("max", "min", "argmax", "argmin"):
    implements(f"nan{_name}")(_extreme_of_numbers(getattr(np, _name), -np.inf if "max" in _name else np.inf))
implements("nancumsum")(lambda a, *args, **options: cumsum(np.where(np.isnan(a), False, a), *args, **options))
implements("nancumprod")(lambda a, *args, **options: cumprod(np.where(np.isnan(a), True, a), *args, **options))
