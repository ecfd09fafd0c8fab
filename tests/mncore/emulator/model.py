"""The chip's arithmetic on Python's exact numbers, straight from the specification. It shares nothing with accelc."""

import math
from fractions import Fraction
from typing import NamedTuple

TWO = Fraction(2)


class Format(NamedTuple):
    bits: int
    m: int
    bias: int
    emax: int

    def fields(self, x):
        return x >> self.bits - 1, x >> self.m & self.emax, x & (1 << self.m) - 1

    def make(self, sign, exponent, fraction=0):
        return int(sign) << self.bits - 1 | exponent << self.m | fraction

    def value(self, x):
        sign, exponent, fraction = self.fields(x)
        return (-1) ** sign * (fraction + (1 << self.m)) * TWO ** (exponent - self.bias - self.m) if exponent else 0


H, F, D = Format(16, 9, 31, 63), Format(32, 23, 127, 255), Format(64, 52, 1023, 2047)
FORMATS = {"h": H, "f": F, "g": F, "d": D}
BITS = {"l": 64, "i": 32, "s": 16, "d": 64, "f": 32, "g": 32, "h": 16}


def lead(x):
    x = abs(Fraction(x))
    guess = x.numerator.bit_length() - x.denominator.bit_length()
    return guess if TWO**guess <= x else guess - 1


def pack(x, out):
    if x == 0:
        return 0
    power = lead(x)
    digits = round(abs(x) / TWO ** (power - out.m))
    if digits >> out.m + 1:
        digits, power = digits >> 1, power + 1
    if power + out.bias >= out.emax:
        return out.make(x < 0, out.emax)
    return out.make(x < 0, power + out.bias, digits - (1 << out.m)) if power + out.bias > 0 else 0


def convert(x, source, out):
    sign, exponent, _ = source.fields(x)
    return out.make(sign, out.emax) if exponent == source.emax else pack(source.value(x), out)


def narrow_input(x):
    sign, exponent, fraction = F.fields(x)
    rounded = round(Fraction(fraction, 1 << 14))
    return H.make(sign, min(max(exponent - 96 + (rounded == 512), 0), 63), rounded % 512)


def multiply(a, b, precision):
    cut = {"f": 5, "d": 16}.get(precision, 0)
    dropped = (a % (1 << cut)) * (b % (1 << cut))
    return a * b - dropped + (1 << 2 * cut - 2 if dropped else 0)


def add(product, c, power, below, above, out):
    if c == 0 or lead(c) <= power - below - 2:
        return pack(product, out)
    if above and lead(c) - power >= above:
        return pack(c, out)
    grid = TWO ** (power - below)
    steps = math.floor(abs(c) / grid) | (abs(c) % grid != 0)
    return pack(product + (steps if c > 0 else -steps) * grid, out)


def vector_fma(a, b, c, precision, out):
    factors, wide = FORMATS[precision], D if precision == "d" else F
    (sa, ea, fa), (sb, eb, fb), (sc, ec, _) = factors.fields(a), factors.fields(b), wide.fields(c)
    if ea == 0 or eb == 0:
        return convert(c, wide, out)
    if factors.emax in (ea, eb):
        return out.make(sa != sb and (ec != wide.emax or sc), out.emax)
    if ec == wide.emax:
        return out.make(sc, out.emax)
    power, one = ea + eb - 2 * factors.bias, 1 << factors.m
    product = (-1) ** (sa ^ sb) * multiply(fa + one, fb + one, precision) * TWO ** (power - 2 * factors.m)
    return add(product, wide.value(c), power, *{"h": (28, 26), "f": (41, 26), "d": (88, 55)}[precision], out)


def matrix_fma(row, vector, c, precision, out):
    factors, wide = FORMATS[precision], D if precision == "d" else F
    row, vector = [factors.fields(x) for x in row], [factors.fields(x) for x in vector]
    common = max(x[1] for x in row), max(x[1] for x in vector)
    if 0 in common:
        return convert(c, wide, out)
    if factors.emax in common:
        return out.make(0, out.emax)
    if wide.fields(c)[1] == wide.emax:
        return convert(c, wide, out)
    width, total = {"d": 52, "f": 23, "g": 18, "h": 9}[precision], 0
    for (sa, ea, fa), (sx, ex, fx) in zip(row, vector, strict=True):
        product = multiply(fa >> factors.m - width, fx >> factors.m - width, precision)
        total += (-1) ** (sa ^ sx) * round(Fraction(product, 64 ** ((ea == 0) + (ex == 0))))
    power = sum(common) - 2 * factors.bias
    window = {"h": (26, 30), "g": (34, None), "f": (39, None), "d": (86, 57)}[precision]
    return add(total * TWO ** (power - 2 * (width - 1)), wide.value(c), power, *window, out)


