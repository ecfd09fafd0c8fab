"""Routes from DRAM, L2BM or L1BM down to the PEs.

Each hop covers what the level below needs with windows of one kind of transfer, and may deliver more; the PEs pick
out their own. Broadcasts reach everything, so some route always exists.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from accelc.backends.mncore.isa.chip import MEMORIES
from accelc.backends.mncore.isa.moves import CHUNK
from accelc.backends.mncore.isa.transfers import WIDE_OFFSET
from accelc.backends.mncore.pe import Buffer, Place
from accelc.backends.mncore.placed.planner import MV_UNIT, Planner
from accelc.backends.mncore.placed.routes import (
    STAGING_GROUP,
    Family,
    Hop,
    Transfer,
    emit,
    interleaved,
    l1_family,
    l2_family,
    l2bm_name,
    moves,
    stacked,
)
from accelc.backends.mncore.placed.tables import NOTHING, Table, find, find_in_rows, mapped, padded, resized, round_up

_TO_PE = [("l1bmd", False), *((name, wide) for name in ("l1bmm", "l1bmm4", "l1bmp") for wide in (True, False))]
_MOST_STAGED = 1024  # longs in a PE
_LONGEST_GAP = 1024  # longs that an MV carries along rather than be split
_WORTH_TRYING = 3  # lines by which an estimate may exceed the best


@dataclass
class Descent:
    hops: list[Hop]
    family: Family
    windows: list[int]
    cost: float

    def emit(self, planner: Planner, areas: dict[str, Place]) -> Buffer:
        for hop in self.hops:
            memory = hop.transfers[-1].target[0]
            areas[memory] = planner.allocate(memory, hop.contents.shape[-1])
            emit(planner, hop, areas)
        width = 4 if self.family.wide else 2
        buffer = planner.block.buffer(4 * width * len(self.windows))
        for index, window in enumerate(self.windows):
            place = areas["lb"].region.at(areas["lb"].offset + window)
            planner.block.down(self.family.name, place, self.family.wide, buffer.vector(4 * width * index, width=width))
        return buffer

    def delivered(self, l1bm: np.ndarray, units: tuple[int, ...]) -> Table:
        """The longs that arrive in the PEs, given those in L1BM if the route starts there."""
        contents = self.hops[-1].contents if self.hops else l1bm
        offsets = self.family.offsets.reshape(16, 4, -1)[: units[2], : units[3]].reshape(units[2] * units[3], -1)
        return _windowed(contents, offsets, self.windows).reshape(*units, -1)


def _windowed(contents: np.ndarray, offsets: np.ndarray, windows: list[int]) -> np.ndarray:
    """[parent, child, long]"""
    addresses = (np.array(windows, np.int64)[:, None] + offsets[:, None]).reshape(len(offsets), -1)
    return resized(contents, (len(contents), int(addresses.max(initial=0)) + 1))[:, addresses]


def _visible(contents: np.ndarray, needs: np.ndarray, family: Family, children: np.ndarray) -> np.ndarray | None:
    """For needs [parent, child, long], addresses from which the family can bring each to its child."""
    period = family.alignment
    residues = family.offsets % period
    owner = np.zeros(period, np.int64)
    owner[residues] = residues.min(1, keepdims=True)
    held = mapped(contents, contents * period + owner[np.arange(contents.shape[1]) % period])
    sought = mapped(needs, needs * period + residues.min(1)[children, None])
    # One child's first need rules most families out cheaply.
    if sought[0, -1, 0] >= 0 and not (held[0] == sought[0, -1, 0]).any():
        return None
    found = find_in_rows(held, sought.reshape(len(needs), -1))
    return None if found is None else found.reshape(needs.shape)


def _cover(addresses: np.ndarray, span: int, alignment: int) -> list[int]:
    windows: list[int] = []
    for start in np.unique(addresses[addresses >= 0] // alignment * alignment).tolist():
        if not windows or start >= windows[-1] + span:
            windows.append(start)
    return windows


def _to_pes(l1bm: np.ndarray, needs: Table) -> Iterator[tuple[Family, list[int], float]]:
    children = (4 * np.arange(needs.shape[2])[:, None] + np.arange(needs.shape[3])).ravel()
    by_child = needs.reshape(len(l1bm), len(children), -1)
    for name, wide in _TO_PE:
        family = l1_family(name, wide)
        if (addresses := _visible(l1bm, by_child, family, children)) is None:
            continue
        windows = _cover(addresses, family.span, family.alignment)
        own = mapped(addresses, addresses - family.offsets[children, :1]).reshape(-1, needs.shape[-1])
        is_uniform = bool(((own == own.max(0)) | (own < 0)).all())
        if is_uniform or len(windows) * family.offsets.shape[1] <= _MOST_STAGED:
            cost = len(windows) + wide / 8
            if wide and (np.diff(padded(own[0], 2))[::2] != WIDE_OFFSET).any():
                cost = max(cost, needs.shape[-1] / 4 - 1 / 2)  # longs that come apart are likely to be copied singly
            yield family, windows, cost + (0 if is_uniform else 4 + needs.shape[-1] / 4)


def _to_l1bms(l2bm: np.ndarray, needs: Table) -> Iterator[Hop]:
    l1bs = needs.shape[1]
    by_child = needs.reshape(len(l2bm), l1bs, -1)
    for name in ("l2bmd", "l2bmb2", "l2bmb"):
        family = l2_family(name)
        if (addresses := _visible(l2bm, by_child, family, np.arange(l1bs))) is None:
            continue
        length = family.offsets.shape[1]
        windows = _cover(addresses, family.span, family.alignment)
        if len(windows) * length <= MEMORIES["l1bm"].size:
            transfers = [Transfer(name, ("lc", window), ("lb", length * at)) for at, window in enumerate(windows)]
            yield Hop(transfers, _windowed(l2bm, family.offsets[:l1bs], windows).reshape(len(l2bm) * l1bs, -1))
        if name == "l2bmb" and l1bs > 1:
            yield from _to_sets_of_l1bms(l2bm, addresses, len(windows))


def _to_sets_of_l1bms(l2bm: np.ndarray, addresses: np.ndarray, shared_windows: int) -> Iterator[Hop]:
    """Each L1B, or each set of them, gets only the windows that it needs."""
    family, l1bs = l2_family("l2bmb"), addresses.shape[1]
    plans = []
    for ignored in range(7):
        firsts = [l1b & ~ignored for l1b in range(l1bs)]
        members = {first: addresses[:, np.equal(firsts, first)] for first in firsts}
        own = {first: _cover(each, family.span, family.alignment) for first, each in members.items()}
        longest, steps = max(map(len, own.values())), sum(map(len, own.values()))
        if (ignored == 0 or longest < shared_windows) and longest * family.span <= MEMORIES["l1bm"].size:
            plans.append((steps + longest, ignored, own))
    for _, ignored, own in [*plans[:1], *sorted(plans[1:])[:1]]:
        if all(windows == own[0] for windows in own.values()):
            continue
        transfers = [
            Transfer(f"l2bmb@{first}/{ignored}", ("lc", window), ("lb", family.span * at))
            for first, windows in own.items()
            for at, window in enumerate(windows)
        ]
        parts = [_windowed(l2bm, family.offsets[:1], own[l1b & ~ignored])[:, 0] for l1b in range(l1bs)]
        yield Hop(transfers, stacked([part[l2b] for l2b in range(len(l2bm)) for part in parts]))


def _runs(addresses: np.ndarray) -> list[tuple[int, int]]:
    """The (start, size) of MVs that cover these addresses."""
    chunks = np.unique(addresses[addresses >= 0] // CHUNK * CHUNK)
    gap = _LONGEST_GAP if len(chunks) and chunks[-1] - chunks[0] < MEMORIES["l2bm"].size else MV_UNIT
    pieces = np.split(chunks, np.flatnonzero(np.diff(chunks) > gap) + 1) if len(chunks) else []
    return [(int(piece[0]), round_up(int(piece[-1] - piece[0]) + CHUNK, MV_UNIT)) for piece in pieces]


class _Filling:
    """MVs that fill each L2BM from its start."""

    def __init__(self, dram: np.ndarray, l2bs: int) -> None:
        self._dram, self.transfers = dram, list[Transfer]()
        self._parts: list[list[np.ndarray]] = [[np.zeros(0, np.int64)] for _ in range(l2bs)]

    def add(
        self, opcode: str, addresses: np.ndarray, suffixes: tuple[str, str], feeds: dict[int, int], to: str
    ) -> None:
        """`feeds` gives the group that each L2B reads."""
        for start, size in _runs(addresses):
            end = sum(map(len, self._parts[min(feeds)]))
            self.transfers += moves(opcode, size, ("d", start, suffixes[0]), (to, end, suffixes[1]))
            for l2b, group in feeds.items():
                self._parts[l2b].append(resized(self._dram[group, start:], (size,)))

    def hop(self) -> Hop:
        return Hop(self.transfers, stacked([np.concatenate(parts) for parts in self._parts]))


def _to_l2bms(dram: np.ndarray, needs: Table) -> Iterator[Hop]:
    l2bs, dram = len(needs), resized(dram, (4,))
    by_l2b = needs.reshape(l2bs, -1)
    own = find_in_rows(dram[np.arange(l2bs) // 2], by_l2b)
    if own is not None:
        both, apart = _Filling(dram, l2bs), _Filling(dram, l2bs)
        both.add("mvb2", own, ("", ""), {l2b: l2b // 2 for l2b in range(l2bs)}, "lc")
        for side in range(min(2, l2bs)):
            apart.add("mvp", own[side::2], ("", f"@.{side}"), {l2b: l2b // 2 for l2b in range(side, l2bs, 2)}, "lc")
        yield from (apart.hop(), both.hop())
    found = find(dram.ravel(), by_l2b)
    groups, addresses = mapped(found, found // dram.shape[1]), mapped(found, found % dram.shape[1])
    start = int(addresses[addresses >= 0].min()) // CHUNK * CHUNK
    mixed = interleaved(dram[:, start : int(addresses.max()) + 1])
    yield Hop(moves("mvb", len(mixed), ("d", start, ""), ("lc", 0, ""), 1 / 4), np.tile(mixed, (l2bs, 1)))
    if own is not None:
        return
    singly, staged = _Filling(dram, l2bs), _Filling(dram, l2bs)
    for group in range(4):
        for l2b in range(l2bs):
            singly.add("mvp", addresses[l2b][groups[l2b] == group], (f"@{group}", l2bm_name(l2b)), {l2b: group}, "lc")
        suffixes = (f"@{group}", f"@{STAGING_GROUP}")
        staged.add("mvp", addresses[groups == group], suffixes, dict.fromkeys(range(l2bs), group), "p")
    hop = staged.hop()
    hop.transfers += moves("mvb", hop.contents.shape[1], ("p", 0, f"@{STAGING_GROUP}"), ("lc", 0, ""))
    yield from (singly.hop(), hop)


def plan_descents(memory: str, contents: np.ndarray, needs: Table) -> list[Descent]:
    """The promising routes, cheapest first. `contents` has a row for each unit of the memory that `needs` reaches."""
    descents: list[Descent] = []
    least = needs.shape[-1] / 8

    def is_hopeless(cost: float) -> bool:
        return any(cost > descent.cost + _WORTH_TRYING for descent in descents)

    def extend(hops: list[Hop], memory: str, contents: np.ndarray) -> None:
        fixed = sum(hop.cost for hop in hops[:-1]) + (hops[-1].cost if hops and memory != "lb" else 0)
        streamed = hops[-1].cost if hops and memory == "lb" else 0
        if is_hopeless(fixed + max(streamed, least)):
            return
        if memory == "lb":
            for family, windows, cost in _to_pes(contents, needs):
                total = fixed + max(streamed, cost) + min(streamed, cost) / 64
                descents.append(Descent(hops, family, windows, total))
            return
        for hop in (_to_l2bms if memory == "d" else _to_l1bms)(contents, needs):
            if memory != "d" or hop.contents.shape[1] <= MEMORIES["l2bm"].size:
                extend([*hops, hop], "lc" if memory == "d" else "lb", hop.contents)

    if (needs != NOTHING).any():
        extend([], memory, contents)
    return sorted((each for each in descents if not is_hopeless(each.cost)), key=lambda each: each.cost)[:4]
