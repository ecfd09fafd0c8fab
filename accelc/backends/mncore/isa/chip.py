"""The chip's size, clock and number formats."""

from typing import NamedTuple

GROUPS, L2BS, L1BS, MABS, PES = 4, 8, 64, 1024, 4096  # on the whole chip
LEVELS = {"n": 4, "c": 2, "b": 8, "m": 16, "p": 4}  # selector letter -> units in each unit of the level above

CYCLES = 4  # in a step
CLOCK_HZ = 750e6  # not published; it follows from the catalogue's TFLOPS
STEPS_PER_MOVE = {"auto_stride": 3, "flat": 2}  # PE instructions beside each MV in a bundle of the packed stream
BUNDLE_BYTES = 128
TAGS = 64  # the field has 8 bits, but the manual and the host's DMA stop at i3f
DAR_ENTRIES = 1024


class Memory(NamedTuple):
    label: str
    letter: str  # as in its operand, after any `l`
    size: int  # in address units
    unit_bits: int  # what an address counts
    copies: int


MEMORIES = {
    "grf0": Memory("GRF0", "r", 512, 32, PES),
    "grf1": Memory("GRF1", "s", 512, 32, PES),
    "lm0": Memory("LM0", "m", 4096, 32, PES),
    "lm1": Memory("LM1", "n", 4096, 32, PES),
    "t": Memory("T", "t", 16, 32, PES),
    "l1bm": Memory("L1BM", "b", 1 << 13, 64, L1BS),
    "l2bm": Memory("L2BM", "c", 1 << 15, 64, L2BS),
    "pdm": Memory("PDM", "p", 1 << 19, 64, GROUPS),
    "dram": Memory("DRAM", "d", 1 << 29, 64, GROUPS),
}
PE_MEMORIES = {MEMORIES[name].letter: name for name in ("grf0", "grf1", "lm0", "lm1", "t")}
BASE_REGISTERS = {"bar0": "lm0", "bar1": "lm1"}
WIDTHS = {"": 1, "l": 2, "ll": 4}  # operand prefix -> words
MAX_STRIDE = {"grf0": 255, "grf1": 255, "lm0": 2047, "lm1": 2047}  # in accesses, in auto-stride mode

FORWARDS = ("aluf", "mauf", "lbf", "mreadf")
FIXED_VALUES = ("subpeid", "mabid", "peid", "l1bid", "l2bid", "msb1")
FIXED_MASKS = 16  # entry FIXED_MASKS + 0babcd lets cycle 0 through if a is 1, and so on


class FloatFormat(NamedTuple):
    """Laid out like IEEE's, but with no subnormals and no NaN."""

    bits: int
    fraction_bits: int

    @property
    def max_exponent(self) -> int:
        return (1 << (self.bits - 1 - self.fraction_bits)) - 1

    @property
    def bias(self) -> int:
        return self.max_exponent >> 1

    @property
    def sign(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def infinity(self) -> int:
        return self.max_exponent << self.fraction_bits

    @property
    def fraction_mask(self) -> int:
        return (1 << self.fraction_bits) - 1


HALF, SINGLE, DOUBLE = FloatFormat(16, 9), FloatFormat(32, 23), FloatFormat(64, 52)
FORMATS = {"h": HALF, "f": SINGLE, "g": SINGLE, "d": DOUBLE}
NARROWER = {DOUBLE: SINGLE, SINGLE: HALF}
LANE_BITS = {"l": 64, "i": 32, "s": 16, "d": 64, "f": 32, "g": 32, "h": 16}
