"""Mistakes in compute kernels that hang or corrupt silently on the chip."""

import numpy as np
import pytest

from accelc.errors import EmulationError
from tests.tensix.compute.helpers import ABSENT, BFLOAT16, OUT, Core

ADD, MULTIPLY, ROW_BROADCAST = 2, 0, 2
SUM, MAX, ALONG_ROWS, ALONG_COLUMNS = 0, 2, 0, 1
HALF, SINGLE, DIRECT, INTEGER, PART_POISON = range(5)


def prepared(**settings):
    core, ones = Core(**settings), np.ones((32, 32), np.float32)
    core.buffer(HALF, ones.astype(BFLOAT16))
    core.buffer(SINGLE, ones)
    core.buffer(DIRECT, ones, direct=True)
    core.buffer(INTEGER, ones.astype(np.int32))
    core.buffer(PART_POISON, ones.astype(BFLOAT16))
    core.images[PART_POISON][0, 512:1024] = 0xFF  # the top right face
    core.output(BFLOAT16)
    return core


def run(core, script):
    for name, *arguments in script:
        core.call(name, *arguments)


START = [("compute_kernel_hw_startup", HALF, HALF, OUT), ("tile_regs_acquire",)]
COPIED = [*START, ("copy_init", HALF), ("copy_tile", HALF, 0, 0)]
HANDED_OVER = [*COPIED, ("tile_regs_commit",), ("tile_regs_wait",)]
PACK = ("pack_tile", 0, OUT, ABSENT)


def sources(a, b):
    return "reconfigure_sources", ABSENT, a, ABSENT, b


def reduction(pool, dimension, slot=0):
    return [("reduce_init", pool, dimension), ("reduce_tile", pool, dimension, HALF, HALF, 0, 0, slot)]


def product(slot=0):
    return [("matmul_init", 0, 1, 1, 1), ("matmul_block", HALF, HALF, 0, 0, slot, 1, 1, 1)]


def elementwise(arithmetic, slot=0, acc_to_dest=False):
    return [("binary_tiles_init", arithmetic, acc_to_dest), ("binary_tiles", arithmetic, HALF, HALF, 0, 0, slot)]


SCRATCH = [*COPIED, ("copy_tile", HALF, 0, 1), ("add_binary_tile_init",), ("add_binary_tile", 0, 1, 1)]

