"""The text of PE operands."""

from collections.abc import Sequence
from functools import lru_cache

CYCLES = 4
CYCLE_MASKS = [f"/{enabled:04b}" for enabled in range(15)] + [""]  # cycle 0 is the top bit


@lru_cache(maxsize=1 << 16)
def spelled(first: int, second: int, third: int, fourth: int, width: int = 2) -> str:
    """The word addresses of a step's four cycles, as a stride if they have one."""
    stride = second - first
    if stride < 0 or third - second != stride or fourth - third != stride:
        return f"[{first},{second},{third},{fourth}]"
    return f"{first}" if stride == 0 else f"{first}v" if stride == width else f"{first}v{stride}"


def vectors(addresses: Sequence[int], width: int = 2) -> list[str]:
    """Addresses four to a step. A last step that is short repeats its last address."""
    padded = iter([*addresses, *[addresses[-1]] * (-len(addresses) % CYCLES)])
    return [spelled(a, b, c, d, width) for a, b, c, d in zip(padded, padded, padded, padded, strict=True)]
