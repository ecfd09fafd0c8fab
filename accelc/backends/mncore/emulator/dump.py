"""`d set` and `d get`, in the vendor's exact text."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from accelc.backends.mncore.asm.debug import Get, Place, Set
from accelc.backends.mncore.asm.syntax import Mask
from accelc.backends.mncore.emulator.memory import Memories
from accelc.backends.mncore.isa.chip import CYCLES, DOUBLE, FORMATS, LEVELS, PE_MEMORIES, FloatFormat
from accelc.backends.mncore.isa.transfers import WIDE_OFFSET

_NAMES = {"grf0": "GREG0", "grf1": "GREG1", "t": "TREG", "pdm": "PIU"}
_HIGH_WORD = np.uint64(0xFFFFFFFF_00000000)


def float_value(bits: int, format: FloatFormat) -> float:
    """What the chip reads: any zero exponent is a zero, and any full one an infinity."""
    exponent, sign = bits >> format.fraction_bits & format.max_exponent, -1.0 if bits & format.sign else 1.0
    if exponent in (0, format.max_exponent):
        return sign * (math.inf if exponent else 0.0)
    significand = bits & format.fraction_mask | 1 << format.fraction_bits
    return sign * math.ldexp(significand, exponent - format.bias - format.fraction_bits)


def lanes(value: int, lane_bits: int, bits: int = 64) -> list[int]:
    """From the most significant."""
    return [value >> shift & (1 << lane_bits) - 1 for shift in range(bits - lane_bits, -1, -lane_bits)]


@cache
def selected_units(selection: tuple[int | None, ...]) -> np.ndarray:
    units = np.zeros(1, np.int64)
    for count, index in zip(LEVELS.values(), selection, strict=False):
        units = (units[:, None] * count + (np.arange(count) if index is None else index)).ravel()
    return units


@cache
def _label(unit: int, depth: int) -> str:
    indices = np.unravel_index(unit, list(LEVELS.values())[:depth])
    return "".join(f"{letter}{index}" for letter, index in zip(LEVELS, indices, strict=False))


def _addresses(place: Place, count: int) -> range:
    return range(place.address, place.address + count * place.step, place.step)


def _longs(place: Place, count: int) -> np.ndarray:
    """The long words that the units lie in, in order."""
    is_pe = place.memory in PE_MEMORIES.values()
    offsets = (0,) if place.width < 4 else (0, 1 if is_pe else WIDE_OFFSET)
    return np.array([(address >> is_pe) + offset for address in _addresses(place, count) for offset in offsets])


def store(memories: Memories, statement: Set) -> None:
    place, values = statement.place, np.array([statement.longs], np.uint64)
    units, longs = selected_units(place.selection), _longs(place, len(statement.longs) // max(place.width // 2, 1))
    if place.width > 1:
        memories.write(place.memory, units, longs, values)
        return
    for first in range(min(len(longs), 2)):
        shift = np.uint64(32 * ((place.address + first) % 2))
        memories.write(place.memory, units, longs[first::2], values[:, first::2] >> shift, _HIGH_WORD >> shift)


def _mask_flags(memories: Memories, units: np.ndarray, entry: int, world: int) -> np.ndarray:
    """[unit, cycle]"""
    mask = Mask(entry % 32)
    if mask.is_fixed or not mask.entry:
        return np.tile([15 * (mask.cycles >> cycle & 1) for cycle in range(CYCLES)], (len(units), 1))
    halves = memories.read("omr", units, CYCLES * mask.entry + np.arange(CYCLES), world).astype(np.int64)
    return sum((halves >> 16 * flag & 1) << flag for flag in range(4))  # type: ignore[return-value]


def fetch(memories: Memories, statement: Get, world: int = 0) -> np.ndarray:
    """What the statement shows, as [location, value]: long words, single words or flags."""
    place, units = statement.place, selected_units(statement.place.selection)
    if place.memory == "omr":
        entries = [_mask_flags(memories, units, entry, world) for entry in _addresses(place, statement.units)]
        return np.stack(entries, axis=2).reshape(len(units), -1)
    values = memories.read(place.memory, units, _longs(place, statement.units), world)
    if place.width > 1:
        return values
    return values << 32 * (np.array(_addresses(place, statement.units), np.uint64) % 2) >> 32


def origin(memories: Memories, statement: Get, location: int, value: int) -> tuple[str, int]:
    """A name for one of the values that `fetch` gives, and where it became undefined."""
    place, unit = statement.place, int(selected_units(statement.place.selection)[location])
    if place.memory == "omr":
        cycle, index = divmod(value, statement.units)
        long = CYCLES * ((place.address + index) % 32) + cycle
    else:
        long = int(_longs(place, statement.units)[value])
    return _label(unit, len(place.selection)), memories.origin(place.memory, unit, long)


def _body(value: int, bits: int, precision: str, general: str = "g") -> str:
    if not precision:
        halves = [f"0x{half:X}" for half in lanes(value, 16)]
        pairs = "{{" + ",".join(halves[:2]) + "},{" + ",".join(halves[2:]) + "}}"
        return f"(f:{float_value(value, DOUBLE):{general}}, i:{pairs}, v:0x{value:X})"
    format = FORMATS[precision]
    elements = lanes(value, format.bits, bits)
    shown = ", ".join(f"{float_value(element, format):g}" for element in elements)
    return f"({shown}) ({', '.join(f'0x{element:0{format.bits // 4}x}' for element in elements)})"


def lines(statement: Get, values: np.ndarray) -> Iterator[str]:
    place, precision = statement.place, statement.precision
    name, addresses = _NAMES.get(place.memory, place.memory.upper()), list(_addresses(place, statement.units))
    if place.memory in ("t", "omr"):
        addresses = addresses * CYCLES if place.memory == "omr" else [address // 4 % CYCLES for address in addresses]
    for unit, row in zip(selected_units(place.selection).tolist(), values, strict=True):
        label, row = _label(unit, len(place.selection)), row.tolist()
        if place.memory == "omr":
            bodies = [f"Mask{{{flags}}}" for flags in row]
        elif place.width == 4:
            pairs = zip(row[::2], row[1::2], strict=True)
            bodies = [f"{{{_body(high, 64, precision)}, {_body(low, 64, precision, 'G')}}}" for high, low in pairs]
        else:
            bodies = [_body(value, 32 * place.width, precision) for value in row]
        for address, body in zip(addresses, bodies, strict=True):
            yield f"DEBUG-{name}({label},{address}):{body} #{statement.text}\n"
