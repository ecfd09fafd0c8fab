"""The meaning of each op, in NumPy. Constant folding, `check` and the tests of passes use it; no emulator does."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from accelc.errors import EmulationError
from accelc.ir import ops
from accelc.ir.core import Block, Function, Op, Value
from accelc.ir.types import FLOAT64, FLOATS, INT32

CHUNK = 8192  # elements; a chain of NumPy calls on this many stays in the cache

_ERF_NODES_A_UNIT, _ERF_IS_ONE = 256, 6


def in_chunks(function: Callable[..., Sequence[Any]], arrays: Sequence[Any], dtypes: Sequence[Any]) -> Sequence[Any]:
    """The results, of these dtypes, of an elementwise function of one-dimensional arrays."""
    with np.nditer(
        [*arrays, *[None] * len(dtypes)],
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=[*[None] * len(arrays), *dtypes],
        buffersize=CHUNK,
    ) as chunks:
        for chunk in chunks:
            for place, result in zip(chunk[len(arrays) :], function(*chunk[: len(arrays)]), strict=True):
                place[...] = result
        return chunks.operands[len(arrays) :]


@functools.cache
def _erf_series() -> list[np.ndarray]:
    """Taylor coefficients about each node, the highest first. They follow from f'' = -2 x f'."""
    nodes = np.arange(_ERF_IS_ONE * _ERF_NODES_A_UNIT + 1) / _ERF_NODES_A_UNIT
    terms = [np.array([math.erf(node) for node in nodes]), 2 / math.sqrt(math.pi) * np.exp(-nodes * nodes)]
    for n in range(5):
        terms.append(-2 * (nodes * (n + 1) * terms[-1] + n * terms[-2]) / ((n + 1) * (n + 2)))
    return terms[::-1]


def erf(x: Any) -> np.ndarray:
    """In float64. NumPy has none, and calling `math.erf` for each element is several times slower."""

    def series(x: np.ndarray) -> list[np.ndarray]:
        size = np.minimum(abs(x), _ERF_IS_ONE)
        nearest = np.rint(np.fmin(size, _ERF_IS_ONE) * _ERF_NODES_A_UNIT)
        node, offset = nearest.astype(np.intp), size - nearest / _ERF_NODES_A_UNIT
        total = functools.reduce(lambda total, terms: total * offset + terms.take(node), _erf_series(), 0.0)
        return [np.copysign(total, x)]

    return in_chunks(series, [np.asarray(x, FLOAT64)], [FLOAT64])[0]


def _fma(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Splits the factors, so that float64 too keeps the product's low half."""

    def split(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        high = (x.view(np.int64) & -(1 << 27)).view(FLOAT64)
        return high, x - high

    product = a * b
    (a_high, a_low), (b_high, b_low) = split(a), split(b)
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total = product + c
    from_c = total - product
    error = (product - (total - from_c)) + (c - from_c) + product_error
    return np.where(np.isfinite(error) & (error != 0), total + error, total)


def _rsqrt_seed(x: np.ndarray) -> np.ndarray:
    fraction, exponent = np.frexp(1 / np.sqrt(np.abs(x)))
    return np.ldexp(np.rint(fraction * 64) / 64, exponent)


UFUNCS: dict[str, Callable[..., Any]] = {
    **{kind: getattr(np, kind) for kind in (*ops.ROUNDING, *ops.ELEMENTARY) if hasattr(np, kind)},
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "floordiv": np.floor_divide},
    **{"mod": np.mod, "fmod": np.fmod, "pow": np.power, "neg": np.negative, "abs": np.abs},
    **{"min": np.minimum, "max": np.maximum, "atan2": np.arctan2, "hypot": np.hypot},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"shl": np.left_shift, "shr": np.right_shift},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"rsqrt": lambda x: 1 / np.sqrt(x), "erf": erf, "fma": _fma, "rsqrt_seed": _rsqrt_seed},
}


def window(shape: Sequence[int], offsets: Sequence[Any], attrs: dict[str, Any]) -> tuple[slice, ...]:
    """The NumPy index that a `slice` or `update` op stands for."""
    starts = list(attrs["starts"])
    for axis, offset in zip(attrs["axes"], offsets, strict=True):
        starts[axis] += int(offset)
    return tuple(
        slice(start, None if start + size * step < 0 else start + size * step, step)
        for start, size, step in zip(starts, shape, attrs["steps"], strict=True)
    )


