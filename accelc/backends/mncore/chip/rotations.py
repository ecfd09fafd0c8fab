"""Slices that start in the middle of a slot: every element moves the same distance along the units of its axis."""

from functools import cache, lru_cache
from itertools import groupby, product

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.layout import ABOVE_MABS, MABS, Layout, Unit, Units, parts_of, ways
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array, Block, Span
from accelc.backends.mncore.chip.steps import Step
from accelc.backends.mncore.chip.storage import GROUPS, LINES, MV_LONGS, Tiling
from accelc.backends.mncore.chip.transfers import L2_TO_MV, L2_TO_PE, L2_TURN, MV_LATENCY, PE_TO_L2, Arrival, Chunk
from accelc.ir.types import BOOL, INT32

TILE_LONGS = 32
BATCH = 16  # slots that pass through L2BM together
L1BS = 8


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
                block = _wrapped(chip, here, beyond, source.units[axis], distance, array.dtype)
                block = _rotate(chip, block, source.units[axis], distance, array.dtype)
        chip.write(result, box, block)
    return result


def _wrapped(chip: Chip, here: Block, beyond: Block, units: Units, distance: int, dtype: np.dtype) -> Block:
    """The positions that a rotation will carry round the end take their values from `beyond`."""
    if here.bank == beyond.bank and np.array_equal(here.addresses, beyond.addresses):
        return here
    return chip.compute(_below(dtype, distance), [chip.position(units), beyond, here])[0]


