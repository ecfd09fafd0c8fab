"""An MLP on a 2x4 mesh: the batch is split over the rows of chips, and the hidden layer over the columns."""

import sys
from typing import Annotated

import numpy as np

import accelc


@accelc.kernel
def mlp(
    x: Annotated[np.ndarray, accelc.Spec((64, 96), "float32")],
    up: Annotated[np.ndarray, accelc.Spec((96, 256), "float32")],
    down: Annotated[np.ndarray, accelc.Spec((256, 96), "float32")],
):
    return np.maximum(x @ up, 0) @ down


def on_mesh(mesh, x, up, down):
    """The arguments, split so that the one collective is an all-reduce along each row."""
    shards = [(0, None), (None, 1), (None, 0)]
    return [accelc.to_device(array, mesh, shard=shard) for array, shard in zip((x, up, down), shards, strict=True)]


if __name__ == "__main__":
    mesh = accelc.Mesh(sys.argv[1] if sys.argv[1:] else "wormhole", (2, 4))
    random = np.random.default_rng(0)
    arrays = on_mesh(mesh, *(random.standard_normal(shape, np.float32) for shape in ((64, 96), (96, 256), (256, 96))))
    print(accelc.check(mlp, *arrays, target=mesh))
    print(mlp.on(mesh).profile(*arrays))
