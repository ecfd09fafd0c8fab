import numpy as np

from accelc.backends.interface import Options
from accelc.backends.mncore import compiler, device
from accelc.ir import Builder, Function, Parameter, Spec, Value, ops
from accelc.ir.interpreter import interpret
from accelc.ir.types import INT32
from accelc.passes.simplify import simplify


def run(function, arrays):
    emitted = compiler.compile(simplify(function), Options("mncore"))
    given = {**dict(zip(emitted.parameters, arrays, strict=True)), **emitted.constants}
    images = {
        name: device.to_image(given[name], info, "mncore") if name in given else device.blank_image(info, "mncore")
        for name, info in emitted.arrays.items()
    }
    device.load(emitted).run([images])
    return [device.from_image(images[name], emitted.arrays[name], "mncore") for name in emitted.results]


class RandomMoves:
    """A random chain of movement ops and reductions on small whole numbers, so that every result is exact."""

    def __init__(self, seed, most_elements):
        self.rng, self.most_elements, self.b = np.random.default_rng(seed), most_elements, Builder()
        self.dtype = np.dtype(self.pick("int32", "int32", "float32", "int64", "float64"))
        self.parameters, self.arrays = [], []
        first = value = self.argument(self.shape())
        results = []
        for _ in range(self.rng.integers(1, 6)):
            moved = self.pick(*self.moves())(value) if value.shape else self.reshaped(value)
            value = moved if moved.size <= 4 * most_elements else value
            results += [value] * (self.rng.random() < 0.15)
        updates = {}
        if self.rng.random() < 0.3:
            updates[len(results)] = 0
            results.append(self.updated(first))
        self.b.block.results = [*results, value]
        self.function = Function("moves", self.parameters, self.b.block, updates=updates)

    def check(self):
        expected = interpret(self.function, *self.arrays)
        for found, wanted in zip(run(self.function, self.arrays), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True, err_msg=str(self.function))

    def moves(self):
        return [
            *(self.transposed, self.reshaped, self.sliced, self.sliced, self.updated, self.joined, self.taken),
            *(self.taken_along, self.reduced, self.scanned, self.multiplied, self.added, self.added, self.looped),
        ]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def below(self, limit):
        return int(self.rng.integers(limit))

    def shape(self):
        rank = self.pick(1, 2, 2, 3, 4)
        sides = self.most_elements ** (self.rng.dirichlet([1] * rank) * self.rng.uniform(0.4, 1))
        return tuple(self.pick(int(side), 1 << int(side).bit_length() - 1) for side in sides)

    def argument(self, shape, limit=None):
        array = self.rng.integers(limit, size=shape, dtype=INT32) if limit else self.rng.integers(-9, 10, shape)
        self.arrays.append(np.asarray(array, INT32 if limit else self.dtype))
        spec = Spec(shape, self.arrays[-1].dtype)
        self.parameters.append(Parameter(f"x{len(self.arrays)}", spec, resident=self.rng.random() < 0.4))
        self.b.block.parameters.append(Value(shape, spec.dtype))
        return self.b.block.parameters[-1]

    def window(self, shape):
        sizes, starts, strides, offsets = [], [], [], {}
        for axis, extent in enumerate(shape):
            stride = self.pick(1, 1, 1, 1, -1, 2, -3)
            most = (extent - 1) // abs(stride) + 1
            size = self.pick(most, most, 1, max(1, most // 2), 1 + self.below(most))
            span = (size - 1) * abs(stride) + 1
            start = self.pick(0, extent - span, self.below(extent - span + 1))
            if self.rng.random() < 0.2:
                offsets[axis], start = self.argument((), extent - span + 1), 0
            sizes.append(size)
            starts.append(start + (span - 1) * (stride < 0))
            strides.append(stride)
        return tuple(sizes), starts, strides, offsets

    def transposed(self, x):
        return self.b.transpose(x, self.rng.permutation(len(x.shape)).tolist())

    def reshaped(self, x):
        shape, rest = [], x.size
        for _ in range(self.below(3)):
            shape.append(self.pick(*(factor for factor in range(1, min(rest, 1024) + 1) if rest % factor == 0)))
            rest //= shape[-1]
        return self.b.reshape(x, self.rng.permutation([*shape, rest]).tolist())

    def sliced(self, x):
        return self.b.slice(x, *self.window(x.shape))

    def updated(self, x):
        shape, *window = self.window(x.shape)
        return self.b.update(x, self.argument(shape), *window)

    def joined(self, x):
        axis = self.below(len(x.shape))
        other = self.argument(ops.with_size(x.shape, axis, self.pick(1, 3, x.shape[axis])))
        return self.b.concat([self.pick(x, other) for _ in range(self.pick(2, 3))], axis)

    def taken(self, x):
        axis = self.below(len(x.shape))
        indices = self.argument(self.pick((), (1,), (3,), (2, 5), (150,)), x.shape[axis])
        return self.b.op("take", x, indices, axis=axis)

    def taken_along(self, x):
        axis = self.below(len(x.shape))
        indices = self.argument(ops.with_size(x.shape, axis, self.pick(1, 2, 20)), x.shape[axis])
        return self.b.op("take_along", x, indices, axis=axis)

    def bounded(self, x):
        return self.b.max(self.b.min(x, 9), -9)

    def reduced(self, x):
        axes = {self.below(len(x.shape)) for _ in range(2)}
        total = self.b.reduce(self.pick("sum", "max", "min"), self.bounded(x), axes)
        return self.pick(total, self.b.sub(x, total))

    def scanned(self, x):
        return self.b.op("cumsum", self.bounded(x), axis=self.below(len(x.shape)))

    def multiplied(self, x):
        if len(x.shape) < 2 or self.dtype.kind != "f":
            return x
        batch = [self.pick(1, size) for size in x.shape[:-2]]
        side = self.pick(1, 3, 16, 40)
        if self.below(2):
            return self.b.op("matmul", self.bounded(x), self.argument((*batch, x.shape[-1], side)))
        return self.b.op("matmul", self.argument((*batch, side, x.shape[-2])), self.bounded(x))

    def added(self, x):
        other = self.argument(tuple(self.pick(1, size, size) for size in x.shape))
        return self.b.add(x, self.pick(other, self.b.broadcast(other, x.shape)))

    def looped(self, x):
        axis = self.below(len(x.shape))
        row, origin = ops.with_size(x.shape, axis, 1), (0,) * len(x.shape)

        def step(index, carried):
            changed = self.b.add(self.b.slice(carried, row, origin, offsets={axis: index}), 1)
            return [self.b.update(carried, changed, origin, offsets={axis: self.b.sub(x.shape[axis] - 1, index)})]

        return self.b.loop(min(3, x.shape[axis]), [x], step)[0]
