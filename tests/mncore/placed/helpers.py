"""Random placements, for tests of the compiler for placed arrays."""

import numpy as np

from accelc import Spec

UNITS = {"L2B": 8, "L1B": 8, "MAB": 16, "PE": 4}


def prime_factors(number):
    factor = next((factor for factor in range(2, number + 1) if number % factor == 0), None)
    return [factor, *prime_factors(number // factor)] if factor else []


def random_spec(chance, shape, dtype, slot, is_input, **promises):
    """Deals the factors of each axis to random levels. Arrays with different slots do not overlap."""
    lanes = 4 if dtype == "mnhalf" else 8 // np.dtype(dtype).itemsize
    memory = chance.choice(["lm", "lm", "ln", "d"])
    room = {"W": lanes, "L2B": 4} if memory == "d" else {"W": lanes, **UNITS}
    axes = [[[size, "", 0] for size in prime_factors(extent)] for extent in shape]
    factors = [factor for axis in axes for factor in axis]
    if chance.random() < 0.5:
        chance.shuffle(factors)
    used = dict.fromkeys([*room, ""], 1)
    for factor in reversed(factors):
        levels = [level for level, count in room.items() if used[level] * factor[0] <= count]
        level = chance.choice([*levels, "", *(["W"] * 3 if "W" in levels else [])])
        factor[1:] = level, used[level] * (2 if memory == "d" and level == "L2B" else 1)
        used[level] *= factor[0]
    text = ", ".join(
        "(" + ", ".join(f"{size}{'_' + level if level else ''}:{stride}" for size, level, stride in axis) + ")"
        for axis in axes
    )
    repeated = [
        level for level in UNITS if memory != "d" and used[level] == 1 and chance.random() < 0.3 + 0.4 * is_input
    ]
    start = 4096 * slot if memory == "d" else 640 * slot + chance.choice([0, 2, 4])
    stop = start + used[""] * (1 if memory == "d" else 2)
    layout = f"/({text}; B@[{','.join(repeated)}])"
    return Spec(shape, dtype, memory=f"${memory}[{start}:{stop}]", layout=layout, **promises)


def draw(rng, spec):
    """Small whole numbers, on which floats are exact."""
    low, high = spec.range or (-9 if spec.dtype.kind in "if" else 0, 1 if spec.dtype.kind == "b" else 9)
    return rng.integers(low, high, spec.shape, endpoint=True).astype(spec.dtype)
