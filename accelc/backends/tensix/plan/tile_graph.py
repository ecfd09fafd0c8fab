"""What a sweep's compute kernel does to each tile: masks for padding, and the ways in and out of DST for bfloat16."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.accumulation import Edge
from accelc.backends.tensix.plan.expression import Node, apply, transform, walk
from accelc.backends.tensix.plan.fetch import Fetch, Level
from accelc.backends.tensix.plan.layout import Tensor
from accelc.backends.tensix.plan.settings import Settings
from accelc.backends.tensix.plan.sweep import Fitted, Store, Sweep
from accelc.backends.tensix.plan.tiling import COLUMN, ROW
from accelc.backends.tensix.plan.units import Pair, choose_pairs
from accelc.ir.types import FLOATS, is_bfloat16
from accelc.passes.intervals import Range

# Unpacking a bfloat16 as such turns NaN into infinity. After these ops that is still not a finite number.
_KEEPS_INFINITY = ("add", "sub", "mul", "fma", "neg", "abs")


class Context(Protocol):
    chip: Chip
    options: Options
    settings: Settings
    ranges: dict[Tensor, Range]  # as declared for the inputs


class TileGraph:
    """With `on_fpu`, the FPU takes what suits it. Without `is_wide`, DST holds bfloat16, and a routine has to round."""

    def __init__(
        self, sweep: Sweep, fitted: Fitted, program: Context, on_fpu: bool = False, is_wide: bool = True
    ) -> None:
        self.fitted, self.is_wide = fitted, is_wide
        results = [fitted.nodes[store.node] for store in sweep.stores]
        for number, store in enumerate(sweep.stores):
            if store.tensor.zero_padded and (inside := fitted.inside()):
                results[number] = replace(apply("select", inside, results[number], 0), location=store.node.location)
        reductions = [node for node in walk(results) if node.kind == "reduce"]
        self.reductions = len(reductions)
        self.loops = _depth(results) + any(not store.per_item for store in sweep.stores)  # over an item, at the least
        edges = _edges(sweep, fitted) if reductions else []
        self.copies = (
            len(results) == 1 and not sweep.reduced and _is_plain(fitted.fetches.get(results[0]), sweep.stores[0])
        )

        stores = [] if self.copies else list(zip(sweep.stores, results, strict=True))
        moves = [store.tensor.format == "bfloat16" and _only_moves(result, fitted) for store, result in stores]
        lossy = [
            store.tensor.block_float or (store.is_final and store.tensor.format != "float32") for store, _ in stores
        ]
        whole = [result for (_, result), moved, loses in zip(stores, moves, lossy, strict=True) if moved or not loses]
        ranges = {node: found for node, x in fitted.fetches.items() if (found := _declared(x, program.ranges))}
        pairs = choose_pairs(results, fitted.fetches, ranges, program.options) if on_fpu else {}
        self.paired = {load for pair in pairs.values() for load in pair.loads}
        self.exact_loads = _exact_loads(whole, results, fitted) - self.paired if is_wide and stores else set()

        def rule(old: Node, node: Node) -> Node | None:
            if old in pairs:
                return Node("pair", node.dtype, pairs[old].loads, pairs[old], node.location)
            return Node("widen", node.dtype, (node,), location=node.location) if old in self.exact_loads else None

        roots = [*results, *(inside for _, inside in edges)]
        arrived = transform(roots, rule)
        prepared = vector.prepare((arrived[root] for root in roots), ranges, program.options.precision == "fast")
        self.results = [prepared[arrived[result]] for result in results]
        # The packer turns a NaN into infinity and -0 into 0, so where that would show, bits go through uint16.
        self.narrowed = {
            number: not moves[number]
            for number, (store, _) in enumerate(stores)
            if store.tensor.format == "bfloat16"
            and (moves[number] or (not lossy[number] and vector.span(self.results[number]).nan))
        }
        if not is_wide:
            self.results = [Node("halve", result.dtype, (result,), location=result.location) for result in self.results]
        self.edges = [Edge(condition, prepared[arrived[inside]]) for condition, inside in edges]
        self.origins = {prepared[arrived[node]]: node for node in reductions}
        self.roots = [*(edge.inside for edge in self.edges), *self.results]
        every = walk([*self.results, *self.roots])
        self.leaves = [node for node in every if node.kind in ("load", "lanes")]
        self.pairs: dict[Node, Pair] = {node: node.detail for node in every if node.kind == "pair"}

    @property
    def suits_narrow_dst(self) -> bool:
        """Whether it meets only bfloat16 tiles, and would gain by twice the slots or by loads that need no widening."""
        fetches = [self.fitted.fetches.get(leaf) for leaf in self.leaves]
        is_plain = all(x and x.format == "bfloat16" and x.level == Level.STEP and not x.transposed for x in fetches)
        gains = len(self.leaves) > dst.HALF_SLOTS or len(self.exact_loads) > len(self.results)
        return (
            is_plain
            and gains
            and not (self.narrowed or self.pairs or any(x.kind == "call" for x in walk(self.results)))
        )


def _depth(results: Sequence[Node]) -> int:
    """The most reductions that lead one to the next."""
    depth: dict[Node, int] = {}
    for node in walk(results):
        depth[node] = max((depth[operand] for operand in node.operands), default=0) + (node.kind == "reduce")
    return max(depth.values())


def _edges(sweep: Sweep, fitted: Fitted) -> list[tuple[str | None, Node]]:
    """For each ragged side that is reduced: C++ for whether a tile is on it, and where such a tile is not padding."""
    tiling, layout, edges = fitted.tiling, fitted.tiling.layout, []
    # Routines stop after the last pair of vectors that is used, and a pair has 64 elements.
    stops = layout.linear and layout.grid[2] == 1 and not any(store.tensor.zero_padded for store in sweep.stores)
    for axis, name in enumerate((ROW, COLUMN)):
        ragged, tile = layout.fold[axis + 1] % layout.tile[axis], tiling.tile[axis + 1]
        if name in tiling.within and ragged and not (stops and ragged % 64 == 0):
            condition = f"{tile} == {layout.grid[axis + 1] - 1}" if tile.terms else None
            edges.append((condition, apply("lt", fitted.lanes(name), ragged)))
    return edges


def _is_plain(fetch: Fetch | None, store: Store) -> bool:
    """Whether the reader's tiles are just what the writer needs."""
    return fetch is not None and not fetch.spread and not fetch.transposed and fetch.format == store.tensor.format


