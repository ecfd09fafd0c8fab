"""The elementary functions keep their promise over the whole range, and get shorter when less is asked."""

import numpy as np
import pytest

from accelc.ir import Spec, ops
from accelc.ir.interpreter import UFUNCS
from accelc.ir.types import FLOAT32, FLOAT64
from tests.legalize.accuracy import arguments, exact, ulp_errors
from tests.legalize.models import MINIMAL, NO_NAN, build, count_ops, legalized, run

KINDS = [*ops.ELEMENTARY, *ops.ROUNDING, "div", "pow", "atan2", "hypot", "fmod", "mod", "floordiv"]
FORMATS = [(NO_NAN, FLOAT32), (NO_NAN, FLOAT64), (MINIMAL, FLOAT32)]


def applying(kind):
    return lambda b, *operands: b.op(kind, *operands)


@pytest.mark.parametrize(("chip", "dtype"), FORMATS, ids=["no-nan-32", "no-nan-64", "minimal-32"])
@pytest.mark.parametrize("kind", KINDS)
def test_within_four_ulp(kind, chip, dtype):
    operands = arguments(kind, dtype, count=500, valid_only=not chip.has_nan)
    errors = ulp_errors(kind, run(chip, applying(kind), *operands), operands)
    worst = errors.argmax()
    assert errors[worst] <= (0 if kind in (*ops.ROUNDING, "fmod") else 4), [x[worst] for x in operands]


@pytest.mark.parametrize("bounds", [(0.001, 0.002), (0, 0.7), (0.9, 1), (1, 1.2), (2, 80), (-50, -0.1)], ids=str)
def test_a_declared_range_keeps_the_accuracy(bounds):
    x = np.linspace(*bounds, 500, dtype=FLOAT32)
    for kind in ops.ELEMENTARY:
        if not np.isnan(exact(kind, [x])).any():
            got = run(NO_NAN, applying(kind), x, ranges=[(x.min(), x.max())])
            assert ulp_errors(kind, got, [x]).max() <= 4, kind


@pytest.mark.parametrize("kind", [*ops.ELEMENTARY, "div", "pow"])
def test_fast_precision(kind):
    operands = arguments(kind, FLOAT32, count=500, valid_only=True)
    got = run(NO_NAN, applying(kind), *operands, precision="fast")
    assert ulp_errors(kind, got, operands).max() <= 2**12


@pytest.mark.parametrize("atol", [1e-2, 1e-5])
@pytest.mark.parametrize("kind", ops.ELEMENTARY)
def test_atol_is_kept(kind, atol):
    bounds = (0.05, 0.95) if kind in ("asin", "acos", "atanh", "tan") else (1, 3)
    x = np.linspace(*bounds, 2000, dtype=FLOAT32)
    got = run(NO_NAN, applying(kind), x, ranges=[(x.min(), x.max())], atol=atol)
    assert np.abs(got - exact(kind, [x])).max() <= atol


def test_atol_is_shared_along_a_chain():
    x = np.linspace(-2, 2, 4000, dtype=FLOAT32)
    got = run(NO_NAN, lambda b, x: b.mul(b.log(b.add(b.exp(x), 1)), 50), x, ranges=[(-2, 2)], atol=0.05)
    assert 1e-4 < np.abs(got - 50 * np.log1p(np.exp(x.astype(float)))).max() <= 0.05


def test_atol_never_reaches_a_comparison():
    x = np.linspace(-1, 1, 4000, dtype=FLOAT32)
    got = run(NO_NAN, lambda b, x: b.select(b.lt(b.exp(x), 2), x, 9), x, ranges=[(-1, 1)], atol=0.1)
    np.testing.assert_array_equal(got, np.where(np.exp(x) < 2, x, 9))


def test_ranges_and_tolerances_shorten_the_code():
    def cost(kind, bounds=None, **options):
        function = build(applying(kind), *[Spec(8, FLOAT32, bounds)] * ops.SIGNATURES[kind][0])
        return count_ops(legalized(function, NO_NAN, **options).function)

    assert (
        cost("exp") > cost("exp", (-9, 9)) > cost("exp", (-9, 9), precision="fast") > cost("exp", (-2, 2), atol=0.009)
    )
    assert cost("div", (1, 8), atol=1e-4) == 6


@pytest.mark.parametrize("chip", [NO_NAN, MINIMAL], ids=["no-nan", "minimal"])
def test_results_that_users_expect_to_be_exact(chip):
    n = np.arange(1, 4000, dtype=FLOAT32)
    if chip.fused_bits:
        np.testing.assert_array_equal(run(chip, applying("div"), n * 49, n), 49)
        np.testing.assert_array_equal(run(chip, applying("sqrt"), n * n), n)
    exponents = np.arange(-126, 128, dtype=FLOAT32)
    np.testing.assert_array_equal(run(chip, applying("exp2"), exponents), 2**exponents)
    np.testing.assert_array_equal(run(chip, applying("log2"), 2**exponents), exponents)
    for kind, x in [("exp", 0), ("log", 1), ("cos", 0), ("sin", 0), ("tanh", 30), ("erf", 9), ("expm1", -90)]:
        assert run(chip, applying(kind), FLOAT32.type(x)) == FLOAT32.type(UFUNCS[kind](x)), kind


@pytest.mark.parametrize("power", [-2, -1.5, -1, -0.5, 0, 0.5, 1.5, 2, 3, 4, 5, 2.5])
def test_constant_powers(power):
    x = arguments("exp", FLOAT32, count=300)[0]
    operands = [x, np.full_like(x, power)]
    assert ulp_errors("pow", run(MINIMAL, lambda b, x: b.pow(x, power), x), operands).max() <= 4


def test_a_loose_atol_keeps_an_operand_inside_its_domain():
    x = np.linspace(-4, 1, 2000, dtype=FLOAT32)
    assert np.abs(run(NO_NAN, lambda b, x: b.log(b.exp(x)), x, ranges=[(-4, 1)], atol=20) - x).max() <= 20


def test_dividing_by_a_root_needs_no_division():
    def normalised(b, x, y):
        return b.div(x, b.sqrt(y))

    assert count_ops(legalized(build(normalised, *[Spec(8, FLOAT32, (1, 9))] * 2), NO_NAN).function) <= 12
    got = run(NO_NAN, normalised, np.float32([3, 3, -3]), np.float32([4, np.inf, 0]))
    np.testing.assert_array_equal(got, [1.5, 0, -np.inf])
