"""Runs IR on intervals, which hold every result that the accuracy contract allows."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from accelc.ir import Op, Value, ops
from accelc.ir.interpreter import UFUNCS, Interpreter, evaluate, in_chunks
from accelc.ir.types import BOOL, FLOAT32, FLOAT64, FLOATS, float_info

_EXACT = frozenset({"neg", "abs", "min", "max", *ops.ROUNDING})
_ONE_ULP = frozenset({"add", "sub", "mul", "fma", "cast"})
_MONOTONE_ON_INTEGERS = frozenset({"add", "sub", "mul", "neg", "abs", "min", "max", "floordiv"})
_EXPONENT = 0x7FF << 52  # of a float64
FAST_ERROR = 2.0**-6  # relative, for the matrix units and approximations under precision="fast"


class Bound(NamedTuple):
    """Floats are held in float64, and a sure NaN has NaN for both ends. `nan` marks where NaN is possible."""

    low: np.ndarray
    high: np.ndarray
    nan: np.ndarray

    @property
    def is_unsure(self) -> np.ndarray:
        return self.low < self.high

    @property
    def is_exact(self) -> bool:
        """A shortcut that costs nothing to ask: it may be false of a bound that is sure everywhere."""
        return self.low is self.high


def _bound(low: Any, high: Any, nan: Any = False) -> Bound:
    ends = np.broadcast_arrays(low, high, nan)
    return Bound(ends[0], ends[0] if low is high else ends[1], ends[2])


def _by_chunks(function: Callable[..., Bound], *operands: Bound) -> Bound:
    """An elementwise function of bounds that gives floats."""

    def on_ends(*ends: np.ndarray) -> Bound:
        return function(*(Bound(*ends[start : start + 3]) for start in range(0, len(ends), 3)))

    return Bound(*in_chunks(on_ends, [end for x in operands for end in x], [FLOAT64, FLOAT64, BOOL]))


class Bounds(Interpreter):
    """`narrow` says that the chip computes float64 in float32."""

    def __init__(self, narrow: bool, fast: bool) -> None:
        super().__init__()
        self.narrow, self.fast = narrow, fast
        self.undecided = 0  # comparisons and casts that may go either way
        self.may_fail = self.must_fail = False  # by a `check`
        self.meets_nan = False

    def lift(self, array: np.ndarray) -> Bound:
        if array.dtype not in FLOATS:
            return _bound(array, array)
        wide = array.astype(FLOAT64)
        bound = _bound(wide, wide, np.isnan(array))
        self.meets_nan |= bool(bound.nan.any())
        if (is_subnormal := (abs(array) < self._info(array.dtype).smallest_normal) & (array != 0)).any():
            flushed = np.where(is_subnormal, 0, wide)
            bound = _bound(np.minimum(wide, flushed), np.maximum(wide, flushed), bound.nan)
        if self.narrow and array.dtype == FLOAT64:
            rounded = wide.astype(FLOAT32)
            return _bound(np.minimum(bound.low, rounded), np.maximum(bound.high, rounded), bound.nan)
        return bound

    def check(self, op: Op, failed: Bound) -> None:
        self.may_fail |= bool(failed.high.any())
        self.must_fail |= bool(failed.low.any())

    def apply(self, op: Op, operands: list[Bound]) -> Bound:
        bound = self._apply(op, operands)
        self.meets_nan |= op.result.dtype in FLOATS and bool(bound.nan.any())
        return bound

    def _apply(self, op: Op, operands: list[Bound]) -> Bound:
        kind, dtype = op.kind, op.result.dtype
        if kind in ("constant", "iota"):
            return self.lift(evaluate(kind, [], op.attrs, dtype))
        if kind == "reshard":
            return operands[0]
        if all(x.is_exact for x in operands) and not any(x.dtype in FLOATS for x in (*op.operands, op.result)):
            return self.lift(evaluate(kind, [x.low for x in operands], op.attrs, dtype))
        if kind == "select":
            return _select(*operands)
        if kind in ops.MOVEMENT:
            return _move(op, operands)
        if kind in ops.COMPARISONS or (kind == "cast" and dtype not in FLOATS):
            result = _compare(op, *operands) if kind != "cast" else _to_integer(operands[0], dtype)
            self.undecided += int(result.is_unsure.sum()) * (op.operands[0].dtype in FLOATS)
            return result
        if kind == "bitcast" or dtype not in FLOATS:
            return _on_integers(op, operands)
        if kind in ("reduce", "cumsum", "matmul"):
            return self._accumulate(op, operands)
        wide = (Bound(np.asarray(x.low, FLOAT64), np.asarray(x.high, FLOAT64), x.nan) for x in operands)
        return _by_chunks(lambda *chunks: self._on_floats(op, chunks), *wide)

    def _info(self, dtype: np.dtype) -> Any:
        return float_info(FLOAT32 if self.narrow and dtype == FLOAT64 else dtype)

    def _widened(self, bound: Bound, dtype: np.dtype, ulps: float, slack: Any = 0) -> Bound:
        """Allows for rounding, for flushing a subnormal, and for overflow."""
        info = self._info(dtype)
        # In float64 the reference has rounding errors of its own.
        relative = (ulps + (info.bits == 64)) * float(info.eps)
        tiny, largest = float(info.smallest_normal), float(info.max)
        ends = []
        for end, sign in ((bound.low, -1), (bound.high, 1)):
            wider = end + ((end.view(np.int64) & _EXPONENT).view(FLOAT64) * (sign * relative) + sign * slack)
            size = abs(wider)
            if not size.max(initial=0) <= largest:
                wider = np.where(np.isfinite(end), np.where(sign * wider > largest, sign * np.inf, wider), end)
            if not size.min(initial=np.inf) >= tiny:
                may_flush = (size < tiny) & ((bound.low != 0) | (bound.high != 0))
                wider = np.where(may_flush, np.where(sign * wider > 0, sign * tiny, 0), wider)
            ends.append(wider)
        return _bound(ends[0], ends[1], bound.nan)

    def _on_floats(self, op: Op, operands: Sequence[Bound]) -> Bound:
        kind, dtype = op.kind, op.result.dtype
        function: Any = (lambda x: x) if kind == "cast" else UFUNCS[kind]
        if kind == "mul" and op.operands[0] is op.operands[1]:
            function, operands = np.square, operands[:1]
        bound = _corners(function, operands, with_zero=kind not in ("add", "sub", "cast", "exp", "tanh"))
        for x in operands:
            if x.nan.any():
                bound = bound._replace(nan=bound.nan | x.nan & ~np.isnan(x.low))
        if kind in _EXACT:
            return bound
        if kind == "cast":
            is_exact = bound.low.astype(FLOAT32 if self.narrow and dtype == FLOAT64 else dtype) == bound.high
            is_exact &= (bound.low == bound.high) & (
                (abs(bound.low) >= self._info(dtype).smallest_normal) | (bound.low == 0)
            )
            wide = self._widened(bound, dtype, 1)
            return _bound(np.where(is_exact, bound.low, wide.low), np.where(is_exact, bound.high, wide.high), bound.nan)
        bound = _across_jumps(kind, bound, operands)
        ulps = 1 if kind in _ONE_ULP or dtype.itemsize < 4 else 4
        slack = ulps * float(self._info(dtype).eps) if kind in ("sin", "cos") else 0
        if self.fast and kind not in _ONE_ULP:
            slack = slack + FAST_ERROR * np.maximum(
                np.nan_to_num(abs(bound.high), posinf=0), kind in ("sin", "cos", "log", "tanh", "erf")
            )
        wide = self._widened(bound, dtype, ulps, slack)
        if kind == "floordiv":
            wide = _bound(np.floor(wide.low + 0.5), np.ceil(wide.high - 0.5), wide.nan)
        return wide

    def _accumulate(self, op: Op, operands: list[Bound]) -> Bound:
        dtype, x = op.result.dtype, operands[0]

        def apply(*arrays: np.ndarray) -> np.ndarray:
            return evaluate(op.kind, arrays, op.attrs, FLOAT64)

        bits = self._info(dtype).bits
        share = {16: 2.0**-7, 32: 2.0**-17, 64: 2.0**-46}[bits]
        if op.kind == "matmul":
            (a, a_radius), (b, b_radius) = map(_centre_and_radius, operands)
            centre, magnitude = apply(a, b), apply(abs(a) + a_radius, abs(b) + b_radius)
            radius = np.maximum(magnitude - apply(abs(a), abs(b)), 0) * (a_radius.any() or b_radius.any())
            radius = radius + share * magnitude + a.shape[-1] * float(self._info(dtype).smallest_normal)
            if self.fast:  # a block's largest element sets the error of them all
                radius = radius + FAST_ERROR * (
                    magnitude + abs(a).max(-1, keepdims=True) * abs(b).max(-2, keepdims=True)
                )
            radius = np.where(np.isfinite(centre), np.nan_to_num(radius, nan=np.inf, posinf=np.inf), 0)
            nan = np.isnan(centre) | x.nan.any(-1, keepdims=True) | operands[1].nan.any(-2, keepdims=True)
            return self._widened(_bound(centre - radius, centre + radius, nan), dtype, 1)
        axes = op.attrs.get("axes")
        nan = x.nan.any(axes, keepdims=True) if axes else np.logical_or.accumulate(x.nan, op.attrs["axis"])
        if op.attrs.get("op") in ("min", "max"):
            return _bound(apply(x.low), apply(x.high), nan)
        if op.attrs.get("op") == "prod":
            centre, radius = _centre_and_radius(x)
            product, largest = apply(centre), apply(abs(centre) + radius)
            steps = x.low.size // product.size * float(self._info(FLOAT64 if bits == 64 else FLOAT32).eps)
            spread = np.where(np.isfinite(product), largest * (1 + max(steps, share)) - abs(product), 0)
            return self._widened(_bound(product - spread, product + spread, nan | np.isnan(product)), dtype, 1)
        low, high = apply(x.low), apply(x.high)
        magnitude = np.nan_to_num(apply(np.maximum(abs(x.low), abs(x.high))), posinf=np.inf)
        return self._widened(_bound(low, high, nan | np.isnan(low + high)), dtype, 1, share * magnitude)


def _centre_and_radius(x: Bound) -> tuple[np.ndarray, np.ndarray]:
    is_unsure = x.is_unsure
    centre = np.where(is_unsure, np.nan_to_num(x.low / 2 + x.high / 2, posinf=0, neginf=0), x.low)
    return centre, np.where(is_unsure, x.high / 2 - x.low / 2, 0)


def _corners(function: Callable[..., Any], operands: Sequence[Bound], with_zero: bool = True) -> Bound:
    """The hull of a function that is monotone in each operand on either side of zero."""
    samples = []
    for x in operands:
        samples.append([x.low, x.high] if x.is_unsure.any() else [x.low])
        if with_zero and len(samples[-1]) > 1 and ((x.low < 0) & (x.high > 0)).any():
            samples[-1].append(np.clip(0, x.low, x.high))
    values = itertools.starmap(function, itertools.product(*samples))
    low = high = np.asarray(next(values), FLOAT64)
    nan = np.isnan(low)
    for value in values:
        low, high, nan = np.fmin(low, value), np.fmax(high, value), nan | np.isnan(value)
    return _bound(low, high, nan)


def _across_jumps(kind: str, bound: Bound, operands: Sequence[Bound]) -> Bound:
    """Widens a hull of corners where the function turns or jumps between them."""
    x, y = operands[0], operands[-1]
    reach: Any = math.inf
    if kind in ("sin", "cos"):
        centre, radius = _centre_and_radius(x)
        value = UFUNCS[kind](centre)
        return _bound(np.maximum(value - radius, -1), np.minimum(value + radius, 1), bound.nan)
    if kind in ("div", "floordiv"):
        jumps = y.is_unsure & (y.low < 0) & (y.high >= 0)
    elif kind == "tan":
        jumps = np.floor(x.low / np.pi + 0.5) < np.floor(x.high / np.pi + 0.5)
    elif kind == "atan2":
        jumps, reach = x.is_unsure & (x.low <= 0) & (x.high >= 0) & (y.low <= 0), math.pi
    elif kind in ("mod", "fmod"):
        jumps, reach = _corners(np.floor_divide, operands).is_unsure, np.maximum(abs(y.low), abs(y.high))
    else:
        return bound
    return _bound(np.where(jumps, -reach, bound.low), np.where(jumps, reach, bound.high), bound.nan)


def _select(condition: Bound, a: Bound, b: Bound) -> Bound:
    surely, never = condition.low, ~condition.high
    low = np.where(surely, a.low, np.where(never, b.low, np.fmin(a.low, b.low)))
    high = np.where(surely, a.high, np.where(never, b.high, np.fmax(a.high, b.high)))
    return _bound(low, high, (a.nan & ~never) | (b.nan & ~surely))


def _anything_where(unknown: np.ndarray, bound: Bound) -> Bound:
    dtype = bound.low.dtype
    limits = (
        (False, True)
        if dtype == BOOL
        else (-np.inf, np.inf)
        if dtype in FLOATS
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    low, high = (np.where(unknown, np.array(limit, dtype), end) for limit, end in zip(limits, bound, strict=False))
    return _bound(low, high, bound.nan)


def _move(op: Op, operands: list[Bound]) -> Bound:
    moved = len(operands) if op.kind == "concat" else 2 if op.kind == "update" else 1
    indices = [index.low for index in operands[moved:]]
    lows, highs, nans = zip(*operands[:moved], strict=True)

    def move(ends: Sequence[np.ndarray]) -> np.ndarray:
        return evaluate(op.kind, [*ends, *indices], op.attrs, BOOL)

    low = move(lows)
    result = Bound(low, low if all(x.is_exact for x in operands[:moved]) else move(highs), move(nans))
    for index in (index for index in operands[moved:] if not index.is_exact):
        trailing = len(op.operands[0].shape) - op.attrs["axis"] - 1 if op.kind == "take" else 0
        result = _anything_where(index.is_unsure.reshape(index.low.shape + (1,) * trailing), result)
    return result


def _compare(op: Op, a: Bound, b: Bound) -> Bound:
    x, y = op.operands
    nan = a.nan | b.nan
    if op.kind in ("lt", "le"):
        less = UFUNCS[op.kind]
        return _bound(less(a.high, b.low) & ~nan, less(a.low, b.high))
    possibly = (a.low <= b.high) & (b.low <= a.high)
    surely = possibly & ~nan & (x is y or ~(a.is_unsure | b.is_unsure))
    for part, extreme in ((x, y), (y, x)):
        if _is_extreme_of(extreme, part):  # some element equals it, so a lone candidate does
            surely = surely | (possibly & ~nan & (possibly.sum(extreme.attrs["axes"], keepdims=True) == 1))
    return _bound(surely, possibly) if op.kind == "eq" else _bound(~possibly, ~surely)


def _is_extreme_of(extreme: Value, part: Value) -> bool:
    return extreme.kind == "reduce" and extreme.attrs["op"] in ("min", "max") and extreme.operands[0] is part


def _to_integer(x: Bound, dtype: np.dtype) -> Bound:
    if dtype == BOOL:
        return _bound(~((x.low <= 0) & (x.high >= 0)), (x.low != 0) | (x.high != 0) | x.nan)
    info = np.iinfo(dtype)
    fits = (x.low.astype(FLOAT64) > info.min - 1.0) & (x.high.astype(FLOAT64) < info.max + 1.0) & ~x.nan
    wraps_alike = ~x.is_unsure & (x.low.dtype not in FLOATS)  # a float out of range has no defined cast
    return _anything_where(~(fits | wraps_alike), _bound(x.low.astype(dtype), x.high.astype(dtype)))


def _on_integers(op: Op, operands: list[Bound]) -> Bound:
    dtype = op.result.dtype

    def at(*ends: np.ndarray) -> np.ndarray:
        return evaluate(
            op.kind, [end.astype(x.dtype) for end, x in zip(ends, op.operands, strict=True)], op.attrs, dtype
        )

    lows = at(*(x.low for x in operands))
    lows = lows.astype(FLOAT64) if dtype in FLOATS else lows
    if not any(x.is_unsure.any() for x in operands):
        return _bound(lows, lows, lows != lows)
    if op.kind in ops.ELEMENTWISE:
        unsure = np.logical_or.reduce(np.broadcast_arrays(*(x.is_unsure for x in operands)))
    else:
        counts = [x.is_unsure.astype(FLOAT64) for x in operands]
        others = {**op.attrs, "op": "sum"} if op.kind == "reduce" else op.attrs
        unsure = np.array(True) if op.kind == "matmul" else evaluate(op.kind, counts, others, FLOAT64) > 0
    is_monotone = op.kind == "cumsum" or op.attrs.get("op") in ("sum", "min", "max") or op.kind in _MONOTONE_ON_INTEGERS
    if op.kind != "bitcast" and (is_monotone or dtype == BOOL):
        hull = _corners(at, operands, with_zero=op.kind == "abs")
        # The hull stands unless the op wraps, which float64 shows by leaving the dtype's range.
        wide = (
            hull
            if dtype == BOOL
            else _corners(
                lambda *ends: evaluate(op.kind, [end.astype(FLOAT64) for end in ends], op.attrs, FLOAT64),
                operands,
                False,
            )
        )
        is_sound = (
            (wide.low >= hull.low - 0.5)
            & (wide.high <= hull.high + 0.5)
            & (np.maximum(abs(wide.low), abs(wide.high)) < 2**53)
        )
        low, high = (np.where(unsure & is_sound, end.astype(dtype), lows) for end in hull[:2])
        return _anything_where(unsure & ~is_sound, _bound(low, high))
    return _anything_where(unsure, _bound(lows, lows, lows != lows))
