"""NaN, for a chip that has none: no invalid operation may end as a plausible number.

Most NaNs are *fatal*: they would certainly reach a result. Those are checked where they arise and cost nothing
after that, and a parameter whose NaN would be fatal is refused by the runtime instead. The others (a side that may
not be taken, an operand of `isnan`) carry a mask, which selects and comparisons obey, until it too becomes fatal. A
NaN that is only copied stays in its own bits. And `inf - inf` needs no check at all if the infinity that the chip
makes of it is certain to show in every result that depends on it.

One check may cover many operations: products that are only summed are checked at their sum, and all the differences
between two small arrays by the extremes of those.

Finding infinities in a matrix would cost a second pass over it, so a matrix product is kept from seeing any:
parameters are promised finite and computed operands are checked. Once a parameter's declared range includes an
infinity, products handle them exactly instead.
"""

import enum
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from accelc.ir import Block, Function, Op, Value, ops
from accelc.ir.builder import Rewriter
from accelc.ir.types import BOOL, FLOAT32, FLOATS, INT32, INTEGERS
from accelc.passes.intervals import FORMATS, FULL, Range
from accelc.passes.legalize.domains import invalid_where
from accelc.passes.legalize.expander import has_nan_bits
from accelc.passes.legalize.flow import moved_operands, origins, surely_reached
from accelc.passes.legalize.retype import respecified
from accelc.passes.legalize.terms import Term, where
from accelc.passes.ranges import Narrower, analyze, axes_of_peak, of_array, of_spec
from accelc.passes.simplify import simplify

INFINITE_FACTOR = (
    "an infinity reaches a matrix product; to allow that, declare a parameter as Spec(..., range=(-np.inf, np.inf))"
)
SMALLEST_OUTER = 1 << 23  # elements, from which reducing the operands is quicker than testing the result
_CAUSES = {
    "add": "inf - inf",
    "sub": "inf - inf",
    "mul": "0 * inf",
    "div": "0 / 0 or inf / inf",
    **dict.fromkeys(("sqrt", "rsqrt"), "the root of a negative number"),
    **dict.fromkeys(("log", "log2", "log10", "log1p"), "the logarithm of a negative number"),
}


class Nan(enum.IntEnum):
    """How a value tells of its NaNs."""

    NONE = 0
    BITS = 1
    MASK = 2


def track_invalid(function: Function, chip_name: str, slack: float) -> tuple[Function, frozenset[str]]:
    """The checked function, and the parameters that must hold no NaN."""
    tracker = _Tracker(function, chip_name, slack)
    pairs = list(zip(function.parameters, function.body.parameters, strict=True))
    refusing = frozenset(parameter.name for parameter, value in pairs if value in tracker.refused)
    parameters = [
        replace(parameter, spec=respecified(parameter.spec, range=tracker.b.known[value][:2]))
        if value in tracker.bounded and parameter.spec.range is None
        else parameter
        for parameter, value in pairs
    ]
    return replace(tracker.run(), parameters=parameters), refusing


def _chosen(op: Op) -> Sequence[Value]:
    return op.operands[1:] if op.kind == "select" else moved_operands(op)


def _is_arithmetic(op: Op) -> bool:
    """Whether the op computes floats from floats."""
    is_float = bool(op.operands) and op.operands[0].dtype in FLOATS and not op.regions and op.result.dtype in FLOATS
    return is_float and not _chosen(op) and op.kind != "bitcast"


def _wholly_moved(op: Op) -> Sequence[Value]:
    if op.kind == "update":
        # Patching a computed array may be meant to remove its NaNs. A buffer that is filled part by part keeps them.
        return op.operands[:2] if op.operands[0].kind in ("parameter", "update", "loop") else op.operands[1:2]
    return () if op.kind in ("slice", "take", "take_along") else moved_operands(op)


def _searched(op: Op) -> list[Value]:
    """The array, if the op picks the position of its extreme, where a NaN would win: `argmax` and `argmin`."""
    if op.kind != "select" or op.operands[0].kind != "or":
        return []
    tests = {test.kind: test.operands for test in op.operands[0].operands}
    if tests.keys() != {"eq", "ne"} or len(set(tests["ne"])) > 1:
        return []
    return [x for x in tests["ne"][:1] if any(peak.kind == "reduce" and peak.operands[0] is x for peak in tests["eq"])]


