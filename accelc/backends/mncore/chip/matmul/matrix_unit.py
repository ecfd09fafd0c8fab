"""Products on the matrix units, in pseudo-single block floats, for precision="fast".

Eight terms lie across a MAB's lanes. Eight columns of the right factor fill one matrix register while the other
multiplies rows of the left factor, four a step. The sums stay in the GRFs for the whole of k, and both factors stream
from DRAM in the order in which they are used.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from accelc.backends.mncore.chip.choice import FORBIDDEN, Candidates, Operand
from accelc.backends.mncore.chip.layout import Layout, Unit, ceil_div, round_up
from accelc.backends.mncore.chip.matmul.product import Product, Sums, evenly, overlapped
from accelc.backends.mncore.chip.memory import Block, Stored
from accelc.backends.mncore.chip.operands import CYCLES, vectors
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.storage import Box, Form, Tiling, part_of
from accelc.backends.mncore.chip.timeline import PORT_GAP
from accelc.backends.mncore.chip.transfers import L1_DOWN, Feed
from accelc.backends.mncore.chip.views import View

BLOCK = (Unit.LANE, Unit.PE)  # the units that a block of terms, and then one of columns, lies across
COLUMNS = 8
TALLEST = 32
GRF_VECTORS = 64
STAGED_LONGS = 2560  # of L1BM, for as many terms as are fetched together


class MatrixUnitProduct(Product):
    @staticmethod
    def steps(candidates: Candidates, left: Operand, right: Operand) -> np.ndarray:
        space, (rows, columns, terms) = candidates.space, candidates.local[-3:]
        batches = candidates.slots((*space[:-3], 1, 1, 1))
        tall = np.ceil(np.minimum(rows, TALLEST) / CYCLES)
        lefts, rights = np.ceil(np.ceil(columns / COLUMNS) * tall / (2 * GRF_VECTORS)), np.ceil(rows / TALLEST)
        sums = batches * rights * np.ceil(columns / COLUMNS) * tall * CYCLES
        steps = sums / CYCLES * (terms + 2) * np.maximum(1, 3 / tall) * (1 + 2 / np.ceil(columns / COLUMNS) / tall)
        beyond = candidates.owned_by([len(space) - 1])[:, len(BLOCK) :].any(axis=1)
        steps += beyond * candidates.exchanging([len(space) - 1], sums, np.ceil(sums / 96))
        moves, l2 = np.zeros(len(steps)), np.zeros(len(steps))
        for operand, passes, padding in ((left, lefts, tall * CYCLES * rights / rows), (right, rights, 1)):
            in_dram, to_l1bm, _ = candidates.transfers(operand.shape, 1)
            moves, l2 = moves + passes * padding * in_dram, l2 + passes * padding * to_l1bm
            steps += 0 if operand.is_free else 200 + 2 * candidates.streaming(operand.shape, 1)
        # The last tile's sums leave after all else is done.
        stores = candidates.transfers((*space[:-1], 1), 1)[0] / COLUMNS
        tail = stores / (batches * lefts * rights)
        is_blocked = candidates.owned_by([len(space) - 1])[:, list(BLOCK)].all(axis=1)
        return overlapped(steps, moves + stores - tail, l2) + tail + FORBIDDEN * ~is_blocked

    def run(self, in_dram: bool) -> View:
        *batch, rows, columns, terms = self.layout.local
        ways, ones, origin = self.layout.ways, (1,) * len(batch), (0,) * self.rank
        self.height = evenly(rows, TALLEST, CYCLES)
        right_longs = Form.sharing(self.layout.restricted(self.right.thin).repeated).l1_longs
        widest = min(2 * GRF_VECTORS // (self.height // CYCLES) * COLUMNS, 512 // right_longs)
        self.width = evenly(columns, widest, COLUMNS)
        padded = (round_up(rows, self.height) * ways[-3], round_up(columns, self.width) * ways[-2])
        layout = Layout((*self.layout.shape[:-3], *padded, self.layout.shape[-1]), self.layout.units)
        tiling = Tiling(layout, (*ones, self.height, self.width, terms), self.axes)
        streaming = Tiling(layout, tiling.tile, (*self.axes[:-3], self.rank - 1, self.rank - 3, self.rank - 2))
        left, right = (
            self.in_stream_order(view.place((*view.shape[:-3], *sides, view.shape[-1]), origin), streaming)
            for view, sides in ((self.left, (padded[0], 1)), (self.right, (1, padded[1])))
        )
        units = (*layout.units[:-2], layout.units[-2] + BLOCK, ())
        tile = (*ones, self.height, self.width // COLUMNS, 1)
        result = Tiling(Layout((*layout.shape[:-1], 1), units), tile, self.axes)
        sums = Sums(self, result, frozenset(layout.units[-1]) - set(BLOCK), in_dram)
        for box, result_box in zip(tiling.boxes(), result.boxes(), strict=True):
            self._multiply(left, right, box)
            sums.add(result_box, self._collected(tile))
        return view_of(sums.result)

    def _multiply(self, left: Stored, right: Stored, box: Box) -> None:
        chip, terms = self.chip, self.layout.local[-1]
        if is_padded := self.layout.is_padded(self.rank - 1):
            valid = chip.valid(self.layout, self.rank - 1, slice(terms - 1, terms))
            chip.timeline.append([f"idec $l{valid.bank}{valid.addresses.item()} $omr1"], {valid.bank: 0}, {})
        together = max(1, STAGED_LONGS // (self.height * left.form.l1_longs + self.width * right.form.l1_longs))
        feeds = []
        for stored, size in ((left, self.height), (right, self.width)):
            first = int(stored.slots[part_of(box, stored.slots.shape)].flat[0])
            feeds.append(Feed(chip.transfers, stored, range(first, first + terms * size), together * size))
        # Converted rows alternate between the LMs, so that one is written while the other is read.
        banks = [chip.local.take((self.height,), 1, bank, insist=True) for bank in "mn"]
        rows = [[f"$l{bank.bank}{operand}" for operand in vectors(bank.addresses.ravel().tolist())] for bank in banks]
        lines: list[str] = []
        earliest, reads = 0, {"down": 0}
        for expressions, fed in self._steps(rows):
            if fed is not None:
                feed, term = feeds[fed[0]], fed[1]
                if feed.is_drained:
                    chip.timeline.append(lines, reads, {}, earliest, keeps_forwards=True)
                    lines = []
                    earliest = feed.refill()
                flush = "/$imr1" if is_padded and term == terms - 1 else ""
                address = feed.step(max(chip.timeline.now, earliest) + len(lines) + PORT_GAP)
                expressions.append(f"{L1_DOWN[feed.form.l1_longs]}{flush} $lb{address} $nowrite")
            lines.append("; ".join(expressions))
        chip.timeline.append(lines, reads, dict.fromkeys("rs", len(lines) - 1), earliest, keeps_forwards=True)

    def _steps(self, rows: list[list[str]]) -> Iterator[tuple[list[str], tuple[int, int] | None]]:
        """Each step's expressions, and the factor and term that it reads from L1BM, if any.

        A window multiplies every row by one group of columns. Meanwhile the next group, and a share of the next
        term's rows, come down, are converted a step later, and are written to their register a step after that.
        """
        tall, groups, terms = self.height // CYCLES, self.width // COLUMNS, self.layout.local[-1]
        share = ceil_div(tall, max(1, groups - 1))
        length = max(tall, share + (3 if groups == 1 else 2))
        work: dict[int, list[str]] = defaultdict(list)
        fed: dict[int, tuple[int, int]] = {}
        # Before the first term, a window of its own brings all of that term's rows.
        start = tall + 5
        for vector in range(tall):
            fed[vector] = (0, 0)
            work[vector + 1].append(f"gbfn $lbf {rows[0][vector]}")
        done = 0
        for window in range(-1, terms * groups):
            term, group = divmod(window, groups)
            now = start + window * length if window >= 0 else tall + 2
            if window + 1 < terms * groups:
                for half in range(2):
                    fed[now + half - 2] = (1, (window + 1) // groups)
                    work[now + half - 1].append("gbfn $lbf $nowrite")
                    work[now + half].append(f"gmwrite $aluf $l{'xy'[(window + 1) % 2]}{CYCLES * half}")
            if window < 0:
                continue
            for offset, vector in enumerate(
                range(group * share, min(tall, (group + 1) * share)) if term + 1 < terms else ()
            ):
                fed[now + offset] = (0, term + 1)
                work[now + offset + 1].append(f"gbfn $lbf {rows[(term + 1) % 2][vector]}")
            matrix = "xy"[window % 2]
            for vector, row in enumerate(rows[term % 2]):
                total = _SUMS[group * tall + vector]
                work[now + vector].append(
                    f"gmfma $l{matrix} {row} {total} {total}" if term else f"gmmul $l{matrix} {row} {total}"
                )
            settled = now + tall if window + 1 == terms * groups else now + length - 2
            yield from ((work.pop(step, []), fed.pop(step, None)) for step in range(done, settled))
            done = settled

    def _collected(self, tile: tuple[int, ...]) -> Block:
        """The sums, moved to local memory. A register's even rows land in the high words, so the lanes are swapped."""
        block = self.chip.local.take((self.width // COLUMNS, self.height), 1)
        targets = vectors(block.addresses.ravel().tolist())
        lines = ['imm i"32" $lt', ""] + [
            f"lbsl {total} $lt $l{block.bank}{to}" for total, to in zip(_SUMS, targets, strict=False)
        ]
        self.chip.timeline.append(lines, {"r": 2, "s": 2}, {block.bank: len(lines) - 1})
        return block.transposed(1, 0).reshaped(*tile)


_SUMS = [f"$l{bank}{8 * vector}v" for bank in "rs" for vector in range(GRF_VECTORS)]
