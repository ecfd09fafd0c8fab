"""Which part of an array a chip holds."""

import math

from accelc.ir.types import Shape

Shard = tuple[int | None, int | None]
"""For each mesh axis, the array axis that it splits; None where every chip along it holds the same."""

WHOLE: Shard = (None, None)


def part_count(axis: int, shard: Shard, mesh: tuple[int, int]) -> int:
    return math.prod(size for size, split in zip(mesh, shard, strict=True) if split == axis)


def part_number(axis: int, shard: Shard, mesh: tuple[int, int], chip: tuple[int, ...]) -> int:
    number = 0
    for size, split, position in zip(mesh, shard, chip, strict=True):
        number = number * size + position if split == axis else number
    return number


def local_shape(shape: Shape, shard: Shard, mesh: tuple[int, int]) -> Shape:
    """Every chip's share has this shape: where the size does not divide evenly, the last ones end in padding."""
    return tuple(-(-size // part_count(axis, shard, mesh)) for axis, size in enumerate(shape))
