"""The problems that only move an array."""

import numpy as np

from benchmarks.challenge.layers import BY_GROUP, BY_L1B, LONG_ROW, ONE_A_ROW, ROW
from benchmarks.challenge.problem import Collection, given, wanted

PROBLEMS, VARIANTS = Collection(), Collection()


def copy(x):
    return x


def to_eight_l2bs(x):
    return np.broadcast_to(x, (8, *x.shape))


def to_two_l2bs(x):
    return np.broadcast_to(x, (2, *x.shape))


def in_dram(shape):
    """Row-major, with a quarter of the first axis in each group."""
    if len(shape) == 1:
        return f"$d[0:{shape[0] // 8}]@0", f"(4_L2B:2, {shape[0] // 8}:1, 2_W:1)"
    rows, longs = shape[0] // 4, shape[1] // 2
    return f"$d[0:{rows * longs}]@0", f"(4_L2B:2, {rows}:{longs}), ({longs}:1, 2_W:1)"


IN_GROUP_0 = "$d[0:8]@0", "(8:1, 2_W:1)"


def download(id, shape, memory, factors, record=0, peer=0, function=copy, dram=None):
    source = given("float32", shape, *(dram or in_dram(shape)), "", (0, int(np.prod(shape))))
    result = wanted("float32", function(np.zeros(shape)).shape, memory, factors)
    (PROBLEMS if record else VARIANTS).add(f"mnist/{id}", source, out=result, record=record, peer=peer)(function)


def upload(id, shape, memory, factors, repeated, record=0, peer=0, dram=None):
    source = given("float32", shape, memory, factors, repeated, (0, int(np.prod(shape))))
    result = wanted("float32", shape, *(dram or in_dram(shape)))
    (PROBLEMS if record else VARIANTS).add(f"mnist/{id}", source, out=result, record=record, peer=peer)(copy)


PROBLEMS.add(
    "challenge/09-transpose-addr",
    given("float64", (8, 8), "$lm[0:128]", "(8:8), (8:1)", "PE,MAB,L1B,L2B", (0, 64)),
    out=wanted("float64", (8, 8), "$ln[0:128]", "(8:1), (8:8)"),
    record=10,
    peer=16,
)(copy)
PROBLEMS.add(
    "challenge/17-transpose-mab",
    given("float64", 256, "$lm[0:32]", "(16_MAB:1, 16:1)", "PE,L1B,L2B", (-1, 1)),
    out=wanted("float64", 256, "$ln[0:32]", "(16:1, 16_MAB:1)"),
    record=15,
    peer=45,
)(copy)

download("17-dram-dl-256-16", (256, 16), "$lm[0:16]", BY_L1B, 5, 5)
upload("18-dram-ul-256-16", (256, 16), "$lm[0:16]", BY_L1B, "MAB", 6, 6)
download("19-dram-dl-256-16p", (256, 16), "$lm[0:256]", BY_GROUP, 19, 25)
upload("20-dram-ul-256-16p", (256, 16), "$lm[0:256]", BY_GROUP, "MAB,L1B", 10, 16)
download("21-dram-dl-256-16-l2b", (256, 16), "$lm[0:128]", f"(8_L2B:1, 32:2), {ROW}", 12, 14)
download("22-dram-dl-1024-16", (1024, 16), "$lm[0:64]", f"(8_L2B:1, 16:2, 8_L1B:1), {ROW}", 8, 10)
download("23-dram-dl-256-1024", (256, 1024), "$lm[0:64]", f"(8_L2B:1, 32:1), {LONG_ROW}", 68, 74)
download("24-dram-dl-16", (16,), "$lm[0:4]", f"(8_L2B:1), {ROW}", 5, 5, to_eight_l2bs, IN_GROUP_0)
upload("25-dram-ul-16", (16,), "$lm[0:4]", ROW, "MAB,L1B,L2B", 5, 5, IN_GROUP_0)
download("26-dram-dl-16-1024", (16, 1024), "$lm[0:32]", f"(2_L2B:3), (16:1), {LONG_ROW}", 39, 44, to_two_l2bs)
upload("27-dram-ul-16-1024", (16, 1024), "$lm[0:32]", f"(16:1), {LONG_ROW}", "L2B", 13, 18)
download("28-dram-dl-16-16", (16, 16), "$lm[0:64]", f"(16:2), {ROW}", 11, 12)
upload("29-dram-ul-16-16", (16, 16), "$lm[0:64]", f"(16:2), {ROW}", "MAB,L1B,L2B", 9, 13)
download("30-dram-dl-256", (256,), "$lm[0:64]", ONE_A_ROW, 10, 11)
upload("31-dram-ul-256", (256,), "$lm[0:64]", ONE_A_ROW, "PE,MAB,L1B", 7, 9)

# The same transfers with other sizes and layouts.
download("17-dram-dl-256-16+rows-of-32", (256, 32), "$lm[0:32]", "(8_L2B:1, 4:4, 8_L1B:1), (4:1, 4_PE:1, 2_W:1)")
upload("20-dram-ul-256-16p+twice-as-long", (512, 16), "$lm[0:512]", f"(4_L2B:2, 128:2), {ROW}", "MAB,L1B")
upload("27-dram-ul-16-1024+twice-as-long", (32, 1024), "$lm[0:64]", f"(32:1), {LONG_ROW}", "L2B")
upload("31-dram-ul-256+twice-as-long", (512,), "$lm[0:128]", "(4_L2B:2, 64:1, 2_W:1)", "PE,MAB,L1B")
VARIANTS.add(
    "challenge/09-transpose-addr+8-by-16",
    given("float64", (8, 16), "$lm[0:256]", "(8:16), (16:1)", "PE,MAB,L1B,L2B", (0, 128)),
    out=wanted("float64", (8, 16), "$ln[0:256]", "(8:1), (16:8)"),
)(copy)
VARIANTS.add(
    "challenge/17-transpose-mab+twice-as-long",
    given("float64", (2, 256), "$lm[0:64]", "(2:16), (16_MAB:1, 16:1)", "PE,L1B,L2B", (-1, 1)),
    out=wanted("float64", (2, 256), "$ln[0:64]", "(2:16), (16:1, 16_MAB:1)"),
)(copy)
