"""Tells a person at a terminal what is taking a while. In a pipe it says nothing."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE = 0.5  # seconds; quicker work shows nothing, and does not pay for importing the display

_tasks: list[str] = []


@contextmanager
def showing(task: str) -> Iterator[None]:
    """Shows a spinner, the innermost task and the time spent, on stderr."""
    done, display = threading.Event(), None
    if not _tasks and sys.stderr is not None and sys.stderr.isatty():
        display = threading.Thread(target=_display, args=(done, time.monotonic()), daemon=True)
        display.start()
    _tasks.append(task)
    try:
        yield
    finally:
        done.set()
        if display:
            display.join()
        _tasks.pop()


def _display(done: threading.Event, start: float) -> None:
    if done.wait(PATIENCE):
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        while not done.is_set():
            status.update(Text(f"{_tasks[-1]}  {time.monotonic() - start:.0f} s"))
            done.wait(0.1)
