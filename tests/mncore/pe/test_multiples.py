"""Small multiples of integers on the MAU, over every value in range."""

import numpy as np
import pytest

import accelc
from accelc import Spec
from accelc.backends.mncore.pe.multiples import PRODUCT_LIMIT, float_bits, recipe_for

UNITS = "8_L2B:1, 8_L1B:1, 16_MAB:1, 4_PE:1"


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")


def check(function, dtype, low, high, rules="hardware"):
    """Runs 16 long words a PE, and returns the code's lines."""
    lanes = 8 // np.dtype(dtype).itemsize
    layout = f"/(({UNITS}, 16:1{', 2_W:1' * (lanes - 1)}))"
    x = np.resize(np.arange(low, high + 1), 4096 * 16 * lanes).astype(dtype)
    spec = Spec(x.size, dtype, (low, high), memory="$lm[0:32]", layout=layout)
    out = Spec(x.size, dtype, memory="$ln[0:32]", layout=layout)
    program = accelc.kernel(function).compile(spec, target="mncore", out=out, rules=rules)
    np.testing.assert_array_equal(program(x), function(x))
    return program.files["kernel.vsm"].splitlines()


def test_every_recipe_is_exact():
    for factor in range(3, PRODUCT_LIMIT // 2):
        opcode, start, scale, addend = recipe_for(factor)
        x = np.arange(-(-PRODUCT_LIMIT // factor))
        floats = (float_bits(start) + (x if opcode == "iadd" else -x)).astype(np.uint32).view(np.float32)
        exact = floats.astype(np.float64) * scale + addend
        rounded = exact.astype(np.float32)
        assert (rounded == exact).all() and (rounded.view(np.uint32) % PRODUCT_LIMIT == factor * x).all()


@pytest.mark.parametrize(
    ("factor", "dtype", "rules", "lines"),
    [
        (3, "int32", "hardware", 6),
        (7, "uint64", "hardware", 6),
        (129, "int64", "contest", 6),
        (255, "uint32", "contest", 6),
        (11, "int64", "hardware", 7),
        (14, "uint32", "hardware", 7),
        (365, "uint64", "hardware", 8),
        (21845, "int32", "contest", 8),
    ],
)
def test_a_small_multiple_takes_one_step_a_vector(factor, dtype, rules, lines):
    assert len(check(lambda x: factor * x, dtype, 0, (PRODUCT_LIMIT - 1) // factor, rules)) <= lines


@pytest.mark.parametrize("factor", [7, 11])
@pytest.mark.parametrize(("dtype", "low", "excess"), [("int32", -1, 0), ("uint64", 0, 1)])
def test_products_just_outside_sixteen_bits(factor, dtype, low, excess):
    check(lambda x: factor * x, dtype, low, (PRODUCT_LIMIT - 1) // factor + excess)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_multiples_among_other_operations(dtype):
    def mixed(x):
        y = (x + 5) * 11
        return np.where(x > 40, y * 13 - x * 7, (y * 3 + y) ^ (y * -11))

    check(mixed, dtype, -5, 300)
