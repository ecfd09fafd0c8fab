"""What `schedule=` may pin on MN-Core. None of it changes what a kernel computes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from accelc.errors import CompileError


@dataclass(frozen=True)
class Schedule:
    tile: int | None = None  # slots of each array in a tile of an elementwise or reducing stage
    unroll: int | None = None  # iterations of an elementwise loop that fuse into one body

    @staticmethod
    def of(pinned: Mapping[str, Any]) -> "Schedule":
        known = [field.name for field in fields(Schedule)]
        for name, value in pinned.items():
            if name not in known:
                raise CompileError(f"MN-Core has no schedule key {name!r}", hint=f"Its keys are: {', '.join(known)}.")
            if type(value) is not int or value < 1:
                raise CompileError(f"the schedule's {name!r} is {value!r}", hint="Give a positive integer.")
        return Schedule(**pinned)