def _passes_nan_from(op: Op) -> Iterable[Value]:
    """A NaN's position is as plausible as any other, so it counts as the NaN itself on its way to a result."""
    if op.result.dtype in INTEGERS:
        is_integral = op.kind != "select" and all(x.dtype in INTEGERS for x in op.operands) and not moved_operands(op)
        return op.operands if is_integral else [*_searched(op), *_wholly_moved(op)]
    if op.kind == "hypot" or (op.kind == "pow" and not op.operands[1].splat):
        return ()
    return op.operands if _is_arithmetic(op) else _wholly_moved(op)


def _shows_infinity_of(op: Op) -> Iterable[Value]:
    """The operands whose infinities give an infinity or a failed check, given that the op's NaNs are fatal."""
    if not _is_arithmetic(op):
        return _wholly_moved(op)
    if op.kind in ("add", "sub", "mul", "fma", "neg", "abs", "cast", "cumsum", "sqrt") or op.attrs.get("op") == "sum":
        return op.operands
    return op.operands[:1] if op.kind == "div" else ()


def _float_operands(op: Op) -> list[Value]:
    return [x for x in op.operands if x.dtype in FLOATS]


def _hides_infinity_of(op: Op) -> list[Value]:
    passed = op.operands if op.regions or not op.results else [*_shows_infinity_of(op), *_chosen(op)]
    return [x for x in _float_operands(op) if x not in passed]


def _union(masks: Iterable[Term | None]) -> Term | None:
    present = [mask for mask in masks if mask is not None and mask.range.hi]
    return reduce(operator.or_, present) if present else None


