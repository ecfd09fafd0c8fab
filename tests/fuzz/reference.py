"""What a kernel must give, from NumPy alone: nothing of the compiler runs here.

Each value is an ensemble: NumPy's result, and copies that were pushed at every step by somewhat more error than the
contract allows. Their spread is the tolerance. A kernel whose members disagree on anything but a finite float (a
comparison, an index, an overflow) has no one right answer, and is `Unsuitable`.
"""

import math
import re
import types
import warnings
from functools import lru_cache

import ml_dtypes
import numpy as np

from tests.fuzz.program import Accuracy, Assign, Branch, Jump, Loop, Step

ULPS = {Accuracy.ROUNDED: 4, Accuracy.FUNCTION: 14, Accuracy.JUMPING: 14}
HALF_ULPS = 3
SUM_ERRORS = {2: 2.0**-6, 4: 2.0**-16, 8: 2.0**-45}  # by size in bytes
LARGEST_ANGLE = 1e4
FLOAT32, FLOAT64, BFLOAT16 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(ml_dtypes.bfloat16)


class Unsuitable(Exception):
    """NumPy refuses the kernel, or the contract leaves its result open."""


def is_float(x):
    return getattr(x, "dtype", None) is not None and (x.dtype.kind == "f" or x.dtype == BFLOAT16)


def _erf(x):
    return np.vectorize(math.erf, otypes=[float])(np.asarray(x, float)).astype(np.tanh(x).dtype)


_GLOBALS = {"np": np, "bfloat16": ml_dtypes.bfloat16, "accelc": types.SimpleNamespace(erf=_erf)}


@lru_cache(maxsize=4096)
def _compiled(source):
    return compile(source, "<step>", "exec")


def _evaluate(step, operands):
    names = dict(zip(step.reads, operands, strict=True))
    try:
        exec(_compiled(step.source), _GLOBALS, names)
    except (TypeError, ValueError, IndexError, OverflowError, AttributeError, NameError) as error:
        raise Unsuitable(str(error)) from None
    return np.asarray(names[step.target])


