"""The MAU's matrix mode, and reading the matrix registers. A row of a register is a plane: four long words a MAB.

These kernels do all four cycles at once, so that each MAB's matrix is loaded and transposed only once.
"""

from collections.abc import Callable
from functools import reduce
from operator import add, mul
from typing import NamedTuple

from accelc.backends.mncore.emulator.kernels import floats
from accelc.backends.mncore.emulator.kernels.alu import EXTENDED_SHIFT
from accelc.backends.mncore.emulator.kernels.floats import exponent, flush, format_of, is_infinite, is_zero
from accelc.backends.mncore.emulator.kernels.mau import MULTIPLYING_PES, result_format
from accelc.backends.mncore.emulator.kernels.vector import MAB, Kernel, Longs, Vector, transpose, where
from accelc.backends.mncore.emulator.state import HAS_INVALID_BLOCK
from accelc.backends.mncore.isa.chip import CYCLES, DOUBLE, FORMATS, HALF, SINGLE
from accelc.backends.mncore.isa.opcodes import BLOCK_BITS, MATRIX_ADDERS, MATRIX_SIZE, MULTIPLIER_CUT, Opcode

_SPOILER = 0x4C4C_4C4C_4C4C_4C4C  # sets an undefined result apart in the second world


def _columns(rows: list[Longs], at: Vector, bits: int) -> list[Vector]:
    """A MAB's matrix by columns. Both the list and each column are in the order of a vector's lanes."""
    reversal = 64 // bits - 1
    return transpose([rows[row ^ reversal][at].view(bits) for row in range(len(rows))])


