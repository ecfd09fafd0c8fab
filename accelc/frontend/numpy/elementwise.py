"""NumPy's ufuncs, and its other functions that work element by element."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from accelc.frontend.array import Buffer, Traced, computed, is_array, is_weak, lift, sample, value_as, wrap
from accelc.frontend.counter import python_type
from accelc.frontend.indexing import MASK_HINT, check
from accelc.frontend.numpy.table import implements
from accelc.frontend.run import current, refuse
from accelc.ir import Builder, Value
from accelc.ir.interpreter import UFUNCS as CORE_UFUNCS
from accelc.ir.types import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, UINT64, as_dtype

Expansion = Callable[..., Any]  # (builder, operands in the dtypes of NumPy's loop) -> values


def _core(kind: str, on_bool: str | None = None) -> Expansion:
    return lambda b, *xs: b.op(on_bool if on_bool and xs[0].dtype == BOOL else kind, *xs)


def _on_floats(expand: Expansion, otherwise: Expansion = lambda b, x: x) -> Expansion:
    return lambda b, *xs: (expand if xs[0].dtype in FLOATS else otherwise)(b, *xs)


def _widened(expand: Expansion) -> Expansion:
    """Runs several steps in float32 for a narrower float, so that the result rounds once."""

    def wide(b: Builder, *xs: Value) -> Value:
        dtype = xs[0].dtype
        if dtype not in FLOATS or dtype.itemsize > 2:
            return expand(b, *xs)
        return b.cast(expand(b, *(b.cast(x, FLOAT32) for x in xs)), dtype)

    return wide


def _logical(kind: str) -> Expansion:
    return lambda b, *xs: b.op(kind, *(b.cast(x, BOOL) for x in xs))


def _signbit(b: Builder, x: Value) -> Value:
    bits = b.cast(x, FLOAT32) if x.dtype.itemsize < 4 else x
    return b.lt(b.bitcast(bits, np.dtype(f"i{bits.dtype.itemsize}")), 0)


def _sign(b: Builder, x: Value) -> Value:
    zero_or_nan = b.select(b.eq(x, 0), 0, x) if x.dtype in FLOATS else x
    not_positive = zero_or_nan if x.dtype.kind == "u" else b.select(b.lt(x, 0), -1, zero_or_nan)
    return b.select(b.lt(0, x), 1, not_positive)


def _ignoring_nan(kind: str) -> Expansion:
    return _on_floats(lambda b, x, y: b.select(b.ne(x, x), y, b.select(b.ne(y, y), x, b.op(kind, x, y))), _core(kind))


def _log_add(exp: str, scale: float) -> Expansion:
    def log_add(b: Builder, x: Value, y: Value) -> Value:
        gap = b.select(b.eq(x, y), 0, b.neg(b.abs(b.sub(x, y))))
        return b.add(b.max(x, y), b.mul(b.log1p(b.op(exp, gap)), scale))

    return _widened(log_add)


def _power(b: Builder, x: Value, y: Value) -> Value:
    exponent = None if y.splat is None else y.splat.item()
    if x.dtype in FLOATS:
        if exponent in (0.5, -1):
            return b.broadcast(b.sqrt(x) if exponent == 0.5 else b.div(1, x), np.broadcast_shapes(x.shape, y.shape))
        if exponent not in (0, 1, 2, 3, 4):
            return b.pow(x, y)
    elif exponent is None:
        check(wrap(y) < 0, "an integer is raised to a negative power")
        return b.pow(x, y)
    elif exponent < 0:
        raise ValueError("integers cannot be raised to negative integer powers")
    result = b.full(np.broadcast_shapes(x.shape, y.shape), 1, x.dtype)
    for bit in f"{int(exponent):b}":
        result = b.mul(result, result)
        result = b.mul(result, x) if bit == "1" else result
    return result


def _never(b: Builder, x: Value) -> Value:
    return b.full(x.shape, False, BOOL)


def _modf(b: Builder, x: Value) -> tuple[Value, Value]:
    return b.select(b.eq(b.abs(x), math.inf), 0, b.sub(x, b.trunc(x))), b.trunc(x)


UFUNCS: dict[np.ufunc, Expansion] = {
    **{ufunc: _core(kind) for kind, ufunc in CORE_UFUNCS.items() if isinstance(ufunc, np.ufunc)},
    **{getattr(np, kind): _on_floats(_core(kind)) for kind in ("floor", "ceil", "trunc")},
    np.add: _core("add", on_bool="or"),
    np.multiply: _core("mul", on_bool="and"),
    np.absolute: lambda b, x: x if x.dtype.kind in "bu" else b.abs(x),
    np.fabs: _core("abs"),
    np.positive: lambda b, x: x,
    np.conjugate: lambda b, x: x,
    np.greater: lambda b, x, y: b.lt(y, x),
    np.greater_equal: lambda b, x, y: b.le(y, x),
    np.logical_and: _logical("and"),
    np.logical_or: _logical("or"),
    np.logical_xor: _logical("xor"),
    np.logical_not: _logical("not"),
    np.square: lambda b, x: b.mul(x, x),
    np.reciprocal: _on_floats(lambda b, x: b.div(1, x), lambda b, x: b.select(b.eq(b.abs(x), 1), x, 0)),
    np.power: _widened(_power),
    np.float_power: _power,
    np.divmod: lambda b, x, y: (b.floordiv(x, y), b.mod(x, y)),
    np.modf: _modf,
    np.sign: _sign,
    np.signbit: _signbit,
    np.copysign: lambda b, x, y: b.select(_signbit(b, y), b.neg(b.abs(x)), b.abs(x)),
    np.heaviside: lambda b, x, y: b.select(b.eq(x, 0), y, b.select(b.lt(x, 0), 0, b.select(b.lt(0, x), 1, x))),
    np.fmax: _ignoring_nan("max"),
    np.fmin: _ignoring_nan("min"),
    np.isnan: _on_floats(lambda b, x: b.ne(x, x), _never),
    np.isinf: _on_floats(lambda b, x: b.eq(b.abs(x), math.inf), _never),
    np.isfinite: _on_floats(lambda b, x: b.lt(b.abs(x), math.inf), lambda b, x: b.not_(_never(b, x))),
    np.logaddexp: _log_add("exp", 1.0),
    np.logaddexp2: _log_add("exp2", 1 / math.log(2)),
    **dict.fromkeys((np.deg2rad, np.radians), _widened(lambda b, x: b.mul(x, math.pi / 180))),
    **dict.fromkeys((np.rad2deg, np.degrees), _widened(lambda b, x: b.mul(x, 180 / math.pi))),
}
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


@cache
def _loop_dtypes(ufunc: np.ufunc, operands: tuple[Any, ...], dtype: np.dtype | None) -> tuple[np.dtype, ...]:
    operands = tuple(BOOL if operand is bool else operand for operand in operands)
    forced: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    return ufunc.resolve_dtypes((*operands, *(None,) * ufunc.nout), **forced)[: ufunc.nin]


def apply_ufunc(ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any = None) -> Any:
    inputs = [x if is_weak(x) or is_array(x) else lift(x) for x in inputs]
    types = tuple(python_type(x) if is_weak(x) else x.dtype for x in inputs)
    dtypes = [as_dtype(found) for found in _loop_dtypes(ufunc, types, None if dtype is None else as_dtype(dtype))]
    if ufunc in _COMPARISONS and (special := _compare_across_types(ufunc, inputs, dtypes)) is not None:
        return special
    operands = [value_as(x, found, explicit=dtype is not None) for x, found in zip(inputs, dtypes, strict=True)]
    result = UFUNCS[ufunc](current().b, *operands)
    return tuple(map(computed, result)) if isinstance(result, tuple) else computed(result)


def _compare_across_types(ufunc: np.ufunc, inputs: list[Any], dtypes: list[np.dtype]) -> Any:
    """NumPy compares integers by value, even when no dtype holds both sides."""
    for side in (0, 1):
        x, other, dtype = inputs[side], inputs[1 - side], dtypes[side]
        if type(x) is int and dtype.kind in "iu" and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
            answer = ufunc(*[int(np.sign(x)), 0][:: 1 - 2 * side])
            return computed(current().b.full(np.shape(other), answer, BOOL))
        if (dtype, dtypes[1 - side]) == (INT64, UINT64):
            unsigned = ufunc(*[lift(x).astype(UINT64), other][:: 1 - 2 * side])
            return np.where(x < 0, ufunc(*[-1, 0][:: 1 - 2 * side]), unsigned)
    return None


def where_dtype(x: Any, y: Any) -> np.dtype:
    return as_dtype(np.where(True, sample(x), sample(y)).dtype)


@implements("where")
def where(condition: Any, x: Any = None, y: Any = None) -> Traced:
    if x is None or y is None:
        raise refuse("the shape of `np.where(condition)` depends on data", MASK_HINT)
    dtype = where_dtype(x, y)
    x, y = (np.asarray(side) if type(side) is int else side for side in (x, y))  # it wraps, if it does not fit
    return wrap(current().b.select(value_as(condition, BOOL), value_as(x, dtype), value_as(y, dtype)))


@implements("select")
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    dtype = np.result_type(*map(sample, [*choicelist, default]))
    result: Any = wrap(value_as(default, dtype))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = where(condition, wrap(value_as(choice, dtype)), result)
    return result


@implements("astype")
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Traced:
    x, dtype = lift(x), as_dtype(dtype)
    if x.dtype == dtype and not copy:
        return x
    return Traced(Buffer(value_as(x, dtype, explicit=True)), is_scalar=x.is_scalar)


def reinterpret(x: Traced, dtype: Any) -> Traced:
    """`x.view(dtype)`, in little-endian order where the widths differ."""
    b, dtype = current().b, as_dtype(dtype)
    if dtype == x.dtype:
        return x.viewed()
    old, new = np.dtype(f"u{x.itemsize}"), np.dtype(f"u{dtype.itemsize}")
    bits: Any = x.astype(old) if x.dtype == BOOL else x
    if old != new:
        bits = wrap(b.bitcast(bits.value, old))
        if not x.shape or x.shape[-1] * old.itemsize % new.itemsize:
            raise ValueError(f"the last axis of {x.dtype}{list(x.shape)} is no whole number of {dtype}")
        small, large = sorted((old.itemsize, new.itemsize))
        shifts = np.arange(0, 8 * large, 8 * small, dtype=f"u{large}")
        if new.itemsize < old.itemsize:
            bits = (bits[..., None] >> shifts).astype(new).reshape(*x.shape[:-1], x.shape[-1] * len(shifts))
        else:
            parts = bits.reshape(*x.shape[:-1], x.shape[-1] // len(shifts), len(shifts))
            bits = (parts.astype(new) << shifts).sum(-1, new)
    return _Reinterpreted(x, b.cast(bits.value, BOOL) if dtype == BOOL else b.bitcast(bits.value, dtype))


class _Reinterpreted(Traced):
    """A view under another dtype. Writes go back to its source, and it is read afresh once the source changes."""

    def __init__(self, source: Traced, value: Value) -> None:
        self.buffer, self.steps, self.is_scalar = source.buffer, source.steps, source.is_scalar
        self.source, self.shape, self.dtype = source, value.shape, value.dtype
        self.seen, self.converted = source.buffer.value, value

    @property
    def value(self) -> Value:
        return self.converted if self.buffer.value is self.seen else reinterpret(self.source, self.dtype).value

    def write(self, value: Value) -> None:
        self.source.write(reinterpret(wrap(value), self.source.dtype).value)

    def viewed(self, *steps: Any) -> Traced:
        return Traced(_Through(self), steps)


class _Through(Buffer):
    """The storage that views of a `_Reinterpreted` array see."""

    def __init__(self, array: Traced) -> None:
        self.array, self.run, self.birth, self.writable = array, array.buffer.run, array.buffer.birth, True

    value = property(lambda self: self.array.value)  # type: ignore[assignment]
    shared_by = property(  # type: ignore[assignment]
        lambda self: self.array.buffer.shared_by, lambda self, loops: setattr(self.array.buffer, "shared_by", loops)
    )

    def assign(self, value: Value) -> None:
        self.array.write(value)


@implements("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    dtype = as_dtype(np.clip(sample(a), *(None if bound is None else sample(bound) for bound in (low, high))).dtype)
    if dtype.kind in "iu":
        low = None if type(low) is int and low <= np.iinfo(dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(dtype).max else high
    b, value = current().b, value_as(a, dtype)
    for kind, bound in (("max", low), ("min", high)):
        value = value if bound is None else b.op(kind, value, value_as(bound, dtype))
    return computed(value)


@implements("round", "around")
def round_(a: Any, decimals: int = 0) -> Any:
    if a.dtype not in FLOATS and decimals >= 0:
        return a.copy()
    scale = 10.0 ** abs(decimals)
    return (np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale).astype(a.dtype)


@implements("nan_to_num")
def nan_to_num(x: Any, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    if x.dtype.kind != "f":
        return x.copy()
    largest = float(np.finfo(x.dtype).max)
    x = np.where(x == np.inf, largest if posinf is None else posinf, np.where(np.isnan(x), nan, x))
    return np.where(x == -np.inf, -largest if neginf is None else neginf, x)


@implements("isclose")
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    a, b = (x if is_weak(x) or x.dtype in FLOATS else wrap(value_as(x, FLOAT64)) for x in (a, b))
    return np.where(np.isfinite(a) & np.isfinite(b), abs(a - b) <= atol + rtol * abs(b), a == b)


@implements("polyval")
def polyval(p: Any, x: Any) -> Any:
    result = np.zeros_like(x)
    for coefficient in p if is_array(p) else np.asarray(p):
        result = result * x + coefficient
    return result


def erf(x: Any) -> Traced:
    dtype = as_dtype(np.tanh(sample(x)).dtype)
    return computed(current().b.erf(value_as(x, dtype)))


implements("fix")(np.trunc)
implements("real")(lambda val: val)
implements("isposinf")(lambda x: x == np.inf)
implements("isneginf")(lambda x: x == -np.inf)
implements("allclose")(lambda *args, **kwargs: isclose(*args, **kwargs).all())
implements("sinc")(lambda x: np.where(x == 0, 1, np.sin(np.pi * x) / (np.pi * x)))
