"""The SFPU's instructions as SFPI spells them, and a builder of straight-line code.

Only what Wormhole and Blackhole both have is used. A register has no type: "f" is vFloat and "u" is vUInt.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from accelc.errors import Location

VECTORS = 32  # in a tile
SIGN, INFINITY, QUIET_NAN = 0x80000000, 0x7F800000, 0x7FC00000


class Place(NamedTuple):
    """A vector of DST. A routine moves on through the tile from there, unless it is `fixed`."""

    slot: int | str
    offset: int = 0
    fixed: bool = False


class Form(NamedTuple):
    text: str  # C++, with `{detail}` and the numbered operands
    takes: str
    gives: str
    overwrites: tuple[int, ...] = ()  # operands, which must be copied first if they are wanted again
    commutes: bool = False  # so that it can overwrite either operand instead
    cycles: int = 1
    late: bool = False  # the next instruction stalls if it reads the result


# These have no operands. The `detail` is a word, a C++ variable with a word, a Place, and a number.
CONSTANT, SCALAR, LOAD, STATE = (Form(name, "", "") for name in ("constant", "scalar", "load", "state"))
STORE = Form("store", "?", "")
MOVE = Form("{0}", "?", "?", (0,), cycles=0)
SELECT = Form("select", "??u", "?", (1,), cycles=3)  # `detail` compares the last operand with 0

ADD, SUBTRACT, MULTIPLY = (Form(f"{{0}} {sign} {{1}}", "ff", "f", late=True) for sign in "+-*")
MULTIPLY_ADD = Form("{0} * {1} + {2}", "fff", "f", late=True)
ADD_SHORT, MULTIPLY_SHORT = (Form(f"{{0}} {sign} {{detail}}", "f", "f", (0,), late=True) for sign in "+*")
NEGATE = Form("-{0}", "f", "f")
MAGNITUDE = Form("abs({0})", "f", "f")  # a negative NaN stays negative
WITH_SIGN = Form("setsgn({0}, {detail})", "f", "f")
COPY_SIGN = Form("copysgn({0}, {1})", "ff", "f", (1,))
SMALLER, LARGER = (Form(f"{name}({{0}}, {{1}})", "ff", "f", (0, 1), cycles=2) for name in ("min", "max"))
EXPONENT = Form("as<vUInt>(exexp({0}, ExponentMode::Biased))", "f", "u")
WITH_EXPONENT = Form("setexp({0}, as<vInt>({1}))", "fu", "f", (1,))
WITH_FRACTION = Form("setman({0}, {1})", "fu", "f", (1,))
TO_FLOAT = Form("convert<vFloat>(as<vSMag>({0}), RoundMode::Nearest)", "u", "f")
TO_BFLOAT16 = Form("vFloat(convert<vFloat16b>({0}, RoundMode::Nearest))", "f", "f")
TO_SHORT = Form("as<vUInt>(convert<vUInt16>({0}, RoundMode::Nearest))", "f", "u")

PLUS, AND, OR, XOR = (Form(f"{{0}} {sign} {{1}}", "uu", "u", (0,), commutes=True) for sign in "+&|^")
MINUS = Form("{0} - {1}", "uu", "u", (1,))
PLUS_SHORT = Form("as<vUInt>(as<vInt>({0}) + {detail})", "u", "u", (0,))
NOT = Form("~{0}", "u", "u")
LEFT, RIGHT = (Form(f"{{0}} {sign} {{detail}}", "u", "u", (0,)) for sign in ("<<", ">>"))
SHIFT = Form("shft({0}, as<vInt>({1}))", "uu", "u", (0,))
ABSOLUTE = Form("as<vUInt>(abs(as<vInt>({0})))", "u", "u")
LEADING_ZEROS = Form("as<vUInt>(lz({0}))", "u", "u")
ROTATE = Form("vUInt(subvec_shflror1({0}))", "u", "u", cycles=2)


@dataclass(frozen=True, eq=False)
class Vector:
    """What one instruction gives."""

    form: Form
    operands: tuple["Vector", ...]
    detail: Any
    type: str
    label: str = ""
    location: Location | None = None

    @property
    def is_invariant(self) -> bool:
        """Whether it is the same for every vector of a tile."""
        return self.form in (CONSTANT, SCALAR) or (self.form is LOAD and self.detail.fixed)


Operand = Vector | float | int


class Test(NamedTuple):
    """A boolean, as the comparison of a register's word with 0."""

    vector: Vector
    relation: str
    is_bit: bool = False  # the word is 0 or 1

    def __invert__(self) -> "Test":
        return self._replace(relation={"<": ">=", ">=": "<", "==": "!=", "!=": "=="}[self.relation])


def word_of(number: float | int) -> int:
    if isinstance(number, float):
        return int(np.float32(number).view(np.uint32))
    return number & 0xFFFFFFFF


def float_of(word: int) -> float:
    return float(np.uint32(word).view(np.float32))


def float_literal(word: int) -> str:
    return f"{np.uint32(word).view(np.float32)!s}f"


def is_finite(word: int) -> bool:
    """Subnormals aside, which a literal should not be trusted with."""
    return 0 < word & INFINITY < INFINITY or word == 0


