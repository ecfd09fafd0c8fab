"""Parsing the statements that only an emulator runs: `d set`, `d get`, and the data lines `r` and `c`."""

import re
from functools import lru_cache
from typing import NamedTuple

from accelc.backends.mncore.asm.operands import NATURAL, natural
from accelc.backends.mncore.asm.syntax import Malformed
from accelc.backends.mncore.isa.chip import FORMATS, LEVELS, MEMORIES, PE_MEMORIES, WIDTHS

MAX_DUMP_UNITS = 1 << 24
MASK_ENTRIES = 32

_PLACE = re.compile(
    rf"\$(?:(l{{0,2}})([rsmn])({NATURAL})|(l{{0,2}})t|(ll?b|lc|p|d|omr)({NATURAL}))"
    + "".join(f"(?:{letter}([0-9]{{1,9}}))?" for letter in LEVELS)
)
_UPPER = {"lb": "l1bm", "llb": "l1bm", "lc": "l2bm", "p": "pdm", "d": "dram", "omr": "omr"}
_DEPTH = {"dram": 1, "pdm": 1, "l2bm": 2, "l1bm": 3}
_HEX = "[0-9a-fA-F]"
_BARE_PAYLOAD = re.compile(f"(?:{_HEX}{{16}})+")
_PAYLOAD_LONG = re.compile(rf"l{_HEX}{{1,16}}|s{_HEX}{{1,8}}_{_HEX}{{1,8}}|h{_HEX}{{1,4}}(?:_{_HEX}{{1,4}}){{3}}")
_DATA = f"(?P<group>[0-3]) (?P<address>{_HEX}{{9}}) (?P<count>{_HEX}{{1,8}}) (?P<data>{_HEX}+)"
_DATA_LINES = {
    "r": ("dram", re.compile(_DATA), "r GROUP ADDRESS COUNT DATA"),
    "c": (
        "pdm",
        re.compile(f"[0-9] [0-9] i(?P<tag>[0-3]{_HEX}) i{_HEX}{{2}} {_DATA}"),
        "c 0 0 TAG i00 0 ADDRESS COUNT DATA",
    ),
}


class Place(NamedTuple):
    memory: str  # one of MEMORIES, or "omr"
    width: int  # of a unit, in words
    address: int
    selection: tuple[int | None, ...]  # at each level down to the memory's own; None selects all

    @property
    def step(self) -> int:
        """From one unit's address to the next."""
        return 4 if self.memory == "t" else self.width if self.memory in PE_MEMORIES.values() else 1


class Get(NamedTuple):
    place: Place
    units: int
    precision: str  # empty for the untyped form
    text: str  # as the dump repeats it


class Set(NamedTuple):
    place: Place
    longs: list[int]
    tag: int = 0


@lru_cache(maxsize=1 << 12)
def _place(text: str) -> Place:
    if not (match := _PLACE.fullmatch(text)):
        raise Malformed("this is not a place in memory", 2, "Places look like $lm0n0c0b0m0p0, $lb64n0c0b0 or $d0n0.")
    if match[2]:
        memory, width, address = PE_MEMORIES[match[2]], WIDTHS[match[1]], natural(match[3])
    elif match[5]:
        memory, width, address = _UPPER[match[5]], 4 if match[5] == "llb" else 2, natural(match[6])
    else:
        memory, width, address = "t", 4 if match[4] == "ll" else 2, 0
    selection = [int(digits) if digits else None for digits in match.groups()[6:]]
    for (letter, count), index in zip(LEVELS.items(), selection, strict=True):
        if index is not None and index >= count:
            raise Malformed(f"there is no {letter}{index}", 2, f"`{letter}` runs from 0 to {count - 1}.")
    if selection[0] is None and selection[1:3] != [None, None]:
        raise Malformed("`c` and `b` need an `n` before them", 2)
    if address >= _size(memory):
        raise Malformed(f"the address is not below {_size(memory)}", 2)
    return Place(memory, width, address, tuple(selection[: _DEPTH.get(memory, len(LEVELS))]))


def _size(memory: str) -> int:
    return MASK_ENTRIES if memory == "omr" else MEMORIES[memory].size


def _units(text: str, place: Place) -> int:
    most = min(max(_size(place.memory), 4096), MAX_DUMP_UNITS)
    if not re.fullmatch("[0-9]{1,9}", text) or not 0 < int(text) <= most:
        raise Malformed(f"expected a count from 1 to {most}", 3)
    return int(text)


def _bare_longs(text: str) -> list[int]:
    return [int(text[start : start + 16], 16) for start in range(0, len(text), 16)]


def _payload(text: str) -> list[int]:
    if _BARE_PAYLOAD.fullmatch(text):
        return _bare_longs(text)
    spellings = _PAYLOAD_LONG.findall(text)
    if "".join(spellings) != text:
        hint = "A long word is 16 hex digits, or is spelled l1F, s1_F or h0_1_2_F."
        raise Malformed("cannot read the payload", 4, hint)
    parts = [spelling[1:].split("_") for spelling in spellings]
    return [int("".join(part.zfill(16 // len(long)) for part in long), 16) for long in parts]


def _data_line(words: list[str]) -> Set:
    """An `r` line writes a group's DRAM. A `c` line is the host sending data to PDM 0, and raising a tag."""
    memory, pattern, usage = _DATA_LINES[words[0]]
    match = pattern.fullmatch(" ".join(words[1:]))
    if not match or len(match["data"]) != 16 * int(match["count"], 16):
        hint = f"Write `{usage}`: the address has 9 hex digits, and the data 16 for each long word."
        raise Malformed(f"cannot read this `{words[0]}` line", 0, hint)
    address, longs = int(match["address"], 16), _bare_longs(match["data"])
    if address + len(longs) > _size(memory):
        raise Malformed(f"this runs past the end of {MEMORIES[memory].label}", len(words) - 3)
    return Set(Place(memory, 2, address, (int(match["group"]),)), longs, int(match.groupdict().get("tag", "0"), 16))


def parse_debug_statement(line: str) -> Get | Set:
    words = line.partition("#")[0].split()
    if words[0] in _DATA_LINES:
        return _data_line(words)
    command = words[1] if len(words) > 1 else ""
    if command not in ("set", "get", "getd", "getf", "geth"):
        raise Malformed("expected set, get, getd, getf or geth", min(len(words) - 1, 1))
    if len(words) != (5 if command == "set" else 4):
        usage = "d set PLACE COUNT PAYLOAD" if command == "set" else f"d {command} PLACE COUNT"
        raise Malformed(f"expected `{usage}`", min(len(words) - 1, 5))
    place = _place(words[2])
    units = _units(words[3], place)
    if command != "set":
        if FORMATS[command[3:] or "d"].bits > 32 * place.width:
            raise Malformed("a single word cannot be shown as a double", 1, "Use getf or geth.")
        return Get(place, units, command[3:], " ".join(words).replace("$t", "$lt"))
    if place.memory in ("dram", "pdm", "omr"):
        raise Malformed(
            "`d set` cannot write this memory", 2, "An `r` line writes DRAM, and an MV can copy that to PDM."
        )
    longs, wanted = _payload(words[4]), units * (2 if place.width == 4 else 1)
    if len(longs) != wanted:
        raise Malformed(f"expected {wanted} long words, found {len(longs)}", 4)
    return Set(place, longs)
