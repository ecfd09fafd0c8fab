"""The vector unit's instructions, each over a batch of rows of 32 lanes.

A routine's scalars are the number of rows, and flags: bit i says that input i is one row for the whole batch, and the
conversion of a scatter starts at bit 3.
"""

from collections.abc import Callable
from functools import reduce
from operator import and_

from accelc.backends.tensix.emulator.compute.routines.floats import (
    BFLOAT16,
    FRACTION,
    INFINITY,
    MAGNITUDE,
    SIGN,
    TF32,
    exponent,
    flushed,
    flushed_to_plus_zero,
    larger,
    nan_to_infinity,
    order_key,
    rounded_away,
    significand,
    smaller,
    with_sign_of,
)
from accelc.backends.tensix.emulator.compute.routines.lanes import (
    F32,
    I32,
    I64,
    REGISTER,
    Lanes,
    Routine,
    intrinsic,
    minimum,
    where,
)
from accelc.backends.tensix.emulator.compute.routines.sfpu import Sfpu
from accelc.backends.tensix.emulator.compute.sfpi.instructions import ARITHMETIC, FLOAT_ARITHMETIC

LANES = 32


def _merged(value: Lanes, field: Lanes, mask: int) -> Lanes:
    return (value & ~mask) | (field & mask)


def _mask(condition: Lanes) -> Lanes:
    return where(condition, -1, 0)


