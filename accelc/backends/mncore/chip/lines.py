"""Moves *lines* between any two L1Bs. A line is what one L1B holds of a slot.

All L2Bs send their lines to DRAM in one order, and hand out those that they receive in one order. Only the MVs in
between differ from one L2B to the next.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from accelc.backends.mncore.chip.layout import round_up
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Block, Span, Stored
from accelc.backends.mncore.chip.operands import CYCLES
from accelc.backends.mncore.chip.storage import DRAM_LONGS, GROUPS, LINES, MV_LONGS
from accelc.backends.mncore.chip.transfers import L2_TO_MV, L2_TO_PE, LOOKAHEAD, MV_LATENCY, PE_TO_L2, Arrival, Chunk

L1BS = 8  # in an L2B
L2B_COUNT = 2 * GROUPS
FROM_L2B = 1 << 32  # a line in DRAM is named by its sender's L2B times this, plus its number

Places = Sequence[tuple[int | str, int] | None]
"""For each line in L2BM in turn: its L1B, or the L1Bs that get it, and its slot; None if no L1B wants it."""


def raise_lines(chip: Chip, block: Block, places: Sequence[tuple[int, int]]) -> tuple[Span, int]:
    """Brings lines of a few slots to L2BM. Returns where they lie, and the last step that writes them."""
    timeline, transfers, addresses = chip.timeline, chip.transfers, block.addresses.ravel().tolist()
    chunk = Chunk([(0, len(addresses))], list(range(len(addresses))))
    staged = transfers.to_l1bm(block.bank, addresses, chunk, LINES, transfers.l1_out)
    span, earliest = transfers.take_for_store(len(places) * MV_LONGS, timeline.now - 1 + PE_TO_L2)
    ups = [
        f"l2bm@{l1b} $lb{staged.start + slot * MV_LONGS} $lc{span.start + index * MV_LONGS}"
        for index, (l1b, slot) in enumerate(places)
    ]
    staged.free = timeline.transfer(ups, earliest, upward=True) + 1
    return span, staged.free - 1


def lower_lines(chip: Chip, span: Span, places: Places, earliest: int) -> Arrival:
    wanted = {index: place for index, place in enumerate(places) if place}
    count = 1 + max(slot for _, slot in wanted.values())
    arrived, free = chip.transfers.take(chip.transfers.l1_in, round_up(count, CYCLES) * MV_LONGS)
    downs = [
        f"l2bmb@{l1bs} $lc{span.start + index * MV_LONGS} $lb{arrived.start + slot * MV_LONGS}"
        for index, (l1bs, slot) in wanted.items()
    ]
    last = chip.timeline.transfer(downs, max(free, earliest), upward=False)
    span.free = last + 1
    return Arrival(arrived, list(range(count)), last + L2_TO_PE)


def store_lines(
    chip: Chip, block: Block, places: Sequence[tuple[int, int]], lines: Stored, firsts: Sequence[int]
) -> None:
    """The lines go to DRAM in equal runs, which start at these numbers. No line may be stored twice."""
    span, last = raise_lines(chip, block, places)
    size = len(places) // len(firsts) * MV_LONGS
    moves = [
        (f"mvp/n{size}", f"$lc{span.start + run * size}@.{side} $d{_address(lines, side, first)}")
        for run, first in enumerate(firsts)
        for side in range(2)
    ]
    chip.transfers.issue_store(moves, span, last + L2_TO_MV, lines.buffer, (firsts[0], firsts[0] + 1))


def load_lines(chip: Chip, lines: Stored, origins: np.ndarray, places: Places) -> Arrival:
    """`origins` names the lines that each L2B gets, with -1 where any will do."""
    timeline, transfers, buffer = chip.timeline, chip.transfers, lines.buffer
    span, earliest = transfers.take(transfers.l2_in, len(places) * MV_LONGS)
    earliest = max(earliest, transfers.after_writers(buffer, 0, DRAM_LONGS))
    flights = timeline.moves(_fetches(lines, origins, span.start), earliest, upward=False)
    # The wait holds up everything behind it, so it goes no earlier than the transfer that needs it.
    issued = max((flight.issued for flight in flights), default=earliest)
    needed = timeline.first_free(max(timeline.now - LOOKAHEAD, issued + MV_LATENCY), upward=False)
    landed = max((timeline.land(flight, needed) for flight in flights), default=needed)
    buffer.read = max(buffer.read, landed + 1)
    return lower_lines(chip, span, places, landed)


def _fetches(lines: Stored, origins: np.ndarray, start: int) -> list[list[tuple[str, str]]]:
    """The MVs from all groups at once, and then from each, since one tag serves only those."""
    follows = np.diff(origins, axis=1, prepend=origins[:, :1]) == 1
    follows[:, 1:] &= origins[:, :-1] >= 0
    firsts = np.flatnonzero(~follows)
    runs = zip(
        firsts.tolist(), np.diff(firsts, append=origins.size).tolist(), origins.flat[firsts].tolist(), strict=True
    )
    # By the distance in groups, so that the four that go side by side have four receivers.
    alike: dict[tuple[int, int, int, int, int], list[int]] = defaultdict(list)
    for first, count, origin in runs:
        if origin >= 0:
            (receiver, at), (sender, line) = divmod(first, origins.shape[1]), divmod(origin, FROM_L2B)
            distance, address = (receiver // 2 - sender // 2) % GROUPS, _address(lines, sender % 2, line)
            alike[distance, receiver % 2, start + at * MV_LONGS, count * MV_LONGS, address].append(sender // 2)
    batches: list[list[tuple[str, str]]] = [[] for _ in range(1 + GROUPS)]
    for (distance, side, target, size, address), groups in sorted(alike.items()):
        if distance == 0 and len(groups) == GROUPS:
            batches[0].append((f"mvp/n{size}", f"$d{address} $lc{target}@.{side}"))
            continue
        for group in groups:
            receiver = (group + distance) % GROUPS
            batches[1 + group].append((f"mvp/n{size}", f"$d{address}@{group} $lc{target}@{receiver}.{side}"))
    return [batch for batch in batches if batch]


def _address(lines: Stored, side: int, line: int) -> int:
    return lines.buffer.address + side * lines.plane_longs + line * MV_LONGS
