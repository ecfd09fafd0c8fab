"""Placing cores where their traffic with their DRAM banks shares few links."""

from collections import Counter
from functools import lru_cache

from accelc.backends.tensix.chips import Chip, Core

READER_NOC, WRITER_NOC = 0, 1

Link = tuple[int, Core, int]  # a NoC, the router that the link leaves, and its axis


@lru_cache(maxsize=8)
def cores_by_bank(chip: Chip, cores: tuple[Core, ...], writes: bool = False) -> tuple[Core, ...]:
    """All of `cores`, ordered so that the i-th suits reading, and perhaps writing, bank i modulo their number."""
    ports = chip.dram_ports[READER_NOC]

    def links(bank: int, core: Core) -> list[Link]:
        here = chip.physical(core)
        replies = [(READER_NOC, *link) for link in chip.route(ports[bank], here, READER_NOC)]
        sent = chip.route(here, chip.dram_ports[WRITER_NOC][bank], WRITER_NOC) if writes else []
        return replies + [(WRITER_NOC, *link) for link in sent]

    routes = [{core: links(bank, core) for core in cores} for bank in range(len(ports))]
    banks_on: dict[Link, set[int]] = {}
    load: Counter[Link] = Counter()
    free, placed = list(cores), []

    def cost(bank: int, core: Core) -> tuple[int, int, int]:
        route = routes[bank][core]
        shared = [load[link] for link in route if banks_on.get(link, {bank}) != {bank}]
        return max(shared, default=0), any(axis for noc, _, axis in route if noc == READER_NOC), len(route)

    while free:
        # Banks that share a row with no core choose last, from what the others leave.
        choices = {}
        for bank in sorted(range(len(ports)), key=lambda bank: ports[bank][1] not in chip.worker_rows)[: len(free)]:
            choices[bank] = core = min(free, key=lambda core: cost(bank, core))
            free.remove(core)
            for link in routes[bank][core]:
                banks_on.setdefault(link, set()).add(bank)
                load[link] += 1
        placed += [core for _, core in sorted(choices.items())]
    return tuple(placed)
