"""One core's compute state: the checks on buffers, formats and DST that every call shares. Compiled by numba.

A check that fails records its fault and returns a harmless value. No routine runs after that, so callers need not test.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils

from accelc.backends.tensix.emulator.abi import BUFFER_WORDS, Column, Out
from accelc.backends.tensix.emulator.compute.costs import COSTS, Costs
from accelc.backends.tensix.emulator.compute.faults import DIRECT_FORMAT, Fault
from accelc.backends.tensix.emulator.compute.state import (
    CORE,
    DST_OFFSET,
    SLOT_BYTES,
    SLOTS,
    VARIANT_BITS,
    Code,
    Status,
    Total,
)
from accelc.backends.tensix.formats import FORMATS
from accelc.native.python import address_of, call, extern, intrinsic, pointer, routine

SOURCE_A, SOURCE_B, PACKER = range(3)
UINT32 = FORMATS["uint32"].code
COST_TABLE = np.array([tuple(costs) for costs in COSTS], [(name, np.int64) for name in Costs._fields])
TILE_BYTES = np.zeros(32, np.int64)  # by format code; 0 for those that the engine does not compute on
for _format in FORMATS.values():
    TILE_BYTES[_format.code] = _format.tile_bytes if _format.code in (*Code, UINT32) else 0

routine_address = extern("tensix_routine", "i64(i64)")


def on_core(function: Callable[..., Any]) -> Any:
    """A helper that takes a core and integers. One signature keeps numba from compiling it for each literal."""
    compiled = routine(function)
    compiled.compile((numba.from_dtype(CORE), *[numba.int64] * (function.__code__.co_argcount - 1)))
    compiled.disable_compile()
    return compiled


@intrinsic
def scratch_tile(typing: Any) -> Any:
    """The address of a tile on the stack, which stays in the host's cache as the cores take turns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = context.get_value_type(numba.int64)
        space = cgutils.alloca_once(builder, word, size=SLOT_BYTES // 8, zfill=False)
        space.align = 64
        return builder.ptrtoint(space, word)

    return numba.int64(), generate


@on_core
def fail(core: Any, fault: int, first: int, second: int, third: int, fourth: int) -> None:
    if core.fault == 0:
        core.fault = fault
        values = pointer(core.out + 8 * (Out.VALUES + 1), np.int64)
        values[0], values[1], values[2], values[3] = first, second, third, fourth


@on_core
def require(core: Any, condition: int, fault: int, value: int) -> None:
    if not condition:
        fail(core, fault, value, 0, 0, 0)


@on_core
def spend(core: Any, unpack: int, math: int, pack: int) -> None:
    out = pointer(core.out, np.int64)
    out[Out.UNPACK + 0] += unpack
    out[Out.MATH + 0] += math
    out[Out.PACK + 0] += pack


@on_core
def spend_in_sfpu(core: Any, cycles: int) -> None:
    spend(core, 0, cycles, 0)
    pointer(core.out, np.int64)[Out.SFPU + 0] += cycles


@on_core
def run(core: Any, number: int, variant: int, a: int, b: int, c: int, out: int, first: int, second: int) -> None:
    if core.fault == 0 and not core.timing_only:
        status = call(routine_address((number << VARIANT_BITS) | variant), (a, b, c, out, first, second))
        if status:
            fail(core, Fault.POISON if status == Status.POISON else Fault.UNBUILT, 0, 0, 0, 0)


@on_core
def column(core: Any, buffer: int, name: int) -> int:
    return pointer(core.buffers, np.int64)[(buffer & 63) * BUFFER_WORDS + name]


@on_core
def format_of(core: Any, buffer: int) -> int:
    """A buffer's format code, with DIRECT_FORMAT if its tiles bypass the source registers."""
    require(core, buffer < 64 and column(core, buffer, Column.PAGES) != 0, Fault.NO_BUFFER, buffer)
    code = column(core, buffer, Column.FORMAT)
    if code == Code.INT32 or code == UINT32:
        return Code.INT32 | DIRECT_FORMAT
    return code | DIRECT_FORMAT if code == Code.FLOAT32 and column(core, buffer, Column.UNPACK_TO_DEST) else code


@on_core
def tile_bytes(core: Any, buffer: int) -> int:
    return TILE_BYTES[column(core, buffer, Column.FORMAT) & 31]


@on_core
def checked_format(core: Any, buffer: int, unit: int) -> int:
    """The format of a buffer that is about to go through `unit`."""
    format = format_of(core, buffer)
    if unit == PACKER:
        format &= ~DIRECT_FORMAT
    if tile_bytes(core, buffer) == 0:
        fail(core, Fault.UNSUPPORTED_FORMAT, buffer, format, 0, 0)
    if format != core.formats[unit]:
        fail(core, Fault.STALE_FORMAT, buffer, format, core.formats[unit], unit)
    return format


@on_core
def note_use(core: Any, buffer: int, writes: int, start: int, size: int) -> int:
    """Tells the watcher which bytes the call uses."""
    used = pointer(core.buffers + 8 * ((buffer & 63) * BUFFER_WORDS + Column.USED_START + 2 * writes), np.int64)
    used[0], used[1] = min(used[0], start) if used[1] else start, max(used[1], start + size)
    pointer(core.out, np.int64)[Out.USED_BUFFERS + 0] |= 1 << (buffer & 63)
    return start


@on_core
def page(core: Any, buffer: int, index: int, writes: int) -> int:
    """The address of a tile in the part of a buffer that the kernel holds."""
    size, held = column(core, buffer, Column.PAGE_BYTES), column(core, buffer, Column.READABLE + 2 * writes)
    if size != tile_bytes(core, buffer):
        fail(core, Fault.PAGE_SIZE, buffer, size, format_of(core, buffer), tile_bytes(core, buffer))
    if index >= held:
        fail(core, Fault.NOT_RESERVED if writes else Fault.NOT_WAITED_FOR, buffer, index, held, 0)
    return note_use(core, buffer, writes, column(core, buffer, Column.FRONT + 2 * writes) + index * size, size)


@on_core
def rows(core: Any, buffer: int, tiles: int, writes: int) -> int:
    """The address of row-major data that takes the room of `tiles` tiles. Its pages may have any size."""
    last = (tiles * tile_bytes(core, buffer) - 1) // max(column(core, buffer, Column.PAGE_BYTES), 1)
    held = column(core, buffer, Column.READABLE + 2 * writes)
    if last >= held:
        fail(core, Fault.NOT_RESERVED if writes else Fault.NOT_WAITED_FOR, buffer, last, held, 0)
    code = column(core, buffer, Column.FORMAT)
    if code == Code.BFP8 or code == Code.BFP4:
        fail(core, Fault.UNSUPPORTED_FORMAT, buffer, code, 0, 0)
    front = column(core, buffer, Column.FRONT + 2 * writes)
    return note_use(core, buffer, writes, front, tiles * tile_bytes(core, buffer))


@on_core
def slot_address(core: Any, section: int, slot: int) -> int:
    if slot >= core.capacity:
        fail(core, Fault.SLOT_RANGE, slot, core.capacity, 0, 0)
    return address_of(core) + DST_OFFSET + (section * core.capacity + slot) * SLOT_BYTES


@on_core
def is_written(core: Any, slot: int) -> int:
    return (core.written[core.commits % core.sections] >> (slot & 63)) & 1


@on_core
def read_slot(core: Any, slot: int) -> int:
    require(core, core.acquired, Fault.NOT_ACQUIRED, 0)
    address = slot_address(core, core.commits % core.sections, slot)
    require(core, is_written(core, slot), Fault.SLOT_EMPTY, slot)
    return address


@on_core
def write_slot(core: Any, slot: int) -> int:
    require(core, core.acquired, Fault.NOT_ACQUIRED, 0)
    section, bit = core.commits % core.sections, 1 << (slot & 63)
    address = slot_address(core, section, slot)
    require(core, core.packed[section] & bit == 0, Fault.SLOT_PACKED, slot)
    core.written[section] |= bit
    core.spent &= ~bit
    core.totals[slot % SLOTS] = Total.NONE
    return address


@on_core
def accumulate(core: Any, slot: int, total: int) -> int:
    """A slot that the FPU adds to, whether or not the kernel expects that.

    A kernel may preload it, and go on with a total. But a value that went into another slot's result has served as
    scratch, and a maximum or a reduction in another direction is no part of this total.
    """
    if is_written(core, slot):
        require(core, not core.spent >> (slot & 63) & 1, Fault.ONTO_SCRATCH, slot)
        last = core.totals[slot % SLOTS]
        are_sums = min(last, total) == Total.PRODUCTS and max(last, total) < Total.MAXIMUM
        if last != Total.NONE and last != total and not are_sums:
            fail(core, Fault.ONTO_OTHER_TOTAL, slot, last, total, 0)
    address = write_slot(core, slot)
    core.totals[slot % SLOTS] = total
    return address


@on_core
def expect_init(core: Any, needed: int, detail: int, last: int, last_detail: int) -> None:
    if last != needed:
        fail(core, Fault.STALE_INIT, needed, last, 0, 0)
    require(core, detail == last_detail, Fault.OTHER_ARGUMENTS, needed)
