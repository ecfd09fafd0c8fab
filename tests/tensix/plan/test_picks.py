import numpy as np
import pytest

from tests.tensix.plan.helpers import BFLOAT16, compiled, integers, normal


def look_up(table, indices):
    return table[indices]


def along_rows(table, indices):
    return np.take_along_axis(table, indices, -1)


def down_columns(table, indices):
    return np.take_along_axis(table, indices, -2)


def through_a_view(table, indices):
    return np.take_along_axis(table.T[1:], indices, -1)


@pytest.mark.parametrize(
    ("function", "table", "indices", "way", "target"),
    [
        (look_up, normal(100), integers(100, 70, 301, low=-100), "table", "wormhole"),
        (look_up, normal(1500, dtype=BFLOAT16), integers(1500, 5000), "table", "blackhole"),
        (along_rows, integers(99, 700, 100), integers(100, 700, 70), "rows", "wormhole"),
        (down_columns, normal(90, 20, 37), integers(20, 90, 11, 37), "rows", "blackhole"),
        (through_a_view, normal(3000, 101, dtype=BFLOAT16), integers(3000, 100, 3), "elements", "blackhole"),
    ],
)
def test_picked_elements_are_exact(function, table, indices, way, target):
    program = compiled(function, table, indices, target=target)
    assert f"reads: {way}" in program.files["plan.txt"]
    np.testing.assert_array_equal(program(table, indices), function(table, indices))


def test_a_sparse_gather_stores_no_table():
    def likelihoods(logits, labels):
        shifted = logits - logits.max(-1, keepdims=True)
        return np.take_along_axis(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)), labels, 1)

    arguments = normal(300, 203), integers(203, 300, 1)
    program = compiled(likelihoods, *arguments)
    assert program.files["plan.txt"].count("[300, 203] as") == 1
    np.testing.assert_allclose(program(*arguments), likelihoods(*arguments), rtol=1e-5)
