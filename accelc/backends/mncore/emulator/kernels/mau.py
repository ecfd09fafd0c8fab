"""The MAU's vector mode.

`_exact` is the chip's arithmetic in full. Singles and doubles first try the host's own instructions, and come to it
only for the rare vector in which those may round differently.
"""

from accelc.backends.mncore.emulator.kernels import floats
from accelc.backends.mncore.emulator.kernels.floats import exponent, flush, format_of, is_infinite, is_zero
from accelc.backends.mncore.emulator.kernels.vector import MAB, FlagOutput, Kernel, Longs, Vector, where
from accelc.backends.mncore.isa.chip import DOUBLE, FORMATS, HALF, NARROWER, SINGLE, FloatFormat
from accelc.backends.mncore.isa.opcodes import MAU_INPUTS, MULTIPLIER_CUT, VECTOR_ADDERS, Opcode

MULTIPLYING_PES = {"u": [1, 1, 0, 0], "d": [0, 0, 1, 1], "": [1] * MAB}
_QUICK_PES = 2 * MAB


def result_format(opcode: Opcode) -> FloatFormat:
    wide = DOUBLE if opcode.precision == "d" else SINGLE
    return NARROWER[wide] if opcode.narrows else wide


def _with_infinities(a: Vector, b: Vector, c: Vector, finite: Vector) -> tuple[Vector, Vector]:
    """Corrects the results that an infinite input decides, and says which they are."""
    is_huge = (is_infinite(a) | is_infinite(b)) & ~is_zero(a) & ~is_zero(b)
    is_negative = (~is_huge | ((a ^ b) < 0)) & (~is_infinite(c) | (c < 0))
    decided = is_huge | is_infinite(c)
    return where(decided, floats.infinity(is_negative, format_of(finite)), finite), decided


def _exact(a: Vector, b: Vector, c: Vector, precision: str, result: FloatFormat) -> Vector:
    factors, adder, cut = FORMATS[precision], VECTOR_ADDERS[precision], MULTIPLIER_CUT[precision]
    power = (exponent(a) + exponent(b) - 2 * factors.bias).resize(c.bits, signed=True)
    skips, point = is_zero(a) | is_zero(b), 2 * factors.fraction_bits
    if factors == DOUBLE:
        product = floats.multiply_exactly(floats.significand(a), floats.significand(b), cut, (a ^ b) < 0)
        return _with_infinities(a, b, c, floats.add_double(product, point, c, power, adder, skips, result))[0]
    if factors == HALF:
        product = floats.widen(a).as_real() * floats.widen(b).as_real()
    else:
        dropped = (a & (1 << cut) - 1) * (b & (1 << cut) - 1)
        correction = floats.signed(where(dropped == 0, 0, (1 << 2 * cut - 2) - dropped), (a ^ b) < 0)
        product = flush(a).as_real().to_real(64) * flush(b).as_real().to_real(64)
        product += correction.to_real(64) * floats.power_of_two(power - point, 64)
    return _with_infinities(a, b, c, floats.add_single(product, c, power, adder, skips, result))[0]


def _truncation(precision: str) -> float:
    """A bound on what the multiplier and the adder's window lose, relative to the product."""
    return 2.0 ** (2 * MULTIPLIER_CUT[precision] - 2 * FORMATS[precision].fraction_bits + 1)


def _quick_product(a: Vector, b: Vector, precision: str) -> tuple[Vector, Vector]:
    """The host's product, in doubt where it is near the midpoint of two results, tiny or not finite."""
    format, x, y = format_of(a), flush(a).as_real(), flush(b).as_real()
    product = x * y
    stretch = 1 + _truncation(precision) * 2.0**format.fraction_bits
    nudged = x.intrinsic("fma", y, -product).intrinsic("fmuladd", stretch, product)
    is_tiny = ((product.view(a.bits) & ~format.sign) - 1).below(2 * format.fraction_bits << format.fraction_bits)
    return (product + 0.0).view(a.bits), (nudged - product).view(a.bits) | is_tiny.resize(a.bits, signed=True)


def _quick_product_sum(a: Vector, b: Vector, c: Vector, precision: str) -> tuple[Vector, Vector]:
    x, y = a.as_real(), b.as_real()
    product = x * y
    total, error = floats.two_sum(product, c.as_real())
    unflushed = (x + y, 2.0 ** (2 - format_of(a).bias))  # bounds the product if either factor is subnormal
    return floats.settle(total, x.intrinsic("fma", y, -product) + error, (product, _truncation(precision)), unflushed)


def _untruncated_product_sum(a: Vector, b: Vector, c: Vector, precision: str) -> tuple[Vector, Vector]:
    """Right wherever neither the multiplier nor the adder's window drops a bit."""
    format, low_bits = format_of(a), (1 << MULTIPLIER_CUT[precision]) - 1
    x, y, z = (flush(each).as_real() for each in (a, b, c))
    total = x.intrinsic("fma", y, z) + 0.0
    bits = total.view(format.bits)
    is_whole = is_zero(a) | is_zero(b) | ((a & low_bits) == 0) | ((b & low_bits) == 0)
    fits = is_zero(c) | (abs(z) >= abs(x * y) * 2.0 ** (format.fraction_bits - VECTOR_ADDERS[precision].below))
    is_normal = (total == 0) | (abs(total) > 2.0 ** (1 - format.bias))
    keeps_product = ((bits & format.fraction_mask) != format.fraction_mask) | (total == z)
    result, decided = _with_infinities(a, b, c, bits)
    return result, decided | is_whole & fits & is_normal & keeps_product


