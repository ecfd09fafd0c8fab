"""Blocked products on the matrix unit."""

import numpy as np
import pytest

import accelc
from accelc.backends.tensix.matmul import accuracy
from tests.tensix.matmul.helpers import (
    BFLOAT16,
    CHIPS,
    ON_FPU,
    assert_within_contract,
    error_share,
    multiply,
    normal,
    source_of,
)


@pytest.mark.parametrize(
    ("target", "left", "right", "schedule"),
    [
        ("blackhole", (200, 300), (300, 170), ON_FPU),
        ("blackhole", (2, 1, 70, 64), (3, 64, 33), {"grid": (1, 1)}),
        ("blackhole", (290, 160), (160, 230), {"grid": (3, 2), "block_m": 64, "block_n": 64, "block_k": 64}),
        ("blackhole", (40, 1000), (1000, 70), {"split_k": 5, "grid": (3, 1)}),
        ("wormhole", (130, 330), (330, 100), {"grid": (2, 2), "block_k": 96, "split_k": 2}),
    ],
)
def test_bfloat16_shapes_and_schedules(target, left, right, schedule):
    a, b = normal(left, BFLOAT16), normal(right, BFLOAT16)
    program = multiply.with_options(schedule=schedule).compile(a, b, target=target)
    assert "matmul_block" in source_of(program)
    assert_within_contract(program(a, b), a, b)


@pytest.mark.parametrize("target", CHIPS)
def test_hostile_bfloat16_values(target):
    a, b = np.zeros((8, 64), BFLOAT16), np.ones((64, 8), BFLOAT16)
    a[0, :2], b[0, 0] = (1e8, 1), 0
    a[1, [0, 16, 32]] = -1, -(2.0**-23), 1  # Wormhole's FPU makes -16 of this sum
    a[2, :8], b[:8, 4] = (1 + 7 / 128, *[2.0**-11 * 0.96] * 7), 1 + 1 / 128  # the worst case of a group
    a[3, 45], b[45, :4] = np.inf, (4, 2.0**-20, -0.25, 0)
    a[4, 50:52] = np.inf, -np.inf
    a[5, 52], b[52] = np.nan, 2.0**-20
    b[60, 7], a[6, 60] = -np.inf, 0.125
    found = multiply.on(target).with_options(schedule=ON_FPU)(a, b)
    assert_within_contract(found[:3, :7], a[:3], b[:, :7])
    assert found[0, 0] == 1
    assert found[3, :3].tolist() == [np.inf, np.inf, -np.inf]
    assert found[6, 7] == -np.inf
    assert not np.isfinite(found[3:6].astype(np.float32)).any()
    assert not np.isfinite(found[:, 7].astype(np.float32)).any()
    assert not found[7, :7].any()


@pytest.mark.parametrize(
    ("target", "place", "turned"), [("wormhole", 70, True), ("blackhole", 3, False), ("blackhole", 150, True)]
)
def test_bfloat16_infinities_and_overflow_are_ieee(target, place, turned):
    """The first step, a middle one or a closing one has values that the FPU would take for plain numbers."""
    a, b = normal((40, 160), BFLOAT16), abs(normal((160, 37), BFLOAT16))
    here = slice(place, place + 4)
    a[:6, here], b[here, :3] = 0, np.array([[2.0**-120, 1, 0], [2.0**20, 1, 1], [1, 1, 1], [1, 1, 1]])
    a[0, here] = np.inf, -(2.0**100), 0, 0  # the finite term outweighs 2^128 times the infinity's factor
    a[1, here] = -np.inf, 2.0**100, 0, 0
    a[2, here] = 0, 0, 2.0**127, 2.0**127
    a[3, here] = 0, 2.0**127, -(2.0**126), 0
    a[4, here] = 0, 0, np.inf, -np.inf
    a[5, here] = 0, 0, 0, np.nan
    b[place + 1, 3:] = b[place + 2, 3:] = b[place + 3, 3:] = 0.25
    b[place + 5, 36] = np.nan
    kernel = accelc.kernel(lambda a, b: a @ (b.T if turned else b), schedule={"block_k": 32, "depth": 2, "split_k": 1})
    found = kernel.on(target)(a, b.T.copy() if turned else b)
    with np.errstate(all="ignore"):
        expected = np.einsum("ik,kj->ikj", a.astype(np.float64), b.astype(np.float64)).sum(axis=1).astype(np.float32)
    assert found[:3, 0].tolist() == [np.inf, -np.inf, np.inf]
    np.testing.assert_array_equal(np.where(np.isfinite(found), 0, found), np.where(np.isfinite(expected), 0, expected))
    assert error_share(found[6:, :36], a[6:], b[:, :36]) <= 2.0**-7
    assert error_share(found[3:4, 1:36], a[3:4], b[:, 1:36]) <= 2.0**-7


