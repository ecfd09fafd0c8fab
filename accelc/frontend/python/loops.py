"""`for` and `while`.

A `for` over a range or a traced array is first traced with a symbolic index. That shows which variables and buffers
the loop carries, and a second trace then makes one `loop` op. If a carried variable changes its type (`total = 0`
becomes an array), one real iteration runs first. If the body swaps arrays that it writes in place, one pass of the op
holds as many iterations as bring each array back to its name. Any other loop is unrolled by simply running it.
"""

from collections.abc import Generator, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from accelc.frontend import trees
from accelc.frontend.array import Buffer, Traced, is_array, lift, up_to_date
from accelc.frontend.counter import Counter
from accelc.frontend.python.branches import State, is_same, on_data
from accelc.frontend.python.variables import Unusable, Watched, unwatched
from accelc.frontend.run import NeedsValue, Run, current, refuse
from accelc.ir import Block, Value
from accelc.ir.types import INT32

SHORTEST_ROLLED = 4
MOST_PEELED = 3
LONGEST_PERIOD = 4
MAX_UNROLLED = 100_000

Iterations = Generator[tuple[State, Any], State, State]  # gives the variables and the item, and takes the variables


class ForLoop:
    """One execution of a `for`. `state` holds the variables that its body assigns."""

    def __init__(self, iterable: Any, site: Hashable) -> None:
        self.run, self.site = current(), site
        self.state: State = ()
        self.item: Any = None
        self.stopped = False
        self._iterations: Iterations | None = None
        self._iterable = iterable

    def advance(self, state: State) -> bool:
        try:
            if self._iterations is None:
                self._iterations = self._iterate(self._iterable, state)
                self.state, self.item = next(self._iterations)
            else:
                self.state, self.item = self._iterations.send(state)
        except StopIteration as end:
            self.state = end.value
            return False
        return True

    def finish_iteration(self, *flags: Any) -> None:
        self.stopped = _all_stopped(flags)

    def _iterate(self, items: Any, state: State) -> Iterations:
        if self.run.tracing and isinstance(items, range | Traced) and self.site not in self.run.unrolled:
            for _ in range(MOST_PEELED + 1):
                if len(items) < SHORTEST_ROLLED:
                    break
                if rolled := (yield from self._roll(items, state)):
                    state, items = rolled
                    break
                state = yield state, items[0]
                if self.stopped:
                    return state
                items = items[1:]
        if self.run.tracing and isinstance(items, range) and len(items) > MAX_UNROLLED:
            raise _too_many_iterations()
        for count, item in enumerate(items):
            if self.run.tracing and count > MAX_UNROLLED:
                raise _too_many_iterations()
            state = yield state, item
            if self.stopped:
                break
        return state

    def _roll(self, items: Any, before: State) -> Generator[tuple[State, Any], State, tuple[State, Any] | None]:
        """The variables after the rolled loop and the items that are left, or None if it cannot be rolled from here."""
        for period in range(1, min(LONGEST_PERIOD, len(items) // 2) + 1):
            carried, count = _Carried(), len(items) // period
            for _ in range(3):
                body = _Body(self.run, self.site, before, carried)
                after = body.entry
                for phase in range(period):
                    after = yield after, body.item(items[phase : count * period : period])
                    if self.stopped:
                        break
                found = body.close(after)
                if found is None or self.stopped:
                    break
                if found.names == carried.names and found.buffers == carried.buffers:
                    return body.emit(count), items[count * period :]
                carried = found
            if self.stopped or not body.swaps:
                break
        return None


@dataclass
class _Carried:
    names: set[int] = field(default_factory=set)  # places in the state
    buffers: list[Buffer] = field(default_factory=list)


class _Body:
    """One trace of a loop's body with a symbolic index, on the assumption that the loop carries `carried`."""

    def __init__(self, run: Run, site: Hashable, before: State, carried: _Carried) -> None:
        self.run, self.site, self.before, self.carried = run, site, before, carried
        self.outer, self.block = run.b.block, Block([Value((), INT32)])
        self.initial: list[Value] = []
        self.swaps = False  # whether a variable ends as another of the arrays that the body writes in place
        sources = {place: trees.map_leaves(self._initial, unwatched(before[place])) for place in sorted(carried.names)}
        self.scope = run.open(loop=site)
        run.b.block = self.block
        starts = [trees.map_leaves(self._parameter, sources[p]) if p in sources else x for p, x in enumerate(before)]
        self.entry = tuple(map(Watched, starts))
        self.saved = {buffer: buffer.value for buffer in carried.buffers}
        for buffer in carried.buffers:
            self.initial.append(buffer.value)
            buffer.value = Value(*buffer.value.type)
            self.block.parameters.append(buffer.value)

    def _initial(self, leaf: Any) -> Any:
        if is_array(leaf):
            self.initial.append(lift(leaf).value)
        return leaf

    def _parameter(self, leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        self.block.parameters.append(Value(leaf.shape, leaf.dtype))
        return self._shared(self.block.parameters[-1], getattr(leaf, "is_scalar", isinstance(leaf, np.generic)))

    def _shared(self, value: Value, is_scalar: bool) -> Traced:
        """A carried variable may be another name for some array, which a write in place would have to change too."""
        array = Traced(Buffer(value), is_scalar=is_scalar)
        array.buffer.shared_by = frozenset({self.site})
        return array

    def item(self, items: Any) -> Any:
        index = Counter(self.block.parameters[0], 0, len(items) - 1, frozenset({self.site}))
        self.last = items[-1] if isinstance(items, range) else None
        self.current = index * items.step + items.start if isinstance(items, range) else items[index]
        return self.current

    def close(self, after: State) -> _Carried | None:
        """What the body turned out to carry; None if some variable cannot be carried."""
        self.run.scopes.pop()
        found = _Carried(buffers=list(self.scope.written))
        self.exit = {
            place: trees.map_leaves(up_to_date, unwatched(value))
            for place, (watched, value) in enumerate(zip(self.entry, after, strict=True))
            if value is not watched and value is not watched.value and not _is_whole_of(watched.value, value)
        }
        self.exit.update({place: self.entry[place].value for place in self.carried.names - self.exit.keys()})
        self.final = {id(leaf): leaf.value for leaf in trees.leaves(self.exit) if isinstance(leaf, Traced)}
        self.final_buffers = [buffer.value for buffer in found.buffers]
        for buffer, value in {**self.scope.written, **self.saved}.items():
            buffer.value = value
        self.run.b.block = self.outer
        for place, value in self.exit.items():
            if self.entry[place].was_read or place in self.carried.names:
                start = trees.map_leaves(up_to_date, unwatched(self.before[place]))
                if not _can_carry(start, value):
                    return None
                aliases = [leaf for leaf in trees.leaves([start, value]) if isinstance(leaf, Traced)]
                if any(leaf.buffer in self.scope.written for leaf in aliases):
                    self.swaps = all(leaf.buffer.birth < self.scope.opened for leaf in aliases)
                    return None
                if aliases:
                    found.names.add(place)
        return found

    def emit(self, count: int) -> State:
        b, block = self.run.b, self.block
        names = sorted(self.carried.names)
        ends = [leaf for place in names for leaf in trees.leaves(self.exit[place]) if is_array(leaf)]
        # The other arrays that the body leaves in variables ride along, in case they are read after the loop.
        others = {place: value for place, value in self.exit.items() if place not in names}
        riders = [x for x in others.values() if isinstance(x, Traced) and x.buffer.birth >= self.scope.opened]
        with b.inside(block):
            block.results = [self.final.get(id(leaf)) or lift(leaf).value for leaf in ends]
        block.results += [*self.final_buffers, *(self.final[id(rider)] for rider in riders)]
        block.parameters += [Value(rider.shape, rider.dtype) for rider in riders]
        initial = [*self.initial, *(b.full(rider.shape, 0, rider.dtype) for rider in riders)]
        results = iter(b.emit("loop", initial, {"count": count}, [block]))

        outer = [leaf.buffer for leaf in ends if isinstance(leaf, Traced) and leaf.buffer.birth < self.scope.opened]
        for buffer in outer:
            buffer.shared_by |= {self.site}
        owners = [leaf.buffer for leaf in [*ends, *riders] if isinstance(leaf, Traced)]

        def result(leaf: Any) -> Any:
            if not isinstance(leaf, Traced):
                if is_array(leaf):
                    next(results)
                return leaf
            array = self._shared(next(results), leaf.is_scalar)
            if not leaf.buffer.shared_by and owners.count(leaf.buffer) == 1:
                array.buffer.shared_by = frozenset()
            return array

        state = list(self.before)
        for place in names:
            state[place] = trees.map_leaves(result, self.exit[place])
        for buffer in self.carried.buffers:
            buffer.assign(next(results))
        for place, value in others.items():
            if any(value is rider for rider in riders):
                state[place] = result(value)
            elif value is self.current and self.last is not None:
                state[place] = self.last
            elif any(isinstance(leaf, Traced | Counter) or callable(leaf) for leaf in trees.leaves(value)):
                state[place] = Unusable(lambda name: NeedsValue({self.site}))
            else:
                state[place] = value
        return tuple(state)


def _is_whole_of(array: Any, twin: Any) -> bool:
    """Whether a NumPy array that has taken traced values came back to its variable, as its traced twin."""
    if not (isinstance(array, np.ndarray) and isinstance(twin, Traced) and array.base is None):
        return False
    whole = up_to_date(array)
    return isinstance(whole, Traced) and (whole.buffer, whole.steps) == (twin.buffer, twin.steps)


def _can_carry(start: Any, end: Any) -> bool:
    if trees.are_alike(start, end):
        return all(map(_can_carry, trees.children(start).values(), trees.children(end).values()))
    if is_array(start) and isinstance(end, Traced):
        return (start.shape, start.dtype) == (end.shape, end.dtype)
    return is_same(start, end) or (isinstance(start, Unusable) and isinstance(end, Unusable))


def _all_stopped(flags: Iterable[Any]) -> bool:
    return any(not isinstance(flag, Traced | Counter) and np.all(flag) for flag in flags)


def _too_many_iterations() -> Exception:
    return refuse(
        f"this loop would be unrolled more than {MAX_UNROLLED:,} times",
        "Use `for i in range(n)`. It stays rolled unless Python needs `i`, or changes a number or list in it.",
    )


class WhileLoop:
    """One execution of a `while`, which is always unrolled."""

    def __init__(self) -> None:
        self.count, self.stopped = 0, False

    def holds(self, test: Any) -> bool:
        self.count += 1
        if self.count > MAX_UNROLLED and current().tracing:
            raise _too_many_iterations()
        return self._decide(test)

    def finish_iteration(self, *flags: Any) -> None:
        self.stopped = any(map(self._decide, flags))

    @staticmethod
    def _decide(test: Any) -> bool:
        if on_data(test) and not isinstance(test, Counter):
            raise refuse(
                "this `while` loop has no bound: when it ends depends on data",
                "Write `for _ in range(limit):` with `if ...: break` inside.",
            )
        return bool(test)