def _shift(value: Lanes, count: Lanes, right: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    return where(count < 0, right(value, -count & 31), value << (count & 31))


def _leading_zeros(value: Lanes) -> Lanes:
    top = (value & ~(value >> 1)).to(F32, signed=False)  # without a second bit, which could round it up
    return where(value == 0, 32, 127 + 31 - exponent(top.bits))


def _to_integer(value: Lanes, limit: Lanes) -> Lanes:
    """Rounds ties away from zero. `limit` is the largest magnitude, with the sign bit if the result keeps one."""
    halves = significand(value) >> (127 + 22 - minimum(exponent(value), 127 + 17))
    magnitude = minimum((halves + 1) >> 1, limit & MAGNITUDE)
    return where(magnitude == 0, 0, magnitude | (value & limit & SIGN))


def _reciprocal(value: Lanes) -> Lanes:
    """The chip's table holds the reciprocal of the middle of each of 128 intervals, rounded to 8 bits."""
    middle = ((value & 0x7F0000) | 0x3F808000).floats
    fraction = intrinsic("floor", 256.0 / middle + 0.5).to(I32) - 128
    magnitude = where(exponent(value) < 253, (253 - exponent(value)) << 23 | fraction << 16, 0)
    return where(exponent(value) == 0, INFINITY, magnitude) | (value & SIGN)


def _product_high(left: Lanes, right: Lanes) -> Lanes:
    return (((left & FRACTION).to(I64) * (right & FRACTION).to(I64)) >> 23).to(I32)


def _zipped(left: Lanes, right: Lanes, first: int) -> Lanes:
    """Groups of 8 lanes, taken in turn."""
    starts = (first, LANES + first, first + 8, LANES + first + 8)
    return left.shuffled([start + lane for start in starts for lane in range(8)], right)


_MEANINGS: dict[str, Callable[..., Lanes]] = {
    "negate": lambda x: x ^ SIGN,
    "float_magnitude": lambda x: where(x.like(SIGN | INFINITY).below(x), x, x & MAGNITUDE),
    "magnitude": abs,
    "invert": lambda x: ~x,
    "leading_zeros": _leading_zeros,
    "reciprocal": _reciprocal,
    "product_low": lambda x, y: (x * y) & FRACTION,
    "product_high": _product_high,
    "to_bfloat16": lambda x: rounded_away(flushed_to_plus_zero(nan_to_infinity(x))),
    "to_tf32": lambda x: (flushed_to_plus_zero(nan_to_infinity(x)) + 0x1000) & TF32,
    "to_float": lambda x: (x & MAGNITUDE).to(F32).bits | (x & SIGN),
    "to_integer": _to_integer,
    "to_sign_magnitude": lambda x: abs(x) | (x & SIGN),
    "from_sign_magnitude": lambda x: with_sign_of(x, x & MAGNITUDE),
    "exponent": lambda x, bias: exponent(x) - bias,
    "fraction": lambda x, leading: (x & FRACTION) | leading,
    "add_exponent": lambda x, y: where(exponent(x) == 255, x, _merged(x, x + (y << 23), INFINITY)),
    "set_exponent": lambda x, y: _merged(x, y << 23, INFINITY),
    "copy_exponent": lambda x, y: _merged(x, y, INFINITY),
    "copy_fraction": lambda x, y: _merged(x, y, FRACTION),
    "copy_sign": lambda x, y: _merged(x, y, SIGN),
    "add_integers": lambda x, y: x + y,
    "subtract_integers": lambda x, y: x - y,
    "both": lambda x, y: x & y,
    "either": lambda x, y: x | y,
    "one_of": lambda x, y: x ^ y,
    "shift": lambda x, count: _shift(x, count, Lanes.__rshift__),
    "shift_arithmetically": lambda x, count: _shift(x, count, Lanes.shifted_arithmetically),
    "rotate_lanes": lambda x: x.shuffled([lane - 1 if lane % 8 else lane + 7 for lane in range(LANES)]),
    "shift_lanes": lambda x: x.shuffled([lane - 1 if lane % 8 else LANES for lane in range(LANES)], x.like(0)),
    "zip_low": lambda x, y: _zipped(x, y, 0),
    "zip_high": lambda x, y: _zipped(x, y, 16),
    "select": lambda mask, x, y: where(mask < 0, x, y),
    "minimum": smaller,
    "maximum": larger,
    "is_negative": lambda x: x.shifted_arithmetically(31),
    "is_zero": lambda x: _mask(x == 0),
    "is_smaller": lambda x, y: _mask(order_key(x) < order_key(y)),
    "stored_float32": flushed,
    "stored_bfloat16": lambda x: flushed(x) & BFLOAT16,
}


def build(unit: Sfpu, name: str) -> None:
    routine = unit.routine
    if name == "repeat":
        routine.out.store(0, routine.inputs[0].item().repeated(LANES))
    elif name == "lane_numbers":
        routine.out.store(0, routine.table(range(0, 2 * LANES, 2)).load(0, LANES))
    elif name.startswith("gather"):
        _gather(routine, interleaved=name != "gather")
    elif name.startswith("scatter"):
        _scatter(routine, interleaved=name != "scatter")
    elif name in FLOAT_ARITHMETIC:
        _float_arithmetic(unit, name)
    else:
        for row in routine.loop(routine.scalars[0] * LANES, LANES):
            routine.out.store(row, _MEANINGS[name](*_operands(routine, name, row, 0, LANES)))


def _strides(routine: Routine) -> list[Lanes]:
    """For each input, a mask for the start of a row."""
    return [where((routine.scalars[1] & (1 << index)) != 0, 0, -1) for index in range(3)]


def _operands(routine: Routine, name: str, row: Lanes, offset: Lanes | int, width: int) -> list[Lanes]:
    inputs = list(zip(routine.inputs, _strides(routine), strict=True))[: len(ARITHMETIC[name].operands)]
    return [source.at(row & mask).load(offset, width) for source, mask in inputs]


def _float_arithmetic(unit: Sfpu, name: str) -> None:
    """Rows tend to be alike, so a shortcut that has failed once is not tried again."""
    routine, shortcuts = unit.routine, unit.shortcuts(name)
    offsets = range(0, LANES, REGISTER)
    failures = routine.scratch(1)
    failures.store(0, routine.constant(0, width=0))
    for row in routine.loop(routine.scalars[0] * LANES, LANES):
        for number, shortcut in enumerate(shortcuts):
            with routine.when(failures.item() == number):
                tries = [
                    shortcut(*(bits.floats for bits in _operands(routine, name, row, at, REGISTER))) for at in offsets
                ]
                is_right = reduce(and_, (lanes for _, lanes in tries)).all()
                failures.store(0, where(is_right, number, number + 1))
                for at, (result, _) in zip(offsets, tries, strict=True):
                    routine.out.at(row).store(at, result.bits)
        with routine.when(failures.item() == len(shortcuts)):
            for offset in routine.loop(LANES, REGISTER):
                operands = (bits.floats for bits in _operands(routine, name, row, offset, REGISTER))
                routine.out.store(row + offset, getattr(unit, name)(*operands).bits)


def _interleaved_start(row: Lanes) -> Lanes:
    """A row of DST is every other word from here."""
    return (row >> 1) * (2 * LANES) + (row & 1)


def _gather(routine: Routine, interleaved: bool) -> None:
    source, rows, _ = routine.inputs
    for index in routine.loop(routine.scalars[0]):
        if interleaved:
            lanes = source.load(_interleaved_start(rows.item(index)), 2 * LANES).shuffled(range(0, 2 * LANES, 2))
        else:
            lanes = source.load(rows.item(index) * LANES, LANES)
        routine.out.store(index * LANES, lanes)


def _scatter(routine: Routine, interleaved: bool) -> None:
    (source, rows, _), mask = routine.inputs, _strides(routine)[0]
    conversion = routine.scalars[1] >> 3
    kept, kept_of_subnormal = where(conversion == 2, BFLOAT16, -1), where(conversion == 0, -1, SIGN)
    for index in routine.loop(routine.scalars[0]):
        lanes, row = source.load((index * LANES) & mask, LANES), rows.item(index)
        lanes &= where((lanes & INFINITY) == 0, kept_of_subnormal, kept)
        if not interleaved:
            routine.out.store(row * LANES, lanes)
            continue
        start = (row >> 1) * (2 * LANES)
        is_own = routine.table([0, 1] * LANES).load(0, 2 * LANES) == (row & 1)
        doubled = lanes.shuffled([lane // 2 for lane in range(2 * LANES)])
        routine.out.store(start, where(is_own, doubled, routine.out.load(start, 2 * LANES)))
