"""A sweep's compute kernel.

Reductions that do not depend on each other share a loop over an item's steps. A last loop makes the results that have
the whole space's shape. A value that changes less often than the loop that reads it is computed once, and waits in L1;
so does one that a later loop wants again, if the item's tiles are all held there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.accumulation import ONE_VECTOR, Accumulator, Edge
from accelc.backends.tensix.plan.claims import Spread
from accelc.backends.tensix.plan.dst import Section, origin
from accelc.backends.tensix.plan.expression import Node, Source, constant, in_slot, walk
from accelc.backends.tensix.plan.fetch import Level
from accelc.backends.tensix.plan.phase import Code, source_comment
from accelc.backends.tensix.plan.streams import Input, Output
from accelc.backends.tensix.plan.tiling import COLUMN, ROW
from accelc.backends.tensix.plan.vector import OutOfRegisters, Place, Style
from accelc.backends.tensix.plan.workspace import Sink, Workspace

ITERATION = "iteration"
BATCH_CYCLES = 4000  # of a loop's passes in one routine; enough to dwarf loading and storing what they carry
WORTH_KEEPING = 400  # cycles that a value must have cost, to be worth packing and unpacking
MOST_TOGETHER = 4  # reductions in one loop
FIRST_ELEMENTS = Style(vectors=2)  # a writer takes a single result from among the first of a tile


class NeedsMemory(Exception):
    """A reduction's operand takes more of DST than the running values leave."""

    def __init__(self, reduction: Node) -> None:
        self.reduction = reduction


