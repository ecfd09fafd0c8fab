"""How phases share launches: teams, barriers, and the arrays that stay in L1."""

import re

import numpy as np
import pytest

from accelc.backends.tensix.plan.codesize import calling_shared, shared_calls
from examples import llm
from tests.references import tiny_llama


def launches(program):
    return program.files["plan.txt"].count("launch, with")


@pytest.mark.parametrize("target", ["wormhole", "blackhole"])
def test_a_decode_step_is_one_launch(target):
    model = llm.Model(*llm.arrange(*tiny_llama()), target, length=16)
    assert launches(model.step.compile(np.int32(0), np.int32(0), *model.state)) == 1


def test_only_the_apis_calls_are_shared():
    body = "const auto write_block = [&] {\n    cb_pop_front(0, 1);\n};\nwrite_block();\nload_tile(3);"
    shared = shared_calls([body], ["inline void load_tile(uint32_t tile) {}"])
    assert re.findall(r"shared::(\w+)", calling_shared(body, shared)) == ["cb_pop_front"]
