"""The original problems, but for the transfers and the matrix product."""

import colorsys

import numpy as np

from accelc import Spec
from benchmarks.challenge.problem import Collection, given, wanted

PROBLEMS = Collection()
problem = PROBLEMS.add

EVERYWHERE = "PE,MAB,L1B,L2B"
EVERY_MAB = "MAB,L1B,L2B"
EVERY_L1B = "L1B,L2B"
ANY_LONG = (0, 2**64 - 1)


def over_an_l1b(dtype, longs, bounds, out=None):
    """A vector with so many long words in each PE of an L1B, from LM0 to LM1."""
    lanes = 4 if dtype == "mnhalf" else 8 // np.dtype(dtype).itemsize
    size, factors = 64 * longs * lanes, f"(16_MAB:1, 4_PE:1, {longs}:1" + (f", {lanes}_W:1)" if lanes > 1 else ")")
    source = given(dtype, size, f"$lm[0:{2 * longs}]", factors, EVERY_L1B, bounds)
    return source, wanted(out or dtype, size, f"$ln[0:{2 * longs}]", factors)


def elementwise(id, dtype, longs, bounds, collection=PROBLEMS, **details):
    source, result = over_an_l1b(dtype, longs, bounds)
    return collection.add(id, source, out=result, **details)


@problem(
    "challenge/01-plus-one",
    given("int32", 16, "$lm[0:16]", "(8:1, 2_W:1)", EVERYWHERE, (0, 50)),
    out=wanted("int32", 16, "$ln[0:16]", "(8:1, 2_W:1)"),
    record=2,
    peer=2,
)
def plus_one(x):
    return x + 1


@problem(
    "challenge/02-plus-two",
    given("int64", 20, "$lm[0:40]", "(20:1)", EVERYWHERE, (0, 99)),
    out=wanted("int64", 20, "$ln[0:40]", "(20:1)"),
    record=5,
    peer=7,
)
def plus_two(x):
    return x + 2


@problem(
    "challenge/03-a-plus-b",
    given("int32", 128, "$lm[0:32]", "(4_PE:1, 16:1, 2_W:1)", EVERY_MAB, (0, 100)),
    given("int32", 128, "$ln[0:32]", "(4_PE:1, 16:1, 2_W:1)", EVERY_MAB, (0, 100)),
    out=wanted("int32", 128, "$lm[32:64]", "(4_PE:1, 16:1, 2_W:1)"),
    record=6,
    peer=6,
)
def a_plus_b(a, b):
    return a + b


@elementwise("challenge/04-mul7", "uint64", 16, (0, 1000), record=6, peer=10)
def times_seven(x):
    return 7 * x


@elementwise("challenge/05-abs", "int32", 44, (-100, 100), record=13, peer=23)
def magnitude(x):
    return np.abs(x)


@elementwise("challenge/06-fadd-mul", "float32", 64, (0, 1), record=14, peer=18, atol=1e-4)
def shift_and_scale(x):
    return (x + 8) * 8


@elementwise("challenge/07-mul2", "mnhalf", 48, (-1, 1), record=9, peer=13, atol=1e-9)
def double(x):
    return 2 * x


@elementwise(
    "challenge/08-fle", "float32", 20, (0, 5), record=4, peer=9, draw=lambda rng: (rng.permutation(2560) + 1) / 512
)
def threshold(x):
    return np.where(x >= 1, np.float32(np.inf), np.float32(-0.0))


@problem(
    "challenge/10-gather-easy",
    given("float64", (16, 1024), "$lm[0:2048]", "(16_MAB:1), (1024:1)", "PE,L1B,L2B", (0, 10000)),
    given("uint64", (16, 16), "$lm[2048:2080]", "(16_MAB:1), (16:1)", "PE,L1B,L2B", (0, 1023)),
    out=wanted("float64", (16, 16), "$ln[0:32]", "(16_MAB:1), (16:1)"),
    record=6,
    peer=12,
)
def gather(x, indices):
    return np.take_along_axis(x, indices.astype(np.int64), axis=1)


@problem(
    "challenge/11-square-sum",
    given("float64", (32, 128), "$lm[0:256]", "(8_L2B:1, 4_PE:1), (128:1)", "MAB,L1B", (-1, 1)),
    out=wanted("float64", 32, "$ln[0:2]", "(8_L2B:1, 4_PE:1)"),
    record=11,
    peer=21,
    atol=1e-9,
)
def square_sum(x):
    return (x * x).sum(axis=1)


def swap_neighbours(x, bits):
    """Exchanges each field of so many bits with the next."""
    low_fields = (2**64 - 1) // (2**bits + 1)
    return (x & low_fields) << bits | (x >> bits) & low_fields


@problem(
    "challenge/12-convert-endian",
    given("uint64", 4, "$lm[0:2]", "(4_PE:1)", EVERY_MAB, ANY_LONG),
    out=wanted("uint64", 4, "$ln[0:2]", "(4_PE:1)"),
    record=3,
    peer=6,
    reference=np.ndarray.byteswap,
)
def reverse_bytes(x):
    for bits in (8, 16, 32):
        x = swap_neighbours(x, bits)
    return x


