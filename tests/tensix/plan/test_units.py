"""The choice between the FPU and the SFPU, of fidelity, and of DST's width."""

import numpy as np
import pytest

import accelc
from accelc import Spec
from tests.tensix.plan.helpers import BFLOAT16, normal

SHAPE = (192, 192)
BOUNDED, POSITIVE = {"range": (-9, 9)}, {"range": (2.0**-20, 9)}


def planned(function, promise, *arrays, target="wormhole", **options):
    """The plan on one core, which then has tiles enough, and the error in ulps of bfloat16."""
    kernel = accelc.kernel(function, schedule={"cores": 1, **options.pop("schedule", {})}, **options)
    program = kernel.compile(*(Spec(x.shape, x.dtype, **promise) for x in arrays), target=target)
    exact = function(*(x.astype(np.float64) for x in arrays))
    error = abs(program(*arrays).astype(np.float64) - exact) / 2.0 ** (np.floor(np.log2(abs(exact) + 1e-30)) - 7)
    return program.files["plan.txt"], error.max()


def operands(*shapes):
    return [(abs(normal(*shape, seed=seed)) + 0.01).astype(BFLOAT16) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "function, promise, options, units",
    [
        (lambda a, b: a - b, BOUNDED, {}, "FPU sub\n"),
        (lambda a, b: a - b, {}, {}, "1 SFPU routine"),
        (lambda a, b: a * b, POSITIVE, {"target": "blackhole"}, "FPU mul at HiFi3"),
        (lambda a, b: a * b, BOUNDED, {}, "1 SFPU routine"),
        (lambda a, b: a * b, BOUNDED, {"precision": "fast"}, "FPU mul at HiFi3"),
        (lambda a, b: a.astype(np.float32) * b, POSITIVE, {}, "FPU mul at HiFi4"),
        (lambda a, b: a.astype(np.float32) + b, POSITIVE, {}, "1 SFPU routine"),
    ],
)
def test_the_fpu_takes_what_the_contract_lets_it(function, promise, options, units):
    plan, error = planned(function, promise, *operands(SHAPE, SHAPE), **options)
    assert f"units: {units}" in plan and error < 0.7


def test_a_schedule_pins_the_fidelity_of_fast_code():
    options = {"precision": "fast", "schedule": {"fidelity": "LoFi"}}
    plan, error = planned(lambda a, b: a * b, BOUNDED, *operands(SHAPE, SHAPE), **options)
    assert "FPU mul at LoFi" in plan and 2 < error < 20


@pytest.mark.parametrize("shape", [(192, 1), (1, 192)])
def test_the_fpu_broadcasts(shape):
    plan, error = planned(lambda x, v, y: np.maximum(v * x, y), POSITIVE, *operands(SHAPE, shape, SHAPE))
    assert "FPU mul at HiFi3 + 1 SFPU routine" in plan and error < 0.7


def test_many_bfloat16_operands_take_a_narrow_dst():
    arrays = operands(*[SHAPE] * 6)
    plan, error = planned(lambda a, b, c, d, e, f: np.where(a > b, c * d + e, f / a), {}, *arrays)
    assert "DST: 8 slots of 16 bits" in plan and error < 0.7