def _update(x: np.ndarray, part: np.ndarray, *offsets: np.ndarray, **attrs: Any) -> np.ndarray:
    updated = x.copy()
    updated[window(part.shape, offsets, attrs)] = part
    return updated


def _reduce(x: np.ndarray, op: str, axes: tuple[int, ...]) -> np.ndarray:
    ufunc: Any = UFUNCS[ops.REDUCTIONS[op]]
    return ufunc.reduce(x, axes, x.dtype, keepdims=True)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **UFUNCS,
    "reduce": _reduce,
    "cumsum": lambda x, axis: np.cumsum(x, axis, x.dtype),
    "matmul": np.matmul,
}
_EXACT: dict[str, Callable[..., Any]] = {
    "constant": lambda value: value,
    "iota": lambda size, dtype: np.arange(size).astype(dtype),
    "select": np.where,
    "reshard": lambda x, shard: x,
    "cast": lambda x, dtype, promoted=False: x.astype(dtype),
    "bitcast": lambda x, dtype: x.view(dtype),
    "broadcast": np.broadcast_to,
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": np.transpose,
    "slice": lambda x, *offsets, **attrs: x[window(attrs["shape"], offsets, attrs)],
    "update": _update,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "take": np.take,
    "take_along": np.take_along_axis,
}


def evaluate(kind: str, operands: Sequence[np.ndarray], attrs: dict[str, Any], dtype: np.dtype) -> np.ndarray:
    """One op without regions. Float arithmetic runs in float64, and rounds once to `dtype`."""
    with np.errstate(all="ignore"):
        if kind in _EXACT:
            return np.asarray(_EXACT[kind](*operands, **attrs))
        if operands[0].dtype in FLOATS:
            operands = [x.astype(FLOAT64, copy=False) for x in operands]
        return np.asarray(_ARITHMETIC[kind](*operands, **attrs)).astype(dtype, copy=False)


class Interpreter:
    """Runs blocks on arrays. A subclass may carry something else for each value by overriding the first three."""

    def __init__(self) -> None:
        self.values: dict[Value, Any] = {}

    def lift(self, array: np.ndarray) -> Any:
        return array

    def apply(self, op: Op, operands: list[Any]) -> Any:
        return evaluate(op.kind, operands, op.attrs, op.result.dtype)

    def check(self, op: Op, failed: Any) -> None:
        if np.any(failed):
            raise EmulationError(op.attrs["message"], op.location)

    def run(self, block: Block, arguments: Sequence[Any], active: Any = True) -> list[Any]:
        values = self.values
        values.update(zip(block.parameters, arguments, strict=True))
        dying = _last_uses(block)
        for op in block.ops:
            operands = [values[value] for value in op.operands]
            if op.kind == "check":
                self.check(op, operands[0] if active is True else operands[0] & active)
            elif op.kind == "if":
                (condition,) = operands
                then = self.run(op.regions[0], [], active & condition)
                otherwise = self.run(op.regions[1], [], active & ~condition)
                for result, a, b in zip(op.results, then, otherwise, strict=True):
                    values[result] = np.where(condition, a, b)
            elif op.kind == "loop":
                for index in range(op.attrs["count"]):
                    operands = self.run(op.regions[0], [self.lift(np.array(index, INT32)), *operands], active)
                values.update(zip(op.results, operands, strict=True))
            else:
                values[op.result] = self.apply(op, operands)
            for value in dying[op]:
                del values[value]
        return [values[value] for value in block.results]


def _last_uses(block: Block) -> dict[Op, list[Value]]:
    """For each op, the block's own values that nothing reads after it."""
    own = {result for op in block.ops for result in op.results} - {*block.results}
    dying: dict[Op, list[Value]] = defaultdict(list)
    for value, users in block.users().items():
        if value in own:
            dying[users[-1]].append(value)
    return dying


def interpret(function: Function, *arrays: Any) -> list[np.ndarray]:
    return Interpreter().run(function.body, [np.asarray(array) for array in arrays])
