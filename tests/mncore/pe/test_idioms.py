"""Rules that depend on ranges and on the chip's rounding, over every value in range."""

import numpy as np
import pytest

import accelc
from accelc import Spec

WHOLE_CHIP = "/((8_L2B:1, 8_L1B:1, 16_MAB:1, 4_PE:1, 4:1, 2_W:1))"
SIZE = 32768

SEARCH_WORK = 300
pytestmark = pytest.mark.usefixtures("short_searches")


def run(function, x, bounds=None, **options):
    spec = Spec(SIZE, x.dtype, bounds, memory="$lm[0:8]", layout=WHOLE_CHIP)
    out = Spec(SIZE, function(x).dtype, memory="$ln[0:8]", layout=WHOLE_CHIP)
    program = accelc.kernel(function, **options).compile(spec, target="mncore", out=out)
    return program(x), program.files["kernel.vsm"]


@pytest.mark.parametrize("largest", [255, SIZE - 1])
@pytest.mark.parametrize("divisor", [3, 5, 7, 10, 15])
def test_remainders(divisor, largest):
    x = np.arange(SIZE, dtype=np.int32) % (largest + 1)
    result, _ = run(lambda x: np.where(x % (divisor + 2) == 0, -1, x % divisor), x, (0, largest))
    np.testing.assert_array_equal(result, np.where(x % (divisor + 2) == 0, -1, x % divisor))


def test_a_rotation_is_one_instruction():
    x = np.random.default_rng(0).integers(0, 2**32, SIZE, np.uint32)
    result, text = run(lambda x: x << 7 | x >> 25, x)
    np.testing.assert_array_equal(result, x << 7 | x >> 25)
    assert "ibsl" in text and "lsr" not in text


@pytest.mark.parametrize("threshold", [0, 1, -2.5])
def test_a_rectifier_keeps_zeros_and_infinities(threshold):
    def keep(x):
        return np.where(x >= threshold, np.float32(3), np.float32(-0.0))

    near = np.nextafter(np.float32(threshold or 1), np.float32([-9, 9]))
    x = np.resize(np.float32([0, -0.0, np.inf, -np.inf, threshold, *near]), SIZE)
    result, text = run(keep, x, (-np.inf, np.inf))
    np.testing.assert_array_equal(result.view(np.uint32), keep(x).view(np.uint32))
    assert "frelu" in text


def test_a_sum_is_scaled_term_by_term_only_where_that_is_exact():
    x = np.float32(1) + np.arange(SIZE, dtype=np.float32) * np.float32(2**-23)
    for factor in (8, 0.3):
        result, text = run(lambda x, factor=factor: (x - 1.001) * factor, x, (0, 2))
        np.testing.assert_allclose(result, (x - 1.001) * factor, rtol=2**-23)
        assert ("fvfma" in text) == (factor == 8)
