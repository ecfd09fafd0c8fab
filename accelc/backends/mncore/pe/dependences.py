"""Derives, from the addresses that expressions touch, how many steps apart they must issue."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from accelc.backends.mncore.pe.claims import LOCAL_MEMORY_STEPS, Claim, claims_of, local_memory_claims
from accelc.backends.mncore.pe.values import (
    CYCLES,
    LOCAL_MEMORIES,
    Buffer,
    Destination,
    Expression,
    Mask,
    Offsets,
    Ref,
    Span,
    WriteMask,
)

REGISTER_CYCLES = 7  # from a write of a GRF or T word to a read of it

# From a write outside the PEs to a read of the same long, by the units that do them.
TRANSFER_CYCLES = {
    ("up", "l2up"): 11,
    ("up", "multicast"): 11,
    ("l2down", "down"): 7,
    ("multicast", "down"): 11,
}
TRANSFER_STEPS = {
    ("up", "down"): 3,
    ("l2down", "l2up"): 3,
    ("l2down", "multicast"): 3,
    ("multicast", "l2up"): 4,
    ("multicast", "multicast"): 4,
    ("l2up", "l2down"): 4,
    ("l2up", "mv"): 2,
}
_CHUNK_BITS = {"lb": 8, "lc": 10, "p": 14, "d": 14}


class Access:
    """A read or write. `after` lists the accesses that it must follow, with the distance in steps."""

    __slots__ = ("after", "time", "position", "unit")

    def __init__(self, position: int, unit: str) -> None:
        self.after: list[tuple[Access, int]] = []
        self.position, self.unit = position, unit
        self.time = 0


class Write(Access):
    __slots__ = ("ref", "mask", "readers", "unread", "banks", "used", "producer")

    def __init__(self, position: int, unit: str, destination: Destination) -> None:
        super().__init__(position, unit)
        self.ref: Ref = destination.ref
        self.mask: WriteMask = destination.mask
        self.readers: list[Read] = []
        self.unread = 0  # the fields from here on belong to one run of the packer
        self.banks: list[str] = []
        self.used: set[str] = set()
        self.producer = unit


class Read(Access):
    __slots__ = ("ref", "writers", "forward", "bank")

    def __init__(self, position: int, unit: str, ref: Ref) -> None:
        super().__init__(position, unit)
        self.ref = ref
        self.writers: list[tuple[Write, int]] = []  # with the distance through a GRF
        self.forward: Write | None = None  # the write whose bus holds just this operand
        self.bank = ""  # or the forward, once packed


class _Transfer(Access):
    __slots__ = ("span",)

    def __init__(self, position: int, unit: str, span: Span) -> None:
        super().__init__(position, unit)
        self.span = span


class Task:
    """An expression with its accesses. Its writes land `delay` steps after its reads."""

    __slots__ = ("expression", "reads", "writes", "transfers", "claims", "checks", "delay", "time")

    def __init__(self, expression: Expression, reads: list[Read], writes: list[Write], transfers: list[Access]) -> None:
        self.expression, self.reads, self.writes, self.transfers = expression, reads, writes, transfers
        self.claims: list[Claim] = claims_of(expression)
        self.delay = int(expression.unit == "turnaround")
        self.time = 0
        # What it will claim whatever the banks; testing that first makes a full step quick to pass over.
        self.checks = list(self.claims)
        for read in reads:
            if read.forward is None and read.ref.buffer.banks in (("m",), ("n",)):
                self.checks += local_memory_claims(read.ref.buffer.banks[0], read.ref, 0, False)
        for write in writes:
            if write.ref.buffer.banks in (("m",), ("n",)):
                self.checks += local_memory_claims(write.ref.buffer.banks[0], write.ref, self.delay, True)

    def by_turnaround(self) -> "Task | None":
        """The same copy through the L1BM's turnaround register, which takes a step longer and leaves the ALU free."""
        copy = self.expression
        if copy.opcode != "lpassa" or not isinstance(source := copy.sources[0], Ref) or source.conversion:
            return None
        if any(write.ref.width == 4 or isinstance(write.ref.buffer, Mask) for write in self.writes):
            return None
        if any(read.forward is not None and read.forward.unit == "mread" for read in self.reads):
            return None
        turned = replace(copy, unit="turnaround", opcode="l1bmd", sources=[source, "$lbi"], returning="l1bmd")
        return Task(turned, self.reads, self.writes, [])

    def predecessors(self) -> Iterator[tuple[Access, int]]:
        """The accesses that must come first, and the least distance that can ever do."""
        for read in self.reads:
            for write, distance in read.writers:
                if read.forward or isinstance(read.ref.buffer, Mask):
                    distance = 1
                elif read.ref.buffer.banks[0] in LOCAL_MEMORIES:
                    distance = LOCAL_MEMORY_STEPS
                yield write, distance - (self.delay if isinstance(read.ref.buffer, Mask) else 0)
        for write in self.writes:
            for access, distance in write.after:
                yield access, distance - self.delay
        for transfer in self.transfers:
            yield from transfer.after


