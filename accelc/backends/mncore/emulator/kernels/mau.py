"""The MAU's vector mode.

`_exact` is the chip's arithmetic in full. Singles and doubles first try the host's own instructions, and come to it
only for the rare vector in which those may round differently.
"""

from accelc.backends.mncore.emulator.kernels import floats
from accelc.backends.mncore.emulator.kernels.floats import exponent, flush, format_of, is_infinite, is_zero
from accelc.backends.mncore.emulator.kernels.vector import MAB, Kernel, Longs, Vector, where
from accelc.backends.mncore.isa.chip import DOUBLE, FORMATS, HALF, NARROWER, SINGLE, FloatFormat
from accelc.backends.mncore.isa.opcodes import MAU_INPUTS, MULTIPLIER_CUT, VECTOR_ADDERS, Opcode

MULTIPLYING_PES = {"u": [1, 1, 0, 0], "d": [0, 0, 1, 1], "": [1] * MAB}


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


def _quick_product_sum(a: Vector, b: Vector, c: Vector | None, precision: str) -> tuple[Vector, Vector]:
    """Right wherever the exact sum lies well away from the midpoint of two results."""
    x, y = flush(a).as_real(), flush(b).as_real()
    product = x * y
    total, rest = product, x.intrinsic("fma", y, -product)
    if c is not None:
        total, error = floats.two_sum(product, c.as_real())
        rest += error
    doubt = 2.0 ** (2 * MULTIPLIER_CUT[precision] - 2 * format_of(a).fraction_bits + 1)
    return floats.settle(total, rest, abs(product) * doubt)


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
            multiplies = b.like(MULTIPLYING_PES[self.opcode.pair]) != 0 if pes == MAB else self._multiplies(at)
            b = where(multiplies, b, 0)
        return a, b, values.get("c", a.resize(max(a.bits, 32)).like(0))

    def _multiplies(self, pe: Vector) -> Vector:
        return (pe & 2) == (0 if self.opcode.pair == "u" else 2)

    def store(self, at: Vector, results: Vector) -> None:
        for output, longs in zip(self.outputs, floats.to_bus(results), strict=True):
            output[at] = longs

    def exactly(self, at: Vector) -> None:
        if self.opcode.precision != "d":
            self.store(at, _exact(*self.load(at), self.opcode.precision, self.result))
            return
        for pe in self.kernel.loop(MAB, 1):  # no host has vectors of integers this wide
            result = _exact(*self.load(at + pe, 1), "d", self.result)
            self.outputs[0][at + pe] = result.resize(64) << 64 - result.bits

    def compute(self, at: Vector) -> None:
        a, b, c = self.load(at)
        precision = self.opcode.precision
        if self.opcode.name == "vpassa":
            self.store(at, floats.pack((floats.widen(a) if precision == "h" else a).as_real(), self.result))
        elif precision == "h" or self.opcode.narrows:
            self.exactly(at)
        elif self.opcode.name == "vadd":  # the window never shows when the product has so few bits
            total = flush((flush(a).as_real() + flush(c).as_real()).view(a.bits))
            self.store(at, total)
            with self.kernel.if_any(is_infinite(total)):
                self.store(at, _with_infinities(a, b, c, total)[0])
        else:
            quick, is_sure = _quick_product_sum(a, b, c if "c" in self.roles else None, precision)
            if self.opcode.pair:  # the other PEs' results are often zeros, which are never sure
                is_idle = (b.like(MULTIPLYING_PES[self.opcode.pair]) == 0) & ~is_infinite(c)
                quick, is_sure = where(is_idle, flush(c), quick), is_sure | is_idle
            self.store(at, quick)
            with self.kernel.if_any(~is_sure):
                untruncated, is_right = _untruncated_product_sum(a, b, c, precision)
                self.store(at, where(is_sure, quick, untruncated))
                with self.kernel.if_any(~(is_sure | is_right)):
                    self.exactly(at)


def vector(kernel: Kernel, opcode: Opcode, negated: tuple[bool, ...]) -> None:
    """Operands: the result's one or two longs, each input's high long, and the low long of the last input."""
    unit = _VectorUnit(kernel, opcode, negated)
    for at in kernel.loop():
        unit.compute(at)


def sign_flags(kernel: Kernel, opcode: Opcode) -> None:
    """Operands: the flags, and the two longs of a result."""
    output, high, low = kernel.operands(3)
    bits = result_format(opcode).bits
    for at in kernel.loop():
        if opcode.precision == "h" and not opcode.narrows:
            output[at] = (floats.join(high[at], low[at]) >= 0).resize(16, signed=True)
        else:
            flags = (high[at].view(bits) >= 0).resize(bits, signed=True).view(64)
            output[at] = flags & -1 << 32 if opcode.narrows and opcode.precision != "h" else flags
