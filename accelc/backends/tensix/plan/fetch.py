"""Deciding how the tiles of a load reach L1: as whole pages if they lie so, else block by block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from math import prod

from accelc.backends.tensix.chips import FORMATS
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan.access import Access, Choice, Read, Within
from accelc.backends.tensix.plan.claims import Spread
from accelc.backends.tensix.plan.index import Index, Lookup, Quotient, Remainder, Variable
from accelc.backends.tensix.plan.layout import FACE, PAGE, TILE, Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.tiling import COLUMN, ITEM, LANES, ROW, STEP, Tiling

# Cycles of the reading RISC-V.
PAGE_CYCLES, BLOCK_CYCLES, ELEMENT_CYCLES = 60, 130, 10
TRANSPOSE_CYCLES = 400
WORTH_TURNING = 7000

MAX_STEP = {ROW: 64, COLUMN: 16}  # elements further apart are read one by one, not with all that lies between


class Level(IntEnum):
    """How often a value changes."""

    FIXED = 0
    ITEM = 1
    STEP = 2


@dataclass(frozen=True)
class WholePage:
    tensor: Tensor
    page: Index
    transposed: bool


Pages = WholePage | tuple[tuple[tuple[Within, ...], "Pages"], ...]


class Runs:
    """How indices move as one variable counts up: by constant strides, for as long as every limit allows."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.single = False  # no run is longer than 1
        self.wraps: dict[tuple[Index, int, int], None] = {}  # a remainder, its stride and its divisor
        self.edges: dict[tuple[Within, int], None] = {}

    def stride(self, index: Index) -> int:
        total = 0
        for atom, weight in index.terms:
            if isinstance(atom, Variable):
                total += weight * (atom.text == self.name)
            elif isinstance(atom, Lookup):
                self.single |= self.name in atom.position.variables
            elif isinstance(atom, Quotient | Remainder) and (inner := self.stride(atom.inner)):
                if inner % atom.divisor == 0:
                    total += weight * inner // atom.divisor * isinstance(atom, Quotient)
                elif abs(inner) > atom.divisor:
                    self.single = True
                else:
                    self.wraps[atom.inner % atom.divisor, inner, atom.divisor] = None
                    total += weight * inner * isinstance(atom, Remainder)
        return total

    def condition(self, test: Within) -> None:
        if stride := self.stride(test.index):
            mirrored = Within(test.index * -1, 1 - test.high, 1 - test.low)
            self.edges[test if stride > 0 else mirrored, abs(stride)] = None

    def read(self, page: Index, offset: Index) -> int:
        """The stride within the page."""
        leaves_page, stride = self.stride(page), self.stride(offset)
        self.single |= leaves_page != 0 or abs(stride) > MAX_STEP[self.name]
        return stride

    def limits(self) -> list[Index]:
        """The lengths that the remainders allow, less those that a shorter period implies."""
        return [
            (Index.of(divisor - 1) - rest if stride > 0 else rest) // abs(stride) + 1
            for rest, stride, divisor in self.wraps
            if not any(d < divisor and divisor % d == 0 and (r, s) == (rest % d, stride) for r, s, d in self.wraps)
        ]

    @property
    def depends_on(self) -> frozenset[str]:
        watched = [*(rest for rest, _, _ in self.wraps), *(test.index for test, _ in self.edges)]
        return frozenset().union(*(index.variables for index in watched))


def runs_of(access: Access, name: str, layouts: Mapping[Tensor, Layout]) -> Runs:
    """The limits of all of an access's pieces together."""
    runs, pending = Runs(name), [access]
    for piece in pending:
        if isinstance(piece, Choice):
            pending += [inner for _, inner in piece.pieces]
            for test in (test for tests, _ in piece.pieces for test in tests):
                runs.condition(test)
        elif isinstance(piece, Read):
            runs.read(*layouts[piece.tensor].locate(piece.element))
        elif isinstance(piece, accesses.Count):
            runs.stride(piece.index)
    return runs


