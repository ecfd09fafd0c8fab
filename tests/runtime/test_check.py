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
