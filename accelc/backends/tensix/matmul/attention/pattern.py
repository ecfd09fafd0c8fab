"""Finding softmax(scale * q @ k.T + biases) @ v in the IR, however it was spelt."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from accelc.backends.tensix.plan.expression import Node, apply, constant
from accelc.ir import Op, Value, ops
from accelc.ir.interpreter import evaluate
from accelc.ir.types import FLOAT32, FLOATS, INTEGERS

MASKING = -1e8  # a score replaced by this or less is as good as one with this added
MAX_NODES = 200  # of an expression that is searched for structure


@dataclass(frozen=True)
class Bias:
    """Adds `factor * value` to the scores or, if `masks` is set, puts `factor` where the bool `value` equals it."""

    value: Value
    factor: float
    masks: bool | None = None

    def of(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            added = values.astype(np.float32) * self.factor if self.masks is None else self.factor
            return np.where(self.masks is None or values == self.masks, np.float32(added), np.float32(0))

    def term(self, values: Node) -> Node:
        """What a bias that is no mask adds."""
        wide = values if values.dtype == FLOAT32 else Node("cast", FLOAT32, (values,), {"dtype": FLOAT32})
        return wide if self.factor == 1 else apply("mul", wide, self.factor)

    def applied(self, scores: Node, values: Node) -> Node:
        if self.masks is None:
            return apply("add", scores, self.term(values))
        sides = constant(self.factor, FLOAT32), scores
        return apply("select", values, *(sides if self.masks else sides[::-1]))


@dataclass(frozen=True)
class Attention:
    result: Value
    scoring: Op  # the product of queries and keys
    weighting: Op  # the product with the values
    queries: Value
    keys: Value  # with a key in each column
    values: Value
    scale: float
    biases: tuple[Bias, ...]  # in the order in which they apply
    is_shifted: bool  # whether each row's maximum is subtracted


def find_attention(op: Op) -> Attention | None:
    """The attention that ends at this op: its weights are normalised before their product with the values, or after."""
    if op.kind == "matmul":
        weighting, (weights, total) = op, _quotient(op.operands[0])
    elif op.kind in ("div", "mul"):
        weighted, total = _quotient(op.result)
        if weighted.op is None or weighted.kind != "matmul" or weighted.shape != op.result.shape:
            return None
        weighting, weights = weighted.op, _plain(weighted.operands[0])
    else:
        return None
    if total is None or weights.kind != "exp" or not _is_row_reduction(total, "sum", weights):
        return None
    scores = _plain(weights.operands[0])
    sides = [_plain(operand) for operand in scores.operands]
    if is_shifted := scores.kind == "sub" and _is_row_reduction(sides[1], "max", sides[0]):
        scores = sides[0]
    if (found := _scores(scores, MAX_NODES)) is None:
        return None
    product, scale, biases = found
    queries, keys = map(_plain, product.operands)
    values = _plain(weighting.operands[1])
    fits = product.shape[-2:] == scores.shape[-2:] and len(product.shape) == len(op.result.shape)
    if not fits or product.op is None:
        return None
    return Attention(op.result, product.op, weighting, queries, keys, values, scale, biases, is_shifted)


def _plain(value: Value) -> Value:
    """Without the conversions between floats that NumPy's promotions leave."""
    while value.kind == "cast" and value.dtype in FLOATS and value.operands[0].dtype in FLOATS:
        (value,) = value.operands
    return value


def _quotient(value: Value) -> tuple[Value, Value | None]:
    value = _plain(value)
    if value.kind == "div":
        return _plain(value.operands[0]), _plain(value.operands[1])
    for numerator, factor in (value.operands, value.operands[::-1]) if value.kind == "mul" else ():
        if (factor := _plain(factor)).kind == "div" and factor.operands[0].splat == 1:
            return _plain(numerator), _plain(factor.operands[1])
    return value, None


def _is_row_reduction(value: Value, op: str, of: Value) -> bool:
    while value.kind == "reshape" and value.shape == (*of.shape[:-1], 1):
        value = _plain(value.operands[0])
    wanted = {"op": op, "axes": (len(of.shape) - 1,)}
    return value.kind == "reduce" and value.attrs == wanted and _plain(value.operands[0]) is of


