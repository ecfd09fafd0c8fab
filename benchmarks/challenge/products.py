"""The matrix products. Their inputs are whole numbers, and the results must be exact."""

from benchmarks.challenge.layers import BY_L1B, LONG_ROW, ROW, SIGNED
from benchmarks.challenge.problem import Collection, given, in_doubles, wanted
from benchmarks.challenge.transfers import in_dram

PROBLEMS, VARIANTS = Collection(), Collection()

EVERY_MAB = "MAB,L1B,L2B"
POSITIVE = (0, 512)


def times(a, b):
    return a @ b


def times_transposed(a, b):
    return a @ b.T


def transposed_times(a, b):
    return a.T @ b


def square_transposed(x):
    return (x @ x).transpose(0, 2, 1)


def whole(shape, memory, factors, repeated, bounds):
    return given("float32", shape, memory, factors, repeated, bounds, integral=True)


def in_a_mab(shape, start=0):
    """The memory range and factors of a matrix whose rows lie across the four PEs."""
    rows, longs = shape[0], shape[1] // 8
    factors = f"({rows}:{longs}), ({longs}:1, 4_PE:1, 2_W:1)"
    return f"[{start}:{start + 2 * rows * longs}]", factors


def add(id, function, *inputs, out, record=0, peer=0):
    collection = PROBLEMS if record else VARIANTS
    collection.add(id, *inputs, out=out, record=record, peer=peer, atol=1e-5, reference=in_doubles(function))(function)


