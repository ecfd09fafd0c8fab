"""Layouts bit by bit. These survive more reshapes than a `Layout`, whose units must take an axis's lowest digits."""

import math

from accelc.backends.mncore.chip.layout import Layout, Unit
from accelc.backends.mncore.chip.steps import Steps, reshape_segments
from accelc.ir.types import Shape

Wire = tuple[Unit, int]  # a bit of a position
Digit = tuple[int, int]  # an axis, and a bit of its index
Digits = tuple[tuple[Wire, Digit], ...]


def digits_of(layout: Layout, steps: Steps = ()) -> Digits | None:
    """The bit of a view's index that each bit of a position is, if the steps leave it a bit."""
    found, shape = dict[Wire, Digit](), layout.shape
    for axis, units in enumerate(layout.units):
        wires = [(unit, bit) for unit in units for bit in range(unit.bits)]
        found.update({wire: (axis, place) for place, wire in enumerate(wires)})
    for step in steps:
        if step.kind == "transpose":
            found = {wire: (step.starts.index(axis), place) for wire, (axis, place) in found.items()}
        elif step.kind != "reshape":
            return None
        else:
            padding = [wire for wire, (axis, place) in found.items() if shape[axis] <= 1 << place]
            moved = {wire: _reshaped(*digit, shape, step.shape) for wire, digit in found.items() if wire not in padding}
            found = {wire: digit for wire, digit in moved.items() if digit}
            if len(found) < len(moved):
                return None
            # Bits that are 0 in every element stay so, above those of the first axis.
            found.update({wire: (0, place) for place, wire in enumerate(padding, step.shape[0].bit_length())})
        shape = step.shape
    return tuple(found.items())


def _reshaped(axis: int, place: int, old: Shape, new: Shape) -> Digit | None:
    sources, targets = next(pair for pair in reshape_segments(old, new) if axis in pair[0])
    weight = math.prod(old[axis + 1 : sources[-1] + 1]) << place
    if axis != sources[0] and old[axis] % (2 << place):
        return None
    for target in targets:
        ratio, rest = divmod(weight, math.prod(new[target + 1 : targets[-1] + 1]))
        if ratio:
            is_bit = not rest and ratio.bit_count() == 1 and (target == targets[0] or new[target] % (2 * ratio) == 0)
            return (target, ratio.bit_length() - 1) if is_bit else None
    return None
