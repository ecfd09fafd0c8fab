"""Symbolic integer arithmetic, for saying which element of an array is meant.

An `Index` is a constant plus a weighted sum of atoms. Every atom knows its bounds, which lets a division or
remainder be simplified away: flattening what was just unflattened gives back the index that went in.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import gcd
from typing import Any

UNBOUNDED = (1 << 31) - 1


class Atom:
    """A term that is never negative. Atoms with one text and one bound are equal."""

    text: str
    high: int

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text and self.high == other.high

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def operands(self) -> tuple["Index", ...]:
        return ()

    def rebuilt(self, operands: Sequence["Index"]) -> "Index":
        return Index.of(self)


class Variable(Atom):
    def __init__(self, text: str, high: int) -> None:
        self.text, self.high = text, high


class Quotient(Atom):
    def __init__(self, inner: "Index", divisor: int) -> None:
        self.inner, self.divisor = inner, divisor
        self.text, self.high = f"{inner.grouped} / {divisor}", inner.high // divisor

    @property
    def operands(self) -> tuple["Index", ...]:
        return (self.inner,)

    def rebuilt(self, operands: Sequence["Index"]) -> "Index":
        return operands[0] // self.divisor


class Remainder(Atom):
    def __init__(self, inner: "Index", divisor: int) -> None:
        self.inner, self.divisor = inner, divisor
        step = gcd(divisor, *(weight for _, weight in inner.terms))
        self.text, self.high = f"{inner.grouped} % {divisor}", divisor - step + inner.constant % step

    @property
    def operands(self) -> tuple["Index", ...]:
        return (self.inner,)

    def rebuilt(self, operands: Sequence["Index"]) -> "Index":
        return operands[0] % self.divisor


class Guarded(Atom):
    """An index that is only used where a condition has put it in 0..high."""

    def __init__(self, inner: "Index", high: int) -> None:
        self.inner, self.text, self.high = inner, f"({inner})", high

    @property
    def operands(self) -> tuple["Index", ...]:
        return (self.inner,)

    def rebuilt(self, operands: Sequence["Index"]) -> "Index":
        return guarded(operands[0], self.high + 1)


class Lookup(Atom):
    """Element `position` of an int32 array in memory, clamped to 0..high. `label` tells arrays apart."""

    def __init__(self, source: Any, label: str, position: "Index", high: int) -> None:
        self.source, self.label, self.position, self.high = source, label, position, high
        self.text = f"{label}[{position}]"

    @property
    def operands(self) -> tuple["Index", ...]:
        return (self.position,)

    def rebuilt(self, operands: Sequence["Index"]) -> "Index":
        return Index.of(Lookup(self.source, self.label, operands[0], self.high))


@dataclass(frozen=True)
class Index:
    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(value: "Index | Atom | int") -> "Index":
        if isinstance(value, Index):
            return value
        if isinstance(value, Atom):
            return Index(((value, 1),)) if value.high else Index()
        return Index((), int(value))

    @cached_property
    def low(self) -> int:
        return self.constant + sum(weight * atom.high for atom, weight in self.terms if weight < 0)

    @cached_property
    def high(self) -> int:
        return self.constant + sum(weight * atom.high for atom, weight in self.terms if weight > 0)

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(atom.text for atom in self.atoms() if isinstance(atom, Variable))

    @property
    def sole_atom(self) -> Atom | None:
        """The atom that this index is, if it is nothing more."""
        return self.terms[0][0] if len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant else None

    def atoms(self) -> Iterator[Atom]:
        """Every atom, those inside others first."""
        for atom, _ in self.terms:
            for operand in atom.operands:
                yield from operand.atoms()
            yield atom

    def __add__(self, other: "Index | int") -> "Index":
        return total([(self, 1), (Index.of(other), 1)])

    def __sub__(self, other: "Index | int") -> "Index":
        return total([(self, 1), (Index.of(other), -1)])

    def __mul__(self, factor: int) -> "Index":
        if not factor:
            return Index()
        return Index(tuple((atom, weight * factor) for atom, weight in self.terms), self.constant * factor)

    def __floordiv__(self, divisor: int) -> "Index":
        return _divide(self, divisor)

    def __mod__(self, divisor: int) -> "Index":
        return _remainder(self, divisor)

    def substitute(self, values: Mapping[str, "Index"]) -> "Index":
        """Replaces the atoms that have these texts."""
        parts = [(Index((), self.constant), 1)]
        for atom, weight in self.terms:
            if atom.text in values:
                parts.append((values[atom.text], weight))
            else:
                parts.append((atom.rebuilt([operand.substitute(values) for operand in atom.operands]), weight))
        return total(parts)

    @cached_property
    def unguarded(self) -> "Index":
        """The same number, with the bounds that hold everywhere."""
        parts = [(Index((), self.constant), 1)]
        for atom, weight in self.terms:
            operands = [operand.unguarded for operand in atom.operands]
            parts.append((operands[0] if isinstance(atom, Guarded) else atom.rebuilt(operands), weight))
        return total(parts) if any(isinstance(atom, Guarded) for atom in self.atoms()) else self

    def __str__(self) -> str:
        """C++, in unsigned arithmetic."""
        parts = [
            (atom.text if abs(weight) == 1 else f"{atom.text} * {abs(weight)}", weight) for atom, weight in self.terms
        ]
        if self.constant:
            parts.append((str(abs(self.constant)), self.constant))
        if all(weight < 0 for _, weight in parts):
            parts.append(("0", 1))  # a leading minus would bind tighter than a division
        parts.sort(key=lambda part: part[1] < 0)
        text = " ".join(f"{'-' if weight < 0 else '+'} {part}" for part, weight in parts)
        return text.removeprefix("+ ")

    @property
    def grouped(self) -> str:
        """C++ that can stand to the left of *, / or %."""
        return str(self) if self.sole_atom or (not self.terms and self.constant >= 0) else f"({self})"


def variable(text: str | int, count: int = UNBOUNDED) -> Index:
    """Any C++ expression whose value is below `count`."""
    if isinstance(text, int):
        return Index.of(text)
    return Index.of(Variable(text if text.isidentifier() else f"({text})", count - 1))


def guarded(index: Index, count: int) -> Index:
    """An index that matters only where it lies below `count`, which keeps it from carrying into another axis."""
    return index if not index.terms or (index.low >= 0 and index.high < count) else Index.of(Guarded(index, count - 1))


def flatten(position: Sequence[Index], shape: Sequence[int]) -> Index:
    parts, stride = [], 1
    for index, size in zip(reversed(position), reversed(shape), strict=True):
        parts.append((index, stride))
        stride *= size
    return total(parts)


def unflatten(flat: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    position, stride = [], 1
    for axis in reversed(range(len(shape))):
        outermost = all(size == 1 for size in shape[:axis])
        if shape[axis] == 1:
            position.append(Index())
        else:
            position.append(flat // stride if outermost else flat // stride % shape[axis])
        stride *= shape[axis]
    return tuple(reversed(position))


def total(parts: Iterable[tuple[Index, int]]) -> Index:
    """The weighted sum, with the quotients and remainders of one number put back together."""
    weights: dict[Atom, int] = {}
    constant = 0
    for index, factor in parts:
        constant += index.constant * factor
        for atom, weight in index.terms:
            weights[atom] = weights.get(atom, 0) + weight * factor
    terms = sorted((term for term in weights.items() if term[1]), key=lambda term: (-abs(term[1]), term[0].text))
    index = Index(tuple(terms), constant)
    if len(terms) > 1:
        for atom, weight in terms:
            if isinstance(atom, Remainder) and (joined := _rejoin(index, atom, weight)) is not None:
                return joined
    return index


def _rejoin(index: Index, low: Remainder, weight: int) -> Index | None:
    """x / k * k + x % k is x, and x / k % n * k + x % k is x % (k * n)."""
    quotient, upper_weight = low.inner // low.divisor, weight * low.divisor
    divisions = [term for term in quotient.terms if isinstance(term[0], Quotient | Remainder)]
    if not divisions:
        return None

    def without(*atoms: Atom) -> Index:
        return Index(tuple(term for term in index.terms if term[0] not in atoms), index.constant)

    if all((atom, share * upper_weight) in index.terms for atom, share in divisions):
        return total([(without(low), 1), (quotient, -upper_weight), (low.inner, weight)])
    for atom, share in index.terms:
        if isinstance(atom, Remainder) and share == upper_weight and set(divisions) <= set(atom.inner.terms):
            whole = low.inner + (atom.inner - quotient) * low.divisor
            joined = whole % (low.divisor * atom.divisor)
            if len(joined.terms) <= 1:
                return total([(without(low, atom), 1), (joined, weight)])
    return None


def _split(index: Index, divisor: int) -> tuple[Index, Index]:
    """(whole, rest) with index = whole * divisor + rest, where rest's least value is in 0..divisor-1."""
    rest = Index(tuple(term for term in index.terms if term[1] % divisor), index.constant)
    carry = rest.low // divisor
    whole = Index(tuple((atom, weight // divisor) for atom, weight in index.terms if weight % divisor == 0), carry)
    return whole, Index(rest.terms, rest.constant - carry * divisor)


def _common_factor(index: Index, divisor: int) -> tuple[int, Index, Index] | None:
    """(factor, whole, rest) for a factor of the divisor that the rest stays below."""
    for factor in sorted({gcd(weight, divisor) for _, weight in index.terms} - {1}, reverse=True):
        whole, rest = _split(index, factor)
        if rest.high < factor:
            return factor, whole, rest
    return None


@lru_cache(maxsize=1 << 14)
def _divide(index: Index, divisor: int) -> Index:
    whole, rest = _split(index, divisor)
    if rest.high < divisor:
        return whole
    if common := _common_factor(rest, divisor):
        return whole + common[1] // (divisor // common[0])
    for atom, weight in rest.terms:
        if isinstance(atom, Quotient) and weight == 1:
            others = Index(tuple(term for term in rest.terms if term[0] is not atom), rest.constant)
            if (rest.high + 1) * atom.divisor < UNBOUNDED:
                return whole + (atom.inner + others * atom.divisor) // (atom.divisor * divisor)
    if isinstance(sole := rest.sole_atom, Remainder) and sole.divisor % divisor == 0:
        return whole + sole.inner // divisor % (sole.divisor // divisor)
    return whole + Index.of(Quotient(rest, divisor))


@lru_cache(maxsize=1 << 14)
def _remainder(index: Index, divisor: int) -> Index:
    _, rest = _split(index, divisor)
    if rest.high < divisor:
        return rest
    if common := _common_factor(rest, divisor):
        factor, whole, low = common
        return whole % (divisor // factor) * factor + low
    for atom, weight in rest.terms:
        if isinstance(atom, Remainder) and atom.divisor * weight % divisor == 0:
            others = Index(tuple(term for term in rest.terms if term[0] is not atom), rest.constant)
            return (others + atom.inner * weight) % divisor
    return Index.of(Remainder(rest, divisor))
