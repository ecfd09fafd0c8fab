"""What the emitted programs are like: their launches, their traffic, their text and their refusals."""

import numpy as np
import pytest

import accelc
from accelc import Spec
from accelc.backends.tensix.plan.phase import source_comment
from accelc.errors import Location
from tests.tensix.plan.helpers import compiled, layer_norm, normal, run, softmax


def floats(*shape):
    return Spec(shape, "float32")


def sources(program):
    return {name: text for name, text in program.files.items() if name.endswith(".cpp")}


def rms_norm(x, gain):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain


@pytest.mark.parametrize(("function", "vectors"), [(softmax, 0), (rms_norm, 1), (layer_norm, 2)])
def test_norms_read_their_input_once(function, vectors):
    program = compiled(function, floats(2048, 4096), *[floats(4096)] * vectors)
    assert set(sources(program)) == {"reader.cpp", "compute.cpp", "writer.cpp"}
    assert program.profile().dram_bytes < 1.05 * 2 * 2048 * 4096 * 4


def test_an_intermediate_stays_in_l1():
    program = compiled(lambda x: np.exp(x)[::-1] + 1, floats(512, 1024))
    assert len(sources(program)) == 3
    assert program.profile().dram_bytes == 2 * 512 * 1024 * 4


def test_a_thousand_passes_stay_rolled_in_one_launch():
    def relax(x, passes):
        for _ in range(passes):
            x = x - x.mean() * 0.1
        return x

    short, long = (sources(compiled(relax, floats(64, 64), passes)) for passes in (10, 1000))
    assert short == long
    assert len(long) == 3


def test_a_loop_too_large_for_a_launch_is_repeated_by_the_host():
    def churn(x):
        for step in range(3):
            for shift in list(range(1, 15)):
                x = np.roll(x, shift) * 0.5 + np.float32(step)
        return x

    x = normal(100)
    assert len(sources(compiled(churn, x))) > 3
    np.testing.assert_allclose(run(churn, x), churn(x), rtol=1e-5)


def test_one_text_serves_many_shapes():
    def fma(a, b):
        return a * b + a

    first, second = (sources(compiled(fma, floats(*shape), floats(*shape))) for shape in [(100, 77), (3, 41, 200)])
    assert first == second


def test_compiling_twice_gives_the_same_text(monkeypatch):
    monkeypatch.setenv("ACCELC_NO_CACHE", "1")
    arguments = floats(50, 70), Spec((9,), "int32")
    first, second = (compiled(lambda x, ids: softmax(x[ids]).T, *arguments).files for _ in range(2))
    assert first == second


def test_a_cache_is_updated_in_place_and_only_its_row_moves():
    @accelc.kernel(target="blackhole")
    def append(cache, row, position):
        cache[:, position] = row
        return cache[:, position].sum()

    expected = normal(4, 1000, 64)
    cache = accelc.to_device(expected, "blackhole")
    for position in (0, 517, 999):
        row = expected[:, position] = normal(4, 64, seed=position)
        assert np.asarray(append(cache, row, np.int32(position))) == pytest.approx(row.sum(), abs=1e-4)
    assert np.array_equal(np.asarray(cache), expected)
    assert append.profile(cache, row, np.int32(5)).dram_bytes < expected.nbytes / 10


def test_an_array_overwritten_by_a_view_of_itself():
    @accelc.kernel(target="wormhole")
    def exchange(a, b):
        old = a.copy()
        a[:] = b[::-1]
        b[:] = old * 2
        return old

    x, y = normal(70, 40), normal(70, 40, seed=1)
    a, b = accelc.to_device(x, "wormhole"), accelc.to_device(y, "wormhole")
    assert np.array_equal(np.asarray(exchange(a, b)), x)
    assert np.array_equal(np.asarray(a), y[::-1])
    assert np.array_equal(np.asarray(b), x * 2)


@pytest.mark.parametrize("maker", [lambda x: x * 1.0, lambda x: x - x.max(0) * 0, lambda x: x - x.max(1)[:, None] * 0])
def test_a_result_left_on_the_device_suits_any_later_kernel(maker):
    x = normal(130, 2100)
    resident = run(maker, accelc.to_device(x, "wormhole"))
    sums, product, part = run(lambda x: (x.sum(0), x[:40] @ x[:8].T, x[1:, 5:].T), resident)
    np.testing.assert_allclose(np.asarray(sums), x.sum(0), atol=1e-4)
    np.testing.assert_allclose(np.asarray(product), x[:40] @ x[:8].T, atol=2e-2)
    assert np.array_equal(np.asarray(part), x[1:, 5:].T)


@pytest.mark.parametrize("schedule", [{"cores": 3, "block": 3, "depth": 1}, {"unroll": 4}])
def test_a_schedule_changes_no_result(schedule):
    def smooth(x):
        for _ in range(3):
            x = x * 0.5 + np.roll(x, 32, 0)
        return x

    x = normal(128, 256)
    assert np.array_equal(run(smooth, x, schedule=schedule), run(smooth, x))


def test_a_schedule_that_cannot_fit_is_refused_with_a_breakdown():
    with pytest.raises(accelc.CompileError, match=r"(?s)bytes of L1.*cb_in_x: 1024 tiles"):
        compiled(lambda x: x + 1, floats(4096, 4096), schedule={"block": 256, "depth": 4})


@pytest.mark.parametrize(("schedule", "message"), [({"tile": 1}, "unknown key"), ({"cores": 65}, "cannot be 65")])
def test_a_bad_schedule_is_refused(schedule, message):
    with pytest.raises(accelc.CompileError, match=message):
        compiled(lambda x: x + 1, floats(4), schedule=schedule)


def test_an_array_too_large_to_index_is_refused():
    with pytest.raises(accelc.CompileError, match="elements"):
        compiled(lambda x: x + 1, floats(1 << 16, 1 << 15))


def test_code_quotes_the_source_line():
    assert "// helpers.py:" in compiled(softmax, floats(8, 8)).files["compute.cpp"]


@pytest.mark.parametrize("line", ["x = 1 + \\", "y = 2  # ??/", "z = '\u2028\x0c' # */ \\ "])
def test_a_quoted_line_cannot_leave_its_comment(tmp_path, line):
    path = tmp_path / "kernel.py"
    path.write_text(line + "\n", encoding="utf-8")
    comment = source_comment(Location(str(path), 1))
    assert comment.startswith("// kernel.py:1: ") and comment.isprintable()
    assert not comment.endswith(("\\", "??/"))


def test_sharing_a_reduction_always_shortens_it():
    a, b = (accelc.to_device(np.ones(shape, np.int64), "wormhole") for shape in [(65, 5), (3, 5, 32)])
    assert sources(compiled(lambda a, b: (-a @ -b).mT, a, b))
