"""Addresses for virtual buffers, handed out while steps are still being filled in any order."""

from bisect import bisect_right, insort
from dataclasses import dataclass

PAGE = 8  # words
NEVER_USED = -1


@dataclass(slots=True)
class Home:
    """Where a buffer lies in one bank."""

    address: int
    pages: list[tuple[int, int]]  # as the bank listed them before
    since: int  # the first step at which it may be written
    last: int = NEVER_USED


class Bank:
    """The free pages of one memory, each with the step from which it is free."""

    def __init__(self, pages: range, page_words: int = PAGE, margin: int = 1) -> None:
        # Page numbers are negated, so that of equally good pages the lowest is taken.
        self.free = [(NEVER_USED, -page) for page in reversed(pages)]
        self._page_words, self._margin = page_words, margin

    @classmethod
    def of_words(cls, words: range) -> "Bank":
        return cls(range(-(-words.start // PAGE), words.stop // PAGE))

    def take(self, count: int, step: int) -> Home | None:
        """The pages that became free last before `step`, which leaves older gaps to earlier code."""
        end = bisect_right(self.free, (step, 1))
        if end < count:
            return None
        if count == 1:
            entry = self.free.pop(end - 1)
            return Home(-entry[1] * self._page_words, [entry], entry[0])
        since = {-page: free for free, page in self.free[:end]}
        run = 0
        for page in sorted(since, reverse=True):
            run = run + 1 if page + 1 in since else 1
            if run >= count:
                pages = [(since[each], -each) for each in range(page, page + count)]
                taken = set(pages)
                self.free = [entry for entry in self.free if entry not in taken]
                return Home(page * self._page_words, pages, max(pages)[0])
        return None

    def release(self, home: Home) -> None:
        for since, page in home.pages:
            insort(self.free, (since if home.last == NEVER_USED else home.last + self._margin, page))
