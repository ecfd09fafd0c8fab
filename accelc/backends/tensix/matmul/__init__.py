"""Matrix products: which unit computes each, and the phases that do it. docs/tensix-performance.md explains them."""

from collections.abc import Sequence

from accelc.backends.interface import Options
from accelc.backends.tensix.chips import chip_named
from accelc.backends.tensix.matmul.attention import attention_claims
from accelc.backends.tensix.matmul.dots import claim_dots
from accelc.backends.tensix.matmul.float32 import claim_float32
from accelc.backends.tensix.matmul.fpu import claim_on_fpu
from accelc.backends.tensix.matmul.lowering import lower_products
from accelc.backends.tensix.matmul.product import unwidened, uses_fpu
from accelc.backends.tensix.matmul.schedule import SCHEDULE_KEYS, check_schedule
from accelc.backends.tensix.matmul.sharing import best_sharing, estimated_cycles
from accelc.backends.tensix.matmul.vectors import Dots
from accelc.backends.tensix.plan.claims import Claim, Context
from accelc.ir import Function, Op
from accelc.ir.types import FLOATS
from accelc.passes.simplify import simplify

__all__ = ["SCHEDULE_KEYS", "claims", "lower"]

DOTS_SLOWNESS, DOTS_LATENCY = 1.15, 9000  # what the estimate for many vectors leaves out, beside the blocked kernel's


def lower(function: Function, options: Options) -> Function:
    """Makes every remaining product one that a planner computes well, and within the contract."""
    chip = chip_named(options.target)
    check_schedule(options, chip)
    if not any(op.kind == "matmul" for op in function.body.walk()):
        return function
    return simplify(lower_products(function, chip, options))


def claims(ops: Sequence[Op], context: Context) -> list[Claim]:
    fused = attention_claims(ops, context)
    return [fused.get(op) or _claim(op, context) for op in ops if op.kind == "matmul"]


def _claim(op: Op, context: Context) -> Claim:
    left, right = op.operands
    if uses_fpu(left, right, context.chip, context.options):
        return claim_on_fpu(op, context)
    claim = None
    if left.dtype in FLOATS and min(left.shape[-2], right.shape[-1]) > 1:
        cores = len(context.cores)
        job = Dots.of(left, right, cores).job("float32")
        cycles = estimated_cycles(job, best_sharing(job, context.chip, cores), context.chip)
        claim = claim_float32(op, context, cycles if job.few else DOTS_SLOWNESS * cycles + DOTS_LATENCY)
    return claim or claim_dots(op, unwidened(left), unwidened(right), context)
