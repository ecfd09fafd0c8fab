"""The ALU. A flag is a lane of all ones or all zeros, so that a mask applies as plain bits."""

from collections.abc import Callable

from accelc.backends.mncore.emulator.kernels.floats import (
    exponent,
    format_of,
    is_infinite,
    is_zero,
    round_shift,
    signed,
    significand,
)
from accelc.backends.mncore.emulator.kernels.vector import MAB, FlagOutput, Kernel, Vector, where
from accelc.backends.mncore.isa.chip import FORMATS, LANE_BITS
from accelc.backends.mncore.isa.opcodes import BLOCK_BITS, FLOATS, RSQRT_TABLE, Opcode

EXTENDED_SHIFT = 6  # an extended half lies this many bits below its block


def _add(x: Vector, y: Vector, opcode: Opcode) -> tuple[Vector, Vector]:
    y = x.like(1) if opcode.name in ("inc", "dec") else y
    if opcode.name in ("inc", "add"):
        return x + y, ~(x + y).below(x) if opcode.unsigned else x + y >= 0
    return x - y, ~x.below(y) if opcode.unsigned else x - y >= 0


def _shift(x: Vector, y: Vector, opcode: Opcode) -> Vector:
    if opcode.name == "lsr" and not opcode.unsigned:
        return x.shift_signed((y & 2 * x.bits - 1).min(x.bits - 1))
    count = y & x.bits - 1
    return where((y & x.bits) == 0, x << count if opcode.name == "lsl" else x >> count, 0)


def _extreme(x: Vector, y: Vector, opcode: Opcode) -> tuple[Vector, Vector]:
    larger, smaller = (x, y) if opcode.name == "max" else (y, x)
    if opcode.precision in FLOATS:  # floats order as integers do, but two negative ones in reverse, and all zeros tie
        reversal = (x & y).shift_signed(x.bits - 1)
        keeps = (larger ^ reversal >= smaller ^ reversal) | is_zero(x | y)
    else:
        keeps = ~larger.below(smaller) if opcode.unsigned else larger >= smaller
    return where(keeps, x, y), keeps


def _relu(x: Vector, y: Vector, opcode: Opcode) -> tuple[Vector, Vector]:
    passes = (x << int(opcode.name[4:] or 0)) >= 0
    return where(passes, y, format_of(x).sign), passes


def _leaky_relu(x: Vector, y: Vector, opcode: Opcode) -> tuple[Vector, Vector]:
    format, change = format_of(x), {"lrelud": -1, "lreluo": -3, "ilrelud": 1}[opcode.name]
    scaled = where(exponent(y) + change > 0, y + (change << format.fraction_bits), format.sign)
    return where((x >= 0) | is_infinite(y), y, scaled), x >= 0


def _floor(x: Vector) -> Vector:
    format = format_of(x)
    power = exponent(x) - format.bias
    fraction = format.fraction_mask >> power.max(0).min(format.fraction_bits)
    minus_one = format.sign | format.bias << format.fraction_bits
    small = where(is_zero(x), x, where(x < 0, minus_one, x.like(0)))
    return where(power < 0, small, x + where(x < 0, fraction, 0) & ~fraction)


def _to_integer(x: Vector, unsigned: bool) -> Vector:
    format, top = format_of(x), x.bits - 1
    power = exponent(x) - format.bias
    aligned = significand(x) << top - format.fraction_bits
    magnitude = where(power < 0, 0, aligned >> top - power.max(0).min(top))
    if unsigned:
        return where(power > top, -1, magnitude)
    return where(power >= top, x.shift_signed(top) ^ ~format.sign, signed(magnitude, x < 0))


def _rsqrt(x: Vector) -> Vector:
    format = format_of(x)
    index = (x >> format.fraction_bits - 4 & 31).resize(max(x.bits, 32))
    entries = RSQRT_TABLE[0] + RSQRT_TABLE[1]
    fours = [index.like(sum(entries[first + k] << 8 * k for k in range(4))) for first in range(0, 32, 4)]
    for bit in (4, 8, 16):
        fours = [where((index & bit) == 0, *fours[pair : pair + 2]) for pair in range(0, len(fours), 2)]
    fraction = (fours[0] >> ((index & 3) << 3) & 31).resize(x.bits)
    field = format.bias + format.bias // 2 - (exponent(x) + 1 >> 1)
    return field << format.fraction_bits | fraction << format.fraction_bits - 5


Rule = Callable[[Vector, Vector, Opcode], tuple[Vector, Vector]]


def _flagging_zero(value: Callable[[Vector, Vector, Opcode], Vector]) -> Rule:
    return lambda x, y, opcode: (result := value(x, y, opcode), result == 0)


