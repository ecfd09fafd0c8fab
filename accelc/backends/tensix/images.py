"""Laying host arrays out as the pages of a Tensix buffer, and reading them back.

An image is a contiguous uint8 array of [page, byte]. A layout is a dict whose keys, all optional, apply in
this order:

    view     {"shape", "strides", "offset"}, in elements of the C-ordered array; such a layout cannot be read back
    split    a shape of the same size, to reshape to
    axes     a permutation of the axes
    shape    the folding [..., rows, columns], in C order; elements beyond the array's are `fill`
    padded   each axis of `shape`, filled at its end; by default just enough for whole pages
    fill     a number, "inf", "-inf" or "nan"; 0 by default
    order    a page is a 32x32 tile of four faces ("tiled"), a row ("row_major") or 1024 elements of a row ("linear")
    pages    {"shape", "axes"}: the page numbers are reshaped and transposed
    format   a name in `formats.FORMATS`; values are converted to it
    words    2 carries a 64-bit integer as all the pages of its low words, then all those of its high words

Other modules read the keys `memory` and `sharding` (where the pages go), `carrier` and `zero_padded`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from accelc.backends.interface import ArrayInfo
from accelc.backends.tensix.formats import (
    FACE_SIDE,
    FORMATS,
    TILE_ELEMENTS,
    TILE_SIDE,
    Format,
    decode_block_float,
    default_format,
    encode_block_float,
)
from accelc.errors import InputError

LAYOUT_KEYS = ("view", "split", "axes", "shape", "padded", "fill", "order", "pages", "format", "words")
OTHERS_KEYS = ("memory", "sharding", "carrier", "zero_padded")
POISON_BYTE = 0xFF  # NaN in every float format
MAX_IMAGE_BYTES = 1 << 35  # a Blackhole's DRAM
_PAGE_STEPS = {"tiled": (TILE_SIDE, TILE_SIDE), "row_major": (1, 1), "linear": (1, TILE_ELEMENTS)}  # rows, columns
_TILES_AT_ONCE = 256  # keeps the temporaries of a block-float conversion in cache


@dataclass(frozen=True)
class Geometry:
    """A layout, checked and with its defaults filled in."""

    view: tuple[tuple[int, ...], tuple[int, ...], int] | None  # shape, strides, offset
    viewed: tuple[int, ...]  # the array's shape after `view`,
    split: tuple[int, ...]  # after `split`,
    axes: tuple[int, ...]
    transposed: tuple[int, ...]  # and after `axes`
    folded: tuple[int, ...]
    padded: tuple[int, ...]
    fill: float
    order: str
    page_order: tuple[tuple[int, ...], tuple[int, ...]] | None  # shape, axes
    format: Format
    words: int

    @property
    def page_elements(self) -> int:
        return self.padded[-1] if self.order == "row_major" else TILE_ELEMENTS

    @property
    def page_bytes(self) -> int:
        return self.padded[-1] * self.format.bits // 8 if self.order == "row_major" else self.format.tile_bytes

    @property
    def page_count(self) -> int:
        return self.words * math.prod(self.padded) // max(self.page_elements, 1)

    @property
    def size_in_bytes(self) -> int:
        return self.page_count * self.page_bytes


def geometry(shape: tuple[int, ...], dtype: np.dtype, layout: Mapping[str, Any]) -> Geometry:
    """How an array of this shape and dtype lies in memory. Raises InputError if the layout does not suit it."""
    unknown = sorted(set(layout) - {*LAYOUT_KEYS, *OTHERS_KEYS})
    _require(not unknown, f"it has the unknown keys {unknown}; the keys are {', '.join(LAYOUT_KEYS)}")
    view = _checked_view(layout["view"], math.prod(shape)) if "view" in layout else None
    viewed = view[0] if view else tuple(shape)
    split = _extents(layout.get("split", viewed), "split")
    _require(math.prod(split) == math.prod(viewed), f"split {list(split)} has not the size of {list(viewed)}")
    axes = _permutation(layout.get("axes", range(len(split))), len(split))
    transposed = tuple(split[axis] for axis in axes)

    folded = _extents(layout.get("shape", transposed), "shape")
    _require(math.prod(folded) >= math.prod(transposed), f"shape {list(folded)} is too small for {list(transposed)}")
    folded = (1,) * (2 - len(folded)) + folded
    order = layout.get("order", "tiled")
    _require(order in tuple(_PAGE_STEPS), f"order is {order!r}, not one of {', '.join(_PAGE_STEPS)}")
    steps = _PAGE_STEPS[order]
    whole_pages = (*folded[:-2], *(-(-extent // step) * step for extent, step in zip(folded[-2:], steps, strict=True)))
    padded = _extents(layout.get("padded", whole_pages), "padded")
    covers = len(padded) == len(folded) and all(outer >= inner for outer, inner in zip(padded, folded, strict=True))
    _require(covers, f"padded {list(padded)} does not cover shape {list(folded)}")
    _require(padded[-2] % steps[0] == padded[-1] % steps[1] == 0, f"padded {list(padded)} is not in whole pages")

    name = layout.get("format", default_format(np.dtype(dtype)).name)
    _require(isinstance(name, str) and name in FORMATS, f"format {name!r} is not one of {', '.join(FORMATS)}")
    format = FORMATS[name]
    _require(order != "row_major" or not format.is_block_float, f"{name} exists only in tiles")
    _require(np.dtype(dtype).kind in "biu" or not format.is_integer, f"{name} cannot carry {dtype}")
    words = layout.get("words", 1)
    can_split = np.dtype(dtype).kind in "iu" and format.is_integer and format.bits == 32
    _require(words == 1 or (words == 2 and can_split), "words must be 1, or 2 for integers in a 32-bit integer format")
    fill = layout.get("fill", 0)
    is_special = fill in ("inf", "-inf", "nan") and not format.is_integer
    _require(is_special or isinstance(fill, int | float), f"fill {fill!r} is not a value of {name}")

    page_order = None
    if "pages" in layout:
        pages = math.prod(padded) // (max(padded[-1], 1) if order == "row_major" else TILE_ELEMENTS)
        page_order = _checked_page_order(layout["pages"], pages)
    fill = float(fill) if is_special else fill
    result = Geometry(
        view, viewed, split, axes, transposed, folded, padded, fill, order, page_order, format, int(words)
    )
    _require(result.size_in_bytes <= MAX_IMAGE_BYTES, f"it takes {result.size_in_bytes} bytes, more than a chip holds")
    return result


def image_shape(info: ArrayInfo) -> tuple[int, int]:
    plan = geometry(info.shape, info.dtype, info.layout)
    return plan.page_count, plan.page_bytes


def to_image(array: np.ndarray, info: ArrayInfo, target: str = "") -> np.ndarray:
    """The image of `array`. That of an input or constant is read-only, as it may share the array's memory."""
    plan = geometry(info.shape, info.dtype, info.layout)
    source = np.asarray(array)
    values = _strided_view(source, *plan.view) if plan.view else source
    values = values.reshape(plan.split).transpose(plan.axes)
    if plan.words == 2:
        wide, fill = values.astype(np.int64, copy=False), int(plan.fill)
        halves = [((wide >> shift).astype(plan.format.dtype), fill >> shift) for shift in (0, 32)]
        return np.concatenate([_lay_out(half, half_fill, plan) for half, half_fill in halves])
    image = _lay_out(_converted(values, plan.format), plan.fill, plan)
    if not np.may_share_memory(image, source):
        return image
    if info.role not in ("input", "constant"):
        return image.copy()
    image.flags.writeable = False
    return image


