"""Removes the ops, and the values carried by loops, that reach neither a result nor a `check`."""

from collections.abc import Sequence
from dataclasses import replace

from accelc.ir import Block, Function, Op, Value, rewrite
from accelc.ir.builder import Rewriter


def remove_dead_code(function: Function) -> Function:
    live = set(function.body.results)
    _mark(function.body, live)
    if not any(op.regions for op in function.body.ops):
        ops = [op for op in function.body.ops if _is_needed(op, live)]
        return replace(function, body=replace(function.body, ops=ops))

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Sequence[Value] | None:
        if not _is_needed(op, live):
            return op.results  # nothing reads them
        if not op.regions:
            return None
        kept = [index for index, result in enumerate(op.results) if result in live]
        regions = [Block(region.parameters, region.ops, [region.results[i] for i in kept]) for region in op.regions]
        if op.kind == "loop":
            index, *carried = regions[0].parameters
            regions[0].parameters = [index, *(carried[i] for i in kept)]
            operands = [operands[i] for i in kept]
        results = rewriter.copy(Op(op.kind, (), op.attrs, (), tuple(regions)), operands)
        new = dict(zip(kept, results, strict=True))
        return [new.get(index, result) for index, result in enumerate(op.results)]

    return rewrite(function, rule)


def _is_needed(op: Op, live: set[Value]) -> bool:
    if op.kind == "check" or not live.isdisjoint(op.results):
        return True
    return any(inner.kind == "check" for region in op.regions for inner in region.walk())


def _mark(block: Block, live: set[Value]) -> None:
    for op in reversed(block.ops):
        if not _is_needed(op, live):
            continue
        if op.kind == "loop":
            _mark_loop(op, live)
            continue
        live.update(op.operands)
        for region in op.regions:
            live.update(value for value, result in zip(region.results, op.results, strict=True) if result in live)
            _mark(region, live)


def _mark_loop(loop: Op, live: set[Value]) -> None:
    (body,) = loop.regions
    before = -1
    while len(live) != before:
        before = len(live)
        for carried in zip(loop.results, body.parameters[1:], loop.operands, body.results, strict=True):
            if not live.isdisjoint(carried[:2]):
                live.update(carried)
        _mark(body, live)
