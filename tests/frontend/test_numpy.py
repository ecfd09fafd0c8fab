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
