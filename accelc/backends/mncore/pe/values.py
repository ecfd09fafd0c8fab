"""The machine-level IR: storage, the operands that name it, and expressions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, SupportsInt

from accelc.backends.mncore.isa.chip import CYCLES
from accelc.errors import Location

BANKS = ("r", "s", "t", "m", "n")
LOCAL_MEMORIES = ("m", "n")
EVERY_CYCLE = "1111"

Offsets = tuple[int, ...]


class Buffer:
    """Words of PE storage. The scheduler chooses among `banks`, and may keep a copy in several."""

    __slots__ = ("size", "banks", "base", "zeroed", "sink")

    def __init__(self, size: int, banks: tuple[str, ...] = BANKS, zeroed: bool = False) -> None:
        self.size, self.banks = size, banks
        self.base: int | None = None
        self.zeroed = zeroed  # it must lie where nothing was written before
        self.sink: int | None = None  # four words that take the results of idle cycles, and are never read

    def vector(self, offset: int = 0, stride: int | None = None, width: int = 2) -> "Ref":
        step = width if stride is None else stride
        return Ref(self, (offset, offset + step, offset + 2 * step, offset + 3 * step), width)

    def gather(self, offsets: Iterable[SupportsInt], width: int = 2) -> "Ref":
        return Ref(self, tuple(int(offset) for offset in offsets), width)


class Region(Buffer):
    """Storage at a fixed address, which outlives the block. A template can be stamped with another base."""

    __slots__ = ()
    base: int

    def __init__(self, memory: str, base: int, size: int) -> None:
        super().__init__(size, (memory,))
        self.base = base

    @property
    def memory(self) -> str:
        return self.banks[0]

    def at(self, offset: int = 0) -> "Place":
        return Place(self, int(offset))

    def __repr__(self) -> str:
        return f"Region({self.memory!r}, {self.base}, {self.size})"


class Mask(Buffer):
    """An entry of the mask file."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(CYCLES * 2, ("k",))


class Ref(NamedTuple):
    """`width` words of a buffer in each of a step's cycles."""

    buffer: Buffer
    offsets: Offsets
    width: int = 2
    negated: bool = False
    conversion: str = ""
    via: "Ref | None" = None  # a run-time address to add, which must be read from T

    def __neg__(self) -> "Ref":
        return self._replace(negated=not self.negated)

    @property
    def widened(self) -> "Ref":
        return self._replace(conversion="e")

    @property
    def narrowed(self) -> "Ref":
        return self._replace(conversion="r")

    @property
    def plain(self) -> "Ref":
        return self._replace(negated=False, conversion="") if self.negated or self.conversion else self

    def cycle(self, cycle: int) -> "Ref":
        return self._replace(offsets=(self.offsets[cycle],) * CYCLES)

    def part(self, start: int, width: int) -> "Ref":
        """Words `start` to `start + width` of each cycle."""
        return self._replace(offsets=tuple(offset + start for offset in self.offsets), width=width)

    @property
    def stride(self) -> int | None:
        return stride_of(self.offsets)

    def words(self, cycles: str = EVERY_CYCLE) -> int:
        """The words touched, as a bit set."""
        if self.via is not None:
            return (1 << self.buffer.size) - 1
        words, sink = _words(self.offsets, self.width, cycles), self.buffer.sink
        return words if sink is None else words & ~(0b1111 << sink)


def stride_of(offsets: Offsets) -> int | None:
    """The step from each cycle's address to the next, if auto-stride can spell it."""
    first, second, third, fourth = offsets
    step = second - first
    return step if step >= 0 and third - second == step == fourth - third else None


@lru_cache(maxsize=8192)
def _words(offsets: Offsets, width: int, cycles: str) -> int:
    words = 0
    for offset, enabled in zip(offsets, cycles, strict=True):
        if enabled == "1":
            words |= ((1 << width) - 1) << offset
    return words


class Place(NamedTuple):
    """An address in L1BM, L2BM, PDM or DRAM."""

    region: Region
    offset: int


class Span(NamedTuple):
    """An operand outside the PEs, with the longs that it touches."""

    place: Place
    spelling: str  # with {} for the address
    length: int
    partial: bool = False  # some units keep their contents


WriteMask = Mask | str | None


class Destination(NamedTuple):
    ref: Ref
    mask: WriteMask = None

    @property
    def cycles(self) -> str:
        return self.mask if isinstance(self.mask, str) else EVERY_CYCLE


Source = Ref | Span | str


@dataclass(slots=True, eq=False)
class Expression:
    """One operation of one unit. A "turnaround" is two: `opcode` goes up, and `returning` comes down a step later."""

    unit: str
    opcode: str
    sources: list[Source]
    destinations: list[Destination] = field(default_factory=list)
    target: Span | None = None
    flush: WriteMask = None
    location: Location | None = None
    returning: str = ""
    foldable: bool = False  # a copy that may become a destination of its source's producer

    def reads(self) -> list[Ref]:
        """Every PE operand that it reads, with indices and masks."""
        refs = [source for source in self.sources if isinstance(source, Ref)]
        refs += [ref.via for ref in refs if ref.via is not None]
        mask = self.mask
        if isinstance(mask, Mask):
            refs.append(mask.vector())
        return refs

    @property
    def mask(self) -> WriteMask:
        """The step's one mask selector."""
        for destination in self.destinations:
            if destination.mask is not None:
                return destination.mask
        return self.flush

    @property
    def has_wide_mask(self) -> bool:
        return any(ref.width == 4 and (mask or self.flush) for ref, mask in self.destinations)

    @property
    def is_immediate(self) -> bool:
        return self.opcode.startswith("imm")


def ports_clash(first: Ref, second: Ref, second_is_written: bool = False) -> bool:
    """Whether one step cannot hold a read of `first` and an access to `second`, wherever the rest is put."""
    banks = first.buffer.banks
    if len(banks) > 1 or banks != second.buffer.banks or first.plain == second.plain:
        return False
    return banks[0] in LOCAL_MEMORIES or not second_is_written
