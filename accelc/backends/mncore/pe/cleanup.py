"""Removes the expressions that nothing needs, and the copies that another expression can do for free."""

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import replace
from operator import itemgetter

from accelc.backends.mncore.pe.values import BANKS, Buffer, Destination, Expression, Mask, Ref, ports_clash

_MOST_DESTINATIONS = 3
_PAGE, _ANY_PAGE = 32, -1  # accesses are filed by the words that they touch; one through T may touch any
_POSITION = itemgetter(0)
_ONLY_T = ("t",)


def clean_up(expressions: list[Expression], flat: bool) -> list[Expression]:
    """Leaves its argument as it was."""
    live = remove_dead_code(expressions)
    if not any(expression.foldable for expression in live):
        return live
    folded = _CopyFolder(_merge_buffers(live), flat)
    result = folded.run()
    if folded.has_moved_a_copy:
        result = _CopyFolder(remove_dead_code(result), flat).run()
    return remove_dead_code(result)


def remove_dead_code(expressions: list[Expression]) -> list[Expression]:
    needed: dict[Buffer, int] = {}
    kept = []
    for expression in reversed(expressions):
        destinations = []
        for destination in expression.destinations:
            buffer = destination.ref.buffer
            if buffer.base is None:
                words = destination.ref.words(destination.cycles)
                if not needed.get(buffer, 0) & words:
                    continue
                if not isinstance(destination.mask, Mask):
                    needed[buffer] &= ~words
            destinations.append(destination)
        if destinations or expression.target is not None:
            if len(destinations) < len(expression.destinations):
                expression = replace(expression, destinations=destinations)
            kept.append(expression)
            for ref in expression.reads():
                if ref.buffer.base is None:
                    needed[ref.buffer] = needed.get(ref.buffer, 0) | ref.words()
    return kept[::-1]


class _Uses:
    """The positions at which each buffer is read and written."""

    def __init__(self, expressions: list[Expression]) -> None:
        self.reads: dict[Buffer, list[int]] = defaultdict(list)
        self.writes: dict[Buffer, list[int]] = defaultdict(list)
        for position, expression in enumerate(expressions):
            for ref in expression.reads():
                self.reads[ref.buffer].append(position)
            for ref, _ in expression.destinations:
                self.writes[ref.buffer].append(position)


def _copied(copy: Expression) -> tuple[Ref, Ref]:
    source = copy.sources[0]
    assert isinstance(source, Ref)
    return source, copy.destinations[0].ref


def _merge_buffers(expressions: list[Expression]) -> list[Expression]:
    """Lets a copy share the storage of its source, when the source is dead before either changes."""
    uses = _Uses(expressions)
    merged: dict[Buffer, Buffer] = {}

    def renamed(ref: Ref) -> Ref:
        return ref._replace(buffer=merged[ref.buffer]) if ref.buffer in merged else ref

    result = []
    for position, expression in enumerate(expressions):
        if expression.foldable and len(expression.destinations) == 1:
            source, target = _copied(expression)
            old, new = renamed(source).buffer, target.buffer
            writes = uses.writes[new]
            if (
                old.banks == new.banks == BANKS
                and source[1:] == target[1:]
                and old.size == new.size <= 4 * source.width
                and not (old.zeroed or new.zeroed)
                and writes[0] == position
                and max(uses.writes[old][-1:], default=0) < position
                and (len(writes) == 1 or uses.reads[old][-1] <= writes[1])
            ):
                merged[new] = old
                uses.reads[old] = [max(uses.reads[old][-1], uses.reads[new][-1])]
                uses.writes[old] = uses.writes[old][-1:] + writes[1:]
                continue
        if merged:
            expression = replace(
                expression,
                sources=[renamed(each) if isinstance(each, Ref) else each for each in expression.sources],
                destinations=[Destination(renamed(ref), mask) for ref, mask in expression.destinations],
            )
        result.append(expression)
    return result


