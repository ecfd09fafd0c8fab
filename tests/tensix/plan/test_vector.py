"""Fused SFPI routines: their accuracy at the edges of float32, and how they are put together."""

import numpy as np
import pytest

import accelc
from accelc import Spec
from tests.tensix.plan.helpers import BFLOAT16, compiled, integers, layer_norm, normal, run, softmax

CHIPS = ("wormhole", "blackhole")
TINY, LARGEST = np.finfo(np.float32).tiny, np.finfo(np.float32).max
SIZES = [0, TINY, 1.25 * TINY, 1e-30, 0.5, 1, 1.5, 2.5, 7, 49, 87.3, 88.5, 88.8, 2**23, 3e37, LARGEST, np.inf, np.nan]
EDGES = np.float32([*SIZES, *np.negative(SIZES)])
WORDS = np.int32([0, 1, -1, 2, 31, -32, 2**24 + 1, 2**30, -(2**30), 2**31 - 1, -(2**31), 1 - 2**31])


def any_floats(count, seed):
    """Every binade is as likely as any other."""
    values = np.random.default_rng(seed).integers(0, 2**32, count, np.uint32).view(np.float32)
    return np.where(abs(values) >= TINY, values, np.float32(1))


def pairs(values):
    return [side.ravel() for side in np.meshgrid(values, values)]


def ulps(found, exact):
    """Infinite where an infinity or a NaN is wrong. Subnormals count as zero."""
    nearest = exact.astype(np.float32)
    error = abs(found - exact) / np.spacing(np.minimum(abs(nearest), LARGEST / 2))
    agrees = (found == nearest) | (np.isnan(found) & np.isnan(exact)) | ((found == 0) & (abs(exact) < TINY * 1.000001))
    return np.where(agrees, 0, np.nan_to_num(error, nan=np.inf))


def functions(x, y):
    return np.exp(x), np.sqrt(x), 1 / np.sqrt(y), x / y, 1 / x, x / 7, np.log(x), np.tanh(y)


@pytest.mark.parametrize("target", CHIPS)
@np.errstate(all="ignore")
def test_functions_are_within_three_ulp_everywhere(target):
    x, y = (np.concatenate([edges, any_floats(8000, seed)]) for seed, edges in enumerate(pairs(EDGES)))
    x, y = np.append(x, np.linspace(-90, 90, 8000, dtype=np.float32)), np.append(y, normal(8000))
    x[::3] = np.where(abs(x[::3]) < 90, 1 + x[::3] / 120, x[::3])
    for found, exact in zip(run(functions, x, y, target=target), functions(np.float64(x), np.float64(y)), strict=True):
        assert ulps(found, exact).max() < 3


def test_exact_quotients_and_roots_come_out_exact():
    a, b = (integers(4000, 5000, low=low).astype(np.float32) for low in (1, 2))
    quotient, root = run(lambda product, b, square: (product / b, np.sqrt(square)), a * b, b, a * a)
    assert (quotient == a).all() and (root == a).all()


def exact_on_floats(x, y):
    tests = x < y, x <= y, x == y, x != x, x > 0, x <= 0, x == 0, x < 1.5, x >= -2.5, x < np.inf
    return sum(test.astype(np.int32) << bit for bit, test in enumerate(tests)), np.maximum(x, y), np.minimum(x, 1)


def rounding(x):
    return np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), x.astype(BFLOAT16).astype(np.float32)


def exact_on_words(x, y):
    tests = x < y, x <= y, x < 5, x > -7, x.view(np.uint32) < y.view(np.uint32), (x == y) | (x > 2)
    shifts = (x >> 3) ^ (x >> 31) ^ (x >> (y & 31)) ^ (x * 10)
    flags = sum(test.astype(np.int32) << bit for bit, test in enumerate(tests))
    return flags, shifts, np.maximum(x, y), x.astype(np.float32)


@pytest.mark.parametrize("target", CHIPS)
@pytest.mark.parametrize(
    "function, arrays", [(exact_on_floats, pairs(EDGES)), (rounding, [EDGES]), (exact_on_words, pairs(WORDS))]
)
@np.errstate(all="ignore")
def test_exact_operations_agree_with_numpy_on_edge_values(target, function, arrays):
    for found, expected in zip(run(function, *arrays, target=target), function(*arrays), strict=True):
        np.testing.assert_array_equal(found, expected)


