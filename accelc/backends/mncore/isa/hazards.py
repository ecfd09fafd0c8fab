"""What may share a step, and how far a read must keep from a write."""

from typing import NamedTuple

SLOTS = ("alu", "mau", "mwrite", "mread", "l1bm", "turnaround", "l2bm", "l2bmdarw", "wait", "noforward", "nop")
"""A step holds at most one expression for each. "turnaround" is an L1BM transfer that reads `$lbi`."""

MAU_SLOTS = ("mau", "mwrite", "mread")
MAX_MAU_SLOTS = 2
FORWARD_OF_SLOT = {"alu": "aluf", "mau": "mauf", "mread": "mreadf", "l1bm": "lbf", "turnaround": "lbf"}


class Hazard(NamedTuple):
    """A least distance from a write to a later read.

    `steps` binds for any addresses, since a port is busy. `cycles` binds between the two cycles that touch one address.
    """

    section: str  # of the manual
    memory: str
    writer: str
    readers: tuple[str, ...]
    steps: int = 0
    cycles: int = 0


HAZARDS = (
    Hazard("3.6.3.1", "l2bm", "l2bm up", ("mv",), cycles=5),
    Hazard("3.6.3.2", "l2bm", "l2bm up", ("l2bm down",), steps=4),
    Hazard("3.6.3.3", "l1bm", "l2bm down", ("l2bm up", "l2bmi"), steps=3),
    Hazard("3.6.3.4", "l1bm", "l2bmi", ("l2bm up", "l2bmi"), steps=4),
    Hazard("3.6.3.5", "l1bm", "l2bmi", ("l1bm down",), cycles=11),
    Hazard("3.6.3.6", "l1bm", "l2bm down", ("l1bm down",), cycles=7),
    Hazard("3.6.3.7", "l1bm", "l1bm up", ("l2bm up", "l2bmi"), cycles=11),
    Hazard("3.6.3.8", "l1bm", "l1bm up", ("l1bm down",), steps=3),
    Hazard("3.6.3.9", "lm0", "pe", ("pe",), steps=3),
    Hazard("3.6.3.9", "lm1", "pe", ("pe",), steps=3),
    Hazard("3.6.3.9", "grf0", "pe", ("pe",), cycles=7),
    Hazard("3.6.3.9", "grf1", "pe", ("pe",), cycles=7),
    Hazard("3.6.3.9", "t", "pe", ("pe",), cycles=7),
)
"""An MV reads in cycle 0 of the step that follows it, so 5 cycles ask for one PE step between the two."""

LONGEST_HAZARD = 4  # steps after which any write may be read
