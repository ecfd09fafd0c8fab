import os

import numpy as np

from accelc.backends.mncore.asm import assemble
from accelc.backends.mncore.emulator import Machine

PES = 4096
# Raise this to fuzz longer and compare more lanes with the model; 64 covers the whole chip.
EFFORT = int(os.environ.get("ACCELC_TEST_EFFORT", "1"))


def run(text, machine=None, rules="contest", **memories):
    """Runs lines joined by `|` or newlines, on memories filled from address 0, and gives the machine."""
    machine = machine or Machine(rules)
    for memory, values in memories.items():
        machine.write(memory, 0, values)
    machine.output = machine.run(assemble(text.replace("|", "\n"), rules=machine.rules))
    return machine


def to_longs(lanes, bits):
    """[..., lane] to long words, the first lane the most significant."""
    return (
        np.ascontiguousarray(np.asarray(lanes, f"u{bits // 8}").astype(f">u{bits // 8}")).view(">u8").astype(np.uint64)
    )


def to_lanes(longs, bits):
    return np.ascontiguousarray(np.asarray(longs).astype(">u8")).view(f">u{bits // 8}").astype(f"u{bits // 8}")


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 2**64, shape, np.uint64)


def edgy_floats(rng, shape, form, spread=None):
    """Floats whose fields favour their extremes. With `spread`, most exponents are that near to 1.0's."""
    if spread:
        exponent = np.clip(form.bias + rng.integers(-spread, spread + 1, shape), 0, form.emax)
    else:
        exponent = rng.integers(0, form.emax + 1, shape)
    edges = rng.choice([0, 0, 1, 2, form.bias - 1, form.bias, form.emax - 1, form.emax], shape)
    exponent = np.where(rng.random(shape) < (0.02 if spread else 0.2), edges, exponent).astype(np.uint64)
    full = np.uint64((1 << form.m) - 1)
    random, cut = rng.integers(0, full, shape, np.uint64), rng.integers(0, form.m + 1, shape, np.uint64)
    kinds = [
        random,
        random,
        random >> cut << cut,
        random >> cut,
        full >> cut << cut,
        full ^ random >> cut,
        full,
        full ^ full,
    ]
    fraction = np.choose(rng.integers(0, len(kinds), shape), kinds)
    return rng.integers(0, 2, shape, np.uint64) << np.uint64(form.bits - 1) | exponent << np.uint64(form.m) | fraction


def assert_lanes(found, expected, *inputs):
    found, expected = np.ravel(found), np.array(expected, np.uint64).ravel()
    wrong = np.flatnonzero(found[: len(expected)] != expected)
    shown = [[hex(np.ravel(each)[index]) for each in (*inputs, found, expected)] for index in wrong[:4]]
    assert not len(wrong), f"{len(wrong)} lanes differ; inputs, found, expected: {shown}"
