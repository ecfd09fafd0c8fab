"""A loaded program as the machine reads it. The host writes these records once, and every chip shares them."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from accelc.backends.tensix.chips import MAX_SEMAPHORES
from accelc.backends.tensix.emulator.abi import MAX_ARGUMENTS
from accelc.backends.tensix.emulator.isa import Instruction
from accelc.backends.tensix.emulator.subset.language import I32, Array, Struct

MAX_BANKS = 12


class Kind(IntEnum):
    READER = 0
    WRITER = 1
    COMPUTE = 2


class Side(IntEnum):
    """The threads of a compute kernel that a call is for."""

    UNPACK = 0  # or math
    PACK = 1
    BOTH = 2
    END = 3  # it needs all earlier calls to have been made


class Source(IntEnum):
    """Where a runtime argument comes from. This lies in the upper half of its word, and selects by the lower."""

    LITERAL = 0
    REPEAT = 1
    MESH_COORDINATE = 2
    PER_CHIP = 3


class Geometry(Struct):
    width: int
    height: int
    columns: int  # of the logical grid
    cores: int
    banks: int
    flit_bytes: int
    packet_bytes: int
    dram_alignment: int
    first_free: int
    engine_bytes: int  # the compute engine's memory for a core
    ethernet_rate: float  # bytes a cycle
    fabric_payload_bytes: int
    core_at: Array[I32]  # by translated y * 64 + x; -1 where there is none
    core_on: Array[I32]  # the same by physical position
    translated: Array[I32]  # by core: y * 64 + x
    positions: Array[I32]  # physical y * 64 + x of the cores, NoC0's banks, NoC1's banks, then the Ethernet ports


class KernelPlan(Struct):
    number: int
    kind: int
    noc: int
    code: Array[Instruction]
    code_count: int
    loops: Array[int]  # `HotLoops.entries`: machine code that starts at an instruction, or minus the work until then
    data: int  # the initial bytes of its globals
    data_bytes: int
    private_bytes: int
    common: Array[int]
    common_count: int
    settings: Annotated[Array[int], MAX_ARGUMENTS]
    first_instruction: int  # its place in a profile


class ThreadPlan(Struct):
    kernel: KernelPlan
    core: int
    order: int  # of its core, in starting
    arguments: Array[int]
    argument_count: int


class BufferPlan(Struct):
    index: int
    pages: int
    format: int
    page_bytes: int
    unpack_to_dest: bool
    start: int
    backed: bool  # by an array
    shared: bool  # with another buffer


class Region(Struct):
    """A stretch of L1 that kernels may use."""

    start: int
    end: int
    buffer: int  # the circular buffer whose rules hold here, or -1
    read_only: bool
    name: str


class CorePlan(Struct):
    buffers: Array[BufferPlan]
    buffer_count: int
    regions: Array[Region]
    region_count: int
    semaphores: Annotated[Array[int], MAX_SEMAPHORES]  # initial values, or -1


class Fill(Struct):
    """L1 that is set when an array comes to life."""

    core: int
    start: int
    size: int


class StagePlan(Struct):
    number: int
    talks: bool
    threads: Array[ThreadPlan]
    thread_count: int
    cores: Array[int]  # the address of each core's CorePlan
    poisoned: Array[Fill]
    poisoned_count: int


class Step(Struct):
    """Launches a stage or, without one, ends a pass of the repeat at `depth`."""

    stage: StagePlan | None
    depth: int
    passes: int
    first: int  # the repeat's first step


class DramArray(Struct):
    start: int
    pages: int
    page_bytes: int
    stride: int
    slots: int  # in each bank
    page_in_slot: Array[I32]  # by bank and slot, if it is sharded
    writable: bool
    scratch: bool
    name: str


class Program(Struct):
    steps: Array[Step]
    step_count: int
    arrays: Array[DramArray]  # in order of address
    array_count: int
    per_chip: Array[int]  # by table and chip
    global_start: int  # the global semaphores, in L1
    global_end: int
    control_arguments: Array[int]  # by call
    engine: int  # the compute engine's entry point
    dst_calls: Annotated[Array[int], 4]  # the engine's numbers for acquire, commit, wait and release
    sides: Array[int]  # by the engine's number
    mesh: Annotated[Array[int], 2]
    wraps: Annotated[Array[int], 2]
    links: int
    uses_fabric: bool
