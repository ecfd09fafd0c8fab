"""Puts each task, in a given order, into the earliest step that can hold it.

Storage is settled late. A result first gets one provisional home, so that it can always be read. Each reader then
takes a forward, or that home, or another bank which the producer is made to write as well; a provisional write that
no reader used is withdrawn.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from accelc.backends.mncore.pe import claims
from accelc.backends.mncore.pe.allocation import NEVER_USED, PAGE, Bank, Home
from accelc.backends.mncore.pe.claims import ADDRESS, DIRECTION, FORWARDS, LOCAL_MEMORY_STEPS, RESOURCES, WRITE_PORT
from accelc.backends.mncore.pe.dependences import Graph, Read, Task, Write
from accelc.backends.mncore.pe.values import BANKS, CYCLES, LOCAL_MEMORIES, Buffer, Destination, Expression, Mask, Ref

FORWARD = {"alu": "$aluf", "mau": "$mauf", "mread": "$mreadf", "down": "$lbf", "turnaround": "$lbf"}

_LONGEST_FORWARD = 12  # steps, all but the last of them without forwarding
_RESERVED_PAGES = 4  # of each GRF, for the copies that resolve a port conflict
_MANY_FAILURES = 24
_SCARCE_PAGES = 20
_LEAST_WORDS = 512
_DISTANT = 48  # expressions; a value that waits longer for its reader yields scarce registers
_PATIENCE = 5  # steps to try before a port conflict is resolved by a copy


class OutOfStorage(Exception):
    """More values are live than the scratch memory or the mask file holds."""


class Packer:
    """One run over a graph. It keeps its state in the graph's accesses, so only the latest run can be printed."""

    def __init__(self, graph: Graph, scratch: Mapping[str, range]) -> None:
        self.tasks: list[Task] = []
        self.steps = 0
        self.homes: dict[Buffer, dict[str, Home]] = defaultdict(dict)
        self.taken: dict[int, object] = {}
        most = max(graph.words, _LEAST_WORDS)  # a small block need not sort through all of a memory's pages
        self._banks = {bank: Bank.of_words(words[:most]) for bank, words in scratch.items()}
        self._banks["t"] = Bank(range(1), margin=0)
        self._banks["k"] = Bank(range(1, 16), page_words=1, margin=0)
        self._graph = graph
        self._allowed = dict(graph.banks)
        self._primary: dict[Buffer, str] = {}
        self._remaining = {buffer: len(accesses) for buffer, accesses in graph.accesses.items()}
        self._busy: dict[int, bytearray] = defaultdict(bytearray)
        self._undo: list[int | Callable[[], object]] = []
        self._urgent: set[Buffer] = set()
        self._relieved: set[Write] = set()
        self._frontiers: dict[tuple[str, int], int] = {}
        self._preference = 0
        for buffer in graph.accesses:
            if buffer.zeroed:
                self._reserve_zeros(buffer)

    def _reserve_zeros(self, buffer: Buffer) -> None:
        """Pages that were never written may be gone by the time that the buffer is used."""
        order = "rsnm" if len(self._banks["r"].free) > len(self._banks["s"].free) else "srnm"
        bank = next((bank for bank in order if bank in buffer.banks and self._house(buffer, bank, 0)), None)
        if bank is None:
            raise OutOfStorage
        self._primary[buffer] = bank
        self._undo.clear()

    def place(self, task: Task, wait: int = 0, preference: int = 0) -> None:
        """`wait` holds the task back by so many steps, and `preference` varies the choice of banks."""
        self._preference = preference
        step = wait + max([0, *(access.time + distance for access, distance in task.predecessors())])
        if task.expression.unit == "mv":
            self._commit(task, step)
            return
        busy = self._busy[claims.SLOT[task.expression.unit]]
        # Steps that many like tasks could not use are not tried again.
        kind = (task.expression.unit, len(task.checks))
        step, failures = max(step, self._frontiers.get(kind, 0)), 0
        while True:
            if step < len(busy):
                step = found if (found := busy.find(0, step)) >= 0 else len(busy)
            if self._try(task, step):
                busy.extend(bytes(max(0, step + 1 - len(busy))))
                busy[step] = 1
                if failures > _MANY_FAILURES:
                    self._frontiers[kind] = step - _MANY_FAILURES // 2
                self._commit(task, step)
                return
            failures += 1
            parts = self._untangle(task) if failures == _PATIENCE else []
            if not parts and failures > _PATIENCE and step > self.steps + CYCLES:
                parts = self._relieve(task)
            if parts:
                for part in parts:
                    self.place(part)
                return
            step += 1 + failures // 16

    def _claim(self, key: int, value: object) -> bool:
        held = self.taken.get(key)
        if held is None:
            self.taken[key] = True if value is None else value
            self._undo.append(key)
            return True
        return value is not None and held == value

    def _roll_back(self, mark: int) -> None:
        undo = self._undo
        while len(undo) > mark:
            entry = undo.pop()
            if isinstance(entry, int):
                del self.taken[entry]
            else:
                entry()

    def _try(self, task: Task, step: int) -> bool:
        origin, taken = step * RESOURCES, self.taken
        for key, value in task.checks:
            if (held := taken.get(origin + key)) is not None and (value is None or held != value):
                return False
        if task.expression.unit in ("mau", "mwrite", "mread"):
            if (origin + claims.MAU in taken) + (origin + claims.MWRITE in taken) + (
                origin + claims.MREAD in taken
            ) > 1:
                return False
        for key, value in task.claims:
            self._claim(origin + key, value)
        placed = self._route(task, step, 0)
        if not placed:
            self._roll_back(0)
        self._undo.clear()
        return placed

    def _route(self, task: Task, step: int, first: int) -> bool:
        """Finds a way in for the reads from `first` on, and then a way out for the results."""
        if first == len(task.reads):
            return self._store(task, step + task.delay, 0)
        read = task.reads[first]
        if isinstance(read.ref.buffer, Mask):
            read.bank = "k"
            return self._route(task, step, first + 1)
        mark = len(self._undo)
        for way in self._ways(read, step):
            opened = self._forward(read, step) if way[0] == "$" else self._read(read, way, step)
            if opened and self._route(task, step, first + 1):
                read.bank = way
                return True
            self._roll_back(mark)
        return False

    def _ways(self, read: Read, step: int) -> list[str]:
        buffer = read.ref.buffer
        homes, allowed = self.homes.get(buffer, ()), self._allowed[buffer]
        ways = [*homes, *(bank for bank in allowed if bank not in homes)]
        if self._graph.needs_t and len(allowed) > 1 and self._remaining.get(buffer, 0) > 1 and "t" not in homes:
            ways = [way for way in ways if way != "t"]  # it would hold T against the next address
        if (write := read.forward) is not None and step - write.time <= _LONGEST_FORWARD:
            adjacent = step - write.time == 1 or self._preference & 2
            ways.insert(0 if adjacent else min(len(ways), 3), FORWARD[write.producer])
        return ways

    def _forward(self, read: Read, step: int) -> bool:
        assert read.forward is not None
        produced = read.forward.time
        return self._claim(produced * RESOURCES + FORWARDS, "updated") and all(
            self._claim(between * RESOURCES + FORWARDS, "kept") for between in range(produced + 1, step)
        )

    def _read(self, read: Read, bank: str, step: int) -> bool:
        origin, buffer = step * RESOURCES, read.ref.buffer
        is_local = bank in LOCAL_MEMORIES
        for write, distance in read.writers:
            if step - write.time < (LOCAL_MEMORY_STEPS if is_local else distance):
                return False
        if not self._claim(origin + ADDRESS[bank], buffer if bank == "t" else read.ref):
            return False
        if is_local and not self._claim(origin + DIRECTION[bank], "read"):
            return False
        if buffer.base is not None:
            return True
        since = min((write.time for write, _ in read.writers), default=step)
        if not self._house(buffer, bank, since):
            return False
        return all(bank in write.banks or self._write(write, bank, write.time) for write, _ in read.writers)

    def _house(self, buffer: Buffer, bank: str, step: int) -> bool:
        """Sees that the buffer has a home in `bank` from `step` on."""
        if buffer.base is not None:
            return True
        homes = self.homes[buffer]
        if bank in homes:
            return homes[bank].since <= step
        store = self._banks[bank]
        pages = 1 if bank in "tk" else -(-buffer.size // PAGE)
        if bank in "rs" and len(store.free) - pages < _RESERVED_PAGES and buffer not in self._urgent:
            return False
        home = store.take(pages, NEVER_USED if buffer.zeroed else step)
        if home is None:
            return False
        homes[bank] = home
        self._undo.append(lambda: store.release(homes.pop(bank)))
        return True

    def _write(self, write: Write, bank: str, step: int) -> bool:
        origin = step * RESOURCES
        if not self._claim(origin + WRITE_PORT[bank], None):
            return False
        if bank in LOCAL_MEMORIES:
            if not all(self._claim(*claim) for claim in claims.local_memory_claims(bank, write.ref, step, True)):
                return False
        write.banks.append(bank)
        self._undo.append(write.banks.pop)
        return True

    def _store(self, task: Task, step: int, first: int) -> bool:
        if first == len(task.writes):
            return True
        write = task.writes[first]
        write.banks = []
        mark = len(self._undo)
        for bank in self._provisional_banks(write):
            if self._write(write, bank, step) and self._house(write.ref.buffer, bank, step):
                if self._store(task, step, first + 1):
                    return True
            self._roll_back(mark)
        return False

    def _provisional_banks(self, write: Write) -> Iterable[str]:
        buffer = write.ref.buffer
        allowed = self._allowed[buffer]
        if len(allowed) == 1:
            return allowed
        if buffer in self._primary:
            return (self._primary[buffer],)
        if buffer in self._urgent:
            return allowed
        free_r, free_s = len(self._banks["r"].free), len(self._banks["s"].free)
        order = self._register_order(write, free_r - free_s)
        accesses = self._graph.accesses[buffer]
        if max(free_r, free_s) < _SCARCE_PAGES and accesses[-1].position - write.position > _DISTANT:
            order = "nm" + order
        elif self._preference & 4:
            order = "t" + order + "nm"
        else:
            order += "tnm" if accesses[-1].position - write.position <= _DISTANT else "nm"
        return [bank for bank in order if bank in allowed and not (bank == "t" and self._graph.needs_t)]

    def _register_order(self, write: Write, surplus_of_r: int) -> str:
        """Prefers the GRF in which the operands beside this value do not lie."""
        lean = surplus_of_r / 1024
        for read in write.readers[:4]:
            for other in self._graph.tasks[read.position].reads:
                bank = self._bank_of(other.ref.buffer)
                lean += (bank == "s") - (bank == "r")
        return "rs" if (lean >= 0) != bool(self._preference & 1) else "sr"

    def _bank_of(self, buffer: Buffer) -> str | None:
        """The one bank that is sure to hold the buffer."""
        return buffer.banks[0] if len(buffer.banks) == 1 else self._primary.get(buffer)

    def _commit(self, task: Task, step: int) -> None:
        task.time = step
        self.tasks.append(task)
        expression = task.expression
        self.steps = max(self.steps, step + task.delay + (expression.unit != "mv"))
        for transfer in task.transfers:
            transfer.time = step
        for read in task.reads:
            buffer = read.ref.buffer
            read.time = step + task.delay if read.bank == "k" else step
            if buffer.base is None:
                if home := self.homes[buffer].get(read.bank):
                    home.last = max(home.last, read.time)
                for write, _ in read.writers:
                    self._note_reader(write, read.bank)
                self._finish(buffer)
        for write in task.writes:
            write.time, write.producer = step + task.delay, expression.unit
            write.unread, write.used = len(write.readers), set()
            if write.ref.buffer.base is None:
                self._primary.setdefault(write.ref.buffer, write.banks[0])
                self._finish(write.ref.buffer)

    def _note_reader(self, write: Write, bank: str) -> None:
        write.used.add(bank)
        write.unread -= 1
        if write.unread == 0 and write.banks[0] not in write.used:
            del self.taken[write.time * RESOURCES + WRITE_PORT[write.banks.pop(0)]]

    def _finish(self, buffer: Buffer) -> None:
        self._remaining[buffer] -= 1
        if self._remaining[buffer] == 0:
            for bank, home in self.homes[buffer].items():
                self._banks[bank].release(home)

    def _untangle(self, task: Task) -> list[Task]:
        """Splits off a copy, if the task's operands lie where one step cannot reach them all."""
        read_banks = [self._bank_of(read.ref.buffer) for read in task.reads]
        write_banks = [self._bank_of(write.ref.buffer) for write in task.writes]
        for index, (write, bank) in enumerate(zip(task.writes, write_banks, strict=True)):
            if (bank == "m" and task.expression.is_immediate) or (bank and bank in write_banks[:index]):
                return self._copy_result(task, write, write_banks)
        for index, (read, bank) in enumerate(zip(task.reads, read_banks, strict=True)):
            ports = [w.ref for w, other in zip(task.writes, write_banks, strict=True) if other == bank]
            is_crowded = bank in read_banks[:index] or (bank in LOCAL_MEMORIES and ports not in ([], [read.ref]))
            if bank and bank not in "tk" and is_crowded:
                avoided = [*read_banks, *(each for each in write_banks if each in LOCAL_MEMORIES)]
                if set(avoided) >= set("rsmn"):
                    return self._copy_result(task, task.writes[write_banks.index("n")], write_banks)
                return self._copy_operand(task, read, avoided)
        return []

    def _relieve(self, task: Task) -> list[Task]:
        """With the GRFs full, a result reaches a local memory that its operands occupy by way of a reserved page."""
        for write in task.writes:
            if len(write.ref.buffer.banks) > 1 and write.ref.buffer not in self._urgent and write not in self._relieved:
                self._relieved.add(write)
                others = [self._bank_of(each.ref.buffer) for each in task.writes if each is not write]
                return self._copy_result(task, write, others)
        raise OutOfStorage

    def _temporary(self, like: Ref, avoided: list[str | None], producer: str) -> tuple[Write, Read]:
        banks = tuple(bank for bank in BANKS if bank not in avoided and (bank != "t" or like.width > 1))
        buffer = Buffer(CYCLES * like.width, banks)
        ref = buffer.vector(width=like.width)
        write, read = Write(0, producer, Destination(ref)), Read(0, "alu", ref)
        read.writers.append((write, 2))
        read.forward = write if like.width > 1 else None
        write.readers.append(read)
        self._allowed[buffer], self._remaining[buffer] = banks, 2
        self._urgent.add(buffer)
        return write, read

    def _copy_operand(self, task: Task, read: Read, avoided: list[str | None]) -> list[Task]:
        write, staged = self._temporary(read.ref, avoided, "alu")
        old = task.expression
        address = [each for each in task.reads if each.ref == read.ref.via]
        copy = Expression("alu", "lpassa", [read.ref], [Destination(write.ref)], location=old.location)
        sources = [
            staged.ref._replace(negated=source.negated, conversion=source.conversion)
            if isinstance(source, Ref) and source.plain == read.ref
            else source
            for source in old.sources
        ]
        reads = [staged if each is read else each for each in task.reads if each not in address]
        rest = Task(replace(old, sources=sources), reads, task.writes, task.transfers)
        return [Task(copy, [read, *address], [write], []), rest]

    def _copy_result(self, task: Task, write: Write, avoided: list[str | None]) -> list[Task]:
        old = task.expression
        staged, read = self._temporary(write.ref, avoided, old.unit)
        writes = [staged if each is write else each for each in task.writes]
        first = replace(old, destinations=[Destination(each.ref, each.mask) for each in writes])
        copy = Expression("alu", "lpassa", [read.ref], [Destination(write.ref, write.mask)], location=old.location)
        reads = [read]
        if isinstance(write.mask, Mask):
            reads.append(self._second_reader(next(each for each in task.reads if each.ref.buffer is write.mask)))
        return [Task(first, task.reads, writes, task.transfers), Task(copy, reads, [write], [])]

    def _second_reader(self, read: Read) -> Read:
        again = Read(read.position, read.unit, read.ref)
        again.writers = read.writers
        for write, _ in read.writers:
            write.unread += 1
        self._remaining[read.ref.buffer] += 1
        return again
