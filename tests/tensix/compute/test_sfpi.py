"""SFPI launches: their control flow, their costs and the mistakes that are caught. `probes` has their arithmetic."""

import numpy as np
import pytest

import accelc
from accelc.errors import EmulationError
from tests.tensix.compute.probes import SFPI_INIT, Probe, Step, launch, section

WIDE = {"fp32_dest_acc_en": True, "unpack_to_dest": [0, 1, 2]}
LOADS = "for (uint32_t cb = 0; cb < 3; ++cb) copy_tile(cb, t, cb);"
# Where the lanes of each row of dst_reg are in a tile.
PLACES = np.arange(1024).reshape(2, 16, 2, 16).swapaxes(1, 2).reshape(16, 32, 2).swapaxes(1, 2).reshape(32, 32)


def program_of(folder, *codes, chip="wormhole", before=SFPI_INIT, config=WIDE):
    steps = tuple(Step("launch", "compute_kernel_api", section(f"{LOADS}\n{code}", before)) for code in codes)
    Probe("sfpi", chip, steps, "floats", ("float32", "float32"), config).write(folder, tiles=2)
    return accelc.load(folder)


def rows_of(tiles):
    return tiles.reshape(-1, 1024)[:, PLACES]


def whole(body):
    return launch(body, mode="None")


def each_row(body, count=32, unroll=1, step=1):
    return f"\n#pragma GCC unroll {unroll}\nfor (int row = 0; row < {count}; ++row) {{ {body} dst_reg += {step}; }}"


def shifted_sums(a, b, c, t):
    for row in range(28):
        a[row] = a[row + 2] + a[row + 4] * 2
    return a


def carried_sum(a, b, c, t):
    a[0] = (a * b).sum(axis=0)
    return a


def transposed(a, b, c, t):
    a[:4] = a[:4].reshape(4, 4, 8).swapaxes(0, 1).reshape(4, 32)
    return a


def changed(a, rows, values):
    a[rows] = values
    return a


X, Y = "vFloat x = dst_reg[0];", "vFloat y = dst_reg[32];"
CASES = [
    (launch(each_row(f"{X} {Y} dst_reg[0] = x * y + vFloat(dst_reg[64]);", 8)), lambda a, b, c, t: a * b + c),
    (launch(each_row(f"{X} dst_reg[0] = x * float(t + 2);", 8, unroll=8)), lambda a, b, c, t: a * (t + 2)),
    (launch(each_row("dst_reg[0] = 5.0f;", 8), mode="C"), lambda a, b, c, t: changed(a, np.r_[:8, 16:24], 5)),
    (launch(each_row("dst_reg[0] = 5.0f;", 2), mode="R"), lambda a, b, c, t: changed(a, [0, 1, 8, 9], 5)),
    (whole(each_row(f"{X} {Y} dst_reg[0] = y; dst_reg[32] = x;")), lambda a, b, c, t: b),
    (whole(each_row("vFloat y = dst_reg[32 + 32 * t]; dst_reg[0] = y;")), lambda a, b, c, t: (b, c)[t]),
    (whole(each_row(f"{Y} dst_reg[0] = y;", "3 + int(t)")), lambda a, b, c, t: changed(a, np.s_[: 3 + t], b[: 3 + t])),
    (whole("for (int r = 0; r < 32; ++r) dst_reg[r] = float(r);"), lambda a, b, c, t: a * 0 + np.c_[:32]),
    (whole(each_row(f"{X} if (t) x = -x; dst_reg[0] = x;")), lambda a, b, c, t: -a if t else a),
    (whole(each_row("vFloat x = dst_reg[2], y = dst_reg[4]; dst_reg[0] = y * 2.0f + x;", 28)), shifted_sums),
    (whole(each_row(f"{X} dst_reg[1] = x + 1.0f;", 31)), lambda a, b, c, t: a[0] + np.c_[:32]),
    (
        whole(
            "vFloat sums[2] = {0.0f, 0.0f};"
            "for (int r = 0; r < 32; r += 2)"
            "for (int i = 0; i < 2; ++i) sums[i] += vFloat(dst_reg[r + i]) * vFloat(dst_reg[32 + r + i]);"
            "dst_reg[0] = sums[0] + sums[1];"
        ),
        carried_sum,
    ),
    (
        whole(
            "vFloat a = dst_reg[0], b = dst_reg[1], c = dst_reg[2], d = dst_reg[3]; subvec_transp(a, b, c, d);"
            "dst_reg[0] = a; dst_reg[1] = b; dst_reg[2] = c; dst_reg[3] = d;"
        ),
        transposed,
    ),
    (
        whole(each_row(f"{X} v_if(x < 0.0f) {{ dst_reg[96] = 7.0f; }} v_else {{ dst_reg[96] = x; }} v_endif;"))
        + whole(each_row("vFloat x = dst_reg[96]; dst_reg[0] = x;")),
        lambda a, b, c, t: np.where(a < 0, 7, a),
    ),
    (
        "MATH((sfpi::vConstFloatPrgm1 = float(t + 3)));"
        + whole("l_reg[LRegs::LReg2] = vFloat(dst_reg[33]);")
        + whole("vFloat y = l_reg[LRegs::LReg2];" + each_row("dst_reg[0] = y * vConstFloatPrgm1;")),
        lambda a, b, c, t: a * 0 + b[1] * (t + 3),
    ),
]


