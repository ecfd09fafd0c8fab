"""The expansions on the emulators, whose arithmetic is not quite the interpreter's."""

import numpy as np
import pytest

import accelc
from accelc.ir.interpreter import UFUNCS
from accelc.ir.types import FLOAT32, FLOAT64
from tests.legalize.accuracy import arguments, ulp_errors

KINDS = ["div", "sqrt", "exp", "log", "tanh", "tan", "pow", "fmod"]
MEASURED = [
    *(("mncore", dtype, kind) for dtype in (FLOAT32, FLOAT64) for kind in KINDS),
    *(("wormhole", FLOAT32, kind) for kind in ("pow", "fmod", "atan2")),
]


@pytest.mark.parametrize(("target", "dtype", "kind"), MEASURED, ids=str)
def test_within_four_ulp(target, dtype, kind):
    function, operands = UFUNCS[kind], arguments(kind, dtype, count=300, valid_only=True)
    got = accelc.kernel(lambda *values: function(*values), target=target)(*operands)
    assert ulp_errors(kind, got, operands).max() <= 4


@pytest.mark.parametrize("target", ["mncore", "wormhole"])
def test_subnormals_count_as_zero(target):
    kernel = accelc.kernel(lambda x, y: np.stack([np.cbrt(x), np.arctan2(x, y), y**3.5]), target=target)
    assert np.abs(kernel(np.float32([1e-40, -1e-40]), np.float32([3e-41, 3e-41]))).max() < 1e-38


@pytest.mark.parametrize("target", ["mncore", "wormhole"])
def test_nan_becomes_no_plausible_integer(target):
    result = accelc.kernel(lambda x: np.sqrt(x).astype(np.int64), target=target)(np.float32([-1, 4]))
    np.testing.assert_array_equal(result, [-(2**63), 2])


def test_an_invalid_operation_names_its_line():
    def scaled(x):
        return x * 0

    with pytest.raises(accelc.AccelcError, match=r"0 \* inf") as raised:
        accelc.kernel(scaled, target="mncore")(np.float32([np.inf, 1]))
    assert raised.value.location.line == scaled.__code__.co_firstlineno + 1


def test_two_word_division_and_power_fit_tensix():
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 50)
    y = np.abs(x[::-1] >> np.arange(1, 51))
    results = accelc.kernel(lambda x, y: (x // y, x % y, x**y), target="wormhole")(x, y)
    np.testing.assert_array_equal(results, [x // y, x % y, x**y])
