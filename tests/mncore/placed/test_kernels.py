"""Kernels on randomly placed arrays, against NumPy."""

import random

import numpy as np
import pytest

import accelc
from accelc import CompileError, InputError, Spec
from accelc.backends.mncore.placed import choices
from tests.mncore.placed.helpers import draw, random_spec

NUMBERS = ["float32", "float32", "int32", "int64", "float64"]
EVERY_TYPE = [*NUMBERS, "uint8", "int16", "float16", "mnhalf", "bool"]


def stepped(a, b):
    for _ in range(3):
        a, b = b, np.where(a > b, a - b, a + 1)
    return a + b


def with_row_replaced(a, b):
    a = a.copy()
    a[1:2, ::2] = b[:1, ::2]
    return a


KERNELS = {
    "copy": (lambda a, b: a, EVERY_TYPE),
    "transpose": (lambda a, b: a.T, EVERY_TYPE),
    "reverse": (lambda a, b: a[::-1, 1:], NUMBERS),
    "multiply_add": (lambda a, b: a * b + a, EVERY_TYPE[:-1]),
    "broadcast": (lambda a, b: np.maximum(a, b[:1]) - b[:, :1], NUMBERS),
    "index": (lambda a, b: a + np.arange(a.size, dtype=a.dtype).reshape(a.shape), NUMBERS),
    "table": (lambda a, b: a + (np.arange(a.size).reshape(a.shape) ** 2 % 7).astype(a.dtype), NUMBERS),
    "row_sums": (lambda a, b: (a * b).sum(axis=1), NUMBERS),
    "column_maxima": (lambda a, b: a.max(axis=0), NUMBERS),
    "total": (lambda a, b: a.sum() + b.min(), NUMBERS),
    "any": (lambda a, b: (a > b + 12).any(axis=1), NUMBERS),
    "centred": (lambda a, b: a - a.max(axis=1, keepdims=True), NUMBERS),
    "concatenate": (lambda a, b: np.concatenate([a, b[:1] + 1]), NUMBERS),
    "update": (with_row_replaced, NUMBERS),
    "gather": (lambda a, b: np.take_along_axis(a, (b > 0).astype(np.int32), axis=1), NUMBERS),
    "cumsum": (lambda a, b: np.cumsum(a[:2], axis=1), NUMBERS),
    "product": (lambda a, b: a[:4] @ b[:4].T, NUMBERS),
    "loop": (stepped, NUMBERS),
}

SEARCH_WORK = 1500
pytestmark = pytest.mark.usefixtures("short_searches")


def check_random_case(name, seed):
    chance, rng = random.Random(f"{name}{seed}"), np.random.default_rng(seed)
    function, dtypes = KERNELS[name]
    shape, dtype = (chance.choice([2, 3, 4, 8, 16]), chance.choice([2, 4, 6, 8, 16])), chance.choice(dtypes)
    specs = [random_spec(chance, shape, dtype, slot, True) for slot in range(2)]
    arrays = [draw(rng, spec) for spec in specs]
    expected = np.asarray(function(*arrays))
    out = random_spec(chance, expected.shape, dtype if dtype == "mnhalf" else expected.dtype, 2, False)
    rules = ("hardware", "contest")[seed % 2]
    program = accelc.kernel(function).compile(*specs, target="mncore", out=out, rules=rules)
    np.testing.assert_array_equal(program(*arrays), expected, err_msg=f"{specs} {out} {rules}", strict=True)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", KERNELS)
def test_random_layouts(name, seed):
    check_random_case(name, seed)


def choose_at_random(monkeypatch, seed):
    """The search keeps only short code, so most options would otherwise never be run."""

    def answer(self, key, options):
        self.asked[key] = len(options)
        return options[self.decisions.get(key, random.Random(f"{key}{seed}").randrange(len(options))) % len(options)]

    monkeypatch.setattr(choices.Choices, "_answer", answer)
    monkeypatch.setattr(choices._Explorer, "_should_go_on", lambda self, until: self._shortest >> 59 and self.work > 0)


