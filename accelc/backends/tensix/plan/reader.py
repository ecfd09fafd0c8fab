"""The reader's C++ for one tile of a load.

Any access at all can be carried out by `Reader.gather`. It walks the tile in blocks, each as large as stays within
one face of the tile, one face of the source and one piece of a concatenation, so that a block has constant strides.
"""

import re
from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from accelc.backends.tensix.chips import FORMATS, Chip
from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan.access import Access, Choice, Count, Read, Within
from accelc.backends.tensix.plan.fetch import Fetch, Level, Pages, Runs, WholePage, runs_of
from accelc.backends.tensix.plan.index import Index, Lookup, variable
from accelc.backends.tensix.plan.layout import FACE, PAGE, Layout, Tensor, ceil_div
from accelc.backends.tensix.plan.phase import WAIT_FOR_INPUTS, Code, Phase, Thread
from accelc.backends.tensix.plan.render import Lines, render
from accelc.backends.tensix.plan.tiling import COLUMN, ROW, Tiling

STAGING_PAGES = 4
MAX_TABLE_PAGES = 32
TRANSFER_UNIT = 64  # bytes; suits every alignment rule of both chips

Scope = dict[str, Index]  # the run-time indices that have been read, by their atoms' text


def used_bytes(tensor: Tensor, layout: Layout) -> int:
    """How much of a page holds elements."""
    if tensor.block_float:
        return tensor.tile_bytes
    return ceil_div(layout.used_elements * tensor.element_bytes, TRANSFER_UNIT) * TRANSFER_UNIT


def is_steady(tensor: Tensor) -> bool:
    """Whether it can be read before the phases that come first have ended."""
    return tensor.read_only or tensor.settled


def identifier(text: str, taken: Iterable[str]) -> str:
    """A C++ name like `text` that is not yet taken."""
    base = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:32]
    names, name, count = set(taken), base, 1
    while name in names:
        count += 1
        name = f"{base}_{count}"
    return name


