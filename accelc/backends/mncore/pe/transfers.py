"""What each transfer touches, from its mnemonic."""

import re

from accelc.backends.mncore.isa import transfers as isa
from accelc.backends.mncore.pe.values import Place, Span

_L1BM_FAMILY = re.compile(r"l1bm(p|d|[mr]4|[mr])")
_L1BM_LONGS = {"p": 4, "m": 16, "r": 16, "m4": 64, "r4": 64, "d": 256}
_MV_MODE = re.compile(r"mv([pd]|[br][24]?)")


def _l1bm_family(opcode: str) -> str:
    match = _L1BM_FAMILY.match(opcode)
    assert match, opcode
    return match[1]


def l1bm_span(opcode: str, place: Place, wide: bool) -> Span:
    return Span(place, "$llb{}" if wide else "$lb{}", _L1BM_LONGS[_l1bm_family(opcode)] * (2 if wide else 1))


def returning_opcode(opcode: str) -> str:
    """The transfer that reads back what `opcode` left in the turnaround register."""
    family = _l1bm_family(opcode)
    return opcode if family == "d" else "l1bm" + family.replace("r", "m")


def l1b_set(opcode: str) -> tuple[int, ...]:
    """The L1Bs that an L2BM expression names."""
    selector = opcode.partition("@")[2]
    if not selector:
        return isa.ALL_L1BS
    if selector.startswith("["):
        return tuple(int(number) for number in selector.strip("[]").split(","))
    number, _, ignored = selector.partition("/")
    return isa.l1b_set(int(number), int(ignored or 0))


def l2bm_unit(source: Place, target: Place) -> str:
    if source.region.memory == "lc":
        return "l2down"
    return "l2up" if target.region.memory == "lc" else "multicast"


def l2bm_span(opcode: str, place: Place) -> Span:
    name = opcode.partition("@")[0]
    if place.region.memory == "lb":
        return Span(place, "$lb{}", 32 if name == "l2bmd" else 64, partial="@" in opcode)
    spread = name in ("l2bmd", "l2bmb2") or name.startswith("l2bmr2")
    return Span(place, "$lc{}", 256 if spread else 64)


def mv_span(opcode: str, size: int, place: Place, suffix: str, other: Place) -> Span:
    match = _MV_MODE.match(opcode)
    assert match, opcode
    memory, mode = place.region.memory, match[1]
    if memory == "d":
        size //= {"b4": 2, "r4": 2, "b": 4, "r": 4, "d": 4}.get(mode, 1)
    elif memory == "p" and mode == "d" and other.region.memory == "lc":
        size *= 8
    return Span(place, f"${memory}{{}}{suffix}", size, partial=True)
