"""Search over the decisions that a code generator makes."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from accelc.backends.mncore.pe import Block, Template
from accelc.backends.mncore.pe.scheduling import Search
from accelc.errors import CompileError

Option = TypeVar("Option")
Decisions = dict[tuple[str, int], int]

# Work is counted in placements of one expression by the packer, which take some 30 microseconds.
BASE_WORK, _WORK_PER_EFFORT = 36_000, 100_000
_WORK_PER_BUILD, _WORK_PER_EXPRESSION = 60, 2
_EXPLORING_SHARE = 0.7
_FIRST_LOOK = 6  # schedules tried for each promising candidate
_FINALISTS = 4
_PATIENT_LINES = 40  # a shorter program has less to gain, and gives up after that share of the work without a gain
_NO_CODE = 1 << 59


class Infeasible(Exception):
    """These decisions lead nowhere."""


class Choices:
    """Answers a generator's questions from a set of decisions; the first option is the default."""

    def __init__(self, decisions: Decisions, to_beat: int) -> None:
        self.decisions = decisions
        self.to_beat = to_beat  # the fewest lines so far; an option that takes more need not be offered
        self.weighty: set[tuple[str, int]] = set()
        self.asked: dict[tuple[str, int], int] = {}  # how many options each question had
        self.work = 0
        self._counts: Counter[str] = Counter()

    def pick(self, question: str, options: Sequence[Option], weighty: bool = False) -> Option:
        """A new decision each time that the question is asked. Weighty ones are varied first."""
        self._counts[question] += 1
        if weighty:
            self.weighty.add((question, self._counts[question]))
        return self._answer((question, self._counts[question]), options)

    def policy(self, question: str, options: Sequence[Option]) -> Option:
        """One decision for every time that the question is asked."""
        return self._answer((question, 0), options)

    def _answer(self, key: tuple[str, int], options: Sequence[Option]) -> Option:
        self.asked[key] = max(len(options), self.asked.get(key, 0))
        return options[min(self.decisions.get(key, 0), len(options) - 1)]


@dataclass
class _Candidate:
    choices: Choices
    search: Search | None
    neighbours: Iterator[Decisions]

    @property
    def promise(self) -> int:
        """A low bound suggests that one more change will do."""
        return self.search.length + self.search.bound if self.search else 1 << 62

    @property
    def rank(self) -> tuple[int, int]:
        return (self.search.length, self.search.size) if self.search else (1 << 62, 0)


def _neighbours(choices: Choices) -> Iterator[Decisions]:
    """Each other answer to one question. After the weighty ones, every second option comes before any third."""
    current = {key: option for key, option in choices.decisions.items() if key in choices.asked and option}
    changes = [(key, option) for key, count in choices.asked.items() for option in range(count)]
    for key, option in sorted(changes, key=lambda change: (change[0] not in choices.weighty, change[1])):
        if option != current.get(key, 0):
            yield {other: chosen for other, chosen in {**current, key: option}.items() if chosen}


class _Explorer:
    """Best-first: it always varies the most promising candidate that still has an untried neighbour."""

    def __init__(self, build: Callable[[Choices], Block], work: int) -> None:
        self._build, self.work = build, work
        self.candidates: list[_Candidate] = []
        self._tried: set[Hashable] = set()
        self._shortest = _NO_CODE
        self._work_at_last_gain, self._patience = work, work / _PATIENT_LINES

    def explore(self, until: float) -> None:
        open_candidates = [self._try({})]
        while open_candidates and self._should_go_on(until):
            best = min(open_candidates, key=lambda candidate: (candidate.promise, candidate.rank))
            decisions = next(best.neighbours, None)
            if decisions is None:
                open_candidates.remove(best)
            elif frozenset(decisions.items()) not in self._tried:
                open_candidates.append(self._try(decisions))

    def _should_go_on(self, until: float) -> bool:
        if self._shortest >= _NO_CODE:
            return self.work > 0
        return self.work > until and self._work_at_last_gain - self.work < self._patience * self._shortest

    def _try(self, decisions: Decisions) -> _Candidate:
        self._tried.add(frozenset(decisions.items()))
        choices, search = Choices(decisions, self._shortest), None
        try:
            block = self._build(choices)
        except Infeasible:
            pass
        else:
            search = Search(block)
            self.work -= _WORK_PER_EXPRESSION * len(block.expressions)
            tries = _FIRST_LOOK if search.bound < self._shortest else 0
            self.work -= search.improve(min(tries * search.size, max(self.work, 0) // 8))
            if search.length < self._shortest:
                self._shortest, self._work_at_last_gain = search.length, self.work
        self.work -= _WORK_PER_BUILD + choices.work
        self.candidates.append(_Candidate(choices, search, _neighbours(choices)))
        return self.candidates[-1]


def shortest(build: Callable[[Choices], Block], effort: int) -> Template:
    """The shortest code that `build` gives under any of the decisions tried."""
    work = BASE_WORK + effort * _WORK_PER_EFFORT
    explorer = _Explorer(build, work)
    explorer.explore(until=work * (1 - _EXPLORING_SHARE))
    searches = [each.search for each in sorted(explorer.candidates, key=lambda each: each.rank) if each.search]
    if not searches:
        raise CompileError(
            "these placed arrays are too large, or too scattered, to be moved through the chip's memories",
            hint="Leave the arrays unplaced, and the compiler streams them from DRAM.",
        )
    best = searches[0]
    finalists = [search for search in searches if search.bound < best.length][: _FINALISTS * (1 + effort)]
    left = max(explorer.work, int(work * (1 - _EXPLORING_SHARE)))
    share = min(left, work * best.length // _PATIENT_LINES) // max(1, len(finalists))
    for search in finalists:
        if search.bound < best.length:
            search.improve(share // 2)
            best = min(best, search, key=lambda each: each.length)
    best.improve(share * len(finalists) // 2)
    return best.template()
