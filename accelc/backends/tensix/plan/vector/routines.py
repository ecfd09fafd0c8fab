"""Prints a graph as an SFPI function, and the call that runs it on DST."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from math import gcd

from accelc.backends.tensix.plan.expression import Node, walk
from accelc.backends.tensix.plan.phase import source_comment
from accelc.backends.tensix.plan.render import Lines
from accelc.backends.tensix.plan.vector.arrangement import (
    REGISTERS,
    Arrangement,
    OutOfRegisters,
    Register,
    Step,
    arrange,
    is_built_in,
)
from accelc.backends.tensix.plan.vector.instructions import (
    ADD,
    ADD_SHORT,
    CONSTANT,
    LOAD,
    MULTIPLY,
    MULTIPLY_ADD,
    MULTIPLY_SHORT,
    NEGATE,
    SCALAR,
    SELECT,
    STORE,
    SUBTRACT,
    TO_BFLOAT16,
    VECTORS,
    Place,
    Vector,
    float_literal,
    is_finite,
    word_of,
)
from accelc.backends.tensix.plan.vector.lowering import Body, combination, fuses, lower
from accelc.ir.types import FLOATS

INIT = "MATH((SFPU_UNARY_INIT(unused)));"
"""Must run once before the first routine, unless a vendor's SFPU init has."""

LAUNCH_CYCLES, LOOP_CYCLES, SETUP_CYCLES = 16, 2, 4
UNROLLED = 160  # instructions that a hot routine's loop may grow to
LONGEST_MOVE = 4  # of the row counter, among those that divide a tile
NAMED_KINDS = 3

_PRELUDE = '#ifdef TRISC_MATH\n#include "llk_math_eltwise_unary_sfpu_macros.h"\n#endif'
_TYPES = {"f": "vFloat", "u": "vUInt"}


@dataclass(frozen=True)
class Style:
    vectors: int = VECTORS  # of each tile, from its first, that matter
    is_hot: bool = False  # it runs often enough to be worth code space
    repeats: int = 0  # so many times, each output becomes the input that has its place


@dataclass
class Routine:
    lines: list[str]  # the call
    helpers: list[str]
    cycles: int
    includes: Sequence[str] = ("api/compute/common.h",)


def routine(
    inputs: Mapping[Node, Place | str],
    outputs: Mapping[Place, Node],
    style: Style = Style(),
    names: Mapping[Node, str] | None = None,
) -> Routine:
    """An input is in DST, or is C++ for a scalar's bits. Raises OutOfRegisters."""
    body = lower(inputs, outputs, names or {}, carried=bool(style.repeats))
    arrangement = arrange(body, style.vectors, bool(style.repeats))
    places = [*(where for where in inputs.values() if isinstance(where, Place)), *outputs]
    printer = _Printer(places, [state.place for state in body.states if state.fold])
    cycles = printer.whole(body, arrangement, style)
    nodes = [node for node in walk(outputs.values(), inputs) if node not in inputs and fuses(node)]
    kinds = list(dict.fromkeys(f"{x.detail.kind}_up" if x.kind == "fold" else x.kind for x in nodes))
    name = "_".join(kinds[-NAMED_KINDS:]) or ("copy" if len(places) > len(outputs) else "fill")
    return _launch(name, printer.parameters, printer.out, printer.base, cycles)


def spread_rows(first: Place, count: int) -> Routine:
    """Every fourth vector from `first` becomes four, each with one of its rows of lanes in all of their rows."""
    out = Lines()
    for start in range(first.offset, first.offset + 4 * count, 4):
        names = {start + row: f"row{start + row}" for row in range(4)}
        out.add("vUInt " + ", ".join(f"{name} = dst_reg[{start}]" for name in names.values()) + ";")
        out.add(f"subvec_transp({', '.join(names.values())});")
        out.add(*(f"dst_reg[{offset}] = {name};" for offset, name in names.items()))
    return _launch("spread_rows", {}, out, first.slot, 9 * count)


def _launch(name: str, parameters: Mapping[str, str], body: Lines, base: int | str, cycles: int) -> Routine:
    """A function is named after its text, so that phases share it."""
    declared = ", ".join(f"uint32_t {parameter}" for parameter in parameters.values())
    text = "\n    ".join([f"({declared}) {{", "using namespace sfpi;", *body.lines])
    name += f"_{zlib.crc32(text.encode()):08x}"
    arguments = ", ".join([name, str(base), "VectorMode::None", *parameters])
    definition = f"#ifdef TRISC_MATH\n__attribute__((noinline)) static void {name}{text}\n}}\n#endif"
    call = f"MATH((_llk_math_eltwise_unary_sfpu_params_({arguments})));"
    return Routine([call], [_PRELUDE, definition], LAUNCH_CYCLES + cycles)


