"""The meaning of the SFPU's elementary functions. These are not bit-exact.

Where the vendor's routine is accurate to a few ulp, the result here is the true one, rounded. Where it is a coarse fit
(the approximate forms, `erf`, and most forms for a 16-bit DST), the fit is evaluated with the vendor's coefficients.
Special values that the vendor's routine mishandles are mishandled here in the same way.
"""

import math
from collections.abc import Callable, Sequence

from accelc.backends.tensix.emulator.compute.routines.floats import (
    FRACTION,
    INFINITY,
    MAGNITUDE,
    NAN,
    ONE,
    SIGN,
    flushed,
    larger,
    nan_to_infinity,
    smaller,
)
from accelc.backends.tensix.emulator.compute.routines.lanes import (
    F32,
    F64,
    I32,
    Lanes,
    fma,
    intrinsic,
    maximum,
    minimum,
    where,
)
from accelc.backends.tensix.emulator.compute.routines.sfpu import Sfpu

LOG2_E, LN_2 = math.log2(math.e), math.log(2)
LARGEST_ANGLE = 2.0**23  # beyond it the vendor's range reduction gives arbitrary values

# Coefficients of the vendor's fits, lowest power first.
EXP2_FIT = (1.0017248, 7.839635491371155e-08 * 2**23, 4.791750143340323e-15 * 2**46)
RECIPROCAL_FIT = (2.1212125, -1.454546, 0.3232325)
LOG1P_FIT = (0, 1, -0.5009765625, 0.363525390625, -0.25)
TANH_FIT = (0, 0.99900436, 0.030897439, -0.48906597, 0.28191763, -0.06664902, 0.0058767339)
ERF_FIT = (1.1280932, 0.27609212, 0.045400282, 7.4481184e-4), (1, 0.57439188, 0.13675765, 8.2844607e-3, 2.4813862e-5)
FINE_ERF_FIT = (
    (1.1283791, 0.21477433, 0.062133435, 5.6230435e-3, 6.1307044e-4, 1.7678321e-5, 2.7384647e-8, -2.8632063e-10),
    (1, 0.52367276, 0.12961707, 0.019642571, 1.9545555e-3, 1.3179057e-4, 1.3156344e-6, -3.5153889e-9, -6.7350726e-12),
)
# Piecewise linear fits on abs(x), as (start, slope, intercept).
TANH_PIECES = (
    (0, 0.96191406, 0),
    (0.5, 0.57617188, 0.19287109),
    (1, 0.28710938, 0.48193359),
    (1.5, 0.096435547, 0.76806641),
    (2, 0.0390625, 0.8828125),
    (3, 0, 1),
)
GELU_PIECES = (
    (0, 0.19274902, -0.00010442734),
    (0.5, 0.49389648, -0.16040039),
    (1, 0.61865234, -0.27954102),
    (1.5, 0.60986328, -0.26342773),
    (2, 0.54003906, -0.11938477),
    (3, 0.5, 0),
)
SIGMOID_PIECES = ((0, 0.2265625, 0), (1, 0.265625, -0.046875), (2, 0, 0.5))


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _piecewise(x: Lanes, pieces: Sequence[tuple[float, float, float]]) -> Lanes:
    slope, intercept = x.like(0), x.like(0)
    for start, piece_slope, piece_intercept in pieces:
        is_beyond = ~(abs(x) < start)
        slope, intercept = where(is_beyond, piece_slope, slope), where(is_beyond, piece_intercept, intercept)
    return fma(slope, abs(x), intercept)


def _signed_like(value: Lanes, model: Lanes) -> Lanes:
    return intrinsic("copysign", value, model)


def _sqrt(x: Lanes) -> Lanes:
    return intrinsic("sqrt", x)


def _clamped(x: Lanes, lowest: float, highest: float) -> Lanes:
    """As the chip's comparators clamp: a NaN goes to the end that its sign names."""
    return smaller(larger(x.bits, x.like(lowest).bits), x.like(highest).bits).floats


# In float64, to about 2^-35.


def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """A power of two and a small value, such that exp(x) = power * (1 + value)."""
    x = minimum(maximum(x, -200), 200)
    shifted = fma(x, LOG2_E, 1.5 * 2**52 + 1023)  # its low bits are now the power's exponent
    reduced = fma(shifted - (1.5 * 2**52 + 1023), -LN_2, x)
    return (shifted.bits << 52).floats, reduced * _polynomial(reduced, [1 / math.factorial(n) for n in range(1, 10)])


