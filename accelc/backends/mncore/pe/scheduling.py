"""Chooses the order in which the packer sees a block's tasks."""

import heapq
import random
from collections import Counter
from dataclasses import dataclass

from accelc.backends.mncore.pe.block import Block
from accelc.backends.mncore.pe.claims import ALU, L1BM, SLOT
from accelc.backends.mncore.pe.cleanup import clean_up
from accelc.backends.mncore.pe.dependences import Graph, Task
from accelc.backends.mncore.pe.packing import OutOfStorage, Packer
from accelc.backends.mncore.pe.template import Printer, Template
from accelc.backends.mncore.pe.values import LOCAL_MEMORIES
from accelc.errors import CompileError

_PLACEMENTS_PER_EFFORT = 5000
_BY_TURNAROUND = 8  # a bit of a preference; the packer reads the lower ones
_FAILED = (1 << 60, 0)


def schedule(block: Block, effort: int = 0) -> Template:
    """Packs a block in program order; each unit of `effort` spends a fixed amount of work on better orders."""
    search = Search(block)
    if effort:
        search.improve(effort * _PLACEMENTS_PER_EFFORT)
    return search.template()


@dataclass
class _Plan:
    """For each task: its rank (low goes first), the steps that it holds back, and its choice of banks."""

    ranks: list[float]
    waits: list[int]
    preferences: list[int]


