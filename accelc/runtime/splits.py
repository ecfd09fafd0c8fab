"""How an array is cut among the chips of a mesh, and put together again."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from accelc.errors import InputError
from accelc.ir.types import Shape
from accelc.passes.partition.shards import Shard, local_shape, part_number


class Split(NamedTuple):
    shape: Shape  # of the whole array
    shard: Shard

    def parts(self, mesh: tuple[int, int]) -> Iterator[tuple[slice, ...]]:
        """Each chip's part of the whole, in row-major order. The last ones may be short or empty."""
        sizes = local_shape(self.shape, self.shard, mesh)
        for chip in itertools.product(*map(range, mesh)):
            starts = (part_number(axis, self.shard, mesh, chip) * size for axis, size in enumerate(sizes))
            yield tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))

    def share(self, array: np.ndarray, part: tuple[slice, ...], mesh: tuple[int, int]) -> np.ndarray:
        """A part at its full size. It is padded with the array's last elements, which keep the array's promises."""
        for axis, (cut, size) in enumerate(zip(part, local_shape(self.shape, self.shard, mesh), strict=True)):
            if cut.stop <= self.shape[axis]:
                array = array[(slice(None),) * axis + (cut,)]
            else:
                array = array.take(np.arange(cut.start, cut.start + size), axis, mode="clip")
        return array


def as_shard(shard: Any, rank: int) -> Shard:
    """`shard=` as a user gives it: for each mesh axis, the array axis that it splits, or None."""
    axes = [*shard] if isinstance(shard, tuple | list) else [shard]
    while len(axes) > 2 and axes[-1] is None:
        axes.pop()
    if len(axes) > 2 or not all(axis is None or (type(axis) is int and -rank <= axis < rank) for axis in axes):
        raise InputError(
            f"shard={shard!r} does not fit an array with {rank} axes",
            hint="Give, for each of the two mesh axes, the array axis that it splits, or None to repeat the array.",
        )
    first, second = (None if axis is None else axis % rank for axis in [*axes, None, None][:2])
    return first, second
