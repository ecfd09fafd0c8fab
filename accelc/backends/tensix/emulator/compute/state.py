"""What the engine's control code and its vector routines agree on."""

from enum import IntEnum

import numpy as np

from accelc.backends.tensix.formats import FORMATS, TILE_ELEMENTS

SLOT_BYTES = 4 * TILE_ELEMENTS  # a 16-bit DST is held in the high halves of 32-bit words
SLOTS = 16
VARIANT_BITS = 10  # a routine's key is its number, then this many bits that choose among its variants


class Code(IntEnum):
    """DataFormat codes. The engine treats UInt32 as INT32, since it only moves either."""

    FLOAT32 = FORMATS["float32"].code
    BFLOAT16 = FORMATS["bfloat16"].code
    BFP8 = FORMATS["bfp8_b"].code
    BFP4 = FORMATS["bfp4_b"].code
    INT32 = FORMATS["int32"].code
    UINT16 = FORMATS["uint16"].code


class Path(IntEnum):
    """Where the unpacker sends a tile."""

    SOURCE = 0  # to SrcA or SrcB, and perhaps moved on from there to DST
    ADDED = 1  # from there to DST by adding zero to it
    DIRECT = 2  # straight to a 32-bit DST


class Total(IntEnum):
    """What the FPU last accumulated in a slot. A reduction adds its Dimension."""

    NONE = 0
    PRODUCTS = 1
    SUM = 4
    MAXIMUM = 8


class Status(IntEnum):
    """What a routine returns, if not 0."""

    POISON = 1
    UNBUILT = 2


class Number(IntEnum):
    """The routines. Those of SFPU calls follow, in the order of their table."""

    FILL = 0
    UNPACK = 1
    PACK = 2
    NARROW = 3
    BROADCAST = 4
    KEEP_REDUCED = 5
    TRANSPOSE = 6
    ELEMENTWISE = 7
    MATMUL = 8
    REDUCE = 9
    SFPU_REDUCE = 10
    VECTOR = 11
    FIRST_SFPU = 12


# The next five have the values of the kernel API's enumerations.


class Broadcast(IntEnum):
    NONE = 0
    COLUMN = 1
    ROW = 2
    SCALAR = 3


class Arithmetic(IntEnum):
    MULTIPLY = 0
    ADD = 2
    SUBTRACT = 3


class Dimension(IntEnum):
    ROW = 0
    COLUMN = 1
    SCALAR = 2


class Pool(IntEnum):
    SUM = 0
    AVERAGE = 1
    MAX = 2
    MIN = 3


class Relu(IntEnum):
    NONE = 0
    ZERO = 1
    MIN_THRESHOLD = 2
    MAX_THRESHOLD = 3


_WORDS = """
    buffers out fault
    blackhole phases wide approximate precise timing_only capacity sections
    started mode mode_detail accumulates transposes sfpu_init sfpu_detail integer_math
    acquired commits waited releases spent
    pack_mask pack_adds relu relu_threshold untilize_width
    launched launch_slot recorded path registers
"""
CORE = np.dtype(
    [(name, np.int64) for name in _WORDS.split()]
    + [("formats", np.int64, 3)]  # what SrcA, SrcB and the packer are configured for
    + [(name, np.int64, 2) for name in ("written", "packed", "reduced")]  # masks of slots, for each section of DST
    + [("totals", np.int8, SLOTS)]
)
CARRY_OFFSET = 512  # a row that `cumsum_tile` hands from one call to the next
DST_OFFSET = CARRY_OFFSET + 128

# SFPI launches
ROW_BYTES = 128  # one vector
REGISTER_OFFSET = DST_OFFSET + SLOTS * SLOT_BYTES
CONSTANT_REGISTERS = 0b111 << 12
RECORD_OFFSET = REGISTER_OFFSET + 16 * ROW_BYTES
MAX_RECORD_WORDS = 1 << 14
WORDS_PER_RECORD = 7  # the arguments of one call
STATE_BYTES = RECORD_OFFSET + 4 * MAX_RECORD_WORDS

_PLAN_WORDS = "key cycles slots_read slots_written slots_merged registers_read registers_written scratch_bytes steps"
PLAN = np.dtype([(name, np.int64) for name in _PLAN_WORDS.split()])
"""Slots count from the launch's own. A merged one keeps some of its words."""

STEP = np.dtype(
    [(name, np.int32) for name in ("variant", "rows", "flags")] + [("spaces", np.int8, 4), ("offsets", np.int32, 4)]
)


class Space(IntEnum):
    """What the offsets of a step's three inputs and of its output count from."""

    SCRATCH = 0
    DST = 1
    CORE = 2
    TABLES = 3