@dataclass
class _Printer:
    places: Sequence[Place]
    totals: Sequence[Place]  # written after the loop, when the row counter is a tile further on
    out: Lines = field(default_factory=Lines)
    parameters: dict[str, str] = field(default_factory=dict)  # by argument
    names: dict[Register, tuple[str, str]] = field(default_factory=dict)  # and types
    advanced: int = 0
    comment: str = ""
    copy: str = ""  # C++ that an index starts with, inside a loop that is unrolled

    def __post_init__(self) -> None:
        slots = {place.slot for place in self.places}
        numbers = [slot for slot in slots if isinstance(slot, int)]
        self.base: int | str = 0
        if len(numbers) == len(slots):
            self.base = min([*numbers, *(int(place.slot) - 1 for place in self.totals)])
        elif len(slots) == 1:
            (self.base,) = slots
        self.rounded: set[Vector] = set()

    def whole(self, body: Body, arrangement: Arrangement, style: Style) -> int:
        """Prints the function's statements, and gives their cycles."""
        out, width = self.out, arrangement.width
        # The compiler would fuse these products into their sums, and other routines may have them rounded.
        sums = [vector for vector in body.vectors if vector.form in (ADD, ADD_SHORT, SUBTRACT, NEGATE)]
        self.rounded = {x for vector in sums for x in vector.operands if x.form in (MULTIPLY, MULTIPLY_SHORT)}
        # Compilers differ in which of two products they fuse, and so in the registers that they need.
        addends = [vector.operands[2] for vector in body.vectors if vector.form is MULTIPLY_ADD]
        self.rounded.update(x for x in addends if x.form is MULTIPLY)
        self.set_up(arrangement)
        places = {state.start: state for state in body.states}
        for start, _ in arrangement.states:
            if fold := places[start.vector].fold:
                word = word_of(float(fold.detail.identity) if fold.dtype in FLOATS else int(fold.detail.identity))
                self.declare([start], [_literal(word, start.vector.type)])
        passes = style.vectors // width
        unrolled = _unrolling(style.repeats or passes, arrangement) if style.is_hot else 1
        # Unrolled copies reach their vectors by constant offsets, so that the row counter moves less often.
        copies = 1 if style.repeats else gcd(unrolled, LONGEST_MOVE // width)
        stride = width * copies
        loop = f"for (int row = 0; row < {style.vectors}; row += {stride})" if style.vectors > stride else None
        with out.block(loop, unroll=1 if style.repeats else unrolled // copies):
            if style.repeats:
                self.repeat(arrangement, {x: state.place for x, state in places.items()}, style.repeats, unrolled)
            else:
                with out.block(f"for (int i = 0; i < {stride}; i += {width})" if copies > 1 else None, copies):
                    self.copy = "i + " * (copies > 1)
                    self.one_pass(arrangement)
                    self.copy = ""
            out.add(f"dst_reg += {stride};" if loop else "")
        self.advanced = style.vectors if loop else 0
        turns = passes * (style.repeats or 1)
        cycles = turns * arrangement.cycles + (passes // copies + turns // unrolled * LOOP_CYCLES if turns > 1 else 0)
        cycles += SETUP_CYCLES * (len(arrangement.programmed) + len(arrangement.hoisted))
        return cycles + (self.store_totals(body, arrangement) if self.totals else 0)

    def set_up(self, arrangement: Arrangement) -> None:
        for number, vector in enumerate(arrangement.programmed):
            is_literal = vector.form is CONSTANT and vector.type == "f" and is_finite(vector.detail)
            word = self.scalar(vector.detail) if vector.form is SCALAR else f"{vector.detail:#x}u"
            kind, value = ("Float", float_literal(vector.detail)) if is_literal else ("Int", f"int32_t({word})")
            self.out.add(f"vConst{kind}Prgm{number} = {value};")
            name = f"vFloat(vConstFloatPrgm{number})"
            self.names[Register(vector)] = name, "f"
        for vector in arrangement.hoisted:
            self.line([Step(Register(vector))])

    def one_pass(self, arrangement: Arrangement) -> None:
        for line in arrangement.lines:
            self.line(line)
        for start, end in arrangement.states:
            self.out.add(f"{self.names[start][0]} = {self.read(end, start.vector.type)};")

    def repeat(self, arrangement: Arrangement, places: Mapping[Vector, Place], count: int, unrolled: int) -> None:
        starts = [start for start, _ in arrangement.states]
        for start in starts:
            self.declare([start], [self.address(places[start.vector], start.row)])
        with self.out.block(f"for (int pass = 0; pass < {count}; ++pass)", unrolled):
            self.one_pass(arrangement)
        self.out.add(*(f"{self.address(places[x.vector], x.row)} = {self.read(x, 'u')};" for x in starts))

    def store_totals(self, body: Body, arrangement: Arrangement) -> int:
        inputs: dict[Node, Place | str] = {}
        registers: dict[Place, Register] = {}
        outputs: dict[Place, Node] = {}
        for state in body.states:
            assert state.fold
            parts = [Node("slot", state.fold.dtype) for _ in range(state.fold.detail.continues)]
            inputs.update(dict.fromkeys(parts, state.place))
            for start in (start for start, _ in arrangement.states if start.vector is state.start):
                parts.insert(0, Node("slot", state.fold.dtype))
                inputs[parts[0]] = place = Place(self.names[start][0], fixed=True)
                registers[place] = start
            outputs[state.place] = reduce(partial(combination, state.fold), parts)
        ending = lower(inputs, outputs, dict.fromkeys(inputs, "earlier"))
        given = [x for vector in ending.vectors for x in vector.operands if x.form is LOAD and x.detail in registers]
        self.names.update({Register(x): self.names[registers[x.detail]] for x in given})
        arranged = Arrangement(1).lay_out(ending, given)
        if arranged.registers > REGISTERS:
            raise OutOfRegisters
        self.one_pass(arranged)
        return arranged.cycles

    # Statements

    def line(self, steps: Sequence[Step]) -> None:
        vector = steps[0].result.vector
        if vector.operands and (comment := source_comment(vector.location)) and comment != self.comment:
            self.out.add(comment)
            self.comment = comment
        if vector.form is STORE:
            # Storing a vFloat flushes subnormals, which only arithmetic has done already.
            type = "f" if vector.operands[0].form.late or vector.operands[0].form is TO_BFLOAT16 else "u"
            stores = (f"{self.address(vector.detail, x.row)} = {self.read(value, type)};" for x, (value,) in steps)
            self.out.add(*stores)
        elif vector.form is SELECT:
            for result, (then, otherwise, word) in steps:
                self.declare([result], [self.read(otherwise, vector.type)])
                test = f"as<vInt>({self.read(word, '?')}) {vector.detail} 0"
                self.out.add(f"v_if ({test}) {{ {self.names[result][0]} = {self.read(then, vector.type)}; }} v_endif;")
        else:
            self.declare([step.result for step in steps], list(map(self.expression, steps)))

    def declare(self, results: Sequence[Register], values: Sequence[str]) -> None:
        vector, number = results[0].vector, len(self.out.lines)
        label = "k" if vector.form is CONSTANT else re.sub(r"\W", "_", vector.label, flags=re.ASCII)
        for result in results:
            self.names[result] = f"{label}{number}{'' if result.row is None else 'abcd'[result.row]}", vector.type
        each = (f"{self.names[result][0]} = {value}" for result, value in zip(results, values, strict=True))
        self.out.add(f"{_TYPES[vector.type]} {', '.join(each)};")

    def expression(self, step: Step) -> str:
        vector = step.result.vector
        if vector.form is CONSTANT:
            return _literal(vector.detail, vector.type)
        if vector.form is SCALAR:
            return _as(vector.type, f"vUInt({self.scalar(vector.detail)})", "u")
        if vector.form is LOAD:
            return self.address(vector.detail, step.result.row)
        types = vector.form.takes.replace("?", vector.type)
        text = vector.form.text.format(*map(self.read, step.operands, types), detail=vector.detail)
        return f"{text} + 0.0f" if vector in self.rounded else text

    def read(self, register: Register, type: str) -> str:
        vector = register.vector
        if is_built_in(vector):
            return _as(type, f"vFloat({float_literal(vector.detail)})", "f")
        return _as(type, *self.names[register])

    def scalar(self, argument: str) -> str:
        return self.parameters.setdefault(argument, f"word{len(self.parameters)}")

    def address(self, place: Place, row: int | None) -> str:
        offset = place.offset + (0 if place.fixed else row or 0) - self.advanced
        if isinstance(place.slot, int) and isinstance(self.base, int):
            return f"dst_reg[{self.copy}{VECTORS * (place.slot - self.base) + offset}]"
        if place.slot == self.base:
            return f"dst_reg[{self.copy}{offset}]"
        slot = self.parameters.setdefault(str(place.slot), f"slot{len(self.parameters)}")
        return f"dst_reg[{VECTORS} * {slot} + {self.copy}{offset}]"


def _unrolling(passes: int, arrangement: Arrangement) -> int:
    most = max(1, UNROLLED // max(arrangement.cycles, 1))
    return max(count for count in range(1, most + 1) if passes % count == 0)


def _as(type: str, text: str, own: str) -> str:
    return text if type in (own, "?") else f"as<{_TYPES[type]}>({text})"


def _literal(word: int, type: str) -> str:
    if type == "f" and is_finite(word):
        return float_literal(word)
    return _as(type, f"vUInt({word:#x}u)", "u")