def _exp(x: Lanes) -> Lanes:
    power, value = _exp_parts(x)
    return fma(power, value, power)


def _expm1(x: Lanes) -> Lanes:
    power, value = _exp_parts(x)
    return fma(power, value, power - 1)


def _log(x: Lanes) -> Lanes:
    above_root_half = x.bits - 0x3FE6A09E667F3BCD
    power = (above_root_half >> 32).to(I32).shifted_arithmetically(20)
    near_one = (x.bits - (above_root_half & (0xFFF << 52))).floats
    ratio = (near_one - 1) / (near_one + 1)
    result = fma(power.to(F64), LN_2, ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 15, 2)]))
    return where((x > 0) & (x < math.inf), result, where(x == 0, -math.inf, where(x < 0, math.nan, x)))


def _log1p(x: Lanes) -> Lanes:
    return where(abs(x) < 2.0**-18, x - 0.5 * x * x, _log(1 + x))


def _sine(x: Lanes, quarter_turns: int = 0) -> Lanes:
    """sin(x + quarter_turns * pi / 2)."""
    shifted = fma(x, 1 / math.pi, quarter_turns / 2) + 1.5 * 2**52
    turns = (shifted - 1.5 * 2**52) - quarter_turns / 2
    reduced = fma(turns, -math.sin(math.pi), fma(turns, -math.pi, x))  # sin(pi) is the rounding error of pi
    series = reduced * _polynomial(reduced * reduced, [(-1) ** n / math.factorial(2 * n + 1) for n in range(8)])
    return where(abs(x) < LARGEST_ANGLE, (series.bits ^ (shifted.bits << 63)).floats, math.nan)


