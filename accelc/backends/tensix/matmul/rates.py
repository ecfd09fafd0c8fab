"""The rates by which product plans are compared. They rank plans; the emulator's cycle model judges them."""

from dataclasses import dataclass

from accelc.backends.tensix.matmul.accuracy import PHASES
from accelc.backends.tensix.plan.layout import TILE

PHASE_CYCLES = 16  # for one fidelity phase of a product of two tiles
SFPU_WIDTH = 3  # tiles of sums that fit in DST beside the SFPU's operands


@dataclass(frozen=True)
class Rates:
    """In cycles, or in bytes a cycle."""

    unpack_bytes: float  # one unpacker
    link_bytes: float
    dram_read: float  # all cores, interleaved
    dram_write: float
    interleaving: float  # how much longer writes take among reads
    bank_read: float  # one bank, to cores beside it
    read_latency: float
    handshake: float  # of one multicast block
    phase: float  # a barrier, and filling and draining a pipeline
    reader_writes: int  # NoC0 is slower at writing, and best takes one in so many pieces
    both_unpack_bytes: float = 80
    pack_bytes: float = 64
    read_issue: float = 45
    pack_adding: float = 144  # a float32 tile, added into L1
    copy: float = 110  # a tile of partial sums into DST
    step: float = 150  # for a core to go from one block to the next
    restart: float = 60  # for each tile of a sub-block that starts from an offset
    square: float = 57  # a tile of an operand, squared to see that it is ordinary
    measure: float = 250  # a tile of an operand, made into its sizes
    own_offset: float = 330  # a tile of sums: its offset is kept aside, and subtracted
    wide_screen: float = 400  # a float32 tile, searched for NaN
    verdict: float = 900  # from those squares to a branch

    def product(self, fidelity: str, rows: int, columns: int, left_bytes: int, right_bytes: int) -> float:
        """A product of two tiles, within a sub-block that unpacks each of its tiles once."""
        left, right, products = rows * left_bytes, columns * right_bytes, rows * columns
        unpacking = max(max(left, right) / self.unpack_bytes, (left + right) / self.both_unpack_bytes)
        return (max(PHASE_CYCLES * PHASES[fidelity] * products, unpacking) + 6) / products

    def feed(self, tiles: float, tile_bytes: int, shared: bool) -> float:
        """For one core to read a block and, if it is shared, to multicast it."""
        latency = self.handshake if shared else self.read_latency
        return tiles * max(self.read_issue, tile_bytes / self.link_bytes) + latency


RATES = {
    "wormhole": Rates(47, 29, 180, 140, 1.3, 22.2, 450, 800, 3000, 4),
    "blackhole": Rates(70, 55, 280, 205, 1.1, 46.3, 550, 1000, 3500, 3),
}


def sfpu_cycles(rows: float, terms: float, columns: float, grouped: bool) -> float:
    """For the SFPU to add one tile's product with up to SFPU_WIDTH tiles. The sizes are in elements."""
    loading = 280 + 150 * columns / TILE
    return loading + terms / 4 * (230 + 3.5 * rows + columns / 8 * (12 + (10 + grouped) * rows / 4))


def overlapped(first: float, second: float, sharpness: int) -> float:
    """The time of two things that run side by side: somewhat more than the longer one's, if they are alike."""
    longer = max(first, second)
    return longer * (1 + (min(first, second) / longer) ** sharpness) ** (1 / sharpness)
