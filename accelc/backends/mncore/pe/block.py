"""Builds straight-line PE code, in which each expression is taken to finish before the next begins."""

from collections.abc import Mapping

from accelc.backends.mncore.pe import transfers
from accelc.backends.mncore.pe.values import (
    CYCLES,
    EVERY_CYCLE,
    Buffer,
    Destination,
    Expression,
    Mask,
    Place,
    Ref,
    Region,
    Source,
    Span,
    WriteMask,
    ports_clash,
)
from accelc.errors import InternalError, Location

DEFAULT_SCRATCH = {"r": range(512), "s": range(512), "m": range(3584, 4096), "n": range(3584, 4096)}

_MATRIX_ROWS = 16
_MATRIX_ORDER = {"d": 4, "f": 8, "g": 8, "h": 16}
_FROM_THE_TOP_BIT = {0x80000000_80000000: "ipassa", 0x7FFFFFFF_7FFFFFFF: "idec", 0x7FFFFFFF_FFFFFFFF: "ldec"}
_FROM_ZERO = {1: "linc", 0x00000001_00000001: "iinc", 0x00010001_00010001: "sinc", (1 << 64) - 1: "ldec"}
_SINGLE_CYCLES = ("1000", "0100", "0010", "0001")


class Block:
    """A sequence of expressions. Producers return the operand that they wrote: `to`, or else a fresh vector."""

    def __init__(
        self,
        rules: str = "hardware",
        scratch: Mapping[str, range] | None = None,
        flat: bool = False,
    ) -> None:
        self.rules = rules
        self.flat = flat or rules == "contest"  # whether each cycle may have its own address
        self.scratch = {**DEFAULT_SCRATCH, **(scratch or {})}
        self.expressions: list[Expression] = []
        self.location: Location | None = None
        self._matrices = {name: Region(name, 0, _MATRIX_ROWS) for name in "xy"}
        self._constants: dict[tuple[int, int], Ref] = {}
        self._producers: dict[Buffer, Expression] = {}  # of the vectors that were written once
        self._originals: dict[Buffer, Ref] = {}  # of the snapshots whose original is unchanged
        self._snapshots: dict[Buffer, dict[Ref, Ref]] = {}
        self._writes: dict[Buffer, int] = {}  # the position of the last
        self._positions: dict[Expression, int] = {}

    def buffer(self, words: int) -> Buffer:
        return Buffer(words)

    def zeros(self, words: int) -> Buffer:
        """A buffer of zeros, which is free under the contest's rules."""
        buffer = Buffer(-(-words // 16) * 16, zeroed=self.rules == "contest")
        if not buffer.zeroed:
            for offset in range(0, buffer.size, 16):
                self.alu("zero", to=buffer.vector(offset, width=4))
        return buffer

    def alu(
        self,
        opcode: str,
        *sources: Ref | str,
        to: Ref | None = None,
        mask: WriteMask = None,
        flush: WriteMask = None,
        width: int = 2,
    ) -> Ref:
        return self._produce(Expression("alu", opcode, list(sources), flush=flush), to, mask, width)

    def mau(
        self,
        opcode: str,
        *sources: Ref | str,
        to: Ref | None = None,
        mask: WriteMask = None,
        flush: WriteMask = None,
        width: int = 2,
    ) -> Ref:
        operands: list[Source] = [
            Span(self._matrices[source].at(), f"$l{source}", _MATRIX_ROWS) if isinstance(source, str) else source
            for source in sources
        ]
        return self._produce(Expression("mau", opcode, operands, flush=flush), to, mask, width)

    def flags(self, opcode: str, *sources: Ref | str, mask: WriteMask = None) -> Mask:
        """The flags of an ALU or MAU operation, ANDed with `mask`."""
        is_mau = opcode[1:].startswith(("v", "mfma", "mmul"))
        flags = Mask()
        (self.mau if is_mau else self.alu)(opcode, *sources, to=flags.vector(), mask=mask)
        return flags

    def producer(self, value: Ref) -> Expression | None:
        """The expression whose whole result `value` is."""
        producer = self._producers.get(value.buffer)
        return producer if producer is not None and producer.destinations[0].ref == value else None

    def immediate(self, word: int, to: Ref | None = None, mask: WriteMask = None, width: int = 2) -> Ref:
        if word == 0:
            return self.alu("zero", to=to, mask=mask, width=width)
        return self.alu("imm", f'ui"{word:#x}"', to=to, mask=mask, width=width)

    def constant(self, bits: int, lane_bits: int = 32, width: int = 2) -> Ref:
        long = (bits % (1 << lane_bits)) * (((1 << 64) - 1) // ((1 << lane_bits) - 1))
        if width == 2 and (long, 4) in self._constants:
            return self._constants[long, 4].part(0, 2)
        if (long, width) not in self._constants:
            self._constants[long, width] = self._make_constant(long, width)
        return self._constants[long, width]

    def _make_constant(self, long: int, width: int) -> Ref:
        if long == 0 and self.rules == "contest":
            return self.zeros(CYCLES * width).vector(width=width)
        # Unlike an immediate, these leave LM0 free in their step.
        if width == 2 and long in _FROM_THE_TOP_BIT:
            return self.alu(_FROM_THE_TOP_BIT[long], "$msb1")
        if width == 2 and long in _FROM_ZERO and self.rules == "contest":
            return self.alu(_FROM_ZERO[long], self.constant(0))
        high, low = divmod(long, 1 << 32)
        if high == low:
            return self.immediate(high, width=width)
        if low == 0:
            return self.alu("immu", f'ui"{high:#x}"', width=width)
        free_high = high == 0 and self.rules == "contest"
        vector = (self.zeros if free_high else self.buffer)(CYCLES * width).vector(width=width)
        if not free_high:
            self.immediate(high, to=vector)
        for start in range(1, width, 2):
            self.immediate(low, to=vector.part(start, 1))
        return vector

    def copy(
        self, source: Ref, to: Ref | None = None, mask: WriteMask = None, flush: WriteMask = None, fold: bool = True
    ) -> Ref:
        """Copies bits. With `fold`, the work may go to the producer of `source` instead of the ALU."""
        producer = self.producer(source) if fold and (mask or flush) else None
        if producer is not None and self._can_repeat(producer) and (to is None or to.width <= source.width):
            again = Expression(producer.unit, producer.opcode, list(producer.sources), flush=flush)
            return self._produce(again, to, mask, source.width)
        copy = Expression("alu", "lpassa", [source], flush=flush, foldable=fold and not (mask or flush))
        return self._produce(copy, to, mask, source.width)

    def _can_repeat(self, producer: Expression) -> bool:
        if producer.unit not in ("alu", "mau") or producer.mask or "/" in producer.opcode:
            return False
        position = self._positions[producer]
        return all(
            isinstance(source, str)
            or (isinstance(source, Ref) and source.via is None and self._writes.get(source.buffer, -1) < position)
            for source in producer.sources
        )

    def snapshot(self, source: Ref) -> Ref:
        """The present contents of `source`. They are copied only if a later write or a port conflict demands it."""
        snapshots = self._snapshots.setdefault(source.buffer, {})
        if source not in snapshots:
            snapshots[source] = self.copy(source, fold=False)
            if self._is_spellable(source) and source.buffer not in self._originals:
                self._originals[snapshots[source].buffer] = source
        return snapshots[source]

    def address(self, index: Ref) -> Ref:
        """Puts `index` in T, to serve as `Ref.via` until the next address is made. Its word 1 counts words."""
        for snapshots in self._snapshots.values():
            for original in [original for original in snapshots if original.via is not None]:
                self._originals.pop(snapshots.pop(original).buffer, None)
        return self.copy(index, to=Buffer(CYCLES * 2, ("t",)).vector())

    def mwrite(self, precision: str, source: Ref, matrix: str, row: int) -> None:
        wide = precision == "h" and source.width == 4 and not source.conversion
        scale = _MATRIX_ROWS // _MATRIX_ORDER[precision]
        start, length = row * scale, CYCLES * scale * (2 if wide else 1)
        wraps = start + length > _MATRIX_ROWS
        place = self._matrices[matrix].at(0 if wraps else start)
        target = Span(place, f"${'ll' if wide else 'l'}{matrix}{row}", _MATRIX_ROWS if wraps else length, wraps)
        self._append(Expression("mwrite", f"{precision}mwrite", [source], target=target))

    def mread(
        self,
        precision: str,
        matrix: str,
        column: int,
        to: Ref | None = None,
        mask: WriteMask = None,
        flush: WriteMask = None,
    ) -> Ref:
        wide = precision == "h"
        source = Span(self._matrices[matrix].at(), f"${'ll' if wide else 'l'}{matrix}{column}", _MATRIX_ROWS)
        return self._produce(
            Expression("mread", f"{precision}mread", [source], flush=flush), to, mask, 4 if wide else 2
        )

    def down(
        self,
        opcode: str,
        place: Place,
        wide: bool = False,
        to: Ref | None = None,
        mask: WriteMask = None,
        flush: WriteMask = None,
    ) -> Ref:
        source = transfers.l1bm_span(opcode, place, wide)
        return self._produce(Expression("down", opcode, [source], flush=flush), to, mask, 4 if wide else 2)

    def up(self, opcode: str, source: Ref, place: Place, wide: bool = False) -> None:
        self._append(Expression("up", opcode, [source], target=transfers.l1bm_span(opcode, place, wide)))

    def turnaround(
        self,
        opcode: str,
        source: Ref,
        wide: bool = False,
        to: Ref | None = None,
        mask: WriteMask = None,
        flush: WriteMask = None,
    ) -> Ref:
        register = "$llbi" if wide else "$lbi"
        expression = Expression("turnaround", opcode, [source, register], flush=flush)
        expression.returning = transfers.returning_opcode(opcode)
        return self._produce(expression, to, mask, 4 if wide else 2)

    def l2bm(self, opcode: str, source: Place, target: Place) -> None:
        read, written = transfers.l2bm_span(opcode, source), transfers.l2bm_span(opcode, target)
        self._append(Expression(transfers.l2bm_unit(source, target), opcode, [read], target=written))

    def mv(
        self, opcode: str, size: int, source: Place, target: Place, source_suffix: str = "", target_suffix: str = ""
    ) -> None:
        read = transfers.mv_span(opcode, size, source, source_suffix, target)
        written = transfers.mv_span(opcode, size, target, target_suffix, source)
        self._append(Expression("mv", f"{opcode}/n{size}", [read], target=written))

    def _produce(self, expression: Expression, to: Ref | None, mask: WriteMask, width: int) -> Ref:
        if mask == EVERY_CYCLE:
            mask = None
        if to is None:
            to = Buffer(CYCLES * width).vector(width=width)
            self._producers[to.buffer] = expression
        elif not self._is_spellable(to) or (expression.is_immediate and to.buffer.banks == ("m",)):
            return self._produce_indirectly(expression, to, mask)
        else:
            self._producers.pop(to.buffer, None)
        expression.destinations.append(Destination(to, mask))
        self._append(expression)
        self._note_write(to)
        return to

    def _produce_indirectly(self, expression: Expression, to: Ref, mask: WriteMask) -> Ref:
        staged = self.copy(to, fold=False) if isinstance(mask, Mask) else None
        value = self._produce(expression, staged, mask if staged else None, to.width)
        cycles = mask if isinstance(mask, str) else EVERY_CYCLE
        if self._is_spellable(to):
            return self.copy(value, to, cycles, fold=False)
        for cycle, single in enumerate(_SINGLE_CYCLES):
            if cycles[cycle] == "1":
                self.copy(value, to.cycle(cycle), single, fold=False)
        return to

    def _is_spellable(self, ref: Ref) -> bool:
        return self.flat or ref.stride is not None

    def _note_write(self, written: Ref) -> None:
        buffer = written.buffer
        self._writes[buffer] = len(self.expressions) - 1
        if (original := self._originals.pop(buffer, None)) is not None:
            del self._snapshots[original.buffer][original]
        if snapshots := self._snapshots.get(buffer):
            words = written.words()
            for original in [original for original in snapshots if original.words() & words]:
                self._originals.pop(snapshots.pop(original).buffer, None)

    def _append(self, expression: Expression) -> None:
        chosen: list[Ref] = []
        for position, source in enumerate(expression.sources):
            if isinstance(source, Ref):
                expression.sources[position] = operand = self._operand(source, chosen, expression)
                chosen.append(operand)
        for ref in (*chosen, *(destination.ref for destination in expression.destinations)):
            _check_bounds(ref)
        expression.location = self.location
        self._positions[expression] = len(self.expressions)
        self.expressions.append(expression)

    def _operand(self, source: Ref, others: list[Ref], expression: Expression) -> Ref:
        """An operand with the value of `source` that can be spelled, and can share a step with the others."""

        def fits(ref: Ref) -> bool:
            return (
                self._is_spellable(ref)
                and not any(ports_clash(ref, other) for other in others)
                and not any(ports_clash(ref, written, True) for written, _ in expression.destinations)
            )

        original = self._originals.get(source.buffer)
        if original is not None:
            offsets = (divmod(offset, original.width) for offset in source.offsets)
            moved = tuple(original.offsets[cycle] + word for cycle, word in offsets)
            direct = source._replace(buffer=original.buffer, offsets=moved, via=original.via)
            keeps_address = original.via is None or (moved, source.width) == (original.offsets, original.width)
            if source.width <= original.width and keeps_address and fits(direct):
                return direct
        if fits(source):
            return source
        staged = Buffer(CYCLES * source.width).vector(width=source.width)
        if self._is_spellable(source):
            self.copy(source.plain, staged, fold=False)
        else:
            for cycle, single in enumerate(_SINGLE_CYCLES):
                self.copy(source.plain.cycle(cycle), staged, single, fold=False)
        return staged._replace(negated=source.negated, conversion=source.conversion)


def _check_bounds(ref: Ref) -> None:
    if min(ref.offsets) < 0 or max(ref.offsets) + ref.width > ref.buffer.size:
        raise InternalError(f"an operand lies outside its {ref.buffer.size}-word buffer: {ref}")
