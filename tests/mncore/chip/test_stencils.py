import numpy as np
import pytest

import accelc
from accelc import Spec
from accelc.backends.mncore.chip import memory, repetition
from accelc.backends.mncore.chip.stencils import run
from examples.heat import heat

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def grids(monkeypatch):
    """The grid of each stencil loop that is compiled."""
    found, start = [], run.StencilLoop.run
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")
    monkeypatch.setattr(run.StencilLoop, "run", lambda loop, *args: found.append(loop.grid) or start(loop, *args))
    return found


def assert_like_numpy(function, shape, dtype=np.int32):
    arrays = RNG.integers(-9, 10, (2, *shape)).astype(dtype)
    np.testing.assert_array_equal(accelc.kernel(function, target="mncore")(*arrays), function(*arrays), strict=True)


def diffuse(plate, source):
    u = plate.copy()
    for _ in range(14):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 2:] - u[1:-1, :-2] + source[1:-1, 1:-1]) & 255
        u[0] = u[3] + source[0]
        u[:, -1] = 7
    return u


def circulate(ring, source):
    for _ in range(9):
        ring = (np.roll(ring, 1, 0) - np.roll(ring, -2, -1) + source) & 255
    return ring


def leapfrog(electric, magnetic):
    e, h, old, drive = electric.copy(), magnetic.copy(), electric, magnetic.max()
    for step in range(8):
        h[:-1] += e[1:] - e[:-1] + step
        e, old = np.concatenate([e[:1], old[1:] + h[1:] - h[:-1] + drive]), e
        drive = drive ^ step
    return e + h + old + drive


def smooth_volume(volume, source):
    u = volume
    for _ in range(5):
        p = np.pad(u, 1)
        u = p[2:, 1:-1, :-2] + p[:-2, 2:, 1:-1] - p[1:-1, :-2, 2:] + source
    return u


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (diffuse, (45, 70), np.int32),
        (diffuse, (700, 900), np.int32),
        (diffuse, (300, 500), np.int64),
        (circulate, (5000,), np.int32),
        (circulate, (512, 1024), np.int32),
        (circulate, (333, 201), np.int64),
        (leapfrog, (300_000,), np.int32),
        (smooth_volume, (40, 70, 50), np.float32),
        (smooth_volume, (20, 9, 33), np.float64),
    ],
)
def test_stencil_loops(function, shape, dtype, grids):
    assert_like_numpy(function, shape, dtype)
    assert len(grids) == 1


@pytest.mark.parametrize(("function", "shape"), [(diffuse, (900, 1100)), (leapfrog, (700_000,))])
def test_a_grid_too_large_for_local_memory_is_tiled(function, shape, grids, monkeypatch):
    monkeypatch.setattr(run, "SPARE_LONGS", memory.BANK_LONGS - 250)
    assert_like_numpy(function, shape)
    assert max(grids[0].tiles) > 1


@pytest.mark.parametrize("function", [diffuse, leapfrog])
def test_a_long_stencil_loop_is_one_stream_repeated(function, grids, monkeypatch):
    monkeypatch.setattr(repetition, "MOST_UNROLLED", 2)
    assert_like_numpy(function, (200, 300))
    assert len(grids) == 1


def test_fields_that_were_computed_leave_no_copies_in_local_memory(grids):
    def wave(start, speed):
        u, old, factor = start * 2, start + 1, np.abs(speed) + 1
        for _ in range(3000):
            u, old = np.roll(u, 1, 0) + np.roll(u, 1, 1) + factor - old, u
        return u

    accelc.kernel(wave).compile(*[Spec((1536, 1536), "int32", range=(0, 3))] * 2, target="mncore")
    assert grids[0].tiles == (1, 1)


def test_a_filter_reads_its_image_once(grids):
    def edges(image, weights):
        padded = np.pad(image, 1)
        across = padded[:, 2:] * weights[0, 0] - padded[:, :-2] + padded[:, 1:-1]
        return across[2:] - across[:-2] + weights

    assert_like_numpy(edges, (400, 500), np.float32)
    assert len(grids) == 1


def test_checks_see_every_element_of_a_slice_and_no_other(grids):
    @accelc.kernel(target="mncore")
    def roots(plate):
        u = plate.copy()
        for _ in range(4):
            u[1:-1, 1:-1] = np.sqrt(u[:-2, 1:-1] * u[1:-1, 2:] - 1) + 2
        return u

    plate = np.full((100, 130), 3, np.float32)
    plate[-1] = plate[:, 0] = 0
    np.testing.assert_allclose(roots(plate), roots.function(plate), rtol=1e-5)
    plate[98, 129] = 0
    with pytest.raises(accelc.AccelcError, match="root of a negative"):
        roots(plate)
    assert len(grids) == 1


def test_edges_travel_while_the_interior_is_computed():
    short, long = (heat.compile(Spec((2048, 2048), "float32"), steps, target="mncore").profile() for steps in (4, 8))
    multiply_adds = 5 * 2048**2 / 8192
    assert (long.cycles - short.cycles) / 4 < 1.15 * multiply_adds
