"""Rotations along the units above the MABs: by multicasts, through L2BM, and between L2Bs through DRAM."""

from collections import defaultdict
from functools import cache
from itertools import product
from typing import NamedTuple

from accelc.backends.mncore.chip.layout import Unit, Units, round_up, ways
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Block, Span, Stored
from accelc.backends.mncore.chip.operands import CYCLES
from accelc.backends.mncore.chip.storage import GROUPS, LINES, MV_LONGS
from accelc.backends.mncore.chip.transfers import (
    IN_USE,
    L2_TO_MV,
    L2_TO_PE,
    L2_TURN,
    MV_LATENCY,
    PE_TO_L2,
    Arrival,
    Chunk,
)

BATCH = 16  # slots that travel together
L1BS = 8

Origins = tuple[tuple[int, int], ...]  # for each group and L2B in turn, the group and L2B that it takes from
_STAYING = tuple(product(range(GROUPS), range(2)))


class Crossing(NamedTuple):
    """Slots on their way."""

    arrival: Arrival
    target: Block
    scratch: list[Stored]  # held, so that other crossings need not wait for it

    @property
    def slots(self) -> int:
        return self.target.addresses.size


class _Route(NamedTuple):
    multicasts: list[str]  # their senders, in order: each overwrites the ones before
    relayed: dict[Origins, list[tuple[int, int]]]  # the L1Bs that L2BM serves afterwards, each with its source


@cache
def _route(ring: Units, distance: int) -> _Route:
    assert Unit.L1B not in ring[1:]
    sources, origins = [], []
    for l1b in range(L1BS):
        places = []
        for group, l2b in _STAYING:
            at, carry = {Unit.L1B: l1b, Unit.L2B: l2b, Unit.GROUP: group}, distance
            for unit in ring:
                carry, at[unit] = divmod(at[unit] + carry, ways([unit]))
            places.append((at[Unit.GROUP], at[Unit.L2B]))
        sources.append(at[Unit.L1B])
        origins.append(tuple(places))
    multicasts, others = _multicasts(sources, frozenset(l1b for l1b in range(L1BS) if origins[l1b] != _STAYING))
    relayed = defaultdict(list)
    for l1b in sorted(others, key=lambda l1b: (origins[l1b] == _STAYING, l1b)):  # the furthest to go leave first
        relayed[origins[l1b]].append((l1b, sources[l1b]))
    return _Route(multicasts, relayed)


def _multicasts(sources: list[int], crossing: frozenset[int]) -> tuple[list[str], frozenset[int]]:
    """The cheapest multicasts, and the L1Bs that they leave to L2BM, which takes two steps for each.

    A multicast writes every L1B but its senders, so the search goes backwards: it may spoil only what is served later.
    """
    reaches = {}
    for ignored, number in product(range(L1BS - 1), range(L1BS)):
        if not number & ignored:
            written = {l1b for l1b in range(L1BS) if l1b & ~ignored != number}
            reaches[f"{number}/{ignored}"] = (
                written,
                {l1b for l1b in written if sources[l1b] != number | l1b & ignored},
            )
    plans = []
    for chosen in product(*([[l1b]] if l1b in crossing else [[], [l1b]] for l1b in range(L1BS))):
        relayed = frozenset(l1b for each in chosen for l1b in each)
        served, order = set(relayed), []
        while useful := [name for name, (written, spoilt) in reaches.items() if spoilt <= served and written - served]:
            order.append(max(useful, key=lambda name: len(reaches[name][0] - served)))
            served |= reaches[order[-1]][0]
        if len(served) == L1BS:
            plans.append((order[::-1], relayed))
    return min(plans, key=lambda plan: 1.2 * len(plan[0]) + 2 * len(plan[1]))


