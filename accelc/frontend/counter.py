"""Python numbers that depend on the index of a rolled loop."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import numpy as np

from accelc.frontend.run import NeedsValue, current
from accelc.ir import Value
from accelc.ir.types import BOOL, FLOAT64, INT32, INTEGERS

_DTYPES: dict[type, np.dtype] = {bool: BOOL, int: INT32, float: FLOAT64}
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": operator.floordiv,
}


def _method(kind: str, swapped: bool = False) -> Callable[[Counter, Any], Any]:
    def method(self: Counter, other: Any) -> Any:
        if not isinstance(other, Counter) and type(other) not in _DTYPES:
            return NotImplemented
        return _combine(kind, other, self) if swapped else _combine(kind, self, other)

    return method


class Counter:
    """A Python bool, int or float between `low` and `high`. Whatever cannot stay symbolic unrolls its `loops`."""

    def __init__(self, value: Value, low: float, high: float, loops: frozenset[Hashable]) -> None:
        self.value, self.low, self.high, self.loops = value, low, high, loops
        self.type = next(kind for kind, dtype in _DTYPES.items() if dtype == value.dtype)

    def unroll(self, *ignored: Any, **also_ignored: Any) -> NoReturn:
        raise NeedsValue(self.loops)

    def as_dtype(self, dtype: np.dtype) -> Value:
        if dtype in INTEGERS and not np.iinfo(dtype).min <= self.low <= self.high <= np.iinfo(dtype).max:
            self.unroll()
        return current().b.cast(self.value, dtype, **({"promoted": True} if dtype == FLOAT64 else {}))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from accelc.frontend.numpy import dispatch_ufunc

        return dispatch_ufunc(ufunc, method, inputs, options)

    def __neg__(self) -> Any:
        return self * -1

    __add__, __radd__ = _method("add"), _method("add", swapped=True)
    __sub__, __rsub__ = _method("sub"), _method("sub", swapped=True)
    __mul__, __rmul__ = _method("mul"), _method("mul", swapped=True)
    __truediv__, __rtruediv__ = _method("div"), _method("div", swapped=True)
    __floordiv__, __mod__ = _method("floordiv"), _method("mod")
    __eq__, __ne__ = _method("eq"), _method("ne")  # type: ignore[assignment]
    __lt__, __gt__ = _method("lt"), _method("lt", swapped=True)
    __le__, __ge__ = _method("le"), _method("le", swapped=True)
    __index__ = __int__ = __float__ = __bool__ = __hash__ = __repr__ = __format__ = __array__ = unroll


def choose(condition: Counter, a: Any, b: Any) -> Counter | None:
    """`a if condition else b`, if both are Python numbers of one type."""
    if (kind := python_type(a)) not in _DTYPES or python_type(b) is not kind:
        return None
    x, y = (_as_counter(number, condition.loops) for number in (a, b))
    value = current().b.select(condition.value, x.value, y.value)
    return Counter(value, min(x.low, y.low), max(x.high, y.high), condition.loops | x.loops | y.loops)


def python_type(number: Any) -> type:
    return number.type if isinstance(number, Counter) else type(number)


def _as_counter(number: Any, loops: frozenset[Hashable]) -> Counter:
    if isinstance(number, Counter):
        return number
    if not abs(number) < (2**31 if type(number) is int else 1e30):
        raise NeedsValue(loops)
    return Counter(current().b.constant(number, _DTYPES[type(number)]), number, number, loops)


def _combine(kind: str, left: Any, right: Any) -> Counter:
    loops = frozenset().union(*(x.loops for x in (left, right) if isinstance(x, Counter)))
    x, y = _as_counter(left, loops), _as_counter(right, loops)
    dtype = FLOAT64 if kind == "div" or float in (x.type, y.type) else INT32
    if kind in ("div", "floordiv", "mod") and (y.low <= 0 or (kind != "div" and dtype == FLOAT64)):
        raise NeedsValue(loops)
    if kind in _ARITHMETIC:
        corners = [_ARITHMETIC[kind](a, b) for a in (x.low, x.high) for b in (y.low, y.high)]
    else:
        corners = [0, y.high - 1 if kind == "mod" else 1]
    if max(map(abs, corners)) >= (2**31 if dtype == INT32 else 1e30):
        raise NeedsValue(loops)
    return Counter(current().b.op(kind, x.as_dtype(dtype), y.as_dtype(dtype)), min(corners), max(corners), loops)
