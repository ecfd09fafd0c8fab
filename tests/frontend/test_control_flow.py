"""Control flow on data, against the same function run on one element at a time."""

import linecache
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import accelc
from tests.frontend.helpers import assert_gives, assert_like_numpy, kinds, through_ir

X = np.float32([-3, -1, -0.5, 0, 0.5, 1, 2.5, 9])
M = np.random.default_rng(0).standard_normal((8, 8), dtype=np.float32) / 3
GLOBAL = np.zeros(8, np.float32)


def clamp(x):
    if x < -1:
        return -1.0
    if x > 1:
        return 1.0
    return x


def ladder(x):
    y = x * 2
    if x < 0 and not x == -1:
        y = -x
    elif 0 < x <= 1 or x > 5:
        y = clamp(y) if x != 1 else max(x, 7)
    else:
        y += 100
    return y


def collatz_like(x):
    total = x * 0
    for i in range(20):
        if x > 50:
            break
        x = x * 2 + 1
        if x < 0:
            continue
        total += x + i
    else:
        total = -total
    return total + x


def first_above(x):
    for i in range(3, 40, 2):
        if x * i > 6:
            return i
    return -1


def index_after_break(x):
    for i in range(10):  # noqa: B007
        x = x * 2
        if x > 4:
            break
    return i


def nested(x):
    count = 0
    for i in range(5):
        for j in range(6):
            if x * j > i:
                break
            count += 1
        if count > 12:
            return count + 100
    return count


def guarded_log(x):
    if x <= 0:
        return x * 0
    try:
        y = np.log(x)
    finally:
        x = None
    return y


@pytest.mark.parametrize("function", [clamp, ladder, collatz_like, first_above, index_after_break, nested, guarded_log])
def test_each_element_takes_its_own_path(function):
    expected = [function(x) for x in X]
    assert_gives(np.array(expected, int if type(expected[0]) is int else np.float32), function, X)


def test_writes_in_place_are_masked():
    def function(x):
        y, table = x.copy(), np.zeros((2, 8), np.float32)
        alias = y
        if x > 0:
            y += 1
            table[1] = y
            if x > 1:
                np.multiply(y, 2, out=y)
        else:
            table[0] = 7
        return alias, table

    y = np.where(X > 1, 2 * X + 2, np.where(X > 0, X + 1, X))
    assert_gives((y, np.stack([np.where(X > 0, 0, 7), np.where(X > 0, X + 1, 0)]).astype(np.float32)), function, X)


def test_an_index_on_the_side_not_taken_never_raises():
    ids = np.array([0, 99, 7, -50])
    assert_gives(np.float32([-3, 0, 9, 0]), lambda x, ids: x[ids] if -8 <= ids < 8 else 0, X, ids)


def test_a_scalar_condition_guards_anything():
    def function(x, m):
        if x.sum() > 0:
            x = (m @ x)[::-1] + x.max()
        return x

    for x in (X, -X):
        assert_like_numpy(function, x, M)


def recurrence(x, m):
    total, out = 0, np.zeros((8, 4), np.float32)
    for i in range(8):
        x = np.tanh(m @ x) * (1 + 0.1 * i)
        total = total + x.sum() * m[i, -1 - i]
        out[i] = x[:4] if i % 2 else x[4:]
    for row in m:
        last = row * x
        x = x + last
    for i in range(4):
        x[2 * i : 2 * i + 2] *= i
    return x, total, out, last, i


def test_loops_stay_rolled():
    assert_like_numpy(recurrence, X, M)
    assert kinds(recurrence, X, M).count("loop") == 3


def test_a_million_iterations_are_one_loop():
    def function(x):
        for _ in range(1_000_000):
            x = x * 0.5 + 1
        return x

    assert len(kinds(function, X)) == 5


def uses_lists(x, m):
    rows, weights = [], [1, 2, 3, 4, 5]
    for i in range(5):
        rows.append(x * weights[i] + m[: i + 1].sum(0))
    return np.stack(rows)


def counts_in_python(x, m):
    size, table = 0, np.zeros(5, int)
    for i in range(5):
        size += 1
        table[i] = i * i
        x = x + size
    return x[:size], m[: table[2]]


def swaps_buffers(x, m):
    a, b = x.copy(), x * 0
    first = a
    for _ in range(7):
        b[1:-1] = (a[:-2] + a[2:]) / 2
        a, b = b, a
    return a, first


def starts_on_the_first_iteration(x, m):
    previous = None
    for i in range(6):
        x = x + (m[i] if previous is None else previous) + (m[i - 1] if i > 0 else 0)
        previous = m[i] * 2
    return x


