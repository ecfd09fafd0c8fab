"""From a function with placed arrays to one straight-line program."""

import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from accelc.backends.interface import ArrayInfo, Check, Emitted, Options, Role
from accelc.backends.mncore.layout import Placement
from accelc.backends.mncore.pe import Block, Template
from accelc.backends.mncore.pe.idioms import apply_idioms
from accelc.backends.mncore.pe.multiples import is_left_to_selection
from accelc.backends.mncore.placed import storage
from accelc.backends.mncore.placed.choices import Choices, shortest
from accelc.backends.mncore.placed.evaluation import Evaluator, Program
from accelc.backends.mncore.placed.homes import HomeFinder
from accelc.backends.mncore.placed.lowering import CHIP, expand_offsets, fold_known_parameters
from accelc.backends.mncore.placed.planner import Planner
from accelc.backends.mncore.placed.products import Accuracy
from accelc.backends.mncore.placed.results import compute_result
from accelc.errors import CompileError
from accelc.ir import Function, Spec
from accelc.ir.types import INT32
from accelc.passes.checks import checks_to_status
from accelc.passes.legalize import legalize
from accelc.passes.pipeline import Pass, run_passes
from accelc.passes.ranges import analyze
from accelc.passes.simplify import simplify
from accelc.passes.unroll import unroll

MAX_OPS = 20_000
STATUS = "status"

_FRAMES_PER_OP = 6


def compile(function: Function, options: Options) -> Emitted:
    _check_supported(function, options)
    inputs = {parameter.name: _declared(parameter.spec, parameter.layout) for parameter in function.parameters}
    outputs = _result_specs(function, inputs)
    status = _fresh_name(STATUS, {**inputs, **outputs})
    specs = {**inputs, **outputs, status: Spec((), INT32)}
    layouts = storage.choose_layouts(specs)
    placements = {name: storage.placement(spec, layouts[name]) for name, spec in specs.items()}
    storage.check_apart(placements, {*outputs, status})

    read, written = ([placements[name] for name in names] for names in (inputs, outputs))
    function, read, written = storage.widen(function, list(outputs.values()), read, written)
    passes: dict[str, Pass] = {
        "unroll": lambda each: simplify(unroll(fold_known_parameters(each))),
        "expand_offsets": lambda each: simplify(expand_offsets(each)),
        "idioms": lambda each: simplify(apply_idioms(each, options.atol)),
    }
    function = run_passes(function, passes, options.observe)
    accuracy = Accuracy.of(function, options.precision, options.atol)
    chip = replace(CHIP, keeps=lambda op, ranges: accuracy.keeps(op, ranges) or is_left_to_selection(op, ranges))
    legal = legalize(function, chip, options.precision, options.atol)
    function, checks = checks_to_status(legal.function)
    function = run_passes(function, {"legalize": simplify}, options.observe)
    template = _generate(function, read, written + [placements[status]] * bool(checks), options, accuracy)

    def info(name: str, role: Role) -> ArrayInfo:
        place = {"memory": placements[name].memory, "address": placements[name].start}
        return ArrayInfo(role, specs[name].shape, specs[name].dtype, layouts[name], place)

    arrays = {name: info(name, "output") for name in outputs} | ({status: info(status, "status")} if checks else {})
    for name, parameter in zip(inputs, legal.function.parameters, strict=True):
        promised = inputs[name].range or (parameter.spec.range if inputs[name].dtype.kind == "f" else None)
        arrays[name] = replace(info(name, "input"), range=promised, refuses_nan=name in legal.refuses_nan)
    return Emitted(
        name=function.name,
        target=options.target,
        files={"kernel.vsm": "".join(line + "\n" for line in template.render())},
        arrays=arrays,
        parameters=list(inputs),
        results=list(outputs),
        stages=[{"file": "kernel.vsm", "mode": "flat"}],
        checks=[Check(*check) for check in checks],
        rules=options.rules,
    )


def _check_supported(function: Function, options: Options) -> None:
    if options.mesh is not None:
        raise CompileError("placed arrays lie on one chip", hint="Remove memory= and layout= to run on a mesh.")
    if options.schedule:
        raise CompileError("a kernel with placed arrays takes no schedule", hint="Use effort= to search further.")
    if function.updates:
        raise CompileError(
            "a kernel with placed arrays cannot update one in place",
            hint="Return the new array, and give it the same memory and layout with out=.",
        )


def _declared(spec: Spec, layout: dict[str, Any] | None) -> Spec:
    """An array that is already on the device stays where it is."""
    if layout is None:
        return spec
    if layout.get("kind") != "placed" or (
        spec.memory and (spec.memory, spec.layout) != (layout["memory"], layout["notation"])
    ):
        raise CompileError(
            "this device array already has another layout than the kernel's placed arrays need",
            hint="Pass it as a NumPy array, with np.asarray.",
        )
    return Spec(spec.shape, spec.dtype, **{**spec.extras, "memory": layout["memory"], "layout": layout["notation"]})


def _fresh_name(name: str, taken: dict[str, Spec]) -> str:
    while name in taken:
        name += "_"
    return name


def _result_specs(function: Function, inputs: dict[str, Spec]) -> dict[str, Spec]:
    specs = {}
    for index, value in enumerate(function.body.results):
        given = function.result_specs.get(index)
        name = _fresh_name("result" if len(function.body.results) == 1 else f"result{index}", inputs)
        specs[name] = Spec(value.shape, value.dtype, **(given.extras if given else {}))
    return specs


@contextmanager
def _deeper_recursion(frames: int) -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _generate(
    function: Function, inputs: list[Placement], outputs: list[Placement], options: Options, accuracy: Accuracy
) -> Template:
    if (count := len(function.body.ops)) > MAX_OPS:
        raise CompileError(
            f"a kernel with placed arrays unrolls to at most {MAX_OPS:,} operations, and this one to {count:,}",
            hint="Leave the arrays unplaced, so that its loops are scheduled once and repeated.",
        )
    placements = dict(zip(function.body.parameters, inputs, strict=True))
    has_products = any(op.kind == "matmul" for op in function.body.ops)
    program = Program(placements, analyze(function), HomeFinder(placements), accuracy, has_products)
    plans: dict[Hashable, Any] = {}

    def build(choices: Choices) -> Block:
        evaluator = Evaluator(Planner([*inputs, *outputs], options.rules, choices, plans), program)
        results = zip(function.body.results, outputs, strict=True)
        for store in [store for value, placement in results for store in compute_result(evaluator, value, placement)]:
            store()
        return evaluator.planner.block

    with _deeper_recursion(_FRAMES_PER_OP * count):
        return shortest(build, options.effort)
