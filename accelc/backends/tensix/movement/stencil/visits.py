"""A stage's arithmetic in DST. A visit computes several tiles that lie in a column, and unpacks what they share once.

Along the last axis a neighbour is in the same tile, two vectors on. A result takes the slot of a spent tile.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from accelc.backends.tensix.movement.stages import Unsuitable
from accelc.backends.tensix.movement.stencil.fields import Field, Stage, Tap
from accelc.backends.tensix.movement.stencil.partition import POINTS
from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.expression import Node, walk
from accelc.ir.types import Shape

VECTORS_A_POINT = vector.VECTORS // POINTS
PACK_CYCLES, VISIT_CYCLES = 75, 60

Tile = tuple[Field, Shape]  # and its distance from the visit's first, along all axes but the last


@dataclass
class Row:
    loads: list[tuple[Tile, int]]
    inputs: dict[Node, int]
    results: dict[Field, int]


@dataclass
class Visits:
    stage: Stage
    scalars: Mapping[Node, str]
    margins: tuple[int, int]  # the points at the ends of a tile, which are not computed
    nodes: dict[Node, Node] = field(init=False)

    def __post_init__(self) -> None:
        self.nodes = vector.prepare(self.stage.results.values())
        graph = walk(self.nodes[node] for node in self.stage.results.values())
        if not all(vector.fuses(node) or node.kind == "same" for node in graph if node.operands):
            raise Unsuitable

    def rows(self, count: int, slots: int) -> list[Row] | None:
        """The slots for a visit of `count` tiles, if there are enough."""

        def tile(tap: Tap, row: int) -> Tile:
            return tap.field, (*tap.offset[:-2], *(distance + row for distance in tap.offset[-2:-1]))

        taps, free, held, rows = self.stage.taps, list(range(slots)), dict[Tile, int](), []
        last = {tile(tap, row): row for row in range(count) for tap in taps.values()}
        for row in range(count):
            wanted = sorted({tile(tap, row): None for tap in taps.values()}, key=lambda each: each[1])
            if len(missing := [each for each in wanted if each not in held]) > len(free):
                return None
            held.update(loads := [(each, free.pop(0)) for each in missing])
            inputs = {leaf: held[tile(tap, row)] for leaf, tap in taps.items()}
            dying = [held.pop(each) for each in wanted if last[each] == row]
            # Points are computed in order, so a result cannot replace what the next point still reads.
            read_back = {inputs[leaf] for leaf, tap in taps.items() if tap.offset[-1] < 0}
            spare = [*(slot for slot in dying if slot not in read_back), *free]
            if len(spare) < len(self.stage.results):
                return None
            rows.append(Row(loads, inputs, dict(zip(self.stage.results, spare, strict=False))))
            free = sorted({*free, *dying} - {*rows[-1].results.values()})
        return rows

    def routine(self, row: Row) -> vector.Routine:
        first, count = self.margins[0], POINTS - sum(self.margins)
        inputs: dict[Node, vector.Place | str] = dict(self.scalars)
        for leaf, slot in row.inputs.items():
            inputs[leaf] = vector.Place(slot, VECTORS_A_POINT * (first + self.stage.taps[leaf].offset[-1]))
        outputs = {
            vector.Place(slot, VECTORS_A_POINT * first): self.nodes[self.stage.results[x]]
            for x, slot in row.results.items()
        }
        try:
            return vector.routine(inputs, outputs, vector.Style(VECTORS_A_POINT * count, is_hot=True))
        except vector.OutOfRegisters:
            raise Unsuitable from None

    def cycles(self, slots: int) -> list[float]:
        """Of a visit, for each count of tiles that fits, from one."""
        visits = list(takewhile(bool, (self.rows(count + 1, slots) or [] for count in range(slots))))
        each = self.routine(visits[0][0]).cycles if visits else 0
        each += len(self.stage.results) * PACK_CYCLES * (slots == dst.FULL_SLOTS)
        return [sum(len(row.loads) * dst.COPY_CYCLES + each for row in rows) + VISIT_CYCLES for rows in visits]
