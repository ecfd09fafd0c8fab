"""Arrays that stay in a chip's memory between calls."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from accelc import backends
from accelc.backends.interface import ArrayInfo, Image
from accelc.errors import InputError
from accelc.ir.types import Shape, Shard, Spec, as_shard
from accelc.runtime.host_arrays import as_host_array
from accelc.runtime.mesh import Mesh, Target, as_target, chip_of
from accelc.runtime.splits import Split, share, window


@dataclass(frozen=True)
class Placement:
    """How a program wants an array to lie on its chips."""

    target: Target
    info: ArrayInfo
    split: Split | None = None
    is_lasting: bool = False  # whether the layout holds the whole array, in a form that later kernels accept

    @property
    def shape(self) -> Shape:
        return self.split.shape if self.split else self.info.shape

    def is_like(self, other: Placement) -> bool:
        return (self.info.layout, self.split) == (other.info.layout, other.split)

    def blank(self) -> list[Image]:
        chip, count = chip_of(self.target), self.target.size if isinstance(self.target, Mesh) else 1
        return [backends.device(chip).blank_image(self.info, chip) for _ in range(count)]

    def upload(self, array: np.ndarray, private: bool = False) -> list[Image]:
        """One image a chip. Unless `private`, images may share memory with the array and with each other."""
        chip = chip_of(self.target)
        to_image, info = backends.device(chip).to_image, replace(self.info, role="inout") if private else self.info
        if not (self.split and isinstance(self.target, Mesh)):
            return [to_image(array, info, chip)]
        images: list[Image] = []
        made: dict[Any, Image] = {}
        for part in self.split.parts(self.target.shape):
            key = len(images) if private else part
            if key not in made:
                made[key] = to_image(share(array, part, info.shape), info, chip)
            images.append(made[key])
        return images

    def download(self, images: list[Image]) -> np.ndarray:
        chip = chip_of(self.target)
        from_image = backends.device(chip).from_image
        if not (self.split and isinstance(self.target, Mesh)):
            return from_image(images[0], self.info, chip)
        whole = np.empty(self.split.shape, self.info.dtype)
        for part, image in dict(zip(self.split.parts(self.target.shape), images, strict=True)).items():
            whole[window(part)] = from_image(image, self.info, chip)[window(tuple(range(len(axis)) for axis in part))]
        return whole


class DeviceArray:
    """An array on a target; `np.asarray` brings it back.

    Its upload waits for the first kernel that reads it, and so can use the layout that this kernel works best with.
    """

    def __init__(self, target: Target, spec: Spec, shard: Shard | None, waiting: np.ndarray | None = None) -> None:
        self.target, self.spec, self.shard = target, spec, shard
        self.waiting = waiting
        self.placement: Placement | None = None
        self.images: list[Image] = []
        self.kept_promises: set[Any] = set()  # those already enforced on its present values
        self._is_private = False
        self._copy: tuple[Placement, list[Image]] | None = None

    @classmethod
    def holding(cls, images: list[Image], placement: Placement, storage: str | None) -> DeviceArray:
        spec = Spec(placement.shape, placement.info.dtype, storage=storage)
        array = cls(placement.target, spec, placement.split.shard if placement.split else None)
        array.images, array.placement, array._is_private = images, placement, True
        return array

    shape = property(lambda self: self.spec.shape)
    dtype = property(lambda self: self.spec.dtype)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    nbytes = property(lambda self: self.size * self.dtype.itemsize)

    def images_for(self, placement: Placement) -> list[Image]:
        """Its images as a program needs them. One that was compiled for another layout gets a copy through the host."""
        is_written = placement.info.role == "inout"
        if not (self.placement and self.placement.is_like(placement) and (self._is_private or not is_written)):
            if not is_written and (self.placement or not placement.is_lasting):
                if not (self._copy and self._copy[0].is_like(placement)):
                    self._copy = placement, placement.upload(self.host_view())
                return self._copy[1]
            self.images = placement.upload(self.host_view(), is_written)
            self.placement, self.waiting, self._is_private = placement, None, is_written
            self.shard = placement.split.shard if placement.split else None
        if is_written:
            self.kept_promises.clear()
            self._copy = None
        return self.images

    def host_view(self) -> np.ndarray:
        """Its values, which must not be changed."""
        return self.numpy() if self.waiting is None else self.waiting

    def numpy(self) -> np.ndarray:
        if self.placement is None:
            return np.array(self.waiting)
        return np.require(self.placement.download(self.images), requirements=["O", "W"])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.numpy().astype(dtype or self.dtype, copy=False)

    def __len__(self) -> int:
        return len(np.broadcast_to(False, self.shape))

    def __repr__(self) -> str:
        return f"<DeviceArray {self.spec.type} on {self.target}{f', shard={self.shard}' if self.shard else ''}>"


def to_device(array: Any, target: str | Mesh, shard: Any = None, storage: str | None = None) -> DeviceArray:
    """A copy of `array` that stays on `target`.

    On a mesh, `shard` names for each mesh axis the array axis that it splits, or None to repeat the array; without
    it the first kernel chooses. `storage` is a format of the chip's own, as in `Spec`.
    """
    host = as_host_array(array)
    if shard is not None and not isinstance(target, Mesh) and not isinstance(as_target(target), Mesh):
        raise InputError("`shard=` needs a mesh", hint='Make one with `accelc.Mesh("wormhole", (2, 4))`.')
    shard, target = None if shard is None else as_shard(shard, host.ndim), as_target(target)
    spec = Spec(host.shape, host.dtype, storage=storage)
    return DeviceArray(target, spec, shard if isinstance(target, Mesh) else None, host.copy())
