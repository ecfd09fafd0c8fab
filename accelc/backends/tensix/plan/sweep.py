"""A sweep: elementwise work and reductions over one iteration space, and the choice of how to tile it."""

from dataclasses import dataclass, field

import numpy as np

from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan.access import Access, Count
from accelc.backends.tensix.plan.expression import Node, apply, transform, walk
from accelc.backends.tensix.plan.fetch import Fetch, Runs, plan_fetch
from accelc.backends.tensix.plan.index import Index
from accelc.backends.tensix.plan.layout import Layout, Shape, Tensor, default_format
from accelc.backends.tensix.plan.tiling import COLUMN, ROW, Tiling, suited_layout
from accelc.errors import Location
from accelc.ir.types import FLOATS, INT32


@dataclass
class Store:
    node: Node
    tensor: Tensor  # without a layout, it takes the sweep's
    per_item: bool = False  # it has the shape of a reduction's result
    wish: Layout | None = None
    is_final: bool = False  # only the host reads it, so an infinity will do for a NaN
    first_page: int | None = None  # of the part of `tensor` that it fills, if there are several

    @property
    def wanted(self) -> Layout | None:
        return self.tensor.chosen or self.wish


@dataclass
class Sweep:
    name: str
    space: Shape
    stores: list[Store]
    reduced: Shape = ()
    scans: bool = False  # its one store is the running sum along the reduced axis
    location: Location | None = None
    repeats: int = 0  # above 0, the stores are fed back to the "carried" nodes, so many times

    @property
    def nodes(self) -> list[Node]:
        return walk(store.node for store in self.stores)


@dataclass
class Fitted:
    """A sweep's graph for one tiling: indices have become loads and arithmetic, and each load has a `Fetch`."""

    tiling: Tiling
    nodes: dict[Node, Node] = field(default_factory=dict)
    fetches: dict[Node, Fetch] = field(default_factory=dict)
    layouts: dict[Tensor, Layout] = field(default_factory=dict)  # those of the host's arrays are only proposed
    _loads: dict[tuple[Access, object], Node] = field(default_factory=dict)
    _lanes: dict[str, Node] = field(default_factory=dict)

    @staticmethod
    def of(sweep: Sweep, tiling: Tiling) -> "Fitted":
        fitted = Fitted(tiling)
        fitted.nodes = transform((store.node for store in sweep.stores), fitted._fit)
        return fitted

    def _fit(self, _: Node, node: Node) -> Node | None:
        if node.kind == "index":
            return self.index(node.detail.substitute(self.tiling.axes).unguarded)
        if node.kind == "load":
            return self.load(accesses.rebuild(node.detail, lambda index: index.substitute(self.tiling.axes)), node)
        return None

    def load(self, access: Access, like: Node) -> Node:
        if (access, like.dtype) not in self._loads:
            for read in accesses.reads(access):
                if read.tensor not in self.layouts:
                    tensor = read.tensor
                    self.layouts[tensor] = tensor.chosen or suited_layout(tensor.shape, read.element, self.tiling)
            node = self._loads[access, like.dtype] = Node("load", like.dtype, detail=access, location=like.location)
            self.fetches[node] = self.fetch(access, like.dtype)
        return self._loads[access, like.dtype]

    def fetch(self, access: Access, dtype: np.dtype) -> Fetch:
        return plan_fetch(access, self.tiling, self.layouts, "float32" if dtype in FLOATS else default_format(dtype))

    def count(self, index: Index) -> Node:
        return self.load(Count(index), Node("index", INT32))

    def index(self, index: Index) -> Node:
        """Writing a whole tile of indices is slow, so the reader writes a row, a column or one of them if it can."""
        if self.tiling.layout.linear and COLUMN in index.variables:
            runs = Runs(COLUMN)
            stride = runs.stride(index)
            if runs.single or runs.wraps:
                return self.count(index)
            first = self.count(index.substitute({COLUMN: self.tiling.corner[1]}))
            return apply("add", first, self.lanes(COLUMN) if stride == 1 else apply("mul", self.lanes(COLUMN), stride))
        down = Index(tuple(term for term in index.terms if ROW in Index.of(term[0]).variables))
        if down.terms and COLUMN not in down.variables and COLUMN in index.variables:
            return apply("add", self.count(down), self.count(index - down))
        return self.count(index)

    def lanes(self, name: str) -> Node:
        """Each element's row or column within its tile."""
        if not self._lanes:
            self._lanes = {side: Node("lanes", INT32, detail=side) for side in (ROW, COLUMN)}
            if self.tiling.layout.linear:
                self._lanes[COLUMN] = apply("add", *self._lanes.values())
        return self._lanes[name]

    def inside(self) -> Node | None:
        """True where a tile is not padding; None if there is no padding."""
        layout, tests = self.tiling.layout, []
        for axis, name in enumerate((ROW, COLUMN)):
            if layout.extent[axis + 1] != layout.fold[axis + 1]:
                room = Index.of(layout.fold[axis + 1]) - self.tiling.corner[axis]
                tests.append(apply("lt", self.lanes(name), self.count(room) if room.terms else room.constant))
        while len(tests) > 1:
            tests.append(apply("and", tests.pop(), tests.pop()))
        return tests[0] if tests else None
