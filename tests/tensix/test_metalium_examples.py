import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import accelc

EXAMPLES = Path(__file__).parents[2] / "examples" / "metalium"


@pytest.fixture(params=["wormhole", "blackhole"])
def load(request, tmp_path):
    def on_chip(name):
        manifest = shutil.copytree(EXAMPLES / name, tmp_path / name) / "program.json"
        manifest.write_text(manifest.read_text().replace("wormhole", request.param))
        return accelc.load(manifest.parent)

    return on_chip


def normal(seed, side):
    return np.random.default_rng(seed).standard_normal((side, side)).astype(ml_dtypes.bfloat16)


def test_exp_add(load):
    a, b = normal(0, 256), normal(1, 256)
    exponential = np.exp(a.astype(float))
    error = load("exp_add")(a, b).astype(float) - (exponential + b.astype(float))
    assert np.all(np.abs(error) <= 2.0**-6 * (exponential + np.abs(b.astype(float))))


def test_multicast_matmul(load):
    a, b = normal(0, 512), normal(1, 512)
    expected = a.astype(float) @ b.astype(float)
    np.testing.assert_allclose(load("multicast_matmul")(a, b).astype(float), expected, rtol=2.0**-8, atol=0.06)


def test_center_rows(load):
    x = normal(0, 128)
    expected = x.astype(float) - x.astype(float).max(axis=1, keepdims=True)
    np.testing.assert_allclose(load("center_rows")(x).astype(float), expected, rtol=2.0**-7)


def test_sharded_scale(load, capfd):
    random = np.random.default_rng(0)
    values, scales = (random.integers(-limit, limit + 1, (128, 128)).astype(np.float32) for limit in (127, 7))
    np.testing.assert_array_equal(load("sharded_scale")(values, scales), values * scales)
    assert "a bfp8_b tile has 1088 bytes, and a bfp4_b tile 576" in "".join(capfd.readouterr())


def test_huber(load):
    residuals, threshold = normal(0, 128), 1.25
    size = np.abs(residuals.astype(float))
    expected = np.where(size > threshold, threshold * (size - threshold / 2), size**2 / 2)
    np.testing.assert_allclose(load("huber")(residuals).astype(float), expected, rtol=2.0**-8)
