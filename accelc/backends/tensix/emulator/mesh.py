"""Runs every chip of a mesh, in one process or on the MPI ranks that the script was started with."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, TypeVar

from accelc.backends import ranks
from accelc.backends.tensix.emulator.loader import LoadedProgram
from accelc.backends.tensix.emulator.messages import deadlock
from accelc.backends.tensix.emulator.simulation import NEVER, Images, Simulation

T = TypeVar("T")


def run_mesh(
    program: LoadedProgram,
    images: Mapping[int, Images | None],
    examine: Callable[[Simulation], dict[int, T]],
    **options: Any,
) -> dict[int, T]:
    """Runs the chips that `images` has, and gathers what `examine` finds out about each.

    Groups of chips that the fabric does not join run one after another, in the same memory.
    """
    count = program.chip_count
    spread = count > 1 and ranks.world() is not None
    own = set(ranks.own_chips(count)) if spread else set(images)
    groups = [group for group in program.groups.tolist() if group[0] in images]
    shared = [group for group in groups if spread and len({ranks.owner(chip, count) for chip in group}) > 1]
    found: dict[int, T] = {}
    with ranks.together(program.name) if spread else nullcontext():
        for group in groups:
            if own.issuperset(group):
                with Simulation(program, {chip: images[chip] for chip in group}, **options) as simulation:
                    simulation.run()
                    found |= examine(simulation)
    if shared:
        here = {chip: images[chip] for group in shared for chip in group if chip in own}
        with ranks.together(program.name):
            simulation = Simulation(program, here, **options)
        with simulation:
            _run_in_windows(simulation)
            found |= examine(simulation)
    if not spread:
        return found
    for name, info in program.infos.items():
        if info.role in ("output", "inout", "status") and all(images.values()):
            ranks.share([chip[name] for chip in images.values() if chip])
    return {chip: value for part in ranks.from_all(found) for chip, value in part.items()}


def _run_in_windows(simulation: Simulation) -> None:
    """Each rank runs as far as no packet from another can arrive, and then all exchange packets."""
    world, count = ranks.world(), simulation.program.chip_count
    owners = [ranks.owner(chip, count) for chip in range(count)]
    until = NEVER
    while True:
        packets: list[list[bytes]] = [[] for _ in range(world.size)]
        try:
            earliest = simulation.advance(until)
            for chip, time, packet in simulation.take_packets():
                packets[owners[chip]].append(packet)
                earliest = min(earliest, time)
            news: float | Exception = earliest
        except Exception as error:
            news = error
        received = world.alltoall([(news, each) for each in packets])
        for news, arrived in received:
            if isinstance(news, Exception):
                raise news
            simulation.deliver(arrived)
        until = min(news for news, _ in received) + simulation.lookahead
        if until == NEVER:
            waits, paused = zip(*ranks.from_all((simulation.waits(), simulation.paused)), strict=True)
            if any(waits):
                raise deadlock([wait for part in waits for wait in part])
            if not any(paused):
                simulation.download()
                return
            simulation.resume()
            until = 0 if simulation.talking else NEVER
