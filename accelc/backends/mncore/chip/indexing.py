"""Index arithmetic for gathers and run-time slices, as small blocks of IR that the planner runs like any other."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from accelc.ir import Block, Builder, Value
from accelc.ir.types import BOOL, INT32, Shape, Type
from accelc.passes.simplify import Simplifier


def _block(build: Callable[..., list[Value]], *shapes: Shape) -> Block:
    """A block whose parameters are int32 arrays of these shapes."""
    b = Simplifier()
    b.block.parameters = [Value(shape, INT32) for shape in shapes]
    b.block.results = build(b, *b.block.parameters)
    return b.block


def _times(b: Builder, value: Value, factor: int) -> Value:
    """The chip has no integer multiplier."""
    total = b.constant(0, INT32)
    for bit in range(abs(factor).bit_length()):
        if abs(factor) >> bit & 1:
            total = b.op("add" if factor > 0 else "sub", total, b.shl(value, bit) if bit else value)
    return total


@lru_cache(maxsize=256)
def flat_indices(source: Shape, indices: Shape, axis: int, is_along: bool) -> Block:
    """From the indices of `take` or `take_along` to indices into the flattened source."""
    before, after = source[:axis], source[axis + 1 :]
    shape = indices if is_along else (*before, *indices, *after)

    def build(b: Builder, chosen: Value) -> list[Value]:
        chosen = chosen if is_along else b.reshape(chosen, (1,) * len(before) + indices + (1,) * len(after))
        flat = _times(b, b.broadcast(chosen, shape), math.prod(after))
        for other in (other for other, size in enumerate(source) if other != axis and size > 1):
            place = other if other < axis else other + len(shape) - len(source)
            flat = b.add(flat, _times(b, b.iota(shape, place), math.prod(source[other + 1 :])))
        return [b.broadcast(flat, shape)]

    return _block(build, indices)


@lru_cache(maxsize=256)
def window_indices(size: int, start: int, stride: int) -> Block:
    """From a slice's run-time offset to the indices that it reads along that axis."""
    return _block(lambda b, offset: [b.add(_times(b, b.iota((size,), 0), stride), b.add(offset, start))], ())


@lru_cache(maxsize=256)
def window_cover(extent: int, start: int, span: int) -> Block:
    """From the run-time offset of `span` neighbours to which indices they cover, and with which of them."""

    def build(b: Builder, offset: Value) -> list[Value]:
        distance = b.sub(b.iota((extent,), 0), b.add(offset, start))
        nearest = b.min(b.max(distance, 0), span - 1)
        return [b.eq(distance, 0)] if span == 1 else [b.eq(distance, nearest), nearest]

    return _block(build, ())


@lru_cache(maxsize=256)
def slab_of(indices: Shape, start: int, ways: int, stride: int) -> Block:
    """From indices along an axis spread so many ways, to their slabs' displacements and their places in those."""

    def build(b: Builder, chosen: Value) -> list[Value]:
        chosen = b.add(chosen, start)
        return [_times(b, b.shr(chosen, ways.bit_length() - 1), stride), b.and_(chosen, ways - 1)]

    return _block(build, indices)


@lru_cache(maxsize=256)
def pick(source: Type, chosen: Shape, axis: int) -> Block:
    """From an array and indices that broadcast against it to the elements at those indices along an axis."""
    b = Simplifier()
    array, index = b.block.parameters = [Value(*source), Value(chosen, INT32)]
    bits = b.cast(array, INT32) if source.dtype == BOOL else b.bitcast(array, np.dtype(f"i{source.dtype.itemsize}"))
    picked = b.reduce("sum", b.select(b.eq(b.iota(source.shape, axis), index), bits, 0), [axis])
    b.block.results = [b.cast(picked, BOOL) if source.dtype == BOOL else b.bitcast(picked, source.dtype)]
    return b.block


@lru_cache(maxsize=256)
def elementwise(kind: str, left: Type, right: Type) -> Block:
    b = Builder()
    b.block.parameters = [Value(*left), Value(*right)]
    b.block.results = [b.op(kind, *b.block.parameters)]
    return b.block
