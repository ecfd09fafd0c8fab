"""Causal attention, written plainly. On Tensix it becomes a blocked kernel that never stores the scores."""

from typing import Annotated

import numpy as np

import accelc

Heads = Annotated[np.ndarray, accelc.Spec((2, 256, 64), "bfloat16")]


@accelc.kernel(precision="fast")
def attention(q: Heads, k: Heads, v: Heads):
    length, width = q.shape[-2:]
    scores = np.where(np.tri(length, dtype=bool), q @ k.mT / width**0.5, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return ((weights / weights.sum(axis=-1, keepdims=True)).astype(v.dtype) @ v).astype(v.dtype)
