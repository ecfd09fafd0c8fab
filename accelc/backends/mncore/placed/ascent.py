"""Routes from the PEs up to L1BM, L2BM or DRAM, which may reduce on the way.

A lift sends data up as it lies, for a descent to sort out. A delivery must leave DRAM exactly so, and is planned
backwards: each hop turns what its target must hold into what its source must hold.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from accelc.backends.mncore.isa.chip import MEMORIES
from accelc.backends.mncore.isa.moves import CHUNK
from accelc.backends.mncore.pe import Buffer, Place, Ref
from accelc.backends.mncore.placed.planner import MV_UNIT, Planner
from accelc.backends.mncore.placed.routes import (
    LONGEST_MV,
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
)
from accelc.backends.mncore.placed.tables import (
    L1B,
    L2B,
    MAB,
    NOTHING,
    Table,
    columns_of,
    is_repeated,
    padded,
    resized,
    round_up,
    trimmed,
)

WIDE_REDUCTIONS = ("ffadd", "fmax", "fmin", "ibor")

_STAGING = f"@{STAGING_GROUP}"


@dataclass
class Ascent:
    """The PEs send vector after vector to L1BM, once for each opcode; the hops take it from there."""

    family: Family
    opcodes: list[str]
    longs: np.ndarray  # a lift's slots; or a delivery's table of what the PEs must send
    hops: list[Hop]
    contents: np.ndarray  # [unit, address] at the top

    @property
    def vectors(self) -> int:
        return self.longs.shape[-1] // self.family.offsets.shape[1]

    @property
    def cost(self) -> float:
        sends = self.vectors * len(self.opcodes)
        streamed = self.hops[0].cost if self.hops else 0
        return max(sends, streamed) + min(sends, streamed) / 16 + sum(hop.cost for hop in self.hops[1:])

    def _sends(self, refs: list[Ref]) -> list[tuple[str, Ref]]:
        return [(opcode, ref) for opcode in self.opcodes for ref in refs[: self.vectors]]

    def turn_around(self, planner: Planner, refs: list[Ref], windows: list[int]) -> Buffer:
        """Sends only the vectors that would fill these windows of L1BM, and takes each straight back."""
        sends, width = self._sends(refs), 4 if self.family.wide else 2
        buffer = planner.block.buffer(4 * width * len(windows))
        for index, window in enumerate(windows):
            opcode, ref = sends[window // self.family.span]
            planner.block.turnaround(opcode, ref, self.family.wide, buffer.vector(4 * width * index, width=width))
        return buffer

    def emit(self, planner: Planner, refs: list[Ref], areas: dict[str, Place]) -> None:
        sends = self._sends(refs)
        start = areas["lb"] = planner.allocate("lb", len(sends) * self.family.span)
        for index, (opcode, ref) in enumerate(sends):
            planner.block.up(opcode, ref, start.region.at(start.offset + index * self.family.span), self.family.wide)
        for hop in self.hops:
            memory = hop.transfers[0].target[0]
            if memory == "lc":
                longs = max(each.target[1] for each in hop.transfers) + 256
                areas[memory] = planner.allocate(memory, min(longs, MEMORIES["l2bm"].size))
            emit(planner, hop, areas)


def _senders(pending: tuple[int, ...], op: str) -> Iterator[tuple[Family, str]]:
    """Each way up from the PEs, with {} in its opcode for the MAB that it picks."""
    if MAB in pending:
        yield from ((l1_family("l1bmm", wide), f"l1bmr{op}") for wide in (False, True)[: 1 + (op in WIDE_REDUCTIONS)])
        return
    yield from ((l1_family(name, wide), name + "@{}") for name in ("l1bmm", "l1bmm4") for wide in (False, True))
    yield l1_family("l1bmd", False), "l1bmd"


def _picked_mabs(family: Family, pick: int) -> list[int]:
    return list(range(pick, 16, {"l1bmm": 16, "l1bmm4": 4, "l1bmd": 1}[family.name]))


def _raised(children: np.ndarray, offsets: np.ndarray, span: int) -> np.ndarray:
    """What the parents hold once children [parent, child, long] have sent everything."""
    count = offsets.shape[1]
    children = padded(children, count)
    windows = children.shape[-1] // count
    contents = np.full((len(children), windows * span), NOTHING)
    contents[:, (np.arange(windows)[:, None] * span + offsets[:, None]).reshape(len(offsets), -1)] = children
    return contents


def _lowered(contents: np.ndarray, offsets: np.ndarray, span: int) -> np.ndarray:
    """What children [parent, child, long] must send for the parents to hold `contents`."""
    contents = padded(contents, span)
    starts = np.arange(0, contents.shape[1], span)
    return contents[:, (starts[:, None] + offsets[:, None]).reshape(len(offsets), -1)]


def _without_tail(contents: np.ndarray) -> np.ndarray:
    used = np.flatnonzero((contents >= 0).reshape(-1, contents.shape[-1]).any(0))
    return contents[..., : int(used.max(initial=0)) + 1]


def plan_lifts(longs: Table, memory: str, pending: tuple[int, ...], op: str) -> Iterator[Ascent]:
    """Ways to bring every long in the table up to `memory`."""
    slots = np.flatnonzero((longs >= 0).any((0, 1, 2, 3)))
    l2bs, l1bs = longs.shape[:2]
    is_same_in_mabs = is_repeated(longs, MAB)
    for family, opcode in _senders(pending, op):
        sent_slots = padded(slots, family.offsets.shape[1])
        sent = resized(columns_of(longs, sent_slots), (l2bs, l1bs, 16, 4)).reshape(l2bs * l1bs, 16, 4, -1)
        picks = range(16 // len(_picked_mabs(family, 0)) if "{}" in opcode and not is_same_in_mabs else 1)
        used = [pick for pick in picks if (sent[:, _picked_mabs(family, pick)] >= 0).any()]
        if len(used) * family.span * len(sent_slots) // family.offsets.shape[1] > MEMORIES["l1bm"].size:
            continue
        parts = []
        for mabs in (_picked_mabs(family, pick) for pick in used):
            offsets = family.offsets.reshape(16, 4, -1)[mabs].reshape(4 * len(mabs), -1)
            parts.append(_raised(sent[:, mabs].reshape(len(sent), len(offsets), -1), offsets, family.span))
        l1bm, opcodes = np.concatenate(parts, -1), [opcode.format(pick) for pick in used]
        if memory == "lb":
            yield Ascent(family, opcodes, sent_slots, [], l1bm)
            continue
        for hop in _lift_to_l2bm(_without_tail(l1bm).reshape(l2bs, l1bs, -1), op if L1B in pending else ""):
            if hop.contents.shape[1] <= MEMORIES["l2bm"].size:
                hops = [hop] if memory == "lc" else [hop, _lift_to_dram(hop.contents, op if L2B in pending else "")]
                yield Ascent(family, opcodes, sent_slots, hops, hops[-1].contents)


def _streams(opcode: str, family: Family, length: int, target: int = 0) -> list[Transfer]:
    count = family.offsets.shape[1]
    return [
        Transfer(opcode, ("lb", at * count), ("lc", target + at * family.span)) for at in range(-(-length // count))
    ]


def _lift_to_l2bm(l1bm: np.ndarray, op: str) -> Iterator[Hop]:
    whole, each = l2_family("l2bm"), l2_family("l2bmd")
    length = round_up(l1bm.shape[-1], whole.span)
    senders = [0] if (l1bm == l1bm[:, :1]).all() else [l1b for l1b in range(l1bm.shape[1]) if (l1bm[:, l1b] >= 0).any()]
    opcodes = [f"l2bmr{op}"] if op else [f"l2bm@{l1b}" for l1b in senders]
    transfers = [each for at, opcode in enumerate(opcodes) for each in _streams(opcode, whole, length, at * length)]
    yield Hop(transfers, padded(l1bm[:, senders], whole.span).reshape(len(l1bm), -1))
    if len(senders) > 1:
        yield Hop(_streams("l2bmd", each, l1bm.shape[-1]), _raised(l1bm, each.offsets[: l1bm.shape[1]], each.span))


def _lift_to_dram(l2bm: np.ndarray, op: str) -> Hop:
    l2bm = padded(_without_tail(l2bm), MV_UNIT)
    size = l2bm.shape[1]
    if op:
        dram = l2bm[0].reshape(-1, 4, CHUNK).transpose(1, 0, 2).reshape(4, -1)
        return Hop(moves(f"mvr{op}", size, ("lc", 0, ""), ("d", 0, ""), 1 / 4), dram)
    l2bm = resized(l2bm, (8,))
    sides = [side for side in range(2) if (l2bm[side::2] >= 0).any()]
    transfers = [
        each
        for at, side in enumerate(sides)
        for each in moves("mvp", size, ("lc", 0, f"@.{side}"), ("d", at * size, ""))
    ]
    return Hop(transfers, np.concatenate([l2bm[side::2] for side in sides], -1))


def _deliver_from_l2bms(dram: np.ndarray, op: str) -> Iterator[Hop]:
    mixed = interleaved(dram)
    groups, dram = len(dram), padded(dram, MV_UNIT)
    size = dram.shape[1]
    if op:
        yield Hop(moves(f"mvr{op}", len(mixed), ("lc", 0, ""), ("d", 0, ""), 1 / 4), mixed[None])
        transfers = moves(f"mvr{op}", dram.size, ("lc", 0, ""), ("p", 0, _STAGING))
        for group in range(groups):
            transfers += moves("mvp", size, ("p", group * size, _STAGING), ("d", 0, f"@{group}"))
        yield Hop(transfers, dram.reshape(1, -1))
        return
    one_side = np.full((2 * groups - 1, size), NOTHING)
    one_side[::2] = dram
    yield Hop(moves("mvp", size, ("lc", 0, "@.0"), ("d", 0, "")), one_side)
    if size % (2 * MV_UNIT) == 0:
        half = size // 2
        halves = [moves("mvp", half, ("lc", 0, f"@.{side}"), ("d", side * half, "")) for side in range(2)]
        yield Hop(halves[0] + halves[1], dram.reshape(2 * groups, half))
    if groups > 1:
        singles = [moves("mvp", size, ("lc", at * size, l2bm_name(0)), ("d", 0, f"@{at}")) for at in range(groups)]
        yield Hop([each for transfers in singles for each in transfers], dram.reshape(1, -1))
        # Where all L2BMs have the same, their OR is that too, and one MV deals it to the groups.
        scatter = moves("mvrlbor", len(mixed), ("lc", 0, ""), ("d", 0, ""), 1 / 4)
        yield Hop(scatter, np.broadcast_to(mixed, (8, len(mixed))))
    elif size > 2 * MV_UNIT:
        parts = padded(dram[0], 8 * MV_UNIT).reshape(8, -1)
        share, used = parts.shape[1], -(-size // parts.shape[1])
        singles = [
            moves("mvp", min(share, size - at * share), ("lc", 0, l2bm_name(at)), ("d", at * share, "@0"))
            for at in range(used)
        ]
        yield Hop([each for transfers in singles for each in transfers], parts[:used])
        dealt = padded(dram[0], 8 * MV_UNIT).reshape(-1, 8, CHUNK).transpose(1, 0, 2).reshape(8, -1)
        if dealt.shape[1] <= LONGEST_MV:
            staging = ("p", 0, _STAGING)
            collect = moves("mvd", dealt.shape[1], ("lc", 0, ""), staging)
            yield Hop(collect + moves("mvp", size, staging, ("d", 0, "@0")), dealt)


def _deliver_from_l1bms(l2bm: np.ndarray, op: str) -> Iterator[Hop]:
    l2bm = _without_tail(l2bm)
    yield Hop(_streams(f"l2bmr{op}" if op else "l2bm@0", l2_family("l2bm"), l2bm.shape[1]), l2bm[:, None])
    if not op and l2bm.shape[1] > 8:
        family = l2_family("l2bmd")
        l1bm = _lowered(l2bm, family.offsets, family.span)
        yield Hop(_streams("l2bmd", family, l1bm.shape[-1]), l1bm)


def plan_deliveries(dram: np.ndarray, pending: tuple[int, ...], op: str) -> Iterator[Ascent]:
    """Ways to make the DRAMs hold these longs."""
    for last in _deliver_from_l2bms(dram, op if L2B in pending else ""):
        if last.contents.shape[1] > MEMORIES["l2bm"].size:
            continue
        for middle in _deliver_from_l1bms(last.contents, op if L1B in pending else ""):
            l1bm = _without_tail(middle.contents)
            for family, opcode in _senders(pending, op):
                if round_up(l1bm.shape[-1], family.span) > MEMORIES["l1bm"].size:
                    continue
                mabs = _picked_mabs(family, 0)
                offsets = family.offsets.reshape(16, 4, -1)[mabs].reshape(4 * len(mabs), -1)
                sent = _lowered(l1bm.reshape(-1, l1bm.shape[-1]), offsets, family.span)
                longs = np.full((*l1bm.shape[:2], mabs[-1] + 1, 4, sent.shape[-1]), NOTHING)
                longs[:, :, mabs] = sent.reshape(*l1bm.shape[:2], len(mabs), 4, -1)
                yield Ascent(family, [opcode.format(0)], trimmed(longs), [middle, last], dram)
