"""DST planning: cuts a graph into fused routines and vendor's calls, gives each value a slot, and spills if need be.

DST has 32 bits an element here: a bfloat16 is a float32, and a bool is the integer 0 or 1.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from accelc.backends.tensix.plan import vector
from accelc.backends.tensix.plan.calls import Call
from accelc.backends.tensix.plan.expression import Node, Source, constant, in_slot, walk
from accelc.backends.tensix.plan.phase import source_comment
from accelc.backends.tensix.plan.vector import VECTORS, OutOfRegisters, Place, Routine, Style
from accelc.errors import Location
from accelc.ir.types import FLOAT32

HALF_SLOTS, FULL_SLOTS = 4, 8  # of 32-bit tiles, while packing overlaps the maths and while it does not
COPY_CYCLES = 110

Slot = int | str
Known = Mapping[Node, Source | Place | Slot]
"""Where values already are: in a buffer, at a place that must stay as it is, or in a slot that may be reused."""

_BROADCASTS = {"row": "ROW", "column": "COL", "scalar": "SCALAR"}
_WIDE_FORMATS = ("float32", "int32", "uint32")
_PLAIN = Style()


class OutOfSlots(Exception):
    """The graph cannot be evaluated in the slots given."""


@dataclass
class Section:
    """The calls between one acquire and its commit, and the values to pack afterwards."""

    lines: list[str] = field(default_factory=list)
    includes: set[str] = field(default_factory=set)
    helpers: list[str] = field(default_factory=list)  # the definitions that the lines call
    results: dict[Node, Slot] = field(default_factory=dict)
    spills: list[Node] = field(default_factory=list)  # among the results, in the order of their places
    cycles: int = 0
    slots_used: int = 0
    routines: int = 0
    _sfpu: str = ""
    _unpacker: str = ""
    _format: str = ""

    def call(self, call: Call, *slots: Slot, location: Location | None = None) -> None:
        self.lines += filter(None, [source_comment(location), call.init_call if call.init_call != self._sfpu else ""])
        self.lines.append(f"{call.name}({', '.join(map(str, [*slots, call.scalars] if call.scalars else slots))});")
        self.includes.add(f"api/compute/{call.header}")
        self.cycles += call.cycles
        self._sfpu = call.init_call

    def run(self, routine: Routine) -> None:
        self.lines += routine.lines if self._sfpu else [vector.INIT, *routine.lines]
        self.helpers += [helper for helper in routine.helpers if helper not in self.helpers]
        self.includes.update(routine.includes)
        self.cycles += routine.cycles
        self.routines += 1
        self._sfpu = vector.INIT

    def load(self, source: Source, slot: Slot) -> None:
        if source.format != self._format:
            self.lines.append(f"reconfig_data_format_srca({source.buffer});")
            self._format, self._unpacker = source.format, ""
        operands = f"({source.buffer}, {source.index}, {slot});"
        if source.partner:
            operation, other = source.partner
            buffers = f"{source.buffer}, {other.buffer}"
            side = {"row": "_bcast_rows", "column": "_bcast_cols"}.get(other.spread or "", "")
            self.lines += [f"reconfig_data_format_srcb({other.buffer});", f"{operation}{side}_init({buffers});"]
            self.lines.append(f"{operation}_tiles{side}({buffers}, {source.index}, {other.index}, {slot});")
            self._unpacker, header = "", "bcast.h" if side else "eltwise_binary.h"
        elif source.spread:
            kind = f"<BroadcastType::{_BROADCASTS[source.spread]}>"
            self.lines += [f"reconfig_data_format_srcb({source.buffer});"] * (source.format not in _WIDE_FORMATS)
            self.lines += [f"unary_bcast_init{kind}({source.buffer});", f"unary_bcast{kind}{operands}"]
            self.lines.append(f"unary_bcast_uninit{kind}({source.buffer});")
            self._unpacker, header = "", "bcast.h"
        else:
            routine, header = ("transpose", "transpose.h") if source.transposed else ("copy", "tile_move_copy.h")
            if routine != self._unpacker:
                self.lines.append(f"{routine}_init({source.buffer});")
            self.lines.append(f"{routine}_tile{operands}")
            self._unpacker = routine
        if self._sfpu and (source.spread or source.transposed):
            self._sfpu = vector.INIT  # on 32-bit tiles these borrow the replay buffer, which vendor's inits fill
        self.includes |= {f"api/compute/{header}", "api/compute/reconfig_data_format.h"}
        self.cycles += COPY_CYCLES


def origin(node: Node) -> Node:
    """The node whose bits these are."""
    while node.kind == "same":
        node = node.operands[0]
    return node


def is_operation(node: Node) -> bool:
    return node.kind == "call" or vector.fuses(node)


def sections(
    targets: Sequence[Node],
    slots: Sequence[Slot],
    known: Known,
    spill: Callable[[Node], Source] | None = None,
    style: Style = _PLAIN,
) -> list[Section]:
    """Evaluates a graph that `vector.prepare` has been over.

    Each target is among the `results` of one section. So is each spilled value, for which `spill` names a place.
    """
    return _Allocator([origin(target) for target in targets], slots, known, style, spill).run()


def evaluate(
    node: Node, free_slots: Sequence[Slot], into: Slot | None = None, vectors: int = VECTORS, fast: bool = False
) -> Section:
    """One section that leaves an elementwise graph's value in `into`. It may overwrite the graph's own slots."""
    node, style = vector.prepare([node], fast=fast)[node], Style(vectors)
    if into is None:
        return sections([node], free_slots, {}, style=style)[0]
    return place({into: node}, free_slots, {}, style)


def place(
    wanted: Mapping[Slot, Node],
    free_slots: Sequence[Slot],
    known: Known,
    style: Style = _PLAIN,
    folds: Sequence[Node] = (),
) -> Section:
    """One section that leaves each node of a prepared graph in its slot, and carries out the folds."""
    into = {origin(node): slot for slot, node in wanted.items()}
    (section,) = _Allocator([*into, *folds], free_slots, known, style, into=into).run()
    moves = {Place(slot): origin(node) for slot, node in wanted.items() if section.results[origin(node)] != slot}
    if moves:
        section.run(vector.routine({node: Place(section.results[node]) for node in moves.values()}, moves, style))
    section.results = into
    return section


def slots_needed(node: Node) -> int:
    """How few free slots `evaluate` can do with."""
    start = next((x.detail for x in walk([node]) if x.kind == "slot"), None)
    for count in range(FULL_SLOTS):
        try:
            evaluate(node, range(FULL_SLOTS, FULL_SLOTS + count), into=start)
        except OutOfSlots:
            continue
        return count
    return FULL_SLOTS


class _Allocator:
    """Tiles in buffers are cheap to fetch again, so they give way before anything is spilled.

    Constants, scalars and values at a `Place` take no slot unless a vendor's call reads them.
    """

    def __init__(
        self,
        targets: list[Node],
        slots: Sequence[Slot],
        known: Known,
        style: Style,
        spill: Callable[[Node], Source] | None = None,
        into: Mapping[Node, Slot] | None = None,
    ) -> None:
        self.slots, self.style, self.spill, self.into = list(slots), style, spill, into or {}
        self.targets = dict.fromkeys(targets)
        nodes = [node for node in walk(targets, known) if node.kind != "same"]
        given = {node: node.detail if node.kind in ("tile", "slot") else known.get(node) for node in nodes}
        self.known = {node: where for node, where in given.items() if isinstance(where, Source | Place)}
        self.held = {node: where for node, where in given.items() if isinstance(where, int | str)}
        self.operands = {node: [] if given[node] is not None else list(map(origin, node.operands)) for node in nodes}
        self.pool = list(dict.fromkeys([*self.held.values(), *self.into.values(), *slots]))
        self.written = set(self.held.values())  # in this section
        self.uses = Counter(operand for operands in self.operands.values() for operand in operands)
        self.done = [Section(results={node: slot for node, slot in self.held.items() if node in self.targets})]

    def is_leaf(self, node: Node) -> bool:
        return node in self.known or node.kind == "constant"

    def is_tile(self, node: Node) -> bool:
        """Whether a routine reads the node from a slot."""
        where = self.known.get(node)
        return node.kind != "constant" and (where is None or (isinstance(where, Source) and not where.value))

    def ordered(self) -> list[Node]:
        """Sethi and Ullman's order: of a node's operands, the one that takes the most room comes first."""
        need: dict[Node, int] = {}
        for node, operands in self.operands.items():
            needs = sorted((need[operand] for operand in operands), reverse=True)
            need[node] = max([int(self.is_tile(node)), *(count + rank for rank, count in enumerate(needs))])
        order: dict[Node, None] = {}
        pending = [(target, False) for target in sorted(self.targets, key=lambda x: bool(self.operands[x]))[::-1]]
        while pending:
            node, expanded = pending.pop()
            if expanded:
                order.setdefault(node)
            elif node not in order:
                operands = sorted((x for x in self.operands[node] if self.operands[x]), key=need.__getitem__)
                pending += [(node, True), *((x, False) for x in operands)]
        return list(order)

    def run(self) -> list[Section]:
        order = self.ordered()
        while order:
            count = self.advance(order)
            if not count:
                self.close()
                if not (count := self.advance(order)):
                    raise OutOfSlots
            finished, order = order[:count], order[count:]
            self.done[-1].results |= {x: self.held[x] for x in finished if x in self.targets and x.kind != "fold"}
        return self.done

    def advance(self, order: Sequence[Node]) -> int:
        """Evaluates as many of the nodes as one step can, and gives their number."""
        node = order[0]
        if self.operands[node] and node.kind != "call":
            return self.fuse(list(takewhile(lambda x: self.operands[x] and x.kind != "call", order)))
        operands = self.operands[node] or [node]
        needs_another = node not in operands and all(self.survives(operand, operands) for operand in operands)
        if len({*self.precious, *operands}) + needs_another > len(self.pool):
            return 0
        self.fetch(operands)
        if node not in operands:
            self.call(node)
        return 1

    @property
    def precious(self) -> list[Node]:
        return [node for node in self.held if node in self.done[-1].results or not self.is_leaf(node)]

    def survives(self, node: Node, read: Sequence[Node]) -> bool:
        """Whether a value's slot must outlast a step that reads these."""
        return node in self.done[-1].results or (self.uses[node] > read.count(node) and not self.is_leaf(node))

    def close(self) -> None:
        """Ends the section. Whatever is still wanted is packed, and comes back as a tile."""
        if self.spill is None:
            raise OutOfSlots
        section = self.done[-1]
        for node, slot in self.held.items():
            if self.uses[node] and not self.is_leaf(node):
                section.results[node] = slot
                section.spills.append(node)
                self.known[node] = self.spill(node)
        self.held.clear()
        self.written.clear()
        self.done.append(Section())

    # Slots

    def assigned(self, nodes: Iterable[Node], held: Mapping[Node, Slot], staying: Iterable[Node]) -> dict[Node, Slot]:
        """A slot for each node: the one that it is wanted in, else an empty one, else that of a value not `staying`."""
        taken, wanted = {held[node] for node in staying if node in held}, self.into.values()
        free = sorted((x for x in self.pool if x not in taken), key=lambda x: x in held.values() and x not in wanted)
        found = {node: self.into[node] for node in nodes if self.into.get(node) in free}
        others = (slot for slot in free if slot not in found.values())
        return {node: found[node] if node in found else next(others) for node in nodes}

    def hold(self, slots: Mapping[Node, Slot]) -> None:
        self.held = {node: slot for node, slot in self.held.items() if slot not in slots.values()} | dict(slots)
        self.written.update(slots.values())
        used = [self.slots.index(slot) + 1 for slot in slots.values() if slot in self.slots]
        self.done[-1].slots_used = max([self.done[-1].slots_used, *used])

    def missing(self, nodes: Sequence[Node]) -> dict[Node, Slot]:
        """Slots for those of the nodes that have none."""
        absent = [node for node in dict.fromkeys(nodes) if node not in self.held]
        return self.assigned(absent, self.held, [*self.precious, *nodes])

    def fetch(self, nodes: Sequence[Node]) -> None:
        slots, section = self.missing(nodes), self.done[-1]
        tiles = [(source, slots[x]) for x in slots if self.is_tile(x) and isinstance(source := self.known[x], Source)]
        for source, slot in sorted(tiles, key=lambda x: (x[0].format, x[0].spread or "", x[0].transposed)):
            if source.partner and slot in self.written:  # the FPU adds a product to what is there
                section.run(vector.routine({}, {Place(slot): constant(0, FLOAT32)}, self.style))
            section.load(source, slot)
        if filled := {Place(slot): node for node, slot in slots.items() if not self.is_tile(node)}:
            section.run(vector.routine(self.inputs(filled.values(), {}), filled, self.style))
        self.hold(slots)

    def inputs(self, nodes: Iterable[Node], held: Mapping[Node, Slot]) -> dict[Node, Place | str]:
        found: dict[Node, Place | str] = {}
        for node in nodes:
            if self.is_tile(node):
                found[node] = Place(held[node])
            elif where := self.known.get(node):
                found[node] = where if isinstance(where, Place) else where.value
        return found

    def finish(self, read: Sequence[Node], results: Mapping[Node, Slot]) -> None:
        self.uses.subtract(read)
        self.held = {x: slot for x, slot in self.held.items() if self.uses[x] or x in self.done[-1].results}
        self.hold(results)

    # Steps

    def call(self, node: Node) -> None:
        operands, section = self.operands[node], self.done[-1]
        slots = [self.held[operand] for operand in operands]
        spare = [self.held[x] for x in operands if not self.survives(x, operands)]
        staying = [*self.precious, *operands]
        result = spare[0] if spare else self.assigned([node], self.held, staying)[node]
        if len(operands) == 1 and not spare:
            copied = in_slot(slots[0], node.dtype)
            section.run(vector.routine({copied: Place(slots[0])}, {Place(result): copied}, self.style))
        section.call(node.detail, *(slots if len(operands) > 1 else ()), result, location=node.location)
        self.finish(operands, {node: result})

    def fuse(self, run: Sequence[Node]) -> int:
        limit = len(run)
        for count in self.cuts(run):
            if count <= limit:
                try:
                    self.routine(run[:count])
                except OutOfRegisters:
                    limit = max(1, count * 2 // 3)
                else:
                    return count
        return 0

    def cuts(self, run: Sequence[Node]) -> list[int]:
        """The numbers of leading nodes whose inputs, and then whose results, have room in DST; the largest first."""
        left, found, results = Counter(self.uses), [], self.done[-1].results
        before = set(self.precious)
        after, made = set(before), set[Node]()
        for count, node in enumerate(run, 1):
            for operand in self.operands[node]:
                left[operand] -= 1
                if operand not in made and self.is_tile(operand):
                    before.add(operand)
                if not left[operand] and operand not in results and not (operand in made and operand in self.targets):
                    after.discard(operand)
            made.add(node)
            if node.kind != "fold":
                after.add(node)
            if len(before) > len(self.pool):
                break
            if len(after) <= len(self.pool):
                found.append(count)
        return found[::-1]

    def routine(self, nodes: Sequence[Node]) -> None:
        """Changes nothing if it raises OutOfRegisters."""
        read = [operand for node in nodes for operand in self.operands[node]]
        counts, inside = Counter(read), set(nodes)
        outside = [node for node in counts if node not in inside]
        tiles = list(filter(self.is_tile, outside))
        slots = self.missing(tiles)
        held = {node: slot for node, slot in self.held.items() if slot not in slots.values()} | slots
        wanted = [x for x in nodes if x.kind != "fold" and (self.uses[x] > counts[x] or x in self.targets)]
        idle = {node: slot for node, slot in held.items() if self.uses[node] > counts[node]}
        staying = [node for node in held if self.survives(node, read)]
        results = self.assigned(wanted, idle | {node: held[node] for node in staying}, staying)
        outputs = {Place(slot): node for node, slot in results.items()}
        outputs |= {node.detail.place: node for node in nodes if node.kind == "fold"}
        names = {x: _name(where) for x in outside if isinstance(where := self.known.get(x), Source)}
        made = vector.routine(self.inputs(outside, held), outputs, self.style, names)
        self.fetch(tiles)
        self.done[-1].run(made)
        self.finish(read, results)


def _name(source: Source) -> str:
    """A buffer's name, less its prefixes and any number at its end, which would keep phases from sharing a routine."""
    return source.buffer.removeprefix("cb_").removeprefix("in_").rstrip("0123456789_") or "x"
