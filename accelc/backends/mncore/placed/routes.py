"""What the transfers between the levels deliver, as tables of offsets, and how a planned route is emitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from accelc.backends.mncore.isa.moves import CHUNK
from accelc.backends.mncore.isa.transfers import L1_FAMILIES, L2_FAMILIES, WIDE_OFFSET
from accelc.backends.mncore.pe import Place
from accelc.backends.mncore.placed.planner import Planner
from accelc.backends.mncore.placed.tables import NOTHING, padded, resized

LONGEST_MV = 16384
STAGING_GROUP = 1  # whose PDM is used; the host's transfers pass through group 0's


class Family(NamedTuple):
    """A transfer between a memory and those of its children."""

    name: str
    wide: bool
    offsets: np.ndarray  # [child, long]: the parent's address of each long that a child sends or gets
    span: int
    alignment: int


@cache
def l1_family(name: str, wide: bool) -> Family:
    """Children are the 64 PEs; their longs go cycle by cycle."""
    family, halves = L1_FAMILIES[name], 1 + wide
    mab, pe, cycle, half = np.ix_(range(16), range(4), range(4), range(halves))
    if name == "l1bmp":
        offsets, alignment = cycle + WIDE_OFFSET * half + 0 * (mab + pe), 8 if wide else 1
    else:
        alignment = family.longs * halves
        offsets = alignment * cycle + 4 * halves * (mab // family.mabs) + WIDE_OFFSET * half + pe
    return Family(name, wide, offsets.reshape(64, -1), 4 * family.longs * halves, alignment)


@cache
def l2_family(name: str) -> Family:
    family = L2_FAMILIES[name]
    l1b, cycle, long = np.ix_(range(8), range(4), range(family.longs))
    offsets = family.l2_longs * cycle + family.longs * (l1b // family.l1bs) + long
    return Family(name, False, offsets.reshape(8, -1), 4 * family.l2_longs, family.l2_longs)


class Transfer(NamedTuple):
    """An MV or an L2BM expression, between offsets in the areas that a route has in two memories."""

    opcode: str
    source: tuple[str, int]
    target: tuple[str, int]
    size: int = 0  # of an MV
    suffixes: tuple[str, str] = ("", "")


@dataclass
class Hop:
    transfers: list[Transfer]
    contents: np.ndarray  # [unit, address]: of the memory that it reaches, or must find filled

    @property
    def cost(self) -> int:
        return len(self.transfers)


def moves(
    opcode: str, size: int, source: tuple[str, int, str], target: tuple[str, int, str], ratio: float = 1
) -> list[Transfer]:
    """An MV of any length. `ratio` is how far DRAM advances for each long of the size."""
    transfers = []
    for done in range(0, size, LONGEST_MV):
        start, end = (
            (memory, offset + int(done * (ratio if memory == "d" else 1))) for memory, offset, _ in (source, target)
        )
        transfers.append(Transfer(opcode, start, end, min(LONGEST_MV, size - done), (source[2], target[2])))
    return transfers


def l2bm_name(l2b: int) -> str:
    return f"@{l2b // 2}.{l2b % 2}"


def interleaved(dram: np.ndarray) -> np.ndarray:
    """The four groups' DRAMs as `mvb` and `mvr` see them: a chunk of each in turn."""
    return padded(resized(dram, (4,)), CHUNK).reshape(4, -1, CHUNK).transpose(1, 0, 2).ravel()


def stacked(rows: Sequence[np.ndarray]) -> np.ndarray:
    table = np.full((len(rows), max(map(len, rows))), NOTHING)
    for index, row in enumerate(rows):
        table[index, : len(row)] = row
    return table


def emit(planner: Planner, hop: Hop, areas: dict[str, Place]) -> None:
    """A memory that has no area yet gets one."""
    for transfer in hop.transfers:
        for memory, _ in (transfer.source, transfer.target):
            if memory not in areas:
                ends = [end + 8 * each.size for each in hop.transfers for name, end in each[1:3] if name == memory]
                areas[memory] = planner.allocate(memory, min(max(ends), 1 << 19))
        source, target = (areas[memory].region.at(areas[memory].offset + offset) for memory, offset in transfer[1:3])
        if transfer.size:
            planner.block.mv(transfer.opcode, transfer.size, source, target, *transfer.suffixes)
        else:
            planner.block.l2bm(transfer.opcode, source, target)