class _CopyFolder:
    """Has whatever wrote a buffer write the targets of its copies too. Copies between two buffers go together."""

    def __init__(self, expressions: list[Expression], flat: bool) -> None:
        self._expressions, self._flat = list(expressions), flat
        self._uses = _Uses(expressions)
        self._removed: set[int] = set()
        self.has_moved_a_copy = False
        self._touches: dict[tuple[Buffer, int], list[tuple[int, bool, Ref]]] = defaultdict(list)
        targets = {each.destinations[0].ref.buffer for each in expressions if each.foldable}
        for position, expression in enumerate(expressions):
            for is_write, refs in enumerate((expression.reads(), [ref for ref, _ in expression.destinations])):
                for ref in refs:
                    if ref.buffer in targets:
                        self._note(position, bool(is_write), ref)

    def run(self) -> list[Expression]:
        groups: dict[tuple[Buffer, Buffer], list[int]] = defaultdict(list)
        for position, expression in enumerate(self._expressions):
            if expression.foldable and len(expression.destinations) == 1:
                source, target = _copied(expression)
                if source.buffer.base is None and not source.buffer.zeroed and source.via is None:
                    groups[source.buffer, target.buffer].append(position)
        for (source_buffer, target_buffer), copies in sorted(groups.items(), key=lambda group: group[1][-1]):
            self._fold(source_buffer, target_buffer, copies)
        return [each for position, each in enumerate(self._expressions) if position not in self._removed]

    def _fold(self, source: Buffer, target: Buffer, copies: list[int]) -> None:
        moves = self._word_moves(target, copies)
        writers = self._uses.writes[source]
        if moves is None or source is target or not writers or writers[-1] >= copies[0]:
            return
        is_sole_reader = len(self._uses.reads[source]) == len(copies)
        if not is_sole_reader and len(writers) > max(1, source.size // 8):
            return
        extended = {}
        for position in writers:
            writer = _with_destination(self._expressions[position], source, target, moves, is_sole_reader)
            if writer is None or not (self._flat or writer.destinations[-1].ref.stride is not None):
                return
            if writer is not self._expressions[position]:
                extended[position] = writer
        if not extended or self._is_disturbed(target, moves, min(extended), copies):
            return
        for position, writer in extended.items():
            self._expressions[position] = writer
            self.has_moved_a_copy |= writer.foldable
            insort(self._uses.writes[target], position)
            self._note(position, True, writer.destinations[-1].ref)
        self._removed.update(copies)
        for position in copies:
            self._uses.writes[target].remove(position)

    def _word_moves(self, target: Buffer, copies: list[int]) -> dict[int, int] | None:
        """Where each word goes, if none goes to two places and no two go to one."""
        moves: dict[int, int] = {}
        for position in copies:
            copy = self._expressions[position]
            read, written = _copied(copy)
            if len(copy.destinations) > 1 or written.buffer is not target or written.width > read.width:
                return None
            for start, end in zip(read.offsets, written.offsets, strict=True):
                for word in range(written.width if end != target.sink else 0):
                    if moves.setdefault(start + word, end + word) != end + word:
                        return None
        return moves if len(set(moves.values())) == len(moves) else None

    def _is_disturbed(self, target: Buffer, moves: dict[int, int], first: int, copies: list[int]) -> bool:
        """Whether anything else touches the target's words between the first new write and the last copy."""
        if target.banks == _ONLY_T:  # of the buffers that must lie in T, only one can be live
            between = self._expressions[first : copies[-1]]
            return any(ref.buffer.banks == _ONLY_T for each in between for ref in each.reads())
        words = sum(1 << word for word in moves.values())
        for page in {_ANY_PAGE, *(word // _PAGE for word in moves.values())}:
            touches = self._touches.get((target, page), [])
            for position, is_write, ref in touches[bisect_left(touches, first, key=_POSITION) :]:
                if position >= copies[-1]:
                    break
                if (position not in copies if is_write else position > first) and ref.words() & words:
                    return True
        return False

    def _note(self, position: int, is_write: bool, ref: Ref) -> None:
        for page in (
            {_ANY_PAGE} if ref.via else {offset // _PAGE for offset in ref.offsets if offset != ref.buffer.sink}
        ):
            insort(self._touches[ref.buffer, page], (position, is_write, ref), key=_POSITION)


def _moved(written: Ref, target: Buffer, moves: dict[int, int], may_narrow: bool) -> Ref | None:
    """The operand that stores each cycle of `written` where `moves` sends it, and clobbers nothing else."""
    rows = [[moves.get(offset + word) for word in range(written.width)] for offset in written.offsets]
    last = max(word for row in rows for word, end in enumerate(row) if end is not None)
    width = written.width if not may_narrow else 1 if last == 0 else 2 if last == 1 else 4
    offsets = []
    for row in rows:
        start = row[0]
        if row.count(None) == len(row) and target.sink is not None:
            offsets.append(target.sink)
        elif start is not None and start % width == 0 and row[:width] == list(range(start, start + width)):
            offsets.append(start)
        else:
            return None
    return Ref(target, tuple(offsets), width)


def _with_destination(
    writer: Expression, source: Buffer, target: Buffer, moves: dict[int, int], instead: bool
) -> Expression | None:
    """`writer`, storing to `target` what it stores to `source`, if one expression can."""
    old = next(each for each in writer.destinations if each.ref.buffer is source)
    written = old.ref
    if not any(offset + word in moves for offset in written.offsets for word in range(written.width)):
        return writer
    stays_wide = written.width == 4 and (writer.mask is not None or writer.unit in ("down", "turnaround"))
    ref = _moved(written, target, moves, may_narrow=not stays_wide)
    kept = [each for each in writer.destinations if not (instead and each is old)]
    if ref is None or len(kept) >= _MOST_DESTINATIONS:
        return None
    banks = target.banks
    if any(other.buffer is target or (len(banks) == 1 and other.buffer.banks == banks) for other, _ in kept):
        return None
    if (banks == ("m",) and writer.is_immediate) or any(ports_clash(read, ref, True) for read in writer.reads()):
        return None
    return replace(writer, destinations=[*kept, Destination(ref, old.mask)])
