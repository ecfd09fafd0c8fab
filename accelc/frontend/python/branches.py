"""`if`, `and`, `or`, `not` and their kin. On data both sides run, and what they assign merges as `np.where` does."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from accelc.errors import CompileError, EmulationError
from accelc.frontend import counter, trees
from accelc.frontend.array import Buffer, Traced, is_array, is_weak, lift, up_to_date, value_as
from accelc.frontend.counter import Counter
from accelc.frontend.indexing import check
from accelc.frontend.numpy.elementwise import where_dtype
from accelc.frontend.python.variables import UNDEFINED, Pending, Unusable, unwatched
from accelc.frontend.run import NeedsValue, current, refuse, user_location
from accelc.ir import Block, Value
from accelc.ir.types import BOOL

State = tuple[Any, ...]


def on_data(test: Any) -> bool:
    """Whether a condition may differ between elements, or between runs."""
    return isinstance(test, Traced | Counter) or (isinstance(test, np.ndarray) and test.ndim > 0)


def truth(test: Any) -> Any:
    if isinstance(test, Counter):
        return test if test.type is bool else test != 0
    return test.astype(BOOL) if on_data(test) else bool(test)


class Branch:
    """One execution of an `if`. `state` holds the variables that either side assigns."""

    def __init__(self, test: Any, state: State) -> None:
        self.test, self.before = truth(test), state
        self.takes_then, self.takes_else = self.test is not False, self.test is not True
        if self.takes_then and self.takes_else:
            self.run = current()
            self.condition = lift(self.test) if self.run.tracing else self.test
            self.outer, self.sides = self.run.b.block, (Block(), Block())
            self.quiet = np.errstate(all="ignore")
            self.quiet.__enter__()
            self._enter(self.sides[0], self.condition)

    def switch(self, state: State) -> State:
        """Ends the first side, and gives the variables that the second starts from."""
        if not (self.takes_then and self.takes_else):
            return state
        self.after_then = state
        self._leave()
        self._enter(self.sides[1], ~self.condition)
        return self.before

    def merge(self, state: State) -> State:
        if not (self.takes_then and self.takes_else):
            return state
        self._leave()
        self.merging: list[Traced] = []
        merged = tuple(map(self._merge, self.after_then, state))
        if self.run.tracing:
            results = self.run.b.emit("if", [self.condition.value], {}, self.sides)
            for array, result in zip(self.merging, results, strict=True):
                array.buffer.value = result
        self.quiet.__exit__(None, None, None)
        return merged

    def _enter(self, side: Block, condition: Any) -> None:
        self.run.open(condition)
        self.run.b.block = side

    def _leave(self) -> None:
        # Writes in place are masked already, so they take effect whichever side runs.
        self._hoist(buffer.value for buffer in self.run.scopes.pop().written)
        self.run.b.block = self.outer

    def _hoist(self, values: Iterable[Value]) -> None:
        """Moves the ops behind these values out of the sides, to just before the `if`."""
        needed = set(values)
        for side in self.sides:
            moved = set()
            for op in reversed(side.ops):
                if not needed.isdisjoint(op.results):
                    moved.add(op)
                    needed.update(op.inputs)
            self.outer.ops += [op for op in side.ops if op in moved]
            side.ops = [op for op in side.ops if op not in moved]

    def _merge(self, a: Any, b: Any) -> Any:
        if a is b:
            return a
        a, b = (up_to_date(unwatched(x)) for x in (a, b))
        if is_same(a, b) or isinstance(a, Unusable):
            return a
        if isinstance(b, Unusable):
            return b
        if a is UNDEFINED or b is UNDEFINED:
            return trees.map_leaves(self._one_sided, b if a is UNDEFINED else a)
        if trees.are_alike(a, b):
            items = list(map(self._merge, trees.children(a).values(), trees.children(b).values()))
            return next((item for item in items if isinstance(item, Pending)), None) or trees.rebuilt(a, items)
        if isinstance(self.test, Counter):
            return self._merge_by_index(self.test, a, b)
        if all(is_array(x) or is_weak(x) for x in (a, b)) and self._fits(a, b):
            return self._where(a, b)
        place, sides = user_location(), f"{_describe(a)} on one side and {_describe(b)} on the other"
        return Unusable(
            lambda name: CompileError(
                f"{name} cannot be merged after this condition on data, of shape {self.condition.shape}: it is {sides}",
                place,
                "Give both sides numbers or arrays that broadcast with the condition; every path needs a `return`.",
            )
        )

    def _merge_by_index(self, test: Counter, a: Any, b: Any) -> Any:
        """Python would take just one side, so nothing may be promoted, broadcast or copied."""
        self._hoist(x.value for x in (a, b) if isinstance(x, Counter))
        if (number := counter.choose(test, a, b)) is not None:
            return number
        if isinstance(a, Traced) and isinstance(b, Traced) and (a.shape, a.dtype) == (b.shape, b.dtype):
            merged = self._where(a, b)
            for array in (a, b, merged):
                array.buffer.shared_by |= test.loops
            return merged
        return Unusable(lambda name: NeedsValue(test.loops))

    def _one_sided(self, leaf: Any) -> Any:
        """A value that only one side gives. The other elements never read it."""
        leaf = up_to_date(leaf)
        if isinstance(leaf, Counter):
            self._hoist([leaf.value])
        elif isinstance(leaf, Traced):
            self._hoist([leaf.buffer.value, *(x for step in leaf.steps for x in getattr(step, "offsets", {}).values())])
        return leaf

    def _fits(self, *values: Any) -> bool:
        try:
            np.broadcast_shapes(self.condition.shape, *(getattr(value, "shape", ()) for value in values))
        except ValueError:
            return False
        return True

    def _where(self, a: Any, b: Any) -> Any:
        if not self.run.tracing:
            return np.where(self.condition, a, b)
        dtype = where_dtype(a, b)
        for side, x in zip(self.sides, (a, b), strict=True):
            with self.run.b.inside(side):
                side.results.append(value_as(x, dtype))
        shape = np.broadcast_shapes(self.condition.shape, *(side.results[-1].shape for side in self.sides))
        self.merging.append(Traced(Buffer(Value(shape, dtype)), is_scalar=not shape))
        return self.merging[-1]


def is_same(a: Any, b: Any) -> bool:
    """Whether two values are one object, or equal constants."""
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str | np.generic) and repr(a) == repr(b))


def _describe(value: Any) -> str:
    return f"an array of shape {value.shape}" if is_array(value) else f"{value!r:.40}"


def choose(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if test else otherwise()`."""
    branch = Branch(test, (UNDEFINED,))
    state = branch.switch((then(),) if branch.takes_then else (UNDEFINED,))
    (result,) = branch.merge((otherwise(),) if branch.takes_else else state)
    return result.get("the value") if isinstance(result, Pending) else result