def from_image(image: np.ndarray, info: ArrayInfo, target: str = "") -> np.ndarray:
    """The array that `image` holds. That of an output may share the image's memory."""
    plan = geometry(info.shape, info.dtype, info.layout)
    _require(plan.view is None, "an array that is laid out through a view cannot be read back")
    if plan.words == 2:
        low, high = (_gather(half, plan).view(np.uint32).astype(np.uint64) for half in np.split(image, 2))
        values = low | (high << np.uint64(32))
    else:
        values = _gather(image, plan)
    values = np.asarray(values).transpose(np.argsort(plan.axes))
    with np.errstate(over="ignore", invalid="ignore"):
        array = values.astype(info.dtype, order="C", copy=False).reshape(plan.viewed)
    return array.copy() if info.role != "output" and np.may_share_memory(array, image) else array


def blank_image(info: ArrayInfo, target: str = "") -> np.ndarray:
    """Memory that no kernel has written: poison, except that a status word starts at zero."""
    return np.full(image_shape(info), 0 if info.role == "status" else POISON_BYTE, np.uint8)


def _converted(values: np.ndarray, format: Format) -> np.ndarray:
    if format.is_integer and values.size and values.dtype.itemsize * 8 > format.bits:
        limits = np.iinfo(format.dtype)
        for extreme in (int(values.min()), int(values.max())):
            if not limits.min <= extreme <= limits.max:
                raise InputError(
                    f"the value {extreme} does not fit {format.name}, in which this program holds the array",
                    hint="Compile the kernel with a Spec whose range covers the data.",
                )
    with np.errstate(over="ignore"):
        return values.astype(format.dtype, copy=False)


