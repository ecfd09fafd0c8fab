"""The matrix unit's products and reductions of whole tiles, bit for bit.

One step multiplies 16 pairs in one fidelity phase. Each group of 8 products is rounded to the last place of its
largest, ties away from zero, and summed; then both sums are added to DST.
"""

from collections.abc import Callable

from accelc.backends.tensix.emulator.compute.routines.floats import (
    BFLOAT16,
    FACE,
    INFINITY,
    MAGNITUDE,
    NAN,
    TF32,
    TILE,
    exponent,
    flushed_to_plus_zero,
    is_poison,
    larger,
    nan_to_infinity,
    row_start,
    with_sign_of,
)
from accelc.backends.tensix.emulator.compute.routines.fpu import (
    A_HIGH_BITS,
    A_LOW_SHIFT,
    A_USED_BITS,
    B_HIGH_BITS,
    B_LOW_SHIFT,
    FLOAT_EXPONENTS,
    LOWEST_POWER,
    NO_EXPONENT,
    Fpu,
    Term,
    accumulate,
    accumulate_in_floats,
    partial_product,
    phase_drop,
    rounding_offset,
    split,
    unless_underflowed,
)
from accelc.backends.tensix.emulator.compute.routines.lanes import (
    BOOL,
    F32,
    I16,
    I32,
    WIDTH,
    Lanes,
    Memory,
    Routine,
    fma,
    maximum,
    minimum,
    where,
)
from accelc.backends.tensix.emulator.compute.routines.movement import transpose_tile
from accelc.backends.tensix.emulator.compute.state import Dimension, Status

GROUP = 8
Pairs = Callable[[Lanes], tuple[Lanes, Lanes]]  # from a position along K to SrcA's and SrcB's values there


def _step(routine: Routine, fpu: Fpu, pairs: Pairs, start: Lanes, phase: Lanes, dst: Lanes) -> Lanes:
    """One step, in integers, over the 16 positions from `start`."""
    sums = routine.scratch(4 * WIDTH)
    for group in routine.loop(2):
        operands = [pairs(start + group * GROUP + k) for k in range(GROUP)]
        products = [partial_product(a, b, phase) for a, b in operands]
        top = maximum(*(product.exponent for product in products))
        total = routine.constant(0)
        for (a, b), product in zip(operands, products, strict=True):
            total += with_sign_of(a ^ b, (((product.units << 1) >> (top - product.exponent)) + 1) >> 1)
        for part, lanes in enumerate(unless_underflowed(Term(total, top))):
            sums.store((group * 2 + part) * WIDTH, lanes)
    return accumulate(fpu, dst, *(Term(sums.load(at), sums.load(at + WIDTH)) for at in (0, 2 * WIDTH)))


def check_for_poison(routine: Routine, pairs: Pairs, count: int, is_first: Lanes) -> Lanes:
    """Which lanes mix unwritten memory with data, zeros and infinities aside.

    Only a tile's first result is sure not to be padding, so only that one is reported.
    """
    found = routine.scratch(WIDTH)
    found.store(0, routine.constant(0))
    for k in routine.loop(count):
        a, b = pairs(k)
        counts = ((a & INFINITY) != 0) & ((b & INFINITY) != 0)
        is_data = counts & ((a & MAGNITUDE) != INFINITY) & ((b & MAGNITUDE) != INFINITY)
        found.store(0, found.load() | where(is_poison(a) | is_poison(b), counts.to(I32), where(is_data, 2, 0)))
    routine.report(is_first & (found.item() == 3), Status.POISON)
    return found.load() == 3


def _along_row(k: Lanes) -> Lanes:
    return ((k & 16) << 4) + (k & 15)


