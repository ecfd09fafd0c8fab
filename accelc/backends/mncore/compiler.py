"""Compiles a function for the whole of an MN-Core 2."""

from accelc.backends import carriers
from accelc.backends.interface import Emitted, Options
from accelc.backends.mncore import pe
from accelc.backends.mncore.chip.bodies import BodyBuilder
from accelc.backends.mncore.chip.hints import mixed_axes, moved_axes
from accelc.backends.mncore.chip.host import Argument, leave_for_host, narrow_type, staged
from accelc.backends.mncore.chip.layout import Layout, Unit
from accelc.backends.mncore.chip.machine import FIRST_CHECK, Chip
from accelc.backends.mncore.chip.memory import Array
from accelc.backends.mncore.chip.overlay import overlay_in_place
from accelc.backends.mncore.chip.planner import Planner, packings
from accelc.backends.mncore.chip.reductions import exchange, fold
from accelc.backends.mncore.chip.reshapes import recompute_reshaped, unflatten_products
from accelc.backends.mncore.chip.schedule import Schedule
from accelc.backends.mncore.chip.sources import view_of
from accelc.backends.mncore.chip.stencils.filters import filter_as_stencil
from accelc.backends.mncore.chip.unrolling import unroll_elementwise_loops
from accelc.backends.mncore.chip.verbatim import with_verbatim_images
from accelc.backends.mncore.chip.views import View
from accelc.backends.mncore.placed import compile_placed, is_placed
from accelc.ir import Function
from accelc.ir.types import BOOL, INT32
from accelc.passes import legalize
from accelc.passes.pipeline import Pass, run_passes
from accelc.passes.simplify import simplify

_INTEGERS = "int32 uint32 int64 uint64"
_SIGNED = "int32 int64 float32 float64"
_TYPES = f"bool {_INTEGERS} float32 float64"

ARITHMETIC = legalize.Chip(
    name="MN-Core 2",
    types=frozenset(_TYPES.split()),
    native=frozenset((kind, dtype.name) for kind, dtypes in pe.PRIMITIVES.items() for dtype in dtypes)
    | legalize.pairs("reduce_max reduce_min", _SIGNED)
    | legalize.pairs("reduce_sum cumsum", f"{_INTEGERS} float32 float64")
    | legalize.pairs("reduce_prod matmul", "float32 float64"),
    casts=legalize.pairs("bool", _TYPES)
    | legalize.pairs(_INTEGERS, f"bool {_INTEGERS}")
    | legalize.pairs("float32 float64", f"bool {_SIGNED}"),
    has_nan=False,
    fused_bits={"float32": 19, "float64": 37},
    rsqrt_seed_error=0.04,
)


def compile(function: Function, options: Options) -> Emitted:
    if is_placed(function):
        return compile_placed(function, options)
    schedule = Schedule.of(options.schedule)
    legal = legalize.legalize(function, ARITHMETIC, options.precision, options.atol)
    passes: dict[str, Pass] = {
        "legalize": lambda _: legal.function,
        "unroll": lambda legalized: unroll_elementwise_loops(legalized, schedule.unroll),
        "unflatten": unflatten_products,
        "simplify": simplify,
        "recompute": lambda simplified: recompute_reshaped(simplified, ARITHMETIC),
    }
    lowered = run_passes(function, passes, options.observe)
    return carriers.annotate(_emit(filter_as_stencil(lowered), function, Chip(schedule), options), function, legal)


def _emit(function: Function, original: Function, chip: Chip, options: Options) -> Emitted:
    body, updates, keep_local = function.body, function.updates, moved_axes(function.body)
    arguments = []
    for index, (parameter, value) in enumerate(zip(function.parameters, body.parameters, strict=True)):
        narrow = narrow_type(original.body.parameters[index], original.parameters[index].spec)
        arguments.append(Argument(chip, parameter, value, index in updates.values(), keep_local.get(value, ()), narrow))
    returned = {
        index: narrow_type(value, original.result_specs.get(index))
        for index, value in enumerate(original.body.results)
        if index not in updates
    }
    planner = Planner(
        chip, packings(body, returned), keep_local, mixed_axes(body, keep_local), options.precision == "fast"
    )
    views = planner.run(body, [View.of(argument) for argument in arguments])

    arrays = {f"result.{index}": leave_for_host(chip, views[index], narrow) for index, narrow in returned.items()}
    finals = [staged(chip, arguments[parameter], views[index]) for index, parameter in updates.items()]
    planner.finish_checks()
    for final in filter(None, finals):
        overlay_in_place(chip, *final)
    if chip.status is not None:
        arrays["status.word"] = leave_for_host(chip, _status_word(chip), role="status")
    arrays = {argument.name: argument.info() for argument in arguments} | arrays
    arrays |= {name: info for name, (info, _) in chip.constants.items()}
    streams = {f"kernel{number or ''}.vsm": stream for number, stream in enumerate(chip.timeline.streams())}
    return Emitted(
        name=function.name,
        target=options.target,
        files={name: text for name, (text, _) in streams.items()},
        arrays=with_verbatim_images(function, arrays),
        parameters=[argument.name for argument in arguments],
        results=[arguments[updates[i]].name if i in updates else f"result.{i}" for i in range(len(views))],
        stages=[{"file": name, "repeat": repeat} for name, (_, repeat) in streams.items()],
        constants={name: array for name, (_, array) in chip.constants.items()},
        checks=list(chip.checks),
        rules=options.rules,
    )


def _status_word(chip: Chip) -> View:
    """The number of the first check that failed on any PE, or 0."""
    assert chip.status is not None
    code = exchange(chip, fold(chip, chip.status, (0,), "max", INT32), "max", INT32, frozenset(Unit), frozenset())
    b = BodyBuilder()
    counted, zero = b.input(INT32), b.constant(0)
    number = b.add(
        "select", b.add("eq", counted, zero, dtype=BOOL), zero, b.add("sub", b.constant(FIRST_CHECK), counted)
    )
    return view_of(Array(Layout((), ()), INT32, chip.compute(b.body(number), [code.reshaped()])[0]))