def send(chip: Chip, source: Block, target: Block, ring: Units, distance: int) -> Crossing:
    """Starts a batch, of which position p along the ring will get the values of position p + distance."""
    timeline, transfers, route = chip.timeline, chip.transfers, _route(ring, distance)
    slots = list(range(source.addresses.size))
    longs = len(slots) * MV_LONGS
    offsets = range(0, longs, MV_LONGS)
    chunk = Chunk([(0, len(slots))], slots)
    sent = transfers.to_l1bm(source.bank, source.addresses.ravel().tolist(), chunk, LINES, transfers.l1_out)
    step, staged, scratch = timeline.now - 1 + PE_TO_L2, [], []
    for origins, pairs in route.relayed.items():
        span, step = transfers.take(transfers.l2_in, len(pairs) * longs, step)
        ups = [
            f"l2bm@{sender} $lb{sent.start + offset} $lc{span.start + index * longs + offset}"
            for index, (_, sender) in enumerate(pairs)
            for offset in offsets
        ]
        step = timeline.transfer(ups, step, upward=True)
        ready = step + L2_TURN
        if origins != _STAYING:
            scratch.append(chip.dram.scratch(len(pairs) * len(slots), LINES))
            ready = _through_dram(chip, span, scratch[-1], origins, step + L2_TO_MV)
        staged.append((ready, span, pairs))
    received, step = transfers.take(transfers.l1_in, round_up(len(slots), CYCLES) * MV_LONGS, step)
    for senders in route.multicasts:
        step = timeline.multicast(
            [f"l2bmi@{senders} $lb{sent.start + at} $lb{received.start + at}" for at in offsets], step
        )
    sent.free = step + 1
    for ready, span, pairs in sorted(staged, key=lambda stage: stage[0]):
        downs = [
            f"l2bmb@{l1b} $lc{span.start + index * longs + offset} $lb{received.start + offset}"
            for index, (l1b, _) in enumerate(pairs)
            for offset in offsets
        ]
        step = timeline.transfer(downs, max(step, ready), upward=False)
        span.free = step + 1
    received.free = IN_USE
    return Crossing(Arrival(received, slots, step + L2_TO_PE + (not staged)), target, scratch)


def receive(chip: Chip, crossing: Crossing) -> None:
    chip.transfers.to_pes(crossing.arrival, LINES, crossing.target.bank, crossing.target.addresses.ravel().tolist())


def _through_dram(chip: Chip, span: Span, stored: Stored, origins: Origins, earliest: int) -> int:
    """Replaces a span of each L2BM with that of its origin. Returns the step from which it can be read."""
    timeline, size = chip.timeline, span.stop - span.start
    buffer, opcode = stored.buffer, f"mvp/n{size}"
    planes = [buffer.address + l2b * stored.plane_longs for l2b in range(2)]
    earliest = max(earliest, buffer.read, chip.transfers.after_writers(buffer, 0, size))
    out = timeline.move([(opcode, f"$lc{span.start}@.{l2b} $d{planes[l2b]}") for l2b in range(2)], earliest, True)
    earliest = timeline.land(out, out.issued + MV_LATENCY + size // 32) + 1
    batches: dict[int | None, list[tuple[str, str]]] = {None: []}  # one tag serves the MVs from one group
    for (group, l2b), (from_group, from_l2b) in zip(_STAYING, origins, strict=True):
        if all(origin == (own, from_l2b) for own, origin in enumerate(origins[l2b::2])):
            batches.setdefault(None, []).extend(
                [(opcode, f"$d{planes[from_l2b]} $lc{span.start}@.{l2b}")] * (group == 0)
            )
        else:
            batches.setdefault(from_group, []).append(
                (opcode, f"$d{planes[from_l2b]}@{from_group} $lc{span.start}@{group}.{l2b}")
            )
    flights = [timeline.move(moves, earliest, upward=False) for moves in batches.values() if moves]
    landed = max(timeline.land(flight, flight.issued + MV_LATENCY + size // 16) for flight in flights)
    buffer.read = landed + 1
    return landed
