"""Softmax over the last axis. Try `accelc check examples/softmax.py`."""

from typing import Annotated

import numpy as np

import accelc


@accelc.kernel
def softmax(x: Annotated[np.ndarray, accelc.Spec((1000, 777), "float32")]):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((1000, 777), dtype=np.float32)
    for target in ("mncore", "wormhole", "blackhole"):
        print(accelc.check(softmax, x, target=target))
