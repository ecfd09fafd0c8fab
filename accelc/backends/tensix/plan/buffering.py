"""Circular-buffer planning: turns a tiled sweep into a phase that fits L1, DST and the code space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Protocol

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import Chip, Core
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.accumulation import SHORT_SUM, Edge
from accelc.backends.tensix.plan.compute import Compute, NeedsMemory
from accelc.backends.tensix.plan.costs import Sharing
from accelc.backends.tensix.plan.expression import Node, Source, apply, transform, walk
from accelc.backends.tensix.plan.fetch import Fetch, Level
from accelc.backends.tensix.plan.launches import overflow
from accelc.backends.tensix.plan.layout import PAGE, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Phase, Thread
from accelc.backends.tensix.plan.reader import identifier
from accelc.backends.tensix.plan.resident import Resident
from accelc.backends.tensix.plan.settings import Settings
from accelc.backends.tensix.plan.streams import Input, Loops, Output, reader_code, writer_code
from accelc.backends.tensix.plan.sweep import Fitted, Store, Sweep
from accelc.backends.tensix.plan.tiling import COLUMN, ROW, STEP
from accelc.backends.tensix.plan.workspace import Workspace
from accelc.ir.types import FLOATS, is_bfloat16
from accelc.passes.intervals import Range

BLOCK_BYTES = 8192  # of one operand in flight at a time; from a single bank, it is one packet
LEAST_BLOCKS = 6  # in a core's work, so that reading the first and writing the last take little of its time
DEPTH = 2
HOT_TILES = 16  # for each core, from which speed matters more than code space

# Unpacking a bfloat16 as such turns NaN into infinity. After these ops that is still not a finite number.
_KEEPS_INFINITY = ("add", "sub", "mul", "fma", "neg", "abs")


class TooLarge(Exception):
    """The sweep needs more buffers, L1 or code space than a core has."""


class Context(Protocol):
    chip: Chip
    options: Options
    settings: Settings
    ranges: dict[Tensor, Range]  # as declared for the inputs


@dataclass(frozen=True)
class _Shape:
    """One way to buffer a sweep."""

    block: int
    depth: int
    holds_items: bool  # all of an item's tiles wait in L1, so that they are read once
    holds_shared: bool  # as do the tiles that every item reads alike


def build_phase(sweep: Sweep, fitted: Fitted, sharing: Sharing, cores: Sequence[Core], program: Context) -> Phase:
    """The fastest buffering that fits. Raises NeedsMemory or TooLarge if there is none."""
    chip, settings = program.chip, program.settings
    graph, steps = _Graph(sweep, fitted, program), fitted.tiling.steps
    banks = chip.dram_banks if sharing.banked and len(cores) % chip.dram_banks == 0 else 0
    loops = Loops(fitted.tiling, bool(sweep.reduced), sharing.parts, len(cores), 1, banks)
    tiles = loops.steps_per_job * loops.items_per_core
    widest = max(store.tensor.tile_bytes for store in sweep.stores)
    most = min(
        (chip.packet_bytes if banks else BLOCK_BYTES) // widest, tiles // LEAST_BLOCKS, 2 * loops.steps_per_job - 1
    )
    block, depth = 1 if steps == 1 else settings.block or 1 << max(0, most.bit_length() - 1), settings.depth or DEPTH
    shapes = [_Shape(block, depth, False, loops.items_per_core > 1), _Shape(block, depth, False, False)]
    if graph.reductions + any(not store.per_item for store in sweep.stores) > 1 and steps > 1:
        depths = [2 * depth] * (steps * widest <= BLOCK_BYTES and tiles >= HOT_TILES) + [depth, 1]
        shapes[:0] = [_Shape(block, settings.depth or each, True, True) for each in depths]
    if steps > 1 and not settings.block:
        shapes += [_Shape(min(block, smaller), depth, False, False) for smaller in (2, 1)]
    problem = ""
    for shape in dict.fromkeys(shapes):
        phase = _build(sweep, graph, replace(loops, block=shape.block), shape, cores, chip)
        if not (problem := overflow(phase, chip)):
            phase.tunable = {"block": [2, 4, 8, 16], "depth": [2, 4]} if tiles > LEAST_BLOCKS else {}
            return phase
    raise TooLarge(problem)


class _Graph:
    """A fitted sweep, prepared for the SFPU, with its padding masked where that matters."""

    def __init__(self, sweep: Sweep, fitted: Fitted, program: Context) -> None:
        self.fitted, tiling = fitted, fitted.tiling
        results = [fitted.nodes[store.node] for store in sweep.stores]
        for number, store in enumerate(sweep.stores):
            if store.tensor.zero_padded and (inside := fitted.inside()):
                results[number] = replace(apply("select", inside, results[number], 0), location=store.node.location)
        nodes = walk(results)
        self.reductions = sum(node.kind == "reduce" for node in nodes)
        depth: dict[Node, int] = {}
        for node in nodes:
            depth[node] = max((depth[operand] for operand in node.operands), default=0) + (node.kind == "reduce")
        self.loops = max(depth.values()) + any(not store.per_item for store in sweep.stores)  # at the least
        edges, padded = [], any(store.tensor.zero_padded for store in sweep.stores)
        for axis, name in enumerate((ROW, COLUMN)):
            ragged, tile = tiling.layout.fold[axis + 1] % tiling.layout.tile[axis], tiling.tile[axis + 1]
            # Routines stop after the last pair of vectors that is used, and a pair has 64 elements.
            is_skipped = tiling.layout.linear and tiling.layout.grid[2] == 1 and ragged % 64 == 0 and not padded
            if name in tiling.within and ragged and self.reductions and not is_skipped:
                condition = f"{tile} == {tiling.layout.grid[axis + 1] - 1}" if tile.terms else None
                edges.append((condition, apply("lt", fitted.lanes(name), ragged)))

        self.copies = (
            len(results) == 1 and not sweep.reduced and _is_plain(fitted.fetches.get(results[0]), sweep.stores[0])
        )
        stores = [] if self.copies else list(zip(sweep.stores, results, strict=True))
        moves = [store.tensor.format == "bfloat16" and _only_moves(result, fitted) for store, result in stores]
        lossy = [store.is_final and store.tensor.format != "float32" or store.tensor.block_float for store, _ in stores]
        exact = [result for (_, result), moved, loses in zip(stores, moves, lossy, strict=True) if moved or not loses]
        self.exact_loads = set() if self.copies else _exact_loads(exact, results, fitted)
        roots = [*results, *(inside for _, inside in edges)]
        widened = transform(roots, lambda old, node: _widen(node) if old in self.exact_loads else None)
        ranges = {node: found for node, x in fitted.fetches.items() if (found := _declared(x, program.ranges))}
        selected = vector.prepare((widened[root] for root in roots), ranges, program.options.precision == "fast")
        self.results = [selected[widened[result]] for result in results]
        # The packer turns a NaN into infinity and -0 into 0, so where that would show, bits go through uint16.
        self.narrowed = {
            number: not moves[number]
            for number, (store, result) in enumerate(stores)
            if store.tensor.format == "bfloat16"
            and (moves[number] or (not lossy[number] and vector.span(self.results[number]).nan))
        }
        self.edges = [Edge(condition, selected[widened[inside]]) for condition, inside in edges]
        self.origins = {selected[widened[node]]: node for node in nodes if node.kind == "reduce"}
        every = walk([*self.results, *(edge.inside for edge in self.edges)])
        self.leaves = [node for node in every if node.kind in ("load", "lanes")]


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


def _widen(load: Node) -> Node:
    return Node("widen", load.dtype, (load,), location=load.location)


def _style(sweep: Sweep, loops: Loops) -> vector.Style:
    """Routines skip the vectors that are all padding, unless it has to be zero or goes into the vendor's reduction."""
    tiling, used = loops.tiling, loops.tiling.layout.used_elements
    if len(tiling.within) == 1:
        used = PAGE // 2 if used <= PAGE // 2 and COLUMN in tiling.within else PAGE
    vectors = vector.VECTORS if any(store.tensor.zero_padded for store in sweep.stores) else 2 * ceil_div(used, 64)
    return vector.Style(vectors, is_hot=loops.steps_per_job * loops.items_per_core * (sweep.repeats or 1) >= HOT_TILES)


