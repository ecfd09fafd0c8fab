"""The 24 forms of MV instruction. Units are long words, and L2BMs are numbered 2 * group + L2B."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

MOVE_UNIT = 64  # sizes are multiples of this
MAX_MOVE = 32704
CHUNK = 16  # the unit of interleaving and of indirect addressing
ALIGNMENT = {"dram": CHUNK, "pdm": CHUNK, "l2bm": 64}
MAX_CHUNKS_PER_ENTRY = 31  # the `nd` parameter

Units = tuple[int, ...]


class Route(NamedTuple):
    """One stream of an MV: it fills `destination`, reducing the sources if there are several.

    With a `period`, one chunk moves for each `period` longs of the MV's size, each side advancing by its stride.
    Without, the whole size moves in one piece.
    """

    sources: Units
    destination: int
    source_offset: int = 0
    destination_offset: int = 0
    period: int = 0
    source_stride: int = 0
    destination_stride: int = 0


def _copy(sources: Units, destinations: Units) -> Iterator[Route]:
    """Each destination takes from its share of the sources, or each source feeds its share of the destinations."""
    share = max(len(sources) // len(destinations), 1)
    for index, destination in enumerate(destinations):
        first = index * len(sources) // len(destinations)
        yield Route(sources[first : first + share], destination)


def _spread_halves(drams: Units, l2bms: Units) -> Iterator[Route]:
    return (Route((dram,), l2bm, CHUNK * (l2bm % 2), CHUNK * dram, 64, 32, 64) for dram in drams for l2bm in l2bms)


def _reduce_halves(l2bms: Units, drams: Units) -> Iterator[Route]:
    return (Route(l2bms[side::2], dram, CHUNK * dram, CHUNK * side, 64, 64, 32) for dram in drams for side in (0, 1))


def _interleave(drams: Units, destinations: Units) -> Iterator[Route]:
    return (Route((dram,), unit, 0, CHUNK * dram, 64, CHUNK, 64) for dram in drams for unit in destinations)


def _deal_to_drams(sources: Units, drams: Units) -> Iterator[Route]:
    return (Route(sources, dram, CHUNK * dram, 0, 64, 64, CHUNK) for dram in drams)


def _deal_to_l2bms(pdm: Units, l2bms: Units) -> Iterator[Route]:
    return (Route(pdm, l2bm, CHUNK * l2bm, 0, CHUNK, 8 * CHUNK, CHUNK) for l2bm in l2bms)


def _collect_l2bms(l2bms: Units, pdm: Units) -> Iterator[Route]:
    return (Route((l2bm,), pdm[0], 0, CHUNK * l2bm, CHUNK, CHUNK, 8 * CHUNK) for l2bm in l2bms)


class MoveForm(NamedTuple):
    number: int  # x in the manual's section 3.5.8.x
    mode: str
    source: str  # the operand without its address: g stands for a group and c for an L2B
    destination: str
    rate: int  # longs of the size in a cycle
    crossing_rate: int = 0  # if it is another between two groups
    routes: Callable[[Units, Units], Iterator[Route]] = _copy
    source_share: float = 1  # longs covered in each memory, over the size
    destination_share: float = 1


MOVE_FORMS = (
    MoveForm(2, "mvp", "$p@g", "$d@g", 16, 8),
    MoveForm(3, "mvp", "$d@g", "$p@g", 8, 4),
    MoveForm(4, "mvp", "$p@g", "$lc@g.c", 16, 8),
    MoveForm(5, "mvp", "$lc@g.c", "$p@g", 16, 8),
    MoveForm(6, "mvp", "$d@g", "$lc@g.c", 16, 8),
    MoveForm(7, "mvp", "$lc@g.c", "$d@g", 16, 8),
    MoveForm(8, "mvp", "$p@g", "$p@g", 8),
    MoveForm(9, "mvp", "$p", "$lc@.c", 16),
    MoveForm(10, "mvp", "$lc@.c", "$p", 16),
    MoveForm(11, "mvp", "$d", "$lc@.c", 16),
    MoveForm(12, "mvp", "$lc@.c", "$d", 16),
    MoveForm(13, "mvb2", "$d", "$lc", 16),
    MoveForm(14, "mvr2", "$lc", "$d", 16),
    MoveForm(15, "mvr2", "$lc@g", "$p@g", 16),
    MoveForm(16, "mvb4", "$d", "$lc", 16, routes=_spread_halves, source_share=1 / 2),
    MoveForm(17, "mvr4", "$lc", "$d", 16, routes=_reduce_halves, destination_share=1 / 2),
    MoveForm(18, "mvb", "$p@g", "$lc", 8),
    MoveForm(19, "mvr", "$lc", "$p@g", 8),
    MoveForm(20, "mvb", "$d", "$lc", 32, routes=_interleave, source_share=1 / 4),
    MoveForm(21, "mvr", "$lc", "$d", 32, routes=_deal_to_drams, destination_share=1 / 4),
    MoveForm(22, "mvd", "$p@g", "$lc", 1, routes=_deal_to_l2bms, source_share=8),
    MoveForm(23, "mvd", "$lc", "$p@g", 1, routes=_collect_l2bms, destination_share=8),
    MoveForm(24, "mvd", "$p@g", "$d", 8, routes=_deal_to_drams, destination_share=1 / 4),
    MoveForm(25, "mvd", "$d", "$p@g", 8, routes=_interleave, source_share=1 / 4),
)
BETWEEN_GROUPS, WITHIN_A_GROUP = 8, 15  # the forms whose two groups must differ, and must agree
REDUCTION_STAGES = {"mvr2": (2,), "mvr4": (4,), "mvr": (2, 4)}  # inputs to each stage
