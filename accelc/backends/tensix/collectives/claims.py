"""Plans each collective as a phase that moves whole pages, in layouts that make every chip's block contiguous."""

from collections.abc import Sequence
from itertools import starmap
from math import prod

from accelc.backends.tensix.collectives.exchange import exchange_phase, is_exchange
from accelc.backends.tensix.collectives.ring import ring_phase
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.layout import TILE, Layout, Shape, default_format
from accelc.backends.tensix.plan.phase import Phase
from accelc.ir import Op, ops

MOST_PADDING = 1.5  # tiles suit most readers, unless their padding would crowd the links


def claims(block: Sequence[Op], context: Context) -> list[Claim]:
    alone = [_claim(op) for op in block if op.kind in ops.COLLECTIVES]
    return alone + [claim for op in block if op.kind == "concat" for claim in _claim_bands(op, block, context)]


def _compact(shape: Shape) -> Layout:
    tiled, flat = Layout.tiled(shape), Layout.flat(shape)
    return tiled if tiled.page_count <= MOST_PADDING * flat.page_count else flat


def _in_blocks(block: Layout, split: Shape, outer: Shape) -> Layout:
    """Copies of `block` one after another, counted by the axes `outer` of an array that is reshaped to `split`."""
    axes = (*outer, *(axis for axis in range(len(split)) if axis not in outer))
    slabs, rows, columns = block.fold
    return Layout((slabs * prod(split[axis] for axis in outer), rows, columns), axes, block.linear, split=split)


def _layouts(op: Op, part: Shape, block: Layout) -> tuple[Layout, Layout]:
    """Of the operand and of the result, if a chip's `part` of the larger lies as `block`."""
    if "axis" not in op.attrs:
        return block, block
    axis = op.attrs["axis"]
    whole = _in_blocks(block, (prod(part[:axis]), op.attrs["parts"], prod(part[axis:])), (1,))
    return (block, whole) if op.kind == "all_gather" else (whole, block)


def _claim(op: Op) -> Claim:
    part = min(op.operands[0], op.result, key=lambda value: value.size).shape
    (source, result), format = _layouts(op, part, _compact(part)), default_format(op.result.dtype)

    def build(context: Context, operands: list[Operand]) -> None:
        out = context.output(op.result, result, format)
        if is_exchange(op, source):
            context.add(exchange_phase(context, op, operands[0], out))
        else:
            context.add(ring_phase(context, op, operands[0], out, result.page_count))

    return Claim([op.result], [Need(op.operands[0], source, format)], build, op.kind)


def _claim_bands(concat: Op, block: Sequence[Op], context: Context) -> list[Claim]:
    """Like collectives on bands of a matrix's rows, which are only joined, write straight into the joined array."""
    chain = [(part, part.operands[0] if part.kind == "reshape" else part) for part in concat.operands]
    members = [made.op for _, made in chain if made.op and made.kind in ("all_gather", "all_reduce")]
    is_private = all(len(context.users(value)) == 1 for pair in chain for value in pair)
    shapes = [op.operands[0].shape for op in members]
    alike = {(op.kind, op.result.dtype, op.operands[0].shape[1:], *op.attrs.items()) for op in members}
    if len(members) != len(chain) or len(alike) != 1 or not is_private:
        return []
    if [op for op in block if op in members] != members or any(len(x) != 2 or x[0] % TILE for x in shapes):
        return []
    # Each chip's bands must be joined to each other.
    before = members[0].attrs["parts"] if members[0].attrs.get("axis") == 0 else 1
    if prod(concat.result.shape[: concat.attrs["axis"]]) != before:
        return []

    joined = sum(rows for rows, _ in shapes), shapes[0][1]
    stride, format = Layout.tiled(joined).page_count, default_format(concat.result.dtype)
    layouts = {op: _layouts(op, shape, Layout.tiled(shape)) for op, shape in zip(members, shapes, strict=True)}
    phases: list[Phase] = []

    def claim(number: int, op: Op) -> Claim:
        """The last makes the joined array, and then has all the phases write that."""
        is_last, (source, result) = op is members[-1], layouts[op]
        output, start = concat.result if is_last else op.result, sum(layouts[x][0].page_count for x in members[:number])

        def build(context: Context, operands: list[Operand]) -> None:
            out = context.output(output, _layouts(op, joined, Layout.tiled(joined))[1] if is_last else result, format)
            phases.append(ring_phase(context, op, operands[0], out, result.page_count, start, stride))
            for phase in phases if is_last else ():
                phase.writes("out", out)
            context.add(phases[-1])

        earlier = [Need(other.result, layouts[other][1], format) for other in members[:-1] if is_last]
        return Claim([output], [Need(op.operands[0], source, format), *earlier], build, op.kind)

    return list(starmap(claim, enumerate(members)))
