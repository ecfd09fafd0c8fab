"""The keys of `schedule=` that every kind of phase obeys. They change speed, never results."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from accelc.backends.tensix.chips import Chip
from accelc.errors import CompileError


@dataclass(frozen=True)
class Settings:
    cores: int | None = None  # how many to use at most
    depth: int | None = None  # blocks in a circular buffer
    block: int | None = None  # tiles that move together
    unroll: int = 0  # loops of at most this many passes are unrolled

    @staticmethod
    def of(schedule: Mapping[str, Any], chip: Chip, other_keys: Collection[str]) -> "Settings":
        ranges = {"cores": (1, len(chip.cores)), "depth": (1, 1024), "block": (1, 1024), "unroll": (0, 1 << 16)}
        for key, value in schedule.items():
            if key not in ranges and key not in other_keys:
                known = ", ".join(sorted([*ranges, *other_keys]))
                raise CompileError(
                    f"schedule has the unknown key {key!r}", hint=f"On {chip.name} the keys are {known}."
                )
            if key in ranges and (type(value) is not int or not ranges[key][0] <= value <= ranges[key][1]):
                low, high = ranges[key]
                raise CompileError(
                    f"schedule[{key!r}] cannot be {value!r}",
                    hint=f"On {chip.name} it is an integer from {low} to {high}.",
                )
        return Settings(**{key: value for key, value in schedule.items() if key in ranges})
