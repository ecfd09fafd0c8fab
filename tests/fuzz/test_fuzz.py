"""A few seeded kernels on every target. `python -m tests.fuzz` runs thousands."""

import numpy as np
import pytest

from tests.fuzz import runner
from tests.fuzz.generator import generate
from tests.fuzz.program import Accuracy, Kernel, Step
from tests.fuzz.reference import Reference, Unsuitable, disagreement
from tests.fuzz.runner import judge, reproducer
from tests.fuzz.shrinker import shrink
from tests.fuzz.targets import CHIPS, MODELS


@pytest.mark.parametrize("target", [*CHIPS, *MODELS])
def test_random_kernels_agree_with_numpy(target):
    count, verdicts = 8 if target in CHIPS else 30, []
    for seed in range(first := 100 * [*CHIPS, *MODELS].index(target), first + count):
        kernel = generate(seed, target)
        outcome = judge(kernel, target)
        assert not outcome.is_failure, reproducer(kernel, target, outcome)
        verdicts.append(outcome.verdict)
    assert verdicts.count("agrees") > count / 2


def test_the_reference_tolerates_rounding_and_little_more():
    x = np.linspace(1, 2, 100, dtype=np.float32)
    kernel = Kernel({"x1": x}, (Step("v2", "v2 = np.exp(x1)", Accuracy.FUNCTION),), ("v2",))
    (members,) = Reference(kernel.inputs, True).results(kernel)
    assert disagreement(np.exp(x) * np.float32(1 + 2e-7), members, True) is None
    assert "100 of 100 elements" in disagreement(np.exp(x) * np.float32(1 + 4e-6), members, True)


def test_a_comparison_that_rounding_decides_is_not_judged():
    steps = Step("v2", "v2 = x1 * 0.1", Accuracy.ROUNDED), Step("v3", "v3 = v2 < 1")
    with pytest.raises(Unsuitable):
        Reference({"x1": np.float32([10])}, True).run(steps)


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    execute = runner._execute

    def faulty(kernel, target):
        return [result + ("np.maximum" in kernel.source) for result in execute(kernel, target)]

    monkeypatch.setattr(runner, "_execute", faulty)
    sources = ["v2 = x1 + 1", "v3 = np.maximum(v2, 3)", "v4 = v3 * v2", "v5 = v4.T"]
    kernel = Kernel(
        {"x1": np.arange(60, dtype=np.int32).reshape(6, 10)}, tuple(Step(s[:2], s) for s in sources), ("v5",)
    )
    small, outcome = shrink(kernel, "minimal", judge(kernel, "minimal"))
    assert outcome.verdict == "wrong"
    assert [step.source for step in small.body] == ["v2 = x2", "v3 = np.maximum(v2, 3)"]
    assert small.inputs["x2"].shape == (2, 2)
