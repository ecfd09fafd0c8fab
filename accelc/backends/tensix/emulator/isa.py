"""What a built kernel and the machine agree on: instructions, calls into the emulator, and the memory map."""

from enum import IntEnum, IntFlag

from accelc.backends.tensix.emulator.subset.language import I32, U8, Struct

# RV32IM under its own mnemonics, then what the assembler adds. The chips lack Zicond's CZERO pair. It stands in for
# the branch over a move that they would take, which costs as much, so that choosing a value is no branch on data.
Op = IntEnum(  # type: ignore[misc]
    "Op",
    """ADD SUB AND OR XOR SLL SRL SRA SLT SLTU CZERO_EQZ CZERO_NEZ MUL MULH MULHSU MULHU DIV DIVU REM REMU
    LB LBU LH LHU LW SB SH SW BEQ BNE BLT BGE BLTU BGEU JAL JALR FENCE
    CHECK_STACK CALL COMPUTE TRAP EXIT""",
    start=0,
)


class Instruction(Struct):
    """An instruction with an immediate is the op for registers, with x0 as `rs2`.

    A load keeps its window's number in `rs2`, a store in `rd`. A branch keeps its `Branch` kind in `rd`.
    """

    op: U8
    rd: U8
    rs1: U8
    rs2: U8
    immediate: I32  # of a branch or a jump: the target's index
    stall: U8  # of an access to L1


class Branch(IntEnum):
    PLAIN = 0
    POLL = 1  # closes a loop that does the same again until another thread changes memory
    LOOP = 2  # closes any other loop that makes no call


class Call(IntEnum):
    """The headers declare each of these as `tt_` and its name in lower case. The rest are the C library's."""

    ARGUMENT = 0
    ARGUMENT_ADDRESS = 1
    POSITION = 2
    BUFFER_PROPERTY = 3
    BUFFER_HAS = 4
    RESERVE = 5
    PUSH = 6
    WAIT = 7
    POP = 8
    READ = 9
    WRITE = 10
    SIGNAL = 11
    BARRIER = 12
    SEMAPHORE_WAIT = 13
    SEMAPHORE_SET = 14
    PRINT = 15
    FAIL = 16
    DELAY = 17
    EXPECT = 18
    FABRIC_CONNECT = 19
    FABRIC_SEND = 20
    MEMMOVE = 21
    MEMSET = 22
    DIVIDE = 23
    FLOAT = 24


# How many leading argument registers must not depend on data in a run that has none.
CONTROL_ARGUMENTS = {
    Call.ARGUMENT: 2,
    Call.BUFFER_PROPERTY: 2,
    Call.BUFFER_HAS: 3,
    Call.RESERVE: 2,
    Call.PUSH: 2,
    Call.WAIT: 2,
    Call.POP: 2,
    Call.READ: 5,
    Call.WRITE: 6,
    Call.SIGNAL: 5,
    Call.BARRIER: 3,
    Call.SEMAPHORE_WAIT: 3,
    Call.SEMAPHORE_SET: 3,
    Call.DELAY: 1,
    Call.FABRIC_CONNECT: 2,
    Call.FABRIC_SEND: 4,
    Call.MEMMOVE: 3,
    Call.MEMSET: 1,
}


class Property(IntEnum):
    WRITE_POINTER = 0
    READ_POINTER = 1
    PAGE_BYTES = 2
    PAGES = 3


class Flag(IntFlag):
    """Of a transfer. Its transaction id lies among these, in 4 bits from TAG_SHIFT on."""

    NOC1 = 1
    MULTICAST = 2
    LOOPBACK = 4
    LINKED = 8
    POSTED = 16
    ONE_PACKET = 32
    STATEFUL = 64  # most of the command was set up earlier
    INCREMENT = 128
    SEMAPHORE = 1 << 15  # a write of one word that others wait for


TAG_SHIFT = 8
CHANNEL_SHIFT = 12  # and its virtual channel in 3


class Barrier(IntEnum):
    READS = 0
    FLUSH = 1
    WRITES = 2
    ATOMICS = 3


class Float(IntEnum):
    """A routine of the soft-float library. DOUBLE is added for its 64-bit form."""

    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    COMPARE_NAN_HIGH = 4
    COMPARE_NAN_LOW = 5
    UNORDERED = 6
    FROM_SIGNED = 7
    FROM_UNSIGNED = 8
    FROM_LONG = 9
    TO_SIGNED = 10
    TO_UNSIGNED = 11
    TO_LONG = 12
    FROM_OTHER_WIDTH = 13
    DOUBLE = 16


class Command(IntEnum):
    """What a piece of a fabric packet does on the chips that it is for."""

    WRITE = 0
    ADD = 1
    FLUSH_AND_ADD = 2
    INLINE_WRITE = 3


DIVIDE_SIGNED, DIVIDE_REMAINDER = 1, 2
CONNECTION_WORDS = 3  # runtime arguments that a fabric connection takes
L1_LATENCY, PRIVATE_LATENCY, STORE_INTERVAL = 8, 2, 5  # cycles, from the ISA documentation
STACK_POINTER, A0 = 2, 10
DISCARD = 32  # the register that takes what is written to x0
WINDOWS = 32  # for loads, and as many for stores
DRAM_ROW = 63  # in a NoC address, DRAM bank b is at (b, DRAM_ROW)

# L1 below the first free byte
SEMAPHORE_BASE = 0xA100
ZEROS_BASE, ZEROS_BYTES = 0xA200, 512
ARGUMENT_BASE, ARGUMENT_BYTES = 0xA400, 0x600  # for each of the three kernels
HEADER_BASE, HEADER_BYTES, HEADERS = 0xB600, 64, 8  # fabric packet headers, for each data-movement kernel

PRIVATE_BASE = 0xFFB00000
CODE_BASE = 0x0C000000
TEXT_BASE = 0x0B000000  # DPRINT's formats, which stay on the host