@dataclass(frozen=True, eq=False)
class Fetch:
    """A load, fitted to a tiling. `access` is in terms of the tiling's variables."""

    access: Access
    tiling: Tiling
    layouts: Mapping[Tensor, Layout]
    format: str  # of the data as it lies in L1
    level: Level
    per_item: bool  # whether it changes from item to item
    spread: Spread | None
    pages: Pages | None
    flipped: bool = False  # gathered with rows and columns exchanged

    @property
    def transposed(self) -> bool:
        return self.flipped or (isinstance(self.pages, WholePage) and self.pages.transposed)

    @property
    def extent(self) -> tuple[int, int]:
        """The most rows and columns of a tile that are gathered."""
        (_, rows, columns), (height, width) = self.tiling.layout.fold, self.tiling.layout.tile
        return (
            1 if self.spread in ("row", "scalar") else min(rows, height),
            1 if self.spread in ("column", "scalar") else min(columns, width),
        )

    @property
    def row_by_row(self) -> bool:
        """Whether the blocks of one row say nothing about those of the next."""
        down, across = (runs_of(self.access, name, self.layouts) for name in (ROW, COLUMN))
        guarded = isinstance(self.access, Choice) and any(
            lookup.position.variables for lookup in accesses.lookups(self.access)
        )
        return down.single or guarded or COLUMN in down.depends_on or ROW in across.depends_on

    @property
    def tile_bytes(self) -> int:
        """What is read for one tile."""
        if not accesses.reads(self.access):
            return 0
        return FORMATS[self.format].tile_bytes * self.extent[0] * self.extent[1] // PAGE

    @cached_property
    def direct(self) -> bool:
        """Whether the NoC can put every block in its place, with no element passing through the RISC-V."""
        offsets = [self.layouts[read.tensor].locate(read.element)[1] for read in accesses.reads(self.access)]
        column = self.tiling.lanes[1] % FACE
        return self.extent[1] > 1 and {self.tiling.in_lanes(offset) % FACE for offset in offsets} == {column}

    @cached_property
    def cycles(self) -> int:
        """A guess at the reader's time for one tile."""
        if self.pages is not None:
            return PAGE_CYCLES
        (rows, columns), across = self.extent, runs_of(self.access, COLUMN, self.layouts)
        run = min([PAGE if self.tiling.layout.linear else FACE, *(limit.high for limit in across.limits())])
        blocks = ceil_div(columns, 1 if across.single else run) * (rows if self.row_by_row else ceil_div(rows, FACE))
        return blocks * BLOCK_CYCLES if self.direct else 2 * blocks * BLOCK_CYCLES + rows * columns * ELEMENT_CYCLES

    @cached_property
    def turns(self) -> bool:
        """Whether it pays to read from transposed copies, in which its moves along a row become moves of whole rows.

        Each copy takes its rows as this load does, so the rows must follow the tile's rows alone.
        """
        reads = accesses.reads(self.access)
        if self.cycles < WORTH_TURNING or self.direct or self.flipped or self.tiling.layout.linear or not reads:
            return False
        for read in reads:
            layout = self.layouts[read.tensor]
            slab, row, column = layout.coordinates(read.element)
            mixed = row.variables & {COLUMN, ITEM, STEP} or ROW in column.variables or slab.variables & {ROW, COLUMN}
            if layout.linear or mixed or ROW not in row.variables or read.tensor.size > 4 * prod(self.tiling.space):
                return False
        return True


def plan_fetch(access: Access, tiling: Tiling, layouts: Mapping[Tensor, Layout], wide_format: str) -> Fetch:
    """`wide_format` is the 32-bit format of the load's dtype."""
    names = accesses.variables(access)
    spread = tiling.spread(names)
    for name, coordinate in zip((ROW, COLUMN), tiling.tile[1:], strict=True):
        if name in names:
            names |= coordinate.variables
    level = Level.STEP if STEP in names else Level.ITEM if ITEM in names else Level.FIXED
    formats = {read.tensor.format for read in accesses.reads(access)}
    # Only a 32-bit tile can be broadcast exactly.
    format = formats.pop() if len(formats) == 1 and not spread else wide_format
    pages = None if spread else _whole_pages(access, tiling, layouts, format)
    fetch = Fetch(access, tiling, layouts, format, level, ITEM in names, spread, pages)
    if pages or spread or tiling.layout.linear or fetch.cycles < 2 * TRANSPOSE_CYCLES:
        return fetch
    turned, renamed = tiling.flipped()
    other = replace(
        fetch, access=accesses.rebuild(access, lambda x: x.substitute(renamed)), tiling=turned, flipped=True
    )
    return other if other.cycles + TRANSPOSE_CYCLES < fetch.cycles else fetch


def _whole_pages(access: Access, tiling: Tiling, layouts: Mapping[Tensor, Layout], format: str) -> Pages | None:
    if isinstance(access, Read) and access.tensor.format == format:
        found = tiling.page_of(access.element, layouts[access.tensor])
        return found and WholePage(access.tensor, *found)
    if not isinstance(access, Choice):
        return None
    pieces = []
    for tests, piece in access.pieces:
        uniform = [uniform for test in tests if (uniform := _for_whole_tile(test, tiling))]
        pages = _whole_pages(piece, tiling, layouts, format)
        if len(uniform) < len(tests) or pages is None or (isinstance(pages, WholePage) and pages.transposed):
            return None
        pieces.append((tuple(uniform), pages))
    return tuple(pieces)


def _for_whole_tile(test: Within, tiling: Tiling) -> Within | None:
    """The same condition, if it holds either everywhere in a tile or nowhere."""
    index = tiling.in_lanes(test.index)
    for size in (1, TILE, PAGE):
        ends_fit = test.low % size == 0 and (test.high % size == 0 or test.high > test.index.high)
        if ends_fit and not (index // size).variables & LANES:
            return Within(index // size, test.low // size, -(-test.high // size))
    return None