def _ways(sweep: Sweep, graph: _Graph, loops: Loops) -> list[tuple[type[Compute], int]]:
    """The kinds of compute kernel to try, each with its DST slots."""
    ways: list[tuple[type[Compute], int]] = [(Compute, dst.HALF_SLOTS), (Compute, dst.FULL_SLOTS)]
    if graph.reductions and loops.tiling.gives_scalars and loops.parts == 1:
        # All eight slots would stop packing from overlapping the maths, in any phase that shares the launch.
        sizes = (dst.HALF_SLOTS, dst.FULL_SLOTS)[: 1 + _style(sweep, loops).is_hot]
        # Nothing need wait in DST if a single loop gives all the results.
        waiting = loops.tiling.steps if graph.loops > 1 else 0 if loops.tiling.steps <= SHORT_SUM else inf
        ways[:0] = [(Resident, slots) for slots in sizes if waiting <= slots - 2]
    return ways


def _build(sweep: Sweep, graph: _Graph, loops: Loops, shape: _Shape, cores: Sequence[Core], chip: Chip) -> Phase:
    ways = _ways(sweep, graph, loops)
    for way in ways:
        (kind, slots), locations = way, [sweep.location, *(node.location for node in sweep.nodes)]
        phase = Phase(sweep.name, cores, locations, full_sync=slots == dst.FULL_SLOTS)
        loops.declare(phase)
        inputs = [_input(phase, graph, leaf, loops, shape) for leaf in graph.leaves]
        outputs = [_output(phase, graph, number, store, loops, shape) for number, store in enumerate(sweep.stores)]
        if graph.copies:
            outputs, passes = [replace(outputs[0], buffer=inputs[0].buffer)], [inputs]
            break
        sources = {source.node: _source(source, loops) for source in inputs}
        roots = [*(edge.inside for edge in graph.edges), *graph.results]
        space = Workspace(phase, loops, inputs, sources, roots, slots, _style(sweep, loops))
        compute = kind(space, outputs, graph.narrowed, graph.edges, shape.holds_items, sweep.scans, sweep.repeats)
        try:
            phase.compute, passes = compute.code(), compute.passes
        except (NeedsMemory, dst.OutOfSlots) as shortage:
            if way != ways[-1]:
                continue
            if isinstance(shortage, NeedsMemory):
                raise NeedsMemory(graph.origins[shortage.reduction]) from None
            raise TooLarge("more of DST than there is") from None
        if not compute.is_cramped:
            break
    phase.reader = reader_code(phase, chip, loops, inputs, passes)
    phase.writer = writer_code(phase, chip, loops, outputs)
    tiling = loops.tiling
    phase.notes |= {"tiles": str(tiling.layout), "steps": tiling.steps, "block": shape.block, "DST slots": slots}
    if sweep.reduced:
        held = "in DST" if kind is Resident else "in L1" if shape.holds_items else "no"
        phase.notes |= {"items": tiling.items, "parts": loops.parts, "holds items": held}
    return phase


