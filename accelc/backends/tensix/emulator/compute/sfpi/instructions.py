"""The vector unit's instructions: how the headers call them, and what each takes on the chip."""

import operator
from collections.abc import Callable
from typing import NamedTuple

REGISTERS = 8
ROWS = 32  # of a tile, each with 32 lanes
FACE_ROWS = 8
ONE, MINUS_ONE, SIGN = 0x3F800000, 0xBF800000, 0x80000000
FIXED_CONSTANTS = (0, ONE, MINUS_ONE)


class Form(NamedTuple):
    """`operands` has a letter for each argument.

    `v` is a vector or a condition, `w` a word of data, and `c` a word that decides what the launch does.
    """

    operands: str
    cycles: int = 1
    overwrites: tuple[int, ...] = ()  # the operands whose registers take the results
    is_late: bool = False  # the next instruction waits a cycle if it needs the result
    has_register: bool = True
    has_effect: bool = False
    mixes_lanes: bool = False


def _effect(operands: str, cycles: int = 1) -> Form:
    return Form(operands, cycles, has_register=False, has_effect=True)


def _free(operands: str) -> Form:
    return Form(operands, 0, has_register=False)


def _each(names: str, form: Form) -> dict[str, Form]:
    return dict.fromkeys(names.split(), form)


FLOAT_ARITHMETIC = ("add", "multiply", "multiply_add")
ARITHMETIC = {
    **_each("add multiply product_low product_high", Form("vv", is_late=True)),
    "multiply_add": Form("vvv", is_late=True),
    **_each("negate float_magnitude magnitude invert leading_zeros reciprocal", Form("v")),
    **_each("to_bfloat16 to_tf32 to_float to_sign_magnitude", Form("v")),
    **_each("exponent fraction add_exponent to_integer", Form("vv")),
    **_each("set_exponent copy_exponent copy_fraction copy_sign subtract_integers", Form("vv", overwrites=(1,))),
    **_each("add_integers both either one_of shift shift_arithmetically", Form("vv", overwrites=(0,))),
    **_each("rotate_lanes shift_lanes", Form("v", 2, mixes_lanes=True)),
    "select": Form("vvv", overwrites=(2,)),
    # The parts of other instructions
    **_each("minimum maximum", Form("vv", 0)),
    **_each("is_negative is_zero from_sign_magnitude stored_float32 stored_bfloat16", _free("v")),
    "is_smaller": _free("vv"),
    **_each("zip_low zip_high", Form("vv", 0, has_register=False, mixes_lanes=True)),
    "lane_numbers": _free(""),
}
"""What the emulator has a routine for."""


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)


def _of_signed(relation: Callable[[int, int], bool]) -> Callable[[int, int], bool]:
    return lambda left, right: relation(_signed(left), _signed(right))


_ORDERS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
RELATIONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    **{f"u{name}": relation for name, relation in _ORDERS.items()},
    **{f"s{name}": _of_signed(relation) for name, relation in _ORDERS.items()},
}
SCALAR_OPERATORS: dict[str, Callable[..., int]] = {
    **RELATIONS,
    "set": int,
    "sum": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda word, count: word << count % 32,
    "lshr": operator.rshift,
}
"""The RISC-V's arithmetic that a segment may hold, by LLVM's names but for `sum`."""

FORMS = {
    **ARITHMETIC,
    **{name: _free("c" if name == "set" else "cc") for name in SCALAR_OPERATORS},
    **_each("loop when", _free("ccc")),  # a test, the value that enters the body, and the copies if it is unrolled
    "word": Form("w", 2),
    "field": _free("w"),  # a word inside an instruction
    "load": Form("cc"),
    "store": _effect("vcc"),
    "advance": _effect("c"),
    "next_face": _effect("", 2),
    "read": _free("c"),
    "write": _effect("vc"),
    "assign": Form("vv", 0),
    "subtract": Form("vv"),
    "exchange": Form("vv", 2, overwrites=(0, 1), has_register=False),
    "transpose": Form("vvvv", overwrites=(0, 1, 2, 3), has_register=False),
    "result": Form("vc", 0),  # one of those of the two above
    **_each("less_floats less_integers equal", Form("vv", 2)),
    **_each("all any", _free("vv")),
    "opposite": _free("v"),
    **_each("push push_again", _effect("", 0)),
    **_each("otherwise pop", _effect("")),
    "restrict": _effect("v", 0),
    "copy": _free("v"),
    "choose": _free("cvv"),
}

ROUTINES = (*ARITHMETIC, "repeat", "gather", "gather_interleaved", "scatter", "scatter_interleaved")


def load_cycles(bits: int) -> int:
    """One instruction loads 16 bits: a bfloat16, an IEEE half or a short integer."""
    is_half = not bits & 0x1FFF and 112 < (bits >> 23 & 0xFF) < 143
    is_short = not bits & 0xFFFF or bits < 1 << 16 or bits >= 0xFFFF8000 or is_half
    return 0 if bits in FIXED_CONSTANTS else 1 if is_short else 2


class Unsupported(Exception):
    """SFPI code that the chip or its compiler cannot run. The arguments are what it does, its line, and a hint."""
