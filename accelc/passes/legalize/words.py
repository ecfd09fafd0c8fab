"""64-bit integers as two 32-bit words, for a chip that has none.

`with_longs` describes the chip as if it had the few 64-bit ops that `split_longs` knows, so that the usual expansions
reduce all others to those. A 64-bit parameter or result becomes an int32 array with a new first axis: low words, then
high words.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from accelc.ir import Function, Op, Value, ops
from accelc.ir.builder import Rewriter
from accelc.ir.types import INT32, INT64
from accelc.passes.dead_code import remove_dead_code
from accelc.passes.intervals import FULL, Range, in_dtype
from accelc.passes.legalize.chip import Chip, pairs
from accelc.passes.legalize.expander import Expander
from accelc.passes.legalize.integers import in_signed_order
from accelc.passes.legalize.retype import LONGS, respecified
from accelc.passes.legalize.terms import Term, where

WORD = 32


def with_longs(chip: Chip) -> Chip:
    split = pairs("add sub mul and or xor shl shr eq lt reduce_sum reduce_max reduce_min cumsum", "int64")
    return replace(chip, native=chip.native | split, casts=chip.casts | {("int32", "int64"), ("int64", "int32")})


class Long(NamedTuple):
    """Both words are int32."""

    low: Term
    high: Term

    def map(self, function: Callable[..., Term], *others: "Long") -> "Long":
        return Long(*(function(*words) for words in zip(self, *others, strict=True)))


def _extended(word: Term) -> Long:
    return Long(word, word >> (WORD - 1))


def _add(x: Long, y: Long) -> Long:
    low = x.low + y.low
    return Long(low, x.high + y.high + (low.unsigned < x.low.unsigned).cast(INT32))


def _subtract(x: Long, y: Long) -> Long:
    return Long(x.low - y.low, x.high - y.high - (x.low.unsigned < y.low.unsigned).cast(INT32))


def _multiply(x: Long, y: Long) -> Long:
    (x0, x1), (y0, y1) = ((word & 0xFFFF, word >> 16) for word in (x.low.unsigned, y.low.unsigned))
    middle = x1 * y0 + (x0 * y0 >> 16)
    carried = x1 * y1 + (middle >> 16) + ((x0 * y1 + (middle & 0xFFFF)) >> 16)
    return Long(x.low * y.low, carried.signed + x.low * y.high + x.high * y.low)


def _shift_left(x: Long, count: Long) -> Long:
    within, is_far = count.low & (WORD - 1), count.low >= WORD
    crossing = (x.low.unsigned >> 1 >> (within ^ (WORD - 1)).unsigned).signed
    return Long(where(is_far, 0, x.low << within), where(is_far, x.low << within, (x.high << within) | crossing))


def _shift_right(x: Long, count: Long) -> Long:
    within, is_far = count.low & (WORD - 1), count.low >= WORD
    near = (x.low.unsigned >> within.unsigned).signed | (x.high << 1 << (within ^ (WORD - 1)))
    return Long(where(is_far, x.high >> within, near), x.high >> where(is_far, WORD - 1, within))


_ELEMENTWISE: dict[str, Callable[[Long, Long], Long | Term]] = {
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "shl": _shift_left,
    "shr": _shift_right,
    "and": lambda x, y: x.map(operator.and_, y),
    "or": lambda x, y: x.map(operator.or_, y),
    "xor": lambda x, y: x.map(operator.xor, y),
    "eq": lambda x, y: x.low.equals(y.low) & x.high.equals(y.high),
    "lt": lambda x, y: (x.high < y.high) | (x.high.equals(y.high) & (x.low.unsigned < y.low.unsigned)),
}


def _sum(x: Long, op: Op) -> Long:
    """The low word is summed in limbs that are too short to overflow."""
    shape = op.operands[0].shape
    count = op.attrs.get("parts") or math.prod(shape[axis] for axis in op.attrs.get("axes") or [op.attrs["axis"]])
    size = max(WORD - count.bit_length(), 1)
    high = x.high.apply(op.kind, **op.attrs)
    total = Long(high.like(0), high)
    for position in range(0, WORD, size):
        limb = ((x.low.unsigned >> position) & ((1 << size) - 1)).signed.apply(op.kind, **op.attrs)
        total = _add(total, Long(limb << position, (limb.unsigned >> (WORD - position)).signed))
    return total


def _extreme(x: Long, op: Op, is_unsigned: bool) -> Long:
    """The best high word, and the best low word among the elements that have it."""
    high = in_signed_order(x.high.unsigned) if is_unsigned else x.high
    best = high.apply(op.kind, **op.attrs)
    worst = FULL[INT32].lo if op.attrs["op"] == "max" else FULL[INT32].hi
    low = where(high.equals(best), in_signed_order(x.low.unsigned), worst).apply(op.kind, **op.attrs)
    return Long(in_signed_order(low).signed, in_signed_order(best).signed if is_unsigned else best)


def _word_ranges(found: Range) -> tuple[Range, Range]:
    return in_dtype(found, INT32), in_dtype(Range(found.lo >> WORD, found.hi >> WORD, True), INT32)


def split_longs(function: Function, b: Expander) -> Function:
    """`b` has the function's ranges and the real chip."""
    high_words: dict[Value, Value] = {}  # by old value; the rewriter itself knows the low ones

    def long(old: Value, low: Value) -> Long:
        return Long(Term(b, low), Term(b, high_words[old]))

    def bind(old: Value, low: Value, high: Value | None = None) -> Value:
        if high is None:
            b.assume(low, b.known[old])
            return low
        for word, found in zip((low, high), _word_ranges(b.known[old]), strict=True):
            b.assume(word, found)
        high_words[old] = _extended(Term(b, low)).high.value if b.known[old].fits(INT32) else high
        return low

    def flattened(olds: Sequence[Value], news: Sequence[Value]) -> list[Value]:
        return [*news, *(high_words[old] for old in olds if old.dtype in LONGS)]

    def bind_all(olds: Sequence[Value], flat: Sequence[Value]) -> list[Value]:
        highs = iter(flat[len(olds) :])
        return [
            bind(old, new, next(highs) if old.dtype in LONGS else None) for old, new in zip(olds, flat, strict=False)
        ]

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | Sequence[Value] | None:
        if op.kind == "loop":
            (body,) = op.regions

            def step(*flat: Value) -> list[Value]:
                return flattened(body.results, rewriter.inline(body, bind_all(body.parameters, flat)))

            return bind_all(op.results, b.loop(op.attrs["count"], flattened(op.operands, operands), step))
        if not any(value.dtype in LONGS for value in (*op.operands, *op.results)):
            return None
        sides = zip(op.operands, operands, strict=True)
        result = _split(b, op, [long(old, new) if old.dtype in LONGS else Term(b, new) for old, new in sides])
        return result.value if isinstance(result, Term) else bind(op.result, result.low.value, result.high.value)

    parameters, arguments = [], []
    for parameter, old in zip(function.parameters, function.body.parameters, strict=True):
        if old.dtype in LONGS:
            spec = respecified(parameter.spec, shape=(2, *old.shape), dtype=INT32, range=None)
            parameter, both = replace(parameter, spec=spec), Value(*spec.type)
            b.assume(both, FULL[INT32])
            words = [b.reshape(b.narrow(both, 0, index, 1), old.shape) for index in (0, 1)]
        else:
            both, words = old, [old]
        parameters.append(parameter)
        b.block.parameters.append(both)
        arguments.append(bind(old, *words))
    specs, results = dict(function.result_specs), Rewriter(b, rule).inline(function.body, arguments)
    for index, old in enumerate(function.body.results):
        if old.dtype in LONGS:
            results[index] = b.concat([b.reshape(word.value, (1, *old.shape)) for word in long(old, results[index])], 0)
            specs.pop(index, None)
    b.block.results = results
    return remove_dead_code(replace(function, parameters=parameters, body=b.block, result_specs=specs))


def _split(b: Expander, op: Op, operands: list) -> Long | Term:
    kind = op.kind
    if kind == "constant":
        bits = op.attrs["value"].view(INT64)
        return Long(*(Term(b, b.constant(np.asarray(word).astype(INT32))) for word in (bits, bits >> WORD)))
    x = operands[0]
    if kind == "cast":
        return _extended(x) if op.result.dtype in LONGS else x.low
    if kind == "bitcast":
        return x
    if kind in _ELEMENTWISE:
        return _ELEMENTWISE[kind](*operands)
    if op.attrs.get("op") in ("max", "min"):
        return _extreme(x, op, is_unsigned=op.result.dtype.kind == "u")
    if kind not in ops.MOVEMENT and kind not in ("select", "all_gather", "shift"):
        return _sum(x, op)
    first, *others = (side if isinstance(side, Long) else Long(side, side) for side in operands)
    return first.map(lambda word, *rest: word.apply(kind, *rest, **op.attrs), *others)
