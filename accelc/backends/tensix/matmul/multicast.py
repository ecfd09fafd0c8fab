"""Groups of cores, and the relays by which one core feeds a rectangle of them."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from accelc.backends.tensix.chips import FORMATS, Chip, Core, rectangle
from accelc.backends.tensix.plan.layout import ceil_div
from accelc.backends.tensix.plan.phase import Phase, Thread

STAGES = 3  # as in staging.h
STAGING_FORMAT = "float32"  # any would do, since only the size of a page matters

Audiences = Mapping[Core, Sequence[Core]]
"""The rectangle of cores that each sender feeds."""


class Feed(NamedTuple):
    """An operand's way into the cores, a block at a time."""

    name: str
    cores: int  # that share a block
    pages: int
    bytes: int

    @property
    def staged(self) -> int:
        """Pages of the staging buffer that a block takes."""
        return ceil_div(self.bytes, FORMATS[STAGING_FORMAT].tile_bytes)


def largest_grid(cores: Sequence[Core]) -> tuple[int, int]:
    """Columns and rows of the largest rectangle of `cores` that has its corner at (0, 0)."""
    usable, best = set(cores), (1, 1)
    columns, rows = len(usable), 0
    while columns := next((x for x in range(columns) if (x, rows) not in usable), columns):
        rows += 1
        best = max(best, (columns, rows), key=lambda shape: shape[0] * shape[1])
    return best


def group_origins(grid: tuple[int, int], group: tuple[int, int], count: int) -> list[Core]:
    """The first corners of `count` groups that tile the grid."""
    across = grid[0] // group[0]
    return [(number % across * group[0], number // across * group[1]) for number in range(count)]


def row_and_column_senders(
    chip: Chip, origins: Sequence[Core], group: tuple[int, int], row_weight: float
) -> tuple[Audiences, Audiences]:
    """A sender for each column and each row of every group. None is both. A row's reads `row_weight` times as much.

    Replies from DRAM share fewest links when readers are spread evenly over the columns, and over the two sides of
    the DRAM that runs down the middle of the chip.
    """
    (columns, rows), middle = group, max(x for x, _ in chip.dram_ports[0])
    by_column: dict[Core, Sequence[Core]] = {}
    by_row: dict[Core, Sequence[Core]] = {}
    for x0, y0 in origins if rows > 1 else ():
        for x in range(x0, x0 + columns):
            by_column[x, y0 + (x == x0)] = rectangle(x, y0, x, y0 + rows - 1)  # the corner is left to its row
    in_column: dict[int, float] = defaultdict(float, Counter(x for x, _ in by_column))

    def crowding(core: Core) -> tuple[float, float]:
        side = chip.worker_columns[core[0]] < middle
        return sum(count for x, count in in_column.items() if (chip.worker_columns[x] < middle) == side), in_column[
            core[0]
        ]

    for x0, y0 in origins if columns > 1 else ():
        for y in range(y0, y0 + rows):
            row = rectangle(x0, y, x0 + columns - 1, y)
            sender = min((core for core in row if core not in by_column), key=crowding)
            by_row[sender] = row
            in_column[sender[0]] += row_weight
    return by_column, by_row


def add_relay(phase: Phase, chip: Chip, name: str, audiences: Audiences) -> None:
    """The arguments and semaphores of the C++ `Relay` called `name`. Each sender lies in its audience, a rectangle."""

    def packed(core: Core) -> int:
        x, y = chip.translated(core)
        return x << 8 | y

    sender_of = {core: sender for sender, audience in audiences.items() for core in audience}
    corners = {sender: packed(min(audience)) << 16 | packed(max(audience)) for sender, audience in audiences.items()}
    phase.argument(f"{name}_sender", {core: packed(sender) for core, sender in sender_of.items()})
    phase.argument(f"{name}_audience", {core: corners.get(core, 0) for core in sender_of})
    for semaphore in ("relay_one", f"{name}_ready", f"{name}_arrived"):
        if semaphore not in phase.semaphores:
            phase.semaphore(semaphore)


def add_feeds(
    phase: Phase, blocks: Mapping[str, tuple[int, int]], depth: int, owner: str, to_dest: Container[str] = ()
) -> list[Feed]:
    """Buffers for the phase's inputs, from the pages of each one's block and the number of cores that share it.

    Those in `to_dest` bypass the FPU.
    """
    feeds = []
    for name, (pages, cores) in blocks.items():
        tensor = phase.inputs[name]
        # No other phase may move the pointers: a multicast needs them alike on all cores, and a ring at its start.
        producer: Thread = "writer" if cores > 1 else "reader"
        pool = f"{name} of {owner}"
        phase.buffer(f"cb_{name}", tensor.format, depth * pages, pages, producer, to_dest=name in to_dest, pool=pool)
        feeds.append(Feed(name, cores, pages, pages * tensor.tile_bytes))
    if staged := max((feed.staged for feed in feeds if feed.cores > 1), default=0):
        for stage in range(STAGES):
            phase.buffer(f"cb_stage{stage}", STAGING_FORMAT, staged, staged, "reader", "writer")
    return feeds