def has_a_while(x, m):
    step = 1
    while step < 8:
        x = x + np.roll(x, step)
        step *= 2
    return [y * 2 for y in (x, m) if y.ndim == 1]


def keeps_an_alias(x, m):
    out = m.copy()
    for i in range(8):
        row = out[i]
        row += x
    out *= 2
    return row


@pytest.mark.parametrize(
    "function",
    [uses_lists, counts_in_python, swaps_buffers, starts_on_the_first_iteration, has_a_while, keeps_an_alias],
)
def test_loops_that_python_looks_into(function):
    assert_like_numpy(function, X, M)


def reduces_under_a_mask(x):
    if x > 0:
        return x.sum()  # here
    return x


def appends_under_a_mask(x):
    found = []
    if x > 0:
        found.append(x)  # here
    return x


def has_no_bound(x):
    while x < 10:  # here
        x = x * 2
    return x


def writes_its_argument(x):
    x[0] = 1  # here
    return x


def writes_a_global(x):
    GLOBAL[0] = 1  # here
    return x


def has_bad_shapes(x):
    return x + np.ones(3)  # here


def selects_by_data(x):
    return x[x > 0]  # here


def sorts(x):
    return np.sort(x)  # here


def counts_by_data(x):
    for _ in range(x.argmax()):  # here
        x = x + 1
    return x


def forgets_a_return(x):
    if x > 0:  # here
        return x


@pytest.mark.parametrize(
    "function, reason, eagerly",
    [
        (reduces_under_a_mask, "Move it out", True),
        (appends_under_a_mask, "Python object", True),
        (has_no_bound, "no bound", True),
        (writes_its_argument, "belongs to the caller", True),
        (writes_a_global, "belongs to the caller", True),
        (has_bad_shapes, "broadcast", True),
        (forgets_a_return, "every path needs a `return`", True),
        (selects_by_data, "depends on data", False),
        (sorts, "`np.sort` is not supported", False),
        (counts_by_data, "known only when the kernel runs", False),
    ],
)
def test_errors_name_the_line(function, reason, eagerly):
    for run in [lambda: through_ir(function, X), lambda: accelc.kernel(function).on("numpy")(X)][: 1 + eagerly]:
        with pytest.raises(accelc.CompileError, match=reason) as caught:
            run()
        assert caught.value.location.text.endswith("# here")
    assert not GLOBAL.any()


def test_assert_on_data_is_a_check():
    def function(x):
        assert x < 5
        return x

    assert_like_numpy(lambda x: x, X[:4])
    assert_gives(X[:4], function, X[:4])
    with pytest.raises(accelc.EmulationError, match="assert"):
        through_ir(function, X)


def test_a_notebook_cell():
    cell, scope = "def f(x):\n    return x if x > 0 else -x\n", {}
    linecache.cache["<cell-1>"] = (len(cell), None, cell.splitlines(True), "<cell-1>")
    exec(compile(cell, "<cell-1>", "exec"), scope)
    assert_gives(abs(X), scope["f"], X)


def test_a_script_on_the_command_line():
    script = "import accelc, numpy\nprint(accelc.kernel(lambda x: x if x > 0 else -x)(numpy.array([-1, 2])))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(accelc.__file__).parents[1]) == b"[1 2]\n"


def test_a_file_edited_after_import_is_not_trusted(tmp_path):
    path, scope = tmp_path / "edited.py", {}
    path.write_text("def f(x):\n    return x + 1\n")
    exec(compile(path.read_text(), str(path), "exec"), scope)
    path.write_text("def f(x):\n    return x - 1\n")
    assert_gives(X + 1, scope["f"], X)


@pytest.mark.parametrize("steps", [4, 7, 50])
def test_buffers_that_take_turns_stay_rolled(steps):
    def two(x):
        u, v = x.copy(), np.zeros(x.shape, x.dtype)
        inner, total = u[1:-1], x * 0
        for step in range(steps):
            v[1:-1] = (u[2:] + u[:-2]) / 2 + step
            total = total + inner.sum() / 100
            u, v = v, u
        return u, v, inner, total, step

    def three(x):
        before, now, after = x * 0, x.copy(), x + 1
        for row in np.broadcast_to(x, (steps, *x.shape)):
            after[1:-1] = (now[2:] + now[:-2] - before[1:-1]) / 3 + row[2:]
            before, now, after = now, after, before
        return before, now, after

    x = np.arange(9, dtype=np.float32) ** 2
    for function in (two, three):
        assert_like_numpy(function, x)
        assert steps < 7 or kinds(function, x).count("update") < 10
