"""The NumPy expressions that random kernels are made of.

A maker takes a `Chooser` and the name of its first operand, and gives source in which `{}` is the result, or None.
It need not care whether NumPy accepts what it makes.
"""

import math

from tests.fuzz.program import Accuracy

DTYPES = {
    "np.float32": 12,
    "np.int32": 5,
    "bfloat16": 2,
    "np.float64": 2,
    "np.int64": 2,
    "np.bool_": 2,
    **dict.fromkeys(("np.float16", "np.int8", "np.uint8", "np.int16", "np.uint16", "np.uint32", "np.uint64"), 1),
}


def _calls(names, arguments):
    return [f"np.{name}({arguments})" for name in names.split()]


ELEMENTWISE = {
    Accuracy.COPIED: [
        *(f"A {operator} B" for operator in "< <= > >= == != & | ^ << >>".split()),
        *_calls("logical_and logical_or logical_xor", "A, B"),
        *_calls("isnan isfinite isinf logical_not signbit", "A"),
        *["~A", "np.where(A > B, A, C)", "np.where(A, B, C)", "np.where(A != B, C, A)"],
    ],
    Accuracy.CHOSEN: [
        *_calls("minimum maximum fmin fmax copysign", "A, B"),
        *_calls("sign floor ceil trunc rint", "A"),
        *["-A", "abs(A)", "np.clip(A, B, C)", "np.maximum(A, 0)", "np.nan_to_num(A, posinf=9.0, neginf=-9.0)"],
    ],
    Accuracy.ROUNDED: [*["A + B", "A - B", "B - A", "A * B"] * 5, "np.square(A)", "A ** 2"],
    Accuracy.FUNCTION: [
        *_calls("exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan tanh sinh cosh", "A"),
        *_calls("arcsin arccos arctan arcsinh arccosh arctanh", "A"),
        *_calls("hypot arctan2 power", "A, B"),
        *["A / B", "B / A"] * 2,
        *["accelc.erf(A)", "np.sqrt(abs(A))", "np.log(abs(A))", "np.exp(-abs(A))", "A ** 3", "abs(A) ** B"],
    ],
    Accuracy.JUMPING: ["A // B", "A % B", "np.fmod(A, B)", "B // A"],
}


def elementwise(choose, x):
    accuracy, template = choose.one([(accuracy, text) for accuracy, texts in ELEMENTWISE.items() for text in texts])
    for letter, name in zip("ABC", (x, choose.companion(x), choose.companion(x)), strict=True):
        template = template.replace(letter, name)
    return f"{{}} = {template}", accuracy


def comparison(choose, x):
    return f"{{}} = {x} {choose.one(['<', '<=', '>', '>=', '!='])} {choose.companion(x)}", Accuracy.COPIED


def cast(choose, x):
    return f"{{}} = {x}.astype({choose.weighted(DTYPES)})", Accuracy.ROUNDED


def view(choose, x):
    by_size = {1: "int8 uint8", 2: "int16 uint16 float16", 4: "int32 uint32 float32", 8: "int64 uint64 float64"}
    return f"{{}} = {x}.view(np.{choose.one(by_size[choose.value(x).itemsize].split())})", Accuracy.COPIED


def reduction(choose, x):
    kinds = {
        **dict.fromkeys(("max", "min"), Accuracy.CHOSEN),
        **dict.fromkeys(("any", "all", "argmax", "argmin"), Accuracy.COPIED),
        **dict.fromkeys(("sum", "mean", "cumsum"), Accuracy.SUM),
        **dict.fromkeys(("var", "std"), Accuracy.SPREAD),
        "prod": Accuracy.PRODUCT,
    }
    kind, rank = choose.one([*kinds, "sum", "sum", "max"]), choose.value(x).ndim
    axes = tuple(axis for axis in range(rank) if choose.chance(0.5))
    axis = choose.one([None, axes, -1, -1, choose.axis(x), choose.axis(x)]) if rank else None
    keepdims = "" if kind == "cumsum" or choose.chance(0.5) else ", keepdims=True"
    return f"{{}} = {x}.{kind}(axis={axis}{keepdims})", kinds[kind]


def product(choose, x):
    shape = choose.value(x).shape
    if not shape:
        return None
    columns, terms = choose.size(), shape[-1]
    y = choose.shaped(choose.one([(terms, columns), (terms, columns), (terms,), (*shape[:-2], terms, columns)]), like=x)
    forms = [f"{x} @ {y}"] * 4 + [f"np.dot({x}, {y})", f'np.einsum("...k,kj->j...", {x}, {y})']
    forms += [f"{x} @ np.swapaxes({x}, -1, -2)", f"np.swapaxes({y}, -1, -2) @ {y}", f"np.outer({x}, {y})"]
    return f"{{}} = {choose.one(forms)}", Accuracy.SUM


def _slices(choose, shape):
    def one(size):
        start, stop = sorted(choose.number(0, size) for _ in range(2))
        step = choose.one([1, 1, 1, 2, 3])
        return choose.one([":", ":", f"{start}:{stop + 1}:{step}", f"{start}:", "::-1", "1:", ":-1", str(start - 1)])

    return ", ".join(map(one, shape)) or "..."


def _reshaped(choose, shape):
    size, sizes = math.prod(shape), []
    while size > 1 and len(sizes) < 3 and choose.chance(0.7):
        sizes.append(choose.one([factor for factor in range(1, min(size, 200) + 1) if size % factor == 0]))
        size //= sizes[-1]
    return (*sizes, size)


