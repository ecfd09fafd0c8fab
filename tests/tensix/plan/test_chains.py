"""Random chains of movement and reductions, on arrays large enough for every fast path, left on the device in between.

Small integers keep every result exact. `python -m tests.tensix.plan.test_chains FIRST LAST` runs more seeds.
"""

import random
import sys

import numpy as np
import pytest

import accelc
from tests.tensix.plan.helpers import BFLOAT16

SIZES = (1, 2, 3, 16, 31, 32, 33, 64, 100, 130, 256, 700, 1024, 1100, 2048, 3000)
MOST = 1_200_000  # elements


def random_step(rng, shape):
    """A function of an array of this shape, and its text."""
    axis = rng.randrange(len(shape))
    size, before = shape[axis], ":, " * axis
    start = rng.choice([0, 1, 16, 32, rng.randrange(size)]) % size
    stop = rng.choice([size, rng.randint(start + 1, size)])
    window = f"{before}{start}:{stop}:{rng.choice([1, 1, 1, 2, 5])}"
    order = rng.sample(range(len(shape)), len(shape))
    ids = f"np.int32({[rng.randrange(size) for _ in range(rng.choice([1, 5, 40]))]})"
    return rng.choice(
        [
            f"x[{window}] + 1",
            f"x[{window}]",
            f"x[{before}::-1]",
            f"x.transpose({order})",
            f"x.transpose({order}).reshape(x.shape) - x",
            f"x.reshape({[shape[k] for k in order]})",
            f"np.roll(x, {rng.choice([1, -3, 32, 1024])}, {axis}) - x",
            f"np.concatenate([x, -x[{window}]], {axis})",
            f"np.pad(x, {[(rng.choice([0, 1, 32]) * (k == axis), rng.choice([0, 2])) for k in range(len(shape))]})",
            f"x - x.max({axis}, keepdims=True)",
            f"np.minimum(x, x.min({tuple(order[:2])}, keepdims=True) + 9)",
            f"x + (x > 0).sum({axis}, dtype=np.int32, keepdims=True).astype(np.float32).clip(0, 9).astype(x.dtype)",
            f"x + x[{before}{start}:{start + 1}]",
            f"x.max({axis}, keepdims=True)",
            f"np.take(x, {ids}, {axis})",
            f"assigned(x, np.s_[{window}], x[{window}][::-1] + 1)",
            f"repeated(x, lambda y: np.maximum(np.roll(y, 1, {axis}), y - 1), {rng.choice([2, 5])})",
        ]
    )


def assigned(x, where, part):
    y = x.copy()
    y[where] = part
    return y


def repeated(x, step, count):
    for _ in range(count):
        x = step(x)
    return x


def run_chain(seed):
    rng = random.Random(seed)
    target, dtype = rng.choice(["wormhole", "blackhole"]), rng.choice([np.float32, np.int32, BFLOAT16])
    while np.prod(shape := [rng.choice(SIZES) for _ in range(rng.choice([1, 2, 2, 2, 3, 3, 4]))]) > MOST:
        pass
    expected = np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)
    resident, story = accelc.to_device(expected, target), [f"seed {seed}: {target}, {np.dtype(dtype)}{shape}"]
    for _ in range(3):
        steps = []
        for _ in range(rng.choice([1, 2])):
            text = random_step(rng, expected.shape)
            step = eval(f"lambda x: {text}")
            if (result := step(expected)).size <= 2 * MOST and np.abs(result).max() <= 100:
                expected = result
                steps.append(step)
                story.append(text)
        story.append("(a kernel ends)")

        def chain(x, steps=tuple(steps)):
            for step in steps:
                x = step(x)
            return x

        try:
            resident = accelc.kernel(chain, target=target)(resident)
            assert np.array_equal(np.asarray(resident), expected)
        except Exception as error:
            error.add_note("\n".join(story))
            raise


@pytest.mark.parametrize("seed", range(8))
def test_a_chain_agrees_with_numpy(seed):
    run_chain(seed)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        run_chain(seed)
