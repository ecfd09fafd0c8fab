"""Narrow types in DRAM. The PEs compute on 32-bit words, and neighbouring slots share a word on the way there."""

from functools import cache

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.pieces import PACKED_BITS
from accelc.ir.types import BOOL, INT32, UINT32

_SIGN, _TOP_HALF = 1 << 31, 0xFFFF0000
_REBIAS = (127 - 31) << 23  # from the exponent of the chip's half to that of a single
_HALF_INFINITY = 63 << 23


@cache
def unpacking(name: str, dtype: np.dtype) -> Body:
    """From a word, and how far left to shift it so that a field comes to the top, to that field's element."""
    b = BodyBuilder()
    field = b.add("shl", b.input(UINT32), b.input(UINT32))

    def on(kind: str, value: int, constant: int, result: np.dtype | None = None) -> int:
        return b.add(kind, value, b.constant(constant, b.nodes[value].dtype), dtype=result)

    if name == "bfloat16":
        word = on("and", field, _TOP_HALF)
    elif name == "mnhalf":
        size = on("shr", on("and", field, _TOP_HALF - _SIGN), 2)
        word = b.add(
            "select", on("lt", size, _HALF_INFINITY, BOOL), on("add", size, _REBIAS), b.constant(255 << 23, UINT32)
        )
        word = b.add("select", on("lt", size, 1 << 23, BOOL), b.constant(0, UINT32), word)
        word = b.add("or", word, on("and", field, _SIGN))
    else:
        word = on(
            "shr", field if name.startswith("u") else b.add("bitcast", field, dtype=INT32), 32 - PACKED_BITS[name]
        )
    return b.body(b.add("bitcast", word, dtype=dtype))


@cache
def packing(name: str) -> Body:
    """From the elements of neighbouring slots to their word, the first in the lowest bits."""
    b, bits = BodyBuilder(), PACKED_BITS[name]

    def on(kind: str, value: int, constant: int) -> int:
        return b.add(kind, value, b.constant(constant, UINT32))

    word = None
    for shift in range(0, 32, bits):
        value = b.input(UINT32)
        if name == "bfloat16":
            field = on("shr", value, 16)
        elif name == "mnhalf":
            size = on("and", value, _SIGN - 1)
            rounded = b.add("add", on("add", size, 0x1FFF), on("and", on("shr", size, 14), 1))  # ties to even
            half = on("shr", on("min", on("sub", rounded, _REBIAS), _HALF_INFINITY), 14)
            is_zero = b.add("lt", rounded, b.constant(_REBIAS + (1 << 23), UINT32), dtype=BOOL)
            field = b.add(
                "or", b.add("select", is_zero, b.constant(0, UINT32), half), on("shr", on("and", value, _SIGN), 16)
            )
        else:
            field = on("and", value, (1 << bits) - 1)
        word = field if word is None else b.add("or", word, on("shl", field, shift))
    assert word is not None
    return b.body(word)
