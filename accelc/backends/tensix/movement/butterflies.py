"""The phases of a network's passes. A table with one record a group tells the three threads which rows are meant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from accelc.backends.tensix.movement.code import text
from accelc.backends.tensix.movement.networks import Batch, Network, Stage
from accelc.backends.tensix.movement.passes import Pass, cut_into_passes
from accelc.backends.tensix.movement.stages import Unsuitable, graph_of, unbroadcast, word_format, words
from accelc.backends.tensix.plan import calls, dst
from accelc.backends.tensix.plan.claims import Claim, Need, Operand
from accelc.backends.tensix.plan.expression import Node, Source
from accelc.backends.tensix.plan.index import Index, variable
from accelc.backends.tensix.plan.layout import PAGE, Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Code, Phase
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.render import render
from accelc.ir import Builder, Value

ROW_BITS = 24  # of a word in a record; the rest number the array
NOWHERE = -1
MAX_ARRAYS = 12
MAX_SCALAR_PAGES = 16
LEAST_RING = 16  # pages between the threads, so that short jobs overlap too
LARGE_BUFFERS = 1 << 18  # bytes; a pass with more has a launch of its own, which leaves L1 for the rows between passes


def claim_network(network: Network, b: Builder, program: Program, hosts: Callable[[Value], bool]) -> Claim:
    """`hosts` tells whether only the network and the host touch a value, which can then lie in any way."""
    ends = [*network.inputs, *network.outputs]
    if len(ends) > MAX_ARRAYS or (network.batch.axis == 0 and not all(map(hosts, ends))):
        raise Unsuitable
    cycles = [_visit(stage, network.format, set(stage.operands), {}).cycles for stage in network.stages]
    plan = _Plan(network, cut_into_passes(network, cycles, program.chip, len(program.cores)))
    for one in plan.passes:
        plan.place_in_banks(one, [value for value in ends if hosts(value)], program.chip.dram_banks)
    needs = [Need(value, plan.layout(value), network.format) for value in network.inputs]
    needs += [Need(value, Layout.flat(value.shape), word_format(value.dtype)) for value in plan.scalars]
    tables = [b.constant(plan.records(one), np.dtype(np.int32)) for one in plan.passes]
    needs += [Need(table, Layout.flat(table.shape)) for table in tables]
    return Claim(list(network.outputs), needs, lambda _, operands: plan.build(program, operands), "network")


@dataclass
class _Visit:
    """What one node does in DST."""

    section: dst.Section
    results: list[dst.Slot]
    slots: int
    reads: int
    words: int  # of the record

    @property
    def cycles(self) -> int:
        return self.section.cycles + 80 * len(self.results) * (self.slots == dst.FULL_SLOTS)


def _visit(stage: Stage, format: str, streamed: set[Value], runtime: dict[Value, int]) -> _Visit:
    leaves, listed = {}, [value for value in (*stage.operands, *stage.scalars) if value not in streamed]
    for number, value in enumerate(value for value in stage.operands if value in streamed):
        leaves[value] = Source("cb_in", str(number), format)
    for number, value in enumerate(listed):
        word = f"scalars[word{number}]" if unbroadcast(value) in runtime else f"word{number}"
        leaves[value] = Source("cb_kept", word, format) if value in stage.operands else Source("", "", "", value=word)
    nodes = graph_of(stage.group, {value: Node("tile", value.dtype, detail=x) for value, x in leaves.items()})
    selected = calls.select(nodes)
    nodes = [selected[node] for node in nodes]
    for slots in (dst.HALF_SLOTS, dst.FULL_SLOTS):
        try:
            (section,) = dst.sections(nodes, range(slots), {})
        except dst.OutOfSlots:
            continue
        return _Visit(section, [section.results[dst.origin(node)] for node in nodes], slots, len(streamed), len(listed))
    raise Unsuitable


class _Plan:
    """The arrays are numbered: the inputs, the outputs, and one for what each pass leaves to later ones."""

    def __init__(self, network: Network, passes: list[Pass]) -> None:
        self.network, self.passes = network, passes
        self.ends = network.inputs | network.outputs
        self.banked: dict[Value, Layout] = {}
        self.homes = np.full(network.rows, NOWHERE)
        for number, rows in enumerate(self.ends.values()):
            self.homes[rows] = number << ROW_BITS | np.arange(len(rows))
        self.waiting = [np.flatnonzero(one.sent & (self.homes == NOWHERE)) for one in passes]
        for number, rows in enumerate(self.waiting, len(self.ends)):
            self.homes[rows] = number << ROW_BITS | np.arange(len(rows))
        self.scalars: dict[Value, int] = {}  # those known only at run time, and their first pages in L1
        self.scalar_pages = 0
        for value in (unbroadcast(value) for stage in network.stages for value in stage.scalars):
            if value.kind != "constant" and value not in self.scalars:
                self.scalars[value] = self.scalar_pages
                self.scalar_pages += ceil_div(value.size, PAGE)
        if self.scalar_pages > MAX_SCALAR_PAGES:
            raise Unsuitable

    def layout(self, value: Value) -> Layout:
        return self.banked.get(value) or _by_rows(self.network.batch, len(self.ends[value]))

    def place_in_banks(self, one: Pass, values: Sequence[Value], banks: int) -> None:
        """Puts all that a job moves of these arrays in one DRAM bank, where a layout can say that."""
        is_ordered = False
        for value in values:
            homes = self.homes[one.reads if value in self.network.inputs else one.writes]
            own = homes >> ROW_BITS == list(self.ends).index(value)
            if own.sum() != len(self.ends[value]) or len(set(own.sum(1))) > 1 or value in self.banked:
                continue
            rows = np.sort(homes[own].reshape(one.groups, -1) % (1 << ROW_BITS), 1)
            if not is_ordered:
                order, is_ordered = np.argsort(rows[:, 0]), True
                rows, one.members = rows[order], [members[order] for members in one.members]
            if layout := _by_jobs(self.network.batch, rows, banks):
                self.banked[value] = layout

    def streamed(self, one: Pass, stage: Stage) -> set[Value]:
        return {value for value, rows in stage.operands.items() if not one.made[rows[0]]}

    def records(self, one: Pass) -> np.ndarray:
        """For each group: the rows to read, the rows to write, and the other operands of each of its nodes."""
        places = np.zeros(self.network.rows, int)
        places[one.keeps] = np.arange(one.keeps.shape[1])
        parts = [self.homes[one.reads], np.where(one.sent, self.homes, NOWHERE)[one.writes]]
        for stage, members in zip(one.stages, one.members, strict=True):
            columns = [places[rows] for rows in stage.operands.values() if one.made[rows[0]]]
            for value, elements in stage.scalars.items():
                if (source := unbroadcast(value)) in self.scalars:
                    columns.append(self.scalars[source] * PAGE + elements)
                else:
                    columns.append(words(source.attrs["value"]).ravel()[elements])
            if columns:
                parts.append(np.stack(columns, -1)[members].reshape(one.groups, -1))
        table = np.concatenate(parts, 1)
        return np.pad(table, ((0, 0), (0, max(16, 1 << (table.shape[1] - 1).bit_length()) - table.shape[1])))

    def build(self, program: Program, operands: list[Operand]) -> None:
        network, given = self.network, iter(operands)
        arrays: list[Operand | Tensor | None] = [next(given) for _ in network.inputs]
        arrays += [program.output(value, self.layout(value), network.format) for value in network.outputs]
        batch, dtype = Batch(-1, network.batch.size), np.dtype(network.format)
        for count in map(len, self.waiting):
            arrays.append(
                program.scratch("rows", (count, batch.size), dtype, _by_rows(batch, count)) if count else None
            )
        scalars = [next(given) for _ in self.scalars]
        for one, table in zip(self.passes, given, strict=True):
            program.add(self.phase(program, one, arrays, scalars, table.tensor))

    def phase(
        self,
        program: Program,
        one: Pass,
        arrays: Sequence[Operand | Tensor | None],
        scalars: Sequence[Operand],
        table: Tensor,
    ) -> Phase:
        format, batch = self.network.format, self.network.batch
        read, written = (
            sorted(set((self.homes[rows[marks[rows]]] >> ROW_BITS).tolist()))
            for rows, marks in ((one.reads, ~one.made), (one.writes, one.sent))
        )
        banked = [number for number, value in enumerate(self.ends) if value in self.banked]
        cores = program.pick_cores(one.jobs, bool({*read, *written} & {*banked}), bool({*written} & {*banked}))
        phase = Phase("network", cores, [op.location for stage in one.stages for op in stage.group.ops])
        phase.argument("first", {core: rank for rank, core in enumerate(cores)})
        phase.argument("stride", len(cores))
        phase.argument("jobs", one.jobs)
        phase.reads("table", table)

        def pages(numbers: Sequence[int], note: Callable[[str, Tensor], str]) -> list[tuple[int, str, str]]:
            found = []
            for number, array in ((number, array) for number in numbers if (array := arrays[number])):
                tensor = array.tensor if isinstance(array, Operand) else array
                rows = batch if number < len(self.ends) else Batch(-1, batch.size)
                found.append((number, note(f"array{number}", tensor), _page(array, rows)))
            return found

        reads, keeps, writes = (rows.shape[1] for rows in (one.reads, one.keeps, one.writes))
        phase.buffer("cb_in", format, _ring(reads), reads, to_dest=True)
        phase.buffer("cb_out", format, _ring(writes), writes, "compute", "writer")
        phase.buffer("cb_record", "int32", 2, 1)
        phase.buffer("cb_writer_scratch", "uint32", 1, 0, "writer", None)
        if keeps:
            phase.buffer("cb_kept", format, keeps, keeps, "compute", "compute", to_dest=True)
        if scalars:
            phase.buffer("cb_scalars", "int32", self.scalar_pages, self.scalar_pages)
        visits = [_visit(stage, format, self.streamed(one, stage), self.scalars) for stage in one.stages]
        values = {
            "columns": ceil_div(batch.size, PAGE),
            "record": table.shape[1],
            "row_bits": ROW_BITS,
            "reads": reads,
            "keeps": keeps,
            "writes": writes,
            "scalar_pages": self.scalar_pages,
            "scalars": [(phase.reads(f"scalars{n}", x.tensor), x) for n, x in enumerate(scalars)],
            "sources": pages(read, phase.reads),
            "targets": pages(written, phase.writes),
            "stages": [
                {"nodes": members.shape[1], "visit": visit, "packs": _packs(one, stage, visit)}
                for stage, members, visit in zip(one.stages, one.members, visits, strict=True)
            ],
        }
        includes = {f"api/compute/{name}.h" for name in ("pack", "reconfig_data_format")}
        includes.update(*(visit.section.includes for visit in visits))
        helpers = [helper for visit in visits for helper in visit.section.helpers]
        phase.compute = Code(text("network_compute.cpp", **values), sorted(includes), helpers)
        phase.reader = Code(text("network_reader.cpp", **values), helpers=[render("runs.h.j2")])
        phase.writer = Code(text("network_writer.cpp", **values), helpers=[render("runs.h.j2")])
        phase.full_sync = any(visit.slots == dst.FULL_SLOTS for visit in visits)
        phase.alone = len(self.passes) > 1 and phase.l1_bytes > LARGE_BUFFERS
        phase.notes |= {"stages": len(visits), "groups": one.groups, "jobs": one.jobs}
        return phase


def _ring(pages: int) -> int:
    """Whole jobs, so that no node's tiles lie across the end."""
    return pages * ceil_div(LEAST_RING, pages)


def _packs(one: Pass, stage: Stage, visit: _Visit) -> dict[str, list[dst.Slot]]:
    return {
        name: [slot for slot, rows in zip(visit.results, stage.results, strict=True) if marks[rows].any()]
        for name, marks in (("kept", one.kept), ("out", one.sent))
    }


def _by_rows(batch: Batch, rows: int) -> Layout:
    layout = Layout((rows, 1, batch.size), linear=True)
    return layout if batch.axis else replace(layout, split=(batch.size, rows), axes=(1, 0)).over(())


def _by_jobs(batch: Batch, rows: np.ndarray, banks: int) -> Layout | None:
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


def _page(array: Operand | Tensor, batch: Batch) -> str:
    """C++ for the page that has the `column`-th 1024 elements of `row`."""
    rows = prod(array.layout.fold) // batch.size
    row, start = variable("row", rows), variable("column", ceil_div(batch.size, PAGE)) * PAGE
    slab, _, column = array.layout.coordinates(row * batch.size + start if batch.axis else start * rows + row)
    if isinstance(array, Operand):
        return array.page(str(slab), 0, str(column // PAGE))
    return str(array.layout.page(slab, Index(), column // PAGE))
