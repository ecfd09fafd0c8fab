"""Products on the vector units, where every term keeps its full precision.

Each PE runs chains of fused multiply-adds through the MAU's forward, and adds each chain's end to a running sum.
"""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby, islice

import numpy as np

from accelc.backends.mncore.chip.bodies import Body, BodyBuilder
from accelc.backends.mncore.chip.choice import FORBIDDEN, Candidates, Operand
from accelc.backends.mncore.chip.layout import Layout, Unit
from accelc.backends.mncore.chip.matmul.product import Product, Sums, evenly, overlapped, summed, sums_shape
from accelc.backends.mncore.chip.memory import SPARE_LONGS, Array, Block
from accelc.backends.mncore.chip.operands import CYCLE_MASKS, CYCLES, vectors
from accelc.backends.mncore.chip.reductions import Accumulator
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.storage import Box, Form, Tiling, box_shape, part_of
from accelc.backends.mncore.chip.transfers import L1_DOWN, Feed
from accelc.backends.mncore.chip.views import View
from accelc.ir.types import BOOL

# A sum's error grows with the longest run of additions, and the contract allows 128 roundings.
CHAIN = 64
CHAINS_PER_SUM = 32
FACTOR_LONGS, SUM_LONGS = 320, 64  # of a tiled product's tiles
STREAMED_LONGS = 1024  # of a streamed product's left factor, and of its sums
STREAMED_ROWS = 16
STAGED_LONGS = 2048  # of L1BM, for four columns of the right factor


class _VectorProduct(Product):
    def _sum(self, tiling: Tiling, in_dram: bool, multiply: Callable[[Box, Block, bool], None]) -> View:
        chip = self.chip
        sums = Sums(self, summed(tiling), frozenset(self.layout.units[-1]), in_dram)
        for _, tiles in groupby(tiling.boxes(), lambda box: box[:-1]):
            boxes = list(tiles)
            total = Accumulator(chip, "add", self.dtype, fan_in=2)
            for first in range(0, len(boxes), CHAINS_PER_SUM):
                running = chip.local.take(sums_shape(boxes[0]), self.parts, "n", insist=True)
                for index, box in enumerate(boxes[first : first + CHAINS_PER_SUM]):
                    multiply(box, running, index == 0)
                total.add(running)
                del running
            sums.add(boxes[0], total.total())
        return view_of(sums.result)

    def _provided(self, view: View, tiling: Tiling) -> Array:
        """In plain order where a tile's runs are long enough even so, since that suits other readers too."""
        thin = tiling.restricted(view.thin)
        is_long = Form.sharing(thin.layout.repeated).l2_longs * thin.tile[-1] >= 256
        return view.provide(self.chip, Tiling.whole(self.layout) if is_long else tiling)

    def _factor(self, array: Array, box: Box, bank: str, is_masked: bool) -> Block:
        """Zero times anything is zero on this chip, so only one factor needs its padding cleared."""
        chip = self.chip
        block = chip.read(array, box, bank)
        if block.bank != bank:
            block = chip.copy(block, chip.local.take(block.shape, self.parts, bank, insist=True))
        block = block.broadcast((*block.shape[:-1], box_shape(box)[-1]))
        if not (is_masked and self.layout.is_padded(self.rank - 1) and box[-1].stop == self.layout.local[-1]):
            return block
        last = chip.local.take((*block.shape[:-1], 1), self.parts, bank, insist=True)
        valid = chip.valid(self.layout, self.rank - 1, slice(box[-1].stop - 1, box[-1].stop))
        chip.compute(_zeroing(self.dtype), [valid, block[..., -1:, :]], [last])
        return Block.joined([block[..., :-1, :], last], self.rank - 1)

    def _multiply_add(self, a: str, b: str, is_first: bool) -> list[str]:
        """Only two PEs of a MAB multiply doubles at a time."""
        name, addend = ("vmul", "") if is_first else ("vfma", " $mauf")
        if self.parts == 1:
            return [f"f{name} {a} {b}{addend} $nowrite"]
        return [f"d{name}u {a} {b}{addend} $nowrite", f"dvfmad {a} {b} $mauf $nowrite"]

    def _chain_end(self, total: str, is_first: bool) -> str:
        letter = "f" if self.parts == 1 else "d"
        return f"lpassa $mauf $ln{total}" if is_first else f"{letter}vadd $mauf $ln{total} $ln{total}"


