"""Items that stay in DST from their first loop to their last, such as the rows of a softmax.

The last slot holds the running totals and the scalars made from them, so nothing goes through L1 between the loops.
A value that a later loop wants again has a *region* of slots, one for each step.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.accumulation import ROWS
from accelc.backends.tensix.plan.compute import FIRST_ELEMENTS, Compute
from accelc.backends.tensix.plan.expression import Node, walk
from accelc.backends.tensix.plan.fetch import Level
from accelc.backends.tensix.plan.phase import source_comment
from accelc.backends.tensix.plan.streams import Output
from accelc.backends.tensix.plan.tiling import STEP
from accelc.backends.tensix.plan.vector import VECTORS, OutOfRegisters, Place, Style, cycles, fuses
from accelc.ir.types import FLOAT32

SHORT_LOOP = 4000  # cycles for a tile, beyond which a launch for each costs nothing to speak of


class Resident(Compute):
    """`code` raises OutOfSlots where this does not apply."""

    def item(self) -> None:
        space, steps = self.space, self.loops.tiling.steps
        self.regions = range((space.slots - 2) // steps)  # one slot is left for what is read along the way
        self.kept: dict[Node, int] = {}
        calls = [node for node in space.pending(space.nodes) if node.kind == "call" and node in space.uniform]
        if self.streams() or (calls and steps > 1) or sum(not x.per_item for x in self.outputs) > len(self.regions):
            raise dst.OutOfSlots
        self.out.add("tile_regs_acquire();")
        pending, first = [node for node in walk(self.results) if node.kind == "reduce"], 0
        while pending:
            group = self.together(pending)
            first = self.reduce_in_place(group, self.later(pending, group), first)
            pending = [node for node in pending if node not in group]
        self.finish_item()

    def streams(self) -> bool:
        return any(source.lasts == Level.STEP for source in self.space.inputs)

    def slot(self, region: int, at_once: bool = False) -> dst.Slot:
        steps = self.loops.tiling.steps
        return region * steps if at_once or steps == 1 else f"{region * steps} + {STEP}".removeprefix("0 + ")

    def goes_at_once(self, roots: Sequence[Node]) -> bool:
        """Whether a loop reads nothing but regions and scalars, so that one routine can run through all its steps."""
        space = self.space
        nodes = [node for node in walk(roots, space.known) if node not in self.kept and not space.is_scalar(node)]
        fused = all(node not in space.known and (fuses(node) or node.kind == "same") for node in nodes)
        is_short = sum(map(cycles, nodes)) < SHORT_LOOP
        return fused and is_short and bool(self.kept) and space.style.vectors == VECTORS and self.loops.tiling.steps > 1

    def each_step(self, at_once: bool) -> AbstractContextManager[object]:
        return nullcontext() if at_once else self.loops.steps(self.out, blocked=False)

    @property
    def whole_regions(self) -> Style:
        return replace(self.space.style, vectors=VECTORS * self.loops.tiling.steps)

    def free_slots(self, regions: Iterable[int]) -> range:
        return range((max([-1, *regions, *self.kept.values()]) + 1) * self.loops.tiling.steps, self.space.slots - 1)

    def lend(self, staying: Mapping[Node, int], at_once: bool = False) -> None:
        """The kept values that are not staying may be overwritten during this loop."""
        for node, region in self.kept.items():
            slot = self.slot(region, at_once)
            self.space.known[node] = Place(slot) if node in staying else slot

    def to_keep(self, terms: Sequence[Node], later: Sequence[Node]) -> dict[Node, int]:
        """The region of each value that waits for a later loop. Those left out are worked out again."""
        space = self.space
        wanted = [x for x in self.wanted_again(terms, later) if space.levels[x] > Level.FIXED and x not in self.kept]
        wanted = sorted((x for x in wanted if x not in space.uniform), key=space.cost)
        while True:
            read = walk(later, {*space.known, *wanted, *(node for node in space.nodes if node.kind == "reduce")})
            staying = {node: self.kept[node] for node in read if node in self.kept}
            vacant = [region for region in self.regions if region not in staying.values()]
            if len(wanted) <= len(vacant):
                return staying | dict(zip(wanted, vacant, strict=False))
            del wanted[0]

    def reduce_in_place(self, group: Sequence[Node], later: Sequence[Node], first: int) -> int:
        """The totals start at vector `first` of their slot. Gives the first that is still unused afterwards."""
        space, accumulator = self.space, self.accumulator(group, first)
        terms = [reduction.operands[0] for reduction in group]
        kept = self.to_keep(terms, later)
        if first + ROWS * len(group) > VECTORS:
            raise dst.OutOfSlots
        # A register would take more terms of a float32 sum than the contract's bound allows for.
        at_once = self.goes_at_once(terms) and not self.edges
        at_once &= not any(x.detail[0] == "sum" and x.dtype == FLOAT32 for x in group)
        if at_once:
            accumulator.style, accumulator.repeats = self.whole_regions, False
        self.lend(kept, at_once)
        self.out.add(source_comment(group[0].location))
        accumulator.start()
        with self.each_step(at_once):
            fresh = {self.slot(region, at_once): node for node, region in kept.items() if node not in self.kept}
            accumulator.step(() if at_once else self.free_slots(kept.values()), space.known, fresh)
        for node in self.kept.keys() - kept.keys():
            del space.known[node]
            space.known |= {node: space.sources[node]} if node in space.sources else {}
        self.kept = kept
        self.lend(kept)
        try:
            places = self.scalars(dict(zip(group, accumulator.finish(), strict=True)), accumulator.place(0))
        except OutOfRegisters:
            raise dst.OutOfSlots from None
        space.known |= places
        return first + len(places)

    def finish_item(self) -> None:
        space, out = self.space, self.out
        tiles = [output for output in self.outputs if not output.per_item]
        free = self.free_slots(range(len(tiles)))
        singles = [output for output in self.outputs if output.per_item]
        if len(singles) > len(free):
            raise dst.OutOfSlots
        at_once = self.goes_at_once([output.node for output in tiles]) or not tiles
        self.lend({}, at_once)
        with self.each_step(at_once):
            wanted = {self.slot(region, at_once): self.packable(x, x.node) for region, x in enumerate(tiles)}
            space.emit(
                dst.place(wanted, () if at_once else free, space.known, self.whole_regions if at_once else space.style)
            )
        wanted = {slot: self.packable(output, output.node) for slot, output in zip(free, singles, strict=False)}
        space.emit(dst.place(wanted, free, space.known, FIRST_ELEMENTS))
        out.add("tile_regs_commit();", "tile_regs_wait();")
        for slot, output in zip(free, singles, strict=False):
            space.append(slot, output.buffer)
        if tiles:
            self.pack_regions(tiles)
        out.add("tile_regs_release();")

    def pack_regions(self, tiles: Sequence[Output]) -> None:
        loops = self.loops
        with loops.steps(self.out, [f"cb_reserve_back({x.buffer}, {loops.block});" for x in tiles]) as after:
            for region, output in enumerate(tiles):
                self.space.pack(self.slot(region), output.buffer)
            after += [f"cb_push_back({output.buffer}, {loops.block});" for output in tiles]


class TileByTile(Resident):
    """Items of one tile, as the steps of a sweep without items: the reader and the writer then move many at a time."""

    def item(self) -> None:
        every = self.loops
        self.loops = replace(every, tiling=replace(every.tiling, steps=1), block=1)
        waits, pops = self.streamed(self.results)
        reserves, pushes = (
            [f"cb_{x}_back({y.buffer}, {every.block});" for y in self.outputs] for x in ("reserve", "push")
        )
        with every.steps(self.out, [*waits, *reserves]) as after:
            super().item()
            after += [*pushes, *pops]

    def streams(self) -> bool:
        return False

    def pack_regions(self, tiles: Sequence[Output]) -> None:
        for region, output in enumerate(tiles):
            self.space.pack(region, output.buffer)
