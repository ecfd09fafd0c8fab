"""Matrix products of placed arrays on the matrix units.

`sites` shares a product among the MABs, `tiles` cuts each MAB's share to the unit's size, `factors` turns the operands
into block floats, and `multiply` emits the whole. `precision` says which products may be computed so.
"""

from accelc.backends.mncore.placed.products.multiply import product
from accelc.backends.mncore.placed.products.precision import Accuracy

__all__ = ["Accuracy", "product"]
