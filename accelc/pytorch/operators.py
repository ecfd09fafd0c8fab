"""ATen's ops, by name, in NumPy. Each takes the op's own arguments; the caller casts the result to PyTorch's dtype."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from accelc.frontend.array import lift
from accelc.frontend.functions import erf
from accelc.frontend.indexing import check, checked
from accelc.frontend.run import refuse
from accelc.ir.types import BOOL, FLOAT32, FLOATS, INT32, as_dtype


def numpy_dtype(dtype: Any) -> np.dtype:
    return as_dtype(str(dtype).removeprefix("torch."))


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "trunc":
        return a // b if rounding_mode else a / b
    return np.trunc(a / b) if a.dtype in FLOATS else (a - np.fmod(a, b)) // b


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


_UNARY = (
    "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh reciprocal"
)
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in f"{_UNARY} atan2 hypot fmod remainder minimum maximum pow".split()},
    **{
        name: getattr(np, name)
        for name in "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift".split()
    },
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else b * alpha),
    "sub": lambda a, b, alpha=1: a - (b if alpha == 1 else b * alpha),
    "mul": operator.mul,
    "div": _divide,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "erf": erf,
    "clamp": lambda x, min=None, max=None: np.clip(x, min, max),
    "where": np.where,
}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}

# Ops whose operands are first cast: to the result's dtype, or to the one that they have in common.
PROMOTING = {**dict.fromkeys(_ARITHMETIC, "result"), **dict.fromkeys(_COMPARISONS, "common")}
OPERATORS: dict[str, Callable[..., Any]] = {**_ARITHMETIC, **_COMPARISONS}


def operator_named(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def _axes(x: Any, dim: Any) -> Any:
    return None if dim in (None, [], ()) or not x.ndim else tuple(dim) if isinstance(dim, Sequence) else dim


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    def apply(x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        return reduce(x if dtype is None else x.astype(dtype), _axes(x, dim), keepdims=keepdim)

    return apply


def _extreme(value: Callable[..., Any], position: Callable[..., Any]) -> Callable[..., Any]:
    def apply(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        return value(x) if dim is None else (value(x, dim, keepdims=keepdim), position(x, dim, keepdims=keepdim))

    return apply


def _along(x: Any, dim: int, key: Any) -> tuple[Any, ...]:
    return (slice(None),) * (dim % x.ndim) + (key,)


def _with(x: Any, key: Any, value: Any) -> Any:
    changed = x.copy()
    changed[key] = value
    return changed


def _filled(shape: Any, value: Any, dtype: np.dtype) -> Any:
    return np.broadcast_to(lift(np.array(value).astype(dtype)), shape).copy()


@operator_named("var")
def variance(x: Any, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Any:
    return x.var(_axes(x, dim), ddof=1 if correction is None else correction, keepdims=keepdim)


@operator_named("var_mean")
def variance_and_mean(x: Any, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Any:
    return variance(x, dim, correction, keepdim), x.mean(_axes(x, dim), keepdims=keepdim)


@operator_named("linalg_vector_norm")
def vector_norm(x: Any, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return np.linalg.vector_norm(x.astype(dtype), axis=_axes(x, dim), keepdims=keepdim, ord=order)


@operator_named("topk")
def largest(x: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """One search for each result, which suits the small k of routing and sampling."""
    last = np.moveaxis(x, dim, -1)
    places, is_left, found = np.arange(last.shape[-1], dtype=INT32), np.ones(last.shape, BOOL), []
    extreme, worst = (np.max, last.min(-1, keepdims=True)) if largest else (np.min, last.max(-1, keepdims=True))
    for _ in range(k):
        best = extreme(np.where(is_left, last, worst), -1, keepdims=True)
        found.append((is_left & ((last == best) | np.isnan(best))).argmax(-1, keepdims=True))
        is_left = is_left & (places != found[-1].astype(INT32))
    indices = np.moveaxis(np.concatenate(found, -1), -1, dim)
    return np.take_along_axis(x, indices, dim), indices


@operator_named("view")
def view(x: Any, shape_or_dtype: Any, dtype: Any = None) -> Any:
    return x.reshape(shape_or_dtype) if dtype is None else x.view(dtype)


def _strided(x: Any, like: Any, size: Sequence[int], stride: Sequence[int], offset: int | None = None) -> Any:
    """A key for the flattened `x`. Our arrays have no strides, so addresses are those of PyTorch's example of it."""

    def addresses(shape: Sequence[int], strides: Sequence[int], start: int) -> np.ndarray:
        steps = (int(step) * axis for step, axis in zip(strides, np.indices(shape, sparse=True), strict=True))
        return np.asarray(sum(steps, int(start)))

    held = addresses(x.shape, like.stride(), like.storage_offset()).ravel()
    wanted = addresses(size, stride, like.storage_offset() if offset is None else offset)
    if np.array_equal(wanted.ravel(), held):
        return slice(None)
    if not np.isin(wanted, held).all():
        raise refuse("aten.as_strided reads outside its tensor here", "Use `unfold`, or index it.")
    order = held.argsort()
    return order[np.searchsorted(held, wanted.ravel(), sorter=order)]


