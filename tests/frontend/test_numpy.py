"""NumPy's functions, traced and interpreted, against NumPy itself."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import accelc
from accelc.frontend.numpy.elementwise import UFUNCS
from tests.frontend.helpers import assert_like_numpy, kinds, through_ir

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 5, 6), dtype=np.float32)
M = RNG.standard_normal((6, 6), dtype=np.float32)
IDS = np.array([[3, 0, -1], [2, 2, 1]])
TABLE = RNG.standard_normal((4, 7), dtype=np.float32)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.int64, np.float16, ml_dtypes.bfloat16, np.float32])
def test_every_ufunc(dtype):
    a, b = (
        np.array([0, 1, 2, 3, -7, 0.5]).astype(int if np.dtype(dtype).kind in "iu" else float),
        np.array([2, 1, 3, 0, 2, 1]),
    )
    for ufunc in UFUNCS:
        operands = [a.astype(dtype), b.astype(dtype)][: ufunc.nin]
        try:
            with np.errstate(all="ignore"):
                ufunc(*operands)
        except TypeError:
            continue
        if ufunc is not np.reciprocal or np.dtype(dtype).kind not in "biu":
            with np.errstate(all="ignore"):
                assert_like_numpy(lambda *xs, ufunc=ufunc: ufunc(*xs), *operands)


FUNCTIONS = [
    lambda x, m, ids: (
        x * 2 + 1,
        x / np.sqrt(64),
        np.where(x > 0, 1.0, 0.0),
        x**2,
        abs(x) ** 0.5,
        2**x,
        ids**3,
        ids / 2,
    ),
    lambda x, m, ids: (ids.astype(np.uint8) < -1, ids < ids.astype(np.uint64), np.clip(x, -1, None), ids.clip(0, 2)),
    lambda x, m, ids: (x.view(np.int32), x.view(np.uint8), x.view(np.uint64), np.round(x, 1), np.float16(x[0, 0, 0])),
    lambda x, m, ids: (
        x.sum(),
        x.sum((0, 2), keepdims=True),
        x.prod(1),
        x.max(0),
        np.min(x, -1),
        (x > 0).sum(),
        ids.sum(0),
    ),
    lambda x, m, ids: (x.mean(1), x.var(), x.std(-1, ddof=1), ids.mean(), (x > 2).any(0), np.all(x, 1), np.ptp(x)),
    lambda x, m, ids: (
        x.argmax(),
        x.argmin(1),
        np.argmax(ids, 1, keepdims=True),
        x.cumsum(1),
        np.cumsum(ids),
        x.cumprod(2),
    ),
    lambda x, m, ids: (
        np.linalg.norm(x, axis=1),
        np.add.reduce(x),
        np.diff(x, 2, 1),
        x.sum(where=x > 0),
        np.average(x, 2, m[0] + 9),
    ),
    lambda x, m, ids: (
        x @ m,
        m @ m[0],
        m[0] @ m,
        m[0] @ m[1],
        m[:, :5] @ x,
        np.dot(x, m),
        np.outer(m, ids),
        np.inner(x, m),
    ),
    lambda x, m, ids: (
        x @ x.mT,
        np.tensordot(x, x, ([0, 2], [0, 2])),
        ids @ ids.T,
        np.kron(ids, m),
        np.vecdot(x, x),
        np.vdot(m, m),
    ),
    lambda x, m, ids: (
        np.einsum("ijk,kl,lm->mi", x, m, m),
        np.einsum("ii", m),
        np.einsum("ii->i", m),
        np.einsum("...k,...k", x, m[0]),
    ),
    lambda x, m, ids: (
        np.einsum("bik,bjk->bij", x, x),
        np.einsum("ij,k", m, m[0]),
        np.convolve(m[0], m[1, :4], "same"),
        np.correlate(m[0], m[1, :3], "full"),
    ),
    lambda x, m, ids: (
        x.reshape(-1, 3),
        x.T,
        x.transpose(1, 0, 2),
        np.moveaxis(x, 0, -1),
        x.swapaxes(0, 1).ravel(),
        x[None].squeeze(0),
    ),
    lambda x, m, ids: (
        np.concatenate([m, x[0], TABLE[:, 1:]]),
        np.stack([x, x * 2], 2),
        np.hstack([m, m]),
        np.vstack([m[0], m]),
        np.array([m[0], m[1]]),
    ),
    lambda x, m, ids: (
        *np.split(x, 2),
        *np.array_split(x, 3, 1),
        *np.split(x, [1, 4], -1),
        np.flip(x, 1),
        np.rot90(m),
        np.broadcast_to(m[0], (3, 6)),
    ),
    lambda x, m, ids: (
        np.pad(m, ((1, 2), (0, 3)), constant_values=7),
        np.pad(m, 2, "reflect"),
        np.pad(m, 8, "wrap"),
        np.pad(ids, 1, "edge"),
    ),
    lambda x, m, ids: (
        np.roll(x, 2),
        np.roll(x, (1, -8), (0, 2)),
        np.repeat(x, 2, 1),
        np.repeat(ids, [2, 0, 1], 1),
        np.tile(ids, (2, 1, 2)),
    ),
    lambda x, m, ids: (
        np.tril(x),
        np.triu(m, 1),
        np.diag(m[0], -1),
        np.diagonal(x, 1, 1, 2),
        np.trace(m),
        np.lib.stride_tricks.sliding_window_view(m, (2, 3)),
    ),
    lambda x, m, ids: (
        x[ids],
        x[:, ids],
        x[ids, :, ids],
        x[1, :, ids],
        x[ids, ids],
        x[..., [0, 5]],
        TABLE[ids],
        TABLE[ids, 2],
        np.take(TABLE, ids, 1),
    ),
    lambda x, m, ids: (
        np.take_along_axis(x, x.argmax(1, keepdims=True), 1),
        x[ids[0, 0]],
        x[ids[0, 2], 1],
        x[:, ids[1, 0] : ids[1, 0] + 2],
        m[TABLE[0, :6] > 0],
    ),
    lambda x, m, ids: (
        np.zeros_like(x),
        np.full_like(ids, 7),
        np.full((2, 3), x[0, 0, 0]),
        np.arange(6) * m,
        np.tril(np.ones((6, 6))) * m,
        np.eye(6) @ m,
    ),
    lambda x, m, ids: (
        x[:0].sum(0),
        x[:, :0] @ m,
        x[..., :0] @ m[:0],
        np.select([x > 1, x < -1], [x, 2.0]),
        np.isclose(x, 0, atol=1),
    ),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions(function):
    assert_like_numpy(function, X, M, IDS)


def _changed(function, array, *args):
    array = array.copy()
    function(array, *args)
    return array


LONG_TAIL = """
np.bitwise_count(ids * 77), np.bitwise_count(ids.astype(np.uint8)), np.gcd(ids * 12, 18), np.lcm(ids, ids[0] * 4)
np.gcd(ids.astype(np.int8) * 64, -128), np.gcd.reduce(ids * 6, None), np.gcd(ids + 2**62, 2**61 + 2)
np.ldexp(m, ids.ravel()), np.ldexp(m * 1e-30, 200), np.ldexp(m, -1000), *np.frexp(m * ids.ravel()), *np.frexp(ids)
*np.frexp(m.astype(np.float16) / ids.ravel().astype(np.float16)), np.ldexp(3, ids), np.ldexp(m, 1000)
np.maximum.accumulate(x, 1), np.logaddexp.reduce(x, (0, 2), keepdims=True), np.bitwise_xor.reduce(ids, 1)
np.logical_or.accumulate(ids), np.fmin.reduce(np.log(x), None), np.bitwise_and.reduce(ids[:0]), x.cumprod(1)
np.cumulative_sum(x, axis=-1, include_initial=True), np.cumulative_prod(m[0], include_initial=True)
np.nanmax(np.log(x), 0), np.nanmin(np.log(x)), np.nanstd(np.log(x)), np.nanvar(np.log(m), 1), np.nanmax(ids)
np.nanargmax(np.log(x)), np.nanprod(np.log(m), 0), np.nancumsum(np.log(m), 1), np.nancumprod(ids), np.nansum(m, 0)
np.linalg.norm(m, 1), np.linalg.norm(x, np.inf, (0, 2), True), np.linalg.vector_norm(x, ord=3), np.linalg.norm(m, -1)
np.diff(x, 2, 1, prepend=0), np.diff(m, append=m), np.ediff1d(ids), *np.gradient(x), np.gradient(ids, 0.5, axis=1)
np.trapezoid(x, axis=1), np.trapezoid(m, m[0]), np.trapezoid(ids, dx=3), np.cov(x[0]), np.cov(m[0], m[1], bias=True)
np.corrcoef(x[0], rowvar=False), np.cov(m[0]), np.cov(m, dtype=np.float32, ddof=2), np.corrcoef(ids)
np.searchsorted([-1, 0, 2], ids), np.searchsorted(abs(x).cumsum(), m * 50, "right"), np.searchsorted([0.0], np.log(m))
np.digitize(ids, [-1, 0, 2]), np.digitize(ids, [2, 0, -1], True), np.isin(ids, [0, 2]), np.isin(3, ids, invert=True)
np.interp(x, [-1, 0, 0, 2], [1, 3, 0, 2]), np.interp(m, abs(m[0]).cumsum(), m[1], -9, 9), np.interp(m, [0], [4])
np.choose(ids % 3, [m[0, :3], m[:2, 3:], 7]), np.bincount(ids.ravel() + 1, minlength=6), np.bincount([0, 2], m[0, :2])
*np.histogram(x, 7, (-1, 2)), *np.histogram(ids, [-1, 0, 3]), *np.histogram(m, 3, (-1, 1), weights=m)
*np.unravel_index(x.argmax(), x.shape), np.ravel_multi_index((ids[1], [0, 1, 2]), (4, 5))
np.block([[m, m[:, :1]], [m[0], 7]]), np.delete(x, [0, 2], 1), np.delete(m, np.s_[::2]), np.resize(ids, (4, 4))
np.fft.fftshift(x), np.fft.ifftshift(x, 1), np.diagflat(ids), np.linalg.matrix_transpose(x), m.conj()
np.linspace(m[0], 3, 4), np.linspace(0, m[0, 0], 5, False), np.linspace(ids[0, 0], 9, 4, dtype=int)
np.linalg.multi_dot([m[0], m, x[0].T]), np.linalg.multi_dot([m, m, m[0]]), np.linalg.matrix_power(m / 3, 5)
_changed(np.add.at, x, ids, 1), _changed(np.add.at, m, (slice(None), ids), m[:, None, :3]), _changed(np.add.at, m, 2, 1)
_changed(np.maximum.at, m, (ids, ids), 0.5), _changed(np.subtract.at, m, ids, m[0]), np.linalg.matrix_power(m, 0)
_changed(np.add.at, np.zeros(5, np.int32), ids, ids), _changed(np.multiply.at, ids, [0, 0], 3)
_changed(np.put_along_axis, m[:2], ids, m[2:4, :3], 1), _changed(np.put_along_axis, x, x.argmax(1, keepdims=True), 0, 1)
_changed(np.putmask, m, m > 0, [1, 2]), _changed(np.fill_diagonal, x[0], m[0]), _changed(np.fill_diagonal, x[0].T, 0)
""".strip().splitlines()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("results", LONG_TAIL)
def test_the_long_tail(results):
    assert_like_numpy(eval(f"lambda x, m, ids: ({results})"), X, M, IDS)


@pytest.mark.parametrize("function", [lambda i: np.bincount(i, minlength=6), lambda i: np.choose(i, [1, 2])])
def test_a_value_that_has_no_bin_raises(function):
    with pytest.raises(accelc.EmulationError, match="outside"):
        through_ir(function, np.array([6, 1]))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_reading_and_writing_any_subscript(data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4))
    x = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
    basic = arrays.basic_indices(shape, allow_newaxis=True)
    key = data.draw(basic | arrays.integer_array_indices(shape) if shape and x.size else basic)

    def function(x):
        y = x.copy()
        y[key] = x[key] * 3 + 1
        return x[key], y

    assert_like_numpy(function, x)


def test_views_see_writes():
    def function(x):
        y = x * 1
        row, flat, copy = y[1], y.reshape(-1), y.T.reshape(-1)
        first = y[0, 0]
        y.T[::2] += 10
        row *= 2
        flat[0] = -1
        copy[1] = 99
        y[y > 12] = 0
        y[y < 0] -= 5
        np.negative(y[2], out=y[3])
        y.view(np.int32)[4] &= 0x7FFFFFFF
        return y, row, flat, copy, first

    assert_like_numpy(function, M)


def test_numpy_arrays_take_traced_values():
    def function(x, ids):
        out = np.zeros((4, 6), np.float32)
        alias, column, parts = out, out.T[2, ::-1], [out[:2], out.reshape(-1)[3:9]]
        out[1] = x[0]
        column += x[1, :4]
        out[ids[1]] += 1
        return alias, np.concatenate([parts[0][1], parts[1]]), sum(parts[0])

    assert_like_numpy(function, M, IDS)


def test_regular_constants_take_no_memory():
    mask = np.where(np.tril(np.ones((300, 300), bool)), np.float32(0), -np.inf)
    found = kinds(lambda x: x + mask + np.arange(300, dtype=np.float32) + np.ones((300, 300), np.float32), mask)
    assert "iota" in found and "select" in found


@pytest.mark.parametrize("function", [lambda x, i: x[i], lambda x, i: x[i[0]], lambda x, i: x[i[1] : i[1] + 6]])
def test_an_index_out_of_range_raises(function):
    with pytest.raises(accelc.EmulationError, match="index is outside"):
        through_ir(function, M, np.array([6, 1]))


def test_erf():
    assert through_ir(lambda x: accelc.erf(x), np.float32([0.5]))[0] == np.float32(0.5204998778)
    assert accelc.erf(np.float32(0.5)) == np.float32(0.5204998778)
