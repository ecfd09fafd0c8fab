"""The engine's entry point: the DST protocol, SFPU calls and the dispatch of the rest. Compiled by numba."""

from typing import Any

import numpy as np

from accelc.backends.tensix.emulator.abi import FINISH, START, Out, Setting
from accelc.backends.tensix.emulator.compute.calls import (
    CALLS,
    FIRST_SFPU_CALL,
    FIRST_SFPU_INIT,
    PACK_CALLS,
    SFPU_CALLS,
    Op,
    SfpuCall,
)
from accelc.backends.tensix.emulator.compute.core import (
    COST_TABLE,
    PACKER,
    UINT32,
    expect_init,
    on_core,
    read_slot,
    require,
    run,
    spend,
    spend_in_sfpu,
    write_slot,
)
from accelc.backends.tensix.emulator.compute.costs import SFPU_REDUCE_CYCLES
from accelc.backends.tensix.emulator.compute.faults import Fault
from accelc.backends.tensix.emulator.compute.launches import INIT, record, run_recorded, start_launch
from accelc.backends.tensix.emulator.compute.state import CARRY_OFFSET, CORE, SLOT_BYTES, Code, Dimension, Number, Pool
from accelc.backends.tensix.emulator.compute.units import (
    ABSENT,
    begin,
    binary_tiles,
    block_shape,
    configure,
    configure_sources,
    copy_tile,
    is_direct,
    matmul_block,
    pack_tile,
    pack_untilize_tile,
    reduce_tile,
    tilize_tile,
    transpose_dest,
    unary_bcast,
)
from accelc.native.python import address_of, carray, export, pointer

FACE_BYTES = SLOT_BYTES // 4
ALL_FACES = 4  # VectorMode::RC
MAC_TILE, COPY_INIT = CALLS["mac_tile"], CALLS["copy_dest_values_init"]
CORE_WORDS = CORE.itemsize // 8
PACK_OPS = sum(1 << CALLS[name] for name in PACK_CALLS)
REDUCE_CYCLES = np.array(SFPU_REDUCE_CYCLES)


def _sfpu_row(call: SfpuCall) -> tuple[Any, ...]:
    def positions(letters: str, count: int) -> list[int]:
        found = [index for index, letter in enumerate(call.operands) if letter in letters]
        return found + [-1] * (count - len(found))

    instructions = [counts or (0, 0) for counts in (call.narrow, call.wide)]
    return (
        CALLS[call.init],
        positions("ax", 3),
        *positions("ox", 1),
        positions("s", 2),
        *positions("v", 1),
        instructions,
    )


SFPU_TABLE = np.array(
    [_sfpu_row(call) for call in SFPU_CALLS],
    [
        ("init", np.int16),
        ("inputs", np.int16, 3),  # positions among the arguments, or -1
        ("output", np.int16),
        ("scalars", np.int16, 2),
        ("vector_mode", np.int16),
        ("instructions", np.int16, (2, 2)),  # by DST width and chip
    ],
)


@on_core
def start(core: Any, arguments: int) -> None:
    settings, words = pointer(arguments, np.int64), pointer(address_of(core), np.int64)
    for index in range(CORE_WORDS):
        words[index] = 0
    core.blackhole, core.phases = settings[Setting.BLACKHOLE + 0], settings[Setting.FIDELITY_PHASES + 0]
    core.wide, core.timing_only = settings[Setting.FP32_DEST_ACC_EN + 0], settings[Setting.TIMING_ONLY + 0]
    core.approximate, core.precise = settings[Setting.MATH_APPROX_MODE + 0], settings[Setting.BFP8_PACK_PRECISE + 0]
    core.sections = 1 if settings[Setting.DST_FULL_SYNC_EN + 0] else 2
    core.capacity = (16 >> core.wide) // core.sections


@on_core
def synchronise(core: Any, op: int) -> None:
    cycles = COST_TABLE[core.blackhole].handshake
    if op == Op.tile_regs_acquire:
        require(core, not core.acquired, Fault.ACQUIRED_TWICE, 0)
        require(core, core.commits - core.releases < core.sections, Fault.NO_FREE_SECTION, 0)
        core.acquired = 1
    elif op == Op.tile_regs_commit:
        require(core, core.acquired, Fault.NOT_ACQUIRED, 0)
        core.acquired = 0
        core.commits += 1
    elif op == Op.tile_regs_wait:
        core.waited = 1
    else:
        require(core, core.waited, Fault.PACK_NOT_WAITED, 0)
        require(core, core.commits > core.releases, Fault.NOT_COMMITTED, 0)
        section = core.releases % core.sections
        core.waited = core.written[section] = core.packed[section] = core.reduced[section] = 0
        core.releases += 1
        if core.releases == core.commits and not core.acquired:
            core.releases = core.commits = 0  # the sections are alike, and the first is in the host's cache
    spend(core, 0, cycles * (op <= Op.tile_regs_commit), cycles * (op > Op.tile_regs_commit))