@operator_named("as_strided")
def as_strided(x: Any, size: Sequence[int], *place: Any, like: Any) -> Any:
    return x.ravel()[_strided(x, like, size, *place)].reshape(size)


@operator_named("as_strided_scatter")
def as_strided_scatter(x: Any, part: Any, *place: Any, like: Any) -> Any:
    return _with(x.ravel(), _strided(x, like, *place), part.ravel()).reshape(x.shape)


@operator_named("unfold")
def unfold(x: Any, dim: int, size: int, step: int) -> Any:
    return np.lib.stride_tricks.sliding_window_view(x, size, dim)[_along(x, dim, slice(None, None, step))]


@operator_named("squeeze")
def squeeze(x: Any, dim: Any = None) -> Any:
    axes = range(x.ndim) if dim is None else np.ravel(dim).tolist()
    return x.squeeze(tuple(axis for axis in axes if x.ndim and x.shape[axis] == 1))


@operator_named("cat")
def concatenate(tensors: Sequence[Any], dim: int = 0) -> Any:
    return np.concatenate([x for x in tensors if x.shape != (0,)] or tensors, dim)


@operator_named("constant_pad_nd")
def pad(x: Any, amounts: Sequence[int], value: Any = 0) -> Any:
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + list(zip(amounts[-2::-2], amounts[::-2], strict=True))
    kept = x[
        tuple(
            slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in zip(x.shape, pairs, strict=True)
        )
    ]
    return np.pad(kept, np.maximum(pairs, 0), constant_values=value)


