"""Chips for testing legalisation, and an interpreter that computes as each of them would."""

import math

import numpy as np

from accelc.backends import carriers
from accelc.backends.interface import ArrayInfo, Emitted
from accelc.errors import InputError
from accelc.ir import Builder, Function, Parameter, Spec, Value, ops, verify
from accelc.ir.interpreter import Interpreter
from accelc.ir.types import FLOATS
from accelc.passes.legalize import Chip, legalize, pairs
from accelc.passes.legalize.expander import Expander
from accelc.passes.ranges import analyze
from accelc.passes.simplify import simplify

INTEGERS = "int32 uint32 int64 uint64"

NO_NAN = Chip(
    name="a chip without NaN",
    types=frozenset(f"bool float32 float64 {INTEGERS}".split()),
    native=pairs("add sub mul fma neg abs min max floor eq ne lt le matmul cumsum", "float32 float64")
    | pairs("add sub neg abs min max and or xor not shl shr eq ne lt le", INTEGERS)
    | pairs("reduce_sum reduce_max", "float32 float64 int32 int64")
    | pairs("rsqrt_seed", "float32 float64"),
    casts=pairs("float32 float64", "float32 float64 int32 int64") | pairs(INTEGERS, INTEGERS),
    has_nan=False,
    fused_bits={"float32": 19, "float64": 37},
    rsqrt_seed_error=0.04,
)

MINIMAL = Chip(
    name="a minimal chip",
    types=frozenset({"bool", "int32", "uint32", "float32"}),
    native=pairs("add sub mul eq lt reduce_sum", "float32")
    | pairs("add sub and or xor shl shr eq lt reduce_sum", "int32"),
    casts=pairs("float32", "int32"),
)

CHIPS = {"no-nan": NO_NAN, "minimal": MINIMAL}


def flushed(x):
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x).astype(x.dtype), x)


class ChipInterpreter(Interpreter):
    def __init__(self, chip):
        super().__init__()
        self.chip = chip

    def apply(self, op, operands):
        if op.kind in ("constant", "select", "bitcast", "neg", "abs") or op.kind in ops.MOVEMENT:
            return super().apply(op, operands)
        operands = [self.read(x) if x.dtype in FLOATS else x for x in operands]
        if op.kind in ("mul", "fma") and op.result.dtype in FLOATS and not self.chip.has_nan:
            is_zero = (operands[0] == 0) | (operands[1] == 0)
            operands[:2] = [np.where(is_zero, x.dtype.type(0), x) for x in operands[:2]]
        if op.kind == "rsqrt_seed":
            operands = [np.clip(np.abs(operands[0]), np.finfo(op.result.dtype).tiny, np.finfo(op.result.dtype).max)]
        result = super().apply(op, operands)
        return self.read(result) if result.dtype in FLOATS else result

    def read(self, x):
        return flushed(x if self.chip.has_nan else np.where(np.isnan(x), x.dtype.type(math.inf), x))


def build(body, *specs):
    """The function that `body(builder, *parameters)` builds."""
    b = Builder()
    b.block.parameters = [Value(*spec.type) for spec in specs]
    results = body(b, *b.block.parameters)
    b.block.results = [results] if isinstance(results, Value) else list(results)
    return simplify(Function("kernel", [Parameter(f"x{i}", spec) for i, spec in enumerate(specs)], b.block))


def legalized(function, chip, **options):
    legal = legalize(function, chip, **options)
    verify(legal.function)
    judge = Expander(analyze(legal.function), chip)
    for op in legal.function.body.walk():
        assert all(value.dtype.name in chip.types for value in op.results), op
        if op.results and not op.regions and op.kind not in ("shl", "shr"):
            assert judge.is_native(op), op
    return legal


def run(chip, body, *arrays, ranges=(), **options):
    """Legalises and runs a kernel, and moves its arrays as the runtime would. Gives its one result, or a list."""
    arrays = [np.asarray(array) for array in arrays]
    ranges = [*ranges, *[None] * len(arrays)]
    function = build(body, *(Spec(x.shape, x.dtype, bounds) for x, bounds in zip(arrays, ranges, strict=False)))
    results = run_function(chip, function, arrays, **options)
    return results[0] if len(results) == 1 else results


def run_function(chip, function, arrays, **options):
    legal = legalized(function, chip, **options)
    block = legal.function.body
    inputs, outputs = [f"x{i}" for i in range(len(arrays))], [f"y{i}" for i in range(len(block.results))]
    values = [*block.parameters, *block.results]
    infos = {name: ArrayInfo("input", *value.type) for name, value in zip(inputs + outputs, values, strict=True)}
    infos = carriers.annotate(Emitted("kernel", "", {}, infos, inputs, outputs, []), function, legal).arrays
    for name, array in zip(inputs, arrays, strict=True):
        if infos[name].refuses_nan and np.isnan(array).any():
            raise InputError(f"{name} holds NaN")
        if (bounds := infos[name].range) and not ((bounds[0] <= array) & (array <= bounds[1])).all():
            raise InputError(f"{name} is out of range")
    with np.errstate(all="ignore"):
        encoded = [carriers.encode(array, infos[name]) for name, array in zip(inputs, arrays, strict=True)]
        results = ChipInterpreter(chip).run(block, encoded)
        return [carriers.decode(result, infos[name]) for name, result in zip(outputs, results, strict=True)]


def count_ops(function):
    """The ops that cost a chip an instruction."""
    return sum(op.kind not in ("constant", "bitcast", "neg", "broadcast") for op in function.body.walk())
