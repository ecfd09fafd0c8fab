"""Several chips as one target."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from accelc import backends
from accelc.backends.interface import MeshShape
from accelc.errors import InputError

MAX_CHIPS = 4096

# Which axes close into rings.
TOPOLOGIES = {"line": (False, False), "mesh": (False, False), "ring": (True, True), "torus": (True, True)}

# name -> (chip, shape, topology, usable links between neighbours); dispatch takes one link within a Wormhole card.
PRESETS = {
    "n300": ("wormhole", (1, 2), "mesh", 1),
    "t3000": ("wormhole", (2, 4), "mesh", 1),
    "galaxy": ("wormhole", (8, 4), "torus", 4),
    "p300": ("blackhole", (1, 2), "mesh", 2),
    "blackhole-galaxy": ("blackhole", (8, 4), "torus", 2),
    "supercluster": ("blackhole", (32, 4), "torus", 2),
}


@dataclass(frozen=True, init=False)
class Mesh:
    """Chips in rows and columns: `Mesh("wormhole", (2, 4))`, `Mesh("blackhole", 8, "ring")` or `Mesh("galaxy")`."""

    target: str
    shape: tuple[int, int]
    wraps: tuple[bool, bool]
    links: int
    origin: tuple[int, int]  # of a sub-mesh, within its whole

    def __init__(
        self,
        target: str,
        shape: int | str | Sequence[int] | None = None,
        topology: str | None = None,
        links: int | None = None,
    ) -> None:
        preset = PRESETS.get(str(target).lower())
        if preset is None and shape is None:
            raise InputError(
                f"a mesh of {target!r} needs a shape", hint=f"Give one, or name one of {', '.join(PRESETS)}."
            )
        chip, whole, usual_topology, most_links = preset or (backends.chip_name(target), None, "mesh", None)
        sizes = as_shape(whole if shape is None else shape)
        if (topology := topology or (usual_topology if shape is None else "mesh")) not in TOPOLOGIES:
            raise InputError(f"unknown topology {topology!r}", hint=f"Choose from {', '.join(TOPOLOGIES)}.")
        if topology in ("line", "ring") and 1 not in sizes:
            if shape is not None:
                raise InputError(f"a {topology} has one row or column, not {sizes}", hint='Use "mesh" or "torus".')
            sizes = (1, math.prod(sizes))
        if links is not None and not (isinstance(links, int) and 1 <= links <= (most_links or 4)):
            raise InputError(f"neighbours have 1 to {most_links or 4} links here, not {links!r}")
        wraps = tuple(wrap and size > 2 for wrap, size in zip(TOPOLOGIES[topology], sizes, strict=True))
        self.__dict__.update(target=chip, shape=sizes, wraps=wraps, links=links or most_links or 1, origin=(0, 0))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def wiring(self) -> MeshShape:
        return MeshShape(self.shape, self.wraps, self.links)

    @classmethod
    def wired(cls, target: str, wiring: MeshShape, origin: tuple[int, int] = (0, 0)) -> Mesh:
        mesh = cls(target, wiring.shape, links=wiring.links)
        mesh.__dict__.update(wraps=wiring.wraps, origin=origin)
        return mesh

    def submesh(self, shape: Sequence[int], origin: Sequence[int] = (0, 0)) -> Mesh:
        """A rectangle of these chips. It keeps a ring only along an axis that it spans whole."""
        sizes, (row, column) = as_shape(shape), origin
        if min(row, column) < 0 or row + sizes[0] > self.shape[0] or column + sizes[1] > self.shape[1]:
            raise InputError(f"a sub-mesh of {sizes} at {(row, column)} does not fit in {self.shape}")
        rows_wrap, columns_wrap = (self.wraps[axis] and sizes[axis] == self.shape[axis] for axis in (0, 1))
        wiring = MeshShape(sizes, (rows_wrap, columns_wrap), self.links)
        return Mesh.wired(self.target, wiring, (self.origin[0] + row, self.origin[1] + column))

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Mesh:
        cuts = key if isinstance(key, tuple) else (key, slice(None))
        if len(cuts) != 2 or not all(isinstance(cut, slice) and cut.step in (None, 1) for cut in cuts):
            raise InputError("a sub-mesh is a rectangle", hint="Write it as `mesh[0:2, 0:4]`.")
        rows, columns = (range(size)[cut] for size, cut in zip(self.shape, cuts, strict=True))
        return self.submesh((len(rows), len(columns)), (rows.start, columns.start))

    def __str__(self) -> str:
        at = f" at {self.origin}" if any(self.origin) else ""
        return f"{self.shape[0]}x{self.shape[1]} {self.target} {'torus' if any(self.wraps) else 'mesh'}{at}"


Target = str | Mesh


def as_target(target: Any) -> Target:
    """One name for each target: "numpy", a chip's own name, or a mesh of more than one chip."""
    if isinstance(target, Mesh):
        return target if target.size > 1 else target.target
    if isinstance(target, str) and target.lower() in PRESETS:
        return Mesh(target)
    return "numpy" if isinstance(target, str) and target == "numpy" else backends.chip_name(target)


def chip_of(target: Target) -> str:
    return target.target if isinstance(target, Mesh) else target


def as_shape(shape: Any) -> tuple[int, int]:
    if isinstance(shape, str) and re.fullmatch(r"\d+([x,]\d+)?", shape):
        shape = [int(size) for size in re.split("[x,]", shape)]
    sizes = [*shape] if isinstance(shape, tuple | list) else [shape]
    if not 1 <= len(sizes) <= 2 or not all(type(size) is int and size > 0 for size in sizes):
        raise InputError(f"a mesh's shape is one or two positive integers, not {shape!r}", hint="For example (8, 4).")
    if math.prod(sizes) > MAX_CHIPS:
        raise InputError(f"a mesh has at most {MAX_CHIPS} chips, not {math.prod(sizes)}")
    # A single number is the first axis, so that `shard=(0,)` splits over it.
    return sizes[0], sizes[1] if len(sizes) == 2 else 1