def _rotate(chip: Chip, block: Block, units: Units, distance: int, dtype: np.dtype) -> Block:
    """Position p along the units gets the value of position p + distance, cyclically."""
    rings = _rings(units)
    # The rings are the digits of an addition. Each needs the higher ones rotated with and without its carry.
    needed = [{distance}]
    for ring in rings:
        needed.append({amount // ways(ring) + carry for amount in needed[-1] for carry in {0, amount % ways(ring) > 0}})
    rotated = dict.fromkeys(needed.pop(), block)
    for level in reversed(range(len(rings))):
        ring, whole, higher, rotated = rings[level], ways(sum(rings[level:], ())), rotated, {}
        for amount in sorted(needed[level]):
            above, digit = divmod(amount, ways(ring))
            if amount % whole == 0 or digit == 0:
                rotated[amount] = block if amount % whole == 0 else higher[above]
            else:
                merged = _wrapped(chip, higher[above], higher[above + 1], ring, digit, dtype)
                rotated[amount] = _turn(chip, merged, ring, digit, dtype)
    return rotated[distance]


@cache
def _rings(units: Units) -> list[Units]:
    """Runs of units that one transfer can rotate."""
    rings: list[Units] = []
    for unit in units:
        last = rings[-1] if rings else ()
        if (last, unit) == ((Unit.MAB_LOW,), Unit.MAB_HIGH) or (unit > Unit.L1B and last and last[-1] in ABOVE_MABS):
            rings[-1] += (unit,)
        else:
            rings.append((unit,))
    return rings


def _turn(chip: Chip, block: Block, ring: Units, distance: int, dtype: np.dtype) -> Block:
    if ring[0] in ABOVE_MABS:
        return _turn_l1bs(chip, block, ring, distance)
    if ring == (Unit.LANE,) and block.parts == 2:
        return block[..., ::-1]
    position = [chip.position(ring)] if ring == (Unit.MAB_LOW,) else []
    return chip.compute(_turning(dtype, ring, distance), [block, *position])[0]


@lru_cache(maxsize=256)
def _below(dtype: np.dtype, limit: int) -> Body:
    b = BodyBuilder()
    is_below = b.add("lt", b.input(INT32), b.constant(limit), dtype=BOOL)
    return b.body(b.add("select", is_below, b.input(dtype), b.input(dtype)))


@lru_cache(maxsize=256)
def _turning(dtype: np.dtype, ring: Units, distance: int) -> Body:
    b = BodyBuilder()
    value = b.input(dtype)

    def from_mab(above: int) -> int:
        return b.add("turnaround", value, detail=f"l1bmd+{-above % 16}")

    if ring == (Unit.LANE,):
        return b.body(b.add("swap", value))
    if ring == (Unit.PE,):
        value = b.add("alu", value, detail="msl" if distance == 3 else "msr")
        return b.body(b.add("alu", value, detail="msr") if distance == 2 else value)
    if ring == (Unit.MAB_LOW,):
        stays = b.add("lt", b.input(INT32), b.constant(4 - distance), dtype=BOOL)
        return b.body(b.add("select", stays, from_mab(distance), from_mab(distance - 4)))
    return b.body(from_mab(distance if set(ring) == MABS else 4 * distance))


Origins = tuple[tuple[int, int], ...]  # for each group and L2B in turn, the group and L2B that it takes from
_STAYING = tuple(product(range(GROUPS), range(2)))


@cache
def _routes(ring: Units, distance: int) -> list[tuple[int, Origins]]:
    """For each L1B, the number of the L1B that it takes from, and in which L2B."""
    routes = []
    for l1b in range(L1BS):
        origins = []
        for group, l2b in _STAYING:
            at, carry = {Unit.L1B: l1b, Unit.L2B: l2b, Unit.GROUP: group}, distance
            for unit in ring:
                carry, at[unit] = divmod(at[unit] + carry, ways([unit]))
            origins.append((at[Unit.GROUP], at[Unit.L2B]))
        routes.append((at[Unit.L1B], tuple(origins)))
    return routes


def _turn_l1bs(chip: Chip, block: Block, ring: Units, distance: int) -> Block:
    """Each L1B's share goes to L2BM, and only those that change L2B go on through DRAM."""
    timeline, transfers = chip.timeline, chip.transfers
    result = chip.local.take(block.shape, block.parts)
    sources, targets = block.addresses.ravel().tolist(), result.addresses.ravel().tolist()
    # Those with furthest to go leave first.
    routes = sorted(enumerate(_routes(ring, distance)), key=lambda route: (route[1][1] == _STAYING, route[1][1]))
    for first in range(0, len(sources), BATCH):
        slots = list(range(len(sources[first : first + BATCH])))
        chunk, longs = Chunk([(0, len(slots))], slots), len(slots) * MV_LONGS
        sent = transfers.to_l1bm(block.bank, sources[first : first + BATCH], chunk, LINES, transfers.l1_out)
        step, staged = timeline.now - 1 + PE_TO_L2, []
        for origins, members in groupby(routes, lambda route: route[1][1]):
            pairs = [(l1b, source) for l1b, (source, _) in members]
            span, step = transfers.take(transfers.l2_in, len(pairs) * longs, step)
            ups = [
                f"l2bm@{source} $lb{sent.start + offset} $lc{span.start + index * longs + offset}"
                for index, (_, source) in enumerate(pairs)
                for offset in range(0, longs, MV_LONGS)
            ]
            step = timeline.transfer(ups, step, upward=True)
            ready = step + L2_TURN if origins == _STAYING else _cross(chip, span, origins, step + L2_TO_MV)
            staged.append((ready, span, pairs))
        sent.free = step + 1
        received, step = transfers.take(transfers.l1_in, -(-len(slots) // 4) * 4 * MV_LONGS, step + L2_TURN)
        for ready, span, pairs in sorted(staged, key=lambda stage: stage[0]):
            downs = [
                f"l2bmb@{l1b} $lc{span.start + index * longs + offset} $lb{received.start + offset}"
                for index, (l1b, _) in enumerate(pairs)
                for offset in range(0, longs, MV_LONGS)
            ]
            step = timeline.transfer(downs, max(step, ready), upward=False)
            span.free = step + 1
        transfers.to_pes(Arrival(received, slots, step + L2_TO_PE), LINES, result.bank, targets[first : first + BATCH])
    return result


def _cross(chip: Chip, span: Span, origins: Origins, earliest: int) -> int:
    """Replaces a span of each L2BM with that of its origin. Returns the step from which it can be read."""
    timeline, size = chip.timeline, span.stop - span.start
    stored = chip.dram.scratch(size // MV_LONGS, LINES)
    buffer, opcode = stored.buffer, f"mvp/n{size}"
    planes = [buffer.address + l2b * stored.plane_longs for l2b in range(2)]
    earliest = max(earliest, buffer.read, chip.transfers.after_writers(buffer, 0, size))
    out = timeline.move([(opcode, f"$lc{span.start}@.{l2b} $d{planes[l2b]}") for l2b in range(2)], earliest, True)
    earliest = timeline.land(out, out.issued + MV_LATENCY + size // 32) + 1
    batches: dict[int | None, list[tuple[str, str]]] = {}  # one tag serves the MVs from one group
    for (group, l2b), (from_group, from_l2b) in zip(_STAYING, origins, strict=True):
        if all(origin == (own, from_l2b) for own, origin in enumerate(origins[l2b::2])):
            batches.setdefault(None, []).extend(
                [(opcode, f"$d{planes[from_l2b]} $lc{span.start}@.{l2b}")] * (group == 0)
            )
        else:
            batches.setdefault(from_group, []).append(
                (opcode, f"$d{planes[from_l2b]}@{from_group} $lc{span.start}@{group}.{l2b}")
            )
    flights = [timeline.move(moves, earliest, upward=False) for moves in batches.values()]
    landed = max(timeline.land(flight, flight.issued + MV_LATENCY + size // 16) for flight in flights)
    buffer.read = landed + 1
    return landed
