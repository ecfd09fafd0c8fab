"""Planning a sweep: one phase if it can be, and otherwise the few that it comes apart into."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Protocol

import numpy as np

from accelc.backends.tensix.chips import Core
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan.access import Access, Fill, Read, Within, axis_name, every_position
from accelc.backends.tensix.plan.buffering import TooLarge, build_phase
from accelc.backends.tensix.plan.compute import NeedsMemory
from accelc.backends.tensix.plan.costs import Choice, Sharing, choose
from accelc.backends.tensix.plan.expression import Node, transform, walk
from accelc.backends.tensix.plan.index import Index, flatten, guarded, variable
from accelc.backends.tensix.plan.layout import PAGE, Layout, Shape, Tensor
from accelc.backends.tensix.plan.phase import Phase
from accelc.backends.tensix.plan.sweep import Fitted, Store, Sweep
from accelc.backends.tensix.plan.tile_graph import Context
from accelc.backends.tensix.plan.tiling import ROW, Tiling
from accelc.errors import Location
from accelc.ir.types import bfloat16

MANY_ELEMENTS = 400
LARGE = 8  # tiles for each core


class Program(Context, Protocol):
    cores: Sequence[Core]

    def temporary(self, name: str, shape: Shape, dtype: np.dtype, format: str | None = None) -> Tensor: ...

    def pick_cores(self, jobs: int, banked: bool = False, writes: bool = False, local: bool = False) -> list[Core]: ...

    def add(self, phase: Phase) -> None: ...


def whole(tensor: Tensor, shape: Shape) -> Read:
    """Reads the tensor as an array of `shape`."""
    return Read(tensor, flatten(every_position(shape), shape))


def load(access: Access, dtype: np.dtype, location: Location | None = None) -> Node:
    if isinstance(access, accesses.Fill):
        return Node("constant", dtype, detail=access.value, location=location)
    if isinstance(access, accesses.Count):
        return Node("index", dtype, detail=access.index, location=location)
    return Node("load", dtype, detail=access, location=location)


def copy(program: Program, source: Tensor, target: Tensor, location: Location | None) -> None:
    node = load(whole(source, target.shape), target.dtype, location)
    fill(program, node, target, target.shape, location)


def fill(program: Program, node: Node, target: Tensor, shape: Shape, location: Location | None) -> None:
    """Writes a graph with no reduction into `target`, in the target's own layout if it has one."""
    tilings = [Tiling.whole(shape, target.chosen)] if target.chosen else None
    name = "copy" if node.kind == "load" else "map"
    plan_sweep(program, Sweep(name, shape, [Store(node, target)], location=location), tilings)


def plan_sweep(program: Program, sweep: Sweep, tilings: Iterable[Tiling] | None = None) -> None:
    """Adds the phases that carry out a sweep, and gives its results their layouts. Raises TooLarge."""
    tilings = tilings and list(tilings)
    choice = choose(sweep, program.chip, len(program.cores), tilings)
    if tilings is None and not sweep.reduced and not sweep.repeats and not choice.sharing.local:
        for by_rows in _as_rows(sweep, len(program.cores)):
            other = choose(by_rows, program.chip, len(program.cores))
            if other.sharing.cycles < choice.sharing.cycles:
                sweep, choice = by_rows, other
    if unpacked := _unpack_block_floats(program, choice.fitted, sweep.location):
        plan_sweep(program, _reading(sweep, unpacked), tilings)
    elif choice.sharing.parts > 1:
        _share_first_reduction(program, sweep, choice)
    elif not _add_tile_by_tile(program, sweep, choice):
        fitted, tiling = choice.fitted, choice.fitted.tiling
        crosses = any(fetch.transposed or fetch.turns for fetch in fitted.fetches.values())
        if (
            crosses
            and choice.sharing.local
            and not sweep.reduced
            and tiling == Tiling.whole(sweep.space, tiling.layout)
        ):
            fitted = Fitted.of(sweep, tiling.skewed())
        _add(program, sweep, fitted, choice.sharing)