@np.errstate(all="ignore")
def test_bfloat16_functions_are_within_one_ulp_of_every_argument():
    x = np.arange(1 << 16, dtype=np.uint16).view(BFLOAT16)
    x = x[~(abs(x) < TINY)]
    for found, exact in zip(run(functions, x, x), functions(*[x.astype(np.float64)] * 2), strict=True):
        is_number = abs(exact) < 3.39e38
        assert not np.isfinite(found[~is_number]).any()
        assert ulps(found[is_number].astype(np.float32), exact[is_number]).max() < 0.7 * 2**16


def test_a_product_has_one_value_wherever_it_is_worked_out():
    def below_peak(x):
        scaled = x * 0.3
        return scaled - scaled.max(-1, keepdims=True)

    assert (run(below_peak, normal(3, 2048) * 1e11).max(-1) == 0).all()


def test_an_expression_is_one_routine():
    def chain(x, y):
        return np.where(x > 0, x * y + 1, np.exp(y) - x) * 0.25

    text = compiled(chain, *[Spec((64, 64), "float32")] * 2).files["compute.cpp"]
    assert text.count("sfpu_params_(") == 1


def test_an_expression_beyond_the_registers_is_cut():
    def crowded(x):
        terms = [x * (k + 0.5) + k for k in range(12)]
        return sum(terms) * sum(term * term for term in terms[::-1])

    accelc.check(accelc.kernel(crowded), abs(normal(40, 40)), target="wormhole")


def test_a_loop_carries_its_values_in_registers():
    def fibonacci(a, b):
        for _ in range(1001):
            a, b = b, a + b
        return a, b

    a, b = integers(9, 3000), integers(7, 3000)
    program = compiled(fibonacci, a, b)
    assert "++pass" in program.files["compute.cpp"]
    np.testing.assert_array_equal(program(a, b), fibonacci(a, b))


def test_reductions_of_the_same_tiles_share_a_loop():
    def moments(x):
        return x.sum(-1), (x * x).sum(-1), x.max(-1)

    x = normal(2, 3072)
    assert compiled(moments, x).files["compute.cpp"].count("copy_tile(") == 1
    accelc.check(accelc.kernel(moments), x, target="wormhole")


@np.errstate(all="ignore")
def test_a_bfloat16_nan_survives_being_a_result_that_is_read_again():
    def compared(x, y):
        largest = np.sqrt(x).max(-1)
        return largest, largest - y > 1.5

    x, y = normal(5, 5, dtype=BFLOAT16), normal(5, 5, dtype=BFLOAT16, seed=1)
    np.testing.assert_array_equal(run(compared, x, y)[1], compared(x, y)[1])
    on_device = run(lambda x: np.sqrt(x) + x, accelc.to_device(x, "wormhole"))
    np.testing.assert_array_equal(np.isnan(np.asarray(on_device)), x < 0)


def test_large_arrays_of_bytes_stream_in_16_bits():
    def mixed(a, b):
        return a * 3 + a, b - 200, (a * b).sum(-1)

    a, b = integers(128, 512, 512, low=-128, dtype=np.int8), integers(256, 512, 512, dtype=np.uint8)
    program = compiled(mixed, a, b)
    assert program.profile().dram_bytes < 13 * a.size
    for found, expected in zip(program(a, b), mixed(a, b), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    left = program(accelc.to_device(a, "wormhole"), b)[0]
    np.testing.assert_array_equal(np.asarray(run(lambda x: x[::-1] + 1, left)), mixed(a, b)[0][::-1] + 1, strict=True)


@pytest.mark.parametrize("shape", [(400, 1000), (100, 3072), (50, 4100)])
@pytest.mark.parametrize("function", [softmax, layer_norm])
def test_rows_that_fit_dst_stay_there(function, shape):
    x, weights = normal(*shape, dtype=BFLOAT16), [normal(shape[1], dtype=BFLOAT16)] * 2 * (function is layer_norm)
    kernel = accelc.kernel(function, schedule={"cores": 12})
    assert "cb_item" not in kernel.compile(x, *weights, target="wormhole").files["compute.cpp"]
    accelc.check(kernel, x, *weights, target="wormhole")


@pytest.mark.parametrize("size", [5, 3000, 400_000])
def test_a_stack_of_one_sweeps_values_is_written_in_place(size):
    def turned(x, y):
        product = x * y
        return np.stack([product + x, x - product])

    x, y, n = normal(size), normal(size, seed=1), integers(2**62, size, dtype=np.int64)
    for function, arrays in ((turned, (x, y)), (lambda n: n + n, (n,))):
        assert "copy(" not in compiled(function, *arrays).files["plan.txt"]
        accelc.check(accelc.kernel(function), *arrays, target="wormhole")
