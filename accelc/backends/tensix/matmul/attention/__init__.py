"""Attention as one phase, with an online softmax: no more than a tile row of one block's scores ever exists."""

from collections.abc import Sequence
from dataclasses import replace

from accelc.backends.tensix.matmul.attention.fast import claim_fast
from accelc.backends.tensix.matmul.attention.pattern import Attention, find_attention
from accelc.backends.tensix.matmul.attention.strict import claim_strict
from accelc.backends.tensix.plan.claims import Claim, Context
from accelc.ir import Op
from accelc.ir.types import FLOATS


def attention_claims(ops: Sequence[Op], context: Context) -> dict[Op, Claim]:
    """By the product with the values, whose own claim each replaces."""
    claims, claim_for = {}, claim_fast if context.options.precision == "fast" else claim_strict
    for found in filter(None, map(find_attention, ops)):
        # A product that is normalised afterwards must have no other reader, or it would be computed twice.
        is_whole = found.result.op is found.weighting or len(context.users(found.weighting.result)) == 1
        if is_whole and (claim := claim_for(_converted(found, context), context)):
            claims[found.weighting] = claim
    return claims


def _converted(found: Attention, context: Context) -> Attention:
    """The packer can convert a result that is read only to be converted."""
    user, *others = context.users(found.result) or [None]
    is_cast = user and not others and user.kind == "cast" and user.result.dtype in FLOATS
    return replace(found, result=user.result) if user and is_cast else found
