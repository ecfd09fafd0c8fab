"""The closed set of operations, and the types that each one takes and gives.

Elementwise operands broadcast as in NumPy and share one dtype (but for `select`'s condition). Their meaning is
NumPy's: integers wrap, `floordiv` and `mod` round down and give 0 for a zero divisor, `min` and `max` pass NaN on,
and a shift by the width or more (or by a negative count) shifts every bit out.

    kind            operands             attributes              meaning
    constant                             value                   a read-only NumPy array
    iota                                 size, dtype             0, 1, ... size - 1
    cast            x                    dtype, [promoted]       astype; `promoted` if only NumPy's promotion asked
    bitcast         x                    dtype                   the same bits, in a dtype of the same width
    broadcast       x                    shape
    reshape         x                    shape                   in row-major order
    transpose       x                    axes
    slice           x, offset...         shape, starts, steps,   out[i] = x[starts + offsets + i * steps]; an offset is
                                         axes                    a 0-d int32, added on its entry of `axes`
    update          x, part, offset...   starts, steps, axes     x, with that slice of it replaced by `part`
    concat          x...                 axis
    take            x, indices           axis                    np.take
    take_along      x, indices           axis                    np.take_along_axis; the other axes are equal
    reduce          x                    op, axes                sum, prod, max or min; reduced axes stay, with size 1
    cumsum          x                    axis
    matmul          a, b                                         equal ranks, 2 or more; leading axes broadcast
    check           failed               message                 the run is refused if any element is true
    if              condition                                    two regions, whose results merge as `select` does
    loop            initial...           count                   one region: (int32 index, carried...) -> carried...
    reshard         x                    shard                   x; on a mesh, split as `accelc.reshard` says
    all_gather      x                    mesh_axis, parts, axis  every chip's x, joined along `axis`
    reduce_scatter  x                    mesh_axis, parts, axis  this chip's part of the sum of every chip's x
    all_reduce      x                    mesh_axis, parts, op
    all_to_all      x                    mesh_axis, parts        row i is the row of chip i's x that is for this chip
    shift           x                    mesh_axis, parts, by    the x of the chip `by` places before, cyclically
    custom          any                  types, meaning          made by a backend, which alone knows its `meaning`

Offsets and int32 indices are always in range: whoever makes the op checks and clamps them. Sums and products of
narrow floats accumulate in float32 or wider, and round once.
"""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from accelc.ir.core import Block, Value
from accelc.ir.types import BOOL, DTYPES, FLOATS, INT32, INTEGERS, NUMBERS, Shape, Type

_BITS = INTEGERS | {BOOL}

