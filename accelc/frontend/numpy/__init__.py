"""NumPy's functions on traced arrays, each written once in terms of the core ops."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from accelc.frontend.numpy import (
    bits,
    creation,
    elementwise,
    movement,
    products,
    reductions,
    scatter,
    searching,
    series,
)
from accelc.frontend.numpy.table import FUNCTIONS
from accelc.frontend.run import refuse

# Importing a module registers its functions.
__all__ = [
    "FUNCTIONS",
    "bits",
    "creation",
    "dispatch_function",
    "dispatch_ufunc",
    "movement",
    "products",
    "searching",
    "series",
]

_DATA_DEPENDENT = {"nonzero", "flatnonzero", "argwhere", "unique", "extract", "compress", "trim_zeros"}
_IGNORED_OPTIONS = ("subok", "optimize", "device", "like")


def dispatch_function(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = f"{getattr(function, '__module__', 'numpy').replace('numpy', 'np')}.{function.__name__}"
    if function.__name__ in _DATA_DEPENDENT:
        raise refuse(f"the shape of `{name}`'s result depends on data", "Keep the shape, and mask with `np.where`.")
    if function not in FUNCTIONS:
        raise refuse(f"`{name}` is not supported in a kernel", "docs/language.md lists what is; call others outside.")
    kwargs = {key: value for key, value in kwargs.items() if key not in _IGNORED_OPTIONS}
    if (out := kwargs.pop("out", None)) is not None:
        return _into(out, dispatch_function(function, args, kwargs), True)
    return _call(name, FUNCTIONS[function], args, kwargs)


def _call(name: str, implementation: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return implementation(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **kwargs)
        except TypeError as error:
            raise refuse(f"`{name}` does not take these arguments in a kernel: {error}", "Leave it out.") from None
        raise


def dispatch_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if (out := options.pop("out", None)) is not None:
        where, casting = options.pop("where", True), options.pop("casting", "same_kind")
        return _into(out[0], dispatch_ufunc(ufunc, method, inputs, options), where, casting)
    if method == "outer":
        a, b = inputs
        return ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b, **options)
    if method != "__call__":
        name = f"np.{ufunc.__name__}.{method}"
        if function := reductions.UFUNC_METHODS.get((ufunc, method)):
            return dispatch_function(function, inputs, {"axis": 0, **options})
        if method in ("reduce", "accumulate") and ufunc in reductions.ASSOCIATIVE:
            return _call(name, getattr(reductions, method), [ufunc, *inputs], options)
        if method == "at" and ufunc.nin == 2:
            return _call(name, scatter.at, [ufunc, *inputs], options)
        raise refuse(f"`{name}` is not supported in a kernel", "See docs/language.md.")
    if ufunc in elementwise.UFUNCS:
        if unknown := options.keys() - {"dtype", "casting"}:
            raise refuse(f"`np.{ufunc.__name__}` takes no `{min(unknown)}=` here", "`where=` needs `out=` beside it.")
        return elementwise.apply_ufunc(ufunc, inputs, options.get("dtype"))
    return dispatch_function(ufunc, inputs, options)


def _into(out: Any, result: Any, where: Any, casting: str = "unsafe") -> Any:
    from accelc.frontend.python.stores import store_result

    return store_result(out, result, where, casting)
