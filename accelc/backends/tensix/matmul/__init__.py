"""Matrix products: which unit computes each, and the phases that do it. docs/tensix-performance.md explains them."""

from collections.abc import Sequence

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import chip_named
from accelc.backends.tensix.matmul.attention import claim_attention
from accelc.backends.tensix.matmul.blocked import claim_blocked
from accelc.backends.tensix.matmul.dots import claim_dots
from accelc.backends.tensix.matmul.lowering import lower_products
from accelc.backends.tensix.matmul.outer import MAX_TERMS, best_block, claim_outer
from accelc.backends.tensix.matmul.product import Product, uses_fpu
from accelc.backends.tensix.matmul.schedule import SCHEDULE_KEYS, check_schedule
from accelc.backends.tensix.matmul.sharing import best_sharing, estimated_cycles
from accelc.backends.tensix.matmul.softmax_pattern import find_attention
from accelc.backends.tensix.matmul.vectors import Dots
from accelc.backends.tensix.plan.claims import Claim, Context
from accelc.ir import Function, Op, Value
from accelc.ir.types import BFLOAT16, FLOAT32
from accelc.passes.simplify import simplify

__all__ = ["SCHEDULE_KEYS", "claims", "lower"]


def lower(function: Function, options: Options) -> Function:
    """Makes every remaining product one that a planner computes well, and within the contract."""
    chip = chip_named(options.target)
    check_schedule(options, chip)
    if not any(op.kind == "matmul" for op in function.body.walk()):
        return function
    return simplify(lower_products(function, chip, options))


def claims(ops: Sequence[Op], context: Context) -> list[Claim]:
    fused: dict[Op, Claim] = {}
    for found in map(find_attention, ops) if context.options.precision == "fast" else ():
        # A product that is normalised afterwards must have no other reader, or it would be computed twice.
        if found and (found.result.op is found.weighting or len(context.users(found.weighting.result)) == 1):
            if claim := claim_attention(found, context):
                fused[found.weighting] = claim
    return [fused.get(op) or _claim(op, context) for op in ops if op.kind == "matmul"]


def _claim(op: Op, context: Context) -> Claim:
    left, right = op.operands
    if uses_fpu(left, right, context.chip, context.options):
        return claim_blocked(op, _unwidened(left), _unwidened(right), context)
    if left.dtype == FLOAT32 and left.shape[-1] <= MAX_TERMS and _prefers_outer_products(left, right, context):
        return claim_outer(op, context)
    return claim_dots(op, _unwidened(left), _unwidened(right), context)


def _prefers_outer_products(left: Value, right: Value, context: Context) -> bool:
    cores = len(context.cores)
    job = Dots.of(left, right, cores).job("float32")
    dots = estimated_cycles(job, best_sharing(job, context.chip, cores), context.chip)
    return best_block(Product.of(left.shape, right.shape), cores)[0] < dots


def _unwidened(operand: Value) -> Value:
    """Both units widen bfloat16 as they load it."""
    widens = operand.kind == "cast" and (operand.operands[0].dtype, operand.dtype) == (BFLOAT16, FLOAT32)
    return operand.operands[0] if widens else operand
