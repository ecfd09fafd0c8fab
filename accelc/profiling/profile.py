"""A program's modelled time, and what limits it."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from accelc.backends.interface import Timing
from accelc.backends.mncore.isa.chip import CYCLES as CYCLES_A_STEP
from accelc.errors import InputError
from accelc.files import write_atomically
from accelc.profiling import units
from accelc.profiling.machine import Machine, load_machine
from accelc.profiling.source_map import cycles_by_source
from accelc.runtime.mesh import chip_of

if TYPE_CHECKING:
    from accelc.runtime.program import Program

BUSY = 0.6  # a unit in use for this share of the time counts as the bottleneck

_UNIT_NAMES = {
    **{"dram": "DRAM", "noc0": "NoC0's busiest link", "noc1": "NoC1's busiest link", "ethernet": "the Ethernet link"},
    **{
        "alu": "the ALU",
        "mau": "the MAU",
        "l1bm": "the path between L1BM and the PEs",
        "l2bm": "the path from L2BM down",
    },
    **{"math": "the math thread", "sfpu": "the SFPU", "fpu": "the FPU", "unpack": "unpacking", "pack": "packing"},
    **{"reader": "the reader", "writer": "the writer", "host link": "the host link between boards"},
}


class Roofline(NamedTuple):
    """The least time that a machine's memory and its arithmetic each allow."""

    memory_seconds: float
    compute_seconds: float

    @property
    def bound(self) -> str:
        return "memory" if self.memory_seconds >= self.compute_seconds else "compute"