class Graph:
    """The tasks of a block, in program order."""

    def __init__(self, expressions: list[Expression], rules: str) -> None:
        self._rules = rules
        self.accesses: dict[Buffer, list[Read | Write]] = defaultdict(list)
        # By chunk of a buffer: the writes that still show, and the reads since, each with its words.
        self._writes: dict[tuple[Buffer, int], list[tuple[Access, int]]] = {}
        self._reads: dict[tuple[Buffer, int], list[tuple[Access, int]]] = {}
        self.tasks = [self._task(position, expression) for position, expression in enumerate(expressions)]
        self.banks = {buffer: _possible_banks(buffer, accesses) for buffer, accesses in self.accesses.items()}
        self.words = 2 * sum(buffer.size + 8 for buffer in self.accesses if buffer.base is None)  # ample for them all
        self.needs_t = ("t",) in self.banks.values()  # for an address, so no provisional home may block it

    def _task(self, position: int, expression: Expression) -> Task:
        unit = expression.unit
        reads = [self._read(position, expression, ref) for ref in dict.fromkeys(r.plain for r in expression.reads())]
        transfers: list[Access] = []
        for source in expression.sources:
            if isinstance(source, Span):
                transfer = _Transfer(position, unit, source)
                for earlier in self._note_read(transfer, _chunks(source)):
                    transfer.after.append((earlier, self._transfer_distance(earlier, transfer)))
                transfers.append(transfer)
        if (target := expression.target) is not None:
            transfer = _Transfer(position, unit, target)
            self._note_write(transfer, _chunks(target), target.partial)
            transfers.append(transfer)
        writes = []
        for destination in expression.destinations:
            write = Write(position, unit, destination)
            self._note_write(write, _ref_chunks(write.ref, destination.cycles), isinstance(write.mask, Mask))
            self.accesses[write.ref.buffer].append(write)
            writes.append(write)
        return Task(expression, reads, writes, transfers)

    def _transfer_distance(self, write: Access, read: _Transfer) -> int:
        assert isinstance(write, _Transfer)
        if (
            self._rules == "contest"
            and (write.unit, read.unit) == ("l2up", "mv")
            and write.span.place == read.span.place
        ):
            return 1  # accepted contest answers start an MV at once at the address where a write began
        return _read_distance(write, read)

    def _read(self, position: int, expression: Expression, ref: Ref) -> Read:
        read = Read(position, expression.unit, ref)
        for write in self._note_read(read, _ref_chunks(ref, "1111")):
            assert isinstance(write, Write)
            cycles = write.mask if isinstance(write.mask, str) else "1111"
            distance = _register_distance(write.ref.offsets, write.ref.width, cycles, ref.offsets, ref.width)
            read.writers.append((write, distance))
            write.readers.append(read)
        if len(read.writers) == 1 and _can_forward(read.writers[0][0], ref, expression):
            read.forward = read.writers[0][0]
        self.accesses[ref.buffer].append(read)
        return read

    def _note_read(self, read: Access, chunks: list[tuple[tuple[Buffer, int], int]]) -> list[Access]:
        writers: dict[Access, None] = {}
        for key, words in chunks:
            for write, written in self._writes.get(key, ()):
                if written & words:
                    writers[write] = None
            self._reads.setdefault(key, []).append((read, words))
        return list(writers)

    def _note_write(self, write: Access, chunks: list[tuple[tuple[Buffer, int], int]], partial: bool) -> None:
        after: dict[Access, int] = {}
        for key, words in chunks:
            if reads := self._reads.get(key):
                for read, touched in reads:
                    if touched & words and read.position != write.position:
                        after[read] = int(write.unit == "mv" and read.unit != "mv")
                self._reads[key] = [(read, touched & ~words) for read, touched in reads if touched & ~words]
            writes = self._writes.get(key, [])
            for earlier, touched in writes:
                if touched & words:
                    after[earlier] = _overwrite_distance(earlier, write)
            if writes and not partial:
                writes = [(earlier, touched & ~words) for earlier, touched in writes if touched & ~words]
            self._writes[key] = [*writes, (write, words)]
        write.after = list(after.items())


