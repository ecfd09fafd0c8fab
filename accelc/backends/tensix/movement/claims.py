"""Replaces networks and stencil loops by ops of kind "custom", which the planner treats like any other claim."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from accelc.backends.tensix.movement.butterflies import claim_network
from accelc.backends.tensix.movement.networks import Network, find_networks
from accelc.backends.tensix.movement.stages import Unsuitable, emit_claim
from accelc.backends.tensix.movement.stencil.lanes import claim_stencil, may_stay_in_l1
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.stencils import block_stencils
from accelc.ir import Function, Op, Value, rewrite
from accelc.ir.builder import Rewriter
from accelc.passes.dead_code import remove_dead_code


def claim_movement(function: Function, program: Program) -> Function:
    networks: dict[Op, Network] = {}  # by their last ops
    taken: set[Op] = set()
    for block in (function.body, *(region for op in function.body.walk() for region in op.regions)):
        for network in find_networks(block):
            if taken.isdisjoint(network.members):
                taken.update(network.members)
                networks[network.members[-1]] = network
    loops = {op for op in function.body.walk() if may_stay_in_l1(op, program)}
    claimed = []

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | None:
        with suppress(Unsuitable):
            if op in loops:
                claimed.append(claim_stencil(op, rewriter, program, partial(_is_the_hosts, function, program, [op])))
                return claimed[-1]
            if network := networks.get(op):
                hosts = partial(_is_the_hosts, function, program, network.members)
                claim = claim_network(network, program, hosts)
                claimed.append(emit_claim(rewriter, claim))
                rewriter.new.update(zip(claim.outputs, claimed[-1], strict=True))
                return [rewriter.new[op.result]] if op.result in network.outputs else None
        return None

    rewritten = rewrite(function, rule) if networks or loops else function
    return block_stencils(remove_dead_code(rewritten) if claimed else function, len(program.cores))


def _is_the_hosts(function: Function, program: Program, members: Iterable[Op], value: Value) -> bool:
    """Whether the value is a parameter that the host has yet to lay out, or a result, and only `members` read it."""
    body, inside = function.body, set(members)
    shapes = {value}
    while value.kind == "reshape" and value.op not in inside:
        shapes.add(value := value.operands[0])
    for op in (op for op in body.ops if op not in inside and not shapes.isdisjoint(op.inputs)):
        if op.kind != "reshape":
            return False
        shapes.add(op.result)
    if value in body.parameters:
        tensor = program.stored[value]
        return tensor.chosen is None and tensor.role == "input" and not tensor.block_float
    numbers = [number for number, result in enumerate(body.results) if result in shapes]
    stored = [number for number, spec in function.result_specs.items() if spec.storage]
    return value.op in inside and len(numbers) == 1 and numbers[0] not in {*function.updates, *stored}
