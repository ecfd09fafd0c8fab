"""What a local variable holds when it has no plain value, and what reading a name does."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from accelc.frontend import trees
from accelc.frontend.array import root_of, up_to_date
from accelc.frontend.run import current, is_library


class Pending:
    """Stands in a variable for a value that is looked at only if the variable is read."""

    def get(self, name: str) -> Any:
        raise NotImplementedError


class Undefined(Pending):
    def get(self, name: str) -> Any:
        raise UnboundLocalError(f"the variable {name!r} is read before it has a value")

    def __repr__(self) -> str:
        return "<undefined>"


UNDEFINED = Undefined()


class Unusable(Pending):
    """Many variables are never read again, so a value that cannot be had is an error only when it is read."""

    def __init__(self, error: Callable[[str], BaseException]) -> None:
        self.error = error

    def get(self, name: str) -> Any:
        raise self.error(name)


class Watched(Pending):
    """A variable's value on entering a rolled loop's body. If it is read, the loop must carry it."""

    def __init__(self, value: Any) -> None:
        self.value, self.was_read = value, False

    def get(self, name: str) -> Any:
        return load(unwatched(self), name)


def unwatched(value: Any) -> Any:
    while isinstance(value, Watched):
        value.was_read, value = True, value.value
    return value


def load(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Pending) else up_to_date(value)


def load_outer(value: Any) -> Any:
    """Reads a global, or a variable of a function around the kernel."""
    mark_foreign(value)
    return up_to_date(value)


def mark_foreign(value: Any, depth: int = 4) -> None:
    """Notes the NumPy arrays within reach of a value from outside the kernel, which it must not change."""
    foreign = current().foreign
    if isinstance(value, np.ndarray):
        foreign[id(root_of(value))] = value
    elif depth and id(value) not in foreign and not isinstance(value, int | float | str | types.FunctionType):
        foreign[id(value)] = value
        if isinstance(value, types.ModuleType) and is_library(getattr(value, "__file__", None) or __file__):
            return
        for inner in list(
            (trees.children(value) if trees.is_branch(value) else getattr(value, "__dict__", {})).values()
        ):
            mark_foreign(inner, depth - 1)
