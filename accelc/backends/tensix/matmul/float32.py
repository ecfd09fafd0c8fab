"""Strict float32 products in blocks: on the SFPU, or where that is faster from digits on the FPU."""

from dataclasses import replace
from math import inf

from accelc.backends.tensix.matmul import digits
from accelc.backends.tensix.matmul.blocked import Ending, Multiplication, claim_with_epilogue, job_for
from accelc.backends.tensix.matmul.blocking import best_blocking, least_cycles, quick_blocking
from accelc.backends.tensix.matmul.product import Product, is_ragged, unwidened
from accelc.backends.tensix.plan.claims import Claim, Context, Need
from accelc.ir import Op

WORTH_CUTTING = 40_000  # cycles on the SFPU, below which the phases of a product of digits cannot pay


def claim_float32(op: Op, context: Context, to_beat: float) -> Claim | None:
    """None unless the product would take fewer cycles than `to_beat`."""
    product = Product.of(*(operand.shape for operand in op.operands))
    job = job_for(context, product, ["float32"] * 3, None)
    on_sfpu = least_cycles(job)
    from_digits = digits.estimated_cycles(job) if min(on_sfpu, to_beat) > WORTH_CUTTING else inf
    if min(on_sfpu, from_digits) >= to_beat:
        return None
    cuts = from_digits < on_sfpu
    needs = [
        # Digits take their scale from whole tiles. The SFPU's rows and columns never mix, and it takes terms in fours.
        Need(unwidened(operand), layout, None, is_ragged(layout) if cuts else product.k % 4 != 0, transposed_ok=True)
        for operand, layout in zip(op.operands, product.layouts, strict=False)
    ]

    def add_phases(work: Multiplication, ending: Ending) -> None:
        job = work.job(None, ending)
        mending = replace(job, mends=True, splits=1)
        if cuts and (plan := best_blocking(mending)):
            work.add("matmul_mend", mending, plan, ending, digits.add_estimate(work, ending.out))
        else:
            work.add("matmul_sfpu", job, quick_blocking(job), ending)

    return claim_with_epilogue(op, needs, context, add_phases)
