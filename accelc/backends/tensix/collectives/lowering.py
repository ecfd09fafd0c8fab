"""Rewrites collectives into those that a ring runs well, and within the accuracy contract."""

from collections.abc import Sequence
from functools import partial, reduce

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import chip_named
from accelc.backends.tensix.collectives.ring import buffer_bytes, cores_left_over
from accelc.backends.tensix.plan.claims import Context
from accelc.backends.tensix.plan.uses import Users, as_read, users_in
from accelc.ir import Builder, Function, Op, Value, ops, rewrite
from accelc.ir.builder import Rewriter
from accelc.ir.types import FLOAT32, INT32, UINT32, Shape, is_bfloat16
from accelc.passes.simplify import simplify

GATHERED_BYTES = 64 << 10  # up to here, gathering the terms and adding them locally takes half the hops
FEW_CHIPS = 8  # whose terms are combined element by element, by the phase that reads the result
BFLOAT16_HOPS = 2  # partial sums may be rounded this often within 2^-7

PIECES = 4  # of a product whose collective overlaps it
OVERLAPPED_SECONDS = 100e-6  # the least time on the links that pays for the pieces
FLOPS = {2: 50e12, 4: 4e12}  # by operand width, roughly


def lower(function: Function, options: Options) -> Function:
    if options.mesh is None:
        return function
    overlapped, users = _overlapped(function, options), users_in(function)

    def rule(rewriter: Rewriter, op: Op, operands: list[Value]) -> Value | None:
        if op in overlapped:
            return _in_pieces(rewriter, op, overlapped[op])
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


def _is_worth_overlapping(op: Op, product: Op, options: Options) -> bool:
    assert options.mesh
    shape, terms = product.result.shape, product.operands[0].shape[-1]
    if (
        op.kind not in ("all_gather", "all_reduce")
        or not _on_ring(op, options)
        or len(shape) != 2
        or shape[0] % (32 * PIECES)
    ):
        return False
    rate = chip_named(options.target).ethernet_bytes_per_second * options.mesh.links
    on_links = op.result.size * op.result.dtype.itemsize / rate / (1 + options.mesh.wraps[op.attrs["mesh_axis"]])
    computing = 2 * product.result.size * terms / FLOPS.get(product.result.dtype.itemsize, FLOPS[4])
    # The product gives up a row of cores, and so takes about a seventh longer.
    return min(on_links, computing) > max(OVERLAPPED_SECONDS, computing / 4)


def _in_pieces(rewriter: Rewriter, op: Op, chain: Sequence[Op]) -> Value:
    """Each band of rows is sent while the next is computed. `claims` has them all land in one array."""
    b, (left, right) = rewriter.b, (rewriter.new.get(x, x) for x in chain[0].operands)
    rows, pieces = left.shape[0] // PIECES, []

    def band(number: int) -> Value:
        x = b.op("matmul", b.narrow(left, 0, number * rows, rows), right)
        for step in chain[1:]:
            x = b.op(step.kind, x, **step.attrs)
        return x

    ready = band(0)
    for number in range(1, PIECES + 1):  # the next product comes first, so that the collective joins its launch
        following = band(number) if number < PIECES else ready
        pieces.append(b.op(op.kind, ready, **op.attrs))
        ready = following
    if op.attrs.get("axis") != 0:
        return b.concat(pieces, 0)
    by_chip = [b.reshape(piece, (op.attrs["parts"], rows, right.shape[1])) for piece in pieces]
    return b.reshape(b.concat(by_chip, 1), op.result.shape)
