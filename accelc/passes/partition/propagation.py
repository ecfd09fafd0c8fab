"""Decides how each value is cut over one mesh axis.

Cuts flow forwards from the parameters that have one. Then they flow backwards into whatever is still whole and is
wanted in one cut only, so that constants and free parameters are born split.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from accelc.ir import Block, Function, Op, Value
from accelc.passes.partition.cuts import Cut, Plan, even_cut, plan_from, whole_plan


@dataclass
class Decisions:
    cuts: dict[Value, Cut | None] = field(default_factory=lambda: defaultdict(lambda: None))  # None for whole
    plans: dict[Op, Plan] = field(default_factory=dict)
    results: list[Cut | None] = field(default_factory=list)


def propagate(function: Function, mesh_axis: int, parts: int, fixed: dict[int, Cut | None]) -> Decisions:
    body, propagation = function.body, _Propagation(mesh_axis, parts)
    decided, wanted = propagation.decided, propagation.wanted
    decided.cuts.update({body.parameters[index]: cut for index, cut in fixed.items()})
    propagation.forward(body)
    for value in body.results:
        cut = decided.cuts[value]
        decided.results.append(even_cut(value.shape, cut.axis, parts) if cut and value.shape[cut.axis] > 1 else None)
        if cut:
            wanted[value].add(decided.results[-1])
    propagation.backward(body)
    for index, value in enumerate(body.parameters):
        if (
            index not in fixed
            and (cut := propagation.only_wish(value))
            and cut == even_cut(value.shape, cut.axis, parts)
        ):
            decided.cuts[value] = cut
    for number, value in enumerate(body.results):
        if number in function.updates:
            decided.results[number] = decided.cuts[body.parameters[function.updates[number]]]
        elif (cut := decided.cuts[value]) and value.shape[cut.axis] > 1:
            decided.results[number] = even_cut(value.shape, cut.axis, parts)
    return decided


class _Propagation:
    def __init__(self, mesh_axis: int, parts: int) -> None:
        self.mesh_axis, self.parts, self.decided = mesh_axis, parts, Decisions()
        self.wanted: dict[Value, set[Cut | None]] = defaultdict(set)

    def forward(self, block: Block) -> None:
        cuts = self.decided.cuts
        for op in block.ops:
            if op.kind != "loop":
                plan = self.decided.plans[op] = self.cheapest_plan(op)
                cuts.update(dict.fromkeys(op.results, plan.result))
                continue
            (body,) = op.regions
            carried = body.parameters[1:]
            cuts.update({value: cuts[initial] for value, initial in zip(carried, op.operands, strict=True)})
            while True:
                self.forward(body)
                split = {
                    value: cuts[end]
                    for value, end in zip(carried, body.results, strict=True)
                    if cuts[end] and not cuts[value]
                }
                if not split:
                    break
                cuts.update(split)
            cuts.update({result: cuts[value] for result, value in zip(op.results, carried, strict=True)})

    def cheapest_plan(self, op: Op) -> Plan:
        if op.kind == "reshard":
            axis = op.attrs["shard"][self.mesh_axis]
            cut = None if axis is None else even_cut(op.result.shape, axis, self.parts)
            return Plan((cut,), cut)
        have = [self.decided.cuts[operand] for operand in op.operands]
        starts = [(place, cut) for place, cut in enumerate(have) if cut]
        plans = [self.aligned(op, plan) for place, cut in starts if (plan := plan_from(op, place, cut, self.parts))]

        def traffic(plan: Plan) -> int:
            triples = zip(op.operands, have, plan.operands, strict=True)
            gathered = sum(x.size for x, cut, need in triples if cut and (need is None or cut[:2] != need[:2]))
            return gathered + (2 * op.result.size if plan.is_partial else 0)

        return min(plans, key=traffic, default=whole_plan(op))

    def aligned(self, op: Op, plan: Plan) -> Plan:
        """Slices of a stencil meet in the middle of their source, so that each moves by its own halo only."""
        cut, source = plan.result, plan.operands[0]
        if cut and op.kind == "concat" and cut.axis == op.attrs["axis"]:
            return plan_from(op, -1, cut._replace(shift=0), self.parts) or plan
        if cut and source and op.kind == "slice":
            size, extent = op.result.shape[cut.axis], op.operands[0].shape[cut.axis]
            if 2 * size > extent:
                return plan_from(op, -1, cut._replace(shift=source.shift + (extent - size) // 2), self.parts) or plan
        return plan

    def only_wish(self, value: Value) -> Cut | None:
        return next(iter(self.wanted[value])) if len(self.wanted[value]) == 1 else None

    def backward(self, block: Block) -> None:
        cuts, plans = self.decided.cuts, self.decided.plans
        for op in reversed(block.ops):
            if op.kind == "loop":
                (body,) = op.regions
                for value, initial, end in zip(body.parameters[1:], op.operands, body.results, strict=True):
                    self.wanted[initial].add(cuts[value])
                    self.wanted[end].add(cuts[value])
                self.backward(body)
                continue
            if op.kind not in ("check", "reshard") and not cuts[op.result] and (wish := self.only_wish(op.result)):
                if plans[op].is_partial:
                    cuts[op.result] = wish
                elif not any(cuts[x] for x in op.operands) and (plan := plan_from(op, -1, wish, self.parts)):
                    plans[op], cuts[op.result] = plan, wish
            for operand, need in zip(op.operands, plans[op].operands, strict=True):
                self.wanted[operand].add(need)
