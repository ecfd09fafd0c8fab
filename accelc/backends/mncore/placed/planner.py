"""The state of one attempt at generating a placed program."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from accelc.backends.mncore.isa.chip import MEMORIES
from accelc.backends.mncore.layout import Placement
from accelc.backends.mncore.pe import Block, Buffer, Place, Ref, Region, Selector, Vector
from accelc.backends.mncore.placed.choices import Choices, Infeasible
from accelc.backends.mncore.placed.tables import Table, compact, fingerprint, round_up
from accelc.errors import CompileError

Result = TypeVar("Result")

BANK_OF = {"lm0": "m", "lm1": "n"}
MV_UNIT = 64
SINK_WORDS = 4

_LM_WORDS = MEMORIES["lm0"].size
_CAPACITY = {"lb": MEMORIES["l1bm"].size, "lc": MEMORIES["l2bm"].size, "p": MEMORIES["pdm"].size, "d": 1 << 24}
_ENTRIES_PER_WORK = 400


@dataclass(eq=False)
class Tensor:
    """Elements in the PEs, column after column: in `vectors` of eight columns, or from word `base` of `buffer`.

    With `pending` levels, each unit of those holds a partial result, and the network's reduction `op` finishes them.
    """

    dtype: np.dtype
    table: Table
    vectors: list[Vector] | None = None
    buffer: Buffer | None = None
    base: int = 0
    pending: tuple[int, ...] = ()
    op: str = ""
    origin: "tuple[Tensor, np.ndarray] | None" = None  # a stored tensor, and its columns that these are

    @property
    def lanes(self) -> int:
        return lanes_in(self.dtype)


def lanes_in(dtype: np.dtype) -> int:
    return 1 if dtype.itemsize == 8 else 2


def dram_end(placement: Placement) -> int:
    """An MV writes whole units, so an array owns the rest of its last one."""
    return placement.start + round_up(placement.used_longs, MV_UNIT)


class Planner:
    """`plans` outlives the attempt, and keeps whatever does not depend on the choices."""

    def __init__(
        self, placements: Sequence[Placement], rules: str, choices: Choices, plans: dict[Hashable, Any]
    ) -> None:
        self.choices, self._plans = choices, plans
        self.regions = {memory: Region(memory, 0, MEMORIES["dram"].size) for memory in _CAPACITY}
        scratch = {}
        for memory, bank in BANK_OF.items():
            free = _largest_gap([each for each in placements if each.memory == memory])
            self.regions[bank] = Region(bank, 0, _LM_WORDS)
            self.regions[bank].sink = free.stop - SINK_WORDS
            scratch[bank] = range(free.start, free.stop - SINK_WORDS)
        self.block = Block(rules, scratch, flat=True)
        self.selector = Selector(self.block, lambda alternative: choices.policy(alternative, (False, True)))
        self.shared: dict[Hashable, Any] = {}  # code that was emitted once and may be used again
        in_dram = [dram_end(each) for each in placements if each.memory == "dram"]
        self._floors = dict.fromkeys(_CAPACITY, 0) | {"d": round_up(max(in_dram, default=0), MV_UNIT)}
        self._used = dict.fromkeys(_CAPACITY, 0)

    @property
    def is_zeroed(self) -> bool:
        return self.block.rules == "contest"

    def plan(self, key: Hashable, make: Callable[[], Result]) -> Result:
        if key not in self._plans:
            self._plans[key] = make()
        return self._plans[key]

    def derive(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """A pure function of tables and hashable values, worked out once for all attempts."""
        tables = [each for each in arguments if isinstance(each, np.ndarray)]
        key = (function, *(fingerprint(each) if isinstance(each, np.ndarray) else each for each in arguments))
        if key not in self._plans:
            self.charge(sum(compact(table).size for table in tables))
        return self.plan(key, lambda: function(*arguments))

    def charge(self, entries: int) -> None:
        """Counts the work of handling so many entries of tables."""
        self.choices.work += 2 + entries // _ENTRIES_PER_WORK

    def allocate(self, memory: str, longs: int) -> Place:
        """Room in L1BM, L2BM, PDM or DRAM. It is reused in a ring, so it must be read before more is allocated."""
        longs = round_up(longs, MV_UNIT)
        if longs > _CAPACITY[memory]:
            raise Infeasible
        start = self._used[memory] if self._used[memory] + longs <= _CAPACITY[memory] else 0
        self._used[memory] = start + longs
        return self.regions[memory].at(self._floors[memory] + start)

    def refs(self, tensor: Tensor) -> list[Ref]:
        """A computed tensor's operands, each of four longs."""
        assert tensor.vectors is not None
        return [ref for vector in tensor.vectors for ref in self.selector.refs(vector)]

    def wrap(self, dtype: np.dtype, table: Table, refs: Sequence[Ref]) -> Tensor:
        parts = 2 // lanes_in(dtype)
        whole = [*refs, *list(refs[-1:]) * (len(refs) % parts)]
        vectors = [self.selector.wrap(dtype, *whole[at : at + parts]) for at in range(0, len(whole), parts)]
        return Tensor(dtype, table, vectors)


def _largest_gap(placements: list[Placement]) -> range:
    gaps, start = [], 0
    for placement in sorted(placements, key=lambda each: each.start):
        gaps.append(range(round_up(start, 8), placement.start // 8 * 8))
        start = max(start, placement.start + 2 * placement.longs)
    gap = max([*gaps, range(round_up(start, 8), _LM_WORDS)], key=len)
    if len(gap) < 8:
        raise CompileError("the placed arrays fill a local memory", hint="Leave at least eight words of each one free.")
    return gap
