"""The stand-in for a NumPy array while a kernel is traced."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from accelc.frontend import views
from accelc.frontend.constants import constant
from accelc.frontend.counter import Counter
from accelc.frontend.run import NeedsValue, current, refuse
from accelc.ir import Value
from accelc.ir.types import FLOAT64, Shape

HOST_ARRAY = (
    "this writes to an array that belongs to the caller, and a kernel never changes those",
    "Work on a `.copy()`, or pass an array from `accelc.to_device` to update it in place.",
)


class Buffer:
    """An array's storage. A write replaces `value`, and every view sees that."""

    def __init__(self, value: Value, writable: bool = True) -> None:
        self.run = current()
        self.value, self.writable, self.birth = value, writable, self.run.clock
        self.shared_by: frozenset[Hashable] = frozenset()  # rolled loops that hide whether it has another name

    def assign(self, value: Value) -> None:
        if not self.writable:
            raise refuse(*HOST_ARRAY)
        if self.shared_by:
            raise NeedsValue(self.shared_by)
        for scope in self.run.scopes_since(self.birth):
            scope.written.setdefault(self, self.value)
        self.value = value


def _numpy_method(name: str) -> Callable[..., Any]:
    def method(self: Traced, *args: Any, **kwargs: Any) -> Any:
        return getattr(np, name)(self, *args, **kwargs)

    method.__name__ = name
    return method


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """A view of a buffer. `is_scalar` marks what NumPy would give as a scalar, which is never changed in place."""

    def __init__(self, buffer: Buffer, steps: Sequence[views.Step] = (), is_scalar: bool = False) -> None:
        self.buffer, self.steps, self.is_scalar = buffer, tuple(steps), is_scalar
        self.shape: Shape = steps[-1].shape if steps else buffer.value.shape
        self.dtype: np.dtype = buffer.value.dtype

    @property
    def value(self) -> Value:
        if self.buffer.run is not current():
            raise refuse("this array is left over from another call of a kernel", "Pass it as an argument.")
        return views.read(self.buffer.run.b, self.buffer.value, self.steps)

    def write(self, value: Value) -> None:
        self.buffer.assign(views.write(self.buffer.run.b, self.buffer.value, self.steps, value))

    def viewed(self, *steps: views.Step) -> Traced:
        return Traced(self.buffer, (*self.steps, *steps))

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.itemsize)
    real = property(lambda self: self)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from accelc.frontend.numpy import dispatch_ufunc

        return dispatch_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        from accelc.frontend.numpy import dispatch_function

        return dispatch_function(function, args, kwargs)

    def __pow__(self, exponent: Any) -> Any:  # type: ignore[override]
        return np.square(self) if type(exponent) is int and exponent == 2 else np.power(self, exponent)

    def __getitem__(self, key: Any) -> Traced:
        from accelc.frontend.indexing import read

        return read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        from accelc.frontend.python.stores import store

        store(self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"

    def __bool__(self) -> NoReturn:
        raise refuse(
            "Python needs this array as one truth value, which is known only when the kernel runs",
            "`if`, `and`, `or` and `not` work on data wherever accelc can read the function's source: in a file that "
            "has not changed since it was imported, or in a notebook cell. Elsewhere use `np.where`.",
        )

    def _needs_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise refuse(
            "Python needs this array's values, which are known only when the kernel runs",
            "Shapes, `range` bounds and list indices cannot depend on data: pass a Python number, or mask with "
            "`np.where`. To compute, use `np.exp` and `.astype` in place of `math.exp` and `float`.",
        )

    __index__ = __int__ = __float__ = __complex__ = __array__ = item = tolist = _needs_value

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        raise refuse(f"`ndarray.{name}` is not supported in a kernel", "docs/language.md lists what is.")

    def astype(self, dtype: Any, *, copy: bool = True) -> Traced:
        return np.astype(self, dtype, copy=copy)  # type: ignore[call-overload]

    def view(self, dtype: Any = None) -> Traced:
        from accelc.frontend.numpy.elementwise import reinterpret

        return self.viewed() if dtype is None else reinterpret(self, dtype)

    def reshape(self, *shape: Any, order: Any = "C") -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, order=order)  # type: ignore[call-overload]

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)  # type: ignore[call-overload]

    def flatten(self, order: str = "C") -> Traced:
        return self.reshape(-1, order=order).copy()

    def fill(self, value: Any) -> None:
        self[...] = value

    sum, prod, max, min, mean, var, std = map(_numpy_method, ("sum", "prod", "max", "min", "mean", "var", "std"))
    any, all, argmax, argmin, cumsum = map(_numpy_method, ("any", "all", "argmax", "argmin", "cumsum"))
    ravel, squeeze, swapaxes, repeat, take = map(_numpy_method, ("ravel", "squeeze", "swapaxes", "repeat", "take"))
    clip, round, dot, trace, diagonal = map(_numpy_method, ("clip", "round", "dot", "trace", "diagonal"))
    copy, cumprod, conj, choose, searchsorted = map(
        _numpy_method, ("copy", "cumprod", "conj", "choose", "searchsorted")
    )


