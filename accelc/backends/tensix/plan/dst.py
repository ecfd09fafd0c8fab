"""DST planning: orders the calls of a graph, gives each value a slot, and spills when the slots run out."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from accelc.backends.tensix.plan import calls
from accelc.backends.tensix.plan.calls import Call
from accelc.backends.tensix.plan.expression import Node, Source, walk
from accelc.backends.tensix.plan.phase import source_comment
from accelc.errors import Location

HALF_SLOTS, FULL_SLOTS = 4, 8  # of 32-bit tiles, while packing overlaps the maths and while it does not
COPY_CYCLES = 130

Slot = int | str

_BROADCASTS = {"row": "ROW", "column": "COL", "scalar": "SCALAR"}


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
    _sfpu: str = ""
    _unpacker: str = ""
    _format: str = ""
    _comment: str = ""

    def call(self, call: Call, *slots: Slot, location: Location | None = None) -> None:
        if (comment := source_comment(location)) and comment != self._comment:
            self.lines.append(comment)
            self._comment = comment
        if call.init_call != self._sfpu:
            self._sfpu = call.init_call
            self.lines.append(call.init_call)
        self.lines.append(f"{call.name}({', '.join(map(str, [*slots, call.scalars] if call.scalars else slots))});")
        self.includes.add(f"api/compute/{call.header}")
        self.cycles += call.cycles

    def fill(self, word: str, slot: Slot) -> None:
        self.call(replace(calls.FILL, scalars=word), slot)

    def load(self, source: Source, slot: Slot) -> None:
        if source.value:
            self.fill(source.value, slot)
            return
        if source.format != self._format:
            self.lines.append(f"reconfig_data_format_srca({source.buffer});")
            self._format, self._unpacker = source.format, ""
        operands = f"({source.buffer}, {source.index}, {slot});"
        if source.spread:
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
        if source.spread or source.transposed:
            self._sfpu = ""  # on 32-bit tiles these borrow the SFPU's replay buffer
        self.includes |= {f"api/compute/{header}", "api/compute/reconfig_data_format.h"}
        self.cycles += COPY_CYCLES


_WIDE_FORMATS = ("float32", "int32", "uint32")


def origin(node: Node) -> Node:
    """The node whose bits these are."""
    while node.kind == "same":
        node = node.operands[0]
    return node


def sections(
    targets: Sequence[Node],
    slots: Sequence[Slot],
    known: Mapping[Node, Source],
    spill: Callable[[Node], Source] | None = None,
) -> list[Section]:
    """Evaluates a graph of calls, in which the nodes of `known` are tiles in buffers.

    Each target is among the `results` of one section. So is each spilled value, for which `spill` names a place.
    """
    return _Allocator([origin(target) for target in targets], slots, dict(known), spill).run()


def evaluate(
    node: Node, free_slots: Sequence[Slot], into: Slot | None = None, known: Mapping[Node, Source] | None = None
) -> Section:
    """One section that leaves an elementwise graph's value in `into`. It may overwrite the graph's own slots."""
    return place(calls.select([node])[node], free_slots, into, known or {})


def place(node: Node, free_slots: Sequence[Slot], into: Slot | None, known: Mapping[Node, Source]) -> Section:
    """As `evaluate`, for a graph of calls."""
    if into is None:
        return _Allocator([origin(node)], free_slots, dict(known), None).run()[0]
    return place_all({into: node}, free_slots, known)


def place_all(wanted: Mapping[Slot, Node], free_slots: Sequence[Slot], known: Mapping[Node, Source]) -> Section:
    """One section that leaves each node in its slot."""
    targets = {origin(node): slot for slot, node in wanted.items()}
    (section,) = _Allocator(list(targets), free_slots, dict(known), None, targets).run()
    moves = {slot: section.results[origin(node)] for slot, node in wanted.items()}
    moves = {target: source for target, source in moves.items() if target != source}
    while moves:
        target = next((slot for slot in moves if slot not in moves.values()), None)
        if target is None:  # they go round in a circle
            spare = next((slot for slot in free_slots if slot not in wanted), None)
            if spare is None:
                raise OutOfSlots
            target = next(iter(moves))
            section.call(calls.COPY, target, spare)
            moves = {slot: spare if source == target else source for slot, source in moves.items()}
        section.call(calls.COPY, moves.pop(target), target)
    section.results = dict(targets)
    return section


def slots_needed(node: Node) -> int:
    """How many free slots `evaluate` takes."""
    return evaluate(node, range(1000, 1000 + 4 * len(walk([node])))).slots_used


class _Allocator:
    """Tiles in buffers and constants are cheap to fetch again, so they give way before anything is spilled."""

    def __init__(
        self,
        targets: list[Node],
        slots: Sequence[Slot],
        known: dict[Node, Source],
        spill: Callable[[Node], Source] | None,
        into: Mapping[Node, Slot] | None = None,
    ) -> None:
        self.slots, self.known, self.spill, self.into = list(slots), known, spill, into or {}
        self.unpacked = dict.fromkeys(targets)
        nodes = [node for node in walk(targets, known) if node.kind != "same"]
        known.update({node: node.detail for node in nodes if node.kind == "tile"})
        self.forms = {node: self.form(node) for node in nodes if node.kind == "call" and node not in known}
        self.fold_factors(Counter([*targets, *(operand for node in nodes for operand in self.operands(node))]))
        self.uses = Counter(operand for node in nodes for operand in self.operands(node))
        self.held: dict[Node, Slot] = {node: node.detail for node in nodes if node.kind == "slot"}
        self.borrowed = list(self.held.values())
        self.order = self.ordered(nodes, targets)
        self.done = [Section(results={node: slot for node, slot in self.held.items() if node in self.unpacked})]

    def operands(self, node: Node) -> list[Node]:
        return self.forms[node][1] if node in self.forms and node not in self.known else []

    def form(self, node: Node) -> tuple[Call, list[Node]]:
        """The call and its operands. A tile whose value is at hand need not be unpacked."""
        operands = [origin(operand) for operand in node.operands]
        for kind in ("add", "sub", "mul"):
            if node.detail is calls.FLOAT_CALLS[kind]:
                first, second = operands
                for scalar, other, name in ((second, first, kind), (first, second, kind.replace("sub", "rsub"))):
                    if scalar in self.known and self.known[scalar].value:
                        return calls.with_value(name, self.known[scalar].value), [other]
        return node.detail, operands

    def fold_factors(self, uses: Counter[Node]) -> None:
        """A multiply-add has a scalar factor of its own, which can take over a product's."""
        for node, (call, operands) in list(self.forms.items()):
            if call == calls.MULTIPLY_ADD and uses[operands[1]] == 1 and operands[1] in self.forms:
                inner, factors = self.forms[operands[1]]
                if inner.name == "mul_unary_tile":
                    self.forms[node] = replace(call, scalars=inner.scalars), [operands[0], *factors, operands[2]]
                    del self.forms[operands[1]]

    def is_leaf(self, node: Node) -> bool:
        return node in self.known or node.kind == "constant"

    def ordered(self, nodes: list[Node], targets: list[Node]) -> list[Node]:
        """Sethi and Ullman's order: of a call's operands, the one that takes the most slots comes first."""
        need: dict[Node, int] = {}
        for node in nodes:
            needs = sorted((need[operand] for operand in self.operands(node)), reverse=True)
            need[node] = max([1, *(count + rank for rank, count in enumerate(needs))])
        order: dict[Node, None] = {}
        pending = [(target, False) for target in reversed(targets)]
        while pending:
            node, expanded = pending.pop()
            if expanded:
                order.setdefault(node)
            elif node not in order:
                operands = sorted((x for x in self.operands(node) if x.kind == "call"), key=need.__getitem__)
                pending += [(node, True), *((x, False) for x in operands if not self.is_leaf(x))]
        return list(order)

    def run(self) -> list[Section]:
        for node in self.order:
            if not self.fits(node):
                self.close()
                if not self.fits(node):
                    raise OutOfSlots
            if self.is_leaf(node) or node.kind == "slot":
                self.fetch(node, [])
            else:
                self.compute(node)
            if node in self.unpacked:
                self.done[-1].results[node] = self.held[node]
        return self.done

    def is_precious(self, node: Node) -> bool:
        return node in self.done[-1].results or not self.is_leaf(node)

    def survives(self, operand: Node, node: Node) -> bool:
        """Whether the operand's slot must outlast this call."""
        later = self.uses[operand] > self.operands(node).count(operand)
        return operand in self.done[-1].results or (later and not self.is_leaf(operand))

    def fits(self, node: Node) -> bool:
        operands = self.operands(node) or [node]
        busy = {held for held in self.held if self.is_precious(held)} | set(operands)
        needs_another = node not in operands and all(self.survives(operand, node) for operand in operands)
        return len(busy) + needs_another <= len(self.slots) + len(self.borrowed)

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
        self.done.append(Section())

    def free_slot(self, keep: list[Node]) -> Slot:
        taken = set(self.held.values())
        for slot in [*self.borrowed, *self.slots]:
            if slot not in taken:
                if slot in self.slots:
                    self.done[-1].slots_used = max(self.done[-1].slots_used, self.slots.index(slot) + 1)
                return slot
        return self.held.pop(next(node for node in self.held if not self.is_precious(node) and node not in keep))

    def fetch(self, node: Node, keep: list[Node]) -> Slot:
        if node not in self.held:
            slot = self.free_slot(keep)
            if node in self.known:
                self.done[-1].load(self.known[node], slot)
            else:
                self.done[-1].fill(calls.bits(node.detail, node.dtype), slot)
            self.held[node] = slot
        return self.held[node]

    def compute(self, node: Node) -> None:
        operands, section = self.operands(node), self.done[-1]
        slots = [self.fetch(operand, operands) for operand in operands]
        spare = [operand for operand in operands if not self.survives(operand, node)]
        self.uses.subtract(operands)
        if spare:
            wanted = [self.into[node]] if node in self.into else self.into.values()
            result = self.held.pop(min(spare, key=lambda x: (self.uses[x] > 0, self.held[x] not in wanted)))
        else:
            result = self.free_slot(operands)
            if len(operands) == 1:
                section.call(calls.COPY, slots[0], result, location=node.location)
        section.call(self.forms[node][0], *(slots if len(operands) > 1 else ()), result, location=node.location)
        for operand in spare:
            if not self.uses[operand]:
                self.held.pop(operand, None)
        self.held[node] = result