class TiledProduct(_VectorProduct):
    """A tile of the left factor is in LM0 and one of the right factor in LM1. It takes factors however they lie."""

    @staticmethod
    def steps(candidates: Candidates, left: Operand, right: Operand) -> np.ndarray:
        rows, columns, terms = candidates.local[-3:]
        steps, moves = _arithmetic(candidates, left.parts, 3 * np.ceil(terms / CHAIN), SUM_LONGS)
        side = np.floor(np.minimum(8, FACTOR_LONGS / left.parts / np.minimum(terms, CHAIN)))
        for operand, passes in ((left, np.ceil(columns / side)), (right, np.ceil(rows / side))):
            in_dram, _, to_pes = candidates.transfers(operand.shape, operand.parts)
            if not operand.is_local:
                steps, moves = steps + passes * to_pes, moves + passes * in_dram
        return overlapped(steps, moves)

    def run(self, in_dram: bool) -> View:
        tiling = self._tiling()
        factors = []
        for view, bank in ((self.left, "m"), (self.right, "n")):
            array = self._provided(view, tiling)
            factors.append(self.chip.hold(array, bank) if tiling.repeats(array.layout) else array)
        left, right = factors
        masks_left = left.layout.slots <= right.layout.slots

        def multiply(box: Box, sums: Block, is_first: bool) -> None:
            blocks = self._factor(left, box, "m", masks_left), self._factor(right, box, "n", not masks_left)
            lefts, rights = (_by_term(block.broadcast(box_shape(box))) for block in blocks)
            lines = []
            for index, total in enumerate(vectors(sums.addresses.ravel().tolist())):
                for term, (a, b) in enumerate(zip(lefts, rights, strict=True)):
                    lines += self._multiply_add(f"$lm{a[index]}", f"$ln{b[index]}", term == 0)
                lines += [self._chain_end(total, is_first), "", ""]
            self.chip.timeline.append(lines[:-2], {"m": 0, "n": 0}, {"n": len(lines) - 3})

        return self._sum(tiling, in_dram, multiply)

    def _tiling(self) -> Tiling:
        *batch, rows, columns, terms = self.layout.local
        chain = evenly(terms, CHAIN)
        side, most = max(1, FACTOR_LONGS // (chain * self.parts)), SUM_LONGS // self.parts
        width = min(columns, 1 << min(side, most if rows == 1 else max(8, most // rows)).bit_length() - 1)
        height = min(rows, side, most // width)
        spare = max(1, min(side // max(width, height), most // (width * height)))
        batches = Tiling.of_size(Layout(tuple(batch), ((),) * len(batch)), spare).tile
        return Tiling(self.layout, (*batches, height, width, chain), self.axes)


class StreamedProduct(_VectorProduct):
    """The right factor goes from L1BM straight into the MAU, four columns a step, so that loading it takes no step."""

    @staticmethod
    def steps(candidates: Candidates, left: Operand, right: Operand) -> np.ndarray:
        rows, columns, terms = candidates.local[-3:]
        parts, held = left.parts, candidates.owned_by(axis for axis, size in enumerate(right.shape) if size > 1)
        slot_longs = np.where(held[:, Unit.MAB_LOW], 64, np.where(held[:, Unit.MAB_HIGH], 16, 4))
        chain = np.minimum(np.minimum(CHAIN // parts, terms), STAGED_LONGS / CYCLES / slot_longs)
        steps, moves = _arithmetic(candidates, parts, np.ceil(terms / chain) * np.maximum(1, 3 - chain), 96)
        height = np.minimum(np.minimum(rows, STREAMED_ROWS), STREAMED_LONGS / parts / 2 / chain)
        lefts, rights = np.ceil(columns * parts * np.maximum(height, 8) / STREAMED_LONGS), np.ceil(rows / height)
        (left_moves, left_l2, to_pes), (right_moves, right_l2, _) = (
            candidates.transfers(operand.shape, parts) for operand in (left, right)
        )
        steps = steps * np.ceil(columns * parts / CYCLES) / (columns * parts / CYCLES) + lefts * to_pes
        steps += 0 if right.is_free else 200 + 2 * candidates.streaming(right.shape, parts)
        moves = moves + lefts * left_moves + rights * right_moves
        return overlapped(steps, moves, lefts * left_l2 + rights * right_l2) + FORBIDDEN * (columns * parts < CYCLES)

    def run(self, in_dram: bool) -> View:
        chip, (*batch, rows, columns, terms), parts = self.chip, self.layout.local, self.parts
        slot_longs = Form.sharing(self.layout.restricted(self.right.thin).repeated).l1_longs
        chain = evenly(terms, min(CHAIN // parts, STAGED_LONGS // CYCLES // slot_longs))
        group, ones = CYCLES // parts, (1,) * len(batch)
        by_term = (*self.axes[:-2], self.rank - 1, self.rank - 2)
        self.columns = self.in_stream_order(self.right, Tiling(self.layout, (*ones, 1, group, chain), by_term))
        self.rows = self._provided(self.left, Tiling(self.layout, (*ones, 1, 1, chain), self.axes))
        # Several running sums are alive together where k is very long.
        sums = 4 + (terms // (chain * CHAINS_PER_SUM)).bit_length() if terms > chain * CHAINS_PER_SUM else 1
        with chip.local.working_in(STREAMED_LONGS + 2 * SPARE_LONGS) as room:
            longs = max(room - 2 * SPARE_LONGS, SPARE_LONGS) // parts
            height = evenly(rows, min(STREAMED_ROWS, longs // (2 * chain), longs // (8 * sums)))
            widest = min(128 // parts, longs // sums // height)
            width = min(columns, evenly(columns, widest, 8 if widest >= 8 else group))
            tiling = Tiling(self.layout, (*ones, height, width, chain), self.axes)
            self._unread = (
                (*box[:-3], slice(row, row + 1), *box[-2:])
                for box in tiling.boxes()
                for row in range(box[-3].start, box[-3].stop)
            )
            self._read: deque[Block] = deque()
            return self._sum(tiling, in_dram, self._multiply)

    def _read_rows(self, count: int) -> None:
        self._read += (self._factor(self.rows, box, "m", is_masked=True) for box in islice(self._unread, max(0, count)))

    def _multiply(self, box: Box, sums: Block, is_first: bool) -> None:
        right, group, (height, _, chain) = self.columns, CYCLES // self.parts, box_shape(box[-3:])
        self._read_rows(height - len(self._read))
        rows = [self._read.popleft() for _ in range(height)]
        lefts = [vectors(np.tile(row.addresses.reshape(chain, -1), group).ravel().tolist()) for row in rows]
        slots = right.slots[part_of(box, right.slots.shape)].reshape(-1, chain, self.parts)
        totals = sums.addresses.reshape(height, -1, self.parts)
        for column in range(0, len(slots), group):
            feed = Feed(self.chip.transfers, right, (slots[column, :, :1] + np.arange(CYCLES)).ravel().tolist())
            self._chains(feed, lefts, totals[:, column : column + group].reshape(height, -1).tolist(), is_first)
            # The next tile's rows come a few at a time, so that the rings can keep up.
            self._read_rows(min(height, height * (column + group) // len(slots)) - len(self._read))

    def _chains(self, feed: Feed, lefts: list[list[str]], totals: list[list[int]], is_first: bool) -> None:
        reads = [f"{L1_DOWN[feed.form.l1_longs]} $lb{address} $nowrite" for address in feed.all_steps()]
        # Each step reads the next one's operand, and a double's two steps need the same.
        following = [read for read in reads for _ in range(self.parts)][1:] + reads[:1]
        lines = [reads[0]]
        for operands, longs in zip(lefts, totals, strict=True):
            steps = (
                step for term, a in enumerate(operands) for step in self._multiply_add("$lbf", f"$lm{a}", term == 0)
            )
            lines += map("; ".join, zip(steps, following, strict=True))
            used = CYCLE_MASKS[0b1111 << CYCLES - len(longs) & 0b1111]
            lines += [f"{self._chain_end(vectors(longs)[0], is_first)}{used}; {reads[0]}"] + ["nop"] * (
                2 - len(following)
            )
        self.chip.timeline.append(
            lines, {"down": 0, "m": 1, "n": len(following) + 1}, {"n": len(lines) - 1}, feed.ready
        )
        feed.release()


def _arithmetic(
    candidates: Candidates, parts: int, chain_ends: np.ndarray, finished: int
) -> tuple[np.ndarray, np.ndarray]:
    """The steps of multiplying and summing, and those of DRAM for the result."""
    space = candidates.space
    sums = candidates.slots((*space[:-1], 1)) * parts
    steps = np.ceil(sums / CYCLES) * (candidates.local[-1] * parts + chain_ends)
    steps += 1.5 * candidates.exchanging([len(space) - 1], sums, np.ceil(sums / finished) / 1.5)
    return steps, candidates.transfers((*space[:-1], 1), parts)[0] / 4


@lru_cache(maxsize=4)
def _zeroing(dtype: np.dtype) -> Body:
    b = BodyBuilder()
    return b.body(b.add("select", b.input(BOOL), b.input(dtype), b.constant(0, dtype)))


def _by_term(block: Block) -> list[list[str]]:
    """For each local index of k, the operands of the other indices, four longs to a step."""
    addresses = np.moveaxis(block.addresses, -2, 0)
    return [vectors(row) for row in addresses.reshape(len(addresses), -1).tolist()]
