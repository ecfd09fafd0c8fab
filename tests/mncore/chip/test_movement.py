import numpy as np
import pytest

import accelc
from accelc.backends.mncore.chip import memory
from tests.mncore.chip.helpers import RandomMoves


@pytest.mark.parametrize("seed", range(40))
def test_random_moves_of_small_arrays(seed):
    RandomMoves(seed, 3000).check()


@pytest.mark.parametrize("seed", [*range(200, 212), 246, 268, 296])
def test_random_moves_of_arrays_that_span_the_chip(seed):
    RandomMoves(seed, 100_000).check()


@pytest.mark.parametrize("seed", [*range(400, 410), 488])
def test_random_moves_when_local_memory_is_nearly_full(seed, monkeypatch):
    monkeypatch.setattr(memory, "BANK_LONGS", memory.WORKING_LONGS + 8)
    RandomMoves(seed, 100_000).check()


@pytest.mark.parametrize("shape, move", [((1, 64, 1025), lambda x: x[..., 513:]), ((512, 512), lambda x: x + x.T)])
def test_moves_of_a_packed_device_array(shape, move):
    x = np.arange(np.prod(shape)).reshape(shape).astype(np.int16)
    np.testing.assert_array_equal(accelc.kernel(move, target="mncore")(accelc.to_device(x, "mncore")), move(x))
