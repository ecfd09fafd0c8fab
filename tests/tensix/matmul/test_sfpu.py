"""Products that need all 32 bits."""

import numpy as np
import pytest

import accelc
from tests.tensix.matmul.helpers import BFLOAT16, CHIPS, assert_within_contract, multiply, normal, source_of


@pytest.mark.parametrize(
    ("target", "left", "right"),
    [
        ("wormhole", (37, 70), (70, 101)),
        ("blackhole", (100, 64), (64, 3)),
        ("wormhole", (2, 1, 5, 40), (3, 40, 33)),
        ("blackhole", (3, 9, 33), (33, 64)),
        ("wormhole", (200,), (200, 1100)),
        ("blackhole", (3, 70, 130), (130,)),
        ("wormhole", (50, 3), (3, 40)),
        ("blackhole", (200, 130), (130, 100)),
    ],
)
def test_float32_shapes(target, left, right):
    a, b = normal(left), normal(right)
    assert_within_contract(multiply.on(target)(a, b), a, b)


@pytest.mark.parametrize("target", CHIPS)
def test_hostile_float32_values(target):
    a, b = np.zeros((8, 40), np.float32), np.ones((40, 8), np.float32)
    a[0, :2], b[0, 0] = (1e8, 1), 0  # the small term survives a large neighbour
    a[1, :9] = 1, *[2.0**-13] * 8  # a group of the FPU would round these away
    a[2, 3] = 1 + 2.0**-15  # more bits than TF32 has
    a[3, 5], b[5, 1], b[5, 2], b[5, 3] = np.inf, 1e-30, -0.25, 0
    a[4, 6:8] = np.inf, -np.inf
    a[5, 9] = np.nan
    found = multiply.on(target)(a, b)
    assert found[0, 0] == 1
    assert found[1, 7] == 1 + 2.0**-10
    assert found[2, 7] == a[2, 3]
    assert found[3, :3].tolist() == [np.inf, np.inf, -np.inf]
    assert np.isnan(found[3, 3]) and np.isnan(found[4:6]).all()
    assert not found[6:].any()


def test_long_sums_do_not_drift():
    """One core has all of K, and every addition of the constant rounds the same way."""
    a, b = np.full((2, 40_000), 0.1, np.float32), np.ones((40_000, 2), np.float32)
    a[1, 0], a[1, 1:] = 1, 2.0**-24 * 0.99
    assert_within_contract(multiply.on("wormhole").with_options(schedule={"cores": 1})(a, b), a, b)


@pytest.mark.parametrize(("target", "dtype"), [("wormhole", np.int32), ("blackhole", np.uint32), ("wormhole", np.int8)])
def test_integers_wrap(target, dtype):
    limits, generator = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (generator.integers(limits.min, limits.max, shape, dtype) for shape in ((13, 70), (70, 45)))
    np.testing.assert_array_equal(multiply.on(target)(a, b), a @ b, strict=True)


def test_one_bfloat16_row_is_summed_in_float32():
    x, w = np.ones(4096, BFLOAT16), np.ones((4096, 64), BFLOAT16)
    assert (multiply.on("blackhole")(x, w) == 4096).all()


@accelc.kernel
def layers(x, first, second):
    for layer in range(len(first)):
        x = second[layer] @ np.tanh(x @ first[layer].T)
    return x


@pytest.mark.parametrize("target", CHIPS)
def test_stacked_weights_stream_in_one_launch(target):
    x, first, second = normal((192,)), normal((5, 288, 192)) / 16, normal((5, 192, 288)) / 16
    weights = [accelc.to_device(w, target) for w in (first, second)]
    np.testing.assert_allclose(layers.on(target)(x, *weights), layers.on("numpy")(x, first, second), atol=1e-5)
    program = layers.compile(x, *weights, target=target)
    assert len(program.build.emitted.stages) == 1
    assert program.profile().dram_bytes < 1.1 * (first.nbytes + second.nbytes)
    assert "matmul_block" not in source_of(program)


