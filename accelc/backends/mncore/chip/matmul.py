"""Matrix products on the vector units, where every term keeps its full precision.

The product is a space (batch..., m, n, k) laid over the chip like any other. Each PE runs chains of fused
multiply-adds through the MAU's forward, and partial sums are then combined across the units that k is spread over.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.choice import Candidates, Operand
from accelc.backends.mncore.chip.layout import Layout, Unit, ceil_div, parts_of, ways
from accelc.backends.mncore.chip.machine import Chip
from accelc.backends.mncore.chip.memory import Array, Block
from accelc.backends.mncore.chip.operands import vectors
from accelc.backends.mncore.chip.reductions import Accumulator, exchange, narrow
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.storage import Box, Form, Tiling, box_shape
from accelc.backends.mncore.chip.views import View
from accelc.ir.types import BOOL, Shape

# A sum's error grows with the longest run of additions, and the contract allows 128 roundings.
CHAIN = 64
CHAINS_PER_SUM = 32
OPERAND_LONGS = 384  # of local memory, for a tile of either factor
SUM_LONGS = 96


def matmul(chip: Chip, left: View, right: View, in_dram: bool) -> View:
    *batch, rows, columns = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    terms, rank = left.shape[-1], len(left.shape)
    left = left.reshape((*left.shape[:-1], 1, terms))
    right = right.transpose((*range(rank - 2), rank - 1, rank - 2)).reshape((*right.shape[:-2], 1, columns, terms))
    layout = _choose((*batch, rows, columns, terms), Operand.of(left), Operand.of(right))
    return view_of(Product(chip, layout, left, right, in_dram).run()).reshape((*batch, rows, columns))


@lru_cache(maxsize=256)
def _choose(space: Shape, left: Operand, right: Operand) -> Layout:
    candidates = Candidates(space, (left, right), most_axes=4)
    parts, result = left.parts, (*space[:-1], 1)
    rows, columns, terms = candidates.local[-3:]
    sums = candidates.slots(result) * parts
    steps = np.ceil(sums / 4) * (terms * parts + 3 * np.ceil(terms / CHAIN))
    steps += candidates.exchanging([len(space) - 1], sums, np.ceil(sums / SUM_LONGS))
    moves = candidates.transfers(result, parts)[0] / 4
    for operand, passes in ((left, np.ceil(columns / 8)), (right, np.ceil(rows / 8))):
        in_dram, _, to_pes = candidates.transfers(operand.shape, parts)
        steps += candidates.rearranging(operand) + passes * to_pes
        moves += passes * in_dram * (0.25 if operand.is_local else 1)
    return candidates.best(np.maximum(steps, moves) + (steps + moves) / 8)


class Product:
    """One product, with a tile of the left factor in LM0 and one of the right factor in LM1."""

    def __init__(self, chip: Chip, layout: Layout, left: View, right: View, in_dram: bool) -> None:
        self.chip, self.layout, self.dtype = chip, layout, left.dtype
        self.parts, self.inner = parts_of(left.dtype), len(layout.shape) - 1
        self.tiling = self._tiling()
        self.left, self.right = self._provided(left, "m"), self._provided(right, "n")
        self.narrowed = list(self._narrowings())
        self.result = chip.allocate(self._result_tiling(), self.dtype, in_dram)

    def _tiling(self) -> Tiling:
        *batch, rows, columns, terms = self.layout.local
        chain = _evenly(terms, CHAIN)
        side = max(1, OPERAND_LONGS // (chain * self.parts))
        width = min(columns, _power_of_two_below(min(side, SUM_LONGS // self.parts)))
        height = min(rows, side, max(1, SUM_LONGS // (width * self.parts)))
        spare = min(side // max(width, height), SUM_LONGS // (width * height * self.parts))
        batches = Tiling.of_size(Layout(tuple(batch), ((),) * len(batch)), max(1, spare)).tile
        return Tiling(self.layout, (*batches, height, width, chain), tuple(range(self.inner + 1)))

    def _provided(self, view: View, bank: str) -> Array:
        thin = self.tiling.restricted(view.thin)
        is_long = Form.sharing(thin.layout.repeated).l2_longs * thin.tile[-1] >= 256
        array = view.provide(self.chip, Tiling.whole(self.layout) if is_long else self.tiling)
        counts = zip(self.tiling.counts, array.layout.local, strict=True)
        return self.chip.hold(array, bank) if any(count > 1 and extent == 1 for count, extent in counts) else array

    def _narrowings(self) -> Iterator[tuple[int, Unit]]:
        """Once summed, the result is repeated along k's units. These ones go to its own axes instead."""
        tile, local = list(self.tiling.tile), list(self.layout.local)
        for unit in sorted(self.layout.units[-1]):
            count = ways([unit])
            for axis in (self.inner - 1, self.inner - 2):
                if local[axis] >= 2 * count or local[axis] == count:
                    if tile[axis] % count == 0 or tile[axis] == local[axis]:
                        tile[axis], local[axis] = ceil_div(tile[axis], count), ceil_div(local[axis], count)
                        yield axis, unit
                        break

    def _result_tiling(self) -> Tiling:
        units, tile = [*self.layout.units[:-1], ()], [*self.tiling.tile[:-1], 1]
        for axis, unit in self.narrowed:
            units[axis] += (unit,)
            tile[axis] = ceil_div(tile[axis], ways([unit]))
        return Tiling(Layout((*self.layout.shape[:-1], 1), tuple(units)), tuple(tile), self.tiling.order)

    def run(self) -> Array:
        for _, tiles in groupby(self.tiling.boxes(), lambda box: box[:-1]):
            boxes = list(tiles)
            total = Accumulator(self.chip, "add", self.dtype, fan_in=2)
            for first in range(0, len(boxes), CHAINS_PER_SUM):
                sums = self.chip.local.take((*box_shape(boxes[0])[:-1], 1), self.parts, "n", insist=True)
                for index, box in enumerate(boxes[first : first + CHAINS_PER_SUM]):
                    self._multiply(box, sums, is_first=index == 0)
                total.add(sums)
            self._finish(boxes[0], total.total())
        return self.result

    def _finish(self, box: Box, sums: Block) -> None:
        sums = exchange(self.chip, sums, "add", self.dtype, frozenset(self.layout.units[-1]), self.layout.repeated)
        cuts = list(box)
        for axis, unit in self.narrowed:
            sums = narrow(self.chip, sums, axis, unit, self.dtype)
            cuts[axis] = slice(cuts[axis].start // ways([unit]), ceil_div(cuts[axis].stop, ways([unit])))
        self.chip.write(self.result, tuple(cuts), sums)

    def _factor(self, array: Array, box: Box, bank: str, is_masked: bool) -> Block:
        chip = self.chip
        block = chip.read(array, box, bank)
        if is_masked and self.layout.is_padded(self.inner) and box[-1].stop == self.layout.local[-1]:
            target = chip.local.take((*block.shape[:-1], box_shape(box)[-1]), self.parts, bank, insist=True)
            return chip.compute(zeroing(self.dtype), [chip.valid(self.layout, self.inner, box[-1]), block], [target])[0]
        if block.bank != bank:
            return chip.copy(block, chip.local.take(block.shape, self.parts, bank, insist=True))
        return block

    def _multiply(self, box: Box, sums: Block, is_first: bool) -> None:
        # Zero times anything is zero on this chip, so the smaller factor alone has its padding cleared.
        masks_left = self.left.layout.slots <= self.right.layout.slots
        left, right = self._factor(self.left, box, "m", masks_left), self._factor(self.right, box, "n", not masks_left)
        lefts, rights = (_by_term(block.broadcast(box_shape(box))) for block in (left, right))
        lines = []
        for index, total in enumerate(vectors(sums.addresses.ravel().tolist())):
            for term, (a, b) in enumerate(zip(lefts, rights, strict=True)):
                lines += multiply_add(self.dtype, f"$lm{a[index]}", f"$ln{b[index]}", "$mauf" if term else "")
            letter = "f" if self.parts == 1 else "d"
            lines += [f"lpassa $mauf $ln{total}" if is_first else f"{letter}vadd $mauf $ln{total} $ln{total}", "", ""]
        self.chip.timeline.append(lines[:-2], {"m": 0, "n": 0}, {"n": len(lines) - 3})


def multiply_add(dtype: np.dtype, a: str, b: str, addend: str) -> list[str]:
    """The steps that leave a * b + addend in the MAU's forward. Only two PEs of a MAB multiply doubles at a time."""
    first = f"vfma{{}} {a} {b} {addend} $nowrite" if addend else f"vmul{{}} {a} {b} $nowrite"
    if dtype.itemsize == 4:
        return ["f" + first.format("")]
    return ["d" + first.format("u"), f"dvfmad {a} {b} $mauf $nowrite"]


@lru_cache(maxsize=4)
def zeroing(dtype: np.dtype) -> Body:
    b = BodyBuilder()
    return b.body(b.add("select", b.input(BOOL), b.input(dtype), b.constant(0, dtype)))


def _by_term(block: Block) -> list[list[str]]:
    """For each local index of k, the operands of the other indices, four longs to a step."""
    addresses = np.moveaxis(block.addresses, -2, 0)
    return [vectors(row) for row in addresses.reshape(len(addresses), -1).tolist()]


def _evenly(extent: int, most: int) -> int:
    return ceil_div(extent, ceil_div(extent, most))


def _power_of_two_below(number: int) -> int:
    return 1 << number.bit_length() - 1
