"""The rates by which product plans are compared. They rank plans; the emulator's cycle model judges them."""

from dataclasses import dataclass

from accelc.backends.tensix.matmul.accuracy import PHASES

PHASE_CYCLES = 16  # for one fidelity phase of a product of two tiles


@dataclass(frozen=True)
class Rates:
    """In cycles, or in bytes a cycle."""

    product_overhead: float  # beside its phases
    unpack_bytes: float
    pack_bytes: float
    pack_adding: float  # a float32 tile, added into L1
    copy: float  # a tile into DST
    link_bytes: float
    dram_read: float  # all cores, interleaved
    dram_write: float
    bank_read: float  # one bank, to cores beside it
    read_issue: float
    read_latency: float
    handshake: float  # of one multicast block
    phase: float  # a barrier, and filling and draining a pipeline

    def product(self, fidelity: str, rows: int, columns: int, left_bytes: int, right_bytes: int) -> float:
        """A product of two tiles, within a sub-block that unpacks each of its tiles once."""
        unpacking = (rows * left_bytes + columns * right_bytes) / self.unpack_bytes / (rows * columns)
        return max(PHASE_CYCLES * PHASES[fidelity], unpacking) + self.product_overhead * (0.5 + 2 / (rows * columns))

    def feed(self, tiles: float, tile_bytes: int, shared: bool) -> float:
        """For one core to read a block and, if it is shared, to multicast it."""
        if shared:
            return tiles * max(self.read_issue, tile_bytes / self.link_bytes) + self.handshake
        return tiles * max(self.read_issue, tile_bytes / self.link_bytes) + self.read_latency


RATES = {
    "wormhole": Rates(1.5, 80, 64, 134, 84, 29, 190, 160, 22.2, 40, 450, 600, 3000),
    "blackhole": Rates(1.5, 80, 64, 134, 84, 55, 260, 245, 46.3, 40, 550, 800, 3500),
}
