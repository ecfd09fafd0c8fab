"""Moves between layouts, through every level of the hierarchy."""

import numpy as np
import pytest

import accelc
from accelc import Spec
from accelc.backends.mncore.asm import assemble
from accelc.backends.mncore.placed import choices
from benchmarks.challenge import transfers

BY_ID = {problem.id.split("-")[0]: problem for problem in transfers.PROBLEMS}
LINES = {"challenge/17": 21, "mnist/18": 6, "mnist/20": 9, "mnist/25": 5, "mnist/29": 9, "mnist/30": 11, "mnist/31": 7}

SEARCH_WORK = 1000
pytestmark = pytest.mark.usefixtures("short_searches")


@pytest.mark.parametrize("id", LINES)
def test_contest_transfers_are_right_and_short(id, monkeypatch):
    monkeypatch.setattr(choices, "BASE_WORK", 12000)
    program = BY_ID[id].compile()
    assert BY_ID[id].failure(program, trials=1) == ""
    assert assemble(program.files["kernel.vsm"], rules="contest").lines <= LINES[id]


@pytest.mark.parametrize("id", ["challenge/09", "challenge/17", "mnist/18", "mnist/29"])
def test_transfers_under_the_hardware_rules(id):
    assert BY_ID[id].failure(BY_ID[id].compile(rules="hardware"), trials=1) == ""


def moved(function, shape, source, target):
    """The lines of a move, after checking it."""
    x = np.arange(1, 1 + np.prod(shape)).reshape(shape)
    out = Spec(function(x).shape, "int64", memory="$ln[0:256]", layout=f"/({target})")
    given = Spec(shape, "int64", memory="$lm[0:256]", layout=f"/({source})")
    program = accelc.kernel(function).compile(given, target="mncore", out=out)
    np.testing.assert_array_equal(program(x), function(x))
    return assemble(program.files["kernel.vsm"]).lines


def test_a_gather_from_other_mabs_takes_the_turnaround_register():
    assert moved(lambda x: x, (4, 8, 4), "(4_MAB:1), (8:1), (4_PE:1)", "(4:8), (8:1), (4_PE:1)") <= 6


def test_units_that_differ_do_not_follow_the_first():
    layout = "(2_L2B:1, 2_L1B:1), (4_MAB:1, 2:1)"
    order = np.array([np.roll(np.arange(8), turn) for turn in range(4)])
    moved(lambda x: np.take_along_axis(x, order, 1), (4, 8), layout, layout)
