"""Host arrays as they lie in an MN-Core 2's memory: long words, by group and address."""

from itertools import accumulate

import numpy as np

from accelc.backends import carriers
from accelc.backends.interface import ArrayInfo, Image
from accelc.backends.mncore.chip.pieces import as_unsigned, pieces_of
from accelc.backends.mncore.chip.steps import apply_steps, keeps_everything, undo_steps
from accelc.backends.mncore.chip.storage import GROUPS
from accelc.errors import InputError


def blank_image(info: ArrayInfo, target: str) -> Image:
    info = carriers.carried(info)
    return np.zeros((GROUPS, sum(piece.longs for piece in pieces_of(info.layout, info.dtype))), np.uint64)


def to_image(array: np.ndarray, info: ArrayInfo, target: str) -> Image:
    image = blank_image(info, target)
    elements, info = as_unsigned(carriers.encode(array, info)), carriers.carried(info)
    start = 0
    for piece in pieces_of(info.layout, info.dtype):
        piece.write(apply_steps(piece.steps, elements), image, start)
        start += piece.longs
    return image


def from_image(image: Image, info: ArrayInfo, target: str) -> np.ndarray:
    held = carriers.carried(info)
    pieces = pieces_of(held.layout, held.dtype)
    for piece, start in zip(pieces, accumulate((piece.longs for piece in pieces), initial=0), strict=False):
        if keeps_everything(piece.steps):
            bits = apply_steps(undo_steps(piece.steps, held.shape), piece.read(image, start))
            return carriers.decode(bits != 0 if held.dtype == bool else bits.view(held.dtype), info)
    if 0 not in info.shape:
        raise InputError("this array's layout does not hold all of it, so it cannot be read back")
    return np.zeros(info.shape, info.dtype)
