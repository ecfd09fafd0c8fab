"""The shortcuts in host floats must give the bits of the integer routines.

A routine takes its shortcut only if it is valid for all 8 or 16 lanes of a vector. So each case runs twice, once with
a value in every eighth lane that rules the shortcut out, and the other lanes are compared.
"""

import ctypes
from itertools import product

import numpy as np
import pytest

from accelc import native
from accelc.backends.tensix.emulator.compute.routines.lanes import Routine, where
from accelc.backends.tensix.emulator.compute.routines.sfpu import Sfpu
from tests.tensix.compute.helpers import OUT, Core, sfpu

SHAPE = (512, 32)
SPOILER = np.uint32(0x00810000)  # barely normal
EXPONENTS = {"close": (124, 131), "spread": (100, 150), "small": (0, 90), "any": (0, 255)}


def values(seed, exponents, fraction_bits):
    """Runs of equal bits make ties and cancellation common. One value in 32 is zero."""
    random = np.random.default_rng(seed)
    cut = random.integers(0, 24, SHAPE)
    fraction = random.integers(0, 1 << 23, SHAPE) >> cut << cut | random.integers(0, 2, SHAPE) * ((1 << cut) - 1)
    words = random.integers(0, 2, SHAPE) << 31 | random.integers(*EXPONENTS[exponents], SHAPE) << 23 | fraction
    return (words * (random.random(SHAPE) > 1 / 32) & -1 << 23 - fraction_bits).astype(np.uint32).view(np.float32)


def with_last_lanes(array, word):
    changed = array.copy()
    changed.view(np.uint32)[:, 7::8] = word
    return changed


def assert_same_bits(first, second):
    np.testing.assert_array_equal(*(np.delete(x.reshape(-1, 8).view(np.uint32), 7, axis=1) for x in (first, second)))


def on_fpu(settings, operands, calls):
    """`calls(core, tile)` works on the first two operands, with the third, if any, in slot 0."""
    core = Core(**settings)
    for index, operand in enumerate(operands):
        core.buffer(index, operand, direct=index == 2 and settings["wide"])
    core.output(np.float32, shape=SHAPE)
    core.compute_kernel_hw_startup(0, 1, OUT)
    for tile in range(SHAPE[0] // 32):
        core.tile_regs_acquire()
        if len(operands) == 3:
            core.copy(2, 0, tile)
            core.reconfigure_sources(2, 0, 1, 1)
        calls(core, tile)
        result = core.pack(0)
    return result


@pytest.mark.parametrize("exponents", EXPONENTS)
@pytest.mark.parametrize("fraction_bits", [7, 10])
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    ("arithmetic", "phases", "count"), [(2, 4, 2), (3, 4, 2), (0, 4, 2), (0, 4, 3), (0, 3, 3), (0, 1, 2)]
)
def test_fpu_elementwise(arithmetic, phases, count, wide, fraction_bits, exponents):
    def calls(core, tile):
        core.binary_tiles_init(arithmetic)
        core.binary_tiles(arithmetic, 0, 1, tile, tile, 0)

    settings = {"wide": wide, "phases": phases}
    operands = [values(seed, exponents, fraction_bits) for seed in range(count)]
    spoiled = [with_last_lanes(operand, SPOILER) for operand in operands]
    assert_same_bits(on_fpu(settings, operands, calls), on_fpu(settings, spoiled, calls))


@pytest.mark.parametrize("exponents", ["close", "spread"])
@pytest.mark.parametrize(("wide", "phases"), [(True, 4), (False, 4), (True, 3)])
def test_matmul(wide, phases, exponents):
    def calls(core, tile):
        core.matmul_init(0, 1, 1, 1)
        core.matmul_block(1, 0, tile, tile, 0, 1, 1, 1)

    settings = {"wide": wide, "phases": phases}
    right, left, dst = values(0, exponents, 10), values(1, exponents, 10), values(2, exponents, 23)
    left[::5] = 0
    spoiled = with_last_lanes(right, SPOILER)
    assert_same_bits(on_fpu(settings, [right, left, dst], calls), on_fpu(settings, [spoiled, left, dst], calls))


@pytest.mark.parametrize("exponents", EXPONENTS)
@pytest.mark.parametrize("blackhole", [False, True])
@pytest.mark.parametrize(
    ("name", "count", "fraction_bits"),
    [
        ("add_binary_tile", 2, 23),
        ("mul_binary_tile", 2, 23),
        ("mac_tile", 3, 7),
        ("mac_tile", 3, 23),
        ("addcmul_tile", 3, 7),
        ("addcmul_tile", 3, 23),
    ],
)
def test_sfpu_arithmetic(name, count, fraction_bits, blackhole, exponents):
    operands = [values(seed, exponents, fraction_bits) for seed in range(count)]
    spoiled = [with_last_lanes(operand, 0x7FC00000) for operand in operands]
    settings = {"scalars": [0x40400000], "blackhole": blackhole}
    assert_same_bits(*(sfpu(name, *(x.ravel() for x in each), **settings) for each in (operands, spoiled)))


def row_shortcut_checker(name, blackhole):
    """A function of three arrays. Bit 2k says that some lane takes shortcut k, and the next that one is wrong."""
    routine = Routine()
    unit = Sfpu(routine, True, blackhole)
    for index in routine.loop(routine.scalars[0], 8):
        x, y, z = (source.load(index, 8).floats for source in routine.inputs)
        operands, terms = {"add": ((y, z), (x.like(1), y, z)), "multiply": ((x, y), (x, y, z.like(0)))}.get(
            name, ((x, y, z), (x, y, z))
        )
        exact, flags = unit._in_integers(*terms).bits, x.bits.like(0)
        for number, shortcut in enumerate(unit.shortcuts(name)):
            result, is_taken = shortcut(*operands)
            flags |= where(is_taken, where(result.bits == exact, 1, 3), 0) << 2 * number
        routine.out.store(index, flags)
    text = str(routine.finish())
    library = native.from_ir("test.shortcuts", lambda: text, key=text, optimize=0)

    def check(*arrays):
        flags = np.zeros(arrays[0].size, np.uint32)
        function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(library.symbols["routine"])
        function(*(array.ctypes.data for array in (*arrays, flags)), flags.size, 0)
        return np.bitwise_or.reduce(flags)

    return check


@pytest.mark.parametrize("blackhole", [False, True])
@pytest.mark.parametrize("name", ["add", "multiply", "multiply_add"])
def test_sfpi_row_shortcuts(name, blackhole):
    check, flags = row_shortcut_checker(name, blackhole), 0
    for exponents, bits in product(EXPONENTS, (7, 12, 23)):
        flags |= check(values(0, exponents, bits), values(1, exponents, bits), values(2, exponents, 23))
    assert flags == (0b010101 if name == "multiply_add" else 0b01)
