"""Reductions: first over a PE's own slots, then across the units that the reduced axes are spread over."""

from functools import lru_cache

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder, combining
from accelc.backends.mncore.chip.layout import ABOVE_MABS, L2BS, MABS, Unit, ways
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Block
from accelc.backends.mncore.chip.storage import Form
from accelc.ir.types import BOOL, INT32, Shape

FAN_IN = 8  # terms that are combined one after another; rounding errors grow with the depth of a tree of these


def identity(kind: str, dtype: np.dtype) -> float | int:
    if kind in ("add", "mul"):
        return int(kind == "mul")
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if kind == "max" else high


def network_op(kind: str, dtype: np.dtype) -> str:
    """The reduction that transfers can do on the way, if any. Integers are ordered as floats, after `_reorder`."""
    wide = dtype.itemsize == 8
    if kind == "add" and dtype.kind != "f":
        return "liadd" if wide else "iiadd"
    return "" if kind == "mul" else ("d" if wide else "f") + ("fadd" if kind == "add" else kind)


def combine(chip: Chip, terms: list[Block], kind: str, dtype: np.dtype) -> Block:
    return terms[0] if len(terms) == 1 else chip.compute(combining(kind, dtype, len(terms)), terms)[0]


def fold(chip: Chip, block: Block, axes: Shape, kind: str, dtype: np.dtype) -> Block:
    """Reduces local axes to size 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(block.shape))
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows = block.transposed(*kept, *axes).reshaped(int(np.prod(shape)), -1)
    leftovers: list[Block] = []
    while (count := rows.shape[1]) > FAN_IN:
        share = count // FAN_IN
        leftovers += [rows[:, column] for column in range(share * FAN_IN, count)]
        rows = combine(chip, [rows[:, term * share : (term + 1) * share] for term in range(FAN_IN)], kind, dtype)
    terms = leftovers + [rows[:, column] for column in range(rows.shape[1])]
    return combine(chip, terms, kind, dtype).reshaped(*shape)


class Accumulator:
    """Combines any number of blocks as a tree, while holding few."""

    def __init__(self, chip: Chip, kind: str, dtype: np.dtype, fan_in: int = FAN_IN) -> None:
        self.chip, self.kind, self.dtype, self.fan_in = chip, kind, dtype, fan_in
        self._levels: list[list[Block]] = []

    def add(self, block: Block) -> None:
        for level in self._levels:
            level.append(block)
            if len(level) < self.fan_in:
                return
            block = combine(self.chip, level, self.kind, self.dtype)
            level.clear()
        self._levels.append([block])

    def total(self) -> Block:
        terms, self._levels = [block for level in self._levels for block in level], []
        return combine(self.chip, terms, self.kind, self.dtype)


def exchange(
    chip: Chip, block: Block, kind: str, dtype: np.dtype, units: frozenset[Unit], repeated: frozenset[Unit]
) -> Block:
    """Gives every position the reduction along `units`. The block is already repeated along `repeated`."""
    if Unit.LANE in units and block.parts == 2:
        block = combine(chip, [block, block[..., ::-1]], kind, dtype)
        units -= {Unit.LANE}
    if not units:
        return block
    op, far = network_op(kind, dtype), units & ABOVE_MABS
    if (body := _within_l1b(kind, dtype, units - far, bool(far))).outputs != (0,):
        (block,) = chip.compute(body, [block])
    if not far:
        return block
    # An MV that reduces would also add up the copies along a unit that is only repeated.
    form = Form.sharing(units | (repeated - L2BS))
    if far & L2BS:
        stored = chip.dram.scratch(block.addresses.size, form)
        stored = stored.renumbered(stored.slots.reshape(block.addresses.shape))
        chip.transfers.store(block, stored, op, far)
        block = chip.transfers.load(stored)
    else:
        block = chip.transfers.reduce_l1bs(block, form, op)
    if _is_reordered(kind, dtype):
        b = BodyBuilder()
        (block,) = chip.compute(b.body(_reorder(b, b.input(dtype))), [block])
    return block


def narrow(chip: Chip, block: Block, axis: int, unit: Unit, dtype: np.dtype) -> Block:
    """Spreads the low digit of a local axis over a unit that the block is repeated along."""
    count, extent = ways([unit]), block.shape[axis]
    picks = [np.minimum(np.arange(digit, extent + digit, count), extent - 1) for digit in range(count)]
    choices = [block[(slice(None),) * axis + (pick,)] for pick in picks]
    return chip.compute(_choosing(dtype, count), [chip.position((unit,)), *choices])[0]


@lru_cache(maxsize=64)
def _choosing(dtype: np.dtype, count: int) -> Body:
    b = BodyBuilder()
    position, chosen = b.input(INT32), b.input(dtype)
    for digit in range(1, count):
        chosen = b.add("select", b.add("eq", position, b.constant(digit), dtype=BOOL), b.input(dtype), chosen)
    return b.body(chosen)


def _is_reordered(kind: str, dtype: np.dtype) -> bool:
    return kind in ("max", "min") and dtype.kind != "f"


def _reorder(b: BodyBuilder, value: int) -> int:
    """Between two's complement and the sign and magnitude that the network compares. It is its own inverse."""
    dtype = b.nodes[value].dtype
    signs = b.add("shr", value, b.constant(8 * dtype.itemsize - 1, dtype))
    return b.add("xor", value, b.add("and", signs, b.constant(np.iinfo(dtype).max, dtype)))


@lru_cache(maxsize=256)
def _within_l1b(kind: str, dtype: np.dtype, units: frozenset[Unit], goes_on: bool) -> Body:
    """Each step combines two values that are equal as sets at both ends, so all positions get the same bits."""
    b = BodyBuilder()
    value = b.input(dtype)
    op = network_op(kind, dtype)
    if Unit.LANE in units:
        value = b.add(kind, value, b.add("swap", value))
    if Unit.PE in units:
        value = b.add(kind, value, b.add("alu", b.add("alu", value, detail="msl"), detail="msl"))
        value = b.add(kind, value, b.add("alu", value, detail="msl"))
    if Unit.MAB_HIGH in units and not (op and units >= MABS):
        for shift in (8, 4):
            value = b.add(kind, value, b.add("turnaround", value, detail=f"l1bmd+{shift}"))
    if Unit.MAB_LOW in units and not op:
        picks = [b.add("turnaround", value, detail=f"l1bmm4@{mab}") for mab in range(4)]
        value = b.add(kind, b.add(kind, *picks[:2]), b.add(kind, *picks[2:]))
    by_network = Unit.MAB_LOW in units and bool(op)
    if _is_reordered(kind, dtype) and (by_network or goes_on):
        value = _reorder(b, value)
    if by_network:
        value = b.add("turnaround", value, detail=f"l1bmr{op}" if units >= MABS else f"l1bmr4{op}")
        if _is_reordered(kind, dtype) and not goes_on:
            value = _reorder(b, value)
    return b.body(value)
