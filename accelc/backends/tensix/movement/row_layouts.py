"""How the arrays that a network reads and writes lie: each page has 1024 of one row."""

from dataclasses import replace
from math import prod

import numpy as np

from accelc.backends.tensix.movement.networks import Batch
from accelc.backends.tensix.plan.claims import Operand
from accelc.backends.tensix.plan.index import Index, variable
from accelc.backends.tensix.plan.layout import PAGE, Layout, Tensor, ceil_div


def by_rows(batch: Batch, rows: int) -> Layout:
    layout = Layout((rows, 1, batch.size), linear=True)
    return layout if batch.axis else replace(layout, split=(batch.size, rows), axes=(1, 0)).over(())


def by_jobs(batch: Batch, rows: np.ndarray, banks: int) -> Layout | None:
    """Job j's pages in bank j modulo `banks`, if each group's `rows` are evenly spaced and the groups in order."""
    (groups, count), (columns, rest) = rows.shape, divmod(batch.size, PAGE)
    spacing = max(1, int(rows[0, 1] - rows[0, 0])) if count > 1 else 1
    split = (groups // spacing, count, spacing)
    if rest or groups % spacing or groups * columns < banks:
        return None
    if (np.arange(rows.size).reshape(split).swapaxes(1, 2).ravel() != rows.ravel()).any():
        return None
    rounds = ceil_div(groups * columns, banks)
    return Layout(
        fold=(rows.size * columns, 1, PAGE),
        linear=True,
        split=(*split, columns, PAGE) if batch.axis else (columns, PAGE, *split),
        axes=(0, 2, 3, 1, 4) if batch.axis else (2, 4, 0, 3, 1),
        padded=(rounds * banks * count, 1, PAGE),
        pages=((rounds, banks, count), (0, 2, 1)),
    ).over(())


def page_of(array: Operand | Tensor, batch: Batch) -> str:
    """C++ for the page that has the `column`-th 1024 elements of `row`."""
    rows = prod(array.layout.fold) // batch.size
    row, start = variable("row", rows), variable("column", ceil_div(batch.size, PAGE)) * PAGE
    slab, _, column = array.layout.coordinates(row * batch.size + start if batch.axis else start * rows + row)
    if isinstance(array, Operand):
        return array.page(str(slab), 0, str(column // PAGE))
    return str(array.layout.page(slab, Index(), column // PAGE))