@dataclass
class Compute:
    space: Workspace
    outputs: Sequence[Output]
    narrowed: Mapping[int, bool]  # the outputs that leave through uint16, by number, and whether they need rounding
    edges: Sequence[Edge]
    holds_items: bool  # whether all of an item's tiles stay in L1
    scans: bool = False
    repeats: int = 0
    passes: list[list[Input]] = field(default_factory=list)  # what streams in during each loop over the steps
    is_cramped: bool = False  # more slots would make it quicker

    def __post_init__(self) -> None:
        self.loops, self.out = self.space.loops, self.space.out
        self.results = [output.node for output in self.outputs]

    def code(self) -> Code:
        space, loops, out = self.space, self.loops, self.out
        # Masks need nothing from other phases, so they are made while the reader is still waiting for those.
        out.add(*(f"cb_wait_front({source.buffer}, 1);" for source in space.inputs if source.fetch is None))
        space.hoist([edge.inside for edge in self.edges], Level.FIXED)
        space.wait_for(Level.FIXED)
        self.hoist(self.results, Level.FIXED, loops.items_per_core * loops.steps_per_job > 1 or self.repeats > 0)
        with loops.items(out):
            space.wait_for(Level.ITEM)
            self.item()
            space.release(Level.ITEM, "kept", "item")
        space.release(Level.FIXED, "fixed")
        self.is_cramped |= space.has_spilled
        return space.code()

    def item(self) -> None:
        pending = [node for node in walk(self.results) if node.kind == "reduce"]
        while pending:
            group = self.together(pending)
            while not self.reduce(group, self.later(pending, group)):
                if len(group) == 1:
                    raise NeedsMemory(group[0])
                group, self.is_cramped = group[:-1], self.is_cramped or self.space.style.is_hot
            pending = [node for node in pending if node not in group]
        self.finish_item()

    def hoist(self, roots: Sequence[Node], level: Level, repeats: bool) -> None:
        """Where nothing `repeats`, it only pays to compute a costly scalar by itself."""
        space = self.space
        space.hoist(roots, level, lambda x: repeats or (x in space.uniform and space.cost(x) > WORTH_KEEPING))

    def streamed(self, roots: Sequence[Node]) -> tuple[list[str], list[str]]:
        """Notes a loop over the steps, and gives the statements that go before and after each of its blocks."""
        sources = self.space.streaming(roots)
        self.passes.append(sources)
        waits, pops = (
            [f"{call}({x.buffer}, {x.block});" for x in sources] for call in ("cb_wait_front", "cb_pop_front")
        )
        return waits, pops

    # Reductions

    def together(self, pending: Sequence[Node]) -> list[Node]:
        """The first reduction, and those that are ready too and read some of the same tiles."""
        below = {x: set(walk(x.operands, self.space.known)) for x in pending}
        shared = {node for node in below[pending[0]] if self.space.is_tile(node)}
        ready = [x for x in pending[1:] if below[x].isdisjoint(pending) and not below[x].isdisjoint(shared)]
        return [pending[0], *ready][:MOST_TOGETHER]

    def later(self, pending: Sequence[Node], group: Sequence[Node]) -> list[Node]:
        return [*(node.operands[0] for node in pending if node not in group), *self.results]

    def wanted_again(self, terms: Sequence[Node], later: Sequence[Node]) -> list[Node]:
        """What this loop has at hand and a later one reads."""
        now = {x for x in walk(terms, self.space.known) if x.kind != "constant"}
        readers = [node for node in self.space.pending(later) if node not in now]
        wanted = dict.fromkeys(map(origin, [*later, *(x for node in readers for x in node.operands)]))
        return [node for node in wanted if node in now]

    def keep(self, terms: Sequence[Node], later: Sequence[Node]) -> None:
        space = self.space
        nodes = [x for x in self.wanted_again(terms, later) if x not in space.known and space.cost(x) > WORTH_KEEPING]
        if self.loops.tiling.steps == 1:
            space.stash(nodes, "item")
        elif nodes and self.holds_items:
            space.keep_steps(nodes)

    def accumulator(self, group: Sequence[Node], first: int = 0) -> Accumulator:
        space = self.space
        return Accumulator(group, self.loops, self.edges, space.style, self.out, space.emit, space.slots - 1, first)

    def reduce(self, group: Sequence[Node], later: Sequence[Node]) -> bool:
        """Does nothing that matters, and gives False, if DST has no room for the group."""
        space, out, terms = self.space, self.out, [reduction.operands[0] for reduction in group]
        self.hoist(terms, Level.ITEM, self.loops.tiling.steps > 1)
        self.keep(terms, later)
        accumulator, mark = self.accumulator(group), space.mark()
        free = range(accumulator.slots_taken, space.slots - accumulator.is_folded)
        waits, pops = self.streamed(terms)
        try:
            if accumulator.slots_taken > space.slots:
                raise dst.OutOfSlots
            out.add(source_comment(group[0].location), "tile_regs_acquire();")
            accumulator.start()
            with self.loops.steps(out, waits, blocked=bool(waits)) as after:
                after += pops
                accumulator.step(free, space.known)
        except dst.OutOfSlots:
            space.return_to(mark)
            self.passes.pop()
            return False
        totals = dict(zip(group, accumulator.finish(), strict=True))
        if accumulator.is_folded:
            space.read_scalars(self.scalars(totals, accumulator.place(0)))
        else:
            self.pack_totals(totals)
        return True

    def sequel(self, totals: dict[Node, Node]) -> dict[Node, Node]:
        """What follows from reductions' results and scalars alone, such as a mean: the last such values' graphs."""
        space, graphs = self.space, dict(totals)
        for node in space.nodes:
            follows = node not in graphs and any(x in graphs for x in node.operands)
            if follows and (vector.fuses(node) or node.kind == "same"):
                if all(x in graphs or space.is_scalar(x) for x in node.operands):
                    graphs[node] = replace(node, operands=tuple(graphs.get(x, x) for x in node.operands))
        last = [x for x in graphs if x in self.results or any(reader not in graphs for reader in space.readers[x])]
        return {origin(node): graphs[origin(node)] for node in last}

    def scalars(self, totals: dict[Node, Node], first: Place) -> dict[Node, Place]:
        """Finishes folded reductions, and leaves each scalar that is needed in a vector of its own from `first` on."""

        def finish(graphs: dict[Node, Node]) -> dict[Node, Place]:
            places = {node: first._replace(offset=first.offset + number) for number, node in enumerate(graphs)}
            if first.offset + len(places) > vector.VECTORS:
                raise OutOfRegisters
            section, outputs = Section(), {places[node]: graph for node, graph in graphs.items()}
            section.run(vector.routine(self.space.scalar_inputs(list(graphs.values())), outputs, ONE_VECTOR))
            self.space.emit(section)
            return places

        try:
            return finish(self.sequel(totals))
        except OutOfRegisters:
            return finish(totals)

    def pack_totals(self, totals: dict[Node, Node]) -> None:
        space, graphs = self.space, self.sequel(totals)
        graphs = graphs if len(graphs) <= space.slots else totals
        try:
            space.emit(dst.place(dict(enumerate(graphs.values())), range(space.slots), space.known, space.style))
        except dst.OutOfSlots:
            graphs = totals
        space.pack_items(list(graphs), _SPREADS[self.loops.tiling.within])

    # Results

    def finish_item(self) -> None:
        space, loops, out = self.space, self.loops, self.out
        tiles = [output for output in self.outputs if not output.per_item]
        singles = [output for output in self.outputs if output.per_item]
        if tiles and loops.has_items:
            self.hoist([output.node for output in tiles], Level.ITEM, loops.tiling.steps > 1)
        if singles:
            out.add(*(f"cb_reserve_back({output.buffer}, 1);" for output in singles))
            space.evaluate(list(map(self.result, singles)), FIRST_ELEMENTS if loops.tiling.gives_scalars else None)
            out.add(*(f"cb_push_back({output.buffer}, 1);" for output in singles))
        if self.scans:
            self.scan(tiles[0])
        elif tiles:
            waits, pops = self.streamed([output.node for output in tiles])
            with loops.steps(out, [*waits, *(f"cb_reserve_back({x.buffer}, {loops.block});" for x in tiles)]) as after:
                if self.repeats:
                    self.iterate()
                else:
                    space.evaluate(list(map(self.result, tiles)))
                after += [*(f"cb_push_back({output.buffer}, {loops.block});" for output in tiles), *pops]

    def result(self, output: Output) -> tuple[Node, Sink]:
        return self.packable(output, output.node), lambda _, slot: self.space.pack(slot, output.buffer)

    def packable(self, output: Output, value: Node) -> Node:
        rounds = self.narrowed.get(self.outputs.index(output))
        return value if rounds is None else Node("narrow", value.dtype, (value,), rounds, value.location)

    def iterate(self) -> None:
        """Runs a whole loop on one tile, with the carried values in registers, or else in DST. Raises OutOfSlots."""
        space, out, results = self.space, self.out, self.results
        nodes = walk(results, {*space.known, *(node for node in space.nodes if node.kind == "carried")})
        carried = {node: node.detail for node in nodes if node.kind == "carried"}
        if len(results) > space.slots:
            raise dst.OutOfSlots
        first: dict[dst.Slot, Node] = {slot: constant(0, node.dtype) for slot, node in enumerate(results)}
        first |= {slot: node.operands[0] for node, slot in carried.items()}
        slots = range(space.slots)
        tiles = dict(enumerate(filter(space.is_tile, nodes), len(results)))
        self.is_cramped = len(results) + len(tiles) > space.slots
        together = min(
            self.repeats, BATCH_CYCLES // max(1, sum(vector.cycles(x) for x in nodes if x not in space.known))
        )
        batches = self.in_registers(nodes, carried, tiles, together) if together > 1 and not self.is_cramped else None
        out.add("tile_regs_acquire();")
        space.emit(dst.place(first | tiles if batches else first, slots, space.known, space.style))
        passes = space.phase.argument("iterations", self.repeats // together if batches else self.repeats)
        with out.block(f"for (uint32_t {ITERATION} = 0; {ITERATION} < {passes}; ++{ITERATION})"):
            known = {**space.known, **carried}
            space.emit(batches[0] if batches else dst.place(dict(enumerate(results)), slots, known, space.style))
        if batches:
            space.emit(batches[1])
        lasts = [self.packable(x, in_slot(slot, x.node.dtype)) for slot, x in enumerate(self.outputs)]
        space.emit(dst.place(dict(enumerate(lasts)), slots, {}, space.style))
        out.add("tile_regs_commit();", "tile_regs_wait();")
        for slot, output in enumerate(self.outputs):
            space.pack(slot, output.buffer)
        out.add("tile_regs_release();")

    def in_registers(
        self, nodes: Sequence[Node], carried: Mapping[Node, int], tiles: Mapping[int, Node], together: int
    ) -> tuple[Section, Section] | None:
        """A routine for so many passes, with the carried values in registers, and one for the passes left over."""
        space, sections = self.space, (Section(), Section())
        if any(x.kind == "tile" or (x.kind == "call" and x not in space.known) for x in nodes):
            return None
        inputs = space.scalar_inputs([node for node in nodes if space.is_scalar(node)])
        inputs |= {node: Place(slot) for node, slot in [*carried.items(), *((x, slot) for slot, x in tiles.items())]}
        outputs = {Place(slot): node for slot, node in enumerate(self.results)}
        try:
            for section, count in zip(sections, (together, self.repeats % together), strict=True):
                if count:
                    section.run(vector.routine(inputs, outputs, replace(space.style, repeats=count)))
        except OutOfRegisters:
            return None
        return sections

    def scan(self, output: Output) -> None:
        """The running sum goes round a buffer of its own, since packing a step's result clears DST."""
        space, loops, out, dtype = self.space, self.loops, self.out, output.node.dtype
        space.phase.buffer("cb_carry", space.stash_format, 2, 1, "compute", "compute", to_dest=True)
        carried = Node("tile", dtype, detail=Source("cb_carry", "0", space.stash_format))
        total = Node("add", dtype, (carried, output.node), location=output.node.location)

        def carry(_: Node, slot: dst.Slot) -> None:
            space.append(slot, "cb_carry")

        space.evaluate([(constant(0, dtype), carry)])
        waits, pops = self.streamed([output.node])
        with loops.steps(out, [*waits, f"cb_reserve_back({output.buffer}, {loops.block});"]) as after:
            out.add("cb_wait_front(cb_carry, 1);")
            space.evaluate([(total, carry), (self.packable(output, total), self.result(output)[1])])
            out.add("cb_pop_front(cb_carry, 1);")
            after += [f"cb_push_back({output.buffer}, {loops.block});", *pops]
        out.add("cb_wait_front(cb_carry, 1);", "cb_pop_front(cb_carry, 1);")


_SPREADS: dict[frozenset[str], Spread | None] = {
    frozenset(): None,
    frozenset({ROW}): "row",
    frozenset({COLUMN}): "column",
}
