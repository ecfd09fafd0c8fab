import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from accelc.backends.interface import MeshShape
from accelc.backends.tensix import device
from accelc.backends.tensix.emulator.simulation import NEVER, Simulation
from accelc.backends.tensix.emulator.timing import distinct_chips
from accelc.backends.tensix.launch import (
    CircularBuffer,
    Fabric,
    GlobalSemaphore,
    Index,
    MeshCoordinate,
    PerChip,
    Repeat,
    Stage,
)
from accelc.errors import EmulationError
from tests.tensix.emulator.helpers import PAGE, images_for, load, mover, numbered, rows, simple, source

OPEN = """
    using namespace tt::tt_fabric; using namespace linear::experimental;
    auto at = [](int index) { return get_common_arg_val<uint32_t>(index); };
    const uint32_t chips = at(2), here = at(3), started = at(4), arrived = at(5), pass = at(6) + 1;
    size_t index = 0;
    auto sender = WorkerToFabricEdmSender::build_from_args<ProgrammableCoreType::TENSIX>(index);
    auto* header = PacketHeaderPool::allocate_header(3);
    sender.open();
    noc_async_read_page(0, x, get_write_ptr(0));
    noc_async_read_barrier();"""
BARRIER = """
    fabric_multicast_noc_unicast_atomic_inc(&sender, header, {get_noc_addr(started), 1}, 1, chips - 1);
    noc_semaphore_wait_min(word(started), pass * (chips - 1));"""
SEND = """
    fabric_multicast_noc_unicast_write(&sender, header + 1, get_write_ptr(0), 64, {y.get_noc_addr(here)}, 1, chips - 1);
    noc_async_write_page(here, y, get_write_ptr(0));"""
SIGNAL = "fabric_multicast_noc_unicast_atomic_inc(&sender, header + 2, {get_noc_addr(arrived), 1}, 1, chips - 1);"
AWAIT = "noc_semaphore_wait_min(word(arrived), pass * (chips - 1));"
CLOSE = "sender.close();"
ALL_GATHER = [OPEN, BARRIER, SEND, SIGNAL, AWAIT, CLOSE]


def on_rings(parts, shape=(1, 4), wraps=(True, True), target="wormhole", axis=1, passes=1, between=False):
    extra = [shape[axis], MeshCoordinate(axis), GlobalSemaphore("started"), GlobalSemaphore("arrived"), Index("pass")]
    kernel = mover("writer", extra=extra, runtime_args=[[Fabric(axis, 1)]])
    stage = Stage("gather", [kernel], [CircularBuffer(index, "uint32", 2, page_bytes=PAGE) for index in (0, 1)])
    arrays = {"x": rows("input", 1), "y": rows("output", shape[axis])}
    files = {"writer.cpp": source("\n".join(parts), "tt_metal/fabric/hw/inc/linear/api.h")}
    files["wait.cpp"] = source("riscv_wait(3000 * get_common_arg_val<uint32_t>(2));")
    quiet = Stage("wait", [mover("reader", file="wait.cpp", extra=[MeshCoordinate(axis)])])
    return load(
        files, [Repeat("pass", passes, [stage, quiet][: 1 + between])], arrays, target, mesh=MeshShape(shape, wraps)
    )


def mesh_images(executable):
    return [images_for(executable, x=numbered(1) + 100 * chip) for chip in range(executable.program.chip_count)]


def first_words(executable, images):
    return [device.from_image(own["y"], executable.program.infos["y"])[:, 0].tolist() for own in images]


@pytest.mark.parametrize("target", ["wormhole", "blackhole"])
def test_all_gather_along_each_ring_of_a_torus(target):
    executable = on_rings(ALL_GATHER, (3, 2), target=target, axis=0, passes=2, between=True)
    images = mesh_images(executable)
    executable.run(images)
    assert first_words(executable, images) == [[0, 200, 400], [100, 300, 500]] * 3


def test_a_packet_turns_a_corner_and_scatters():
    body = """
    const uint32_t chip = 3 * get_arg_val<uint32_t>(6) + get_arg_val<uint32_t>(7), other = 5 - chip;
    if (chip % 5) return;
    size_t index = chip ? 3 : 0;
    using namespace tt::tt_fabric; using namespace mesh::experimental;
    auto sender = WorkerToFabricEdmSender::build_from_args<ProgrammableCoreType::TENSIX>(index);
    auto* header = PacketHeaderPool::allocate_header(2);
    const uint32_t count = get_common_arg_val<uint32_t>(2);
    sender.open();
    fabric_unicast_noc_unicast_atomic_inc(&sender, header, other, 0, {get_noc_addr(count), 1});
    noc_async_read_page(0, x, get_write_ptr(0));
    noc_async_read_barrier();
    noc_semaphore_wait_min(word(count), 1);
    fabric_unicast_noc_fused_scatter_write_atomic_inc(
        &sender, header + 1, other, 0, get_write_ptr(0), 64,
        {{y.get_noc_addr(1), y.get_noc_addr(0)}, get_noc_addr(count), {16}, 1});
    noc_semaphore_wait_min(word(count), 2);
    sender.close();"""
    arguments = [[Fabric(0, 1), Fabric(0, -1), MeshCoordinate(0), MeshCoordinate(1)]]
    kernel = mover("writer", extra=[GlobalSemaphore("count")], runtime_args=arguments)
    stage = Stage("swap", [kernel], [CircularBuffer(0, "uint32", 1, page_bytes=PAGE)])
    arrays = {"x": rows("input", 1), "y": rows("output", 2)}
    executable = load(
        {"writer.cpp": source(body, "tt_metal/fabric/hw/inc/mesh/api.h")}, [stage], arrays, mesh=MeshShape((2, 3))
    )
    images = mesh_images(executable)
    executable.run(images)
    assert first_words(executable, images)[::5] == [[504, 500], [4, 0]]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([OPEN, SEND, SIGNAL, AWAIT, CLOSE], "without knowing that it has started"),
        ([OPEN, BARRIER.replace("pass * (chips - 1)", "1"), SEND, SIGNAL, AWAIT, CLOSE], "before it has started"),
        ([OPEN, BARRIER, SEND, CLOSE], "may still be on its way"),
        ([OPEN, BARRIER, SEND, AWAIT, CLOSE], r"deadlock(.|\n)*core \(0, 0\) of chip 0, .* of chip 3 waits"),
        ([OPEN, BARRIER, SEND, SIGNAL, AWAIT, "noc_async_write_barrier();"], "connection open"),
        ([OPEN, BARRIER, SEND.replace("header + 1", "header")], "may still be sending"),
        ([OPEN, BARRIER.replace("1, chips - 1", "2, chips - 1")], "2 to 4 hops away, where 1 to 3"),
        ([OPEN, "sender.open();"], "a router that the writer"),
        (
            [
                OPEN,
                BARRIER,
                SIGNAL,
                SEND,
                AWAIT,
                "riscv_wait(99999); noc_async_read_page(here ^ 1, y, get_write_ptr(1));",
            ],
            "from another chip. is known to have landed",
        ),
    ],
    ids=["no barrier", "half a barrier", "no wait", "no signal", "open", "header", "hops", "twice", "signal first"],
)
def test_faults_across_chips(parts, message):
    executable = on_rings(parts)
    with pytest.raises(EmulationError, match=message):
        executable.run(mesh_images(executable))


