"""The unpacker, the packer, and rearrangements of a tile. Off L1, a tile is always 1024 words in face order."""

from accelc.backends.tensix.emulator.compute.routines.floats import (
    BFLOAT16,
    FACE,
    INFINITY,
    MAGNITUDE,
    NAN,
    POISON,
    SIGN,
    TF32,
    TILE,
    exponent,
    flushed,
    flushed_to_plus_zero,
    is_nan,
    is_poison,
    nan_to_infinity,
    rounded_away,
    rounded_to_even,
    row_start,
)
from accelc.backends.tensix.emulator.compute.routines.lanes import (
    F32,
    I8,
    I16,
    I32,
    WIDTH,
    Lanes,
    Memory,
    Routine,
    maximum,
    minimum,
    where,
)
from accelc.backends.tensix.emulator.compute.state import Broadcast, Code, Dimension, Path, Relu, Status
from accelc.backends.tensix.formats import EXPONENT_BYTES


def fill(routine: Routine) -> None:
    for index in routine.loop(TILE, WIDTH):
        routine.out.store(index, routine.scalars[0].repeated())


def unpack(routine: Routine, format: int, path: int, wide: bool, row_major: bool) -> None:
    """A page into a source register or DST. Row-major data gives its row length in the first scalar."""
    for index in routine.loop(TILE, WIDTH):
        place = _row_major_place(index, routine.scalars[0]) if row_major else index
        if format == Code.BFLOAT16 and path == Path.ADDED:
            routine.out.store(index, _cleaned(routine.inputs[0].viewed(I16).load(place)).to(I32, signed=False) << 16)
            continue
        bits = _read(routine.inputs[0], place, format, wide)
        if path != Path.DIRECT and format != Code.UINT16:
            if format == Code.FLOAT32:
                bits &= TF32 if wide else BFLOAT16
                bits = bits if wide else flushed(bits)
            if path == Path.ADDED:
                bits = nan_to_infinity(flushed_to_plus_zero(bits))
        routine.out.store(index, bits)


def _cleaned(half: Lanes) -> Lanes:
    """`nan_to_infinity(flushed_to_plus_zero(...))` on bfloat16 itself, at twice the lanes to a host register."""
    magnitude = half & 0x7FFF
    return where(magnitude < 0x80, 0, minimum(magnitude, INFINITY >> 16) | (half & 0x8000))


def _row_major_place(index: Lanes, row_length: Lanes) -> Lanes:
    row = ((index >> 5) & 16) + ((index >> 4) & 15)
    return row * row_length + ((index >> 4) & 16)


