"""On a chip without NaN, an invalid operation never ends as a plausible number, and a valid one never raises."""

import numpy as np
import pytest

from accelc.errors import EmulationError, InputError
from accelc.ir import Spec
from accelc.ir.types import FLOAT32, INT32
from accelc.passes.legalize import invalid
from tests.legalize.models import NO_NAN, build, legalized, run

inf, nan = np.inf, np.nan


def floats(*rows):
    return [np.array(row, FLOAT32) for row in rows]


def checks(body, *specs):
    return sum(op.kind == "check" for op in legalized(build(body, *specs), NO_NAN).function.body.walk())


def argmax(b, x):
    wins = b.or_(b.eq(x, b.reduce("max", x, [0])), b.ne(x, x))
    return b.reduce("min", b.select(wins, b.iota(x.shape, 0), x.size), [0])


def softmax(b, x):
    e = b.exp(b.sub(x, b.reduce("max", x, [1])))
    return b.div(e, b.reduce("sum", e, [1]))


@pytest.mark.parametrize(
    ("body", "arrays"),
    [
        (lambda b, x, y: b.mul(x, y), floats([1, 0], [1, inf])),
        (lambda b, x, y: b.div(1, b.sub(x, y)), floats([inf], [inf])),
        (lambda b, x, y: b.tanh(b.add(x, y)), floats([inf], [-inf])),
        (lambda b, x, y: [gap := b.sub(x, y), b.ne(gap, gap)], floats([inf], [inf])),
        (lambda b, x: [total := b.reduce("sum", x, [0]), b.min(total, 3)], floats([inf, -inf])),
        (lambda b, x: b.sqrt(x), floats([-1])),
        (lambda b, x: b.div(x, x), floats([0])),
        (lambda b, x: b.sin(x), floats([inf])),
        (lambda b, x: b.atan(b.reduce("sum", x, [0])), floats([inf, 1, -inf])),
        (lambda b, x: b.reduce("prod", x, [0]), floats([inf, 1, 0])),
        (lambda b, x: b.select(b.lt(x, 0), b.log(x), 0), floats([1, -1])),
        (lambda b, x: b.narrow(b.log(x), 0, 1, 1), floats([1, -1])),
        (lambda b, x: b.loop(3, [x], lambda i, y: [b.select(b.lt(i, 2), b.log(y), y)]), floats([0.5])),
        (lambda b, x, y: b.op("matmul", b.exp(x), y), floats([[100, 1]], [[0], [1]])),
        (softmax, floats([[-inf, -inf]])),
        (lambda b, x: argmax(b, b.sqrt(x)), floats([1, -1])),
    ],
)
def test_invalid_operations_raise(body, arrays):
    with pytest.raises(EmulationError):
        run(NO_NAN, body, *arrays)


@pytest.mark.parametrize(
    ("body", "arrays", "expected"),
    [
        (lambda b, x: b.select(b.lt(0, x), b.log(x), 0), floats([1, -1, nan]), [0, 0, 0]),
        (lambda b, x: b.narrow(b.log(x), 0, 0, 1), floats([1, -1]), [0]),
        (lambda b, x: b.ne(x, x), floats([nan, inf, 1]), [True, False, False]),
        (lambda b, x: b.ne(y := b.mul(b.sqrt(x), 0), y), floats([-1, inf, 1]), [True, True, False]),
        (lambda b, x: b.lt(b.sqrt(x), 5), floats([-1, 1]), [False, True]),
        (lambda b, x: b.ne(y := b.reduce("sum", x, [1]), y), floats([[inf, -inf], [inf, 1]]), [[True], [False]]),
        (lambda b, x, y: b.select(b.lt(x, 5), x, y), floats([1, 2, 7], [inf, nan, nan]), [1, 2, nan]),
        (lambda b, x, y: b.mul(x, y), floats([inf, 0], [-2, 3]), [-inf, 0]),
        (lambda b, x: b.div(1, x), floats([inf, 0]), [0, inf]),
        (lambda b, x, y: b.pow(b.sqrt(x), y), floats([-1], [0]), [1]),
        (lambda b, x: b.cast(b.sqrt(x), INT32), floats([-1, 9]), [-(2**31), 3]),
        (lambda b, x: b.loop(3, [x], lambda i, y: [b.select(b.lt(0, y), b.log(y), y)])[0], floats([1, -2]), [0, -2]),
        (softmax, floats([[0, -inf]]), [[1, 0]]),
    ],
)
def test_valid_results_are_numpys(body, arrays, expected):
    np.testing.assert_array_equal(run(NO_NAN, body, *arrays), expected)


