"""Symbolic indices and layouts, against plain arithmetic and the host's own laying out."""

import itertools
import random

import numpy as np
import pytest

from accelc.backends.interface import ArrayInfo
from accelc.backends.tensix.images import to_image
from accelc.backends.tensix.plan.fetch import Runs
from accelc.backends.tensix.plan.index import Index, flatten, unflatten, variable
from accelc.backends.tensix.plan.layout import Layout

SIZES = {"a": 7, "b": 12}
POINTS = [dict(zip(SIZES, values, strict=True)) for values in itertools.product(*map(range, SIZES.values()))]


def random_expression(rng, depth):
    """An index, and a function that computes it."""
    if depth == 0:
        name = rng.choice(list(SIZES))
        return variable(name, SIZES[name]), lambda point: point[name]
    (x, f), (y, g) = random_expression(rng, depth - 1), random_expression(rng, rng.randrange(depth))
    k, constant = rng.choice([2, 3, 4, 6, 8, 12]), rng.randrange(-9, 9)
    return rng.choice(
        [
            (x * k + y + constant, lambda p: f(p) * k + g(p) + constant),
            (x - y, lambda p: f(p) - g(p)),
            (x // k, lambda p: f(p) // k),
            (x % k, lambda p: f(p) % k),
            (x // k * k + x % k, f),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_keeps_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(60):
        index, function = random_expression(rng, 4)
        for point in POINTS:
            assert eval(str(index).replace("/", "//"), dict(point)) == function(point), index
            assert index.low <= function(point) <= index.high, index


def test_a_stride_holds_for_as_long_as_its_limits_say():
    rng = random.Random(9)
    for _ in range(150):
        index, function = random_expression(rng, 3)
        runs = Runs("b")
        stride = runs.stride(index)
        for point in POINTS if not runs.single else ():
            limits = [eval(str(limit).replace("/", "//"), dict(point)) for limit in runs.limits()]
            for step in range(min([SIZES["b"] - point["b"], *limits])):
                assert function(point | {"b": point["b"] + step}) == function(point) + stride * step, index


@pytest.mark.parametrize("shape", [(6,), (3, 5), (2, 1, 7, 4), (4, 4, 4, 4, 3)])
def test_flattening_undoes_unflattening(shape):
    flat = variable("flat", int(np.prod(shape)))
    assert flatten(unflatten(flat, shape), shape) == flat


@pytest.mark.parametrize(
    "layout",
    [
        Layout((3, 40, 35)),
        Layout((1, 1, 4200), linear=True),
        Layout((40, 35, 3), axes=(1, 2, 0)),
        Layout((2, 1, 2100), axes=(1, 0), linear=True, split=(2100, 2)),
        Layout((3, 40, 35), padded=(4, 64, 96), pages=((4, 2, 3), (2, 0, 1))),
    ],
    ids=str,
)
def test_a_layout_finds_each_element_where_the_host_puts_it(layout):
    shape = (3, 40, 35)
    layout, numbers = layout.over(shape), np.arange(4200, dtype=np.int32).reshape(shape)
    image = to_image(numbers, ArrayInfo("input", shape, numbers.dtype, layout.to_json())).view(np.int32)
    assert Layout.from_json(layout.to_json()) == layout
    for number in range(0, 4200, 37):
        page, offset = layout.locate(Index.of(number))
        assert image[page.constant, offset.constant] == number
        assert layout.element(*layout.coordinates(Index.of(number))) == Index.of(number)
