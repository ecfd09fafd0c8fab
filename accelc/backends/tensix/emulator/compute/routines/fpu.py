"""The matrix unit's adder and multiplier, bit for bit, and its elementwise operations.

The unit knows neither NaN nor infinity on input: exponent 255 is just the largest. Each step forms one or two `Term`s
and adds them to DST. Every operation is written once in integers, as the chip does it. Beside that stand shortcuts in
host floats, each with the condition under which it gives the same bits.
"""

from dataclasses import dataclass
from typing import NamedTuple

from accelc.backends.tensix.emulator.compute.routines.floats import (
    BFLOAT16,
    INFINITY,
    MAGNITUDE,
    SIGN,
    TILE,
    exponent,
    rounded_away,
    significand,
    with_sign_of,
)
from accelc.backends.tensix.emulator.compute.routines.lanes import (
    F32,
    I32,
    WIDTH,
    Lanes,
    Routine,
    fma,
    intrinsic,
    maximum,
    minimum,
    where,
)
from accelc.backends.tensix.emulator.compute.state import Arithmetic

NO_EXPONENT = -1000  # of a product with zero
A_HIGH_BITS, A_USED_BITS, B_HIGH_BITS = 0xFFF80000, 0xFFFFC000, 0xFFFE0000
A_LOW_SHIFT, B_LOW_SHIFT = 5, 7  # how far below the high part each low part starts
FLOAT_EXPONENTS = 64, 210  # from these, no step of a tile's product comes near the ends of the range
LOWEST_POWER = 37  # stands in for that of no products: below any sum of those, and high enough to have a unit


@dataclass(frozen=True)
class Fpu:
    wide: bool  # whether DST has 32 bits
    blackhole: bool
    phases: int


class Term(NamedTuple):
    """`units * 2^(exponent - 127 - 10)`. It is not normalised, and it is the exponent that aligns the sum."""

    units: Lanes
    exponent: Lanes


def accumulate(fpu: Fpu, dst: Lanes, *terms: Term) -> Lanes:
    """DST plus the terms. All are first rounded at the largest exponent: DST's ties away from zero, the terms' up."""
    dst_exponent = exponent(dst)
    top = maximum(dst_exponent, *(term.exponent for term in terms))
    # Each is doubled, so that its rounding bit survives the shift. A 16-bit DST then rounds off 13 bits more.
    increment, dropped = (1, 1) if fpu.wide else (1 + (1 << 13), 14)
    total = with_sign_of(dst, (((significand(dst) << 1) >> (top - dst_exponent)) + increment) >> dropped)
    for term in terms:
        aligned = (term.units << 14).shifted_arithmetically(top - term.exponent)
        total += (aligned + increment).shifted_arithmetically(dropped)

    magnitude = abs(total)
    if fpu.wide:
        normalised = _doubled(magnitude).bits
        scale = top - (127 + 24)
        if not fpu.blackhole:  # Wormhole miscounts the leading ones of -1
            scale = where(total == -1, scale + 27, scale)
    else:
        normalised = rounded_away(magnitude.to(F32).bits)
        scale = top - (127 + 10)
    result_exponent = (normalised >> 23) + scale
    result = where(result_exponent >= 255, INFINITY, normalised + (scale << 23)) | (total & SIGN)
    return where((result_exponent <= 0) | (total == 0), 0, result)


def accumulate_in_floats(fpu: Fpu, dst: Lanes, terms: list[Lanes], power: Lanes, drop: Lanes) -> Lanes:
    """What `accumulate` gives for a 32-bit DST, if no value comes near the ends of the range.

    `power` is 2 to the terms' largest exponent. They are floats, too large by `drop`; both are as bits of an exponent.
    """
    top = maximum(dst & INFINITY, power)
    per_unit = ((254 + 23) << 23) - top
    nearly_half = ((dst & SIGN) | 0x3EFFFFFF).floats  # so that truncating rounds ties away from zero
    total = fma(dst.floats, per_unit.floats, nearly_half).to(I32)
    for term in terms:
        total += intrinsic("floor", fma(term, (per_unit - drop).floats, 0.5)).to(I32)
    half_unit = top - (24 << 23)
    if not fpu.blackhole:
        half_unit += where(total == -1, 27 << 23, 0)
    return (_doubled(abs(total)) * half_unit.floats).bits | (total & SIGN)


def _doubled(magnitude: Lanes) -> Lanes:
    """The conversion rounds to even. Half a unit more makes it round away, wherever it has to round at all."""
    return ((magnitude << 1) + (magnitude > 0xFFFFFF).to(I32)).to(F32)


def partial_product(a: Lanes, b: Lanes, phase: Lanes) -> Term:
    """One fidelity phase of SrcA times SrcB: 5 bits by 7. The units are a magnitude; the sign is that of `a ^ b`."""
    takes_a_low, takes_b_low = (phase & 1) != 0, (phase & 2) != 0
    a_part = (significand(a) >> where(takes_a_low, 14, 19)) & 0x1F
    b_part = (significand(b) >> where(takes_b_low, 10, 17)) & 0x7F
    has_zero = ((a & INFINITY) == 0) | ((b & INFINITY) == 0)
    return Term(a_part * b_part, where(has_zero, NO_EXPONENT, exponent(a) + exponent(b) - (phase_drop(phase) + 127)))


