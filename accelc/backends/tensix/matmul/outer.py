"""float32 products with few terms, as sums of outer products on the SFPU.

Each term multiplies a row of the right operand into a column of the left, spread over a tile. Unlike `dots`, this
wastes nothing on a K that fills no tile, and needs no sums across a tile at the end.
"""

from itertools import product as combinations
from math import prod

from accelc.backends.tensix.matmul.code import code, compute_headers
from accelc.backends.tensix.matmul.product import Product, slab_in
from accelc.backends.tensix.plan.claims import Claim, Context, Need, Operand
from accelc.backends.tensix.plan.layout import Layout, ceil_div
from accelc.backends.tensix.plan.phase import Phase, source_comment
from accelc.ir import Op

MAX_TERMS = 120  # that one running sum can take within the contract
HEIGHTS, WIDTHS = (1, 2, 3), (1, 2, 4, 8)  # tiles of a block of the result

# Cycles for each term: a tile's product, a row's load, and a data-movement core's copy of a column and of a row.
PRODUCT_CYCLES, LOAD_CYCLES, COLUMN_CYCLES, ROW_CYCLES = 285, 140, 450, 80


def best_block(product: Product, cores: int) -> tuple[float, int, int]:
    """The cycles, height and width of the best block."""
    m, _, n = product.tiles

    def cycles(height: int, width: int) -> float:
        blocks = product.slabs * ceil_div(m, height) * ceil_div(n, width)
        arithmetic = width * (LOAD_CYCLES + height * PRODUCT_CYCLES)
        return ceil_div(blocks, cores) * product.k * max(arithmetic, height * COLUMN_CYCLES + width * ROW_CYCLES)

    return min((cycles(height, width), height, width) for height, width in combinations(HEIGHTS[:m], WIDTHS))


def claim_outer(op: Op, context: Context) -> Claim:
    left, right = op.operands
    product = Product.of(left.shape, right.shape)
    needs = [
        Need(left, Layout((prod(product.left_batch), product.m, product.k)), "float32", transposed_ok=True),
        Need(right, Layout((prod(product.right_batch), product.k, product.n)), "float32"),
    ]

    def build(context: Context, operands: list[Operand]) -> None:
        out = context.output(op.result, Layout((product.slabs, product.m, product.n)), "float32")
        (m, k, n), (_, height, width) = product.tiles, best_block(product, len(context.cores))
        down, across = ceil_div(m, height), ceil_div(n, width)
        blocks = product.slabs * down * across
        cores = context.pick_cores(blocks, banked=False)
        phase = Phase("outer_products", cores, [op.location])
        phase.argument("first_block", {core: number for number, core in enumerate(cores)})
        phase.reads("left", operands[0].tensor)
        phase.reads("right", operands[1].tensor)
        phase.writes("out", out)
        phase.buffer("cb_tiles", "float32", 2 * (height + width), height + width, "reader", "writer")
        phase.buffer("cb_lines", "float32", 3 * (height + width), height + width, "writer", to_dest=True)
        phase.buffer("cb_out", "float32", 2 * height * width, height * width, "compute", "writer")
        values: dict[str, object] = {
            "blocks": blocks,
            "cores": len(cores),
            "height": height,
            "width": width,
            "down": down,
            "across": across,
            "tiles": (m, k, n),
            "terms": product.k,
            "transposed": operands[0].transposed,
            "left_page": operands[0].page(slab_in(product.left_batch, product.batch), "row", "k"),
            "right_page": operands[1].page(slab_in(product.right_batch, product.batch), "k", "column"),
            "out_page": out.page("slab", "row", "column"),
            "comment": source_comment(op.location),
        }
        phase.reader = code("outer_reader", values)
        phase.compute = code("outer_compute", values, compute_headers("bcast", "sfpu_binary_bcast"))
        phase.writer = code("outer_writer", values)
        phase.notes["block"] = (height, width)
        context.add(phase)

    return Claim([op.result], needs, build, "outer_products")
