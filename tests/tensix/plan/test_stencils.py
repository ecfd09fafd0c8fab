import numpy as np
import pytest

from tests.tensix.plan.helpers import compiled, integers, normal

FEW_CORES = {"schedule": {"cores": 1}}  # whose L1 cannot hold the arrays


def five_points(x):
    u = x.copy()
    for _ in range(33):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] = 0.5 * u[1:-1, 1:-1] + 0.125 * around
    return u


def weighted_diagonals(x, weight):
    u = x.copy()
    for _ in range(32):
        u[1:-1, 2:-2] = u[2:, 4:] - u[:-2, 1:-3] * weight[1:-1, 2:-2]
    return u


def periodic(u):
    for _ in range(32):
        u = np.roll(u, 1, 0) - np.roll(u, -1, 1) + np.roll(u, (-1, 1), (1, 2))
    return u


def constant_border(u, bias):
    for _ in range(32):
        up = np.concatenate([u[1:], np.full((1, u.shape[1]), 3, u.dtype)])
        left = np.concatenate([u[:, 1:], np.full((u.shape[0], 1), 5, u.dtype)], 1)
        u = up - left + bias
    return u


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (five_points, [normal(483, 517)]),
        (weighted_diagonals, [integers(9, 490, 1000), integers(3, 490, 1000)]),
        (periodic, [integers(9, 2, 512, 544)]),
        (constant_border, [integers(9, 500, 481), integers(9, 481)]),
    ],
)
def test_a_blocked_loop_gives_what_numpy_does(function, arguments):
    program = compiled(function, *arguments, **FEW_CORES)
    assert "blocked" in program.files["plan.txt"]
    assert "stencil(" not in program.files["plan.txt"]
    np.testing.assert_allclose(program(*arguments), function(*arguments), rtol=0, atol=1e-6)
