"""Parsed expressions.

The scanner takes addresses, strides and literals out of an expression and leaves `#` in their place. What is left is
its *shape*. A program has few shapes however long it is, so only shapes are parsed, and an operand refers to its
numbers by their position in the expression.
"""

from typing import NamedTuple

from accelc.backends.mncore.isa.chip import CYCLES, FIXED_MASKS, FORWARDS, PE_MEMORIES
from accelc.backends.mncore.isa.hazards import FORWARD_OF_SLOT
from accelc.backends.mncore.isa.moves import MoveForm
from accelc.backends.mncore.isa.opcodes import Opcode
from accelc.backends.mncore.isa.transfers import ALL_L1BS, Reduction
from accelc.errors import AccelcError, EmulationError, InputError, Location

EVERY_CYCLE = (1 << CYCLES) - 1
READABLE = (*PE_MEMORIES.values(), *FORWARDS)
WRITABLE = (*PE_MEMORIES.values(), "bar0", "bar1")


class ErrorWithExcerpt(AccelcError):
    """Shows lines of a program that may exist only in memory."""

    def __init__(self, message: str, location: Location | None = None, hint: str = "", excerpt: str = "") -> None:
        super().__init__(message, location, hint)
        self.excerpt = excerpt

    def __str__(self) -> str:
        heading = f"{self.location}: {self.message}" if self.location else self.message
        return "\n".join(part for part in (heading, self.excerpt, self.hint) if part)


class ProgramFault(ErrorWithExcerpt, EmulationError):
    """A valid program would hang, or give an undefined result, on the chip."""


class AssemblyError(ErrorWithExcerpt, InputError):
    """The text is not a valid MN-Core 2 program."""


class Malformed(Exception):
    """A fault in an expression, at its `word`th word. The assembler adds the line and column."""

    def __init__(self, message: str, word: int = 0, hint: str = "") -> None:
        self.message, self.word, self.hint = message, word, hint


class Mask(NamedTuple):
    entry: int
    wide: bool = False  # its four flags govern the words of 128 bits, not the halves of 64

    @property
    def is_fixed(self) -> bool:
        return self.entry >= FIXED_MASKS

    @property
    def cycles(self) -> int:
        """Bit c is set if cycle c may get through."""
        return int(f"{self.entry - FIXED_MASKS:04b}"[::-1], 2) if self.is_fixed else EVERY_CYCLE


class Operand(NamedTuple):
    memory: str  # a memory, a forward, a fixed value, "bar0", "bar1", "omr", "x", "y", "lbi", "dar", "literal"...
    word: int  # of the expression
    width: int = 2  # in words
    number: int = -1  # the position of its first number, if it has one
    addressing: str = "same"  # in each cycle; or "unit" (`v`), "stride" (`v8`), "flat" (`[0,8,4,2]`)
    indirect: bool = False  # through T, or for DRAM through the DAR
    skipping: int = -1  # the k of `jk`: PEs 0 to k of each MAB go one access further
    negated: bool = False
    conversion: str = ""  # "e" or "r"
    mask: Mask | None = None
    entry: int = 0  # of `$omr`
    group: int | None = None
    l2b: int | None = None


class Move(NamedTuple):
    form: MoveForm
    size: int
    chunks_per_entry: int  # of the DAR; 0 if one entry serves the whole MV
    source_units: tuple[int, ...]
    destination_units: tuple[int, ...]


class Expression(NamedTuple):
    slot: str  # an issue slot, "mv" or "mask"
    name: str  # the mnemonic's stem
    sources: tuple[Operand, ...] = ()
    destinations: tuple[Operand, ...] = ()
    opcode: Opcode = Opcode("", "")
    mask: Mask | None = None  # the zero-flush; of a `mask` statement, what it selects
    parameter: int = 0  # steps of a `nop`, bits kept by `hbfn`, the shift of `l1bmd`, or the MAB that a transfer picks
    tag: int = 0
    reduction: Reduction | None = None
    narrows: bool = False  # the `r` of an L1BM reduction
    continues: bool = False  # an `l2bmdars` that only refills the buffer
    l1bs: tuple[int, ...] = ALL_L1BS
    move: Move | None = None
    masked: tuple[str, ...] = ()  # the memories that a `mask` statement governs

    @property
    def goes_up(self) -> bool:
        """Whether a transfer leads away from the PEs."""
        upper = ("l2bm",) if self.slot == "l2bm" else ("l1bm", "lbi")
        return any(operand.memory in upper for operand in self.destinations)

    @property
    def forward(self) -> str | None:
        """The forward that it feeds."""
        return None if self.goes_up else FORWARD_OF_SLOT.get(self.slot)

    @property
    def keeps_forwards(self) -> bool:
        """Whether the forwards and the turnaround register outlast its line."""
        return self.slot in ("nop", "noforward", "mv", "mask")

    @property
    def steps(self) -> int:
        return {"nop": self.parameter, "mv": 0, "mask": 0}.get(self.slot, 1)

    @property
    def stores(self) -> bool:
        """Whether its value, and not just its flags, is written anywhere."""
        return any(operand.memory != "omr" for operand in self.destinations)

    def under(self, statement: "Expression") -> "Expression":
        """The same with the write masks that a `mask` statement implies."""
        destinations = [
            operand._replace(mask=statement.mask) if operand.memory in statement.masked else operand
            for operand in self.destinations
        ]
        return self._replace(destinations=tuple(destinations))
