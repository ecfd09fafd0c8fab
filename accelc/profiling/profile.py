"""A program's modelled time and traffic."""

from collections.abc import Collection
from typing import Any

from accelc.backends.interface import Timing


class Profile:
    def __init__(self, program: Any, timing: Timing, resident: Collection[str] = ()) -> None:
        self.timing, self.cycles, self.dram_bytes = timing, timing.cycles, timing.dram_bytes
        self.seconds, self.flops = timing.cycles / timing.clock_hz, sum(program.build.work.values())