class Profile:
    """Every time here is modelled.

    `seconds` is on the chip, with inputs in its DRAM; `transfer_seconds` is on the host link. `bound` is "memory" or
    "compute": the roofline's limit for this kernel, which is `bound_seconds`.
    """

    def __init__(self, program: Program, timing: Timing, resident: Collection[str] = ()) -> None:
        self.program, self.timing = program, timing
        self.machine, self.chips = load_machine(chip_of(program.target)), getattr(program.target, "size", 1)
        self.cycles, self.dram_bytes = int(timing.cycles), int(timing.dram_bytes)
        self.seconds = timing.cycles / timing.clock_hz
        self.flops = sum(program.build.work.values())
        sizes = {
            name: math.prod(placement.shape) * placement.info.dtype.itemsize
            for name, placement in program.placements.items()
            if placement.info.role != "status"
        }
        # A kernel may touch only some rows of its arrays, or store them in a narrower format.
        self.needed_bytes = min(sum(sizes.values()), self.dram_bytes)
        stays = {
            name for name in sizes if name in resident or (resident and program.placements[name].info.role == "output")
        }
        self.transfer_bytes = sum(size for name, size in sizes.items() if name not in stays)
        self.instruction_seconds = timing.instruction_bytes / self.machine.host_bytes_per_second
        self.transfer_seconds = self.transfer_bytes / self.machine.host_bytes_per_second + self.instruction_seconds
        self.total_seconds = self.seconds + self.transfer_seconds
        self.bound, self.bound_seconds = self.roofline().bound, max(self.roofline())
        self.efficiency = self.bound_seconds / self.seconds if self.seconds else 1.0

    def roofline(self, machine: Machine | str | None = None) -> Roofline:
        """On this program's machine, or on another (a name or a TOML file)."""
        machine = load_machine(machine) if isinstance(machine, str) else machine or self.machine
        compute = sum(flops / machine.peak(work) for work, flops in self.program.build.work.items())
        return Roofline(self.needed_bytes / machine.dram_bytes_per_second / self.chips, compute / self.chips)

    @property
    def bottleneck(self) -> str:
        unit, share = max(self.timing.busy.items(), key=lambda item: item[1], default=("dram", 0.0))
        name = _UNIT_NAMES.get(unit, f"the {unit}")
        if share < BUSY:
            sentence = f"Latency and start-up set the time, since even {name} is busy for only {share:.0%} of it"
        else:
            sentence = f"{name[0].upper()}{name[1:]} sets the time: it is busy for {share:.0%} of it"
        if self.transfer_seconds > self.seconds > 0:
            sentence += f", but the host link takes {self.transfer_seconds / self.seconds:.1f} times as long"
            sentence += " (`accelc.to_device` keeps arrays on the chip)" * (
                self.transfer_seconds > 2 * self.instruction_seconds
            )
        return sentence + "."

    @cached_property
    def by_line(self) -> list[dict[str, Any]]:
        """The cycles that each line of the user's source accounts for, largest first."""
        by_file: dict[str, dict[int, float]] = defaultdict(dict)
        for (file, line), cycles in self.timing.cycles_by_line.items():
            by_file[file][line] = cycles
        # A core's three kernels run side by side. The compute kernel's time, waits included, stands for them all.
        followed = [file for file in by_file if file.endswith("compute.cpp")]
        followed += [file for file in by_file if Path(file).parent not in {Path(other).parent for other in followed}]
        sources, totals = self.program.build.sources, Counter[str]()
        for stream in self.timing.detail.get("streams", []):  # in a VLIW stream, only arithmetic belongs to a line
            file, computes = (
                stream["file"],
                sum(1 << self.timing.detail["slots"].index(slot) for slot in ("alu", "mau")),
            )
            step = CYCLES_A_STEP * stream["repeat"]
            own = {line: step for line, used in zip(stream["line"], stream["used"], strict=True) if used & computes}
            by_file[file] = own | {0: sum(by_file[file].values()) - sum(own.values())}
        for file in followed:
            totals.update(cycles_by_source(self.program.files.get(file, ""), sources, by_file[file]))  # type: ignore[arg-type]
        whole = sum(totals.values())
        return [
            {
                "place": place,
                "source": sources.get(place, "(set-up, transfers and waiting)").strip(),
                "cycles": round(total / whole * self.cycles),
                "share": total / whole,
            }
            for place, total in totals.most_common()
            if total
        ]

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data."""
        scalars = """cycles seconds transfer_seconds instruction_seconds total_seconds flops dram_bytes needed_bytes
            transfer_bytes bound bound_seconds efficiency bottleneck"""
        return {
            "kernel": self.program.name,
            "target": str(self.program.target),
            "modelled": True,
            "clock_hz": self.timing.clock_hz,
            **{name: getattr(self, name) for name in scalars.split()},
            "instruction_bytes": int(self.timing.instruction_bytes),
            "roofline": self.roofline()._asdict(),
            "utilisation": {unit: float(share) for unit, share in self.timing.busy.items()},
            "traffic_bytes": {level: int(count) for level, count in self.timing.traffic.items()},
            "buffer_bytes": {name: int(count) for name, count in self.timing.buffers.items()},
            "lines": self.by_line,
            "detail": {name: value for name, value in self.timing.detail.items() if name != "streams"},
        }

    def sections(self) -> dict[str, list[list[str]]]:
        """The report's tables."""
        timing, seconds = self.timing, self.seconds or 1.0
        stream = f", and {units.size(timing.instruction_bytes)} of instructions" if timing.instruction_bytes else ""
        return {
            "Time (modelled)": [
                ["on the chip", units.duration(self.seconds), f"{self.cycles:,} cycles"],
                [
                    "host transfers",
                    units.duration(self.transfer_seconds),
                    f"{units.size(self.transfer_bytes)} of arrays{stream}",
                ],
                ["total", units.duration(self.total_seconds), ""],
                [
                    "roofline",
                    units.duration(self.bound_seconds),
                    f"{self.bound}-bound; the kernel reaches {self.efficiency:.0%} of it",
                ],
                ["arithmetic", units.amount(self.flops, "flop"), f"{units.amount(self.flops / seconds, 'flop')}/s"],
            ],
            "Use of each unit": [
                [unit, f"{share:.0%}", "#" * round(20 * min(share, 1))] for unit, share in timing.busy.items()
            ],
            "Bytes moved": [
                [level, units.size(count), f"{units.size(count / seconds)}/s"]
                for level, count in timing.traffic.items()
            ],
            "On-chip memory, of one core or PE": [
                [name, units.binary_size(count)] for name, count in timing.buffers.items()
            ],
            "By source line": [
                [f"{line['share']:.0%}", line["place"], line["source"][:90]] for line in self.by_line[:12]
            ],
        }

    def __repr__(self) -> str:
        tables = [f"{title}\n{units.table(rows)}" for title, rows in self.sections().items() if rows]
        return "\n\n".join([f"{self.program.name} on {self.program.target}\n{self.bottleneck}", *tables])

    def _repr_html_(self) -> str:
        from accelc.profiling.page import profile_fragment

        return profile_fragment(self)

    def save_html(self, path: str | PathLike[str], machine: Machine | None = None) -> None:
        """Writes one self-contained page. `machine` adds its roof to the plot."""
        from accelc.profiling.page import profile_page

        _write_report(Path(path), profile_page(self, machine))

    def save_trace(self, path: str | PathLike[str]) -> None:
        """Writes a timeline in the Trace Event format, which Perfetto opens."""
        microseconds = 1e6 / self.timing.clock_hz
        tracks = {
            track: number
            for number, track in enumerate(dict.fromkeys(["chip", *(s.track for s in self.timing.timeline)]), 1)
        }
        events: list[dict[str, Any]] = [
            {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": f"{self.program.target} (modelled)"}}
        ]
        events += [
            {"ph": "M", "pid": 1, "tid": tid, "name": "thread_name", "args": {"name": name}}
            for name, tid in tracks.items()
        ]
        spans = [
            ("chip", self.program.name, 0, self.cycles),
            *((s.track, s.name, s.start, s.end) for s in self.timing.timeline),
        ]
        events += [
            {
                "ph": "X",
                "pid": 1,
                "tid": tracks[track],
                "name": name,
                "ts": start * microseconds,
                "dur": (end - start) * microseconds,
            }
            for track, name, start, end in spans
        ]
        _write_report(Path(path), json.dumps({"generator": MARK, "displayTimeUnit": "ns", "traceEvents": events}))


MARK = "accelc profile"  # stands near the start of each report


def _write_report(path: Path, text: str) -> None:
    try:
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as old:
                if MARK.encode() not in old.read(400):
                    raise InputError(f"{path} exists, and is not a report of accelc's", hint="Name another file.")
        write_atomically(path, text.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
