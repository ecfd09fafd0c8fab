"""The SFPU's arithmetic, and the part of it that is left to the vendor's calls, which each take a whole tile of DST."""

from dataclasses import dataclass

import numpy as np

from accelc.ir.types import FLOATS, UINT32
from accelc.passes.legalize import Chip, pairs

API = "compute_kernel_api.h"


@dataclass(frozen=True)
class Call:
    """`name(operand slots[, result slot][, scalars])`. With one operand, the result replaces it."""

    name: str
    header: str
    instructions: int  # for each of a tile's 32 vectors, on Wormhole
    init: str = ""  # by default, the name with `_init`
    scalars: str = ""

    @property
    def init_call(self) -> str:
        return f"{self.init or self.name.partition('<')[0] + '_init'}();"

    @property
    def cycles(self) -> int:
        return 38 + 32 * self.instructions


def _unary(header: str, **instructions: int) -> dict[str, Call]:
    return {kind: Call(f"{kind}_tile", header, count) for kind, count in instructions.items()}


def _typecast(source: int, target: int, instructions: int) -> Call:
    """Formats go by the vendor's numbers."""
    codes = f"<{source}, {target}>"
    return Call(f"typecast_tile{codes}", "eltwise_unary/typecast.h", instructions, f"typecast_tile_init{codes}")


FUNCTIONS = {
    **_unary(API, exp2=40, expm1=62, tanh=62),
    **_unary("eltwise_unary/log1p.h", log1p=54),
    **_unary("eltwise_unary/trigonometry.h", sin=28, cos=32, tan=66, asin=62, acos=66, atan=52),
    **_unary("eltwise_unary/trigonometry.h", sinh=70, cosh=54, asinh=150, acosh=120, atanh=100),
    "log2": Call("log_with_base_tile<false, true>", API, 52, scalars="0x3fb8aa3b"),
    "log10": Call("log_with_base_tile", API, 52, scalars="0x3ede5bd9"),
}

_FLOAT_TYPES, _TYPES = "float32 bfloat16", "bool int32 uint32 float32 bfloat16"
ARITHMETIC = Chip(
    name="Tensix",
    types=frozenset(_TYPES.split()),
    native=pairs(" ".join(FUNCTIONS), _FLOAT_TYPES)
    | pairs("add sub mul fma div neg abs min max exp log sqrt rsqrt floor ceil trunc rint", _FLOAT_TYPES)
    | pairs("add sub mul neg min max and or xor not shl shr", "int32 uint32")
    | pairs("abs", "int32")
    | pairs("eq ne lt le reduce_max reduce_min", _TYPES)
    | pairs("reduce_sum cumsum matmul", f"int32 uint32 {_FLOAT_TYPES}"),
    casts=pairs(_TYPES, _TYPES),
    reach=dict.fromkeys(("sin", "cos", "tan"), 2.0**22),
    narrows_bytes=True,
)
"""What fused routines and the vendor's calls have between them. Legalisation builds everything else out of it."""


def data_format(dtype: np.dtype) -> str:
    return "DataFormat::" + ("Float32" if dtype in FLOATS else "UInt32" if dtype == UINT32 else "Int32")


def call_for(kind: str, source: np.dtype, dtype: np.dtype) -> Call:
    if kind == "mul":
        form = f"<{data_format(dtype)}>"
        return Call(f"mul_int_tile{form}", "mul_int_sfpu.h", 30, f"mul_int_tile_init{form}")
    if kind == "cast":
        return _typecast(0, 24 if dtype == UINT32 else 8, 16) if source in FLOATS else _typecast(24, 0, 4)
    return FUNCTIONS[kind]
