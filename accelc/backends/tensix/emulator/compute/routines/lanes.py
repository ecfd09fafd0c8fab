"""Vector code written as Python expressions, and built with llvmlite.

A `Lanes` is an LLVM value: a scalar, or a vector that usually holds one face row. Integers wrap and compare as signed,
`>>` is logical, and a shift by the element's width or more shifts everything out. Python numbers and scalars are
repeated across lanes as needed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from llvmlite import ir

WIDTH = 16
REGISTER = 8  # lanes of a host register; code that tests masks is faster at this width
BOOL, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

Operand: TypeAlias = "Lanes | int | float"


def _operator(integer: str, real: str = "", swapped: bool = False) -> Callable[["Lanes", Operand], "Lanes"]:
    def apply(self: "Lanes", other: Operand) -> "Lanes":
        left, right = _alike(other, self) if swapped else _alike(self, other)
        return self.wrap(getattr(self.builder, real if self.is_float else integer)(left.value, right.value))

    return apply


def _comparison(symbol: str, method: str = "icmp_signed") -> Callable[["Lanes", Any], "Lanes"]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        left, right = _alike(self, other)
        real = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        return self.wrap(getattr(self.builder, real if self.is_float else method)(symbol, left.value, right.value))

    return apply


class Lanes:
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        is_vector = isinstance(value.type, ir.VectorType)
        self.element = value.type.element if is_vector else value.type
        self.width: int = value.type.count if is_vector else 0
        self.is_float = not isinstance(self.element, ir.IntType)

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator("sdiv", "fdiv"), _operator("sdiv", "fdiv", swapped=True)
    __and__ = __rand__ = _operator("and_")
    __or__ = __ror__ = _operator("or_")
    __xor__ = __rxor__ = _operator("xor")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    below = _comparison("<", "icmp_unsigned")

    def __invert__(self) -> "Lanes":
        return self ^ -1

    def __neg__(self) -> "Lanes":
        return self.wrap(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __abs__(self) -> "Lanes":
        return intrinsic("fabs", self) if self.is_float else where(self < 0, -self, self)

    def __lshift__(self, count: Operand) -> "Lanes":
        return self._logical_shift("shl", count)

    def __rshift__(self, count: Operand) -> "Lanes":
        return self._logical_shift("lshr", count)

    def _logical_shift(self, method: str, count: Operand) -> "Lanes":
        value, amount = _alike(self, count)
        shifted = _operator(method)(value, amount)
        return where(amount.below(self.element.width), shifted, 0) if isinstance(count, Lanes) else shifted

    def shifted_arithmetically(self, count: Operand) -> "Lanes":
        limited = intrinsic("umin", count, self.element.width - 1) if isinstance(count, Lanes) else count
        return _operator("ashr")(self, limited)

    def between(self, lowest: int, highest: int) -> "Lanes":
        return (self - lowest).below(highest - lowest + 1)

    @property
    def bits(self) -> "Lanes":
        return self._reinterpreted(I64 if self.element == F64 else I32)

    @property
    def floats(self) -> "Lanes":
        return self._reinterpreted(F64 if self.element == I64 else F32)

    def _reinterpreted(self, element: ir.Type) -> "Lanes":
        return self.wrap(self.builder.bitcast(self.value, _shaped(element, self.width)))

    def to(self, element: ir.Type, signed: bool = True) -> "Lanes":
        """Converts by value. A float must be in the integer's range, and is truncated."""
        if element == self.element:
            return self
        signed = signed and self.element != BOOL
        if self.is_float:
            method = {F64: "fpext", F32: "fptrunc"}.get(element, "fptosi" if signed else "fptoui")
        elif not isinstance(element, ir.IntType):
            method = "sitofp" if signed else "uitofp"
        else:
            method = "trunc" if element.width < self.element.width else "sext" if signed else "zext"
        return self.wrap(getattr(self.builder, method)(self.value, _shaped(element, self.width)))

    def all(self) -> "Lanes":
        return self.wrap(self.builder.bitcast(self.value, ir.IntType(self.width))) == -1

    def any(self) -> "Lanes":
        return ~(~self).all()

    def shuffled(self, order: Sequence[int], other: "Lanes | None" = None) -> "Lanes":
        """The lanes at these positions of `self` followed by `other`."""
        mask = ir.Constant(ir.VectorType(I32, len(order)), list(order))
        return self.wrap(self.builder.shuffle_vector(self.value, (other or self).value, mask))

    def repeated(self, width: int = WIDTH) -> "Lanes":
        if self.width == width:
            return self
        single = ir.Constant(ir.VectorType(self.element, 1), ir.Undefined)
        return self.wrap(self.builder.insert_element(single, self.value, I32(0))).shuffled([0] * width)

    def lane(self, index: int) -> "Lanes":
        return self.wrap(self.builder.extract_element(self.value, I32(index)))

    def like(self, number: int | float) -> "Lanes":
        """A constant of this value's type."""
        scalar = self.element(float(number) if self.is_float else int(number) % (1 << self.element.width))
        return self.wrap(scalar).repeated(self.width)

    def wrap(self, value: ir.Value) -> "Lanes":
        return Lanes(self.builder, value)


def _shaped(element: ir.Type, width: int) -> ir.Type:
    return ir.VectorType(element, width) if width else element


def _alike(*operands: Operand) -> list[Lanes]:
    model = max((operand for operand in operands if isinstance(operand, Lanes)), key=lambda lanes: lanes.width)
    return [item.repeated(model.width) if isinstance(item, Lanes) else model.like(item) for item in operands]


