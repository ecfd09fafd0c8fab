"""What moves after a stage: each core fetches the copies around its box, and patches its own cells.

The words that move are worked out one by one, and then joined into runs at even distances. The NoC reads a run of whole
quads straight to its place. The reader copies any other word, which from another core first lands in a staging area.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from accelc.backends.tensix.movement.stencil.fields import ANYTHING, Field, Stencil
from accelc.backends.tensix.movement.stencil.partition import LANES, QUAD, Partition, lane_of
from accelc.backends.tensix.plan.layout import PAGE

WORD_BITS, REGION_BITS = 19, 5  # an address is a core, a region of its L1 and a word, from the highest bits down
CORE_SHIFT, WORD_MASK = WORD_BITS + REGION_BITS, (1 << WORD_BITS) - 1
TABLE, STAGING = 0, 1  # the regions that are no field's
MEETING_CYCLES = 1000  # of an exchange that moves nothing
RUN_CYCLES, READ_CYCLES, COPY_CYCLES, WORDS_A_CYCLE = 45, 14, 10, 7


class Run(NamedTuple):
    """So many pieces of `size` words, `stride` apart at both ends."""

    to: int
    source: int
    size: int
    pieces: int
    stride: int  # anything, for one piece

    @property
    def is_near(self) -> bool:
        return self.to >> CORE_SHIFT == self.source >> CORE_SHIFT

    @property
    def cycles(self) -> float:
        return RUN_CYCLES + self.pieces * (
            max(READ_CYCLES, self.size / WORDS_A_CYCLE) if self.size > 1 else COPY_CYCLES
        )


@dataclass
class Share:
    """One data-movement core's part of an exchange."""

    near: list[Run] = field(default_factory=list)  # reads from its own core
    far: list[Run] = field(default_factory=list)
    copies: list[Run] = field(default_factory=list)
    cycles: float = 0

    def add(self, run: Run) -> None:
        (self.copies if run.size == 1 else self.near if run.is_near else self.far).append(run)
        self.cycles += run.cycles


@dataclass
class Exchange:
    shares: list[tuple[Share, Share]]  # by core, for its reader and its writer
    staging_words: int

    @property
    def cycles(self) -> float:
        return MEETING_CYCLES + max(share.cycles for pair in self.shares for share in pair)


def address(cores: np.ndarray, region: int, words: np.ndarray) -> np.ndarray:
    return (cores << CORE_SHIFT | region << WORD_BITS | words).astype(np.int32)


