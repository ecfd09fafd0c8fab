"""Rewrites collectives into those that a ring runs well, and within the accuracy contract."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import chip_named
from accelc.backends.tensix.collectives.ring import buffer_bytes, cores_left_over
from accelc.backends.tensix.plan.claims import Context
from accelc.backends.tensix.plan.layout import TILE
from accelc.backends.tensix.plan.uses import Users, as_read, users_in
from accelc.ir import Builder, Function, Op, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import FLOAT32, INT32, UINT32, Shape, is_bfloat16
from accelc.passes.simplify import simplify

GATHERED_BYTES = 64 << 10  # up to here, gathering the terms and adding them locally takes half the hops
FEW_CHIPS = 8  # whose terms are combined element by element, by the phase that reads the result
BFLOAT16_HOPS = 2  # partial sums may be rounded this often within 2^-7

BANDS = 4  # of a product whose collective overlaps it
MAX_GROWTH = 2  # from one band to the next
OVERLAPPED_SECONDS = 100e-6  # the least time on the links that pays for the bands
FLOPS = {2: 50e12, 4: 35e12}  # of fast products by operand width, roughly


def lower(function: Function, options: Options) -> Function:
    if options.mesh is None:
        return function
    overlapped, users = _overlapped(function, options), users_in(function)

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op in overlapped:
            return _in_bands(rewriter, op, overlapped[op], options)
        is_ready = op.kind not in ops.COLLECTIVES or _on_ring(op, options)
        return None if is_ready else _by_other_means(rewriter.b, op, operands[0], as_read(op.result, users).shape)

    return simplify(rewrite(function, rule))


def leave_room(function: Function, context: Context) -> None:
    """A collective that runs beside a product needs cores of its own, and buffers in the same launch."""
    mesh = context.options.mesh
    if mesh and (overlapped := _overlapped(function, context.options)):
        context.cores = context.cores[: cores_left_over(context.chip, mesh)]
        context.l1_bytes -= max(buffer_bytes(op) for op in overlapped)


def _overlapped(function: Function, options: Options) -> dict[Op, list[Op]]:
    """The collectives that overlap the product before them, each with the ops from that product on."""
    users = users_in(function)
    chains = {op: _product_behind(op, users) for op in function.body.walk() if op.kind in ops.COLLECTIVES}
    return {op: chain for op, chain in chains.items() if chain and _is_worth_overlapping(op, chain[0], options)}


def _on_ring(op: Op, options: Options) -> bool:
    (x,) = op.operands
    if op.kind in ("all_gather", "shift"):
        return True
    if op.attrs.get("op", "sum") != "sum" or x.size * x.dtype.itemsize * op.attrs["parts"] <= GATHERED_BYTES:
        return False
    is_close_enough = options.precision == "fast" or op.attrs["parts"] <= BFLOAT16_HOPS
    return x.dtype in (FLOAT32, INT32, UINT32) or (is_bfloat16(x.dtype) and is_close_enough)


def _by_other_means(b: Builder, op: Op, x: Value, shape: Shape) -> Value:
    """`shape` is the one in which the result is read."""
    along = {name: op.attrs[name] for name in ("mesh_axis", "parts")}
    if op.kind == "reduce_scatter":
        # Only this op knows which part a chip keeps, so it stays, on a type that the ring can add.
        if x.dtype.itemsize == 8 and x.dtype.kind in "iu":
            return _scatter_in_limbs(b, op, x)
        wide = b.cast(x, INT32 if x.dtype.kind in "iu" else FLOAT32)
        return b.cast(b.op(op.kind, wide, **op.attrs), x.dtype, **({"promoted": True} if x.dtype.itemsize == 8 else {}))
    if is_bfloat16(x.dtype) and op.attrs["op"] == "sum" and x.size * 2 * op.attrs["parts"] > GATHERED_BYTES:
        return b.cast(b.op(op.kind, b.cast(x, FLOAT32), **op.attrs), x.dtype)
    terms = b.op("all_gather", b.reshape(x, (1, *x.shape)), axis=0, **along)
    if op.attrs["parts"] > FEW_CHIPS or x.dtype not in (FLOAT32, INT32, UINT32):
        return b.reshape(b.reduce(op.attrs["op"], terms, [0]), x.shape)
    each = (b.reshape(b.narrow(terms, 0, chip, 1), shape) for chip in range(op.attrs["parts"]))
    return b.reshape(reduce(partial(b.op, ops.REDUCTIONS[op.attrs["op"]]), each), x.shape)


def _scatter_in_limbs(b: Builder, op: Op, x: Value) -> Value:
    """Sums of 16-bit pieces over thousands of chips still fit 32 bits."""
    total = b.full(op.result.shape, 0, x.dtype)
    for shift in range(0, 64, 16):
        limb = b.op(op.kind, b.cast(b.and_(b.shr(x, shift), 0xFFFF), INT32), **op.attrs)
        total = b.add(total, b.shl(b.cast(limb, x.dtype), shift))
    return total


def _product_behind(op: Op, users: Users) -> list[Op]:
    """A matrix product and the unary ops after it, if they feed nothing but this collective."""
    chain: list[Op] = []
    (x,) = op.operands
    while x.op and len(users[x]) == 1 and (x.kind == "matmul" or (x.kind in ops.ELEMENTWISE and len(x.operands) == 1)):
        chain.insert(0, x.op)
        if x.kind == "matmul":
            return chain
        (x,) = x.operands
    return []


def _seconds(op: Op, product: Op, options: Options) -> tuple[float, float]:
    """Roughly, of the product and of the collective."""
    assert options.mesh
    computing = 2 * product.result.size * product.operands[0].shape[-1]
    rate = chip_named(options.target).ethernet_bytes_per_second * options.mesh.links
    on_links = op.result.size * op.result.dtype.itemsize / rate / (1 + options.mesh.wraps[op.attrs["mesh_axis"]])
    on_links *= 2 if op.kind == "all_reduce" else 1
    return computing / FLOPS.get(product.operands[0].dtype.itemsize, FLOPS[4]), on_links


def _is_worth_overlapping(op: Op, product: Op, options: Options) -> bool:
    """A strict product is several phases, of which a collective could overlap only one."""
    shape = product.result.shape
    if op.kind not in ("all_gather", "all_reduce") or not _on_ring(op, options) or options.precision != "fast":
        return False
    if len(shape) != 2 or shape[0] % TILE or shape[0] < BANDS * TILE:
        return False
    computing, on_links = _seconds(op, product, options)
    # The product gives up a row of cores, and so takes about a seventh longer.
    return min(on_links, computing) > max(OVERLAPPED_SECONDS, computing / 4)


def _band_edges(rows: int, growth: float) -> list[int]:
    """Each band has whole tiles, and about `growth` times the rows of the last."""
    ends = list(accumulate(growth**band for band in range(BANDS)))
    spare = rows // TILE - BANDS
    return [0, *(TILE * (band + 1 + round(spare * end / ends[-1])) for band, end in enumerate(ends))]


def _in_bands(rewriter: Rewriter, op: Op, chain: Sequence[Op], options: Options) -> Value:
    """Each band of rows is sent while the next is computed. `claims` has them all land in one array.

    Nothing overlaps the first band's product, or the last band's collective. So if the links are the slower, the
    bands start small and grow, and otherwise they shrink.
    """
    b, (left, right) = rewriter.b, (rewriter.new.get(x, x) for x in chain[0].operands)
    computing, on_links = _seconds(op, chain[0], options)
    edges = _band_edges(left.shape[0], min(max(on_links / computing, 1 / MAX_GROWTH), MAX_GROWTH))

    def band(number: int) -> Value:
        x = b.op("matmul", b.narrow(left, 0, edges[number], edges[number + 1] - edges[number]), right)
        for step in chain[1:]:
            x = b.op(step.kind, x, **step.attrs)
        return x

    ready, sent = band(0), []
    for number in range(1, BANDS + 1):  # the next product comes first, so that the collective joins its launch
        following = band(number) if number < BANDS else ready
        sent.append(b.op(op.kind, ready, **op.attrs))
        ready = following
    if op.attrs.get("axis") != 0:
        return b.concat(sent, 0)
    parts = op.attrs["parts"]
    by_chip = [b.reshape(x, (parts, x.shape[0] // parts, x.shape[1])) for x in sent]
    return b.reshape(b.concat(by_chip, 1), op.result.shape)
