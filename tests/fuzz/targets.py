"""Where a random kernel can run, and the script that runs it there."""

import random

from accelc.ir import Spec
from tests.legalize import models

CHIPS = ("mncore", "wormhole", "blackhole")
MESHES = {
    "mncore-mesh": 'accelc.Mesh("mncore", (1, 2))',
    "wormhole-mesh": 'accelc.Mesh("wormhole", (2, 2))',
    "blackhole-ring": 'accelc.Mesh("blackhole", 3, "ring")',
}
PLACED = "mncore-placed"  # inputs lie in local memory, in random layouts
MODELS = tuple(models.CHIPS)  # these interpret legalised IR, and so test all but the backends
TARGETS = (*CHIPS, *MODELS, *MESHES, PLACED)

LEVELS = {"PE": 4, "MAB": 16, "L1B": 8, "L2B": 8}
PLACED_WORDS = 256  # the most that one array takes of a PE's memory


def has_float64(target):
    return target.startswith(("mncore", "no-nan"))


def largest_array(target):
    return 600 if target == PLACED else 150_000


def specs(kernel, target):
    placements = [_placement(*each) if target == PLACED else {} for each in enumerate(kernel.inputs.items())]
    arrays = zip(kernel.inputs.items(), placements, strict=True)
    return [Spec(x.shape, x.dtype, kernel.ranges.get(name), **placement) for (name, x), placement in arrays]


def _placement(number, named):
    (name, array), slot = named, number // 2 * PLACED_WORDS
    chooser, free = random.Random(name), {**LEVELS, "W": 8 // array.itemsize}
    if not (array.size and array.ndim) or array.dtype.name not in ("float32", "float64", "int32", "uint32", "int64"):
        return {}
    axes, longs = [], 1
    for size in array.shape:
        factors = []
        for level in chooser.sample(sorted(free), min(2, len(free))):
            if (share := max(n for n in range(1, free[level] + 1) if size % n == 0)) > 1:
                factors.append(f"{share}_{level}:1")
                size //= share
                del free[level]
        factors.insert(chooser.randint(0, len(factors)), f"{size}:{longs}")
        axes.append(f"({', '.join(factors)})")
        longs *= size
    repeated = ",".join(level for level in free if level != "W" and chooser.random() < 0.5)
    layout = f"({','.join(map(str, array.shape))})/({', '.join(axes)}{f'; B@[{repeated}]' if repeated else ''})"
    memory = f"$l{'mn'[number % 2]}[{slot}:{slot + 2 * longs}]"
    return {"memory": memory, "layout": layout} if 2 * longs <= PLACED_WORDS and slot < 2048 else {}


def _argument(kernel, target, name):
    """Source that makes the argument from the array `x`."""
    if target in MESHES and (name in kernel.overwritten or name not in kernel.resident):
        chooser, axes = random.Random(name), [None, None, *range(kernel.inputs[name].ndim)]
        return f"accelc.to_device(x, target, shard={tuple(chooser.sample(axes, 2))})"
    return kernel.resident.get(name, "x")


def script(kernel, target):
    """The kernel, and the lines that run it on the arrays in `inputs` and leave `results`."""
    lines = [f"target = {MESHES.get(target, repr(target.removesuffix('-placed')))}", "arrays = []"]
    if kernel.resident:
        lines.append("upload = lambda array: accelc.to_device(array, target)")
        lines.append("run = lambda function, *arguments: accelc.kernel(function, target=target)(*arguments)")
    for name, array in kernel.inputs.items():
        lines.append(f"x = inputs[{name!r}]  # {array.dtype}{list(array.shape)} {array.ravel()[:6].tolist()}")
        lines.append(f"arrays.append({_argument(kernel, target, name)})")
    lines.append("program = accelc.kernel(kernel, target=target)")
    if (kernel.ranges and target not in MESHES) or (target == PLACED and not kernel.resident):
        lines.append(f"program = program.compile({', '.join(f'accelc.{spec!r}' for spec in specs(kernel, target))})")
    lines.append("results = [np.asarray(y) for y in program(*arrays)]")
    return kernel.source + "\n\n" + "\n".join(lines) + "\n"