def _lay_out(values: np.ndarray, fill: float, plan: Geometry) -> np.ndarray:
    padded = np.ascontiguousarray(_padded(values, fill, plan))
    if plan.order == "tiled":
        padded = _swap_faces(padded, (-1, 2, FACE_SIDE, plan.padded[-1] // TILE_SIDE, 2), (0, 3, 1, 4, 2))
    pages = padded.reshape(plan.page_count // plan.words, plan.page_elements)
    if plan.page_order:
        shape, axes = plan.page_order
        pages = pages.reshape(*shape, plan.page_elements).transpose(*axes, len(axes)).reshape(pages.shape)
    if plan.format.is_block_float:
        if not np.isfinite(pages).all():
            raise InputError(f"{plan.format.name} cannot hold infinity or NaN", hint="Store the array as bfloat16.")
        pages = _in_chunks(encode_block_float, pages, plan.format, plan.page_bytes, np.uint8)
    return np.ascontiguousarray(pages).view(np.uint8)


def _padded(values: np.ndarray, fill: float, plan: Geometry) -> np.ndarray:
    filler = np.array(fill).astype(values.dtype)
    if missing := math.prod(plan.folded) - values.size:
        values = np.concatenate([values.reshape(-1), np.full(missing, filler)])
    values = values.reshape(plan.folded)
    if plan.padded == plan.folded:
        return values
    padded = np.full(plan.padded, filler)
    padded[tuple(slice(extent) for extent in plan.folded)] = values
    return padded


def _gather(pages: np.ndarray, plan: Geometry) -> np.ndarray:
    """The inverse of `_lay_out`."""
    if plan.format.is_block_float:
        pages = _in_chunks(decode_block_float, pages, plan.format, TILE_ELEMENTS, np.float32)
    pages = pages.view(plan.format.dtype)
    if plan.page_order:
        shape, axes = plan.page_order
        stored = pages.reshape(*(shape[axis] for axis in axes), plan.page_elements)
        pages = np.ascontiguousarray(stored.transpose(*np.argsort(axes), len(axes)))
    if plan.order == "tiled":
        pages = _swap_faces(pages, (-1, plan.padded[-1] // TILE_SIDE, 2, 2, FACE_SIDE), (0, 2, 4, 1, 3))
    values = pages.reshape(plan.padded)[tuple(slice(extent) for extent in plan.folded)]
    if values.size != math.prod(plan.transposed):
        values = values.reshape(-1)[: math.prod(plan.transposed)]
    return values.reshape(plan.transposed)


def _swap_faces(values: np.ndarray, shape: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
    """Permutes the face rows of contiguous values. Moving each as one opaque item is several times faster."""
    if values.size == 0:
        return values
    face_rows = values.reshape(-1).view(f"V{FACE_SIDE * values.itemsize}")
    return np.ascontiguousarray(face_rows.reshape(shape).transpose(axes)).reshape(-1).view(values.dtype)


def _in_chunks(
    convert: Callable[[np.ndarray, Format], np.ndarray], pages: np.ndarray, format: Format, width: int, dtype: type
) -> np.ndarray:
    result: np.ndarray = np.empty((len(pages), width), dtype)
    for start in range(0, len(pages), _TILES_AT_ONCE):
        chunk = slice(start, start + _TILES_AT_ONCE)
        result[chunk] = convert(np.ascontiguousarray(pages[chunk]), format)
    return result


def _strided_view(array: np.ndarray, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> np.ndarray:
    flat = np.ascontiguousarray(array).reshape(-1)
    byte_strides = [stride * flat.itemsize for stride in strides]
    raw = np.lib.stride_tricks.as_strided(flat.view(f"V{flat.itemsize}")[offset:], shape, byte_strides, writeable=False)
    return raw.view(flat.dtype)


def _checked_view(view: Any, size: int) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    is_complete = isinstance(view, Mapping) and {"shape", "strides"} <= set(view) <= {"shape", "strides", "offset"}
    _require(is_complete, "view must have shape and strides, and may have offset")
    shape, strides = _extents(view["shape"], "view's shape"), _integers(view["strides"], "view's strides")
    (offset,) = _integers([view.get("offset", 0)], "view's offset")
    _require(len(shape) == len(strides), "view needs one stride for each axis")
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    lowest, highest = offset + sum(min(r, 0) for r in reaches), offset + sum(max(r, 0) for r in reaches)
    _require(0 in shape or (lowest >= 0 and highest < size), f"view reaches outside the array's {size} elements")
    return shape, strides, offset


def _checked_page_order(pages: Any, count: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    _require(isinstance(pages, Mapping) and set(pages) == {"shape", "axes"}, "pages must have shape and axes")
    shape = _extents(pages["shape"], "pages' shape")
    _require(math.prod(shape) == count, f"pages' shape {list(shape)} does not hold {count} pages")
    return shape, _permutation(pages["axes"], len(shape))


def _integers(values: Any, what: str) -> tuple[int, ...]:
    is_valid = isinstance(values, list | tuple | range) and all(isinstance(n, int | np.integer) for n in values)
    _require(is_valid and len(values) <= 32, f"{what} must be a list of at most 32 integers")
    return tuple(int(n) for n in values)


def _extents(values: Any, what: str) -> tuple[int, ...]:
    extents = _integers(values, what)
    _require(all(extent >= 0 for extent in extents), f"{what} has a negative extent")
    return extents


def _permutation(values: Any, rank: int) -> tuple[int, ...]:
    axes = _integers(values, "axes")
    _require(sorted(axes) == list(range(rank)), f"axes {list(axes)} is not a permutation of {rank} axes")
    return axes


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise InputError(f"invalid Tensix layout: {problem}", hint="docs/tensix-numerics.md describes layouts.")
