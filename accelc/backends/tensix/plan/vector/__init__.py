"""Fused code for the SFPU: an elementwise graph becomes one SFPI function, which visits each vector of a tile once.

`selection` prepares the graph, `lowering` and `elementary` turn it into `instructions`, `arrangement` fits those into
the registers, and `routines` prints them.
"""

from accelc.backends.tensix.plan.vector.arrangement import OutOfRegisters
from accelc.backends.tensix.plan.vector.instructions import VECTORS, Place
from accelc.backends.tensix.plan.vector.lowering import Fold, fuses, span
from accelc.backends.tensix.plan.vector.routines import INIT, Routine, Style, routine, spread_rows
from accelc.backends.tensix.plan.vector.selection import cycles, prepare

__all__ = [
    "INIT",
    "VECTORS",
    "Fold",
    "OutOfRegisters",
    "Place",
    "Routine",
    "Style",
    "cycles",
    "fuses",
    "prepare",
    "routine",
    "span",
    "spread_rows",
]