class Builder:
    """Makes each instruction once. A Python float stands for a float constant, and an int for a word."""

    def __init__(self) -> None:
        self.made: dict[tuple[Form, tuple[Vector, ...], Any, str], Vector] = {}
        self.label = ""
        self.location: Location | None = None

    def __call__(self, form: Form, *operands: Operand, detail: Any = None, type: str = "") -> Vector:
        vectors = tuple(map(self.vector, operands))
        key = form, vectors, detail, type or form.gives
        if key not in self.made:
            self.made[key] = Vector(*key, self.label, self.location)
        return self.made[key]

    def vector(self, operand: Operand) -> Vector:
        if isinstance(operand, Vector):
            return operand
        return self(CONSTANT, detail=word_of(operand), type="f" if isinstance(operand, float) else "u")

    def word(self, operand: Operand) -> int | None:
        vector = self.vector(operand)
        return vector.detail if vector.form is CONSTANT else None

    # Floats

    def _short(self, general: Form, short: Form, a: Operand, b: Operand) -> Vector:
        """A bfloat16 constant fits in the instruction."""
        for x, y in ((a, b), (b, a)):
            word = self.word(y)
            if word and word & 0xFFFF == 0 and is_finite(word) and abs(float_of(word)) != 1 and self.word(x) is None:
                return self(short, x, detail=float_literal(word))
        return self(general, a, b)

    def add(self, a: Operand, b: Operand) -> Vector:
        return self._short(ADD, ADD_SHORT, a, b)

    def subtract(self, a: Operand, b: Operand) -> Vector:
        word = self.word(b)
        return self(SUBTRACT, a, b) if word is None else self.add(a, 0.0 - float_of(word))

    def multiply(self, a: Operand, b: Operand) -> Vector:
        return self._short(MULTIPLY, MULTIPLY_SHORT, a, b)

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> Vector:
        return self(MULTIPLY_ADD, a, b, c)

    def negate(self, a: Operand) -> Vector:
        if isinstance(a, Vector) and a.form is SCALAR and a.type == "f":
            return self(SCALAR, detail=f"{a.detail} ^ {SIGN:#x}", type="f")
        word = self.word(a)
        return self(NEGATE, a) if word is None else self(CONSTANT, detail=word ^ SIGN, type="f")

    def absolute(self, a: Operand) -> Vector:
        return self(WITH_SIGN, a, detail=0)

    # Words

    def plus(self, a: Operand, b: Operand) -> Vector:
        for x, y in ((a, b), (b, a)):
            if (word := self.word(y)) is not None and -2048 < (signed := word - 2 * (word & SIGN)) < 2048:
                return self(PLUS_SHORT, x, detail=signed) if signed else self.vector(x)
        return self(PLUS, a, b)

    def minus(self, a: Operand, b: Operand) -> Vector:
        word = self.word(b)
        return self(MINUS, a, b) if word is None else self.plus(a, -word)

    def xor(self, a: Operand, b: Operand) -> Vector:
        return self.vector(a) if self.word(b) == 0 else self.vector(b) if self.word(a) == 0 else self(XOR, a, b)

    def shift(self, a: Operand, left: int) -> Vector:
        return self(LEFT if left > 0 else RIGHT, a, detail=abs(left)) if left else self.vector(a)

    # Booleans

    def select(self, test: Test, then: Operand, otherwise: Operand) -> Vector:
        sides = self.vector(then), self.vector(otherwise)
        if sides[0].form is CONSTANT and sides[1].form is not CONSTANT:
            test, sides = ~test, sides[::-1]  # the side that is overwritten is then a fresh register
        return self(SELECT, *sides, test.vector, detail=test.relation, type=sides[0].type)

    def sign(self, test: Test) -> Vector:
        """A word whose top bit is the boolean."""
        vector = test.vector
        if test.relation in ("<", ">="):
            return vector if test.relation == "<" else self(NOT, vector)
        is_set = "!=" if test.is_bit else "=="
        vector = self.shift(vector, 31) if test.is_bit else self.shift(self(LEADING_ZEROS, vector), 26)
        return vector if test.relation == is_set else self(NOT, vector)

    def bit(self, test: Test) -> Vector:
        if test.is_bit:
            return test.vector if test.relation == "!=" else self(XOR, test.vector, 1)
        return self.shift(self.sign(test), -31)

    def logic(self, form: Form, a: Test, b: Test) -> Test:
        if a.is_bit and b.is_bit:
            return Test(self(form, self.bit(a), self.bit(b)), "!=", True)
        if form is not XOR and a.relation == b.relation == ">=":
            return Test(self(OR if form is AND else AND, a.vector, b.vector), ">=")
        if a.relation == b.relation == {AND: "==", OR: "!="}.get(form):
            return Test(self(OR, a.vector, b.vector), a.relation)
        return Test(self(form, self.sign(a), self.sign(b)), "<")

    def is_nan(self, a: Operand) -> Test:
        """The word is also the magnitude of any number."""
        return Test(self(MAGNITUDE, self(WITH_SIGN, a, detail=1)), "<")

    def is_zero(self, a: Operand) -> Test:
        """Of a float, so subnormals count."""
        return Test(self(EXPONENT, a), "==")