ROUNDING = ("floor", "ceil", "trunc", "rint")
ELEMENTARY = (
    *("sqrt", "rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
COMPARISONS = ("eq", "ne", "lt", "le")

# kind -> (number of operands, their dtypes)
SIGNATURES: dict[str, tuple[int, Container[np.dtype]]] = {
    **dict.fromkeys(("add", "sub", "mul", "floordiv", "mod", "fmod", "pow"), (2, NUMBERS)),
    **dict.fromkeys(("div", "atan2", "hypot"), (2, FLOATS)),
    **dict.fromkeys(("neg", "abs"), (1, NUMBERS)),
    **dict.fromkeys(("min", "max", *COMPARISONS), (2, DTYPES)),
    **dict.fromkeys(("and", "or", "xor"), (2, _BITS)),
    **dict.fromkeys(("shl", "shr"), (2, INTEGERS)),
    **dict.fromkeys((*ROUNDING, *ELEMENTARY), (1, FLOATS)),
    "not": (1, _BITS),
    "fma": (3, FLOATS),
    # Only legalisation makes this one: a chip's own first guess at 1 / sqrt(|x|), good to 4 bits or more.
    "rsqrt_seed": (1, FLOATS),
}
ELEMENTWISE = frozenset({*SIGNATURES, "select", "cast", "bitcast"})
COMMUTATIVE = frozenset({"add", "mul", "min", "max", "and", "or", "xor", "eq", "ne"})
VIEWS = frozenset({"broadcast", "reshape", "transpose", "slice"})
MOVEMENT = VIEWS | {"update", "concat", "take", "take_along"}
COLLECTIVES = frozenset({"all_gather", "reduce_scatter", "all_reduce", "all_to_all", "shift"})
REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}  # and the op that combines two elements


class InvalidOp(Exception):
    """An op's operands or attributes break its typing rule."""


def result_types(kind: str, operands: Sequence[Value], attrs: dict[str, Any], regions: Sequence[Block]) -> list[Type]:
    if kind in SIGNATURES:
        return [_elementwise(kind, operands)]
    if kind not in _RULES:
        raise InvalidOp(f"unknown op {kind!r}")
    try:
        types = _RULES[kind](*regions, *operands, **attrs)
    except (TypeError, IndexError) as error:
        raise InvalidOp(f"wrong operands or attributes for {kind}: {error}") from None
    return [types] if isinstance(types, Type) else types


def broadcast_shapes(*shapes: Shape) -> Shape:
    distinct = {shape for shape in shapes if shape}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        raise InvalidOp(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise InvalidOp(otherwise)


def _require_axes(x: Value, *axes: int) -> None:
    _require(all(0 <= axis < len(x.shape) for axis in axes) and len(set(axes)) == len(axes), "bad axes")


def _elementwise(kind: str, operands: Sequence[Value]) -> Type:
    count, dtypes = SIGNATURES[kind]
    if len(operands) != count or operands[0].dtype not in dtypes or any(x.dtype != operands[0].dtype for x in operands):
        raise InvalidOp(f"{kind} does not take {', '.join(str(x.type) for x in operands)}")
    return Type(broadcast_shapes(*(x.shape for x in operands)), BOOL if kind in COMPARISONS else operands[0].dtype)


def _select(condition: Value, a: Value, b: Value) -> Type:
    _require(condition.dtype == BOOL and a.dtype == b.dtype, "select takes a bool and two values of one dtype")
    return Type(broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype)


def _cast(x: Value, dtype: np.dtype, promoted: bool = False) -> Type:
    _require(dtype in DTYPES, "unknown dtype")
    return Type(x.shape, dtype)


def _bitcast(x: Value, dtype: np.dtype) -> Type:
    _require(dtype.itemsize == x.dtype.itemsize, "a bitcast keeps the width")
    return _cast(x, dtype)


def _broadcast(x: Value, shape: Shape) -> Type:
    _require(broadcast_shapes(x.shape, shape) == shape, f"cannot broadcast shape {x.shape} to {shape}")
    return Type(shape, x.dtype)


def _reshape(x: Value, shape: Shape) -> Type:
    _require(math.prod(shape) == x.size, f"cannot reshape {x.shape} to {shape}")
    return Type(shape, x.dtype)


def _transpose(x: Value, axes: Shape) -> Type:
    _require(sorted(axes) == list(range(len(x.shape))), "the axes are no permutation")
    return Type(tuple(x.shape[axis] for axis in axes), x.dtype)


def _slice(x: Value, *offsets: Value, shape: Shape, starts: Shape, steps: Shape, axes: Shape) -> Type:
    _require(len(x.shape) == len(shape) == len(starts) == len(steps), "a slice has one start and step an axis")
    _require(len(offsets) == len(axes) and all(o.type == ((), INT32) for o in offsets), "offsets are 0-d int32")
    _require_axes(x, *axes)
    for extent, size, start, step in zip(x.shape, shape, starts, steps, strict=True):
        _require(size == 0 or (0 <= start < extent and 0 <= start + (size - 1) * step < extent), "slice out of range")
    return Type(shape, x.dtype)


def _update(x: Value, part: Value, *offsets: Value, starts: Shape, steps: Shape, axes: Shape) -> Type:
    _require(x.dtype == part.dtype, "update takes values of one dtype")
    _slice(x, *offsets, shape=part.shape, starts=starts, steps=steps, axes=axes)
    return x.type


def _concat(*parts: Value, axis: int) -> Type:
    _require_axes(parts[0], axis)
    others = {(len(part.shape), with_size(part.shape, axis, 0), part.dtype) for part in parts}
    _require(len(others) == 1, f"cannot join shapes {', '.join(str(part.shape) for part in parts)} on axis {axis}")
    return Type(with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts)), parts[0].dtype)


