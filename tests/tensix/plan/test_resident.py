import numpy as np
import pytest

import accelc
from tests.tensix.plan.helpers import compiled, integers

PASSES = 11


def fixed_border(x):
    u = x.copy()
    for _ in range(PASSES):
        u[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] - u[1:-1, :-2] + (u[1:-1, 2:] ^ u[1:-1, 1:-1])
    return u


def swapped_buffers(x):
    u, older = x.copy(), x + 1
    for _ in range(PASSES + 1):
        older[1:-1, 1:-1] = u[1:-1, 1:-1] - older[1:-1, 1:-1] + (u[2:, 1:-1] ^ u[1:-1, :-2])
        u, older = older, u
    return u


def periodic_nine_points(u):
    for _ in range(PASSES):
        u = sum(np.roll(u, (i, j), (0, 1)) ^ (i + 3 * j) for i in (-1, 0, 1) for j in (-1, 0, 1))
    return u


def wave(u, before, speed):
    for _ in range(PASSES):
        wide = np.pad(u, 1, constant_values=3)
        u, before = (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] - wide[1:-1, 2:]) ^ speed - before, u
    return u, before


def staggered(electric, magnetic, step):
    electric = electric.copy()
    for _ in range(PASSES):
        magnetic = magnetic + (electric[1:] - electric[:-1]) + step
        electric[1:-1] += magnetic[1:] - magnetic[:-1]
    return electric, magnetic


def insulated_block(x, source):
    u = x.copy()
    for _ in range(PASSES):
        across = u[1:-1, 1:-1, :-2] - u[1:-1, 1:-1, 2:]
        u[1:-1, 1:-1, 1:-1] = across + u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] - u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        u[:, 0] = u[:, 1]
        u[-1] = 7
        u[:, :, 0] = source[:, :, 2]
    return u


def lopsided_twice(u):
    for _ in range(2):
        for _ in range(PASSES):
            wide = np.pad(u, ((2, 0), (0, 3)), mode="edge")
            u = 0.5 * wide[:-2, :-3] + 0.25 * (wide[2:, 3:] + wide[1:-1, 1:-2])
        u = u[::-1] + 1
    return u


@pytest.mark.parametrize(
    ("function", "arguments", "target"),
    [
        (swapped_buffers, [integers(99, 256, 150)], "wormhole"),
        (fixed_border, [integers(99, 133, 91)], "blackhole"),
        (periodic_nine_points, [integers(99, 141, 77)], "wormhole"),
        (wave, [integers(9, 128, 70), integers(8, 128, 70), integers(7, 70)], "wormhole"),
        (staggered, [integers(9, 20001), integers(9, 20000), np.int32(3)], "blackhole"),
        (insulated_block, [integers(9, 320, 9, 27), integers(9, 320, 9, 3)], "wormhole"),
        (lopsided_twice, [integers(4, 128, 60, dtype=np.float32)], "wormhole"),
    ],
)
def test_a_resident_loop_gives_what_numpy_does(function, arguments, target):
    program = compiled(function, *arguments, target=target, schedule={"cores": 12})
    assert "stencil(" in program.files["plan.txt"]
    found, expected = (np.hstack(run(*arguments)) for run in (program, function))
    np.testing.assert_allclose(found, expected, rtol=1e-5 * (expected.dtype == np.float32))


def test_a_resident_result_feeds_the_next_call():
    kernel, x = accelc.kernel(fixed_border, target="wormhole"), integers(99, 128, 100)
    twice = kernel(kernel(accelc.to_device(x, "wormhole")))
    np.testing.assert_array_equal(np.asarray(twice), fixed_border(fixed_border(x)))


def test_many_shifts_of_one_array_take_one_pass():
    def filtered(x, taps):
        return sum(x[k : len(x) - 5 + k] * taps[k] for k in range(6))

    arguments = integers(9, 70001, dtype=np.float32), integers(5, 6, dtype=np.float32)
    program = compiled(filtered, *arguments, target="blackhole")
    assert "stencil(" in program.files["plan.txt"]
    np.testing.assert_array_equal(program(*arguments), filtered(*arguments))
