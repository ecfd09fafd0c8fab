"""Timing for the benchmarks."""

import time
from collections.abc import Callable


def best_seconds(work: Callable[[], object], repeats: int = 7, clock: Callable[[], float] = time.process_time) -> float:
    """The least of several runs, after one that warms the caches."""
    work()
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)