def _read(page: Memory, index: Lanes, format: int, wide: bool) -> Lanes:
    if format in (Code.FLOAT32, Code.INT32):
        return page.load(index)
    if format == Code.BFLOAT16:
        return page.viewed(I16).load(index).to(I32, signed=False) << 16
    if format == Code.UINT16:
        half = page.viewed(I16).load(index).to(I32, signed=False)
        # A 16-bit DST row keeps the exponent below the fraction, and an integer is not rearranged to suit.
        return half | BFLOAT16 if wide else from_dst_order(half) << 16
    data = page.viewed(I8).at(EXPONENT_BYTES)
    if format == Code.BFP8:
        codes = data.load(index)
    else:
        pairs = data.load(index >> 1, WIDTH // 2)
        codes = (pairs << 4).shuffled([lane // 2 + lane % 2 * (WIDTH // 2) for lane in range(WIDTH)], pairs & 0xF0)
    codes = codes.to(I32, signed=False)
    shared = page.viewed(I8).item(index >> 4).to(I32, signed=False)
    magnitude = ((codes & 0x7F).to(F32).bits + ((shared - (127 + 6)) << 23)) & MAGNITUDE
    return where((codes & 0x7F) == 0, where(codes == 0, 0, SIGN | INFINITY), magnitude | ((codes & 0x80) << 24))


def from_dst_order(half: Lanes) -> Lanes:
    return (half & 0x8000) | ((half & 0xFF) << 7) | ((half >> 8) & 0x7F)


def _to_dst_order(half: Lanes) -> Lanes:
    return (half & 0x8000) | ((half & 0x7F) << 8) | ((half >> 7) & 0xFF)


def pack(routine: Routine, format: int, wide: bool, precise: bool, adds: bool, relu: int, row_major: bool) -> None:
    """A DST tile into a page. The scalars are the row length of row-major data, and ReLU's bfloat16 threshold."""
    row_length, threshold = routine.scalars
    for index in routine.loop(TILE, WIDTH):
        bits = _rounded_for(routine.inputs[0].load(index), format, wide, precise)
        bits = _rectified(bits, relu, threshold << 16)
        place = _row_major_place(index, row_length) if row_major else index
        if format in (Code.BFP8, Code.BFP4):
            poisoned = is_poison(routine.inputs[0].load(index))
            routine.report(poisoned & (~poisoned & ((bits & INFINITY) != 0)).any(), Status.POISON)
            _write_block_float(routine.out, place, bits, 8 if format == Code.BFP8 else 4)
            continue
        if adds:
            earlier = _read(routine.out, place, format, wide)
            if format != Code.INT32:
                routine.report(earlier == (POISON if format == Code.FLOAT32 else BFLOAT16), Status.POISON)
            bits = _added_in_l1(earlier, bits, format)
        if format in (Code.FLOAT32, Code.INT32):
            routine.out.store(place, bits)
        else:
            half = _to_dst_order(bits >> 16) if format == Code.UINT16 else bits >> 16
            routine.out.viewed(I16).store(place, half.to(I16))


def _rounded_for(bits: Lanes, format: int, wide: bool, precise: bool) -> Lanes:
    """The packer's first conversion, on its way out of DST."""
    if format in (Code.INT32, Code.UINT16) or (format == Code.FLOAT32 and wide):
        return bits
    is_block_float = format in (Code.BFP8, Code.BFP4)
    if is_block_float and precise and wide:
        return flushed_to_plus_zero(bits & BFLOAT16)
    bits = nan_to_infinity(bits)
    if is_block_float and not precise:
        return flushed_to_plus_zero((bits + 0x10000) & 0xFFFE0000)  # to six fraction bits
    return flushed_to_plus_zero(rounded_away(bits) if wide else bits)


def _rectified(bits: Lanes, relu: int, threshold: Lanes) -> Lanes:
    if relu == Relu.NONE:
        return bits
    bits = maximum(bits, 0)
    if relu == Relu.MIN_THRESHOLD:
        return where(bits <= threshold, 0, bits)
    return where((bits & TF32) > threshold, threshold, bits) if relu == Relu.MAX_THRESHOLD else bits


def _added_in_l1(earlier: Lanes, bits: Lanes, format: int) -> Lanes:
    total = (flushed(earlier).floats + flushed(bits).floats).bits
    # float32 has room for twice bfloat16's precision, so rounding twice gives the correctly rounded sum.
    return where(is_nan(total), NAN, flushed(total) if format == Code.FLOAT32 else rounded_to_even(flushed(total)))


def _write_block_float(page: Memory, index: Lanes, bits: Lanes, code_bits: int) -> None:
    exponents = shared = exponent(bits)
    for distance in (8, 4, 2, 1):
        shared = maximum(shared, shared.shuffled([lane ^ distance for lane in range(WIDTH)]))
    significands = where(exponents == 0, 0, ((bits >> 16) & 0x7F) | 0x80)
    magnitudes = minimum(((significands >> (shared - exponents)) + 1) >> 1, 0x7F) >> (8 - code_bits)
    codes = where(magnitudes == 0, 0, magnitudes | ((bits >> 31) << (code_bits - 1))).to(I8)
    page.viewed(I8).store(index >> 4, shared.lane(0).to(I8))
    if code_bits == 4:
        codes = codes.shuffled(range(0, WIDTH, 2)) | (codes.shuffled(range(1, WIDTH, 2)) << 4)
    page.viewed(I8).at(EXPONENT_BYTES).store(index >> 1 if code_bits == 4 else index, codes)


def narrow(routine: Routine, wide: bool) -> None:
    """A DST tile as it arrives in a source register."""
    for index in routine.loop(TILE, WIDTH):
        routine.out.store(index, routine.inputs[0].load(index) & (TF32 if wide else BFLOAT16))


def broadcast(routine: Routine, kind: int) -> None:
    """Repeats, in place, column 0, the first element, or the row that the first scalar names."""
    tile = routine.out
    if kind == Broadcast.ROW:
        halves = [tile.load(row_start(routine.scalars[0]) + half) for half in (0, FACE)]
    for row in routine.loop(32):
        start = row_start(row)
        if kind != Broadcast.ROW:
            halves = [tile.item(start if kind == Broadcast.COLUMN else 0).repeated()] * 2
        tile.store(start, halves[0])
        tile.store(start + FACE, halves[1])


def keep_reduced(routine: Routine, dimension: Dimension) -> None:
    """The packer's mask after a reduction: all but column 0, row 0 or their shared element becomes zero."""
    for index in routine.loop(TILE, WIDTH):
        routine.out.store(index, routine.constant(0))
    if dimension == Dimension.COLUMN:
        for half in (0, FACE):
            routine.out.store(half, routine.inputs[0].load(half))
    else:
        for row in routine.loop(32 if dimension == Dimension.ROW else 1):
            routine.out.store(row_start(row), routine.inputs[0].item(row_start(row)))


def transpose(routine: Routine) -> None:
    transpose_tile(routine, routine.inputs[0], routine.out)


def transpose_tile(routine: Routine, source: Memory, target: Memory) -> None:
    """Moves 4x4 blocks, for which every host has shuffles. The two tiles must not overlap."""
    for row in routine.loop(32, 4):
        for column in routine.loop(32, 4):
            start = source.at(row_start(row) + ((column & 16) << 4) + (column & 15))
            rows = [start.load(WIDTH * line, 4) for line in range(4)]
            for _ in range(2):
                orders = ([0, 4, 1, 5], [2, 6, 3, 7])
                rows = [rows[line].shuffled(order, rows[line + 2]) for line in range(2) for order in orders]
            end = target.at(row_start(column) + ((row & 16) << 4) + (row & 15))
            for line, lanes in enumerate(rows):
                end.store(WIDTH * line, lanes)
