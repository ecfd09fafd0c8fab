"""Host arrays as they lie in an MN-Core 2's memory. An array's layout has one of three kinds:

spread    pieces, each a view of the array spread over the chip (see `chip.pieces`)
verbatim  the host's own bytes, a quarter in each group, for a program that treats all elements alike
placed    where a Spec put it (see `layout`)
"""

from itertools import accumulate

import numpy as np

from accelc.backends import carriers
from accelc.backends.interface import ArrayInfo, Image
from accelc.backends.mncore import layout as placed
from accelc.backends.mncore.chip.pieces import as_unsigned, longs_of, packed, per_word, pieces_of, unpacked
from accelc.backends.mncore.chip.steps import apply_steps, keeps_everything, undo_steps
from accelc.backends.mncore.chip.storage import GROUPS
from accelc.errors import InputError


def blank_image(info: ArrayInfo, target: str) -> Image:
    if info.layout.get("kind") == "placed":
        return placed.blank_image(info)
    return np.zeros((GROUPS, longs_of(carriers.carried(info))), np.uint64)


def to_image(array: np.ndarray, info: ArrayInfo, target: str) -> Image:
    if info.layout.get("kind") == "placed":
        return placed.to_image(array, info)
    elements, held = as_unsigned(carriers.encode(array, info)), carriers.carried(info)
    if held.layout.get("kind") == "verbatim":
        longs = longs_of(held)
        elements = packed(elements, held.layout["packing"])
        elements = np.require(elements, requirements=["C", "A"]) if info.role == "input" else elements.copy()
        return elements.reshape(-1).view(np.uint64).reshape(GROUPS, longs)
    image, start = blank_image(info, target), 0
    for piece in pieces_of(held):
        piece.write(apply_steps(piece.steps, elements), image, start)
        start += piece.longs
    return image


def from_image(image: Image, info: ArrayInfo, target: str) -> np.ndarray:
    if info.layout.get("kind") == "placed":
        return placed.from_image(image, info)
    held = carriers.carried(info)
    bits = _elements(image, held)
    return carriers.decode(bits != 0 if held.dtype == bool else bits.view(held.dtype), info)


def _elements(image: np.ndarray, info: ArrayInfo) -> np.ndarray:
    word_bytes = max(4, info.dtype.itemsize)
    if info.layout.get("kind") == "verbatim":
        packing = info.layout["packing"]
        return unpacked(image.view(f"u{word_bytes // per_word(packing)}").reshape(info.shape), packing)
    pieces = pieces_of(info)
    for piece, start in zip(pieces, accumulate((piece.longs for piece in pieces), initial=0), strict=False):
        if keeps_everything(piece.steps):
            return apply_steps(undo_steps(piece.steps, info.shape), piece.read(image, start))
    if 0 not in info.shape:
        raise InputError("this array's layout does not hold all of it, so it cannot be read back")
    return np.zeros(info.shape, f"u{word_bytes}")