class _Tracker:
    def __init__(self, function: Function, chip_name: str, slack: float) -> None:
        self.function, self.chip_name, body = function, chip_name, function.body
        arithmetic = [op for op in body.walk() if _is_arithmetic(op)]
        self.fatal = surely_reached(body, body.results, _passes_nan_from)
        factors = origins(body, (x for op in arithmetic if op.kind == "matmul" for x in op.operands))
        declared = [of_spec(parameter.spec) for parameter in function.parameters if parameter.spec.range]
        constants = [of_array(value.attrs["value"]) for value in factors if value.kind == "constant"]
        self.bounded = factors if all(found.finite for found in (*declared, *constants)) else set()
        # An infinity may stand in for a NaN where it is certain to raise, or to show in every result that it affects.
        hidden = origins(body, (x for op in body.walk() for x in _hides_infinity_of(op)), _float_operands)
        self.shown = surely_reached(body, body.results, _shows_infinity_of) - hidden
        self.shown |= surely_reached(body, self.bounded & self.fatal, _shows_infinity_of)
        consumed = (x for op in arithmetic if op.result in self.fatal for x in _passes_nan_from(op))
        self.refused = (origins(body, consumed) | self.bounded).intersection(body.parameters)
        limits = {value: Range(-math.inf, math.inf) for value in self.refused}
        for value in self.bounded:
            largest = FORMATS[value.dtype].largest
            limits[value] = Range(-largest, largest, nan=value not in self.refused)
        self.b = Narrower(analyze(function, slack, limits=limits))
        self.nan = {value: Nan(self.b.known[value].nan) for value in body.parameters}
        self._classify(body)
        self.masks: dict[Value, Term | None] = {}
        self.summed = {value for block in _blocks(body) for value in self._summed_products(block)}
        self.factors: dict[Value, list[Term]] = {}  # of those that may be invalid

    def _summed_products(self, block: Block) -> Iterable[Value]:
        """Products of whole arrays, which are only summed, and whose sum may stand for a NaN if it is infinite."""
        for value, (user, *others) in block.users().items():
            if value.kind == "mul" and value.op in block.ops and not others and value not in block.results:
                is_whole = all(factor.shape == value.shape for factor in value.operands)
                if is_whole and user.kind == "reduce" and user.attrs["op"] == "sum":
                    yield from [value] if user.result in self.shown and user.result in self.fatal else []

    def _classify(self, block: Block) -> None:
        nan = self.nan
        for op in block.ops:
            if op.kind == "loop":
                (body,) = op.regions
                before, carried = None, [nan[value] for value in op.operands]
                while carried != before:
                    nan.update(zip(body.parameters, [Nan.NONE, *carried], strict=True))
                    self._classify(body)
                    before, carried = (
                        carried,
                        [max(old, nan[new]) for old, new in zip(carried, body.results, strict=True)],
                    )
                nan.update(
                    (result, self._settled(result, how)) for result, how in zip(op.results, carried, strict=True)
                )
            elif op.results:
                how = Nan.MASK if _is_arithmetic(op) else max((nan[x] for x in _chosen(op)), default=Nan.BITS)
                nan[op.result] = self._settled(op.result, how)

    def _settled(self, value: Value, how: Nan) -> Nan:
        return Nan.NONE if not self.b.known[value].nan or (how == Nan.MASK and value in self.fatal) else how

    def run(self) -> Function:
        function = self.b.rebuild(self.function, self._rule)
        return simplify(function) if any(op.regions for op in function.body.ops) else function

    def _mask(self, old: Value, new: Value) -> Term | None:
        return has_nan_bits(Term(self.b, new)) if self.nan[old] == Nan.BITS else self.masks.get(old)

    def _full_mask(self, old: Value, new: Value) -> Value:
        mask = self._mask(old, new)
        return self.b.full(old.shape, False, BOOL) if mask is None else mask.broadcast(old.shape).value

    def _record(self, old: Value, mask: Term | None, kind: str = "") -> None:
        if self.nan[old] == Nan.MASK:
            self.masks[old] = mask
        elif mask is not None and self.b.known[old].nan:
            self._check(mask, kind)

    def _check(self, failed: Term, kind: str) -> None:
        cause = f" ({_CAUSES[kind]})" if kind in _CAUSES else ""
        self.b.check(
            failed.value, f"an invalid operation{cause} gives NaN here, which {self.chip_name} cannot represent"
        )

    def _rule(self, rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | Sequence[Value] | None:
        if op.kind == "loop":
            return self._loop(rewriter, op, operands)
        if not op.results or not any(value.dtype in FLOATS for value in (*op.operands, op.result)):
            return None
        result = Term(self.b, rewriter.copy(op, operands)[0])
        if chosen := _chosen(op):
            if any(self.nan[value] == Nan.MASK for value in chosen):
                self._record(op.result, self._moved_mask(op, operands))
        elif op.operands and op.operands[0].dtype in FLOATS and (op.kind != "bitcast" or op.operands[0] in self.masks):
            terms = [Term(self.b, value) for value in operands]
            masks = [self._mask(old, new) for old, new in zip(op.operands, operands, strict=True)]
            if not _is_arithmetic(op):
                return _observed(op, result, _union(masks)).value
            if op.kind == "matmul":
                result, mask = self._product(op, result, terms, masks)
            else:
                mask = self._computed_mask(op, terms, masks)
            self._record(op.result, mask, op.kind)
            if factors := self.factors.get(op.operands[0]):
                # An infinite factor makes the sum infinite, unless the other factor is zero.
                spoilt = reduce(operator.or_, (_has_infinity(factor, op.attrs["axes"]) for factor in factors))
                self._check(spoilt & ~(abs(result) >= math.inf), "mul")
        if op.result in self.bounded and not moved_operands(op):
            mask = self._mask(op.result, result.value)
            self.b.check((result.is_infinite if mask is None else result.is_infinite & ~mask).value, INFINITE_FACTOR)
        return result.value

    def _loop(self, rewriter: Rewriter, loop: Op, initial: list[Value]) -> Sequence[Value]:
        b, (body,), count = self.b, loop.regions, len(initial)
        masked = [index for index in range(count) if self.nan[body.parameters[index + 1]] == Nan.MASK]

        def with_masks(olds: Sequence[Value], news: list[Value]) -> list[Value]:
            return [*news, *(self._full_mask(olds[index], news[index]) for index in masked)]

        def bound(masks: Sequence[Value]) -> Iterable[tuple[int, Term]]:
            b.ranges.update(dict.fromkeys(masks, FULL[BOOL]))
            return zip(masked, (Term(b, mask) for mask in masks), strict=True)

        def step(*parameters: Value) -> list[Value]:
            values = parameters[: count + 1]
            b.ranges.update(zip(values, (b.known[old] for old in body.parameters), strict=True))
            self.masks.update((body.parameters[index + 1], mask) for index, mask in bound(parameters[count + 1 :]))
            return with_masks(body.results, rewriter.inline(body, values))

        results = b.loop(loop.attrs["count"], with_masks(loop.operands, initial), step)
        for index, mask in bound(results[count:]):
            self._record(loop.results[index], mask)
        return results[:count]

    def _moved_mask(self, op: Op, operands: list[Value]) -> Term | None:
        b, chosen = self.b, _chosen(op)
        if op.kind == "select":
            condition = Term(b, operands[0])
            then, otherwise = (self._mask(old, new) for old, new in zip(chosen, operands[1:], strict=True))
            return _union(
                [None if then is None else condition & then, None if otherwise is None else ~condition & otherwise]
            )
        if len(chosen) == 1 and op.kind not in ops.COLLECTIVES:
            mask = self._mask(chosen[0], operands[0])
            if mask is None or op.kind == "broadcast":
                return mask
            if mask.value.size == 1:
                return Term(b, b.reshape(mask.value, ()))
        masks = [self._full_mask(old, new) for old, new in zip(chosen, operands, strict=False)]
        return Term(b, b.op(op.kind, *masks, *operands[len(chosen) :], **op.attrs))

    def _computed_mask(self, op: Op, terms: list[Term], masks: list[Term | None]) -> Term | None:
        if not self.b.known[op.result].nan:
            return None
        may_cancel = op.result not in self.shown
        if op.kind not in ops.ELEMENTWISE:
            return _accumulated_mask(op, terms[0], masks[0], may_cancel)
        inherited = _union(masks)
        if inherited is not None and op.kind in ("pow", "hypot"):
            # An operand that decides the result alone does so even beside a NaN.
            x, y = terms
            deciding = (x.equals(1), y.equals(0)) if op.kind == "pow" else (x.is_infinite, y.is_infinite)
            for decides, mask in zip(deciding, masks, strict=True):
                inherited &= ~decides if mask is None else ~decides | mask
        if op.kind in ("add", "sub") and not may_cancel:
            return inherited
        if axes_of_peak(op.result) and op.result in self.fatal:
            return _union([inherited, terms[1].is_infinite])
        invalid = invalid_where(op.kind, *terms)
        if inherited is None and invalid.range.hi and op.result in self.fatal:
            if op.result in self.summed:
                self.factors[op.result] = terms
                return None
            if op.kind in ("add", "sub") and _is_outer(op.result):
                return _cancelling_extremes(op.kind, *terms)
        return _union([inherited, invalid])

    def _product(self, op: Op, result: Term, terms: list[Term], masks: list[Term | None]) -> tuple[Term, Term | None]:
        rank = len(op.result.shape)
        spoilt = [None if mask is None else _any(mask, rank, [rank - 1 - side]) for side, mask in enumerate(masks)]
        if all(self.b.known[value].finite for value in op.operands):
            return result, _union(spoilt)
        x, y = (side.cast(FLOAT32) if side.width < 32 else side for side in terms)
        # Each infinite factor votes with its term's sign. The sum is infinite if they all agree, else invalid.
        x_sign, y_sign = (where(side > 0, 1, where(side < 0, -1, 0, like=side)) for side in (x, y))
        voters = votes = x.like(0)
        if not x.range.finite:
            voters += x.is_infinite.cast(x.dtype).reduce("sum", [rank - 1])
            votes += where(x.is_infinite, x_sign, 0).apply("matmul", y_sign)
        if not y.range.finite:
            voters += y.is_infinite.cast(y.dtype).reduce("sum", [rank - 2])
            votes += x_sign.apply("matmul", where(y.is_infinite, y_sign, 0))
        finite = where(terms[0].is_infinite, 0, terms[0]).apply("matmul", where(terms[1].is_infinite, 0, terms[1]))
        result = where(voters > 0, where(votes > 0, math.inf, -math.inf, like=finite), finite)
        return result, _union([*spoilt, abs(votes) < voters - 0.5])


def _blocks(body: Block) -> list[Block]:
    return [body, *(region for op in body.walk() for region in op.regions)]


def _with_rank(x: Term, rank: int) -> Term:
    return Term(x.b, x.b.reshape(x.value, (1,) * (rank - len(x.value.shape)) + x.value.shape))


def _any(mask: Term, rank: int, axes: Sequence[int]) -> Term:
    return _with_rank(mask, rank).reduce("max", axes)


def _is_outer(value: Value) -> bool:
    """Whether it pairs the elements of two far smaller arrays."""
    return value.size >= max(SMALLEST_OUTER, *(16 * operand.size for operand in value.operands))


def _extremes(x: Term, y: Term, axes: Iterable[int]) -> list[tuple[Term, Term]]:
    """The least and the greatest of each, along those of the axes that the two do not share."""
    rank = max(len(x.value.shape), len(y.value.shape))
    x, y = _with_rank(x, rank), _with_rank(y, rank)
    lone = [axis for axis in axes if 1 in (x.value.shape[axis], y.value.shape[axis])]
    return [(term.reduce("min", lone), term.reduce("max", lone)) for term in (x, y)]


def _cancelling_extremes(kind: str, x: Term, y: Term) -> Term:
    """For a sum or a difference: true somewhere just if `invalid_where` is."""
    (x_low, x_high), (y_low, y_high) = _extremes(x, y, range(max(len(x.value.shape), len(y.value.shape))))
    falling, rising = (y_low <= -math.inf, y_high >= math.inf)[:: -1 if kind == "sub" else 1]
    return ((x_low <= -math.inf) & rising) | ((x_high >= math.inf) & falling)


def _has_infinity(x: Term, axes: Sequence[int]) -> Term:
    if (kind := x.value.kind) in ("add", "sub") and _is_outer(x.value):
        (a_low, a_high), b_ends = _extremes(Term(x.b, x.value.operands[0]), Term(x.b, x.value.operands[1]), axes)
        low, high = map(Term.apply, (a_low, a_high), (kind, kind), b_ends[:: -1 if kind == "sub" else 1])
        return ((low <= -math.inf) | (high >= math.inf)).reduce("max", axes)
    return abs(x).reduce("max", axes) >= math.inf


def _accumulated_mask(op: Op, x: Term, mask: Term | None, may_cancel: bool) -> Term | None:
    def somewhere(flags: Term) -> Term:
        """Whether a flag is set among the elements that make each result."""
        if op.kind == "reduce":
            return _any(flags, len(x.value.shape), op.attrs["axes"])
        attrs = {**op.attrs, "op": "sum"} if "op" in op.attrs else op.attrs
        return flags.broadcast(x.value.shape).cast(INT32).apply(op.kind, **attrs) > 0

    combine, found = op.attrs.get("op", "sum"), [None if mask is None else somewhere(mask)]
    if combine == "sum" and may_cancel and x.range.lo == -math.inf and x.range.hi == math.inf:
        if op.kind == "reduce":
            highest, lowest = (x.reduce(extreme, op.attrs["axes"]) for extreme in ("max", "min"))
            found.append((highest >= math.inf) & (lowest <= -math.inf))
        else:
            found.append(somewhere(x >= math.inf) & somewhere(x <= -math.inf))
    if combine == "prod" and not x.range.finite and x.range.holds(0):
        found.append(somewhere(x.equals(0)) & somewhere(x.is_infinite))
    return _union(found)


def _observed(op: Op, result: Term, mask: Term | None) -> Term:
    """What NumPy makes of a NaN in an op that gives no float."""
    if mask is None:
        return result
    if result.dtype == BOOL:
        if op.kind == "ne" and op.operands[0] is op.operands[1]:
            return mask.broadcast(op.result.shape)
        return result | mask if op.kind in ("ne", "cast") else result & ~mask
    if op.kind == "bitcast":
        return where(mask, Term(result.b, result.b.constant(math.nan, op.operands[0].dtype)).view(result.dtype), result)
    return where(mask, FULL[result.dtype].lo if result.width >= 32 else 0, result)