@dataclass
class Halos:
    stencil: Stencil
    partition: Partition
    regions: Mapping[Field, int]
    noc_for: Callable[[int, int], int]  # by which the first core had best read from the second

    def exchanges(self, fields: Sequence[Field], ends: Sequence[int]) -> list[Exchange]:
        """One for each turn, which computes the fields up to a tile of `ends`. A word moves as early as it can."""
        is_fresh = np.isin(np.arange(1 << REGION_BITS), [self.regions[x] for x in fields])

        def by_turn(parts: Sequence[np.ndarray]) -> list[np.ndarray]:
            moves = np.concatenate(parts, 1)
            to, source = moves = moves[:, np.argsort(moves[0], kind="stable")]
            last = np.maximum(to & WORD_MASK, (source & WORD_MASK) * is_fresh[source >> WORD_BITS & len(is_fresh) - 1])
            turns = np.searchsorted(ends, np.arange(ends[-1]), "right")[last // PAGE]
            return [moves[:, turns == turn] for turn in range(len(ends))]

        quads, words = zip(*(moves for x in fields for moves in (self._copies(x), self._patches(x))), strict=True)
        return [self._shared_out(*moves) for moves in zip(by_turn(quads), by_turn(words), strict=True)]

    def _copies(self, x: Field) -> tuple[np.ndarray, np.ndarray]:
        """The targets and sources of the quads and the single words that fill the places of other tiles' points."""
        assert x.patched is not None
        partition, axis = self.partition, self.partition.axis
        cores, words, points, owns = partition.places(self.stencil.offsets(x))
        points = points[:, ~owns] + np.array(self.stencil.below)[:, None]
        distances = np.argsort(lane_of(np.arange(LANES))).astype(np.int32) * partition.points[axis]
        strides = np.array(x.patched.strides) // x.patched.itemsize
        numbers = x.patched.take(np.dot(strides, points)[:, None] + distances * strides[axis], mode="clip")
        numbers[distances >= (x.patched.shape[axis] - points[axis])[:, None]] = ANYTHING
        to = address(cores[~owns], self.regions[x], words[~owns])[:, None] + np.arange(0, LANES, QUAD, dtype=np.int32)
        numbers, to = numbers.reshape(-1, QUAD), to.ravel()

        source, step, room = self._sources(numbers[:, 0], to)
        is_whole = (numbers[:, 0] != ANYTHING) & (source % QUAD == 0)
        for lane in range(1, QUAD):
            follows = (numbers[:, lane] == numbers[:, 0] + lane * step) & (lane < room)
            is_whole &= follows | (numbers[:, lane] == ANYTHING)
        rest = numbers[~is_whole]
        singles = (to[~is_whole, None] + np.arange(QUAD, dtype=np.int32))[rest != ANYTHING]
        return np.stack([to, source])[:, is_whole], np.stack(
            [singles, self._sources(rest[rest != ANYTHING], singles)[0]]
        )

    def _patches(self, x: Field) -> tuple[np.ndarray, np.ndarray]:
        """The same for the cells that a core computes, and then replaces."""
        assert x.patched is not None
        cells, below = np.array(self.stencil.patches(x)), np.array(self.stencil.below)[:, None]
        cells = cells[:, ((cells >= below) & (cells < below + np.array(self.partition.padded)[:, None])).all(0)]
        cores, words = self.partition.owners(tuple(cells - below))
        order = np.argsort(to := address(cores, self.regions[x], words))
        moves = np.stack([to, self._sources(x.patched[tuple(cells)], to)[0]])[:, order]
        follows = np.append((np.diff(moves) == 1).all(0), np.zeros(QUAD, bool))
        starts = np.flatnonzero((moves % QUAD == 0).all(0))
        starts = starts[follows[starts] & follows[starts + 1] & follows[starts + 2]]
        return moves[:, starts], np.delete(moves, (starts[:, None] + np.arange(QUAD)).ravel(), 1)

    def _sources(self, numbers: np.ndarray, to: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The elements' addresses; how their numbers grow from word to word, and for how many words they do."""
        # The table starts with a point of each constant.
        source = address(to >> CORE_SHIFT, TABLE, np.maximum(ANYTHING - 1 - numbers, 0) * LANES + to % LANES)
        step, room, axis = np.zeros_like(source), np.full_like(source, QUAD), self.partition.axis
        apart = LANES // QUAD * self.partition.points[axis]
        for x in self.stencil.fields:
            if (held := x.holds(numbers)).any():
                index = np.unravel_index(numbers[held] - x.first, x.shape)
                cores, words = self.partition.owners(tuple(map(np.add, index, x.origin)))
                source[held] = address(cores, self.regions[x], words)
                step[held], room[held] = (
                    apart * prod(x.shape[axis + 1 :]),
                    (x.shape[axis] - 1 - index[axis]) // apart + 1,
                )
        return source, step, room

    def _shared_out(self, quads: np.ndarray, words: np.ndarray) -> Exchange:
        (to, source), direct = words, _reads(*quads)
        # Whole points are staged, each core's one after another, so that distances stay even.
        is_far = to >> CORE_SHIFT != source >> CORE_SHIFT
        cores, far = to[is_far] >> CORE_SHIFT, source[is_far]
        points, numbers = np.unique(cores.astype(np.int64) << 32 | far // LANES, return_inverse=True)
        numbers = numbers - np.searchsorted(points >> 32, cores)
        staged = address(cores, STAGING, numbers * LANES + far % LANES)
        quads, firsts = np.unique(staged // QUAD * QUAD, return_index=True)

        shares = [(Share(), Share()) for _ in range(prod(self.partition.cores))]
        source[is_far] = staged
        for run in [*_reads(quads, far[firsts] // QUAD * QUAD), *_word_runs(to, source)]:
            shares[run.to >> CORE_SHIFT][0].add(run)
        for run in sorted(direct, key=lambda run: run.is_near):
            pair = shares[run.to >> CORE_SHIFT]
            idlest = min(pair, key=lambda share: share.cycles)
            (idlest if run.is_near else pair[self.noc_for(run.to >> CORE_SHIFT, run.source >> CORE_SHIFT)]).add(run)
        return Exchange(shares, (int(numbers.max(initial=0)) + 1) * LANES)


def _reads(to: np.ndarray, source: np.ndarray) -> list[Run]:
    """For quads in order. A piece stays within a tile, so that it is one packet."""
    is_first = (np.diff(to, prepend=-1) != QUAD) | (np.diff(source, prepend=-1) != QUAD) | (to % PAGE == 0)
    firsts = np.flatnonzero(is_first)
    return _runs(to[firsts], source[firsts], np.diff(firsts, append=len(to)) * QUAD)


def _word_runs(to: np.ndarray, source: np.ndarray) -> list[Run]:
    """Along points, and what that leaves alone along lanes."""
    runs = _runs(to, source, np.ones_like(to))
    to, source = np.array([run[:2] for run in runs if run.pieces == 1], int).reshape(-1, 2).T
    return [*(run for run in runs if run.pieces > 1), *_runs(to, source, np.ones_like(to), lanes=1)]


def _runs(to: np.ndarray, source: np.ndarray, sizes: np.ndarray, lanes: int = LANES) -> list[Run]:
    """Joins pieces that differ only by a shift of both ends by a multiple of `lanes`."""
    kinds = np.stack([(source - to).astype(np.int64) * lanes + to % lanes, (to >> WORD_BITS) * (PAGE + 1) + sizes])
    order = np.lexsort([to, *kinds])
    to, source, sizes, numbers = to[order], source[order], sizes[order], np.arange(len(to))
    is_alike = (np.diff(kinds[:, order], prepend=-1) == 0).all(0) & (np.diff(source >> WORD_BITS, prepend=-1) == 0)
    gaps = np.diff(to, prepend=0)
    # A gap unlike the one before ends a run, unless that one did and the new run has no stride yet.
    differs = is_alike & np.roll(is_alike, 1) & (gaps != np.roll(gaps, 1))
    streak = numbers - np.maximum.accumulate(np.where(differs, 0, numbers))
    firsts = np.flatnonzero(~is_alike | (streak % 2 == 1))
    columns = to[firsts], source[firsts], sizes[firsts], np.diff(firsts, append=len(to)), np.roll(gaps, -1)[firsts]
    return list(map(Run, *(column.tolist() for column in columns)))
