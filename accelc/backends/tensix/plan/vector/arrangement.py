"""Fits a routine's instructions into the eight registers, and counts their cycles.

The vendor's compiler neither reorders, hoists nor spills. So several vectors go through the instructions in step, which
hides the latency of a multiply-add and shares the loading of constants, and the registers left over hold constants.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from accelc.backends.tensix.plan.vector.instructions import (
    CONSTANT,
    LOAD,
    SCALAR,
    SELECT,
    STATE,
    STORE,
    Vector,
    word_of,
)
from accelc.backends.tensix.plan.vector.lowering import Body

REGISTERS, PROGRAMMABLE = 8, 3
BUILT_IN = frozenset(map(word_of, (0.0, 1.0, -1.0)))
WINDOW = 8  # instructions among which one may move up
SHORT_BODY = 8  # instructions, up to which four vectors go together


class OutOfRegisters(Exception):
    """The graph has too many values alive at once for one routine."""


class Register(NamedTuple):
    """One value of a vector: that for a `row` among those in step, from the `number`-th time that it is made."""

    vector: Vector
    row: int | None = None  # None if all rows share it
    number: int = 0


class Step(NamedTuple):
    result: Register
    operands: tuple[Register, ...] = ()


@dataclass
class Arrangement:
    width: int  # vectors in step
    shares_totals: bool = False  # the rows add to one register, in turn
    reloads: bool = False  # a vector of DST is loaded for each instruction that reads it
    reorders: bool = False  # later instructions move up to fill stalls
    programmed: Sequence[Vector] = ()  # invariants in the programmable constant registers
    hoisted: Sequence[Vector] = ()  # and in ordinary ones
    lines: list[list[Step]] = field(default_factory=list)
    states: list[tuple[Register, Register]] = field(default_factory=list)  # at the start of a pass, and at its end
    registers: int = 0
    cycles: int = 0  # of one pass
    crowding: set[Vector] = field(default_factory=set)  # invariants that were loaded when no register was free

    def lay_out(self, body: Body, given: Collection[Vector] = ()) -> "Arrangement":
        """`given` are vectors that are in registers to begin with."""
        found: dict[tuple[Vector, int], Register] = {}
        homes = {*self.programmed, *self.hoisted, *given}

        def add(vector: Vector, rows: Sequence[int]) -> None:
            for operand in (x for x in dict.fromkeys(vector.operands) if not x.operands and x.form is not STATE):
                if operand in homes or is_built_in(operand):
                    found.update({(operand, row): Register(operand) for row in rows})
                elif operand.is_invariant:
                    self.lines.append([Step(shared := Register(operand, None, len(self.lines)))])
                    found.update({(operand, row): shared for row in rows})
                elif loads := [row for row in rows if self.reloads or (operand, row) not in found]:
                    found.update({(operand, row): Register(operand, row, len(self.lines)) for row in loads})
                    self.lines.append([Step(found[operand, row]) for row in loads])
            found.update({(vector, row): Register(vector, row) for row in rows})
            self.lines.append([Step(found[vector, row], tuple(found[x, row] for x in vector.operands)) for row in rows])

        every, chains = range(self.width), {state.next: [state.start] for state in body.states if self.shares_totals}
        found.update({(state.start, row): Register(state.start, row) for state in body.states for row in every})
        for vector in _without_stalls(body.vectors) if self.reorders else body.vectors:
            chain = next((chain for chain in chains.values() if any(x in chain for x in vector.operands)), None)
            if chain is None:
                add(vector, every)
                continue
            chain.append(vector)
            for row in every if vector in chains else ():
                found[chain[0], row] = Register(vector, row - 1) if row else Register(chain[0], 0)
                for link in chain[1:]:
                    add(link, [row])
        ends = [(0, self.width - 1)] if self.shares_totals else [(row, row) for row in every]
        self.states = [(Register(x.start, first), Register(x.next, last)) for x in body.states for first, last in ends]
        self._count(given)
        return self

    def _count(self, given: Collection[Vector]) -> None:
        steps = [step for line in self.lines for step in line]
        last = {operand: number for number, step in enumerate(steps) for operand in step.operands}
        kept = [*(end for _, end in self.states), *map(Register, (*self.hoisted, *self.programmed))]
        last.update(dict.fromkeys(kept, len(steps)))
        live = {start for start, _ in self.states if start in last} | set(map(Register, (*self.hoisted, *given)))
        waiting, turned = None, {}
        for number, (result, operands) in enumerate(steps):
            form = result.vector.form
            dying = {operand for operand in operands if operand in live and last[operand] == number}
            spare = [operand in dying and not (form is SELECT and operands.count(operand) > 1) for operand in operands]
            copies = int(not any(spare)) if form.commutes else sum(not spare[index] for index in form.overwrites)
            needed = max(len(live) + copies, len(live) - len(dying) + (result in last))
            if form.commutes and spare[1] and not spare[0]:  # the vendor's compiler overwrites the left one
                turned[result] = Step(result, operands[::-1])
            self.registers = max(self.registers, needed)
            if needed > REGISTERS:
                self.crowding.update(x.vector for x in operands if x.vector.is_invariant)
            live -= dying
            if result in last:
                live.add(result)
            self.cycles += cycles_of(result.vector) + copies + (waiting in operands)
            waiting = result if form.late else None
        self.lines = [[turned.get(step.result, step) for step in line] for line in self.lines]

    def savings(self) -> Counter[Vector]:
        """The cycles of a pass that a register of its own would spare each invariant."""
        found: Counter[Vector] = Counter()
        for (result, operands), *_ in self.lines:
            if result.vector.is_invariant:
                found[result.vector] += cycles_of(result.vector)
            for index in () if result.vector.form.commutes else result.vector.form.overwrites:
                found[operands[index].vector] -= 1
        return +found


def _without_stalls(vectors: Sequence[Vector]) -> list[Vector]:
    """A store keeps its place, since it must follow the loads of what it overwrites."""
    waiting, order = list(vectors), list[Vector]()
    while waiting:
        near, chosen = waiting[:WINDOW], 0
        if order and order[-1].form.late and order[-1] in near[0].operands:
            unready = {order[-1], *near}
            chosen = next((n for n, x in enumerate(near) if x.form is not STORE and unready.isdisjoint(x.operands)), 0)
        order.append(waiting.pop(chosen))
    return order


def is_built_in(vector: Vector) -> bool:
    return vector.form is CONSTANT and vector.detail in BUILT_IN


def cycles_of(vector: Vector) -> int:
    if vector.form is CONSTANT:
        word = vector.detail
        is_half = word & 0x1FFF == 0 and 112 < word >> 23 & 0xFF < 143
        return 1 if is_half or word & 0xFFFF == 0 or word < 1 << 16 or word >= 0xFFFF8000 else 2
    return 2 if vector.form is SCALAR else vector.form.cycles


def arrange(body: Body, vectors: int, repeats: bool) -> Arrangement:
    """The quickest arrangement for so many vectors."""
    found: list[Arrangement] = []
    for options in _options(body, vectors):
        best = min(found, key=_pace, default=None)
        if best and not best.reloads and best.width >= options["width"]:
            break
        found += filter(None, [_with_homes(body, options, repeats or vectors > options["width"])])
    if not found:
        raise OutOfRegisters
    return min(found, key=_pace)


def _pace(arrangement: Arrangement) -> float:
    return (arrangement.cycles + 1) / arrangement.width


def _with_homes(body: Body, options: Mapping[str, Any], loops: bool) -> Arrangement | None:
    """Gives registers to as many invariants as fit."""
    operands = dict.fromkeys(x for vector in body.vectors for x in vector.operands)
    # The row counter moves on, so what is at a fixed place has to be loaded beforehand.
    fixed = [x for x in operands if x.form is LOAD and x.is_invariant and loops]
    plain = Arrangement(**options, hoisted=fixed).lay_out(body)
    wanted = [x for x, _ in plain.savings().most_common() if loops]
    if not wanted or plain.registers > REGISTERS + 2:
        return plain if plain.registers <= REGISTERS else None
    # The programmable registers go to what saves most, or else to what leaves the least room.
    for order in dict.fromkeys([tuple(wanted), tuple(sorted(wanted, key=lambda x: x not in plain.crowding))]):
        programmed, others = order[:PROGRAMMABLE], order[PROGRAMMABLE:]
        most = min(len(others), max(0, REGISTERS + 1 - plain.registers))
        for count in range(most, max(most - 2, -1), -1):
            found = Arrangement(**options, programmed=programmed, hoisted=[*fixed, *others[:count]]).lay_out(body)
            if found.registers <= REGISTERS:
                return found
    return None


def _options(body: Body, vectors: int) -> Iterator[Mapping[str, Any]]:
    for width in (4, 2, 1)[len(body.vectors) > SHORT_BODY :]:
        if vectors % width == 0:
            if width == 1 and vectors > 1:
                yield {"width": width, "reorders": True}
            yield {"width": width}
            if width == 2 and any(state.fold for state in body.states):
                yield {"width": width, "shares_totals": True}
            if width < 4:
                yield {"width": width, "reloads": True}
