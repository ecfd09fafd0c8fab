"""Arrays at a given place in MN-Core 2's memories, in the notation of Preferred Networks' programming contest.

`$lm[0:16]` with `(256,16)/((8_L2B:1, 4:2, 8_L1B:1), (2:1, 4_PE:1, 2_W:1); B@[MAB])` writes the index along each
axis in mixed radix over that axis's factors; each digit, times its stride, is added to the factor's level.
"""

import math
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from accelc.backends.interface import ArrayInfo
from accelc.backends.mncore.isa.chip import GROUPS, HALF, MEMORIES, PES
from accelc.backends.mncore.isa.moves import CHUNK
from accelc.errors import InputError

UNIT_LEVELS = ("L2B", "L1B", "MAB", "PE")
UNIT_COUNTS = (8, 8, 16, 4)
MAX_ELEMENTS = 1 << 22

_MEMORY = re.compile(r"\$(lm|ln|d)\[(\d{1,10}):(\d{1,10})\](?:@0)?", re.ASCII)
_LAYOUT = re.compile(r"(?:\(([\d,]*)\))?/\(((?:\([^()]*\),?)*)(?:;B@\[([^\]]*)\])?\)", re.ASCII)
_FACTOR = re.compile(r"(\d{1,10})(?:_(L2B|L1B|MAB|PE|W))?:(\d{1,10})", re.ASCII)
_MEMORY_NAMES = {"lm": "lm0", "ln": "lm1", "d": "dram"}
_EXAMPLE = 'An example: memory="$lm[0:16]", layout="(32,8)/((4_PE:1, 8:1), (4_MAB:1, 2_W:1); B@[L1B,L2B])".'


class Factor(NamedTuple):
    size: int
    level: str  # one of UNIT_LEVELS, "W" for the lane, or "" for the address
    stride: int


