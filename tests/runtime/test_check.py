import math

import numpy as np
import pytest

import accelc
from examples.softmax import softmax

X = np.random.default_rng(0).standard_normal((20, 30), dtype=np.float32)


def test_every_chip_is_checked_by_default():
    reports = accelc.check(softmax, X)
    assert [(report.target, report.elements) for report in reports] == [
        (chip, 600) for chip in ("mncore", "wormhole", "blackhole")
    ]


@pytest.mark.parametrize("factor", [1.0001, np.nan])
def test_a_wrong_element_is_named(monkeypatch, factor):
    run = accelc.Program.run

    def spoiled(*args):
        y = run(*args)
        y[3, 7] *= factor
        return y

    monkeypatch.setattr(accelc.Program, "run", spoiled)
    with pytest.raises(accelc.CheckError, match=r"1 of 600 elements are wrong. The worst is at \[3, 7\]"):
        accelc.check(softmax, X, target="mncore")


def test_close_comparisons_are_counted():
    x = np.float32([0.1, 5, 7, -3])
    assert accelc.check(lambda x: (x * 10 > 1, (np.exp(x) + 1).argmax()), x, target="mncore").undecided == 1


def test_a_chaotic_kernel_is_inconclusive():
    def logistic(x):
        for _ in range(100):
            x = 3.9 * x * (1 - x)
        return x

    with pytest.raises(accelc.CheckError, match="inconclusive"):
        accelc.check(logistic, abs(X) / 5, target="numpy")


def test_an_invalid_operation_may_be_refused_or_not_finite():
    for report in accelc.check(lambda x: np.sqrt(x) + 1, X):
        assert report.refusal or report.elements == 600


def test_a_close_argmax_along_an_axis_may_go_either_way():
    x = X.copy()
    x[4, :2] = 9
    assert accelc.check(lambda x: np.exp(x).argmax(1), x, target="mncore").undecided == 2


def test_an_element_is_found_wrong_in_any_chunk(monkeypatch):
    x = np.random.default_rng(1).standard_normal((300, 101), dtype=np.float32)
    run = accelc.Program.run
    monkeypatch.setattr(accelc.Program, "run", lambda *args: run(*args) + (x == x[299, 100]).T * np.float32(1e-5))
    with pytest.raises(accelc.CheckError, match=r"1 of 30,300 elements are wrong. The worst is at \[100, 299\]"):
        accelc.check(lambda x: np.tanh(x * x[0]).T, x, target="mncore")


def test_erf_is_that_of_the_c_library():
    x = np.concatenate([np.linspace(-7, 7, 20001), np.geomspace(1e-300, 1, 1000), [np.inf, -np.inf, np.nan, 0]])
    np.testing.assert_allclose(accelc.erf(x), [*map(math.erf, x)], rtol=5e-16)
