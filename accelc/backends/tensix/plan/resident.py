"""Items that stay in DST from their first loop to their last, such as the rows of a softmax.

The last slot holds the running totals and the scalars made from them, so nothing goes through L1 between the loops.
A value that a later loop wants again has a *region* of slots, one for each step.
"""

from collections.abc import Iterable, Mapping, Sequence

from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.accumulation import ROWS
from accelc.backends.tensix.plan.compute import FIRST_ELEMENTS, Compute
from accelc.backends.tensix.plan.expression import Node, walk
from accelc.backends.tensix.plan.fetch import Level
from accelc.backends.tensix.plan.phase import source_comment
from accelc.backends.tensix.plan.tiling import STEP
from accelc.backends.tensix.plan.vector import VECTORS, OutOfRegisters, Place


class Resident(Compute):
    """`code` raises OutOfSlots where this does not apply."""

    def item(self) -> None:
        space, steps = self.space, self.loops.tiling.steps
        self.regions = range((space.slots - 2) // steps)  # one slot is left for what is read along the way
        self.kept: dict[Node, int] = {}
        streams = any(source.lasts == Level.STEP for source in space.inputs)
        calls = [node for node in space.pending(space.nodes) if node.kind == "call" and node in space.uniform]
        if streams or (calls and steps > 1) or sum(not x.per_item for x in self.outputs) > len(self.regions):
            raise dst.OutOfSlots
        self.out.add("tile_regs_acquire();")
        pending, first = [node for node in walk(self.results) if node.kind == "reduce"], 0
        while pending:
            group = self.together(pending)
            first = self.reduce_in_place(group, self.later(pending, group), first)
            pending = [node for node in pending if node not in group]
        self.finish_item()

    def slot(self, region: int) -> dst.Slot:
        steps = self.loops.tiling.steps
        return region if steps == 1 else f"{region * steps} + {STEP}".removeprefix("0 + ")

    def free_slots(self, regions: Iterable[int]) -> range:
        return range((max([-1, *regions, *self.kept.values()]) + 1) * self.loops.tiling.steps, self.space.slots - 1)

    def lend(self, staying: Mapping[Node, int]) -> None:
        """The kept values that are not staying may be overwritten during this loop."""
        for node, region in self.kept.items():
            self.space.known[node] = Place(self.slot(region)) if node in staying else self.slot(region)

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
        kept = self.to_keep([reduction.operands[0] for reduction in group], later)
        if first + ROWS * len(group) > VECTORS:
            raise dst.OutOfSlots
        self.lend(kept)
        self.out.add(source_comment(group[0].location))
        accumulator.start()
        with self.loops.steps(self.out, blocked=False):
            fresh = {self.slot(region): node for node, region in kept.items() if node not in self.kept}
            accumulator.step(self.free_slots(kept.values()), space.known, fresh)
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
        space, loops, out = self.space, self.loops, self.out
        tiles = [output for output in self.outputs if not output.per_item]
        free = self.free_slots(range(len(tiles)))
        singles = [output for output in self.outputs if output.per_item]
        if len(singles) > len(free):
            raise dst.OutOfSlots
        self.lend({})
        with loops.steps(out, blocked=False) if tiles else out.block(None):
            wanted = {self.slot(region): output.node for region, output in enumerate(tiles)}
            space.emit(dst.place(wanted, free, space.known, space.style))
        wanted = {slot: output.node for slot, output in zip(free, singles, strict=False)}
        space.emit(dst.place(wanted, free, space.known, FIRST_ELEMENTS))
        out.add("tile_regs_commit();", "tile_regs_wait();")
        for slot, output in zip(free, singles, strict=False):
            space.append(slot, output.buffer)
        if tiles:
            with loops.steps(out, [f"cb_reserve_back({x.buffer}, {loops.block});" for x in tiles]) as after:
                for region, output in enumerate(tiles):
                    space.pack(self.slot(region), output.buffer)
                after += [f"cb_push_back({output.buffer}, {loops.block});" for output in tiles]
        out.add("tile_regs_release();")