@dataclass(frozen=True)
class Placement:
    memory: str  # "lm0", "lm1" or "dram"
    start: int  # in the memory's address units
    longs: int
    axes: tuple[tuple[Factor, ...], ...]
    repeated: frozenset[str]
    shape: tuple[int, ...]
    lanes: int

    @cached_property
    def coordinates(self) -> dict[str, np.ndarray]:
        """For each level, where each element lies, in row-major order."""
        found = {level: np.zeros(self.shape, np.int64) for level in (*UNIT_LEVELS, "", "W")}
        for axis, factors in enumerate(self.axes):
            rest = np.arange(self.shape[axis]).reshape(-1, *(1,) * (len(self.shape) - axis - 1))
            for size, level, stride in reversed(factors):
                rest, digit = np.divmod(rest, size)
                found[level] += digit * stride
        return {level: positions.ravel() for level, positions in found.items()}

    @cached_property
    def table(self) -> np.ndarray:
        """The element in each lane, or -1: [group, lane] for DRAM, else [L2B, L1B, MAB, PE, lane].

        It stops after the last unit that holds anything, and does not copy along the repeated levels.
        """
        at = self.coordinates
        units = [at["L2B"] // 2] if self.memory == "dram" else [at[level] for level in UNIT_LEVELS]
        extents = [int(unit.max(initial=0)) + 1 for unit in units]
        table = np.full((*extents, (int(at[""].max(initial=0)) + 1) * self.lanes), -1, np.int64)
        table[(*units, at[""] * self.lanes + at["W"])] = np.arange(len(at[""]))
        if self.memory == "dram":
            return table
        levels = zip(UNIT_LEVELS, UNIT_COUNTS, extents, strict=True)
        shape = [count if level in self.repeated else extent for level, count, extent in levels]
        return np.broadcast_to(table, (*shape, table.shape[-1]))

    @property
    def used_longs(self) -> int:
        return self.table.shape[-1] // self.lanes


def lanes_of(dtype: np.dtype, storage: str | None) -> int:
    return 4 if storage == "mnhalf" else 8 // dtype.itemsize


@lru_cache(maxsize=32)
def parse_placement(memory: str, layout: str, shape: tuple[int, ...], lanes: int) -> Placement:
    """A layout may give its own shape, of as many elements as the array's, or longer axes than it needs."""
    name, start, longs = _parse_memory(memory)
    match = _LAYOUT.fullmatch("".join(layout.split()))
    if not match:
        raise InputError(f"cannot read the layout {layout!r}", hint=_EXAMPLE)
    stated = tuple(int(size) for size in match[1].split(",") if size) if match[1] is not None else shape
    axes = tuple(_parse_axis(text, layout) for text in re.findall(r"\(([^()]*)\)", match[2]))
    repeated = frozenset(filter(None, (match[3] or "").split(","))) if name != "dram" else frozenset()
    if math.prod(shape) > MAX_ELEMENTS:
        raise InputError(f"a placed array holds at most {MAX_ELEMENTS:,} elements, not {math.prod(shape):,}")
    covered = [math.prod(factor.size for factor in factors) for factors in axes]
    is_covered = len(axes) == len(stated) and all(have >= need for have, need in zip(covered, stated, strict=True))
    if math.prod(stated) != math.prod(shape) or not is_covered:
        raise InputError(f"the layout {layout!r} does not cover an array of shape {shape}", hint=_EXAMPLE)
    placement = Placement(name, start, longs, axes, repeated, stated, lanes)
    if problem := _find_problem(placement):
        raise InputError(f"the layout {layout!r} in {memory} {problem}", hint=_EXAMPLE)
    return placement


def _parse_memory(text: str) -> tuple[str, int, int]:
    match = _MEMORY.fullmatch("".join(text.split()))
    if not match:
        raise InputError(f"cannot read the memory {text!r}", hint="Write $lm[start:stop], $ln[...] or $d[...].")
    name, start, stop = _MEMORY_NAMES[match[1]], int(match[2]), int(match[3])
    alignment, per_long = (CHUNK, 1) if name == "dram" else (2, 2)
    if not start <= stop <= MEMORIES[name].size or start % alignment:
        raise InputError(
            f"{text} is not a range of {MEMORIES[name].label}",
            hint=f"It must start at a multiple of {alignment} and end by {MEMORIES[name].size}.",
        )
    return name, start, (stop - start) // per_long


def _parse_axis(text: str, layout: str) -> tuple[Factor, ...]:
    factors = []
    for part in filter(None, text.split(",")):
        if not (match := _FACTOR.fullmatch(part)) or int(match[1]) == 0:
            raise InputError(f"cannot read the factor {part!r} of the layout {layout!r}", hint=_EXAMPLE)
        factors.append(Factor(int(match[1]), match[2] or "", int(match[3])))
    return tuple(factors)


def _find_problem(placement: Placement) -> str:
    at = placement.coordinates
    limits = {**dict(zip(UNIT_LEVELS, UNIT_COUNTS, strict=True)), "W": placement.lanes, "": placement.longs}
    if unknown := placement.repeated - set(UNIT_LEVELS):
        return f"repeats over {min(unknown)!r}, which is none of {', '.join(UNIT_LEVELS)}"
    for level, limit in limits.items():
        if (reached := int(at[level].max(initial=-1))) >= limit:
            return f"reaches {level or 'long word'} {reached}, but there are only {limit}"
        if reached > 0 and level in placement.repeated:
            return f"both divides and repeats over {level}"
    if placement.memory == "dram" and ((at["L2B"] % 2).any() or any(at[level].any() for level in UNIT_LEVELS[1:])):
        return "names units that have no DRAM: only an L2B factor of even stride may select the group"
    if at[""].max(initial=0) >= MAX_ELEMENTS:
        return f"spans more than {MAX_ELEMENTS:,} long words"
    position = np.ravel_multi_index(list(at.values()), [*UNIT_COUNTS, MAX_ELEMENTS, placement.lanes])
    return "puts two elements in one place" if len(np.unique(position)) < len(position) else ""


def placement_of(info: ArrayInfo) -> Placement:
    memory, notation = info.layout.get("memory"), info.layout.get("notation")
    if not isinstance(memory, str) or not isinstance(notation, str):
        raise InputError("a placed array's layout needs a memory and a notation", hint=_EXAMPLE)
    return parse_placement(memory, notation, tuple(info.shape), lanes_of(info.dtype, info.layout.get("storage")))


def blank_image(info: ArrayInfo) -> np.ndarray:
    placement = placement_of(info)
    longs = placement.used_longs
    return np.zeros((GROUPS, longs) if placement.memory == "dram" else (longs, PES), np.uint64)


def to_image(array: np.ndarray, info: ArrayInfo) -> np.ndarray:
    placement = placement_of(info)
    lane = np.dtype(f"u{8 // placement.lanes}")
    values = np.ascontiguousarray(array, info.dtype).reshape(-1)
    bits = to_halves(values) if info.layout.get("storage") == "mnhalf" else values.view(lane)
    lanes = np.append(bits, lane.type(0)).astype(lane.newbyteorder(">"))[placement.table]
    longs = np.ascontiguousarray(lanes).view(">u8")
    units = (GROUPS,) if placement.memory == "dram" else UNIT_COUNTS
    image = np.zeros((*units, longs.shape[-1]), np.uint64)
    image[tuple(map(slice, longs.shape))] = longs
    return image if placement.memory == "dram" else np.ascontiguousarray(image.reshape(PES, -1).T)


def from_image(image: np.ndarray, info: ArrayInfo) -> np.ndarray:
    placement = placement_of(info)
    at, bits = placement.coordinates, 64 // placement.lanes
    if placement.memory == "dram":
        longs = image[at["L2B"] // 2, at[""]]
    else:
        longs = image[at[""], np.ravel_multi_index([at[level] for level in UNIT_LEVELS], UNIT_COUNTS)]
    lanes = (longs >> (64 - bits * (at["W"] + 1)).astype(np.uint64)).astype(f"u{bits // 8}")
    values = from_halves(lanes).astype(info.dtype) if info.layout.get("storage") == "mnhalf" else lanes.view(info.dtype)
    return values.reshape(info.shape)


def from_halves(bits: np.ndarray) -> np.ndarray:
    exponent = (bits >> HALF.fraction_bits & HALF.max_exponent).astype(np.int32)
    size = np.ldexp(1 + (bits & HALF.fraction_mask) / (HALF.fraction_mask + 1), exponent - HALF.bias)
    size = np.where(exponent == 0, 0, np.where(exponent == HALF.max_exponent, np.inf, size))
    return np.where(bits & HALF.sign, -size, size)


def to_halves(values: np.ndarray) -> np.ndarray:
    size = np.minimum(np.abs(values.astype(np.float64)), 2.0**HALF.max_exponent)
    fraction, exponent = np.frexp(size)
    significand = np.rint(np.ldexp(fraction, HALF.fraction_bits + 1)).astype(np.int64)
    bits = ((exponent + HALF.bias - 2) << HALF.fraction_bits) + significand
    bits = np.where((size == 0) | (bits <= HALF.fraction_mask), 0, np.minimum(bits, HALF.infinity))
    return (bits | np.where(np.signbit(values), HALF.sign, 0)).astype(np.uint16)