def test_an_infinity_that_shows_needs_no_check():
    assert checks(lambda b, x, y: b.reduce("sum", b.sub(x, y), [0]), Spec(4, FLOAT32), Spec(4, FLOAT32)) == 0
    assert not np.isfinite(run(NO_NAN, lambda b, x, y: b.sub(x, y), *floats([inf], [inf])))


def test_ranges_rule_checks_out():
    assert checks(lambda b, x: b.mul(b.log(x), x), Spec(4, FLOAT32, (0.5, 9))) == 0
    assert checks(softmax, Spec((4, 4), FLOAT32)) == 1


def test_a_nan_that_arithmetic_would_see_is_refused():
    with pytest.raises(InputError):
        run(NO_NAN, lambda b, x: b.exp(b.neg(x)), *floats([nan]))


def test_products_take_infinities_only_when_declared():
    def product(b, x, y):
        return b.op("matmul", x, y)

    x, y = floats([[inf, 1], [2, 3]], [[-1, 2], [5, 1]])
    assert checks(product, Spec((2, 2), FLOAT32), Spec((2, 2), FLOAT32)) == 0
    with pytest.raises(InputError):
        run(NO_NAN, product, x, y)
    np.testing.assert_array_equal(run(NO_NAN, product, x, y, ranges=[(-inf, inf)]), [[-inf, inf], [13, 7]])
    with pytest.raises(EmulationError):
        run(NO_NAN, product, x, y + 1, ranges=[(-inf, inf)])


def test_slices_that_cover_an_array_need_no_mask():
    def butterfly(b, x):
        roots = b.sqrt(x)
        return b.add(b.narrow(roots, 0, 0, 2, step=2), b.narrow(roots, 0, 1, 2, step=2))

    function = legalized(build(butterfly, Spec(4, FLOAT32)), NO_NAN).function
    assert [op.result.dtype for op in function.body.ops if op.kind == "slice"] == [FLOAT32] * 2
    with pytest.raises(EmulationError):
        run(NO_NAN, butterfly, *floats([1, 1, 1, -1]))


@pytest.mark.parametrize(
    ("body", "reference", "shapes"),
    [
        (lambda b, x, y: b.mul(x, y), np.multiply, [(2,), (2,)]),
        (lambda b, x, y: b.mul(x, y), np.multiply, [(2, 2), (2,)]),
        (lambda b, x, y: b.reduce("sum", b.mul(x, y), [1]), lambda x, y: (x * y).sum(1, keepdims=True), [(2, 2)] * 2),
        (lambda b, x, y: b.min(b.sub(x, y), 3), lambda x, y: np.minimum(x - y, 3), [(2, 16, 1), (2, 1, 16)]),
        (lambda b, x, y: b.min(b.add(x, y), 3), lambda x, y: np.minimum(x + y, 3), [(16, 1), (16,)]),
        (
            lambda b, x, y, z: b.reduce("sum", b.mul(b.sub(x, y), z), [1]),
            lambda x, y, z: ((x - y) * z).sum(1, keepdims=True),
            [(16, 1), (1, 16), (16, 16)],
        ),
    ],
)
def test_a_check_that_covers_many_operations_is_exact(body, reference, shapes, monkeypatch):
    monkeypatch.setattr(invalid, "SMALLEST_OUTER", 1)
    rng = np.random.default_rng(0)
    for _ in range(40):
        arrays = [rng.choice(np.float32([1, -2]), shape) for shape in shapes]
        for array in arrays:
            array.flat[rng.integers(array.size, size=2)] = rng.choice([0, 1, 5, inf, -inf], 2)
        with np.errstate(invalid="ignore"):
            expected = reference(*arrays)
        is_valid = ~np.isnan(expected)
        try:
            found = run(NO_NAN, body, *arrays)
        except EmulationError:
            assert not is_valid.all()
        else:
            np.testing.assert_array_equal(found[is_valid], expected[is_valid])
            assert not np.isfinite(found[~is_valid]).any()