class Search:
    """Hill climbing over plans. It is seeded and counts placements, so a block always gives the same code."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._graph = Graph(clean_up(block.expressions, block.flat), block.rules)
        self.size = len(self._graph.tasks)
        self._best: _Plan | None = None  # program order
        self._best_cost = _FAILED
        self._successors: list[dict[int, int]] = []
        self._random = random.Random(0)
        self._moves = sum(task.expression.unit == "mv" for task in self._graph.tasks)
        self._bound: int | None = None
        self._untried: list[_Plan] | None = None

    @property
    def length(self) -> int:
        """The lines of the best plan found."""
        return self._best_cost[0] + self._moves

    @property
    def bound(self) -> int:
        """Lines that no plan can go below: each unit's load, between what must precede and what must follow."""
        if self._bound is None:
            self._link()
            tasks = self._graph.tasks
            steps = max((head + tail for head, tail in zip(self._heads, self._tails, strict=True)), default=0)
            slots = [SLOT.get(task.expression.unit) for task in tasks]
            either = sum(slot in (ALU, L1BM) for slot in slots)
            steps = max(steps, -(-either // 2), *map(self._port_load, LOCAL_MEMORIES))
            slots = [None if index in self._turned else slot for index, slot in enumerate(slots)]
            for slot in set(slots) - {None}:
                members = [index for index, each in enumerate(slots) if each == slot]
                for early, late in ((self._heads, self._tails), (self._tails, self._heads)):
                    least = 1 << 30
                    for count, index in enumerate(sorted(members, key=early.__getitem__, reverse=True)):
                        least = min(least, late[index])
                        steps = max(steps, early[index] + count + least)
            self._bound = steps + self._moves
        return self._bound

    def _port_load(self, bank: str) -> int:
        """A local memory serves one operand a step, and an immediate takes LM0's turn."""
        tasks = self._graph.tasks
        operands = {read.ref for task in tasks for read in task.reads if read.forward is None}
        operands.update(write.ref for task in tasks for write in task.writes)
        immediates = sum(task.expression.is_immediate for task in tasks) if bank == "m" else 0
        return sum(operand.buffer.banks == (bank,) for operand in operands) + immediates

    def _link(self) -> None:
        tasks = self._graph.tasks
        self._successors = [{} for _ in tasks]
        self._turned = {index: other for index, task in enumerate(tasks) if (other := task.by_turnaround())}
        self._heads = [0] * self.size
        for index, task in enumerate(tasks):
            for access, distance in task.predecessors():
                earlier = tasks[access.position]
                distance += earlier.delay if access in earlier.writes else 0
                successors = self._successors[access.position]
                successors[index] = max(distance, successors.get(index, distance))
                self._heads[index] = max(self._heads[index], self._heads[access.position] + distance)
        self._tails = [task.delay + (task.expression.unit != "mv") for task in tasks]
        for index in reversed(range(self.size)):
            for later, distance in self._successors[index].items():
                self._tails[index] = max(self._tails[index], distance + self._tails[later])
        counts = Counter(later for successors in self._successors for later in successors)
        self._blockers = [counts[index] for index in range(self.size)]

    def improve(self, placements: int) -> int:
        """Continues the search for about so many placements of a task, and gives the number made."""
        bound, made = self.bound, 0
        while self.length > bound and (made < placements or self._best is None):
            if self._untried is None:
                self._untried = self._first_plans()[::-1]
            if not self._untried and self._best is None:
                break
            self._consider(self._untried.pop() if self._untried else self._mutated(self._best))
            made += self.size
        return made

    def _first_plans(self) -> list[_Plan]:
        nothing = [0] * self.size
        indices = range(self.size)
        orders = [
            [float(index) for index in indices],
            [index / self.size - self._tails[index] for index in indices],
            [self._heads[index] - self._tails[index] + index / 4 for index in indices],
        ]
        plans = [_Plan(ranks, nothing, nothing) for ranks in orders]
        if self._turned:
            turned = [_BY_TURNAROUND * (index in self._turned) for index in indices]
            plans.insert(2, _Plan(list(orders[1]), nothing, turned))
        plans.insert(3, _Plan(self._depth_first(), nothing, plans[2].preferences))
        return plans

    def _depth_first(self) -> list[float]:
        """Ranks that finish one chain before the next, so that each task follows the one that it forwards from."""
        predecessors: list[list[int]] = [[] for _ in range(self.size)]
        for index, successors in enumerate(self._successors):
            for later in successors:
                predecessors[later].append(index)
        ranks: dict[int, float] = {}
        stack = [index for index in reversed(range(self.size)) if not self._successors[index]]
        while stack:
            if waiting := [index for index in predecessors[stack[-1]] if index not in ranks]:
                stack += sorted(waiting, key=self._heads.__getitem__)
            else:
                ranks.setdefault(stack.pop(), len(ranks))
        return [ranks[index] for index in range(self.size)]

    def _consider(self, plan: _Plan) -> None:
        order = self._order(plan.ranks)
        try:
            packer = self._pack(plan, order)
        except OutOfStorage:
            return
        tasks = [self._task(plan, index) for index in range(self.size)]
        # Among plans of one length, the better is the one with fewer tasks that hold up the end.
        late = sum(tasks[index].time + self._tails[index] >= packer.steps for index in order)
        cost = (packer.steps, late if self._random.random() < 0.7 else self._best_cost[1])
        if cost <= self._best_cost:
            for rank, index in enumerate(order):
                plan.ranks[index] = rank
            self._best, self._best_cost = plan, (packer.steps, late)

    def _mutated(self, plan: _Plan | None) -> _Plan:
        assert plan is not None
        chance = self._random
        ranks, waits, preferences = list(plan.ranks), list(plan.waits), list(plan.preferences)
        for _ in range(chance.choice((1, 1, 2, 3))):
            index, kind = chance.randrange(self.size), chance.random()
            if kind < 0.25:
                ranks[index] += chance.uniform(0, self.size / 2)
            elif kind < 0.6:
                self._advance(ranks, index, ranks[index] - chance.uniform(0, self.size / 2))
            elif kind < 0.75:
                waits[index] = 0 if waits[index] else chance.choice((1, 1, 2, 3))
            elif kind < 0.8:
                waits = [wait if chance.random() < 0.5 else 0 for wait in waits]
            elif kind < 0.9 and self._turned:
                preferences[chance.choice(list(self._turned))] ^= _BY_TURNAROUND
            else:
                preferences[index] ^= chance.randrange(1, _BY_TURNAROUND)
        return _Plan(ranks, waits, preferences)

    def _advance(self, ranks: list[float], task: int, rank: float) -> None:
        """Brings a task forward, together with all that it waits for."""
        moved = {task}
        ranks[task] = rank
        for index in reversed(range(task)):
            if ranks[index] > rank and not moved.isdisjoint(self._successors[index]):
                moved.add(index)
                ranks[index] = rank - (task - index) * 1e-6

    def _order(self, ranks: list[float]) -> list[int]:
        blockers = list(self._blockers)
        ready = [(ranks[index], index) for index, count in enumerate(blockers) if count == 0]
        heapq.heapify(ready)
        order = []
        while ready:
            _, index = heapq.heappop(ready)
            order.append(index)
            for later in self._successors[index]:
                blockers[later] -= 1
                if blockers[later] == 0:
                    heapq.heappush(ready, (ranks[later], later))
        return order

    def _task(self, plan: _Plan, index: int) -> Task:
        return self._turned[index] if plan.preferences[index] & _BY_TURNAROUND else self._graph.tasks[index]

    def _pack(self, plan: _Plan, order: list[int]) -> Packer:
        packer = Packer(self._graph, self._block.scratch)
        for index in order:
            packer.place(self._task(plan, index), plan.waits[index], plan.preferences[index])
        return packer

    def template(self) -> Template:
        try:
            if self._best is None:
                packer = self._pack(_Plan([], [0] * self.size, [0] * self.size), list(range(self.size)))
            else:
                packer = self._pack(self._best, self._order(self._best.ranks))
        except OutOfStorage:
            raise CompileError(
                "this kernel keeps more values live at once than a PE's memories hold",
                self._block.location,
                "Split it into kernels with fewer intermediate arrays.",
            ) from None
        return Printer(packer, self._block.rules).template()
