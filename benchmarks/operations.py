"""Measures every operation's worst error on every target, and writes docs/operations.md."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import accelc
from accelc.files import write_atomically
from accelc.ir import ops
from accelc.ir.interpreter import UFUNCS
from accelc.ir.types import FLOAT16, FLOAT32, FLOAT64, INTEGERS, bfloat16
from tests.legalize.accuracy import arguments, ulp_errors

PAGE = Path(__file__).parents[1] / "docs" / "operations.md"
START, END = "<!-- measured -->\n", "<!-- end of measured -->\n"
TARGETS = ("mncore", "wormhole", "blackhole")
ARGUMENTS = 5000  # in each of six families
TERMS = 4096

FLOAT_KINDS = [
    *("add", "sub", "mul", "div", "floordiv", "mod", "fmod", "pow", "hypot", "atan2"),
    *(kind for kind in ops.ELEMENTARY if kind != "rsqrt"),
    *("min", "max", *ops.ROUNDING),
]
INTEGER_FAMILIES: dict[str, Callable[..., Any]] = {
    "`+ - *`, `abs`, `minimum`, `maximum`": lambda x, y: (
        x + y,
        x - y,
        x * y,
        abs(x),
        np.minimum(x, y),
        np.maximum(x, y),
    ),
    "`// %`": lambda x, y: (x // y, x % y),
    "`& \\| ^ ~ << >>`": lambda x, y: (x & y, x | y, x ^ y, ~x, x << y, x >> y),
    "comparisons, `where`": lambda x, y: (x < y, x <= y, x == y, np.where(x > y, x, y)),
    "`sum prod max argmax cumsum`": lambda x, y: (x.sum(1), x.prod(1), x.max(1), x.argmax(1), x.cumsum(1)),
    "`@`": lambda x, y: (x @ y.T,),
}
SUMS: dict[str, Callable[..., Any]] = {
    "`sum`": lambda x, y: x.sum(axis=1),
    "`mean`": lambda x, y: x.mean(axis=1),
    "`cumsum`": lambda x, y: x.cumsum(axis=1),
    "`@`": lambda x, y: x @ y.T,
}
COLUMNS = [(FLOAT32, "strict"), (FLOAT32, "fast"), (FLOAT64, "strict"), (bfloat16(), "strict"), (FLOAT16, "strict")]


def float_error(kind: str, target: str, dtype: np.dtype, precision: str) -> float:
    function = accelc.erf if kind == "erf" else UFUNCS[kind]
    operands = arguments(kind, dtype, ARGUMENTS, valid_only=target == "mncore")
    if kind in ("sin", "cos", "tan") and target != "mncore":
        operands = [operands[0][~(np.abs(operands[0].astype(FLOAT64)) > 1e4)]]
    got = accelc.kernel(lambda *xs: function(*xs), target=target, precision=precision)(*operands)
    return float(ulp_errors(kind, got, operands).max())


def sum_error(name: str, target: str, dtype: np.dtype, precision: str) -> float:
    """As a share of the sum of the terms' magnitudes. Rounding to the result's dtype counts too."""
    rng = np.random.default_rng(0)
    operands = [np.concatenate([rng.normal(0, 1, (16, TERMS)), rng.random((16, TERMS))]).astype(dtype) for _ in "xy"]
    got = accelc.kernel(SUMS[name], target=target, precision=precision)(*operands).astype(np.longdouble)
    wide = [x.astype(np.longdouble) for x in operands]
    return float((np.abs(got - SUMS[name](*wide)) / SUMS[name](*map(np.abs, wide))).max())


@np.errstate(all="ignore")
def is_exact(function: Callable[..., Any], target: str, dtype: np.dtype) -> bool:
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    shifts = rng.integers(0, info.bits, (2, 40, 50)).astype(dtype)
    x, y = rng.integers(info.min, info.max, shifts.shape, dtype, endpoint=True) >> shifts
    return all(map(np.array_equal, accelc.kernel(function, target=target)(x, y), function(x, y)))


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [heads, ["---"] * len(heads), *rows])


def float_row(name: str, measure: Callable[[str, np.dtype, str], str]) -> list[str]:
    print(name, file=sys.stderr)
    cells = []
    for dtype, precision in COLUMNS:
        cells.append(" / ".join(measure(t, dtype, precision) for t in TARGETS if t == "mncore" or dtype != FLOAT64))
    return [name, *cells]


def ulp_row(kind: str) -> list[str]:
    def measure(*column: Any) -> str:
        error = float_error(kind, *column)
        return f"{error:.0f}" if error >= 10 or error == 0 else f"{error:.1f}"

    return float_row(f"`{getattr(UFUNCS[kind], '__name__', kind)}`", measure)


def sum_row(name: str) -> list[str]:
    return float_row(name, lambda *column: f"{np.log2(sum_error(name, *column)):.0f}")


def integer_row(name: str) -> list[str]:
    def cell(target: str) -> str:
        wrong = [
            dtype.name for dtype in sorted(INTEGERS, key=str) if not is_exact(INTEGER_FAMILIES[name], target, dtype)
        ]
        return f"WRONG in {', '.join(wrong)}" if wrong else "exact"

    print(name, file=sys.stderr)
    return [name, *map(cell, TARGETS)]


def main() -> None:
    os.environ["ACCELC_NO_CACHE"] = "1"
    heads = ["Operation", "float32", "float32, fast", "float64", "bfloat16", "float16"]
    measured = "\n".join(
        [
            "### Float functions: worst error in ulp, on mncore / wormhole / blackhole\n",
            table(heads, map(ulp_row, FLOAT_KINDS)),
            f"### Sums of {TERMS} terms: log2 of the worst error over the sum of magnitudes\n",
            table(heads, map(sum_row, SUMS)),
            "### Integers of 8, 16, 32 and 64 bits, signed and unsigned\n",
            table(["Operations", *TARGETS], map(integer_row, INTEGER_FAMILIES)),
        ]
    )
    print(measured)
    before, rest = PAGE.read_text().split(START)
    write_atomically(PAGE, (before + START + measured + END + rest.split(END)[1]).encode())


if __name__ == "__main__":
    main()