def to_block(block, precision, kept=None, extends=False):
    form = FORMATS[precision]
    kept = kept or {"d": 52, "f": 23, "g": 18}[precision]
    spare, fields = form.m - kept, [form.fields(x) for x in block]
    largest = max(exponent for _, exponent, _ in fields)

    def is_full(fraction):
        return fraction >> spare == (1 << kept) - 1

    common = largest + any(e == largest and is_full(f) for _, e, f in fields) + (spare if precision == "h" else 0)

    def element(sign, exponent, fraction):
        distance, digits = common - exponent, Fraction(fraction + (1 << form.m))
        if common >= form.emax or largest == 0:
            return form.make(sign, form.emax if largest else 0)
        if exponent == 0:
            return form.make(sign, 0 if extends else common)
        if extends and (distance > 6 + spare or (distance == 6 + spare and not is_full(fraction))):
            return form.make(sign, 0, round(digits / TWO ** (distance - 5)))
        rounded = (
            32 * round(digits / TWO ** (distance + 6)) if precision == "g" else round(digits / TWO ** (distance + 1))
        )
        return form.make(sign, 0 if extends and not rounded else common, rounded)

    return [element(*each) for each in fields]


def reduce_stage(values, operation, narrows=False):
    precision, name, bits = operation[0], operation[1:], BITS[operation[0]]
    if name == "fadd":
        form, out = FORMATS[precision], H if narrows else FORMATS[precision]
        largest = max(form.fields(x)[1] for x in values)
        if largest == form.emax:
            return out.make(all(form.fields(x)[0] for x in values if form.fields(x)[1] == largest), out.emax)
        unit = TWO ** (largest - form.bias - form.m - 3)
        return pack(unit * sum(round(form.value(x) / unit) for x in values), out)
    if name in ("max", "min"):
        winner = (max if name == "max" else min)(values, key=lambda x: -1 - x % (1 << bits - 1) if x >> bits - 1 else x)
        return narrow_input(winner) if narrows else winner
    if name in ("band", "bor"):
        agree = all if name == "band" else any
        return sum(agree(x >> bit & 1 for x in values) << bit for bit in range(bits))
    return {"iadd": sum(values) % (1 << bits), "and": int(all(values)), "or": int(any(values))}[name]


def reduce_tree(values, operation, stages, narrows=False):
    for size in stages:
        runs = [values[first : first + size] for first in range(0, len(values), size)]
        values = [reduce_stage(run, operation, narrows and len(runs) == 1) for run in runs]
    return values[0]


RSQRT = (
    [13, 11, 10, 9, 8, 7, 6, 5, 4, 4, 3, 2, 2, 1, 1, 0],
    [31, 30, 28, 26, 25, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13],
)


def _float_alu(name, form, unsigned, x, y):
    (sign, exponent, fraction), minus_zero = form.fields(x), 1 << form.bits - 1
    if name.startswith("relu"):
        passes = not x >> form.bits - 1 - int(name[4:] or 0) & 1
        return y if passes else minus_zero, passes
    if name in ("lrelud", "lreluo", "ilrelud"):
        y_sign, y_exponent, y_fraction = form.fields(y)
        changed = y_exponent + {"lrelud": -1, "lreluo": -3, "ilrelud": 1}[name]
        if not sign or y_exponent == form.emax:
            return y, not sign
        return form.make(y_sign, changed, y_fraction) if changed > 0 else minus_zero, False
    if name == "floor":
        return x if exponent in (0, form.emax) else pack(math.floor(form.value(x)), form), False
    if name == "ftoi":
        whole = math.trunc(form.value(x))
        return min(abs(whole), 2 * minus_zero - 1) if unsigned else min(max(whole, -minus_zero), minus_zero - 1), False
    field = {64: 1534, 32: 190, 16: 46}[form.bits] - math.ceil(exponent / 2)
    return form.make(0, field, RSQRT[exponent % 2][fraction >> form.m - 4] << form.m - 5), not sign


def alu(name, precision, unsigned, x, y):
    """A lane's result and flag."""
    bits, form = BITS[precision], FORMATS.get(precision)
    size, top = 1 << bits, 1 << bits - 1

    def key(v):
        if form:
            return (v % top) * (-1 if v & top else 1) if form.fields(v)[1] else 0
        return v if unsigned else v - 2 * (v & top)

    count, turn = min(y % (2 * bits), bits), y % bits
    bitwise = {
        "passa": x,
        "not": ~x,
        "lnot": int(x == 0),
        "and": x & y,
        "or": x | y,
        "xor": x ^ y,
        "lsl": x << count,
        "lsr": key(x) >> count,
        "bsl": x << turn | x >> bits - turn,
        "bsr": x >> turn | x << bits - turn,
    }
    if name in bitwise:
        return bitwise[name] % size, bitwise[name] % size == 0
    if name in ("inc", "dec", "add", "sub"):
        exact = {"inc": x + 1, "dec": x - 1, "add": x + y, "sub": x - y}[name]
        return exact % size, 0 <= exact < size if unsigned else not exact & top
    if name in ("max", "min"):
        keeps = key(x) >= key(y) if name == "max" else key(x) <= key(y)
        return x if keeps else y, keeps
    if name == "packbit":
        return (2 * x + (y >= top)) % size, y < top
    result, flag = _float_alu(name, form, unsigned, x, y)
    return result % size, flag
