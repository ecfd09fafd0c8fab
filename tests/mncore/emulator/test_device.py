"""Hand-written programs through the backend interface."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from accelc.backends.interface import ArrayInfo, Emitted
from accelc.backends.mncore import device
from accelc.errors import EmulationError, InputError
from tests.mncore.emulator.helpers import PES, noise

COPY = "mvb2/n64i01 $d64 $lc0 | nop; wait i01 | mvr2liadd/n64i01 $lc0 $d1024 | nop; wait i01"  # doubles x into y


@pytest.fixture(autouse=True)
def plain_layout(monkeypatch):
    """An array is the first longs of its image."""
    monkeypatch.setattr(device, "from_image", lambda image, info, target: image[: info.shape[0], : info.shape[1]])


def load(text, stages=({"file": "kernel.vsm"},), rules="hardware", **arrays):
    arrays = arrays or {"x": ("input", (4, 64), {"address": 64}), "y": ("output", (4, 64), {"address": 1024})}
    infos = {
        name: ArrayInfo(role, shape, np.dtype(np.uint64), place=place) for name, (role, shape, place) in arrays.items()
    }
    return device.load(
        Emitted("sample", "mncore", {"kernel.vsm": text.replace("|", "\n")}, infos, [], [], list(stages), rules=rules)
    )


@pytest.mark.parametrize(
    "image_of",
    [lambda x: x, np.asfortranarray, lambda x: np.hstack([x, x])[:, :64], lambda x: np.hstack([x, x])[:, :70]],
)
def test_images_of_any_strides_and_length(image_of):
    program = load(COPY)
    for seed in range(2):
        x, y = noise((4, 64), seed), image_of(np.zeros((4, 64), np.uint64))
        x.flags.writeable = False
        program.run([{"x": image_of(x), "y": y}])
        assert_array_equal(y[:, :64], 2 * x)


def test_one_mv_spans_several_images():
    x, y, z = noise((4, 16), 1), noise((4, 48), 2), np.zeros((4, 64), np.uint64)
    places = {"x": ("input", x.shape, {"address": 64}), "y": ("constant", y.shape, {"address": 80})}
    load(COPY, **places, z=("output", z.shape, {"address": 1024})).run([{"x": x, "y": y, "z": z}])
    assert_array_equal(z, 2 * np.hstack([x, y]))


def test_stages_repeat_on_arrays_in_pe_memory():
    x = noise((2, PES))
    counted = x.copy()
    stages = [{"file": "kernel.vsm", "repeat": 3}, {"file": "kernel.vsm", "mode": "flat"}]
    program = load("linc $ln8 $ln8", stages, x=("inout", x.shape, {"memory": "lm1", "address": 6}))
    program.run([{"x": counted}])
    assert_array_equal(counted, [x[0], x[1] + 4])
    assert program.time(None).cycles == 16


@pytest.mark.parametrize("length", [64, 66])
def test_undefined_padding_passes_and_an_undefined_element_is_named(length):
    def run(columns):
        arrays = {"x": ("input", (4, 48), {"address": 64}), "y": ("output", (4, columns), {"address": 1024})}
        load(COPY, **arrays).run([{"x": noise((4, 48)), "y": np.zeros((4, length), np.uint64)}])

    run(48)
    with pytest.raises(
        EmulationError, match=r"kernel.vsm:1:1: y\[0, 48\] is undefined: .* DRAM that was never written"
    ):
        run(49)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nop", r"y\[0, 0\] is undefined"),
        (COPY.rpartition("|")[0], "may end before this MV"),
        (COPY.replace("$d1024", "$d96"), "address 96, which holds an input"),
    ],
)
def test_faults(text, cause):
    x = noise((4, 64))
    with pytest.raises(EmulationError, match=cause):
        load(text).run([{"x": x, "y": np.zeros_like(x)}])
    assert_array_equal(x, noise((4, 64)))


def test_nothing_is_left_for_the_next_run():
    x, y = noise((4, 64)), np.zeros((4, 64), np.uint64)
    load(COPY.replace("$d1024", "$d2048"), rules="contest").run([{"x": x, "y": y}])
    for text in COPY.replace("$d64", "$d2048"), "mvr2liadd/n64 $lc0 $d1024":
        load(text, rules="contest").run([{"x": x, "y": y}])
        assert not y.any()


@pytest.mark.parametrize(
    "stage",
    [
        {},
        "kernel.vsm",
        {"file": "other.vsm"},
        {"file": "kernel.vsm", "repeat": "2"},
        {"file": "kernel.vsm", "mode": "x"},
    ],
)
def test_a_damaged_stage_is_refused(stage):
    with pytest.raises(InputError):
        load("nop", [stage])


@pytest.mark.parametrize(
    "place",
    [{}, {"address": -16}, {"address": 2**29 - 16}, {"memory": "l1bm", "address": 0}, {"memory": "lm0", "address": 0}],
)
def test_a_damaged_place_is_refused(place):
    with pytest.raises(InputError):
        load("nop", x=("input", (4, 64), place)).run([{"x": noise((4, 64))}])
