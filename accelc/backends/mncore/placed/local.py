"""Rearranging what a PE already holds. Flat addresses make most of it free."""

from collections.abc import Sequence

import numpy as np

from accelc.backends.mncore.pe import Buffer, Ref
from accelc.backends.mncore.placed.planner import Planner, Tensor
from accelc.backends.mncore.placed.synthesis import unit_constant, unit_mask
from accelc.backends.mncore.placed.tables import NOTHING, Table, columns_of, mapped, padded, resized, split_by_unit

Row = tuple[int, ...]  # the word that each word of one cycle comes from, or -1


def words_of(columns: np.ndarray, lanes: int) -> np.ndarray:
    """The words that these columns of a dense tensor take."""
    if lanes == 2:
        return columns
    return np.stack([mapped(columns, 2 * columns + word) for word in range(2)], -1).reshape(*columns.shape[:-1], -1)


def stored(planner: Planner, tensor: Tensor) -> tuple[Buffer, int]:
    """The tensor in one buffer. For a computed one that costs only another destination of each producer."""
    if tensor.buffer is None:
        refs = planner.refs(tensor)
        tensor.buffer = planner.block.buffer(8 * len(refs))
        for index, ref in enumerate(refs):
            planner.block.copy(ref, tensor.buffer.vector(8 * index))
    return tensor.buffer, tensor.base


def in_lm0(planner: Planner, tensor: Tensor) -> Tensor:
    """Only LM0 can be read at an address that differs between PEs."""
    if tensor.buffer is not None and tensor.buffer.banks == ("m",):
        return tensor
    if ("in LM0", tensor) not in planner.shared:
        count = tensor.table.shape[-1] * 2 // tensor.lanes
        refs = gather_words(planner, tensor, np.arange(count))
        buffer = Buffer(8 * len(refs), ("m",))
        for index, ref in enumerate(refs):
            planner.block.copy(ref, buffer.vector(8 * index))
        planner.shared["in LM0", tensor] = Tensor(tensor.dtype, tensor.table, buffer=buffer)
    return planner.shared["in LM0", tensor]


def joined(planner: Planner, parts: Sequence[Tensor]) -> Tensor:
    """The columns of all the parts, in whole vectors."""
    if len(parts) == 1:
        return parts[0]
    parts = [part if part.vectors else pick(planner, part, np.arange(part.table.shape[-1])) for part in parts]
    units = np.max([part.table.shape[:-1] for part in parts], 0)
    table = np.concatenate([padded(resized(part.table, units), 8) for part in parts], -1)
    return Tensor(parts[0].dtype, table, [vector for part in parts for vector in part.vectors or ()])


