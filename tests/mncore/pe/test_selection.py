"""Random elementwise programs, selected, packed and emulated, against NumPy."""

import random

import numpy as np
import pytest

from accelc.backends.mncore.asm import assemble
from accelc.backends.mncore.emulator import Machine
from accelc.backends.mncore.pe import PRIMITIVES, Block, Region, Selector, schedule

DTYPES = [np.dtype(name) for name in ("bool", "int32", "uint32", "int64", "uint64", "float32", "float64")]
UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "floor": np.floor,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
}
SHAPE = (4096, 8)


def to_longs(array):
    if array.dtype.itemsize == 8:
        return array.view(np.uint64).T
    words = (array.astype(np.uint32) if array.dtype == bool else array.view(np.uint32)).astype(np.uint64)
    return (words[:, ::2] << np.uint64(32) | words[:, 1::2]).T


def from_longs(longs, dtype):
    longs = np.ascontiguousarray(longs.T)
    if dtype.itemsize == 8:
        return longs.view(dtype)
    words = np.stack([longs[:, :4] >> np.uint64(32), longs[:, :4]], axis=-1).astype(np.uint32).reshape(SHAPE)
    return words if dtype == np.dtype(bool) else words.view(dtype)


def draw(rng, dtype):
    small = rng.integers(-4, 5, SHAPE)
    if dtype.kind in "iu":
        wide = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, SHAPE, dtype)
        return np.where(rng.random(SHAPE) < 0.5, small.astype(dtype), wide)
    return small > 0 if dtype.kind == "b" else (small / 2).astype(dtype)


class RandomProgram:
    """Builds a block and its expected results side by side. Floats stay small enough to be exact."""

    def __init__(self, seed, size, rules, scratch=None):
        self.chance, rng = random.Random(seed), np.random.default_rng(seed)
        self.block = Block(rules, scratch)
        self.selector = Selector(self.block)
        self.regions = {"lm0": Region("m", 0, 512), "lm1": Region("n", 0, 512)}
        self.inputs, self.outputs, self.values = {}, {}, []
        for slot, dtype in enumerate(DTYPES * 2):
            memory = self.chance.choice(["lm0", "lm1"])
            array = self.inputs[memory, 16 * slot] = draw(rng, dtype)
            self.values.append((self.selector.load(dtype, self.regions[memory], 16 * slot), array))
        for _ in range(size):
            self.grow()
            if self.chance.random() < 0.1:
                self.store(*self.chance.choice(self.values))
        for value in self.chance.sample(self.values, len(self.values) // 4):
            self.store(*value)

    def store(self, vector, array):
        memory, offset = self.chance.choice(["lm0", "lm1"]), 16 * self.chance.randrange(32)
        self.selector.store(vector, self.regions[memory], offset)
        self.outputs[memory, offset] = array

    def pick(self, dtype):
        if self.chance.random() < 0.15:
            value = np.array(self.chance.choice([0, 1, -1, 2, 20, 31])).astype(dtype)
            return self.selector.constant(value, dtype), np.full(SHAPE, value)
        candidates = [value for value in self.values if value[1].dtype == dtype]
        return self.chance.choice(candidates[-3:] if self.chance.random() < 0.7 else candidates)

    def grow(self):
        kind = self.chance.choice([*UFUNCS, "select", "select", "select", "cast", "cast", "fma"])
        dtype = self.chance.choice([dtype for dtype in DTYPES if dtype in PRIMITIVES[kind]])
        if kind == "select":
            operands, function = [self.pick(DTYPES[0]), self.pick(dtype), self.pick(dtype)], np.where
        elif kind == "fma":
            operands, function = [self.pick(dtype) for _ in range(3)], lambda a, b, c: a * b + c
        elif kind == "cast":
            barred = {"i": "f", "u": "f", "f": "u", "b": "-"}[dtype.kind]
            target = self.chance.choice([other for other in DTYPES if other.kind != barred])
            operands, function = [self.pick(dtype)], lambda array: array.astype(target)
        else:
            function = UFUNCS[kind]
            operands = [self.pick(dtype) for _ in range(function.nin)]
            if kind in ("shl", "shr"):
                vector, array = operands[1]
                counts = self.selector.apply("and", [vector, self.selector.constant(31, dtype)], dtype)
                operands[1] = counts, array & dtype.type(31)
        array = function(*(array for _, array in operands))
        if array.dtype.kind != "f" or (np.abs(array).max() < 256 and not (array * 16 % 1).any()):
            self.values.append((self.selector.apply(kind, [vector for vector, _ in operands], array.dtype), array))

    def check(self, lines):
        rules = self.block.rules
        program = assemble("\n".join(lines), mode="flat" if rules == "contest" else "auto_stride", rules=rules)
        machine = Machine(rules=rules)
        for (memory, offset), array in self.inputs.items():
            machine.write(memory, offset, np.ascontiguousarray(to_longs(array)))
        machine.run(program)
        for (memory, offset), array in self.outputs.items():
            longs = machine.read(memory, offset, array.dtype.itemsize if array.dtype != bool else 4)
            assert np.array_equal(from_longs(longs, array.dtype), array), (memory, offset, array.dtype)


@pytest.mark.parametrize("rules", ["hardware", "contest"])
@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed, rules):
    program = RandomProgram(seed, 60, rules)
    program.check(schedule(program.block).render())


@pytest.mark.parametrize("seed", range(3))
def test_search_keeps_results_and_never_lengthens(seed):
    program = RandomProgram(seed, 20, "contest")
    searched = schedule(program.block, effort=1)
    assert searched.steps <= schedule(program.block).steps
    program.check(searched.render())


@pytest.mark.parametrize("seed", range(3))
def test_values_overflow_into_local_memory(seed):
    program = RandomProgram(seed, 150, "hardware", scratch={"r": range(64), "s": range(64), "n": range(1024, 4096)})
    program.check(schedule(program.block).render())