def _add_tile_by_tile(program: Program, sweep: Sweep, choice: Choice) -> bool:
    """Many rows that each fill one tile at most can stream like an elementwise sweep."""
    tiling, fetches = choice.fitted.tiling, choice.fitted.fetches.values()
    if (
        choice.sharing.local
        or not tiling.gives_scalars
        or tiling.steps > 1
        or tiling.items < LARGE * len(program.cores)
    ):
        return False
    is_plain = all(store.wanted in (None, tiling.layout) and not store.per_item for store in sweep.stores)
    if not is_plain or any(fetch.per_item and not fetch.pages for fetch in fetches):
        return False
    whole = replace(Tiling.whole(sweep.space, tiling.layout), within=tiling.within)
    try:
        _add(
            program,
            replace(sweep, reduced=()),
            Fitted.of(sweep, whole),
            replace(choice.sharing, banked=True, writes=True),
        )
    except TooLarge:
        return False
    return True


def _as_rows(sweep: Sweep, cores: int) -> list[Sweep]:
    """A large elementwise sweep, seen as rows: what all rows share is then read once, and a row's scalar once a row."""
    if prod(sweep.space) < LARGE * cores * PAGE:
        return []
    axes = [axis for axis, size in enumerate(sweep.space) if size > 1]
    options = []
    for node in (node for node in sweep.nodes if node.kind == "load"):
        followed = tuple(axis for axis in axes if axis_name(axis) in accesses.variables(node.detail))
        if 0 < len(followed) < len(axes):
            options.append(followed if axes[-1] in followed else tuple(axis for axis in axes if axis not in followed))
    return [replace(sweep, reduced=reduced) for reduced in list(dict.fromkeys(options))[:2]]


def _add(program: Program, sweep: Sweep, fitted: Fitted, sharing: Sharing) -> None:
    tiling, parts, stores, converted = fitted.tiling, sharing.parts, [], []
    for store in sweep.stores:
        layout, tensor = tiling.result_layout(store.per_item, store.wanted, parts), store.tensor
        cannot_mask = store.per_item and tensor.zero_padded
        if store.first_page is not None:
            layout = tensor.layout
        elif tensor.chosen not in (None, layout) or (cannot_mask and tensor.chosen):
            tensor = program.temporary(tensor.name, tensor.shape, tensor.dtype)
            converted.append((tensor, store.tensor))
        elif tensor.chosen is None:
            tensor.zero_padded &= layout == store.wish and not cannot_mask
        # Single elements are slow to write to DRAM, so many are first collected in L1.
        tensor.kept_back |= store.per_item and tiling.gives_scalars and tiling.items > MANY_ELEMENTS
        stores.append(replace(store, tensor=tensor, wish=layout))
    for tensor, layout in fitted.layouts.items():
        tensor.chosen = layout
    _turn(program, fitted, sweep.location)
    free = [store.tensor for store in stores if store.tensor.chosen is None]
    for store in stores:
        store.tensor.chosen = store.wish
    jobs = tiling.items * parts if sweep.reduced else tiling.steps
    cores = program.pick_cores(jobs, sharing.banked, sharing.writes, sharing.local)
    if sharing.spare and len(cores) == len(program.cores) // sharing.spare * sharing.spare:
        cores = cores[: -sharing.spare]
    try:
        phase = build_phase(replace(sweep, stores=stores), fitted, sharing, cores, program)
    except NeedsMemory as shortage:
        for tensor in free:
            tensor.chosen = None
        reduction = next(old for old, new in fitted.nodes.items() if new is shortage.reduction)
        sweep = _through_memory(program, sweep, reduction.operands[0], tiling.layout)
        _add(program, sweep, Fitted.of(sweep, tiling), sharing)
        return
    program.add(phase)
    for source, target in converted:
        copy(program, source, target, sweep.location)


def _turn(program: Program, fitted: Fitted, location: Location | None) -> None:
    """The NoC moves nothing by less than 16 bytes, and a RISC-V copies slowly. But the compute engine transposes
    exactly, so a shift along rows is quickest as a shift of rows in a transposed copy."""
    copies: dict[tuple[Tensor, Index], Tensor] = {}

    def turned(read: Read) -> Read:
        source = read.tensor
        (slabs, rows, columns), (slab, row, column) = source.layout.fold, source.layout.coordinates(read.element)
        shape = slabs, columns, fitted.tiling.layout.fold[1]
        if (source, row) not in copies:
            tensor = copies[source, row] = program.temporary("turned", shape, source.dtype, source.format)
            tensor.chosen = fitted.layouts[tensor] = Layout.tiled(shape)
            own_slab, own_column, own_row = every_position(shape)
            taken = row.substitute({ROW: own_row})
            inside = Read(source, source.layout.element(own_slab, guarded(taken, rows), own_column))
            access = accesses.choice([([Within(taken, 0, rows)], inside), ((), Fill(0))])
            stores = [Store(load(access, source.dtype, location), tensor)]
            plan_sweep(
                program, Sweep("turn", shape, stores, location=location), [Tiling.whole(shape, tensor.layout).skewed()]
            )
        return Read(
            copies[source, row],
            flatten((guarded(slab, slabs), guarded(column, columns), variable(ROW, shape[2])), shape),
        )

    for node, fetch in fitted.fetches.items():
        if fetch.turns:
            fitted.fetches[node] = fitted.fetch(accesses.with_reads(fetch.access, turned), node.dtype)


