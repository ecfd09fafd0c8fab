"""Which block-float formats keep a product's promise. A block shares one exponent, so its small elements lose bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from accelc.ir import Function, Op, ops
from accelc.ir.types import FLOAT32
from accelc.passes.ranges import Range

LONGEST_CHAIN = 32  # tiles that are added one after another, each with a rounding

_SUM_ERROR = 2.0**-17  # of a strict sum, relative to its terms' magnitudes
_HALF_EXPONENTS = 2.0**20  # magnitudes stay this near to 1, well inside a half's range


class Format(NamedTuple):
    letter: str
    lanes: int  # elements of a vector in each PE
    bits: int  # that the largest element of a block keeps
    conversion: str

    @property
    def order(self) -> int:
        """The side of the matrix."""
        return 4 * self.lanes

    def error(self, factor: Range) -> float:
        """The most that conversion changes an element: half a unit, doubled by a carry, after a first rounding."""
        if factor.integral and factor.magnitude < 2**self.bits:
            return 0.0
        if self is HALF and not 1 / _HALF_EXPONENTS < factor.magnitude < _HALF_EXPONENTS:
            return float("inf")
        return factor.magnitude * 2.0 ** (2 - self.bits)


HALF = Format("h", 4, 9, "hbfn/9")
PSEUDO_SINGLE = Format("g", 2, 18, "gbfn")


@dataclass(frozen=True)
class Accuracy:
    is_fast: bool = False
    tolerance: float = 0.0  # the absolute error that a product may have

    @classmethod
    def of(cls, function: Function, precision: str, atol: float | None) -> "Accuracy":
        """`atol` is a product's to spend if nothing else in the function computes or rounds."""
        computing = [op.kind for op in function.body.walk() if op.kind not in (*ops.MOVEMENT, "constant")]
        is_alone = computing == ["matmul"] and not any(spec.storage for spec in function.result_specs.values())
        return cls(precision == "fast", atol if atol and is_alone else 0.0)

    def keeps(self, op: Op, operands: Sequence[Range]) -> bool:
        """Whether the matrix unit may compute this op."""
        if op.kind != "matmul" or op.result.dtype != FLOAT32:
            return False
        return self.is_fast or self._suffices(PSEUDO_SINGLE, op, operands)

    def formats(self, op: Op, operands: Sequence[Range]) -> list[Format]:
        """For a product that was kept, the quickest first."""
        return [HALF, PSEUDO_SINGLE] if self._suffices(HALF, op, operands) else [PSEUDO_SINGLE]

    def _suffices(self, format: Format, op: Op, operands: Sequence[Range]) -> bool:
        a, b = operands
        if a.nan or b.nan or not (a.finite and b.finite):
            return False
        a_error, b_error = format.error(a), format.error(b)
        if a_error == b_error == 0:
            return True
        term_error = a_error * (b.magnitude + b_error) + b_error * a.magnitude + _SUM_ERROR * a.magnitude * b.magnitude
        return op.operands[0].shape[-1] * term_error <= self.tolerance