@accelc.kernel
def both_ways(x, w):
    hidden = x @ w
    return hidden @ w.T, x.T @ hidden


def test_a_device_array_serves_transposed_too():
    x, w = normal((20, 40)), normal((40, 70))
    accelc.check(both_ways, accelc.to_device(x, "wormhole"), accelc.to_device(w, "wormhole"), target="wormhole")


@accelc.kernel
def gated(x, gate, up):
    opening = gate @ x
    return opening / (1 + np.exp(-opening)) * (up @ x)


def test_a_gated_pair_of_products_is_one_phase():
    x, gate, up = normal((100,)), normal((420, 100), seed=1) / 8, normal((420, 100), seed=2)
    accelc.check(gated, x, gate, up, target="blackhole")
    assert gated.compile(x, gate, up, target="blackhole").files["plan.txt"].count("= dots(") == 1


@accelc.kernel
def residual(x, first, second):
    x = x + first @ x
    return x + x @ second


def test_parts_of_k_are_added_by_their_reader():
    x, first, second = normal((384,)), normal((384, 384), seed=1), normal((384, 384), seed=2)
    accelc.check(residual, x, first, second, target="wormhole")
    plan = residual.compile(x, first, second, target="wormhole").files["plan.txt"]
    assert "split_k: 1," not in plan and "dots_sum" not in plan


@pytest.mark.parametrize(("target", "terms", "columns"), [("wormhole", 9, 150), ("blackhole", 40, 60)])
def test_blocks_on_the_sfpu(target, terms, columns):
    @accelc.kernel(schedule={"cores": 3})
    def turned(a, b):
        return a.mT @ b, a + 1

    a, b = accelc.to_device(normal((2, terms, 155)), target), normal((2, terms, columns))
    b[0, 3, :2] = np.inf, 0
    accelc.kernel(lambda a: a.sum(axis=1)).on(target)(a)  # fixes its layout
    accelc.check(turned, a, b, target=target)
    assert "matmul_sfpu" in turned.compile(a, b, target=target).files["plan.txt"]


@accelc.kernel
def attend(position, x, w, keys, values):
    heads = (w @ x).reshape(2, 5, 32)
    keys[:, position], values[:, position] = heads[:, 3], heads[:, 4]
    return (heads[:, :3] @ keys.mT) @ values


@pytest.mark.parametrize("target", CHIPS)
def test_a_cache_gets_its_row_without_being_read(target):
    x, w = normal((50,)), normal((320, 50))
    caches = [accelc.to_device(normal((2, 40, 32), seed=seed), target) for seed in range(2)]
    accelc.check(attend, np.int32(35), x, w, *caches, target=target)
    assert attend.compile(np.int32(0), x, w, *caches, target=target).files["plan.txt"].count("cb_runs") == 2


def test_a_strided_matrix_of_less_than_a_tile_is_copied():
    a, x = normal((2, 62, 40), BFLOAT16), normal((2, 33, 1), BFLOAT16)
    accelc.check(accelc.kernel(lambda a, x: a[:, ::2, 3:-4] @ x), a, x, target="wormhole")


@pytest.mark.parametrize(
    ("left", "right", "cores"),
    [
        ((3, 7, 150), (3, 150, 70), 64),
        ((4, 1100), (1100, 200), 2),
        ((2, 3, 2950), (2950, 40), 1),
        ((1100,), (1100, 900), 64),
    ],
)
def test_few_vectors_of_odd_and_long_depths(left, right, cores):
    a, b = normal(left), normal(right)
    assert_within_contract(multiply.on("wormhole").with_options(schedule={"cores": cores})(a, b), a, b)


def test_a_long_gated_pair_keeps_the_bound():
    x, gate, up = np.full(3000, 0.1, np.float32), normal((40, 3000)) / 8, np.ones((40, 3000), np.float32)
    accelc.check(gated.with_options(schedule={"cores": 1}), x, gate, up, target="wormhole")
