"""Each way that the planner has of doing something, against NumPy. The two chips take turns."""

import numpy as np
import pytest

import accelc
from tests.tensix.plan.helpers import BFLOAT16, compiled, integers, layer_norm, normal, run, softmax


def strided_update(x, part):
    y = x.copy()
    y[3:20, 44:4:-2] = part
    return y


def masked_out(x):
    y = x.copy()
    y[1:-1, ::2] = 0
    return y


def row_at(x, row, position):
    y = x * 2
    y[:, position] = row
    return y


def heat(plate):
    u = plate.copy()
    for _ in range(5):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def swapping(x, limit):
    z = x + 1
    for step in range(20):
        x, z = np.where(x > limit, z * 0.5, x + np.exp(limit) * np.float32(step)), x
    return x, z


def layers(x, weights):
    total = np.zeros(x.shape, np.float32)
    for layer in range(len(weights)):
        total = total + weights[layer] * x
        x = x / (1 + np.abs(total).sum())
    return x, total


def nested(x):
    for _ in range(3):
        for _ in range(3):
            x = x + x.T * 0.25
        x = x - x.mean()
    return x


def row_by_row(x):
    out = np.zeros_like(x)
    for row in range(len(x)):
        out[row] = x[row] * 2 + out[row - 1]
    return out


def many_live_values(x):
    powers = [np.tanh(x * (k + 1)) for k in range(12)]
    return sum(a * b for a, b in zip(powers, powers[5:] + powers[:5], strict=True))