def test_launches_keep_their_sequential_meaning(tmp_path):
    inputs = np.random.default_rng(0).integers(-9, 10, (3, 64, 32)).astype(np.float32)
    program = program_of(tmp_path, *(code for code, _ in CASES))
    results = rows_of(program(*inputs)).reshape(len(CASES), 2, 32, 32)
    for (code, reference), found in zip(CASES, results, strict=True):
        for t in range(2):
            np.testing.assert_array_equal(found[t], reference(*(rows_of(each)[t] for each in inputs), t), code)
    assert program.profile().cycles == program.profile(*inputs).cycles


def test_cycles_follow_the_instructions(tmp_path):
    """Each body is launched over a tile's four faces, which takes 28 cycles more than its rows."""
    z = "vFloat z = dst_reg[64];"
    bodies = {
        f"{X} {Y} dst_reg[0] = x + y;": 6,  # the store waits for the sum
        f"{X} {Y} vFloat sum = x + y; {z} dst_reg[0] = sum; dst_reg[32] = z;": 7,
        f"{X} dst_reg[0] = x * 0.3f + 1.0f;": 7,  # the constant takes two loads
        f"{X} {Y} dst_reg[0] = max(x, y); dst_reg[32] = x;": 8,  # x is copied, since the swap overwrites it
        "vUInt x = dst_reg[0], y = dst_reg[32]; dst_reg[0] = x ^ y; dst_reg[32] = x;": 7,  # and so is a left operand
        f"{X} {Y} v_if(x < 0.0f) {{ y = x * x + y; }} v_endif; dst_reg[0] = y;": 7,
    }

    def cycles(code):
        return program_of(tmp_path, f"for (int n = 0; n < 500; ++n) {{ {code} }}").profile().cycles / 1000

    for body, expected in bodies.items():
        assert cycles(launch(each_row(body, 8, unroll=8))) == pytest.approx(28 + 32 * expected, abs=6), body


def many(count):
    names = [f"v{index}" for index in range(count)]
    loads = "".join(f"vFloat {name} = dst_reg[{index}];" for index, name in enumerate(names))
    return f"{loads} dst_reg[0] = {' + '.join(names)};"


def test_eight_vectors_fit_and_blackhole_shifts_lanes(tmp_path):
    inputs = np.random.default_rng(1).integers(-9, 10, (3, 64, 32)).astype(np.float32)
    code = whole(f"{many(8)} {X} dst_reg[0] = vFloat(subvec_shflshr1(x));")
    found = rows_of(program_of(tmp_path, code, chip="blackhole")(*inputs))[:, 0].reshape(-1, 8)
    sums = rows_of(inputs[0])[:, :8].sum(axis=1).reshape(-1, 8)
    np.testing.assert_array_equal(found, np.pad(sums[:, :-1], ((0, 0), (1, 0))))


MISTAKES = {
    "needs 9 vector registers": whole(many(9)),
    "reads DST slot 3, which nothing has written": whole("vFloat x = dst_reg[96]; dst_reg[0] = x;"),
    "uses DST slot 4, but only 4": whole("dst_reg[128] = 1.0f;"),
    "row outside DST": whole("dst_reg[-1] = 1.0f;"),
    "treats a 32-bit DST as a 16-bit one": whole(f"{X} dst_reg[0] = convert<vFloat16b>(x, RoundMode::Nearest);"),
    "runs more than 262144 instructions": whole(f"{X} for (int i = 0; i < 1 << 30; ++i) x = x * x; dst_reg[0] = x;"),
    "holds nothing": "MATH((sfpi::vConstFloatPrgm0 = 2.0f)); abs_tile_init();"
    + whole("dst_reg[0] = vFloat(vConstFloatPrgm0);"),
    "needs abs_tile_init, but the last init was SFPU_UNARY_INIT": f"abs_tile_init(); {whole(many(2))} abs_tile(0);",
    "outside a launch": "MATH((sfpi::dst_reg[0] = 1.0f));",
    "in memory": whole("vFloat v[2] = {dst_reg[0], dst_reg[1]}; dst_reg[0] = v[get_arg_val<int>(0)];"),
    "live across subvec_transp": whole(
        f"{Y} {X} vFloat b = x, c = x, d = x; subvec_transp(x, b, c, d); dst_reg[0] = x + y;"
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_reported(message, tmp_path):
    with pytest.raises(EmulationError, match=message):
        program_of(tmp_path, MISTAKES[message]).profile()
