"""Value ranges, and the simplifications that they allow. Needs if-converted IR.

`analyze` bounds every value. `narrow` folds the comparisons, clamps, masks and checks that the bounds decide.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from accelc.ir import Block, Function, Op, Spec, Value, ops, rewrite
from accelc.ir.builder import Rewriter, Rule
from accelc.ir.types import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INTEGERS
from accelc.passes import intervals
from accelc.passes.conditions import implied
from accelc.passes.dead_code import remove_dead_code
from accelc.passes.intervals import FORMATS, FULL, INF, Range, in_dtype, padded
from accelc.passes.simplify import Simplifier

__all__ = ["Narrower", "Range", "Ranges", "analyze", "narrow"]

FUNCTION_ULPS = 8  # room for the error of an elementary function
SUM_ULPS = 256  # and for that of a sum, relative to the sum of its terms' magnitudes
EXACT_ITERATIONS = 3  # of a loop, before bounds that still move are given up
DERIVED_DEPTH = 6


class Ranges(dict[Value, Range]):
    """The range of each value.

    `slack` is a relative error that approximations may have beyond the strict one. `limits` are facts known from
    elsewhere. Without `has_nan`, arithmetic is taken never to give NaN.
    """

    def __init__(self, slack: float = 0.0, has_nan: bool = True, limits: Mapping[Value, Range] | None = None) -> None:
        super().__init__()
        self.slack, self.has_nan, self.limits = slack, has_nan, limits or {}
        self._loop_depth = 0

    def run(self, block: Block, arguments: Sequence[Range]) -> list[Range]:
        self._record(block.parameters, arguments)
        for op in block.ops:
            if op.kind == "loop":
                self._loop_depth += 1
                self._record(op.results, self._loop(op))
                self._loop_depth -= 1
            elif op.results:
                self._record(op.results, [self.infer(op)])
        return [self[value] for value in block.results]

    def _record(self, values: Sequence[Value], ranges: Sequence[Range]) -> None:
        for value, found in zip(values, ranges, strict=True):
            self[value] = found.meet(self.limits[value]) if value in self.limits else found

    def infer(self, op: Op) -> Range:
        """The range of the result of an op without regions, from those of its operands."""
        kind, dtype = op.kind, op.results[0].dtype
        operands = [self[value] for value in op.operands]
        if kind == "constant":
            return of_array(op.attrs["value"])
        if kind == "iota":
            return in_dtype(Range(0, max(op.attrs["size"] - 1, 0), True), dtype)
        if kind == "select":
            return self._select(*op.operands)
        if kind == "bitcast":
            return _bitcast(operands[0], op.operands[0].dtype, dtype)
        if kind in ops.MOVEMENT or kind in ("all_gather", "shift"):
            found = operands[0]
            for other in operands[1 : {"concat": None, "update": 2}.get(kind, 1)]:
                found = found.join(other)
            return found
        found = in_dtype(self._arithmetic(op, operands), dtype)
        return found._replace(nan=False) if found.nan and not self.has_nan and kind != "cast" else found

    def _arithmetic(self, op: Op, operands: list[Range]) -> Range:
        kind, x, dtype = op.kind, operands[0], op.operands[0].dtype
        if kind == "cast":
            return _cast(x, dtype, op.results[0].dtype)
        if kind not in ops.SIGNATURES:
            return self._accumulated(op, operands)
        if kind == "not":
            top = FULL[dtype].lo + FULL[dtype].hi
            return Range(top - x.hi, top - x.lo, True, False, x.ones, x.zeros)
        if dtype not in FLOATS and kind in intervals.INTEGER:
            return intervals.INTEGER[kind](*operands, 8 * dtype.itemsize)
        if dtype in FLOATS and kind in intervals.APPROXIMATE:
            return padded(intervals.APPROXIMATE[kind](*operands), self._error(dtype, FUNCTION_ULPS))
        if len(operands) > 1 and op.operands[0] is op.operands[1]:
            if kind in ("mul", "fma"):
                return intervals.add(intervals.square(x), operands[2]) if kind == "fma" else intervals.square(x)
            if kind in ops.COMPARISONS and not x.nan:
                return Range(int(kind in ("eq", "le")), int(kind in ("eq", "le")), True)
        found = intervals.EXACT[kind](*operands)
        return found._replace(lo=min(found.lo, 0), hi=0) if dtype in FLOATS and axes_of_peak(op.results[0]) else found

    def _error(self, dtype: np.dtype, ulps: int) -> float:
        return self.slack + 2 * ulps * FORMATS[FLOAT64 if dtype == FLOAT64 else FLOAT32].roundoff

    def _accumulated(self, op: Op, operands: list[Range]) -> Range:
        """Reductions, running sums and matrix products."""
        x, term, dtype = op.operands[0], operands[0], op.results[0].dtype
        combine = op.attrs.get("op", "sum")
        if combine in ("max", "min"):
            return term
        if op.kind == "matmul":
            term, count = intervals.multiply(*operands), x.shape[-1]
        elif op.kind in ops.COLLECTIVES:
            count = op.attrs["parts"]
        else:
            count = math.prod(x.shape[axis] for axis in op.attrs.get("axes") or [op.attrs["axis"]])
        if combine == "prod":
            is_small = term.within(-1, 1)
            return Range(0 if term.lo >= 0 else -1, 1, term.integral, term.nan) if is_small else FULL[dtype]
        total = intervals.multiply(term, Range(1 if op.kind == "cumsum" else count, count, True))
        if dtype not in FLOATS:
            return total._replace(zeros=0)
        lo, hi, _, nan, *_ = padded(total, self._error(dtype, SUM_ULPS))
        if op.kind == "reduce" and x.kind == "exp" and axes_of_peak(x.operands[0]) == op.attrs["axes"]:
            lo = max(lo, 0.5)  # one of the terms is exp(0)
        largest = FORMATS[dtype].largest
        return Range(lo, hi, False, nan or (lo < -largest and hi > largest))

    def _select(self, condition: Value, then: Value, otherwise: Value) -> Range:
        """Each side is bounded by the condition that chooses it."""
        if not (self._loop_depth or then in condition.operands or otherwise in condition.operands):
            return self[then].join(self[otherwise])
        return self._given(then, condition, True).join(self._given(otherwise, condition, False))

    def _given(self, value: Value, condition: Value, holds: bool) -> Range:
        facts = implied(condition, holds, self)
        if not (facts and self._loop_depth):
            return facts.get(value, self[value])
        # In a loop it pays to derive the side afresh: a `break` may be all that keeps a carried value finite.
        narrower = Ranges(self.slack, self.has_nan)
        narrower.update(facts)

        def derive(value: Value, depth: int) -> None:
            if value in narrower:
                return
            if depth and value.op and value.kind in ops.SIGNATURES:
                for operand in value.operands:
                    derive(operand, depth - 1)
                narrower[value] = self[value].meet(narrower.infer(value.op))
            else:
                narrower[value] = self[value]

        derive(value, DERIVED_DEPTH)
        return narrower[value]

    def _loop(self, loop: Op) -> list[Range]:
        (body,), count = loop.regions, loop.attrs["count"]
        index = in_dtype(Range(0, max(count - 1, 0), True), INT32)
        initial = carried = [self[value] for value in loop.operands]
        rounds = 0
        while True:
            results = self.run(body, [index, *carried])
            after = [old.join(new) for old, new in zip(carried, results, strict=True)]
            rounds += 1
            if after == carried or rounds >= count:
                break
            if rounds >= EXACT_ITERATIONS:
                after = [_widened(*each) for each in zip(carried, after, loop.operands, strict=True)]
            carried = after
        # Widening may have overshot what the body can give.
        tighter = []
        for first, last, parameter, result in zip(initial, results, body.parameters[1:], body.results, strict=True):
            counter = self._counter(first, parameter, result, count)
            tighter.append(first.join(last).meet(counter) if counter else first.join(last))
        if tighter != after:
            self.run(body, [index, *tighter])
        return tighter

    def _counter(self, initial: Range, parameter: Value, result: Value, count: int) -> Range | None:
        """Bounds a carried integer that changes by a bounded amount each iteration."""
        steps: dict[Value, Range | None] = {parameter: Range(0, 0, True)}

        def step(value: Value, depth: int) -> Range | None:
            if value not in steps and depth:
                steps[value] = None
                if value.kind == "select":
                    then, otherwise = (step(side, depth - 1) for side in value.operands[1:])
                    steps[value] = then and otherwise and then.join(otherwise)
                elif value.kind in ("add", "sub"):
                    x, y = value.operands
                    if before := step(x, depth - 1):
                        steps[value] = intervals.EXACT[value.kind](before, self[y])
                    elif value.kind == "add" and (before := step(y, depth - 1)):
                        steps[value] = intervals.add(before, self[x])
            return steps.get(value)

        if parameter.dtype not in INTEGERS or not (change := step(result, depth=16)):
            return None
        return in_dtype(intervals.add(initial, intervals.multiply(change, Range(0, count, True))), parameter.dtype)


def axes_of_peak(value: Value) -> tuple[int, ...]:
    """The axes if `value` is `x - x.max(axes)`, else nothing."""
    if value.kind != "sub":
        return ()
    x, peak = value.operands
    return peak.attrs["axes"] if peak.kind == "reduce" and peak.attrs["op"] == "max" and peak.operands[0] is x else ()


def _widened(before: Range, after: Range, value: Value) -> Range:
    full = FULL[value.dtype]
    lo = before.lo if after.lo == before.lo else 0 if after.lo >= 0 else full.lo
    hi = before.hi if after.hi == before.hi else full.hi
    return after if after == before else in_dtype(Range(lo, hi, after.integral, after.nan), value.dtype)


def of_array(array: np.ndarray) -> Range:
    dtype = array.dtype
    if array.size == 0:
        return Range(0, 0, True)
    if dtype not in FLOATS:
        lo, hi = (int(array.item()),) * 2 if array.size == 1 else (int(array.min()), int(array.max()))
        return in_dtype(Range(lo, hi, True), dtype)
    if array.size == 1:
        number = float(array.item())
        found = Range(number, number, number.is_integer()) if number == number else Range(0.0, 0.0, True, True)
        return found if abs(number) >= FORMATS[dtype].tiny else in_dtype(found, dtype)
    wide = array if dtype.itemsize >= 4 else array.astype(FLOAT32)
    numbers = wide[~np.isnan(wide)]
    if numbers.size == 0:
        return Range(0.0, 0.0, True, True)
    integral = bool((np.floor(numbers) == numbers).all())
    return in_dtype(Range(float(numbers.min()), float(numbers.max()), integral, numbers.size < wide.size), dtype)


def of_spec(spec: Spec) -> Range:
    full = FULL[spec.dtype]
    if spec.range is None:
        return full._replace(integral=full.integral or spec.integral)
    lo, hi = max(spec.range[0], full.lo), min(spec.range[1], full.hi)
    if spec.dtype not in FLOATS:
        return in_dtype(Range(math.ceil(lo), max(math.floor(hi), math.ceil(lo)), True), spec.dtype)
    found = Range(lo, hi, spec.integral)
    if spec.storage:  # a block float may round to anything from zero to a little more
        found = padded(found, 0.25).join(Range(0.0, 0.0))
    return in_dtype(found, spec.dtype)


def _cast(x: Range, source: np.dtype, target: np.dtype) -> Range:
    if target == BOOL:
        return Range(int(not x.holds(0)), int(x.constant != 0), True)
    if source in FLOATS and target not in FLOATS:
        return Range(math.trunc(x.lo), math.trunc(x.hi), True) if x.finite and not x.nan else FULL[target]
    if target.itemsize > source.itemsize and x.lo < 0:
        return x._replace(zeros=x.zeros & FULL[source].hi if source in INTEGERS else 0, ones=0)
    return x


def _bitcast(x: Range, source: np.dtype, target: np.dtype) -> Range:
    if source not in FLOATS and target not in FLOATS:
        return in_dtype(x, target)
    if source in FLOATS:
        is_ordered = target in INTEGERS and x.lo > 0 and not x.nan
    else:
        is_ordered = x.lo >= 0 and x.hi <= np.array(INF, target).view(source)
    if not is_ordered:
        return FULL[target]
    lo, hi = np.array(x[:2], source).view(target).tolist()
    return in_dtype(Range(lo, hi, target not in FLOATS or lo >= 2 ** FORMATS[target].fraction_bits), target)


def analyze(
    function: Function, slack: float = 0.0, has_nan: bool = True, limits: Mapping[Value, Range] | None = None
) -> Ranges:
    ranges = Ranges(slack, has_nan, limits)
    ranges.run(function.body, [of_spec(parameter.spec) for parameter in function.parameters])
    return ranges


class Narrower(Simplifier):
    """A builder that knows the range of each value that it makes, and folds what the ranges decide.

    It rebuilds a function whose ranges are `known`, which is where it gets those of parameters and of loops.
    """

    def __init__(self, known: Ranges) -> None:
        super().__init__()
        self.known = known
        self.ranges = Ranges(known.slack, known.has_nan)

    def assume(self, value: Value, found: Range) -> None:
        self.ranges[value] = self.ranges[value].meet(found) if value in self.ranges else found

    def rebuild(self, function: Function, rule: Rule | None = None) -> Function:
        """`function` through this builder and a rule that keeps each value's type."""

        def apply(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value]:
            results = rule(rewriter, op, operands) if rule else None
            if results is None:
                results = self.copy_loop(rewriter, op, operands) if op.regions else rewriter.copy(op, operands)
            results = [results] if isinstance(results, Value) else results
            for old, new in zip(op.results, results, strict=True):
                self.assume(new, self.known[old])
            return results

        self.ranges.update((value, self.known[value]) for value in function.body.parameters)
        return remove_dead_code(rewrite(function, apply, self))

    def copy_loop(self, rewriter: Rewriter, loop: Op, initial: Sequence[Value]) -> Sequence[Value]:
        (body,) = loop.regions

        def step(*parameters: Value) -> list[Value]:
            self.ranges.update(zip(parameters, (self.known[old] for old in body.parameters), strict=True))
            return rewriter.inline(body, parameters)

        return self.loop(loop.attrs["count"], initial, step)

    def _simpler(self, op: Op) -> Value | None:
        if (simpler := super()._simpler(op)) is not None:
            return simpler
        result = op.results[0]
        found = self.ranges[result] = self.ranges.infer(op)
        if op.kind not in ops.ELEMENTWISE:
            return None
        # Bounds of zero say nothing of a float's sign.
        if found.constant is not None and (found.lo != 0 or result.dtype not in FLOATS):
            return self.constant(found.lo, result.dtype)
        return self._unchanged_operand(op)

    def _unchanged_operand(self, op: Op) -> Value | None:
        kind, first = op.kind, op.operands[0]
        x = self.ranges[first]
        if kind in ops.ROUNDING:
            return first if x.integral else None
        if kind == "abs":
            return first if x.lo > 0 or (x.lo == 0 and first.dtype not in FLOATS) or first.kind == "abs" else None
        if kind == "shr" and first.kind == "shl" and first.operands[1] is op.operands[1]:
            before, count = (self.ranges[value] for value in first.operands)
            is_whole = count.within(0, 63) and intervals.INTEGER["shl"](before, count, 64).fits(first.dtype)
            return first.operands[0] if is_whole and count.hi < 8 * first.dtype.itemsize else None
        if kind in ("mod", "fmod"):
            y = self.ranges[op.operands[1]]
            return first if x.lo >= 0 and x.hi < y.lo and not y.nan else None
        if kind in ("min", "max", "and"):
            for kept, other in (op.operands, op.operands[::-1]):
                x, y = self.ranges[kept], self.ranges[other]
                if kind == "and":
                    if x.zeros | y.ones == FULL[first.dtype].hi - FULL[first.dtype].lo:
                        return kept
                elif not y.nan and (x.hi <= y.lo if kind == "min" else x.lo >= y.hi):
                    return kept
        return None


def narrow(function: Function) -> Function:
    return Narrower(analyze(function)).rebuild(function)
