import numpy as np

from accelc.native.python import address_of, call, carray, export, extern, pointer, routine

PAIR = np.dtype([("count", np.int32), ("weight", np.float64)], align=True)
triple = extern("triple", "i64(i64)")


@routine
def total(values):
    result = 0
    for value in values:
        result += value
    return result


@export("i64(i32*, i64)")
def tripled_sum(values, count):
    return triple(total(carray(values, count)[1:]))


@export("void(void*, i64)")
def weigh(pairs, count):
    for pair in carray(pointer(pairs, PAIR), count):
        pair.weight = pair.count / 2
    pointer(pairs, PAIR)[1].count = 0


@export("i64(i64, i32*)")
def call_on_second(function, values):
    return call(function, (np.int64(pointer(address_of(values) + 4, np.int32)[0]),))
