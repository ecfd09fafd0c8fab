"""Transfers among the PEs, L1BM and L2BM, and reductions.

A plane of L1BM holds 64 longs of each of the 64 L1Bs, and one of L2BM holds 512 longs of each of the 8 L2Bs.
"""

from functools import reduce
from operator import add, and_, or_

from accelc.backends.mncore.emulator.kernels import floats
from accelc.backends.mncore.emulator.kernels.vector import MAB, Kernel, Vector, where
from accelc.backends.mncore.emulator.state import DAR_POINTERS, DAR_STAGING, L1_ROW, L2_ROW
from accelc.backends.mncore.isa.chip import DAR_ENTRIES, GROUPS, HALF, LANE_BITS, PES
from accelc.backends.mncore.isa.moves import CHUNK
from accelc.backends.mncore.isa.transfers import (
    DAR_BUFFER,
    L1_FAMILIES,
    L1_STAGE,
    WIDE_OFFSET,
    L2Family,
    Reduction,
    multicast_senders,
)

_GUARD_BITS = 3
_L1B_MABS = L1_ROW // MAB


def _float_sum(values: list[Vector], narrows: bool) -> Vector:
    """Each input is rounded by itself to three guard bits below the largest, and then the sum is exact."""
    format, bits = floats.format_of(values[0]), max(values[0].bits, 32)
    fields = [floats.exponent(value).resize(bits) for value in values]
    largest, terms = reduce(Vector.max, fields), []
    for value, field in zip(values, fields, strict=True):
        digits = floats.significand(value).resize(bits) << _GUARD_BITS + 1
        aligned = floats.round_shift(digits, (largest - field + 1).min(bits - 2))
        terms.append(floats.signed(where(field == 0, 0, aligned), value < 0))
    result = HALF if narrows else format
    finite = floats.pack_integer(reduce(add, terms), largest - format.bias - format.fraction_bits - _GUARD_BITS, result)
    has_positive = reduce(or_, [floats.is_infinite(value) & (value >= 0) for value in values])
    return where(largest == format.max_exponent, floats.infinity(~has_positive, result), finite)


def _stage(longs: list[Vector], reduction: Reduction, narrows: bool = False) -> Vector:
    bits = LANE_BITS[reduction.precision]
    values = [each.view(bits) for each in longs]
    if reduction.name == "fadd":
        return _float_sum(values, narrows)
    if reduction.name in ("max", "min"):

        def reorder(x: Vector) -> Vector:  # between sign-magnitude and two's complement order
            return x ^ x.shift_signed(bits - 1) >> 1

        winner = reorder(reduce(Vector.max if reduction.name == "max" else Vector.min, map(reorder, values)))
        return floats.narrow_loosely(winner) if narrows else winner
    if reduction.name in ("and", "or"):
        return reduce(and_ if reduction.name == "and" else or_, [value != 0 for value in values]).resize(bits)
    return reduce({"iadd": add, "band": and_, "bor": or_}[reduction.name], values)


def _tree(values: list[Vector], reduction: Reduction, stages: tuple[int, ...], narrows: bool = False) -> Vector:
    for inputs in stages:
        is_last = inputs == len(values)
        values = [
            _stage(values[first : first + inputs], reduction, narrows and is_last)
            for first in range(0, len(values), inputs)
        ]
    return values[0]


def to_pes(kernel: Kernel, family: str, is_wide: bool, shift: int) -> None:
    """One long of a transfer down from L1BM."""
    output, row = kernel.operands(2)
    mabs, spacing = L1_FAMILIES[family].mabs, MAB + WIDE_OFFSET * is_wide
    for l1b in kernel.loop(PES, L1_ROW):
        for mab in range(_L1B_MABS):
            at = l1b + row.offset + (mab - shift) % _L1B_MABS // mabs * spacing
            output[l1b + mab * MAB] = row.load(at, 1).shuffle([0] * MAB) if family == "l1bmp" else row[at]


def pick(kernel: Kernel, mabs: int) -> None:
    """Gives each run of `mabs` MABs the value of the one chosen, as the turnaround register would."""
    output, source, chosen = kernel.operands(3)
    for at in kernel.loop(PES, mabs * MAB):
        value = source[at + chosen.offset * MAB]
        for mab in range(mabs):
            output[at + mab * MAB] = value


