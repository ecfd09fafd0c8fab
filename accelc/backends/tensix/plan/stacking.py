"""Results that are a sweep's values one after another, such as a stack, or the two words of 64-bit integers.

The sweep writes each value straight into its part of the result, which spares a pass over all of it.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from accelc.backends.tensix.plan import sweeping
from accelc.backends.tensix.plan.costs import choose
from accelc.backends.tensix.plan.layout import PAGE, Layout, ceil_div
from accelc.backends.tensix.plan.program import Program
from accelc.backends.tensix.plan.sweep import Sweep
from accelc.ir import Block, Op, Value


def plan_stacked(program: Program, block: Block, members: Sequence[Op], values: Sequence[Value], sweep: Sweep) -> bool:
    """Plans a sweep without reductions if its `values` only make up one result, and says whether it did."""
    found = _stack_of(values, members, block, program.final)
    if found is None or any(store.per_item or store.tensor.role != "scratch" for store in sweep.stores):
        return False
    whole, parts = found
    size, wish, banks = prod(sweep.space), program.wished(whole), program.chip.dram_banks
    choice = choose(sweep, program.chip, len(program.cores))
    if choice.fitted.tiling.layout != Layout.flat(sweep.space) or wish.layout or whole in program.destined:
        return False
    # Every part starts in the first bank, so that a core still meets only its own.
    room = ceil_div(size, PAGE * banks) * PAGE * banks if choice.sharing.banked else size
    tensor = program.temporary(whole.kind, whole.shape, whole.dtype, wish.format)
    tensor.is_result = True
    tensor.chosen = Layout((len(parts), 1, size), linear=True, padded=(len(parts), 1, ceil_div(room, PAGE) * PAGE))
    tensor.chosen = tensor.layout.over(whole.shape)
    stores = dict(zip(values, sweep.stores, strict=True))
    stacked = [
        replace(stores[part], tensor=tensor, is_final=True, first_page=number * ceil_div(room, PAGE))
        for number, part in enumerate(parts)
    ]
    sweeping.plan_sweep(program, replace(sweep, stores=stacked), [choice.fitted.tiling])
    program.stored[whole] = tensor
    return True


def _stack_of(
    values: Sequence[Value], members: Sequence[Op], block: Block, final: set[Value]
) -> tuple[Value, list[Value]] | None:
    """The result that is these values end to end, and their order in it, if only `members` read them besides."""
    for whole in (value for op in block.ops if op.kind == "concat" for value in op.results if value in final):
        parts = [x.operands[0] if x.kind == "reshape" else x for x in whole.operands]
        if set(parts) == set(values) and prod(whole.shape[: whole.attrs["axis"]]) == 1:
            users, steps = block.users(), {whole.op, *members, *(x.op for x in whole.operands if x.kind == "reshape")}
            private = all(set(users[x]) <= steps and x not in block.results for x in (*parts, *whole.operands))
            return (whole, parts) if private else None
    return None
