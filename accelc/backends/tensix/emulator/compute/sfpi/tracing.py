"""Unrolls the segments of one launch into a list of instructions, with conditions and DST rows resolved."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from accelc.backends.tensix.emulator.compute.sfpi.instructions import (
    FACE_ROWS,
    FORMS,
    MINUS_ONE,
    REGISTERS,
    RELATIONS,
    ROWS,
    SCALAR_OPERATORS,
    Unsupported,
    load_cycles,
)
from accelc.backends.tensix.emulator.compute.state import SLOTS

MAX_INSTRUCTIONS = 1 << 18
MAX_DEPTH = 8  # of the chip's stack of conditions
WORD_CYCLES = 2  # for the RISC-V to shift a run-time word into place, and again for each instruction that it completes
FENCE_CYCLES = 5  # to keep the left side of `&&` while an alternative on its right is tested
LANE_NUMBERS = 15  # the register
UNDEFINED = 0xFFFFFFFF


class Layout(IntEnum):
    """How a load or store sees DST, as sfpi.h numbers it."""

    FLOAT = 0
    FLOAT32 = 1
    BFLOAT16 = 2
    WORD = 3
    SIGN_MAGNITUDE = 4


class Node:
    """A value or an instruction. Its lanes come from `arguments`; on the chip it needs the registers of `reads`."""

    __slots__ = "op form arguments reads detail cycles has_register uses line block mask".split()

    def __init__(self, op: str, arguments: Sequence["Node"], detail: int, trace: "Trace") -> None:
        self.op, self.arguments, self.reads = op, arguments, arguments
        self.form = form = FORMS[op]
        self.detail = detail  # a constant's bits, a load's row, or which terms of a sum are negated
        self.cycles, self.has_register, self.uses = form.cycles, form.has_register, 0
        self.line, self.block = trace.line, trace.block
        self.mask: Node | None = trace.mask  # outside these lanes it holds nothing


class Trace:
    def __init__(self, wide: bool, blackhole: bool) -> None:
        self.wide, self.blackhole = wide, blackhole
        self.nodes: list[Node] = []
        self.stored: dict[int, Node] = {}  # by row
        self.written: dict[int, Node] = {}  # by register
        self.scalars: dict[Node, tuple[str, int]] = {}  # run-time words: their places in the record, or their bits
        self.slots_read = self.slots_merged = self.registers_read = 0  # as they were before the launch
        self.scalar_cycles = self.line = self.block = 0
        self.mask: Node | None = None
        self._stack: list[tuple[Node | None, bool]] = []  # outer masks, and whether v_elseif pushed each
        self._values: dict[Any, Any] = {}
        self._row = self._face_row = self._steps = 0
        self._values[None] = self._hidden("field", detail=UNDEFINED)

    def follow(self, items: list[Any], recorded: Sequence[int], own_words: int, place: int) -> None:
        """Adds a segment, whose recorded words start at `place` in the record."""
        self._words, self._recorded, self._place = [*recorded, *[0] * own_words], len(recorded), place
        self._completed: set[tuple[int, int]] = set()
        self._follow(items)
        self.scalar_cycles += WORD_CYCLES * (len(recorded) + len(self._completed))

    def _follow(self, items: list[Any]) -> None:
        self.block += 1
        self._steps += len(items)
        if self._steps > MAX_INSTRUCTIONS:
            raise self._refusal(f"runs more than {MAX_INSTRUCTIONS} instructions in one launch", "Split the launch.")
        values = self._values
        for op, result, operands, line, body in items:
            if op in _SCALAR_ITEMS:
                self._follow_scalar(op, result, operands, body)
                continue
            self.line = line
            arguments: list[Any] = [
                values.get(each, each) if each.__class__ is not list else self._built(each) for each in operands
            ]
            if str in map(type, arguments):
                raise self._refusal("uses a vector from outside its launch", "Keep it in DST or in l_reg.")
            if op in ("word", "field") and operands[0].__class__ is list:
                value = self._node(op, (), -1)
                index = operands[0][0]
                self.scalars[value] = (
                    ("repeat", self._place + index) if index < self._recorded else ("word", arguments[0])
                )
            else:
                method = _METHODS.get(op)
                value = method(self, *arguments) if method else self._node(op, arguments)
            if result:
                values[result] = value

    def _follow_scalar(self, op: str, result: int, operands: list[Any], body: list[Any]) -> None:
        if op in SCALAR_OPERATORS:
            self._words[result] = SCALAR_OPERATORS[op](*map(self._word, operands)) % 2**32
            self.scalar_cycles += op != "set" and op not in RELATIONS  # a comparison is part of its branch
            return
        test, wanted, copies = operands
        enters = op == "loop" or self._word(test) == wanted
        self.scalar_cycles += op == "when"
        while enters:
            self._follow(body)
            self.scalar_cycles += -1 if copies else op == "loop"  # an unrolled loop needs no count either
            enters = op == "loop" and self._word(test) == wanted
        self.block += 1

    def _word(self, operand: Any) -> int:
        return operand if operand.__class__ is int else (self._words[operand[0]] + operand[1]) % 2**32

    def _built(self, operand: list[int]) -> int:
        """A run-time word that the RISC-V builds into an instruction: once, unless a loop changes it."""
        if operand[0] < self._recorded:
            self._completed.add((operand[0], operand[1]))
        else:
            self.scalar_cycles += WORD_CYCLES
        return self._word(operand)

    def _refusal(self, message: str, hint: str) -> Unsupported:
        return Unsupported(message, self.line, hint)

    def _node(self, op: str, arguments: Sequence[Node] = (), detail: int = 0) -> Node:
        node = Node(op, arguments, detail, self)
        for argument in arguments:
            argument.uses += 1
        self.nodes.append(node)
        return node

    def _hidden(self, op: str, *arguments: Node, detail: int = 0) -> Node:
        """A value that takes no instruction of its own."""
        node = Node(op, arguments, detail, self)
        node.reads, node.cycles, node.has_register = (), 0, False
        self.nodes.append(node)
        return node

    def _effect(self, cycles: int, *reads: Node) -> None:
        self._node("restrict", reads).cycles = cycles

    # Values

    def on_word(self, bits: int) -> Node:
        node = self._node("word", (), bits)
        node.cycles = load_cycles(bits)
        node.has_register = node.cycles > 0
        return node

    def on_field(self, bits: int) -> Node:
        return self._node("field", (), bits)

    def on_copy(self, value: Node) -> Node:
        return value

    def on_choose(self, condition: int, chosen: Node, otherwise: Node) -> Node:
        return chosen if condition else otherwise

    def on_assign(self, old: Node, new: Node) -> Node:
        if self.mask is None or old.mask is self.mask:
            return new
        node = self._node("select", (self.mask, new, old))
        node.mask = old.mask
        return node

    def on_subtract(self, left: Node, right: Node) -> Node:
        return self._node("add", (right, left), 0b01)

    def on_result(self, whole: Node, index: int) -> Node:
        if whole.op == "transpose":
            a, b, c, d = whole.arguments
            first, second = ("zip_high" if index & bit else "zip_low" for bit in (2, 1))
            node = self._hidden(second, self._hidden(first, a, c), self._hidden(first, b, d))
        elif index < 2:
            node = self._hidden("copy", whole.arguments[1 - index])
        else:
            node = self._hidden("minimum" if index == 2 else "maximum", *whole.arguments)
        node.reads, node.has_register = (whole,), True
        return node

    def on_read(self, register: int) -> Node:
        if register == LANE_NUMBERS:
            return self._hidden("lane_numbers")
        if register in self.written:
            node = self._hidden("copy", self.written[register])
        else:
            self.registers_read |= 1 << register
            node = self._hidden("read", detail=register)
        node.has_register, node.mask = register < REGISTERS, None
        return node

    def on_write(self, value: Node, register: int) -> None:
        if register >= REGISTERS and (value.op != "word" or self.mask):
            raise self._refusal("sets a programmable constant from a vector or under v_if", "Assign it a scalar.")
        self.written[register] = value
        self._effect(2 if register >= REGISTERS else 0, value)

    # DST

    def on_advance(self, rows: int) -> None:
        if rows >= FACE_ROWS:
            raise self._refusal("adds more than 7, or less than 0, to dst_reg", "Use several steps, or an index.")
        self._row += rows
        self.scalar_cycles += 1

    def on_next_face(self) -> None:
        self._row = self._face_row = self._face_row + FACE_ROWS
        self.scalar_cycles += FORMS["next_face"].cycles

    def _address(self, index: int, layout: int) -> int:
        if layout == Layout.BFLOAT16 and self.wide:
            raise self._refusal("treats a 32-bit DST as a 16-bit one", "Load and store vFloat, not vFloat16b.")
        if layout not in (Layout.FLOAT, Layout.BFLOAT16) and not self.wide:
            raise self._refusal("moves 32-bit values through a 16-bit DST", "Set fp32_dest_acc_en.")
        if self._row + index >= SLOTS * ROWS:
            raise self._refusal("uses a row outside DST", f"A slot has {ROWS} rows, and an index cannot be negative.")
        return self._row + index

    def on_load(self, index: int, layout: int) -> Node:
        row = self._address(index, layout)
        if row in self.stored:
            node = self._hidden("copy", self.stored[row])
        else:
            self.slots_read |= 1 << row // ROWS
            node = self._hidden("load", detail=row)
        if layout == Layout.SIGN_MAGNITUDE:
            node = self._hidden("from_sign_magnitude", node)
        node.cycles, node.has_register = 1, True
        return node

    def on_store(self, value: Node, index: int, layout: int) -> None:
        row = self._address(index, layout)
        self._effect(1 + (value.op == "read" and not value.has_register), value)  # a constant is first copied
        if layout == Layout.SIGN_MAGNITUDE:
            value = self._hidden("to_sign_magnitude", value)
        elif layout != Layout.WORD:
            value = self._hidden("stored_float32" if self.wide else "stored_bfloat16", value)
        if self.mask:
            self.slots_merged |= 1 << row // ROWS
            value = self._hidden("select", self.mask, value, self.stored.get(row) or self._hidden("load", detail=row))
        self.stored[row] = value

    # Conditions are lanes of all ones or all zeros

    def _test(self, op: str, cycles: int, *values: Node) -> Node:
        self._effect(cycles, *values)
        return self._hidden(op, *values)

    def _change_lanes(self, cycles: int) -> None:
        self._effect(cycles)
        self.block += 1  # nothing is fused across it

    def on_less_floats(self, left: Node, right: Node) -> Node:
        if self.blackhole:
            return self._test("is_smaller", 1, left, right)
        if not _is_zero(right):
            left = self._node("multiply_add", (self.on_word(MINUS_ONE), right, left))
        return self._test("is_negative", 1, left)

    def on_less_integers(self, left: Node, right: Node) -> Node:
        if _is_zero(right):
            return self._test("is_negative", 1, left)
        return self._test("is_negative", 0, self._node("subtract_integers", (left, right)))

    def on_equal(self, left: Node, right: Node) -> Node:
        if not _is_zero(right):
            left = right if _is_zero(left) else self._node("subtract_integers", (left, right))
        return self._test("is_zero", 1, left)

    def on_all(self, left: Node, right: Node) -> Node:
        return self._hidden("both", left, right)

    def on_any(self, left: Node, right: Node) -> Node:
        return self._hidden("either", left, right)

    def on_opposite(self, condition: Node) -> Node:
        return self._hidden("invert", condition)

    def on_push(self, again: bool = False) -> None:
        if len(self._stack) > MAX_DEPTH:
            raise self._refusal(f"nests conditions more than {MAX_DEPTH} deep", "Each v_elseif counts as a level.")
        self._effect(1 if self._stack else 0)  # the outermost has nothing to save
        self._stack.append((self.mask, again))

    def on_push_again(self) -> None:
        self.on_push(again=True)

    def on_restrict(self, condition: Node) -> None:
        self._change_lanes(_logic_cycles(condition, negated=False)[0])
        self.mask = self._hidden("both", self.mask, condition) if self.mask else condition

    def on_otherwise(self) -> None:
        outer, others = self._stack[-1][0], self._hidden("invert", self.mask or self._values[None])
        self._change_lanes(1)
        self.mask = self._hidden("both", outer, others) if outer else others

    def on_pop(self) -> None:
        again = True
        while again:
            self.mask, again = self._stack.pop()
            self._change_lanes(1)


_SCALAR_ITEMS = {*SCALAR_OPERATORS, "loop", "when"}
_METHODS = {name[3:]: method for name, method in vars(Trace).items() if name.startswith("on_")}


def _is_zero(node: Node) -> bool:
    return node.op == "word" and node.detail == 0


def _logic_cycles(condition: Node, negated: bool) -> tuple[int, bool]:
    """The chip only narrows its lanes, so an alternative ends in a complement. Also says whether this one does."""
    if condition.op == "invert":
        return _logic_cycles(condition.arguments[0], not negated)
    if condition.op not in ("both", "either"):
        return 0, False
    complements = (condition.op == "either") != negated
    (left, left_complements), (right, right_complements) = (
        _logic_cycles(side, negated != complements) for side in condition.arguments
    )
    return left + right + FENCE_CYCLES * right_complements + complements, complements or left_complements
