"""Finding values in tables, and counting them in bins."""

from typing import Any

import numpy as np

from accelc.frontend.array import holds_symbolic, lift, sample
from accelc.frontend.indexing import check
from accelc.frontend.numpy.table import implements
from accelc.frontend.run import refuse
from accelc.ir.types import INT32, INT64

_LONGEST_SCANNED = 64  # a longer table is bisected: a gather costs about as much as ten comparisons


@implements("searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    table, values = lift(a), lift(v)
    np.searchsorted(np.zeros((1,) * table.ndim), 0, side)  # type: ignore[call-overload]  # checks the rank and side

    def goes_after(entry: Any, x: Any) -> Any:
        """NaN sorts last."""
        return ~(entry >= x) & (entry == entry) if side == "left" else (entry <= x) | (x != x)

    position: Any = np.zeros_like(values, INT32)
    if len(table) <= _LONGEST_SCANNED:
        return sum((goes_after(entry, values) for entry in table), position).astype(INT64)
    for bit in reversed(range(len(table).bit_length())):
        further = np.minimum(position + (1 << bit), len(table))
        position = np.where(goes_after(table[further - 1], values), further, position)
    return position.astype(INT64)


@implements("digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = lift(bins), "left" if right else "right"
    rises = bins[0] <= bins[-1]
    check(np.where(rises, bins[1:] < bins[:-1], bins[1:] > bins[:-1]).any(), "the bins are not monotonic")
    found = searchsorted(np.where(rises, bins, bins[::-1]), x, side)
    return np.where(rises, found, len(bins) - found)


@implements("interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (lift(array) * np.float64(1) for array in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ValueError("`xp` and `fp` must be one-dimensional, of the same length, and not empty")
    gaps = np.diff(xp)
    slopes = np.append(np.diff(fp) / np.where(gaps == 0, 1, gaps), 0.0)
    below = np.maximum(searchsorted(xp, x, "right") - 1, 0)
    between = slopes[below] * (np.clip(x, xp[0], xp[-1]) - xp[below]) + fp[below]
    ends = fp[0] if left is None else left, fp[-1] if right is None else right
    return np.where(x < xp[0], ends[0], np.where(x > xp[-1], ends[1], between))


@implements("isin")
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return (lift(element)[..., None] == np.ravel(lift(test_elements))).any(-1) != invert


@implements("choose")
def choose(a: Any, choices: Any) -> Any:
    a, options = lift(a), list(choices)
    check((a < 0) | (a >= len(options)), f"a choice is outside 0..{len(options) - 1}")
    return np.select([a == number for number in range(len(options))], options, options[0])


def _totals(is_in_bin: Any, weights: Any) -> Any:
    return (is_in_bin if weights is None else np.where(is_in_bin, np.ravel(weights), 0)).sum(-1)


@implements("bincount")
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """The length cannot grow with the data, so a larger value is an error."""
    if holds_symbolic(x) and not minlength:
        raise refuse("the shape of `np.bincount`'s result depends on data", "Give its length as `minlength=`.")
    np.bincount(np.zeros((1,) * np.ndim(x), sample(x).dtype))  # checks the rank and dtype
    length = minlength if holds_symbolic(x) else len(np.bincount(x, minlength=minlength))
    x = lift(x)
    check((x < 0) | (x >= length), f"a value for `np.bincount` is outside 0..{length - 1}")
    is_in_bin = x.astype(INT32) == np.arange(length, dtype=INT32)[:, None]
    return _totals(is_in_bin, None if weights is None else lift(weights) * np.float64(1))


@implements("histogram")
def histogram(a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    a, edges = np.ravel(lift(a)), bins
    if not holds_symbolic(bins):
        if not np.ndim(bins) and (range is None or isinstance(bins, str) or holds_symbolic(range)):
            raise refuse("the bins of `np.histogram` depend on data", "Give `range=` or the edges.")
        edges = np.histogram_bin_edges(sample(a), bins, range)
    edges = lift(edges)
    is_last = np.arange(1, len(edges))[:, None] == len(edges) - 1
    is_below = np.where(is_last, a <= edges[1:, None], a < edges[1:, None])
    return _totals((edges[:-1, None] <= a) & is_below, weights), edges


@implements("unravel_index")
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    rest, sizes, coordinates = indices.astype(INT64), np.ravel(shape).tolist(), []
    check((rest < 0) | (rest >= np.prod(sizes)), f"an index is outside an array of shape {tuple(sizes)}")
    for size in reversed(sizes):
        rest, coordinate = np.divmod(rest, size)
        coordinates.append(coordinate)
    return tuple(reversed(coordinates))


@implements("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    flat: Any = 0
    for index, size in zip(map(lift, multi_index), np.ravel(dims).tolist(), strict=True):
        check((index < 0) | (index >= size), f"an index is outside 0..{size - 1}")
        flat = flat * size + index.astype(INT64)
    return flat