@pytest.mark.parametrize("name", KERNELS)
def test_every_choice_is_right(name, monkeypatch):
    choose_at_random(monkeypatch, name)
    check_random_case(name, 2)


ROW = Spec(16, "float32", memory="$lm[0:16]", layout="/((8:1, 2_W:1))")


def compiled(function, *specs, **options):
    return accelc.kernel(function).compile(*specs, target="mncore", **options)


def test_a_result_may_overwrite_its_parameter():
    x = np.arange(16, dtype=np.float32)
    np.testing.assert_array_equal(compiled(lambda x: x[::-1] + x[0], ROW, out=ROW)(x + 1), x[::-1] + 2)


def test_unplaced_arrays_and_several_results():
    program = compiled(lambda x, scale: (x * scale, x.max()), ROW, Spec((), "float32"), out=(ROW, None))
    scaled, largest = program(np.arange(16, dtype=np.float32), np.float32(3))
    assert (scaled.tolist(), largest) == (list(range(0, 48, 3)), 15)


def test_a_run_time_index_is_checked():
    program = compiled(lambda x, at: x.reshape(4, 4)[at], ROW, Spec((), "int32"))
    x = np.arange(16, dtype=np.float32)
    assert program(x, np.int32(2)).tolist() == [8, 9, 10, 11]
    with pytest.raises(accelc.AccelcError, match="index is outside"):
        program(x, np.int32(4))


def test_a_saved_program_runs(tmp_path):
    compiled(lambda x: x + 1, ROW, out=ROW).save(tmp_path / "program")
    assert accelc.load(tmp_path / "program")(np.zeros(16, np.float32)).tolist() == [1] * 16


@pytest.mark.parametrize(
    ("memory", "layout", "message"),
    [
        ("$lq[0:16]", "/((8:1, 2_W:1))", "cannot read the memory"),
        ("$lm[1:17]", "/((8:1, 2_W:1))", "not a range of LM0"),
        ("$lm[4090:4106]", "/((8:1, 2_W:1))", "not a range of LM0"),
        ("$lm[0:16]", "(8:1, 2_W:1)", "cannot read the layout"),
        ("$lm[0:16]", "/((8_CORE:1, 2_W:1))", "cannot read the factor"),
        ("$lm[0:16]", "/((4:1, 2_W:1))", "does not cover"),
        ("$lm[0:8]", "/((8:1, 2_W:1))", "reaches long word 7"),
        ("$lm[0:16]", "/((8_PE:1, 2_W:1))", "reaches PE 7"),
        ("$lm[0:16]", "/((4:1, 4:1))", "two elements in one place"),
        ("$lm[0:16]", "/((4_PE:1, 4:1); B@[PE])", "both divides and repeats"),
        ("$d[0:16]", "/((4_PE:1, 4:1))", "no DRAM"),
        ("$lm[0:16]", None, "both a memory and a layout"),
    ],
)
def test_bad_placements_are_refused(memory, layout, message):
    with pytest.raises(InputError, match=message):
        compiled(lambda x: x + 1, Spec(16, "float32", memory=memory, layout=layout))


def test_overlapping_parameters_are_refused():
    with pytest.raises(InputError, match="overlap in LM0"):
        compiled(lambda a, b: a + b, ROW, ROW)


def test_a_result_in_dram_owns_its_last_block():
    first, second = (Spec(32, "float32", memory=f"$d[{at}:{at + 16}]", layout="/((16:1, 2_W:1))") for at in (0, 16))
    with pytest.raises(InputError, match="overlap in DRAM"):
        compiled(lambda x: x + 1, second, out=first)


def test_a_reduction_that_is_too_large_is_refused():
    wide = Spec(8192, "float32", memory="$lm[0:128]", layout="/((16_MAB:1, 4_PE:1, 64:1, 2_W:1))")
    with pytest.raises(CompileError, match="at most"):
        compiled(lambda x: (x[:, None] * x).max(), wide)
