"""The calls of the unpackers, the FPU and the packer: their checks, costs and routines. Compiled by numba."""

from typing import Any

import numpy as np

from accelc.backends.tensix.emulator.abi import BUFFER_WORDS, Column
from accelc.backends.tensix.emulator.compute.calls import Op
from accelc.backends.tensix.emulator.compute.core import (
    COST_TABLE,
    PACKER,
    SOURCE_A,
    SOURCE_B,
    accumulate,
    checked_format,
    column,
    expect_init,
    fail,
    format_of,
    is_written,
    on_core,
    page,
    read_slot,
    require,
    rows,
    run,
    scratch_tile,
    slot_address,
    spend,
    tile_bytes,
    write_slot,
)
from accelc.backends.tensix.emulator.compute.faults import DIRECT_FORMAT, Fault
from accelc.backends.tensix.emulator.compute.state import (
    Arithmetic,
    Broadcast,
    Code,
    Dimension,
    Number,
    Path,
    Pool,
    Total,
)
from accelc.native.python import pointer

ABSENT = 0xFFFFFFFF  # an argument that the kernel's form of a call does not have


@on_core
def configure(core: Any, unit: int, old: int, new: int) -> int:
    """Sets a unit's format, unless `old` names a buffer of the same one. Returns whether it did."""
    ignored = DIRECT_FORMAT if unit == PACKER else 0
    if new == ABSENT or (old != ABSENT and (format_of(core, old) ^ format_of(core, new)) & ~ignored == 0):
        return 0
    core.formats[unit] = format_of(core, new) & ~ignored
    cycles = COST_TABLE[core.blackhole].reconfigure
    spend(core, cycles * (unit != PACKER), cycles * (unit != PACKER), cycles * (unit == PACKER))
    return 1


@on_core
def configure_sources(core: Any, old_a: int, a: int, old_b: int, b: int) -> None:
    sets_a, sets_b = configure(core, SOURCE_A, old_a, a), configure(core, SOURCE_B, old_b, b)
    if sets_a or sets_b:
        a_is_integer = sets_a and column(core, a, Column.FORMAT) == Code.INT32
        core.integer_math = a_is_integer or (sets_b and column(core, b, Column.FORMAT) == Code.INT32)


@on_core
def begin(core: Any, init: int, detail: int) -> None:
    """An init of the unpackers and the FPU."""
    require(core, core.mode != Op.tilize_init or init == Op.tilize_init, Fault.STILL_TILIZING, 0)
    core.mode, core.mode_detail = init, detail
    cycles = COST_TABLE[core.blackhole].fpu_init
    spend(core, cycles, cycles, 0)


@on_core
def is_direct(core: Any, buffer: int) -> int:
    return format_of(core, buffer) & DIRECT_FORMAT


@on_core
def fpu_variant(core: Any) -> int:
    return core.wide | core.blackhole << 1 | (core.phases - 1) << 2


@on_core
def load_source(core: Any, unit: int, buffer: int, index: int, target: int) -> None:
    format = checked_format(core, buffer, unit)
    if format & DIRECT_FORMAT or format == Code.UINT16:
        fail(core, Fault.NOT_FOR_FPU, buffer, format, 0, 0)
    require(core, not core.integer_math, Fault.INTEGER_MODE, 0)
    run(core, Number.UNPACK, format & 15 | core.wide << 6, page(core, buffer, index, 0), 0, 0, target, 0, 0)


