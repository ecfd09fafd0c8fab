"""The vendor-style kernels that ours are timed against do the whole job."""

import numpy as np

from benchmarks.tensix_products import attention
from benchmarks.vendor_style import flash_attention, sharded_product
from tests.tensix.matmul.helpers import BFLOAT16, error_share, normal


def test_the_sharded_product():
    row, matrix = normal((1, 256), BFLOAT16), normal((256, 1600), BFLOAT16)
    assert error_share(sharded_product("wormhole", 256, 1600, 2)(row, matrix), row, matrix) < 2.0**-7


def test_flash_attention():
    arrays = [normal((2, 256, 64), BFLOAT16, seed) for seed in range(3)]
    found = flash_attention("blackhole", 2, 256, 64, 2, 4)(*arrays).astype(np.float64)
    assert abs(found - attention(*(x.astype(np.float64) for x in arrays))).max() < 0.12
