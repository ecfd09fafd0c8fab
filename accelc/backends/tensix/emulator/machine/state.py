"""Everything that changes while a program runs. Times are in cycles."""

from __future__ import annotations

from enum import IntEnum
from typing import Annotated

from accelc.backends.tensix.emulator.abi import BUFFER_WORDS, MAX_ARGUMENTS
from accelc.backends.tensix.emulator.costs import Costs
from accelc.backends.tensix.emulator.isa import WINDOWS
from accelc.backends.tensix.emulator.machine.ledger import CELL_SHIFT, LANES, Access, Actor, Batch, Cell, Stamp
from accelc.backends.tensix.emulator.machine.plan import (
    MAX_BANKS,
    CorePlan,
    Geometry,
    KernelPlan,
    Program,
    StagePlan,
    ThreadPlan,
)
from accelc.backends.tensix.emulator.subset.language import U32, Array, Struct
from accelc.backends.tensix.launch import MAX_NESTING

# A core's memory is L1, then each kernel's private RAM. A run without data keeps, KNOWN_OFFSET above each byte,
# whether its value is known.
PRIVATE_OFFSET, PRIVATE_STRIDE = 0x180000, 0x2000
KNOWN_OFFSET = 0x188000
CORE_MEMORY = 2 * KNOWN_OFFSET + 0x1000  # not a multiple of a cache way, so that equal addresses do not collide

WORD_MASK = 0xFFFFFFFF
UNKNOWN = 1 << 32  # set in a register whose value depends on data that the run lacks
POISON = 0xFF

MAX_CORES = 128
MAX_EVENTS = 1 << 20
MAX_LINKS = 4  # between two chips
POOL_BYTES = 1 << 28
ROUTER_SLOTS = 8
TAGS = 16
WORD_BUCKETS = 32
MAX_HELD, HELD_ARGUMENTS = 64, 5


class Wait(IntEnum):
    NOTHING = 0
    SPACE = 1
    PAGES = 2
    TRANSFERS = 3
    EQUAL = 4
    AT_LEAST = 5
    CHANGE = 6
    FINISHED = 7


class Unit(IntEnum):
    UNPACK = 0
    MATH = 1
    PACK = 2
    SFPU = 3


class Window(Struct):
    """Addresses that one load or store instruction may use without a further check, until the next call."""

    start: int
    size: int
    until: int  # the last epoch in which it holds
    shift: int  # from an address to the host's
    sooner: int  # than in L1, in cycles
    count: int  # of its accesses
    last: int  # the address of the last, and of the first
    first: int
    width: int
    base: int  # the start of the buffer or array
    pc: int
    tick: int


class Thread(Struct):
    registers: Annotated[Array[int], 33]
    pc: int
    clock: float
    epoch: int
    order: int
    core: Core
    chip: Chip
    kernel: KernelPlan
    plan: ThreadPlan
    kind: int
    waiting: int
    subject: int  # what it waits on: a buffer, a word of L1 or a count of packets
    amount: int
    actor: Actor
    opened: int  # a bit for each window whose accesses are to be remembered
    held: int  # calls that one of a compute kernel's threads has yet to make
    stored: bool  # to L1, since its last call
    stack_low: int
    calls: int
    connections: int
    started: float
    accounted: float
    windows: Annotated[Array[Window], 2 * WINDOWS]


class Page(Struct):
    """Of a circular buffer."""

    time: float  # of its last push or pop
    stamp: Annotated[Array[Stamp], 1]  # what was known then
    pushed: U32  # the producer's tick at its last push
    used: U32  # the consumer's, when it last used it


class Extent(Struct):
    start: U32
    end: U32
    tick: U32


class Buffer(Struct):
    """A circular buffer. Its first fields are the engine's `abi.Column`s. Counts run from the launch's start."""

    pages: int
    format: int
    page_bytes: int
    unpack_to_dest: bool
    front: int
    readable: int
    back: int
    writable: int
    packed: int
    used: Annotated[Array[int], 4]
    index: int
    start: int
    pushed: int
    popped: int
    reserved: int
    waited: Annotated[Array[int], 3]  # by kernel
    write_page: int
    read_page: int
    producer: Thread | None
    consumer: Thread | None
    ring: Array[Page]
    watched: bool  # whether the cells know of any access to it
    exposed: bool  # something else lies over its pages
    noted: Annotated[Array[Extent], 2]  # what the cells already know of the engine's reads and writes
    fresh: int  # the address from which it is still to be poisoned
    backed: bool
    received: int  # the address of another core's write that has not been pushed yet
    filled: bool  # whether anything was put at the write pointer since the last push
    peak: int
    unused: Annotated[Array[int], BUFFER_WORDS - 36]


