"""Planning a whole function: its parameters and results, and the printable `Plan`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from accelc.backends.interface import ArrayInfo, Role
from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.movement.claims import claim_movement
from accelc.backends.tensix.plan import sweeping
from accelc.backends.tensix.plan.barriers import Barrier, Repeated, with_barriers
from accelc.backends.tensix.plan.blocks import BlockPlanner, tensors_read
from accelc.backends.tensix.plan.buffering import TooLarge
from accelc.backends.tensix.plan.claims import Claim, Context
from accelc.backends.tensix.plan.graphs import repeatable_ops
from accelc.backends.tensix.plan.launches import (
    HostLoop,
    Launch,
    does_not_fit,
    each_launch,
    merge,
    overflow,
    tensors,
)
from accelc.backends.tensix.plan.layout import Layout, Tensor, default_format
from accelc.backends.tensix.plan.memory import reuse_arrays
from accelc.backends.tensix.plan.operands import Wish, gather_wishes
from accelc.backends.tensix.plan.phase import Phase, each_phase
from accelc.backends.tensix.plan.prepare import with_claims
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.render import Lines
from accelc.backends.tensix.plan.sweep import Store, Sweep
from accelc.errors import CompileError
from accelc.ir import Block, Function, Op, Parameter, Spec, Value
from accelc.ir.types import FLOATS
from accelc.passes.ranges import analyze, of_spec

MAX_ELEMENTS = 1 << 30  # of one array: kernels index with 32 bits, and a difference of indices must keep its sign

Claimer = Callable[[Sequence[Op], Context], Sequence[Claim]]


@dataclass
class Plan:
    chip: Chip
    launches: list[Launch | HostLoop]
    arrays: list[Tensor]
    parameters: list[Tensor]
    results: list[Tensor]
    constants: dict[Tensor, np.ndarray]

    @property
    def phases(self) -> list[Phase]:
        return [phase for launch in each_launch(self.launches) for phase in launch.phases]

    @property
    def alternatives(self) -> list[dict[str, Any]]:
        """Partial schedules that a tuner might try."""
        found: list[dict[str, Any]] = []
        for key, values in (item for phase in self.phases for item in phase.tunable.items()):
            found += [option for value in values if (option := {key: value} if key else value) not in found]
        return found

    def __str__(self) -> str:
        out = Lines()
        for tensor in self.arrays:
            kind = f"{tensor.dtype}{list(tensor.shape)} as {tensor.format}"
            out.add(f"{tensor.role} {tensor.name}: {kind}, {tensor.layout}, in {tensor.memory.upper()}")
        self._describe(self.launches, out)
        return f"{out}\n"

    def _describe(self, items: Sequence[Launch | HostLoop | Phase | Barrier | Repeated], out: Lines) -> None:
        for item in items:
            if isinstance(item, Barrier):
                out.add("barrier, with a broadcast" if item.broadcast else "barrier")
            elif isinstance(item, Launch):
                with out.block(f"launch, with {max(team.l1_bytes for team in item.teams):,} bytes of buffers a core"):
                    self._describe(with_barriers(item.steps), out)
            elif isinstance(item, HostLoop | Repeated):
                with out.block(f"{item.loop.count} times"):
                    self._describe(item.launches if isinstance(item, HostLoop) else item.steps, out)
            else:
                reads, writes = (", ".join(x.name for x in side.values()) for side in (item.inputs, item.outputs))
                place = next((f" ({location})" for location in item.locations if location), "")
                out.add(f"{writes} = {item.name}({reads}) on {len(item.cores)} cores{place}")
                out.add("    " + ", ".join(f"{key}: {value}" for key, value in item.notes.items()))
                out.add("    " + ", ".join(f"{name}: {x.pages} x {x.format}" for name, x in item.buffers.items()))


def array_info(tensor: Tensor) -> ArrayInfo:
    layout = {**tensor.layout.to_json(), "format": tensor.format, "zero_padded": tensor.zero_padded}
    return ArrayInfo(
        tensor.role, tensor.shape, tensor.dtype, layout | ({"memory": "l1"} if tensor.memory == "l1" else {})
    )


def plan(function: Function, program: Program, claimers: Mapping[frozenset[str], Claimer], has_status: bool) -> Plan:
    """`claimers` plan the kinds of op that sweeps cannot. With `has_status`, the last result is the status word."""
    _check_sizes(function)
    updated = set(function.updates.values())
    parameters = [
        _parameter(program, parameter, value, "inout" if number in updated else "input")
        for number, (parameter, value) in enumerate(zip(function.parameters, function.body.parameters, strict=True))
    ]
    function = _claim(function, program, claimers)
    body = function.body
    program.repeatable = repeatable_ops(body)
    gather_wishes(body, program.wishes)
    for tensor, value in zip(parameters, body.parameters, strict=True):
        program.suit(tensor, value)

    results, program.results = [], set(map(_unshaped, body.results))
    if not any(parameter.resident or parameter.layout for parameter in function.parameters):
        program.final = program.results - {_unshaped(x) for op in body.ops if op.kind != "reshape" for x in op.inputs}
    for number, value in enumerate(body.results):
        if number in function.updates:
            target = parameters[function.updates[number]]
        else:
            is_status = has_status and number == len(body.results) - 1
            name = "status" if is_status else f"result{number or ''}"
            target = _result(
                program, name, "status" if is_status else "output", value, function.result_specs.get(number)
            )
        if target.role == "inout" or target.block_float:
            program.destined.setdefault(_unshaped(value), target)
        else:
            wish = program.wishes.get(_unshaped(value), Wish())
            program.wishes[_unshaped(value)] = replace(wish, format=target.format)
        results.append(target)

    BlockPlanner(program, body).plan(outermost=True)
    try:
        results = _deliver(program, body.results, results)
    except TooLarge as problem:
        raise does_not_fit("copy", str(problem), None) from None
    return _finish(program, parameters, results)


def _check_sizes(function: Function) -> None:
    for op in function.body.walk():
        for value in (*op.operands, *op.results):
            if value.size > MAX_ELEMENTS:
                raise CompileError(
                    f"an array of shape {value.shape} has over {MAX_ELEMENTS:,} elements, the most that Tensix indexes",
                    op.location,
                    "Work on it in parts, or shard it over a mesh.",
                )


def _format(dtype: np.dtype, spec: Spec | None) -> str:
    if spec is None or spec.storage is None:
        return default_format(dtype)
    if spec.storage not in ("bfp8_b", "bfp4_b"):
        raise CompileError(f"Tensix has no storage type {spec.storage!r}", hint="Use bfloat16, bfp8_b or bfp4_b.")
    return spec.storage


def _parameter(program: Program, parameter: Parameter, value: Value, role: Role) -> Tensor:
    tensor = program.declare(parameter.name, role, value.shape, value.dtype, _format(value.dtype, parameter.spec))
    tensor.zero_padded = role == "input" or tensor.block_float
    if fixed := parameter.layout:
        tensor.chosen, tensor.format, tensor.zero_padded = (
            Layout.from_json(fixed),
            fixed["format"],
            fixed["zero_padded"],
        )
    if role == "input":
        program.ranges[tensor] = of_spec(parameter.spec)
    program.stored[value] = tensor
    return tensor


def _result(program: Program, name: str, role: Role, value: Value, spec: Spec | None) -> Tensor:
    tensor = program.declare(name, role, value.shape, value.dtype, _format(value.dtype, spec))
    if tensor.block_float:  # padding would take part in the shared exponents
        tensor.chosen, tensor.zero_padded = Layout.tiled(value.shape), True
    return tensor


def _claim(function: Function, program: Program, claimers: Mapping[frozenset[str], Claimer]) -> Function:
    def offers(block: Block) -> list[Claim]:
        program.readers = {value: list(users) for value, users in block.users().items()}
        for value in block.results:
            program.readers.setdefault(value, []).append(None)
        return [claim for claimer in claimers.values() for claim in claimer(block.ops, program)]

    # Ranges are taken first, since they know nothing of claims. The rewriting then loses track of their values.
    claimed = claim_movement(with_claims(function, frozenset().union(*claimers), offers), program)
    extremes = [op for op in claimed.body.walk() if op.attrs.get("op", op.kind) in ("min", "max")]
    floats = {value for op in extremes for value in op.operands if value.dtype in FLOATS}
    ranges = analyze(function) if floats and claimed is function else None
    program.may_be_nan = {value for value in floats if ranges is None or ranges[value].nan}
    return claimed


def _unshaped(value: Value) -> Value:
    """A layout serves every reshape of an array."""
    while value.kind == "reshape":
        value = value.operands[0]
    return value


def _deliver(program: Program, values: Sequence[Value], targets: Sequence[Tensor]) -> list[Tensor]:
    """Gives each result its array. Updated parameters are overwritten last, since other results may read them."""
    results, overwrites = [], []
    for value, target in zip(values, targets, strict=True):
        found = program.stored.get(_unshaped(value))
        location = value.op.location if value.op else None
        if found is target or not value.size:
            pass
        elif target.role == "inout":
            overwrites.append((value, target, location))
        elif (
            found
            and found.role == "scratch"
            and not found.kept_back
            and found.format == target.format
            and target.chosen in (None, found.chosen)
        ):
            del program.tensors[found.name]
            found.name, found.role, found.shape = target.name, target.role, target.shape
            target = program.tensors[found.name] = found
        elif target.chosen:
            sweeping.fill(program, program.node(value), target, value.shape, location)
        else:
            node = program.node(value)
            name = "copy" if node.kind == "load" else "map"
            sweeping.plan_sweep(program, Sweep(name, value.shape, [Store(node, target)], location=location))
        results.append(target)
    nodes = []
    for value, target, location in overwrites:
        node = program.node(value)
        if tensors_read(node) & {other for _, other, _ in overwrites}:
            aside = program.temporary(
                "aside", value.shape, value.dtype, "bfloat16" if target.format == "bfloat16" else None
            )
            aside.chosen = target.chosen
            sweeping.fill(program, node, aside, value.shape, location)
            node = sweeping.load(sweeping.whole(aside, value.shape), value.dtype, location)
        nodes.append(node)
    for node, (value, target, location) in zip(nodes, overwrites, strict=True):
        sweeping.fill(program, node, target, value.shape, location)
    return results


def _finish(program: Program, parameters: list[Tensor], results: list[Tensor]) -> Plan:
    phases = each_phase(program.steps)
    for phase in phases:
        if problem := overflow(phase, program.chip):
            raise does_not_fit(phase.name, problem, next(filter(None, phase.locations), None))
    reuse_arrays(program.steps)
    launches = merge(program.steps, program.chip)
    used = {*parameters, *results, *(real for phase in phases for tensor in tensors(phase) for real in tensor.storage)}
    arrays = [tensor for tensor in program.tensors.values() if tensor in used]
    for tensor in arrays:
        tensor.chosen = tensor.chosen or Layout.flat(tensor.shape)
    constants = {tensor: value for tensor, value in program.constants.items() if tensor in used}
    return Plan(program.chip, launches, arrays, parameters, results, constants)