MISTAKES = {
    "binary_tiles accumulates onto DST slot 0, which still holds an operand": SCRATCH + elementwise(MULTIPLY),
    "matmul_block accumulates onto DST slot 0, which still holds": SCRATCH + product(),
    "reduce_tile accumulates onto DST slot 0, which still holds": SCRATCH + reduction(SUM, ALONG_ROWS),
    "the maximum of each row onto DST slot 0, which holds the sum of each row": [
        *START,
        *reduction(SUM, ALONG_ROWS),
        *reduction(MAX, ALONG_ROWS),
    ],
    "the sum of each column onto DST slot 0, which holds the sum of each row": [
        *START,
        *reduction(SUM, ALONG_ROWS),
        *reduction(SUM, ALONG_COLUMNS),
    ],
    "products onto DST slot 0, which holds the maximum": START + reduction(MAX, ALONG_ROWS) + product(),
    "onto DST slot 0, which holds products": START + product() + reduction(MAX, ALONG_ROWS),
    "before compute_kernel_hw_startup": [("copy_init", HALF)],
    "a second time": [*START, START[0]],
    "does not have": [*START, ("copy_init", 9)],
    "only 1 pages have been waited for": [*COPIED, ("copy_tile", HALF, 1, 0)],
    "only 1 pages have been reserved": [*HANDED_OVER, PACK, PACK],
    "needs copy_init, but the last init was none": [*START, ("copy_tile", HALF, 0, 0)],
    "needs matmul_init, but the last init was copy_init": [*COPIED, ("matmul_block", HALF, HALF, 0, 0, 0, 1, 1, 1)],
    "needs exp_tile_init, but the last init was abs_tile_init": [
        *COPIED,
        ("exp_tile_init",),
        ("abs_tile_init",),
        ("exp_tile", 0, 4),
    ],
    "binary_tiles does not match": [
        *START,
        ("binary_tiles_init", ADD),
        ("binary_tiles", MULTIPLY, HALF, HALF, 0, 0, 0),
    ],
    "matmul_block does not match": [
        *START,
        ("matmul_init", 0, 1, 1, 1),
        ("matmul_block", HALF, HALF, 0, 0, 0, 2, 1, 1),
    ],
    "copy_tile does not match": [*COPIED, sources(DIRECT, ABSENT), ("copy_tile", DIRECT, 0, 0)],
    r"\(float32\) through SrcA, which is set up for bfloat16": [*COPIED, ("copy_tile", SINGLE, 0, 0)],
    # The form that names the old buffer takes it on trust, and here skips the change.
    r"\(float32\) through SrcA": [
        *COPIED,
        ("reconfigure_sources", SINGLE, SINGLE, ABSENT, ABSENT),
        ("copy_tile", SINGLE, 0, 0),
    ],
    "through the packer, which is set up for float32": [*HANDED_OVER, ("reconfigure_packer", ABSENT, SINGLE), PACK],
    "holds only 19-bit floats": [
        *START,
        sources(DIRECT, DIRECT),
        ("binary_tiles_init", ADD),
        ("binary_tiles", ADD, DIRECT, DIRECT, 0, 0, 0),
    ],
    "integer mode": [*COPIED, sources(HALF, INTEGER), ("copy_tile", HALF, 0, 0)],
    "writes 16-bit rows": [
        *START,
        ("unary_bcast_init", ROW_BROADCAST, HALF),
        ("unary_bcast", ROW_BROADCAST, HALF, 0, 0),
    ],
    "still tilizing": [*START, ("tilize_init", HALF, 1), ("copy_init", HALF)],
    "repeats with no": [*START, ("tile_regs_acquire",)],
    "no section of DST": [*START, *[("tile_regs_commit",), ("tile_regs_acquire",)] * 2],
    "without tile_regs_acquire": [*HANDED_OVER, ("copy_tile", HALF, 0, 0)],
    "without tile_regs_wait": [*COPIED, ("tile_regs_commit",), PACK],
    "never committed": [*COPIED, ("tile_regs_wait",), ("tile_regs_release",)],
    "not committed and released": [*HANDED_OVER, (1,)],
    "slot 4, but only 4 slots": [*COPIED, ("copy_tile", HALF, 0, 4)],
    "reads DST slot 1, which nothing": [*COPIED, ("add_binary_tile_init",), ("add_binary_tile", 0, 1, 0)],
    "reads DST slot 0, which nothing": [
        *HANDED_OVER,
        ("tile_regs_release",),
        ("tile_regs_acquire",),
        ("abs_tile_init",),
        ("abs_tile", 0),
    ],
    "after its pack call": [*COPIED, ("tile_regs_wait",), PACK, ("copy_tile", HALF, 0, 0)],
    "mask of an earlier reduce_init": [START[0], ("reduce_init", SUM, ALONG_ROWS), *HANDED_OVER[1:], PACK],
    "untilize mode": [*HANDED_OVER, ("pack_untilize_init", OUT, 1), PACK],
    "onto a page that nothing has written": [*HANDED_OVER, ("pack_reconfig_l1_acc", 1), PACK],
    "always computes slot 0": [*COPIED, ("mac_tile_init",), ("mac_tile", 0, 0, 0, 0)],
    "matmul_block mixes uninitialised": [
        *START,
        ("matmul_init", 0, 1, 1, 1),
        ("matmul_block", PART_POISON, HALF, 0, 0, 0, 1, 1, 1),
    ],
    "reduce_tile mixes uninitialised": [
        *START,
        ("reduce_init", MAX, ALONG_ROWS),
        ("reduce_tile", MAX, ALONG_ROWS, PART_POISON, HALF, 0, 0, 0),
    ],
    "sfpu_reduce mixes uninitialised": [
        *COPIED,
        ("sfpu_reduce_init", MAX, 0),
        *[("sfpu_reduce", MAX, 0, ALONG_COLUMNS, 0, 1, 1)] * 2,
    ],
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake_is_reported(message):
    core, (*correct, mistake) = prepared(), MISTAKES[message]
    run(core, correct)
    with pytest.raises(EmulationError, match=message):
        run(core, [mistake])


@pytest.mark.parametrize(
    "message", [message for message in MISTAKES if "mixes" not in message and "onto a page" not in message]
)
def test_timing_alone_reports_it_too(message):
    with pytest.raises(EmulationError, match=message):
        run(prepared(timing_only=True), MISTAKES[message])


DELIBERATE = {
    "reloaded partial sums": (COPIED + product(), 33),
    "a sum of products": (START + elementwise(MULTIPLY) + elementwise(MULTIPLY) + product(), 34),
    "a reloaded maximum": (COPIED + reduction(MAX, ALONG_ROWS) * 2, 1),
    "a row sum on top of a product": (START + product() + reduction(SUM, ALONG_ROWS), 64),
    "the result of an SFPU call": (SCRATCH + product(1), 1),
    "acc_to_dest": (SCRATCH + elementwise(MULTIPLY, acc_to_dest=True) + elementwise(ADD, acc_to_dest=True), 4),
    "scratch that was cleared": ([*SCRATCH, ("fill_tile_init",), ("fill_tile_bitcast", 0, 0), *product()], 32),
    "a total that was copied": ([*COPIED, ("copy_dest_values_init",), ("copy_dest_values", 0, 1), *product()], 33),
}


@pytest.mark.parametrize("idiom", DELIBERATE)
def test_deliberate_accumulation_is_allowed(idiom):
    core, (script, first) = prepared(), DELIBERATE[idiom]
    run(core, script)
    assert core.pack(0)[0, 0] == first


@pytest.mark.parametrize(("wide", "full_sync", "slots"), [(False, False, 8), (True, True, 8), (False, True, 16)])
def test_dst_capacity(wide, full_sync, slots):
    core = prepared(wide=wide, full_sync=full_sync)
    run(core, [*COPIED, ("copy_tile", HALF, 0, slots - 1)])
    with pytest.raises(EmulationError, match=f"only {slots} slots"):
        core.copy_tile(HALF, 0, slots)


def test_integers_need_a_wide_dst():
    core = prepared(wide=False)
    run(core, START)
    with pytest.raises(EmulationError, match="fp32_dest_acc_en"):
        core.copy(INTEGER, 0)


def test_page_size_must_be_the_formats():
    core = prepared()
    core.buffers[HALF, 2] = 1024
    with pytest.raises(EmulationError, match="pages have 1024 bytes; a bfloat16 tile has 2048"):
        run(core, COPIED)


def test_poison_in_a_shared_exponent():
    core = prepared(wide=False)
    core.images[HALF][0, :2] = 0xFF
    core.output(np.float32, "bfp8_b")
    with pytest.raises(EmulationError, match="uninitialised"):
        run(core, [*HANDED_OVER, PACK])


def test_poison_that_reaches_only_padding_is_allowed():
    core = prepared()
    core.images[PART_POISON][0, 1536:] = 0xFF  # now the whole right half: columns of the result that nobody reads
    run(core, [*START, ("matmul_init", 0, 1, 1, 1), ("matmul_block", HALF, PART_POISON, 0, 0, 0, 1, 1, 1)])
    assert np.all(core.pack(0)[:, :16] == 32)


def test_math_may_run_one_section_ahead_of_pack():
    core = prepared()
    core.output(np.float32, shape=(64, 32))
    core.compute_kernel_hw_startup(HALF, HALF, OUT)
    core.fill_tile_init()
    for value in (0x40000000, 0x40400000):
        run(core, [("tile_regs_acquire",), ("fill_tile_bitcast", 0, value), ("tile_regs_commit",)])
    run(core, [("tile_regs_wait",), PACK, ("tile_regs_release",)] * 2)
    assert core.read(OUT)[::32, 0].tolist() == [2, 3]


def test_a_padding_row_that_is_partly_masked_is_allowed_and_gives_no_number():
    core, tile = prepared(), np.ones((32, 32), np.float32)
    tile[5].view(np.uint32)[:20], tile[5, 20:] = 0xFFFFFFFF, -np.inf
    core.buffer(DIRECT, tile, direct=True)
    core.output(np.float32)
    core.start()
    core.copy(DIRECT, 0)
    run(core, [("sfpu_reduce_init", MAX, 0), ("sfpu_reduce", MAX, 0, ALONG_ROWS, 0, 1, 1)])
    np.testing.assert_array_equal(core.pack(0)[4:7, 0], [1, np.nan, 1])


def test_poison_mixed_into_a_later_row_spoils_only_its_maximum():
    core = prepared()
    core.images[PART_POISON][0] = core.images[HALF][0]
    core.images[PART_POISON][0, 32:36] = 0xFF  # two elements of row 1
    run(core, [*START, ("reduce_init", MAX, ALONG_ROWS), ("reduce_tile", MAX, ALONG_ROWS, PART_POISON, HALF, 0, 0, 0)])
    assert core.pack(0)[:3, 0].tolist() == [1, np.inf, 1]


def test_the_pack_thread_goes_on_during_an_sfpi_launch():
    core = prepared()
    run(core, [*COPIED, ("tile_regs_commit",), ("tile_regs_acquire",), ("SFPU_UNARY_INIT",), ("sfpi_start", 0)])
    run(core, [("tile_regs_wait",), PACK, ("tile_regs_release",)])
    assert np.all(core.read(OUT) == 1)
    with pytest.raises(EmulationError, match="copy_tile comes inside an SFPI launch"):
        core.copy_tile(HALF, 0, 0)
