"""Wormhole and Blackhole as data.

A core has three names. Programs place kernels by dense *logical* coordinates, kernels address the NoC by
*translated* ones, and packets travel over the *physical* grid, here given in NoC0's coordinates.
"""

from dataclasses import dataclass
from functools import cached_property

from accelc.backends.tensix.formats import FORMATS as FORMATS
from accelc.errors import InputError

Core = tuple[int, int]  # (x, y)

L1_ALIGNMENT = 16
MAX_SEMAPHORES = 16
MAX_RUNTIME_ARGS = 341  # per kernel and core, common ones included
KERNEL_CONFIG_BYTES = 69 * 1024  # a core's five binaries, arguments and tables together


@dataclass(frozen=True)
class Chip:
    name: str
    clock_hz: float
    noc_grid: tuple[int, int]
    worker_columns: tuple[int, ...]  # physical x of each logical column
    worker_rows: tuple[int, ...]
    translated_columns: tuple[int, ...]
    translated_rows: tuple[int, ...]
    l1_bytes: int
    l1_first_free: int
    private_bytes: tuple[int, int]  # for stack and globals: a data-movement core, a compute core
    ncrisc_code_bytes: int
    max_buffers: int
    dram_ports: tuple[tuple[Core, ...], tuple[Core, ...]]  # by NoC, then by bank: its physical position
    dram_bank_bytes: int
    dram_alignment: int
    dram_bytes_per_second: float  # the specified peak of all banks
    dram_measured_bytes_per_second: float  # the best published figure
    flit_bytes: int
    packet_bytes: int
    ethernet_ports: tuple[Core, ...]  # physical positions
    ethernet_bytes_per_second: float  # of one link, each way
    fabric_payload_bytes: int  # the largest that the fabric can be configured for
    host_bytes_per_second: float

    @property
    def grid(self) -> tuple[int, int]:
        """Columns and rows of the cores that are left to kernels."""
        return len(self.worker_columns), len(self.worker_rows)

    @cached_property
    def cores(self) -> tuple[Core, ...]:
        """Row by row, which is also the order of an interleaved L1 array's banks."""
        return rectangle(0, 0, self.grid[0] - 1, self.grid[1] - 1)

    @property
    def dram_banks(self) -> int:
        return len(self.dram_ports[0])

    @property
    def l1_free_bytes(self) -> int:
        return self.l1_bytes - self.l1_first_free

    def physical(self, core: Core) -> Core:
        return self.worker_columns[core[0]], self.worker_rows[core[1]]

    def translated(self, core: Core) -> Core:
        """What a kernel passes to `get_noc_addr` to reach this logical core."""
        return self.translated_columns[core[0]], self.translated_rows[core[1]]

    def route(self, source: Core, target: Core, noc: int) -> list[tuple[Core, int]]:
        """The links between two physical positions, each as (the router that it leaves, its axis)."""
        step = 1 if noc == 0 else -1
        position, links = list(source), []
        for axis in (0, 1) if noc == 0 else (1, 0):
            while position[axis] != target[axis]:
                links.append(((position[0], position[1]), axis))
                position[axis] = (position[axis] + step) % self.noc_grid[axis]
        return links


def rectangle(x0: int, y0: int, x1: int, y1: int) -> tuple[Core, ...]:
    """The cores between two inclusive corners, row by row."""
    return tuple((x, y) for y in range(y0, y1 + 1) for x in range(x0, x1 + 1))


def _column(x: int, *rows: int) -> tuple[Core, ...]:
    return tuple((x, y) for y in rows)


_WORMHOLE_DRAM = _column(0, 11, 1, 5, 7) + _column(5, 1, 11, 2, 9, 8, 3, 5, 7)

# Which rows or columns are fused off differs from chip to chip. These two lose their last ones.
WORMHOLE = Chip(
    name="wormhole",
    clock_hz=1.0e9,
    noc_grid=(10, 12),
    worker_columns=(1, 2, 3, 4, 6, 7, 8, 9),
    worker_rows=(1, 2, 3, 4, 5, 7, 8, 9),
    translated_columns=tuple(range(18, 26)),
    translated_rows=tuple(range(18, 26)),
    l1_bytes=1_499_136,
    l1_first_free=105_824,
    private_bytes=(4096, 2048),
    ncrisc_code_bytes=16 * 1024,
    max_buffers=32,
    dram_ports=(_WORMHOLE_DRAM, _WORMHOLE_DRAM),
    dram_bank_bytes=1 << 30,
    dram_alignment=32,
    dram_bytes_per_second=288e9,
    dram_measured_bytes_per_second=267e9,
    flit_bytes=32,
    packet_bytes=8192,
    ethernet_ports=tuple((x, y) for y in (0, 6) for x in (9, 1, 8, 2, 7, 3, 6, 4)),
    ethernet_bytes_per_second=12.5e9,
    fabric_payload_bytes=7616,
    host_bytes_per_second=32e9,
)

BLACKHOLE = Chip(
    name="blackhole",
    clock_hz=1.35e9,
    noc_grid=(17, 12),
    worker_columns=(1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13),
    worker_rows=tuple(range(2, 12)),
    translated_columns=(1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13),
    translated_rows=tuple(range(2, 12)),
    l1_bytes=1_572_864,
    l1_first_free=111_744,
    private_bytes=(8192, 4096),
    ncrisc_code_bytes=KERNEL_CONFIG_BYTES,
    max_buffers=64,
    dram_ports=(
        _column(0, 11, 2, 9, 5) + _column(9, 11, 3, 8, 6),
        _column(0, 1, 10, 4, 7) + _column(9, 1, 10, 4, 7),
    ),
    dram_bank_bytes=4_278_190_080,
    dram_alignment=64,
    dram_bytes_per_second=512e9,
    dram_measured_bytes_per_second=500e9,
    flit_bytes=64,
    packet_bytes=16384,
    ethernet_ports=tuple((x, 1) for x in (1, 16, 2, 15, 3, 14, 4, 13, 5, 12, 6, 11)),
    ethernet_bytes_per_second=50e9,
    fabric_payload_bytes=15232,
    host_bytes_per_second=64e9,
)

CHIPS = {"wormhole": WORMHOLE, "tensix": WORMHOLE, "blackhole": BLACKHOLE}


def chip_named(target: str) -> Chip:
    if target not in CHIPS:
        raise InputError(f"{target!r} is not a Tensix chip", hint="Use 'wormhole' or 'blackhole'.")
    return CHIPS[target]
