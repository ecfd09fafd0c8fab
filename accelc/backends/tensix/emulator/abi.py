"""What passes between the event loop and the compute engine.

The engine is one native function, called for each compute call of a kernel, in program order:

    int64 call(int64 op, int64 *args, uint8 *state, int64 *buffers, int64 *out)

`args` holds the call's arguments, zero-extended. `state` is the core's own engine memory, aligned to 64 bytes.
`buffers` has a row of BUFFER_WORDS for each of 64 circular buffers. The result is 0 or the engine's code for a fault.
"""

from enum import IntEnum

MAX_ARGUMENTS = 12
BUFFER_WORDS = 40

START = 0
"""The op that resets `state` before each launch. Its `args` are indexed by `Setting`."""

FINISH = 1
"""The op that is sent when the kernel returns."""


class Setting(IntEnum):
    BLACKHOLE = 0
    FIDELITY_PHASES = 1  # 1 to 4
    FP32_DEST_ACC_EN = 2
    DST_FULL_SYNC_EN = 3
    MATH_APPROX_MODE = 4
    BFP8_PACK_PRECISE = 5
    TIMING_ONLY = 6  # check and cost each call, but touch no page and no DST value


class Column(IntEnum):
    """The start of a circular buffer's row. The engine writes only PACKED and the last four."""

    PAGES = 0  # 0 if this core has no such buffer
    FORMAT = 1  # a DataFormat code
    PAGE_BYTES = 2
    UNPACK_TO_DEST = 3
    FRONT = 4  # the host address of the page at the read pointer
    READABLE = 5  # pages from there that the kernel has waited for
    BACK = 6  # the host address of the page at the write pointer
    WRITABLE = 7  # pages from there that the kernel has reserved
    PACKED = 8  # pages packed in order since the last push
    USED_START = 9  # with USED_END, the host addresses that calls have read; two columns on, those that they wrote
    USED_END = 10


class Out(IntEnum):
    """The three costs are in cycles, and are zero on entry."""

    UNPACK = 0
    MATH = 1
    PACK = 2
    SFPU = 3  # the part of MATH that is spent in the SFPU
    VALUES = 4  # up to 8 words that describe a fault
    USED_BUFFERS = 12  # a bit for each whose pages the call used
