"""Replaces networks and stencils by ops of kind "custom", which the planner treats like any other claim."""

from collections.abc import Iterable, Sequence
from functools import partial

from accelc.backends.tensix.movement.butterflies import claim_network
from accelc.backends.tensix.movement.networks import Network, find_networks
from accelc.backends.tensix.movement.stages import Unsuitable
from accelc.backends.tensix.movement.stencil.claims import claim_stencil
from accelc.backends.tensix.movement.stencil.regions import Region, find_regions
from accelc.backends.tensix.plan.layout import PAGE
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.stencils import block_stencils
from accelc.ir import Function, Op, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.passes.dead_code import remove_dead_code
from accelc.passes.unroll import unroll

MAX_UNROLLED = 16  # passes of a loop of butterflies


def claim_movement(function: Function, program: Program) -> Function:
    function = _claimed(function, program)
    if any(map(_has_butterflies, function.body.walk())):
        unrolled = unroll(function, chosen=_has_butterflies)
        if (claimed := _claimed(unrolled, program)) is not unrolled:
            function = claimed
    return block_stencils(function, len(program.cores))


def _has_butterflies(op: Op) -> bool:
    """Whether it is a short loop that only takes large arrays in halves or less, computes, and joins them again."""
    if op.kind != "loop" or op.attrs["count"] > MAX_UNROLLED:
        return False
    body = op.regions[0].ops
    parts = [x.result.size / x.operands[0].size for x in body if x.kind == "slice" and x.result.size >= PAGE]
    is_plain = all(x.kind in ops.ELEMENTWISE | ops.MOVEMENT or x.kind == "constant" for x in body)
    return is_plain and len(parts) > 1 and all(1 / 8 <= part <= 1 / 2 for part in parts)


def _claimed(function: Function, program: Program) -> Function:
    found: dict[Op, tuple[Network | Region, Sequence[Op]]] = {}  # by the last of the ops that each replaces
    taken: set[Op] = set()
    for block in (function.body, *(region for op in function.body.walk() for region in op.regions)):
        parts: list[tuple[Network | Region, Sequence[Op]]] = []
        parts += [(x, x.replaced) for x in find_regions(block, len(program.cores) * program.l1_bytes // 8)]
        parts += [(x, x.members) for x in find_networks(block)]
        for part, members in parts:
            if taken.isdisjoint(members):
                taken.update(members)
                found[members[-1]] = part, members
    claims = []

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | None:
        if op not in found:
            return None
        part, members = found[op]
        hosts = partial(_is_the_hosts, function, program, members)
        try:
            if isinstance(part, Network):
                claim = claim_network(part, program, hosts)
            else:
                claim = claim_stencil(part, rewriter, program, hosts)
        except Unsuitable:
            return None
        claims.append(claim)
        needs = [rewriter.new.get(need.value, need.value) for need in claim.needs]
        results = rewriter.b.emit("custom", needs, {"types": tuple(x.type for x in claim.outputs), "meaning": claim})
        rewriter.new.update(zip(claim.outputs, results, strict=True))
        return [rewriter.new[x] for x in op.results] if op.results[0] in claim.outputs else None

    rewritten = rewrite(function, rule) if found else function
    return remove_dead_code(rewritten) if claims else function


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