class Link(Struct):
    free: float
    gap_start: float  # an idle stretch before `free`, which a later packet may still use
    gap_end: float
    drained: float  # when the last write has left the buffer at its far end
    busy: float


class Packet(Struct):
    next: Packet | None
    ready: float
    size: int
    flags: int
    reading: bool
    issuer: Interface
    core: Core | None  # where it goes, unless that is a bank or a rectangle
    bank: int
    corners: int
    receivers: int
    signal: bool
    address: int
    value: int
    era: int  # of a signal: the launch that the next two belong to
    stamp: Annotated[Array[Stamp], 1]
    sent: Annotated[Array[Access], 1]


class Port(Struct):
    """Where packets queue to enter one NoC."""

    first: Packet | None
    last: Packet
    count: int
    free: float
    order: int
    noc: int
    position: int
    bank: int  # or -1


class Interface(Struct):
    """A core's end of one NoC."""

    queued: int  # its own packets whose times are not settled yet
    port: Annotated[Array[Port], 1]
    inbound: Annotated[Array[Link], 1]
    unfinished: Annotated[Array[int], 3]  # by `Until`: a bit for each tag that has a batch, and one for posted writes
    batches: Annotated[Array[int], 3 * (TAGS + 1)]
    core: Core
    user: Thread | None
    queued_writes: Annotated[Array[int], 1]
    queued_reads: Annotated[Array[int], TAGS + 1]  # by tag, and then for all
    read_at: Annotated[Array[float], TAGS + 1]
    sent_at: float
    acknowledged_at: float
    atomic_pc: int  # of one that no barrier has followed, or 0
    chain: int  # the rectangle of an open chain of linked multicasts
    chain_pc: int
    path_held: bool
    arrival: Annotated[Array[float], MAX_CORES]  # of its last packet at each core


class Held(Struct):
    pc: int
    arguments: Annotated[Array[int], HELD_ARGUMENTS]
    after: float  # the cycles of the instructions that follow it


class Pipeline(Struct):
    """The three threads of a compute kernel, by `Unit`."""

    issue: Annotated[Array[float], 3]  # where its RISC-V has got to
    free: Annotated[Array[float], 3]  # when its unit has done all that was issued
    math_start: float
    charged: float
    counts: Annotated[Array[int], 4]  # of each DST call
    committed_at: Annotated[Array[float], 2]
    released_at: Annotated[Array[float], 2]
    math: Annotated[Array[Stamp], 1]  # what unpack knew when it last fed the math thread
    committed: Annotated[Array[Stamp], 2]  # and that, as each section of DST was handed to pack
    held_unit: int
    made: int  # of the held calls, which are in a ring
    calls: Annotated[Array[Held], MAX_HELD]


class Core(Struct):
    number: int
    chip: Chip
    memory: int
    engine: int
    launch: int  # the one that it is set up for
    plan: CorePlan | None
    position: int
    known_start: int  # with `known_end`, it spans the buffers' known bytes
    known_end: int
    exposed: int  # a bit for each such buffer
    inbox: Array[int]  # by actor: the newest batch of its writes to this core
    flags_start: int  # with `flags_end`, it spans the words that are not semaphores
    flags_end: int
    words: Annotated[Array[int], WORD_BUCKETS]
    actors: Annotated[Array[Actor], LANES]
    busy: Annotated[Array[float], 4]  # by unit
    pipeline: Annotated[Array[Pipeline], 1]
    interfaces: Annotated[Array[Interface], 2]
    threads: Annotated[Array[Thread], 3]
    buffers: Annotated[Array[Buffer], 64]
    cells: Annotated[Array[Cell], PRIVATE_OFFSET >> CELL_SHIFT]