def _take(x: Value, indices: Value, axis: int) -> Type:
    _require_axes(x, axis)
    _require(indices.dtype == INT32, "indices are int32")
    return Type((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)


def _take_along(x: Value, indices: Value, axis: int) -> Type:
    _take(x, indices, axis)
    _require(with_size(x.shape, axis, 0) == with_size(indices.shape, axis, 0), "the other axes must be equal")
    return Type(indices.shape, x.dtype)


def _reduce(x: Value, op: str, axes: Shape) -> Type:
    _require(op in REDUCTIONS and x.dtype in SIGNATURES[REDUCTIONS[op]][1], f"no reduction {op!r} of {x.dtype}")
    _require_axes(x, *axes)
    return Type(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.dtype)


def _cumsum(x: Value, axis: int) -> Type:
    _reduce(x, "sum", (axis,))
    return x.type


def _matmul(a: Value, b: Value) -> Type:
    _require(a.dtype == b.dtype != BOOL, "matmul takes numbers of one dtype")
    _require(len(a.shape) == len(b.shape) >= 2, "matmul takes equal ranks, 2 or more")
    _require(a.shape[-1] == b.shape[-2], f"cannot multiply shapes {a.shape} and {b.shape}")
    return Type((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)


def _check(failed: Value, message: str) -> list[Type]:
    _require(failed.dtype == BOOL, "check takes a bool")
    return []


def _if(then: Block, otherwise: Block, condition: Value) -> list[Type]:
    _require(len(then.results) == len(otherwise.results), "the sides of an if give different numbers of results")
    return [_select(condition, a, b) for a, b in zip(then.results, otherwise.results, strict=True)]


def _loop(body: Block, *initial: Value, count: int) -> list[Type]:
    types = [value.type for value in initial]
    _require([p.type for p in body.parameters] == [Type((), INT32), *types], "wrong parameters for a loop's body")
    _require([result.type for result in body.results] == types, "a loop's body changes a carried type")
    return types


def _reduce_scatter(x: Value, mesh_axis: int, parts: int, axis: int) -> Type:
    _require(x.shape[axis] % parts == 0, "the axis does not divide evenly")
    return Type(with_size(x.shape, axis, x.shape[axis] // parts), x.dtype)


_RULES: dict[str, Callable[..., Type | list[Type]]] = {
    "constant": lambda value: Type(value.shape, value.dtype),
    "iota": lambda size, dtype: Type((size,), dtype),
    "select": _select,
    "cast": _cast,
    "bitcast": _bitcast,
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "update": _update,
    "concat": _concat,
    "take": _take,
    "take_along": _take_along,
    "reduce": _reduce,
    "cumsum": _cumsum,
    "matmul": _matmul,
    "check": _check,
    "if": _if,
    "loop": _loop,
    "reshard": lambda x, shard: x.type,
    "all_gather": lambda x, mesh_axis, parts, axis: Type(with_size(x.shape, axis, x.shape[axis] * parts), x.dtype),
    "reduce_scatter": _reduce_scatter,
    "all_reduce": lambda x, mesh_axis, parts, op: x.type,
    "all_to_all": lambda x, mesh_axis, parts: x.type,
    "shift": lambda x, mesh_axis, parts, by: x.type,
    "custom": lambda *operands, types, meaning: list(types),
}
KINDS = frozenset({*SIGNATURES, *_RULES})
