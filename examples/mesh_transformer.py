"""A transformer block on a 32-chip Galaxy: sequences are split over its 8 rows, heads and MLP over its 4 columns."""

from typing import Annotated

import numpy as np

import accelc

BATCH, LENGTH, WIDTH, HEADS = 8, 32, 128, 4
SHAPES = {
    "x": (BATCH, LENGTH, WIDTH),
    "qkv": (3, HEADS, WIDTH, WIDTH // HEADS),
    "out": (HEADS, WIDTH // HEADS, WIDTH),
    "up": (WIDTH, 4 * WIDTH),
    "down": (4 * WIDTH, WIDTH),
}
SHARDS = {"x": (0, None), "qkv": (None, 1), "out": (None, 0), "up": (None, 1), "down": (None, 0)}


def array(name):
    return Annotated[np.ndarray, accelc.Spec(SHAPES[name], "float32", range=(-0.2, 0.2))]


def normalised(x):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5)


@accelc.kernel
def block(x: array("x"), qkv: array("qkv"), out: array("out"), up: array("up"), down: array("down")):
    q, k, v = (np.einsum("btw,hwd->bhtd", normalised(x), weight) for weight in qkv)
    scores = np.where(np.tri(x.shape[1], dtype=bool), q @ k.mT * q.shape[-1] ** -0.5, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    x = x + np.einsum("bhtd,hdw->btw", weights / weights.sum(axis=-1, keepdims=True) @ v, out)
    return x + np.maximum(normalised(x) @ up, 0) @ down


def on_mesh(mesh, arrays):
    return {name: accelc.to_device(value, mesh, shard=SHARDS[name]) for name, value in arrays.items()}


def random_arrays():
    random = np.random.default_rng(0)
    return {name: random.uniform(-0.1, 0.1, shape).astype(np.float32) for name, shape in SHAPES.items()}


if __name__ == "__main__":
    galaxy = accelc.Mesh("galaxy")
    arrays = on_mesh(galaxy, random_arrays())
    error = abs(np.asarray(block.on(galaxy)(**arrays)) - block.on("numpy")(**random_arrays())).max()
    print(f"within {error:.1e} of NumPy\n{block.on(galaxy).profile(**arrays)}")