def _input(phase: Phase, graph: _Graph, node: Node, loops: Loops, shape: _Shape) -> Input:
    fetch = graph.fitted.fetches.get(node)
    arrays = [read.tensor.name for read in accesses.reads(fetch.access)] if fetch else [f"{node.detail}_numbers"]
    name = identifier(f"cb_in_{arrays[0]}" if arrays else "cb_numbers", phase.buffers)
    format = "uint16" if node in graph.exact_loads else fetch.format if fetch else "int32"
    lasts, block, all_steps = fetch.level if fetch else Level.FIXED, 1, False
    if graph.copies:
        lasts = Level.STEP
    if fetch and lasts == Level.STEP:
        shared = loops.has_items and not fetch.per_item and shape.holds_shared and loops.parts == 1
        block, all_steps = loops.block, shared or shape.holds_items
        if all_steps:
            lasts, steps = Level.FIXED if shared else Level.ITEM, loops.tiling.steps
            block = 1 << (steps - 1).bit_length() if steps < 16 else steps
    turns = {Level.FIXED: 1, Level.ITEM: loops.items_per_core, Level.STEP: shape.depth}[lasts]
    consumer: Thread = "writer" if graph.copies else "compute"
    phase.buffer(name, format, block * min(turns, shape.depth), block, "reader", consumer, to_dest=not graph.copies)
    return Input(node, name, format, fetch, lasts, block, all_steps)


def _source(source: Input, loops: Loops) -> Source:
    place = STEP if source.all_steps else loops.lane if source.lasts == Level.STEP else "0"
    if source.fetch is None:
        return Source(source.buffer, place, source.format, "column" if source.node.detail == ROW else "row")
    return Source(source.buffer, place, source.format, source.fetch.spread, source.fetch.transposed)


def _output(phase: Phase, graph: _Graph, number: int, store: Store, loops: Loops, shape: _Shape) -> Output:
    array = phase.writes(identifier(f"out_{store.tensor.name}", phase.outputs), store.tensor)
    name, block = f"cb_{array}", 1 if store.per_item else loops.block
    if not graph.copies:
        format = "uint16" if number in graph.narrowed else store.tensor.format
        # A held item's results can then leave while the next is being reduced.
        blocks = ceil_div(min(loops.tiling.steps, 16), block) if shape.holds_items and not store.per_item else 0
        phase.buffer(name, format, block * max(shape.depth, blocks), block, "compute", "writer")
    return Output(graph.results[number], name, array, store.tensor, store.per_item)
