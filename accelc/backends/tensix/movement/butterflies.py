"""The phases of a network's passes. A table with one record a job tells the three threads which rows are meant."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from accelc.backends.tensix.chips import Core
from accelc.backends.tensix.movement.code import text
from accelc.backends.tensix.movement.networks import Network, Stage
from accelc.backends.tensix.movement.passes import Pass, cut_into_passes
from accelc.backends.tensix.movement.radix import Visit, raise_radix
from accelc.backends.tensix.movement.row_layouts import by_jobs, by_rows, page_of
from accelc.backends.tensix.movement.stages import Unsuitable, word_format, words
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import Claim, Need, Operand
from accelc.backends.tensix.plan.expression import walk
from accelc.backends.tensix.plan.layout import PAGE, Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.peephole import hoist_setup
from accelc.backends.tensix.plan.phase import Code, Phase
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.render import render
from accelc.ir import Builder, Value

ROW_BITS = 24  # of a word in a record; the rest number the array
NOWHERE = -1
_BUFFER = re.compile(r"^(\w+\()from(\d+)", re.MULTILINE)
WORTHWHILE = 2 / 3  # passes for each sweep that they replace
MAX_ARRAYS = 12
MAX_SCALAR_PAGES = 16
LEAST_RING = 16  # pages between the threads, so that short jobs overlap too
USABLE_L1 = 0.9


def claim_network(network: Network, program: Program, hosts: Callable[[Value], bool]) -> Claim:
    """`hosts` tells whether only the network and the host touch a value, which can then lie in any way."""
    ends = [*network.inputs, *network.outputs]
    if len(ends) > MAX_ARRAYS or (network.batch.axis == 0 and not all(map(hosts, ends))):
        raise Unsuitable
    sweeps, visits = len(network.stages), raise_radix(network, len(program.cores))
    passes = cut_into_passes(network, visits, program.chip, len(program.cores))
    if len(passes) > WORTHWHILE * sweeps:
        raise Unsuitable
    plan = _Plan(network, passes, visits)
    for one in plan.passes:
        plan.place_in_banks(one, [value for value in ends if hosts(value)], program.chip.dram_banks)
    needs = [Need(value, plan.layout(value), network.format) for value in network.inputs]
    needs += [Need(value, Layout.flat(value.shape), word_format(value.dtype)) for value in plan.scalars]
    return Claim(list(network.outputs), needs, lambda _, operands: plan.build(program, operands), "network")


class _Plan:
    """The arrays are numbered: the inputs, the outputs, and one for what each pass leaves to later ones."""

    def __init__(self, network: Network, passes: list[Pass], visits: list[Visit]) -> None:
        self.network, self.passes, self.visits = network, passes, visits
        self.ends = network.inputs | network.outputs
        self.banked: dict[Value, Layout] = {}
        self.homes = np.full(network.rows, NOWHERE)
        for number, rows in enumerate(self.ends.values()):
            self.homes[rows] = number << ROW_BITS | np.arange(len(rows))
        self.waiting = [one.sent & (self.homes == NOWHERE) for one in passes]
        for number, marks in enumerate(self.waiting, len(self.ends)):
            self.homes[marks] = number << ROW_BITS
        self.columns = ceil_div(network.batch.size, PAGE)
        self.pages = np.zeros((network.rows, self.columns), np.int32)  # of the rows that wait
        self.scalars: dict[Value, int] = {}  # those known only at run time, and their first pages in L1
        self.scalar_pages = 0
        for value in (value for stage in network.stages for value, _ in stage.scalars.values()):
            if value.kind != "constant" and value not in self.scalars:
                self.scalars[value] = self.scalar_pages
                self.scalar_pages += ceil_div(value.size, PAGE)
        if self.scalar_pages > MAX_SCALAR_PAGES:
            raise Unsuitable

    def layout(self, value: Value) -> Layout:
        return self.banked.get(value) or by_rows(self.network.batch, len(self.ends[value]))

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
            if layout := by_jobs(self.network.batch, rows, banks):
                self.banked[value] = layout

    def records(self, one: Pass) -> np.ndarray:
        """For each job: the rows or pages to read, those to write, and the other operands of each of its nodes."""
        places = np.zeros(self.network.rows, int)
        places[one.keeps] = np.arange(one.keeps.shape[1])
        parts = [self.homes[one.reads], np.where(one.sent, self.homes, NOWHERE)[one.writes]]
        for stage, members in zip(one.stages, one.members, strict=True):
            columns = [places[rows] for rows in stage.operands.values() if one.made[rows[0]]]
            for source, elements in stage.scalars.values():
                if source in self.scalars:
                    columns.append(self.scalars[source] * PAGE + elements)
                else:
                    columns.append(words(source.attrs["value"]).ravel()[elements])
            if columns:
                parts.append(np.stack(columns, -1)[members].reshape(one.groups, -1))
        table = np.concatenate(parts, 1).astype(np.int32).repeat(self.columns, 0)
        pages = self.pages[np.concatenate([one.reads, one.writes], 1)].swapaxes(1, 2).reshape(one.jobs, -1)
        table[:, : pages.shape[1]] += pages
        return np.pad(table, ((0, 0), (0, max(16, 1 << (table.shape[1] - 1).bit_length()) - table.shape[1])))

    def build(self, program: Program, operands: list[Operand]) -> None:
        network, given = self.network, iter(operands)
        arrays: list[Operand | Tensor] = [next(given) for _ in network.inputs]
        arrays += [program.output(value, self.layout(value), network.format) for value in network.outputs]
        scalars, phases = list(given), []
        for one, marks in zip(self.passes, self.waiting, strict=True):
            writes = any(one.sent[rows].any() for value, rows in self.ends.items() if value in self.banked)
            locations = [node.location for stage in one.stages for node in walk(stage.outputs)]
            phase = Phase("network", program.pick_cores(_fewest_cores(one.jobs, program), writes=writes), locations)
            shares = _deal_out(phase, one.jobs, program.chip.dram_banks)
            shape = (self.leave_rows(one, marks, shares, program), PAGE)
            arrays.append(program.scratch("rows", shape, np.dtype(network.format), Layout.flat(shape)))
            table = program.tensor(Builder().constant(_by_core(phase, self.records(one), shares)))
            table.chosen = Layout.flat(table.shape)
            self.fill(phase, one, arrays, scalars, table)
            phases.append(phase)
        # One launch would hold the buffers of all its passes, which must not push the waiting rows out of L1.
        pages = sorted(x.layout.page_count for x in arrays[len(self.ends) :])[-2:]
        waiting = 4 * PAGE * sum(pages) // len(program.chip.cores)
        buffers = sum({x.kind: x.size for phase in phases for x in phase.buffers.values()}.values())
        for phase in phases:
            phase.alone = len(phases) > 1 and buffers + waiting > USABLE_L1 * program.l1_bytes
            program.add(phase)

    def leave_rows(self, one: Pass, marks: np.ndarray, shares: Mapping[Core, range], program: Program) -> int:
        """Numbers the pages that wait for later passes, each on the core that made it if in L1. Gives how many."""
        rows, cores = one.writes, program.chip.cores
        turns, places, stride = np.arange(one.jobs), np.zeros(one.jobs, int), 1
        if 2 * len(shares) > len(cores):
            stride = len(cores)
            for core, jobs in shares.items():
                turns[jobs], places[jobs] = np.arange(len(jobs)), cores.index(core)
        waits, shape = marks[rows], (one.groups, 1, self.columns)
        slots = turns.reshape(shape) * waits.sum(1).max() + (waits.cumsum(1) - 1)[..., None]
        self.pages[rows[waits]] = (slots * stride + places.reshape(shape))[waits]
        return int(self.pages[marks].max(initial=0)) + 1

    def fill(
        self, phase: Phase, one: Pass, arrays: Sequence[Operand | Tensor], scalars: Sequence[Operand], table: Tensor
    ) -> None:
        format = self.network.format
        phase.reads("table", table)

        def pages(rows: np.ndarray, note: Callable[[str, Tensor], str]) -> list[tuple[int, str, str]]:
            found = []
            for number in np.unique(self.homes[rows] >> ROW_BITS).tolist():
                array = arrays[number]
                name = note(f"array{number}", array.tensor if isinstance(array, Operand) else array)
                found.append((number, name, page_of(array, self.network.batch) if number < len(self.ends) else "row"))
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
        visits = [self.visits[number] for number in one.span]
        values = {
            "columns": self.columns,
            "record": table.shape[1],
            "row_bits": ROW_BITS,
            "reads": reads,
            "keeps": keeps,
            "writes": writes,
            "scalar_pages": self.scalar_pages,
            "scalars": [(phase.reads(f"scalars{n}", x.tensor), x) for n, x in enumerate(scalars)],
            "sources": pages(one.reads, phase.reads),
            "targets": pages(one.writes[one.sent[one.writes]], phase.writes),
            "stages": [
                {"nodes": members.shape[1], **self.node_code(one, stage, visit)}
                for stage, members, visit in zip(one.stages, one.members, visits, strict=True)
            ],
        }
        includes = {f"api/compute/{name}.h" for name in ("pack", "reconfig_data_format")}
        includes.update(*(section.includes for visit in visits for section in visit.sections))
        helpers = list(dict.fromkeys(helper for visit in visits for helper in visit.helpers))
        lines = hoist_setup(text("network_compute.cpp", **values).splitlines(), dict.fromkeys(phase.buffers, format))
        phase.compute = Code("\n".join(lines), sorted(includes), helpers)
        phase.reader = Code(text("network_reader.cpp", **values), helpers=[render("runs.h.j2")])
        phase.writer = Code(text("network_writer.cpp", **values), helpers=[render("runs.h.j2")])
        phase.full_sync = any(visit.slots == dst.FULL_SLOTS for visit in visits)
        phase.notes |= {"stages": len(visits), "groups": one.groups, "jobs": one.jobs}

    def node_code(self, one: Pass, stage: Stage, visit: Visit) -> dict[str, object]:
        """For the compute kernel. A node takes the reader's rows in order, and looks its other operands up."""
        is_kept = [one.made[rows[0]] for rows in stage.operands.values()]
        streamed, listed = itertools.count(), (f"record[{number}]" for number in itertools.count())
        values = [next(listed) if kept else str(next(streamed)) for kept in is_kept]
        values += [f"scalars[{next(listed)}]" if x in self.scalars else next(listed) for x, _ in stage.scalars.values()]
        packs = {
            name: [slot for slot, rows in zip(visit.results, stage.results, strict=True) if marks[rows].any()]
            for name, marks in (("kept", one.kept), ("out", one.sent))
        }
        return {
            "words": values,
            "reads": is_kept.count(False),
            "lines": _BUFFER.sub(
                lambda found: found[1] + ("cb_kept" if is_kept[int(found[2])] else "cb_in"), visit.text
            ),
            "packs": packs,
        }


