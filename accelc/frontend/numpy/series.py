"""Differences, integrals and covariances of sampled data."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from accelc.frontend.array import lift
from accelc.frontend.numpy.table import implements
from accelc.frontend.run import refuse
from accelc.ir.types import BOOL, FLOATS


@implements("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = lift(a)
    before = (slice(None),) * normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        parts = [lift(part) for part in (prepend, a, append) if part is not None]
        edge = a[*before, :1].shape
        a = np.concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        a = (np.not_equal if a.dtype == BOOL else np.subtract)(a[*before, 1:], a[*before, :-1])
    return a


implements("ediff1d")(lambda ary: diff(np.ravel(ary)))


@implements("gradient")
def gradient(f: Any, *spacing: Any, axis: Any = None) -> Any:
    f = f if f.dtype in FLOATS else f * 1.0
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if any(np.ndim(step) for step in spacing):
        raise refuse("`np.gradient` takes only even spacings in a kernel", "Divide `np.diff`s instead.")
    slopes = []
    for along, step in zip(axes, spacing if len(spacing) > 1 else (spacing or (1,)) * len(axes), strict=True):
        y = np.moveaxis(f, along, 0)
        if len(y) < 2:
            raise ValueError("a gradient needs at least 2 elements along its axis")
        parts = (y[1:2] - y[:1]) / step, (y[2:] - y[:-2]) / (2 * step), (y[-1:] - y[-2:-1]) / step
        slopes.append(np.concatenate([np.moveaxis(part, 0, along) for part in parts], along).astype(f.dtype))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements("trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, x = lift(y), x if x is None else lift(x)
    y = np.moveaxis(y, axis, -1)
    if x is not None:
        dx = diff(np.moveaxis(x, axis, -1) if x.ndim > 1 else x)
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


@implements("cov")
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, *, dtype: Any = None) -> Any:
    def variables(table: Any) -> Any:
        return np.atleast_2d(table if rowvar else table.T)

    x = np.concatenate([variables(lift(table)) for table in (m, y) if table is not None])
    x = x * np.float64(1) if dtype is None else x.astype(dtype)
    centred = x - x.mean(1, keepdims=True)
    return np.squeeze(centred @ centred.T / max(x.shape[1] - (int(not bias) if ddof is None else ddof), 0))


@implements("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = np.atleast_2d(cov(x, y, rowvar, dtype=dtype))
    deviations = np.sqrt(np.diagonal(covariance))
    return np.squeeze(np.clip(covariance / deviations[:, None] / deviations, -1, 1))
