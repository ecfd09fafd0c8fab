"""The host's side of the machine's records."""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from accelc.backends.tensix.emulator.subset.language import layout


class Records:
    """Makes records, gives their addresses, and keeps them alive."""

    def __init__(self) -> None:
        self._kept: list[np.ndarray] = []
        self._texts: dict[str, int] = {}

    def keep(self, array: np.ndarray) -> int:
        self._kept.append(array)
        return array.ctypes.data

    def one(self, kind: type, /, **fields: Any) -> int:
        record = np.zeros(1, layout(kind))
        for name, value in fields.items():
            record[name] = value
        return self.keep(record)

    def rows(self, kind: type, rows: Iterable[tuple]) -> int:
        return self.keep(np.array(list(rows), layout(kind)))

    def words(self, values: Sequence[int]) -> int:
        return self.keep(np.array(values, np.int64))

    def text(self, text: str) -> int:
        if text not in self._texts:
            self._texts[text] = self.keep(np.frombuffer(text.encode(errors="replace") + b"\0", np.uint8))
        return self._texts[text]


def view(kind: Any, address: int, count: int = 1) -> np.ndarray:
    """The records, or the scalars of a dtype, that lie at an address."""
    dtype = layout(kind)
    return np.frombuffer(memoryview((ctypes.c_char * (count * dtype.itemsize)).from_address(int(address))), dtype)


def record_at(kind: type, address: int) -> Any:
    return view(kind, address)[0]