@on_core
def spend_on_operands(core: Any, a_bytes: int, b_bytes: int, math: int) -> None:
    costs = COST_TABLE[core.blackhole]
    alone = max(a_bytes, b_bytes) // costs.unpack_bytes_per_cycle
    unpack = max(alone, (a_bytes + b_bytes) // costs.paired_bytes_per_cycle)
    spend(core, costs.unpack_call + unpack, costs.math_call + math, 0)


@on_core
def load_dst(core: Any, unit: int, buffer: int, address: int, row_length: int, adds: int, target: int) -> None:
    """Brings a tile to DST: straight there, or through a source register by a move or by adding zero."""
    format, costs, size = checked_format(core, buffer, unit), COST_TABLE[core.blackhole], tile_bytes(core, buffer)
    if format & DIRECT_FORMAT:
        require(core, core.wide, Fault.NEEDS_WIDE_DST, 0)
        # The math thread stands still while the unpacker writes DST.
        spend_on_operands(core, size, 0, costs.direct_handshake + size // costs.unpack_bytes_per_cycle)
        path = Path.DIRECT
    else:
        require(core, not (adds and core.integer_math) or format == Code.UINT16, Fault.INTEGER_MODE, 0)
        spend_on_operands(core, size, 0, costs.elementwise_phase)
        path = Path.ADDED if adds else Path.SOURCE
    variant = format & 15 | path << 4 | core.wide << 6 | (row_length != 0) << 7
    run(core, Number.UNPACK, variant, address, 0, 0, target, row_length, 0)


@on_core
def copy_tile(core: Any, init: int, buffer: int, index: int, slot: int) -> None:
    expect_init(core, init, is_direct(core, buffer), core.mode, core.mode_detail)
    target = write_slot(core, slot)
    first_stop = scratch_tile() if core.transposes else target
    load_dst(core, SOURCE_A, buffer, page(core, buffer, index, 0), 0, core.wide, first_stop)
    if core.transposes:
        spend(core, 0, 2 * COST_TABLE[core.blackhole].dst_transpose if is_direct(core, buffer) else 0, 0)
        run(core, Number.TRANSPOSE, 0, first_stop, 0, 0, target, 0, 0)


@on_core
def transpose_dest(core: Any, wide: int, slot: int) -> None:
    expect_init(core, Op.transpose_dest_init, wide, core.mode, core.mode_detail)
    require(core, wide == core.wide, Fault.NEEDS_WIDE_DST if wide else Fault.NEEDS_NARROW_DST, 0)
    transposed = scratch_tile()
    run(core, Number.TRANSPOSE, 0, read_slot(core, slot), 0, 0, transposed, 0, 0)
    run(core, Number.UNPACK, Code.INT32 | Path.DIRECT << 4 | 1 << 6, transposed, 0, 0, write_slot(core, slot), 0, 0)
    spend(core, 0, (1 + core.wide) * COST_TABLE[core.blackhole].dst_transpose, 0)


@on_core
def unary_bcast(core: Any, kind: int, buffer: int, index: int, slot: int) -> None:
    direct, target = is_direct(core, buffer), write_slot(core, slot)
    expect_init(core, Op.unary_bcast_init, kind | direct, core.mode, core.mode_detail)
    if kind == Broadcast.ROW and core.wide and not direct:
        require(core, format_of(core, buffer) == Code.FLOAT32, Fault.ROW_BROADCAST, 0)
    unit = SOURCE_A if direct or kind == Broadcast.NONE else SOURCE_B
    adds = core.wide if kind == Broadcast.NONE else kind != Broadcast.ROW
    load_dst(core, unit, buffer, page(core, buffer, index, 0), 0, adds, target)
    if kind != Broadcast.NONE:
        spend(core, 0, COST_TABLE[core.blackhole].direct_broadcast if direct else 0, 0)
        run(core, Number.BROADCAST, kind & 3, 0, 0, 0, target, 0, 0)


@on_core
def tilize_tile(core: Any, buffer: int, width: int, first: int, index: int) -> None:
    """Tile `index` of the 32 rows, each `width` tiles long, that start `first` tiles into the buffer."""
    expect_init(core, Op.tilize_init, width << 9 | is_direct(core, buffer), core.mode, core.mode_detail)
    require(core, index < width <= 0xFFFF, Fault.BAD_ARGUMENT, width)
    size = tile_bytes(core, buffer)
    address = rows(core, buffer, first + width, 0) + first * size + index * size // 32
    load_dst(core, SOURCE_A, buffer, address, 32 * width, core.wide, write_slot(core, 0))


@on_core
def binary_tiles(core: Any, form: int, a: int, b: int, a_index: int, b_index: int, slot: int, row: int) -> None:
    """`form` has the arithmetic, the broadcast and which source register comes from DST, two bits each."""
    expect_init(core, Op.binary_tiles_init, form, core.mode, core.mode_detail)
    arithmetic, broadcast, reused = form & 3, form >> 2 & 3, form >> 4 & 3
    require(core, row < 32, Fault.BAD_ARGUMENT, row)
    source_a, source_b, costs = scratch_tile(), scratch_tile(), COST_TABLE[core.blackhole]
    if reused:
        run(core, Number.NARROW, core.wide, read_slot(core, slot), 0, 0, source_a if reused == 1 else source_b, 0, 0)
    if reused != 1:
        load_source(core, SOURCE_A, a, a_index, source_a)
    if reused != 2:
        load_source(core, SOURCE_B, b, b_index, source_b)
    if broadcast:
        run(core, Number.BROADCAST, broadcast, 0, 0, 0, source_b, row, 0)
    multiplies = arithmetic == Arithmetic.MULTIPLY
    accumulates = is_written(core, slot) and not reused and (multiplies or core.accumulates)
    variant = fpu_variant(core) | arithmetic << 4 | (accumulates != 0) << 6
    is_implied = multiplies and not reused and not core.accumulates
    target = accumulate(core, slot, Total.PRODUCTS) if is_implied else write_slot(core, slot)
    run(core, Number.ELEMENTWISE, variant, source_a, source_b, 0, target, 0, 0)
    math = costs.elementwise_phase * (core.phases if multiplies else 1) + (costs.dst_to_source if reused else 0)
    b_bytes = tile_bytes(core, b) >> (0, 1, 0, 2)[broadcast]  # a broadcast needs only some of the faces
    spend_on_operands(core, tile_bytes(core, a), 0 if reused else b_bytes, math)


@on_core
def accumulator(core: Any, slot: int, total: int) -> int:
    """Until it is written, a slot reads as zeros."""
    is_empty, address = not is_written(core, slot), accumulate(core, slot, total)
    if is_empty:
        run(core, Number.FILL, 0, 0, 0, 0, address, 0, 0)
    return address


@on_core
def block_shape(core: Any, width: int, height: int, stride: int) -> int:
    require(core, 1 <= width <= 16, Fault.BAD_ARGUMENT, width)
    require(core, 1 <= height <= 16, Fault.BAD_ARGUMENT, height)
    return width | height << 8 | (stride if height > 1 else 0) << 16


@on_core
def matmul_block(
    core: Any, left: int, right: int, row: int, col: int, slot: int, width: int, height: int, stride: int
) -> None:
    expect_init(core, Op.matmul_init, block_shape(core, width, height, stride), core.mode, core.mode_detail)
    if core.fault:
        return
    source_a, source_b, untransposed = scratch_tile(), scratch_tile(), scratch_tile()
    for c in range(width):
        load_source(core, SOURCE_A, right, col + c, untransposed if core.transposes else source_a)
        if core.transposes:
            run(core, Number.TRANSPOSE, 0, untransposed, 0, 0, source_a, 0, 0)
        for r in range(height):
            if c == 0 or not core.timing_only:
                load_source(core, SOURCE_B, left, row + r * stride, source_b)
            target = accumulator(core, slot + r * width + c, Total.PRODUCTS)
            run(core, Number.MATMUL, fpu_variant(core), source_b, source_a, 0, target, 0, 0)
    math = width * height * core.phases * COST_TABLE[core.blackhole].matmul_phase
    spend_on_operands(core, width * tile_bytes(core, right), height * tile_bytes(core, left), math)


@on_core
def reduce_tile(
    core: Any, pool: int, dimension: int, data: int, scaler: int, index: int, factor: int, slot: int
) -> None:
    expect_init(core, Op.reduce_init, pool | dimension << 2, core.mode, core.mode_detail)
    takes_maximum, costs = pool == Pool.MAX, COST_TABLE[core.blackhole]
    swaps = dimension == Dimension.ROW and not takes_maximum
    values, factors = scratch_tile(), scratch_tile()
    load_source(core, SOURCE_B if swaps else SOURCE_A, data, index, values)
    load_source(core, SOURCE_A if swaps else SOURCE_B, scaler, factor, factors)
    keeps_tf32 = core.wide and format_of(core, data) == Code.FLOAT32
    is_empty = not is_written(core, slot)
    variant = fpu_variant(core) | (dimension & 3) << 4 | takes_maximum << 6 | (keeps_tf32 != 0) << 7
    target = accumulator(core, slot, (Total.MAXIMUM if takes_maximum else Total.SUM) + (dimension & 3))
    run(core, Number.REDUCE, variant, values, factors, 0, target, is_empty, 0)
    core.reduced[core.commits % core.sections] |= 1 << (slot & 63)
    math = costs.reduce_phase * (1 if takes_maximum else core.phases)
    if dimension != Dimension.COLUMN and not swaps:
        math += costs.reduce_transpose
    spend_on_operands(core, tile_bytes(core, data), tile_bytes(core, scaler) // (1 if swaps else 16), math)


@on_core
def pack(core: Any, slot: int, buffer: int, address: int, row_length: int) -> None:
    require(core, core.waited, Fault.PACK_NOT_WAITED, 0)
    section, bit, costs = core.releases % core.sections, 1 << (slot & 63), COST_TABLE[core.blackhole]
    tile, format = slot_address(core, section, slot), checked_format(core, buffer, PACKER)
    require(core, core.written[section] & bit, Fault.SLOT_EMPTY, slot)
    require(core, core.wide or format != Code.INT32, Fault.NEEDS_WIDE_DST, 0)
    require(core, core.untilize_width * 32 == row_length, Fault.UNTILIZE_MODE, 0)
    require(core, not core.pack_adds or format == Code.FLOAT32 or format == Code.BFLOAT16, Fault.CANNOT_ADD, buffer)
    core.packed[section] |= bit
    if core.pack_mask:
        require(core, core.reduced[section] & bit, Fault.REDUCE_MASK, slot)
        masked = scratch_tile()
        run(core, Number.KEEP_REDUCED, core.pack_mask - 1, tile, 0, 0, masked, 0, 0)
        tile = masked
    variant = format & 15 | core.wide << 4 | core.precise << 5 | core.pack_adds << 6 | core.relu << 7
    run(core, Number.PACK, variant | (row_length != 0) << 9, tile, 0, 0, address, row_length, core.relu_threshold)
    if core.fault == Fault.POISON and core.pack_adds:
        core.fault = Fault.ADDS_TO_POISON
    rate = costs.accumulating_bytes_per_cycle if core.pack_adds else costs.pack_bytes_per_cycle
    spend(core, 0, 0, costs.pack_call + tile_bytes(core, buffer) // rate)


@on_core
def pack_tile(core: Any, slot: int, buffer: int, index: int) -> None:
    format_of(core, buffer)
    if index == ABSENT:
        index = column(core, buffer, Column.PACKED)
        pointer(core.buffers, np.int64)[(buffer & 63) * BUFFER_WORDS + Column.PACKED] = index + 1
    pack(core, slot, buffer, page(core, buffer, index, 1), 0)


@on_core
def pack_untilize_tile(core: Any, slot: int, buffer: int, width: int, row: int, col: int) -> None:
    """Packs a slot as the tile at (`row`, `col`) of row-major data that is `width` tiles wide."""
    format_of(core, buffer)
    require(core, col < width <= 0xFFFF, Fault.BAD_ARGUMENT, col)
    size = tile_bytes(core, buffer)
    pack(
        core, slot, buffer, rows(core, buffer, (row + 1) * width, 1) + row * width * size + col * size // 32, 32 * width
    )
