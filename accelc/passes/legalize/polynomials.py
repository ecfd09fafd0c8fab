"""Near-minimax polynomials, by Chebyshev economisation of a Taylor series.

Only Python's floats are used, with no linear algebra, so that every host fits the same bits.
"""

import math
from collections.abc import Callable
from functools import lru_cache

Series = Callable[[int], float]
"""The coefficient of each power in a Taylor series about zero."""

MOST_TERMS = 80


@lru_cache(maxsize=1024)
def fit(series: Series, low: float, high: float, tolerance: float) -> tuple[float, ...]:
    """The fewest coefficients, constant first, that stay within `tolerance` of the series over [low, high]."""
    coefficients = _leading_terms(series, max(abs(low), abs(high)), tolerance / 256)
    chebyshev = _monic_chebyshev(len(coefficients), low, high)
    quarter_width = (high - low) / 4
    while len(coefficients) > 1:
        degree = len(coefficients) - 1
        tolerance -= abs(coefficients[degree]) * 2 * quarter_width**degree
        if tolerance < 0:
            break
        leading = coefficients.pop()
        coefficients = [kept - leading * term for kept, term in zip(coefficients, chebyshev[degree], strict=False)]
    return tuple(coefficients)


def _leading_terms(series: Series, radius: float, negligible: float) -> list[float]:
    terms = [series(0), series(1)]
    while len(terms) < MOST_TERMS:
        terms.append(series(len(terms)))
        # A single small term may be a change of sign rather than the end of the series.
        if all(abs(terms[power]) * radius**power < negligible for power in (len(terms) - 1, len(terms) - 2)):
            break
    return terms


def _monic_chebyshev(count: int, low: float, high: float) -> list[list[float]]:
    """Of each degree below `count`, the polynomial with leading coefficient 1 that is smallest over the interval."""
    centre, quarter_width = (low + high) / 2, (high - low) / 4
    polynomials = [[1.0], [-centre, 1.0]]
    for degree in range(2, count):
        last, before = polynomials[-1], polynomials[-2]
        weight = quarter_width**2 * (2 if degree == 2 else 1)
        columns = zip([0.0, *last], [*last, 0.0], [*before, 0.0, 0.0], strict=True)
        polynomials.append([raised - centre * same - weight * older for raised, same, older in columns])
    return polynomials


@lru_cache(maxsize=256)
def scaled(series: Series, factor: float, skip: int = 0) -> Series:
    """`factor` times what is left of a series after its first `skip` terms, divided by that power."""
    return lambda power: factor * series(power + skip)


@lru_cache(maxsize=64)
def exponential(rate: float, centre: float = 0.0) -> Series:
    """exp(rate * (centre + x))."""
    return lambda power: math.exp(rate * centre) * rate**power / math.factorial(power)


def logarithm(power: int) -> float:
    """log(1 + x) / x."""
    return (-1) ** power / (power + 1)


def inverse_root(power: int) -> float:
    """1 / sqrt(1 - x)."""
    return math.comb(2 * power, power) / 4**power


# Odd and even functions are series in the square of their argument; the odd ones are divided by the argument.


def sine(power: int) -> float:
    return (-1) ** power / math.factorial(2 * power + 1)


def cosine(power: int) -> float:
    return (-1) ** power / math.factorial(2 * power)


def hyperbolic_sine(power: int) -> float:
    return 1 / math.factorial(2 * power + 1)


def arcsine(power: int) -> float:
    return inverse_root(power) / (2 * power + 1)


def arctangent(power: int) -> float:
    return (-1) ** power / (2 * power + 1)


def hyperbolic_arctangent(power: int) -> float:
    return 1 / (2 * power + 1)


def error_function(power: int) -> float:
    return 2 / math.sqrt(math.pi) * (-1) ** power / (math.factorial(power) * (2 * power + 1))


@lru_cache(maxsize=16)
def complementary_error_function(centre: float) -> Series:
    """erfc(centre + x), whose derivatives follow the recurrence of the Hermite polynomials."""
    terms = [math.erfc(centre), -2 / math.sqrt(math.pi) * math.exp(-centre * centre)]
    for power in range(2, MOST_TERMS):
        terms.append(-2 * (centre * (power - 1) * terms[-1] + (power - 2) * terms[-2]) / (power * (power - 1)))
    return terms.__getitem__
