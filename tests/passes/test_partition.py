"""Partitioned IR, run on one thread a chip, against the whole function."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from accelc.ir import ops
from accelc.ir.interpreter import Interpreter, evaluate, interpret
from accelc.passes.if_convert import if_convert
from accelc.passes.partition import partition
from accelc.passes.simplify import simplify
from accelc.runtime.splits import Split, share, window
from examples.heat import heat
from tests.frontend.helpers import traced

RNG = np.random.default_rng(0)


class Chip(Interpreter):
    def __init__(self, place, posted, barrier):
        super().__init__()
        self.place, self.posted, self.barrier = place, posted, barrier

    def apply(self, op, operands):
        if op.kind not in ops.COLLECTIVES:
            return super().apply(op, operands)
        axis, parts = op.attrs["mesh_axis"], op.attrs["parts"]
        self.posted[self.place] = operands[0]
        self.barrier.wait()
        line = [self.posted[ops.with_size(self.place, axis, position)] for position in range(parts)]
        self.barrier.wait()
        if op.kind == "all_gather":
            return np.concatenate(line, op.attrs["axis"])
        if op.kind == "shift":
            return line[(self.place[axis] - op.attrs["by"]) % parts]
        total = evaluate("reduce", [np.stack(line)], {"op": op.attrs.get("op", "sum"), "axes": (0,)}, op.result.dtype)[
            0
        ]
        return total if op.kind == "all_reduce" else np.split(total, parts, op.attrs["axis"])[self.place[axis]]


def collectives_of(function, arrays, mesh, shards):
    """Checks the results, and gives the collectives that the chips ran."""
    whole = simplify(if_convert(traced(function, *arrays)[0]))
    found = partition(whole, mesh, shards)
    places, body = list(itertools.product(*map(range, mesh))), found.function.body
    posted, barrier = {}, threading.Barrier(len(places), timeout=20)
    inputs = [
        [share(array, part, value.shape) for part in Split(*split).parts(mesh)]
        for array, split, value in zip([*arrays, *found.constants], found.parameters, body.parameters, strict=True)
    ]
    with ThreadPoolExecutor(len(places)) as pool:
        outputs = list(pool.map(lambda place, *own: Chip(place, posted, barrier).run(body, own), places, *inputs))
    for number, expected in enumerate(interpret(whole, *arrays)):
        for part, output in zip(Split(*found.results[number]).parts(mesh), outputs, strict=True):
            own = np.asarray(output[number])[window(tuple(range(len(axis)) for axis in part))]
            np.testing.assert_allclose(own, expected[window(part)], rtol=1e-4, atol=1e-4)
    return [op.kind for op in body.walk() if op.kind in ops.COLLECTIVES]


def random(*shapes):
    return [RNG.standard_normal(shape, dtype=np.float32) for shape in shapes]


def mlp(x, up, down):
    return np.maximum(x @ up, 0) @ down


def test_data_and_tensor_parallelism_need_one_all_reduce():
    shards = [(0, None), (None, 1), (None, 0)]
    assert collectives_of(mlp, random((9, 6), (6, 10), (10, 6)), (2, 4), shards) == ["all_reduce"]


def test_a_sharded_residual_makes_it_a_reduce_scatter():
    found = collectives_of(
        lambda a, b, c: a @ b + c, random((8, 8), (8, 8), (8, 8)), (4, 1), [(1, None), (0, None), (0, None)]
    )
    assert found == ["reduce_scatter"]


def test_plain_arrays_are_split_with_no_traffic():
    whole = simplify(traced(mlp, *random((512, 8), (8, 8), (8, 8)))[0])
    found = partition(whole, (2, 4), [None] * 3)
    assert found.function.body.parameters[0].shape == (64, 8) and found.results[0][1] == (0, 0)


@pytest.mark.parametrize("function", [heat.function, lambda u: np.roll(u, 1, 0) + np.roll(u, -1, 0) + u])
def test_stencils_exchange_only_halos(function):
    assert collectives_of(function, random((16, 8)), (4, 1), [(0, None)]) == ["shift", "shift"]


WEIGHTS = RNG.standard_normal((7, 10), dtype=np.float32)
FUNCTIONS = [
    lambda x, y: (x * y + WEIGHTS, x.sum(), x.max(0), (y > 0).any(1), x.prod(1), x.argmax(0), x.var(1)),
    lambda x, y: (
        x @ y.T,
        x.T @ y,
        np.tril(x),
        x.cumsum(0),
        x.reshape(2, 35),
        x.reshape(7, 2, 5).sum(1),
        x.ravel() * 2,
    ),
    lambda x, y: (x[1:] - y[:-1], x[:, 7:] * y[:, 2:5], x[::-2], np.pad(x, 1), np.concatenate([x, y], 1), x[3]),
    lambda x, y: (
        x[y.argmax(0)],
        np.take_along_axis(x, y.argmin(1, keepdims=True), 1),
        np.roll(x, 3, 1),
        heat.function(x, 5),
    ),
]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "shards", [[(0, 1), (0, 1)], [(1, 0), (0, None)], [(0, 0), None], [None, None], [(None, 1), (1, 1)]]
)
def test_any_split_gives_the_same_results(function, shards):
    collectives_of(function, random((7, 10), (7, 10)), (2, 3), shards)