class _Planes:
    """An operand tile, split so that the host's fused multiply-add can round each product as the chip does."""

    def __init__(self, routine: Routine, tile: Memory, is_source_a: bool) -> None:
        self.parts = routine.scratch(TILE, F32), routine.scratch(TILE, F32)
        # SrcB's exponents are repeated across lanes when read, which is cheapest from a word that holds two copies.
        self.exponents = routine.scratch(TILE, I16 if is_source_a else I32)
        for index in routine.loop(TILE, WIDTH):
            bits = flushed_to_plus_zero(tile.load(index))
            exponents = where(bits == 0, NO_EXPONENT, exponent(bits))
            if is_source_a:
                high, low = split(bits, A_HIGH_BITS, A_USED_BITS)
                tie_breaker = 1 + 2.0**-16  # too small to change any rounding but a tie's
                parts = high * tie_breaker, low * (tie_breaker * 2**A_LOW_SHIFT)
                self.exponents.store(index, exponents.to(I16))
            else:
                high, low = split(bits, B_HIGH_BITS)
                parts = high, low * 2**B_LOW_SHIFT
                self.exponents.store(index, (exponents & 0xFFFF) | (exponents << 16))
            for plane, part in zip(self.parts, parts, strict=True):
                plane.store(index, part)


def _exponent_range(bits: Lanes) -> tuple[Lanes, Lanes]:
    """The exponent of each lane twice: for finding the lowest, which zeros must not win, and the highest."""
    return where((bits & INFINITY) == 0, 255, exponent(bits)), exponent(bits)


def _across_lanes(combine: Callable[[Lanes, Lanes], Lanes], lanes: Lanes) -> Lanes:
    for distance in (8, 4, 2, 1):
        lanes = combine(lanes, lanes.shuffled([lane ^ distance for lane in range(WIDTH)]))
    return lanes.lane(0)


def _allowed_exponents(routine: Routine, right: Memory) -> tuple[Lanes, Lanes]:
    """The exponents of the left operand with which no part, product or offset leaves the normal range."""
    extremes = routine.scratch(2 * WIDTH)
    extremes.store(0, routine.constant(255))
    extremes.store(WIDTH, routine.constant(0))
    for index in routine.loop(TILE, WIDTH):
        low, high = _exponent_range(right.load(index))
        extremes.store(0, minimum(extremes.load(0), low))
        extremes.store(WIDTH, maximum(extremes.load(WIDTH), high))
    lowest, highest = _across_lanes(minimum, extremes.load(0)), _across_lanes(maximum, extremes.load(WIDTH))
    is_moderate = (lowest >= 16) & (highest <= 250)
    return maximum(127 + 13 - lowest, 16), where(is_moderate, minimum(127 + 240 - highest, 250), 0)


def matmul(routine: Routine, fpu: Fpu) -> None:
    """Adds to `out` the product of the first input, in SrcB, and the second, in SrcA."""
    left, right, _ = routine.inputs
    left_planes, right_planes = _Planes(routine, left, False), _Planes(routine, right, True)
    lowest, highest = _allowed_exponents(routine, right)
    for row in routine.loop(32):
        start = row_start(row)
        dst = routine.out.at(start)
        (low, high), (other_low, other_high) = (_exponent_range(left.load(start + half)) for half in (0, FACE))
        high = maximum(high, other_high)
        is_zero = (high == 0).all()
        is_moderate = ((minimum(low, other_low) >= lowest) & (high <= highest)).all()
        with routine.when(is_zero):
            for half in (0, FACE):
                dst.store(half, nan_to_infinity(flushed_to_plus_zero(dst.load(half))))
        with routine.when(~is_zero & is_moderate):
            _row_in_floats(routine, fpu, left_planes, right_planes, start, dst)
        with routine.when(~is_zero & ~is_moderate):
            for face in routine.loop(2 * FACE, FACE):
                _half_row_in_integers(routine, fpu, left.at(start), right.at(face), dst.at(face), (row | face) == 0)


def _half_row_in_integers(
    routine: Routine, fpu: Fpu, left_row: Memory, right_half: Memory, dst: Memory, is_first: Lanes
) -> None:
    def pairs(k: Lanes) -> tuple[Lanes, Lanes]:
        return right_half.load(row_start(k)), left_row.item(_along_row(k)).repeated()

    with routine.when(is_first):
        check_for_poison(routine, pairs, 32, is_first)
    for phase in routine.loop(fpu.phases):
        for start in routine.loop(32, 16):
            dst.store(0, _step(routine, fpu, pairs, start, phase, dst.load()))