def _fewest_cores(jobs: int, program: Program) -> int:
    """That take no more rounds than all would. Fewer can be placed better beside the banks."""
    rounds, banks = ceil_div(jobs, len(program.cores)), program.chip.dram_banks
    return min(jobs, ceil_div(jobs, rounds * banks) * banks)


def _deal_out(phase: Phase, jobs: int, banks: int) -> dict[Core, range]:
    """As many cores for every bank take jobs from that bank alone. Those left over share the last jobs."""
    count = len(phase.cores)
    beside = count // banks * banks
    end = min(jobs, ceil_div(jobs, count) * beside)
    ranges = [range(rank, end, beside) for rank in range(beside)]
    ranges += [range(end + rank, jobs, count - beside) for rank in range(count - beside)]
    shares = dict(zip(phase.cores, ranges, strict=True))
    for name, part in (("first", "start"), ("jobs", "stop"), ("stride", "step")):
        phase.argument(name, {core: getattr(share, part) for core, share in shares.items()})
    return shares


def _by_core(phase: Phase, records: np.ndarray, shares: Mapping[Core, range]) -> np.ndarray:
    """Gives each core's records pages of their own, so that it reads several at once."""
    together = PAGE // records.shape[1]
    order = [np.resize(share, ceil_div(len(share), together) * together).astype(int) for share in shares.values()]
    firsts = np.cumsum([0, *map(len, order)])[:-1] // together
    phase.argument("first_records", dict(zip(shares, firsts.tolist(), strict=True)))
    return records[np.concatenate(order)]


def _ring(pages: int) -> int:
    """Whole jobs, so that no node's tiles lie across the end."""
    return pages * ceil_div(LEAST_RING, pages)