def small(id, function, a_shape, a_bounds, b_shape, b_bounds, shape, record=0, peer=0):
    (a_range, a_factors), (b_range, b_factors) = in_a_mab(a_shape), in_a_mab(b_shape, a_shape[0] * a_shape[1] // 4)
    a = whole(a_shape, "$lm" + a_range, a_factors, EVERY_MAB, a_bounds)
    b = whole(b_shape, "$lm" + b_range, b_factors, EVERY_MAB, b_bounds)
    out = wanted("float32", shape, "$ln" + in_a_mab(shape)[0], in_a_mab(shape)[1])
    add(f"mnist/{id}", function, a, b, out=out, record=record, peer=peer)


SQUARES = "(8_L2B:1), (4_PE:1, 2:1, 2_W:1), (16:2)"
add(
    "challenge/14-mat-sq",
    square_transposed,
    whole((8, 16, 16), "$lm[0:64]", SQUARES, "MAB,L1B", (0, 100)),
    out=wanted("float32", (8, 16, 16), "$ln[0:64]", SQUARES),
    record=10,
    peer=12,
)

small("32-matmul-trb-mab-lm-4-8-8", times_transposed, (4, 8), (0, 32), (8, 8), (100, 164), (4, 8), 4, 4)
small("33-matmul-trb-mab-lm-4-8-16", times_transposed, (4, 8), (0, 32), (16, 8), (100, 228), (4, 16), 7, 7)
small("34-matmul-trb-mab-lm-4-16-8", times_transposed, (4, 16), (0, 64), (8, 16), (100, 228), (4, 8), 7, 6)
small("35-matmul-trb-mab-lm-4-16-16", times_transposed, (4, 16), (0, 64), (16, 16), (100, 356), (4, 16), 12, 6)
small("37-matmul-trb-mab-lm-32-8-16", times_transposed, (32, 8), (0, 256), (16, 8), (300, 428), (32, 16), 17, 21)
small("40-matmul-notr-mab-lm-4-8-8", times, (4, 8), (0, 32), (8, 8), (100, 164), (4, 8), 7, 7)
small("41-matmul-notr-mab-lm-4-16-16", times, (4, 16), (20, 84), (16, 16), (0, 1616), (4, 16), 13, 23)
small("43-matmul-tra-mab-lm-8-8-8", transposed_times, (8, 8), (0, 64), (8, 8), (100, 164), (8, 8), 8, 10)
small("44-matmul-tra-mab-lm-16-8-16", transposed_times, (8, 16), (0, 128), (8, 16), (200, 328), (16, 16), 15, 26)
small("45-matmul-tra-mab-lm-16-4-16", transposed_times, (4, 16), (0, 64), (4, 16), (200, 264), (16, 16), 15, 20)
small("47-matmul-tra-mab-lm-16-32-8", transposed_times, (32, 16), (0, 512), (32, 8), (-256, 0), (16, 8), 17, 50)

BATCH = whole((256, 16), "$lm[0:16]", BY_L1B, "MAB", POSITIVE)
WEIGHTS = whole((16, 16), "$lm[16:80]", f"(16:2), {ROW}", EVERY_MAB, POSITIVE)
ACTIVATIONS = wanted("float32", (256, 16), "$ln[0:16]", BY_L1B)
add("mnist/36-matmul-trb-pkg-lm-256-16-16", times_transposed, BATCH, WEIGHTS, out=ACTIVATIONS, record=12, peer=12)
add("mnist/42-matmul-notr-pkg-lm-256-16-16", times, BATCH, WEIGHTS, out=ACTIVATIONS, record=13, peer=23)

BY_L2B = f"(8_L2B:1, 32:2), {ROW}"
ACROSS_AN_L1B = "(16_MAB:1, 4_PE:1, 2_W:1)"
add(
    "mnist/38-matmul-trb-pkg-lm-256-128-16",
    times_transposed,
    whole((256, 128), "$lm[0:64]", f"(8_L2B:1, 32:1), {ACROSS_AN_L1B}", "L1B", POSITIVE),
    whole((16, 128), "$lm[64:96]", f"(16:1), {ACROSS_AN_L1B}", "L1B,L2B", POSITIVE),
    out=wanted("float32", (256, 16), "$ln[0:128]", BY_L2B),
    record=23,
    peer=48,
)
add(
    "mnist/39-matmul-trb-pkg-lmdram-256-1024-16",
    times_transposed,
    whole((256, 1024), "$lm[0:64]", f"(8_L2B:1, 32:1), {LONG_ROW}", "", SIGNED),
    whole((16, 1024), "$lm[64:96]", f"(16:1), {LONG_ROW}", "L2B", SIGNED),
    out=wanted("float32", (256, 16), *in_dram((256, 16))),
    record=29,
    peer=38,
)
add(
    "mnist/46-matmul-tra-pkg-lmdram-16-256-16",
    transposed_times,
    whole((256, 16), "$lm[0:16]", BY_L1B, "MAB", SIGNED),
    whole((256, 16), "$lm[16:32]", BY_L1B, "MAB", SIGNED),
    out=wanted("float32", (16, 16), *in_dram((16, 16))),
    record=25,
    peer=31,
)
add(
    "mnist/48-matmul-tra-pkg-lmdram-16-256-1024",
    transposed_times,
    whole((256, 16), "$lm[0:128]", BY_L2B, "MAB,L1B", SIGNED),
    whole((256, 1024), "$lm[128:192]", f"(8_L2B:1, 32:1), {LONG_ROW}", "", SIGNED),
    out=wanted("float32", (16, 1024), *in_dram((16, 1024))),
    record=61,
    peer=94,
)

# The same products with other sizes, ranges and layouts.
small("35-matmul-trb-mab-lm-4-16-16+wide-range", times_transposed, (4, 16), (-900, 900), (16, 16), (-900, 900), (4, 16))
small("35-matmul-trb-mab-lm-4-16-16+twice-as-deep", times_transposed, (4, 32), (0, 64), (16, 32), (100, 356), (4, 16))
small("41-matmul-notr-mab-lm-4-16-16+twice-as-wide", times, (4, 16), (20, 84), (16, 32), (0, 1616), (4, 32))
small("44-matmul-tra-mab-lm-16-8-16+12-terms", transposed_times, (12, 16), (0, 128), (12, 16), (-328, 328), (16, 16))
small("47-matmul-tra-mab-lm-16-32-8+twice-as-deep", transposed_times, (64, 16), (0, 512), (64, 8), (-256, 0), (16, 8))
BY_MAB = f"(8_L2B:1, 16_MAB:1, 4:2), {ROW}"
add(
    "mnist/36-matmul-trb-pkg-lm-256-16-16+rows-by-mab",
    times_transposed,
    whole((512, 16), "$lm[0:16]", BY_MAB, "L1B", POSITIVE),
    WEIGHTS,
    out=wanted("float32", (512, 16), "$ln[0:16]", BY_MAB),
)
add(
    "mnist/39-matmul-trb-pkg-lmdram-256-1024-16+half-the-rows",
    times_transposed,
    whole((128, 1024), "$lm[0:32]", f"(8_L2B:1, 16:1), {LONG_ROW}", "", SIGNED),
    whole((16, 1024), "$lm[64:96]", f"(16:1), {LONG_ROW}", "L2B", SIGNED),
    out=wanted("float32", (128, 16), *in_dram((128, 16))),
)
