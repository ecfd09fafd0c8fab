"""Gives every array a placement, and turns arrays of narrow lanes into arrays of the words that hold them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from accelc.backends.mncore.isa.chip import HALF, SINGLE
from accelc.backends.mncore.layout import Factor, Placement, lanes_of, parse_placement
from accelc.backends.mncore.placed.planner import MV_UNIT, dram_end
from accelc.backends.mncore.placed.tables import round_up
from accelc.errors import CompileError, InputError
from accelc.ir import Builder, Function, Spec, Value
from accelc.ir.builder import Rewriter
from accelc.ir.types import BOOL, FLOAT32, UINT32

_DROPPED_BITS = SINGLE.fraction_bits - HALF.fraction_bits
_REBIAS = (SINGLE.bias - HALF.bias) << HALF.fraction_bits


def choose_layouts(specs: dict[str, Spec]) -> dict[str, dict[str, Any]]:
    """An array that the user left unplaced goes into group 0's DRAM, after the others."""
    layouts = {}
    for name, spec in specs.items():
        if spec.storage not in (None, "mnhalf"):
            raise CompileError(f"MN-Core 2 cannot store {name} as {spec.storage}", hint='Its own format is "mnhalf".')
        if bool(spec.memory) != bool(spec.layout):
            raise InputError(f"{name} needs both a memory and a layout, or neither")
        if spec.memory:
            layouts[name] = _layout(spec, spec.memory, spec.layout)
    placed = [placement(specs[name], layout) for name, layout in layouts.items()]
    free = round_up(max((dram_end(each) for each in placed if each.memory == "dram"), default=0), MV_UNIT)
    for name, spec in specs.items():
        if name not in layouts:
            size, lanes = math.prod(spec.shape), lanes_of(spec.dtype, spec.storage)
            longs = max(1, -(-size // lanes))
            layouts[name] = _layout(spec, f"$d[{free}:{free + longs}]", f"({size})/(({longs}:1, {lanes}_W:1))")
            free += round_up(longs, MV_UNIT)
    return layouts


def _layout(spec: Spec, memory: str, notation: str | None) -> dict[str, Any]:
    return {"kind": "placed", "memory": memory, "notation": notation} | (
        {"storage": spec.storage} if spec.storage else {}
    )


def placement(spec: Spec, layout: dict[str, Any]) -> Placement:
    return parse_placement(layout["memory"], layout["notation"], spec.shape, lanes_of(spec.dtype, spec.storage))


def check_apart(placements: dict[str, Placement], is_written: set[str]) -> None:
    """Parameters may not overlap each other, nor results each other. A result may cover a parameter."""

    def extent(name: str) -> range:
        each = placements[name]
        if each.memory == "dram":
            return range(each.start, dram_end(each) if name in is_written else each.start + each.used_longs)
        return range(each.start, each.start + 2 * each.used_longs)

    names = list(placements)
    for index, first in enumerate(names):
        for second in names[:index]:
            memory, one, other = placements[first].memory, extent(first), extent(second)
            is_in_place = memory != "dram" or one.start == other.start
            may_overlap = is_in_place and (first in is_written) != (second in is_written)
            if memory == placements[second].memory and max(one.start, other.start) < min(one.stop, other.stop):
                if not may_overlap:
                    hint = f"A result in DRAM takes whole blocks of {MV_UNIT} long words." if memory == "dram" else ""
                    raise InputError(f"{second} and {first} overlap in {memory.upper()}", hint=hint)


def _in_words(narrow: Placement) -> tuple[Placement, np.ndarray, np.ndarray]:
    """The same memory as an array of words; and each element's word, and its shift in that."""
    at, per_word = narrow.coordinates, narrow.lanes // 2
    levels = ("L2B", "L1B", "MAB", "PE", "")
    extents = [int(at[level].max(initial=0)) + 1 for level in levels]
    strides = [1] * len(levels)
    if narrow.memory == "dram":
        extents[0], strides[0] = (extents[0] + 1) // 2, 2
    factors = [Factor(*each) for each in zip(extents, levels, strides, strict=True)]
    position = [at[level] // stride for level, stride in zip(levels, strides, strict=True)]
    words = np.ravel_multi_index([*position, at["W"] // per_word], [*extents, 2])
    wide = replace(narrow, axes=((*factors, Factor(2, "W", 1)),), shape=(2 * math.prod(extents),), lanes=2)
    return wide, words, (per_word - 1 - at["W"] % per_word) * (32 // per_word)


def _is_identity(numbers: np.ndarray) -> bool:
    return bool((numbers == np.arange(len(numbers))).all())


def _unpacked(b: Builder, words: Value, narrow: Placement, spec: Spec) -> Value:
    _, chosen, shifts = _in_words(narrow)
    bits = 64 // narrow.lanes
    taken = b.op("take", words, b.constant(chosen, np.dtype(np.int32)), axis=0)
    lanes = b.and_(b.shr(taken, b.constant(shifts, UINT32)), (1 << bits) - 1)
    if spec.storage == "mnhalf":
        size = b.and_(lanes, HALF.sign - 1)
        single = b.select(b.lt(size, HALF.infinity), b.shl(b.add(size, _REBIAS), _DROPPED_BITS), SINGLE.infinity)
        single = b.or_(b.select(b.le(size, HALF.fraction_mask), 0, single), b.shl(b.and_(lanes, HALF.sign), 16))
        values = b.cast(b.bitcast(single, FLOAT32), spec.dtype)
    else:
        values = (
            b.ne(lanes, 0) if spec.dtype == BOOL else b.bitcast(b.cast(lanes, np.dtype(f"u{bits // 8}")), spec.dtype)
        )
    return b.reshape(values, spec.shape)


def _packed(b: Builder, value: Value, narrow: Placement, storage: str | None) -> Value:
    wide, chosen, shifts = _in_words(narrow)
    bits, flat = 64 // narrow.lanes, b.reshape(value, (value.size,))
    if storage == "mnhalf":
        single = b.bitcast(b.cast(flat, FLOAT32), UINT32)
        size = b.and_(single, SINGLE.sign - 1)
        tie = b.and_(b.shr(size, _DROPPED_BITS), 1)
        rounded = b.shr(b.add(b.add(size, tie), (1 << _DROPPED_BITS - 1) - 1), _DROPPED_BITS)
        half = b.select(b.le(rounded, _REBIAS + HALF.fraction_mask), 0, b.min(b.sub(rounded, _REBIAS), HALF.infinity))
        lanes = b.or_(half, b.and_(b.shr(single, 16), HALF.sign))
    else:
        lanes = b.cast(flat if value.dtype == BOOL else b.bitcast(flat, np.dtype(f"u{bits // 8}")), UINT32)
    # A lane that no element has repeats element 0, which harms nothing.
    elements = np.zeros((wide.shape[0], 32 // bits), np.int32)
    elements[chosen, (32 - bits - shifts) // bits] = np.arange(value.size)
    if elements.size != value.size or not _is_identity(elements.ravel()):
        lanes = b.op("take", lanes, b.constant(elements), axis=0)
    shifted = b.shl(b.reshape(lanes, elements.shape), b.constant(np.arange(32 - bits, -1, -bits), UINT32))
    return b.reshape(b.reduce("sum", shifted, (1,)), wide.shape)


def _needs_words(spec: Spec, placement: Placement) -> bool:
    is_native_half = spec.storage == "mnhalf" and spec.dtype == FLOAT32 and placement.memory != "dram"
    return placement.lanes > 2 and not is_native_half


def widen(
    function: Function, specs: list[Spec], inputs: list[Placement], outputs: list[Placement]
) -> tuple[Function, list[Placement], list[Placement]]:
    """`specs` describes the results."""
    every_spec = [*(parameter.spec for parameter in function.parameters), *specs]
    needs_words = [_needs_words(spec, each) for spec, each in zip(every_spec, (*inputs, *outputs), strict=True)]
    if not any(needs_words):
        return function, inputs, outputs
    b = Builder()
    parameters, arguments = [], []
    for parameter, value, each in zip(function.parameters, function.body.parameters, inputs, strict=True):
        if _needs_words(parameter.spec, each):
            shape = _in_words(each)[0].shape
            b.block.parameters.append(Value(shape, UINT32))
            arguments.append(_unpacked(b, b.block.parameters[-1], each, parameter.spec))
            parameters.append(replace(parameter, spec=Spec(shape, UINT32)))
        else:
            b.block.parameters.append(value)
            arguments.append(value)
            parameters.append(parameter)
    results = Rewriter(b).inline(function.body, arguments)
    for value, spec, each in zip(results, specs, outputs, strict=True):
        b.block.results.append(_packed(b, value, each, spec.storage) if _needs_words(spec, each) else value)
    wide = [_in_words(each)[0] if needs else each for each, needs in zip((*inputs, *outputs), needs_words, strict=True)]
    return Function(function.name, parameters, b.block), wide[: len(inputs)], wide[len(inputs) :]
