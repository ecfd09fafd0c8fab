"""One reduction's loop: an item's tiles are combined element by element in DST, and then within the tile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np

from accelc.backends.tensix.plan import calls, dst
from accelc.backends.tensix.plan.calls import API, Call
from accelc.backends.tensix.plan.dst import Section, Slot, origin
from accelc.backends.tensix.plan.expression import Node, Source, apply, constant, in_slot
from accelc.backends.tensix.plan.render import Lines
from accelc.backends.tensix.plan.streams import Loops
from accelc.backends.tensix.plan.tiling import ROW, STEP
from accelc.ir.ops import REDUCTIONS
from accelc.ir.types import BOOL, FLOATS

SHORT_SUM = 64  # steps; a longer float sum is taken in chunks, so that its rounding errors stay within the contract


@dataclass
class Edge:
    """The padding of the last tiles along one reduced side."""

    condition: str | None  # C++; None if every tile has it
    inside: Node


class Accumulator:
    """Leaves the result in slot 0. Slot 1 may hold the sum of earlier chunks, or the opposite extreme."""

    def __init__(
        self,
        reduction: Node,
        loops: Loops,
        out: Lines,
        emit: Callable[[Section], None],
        known: Mapping[Node, Source],
        slots: int,
    ) -> None:
        self.loops, self.out, self.emit, self.known, self.slots = loops, out, emit, known, slots
        (self.operand,), (self.op, ordered), self.dtype = reduction.operands, reduction.detail, reduction.dtype
        self.identity = constant(_identity(self.op, self.dtype), self.dtype)
        is_float, steps = self.dtype in FLOATS, loops.steps_per_job
        # The SFPU lets a NaN of the wrong sign lose a max or a min. It then wins the opposite one.
        self.tracks_nan = is_float and self.op != "sum" and not ordered
        self.chunk = 1 << isqrt(steps).bit_length() if is_float and self.op == "sum" and steps > SHORT_SUM else 0
        self.running = 0 if loops.tiling.steps == 1 else 2 if self.tracks_nan or self.chunk else 1

    def run(self, edges: Sequence[Edge], waits: Sequence[str], pops: Sequence[str]) -> None:
        """`waits` and `pops` go before and after each block of steps."""
        out, loops = self.out, self.loops
        factors = None if edges or not self.running else self.factors()
        # With a single running value, the first tile can simply be made in its place.
        starts_in_place = self.running == 1 and not factors
        for slot in range(0 if starts_in_place else self.running):
            self.evaluate(self.identity, slot, [slot])
        with loops.steps(out, waits, blocked=bool(waits)) as after:
            after += pops
            if factors:
                total = calls.MULTIPLY_ADD.on(self.dtype, self.held(0), *factors)
                self.emit(dst.place(total, range(self.running, self.slots), 0, self.known))
            elif starts_in_place:
                out.add(f"const uint32_t slot = {STEP} == {loops.first_step} ? 0 : 1;")
                self.make_tile(edges, "slot")
                with out.block("if (slot)"):
                    self.combine(REDUCTIONS[self.op], 0, 1)
            else:
                self.make_tile(edges, self.running)
                if self.running:
                    self.combine(REDUCTIONS[self.op], 0, self.running)
                if self.running and self.tracks_nan:
                    self.combine("min" if self.op == "max" else "max", 1, self.running)
            if self.chunk:
                count = STEP if loops.parts == 1 else f"{STEP} / {loops.parts}"
                with out.block(f"if ({count} % {self.chunk} == {self.chunk - 1})"):
                    self.combine("add", 1, 0)
                    self.evaluate(self.identity, 0, [0])
        self.finish()

    def finish(self) -> None:
        if self.chunk:
            self.combine("add", 0, 1)
        if self.tracks_nan:
            found = self.held(0)
            suspect = self.held(1) if self.running else found
            winner = constant(np.copysign(np.nan, 1 if self.op == "max" else -1), self.dtype)
            self.evaluate(apply("select", apply("ne", suspect, suspect), winner, found), 0, range(2, self.slots))
        section, pool, form = Section(), f"PoolType::{self.op.upper()}", calls.data_format(self.dtype)
        for side in sorted(self.loops.tiling.within, reverse=True):
            name = f"sfpu_reduce<{pool}, {form}, ReduceDim::REDUCE_{'COL' if side == ROW else 'ROW'}>"
            section.call(Call(name, API, 6, f"sfpu_reduce_init<{pool}, {form}>"), 0)
        self.emit(section)

    def factors(self) -> tuple[Node, ...] | None:
        """Those of a sum of products, which one call can multiply and add."""
        product = origin(self.operand)
        if self.op != "sum" or product in self.known:
            return None
        if product.detail is calls.SQUARE:
            return product.operands * 2
        return product.operands if product.detail is calls.FLOAT_CALLS["mul"] else None

    def make_tile(self, edges: Sequence[Edge], slot: Slot) -> None:
        """Evaluates the operand into a slot, with the identity in place of its padding."""
        spare = range(self.running + 1, self.slots)
        self.emit(dst.place(self.operand, [slot, *spare], slot, self.known))
        for edge in edges:
            with self.out.block(edge.condition and f"if ({edge.condition})"):
                masked = calls.WHERE.on(self.dtype, edge.inside, self.held(slot), self.identity)
                self.emit(dst.place(masked, spare, slot, self.known))

    def held(self, slot: Slot) -> Node:
        return in_slot(slot, self.dtype)

    def evaluate(self, node: Node, into: Slot, free: Sequence[Slot]) -> None:
        self.emit(dst.evaluate(node, free, into, self.known))

    def combine(self, kind: str, into: Slot, other: Slot) -> None:
        self.evaluate(Node(kind, self.dtype, (self.held(into), self.held(other)), {"ordered": True}), into, [])


def _identity(op: str, dtype: np.dtype) -> float | int:
    if op == "sum":
        return 0
    if dtype in FLOATS:
        return -np.inf if op == "max" else np.inf
    if dtype == BOOL:
        return op == "min"
    return np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max
