import ml_dtypes
import numpy as np
import pytest

import accelc
from accelc import Spec
from accelc.backends.mncore.chip import repetition

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def uncached(monkeypatch):
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")


def on_chip(function, *args, **options):
    return accelc.kernel(function, target="mncore", **options)(*args)


def compiled(function, *args, **options):
    return accelc.kernel(function, target="mncore", **options).compile(*args)


def whole(*shape, dtype=np.float32):
    return RNG.integers(-9, 10, shape).astype(dtype)


def assert_like_numpy(function, *args):
    np.testing.assert_array_equal(on_chip(function, *args), function(*args), strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (0, 5), (33, 1), (100, 777), (8, 1024)])
def test_elementwise_at_any_shape(shape):
    assert_like_numpy(lambda a, b: np.asarray(a * b + 1), whole(*shape), whole(*shape))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_padding_never_wins_a_reduction(dtype, axis):
    x = -np.abs(whole(70, 300, dtype=dtype)) - 1
    assert_like_numpy(lambda x: np.asarray(x.max(axis) + (x + 1).sum(axis) + (-x).min(axis)), x)


@pytest.mark.parametrize("size", [1000, 2048])
def test_terms_of_all_pairs_are_combined_as_they_are_made(size):
    def pairs(a, b):
        gap = a[:, None] - b
        return (gap * gap).sum(1) + (gap * b).max(1) + np.sqrt(gap * gap).sum(1)

    a, b = whole(size), whole(size)
    np.testing.assert_allclose(on_chip(pairs, a, b), pairs(a, b), rtol=1e-6)


def test_product_of_a_long_axis():
    assert_like_numpy(lambda x: x.prod(1), RNG.choice(np.float32([1, -1, 2, 0.5]), (3, 1000)))


def test_rows_too_long_for_local_memory_are_read_twice():
    assert_like_numpy(lambda x: x - x.max(), whole(2_200_000))


def test_padding_never_sets_the_status_word():
    x = np.full((5, 37), 4, np.float32)
    np.testing.assert_allclose(on_chip(lambda x: np.sqrt(x - 3), x), 1)
    x[4, 36] = 2
    with pytest.raises(accelc.EmulationError, match="invalid"):
        on_chip(lambda x: np.sqrt(x - 3), x)


def test_a_deferred_check_covers_elements_that_are_not_read():
    def first_rows(table, ids):
        return table[ids][:2]

    with pytest.raises(accelc.EmulationError, match="index is outside"):
        on_chip(first_rows, whole(10), np.int32([1, 2, 3, 99]))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize("shape", [(256, 256), (301, 333)])
def test_narrow_types_are_packed_in_dram(dtype, shape):
    a, b = whole(*shape, dtype=dtype), whole(*shape, dtype=dtype)
    program = compiled(lambda a, b: a + b, a, b)
    np.testing.assert_array_equal(program(a, b), a + b, strict=True)
    assert program.profile().dram_bytes < 1.8 * 3 * a.nbytes


def test_packed_device_arrays_can_be_moved_and_updated():
    def touch(table, row):
        table[row] = table[3, ::-1]
        return table.T[5:9] + table[row, :1]

    host = whole(300, 256, dtype=np.int8)
    table = accelc.kernel(lambda x: x + x, target="mncore")(accelc.to_device(host, "mncore"))
    host += host
    np.testing.assert_array_equal(on_chip(touch, table, np.int32(7)), touch(host, 7))
    np.testing.assert_array_equal(table, host)


def test_the_chips_half_rounds_to_ten_bits():
    x = np.float32([1 + 2**-10, 1 + 3 * 2**-10, -(2.0**-31), 2.0**-30, 1e10, -np.inf, 0.0, -3.0])
    expected = np.float32([1, 1 + 2**-8, 0, 2.0**-30, np.inf, -np.inf, 0, -3])
    half, kernel = Spec(x.shape, "mnhalf"), accelc.kernel(lambda x: x * 1 + 0, target="mncore")
    np.testing.assert_array_equal(kernel.compile(half)(x), expected)
    np.testing.assert_array_equal(kernel.compile(x, out=half)(x), expected)


def test_a_row_update_moves_only_its_slab():
    def write(cache, row, position):
        cache[position] = row

    host, row = whole(512, 1024), whole(1024)
    cache, kernel = accelc.to_device(host, "mncore"), accelc.kernel(write, target="mncore")
    kernel(cache, row, np.int32(300))
    host[300] = row
    np.testing.assert_array_equal(cache, host)
    assert kernel.profile(cache, row, np.int32(0)).dram_bytes < host.nbytes / 16


@pytest.mark.parametrize("shape", [(200, 300), (70_000,)])
@pytest.mark.parametrize("by", [1, 5, 150])
def test_shifts_of_an_array_on_the_chip(shape, by):
    host = whole(*shape)
    x = accelc.kernel(lambda x: x + 0.5, target="mncore")(accelc.to_device(host, "mncore"))
    ahead, behind = (slice(by, None),) * len(shape), (slice(-by),) * len(shape)
    np.testing.assert_array_equal(on_chip(lambda x: x[ahead] - x[behind], x), host[ahead] - host[behind])


