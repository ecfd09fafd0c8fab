"""A sweep's compute kernel.

Each reduction is one loop over an item's steps, with its running value in DST. A last loop makes the results that
have the whole space's shape. A value that changes less often than the loop that reads it is computed once, and waits
in L1; so does one that a later loop wants again, if the item's tiles are all held there.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from accelc.backends.tensix.plan import calls, dst
from accelc.backends.tensix.plan.accumulation import Accumulator, Edge
from accelc.backends.tensix.plan.claims import Spread
from accelc.backends.tensix.plan.dst import Section, origin
from accelc.backends.tensix.plan.expression import Node, Source, apply, constant, in_slot, transform, walk
from accelc.backends.tensix.plan.fetch import Level
from accelc.backends.tensix.plan.layout import PAGE
from accelc.backends.tensix.plan.peephole import drop_unused_scalars, hoist_setup, on_upper_faces
from accelc.backends.tensix.plan.phase import Code, Phase, source_comment
from accelc.backends.tensix.plan.render import Lines, render
from accelc.backends.tensix.plan.streams import Input, Loops, Output
from accelc.backends.tensix.plan.tiling import COLUMN, ROW, STEP
from accelc.ir.types import FLOATS

ITERATION = "iteration"
WORTH_KEEPING = 400  # cycles that a value must have cost, to be worth packing and unpacking

_SCALAR_CALL = re.compile(r"(add|sub|rsub|mul|div|rsqrt)(?:_unary|_binary)?_tile")

Sink = Callable[[Node, dst.Slot], None]
"""Packs a value from its slot."""


class NeedsMemory(Exception):
    """A reduction's operand takes more of DST than the running values leave."""

    def __init__(self, reduction: Node) -> None:
        self.reduction = reduction


@dataclass
class Stash:
    """A buffer from the compute kernel back to itself. Tiles are appended, read by number, and dropped together."""

    name: str
    count: int = 0
    most: int = 0

    @property
    def pages(self) -> int:
        """A power of two, so that phases can share it."""
        return max(8, 1 << self.most.bit_length()) if self.most < 32 else self.most + 1


