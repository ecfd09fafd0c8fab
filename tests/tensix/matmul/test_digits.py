"""Strict float32 products from digits on the matrix unit."""

import numpy as np

import accelc
from tests.tensix.matmul.helpers import error_share, normal


@accelc.kernel(schedule={"cores": 2})
def product(a, b):
    return a @ b.mT


def compiled(a, b, target):
    program = product.compile(a, b, target=target)
    assert "= matmul_digits(" in program.files["plan.txt"]
    return program


def test_ordinary_data_needs_no_mending():
    a, b = (
        normal((130, 200)) * np.float32(2) ** np.arange(-50, 80, dtype=np.float32).clip(max=50)[:, None],
        normal((150, 200)),
    )
    a[7], b[9], a[8, 20:] = 0, 0, 0
    program = compiled(a, b, "blackhole")
    assert error_share(program(a, b), a, b.T) < 2.0**-22
    assert program.profile(a, b).cycles == program.profile().cycles


def test_what_digits_would_lose_is_mended():
    a, b = normal((130, 200)), normal((150, 200), seed=1)
    a[0, 0], b[:, 0] = 1e12, 0  # sets the row's scale, and counts for nothing
    a[33] *= np.float32(2) ** np.linspace(-50, 50, 200, dtype=np.float32)
    b[140] *= np.float32(2) ** np.linspace(
        50, -50, 200, dtype=np.float32
    )  # every term of one sum is tiny beside both scales
    a[34] *= 1e-15
    a[35] *= 1e20
    a[70, 5], b[:3, 5] = np.inf, (1e-30, -2, 0)
    a[71, 6] = np.nan
    found = compiled(a, b, "wormhole")(a, b)
    finite = np.isfinite(a).all(axis=1)
    assert error_share(found[finite], a[finite], b.T) <= 2.0**-17
    assert found[70, :2].tolist() == [np.inf, -np.inf] and np.isnan(found[70, 2]) and np.isnan(found[71]).all()
