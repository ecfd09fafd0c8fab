"""Which line of the user's source each emitted line came from. A `file.py:LINE` comment holds until the next one."""

import re
from collections.abc import Collection

import numpy as np

_COMMENT = re.compile(r"(?:#|//) ([^\n:]{1,255}):(\d+)")


def source_runs(text: str, places: Collection[str]) -> tuple[list[int], list[str]]:
    """The emitted lines (from 1) at which the source line changes, and that line as one of `places`."""
    by_spelling = {_plain(place): place for place in places}
    starts: list[int] = []
    found: list[str] = []
    line, position = 1, 0
    for match in _COMMENT.finditer(text):
        place = by_spelling.get(_plain(match[0].partition(" ")[2]))
        if place and place != (found and found[-1]):
            line, position = line + text.count("\n", position, match.start()), match.start()
            starts.append(line)
            found.append(place)
    return starts, found


def _plain(place: str) -> str:
    """Comments may have had unusual characters replaced."""
    return place if place.isascii() and " " not in place else re.sub(r"[^\w.<>:-]", "_", place, flags=re.ASCII)


def cycles_by_source(text: str, places: Collection[str], cycles: dict[int, float]) -> dict[str, float]:
    """Sums one file's cycles by source line; what comes before any comment is under ""."""
    starts, found = source_runs(text, places)
    runs = np.searchsorted(starts, list(cycles), side="right")
    totals: dict[str, float] = {}
    for place, total in zip(["", *found], np.bincount(runs, list(cycles.values())).tolist(), strict=False):
        totals[place] = totals.get(place, 0) + total
    return totals
