"""The MAU's matrix mode, and reading the matrix registers. A row of a register is a plane: four long words a MAB.

These kernels do all four cycles at once, so that each MAB's matrix is loaded and transposed only once.
"""

from functools import reduce
from operator import add, or_
from typing import NamedTuple

from accelc.backends.mncore.emulator.kernels import floats
from accelc.backends.mncore.emulator.kernels.alu import EXTENDED_SHIFT
from accelc.backends.mncore.emulator.kernels.floats import exponent, format_of, is_infinite
from accelc.backends.mncore.emulator.kernels.mau import MULTIPLYING_PES, result_format
from accelc.backends.mncore.emulator.kernels.vector import MAB, Kernel, Longs, Vector, transpose, where
from accelc.backends.mncore.isa.chip import CYCLES, DOUBLE, FORMATS, HALF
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


def _is_stray(x: Vector, common: Vector) -> Vector:
    """Whether an element does not belong to a block with this exponent field."""
    field = x & format_of(x).infinity
    return (field != common) & (field != 0) if x.bits == HALF.bits else field != common


def _is_extended(x: Vector) -> Vector:
    return ((x & ~HALF.sign) - 1).below(HALF.fraction_mask)


def _digits(x: Vector) -> Vector:
    """The signed fraction fields of halves, as reals."""
    return floats.signed(x & HALF.fraction_mask, x < 0).resize(32, signed=True).to_real(32)


def _half_value(x: Vector, fraction: Vector) -> Vector:
    """Half of what a block float with this sign and exponent, and this fraction field, stands for. It is exact."""
    frame = x & ~format_of(x).fraction_mask
    return ((frame | fraction).as_real() - frame.as_real()).to_real(64)


def _terms(x: Vector, precision: str, is_matrix: bool) -> list[Vector]:
    """Reals whose products, term by term, add up to the multiplier's product of two elements, or a quarter of it."""
    if precision == "h":
        return [_digits(x)]
    format, cut = format_of(x), MULTIPLIER_CUT[precision]
    whole = _half_value(x, x & format.fraction_mask & -1 << format.fraction_bits - BLOCK_BITS[precision])
    if precision != "f":
        return [whole]
    low = x & (1 << cut) - 1
    dropped, stand_in = _half_value(x, low), _half_value(x, where(low == 0, low, 1 << cut - 1))
    return [whole, -dropped if is_matrix else dropped, stand_in]


class _Matrix(NamedTuple):
    columns: list[Vector]
    terms: list[list[Vector]]  # of each column
    common: Vector  # each row's exponent field, in place
    is_invalid: Vector
    is_extended: Vector | None


