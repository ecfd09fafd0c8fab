"""The data formats of tiles, and the host's conversion to and from block floats."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from accelc.ir.types import as_dtype, is_bfloat16

TILE_SIDE = 32
FACE_SIDE = 16
TILE_ELEMENTS = TILE_SIDE * TILE_SIDE
EXPONENT_BYTES = TILE_ELEMENTS // FACE_SIDE  # a block-float tile starts with one exponent for each face row


@dataclass(frozen=True)
class Format:
    name: str
    code: int  # the kernel API's DataFormat
    bits: int  # of one element
    dtype_name: str  # holds every value of the format
    ttnn_name: str
    is_block_float: bool = False

    @cached_property
    def dtype(self) -> np.dtype:
        return as_dtype(self.dtype_name)

    @property
    def tile_bytes(self) -> int:
        return TILE_ELEMENTS * self.bits // 8 + (EXPONENT_BYTES if self.is_block_float else 0)

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype_name


FORMATS = {
    format.name: format
    for format in (
        Format("float32", 0, 32, "float32", "float32"),
        Format("bfloat16", 5, 16, "bfloat16", "bfloat16"),
        Format("bfp8_b", 6, 8, "float32", "bfloat8_b", is_block_float=True),
        Format("bfp4_b", 7, 4, "float32", "bfloat4_b", is_block_float=True),
        Format("int32", 8, 32, "int32", "int32"),
        Format("uint16", 9, 16, "uint16", "uint16"),
        Format("uint32", 24, 32, "uint32", "uint32"),
        Format("uint8", 30, 8, "uint8", "uint8"),
    )
}


def default_format(dtype: np.dtype) -> Format:
    """The format that carries a host dtype when a layout names none."""
    if is_bfloat16(dtype):
        return FORMATS["bfloat16"]
    return FORMATS[{"f": "float32", "u": "uint32"}.get(dtype.kind, "int32")]


def encode_block_float(tiles: np.ndarray, format: Format) -> np.ndarray:
    """Bytes of finite float32 tiles, given as [tile, element]. Magnitudes round to even and never carry."""
    bits = tiles.view(np.uint32).reshape(len(tiles), EXPONENT_BYTES, FACE_SIDE)
    exponents = (bits >> 23) & 0xFF
    shared = exponents.max(axis=-1, keepdims=True)
    significands = np.where(exponents, (bits & 0x7FFFFF) | 0x800000, 0) >> np.minimum(shared - exponents, 31)
    width = format.bits - 1
    dropped = 24 - width
    rounded = (significands + ((1 << dropped - 1) - 1) + ((significands >> dropped) & 1)) >> dropped
    magnitudes = np.minimum(rounded, (1 << width) - 1)
    # A sign on a zero magnitude would mean minus infinity.
    codes: np.ndarray = (
        np.where(magnitudes, magnitudes | (bits >> 31 << width), 0).astype(np.uint8).reshape(tiles.shape)
    )
    if format.bits == 4:
        codes = codes[:, 0::2] | (codes[:, 1::2] << 4)
    return np.concatenate([shared[..., 0].astype(np.uint8), codes], axis=1)


def decode_block_float(pages: np.ndarray, format: Format) -> np.ndarray:
    """The float32 values, as [tile, element], of block-float tiles given as [tile, byte]."""
    codes = pages[:, EXPONENT_BYTES:]
    if format.bits == 4:
        codes = np.stack([codes << 4, codes & 0xF0], axis=-1)
    codes = codes.reshape(len(pages), EXPONENT_BYTES, FACE_SIDE)
    shared = pages[:, :EXPONENT_BYTES, None].astype(np.int32)
    with np.errstate(over="ignore"):
        magnitudes = np.ldexp((codes & 0x7F).astype(np.float32), shared - (127 + 6))
    magnitudes[codes == 0x80] = np.inf
    return np.where(codes & 0x80, -magnitudes, magnitudes).reshape(len(pages), TILE_ELEMENTS)