@pytest.mark.parametrize("rearranged", [lambda x: x.T, lambda x: x.reshape(x.shape[::-1]), lambda x: x[::-1, ::-1].T])
@pytest.mark.parametrize("shape", [(500, 777), (1024, 1024)])
def test_large_arrays_on_the_chip_are_routed_between_l1bs(rearranged, shape):
    double = accelc.kernel(lambda x: x + x, target="mncore")
    a, b = RNG.random(shape, np.float32), RNG.random(shape[::-1], np.float32)
    found = on_chip(lambda x, y: rearranged(x) + y, *(double(accelc.to_device(host, "mncore")) for host in (a, b)))
    np.testing.assert_array_equal(found, rearranged(a + a) + (b + b))


def test_a_million_iterations_are_one_stream_repeated():
    def settle(x):
        for _ in range(10**6):
            x = x * 0.5 + 1
        return x

    program = compiled(settle, whole(64, 64))
    assert sum(text.count("\n") for text in program.files.values()) < 1000
    assert program.profile().cycles > 10**6


def test_a_repeated_stream_carries_its_index_and_arrays(monkeypatch):
    def fill(rows, x):
        a, b, out = x, x + 1, np.zeros((20, 50), np.int32)
        for i in range(20):
            a, b = b, (a + rows[i] + i) & 1023
            out[i] = a[::-1] // (b | 1)
        return out + b

    monkeypatch.setattr(repetition, "MOST_UNROLLED", 4)
    rows, x = whole(20, 50, dtype=np.int32), whole(50, dtype=np.int32)
    program = compiled(fill, rows, x)
    assert len(program.files) > 2
    np.testing.assert_array_equal(program(rows, x), fill(rows, x))


def test_indices_along_rows():
    x, ids = whole(200, 300), RNG.integers(300, size=(200, 260), dtype=np.int32)
    assert_like_numpy(lambda x, ids: np.take_along_axis(x, ids, 1), x, ids)


def test_schedule_changes_only_the_code():
    x = whole(600, 600)
    np.testing.assert_array_equal(on_chip(lambda x: (x * 2).sum(0), x, schedule={"tile": 3}), (x * 2).sum(0))


@pytest.mark.parametrize("schedule", [{"cores": 16}, {"cores": 100}, {"cores": 1024}, {"depth": 1}])
def test_fewer_cores_or_less_depth_change_only_the_speed(schedule):
    def smoothed(a, b):
        u = (a @ b).cumsum(1)
        for _ in range(4):
            u[1:] = np.maximum(u[1:], u[:-1])
        return u.T - u.max(1)

    a, b = whole(50, 10), whole(10, 40)
    np.testing.assert_array_equal(on_chip(smoothed, a, b, schedule=schedule), smoothed(a, b))
    x = Spec((256, 1024), "float32")
    pinned, free = (compiled(lambda x: x + 1, x, schedule=each).profile() for each in (schedule, {}))
    assert pinned.cycles > free.cycles


def test_an_array_is_made_again_rather_than_reshaped_on_the_chip():
    def regrouped(x, column):
        return (x * column - x.sum(1, keepdims=True)).reshape(x.shape[::-1]).sum(1)

    x, column = whole(500, 333), whole(333)
    assert_like_numpy(regrouped, x, column)
    assert not any(np.size(table) > 8192 for table in compiled(regrouped, x, column).build.emitted.constants.values())


def test_layers_on_padded_images():
    def convolved(x, w):
        for _ in "ab":
            padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
            x = np.maximum(sum(padded[:, i : i + 14, j : j + 14] @ w[i, j] for i in range(3) for j in range(3)), 0)
        return x

    assert_like_numpy(convolved, whole(3, 14, 14, 6), whole(3, 3, 6, 6))


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ({"tile": 500}, "bytes of local memory"),
        ({"depth": 7}, "7 chunks of 32,768 bytes"),
        ({"cores": 5000}, "4,096 PEs"),
        ({"block": 2}, "no schedule key"),
        ({"tile": 0}, "positive"),
    ],
)
def test_a_bad_schedule_is_refused(schedule, reason):
    with pytest.raises(accelc.CompileError, match=reason):
        compiled(lambda x: x + 1, Spec((2048, 2048), "float32"), schedule=schedule)


def test_streaming_keeps_dram_busy():
    profile = compiled(lambda a, b: a + b, *[Spec((1024, 1024), "float32")] * 2).profile()
    assert profile.dram_bytes / profile.seconds > 0.9 * 384e9


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [lambda a, b: np.sqrt(a * b - b * a), lambda a, b: -a * b + a * b])
def test_a_product_less_itself_is_zero(function, dtype):
    a, b = np.random.default_rng(0).standard_normal((2, 100)).astype(dtype)
    np.testing.assert_array_equal(on_chip(function, a, b), 0)