def pick(planner: Planner, tensor: Tensor, columns: np.ndarray, table: Table | None = None) -> Tensor:
    """The same columns in every PE."""
    columns = padded(columns, 8)
    table = planner.derive(columns_of, tensor.table, columns) if table is None else table
    if tensor.origin is not None:
        return pick(planner, tensor.origin[0], mapped(columns, tensor.origin[1][columns]), table)
    result = planner.wrap(tensor.dtype, table, gather_words(planner, tensor, words_of(columns, tensor.lanes)))
    assert result.vectors is not None
    if tensor.vectors is None:
        result.origin = tensor, columns
    else:  # an untouched vector keeps what the selector knows of it
        for index, run in enumerate(columns.reshape(-1, 8) - np.arange(8)):
            starts = set(run[columns[8 * index : 8 * index + 8] >= 0].tolist())
            if len(starts) == 1 and (start := starts.pop()) % 8 == 0:
                result.vectors[index] = tensor.vectors[start // 8]
    return result


def gather(planner: Planner, tensor: Tensor, columns: np.ndarray, table: Table) -> Tensor:
    """The columns that `locate` found."""
    if columns.ndim == 1:
        return pick(planner, tensor, columns, table)
    words = words_of(padded(columns, 8), tensor.lanes)
    planner.charge(words.size)
    count = words.shape[-1]
    by_unit = words.reshape(-1, count)
    classes = split_by_unit(by_unit, by_unit >= 0)
    size = tensor.table.shape[-1] * 2 // tensor.lanes
    for terms, used, members in classes:
        if min(members.values()) + terms[used].min() < 0 or max(members.values()) + terms[used].max() >= size:
            classes = split_by_unit(by_unit, by_unit >= 0, merge=False)  # so that no PE reads outside the tensor
            break
    result = planner.block.buffer(count)
    refs = [result.vector(offset) for offset in range(0, count, 8)]
    for terms, used, members in classes:
        least = terms[used].min()
        offsets, used = (terms - least).reshape(words.shape[:-1]), used.reshape(words.shape[:-1])
        chosen = np.full(count, NOTHING)
        chosen[list(members)] = np.array(list(members.values())) + least
        found = gather_shifted(planner, tensor, chosen, offsets, used)
        if len(classes) == 1:
            return planner.wrap(tensor.dtype, table, found)
        for index, ref in enumerate(found):
            own = np.flatnonzero(chosen[8 * index : 8 * index + 8] >= 0).tolist()
            if len(own) == 8:
                refs[index] = ref
            else:
                moves = [(ref.offsets[word // 2] + word % 2, 8 * index + word) for word in own]
                copy_words(planner, ref.buffer, result, moves)
    return planner.wrap(tensor.dtype, table, refs)


def gather_shifted(
    planner: Planner, tensor: Tensor, words: np.ndarray, offsets: np.ndarray, is_used: np.ndarray, width: int = 2
) -> list[Ref]:
    """These words, further on by each PE's own offset."""
    block = planner.block
    distinct = np.unique(offsets[is_used])
    if len(distinct) == 1:
        return gather_words(planner, tensor, words, width)
    is_in_lm0 = tensor.buffer is not None and tensor.buffer.banks == ("m",)
    if len(distinct) == width == 2 and planner.choices.policy("two addresses by mask", (not is_in_lm0, is_in_lm0)):
        mask, inverted = unit_mask(planner, offsets > 0, is_used)
        near, far = (gather_words(planner, tensor, mapped(words, words + offset)) for offset in distinct)
        chosen, other = (near, far) if inverted else (far, near)
        merged = [block.copy(ref, block.buffer(8).vector()) for ref in other]
        return [block.copy(ref, to, mask) for ref, to in zip(chosen, merged, strict=True)]
    tensor = in_lm0(planner, tensor)
    address = unit_constant(planner, offsets, is_used)
    if planner.shared.get("address", (None,))[0] != address:
        planner.shared["address"] = (address, block.address(address))
    alignment = int(np.gcd.reduce([4, *distinct]))
    return gather_words(planner, tensor, words, width, via=planner.shared["address"][1], alignment=alignment)


def _start(row: Row, width: int) -> int | None:
    """The aligned address from which one access gives the row."""
    starts = {word - lane for lane, word in enumerate(row) if word >= 0}
    start = starts.pop()
    return start if not starts and start % width == 0 and max(row[width:], default=-1) < 0 else None


def gather_words(
    planner: Planner, tensor: Tensor, words: np.ndarray, width: int = 2, via: Ref | None = None, alignment: int = 4
) -> list[Ref]:
    """Operands of `width` words a cycle. Rows that no one access gives are assembled first, each of them once."""
    block, base = planner.block, tensor.base
    words = padded(mapped(words, words + base), 4 * width).reshape(-1, 4, width)
    vectors = [[tuple(row) for row in vector] for vector in words.tolist()]
    refs: list[Ref | None] = []
    assembled: dict[Row, int] = {}
    for vector in vectors:
        rows = [row for row in vector if max(row) >= 0]
        for narrower in (width, width // 2) if rows else ():
            starts = [_start(row, narrower) if max(row) >= 0 else NOTHING for row in vector]
            if None not in starts and narrower <= alignment:
                refs.append(_operand(planner, tensor, [start or 0 for start in starts], narrower, via))
                break
        else:
            refs.append(None if rows else block.constant(0, width=width))
            for row in rows:
                assembled.setdefault(row, width * len(assembled))
    if not assembled:
        return [ref for ref in refs if ref is not None]
    buffer = block.buffer(max(4, len(assembled) + -len(assembled) % 4) * width)
    moves = [(word, start + lane) for row, start in assembled.items() for lane, word in enumerate(row) if word >= 0]
    copy_words(planner, stored(planner, tensor)[0], buffer, moves, via, alignment)
    return [
        ref or buffer.gather(_filled([assembled.get(row, NOTHING) for row in vector], width, buffer.size), width)
        for ref, vector in zip(refs, vectors, strict=True)
    ]


def _filled(starts: list[int], width: int, size: int) -> list[int]:
    """Gives idle cycles an address: that of the dense vector if the others fit one, so that forwards can serve."""
    origins = {start - cycle * width for cycle, start in enumerate(starts) if start >= 0}
    origin = min(origins)
    if len(origins) == 1 and 0 <= origin <= size - 4 * width:
        return list(range(origin, origin + 4 * width, width))
    return [start if start >= 0 else max(starts) for start in starts]


def _operand(planner: Planner, tensor: Tensor, starts: list[int], width: int, via: Ref | None) -> Ref:
    if tensor.vectors is not None and width <= 2:
        parts = {start // 8 for start in starts if start >= 0}
        if len(parts) == 1:
            vector, part = divmod(parts.pop(), 2 // tensor.lanes)
            ref = planner.selector.refs(tensor.vectors[vector])[part]
            words = _filled([start % 8 if start >= 0 else NOTHING for start in starts], 2, 8)
            offsets = tuple(ref.offsets[word // 2] + word % 2 for word in words)
            return ref._replace(offsets=offsets, width=min(width, ref.width))
    buffer = stored(planner, tensor)[0]
    ref = buffer.gather(_filled(starts, max(width, 2), buffer.size), width)._replace(via=via)
    return planner.block.snapshot(ref) if len(buffer.banks) == 1 else ref


def copy_words(
    planner: Planner,
    source: Buffer,
    target: Buffer,
    moves: list[tuple[int, int]],
    via: Ref | None = None,
    alignment: int = 4,
    fold: bool = True,
) -> None:
    """Copies words, each (from, to), in as few accesses as their alignment allows."""
    left = {end: start for start, end in moves}
    for width in (4, 2, 1):
        runs = [
            (start, end)
            for end, start in sorted(left.items())
            if start % width == end % width == 0
            and width <= alignment
            and all(left.get(end + word) == start + word for word in range(width))
        ]
        if len(runs) * width < len(left) <= 2 * width:
            continue  # one narrower copy does it all
        for _, end in runs:
            for word in range(width):
                del left[end + word]
        runs.sort(key=lambda run: (run[1] % 2, run[1]))
        for at in range(0, len(runs), 4):
            some = runs[at : at + 4]
            starts, ends = zip(*some, *some[-1:] * (4 - len(some)), strict=True)
            read = source.gather(starts, width)._replace(via=via)
            planner.block.copy(read, target.gather(ends, width), fold=fold)
