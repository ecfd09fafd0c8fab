"""The optimiser for PE code: sequential expressions over virtual vectors in, packed VLIW lines out."""

from accelc.backends.mncore.pe.block import Block
from accelc.backends.mncore.pe.scheduling import schedule
from accelc.backends.mncore.pe.selection import PRIMITIVES, Selector, Vector
from accelc.backends.mncore.pe.template import Template
from accelc.backends.mncore.pe.values import Buffer, Mask, Place, Ref, Region

__all__ = [
    "PRIMITIVES",
    "Block",
    "Buffer",
    "Mask",
    "Place",
    "Ref",
    "Region",
    "Selector",
    "Template",
    "Vector",
    "schedule",
]
