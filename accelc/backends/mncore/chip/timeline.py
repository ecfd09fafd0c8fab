"""The program as three tracks that share one sequence of steps: PE work, L2BM transfers and MVs.

PE work is appended in order. Transfers and MVs are planned in that same order but go in the earliest step that
their buffers allow, which is usually one that earlier PE work already occupies. That is what pipelines every level
of the hierarchy with compute, within a stage and across stages.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from accelc.errors import CompileError, Location

MAX_STEPS = 20_000_000
PORT_GAP = 3  # from a write to an LM, a GRF or an L1BM to the next read by the PEs
STEPS_PER_MV = 3  # the stream has one slot for an MV in this many steps, or one fewer in flat mode
LOAD_TAGS, STORE_TAGS = range(1, 40), range(40, 64)


@dataclass(eq=False)
class Flight:
    """MVs of one form, of which the last carries `tag`."""

    issued: int
    tag: int
    landed: int | None = None  # the step that waits for it


class Track:
    """The steps in which something may not be placed."""

    def __init__(self) -> None:
        self.taken = bytearray()

    def first_free(self, step: int) -> int:
        found = self.taken.find(0, step)
        return found if found >= 0 else max(step, len(self.taken))

    def first_run(self, step: int, length: int) -> int:
        """The first of so many free steps in a row."""
        self.taken.extend(bytes(max(0, step + length - len(self.taken))))
        while (found := self.taken.find(bytes(length), step)) < 0:
            self.taken.extend(bytes(length))
        return found

    def take(self, start: int, stop: int) -> None:
        start = max(start, 0)
        if stop > len(self.taken):
            self.taken.extend(bytes(stop + 4096 - len(self.taken)))
        self.taken[start:stop] = b"\1" * (stop - start)


class Timeline:
    def __init__(self) -> None:
        self.location: Location | None = None
        self._pe: list[str] = []  # "" is free, and "nop" must leave the forwards alone
        self._l2: dict[int, str] = {}
        self._waits: dict[int, int] = {}
        self._moves: dict[int, tuple[str, Flight]] = {}  # issued before the step
        self._notes: dict[int, list[str]] = defaultdict(list)
        self._remarks: dict[int, str] = {}
        self._noted: tuple[Location, ...] = ()
        self._written: dict[str, int] = defaultdict(lambda: -PORT_GAP)
        self._down, self._up, self._issue = Track(), Track(), Track()
        self._tags = {False: deque(LOAD_TAGS), True: deque(STORE_TAGS)}
        self._carriers: dict[int, Flight] = {}
        self._streams: list[tuple[int, int, int]] = []
        self._floor = 0  # where the present stream began
        self._last_used = -1  # by a transfer, an MV or a wait

    @property
    def now(self) -> int:
        """The first step after all PE work so far."""
        return len(self._pe)

    def append(
        self,
        lines: Sequence[str],
        reads: Mapping[str, int],
        writes: Mapping[str, int],
        earliest: int = 0,
        keeps_forwards: bool = False,
    ) -> int:
        """Adds PE work, given the first read and the last write of each port in it. Returns its first step.

        A port is an LM or a GRF, or else "up" for writing to L1BM and "down" for reading from it.
        """
        start = max(self.now, earliest)
        for port, first in reads.items():
            start = max(start, self._written["up" if port == "down" else port] + PORT_GAP - first)
        self._pe += ["nop" if keeps_forwards else ""] * (start - self.now)
        self._pe += lines
        for memory, last in writes.items():
            self._written[memory] = start + last
        self.require_room(0)
        return start

    def require_room(self, steps: int) -> None:
        if self.now + steps > MAX_STEPS:
            raise CompileError(
                f"this kernel needs more than {MAX_STEPS:,} instructions, since MN-Core has no loops",
                self.location,
                "Do less in one call, and call the kernel again on its results.",
            )

    def note(self, locations: Iterable[Location | None]) -> None:
        """Says which lines of the source the next PE work comes from."""
        known = tuple(dict.fromkeys(location._replace(column=0) for location in locations if location))
        if known and known != self._noted:
            self._noted, self.location = known, known[0]
            self._notes[self.now] = [_comment(location) for location in known]

    def remark(self, start: int, comments: Sequence[tuple[int, str]]) -> None:
        """Adds comments to the ends of lines, counted from a step."""
        if comments:
            self._remarks.update((start + offset, comment) for offset, comment in comments)
            self._noted = ()

    def first_free(self, step: int, upward: bool) -> int:
        """The step in which an L2BM expression would go."""
        return (self._up if upward else self._down).first_free(max(step, self._floor))

    def transfer(self, expressions: Iterable[str], earliest: int, upward: bool) -> int:
        """Places L2BM expressions in order. Returns the step of the last."""
        own, other = (self._up, self._down) if upward else (self._down, self._up)
        before, after = (2, 3) if upward else (3, 2)  # the ports' turning times
        step = max(earliest, self._floor)
        for expression in expressions:
            step = own.first_free(step)
            self._l2[step] = expression
            own.take(step, step + 1)
            other.take(step - before, step + after + 1)
        self._last_used = max(self._last_used, step)
        return step

    def multicast(self, expressions: Sequence[str], earliest: int) -> int:
        """Places multicasts from one set of L1BMs, which both read and write. Returns the step of the last."""
        start = self._up.first_run(max(earliest, self._floor), len(expressions) + PORT_GAP)
        stop = start + len(expressions)
        self._l2.update(enumerate(expressions, start))
        self._up.take(start, stop + PORT_GAP)
        self._down.take(start - 2, stop)
        self._last_used = max(self._last_used, stop - 1)
        return stop - 1

    def move(self, moves: Sequence[tuple[str, str]], earliest: int, upward: bool) -> Flight:
        """Issues MVs, each given as the text before and after its tag."""
        return self.moves([moves], earliest, upward)[0]

    def moves(self, batches: Sequence[Sequence[tuple[str, str]]], earliest: int, upward: bool) -> list[Flight]:
        """Issues an MV of each batch in turn, since one that waits for its memories holds up those behind it."""
        flights, tags = [], self._tags[upward]
        for _ in batches:
            tag = tags[0]
            tags.rotate(-1)
            if tag in self._carriers:
                earliest = max(earliest, self.land(self._carriers[tag], earliest - 1) + 1)
            self._carriers[tag] = Flight(0, tag)
            flights.append(self._carriers[tag])
        step, spacing = max(earliest, self._floor), STEPS_PER_MV - (len(batches) > 1)
        for index in range(max(map(len, batches), default=0)):
            for flight, moves in zip(flights, batches, strict=True):
                if index < len(moves):
                    step = flight.issued = self._issue.first_free(step)
                    self._issue.take(step - spacing + 1, step + spacing)
                    (opcode, operands), tag_text = moves[index], f"i{flight.tag:02x}" * (index == len(moves) - 1)
                    self._moves[step] = (f"{opcode}{tag_text} {operands}", flight)
                    self._last_used = max(self._last_used, step)
        return flights

    def land(self, flight: Flight, step: int) -> int:
        """Waits for a flight at about `step`, unless that is done already. Returns the step that waits."""
        if flight.landed is None:
            step = max(step, flight.issued)
            while step in self._waits:
                step += 1
            self._waits[step], flight.landed = flight.tag, step
            self._last_used = max(self._last_used, step)
        return flight.landed

    def cut(self, repeat: int = 1) -> None:
        """Ends a stream, which the host will run so many times, once all that it began is done."""
        end = max(self.now, self._last_used)
        for flight in sorted(self._carriers.values(), key=lambda flight: flight.issued):
            self.land(flight, end)
        self._pe += [""] * (max(self.now, self._last_used + 1) - self.now)
        self._streams.append((self._floor, self.now, repeat))
        self._floor, self._noted = self.now, ()

    def streams(self) -> list[tuple[str, int]]:
        """Ends the program. Gives the text of each stream, and how often it runs."""
        self.cut()
        steps = list(self._pe)
        for step, expression in self._l2.items():
            work = "noforward" if steps[step] == "nop" else steps[step]
            steps[step] = f"{work}; {expression}" if work else expression
        for step, tag in self._waits.items():
            steps[step] = f"{steps[step] or 'nop'}; wait i{tag:02x}"
        for step, comment in self._remarks.items():
            steps[step] += comment
        for before in (self._notes, self._aligned_moves()):
            for step, lines in before.items():
                if step < len(steps):
                    steps[step] = "\n".join([*lines, steps[step] or "nop"])
        # A stream may begin by reading what the one before it has just written.
        pause = f"nop/{PORT_GAP}\n" * (len(self._streams) > 1)
        return [
            ("".join(_with_runs_of_nops(steps[start:stop])) + pause, repeat) for start, stop, repeat in self._streams
        ]

    def _aligned_moves(self) -> dict[int, list[str]]:
        """Puts off each MV until its slot in the packed stream, which the assembler would else reach with nops."""
        moves, pending = defaultdict(list), deque(sorted(self._moves.items()))
        for start, stop, _ in self._streams:
            bundle, padding = 2 if any("[" in line for line in self._pe[start:stop]) else 3, -start
            while pending and pending[0][0] < stop:
                step, (text, flight) = pending.popleft()
                delay = -(step + padding) % bundle
                if flight.landed is not None and step + delay <= flight.landed:
                    step += delay
                else:
                    padding += delay
                moves[step].append(text)
        return moves


def _comment(location: Location) -> str:
    text = f"{location.file.replace(chr(92), '/').rpartition('/')[2]}:{location.line}: {location.text[:120]}"
    return "# " + "".join(letter if " " <= letter <= "~" else "?" for letter in text).rstrip("\\ ")


def _with_runs_of_nops(steps: list[str]) -> Iterable[str]:
    idle = 0
    for line in steps:
        if line in ("", "nop"):
            idle += 1
            continue
        if idle:
            yield "nop\n" if idle == 1 else f"nop/{idle}\n"
            idle = 0
        yield line + "\n"
