"""Memory that costs nothing until it is touched."""

import math
import mmap
import sys
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

# Without this flag Linux refuses a mapping larger than the host's memory. Python names it only from 3.13 on.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


def lazy_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8, dense: bool = False) -> np.ndarray:
    """A page-aligned array of zeros whose pages are allocated when first written, and freed with the array.

    An array that is `dense`, used in long runs, gets huge pages where the system has them.
    """
    count = shape if isinstance(shape, int) else math.prod(shape)
    size = max(count * np.dtype(dtype).itemsize, 1)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    if dense:
        with suppress(AttributeError, OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype, count).reshape(shape)