def _ref_chunks(ref: Ref, cycles: str) -> list[tuple[tuple[Buffer, int], int]]:
    words, buffer = ref.words(cycles), ref.buffer
    if buffer.size <= 32:
        return [((buffer, 0), words)]
    numbers = range(-(-buffer.size // 32)) if ref.via else dict.fromkeys(offset >> 5 for offset in ref.offsets)
    return [((buffer, number), (words >> 32 * number) & 0xFFFFFFFF) for number in numbers]


def _chunks(span: Span) -> list[tuple[tuple[Buffer, int], int]]:
    region, start = span.place
    bits, stop = _CHUNK_BITS.get(region.memory, 8), start + span.length
    chunks: list[tuple[tuple[Buffer, int], int]] = []
    for number in range(start >> bits, ((stop - 1) >> bits) + 1):
        origin = number << bits
        chunks.append(((region, number), (1 << min(stop - origin, 1 << bits)) - (1 << max(start - origin, 0))))
    return chunks


def _steps_for(cycles: int, write_cycle: int, read_cycle: int) -> int:
    return -(-(cycles + write_cycle - read_cycle) // CYCLES)


@lru_cache(maxsize=4096)
def _register_distance(written: Offsets, write_width: int, cycles: str, read: Offsets, read_width: int) -> int:
    return max(
        (
            _steps_for(REGISTER_CYCLES, write_cycle, read_cycle)
            for write_cycle, start in enumerate(written)
            for read_cycle, offset in enumerate(read)
            if cycles[write_cycle] == "1" and start < offset + read_width and offset < start + write_width
        ),
        default=LOCAL_MEMORY_STEPS,
    )


def _read_distance(write: Access, read: _Transfer) -> int:
    assert isinstance(write, _Transfer)
    units = (write.unit, read.unit)
    if write.unit == "mv":
        return 0
    if units not in TRANSFER_CYCLES:
        return TRANSFER_STEPS.get(units, 1)
    shift = read.span.place.offset - write.span.place.offset
    return _span_distance(TRANSFER_CYCLES[units], write.span.length, shift, read.span.length)


@lru_cache(maxsize=1024)
def _span_distance(cycles: int, write_length: int, shift: int, read_length: int) -> int:
    written, read = write_length // CYCLES, read_length // CYCLES
    if read_length == 8:  # a wide PE broadcast takes its second long from four further on
        starts = [(cycle, shift + cycle + extra, 1) for cycle in range(CYCLES) for extra in (0, 4)]
    else:
        starts = [(cycle, shift + cycle * read, read) for cycle in range(CYCLES)]
    return max(
        _steps_for(cycles, write_cycle, read_cycle)
        for write_cycle in range(CYCLES)
        for read_cycle, start, length in starts
        if write_cycle * written < start + length and start < (write_cycle + 1) * written
    )


def _overwrite_distance(earlier: Access, later: Access) -> int:
    if earlier.unit == "mv":
        return 0
    if isinstance(earlier, Write) or earlier.unit == later.unit:
        return 1
    return 2 if later.unit == "mv" else 4


def _relies_on_padding(ref: Ref, expression: Expression) -> bool:
    """A one-word read is followed by zeros on the bus, which a forward or T would not supply."""
    return ref.width == 1 and any(
        isinstance(source, Ref) and source.plain == ref and source.conversion != "e" for source in expression.sources
    )


def _can_forward(write: Write, ref: Ref, expression: Expression) -> bool:
    if write.mask is not None or ref.via is not None or isinstance(ref.buffer, Mask):
        return False
    if write.ref.offsets != ref.offsets or write.ref.width < ref.width or len(set(ref.offsets)) < CYCLES:
        return False
    for position, source in enumerate(expression.sources):
        if isinstance(source, Ref):
            if source.via == ref:
                return False
            if write.unit == "mread" and source.plain == ref and (position > 0 or expression.unit != "alu"):
                return False
    return not _relies_on_padding(ref, expression)


def _possible_banks(buffer: Buffer, accesses: list[Read | Write]) -> tuple[str, ...]:
    """T holds one entry a cycle, always read and written whole."""
    if len(buffer.banks) == 1 or "t" not in buffer.banks:
        return buffer.banks
    first = accesses[0].ref
    fits = not buffer.zeroed and len(set(first.offsets)) == CYCLES
    for access in accesses:
        ref = access.ref
        fits = fits and ref.offsets == first.offsets and ref.width > 1
        fits = fits and (ref.width == first.width or (isinstance(access, Read) and ref.width < first.width))
    return buffer.banks if fits else tuple(bank for bank in buffer.banks if bank != "t")
