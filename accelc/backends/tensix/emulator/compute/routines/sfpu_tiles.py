"""SFPU calls over whole tiles: the loop round a lane's meaning, and the calls that move values between lanes."""

from collections.abc import Callable

from accelc.backends.tensix.emulator.compute.calls import SfpuCall
from accelc.backends.tensix.emulator.compute.routines import elementary, exact
from accelc.backends.tensix.emulator.compute.routines.floats import (
    BFLOAT16,
    FACE,
    INFINITY,
    MAGNITUDE,
    NAN,
    POISON,
    TILE,
    larger,
    row_start,
    smaller,
)
from accelc.backends.tensix.emulator.compute.routines.lanes import (
    BOOL,
    REGISTER,
    WIDTH,
    Lanes,
    Memory,
    intrinsic,
    where,
)
from accelc.backends.tensix.emulator.compute.routines.movement import transpose_tile
from accelc.backends.tensix.emulator.compute.routines.sfpu import Sfpu
from accelc.backends.tensix.emulator.compute.state import Dimension, Pool, Status

ON_FLOATS = exact.ON_FLOATS | elementary.ON_FLOATS
FLOAT, SIGNED, UNSIGNED = range(3)


def apply(unit: Sfpu, call: SfpuCall, one_face: bool) -> None:
    routine = unit.routine
    if call.name == "cumsum_tile":
        return _cumsum(unit)
    if "_bcast_" in call.name:
        _, arithmetic, _, direction = call.name.split("_")
        return _with_broadcast(
            unit, {"add": unit.add, "sub": unit.subtract, "mul": unit.multiply}[arithmetic], direction
        )
    width = WIDTH if call.name in elementary.ON_FLOATS else REGISTER
    scalars = [scalar.repeated(width) for scalar in routine.scalars[: call.operands.count("s")]]
    tiles = routine.inputs[: call.operands.count("a") + call.operands.count("x")]
    for index in routine.loop(FACE if one_face else TILE, width):
        operands = [tile.load(index, width) for tile in tiles] + scalars
        if call.name in ON_FLOATS:
            result = ON_FLOATS[call.name](unit, *(bits.floats for bits in operands))
        else:
            result = exact.ON_INTEGERS[call.name](unit, *operands)
        routine.out.store(index, unit.stored(result))


def _cumsum(unit: Sfpu) -> None:
    """Down the rows. The running sums stay in the second input for the next call."""
    routine = unit.routine
    for half in routine.loop(2):
        carry = routine.inputs[1].at(half * WIDTH)
        carry.store(0, where(routine.scalars[0] != 0, 0, carry.load()))
        for row in routine.loop(32):
            place = row_start(row) + half * FACE
            total = unit.add(carry.load().floats, routine.out.load(place).floats)
            carry.store(0, total.bits)
            routine.out.store(place, unit.stored(total))


def _with_broadcast(unit: Sfpu, combine: Callable[[Lanes, Lanes], Lanes], direction: str) -> None:
    routine, source = unit.routine, unit.routine.inputs[1]
    first_row = routine.scratch(2 * WIDTH)
    for side in (0, 1):
        first_row.store(side * WIDTH, source.load(side * FACE))
    for row in routine.loop(32):
        if direction == "col":
            # The chip isolates column 0 by multiplying the face's other even columns by zero.
            others = source.load(row_start(row)).shuffled([*range(2, WIDTH, 2), 2]).floats * 0.0
            column = where((others == 0).all(), source.item(row_start(row)), POISON).repeated()
        for half in routine.loop(2):
            place = row_start(row) + half * FACE
            operand = column if direction == "col" else first_row.load(half * WIDTH)
            routine.out.store(place, unit.stored(combine(routine.out.load(place).floats, operand.floats)))