@dataclass
class Compute:
    phase: Phase
    loops: Loops
    inputs: Sequence[Input]
    outputs: Sequence[Output]
    sources: Mapping[Node, Source]  # where each input's tile is, during a step
    edges: Sequence[Edge]
    slots: int
    holds_items: bool  # whether all of an item's tiles stay in L1
    scans: bool = False
    repeats: int = 0
    passes: list[list[Input]] = field(default_factory=list)  # what streams in during each loop over the steps

    def __post_init__(self) -> None:
        self.out = Lines()
        self.known = dict(self.sources)
        self.includes = {f"api/compute/{name}.h" for name in ("pack", "reconfig_data_format")}
        self.stashes = {name: Stash(f"cb_{name}") for name in ("fixed", "item", "kept", "spill")}
        self.roots = [*(edge.inside for edge in self.edges), *(output.node for output in self.outputs)]
        # Any 32 bits survive as uint32. A long loop over float32 alone is spared switching formats.
        only_floats = all(node.dtype in FLOATS for node in walk(self.roots)) and self.loops.steps_per_job > 1
        self.stash_format = "float32" if only_floats else "uint32"
        self.levels = {source.node: source.fetch.level if source.fetch else Level.FIXED for source in self.inputs}
        self.readers: dict[Node, dict[Node, None]] = defaultdict(dict)
        self.uniform = {node for node, source in self.sources.items() if source.spread == "scalar"}  # across a tile
        self.scalar_numbers = count(1)
        for node in walk(self.roots):
            for operand in node.operands:
                self.readers[operand][node] = None
            if node.kind == "reduce" and self.loops.tiling.gives_scalars:
                self.uniform.add(node)
            elif node.kind in ("call", "same", "constant") and self.uniform.issuperset(node.operands):
                self.uniform.add(node)
            inherited = max((self.levels[operand] for operand in node.operands), default=Level.FIXED)
            inherited = Level.STEP if node.kind in ("carried", "tile") else inherited
            self.levels.setdefault(node, Level.ITEM if node.kind == "reduce" else inherited)

    def code(self) -> Code:
        loops, out = self.loops, self.out
        # Masks need nothing from other phases, so they are made while the reader is still waiting for those.
        numbers = [source for source in self.inputs if source.fetch is None]
        out.add(*(f"cb_wait_front({source.buffer}, 1);" for source in numbers))
        self.hoist([edge.inside for edge in self.edges], Level.FIXED)
        self.wait_for(Level.FIXED)
        repeats = loops.items_per_core * loops.steps_per_job > 1 or self.repeats
        self.hoist(self.roots if repeats else [], Level.FIXED)
        with loops.items(out):
            self.wait_for(Level.ITEM)
            reductions = [node for node in walk(self.roots) if node.kind == "reduce"]
            results = [output.node for output in self.outputs]
            for number, reduction in enumerate(reductions):
                later = [*(other.operands[0] for other in reductions[number + 1 :]), *results]
                self.reduce(reduction, later)
            self.finish_item()
            self.drop(self.stashes["kept"])
            self.drop(self.stashes["item"])
            self.each_input("cb_pop_front", Level.ITEM)
        self.drop(self.stashes["fixed"])
        self.each_input("cb_pop_front", Level.FIXED)
        body = self.text()
        return Code(body, sorted(self.includes), [render("scalars.h.j2")] if "scalar::" in body else [])

    def text(self) -> str:
        head = []
        for stash in self.stashes.values():
            if stash.most:
                self.phase.buffer(stash.name, self.stash_format, stash.pages, stash.pages, "compute", "compute", True)
                head.append(f"constexpr uint32_t {stash.name}_pages = {stash.pages};")
        formats = {name: buffer.format for name, buffer in self.phase.buffers.items()}
        lines = hoist_setup(drop_unused_scalars(self.out.lines), formats)
        return "\n".join(
            [*head, *(on_upper_faces(lines) if self.loops.tiling.layout.used_elements <= PAGE // 2 else lines)]
        )

    def each_input(self, call: str, lasts: Level) -> None:
        self.out.add(*(f"{call}({source.buffer}, {source.block});" for source in self.inputs if source.lasts == lasts))

    def wait_for(self, lasts: Level) -> None:
        for source in (source for source in self.inputs if source.lasts == lasts and source.fetch):
            self.out.add(f"cb_wait_front({source.buffer}, {source.block});")
            if not source.all_steps:
                self.learn(source.node, self.sources[source.node])

    def learn(self, node: Node, source: Source) -> None:
        """Notes where a value now waits. If it is one number, the RISC-Vs read that too."""
        self.known[node] = source
        if node in self.uniform:
            self.name_scalar(node, f"read_tile_value({source.buffer}, {source.index}, 0)")

    def name_scalar(self, node: Node, expression: str) -> None:
        """Gives a number a variable, and goes on to all that the RISC-Vs can work out from it."""
        name = f"scalar{next(self.scalar_numbers)}"
        self.out.add(f"const uint32_t {name} = {expression};")
        self.known[node] = replace(self.known.get(node, Source("", "", "float32")), value=name)
        for reader in self.readers[node]:
            words = [self.word(operand) for operand in reader.operands]
            if (routine := self.scalar_routine(reader)) and all(words) and reader not in self.known:
                self.name_scalar(reader, f"{routine}({', '.join(filter(None, [*words, reader.detail.scalars]))})")

    def word(self, node: Node) -> str:
        if node.kind == "constant":
            return calls.bits(node.detail, node.dtype)
        return self.known[node].value if node in self.known else ""

    def scalar_routine(self, node: Node) -> str:
        found = node in self.uniform and node.kind == "call" and _SCALAR_CALL.fullmatch(node.detail.name)
        return f"scalar::{found[1]}" if found else ""

    # Sections

    def emit(self, section: Section) -> None:
        self.out.add(*section.lines)
        self.includes |= section.includes

    def pack(self, slot: dst.Slot, buffer: str) -> None:
        self.out.add(f"pack_reconfig_data_format({buffer});", f"pack_tile({slot}, {buffer});")

    def append(self, slot: dst.Slot, buffer: str) -> None:
        self.out.add(f"cb_reserve_back({buffer}, 1);")
        self.pack(slot, buffer)
        self.out.add(f"cb_push_back({buffer}, 1);")

    def place_in(self, stash: Stash, spread: Spread | None = None) -> Source:
        stash.count += 1
        stash.most = max(stash.most, stash.count)
        return Source(stash.name, str(stash.count - 1), self.stash_format, spread)

    def drop(self, stash: Stash) -> None:
        """Empties a stash. Going once round the ring leaves its pointers where they began."""
        if stash.count:
            name, rest = stash.name, f"{stash.name}_pages - {stash.count}"
            self.out.add(f"cb_reserve_back({name}, {rest});", f"cb_push_back({name}, {rest});")
            self.out.add(f"cb_wait_front({name}, {name}_pages);", f"cb_pop_front({name}, {name}_pages);")
            stash.count = 0

    def evaluate(self, sinks: Sequence[tuple[Node, Sink]]) -> None:
        """Computes each node and hands it to its sink, in as many sections as DST needs."""
        spill, spilled = self.stashes["spill"], dict[Node, Source]()
        sections = dst.sections(
            [node for node, _ in sinks],
            range(self.slots),
            self.known,
            lambda node: spilled.setdefault(node, self.place_in(spill)),
        )
        waiting, packed = list(sinks), 0
        for section in sections:
            self.out.add("tile_regs_acquire();")
            self.emit(section)
            self.out.add("tile_regs_commit();", "tile_regs_wait();")
            for node, sink in [entry for entry in waiting if origin(entry[0]) in section.results]:
                waiting.remove((node, sink))
                sink(node, section.results[origin(node)])
            for node in section.spills:
                self.append(section.results[node], spill.name)
            self.out.add("tile_regs_release();")
            if section.spills:
                packed += len(section.spills)
                self.out.add(f"cb_wait_front({spill.name}, {packed});")
        self.drop(spill)

    def pending(self, roots: Sequence[Node]) -> list[Node]:
        """The calls that the roots still take. A reduction that is yet to come ends the search."""
        stop = {*self.known, *(node for node in self.levels if node.kind == "reduce")}
        return [node for node in walk(roots, stop) if node.kind == "call" and node not in self.known]

    def stash(self, nodes: Sequence[Node], stash: Stash) -> None:
        places: dict[Node, Source] = {}

        def sink(node: Node, slot: dst.Slot) -> None:
            places[node] = self.place_in(stash)
            self.append(slot, stash.name)

        if nodes:
            self.evaluate([(node, sink) for node in nodes])
            self.out.add(f"cb_wait_front({stash.name}, {stash.count});")
            for node, source in places.items():
                self.learn(node, source)

    def hoist(self, roots: Sequence[Node], level: Level) -> None:
        """Stashes the values of `level` and below that the roots, or faster-changing calls, read."""
        readers = [node for node in walk(roots, self.known) if self.levels[node] > level and node not in self.known]
        wanted = map(origin, [*roots, *(operand for node in readers for operand in node.operands)])
        nodes = [
            x for x in dict.fromkeys(wanted) if x.kind == "call" and x not in self.known and self.levels[x] <= level
        ]
        self.stash(nodes, self.stashes["fixed" if level == Level.FIXED else "item"])

    def keep(self, operand: Node, later: Sequence[Node]) -> None:
        """Stashes what this loop computes and a later one wants again."""
        now = dict.fromkeys(self.pending([operand]))
        readers = [node for node in self.pending(later) if node not in now]
        wanted = dict.fromkeys(map(origin, [*later, *(x for node in readers for x in node.operands)]))
        nodes = [x for x in wanted if x in now and self.cost(x) > WORTH_KEEPING]
        if self.loops.tiling.steps == 1:
            self.stash(nodes, self.stashes["item"])
        elif nodes and self.holds_items:
            self.keep_steps(nodes)

    def cost(self, node: Node) -> int:
        nodes = walk([node], self.known)
        return sum(dst.COPY_CYCLES if x in self.known else x.detail.cycles if x.kind == "call" else 0 for x in nodes)

    def keep_steps(self, nodes: Sequence[Node]) -> None:
        kept, order = self.stashes["kept"], list[Node]()

        def sink(node: Node, slot: dst.Slot) -> None:
            order.append(node)
            self.append(slot, kept.name)

        with self.loops.steps(self.out, blocked=False):
            self.evaluate([(node, sink) for node in nodes])
        for number, node in enumerate(order):
            place = f"{kept.count + number} + {STEP} * {len(order)}".removeprefix("0 + ").removesuffix(" * 1")
            self.known[node] = Source(kept.name, place, self.stash_format)
        kept.most = kept.count = kept.count + len(order) * self.loops.tiling.steps
        self.out.add(f"cb_wait_front({kept.name}, {kept.count});")

    def streamed(self, roots: Sequence[Node]) -> tuple[list[str], list[str]]:
        """Notes a loop over the steps, and gives the statements that go before and after each of its blocks."""
        stop = {node for node in self.known if node not in self.sources}
        read = set(walk(roots, stop))
        sources = [source for source in self.inputs if source.lasts == Level.STEP and source.node in read]
        self.passes.append(sources)
        waits, pops = (
            [f"{call}({x.buffer}, {x.block});" for x in sources] for call in ("cb_wait_front", "cb_pop_front")
        )
        return waits, pops

    # Reductions

    def reduce(self, reduction: Node, later: Sequence[Node]) -> None:
        (operand,), out, tiling = reduction.operands, self.out, self.loops.tiling
        if tiling.steps > 1:
            self.hoist([operand], Level.ITEM)
        self.keep(operand, later)
        out.add(source_comment(reduction.location), "tile_regs_acquire();")
        waits, pops = self.streamed([operand])
        last, finish = self.sequel(reduction)
        try:
            Accumulator(reduction, self.loops, out, self.emit, self.known, self.slots).run(self.edges, waits, pops)
            self.emit(dst.place(finish, range(1, self.slots), 0, {}))
        except dst.OutOfSlots:
            raise NeedsMemory(reduction) from None
        out.add("tile_regs_commit();", "tile_regs_wait();")
        item = self.stashes["item"]
        self.append(0, item.name)
        out.add("tile_regs_release();", f"cb_wait_front({item.name}, {item.count + 1});")
        self.learn(last, self.place_in(item, _SPREADS[tiling.within]))

    def sequel(self, reduction: Node) -> tuple[Node, Node]:
        """What follows from a reduction's result alone, such as a mean, and its graph from the result in slot 0."""
        node, copy = last = reduction, in_slot(0, reduction.dtype)
        while node not in self.roots and len(self.readers[node]) == 1:
            (reader,) = self.readers[node]
            if self.scalar_routine(reader):
                break
            if reader.kind == "reduce" or any(x is not node and x.kind != "constant" for x in reader.operands):
                break
            node, copy = reader, replace(reader, operands=tuple(copy if x is node else x for x in reader.operands))
            last = (node, copy) if node.kind == "call" else last
        return last

    # Results

    def finish_item(self) -> None:
        loops, out = self.loops, self.out
        tiles = [output for output in self.outputs if not output.per_item]
        singles = [output for output in self.outputs if output.per_item]
        if tiles and loops.has_items and loops.tiling.steps > 1:
            self.hoist([output.node for output in tiles], Level.ITEM)
        if singles:
            out.add(*(f"cb_reserve_back({output.buffer}, 1);" for output in singles))
            self.evaluate([self.result(output) for output in singles])
            out.add(*(f"cb_push_back({output.buffer}, 1);" for output in singles))
        if self.scans:
            self.scan(tiles[0])
        elif tiles:
            waits, pops = self.streamed([output.node for output in tiles])
            with loops.steps(out, [*waits, *(f"cb_reserve_back({x.buffer}, {loops.block});" for x in tiles)]) as after:
                if self.repeats:
                    self.iterate()
                else:
                    self.evaluate([self.result(output) for output in tiles])
                after += [*(f"cb_push_back({output.buffer}, {loops.block});" for output in tiles), *pops]

    def result(self, output: Output) -> tuple[Node, Sink]:
        return output.node, lambda _, slot: self.pack(slot, output.buffer)

    def iterate(self) -> None:
        """Runs a whole loop on one tile, with the carried values in DST throughout. Raises OutOfSlots."""
        out, results = self.out, [output.node for output in self.outputs]
        carried = {node.detail: node for node in walk(results, self.known) if node.kind == "carried"}
        out.add("tile_regs_acquire();")
        self.emit(
            dst.place_all({slot: node.operands[0] for slot, node in carried.items()}, range(self.slots), self.known)
        )
        held = transform(results, lambda node, _: in_slot(node.detail, node.dtype) if node.kind == "carried" else None)
        free = [slot for slot in range(self.slots) if slot not in carried]
        passes = self.phase.argument("iterations", self.repeats)
        with out.block(f"for (uint32_t {ITERATION} = 0; {ITERATION} < {passes}; ++{ITERATION})"):
            self.emit(dst.place_all({slot: held[node] for slot, node in enumerate(results)}, free, self.known))
        out.add("tile_regs_commit();", "tile_regs_wait();")
        for slot, output in enumerate(self.outputs):
            self.pack(slot, output.buffer)
        out.add("tile_regs_release();")

    def scan(self, output: Output) -> None:
        """The running sum goes round a buffer of its own, since packing a step's result clears DST."""
        loops, out, dtype = self.loops, self.out, output.node.dtype
        self.phase.buffer("cb_carry", self.stash_format, 2, 1, "compute", "compute", to_dest=True)
        carried = Node("tile", dtype, detail=Source("cb_carry", "0", self.stash_format))
        operand = Node("same", dtype, (output.node,))
        total = apply("add", carried, operand)
        total = calls.select([total])[total]

        def carry(_: Node, slot: dst.Slot) -> None:
            self.append(slot, "cb_carry")

        self.evaluate([(constant(0, dtype), carry)])
        waits, pops = self.streamed([output.node])
        with loops.steps(out, [*waits, f"cb_reserve_back({output.buffer}, {loops.block});"]) as after:
            out.add("cb_wait_front(cb_carry, 1);")
            self.evaluate([(total, carry), (total, self.result(output)[1])])
            out.add("cb_pop_front(cb_carry, 1);")
            after += [f"cb_push_back({output.buffer}, {loops.block});", *pops]
        out.add("cb_wait_front(cb_carry, 1);", "cb_pop_front(cb_carry, 1);")


_SPREADS: dict[frozenset[str], Spread | None] = {
    frozenset(): None,
    frozenset({ROW}): "row",
    frozenset({COLUMN}): "column",
    frozenset({ROW, COLUMN}): "scalar",
}
