"""How phases share launches: teams, barriers, and the arrays that stay in L1."""

import numpy as np
import pytest

from examples import llm
from tests.references import tiny_llama


def launches(program):
    return program.files["plan.txt"].count("launch, with")


@pytest.mark.parametrize("target", ["wormhole", "blackhole"])
def test_a_decode_step_is_one_launch(target):
    model = llm.Model(*llm.arrange(*tiny_llama()), target, length=16)
    assert launches(model.step.compile(np.int32(0), np.int32(0), *model.state)) == 1
