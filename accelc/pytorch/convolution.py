"""Convolution and pooling, as shifted slices and matrix products."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from accelc.frontend.array import lift
from accelc.frontend.run import refuse
from accelc.ir.types import INT32
from accelc.pytorch.operators import operator_named


class Windows:
    """A window that slides over the last axes of an array. Each of its taps reads one strided slice."""

    def __init__(
        self,
        shape: Sequence[int],
        size: Sequence[int],
        stride: Any,
        padding: Any,
        dilation: Any = 1,
        ceil_mode: bool = False,
    ) -> None:
        rank = len(size)
        self.shape, self.sizes = tuple(shape), np.array(shape[-rank:])
        stride, self.padding, dilation = (np.broadcast_to(x, rank) for x in (stride or size, padding, dilation))
        reach = dilation * (np.array(size) - 1) + 1
        counts = (self.sizes + 2 * self.padding - reach + (stride - 1) * ceil_mode) // stride + 1
        counts -= ceil_mode & ((counts - 1) * stride >= self.sizes + self.padding)  # none may start in the padding
        after = np.maximum((counts - 1) * stride + reach - self.sizes - self.padding, self.padding)
        self.margins = list(zip(self.padding.tolist(), after.tolist(), strict=True))
        self.counts = tuple(counts.tolist())
        self.taps: list[Any] = [
            (..., *map(slice, start.tolist(), (start + (counts - 1) * stride + 1).tolist(), stride.tolist()))
            for start in (np.array(tap) * dilation for tap in itertools.product(*map(range, size)))
        ]

    def padded(self, x: Any, fill: Any = 0) -> Any:
        return np.pad(x, [(0, 0)] * (x.ndim - len(self.margins)) + self.margins, constant_values=fill)

    def read(self, x: Any, fill: Any = 0) -> list[Any]:
        padded = self.padded(x, fill)
        return [padded[tap] for tap in self.taps]

    def add_back(self, parts: Sequence[Any]) -> Any:
        """The adjoint of `read`."""
        total = lift(self.padded(np.zeros(self.shape, parts[0].dtype)))
        for tap, part in zip(self.taps, parts, strict=True):
            total[tap] = total[tap] + part
        return total[..., *map(slice, self.padding.tolist(), (self.padding + self.sizes).tolist())]


def _columns(windows: Windows, x: Any, groups: int) -> Any:
    """By group: a row for each channel and tap, and a column for each image and position."""
    stacked = np.stack(windows.read(x.swapaxes(0, 1)), 1)
    return stacked.reshape(groups, -1, len(x) * math.prod(windows.counts))


def _by_group(x: Any, groups: int) -> Any:
    return x.reshape(groups, len(x) // groups, -1)


def _forward(windows: Windows, x: Any, weight: Any, groups: int) -> Any:
    product = _by_group(weight, groups) @ _columns(windows, x, groups)
    return product.reshape(len(weight), len(x), *windows.counts).swapaxes(0, 1)


def _to_input(windows: Windows, grad: Any, weight: Any, groups: int) -> Any:
    columns = _by_group(weight, groups).mT @ _by_group(grad.swapaxes(0, 1), groups)
    return windows.add_back(list(np.moveaxis(columns.reshape(-1, len(windows.taps), len(grad), *windows.counts), 0, 2)))


def _to_weight(windows: Windows, x: Any, grad: Any, weight: Any, groups: int) -> Any:
    return (_by_group(grad.swapaxes(0, 1), groups) @ _columns(windows, x, groups).mT).reshape(weight.shape)


@operator_named("convolution")
def convolution(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, transposed: bool, extra: Any, groups: int
) -> Any:
    size = weight.shape[2:]
    if transposed:
        spans = (
            (np.array(x.shape[2:]) - 1) * stride - 2 * np.array(padding) + (np.array(size) - 1) * dilation + extra + 1
        )
        shape = (len(x), weight.shape[1] * groups, *spans.tolist())
        result = _to_input(Windows(shape, size, stride, padding, dilation), x, weight, groups)
    else:
        result = _forward(Windows(x.shape, size, stride, padding, dilation), x, weight, groups)
    return result if bias is None else result + bias.reshape(-1, *(1,) * len(size))


@operator_named("convolution_backward")
def convolution_backward(
    grad: Any,
    x: Any,
    weight: Any,
    bias_sizes: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: int,
    wanted: Sequence[bool],
) -> list[Any]:
    wide, narrow = (grad, x) if transposed else (x, grad)
    windows = Windows(wide.shape, weight.shape[2:], stride, padding, dilation)
    grads = [
        (_forward if transposed else _to_input)(windows, grad, weight, groups),
        _to_weight(windows, wide, narrow, weight, groups),
        grad.sum((0, *range(2, grad.ndim))),
    ]
    return [found if is_wanted else None for found, is_wanted in zip(grads, wanted, strict=True)]


def _pool(x: Any, size: Any, *options: Any, **more: Any) -> Windows:
    return Windows(x.shape, np.broadcast_to(size, 2).tolist(), *options, **more)


def _positions(windows: Windows) -> list[np.ndarray]:
    """For each tap, the flat position that it reads; -1 in the padding."""
    return windows.read(np.arange(windows.sizes.prod(), dtype=INT32).reshape(windows.sizes), -1)


@operator_named("max_pool2d_with_indices")
def max_pool(x: Any, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False) -> Any:
    if x.dtype.kind in "biu":
        raise refuse("accelc has aten.max_pool2d_with_indices for floats only")
    windows = _pool(x, size, stride, padding, dilation, ceil_mode)
    (best, position), *others = zip(windows.read(x, -np.inf), _positions(windows), strict=True)
    for value, place in others:
        wins = (value > best) | np.isnan(value) | (position < 0)
        best, position = np.where(wins, value, best), np.where(wins, place, position)
    return best, np.broadcast_to(position, best.shape)


@operator_named("max_pool2d_with_indices_backward")
def max_pool_backward(
    grad: Any, x: Any, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool, indices: Any
) -> Any:
    windows = _pool(x, size, stride, padding, dilation, ceil_mode)
    return windows.add_back([np.where(indices.astype(INT32) == place, grad, 0) for place in _positions(windows)])


def _divisors(windows: Windows, counts_padding: bool, override: int | None, dtype: np.dtype) -> Any:
    counted = np.pad(np.ones(windows.sizes), [(p, p) for p in windows.padding], constant_values=counts_padding)
    beyond = np.pad(counted, [(0, after - before) for before, after in windows.margins])
    return override or np.sum([beyond[tap] for tap in windows.taps], 0).astype(dtype)


@operator_named("avg_pool2d")
def average_pool(
    x: Any,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    override: int | None = None,
) -> Any:
    windows = _pool(x, size, stride, padding, ceil_mode=ceil_mode)
    first, *others = windows.read(x)
    return sum(others, first) / _divisors(windows, counts_padding, override, x.dtype)


@operator_named("avg_pool2d_backward")
def average_pool_backward(
    grad: Any, x: Any, size: Any, stride: Any, padding: Any, ceil_mode: bool, counts_padding: bool, override: int | None
) -> Any:
    windows = _pool(x, size, stride, padding, ceil_mode=ceil_mode)
    return windows.add_back([grad / _divisors(windows, counts_padding, override, x.dtype)] * len(windows.taps))
