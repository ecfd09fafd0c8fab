"""The loops that a sweep's three threads share, the circular buffers between them, and its reader and writer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from accelc.backends.tensix.chips import FORMATS, L1_ALIGNMENT, Chip
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan.expression import Node
from accelc.backends.tensix.plan.fetch import Fetch, Level
from accelc.backends.tensix.plan.index import Index, variable
from accelc.backends.tensix.plan.layout import Tensor, ceil_div
from accelc.backends.tensix.plan.phase import Code, Phase, source_comment
from accelc.backends.tensix.plan.reader import Reader, used_bytes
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

    def declare(self, phase: Phase) -> None:
        phase.argument("first", {core: rank for rank, core in enumerate(phase.cores)})
        phase.argument("stride", self.cores)
        phase.argument("jobs", self.jobs)
        phase.argument("steps", self.tiling.steps)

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
        start, end = self.first_step, "steps"
        stride = str(self.parts) if self.has_items else "stride"

        def advance(name: str, count: int) -> str:
            amount = str(count * int(stride)) if self.has_items else f"{count} * {stride}".removeprefix("1 * ")
            return f"++{name}" if amount == "1" else f"{name} += {amount}"

        if self.tiling.steps == 1 or self.block == 1 or not blocked:
            head = f"for (uint32_t {STEP} = {start}; {STEP} < {end}; {advance(STEP, 1)})"
            with out.block(head if self.tiling.steps > 1 else None):
                out.add(*before)
                yield after
                out.add(*after)
            return
        with out.block(f"for (uint32_t block = {start}; block < {end}; {advance('block', self.block)})"):
            out.add(*before)
            bounds = f"i < {self.block} && {STEP} < {end}; ++i, {advance(STEP, 1)}"
            with out.block(f"for (uint32_t i = 0, {STEP} = block; {bounds})"):
                yield after
            out.add(*after)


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
        constant = all(read.tensor.read_only for read in accesses.reads(self.fetch.access))
        return self.lasts == Level.FIXED and constant and not accesses.lookups(self.fetch.access)


@dataclass(frozen=True)
class Output:
    node: Node
    buffer: str
    array: str
    tensor: Tensor
    per_item: bool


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

    def read_held(sources: Sequence[Input]) -> None:
        if not sources:
            return
        out.add(*_each("cb_reserve_back", sources))
        for source in sources:
            if not source.all_steps:
                read(source, "0")
        if rows := [source for source in sources if source.all_steps]:
            with loops.steps(out, blocked=False):
                for source in rows:
                    read(source, STEP)
        out.add(reader.finish, *_each("cb_push_back", sources))

    fixed = [source for source in inputs if source.lasts == Level.FIXED]
    in_window = any(isinstance(atom, accesses.Lookup) for index in loops.tiling.tile for atom in index.atoms())
    early = [source for source in fixed if source.early and not in_window]
    read_held(early)
    reader.wait_for_inputs([source.fetch for source in inputs if source.fetch], loops.tiling)
    read_held([source for source in fixed if source not in early])
    if len(fixed) < len(inputs):
        with loops.items(out):
            read_held([source for source in inputs if source.lasts == Level.ITEM])
            for sources in filter(None, passes):
                with loops.steps(out, _each("cb_reserve_back", sources)) as after:
                    for source in sources:
                        read(source, loops.lane)
                    after += [reader.finish, *_each("cb_push_back", sources)]
    return reader.code()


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
            page = writer.resolve(loops.tiling.layout.page(*loops.tiling.tile), writer.scope)
            with loops.steps(out, [f"cb_wait_front({output.buffer}, {loops.block});" for output in tiles]) as after:
                for output in tiles:
                    write(output, str(page), loops.lane)
                after.append("noc_async_writes_flushed();")
                after += [f"cb_pop_front({output.buffer}, {loops.block});" for output in tiles]
    out.add("noc_async_write_barrier();")
    return writer.code()
