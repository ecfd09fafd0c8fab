"""A sweep: elementwise work and reductions over one iteration space, and the choice of how to tile it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import prod

from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan import calls, dst
from accelc.backends.tensix.plan.access import Access, Count
from accelc.backends.tensix.plan.expression import Node, apply, transform, walk
from accelc.backends.tensix.plan.fetch import ELEMENT_CYCLES, Fetch, Level, Runs, plan_fetch
from accelc.backends.tensix.plan.index import Index
from accelc.backends.tensix.plan.layout import PAGE, Layout, Shape, Tensor, ceil_div
from accelc.backends.tensix.plan.tiling import COLUMN, ROW, Tiling, candidates, suited_layout
from accelc.errors import Location
from accelc.ir.types import FLOATS, INT32, UINT32

MAX_STEPS = 2048  # summed in two levels, so many tiles keep the contract's error bound
PHASE_CYCLES = 2500  # a barrier, and the latency of a first read and a last write
IN_TILE_CYCLES = 450  # reducing along one side of a tile, and passing the result through L1
CALL_CYCLES = 230


@dataclass
class Store:
    node: Node
    tensor: Tensor  # without a layout, it takes the sweep's
    per_item: bool = False  # it has the shape of a reduction's result
    wish: Layout | None = None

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
            return self.index(node.detail.substitute(self.tiling.axes))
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
            wide = "float32" if like.dtype in FLOATS else "uint32" if like.dtype == UINT32 else "int32"
            self.fetches[node] = plan_fetch(access, self.tiling, self.layouts, wide)
        return self._loads[access, like.dtype]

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
        if layout.extent[0] != layout.fold[0]:
            tests.append(apply("lt", self.count(self.tiling.tile[0]), layout.fold[0]))
        for axis, name in enumerate((ROW, COLUMN)):
            if layout.extent[axis + 1] != layout.fold[axis + 1]:
                room = Index.of(layout.fold[axis + 1]) - self.tiling.corner[axis]
                tests.append(apply("lt", self.lanes(name), self.count(room) if room.terms else room.constant))
        while len(tests) > 1:
            tests.append(apply("and", tests.pop(), tests.pop()))
        return tests[0] if tests else None


@dataclass(frozen=True)
class Choice:
    fitted: Fitted
    parts: int  # above 1, cores share each reduction, and a further phase combines their results
    cycles: float


def choose(sweep: Sweep, chip: Chip, cores: int, tilings: Iterable[Tiling] | None = None) -> Choice:
    """The tiling that a rough model expects to be fastest."""
    model = _Model(sweep, chip, cores)
    if tilings is None:
        loads = [read for node in sweep.nodes if node.kind == "load" for read in accesses.reads(node.detail)]
        wished = [store.wanted for store in sweep.stores if store.wanted and not store.per_item]
        tilings = candidates(sweep.space, sweep.reduced, loads, wished)
    usable = {tiling.layout: tiling for tiling in tilings if not (sweep.scans and tiling.within)}
    floors = {layout: model.best(tiling, None)[0] for layout, tiling in usable.items()}
    best: Choice | None = None
    for layout in sorted(usable, key=floors.__getitem__):
        if best and floors[layout] >= best.cycles * 0.97:
            break
        fitted = Fitted.of(sweep, usable[layout])
        cycles, parts = model.best(usable[layout], fitted)
        if best is None or cycles < best.cycles:
            best = Choice(fitted, parts, cycles)
    assert best is not None
    return best


class _Model:
    def __init__(self, sweep: Sweep, chip: Chip, cores: int) -> None:
        self.sweep, self.cores = sweep, cores
        self.bytes_per_cycle = 0.85 * chip.dram_measured_bytes_per_second / chip.clock_hz
        nodes = sweep.nodes
        self.reductions = sum(node.kind == "reduce" for node in nodes)
        self.arithmetic = sum(map(_cycles, nodes)) + dst.COPY_CYCLES
        self.loads = [node for node in nodes if node.kind == "load"]
        self.sums = any(node.kind == "reduce" and node.detail[0] == "sum" and node.dtype in FLOATS for node in nodes)

    def best(self, tiling: Tiling, fitted: Fitted | None) -> tuple[float, int]:
        """The cycles, and the parts that give them. Without `fitted`, a lower bound."""
        tiles = tiling.items * tiling.steps
        fetches = list(fitted.fetches.values()) if fitted else []
        each = [fetch for fetch in fetches if fetch.level == Level.STEP or (tiling.steps == 1 and fetch.per_item)]
        reading = sum(fetch.cycles for fetch in each)
        once = sum(fetch.cycles for fetch in fetches if fetch not in each)
        traffic = tiles * sum(
            fetch.tile_bytes for fetch in each if fetch.per_item or not self.sweep.reduced or tiling.items <= self.cores
        )
        afterwards = 0.0
        for store in self.sweep.stores:
            layout = tiling.result_layout(store.per_item, store.wanted)
            traffic += layout.page_count * layout.used_elements * store.tensor.tile_bytes // PAGE
            if store.wanted not in (None, layout):
                afterwards += self.conversion(store.tensor.size, store.wanted or layout, layout)
        per_tile = max(self.arithmetic, reading) + 0.2 * reading
        memory = traffic / self.bytes_per_cycle
        if not self.sweep.reduced:
            computing = ceil_div(tiles, self.cores) * per_tile + once
            return max(computing, memory) + 0.1 * min(computing, memory) + afterwards, 1

        options = []
        least = ceil_div(tiling.steps, MAX_STEPS) if self.sums else 1
        for parts in {least, self.cores // tiling.items, ceil_div(2 * self.cores, tiling.items), 4, 16}:
            if parts == least or (least < parts <= tiling.steps and self.reductions):
                steps = ceil_div(tiling.steps, parts)
                parts = ceil_div(tiling.steps, steps)
                job = steps * per_tile + once + self.reductions * (1 + len(tiling.within)) * IN_TILE_CYCLES
                computing = ceil_div(tiling.items * parts, self.cores) * job
                total = max(computing, memory) + 0.1 * min(computing, memory)
                # A row that is held in L1 is read, worked on and written with little overlap.
                total += (self.reductions > 1) * memory / ceil_div(tiling.items * parts, self.cores) / 2
                if parts > 1:
                    passes = self.reductions + any(not store.per_item for store in self.sweep.stores)
                    pages = parts * tiling.result_layout(True, None).page_count * (not tiling.gives_scalars)
                    combining = max(pages / self.cores, min(pages, parts)) * CALL_CYCLES + 2 * PHASE_CYCLES
                    total += (passes - 1) * memory / 2 + self.reductions * combining
                options.append((total + afterwards, parts))
        return min(options)

    def conversion(self, size: int, target: Layout, source: Layout) -> float:
        per_element = ELEMENT_CYCLES if target.axes == source.axes else 3 * ELEMENT_CYCLES
        return PHASE_CYCLES + size * per_element / min(self.cores, prod(target.grid))


def _cycles(node: Node) -> int:
    if node.kind in ("load", "index"):
        return dst.COPY_CYCLES
    if node.kind in calls.FLOAT_CALLS and node.dtype in FLOATS:
        return calls.FLOAT_CALLS[node.kind].cycles
    return 0 if node.kind in ("constant", "bitcast") else CALL_CYCLES