@elementwise("challenge/13-mod3", "uint32", 16, (0, 255), record=8, peer=15)
def modulo_three(x):
    return x % 3


def as_floats(x):
    """Under one exponent, small whole numbers subtract as floats."""
    return (x.astype(np.uint32) | np.float32(2**23).view(np.uint32)).view(np.float32)


@problem(
    "challenge/15-contains",
    given("uint64", 1024, "$lm[0:32]", "(8_L2B:1, 8_L1B:1, 16:1)", "PE,MAB", (0, 1000)),
    given("uint64", 1024, "$ln[0:32]", "(16_MAB:1, 4_PE:1, 16:1)", EVERY_L1B, (0, 1000)),
    out=wanted("uint64", 1024, "$ln[32:64]", "(8_L2B:1, 8_L1B:1, 16:1)"),
    record=20,
    peer=60,
    reference=np.isin,
)
def contains(a, b):
    """As bits, a zero difference is the least of all, and any other is at least 1.0. Counts the rows of b that miss."""
    rows = as_floats(b).reshape(-1, 16)
    # Neighbours in a meet each pair of a row in opposite orders, so no value has to fill both lanes of a long word.
    partners = np.r_[0:16:2, 1:16:2][:, None] ^ (np.arange(a.size) % 2)
    nearest = (np.take(rows, partners, axis=1) - as_floats(a)).view(np.uint32).min(axis=1)
    misses = np.minimum(nearest, np.float32(1).view(np.uint32)).view(np.float32).sum(axis=0)
    return ((misses - len(rows)).view(np.uint32) >> 31).astype(np.uint64)


@problem("challenge/16-count-up", out=wanted("uint32", 32768, "$d[0:16384]@0", "(16384:1, 2_W:1)"), record=21, peer=43)
def count_up():
    return np.arange(32768, dtype=np.uint32) + 1


def inversions_by_definition(a):
    return np.triu(a[:, :, None] > a[:, None, :]).sum(axis=(1, 2))


def inversions(a):
    """A pair is inverted if the value falls while the index rises, so that both differences have the sign bit."""
    order = np.arange(a.shape[1]).astype(a.dtype)
    return (((a[:, :, None] - a[:, None, :]) & (order - order[:, None])) >> 63).sum(axis=(1, 2))


def inversions_by_blocks(a):
    """Compares blocks of eight, each with itself and with the later ones."""
    blocks, order = as_floats(a).reshape(len(a), -1, 8), np.arange(8)
    first, second = (np.r_[: blocks.shape[1], later] for later in np.triu_indices(blocks.shape[1], 1))
    rises = np.where((first == second)[:, None, None], order[:, None] - order, -1).astype(np.uint32)
    falls = (blocks[:, second, None, :] - blocks[:, first, :, None]).view(np.uint32)
    return ((falls & rises) >> 31).sum(axis=(1, 2, 3), dtype=a.dtype)


problem(
    "challenge/18-inversion-small",
    given("uint64", (64, 16), "$lm[0:32]", "(8_L2B:1, 8_L1B:1), (16:1)", "PE,MAB", (0, 10)),
    out=wanted("uint64", 64, "$ln[0:2]", "(8_L2B:1, 8_L1B:1)"),
    record=9,
    peer=30,
    reference=inversions_by_definition,
)(inversions)

problem(
    "challenge/19-inversion",
    given("uint32", (128, 64), "$lm[0:128]", "(16_MAB:1, 4_PE:1, 2_W:1), (64:1)", EVERY_L1B, (0, 100)),
    out=wanted("uint32", 128, "$ln[0:2]", "(16_MAB:1, 4_PE:1, 2_W:1)"),
    record=31,
    peer=76,
    reference=inversions_by_definition,
)(inversions_by_blocks)


def fizzbuzz_lines(last):
    return "".join(f"{'Fizz' * (n % 3 == 0) + 'Buzz' * (n % 5 == 0) or n}\n" for n in range(1, last + 1)).encode()


