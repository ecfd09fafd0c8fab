"""Ranges hold for every element, and fold what they decide."""

import numpy as np
import pytest

from accelc.ir import Spec, ops
from accelc.ir.interpreter import Interpreter
from accelc.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT8, INT32, INT64, UINT8, UINT32
from accelc.passes.intervals import FORMATS
from accelc.passes.ranges import analyze, narrow
from tests.legalize.models import build

DTYPES = [FLOAT16, FLOAT32, FLOAT64, INT8, UINT8, INT32, UINT32, INT64]


class Auditor(Interpreter):
    def __init__(self, ranges):
        super().__init__()
        self.ranges = ranges

    def apply(self, op, operands):
        result, found = super().apply(op, operands), self.ranges[op.result]
        for number in np.unique(result).tolist():
            context = (op, number, found, [self.ranges[value] for value in op.operands])
            if number != number:
                assert found.nan, context
                continue
            is_subnormal = result.dtype in FLOATS and abs(number) < FORMATS[result.dtype].tiny
            assert found.holds(number) or (is_subnormal and found.holds(0)), context
            assert not found.integral or abs(number) == np.inf or number == int(number), context
            if result.dtype not in FLOATS:
                assert not number & found.zeros and not ~number & found.ones, context
        return result


def random_input(rng, dtype):
    if dtype in FLOATS:
        points = np.array([-np.inf, -6e4, -7.5, -1, -0.01, 0, 0.3, 1, 2, 50, 6e4, np.inf], dtype)
    else:
        points = np.array([-(2**63), -(2**31), -128, -5, -1, 0, 1, 3, 8, 127, 255, 2**31 - 1]).astype(dtype)
    low, high = np.sort(rng.choice(points, 2))
    inside = points[(low <= points) & (points <= high)]
    return Spec(24, dtype, (low.item(), high.item())), rng.choice(inside, 24)


def random_ops(rng, b, values, count):
    for _ in range(count):
        x = values[rng.integers(len(values))]
        peers = [value for value in values if value.dtype == x.dtype]
        y, z = (peers[rng.integers(len(peers))] for _ in range(2))
        choice = rng.integers(12)
        if choice == 0:
            dtype = DTYPES[rng.integers(len(DTYPES))]
            values.append(b.cast(x, dtype if x.dtype not in FLOATS or dtype in FLOATS else BOOL))
        elif choice == 1:
            values.append(b.select(b.op(rng.choice(ops.COMPARISONS), x, y), x, z))
        elif choice == 2 and x.dtype != BOOL:
            values.append(b.broadcast(b.reduce(rng.choice(list(ops.REDUCTIONS)), x, [0]), x.shape))
        elif choice == 3 and x.dtype != BOOL:
            values.append(b.bitcast(x, np.dtype(f"{rng.choice(['i', 'u'])}{x.dtype.itemsize}")))
        else:
            kinds = [kind for kind, (_, dtypes) in ops.SIGNATURES.items() if x.dtype in dtypes]
            kind = rng.choice([kind for kind in kinds if kind != "pow" or x.dtype.kind != "i"])
            values.append(b.op(kind, *(x, y, z)[: ops.SIGNATURES[kind][0]]))
    return values


@pytest.mark.parametrize("seed", range(8))
def test_every_element_lies_in_its_range(seed):
    rng = np.random.default_rng(seed)

    def body(b, *inputs):
        values = random_ops(rng, b, list(inputs), 12)

        def step(index, carried):
            inner = random_ops(rng, b, [carried, inputs[1]], 3)
            size = b.add(b.mul(carried, carried), b.abs(inputs[1]))
            latest = [value for value in inner if value.dtype == carried.dtype][-1]
            return [b.select(b.lt(inputs[2], size), inputs[0], latest) if seed % 2 else latest]

        return [*values, *b.loop(5, inputs[:1], step)]

    for dtype in DTYPES * 5:
        specs, arrays = zip(*(random_input(rng, dtype) for _ in range(3)), strict=True)
        function = build(body, *specs)
        Auditor(analyze(function)).run(function.body, arrays)


def kinds_after(body, *specs):
    return [op.kind for op in narrow(build(body, *specs)).body.walk() if op.kind != "constant"]


def test_clamps_and_checks_that_cannot_matter_go():
    def lookup(b, table, index):
        b.check(b.or_(b.lt(index, 0), b.le(10, index)), "out of range")
        return b.op("take", table, b.min(b.max(index, 0), 9), axis=0)

    assert kinds_after(lookup, Spec(10, FLOAT32), Spec(4, INT32, (0, 9))) == ["take"]
    assert kinds_after(lookup, Spec(10, FLOAT32), Spec(4, INT32, (0, 10))) == ["le", "check", "min", "take"]


def test_a_comparison_with_a_possible_nan_stays():
    assert kinds_after(lambda b, x: b.le(-2, b.sin(x)), Spec(4, FLOAT32)) == ["sin", "le"]
    assert kinds_after(lambda b, x: b.le(-2, b.sin(x)), Spec(4, FLOAT32, (0, 9))) == ["broadcast"]


def test_a_counter_is_bounded_by_its_loop():
    function = build(lambda b, x: b.loop(1000, [x], lambda i, n: [b.add(n, b.and_(i, 3))]), Spec((), INT32, (0, 5)))
    assert analyze(function)[function.body.results[0]][:2] == (0, 3005)


def test_a_break_keeps_a_carried_value_finite():
    def escape(b, c):
        return b.loop(1000, [c], lambda i, z: [b.select(b.lt(4, b.mul(z, z)), z, b.add(b.mul(z, z), c))])

    function = build(escape, Spec(4, FLOAT32, (-2, 1)))
    found = analyze(function)[function.body.results[0]]
    assert found.within(-2, 5.1) and not found.nan