def movement(choose, x):
    shape, axis = choose.value(x).shape, choose.axis(x)
    widths = tuple((choose.number(0, 2), choose.number(0, 3)) for _ in shape)
    forms = [
        lambda: f"{x}.reshape({_reshaped(choose, shape)})",
        lambda: f"{x}.transpose({choose.permutation(len(shape))})",
        lambda: f"{x}.T",
        lambda: f"{x}[{_slices(choose, shape)}]",
        lambda: f"{x}[{_slices(choose, shape)}]",
        lambda: f"np.expand_dims({x}, {axis})",
        lambda: f"np.broadcast_to({x}, {(choose.number(1, 4), *(size if size != 1 else 3 for size in shape))})",
        lambda: f"np.concatenate([{x}, {choose.shaped(shape, like=x)}], axis={axis})",
        lambda: f"np.stack([{x}, {choose.shaped(shape, like=x)}], axis={axis})",
        lambda: f"np.array_split({x}, 2, axis={axis})[{choose.number(0, 1)}]",
        lambda: f"np.pad({x}, {widths}{choose.one(['', ', constant_values=1', ', mode=' + repr('edge')])})",
        lambda: f"np.roll({x}, {choose.number(-5, 40)}, axis={choose.one([axis, axis, None])})",
        lambda: f"np.repeat({x}, {choose.number(2, 3)}, axis={axis if shape else None})",
        lambda: f"np.tile({x}, 2)",
        lambda: f"np.{choose.one(['tril', 'triu'])}({x}, {choose.number(-1, 2)})",
    ]
    return f"{{}} = {choose.one(forms)()}", Accuracy.COPIED


def creation(choose, x):
    shape, dtype = choose.value(x).shape, choose.weighted(DTYPES)
    table = [choose.number(0, 9) for _ in range(shape[-1] if shape and shape[-1] < 40 else 1)]
    forms = [
        f"np.arange({math.prod(shape)}).reshape({shape})",
        f"np.arange({math.prod(shape[-1:])})",
        f"np.array({table})",
    ]
    made = choose.one([*forms, f"np.ones({shape})"])
    operator = choose.one(["+", "*", "<"])
    return f"{{}} = {x} {operator} {made}.astype({dtype})", Accuracy.ROUNDED


def gather(choose, x):
    shape, axis = choose.value(x).shape, choose.axis(x)
    if not shape or not shape[axis] or not shape[0]:
        return None
    along = (*shape[:axis], choose.number(1, 4), *shape[axis + 1 :])
    forms = [
        lambda: f"{x}[{choose.indices(choose.one([(), (choose.size(),), (2, 3)]), shape[0])}]",
        lambda: f"np.take({x}, {choose.indices(choose.one([(), (choose.size(),)]), shape[axis])}, axis={axis})",
        lambda: f"np.take_along_axis({x}, {choose.indices(along, shape[axis])}, axis={axis})",
    ]
    return f"{{}} = {choose.one(forms)()}", Accuracy.COPIED


def update(choose, x):
    value = choose.value(x)
    if not value.size or not value.ndim:
        return None
    if choose.chance(0.4):
        index, shape = choose.indices((), len(value)), value.shape[1:]
    else:
        index = _slices(choose, value.shape)
        shape = eval(f"value[{index}]").shape
    part = choose.shaped(shape, like=x, same_dtype=True) if choose.chance(0.7) else "1"
    return f"{{0}} = {x}.copy()\n{{0}}[{index}] = {part}", Accuracy.COPIED


def cache_write(choose, x):
    """Writes a row of a device array in place."""
    shape, rows = choose.value(x).shape, choose.size() + 1
    axis = choose.number(0, len(shape))
    cache = choose.overwritten_input((*shape[:axis], rows, *shape[axis:]), choose.value(x).dtype)
    return f"{{0}} = {cache}.copy()\n{{0}}[{':, ' * axis}{choose.indices((), rows)}] = {x}", Accuracy.COPIED


def by_loop_index(choose, x):
    """Needs a loop: a row that depends on its index, or the index as a number."""
    index, count = choose.loop
    shape = choose.value(x).shape
    stack = choose.shaped((count + choose.number(0, 1), *shape), like=x)
    forms = [f"{x} + {stack}[{index}]", f"{x} * {stack}[{count - 1} - {index}]", f"{x} + {index}"]
    return f"{{}} = {choose.one(forms)}", Accuracy.ROUNDED


PER_ELEMENT = {elementwise: 12, cast: 2}
WHOLE_ARRAY = {**PER_ELEMENT, view: 0.3, reduction: 4, product: 1.5, movement: 4, creation: 0.7, gather: 1, update: 1}
TOP_LEVEL = {**WHOLE_ARRAY, cache_write: 0.4}

# Ways to put `x` on the device; an earlier kernel fixes the layout in all but the first.
UPLOADS = [
    "upload(x)",
    "run(lambda t: t.T.copy(), upload(x.T))",
    "run(lambda t: t[::-1].copy()[0], upload(np.stack([x, x])))",
    "run(lambda t, c: np.where(c, t, t[None][::-1][0]), upload(x), np.ones(x.shape, bool))",
    "[y := upload(x), run(lambda t: (t == 0).any(axis=-1 if t.ndim else None), y)][0]",
    "[y := upload(x), run(lambda t: (t == 0).any(axis=0 if t.ndim else None), y)][0]",
]