def _exact_loads(whole: Sequence[Node], results: Sequence[Node], fitted: Fitted) -> set[Node]:
    """The loads of bfloat16 whose NaNs and -0 must arrive as they are, if those of the `whole` results must."""
    exact = set(whole)
    for node in reversed(walk(results)):
        sums = node.kind == "reduce" and node.detail[0] == "sum"
        if node in exact or not (
            node.kind in _KEEPS_INFINITY or sums or (node.kind == "cast" and node.dtype in FLOATS)
        ):
            exact.update(node.operands)
    return {node for node, fetch in fitted.fetches.items() if node in exact and fetch.format == "bfloat16"}


def _only_moves(node: Node, fitted: Fitted) -> bool:
    """Whether every element is a bfloat16 that came from memory or a constant, with no arithmetic."""
    choices = [node]
    for choice in choices:
        if choice.kind == "select":
            choices += [operand for operand in choice.operands[1:] if operand not in choices]
        elif choice.kind == "load":
            if any(read.tensor.format != "bfloat16" for read in accesses.reads(fitted.fetches[choice].access)):
                return False
        elif choice.kind != "constant":
            return False
    return is_bfloat16(node.dtype)


def _declared(fetch: Fetch, ranges: Mapping[Tensor, Range]) -> Range | None:
    return ranges.get(fetch.access.tensor) if isinstance(fetch.access, accesses.Read) else None