def intrinsic(name: str, *operands: Operand) -> Lanes:
    """An LLVM intrinsic whose operands and result all have one type."""
    first, *_ = alike = _alike(*operands)
    element = {F32: "f32", F64: "f64"}.get(first.element, str(first.element))
    symbol = f"llvm.{name}.v{first.width}{element}" if first.width else f"llvm.{name}.{element}"
    module, kind = first.builder.module, first.value.type
    function = module.globals.get(symbol) or ir.Function(module, ir.FunctionType(kind, [kind] * len(alike)), symbol)
    return first.wrap(first.builder.call(function, [lanes.value for lanes in alike]))


def where(condition: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    """Selects by lane. Two Python numbers give 32-bit lanes."""
    if not isinstance(chosen, Lanes) and not isinstance(otherwise, Lanes):
        chosen = condition.to(F32 if isinstance(chosen, float) else I32).like(chosen)
    first, second = (lanes.repeated(lanes.width or condition.width) for lanes in _alike(chosen, otherwise))
    return condition.wrap(condition.builder.select(condition.value, first.value, second.value))


def maximum(first: Lanes, *others: Operand) -> Lanes:
    """The largest; a NaN in `first` stays."""
    for other in others:
        first = where(first < other, other, first)
    return first


def minimum(first: Lanes, *others: Operand) -> Lanes:
    for other in others:
        first = where(first > other, other, first)
    return first


def fma(left: Operand, right: Operand, addend: Operand) -> Lanes:
    return intrinsic("fma", left, right, addend)


class Memory:
    """Elements of one type at an address that need not be aligned."""

    def __init__(self, builder: ir.IRBuilder, pointer: ir.Value, element: ir.Type = I32) -> None:
        self.builder, self.pointer, self.element = builder, pointer, element

    def viewed(self, element: ir.Type) -> "Memory":
        return Memory(self.builder, self.pointer, element)

    def at(self, index: Lanes | int) -> "Memory":
        offset = index.to(I64).value if isinstance(index, Lanes) else I64(index)
        return Memory(self.builder, self.builder.gep(self.pointer, [offset], source_etype=self.element), self.element)

    def load(self, index: Lanes | int = 0, width: int = WIDTH) -> Lanes:
        return Lanes(self.builder, self.builder.load(self.at(index).pointer, typ=_shaped(self.element, width), align=1))

    def item(self, index: Lanes | int = 0) -> Lanes:
        return self.load(index, 0)

    def store(self, index: Lanes | int, lanes: Lanes) -> None:
        self.builder.store(lanes.value, self.at(index).pointer, align=1)


class Routine:
    """A function `int64 routine(first*, second*, third*, out*, int64, int64)` under construction."""

    SYMBOL = "routine"

    def __init__(self) -> None:
        self.module = ir.Module()
        function = ir.Function(self.module, ir.FunctionType(I64, [ir.PointerType()] * 4 + [I64] * 2), self.SYMBOL)
        self.builder = ir.IRBuilder(function.append_basic_block())
        *self.inputs, self.out = (Memory(self.builder, pointer) for pointer in function.args[:4])
        self.scalars = [Lanes(self.builder, word).to(I32) for word in function.args[4:]]
        self._status = self.scratch(1, I64)
        self._status.store(0, self.constant(0, I64, 0))

    def constant(self, number: int | float, element: ir.Type = I32, width: int = WIDTH) -> Lanes:
        return Lanes(self.builder, element(None)).like(number).repeated(width)

    def scratch(self, count: int, element: ir.Type = I32) -> Memory:
        entry = self.builder.function.entry_basic_block
        block = self.builder.block
        self.builder.position_at_start(entry)
        pointer = self.builder.alloca(ir.ArrayType(element, count))
        pointer.align, pointer.type = 64, ir.PointerType()
        self.builder.position_at_end(block)
        return Memory(self.builder, pointer, element)

    def table(self, numbers: Sequence[int]) -> Memory:
        values = ir.Constant(ir.ArrayType(I32, len(numbers)), list(numbers))
        table = ir.GlobalVariable(self.module, values.type, self.module.get_unique_name("table"))
        table.initializer, table.linkage, table.global_constant = values, "private", True
        return Memory(self.builder, self.builder.bitcast(table, ir.PointerType()))

    def loop(self, stop: Lanes | int, step: int = 1) -> Iterator[Lanes]:
        """Makes the body of a Python `for` a loop from 0 to `stop`, which must be above 0."""
        before, body = self.builder.block, self.builder.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        counter = self.builder.phi(I32)
        counter.add_incoming(I32(0), before)
        yield Lanes(self.builder, counter)
        following = Lanes(self.builder, self.builder.add(counter, I32(step), flags=["nsw", "nuw"]))
        counter.add_incoming(following.value, self.builder.block)
        after = self.builder.append_basic_block()
        self.builder.cbranch((following < stop).value, body, after)
        self.builder.position_at_end(after)

    def when(self, condition: Lanes) -> AbstractContextManager[None]:
        return self.builder.if_then(condition.value)

    def shortcut(self, quick: Lanes, is_right: Lanes, general: Callable[[], Lanes]) -> Lanes:
        """`quick` if it is right in every lane; otherwise what `general` computes, which is only then run."""
        holder = self.scratch(quick.width, quick.element)
        holder.store(0, quick)
        with self.when(~is_right.all()):
            holder.store(0, general())
        return holder.load(0, quick.width)

    def report(self, condition: Lanes, status: int) -> None:
        """Makes the routine return `status` if the scalar, or any lane, is true."""
        self._status.store(0, where(condition.any() if condition.width else condition, status, self._status.item()))

    def finish(self) -> ir.Module:
        self.builder.ret(self._status.item().value)
        return self.module
