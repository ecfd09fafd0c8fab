"""Which of our functions stands for which of NumPy's."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
Implementation = TypeVar("Implementation", bound=Callable[..., Any])


def implements(*names: str) -> Callable[[Implementation], Implementation]:
    """Registers a function under these names in `np`; a name that this NumPy lacks is passed over."""

    def register(implementation: Implementation) -> Implementation:
        for name in names:
            found: Any = np
            for part in name.split("."):
                found = getattr(found, part, None)
            if found is not None:
                FUNCTIONS[found] = implementation
        return implementation

    return register
