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

    # RISC-V cores, beyond one cycle an instruction
    l1_load: float = 7
    l1_store: float = 4
    buffer_call: float = 8
    read_issue: float = 15
    write_issue: float = 13
    stateful_share: float = 0.5  # of those, for a command that was set up earlier
    barrier: float = 8

    # The NoC
    hop: float = 9
    interface: float = 35  # through one network interface, in or out
    packet_gap: float = 1.5  # the header flit and arbitration
    flit: float = 1.018
    served_flit: float = 1.12  # when a core's L1 answers a read
    router_buffer: float = 16  # flits that a blocked packet can bring into each router
    multicast_reserve_hop: float = 17.5  # for each hop to the farthest receiver
    multicast_acknowledge: float = 1

    # DRAM
    dram_read_latency: float = 95
    dram_write_latency: float = 100
    dram_read_rate: float = 22.3  # bytes a cycle, for each bank
    dram_write_rate: float = 22.0
    dram_request: float = 8  # the least time that a bank spends on a request
    dram_short_write: float = 64  # the same for a write of less than a burst
    dram_burst: float = 128  # bytes
    dram_buffer: float = 64  # how far a bank lets writes run ahead of it
    dram_streaming: float = 0.5  # how much of a bank's slowness holds up the links that it sends on

    # The compute pipeline; the engine gives each call's own cost
    compute_start: float = 300
    scalar_share: float = 0.5  # of a compute kernel's instructions, how many each of its threads runs
    first_operand: float = 32
    handoff: float = 12  # of DST between math and pack, or of pages between pack and unpack

    # The fabric
    ethernet_latency: float = 480
    ethernet_efficiency: float = 0.96
    fabric_issue: float = 60
    router_send: float = 130
    router_receive: float = 120
    router_mesh: float = 80  # more for each packet on a 2D route
    router_ring: float = 40  # more for each packet where deadlock avoidance is on
    connection: float = 500  # to open or close one


WORMHOLE = Costs()
BLACKHOLE = replace(
    WORMHOLE,
    launch=1200,
    read_issue=22,
    write_issue=14,
    packet_gap=1.3,
    served_flit=1.02,
    dram_read_latency=125,
    dram_write_latency=50,
    dram_read_rate=46.5,
    dram_write_rate=44,
    dram_request=16,
    dram_short_write=10,
    ethernet_latency=520,
    router_send=90,
    router_receive=80,
    router_mesh=70,
)

COSTS = {"wormhole": WORMHOLE, "blackhole": BLACKHOLE}