def _scores(value: Value, budget: int) -> tuple[Value, float, tuple[Bias, ...]] | None:
    """The value as a product, a scale and biases."""
    value = _plain(value)
    if value.kind == "matmul":
        return value, 1.0, ()
    if value.kind not in ("add", "sub", "mul", "div", "select") or not budget:
        return None
    first, second = value.operands[-2:]
    for is_first, inner, other in ((True, first, second), (False, second, first)):
        if (found := _scores(inner, budget // 2)) is None:
            continue
        product, scale, biases = found
        number = None if other.splat is None else float(other.splat)
        if value.kind == "add" or (value.kind == "sub" and is_first):
            return product, scale, (*biases, Bias(_plain(other), 1.0 if value.kind == "add" else -1.0))
        if value.kind == "select" and number is not None and number <= MASKING:
            return product, scale, (*biases, Bias(value.operands[0], number, masks=not is_first))
        if number is not None and 0 < number < np.inf and (value.kind == "mul" or (value.kind == "div" and is_first)):
            factor = number if value.kind == "mul" else 1 / number
            return product, scale * factor, tuple(replace(bias, factor=bias.factor * factor) for bias in biases)
    return None


class _Line(NamedTuple):
    """An integer array equal to `row` times its row, plus `column` times its column, plus `constant`."""

    row: int
    column: int
    constant: int


def by_diagonal(value: Value, rows: int, columns: int) -> np.ndarray | None:
    """If the value is known and depends only on column - row: its elements for 1 - rows up to columns - 1."""
    distances = np.arange(1 - rows, columns)
    known: dict[Value, np.ndarray | None] = {}

    def along(line: _Line | None) -> np.ndarray | None:
        return line.column * distances + line.constant if line and line.row == -line.column else None

    def visit(value: Value) -> np.ndarray | None:
        if value not in known:
            known[value] = None
            known[value] = compute(value) if len(known) < MAX_NODES else None
        return known[value]

    def compute(value: Value) -> np.ndarray | None:
        if value.splat is not None:
            return np.full(distances.shape, value.splat)
        if value.kind == "constant":
            return _diagonals(value.attrs["value"], rows, columns)
        if (found := along(_line(value))) is not None:
            return found.astype(value.dtype)
        if value.kind in ops.COMPARISONS and (found := along(_combined(value, -1, MAX_NODES))) is not None:
            return evaluate(value.kind, [found, np.zeros_like(found)], {}, value.dtype)
        if _keeps_matrices(value):
            return visit(value.operands[0])
        operands = [visit(operand) for operand in value.operands] if value.kind in ops.ELEMENTWISE else [None]
        arrays = [operand for operand in operands if operand is not None]
        return evaluate(value.kind, arrays, value.attrs, value.dtype) if len(arrays) == len(operands) else None

    return visit(value)


def _diagonals(array: np.ndarray, rows: int, columns: int) -> np.ndarray | None:
    if array.size != rows * columns or array.shape[-2:] != (rows, columns):
        return None
    matrix = array.reshape(rows, columns)
    is_banded = np.array_equal(matrix[1:, 1:], matrix[:-1, :-1])
    return np.concatenate([matrix[:0:-1, 0], matrix[0]]) if is_banded else None


def _keeps_matrices(value: Value) -> bool:
    """Whether the op only repeats its operand, or gives it more leading axes."""
    if value.kind == "reshape":
        return (1, 1, *value.shape)[-2:] == (1, 1, *value.operands[0].shape)[-2:]
    return value.kind == "broadcast"


def _line(value: Value, budget: int = MAX_NODES) -> _Line | None:
    if value.dtype not in INTEGERS or value.dtype.kind != "i" or value.dtype.itemsize < 4 or not budget:
        return None
    if value.splat is not None:
        return _Line(0, 0, int(value.splat)) if abs(int(value.splat)) < 1 << 23 else None
    if value.kind == "iota":
        return _Line(0, 1, 0)
    if value.kind in ("add", "sub"):
        return _combined(value, 1 if value.kind == "add" else -1, budget // 2)
    if value.kind == "cast" or _keeps_matrices(value):
        return _line(value.operands[0], budget - 1)
    if (
        value.kind == "reshape"
        and value.shape[-2:] == (value.size, 1)
        and value.operands[0].shape[-1:] == (value.size,)
    ):
        line = _line(value.operands[0], budget - 1)
        return line and _Line(line.column, 0, line.constant)
    return None


def _combined(value: Value, sign: int, budget: int) -> _Line | None:
    """The sum or the difference of the value's two operands."""
    a, b = (_line(operand, budget) for operand in value.operands)
    return _Line(*(x + sign * y for x, y in zip(a, b, strict=True))) if a and b else None
