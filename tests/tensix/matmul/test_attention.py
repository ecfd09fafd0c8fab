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


def test_strict_attention_keeps_the_contract():
    accelc.check(causal, *(normal((2, 40, 16), seed=seed) for seed in range(3)), target="blackhole")
