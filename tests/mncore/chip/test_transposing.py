import numpy as np
import pytest

import accelc
from accelc.backends.mncore.chip import memory, sources, sweep, transposing
from accelc.backends.mncore.chip.layout import Layout, Unit


def random_layout(rng, shape):
    """Each unit goes to a random axis that is long enough, or to none, in a random order."""
    units = [() for _ in shape]
    for unit in rng.permutation(len(Unit)).tolist():
        axis = rng.integers(len(shape))
        if rng.random() < 0.9 and Layout(shape, tuple(units)).local[axis] > 1:
            units[axis] += (Unit(unit),)
    return Layout(shape, tuple(units))


CASES = [
    ((300, 200), lambda x: x.T),
    ((3, 50, 21), lambda x: x.transpose(2, 0, 1)),
    ((100, 768), lambda x: x.reshape(100, 12, 64).transpose(1, 0, 2)),
    ((6, 128, 32), lambda x: x.transpose(1, 0, 2).reshape(128, 192)),
    ((130, 1024), lambda x: x.T),
]


@pytest.mark.parametrize("seed", range(14))
def test_any_layout_becomes_any_other(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    (shape, move), dtype = CASES[seed % len(CASES)], rng.choice([np.int32, np.int32, np.int64])
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")
    monkeypatch.setattr(sweep, "choose_layout", lambda units, space, *_, **__: random_layout(rng, space))
    monkeypatch.setattr(sources, "gathering_steps", lambda *_: np.inf)
    if seed % 4 == 1:
        monkeypatch.setattr(transposing, "MOST_TILE_BITS", 4)
    if seed % 3 == 0:
        monkeypatch.setattr(memory, "BANK_LONGS", memory.WORKING_LONGS + 8)
    x = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    on_chip = accelc.kernel(lambda x: x + 1, target="mncore")(accelc.to_device(x, "mncore"))
    np.testing.assert_array_equal(accelc.kernel(lambda x: move(x) + 1, target="mncore")(on_chip), move(x) + 2)


@pytest.mark.parametrize("order", ["L2B GROUP L1B", "GROUP PE L1B LANE L2B", "MAB_HIGH L1B GROUP MAB_LOW"])
@pytest.mark.parametrize("by", [1, 11])
def test_shifts_along_units_in_any_order(order, by, monkeypatch):
    units = tuple(Unit[name] for name in order.split())
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")
    monkeypatch.setattr(sweep, "choose_layout", lambda _, space, *__, **___: Layout(space, (units,)))
    x = np.arange(1500, dtype=np.int32) ** 2
    on_chip = accelc.kernel(lambda x: x + 1, target="mncore")(accelc.to_device(x, "mncore"))
    np.testing.assert_array_equal(accelc.kernel(lambda x: x[by:] - x[:-by], target="mncore")(on_chip), x[by:] - x[:-by])
