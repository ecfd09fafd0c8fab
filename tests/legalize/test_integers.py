"""Integer ops, casts and narrow types are exact on every chip."""

import numpy as np
import pytest

from accelc.errors import CompileError
from accelc.ir import Spec, ops
from accelc.ir.interpreter import UFUNCS, interpret
from accelc.ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT16, INT32, INT64, INTEGERS, UINT16, bfloat16
from tests.legalize.models import CHIPS, MINIMAL, NO_NAN, build, count_ops, legalized, run

on_every_chip = pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)
on_every_integer = pytest.mark.parametrize("dtype", sorted(INTEGERS, key=str), ids=str)


def integers(dtype, seed=0, count=1500):
    """Of every length in bits, and the edges of the type."""
    rng, info = np.random.default_rng(seed), np.iinfo(dtype)
    edges = [n for n in (info.min, info.min + 1, -2, -1, 0, 1, 2, 3, 31, 32, 64, info.max) if n >= info.min]
    edges = np.array(edges, dtype)
    edges = np.repeat(edges, len(edges)) if seed else np.tile(edges, len(edges))
    wide = rng.integers(info.min, info.max, count, dtype, endpoint=True)
    return np.concatenate([edges, wide >> rng.integers(0, info.bits, count).astype(dtype)])


def assert_as_interpreted(chip, body, *arrays, **options):
    expected = interpret(build(body, *(Spec(x.shape, x.dtype) for x in arrays)), *arrays)
    got = run(chip, body, *arrays, **options)
    for one, wanted in zip(got if isinstance(got, list) else [got], expected, strict=True):
        np.testing.assert_array_equal(one, wanted, strict=True)


@on_every_chip
@on_every_integer
def test_every_op_matches_numpy(chip, dtype):
    x, y = integers(dtype), integers(dtype, seed=1)
    for kind, (count, dtypes) in ops.SIGNATURES.items():
        if dtype in dtypes:
            operands = [x, y & 63 if kind == "pow" else y][:count]
            ranges = [None, (0, 63)] if kind == "pow" else []
            with np.errstate(all="ignore"):
                expected = UFUNCS[kind](*operands)
            got = run(chip, lambda b, *values, kind=kind: b.op(kind, *values), *operands, ranges=ranges)
            np.testing.assert_array_equal(got, expected, strict=True, err_msg=kind)


@on_every_chip
@pytest.mark.parametrize("bounds", [None, (0, 255), (-1000, 1000), (-(2**19), 2**19), (0, 2**24)], ids=str)
def test_constant_operands(chip, bounds):
    x = integers(INT32) if bounds is None else np.clip(integers(INT32), *bounds)

    def body(b, x):
        return [b.elementwise(kind, x, n) for kind in ("mul", "floordiv", "mod") for n in (3, 8, 11, -6, 1000003)]

    assert_as_interpreted(chip, body, x, ranges=[bounds])


@pytest.mark.parametrize("top", [2**16, 2**19])
def test_small_quotients_are_exact_for_every_dividend(top):
    x = np.arange(top + 1, dtype=INT32)[-70000:]
    for divisor in (3, 7, 10, 641, 65535):
        got = run(NO_NAN, lambda b, x, d=divisor: [b.floordiv(x, d), b.mod(x, d)], x, ranges=[(0, top)])
        np.testing.assert_array_equal(got, np.divmod(x, divisor))


def test_small_ranges_make_short_code():
    def ops_for(kind, number):
        function = build(lambda b, x: b.elementwise(kind, x, number), Spec(8, INT32, (0, 1000)))
        return count_ops(legalized(function, NO_NAN).function)

    assert ops_for("mul", 7) == 2
    assert ops_for("mul", 11) == 3
    assert ops_for("mod", 3) == 5
    assert ops_for("floordiv", 3) == 3


@on_every_chip
@on_every_integer
def test_casts_from_integers(chip, dtype):
    targets = [*sorted(INTEGERS, key=str), BOOL, FLOAT32, FLOAT16, *([FLOAT64] if chip is NO_NAN else [])]
    assert_as_interpreted(chip, lambda b, x: [b.cast(x, target) for target in targets], integers(dtype))


@on_every_chip
@on_every_integer
def test_casts_to_integers_truncate(chip, dtype):
    x = (integers(dtype) * 0.999).astype(FLOAT32)
    assert_as_interpreted(chip, lambda b, x: b.cast(x, dtype), x)


@on_every_chip
@on_every_integer
def test_whole_array_ops(chip, dtype):
    x = integers(dtype)[-35:].reshape(5, 7)

    def body(b, x):
        moved = b.concat([b.transpose(x, (1, 0)), b.op("take", b.transpose(x, (1, 0)), b.iota((3,), 0), axis=0)], 0)
        (looped,) = b.loop(3, [x], lambda i, total: [b.add(b.mul(total, x), b.cast(i, dtype))])
        reduced = [b.reduce(op, x, axes) for op in ops.REDUCTIONS for axes in ([1], [0, 1])]
        return [*reduced, b.op("cumsum", x, axis=1), b.op("matmul", moved, x), looped]

    assert_as_interpreted(chip, body, x)


def test_longs_that_fit_take_one_word():
    def body(b, x):
        return b.loop(100, [b.full((4,), 0, INT64)], lambda i, count: [b.add(count, b.cast(b.lt(x, 1), INT64))])

    function = legalized(build(body, Spec(4, FLOAT32)), MINIMAL).function
    assert [result.type for result in function.body.results] == [((4,), INT32)]


@on_every_chip
@pytest.mark.parametrize("dtype", [FLOAT16, bfloat16()], ids=str)
def test_halves_round_to_even_and_keep_their_bits(chip, dtype):
    bits = np.arange(0, 2**16, 7).astype(UINT16)
    halves = bits.view(dtype)
    with np.errstate(invalid="ignore"):
        halves = halves[np.isinf(halves) | (np.abs(halves.astype(FLOAT32)) > 2e-38)]
    assert_as_interpreted(chip, lambda b, x: b.bitcast(x, INT16), halves)
    assert_as_interpreted(chip, lambda b, x: b.cast(b.bitcast(x, dtype), FLOAT32), halves.view(UINT16))
    wide = halves[np.isfinite(halves)].astype(FLOAT32)
    ties = wide[:-1] / 2 + np.nextafter(halves[np.isfinite(halves)], np.array(np.inf, dtype))[:-1].astype(FLOAT32) / 2
    x = np.concatenate(
        [ties, np.nextafter(ties, 0), wide * FLOAT32.type(0.999), [np.inf, 65519, 65520, 1e30]], dtype="f"
    )
    assert_as_interpreted(chip, lambda b, x: b.cast(b.cast(x, dtype), FLOAT32), x[np.abs(x) > 2e-38])


def test_float64_is_float32_only_where_numpy_promoted():
    def halved(**attrs):
        return lambda b, x: b.mul(b.cast(x, FLOAT64, **attrs), 0.5)

    assert run(MINIMAL, halved(promoted=True), np.float32([3])).dtype == FLOAT32
    assert run(MINIMAL, halved(promoted=True), np.int16([3])) == 1.5
    with pytest.raises(CompileError, match="asks for float64"):
        run(MINIMAL, halved(), np.float32([3]))
    with pytest.raises(CompileError, match="too large for float32"):
        run(MINIMAL, halved(promoted=True), np.int32([3]))
    with pytest.raises(CompileError, match="x0 is float64"):
        run(MINIMAL, halved(), np.float64([3]))
