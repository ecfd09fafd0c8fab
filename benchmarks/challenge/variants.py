"""Problems with other constants, sizes and layouts, which show whether the gains come from general rules."""

import numpy as np

from benchmarks.challenge import layers, original, products, transfers
from benchmarks.challenge.layers import ROW
from benchmarks.challenge.problem import Collection, given, in_doubles, wanted

PROBLEMS = Collection()


def like(base, change):
    """A variant's id names the problem that it is compared with."""
    return f"{base}+{change}"


def elementwise(base, change, dtype, longs, bounds, **details):
    return original.elementwise(like(f"challenge/{base}", change), dtype, longs, bounds, PROBLEMS, **details)


@elementwise("04-mul7", "times-11", "uint64", 16, (0, 1000))
def times_eleven(x):
    return 11 * x


@elementwise("13-mod3", "modulo-5", "uint32", 16, (0, 255))
def modulo_five(x):
    return x % 5


@elementwise("06-fadd-mul", "other-constants", "float32", 64, (0, 1), atol=1e-4)
def shift_and_scale(x):
    return (x - 3) * 5


elementwise("04-mul7", "twice-as-long", "uint64", 32, (0, 1000))(original.times_seven)
elementwise("05-abs", "twice-as-long", "int32", 88, (-100, 100))(original.magnitude)
elementwise("13-mod3", "twice-as-long", "uint32", 32, (0, 255))(original.modulo_three)

PROBLEMS.add(
    like("challenge/11-square-sum", "twice-as-long"),
    given("float64", (32, 256), "$lm[0:512]", "(8_L2B:1, 4_PE:1), (256:1)", "MAB,L1B", (-1, 1)),
    out=wanted("float64", 32, "$ln[0:2]", "(8_L2B:1, 4_PE:1)"),
    atol=1e-9,
)(original.square_sum)

BY_L2B = f"(8_L2B:1, 64:2), {ROW}"
PROBLEMS.add(
    like("mnist/06-subrow-vec", "all-l2bs"),
    given("float32", (512, 16), "$lm[64:320]", BY_L2B, "MAB,L1B", (-512, 512)),
    given("float32", 512, "$lm[0:64]", "(8_L2B:1, 32:1, 2_W:1)", "PE,MAB,L1B", (-512, 512)),
    out=wanted("float32", (512, 16), "$ln[0:256]", BY_L2B),
)(layers.subtract_from_rows)

PROBLEMS.add(
    like("mnist/13-exp-low-prec", "shifted-range"),
    layers.spread_batch((-3, 1)),
    out=layers.SPREAD_RESULT,
    atol=0.004,
    reference=in_doubles(np.exp),
)(layers.exponential)

PROBLEMS.add(
    like("mnist/22-dram-dl-1024-16", "half-as-long"),
    given("float32", (512, 16), *transfers.in_dram((512, 16)), "", (0, 8192)),
    out=wanted("float32", (512, 16), "$ln[64:96]", f"(8_L2B:1, 8:2, 8_L1B:1), {ROW}"),
)(transfers.copy)

PROBLEMS.add(
    like("mnist/37-matmul-trb-mab-lm-32-8-16", "24-rows"),
    products.whole((24, 8), "$lm[32:80]", "(24:1), (4_PE:1, 2_W:1)", "MAB,L1B,L2B", (-300, 300)),
    products.whole((16, 8), "$lm[0:32]", "(16:1), (4_PE:1, 2_W:1)", "MAB,L1B,L2B", (-300, 300)),
    out=wanted("float32", (24, 16), "$ln[0:96]", f"(24:2), {ROW}"),
    reference=in_doubles(products.times_transposed),
)(products.times_transposed)