CASES = {
    "scalar": (lambda x: x * 2 + 1, normal()),
    "empty": (lambda x: (x * 2, x.sum(0)), normal(0, 5)),
    "one column": (lambda x: x * 2 + 1, normal(33, 1)),
    "broadcasts": (lambda x, row, column: x * row + column, normal(70, 100), normal(100), normal(70, 1)),
    "shared row": (lambda x, row, column: x * row + column, normal(450, 2100), normal(2100), normal(450, 1)),
    "bursts": (lambda x, y: x * y + x, normal(2_000_003, dtype=BFLOAT16), normal(2_000_003, dtype=BFLOAT16, seed=1)),
    "integers": (
        lambda a, b: (a * 7 + b, a >> 2, (a < b) & (a != 3), -a, ~a),
        integers(99, 50, low=-99),
        integers(9, 50),
    ),
    "spills": (many_live_values, normal(40, 50)),
    "too much code": (lambda a, b: (np.abs(a) ** b, np.arctan2(a, b), a % b), normal(50, 40), normal(50, 40, seed=1)),
    "softmax": (softmax, normal(200, 100)),
    "softmax of long rows": (softmax, normal(130, 5000)),
    "softmax of one row": (softmax, normal(1, 50000)),
    "softmax of columns": (lambda x: softmax(x, 0), normal(200, 100, dtype=BFLOAT16)),
    "layer norm": (layer_norm, normal(130, 2100), normal(2100), normal(2100, seed=1)),
    "sum of all": (lambda x: x.sum(), normal(1000, 777)),
    "many sums": (lambda x: x.sum(1), normal(700, 2048)),
    "outer axes": (lambda x: (x.max((0, 2)), x.min(1), x.sum(0)), normal(10, 77, 33)),
    "terms that spill": (lambda x: many_live_values(x).sum(1), normal(3, 3000)),
    "argmax": (lambda x: (x.argmax(-1), (x > 2).any(1)), normal(40, 777)),
    "running sums": (lambda x: (x.cumsum(1), x.cumsum()), normal(50, 37)),
    "transposes": (lambda x: x.T + x, normal(70, 70, dtype=BFLOAT16)),
    "reshape": (lambda x, y: (x.sum(0, keepdims=True) * x).reshape(60, 35) + y, normal(70, 30), normal(35)),
    "steps": (lambda x: x[3:50:2, ::-1] + x[1:48:2], normal(70, 70)),
    "shift in a vector": (lambda x: x[1:] - x[:-1], normal(5000)),
    "shift both ways": (lambda x: x[1:, 1:] - x[:-1, :-1], normal(200, 130, dtype=BFLOAT16)),
    "concatenate": (lambda a, b: np.concatenate([a, b * 2, a], 1), normal(40, 33), normal(40, 70)),
    "whole pages": (lambda a, b: np.concatenate([a, b]), normal(64, 64), normal(32, 64)),
    "many parts": (lambda x: np.stack([x + k for k in range(14)], -1), normal(9, 5)),
    "pad and roll": (lambda x: np.roll(np.pad(x, ((2, 3), (4, 1))), (3, -5), (0, 1)), normal(140, 133)),
    "indices": (lambda x, y: (x + np.arange(5000, dtype=np.int32), np.tril(y)), integers(9, 5000), normal(70, 50)),
    "rows by index": (lambda table, ids: table[ids], normal(100, 70), integers(100, 5, 9, low=-100)),
    "small table": (lambda table, ids: table[ids], normal(100), integers(100, 70, 90)),
    "take along": (lambda x, ids: np.take_along_axis(x, ids, 1), normal(40, 70), integers(70, 40, 5)),
    "strided update": (strided_update, normal(40, 50), normal(17, 20)),
    "constant over most": (masked_out, normal(100, 130)),
    "row at a position": (row_at, normal(3, 100, 64), normal(3, 64), np.int32(41)),
    "stencil": (heat, normal(150, 140)),
    "loop in DST": (swapping, normal(40, 50), normal(50)),
    "loop over layers": (layers, normal(50), normal(7, 50)),
    "nested loops": (nested, normal(40, 40)),
    "updates in a loop": (row_by_row, normal(20, 50)),
    "many operands": (lambda *xs: sum(x * (k + 1) for k, x in enumerate(xs)), *(normal(40, seed=k) for k in range(70))),
    "the argument itself": (lambda x: (x, x), normal(5)),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    target = ("wormhole", "blackhole")[list(CASES).index(name) % 2]
    assert not accelc.check(*CASES[name], target=target).refusal


@pytest.mark.parametrize("shape", [(4, 5), (4, 3000)])
def test_a_nan_of_either_sign_wins_an_extreme(shape):
    x = normal(*shape)
    x[0, 1], x[1, 2] = np.nan, -np.nan
    results = run(lambda x: (x.max(1), x.min(1), np.maximum(x, 0), np.minimum(x, x * x), softmax(x)), x)
    for got, expected in zip(results, (x.max(1), x.min(1), x, x, softmax(x)), strict=True):
        assert np.array_equal(np.isnan(got), np.isnan(expected))


def test_bfloat16_moves_bit_for_bit():
    x = np.resize(np.array([np.nan, -0.0, -np.inf, 1.5, 1e-40], BFLOAT16), (40, 40))
    mask = normal(40, 40) > 0

    def moves(x, mask):
        return x[3:, 1:], np.where(mask, x, x.T), np.broadcast_to(x[:1], (50, 40)), np.isnan(x)

    with np.errstate(invalid="ignore"):
        for got, expected in zip(run(moves, x, mask), moves(x, mask), strict=True):
            assert got.tobytes() == expected.tobytes()


def test_a_long_sum_of_small_terms_keeps_its_bound():
    x = np.full((3, 1 << 20), 0.1, np.float32)
    exact = x.astype(np.float64)
    sums, running = run(lambda x: (x.sum(1), x[0, :100_000].cumsum()), x)
    np.testing.assert_allclose(sums, exact.sum(1), rtol=2**-17)
    np.testing.assert_allclose(running, exact[0, :100_000].cumsum(), rtol=2**-17)


def test_an_index_out_of_range_is_reported():
    with pytest.raises(accelc.AccelcError, match="outside -10..9"):
        run(lambda table, ids: table[ids], normal(10, 4), np.array([3, 10], np.int32))


def test_block_floats_are_read_through_views_and_written():
    x = integers(64, 40, 70, low=-64).astype(BFLOAT16)  # all exact in bfp8_b
    spec, out = accelc.Spec(x.shape, "bfp8_b"), accelc.Spec((39, 67), "bfp8_b")
    program = accelc.kernel(lambda x: -x[1:, 3:]).compile(spec, out=out, target="wormhole")
    assert np.array_equal(program(x), -x[1:, 3:])


def test_one_number_s_inverse_root_is_as_good_as_a_tile_s():
    values = np.float32([0, -0.0, np.inf, -1, np.nan, 1, 4, 2**-126, 3.4e38, *np.exp(normal(150) * 20)])
    got = run(lambda x: 1 / np.sqrt(x.max(1)), np.repeat(values[:, None], 2048, 1))
    assert "scalar::rsqrt(" in compiled(lambda x: 1 / np.sqrt(x.max(1)), normal(159, 2048)).files["compute.cpp"]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, 1 / np.sqrt(values.astype(np.float64)), rtol=2**-23)


@pytest.mark.parametrize("on_device", [False, True])
def test_an_array_is_written_over_itself_backwards(on_device):
    def reverse(x):
        y = x if on_device else x + 1
        y[::-1, ::-1] = y
        return y

    x = integers(100, 70, 90)
    found = accelc.kernel(reverse, target="wormhole")(accelc.to_device(x, "wormhole") if on_device else x)
    np.testing.assert_array_equal(found, reverse(x.copy()))


def test_code_that_is_mostly_shared_calls_fits_its_launch():
    def powers(x):
        y = x
        for _ in range(5):
            y = abs(y) ** np.where(x, 10, x)
            if y > -5:
                break
        return y

    assert run(powers, np.int32(-2)) == 1024
