import numpy as np
import pytest

import accelc
from examples.fft import fft
from tests.tensix.plan.helpers import compiled, integers, normal


def hadamard(x):
    batch, length = x.shape
    for step in range(length.bit_length() - 1):
        pairs = x.reshape(batch, -1, 2, 1 << step)
        x = np.concatenate([pairs[:, :, :1] + pairs[:, :, 1:], pairs[:, :, :1] - pairs[:, :, 1:]], 2)
    return x.reshape(batch, length)


def haar(x):
    details = []
    while len(x) > 1:
        details.append(x[::2] - x[1::2])
        x = x[::2] + x[1::2]
    return np.concatenate([x, *details])


def bitonic_sort(x):
    places = np.arange(len(x))
    for size in (2, 4, 8):
        for gap in [gap for gap in (4, 2, 1) if gap < size]:
            other, takes_least = x[places ^ gap], ((places & gap) == 0) == ((places & size) == 0)
            x = np.where(takes_least[:, None], np.minimum(x, other), np.maximum(x, other))
    return x


def rotations(x, weights):
    for step in range(4):
        first, second = np.split(x, 2)
        turned = [first + weights[step] * second, first * weights[0, 0] - second]
        x = np.stack(turned, 1).reshape(x.shape)
    return x


@pytest.mark.parametrize(
    ("function", "arguments", "target", "cores"),
    [
        (hadamard, [integers(9, 2048, 64)], "blackhole", 16),
        (haar, [integers(99, 32, 700)], "wormhole", 1),
        (bitonic_sort, [normal(8, 1500)], "wormhole", 1),
        (rotations, [integers(5, 16, 1100, dtype=np.float32), integers(3, 4, 8, 1, dtype=np.float32)], "blackhole", 2),
    ],
)
def test_a_network_gives_what_numpy_does(function, arguments, target, cores):
    program = compiled(function, *arguments, target=target, schedule={"cores": cores})
    assert "network(" in program.files["plan.txt"]
    np.testing.assert_array_equal(program(*arguments), function(*arguments))


@pytest.mark.parametrize("on_device", [False, True])
def test_an_fft_takes_fewer_passes_than_stages(on_device):
    real, imaginary = normal(64, 2048), normal(64, 2048, seed=1)
    arguments = [accelc.to_device(x, "wormhole") if on_device else x for x in (real, imaginary)]
    program = fft.compile(*arguments, target="wormhole")
    assert 1 <= program.files["plan.txt"].count("network(") <= 4
    found, expected = [np.asarray(x) for x in program(*arguments)], np.fft.fft(real + 1j * imaginary, axis=0)
    np.testing.assert_allclose(found[0] + 1j * found[1], expected, atol=1e-4)
