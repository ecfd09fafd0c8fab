"""Meeting the needs of claims: laying arrays out to suit them, and finding their tiles behind views."""

from dataclasses import dataclass, replace

from accelc.backends.tensix.plan import access as accesses
from accelc.backends.tensix.plan.access import Position, Read, axis_name, behind_view, broadcast_position
from accelc.backends.tensix.plan.claims import TILE_COORDINATES, Need, Operand
from accelc.backends.tensix.plan.index import flatten, variable
from accelc.backends.tensix.plan.layout import FACE, TILE, Layout, Tensor, default_format
from accelc.backends.tensix.plan.stencils import IN_TILES
from accelc.backends.tensix.plan.tiling import Tiling, suited_layout
from accelc.ir import Block, Op, Value, ops
from accelc.ir.types import FLOATS

LARGE = 1 << 14  # elements


@dataclass(frozen=True)
class Wish:
    """How a value had best be stored."""

    layout: Layout | None = None
    format: str | None = None
    zero_padded: bool = False


def tiling_of(need: Need, layout: Layout) -> Tiling:
    space = need.value.shape if need.shape is None else need.shape
    layout = layout.over(space)
    return Tiling(space, layout, 1, layout.page_count, tuple(map(variable, TILE_COORDINATES, layout.grid)))


def position_in(tiling: Tiling, value: Value) -> Position:
    return broadcast_position(tuple(tiling.axes[axis_name(axis)] for axis in range(len(tiling.space))), value.shape)


def wish_for(need: Need, value: Value, through_views: bool = True) -> tuple[Value, Wish]:
    """The array behind a needed value, and the way to store it so that the need is met as it lies."""
    tiling = tiling_of(need, need.layout or Layout.tiled(value.shape if need.shape is None else need.shape))
    position = position_in(tiling, value)
    while through_views and value.op and value.kind in ops.VIEWS:
        position = behind_view(value.op, position, lambda _, high: variable("offset", high + 1))
        value = value.operands[0]
    element, spreads = flatten(position, value.shape), need.shape is not None
    format = need.format or default_format(value.dtype)
    if spreads and tiling.spread(element.variables) and value.dtype in FLOATS:
        format = "float32"  # only a 32-bit tile can be broadcast
    return value, Wish(suited_layout(value.shape, element, tiling, spreads), format, need.zero_padding)


def gather_wishes(block: Block, wishes: dict[Value, Wish]) -> None:
    """Passes claims' wishes back to where each array is first stored. The earliest claim on an array wins."""
    shifted: set[Value] = set()
    for op in reversed(block.ops):
        if op.kind == "custom" and op.attrs["meaning"] is not IN_TILES:
            for need, operand in zip(op.attrs["meaning"].needs, op.operands, strict=True):
                if operand.size:
                    value, wish = wish_for(need, operand)
                    wishes[value] = wish
        elif op.kind in ("slice", "concat") and (op.result in shifted or _shifts_along_rows(op)):
            for operand in op.operands if op.kind == "concat" else op.operands[:1]:
                shifted.add(operand)
                wishes.setdefault(operand, Wish(Layout.tiled(operand.shape)))
        elif op.kind == "update" and op.result in wishes:
            wishes[op.operands[0]] = wishes[op.result]
        elif op.kind == "loop":
            (body,) = op.regions
            gather_wishes(body, wishes)
            for initial, carried in zip(op.operands, body.parameters[1:], strict=True):
                if carried in wishes:
                    wishes[initial] = wishes[carried]


def _shifts_along_rows(op: Op) -> bool:
    """Whether a large array's elements move sideways by less than the NoC can, which only tiles make quick."""
    shape = op.operands[0].shape
    if len(shape) < 2 or min(op.result.shape[-2:]) < TILE or op.result.size < LARGE:
        return False
    if op.kind == "concat":
        return op.attrs["axis"] == len(shape) - 1 and any(part.shape[-1] % FACE for part in op.operands)
    step = op.attrs["steps"][-1]
    interleaves = step > 1 and op.result.shape[-1] * step == shape[-1]  # such parts can each have pages of their own
    return not interleaves and (op.attrs["starts"][-1] % FACE != 0 or step != 1)


def as_operand(need: Need, access: accesses.Access, tiling: Tiling) -> Operand | None:
    """The operand, if the access reads just the pages that the need asks for."""
    if not isinstance(access, Read) or accesses.lookups(access):
        return None
    tensor, spreads = access.tensor, need.shape is not None
    tensor.chosen = tensor.chosen or suited_layout(tensor.shape, access.element, tiling, spreads)
    spread = tiling.spread(access.element.variables) if spreads else None
    found = tiling.page_of(access.element, tensor.layout, spreads)
    if found is None or (found[1] and (spread or not need.transposed_ok)):
        return None
    if need.format not in (None, tensor.format) or (spread and tensor.element_bytes != 4):
        return None
    if need.zero_padding and not _ends_in_zeros(tensor, tiling.layout, found[1]):
        return None
    return Operand(tensor, tiling.layout, found[0], spread, found[1])


def _ends_in_zeros(tensor: Tensor, layout: Layout, transposed: bool) -> bool:
    """Whether what follows the layout's last row and column, in their tiles, is the tensor's own zero padding."""
    own = tensor.layout.fold[:0:-1] if transposed else tensor.layout.fold[1:]
    return all(
        size % side == 0 or (tensor.zero_padded and size == theirs)
        for size, side, theirs in zip(layout.fold[1:], layout.tile, own, strict=True)
    )


def without_padding(layout: Layout) -> Layout:
    return replace(layout, padded=None, pages=None)