def _row_in_floats(routine: Routine, fpu: Fpu, left: _Planes, right: _Planes, start: Lanes, dst: Memory) -> None:
    """Each group is summed onto an offset that rounds it, so that a product costs one fused multiply-add."""
    tops, sums = routine.scratch(4 * 32), routine.scratch(fpu.phases * 4 * 32)  # by [phase,] group and column
    for group in routine.loop(4):
        left_start = start + _along_row(group * GROUP)
        for half in (0, 1):
            right_start = row_start(group * GROUP) + half * FACE
            top = routine.constant(127, I16)
            for k in range(GROUP):
                doubled = left.exponents.at(left_start).item(k).repeated(WIDTH // 2)
                left_exponent = doubled.wrap(routine.builder.bitcast(doubled.value, top.value.type))
                top = maximum(top, left_exponent + right.exponents.at(right_start).load(k * WIDTH))
            top = top.to(I32, signed=False) - 127
            offset = rounding_offset(top)
            totals = [offset] * fpu.phases
            for k in range(GROUP):
                a_parts = [part.at(right_start).load(k * WIDTH) for part in right.parts]
                b_parts = [part.at(left_start).item(k) for part in left.parts]
                totals = [fma(a_parts[phase & 1], b_parts[phase >> 1], total) for phase, total in enumerate(totals)]
            place = group * 32 + half * WIDTH
            tops.store(place, top)
            for phase, total in enumerate(totals):
                sums.at(phase * 4 * 32).store(place, (total - offset).bits if fpu.wide else total.bits - offset.bits)
    if not fpu.wide:
        return _add_in_integers(routine, fpu, tops, sums, dst)
    powers = routine.scratch(2 * 32)  # of the larger term of a step, before its phase lowers it
    is_moderate = routine.constant(1, BOOL)
    for side in (0, 1):
        bits = dst.load(side * FACE)
        is_moderate &= (bits == 0) | exponent(bits).between(*FLOAT_EXPONENTS)
        for part in (0, 1):
            top = maximum(*(tops.load(part * 64 + group * 32 + side * WIDTH) for group in (0, 1)))
            is_moderate &= (top == 0) | top.between(*FLOAT_EXPONENTS)
            powers.store(part * 32 + side * WIDTH, maximum(top, LOWEST_POWER) << 23)
    with routine.when(is_moderate.all()):
        for step in routine.loop(2 * fpu.phases):
            drop = phase_drop(step >> 1) << 23
            for side in (0, 1):
                terms = [sums.at(step * 64).load(group * 32 + side * WIDTH).floats for group in (0, 1)]
                power = powers.at((step & 1) * 32).load(side * WIDTH) - drop
                dst.store(side * FACE, accumulate_in_floats(fpu, dst.load(side * FACE), terms, power, drop))
    with routine.when(~is_moderate.all()):
        for place in routine.loop(fpu.phases * 4 * 32, WIDTH):
            offset = rounding_offset(tops.load(place & 127))
            sums.store(place, (sums.load(place).floats + offset).bits - offset.bits)
        _add_in_integers(routine, fpu, tops, sums, dst)


def _add_in_integers(routine: Routine, fpu: Fpu, tops: Memory, sums: Memory, dst: Memory) -> None:
    for step in routine.loop(2 * fpu.phases):
        drop = phase_drop(step >> 1)
        for side in (0, 1):
            places = [group * 32 + side * WIDTH for group in (0, 1)]
            terms = [Term(sums.at(step * 64).load(at), tops.at((step & 1) * 64).load(at) - drop) for at in places]
            dst.store(side * FACE, accumulate(fpu, dst.load(side * FACE), *terms))


def reduce(routine: Routine, fpu: Fpu, dimension: int, takes_maximum: bool, keeps_tf32: bool) -> None:
    """Reduces the first input, scaled by the first row of each face of the second, into `out`.

    The first scalar says whether `out` is empty, and so lower than any value for a maximum.
    """
    data, scaler, _ = routine.inputs
    pool = _Pool(routine, fpu, takes_maximum)
    is_empty = routine.scalars[0] != 0
    if dimension == Dimension.COLUMN:
        for half in routine.loop(2 * FACE, FACE):
            pool.faces(data.at(half), scaler.at(half), 2 * FACE, 2 * FACE, 2, routine.out.at(half), is_empty, half == 0)
        return
    line = routine.scratch(WIDTH)
    if dimension == Dimension.ROW:
        transposed = routine.scratch(TILE)
        transpose_tile(routine, data, transposed)
        for half in routine.loop(2):
            column = routine.out.at(half * (2 * FACE))
            for row in routine.loop(WIDTH):
                line.store(row, column.item(row * WIDTH))
            factors = scaler.at(half * (2 * FACE)) if takes_maximum else scaler
            pool.faces(
                transposed.at(half * FACE), factors, 2 * FACE, FACE, 2, line, is_empty, half == 0, data_is_source_b=True
            )
            for row in routine.loop(WIDTH):  # a maximum gets there by an addition, which no NaN survives
                column.store(row * WIDTH, nan_to_infinity(line.item(row)))
        return
    # The faces are pooled into one row, which goes back through a source register and is pooled, and scaled, again.
    line.store(0, routine.constant(0))
    true = is_empty.like(True)
    pool.faces(data, scaler, FACE, FACE, 4, line, true, true)
    face = routine.scratch(FACE)
    for row in routine.loop(WIDTH):
        face.store(row * WIDTH, (line.item(row) & (TF32 if keeps_tf32 else BFLOAT16)).repeated())
    line.store(0, routine.out.item().repeated())
    pool.faces(face, scaler.at(3 * FACE), 0, 0, 1, line, is_empty, true)
    routine.out.store(0, line.item())


class _Pool:
    def __init__(self, routine: Routine, fpu: Fpu, takes_maximum: bool) -> None:
        self.routine, self.fpu, self.takes_maximum = routine, fpu, takes_maximum

    def faces(
        self,
        data: Memory,
        scaler: Memory,
        data_stride: int,
        scaler_stride: int,
        count: int,
        dst: Memory,
        is_empty: Lanes,
        is_first: Lanes,
        data_is_source_b: bool = False,
    ) -> None:
        """Pools the rows of `count` faces into the row at `dst`."""
        routine, fpu = self.routine, self.fpu

        def pairs(k: Lanes) -> tuple[Lanes, Lanes]:
            values = data.load((k >> 4) * data_stride + (k & 15) * WIDTH)
            factor = scaler.item((k >> 4) * scaler_stride + (k & 15)).repeated()
            return (factor, values) if data_is_source_b and not self.takes_maximum else (values, factor)

        is_mixed = check_for_poison(routine, pairs, count * 16, is_first)
        if self.takes_maximum:
            earlier = where(is_mixed, NAN, where(is_empty, -1, dst.load()))  # poison itself would lose
            dst.store(0, earlier & (TF32 if fpu.wide else BFLOAT16))
            for k in routine.loop(count * 16):
                dst.store(0, larger(dst.load(), _scaled_by_exponent(*pairs(k))))
            return
        for outer in routine.loop(fpu.phases if data_is_source_b else count):
            for inner in routine.loop(count if data_is_source_b else fpu.phases):
                phase, face = (outer, inner) if data_is_source_b else (inner, outer)
                dst.store(0, _step(routine, fpu, pairs, face * 16, phase, dst.load()))


def _scaled_by_exponent(values: Lanes, factor: Lanes) -> Lanes:
    """A maximum takes only its factor's exponent, and leaves out a row whose factor is zero."""
    scaled_exponent = exponent(values) + exponent(factor) - 127
    scaled = (values & ~INFINITY) | (minimum(scaled_exponent, 255) << 23)
    scaled = where(((values & INFINITY) == 0) | (scaled_exponent <= 0), 0, scaled)
    return where((factor & MAGNITUDE) == 0, TF32, scaled)
