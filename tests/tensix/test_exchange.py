"""Small collectives, which chips exchange inside a launch with no handshake of their own."""

import numpy as np
import pytest

import accelc
from accelc import Mesh, reshard
from tests.tensix.plan.helpers import normal


@accelc.kernel
def settle(x, weights):
    for _ in range(4):
        for _ in range(5):  # an odd count, in which a chip that ran ahead would overwrite what another still reads
            x = x * 0.5 + reshard((reshard(weights, 0) * x).sum(0))
        x = x - reshard((reshard(weights, 0) * x).max(0))
    return x


@pytest.mark.parametrize("mesh", [Mesh("wormhole", 4, "ring"), Mesh("blackhole", 3, "line")], ids=str)
def test_exchanges_in_nested_loops_share_a_launch(mesh):
    x, weights = normal(1500), normal(mesh.size, 1500) * np.float32(0.2)
    np.testing.assert_allclose(np.asarray(settle.on(mesh)(x, weights)), settle.on("numpy")(x, weights), atol=1e-4)
    plan = settle.compile(x, weights, target=mesh).files["plan.txt"]
    assert (plan.count("launch, with"), plan.count("= all_gather(")) == (1, 2)
