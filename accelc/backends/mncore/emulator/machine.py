"""One emulated board."""

import bisect
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from accelc.backends.mncore.asm.assembler import check_rules
from accelc.backends.mncore.asm.debug import Get, Set
from accelc.backends.mncore.asm.program import Program
from accelc.backends.mncore.asm.syntax import ProgramFault
from accelc.backends.mncore.emulator import dump, state
from accelc.backends.mncore.emulator.decoding import decode
from accelc.backends.mncore.emulator.memory import Memories, describe_origin
from accelc.backends.mncore.isa.chip import BASE_REGISTERS, DAR_ENTRIES, MEMORIES, PES
from accelc.errors import InputError

_LINES_AT_ONCE = 1 << 14  # between chances for an interrupt to be seen
_ZEROED_MEMORY = "A board's memories start with anything in them. Under `--rules contest` they start as zeros."

_decoded: WeakKeyDictionary[Program, dict[tuple[frozenset[str], bool], dict[str, np.ndarray]]] = WeakKeyDictionary()


class Machine:
    """Its memories persist from one `run` to the next.

    Under the "hardware" rules it reports what a board would leave to chance: results that depend on memory never
    written, and data touched while an MV may still be moving it. Under "contest" it behaves as the vendor's emulator.
    """

    def __init__(self, rules: str = "hardware") -> None:
        check_rules(rules)
        self.rules, self.memories = rules, Memories(is_tracking=rules == "hardware")
        self._forget_programs()

    def reset(self) -> None:
        self.memories.clear()
        self._forget_programs()

    def _forget_programs(self) -> None:
        self.is_stopped = False  # by a wait that nothing answers, which the vendor's emulator takes for the end
        self._based: frozenset[str] = frozenset()
        self._programs: list[Program] = []
        self._first_statements = [1]  # of each program run, and of the next

    def _span(self, memory: str, address: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        if memory not in MEMORIES:
            raise InputError(f"there is no memory {memory!r}", hint=f"Choose one of {', '.join(MEMORIES)}.")
        label, _, size, unit_bits, copies = MEMORIES[memory]
        step = 64 // unit_bits
        if address % step or not 0 <= address <= address + count * step <= size:
            raise InputError(f"{count} long words at address {address} do not lie within {label}, or are not aligned")
        return np.arange(copies), address // step + np.arange(count)

    def write(self, memory: str, address: int, values: np.ndarray) -> None:
        """Sets long words: [long word, PE] in a PE's memory, and [L1B, L2B or group, long word] in any other.

        Addresses count what the memory's operands count. Fewer groups than four leave the others alone.
        """
        is_pe = memory in MEMORIES and MEMORIES[memory].copies == PES
        values = np.asarray(values).T if is_pe else np.asarray(values)
        units, longs = self._span(memory, address, values.shape[-1] if values.ndim else 0)
        units = units[: len(values)] if memory in state.FLAT_STARTS and values.ndim else units
        if values.dtype != np.uint64 or values.shape != (len(units), len(longs)):
            raise InputError(f"expected uint64 values of shape {f'[n, {PES}]' if is_pe else f'[{len(units)}, n]'}")
        if values.size:
            self.memories.write(memory, units, longs, values)

    def read(self, memory: str, address: int, count: int, world: int = 0) -> np.ndarray:
        """Long words, shaped as for `write`. Those that depend on memory never written differ in `world` 1."""
        values = self.memories.read(memory, *self._span(memory, address, count), world)
        return values.T if MEMORIES[memory].copies == PES else values

    def signal(self, tag: int) -> None:
        """Raises a tag, as the host does when it has sent data."""
        self.memories.record["tag_counts"][tag] += 1
        self.memories.record["tag_serials"][tag] = 0

    def run(self, program: Program) -> str:
        """Runs a program, and gives the text of its `d get` statements."""
        return "".join(line for statement, values in self.dumps(program) for line in dump.lines(statement, values))

    def dumps(self, program: Program) -> Iterator[tuple[Get, np.ndarray]]:
        """Runs a program, pausing to give what each `d get` finds."""
        record, first = self.memories.record, self._first_statements[-1]
        written = {operand.memory for shape in program.shapes for operand in shape.destinations}
        self._based |= {memory for register, memory in BASE_REGISTERS.items() if register in written}
        variants, variant = _decoded.setdefault(program, {}), (self._based, self.rules == "contest")
        if variant not in variants:
            variants[variant] = decode(program, *variant)
        self._programs.append(program)
        self._first_statements.append(first + len(program.uses))
        self.memories.point_at(variants[variant])
        record["first_statement"], start = first, 0
        for stop in sorted({*program.debug, *program.line_starts[::_LINES_AT_ONCE].tolist(), len(program.uses)}):
            if (
                start < stop
                and not self.is_stopped
                and (fault := self.memories.engine["run"](self.memories.address, start, stop))
            ):
                self._stop(fault)
            if self.is_stopped:
                return
            statement, start, record["statement"] = program.debug.get(stop), max(start, stop), first + stop
            if isinstance(statement, Set):
                dump.store(self.memories, statement)
                if statement.tag:
                    self.signal(statement.tag)
            elif statement:
                yield statement, self._fetch(statement, first + stop)
            start += statement is not None

    def _fetch(self, statement: Get, number: int) -> np.ndarray:
        values = dump.fetch(self.memories, statement)
        differs = values != dump.fetch(self.memories, statement, world=1)
        if differs.any():
            label, origin = dump.origin(self.memories, statement, *np.argwhere(differs)[0].tolist())
            raise self.undefined(f"what this shows of {label}", origin, number)
        return values

    def _find(self, statement: int) -> tuple[Program, int]:
        index = bisect.bisect_right(self._first_statements, statement) - 1
        return self._programs[index], statement - self._first_statements[index]

    def _line(self, statement: int) -> int:
        program, use = self._find(statement)
        return program.location(use).line

    def _fault(self, message: str, hint: str, *statements: int) -> ProgramFault:
        """Points at the last of the statements, and shows them all."""
        found = [self._find(statement) for statement in dict.fromkeys(statements) if statement]
        location = found[-1][0].location(found[-1][1]) if found else None
        return ProgramFault(message, location, hint, "\n".join(program.excerpt(use) for program, use in found))

    def undefined(self, what: str, origin: int, statement: int = 0) -> ProgramFault:
        source, cause = describe_origin(origin)
        is_block = origin % state.ORIGIN_SCALE == state.FROM_INVALID_BLOCK
        hint = "Convert both factors with `bfn` first." if is_block else f"Write that memory first. {_ZEROED_MEMORY}"
        where = f" (line {self._line(source)})" if source and statement else ""
        return self._fault(f"{what} is undefined: it comes from {cause}{where}", hint, source, statement)

    def check_finished(self) -> None:
        """Raises if the host, reading DRAM now, might come before an MV that writes it."""
        flights = self.memories.flights[: self.memories.record["flight_count"]]
        late = flights["statement"][(flights["memory"] == state.DRAM) & (flights["writes"] > 0)]
        if len(late):
            hint = "Give it a tag, and `wait` for that before the end."
            raise self._fault("the program may end before this MV has written DRAM", hint, int(late[0]))

    def _stop(self, fault: int) -> None:
        statement, other, detail = (
            int(self.memories.record[name]) for name in ("statement", "other_statement", "detail")
        )
        if fault == state.NO_SIGNAL and self.rules == "contest":
            self.is_stopped = True
            return
        if fault == state.RACE:
            label = MEMORIES[state.MOVED_MEMORIES[detail >> 2]].label
            now, earlier = "overwrites" if detail & 1 else "reads", "writing" if detail & 2 else "reading"
            message = f"missing wait: this {now} {label} that the MV at line {self._line(other)} may still be {earlier}"
            raise self._fault(
                message, "Give that MV a tag (/n64i01), and put `wait i01` on this step or before it.", other, statement
            )
        if fault == state.TWO_SIGNALS:
            message = f"tag i{detail:02x} was raised more than once before this wait"
            raise self._fault(message, "Wait for a tag before another MV uses it.", other, statement)
        message, hint = {
            state.NO_SIGNAL: (
                f"this would wait for ever: nothing has raised tag i{detail:02x}",
                "Give an earlier MV that tag. A `c` line stands for the host raising it.",
            ),
            state.INVALID_BLOCK: (
                "a factor of this product is not a valid block float: its elements' exponents differ",
                "Convert the matrix rows and the vector with `bfn` first.",
            ),
            state.READ_ONLY: (
                f"this writes DRAM address {detail % MEMORIES['dram'].size}, which holds an input",
                'Write elsewhere, or give the array the role "inout".',
            ),
            state.UNSET_ADDRESS: (
                f"entry {detail % DAR_ENTRIES} of group {detail // DAR_ENTRIES}'s DAR is undefined",
                f"Load it with l2bmdars and l2bmdarw, from L2BM that has been written. {_ZEROED_MEMORY}",
            ),
        }[fault]
        raise self._fault(message, hint, statement)
