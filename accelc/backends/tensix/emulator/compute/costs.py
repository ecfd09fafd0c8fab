"""The cycles that compute calls take. The SFPU's instruction counts are in `calls`.

The rates of the FPU and SFPU are published. One unpacker's rate is fitted to the published matrix products. Those of
both together and of packing follow from Wormhole's L1 ports, and are assumed for Blackhole.
The overheads are estimates from the number of instructions in the vendor's routines.
"""

from typing import NamedTuple


class Costs(NamedTuple):
    fpu_init: int = 24  # on the unpack and the math thread
    reconfigure: int = 16
    sfpu_init: int = 10
    sfpu_call: int = 28  # and one cycle for each instruction and group of 32 values
    sfpi_launch: int = 12  # the part of that which is not the loop over faces
    handshake: int = 4  # each `tile_regs_*` call
    unpack_call: int = 6
    unpack_bytes_per_cycle: int = 64  # one unpacker alone
    paired_bytes_per_cycle: int = 80  # both together
    direct_handshake: int = 16  # between the unpack and math threads, when a tile goes straight to DST
    math_call: int = 4
    elementwise_phase: int = 8
    matmul_phase: int = 16
    dst_to_source: int = 24
    direct_broadcast: int = 40
    dst_transpose: int = 64  # for each 16 bits of the values
    reduce_phase: int = 8
    reduce_transpose: int = 24
    pack_call: int = 6
    pack_bytes_per_cycle: int = 64
    accumulating_bytes_per_cycle: int = 32


COSTS = (Costs(unpack_bytes_per_cycle=47), Costs(unpack_bytes_per_cycle=70))
"""Wormhole's, then Blackhole's."""

SFPU_REDUCE_CYCLES = ((200, 130), (250, 110))
"""For a tile: sums, then extremes; each along rows, then along columns."""
