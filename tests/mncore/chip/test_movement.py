import pytest

from tests.mncore.chip.helpers import RandomMoves


@pytest.mark.parametrize("seed", range(60))
def test_random_moves_of_small_arrays(seed):
    RandomMoves(seed, 3000).check()


@pytest.mark.parametrize("seed", [*range(200, 220), 246, 268, 296])
def test_random_moves_of_arrays_that_span_the_chip(seed):
    RandomMoves(seed, 100_000).check()
