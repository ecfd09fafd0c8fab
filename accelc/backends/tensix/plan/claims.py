"""How a specialised planner (products, attention, collectives) takes over part of a function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import Chip, Core
from accelc.backends.tensix.plan.index import Index, variable
from accelc.backends.tensix.plan.layout import Layout, Shape, Tensor
from accelc.backends.tensix.plan.phase import Phase
from accelc.ir import Op, Value

Spread = Literal["row", "column", "scalar"]
"""The part of a tile that holds values, which are meant for the whole of it."""

TILE_COORDINATES = ("slab", "tile_row", "tile_column")


@dataclass(frozen=True)
class Need:
    """How a planner wants an operand. `layout` is that of `value` once broadcast to `shape`; None takes any."""

    value: Value
    layout: Layout | None = None
    format: str | None = None
    zero_padding: bool = False
    shape: Shape | None = None
    transposed_ok: bool = False


@dataclass(frozen=True)
class Operand:
    """A need, met: for each tile of `layout`, the page of `tensor` that holds it."""

    tensor: Tensor
    layout: Layout
    page_index: Index  # in terms of TILE_COORDINATES and the indices of enclosing loops
    spread: Spread | None = None
    transposed: bool = False

    def page(self, slab: str | int, tile_row: str | int, tile_column: str | int) -> str:
        """C++ for the number of a page."""
        values = map(variable, (slab, tile_row, tile_column), self.layout.grid)
        return str(self.page_index.substitute(dict(zip(TILE_COORDINATES, values, strict=True))))


class Context(Protocol):
    """What a planner may ask while it claims ops, and do while it builds their phases."""

    chip: Chip
    options: Options
    cores: Sequence[Core]
    l1_bytes: int
    claimed: dict[Value, Value]  # while a claim is built: its outputs, as the function now has them
    final: set[Value]  # those among the latter that only the host reads

    def users(self, value: Value) -> Sequence[Op | None]:
        """The ops that read a value; None stands for a block's result."""
        ...

    def peek(self, value: Value) -> tuple[Layout | None, str]:
        """The layout, if it is fixed already, and the format of the array behind a view."""
        ...

    def reserve(self, cores: Iterable[Core]) -> None:
        """Keeps small phases off these cores, so that their readers can run ahead of the barriers."""
        ...

    def pick_cores(self, jobs: int, banked: bool = False) -> list[Core]:
        """At most so many cores, and for a small phase none of the reserved ones."""
        ...

    def wish(self, value: Value) -> Layout | None:
        """The layout that spares the value's reader a conversion."""
        ...

    def output(self, value: Value, layout: Layout, format: str | None = None, zero_padded: bool = False) -> Tensor: ...

    def scratch(
        self, name: str, shape: Shape, dtype: np.dtype, layout: Layout, format: str | None = None
    ) -> Tensor: ...

    def add(self, phase: Phase) -> None: ...


@dataclass(eq=False)
class Claim:
    """An offer to make `outputs` from `needs`. Ops in between are dropped, unless something else reads them."""

    outputs: Sequence[Value]
    needs: Sequence[Need]
    build: Callable[[Context, list[Operand]], None]
    name: str = "claim"
