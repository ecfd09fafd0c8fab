"""Turns an operand into block floats, panel by panel, and keeps track of the two matrix registers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from accelc.backends.mncore.pe import Buffer, Ref
from accelc.backends.mncore.placed.local import copy_words
from accelc.backends.mncore.placed.moves import Found
from accelc.backends.mncore.placed.planner import Planner
from accelc.backends.mncore.placed.products.precision import HALF, Format
from accelc.backends.mncore.placed.products.tiles import Supply
from accelc.backends.mncore.placed.synthesis import constant_tensor
from accelc.backends.mncore.placed.tables import NOTHING

_CHOSEN_USES = 8  # of a register, which the search may give to the other one
_ZEROS, _BLOCKS, _OTHER = "zeros", "blocks", "other"


class Registers:
    """What each quarter of each register holds, and roughly the step at which each is free again."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self.clocks = dict.fromkeys("xy", 0)
        self._uses = 0
        self._contents: dict[tuple[str, int], tuple[str, Format]] = {}

    def take(self, steps: int, ready: int = 0, busy: Sequence[str] = ()) -> str:
        """The register in which so many steps can start soonest after `ready`; of two, the one that waits less."""
        free = [name for name in self.clocks if name not in busy]
        free.sort(key=lambda name: (max(ready, self.clocks[name]), -self.clocks[name]))
        self._uses += 1
        name = self._planner.choices.pick("matrix register", free) if self._uses <= _CHOSEN_USES else free[0]
        self.clocks[name] = max(ready, self.clocks[name]) + steps
        return name

    def write(self, format: Format, source: Ref, name: str, row: int, rows: int = 4, kind: str = _BLOCKS) -> None:
        self._planner.block.mwrite(format.letter, source, name, row)
        for quarter in _quarters(format, row, rows):
            self._contents[name, quarter] = kind, format

    def clear(self, format: Format, name: str, row: int, rows: int = 4, or_blocks: bool = False) -> None:
        """Sees that these rows hold zeros, or with `or_blocks` anything that may be multiplied."""
        good = [(_ZEROS, format), *[(_BLOCKS, format)] * or_blocks]
        unwritten = (_ZEROS if self._planner.is_zeroed else _OTHER, format)
        if any(self._contents.get((name, quarter), unwritten) not in good for quarter in _quarters(format, row, rows)):
            self.write(format, self._planner.block.constant(0, width=rows // 2), name, row, rows, _ZEROS)


def _quarters(format: Format, row: int, rows: int) -> range:
    return range(4 * row // format.order, 4 * (row + rows) // format.order)


class Line(NamedTuple):
    """Where a PE has its long of a block."""

    buffer: Buffer
    offset: int


class Factor:
    """An operand's lines, each converted when it is first needed. A *slab* is one tile of terms of one batch."""

    def __init__(self, planner: Planner, registers: Registers, format: Format, supply: Supply, found: Found) -> None:
        self._planner, self._registers, self._format = planner, registers, format
        self._supply, self._found = supply, found
        self._panel_of = {line: panel for panel, lines in enumerate(supply.panels.tolist()) for line in lines}
        self._lines: dict[tuple[int, int], Line] = {}
        self._ready: dict[Buffer, int] = {}

    def prepare(self, slab: int, lines: np.ndarray) -> int:
        """Gives roughly the step at which the lines are ready."""
        for line in lines[lines >= 0].tolist():
            if (slab, line) not in self._lines:
                self._convert(slab, self._panel_of[line])
        return max(self._ready.get(self._lines[slab, line].buffer, 0) for line in lines[lines >= 0].tolist())

    def blocks(self, slab: int, lines: np.ndarray) -> Ref:
        """Four lines, one a cycle, or eight, two a cycle. Any block stands in for a line of nothing."""
        self.prepare(slab, lines)
        together = len(lines) // 4
        places = {at: self._lines[slab, line] for at, line in enumerate(lines.tolist()) if line >= 0}
        first, (buffer, offset) = next(iter(places.items()))
        offsets = offset + 2 * (np.arange(len(lines)) - first)
        if offsets[0] < 0 or offsets[-1] >= buffer.size or any(offsets[at] != x.offset for at, x in places.items()):
            offsets = offset - 2 * (first % together) + 2 * (np.arange(len(lines)) % together)
        offsets[list(places)] = [place.offset for place in places.values()]
        starts = offsets[::together]
        is_aligned = (
            not (starts % (2 * together)).any()
            and (offsets[together - 1 :: together] - starts == 2 * together - 2).all()
        )
        if is_aligned and all(place.buffer is buffer for place in places.values()):
            return buffer.gather(starts, 2 * together)
        assembled = self._planner.block.buffer(2 * len(lines))
        sources = [places.get(at, places[first]) for at in range(len(lines))]
        for source in dict.fromkeys(each.buffer for each in sources):
            own = [(each.offset, 2 * at) for at, each in enumerate(sources) if each.buffer is source]
            copy_words(self._planner, source, assembled, [(a + word, b + word) for a, b in own for word in range(2)])
        return assembled.vector(width=2 * together)

    def _convert(self, slab: int, panel: int) -> None:
        supply, format, block = self._supply, self._format, self._planner.block
        lines, step = supply.panels.shape[1], 4 * format.lanes
        first = (slab * len(supply.panels) + panel) * lines * format.lanes
        columns = [slice(at, at + step) for at in range(first, first + lines * format.lanes, step)]
        buffer = block.buffer(2 * lines)
        if supply.is_transposed:
            name = self._transposer(columns)
            self._ready[buffer] = self._registers.clocks[name]
            for line in range(0, format.order, 2 * format.lanes):
                turned = block.mread(format.letter, name, line)
                block.alu(format.conversion, turned, to=buffer.vector(2 * line, width=format.lanes))
        else:
            for at, each in enumerate(columns):
                block.alu(format.conversion, self._read(each), to=buffer.vector(8 * at))
        self._lines |= {(slab, line): Line(buffer, 2 * at) for at, line in enumerate(supply.panels[panel].tolist())}

    def _transposer(self, columns: list[slice]) -> str:
        """A register whose rows are the panel's terms."""
        is_used = [self._is_used(each) for each in columns]
        name = self._registers.take(sum(is_used) + 2)
        for at, each in enumerate(columns):
            if is_used[at]:
                self._registers.write(self._format, self._read(each), name, 4 * at, kind=_OTHER)
            else:
                self._registers.clear(self._format, name, 4 * at)
        return name

    def _is_used(self, columns: slice) -> bool:
        key = ("used", self._supply, columns.start)
        return self._planner.plan(key, lambda: bool((self._supply.table[..., columns] >= 0).any()))

    def _read(self, columns: slice) -> Ref:
        """One step's operand for a conversion."""
        planner, lanes, supply = self._planner, self._format.lanes, self._supply
        (ref,) = self._found.operands(planner, columns, lanes)
        if planner.plan(("padded", supply, columns.start), lambda: bool(supply.is_padding[..., columns].any())):
            ref = self._zero_padded(ref, columns)
        return ref.narrowed if self._format is HALF else ref

    def _zero_padded(self, ref: Ref, columns: slice) -> Ref:
        planner, block, lanes = self._planner, self._planner.block, self._format.lanes
        table, is_padding = (
            each[..., columns].reshape(*each.shape[:-1], 4, lanes)
            for each in (self._supply.table, self._supply.is_padding)
        )
        if not is_padding[..., : ref.width].any() and self._found.is_pinned:
            return ref  # a narrow read from a local memory is followed by zeros
        result = block.buffer(4 * lanes).vector(width=lanes)
        for lane in range(0, lanes, 2):
            own, padding = (each[..., lane : lane + 2].reshape(*table.shape[:-2], 8) for each in (table, is_padding))
            target = result.part(lane, 2)
            if not (own >= 0).any():
                block.alu("zero", to=target)
                continue
            # A read of one word has no second lane to keep.
            source = ref.part(lane, min(2, ref.width - lane))
            kept = np.where(padding, 0, -1).astype(np.int32)
            (mask,) = planner.refs(constant_tensor(planner, kept, np.where(padding | (own >= 0), 0, NOTHING)))
            block.alu("iand", source, mask, to=target)
        return result