@on_core
def sfpu_input(core: Any, arguments: int, position: int) -> int:
    return read_slot(core, pointer(arguments, np.int64)[position]) if position >= 0 else address_of(core) + CARRY_OFFSET


@on_core
def sfpu_call(core: Any, op: int, arguments: int) -> None:
    row, args = SFPU_TABLE[op - FIRST_SFPU_CALL], pointer(arguments, np.int64)
    expect_init(core, row.init, 0, core.sfpu_init, 0)
    instructions = row.instructions[core.wide, core.blackhole]
    require(core, instructions, Fault.NEEDS_NARROW_DST if core.wide else Fault.NEEDS_WIDE_DST, 0)
    if op == MAC_TILE:
        require(core, args[0] == 0 and args[1] == 1 and args[2] == 2 and args[3] == 0, Fault.MAC_SLOTS, 0)
    a, b = sfpu_input(core, arguments, row.inputs[0]), sfpu_input(core, arguments, row.inputs[1])
    c = sfpu_input(core, arguments, row.inputs[2])
    for position in row.inputs:
        if position >= 0 and row.init != COPY_INIT:
            core.spent |= 1 << (args[position] & 63)
    # A call without a scalar of its own gets the argument of its init, if that had one.
    first, second = args[row.scalars[0]] if row.scalars[0] >= 0 else core.sfpu_detail, args[max(row.scalars[1], 0)]
    mode = args[row.vector_mode] if row.vector_mode >= 0 else ALL_FACES
    number, variant = (
        op + (Number.FIRST_SFPU - FIRST_SFPU_CALL),
        core.wide | core.blackhole << 1 | core.approximate << 2,
    )
    if mode == ALL_FACES:
        run(core, number, variant, a, b, c, write_slot(core, args[row.output]), first, second)
        spend_in_sfpu(core, COST_TABLE[core.blackhole].sfpu_call + 32 * instructions)
        return
    # Mode 0 takes the first face; modes 1 and 2 also take the one beside or below it.
    require(core, mode <= 2, Fault.BAD_ARGUMENT, mode)
    read_slot(core, args[row.output])
    for face in range(2 if mode else 1):
        at = face * mode * FACE_BYTES
        run(core, number, variant | 8, a + at, b + at, c + at, write_slot(core, args[row.output]) + at, first, second)
    spend_in_sfpu(core, COST_TABLE[core.blackhole].sfpu_call + (16 if mode else 8) * instructions)


@on_core
def sfpu_reduce(core: Any, pool: int, format: int, dimension: int, slot: int, width: int, height: int) -> None:
    expect_init(core, Op.sfpu_reduce_init, pool | format << 2, core.sfpu_init, core.sfpu_detail)
    require(core, core.wide or format == Code.BFLOAT16, Fault.NEEDS_WIDE_DST, 0)
    block_shape(core, width, height, 0)
    require(core, dimension == Dimension.ROW or width * height == 1, Fault.BAD_ARGUMENT, width * height)
    if core.fault:
        return
    kind = 1 if format == Code.INT32 else 2 if format == UINT32 else 0
    variant = core.wide | core.blackhole << 1 | (pool & 3) << 2 | (dimension & 1) << 4 | kind << 5
    for first in range(slot, slot + width * height, width):
        for index in range(first, first + width):
            read_slot(core, index)
        run(core, Number.SFPU_REDUCE, variant, 0, 0, 0, write_slot(core, first), width, 0)
    spend_in_sfpu(core, width * height * REDUCE_CYCLES[int(pool >= Pool.MAX), dimension & 1])


