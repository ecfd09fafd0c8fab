"""The elementwise work that follows a product, done while its tiles are still in DST."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from accelc.backends.tensix.matmul.blocking import Blocking
from accelc.backends.tensix.plan import dst, expression
from accelc.backends.tensix.plan.claims import Context, Need, Operand, Spread
from accelc.backends.tensix.plan.layout import Layout, Tensor, default_format
from accelc.ir import Value

MAX_INPUTS = 6  # each takes a circular buffer
MAX_SCALINGS = 4  # of one input


@dataclass(frozen=True)
class Side:
    """An array that is read beside the result, tile for tile."""

    name: str
    tensor: Tensor
    page: str  # C++, in terms of `slab`, `row` and `column`
    by_row: bool = True  # whether the page depends on the row
    by_column: bool = True
    spread: Spread | None = None

    def pages(self, plan: Blocking) -> int:
        """For one block of the result."""
        return (plan.block_m if self.by_row else 1) * (plan.block_n if self.by_column else 1)

    def place(self, plan: Blocking, row: str, column: str) -> str:
        """C++ for which of those pages a tile of the block meets."""
        rows = f"{row} * {plan.block_n}" if self.by_column else row
        return " + ".join([rows] * self.by_row + [column] * self.by_column) or "0"


@dataclass(frozen=True)
class Epilogue:
    """The ops from `product` to `result`, which also read `others`."""

    product: Value
    result: Value
    others: Sequence[Value] = ()

    @staticmethod
    def after(product: Value, context: Context) -> "Epilogue":
        def fits(result: Value, others: list[Value]) -> bool:
            others = _before_scaling(others, context)
            tiles = [expression.tile("cb", 0, default_format(x.dtype), x.dtype, "row") for x in others]
            node = Epilogue(product, result, others).graph(tiles)
            return len(others) <= MAX_INPUTS and dst.slots_needed(node) < dst.HALF_SLOTS

        result, others = expression.elementwise_tail(product, context, fits)
        return Epilogue(product, result, _before_scaling(others, context))

    def needs(self, layout: Layout) -> list[Need]:
        return [Need(other, layout, shape=self.product.shape) for other in self.others]

    @staticmethod
    def sides(operands: Sequence[Operand]) -> list[Side]:
        return [
            Side(
                f"input{number}",
                operand.tensor,
                operand.page("slab", "row", "column"),
                "tile_row" in operand.page_index.variables,
                "tile_column" in operand.page_index.variables,
                operand.spread,
            )
            for number, operand in enumerate(operands)
        ]

    def graph(self, tiles: Sequence[expression.Node]) -> expression.Node:
        start = expression.in_slot("slot", self.product.dtype)
        return expression.from_values(self.result, {self.product: start, **dict(zip(self.others, tiles, strict=True))})

    def section(
        self, sides: Sequence[Side], narrows: bool, place: Callable[[Side], str], first_free: int
    ) -> dst.Section:
        """Turns the product in the DST slot `slot` into the result, with the slots from `first_free` on to spare."""
        if self.result is self.product and not narrows:
            return dst.Section()
        tiles = [
            expression.tile(f"cb_{side.name}", place(side), side.tensor.format, other.dtype, side.spread)
            for side, other in zip(sides, self.others, strict=True)
        ]
        node = narrowed(self.graph(tiles)) if narrows else self.graph(tiles)
        return dst.evaluate(node, range(first_free, first_free + dst.HALF_SLOTS - 1), into="slot")


def must_keep_nan(result: Value, out: Tensor, context: Context) -> bool:
    """Packing to bfloat16 makes infinity of NaN, and the next op might make a plausible number of that."""
    is_read = context.claimed[result] not in context.final
    return is_read and out.format == "bfloat16" and context.options.precision == "strict"


def narrowed(node: expression.Node) -> expression.Node:
    """The bits of the nearest bfloat16, to be packed as uint16."""
    return expression.Node("narrow", node.dtype, (node,), True)


def _before_scaling(values: Sequence[Value], context: Context) -> list[Value]:
    """A conversion, or arithmetic with a constant, costs little in DST and a pass over memory anywhere else."""

    def source(value: Value, depth: int = MAX_SCALINGS) -> Value:
        arrays = [operand for operand in value.operands if operand.splat is None]
        is_cheap = value.kind == "cast" or (value.kind in ("add", "sub", "mul") and len(context.users(value)) == 1)
        is_unary = len(arrays) == 1 and arrays[0].shape == value.shape
        return source(arrays[0], depth - 1) if is_cheap and is_unary and depth else value

    return list(dict.fromkeys(map(source, values)))
