"""Groups of cores, and the relays by which one core feeds a rectangle of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from accelc.backends.tensix.chips import FORMATS, Chip, Core
from accelc.backends.tensix.plan.layout import ceil_div
from accelc.backends.tensix.plan.phase import Phase, Thread

STAGING_FORMAT = "float32"  # any would do, since only the size of a page matters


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


def add_relay(phase: Phase, chip: Chip, name: str, audiences: Mapping[Core, Sequence[Core]]) -> None:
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


def add_feeds(phase: Phase, blocks: Mapping[str, tuple[int, int]], depth: int, owner: str) -> list[Feed]:
    """Buffers for the phase's inputs, from the pages of each one's block and the number of cores that share it."""
    feeds = []
    for name, (pages, cores) in blocks.items():
        tensor = phase.inputs[name]
        # A multicast needs every core's write pointer in one place, which another phase would not keep.
        pool, producer = (f"{name} of {owner}", "writer") if cores > 1 else ("", "reader")
        phase.buffer(f"cb_{name}", tensor.format, depth * pages, pages, cast(Thread, producer), pool=pool)
        feeds.append(Feed(name, cores, pages, pages * tensor.tile_bytes))
    if staged := max((feed.staged for feed in feeds if feed.cores > 1), default=0):
        phase.buffer("cb_staging", STAGING_FORMAT, 2 * staged, staged, "reader", "writer")
    return feeds
