"""Compiles a function to Metalium kernels for Wormhole or Blackhole. docs/tensix.md describes the steps."""

from functools import partial

from accelc.backends import carriers
from accelc.backends.interface import Check, Emitted, Options
from accelc.backends.tensix import collectives, matmul
from accelc.backends.tensix.chips import chip_named
from accelc.backends.tensix.launch import stages_to_json
from accelc.backends.tensix.launcher import launcher_files
from accelc.backends.tensix.plan.calls import ARITHMETIC
from accelc.backends.tensix.plan.emit import emit
from accelc.backends.tensix.plan.memory import can_allocate, keep_in_l1
from accelc.backends.tensix.plan.planner import Claimer, array_info, plan
from accelc.backends.tensix.plan.prepare import gather_fusible, shorten
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.settings import Settings
from accelc.errors import CompileError
from accelc.ir import Function, ops
from accelc.passes.checks import checks_to_status
from accelc.passes.legalize import legalize
from accelc.passes.pipeline import Pass, run_passes
from accelc.passes.simplify import simplify
from accelc.passes.unroll import unroll

CLAIMERS: dict[frozenset[str], Claimer] = {frozenset({"matmul"}): matmul.claims, ops.COLLECTIVES: collectives.claims}


def compile(function: Function, options: Options) -> Emitted:
    chip = chip_named(options.target)
    settings = Settings.of(options.schedule, chip, matmul.SCHEDULE_KEYS)
    _refuse_placement(function, chip.name)

    program = Program(chip, options, settings)
    collectives.leave_room(function, program)

    lowerings = {"collectives": collectives.lower, "products": matmul.lower}
    lowered = run_passes(
        function, {name: partial(lower, options=options) for name, lower in lowerings.items()}, options.observe
    )
    legal = legalize(lowered, ARITHMETIC, options.precision, options.atol)
    checked, checks = checks_to_status(legal.function)
    passes: dict[str, Pass] = {"legalize": lambda _: checked, "shorten": shorten}
    if settings.unroll:
        passes["unroll"] = partial(unroll, chosen=lambda loop: loop.attrs["count"] <= settings.unroll)
    ready = run_passes(lowered, passes | {"gather_fusible": gather_fusible, "simplify": simplify}, options.observe)

    planned = plan(ready, program, CLAIMERS, has_status=bool(checks))
    for _ in keep_in_l1(planned.launches, chip):
        files, stages = emit(function.name, planned.launches, chip)
        arrays = {tensor.name: array_info(tensor) for tensor in planned.arrays}
        if all(tensor.memory == "dram" for tensor in planned.arrays) or can_allocate(chip, arrays, stages):
            break
    if options.observe:
        options.observe("plan", planned)
    emitted = Emitted(
        name=function.name,
        target=options.target,
        files={**files, "plan.txt": str(planned), **launcher_files()},
        arrays=arrays,
        parameters=[tensor.name for tensor in planned.parameters],
        results=[tensor.name for tensor in planned.results if tensor.role != "status"],
        stages=stages_to_json(stages),
        constants={tensor.name: value for tensor, value in planned.constants.items()},
        checks=[Check(message, location) for message, location in checks],
    )
    return carriers.annotate(emitted, function, legal)


def _refuse_placement(function: Function, chip: str) -> None:
    for spec in [*(parameter.spec for parameter in function.parameters), *function.result_specs.values()]:
        if spec.layout or spec.memory not in (None, "dram"):
            raise CompileError(
                f"{spec} places an array in MN-Core's memories, which {chip} does not have",
                hint="Leave out memory= and layout=, or compile for mncore.",
            )
