"""Small inputs on which other kernel compilers gave wrong answers."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import accelc

inf, nan = np.inf, np.nan
f32, i32 = np.float32, np.int32
K = 2

pytestmark = pytest.mark.parametrize("target", ["numpy", "mncore", "wormhole", "blackhole"])


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def distance(a, b):
    return a - b if a > b else b - a


CASES = {
    "padding wins a max": (lambda x: x.max(), [f32([-3, -1, -2])], f32(-1)),
    "padding in softmax": (softmax, [np.zeros((3, 5), f32)], np.full((3, 5), 0.2, f32)),
    "padding after a broadcast": (lambda a, b: (a + b).sum(), [np.ones((2, 1), f32), np.ones((2, 2), f32)], f32(8)),
    "float32 narrowed": (lambda a, b: a - b, [f32([1]), f32([0.0003])], f32([0.9997])),
    "small terms in a matrix unit": (lambda a, b: a @ b, [f32([[1e8, 1]]), f32([[0], [1]])], f32([[1]])),
    "a product accumulated in 16 bits": (lambda x: x @ x, [np.ones(4096, bfloat16)], 4096),
    "a sum accumulated in 16 bits": (lambda x: x.sum(), [np.ones(4096, bfloat16)], bfloat16(4096)),
    "the untaken side leaks": (
        lambda c, a, b: np.where(c, a, b),
        [np.array([True, True]), f32([1, 2]), f32([inf, nan])],
        f32([1, 2]),
    ),
    "division truncates": (lambda a, b: a // b, [i32([-7, 7]), i32([2, -2])], i32([-4, -4])),
    "the remainder truncates": (lambda a, b: a % b, [i32([-7, 7]), i32([2, -2])], i32([1, -1])),
    "exp out of range": (lambda x: np.log1p(np.exp(x)), [f32([-1e7])], f32([0])),
    "expm1 out of range": (lambda x: np.expm1(x), [f32([-90])], f32([-1])),
    "strides ignored": (lambda x: x + 0, [np.arange(6, dtype=f32).reshape(2, 3).T], f32([[0, 3], [1, 4], [2, 5]])),
    "a transpose ignored": (lambda x: x.reshape(2, 3).T + 0, [np.arange(6)], np.array([[0, 3], [1, 4], [2, 5]])),
    "an integer's sign read as a float's": (lambda x: np.sign(x), [i32([-5, 7])], i32([-1, 1])),
    "an integer compared as a float": (lambda x: np.maximum(x, 16777217), [i32([0])], i32([16777217])),
    "a condition takes one side": (distance, [f32([1, 9]), f32([4, 2])], f32([3, 7])),
}


@pytest.mark.parametrize("case", CASES)
def test_the_right_answer(case, target):
    if (case, target) == ("a sum accumulated in 16 bits", "numpy"):
        pytest.skip("NumPy's own bfloat16 sum stalls at 256")
    function, arrays, expected = CASES[case]
    result = accelc.kernel(function, target=target)(*arrays)
    assert (result.shape, result.dtype) == (np.shape(expected), getattr(expected, "dtype", result.dtype))
    tolerance = 2.0**-23 if result.dtype == f32 else 0
    np.testing.assert_allclose(result.astype(np.float64), np.asarray(expected).astype(np.float64), rtol=tolerance)


def test_softmax_rows_sum_to_one(target):
    x = np.random.default_rng(0).standard_normal((1000, 1000), f32) - 10
    rows = accelc.kernel(softmax, target=target)(x).sum(axis=-1, dtype=np.float64)
    np.testing.assert_allclose(rows, 1, rtol=2.0**-17)


def test_a_changed_global_is_seen(target, monkeypatch):
    scaled = accelc.kernel(lambda x: x * K, target=target)
    assert scaled(f32([1])) == 2
    monkeypatch.setitem(globals(), "K", 3)
    assert scaled(f32([1])) == 3


def test_shapes_that_do_not_broadcast_are_refused_at_their_line(target):
    def add(a, b):
        return a + b

    with pytest.raises(accelc.CompileError, match="broadcast") as raised:
        accelc.kernel(add, target=target)(np.ones((64, 64), f32), np.ones((50, 40), f32))
    assert raised.value.location[:2] == (__file__, add.__code__.co_firstlineno + 1)


def test_a_sliced_batch_times_a_vector(target):
    def product(a, b):
        return a[:, 1:, :-1] @ b

    a, b = np.arange(2 * 3 * 2 * 129, dtype=i32).reshape(2, 3, 2, 129), np.arange(129, dtype=i32)
    np.testing.assert_array_equal(accelc.kernel(product, target=target)(a, b), product(a, b))