def test_nan_survives_a_bfloat16_result_that_is_read_again():
    def twice(a, b):
        return np.exp(-abs((a @ b).astype(a.dtype) @ b))

    a, b = np.full((8, 8), 0.125, BFLOAT16), np.ones((8, 8), BFLOAT16)
    a[0, :2] = np.inf, -np.inf
    found = accelc.kernel(twice, schedule=ON_FPU).on("blackhole")(a, b)
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1:], np.exp(-8), rtol=1e-6)


@pytest.mark.parametrize("target", CHIPS)
def test_long_sums_keep_the_bound(target):
    a, b = np.full((32, 20_000), 0.1, BFLOAT16), np.full((20_000, 32), 1.0546875, BFLOAT16)
    assert_within_contract(multiply.on(target).with_options(schedule={"grid": (1, 1)})(a, b), a, b)


def test_large_products_find_their_offsets_in_advance():
    a, b = normal((770, 100), BFLOAT16), normal((100, 770), BFLOAT16)
    a[0], b[:, 0] = 0, 1
    a[0, [0, 16, 32]] = -1, -(2.0**-23), 1
    program = multiply.with_options(schedule={"cores": 2}).compile(a, b, target="wormhole")
    assert "= matmul_offsets(" in program.files["plan.txt"]
    assert_within_contract(program(a, b), a, b)


def test_the_bound_rules_out_blockings():
    assert accuracy.fpu_error("HiFi3", 8, 16, 0, 1, offset=True) <= accuracy.BFLOAT16_BOUND
    assert accuracy.fpu_error("HiFi3", 8, 64, 0, 1, offset=True) > accuracy.BFLOAT16_BOUND
    specs = accelc.Spec((32, 1 << 20), BFLOAT16), accelc.Spec((1 << 20, 32), BFLOAT16)
    with pytest.raises(accelc.CompileError, match="within its bound"):
        multiply.with_options(schedule={"block_k": 32, "split_k": 1}).compile(*specs, target="blackhole")


@accelc.kernel(precision="fast")
def dense(x, w, bias, skip):
    return np.maximum(x @ w.T + bias, 0) + skip


@pytest.mark.parametrize(("target", "splits"), [("wormhole", 1), ("blackhole", 2)])
def test_an_epilogue_is_fused(target, splits):
    x, w, bias, skip = (normal(shape, BFLOAT16) for shape in ((100, 200), (150, 200), (150,), (100, 150)))
    program = dense.with_options(schedule={"split_k": splits, "block_k": 64}).compile(x, w, bias, skip, target=target)
    scratch = [info for info in program.build.emitted.arrays.values() if info.role == "scratch"]
    assert len(scratch) == splits - 1
    expected = dense.on("numpy")(*(array.astype(np.float64) for array in (x, w, bias, skip)))
    np.testing.assert_allclose(program(x, w, bias, skip).astype(np.float64), expected, rtol=2.0**-6, atol=0.15)


def test_fidelity_trades_accuracy_for_time():
    a, b = abs(normal((64, 256))), abs(normal((256, 64)))
    errors = [
        error_share(multiply.on("blackhole").with_options(precision="fast", schedule={"fidelity": name})(a, b), a, b)
        for name in ("LoFi", "HiFi2", "HiFi4")
    ]
    assert 2.0**-3 > errors[0] > errors[1] > errors[2] and errors[2] < 2.0**-9


@pytest.mark.parametrize(("storage", "bound"), [("bfp8_b", 2.0**-6), ("bfp4_b", 2.0**-3)])
def test_block_float_weights(storage, bound):
    a, b = normal((70, 100), BFLOAT16), normal((100, 90), BFLOAT16)
    program = multiply.with_options(precision="fast", schedule=ON_FPU).compile(
        a, accelc.Spec(b.shape, storage), target="wormhole"
    )
    assert error_share(program(a, b), a, b) < bound


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"fidelity": "LoFi"}, 'only under precision="fast"'),
        ({"block_m": 50}, "multiple of 32"),
        ({"grid": (9, 8)}, r"at most \(8, 8\)"),
        ({"block_m": 1024, "block_n": 1024, "block_k": 512}, "bytes of L1.*partial sums"),
    ],
)
def test_bad_schedules_are_refused(schedule, message):
    spec = accelc.Spec((2048, 2048), BFLOAT16)
    with pytest.raises(accelc.CompileError, match=message):
        multiply.with_options(schedule=schedule).compile(spec, spec, target="wormhole")


def test_fast_sums_of_one_sign_do_not_stall():
    a, b = abs(normal((64, 4096), BFLOAT16)), abs(normal((4096, 64), BFLOAT16))
    kernel = multiply.on("blackhole").with_options(precision="fast", schedule={"grid": (1, 1), "split_k": 1})
    assert error_share(kernel(a, b), a, b) < 2.0**-6


def test_offsets_arrive_while_results_wait_for_room():
    specs = accelc.Spec((4096, 1536), BFLOAT16), accelc.Spec((1536, 1024), BFLOAT16)
    kernel = multiply.with_options(schedule={"block_m": 256, "block_n": 128, "block_k": 256, "depth": 3})
    assert kernel.compile(*specs, target="wormhole").profile().cycles > 4096 * 1536 * 1024 / 32**3 * 48 / 64