@problem(
    "challenge/20-fizzbuzz",
    Spec((), "int32", range=(0, 0)),
    out=wanted("uint8", 32768, "$d[0:4096]@0", "(4096:1, 8_W:1)"),
    record=98,
    peer=103,
    reference=lambda origin: np.frombuffer(fizzbuzz_lines(6335)[:32768], np.uint8),
)
def fizzbuzz(origin):
    """Each byte finds a line break beside its own line by interpolation, and counts from there.

    NumPy would work out a kernel with no argument while it is traced. `origin` is known to be 0, and is never read.
    """

    def times_in(number, divisor):
        return np.floor(number * (1.000001 / divisor))

    position = (origin + np.arange(32768, dtype=np.int32)).astype(np.float32)
    # Move to where the byte would be if every number before it had as many digits as its own.
    width, lines_per_byte, shifted = np.float32(2), np.float32(15 / 55), position
    for start, digits, padding in ((30, 2, 5), (408, 3, 58), (4668, 4, 591)):
        is_past = position >= start
        width = np.where(is_past, np.float32(digits + 1), width)
        lines_per_byte = np.where(is_past, np.float32(15 / (8 * digits + 47)), lines_per_byte)
        shifted = np.where(is_past, position + padding, shifted)
    lines = np.floor((shifted + 5) * lines_per_byte)
    fizzes = times_in(lines, 3)
    words, both = fizzes + times_in(lines, 5), times_in(fizzes, 5)
    past_break = shifted - (width * (lines - words + both) + 5 * words - both)
    number = np.where(past_break >= 0, lines + 1, lines)
    is_fizz, is_buzz = number <= 3 * times_in(number, 3), number <= 5 * times_in(number, 5)
    length = np.where(is_fizz, np.where(is_buzz, np.float32(9), 5), np.where(is_buzz, 5, width))
    from_end = (np.where(past_break >= 0, length, 0) - past_break - 2).astype(np.int32)

    tenth = np.float32(1.000001 / 10)
    scaled = np.where(from_end & 2 == 0, number, number * tenth * tenth)
    leading = np.floor(np.where(from_end & 1 == 0, scaled, scaled * tenth))
    digit = (leading - 10 * times_in(leading, 10) + ord("0")).astype(np.int32)
    fizz, buzz = np.int32(int.from_bytes(b"Fizz")), np.int32(int.from_bytes(b"Buzz"))
    word = np.where(is_buzz & (from_end <= 3), buzz, fizz)
    letter = word >> ((from_end << 3) & 24)
    return np.where(from_end >= 0, np.where(is_fizz, letter, np.where(is_buzz, letter, digit)), ord("\n")).astype(
        np.uint8
    )


@problem("challenge/21-hello-world", out=wanted("uint8", 16, "$d[0:2]@0", "(2:1, 8_W:1)"), record=9, peer=13)
def hello_world():
    return np.frombuffer(b"Hello, world!\0\0\0", np.uint8)


@problem(
    "challenge/22-bit-reverse",
    given("uint64", 16, "$lm[0:8]", "(4:1, 4_PE:1)", EVERY_MAB, ANY_LONG),
    out=wanted("uint64", 16, "$ln[0:8]", "(4:1, 4_PE:1)"),
    record=10,
    peer=32,
    reference=lambda x: np.packbits(np.unpackbits(x.astype(">u8").view(np.uint8))[::-1]).view(">u8"),
)
def reverse_bits(x):
    """Each bit of a 16-bit field moves on its own, and the sixteen parts add up."""
    bit = np.arange(16, dtype=np.uint64)
    x = ((x[:, None] >> bit & 0x0001_0001_0001_0001) << (15 - bit)).sum(axis=1)
    return swap_neighbours(swap_neighbours(x, 16), 32)[::-1]


WHOLE_CHIP = "(8_L2B:1, 8_L1B:1, 16_MAB:1, 4_PE:1, 4:1, 2_W:1)"


@problem(
    "challenge/23-fizzbuzz-pe",
    given("uint32", 32768, "$lm[0:8]", WHOLE_CHIP, "", (1, 32768)),
    out=wanted("uint32", 32768, "$ln[0:8]", WHOLE_CHIP),
    record=9,
    peer=12,
)
def mark_multiples(a):
    buzz = np.where(a % 3 == 0, np.uint32(0xFFFFBBBB), np.uint32(0xBBBB))
    return np.where(a % 5 == 0, buzz, np.where(a % 3 == 0, np.uint32(0xFFFF), a))


@elementwise(
    "challenge/24-log2",
    "int32",
    16,
    (1, 2048),
    record=7,
    peer=15,
    draw=lambda rng: 1 << rng.integers(0, 12, 2048),
    reference=np.log2,
)
def exponent(x):
    """Under this exponent, x as a fraction is x / 2**127, whose own exponent field is log2(x)."""
    unit = np.float32(2.0**-104)
    return ((x | unit.view(np.int32)).view(np.float32) - unit).view(np.int32) >> 23


COLOURS = "(4:3, 2_W:1, 4_PE:1), (3:1)"


@problem(
    "challenge/25-hsv2rgb",
    given("float32", (32, 3), "$lm[0:24]", COLOURS, EVERY_MAB, (0, 1)),
    out=wanted("float32", (32, 3), "$ln[0:24]", COLOURS),
    record=12,
    peer=32,
    atol=1e-4,
    reference=lambda hsv: np.array([colorsys.hsv_to_rgb(*row) for row in hsv.tolist()]),
)
def hsv_to_rgb(hsv):
    """Each channel falls short of the value by a trapezoid in the hue."""
    hue, saturation, value = hsv[:, 0], hsv[:, 1], hsv[:, 2]
    chroma = value * saturation
    rising = 6 * hue - 1
    red, green, blue = np.minimum(rising, 4 - rising), abs(rising - 1) - 1, abs(rising - 3) - 1
    return np.stack([value - chroma * np.clip(lack, 0, 1) for lack in (red, green, blue)], axis=1)
