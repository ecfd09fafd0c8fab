"""The builder that turns every op into native ones as it is made.

An expansion is written for the whole range, special values included, in any ops at all. Those come back through the
builder, which expands them in turn and folds whatever the ranges rule out.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager

import numpy as np

from accelc.errors import InternalError
from accelc.ir import Op, Value, ops
from accelc.ir.types import BOOL, FLOAT32, FLOATS, INT32
from accelc.passes.intervals import FORMATS
from accelc.passes.legalize.chip import Chip
from accelc.passes.legalize.domains import invalid_where
from accelc.passes.legalize.terms import Term, where
from accelc.passes.ranges import Narrower, Ranges

Expansion = Callable[..., Term | None]
"""Takes a term for each operand, and the op's attributes. None passes the op to the next expansion of its kind."""

EXPANSIONS: dict[str, list[tuple[Container[np.dtype], Expansion]]] = defaultdict(list)

_ON_EVERY_CHIP = ops.MOVEMENT | ops.COLLECTIVES | {"constant", "select", "bitcast"}
_LOGIC = frozenset({"and", "or", "xor", "not"})
_APPROXIMATED = frozenset({*ops.ELEMENTARY, "div", "floordiv", "mod", "fmod", "atan2"})


def expands(kinds: str, dtypes: Container[np.dtype]) -> Callable[[Expansion], Expansion]:
    """Registers an expansion for these kinds of op, when their first operand has one of these dtypes."""

    def register(expansion: Expansion) -> Expansion:
        for kind in kinds.split():
            EXPANSIONS[kind].append((dtypes, expansion))
        return expansion

    return register


def chip_kind(op: Op) -> str:
    return f"reduce_{op.attrs['op']}" if op.kind == "reduce" else op.kind