def _flagging_nothing(value: Callable[[Vector, Opcode], Vector]) -> Rule:
    return lambda x, y, opcode: (value(x, opcode), x != x)


_RULES: dict[str, Rule] = {
    "passa": _flagging_zero(lambda x, y, _: x),
    "not": _flagging_zero(lambda x, y, _: ~x),
    "lnot": _flagging_zero(lambda x, y, _: (x == 0).resize(x.bits)),
    "and": _flagging_zero(lambda x, y, _: x & y),
    "or": _flagging_zero(lambda x, y, _: x | y),
    "xor": _flagging_zero(lambda x, y, _: x ^ y),
    "bsl": _flagging_zero(lambda x, y, _: x.intrinsic("fshl", x, y)),
    "bsr": _flagging_zero(lambda x, y, _: x.intrinsic("fshr", x, y)),
    **dict.fromkeys(["lsl", "lsr"], _flagging_zero(_shift)),
    **dict.fromkeys(["inc", "dec", "add", "sub"], _add),
    **dict.fromkeys(["max", "min"], _extreme),
    **dict.fromkeys(["relu", "relu0", "relu1", "relu2", "relu3"], _relu),
    **dict.fromkeys(["lrelud", "lreluo", "ilrelud"], _leaky_relu),
    "packbit": lambda x, y, _: (x << 1 | y >> x.bits - 1, y >= 0),
    "rsqrt": lambda x, y, _: (_rsqrt(x), x >= 0),
    "msl": _flagging_nothing(lambda x, _: x.shuffle((pe - 1) % MAB for pe in range(MAB))),
    "msr": _flagging_nothing(lambda x, _: x.shuffle((pe + 1) % MAB for pe in range(MAB))),
    "floor": _flagging_nothing(lambda x, _: _floor(x)),
    "ftoi": _flagging_nothing(lambda x, opcode: _to_integer(x, opcode.unsigned)),
}


def compute(kernel: Kernel, opcode: Opcode, gives_flags: bool) -> None:
    """Operands: the result, the flags if wanted, and two inputs."""
    output, *_, first, second = kernel.operands(3 + gives_flags)
    flag_output = FlagOutput(kernel, 1)
    bits = LANE_BITS[opcode.precision or "l"]
    for at in kernel.loop():
        output[at], flags = _RULES[opcode.name](first[at].view(bits), second[at].view(bits), opcode)
        if gives_flags:
            flag_output.store(at, flags.resize(bits, signed=True))
    if gives_flags:
        flag_output.report()


def to_block(kernel: Kernel, precision: str, kept: int, extends: bool) -> None:
    """Converts to block floats that keep `kept` bits."""
    output, source = kernel.operands(2)
    format = FORMATS[precision]
    unused = format.fraction_bits - kept
    raised, padding = (unused, 0) if precision == "h" else (0, format.fraction_bits - BLOCK_BITS[precision])
    for at in kernel.loop():
        x = source[at].view(format.bits)
        field, is_full = exponent(x), (~x & format.fraction_mask) >> unused == 0
        largest = field << 1 | is_full.resize(x.bits)  # odd if rounding will carry
        distance = 2 if precision == "f" else 1  # the two words of a long are in different blocks of singles
        while distance < x.lanes:
            largest = largest.max(largest.shuffle(lane ^ distance for lane in range(x.lanes)))
            distance *= 2
        common = (largest + 1 >> 1) + raised
        shift, shared = common - field + 1 + padding, common
        if extends:
            is_extended = common - field - is_full.resize(x.bits) >= EXTENDED_SHIFT + raised
            shift, shared = where(is_extended, shift - EXTENDED_SHIFT, shift), where(is_extended, 0, common)
        digits = where(field == 0, 0, round_shift(significand(x), shift.min(format.fraction_bits + 2)) << padding)
        shared = where(digits == 0, 0, shared) if extends else shared
        finite = where(largest > 1, shared << format.fraction_bits | digits, 0)
        output[at] = where(common >= format.max_exponent, format.infinity, finite) | x & format.sign


def fixed_value(kernel: Kernel, name: str, bits: int) -> None:
    (output,) = kernel.operands(1)
    for at in kernel.loop():
        longs = at.shuffle([0] * MAB)
        pe = longs + list(range(MAB))
        values = {"subpeid": pe & 3, "mabid": pe >> 2 & 15, "peid": pe & 63, "l1bid": pe >> 6 & 7, "l2bid": pe >> 9}
        value = values.get(name, pe.like(1 << bits - 1))
        output[at] = value * sum(1 << lane for lane in range(0, 64, bits))


def immediate(kernel: Kernel, fills_both_words: bool) -> None:
    output, literal = kernel.operands(2)
    value = literal.offset * (1 << 32 | fills_both_words)
    for at in kernel.loop():
        output[at] = value.shuffle([0] * MAB)
