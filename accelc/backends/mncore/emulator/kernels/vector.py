"""A small array language over llvmlite, so that kernels read like NumPy.

Integers compare as signed and shift right logically unless a method says otherwise. The host is little-endian, so
viewing a long word as lanes lists them from the least significant: the chip's lane 0 comes last.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from accelc.backends.mncore.emulator.state import FLAGS_ALL_CLEAR, FLAGS_ALL_SET, OFFSETS, WORLD
from accelc.backends.mncore.isa.chip import PES

MAB = 4  # long words that a kernel handles at once

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_REALS = {32: ir.FloatType(), 64: ir.DoubleType()}


def _binary(integer: str, real: str = "", swapped: bool = False) -> Callable[["Vector", Any], "Vector"]:
    def apply(self: "Vector", other: Any) -> "Vector":
        operands = (self.value, self.like(other).value)
        return self._new(getattr(self.builder, real if self.is_real else integer)(*operands[:: -1 if swapped else 1]))

    return apply


def _comparison(symbol: str) -> Callable[["Vector", Any], "Vector"]:
    def compare(self: "Vector", other: Any) -> "Vector":
        instruction = self.builder.fcmp_ordered if self.is_real else self.builder.icmp_signed
        return self._new(instruction(symbol, self.value, self.like(other).value))

    return compare


class Vector:
    """Lanes of integers, booleans or IEEE reals. One lane serves as a scalar."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.lanes: int = value.type.count
        self.is_real = not isinstance(value.type.element, ir.IntType)
        self.bits: int = (32 if value.type.element == _REALS[32] else 64) if self.is_real else value.type.element.width

    def _new(self, value: ir.Value) -> "Vector":
        return Vector(self.builder, value)

    def like(self, other: Any) -> "Vector":
        """A number, a list of numbers that repeats, or a scalar, as a vector of this type."""
        if isinstance(other, Vector):
            return other if other.lanes == self.lanes else other.shuffle([0] * self.lanes)
        values = other if isinstance(other, list) else [other]
        values = [float(value) if self.is_real else int(value) % (1 << self.bits) for value in values]
        return self._new(ir.Constant(self.value.type, values * (self.lanes // len(values))))

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", swapped=True)
    __and__ = __rand__ = _binary("and_")
    __or__ = __ror__ = _binary("or_")
    __xor__ = __rxor__ = _binary("xor")
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swapped=True)
    __rshift__, __rrshift__ = _binary("lshr"), _binary("lshr", swapped=True)
    shift_signed = _binary("ashr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__: Any = _comparison("==")
    __ne__: Any = _comparison("!=")

    def __invert__(self) -> "Vector":
        return self ^ -1

    def __neg__(self) -> "Vector":
        return self._new(self.builder.fneg(self.value)) if self.is_real else 0 - self

    def __abs__(self) -> "Vector":
        return self.intrinsic("fabs") if self.is_real else where(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a vector has no value while its kernel is being built")

    def below(self, other: Any) -> "Vector":
        """Compares as unsigned."""
        return self._new(self.builder.icmp_unsigned("<", self.value, self.like(other).value))

    def _call(self, name: str, result: ir.Type, arguments: list[ir.Value]) -> ir.Value:
        name = f"llvm.{name}.v{self.lanes}{'f' if self.is_real else 'i'}{self.bits}"
        module, signature = self.builder.module, ir.FunctionType(result, [value.type for value in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)

    def intrinsic(self, name: str, *others: Any) -> "Vector":
        return self._new(self._call(name, self.value.type, [self.value, *(self.like(each).value for each in others)]))

    def min(self, other: Any) -> "Vector":
        return self.intrinsic("smin", other)

    def max(self, other: Any) -> "Vector":
        return self.intrinsic("smax", other)

    def leading_zeros(self) -> "Vector":
        return self._new(self._call("ctlz", self.value.type, [self.value, ir.Constant(ir.IntType(1), 0)]))

    def reduce(self, name: str) -> "Vector":
        """Combines the lanes with "add", "or", "umax" and so on."""
        return scalar(self.builder, self._call(f"vector.reduce.{name}", self.value.type.element, [self.value]))

    def any(self) -> "Vector":
        return self.reduce("or")

    def view(self, bits: int) -> "Vector":
        """The same bits as integer lanes."""
        lanes = self.lanes * self.bits // bits
        return self._new(self.builder.bitcast(self.value, ir.VectorType(ir.IntType(bits), lanes)))

    def as_real(self) -> "Vector":
        return self._new(self.builder.bitcast(self.value, ir.VectorType(_REALS[self.bits], self.lanes)))

    def resize(self, bits: int, signed: bool = False) -> "Vector":
        """Cuts or extends each integer lane."""
        if bits == self.bits:
            return self
        convert = self.builder.trunc if bits < self.bits else self.builder.sext if signed else self.builder.zext
        return self._new(convert(self.value, ir.VectorType(ir.IntType(bits), self.lanes)))

    def to_real(self, bits: int) -> "Vector":
        """The nearest real to a signed integer, or to a real of another width."""
        if self.is_real and bits == self.bits:
            return self
        resize = self.builder.fpext if bits > self.bits else self.builder.fptrunc
        convert = resize if self.is_real else self.builder.sitofp
        return self._new(convert(self.value, ir.VectorType(_REALS[bits], self.lanes)))

    def shuffle(self, indices: Iterable[int], other: "Vector | None" = None) -> "Vector":
        """Picks lanes; those of `other` are numbered after this vector's."""
        picks = list(indices)
        pattern = ir.Constant(ir.VectorType(_I32, len(picks)), picks)
        return self._new(self.builder.shuffle_vector(self.value, (self if other is None else other).value, pattern))

    def __getitem__(self, lane: int) -> "Vector":
        return self.shuffle([lane])

    def first(self) -> ir.Value:
        return self.builder.extract_element(self.value, _I32(0))


def scalar(builder: ir.IRBuilder, value: ir.Value) -> Vector:
    return Vector(builder, builder.bitcast(value, ir.VectorType(value.type, 1)))


def where(condition: Vector, chosen: Any, other: Any) -> Vector:
    model = max((each for each in (chosen, other) if isinstance(each, Vector)), key=lambda each: each.lanes)
    condition = condition if condition.lanes == model.lanes else condition.shuffle([0] * model.lanes)
    return Vector(
        model.builder, model.builder.select(condition.value, model.like(chosen).value, model.like(other).value)
    )


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """Of a square matrix, by swapping ever larger blocks across the diagonal."""
    result, size, block = list(rows), len(rows), 1
    while block < size:
        firsts = [size + lane - block if lane & block else lane for lane in range(size)]
        seconds = [size + lane if lane & block else lane + block for lane in range(size)]
        for row in range(size):
            if not row & block:
                upper, lower = result[row], result[row + block]
                result[row], result[row + block] = upper.shuffle(firsts, lower), upper.shuffle(seconds, lower)
        block *= 2
    return result


class Longs:
    """Long words in memory. An operand also has the `offset` that its address leaves within its plane."""

    def __init__(self, kernel: "Kernel", start: ir.Value, offset: Vector) -> None:
        self.kernel, self.start, self.offset = kernel, start, offset

    def _pointer(self, at: Vector | int, lanes: int, bits: int) -> ir.Value:
        builder, element = self.kernel.builder, ir.IntType(bits)
        index = at.first() if isinstance(at, Vector) else _I64(at)
        first = builder.gep(builder.bitcast(self.start, element.as_pointer()), [index])
        return builder.bitcast(first, ir.VectorType(element, lanes).as_pointer())

    def load(self, at: Vector | int, lanes: int = MAB, bits: int = 64) -> Vector:
        """`at` counts elements of `bits`."""
        return Vector(self.kernel.builder, self.kernel.builder.load(self._pointer(at, lanes, bits), align=bits // 8))

    def store(self, at: Vector | int, value: Vector, bits: int = 64) -> None:
        value = value.view(bits)
        self.kernel.builder.store(value.value, self._pointer(at, value.lanes, bits), align=bits // 8)

    __getitem__, __setitem__ = load, store


class Kernel:
    """A routine `i64 kernel(i64* arguments)`. Its operands come outputs first; see `state.py` for the layout."""

    def __init__(self) -> None:
        self.module = ir.Module()
        self.function = ir.Function(self.module, ir.FunctionType(_I64, [_I64.as_pointer()]), "kernel")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.zero = scalar(self.builder, _I64(0))
        self.arguments = Longs(self, self.function.args[0], self.zero)
        self._status = self.scratch(1)
        self._status[0] = self.zero

    def operand(self, index: Vector | int) -> Longs:
        start = self.builder.inttoptr(self.arguments.load(index, 1).first(), _I64.as_pointer())
        return Longs(self, start, self.arguments.load(index + OFFSETS, 1))

    def operands(self, count: int, first: int = 0) -> list[Longs]:
        return [self.operand(first + index) for index in range(count)]

    def world(self) -> Vector:
        return self.arguments.load(WORLD, 1)

    def scratch(self, longs: int) -> Longs:
        with self.builder.goto_entry_block():
            start = self.builder.alloca(_I64, longs)
            start.align = 64
        return Longs(self, start, self.zero)

    def report(self, finding: int, condition: Vector) -> None:
        """Sets a bit of the routine's result if any lane is true."""
        self._status[0] = self._status.load(0, 1) | condition.any().resize(64) * finding

    def loop(self, end: Vector | int = PES, step: int = MAB) -> Iterator[Vector]:
        """Use as `for at in kernel.loop()`. By default it visits each MAB's long words. It runs at least once."""
        before, body = self.builder.block, self.function.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        index = self.builder.phi(_I64)
        index.add_incoming(_I64(0), before)
        yield scalar(self.builder, index)
        following = self.builder.add(index, _I64(step))
        index.add_incoming(following, self.builder.block)
        after = self.function.append_basic_block()
        self.builder.cbranch(self.builder.icmp_signed("<", following, self.zero.like(end).first()), body, after)
        self.builder.position_at_end(after)

    @contextmanager
    def if_any(self, condition: Vector, likely: bool = False) -> Iterator[None]:
        """A block that runs if some lane is true."""
        with self.builder.if_then(condition.any().first(), likely=likely):
            yield

    def finish(self) -> ir.Module:
        self.builder.ret(self._status.load(0, 1).first())
        return self.module


class FlagOutput:
    """A kernel's last output, if that is flags. Saying when they are all alike lets masks cost nothing."""

    def __init__(self, kernel: Kernel, index: int) -> None:
        self.kernel, self.output, self.some, self.every = (
            kernel,
            kernel.operand(index),
            kernel.scratch(MAB),
            kernel.scratch(MAB),
        )
        zeros = kernel.zero.shuffle([0] * MAB)
        self.some[0], self.every[0] = zeros, ~zeros

    def store(self, at: Vector, flags: Vector) -> None:
        self.output[at] = flags
        self.some[0], self.every[0] = self.some[0] | flags.view(64), self.every[0] & flags.view(64)

    def report(self) -> None:
        self.kernel.report(FLAGS_ALL_CLEAR, self.some[0].reduce("or") == 0)
        self.kernel.report(FLAGS_ALL_SET, self.every[0].reduce("and") == -1)
