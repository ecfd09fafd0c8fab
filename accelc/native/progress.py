"""Tells a person at a terminal why the first run takes a while."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_showing = False


@contextmanager
def building(what: str) -> Iterator[None]:
    """Shows a spinner and the time spent on stderr, if that is a terminal. The outermost of nested uses is shown."""
    global _showing
    if _showing or sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    _showing = True
    try:
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            progress.add_task(f"Building {what} (kept for later runs)", total=None)
            yield
    finally:
        _showing = False
