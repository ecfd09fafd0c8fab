"""Where an elementwise op on numbers is invalid: the cases in which NumPy makes a NaN."""

import math
from collections.abc import Callable
from itertools import permutations

from accelc.passes.legalize.terms import Term, where


def _difference(x: Term, y: Term) -> Term:
    if not any(x.range.holds(infinity) and y.range.holds(infinity) for infinity in (-math.inf, math.inf)):
        return _never(x)
    small, large = sorted((y, x), key=lambda term: term.value.size)
    if 1 < small.value.size < large.value.size and small.width >= 32:
        # One comparison of bits, with a pattern that no number has where the smaller array is finite.
        return large.signed.equals(where(small.is_infinite, small.signed, -1))
    return small.is_infinite & x.equals(y)


def _product(x: Term, y: Term) -> Term:
    # A power of a number is zero or infinite only together with it.
    if any(a is b or (a.kind == "mul" and set(a.operands) == {b}) for a, b in permutations((x.value, y.value))):
        return _never(x)
    small, large = sorted((x, y), key=lambda term: term.value.size)
    vanishes, grows = (a.range.holds(0) and not b.range.finite for a, b in ((large, small), (small, large)))
    if small.value.size < large.value.size:
        # The smaller array sets limits, so that the larger needs one comparison with each.
        found = _never(x)
        if vanishes:
            found |= abs(large) < where(small.is_infinite, small.format.tiny, 0, like=small)
        if grows:
            found |= abs(large) > where(small.equals(0), small.format.largest, math.inf, like=small)
        return found
    if vanishes and grows:
        return (abs(x).at_most(abs(y)) <= 0) & (abs(x).at_least(abs(y)) >= math.inf)
    return (x.equals(0) & y.is_infinite) | (y.equals(0) & x.is_infinite)


def _power(x: Term, y: Term) -> Term:
    return (x < 0) & ~x.is_infinite & y.differs(y.apply("floor"))


def _never(x: Term, *others: Term) -> Term:
    return Term(x.b, x.b.constant(False))


_CONDITIONS: dict[str, Callable[..., Term]] = {
    "add": lambda x, y: _difference(x, -y) if y.value.size < x.value.size else _difference(y, -x),
    "sub": _difference,
    "mul": _product,
    "fma": lambda x, y, z: _product(x, y) | ((x.is_infinite | y.is_infinite) & _difference(x * y, -z)),
    "div": lambda x, y: (x.equals(0) & y.equals(0)) | (x.is_infinite & y.is_infinite),
    "floordiv": lambda x, y: (x.equals(0) & y.equals(0)) | (x.is_infinite & y.differs(0)),
    "pow": _power,
    "log1p": lambda x: x < -1,
    "acosh": lambda x: x < 1,
    **dict.fromkeys(("mod", "fmod"), lambda x, y: x.is_infinite | y.equals(0)),
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10"), lambda x: x < 0),
    **dict.fromkeys(("asin", "acos", "atanh"), lambda x: abs(x) > 1),
    **dict.fromkeys(("sin", "cos", "tan"), lambda x: x.is_infinite),
}


def invalid_where(kind: str, *operands: Term) -> Term:
    """Says nothing useful of an element whose operand is NaN already."""
    return _CONDITIONS.get(kind, _never)(*operands)
