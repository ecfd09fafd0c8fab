"""The MNIST problems that are elementwise operations and reductions."""

import numpy as np

from benchmarks.challenge.problem import Collection, given, in_doubles, wanted

PROBLEMS = Collection()
problem = PROBLEMS.add

ROW = "(2:1, 4_PE:1, 2_W:1)"  # sixteen floats across a MAB
BY_L1B = f"(8_L2B:1, 4:2, 8_L1B:1), {ROW}"
BY_GROUP = f"(4_L2B:2, 64:2), {ROW}"
ONE_A_ROW = "(4_L2B:2, 32:1, 2_W:1)"
LONG_ROW = "(8_MAB:2, 8_L1B:1, 2_MAB:1, 4_PE:1, 2_W:1)"  # 1024 floats across an L2B
BATCH, SIGNED = (256, 16), (-512, 512)


def spread_batch(bounds, memory="$lm[0:16]"):
    return given("float32", BATCH, memory, BY_L1B, "MAB", bounds)


def grouped_batch(bounds):
    return given("float32", BATCH, "$lm[0:256]", BY_GROUP, "MAB,L1B", bounds)


def row_scalars(bounds, memory="$lm[256:320]", dtype="float32"):
    return given(dtype, 256, memory, ONE_A_ROW, "PE,MAB,L1B", bounds)


SPREAD_RESULT = wanted("float32", BATCH, "$ln[0:16]", BY_L1B)
GROUPED_RESULT = wanted("float32", BATCH, "$ln[0:256]", BY_GROUP)
ROW_RESULTS = wanted("float32", 256, "$ln[0:64]", ONE_A_ROW)
FOUR_ROWS = given("float32", (4, 16), "$lm[0:16]", f"(4:2), {ROW}", "MAB,L1B,L2B", (0, 10))


@problem(
    "mnist/01-a-b",
    spread_batch(SIGNED),
    spread_batch(SIGNED, "$lm[16:32]"),
    out=SPREAD_RESULT,
    record=3,
    peer=4,
    atol=1e-4,
)
def subtract(a, b):
    return a - b


@problem(
    "mnist/02-fmul7",
    given("float32", (16, 1024), "$lm[0:32]", f"(16:1), {LONG_ROW}", "L2B", SIGNED),
    out=wanted("float32", (16, 1024), "$ln[0:32]", f"(16:1), {LONG_ROW}"),
    record=5,
    peer=5,
    atol=1e-4,
)
def scale(a):
    return 7 * a


@problem("mnist/03-relu", spread_batch(SIGNED), out=SPREAD_RESULT, record=2, peer=2)
def relu(a):
    return np.where(a >= 0, a, np.float32(-0.0))


@problem("mnist/04-relu-grad", spread_batch(SIGNED), out=SPREAD_RESULT, record=3, peer=3, atol=1e-4)
def relu_slope(a):
    return np.where(np.signbit(a), np.float32(-0.0), np.float32(1))


@problem(
    "mnist/05-addcol-vec",
    spread_batch(SIGNED),
    given("float32", 16, "$lm[16:20]", ROW, "MAB,L1B,L2B", SIGNED),
    out=SPREAD_RESULT,
    record=3,
    peer=4,
    atol=1e-5,
)
def add_bias(a, b):
    return a + b


@problem(
    "mnist/06-subrow-vec", grouped_batch(SIGNED), row_scalars(SIGNED), out=GROUPED_RESULT, record=24, peer=35, atol=1e-5
)
def subtract_from_rows(a, b):
    return a - b[:, None]


def column_sums(a):
    return a.sum(axis=0)


def row_sums(a):
    return a.sum(axis=1)


for id, function, source, result, record, peer, atol in (
    ("07-sumcol-mini", column_sums, FOUR_ROWS, wanted("float32", 16, "$ln[0:4]", ROW), 4, 4, 1e-4),
    ("08-sumcol", column_sums, spread_batch((0, 10)), wanted("float32", 16, "$d[0:8]@0", "(8:1, 2_W:1)"), 9, 12, 1e-3),
    ("09-sumrow-mini", row_sums, FOUR_ROWS, wanted("float32", 4, "$ln[0:4]", "(2:1, 2_W:1)"), 6, 9, 1e-4),
    ("10-sumrow", row_sums, grouped_batch((0, 10)), ROW_RESULTS, 16, 24, 1e-4),
):
    problem(f"mnist/{id}", source, out=result, record=record, peer=peer, atol=atol, reference=in_doubles(function))(
        function
    )


@problem("mnist/11-maxrow", grouped_batch((-10000, 10000)), out=ROW_RESULTS, record=20, peer=24)
def row_maxima(a):
    return a.max(axis=1)


@problem(
    "mnist/12-divrow-vec", grouped_batch((1, 8)), row_scalars((1, 8)), out=GROUPED_RESULT, record=29, peer=56, atol=1e-4
)
def divide_rows(a, b):
    return a / b[:, None]


def exponential(x):
    return np.exp(x)


for id, bounds, record, peer, atol in (("13-exp-low-prec", (-2, 2), 10, 20, 0.009), ("14-exp", (-89, 2), 16, 30, 1e-6)):
    details = {"record": record, "peer": peer, "atol": atol, "reference": in_doubles(exponential)}
    problem(f"mnist/{id}", spread_batch(bounds), out=SPREAD_RESULT, **details)(exponential)


def one_hot(classes):
    return (classes[:, None] == np.arange(16, dtype=np.int32)).astype(np.float32)


problem(
    "mnist/15-onehot-mini",
    given("int32", 32, "$lm[0:4]", "(8_L2B:1, 2:1, 2_W:1)", "PE,MAB,L1B", (0, 15)),
    out=wanted("float32", (32, 16), "$ln[0:16]", f"(8_L2B:1, 4:2), {ROW}"),
    record=7,
    peer=17,
)(one_hot)
problem("mnist/16-onehot", row_scalars((0, 15), "$lm[0:64]", "int32"), out=GROUPED_RESULT, record=24, peer=44)(one_hot)