class Expander(Narrower):
    def __init__(self, known: Ranges, chip: Chip, fast: bool = False) -> None:
        super().__init__(known)
        self.chip, self.fast = chip, fast
        self._relative_tolerance = self._absolute_tolerance = 0.0
        self._nesting = 0
        self._guarding: set[str] = set()

    def tolerance(self, x: Term) -> float:
        """The relative error that an approximation in x's dtype should aim at, before any rounding."""
        roundoff = FORMATS[x.dtype].roundoff
        return max(self._relative_tolerance, roundoff**0.5 / 4 if self.fast else roundoff)

    @property
    def absolute_tolerance(self) -> float:
        """What the op being expanded may be off by, if the user allowed that. It does not pass to the op's parts."""
        return self._absolute_tolerance if self._nesting == 1 else 0.0

    def is_strict(self, x: Term) -> bool:
        return self.tolerance(x) < 4 * FORMATS[x.dtype].roundoff

    @contextmanager
    def tolerating(self, relative: float, absolute: float = 0.0) -> Iterator[None]:
        before = self._relative_tolerance, self._absolute_tolerance
        self._relative_tolerance, self._absolute_tolerance = relative, absolute
        yield
        self._relative_tolerance, self._absolute_tolerance = before

    @contextmanager
    def strictly(self) -> Iterator[None]:
        """For a step on which an exact result depends."""
        fast, self.fast = self.fast, False
        with self.tolerating(0.0):
            yield
        self.fast = fast

    def fused_bits(self, dtype: np.dtype) -> int:
        """An fma rounds only once if one of its factors has no more significant bits than this."""
        return self.chip.fused_bits.get(dtype.name, 0) if self.chip.has("fma", dtype) else 0

    def is_native(self, op: Op) -> bool:
        if op.kind in _ON_EVERY_CHIP:
            return True
        if op.kind == "iota":
            return op.result.dtype == INT32
        dtype = op.operands[0].dtype
        if op.kind == "cast":
            if self.chip.converts(dtype, op.result.dtype):
                return True
        elif self.chip.has(chip_kind(op), dtype):
            if op.kind not in ("shl", "shr") or self.ranges[op.operands[1]].within(0, 8 * dtype.itemsize - 1):
                return True
        elif dtype == BOOL and op.kind in _LOGIC:
            return True
        return bool(self.chip.keeps and self.chip.keeps(op, [self.ranges[x] for x in op.operands]))

    def _simpler(self, op: Op) -> Value | None:
        if (simpler := super()._simpler(op)) is not None:
            return simpler
        if op.kind == "iota" and not self.is_native(op):
            return self.cast(self.op("iota", size=op.attrs["size"], dtype=INT32), op.result.dtype)
        return self._guarded(op) if self.is_native(op) else self._expanded(op).value

    def convert(self, x: Term, dtype: np.dtype) -> Term:
        """A cast that is not merged with the one that made `x`, for a conversion that takes two steps."""
        if x.value.kind != "cast":
            return x.cast(dtype)
        op = Op("cast", (x.value,), {"dtype": dtype}, [x.value.type._replace(dtype=dtype)], location=self.location)
        self.ranges[op.result] = self.ranges.infer(op)
        return Term(self, self._place(op)[0]) if self.is_native(op) else self._expanded(op)

    def _expanded(self, op: Op) -> Term:
        operands = [Term(self, value) for value in op.operands]
        dtype = operands[0].dtype
        if dtype in FLOATS and dtype.itemsize < 4:
            first, *others = (x.cast(FLOAT32) for x in operands)
            if op.kind == "cast":
                return self.convert(first, op.result.dtype)
            return first.apply(op.kind, *others, **op.attrs).cast(op.result.dtype)
        self._nesting += 1
        for dtypes, expansion in EXPANSIONS[chip_kind(op)]:
            if dtype in dtypes and (result := expansion(*operands, **op.attrs)) is not None:
                break
        else:
            raise InternalError(f"{self.chip.name} has no {chip_kind(op)} on {dtype}, and none can be built")
        self._nesting -= 1
        if self.chip.has_nan and dtype in FLOATS and op.kind in _APPROXIMATED:
            result = where(_any_nan(operands) | invalid_where(op.kind, *operands), np.nan, result)
        self.assume(result.value, self.ranges[op.result])
        return result

    def _guarded(self, op: Op) -> Value | None:
        """Gives NaN around a native op that would lose one, or whose operand is out of its reach."""
        kind = chip_kind(op)
        is_too_large = kind in self.chip.reach and self.ranges[op.operands[0]].magnitude > self.chip.reach[kind]
        loses_nan = kind in self.chip.drops_nan and any(self.ranges[x].nan for x in op.operands)
        if not (is_too_large or loses_nan) or kind in self._guarding:
            return None
        self._guarding.add(kind)
        first, *others = operands = [Term(self, value) for value in op.operands]
        result = first.apply(op.kind, *others, **op.attrs)
        is_nan = ~(abs(first) <= self.chip.reach[kind]) if is_too_large else _any_nan(operands)
        self._guarding.remove(kind)
        self.ranges[result.value] = self.ranges[op.result]
        if op.kind in ops.COMPARISONS:
            return (result | is_nan if kind == "ne" else result & ~is_nan).value
        return where(is_nan.reduce("max", op.attrs["axes"]) if op.kind == "reduce" else is_nan, np.nan, result).value


def has_nan_bits(x: Term) -> Term:
    wide = x.cast(FLOAT32) if x.width < 32 else x
    if not wide.range.nan:
        return Term(x.b, x.b.constant(False))
    infinity = (2 * wide.format.bias + 1) << wide.format.fraction_bits
    return (wide.signed & ((1 << (wide.width - 1)) - 1)) > infinity


def _any_nan(operands: list[Term]) -> Term:
    b = operands[0].b
    compares_nan = b.chip.drops_nan.isdisjoint(("eq", "ne"))
    found = Term(b, b.constant(False))
    for x in operands:
        found |= x.differs(x) if compares_nan else has_nan_bits(x)
    return found
