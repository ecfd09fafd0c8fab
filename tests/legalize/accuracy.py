"""Arguments that cover a float function's whole range, and its errors in units in the last place."""

import ml_dtypes
import numpy as np

from accelc.ir import ops
from accelc.ir.interpreter import UFUNCS
from accelc.ir.types import FLOAT64

PROMISED_ANGLE = 1e4


def _edges(dtype):
    info = ml_dtypes.finfo(dtype)
    largest, tiny, eps = float(info.max), float(info.tiny), float(info.eps)
    sizes = [0, 0.5, 1, 1.5, 2, 3, 1 - eps / 2, 1 + eps, np.pi / 2, np.pi, tiny, largest, np.inf, info.maxexp]
    sizes += [np.log(largest), np.log(largest) * (1 - eps), -np.log(tiny), -info.minexp]
    return np.array([*sizes, *(-size for size in np.array(sizes))])


def _normal(x, dtype):
    x = np.nan_to_num(x, nan=1, posinf=np.inf, neginf=-np.inf)
    return np.where(np.abs(x) < float(ml_dtypes.finfo(dtype).tiny), x * 0, x).astype(dtype)


@np.errstate(all="ignore")
def arguments(kind, dtype, count, valid_only=False):
    """Six families of `count` arguments each, and every pair of edge cases. None is subnormal."""
    rng, info, edges = np.random.default_rng(0), ml_dtypes.finfo(dtype), _edges(dtype)
    reach, signs = np.log(float(info.max)), rng.choice([-1, 1], count)
    x = np.concatenate(
        [
            signs * np.exp(rng.uniform(-reach, reach, count)),
            signs * np.exp(rng.uniform(-12, 12, count)),
            rng.uniform(-1, 1, count),
            rng.normal(0, 3, count),
            rng.uniform(-reach, reach, count) * 1.05,
            1 + signs * np.exp(rng.uniform(-14, 0, count)),
        ]
    )
    if ops.SIGNATURES[kind][0] == 1:
        operands = [np.concatenate([edges, x])]
    else:
        y = rng.permutation(x)
        if kind == "pow":  # results spread over the whole range
            y[::2] = (rng.uniform(-reach, reach, len(x)) / np.log(np.abs(x)))[::2]
            y[::6] = np.rint(y[::6])
        operands = [np.concatenate([np.repeat(edges, len(edges)), x]), np.concatenate([np.tile(edges, len(edges)), y])]
    operands = [_normal(operand, dtype) for operand in operands]
    kept = ~np.isnan(exact(kind, operands)) if valid_only else np.ones(len(operands[0]), bool)
    if kind == "floordiv":  # a subnormal remainder counts as zero
        rest = np.abs(exact("fmod", operands))
        kept &= ~((rest > 0) & (rest < float(info.tiny)))
    return [operand[kept] for operand in operands]


@np.errstate(all="ignore")
def exact(kind, operands):
    return UFUNCS[kind](*(x.astype(np.longdouble if x.dtype == FLOAT64 else FLOAT64) for x in operands))


@np.errstate(all="ignore")
def ulp_errors(kind, got, operands):
    """Past the promised angle, the circular functions are judged by the error in the angle, in ulp of 1."""
    info, wanted = ml_dtypes.finfo(got.dtype), exact(kind, operands)
    rounded, got = (x.astype(got.dtype).astype(wanted.dtype) for x in (wanted, got))
    size = np.maximum(np.abs(wanted), float(info.tiny))
    if kind in ("sin", "cos", "tan"):
        size = np.where(np.abs(operands[0].astype(FLOAT64)) > PROMISED_ANGLE, 1 + (kind == "tan") * size**2, size)
    # An overflow is one step past the largest number.
    stepped = np.clip(got, *np.ldexp(np.array([-1, 1], wanted.dtype), info.maxexp))
    errors = np.abs(stepped - wanted) / np.ldexp(wanted.dtype.type(1), np.frexp(size)[1] - info.nmant - 1)
    underflows = np.maximum(np.abs(wanted), np.abs(got)) < float(info.tiny) * (1 + 4 * float(info.eps))
    is_right = (np.isinf(got) & (got == rounded)) | (np.isnan(wanted) & ~np.isfinite(got)) | underflows
    return np.where(is_right, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf)).astype(FLOAT64)
