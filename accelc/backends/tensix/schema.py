"""Reads parsed JSON into dataclasses, naming the path of whatever is wrong."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from accelc.errors import InputError

T = TypeVar("T")


class Field(NamedTuple):
    value: Any
    path: str

    def error(self, problem: str) -> InputError:
        return InputError(f"program.json: {self.path} {problem}")

    def _expected(self, what: str) -> InputError:
        return self.error(f"must be {what}, not {self.value!r:.60}")

    def integer(self, low: int = 0, high: int = (1 << 32) - 1) -> int:
        if type(self.value) is not int or not low <= self.value <= high:
            raise self._expected(f"an integer from {low} to {high}")
        return self.value

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self._expected("a string")
        return self.value

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            raise self._expected("true or false")
        return self.value

    def choice(self, *choices: Any) -> Any:
        if type(self.value) is not type(choices[0]) or self.value not in choices:
            raise self._expected("one of " + ", ".join(map(repr, choices)))
        return self.value

    def items(self) -> list["Field"]:
        if not isinstance(self.value, list | tuple):
            raise self._expected("a list")
        return [Field(item, f"{self.path}[{index}]") for index, item in enumerate(self.value)]

    def entries(self) -> dict[str, "Field"]:
        if not isinstance(self.value, dict):
            raise self._expected("an object")
        return {key: Field(item, f"{self.path}.{key}") for key, item in self.value.items()}

    def identifiers(self) -> dict[str, "Field"]:
        """An object whose keys are C++ names."""
        entries = self.entries()
        for key in entries:
            if not (key.isidentifier() and key.isascii()):
                raise self.error(f"has the key {key!r}, which is not a C++ name")
        return entries

    @staticmethod
    def each(read: Callable[["Field"], T]) -> Callable[["Field"], tuple[T, ...]]:
        return lambda node: tuple(read(item) for item in node.items())

    def build(self, kind: type[T], /, **readers: Callable[["Field"], Any]) -> T:
        """A dataclass, from an object and a reader for each of its fields. A null counts as absent."""
        entries = {key: item for key, item in self.entries().items() if item.value is not None}
        for key in entries:
            if key not in readers:
                raise self.error(f"has the unknown key {key!r}; its keys are {', '.join(readers)}")
        for item in dataclasses.fields(kind):  # type: ignore[arg-type]
            required = item.default is dataclasses.MISSING and item.default_factory is dataclasses.MISSING
            if required and item.name not in entries:
                raise self.error(f"lacks the key {item.name!r}")
        return kind(**{key: readers[key](item) for key, item in entries.items()})
