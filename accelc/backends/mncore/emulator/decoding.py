"""A program's shapes as the tables that the engine runs from."""

import math
from typing import Any, NamedTuple

import numpy as np

from accelc.backends.mncore.asm.program import Program
from accelc.backends.mncore.asm.requirements import advance
from accelc.backends.mncore.asm.syntax import Expression, Operand
from accelc.backends.mncore.emulator import state
from accelc.backends.mncore.emulator.kernels import kernel
from accelc.backends.mncore.emulator.lowering import lower
from accelc.backends.mncore.isa.chip import CYCLES, FORWARDS, L2BS, MEMORIES
from accelc.backends.mncore.isa.moves import MAX_MOVE, REDUCTION_STAGES


class Side(NamedTuple):
    memory: int = 0
    size: int = 0
    number: int = 0
    is_indirect: bool = False
    units: int = 0
    length: int = 0


def _bits(units: tuple[int, ...] | range) -> int:
    return sum(1 << unit for unit in units)


def _side(shape: Expression, operands: tuple[Operand, ...], writes: bool) -> Side:
    if not operands or operands[0].memory not in state.MOVED_MEMORIES:
        return Side()
    (operand,), move = operands, shape.move
    if move:
        units = _bits(move.destination_units if writes else move.source_units)
        length = int(move.size * (move.form.destination_share if writes else move.form.source_share))
    else:
        units = _bits(range(L2BS) if operand.l2b is None else range(operand.l2b, L2BS, 2))
        length = CYCLES * advance(shape, operand)
    memory = state.MOVED_MEMORIES.index(operand.memory)
    return Side(memory, MEMORIES[operand.memory].size, operand.number, operand.indirect, units, length)


def _move_fields(shape: Expression, routes: list[Any]) -> tuple[int, ...]:
    if not (move := shape.move):
        return (0,) * 7
    first = len(routes)
    routes += [
        (_bits(route.sources), *route[1:]) for route in move.form.routes(move.source_units, move.destination_units)
    ]
    reducer = 0
    if shape.reduction:
        stages = REDUCTION_STAGES[shape.name]
        reducer = kernel("transfers.reduce_memories", shape.reduction, stages, math.prod(stages))
    source_group = shape.sources[0].group
    queue = move.form.number * 8 + (7 if source_group is None else source_group)
    return first, len(routes), move.size, move.chunks_per_entry, reducer, queue, move.form.number * MAX_MOVE + move.size


def decode(program: Program, based: frozenset[str], is_strict: bool) -> dict[str, np.ndarray]:
    """The tables, by the names of the MACHINE record's fields."""
    actions, operations, places, routes = [], [], [], []  # type: ignore[var-annotated]
    for shape in program.shapes:
        first = len(operations)
        for each in lower(shape, based, is_strict):
            operands = each.outputs + each.inputs
            operations.append((*each[:3], len(places), len(operands), len(each.outputs), *each[5:]))
            places += operands
        actions.append(
            (
                first,
                len(operations),
                1 << FORWARDS.index(shape.forward) if shape.forward else 0,
                shape.keeps_forwards,
                any(operand.memory == "l1bm" for operand in shape.destinations),
                shape.tag if shape.slot == "wait" else 0,
                shape.tag if shape.slot == "mv" else 0,
                *_move_fields(shape, routes),
                _side(shape, shape.sources, False),
                _side(shape, shape.destinations, True),
            )
        )
    return {
        "uses": program.uses,
        "numbers": program.numbers,
        "actions": np.array(actions, state.ACTION),
        "operations": np.array(operations, state.OPERATION),
        "places": np.array(places, state.PLACE),
        "routes": np.array(routes, state.ROUTE),
    }
