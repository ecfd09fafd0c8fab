"""A piece: one view of a host array, laid out in DRAM. An array's image is its pieces, one after another."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from accelc.backends.interface import ArrayInfo
from accelc.backends.mncore.chip.layout import Unit, parts_of
from accelc.backends.mncore.chip.steps import Steps, shape_after, steps_from_json, steps_to_json
from accelc.backends.mncore.chip.storage import DRAM_LONGS, GROUPS, Form, Tiling
from accelc.backends.mncore.layout import from_halves, to_halves
from accelc.errors import InputError
from accelc.ir.types import Shape

PACKED_BITS = {"bfloat16": 16, "mnhalf": 16, "int16": 16, "uint16": 16, "int8": 8, "uint8": 8}

READ_TOGETHER = 32  # slots

_DAMAGED = "Its program.json may be damaged: compile the kernel again."


@dataclass(frozen=True)
class Piece:
    steps: Steps  # from the array to the view
    tiling: Tiling
    parts: int
    packing: str = ""  # one of PACKED_BITS, or none

    @cached_property
    def form(self) -> Form:
        return Form.sharing(self.tiling.layout.repeated)

    @cached_property
    def numbering(self) -> tuple[np.ndarray, int]:
        return self.tiling.numbered(self.parts, self.form.grain * per_word(self.packing))

    @property
    def plane_longs(self) -> int:
        return self.form.plane_longs(self.numbering[1] // per_word(self.packing))

    @property
    def longs(self) -> int:
        """The size in each group's DRAM."""
        return self.plane_longs * self.form.planes

    def to_json(self) -> dict[str, Any]:
        return {"view": steps_to_json(self.steps), **self.tiling.to_json(), "packing": self.packing}

    @staticmethod
    def from_json(fields: Mapping[str, Any], parts: int) -> "Piece":
        return Piece(steps_from_json(fields["view"]), Tiling.from_json(fields), parts, fields["packing"])

    def write(self, view: np.ndarray, image: np.ndarray, start: int) -> None:
        """Lays out unsigned integers of the element's size, from column `start` of the image."""
        layout = self.tiling.layout
        padding = [(0, n * ways - size) for n, ways, size in zip(layout.local, layout.ways, layout.shape, strict=True)]
        view = packed(view, self.packing)
        digits = (np.pad(view, padding) if any(after for _, after in padding) else view).reshape(self._digit_shape)
        positions, slots = self._positions(image, start)
        held = len(self._bits) - sum(unit.bits for unit in layout.repeated - self.form.shared)
        copies = tuple(len(layout.shape) + index for index in range(len(self._bits) - held))
        positions[slots] = np.expand_dims(digits.transpose(self._digit_order), copies)

    def read(self, image: np.ndarray, start: int) -> np.ndarray:
        layout = self.tiling.layout
        positions, slots = self._positions(image, start)
        first_copy: Any = (slice(None),) + (0,) * sum(unit.bits for unit in layout.repeated - self.form.shared)
        padded = np.empty([n * ways for n, ways in zip(layout.local, layout.ways, strict=True)], positions.dtype)
        digits = padded.reshape(self._digit_shape).transpose(self._digit_order)
        # A few slots at a time stay in the processor's cache while their digits are reordered.
        for box in Tiling.of_size(layout, READ_TOGETHER).boxes():
            digits[box] = positions[first_copy][slots[box]]
        return unpacked(np.asarray(padded[tuple(map(slice, layout.shape))]), self.packing)

    @cached_property
    def _axis_bits(self) -> list[list[tuple[Unit, int]]]:
        """The binary digits of each axis's position, most significant first."""
        return [[(unit, bit) for unit in units for bit in range(unit.bits)][::-1] for units in self.tiling.layout.units]

    @cached_property
    def _bits(self) -> list[tuple[Unit, int]]:
        """Every binary digit that DRAM tells apart: first those along which it holds copies."""
        copied = sorted(self.tiling.layout.repeated - self.form.shared)
        held = sorted((bit for bits in self._axis_bits for bit in bits), reverse=True)
        return [(unit, bit) for unit in copied for bit in range(unit.bits)] + held

    @cached_property
    def _digit_shape(self) -> list[int]:
        pairs = zip(self.tiling.layout.local, self._axis_bits, strict=True)
        return [size for local, bits in pairs for size in (local, *[2] * len(bits))]

    @cached_property
    def _digit_order(self) -> list[int]:
        digits = [digit for axis, bits in enumerate(self._axis_bits) for digit in (axis, *bits)]
        wanted = [*range(len(self._axis_bits)), *(bit for bit in self._bits if bit in digits)]
        return [digits.index(digit) for digit in wanted]

    def _positions(self, image: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        """A view of the image by (first element of a slot, *_bits), and the first element of each slot."""
        fields = per_word(self.packing)
        per_long = 2 * fields // self.parts
        elements = image.reshape(-1).view(f"u{8 // per_long}")

        def element(slot: Any, at: Mapping[Unit, int]) -> Any:
            group, offset = self.form.locate(slot // fields, at, self.plane_longs)
            return (group * image.shape[1] + offset) * per_long + slot % fields

        # A slot of a 64-bit type is two longs, of which the second is lane 0.
        lane = fields if self.parts == 1 else -element(1, {})
        strides = [lane if unit is Unit.LANE else element(0, {unit: 1 << bit}) for unit, bit in self._bits]
        view = as_strided(
            elements, (elements.size, *[2] * len(strides)), [stride * elements.itemsize for stride in (1, *strides)]
        )
        return view, np.asarray(element(self.numbering[0][..., -1], {}) + start * per_long)


def as_unsigned(array: np.ndarray) -> np.ndarray:
    """The bits that the chip holds for each element."""
    return array.astype(np.uint32) if array.dtype == bool else array.view(f"u{array.dtype.itemsize}")


def per_word(packing: str) -> int:
    return 32 // PACKED_BITS[packing] if packing != "" else 1


def packed(words: np.ndarray, packing: str) -> np.ndarray:
    """From the words that carry a narrow type to its own bits."""
    if not packing:
        return words
    if packing == "mnhalf":
        return np.asarray(to_halves(np.nan_to_num(words.view(np.float32), nan=np.inf, posinf=np.inf, neginf=-np.inf)))
    return np.asarray(words >> 16 if packing == "bfloat16" else words).astype(f"u{PACKED_BITS[packing] // 8}")


def unpacked(bits: np.ndarray, packing: str) -> np.ndarray:
    if packing == "mnhalf":
        return np.asarray(from_halves(bits), np.float32).view(np.uint32)
    if packing == "bfloat16":
        return np.asarray(bits.astype(np.uint32) << 16)
    return bits.view(packing).astype(np.uint32) if packing else bits


def describe(pieces: Sequence[Piece]) -> dict[str, Any]:
    """An `ArrayInfo.layout`."""
    return {"kind": "spread", "pieces": [piece.to_json() for piece in pieces]}


def longs_of(info: ArrayInfo) -> int:
    """The size of an array's image in each group's DRAM."""
    if info.layout.get("kind") != "verbatim":
        return sum(piece.longs for piece in pieces_of(info))
    if (packing := info.layout.get("packing")) not in ("", *PACKED_BITS):
        raise InputError(f"{packing!r} is no packing", hint=_DAMAGED)
    longs, rest = divmod(math.prod(info.shape) * parts_of(info.dtype), 2 * GROUPS * per_word(packing))
    if rest or longs > DRAM_LONGS:
        raise InputError(f"an array of shape {info.shape} cannot lie in DRAM verbatim", hint=_DAMAGED)
    return longs


def pieces_of(info: ArrayInfo) -> tuple[Piece, ...]:
    try:
        return _parsed(json.dumps(info.layout), info.shape, info.dtype)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"an array's layout is not valid: {error!r}", hint=_DAMAGED) from None


@lru_cache(maxsize=4096)
def _parsed(text: str, shape: Shape, dtype: np.dtype) -> tuple[Piece, ...]:
    layout = json.loads(text)
    if layout["kind"] != "spread" or (dtype.kind != "b" and dtype.itemsize < 4):
        raise ValueError(f"no {dtype} array has a layout of kind {layout['kind']}")
    pieces = tuple(Piece.from_json(fields, parts_of(dtype)) for fields in layout["pieces"])
    for piece in pieces:
        if shape_after(piece.steps, shape) != piece.tiling.layout.shape:
            raise ValueError("a piece's view has not the shape of its tiling")
        if piece.packing and piece.parts > 1:
            raise ValueError("a 64-bit type cannot be packed")
        if math.prod(piece.tiling.layout.local) > DRAM_LONGS or piece.longs > DRAM_LONGS:
            raise ValueError("a piece is larger than DRAM")
    return pieces
