"""Calls and attributes: a user's helpers are rewritten too, and what NumPy's dispatch misses is caught."""

import functools
import types
from collections import deque
from typing import Any

import numpy as np

from accelc.frontend import trees
from accelc.frontend.array import Traced, holds_symbolic, is_array, lift, sample, up_to_date
from accelc.frontend.counter import Counter
from accelc.frontend.numpy import FUNCTIONS, dispatch_function
from accelc.frontend.python.branches import on_data
from accelc.frontend.python.source import rewritten
from accelc.frontend.python.stores import changing, changing_array, store, store_result
from accelc.frontend.run import current

# What mixes elements, and so has no meaning when only some of them are running.
WHOLE_ARRAY = frozenset(
    """sum prod max min amax amin mean var std any all argmax argmin cumsum cumprod ptp count_nonzero average norm
    nansum nanprod nanmean nanvar nanstd nanmax nanmin nanargmax nanargmin nancumsum nancumprod cumulative_sum
    cumulative_prod vector_norm reduce accumulate at trace allclose array_equal diff ediff1d gradient trapezoid cov
    corrcoef bincount histogram multi_dot matrix_power block delete resize fftshift ifftshift diagflat put_along_axis
    fill_diagonal
    matmul dot vdot inner outer vecdot matvec vecmat tensordot einsum kron cross convolve correlate
    T mT reshape ravel flatten transpose swapaxes moveaxis rollaxis matrix_transpose concatenate stack hstack vstack
    dstack column_stack append split array_split hsplit vsplit unstack pad roll repeat tile flip flipud fliplr rot90
    diagonal diag sliding_window_view""".split()
)
_CONSTRUCTORS = frozenset("zeros ones empty full zeros_like ones_like empty_like full_like array copy eye".split())
_IN_PLACE = frozenset("at put put_along_axis putmask place fill_diagonal setflags".split())
_READING_METHODS = frozenset("get keys values items index count copy __len__ __contains__ __getitem__".split())
_SEES_ITS_CALLER = (super, breakpoint, locals, globals, vars, dir, eval, exec)
_STATEFUL_BUILTINS = (next, setattr, delattr, print, input, open)
_PURE_MODULES = ("builtins", "math", "_operator", "ml_dtypes", "accelc", "numpy", "itertools", "_functools")


def attribute(owner: Any, name: str) -> Any:
    if name in ("T", "mT") and is_array(owner):
        current().refuse_per_element("a transpose")
    return up_to_date(getattr(owner, name))


def callee(function: Any) -> Any:
    """What to call in place of `function`."""
    if isinstance(function, functools.partial):
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, types.MethodType) and (method := rewritten(function.__func__)):
        return types.MethodType(method, function.__self__)
    if not isinstance(function, type) and (method := rewritten(getattr(type(function), "__call__", None))):  # noqa: B004
        return types.MethodType(method, function)
    if any(function is special for special in _SEES_ITS_CALLER):
        return function
    return rewritten(function) or functools.partial(_call_library, function)


def _call_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    run, name, owner = current(), getattr(function, "__name__", ""), getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(function if owner is None else owner).__module__
    is_numpy = is_array(owner) or (module.split(".")[0] in ("numpy", "ml_dtypes") and "random" not in module)
    if is_numpy:
        return _call_numpy(function, name, owner, args, kwargs)
    if isinstance(owner, list | dict | set | deque) and name not in _READING_METHODS:
        changing(owner)
        return function(*args, **kwargs)
    if not _is_pure(function, module):
        run.unroll_loops()
    if function in (max, min) and len(args) > 1 and not kwargs and any(map(on_data, args)):
        if all(isinstance(arg, int | float | Counter) for arg in args):
            return function(*args)
        return functools.reduce(np.maximum if function is max else np.minimum, args)
    if function in (map, functools.reduce):
        args = (callee(args[0]), *args[1:])
    elif function is isinstance and isinstance(args[0], Traced | Counter):
        args = (sample(args[0])[0] if getattr(args[0], "is_scalar", False) else sample(args[0]), *args[1:])
    if run.promoted:
        args, kwargs = trees.map_leaves(up_to_date, (args, kwargs))
    result = function(*args, **kwargs)
    return run.made(result) if function in (list, dict, set, sorted) else up_to_date(result)


def _is_pure(function: Any, module: str) -> bool:
    """Whether calling it once with symbolic values stands for calling it on every iteration."""
    if isinstance(function, type) and issubclass(function, tuple):
        return True
    is_stateful = "random" in module or any(function is stateful for stateful in _STATEFUL_BUILTINS)
    return module.split(".")[0] in _PURE_MODULES and not is_stateful


def _call_numpy(function: Any, name: str, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    run = current()
    if name in WHOLE_ARRAY:
        run.refuse_per_element(f"`{name}`")
    if name in _IN_PLACE or (is_array(owner) and name in ("sort", "partition", "resize")):
        changing_array(owner if is_array(owner) else args[0])
    if name == "fill" and is_array(owner):
        return store(owner, ..., *args)
    if function is np.copyto:
        store_result(
            args[0], args[1] if is_array(args[1]) else np.asarray(args[1]), kwargs.get("where", True), "unsafe"
        )
        return None
    if isinstance(function, np.ufunc) and function.nout == 1 and len(args) > function.nin:
        args, kwargs = args[: function.nin], {**kwargs, "out": args[function.nin]}
    if is_array(kwargs.get("out")):
        out = kwargs.pop("out")
        is_ufunc = isinstance(function, np.ufunc)
        where, casting = (
            (kwargs.pop("where", True), kwargs.pop("casting", "same_kind")) if is_ufunc else (True, "unsafe")
        )
        with np.errstate(all=None if where is True else "ignore"):
            return store_result(out, _call_numpy(function, name, owner, args, kwargs), where, casting)
    if run.tracing and holds_symbolic([args, list(kwargs.values())]):
        args, kwargs = trees.map_leaves(up_to_date, (args, kwargs))
        if isinstance(function, type) and issubclass(function, np.generic):
            return lift(*args).astype(function)
        if any(isinstance(leaf, Traced) for leaf in trees.leaves([args, kwargs])):
            if isinstance(owner, np.ndarray | np.generic):
                function = getattr(lift(owner), name)
            elif function in FUNCTIONS and not isinstance(function, np.ufunc):
                return dispatch_function(function, args, kwargs)
    result = function(*args, **kwargs)
    is_new = name in _CONSTRUCTORS and isinstance(result, np.ndarray) and kwargs.get("copy", True)
    return run.made(result) if is_new else result


def matmul(a: Any, b: Any) -> Any:
    current().refuse_per_element("`@`")
    return a @ b
