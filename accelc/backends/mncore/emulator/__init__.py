"""A bit-exact emulator and a cycle model for checked MN-Core 2 programs."""

from accelc.backends.mncore.emulator.machine import Machine
from accelc.backends.mncore.emulator.memory import preparing_engine
from accelc.backends.mncore.emulator.timing import MV_LATENCY, time_program, time_programs

__all__ = ["MV_LATENCY", "Machine", "preparing_engine", "time_program", "time_programs"]
