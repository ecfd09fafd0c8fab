"""The phase that runs a whole stencil: it loads the fields, computes and exchanges in turn, and stores them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cache, cached_property
from math import inf, prod

import numpy as np

from accelc.backends.tensix.movement.code import code_fits, text
from accelc.backends.tensix.movement.stages import Unsuitable, word_format
from accelc.backends.tensix.movement.stencil import halos, tables
from accelc.backends.tensix.movement.stencil.fields import Field, Stencil
from accelc.backends.tensix.movement.stencil.partition import LANES, POINTS, Partition, best_partition
from accelc.backends.tensix.movement.stencil.regions import Region
from accelc.backends.tensix.movement.stencil.visits import Visits
from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.claims import Operand
from accelc.backends.tensix.plan.layout import PAGE, Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Code, Phase, Thread
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.render import Lines, render
from accelc.ir import Builder

OTHER_PAGES = 30  # of L1, that the fields leave at least
MAX_TURNS, TURN_CYCLES = 6, 2500  # of a stage, and the least arithmetic in one
# As sweeps: for a stage, and for each tile that it reads in line, shifted sideways, or so in one dimension.
SWEEP_CYCLES, SWEPT_CYCLES = 6000, (1000, 4000, 8000)
TILE_CYCLES, ROW_CYCLES = 2800, 5000  # for what comes from a flat array or goes to one
SLOT_BYTES = 4 * (tables.ROW_TILES + 1) * POINTS  # of a row in the staging area
ROW_PAGES = ceil_div(SLOT_BYTES * LANES // 2, 4 * PAGE)
LIST_WORDS = 6  # at most, for each tile that is loaded or stored
MAX_SCALARS = 64  # each has 64 bytes of one page
SMALL_PAGES = 14  # for tokens, scalars and constants
MOVERS: tuple[Thread, ...] = ("reader", "writer")


class Resident:
    """Raises Unsuitable if the stencil does not fit, or is quicker as sweeps."""

    def __init__(self, region: Region, program: Program) -> None:
        self.region, self.program, self.stencil = region, program, (stencil := Stencil(region))
        self.scalars = list(dict.fromkeys(value for stage in stencil.stages for value in stage.scalars.values()))
        self.loaded = [x for x in stencil.fields if x.value]
        self.visits = [
            Visits(
                stage,
                {leaf: f"scalar{self.scalars.index(value)}" for leaf, value in stage.scalars.items()},
                (stencil.below[-1], stencil.above[-1]),
            )
            for stage in stencil.stages
        ]
        self.costs = {slots: [x.cycles(slots) for x in self.visits] for slots in (dst.HALF_SLOTS, dst.FULL_SLOTS)}
        if not all(self.costs[dst.FULL_SLOTS]) or len(self.scalars) > MAX_SCALARS:
            raise Unsuitable
        pages = program.l1_bytes // (4 * PAGE)
        whole = Partition(stencil.grid, stencil.below, stencil.above, 0)
        most = (pages - OTHER_PAGES) // len(stencil.fields)
        self.partition = partition = best_partition(whole, len(program.cores), most, self.guess)
        self.slots = min(self.costs, key=lambda slots: self.cycles(partition, slots))
        self.cores = program.cores[: prod(partition.cores)]
        self.ends = partition.turn_ends(self.turns(partition))

        # A carried field and its successor change places after each pass, so their regions are neighbours.
        pairs = [field for x in stencil.carried for field in (x, x.successor) if field]
        self.regions = {x: region for region, x in enumerate(dict.fromkeys([*pairs, *stencil.fields]), 2)}
        if not code_fits(*self.code):
            raise Unsuitable
        moves = halos.Halos(stencil, partition, self.regions, cache(self.noc_for))
        self.exchanges = moves.exchanges(stencil.inputs, self.ends[-1:])
        self.exchanges += [each for stage in stencil.stages for each in moves.exchanges([*stage.results], self.ends)]
        self.lists = tables.exchange_lists(self.exchanges, [program.chip.translated(core) for core in self.cores])
        self.staging_pages = max(ROW_PAGES, ceil_div(max(x.staging_words for x in self.exchanges), PAGE))

        rows = prod(partition.box) * (len(self.loaded) + len(stencil.stored))
        words = max(sum(map(len, own)) for own in zip(*self.lists, strict=True)) + LIST_WORDS * rows
        others = ceil_div(words, PAGE) + self.staging_pages + ROW_PAGES + SMALL_PAGES
        moving = sum(each.cycles for each in self.exchanges[1:])
        taken = _overlapped(self.cycles(partition, self.slots), moving, len(self.ends))
        taken += (self.exchanges[0].cycles + self.reordering(partition)) / region.passes
        if len(stencil.fields) * prod(partition.held) + others > pages or taken > self.cycles_as_sweeps():
            raise Unsuitable

    def cycles_as_sweeps(self) -> float:
        stencil = self.stencil
        tiles = ceil_div(prod(stencil.grid), PAGE * len(self.program.cores))
        taps = [tap for stage in stencil.stages for tap in stage.taps.values()]
        costs = [SWEPT_CYCLES[(tap.offset[-1] != 0) * (1 + (stencil.rank == 1))] for tap in taps]
        return len(stencil.stages) * SWEEP_CYCLES + tiles * sum(costs)

    def noc_for(self, core: int, source: int) -> int:
        chip = self.program.chip
        here, there = (chip.physical(self.cores[rank]) for rank in (core, source))
        return min((0, 1), key=lambda noc: len(chip.route(there, here, noc)))

    def turns(self, partition: Partition) -> int:
        cycles = min(self.cycles(partition, slots) for slots in self.costs) / len(self.visits)
        return max(1, min(MAX_TURNS, int(cycles / TURN_CYCLES)))

    def guess(self, partition: Partition) -> float:
        computing = min(self.cycles(partition, slots) for slots in self.costs)
        moving = partition.exchange_cycles * len(self.stencil.carried)
        turns = len(partition.turn_ends(self.turns(partition)))
        return _overlapped(computing, moving, turns) + self.reordering(partition) / self.region.passes

    def reordering(self, partition: Partition) -> int:
        """The cycles to load and store flat arrays."""
        rows = prod(partition.box[:-1]) * ceil_div(partition.box[-1], tables.ROW_TILES)
        return (len(self.loaded) + len(self.stencil.stored)) * (prod(partition.box) * TILE_CYCLES + rows * ROW_CYCLES)

    def counts(self, partition: Partition, costs: Sequence[float]) -> list[int]:
        """The tiles of each visit to a column."""
        rows = (1, *partition.box)[-2]
        return [min(len(costs), rows - start) for start in range(0, rows, len(costs))]

    def cycles(self, partition: Partition, slots: int) -> float:
        if not all(self.costs[slots]):
            return inf
        column = sum(costs[count - 1] for costs in self.costs[slots] for count in self.counts(partition, costs))
        return column * prod(partition.box) / (1, *partition.box)[-2]

    # The phase

    def build(
        self, fields: Sequence[Operand], scalars: Sequence[tuple[Operand, int]], results: Sequence[Tensor]
    ) -> None:
        """A scalar is the element with some number of a flat array."""
        stencil, partition, lists = self.stencil, self.partition, list(self.lists)
        locations = [op.location for op in (*self.region.replaced, *self.region.ops)]
        phase = Phase("stencil", self.cores, locations, full_sync=self.slots == dst.FULL_SLOTS)

        def array(x: Field, name: str, layout: Layout, page: str) -> dict[str, object]:
            is_flat, run = layout.axes is None, partition.points[partition.axis]
            lists.append(tables.rows(partition, x) if is_flat else tables.stretches(partition))
            steps = run * (partition.axis == stencil.rank - 1), run * prod(x.shape[partition.axis + 1 :])
            sizes = is_flat and ", ".join(map(str, (x.shape[-1], *steps, partition.strides[-1])))
            return {"region": self.regions[x], "name": name, "list": len(lists) - 1, "page": page, "sizes": sizes}

        loaded = [
            array(x, phase.reads(f"field{number}", operand.tensor), operand.layout, operand.page(0, 0, "page"))
            for number, (x, operand) in enumerate(zip(self.loaded, fields, strict=True))
        ]
        stored = [
            array(x, phase.writes(f"result{number}", tensor), tensor.layout, "page")
            for number, (x, tensor) in enumerate(zip(stencil.stored, results, strict=True))
        ]
        table = self.program.tensor(Builder().constant(tables.table(stencil.constants, lists)))
        table.chosen = Layout.flat(table.shape)
        phase.reads("table", table)
        tiles, table_pages = prod(partition.held), table.shape[1] // PAGE
        phase.argument("rank", {core: rank for rank, core in enumerate(self.cores)})
        phase.argument("passes", self.region.passes)
        phase.semaphore("computed")
        phase.semaphore("fetched")
        for x, region in self.regions.items():
            phase.buffer(f"cb_{region}", word_format(x.dtype), tiles, tiles, "compute", "compute", True, "resident")
        phase.buffer("cb_table", "int32", table_pages, table_pages, "reader", "writer", pool="resident")
        phase.buffer("cb_staging", "uint32", self.staging_pages, 0, "reader", None)
        phase.buffer("cb_rows", "uint32", ROW_PAGES, 0, "writer", None)
        for mover, other in (MOVERS, MOVERS[::-1]):
            phase.buffer(f"cb_{mover}_ready", "uint32", 1, 1, mover, other)
            phase.buffer(f"cb_to_{mover}", "uint32", 2, 1, "compute", mover)
            phase.buffer(f"cb_from_{mover}", "uint32", 1, 1, mover, "compute")
        if scalars:
            phase.buffer("cb_scalars", "int32", 1, 1)
        arrays = list(dict.fromkeys(operand.tensor for operand, _ in scalars))
        lasting = [self.regions[x] for x in dict.fromkeys([*self.loaded, *stencil.stored])]
        values = {
            "tiles": tiles,
            "width": partition.width,
            "ends": self.ends,
            "regions": list(self.regions.values()),
            "swapped": 2 + 2 * len(stencil.carried),
            "lasting": lasting,
            "loaded": loaded,
            "stored": stored,
            "scalars": [
                (phase.reads(f"scalars{arrays.index(x.tensor)}", x.tensor), x.page(0, 0, number // PAGE), number % PAGE)
                for x, number in scalars
            ],
            "stages": [[self.regions[x] for x in stage.results] for stage in stencil.stages],
            "table_pages": table_pages,
            "bounds": len(stencil.constants) * LANES,
        }
        helpers = [text("halo.h", byte_bits=halos.WORD_BITS + 2)]
        if any(each["sizes"] for each in (*loaded, *stored)):
            helpers += [render("runs.h.j2"), text("rows.h", slot_bytes=SLOT_BYTES)]
        for mover in MOVERS:
            setattr(phase, mover, Code(text("stencil_mover.cpp", thread=mover, **values), helpers=helpers))
        bodies, routines = self.code
        includes = {f"api/compute/{name}.h" for name in ("pack", "reconfig_data_format", "tile_move_copy")}
        body = text("stencil_compute.cpp", bodies=bodies, init=vector.INIT, **values)
        phase.compute = Code(body, sorted(includes), routines)
        phase.notes |= {"lanes along": partition.axis, "box": list(partition.box), "stages": len(bodies)}
        phase.notes["DST slots"] = self.slots
        self.program.add(phase)

    @cached_property
    def code(self) -> tuple[list[str], list[str]]:
        """Each stage's loops, and the routines that they call."""
        routines: list[vector.Routine] = []
        bodies = [
            self.stage_code(*pair, routines.append) for pair in zip(self.visits, self.costs[self.slots], strict=True)
        ]
        return bodies, list(dict.fromkeys(helper for routine in routines for helper in routine.helpers))

    def stage_code(self, visits: Visits, costs: Sequence[float], note: Callable[[vector.Routine], None]) -> str:
        partition, out = self.partition, Lines()
        columns = [axis for axis in range(self.stencil.rank) if axis != self.stencil.rank - 2]
        counts = self.counts(partition, costs)
        outermost, results = columns.pop(0), [f"field{self.regions[x]}" for x in visits.stage.results]

        def loop(axis: int) -> AbstractContextManager[None]:
            return out.block(f"for (uint32_t i{axis} = 0; i{axis} < {partition.box[axis]}; ++i{axis})")

        out.add("pushed = 0;")
        with loop(outermost):
            with ExitStack() as loops:
                for axis in columns:
                    loops.enter_context(loop(axis))
                terms = [f"i{axis} * {partition.strides[axis]}" for axis in (outermost, *columns)]
                corner = np.dot(partition.below[:-1], partition.strides[:-1]).astype(int)
                out.add(f"uint32_t tile = {' + '.join(terms)} + {corner};")
                for count in dict.fromkeys(counts):
                    with out.block(
                        f"for (uint32_t visit = 0; visit < {counts.count(count)}; ++visit, tile += {count})"
                    ):
                        self.visit_code(visits, count, out, note)
            if len(self.ends) > 1:
                step, done = ceil_div(partition.box[outermost], self.turns(partition)), f"(i{outermost} + 1)"
                later = step * partition.strides[outermost]
                with out.block(f"if ({done} % {step} == 0 && {done} < {partition.box[outermost]})"):
                    out.add(f"const uint32_t finished = pushed ? {later} : {self.ends[0]};")
                    out.add(*(f"cb_push_back({name}, finished);" for name in results))
                    out.add("pushed += finished;", "hand_over();")
        return str(out)

    def visit_code(self, visits: Visits, count: int, out: Lines, note: Callable[[vector.Routine], None]) -> None:
        rows, formats = visits.rows(count, self.slots) or [], {word_format(x.dtype) for x in self.regions}
        unpacked = ""

        def buffer(x: Field) -> str:
            return f"field{self.regions[x]}"

        out.add("tile_regs_acquire();")
        for row in rows:
            for (x, offset), slot in row.loads:
                if len(formats) > 1 and unpacked != (unpacked := word_format(x.dtype)):
                    out.add(f"reconfig_data_format_srca({buffer(x)});", f"copy_init({buffer(x)});")
                distance = int(np.dot(offset, self.partition.strides[:-1]))
                out.add(f"copy_tile({buffer(x)}, tile {'-' if distance < 0 else '+'} {abs(distance)}, {slot});")
            note(routine := visits.routine(row))
            out.add(*routine.lines)
        out.add("tile_regs_commit();", "tile_regs_wait();")
        for x in visits.stage.results:
            out.add(f"pack_reconfig_data_format({buffer(x)});" * (len(formats) > 1))
            out.add(
                *(f"pack_tile<true>({row.results[x]}, {buffer(x)}, tile - pushed + {n});" for n, row in enumerate(rows))
            )
        out.add("tile_regs_release();")


def _overlapped(computing: float, moving: float, turns: int) -> float:
    return max(computing, moving) + min(computing, moving) / turns
