"""Replays the probes against what ttsim gave for them with ttnn 0.81.1's own kernels.

`ttsim.json` has one entry for each step of a probe: the CRC-32 of its result if the call is emulated bit for bit, its
first values otherwise, and null if the step could not be run there. docs/tensix-numerics.md describes the runs.
"""

import json
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import accelc
from tests.tensix.compute.probes import PROBES

MEASURED = json.loads(Path(__file__).with_name("ttsim.json").read_text())


def assert_close(found, text, name):
    """A power's error grows with its exponent. A GELU's tail is a cancellation, so its error is absolute."""
    dtype, ulps = (np.float32, 4) if found.itemsize == 4 else (ml_dtypes.bfloat16, 1)
    expected = np.array([int(word, 16) for word in text.split()], found.dtype).view(dtype).astype(np.float64)
    found = found.ravel()[: len(expected)].view(dtype).astype(np.float64)
    tolerance = ulps * float(ml_dtypes.finfo(dtype).eps) * (4 if "power" in name else 1)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=2e-7 * ("gelu" in name), err_msg=name)


@pytest.mark.parametrize("probe", PROBES, ids=lambda probe: probe.name)
def test_the_emulator_gives_what_ttsim_gave(probe, tmp_path):
    probe.write(tmp_path)
    results = probe.results(accelc.load(tmp_path)(*probe.inputs()))
    for (step, found), expected in zip(results.items(), MEASURED[probe.name], strict=True):
        if expected is None:
            continue
        if step.exact:
            assert f"{zlib.crc32(found):08x}" == expected, step.name
        else:
            assert_close(found, expected, step.name)
