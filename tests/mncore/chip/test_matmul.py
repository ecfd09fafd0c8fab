import numpy as np
import pytest

import accelc
from accelc.backends.mncore.chip import matmul
from accelc.backends.mncore.chip.matmul.matrix_unit import MatrixUnitProduct
from accelc.backends.mncore.chip.matmul.vector_unit import StreamedProduct, TiledProduct

SHAPES = [
    ((3, 5), (5, 7)),
    ((33, 100), (100, 65)),
    ((130, 77), (77, 301)),
    ((2, 3, 40, 9), (3, 9, 50)),
    ((5, 5000), (5000, 9)),
]


@pytest.fixture(params=[TiledProduct, StreamedProduct, MatrixUnitProduct])
def method(request, monkeypatch):
    """Has one method run every product, in the layout that is best for it."""

    def choose(units, space, left, right, mixed, is_fast):
        candidates = matmul.Candidates(units, space, (left, right), most_axes=4)
        return 0, request.param, candidates.best(request.param.steps(candidates, left, right))

    monkeypatch.setattr(matmul, "_choose", choose)
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")
    return request.param


def whole_numbers(shapes, dtype):
    rng = np.random.default_rng(0)
    return [rng.integers(-8, 9, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("shapes", SHAPES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_small_whole_numbers_are_exact(method, shapes, dtype):
    if method is MatrixUnitProduct and dtype == "float64":
        pytest.skip("the matrix unit takes float32 alone")
    a, b = whole_numbers(shapes, dtype)
    # Adding 1 on the chip makes the padding nonzero.
    found = accelc.kernel(lambda a, b: (a + 1) @ (b + 1), target="mncore")(a, b)
    np.testing.assert_array_equal(found, (a + 1) @ (b + 1), strict=True)


def test_factors_may_lie_on_the_chip_already(method):
    a, b = whole_numbers([(70, 45), (45, 70)], "float32")
    found = accelc.kernel(lambda a, b: (c := np.sign(a @ b)) @ c.T, target="mncore")(a, b)
    np.testing.assert_array_equal(found, np.sign(a @ b) @ np.sign(a @ b).T)


def test_long_sums_keep_their_bound():
    a, b = np.full((8, 2**17), 0.1, np.float32), np.ones((2**17, 8), np.float32)
    found = accelc.kernel(lambda a, b: a @ b, target="mncore")(a, b)
    np.testing.assert_allclose(found, a.astype(float) @ b, rtol=2**-17)


@pytest.mark.parametrize(("precision", "uses_matrix_unit"), [("strict", False), ("fast", True)])
def test_only_fast_products_use_the_matrix_unit(precision, uses_matrix_unit):
    spec = accelc.Spec((512, 512), "float32")
    program = accelc.kernel(lambda a, b: a @ b, precision=precision).compile(spec, spec, target="mncore")
    assert ("gmfma" in program.files["kernel.vsm"]) == uses_matrix_unit
