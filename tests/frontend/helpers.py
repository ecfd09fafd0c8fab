import numpy as np

import accelc
from accelc.arguments import Arguments
from accelc.frontend import trees
from accelc.ir import verify
from accelc.ir.interpreter import interpret
from accelc.passes.if_convert import if_convert
from accelc.passes.simplify import simplify


def traced(function, *args):
    kernel = accelc.kernel(function)
    arguments = Arguments(kernel.signature, args, {})
    return *kernel.trace(arguments), [argument.array for argument in arguments.arrays]


def kinds(function, *args):
    return [op.kind for op in simplify(if_convert(traced(function, *args)[0])).body.walk()]


def through_ir(function, *args):
    """The function's results by the IR's interpreter, before and after the shared passes."""
    ir, returns, arrays = traced(function, *args)
    optimised = simplify(if_convert(ir))
    verify(optimised)
    return [trees.map_leaves(interpret(version, *arrays).__getitem__, returns) for version in (ir, optimised)]


def assert_gives(expected, function, *args):
    """Traced, optimised and run eagerly, the function gives these values in these dtypes."""
    for found in [*through_ir(function, *args), accelc.kernel(function).on("numpy")(*args)]:
        for a, b in zip(trees.leaves(found), trees.leaves(expected), strict=True):
            b = np.asarray(b)
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            if b.dtype.kind in "biu":
                np.testing.assert_array_equal(a, b)
            else:
                tolerance = 1e-5 if b.itemsize > 2 else 2e-2
                np.testing.assert_allclose(a.astype(float), b.astype(float), rtol=tolerance, atol=tolerance)


def assert_like_numpy(function, *args):
    with np.errstate(all="ignore"):
        assert_gives(function(*args), function, *args)