def both(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, second, lambda: first)


def either(first: Any, second: Callable[[], Any]) -> Any:
    return choose(first, lambda: first, second)


def negate(test: Any) -> Any:
    test = truth(test)
    return test == 0 if isinstance(test, bool | Counter) else ~test


def chain(left: Any, links: Sequence[tuple[Callable[[Any, Any], Any], Callable[[], Any]]]) -> Any:
    """`a < b < c`: each link has a comparison and its right side."""
    (compare, evaluate), *rest = links
    right = evaluate()
    return both(compare(left, right), lambda: chain(right, rest)) if rest else compare(left, right)


def still_running(*flags: Any) -> Any:
    """The elements that have met no `return`, `break` or `continue`."""
    stopped: Any = False
    for flag in flags:
        stopped = flag if stopped is False else either(stopped, lambda flag=flag: flag)  # type: ignore[misc]
    return negate(stopped)


def holds(test: Any) -> bool:
    """The test of an `assert`. On data it becomes a check that the chip makes."""
    run, message = current(), "an `assert` failed"
    if not on_data(test) and (test or run.predicate() is None):
        return bool(test)
    if run.tracing:
        check(lift(negate(test)), message)
    elif np.any(negate(test) & (True if run.predicate() is None else run.predicate())):
        raise EmulationError(message, user_location())
    return True


def raising() -> None:
    if current().predicate() is not None:
        raise refuse("`raise` cannot depend on data", "Write `assert condition`, which the chip checks as it runs.")
