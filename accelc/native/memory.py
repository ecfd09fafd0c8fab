"""Memory that costs nothing until it is touched."""

import math
import mmap
import sys

import numpy as np
from numpy.typing import DTypeLike

# Without this flag Linux refuses a mapping larger than the host's memory. Python names it only from 3.13 on.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


def lazy_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
    """A page-aligned array of zeros whose pages are allocated when first written, and freed with the array."""
    count = shape if isinstance(shape, int) else math.prod(shape)
    size = max(count * np.dtype(dtype).itemsize, 1)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    return np.frombuffer(pages, dtype, count).reshape(shape)
