"""What a network's node does in DST, and the joining of stages so that it does more there: radix 2 becomes radix 4."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accelc.backends.tensix.movement.code import code_fits
from accelc.backends.tensix.movement.networks import Network, Stage, grouped, marked
from accelc.backends.tensix.movement.stages import Unsuitable
from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.expression import Node, Source, transform, walk
from accelc.backends.tensix.plan.layout import PAGE, ceil_div

MAX_PARTS = 12  # of a joined node
PACK_CYCLES, VISIT_CYCLES = 72, 40


@dataclass
class Visit:
    """Operand k is tile `word<k>` of buffer `from<k>`. The scalars are the words after those."""

    sections: list[dst.Section]
    results: list[dst.Slot]
    slots: int

    @property
    def text(self) -> str:
        return "\n".join(line for section in self.sections for line in section.lines)

    @property
    def helpers(self) -> list[str]:
        return [helper for section in self.sections for helper in section.helpers]

    @property
    def cycles(self) -> int:
        packing = len(self.results) * PACK_CYCLES * (self.slots == dst.FULL_SLOTS)
        return sum(section.cycles for section in self.sections) + packing + VISIT_CYCLES


def raise_radix(network: Network, cores: int) -> list[Visit]:
    """Joins stages wherever that is quicker and leaves the cores enough nodes. Gives each stage's visit."""
    stages, columns = network.stages, ceil_div(network.batch.size, PAGE)
    visits: list[Visit] = []
    for stage in list(stages):
        if (visit := _visit(stage, network.format)) is None:
            raise Unsuitable
        last = len(visits) - 1
        joined = _joined(network, last) if visits else None
        if joined and joined.nodes * columns >= cores and (both := _visit(joined, network.format)):
            if both.cycles * joined.nodes < visits[last].cycles * stages[last].nodes + visit.cycles * stage.nodes:
                stages[last : last + 2], visits[last] = [joined], both
                continue
        visits.append(visit)
    return visits


def _visit(stage: Stage, format: str) -> Visit | None:
    sources = {leaf: Source(f"from{k}", f"word{k}", format) for k, leaf in enumerate(stage.operands)}
    sources |= {leaf: Source("", "", "", value=f"word{k}") for k, leaf in enumerate(stage.scalars, len(sources))}
    prepared = vector.prepare(node for part in stage.parts for node in part)
    parts = [[dst.origin(prepared[node]) for node in part] for part in stage.parts]
    outputs = [dst.origin(prepared[node]) for node in stage.outputs]
    made = {node for part in parts for node in part}
    reads = [{x for node in part for x in walk(node.operands, made - set(part))} for part in parts]
    for slots in (dst.HALF_SLOTS, dst.FULL_SLOTS)[len(stage.outputs) > dst.HALF_SLOTS :]:
        sections, held = [], dict[Node, dst.Slot]()
        try:
            for number, part in enumerate(parts):
                later = set(outputs).union(*reads[number + 1 :])
                targets = [*part, *(node for node in held if node in later)]
                sections += dst.sections(targets, range(slots), {**sources, **held}, style=vector.Style(is_hot=True))
                held = {node: slot for node, slot in sections[-1].results.items() if node in later}
        except dst.OutOfSlots:
            continue
        visit = Visit(sections, [held[node] for node in outputs], slots)
        return visit if code_fits([visit.text], visit.helpers) else None
    return None


def _joined(network: Network, number: int) -> Stage | None:
    """One stage for this and the next, if their nodes fall into small groups that are all wired alike."""
    pair, later = network.stages[number : number + 2], network.stages[number + 2 :]
    members = grouped(network, pair)
    if not members or sum(len(x.parts) * nodes.shape[1] for x, nodes in zip(pair, members, strict=True)) > MAX_PARTS:
        return None
    made = marked(network, [stage.results for stage in pair])
    wanted = marked(network, [*(rows for x in later for rows in x.operands.values()), *network.outputs.values()])
    joined, results = Stage({}, {}, [], [], np.zeros(0)), []
    known: dict[bytes, Node] = {}  # by its rows in all the groups
    for stage, nodes in ((stage, nodes) for stage, each in zip(pair, members, strict=True) for nodes in each.T):
        leaves: dict[Node, Node] = {}
        for leaf, rows in stage.operands.items():
            if (key := rows[nodes].tobytes()) not in known:
                if made[rows[nodes]].any():
                    return None
                known[key] = Node("load", leaf.dtype)
                joined.operands[known[key]] = rows[nodes]
            leaves[leaf] = known[key]
        for leaf, (value, elements) in stage.scalars.items():
            leaves[leaf] = Node("load", leaf.dtype)
            joined.scalars[leaves[leaf]] = value, elements[nodes]
        copies = _copied(stage.parts, leaves)
        joined.parts += [[copies[node] for node in part] for part in stage.parts]
        for node, rows in zip(stage.outputs, stage.results[:, nodes], strict=True):
            known[rows.tobytes()] = copies[node]
            if wanted[rows].any():
                joined.outputs.append(copies[node])
                results.append(rows)
    joined.results = np.array(results)
    return joined if 0 < len(results) <= dst.FULL_SLOTS else None


def _copied(parts: Sequence[Sequence[Node]], leaves: dict[Node, Node]) -> dict[Node, Node]:
    return transform((node for part in parts for node in part), lambda old, _: leaves.get(old))
