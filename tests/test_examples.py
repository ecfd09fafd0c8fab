"""Golden tests: each example on each chip, against plain NumPy in float64 that shares nothing with the compiler."""

import zlib

import ml_dtypes
import numpy as np
import pytest

from examples import attention, fft, fma, gelu, gemm, heat, leaky_relu, llm, mandelbrot, nbody, softmax, times_seven
from tests.references import heat_reference, llama_reference, softmax_reference, tiny_llama

SHAPES = [(), (1,), (0, 5), (33, 1), (1000, 777)]
pytestmark = pytest.mark.parametrize("target", ["mncore", "wormhole", "blackhole"])


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def assert_close(found, expected, rtol=0.0, atol=0.0, dtype=np.float32):
    assert (found.shape, found.dtype) == (np.shape(expected), dtype)
    np.testing.assert_allclose(found.astype(np.float64), expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("shape", SHAPES)
def test_elementwise_examples(target, shape):
    a, b, c = (np.asarray(normal(shape, seed)) for seed in range(3))
    x = a.astype(np.float64)
    assert_close(fma.fma.on(target)(a, b, c), x * b + c, atol=2e-6)
    assert_close(leaky_relu.leaky_relu.on(target)(a), np.where(x > 0, x, 0.01 * x), rtol=3e-7)
    assert_close(gelu.gelu.on(target)(a), x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))), atol=2e-6)
    n = np.asarray(np.random.default_rng(0).integers(-(2**31), 2**31, shape, np.int32))
    assert_close(times_seven.times_seven.on(target)(n), (n.astype(np.int64) * 7).astype(np.int32), dtype=np.int32)


@pytest.mark.parametrize("shape", SHAPES)
def test_softmax(target, shape):
    x = np.asarray(normal(shape) * 3 - 10)
    assert_close(softmax.softmax.on(target)(x), softmax_reference(x.astype(np.float64)), rtol=1e-5)


def test_mandelbrot(target):
    real, imaginary = np.linspace(-2.2, 0.7, 47, dtype=np.float32), np.linspace(-1.2, 1.2, 33, dtype=np.float32)

    def escape_time(c):
        z = c
        return next((step for step in range(12) if abs(z) > 2 or (z := z * z + c) is None), 12)

    expected = [[escape_time(complex(x, y)) for x in real] for y in imaginary]
    steps = mandelbrot.mandelbrot.on(target)(real[None, :], imaginary[:, None], limit=12)
    assert_close(steps, expected, dtype=np.int32)
    picture = mandelbrot.png(steps)
    assert picture[1:4] == b"PNG" and list(zlib.decompress(picture[41:-16])[1:48]) == expected[0]


def test_gemm_and_gemv(target):
    dtype, atol = (np.float64, 1e-12) if target == "mncore" else (np.float32, 2e-4)
    a, b, c = (normal(shape, seed).astype(dtype) / 3 for seed, shape in enumerate([(70, 90), (90, 50), (70, 50)]))
    product = 1.5 * (a.astype(np.float64) @ b) + 0.5 * c
    assert_close(gemm.gemm.on(target)(a, b, c), product, atol=atol, dtype=dtype)
    assert_close(gemm.gemv.on(target)(a, b[:, 0], c[:, 0]), product[:, 0], atol=atol, dtype=dtype)


def test_fft(target):
    real, imaginary = normal((16, 40)), normal((16, 40), 1)
    expected = np.fft.fft(real.astype(np.float64) + 1j * imaginary, axis=0)
    for found, part in zip(fft.fft.on(target)(real, imaginary), (expected.real, expected.imag), strict=True):
        assert_close(found, part, atol=1e-5)


def test_heat(target):
    plate = normal((45, 70))
    assert_close(heat.heat.on(target)(plate, steps=25), heat_reference(plate, 25), atol=1e-5)


def test_nbody(target):
    position, velocity, mass = normal((3, 50)), normal((3, 50), 1), abs(normal(50, 2))
    points = position.T.astype(np.float64)
    pulls = [
        sum(m * (q - p) / (((q - p) ** 2).sum() + 0.01) ** 1.5 for q, m in zip(points, mass, strict=True))
        for p in points
    ]
    moved = velocity + 1e-3 * np.transpose(pulls)
    found = nbody.nbody.on(target)(position, velocity, mass)
    assert_close(found[0], position + 1e-3 * moved, atol=1e-6)
    assert_close(found[1], moved, atol=1e-6)


def test_attention(target):
    q, k, v = (normal((2, 96, 32), seed).astype(ml_dtypes.bfloat16) for seed in range(3))
    scores = q.astype(np.float64) @ k.astype(np.float64).mT / 32**0.5 + np.triu(np.full((96, 96), -np.inf), 1)
    expected = softmax_reference(scores) @ v.astype(np.float64)
    assert_close(attention.attention.on(target)(q, k, v), expected, atol=0.08, dtype=ml_dtypes.bfloat16)


def test_language_model(target):
    settings, tensors = tiny_llama()
    model = llm.Model(*llm.arrange(settings, tensors), target, length=16)
    assert list(model.generate([5, 17, 3], 6)) == llama_reference(settings, tensors, [5, 17, 3], 6)
    assert model.profile().cycles > 0
