"""A compute kernel while it is being written: where each value is, and how values move between DST and L1."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.claims import Spread
from accelc.backends.tensix.plan.dst import Section, is_operation, origin
from accelc.backends.tensix.plan.expression import Node, Source, walk
from accelc.backends.tensix.plan.fetch import Level
from accelc.backends.tensix.plan.peephole import drop_unused_scalars, hoist_setup
from accelc.backends.tensix.plan.phase import Code, Phase
from accelc.backends.tensix.plan.render import Lines
from accelc.backends.tensix.plan.streams import Input, Loops
from accelc.backends.tensix.plan.tiling import STEP
from accelc.backends.tensix.plan.vector import Place, Style
from accelc.ir.types import FLOATS

Sink = Callable[[Node, dst.Slot], None]
"""Packs a value from its slot."""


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

    def extend(self, tiles: int) -> int:
        """The number of the first of so many more tiles."""
        self.count += tiles
        self.most = max(self.most, self.count)
        return self.count - tiles


@dataclass
class Workspace:
    phase: Phase
    loops: Loops
    inputs: Sequence[Input]
    sources: Mapping[Node, Source]  # where each input's tile is, during a step
    roots: Sequence[Node]
    slots: int
    style: Style

    def __post_init__(self) -> None:
        self.out = Lines()
        self.nodes = walk(self.roots)
        self.known: dict[Node, Source | Place | dst.Slot] = {x: x.detail for x in self.nodes if x.kind == "tile"}
        self.known |= self.sources
        self.includes = {f"api/compute/{name}.h" for name in ("pack", "reconfig_data_format")}
        self.helpers: list[str] = []
        self.routines = 0
        self.stashes = {name: Stash(f"cb_{name}") for name in ("fixed", "item", "kept", "spill")}
        # Any 32 bits survive as uint32. A long loop over float32 alone is spared switching formats.
        only_floats = all(node.dtype in FLOATS for node in self.nodes) and self.loops.steps_per_job > 1
        self.stash_format = "float32" if only_floats else "uint32"
        self.levels = {source.node: source.fetch.level if source.fetch else Level.FIXED for source in self.inputs}
        self.readers: dict[Node, dict[Node, None]] = defaultdict(dict)
        self.uniform = {node for node, source in self.sources.items() if source.spread == "scalar"}  # across a tile
        self.scalar_numbers = count(1)
        for node in self.nodes:
            for operand in node.operands:
                self.readers[operand][node] = None
            if node.kind == "reduce":
                self.uniform.update([node] * self.loops.tiling.gives_scalars)
            elif (is_operation(node) or node.kind in ("same", "constant")) and self.uniform.issuperset(node.operands):
                self.uniform.add(node)
            inherited = max((self.levels[operand] for operand in node.operands), default=Level.FIXED)
            inherited = Level.STEP if node.kind in ("carried", "tile") else inherited
            self.levels.setdefault(node, Level.ITEM if node.kind == "reduce" else inherited)

    def code(self) -> Code:
        head = []
        for stash in self.stashes.values():
            if stash.most:
                self.phase.buffer(stash.name, self.stash_format, stash.pages, stash.pages, "compute", "compute", True)
                head.append(f"constexpr uint32_t {stash.name}_pages = {stash.pages};")
        formats = {name: buffer.format for name, buffer in self.phase.buffers.items()}
        lines = hoist_setup(drop_unused_scalars(self.out.lines), formats)
        return Code("\n".join([*head, *lines]), sorted(self.includes), list(dict.fromkeys(self.helpers)))

    def mark(self) -> tuple[int, int, int]:
        return len(self.out.lines), len(self.helpers), self.routines

    def return_to(self, mark: tuple[int, int, int]) -> None:
        """Takes back the code since the mark."""
        lines, helpers, self.routines = mark
        del self.out.lines[lines:], self.helpers[helpers:]

    @property
    def has_spilled(self) -> bool:
        return self.stashes["spill"].most > 0

    # What is where

    def is_scalar(self, node: Node) -> bool:
        """Whether a routine has the value, the same in all lanes, without a slot for it."""
        where = self.known.get(origin(node))
        return origin(node).kind == "constant" or bool(getattr(where, "value", "") or getattr(where, "fixed", False))

    def is_tile(self, node: Node) -> bool:
        return node in self.known and not self.is_scalar(node)

    def scalar_inputs(self, roots: Sequence[Node]) -> dict[Node, Place | str]:
        """The inputs of a routine for graphs of scalars and places."""
        found = {x: x.detail if x.kind == "slot" else self.known.get(x) for x in walk(roots, self.known)}
        inputs: dict[Node, Place | str] = {x: where.value for x, where in found.items() if isinstance(where, Source)}
        return inputs | {x: where for x, where in found.items() if isinstance(where, Place)}

    def pending(self, roots: Sequence[Node]) -> list[Node]:
        """The operations that the roots still take. A reduction that is yet to come ends the search."""
        stop = {*self.known, *(node for node in self.nodes if node.kind == "reduce")}
        return [node for node in walk(roots, stop) if is_operation(node) and node not in self.known]

    def cost(self, node: Node) -> int:
        nodes = walk([node], self.known)
        return sum(dst.COPY_CYCLES * self.is_tile(x) if x in self.known else vector.cycles(x) for x in nodes)

    def streaming(self, roots: Sequence[Node]) -> list[Input]:
        """The inputs that a loop over the steps has to be sent, to compute the roots."""
        nodes = walk(roots, self.known)
        read = {*nodes, *(load for node in nodes if node.kind == "pair" for load in node.operands)}
        return [source for source in self.inputs if source.lasts == Level.STEP and source.node in read]

    def wait_for(self, lasts: Level) -> None:
        for source in (source for source in self.inputs if source.lasts == lasts and source.fetch):
            self.out.add(f"cb_wait_front({source.buffer}, {source.block});")
            if not source.all_steps:
                self.learn(source.node, self.sources[source.node])

    def release(self, lasts: Level, *stashes: str) -> None:
        for name in stashes:
            self.drop(self.stashes[name])
        self.out.add(*(f"cb_pop_front({x.buffer}, {x.block});" for x in self.inputs if x.lasts == lasts))

    def learn(self, node: Node, source: Source, element: int = 0) -> None:
        """Notes where a value now waits. If it is one number, the RISC-Vs read that, and routines get it from them."""
        self.known[node] = source
        if node in self.uniform:
            name = f"scalar{next(self.scalar_numbers)}"
            self.out.add(f"const uint32_t {name} = read_tile_value({source.buffer}, {source.index}, {element});")
            self.known[node] = replace(source, value=name)

    # Sections

    def emit(self, section: Section) -> None:
        self.out.add(*section.lines)
        self.includes |= section.includes
        self.helpers += section.helpers
        self.routines += section.routines

    def pack(self, slot: dst.Slot, buffer: str) -> None:
        self.out.add(f"pack_reconfig_data_format({buffer});", f"pack_tile({slot}, {buffer});")

    def append(self, slot: dst.Slot, buffer: str) -> None:
        self.out.add(f"cb_reserve_back({buffer}, 1);")
        self.pack(slot, buffer)
        self.out.add(f"cb_push_back({buffer}, 1);")

    def place_in(self, stash: Stash, spread: Spread | None = None) -> Source:
        return Source(stash.name, str(stash.extend(1)), self.stash_format, spread)

    def drop(self, stash: Stash) -> None:
        """Empties a stash. Going once round the ring leaves its pointers where they began."""
        if stash.count:
            name, rest = stash.name, f"{stash.name}_pages - {stash.count}"
            self.out.add(f"cb_reserve_back({name}, {rest});", f"cb_push_back({name}, {rest});")
            self.out.add(f"cb_wait_front({name}, {name}_pages);", f"cb_pop_front({name}, {name}_pages);")
            stash.count = 0

    def evaluate(self, sinks: Sequence[tuple[Node, Sink]], style: Style | None = None) -> None:
        """Computes each node and hands it to its sink, in as many sections as DST needs."""
        spill, spilled = self.stashes["spill"], dict[Node, Source]()
        sections = dst.sections(
            [node for node, _ in sinks],
            range(self.slots),
            self.known,
            lambda node: spilled.setdefault(node, self.place_in(spill)),
            style or self.style,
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

    def end_section(self, slots: Sequence[dst.Slot], spread: Spread | None = None) -> list[Source]:
        """Packs these slots for the rest of the item."""
        item = self.stashes["item"]
        self.out.add("tile_regs_commit();", "tile_regs_wait();")
        for slot in slots:
            self.append(slot, item.name)
        sources = [self.place_in(item, spread) for _ in slots]
        self.out.add("tile_regs_release();", f"cb_wait_front({item.name}, {item.count});")
        return sources

    def pack_items(self, nodes: Sequence[Node], spread: Spread | None) -> None:
        """Ends a section that has the nodes in its first slots."""
        self.known.update(zip(nodes, self.end_section(range(len(nodes)), spread), strict=True))

    def read_scalars(self, places: Mapping[Node, Place]) -> None:
        """Ends a section that has scalars in vectors of one slot. A pair of vectors takes turns through 64 elements."""
        (source,) = self.end_section(list({place.slot for place in places.values()}))
        for node, place in places.items():
            self.learn(node, source, place.offset // 2 * 64 + place.offset % 2)

    def stash(self, nodes: Sequence[Node], name: str) -> None:
        stash, places = self.stashes[name], dict[Node, Source]()

        def sink(node: Node, slot: dst.Slot) -> None:
            places[node] = self.place_in(stash)
            self.append(slot, stash.name)

        if nodes:
            style = Style(1) if self.uniform.issuperset(nodes) else replace(self.style, is_hot=False)
            self.evaluate([(node, sink) for node in nodes], style)
            self.out.add(f"cb_wait_front({stash.name}, {stash.count});")
            for node, source in places.items():
                self.learn(node, source)

    def hoist(self, roots: Sequence[Node], level: Level, pays: Callable[[Node], bool] = lambda node: True) -> None:
        """Stashes the values of `level` and below that the roots, or faster-changing operations, read."""

        def is_slow(node: Node) -> bool:
            return self.levels[node] <= level and (node in self.uniform or pays(node))

        readers = [node for node in walk(roots, self.known) if not is_slow(node) and node not in self.known]
        wanted = dict.fromkeys(map(origin, [*roots, *(operand for node in readers for operand in node.operands)]))
        nodes = [x for x in wanted if is_operation(x) and x not in self.known and is_slow(x) and pays(x)]
        self.stash(nodes, "fixed" if level == Level.FIXED else "item")

    def keep_steps(self, nodes: Sequence[Node]) -> None:
        kept, order = self.stashes["kept"], list[Node]()

        def sink(node: Node, slot: dst.Slot) -> None:
            order.append(node)
            self.append(slot, kept.name)

        with self.loops.steps(self.out, blocked=False):
            self.evaluate([(node, sink) for node in nodes])
        first = kept.extend(len(order) * self.loops.tiling.steps)
        for number, node in enumerate(order):
            place = f"{first + number} + {STEP} * {len(order)}".removeprefix("0 + ").removesuffix(" * 1")
            self.known[node] = Source(kept.name, place, self.stash_format)
        self.out.add(f"cb_wait_front({kept.name}, {kept.count});")