def wrap(value: Value) -> Traced:
    """A new array."""
    return Traced(Buffer(value))


def computed(value: Value) -> Traced:
    """The result of arithmetic, which NumPy gives as a scalar when it has no axes."""
    return Traced(Buffer(value), is_scalar=not value.shape)


def is_symbolic(x: Any) -> bool:
    return isinstance(x, Traced | Counter)


def is_array(x: Any) -> bool:
    return isinstance(x, Traced | np.ndarray | np.generic)


def is_weak(x: Any) -> bool:
    """Whether it is a Python number, which takes the dtype of the arrays beside it."""
    return type(x) in (bool, int, float) or isinstance(x, Counter)


def root_of(array: np.ndarray) -> np.ndarray:
    """The array that owns a view's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def up_to_date(x: Any) -> Any:
    """`x` itself, or its traced twin if it is a NumPy array into which traced values were written."""
    if isinstance(x, np.ndarray) and x.size and (found := current().promoted.get(id(root_of(x)))):
        root, buffer = found
        return Traced(buffer, views.steps_between(root, x))
    return x


def lift(x: Any) -> Traced:
    """`np.asarray`, for anything that may be or hold traced values."""
    x = up_to_date(x)
    if isinstance(x, Traced):
        return x
    if isinstance(x, Counter):
        return computed(x.as_dtype(np.dtype(x.type)))
    if isinstance(x, list | tuple) and holds_symbolic(x):
        return np.stack([lift(item) for item in x])  # type: ignore[return-value, type-var]
    return wrap(constant(current(), np.asarray(x)))


def holds_symbolic(x: Any) -> bool:
    return any(map(holds_symbolic, x)) if isinstance(x, list | tuple) else is_symbolic(up_to_date(x))


def value_as(x: Any, dtype: np.dtype, explicit: bool = False) -> Value:
    """Any operand as IR of this dtype. Unless `explicit`, it is NumPy's promotion that asks for the dtype."""
    if isinstance(x, Counter):
        return x.as_dtype(dtype)
    if is_weak(x):
        return current().b.constant(x, dtype)
    if not holds_symbolic(x):
        with np.errstate(all="ignore"):
            return constant(current(), np.asarray(x).astype(dtype, copy=False))
    return current().b.cast(lift(x).value, dtype, **({"promoted": True} if dtype == FLOAT64 and not explicit else {}))


def sample(x: Any) -> Any:
    """Something concrete that NumPy promotes as it would promote `x`."""
    if isinstance(x, Counter):
        return x.type(1)
    return x if is_weak(x) else np.ones(1, x.dtype if is_array(x) else lift(x).dtype)