# The vendor's orders of summation, as steps (i, j) that add line j to line i. The result ends in line 0.
_DOWN_COLUMNS = (
    *((base + i, base + j) for base in (0, 1, 2, 3, 16, 17, 18, 19) for i, j in ((8, 12), (4, 8), (0, 4))),
    *((row, row + 16) for row in range(4)),
)
_LAST_ROWS = {False: ((2, 3), (0, 1), (0, 2)), True: ((2, 3), (1, 2), (0, 1))}  # by whether the chip is Blackhole
_ALONG_ROWS = (
    *((base + i, base + j) for base in range(0, 16, 2) for i, j in ((16, 17), (1, 16), (0, 1))),
    *((lane, lane + 8) for lane in range(0, 8, 2)),
    *((0, 4), (2, 6), (0, 2)),
)


def reduce(unit: Sfpu, pool: int, dimension: int, kind: int) -> None:
    """Reduces a tile's columns, or the rows of as many tiles as the first scalar says. What is left is poisoned."""
    routine, along_rows = unit.routine, dimension == Dimension.ROW
    lines, results = routine.scratch(TILE), routine.scratch(2 * WIDTH)
    order = _ALONG_ROWS if along_rows else _DOWN_COLUMNS + _LAST_ROWS[unit.blackhole]
    steps = routine.table([line for step in order for line in step])

    def combine(left: Lanes, right: Lanes) -> Lanes:
        if pool in (Pool.SUM, Pool.AVERAGE):
            return unit.add(left.floats, right.floats).bits if kind == FLOAT else left + right
        if kind == FLOAT:
            return larger(left, right) if pool == Pool.MAX else smaller(left, right)
        return intrinsic(("s" if kind == SIGNED else "u") + ("max" if pool == Pool.MAX else "min"), left, right)

    for number in routine.loop(routine.scalars[0]):
        tile = routine.out.at(number * TILE)
        if along_rows:
            transpose_tile(routine, tile, lines)
        for index in routine.loop(TILE, WIDTH):
            if not along_rows:
                lines.store(index, tile.load(index))
            tile.store(index, routine.constant(POISON))
        for half in routine.loop(2):
            face = lines.at(half * FACE)
            is_poisoned = _check_for_poison(unit, face, half == 0) if kind == FLOAT else routine.constant(0, BOOL)
            for step in routine.loop(2 * 31, 2):
                target, source = row_start(steps.item(step)), row_start(steps.item(step + 1))
                face.store(target, combine(face.load(target), face.load(source)))
            partial = face.load() if unit.wide or not along_rows else face.load() & BFLOAT16
            partial = where(is_poisoned, NAN if pool == Pool.MAX else POISON, partial)  # each wins its comparison
            results.store(half * WIDTH, where(number == 0, partial, results.load(half * WIDTH)))
            with routine.when(number != 0):
                results.store(half * WIDTH, combine(results.load(half * WIDTH), partial))

    for half in routine.loop(2):
        result = results.load(half * WIDTH)
        if pool == Pool.AVERAGE:
            result = (
                unit.multiply(result.floats, result.floats.like(1 / 32)).bits
                if kind == FLOAT
                else _over_32(result, kind)
            )
        result = unit.stored(result.floats) if kind == FLOAT else result
        if along_rows:
            results.store(half * WIDTH, result)
        else:
            routine.out.store(half * FACE, result)
    if along_rows:  # the result stands in all the even columns of the left faces
        for row in routine.loop(32):
            pair = results.item(row).repeated().shuffled([0, WIDTH] * (WIDTH // 2), routine.constant(POISON))
            routine.out.store(row_start(row), pair)


def _over_32(total: Lanes, kind: int) -> Lanes:
    return total / 32 if kind == SIGNED else total >> 5


def _check_for_poison(unit: Sfpu, face: Memory, is_first: Lanes) -> Lanes:
    """Which lanes have poison. It is reported if it meets data in the tile's first result, which cannot be padding."""
    routine = unit.routine
    found = routine.scratch(WIDTH)
    found.store(0, routine.constant(0))
    for line in routine.loop(32):
        bits = face.load(row_start(line))
        is_data = ((bits & MAGNITUDE) != 0) & ((bits & MAGNITUDE) != INFINITY)
        found.store(0, found.load() | where((bits == POISON) | (bits == BFLOAT16), 1, where(is_data, 2, 0)))
    routine.report(is_first & (found.item() == 3), Status.POISON)
    return (found.load() & 1) != 0
