"""Cutting an iteration space into tiles, and finding the layouts that suit one another.

A phase visits `items` independent groups of `steps` tiles each. Reduced axes run along the steps and, perhaps,
within a tile. Without a reduction there is one item, whose steps are shared out among the cores.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod

from accelc.backends.tensix.plan.access import Position, Read, axis_name, every_position
from accelc.backends.tensix.plan.claims import Spread
from accelc.backends.tensix.plan.index import Index, Quotient, Variable, flatten, unflatten, variable
from accelc.backends.tensix.plan.layout import PAGE, TILE, Layout, Shape, ceil_div

ITEM, STEP = "item", "step"
ROW, COLUMN = "row", "column"  # of an element, within its slab
LANES = frozenset({"lane_row", "lane_column"})  # and within its tile

FULL_ENOUGH = 0.8
MAX_INTERLEAVED = 8
MAX_ORDERED_AXES = 5  # beyond these, only the outermost and innermost ways to fold the axes are tried


@dataclass(frozen=True)
class Tiling:
    space: Shape
    layout: Layout
    items: int
    steps: int
    tile: tuple[Index, ...]  # slab, tile row and tile column, in terms of ITEM and STEP
    within: frozenset[str] = frozenset()  # which of ROW and COLUMN are reduced
    item_order: tuple[tuple[int, ...], ...] = ()  # the kept axes that lie along slabs, rows and columns

    @staticmethod
    def whole(space: Shape, layout: Layout) -> "Tiling":
        grid = (layout.fold[0], *layout.grid[1:])
        return Tiling(space, layout, 1, prod(grid), unflatten(variable(STEP, prod(grid)), grid))

    @staticmethod
    def window(space: Shape, layout: Layout, starts: Position, steps: Shape, part: Shape) -> "Tiling":
        """Just the tiles that an update of this part can touch."""
        inside = every_position(part)
        position = [start + index * step for start, index, step in zip(starts, inside, steps, strict=True)]
        names = frozenset().union(*(index.variables for index in inside))
        origins, counts = [], []
        for index, size, limit in zip(
            layout.coordinates(flatten(position, space)), (1, *layout.tile), layout.grid, strict=True
        ):
            moving = Index(tuple(term for term in index.terms if Index.of(term[0]).variables & names))
            first = index - moving + moving.low
            origins.append(first // size)
            counts.append(min(limit, ((first % size).high + moving.high - moving.low) // size + 1))
        offsets = unflatten(variable(STEP, prod(counts)), counts)
        tile = tuple((origin + offset) % n for origin, offset, n in zip(origins, offsets, layout.grid, strict=True))
        return Tiling(space, layout, 1, prod(counts), tile)

    @staticmethod
    def reducing(space: Shape, reduced: Shape, groups: Sequence[Shape], linear: bool) -> "Tiling":
        """`groups` are the axes along slabs, rows and columns; of the last two, each is all reduced or all kept."""
        layout = folded(space, groups, linear)
        slab_axes, *lane_axes = groups
        runs = [(axis in reduced, space[axis]) for axis in slab_axes]
        runs += [(bool(axes) and axes[0] in reduced, n) for axes, n in zip(lane_axes, layout.grid[1:], strict=True)]
        kept, summed = ([size for is_reduced, size in runs if is_reduced == side] for side in (False, True))
        parts = {
            False: iter(unflatten(variable(ITEM, prod(kept)), kept)),
            True: iter(unflatten(variable(STEP, prod(summed)), summed)),
        }
        *slab, tile_row, tile_column = (next(parts[is_reduced]) for is_reduced, _ in runs)
        within = frozenset(name for name, (is_reduced, _) in zip((ROW, COLUMN), runs[-2:], strict=True) if is_reduced)
        if linear and within:
            within = frozenset({ROW, COLUMN})  # to the compute engine, a linear page is a tile like any other
        tile = (flatten(slab, [space[axis] for axis in slab_axes]), tile_row, tile_column)
        item_order = tuple(tuple(axis for axis in axes if axis not in reduced) for axes in groups)
        return Tiling(space, layout, prod(kept), prod(summed), tile, within, item_order)

    @staticmethod
    def scanning_runs(space: Shape, axis: int) -> "Tiling":
        """For running sums along `axis` in each run, which the axis before it counts. The runs' totals are summed next,
        so each run gets pages of its own if they would be full enough, and else at least a stretch of one."""
        others = tuple(other for other, size in enumerate(space) if size > 1 and other not in (axis - 1, axis))
        lanes = prod(space[other] for other in others)
        apart = ceil_div(lanes, PAGE) * PAGE * FULL_ENOUGH <= lanes
        groups = ((axis - 1, axis), (), others) if apart else ((axis,), (), (axis - 1, *others))
        return Tiling.reducing(space, (axis,), groups, linear=True)

    def item_layout(self, parts: int = 1) -> Layout:
        """That of the reductions' results, with one for each of `parts` in front. Its page numbers count the items."""
        kept = sorted(axis for axes in self.item_order for axis in axes)
        slabs, *lanes = ([kept.index(axis) + 1 for axis in axes] for axes in self.item_order)
        return folded((parts, *(self.space[axis] for axis in kept)), [(0, *slabs), *lanes], self.layout.linear)

    @property
    def gives_scalars(self) -> bool:
        """Whether an item's result is one element, which can be written to its place in any layout."""
        return len(self.within) == 2

    def result_layout(self, per_item: bool, wanted: Layout | None, parts: int = 1) -> Layout:
        if not per_item:
            return self.layout
        return wanted or Layout.flat([parts * self.items]) if self.gives_scalars else self.item_layout(parts)

    @property
    def overhangs(self) -> bool:
        """Whether some tiles are all padding."""
        return self.layout.extent[1:] != replace(self.layout, padded=None).extent[1:]

    def flipped(self) -> "tuple[Tiling, dict[str, Index]]":
        """The same tiles with rows and columns exchanged, for gathering them so, and how the variables change."""
        (slabs, rows, columns), (slab, tile_row, tile_column) = self.layout.fold, self.tile
        _, height, width = self.layout.extent
        layout = Layout((slabs, columns, rows), padded=(slabs, width, height)).over(())
        tiling = replace(self, layout=layout, tile=(slab, tile_column, tile_row))
        return tiling, {ROW: variable(COLUMN, rows), COLUMN: variable(ROW, columns)}

    def skewed(self) -> "Tiling":
        """Visits the tiles along diagonals, so that cores which read them transposed do not all ask one bank."""
        slab, tile_row, tile_column = self.tile
        return replace(self, tile=(slab, (tile_row + tile_column) % self.layout.grid[1], tile_column))

    def banked(self, banks: int) -> "Tiling":
        """For items that are whole slabs: the same, with each one's pages all in one DRAM bank."""
        rounds, (_, rows, columns) = ceil_div(self.items, banks), self.layout.extent
        pages = (rounds, banks, self.steps), (0, 2, 1)
        return replace(self, layout=replace(self.layout, padded=(rounds * banks, rows, columns), pages=pages))

    def keeps_banks(self, parts: int, banks: int) -> bool:
        """Whether job j, which is every `parts`-th step of an item, seems to meet only bank j modulo `banks`."""
        page, jobs = self.layout.page(*self.tile), self.items * parts
        for job in {0, min(1, jobs - 1), min(banks + 2, jobs - 1), jobs - 1}:
            for step in range(job // self.items, self.steps, parts)[:3]:
                found = page.substitute({ITEM: Index.of(job % self.items), STEP: Index.of(step)})
                if found.terms or (found.constant - job) % banks:
                    return False
        return True

    @cached_property
    def axes(self) -> dict[str, Index]:
        """The position along each axis of the space, in terms of ITEM, STEP, ROW and COLUMN."""
        _, rows, columns = self.layout.fold
        element = self.layout.element(self.tile[0], variable(ROW, rows), variable(COLUMN, columns))
        return {axis_name(axis): index for axis, index in enumerate(unflatten(element, self.space))}

    @cached_property
    def lanes(self) -> tuple[Index, Index]:
        (_, rows, columns), (height, width) = self.layout.fold, self.layout.tile
        return variable("lane_row", min(rows, height)), variable("lane_column", min(columns, width))

    @cached_property
    def corner(self) -> tuple[Index, Index]:
        """The row and column of a tile's first element."""
        return self.tile[1] * self.layout.tile[0], self.tile[2] * self.layout.tile[1]

    def in_lanes(self, index: Index) -> Index:
        """An index with ROW and COLUMN split into the tile's corner and LANES."""
        return index.substitute({ROW: self.corner[0] + self.lanes[0], COLUMN: self.corner[1] + self.lanes[1]})

    def spread(self, names: frozenset[str]) -> Spread | None:
        """The part of a tile that says all about a value which depends on these variables."""
        _, rows, columns = self.layout.fold
        spread: Spread | None = "row" if rows > 1 and ROW not in names else None
        if columns > 1 and COLUMN not in names:
            spread = "column"
        return "scalar" if spread and not names & {ROW, COLUMN} else spread

    def page_of(self, element: Index, layout: Layout, spreads: bool = False) -> tuple[Index, bool] | None:
        """The page of `layout` that holds a whole tile's elements in place, or else transposed (True), if any does.

        If the reader `spreads`, the page need only have the first of a tile's equal rows or columns.
        """
        if layout == self.layout and layout.axes and element == flatten(tuple(self.axes.values()), self.space):
            return layout.page(*self.tile), False  # which simplifying the index may not find
        lanes = [
            Index() if spreads and name not in element.variables else lane
            for name, lane in zip((ROW, COLUMN), self.lanes, strict=True)
        ]
        page, offset = map(self.in_lanes, layout.locate(element))
        if page.variables & LANES or (self.overhangs and layout.extent[1:] != self.layout.extent[1:]):
            return None
        if offset == self.layout.offset(*lanes):
            return page, False
        return (page, True) if not self.layout.linear and offset == self.layout.offset(*lanes[::-1]) else None


def folded(shape: Shape, groups: Sequence[Sequence[int]], linear: bool) -> Layout:
    """The layout with these axes along its slabs, rows and columns. Any other axis has size 1."""
    order = [axis for axes in groups for axis in axes]
    slabs, rows, columns = (prod(shape[axis] for axis in axes) for axes in groups)
    axes = (*(axis for axis in range(len(shape)) if axis not in order), *order)
    return Layout((slabs, rows, columns), axes, linear).over(shape)


def storage_order(space: Shape, element: Index, layout: Layout) -> Shape | None:
    """The space's axes, from the one along which `element` jumps furthest in memory to the one where it steps."""
    stored = flatten(layout.coordinates(element), layout.fold)
    strides = {atom.text: abs(weight) for atom, weight in stored.terms if isinstance(atom, Variable)}
    axes = [axis for axis, size in enumerate(space) if size > 1]
    if any(axis_name(axis) not in strides for axis in axes):
        return None
    return tuple(sorted(axes, key=lambda axis: -strides[axis_name(axis)]))


def candidates(
    space: Shape, reduced: Shape, sources: Sequence[Read], wished: Sequence[Layout], banks: int
) -> Iterator[Tiling]:
    """The tilings worth costing, the likeliest first."""
    axes = tuple(axis for axis, size in enumerate(space) if size > 1)
    fixed = [(read.element, read.tensor.layout) for read in sources if read.tensor.chosen]
    fixed += [(flatten(every_position(space), space), layout) for layout in wished]
    orders = [axes, *(order for element, layout in fixed if (order := storage_order(space, element, layout)))]
    if reduced:
        orders += [tuple(sorted(axes, key=lambda axis: (axis in reduced) == last)) for last in (True, False)]
    else:
        whole = [read.tensor.layout for read in sources if read.tensor.chosen and read.tensor.size == prod(space)]
        for layout in dict.fromkeys([*wished, *whole, Layout.flat(space)]):
            yield Tiling.whole(space, layout)
        for read in sources[:1]:
            if periods := dict(_interleavings(space, read.element)):
                like = read.tensor.chosen if read.tensor.size * prod(periods.values()) == prod(space) else None
                yield Tiling.whole(space, _deinterleaved(space, periods, None if like and like.axes else like))
    orders.append((*axes[:-2], *axes[:-3:-1]))  # whatever is done along the last axis then moves whole rows
    if axes and space[axes[-1]] < TILE:  # the last axis would leave tiles mostly empty
        longest = max(axes, key=space.__getitem__)
        orders.append(tuple(sorted(axes, key=lambda axis: (axis == longest, axis in reduced))))
    for order in dict.fromkeys(orders):
        cuts = [cut for cut in range(len(order) + 1) if cut == 0 or cut > len(order) - MAX_ORDERED_AXES]
        for first in cuts:
            for linear, second in [(True, first), *((False, cut) for cut in cuts if cut >= first)]:
                groups = order[:first], order[first:second], order[second:]
                if not reduced:
                    if groups[2] or first < second:
                        yield Tiling.whole(space, folded(space, groups, linear))
                elif all(len({axis in reduced for axis in group}) <= 1 for group in groups[1:]):
                    yield (tiling := Tiling.reducing(space, reduced, groups, linear))
                    if tiling.items == tiling.layout.fold[0] >= banks and tiling.steps > 1 and tiling.gives_scalars:
                        yield tiling.banked(banks)


def _interleavings(space: Shape, element: Index) -> Iterator[tuple[int, int]]:
    """The axes along which an index moves on only every few places, with that number."""
    for atom in (atom for atom in element.atoms() if isinstance(atom, Quotient) and atom.divisor <= MAX_INTERLEAVED):
        for axis, size in enumerate(space):
            if atom.inner == variable(axis_name(axis), size) and size % atom.divisor == 0:
                yield axis, atom.divisor


def _deinterleaved(shape: Shape, periods: Mapping[int, int], like: Layout | None = None) -> Layout:
    """Every so-many-th element of these axes makes an array of its own, which is flat or lies `like` another."""
    split = tuple(n for axis, size in enumerate(shape) for n in (size // periods.get(axis, 1), periods.get(axis, 1)))
    slabs, *page = like.fold if like else (1, 1, prod(split[::2]))
    axes = (*range(1, len(split), 2), *range(0, len(split), 2))
    return Layout((prod(split[1::2]) * slabs, page[0], page[1]), axes, not like or like.linear, split=split).over(shape)


def suited_layout(shape: Shape, element: Index, tiling: Tiling, spreads: bool = False) -> Layout:
    """A layout for an array that the host has yet to lay out, so that the tiling reads it in whole pages.

    `element` is in terms of the tiling's variables.
    """
    size, options = prod(shape), []
    if size == prod(tiling.space):
        options.append(tiling.layout)
    position = unflatten(element, shape)
    steps = {axis: gcd(n, *(weight for _, weight in position[axis].terms)) for axis, n in enumerate(shape)}
    if (
        size == prod(steps.values()) * prod(tiling.space)
        and not tiling.layout.axes
        and max(steps.values(), default=1) > 1
    ):
        options.append(_deinterleaved(shape, steps, tiling.layout))
    # Each axis of the array goes where the axes of the space that it follows went, and in their order.
    stored = {name: rank for rank, name in enumerate((ROW, COLUMN), 1)}
    place = [max((stored.get(name, 0) for name in index.variables), default=0) for index in position]
    groups = [[axis for axis in range(len(shape)) if place[axis] == group and shape[axis] > 1] for group in range(3)]
    for name, group in zip((ROW, COLUMN), groups[1:], strict=True):
        group.sort(key=lambda axis: -_period(position[axis], name))
    separable = not any({ROW, COLUMN} <= index.variables for index in position)
    by_axes = folded(shape, groups, tiling.layout.linear)
    compact = by_axes.page_count * PAGE <= 2 * size or by_axes.page_count <= 2 * tiling.items * tiling.steps
    if compact:
        options += filter(None, [_stacked(by_axes, tiling.layout), by_axes])
    for layout in options:
        if (found := tiling.page_of(element, layout, spreads)) and not found[1]:
            return layout
    if compact and separable and groups[1] and groups[2]:
        return by_axes
    return Layout.flat(shape)


def _period(index: Index, name: str) -> int:
    """How many values of a variable pass before the index moves."""
    moving = [atom for atom in index.atoms() if isinstance(atom, Quotient) and name in atom.inner.variables]
    return max((atom.divisor for atom in moving), default=1)


def _stacked(plain: Layout, one: Layout) -> Layout | None:
    """Copies of a padded or page-permuted layout, one after another, with `plain`'s order of elements."""
    copies, rest = divmod(plain.fold[0], one.fold[0])
    if rest or plain.fold[1:] != one.fold[1:] or one.extent[0] != one.fold[0]:
        return None
    pages = one.pages and ((copies, *one.pages[0]), (0, *(axis + 1 for axis in one.pages[1])))
    return replace(plain, padded=one.padded and (plain.fold[0], *one.padded[1:]), pages=pages)
