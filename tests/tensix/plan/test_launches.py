"""How phases share launches: teams, barriers, and the arrays that stay in L1."""

import re

import numpy as np
import pytest

from accelc import Spec
from accelc.backends.tensix.plan import memory
from accelc.backends.tensix.plan.codesize import calling_shared, shared_calls
from examples import llm
from tests.references import tiny_llama
from tests.tensix.plan.helpers import compiled, normal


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


def test_arrays_leave_l1_if_the_host_finds_no_room(monkeypatch):
    """Gaps between arrays' lifetimes do this in long programs. Here the planner simply overbooks."""
    monkeypatch.setattr(memory, "L1_SHARES", (3.0, 0.0))
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")
    program = compiled(lambda x: np.exp(x)[::-1] + 1, Spec((8192, 4096), "float32"))
    assert "in L1" not in program.files["plan.txt"]
    assert program.profile().dram_bytes == 4 * 8192 * 4096 * 4


def test_small_phases_too_many_for_one_core_share_a_launch():
    def churn(x):
        for _ in list(range(24)):
            x = (x - x.mean())[::-1] * 1.01
        return x

    x = normal(500)
    program = compiled(churn, x)
    assert launches(program) == 1 and "compute_2.cpp" in program.files
    np.testing.assert_allclose(program(x), churn(x), atol=1e-4)
