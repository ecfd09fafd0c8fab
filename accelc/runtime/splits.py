"""How an array is cut among the chips of a mesh, and put together again."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from accelc.ir.types import Shape, Shard

Part = tuple[range, ...]


class Split(NamedTuple):
    shape: Shape  # of the whole array
    shard: Shard

    def parts(self, mesh: tuple[int, int]) -> Iterator[Part]:
        """The indices that each chip holds, in row-major order. The last parts of an axis may be short or empty."""
        for chip in itertools.product(*map(range, mesh)):
            part, sizes = [range(size) for size in self.shape], list(self.shape)
            for axis, count, position in zip(self.shard, mesh, chip, strict=True):
                if axis is not None:
                    sizes[axis] = -(-sizes[axis] // count)
                    part[axis] = part[axis][position * sizes[axis] : (position + 1) * sizes[axis]]
            yield tuple(part)


def window(part: Part) -> tuple[Any, ...]:
    return *(slice(indices.start, indices.stop) for indices in part), ...


def share(array: np.ndarray, part: Part, shape: Shape) -> np.ndarray:
    """A part at a chip's full size. The elements after it pad it, or the last one, which keeps the array's promises."""
    for axis, (indices, size) in enumerate(zip(part, shape, strict=True)):
        if indices.start + size <= array.shape[axis]:
            array = array[(slice(None),) * axis + (slice(indices.start, indices.start + size),)]
        else:
            array = array.take(np.arange(indices.start, indices.start + size), axis, mode="clip")
    return array
