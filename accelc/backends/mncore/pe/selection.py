"""Instruction selection for elementwise operations, on eight elements a PE at a time."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from accelc.backends.mncore.pe.block import Block
from accelc.backends.mncore.pe.multiples import float_bits, is_small_multiple, recipe_for
from accelc.backends.mncore.pe.rotations import LANE_LETTERS, Bits
from accelc.backends.mncore.pe.values import Buffer, Mask, Ref
from accelc.errors import InternalError

ELEMENTS = 8

BOOL, INT32, UINT32, INT64, UINT64, FLOAT32, FLOAT64 = (
    np.dtype(name) for name in ("bool", "int32", "uint32", "int64", "uint64", "float32", "float64")
)
_FLOATS = frozenset({FLOAT32, FLOAT64})
_INTEGERS = frozenset({INT32, UINT32, INT64, UINT64})
_NUMBERS = _FLOATS | _INTEGERS

PRIMITIVES: dict[str, frozenset[np.dtype]] = {
    **dict.fromkeys(("mul", "fma", "floor", "rsqrt_seed"), _FLOATS),
    **dict.fromkeys(("shl", "shr"), _INTEGERS),
    **dict.fromkeys(("add", "sub", "neg", "abs", "bitcast"), _NUMBERS),
    **dict.fromkeys(("and", "or", "xor", "not"), _INTEGERS | {BOOL}),
    **dict.fromkeys(("eq", "ne", "lt", "le", "min", "max", "select", "cast"), _NUMBERS | {BOOL}),
}
"""The operand types on which each IR op is selected. A cast from an integer to a float is not among them."""

_LIVE_MASKS = 8  # of the fifteen entries; the next condition takes up to four more while it is computed
_DEEPEST_CONDITION = 3
_ALU_NAMES = {"shl": "lsl", "shr": "lsr", "rsqrt_seed": "rsqrt"}

Bounds = tuple[float, float]
Parts = tuple[Ref, ...]
Terms = tuple[tuple[str, tuple[Parts, ...]], ...]  # each an opcode, and its operands


@dataclass(frozen=True, eq=False)
class _Test:
    """A conjunction of flag-setting operations. It is cheap to repeat, so its masks need not stay live."""

    terms: Terms
    parts: int


@dataclass(frozen=True, eq=False)
class Vector:
    dtype: np.dtype
    parts: Parts  # empty for a constant or a condition
    value: np.generic | None = None  # if constant
    test: _Test | None = None
    inverted: bool = False  # true where the test fails
    negation_of: "Vector | None" = None
    factors: "tuple[Vector, Vector] | None" = None
    bounds: Bounds | None = None
    bits: Bits | None = None
    either: "tuple[Vector, Vector] | None" = None  # the conditions, if it is their OR
    narrowed_from: "Vector | None" = None
    masked: "tuple[Vector, Vector] | None" = None  # the operands, if it is an AND
    threshold: "tuple[Vector, Vector] | None" = None  # x and a constant c, if the test is x >= c
    multiple: "tuple[Vector, int] | None" = None  # x and c, if it is c * x by shifts and sums


def _part_count(dtype: np.dtype) -> int:
    return 2 if dtype.itemsize == 8 else 1


def _integer_letter(dtype: np.dtype) -> str:
    return "l" if dtype.itemsize == 8 else "i"


def _letter(dtype: np.dtype) -> str:
    return ("d" if dtype.itemsize == 8 else "f") if dtype.kind == "f" else _integer_letter(dtype)


def _ordered(dtype: np.dtype, name: str) -> str:
    return ("u" if dtype.kind == "u" else "") + _letter(dtype) + name


def _half_of(ref: Ref, half: int) -> Ref:
    """Four of the eight words of a 32-bit vector, one a cycle."""
    first, second = ref.offsets[2 * half : 2 * half + 2]
    return ref.buffer.gather((first, first + 1, second, second + 1), width=1)


def _differ_little(first: Vector, second: Vector) -> bool:
    """Whether the sign of their 32-bit difference is the true one."""
    if first.bounds is None or second.bounds is None:
        return False
    return max(first.bounds[1] - second.bounds[0], second.bounds[1] - first.bounds[0]) < 2**31


def _is_safe_threshold(value: np.generic | None) -> bool:
    """Whether a difference from it can be neither flushed to zero nor invalid."""
    return value is not None and (value == 0 or 2.0**-100 < abs(value.item()) < np.inf)


def _unsigned_factors(vector: Vector) -> set[object]:
    factors = (factor.negation_of or factor for factor in (vector.negation_of or vector).factors or ())
    return {factor.parts if factor.value is None else abs(factor.value.item()) for factor in factors}


def _trace_bits(kind: str, first: Vector, last: Vector) -> Bits | None:
    if kind == "or":
        return first.bits.merged(last.bits) if first.bits and last.bits else None
    if last.value is None or kind not in ("and", "shl", "shr") or (kind == "shr" and first.dtype.kind == "i"):
        return None
    bits, number = first.bits or Bits.of(first, 8 * first.dtype.itemsize), int(last.value.item())
    return bits.masked(number) if kind == "and" else bits.shifted(number if kind == "shl" else -number)


def _trace_multiple(kind: str, first: Vector, last: Vector) -> tuple[Vector, int] | None:
    base, factor = first.multiple or (first, 1)
    if kind == "shl" and last.value is not None and 0 <= int(last.value) < 8 * first.dtype.itemsize:
        return base, factor << int(last.value)
    other, term = last.multiple or (last, 1)
    if kind in ("add", "sub") and base.parts and base.parts == other.parts:
        return base, factor + term if kind == "add" else factor - term
    return None


class Selector:
    """Appends to a block. Alternatives are emitted freely, since what stays unused is removed."""

    def __init__(self, block: Block, prefers: Callable[[str], bool] = lambda alternative: False) -> None:
        """`prefers` is asked wherever a rule pays in some blocks and not in others."""
        self.block, self._prefers = block, prefers
        self._masks: OrderedDict[_Test, tuple[Mask, ...]] = OrderedDict()
        self._words: dict[tuple[_Test, bool], Parts] = {}

    def wrap(self, dtype: DTypeLike, *refs: Ref, bounds: Bounds | None = None) -> Vector:
        return Vector(np.dtype(dtype), refs, bounds=bounds)

    def constant(self, value: object, dtype: DTypeLike) -> Vector:
        scalar = np.asarray(value).astype(dtype).flat[0]
        return Vector(np.dtype(dtype), (), value=scalar, bounds=(scalar.item(), scalar.item()))

    def load(self, dtype: DTypeLike, region: Buffer, offset: int = 0) -> Vector:
        count = _part_count(np.dtype(dtype))
        return self.wrap(dtype, *(self.block.snapshot(region.vector(offset + 8 * part)) for part in range(count)))

    def store(self, vector: Vector, region: Buffer, offset: int = 0) -> None:
        for part, ref in enumerate(self.refs(vector)):
            self.block.copy(ref, region.vector(offset + 8 * part))

    def refs(self, vector: Vector) -> Parts:
        if vector.parts:
            return vector.parts
        if vector.value is not None:
            size = max(4, vector.dtype.itemsize)
            bits = int.from_bytes(vector.value.tobytes(), "little")
            return (self.block.constant(bits, 8 * size),) * _part_count(vector.dtype)
        assert vector.test is not None
        key = (vector.test, vector.inverted)
        if key not in self._words:
            self._words[key] = self._condition_as_words(vector)
        return self._words[key]

    def apply(self, kind: str, operands: Sequence[Vector], dtype: DTypeLike, bounds: Bounds | None = None) -> Vector:
        factor = operands[-1].value
        if kind == "mul" and factor is not None and factor.dtype in _INTEGERS:  # see `is_left_to_selection`
            return replace(self._small_multiple(operands[0], int(factor)), bounds=bounds)
        if operands[-1].dtype not in PRIMITIVES.get(kind, ()):
            raise InternalError(f"{kind} on {operands[-1].dtype} must be expanded before selection")
        result = self._select(kind, operands, np.dtype(dtype))
        is_new = result.value is None and all(result is not operand for operand in operands)
        return replace(result, bounds=bounds) if bounds is not None and is_new else result

    def _select(self, kind: str, operands: Sequence[Vector], dtype: np.dtype) -> Vector:
        first = operands[0]
        if kind == "select":
            return self._choose(*operands)
        if kind == "cast":
            return self._cast(first, dtype)
        if kind == "bitcast":
            return self.wrap(dtype, *self.refs(first))
        if first.dtype == BOOL:
            return self._logic(kind, *operands)
        if kind in ("eq", "ne", "lt", "le"):
            return self._compare(kind, *operands)
        if dtype.kind == "f" and kind in ("add", "sub", "mul", "fma", "neg", "abs"):
            return self._float_arithmetic(kind, *operands)
        result = self._alu_operation(kind, *operands)
        if (multiple := _trace_multiple(kind, first, operands[-1])) is None:
            return result
        base, factor = multiple
        if kind != "shl" and base.bounds and is_small_multiple(factor, *base.bounds):
            if self._prefers("multiply integers on the MAU"):
                result = self._small_multiple(base, factor)
        return replace(result, multiple=multiple)

    def _small_multiple(self, vector: Vector, factor: int) -> Vector:
        """Works on words, so the high word of a long, which is zero, stays zero."""
        block, recipe = self.block, recipe_for(factor)
        start, scale, minus_addend = (
            block.constant(float_bits(number)) for number in (recipe.start, recipe.scale, -recipe.addend)
        )
        # Read as halves, a negated start is a negative number and a zero, so its flags pick each word's low half.
        terms = (("hvpassa", ((-start,),)),)
        (low_halves,) = self._masks_of(self._test_with(terms, 1))
        floats = (block.alu(recipe.opcode, start, ref) for ref in self.refs(vector))
        products = (block.mau("fvfma", ref, scale, -minus_addend, flush=low_halves) for ref in floats)
        return self.wrap(vector.dtype, *products)

    def _alu(self, opcode: str, dtype: np.dtype, *operands: Vector | str) -> Vector:
        count = _part_count(dtype)
        columns = [
            (operand,) * count if isinstance(operand, str) else self.refs(operand)[:count] for operand in operands
        ]
        return self.wrap(dtype, *(self.block.alu(opcode, *sources) for sources in zip(*columns, strict=True)))

    def _alu_operation(self, kind: str, *operands: Vector) -> Vector:
        dtype, first, last = operands[0].dtype, operands[0], operands[-1]
        if kind == "neg":
            return self._alu_operation("sub", self.constant(0, dtype), first)
        if kind == "abs":
            return first if dtype.kind == "u" else self._alu_operation("max", first, self._alu_operation("neg", first))
        if kind in ("add", "and", "or", "xor") and first.value is not None and last.value is None:
            return self._alu_operation(kind, last, first)
        if last.value is not None and dtype.kind != "f" and len(operands) == 2:
            if last.value == (np.invert(dtype.type(0)) if kind == "and" else 0) and kind not in ("min", "max"):
                return first
            if kind == "shr" and dtype.kind == "u" and last.value == 8 * dtype.itemsize - 1:
                return replace(self._top_bit(first, dtype), bits=_trace_bits(kind, first, last))
        if kind in ("add", "sub") and last.value is not None and int(last.value) in (1, -1):
            return self._alu(_letter(dtype) + ("inc" if (kind == "add") == (last.value == 1) else "dec"), dtype, first)
        bits = _trace_bits(kind, first, last)
        if kind == "or" and bits is not None and (rotation := bits.rotation()):
            assert isinstance(bits.source, Vector)
            count = self.block.constant(rotation[1], min(rotation[0], 32))
            return self._alu(LANE_LETTERS[rotation[0]] + "bsl", dtype, bits.source, self.wrap(dtype, count, count))
        if kind == "shl" and last.value == 1:
            return replace(self._alu(_letter(dtype) + "add", dtype, first, first), bits=bits)
        if kind in ("shl", "shr") and last.value is not None:
            # A count is taken modulo twice the width, so both words of a long may hold it, and one immediate will do.
            operands = (first, self.wrap(dtype, *[self.block.constant(int(last.value))] * 2))
        name = _ALU_NAMES.get(kind, kind)
        opcode = _ordered(dtype, name) if kind in ("min", "max", "shr") else _letter(dtype) + name
        result = self._alu(opcode, dtype, *operands)
        if kind == "and" and last.value is not None:
            result = replace(result, masked=(first, last))
        return replace(result, bits=bits) if bits is not None and -1 in bits.positions else result

    def _top_bit(self, vector: Vector, dtype: np.dtype) -> Vector:
        return self._alu(_integer_letter(vector.dtype) + "packbit", dtype, self.constant(0, vector.dtype), vector)

    def _signed_refs(self, vector: Vector) -> Parts:
        """Operands for the MAU, which negates for free."""
        if vector.negation_of is not None:
            return tuple(-ref for ref in self._signed_refs(vector.negation_of))
        return self.refs(vector)

    def _negate(self, vector: Vector) -> Vector:
        if vector.negation_of is not None:
            return vector.negation_of
        flipped = self._alu(_integer_letter(vector.dtype) + "xor", vector.dtype, "$msb1", vector)
        return replace(flipped, negation_of=vector)

    def _float_arithmetic(self, kind: str, *operands: Vector) -> Vector:
        first, dtype = operands[0], operands[0].dtype
        if kind == "neg":
            return self._negate(first)
        if kind == "abs":
            magnitude = self.constant((1 << 8 * dtype.itemsize - 1) - 1, f"int{8 * dtype.itemsize}")
            return self._alu(_integer_letter(dtype) + "and", dtype, first, magnitude)
        columns = [self._signed_refs(operand) for operand in operands]
        if kind == "mul" and operands[1].value == 2:
            doubled = (self.block.mau(_letter(dtype) + "vadd", ref, ref) for ref in columns[0])
            return replace(self.wrap(dtype, *doubled), factors=(first, operands[1]))
        if kind == "mul":
            return replace(self._multiply(dtype, *columns), factors=(first, operands[1]))
        if kind == "fma":
            return self._multiply(dtype, *columns)
        signs = (False, kind == "sub")
        columns = [tuple(-ref for ref in refs) if sign else refs for refs, sign in zip(columns, signs, strict=True)]
        # A product less itself is zero only if both are rounded.
        for side in (1, 0) if _unsigned_factors(first) != _unsigned_factors(operands[1]) else ():
            negation_of = operands[side].negation_of
            if factors := (negation_of or operands[side]).factors:
                left, right = (self._signed_refs(factor) for factor in factors)
                if signs[side] != (negation_of is not None):
                    left = tuple(-ref for ref in left)
                return self._multiply(dtype, left, right, columns[1 - side])
        opcode = _letter(dtype) + "vadd"
        return self.wrap(dtype, *(self.block.mau(opcode, *sources) for sources in zip(*columns, strict=True)))

    def _multiply(self, dtype: np.dtype, *columns: Parts) -> Vector:
        name = "vfma" if len(columns) == 3 else "vmul"
        parts = []
        for sources in zip(*columns, strict=True):
            if dtype == FLOAT32:
                parts.append(self.block.mau("f" + name, *sources))
            else:  # only two PEs of a MAB multiply doubles at a time
                parts.append(self.block.mau("dvfmad", *sources[:2], self.block.mau(f"d{name}u", *sources)))
        return self.wrap(dtype, *parts)

    def _condition(self, *terms: tuple[str, Sequence[Vector]], inverted: bool = False) -> Vector:
        operations = tuple((opcode, tuple(self.refs(operand) for operand in operands)) for opcode, operands in terms)
        return Vector(BOOL, (), test=_Test(operations, len(operations[0][1][0])), inverted=inverted)

    def _compare(self, kind: str, left: Vector, right: Vector) -> Vector:
        dtype = left.dtype
        at_least = _ordered(dtype, "max")  # its flag is a true >=, which a subtraction's is not
        if kind in ("lt", "le"):
            larger, smaller = (left, right) if kind == "lt" else (right, left)
            condition = self._condition((at_least, (larger, smaller)), inverted=kind == "lt")
            if kind == "lt" and dtype.kind != "f" and dtype.itemsize == 4 and _differ_little(left, right):
                sign = self._top_bit(self._alu("isub", dtype, left, right), BOOL)
                assert condition.test is not None
                self._words[condition.test, True] = sign.parts
            if dtype.kind == "i" and smaller.value == 0:
                return replace(condition, threshold=(larger, smaller))
            if dtype.kind != "f" or not _is_safe_threshold(smaller.value):
                return condition
            if self._prefers("compare on the MAU"):
                condition = self._condition(self._difference(larger, smaller), inverted=kind == "lt")
            return replace(condition, threshold=(larger, smaller))
        if dtype.kind == "f" and right.value == np.inf:
            return self._condition((at_least, (left, right)), inverted=kind == "ne")
        if dtype.kind == "f":
            return self._condition((at_least, (left, right)), (at_least, (right, left)), inverted=kind == "ne")
        if right.value == 0 and left.masked is not None:
            return self._condition((_letter(dtype) + "and", left.masked), inverted=kind == "ne")
        if right.value == 0:
            return self._condition((_letter(dtype) + "passa", (left,)), inverted=kind == "ne")
        return self._condition((_letter(dtype) + "xor", (left, right)), inverted=kind == "ne")

    def _difference(self, value: Vector, threshold: Vector) -> tuple[str, Sequence[Vector]]:
        """An MAU operation whose sign bit is clear just when value >= threshold. The MAU yields no negative zero."""
        if threshold.value == 0:
            return _letter(value.dtype) + "vpassa", (value,)
        return _letter(value.dtype) + "vadd", (value, self.wrap(value.dtype, *(-ref for ref in self.refs(threshold))))

    def _rectify(self, value: Vector, threshold: Vector, chosen: Vector) -> Vector:
        """`chosen` where value >= threshold, and a negative zero elsewhere."""
        if value.dtype.kind == "f" and (chosen is not value or threshold.value != 0):
            opcode, operands = self._difference(value, threshold)
            columns = zip(*map(self.refs, operands), strict=True)
            value = self.wrap(value.dtype, *(self.block.mau(opcode, *sources) for sources in columns))
        return self._alu(_letter(chosen.dtype) + "relu", chosen.dtype, value, chosen)

    def _logic(self, kind: str, *operands: Vector) -> Vector:
        first, last = operands[0], operands[-1]
        if kind == "not":
            return self._invert(first)
        if kind in ("xor", "ne", "eq"):
            different = self._alu("ixor", BOOL, first, last)
            return self._invert(different) if kind == "eq" else different
        if kind in ("lt", "le"):
            return self._logic("and" if kind == "lt" else "or", self._invert(first), last)
        is_or = kind in ("or", "max")
        for known, other in ((first, last), (last, first)):
            if known.value is not None:
                return known if known.value == is_or else other
        if first.test and last.test and first.inverted == last.inverted == is_or:
            terms = first.test.terms + last.test.terms
            if first.test.parts == last.test.parts and len(terms) <= _DEEPEST_CONDITION:
                return Vector(BOOL, (), test=_Test(terms, first.test.parts), inverted=is_or)
        for condition, other in ((last, first), (first, last)):
            if condition.test is not None and condition.test.parts == 1 and not condition.parts:
                if is_or:
                    words = self._choose(condition, self.constant(True, BOOL), other)
                    return replace(words, either=(first, last)) if first.test and last.test else words
                return self._choose(condition, other, self.constant(False, BOOL))
        return self._alu("ior" if is_or else "iand", BOOL, first, last)

    def _invert(self, vector: Vector) -> Vector:
        if vector.value is not None:
            return self.constant(not vector.value, BOOL)
        if vector.negation_of is not None:
            return vector.negation_of
        if vector.test is not None:
            return Vector(BOOL, (), test=vector.test, inverted=not vector.inverted, threshold=vector.threshold)
        test = self._test_of(vector, 1)[0]
        return replace(self._alu("ilnot", BOOL, vector), test=test, negation_of=vector)

    def _test_of(self, condition: Vector, parts: int) -> tuple[_Test, bool]:
        """A test whose masks suit a vector of so many parts, and whether they are set where the condition fails."""
        if condition.test is not None and condition.test.parts == parts:
            return condition.test, condition.inverted
        words = self._whole(self.refs(condition)[0])
        operands = (words,) if parts == 1 else (_half_of(words, 0), _half_of(words, 1))
        terms = (("ipassa" if parts == 1 else "lpassa", (operands,)),)
        return self._test_with(terms, parts), True

    def _test_with(self, terms: Terms, parts: int) -> _Test:
        """The same test again, if its masks are still live."""
        return next((test for test in self._masks if test.terms == terms), None) or _Test(terms, parts)

    def _masks_of(self, test: _Test) -> tuple[Mask, ...]:
        if test not in self._masks:
            masks: list[Mask] = []
            for part in range(test.parts):
                mask = None
                for opcode, operands in test.terms:
                    mask = self.block.flags(opcode, *(operand[part] for operand in operands), mask=mask)
                assert mask is not None
                masks.append(mask)
            self._masks[test] = tuple(masks)
            while sum(map(len, self._masks.values())) > _LIVE_MASKS:
                self._masks.popitem(last=False)
        self._masks.move_to_end(test)
        return self._masks[test]

    def _choose(self, condition: Vector, if_true: Vector, if_false: Vector) -> Vector:
        if condition.value is not None:
            return if_true if condition.value else if_false
        if condition.either is not None and not any(each.inverted for each in condition.either):
            return self._choose(condition.either[0], if_true, self._choose(condition.either[1], if_true, if_false))
        dtype = if_true.dtype
        test, inverted = self._test_of(condition, _part_count(dtype))
        chosen, other = (if_false, if_true) if inverted else (if_true, if_false)
        if condition.threshold is not None and condition.threshold[0].dtype.itemsize == dtype.itemsize:
            if dtype.kind == "f" and other.value == 0 and np.signbit(other.value):
                return self._rectify(*condition.threshold, chosen)
        return self.wrap(dtype, *self._merge(test, chosen, other))

    def _merge(self, test: _Test, chosen: Vector, other: Vector) -> Parts:
        is_zero = other.value is not None and not any(other.value.tobytes())
        columns = (self.refs(chosen), self.refs(other))
        parts = []
        for chosen_ref, other_ref, mask in zip(*columns, self._masks_of(test), strict=True):
            if is_zero:
                parts.append(self.block.copy(chosen_ref, flush=mask))
            else:
                merged = self.block.copy(other_ref, self.block.buffer(ELEMENTS).vector())
                parts.append(self.block.copy(chosen_ref, merged, mask))
        return tuple(parts)

    def _condition_as_words(self, condition: Vector) -> Parts:
        assert condition.test is not None
        dtype = INT32 if condition.test.parts == 1 else INT64
        one = self.constant(1 if dtype == INT32 else 1 << 32, dtype)
        zero = self.constant(0, dtype)
        parts = self._merge(condition.test, *((zero, one) if condition.inverted else (one, zero)))
        if dtype == INT32:
            return parts
        return self._narrow(BOOL, lambda part, to: self.block.copy(parts[part].part(0, 1), to)).parts

    def _whole(self, ref: Ref) -> Ref:
        """A caller that needs only lane 0 may have wrapped a one-word operand."""
        return ref if ref.width > 1 else self.block.copy(ref, self.block.buffer(ELEMENTS).vector())

    def _narrow(self, dtype: np.dtype, write: Callable[[int, Ref], object]) -> Vector:
        """A 32-bit vector, from a function that writes one word a cycle for each half."""
        vector = self.block.buffer(ELEMENTS).vector()
        for half in range(2):
            write(half, _half_of(vector, half))
        return self.wrap(dtype, vector)

    def _cast(self, vector: Vector, dtype: np.dtype) -> Vector:
        source, block = vector.dtype, self.block
        if source == dtype:
            return vector
        if dtype == BOOL:
            return self._compare("ne", vector, self.constant(0, source))
        if source == BOOL and (dtype.kind == "f" or (dtype.itemsize == 8 and not vector.parts)):
            return self._choose(vector, self.constant(1, dtype), self.constant(0, dtype))
        if source.kind == "f" and dtype.kind != "f":
            if source == FLOAT32 and dtype.itemsize == 8:
                return self._cast(self._cast(vector, FLOAT64), dtype)
            whole = np.dtype(f"{dtype.kind}{source.itemsize}")
            opcode = ("u" if dtype.kind == "u" else "") + _letter(source) + "ftoi"
            return self._cast(replace(self._alu(opcode, whole, vector), bounds=vector.bounds), dtype)
        if dtype.kind == "f" and source.kind != "f":
            raise InternalError(f"a cast from {source} to {dtype} must be expanded before selection")
        refs = self.refs(vector)
        if _part_count(source) == _part_count(dtype):
            return self.wrap(dtype, *refs)
        if dtype == FLOAT32:
            return self._narrow(dtype, lambda part, to: block.mau("dvpassar", refs[part], to=to))
        if dtype.itemsize == 4:
            low_words = self._narrow(dtype, lambda part, to: block.copy(refs[part].part(1, 1), to))
            return replace(low_words, narrowed_from=vector)
        if (wide := vector.narrowed_from) and wide.bounds and 0 <= wide.bounds[0] and wide.bounds[1] < 2**31:
            return self.wrap(dtype, *self.refs(wide))
        halves = [_half_of(self._whole(refs[0]), half) for half in range(2)]
        if dtype == FLOAT64:
            return self.wrap(dtype, *(block.mau("dvpassa", half.widened) for half in halves))
        opcode = "llsr" if source.kind == "i" else "ullsr"
        return self.wrap(dtype, *(block.alu(opcode, half, block.constant(32)) for half in halves))