def reduce_mabs(kernel: Kernel, reduction: Reduction, mabs: int, narrows: bool) -> None:
    """Gives each run of `mabs` MABs their reduction. Narrowing takes both longs of the bus."""
    output, high, low = kernel.operands(3)
    for at in kernel.loop(PES, mabs * MAB):
        places = [at + mab * MAB for mab in range(mabs)]
        values = [floats.join(high[place], low[place]) if narrows else high[place] for place in places]
        result = _tree(values, reduction, (L1_STAGE,) * (1 if mabs == L1_STAGE else 2), narrows)
        for place in places:
            output[place] = result


def to_l1bm(kernel: Kernel, mabs: int, is_wide: bool) -> None:
    """Writes one long of the turnaround register into a row, in place."""
    row, source = kernel.operands(2)
    for l1b in kernel.loop(PES, L1_ROW):
        for run in range(_L1B_MABS // mabs):
            row[l1b + row.offset + run * (MAB + WIDE_OFFSET * is_wide)] = source[l1b + run * mabs * MAB]


def from_l2bm(kernel: Kernel, family: L2Family, l1bs: tuple[int, ...]) -> None:
    row, source = kernel.operands(2)
    for l2b in kernel.loop(PES, L2_ROW):
        for l1b in l1bs:
            longs = source.load(l2b + source.offset + l1b // family.l1bs * family.longs, family.longs)
            row[l2b + row.offset + l1b * L1_ROW] = longs


def to_l2bm(kernel: Kernel, family: L2Family, l1bs: tuple[int, ...], reduction: Reduction | None) -> None:
    row, source = kernel.operands(2)
    lanes = MAB if reduction else family.longs
    for l2b in kernel.loop(PES, L2_ROW):
        for at in kernel.loop(family.longs, lanes):
            for run in sorted({l1b // family.l1bs for l1b in l1bs}):
                members = [l1b for l1b in l1bs if l1b // family.l1bs == run]
                values = [source.load(l2b + source.offset + at + l1b * L1_ROW, lanes) for l1b in members]
                row[l2b + row.offset + at + run * family.longs] = _stage(values, reduction) if reduction else values[0]


def multicast(kernel: Kernel, family: L2Family, senders: tuple[int, ...]) -> None:
    """Operands: the row written, the row read, and the address read."""
    row, source, address = kernel.operands(3)
    for l2b in kernel.loop(PES, L2_ROW):
        for receiver, sender in multicast_senders(senders).items():
            longs = source.load(l2b + (address.offset & L1_ROW - 1) + sender * L1_ROW, family.longs)
            row[l2b + row.offset + receiver * L1_ROW] = longs


def reduce_memories(kernel: Kernel, reduction: Reduction, stages: tuple[int, ...], inputs: int) -> None:
    """For an MV. The output's offset is the number of longs."""
    output, *sources = kernel.operands(1 + inputs)
    for at in kernel.loop(output.offset):
        output[at] = _tree([source[at] for source in sources], reduction, stages)


def stage_addresses(kernel: Kernel, l2b: int, keeps_pointers: bool) -> None:
    """A chunk of `l2bmdars`. Operands: the DAR's plane, a row of L2BM, the chunk's place in the buffer, the entry."""
    dar, source, position, entry = kernel.operands(4)
    for group in range(GROUPS):
        words = source.load(source.offset + (2 * group + l2b) * L2_ROW, CHUNK).view(32)
        dar[position.offset + DAR_STAGING + group * DAR_BUFFER] = words.shuffle(lane ^ 1 for lane in range(words.lanes))
    if not keeps_pointers:
        dar[DAR_POINTERS], dar[DAR_POINTERS + 1] = kernel.zero, entry.offset


def write_address(kernel: Kernel) -> None:
    """A cycle of `l2bmdarw`."""
    (dar,) = kernel.operands(1)
    read, written = dar.load(DAR_POINTERS, 1) & 2 * DAR_BUFFER - 1, dar.load(DAR_POINTERS + 1, 1) & DAR_ENTRIES - 1
    for group in range(GROUPS):
        dar.store(written + group * DAR_ENTRIES, dar.load(read + 2 * (DAR_STAGING + group * DAR_BUFFER), 1, 32), 32)
    dar[DAR_POINTERS], dar[DAR_POINTERS + 1] = read + 1, written + 1
