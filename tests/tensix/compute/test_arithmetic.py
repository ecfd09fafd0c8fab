"""Single values whose results follow from the chip's documented arithmetic, and the accuracy of SFPU functions."""

import numpy as np
import pytest

from accelc.backends.tensix.emulator.compute.calls import SFPU_CALLS
from accelc.backends.tensix.emulator.compute.routines import exact, sfpu_tiles
from tests.tensix.compute.helpers import BFLOAT16, Core, sfpu


def product(left_row, right_column, **settings):
    core, left, right = Core(**settings), np.zeros((32, 32), np.float32), np.zeros((32, 32), np.float32)
    left[0, : len(left_row)], right[: len(right_column), 0] = left_row, right_column
    core.buffer(0, right)
    core.buffer(1, left)
    core.output(np.float32)
    core.start(0, 1)
    core.matmul_init(0, 1, 1, 1)
    core.matmul_block(1, 0, 0, 0, 0, 1, 1, 1)
    return core.pack(0)[0, 0]


def test_each_fidelity_adds_one_partial_product():
    high_a, low_a, high_b, low_b = 1.0, 2.0**-5, 1.0, 2.0**-7
    parts = np.cumsum([high_a * high_b, low_a * high_b, high_a * low_b, low_a * low_b])
    assert [product([high_b + low_b], [high_a + low_a], phases=phases) for phases in (1, 2, 3, 4)] == parts.tolist()


def test_a_group_of_products_keeps_eleven_bits():
    assert product([2048, 0.75], [1, 1]) == 2048
    assert product([2048, *[0] * 7, 0.75], [1] * 9) == 2048.75


def test_wormhole_miscounts_a_sum_of_minus_one_last_place():
    left, right = [1, -1, *[0] * 6, -(2.0**-23)], [1] * 9
    assert product(left, right, blackhole=True) == -(2.0**-23)
    assert product(left, right, blackhole=False) == -16


def test_the_packer_rounds_ties_away_and_has_no_nan():
    core, tile = Core(), np.zeros((32, 32), np.float32)
    tile[0, :4] = [1 + 2.0**-8, -1 - 2.0**-8, np.nan, -0.0]
    core.buffer(0, tile, direct=True)
    core.output(BFLOAT16)
    core.start()
    core.copy(0, 0)
    assert core.pack(0).view(np.uint16)[0, :4].tolist() == [0x3F81, 0xBF81, 0x7F80, 0]


def test_the_multiply_add_is_not_fully_fused():
    x = np.float32([1 + 2.0**-23])
    # A fused one would give 2^-46; the chip keeps only a sticky bit of that.
    assert sfpu("mac_tile", x, x, -(x * x))[0] == 2.0**-26


def test_every_sfpu_call_has_one_meaning():
    on_lanes = [call.name for call in SFPU_CALLS if "_bcast_" not in call.name and call.name != "cumsum_tile"]
    assert sorted(on_lanes) == sorted([*sfpu_tiles.ON_FLOATS, *exact.ON_INTEGERS])


FUNCTIONS = {
    "recip": (np.reciprocal, -1e30, 1e30),
    "sqrt": (np.sqrt, 0, 1e38),
    "rsqrt": (lambda x: x**-0.5, 0, 1e38),
    "cbrt": (np.cbrt, -1e38, 1e38),
    "exp": (np.exp, -87, 88.7),
    "exp2": (np.exp2, -126, 127.9),
    "expm1": (np.expm1, -100, 88),
    "log": (np.log, 0, 1e38),
    "log1p": (np.log1p, -1, 1e38),
    "tanh": (np.tanh, -20, 20),
    "sin": (np.sin, -1e4, 1e4),
    "cos": (np.cos, -1e4, 1e4),
    "tan": (np.tan, -1e4, 1e4),
    "asin": (np.arcsin, -1, 1),
    "acos": (np.arccos, -1, 1),
    "atan": (np.arctan, -1e30, 1e30),
    "sinh": (np.sinh, -89, 89),
    "cosh": (np.cosh, -89, 89),
    "asinh": (np.arcsinh, -1e38, 1e38),
    "acosh": (np.arccosh, 1, 1e38),
    "atanh": (np.arctanh, -1, 1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_functions_are_within_one_ulp(name):
    function, lowest, highest = FUNCTIONS[name]
    random = np.random.default_rng(0)
    scales = np.concatenate([np.ones(2048), 2.0 ** -random.integers(0, 60, 2048), [1 / max(highest, 1)] * 2048])
    x = (random.uniform(lowest, highest, len(scales)) * scales).astype(np.float32)
    x = x[(x > lowest) & (x < highest) & (np.abs(x) > 1e-30)]
    expected = function(x.astype(np.float64))
    assert np.max(np.abs(sfpu(f"{name}_tile", x) - expected) / np.spacing(np.abs(expected).astype(np.float32))) <= 1


@pytest.mark.parametrize(
    ("name", "function", "published_ulp"),
    [
        ("exp_tile", np.exp, 0.908),
        ("log_tile", np.log, 0.78),
        ("tanh_tile", np.tanh, 0.811),
        ("sigmoid_tile", lambda x: 1 / (1 + np.exp(-x)), 0.857),
    ],
)
def test_bfloat16_fits_have_the_error_measured_on_silicon(name, function, published_ulp):
    """Except for exp, whose figure is that of ttnn 0.81.1 on ttsim: silicon gave 0.892 with 0.79.0."""
    x = np.arange(1 << 16, dtype=np.uint16).view(BFLOAT16)
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64))
        normal = (np.abs(expected) > 2.0**-125) & (np.abs(expected) < 2.0**127) & (np.abs(x.astype(float)) > 2.0**-125)
    found, expected = sfpu(name, x[normal], wide=False).astype(np.float64), expected[normal]
    error = np.max(np.abs(found - expected) / 2.0 ** (np.floor(np.log2(np.abs(expected))) - 7))
    assert error == pytest.approx(published_ulp, abs=0.01)