def read_columns(kernel: Kernel, precision: str) -> None:
    """Operands: a long for each column read, the first column's number, and the rows."""
    size, bits = MATRIX_SIZE[precision], FORMATS[precision].bits
    outputs = kernel.operands(2 * CYCLES if precision == "h" else CYCLES)
    first, *rows = kernel.operands(1 + size, len(outputs))
    columns = kernel.scratch(size * MAB)
    for at in kernel.loop():
        for index, column in enumerate(_columns(rows, at, bits)):
            columns[(index ^ 64 // bits - 1) * MAB] = column
        for index, output in enumerate(outputs):
            output[at] = columns[(first.offset + index & size - 1) * MAB]


def _half_value(x: Vector, fraction: Vector) -> Vector:
    """Half of what a block float with this sign and exponent, and this fraction field, stands for. It is exact."""
    frame = x & ~format_of(x).fraction_mask
    return ((frame | fraction).as_real() - frame.as_real()).to_real(64)


def _across_lanes(x: Vector, combine: Callable[[Vector, Vector], Vector], distances: tuple[int, ...]) -> Vector:
    for distance in distances:
        x = combine(x, x.shuffle(lane ^ distance for lane in range(x.lanes)))
    return x


class _Blocks(NamedTuple):
    """The largest and the least exponent field in each of some blocks, extended elements aside."""

    field: Vector
    least: Vector

    @property
    def is_invalid(self) -> Vector:
        return self.least < self.field


def _blocks(parts: list[Vector], distances: tuple[int, ...] = ()) -> _Blocks:
    """The elements of a block lie in all of `parts`, at lanes `distances` apart."""
    format = format_of(parts[0])
    fields, is_half = [part & format.infinity for part in parts], format == HALF
    largest = _across_lanes(reduce(Vector.max, fields), Vector.max, distances)
    lowered = [field + (format.sign - 1) * is_half for field in fields]  # for halves, this makes 0 the largest
    least = _across_lanes(reduce(Vector.min, lowered), Vector.min, distances)
    least = where(least >= 0, largest, least - (format.sign - 1)) if is_half else least
    return _Blocks(*((each >> format.fraction_bits).view(max(format.bits, 32)) & 0xFFFF for each in (largest, least)))


class _MatrixUnit:
    """What all precisions share. A lane of a *column* belongs to the row whose result has that lane."""

    def __init__(self, kernel: Kernel, opcode: Opcode) -> None:
        self.kernel, self.opcode, self.precision = kernel, opcode, opcode.precision
        self.factors, self.result = FORMATS[self.precision], result_format(opcode)
        self.adder = MATRIX_ADDERS[self.precision]
        self.first_vector = CYCLES * (2 if self.precision == "h" and not opcode.narrows else 1)
        self.first_row = self.first_vector + 3 * CYCLES
        self.rows = kernel.operands(MATRIX_SIZE[self.precision], self.first_row)
        self.spoiler = kernel.world() * _SPOILER
        self.elements = kernel.scratch(CYCLES * 4 * MAB)  # a host broadcasts most cheaply from memory
        self.results = kernel.scratch(2 * MAB)

    def vector(self, at: Vector, cycle: Vector | int) -> Vector:
        return self.kernel.operand(cycle + self.first_vector)[at].view(self.factors.bits)

    def addend(self, at: Vector, cycle: Vector, part: Vector | int = 0) -> Vector:
        return self.kernel.operand(cycle + self.first_vector + (1 + part) * CYCLES)[at].view(max(self.factors.bits, 32))

    def power(self, rows: _Blocks, vector: _Blocks) -> tuple[Vector, Vector]:
        """The sum of the blocks' exponents, and whether one of them is zero."""
        return rows.field + vector.field - 2 * self.factors.bias, rows.field.min(vector.field) == 0

    def finish(
        self, finite: Vector, c: Vector, rows: _Blocks, vector: _Blocks, is_active: Vector | bool = True
    ) -> Vector:
        """Corrects the results that infinities and invalid blocks decide."""
        is_invalid = (rows.is_invalid | vector.is_invalid) & is_active
        may_be_huge = rows.field.max(vector.field) == self.factors.max_exponent
        self.results.store(0, finite, finite.bits)
        with self.kernel.if_any(may_be_huge | is_infinite(c) | is_invalid):
            is_huge = may_be_huge & ~self.power(rows, vector)[1] & is_active
            results = where(is_huge | is_infinite(c), floats.infinity(~is_huge & (c < 0), self.result), finite)
            self.results.store(0, where(is_invalid, results ^ self.spoiler.resize(results.bits), results), finite.bits)
            self.kernel.report(HAS_INVALID_BLOCK, is_invalid)
        return self.results.load(0, finite.lanes, finite.bits)

    def store(self, at: Vector, cycle: Vector, results: Vector, part: Vector | int = 0) -> None:
        self.kernel.operand(cycle + part * CYCLES)[at] = floats.to_bus(results)[0]


class _Singles(_MatrixUnit):
    """Singles and pseudo-singles, whose dot products are exact in doubles."""

    def terms(self, x: Vector) -> list[Vector]:
        """Reals whose products, term by term, give a quarter of the multiplier's: whole - dropped + stand-in."""
        cut, kept = MULTIPLIER_CUT[self.precision], -1 << SINGLE.fraction_bits - BLOCK_BITS[self.precision]
        whole, low = _half_value(x, x & SINGLE.fraction_mask & kept), x & (1 << cut) - 1
        return [whole, _half_value(x, low), _half_value(x, low.min(1) << cut - 1)] if cut else [whole]

    def multiply(self, at: Vector) -> None:
        used = range(1, 8, 2) if self.precision == "f" else range(8)  # singles use only each PE's first word
        for cycle in range(CYCLES):
            for index, term in enumerate(self.terms(self.vector(at, cycle).shuffle(used))):
                self.elements[4 * MAB * cycle + index * len(used)] = term
        columns = [column for lane, column in enumerate(_columns(self.rows, at, 32)) if lane in used]
        rows, terms = _blocks(columns), [self.terms(column) for column in columns]
        for each_cycle in self.kernel.loop(CYCLES, 1):
            sums: list[Vector] = []  # none is rounded, so several chains of additions can run side by side
            for count, (lane, index) in enumerate(
                (lane, index) for lane in range(len(used)) for index in range(len(terms[0]))
            ):
                element = self.elements.load(4 * MAB * each_cycle + index * len(used) + lane, 1).as_real()
                factor = -terms[lane][index] if index == 1 else terms[lane][index]
                sums.append(factor * element if count < 2 else factor.intrinsic("fmuladd", element, sums[-2]))
            block = self.vector(at, each_cycle).shuffle([*used] * (8 // len(used)))
            vector, c = _blocks([block], (1, 2, 4)[: len(used) // 4 + 1]), self.addend(at, each_cycle)
            finite = self.add((sums[-1] + sums[-2]) * 4, c, *self.power(rows, vector))
            self.store(at, each_cycle, self.finish(finite, c, rows, vector))

    def add(self, product: Vector, c: Vector, power: Vector, skips: Vector) -> Vector:
        """The host's sum will do unless the window cuts c, or it was rounded twice, or the result is tiny."""
        total = product + flush(c).as_real().to_real(64)
        quick, lead = (total.to_real(32) + 0.0).view(32), exponent(c) - SINGLE.bias - power
        is_cut = ~is_zero(c) & (lead < SINGLE.fraction_bits - self.adder.below)
        dropped = DOUBLE.fraction_bits - SINGLE.fraction_bits
        is_midway = (total.view(64).resize(32) & (1 << dropped) - 1) == 1 << dropped - 1
        is_inexact = lead >= DOUBLE.fraction_bits - 2 * BLOCK_BITS[self.precision]
        is_tiny = ((quick & ~SINGLE.sign) - 1).below(1 << SINGLE.fraction_bits)
        self.results[0] = where(skips, flush(c), quick)
        with self.kernel.if_any(~skips & (is_cut | is_midway & is_inexact | is_tiny)):
            self.results[0] = floats.add_single(product, c, power, self.adder, skips, SINGLE)
        return self.results[0].view(32)


class _Halves(_MatrixUnit):
    """Columns are kept in pairs, since hosts multiply and add pairs of 16-bit integers in one instruction.

    The rows fall into two *parts*, for the high and for the low long of the results.
    """

    PAIRS = 8

    def __init__(self, kernel: Kernel, opcode: Opcode) -> None:
        super().__init__(kernel, opcode)
        self.pairs, self.digit_pairs = (kernel.scratch(2 * self.PAIRS * MAB) for _ in range(2))
        self.elements, self.exponents = (
            kernel.scratch(CYCLES * self.PAIRS * MAB),
            kernel.scratch(2 * (2 + CYCLES) * MAB),
        )
        self.narrowed = kernel.scratch(MAB)
        self.narrowed[0] = kernel.zero.shuffle([0] * MAB)

    @staticmethod
    def digits(x: Vector) -> Vector:
        return floats.signed(x & HALF.fraction_mask, x < 0)

    def exact_sum(self, part: Vector, cycle: Vector) -> Vector:
        sums = []
        for index in range(self.PAIRS):
            factors = (
                self.digit_pairs[(part * self.PAIRS + index) * MAB],
                self.elements[(cycle * self.PAIRS + index) * MAB],
            )
            products = reduce(mul, [each.view(16).resize(32, signed=True) for each in factors])
            sums.append(products.shuffle(range(0, 16, 2)) + products.shuffle(range(1, 16, 2)))
        return reduce(add, sums).to_real(32)

    def rounded_sum(self, part: Vector, vector: Vector) -> Vector:
        def value(x: Vector) -> Vector:
            return self.digits(x).resize(32, signed=True).to_real(32) * floats.power_of_two(
                where(is_zero(x), -EXTENDED_SHIFT, x.like(0)), 32
            )

        pairs, elements = (
            [self.pairs[(part * self.PAIRS + index) * MAB].view(16) for index in range(self.PAIRS)],
            value(vector),
        )
        columns = [value(pair.shuffle(range(side, 16, 2))) for pair in pairs for side in (0, 1)]
        return reduce(add, [(column * elements[lane]).intrinsic("rint") for lane, column in enumerate(columns)])

    def keep_exponents(self, index: int, blocks: _Blocks) -> None:
        self.exponents[2 * index * MAB], self.exponents[(2 * index + 1) * MAB] = blocks

    def kept_exponents(self, index: Vector) -> _Blocks:
        return _Blocks(*(self.exponents[(2 * index + which) * MAB].view(32) for which in (0, 1)))

    def prepare(self, at: Vector) -> Vector:
        """Decodes a MAB's matrix and vectors into scratch memory, and says whether any element is extended."""
        every = []
        for part in range(2):
            rows = [self.rows[4 * pe + 2 * part + lane][at].view(32) for pe in range(MAB) for lane in (1, 0)]
            pairs = [pair.view(16) for pair in transpose(rows)]
            for index, pair in enumerate(pairs, part * self.PAIRS):
                self.pairs[index * MAB], self.digit_pairs[index * MAB] = pair, self.digits(pair)
            self.keep_exponents(part, _blocks(pairs, (1,)))
            every += pairs
        for cycle in range(CYCLES):
            vector = self.vector(at, cycle)
            for index in range(self.PAIRS):
                self.elements[(cycle * self.PAIRS + index) * MAB] = self.digits(vector).view(32).shuffle([index] * 8)
            self.keep_exponents(2 + cycle, _blocks([vector], (1, 2, 4, 8)))
            every.append(vector)
        least = reduce(lambda a, b: a.intrinsic("umin", b), [(x & ~HALF.sign) - 1 for x in every])
        return least.below(HALF.fraction_mask).any()

    def multiply(self, at: Vector) -> None:
        has_extended = self.prepare(at)
        for turn in self.kernel.loop(2 * CYCLES, 1):
            cycle, part = turn >> 1, turn & 1
            self.results[0] = self.exact_sum(part, cycle)
            with self.kernel.if_any(has_extended):
                self.results[0] = self.rounded_sum(part, self.vector(at, cycle))
            rows, vector = self.kept_exponents(part), self.kept_exponents(cycle + 2)
            c, (power, skips) = self.addend(at, cycle, part), self.power(rows, vector)
            product = self.results[0].view(32).as_real() * floats.power_of_two(power - 2 * BLOCK_BITS["h"] + 2, 32)
            results = self.finish(floats.add_single(product, c, power, self.adder, skips, self.result), c, rows, vector)
            if self.opcode.narrows:  # the second part completes the long
                self.narrowed[0] = self.narrowed[0] << 32 | results.view(32).resize(64)
                self.store(at, cycle, self.narrowed[0])
            else:
                self.store(at, cycle, results, part)


class _Doubles(_MatrixUnit):
    """A compensated dot product settles most results. The rest need the exact integers."""

    def exact(self, at: Vector, pe: Vector, vector: Vector, c: Vector, power: Vector, skips: Vector) -> Vector:
        row, fraction = self.kernel.operand(pe + self.first_row)[at], DOUBLE.fraction_mask
        products = [
            floats.multiply_exactly(
                row[lane] & fraction, vector[lane] & fraction, MULTIPLIER_CUT["d"], (row ^ vector)[lane] < 0
            )
            for lane in range(MAB)
        ]
        return floats.add_double(
            reduce(add, products), 2 * BLOCK_BITS["d"] - 2, c, power, self.adder, skips, self.result
        )

    def quick(self, columns: list[Vector], vector: Vector, c: Vector, power: Vector) -> tuple[Vector, Vector]:
        elements, sums = _half_value(vector, vector & DOUBLE.fraction_mask), []
        for lane, column in enumerate(columns):
            value = _half_value(column, column & DOUBLE.fraction_mask)
            product = value * elements[lane]
            sums.append((product, value.intrinsic("fma", elements[lane], -product)))
        while len(sums) > 1:
            (first, first_rest), (second, second_rest), *others = sums
            total, error = floats.two_sum(first, second)
            sums = [*others, (total, first_rest + second_rest + error)]
        total, error = floats.two_sum(sums[0][0] * 4, c.as_real())
        doubt = (power + 2 * MULTIPLIER_CUT["d"] - 2 * BLOCK_BITS["d"] + 5).max(-1010).min(1024)
        return floats.settle(total, sums[0][1] * 4 + error, (floats.power_of_two(doubt, 64), 1))

    def multiply(self, at: Vector) -> None:
        columns = _columns(self.rows, at, 64)
        rows = _blocks(columns)
        is_active = columns[0].like(MULTIPLYING_PES[self.opcode.pair]) != 0
        for cycle in self.kernel.loop(CYCLES, 1):
            block, c = self.vector(at, cycle), self.addend(at, cycle)
            vector = _blocks([block], (1, 2))
            power, skips = self.power(rows, vector)
            skips |= ~is_active
            quick, doubts = self.quick(columns, block, c, power)
            self.results[0] = where(skips, flush(c), quick)
            with self.kernel.if_any((doubts != 0) & ~skips | self.opcode.narrows):
                for index, value in enumerate((c, power, skips.resize(64))):
                    self.elements[index * MAB] = value
                for pe in self.kernel.loop(MAB, 1):
                    own_c, own_power, own_skips = (self.elements.load(pe + index * MAB, 1) for index in range(3))
                    self.results[pe] = self.exact(at, pe, block, own_c, own_power, own_skips != 0).resize(64)
            self.store(at, cycle, self.finish(self.results[0].resize(self.result.bits), c, rows, vector, is_active))


def product(kernel: Kernel, opcode: Opcode) -> None:
    """Operands: four cycles each of the result's one or two longs, the vector and the addend's two; then the rows.

    It reports factors that are not valid blocks.
    """
    units: dict[str, type[_Singles | _Halves | _Doubles]] = {"d": _Doubles, "h": _Halves}
    unit = units.get(opcode.precision, _Singles)(kernel, opcode)
    for at in kernel.loop():
        unit.multiply(at)
