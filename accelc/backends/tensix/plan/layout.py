"""How an array lies in pages, and the arrays that a program keeps in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from accelc.backends.interface import Role
from accelc.backends.tensix.chips import FORMATS, Chip
from accelc.backends.tensix.plan.index import Index, flatten, total, unflatten, variable

TILE = 32
FACE = 16
PAGE = TILE * TILE

Shape = tuple[int, ...]


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


@dataclass(frozen=True)
class Layout:
    """Reshape to `split`, permute by `axes`, reshape to `fold`, pad, and cut into pages.

    A page is a 32x32 tile of a slab or, if `linear`, 1024 consecutive elements of a slab that has one row.
    A layout depends only on an element's row-major number, so every reshape of an array shares it.
    """

    fold: tuple[int, int, int]  # slabs, rows, columns
    axes: Shape | None = None
    linear: bool = False
    padded: tuple[int, int, int] | None = None  # by default, the fold rounded up to whole pages
    pages: tuple[Shape, Shape] | None = None  # page numbers are reshaped to the first and permuted by the second
    split: Shape | None = None  # by default, the array's own shape

    @staticmethod
    def tiled(shape: Sequence[int]) -> "Layout":
        *slabs, rows, columns = (1, 1, *shape)
        return Layout((prod(slabs), rows, columns))

    @staticmethod
    def flat(shape: Sequence[int]) -> "Layout":
        return Layout((1, 1, prod(shape)), linear=True)

    @staticmethod
    def plain(shape: Sequence[int]) -> "Layout":
        """Tiles, unless they would be mostly padding."""
        tiled, flat = Layout.tiled(shape), Layout.flat(shape)
        return tiled if len(shape) > 1 and tiled.page_count <= 2 * flat.page_count + 1 else flat

    def over(self, shape: Sequence[int]) -> "Layout":
        """This layout for an array of `shape`, spelt so that equal layouts compare equal."""
        sizes = self.split or tuple(shape)
        kept = [axis for axis, size in enumerate(sizes) if size != 1]
        runs: list[list[int]] = []  # axes that stay neighbours are one axis
        for axis in (axis for axis in self.axes or () if sizes[axis] != 1):
            if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        padded = None if self.padded == Layout(self.fold, linear=self.linear).extent else self.padded
        if len(runs) < 2:
            return Layout(self.fold, None, self.linear, padded, self.pages)
        split = tuple(prod(sizes[axis] for axis in run) for run in sorted(runs))
        return Layout(self.fold, tuple(sorted(runs).index(run) for run in runs), self.linear, padded, self.pages, split)

    @property
    def tile(self) -> tuple[int, int]:
        """The rows and columns of a page."""
        return (1, PAGE) if self.linear else (TILE, TILE)

    @property
    def grid(self) -> tuple[int, int, int]:
        """Slabs, and the rows and columns of pages in each."""
        slabs, rows, columns = self.padded or self.fold
        return slabs, ceil_div(rows, self.tile[0]), ceil_div(columns, self.tile[1])

    @property
    def extent(self) -> tuple[int, int, int]:
        """The fold with all its padding."""
        slabs, rows, columns = self.grid
        return slabs, rows * self.tile[0], columns * self.tile[1]

    @property
    def page_count(self) -> int:
        return prod(self.grid)

    @property
    def used_elements(self) -> int:
        """How far into a page the array's elements can reach."""
        _, rows, columns = self.fold
        last = self.offset(Index.of(min(rows, self.tile[0]) - 1), Index.of(min(columns, self.tile[1]) - 1))
        return last.constant + 1

    def coordinates(self, element: Index) -> tuple[Index, ...]:
        """The slab, row and column of the element with this row-major number."""
        if self.axes:
            assert self.split, "call `over` first"
            position = unflatten(element, self.split)
            element = flatten([position[axis] for axis in self.axes], [self.split[axis] for axis in self.axes])
        return tuple(index.unguarded for index in unflatten(element, self.fold))

    def element(self, slab: Index, row: Index, column: Index) -> Index:
        """The inverse of `coordinates`."""
        element = flatten((slab, row, column), self.fold)
        if not self.axes:
            return element
        assert self.split, "call `over` first"
        permuted = unflatten(element, [self.split[axis] for axis in self.axes])
        return flatten([permuted[self.axes.index(axis)] for axis in range(len(self.axes))], self.split)

    def page(self, slab: Index, tile_row: Index, tile_column: Index) -> Index:
        number = flatten((slab, tile_row, tile_column), self.grid)
        if not self.pages:
            return number
        shape, axes = self.pages
        position = unflatten(number, shape)
        return flatten([position[axis] for axis in axes], [shape[axis] for axis in axes])

    def offset(self, row: Index, column: Index) -> Index:
        """Where in its page an element lies, counted in elements."""
        if self.linear:
            return column % PAGE
        faces = [(row // FACE % 2, 2 * FACE * FACE), (column // FACE % 2, FACE * FACE)]
        return total([*faces, (row % FACE, FACE), (column % FACE, 1)])

    def locate(self, element: Index) -> tuple[Index, Index]:
        """The page and offset of the element with this row-major number."""
        slab, row, column = self.coordinates(element)
        return self.page(slab, row // self.tile[0], column // self.tile[1]), self.offset(row, column)

    def to_json(self) -> dict[str, Any]:
        """The keys that images.py lays an array out by."""
        keys: dict[str, Any] = {"split": list(self.split or ()), "axes": list(self.axes)} if self.axes else {}
        keys |= {"shape": list(self.fold), "padded": list(self.extent), "order": "linear" if self.linear else "tiled"}
        if self.pages:
            keys["pages"] = {"shape": list(self.pages[0]), "axes": list(self.pages[1])}
        return keys

    @staticmethod
    def from_json(keys: Mapping[str, Any]) -> "Layout":
        pages = keys.get("pages")
        return Layout(
            fold=tuple(keys["shape"]),
            axes=tuple(keys.get("axes", ())) or None,
            linear=keys["order"] == "linear",
            padded=tuple(keys["padded"]),
            pages=(tuple(pages["shape"]), tuple(pages["axes"])) if pages else None,
            split=tuple(keys.get("split", ())) or None,
        ).over(())

    def __str__(self) -> str:
        text = f"{'linear' if self.linear else 'tiled'} {'x'.join(map(str, self.fold))}"
        return text + (f" of {list(self.split or ())} permuted {list(self.axes)}" if self.axes else "")


def default_format(dtype: np.dtype) -> str:
    return {"bfloat16": "bfloat16", "float32": "float32", "uint32": "uint32"}.get(dtype.name, "int32")


@dataclass(eq=False)
class Tensor:
    """An array in memory. One that the host lays out has no layout until its first reader picks one."""

    name: str
    role: Role
    shape: Shape
    dtype: np.dtype
    format: str
    chosen: Layout | None = None
    zero_padded: bool = False
    memory: str = "dram"
    settled: bool = False  # written before the loop that is being planned, and not in it
    is_result: bool = False
    kept_back: bool = False  # much better off in L1: if it holds a result, that is copied out
    alternates: "tuple[Tensor, Tensor, str] | None" = None  # stands for these two in turn, by a loop index's parity

    @property
    def layout(self) -> Layout:
        assert self.chosen is not None, f"{self.name} has no layout yet"
        return self.chosen

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def read_only(self) -> bool:
        return self.role in ("input", "constant")

    @property
    def tile_bytes(self) -> int:
        return FORMATS[self.format].tile_bytes

    def suits_l1(self, chip: Chip) -> bool:
        """Whether it can be expected to stay out of DRAM. Only the finished plan decides."""
        if self.alternates:
            return self.alternates[0].suits_l1(chip)
        small = self.size * self.tile_bytes // PAGE <= len(chip.cores) * chip.l1_free_bytes // 5
        return self.role == "scratch" and not self.is_result and small

    @property
    def block_float(self) -> bool:
        return self.tile_bytes % PAGE != 0

    @property
    def element_bytes(self) -> int:
        return self.tile_bytes // PAGE

    @property
    def storage(self) -> tuple["Tensor", ...]:
        """The real arrays that this one may mean."""
        if self.alternates is None:
            return (self,)
        return tuple(dict.fromkeys(real for turn in self.alternates[:2] for real in turn.storage))

    def page(self, slab: str | int, tile_row: str | int, tile_column: str | int) -> str:
        """C++ for the number of a page."""
        return str(self.layout.page(*map(variable, (slab, tile_row, tile_column), self.layout.grid)))
