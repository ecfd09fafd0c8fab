"""Attention in its usual spellings becomes one online-softmax phase."""

import numpy as np
import pytest

import accelc
from tests.tensix.matmul.helpers import BFLOAT16, normal, source_of


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def causal(q, k, v):
    return softmax(np.where(np.tri(q.shape[-2], dtype=bool), q @ k.mT / np.sqrt(q.shape[-1]), -np.inf)) @ v


def additive_mask(q, k, v):
    length = q.shape[-2]
    return softmax((q * 0.125) @ k.mT + np.triu(np.full((length, length), -np.inf, np.float32), 1)) @ v


def sliding_window(q, k, v):
    rows, columns = np.arange(q.shape[-2])[:, None], np.arange(k.shape[-2])
    return softmax(np.where((columns > rows) | (rows - columns >= 150), -1e9, q @ k.mT) * 0.2) @ v


def normalised_last(q, k, v):
    scores = np.einsum("...qd,...kd->...qk", q, k) * 0.125
    e = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return e @ v / e.sum(axis=-1, keepdims=True)


def masked_by_arrays(q, k, v, keep, bias):
    return softmax(np.where(keep, q @ k.mT * 0.125 + bias, -np.inf)) @ v


def assert_fused_and_close(function, target, *arrays, schedule=None):
    program = accelc.kernel(function, precision="fast", schedule=schedule).compile(*arrays, target=target)
    assert "raise_maximum" in source_of(program)
    stored = [info.shape for info in program.build.emitted.arrays.values() if info.role == "scratch"]
    assert (arrays[0].shape[-2], arrays[1].shape[-2]) not in [shape[-2:] for shape in stored]
    expected = function(*(x if x.dtype == bool else x.astype(np.float64) for x in arrays))
    error = abs(program(*arrays).astype(np.float64) - expected)
    assert error.max() < 0.12 and error.mean() < 0.008


@pytest.mark.parametrize(
    ("function", "target", "dtype", "q", "k", "v", "cores"),
    [
        (causal, "wormhole", BFLOAT16, (2, 300, 64), (2, 300, 64), (2, 300, 64), 64),
        (additive_mask, "blackhole", np.float32, (2, 2, 96, 40), (2, 1, 96, 40), (2, 1, 96, 130), 110),
        (sliding_window, "blackhole", BFLOAT16, (700, 32), (700, 32), (700, 32), 2),
        (normalised_last, "wormhole", BFLOAT16, (2, 40, 64), (2, 1100, 64), (2, 1100, 20), 1),
    ],
)
def test_spellings(function, target, dtype, q, k, v, cores):
    arrays = [normal(shape, dtype, seed) for seed, shape in enumerate((q, k, v))]
    assert_fused_and_close(function, target, *arrays, schedule={"cores": cores})


def test_masks_and_biases_that_are_arrays():
    q, k, v = (normal((2, length, 64), BFLOAT16, seed) for seed, length in enumerate((70, 600, 600)))
    keep = np.arange(600) >= np.array([0, 530]).reshape(2, 1, 1)  # whole blocks of keys are hidden
    assert_fused_and_close(masked_by_arrays, "wormhole", q, k, v, keep, normal((70, 600), BFLOAT16))


def test_a_causal_mask_halves_the_work():
    def unmasked(q, k, v):
        return softmax(q @ k.mT) @ v

    spec = accelc.Spec((8, 1024, 64), BFLOAT16)
    kernels = (accelc.kernel(function, precision="fast") for function in (causal, unmasked))
    masked, whole = (kernel.compile(spec, spec, spec, target="wormhole").profile().cycles for kernel in kernels)
    assert masked < 0.75 * whole


def narrow(q, k, v):
    """Both products are of bfloat16."""
    scores = np.where(np.tri(q.shape[-2], dtype=bool), q @ k.mT * 0.125, -np.inf)
    return softmax(scores).astype(v.dtype) @ v


def check_strict(function, target, *arrays, cores=2):
    kernel = accelc.kernel(function, schedule={"cores": cores})
    plan = kernel.compile(*arrays, target=target).files["plan.txt"]
    assert "= attention(" in plan and "= matmul" not in plan and "= dots" not in plan
    accelc.check(kernel, *arrays, target=target)
    return kernel.on(target)(*arrays).astype(np.float32)


@pytest.mark.parametrize(
    ("function", "target", "dtype", "q", "k", "v", "cores"),
    [
        (causal, "blackhole", BFLOAT16, (2, 2, 70, 20), (2, 1, 70, 20), (2, 1, 70, 100), 4),
        (sliding_window, "wormhole", np.float32, (330, 8), (330, 8), (330, 8), 1),
        (normalised_last, "wormhole", np.float32, (20, 130), (450, 130), (450, 20), 1),
    ],
)
def test_strict_attention_is_fused(function, target, dtype, q, k, v, cores):
    arrays = [normal(shape, dtype, seed) for seed, shape in enumerate((q, k, v))]
    found = check_strict(function, target, *arrays, cores=cores)
    expected = function(*(x.astype(np.float64) for x in arrays))
    assert abs(found - expected).max() < (0.02 if dtype == BFLOAT16 else 2e-6)


def test_strict_rows_without_a_key_are_as_in_numpy():
    def padded(q, k, v, keep, bias):
        return softmax(np.where(keep, np.where(np.tri(70, dtype=bool), q @ k.T, -np.inf) + bias, -1e9)) @ v

    q, k, v, bias = (normal((70, size), seed=seed) for seed, size in enumerate((8, 8, 8, 70)))
    keep = np.ones((70, 70), bool)
    keep[3], bias[5], bias[6, 69] = False, -np.inf, np.nan
    found = check_strict(padded, "blackhole", q, k, v, keep, bias)
    np.testing.assert_allclose(found[3], v.mean(axis=0), atol=1e-6)
    assert np.isnan(found[5:7]).all() and np.isfinite(found[7:]).all()


@pytest.mark.parametrize(
    ("function", "target", "dtype"), [(narrow, "wormhole", BFLOAT16), (additive_mask, "blackhole", np.float32)]
)
def test_strict_attention_on_values_that_are_not_finite(function, target, dtype):
    q, k, v = (normal((5, 130, 8), dtype, seed) for seed in range(3))
    v[0, 129, 0] = np.inf  # a hidden key's weight of zero makes NaN of it
    k[1, 100, 0] = np.nan  # np.where hides it, and an added mask does not
    q[2, :, 0], k[2, 7, 0] = abs(q[2, :, 0]), -np.inf  # an ordinary score, of weight zero
    q[3, 9] *= 1e30  # and the last head is ordinary
    found = check_strict(function, target, q, k, v)
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(np.float64) for x in (q, k, v)))
    np.testing.assert_array_equal(np.isfinite(found), np.isfinite(expected))
    np.testing.assert_allclose(found[np.isfinite(found)], expected[np.isfinite(found)], atol=0.02)
