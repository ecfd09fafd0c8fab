"""Placing readers where the replies of their DRAM banks share few links."""

from collections import Counter
from functools import lru_cache

from accelc.backends.tensix.chips import Chip, Core

READER_NOC = 0


@lru_cache(maxsize=8)
def cores_by_bank(chip: Chip, cores: tuple[Core, ...]) -> tuple[Core, ...]:
    """All of `cores`, ordered so that the i-th is well placed to read bank i modulo the number of banks."""
    ports = chip.dram_ports[READER_NOC]
    routes = [{core: chip.route(port, chip.physical(core), READER_NOC) for core in cores} for port in ports]
    banks_on: dict[tuple[Core, int], set[int]] = {}
    load: Counter[tuple[Core, int]] = Counter()
    free, placed = list(cores), []

    def cost(bank: int, core: Core) -> tuple[int, int, int]:
        route = routes[bank][core]
        shared = [load[link] for link in route if banks_on.get(link, {bank}) != {bank}]
        return max(shared, default=0), sum(axis for _, axis in route) > 0, len(route)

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
