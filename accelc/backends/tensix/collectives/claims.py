"""Plans each collective as a phase that moves whole pages, in layouts that make every chip's block contiguous."""

from collections.abc import Sequence
from math import prod

from accelc.backends.tensix.collectives.exchange import exchange_phase, is_exchange
from accelc.backends.tensix.collectives.ring import ring_phase
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.layout import Layout, Shape, default_format
from accelc.backends.tensix.plan.phase import Phase
from accelc.ir import Op, Value, ops

MOST_PADDING = 1.5  # tiles suit most readers, unless their padding would crowd the links


def claims(block: Sequence[Op], context: Context) -> list[Claim]:
    alone = [_claim(op, op.result, None) for op in block if op.kind in ops.COLLECTIVES]
    return alone + [claim for op in block if op.kind == "concat" for claim in _claim_together(op, block, context)]


def _compact(shape: Shape) -> Layout:
    tiled, flat = Layout.tiled(shape), Layout.flat(shape)
    return tiled if tiled.page_count <= MOST_PADDING * flat.page_count else flat


def _in_blocks(block: Layout, split: Shape, outer: Shape) -> Layout:
    """Copies of `block` one after another, counted by the axes `outer` of an array that is reshaped to `split`."""
    axes = (*outer, *(axis for axis in range(len(split)) if axis not in outer))
    slabs, rows, columns = block.fold
    return Layout((slabs * prod(split[axis] for axis in outer), rows, columns), axes, block.linear, split=split)


def _layouts(op: Op) -> tuple[Layout, Layout]:
    """Of the operand and of the result."""
    (x,), result = op.operands, op.result
    if "axis" not in op.attrs:
        return _compact(x.shape), _compact(x.shape)
    part, axis = min(x, result, key=lambda value: value.size).shape, op.attrs["axis"]
    whole = _in_blocks(_compact(part), (prod(part[:axis]), op.attrs["parts"], prod(part[axis:])), (1,))
    return (_compact(part), whole) if op.kind == "all_gather" else (whole, _compact(part))


def _claim(
    op: Op, output: Value, together: list[Phase] | None, layout: Layout | None = None, after: Sequence[Op] = ()
) -> Claim:
    """`together` collects the phases of collectives that fill one array, which the last of them makes."""
    source, result = _layouts(op)
    format = default_format(op.result.dtype)

    def build(context: Context, operands: list[Operand]) -> None:
        out = context.output(output, layout or result, format)
        if together is None and is_exchange(op, source):
            context.add(exchange_phase(context, op, operands[0], out))
            return
        phases = [] if together is None else together
        phases.append(ring_phase(context, op, operands[0], out, result.page_count, len(phases) * result.page_count))
        for phase in phases if layout else ():
            phase.writes("out", out)
        context.add(phases[-1])

    earlier = [Need(other.result, _layouts(other)[1], format) for other in after]
    return Claim([output], [Need(op.operands[0], source, format), *earlier], build, op.kind)


def _claim_together(concat: Op, block: Sequence[Op], context: Context) -> list[Claim]:
    """Like collectives whose results are only joined write straight into the joined array."""
    chain = [(part, part.operands[0] if part.kind == "reshape" else part) for part in concat.operands]
    members = [made.op for _, made in chain if made.op and made.kind in ("all_gather", "all_reduce")]
    is_private = all(len(context.users(value)) == 1 for pair in chain for value in pair)
    alike = {(op.kind, op.operands[0].type, *op.attrs.items()) for op in members}
    if (
        len(members) != len(chain)
        or len(alike) != 1
        or not is_private
        or [op for op in block if op in members] != members
    ):
        return []
    first, axis, count = members[0], concat.attrs["axis"], len(members)
    (x,), parts = first.operands, first.attrs["parts"]
    before, chips_before = prod(concat.result.shape[:axis]), prod(x.shape[: first.attrs.get("axis", 0)])
    if first.kind == "all_reduce":
        layout = _in_blocks(_compact(x.shape), (before, count, x.size // before), (1,))
    elif before == 1:
        layout = _in_blocks(_compact(x.shape), (count, chips_before, parts, x.size // chips_before), (0, 2))
    elif (before, chips_before) == (parts, 1):
        layout = _in_blocks(_compact(x.shape), (parts, count, x.size), (1, 0))
    else:
        return []
    phases: list[Phase] = []
    *earlier, last = members
    return [*(_claim(op, op.result, phases) for op in earlier), _claim(last, concat.result, phases, layout, earlier)]