class _VectorUnit:
    def __init__(self, kernel: Kernel, opcode: Opcode, negated: tuple[bool, ...]) -> None:
        self.kernel, self.opcode, self.result = kernel, opcode, result_format(opcode)
        self.roles = MAU_INPUTS[opcode.name]
        self.negated = dict(zip(self.roles, negated, strict=True))
        self.outputs = kernel.operands(2 if opcode.precision == "h" and not opcode.narrows else 1)
        inputs = kernel.operands(len(self.roles) + 1, len(self.outputs))
        self.inputs: dict[str, Longs] = dict(zip(self.roles, inputs, strict=False))
        self.low_addend = inputs[-1]

    def load(self, at: Vector, pes: int = MAB) -> tuple[Vector, Vector, Vector]:
        factors = FORMATS[self.opcode.precision]
        values = {}
        for role, plane in self.inputs.items():
            is_wide = role == "c" and factors == HALF
            value = floats.join(plane[at], self.low_addend[at]) if is_wide else plane.load(at, pes).view(factors.bits)
            values[role] = value ^ format_of(value).sign * self.negated[role]
        a = values["a"]
        b = values.get("b", a.like(factors.bias << factors.fraction_bits))
        if self.opcode.pair:
            b = where(self.multiplies(at, b), b, 0)
        return a, b, values.get("c", a.resize(max(a.bits, 32)).like(0))

    def multiplies(self, at: Vector, b: Vector) -> Vector:
        if b.lanes == 1:
            return (at & 2) == 2 * MULTIPLYING_PES[self.opcode.pair][2]
        return b.like(MULTIPLYING_PES[self.opcode.pair]) != 0

    def store(self, at: Vector, results: Vector) -> None:
        for output, longs in zip(self.outputs, floats.to_bus(results), strict=True):
            output[at] = longs

    def copy(self, at: Vector) -> None:
        a = self.load(at)[0]
        self.store(at, floats.pack((floats.widen(a) if a.bits == HALF.bits else a).as_real(), self.result))

    def add(self, at: Vector) -> None:
        """The window never shows when the product has so few bits."""
        a, b, c = self.load(at)
        total = flush((flush(a).as_real() + flush(c).as_real()).view(a.bits))
        self.store(at, total)
        with self.kernel.if_any(is_infinite(total)):
            self.store(at, _with_infinities(a, b, c, total)[0])

    def exactly(self, at: Vector) -> None:
        if self.opcode.precision != "d":
            self.store(at, _exact(*self.load(at), self.opcode.precision, self.result))
            return
        for pe in self.kernel.loop(MAB, 1):  # no host has vectors of integers this wide
            result = _exact(*self.load(at + pe, 1), "d", self.result)
            self.outputs[0][at + pe] = result.resize(64) << 64 - result.bits

    def quickly(self, at: Vector) -> None:
        """Does `_QUICK_PES` at once, since one vector's long chain of additions would leave the host's units idle."""
        (output,), precision = self.outputs, self.opcode.precision
        a, b, c = self.load(at, _QUICK_PES)
        quick, doubts = _quick_product_sum(a, b, c, precision) if "c" in self.roles else _quick_product(a, b, precision)
        if self.opcode.pair:  # the other PEs' results are often zeros, which would be in doubt
            is_idle = ~self.multiplies(at, b) & ~is_infinite(c)
            quick, doubts = where(is_idle, flush(c), quick), where(is_idle, 0, doubts)
        output[at] = quick
        with self.kernel.if_any(doubts != 0):
            kept = self.kernel.scratch(_QUICK_PES)
            kept[0] = doubts
            for mab in self.kernel.loop(_QUICK_PES):
                untruncated, is_right = _untruncated_product_sum(*self.load(at + mab), precision)
                was_sure = kept[mab].view(a.bits) == 0
                output[at + mab] = where(was_sure, output[at + mab].view(a.bits), untruncated)
                with self.kernel.if_any(~(was_sure | is_right)):
                    self.exactly(at + mab)


def vector(kernel: Kernel, opcode: Opcode, negated: tuple[bool, ...]) -> None:
    """Operands: the result's one or two longs, each input's high long, and the low long of the last input."""
    unit = _VectorUnit(kernel, opcode, negated)
    compute, step = unit.exactly, MAB
    if opcode.name == "vpassa":
        compute = unit.copy
    elif opcode.precision != "h" and not opcode.narrows:
        compute, step = (unit.add, MAB) if opcode.name == "vadd" else (unit.quickly, _QUICK_PES)
    for at in kernel.loop(step=step):
        compute(at)


def sign_flags(kernel: Kernel, opcode: Opcode) -> None:
    """Operands: the flags, and the two longs of a result."""
    output, (high, low) = FlagOutput(kernel, 0), kernel.operands(2, 1)
    bits = result_format(opcode).bits
    for at in kernel.loop():
        if opcode.precision == "h" and not opcode.narrows:
            output.store(at, (floats.join(high[at], low[at]) >= 0).resize(16, signed=True))
        else:
            flags = (high[at].view(bits) >= 0).resize(bits, signed=True).view(64)
            output.store(at, flags & -1 << 32 if opcode.narrows and opcode.precision != "h" else flags)
    output.report()