class Reader:
    def __init__(self, phase: Phase, chip: Chip, thread: Thread = "reader") -> None:
        self.phase, self.chip, self.thread = phase, chip, thread
        self.staging = f"cb_{thread}_scratch"
        self.out = Lines()
        self.helpers: dict[str, None] = {}
        self.caches: dict[str, str] = {}  # a lookup's text -> its cache
        self.tables: dict[Tensor, str] = {}  # small arrays that are read whole, for picking single elements from
        self.scope: Scope = {}

    def code(self) -> Code:
        head = Lines()
        if "gather" in self.helpers or self.caches:
            self.phase.buffer(self.staging, "uint32", STAGING_PAGES + len(self.caches), 0, self.thread, None)
        if "gather" in self.helpers:
            head.add(f"Gather gather(get_write_ptr({self.staging}));")
        head.add(*self.caches.values())
        values = {
            "alignment": self.chip.dram_alignment,
            "staging_bytes": STAGING_PAGES * PAGE * 4,
            "banks": self.chip.dram_banks,
        }
        helpers = [render(f"{name}.h.j2", **values) for name in self.helpers]
        return Code("\n".join([*head.lines, *self.out.lines]), helpers=helpers)

    def wait_for_inputs(self, fetches: Sequence[Fetch], tiling: Tiling) -> None:
        """Ends the part that may run ahead of a barrier, and reads what never changes during the phase."""
        self.read_offsets(fetches, tiling, early=True)
        self.out.add(WAIT_FOR_INPUTS)
        self.read_offsets(fetches, tiling, early=False)
        for fetch in fetches:
            for read in accesses.reads(fetch.access) if fetch.pages is None else ():
                if read.tensor not in self.tables and picks_from_table(fetch, read):
                    self.read_table(read.tensor)

    def read_offsets(self, fetches: Sequence[Fetch], tiling: Tiling, early: bool) -> None:
        wanted = [*tiling.tile, *(index for fetch in fetches for index in accesses.indices(fetch.access))]
        for atom in (atom for index in wanted for atom in index.atoms()):
            if isinstance(atom, Lookup) and not atom.position.variables:
                if not early or (is_steady(atom.source) and not atom.position.terms):
                    self.resolve(Index.of(atom), self.scope)

    def read_table(self, tensor: Tensor) -> None:
        name = self.tables[tensor] = f"table{len(self.tables)}"
        pages = tensor.layout.page_count
        self.phase.buffer(f"cb_{name}", tensor.format, pages, 0, self.thread, None)
        pointer = f"reinterpret_cast<volatile tt_l1_ptr uint{8 * tensor.element_bytes}_t*>"
        self.out.add(f"auto* const {name} = {pointer}(get_write_ptr(cb_{name}));")
        with self.out.block(f"for (uint32_t page = 0; page < {pages}; ++page)"):
            place = f"get_write_ptr(cb_{name}) + page * {tensor.tile_bytes}"
            self.out.add(f"noc_async_read_page(page, {self.array(tensor)}, {place});")
        self.out.add("noc_async_read_barrier();")

    @property
    def finish(self) -> str:
        """The statement that completes every tile started so far."""
        return "gather.finish();" if "gather" in self.helpers else "noc_async_read_barrier();"

    def array(self, tensor: Tensor) -> str:
        named = [name for name, known in self.phase.inputs.items() if known is tensor]
        return named[0] if named else self.phase.reads(identifier(f"in_{tensor.name}", self.phase.inputs), tensor)

    def resolve(self, index: Index, scope: Scope) -> Index:
        """The index in terms of C++ variables, after declaring one for each run-time index in it."""
        lookups = [atom for atom in index.atoms() if isinstance(atom, Lookup)]
        for atom in lookups:
            if atom.text in scope:
                continue
            tensor: Tensor = atom.source
            tensor.chosen = tensor.chosen or Layout.flat(tensor.shape)
            page, offset = (part.substitute(scope) for part in tensor.layout.locate(atom.position))
            if atom.text not in self.caches:
                start = f"get_write_ptr({self.staging}) + {(STAGING_PAGES + len(self.caches)) * PAGE * 4}"
                name = f"indices{len(self.caches)}"
                self.caches[atom.text] = f"Lookup {name}{{{start}, {used_bytes(tensor, tensor.layout)}}};"
            number = list(self.caches).index(atom.text)
            where = f"{self.array(tensor)}.get_noc_addr({page}), {offset}"
            self.out.add(f"const uint32_t index{number} = indices{number}.at({where}, {atom.high});")
            self.helpers["lookup"] = None
            scope[atom.text] = variable(f"index{number}", atom.high + 1)
        return index.substitute(scope) if lookups else index

    def tile(self, fetch: Fetch, to: str) -> None:
        """Starts reading one tile to the L1 address `to`."""
        if fetch.pages is None:
            self.gather(fetch, to)
            return
        simple = isinstance(fetch.pages, WholePage) and not accesses.lookups(fetch.access)
        with self.out.block(None if simple else ""):
            self.pages(fetch, fetch.pages, to, dict(self.scope))

    def pages(self, fetch: Fetch, pages: Pages, to: str, scope: Scope) -> None:
        if not isinstance(pages, WholePage):
            for head, (_, piece) in zip(self.branches([tests for tests, _ in pages], scope), pages, strict=True):
                with self.out.block(head):
                    self.pages(fetch, piece, to, dict(scope))
            return
        tensor, page = pages.tensor, self.resolve(pages.page, scope)
        size = tensor.tile_bytes if pages.transposed else used_bytes(tensor, fetch.tiling.layout)
        if size == tensor.tile_bytes:
            self.out.add(f"noc_async_read_page({page}, {self.array(tensor)}, {to});")
        else:
            self.out.add(f"noc_async_read({self.array(tensor)}.get_noc_addr({page}), {to}, {size});")

    def branches(self, conditions: list[tuple[Within, ...]], scope: Scope) -> list[str]:
        heads: list[str] = []
        for tests in conditions[:-1]:
            texts = []
            for test in tests:
                # Unsigned, so one comparison serves both ends.
                distance = self.resolve(test.index, scope) - test.low
                texts.append(
                    f"{distance} == 0" if test.high == test.low + 1 else f"{distance} < {test.high - test.low}"
                )
            heads.append(f"{'else if' if heads else 'if'} ({' && '.join(texts)})")
        return [*heads, "else"]

    def gather(self, fetch: Fetch, to: str) -> None:
        tiling, scope, out = fetch.tiling, dict(self.scope), self.out
        self.helpers["runs"] = None
        rows, columns = fetch.extent
        with out.block(""):
            down = self.loop(fetch, ROW, rows, scope)
            with out.block(down):
                if down and fetch.row_by_row:
                    out.add("rows = 1;")
                elif down:
                    out.add(f"rows = least(row_end - row, {FACE} - row % {FACE});")
                    self.shorten(runs_of(fetch.access, ROW, fetch.layouts), scope)
                across = self.loop(fetch, COLUMN, columns, scope)
                with out.block(across):
                    if across:
                        face = f"least(column_end - column, {FACE} - column % {FACE})"
                        out.add(f"columns = {'column_end - column' if tiling.layout.linear else face};")
                    offset = tiling.layout.offset(variable(ROW if down else 0), variable(COLUMN if across else 0))
                    within = f" + {offset * (FORMATS[fetch.format].tile_bytes // PAGE)}" if offset.terms else ""
                    out.add(f"const uint32_t to = {to}{within};")
                    self.block(fetch, fetch.access, scope)

    def loop(self, fetch: Fetch, name: str, count: int, scope: Scope) -> str | None:
        """Declares the bounds of the blocks' rows or columns, and gives the head of a loop over them."""
        if count == 1:
            return None
        axis, layout = (ROW, COLUMN).index(name), fetch.tiling.layout
        start, size = self.resolve(fetch.tiling.corner[axis], scope), layout.fold[axis + 1]
        end = start + layout.tile[axis]
        bound = size if end.low >= size else end if size == layout.extent[axis + 1] else f"least({end}, {size})"
        self.out.add(f"const uint32_t {name}_end = {bound};")
        return f"for (uint32_t {name} = {start}, {name}s; {name} < {name}_end; {name} += {name}s)"

    def shorten(self, runs: Runs, scope: Scope, in_face: bool = True) -> None:
        count = f"{runs.name}s"
        if runs.single:
            self.out.add(f"{count} = 1;")
            return
        for limit in runs.limits():
            if not in_face or str(limit) != f"{FACE} - {runs.name} % {FACE}":
                self.out.add(f"{count} = least({count}, {self.resolve(limit, scope)});")
        for test, stride in runs.edges:
            edge = f"until_edge({self.resolve(test.index, scope)}, {test.low}, {test.high}, {stride})"
            self.out.add(f"{count} = least({count}, {edge});")

    def block(self, fetch: Fetch, access: Access, scope: Scope) -> None:
        """Cuts the current block short as this piece needs, and starts copying it."""
        (rows, columns), across, down = fetch.extent, Runs(COLUMN), Runs(ROW)
        size = FORMATS[fetch.format].tile_bytes // PAGE
        shape = f"to, {'rows' if rows > 1 else 1}, {'columns' if columns > 1 else 1}"
        if isinstance(access, Choice):
            for test in (test for tests, _ in access.pieces for test in tests):
                across.condition(test)
            statement = ""
        elif isinstance(access, Read) and picks_from_table(fetch, access):
            page, offset = fetch.layouts[access.tensor].locate(access.element)
            across.read(page, offset)
            element = f"{self.tables[access.tensor]}[{self.resolve(page * PAGE + offset, scope)}]"
            statement = f"*reinterpret_cast<volatile tt_l1_ptr uint{8 * size}_t*>(to) = {element};"
        elif isinstance(access, Read):
            page, offset = fetch.layouts[access.tensor].locate(access.element)
            steps = [runs.read(page, offset) * (not runs.single) for runs in (down, across)]
            from_size = access.tensor.element_bytes
            where = f"{self.resolve(page, scope)}, {self.resolve(offset, scope) * from_size}"
            source = f"{self.array(access.tensor)}.get_noc_addr({where})"
            statement = f"gather.copy({source}, {shape}, {steps[0]}, {steps[1]}, {from_size}, {size});"
            self.helpers["gather"] = None
        else:
            index = access.index if isinstance(access, Count) else Index.of(_word(access.value, fetch.format))
            values = f"{self.resolve(index, scope)}, {down.stride(index)}, {across.stride(index)}"
            statement = f"fill<uint{8 * size}_t>({shape}, {values});"
            self.helpers["fill"] = None
        if columns > 1:
            self.shorten(across, scope, in_face=not fetch.tiling.layout.linear)
        self.out.add(statement)
        if isinstance(access, Choice):
            heads = self.branches([tests for tests, _ in access.pieces], scope)
            for head, (_, piece) in zip(heads, access.pieces, strict=True):
                with self.out.block(head):
                    self.block(fetch, piece, dict(scope))

    def lanes(self, buffer: str, name: str, linear: bool) -> None:
        """Numbers a tile's first row or column: by its lanes or, for a linear page, by their offsets."""
        self.helpers["fill"] = None
        face, (rows, columns) = (2 * FACE * FACE, (FACE, 1)) if name == ROW else (FACE * FACE, (1, FACE))
        for half in range(2):
            steps = f"{half * face}, {FACE}, 1" if linear else f"{half * FACE}, 1, 1"
            self.out.add(f"fill<uint32_t>(get_write_ptr({buffer}) + {half * face * 4}, {rows}, {columns}, {steps});")


def picks_from_table(fetch: Fetch, read: Read) -> bool:
    """Whether the read goes element by element, and many times over, through a small array."""
    pages, items = fetch.layouts[read.tensor].page_count, fetch.tiling.items
    tiles = {Level.FIXED: 1, Level.ITEM: items, Level.STEP: items * fetch.tiling.steps}[fetch.level]
    if pages > MAX_TABLE_PAGES or read.tensor.format != fetch.format or prod(fetch.extent) * tiles < PAGE * pages:
        return False
    return all(
        runs_of(read, name, fetch.layouts).single or n == 1 for name, n in zip((ROW, COLUMN), fetch.extent, strict=True)
    )


def _word(value: object, format: str) -> int:
    if format in ("float32", "bfloat16"):
        return int(np.array(value).astype(np.float32).view(np.uint32)) >> (16 if format == "bfloat16" else 0)
    return int(np.array(value).astype(np.int64)) & 0xFFFFFFFF
