"""A product seen as vectors against a matrix, both with K along their rows, and the layouts that suit them."""

from dataclasses import dataclass, replace
from math import prod

from accelc.backends.tensix.chips import FORMATS
from accelc.backends.tensix.matmul.product import Product, swap_last
from accelc.backends.tensix.matmul.sharing import MAX_PARTS, Job, Sharing
from accelc.backends.tensix.plan.layout import TILE, Layout, Shape
from accelc.ir import Value, ops
from accelc.ir.types import FLOATS

MAX_PART_TERMS = 1 << 15  # that one core may sum
SWAP_GAIN = 1.25  # what exchanging the operands must save, to pay for transposing the result
FEW_ROWS = 8  # in a slab, which would leave a row of tiles nearly empty
FEW_PAGES = 64  # up to which such rows take a page each


@dataclass(frozen=True)
class Dots:
    product: Product
    vectors: Value
    matrix: Value
    swapped: bool  # whether the matrix is the left operand
    parts: int = 1  # above 1, so many slabs lie side by side along K, and each keeps its own result

    @staticmethod
    def of(left: Value, right: Value, cores: int) -> "Dots":
        product = Product.of(left.shape, right.shape)
        other = Product.of(swap_last(right.shape), swap_last(left.shape))
        swapped = other.dots * SWAP_GAIN < product.dots
        product, vectors, matrix = (other, right, left) if swapped else (product, left, right)
        dots = Dots(product, vectors, matrix, swapped)
        if product.m == prod(product.left_batch) == 1:  # one vector meets every slab, as if they were one matrix
            return replace(dots, product=Product(1, product.k, product.slabs * product.n))
        is_plain = product.m == 1 and product.k % TILE == 0 and product.left_batch == product.right_batch
        if is_plain and product.slabs <= min(MAX_PARTS, cores) and product.k <= MAX_PART_TERMS and dots.is_stored:
            return replace(dots, product=Product(1, product.slabs * product.k, product.n), parts=product.slabs)
        return dots

    @property
    def is_stored(self) -> bool:
        """Whether the matrix is a view of an array that the host lays out."""
        source = self.matrix
        while source.kind in ops.VIEWS:
            source = source.operands[0]
        return source.kind in ("parameter", "constant")

    @property
    def vector_fold(self) -> tuple[int, int, int]:
        return prod(self.product.left_batch), self.product.m, self.product.k

    @property
    def result_fold(self) -> tuple[int, int, int]:
        return self.parts * self.product.slabs, self.product.m, self.product.n

    def job(self, format: str) -> Job:
        product, (_, k, n) = self.product, self.product.tiles
        may_bank = self.is_stored and prod(product.right_batch) == product.slabs
        integer = self.matrix.dtype not in FLOATS
        few = self.vector_layout.linear and not integer
        return Job(product.slabs, product.m, k, n, FORMATS[format].tile_bytes, integer, few, may_bank, self.parts)

    def rows_layout(self, fold: tuple[int, int, int]) -> Layout:
        """For the vectors or the results. A few rows take linear pages, which spares others the work on empty tiles."""
        slabs, rows, columns = fold
        axes: Shape | None = swap_last(tuple(range(len(self.matrix.shape)))) if self.swapped else None
        if rows == 1 or (rows <= FEW_ROWS and slabs * rows <= FEW_PAGES):
            return Layout((slabs * rows, 1, columns), axes, linear=True)
        return Layout(fold, axes)

    @property
    def vector_layout(self) -> Layout:
        """Many lone vectors lie end to end where they can."""
        slabs, rows, columns = fold = self.vector_fold
        is_packed = rows == 1 and columns % TILE == 0 and not 1 < slabs <= FEW_PAGES
        return Layout.flat(fold) if is_packed else self.rows_layout(fold)

    @property
    def matrix_layout(self) -> Layout:
        *batch, rows, terms = range(len(self.matrix.shape))
        rows, terms = (rows, terms) if self.swapped else (terms, rows)
        axes = (rows, *batch, terms) if self.parts > 1 else (*batch, rows, terms)
        return Layout((prod(self.product.right_batch), self.product.n, self.product.k), axes)

    @property
    def keeps_columns(self) -> bool:
        """Whether the matrix stays as it is, K down its columns, since it gets new rows in place as a cache does."""
        source = self.matrix
        while source.kind in ("reshape", "slice"):
            source = source.operands[0]
        return source.kind == "update" and not self.swapped

    def banked_layout(self, job: Job, plan: Sharing) -> Layout:
        """Interleaved pages take the banks in turn, so a core's number goes last in each of its pages' numbers."""
        turns, depth, width = plan.turns(job), plan.depth(job), 1 if job.paired else plan.width
        padded = job.slabs, turns * plan.lanes * width * TILE, plan.splits * depth * TILE
        pages = (job.slabs, turns, plan.lanes, width, plan.splits, depth), (1, 5, 3, 0, 2, 4)
        return replace(self.matrix_layout, padded=padded, pages=pages)


def twin_of(product: Value, others: list[Value], cores: int) -> Dots | None:
    """If `others` is just another product of the same vector with a matrix of the same shape, that product."""
    if len(others) != 1 or others[0].kind != "matmul" or others[0].type != product.type:
        return None
    first, second = (Dots.of(value.operands[0], value.operands[1], cores) for value in (product, others[0]))
    alike = replace(second, matrix=first.matrix) == first and first.matrix.type == second.matrix.type
    is_lone = first.result_fold[:2] == (1, 1) and first.product.k <= MAX_PART_TERMS
    return second if alike and is_lone and first.is_stored and second.is_stored and product.dtype in FLOATS else None
