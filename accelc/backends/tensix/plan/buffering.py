"""Circular-buffer planning: turns a tiled sweep into a phase that fits L1, DST and the code space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from accelc.backends.tensix.chips import Chip, Core
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.accumulation import SHORT_SUM
from accelc.backends.tensix.plan.compute import Compute, NeedsMemory
from accelc.backends.tensix.plan.costs import Sharing
from accelc.backends.tensix.plan.expression import Node, Source
from accelc.backends.tensix.plan.fetch import Level
from accelc.backends.tensix.plan.launches import overflow
from accelc.backends.tensix.plan.layout import PAGE, ceil_div
from accelc.backends.tensix.plan.phase import Phase, Thread
from accelc.backends.tensix.plan.reader import identifier
from accelc.backends.tensix.plan.resident import Resident, TileByTile
from accelc.backends.tensix.plan.streams import Input, Loops, Output, reader_code, writer_code
from accelc.backends.tensix.plan.sweep import Fitted, Store, Sweep
from accelc.backends.tensix.plan.tile_graph import Context, TileGraph
from accelc.backends.tensix.plan.tiling import COLUMN, ROW, STEP
from accelc.backends.tensix.plan.workspace import Workspace

BLOCK_BYTES, BURST_BYTES = 8192, 16384  # of one operand in flight at a time: scattered, and alone in its bank
LEAST_BLOCKS = 6  # in a core's work, so that reading the first and writing the last take little of its time
DEPTH = 2
OWN_LAUNCH_TILES = 32  # for each core
HOT_TILES = 16  # for each core, from which speed matters more than code space


class TooLarge(Exception):
    """The sweep needs more buffers, L1 or code space than a core has."""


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
    banks = chip.dram_banks if sharing.banked and len(cores) % chip.dram_banks == 0 else 0
    loops, steps = Loops(fitted.tiling, bool(sweep.reduced), sharing.parts, len(cores), 1, banks), fitted.tiling.steps
    tiles = loops.steps_per_job * loops.items_per_core
    # A fidelity or a narrow DST holds for a whole launch, so it has to be worth one.
    is_free = tiles >= OWN_LAUNCH_TILES and not (sweep.scans or sweep.repeats)
    is_free &= all(node.kind != "reduce" for node in sweep.nodes)
    graphs = [graph := TileGraph(sweep, fitted, program, on_fpu=is_free)]
    if is_free and graph.suits_narrow_dst and all(store.tensor.format == "bfloat16" for store in sweep.stores):
        graphs.insert(0, TileGraph(sweep, fitted, program, is_wide=False))
    widest = max(store.tensor.tile_bytes for store in sweep.stores)
    flight = BLOCK_BYTES if not banks else chip.packet_bytes if len(graph.leaves) > 1 else BURST_BYTES
    most = min(flight // widest, tiles // LEAST_BLOCKS, 2 * loops.steps_per_job - 1)
    block, depth = 1 if steps == 1 else settings.block or 1 << max(0, most.bit_length() - 1), settings.depth or DEPTH
    shapes = [_Shape(block, depth, False, loops.items_per_core > 1), _Shape(block, depth, False, False)]
    if graph.reductions + any(not store.per_item for store in sweep.stores) > 1 and steps > 1 and loops.has_items:
        depths = [2 * depth] * (steps * widest <= BLOCK_BYTES and tiles >= HOT_TILES) + [depth, 1]
        shapes[:0] = [_Shape(block, settings.depth or each, True, True) for each in depths]
    if steps > 1 and not settings.block:
        shapes += [_Shape(min(block, smaller), depth, False, False) for smaller in (2, 1)]
    problem = ""
    for shape in dict.fromkeys(shapes):
        phase = _build(sweep, graphs, replace(loops, block=shape.block), shape, cores, chip)
        if not (problem := overflow(phase, chip)):
            phase.tunable = {"block": [2, 4, 8, 16], "depth": [2, 4]} if tiles > LEAST_BLOCKS else {}
            return phase
    raise TooLarge(problem)


def _style(sweep: Sweep, loops: Loops) -> vector.Style:
    """Routines skip the vectors that are all padding, unless it has to be zero or goes into the vendor's reduction."""
    tiling, used = loops.tiling, loops.tiling.layout.used_elements
    if len(tiling.within) == 1:
        used = PAGE // 2 if used <= PAGE // 2 and COLUMN in tiling.within else PAGE
    vectors = vector.VECTORS if any(store.tensor.zero_padded for store in sweep.stores) else 2 * ceil_div(used, 64)
    return vector.Style(vectors, is_hot=loops.steps_per_job * loops.items_per_core * (sweep.repeats or 1) >= HOT_TILES)


def _ways(sweep: Sweep, graph: TileGraph, loops: Loops) -> list[tuple[type[Compute], int]]:
    """The kinds of compute kernel to try, each with its DST slots."""
    if not graph.is_wide:
        return [(Compute, 2 * dst.HALF_SLOTS)]
    if graph.reductions and not loops.has_items:
        return [(TileByTile, dst.HALF_SLOTS)]
    ways: list[tuple[type[Compute], int]] = [(Compute, dst.HALF_SLOTS), (Compute, dst.FULL_SLOTS)]
    if graph.reductions and loops.tiling.gives_scalars and loops.parts == 1:
        # All eight slots would stop packing from overlapping the maths, in any phase that shares the launch.
        sizes = (dst.HALF_SLOTS, dst.FULL_SLOTS)[: 1 + _style(sweep, loops).is_hot]
        # Nothing need wait in DST if a single loop gives all the results.
        waiting = loops.tiling.steps if graph.loops > 1 else 0 if loops.tiling.steps <= SHORT_SUM else inf
        ways[:0] = [(Resident, slots) for slots in sizes if waiting <= slots - 2]
    return ways


