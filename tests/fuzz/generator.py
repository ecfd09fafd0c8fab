"""Makes random kernels. Each statement is run in NumPy as it is made, and dropped if it has no one right answer."""

import contextlib
import dataclasses
import math
import random
import re

import ml_dtypes
import numpy as np

from tests.fuzz import expressions
from tests.fuzz.program import Accuracy, Assign, Branch, Jump, Kernel, Loop, Step, walk
from tests.fuzz.reference import Reference, Unsuitable, is_float
from tests.fuzz.targets import has_float64, largest_array

SIZES = {0: 0.15, 1: 3, 2: 3, 3: 3, 4: 2, 5: 2, 7: 2, 8: 2, 16: 1, 31: 1, 32: 1.5, 33: 1.5, 64: 1, 100: 0.7, 257: 0.4}
LONG_SIZES = (1000, 1025, 4097, 33000, 70001)
MOST_IN_CONTROL_FLOW = 5000
ATTEMPTS = 8
SCALARS = ("0", "1", "2", "3", "7", "10", "-1", "-5", "0.5", "1.5", "-0.25", "0.1", "100.0", "np.inf")


def generate(seed, target, statements=None):
    return _Chooser(seed, target).kernel(statements)


def _dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name.removeprefix("np."))


class _Chooser:
    def __init__(self, seed, target):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.reference = Reference({}, has_float64(target))
        self.largest = largest_array(target)
        self.inputs, self.ranges, self.visible = {}, {}, []
        self.loop, self.shape = None, None  # the innermost loop, and the shape that a condition on data imposes
        self.count, self.overwritten = 0, set()
        self.specials = self.one([[]] * 5 + [[np.inf, -np.inf, 0], [np.inf, -np.inf, 0, np.nan]])
        self.avoids_nan = len(self.specials) < 4 and self.chance(0.8)

    def one(self, options):
        return self.random.choice(options)

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def chance(self, probability):
        return self.random.random() < probability

    def number(self, low, high):
        return self.random.randint(low, high)

    def permutation(self, count):
        return tuple(self.random.sample(range(count), count))

    def size(self):
        return self.weighted(SIZES)

    def value(self, name):
        return self.reference.value(name)

    def axis(self, name):
        return self.number(0, max(self.value(name).ndim - 1, 0))

    def _name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def _input(self, array):
        name = self._name("x")
        if array.ndim and self.chance(0.25):
            array = self.one([np.asfortranarray(array), np.flip(np.flip(array).copy()), array.repeat(2, -1)[..., ::2]])
        if array.size and array.dtype != bool and self.chance(0.25) and np.isfinite(array).all():
            self.ranges[name] = array.min().item(), array.max().item()
        self.inputs[name], self.reference.variables[name] = array, [array]
        return name

    def _random_array(self, shape, dtype):
        rng = self.rng
        if dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5)
        if dtype.kind in "iu":
            info, reach = np.iinfo(dtype), self.one([3, 10, 100, 2**20, 2**64])
            low, high = max(info.min, -reach * self.number(0, 1)), min(info.max, reach)
            return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
        array = self.one(
            [
                lambda: rng.normal(0, 1, shape),
                lambda: rng.normal(0, 1, shape) * 10,
                lambda: rng.uniform(0.1, 2, shape),
                lambda: rng.integers(-8, 9, shape) / 2,
                lambda: rng.normal(0, 1, shape) * np.exp(rng.uniform(-1, 1, shape) * (6 if dtype.itemsize < 4 else 30)),
            ]
        )()
        array = np.where(np.abs(array) < float(ml_dtypes.finfo(dtype).tiny), 0, array)
        if self.specials:
            array = np.where(rng.random(shape) < self.one([0, 0.02, 0.3]), rng.choice(self.specials, shape), array)
        return np.asarray(array).astype(dtype)

    def _new_array(self, shape, dtype=None):
        while dtype is None or (dtype == np.float64 and not self.reference.has_float64):
            dtype = _dtype(self.weighted(expressions.DTYPES))
        if math.prod(shape) > self.largest:
            raise Unsuitable("too large")
        return self._input(self._random_array(shape, dtype))

    def shaped(self, shape, like, same_dtype=False):
        """A variable, or a new input, of this shape."""
        dtype = self.value(like).dtype
        found = [name for name in self.visible if self.value(name).shape == shape and self.value(name).dtype == dtype]
        if found and self.chance(0.5):
            return self.one(found)
        return self._new_array(shape, dtype if same_dtype or self.chance(0.85) else None)

    def overwritten_input(self, shape, dtype):
        if dtype == np.float64 and not self.reference.has_float64:
            raise Unsuitable("needs float64")
        self.overwritten.add(name := self._new_array(shape, dtype))
        self.ranges.pop(name, None)
        return name

    def indices(self, shape, size):
        dtype = self.one([np.int32, np.int64, np.int64])
        return self._input(np.asarray(self.rng.integers(self.one([0, 0, -size]), size, shape, dtype)))

    def companion(self, name):
        """A second operand: a number, or an array that broadcasts with the first."""
        shape = self.value(name).shape
        if self.chance(0.3):
            return f"({self.one(SCALARS if is_float(self.value(name)) or self.chance(0.1) else SCALARS[:8])})"
        if self.chance(0.6):
            fitting = [other for other in self.visible if other != name and self._broadcasts(other, shape)]
            if fitting:
                return self.one(fitting[-4:])
        if self.chance(0.4):
            shape = tuple(size if self.chance(0.5) else 1 for size in shape[self.number(0, len(shape)) :])
        return self.shaped(shape, like=name)

    def _broadcasts(self, name, shape):
        other = self.value(name).shape
        if self.shape is not None and len(other) > len(shape):
            return False
        return all(
            a == b or a == 1 or (b == 1 and self.shape is None) for a, b in zip(other[::-1], shape[::-1], strict=False)
        )

    def _attempt(self, make):
        """The statements that `make` gives, once they have run; or none."""
        for _ in range(ATTEMPTS):
            before, visible, context = self.reference.copy(), list(self.visible), (self.loop, self.shape)
            try:
                return make()
            except Unsuitable:
                self._restore(before, visible)
            finally:
                self.loop, self.shape = context
        return []

    def _restore(self, reference, visible):
        self.reference, self.visible = reference, visible
        for name, array in self.inputs.items():
            reference.variables.setdefault(name, [array])

    def _step(self, makers, operand=None):
        operand = operand or self.one(self.visible[-2:] if self.chance(0.7) else self.visible)
        if not (made := self.weighted(makers)(self, operand)):
            raise Unsuitable("the operand does not suit")
        target = self._name("v")
        return self._run(Step(target, made[0].replace("{}", "{0}").format(target), made[1]))

    def _run(self, step):
        if math.prod(np.size(self.value(name)) for name in step.reads) > self.largest * 30 and re.search(
            "outer|dot", step.source
        ):
            raise Unsuitable("too large")
        with contextlib.suppress(ValueError):  # a column with a row would exhaust the memory before it is refused
            if math.prod(np.broadcast_shapes(*(np.shape(self.value(name)) for name in step.reads))) > 10**8:
                raise Unsuitable("too large")
        if "swapaxes" in step.source and np.size(self.value(step.reads[0])) > 5000:
            raise Unsuitable("too large")
        self.reference.run([step])
        if self.value(step.target).size > self.largest or self.value(step.target).ndim > 5:
            raise Unsuitable("too large")
        # A chip without NaN refuses a kernel that returns one, which then tests little else.
        if is_float(result := self.value(step.target)) and self.avoids_nan and np.isnan(result).any():
            raise Unsuitable("makes NaN")
        self.visible.append(step.target)
        return [step]

    def _update(self, target, per_element):
        """Steps that start from a variable, and whose result is assigned back to it."""
        steps, latest, old = [], target, self.value(target)
        makers = {
            **expressions.PER_ELEMENT,
            **({expressions.by_loop_index: 4} if self.loop and not per_element else {}),
        }
        for _ in range(self.number(1, 2)):
            if not per_element and self.chance(0.4):
                steps += self._step(expressions.WHOLE_ARRAY, latest)
                name = self._name("v")
                steps += self._run(Step(name, f"{name} = {latest} + {steps[-1].target}", Accuracy.ROUNDED))
            else:
                steps += self._step(makers, latest)
            latest = steps[-1].target
        if self.value(latest).dtype != old.dtype:
            name, dtype = self._name("v"), "bfloat16" if old.dtype == ml_dtypes.bfloat16 else f"np.{old.dtype}"
            steps += self._run(Step(name, f"{name} = {latest}.astype({dtype})", Accuracy.ROUNDED))
        assign = Assign(target, steps[-1].target)
        self.reference.run([assign])
        return [*steps, assign]

    def _condition(self, target, is_scalar):
        steps, words = [], []
        for joint in ["", *([self.one(["and", "or", "and not"])] if self.chance(0.3) else [])]:
            operand = self._new_array(()) if is_scalar else target
            self.shape = self.value(operand).shape
            steps += self._step({expressions.comparison: 1}, operand)
            words += [joint, steps[-1].target]
        return steps, tuple(words[1:])

    def _block(self, targets, per_element, depth):
        """The inside of a branch or a loop. Its temporaries are not seen afterwards."""
        visible, statements = list(self.visible), []
        for _ in range(self.number(1, 2)):
            if depth and self.chance(0.25):
                statements += self._attempt(lambda: self._compound(targets, per_element, depth - 1))
            else:
                statements += self._attempt(lambda: self._shaped_update(self.one(targets), per_element))
        self.visible = visible
        return statements

    def _shaped_update(self, target, per_element):
        self.shape = self.value(target).shape
        return self._update(target, per_element)

    def _compound(self, targets, per_element, depth):
        if self.chance(0.5):
            is_scalar = self.chance(0.25)
            steps, condition = self._condition(targets[0], is_scalar)
            sides = [self._block(targets, per_element or not is_scalar, depth) for _ in range(self.number(1, 2))]
            return [*steps, Branch(condition, *map(tuple, sides))]
        index, count = self.loop = self._name("i"), self.one([1, 2, 3, 4, 5, 6, 9] if depth else [2, 4, 5])
        self.reference.variables[index] = [0]
        visible, body, jumps = list(self.visible), [], self.chance(0.4)
        if jumps:
            steps, condition = self._condition(targets[0], is_scalar=False)
            body += [*steps, Branch(condition, (Jump(self.one(["break", "break", "continue"])),))]
        rest = self._block(targets, per_element or jumps, depth)
        self.visible = visible
        return [Loop(index, count, tuple([*body, *rest] if self.chance(0.5) else [*rest, *body]))]

    def _control_flow(self):
        first = self.one(self.visible[-3:])
        if self.value(first).size > MOST_IN_CONTROL_FLOW:
            raise Unsuitable("too slow to try")
        alike = [name for name in self.visible if self.value(name).shape == self.value(first).shape]
        copies = []
        for source in [first, *self.random.sample(alike, self.number(0, 1))]:
            name = self._name("v")
            copies += self._run(Step(name, f"{name} = {source}"))
        before, visible, targets = self.reference.copy(), list(self.visible), [step.target for step in copies]
        statements = self._compound(targets, per_element=False, depth=2)
        # Making the statements ran them once, unconditionally. Now they run for real.
        self._restore(before, visible)
        self.reference.run(statements)
        return [*copies, *statements]

    def kernel(self, statements):
        shape = [self.size() for _ in range(self.one([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))]
        if shape and self.chance(0.06):
            shape[self.number(0, len(shape) - 1)] = self.one(LONG_SIZES)
        while math.prod(shape) > self.largest // 2:
            shape[self.number(0, len(shape) - 1)] = 2
        self.visible.append(self._new_array(tuple(shape)))
        body = []
        for _ in range(statements or self.one([1, 2, 3, 4, 5, 6, 8, 12])):
            body += self._attempt(
                self._control_flow if self.chance(0.12) else lambda: self._step(expressions.TOP_LEVEL)
            )
        read = {name for step in walk(body) if isinstance(step, Step) for name in step.reads}
        outputs = [name for name in self.visible if name not in read or name == self.visible[-1] or self.chance(0.1)]
        share = self.one([0, 0, 0, 0, 0.7])
        resident = {
            name: self.one(expressions.UPLOADS)
            for name in self.inputs
            if name in self.overwritten or self.chance(share)
        }
        ranges = {} if resident else self.ranges
        kernel = Kernel(
            self.inputs,
            tuple(body),
            tuple(outputs[-(statements or 4) :]),
            None,
            ranges,
            resident,
            frozenset(self.overwritten),
        )
        if self.chance(0.08) and (made := self._attempt(lambda: self._early_return(outputs[-1]))):
            *steps, early = made
            kernel = dataclasses.replace(kernel, body=(*body, *steps), outputs=(outputs[-1],), early_return=early)
        return without_unused_inputs(kernel)

    def _early_return(self, output):
        steps, (condition, *_) = self._condition(output, is_scalar=False)
        *others, assign = self._update(output, per_element=True)
        return [*steps, *others, (condition, assign.value)]


def without_unused_inputs(kernel):
    used = set(re.findall(r"\bx\d+\b", dataclasses.replace(kernel, inputs={}).source))
    named = {field: getattr(kernel, field).items() for field in ("inputs", "ranges", "resident")}
    return dataclasses.replace(
        kernel, **{field: {k: v for k, v in items if k in used} for field, items in named.items()}
    )