class Bank(Struct):
    ports: Annotated[Array[Port], 2]
    inbound: Annotated[Array[Link], 2]
    channel: Annotated[Array[Link], 1]
    busy: float
    writing: bool


class Router(Struct):
    """The fabric's firmware on one Ethernet core."""

    port: Annotated[Array[Port], 2]  # for delivering, and for forwarding
    inbound: Annotated[Array[Link], 1]
    actor: Annotated[Array[Actor], 1]
    writes: Batch | None  # since its last flush
    processor: Annotated[Array[Link], 1]
    user: Thread | None
    wire_free: float
    wire_busy: float
    delivered_at: float
    sent: int
    slot_free: Annotated[Array[float], ROUTER_SLOTS]


class Piece(Struct):
    address: int
    high: int
    amount: int
    command: int


class Header(Struct):
    """A fabric packet's header, decoded."""

    distance: int
    range: int
    by_device: bool
    device: int
    payload_bytes: int
    piece_count: int
    pieces: Annotated[Array[Piece], 4]


class Frame(Struct):
    """A packet on a wire. Its payload follows it, and it holds no pointer, so that it can go to another process."""

    next: int
    size: int
    chip: int  # that it arrives at
    time: float
    direction: int
    link: int
    sender: int
    launch: int
    header: Annotated[Array[Header], 1]


class Span(Struct):
    """A stretch of the timeline: a launch, a kernel, or a wait."""

    start: float
    end: float
    kernel: int  # or -1 for a launch
    core: int  # of a launch: the stage
    pc: int  # or -1 for the whole kernel


class Chip(Struct):
    number: int
    machine: Machine
    geometry: Geometry
    costs: Costs
    cores: Array[Core]
    memory: int
    engines: int
    images: Array[int]  # by DRAM array: its bytes, or 0
    cells: Array[int]  # and its pages' cells
    links: Array[Link]  # by NoC, axis, y and x
    keys: Array[int]  # with `items`, a heap of events
    items: Array[int]
    pool: int  # packets grow up from its start, and what lasts for a launch down from its end
    started: float
    events: int
    horizon: int
    now: float
    signals: int
    pool_low: int
    pool_high: int
    free_packets: Packet | None
    spare: Annotated[Array[int], 4]  # a free list for each of the ledger's pools
    serials: int
    era: int  # counts launches, over all runs in this memory
    use: Annotated[Array[Access], 1]
    clash: Annotated[Array[Access], 1]  # a write that `use` races with, if it changes these bytes
    clash_sum: int
    exported: Annotated[Array[Stamp], 1]  # all that other chips may have been told
    step: int
    passes: Annotated[Array[int], MAX_NESTING]
    stage: StagePlan | None
    launch: int
    launched_at: float
    running: int
    ended: float
    paused: bool
    profiled: bool
    idle_cycles: int  # that kernels have run since one of them last moved or waited for anything
    heard: int  # the latest launch that another chip is known to have started
    unawaited: int  # 1 more than the chip whose data has come since a kernel last looked at a semaphore
    dram_bytes: int
    noc_bytes: int
    ethernet_bytes: int
    banks: Annotated[Array[Bank], MAX_BANKS]
    routers: Annotated[Array[Router], 4 * MAX_LINKS]  # by link, axis and direction


class Machine(Struct):
    """The chips of a mesh that this process runs."""

    program: Program
    chips: Array[int]  # by number: its address, or 0
    local: Array[int]  # the addresses of those here
    local_count: int
    blind: bool  # there is no data
    talking: bool  # the stages under way use the fabric
    work: int  # what may still be done before returning to the host
    current: Chip
    outbox: int  # a list of fabric packets for chips elsewhere
    profile: Array[float]  # by instruction, if wanted
    occupancy: Array[int]  # by stage and buffer: the most pages in use
    stage_cycles: Array[float]  # by stage: its launches, and their time
    spans: Array[Span]
    span_count: int
    span_limit: int
    arguments: Annotated[Array[int], MAX_ARGUMENTS]
    out: Annotated[Array[int], 16]
    header: Annotated[Array[Header], 1]
    hops: int  # of the packet that is being routed, with its links and when it entered each
    path: Annotated[Array[int], 32]
    heads: Annotated[Array[float], 32]