def _build(
    sweep: Sweep, graphs: Sequence[TileGraph], loops: Loops, shape: _Shape, cores: Sequence[Core], chip: Chip
) -> Phase:
    ways = [(graph, *way) for graph in graphs for way in _ways(sweep, graph, loops)]
    for way in ways:
        (graph, kind, slots), locations = way, [sweep.location, *(node.location for node in sweep.nodes)]
        phase = Phase(sweep.name, cores, locations, wide_dst=graph.is_wide)
        phase.full_sync = graph.is_wide and slots == dst.FULL_SLOTS
        phase.fidelity = max((x.fidelity for x in graph.pairs.values() if x.fidelity), default=None)
        loops.declare(phase)
        inputs = [_input(phase, graph, leaf, loops, shape) for leaf in graph.leaves]
        outputs = [_output(phase, graph, number, store, loops, shape) for number, store in enumerate(sweep.stores)]
        if graph.copies:
            outputs, passes = [replace(outputs[0], buffer=inputs[0].buffer)], [inputs]
            break
        sources = {source.node: _source(source, loops) for source in inputs}
        for node, pair in graph.pairs.items():
            sources[node] = replace(sources[pair.loads[0]], partner=(pair.kind, sources[pair.loads[1]]))
        space = Workspace(phase, loops, inputs, sources, graph.roots, slots, _style(sweep, loops))
        compute = kind(space, outputs, graph.narrowed, graph.edges, shape.holds_items, sweep.scans, sweep.repeats)
        try:
            phase.compute, passes = compute.code(), compute.passes
        except (NeedsMemory, dst.OutOfSlots) as shortage:
            if way != ways[-1]:
                continue
            if isinstance(shortage, NeedsMemory):
                raise NeedsMemory(graph.origins[shortage.reduction]) from None
            raise TooLarge("more of DST than there is") from None
        # What one routine leaves for the next would be cut short in a narrow DST.
        if not compute.is_cramped and (graph.is_wide or space.routines == 1):
            break
    phase.reader = reader_code(phase, chip, loops, inputs, passes)
    phase.writer = writer_code(phase, chip, loops, outputs)
    tiling = loops.tiling
    phase.notes |= {"tiles": str(tiling.layout), "steps": tiling.steps, "block": shape.block}
    if phase.compute:
        phase.notes |= {
            "DST": f"{slots} slots of {32 if graph.is_wide else 16} bits",
            "units": _units(graph, phase, space),
        }
    if sweep.reduced:
        held = "in DST" if kind is Resident else "in L1" if shape.holds_items else "no"
        phase.notes |= {"items": tiling.items, "parts": loops.parts, "holds items": held}
    return phase


def _units(graph: TileGraph, phase: Phase, space: Workspace) -> str:
    """What each unit does, for the plan's reader."""
    on_fpu = " ".join(pair.kind for pair in graph.pairs.values())
    called = " ".join(dict.fromkeys(x.detail.name.partition("_tile")[0] for x in space.nodes if x.kind == "call"))
    parts = [
        on_fpu and f"FPU {on_fpu}{f' at {phase.fidelity}' if phase.fidelity else ''}",
        space.routines and f"{space.routines} SFPU routine{'s' * (space.routines > 1)}",
        called and f"the vendor's {called}",
    ]
    return " + ".join(str(part) for part in parts if part) or "unpacker and packer"


def _input(phase: Phase, graph: TileGraph, node: Node, loops: Loops, shape: _Shape) -> Input:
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
    to_dest = not graph.copies and node not in graph.paired
    consumer: Thread = "writer" if graph.copies else "compute"
    phase.buffer(name, format, block * min(turns, shape.depth), block, "reader", consumer, to_dest=to_dest)
    return Input(node, name, format, fetch, lasts, block, all_steps)


def _source(source: Input, loops: Loops) -> Source:
    place = STEP if source.all_steps else loops.lane if source.lasts == Level.STEP else "0"
    if source.fetch is None:
        return Source(source.buffer, place, source.format, "column" if source.node.detail == ROW else "row")
    return Source(source.buffer, place, source.format, source.fetch.spread, source.fetch.transposed)


def _output(phase: Phase, graph: TileGraph, number: int, store: Store, loops: Loops, shape: _Shape) -> Output:
    array = phase.writes(identifier(f"out_{store.tensor.name}", phase.outputs), store.tensor)
    name, block = f"cb_{array}", 1 if store.per_item else loops.block
    if not graph.copies:
        format = "uint16" if number in graph.narrowed else store.tensor.format
        # A held item's results can then leave while the next is being reduced.
        blocks = ceil_div(min(loops.tiling.steps, 16), block) if shape.holds_items and not store.per_item else 0
        phase.buffer(name, format, block * max(shape.depth, blocks), block, "compute", "writer")
    return Output(graph.results[number], name, array, store.tensor, store.per_item, store.first_page or 0)
