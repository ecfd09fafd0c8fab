"""What code in the subset is written with.

An `int` is 64 bits wide and wraps, and `//` and `%` take their operands as unsigned. A class derived from `Struct`
is a C record, and a value of that type is a pointer to one. Indices are not checked. Functions cannot recurse.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Generic, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

U8 = Annotated[int, "u1"]
U16 = Annotated[int, "u2"]
U32 = Annotated[int, "u4"]
I32 = Annotated[int, "i4"]
F32 = Annotated[float, "f4"]

LOG_WORDS = 1 << 16
"""The size of the exported array `log`: whether a fault was raised, the words in use, then the messages.

A message is the address of its template, the number of its values, and those values.
"""


class Struct:
    """A record whose fields are its annotations."""


class Array(Generic[T]):
    """A pointer to consecutive elements. The field `Annotated[Array[T], n]` holds n elements in place."""

    def __getitem__(self, index: int) -> T:
        raise NotImplementedError

    def __setitem__(self, index: int, value: T) -> None:
        raise NotImplementedError


class Fault(Exception):
    """`raise Fault(culprit, f"message", "hint")` logs the message and returns from every active function."""


def note(message: str) -> None:
    """Logs an f-string. The host formats it, so its fields may have formats that only the host knows."""


def at(kind: type[T], address: int) -> T:
    """The record at an address."""
    raise NotImplementedError


def array(element: Any, address: int) -> Array[Any]:
    raise NotImplementedError


def address_of(value: object) -> int:
    raise NotImplementedError


def unsigned_below(value: int, limit: int) -> bool:
    """0 <= value < limit, in one comparison."""
    raise NotImplementedError


def call_address(function: int, *arguments: int) -> int:
    raise NotImplementedError


def attribute(name: str) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        function.attribute = name  # type: ignore[attr-defined]
        return function

    return mark


inline = attribute("alwaysinline")
outlined = attribute("noinline")
extern = attribute("extern")


@extern
def memmove(target: int, source: int, size: int) -> None: ...


@extern
def memset(target: int, byte: int, size: int) -> None: ...


@extern
def malloc(size: int) -> int:
    raise NotImplementedError


@extern
def free(address: int) -> None: ...


@dataclass(frozen=True)
class Elements:
    """The type of an `Array`. With a count, it is a field that holds them in place."""

    element: Any
    count: int = 0


def resolve(hint: Any) -> Any:
    """An annotation as a scalar's dtype, a `Struct` class or `Elements`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType:
        return resolve(arguments[0])
    if origin is Array:
        return Elements(resolve(arguments[0]))
    if origin is Annotated:
        inner, detail = arguments
        return np.dtype(detail) if isinstance(detail, str) else Elements(resolve(inner).element, detail)
    if hint is float:
        return np.dtype("f8")
    return hint if issubclass(hint, Struct) else np.dtype("i8")


@cache
def fields(kind: type) -> dict[str, Any]:
    return {name: resolve(hint) for name, hint in get_type_hints(kind, include_extras=True).items()}


@cache
def layout(kind: Any) -> np.dtype:
    """A record's or a scalar's memory, with pointers as integers."""
    if isinstance(kind, np.dtype):
        return kind

    def stored(field: Any) -> Any:
        if isinstance(field, Elements) and field.count:
            return layout(field.element), (field.count,)
        return field if isinstance(field, np.dtype) else "i8"

    return np.dtype([(name, stored(field)) for name, field in fields(kind).items()], align=True)


def size_of(kind: type) -> int:
    return layout(kind).itemsize