@on_core
def initialise(core: Any, op: int, first: int, second: int, third: int, fourth: int) -> None:
    """The calls that only change the engine's configuration."""
    if op == Op.reconfigure_sources:
        configure_sources(core, first, second, third, fourth)
    elif op == Op.reconfigure_packer:
        configure(core, PACKER, first, second)
    elif op == Op.copy_init or op == Op.transpose_init:
        begin(core, op, is_direct(core, first))
        core.transposes = op == Op.transpose_init or second != 0
        require(core, op == Op.transpose_init or (second != 0) == (third != 0), Fault.BAD_ARGUMENT, second)
    elif op == Op.binary_tiles_init or op == Op.transpose_dest_init:
        begin(core, op, first)
        core.accumulates = op == Op.binary_tiles_init and second != 0
    elif op == Op.unary_bcast_init:
        begin(core, op, first | is_direct(core, second))
    elif op == Op.matmul_init:
        begin(core, op, block_shape(core, second, third, fourth))
        core.transposes = first != 0
    elif op == Op.reduce_init:
        require(core, first <= Pool.MAX and second <= Dimension.SCALAR, Fault.BAD_ARGUMENT, first)
        begin(core, op, first | second << 2)
        core.pack_mask = (second & 3) + 1
    elif op == Op.tilize_init:
        begin(core, op, second << 9 | is_direct(core, first))
    elif op == Op.sfpu_reduce_init:
        core.sfpu_init, core.sfpu_detail = op, first | second << 2
        core.registers = 0
        spend_in_sfpu(core, 2 * COST_TABLE[core.blackhole].sfpu_init)
    elif op == Op.tilize_uninit:
        core.mode = 0
    else:
        if op == Op.reduce_uninit:
            core.pack_mask = 0
        elif op == Op.pack_reconfig_l1_acc:
            core.pack_adds = first != 0
        elif op == Op.pack_relu_config:
            core.relu, core.relu_threshold = first & 3, second & 0xFFFF
        else:
            core.untilize_width = second if op == Op.pack_untilize_init else 0
            configure(core, PACKER, ABSENT, first)
        spend(core, 0, 0, COST_TABLE[core.blackhole].reconfigure)


@on_core
def dispatch(core: Any, op: int, arguments: int) -> None:
    args = pointer(arguments, np.int64)
    if op >= FIRST_SFPU_CALL:
        sfpu_call(core, op, arguments)
    elif op >= FIRST_SFPU_INIT:
        core.sfpu_init, core.sfpu_detail = op, args[0]
        core.registers *= op == INIT
        spend_in_sfpu(core, COST_TABLE[core.blackhole].sfpu_init)
    elif op <= Op.tile_regs_release:
        synchronise(core, op)
    elif op == Op.sfpi_start:
        start_launch(core, args[0])
    elif op == Op.sfpi_done:
        core.launched = 0
    elif op == Op.pack_tile:
        pack_tile(core, args[0], args[1], args[2])
    elif op == Op.copy_tile or op == Op.transpose_tile:
        copy_tile(core, Op.copy_init if op == Op.copy_tile else Op.transpose_init, args[0], args[1], args[2])
    elif op == Op.matmul_block:
        matmul_block(core, args[0], args[1], args[2], args[3], args[4], args[5], args[6], args[7])
    elif op == Op.binary_tiles:
        binary_tiles(core, args[0], args[1], args[2], args[3], args[4], args[5], args[6])
    elif op == Op.unary_bcast:
        unary_bcast(core, args[0], args[1], args[2], args[3])
    elif op == Op.reduce_tile:
        reduce_tile(core, args[0], args[1], args[2], args[3], args[4], args[5], args[6])
    elif op == Op.sfpu_reduce:
        sfpu_reduce(core, args[0], args[1], args[2], args[3], args[4], args[5])
    elif op == Op.transpose_dest:
        transpose_dest(core, args[0], args[1])
    elif op == Op.tilize_tile:
        tilize_tile(core, args[0], args[1], args[2], args[3])
    elif op == Op.pack_untilize_tile:
        pack_untilize_tile(core, args[0], args[1], args[2], args[3], args[4])
    else:
        initialise(core, op, args[0], args[1], args[2], args[3])


@export("i64(i64, i64, i64, i64, i64)")
def compute_call(op: int, arguments: int, state: int, buffers: int, out: int) -> int:
    core, args = carray(pointer(state, CORE), 1)[0], pointer(arguments, np.int64)
    if op == START:
        start(core, arguments)
        return 0
    core.buffers, core.out = buffers, out
    is_for_pack = op < FIRST_SFPU_INIT and PACK_OPS >> op & 1  # such a call may come in the middle of a launch
    if op != Op.sfpi_record and not is_for_pack:
        require(core, not core.launched or op == Op.sfpi_done, Fault.INSIDE_LAUNCH, 0)
        if core.recorded:
            run_recorded(core)
    if op == Op.sfpi_record:
        record(core, arguments)
    elif op == FINISH:
        require(core, not core.acquired and not core.waited and core.commits == core.releases, Fault.DST_HELD, 0)
    elif op == Op.compute_kernel_hw_startup:
        require(core, not core.started, Fault.STARTED_TWICE, 0)
        core.started = 1
        configure_sources(core, ABSENT, args[0], ABSENT, args[1])
        configure(core, PACKER, ABSENT, args[2])
    else:
        require(core, core.started, Fault.NOT_STARTED, 0)
        dispatch(core, op, arguments)
    if core.fault:
        pointer(out, np.int64)[Out.VALUES + 0] = op
    return core.fault