class _MatrixUnit:
    def __init__(self, kernel: Kernel, opcode: Opcode) -> None:
        self.kernel, self.opcode, self.precision = kernel, opcode, opcode.precision
        self.factors, self.result = FORMATS[self.precision], result_format(opcode)
        self.adder, size = MATRIX_ADDERS[self.precision], MATRIX_SIZE[self.precision]
        self.used = range(1, size, 2) if self.precision == "f" else range(size)  # lanes; singles use only each w0
        self.result_longs = 2 if self.precision == "h" and not opcode.narrows else 1
        self.first_vector = self.result_longs * CYCLES
        self.first_row = self.first_vector + 3 * CYCLES
        self.rows = kernel.operands(size, self.first_row)
        self.spoiler = kernel.world() * _SPOILER
        self.elements, self.finite = kernel.scratch(CYCLES * 3 * size), kernel.scratch(2 * MAB)

    def load_matrix(self, at: Vector) -> _Matrix:
        every = _columns(self.rows, at, self.factors.bits)
        columns = [every[lane] for lane in self.used]
        common = reduce(Vector.max, [column & self.factors.infinity for column in columns])
        is_invalid = reduce(or_, [_is_stray(column, common) for column in columns])
        is_extended = reduce(or_, map(_is_extended, columns)).any() if self.precision == "h" else None
        return _Matrix(
            columns, [_terms(column, self.precision, True) for column in columns], common, is_invalid, is_extended
        )

    def load_vector(self, at: Vector, cycle: Vector | int) -> Vector:
        return self.kernel.operand(cycle + self.first_vector)[at].view(self.factors.bits).shuffle(self.used)

    def spread_vectors(self, at: Vector) -> None:
        """Leaves the terms of each cycle's vector in memory, from where a host broadcasts them most cheaply."""
        for cycle in range(CYCLES):
            for index, term in enumerate(_terms(self.load_vector(at, cycle), self.precision, False)):
                self.elements.store((3 * cycle + index) * term.lanes, term, term.bits)

    def factor_pairs(self, matrix: _Matrix, cycle: Vector) -> list[tuple[Vector, Vector]]:
        return [
            (term, term.like(self.elements.load((3 * cycle + index) * len(self.used) + lane, 1, term.bits).as_real()))
            for lane, terms in enumerate(matrix.terms)
            for index, term in enumerate(terms)
        ]

    def exact_sum(self, pairs: list[tuple[Vector, Vector]]) -> Vector:
        """No partial sum is rounded, so two chains of additions can run side by side."""
        chains = [a * b for a, b in pairs[:2]]
        for index, (a, b) in enumerate(pairs[2:]):
            chains[index % 2] = a.intrinsic("fmuladd", b, chains[index % 2])
        return chains[0] + chains[1]

    def half_sum(self, matrix: _Matrix, vector: Vector, pairs: list[tuple[Vector, Vector]]) -> Vector:
        def scale(x: Vector) -> Vector:
            return floats.power_of_two(where(floats.is_zero(x), -EXTENDED_SHIFT, x.like(0)), 32)

        assert matrix.is_extended is not None
        self.finite[0] = self.exact_sum(pairs)
        with self.kernel.if_any(matrix.is_extended | _is_extended(vector).any()):
            scales = scale(vector)
            products = [a * scale(matrix.columns[lane]) * b * scales[lane] for lane, (a, b) in enumerate(pairs)]
            self.finite[0] = reduce(add, [product.intrinsic("rint") for product in products])
        return self.finite.load(0, 2 * MAB).view(32).as_real()

    def exact_double(self, at: Vector, pe: Vector, vector: Vector, c: Vector, power: Vector, skips: Vector) -> Vector:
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

    def double_results(
        self, at: Vector, vector: Vector, pairs: list[tuple[Vector, Vector]], c: Vector, power: Vector, skips: Vector
    ) -> Vector:
        total, rest = c.as_real().like(0), c.as_real().like(0)
        for a, b in pairs:
            product = a * b
            total, error = floats.two_sum(total, product)
            rest += error + a.intrinsic("fma", b, -product)
        total, error = floats.two_sum(total * 4, c.as_real())
        doubt = floats.power_of_two(
            (power + 2 * MULTIPLIER_CUT["d"] - 2 * BLOCK_BITS["d"] + 5).max(-1010).min(1024), 64
        )
        quick, is_sure = floats.settle(total, rest * 4 + error, doubt)
        self.finite[0] = where(skips, floats.flush(c), quick)
        with self.kernel.if_any(~(is_sure | skips) | self.opcode.narrows):
            inputs = self.kernel.scratch(3 * MAB)
            for index, value in enumerate((c, power, skips.resize(64))):
                inputs[index * MAB] = value
            for pe in self.kernel.loop(MAB, 1):
                own_c, own_power, own_skips = (inputs.load(pe + index * MAB, 1) for index in range(3))
                self.finite[pe] = self.exact_double(at, pe, vector, own_c, own_power, own_skips != 0).resize(64)
        return self.finite[0].resize(self.result.bits)

    def multiply(self, at: Vector, matrix: _Matrix, cycle: Vector) -> None:
        vector, pairs = self.load_vector(at, cycle), self.factor_pairs(matrix, cycle)
        high, low = (self.kernel.operand(cycle + self.first_vector + part * CYCLES)[at] for part in (1, 2))
        c = floats.join(high, low) if self.precision == "h" else high.view(self.factors.bits)
        common = (vector & self.factors.infinity).reduce("umax")
        is_invalid = matrix.is_invalid | _is_stray(vector, vector.like(common)).any()
        row_field = exponent(matrix.common).resize(c.bits)
        vector_field = row_field.like(exponent(common).resize(c.bits))
        power, skips = row_field + vector_field - 2 * self.factors.bias, row_field.min(vector_field) == 0
        if self.precision == "d":
            is_idle = c.like(MULTIPLYING_PES[self.opcode.pair]) == 0
            skips, is_invalid = skips | is_idle, is_invalid & ~is_idle
            finite = self.double_results(at, vector, pairs, c, power, skips)
        elif self.precision == "h":
            product = self.half_sum(matrix, vector, pairs) * floats.power_of_two(power - 2 * BLOCK_BITS["h"] + 2, 32)
            finite = floats.add_single(product, c, power, self.adder, skips, self.result)
        else:
            finite = floats.add_single(self.exact_sum(pairs) * 4, c, power, self.adder, skips, self.result)
        self.store(at, cycle, finite)
        is_huge = (row_field.max(vector_field) == self.factors.max_exponent) & ~skips
        with self.kernel.if_any(is_huge | is_infinite(c) | is_invalid):
            results = where(is_huge | is_infinite(c), floats.infinity(~is_huge & (c < 0), self.result), finite)
            self.store(at, cycle, where(is_invalid, results ^ self.spoiler.resize(results.bits), results))
            self.kernel.report(is_invalid)

    def store(self, at: Vector, cycle: Vector, results: Vector) -> None:
        for part, longs in enumerate(floats.to_bus(results)):
            self.kernel.operand(cycle + part * CYCLES)[at] = longs


def product(kernel: Kernel, opcode: Opcode) -> None:
    """Operands: four cycles each of the result's one or two longs, the vector and the addend's two; then the rows.

    It reports factors that are not valid blocks.
    """
    unit = _MatrixUnit(kernel, opcode)
    for at in kernel.loop():
        unit.spread_vectors(at)
        matrix = unit.load_matrix(at)
        for cycle in kernel.loop(CYCLES, 1):
            unit.multiply(at, matrix, cycle)