def test_a_line_has_ends():
    with pytest.raises(EmulationError, match="chip 3 uses a fabric connection that leads off the mesh"):
        on_rings([OPEN, CLOSE], wraps=(False, False)).time(None)


@pytest.mark.parametrize("shares", [[[0, 1], [2, 3, 4]], [[4], [0, 2], [3, 1]]])
def test_splitting_chips_over_processes_changes_nothing(shares):
    executable = on_rings(ALL_GATHER, (1, 5), passes=3)
    expected = mesh_images(executable)
    with Simulation(executable.program, dict(enumerate(expected)), skewed=True) as whole:
        whole.run()
        ends = {number: chip.record["ended"][0] for number, chip in whole.chips.items()}

    images = mesh_images(executable)
    parts = [Simulation(executable.program, {chip: images[chip] for chip in share}, skewed=True) for share in shares]
    owner = {chip: part for part in parts for chip in part.chips}
    for part in parts:
        assert part.advance() == NEVER and part.paused
        part.resume()
    earliest = 0.0
    while earliest < NEVER:
        earliest = min(part.advance(earliest + part.lookahead) for part in parts)
        for chip, time, packet in [each for part in parts for each in part.take_packets()]:
            owner[chip].deliver([packet])
            earliest = min(earliest, time)
    assert not any(part.waits() or part.paused for part in parts)
    assert {number: part.chips[number].record["ended"][0] for number, part in owner.items()} == ends
    assert first_words(executable, images) == first_words(executable, expected) == [[0, 100, 200, 300, 400]] * 5


def test_chips_that_do_the_same_are_timed_once():
    rings = on_rings(ALL_GATHER, (288, 4))
    assert distinct_chips(rings.program) == dict.fromkeys(range(4), 288)
    one_ring = on_rings(ALL_GATHER)
    assert rings.time(None).cycles == one_ring.time(mesh_images(one_ring)).cycles
    assert rings.time(None).traffic["ethernet"] == 288 * 4 * 3 * PAGE

    delays = PerChip(tuple(np.where(np.arange(1152) == 700, 5000, 1000).tolist()))
    apart = simple("riscv_wait(get_common_arg_val<uint32_t>(2));", extra=[delays], mesh=MeshShape((36, 32)))
    assert distinct_chips(apart.program) == {0: 1151, 700: 1}
    assert (
        apart.time(None).cycles
        == simple("riscv_wait(get_common_arg_val<uint32_t>(2));", extra=[5000]).time(None).cycles
    )


RANKS = """
from tests.tensix.emulator.test_fabric import *
executable = on_rings(ALL_GATHER, (2, 4), passes=2, axis=int(sys.argv[1]), between=True)
images = mesh_images(executable)
executable.run(images)
timing = executable.time(None, detail=True)
found = first_words(executable, images), timing.cycles, timing.busy, len(timing.timeline)
try:
    on_rings([OPEN, BARRIER, SEND, AWAIT, CLOSE]).time(None)
except EmulationError as error:
    os.write(1, f"{found} {str(error).count('of chip')}\\n".encode())
"""


@pytest.mark.parametrize(("count", "axis"), [(2, 1), (3, 0)])
def test_mpi_ranks_agree_with_one_process(count, axis):
    pytest.importorskip("mpi4py", reason="MPI is an optional extra")
    # gforker opens no socket, where the default launcher listens on every interface.
    launcher = shutil.which("mpiexec.gforker", path=Path(sys.executable).parent) or pytest.skip("needs the mpich wheel")
    options = {"cwd": Path(__file__).parents[3], "env": os.environ | {"FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"}}
    command = [sys.executable, "-c", RANKS, str(axis)]
    alone = subprocess.check_output(command, text=True, timeout=240, **options)
    spread = subprocess.check_output([launcher, "-n", str(count), *command], text=True, timeout=240, **options)
    assert alone.endswith(" 4\n")
    assert sorted(spread.splitlines()) == sorted(alone.splitlines() * count)
