"""The machine's code, and the lazily mapped memory of a chip."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from accelc import native
from accelc.backends.tensix.chips import Chip, Core
from accelc.backends.tensix.emulator import compute
from accelc.backends.tensix.emulator.machine import SOURCES, plan, state
from accelc.backends.tensix.emulator.records import Records, view
from accelc.backends.tensix.emulator.subset.language import LOG_WORDS, layout

ENGINE_BYTES = -(-compute.STATE_BYTES // 64) * 64
MAX_SPARE_CHIPS = 8

lock = threading.RLock()
"""Held while the machine runs, since it has one log."""


@dataclass(frozen=True)
class MachineCode:
    start: Callable[..., Any]
    run: Callable[..., Any]
    resume_chips: Callable[..., Any]
    describe_waits: Callable[..., Any]
    send_in: Callable[..., Any]
    drop_outbox: Callable[..., Any]
    stop: Callable[..., Any]
    log: np.ndarray


@cache
def machine_code() -> MachineCode:
    signatures = {
        "start": "void(i64)",
        "run": "f64(i64, f64)",
        "resume_chips": "void(i64)",
        "describe_waits": "void(i64)",
        "send_in": "void(i64, u8*)",
        "drop_outbox": "void(i64)",
        "stop": "void(i64)",
    }

    def build() -> object:
        from accelc.backends.tensix.emulator.machine import loop
        from accelc.backends.tensix.emulator.subset.lowering import lower

        return lower(*(getattr(loop, name) for name in signatures))

    library = native.from_ir("tensix.machine", build, SOURCES)
    functions = {name: library.function(name, signature) for name, signature in signatures.items()}
    return MachineCode(**functions, log=view(np.dtype("i8"), library.symbols["log"], LOG_WORDS))


_geometries = Records()


@cache
def geometry_of(chip: Chip) -> int:
    def packed(places: list[Core]) -> np.ndarray:
        return np.array([y << 6 | x for x, y in places], np.int32)

    def numbered(places: np.ndarray) -> int:
        table = np.full(64 * 64, -1, np.int32)
        table[places] = np.arange(len(places))
        return _geometries.keep(table)

    translated, physical = packed(list(map(chip.translated, chip.cores))), list(map(chip.physical, chip.cores))
    return _geometries.one(
        plan.Geometry,
        width=chip.noc_grid[0],
        height=chip.noc_grid[1],
        columns=chip.grid[0],
        cores=len(chip.cores),
        banks=chip.dram_banks,
        flit_bytes=chip.flit_bytes,
        packet_bytes=chip.packet_bytes,
        dram_alignment=chip.dram_alignment,
        first_free=chip.l1_first_free,
        engine_bytes=ENGINE_BYTES,
        ethernet_rate=chip.ethernet_bytes_per_second / chip.clock_hz,
        fabric_payload_bytes=chip.fabric_payload_bytes,
        core_at=numbered(translated),
        core_on=numbered(packed(physical)),
        translated=_geometries.keep(translated),
        positions=_geometries.keep(
            packed([*physical, *chip.dram_ports[0], *chip.dram_ports[1], *chip.ethernet_ports * 2])
        ),
    )


class Hardware:
    """One chip's memory. Mapping it afresh costs a page fault for each 4 KiB used, so a few are kept for later runs."""

    _spare: dict[str, list["Hardware"]] = defaultdict(list)

    def __init__(self, chip: Chip) -> None:
        count = len(chip.cores)
        self.name = chip.name
        self.record = np.zeros(1, layout(state.Chip))
        self.links = np.zeros((2, 2, *chip.noc_grid[::-1]), layout(state.Link))
        self.cores = native.lazy_zeros(count, layout(state.Core))
        self.memory = native.lazy_zeros((count, state.CORE_MEMORY))
        self._parts = {
            "cores": self.cores,
            "memory": self.memory,
            "links": self.links,
            "engines": native.lazy_zeros(count * ENGINE_BYTES),
            "keys": native.lazy_zeros(state.MAX_EVENTS, np.int64),
            "items": native.lazy_zeros(state.MAX_EVENTS, np.int64),
            "pool": native.lazy_zeros(state.POOL_BYTES),
        }
        self._addresses = {name: part.ctypes.data for name, part in self._parts.items()} | {
            "geometry": geometry_of(chip)
        }

    @classmethod
    def take(cls, chip: Chip) -> "Hardware":
        with lock:
            return cls._spare[chip.name].pop() if cls._spare[chip.name] else cls(chip)

    def give_back(self) -> None:
        if len(self._spare[self.name]) < MAX_SPARE_CHIPS:
            self._spare[self.name].append(self)

    def reset(self, **fields: Any) -> int:
        """Gives the address of the chip's record."""
        fields["era"] = int(self.record["era"][0]) + 1  # so that what earlier runs left in the cells is out of date
        self.record.view(np.uint8)[:] = 0
        self.links.view(np.uint8)[:] = 0
        for name, value in (self._addresses | fields).items():
            self.record[name] = value
        return self.record.ctypes.data
