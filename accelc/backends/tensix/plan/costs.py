"""Choosing a sweep's tiling, and how its work is shared among cores, by a rough model of its time."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import gcd

from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan import dst, vector
from accelc.backends.tensix.plan.algebra import per_item_nodes
from accelc.backends.tensix.plan.expression import Node
from accelc.backends.tensix.plan.fetch import ELEMENT_CYCLES, Level
from accelc.backends.tensix.plan.layout import PAGE, Layout, ceil_div
from accelc.backends.tensix.plan.sweep import Fitted, Sweep
from accelc.backends.tensix.plan.tiling import Tiling, candidates
from accelc.ir.types import FLOAT32, FLOATS, is_bfloat16

MAX_STEPS = 1024  # summed in two levels, so many tiles keep the contract's error bound
PHASE_CYCLES = 2500  # a barrier, and the latency of a first read and a last write
IN_TILE_CYCLES = 250  # reducing along one side of a tile; passing the result through L1 takes as long
FOLDING_CYCLES = 150  # reducing across the lanes of one vector
PASS_CYCLES = 110  # for a tile in one loop, beyond its arithmetic
COMBINING_CYCLES = 230  # for a page of partial results
CORE_CYCLES = 12  # to start one more core, or to hear from it at a barrier
L1_BYTES_PER_CYCLE = 16  # for each core
TURNED_CYCLES = 5000  # for a tile that goes through a transposed copy
LEAST_READ = 1024  # bytes that a bank could have sent in the time that a few small reads cost it
# Shares of the best measured DRAM rate: when each core keeps to the bank beside it; when not, in all and each way.
BANKED_SHARE, MIXED_SHARE, SCATTERED_SHARE = 0.92, 0.68, 0.58
BUSY_BANK = 4  # cores that are enough to keep one so
CLOSE_ENOUGH = 0.98  # a tiling that cannot beat the best by more than this is not examined


@dataclass(frozen=True, order=True)
class Sharing:
    cycles: float
    parts: int  # above 1, cores share each reduction, and a further phase combines their results
    banked: bool  # every bank has as many cores, which read no other
    writes: bool = False  # to DRAM, enough to matter in placing the cores
    local: bool = False  # most of the traffic is to arrays in L1
    spare: int = 0  # cores that are better left idle


@dataclass(frozen=True)
class Choice:
    fitted: Fitted
    sharing: Sharing


def choose(sweep: Sweep, chip: Chip, cores: int, tilings: Iterable[Tiling] | None = None) -> Choice:
    """The fastest of `tilings`, or of all that look promising."""
    model = _Model(sweep, chip, cores)
    if tilings is None:
        loads = [read for node in sweep.nodes if node.kind == "load" for read in accesses.reads(node.detail)]
        wished = [store.wanted for store in sweep.stores if store.wanted and not store.per_item]
        tilings = candidates(sweep.space, sweep.reduced, loads, wished, chip.dram_banks)
    usable = {tiling.layout: tiling for tiling in tilings if not (sweep.scans and tiling.within)}
    floors = {layout: model.best(tiling, None).cycles for layout, tiling in usable.items()}
    best: Choice | None = None
    for layout in sorted(usable, key=floors.__getitem__):
        if best and floors[layout] >= best.sharing.cycles * CLOSE_ENOUGH:
            break
        fitted = Fitted.of(sweep, usable[layout])
        sharing = model.best(usable[layout], fitted)
        if best is None or sharing.cycles < best.sharing.cycles:
            best = Choice(fitted, sharing)
    assert best is not None
    return best


@dataclass
class _Work:
    """What one tiling asks of the chip."""

    per_tile: float  # cycles of one core
    per_job: float
    read: float  # bytes in all
    written: float
    in_l1: float  # bytes that are read or written there instead
    held: float  # bytes of L1 for each step of an item that is read once
    afterwards: float  # cycles that others spend converting the results
    shares: bool = False  # every core reads the same operand, from the same few banks


class _Model:
    def __init__(self, sweep: Sweep, chip: Chip, cores: int) -> None:
        self.sweep, self.cores, self.banks = sweep, cores, chip.dram_banks
        self.chip = chip
        self.bytes_per_cycle = chip.dram_measured_bytes_per_second / chip.clock_hz
        nodes = sweep.nodes
        self.reductions = [node for node in nodes if node.kind == "reduce"]
        self.passes = len(self.reductions) + any(not store.per_item for store in sweep.stores)
        once = per_item_nodes(nodes).difference(self.reductions)
        self.tile_cycles = sum(_cycles(node) for node in nodes if node not in once) * (sweep.repeats or 1)
        self.tile_cycles += self.passes * PASS_CYCLES
        self.item_cycles = sum(map(_cycles, once))

    def work(self, tiling: Tiling, fitted: Fitted | None) -> _Work:
        tiles, sweep = tiling.items * tiling.steps, self.sweep
        fetches = list(fitted.fetches.values()) if fitted else []
        each = [fetch for fetch in fetches if fetch.level == Level.STEP or (tiling.steps == 1 and fetch.per_item)]
        reading = sum(TURNED_CYCLES if fetch.turns else fetch.cycles for fetch in each)
        once = self.item_cycles / (vector.VECTORS if tiling.gives_scalars else 1)
        computing = self.tile_cycles * (tiling.layout.used_elements / PAGE if tiling.layout.linear else 1)
        work = _Work(max(computing, reading) + 0.2 * reading, once, 0, 0, 0, 0, 0)
        work.per_job += sum(fetch.cycles for fetch in fetches if fetch not in each)
        work.per_job += len(self.reductions) * (
            FOLDING_CYCLES if tiling.gives_scalars else (1 + len(tiling.within)) * IN_TILE_CYCLES
        )
        for fetch in each:
            work.held += PAGE * 4
            shared = sweep.reduced and not fetch.per_item
            work.shares |= bool(shared)
            size = fetch.tile_bytes and max(fetch.tile_bytes, LEAST_READ if fetch.pages is None else 0)
            size *= tiling.steps * min(tiling.items, self.cores) if shared else tiles
            if all(read.tensor.suits_l1(self.chip) for read in accesses.reads(fetch.access)):
                work.in_l1 += size
            else:
                work.read += size
        for store in sweep.stores:
            layout = tiling.result_layout(store.per_item, store.wanted)
            size = layout.page_count * layout.used_elements * store.tensor.tile_bytes // PAGE
            if store.tensor.suits_l1(self.chip):
                work.in_l1 += size
            else:
                work.written += size
            if store.wanted not in (None, layout):
                work.afterwards += self.conversion(store.tensor.size, store.wanted or layout, layout)
        return work

    def best(self, tiling: Tiling, fitted: Fitted | None) -> Sharing:
        """Without `fitted`, whose loads it leaves out, the cycles are a lower bound."""
        work = self.work(tiling, fitted)
        options = []
        for parts in self.part_counts(tiling):
            jobs = tiling.items * parts if self.sweep.reduced else tiling.steps
            options.append(
                Sharing(
                    self.cycles(tiling, work, parts, False), parts, False, local=work.in_l1 > work.read + work.written
                )
            )
            if jobs >= self.banks <= self.cores and jobs * tiling.steps > 4 * self.cores:
                if tiling.keeps_banks(parts if self.sweep.reduced else self.banks, self.banks):
                    options.append(
                        Sharing(self.cycles(tiling, work, parts, True), parts, True, work.written > work.read / 2)
                    )
        best = min(options)
        if best.banked and work.shares and self.is_memory_bound(tiling, work, best.parts):
            best = replace(best, spare=self.banks)
        return replace(best, cycles=best.cycles + work.afterwards)

    def is_memory_bound(self, tiling: Tiling, work: _Work, parts: int) -> bool:
        """Whether it would be even with one core fewer for each bank."""
        cores = (self.cores // self.banks - 1) * self.banks
        memory = (work.read + work.written) / BANKED_SHARE / self.bytes_per_cycle
        return cores >= BUSY_BANK * self.banks and self.computing(tiling, work, parts, cores)[1] < memory

    def computing(self, tiling: Tiling, work: _Work, parts: int, cores: int) -> tuple[int, float]:
        """The jobs of the busiest core, and its cycles."""
        if not self.sweep.reduced:
            rounds = ceil_div(tiling.steps, cores)
            return rounds, rounds * work.per_tile + work.per_job
        rounds = ceil_div(tiling.items * parts, cores)
        return rounds, rounds * (ceil_div(tiling.steps, parts) * work.per_tile + work.per_job)

    def part_counts(self, tiling: Tiling) -> set[int]:
        if not self.reductions:
            return {1}
        sums = any(node.detail[0] == "sum" and node.dtype in FLOATS for node in self.reductions)
        least, filling = ceil_div(tiling.steps, MAX_STEPS) if sums else 1, self.cores // tiling.items
        even = self.banks // gcd(self.banks, tiling.items)  # so many parts give every bank as many jobs
        counts = (
            filling,
            ceil_div(2 * self.cores, tiling.items),
            even,
            max(filling, least + even) // even * even,
            4,
            16,
        )
        return {least, *(count for count in counts if least < count <= tiling.steps // 2)}

    def cycles(self, tiling: Tiling, work: _Work, parts: int, banked: bool) -> float:
        cores = self.cores // self.banks * self.banks if banked else self.cores
        memory = (work.read + work.written) / BANKED_SHARE / self.bytes_per_cycle
        if not banked:
            memory = max(
                memory * BANKED_SHARE / MIXED_SHARE,
                max(work.read, work.written) / SCATTERED_SHARE / self.bytes_per_cycle,
            )
        memory = max(memory, work.in_l1 / L1_BYTES_PER_CYCLE / cores)
        rounds, computing = self.computing(tiling, work, parts, cores)
        total = max(computing, memory) + 0.1 * min(computing, memory)
        total += CORE_CYCLES * min(cores, tiling.items * parts if self.sweep.reduced else tiling.steps)
        if parts > 1:
            pages = parts * tiling.result_layout(True, None).page_count * (not tiling.gives_scalars)
            combining = max(pages / self.cores, min(pages, parts)) * COMBINING_CYCLES + 2 * PHASE_CYCLES
            return total + (self.passes - 1) * memory / 2 + len(self.reductions) * combining
        if self.passes == 1:
            return total
        # Nothing overlaps reading the first item and writing the last; nor any, if two do not fit L1 at once.
        fits_twice = tiling.steps * 2 * (work.held + PAGE * 4) < self.chip.l1_free_bytes
        return total + memory / (rounds if fits_twice else 1)

    def conversion(self, size: int, target: Layout, source: Layout) -> float:
        per_element = ELEMENT_CYCLES / 2 if target.axes == source.axes else 2 * ELEMENT_CYCLES
        return 1.5 * PHASE_CYCLES + size * per_element / min(self.cores, target.page_count)


def _cycles(node: Node) -> int:
    if node.kind in ("load", "index"):  # a narrow tile goes through a source register, beside the maths
        return vector.VECTORS + (0 if is_bfloat16(node.dtype) else dst.COPY_CYCLES)
    return 0 if node.kind == "cast" and node.dtype == FLOAT32 else vector.cycles(node)
