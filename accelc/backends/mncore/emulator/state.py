"""The emulated chip's state, and the decoded program, as Python and the native engine both see them.

Everything on the chip is held in *planes* of 4096 long words: one long word of each PE, or a row of the L1BMs or
L2BMs. A *cell* stands for an address and names its plane. Planes are shared and counted, so moving a value unchanged
copies nothing, and a result never overwrites an input of the same step.

To find what depends on memory that was never written, such memory holds zeros in one *world* and poison in another. A
plane that differs in the second world has a *twin*, and what reads it is computed twice. PDM and DRAM are plain lazily
mapped memory, with a twin and a state for each chunk.
"""

from itertools import accumulate

import numpy as np

from accelc.backends.mncore.asm.records import ADDRESS, record
from accelc.backends.mncore.isa.chip import CYCLES, DAR_ENTRIES, FORWARDS, GROUPS, L1BS, L2BS, MEMORIES, PES, TAGS
from accelc.backends.mncore.isa.opcodes import MATRIX_ROWS
from accelc.backends.mncore.isa.transfers import DAR_BUFFER

PLANE_BYTES = 8 * PES
PLANE_SPACING = PLANE_BYTES + 320  # keeps the same PE's longs in different planes out of one cache set
L1_ROW, L2_ROW = PES // L1BS, PES // L2BS

TEMPORARIES = 24  # registers of four cells, for each unit
UNITS = ("alu", "mau", "mwrite", "mread", "l1bm", "turnaround", "l2bm", "l2bmdarw")
BUS = 2 * CYCLES
CELL_COUNTS = {
    **{name: MEMORIES[name].size // 2 for name in ("grf0", "grf1", "lm0", "lm1", "t")},
    "l1bm": MEMORIES["l1bm"].size // L1_ROW,
    "l2bm": MEMORIES["l2bm"].size // L2_ROW,
    "omr": 16 * CYCLES,
    "x": MATRIX_ROWS,
    "y": MATRIX_ROWS,
    "dar": 1,
    # The cells from here on start as zeros in both worlds.
    "zero": 1,
    "ones": 1,
    "bar0": 1,
    "bar1": 1,
    **dict.fromkeys((*FORWARDS, "lbi"), BUS),
    **{f"{unit} registers": TEMPORARIES * CYCLES for unit in UNITS},
}
CELLS = dict(zip(CELL_COUNTS, accumulate(CELL_COUNTS.values(), initial=0), strict=False))
"""The first cell of each memory."""

CELL_COUNT = sum(CELL_COUNTS.values())
MAX_OPERANDS = 40  # of a kernel
PLANE_COUNT = 2 * (CELL_COUNT + MAX_OPERANDS)
ZERO, ONES, FRESH, POISON, FIRST_FREE_PLANE = range(5)  # FRESH is zeros with the twin POISON

# The DAR's plane: the 32-bit entries of each group, each group's staging buffer, then the read and write pointers.
DAR_STAGING = GROUPS * DAR_ENTRIES // 2
DAR_POINTERS = DAR_STAGING + GROUPS * DAR_BUFFER

# A kernel's arguments: each operand's address, then each one's offset, then the world.
OFFSETS, WORLD = MAX_OPERANDS, 2 * MAX_OPERANDS
HAS_INVALID_BLOCK, FLAGS_ALL_CLEAR, FLAGS_ALL_SET = 1, 2, 4  # bits of its result

# An *origin* says where a difference between the worlds began: statement * ORIGIN_SCALE + a cell or one of these.
ORIGIN_SCALE = 1 << 16
FROM_DRAM, FROM_PDM, FROM_INVALID_BLOCK = range(ORIGIN_SCALE - 3, ORIGIN_SCALE)

DRAM, PDM, L2BM = range(3)
MOVED_MEMORIES = ("dram", "pdm", "l2bm")
FLAT_STARTS = {"dram": 0, "pdm": GROUPS * MEMORIES["dram"].size}
FLAT_LONGS = FLAT_STARTS["pdm"] + GROUPS * MEMORIES["pdm"].size
UNWRITTEN, SAME, DIFFERENT = range(3)  # states of a chunk
SEGMENT = record("start end data is_writable")  # a host array that stands in for part of DRAM

PLACE = record("cell shift", address=ADDRESS)  # the cell is `cell + (address >> shift)`; the rest is the offset
# Kinds of operation. UPDATE is a CALL that changes its one output in place; SELECT is one of (mask, new, old).
CALL, SELECT, UPDATE, COPY, GATHER, SCATTER = range(6)
READ, WRITE, LATE = range(3)  # phases of a step
OPERATION = record("kind phase kernel places operand_count output_count cycles is_forwarding is_strict")

SIDE = record("memory size number is_indirect units length")  # what an MV or an L2BM transfer covers of a memory
ROUTE = record("sources destination source_offset destination_offset period source_stride destination_stride")
ACTION = record(  # a decoded shape
    "operations operations_end feeds keeps_forwards l1bm_writers waits_for signals "
    "routes routes_end size chunks_per_entry reducer queue kind",
    source=SIDE,
    destination=SIDE,
)

FLIGHT = record("memory units start length writes queue kind serial statement")  # what an unfinished MV covers
MAX_FLIGHTS = 4096
SPAN = record("index cell data twin length is_writable")  # a piece of an MV's operand
MAX_SOURCES = L2BS

MACHINE = record(
    "planes poison flat flat_twin chunk_states chunk_origins segments segment_count flights flight_count spans "
    "uses numbers actions operations places routes first_statement statement other_statement detail "
    "is_tracking plane_count free_count forwards serial",
    cells=(np.int64, CELL_COUNT),
    references=(np.int64, PLANE_COUNT),
    twins=(np.int64, PLANE_COUNT),
    origins=(np.int64, PLANE_COUNT),
    free=(np.int64, PLANE_COUNT),
    arguments=(np.int64, WORLD + 1),
    operands=(np.int64, MAX_OPERANDS),
    targets=(np.int64, MAX_OPERANDS),
    tag_counts=(np.int64, TAGS),
    tag_queues=(np.int64, TAGS),
    tag_kinds=(np.int64, TAGS),
    tag_serials=(np.int64, TAGS),
    tag_statements=(np.int64, TAGS),
)

INVALID_BLOCK, NO_SIGNAL, TWO_SIGNALS, RACE, READ_ONLY, UNSET_ADDRESS = range(1, 7)
