"""A loop of reductions over an item's steps, with their running values in DST.

A reduction over whole tiles is *folded*: a routine combines a tile's vectors in registers, and only one vector waits in
DST. Any other keeps a tile of running values, and the vendor's routine then reduces that along one side.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import isqrt

import numpy as np

from accelc.backends.tensix.plan import calls, dst, vector
from accelc.backends.tensix.plan.calls import API, Call
from accelc.backends.tensix.plan.dst import Known, Section, Slot, origin
from accelc.backends.tensix.plan.expression import Node, constant, in_slot
from accelc.backends.tensix.plan.render import Lines
from accelc.backends.tensix.plan.streams import Loops
from accelc.backends.tensix.plan.tiling import ROW, STEP
from accelc.backends.tensix.plan.vector import Fold, Place, Style
from accelc.ir.ops import REDUCTIONS
from accelc.ir.types import BOOL, FLOATS
from accelc.passes.intervals import INF, Range

SHORT_SUM = 64  # steps; a longer float sum is taken in chunks, so that its rounding errors stay within the contract
ROWS = 4  # of eight lanes, in a vector
ONE_VECTOR = Style(vectors=1)


@dataclass
class Edge:
    """The padding of the last tiles along one reduced side."""

    condition: str | None  # C++; None if every tile has it
    inside: Node


@dataclass
class Accumulator:
    """If folded, the running values are in the slot `totals`, from vector `first` on. Otherwise each takes the slot
    of its own number, and the sums of earlier chunks follow."""

    reductions: Sequence[Node]
    loops: Loops
    edges: Sequence[Edge]
    style: Style
    out: Lines
    emit: Callable[[Section], None]
    totals: int
    first: int = 0

    def __post_init__(self) -> None:
        steps = self.loops.steps_per_job
        self.is_folded, self.repeats = self.loops.tiling.gives_scalars, self.loops.tiling.steps > 1
        sums = [x for x in self.reductions if x.dtype in FLOATS and x.detail[0] == "sum" and steps > SHORT_SUM]
        self.chunked = {reduction: len(self.reductions) + number for number, reduction in enumerate(sums)}
        self.chunk = 1 << isqrt(steps - 1).bit_length() if sums else 0

    @property
    def slots_taken(self) -> int:
        """From slot 0."""
        return 0 if self.is_folded else len(self.reductions) + len(self.chunked)

    def place(self, number: int, row: int = 0) -> Place:
        return Place(self.totals, self.first + ROWS * number + row, fixed=True)

    def start(self) -> None:
        if self.repeats:
            numbered = [*enumerate(self.reductions), *((number, x) for x, number in self.chunked.items())]
            self.assign({number: _identity(reduction) for number, reduction in numbered})

    def step(self, free: Sequence[Slot], known: Known, keeping: Mapping[Slot, Node] | None = None) -> None:
        """Takes in one tile of each reduction's terms, and leaves what is worth `keeping` in those slots."""
        terms, keeping = [reduction.operands[0] for reduction in self.reductions], dict(keeping or {})
        always = [edge for edge in self.edges if edge.condition is None]
        if len(always) < len(self.edges):
            if len(free) < len(terms):
                raise dst.OutOfSlots
            slots, free = free[: len(terms)], free[len(terms) :]
            self.emit(dst.place(dict(zip(slots, terms, strict=True)) | keeping, free, known, self.style))
            terms, keeping = [in_slot(slot, term.dtype) for slot, term in zip(slots, terms, strict=True)], {}
            for edge in (edge for edge in self.edges if edge.condition):
                with self.out.block(f"if ({edge.condition})"):
                    masked = self.masked(terms, edge)
                    self.emit(dst.place(dict(zip(slots, masked, strict=True)), free, known, self.style))
        terms = reduce(self.masked, always, terms)
        pairs = list(enumerate(zip(self.reductions, terms, strict=True)))
        if self.is_folded:
            folds = [self.fold(number, reduction, term) for number, (reduction, term) in pairs]
            self.emit(dst.place(keeping, free, known, self.style, folds))
        else:
            keeping.update((number, self.updated(number, *pair, known)) for number, pair in pairs)
            self.emit(dst.place(keeping, free, known, self.style))
        if self.chunked:
            count = STEP if self.loops.parts == 1 else f"{STEP} / {self.loops.parts}"
            with self.out.block(f"if ({count} % {self.chunk} == {self.chunk - 1})"):
                recent = {self.reductions.index(reduction): _identity(reduction) for reduction in self.chunked}
                self.assign({number: self.with_chunks(x) for x, number in self.chunked.items()} | recent)

    def masked(self, terms: Sequence[Node], edge: Edge) -> list[Node]:
        return [
            Node("select", term.dtype, (edge.inside, term, _identity(reduction)), location=reduction.location)
            for reduction, term in zip(self.reductions, terms, strict=True)
        ]

    def fold(self, number: int, reduction: Node, term: Node) -> Node:
        op, ordered = reduction.detail
        detail = Fold(REDUCTIONS[op], _identity(reduction).detail, self.place(number), ordered, self.repeats)
        return Node("fold", reduction.dtype, (term,), detail, reduction.location)

    def updated(self, number: int, reduction: Node, term: Node, known: Known) -> Node:
        (op, ordered), dtype = reduction.detail, reduction.dtype
        if not self.repeats and (op == "sum" or ordered or dtype not in FLOATS):
            return term
        so_far = self.running(number, dtype) if self.repeats else _identity(reduction)
        if op == "sum" and origin(term).kind == "mul" and dtype in FLOATS and origin(term) not in known:
            return Node("fma", dtype, (*origin(term).operands, so_far), location=reduction.location)
        return Node(REDUCTIONS[op], dtype, (so_far, term), {"ordered": ordered}, reduction.location)

    def running(self, number: int, dtype: np.dtype) -> Node:
        """A NaN in a running extreme already has the sign that wins, so it needs no more care than a number."""
        node = in_slot(self.place(number) if self.is_folded else number, dtype)
        return replace(node, range=Range(-INF, INF)) if dtype in FLOATS else node

    def with_chunks(self, reduction: Node) -> Node:
        numbers = self.reductions.index(reduction), self.chunked[reduction]
        return _combined(reduction, *(self.running(number, reduction.dtype) for number in numbers))

    def assign(self, values: Mapping[int, Node]) -> None:
        """Sets running values, from constants and from each other."""
        places = {self.place(number) if self.is_folded else Place(number): node for number, node in values.items()}
        operands = (operand for node in values.values() for operand in node.operands)
        inputs = {x: x.detail if self.is_folded else Place(x.detail) for x in operands}
        section = Section()
        section.run(vector.routine(inputs, places, ONE_VECTOR if self.is_folded else self.style))
        self.emit(section)

    def finish(self) -> list[Node]:
        """Each reduction's result, as a graph of what is in DST. If folded, it is one vector, whose lanes all agree."""
        if self.chunked:
            self.assign({self.reductions.index(reduction): self.with_chunks(reduction) for reduction in self.chunked})
        section, results = Section(), []
        for number, reduction in enumerate(self.reductions):
            if self.is_folded:
                rows = [in_slot(self.place(number, row), reduction.dtype) for row in range(ROWS)]
                results.append(_across_lanes(reduction, rows))
                continue
            pool, form = f"PoolType::{reduction.detail[0].upper()}", calls.data_format(reduction.dtype)
            for side in self.loops.tiling.within:
                name = f"sfpu_reduce<{pool}, {form}, ReduceDim::REDUCE_{'COL' if side == ROW else 'ROW'}>"
                section.call(Call(name, API, 6, f"sfpu_reduce_init<{pool}, {form}>"), number)
            results.append(in_slot(number, reduction.dtype))
        if self.is_folded:
            section.run(vector.spread_rows(self.place(0), len(self.reductions)))
        self.emit(section)
        return results


def _combined(reduction: Node, first: Node, second: Node) -> Node:
    kind = REDUCTIONS[reduction.detail[0]]
    return Node(kind, reduction.dtype, (first, second), {"ordered": True}, reduction.location)


def _across_lanes(reduction: Node, rows: Sequence[Node]) -> Node:
    """Lanes meet their opposites first, so that all of them round alike."""
    total = _combined(reduction, _combined(reduction, *rows[:2]), _combined(reduction, *rows[2:]))
    for places in (4, 2, 1):
        total = _combined(reduction, total, Node("rotate", total.dtype, (total,), places))
    return replace(total, range=reduction.range)


def _identity(reduction: Node) -> Node:
    op, dtype = reduction.detail[0], reduction.dtype
    if op == "sum":
        return constant(0, dtype)
    if dtype in FLOATS:
        return constant(-np.inf if op == "max" else np.inf, dtype)
    if dtype == BOOL:
        return constant(op == "min", dtype)
    return constant(np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max, dtype)
