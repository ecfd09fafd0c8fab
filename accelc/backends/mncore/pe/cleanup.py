"""Removes the expressions that nothing needs, and the copies that another expression can do for free."""

from collections import defaultdict
from dataclasses import replace

from accelc.backends.mncore.pe.values import BANKS, Buffer, Destination, Expression, Mask, Ref, ports_clash

_MOST_DESTINATIONS = 3


def clean_up(expressions: list[Expression]) -> list[Expression]:
    """Leaves its argument as it was."""
    live = remove_dead_code(expressions)
    if not any(expression.foldable for expression in live):
        return live
    return remove_dead_code(_fold_copies(_merge_buffers(live)))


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
        if expression.foldable:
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


def _fold_copies(expressions: list[Expression]) -> list[Expression]:
    """Makes the target of a copy one more destination of whatever wrote its source."""
    uses = _Uses(expressions)
    targets = {expression.destinations[0].ref.buffer for expression in expressions if expression.foldable}
    touched: dict[tuple[Buffer, int], float] = {}  # a write counts as later than the reads of its own step
    result: list[Expression | None] = list(expressions)

    def words_of(ref: Ref) -> list[tuple[Buffer, int]]:
        if ref.via is not None:
            return [(ref.buffer, word) for word in range(ref.buffer.size)]
        return [(ref.buffer, offset + word) for offset in ref.offsets for word in range(ref.width)]

    def fold(copy: Expression, position: int) -> bool:
        source, target = _copied(copy)
        writers = uses.writes[source.buffer]
        if source.buffer.base is not None or source.buffer.zeroed or not writers or writers[-1] >= position:
            return False
        if len(writers) > 1 and len(uses.reads[source.buffer]) > 1:
            return False
        if max(touched.get(word, -1) for word in words_of(target)) > writers[0]:
            return False
        if target.buffer.banks == ("t",) and touched.get((_T, 0), -1) > writers[0]:
            return False
        extended = [_with_destination(result[writer], source, target) for writer in writers]
        if None in extended:
            return False
        for writer, expression in zip(writers, extended, strict=True):
            result[writer] = expression
        uses.writes[target.buffer] = sorted({*uses.writes[target.buffer], *writers} - {position})
        return True

    for position, expression in enumerate(expressions):
        if expression.foldable and len(expression.destinations) == 1 and fold(expression, position):
            result[position] = None
        accesses = [(ref, float(position)) for ref in expression.reads()]
        for ref, time in accesses + [(ref, position + 0.5) for ref, _ in expression.destinations]:
            if ref.buffer in targets:
                touched.update(dict.fromkeys(words_of(ref), time))
            if ref.buffer.banks == ("t",):
                touched[_T, 0] = time
    return [expression for expression in result if expression is not None]


_T = Buffer(1)  # stands for every buffer that must lie in T, of which only one can be live


def _with_destination(writer: Expression | None, source: Ref, target: Ref) -> Expression | None:
    """`writer`, storing to `target` what it stores to `source`, if one expression can."""
    if writer is None or len(writer.destinations) >= _MOST_DESTINATIONS:
        return None
    written, mask = next(each for each in writer.destinations if each.ref.buffer is source.buffer)
    if written.offsets != source.offsets or len(set(source.offsets)) < 4 or source.via is not None:
        return None
    if not target.width <= source.width <= written.width:
        return None
    if (written.width == 4) != (target.width == 4) and (writer.mask or writer.unit in ("down", "turnaround")):
        return None
    if mask is not None and len(set(target.offsets)) < 4:
        return None
    banks = target.buffer.banks
    for other, _ in writer.destinations:
        if other.buffer is target.buffer or (len(banks) == 1 and other.buffer.banks == banks):
            return None
    if (banks == ("m",) and writer.is_immediate) or any(ports_clash(ref, target, True) for ref in writer.reads()):
        return None
    return replace(writer, destinations=[*writer.destinations, Destination(target, mask)], foldable=False)
