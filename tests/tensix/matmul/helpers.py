"""Random operands, and the contract's bound on a product, taken in float64."""

import ml_dtypes
import numpy as np

import accelc

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
CHIPS = ("wormhole", "blackhole")
BOUNDS = {np.dtype(np.float32): 2.0**-17, BFLOAT16: 2.0**-7}
ON_FPU = {"split_k": 1}  # any key of the FPU kernel's selects it, however small the product


@accelc.kernel
def multiply(a, b):
    return (a @ b).astype(a.dtype)


def normal(shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(dtype)


def error_share(found, a, b):
    """The worst error, as a share of the sum of the terms' magnitudes."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert found.shape == (a @ b).shape
    return np.max(abs(found.astype(np.float64) - a @ b) / np.maximum(abs(a) @ abs(b), 1e-300))


def assert_within_contract(found, a, b):
    assert found.dtype == a.dtype
    assert error_share(found, a, b) <= BOUNDS[a.dtype]


def source_of(program):
    return "\n".join(text for name, text in program.files.items() if name.endswith(".cpp"))
