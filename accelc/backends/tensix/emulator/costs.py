"""The cycle model's parameters. All are physical quantities; times are in cycles.

`python -m benchmarks.tensix_model` compares the model with the published measurements, and with `--fit` it
searches for these values on the calibration half.
"""

from dataclasses import dataclass, replace

from accelc.backends.tensix.emulator.subset.language import Struct


@dataclass(frozen=True)
class Costs(Struct):
    # The host
    launch: float = 2000  # from the end of one launch until the first core of the next starts
    launch_per_core: float = 11.5  # cores start one after another

    # Calls on the RISC-V cores, beyond the instructions that set up their arguments
    l1_load: float = 7
    l1_store: float = 4
    buffer_call: float = 8
    read_issue: float = 17.2
    write_issue: float = 12.4
    dram_write_issue: float = 20.8
    stateful_share: float = 0.5  # of those, for a command that was set up earlier
    barrier: float = 8

    # The NoC
    hop: float = 9
    interface: float = 35  # through one network interface, in or out
    packet_gap: float = 1.5  # the header flit and arbitration
    flit: float = 1.018
    served_flit: float = 1.12  # when a core's L1 answers a read
    router_buffer: float = 16  # flits that a blocked write can bring into each router, on its one virtual channel
    reply_buffer: float = 16  # the same for the answer to a read, which may take any free channel
    restart: float = 0.711  # of a write's own time on a link, how much more is lost if it has had to stop there
    request_room: float = 256  # reads that can wait at a bank before they fill the routers' shared buffers
    crowded_flit: float = 1.12  # of its answers from then on
    multicast_reserve_hop: float = 17.5  # for each hop to the farthest receiver
    multicast_acknowledge: float = 1

    # DRAM
    dram_read_latency: float = 82.6
    dram_write_latency: float = 125
    dram_read_rate: float = 22.3  # bytes a cycle, for each bank
    dram_write_rate: float = 22.0
    dram_read_request: float = 9.2  # the least time that a bank spends on a request
    dram_write_flit: float = 1.12  # a bank's interface runs on a slower clock
    dram_write_request: float = 6
    dram_short_write: float = 55  # the same for a write of less than a burst
    dram_turnaround: float = 56.4  # between a read and a write
    dram_burst: float = 128  # bytes
    dram_buffer: float = 258  # how far a bank lets writes run ahead of it
    dram_streaming: float = 0.0438  # how much of a bank's slowness holds up the links that it sends on
    dram_early_acknowledge: float = 129  # how long before a write is done the bank answers it

    # The compute pipeline; the engine gives each call's own cost
    compute_start: float = 300
    scalar_share: float = 0.5  # of a compute kernel's instructions, how many each of its threads runs
    first_operand: float = 32
    handoff: float = 12  # of DST between math and pack, or of pages between pack and unpack
    throttle: float = 0.17  # how much longer a cycle lasts in sustained work that keeps every FPU busy

    # The fabric
    ethernet_latency: float = 338
    ethernet_efficiency: float = 0.96
    fabric_issue: float = 6.31
    router_send: float = 203
    router_receive: float = 120
    router_forward: float = 26.4  # more for a packet that passes through
    router_delay: float = 0.541  # the share of a router's work that comes before the packet moves on
    router_mesh: float = 4.5  # more for each packet on a 2D route
    router_transit: float = 94  # a packet that passes through waits so long for the next router to notice it
    router_lookup: float = 147  # and on a 2D route, for its direction
    router_ring: float = 30.3  # more for each packet where deadlock avoidance is on
    connection: float = 3310  # to open or close one


WORMHOLE = Costs()
BLACKHOLE = replace(
    WORMHOLE,
    launch=1200,
    read_issue=26.3,
    write_issue=14,
    dram_write_issue=27.1,
    packet_gap=1.3,
    served_flit=1.02,
    reply_buffer=100,
    restart=0.083,
    dram_write_flit=1.09,
    crowded_flit=1.15,
    throttle=0,
    multicast_reserve_hop=16.8,
    dram_read_latency=109,
    dram_write_latency=20.8,
    dram_read_rate=46.5,
    dram_write_rate=44,
    dram_read_request=18.4,
    dram_write_request=4,
    dram_short_write=4.8,
    dram_turnaround=20.9,
    dram_buffer=1,
    dram_streaming=0.28,
    dram_early_acknowledge=170,
    ethernet_latency=422,
    fabric_issue=38.5,
    router_send=95.8,
    router_receive=38.4,
    router_forward=202,
    router_delay=0.378,
    router_ring=2.8,
    connection=3030,
)

COSTS = {"wormhole": WORMHOLE, "blackhole": BLACKHOLE}