def _replacing(sweep: Sweep, old: Node, new: Node) -> Sweep:
    nodes = transform((store.node for store in sweep.stores), lambda node, _: new if node is old else None)
    return replace(sweep, stores=[replace(store, node=nodes[store.node]) for store in sweep.stores])


def _through_memory(program: Program, sweep: Sweep, node: Node, layout: Layout) -> Sweep:
    """Computes a node in a phase of its own, and gives the sweep that reads it back."""
    tensor = program.temporary("terms", sweep.space, node.dtype)
    reduces = any(inner.kind == "reduce" for inner in walk([node]))
    stores = [Store(node, tensor, wish=layout)]
    plan_sweep(program, replace(sweep, name="map", stores=stores, reduced=sweep.reduced if reduces else ()))
    return _replacing(sweep, node, load(whole(tensor, sweep.space), node.dtype, node.location))


def _share_first_reduction(program: Program, sweep: Sweep, choice: Choice) -> None:
    """Cores reduce a part each, and a second phase combines the parts. The rest of the sweep then reads the result."""
    reductions = [node for node in sweep.nodes if node.kind == "reduce"]
    first, tiling, parts = reductions[0], choice.fitted.tiling, choice.sharing.parts
    kept = tuple(1 if axis in sweep.reduced else size for axis, size in enumerate(sweep.space))
    partial = program.temporary("parts", (parts, *kept), first.dtype)
    alone = replace(sweep, name="partial", stores=[Store(first, partial, per_item=True)])
    _add(program, alone, Fitted.of(alone, tiling), choice.sharing)

    # The parts take the place of the first reduced axis.
    axis = sweep.reduced[0]
    space = (*kept[:axis], parts, *kept[axis + 1 :])
    element = variable(axis_name(axis), parts) * prod(kept) + flatten(every_position(kept), kept)
    combined = replace(first, operands=(load(Read(partial, element), first.dtype, first.location),))
    if len(reductions) == 1 and all(store.per_item for store in sweep.stores):
        plan_sweep(program, replace(_replacing(sweep, first, combined), space=space, reduced=(axis,)))
        return
    result = program.temporary("reduced", kept, first.dtype)
    plan_sweep(program, Sweep("reduce", space, [Store(combined, result, True)], (axis,), location=sweep.location))
    rest = _replacing(sweep, first, load(whole(result, kept), first.dtype, first.location))
    if len(reductions) > 1:
        plan_sweep(program, rest)
        return
    for shape, per_item in ((sweep.space, False), (kept, True)):
        if stores := [replace(store, per_item=False) for store in rest.stores if store.per_item == per_item]:
            plan_sweep(program, Sweep("map", shape, stores, location=sweep.location))


def _unpack_block_floats(program: Program, fitted: Fitted, location: Location | None) -> dict[Tensor, Tensor]:
    """Only the unpacker understands a shared exponent, so anything but whole pages comes from a bfloat16 copy."""
    gathered = [fetch.access for fetch in fitted.fetches.values() if fetch.pages is None]
    copies: dict[Tensor, Tensor] = {}
    for tensor in (read.tensor for access in gathered for read in accesses.reads(access)):
        if tensor.block_float and tensor not in copies:
            copies[tensor] = program.temporary(tensor.name, tensor.shape, bfloat16(), "bfloat16")
            copies[tensor].chosen = tensor.layout
            copy(program, tensor, copies[tensor], location)
    return copies


def _reading(sweep: Sweep, tensors: Mapping[Tensor, Tensor]) -> Sweep:
    def moved(read: Read) -> Read:
        return Read(tensors.get(read.tensor, read.tensor), read.element)

    def rule(_: Node, node: Node) -> Node | None:
        return replace(node, detail=accesses.with_reads(node.detail, moved)) if node.kind == "load" else None

    nodes = transform((store.node for store in sweep.stores), rule)
    return replace(sweep, stores=[replace(store, node=nodes[store.node]) for store in sweep.stores])
