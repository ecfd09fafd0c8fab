"""A matrix product as the planners see it, and the choice of the unit that computes it."""

from dataclasses import dataclass
from math import prod

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import Chip
from accelc.backends.tensix.matmul.schedule import SCHEDULE_KEYS
from accelc.backends.tensix.plan.index import Index, flatten, unflatten, variable
from accelc.backends.tensix.plan.layout import PAGE, TILE, Layout, ceil_div
from accelc.ir import Value
from accelc.ir.types import FLOAT32, Shape, is_bfloat16

FEW_ROWS = 8  # or columns, up to which the SFPU can keep up with DRAM
DOT_CYCLES = 130  # for it to multiply one of them into one tile
INTERLEAVED_SHARE = 0.7  # of DRAM's bandwidth, that cores reach when they read from every bank
GUARD_CYCLES = 3000  # that a strict product on the FPU takes at least


@dataclass(frozen=True)
class Product:
    """[m, k] @ [k, n] in each slab of `batch`, to which both operands' own batches broadcast."""

    m: int
    k: int
    n: int
    left_batch: Shape = ()
    right_batch: Shape = ()

    @staticmethod
    def of(left: Shape, right: Shape) -> "Product":
        """Slabs that share one right operand are just more rows."""
        if prod(right[:-2]) == 1:
            return Product(prod(left[:-1]), right[-2], right[-1])
        return Product(left[-2], right[-2], right[-1], left[:-2], right[:-2])

    @property
    def batch(self) -> Shape:
        return tuple(map(max, self.left_batch, self.right_batch))

    @property
    def slabs(self) -> int:
        return prod(self.batch)

    @property
    def tiles(self) -> tuple[int, int, int]:
        return ceil_div(self.m, TILE), ceil_div(self.k, TILE), ceil_div(self.n, TILE)

    @property
    def layouts(self) -> tuple[Layout, Layout, Layout]:
        """Tiles of the left operand, of the right and of the result."""
        m, k, n = self.m, self.k, self.n
        return Layout((prod(self.left_batch), m, k)), Layout((prod(self.right_batch), k, n)), Layout((self.slabs, m, n))

    @property
    def dots(self) -> int:
        """How many times the SFPU would multiply a row into a tile, counting a row's last sum as one."""
        _, k, n = self.tiles
        return self.slabs * self.m * (k + 1) * n


def slab_in(own: Shape, batch: Shape) -> str:
    """C++ for the slab of an operand with the batch `own` that meets the result's slab `slab`."""
    position = unflatten(variable("slab", prod(batch)), batch)
    return str(flatten([index if size > 1 else Index() for index, size in zip(position, own, strict=True)], own))


def swap_last(shape: Shape) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2])


def is_ragged(layout: Layout) -> bool:
    return layout.extent != layout.fold


def needs_offsets(chip: Chip) -> bool:
    """Whether the FPU misreads a sum that cancels to minus one last place."""
    return chip.name == "wormhole"


def unwidened(operand: Value) -> Value:
    """Both units widen bfloat16 as they load it."""
    widens = operand.kind == "cast" and operand.dtype == FLOAT32 and is_bfloat16(operand.operands[0].dtype)
    return operand.operands[0] if widens else operand


def uses_fpu(left: Value, right: Value, chip: Chip, options: Options) -> bool:
    """Whether the matrix unit may compute this product, and would finish before the SFPU."""
    fast = options.precision == "fast"
    if not is_bfloat16(left.dtype) and not (fast and left.dtype == FLOAT32):
        return False
    if any(key in options.schedule for key in SCHEDULE_KEYS):
        return True
    product = Product.of(left.shape, right.shape)
    if min(product.m, product.n) > FEW_ROWS:
        return True
    dots = min(product.dots, Product.of(swap_last(right.shape), swap_last(left.shape)).dots)
    m, k, n = product.tiles
    moved = product.slabs * (m * k + k * n + m * n) * PAGE * left.dtype.itemsize
    streaming = moved * chip.clock_hz / (INTERLEAVED_SHARE * chip.dram_measured_bytes_per_second)
    return streaming + GUARD_CYCLES * (not fast) < dots * DOT_CYCLES / len(chip.cores)
