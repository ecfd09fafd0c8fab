"""What `schedule=` may pin on MN-Core. None of it changes what a kernel computes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from accelc.backends.mncore.chip.layout import Unit, ways
from accelc.backends.mncore.chip.transfers import L2_CHUNK, L2_LOADS, L2_STORES
from accelc.backends.mncore.isa.chip import PES
from accelc.errors import CompileError


@dataclass(frozen=True)
class Schedule:
    tile: int | None = None  # slots of each array in a tile of an elementwise or reducing stage
    unroll: int | None = None  # iterations of an elementwise loop that fuse into one body
    cores: int = PES  # the most PEs that share a stage's work
    depth: int | None = None  # chunks that loads may have in each L2BM

    @property
    def units(self) -> int:
        """How many of the units, from the lowest, a stage may spread over."""
        return max(count for count in range(1, len(Unit) + 1) if ways(list(Unit)[1:count]) <= self.cores)

    @staticmethod
    def of(pinned: Mapping[str, Any]) -> "Schedule":
        known = [field.name for field in fields(Schedule)]
        for name, value in pinned.items():
            if name not in known:
                raise CompileError(f"MN-Core has no schedule key {name!r}", hint=f"Its keys are: {', '.join(known)}.")
            if type(value) is not int or value < 1:
                raise CompileError(f"the schedule's {name!r} is {value!r}", hint="Give a positive integer.")
        schedule = Schedule(**pinned)
        if schedule.cores > PES:
            raise CompileError(f"the schedule asks for {schedule.cores:,} cores", hint=f"MN-Core 2 has {PES:,} PEs.")
        if (depth := schedule.depth or 0) > L2_LOADS // L2_CHUNK:
            raise CompileError(
                f"a depth of {depth} needs {(depth * L2_CHUNK + L2_STORES) * 8:,} bytes in each L2BM ({depth} chunks "
                f"of {L2_CHUNK * 8:,} bytes for loads, and {L2_STORES * 8:,} for stores), which has "
                f"{(L2_LOADS + L2_STORES) * 8:,}",
                hint=f"Give the schedule a 'depth' of at most {L2_LOADS // L2_CHUNK}, or leave it out.",
            )
        return schedule
