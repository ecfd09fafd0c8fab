"""Slices that start in the middle of a slot: every element moves the same distance along the units of its axis."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.crossings import BATCH, Crossing, receive, send
from accelc.backends.mncore.chip.layout import ABOVE_MABS, MABS, Layout, Unit, Units, parts_of, ways
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array, Block
from accelc.backends.mncore.chip.steps import Step
from accelc.backends.mncore.chip.storage import Tiling
from accelc.ir.types import BOOL, INT32

TILE_LONGS = 32

T = TypeVar("T")


def shifted_layout(layout: Layout, step: Step) -> Layout | None:
    """The layout that `shift` would give, if it can take this step."""
    rows = zip(layout.ways, step.shape, step.strides, strict=False)
    if step.strides and all(spread == 1 or (stride == 1 and size > 1) for spread, size, stride in rows):
        return Layout(step.shape, layout.units)
    return None


def shift(chip: Chip, array: Array, step: Step) -> Array:
    source, layout = array.layout, Layout(step.shape, array.layout.units)
    tiling = Tiling.of_size(layout, TILE_LONGS // parts_of(array.dtype))
    moves = {}  # by axis: whole slots, and positions
    for axis, (start, spread) in enumerate(zip(step.starts, source.ways, strict=True)):
        if spread > 1:
            moves[axis] = divmod(start if step.kind == "slice" else -start, spread)
    if max(tiling.counts) > 1:
        array = chip.hold(array)
    result = chip.allocate(tiling, array.dtype, bank=array.block.bank if array.block else None)
    for box in tiling.boxes():
        picks = []
        for axis, (cut, start, stride) in enumerate(zip(box, step.starts, step.strides, strict=True)):
            if axis in moves:
                index = np.arange(cut.start, cut.stop + bool(moves[axis][1])) + moves[axis][0]
            else:
                index = np.arange(cut.start, cut.stop)
                index = start + index * stride if step.kind == "slice" else (index - start) // stride
            picks.append(index.clip(0, source.local[axis] - 1))
        block = chip.pick(array, np.ix_(*picks))
        for axis, (_, distance) in moves.items():
            if distance:
                here, beyond = (block[(slice(None),) * axis + (cut,)] for cut in (slice(None, -1), slice(1, None)))
                block = _rotate(chip, here, beyond, source.units[axis], distance, array.dtype)
        chip.write(result, box, block)
    return result


def _rotate(chip: Chip, here: Block, beyond: Block, units: Units, distance: int, dtype: np.dtype) -> Block:
    """Position p along the units gets the value of position p + distance, which past the end is in `beyond`."""
    is_cyclic = here.bank == beyond.bank and np.array_equal(here.addresses, beyond.addresses)
    sources = [here] if is_cyclic else [here, beyond]
    if ABOVE_MABS.isdisjoint(units):
        return chip.compute(*rotation(chip, sources, units, distance, dtype))[0]
    if not is_cyclic:
        (here,) = chip.compute(_wrapping(dtype, distance), [chip.position(units), beyond, here])
    if len(rings := _stretches(units)) > 1:
        return _by_digits(here, rings, distance, lambda a, b, ring, digit: _rotate(chip, a, b, ring, digit, dtype))
    result, flying = chip.local.take(here.shape, here.parts), deque[Crossing]()
    count = BATCH // here.parts
    for first in range(0, here.addresses.size // here.parts, count):
        if len(flying) > 1:
            receive(chip, flying.popleft())
        source, target = (block.reshaped(-1)[first : first + count] for block in (here, result))
        flying.append(send(chip, source, target, units, distance))
    for crossing in flying:
        receive(chip, crossing)
    return result


@cache
def _stretches(units: Units) -> list[Units]:
    """Runs of units that one body, or one crossing, can rotate. All L2Bs must agree on which L1B takes from which."""
    found: list[Units] = []
    for last, unit in zip((None, *units), units, strict=False):
        if last is not None and unit is not Unit.L1B and (last in ABOVE_MABS) == (unit in ABOVE_MABS):
            found[-1] += (unit,)
        else:
            found.append((unit,))
    return found


def _by_digits(value: T, rings: Sequence[Units], distance: int, turn: Callable[[T, T, Units, int], T]) -> T:
    """The rings are the digits of an addition. Each needs the higher ones rotated with and without its carry."""
    needed = [{distance}]
    for ring in rings:
        needed.append({amount // ways(ring) + carry for amount in needed[-1] for carry in {0, amount % ways(ring) > 0}})
    rotated = dict.fromkeys(needed.pop(), value)
    for level in reversed(range(len(rings))):
        ring, whole, higher, rotated = rings[level], ways(sum(rings[level:], ())), rotated, {}
        for amount in sorted(needed[level]):
            above, digit = divmod(amount, ways(ring))
            if amount % whole == 0 or digit == 0:
                rotated[amount] = value if amount % whole == 0 else higher[above]
            else:
                rotated[amount] = turn(higher[above], higher[above + 1], ring, digit)
    return rotated[distance]


def rotation(
    chip: Chip, sources: Sequence[Block], units: Units, distance: int, dtype: np.dtype
) -> tuple[Body, list[Block]]:
    """A body and its inputs, for a rotation within an L1B. A second source is what lies beyond the end."""
    body, positions = _rotating(dtype, units, distance, len(sources))
    return body, [*sources, *map(chip.position, positions)]


@cache
def _rings(units: Units) -> list[Units]:
    """Runs of units that one instruction can rotate."""
    rings: list[Units] = []
    for unit in units:
        if rings[-1:] == [(Unit.MAB_LOW,)] and unit is Unit.MAB_HIGH:
            rings[-1] += (unit,)
        else:
            rings.append((unit,))
    return rings


@lru_cache(maxsize=256)
def _wrapping(dtype: np.dtype, limit: int) -> Body:
    b = BodyBuilder()
    is_below = b.add("lt", b.input(INT32), b.constant(limit), dtype=BOOL)
    return b.body(b.add("select", is_below, b.input(dtype), b.input(dtype)))


@lru_cache(maxsize=256)
def _rotating(dtype: np.dtype, units: Units, distance: int, count: int) -> tuple[Body, list[Units]]:
    b = BodyBuilder()
    sources, positions = [b.input(dtype) for _ in range(count)], dict[Units, int]()

    def below(ring: Units, limit: int, then: int, otherwise: int) -> int:
        if then == otherwise:
            return then
        if ring not in positions:
            positions[ring] = b.input(INT32)
        return b.add("select", b.add("lt", positions[ring], b.constant(limit), dtype=BOOL), then, otherwise)

    def turn(here: int, beyond: int, ring: Units, digit: int) -> int:
        value = below(ring, digit, beyond, here)

        def from_mab(above: int) -> int:
            return b.add("turnaround", value, detail=f"l1bmd+{-above % 16}")

        if ring == (Unit.LANE,):
            return b.add("swap", value)
        if ring == (Unit.PE,):
            turned = b.add("alu", value, detail="msl" if digit == 3 else "msr")
            return b.add("alu", turned, detail="msr") if digit == 2 else turned
        if ring == (Unit.MAB_LOW,):
            return below(ring, 4 - digit, from_mab(digit), from_mab(digit - 4))
        return from_mab(digit if set(ring) == MABS else 4 * digit)

    merged = below(units, distance, sources[-1], sources[0])
    return b.body(_by_digits(merged, _rings(units), distance, turn)), list(positions)
