"""The loops that a sweep's three threads share, the circular buffers between them, and its reader and writer."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from accelc.backends.tensix.chips import FORMATS, L1_ALIGNMENT, Chip
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan.expression import Node
from accelc.backends.tensix.plan.fetch import Fetch, Level, Runs, WholePage
from accelc.backends.tensix.plan.index import Index, variable
from accelc.backends.tensix.plan.layout import Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Code, Phase, source_comment
from accelc.backends.tensix.plan.reader import TRANSFER_UNIT, Reader, is_steady, picks_from_table, used_bytes
from accelc.backends.tensix.plan.render import Lines
from accelc.backends.tensix.plan.tiling import ITEM, STEP, Tiling


@dataclass(frozen=True)
class Loops:
    """Each core takes every `stride`-th job from `first`: an item, one part of an item, or, without items, a step."""

    tiling: Tiling
    has_items: bool
    parts: int
    cores: int
    block: int  # steps that move together
    banks: int = 0  # those of DRAM, if each core keeps to one

    @property
    def jobs(self) -> int:
        return self.tiling.items * self.parts if self.has_items else self.tiling.steps

    @property
    def steps_per_job(self) -> int:
        """The most that a core runs in one go."""
        return ceil_div(self.tiling.steps, self.parts if self.has_items else self.cores)

    @property
    def items_per_core(self) -> int:
        return ceil_div(self.jobs, self.cores) if self.has_items else 1

    @property
    def lane(self) -> str:
        """A step's place in its block."""
        return "i" if self.block > 1 else "0"

    @property
    def job(self) -> str:
        return "job" if self.parts > 1 else ITEM

    @property
    def first_step(self) -> str:
        """A part is every `parts`-th step of its item."""
        return "first" if not self.has_items else "part" if self.parts > 1 else "0"

    @property
    def spacing(self) -> int:
        """Between the steps of a block."""
        return self.parts if self.has_items else self.banks or self.cores

    def declare(self, phase: Phase) -> None:
        banks = 0 if self.has_items else self.banks
        firsts = (rank % banks + rank // banks * banks * self.block if banks else rank for rank in range(self.cores))
        phase.argument("first", dict(zip(phase.cores, firsts, strict=True)))
        phase.argument("stride", self.cores)
        phase.argument("jobs", self.jobs)
        phase.argument("steps", self.tiling.steps)

    def only_tile(self) -> list[str]:
        """Declarations that stand in for the loops, on a core that has one tile."""
        return [f"[[maybe_unused]] const uint32_t {ITEM if self.has_items else STEP} = first;"]

    def bursts(self, page: Index) -> bool:
        """Whether the pages of a block's steps follow one another in a DRAM bank."""
        runs = Runs(STEP)
        return runs.stride(page) * self.spacing == self.banks > 0 and not runs.single and not runs.wraps

    @contextmanager
    def items(self, out: Lines) -> Iterator[None]:
        job = self.job
        with out.block(f"for (uint32_t {job} = first; {job} < jobs; {job} += stride)" if self.has_items else None):
            if self.parts > 1:
                items = self.tiling.items
                out.add(f"[[maybe_unused]] const uint32_t item = job % {items}, part = job / {items};")
            yield

    @contextmanager
    def steps(self, out: Lines, before: Sequence[str] = (), blocked: bool = True) -> Iterator[list[str]]:
        """A loop over steps, with `before` ahead of each block. What is added to the yielded list follows each."""
        after: list[str] = []
        loops = self if blocked else replace(self, block=1)
        with loops.blocks(out):
            out.add(*before)
            with loops.within_block(out):
                yield after
            out.add(*after)

    def blocks(self, out: Lines) -> AbstractContextManager[None]:
        name = "block" if self.block > 1 else STEP
        amount = str(self.block * self.parts) if self.has_items else f"{self.block} * stride".removeprefix("1 * ")
        head = f"for (uint32_t {name} = {self.first_step}; {name} < steps; {_advance(name, amount)})"
        return out.block(head if self.tiling.steps > 1 else None)

    def within_block(self, out: Lines) -> AbstractContextManager[None]:
        advance = _advance(STEP, str(self.spacing) if self.has_items or self.banks else "stride")
        head = f"for (uint32_t i = 0, {STEP} = block; i < {self.block} && {STEP} < steps; ++i, {advance})"
        return out.block(head if self.block > 1 else None)

    def burst(self, writes: bool, array: str, page: Index, l1: str, tensor: Tensor, whole: bool = False) -> str:
        """C++ that moves the current block's pages, or with `whole` all of the item's."""
        first = page.substitute({STEP: variable(0 if whole else "block")})
        left = "steps - block" if self.spacing == 1 else f"(steps - block + {self.spacing - 1}) / {self.spacing}"
        count = "steps" if whole else f"least({self.block}, {left})"
        return f"burst<{str(writes).lower()}>({array}, {first}, {count}, {l1}, {tensor.tile_bytes});"


def _advance(name: str, amount: str) -> str:
    return f"++{name}" if amount == "1" else f"{name} += {amount}"


@dataclass(frozen=True)
class Input:
    """A load's circular buffer. Each of its blocks lasts for the phase, for an item, or for a block of steps."""

    node: Node
    buffer: str
    format: str
    fetch: Fetch | None  # None for lanes
    lasts: Level
    block: int
    all_steps: bool = False  # a block holds the tile of every step

    @property
    def early(self) -> bool:
        """Whether it can be read before the phases that come first have ended."""
        if self.fetch is None:
            return True
        reads = accesses.reads(self.fetch.access)
        simple = not accesses.lookups(self.fetch.access) and not any(picks_from_table(self.fetch, x) for x in reads)
        return simple and all(is_steady(read.tensor) for read in reads)


@dataclass(frozen=True)
class Output:
    node: Node
    buffer: str
    array: str
    tensor: Tensor
    per_item: bool
    first_page: int = 0  # of its part of the array


def reader_code(
    phase: Phase, chip: Chip, loops: Loops, inputs: Sequence[Input], passes: Sequence[Sequence[Input]]
) -> Code:
    """`passes` lists what streams in during each loop over the steps."""
    reader = Reader(phase, chip)
    out = reader.out

    def read(source: Input, place: str) -> None:
        out.add(source_comment(source.node.location))
        if source.fetch is None:
            reader.lanes(source.buffer, source.node.detail, loops.tiling.layout.linear)
        else:
            offset = f" + {place} * {FORMATS[source.format].tile_bytes}" if place != "0" else ""
            reader.tile(source.fetch, f"get_write_ptr({source.buffer}){offset}")

    def read_bursts(sources: Sequence[Input], whole: bool) -> list[Input]:
        """Gives the sources that are left to read page by page."""
        left = []
        for source in sources:
            pages = source.fetch.pages if source.fetch and (whole or loops.block > 1) else None
            if isinstance(pages, WholePage) and _can_burst(loops, pages.page, pages.tensor):
                array, l1 = reader.array(pages.tensor), f"get_write_ptr({source.buffer})"
                out.add(
                    source_comment(source.node.location), loops.burst(False, array, pages.page, l1, pages.tensor, whole)
                )
                reader.helpers |= {"runs": None, "bursts": None}
            else:
                left.append(source)
        return left

    def read_held(sources: Sequence[Input]) -> None:
        if not sources:
            return
        out.add(*_each("cb_reserve_back", sources))
        for source in sources:
            if not source.all_steps:
                read(source, "0")
        if rows := read_bursts([source for source in sources if source.all_steps], whole=True):
            with loops.steps(out, blocked=False):
                for source in rows:
                    read(source, STEP)
        out.add(reader.finish, *_each("cb_push_back", sources))

    in_window = any(isinstance(atom, accesses.Lookup) for index in loops.tiling.tile for atom in index.atoms())
    # A core with a single tile to do reads everything just once.
    single = loops.items_per_core * loops.steps_per_job == 1 and loops.block == 1 and loops.parts == 1
    fixed = [source for source in inputs if single or source.lasts == Level.FIXED]
    if single:
        out.add(*loops.only_tile())
    early = [source for source in fixed if source.early and not in_window]
    read_held(early)
    reader.wait_for_inputs([source.fetch for source in inputs if source.fetch], loops.tiling)
    read_held([source for source in fixed if source not in early])
    if len(fixed) < len(inputs):
        with loops.items(out):
            read_held([source for source in inputs if source.lasts == Level.ITEM])
            for sources in filter(None, passes):
                with loops.blocks(out):
                    out.add(*_each("cb_reserve_back", sources))
                    if paged := read_bursts(sources, whole=False):
                        with loops.within_block(out):
                            for source in paged:
                                read(source, loops.lane)
                    out.add(reader.finish, *_each("cb_push_back", sources))
    return reader.code()


def _can_burst(loops: Loops, page: Index, tensor: Tensor) -> bool:
    is_static = not any(isinstance(atom, accesses.Lookup) for atom in page.atoms())
    return is_static and loops.bursts(page) and tensor.tile_bytes % TRANSFER_UNIT == 0


def _each(call: str, sources: Sequence[Input]) -> list[str]:
    return [f"{call}({source.buffer}, {source.block});" for source in sources]


def writer_code(phase: Phase, chip: Chip, loops: Loops, outputs: Sequence[Output]) -> Code:
    # Only a window at a run-time position makes the writer read anything.
    writer = Reader(phase, chip, "writer")
    out = writer.out
    writer.wait_for_inputs([], loops.tiling)

    def write(output: Output, page: str, place: str) -> None:
        tensor = output.tensor
        source = f"get_read_ptr({output.buffer})" + (f" + {place} * {tensor.tile_bytes}" if place != "0" else "")
        size = tensor.tile_bytes if tensor.zero_padded else used_bytes(tensor, tensor.layout)
        out.add(source_comment(output.node.location))
        if size == tensor.tile_bytes:
            out.add(f"noc_async_write_page({page}, {output.array}, {source});")
        else:
            out.add(f"noc_async_write({source}, {output.array}.get_noc_addr({page}), {size});")

    def write_element(output: Output) -> None:
        """Every element of the tile is the result, so one of them suits the NoC's alignment."""
        tensor, size = output.tensor, output.tensor.element_bytes
        number = loops.tiling.item_layout(loops.parts).element(variable(loops.job, loops.jobs), Index(), Index())
        page, offset = tensor.layout.locate(number)
        source = f"get_read_ptr({output.buffer}) + {offset * size % L1_ALIGNMENT}".removesuffix(" + 0")
        out.add(source_comment(output.node.location))
        out.add(f"noc_async_write({source}, {output.array}.get_noc_addr({page}, {offset * size}), {size});")

    with loops.items(out):
        for output in (output for output in outputs if output.per_item):
            out.add(f"cb_wait_front({output.buffer}, 1);")
            if loops.tiling.gives_scalars:
                write_element(output)
            else:
                write(output, loops.job, "0")
            out.add("noc_async_writes_flushed();", f"cb_pop_front({output.buffer}, 1);")
        if tiles := [output for output in outputs if not output.per_item]:
            page = loops.tiling.layout.page(*loops.tiling.tile)
            with loops.blocks(out):
                out.add(*(f"cb_wait_front({output.buffer}, {loops.block});" for output in tiles))
                if loops.block > 1 and all(_can_burst(loops, page, output.tensor) for output in tiles):
                    writer.helpers |= {"runs": None, "bursts": None}
                    for output in tiles:
                        out.add(source_comment(output.node.location))
                        source = f"get_read_ptr({output.buffer})"
                        out.add(loops.burst(True, output.array, page + output.first_page, source, output.tensor))
                else:
                    with loops.within_block(out):
                        for output in tiles:
                            write(output, str(writer.resolve(page + output.first_page, writer.scope)), loops.lane)
                out.add("noc_async_writes_flushed();")
                out.add(*(f"cb_pop_front({output.buffer}, {loops.block});" for output in tiles))
    out.add("noc_async_write_barrier();")
    return writer.code()
