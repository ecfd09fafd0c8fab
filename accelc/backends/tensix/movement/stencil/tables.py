"""The table that tells a core's data-movement kernels what to move: lists of words, which halo.h.j2 reads."""

from collections.abc import Sequence

import numpy as np

from accelc.backends.tensix.movement.stencil.fields import Field
from accelc.backends.tensix.movement.stencil.halos import CORE_SHIFT, Exchange, Run
from accelc.backends.tensix.movement.stencil.partition import LANES, POINTS, Partition
from accelc.backends.tensix.plan.layout import PAGE, ceil_div

ROW_TILES = 8  # the most that one row of a flat array fills

Lists = list[list[int]]  # one for each core


def table(constants: Sequence[int], lists: Sequence[Lists]) -> np.ndarray:
    """For each core: a point of each constant, the bounds of its lists, and the lists."""
    head, rows = np.repeat(np.array(constants, int), LANES).tolist(), []
    for own in zip(*lists, strict=True):
        bounds = np.cumsum([len(head) + len(own) + 1, *map(len, own)]).tolist()
        rows.append([*head, *bounds, *(word for words in own for word in words)])
    found = np.zeros((len(rows), ceil_div(max(map(len, rows)), PAGE) * PAGE), np.int32)
    for row, words in zip(found, rows, strict=True):
        row[: len(words)] = words
    return found


def exchange_lists(exchanges: Sequence[Exchange], places: Sequence[tuple[int, int]]) -> list[Lists]:
    """The neighbours with the core itself, and then each exchange's runs. `places` are coordinates on the NoC."""
    cores, words = range(len(places)), [x << 8 | y for x, y in places]
    far = (run for each in exchanges for pair in each.shares for share in pair for run in share.far)
    pairs = {(run.to >> CORE_SHIFT, run.source >> CORE_SHIFT) for run in far} | {(core, core) for core in cores}

    def encoded(run: Run) -> tuple[int, ...]:
        to, source = run.to % (1 << CORE_SHIFT), run.source % (1 << CORE_SHIFT)
        core, stride = words[run.source >> CORE_SHIFT], run.stride * (run.pieces > 1)
        return 4 * to, 4 * source, core << 16 | 4 * run.size, run.pieces, 4 * stride

    return [
        [[words[other] for other in cores if (core, other) in pairs or (other, core) in pairs] for core in cores],
        *(
            [[word for run in getattr(pair[mover], part) for word in encoded(run)] for pair in each.shares]
            for each in exchanges
            for mover in range(2)
            for part in ("near", "far", "copies")
        ),
    ]


def stretches(partition: Partition) -> Lists:
    """For an array that lies in points: each stretch's place in the buffer and in the array, and its size, in bytes."""
    cores, words, points = partition.own_points
    numbers = np.ravel_multi_index(tuple(points), partition.points)
    breaks = (np.diff(numbers, prepend=-2) != 1) | (np.diff(words, prepend=0) != LANES) | (numbers % POINTS == 0)
    firsts = np.flatnonzero(breaks | (np.diff(cores, prepend=-1) != 0))
    sizes = np.diff(firsts, append=len(words))
    return _by_core(partition, cores[firsts], [4 * words[firsts], 4 * LANES * numbers[firsts], 4 * LANES * sizes])


def rows(partition: Partition, x: Field) -> Lists:
    """For a flat array: each row's place in the buffer and its length, its first element's number and column in the
    first run, and the runs in which the field has it."""
    (cores, words, points), axis, width = partition.own_points, partition.axis, partition.width
    across = points[-1] % (partition.box[-1] * width)
    index = points - np.array(x.origin)[:, None]
    inside = [(index[other] >= 0) & (index[other] < x.shape[other]) for other in range(len(index) - 1) if other != axis]
    firsts = np.all([across % (ROW_TILES * width) == 0, *inside], 0)
    index, run = index[:, firsts], partition.points[axis]
    left = np.minimum(partition.points[-1] - points[-1], partition.box[-1] * width - across)[firsts]
    numbers = np.dot(np.cumprod((1, *x.shape[:0:-1]))[::-1], index)
    runs = [-(index[axis] // run), -((index[axis] - x.shape[axis]) // run)]
    runs = [0 * left, 0 * left + LANES] if axis == len(index) - 1 else runs
    return _by_core(
        partition, cores[firsts], [4 * words[firsts], np.minimum(left, ROW_TILES * width), numbers, index[-1], *runs]
    )


def _by_core(partition: Partition, cores: np.ndarray, columns: Sequence[np.ndarray]) -> Lists:
    listed = np.stack(columns, 1)
    return [listed[cores == core].ravel().tolist() for core in range(np.prod(partition.cores))]
