"""Moves every value into a type that the chip has, parameters and results included.

- 8- and 16-bit integers become int32, wrapped after each op that could leave their range.
- A large array of bytes that is only streamed may come and go as bfloat16, which holds each exactly in half the room.
- float16 and bfloat16 become float32. A value that only feeds more arithmetic stays unrounded.
- float64 becomes float32 where only NumPy's promotion made it, and is refused otherwise.
- 64-bit integers become int32 where they provably fit. The rest are left for `words`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from accelc.errors import CompileError, Location
from accelc.ir import Function, Op, Parameter, Spec, Value, ops
from accelc.ir.builder import Rewriter
from accelc.ir.types import BOOL, FLOAT32, FLOAT64, FLOATS, INT8, INT32, INT64, INTEGERS, UINT8, UINT64, bfloat16
from accelc.passes.dead_code import remove_dead_code
from accelc.passes.intervals import FORMATS, FULL
from accelc.passes.legalize import halves
from accelc.passes.legalize.chip import Chip
from accelc.passes.legalize.terms import Term
from accelc.passes.ranges import Ranges, analyze, of_spec
from accelc.passes.simplify import Simplifier

LONGS = frozenset({INT64, UINT64})
MANY_BYTES = 1 << 18

# These give one of their operands' elements, or one that is as easy to hold.
_CHOOSING = ops.MOVEMENT | {"constant", "select", "min", "max", "abs", "neg", "all_gather", "shift", *ops.ROUNDING}
_NEVER_WRAPPING = (_CHOOSING - {"abs", "neg"}) | {"and", "or", "xor", "shr", "mod", "fmod"}
_TAKES_UNROUNDED = frozenset({"add", "sub", "mul", "div", "fma", "matmul", "cumsum", *ops.ELEMENTARY})


def retype(function: Function, chip: Chip, slack: float) -> Function:
    values = [*function.body.parameters, *(value for op in function.body.walk() for value in op.results)]
    if all(chip.holds(dtype) and dtype not in LONGS for dtype in {value.dtype for value in values}):
        return function
    function = replace(function, parameters=[_within_its_words(parameter) for parameter in function.parameters])
    return _Retyper(function, chip, analyze(function, slack, chip.has_nan)).run()


def carried_words(parameter: Parameter) -> int | None:
    """How many words each element of a device array already takes."""
    return _carrier_of(parameter).get("words")


def _carrier_of(parameter: Parameter) -> dict[str, Any]:
    return (parameter.layout or {}).get("carrier", {})


def _within_its_words(parameter: Parameter) -> Parameter:
    if parameter.spec.dtype not in LONGS or carried_words(parameter) != 1:
        return parameter
    return replace(parameter, spec=respecified(parameter.spec, range=of_spec(parameter.spec).meet(FULL[INT32])[:2]))


def respecified(spec: Spec, **changes: Any) -> Spec:
    return Spec(**{"shape": spec.shape, "dtype": spec.dtype, **spec.extras, **changes})


class _Retyper:
    def __init__(self, function: Function, chip: Chip, ranges: Ranges) -> None:
        self.function, self.chip, self.ranges = function, chip, ranges
        self.b: Any = Simplifier()
        self.must_round = set(function.body.results)
        for op in function.body.walk():
            self.must_round.update(value for region in op.regions for value in region.results)
            # NumPy gives a product of bfloat16 matrices as float32, with all its bits.
            widens_product = op.kind == "cast" and op.operands[0].kind == "matmul" and op.result.dtype == FLOAT32
            if op.kind not in _TAKES_UNROUNDED and op.attrs.get("op") != "sum" and not widens_product:
                self.must_round.update(op.operands)

    def run(self) -> Function:
        function, b = self.function, self.b
        updated = set(function.updates.values())
        parameters = [self._parameter(each, index in updated) for index, each in enumerate(function.parameters)]
        narrow = self._narrow_bytes()
        for index, value in enumerate(function.body.parameters):
            if value in narrow:
                spec = respecified(parameters[index].spec, dtype=bfloat16(), integral=True)
                parameters[index] = replace(parameters[index], spec=spec)
        b.block.parameters = [Value(*parameter.spec.type) for parameter in parameters]
        sides = zip(function.body.parameters, b.block.parameters, strict=True)
        arguments = [b.cast(new, INT32) if old in narrow else new for old, new in sides]
        results = Rewriter(b, self._rule).inline(function.body, arguments)
        for index, (old, new) in enumerate(zip(function.body.results, results, strict=True)):
            if index in function.updates:
                results[index] = self._overwriting(new, b.block.parameters[function.updates[index]].dtype)
            elif old in narrow:
                results[index] = b.cast(new, bfloat16())
            elif self.chip.holds(old.dtype):
                results[index] = b.cast(new, old.dtype)
            elif old.dtype in LONGS and self._is_short(old):
                results[index] = b.cast(new, INT32)
        b.block.results = results
        specs = {index: respecified(spec, dtype=results[index].dtype) for index, spec in function.result_specs.items()}
        return remove_dead_code(replace(function, parameters=parameters, body=b.block, result_specs=specs))

    def _narrow_bytes(self) -> set[Value]:
        """The host's arrays that are converted for free, since elementwise ops or reductions alone meet them; and
        the device arrays that an earlier kernel left so."""
        function, body = self.function, self.function.body
        if not self.chip.narrows_bytes or any(each.resident or each.layout for each in function.parameters):
            sides = zip(function.parameters, body.parameters, strict=True)
            return {value for each, value in sides if _carrier_of(each).get("dtype") == "bfloat16"}
        users = body.users()

        def is_streamed(value: Value) -> bool:
            readers = users.get(value, [])
            if value.op:
                return value.kind in ops.ELEMENTWISE
            return value not in body.results and all(op.kind in ops.ELEMENTWISE | {"reduce"} for op in readers)

        ends = [value for value in (*body.parameters, *body.results) if value.dtype in (INT8, UINT8)]
        return {value for value in ends if value.size >= MANY_BYTES and is_streamed(value)}

    def _overwriting(self, new: Value, dtype: np.dtype) -> Value:
        if new.dtype.itemsize > dtype.itemsize:
            message = "the result does not fit this device array, which was made with 32 bits an element"
            self.b.check(self.b.ne(self.b.op("cast", self.b.cast(new, INT32), dtype=new.dtype), new), message)
        return self.b.cast(new, dtype)

    def _parameter(self, parameter: Parameter, is_updated: bool) -> Parameter:
        spec = parameter.spec
        if self.chip.holds(spec.dtype):
            return parameter
        if spec.dtype == FLOAT64:
            raise self._no_float64(f"the parameter {parameter.name} is float64", None)
        found, dtype = of_spec(spec), self._carrier(spec.dtype)
        if spec.dtype in LONGS:
            words = carried_words(parameter) or (1 if found.fits(INT32) and not is_updated else 2)
            dtype = INT32 if words == 1 else dtype
        bounds = spec.range if spec.dtype in FLOATS and not spec.range else found[:2]
        return replace(parameter, spec=respecified(spec, dtype=dtype, range=bounds))

    def _no_float64(self, what: str, location: Location | None) -> CompileError:
        hint = 'Use float32 (x.astype(np.float32)), or the target "mncore", which has float64.'
        return CompileError(f"{what}, which {self.chip.name} does not have", location, hint)

    def _carrier(self, dtype: np.dtype) -> np.dtype:
        return dtype if self.chip.holds(dtype) or dtype in LONGS else FLOAT32 if dtype in FLOATS else INT32

    def _is_short(self, value: Value) -> bool:
        return self.ranges[value].fits(INT32)

    def _can_shorten(self, values: Sequence[Value], operands: Sequence[Value]) -> bool:
        """A chip that has 64-bit integers gains nothing by converting them just to work in 32 bits."""
        fits = all(self._is_short(value) for value in values if value.dtype in LONGS)
        return fits and not any(x.dtype in LONGS and self.chip.holds(x.dtype) for x in operands)

    def _rule(self, rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | Sequence[Value] | None:
        if op.kind == "check":
            return None
        if op.kind == "loop":
            return self._loop(rewriter, op, operands)
        b, result = self.b, op.result
        shortens = op.kind != "bitcast" and self._can_shorten([*op.operands, result], operands)
        dtype = INT32 if result.dtype in LONGS and shortens else self._carrier(result.dtype)
        if op.kind == "constant":
            return b.constant(op.attrs["value"], dtype)
        if op.kind == "iota":
            return self._converted(b.op("iota", size=result.size, dtype=INT32), result.dtype, dtype)
        if op.kind == "cast":
            if result.dtype == FLOAT64 and not self.chip.holds(FLOAT64):
                self._require_promotion(op)
            return self._converted(operands[0], result.dtype, dtype, source=op.operands[0].dtype)
        operands = [
            b.cast(new, INT32 if shortens else old.dtype) if old.dtype in LONGS else new
            for old, new in zip(op.operands, operands, strict=True)
        ]
        if op.kind == "bitcast":
            return self._reinterpreted(Term(b, operands[0]), op).value
        new = Term(b, b.op(op.kind, *operands, **op.attrs))
        chooses = op.attrs.get("op") in ("max", "min")
        if result.dtype in FLOATS and (chooses or op.kind in _CHOOSING or result not in self.must_round):
            return new.value
        return (new if chooses or op.kind in _NEVER_WRAPPING else self._confined(new, result.dtype)).value

    def _loop(self, rewriter: Rewriter, loop: Op, initial: list[Value]) -> Sequence[Value]:
        b, (body,) = self.b, loop.regions
        dtypes = [
            (INT32 if self._can_shorten([before, after], [first]) else after.dtype)
            if after.dtype in LONGS
            else first.dtype
            for first, before, after in zip(initial, body.parameters[1:], body.results, strict=True)
        ]

        def converted(values: Sequence[Value]) -> list[Value]:
            return [b.cast(value, dtype) for value, dtype in zip(values, dtypes, strict=True)]

        return b.loop(loop.attrs["count"], converted(initial), lambda *all: converted(rewriter.inline(body, all)))

    def _require_promotion(self, cast: Op) -> None:
        (source,) = cast.operands
        if not cast.attrs.get("promoted"):
            raise self._no_float64("this asks for float64", cast.location)
        if source.dtype in INTEGERS and self.ranges[source].magnitude > 2 << FORMATS[FLOAT32].fraction_bits:
            raise CompileError(
                f"NumPy turns this {source.dtype} into float64, which {self.chip.name} does not have, "
                "and it may be too large for float32 to hold exactly",
                cast.location,
                "Cast it first (x.astype(np.float32)), declare its range (accelc.Spec(range=...)), "
                'or use the target "mncore".',
            )

    def _converted(self, x: Value, dtype: np.dtype, carrier: np.dtype, source: np.dtype = INT32) -> Value:
        """A cast to `dtype`, whose values live in `carrier`."""
        new = Term(self.b, self.b.cast(x, carrier))
        is_exact = source == BOOL or (source in INTEGERS and source.itemsize == 1 and dtype in FLOATS)
        return (new if is_exact else self._confined(new, dtype)).value

    def _confined(self, x: Term, dtype: np.dtype) -> Term:
        """Rounds or wraps a carried value to what `dtype` holds."""
        spare = x.width - 8 * dtype.itemsize
        if spare <= 0:
            return x
        if dtype in FLOATS:
            return halves.rounded(x, dtype)
        return x & FULL[dtype].hi if dtype.kind == "u" else x << spare >> spare

    def _reinterpreted(self, x: Term, bitcast: Op) -> Term:
        source, target = bitcast.operands[0].dtype, bitcast.result.dtype
        if FLOAT64 in (source, target) and not self.chip.holds(FLOAT64):
            raise self._no_float64("this views the bits of a float64", bitcast.location)
        if target.itemsize >= 4:
            return x.view(target)
        bits = halves.to_bits(x.cast(FLOAT32), source) if source in FLOATS else x.cast(INT32)
        if target in FLOATS:
            return halves.from_bits(bits, target).cast(self._carrier(target))
        return bits.differs(0) if target == BOOL else self._confined(bits, target)
