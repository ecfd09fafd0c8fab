import ml_dtypes
import numpy as np

import accelc
from accelc.backends.tensix.launch import each_stage, stages_from_json

BFLOAT16 = ml_dtypes.bfloat16


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(high, *shape, low=0, dtype=np.int32):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def resident(array, target):
    """The array on the device, fixed in ordinary tiles of its last two axes."""
    kernel = accelc.kernel(lambda x: x)
    from accelc.backends.tensix.plan.layout import Layout

    return kernel, Layout.tiled(array.shape)


def launches(program):
    return list(each_stage(stages_from_json(program.emitted.stages)))
