"""The state of one call of a kernel's Python function, traced or eager."""

import os
import sys
import sysconfig
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

import numpy as np

from accelc.errors import CompileError, Location
from accelc.ir import Block, Builder, Value, ops

MAX_OPS = 500_000

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep


@cache
def is_library(file: str) -> bool:
    """Whether a file is ours, NumPy's or Python's, and so holds no kernel."""
    is_standard = file.startswith((_STANDARD, "<frozen")) and "-packages" not in file
    return is_standard or file.startswith((_PACKAGE, _NUMPY))


def user_location() -> Location | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno) if frame else None


def refuse(message: str, hint: str = "") -> CompileError:
    return CompileError(message, user_location(), hint)


class NeedsValue(BaseException):
    """Python needs a value that these rolled loops keep symbolic: the trace starts again with them unrolled."""

    def __init__(self, loops: Iterable[Hashable]) -> None:
        self.loops = frozenset(loops)


class TraceBuilder(Builder):
    """Gives each op the line of the user's code that caused it."""

    def __init__(self) -> None:
        super().__init__()
        self.top = self.block
        self.count = 0
        self.pinned: Location | None = None  # for ops that come from a graph, and not from running code

    def emit(
        self, kind: str, operands: Sequence[Value], attrs: dict[str, Any], regions: Sequence[Block] = ()
    ) -> Sequence[Value]:
        self.count += 1
        if self.count > MAX_OPS:
            raise refuse(
                f"the kernel has more than {MAX_OPS:,} operations",
                "Work on whole arrays, or let the loop stay rolled by not using its index as a Python value.",
            )
        self.location = self.pinned or user_location()
        try:
            return super().emit(kind, operands, attrs, regions)
        except ops.InvalidOp as error:
            raise refuse(
                str(error), "Check the operands' shapes; `np.reshape` or `[:, None]` can align them."
            ) from None

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        self.block = outer


@dataclass(eq=False)
class Scope:
    """One side of a condition on data, or the body of a rolled loop."""

    opened: int
    condition: Any = None  # an array of bool
    loop: Hashable = None
    written: dict[Any, Value] = field(default_factory=dict)  # older buffers changed here, and what they held before


class Run:
    def __init__(self, tracing: bool, unrolled: frozenset[Hashable] = frozenset()) -> None:
        self.tracing, self.unrolled = tracing, unrolled
        self.b = TraceBuilder()
        self.scopes: list[Scope] = []
        self.clock = 0  # counts the scopes opened so far
        # These are keyed by id, and hold each object so that its id is not reused.
        self.births: dict[int, tuple[Any, int]] = {}
        self.foreign: dict[int, Any] = {}  # reached from outside the kernel
        self.promoted: dict[int, tuple[np.ndarray, Any]] = {}  # NumPy arrays that took traced values, and their buffers
        self.snapshots: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            with np.errstate():
                yield
        finally:
            _active.reset(token)

    def open(self, condition: Any = None, loop: Hashable = None) -> Scope:
        self.clock += 1
        self.scopes.append(Scope(self.clock, condition, loop))
        return self.scopes[-1]

    def made(self, thing: Any) -> Any:
        """Notes that a container or NumPy array is new, and so may change freely in the scopes now open."""
        if self.scopes:
            self.births[id(thing)] = thing, self.clock
        return thing

    def birth(self, thing: Any) -> int:
        return self.births.get(id(thing), (None, 0))[1]

    def scopes_since(self, birth: int) -> list[Scope]:
        return [scope for scope in self.scopes if scope.opened > birth]

    def predicate(self, birth: int = 0) -> Any:
        """Which elements are running, by the conditions entered since `birth`; None for all."""
        running = None
        for scope in self.scopes_since(birth):
            if scope.condition is not None:
                running = scope.condition if running is None else running & scope.condition
        return running

    def unroll_loops(self, birth: int = 0) -> None:
        """Gives up the rolled loops entered since `birth`, if there are any."""
        if loops := [scope.loop for scope in self.scopes_since(birth) if scope.loop]:
            raise NeedsValue(loops)

    def refuse_per_element(self, what: str) -> None:
        if any(scope.condition is not None and scope.condition.size != 1 for scope in self.scopes):
            raise refuse(
                f"{what} under a condition on an array is ambiguous, since only some elements take this path",
                "Move it out of the condition (or above the `break`, `continue` or `return`), or use `np.where`.",
            )


_active: ContextVar[Run | None] = ContextVar("accelc_run", default=None)
active_run = _active.get


def current() -> Run:
    if (run := _active.get()) is None:
        raise refuse("a kernel's array or inner function is used after the kernel has ended", "Return the array.")
    return run