@operator_named("gather")
def gather(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    window = tuple(slice(None if axis == dim % x.ndim else size) for axis, size in enumerate(index.shape))
    return np.take_along_axis(x[window], index, dim)


def _reached(x: Any, dim: int, index: Any, source: Any) -> tuple[Any, Any]:
    """The key of the part of x that a scatter's index reaches, and the values that it writes."""
    window = tuple(slice(None if axis == dim % x.ndim else size) for axis, size in enumerate(index.shape))
    return window, source[tuple(map(slice, index.shape))] if hasattr(source, "shape") else source


@operator_named("scatter")
def scatter(x: Any, dim: int, index: Any, source: Any) -> Any:
    (window, values), x = _reached(x, dim, index, source), x.copy()
    np.put_along_axis(x[window], index, values, dim)
    return x


@operator_named("scatter_add")
def scatter_add(x: Any, dim: int, index: Any, source: Any) -> Any:
    window, values = _reached(x, dim, index, source)
    index, values = (np.expand_dims(np.moveaxis(array, dim, -1), dim % x.ndim) for array in (index, values))
    places = np.arange(x.shape[dim], dtype=INT32).reshape(-1, *(1,) * (x.ndim - dim % x.ndim))
    added = np.where(checked(index, x.shape[dim]) == places, values, np.zeros((), x.dtype)).sum(-1)
    return _with(x, window, x[window] + added)


def _key(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


@operator_named("index_put", "_unsafe_index_put")
def index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    if not accumulate:
        return _with(x, indices[0] if len(indices) == 1 else _key(indices), values)
    if len(indices) != 1 or indices[0].dtype == BOOL:
        np.add.at(x := x.copy(), _key(indices), values)
        return x
    (index,) = indices
    hits = np.arange(len(x), dtype=INT32)[:, None] == checked(index, len(x)).ravel()
    rows = np.broadcast_to(values, index.shape + x.shape[1:]).reshape(index.size, -1)
    return x + (hits.astype(x.dtype) @ rows).reshape(x.shape)


def _attention_scores(query: Any, key: Any, is_causal: bool, mask: Any, scale: float) -> Any:
    scores = (query @ key.mT).astype(np.promote_types(query.dtype, FLOAT32)) * scale
    scores = scores if mask is None else scores + mask
    return np.where(np.tri(*scores.shape[-2:], dtype=BOOL), scores, -np.inf) if is_causal else scores


def _for_each_query_head(query: Any, *tensors: Any) -> list[Any]:
    return [np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in tensors]


@operator_named("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    key, value = _for_each_query_head(query, key, value)
    scores = _attention_scores(query, key, is_causal, attn_mask, query.shape[-1] ** -0.5 if scale is None else scale)
    peak = scores.max(-1, keepdims=True)
    # As in PyTorch, a row that is masked out whole gives zeros.
    is_empty = peak == -np.inf
    peak = np.where(is_empty, 0, peak)
    weights = np.exp(scores - peak)
    total = np.where(is_empty, 1, weights.sum(-1, keepdims=True))
    return (weights / total).astype(value.dtype) @ value, (peak + np.log(total))[..., 0]


@operator_named("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    grad: Any,
    query: Any,
    key: Any,
    value: Any,
    out: Any,
    logsumexp: Any,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    keys, values = _for_each_query_head(query, key, value)
    weights = np.exp(_attention_scores(query, keys, is_causal, attn_mask, scale) - logsumexp[..., None])
    grad_scores = weights * (grad @ values.mT - (grad * out).sum(-1, keepdims=True)) * scale

    def by_group(x: Any) -> Any:
        return x.reshape(*key.shape[:-2], -1, *x.shape[-2:]).sum(-3)

    return grad_scores @ keys, by_group(grad_scores.mT @ query), by_group(weights.mT @ grad)


OPERATORS |= {
    **{name: getattr(np, name) for name in "abs floor ceil trunc sign isnan isinf bitwise_not".split()},
    **{name: getattr(np, name) for name in "logical_not logical_and logical_or logical_xor".split()},
    **{name: _reduction(getattr(np, name)) for name in "sum prod mean amax amin any all argmax argmin".split()},
    **dict.fromkeys(("alias", "clone", "detach", "lift_fresh_copy"), lambda x: x),
    **dict.fromkeys(("_unsafe_view", "reshape"), np.reshape),
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), np.matmul),
    **dict.fromkeys(("index", "_unsafe_index"), lambda x, indices: x[_key(indices)]),
    "neg": np.negative,
    "round": np.round,
    "relu": lambda x: np.maximum(x, 0),
    "max": _extreme(np.max, np.argmax),
    "min": _extreme(np.min, np.argmin),
    "cumsum": lambda x, dim, dtype: np.cumsum(x.astype(dtype), dim),
    "cumprod": lambda x, dim, dtype: np.cumprod(x.astype(dtype), dim),
    "_to_copy": lambda x, dtype: x.astype(dtype),
    "copy": lambda x, source, non_blocking=False: np.broadcast_to(source, x.shape),
    "permute": np.transpose,
    "unsqueeze": np.expand_dims,
    "flip": np.flip,
    "repeat": np.tile,
    "diagonal": np.diagonal,
    "expand": lambda x, size, implicit=False: np.broadcast_to(
        x, [x.shape[axis - len(size)] if n == -1 else n for axis, n in enumerate(size)]
    ),
    "slice": lambda x, dim=0, start=None, end=None, step=1: x[_along(x, dim, slice(start, end, step))],
    "select": lambda x, dim, index: x[_along(x, dim, index)],
    "split_with_sizes": lambda x, sizes, dim=0: np.split(x, np.cumsum(sizes[:-1], dtype=int).tolist(), dim),
    "slice_scatter": lambda x, part, dim=0, start=None, end=None, step=1: _with(
        x, _along(x, dim, slice(start, end, step)), part
    ),
    "select_scatter": lambda x, part, dim, index: _with(x, _along(x, dim, index), part),
    "index_select": lambda x, dim, index: np.take(x, index, dim),
    "embedding": lambda weight, indices, *options: weight[indices],
    "full": _filled,
    "full_like": lambda x, value, dtype: _filled(x.shape, value, dtype),
    "empty": lambda size, dtype: _filled(size, 0, dtype),
    "empty_strided": lambda size, stride, dtype: _filled(size, 0, dtype),
    "empty_permuted": lambda size, order, dtype: _filled(size, 0, dtype),
    "scalar_tensor": lambda value, dtype: _filled((), value, dtype),
    "arange": lambda *bounds, dtype: np.arange(*bounds).astype(dtype),
    "sym_size": lambda x, dim: x.shape[dim],
    "sym_numel": lambda x: math.prod(x.shape),
    "_assert_async": lambda holds, message="an assertion fails": check(holds == 0, message),
    "_assert_tensor_metadata": lambda *args, **kwargs: None,
}
