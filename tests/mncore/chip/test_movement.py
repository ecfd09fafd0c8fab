import pytest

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
