"""Products of placed arrays on the matrix units."""

import random

import numpy as np
import pytest

import accelc
from accelc import Spec
from accelc.backends.mncore.asm import assemble
from accelc.backends.mncore.placed import choices
from benchmarks.challenge import products
from tests.mncore.placed.helpers import draw, random_spec

BY_ID = {problem.id.split("-")[0]: problem for problem in products.PROBLEMS}
LINES = {"challenge/14": 10, "mnist/32": 4, "mnist/35": 6, "mnist/39": 29, "mnist/42": 13, "mnist/45": 9}
IN_A_MAB = "/((8:1), (4_PE:1, 2_W:1); B@[MAB,L1B,L2B])"

SEARCH_WORK = 1000
pytestmark = pytest.mark.usefixtures("short_searches")


@pytest.mark.parametrize("id", LINES)
def test_contest_products_are_right_and_short(id, monkeypatch):
    monkeypatch.setattr(choices, "BASE_WORK", 6000)
    program = BY_ID[id].compile()
    assert BY_ID[id].failure(program, trials=1) == ""
    assert assemble(program.files["kernel.vsm"], rules="contest").lines <= LINES[id]


@pytest.mark.parametrize("id", ["mnist/33", "mnist/34", "mnist/45", "mnist/46", "mnist/47"])
def test_short_tiles_rely_on_no_zeroed_memory(id):
    assert BY_ID[id].failure(BY_ID[id].compile(rules="hardware"), trials=1) == ""


@pytest.mark.parametrize("seed", range(8))
def test_random_layouts(seed):
    chance = random.Random(seed)
    rows, terms, columns = (chance.choice([1, 3, 4, 8, 12]) for _ in range(3))
    batch, bound = chance.choice([(), (), (2,)]), chance.choice([100, 600])
    shapes = (*batch, rows, terms), (terms, columns)
    specs = [
        random_spec(chance, shape, "float32", slot, True, range=(-bound, bound), integral=True)
        for slot, shape in enumerate(shapes)
    ]
    out = random_spec(chance, (*batch, rows, columns), "float32", 2, False)
    program = accelc.kernel(lambda a, b: (a + 1) @ b).compile(*specs, target="mncore", out=out)
    a, b = (draw(np.random.default_rng(seed), spec) for spec in specs)
    assert "mmul" in program.files["kernel.vsm"] or terms == 1
    np.testing.assert_array_equal(program(a, b), (a + 1) @ b)


def square_product(bound, integral, **options):
    specs = [Spec((8, 8), "float32", (-bound, bound), integral, f"$lm[{at}:{at + 16}]", IN_A_MAB) for at in (0, 16)]
    out = Spec((8, 8), "float32", memory="$ln[0:16]", layout=IN_A_MAB)
    return accelc.kernel(lambda a, b: a @ b.T, **options).compile(*specs, target="mncore", out=out)


@pytest.mark.parametrize("bound", [511, 512, 2**18 - 1, 2**18])
def test_the_largest_whole_number_drops_no_bit_of_its_neighbour(bound):
    a = np.ones((8, 8), np.float32)
    a[:, 0] = bound
    b = np.eye(8, dtype=np.float32)
    np.testing.assert_array_equal(square_product(bound, True)(a, b), a)


def test_fractions_keep_off_the_matrix_unit():
    a = np.full((8, 8), 1e-7, np.float32)
    a[:, 0] = 1
    np.testing.assert_allclose(square_product(1, False)(a, np.eye(8, dtype=np.float32)), a, rtol=2**-17)


@pytest.mark.parametrize(
    ("options", "opcode", "error"),
    [({"atol": 0.2}, "hmmul", 0.2), ({"atol": 1e-3}, "gmmul", 1e-3), ({"precision": "fast"}, "gmmul", 1e-4)],
)
def test_a_tolerance_buys_a_quicker_format(options, opcode, error):
    program = square_product(1, False, **options)
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 8, 8)).astype(np.float32)
    assert opcode in program.files["kernel.vsm"]
    np.testing.assert_allclose(program(a, b), a.astype(np.float64) @ b.T, atol=error, rtol=0)


def test_a_product_feeds_another():
    specs = [Spec((8, 8), "float32", (-9, 9), True, f"$lm[{at}:{at + 16}]", IN_A_MAB) for at in (0, 16)]
    program = accelc.kernel(lambda a, b: ((a @ b).T @ b).T, precision="fast").compile(*specs, target="mncore")
    a, b = (draw(np.random.default_rng(seed), spec) for seed, spec in enumerate(specs))
    np.testing.assert_array_equal(program(a, b), ((a @ b).T @ b).T)