def _atan2(y: Lanes, x: Lanes) -> Lanes:
    low, high = minimum(abs(y), abs(x)), maximum(abs(y), abs(x))
    ratio = where(high == 0, 0.0, where(low == high, 1.0, low / high))
    is_large = ratio > math.tan(math.pi / 8)
    ratio = where(is_large, (ratio - 1) / (ratio + 1), ratio)
    angle = ratio * _polynomial(ratio * ratio, [(-1) ** n / (2 * n + 1) for n in range(12)])
    angle = where(is_large, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return where(x == x, _signed_like(where(x.bits < 0, math.pi - angle, angle), y), math.nan)


def _tanh(x: Lanes) -> Lanes:
    growth = _expm1(2 * x)
    return growth / (growth + 2)


def _sinh(x: Lanes) -> Lanes:
    growth = _expm1(abs(x))
    return _signed_like(0.5 * (growth + growth / (growth + 1)), x)


def _asinh(x: Lanes) -> Lanes:
    result = _log1p(abs(x) + x * x / (1 + _sqrt(1 + x * x)))
    return where(abs(x) == math.inf, x, _signed_like(result, x))


def _acosh(x: Lanes) -> Lanes:
    return where(x < 1, math.nan, _log1p(x - 1 + _sqrt((x - 1) * (x + 1))))


def _power(base: Lanes, exponent: Lanes) -> Lanes:
    # The vendor's logarithm has about 28 bits, and 23 near one, so the error grows with the exponent.
    exact = _log(abs(base))
    logarithm = where(abs(exact) < LN_2 / 2, exact.bits & (-1 << 30), exact.bits & (-1 << 25)).floats
    # Its exponential gives arbitrary values for a finite argument that does not fit an integer.
    argument = exponent * logarithm
    result = where((abs(argument) >= 2.0**30) & (abs(argument) < math.inf), math.nan, _exp(argument))
    is_whole = intrinsic("trunc", exponent) == exponent
    is_odd = is_whole & (intrinsic("trunc", exponent * 0.5) != exponent * 0.5)
    result = where((base < 0) & ~is_whole, math.nan, where(is_odd, _signed_like(result, base), result))
    return where((exponent == 0) | (base == 1), 1.0, result)


def _erf(x: Lanes, fit: tuple[Sequence[float], Sequence[float]]) -> Lanes:
    return minimum(maximum(x * _polynomial(x * x, fit[0]) / _polynomial(x * x, fit[1]), -1), 1)


def _in_float64(function: Callable[..., Lanes]) -> Callable[..., Lanes]:
    def rounded(unit: Sfpu, *inputs: Lanes) -> Lanes:
        return _finished(unit, function(*(flushed(x.bits).floats.to(F64) for x in inputs)).to(F32))

    return rounded


def _finished(unit: Sfpu, result: Lanes) -> Lanes:
    """Hosts differ in the NaNs that they make."""
    return unit.rounded(where(result == result, result, result.bits.like(NAN).floats))


# In float32, for the functions that kernels spend most of their time in.


def _accurate_exp(x: Lanes) -> Lanes:
    x = minimum(maximum(x, -88), 89)
    shifted = fma(x, LOG2_E, 1.5 * 2**23)
    power = shifted - 1.5 * 2**23
    reduced = fma(power, 0.693359375 - LN_2, fma(power, -0.693359375, x))
    series = _polynomial(reduced, [1 / math.factorial(n) for n in range(8)])
    scaled = series.bits + (shifted.bits << 23)
    in_range = where(x > 0, intrinsic("umin", scaled, INFINITY), maximum(scaled, 0)).floats
    return where(x == x, in_range, x)


def _fitted_exp2(biased: Lanes, constant_term: float = EXP2_FIT[0]) -> Lanes:
    """2^(biased - 127), good to about 0.2%."""
    fixed_point = (_clamped(biased, 0, 255) * 2.0**23).to(I32)
    series = _polynomial((fixed_point & FRACTION).to(F32) * 2.0**-23, (constant_term, *EXP2_FIT[1:]))
    return ((fixed_point & INFINITY) | (series.bits & FRACTION)).floats


def _exp_for(unit: Sfpu, x: Lanes, constant_term: float = 1 + 2**-9) -> Lanes:
    """`exp_tile` itself holds the fit's first coefficient as a float16."""
    return _accurate_exp(x) if unit.wide else _fitted_exp2(where(x == x, fma(x, LOG2_E, 127), x), constant_term)


def _approximate_exp(unit: Sfpu, x: Lanes, clamps: bool) -> Lanes:
    """Writes a linear function of x into the exponent field. Out of range, it wraps or takes a wrong sign."""
    scale = unit.routine.scalars[0].repeated().floats  # from the init
    limited = larger(x.bits, (-88.5 / scale).bits).floats if clamps else x
    linear = fma(nan_to_infinity(limited.bits).floats, scale * (256 * LOG2_E), 32500.818359375)
    magnitude = intrinsic("minnum", abs(linear) + 0.5, 65535 if clamps else 32767).to(I32) << 15
    return (magnitude if clamps else magnitude | (linear.bits & SIGN)).floats


def _reciprocal(x: Lanes) -> Lanes:
    result = flushed((1 / flushed(x.bits).floats).bits)
    return where((x.bits & MAGNITUDE) >= 253 << 23, x.bits & SIGN, result).floats


def _coarse(unit: Sfpu, value: Lanes, bits: int) -> Lanes:
    """What `math_approx_mode` leaves of a result."""
    return (value.bits & (-1 << (23 - bits))).floats if unit.approximate else value


def _divide(unit: Sfpu, a: Lanes, b: Lanes) -> Lanes:
    a, b = flushed(a.bits).floats, flushed(b.bits).floats
    quotient = a / b if unit.wide else a * _reciprocal(b)
    return unit.rounded_to_even(where(quotient == quotient, quotient, a.bits.like(NAN).floats))


def _sigmoid(unit: Sfpu, x: Lanes) -> Lanes:
    denominator = 1 + _exp_for(unit, -x, EXP2_FIT[0])
    exact = _reciprocal(denominator)
    if unit.wide or unit.blackhole:
        return exact
    # One Newton step from a quadratic fit leaves the square of the fit's relative error.
    fraction = ((denominator.bits & FRACTION) | ONE).floats
    error = fma(-fraction, _polynomial(fraction, RECIPROCAL_FIT), 1)
    return fma(exact * error, -error, exact)


def _log_for(unit: Sfpu, x: Lanes) -> Lanes:
    """In float64."""
    x = flushed(x.bits).floats
    exact = _log(x.to(F64))
    if unit.wide:
        return exact
    power = (x.bits - (ONE - (1 << 22))) & ~FRACTION
    fitted = fma(power.to(F32), LN_2 * 2**-23, _polynomial((x.bits - power).floats - 1, LOG1P_FIT))
    return where(abs(exact) < math.inf, fitted.to(F64), exact)


def _log_with_base(unit: Sfpu, x: Lanes, scale: Lanes) -> Lanes:
    return _finished(unit, (_log_for(unit, x) * scale.to(F64)).to(F32))


def _tanh_for(unit: Sfpu, x: Lanes) -> Lanes:
    if unit.wide:
        return _in_float64(_tanh)(unit, x)
    return unit.rounded(_signed_like(intrinsic("minnum", _polynomial(abs(x), TANH_FIT), 1), x))


def _exp2_for(unit: Sfpu, x: Lanes) -> Lanes:
    return _in_float64(lambda x: _exp(x * LN_2))(unit, x) if unit.wide else unit.rounded(_fitted_exp2(x + 127))


def _gelu(x: Lanes) -> Lanes:
    result = 0.5 * x * (1 + _erf(minimum(x * math.sqrt(0.5), 10), FINE_ERF_FIT))
    return where(x > -5.54259443, result, x - x)


def _cbrt(x: Lanes) -> Lanes:
    return where(abs(x) < math.inf, _signed_like(_exp(_log(abs(x)) * (1 / 3)), x), x)


def _atan2_of_moderate(y: Lanes, x: Lanes) -> Lanes:
    """The vendor's routine divides by a reciprocal, which is zero for the largest arguments."""
    overflows = (maximum(abs(x), abs(y)) >= 2.0**126) & (abs(x) != abs(y))
    return _atan2(where(overflows & (abs(y) < abs(x)), y * 0, y), where(overflows & (abs(x) < abs(y)), x * 0, x))


ON_FLOATS: dict[str, Callable[..., Lanes]] = {
    "div_binary_tile": _divide,
    "recip_tile": lambda unit, x: unit.rounded(_coarse(unit, _reciprocal(x), 7 if unit.blackhole else 13)),
    "sqrt_tile": lambda unit, x: _finished(unit, _coarse(unit, _sqrt(flushed(x.bits).floats), 10)),
    "rsqrt_tile": lambda unit, x: _coarse(unit, _in_float64(lambda x: 1 / _sqrt(x))(unit, x), 10),
    "cbrt_tile": _in_float64(_cbrt),
    "power_binary_tile": _in_float64(_power),
    "exp_tile": lambda unit, x: unit.rounded(_exp_for(unit, x)),
    "exp_scaled": lambda unit, x, scale: unit.rounded(_exp_for(unit, unit.multiply(x, scale))),
    "exp_approximate": lambda unit, x: _approximate_exp(unit, x, clamps=True),
    "exp_unclamped": lambda unit, x: _approximate_exp(unit, x, clamps=False),
    "exp2_tile": _exp2_for,
    "expm1_tile": _in_float64(_expm1),
    "log_tile": lambda unit, x: _log_with_base(unit, x, x.like(1)),
    "log_with_base_tile": _log_with_base,
    "log1p_tile": _in_float64(_log1p),
    "tanh_tile": _tanh_for,
    "tanh_approximate": lambda unit, x: _signed_like(_piecewise(x, TANH_PIECES), x),
    "sigmoid_tile": lambda unit, x: unit.rounded(_sigmoid(unit, x)),
    "sigmoid_approximate": lambda unit, x: _signed_like(_piecewise(x, SIGMOID_PIECES), x) + 0.5,
    "silu_tile": lambda unit, x: _finished(unit, x * _sigmoid(unit, x)),
    "gelu_tile": _in_float64(_gelu),
    "gelu_approximate": lambda unit, x: 0.5 * x + _piecewise(x, GELU_PIECES),
    "gelu_tanh_tile": _in_float64(
        lambda x: 0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)).to(F32).to(F64))
    ),
    "erf_tile": lambda unit, x: _erf(_clamped(x, -10, 10), ERF_FIT),
    "sin_tile": _in_float64(_sine),
    "cos_tile": _in_float64(lambda x: _sine(x, 1)),
    "tan_tile": _in_float64(lambda x: _sine(x) / _sine(x, 1)),
    "asin_tile": _in_float64(lambda x: _atan2(x, _sqrt(1 - x * x))),
    "acos_tile": _in_float64(lambda x: _atan2(_sqrt(1 - x * x), x)),
    "atan_tile": _in_float64(lambda x: _atan2(x, x.like(1))),
    "atan2_binary_tile": _in_float64(_atan2_of_moderate),
    "sinh_tile": _in_float64(_sinh),
    "cosh_tile": _in_float64(lambda x: 0.5 * (_exp(x) + 1 / _exp(x))),
    "asinh_tile": _in_float64(_asinh),
    "acosh_tile": _in_float64(_acosh),
    "atanh_tile": _in_float64(lambda x: _signed_like(0.5 * _log1p(2 * abs(x) / (1 - abs(x))), x)),
}
