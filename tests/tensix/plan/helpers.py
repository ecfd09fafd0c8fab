import ml_dtypes
import numpy as np

import accelc

BFLOAT16 = ml_dtypes.bfloat16


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(high, *shape, low=0, dtype=np.int32):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias


def compiled(function, *arguments, target="wormhole", **options):
    return accelc.kernel(function, **options).compile(*arguments, target=target)


def run(function, *arguments, target="wormhole", **options):
    return accelc.kernel(function, target=target, **options)(*arguments)