def phase_drop(phase: Lanes) -> Lanes:
    return (phase & 1) * A_LOW_SHIFT + (phase >> 1) * B_LOW_SHIFT


def unless_underflowed(term: Term) -> Term:
    return Term(where(term.exponent > 0, term.units, 0), term.exponent)


def split(bits: Lanes, high_bits: int, used_bits: int = 0xFFFFFFFF) -> tuple[Lanes, Lanes]:
    """The high and the low part of an operand, as floats."""
    high = (bits & high_bits).floats
    return high, (bits & used_bits).floats - high


def rounding_offset(top: Lanes) -> Lanes:
    """A float whose last place is that of an 11-bit significand with this exponent.

    Adding a value to it rounds the value to that place, with ties to even.
    """
    return ((top << 23) + ((13 << 23) | 0x400000)).floats


def elementwise(routine: Routine, fpu: Fpu, arithmetic: int, accumulates: bool) -> None:
    """SrcA and SrcB, the first two inputs, added, subtracted or multiplied into `out`."""
    for index in routine.loop(TILE, WIDTH):
        a, b = routine.inputs[0].load(index), routine.inputs[1].load(index)
        dst = routine.out.load(index) if accumulates else routine.constant(0)
        if arithmetic == Arithmetic.MULTIPLY:
            result = _multiply(routine, fpu, a, b, dst)
        else:
            result = _add(routine, fpu, a, b ^ SIGN if arithmetic == Arithmetic.SUBTRACT else b, dst, accumulates)
        routine.out.store(index, result)


def _add(routine: Routine, fpu: Fpu, a: Lanes, b: Lanes, dst: Lanes, accumulates: bool) -> Lanes:
    greater = maximum(a & MAGNITUDE, b & MAGNITUDE)
    top = greater >> 23

    def in_integers() -> Lanes:
        a_units, b_units = (
            with_sign_of(bits, (((significand(bits) >> 12) >> (top - exponent(bits))) + 1) >> 1) for bits in (a, b)
        )
        return accumulate(fpu, dst, Term(a_units + b_units, top))

    if accumulates:
        return in_integers()
    # Setting a low bit moves a tie away from zero. Within this range the offset is finite and subnormals vanish.
    offset = rounding_offset(top)
    total = (offset + (a | 1).floats + (b | 1).floats - offset).bits
    return routine.shortcut(
        total if fpu.wide else rounded_away(total), top.between(16, 240) | (greater == 0), in_integers
    )


def _multiply(routine: Routine, fpu: Fpu, a: Lanes, b: Lanes, dst: Lanes) -> Lanes:
    def in_integers() -> Lanes:
        total = routine.scratch(WIDTH)
        total.store(0, dst)
        for phase in routine.loop(fpu.phases):
            units, top = unless_underflowed(partial_product(a, b, phase))
            total.store(0, accumulate(fpu, total.load(), Term(with_sign_of(a ^ b, units), top)))
        return total.load()

    # With these exponents no part, product or sum below is subnormal or infinite.
    a_exponent, b_exponent, dst_exponent = exponent(a), exponent(b), exponent(dst)
    top = a_exponent + b_exponent - 127
    has_zero = ((a & MAGNITUDE) == 0) | ((b & MAGNITUDE) == 0)
    is_moderate = (minimum(a_exponent, b_exponent) >= 16) & top.between(32, 230)
    is_right = (is_moderate | has_zero) & (maximum(a_exponent, b_exponent) < 255)
    is_right &= (dst == 0) | dst_exponent.between(32, 230)
    a_parts, b_parts = split(a, A_HIGH_BITS, A_USED_BITS), split(b, B_HIGH_BITS)

    if fpu.wide:
        # No phase rounds if DST is empty, or if all three are bfloat16 and span no more than 24 bits together.
        fits = (((a | b | dst) & ~BFLOAT16) == 0) & (dst_exponent - top).between(-14, 8)
        if fpu.phases == 4:
            product = (a & A_USED_BITS).floats * b.floats + dst.floats
        else:
            product = sum((a_parts[phase & 1] * b_parts[phase >> 1] for phase in range(fpu.phases)), dst.floats)

        def in_floats() -> Lanes:
            total, power = dst, where(has_zero, LOWEST_POWER, top) << 23
            for phase in range(fpu.phases):
                term, lowered = a_parts[phase & 1] * b_parts[phase >> 1], power - (phase_drop(top.like(phase)) << 23)
                total = accumulate_in_floats(fpu, total, [term], lowered, top.like(0))
            is_central = (top.between(*FLOAT_EXPONENTS) | has_zero) & (
                dst_exponent.between(*FLOAT_EXPONENTS) | (dst == 0)
            )
            return routine.shortcut(total, is_right & is_central, in_integers)

        return routine.shortcut((product + 0.0).bits, is_right & ((dst == 0) | fits | has_zero), in_floats)

    total = dst
    for phase in range(fpu.phases):
        phase_top = where(has_zero, 12, top - (phase & 1) * A_LOW_SHIFT - (phase >> 1) * B_LOW_SHIFT)
        offset = rounding_offset(maximum(exponent(total), phase_top))
        nudge = ((phase_top - 12) << 23).floats  # a quarter of the product's last place moves a tie upwards
        product = fma(a_parts[phase & 1], b_parts[phase >> 1], nudge)
        total = rounded_away((offset + (total | 1).floats + product - offset).bits)
    return routine.shortcut(total, is_right, in_integers)
