"""Collectives over TT-Fabric. docs/meshes.md explains the algorithm.

`lowering` leaves only the forms that a ring can run, and `claims` plans each as a phase. `ring` writes the
kernels of large ones, and `exchange` those of small ones.
"""

from accelc.backends.tensix.collectives.claims import claims
from accelc.backends.tensix.collectives.lowering import leave_room, lower

__all__ = ["claims", "leave_room", "lower"]
