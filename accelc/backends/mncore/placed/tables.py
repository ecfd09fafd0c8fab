"""Tables say what each unit holds or needs: an array [L2B, L1B, MAB, PE, column] of numbers, with -1 for nothing.

A table stops after the last unit that matters. One that is repeated over a level is a broadcast view.
"""

import hashlib
import weakref
from collections.abc import Hashable, Sequence

import numpy as np

from accelc.backends.mncore.layout import UNIT_COUNTS

L2B, L1B, MAB, PE = LEVELS = range(4)
NOTHING = -1

Table = np.ndarray

_LARGE = 4096
_fingerprints: dict[int, Hashable] = {}


def fingerprint(table: np.ndarray) -> Hashable:
    """Tables are never changed, so a large one is read only once."""
    if table.size < _LARGE:
        return table.shape, compact(table).tobytes()
    if id(table) not in _fingerprints:
        _fingerprints[id(table)] = table.shape, hashlib.blake2b(np.ascontiguousarray(compact(table)).data).digest()
        weakref.finalize(table, _fingerprints.pop, id(table))
    return _fingerprints[id(table)]


def compact(table: np.ndarray) -> np.ndarray:
    """Without the copies that broadcasting made."""
    return table[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in table.strides)]


def is_repeated(table: Table, level: int) -> bool:
    if table.shape[level] < UNIT_COUNTS[level]:
        return False
    return table.strides[level] == 0 or bool((table == table.take([0], level)).all())


def repeated(table: Table, levels: Sequence[int]) -> Table:
    """What the first unit of each of these levels has, in all of its units."""
    first = table[tuple(slice(0, 1) if level in levels else slice(None) for level in LEVELS)]
    extents = [UNIT_COUNTS[level] if level in levels else table.shape[level] for level in LEVELS]
    return np.broadcast_to(first, (*extents, table.shape[-1]))


def resized(table: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Cropped, or padded with nothing, along its first axes."""
    full = (*shape, *table.shape[len(shape) :])
    cropped = table if table.shape == full else table[tuple(map(slice, shape))]
    if cropped.shape == full:
        return cropped
    padded = np.full(full, NOTHING, table.dtype)
    padded[tuple(map(slice, cropped.shape))] = cropped
    return padded


def padded(table: np.ndarray, multiple: int) -> np.ndarray:
    return resized(table, (*table.shape[:-1], round_up(table.shape[-1], multiple)))


def trimmed(table: Table) -> Table:
    """Without the last units of each level, where they hold nothing."""
    is_used = np.asarray((table >= 0).any(-1))
    others = [tuple(other for other in LEVELS if other != level) for level in LEVELS]
    return table[tuple(slice(int(np.flatnonzero(is_used.any(axes)).max(initial=0)) + 1) for axes in others)]


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def columns_of(table: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The chosen columns, with nothing for a column of -1."""
    return np.broadcast_to(
        np.where(columns >= 0, compact(table)[..., columns], NOTHING), (*table.shape[:-1], len(columns))
    )


def mapped(table: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`numbers`, which were computed from the table, with nothing where that has nothing."""
    return np.where(table >= 0, numbers, NOTHING)


def distinct_columns(table: np.ndarray, width: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Of the runs of `width` columns: the first of each kind, and each run's kind, -1 if it holds nothing."""
    runs = compact(table).reshape(-1, table.shape[-1] // width, width).transpose(1, 0, 2)
    runs = np.ascontiguousarray(runs)
    kinds: dict[bytes, int] = {}
    is_used = np.asarray((runs >= 0).any((1, 2)))
    found = [
        kinds.setdefault(run.tobytes(), len(kinds)) if used else -1 for run, used in zip(runs, is_used, strict=True)
    ]
    numbers, firsts = np.unique(found, return_index=True)
    return firsts[numbers >= 0], np.array(found, np.int64)


def find(held: np.ndarray, sought: np.ndarray) -> np.ndarray:
    """The first index of each sought number among those held, or -1."""
    if not len(held):
        return np.full(sought.shape, NOTHING)
    order = np.argsort(held, kind="stable")
    at = order[np.minimum(np.searchsorted(held[order], sought), len(held) - 1)]
    return np.where((held[at] == sought) & (sought >= 0), at, NOTHING)


def find_in_rows(held: np.ndarray, sought: np.ndarray) -> np.ndarray | None:
    """The column of each sought number in its own row of `held`, or None if one is missing."""
    rows, width = len(held), held.shape[1]
    numbers = np.arange(rows)[:, None]
    at = find(mapped(held, held * rows + numbers).ravel(), mapped(sought, sought * rows + numbers))
    return None if ((at < 0) & (sought >= 0)).any() else mapped(at, at % max(width, 1))


def locate(source: Table, wanted: Table) -> np.ndarray | None:
    """The column of each wanted number in its own PE: one row if a row serves all PEs, None if one is elsewhere."""
    source = resized(source, wanted.shape[:-1])
    if not source.shape[-1]:
        return None if (wanted >= 0).any() else np.full(wanted.shape[-1], NOTHING)
    first = find(source[0, 0, 0, 0], wanted[0, 0, 0, 0])
    if ((columns_of(source, first) == wanted) | (wanted < 0)).all():
        return first
    if ((first < 0) & (wanted[0, 0, 0, 0] >= 0)).any():
        return None
    held, sought = source.reshape(-1, source.shape[-1]), wanted.reshape(-1, wanted.shape[-1])
    columns = find_in_rows(held, sought)
    if columns is None:
        return None
    # An element may lie in several columns, of which a later one may serve every PE.
    latest = columns.max(0)
    is_uniform = ((columns_of(held, latest) == sought) | (sought < 0)).all(0)
    if is_uniform.all():
        return latest
    return np.where(is_uniform & (sought >= 0), latest, columns).reshape(wanted.shape)


def split_by_unit(
    values: np.ndarray, is_used: np.ndarray, merge: bool = True
) -> list[tuple[np.ndarray, np.ndarray, dict[int, int]]]:
    """Writes values [unit, column] as a term for the unit plus a term for the column, in few classes of columns.

    Each class is the units' terms, which units count, and its columns' terms. With `merge`, columns that
    different units use may share a class.
    """
    classes: list[tuple[np.ndarray, np.ndarray, dict[int, int]]] = []
    known: dict[bytes, int] = {}
    for column in np.flatnonzero(is_used.any(0)).tolist():
        used, own = is_used[:, column], values[:, column]
        term = int(own[used.argmax()])
        terms = np.where(used, own - term, 0)
        key = terms.tobytes() + used.tobytes()
        for number in [known[key]] if key in known else range(min(len(classes), 8 * merge)):
            class_terms, class_used, members = classes[number]
            differences = (own - class_terms)[used & class_used]
            if len(differences) and (differences == differences[0]).all():
                members[column] = int(differences[0])
                class_terms[used] = own[used] - differences[0]
                class_used |= used
                break
        else:
            known[key] = len(classes)
            classes.append((terms, used.copy(), {column: term}))
    return classes


def spread(table: Table, level: int, run: int) -> Table:
    """Deals runs of `run` columns to the units of a level that has only one in use."""
    count = UNIT_COUNTS[level]
    dealt = padded(table, count * run).reshape(*table.shape[:-1], -1, count, run)
    return np.swapaxes(dealt, level, -2).reshape(*(count if at == level else table.shape[at] for at in LEVELS), -1)
