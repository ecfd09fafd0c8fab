"""Rewrites that rest on how MN-Core's multiplier rounds, and on declared ranges. They run before legalisation."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from accelc.ir import Builder, Function, Op, Value, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import FLOAT32, INT32, UINT32
from accelc.passes.ranges import Ranges, analyze

_LARGEST_DIVIDEND = 1 << 17
_WHOLE = 1 << 23  # from here to twice this, floats are the integers
_MARGIN = 2.0**-10  # of a unit in the last place; the multiplier leaves out less than this
_BIASES_TRIED, _NEIGHBOURS_TRIED = 12, 6


def apply_idioms(function: Function, atol: float | None = None) -> Function:
    if not any(op.kind in ("mod", "mul") for op in function.body.walk()):
        return function
    ranges, results = analyze(function), set(function.body.results)
    users = function.body.users()
    tested: dict[Value, list[int]] = {}  # the divisors of each dividend, which then share one bias
    for op in function.body.walk():
        if divisor := _small_divisor(op.results[0] if op.results else None, ranges):
            tested.setdefault(op.operands[0], []).append(divisor)

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | Value | None:
        b = rewriter.b
        if op.kind == "mul":
            # Only where nothing else draws on the tolerance: straight from a parameter to a result.
            is_alone = op.result in results and not users[op.result]
            is_alone = is_alone and all(not each.operands for each in op.operands[0].operands)
            return _distributed(b, op, operands, ranges, atol if is_alone else 0)
        is_zero_test = op.kind in ("eq", "ne") and op.operands[1].splat == 0
        remainder = op.operands[0] if is_zero_test else op.result if op.kind == "mod" else None
        if remainder is None or not (divisor := _small_divisor(remainder, ranges)):
            return None
        dividend = remainder.operands[0]
        found = _fraction_code(divisor, tested[dividend], int(ranges[dividend].hi), exact=not is_zero_test)
        if found is None:
            return None
        bias, factor, mask = found
        whole = b.bitcast(rewriter.new.get(dividend, dividend), INT32)
        biased = b.bitcast(b.add(whole, int(np.float32(bias).view(INT32))), FLOAT32)
        code = b.and_(b.bitcast(b.mul(biased, factor), INT32), mask)
        return b.elementwise(op.kind, code, 0) if is_zero_test else b.bitcast(code, remainder.dtype)

    return rewrite(function, rule)


def _distributed(b: Builder, op: Op, operands: list[Value], ranges: Ranges, atol: float | None) -> Value | None:
    """(x + a) * c is one FMA: exactly so if c is a power of two, and otherwise within a result's tolerance."""
    total, factor = operands[0], operands[1].splat
    if total.dtype.kind != "f" or total.dtype.itemsize < 4 or total.kind not in ("add", "sub") or factor is None:
        return None
    if (term := total.operands[1].splat) is None:
        return None
    form = np.finfo(total.dtype)
    largest = (ranges[op.operands[0]].magnitude + 2 * abs(float(term))) * abs(float(factor))
    is_exact = abs(math.frexp(factor)[0]) == 0.5 and abs(float(term) * float(factor)) > form.tiny / form.eps
    if not largest < form.max or not (is_exact or 2 * largest * form.eps < (atol or 0)):
        return None
    return b.fma(total.operands[0], operands[1], term * factor if total.kind == "add" else -term * factor)


def _small_divisor(value: Value | None, ranges: Ranges) -> int:
    if value is None or value.kind != "mod" or value.dtype not in (INT32, UINT32) or value.operands[1].splat is None:
        return 0
    divisor, dividend = int(value.operands[1].splat), value.operands[0]
    is_small = dividend in ranges and ranges[dividend].within(0, _LARGEST_DIVIDEND)
    return divisor if is_small and 2 < divisor < 256 and divisor & (divisor - 1) else 0


def _fraction_code(divisor: int, divisors: list[int], largest: int, exact: bool) -> tuple[int, float, int] | None:
    """A bias, factor and mask such that the low bits of (x + bias) * factor tell x % divisor, for every x in range.

    The factor is about 1 / divisor, so the last bits of the product hold the quotient's fraction. They
    are the remainder itself if `exact`, and otherwise zero just when that is.
    """
    period = math.lcm(*divisors)
    period = period if period < 1 << 12 else divisor
    numbers = np.arange(largest + 1)
    ends = np.unique(np.concatenate([numbers[: 2 * divisor], numbers[-2 * divisor :]]))
    biases = (period * math.ceil(_WHOLE * (1 + step / _BIASES_TRIED) / period) for step in range(_BIASES_TRIED))
    least_bits = divisor.bit_length()
    for bias, bits in itertools.product(biases, range(least_bits, least_bits + 1 + (not exact))):
        nearest = np.float32(1 / divisor).view(INT32)
        for step in sorted(range(-_NEIGHBOURS_TRIED, _NEIGHBOURS_TRIED + 1), key=abs):
            factor = float(np.int32(nearest + step).view(FLOAT32))
            if all(_tells(each, bias, factor, bits, divisor, exact) for each in (ends, numbers)):
                return bias, factor, (1 << bits) - 1
    return None


def _tells(numbers: np.ndarray, bias: int, factor: float, bits: int, divisor: int, exact: bool) -> bool:
    significands = np.ldexp(np.frexp((numbers + bias) * factor)[0], 24)
    rounded = np.rint(significands)
    codes, remainders = rounded.astype(np.int64) & ((1 << bits) - 1), numbers % divisor
    is_right = codes == remainders if exact else (codes == 0) == (remainders == 0)
    return bool((is_right & (np.abs(significands - rounded) < 0.5 - _MARGIN)).all()) and bias + numbers[-1] < 2 * _WHOLE
