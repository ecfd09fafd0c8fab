"""The host's side of arrays whose dtype a chip lacks, and which legalisation carries in one that it has.

Such an array's layout has a "carrier": the dtype on the chip, and how many words of it each element takes. With two,
the chip sees a new first axis: the low words, then the high words. No value changes on the way in or out.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from accelc.backends.interface import ArrayInfo, Emitted

if TYPE_CHECKING:
    from accelc.ir import Function, Value
    from accelc.passes.legalize import Legalized


def annotate(emitted: Emitted, original: Function, legal: Legalized) -> Emitted:
    """Describes the arrays of a program compiled from `legal.function` as the caller of `original` sees them."""
    arrays = dict(emitted.arrays)
    hosts = [*original.body.parameters, *original.body.results]
    chips = [*legal.function.body.parameters, *legal.function.body.results]
    # A backend may have added results of its own after the function's.
    for name, host, chip in zip([*emitted.parameters, *emitted.results], hosts, chips, strict=False):
        arrays[name] = _hosted(arrays[name], host, chip)
    for name, declared, used in zip(emitted.parameters, original.parameters, legal.function.parameters, strict=True):
        spec = declared.spec
        promised = spec.range or (None if spec.dtype.kind in "iub" else used.spec.range)
        arrays[name] = replace(
            arrays[name], range=promised, integral=spec.integral, refuses_nan=declared.name in legal.refuses_nan
        )
    return replace(emitted, arrays=arrays)


def _hosted(info: ArrayInfo, host: Value, chip: Value) -> ArrayInfo:
    # A float64 that only promotion made is returned as the float32 that it is.
    if host.type == chip.type or host.dtype == np.float64:
        return info
    carrier = {"dtype": chip.dtype.name, "words": 1 if host.shape == chip.shape else 2}
    return replace(info, shape=host.shape, dtype=host.dtype, layout={**info.layout, "carrier": carrier})


def carried(info: ArrayInfo) -> ArrayInfo:
    """The array as the chip sees it."""
    if not (carrier := info.layout.get("carrier")):
        return info
    layout = {key: value for key, value in info.layout.items() if key != "carrier"}
    shape = info.shape if carrier["words"] == 1 else (2, *info.shape)
    return replace(info, shape=shape, dtype=np.dtype(carrier["dtype"]), layout=layout)


def encode(array: np.ndarray, info: ArrayInfo) -> np.ndarray:
    if not (carrier := info.layout.get("carrier")):
        return array
    if carrier["words"] == 1:
        return array.astype(carrier["dtype"])
    return np.moveaxis(np.asarray(array, info.dtype)[..., None].view(carrier["dtype"]), -1, 0)


def decode(array: np.ndarray, info: ArrayInfo) -> np.ndarray:
    if not (carrier := info.layout.get("carrier")):
        return array
    if carrier["words"] == 1:
        return array.astype(info.dtype)
    joined = np.empty(info.shape, info.dtype)
    encode(joined, info)[...] = array  # a view of its words
    return joined