class Reference:
    def __init__(self, inputs, has_float64, pairs=2):
        self.variables = {name: [array] for name, array in inputs.items()}  # one member while the value is exact
        self.has_float64 = has_float64
        self.pairs = pairs  # of members that are pushed opposite ways, after NumPy's own result
        self.multiplies_infinity = self.searches_nan = False
        self.rng = np.random.default_rng(0)

    def copy(self):
        other = Reference({}, self.has_float64, self.pairs)
        other.variables = dict(self.variables)
        return other

    def members(self, name):
        if name not in self.variables:
            raise Unsuitable(f"{name} is not defined")
        return self.variables[name]

    def value(self, name):
        return self.members(name)[0]

    def run(self, statements):
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._block(statements, np.True_, {})

    def results(self, kernel):
        """The ensemble of each output."""
        self.run(kernel.body)
        if kernel.early_return:
            condition, early = kernel.early_return
            self._assign(kernel.outputs[0], early, self.value(condition))
        return [self.members(name) for name in kernel.outputs]

    def _block(self, statements, active, jumped):
        """Gives the elements that reach the end. `jumped` collects those that left by each keyword."""
        for statement in statements:
            match statement:
                case Step():
                    self.variables[statement.target] = self._step(statement)
                case Assign(target, value):
                    self._assign(target, value, active)
                case Jump(keyword):
                    jumped[keyword], active = jumped.get(keyword, False) | active, np.False_
                case Branch(condition, then, otherwise):
                    holds = self._condition(condition)
                    stay = self._block(then, active & holds, jumped) | self._block(otherwise, active & ~holds, jumped)
                    active = stay if jumped else active
                case Loop(index, count, body):
                    running = active
                    for iteration in range(count):
                        self.variables[index], inner = [iteration], {}
                        running = self._block(body, running, inner) | inner.get("continue", False)
        return active

    def _condition(self, words):
        holds = self.value(words[0])
        for joint, name in zip(words[1::2], words[2::2], strict=True):
            other = self.value(name)
            holds = holds | other if joint == "or" else holds & (~other if joint == "and not" else other)
        return holds

    def _assign(self, target, value, active):
        new, old = self.members(value), self.members(target)
        if (new[0].shape, new[0].dtype) != (old[0].shape, old[0].dtype):
            raise Unsuitable("an assignment changes a type")
        count = max(len(new), len(old))
        self.variables[target] = [np.where(active, new[i % len(new)], old[i % len(old)]) for i in range(count)]

    def _precision(self, dtype):
        return FLOAT32 if dtype == FLOAT64 and not self.has_float64 else dtype

    def _step(self, step):
        ensembles = [self.members(name) for name in step.reads]
        count = max(map(len, ensembles), default=1)
        if step.accuracy == Accuracy.ROUNDED:
            # One use of a value may see it rounded while another sees it fused or wide, so their errors need not agree.
            ensembles[1:] = [[*members[:1], *members[3:], *members[1:3]] for members in ensembles[1:]]
        operands = [[members[i % len(members)] for members in ensembles] for i in range(count)]
        results = [_evaluate(step, member) for member in operands]
        self._require_defined(step, operands[0], results[0], is_exact=count == 1)
        if is_float(results[0]) and (step.accuracy != Accuracy.COPIED or results[0].dtype == FLOAT64):
            results = self._disturbed(step, operands, results)
        first = results[0]
        for other in results[1:]:
            visible = [np.where(np.isfinite(x), 0, x.astype(FLOAT64)) if is_float(x) else x for x in (first, other)]
            if not np.array_equal(*visible, equal_nan=is_float(first)):
                raise Unsuitable("the result depends on rounding")
            if step.accuracy == Accuracy.FUNCTION and ((first > 0) != (other > 0))[np.abs(first) > 0.5].any():
                raise Unsuitable("a pole lies within the error")
        return results if is_float(first) else results[:1]

    def _require_defined(self, step, operands, result, is_exact):
        arrays = [x for x in operands if hasattr(x, "dtype")]
        floats = [x.astype(FLOAT64) for x in arrays if is_float(x)]
        if result.dtype.kind not in "biuf" and result.dtype != BFLOAT16:
            raise Unsuitable("no such dtype on a chip")
        if "** 2" in step.source and arrays[0].dtype == bool:
            raise Unsuitable("NumPy's versions differ on the dtype")
        if "np.where(" in step.source and "(-" in step.source and result.dtype.kind == "u":
            raise Unsuitable("NumPy's versions differ on a negative number here")
        if step.accuracy == Accuracy.JUMPING and not is_exact:
            raise Unsuitable("a jump in an inexact operand")
        if re.search(r"np\.(sin|cos|tan)\(", step.source):
            if any((np.isfinite(x) & (np.abs(x) > LARGEST_ANGLE)).any() for x in (x.astype(FLOAT64) for x in arrays)):
                raise Unsuitable("an angle beyond the promise")
        if floats and result.dtype.kind in "iu" and ".astype(" in step.source:
            info = np.iinfo(result.dtype)
            if not all(((x >= info.min) & (x < float(info.max))).all() for x in floats):
                raise Unsuitable("a cast out of range")
        if ".view(" in step.source and (any(np.isnan(x).any() for x in floats) or _is_odd_float(result)):
            raise Unsuitable("the bits of NaN or of a subnormal")
        if not self.has_float64:
            is_wide = any(x.dtype.kind in "iu" and x.itemsize > 2 for x in arrays)
            meets_float = floats or is_float(result) or re.search(r"\d\.\d|np\.inf", step.source)
            is_cast = re.fullmatch(r"\w+ = \w+\.(astype|view)\([\w.]+\)", step.source)
            is_index = re.search(r"\[x\d+\]|take", step.source)
            if "float64" in step.source or (is_wide and meets_float and not is_cast and not is_index):
                raise Unsuitable("needs float64")
            if ".view(" in step.source and FLOAT64 in (x.dtype for x in arrays):
                raise Unsuitable("needs float64")
        self.searches_nan |= ".argm" in step.source and any(np.isnan(x).any() for x in floats)
        if step.accuracy == Accuracy.SUM and any(np.isinf(x).any() for x in floats):
            self.multiplies_infinity |= bool(re.search(r"@|dot|einsum", step.source))

    def _disturbed(self, step, operands, results):
        dtype, precision = results[0].dtype, self._precision(results[0].dtype)
        if step.accuracy in (Accuracy.COPIED, Accuracy.CHOSEN) and precision == dtype:
            if step.accuracy == Accuracy.COPIED or not (results[0] == 0).any():
                return results
            members = results * ((2 * self.pairs + 1) // len(results))
            return [np.where(x == 0, -x, x) if i % 2 else x for i, x in enumerate(members)]
        info = ml_dtypes.finfo(precision)
        if step.accuracy in (Accuracy.SUM, Accuracy.SPREAD, Accuracy.PRODUCT):
            wide = [_evaluate(step, _widened(member)).astype(FLOAT64) for member in operands]
            error = self._accumulated_error(step, operands[0], wide[0], info)
        else:
            wide = [x.astype(FLOAT64) for x in results]
            ulps = HALF_ULPS if precision.itemsize < 4 else ULPS.get(step.accuracy, 1)
            error = np.abs(wide[0]) * (ulps * float(info.eps))
            if precision.itemsize < 4 or precision != dtype:
                exact = _evaluate(step, _widened(operands[0], step.accuracy == Accuracy.FUNCTION)).astype(FLOAT64)
                if (np.isfinite(exact) & (np.abs(exact) > float(info.max))).any():
                    raise Unsuitable("a wider intermediate would not overflow")
        error = np.where(np.isfinite(wide[0]), error + 2 * float(info.tiny), 0)
        pushes = [draw + np.copysign(0.5, draw) for draw in self.rng.uniform(-0.5, 0.5, (self.pairs, *error.shape))]
        pushes = [0, *(sign * push for push in pushes for sign in (1, -1))]
        return [np.asarray(wide[i % len(wide)] + push * error).astype(dtype) for i, push in enumerate(pushes)]

    def _accumulated_error(self, step, operands, result, info):
        sizes = [np.abs(np.where(np.isfinite(x), x, 0)) if hasattr(x, "dtype") else x for x in _widened(operands, True)]
        if step.accuracy == Accuracy.PRODUCT:
            if np.abs(np.log2(np.where(sizes[0] == 0, 1, sizes[0]))).sum() > info.maxexp - 4:
                raise Unsuitable("the order of the factors decides what overflows")
            return np.abs(result) * (sizes[0].size + 2) * float(info.eps)
        if step.accuracy == Accuracy.SPREAD:
            power = 2 if "var(" in step.source else 1
            scale = 4 * sizes[0].max(initial=0) ** power
            largest = (sizes[0] ** 2).sum()
        else:
            scale = _evaluate(step, sizes)
            largest = max(scale.max(initial=0), *(np.sum(x) for x in sizes))
        if not largest < float(info.max) / 8:
            raise Unsuitable("the order of the terms decides what overflows")
        narrowest = min([info.dtype.itemsize, *(x.itemsize for x in operands if is_float(x))])
        return scale * SUM_ERRORS[narrowest] + max(np.size(x) for x in sizes) * float(info.tiny)


def _widened(operands, integers_too=False):
    return [x.astype(FLOAT64) if is_float(x) or (integers_too and hasattr(x, "dtype")) else x for x in operands]


def _is_odd_float(x):
    if not is_float(x):
        return False
    wide = x.astype(FLOAT64)
    return (np.isnan(wide) | ((wide != 0) & (np.abs(wide) < float(ml_dtypes.finfo(x.dtype).tiny)))).any()


@np.errstate(all="ignore")
def disagreement(got, members, has_float64):
    """How a result breaks the contract, or None."""
    got, expected = np.asarray(got), members[0]
    dtype = FLOAT32 if expected.dtype == FLOAT64 and not has_float64 and got.dtype != FLOAT64 else expected.dtype
    if (got.shape, got.dtype) != (expected.shape, dtype):
        return f"got {got.dtype}{list(got.shape)}, not {dtype}{list(expected.shape)}"
    if is_float(expected):
        wide, wanted = got.astype(FLOAT64), expected.astype(FLOAT64)
        spread = np.max([np.abs(member.astype(FLOAT64) - wanted) for member in members], axis=0)
        is_right = (wide == wanted) | (np.abs(wide - wanted) <= spread) | (np.isnan(wanted) & ~np.isfinite(wide))
    else:
        is_right = got == expected
    if np.all(is_right):
        return None
    index = tuple(map(int, np.argwhere(~np.atleast_1d(is_right))[0]))[: got.ndim]
    return f"{np.sum(~is_right)} of {got.size} elements are wrong: at {index}, {got[index]!r}, not {expected[index]!r}"
