"""Arrays of the chip's own half floats in a local memory. The MAU converts them, and multiplies them as they are."""

import numpy as np

from accelc.backends.mncore.isa.chip import HALF
from accelc.backends.mncore.layout import Placement, from_halves, to_halves
from accelc.backends.mncore.pe import Ref
from accelc.backends.mncore.placed.local import gather_words
from accelc.backends.mncore.placed.moves import located
from accelc.backends.mncore.placed.planner import BANK_OF, Planner, Tensor
from accelc.backends.mncore.placed.tables import Table, padded
from accelc.ir import Value
from accelc.ir.types import FLOAT32

LANES = 4
_VECTOR = 4 * LANES


def _longs(planner: Planner, placement: Placement, slots: np.ndarray) -> list[Ref]:
    region = planner.regions[BANK_OF[placement.memory]]
    rows = padded(slots, 4).reshape(-1, 4)
    return [planner.block.snapshot(region.gather(placement.start + 2 * np.maximum(row, 0))) for row in rows]


def widened(planner: Planner, placement: Placement) -> Tensor:
    refs = _longs(planner, placement, np.arange(placement.used_longs))
    buffer = planner.block.buffer(_VECTOR * len(refs))
    for index, ref in enumerate(refs):
        planner.block.mau("hvpassa", ref, to=buffer.vector(_VECTOR * index, width=4))
    return Tensor(FLOAT32, placement.table, buffer=buffer)


def narrowed(planner: Planner, tensor: Tensor) -> list[Ref]:
    refs = gather_words(planner, tensor, np.arange(tensor.table.shape[-1]), width=4)
    return [planner.block.mau("hvpassar", ref.narrowed) for ref in refs]


def computed_directly(
    planner: Planner, value: Value, table: Table, placements: dict[Value, Placement]
) -> list[Ref] | None:
    """One operation on halves rounds only once, so it needs no singles."""
    if value.kind not in ("mul", "add", "sub", "fma"):
        return None
    kind, operands = value.kind, value.operands
    if kind == "mul" and operands[1].splat == 2:
        kind, operands = "add", operands[:1] * 2
    columns = []
    for operand in operands:
        if (splat := operand.splat) is not None:
            bits = to_halves(np.array([splat]))
            if from_halves(bits)[0] != splat:
                return None
            columns.append([planner.block.constant(int(bits[0]), HALF.bits)] * -(-table.shape[-1] // _VECTOR))
            continue
        placement = placements.get(operand)
        if placement is None or placement.lanes != LANES or operand.shape != value.shape:
            return None
        found = located(planner, placement.table, table)
        if found is None or found.ndim > 1:
            return None
        slots = found.reshape(-1, LANES).max(1) // LANES
        if ((found != (LANES * slots[:, None] + np.arange(LANES)).ravel()) & (found >= 0)).any():
            return None
        columns.append(_longs(planner, placement, slots))
    opcode = {"mul": "hvmulr", "fma": "hvfmar"}.get(kind, "hvaddr")
    refs = []
    for *factors, last in zip(*columns, strict=True):
        addend = -last.widened if kind == "sub" else last.widened
        refs.append(planner.block.mau(opcode, *factors, last if kind == "mul" else addend))
    return refs
